//! Medians, quantiles and other order statistics, which are found without a full sort.

use rayon::prelude::*;

use crate::random::Stream;
use crate::work;

/// Returns an integer key that sorts in the same order as the float `value`. Integers compare
/// faster.
#[inline]
pub fn sortable(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// Returns the value that would stand at position `rank`, counted from 0, if `values` were sorted.
/// Reorders `values`.
pub fn nth(values: &mut [f64], rank: usize) -> f64 {
    work::scalar(2 * values.len());
    *values.select_nth_unstable_by_key(rank, |&value| sortable(value)).1
}

/// Returns the value that would stand at position `rank`, counted from 0, if `values` were sorted.
/// This is a faster `nth` for values that are never negative. Reorders `values`.
pub fn nth_size(values: &mut [f64], rank: usize) -> f64 {
    work::scalar(2 * values.len());
    *values.select_nth_unstable_by_key(rank, |value| value.to_bits()).1
}

/// The median of all but the `skipped` smallest values. Reorders `values`.
pub fn upper_median(values: &mut [f64], skipped: usize) -> f64 {
    let count = values.len() - skipped;
    let rank = skipped + count / 2;
    let upper = nth(values, rank);
    if count % 2 == 1 {
        return upper;
    }
    upper.midpoint(values[..rank].iter().copied().fold(f64::NEG_INFINITY, f64::max))
}

pub fn median(values: &mut [f64]) -> f64 {
    upper_median(values, 0)
}

/// A value with its weight and the row that it came from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Weighted {
    pub value: f64,
    pub weight: f64,
    pub row: usize,
}

/// Returns the item of lowest value at which the cumulative weight, in rising order of value,
/// reaches `target`. Returns `None` if the total weight falls short. Reorders `items`.
pub fn weighted_quantile(mut items: &mut [Weighted], mut target: f64) -> Option<Weighted> {
    work::scalar(4 * items.len());
    let mut lowest = None;
    while !items.is_empty() {
        let middle = items.len() / 2;
        let (below, &mut item, above) =
            items.select_nth_unstable_by_key(middle, |item| sortable(item.value));
        let weight = below.iter().map(|item| item.weight).sum::<f64>() + item.weight;
        if weight >= target {
            lowest = Some(item);
            items = below;
        } else {
            target -= weight;
            items = above;
        }
    }
    lowest
}

/// Returns the median absolute value of many residuals, by ordering only those near the median of a
/// sample. Returns `None` if the residuals are few, or if the true median is not near the sample's.
fn bracketed_median_size(residuals: &[f64]) -> Option<f64> {
    const SAMPLE: usize = 4096;
    /// Four standard errors of the sample median's rank.
    const MARGIN: usize = 128;
    let count = Some(residuals.len()).filter(|&count| count > 8 * SAMPLE)?;
    let mut stream = Stream::new(0, 0);
    let mut sample: Vec<_> = (0..SAMPLE).map(|_| residuals[stream.below(count)].abs()).collect();
    let [low, high] =
        [SAMPLE / 2 - MARGIN, SAMPLE / 2 + MARGIN].map(|rank| nth_size(&mut sample, rank));
    work::scalar(count);
    let parts = residuals.par_chunks(SAMPLE).map(|part| {
        let mut below = 0;
        let mut near = [0.0; SAMPLE];
        let mut near_count = 0;
        for size in part.iter().map(|residual| residual.abs()) {
            near[near_count] = size;
            below += usize::from(size < low);
            near_count += usize::from((low <= size) & (size <= high));
        }
        (below, near[..near_count].to_vec())
    });
    let (below, near): (Vec<usize>, Vec<_>) = parts.unzip();
    let below = below.iter().sum::<usize>();
    let mut near = near.concat();
    let [lower, upper] = [(count - 1) / 2, count / 2].map(|rank| {
        let rank = rank.checked_sub(below).filter(|&rank| rank < near.len())?;
        Some(nth_size(&mut near, rank))
    });
    Some(lower?.midpoint(upper?))
}

/// Returns the weighted median of the absolute residuals. Whole-number weights act as repeated
/// rows. `spare` is scratch space.
pub fn median_size(residuals: &[f64], weights: Option<&[f64]>, spare: &mut Vec<f64>) -> f64 {
    let Some(weights) = weights else {
        if let Some(median) = bracketed_median_size(residuals) {
            return median;
        }
        spare.clear();
        spare.extend(residuals.iter().map(|residual| residual.abs()));
        return median(spare);
    };
    let mut items: Vec<_> = (0..residuals.len())
        .map(|row| Weighted { value: residuals[row].abs(), weight: weights[row], row })
        .collect();
    let half = weights.iter().sum::<f64>() / 2.0;
    let [lower, upper] = [1.0 - 1e-12, 1.0 + 1e-12]
        .map(|side| weighted_quantile(&mut items, half * side).map_or(0.0, |item| item.value));
    lower.midpoint(upper)
}
