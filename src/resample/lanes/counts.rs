//! The weight of each class in each bucket of scores, lane by lane. It needs no sort.

use std::convert::identity;
use std::hint::black_box;

use fearless_simd::{Level, dispatch, f32x16, i32x16, prelude::*, u32x16};

use super::batch::{Batch, Weights};
use super::order::Aligned;
use super::project::RoughFit;
use super::scores::{GROUP, LanePredictors};
use super::{COMPARED_CLASSES, Gate, LANES, Lanes, OPEN, Wide, load, widen, with_state};

/// Weights are counted in whole units, rounded up, of which all cases together have about so many.
const UNITS: f64 = (1 << 30) as f64;

/// The weight of each class in each bucket of scores, for sixteen permutations.
#[derive(Default)]
pub struct Counts {
    /// A cell for each class in the first bucket, then in the second, and so on. The last cell
    /// is spare.
    pub cells: Vec<Lanes<u32>>,
    /// For each bucket, the lanes in which a cut after it is sure to split no tie.
    pub gates: Vec<Gate>,
    pub is_weighted: bool,
    /// The most cases of each class in any lane. Empty if all lanes have the observed numbers.
    pub most_cases: Vec<u64>,
    /// Whether the scores were rough, so that a cut may split two neighbouring buckets.
    pub is_blurred: bool,
}

/// A batch of permutations, with the limits on its totals that counting it needs to know.
#[derive(Clone, Copy)]
pub struct CasesToCount<'a> {
    pub batch: Batch<'a>,
    /// The most that the batch's weights add up to in any lane.
    pub weight: f64,
    /// The most cases of each class in any lane. Empty if all lanes have the observed numbers.
    pub most_cases: &'a [u64],
    pub classes: usize,
}

/// A rising map from scores to buckets, for each lane.
pub struct Spacing {
    count: usize,
    /// `scale` and `shift` bring the bulk of the scores to a mean of 0 and a deviation of about 1.
    scale: Lanes<f64>,
    shift: Lanes<f64>,
}

impl Spacing {
    /// Spaces `count` buckets to suit the scores of a few rows, which are each off by at most
    /// `errors`.
    pub fn spanning(level: Level, scores: &[Aligned], errors: Lanes<f64>, count: usize) -> Self {
        let each = 1.0 / scores.len() as f64;
        let mut centre = [0.0; LANES];
        let mut spread = [0.0; LANES];
        dispatch!(level, simd => {
            let mut sum = load(simd, &centre);
            for row in scores {
                let row = load(simd, &row.0);
                sum = [sum[0] + row[0], sum[1] + row[1]];
            }
            let mean = [sum[0] * each, sum[1] * each];
            let mut sum = load(simd, &spread);
            for row in scores {
                let row = load(simd, &row.0);
                sum = [sum[0] + (row[0] - mean[0]).abs(), sum[1] + (row[1] - mean[1]).abs()];
            }
            super::store(mean, &mut centre);
            super::store(sum, &mut spread);
        });
        // No bucket is narrower than two over their number, and each must be two errors wide.
        let scale = |lane: usize| match spread[lane] > 1e-200 {
            true => (0.8 / (each * spread[lane])).min(0.9 / (errors[lane] * count as f64)),
            false => 0.0,
        };
        let scale: Lanes<f64> = std::array::from_fn(scale);
        Self { count, scale, shift: std::array::from_fn(|lane| -centre[lane] * scale[lane]) }
    }

    #[inline(always)]
    fn standard<S: Simd>(&self, simd: S, scores: Wide<S>) -> f32x16<S> {
        let scale = load(simd, &self.scale);
        let shift = load(simd, &self.shift);
        let [low, high] = scores;
        simd.narrow_f64x8(
            low.mul_add_precise(scale[0], shift[0]),
            high.mul_add_precise(scale[1], shift[1]),
        )
    }

    /// The share of the buckets that lie beyond `z` deviations is `1 / (2 + 2z + 2z²)`. That fills
    /// them about evenly with normal scores, and leaves some for heavy tails. Rounding reverses
    /// the order in none of the steps, which is all that the bounds ask of buckets.
    #[inline(always)]
    fn bucket<S: Simd>(half: f32x16<S>, z: f32x16<S>) -> u32x16<S> {
        let beyond = half / z.abs().mul_add_precise(z.abs() + 1.0, 1.0);
        z.simd_ge(0.0).select(half + half - beyond, beyond).to_int::<i32x16<S>>().cast_unsigned()
    }

    /// Just under half the number of buckets.
    #[inline(always)]
    fn half<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::splat(simd, self.count as f32 * 0.499_999)
    }
}

impl Counts {
    fn clear(&mut self, buckets: usize, cases: CasesToCount) {
        self.cells.resize(buckets * cases.classes + 1, [0; LANES]);
        self.cells.as_flattened_mut().fill(0);
        self.gates.clear();
        cases.most_cases.clone_into(&mut self.most_cases);
        self.is_weighted = !cases.batch.weights.are_equal();
        self.is_blurred = false;
    }

    /// Counts cases that are in order of score into buckets that end at these cases.
    pub fn sorted(&mut self, level: Level, cases: CasesToCount, ends: &[usize]) {
        self.clear(ends.len(), cases);
        let CasesToCount { batch, weight, classes, .. } = cases;
        self.gates.extend(ends.iter().map(|&end| batch.gates[end - 1]));
        let buckets = ends.iter().zip(self.cells.chunks_mut(classes));
        let labels = batch.labels;
        let weights = batch.weights;
        let scale = UNITS / weight;
        let mut start = 0;
        dispatch!(level, simd => {
            if classes > COMPARED_CLASSES {
                for (&end, cells) in buckets {
                    for (case, labels) in (start..).zip(&labels[start..end]) {
                        let units = units(simd, weights, case, scale).to_array();
                        for (lane, &label) in labels.iter().enumerate() {
                            cells[usize::from(label)][lane] += units[lane];
                        }
                    }
                    start = end;
                }
                return;
            }
            let zero = u32x16::splat(simd, 0);
            with_state!(simd, sums = [zero; classes], for (&end, cells) in buckets {
                for (case, labels) in (start..).zip(&labels[start..end]) {
                    let label = widen(simd, labels);
                    let units = units(simd, weights, case, scale);
                    for (class, sum) in (0u32..).zip(sums.iter_mut()) {
                        *sum += label.simd_eq(class).select(units, zero);
                    }
                }
                for (cell, sum) in cells.iter_mut().zip(sums.iter_mut()) {
                    *cell = std::mem::replace(sum, zero).to_array();
                }
                start = end;
            })
        });
    }

    /// Counts the cases by their fitted scores. Scores within `noise` of each other may tie, so a
    /// gate closes where one lies that near above it. Without `noise` all gates are closed.
    pub fn scored(
        &mut self,
        level: Level,
        cases: CasesToCount,
        (x, coefficients): (&LanePredictors, &[Aligned]),
        (spacing, noise): (&Spacing, Option<Lanes<f64>>),
    ) {
        self.clear(spacing.count, cases);
        self.gates.resize(spacing.count, if noise.is_some() { OPEN } else { 0 });
        let cells = self.cells.as_flattened_mut();
        let gates = &mut self.gates[..];
        dispatch!(level, simd => {
            let margin = |noise: Lanes<f64>| {
                f32x16::from_fn(simd, |lane| (1.01 * noise[lane] * spacing.scale[lane]) as f32)
            };
            let guard = noise.map(|noise| (gates, margin(noise)));
            scatter(simd, cells, guard, cases, spacing.half(simd), #[inline(always)] |group| {
                let mut standard = [f32x16::splat(simd, 0.0); GROUP];
                for (z, scores) in standard.iter_mut().zip(x.group(simd, group, coefficients)) {
                    *z = spacing.standard(simd, scores);
                }
                standard
            });
        });
    }

    /// Counts the cases by scores that are computed in single precision, and marks the buckets as
    /// blurred.
    pub fn roughly(
        &mut self,
        level: Level,
        cases: CasesToCount,
        (rough, coefficients): (&RoughFit, &[Aligned]),
        spacing: &Spacing,
    ) {
        self.clear(spacing.count, cases);
        let cells = self.cells.as_flattened_mut();
        let unit = rough.weight.sqrt().recip();
        dispatch!(level, simd => {
            // A lane whose scores are useless has no scale, and all its cases share one bucket.
            let scaled = |coefficient: &Aligned| {
                f32x16::from_fn(simd, |lane| (coefficient.0[lane] * unit * spacing.scale[lane]) as f32)
            };
            let coefficients: Vec<_> = coefficients.iter().map(scaled).collect();
            let shift = f32x16::from_fn(simd, |lane| spacing.shift[lane] as f32);
            scatter(simd, cells, None, cases, spacing.half(simd), #[inline(always)] |group| {
                rough.basis.group(group, &coefficients, shift)
            });
        });
        self.gates.resize(spacing.count, 0);
        self.is_blurred = true;
    }
}

/// The lowest standardised score that could tie with `z`, allowing for rounding.
#[inline(always)]
fn lowest_tied<S: Simd>(z: f32x16<S>, margin: f32x16<S>) -> f32x16<S> {
    z - z.abs().mul_add_precise(2.0 * f32::EPSILON, margin)
}

/// Closes each lane's gates between two buckets.
#[cold]
fn close(gates: &mut [Gate], from: Lanes<u32>, to: Lanes<u32>) {
    for lane in 0..LANES {
        (from[lane]..to[lane]).for_each(|bucket| gates[bucket as usize] &= !(1 << lane));
    }
}

/// Unrolls a loop over the eight cases of a group. The compiler would not unroll so long a body.
macro_rules! each_of_group {
    ($at:ident, $body:block) => {
        each_of_group!($at, $body, 0 1 2 3 4 5 6 7)
    };
    ($at:ident, $body:block, $($number:literal)*) => {{
        $({ let $at: usize = $number; $body })*
    }};
}

/// Adds each case to its cell, given the standard scores of each group of cases. A `guard` has
/// gates to close, and the margin within which those scores may tie.
#[inline(always)]
fn scatter<S: Simd>(
    simd: S,
    cells: &mut [u32],
    mut guard: Option<(&mut [Gate], f32x16<S>)>,
    cases: CasesToCount,
    half: f32x16<S>,
    mut standard: impl FnMut(usize) -> [f32x16<S>; GROUP],
) {
    let Batch { labels, weights, .. } = cases.batch;
    let scale = UNITS / cases.weight;
    let lanes = u32x16::from_fn(simd, |lane| lane as u32);
    let stride = (cases.classes * LANES) as u32;
    let rows = labels.len();
    let (whole, rest) = labels.as_chunks();
    let mut last = [[0; LANES]; GROUP];
    last[..rest.len()].copy_from_slice(rest);
    // The additions go one by one, a group behind, while the vector units find the next cells.
    // Those for the group before the first go to a spare cell.
    let spare = lanes + (cells.len() - LANES) as u32;
    let mut places = [spare; GROUP];
    let mut amounts = [u32x16::splat(simd, 1); GROUP];
    // Lanes are read back from memory faster than they are taken out of a register.
    let (places, amounts) = black_box((&mut places, &mut amounts));
    for group in 0..rows.div_ceil(GROUP) {
        let standard = standard(group);
        let labels = whole.get(group).unwrap_or(&last);
        let margin = guard.as_ref().map(|guard| guard.1);
        let mut strays = u32x16::splat(simd, 0);
        let mut place = identity(
            #[inline(always)]
            |at: usize| {
                let bucket = Spacing::bucket(half, standard[at]);
                if let Some(margin) = margin {
                    strays |= bucket ^ Spacing::bucket(half, lowest_tied(standard[at], margin));
                }
                bucket * stride + (widen(simd, &labels[at]) << LANES.ilog2()) + lanes
            },
        );
        let case = |at: usize| (group * GROUP + at).min(rows - 1);
        match weights {
            Weights::Equal => each_of_group!(at, {
                add_shared(cells, &places[at], 1);
                places[at] = place(at);
            }),
            Weights::Shared(_) => each_of_group!(at, {
                add_shared(cells, &places[at], amounts[at][0]);
                places[at] = place(at);
                amounts[at] = units(simd, weights, case(at), scale);
            }),
            Weights::ByLane { .. } => each_of_group!(at, {
                add(cells, &places[at], &amounts[at]);
                places[at] = place(at);
                amounts[at] = units(simd, weights, case(at), scale);
            }),
        }
        if let Some((gates, margin)) = guard.as_mut().filter(|_| strays.simd_ne(0).any_true()) {
            for z in standard {
                let lowest = Spacing::bucket(half, lowest_tied(z, *margin));
                close(gates, lowest.to_array(), Spacing::bucket(half, z).to_array());
            }
        }
    }
    for (places, amounts) in places.iter().zip(&*amounts).take((rows - 1) % GROUP + 1) {
        add(cells, places, amounts);
    }
}

#[inline(always)]
fn add_shared<S: Simd>(cells: &mut [u32], places: &u32x16<S>, amount: u32) {
    places.as_slice().iter().for_each(|&place| cells[place as usize] += amount);
}

#[inline(always)]
fn add<S: Simd>(cells: &mut [u32], places: &u32x16<S>, amounts: &u32x16<S>) {
    for (&place, amount) in places.as_slice().iter().zip(amounts.as_slice()) {
        cells[place as usize] += amount;
    }
}

/// One case's weights in whole units. Each is off by at most one unit and a part in ten million.
#[inline(always)]
fn units<S: Simd>(simd: S, weights: Weights, case: usize, scale: f64) -> u32x16<S> {
    match weights {
        Weights::Equal => u32x16::splat(simd, 1),
        Weights::Shared(weights) => u32x16::splat(simd, (weights[case] * scale) as u32 + 1),
        Weights::ByLane { .. } => {
            let [low, high] = load(simd, &weights.of_case(case));
            simd.narrow_f64x8(low * scale, high * scale).to_int::<i32x16<S>>().cast_unsigned() + 1
        }
    }
}

/// Where so many buckets of about equal size end, among cases with these gates. An end moves up to
/// an open gate, if one comes before the next end.
pub fn bucket_ends(gates: &[Gate], buckets: usize) -> Vec<usize> {
    let even = |bucket: usize| (bucket * gates.len()).div_ceil(buckets).min(gates.len());
    let end = |bucket: usize| {
        (even(bucket)..even(bucket + 1)).find(|&end| gates[end - 1] == OPEN).unwrap_or(even(bucket))
    };
    (1..=buckets).map(end).collect()
}
