//! The loops of `Windows`. Each passes over the places for a cut once, for one segment of a rule.
//!
//! They are apart from the code that orders them, so that only they are compiled for each
//! instruction set. Every slice is indexed by place, and minus infinity marks a place that no rule
//! reaches.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x16, mask32x16, prelude::*};

use super::shares::Singles;
use super::{Gate, LANES, OPEN};

pub const UNREACHED: Singles = Singles([f32::NEG_INFINITY; LANES]);

/// A sum over a segment, such as its gain: `scale` times the difference between `high` at its end
/// and `low` at its start. The two differ only where a place stands for any cut within a bucket.
#[derive(Clone, Copy)]
pub struct SegmentSum<'a> {
    pub low: &'a [Singles],
    pub high: &'a [Singles],
    pub scale: f32,
}

/// The condition that a segment's `sum` is at least `least`.
#[derive(Clone, Copy)]
pub struct SegmentTest<'a> {
    pub sum: SegmentSum<'a>,
    pub least: f32,
}

impl SegmentTest<'_> {
    /// Returns the number that a segment's start brings to the test. It passes if that is no more
    /// than the `ceiling` of its end.
    #[inline(always)]
    fn key<S: Simd>(&self, simd: S, start: usize) -> f32x16<S> {
        self.sum.low[start].load(simd) * self.sum.scale
    }

    #[inline(always)]
    fn ceiling<S: Simd>(&self, simd: S, end: usize) -> f32x16<S> {
        self.sum.high[end].load(simd) * self.sum.scale - self.least
    }

    #[inline(always)]
    fn key_of_lane(&self, start: usize, lane: usize) -> f32 {
        self.sum.low[start].0[lane] * self.sum.scale
    }

    #[inline(always)]
    fn ceiling_of_lane(&self, end: usize, lane: usize) -> f32 {
        self.sum.high[end].0[lane] * self.sum.scale - self.least
    }
}

/// Returns `values` with the lanes outside `mask` unreached. A plain selection would be compiled to
/// a masked store, which AMD's processors run ten times more slowly.
#[inline(always)]
fn kept_where<S: Simd>(mask: mask32x16<S>, values: f32x16<S>) -> f32x16<S> {
    let unreached = UNREACHED.load(values.simd);
    values.min(mask.select(-unreached, unreached))
}

/// Sets `sums` to `factor` times `terms`, or with `adds` adds that to them.
pub fn add_scaled(level: Level, sums: &mut [Singles], terms: &[Singles], factor: f32, adds: bool) {
    let terms = &terms[..sums.len()];
    dispatch!(level, simd => for at in 0..sums.len() {
        let term = terms[at].load(simd) * factor;
        let sum = if adds { sums[at].load(simd) + term } else { term };
        sums[at].store(sum);
    });
}

/// Works on a rule's first segment, or given the `top` place on its last, for each of the `places`
/// at which its one cut may stand. Without `least` it writes the segment's sum to `values`. With
/// it, it marks as unreached the values whose sum is less.
pub fn outer(
    level: Level,
    (sum, least): (SegmentSum, Option<f32>),
    (places, top): (Range<usize>, Option<usize>),
    values: &mut [Singles],
) {
    let (moving, fixed, scale) = match top {
        None => (sum.high, sum.low[0], sum.scale),
        Some(top) => (sum.low, sum.high[top], -sum.scale),
    };
    let values = &mut values[places.clone()];
    let moving = &moving[places.start..][..values.len()];
    dispatch!(level, simd => {
        let fixed = fixed.load(simd);
        for at in 0..values.len() {
            let sum = (moving[at].load(simd) - fixed) * scale;
            let value = match least {
                Some(least) => kept_where(sum.simd_ge(least), values[at].load(simd)),
                None => sum,
            };
            values[at].store(value);
        }
    });
}

/// Marks as unreached, at each place, the lanes whose bit in `gates` is clear.
pub fn close(level: Level, values: &mut [Singles], gates: &[Gate]) {
    let gates = &gates[..values.len()];
    dispatch!(level, simd => for at in 0..values.len() {
        if gates[at] != OPEN {
            let is_open = mask32x16::from_bitmask(simd, gates[at].into());
            let value = kept_where(is_open, values[at].load(simd));
            values[at].store(value);
        }
    });
}

/// Raises each of `values` to the matching one of `others`, if that is greater.
pub fn raise(level: Level, values: &mut [Singles], others: &[Singles]) {
    let others = &others[..values.len()];
    dispatch!(level, simd => for at in 0..values.len() {
        let value = values[at].load(simd).max(others[at].load(simd));
        values[at].store(value);
    });
}

/// Returns `places` without those at either end that no lane reaches.
pub fn reached(level: Level, values: &[Singles], mut places: Range<usize>) -> Range<usize> {
    dispatch!(level, simd => {
        let none = UNREACHED.load(simd);
        while !places.is_empty() && values[places.start].load(simd).simd_eq(none).all_true() {
            places.start += 1;
        }
        while !places.is_empty() && values[places.end - 1].load(simd).simd_eq(none).all_true() {
            places.end -= 1;
        }
        places
    })
}

/// Returns the greatest sum of matching entries of `first` and `second`, in each lane.
pub fn best_sum(level: Level, first: &[Singles], second: &[Singles]) -> Singles {
    let second = &second[..first.len()];
    dispatch!(level, simd => {
        let mut best = UNREACHED.load(simd);
        for at in 0..first.len() {
            best = best.max(first[at].load(simd) + second[at].load(simd));
        }
        Singles(best.to_array())
    })
}

/// A segment that has a cut at both ends. `before` has the best gain below each of its `starts`.
pub struct InnerSegment<'a> {
    pub before: &'a [Singles],
    pub starts: Range<usize>,
    pub ends: Range<usize>,
    pub gain: SegmentSum<'a>,
    /// The fewest places by which the end lies above the start.
    pub span: usize,
}

impl InnerSegment<'_> {
    /// Returns the position after the last start that lies far enough below this end.
    #[inline(always)]
    pub fn stop(&self, end: usize) -> usize {
        (end + 1 - self.span).min(self.starts.end)
    }

    /// Writes to `values` the best gain below each end, if only `span` limits the start.
    pub fn best_by_span(&self, level: Level, values: &mut [Singles]) {
        let SegmentSum { low, high, scale } = self.gain;
        let values = &mut values[self.ends.clone()];
        let high = &high[self.ends.start..][..values.len()];
        let before = &self.before[self.starts.clone()];
        let low = &low[self.starts.start..][..before.len()];
        dispatch!(level, simd => {
            let mut best = UNREACHED.load(simd);
            for at in 0..values.len() {
                if at < before.len() {
                    best = best.max(before[at].load(simd) - low[at].load(simd) * scale);
                }
                values[at].store(best + high[at].load(simd) * scale);
            }
        });
    }

    /// Narrows the window of starts for each end by a test whose sum only rises, or only falls, as
    /// the segment grows. A start stays if it passes in any lane, or with `in_all` in every lane.
    pub fn narrow(
        &self,
        level: Level,
        (test, is_rising): (SegmentTest, bool),
        in_all: bool,
        windows: &mut [Range<usize>],
    ) {
        let mut start = self.starts.start;
        dispatch!(level, simd => for (at, window) in windows.iter_mut().enumerate() {
            let ceiling = test.ceiling(simd, self.ends.start + at);
            while start < self.starts.end {
                let passing = test.key(simd, start).simd_le(ceiling).to_bitmask() as Gate;
                if is_rising != if in_all { passing == OPEN } else { passing != 0 } {
                    break;
                }
                start += 1;
            }
            match is_rising {
                true => window.end = window.end.min(start),
                false => window.start = window.start.max(start),
            }
        });
    }

    /// Writes to `values` the best gain below each end, from a start in that end's window. Neither
    /// edge of the windows may move down. `held` is working memory.
    ///
    /// `recent` is the best of the starts from `pivot` on, and for an earlier start `held` has the
    /// best from there to the pivot. The pivot jumps ahead whenever a window has passed it.
    pub fn best_in_windows(
        &self,
        level: Level,
        windows: &[Range<usize>],
        held: &mut [Singles],
        values: &mut [Singles],
    ) {
        let SegmentSum { low, high, scale } = self.gain;
        dispatch!(level, simd => {
            let mut recent = UNREACHED.load(simd);
            let mut pivot = self.starts.start;
            let mut next = pivot;
            for (at, window) in windows.iter().enumerate() {
                next = next.max(window.start);
                if window.start > pivot {
                    let mut best = UNREACHED.load(simd);
                    for start in (window.start..next).rev() {
                        best = best.max(held[start].load(simd));
                        held[start].store(best);
                    }
                    pivot = next;
                    recent = UNREACHED.load(simd);
                }
                while next < window.end {
                    let value = self.before[next].load(simd) - low[next].load(simd) * scale;
                    held[next].store(value);
                    recent = recent.max(value);
                    next += 1;
                }
                let best = match window.start < pivot {
                    true => recent.max(held[window.start].load(simd)),
                    false => recent,
                };
                let end = self.ends.start + at;
                values[end].store(best + high[end].load(simd) * scale);
            }
        });
    }

    /// Writes to `values` a lower bound on the best gain below each end, under a `test` whose sum
    /// both rises and falls. It tries only the best start in each window, all of which must begin
    /// at the first start.
    pub fn best_if_passing(
        &self,
        level: Level,
        windows: &[Range<usize>],
        test: SegmentTest,
        values: &mut [Singles],
    ) {
        let SegmentSum { low, high, scale } = self.gain;
        dispatch!(level, simd => {
            let none = UNREACHED.load(simd);
            let mut best = none;
            let mut key = none;
            let mut next = self.starts.start;
            for (at, window) in windows.iter().enumerate() {
                while next < window.end {
                    let value = self.before[next].load(simd) - low[next].load(simd) * scale;
                    key = value.simd_ge(best).select(test.key(simd, next), key);
                    best = best.max(value);
                    next += 1;
                }
                let end = self.ends.start + at;
                let passes = key.simd_le(test.ceiling(simd, end));
                values[end].store(passes.select(best + high[end].load(simd) * scale, none));
            }
        });
    }

    /// Writes to one `lane` of `values` the best gain below each end, under any number of tests
    /// whose sums only rise and at most one `other`.
    pub fn best_in_lane(
        &self,
        lane: usize,
        (rising, other): (&[SegmentTest], Option<SegmentTest>),
        values: &mut [Singles],
    ) {
        let lane = lane % LANES;
        let SegmentSum { low, high, scale } = self.gain;
        let mut front = StartFront::default();
        let mut best = f32::NEG_INFINITY;
        let mut next = self.starts.start;
        for end in self.ends.clone() {
            'admitting: while next < self.stop(end) {
                for test in rising {
                    if test.key_of_lane(next, lane) > test.ceiling_of_lane(end, lane) {
                        break 'admitting;
                    }
                }
                let value = self.before[next].0[lane] - low[next].0[lane] * scale;
                match &other {
                    Some(test) => front.insert(test.key_of_lane(next, lane), value),
                    None => best = if value > best { value } else { best },
                }
                next += 1;
            }
            if let Some(test) = &other {
                best = front.best_within(test.ceiling_of_lane(end, lane));
            }
            values[end].0[lane] = best + high[end].0[lane] * scale;
        }
    }
}

/// The starts of a segment in one permutation that no other start beats in both value and key.
#[derive(Default)]
struct StartFront {
    /// The key and the value of each start. Both fall along the list.
    starts: Vec<(f32, f32)>,
    /// Where the last search of the list ended. Keys move by small steps, so the next ends nearby.
    cursor: usize,
}

impl StartFront {
    /// Returns the greatest value among the starts whose key is at most `ceiling`, and leaves the
    /// cursor at that start.
    #[inline(always)]
    fn best_within(&mut self, ceiling: f32) -> f32 {
        while self.cursor > 0 && self.starts[self.cursor - 1].0 <= ceiling {
            self.cursor -= 1;
        }
        while self.cursor < self.starts.len() && self.starts[self.cursor].0 > ceiling {
            self.cursor += 1;
        }
        self.starts.get(self.cursor).map_or(f32::NEG_INFINITY, |start| start.1)
    }

    #[inline(always)]
    fn insert(&mut self, key: f32, value: f32) {
        if self.best_within(key) >= value {
            return;
        }
        let end = self.cursor;
        while self.cursor > 0 && self.starts[self.cursor - 1].1 <= value {
            self.cursor -= 1;
        }
        if self.cursor == end {
            return self.starts.insert(end, (key, value));
        }
        self.starts[self.cursor] = (key, value);
        if self.cursor + 1 < end {
            self.starts.drain(self.cursor + 1..end);
        }
    }
}
