//! Bounds on the best rule of a refitted permutation, from a sort of 16-bit keys. On up to a few
//! thousand cases that is faster than counting into buckets, and as close as thousands of them.
//!
//! A key is a rough score, rounded to a step, above the case's class. A step is at least twice the
//! error of a score, and each class is moved up by one more step than the class before it. So any
//! cases whose classes rise with their true scores stay in that order, and the best rule on the
//! sorted keys bounds the true one from above. From below, it is bounded by the best rule that cuts
//! only between keys so far apart that their true scores must be in order too.
//!
//! A vector holds two cases of each permutation. After the sort, its first half climbs from the
//! lowest case and its second descends from the highest, and the two recurrences meet in the middle.

use fearless_simd::{Level, dispatch, f32x16, i16x32, i32x16, mask16x32, prelude::*, u16x32};

use super::network::{RUN, network, sort_valley};
use super::order::Aligned;
use super::project::RoughFit;
use super::scores::GROUP;
use super::{COMPARED_CLASSES, LANES, Lanes, OPEN, apart, with_state};
use crate::resample::study::{BestRule, Study};

/// With more cases, too many would share a key.
const MOST_CASES: usize = 4096;
/// Scores beyond so many times their root mean square share the outermost steps.
const REACH: f64 = 3.5;
/// The fewest steps between two keys that show their true scores to be in order. One is the shift
/// between their classes, one is lost to rounding, and one covers the errors of the two scores.
const SURE_GAP: i16 = 3;
/// The greatest value that half a rule can have in integers, as a multiple of the observed value.
const HEADROOM: f64 = 1.25;
const UNREACHED: i16 = i16::MIN;

/// The gain of a correctly predicted case of each class, in integer units of which `scale` make 1.
struct WholeGains {
    gains: Vec<i16>,
    scale: f64,
}

/// One segment of the recurrence, counted from the lowest in a vector's first half and from the
/// highest in its second.
#[derive(Clone, Copy)]
struct Stage<S: Simd> {
    label: i16x32<S>,
    gain: i16x32<S>,
    best: i16x32<S>,
    /// For the lower bound, the best gain of the earlier segments up to a sure cut.
    offered: i16x32<S>,
}

/// Bounds the value of the best rule for unweighted least squares, where the classes rise with the
/// score and only correct predictions gain. The lower bound holds only if segments have no
/// conditions.
pub struct ShortKeys {
    /// The gains rounded up, for the upper bound, and rounded down, for the lower.
    above: WholeGains,
    below: WholeGains,
    cases: usize,
    /// The number of low bits of a key that hold the class. The highest code names no class.
    label_bits: u32,
}

impl WholeGains {
    /// Rounds the gain of each class, which comes with its number of cases, to whole units. Of a few
    /// scales up to `most`, it takes the one at which rounding moves the cases' total gain least.
    fn new(classes: &[(f64, f64)], most: f64, round: fn(f64) -> f64) -> Self {
        let moved = |scale: f64| -> f64 {
            let of_class =
                |&(gain, cases): &(f64, f64)| cases * (round(gain * scale) / scale - gain).abs();
            classes.iter().map(of_class).sum()
        };
        let scales = (0..64).map(|step| most * (1.0 - f64::from(step) / 401.0));
        let trials = scales.map(|scale| (moved(scale), scale));
        let (_, scale) = trials.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are 64");
        Self { gains: classes.iter().map(|&(gain, _)| round(gain * scale) as i16).collect(), scale }
    }
}

impl ShortKeys {
    /// Returns the bounds for a study whose classes keep their sizes in every permutation, if they
    /// apply.
    pub fn new(study: Study, best: &BestRule) -> Option<Self> {
        let search = study.search;
        let applies = search.rewards_rising_classes()
            && !study.scheme().is_weighted()
            && (2..=COMPARED_CLASSES).contains(&search.classes)
            && study.rows.len() <= MOST_CASES
            && best.table.totals.iter().all(|total| total.cases > 0);
        applies.then(|| {
            let gains = search.objective.per_weight(&best.table, 0.0);
            let class = |(gain, class): (&f64, u16)| {
                let total = &best.table.totals[usize::from(class)];
                (gain * total.weight() / total.cases as f64, total.cases as f64)
            };
            let classes: Vec<_> = gains.iter().zip(0..).map(class).collect();
            let most = f64::from(i16::MAX) / (HEADROOM * best.optimum.value).max(1.1);
            Self {
                above: WholeGains::new(&classes, most, f64::ceil),
                below: WholeGains::new(&classes, most, f64::floor),
                cases: study.rows.len(),
                label_bits: search.classes.ilog2() + 1,
            }
        })
    }

    /// Returns two rough times in nanoseconds for one permutation that has been fitted on so many
    /// `columns`: that of the upper bound, and what the lower adds to it.
    pub fn costs(&self, columns: usize) -> (f64, f64) {
        let cases = self.cases as f64;
        let chain = cases * 0.008 * self.above.gains.len() as f64;
        let sorting = cases * cases.log2().powi(2) * if self.cases <= 1500 { 0.002 } else { 0.003 };
        (cases * (0.03 + 0.008 * columns as f64) + sorting + chain, 1.3 * chain)
    }

    /// Returns a lower and an upper bound for each permutation of `labels`, given the `coefficients`
    /// and `errors` of its rough fit. The lower bounds are minus infinity unless some upper bound
    /// reaches `bar`.
    pub fn bounds(
        &self,
        level: Level,
        labels: &[Lanes<u16>],
        (rough, coefficients, errors): (&RoughFit, &[Aligned], Lanes<f64>),
        bar: f64,
    ) -> Lanes<(f64, f64)> {
        let classes = self.above.gains.len();
        let step = f64::from(1 << self.label_bits);
        // This leaves room for the shift and the label of the highest class.
        let limit = f64::from(i16::MAX) - step * (classes + 1) as f64;
        let unit = rough.weight.sqrt().recip();
        let mut squares = [0.0; LANES];
        for coefficient in coefficients {
            (0..LANES).for_each(|lane| squares[lane] += coefficient.0[lane].powi(2));
        }
        let scales: Lanes<f64> = std::array::from_fn(|lane| {
            let reach = squares[lane].sqrt() * rough.longest_row.min(REACH * unit);
            // Scores tie in a chain if each is within the noise of the next.
            let error = errors[lane] + self.cases as f64 * rough.noise;
            unit * (limit / reach).min(0.49 * step / error)
        });
        dispatch!(level, simd => {
            let scaled = |coefficient: &Aligned| {
                f32x16::from_fn(simd, |lane| (coefficient.0[lane] * scales[lane]) as f32)
            };
            let coefficients: Vec<_> = coefficients.iter().map(scaled).collect();
            let mut keys = self.keys(simd, labels, (rough, &coefficients), limit as f32);
            let rows = self.cases.div_ceil(2);
            apart(simd, #[inline(always)] || sort_from_the_middle(simd, &mut keys, rows));
            let highs = self.upper(simd, &keys[..rows]);
            let lows = match highs.iter().any(|&high| high >= bar) {
                true => self.lower(simd, &keys[..rows]),
                false => [f64::NEG_INFINITY; LANES],
            };
            // Where a rule can gain more than the integers hold, an unreached one may seem reached.
            let most = f64::from(i16::MAX) / self.below.scale;
            let low = |lane: usize| if highs[lane] < most { lows[lane] } else { f64::NEG_INFINITY };
            std::array::from_fn(|lane| (low(lane), highs[lane]))
        })
    }

    /// Returns the keys of the cases, two to a vector, and padding up to a power of two. A score is
    /// held within `limit` of zero.
    #[inline(always)]
    fn keys<S: Simd>(
        &self,
        simd: S,
        labels: &[Lanes<u16>],
        (rough, coefficients): (&RoughFit, &[f32x16<S>]),
        limit: f32,
    ) -> Vec<i16x32<S>> {
        let step: i16 = 1 << self.label_bits;
        let padding = i16x32::splat(simd, i16::MAX);
        let rows = self.cases.div_ceil(2);
        let length = rows.next_power_of_two().max(RUN);
        let mut keys = Vec::with_capacity(length);
        let (whole, rest) = labels.as_chunks();
        let mut last = [[0; LANES]; GROUP];
        last[..rest.len()].copy_from_slice(rest);
        for group in 0..self.cases.div_ceil(GROUP) {
            let scores = rough.basis.group(group, coefficients, f32x16::splat(simd, 0.0));
            let labels = whole.get(group).unwrap_or(&last).as_flattened();
            let mut pairs = [padding; GROUP / 2];
            for (at, pair) in pairs.iter_mut().enumerate() {
                let first: i32x16<S> = scores[2 * at].max(-limit).min(limit).to_int();
                let second: i32x16<S> = scores[2 * at + 1].max(-limit).min(limit).to_int();
                let labels = u16x32::from_slice(simd, &labels[2 * at * LANES..][..2 * LANES]);
                let shifts = labels.cast_signed() * (step + 1);
                *pair = (simd.relaxed_narrow_i32x16(first, second) & -step) + shifts;
            }
            keys.extend_from_slice(&pairs);
        }
        keys.truncate(rows);
        if self.cases % 2 == 1 {
            keys[rows - 1] = first_half(simd).select(keys[rows - 1], padding);
        }
        keys.resize(length, padding);
        keys
    }

    /// Returns the stage at this position, before the first case.
    #[inline(always)]
    fn stage<S: Simd>(&self, simd: S, gains: &WholeGains, position: usize) -> Stage<S> {
        let mirrored = gains.gains.len() - 1 - position;
        let none = i16x32::splat(simd, UNREACHED);
        Stage {
            label: halves(simd, !(position as i16) & self.label_mask(), mirrored as i16),
            gain: halves(simd, gains.gains[position], gains.gains[mirrored]),
            best: none,
            offered: none,
        }
    }

    fn label_mask(&self) -> i16 {
        (1 << self.label_bits) - 1
    }

    /// Returns the value of the best rule on the sorted keys, which may leave segments empty.
    #[inline(always)]
    fn upper<S: Simd>(&self, simd: S, keys: &[i16x32<S>]) -> Lanes<f64> {
        let zero = i16x32::splat(simd, 0);
        let mask = self.label_mask();
        let any = self.stage(simd, &self.above, 0);
        let sums = with_state!(simd, stages = [any; self.above.gains.len()], {
            for (position, stage) in stages.iter_mut().enumerate() {
                *stage = Stage { best: zero, ..self.stage(simd, &self.above, position) };
            }
            for &key in keys.iter().rev() {
                let mut lower = zero;
                for stage in stages.iter_mut() {
                    let gained = stage.best.saturating_add(stage.gain);
                    lower = lower.max((key & mask).simd_eq(stage.label).select(gained, stage.best));
                    stage.best = lower;
                }
            }
            let mut sums = i32x16::splat(simd, 0);
            for position in 0..stages.len() {
                let mirrored = stages.len() - 1 - position;
                sums = sums.max(joined(simd, stages[position].best, stages[mirrored].best));
            }
            let (first, second) = simd.widen_i16x32(stages[stages.len() - 1].best);
            let has_overflowed = first.max(second).simd_eq(i32::from(i16::MAX));
            has_overflowed.select(i32x16::splat(simd, i32::MAX), sums).to_array()
        });
        sums.map(|sum| match sum {
            i32::MAX => f64::INFINITY,
            sum => (f64::from(sum) + 1e-6) / self.above.scale,
        })
    }

    /// Returns the value of the best rule on the sorted keys that cuts only at sure gaps. Each
    /// segment must hold a case of its own class, or it might be empty on the true scores.
    #[inline(always)]
    fn lower<S: Simd>(&self, simd: S, keys: &[i16x32<S>]) -> Lanes<f64> {
        let mask = self.label_mask();
        let any = self.stage(simd, &self.below, 0);
        let sums = with_state!(simd, stages = [any; self.below.gains.len()], {
            for (position, stage) in stages.iter_mut().enumerate() {
                *stage = self.stage(simd, &self.below, position);
            }
            stages[0].offered = i16x32::splat(simd, 0);
            let mut before = i16x32::splat(simd, 0);
            for &key in keys.iter().rev() {
                let steps = key >> self.label_bits;
                let is_sure = (before - steps).simd_ge(SURE_GAP);
                before = steps;
                for position in (0..stages.len()).rev() {
                    if position > 0 {
                        let kept = stages[position].offered;
                        stages[position].offered = is_sure.select(stages[position - 1].best, kept);
                    }
                    let Stage { label, gain, best, offered } = stages[position];
                    let gained = best.max(offered).saturating_add(gain);
                    stages[position].best = (key & mask).simd_eq(label).select(gained, best);
                }
            }
            let mut sums = i32x16::splat(simd, -1);
            for position in 0..stages.len() {
                let (rising, falling) = (stages[position], stages[stages.len() - 1 - position]);
                sums = sums
                    .max(joined(simd, rising.best, falling.best.max(falling.offered)))
                    .max(joined(simd, rising.offered, falling.best));
            }
            sums.to_array()
        });
        sums.map(|sum| match sum {
            ..0 => f64::NEG_INFINITY,
            sum => (f64::from(sum) - 1e-6) / self.below.scale,
        })
    }
}

#[inline(always)]
fn first_half<S: Simd>(simd: S) -> mask16x32<S> {
    mask16x32::from_bitmask(simd, OPEN.into())
}

#[inline(always)]
fn halves<S: Simd>(simd: S, first: i16, second: i16) -> i16x32<S> {
    first_half(simd).select(i16x32::splat(simd, first), i16x32::splat(simd, second))
}

/// Returns the first half of `rising` plus the second of `falling`.
#[inline(always)]
fn joined<S: Simd>(simd: S, rising: i16x32<S>, falling: i16x32<S>) -> i32x16<S> {
    simd.widen_i16x32(rising).0 + simd.widen_i16x32(falling).1
}

/// Sorts the keys in both halves of the first `rows` vectors, for each permutation. The second
/// halves then rise from the middle key to the highest. The first halves go from the middle to the
/// lowest, and have their bits inverted, so that they rise too.
#[inline(always)]
fn sort_from_the_middle<S: Simd>(simd: S, keys: &mut [i16x32<S>], rows: usize) {
    network(keys, rows);
    // Each key meets its mirror image in the other half, which parts the lower from the upper.
    for up in 0..rows.div_ceil(2) {
        let down = rows - 1 - up;
        let (lower, upper) = (keys[up], keys[down]);
        for (at, own, other) in [(up, lower, upper), (down, upper, lower)] {
            let (first, second) = simd.split_i16x32(other);
            let other = simd.combine_i16x16(second, first);
            keys[at] = first_half(simd).select(!own.min(other), own.max(other));
        }
    }
    sort_valley(keys, rows);
}
