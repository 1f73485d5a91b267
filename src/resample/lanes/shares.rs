//! The share of each class that lies below each place for a cut, in sixteen permutations at once.
//!
//! The gain of a segment, and every measure that can be required of it, is a difference of these
//! running shares at its two ends. That is all that `Windows` needs to know of a permutation.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x16, mask32x16, prelude::*, u32x16};

use super::batch::{Batch, SUMMED_ROWS};
use super::counts::Counts;
use super::{Gate, LANES, Lanes, OPEN, load, mask_of, widen};

/// The most by which one operation in single precision is off, relative to its result.
pub const ROUNDING: f32 = f32::EPSILON / 2.0;

/// One number in single precision for each of sixteen permutations, aligned to a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Singles(pub Lanes<f32>);

impl Singles {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array(simd, self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        self.0 = vector.to_array();
    }
}

/// The running shares of the classes in sixteen permutations. A step is a case or a bucket (a range
/// of scores), and place `t` lies above the first `t` steps.
#[derive(Default)]
pub struct RunningShares {
    /// For each class, the share of its weight below each place. An extra entry repeats the last.
    pub of_class: Vec<Vec<Singles>>,
    /// The number of cases below each place, laid out likewise. Unless `knows_cases`, it counts the
    /// buckets that hold cases, which is never more.
    pub cases: Vec<Singles>,
    pub knows_cases: bool,
    /// For each place, a bit mask of the permutations that may cut there.
    pub gates: Vec<Gate>,
    pub steps_are_cases: bool,
    /// The most by which a share is off.
    pub error: f32,
    /// For each class, the places that have their shares so far.
    filled: Vec<Range<usize>>,
}

impl RunningShares {
    /// Returns the number of the highest place, which lies above every case.
    pub fn top(&self) -> usize {
        self.gates.len() - 1
    }

    fn reset(&mut self, classes: usize, gates: &[Gate]) {
        let length = gates.len() + 2;
        self.of_class.resize(classes, Vec::new());
        for shares in &mut self.of_class {
            shares.resize(length, Singles::default());
            shares[0] = Singles::default();
        }
        self.filled.clear();
        self.filled.resize(classes, 0..length);
        self.gates.clear();
        self.gates.push(OPEN);
        self.gates.extend_from_slice(gates);
        self.gates[gates.len()] = OPEN;
    }

    /// Takes each case of a batch, which is in order of score, as a step. If all cases weigh the
    /// same and the classes keep their sizes, the shares are left for `fill` to count as far as
    /// they are needed.
    pub fn of_cases(&mut self, level: Level, batch: Batch, classes: usize, weight_scale: f64) {
        let cases = batch.labels.len();
        self.reset(classes, batch.gates);
        if !self.steps_are_cases || self.cases.len() != cases + 2 {
            self.cases.clear();
            self.cases.extend((0..cases + 2).map(|at| Singles([at.min(cases) as f32; LANES])));
        }
        self.steps_are_cases = true;
        self.knows_cases = true;
        self.error = 2.0 * ROUNDING;
        if batch.weights.are_equal() && batch.totals.is_empty() {
            return self.filled.fill(0..0);
        }
        self.error = (2 * SUMMED_ROWS + 8) as f32 * ROUNDING;
        let mut totals = vec![[0.0; LANES]; classes];
        dispatch!(level, simd => {
            let zero = f32x16::splat(simd, 0.0);
            let mut weights = [zero; SUMMED_ROWS];
            for (first, labels) in (0..).step_by(SUMMED_ROWS).zip(batch.labels.chunks(SUMMED_ROWS)) {
                for (at, weight) in weights[..labels.len()].iter_mut().enumerate() {
                    let [low, high] = load(simd, &batch.weights.of_case(first + at));
                    *weight = simd.narrow_f64x8(low * weight_scale, high * weight_scale);
                }
                for (class, total) in totals.iter_mut().enumerate() {
                    let shares = &mut self.of_class[class][first + 1..][..labels.len()];
                    let [low, high] = load(simd, total);
                    let before = simd.narrow_f64x8(low, high);
                    let mut sum = zero;
                    for at in 0..labels.len() {
                        sum += widen(simd, &labels[at]).simd_eq(class as u32).select(weights[at], zero);
                        shares[at].store(before + sum);
                    }
                    let (more_low, more_high) = simd.widen_f32x16(sum);
                    super::store([low + more_low, high + more_high], total);
                }
            }
        });
        self.divide_by_totals(level);
    }

    /// Makes sure that a class of `size` cases has its shares at these `places`. They may be
    /// counted from the first of the places on, which leaves their differences as they are.
    pub fn fill(
        &mut self,
        level: Level,
        labels: &[Lanes<u16>],
        (class, size): (usize, u64),
        places: Range<usize>,
    ) {
        if self.filled[class].start <= places.start && places.end <= self.filled[class].end {
            return;
        }
        self.of_class[class][places.start] = Singles::default();
        let shares = &mut self.of_class[class][places.start + 1..places.end];
        let labels = &labels[places.start..][..shares.len()];
        self.filled[class] = places;
        let each = 1.0 / size.max(1) as f32;
        dispatch!(level, simd => {
            let zero = u32x16::splat(simd, 0);
            let mut count = zero;
            for at in 0..shares.len() {
                count -= widen(simd, &labels[at]).simd_eq(class as u32).select(!zero, zero);
                shares[at].store(count.cast_signed().to_float::<f32x16<_>>() * each);
            }
        });
    }

    /// Takes each bucket of `counts` as a step. `ends` has the number of cases through each bucket
    /// if that is the same in every permutation, and is otherwise empty. `error` is the most by
    /// which the rounding of weights has moved a share.
    pub fn of_buckets(&mut self, level: Level, counts: &Counts, ends: &[usize], error: f32) {
        let buckets = counts.gates.len();
        let classes = counts.cells.len() / buckets;
        self.reset(classes, &counts.gates);
        self.cases.resize(buckets + 2, Singles::default());
        self.steps_are_cases = false;
        self.knows_cases = !counts.is_weighted || !ends.is_empty();
        self.error = error + 4.0 * ROUNDING;
        dispatch!(level, simd => {
            let zero = u32x16::splat(simd, 0);
            let mut sums = vec![zero; classes];
            let mut cases = zero;
            for bucket in 0..buckets {
                let mut held = zero;
                for (class, sum) in sums.iter_mut().enumerate() {
                    let cell = u32x16::load_array(simd, counts.cells[bucket * classes + class]);
                    held += cell;
                    *sum += cell;
                    self.of_class[class][bucket + 1].store(sum.cast_signed().to_float::<f32x16<_>>());
                }
                cases = match ends.get(bucket) {
                    Some(&end) => u32x16::splat(simd, end as u32),
                    None if counts.is_weighted => cases + held.min(1),
                    None => cases + held,
                };
                self.cases[bucket + 1].store(cases.cast_signed().to_float::<f32x16<_>>());
            }
            // A cut needs cases in the bucket below it and somewhere above it, so that no segment
            // between two cuts is empty.
            let all = self.cases[buckets].load(simd);
            for place in 1..buckets {
                let below = self.cases[place].load(simd);
                let parts = below.simd_gt(self.cases[place - 1].load(simd)) & below.simd_lt(all);
                self.gates[place] &= parts.to_bitmask() as Gate;
            }
        });
        self.cases[buckets + 1] = self.cases[buckets];
        self.divide_by_totals(level);
    }

    fn divide_by_totals(&mut self, level: Level) {
        let top = self.top();
        dispatch!(level, simd => for shares in &mut self.of_class {
            shares[top + 1] = shares[top];
            let factor = f32x16::splat(simd, 1.0) / shares[top].load(simd).max(f32::MIN_POSITIVE);
            for share in shares {
                share.store(share.load(simd) * factor);
            }
        });
    }

    /// Returns a bit mask of the permutations that have some weight in this class.
    pub fn holding(&self, class: usize) -> Gate {
        let whole = &self.of_class[class][self.top()].0;
        mask_of(|lane| whole[lane] > 0.0)
    }

    /// Returns a bit mask of the permutations that are sure to have room for so many `segments` of
    /// at least `min_size` cases.
    pub fn with_room(&self, level: Level, segments: usize, min_size: u64) -> Gate {
        dispatch!(level, simd => {
            let mut made = f32x16::splat(simd, 0.0);
            let mut used = made;
            for place in 1..self.gates.len() {
                let cases = self.cases[place].load(simd);
                let is_open = mask32x16::from_bitmask(simd, self.gates[place].into());
                let cuts = is_open & (cases - used).simd_ge(min_size as f32);
                made = cuts.select(made + 1.0, made);
                used = cuts.select(cases, used);
            }
            made.simd_ge(segments as f32).to_bitmask() as Gate
        })
    }
}
