//! The best split of a node's rows on one attribute.
//!
//! A split is worth the weight that it moves away from an even division, summed over the classes.
//! With two classes that is proportional to ESS, so the best split is UniODA's rule. With more, it
//! is UniODA's rule for the best division of the classes into two groups, which counts for less
//! the more unequal the groups are.

use crate::learn::trees::gains::TreeGains;
use crate::learn::trees::{Attribute, Split};
use crate::work;

/// The most classes in a node for which a categorical split tries every division of the classes
/// into two groups. With more classes, only some divisions are tried.
const MOST_GROUPED_CLASSES: usize = 10;

#[derive(Debug, Clone, Copy)]
pub struct SortedRow {
    pub row: u32,
    pub class: u16,
    /// Whether this is the last row with its value of the attribute, so that a cut may follow it.
    pub ends_block: bool,
}

/// A node's rows in rising order of one attribute, with the missing values last.
#[derive(Debug, Clone)]
pub struct SortedRows(pub Vec<SortedRow>);

impl SortedRows {
    pub fn new(attribute: &Attribute, classes: &[u16], rows: &[u32]) -> Self {
        let keyed = attribute.keyed(rows);
        let entry = |(place, &(key, row)): (usize, &(u64, u32))| {
            let ends_block = keyed.get(place + 1).is_none_or(|next| next.0 != key);
            SortedRow { row, class: classes[row as usize], ends_block }
        };
        Self(keyed.iter().enumerate().map(entry).collect())
    }

    pub fn varies(&self) -> bool {
        self.0.iter().filter(|entry| entry.ends_block).nth(1).is_some()
    }

    /// Returns the rows whose flag in `is_kept` is true, still in sorted order. `count` must be the
    /// number of those rows.
    pub fn only(&self, count: usize, is_kept: &[bool]) -> Self {
        // Every entry is written and a kept one is stepped past, which avoids a random branch.
        let mut entries = vec![SortedRow { row: 0, class: 0, ends_block: false }; count + 2];
        work::scalar(self.0.len());
        let mut next = 1;
        for entry in &self.0 {
            entries[next] = *entry;
            next += usize::from(is_kept[entry.row as usize]);
            entries[next - 1].ends_block |= entry.ends_block;
        }
        entries.pop();
        entries.remove(0);
        Self(entries)
    }
}

/// The weight of each class in some rows, and their number of cases.
#[derive(Debug, Clone)]
struct ClassWeights {
    weights: Vec<f64>,
    weight: f64,
    cases: u64,
}

impl ClassWeights {
    fn add(&mut self, other: &Self) {
        self.weights.iter_mut().zip(&other.weights).for_each(|(weight, more)| *weight += more);
        self.weight += other.weight;
        self.cases += other.cases;
    }
}

/// A possible split on one attribute. `first` holds the ranges of positions, among the attribute's
/// sorted rows, that take the first branch. `value` measures how well the split separates the
/// classes, and higher is better.
#[derive(Debug, Clone, Default)]
pub struct CandidateSplit {
    pub value: f64,
    first: Vec<std::ops::Range<usize>>,
}

/// The search for the best split of one node's rows, on one attribute at a time.
pub struct Splitter<'a> {
    gains: &'a TreeGains<'a>,
    /// The weight of one row of each class, which spares a look-up by row. It is `None` if the
    /// sample has weights or counts, since the rows of a class then differ.
    by_class: Option<Vec<f64>>,
    /// Each class's share of the node's weight.
    shares: Vec<f64>,
    cases: u64,
    min_size: u64,
}

impl<'a> Splitter<'a> {
    /// Prepares the search for splits of the node whose rows are `entries`. Each row is weighted by
    /// its gain from its best prediction, so under the ESS objective the sample's classes have
    /// equal total weight.
    pub fn new(gains: &'a TreeGains, entries: &[SortedRow], min_size: u64) -> Self {
        let sample = gains.sample;
        let by_class = (sample.weights.is_none() && sample.counts.is_none()).then(|| {
            let mut examples = vec![None; sample.levels];
            entries.iter().for_each(|entry| examples[usize::from(entry.class)] = Some(entry.row));
            examples.iter().map(|row| row.map_or(0.0, |row| gains.ceiling(row))).collect()
        });
        let mut splitter = Self { gains, by_class, shares: Vec::new(), cases: 0, min_size };
        let total = splitter.load(entries);
        splitter.shares =
            total.weights.iter().map(|weight| weight / total.weight.max(1.0)).collect();
        Self { cases: total.cases, ..splitter }
    }

    /// Returns the difference within which the values of two splits count as equal.
    pub fn tolerance(&self) -> f64 {
        2.0 * self.gains.tolerance
    }

    pub fn best(&self, attribute: &Attribute, sorted: &SortedRows) -> Option<CandidateSplit> {
        work::scalar(sorted.0.len());
        work::vector(4 * sorted.0.len() * self.shares.len());
        let mut best = CandidateSplit::default();
        match attribute.categories {
            Some(_) => self.group(&sorted.0, &mut best),
            None => self.cut(attribute, &sorted.0, &mut best),
        }
        (!best.first.is_empty()).then_some(best)
    }

    pub fn split(
        &self,
        attribute: usize,
        sorted: &SortedRows,
        candidate: &CandidateSplit,
    ) -> Split {
        let mut is_first = vec![false; sorted.0.len()];
        candidate.first.iter().for_each(|range| is_first[range.clone()].fill(true));
        let mut rows = [Vec::new(), Vec::new()];
        for (entry, is_first) in sorted.0.iter().zip(is_first) {
            rows[usize::from(!is_first)].push(entry.row);
        }
        Split::between(&self.gains.sample, attribute, [&rows[0], &rows[1]])
    }

    fn load(&self, entries: &[SortedRow]) -> ClassWeights {
        let weights = vec![0.0; self.gains.sample.levels];
        let mut load = ClassWeights { weights, weight: 0.0, cases: 0 };
        entries.iter().for_each(|entry| self.pass(&mut load, entry));
        load
    }

    #[inline(always)]
    fn pass(&self, load: &mut ClassWeights, entry: &SortedRow) {
        let (weight, cases) = match &self.by_class {
            Some(weights) => (weights[usize::from(entry.class)], 1),
            None => (self.gains.ceiling(entry.row), self.gains.sample.cases(entry.row)),
        };
        load.weights[usize::from(entry.class)] += weight;
        load.weight += weight;
        load.cases += cases;
    }

    /// Returns the value of the split whose first branch has the class weights `first`. Returns
    /// `None` if that value does not beat `best`, or if a branch would be below the minimum size.
    #[inline(always)]
    fn improvement(&self, first: &ClassWeights, best: f64) -> Option<f64> {
        let pairs = first.weights.iter().zip(&self.shares);
        let value: f64 = pairs.map(|(weight, share)| (weight - share * first.weight).abs()).sum();
        let is_better = value > best + self.tolerance();
        (is_better && first.cases.min(self.cases - first.cases) >= self.min_size).then_some(value)
    }

    /// Updates `best` with the best cut of an ordered attribute, whose sorted rows are `entries`.
    /// Every cut is tried with the missing values above it, and then with them below it.
    fn cut(&self, attribute: &Attribute, entries: &[SortedRow], best: &mut CandidateSplit) {
        let present = entries.partition_point(|entry| !attribute.value(entry.row).is_nan());
        let ways = 1 + usize::from(present < entries.len());
        for missing in [present..present, present..entries.len()].into_iter().take(ways) {
            let mut first = self.load(&entries[missing.clone()]);
            let mut end = None;
            for (place, entry) in entries[..present].iter().enumerate() {
                self.pass(&mut first, entry);
                if entry.ends_block
                    && let Some(value) = self.improvement(&first, best.value)
                {
                    best.value = value;
                    end = Some(place + 1);
                }
            }
            if let Some(end) = end {
                best.first = vec![0..end, missing];
            }
        }
    }

    /// Updates `best` with the best division of a categorical attribute's categories, whose sorted
    /// rows are `entries`. For a group of classes, the best first branch is the categories in which
    /// that group is more common than in the whole node. Ranking the categories by the group's
    /// share also offers the nearest larger and smaller branches, in case the best one breaks the
    /// minimum size.
    fn group(&self, entries: &[SortedRow], best: &mut CandidateSplit) {
        let mut end = 0;
        let categories: Vec<_> = entries
            .split_inclusive(|entry| entry.ends_block)
            .map(|category| {
                end += category.len();
                (end - category.len()..end, self.load(category))
            })
            .collect();
        for group in self.groups() {
            let share = |load: &ClassWeights| {
                group.iter().map(|&class| load.weights[class]).sum::<f64>() / load.weight.max(1.0)
            };
            let mut ranked: Vec<_> =
                categories.iter().map(|category| (share(&category.1), category)).collect();
            work::sort(ranked.len());
            work::scalar(ranked.len() * self.shares.len());
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut first = self.load(&[]);
            let mut taken = None;
            for (place, (_, (_, load))) in ranked.iter().enumerate() {
                first.add(load);
                if let Some(value) = self.improvement(&first, best.value) {
                    best.value = value;
                    taken = Some(place + 1);
                }
            }
            if let Some(taken) = taken {
                best.first =
                    ranked[..taken].iter().map(|(_, category)| category.0.clone()).collect();
            }
        }
    }

    /// Returns the groups of classes by which categories are ranked: one side of each division of
    /// the node's classes in two. With more than `MOST_GROUPED_CLASSES` classes, the groups are
    /// only each class alone, and each class together with all lower ones.
    fn groups(&self) -> Vec<Vec<usize>> {
        let classes: Vec<usize> =
            (0..self.shares.len()).filter(|&c| self.shares[c] > 0.0).collect();
        if classes.len() > MOST_GROUPED_CLASSES {
            let lower = (2..classes.len()).map(|count| classes[..count].to_vec());
            return classes.iter().map(|&class| vec![class]).chain(lower).collect();
        }
        let members = |bits: usize| {
            let places = (0..classes.len()).filter(|place| bits >> place & 1 == 1);
            places.map(|place| classes[place]).collect()
        };
        (1..(1 << classes.len()) / 2).map(members).collect()
    }
}
