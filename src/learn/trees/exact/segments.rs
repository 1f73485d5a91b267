//! The best subtrees of rows that can be split in only one order, by dynamic programming.
//!
//! The leaves of such a subtree are consecutive segments of the order, and a balanced subtree can
//! make any cuts between them. Its shape therefore does not matter, and only its cuts are searched.

use super::orders::Order;
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// Returns the least losses of the rows below each cut of `order`, or with `from_top` of those above
/// each cut, counted from the last. Each cut has `leaves` entries, of which entry `k` is for at most
/// `k + 1` segments. Rows that are divided must leave at least `min_size` cases in every segment.
pub fn least_losses(
    order: &Order,
    from_top: bool,
    (classes, leaves): (usize, usize),
    min_size: u64,
    control: &Control,
) -> Result<Vec<f64>> {
    let last = order.cuts.len() - 1;
    let totals = |step: usize| order.cuts[if from_top { last - step } else { step }];
    let cases = |step: usize| totals(step).cases.abs_diff(totals(0).cases);
    // Adds to each class's gain the rows that lie between this step and the one before it.
    let pass = |step: usize, sums: &mut [f64]| {
        let [from, to] = [totals(step - 1).entries, totals(step).entries];
        for entry in &order.entries[from.min(to)..from.max(to)] {
            sums[usize::from(entry.class)] += entry.gain.abs();
        }
    };
    work::scalar(2 * leaves * (order.entries.len() + last * classes));
    let mut gains = vec![0.0; (last + 1) * leaves];
    for earlier in 0..leaves {
        let fewer = |gains: &[f64], step: usize| match earlier {
            0 => 0.0,
            _ => gains[step * leaves + earlier - 1],
        };
        let mut to_end = vec![0.0; classes];
        let mut to_start = vec![0.0; classes];
        // For each class of the last segment, the most that any start adds to `to_end`.
        let mut leads = vec![0.0_f64; classes];
        let mut start = 1;
        for end in 1..=last {
            control.check()?;
            pass(end, &mut to_end);
            while earlier > 0 && start < end && cases(end) - cases(start) >= min_size {
                pass(start, &mut to_start);
                if cases(start) >= min_size {
                    let before = fewer(&gains, start);
                    (0..classes).for_each(|class| {
                        leads[class] = leads[class].max(before - to_start[class])
                    });
                }
                start += 1;
            }
            let with_class = (0..classes).map(|class| leads[class] + to_end[class]);
            gains[end * leaves + earlier] = with_class.fold(fewer(&gains, end), f64::max);
        }
    }
    for (step, gains) in gains.chunks_exact_mut(leaves).enumerate() {
        let ceiling = (totals(step).ceiling - totals(0).ceiling).abs();
        gains.iter_mut().for_each(|gain| *gain = ceiling - *gain);
    }
    Ok(gains)
}
