//! The second pass of least squares over independent cases, which finds how leaving out each case
//! would change the fit.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::{BLOCK, BlockColumn, Shifted, TILE, Whitener, parts, spans};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::{Matrix, dot, short_add};
use crate::parallel::Jobs;

/// A leverage above this counts as 1. Such a row fits itself exactly and has no deleted
/// (leave-one-out) residual.
pub const FULL_LEVERAGE: f64 = 1.0 - 1e-10;

const ONES: [f64; BLOCK] = [1.0; BLOCK];

/// A linear hypothesis, which says that the effects (the coefficients of the whitened predictors
/// `z`) are zero along some orthonormal directions. Each direction is stored as the position of its
/// first nonzero entry, and its entries from there to the last nonzero one.
pub struct Hypothesis<'a>(Vec<(usize, &'a [f64])>);

impl<'a> Hypothesis<'a> {
    pub fn new(directions: Matrix<'a>) -> Self {
        let trimmed = |direction: &'a [f64]| {
            let first = direction.iter().position(|&entry| entry != 0.0).unwrap_or(0);
            let end = direction.iter().rposition(|&entry| entry != 0.0).map_or(0, |last| last + 1);
            (first, &direction[first..end])
        };
        Self((0..directions.columns).map(|column| trimmed(directions.column(column))).collect())
    }

    /// Returns one number for each row in `block`: what the row adds to the sum of the variances of
    /// the tested effects, if every outcome had a variance of one. A row that counts several cases
    /// gets the figure for one of them. `block` holds whitened predictors.
    #[inline(always)]
    pub(super) fn shares<S: Simd>(
        &self,
        simd: S,
        block: &[BlockColumn],
        weights: &[f64],
    ) -> BlockColumn {
        let mut shares = BlockColumn::ZERO;
        let tiles = shares.0.as_chunks_mut::<TILE>().0.iter_mut();
        for (tile, shares) in tiles.take(weights.len().div_ceil(TILE)).enumerate() {
            let mut squares = [f64x8::splat(simd, 0.0); TILE / 8];
            for &(first, direction) in &self.0 {
                let mut along = [f64x8::splat(simd, 0.0); TILE / 8];
                for (strip, &entry) in block[first..].iter().zip(direction) {
                    let entry = f64x8::splat(simd, entry);
                    let values = strip.0.as_chunks::<TILE>().0[tile].as_chunks::<8>().0;
                    for (along, values) in along.iter_mut().zip(values) {
                        *along = f64x8::from_slice(simd, values).mul_add_precise(entry, *along);
                    }
                }
                for (square, along) in squares.iter_mut().zip(along) {
                    *square = along.mul_add_precise(along, *square);
                }
            }
            for (square, shares) in squares.iter().zip(shares.as_chunks_mut::<8>().0) {
                square.store_slice(shares);
            }
        }
        for (share, weight) in shares.0.iter_mut().zip(weights) {
            *share *= weight * weight;
        }
        shares
    }
}

/// A fitted least-squares regression, with the data rows on which its residuals and leverages are
/// to be computed.
pub struct SolvedRegression<'a> {
    pub whitener: Whitener<'a>,
    pub y: Shifted<'a>,
    /// The coefficients of the whitened predictors `z = R⁻ᵀx`.
    pub effects: &'a [f64],
    /// The weight of one case of each row.
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [f64]>,
    pub hypotheses: Vec<Hypothesis<'a>>,
}

/// The leave-one-out statistics of a regression, each of which is a sum over the cases.
#[derive(Default)]
pub struct Deleted {
    /// The weighted sum of squared leave-one-out residuals.
    pub press: f64,
    /// How many cases have leverage 1, and so are not in `press`.
    pub self_fitted: f64,
    /// The lower triangle, row-major, of the HC3 covariance of the coefficients of the whitened
    /// predictors. It is empty if no HC3 sum was asked for.
    pub meat: Vec<f64>,
    /// For each hypothesis, the sum of the cases' contributions to the variance of the tested
    /// effects, and the sum of their squares. They give the effective degrees of freedom.
    pub shares: Vec<[f64; 2]>,
}

impl SolvedRegression<'_> {
    /// Returns the weights and the counts of the rows in `span`, with ones where none were given.
    #[inline(always)]
    pub(super) fn amounts(&self, span: &Range<usize>) -> [&[f64]; 2] {
        [self.weights, self.counts]
            .map(|given| given.map_or(&ONES[..span.len()], |given| &given[span.clone()]))
    }

    #[inline(always)]
    pub(super) fn residuals(&self, span: &Range<usize>, block: &[BlockColumn]) -> BlockColumn {
        let mut residuals = BlockColumn::ZERO;
        residuals.load(&self.y.0[span.clone()], self.y.1);
        for (strip, effect) in block.iter().zip(self.effects) {
            short_add(&mut residuals.0[..span.len()], -effect, &strip.0);
        }
        residuals
    }

    /// Leaves out each case in turn, and returns the summed leave-one-out statistics. The HC3
    /// covariance is computed only if a `variance` is given, which stands in for the squared
    /// residual of a case with leverage 1.
    pub fn deleted(&self, variance: Option<f64>, control: &Control) -> Result<Deleted> {
        let rank = self.effects.len();
        let empty = || Deleted {
            press: 0.0,
            self_fitted: 0.0,
            meat: vec![0.0; if variance.is_some() { rank * rank } else { 0 }],
            shares: vec![[0.0; 2]; self.hypotheses.len()],
        };
        let sum_part = |part: Range<usize>| {
            let mut sums = empty();
            let mut block = vec![BlockColumn::ZERO; rank];
            for span in spans(part, BLOCK) {
                control.check()?;
                self.whitener.whiten(span.clone(), &mut block);
                dispatch!(Level::new(), simd => sums.add_block(simd, self, variance, &span, &block));
            }
            Ok(sums)
        };
        let summed: Vec<Deleted> = parts(self.y.0.len(), rank).into_iter().try_par_map(sum_part)?;
        Ok(summed.into_iter().fold(empty(), Deleted::merged))
    }
}

impl Deleted {
    #[inline(always)]
    pub(super) fn add_block<S: Simd>(
        &mut self,
        simd: S,
        fit: &SolvedRegression,
        variance: Option<f64>,
        span: &Range<usize>,
        block: &[BlockColumn],
    ) {
        let rows = span.len();
        let [weights, counts] = fit.amounts(span);
        let residuals = fit.residuals(span, block);
        let mut lengths = BlockColumn::ZERO;
        for strip in block {
            for row in 0..rows {
                lengths.0[row] += strip.0[row] * strip.0[row];
            }
        }
        let mut squares = BlockColumn::ZERO;
        let mut flags = BlockColumn::ZERO;
        for (row, weight) in weights.iter().enumerate() {
            let leverage = weight * lengths.0[row];
            let deleted = residuals.0[row] / (1.0 - leverage);
            let self_fitted = leverage > FULL_LEVERAGE;
            squares.0[row] = if self_fitted { 0.0 } else { weight * deleted * deleted };
            flags.0[row] = if self_fitted { 1.0 } else { 0.0 };
        }
        self.press += dot(counts, &squares.0[..rows]);
        self.self_fitted += dot(counts, &flags.0[..rows]);

        for (sums, hypothesis) in self.shares.iter_mut().zip(&fit.hypotheses) {
            let shares = hypothesis.shares(simd, block, weights);
            // A self-fitted case borrows the variance of all, so it does not unsettle a joint test.
            let joint = f64::from(hypothesis.0.len() > 1);
            let squared: [f64; BLOCK] =
                std::array::from_fn(|row| shares.0[row].powi(2) * (1.0 - joint * flags.0[row]));
            sums[0] += dot(counts, &shares.0[..rows]);
            sums[1] += dot(counts, &squared[..rows]);
        }

        let Some(variance) = variance else { return };
        for row in 0..rows {
            squares.0[row] =
                (squares.0[row] + flags.0[row] * variance) * weights[row] * counts[row];
        }
        for (column, strip) in block.iter().enumerate() {
            let mut scaled = *strip;
            scaled.scale(&squares);
            for (sum, other) in self.meat[column * block.len()..].iter_mut().zip(&block[..=column])
            {
                *sum += dot(&scaled.0[..rows], &other.0[..rows]);
            }
        }
    }

    fn merged(mut self, other: Self) -> Self {
        self.press += other.press;
        self.self_fitted += other.self_fitted;
        short_add(&mut self.meat, 1.0, &other.meat);
        short_add(self.shares.as_flattened_mut(), 1.0, other.shares.as_flattened());
        self
    }
}
