//! The sorted orders of a node's rows, on which the exact tree search works. Every possible split
//! of the node is a cut in one of these orders.
//!
//! Missing values sort last in one order and first in another. Categories get enough orders for
//! every subset of them to lie below some cut. The search then knows of nothing but cuts.

use rayon::prelude::*;

use crate::learn::trees::Attribute;
use crate::learn::trees::gains::TreeGains;

/// The gain of one row from one predicted class, as an entry in a sorted order of rows. The entries
/// of one row are adjacent.
#[derive(Debug, Clone, Copy)]
pub struct GainEntry {
    /// The row's gain if `class` is predicted. With two classes, the gain from the first class is
    /// stored with a minus sign.
    pub gain: f64,
    pub row: u32,
    pub class: u16,
    /// Whether this is the row's first entry.
    pub starts_row: bool,
    /// Whether this is the last entry of a group of rows that stay together, such as rows with
    /// equal values, so that a cut may follow it.
    pub ends_block: bool,
}

/// Totals over the rows that lie below a cut in a sorted order.
#[derive(Debug, Clone, Copy, Default)]
pub struct CutTotals {
    pub entries: usize,
    pub cases: u64,
    /// The total gain if each of these rows had its best prediction. A loss is the shortfall from
    /// this total.
    pub ceiling: f64,
}

#[derive(Debug)]
pub struct Order {
    pub attribute: usize,
    pub entries: Vec<GainEntry>,
    /// The totals below each possible cut, in order. The first cut has no rows below it, and the
    /// last has all.
    pub cuts: Vec<CutTotals>,
}

/// The number of cases and the ceiling (the greatest possible gain) of each row, by the row's
/// position in the sample.
#[derive(Debug)]
pub struct Amounts {
    pub cases: Vec<u64>,
    pub ceilings: Vec<f64>,
}

impl Amounts {
    pub fn new(gains: &TreeGains) -> Self {
        let rows = gains.sample.rows().into_iter();
        let (cases, ceilings) =
            rows.map(|row| (gains.sample.cases(row), gains.ceiling(row))).unzip();
        Self { cases, ceilings }
    }
}

impl Order {
    fn new(attribute: usize, entries: Vec<GainEntry>, amounts: &Amounts) -> Self {
        let mut below = CutTotals::default();
        let mut cuts = Vec::with_capacity(entries.len() + 1);
        cuts.push(below);
        for entry in &entries {
            below.entries += 1;
            if entry.starts_row {
                below.cases += amounts.cases[entry.row as usize];
                below.ceiling += amounts.ceilings[entry.row as usize];
            }
            if entry.ends_block {
                cuts.push(below);
            }
        }
        cuts.shrink_to_fit();
        Self { attribute, entries, cuts }
    }

    pub fn total(&self) -> CutTotals {
        self.cuts[self.cuts.len() - 1]
    }

    /// Returns the gain entries below cut number `cut`, and those above it.
    pub fn sides(&self, cut: usize) -> [&[GainEntry]; 2] {
        self.entries.split_at(self.cuts[cut].entries).into()
    }

    /// Returns the sample positions of the rows below cut number `cut`, and of those above it.
    pub fn rows(&self, cut: usize) -> [Vec<u32>; 2] {
        let starts = |entry: &GainEntry| entry.starts_row.then_some(entry.row);
        self.sides(cut).map(|side| side.iter().filter_map(starts).collect())
    }

    /// Returns the range of cut numbers that leave at least `min_size` cases on each side.
    pub fn allowed(&self, min_size: u64) -> std::ops::Range<usize> {
        let total = self.total().cases;
        let first = self.cuts.partition_point(|cut| cut.cases < min_size);
        first..self.cuts.partition_point(|cut| total - cut.cases >= min_size).max(first)
    }

    fn only(&self, is_kept: &[bool], amounts: &Amounts) -> Self {
        // Every entry is written and a kept one is stepped past, which avoids a random branch.
        let mut entries = vec![self.entries[0]; self.entries.len() + 2];
        let mut next = 1;
        for entry in &self.entries {
            entries[next] = *entry;
            next += usize::from(is_kept[entry.row as usize]);
            entries[next - 1].ends_block |= entry.ends_block;
        }
        entries.truncate(next);
        entries.remove(0);
        Self::new(self.attribute, entries, amounts)
    }
}

/// The rows that reach a node of the tree, with the sorted orders of those rows in which splits are
/// sought.
#[derive(Debug)]
pub struct Subset {
    pub rows: Vec<u32>,
    /// The sorted orders of the rows. An order with no cut that has rows on both sides is left out.
    pub orders: Vec<Order>,
}

impl Subset {
    /// Sorts the rows at the positions `rows` into the orders of every attribute, and returns the
    /// resulting subset.
    ///
    /// `is_free_stump` says that the tree has one split, two classes and no minimum leaf size. The
    /// best split then parts the categories that gain more from the second class from the others,
    /// so one order of the categories is enough, however many there are.
    pub fn new(gains: &TreeGains, amounts: &Amounts, rows: Vec<u32>, is_free_stump: bool) -> Self {
        let of_attribute = |(number, attribute): (usize, &Attribute)| {
            let keyed = attribute.keyed(&rows);
            let blocks: Vec<TiedRows> = keyed.chunk_by(|a, b| a.0 == b.0).collect();
            let order = |groups: &mut dyn Iterator<Item = &[TiedRows]>| {
                Order::new(number, entries(gains, groups, rows.len()), amounts)
            };
            if blocks.len() < 2 {
                return Vec::new();
            }
            if attribute.categories.is_some() && is_free_stump {
                let mut sorted = blocks.clone();
                sorted.sort_by_cached_key(|block| second_class_lead(gains, block));
                return vec![order(&mut sorted.chunks(1))];
            }
            if attribute.categories.is_some() {
                let gather = |group: &Vec<usize>| group.iter().map(|&at| blocks[at]).collect();
                let of_chain = |chain: Vec<Vec<usize>>| {
                    let groups: Vec<Vec<TiedRows>> = chain.iter().map(gather).collect();
                    order(&mut groups.iter().map(Vec::as_slice))
                };
                return chains(blocks.len()).into_iter().map(of_chain).collect();
            }
            let mut orders = vec![order(&mut blocks.chunks(1))];
            let (others, last) = blocks.split_at(blocks.len() - 1);
            if attribute.value(last[0][0].1).is_nan() && others.len() > 1 {
                orders.push(order(&mut last.chunks(1).chain(others.chunks(1))));
            }
            orders
        };
        let attributes = gains.sample.attributes.par_iter().enumerate();
        let orders = attributes.flat_map_iter(of_attribute).collect();
        Self { rows, orders }
    }

    pub fn only(&self, rows: Vec<u32>, amounts: &Amounts) -> Self {
        let mut is_kept = vec![false; amounts.cases.len()];
        rows.iter().for_each(|&row| is_kept[row as usize] = true);
        let orders = self.orders.iter().map(|order| order.only(&is_kept, amounts));
        Self { rows, orders: orders.filter(|order| order.cuts.len() > 2).collect() }
    }
}

/// The rows that share one value of an attribute, each as its sort key and its position in the
/// sample.
type TiedRows<'a> = &'a [(u64, u32)];

/// Returns how much more the rows in `block` gain from a prediction of the second class than from
/// one of the first.
fn second_class_lead(gains: &TreeGains, block: TiedRows) -> i64 {
    let rows: Vec<u32> = block.iter().map(|&(_, row)| row).collect();
    let sums = gains.sums(&rows);
    (sums[1] - sums[0]) as i64
}

/// Returns the gain entries of the rows in `groups`, in that order. The last entry of each group is
/// marked as a place for a cut. `rows` is the number of rows, and only reserves memory.
fn entries(
    gains: &TreeGains,
    groups: &mut dyn Iterator<Item = &[TiedRows]>,
    rows: usize,
) -> Vec<GainEntry> {
    let mut entries: Vec<GainEntry> = Vec::with_capacity(rows);
    for group in groups {
        for &(_, row) in group.iter().copied().flatten() {
            for (place, (class, gain)) in gains.of(row).enumerate() {
                let sign = if gains.sample.levels == 2 { f64::from(2 * class) - 1.0 } else { 1.0 };
                let starts_row = place == 0;
                entries.push(GainEntry {
                    gain: gain * sign,
                    row,
                    class,
                    starts_row,
                    ends_block: false,
                });
            }
        }
        entries.last_mut().expect("a group has rows").ends_block = true;
    }
    entries
}

/// Returns sequences of groups of category numbers, such that each way to part so many `categories`
/// in two is a cut between groups in one sequence. They come from de Bruijn's symmetric chains of
/// subsets, which are the fewest that can do so. The last category always stays above the cut.
fn chains(categories: usize) -> Vec<Vec<Vec<usize>>> {
    // A chain is its least subset, and the categories that join it one at a time.
    let mut chains: Vec<(Vec<usize>, Vec<usize>)> = vec![(Vec::new(), Vec::new())];
    for category in 0..categories - 1 {
        for (least, mut joining) in std::mem::take(&mut chains) {
            if let Some((_, but_last)) = joining.split_last() {
                chains.push(([&least[..], &[category]].concat(), but_last.to_vec()));
            }
            joining.push(category);
            chains.push((least, joining));
        }
    }
    let groups = |(least, joining): (Vec<usize>, Vec<usize>)| {
        let rest = (0..categories).filter(|c| !least.contains(c) && !joining.contains(c)).collect();
        let groups = [least].into_iter().chain(joining.iter().map(|&c| vec![c])).chain([rest]);
        groups.filter(|group| !group.is_empty()).collect()
    };
    chains.into_iter().map(groups).collect()
}
