//! Computes the fitted scores `X b` of sixteen permutations at once. They share the predictors `X`,
//! and each has its own coefficients `b`.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::batch::Real;
use super::order::{Aligned, LaneScores};
use super::{LANES, Wide, load, store};
use crate::learn::linalg::Matrix;

/// The number of rows in a block of `LanePredictors`. A block's rows lie side by side in each
/// column, and stay in the L1 cache together.
pub const BLOCK: usize = 64;
/// The number of rows that are scored at once, which hides the wait for each result.
pub const GROUP: usize = 8;

const PROBES: usize = 32;

/// A matrix of predictors, stored in the order that the vector kernels read it: in blocks of
/// `BLOCK` rows, each column by column. Copies of the last row fill the last block.
pub struct LanePredictors<R = f64> {
    pub rows: usize,
    pub columns: usize,
    blocks: Vec<Column<R>>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Column<R>(pub [R; BLOCK]);

impl<R: Real> LanePredictors<R> {
    /// Lays out every `step`-th row of `x`, multiplied by `scale`.
    pub fn new(x: Matrix, step: usize, scale: f64) -> Self {
        let rows = x.rows.div_ceil(step);
        let columns = x.columns;
        let block = |at: usize| {
            let first = at / columns * BLOCK;
            let column = x.column(at % columns);
            Column(std::array::from_fn(|row| {
                R::of(scale * column[(first + row).min(rows - 1) * step])
            }))
        };
        Self { rows, columns, blocks: (0..rows.div_ceil(BLOCK) * columns).map(block).collect() }
    }

    /// Returns the columns of the block of `BLOCK` rows that contains the row at this position.
    #[inline(always)]
    pub fn block(&self, row: usize) -> &[Column<R>] {
        &self.blocks[row / BLOCK * self.columns..][..self.columns]
    }
}

impl LanePredictors<f32> {
    /// Returns the fitted scores, plus `shift`, of the `GROUP` rows from position `number * GROUP`
    /// on, under each permutation's coefficients.
    #[inline(always)]
    pub fn group<S: Simd>(
        &self,
        number: usize,
        coefficients: &[f32x16<S>],
        shift: f32x16<S>,
    ) -> [f32x16<S>; GROUP] {
        let mut scores = [shift; GROUP];
        let block = self.block(number * GROUP);
        let first = number % (BLOCK / GROUP) * GROUP;
        // More sums at a time than this would not fit the registers.
        let rows = if S::f32s::LEN == LANES { GROUP } else { GROUP / 2 };
        for (part, scores) in scores.chunks_exact_mut(rows).enumerate() {
            let mut sums = [shift; GROUP];
            for (column, coefficient) in block.iter().zip(coefficients) {
                for (at, sum) in sums[..rows].iter_mut().enumerate() {
                    *sum = coefficient.mul_add_precise(column.0[first + part * rows + at], *sum);
                }
            }
            scores.copy_from_slice(&sums[..rows]);
        }
        scores
    }
}

impl LanePredictors {
    /// Returns up to `PROBES` evenly spaced rows of `x`, whose scores show the centre and spread of
    /// all the scores.
    pub fn probes(x: Matrix) -> Self {
        Self::new(x, x.rows / PROBES + 1, 1.0)
    }

    /// Returns the fitted scores of the `GROUP` rows from position `number * GROUP` on, under each
    /// permutation's coefficients. Equal rows get exactly equal scores.
    #[inline(always)]
    pub fn group<S: Simd>(
        &self,
        simd: S,
        number: usize,
        coefficients: &[Aligned],
    ) -> [Wide<S>; GROUP] {
        let zero = load(simd, &[0.0; LANES]);
        let mut scores = [zero; GROUP];
        let block = self.block(number * GROUP);
        let first = number % (BLOCK / GROUP) * GROUP;
        // More sums at a time than this would not fit the registers.
        let rows = if S::f32s::LEN == LANES { GROUP } else { GROUP / 4 };
        for (part, scores) in scores.chunks_exact_mut(rows).enumerate() {
            let mut sums = [zero; GROUP];
            for (column, coefficient) in block.iter().zip(coefficients) {
                let [low, high] = load(simd, &coefficient.0);
                for (at, sum) in sums[..rows].iter_mut().enumerate() {
                    let x = column.0[first + part * rows + at];
                    *sum = [low.mul_add_precise(x, sum[0]), high.mul_add_precise(x, sum[1])];
                }
            }
            scores.copy_from_slice(&sums[..rows]);
        }
        scores
    }

    pub fn score(&self, level: Level, coefficients: &[Aligned], scores: &mut LaneScores) {
        scores.rows.resize(self.rows.next_multiple_of(GROUP), Aligned::default());
        dispatch!(level, simd => {
            let mut low = load(simd, &[f64::MAX; LANES]);
            let mut high = load(simd, &[f64::MIN; LANES]);
            for (number, rows) in scores.rows.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
                for (row, sum) in rows.iter_mut().zip(self.group(simd, number, coefficients)) {
                    low = [low[0].min(sum[0]), low[1].min(sum[1])];
                    high = [high[0].max(sum[0]), high[1].max(sum[1])];
                    store(sum, &mut row.0);
                }
            }
            store(low, &mut scores.low);
            store(high, &mut scores.high);
        });
        scores.rows.truncate(self.rows);
    }
}
