//! Adds up the weight of each class in each bucket (a range of neighbouring scores), for sixteen
//! permutations at once. Counting needs no sort, and its result feeds `Bound`.

use std::convert::identity;
use std::hint::black_box;

use fearless_simd::{Level, dispatch, f32x16, i32x16, prelude::*, u16x16, u32x16};

use super::batch::{Batch, Weights};
use super::order::Aligned;
use super::project::RoughFit;
use super::scores::{GROUP, LanePredictors};
use super::{COMPARED_CLASSES, Gate, LANES, Lanes, OPEN, Wide, load, widen, with_state};

/// Weights are counted in whole units, rounded up. The weights of all the cases add up to about
/// this many units.
const UNITS: f64 = (1 << 30) as f64;
/// The most classes for which `count_labels` is quicker than adding lane by lane.
const SHORT_COUNTED_CLASSES: usize = 28;

/// The weight of each class in each bucket (a range of neighbouring scores), for sixteen
/// permutations. Without weights it holds numbers of cases.
#[derive(Default)]
pub struct Counts {
    /// The amount of each class in the first bucket, then in the second, and so on. A spare cell at
    /// the end takes additions that must not count.
    pub cells: Vec<Lanes<u32>>,
    /// For each bucket, a bit mask of the permutations in which a cut after it is sure to split no
    /// tied scores.
    pub gates: Vec<Gate>,
    pub is_weighted: bool,
    /// The most cases that each class can have in any permutation. It is empty if every permutation
    /// has the observed class sizes.
    pub most_cases: Vec<u64>,
    /// Whether the cases were placed by inexact, single-precision scores, so that a cut may split
    /// two neighbouring buckets.
    pub is_blurred: bool,
}

/// A batch of sixteen permutations, with the upper limits on its total weight and class sizes that
/// `Counts` needs to know.
#[derive(Clone, Copy)]
pub struct CasesToCount<'a> {
    pub batch: Batch<'a>,
    /// The most that the batch's weights add up to in any lane.
    pub weight: f64,
    /// The most cases that each class can have in any permutation. It is empty if every permutation
    /// has the observed class sizes.
    pub most_cases: &'a [u64],
    pub classes: usize,
}

/// A map from scores to bucket numbers that never falls as scores rise, with its own centre and
/// scale for each of sixteen permutations.
pub struct Spacing {
    count: usize,
    /// `scale` and `shift` bring the bulk of the scores to a mean of 0 and a deviation of about 1.
    scale: Lanes<f64>,
    shift: Lanes<f64>,
}

impl Spacing {
    /// Returns a spacing of `count` buckets that suits the `scores` of a few sample rows. `errors`
    /// is the most that a score can be off in each permutation.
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

    /// Returns the bucket number of each standardised score `z`, where `half` is half the number of
    /// buckets.
    ///
    /// The share of the buckets that lie beyond `z` deviations is `1 / (2 + 2z + 2z²)`. That fills
    /// them about evenly with normal scores, and leaves some for heavy tails. Rounding reverses the
    /// order in none of the steps, which is all that the bounds ask of buckets.
    #[inline(always)]
    fn bucket<S: Simd>(half: f32x16<S>, z: f32x16<S>) -> u32x16<S> {
        let beyond = half / z.abs().mul_add_precise(z.abs() + 1.0, 1.0);
        z.simd_ge(0.0).select(half + half - beyond, beyond).to_int::<i32x16<S>>().cast_unsigned()
    }

    /// Returns just under half the number of buckets, so that `bucket` never gives a number past
    /// the last.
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

    /// Counts cases that are in order of score into buckets. `ends` has, for each bucket, the
    /// position after its last case.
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
            if weights.are_equal() && classes <= SHORT_COUNTED_CLASSES {
                for (&end, cells) in buckets {
                    count_labels(simd, &labels[start..end], cells);
                    start = end;
                }
                return;
            }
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

    /// Counts the cases into buckets by their fitted scores, which are `x` times each permutation's
    /// `coefficients`. Scores within `noise` of each other may tie, so `gates` forbids a cut after
    /// a bucket if a score lies that near above it. If `noise` is `None`, it forbids every cut.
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
            scatter(simd, cells, guard, cases, (spacing.half(simd), None), #[inline(always)] |group| {
                let mut standard = [f32x16::splat(simd, 0.0); GROUP];
                for (z, scores) in standard.iter_mut().zip(x.group(simd, group, coefficients)) {
                    *z = spacing.standard(simd, scores);
                }
                standard
            });
        });
    }

    /// Counts the cases into buckets by fitted scores that are computed in single precision. A case
    /// may then land in a neighbouring bucket, so this sets `is_blurred`.
    ///
    /// A search that rewards rising classes may give the `errors` of the scores instead. Each class
    /// is then moved up from the one before by over twice that error. Cases whose classes rise with
    /// their true scores stay in order, so the bound from above holds with no blur.
    pub fn roughly(
        &mut self,
        level: Level,
        cases: CasesToCount,
        (rough, coefficients): (&RoughFit, &[Aligned]),
        (spacing, errors): (&Spacing, Option<Lanes<f64>>),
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
            let lean = f32x16::from_fn(simd, |lane| match errors {
                Some(errors) if errors[lane].is_finite() => {
                    (2.5 * errors[lane] * spacing.scale[lane]) as f32
                }
                _ => 0.0,
            });
            let shift = shift - lean * (0.5 * cases.classes as f32);
            scatter(simd, cells, None, cases, (spacing.half(simd), Some(lean)), #[inline(always)] |group| {
                rough.basis.group(group, &coefficients, shift)
            });
        });
        self.gates.resize(spacing.count, 0);
        self.is_blurred = errors.is_none();
    }
}

/// Adds to each class's cell the number of `labels` that name it. It counts in 16 bits, so that a
/// vector holds twice as many lanes, and for four classes at a time.
#[inline(always)]
fn count_labels<S: Simd>(simd: S, labels: &[Lanes<u16>], cells: &mut [Lanes<u32>]) {
    let zero = u16x16::splat(simd, 0);
    for labels in labels.chunks(u16::MAX.into()) {
        for first in (0..cells.len()).step_by(4) {
            let mut sums = [zero; 4];
            for labels in labels {
                let label = u16x16::load_array(simd, *labels) - first as u16;
                for (at, sum) in sums.iter_mut().enumerate() {
                    *sum -= label.simd_eq(at as u16).select(!zero, zero);
                }
            }
            for (at, sum) in sums.iter().enumerate() {
                if let Some(cell) = cells.get_mut(first + at) {
                    let total = u32x16::load_array(simd, *cell) + widen(simd, &sum.to_array());
                    *cell = total.to_array();
                }
            }
        }
    }
}

/// Returns the lowest standardised score that could tie with `z`: one that is lower by `margin` and
/// by an allowance for rounding.
#[inline(always)]
fn lowest_tied<S: Simd>(z: f32x16<S>, margin: f32x16<S>) -> f32x16<S> {
    z - z.abs().mul_add_precise(2.0 * f32::EPSILON, margin)
}

/// Forbids a cut after each bucket from number `from` up to but not including `to`, by clearing
/// that lane's bit in `gates`.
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

/// Adds each case's weight to the cell of its bucket and class, in every lane. `standard` gives the
/// standardised scores of each group of `GROUP` cases. A `guard` holds the masks of permitted cuts
/// and the margin within which those scores may tie, and cuts that could split a tie are removed
/// from the masks. A score rises by `lean` times its case's class.
#[inline(always)]
fn scatter<S: Simd>(
    simd: S,
    cells: &mut [u32],
    mut guard: Option<(&mut [Gate], f32x16<S>)>,
    cases: CasesToCount,
    (half, lean): (f32x16<S>, Option<f32x16<S>>),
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
                let label = widen(simd, &labels[at]);
                let mut score = standard[at];
                if let Some(lean) = lean {
                    score =
                        lean.mul_add_precise(label.cast_signed().to_float::<f32x16<S>>(), score);
                }
                let bucket = Spacing::bucket(half, score);
                if let Some(margin) = margin {
                    strays |= bucket ^ Spacing::bucket(half, lowest_tied(standard[at], margin));
                }
                bucket * stride + (label << LANES.ilog2()) + lanes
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

/// Returns one case's weight in each lane, times `scale` and rounded up to whole units, or 1
/// without weights. Each is off by at most one unit and a part in ten million.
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

/// Divides sorted cases into so many buckets of about equal size, and returns the position after
/// each bucket's last case. `gates` has, for each case, a mask of the permutations that may cut
/// after it. An end moves up to a place where all may cut, if one comes before the next end.
pub fn bucket_ends(gates: &[Gate], buckets: usize) -> Vec<usize> {
    let even = |bucket: usize| (bucket * gates.len()).div_ceil(buckets).min(gates.len());
    let end = |bucket: usize| {
        (even(bucket)..even(bucket + 1)).find(|&end| gates[end - 1] == OPEN).unwrap_or(even(bucket))
    };
    (1..=buckets).map(end).collect()
}
