//! Chooses into how many buckets (ranges of scores) the cases are counted for `Bound`, by trying a
//! pilot batch of permutations. The choice bears on time, never on a verdict.

use super::verdict::Bracket;
use crate::resample::lanes::recurrence::STRIP;
use crate::resample::lanes::{LANES, Lanes};

/// The limit on buckets times classes, at which each thread holds 16 MB of counts.
const MOST_CELLS: usize = 1 << 18;

/// The settings by which a batch of permutations is counted into buckets, which are ranges of
/// neighbouring scores.
#[derive(Debug, Clone, Default)]
pub struct Buckets {
    /// The number of buckets, which is a multiple of `STRIP`.
    pub count: usize,
    /// For each bucket, the position after its last case. It is empty if the scores are refitted.
    pub ends: Vec<usize>,
    /// Whether the lower bound is computed too, when the upper bound leaves a permutation
    /// undecided. Under conditions on segments, `Windows` then gives both bounds.
    pub is_two_sided: bool,
    /// Whether the scores come from a fit in single precision.
    pub is_rough: bool,
}

/// The rough times in nanoseconds of the stages that judge one permutation, from which `choose`
/// picks the number of buckets.
pub struct BucketCosts {
    /// `counting` is the cost of fitting and counting. `bucket` is that of the work on one bucket
    /// that every batch needs, and `lower_bound` what the bound from below adds to it.
    pub counting: f64,
    pub bucket: f64,
    pub lower_bound: f64,
    pub classes: usize,
    /// The number of cases that are added to their buckets in no order, which costs cache misses.
    /// It is 0 for fixed scores, whose cases are sorted.
    pub scattered: usize,
    /// The cost of the later stages, for a permutation that the bounds leave undecided.
    pub open: f64,
}

impl BucketCosts {
    /// Returns the cost of fitting one permutation and counting it into so many buckets. The cost
    /// rises as the counts outgrow each cache.
    fn of_counting(&self, buckets: usize) -> f64 {
        let waiting = match buckets * self.classes {
            ..600 => 0.0,
            600..12_000 => 0.08,
            _ => 0.4,
        };
        self.counting + waiting * self.scattered as f64
    }

    /// Returns whether the bound from below pays, and the whole cost of a permutation, if so many
    /// `buckets` give the pilot batch these `brackets`.
    pub fn of_permutation(
        &self,
        buckets: usize,
        (brackets, bar): (Lanes<Bracket>, f64),
        is_pooled: bool,
    ) -> (bool, f64) {
        let high = share_reaching(brackets.map(|bracket| bracket.high), bar);
        let low = share_reaching(brackets.map(|bracket| bracket.low), bar);
        let batches = 1.0 - (1.0 - high).powi(LANES as i32);
        let one_sided = if is_pooled { high } else { batches } * self.open;
        let two_sided =
            batches * buckets as f64 * self.lower_bound + (high - low).max(0.0) * self.open;
        let is_two_sided = is_pooled && two_sided < one_sided;
        let first = self.of_counting(buckets) + buckets as f64 * self.bucket;
        (is_two_sided, first + if is_two_sided { two_sided } else { one_sided })
    }
}

/// Returns the number of buckets that makes a permutation cheapest to judge, whether to use the
/// lower bound too, and the cost in nanoseconds. It is `None` if no number costs less than `rival`.
///
/// `bar` is the value that a permutation has to reach. Given a number of buckets, `bounds` returns
/// the brackets of the pilot batch, or `None` if the work was interrupted. With
/// `is_pooled`, undecided permutations wait for others to fill a batch. Without it, one costs as
/// much as a whole batch.
pub fn choose(
    (cases, bar): (usize, f64),
    costs: BucketCosts,
    (mut rival, is_pooled): (f64, bool),
    mut bounds: impl FnMut(usize) -> Option<Lanes<Bracket>>,
) -> Option<(usize, bool, f64)> {
    let mut chosen = None;
    // Tells whether more buckets could still do better.
    let mut try_out = |count: usize, chosen: &mut Option<_>| {
        let counting = costs.of_counting(count);
        let one_side = count as f64 * costs.bucket;
        if count > (MOST_CELLS / costs.classes).min(cases / 2) || counting + one_side >= rival {
            return false;
        }
        let Some(brackets) = bounds(count) else { return false };
        let (is_two_sided, cost) = costs.of_permutation(count, (brackets, bar), is_pooled);
        if cost < rival {
            rival = cost;
            *chosen = Some((count, is_two_sided, cost));
        }
        true
    };
    let mut count = STRIP;
    while try_out(count, &mut chosen) {
        count *= 4;
    }
    for steps in [[(1, 2), (2, 1)], [(3, 4), (3, 2)]] {
        let (best, ..) = chosen?;
        for count in steps.map(|(times, over)| best * times / over) {
            if count % STRIP == 0 {
                try_out(count, &mut chosen);
            }
        }
    }
    chosen
}

/// The share of all permutations whose bound would reach the bar. A maximum has about Gumbel's
/// distribution. A bound of minus infinity reaches nothing, and one of infinity everything.
pub fn share_reaching(bounds: Lanes<f64>, bar: f64) -> f64 {
    let finite: Vec<f64> = bounds.into_iter().filter(|bound| bound.is_finite()).collect();
    let count = finite.len() as f64;
    let unbounded = bounds.iter().filter(|&&bound| bound == f64::INFINITY).count() as f64;
    if finite.len() < 2 {
        return (count + unbounded) / LANES as f64;
    }
    let mean = finite.iter().sum::<f64>() / count;
    let variance = finite.iter().map(|bound| (bound - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let distance = 1.28 * (bar - mean) / variance.sqrt().max(1e-9) + 0.577;
    (count * (1.0 - (-(-distance).exp()).exp()) + unbounded) / LANES as f64
}
