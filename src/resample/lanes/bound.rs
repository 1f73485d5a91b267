//! Upper and lower bounds on the value of a permutation's best rule. They need only the amount of
//! each class in each bucket, which is a range of neighbouring scores.
//!
//! From above: a rule may cut anywhere within a bucket, so a cut is credited with all that the
//! bucket's cases could gain by it. That overstates ESS by about 100 points over the number of
//! buckets. It holds for any ties and limits, which only take rules away.
//!
//! From below: the best rule that cuts only between buckets.

use fearless_simd::{Level, dispatch, f32x16, f64x2, mask32x16, prelude::*, u32x16};

use super::batch::Real;
use super::counts::Counts;
use super::recurrence::{Arrivals, Recurrence, STRIP, Strip};
use super::{LANES, Lanes};
use crate::search::table::Total;
use crate::search::{Row, Search, Table};

/// Bounds the value of a permutation's best rule from above and below, given the amount of each
/// class in each bucket (a range of neighbouring scores).
pub struct Bound {
    classes: usize,
    /// The observed cases of each class, and the weight that it keeps in every permutation.
    totals: Vec<Total>,
    /// What the whole weight of each class adds to a rule's value. There is one entry for each
    /// class if only correct predictions gain. Otherwise there is a row for each predicted class,
    /// with a column for each actual class.
    gains: Vec<f64>,
    /// For each kind of cut and each actual class, the most that the class's whole weight gains by
    /// lying above the cut and not below it. If the class order is free, a kind is the class that
    /// the cut starts, and otherwise it is an edge of the graph. The list is empty if only correct
    /// predictions gain, when a cut is credited with the gain of its new class.
    credits: Vec<f64>,
    graph: Arrivals,
    /// For each class, the largest absolute gain of its whole weight under any prediction.
    largest: Vec<f64>,
    /// The most by which a rule's running gain can exceed its final value in absolute size, which
    /// bears on the rounding error.
    swing: f64,
    /// A constant that turns a sum of gains into a rule's value. It is the observed value for a
    /// ratio such as kappa, whose sum is zero at that value, and otherwise zero.
    shift: f64,
}

/// The `Counts` of sixteen permutations, ready for `Bound`. `factors` turn a count into a share of
/// its class's total, and `doubts` is the most that the rounding of weights can move a rule's value
/// in each permutation.
pub struct Counted<'a> {
    counts: &'a Counts,
    factors: Vec<Lanes<f32>>,
    doubts: Lanes<f64>,
    /// The most that the rounding of weights can move any class's share of a range of buckets.
    pub share_error: f64,
}

impl Bound {
    /// Prepares bounds for permutations of a table of one sample, whose best rule has the value
    /// `observed`.
    pub fn new(search: &Search, table: &Table, observed: f64) -> Self {
        let classes = search.classes;
        let graph = search.graph(table);
        let totals = table.totals.clone();
        let per_weight = search.objective.per_weight(table, 1.0 - observed);
        let mut gains = Vec::new();
        let mut credits = Vec::new();
        let arrivals = Arrivals::new(&graph);
        if search.objective.is_diagonal() {
            gains.extend(per_weight.iter().zip(&totals).map(|(gain, total)| gain * total.weight()));
        } else {
            let gain = |actual: usize, predicted: usize| {
                per_weight[actual * classes + predicted] * totals[actual].weight()
            };
            gains.extend((0..classes * classes).map(|at| gain(at % classes, at / classes)));
            let mut credit = |class: usize, before: Vec<usize>| {
                let most = |actual| {
                    before
                        .iter()
                        .map(|&old| gain(actual, class) - gain(actual, old))
                        .fold(0.0, f64::max)
                };
                credits.extend((0..classes).map(most));
            };
            if graph.is_free {
                (0..classes).for_each(|class| credit(class, graph.predecessors(class)));
            } else {
                for arrival in &arrivals.edges {
                    let before = graph.edges.iter().filter(|edge| edge.to == arrival.from as usize);
                    credit(arrival.class as usize, before.map(|edge| edge.class).collect());
                }
            }
        }
        let largest = |class: usize| {
            gains[class..].iter().step_by(classes).fold(0.0, |most: f64, gain| most.max(gain.abs()))
        };
        let largest: Vec<f64> = (0..classes).map(largest).collect();
        let swing = if credits.is_empty() { 0.0 } else { 2.0 * largest.iter().sum::<f64>() };
        let shift = if search.objective.is_ratio() { observed } else { 0.0 };
        Self { classes, totals, gains, credits, graph: arrivals, largest, swing, shift }
    }

    /// Returns the rough time in nanoseconds that one bound, upper or lower, takes for one bucket
    /// of one permutation.
    pub fn cost(&self) -> f64 {
        (if self.classes <= 50 { 0.065 } else { 0.2 }) * self.classes as f64
            + 0.026 * self.graph.edges.len() as f64
            + 0.01 * (self.gains.len() + self.credits.len()) as f64
    }

    /// Returns an upper bound on the value of the best rule in each of sixteen permutations.
    pub fn above(&self, level: Level, counted: &Counted) -> Lanes<f64> {
        let counts = counted.counts;
        let buckets = counted.counts.gates.len();
        let values = dispatch!(level, simd => {
            if self.credits.is_empty() && self.graph.is_chain {
                self.along_chain(simd, counted, counts.is_blurred).to_array()
            } else {
                self.sweep(simd, buckets, counts.is_blurred, #[inline(always)] |first, class| {
                    counted.shares(simd, first, class)
                }).to_array()
            }
        });
        std::array::from_fn(|lane| {
            let value = f64::from(values[lane]);
            value + self.shift + self.slack::<f32>(value, buckets) + counted.doubts[lane]
        })
    }

    /// Returns a lower bound on the value of the best rule in each of sixteen permutations. It
    /// holds only for searches with no least segment size. `degenerate` allows empty segments.
    pub fn below(&self, level: Level, counted: &Counted, degenerate: bool) -> Lanes<f64> {
        let counts = counted.counts;
        let values = dispatch!(level, simd => {
            let zero = f32x16::splat(simd, 0.0);
            let none = f32x16::splat(simd, f32::NEG_INFINITY);
            let mut recurrence = Recurrence::new(simd, &self.graph, degenerate, STRIP);
            let mut strips = vec![[zero; STRIP]; 2 * self.classes];
            let (shares, gains) = strips.split_at_mut(self.classes);
            let mut best = none;
            for (first, gates) in (0..).step_by(STRIP).zip(counts.gates.as_chunks::<STRIP>().0) {
                let mut held = [zero; STRIP];
                for (class, shares) in shares.iter_mut().enumerate() {
                    *shares = counted.shares(simd, first, class);
                    for at in 0..STRIP {
                        held[at] += shares[at];
                    }
                }
                self.fill_gains(shares, gains);
                // A cut follows only a bucket with cases, so that no segment is empty.
                let mut barriers = [zero; STRIP];
                for at in 0..STRIP {
                    let is_open = mask32x16::from_bitmask(simd, gates[at].into());
                    barriers[at] = (is_open & held[at].simd_gt(zero)).select(zero, none);
                }
                let ended = recurrence.cut_between(gains, barriers);
                for at in 0..STRIP {
                    best = held[at].simd_gt(zero).select(ended[at], best);
                }
            }
            best.to_array()
        });
        std::array::from_fn(|lane| {
            let value = f64::from(values[lane]);
            value + self.shift - self.slack::<f32>(value, counts.gates.len()) - counted.doubts[lane]
        })
    }

    /// Returns an upper bound on the value of one permutation's best rule. Given the number of a
    /// bucket, counted from the lowest scores, `rows` yields the rows in it.
    pub fn above_rows<I: Iterator<Item = Row>>(
        &self,
        level: Level,
        buckets: usize,
        rows: impl Fn(usize) -> I,
    ) -> f64 {
        let mut shares = vec![0.0; self.classes * buckets];
        for bucket in 0..buckets {
            for Row { class, weight, cases, .. } in rows(bucket) {
                let total = self.totals[usize::from(class)].weight();
                shares[usize::from(class) * buckets + bucket] += weight * cases as f64 / total;
            }
        }
        let value = dispatch!(level, simd => {
            self.sweep(simd, buckets, false, #[inline(always)] |first, class| {
                let shares = &shares[class * buckets + first..][..STRIP];
                std::array::from_fn(|at| f64x2::splat(simd, shares[at]))
            })[0]
        });
        value + self.shift + self.slack::<f64>(value, buckets + 4096)
    }

    /// Returns the most that rounding in precision `R` can move a rule's `value` in so many steps
    /// of the recurrence.
    fn slack<R: Real>(&self, value: f64, steps: usize) -> f64 {
        let rounding = 0.51 / R::WHOLE.wide();
        (steps + 8 * self.classes + 16) as f64 * rounding * (value.abs() + self.swing)
    }

    pub fn counted<'a>(&self, level: Level, counts: &'a Counts) -> Counted<'a> {
        let mut sums: Vec<_> =
            self.totals.iter().map(|total| [total.cases as u32; LANES]).collect();
        let mut doubts = [0.0; LANES];
        if counts.is_weighted || !counts.most_cases.is_empty() {
            dispatch!(level, simd => for (class, sum) in sums.iter_mut().enumerate() {
                let mut total = u32x16::splat(simd, 0);
                for bucket in 0..counts.gates.len() {
                    total += u32x16::load_array(simd, counts.cells[bucket * self.classes + class]);
                }
                *sum = total.to_array();
            });
        }
        let mut share_error = 0.0;
        if counts.is_weighted {
            for (class, (sums, largest)) in sums.iter().zip(&self.largest).enumerate() {
                let cases = counts.most_cases.get(class).unwrap_or(&self.totals[class].cases);
                // Rounding up moved at most this share of the class, which gains or loses by it.
                let moved = |sum: u32| *cases as f64 / f64::from(sum.max(1)) + 2e-7;
                (0..LANES).for_each(|lane| doubts[lane] += 2.0 * largest * moved(sums[lane]));
                let held = sums.iter().filter(|&&sum| sum > 0);
                share_error = held.map(|&sum| moved(sum)).fold(share_error, f64::max);
            }
        }
        let factors = sums.iter().map(|sums| sums.map(|sum| 1.0 / sum.max(1) as f32)).collect();
        Counted { counts, factors, doubts, share_error }
    }

    /// Runs the recurrence over all the buckets, and returns the upper bound before any allowance
    /// for rounding. `shares(first, class)` gives the share of the class's weight in each of
    /// `STRIP` buckets from `first` on. If the buckets are blurred (filled from inexact scores), a
    /// cut may split two neighbours, and is credited with both.
    #[inline(always)]
    fn sweep<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        simd: S,
        buckets: usize,
        is_blurred: bool,
        shares: impl Fn(usize, usize) -> Strip<V>,
    ) -> V {
        let zero = V::splat(simd, Real::of(0.0));
        let classes = self.classes;
        let mut recurrence = Recurrence::new(simd, &self.graph, false, STRIP);
        let mut best = zero;
        let is_by_class = self.graph.is_free || self.credits.is_empty();
        let kinds = if is_by_class { classes } else { self.graph.edges.len() };
        // For each kind of cut, its credit in the bucket before.
        let mut last = vec![zero; kinds];
        let mut strips = vec![[zero; STRIP]; 2 * classes + kinds];
        for first in (0..buckets).step_by(STRIP) {
            let (strip_shares, rest) = strips.split_at_mut(classes);
            let (gains, credits) = rest.split_at_mut(classes);
            for (class, class_shares) in strip_shares.iter_mut().enumerate() {
                *class_shares = shares(first, class);
            }
            self.fill_gains(strip_shares, gains);
            for (kind, (credits, before)) in credits.iter_mut().zip(&mut last).enumerate() {
                *credits = match self.credits.is_empty() {
                    true => gains[kind],
                    false => combine(strip_shares, &self.credits[kind * classes..]),
                };
                for credit in credits.iter_mut().filter(|_| is_blurred) {
                    *credit += std::mem::replace(before, *credit);
                }
            }
            best = recurrence.cut_within(
                #[inline(always)]
                |number, edge| {
                    let class = edge.class as usize;
                    (gains[class], credits[if is_by_class { class } else { number }])
                },
            )[STRIP - 1];
        }
        best
    }

    /// Returns what `sweep` returns, faster, for one class order in which only correct predictions
    /// gain. The classes of a bucket can then be worked on while those of the bucket before are
    /// still being added.
    #[inline(always)]
    fn along_chain<S: Simd>(&self, simd: S, counted: &Counted, is_blurred: bool) -> f32x16<S> {
        let zero = f32x16::splat(simd, 0.0);
        let none = f32x16::splat(simd, f32::NEG_INFINITY);
        // For each segment: what a count gains, the best gain so far, and that of the last bucket.
        let mut stages = vec![[none, none, zero]; self.graph.edges.len()];
        for (stage, edge) in stages.iter_mut().zip(&self.graph.edges) {
            let class = edge.class as usize;
            stage[0] = f32x16::load_array(simd, counted.factors[class]) * self.gains[class] as f32;
        }
        stages[0][1] = zero;
        for pair in counted.counts.cells.chunks_exact(2 * self.classes) {
            let buckets = pair.split_at(self.classes);
            let mut lower = [none; 2];
            for ([factor, best, last], edge) in stages.iter_mut().zip(&self.graph.edges) {
                for (lower, cells) in lower.iter_mut().zip([buckets.0, buckets.1]) {
                    let gain = as_single(simd, cells[edge.class as usize]) * *factor;
                    *lower = (*best + gain).max(*lower + (gain + *last));
                    *best = *lower;
                    *last = if is_blurred { gain } else { zero };
                }
            }
        }
        stages[stages.len() - 1][1]
    }

    /// Writes to `gains` what predicting each class gains in each of `STRIP` buckets, given each
    /// actual class's `shares` of its weight in those buckets.
    #[inline(always)]
    fn fill_gains<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        shares: &[Strip<V>],
        gains: &mut [Strip<V>],
    ) {
        for (class, gains) in gains.iter_mut().enumerate() {
            *gains = match self.credits.is_empty() {
                true => scaled(shares[class], self.gains[class]),
                false => combine(shares, &self.gains[class * self.classes..]),
            };
        }
    }
}

impl Counted<'_> {
    #[inline(always)]
    fn shares<S: Simd>(&self, simd: S, first: usize, class: usize) -> Strip<f32x16<S>> {
        let classes = self.factors.len();
        let factor = f32x16::load_array(simd, self.factors[class]);
        let cells = &self.counts.cells[first * classes + class..];
        let mut shares = [factor; STRIP];
        for at in (0..STRIP).rev() {
            shares[at] *= as_single(simd, cells[at * classes]);
        }
        shares
    }
}

#[inline(always)]
fn as_single<S: Simd>(simd: S, cell: Lanes<u32>) -> f32x16<S> {
    u32x16::load_array(simd, cell).cast_signed().to_float()
}

#[inline(always)]
fn scaled<S: Simd, V: SimdFloat<S, Element: Real>>(mut shares: Strip<V>, factor: f64) -> Strip<V> {
    for share in &mut shares {
        *share *= V::Element::of(factor);
    }
    shares
}

/// Returns, for each of `STRIP` buckets, the sum over the classes of the class's share times its
/// factor.
#[inline(always)]
fn combine<S: Simd, V: SimdFloat<S, Element: Real>>(
    shares: &[Strip<V>],
    factors: &[f64],
) -> Strip<V> {
    let mut sums = scaled(shares[0], factors[0]);
    for (shares, &factor) in shares[1..].iter().zip(&factors[1..]) {
        for at in 0..STRIP {
            sums[at] = shares[at].mul_add_precise(V::Element::of(factor), sums[at]);
        }
    }
    sums
}
