//! Bounds on the best rule in any class order, from the highest and the lowest point that each
//! class's walk reaches in each bucket (a range of neighbouring scores).
//!
//! A class's walk is what its cases have gained so far, less a drift that all classes share. A
//! rule's value is the whole drift, plus the rise of each segment's walk from its start to its end:
//!
//! ```text
//! start[set][k] = max(start[set][k], best[set without k] - lowest[k])
//! best[set] = max over k of start[set][k] + highest[k]
//! ```
//!
//! That bounds the value from above. It overstates a cut by about the root of a bucket's cases,
//! where `Bound` overstates it by their number, so far fewer buckets will do. The walks at the ends
//! of the buckets give the bound from below. A vector holds both bounds of sixteen permutations in
//! 16-bit integers, the upper in its first half.

use fearless_simd::{Level, dispatch, f32x16, i16x32, i32x16, mask16x32, prelude::*};

use super::batch::{Batch, Part, SUMMED_ROWS, where_equal};
use super::shares::{ROUNDING, Singles};
use super::{LANES, Lanes, OPEN, apart};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study::{BestRule, Study};
use crate::search::Shape;

/// With fewer classes, the recurrence over every case is as fast.
const FEWEST_CLASSES: usize = 4;
/// The number of classes whose walks are followed in one pass over the cases.
const FOLLOWED: usize = 4;
/// The number of buckets that each edge of the recurrence takes at a time.
const STRIP: usize = 4;
/// The number of integer units in the sum of the ranges of the walks. No rule rises or falls by
/// more, so one that starts from `UNREACHED` ends below all the others.
const UNITS: f32 = 16_000.0;
const UNREACHED: i16 = i16::MIN;

type Strip<S> = [i16x32<S>; STRIP];

/// Where a class's walk goes within one bucket, in sixteen permutations.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    lowest: Singles,
    highest: Singles,
    last: Singles,
}

/// Bounds the value of the best rule in any class order, for permutations on fixed scores where
/// only correct predictions gain. The lower bound holds only if segments have no conditions.
pub struct Walks {
    /// The label of each class that has cases, and what a unit of its weight gains.
    classes: Vec<(u16, f64)>,
    /// The total weight of the cases.
    weight: f64,
    /// The drift over all the cases, which is the mean gain of a whole class.
    drift: f64,
}

impl Walks {
    /// Returns the bounds for a study's permutations, if they apply.
    pub fn new(study: Study, best: &BestRule) -> Option<Self> {
        let search = study.search;
        let applies = matches!(search.shape, Shape::AnyOrder)
            && search.objective.is_diagonal()
            && search.samples == 1
            && study.model.is_none()
            && study.scheme().suits_single_precision();
        if !applies {
            return None;
        }
        let gains = search.objective.per_weight(&best.table, 0.0);
        let classes: Vec<(u16, f64)> =
            (0..).zip(gains).filter(|&(class, _)| best.table.cases_of(class) > 0).collect();
        let weight_of = |class: u16| best.table.totals[usize::from(class)].weight();
        let gained: f64 = classes.iter().map(|&(class, gain)| gain * weight_of(class)).sum();
        (classes.len() >= FEWEST_CLASSES).then(|| Self {
            weight: classes.iter().map(|&(class, _)| weight_of(class)).sum(),
            drift: gained / classes.len() as f64,
            classes,
        })
    }

    /// Returns two rough times in nanoseconds for one permutation: to follow its walks over one
    /// case, and to take one bucket into both bounds.
    pub fn costs(&self) -> (f64, f64) {
        let classes = self.classes.len();
        let edges = classes << (classes - 1);
        (0.1 * classes.div_ceil(FOLLOWED) as f64, 0.3 * classes as f64 + 0.02 * edges as f64)
    }

    /// Returns a lower and an upper bound for each permutation. The batch must be in order of score,
    /// with the same gates in every lane. `ends` has the position after each bucket's last case,
    /// for a multiple of four buckets. `stretches` is working memory.
    pub fn bounds(
        &self,
        level: Level,
        (batch, ends): (Batch, &[usize]),
        stretches: &mut Vec<Stretch>,
        control: &Control,
    ) -> Result<Lanes<(f64, f64)>> {
        let classes = self.classes.len();
        let cases = batch.labels.len();
        let step = (self.drift / cases as f64) as f32;
        stretches.resize(ends.len() * classes.next_multiple_of(FOLLOWED), Stretch::default());
        let [ranges, widest] = self.follow(level, (batch, ends), step, stretches);
        let scales = ranges.map(|range| UNITS / range.max(1e-20));
        // A cut needs cases in the bucket below it and somewhere above it.
        let may_cut = |(&start, &end): (&usize, &usize)| {
            start < end && end < cases && batch.gates[end - 1] == OPEN
        };
        let gates: Vec<bool> = [0].iter().chain(ends).zip(ends).map(may_cut).collect();
        let rises = dispatch!(level, simd => {
            best_rises(simd, (&stretches[..classes * ends.len()], &gates), scales, control)
        });
        control.check()?;
        Ok(std::array::from_fn(|lane| {
            // A walk is rounded at each case, at each bucket, and in each gain and its factor.
            let roundings = cases as f64 * f64::from(widest[lane])
                + (ends.len() + 4) as f64 * f64::from(ranges[lane])
                + (SUMMED_ROWS + 16) as f64 * classes as f64 * self.drift;
            let unit = f64::from(scales[lane]).recip();
            let slack = 2.02 * (classes as f64 * unit + roundings * f64::from(ROUNDING));
            let value = |rise: i16| f64::from(step) * cases as f64 + f64::from(rise) * unit;
            let low = match rises[LANES + lane] {
                rise if f32::from(rise) < -1.01 * UNITS => f64::NEG_INFINITY,
                rise => value(rise) - slack,
            };
            (low, value(rises[lane]) + slack)
        }))
    }

    /// Writes the `stretches` of the first class in every bucket, then those of the second, and so
    /// on. Each case moves every walk down by `step`. Returns two sums over the classes: of the
    /// range of the whole walk, and of the furthest that it strays within a bucket.
    fn follow(
        &self,
        level: Level,
        (batch, ends): (Batch, &[usize]),
        step: f32,
        stretches: &mut [Stretch],
    ) -> [Lanes<f32>; 2] {
        let factors = batch.factors::<f32>(level);
        // Weights that are scaled by class are near 1 already.
        let is_near_one = batch.weights.are_equal() || !factors.is_empty();
        let weight_scale = if is_near_one { 1.0 } else { 1.0 / self.weight };
        let groups = self.classes.chunks(FOLLOWED).zip(stretches.chunks_mut(FOLLOWED * ends.len()));
        let mut sums = [[0.0; LANES]; 2];
        for (classes, stretches) in groups {
            let class = |at: usize| {
                let (label, gain) = classes[at.min(classes.len() - 1)];
                let factors = factors.get(usize::from(label)).unwrap_or(&[1.0; LANES]);
                (label, factors.map(|factor| (factor * gain / weight_scale) as f32))
            };
            let followed = std::array::from_fn(class);
            dispatch!(level, simd => {
                let part = Part { simd, batch, offset: 0, weight_scale };
                walk(part, &followed, (ends, step), stretches);
                for stretches in stretches.chunks_exact_mut(ends.len()).take(classes.len()) {
                    for (sum, more) in sums.iter_mut().zip(join(simd, stretches)) {
                        *sum = (f32x16::load_array(simd, *sum) + more).to_array();
                    }
                }
            });
        }
        sums
    }
}

/// Writes the stretches of some classes, each measured from the start of its bucket. A class is its
/// label, and what a unit of weight gains in each lane.
#[inline(always)]
fn walk<S: Simd>(
    part: Part<S>,
    classes: &[(u16, Lanes<f32>); FOLLOWED],
    (ends, step): (&[usize], f32),
    stretches: &mut [Stretch],
) {
    let zero = f32x16::splat(part.simd, 0.0);
    let fall = zero - step;
    let mut marks = [zero; FOLLOWED];
    let mut gains = [zero; FOLLOWED];
    for (at, &(label, gain)) in classes.iter().enumerate() {
        marks[at] = part.mark(label);
        gains[at] = f32x16::load_array(part.simd, gain);
    }
    let mut start = 0;
    for (bucket, &end) in ends.iter().enumerate() {
        let mut heights = [zero; FOLLOWED];
        let mut lowest = [zero + f32::INFINITY; FOLLOWED];
        let mut highest = [zero - f32::INFINITY; FOLLOWED];
        for (case, labels) in (start..).zip(&part.batch.labels[start..end]) {
            let label: f32x16<S> = part.label(labels);
            let weight: f32x16<S> = part.weight(case);
            for at in 0..FOLLOWED {
                let rise = gains[at].mul_add_precise(weight, fall);
                heights[at] += where_equal(label, marks[at], rise, fall);
                lowest[at] = lowest[at].min(heights[at]);
                highest[at] = highest[at].max(heights[at]);
            }
        }
        for at in 0..FOLLOWED {
            // A bucket without cases stays at its start.
            let stretch = &mut stretches[at * ends.len() + bucket];
            stretch.lowest.store(lowest[at].min(heights[at]));
            stretch.highest.store(highest[at].max(heights[at]));
            stretch.last.store(heights[at]);
        }
        start = end;
    }
}

/// Moves each of a class's stretches to start where the one before it ends. Returns the range of the
/// whole walk, and the furthest that it strays within a bucket.
#[inline(always)]
fn join<S: Simd>(simd: S, stretches: &mut [Stretch]) -> [f32x16<S>; 2] {
    let [mut start, mut bottom, mut top, mut widest] = [f32x16::splat(simd, 0.0); 4];
    for Stretch { lowest, highest, last } in stretches {
        widest = widest.max(highest.load(simd)).max(-lowest.load(simd));
        lowest.store(start + lowest.load(simd));
        highest.store(start + highest.load(simd));
        start += last.load(simd);
        last.store(start);
        bottom = bottom.min(lowest.load(simd));
        top = top.max(highest.load(simd));
    }
    [top - bottom, widest]
}

/// Runs the recurrence, and returns the upper and then the lower bounds on the rise of the best
/// rule, in the units that `scales` give. `gates` says whether a cut may follow each bucket. The
/// result means nothing if the job was interrupted.
#[inline(always)]
fn best_rises<S: Simd>(
    simd: S,
    (stretches, gates): (&[Stretch], &[bool]),
    scales: Lanes<f32>,
    control: &Control,
) -> [i16; 2 * LANES] {
    let buckets = gates.len();
    let classes = stretches.len() / buckets;
    let none = i16x32::splat(simd, UNREACHED);
    let scales = f32x16::load_array(simd, scales);
    let whole = std::convert::identity(
        #[inline(always)]
        |height: &Singles| (height.load(simd) * scales).to_int::<i32x16<S>>(),
    );
    // The sets come in pairs, without and with the last class, so that two edges share their loads.
    let pairs = 1 << (classes - 1);
    let mut starts = vec![[none; 2]; pairs * classes];
    let mut bests = vec![[[none; STRIP]; 2]; pairs];
    let mut latest = vec![[none; 2]; pairs];
    let mut terms = vec![[[none; STRIP]; 2]; classes];
    for class in 0..classes {
        starts[(1 << class) % pairs * classes + class][0] = i16x32::splat(simd, 0);
    }
    for first in (0..buckets).step_by(STRIP) {
        if control.check().is_err() {
            break;
        }
        for (stretches, [lows, highs]) in stretches.chunks_exact(buckets).zip(&mut terms) {
            for (at, bucket) in (first..first + STRIP).enumerate() {
                let Stretch { lowest, highest, last } = &stretches[bucket];
                // No cut comes before the first bucket, so any number serves there.
                let before = &stretches[bucket.saturating_sub(1)].last;
                let end =
                    if gates[bucket] { whole(last) } else { i32x16::splat(simd, UNREACHED.into()) };
                lows[at] = simd.relaxed_narrow_i32x16(whole(lowest), whole(before));
                highs[at] = simd.relaxed_narrow_i32x16(whole(highest), end);
            }
        }
        apart(
            simd,
            #[inline(always)]
            || advance(simd, &terms, &mut starts, &mut bests, &mut latest),
        );
    }
    let mut best = none;
    for (class, starts) in starts[(pairs - 1) * classes..].iter().enumerate() {
        let end = whole(&stretches[(class + 1) * buckets - 1].last);
        let start = starts[usize::from(class + 1 < classes)];
        best = best.max(start.saturating_add(simd.relaxed_narrow_i32x16(end, end)));
    }
    best.to_array()
}

/// Takes `STRIP` buckets, for which `terms` has each class's lowest and highest points. `bests` gets
/// what each set offers to a segment that starts in each of them, and `latest` keeps its best at
/// the last. A pair's last entry in `starts` is the one edge that adds the last class.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    terms: &[[Strip<S>; 2]],
    starts: &mut [[i16x32<S>; 2]],
    bests: &mut [[Strip<S>; 2]],
    latest: &mut [[i16x32<S>; 2]],
) {
    let last = terms.len() - 1;
    for (set, (starts, latest)) in starts.chunks_exact_mut(last + 1).zip(latest).enumerate() {
        let mut arrived = [[i16x32::splat(simd, UNREACHED); STRIP]; 2];
        let mut members = set;
        while members != 0 {
            let class = members.trailing_zeros() as usize;
            members &= members - 1;
            let before = &bests[set ^ 1 << class];
            let mut held = starts[class];
            for side in 0..2 {
                extend(&mut held[side], &before[side], &terms[class], &mut arrived[side]);
            }
            starts[class] = held;
        }
        let without = offered(simd, arrived[0], &mut latest[0]);
        extend(&mut starts[last][0], &without, &terms[last], &mut arrived[1]);
        bests[set] = [without, offered(simd, arrived[1], &mut latest[1])];
    }
}

/// Takes one edge of the recurrence through a strip of buckets.
#[inline(always)]
fn extend<S: Simd>(
    start: &mut i16x32<S>,
    before: &Strip<S>,
    [lows, highs]: &[Strip<S>; 2],
    arrived: &mut Strip<S>,
) {
    let mut held = *start;
    for at in 0..STRIP {
        held = held.max(before[at].saturating_sub(lows[at]));
        arrived[at] = arrived[at].max(held.saturating_add(highs[at]));
    }
    *start = held;
}

/// Returns the best values from which a segment may start in each bucket of a strip. The upper bound
/// takes those that `arrived` in the same bucket, and the lower those of the bucket before.
#[inline(always)]
fn offered<S: Simd>(simd: S, mut arrived: Strip<S>, latest: &mut i16x32<S>) -> Strip<S> {
    let is_upper = mask16x32::from_bitmask(simd, OPEN.into());
    for best in &mut arrived {
        *best = is_upper.select(*best, std::mem::replace(latest, *best));
    }
    arrived
}
