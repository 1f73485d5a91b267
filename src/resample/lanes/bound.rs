//! A bound from above on the best rule's value, from nothing but the classes in buckets of scores.
//!
//! It is the recurrence of `search::sweep` with a bucket for each step. A rule may cut anywhere
//! within a bucket, so a cut is credited with all that the bucket's cases could gain by it. That
//! overstates ESS by about 100 points over the number of buckets. It holds for any ties and limits,
//! which only take rules away.

use fearless_simd::{Level, dispatch, f32x16, f64x2, i32x16, prelude::*, u32x16};

use super::gains::Real;
use super::kernels::Arrivals;
use super::order::Aligned;
use super::{COMPARED_CLASSES, LANES, Lanes, Weights, load, widen, with_state};
use crate::search::{Row, Search, Table};

/// The recurrence takes so many buckets through each edge at once. Buckets come in multiples of it.
pub const STRIP: usize = 8;

pub struct Bound {
    classes: usize,
    /// The weight of each class, which no permutation changes.
    totals: Vec<f64>,
    /// What all of a class's weight gains: if predicted correctly, or else under each prediction.
    gains: Vec<f64>,
    /// For each kind of cut, the most that all of each class's weight gains by it. Empty if only
    /// correct predictions gain, when a cut is credited with the gain of its new class.
    credits: Vec<f64>,
    graph: Arrivals,
    /// The kind of cut that starts each edge.
    cuts: Vec<u32>,
    /// The class that each kind of cut with a credit leads to.
    entered: Vec<usize>,
    /// Added to the sum of the gains, which for a ratio is zero at the observed value.
    shift: f64,
}

/// The weight of each class in each bucket, lane by lane.
#[derive(Default)]
pub struct Counts {
    /// Whole numbers, which are quicker to add to one by one, or else the bits of singles.
    cells: Vec<Lanes<u32>>,
    is_whole: bool,
    classes: usize,
    /// The most inexact additions that went into one cell.
    roundings: usize,
}

/// A rising map from scores to buckets, for each lane.
pub struct Buckets {
    count: usize,
    low: Lanes<f64>,
    scale: Lanes<f64>,
}

impl Bound {
    /// For permutations of a table of one sample, whose best rule has the value `observed`.
    pub fn new(search: &Search, table: &Table, observed: f64) -> Self {
        let (classes, graph) = (search.classes, search.graph(table));
        let totals: Vec<f64> = table.totals.iter().map(|total| total.weight()).collect();
        let per_weight = search.objective.per_weight(table, 1.0 - observed);
        let arrivals = Arrivals::new(&graph);
        let (mut gains, mut credits, mut entered) = (Vec::new(), Vec::new(), Vec::new());
        let mut cuts: Vec<u32> = arrivals.edges.iter().map(|edge| edge.1).collect();
        if search.objective.is_diagonal() {
            gains.extend(per_weight.iter().zip(&totals).map(|(gain, total)| gain * total));
        } else {
            let gain = |actual: usize, predicted: usize| {
                per_weight[actual * classes + predicted] * totals[actual]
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
                entered.push(class);
            };
            if graph.is_free {
                (0..classes).for_each(|class| credit(class, graph.predecessors(class)));
            } else {
                for (number, &(from, class)) in arrivals.edges.iter().enumerate() {
                    let before = graph.edges.iter().filter(|edge| edge.to == from as usize);
                    credit(class as usize, before.map(|edge| edge.class).collect());
                    cuts[number] = number as u32;
                }
            }
        }
        let shift = if search.objective.is_ratio() { observed } else { 0.0 };
        Self { classes, totals, gains, credits, graph: arrivals, cuts, entered, shift }
    }

    /// Rough nanoseconds for one bucket of one lane.
    pub fn cost(&self) -> f64 {
        (if self.classes <= 100 { 0.1 } else { 0.6 }) * self.classes as f64
            + 0.03 * self.cuts.len() as f64
            + 0.02 * (self.gains.len() + self.credits.len()) as f64
    }

    /// The bound in each lane, with room for the rounding of single precision.
    pub fn of_lanes(&self, level: Level, counts: &Counts) -> Lanes<f64> {
        let (classes, buckets) = (self.classes, counts.cells.len() / self.classes);
        let values = dispatch!(level, simd => {
            let zero = f32x16::splat(simd, 0.0);
            let mut scales = vec![zero; classes];
            // Weights may be right only up to a factor for each class, so their sums are not known.
            let is_summed = counts.roundings > 0;
            for bucket in counts.cells.chunks_exact(classes).filter(|_| is_summed) {
                for (sum, &cell) in scales.iter_mut().zip(bucket) {
                    *sum += counts.read(simd, cell);
                }
            }
            for (scale, &total) in scales.iter_mut().zip(&self.totals) {
                let sum = if is_summed { *scale } else { f32x16::splat(simd, total as f32) };
                *scale = sum.simd_gt(zero).select(f32x16::splat(simd, 1.0) / sum, zero);
            }
            self.sweep::<_, f32x16<_>>(simd, buckets, #[inline(always)] |first, shares| {
                let cells = &counts.cells[first * classes..][..STRIP * classes];
                for (class, (shares, &scale)) in shares.iter_mut().zip(&scales).enumerate() {
                    for (at, share) in shares.iter_mut().enumerate() {
                        *share = counts.read(simd, cells[at * classes + class]) * scale;
                    }
                }
            }).to_array()
        });
        values.map(|value| {
            self.loosened(value.into(), f32::EPSILON.into(), counts.roundings + buckets)
        })
    }

    /// The bound for one permutation, from the rows in each of its buckets.
    pub fn of_rows<I: Iterator<Item = Row>>(
        &self,
        level: Level,
        buckets: usize,
        rows: impl Fn(usize) -> I,
    ) -> f64 {
        let value = dispatch!(level, simd => {
            self.sweep::<_, f64x2<_>>(simd, buckets, #[inline(always)] |first, shares| {
                shares.fill([f64x2::splat(simd, 0.0); STRIP]);
                for (at, bucket) in (first..first + STRIP).enumerate() {
                    for row in rows(bucket) {
                        let class = usize::from(row.class);
                        shares[class][at] += row.weight * row.cases as f64 / self.totals[class];
                    }
                }
            })[0]
        });
        self.loosened(value, f64::EPSILON, buckets + 4096)
    }

    fn loosened(&self, value: f64, rounding: f64, steps: usize) -> f64 {
        value
            + self.shift
            + rounding * (2 * steps + 4 * self.classes + 16) as f64 * (value.abs() + 4.0)
    }

    /// `fill` gives the share of each class's weight that lies in each bucket of a strip.
    #[inline(always)]
    fn sweep<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        simd: S,
        buckets: usize,
        mut fill: impl FnMut(usize, &mut [[V; STRIP]]),
    ) -> V {
        let (zero, unreached) =
            (V::splat(simd, Real::of(0.0)), V::splat(simd, Real::of(f64::NEG_INFINITY)));
        let (classes, edges) = (self.classes, &self.graph.edges);
        let narrow = |values: &[f64]| {
            values.iter().map(|&value| Real::of(value)).collect::<Vec<V::Element>>()
        };
        let (gain_rows, credit_rows) = (narrow(&self.gains), narrow(&self.credits));
        // For each bucket of a strip: the shares in it, and under each prediction the gain of all
        // the buckets so far. A segment gains the difference of two such sums.
        let (mut shares, mut sums) = (vec![[zero; STRIP]; classes], vec![[zero; STRIP]; classes]);
        // What a segment starts with after each kind of cut: its credit, less the sum so far.
        let mut starts = vec![[zero; STRIP]; (credit_rows.len() / classes).max(classes)];
        let mut best_start: Vec<V> =
            edges.iter().map(|edge| if edge.0 == 0 { zero } else { unreached }).collect();
        let mut reach = vec![[unreached; STRIP]; self.graph.counts.len() + 1];
        for first in (0..buckets).step_by(STRIP) {
            fill(first, &mut shares);
            for (class, sums) in sums.iter_mut().enumerate() {
                let gains = match credit_rows.is_empty() {
                    true => combine(zero, &shares[class..=class], &gain_rows[class..]),
                    false => combine(zero, &shares, &gain_rows[class * classes..]),
                };
                let mut sum = sums[STRIP - 1];
                for at in 0..STRIP {
                    starts[class][at] = -sum;
                    sum += gains[at];
                    sums[at] = sum;
                }
            }
            for ((starts, row), &class) in
                starts.iter_mut().zip(credit_rows.chunks_exact(classes)).zip(&self.entered)
            {
                let (credits, sums) = (combine(zero, &shares, row), &sums[class]);
                for at in 0..STRIP {
                    starts[at] = credits[at] - sums[at];
                }
            }
            let mut arriving = best_start.iter_mut().zip(edges.iter().zip(&self.cuts));
            for (to, &count) in (1..).zip(&self.graph.counts) {
                let mut arrived = [unreached; STRIP];
                for (best, (&(from, class), &cut)) in arriving.by_ref().take(count) {
                    let (before, starts, sums) =
                        (&reach[from as usize], &starts[cut as usize], &sums[class as usize]);
                    let mut start = *best;
                    for at in 0..STRIP {
                        start = start.max(before[at] + starts[at]);
                        arrived[at] = arrived[at].max(start + sums[at]);
                    }
                    *best = start;
                }
                reach[to] = arrived;
            }
        }
        reach[reach.len() - 1][STRIP - 1]
    }
}

/// The sum of the `shares` times their `factors`.
#[inline(always)]
fn combine<S: Simd, V: SimdFloat<S>>(
    zero: V,
    shares: &[[V; STRIP]],
    factors: &[V::Element],
) -> [V; STRIP] {
    let mut sums = [zero; STRIP];
    for (shares, &factor) in shares.iter().zip(factors) {
        for at in 0..STRIP {
            sums[at] += shares[at] * factor;
        }
    }
    sums
}

impl Buckets {
    /// Equal steps over the bulk of the scores, as a few of them show it.
    pub fn spanning(level: Level, scores: &[Aligned], count: usize) -> Self {
        let (mut centre, mut reach, each) = ([0.0; LANES], [0.0; LANES], 1.0 / scores.len() as f64);
        dispatch!(level, _ => {
            for row in scores {
                (0..LANES).for_each(|lane| centre[lane] += each * row.0[lane]);
            }
            for row in scores {
                (0..LANES).for_each(|lane| reach[lane] += 3.0 * each * (row.0[lane] - centre[lane]).abs());
            }
        });
        let scale =
            reach.map(|reach| if reach > 1e-200 { count as f64 / (2.0 * reach) } else { 0.0 });
        Self { count, low: std::array::from_fn(|lane| centre[lane] - reach[lane]), scale }
    }
}

impl Counts {
    pub fn clear(&mut self, buckets: usize, classes: usize) {
        self.cells.clear();
        self.cells.resize(buckets * classes, [0; LANES]);
        (self.classes, self.roundings, self.is_whole) = (classes, 0, false);
    }

    #[inline(always)]
    fn read<S: Simd>(&self, simd: S, cell: Lanes<u32>) -> f32x16<S> {
        let bits = u32x16::load_array(simd, cell);
        if self.is_whole { bits.cast_signed().to_float() } else { f32x16::from_bits(bits) }
    }

    /// Counts cases that are in order of score into buckets of equal size.
    pub fn add_sorted(
        &mut self,
        level: Level,
        labels: &[Lanes<u16>],
        weights: Weights,
        weight_scale: f64,
    ) {
        let (classes, buckets) = (self.classes, self.cells.len() / self.classes);
        let size = labels.len().div_ceil(buckets);
        self.roundings = if matches!(weights, Weights::Equal) && size < 1 << 24 { 0 } else { size };
        let cells = &mut self.cells[..];
        dispatch!(level, simd => {
                    let zero = f32x16::splat(simd, 0.0);
                    if classes > COMPARED_CLASSES {
                        for (case, labels) in labels.iter().enumerate() {
                            let own = &mut cells[case / size * classes..];
                            let added = single(simd, weights, case, weight_scale);
        (0..LANES).for_each(|lane| add(&mut own[usize::from(labels[lane])][lane], added[lane]));
                        }
                        return;
                    }
                    with_state!(simd, sums = [zero; classes], {
                        for (bucket, (labels, cells)) in labels.chunks(size).zip(cells.chunks_mut(classes)).enumerate() {
                            sums.fill(zero);
                            for (case, labels) in (bucket * size..).zip(labels) {
                                let (label, weight) = (widen(simd, labels), single(simd, weights, case, weight_scale));
                                for (class, sum) in (0u32..).zip(sums.iter_mut()) {
                                    *sum = label.simd_eq(class).select(*sum + weight, *sum);
                                }
                            }
                            for (cell, sum) in cells.iter_mut().zip(sums.iter()) {
                                *cell = sum.to_bits().to_array();
                            }
                        }
                    })
                });
    }

    /// Counts the cases from `first` on by their scores. Rounding never lowers the bucket of a
    /// higher score, which is all that the bound asks of buckets.
    pub fn add_scored(
        &mut self,
        level: Level,
        (buckets, scores): (&Buckets, &[Aligned]),
        first: usize,
        labels: &[Lanes<u16>],
        (weights, weight_scale): (Weights, f64),
    ) {
        self.is_whole = matches!(weights, Weights::Equal);
        self.roundings += if self.is_whole { 0 } else { scores.len() };
        let (classes, cells) = (self.classes as u32, self.cells.as_flattened_mut());
        dispatch!(level, simd => {
                    let (low, scale) = (load(simd, &buckets.low), load(simd, &buckets.scale));
                    let (zero, last) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, (buckets.count - 1) as f32));
                    // Vectors find the cells of a few rows, and then a plain loop adds to them.
                    let lanes = u32x16::from_fn(simd, |lane| lane as u32);
                    let mut places = [[0; LANES]; 32];
                    for (start, scores) in (first..).step_by(places.len()).zip(scores.chunks(places.len())) {
                        for ((place, scores), labels) in places.iter_mut().zip(scores).zip(&labels[start..]) {
                            let scores = load(simd, &scores.0);
                            let steps = simd.narrow_f64x8((scores[0] - low[0]) * scale[0], (scores[1] - low[1]) * scale[1]);
                            let bucket: i32x16<_> = steps.max(zero).min(last).to_int();
                            *place = (((bucket.cast_unsigned() * classes + widen(simd, labels)) << 4) + lanes).to_array();
                        }
                        let places = &places[..scores.len()];
        if matches!(weights, Weights::Equal) {
            for places in places {
                places.iter().for_each(|&place| cells[place as usize] += 1);
            }
            continue;
        }
        for (case, places) in (start..).zip(places) {
            let added = single(simd, weights, case, weight_scale).to_array();
            places.iter().zip(added).for_each(|(&place, weight)| add(&mut cells[place as usize], weight));
        }
                    }
                });
    }
}

#[inline(always)]
fn add(cell: &mut u32, weight: f32) {
    *cell = (f32::from_bits(*cell) + weight).to_bits();
}

/// One case's weights in single precision.
#[inline(always)]
fn single<S: Simd>(simd: S, weights: Weights, case: usize, scale: f64) -> f32x16<S> {
    match weights {
        Weights::Equal => f32x16::splat(simd, 1.0),
        Weights::Shared(weights) => f32x16::splat(simd, weights[case] as f32),
        Weights::ByLane(weights) => {
            let [low, high] = load(simd, &weights[case]);
            simd.narrow_f64x8(low * scale, high * scale)
        }
    }
}
