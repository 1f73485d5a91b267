//! A bound from above on the best rule's value, from nothing but the classes in buckets of scores.
//!
//! It is the recurrence of `search::sweep` with a bucket for each step. A rule may cut anywhere
//! within a bucket, so a cut is credited with all that the bucket's cases could gain by it. That
//! overstates ESS by about 100 points over the number of buckets. It holds for any ties and limits,
//! which only take rules away.

use fearless_simd::{Level, dispatch, f32x16, f64x2, prelude::*, u32x16};

use super::gains::Real;
use super::kernels::Arrivals;
use super::order::Aligned;
use super::{LANES, Lanes, Weights, load, widen, with_state};
use crate::search::{Row, Search, Table};

/// With more classes than this, a comparison for each costs more than counting lane by lane.
const COMPARED_CLASSES: usize = 10;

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
    /// Added to the sum of the gains, which for a ratio is zero at the observed value.
    shift: f64,
}

/// The weight of each class in each bucket, lane by lane.
#[derive(Default)]
pub struct Counts {
    cells: Vec<Lanes<f32>>,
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
        let (mut gains, mut credits) = (Vec::new(), Vec::new());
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
        Self { classes, totals, gains, credits, graph: arrivals, cuts, shift }
    }

    /// Rough nanoseconds for one bucket of one lane.
    pub fn cost(&self) -> f64 {
        0.15 * self.classes as f64
            + 0.05 * self.cuts.len() as f64
            + 0.02 * (self.gains.len() + self.credits.len()) as f64
    }

    /// The bound in each lane, with room for the rounding of single precision.
    pub fn of_lanes(&self, level: Level, counts: &Counts) -> Lanes<f64> {
        let (classes, buckets) = (self.classes, counts.cells.len() / self.classes);
        let values = dispatch!(level, simd => {
            let zero = f32x16::splat(simd, 0.0);
            let mut scales = vec![zero; classes];
            for bucket in counts.cells.chunks_exact(classes) {
                for (sum, &cell) in scales.iter_mut().zip(bucket) {
                    *sum += f32x16::load_array(simd, cell);
                }
            }
            for sum in &mut scales {
                *sum = sum.simd_gt(zero).select(f32x16::splat(simd, 1.0) / *sum, zero);
            }
            self.sweep::<_, f32x16<_>>(simd, buckets, #[inline(always)] |bucket, shares| {
                let cells = counts.cells[bucket * classes..].iter().zip(&scales);
                for (share, (&cell, &scale)) in shares.iter_mut().zip(cells) {
                    *share = f32x16::load_array(simd, cell) * scale;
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
            self.sweep::<_, f64x2<_>>(simd, buckets, #[inline(always)] |bucket, shares| {
                shares.fill(f64x2::splat(simd, 0.0));
                for row in rows(bucket) {
                    let class = usize::from(row.class);
                    shares[class] += row.weight * row.cases as f64 / self.totals[class];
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

    /// `fill` gives the share of each class's weight that lies in a bucket.
    #[inline(always)]
    fn sweep<S: Simd, V: SimdFloat<S, Element: Real>>(
        &self,
        simd: S,
        buckets: usize,
        mut fill: impl FnMut(usize, &mut [V]),
    ) -> V {
        let (zero, unreached) =
            (V::splat(simd, Real::of(0.0)), V::splat(simd, Real::of(f64::NEG_INFINITY)));
        let (classes, edges) = (self.classes, &self.graph.edges);
        let (mut shares, mut gains) = (vec![zero; classes], vec![zero; classes]);
        let mut credits = vec![zero; self.credits.len() / classes];
        // The best gain so far of a rule that is on each edge, and of one that is at each junction.
        let mut best: Vec<V> =
            edges.iter().map(|edge| if edge.0 == 0 { zero } else { unreached }).collect();
        let mut reach = vec![unreached; self.graph.counts.len() + 1];
        let narrow = |values: &[f64]| {
            values.iter().map(|&value| Real::of(value)).collect::<Vec<V::Element>>()
        };
        let (gain_rows, credit_rows) = (narrow(&self.gains), narrow(&self.credits));
        for bucket in 0..buckets {
            fill(bucket, &mut shares);
            if credits.is_empty() {
                for ((gain, &share), &factor) in gains.iter_mut().zip(&shares).zip(&gain_rows) {
                    *gain = share * factor;
                }
            } else {
                let rows = gain_rows.chunks_exact(classes).chain(credit_rows.chunks_exact(classes));
                for (sum, row) in gains.iter_mut().chain(&mut credits).zip(rows) {
                    *sum = zero;
                    for (&share, &factor) in shares.iter().zip(row) {
                        *sum += share * factor;
                    }
                }
            }
            let credits = if credits.is_empty() { &gains } else { &credits };
            let mut first = 0;
            for (to, &count) in (1..).zip(&self.graph.counts) {
                let (mut arrived, own) = (unreached, first..first + count);
                let arriving = edges[own.clone()].iter().zip(&self.cuts[own.clone()]);
                for (best, (&(from, class), &cut)) in best[own].iter_mut().zip(arriving) {
                    *best = (*best + gains[class as usize])
                        .max(reach[from as usize] + credits[cut as usize]);
                    arrived = arrived.max(*best);
                }
                (reach[to], first) = (arrived, first + count);
            }
        }
        reach[reach.len() - 1]
    }
}

impl Buckets {
    /// Equal steps over the bulk of the scores, as a few of them show it.
    pub fn spanning(scores: &[Aligned], count: usize) -> Self {
        let mean = |term: &dyn Fn(usize, f64) -> f64| -> Lanes<f64> {
            let mut sums = [0.0; LANES];
            scores
                .iter()
                .for_each(|row| (0..LANES).for_each(|lane| sums[lane] += term(lane, row.0[lane])));
            sums.map(|sum| sum / scores.len() as f64)
        };
        let centre = mean(&|_, score| score);
        let reach = mean(&|lane, score| 3.0 * (score - centre[lane]).abs());
        let scale =
            reach.map(|reach| if reach > 1e-200 { count as f64 / (2.0 * reach) } else { 0.0 });
        Self { count, low: std::array::from_fn(|lane| centre[lane] - reach[lane]), scale }
    }
}

impl Counts {
    pub fn clear(&mut self, buckets: usize, classes: usize) {
        self.cells.clear();
        self.cells.resize(buckets * classes, [0.0; LANES]);
        (self.classes, self.roundings) = (classes, 0);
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
                    scatter(own, widen(simd, labels), single(simd, weights, case, weight_scale));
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
                        *cell = sum.to_array();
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
        let is_exact = matches!(weights, Weights::Equal) && labels.len() < 1 << 24;
        self.roundings += if is_exact { 0 } else { scores.len() };
        let (classes, cells) = (self.classes as u32, &mut self.cells[..]);
        dispatch!(level, simd => {
            let (low, scale) = (load(simd, &buckets.low), load(simd, &buckets.scale));
            let (zero, last) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, (buckets.count - 1) as f32));
            for (case, (scores, labels)) in (first..).zip(scores.iter().zip(&labels[first..])) {
                let scores = load(simd, &scores.0);
                let place = simd.narrow_f64x8((scores[0] - low[0]) * scale[0], (scores[1] - low[1]) * scale[1]);
                let bucket: fearless_simd::i32x16<_> = place.max(zero).min(last).to_int();
                let cell = bucket.cast_unsigned() * classes + widen(simd, labels);
                scatter(cells, cell, single(simd, weights, case, weight_scale));
            }
        });
    }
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

#[inline(always)]
fn scatter<S: Simd>(cells: &mut [Lanes<f32>], cell: u32x16<S>, weight: f32x16<S>) {
    let (cell, weight) = (cell.to_array(), weight.to_array());
    for lane in 0..LANES {
        cells[cell[lane] as usize][lane] += weight[lane];
    }
}
