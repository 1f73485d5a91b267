//! The ranks of scores, and the placements from which an area under the ROC curve and its sampling
//! error follow (DeLong, DeLong and Clarke-Pearson, 1988).

use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;

/// The bits of a key that one pass of the radix sort orders.
const DIGIT_BITS: u32 = 11;
const PASSES: u32 = 3;
/// The low bits of a sort item, which hold a position. The passes order the bits above them.
const POSITION_BITS: u32 = 64 - PASSES * DIGIT_BITS;
/// Below this many scores, clearing the radix sort's counters costs more than the sort saves.
const FEWEST_FOR_RADIX: usize = 2048;

/// Returns an integer that sorts as the score does. Both zeros get the same one.
#[inline]
fn key(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits();
    // A negative score has all its bits flipped, and any other only its sign.
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

/// Returns the positions of `scores`, from that of the lowest score. Equal scores keep their order.
///
/// A radix sort orders the leading bits of the scores, which tell nearly all of them apart, and a
/// comparison sort then settles each run in which those bits are equal.
fn sort_order(scores: &[f64]) -> Vec<u64> {
    let positions = 0..scores.len() as u64;
    if scores.is_sorted() {
        return positions.collect();
    }
    let settle = |run: &mut [u64]| run.sort_by_key(|&position| key(scores[position as usize]));
    if !(FEWEST_FOR_RADIX..1 << POSITION_BITS).contains(&scores.len()) {
        let mut order: Vec<u64> = positions.collect();
        settle(&mut order);
        return order;
    }
    let leading = |position: u64| key(scores[position as usize]) >> POSITION_BITS;
    let mut items: Vec<u64> = positions.map(|at| leading(at) << POSITION_BITS | at).collect();
    let mut spare = vec![0; items.len()];
    for pass in 0..PASSES {
        let shift = POSITION_BITS + pass * DIGIT_BITS;
        let digit = |item: u64| (item >> shift) as usize % (1 << DIGIT_BITS);
        let mut starts = [0_u32; 1 << DIGIT_BITS];
        for &item in &items {
            starts[digit(item)] += 1;
        }
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &item in &items {
            spare[starts[digit(item)] as usize] = item;
            starts[digit(item)] += 1;
        }
        std::mem::swap(&mut items, &mut spare);
    }
    let mut start = 0;
    for end in 1..=items.len() {
        if end == items.len() || (items[end] ^ items[start]) >> POSITION_BITS != 0 {
            let run = &mut items[start..end];
            for item in run.iter_mut() {
                *item %= 1 << POSITION_BITS;
            }
            if run.len() > 1 {
                settle(run);
            }
            start = end;
        }
    }
    items
}

/// Rows in order of their group, and within each group in order of their score.
pub struct Sorted {
    /// The position that each row had before.
    pub positions: Vec<u32>,
    pub scores: Vec<f64>,
    pub classes: Vec<u16>,
    /// The number of rows in each group.
    pub sizes: Vec<usize>,
}

/// Sorts rows by their `groups`, which are numbered below `size`, and then by their scores.
///
/// The scores and classes move with the rows. Fetching them by position afterwards would miss the
/// processor's cache at nearly every row.
pub fn sort_within_groups(
    scores: &[f64],
    classes: &[u16],
    groups: &[u32],
    size: usize,
    control: &Control,
) -> Result<Sorted> {
    let rows = scores.len();
    let mut sorted = Sorted {
        positions: vec![0; rows],
        scores: vec![0.0; rows],
        classes: vec![0; rows],
        sizes: vec![0; size],
    };
    for &group in groups {
        sorted.sizes[group as usize] += 1;
    }
    let mut next = sorted.sizes.clone();
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (row, &group) in groups.iter().enumerate() {
        let place = &mut next[group as usize];
        sorted.positions[*place] = row as u32;
        sorted.scores[*place] = scores[row];
        sorted.classes[*place] = classes[row];
        *place += 1;
    }
    let mut rest = (&mut sorted.positions[..], &mut sorted.scores[..], &mut sorted.classes[..]);
    let parts = sorted.sizes.iter().filter_map(|&count| {
        let positions = rest.0.split_off_mut(..count)?;
        Some((positions, rest.1.split_off_mut(..count)?, rest.2.split_off_mut(..count)?))
    });
    parts.try_par_map(|(positions, scores, classes)| {
        let order = sort_order(scores);
        rearrange(positions, &order);
        rearrange(scores, &order);
        rearrange(classes, &order);
        control.check()
    })?;
    Ok(sorted)
}

fn rearrange<T: Copy>(values: &mut [T], order: &[u64]) {
    let before = values.to_vec();
    for (value, &position) in values.iter_mut().zip(order) {
        *value = before[position as usize];
    }
}

/// Returns the distinct scores in rising order, and the position of each score among them.
pub fn ranks(scores: &[f64]) -> (Vec<f64>, Vec<i64>) {
    let mut values: Vec<f64> = Vec::with_capacity(scores.len());
    let mut ranks = vec![0; scores.len()];
    for position in sort_order(scores) {
        let score = scores[position as usize];
        if values.last() != Some(&score) {
            values.push(score);
        }
        ranks[position as usize] = values.len() as i64 - 1;
    }
    values.shrink_to_fit();
    (values, ranks)
}

/// Returns each case's placement: the weighted share of the other side of the outcome with which it
/// is in the right order, where a tie counts half. The mean placement of either side is the area
/// under the ROC curve. The `ranks` are below `size`.
pub fn placements(ranks: &[i64], is_positive: &[bool], masses: &[f64], size: usize) -> Vec<f64> {
    let mut below = vec![[0.0; 2]; size];
    for ((&rank, &side), mass) in ranks.iter().zip(is_positive).zip(masses) {
        below[rank as usize][usize::from(side)] += mass;
    }
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for sides in &mut below {
        let tied = *sides;
        *sides = [negatives + tied[0] / 2.0, positives + tied[1] / 2.0];
        negatives += tied[0];
        positives += tied[1];
    }
    // A negative case is in order with the positives above it, and a positive with the negatives
    // below. Looking the side up spares a branch that could not be predicted.
    let starts = [1.0, 0.0];
    let slopes = [-1.0 / positives, 1.0 / negatives];
    let mut placements = vec![0.0; ranks.len()];
    for ((placement, &rank), &side) in placements.iter_mut().zip(ranks).zip(is_positive) {
        let side = usize::from(side);
        *placement = starts[side] + slopes[side] * below[rank as usize][1 - side];
    }
    placements
}
