//! Quickly picks, from a batch of consecutive rows, those that a pass has to look at more closely.

use std::cmp::Reverse;

use fearless_simd::{Level, dispatch, f32x16, mask32x16, prelude::*};
use serde::{Deserialize, Serialize};

use super::pieces::Pieces;
use crate::search::rows::Score;

pub const BATCH: usize = 1 << 9;
const MOST_RANGES: usize = 12;

/// The chosen rows of a batch, as one bit for each row.
pub struct Shortlist([u64; BATCH / 64]);

impl Shortlist {
    /// Returns the list of the positions below `rows` for which `is_listed` holds. The loop has no
    /// branch, and no store whose place depends on the test, which makes it much faster.
    #[inline(always)]
    pub fn of(rows: usize, mut is_listed: impl FnMut(usize) -> bool) -> Self {
        let mut words = [0; BATCH / 64];
        for (word, first) in words.iter_mut().zip((0..rows).step_by(64)) {
            let word_rows = first..rows.min(first + 64);
            let bits = word_rows.clone().fold(0, |bits, row| 2 * bits + u64::from(is_listed(row)));
            *word = bits.reverse_bits() >> (64 - word_rows.len());
        }
        Self(words)
    }

    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(usize)) {
        for (first, mut bits) in (0..).step_by(64).zip(self.0) {
            while bits != 0 {
                visit(first + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}

/// A few ranges of scores that cover every place where a best rule might still cut. They are held
/// in single precision, relative to `origin`, for a fast test of which rows matter.
///
/// Rounding never reverses an order, so a score within a range is within the rounded range.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenRanges {
    origin: f64,
    ranges: Vec<(f32, f32)>,
}

impl OpenRanges {
    /// Returns ranges that cover the pieces that a best rule might still cut through. It is `None`
    /// if there are no such pieces, or if they are so scattered that the ranges would hold many
    /// other rows.
    pub fn of(pieces: &Pieces) -> Option<Self> {
        // For each open piece, the closed rows since the one before, and its own ends.
        let mut open = Vec::new();
        let mut closed = 0;
        let mut rows = 0;
        for (at, bucket) in pieces.open.iter().enumerate() {
            let record = pieces.records.get(at);
            rows += record.rows();
            match bucket {
                Some(_) => open.push((std::mem::take(&mut closed), record.low(), record.high())),
                None => closed += record.rows(),
            }
        }
        let mut starts: Vec<usize> = (1..open.len()).filter(|&at| open[at].0 > 0).collect();
        starts.sort_by_key(|&at| Reverse(open[at].0));
        let bridged = starts.split_off(starts.len().min(MOST_RANGES - 1));
        if bridged.iter().map(|&at| open[at].0).sum::<u64>() > rows / 16 {
            return None;
        }
        let origin = open.iter().map(|piece| piece.1).min_by(|a, b| a.abs().total_cmp(&b.abs()))?;
        starts.extend([0, open.len()]);
        starts.sort_unstable();
        let range = |run: &[usize]| {
            ((open[run[0]].1 - origin) as f32, (open[run[1] - 1].2 - origin) as f32)
        };
        Some(Self { origin, ranges: starts.windows(2).map(range).collect() })
    }

    pub fn shortlist<T: Score>(&self, batch: &[T]) -> Shortlist {
        dispatch!(Level::new(), simd => self.kernel(simd, batch))
    }

    #[inline(always)]
    fn kernel<S: Simd, T: Score>(&self, simd: S, batch: &[T]) -> Shortlist {
        let mut rounded = [f32::NAN; BATCH];
        let mut words = [0; BATCH / 64];
        for (rounded, &score) in rounded.iter_mut().zip(batch) {
            *rounded = (score.into() - self.origin) as f32;
        }
        for (word, rounded) in words.iter_mut().zip(rounded.chunks_exact(64)) {
            for (first, rounded) in (0..).step_by(16).zip(rounded.chunks_exact(16)) {
                let scores = f32x16::from_slice(simd, rounded);
                let mut inside = mask32x16::from_bitmask(simd, 0);
                for &(low, high) in &self.ranges {
                    inside |= scores.simd_ge(f32x16::splat(simd, low))
                        & scores.simd_le(f32x16::splat(simd, high));
                }
                *word |= inside.to_bitmask() << first;
            }
        }
        Shortlist(words)
    }
}
