//! Least squares in passes over blocks of rows, each small enough to stay in the cache.
//!
//! The first pass folds rows into the triangle R of a Householder QR. The second solves `Rᵀz = x`
//! for each row, which gives leverages and an orthonormal basis. Rows are split at fixed places and
//! sums run in a fixed order, so neither the threads nor the CPU change a bit of any result.

pub mod clusters;
pub mod deleted;
pub mod submodels;

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use rayon::prelude::*;

use super::linalg::{Matrix, dot};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::work;

const BLOCK: usize = 256;
/// The number of rows that a vectorised loop holds in registers at once.
const TILE: usize = 32;

/// The values of one column in a block of up to `BLOCK` consecutive rows, padded with zeros.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct BlockColumn([f64; BLOCK]);

impl BlockColumn {
    const ZERO: Self = Self([0.0; BLOCK]);

    #[inline(always)]
    fn load(&mut self, values: &[f64], shift: f64) {
        for (target, value) in self.0.iter_mut().zip(values) {
            *target = value - shift;
        }
        self.0[values.len()..].fill(0.0);
    }

    #[inline(always)]
    fn scale(&mut self, factors: &Self) {
        for (target, factor) in self.0.iter_mut().zip(&factors.0) {
            *target *= factor;
        }
    }
}

/// A column of data, and a constant to subtract from each of its values. Shifting to near the mean
/// keeps digits that a large mean would cost.
pub type Shifted<'a> = (&'a [f64], f64);

fn spans(rows: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(length).map(move |start| start..rows.end.min(start + length))
}

/// Divides `0..rows` into the ranges that threads take. The ranges grow with `width`, the number of
/// columns, because each range yields a square matrix that has to be merged.
fn parts(rows: usize, width: usize) -> Vec<Range<usize>> {
    spans(0..rows, BLOCK * (width / 4).max(64)).collect()
}

/// Returns the upper triangular QR factor R, in row-major order, for which `RᵀR = AᵀWA`. `A` is the
/// matrix of the shifted `columns`, and `W` is the diagonal matrix of the `weights`.
pub fn triangle(
    columns: &[Shifted],
    weights: Option<&[f64]>,
    control: &Control,
) -> Result<Vec<f64>> {
    let width = columns.len();
    let rows = columns.first().map_or(0, |column| column.0.len());
    work::vector(rows * width * width);
    let factor_part = |part: Range<usize>| {
        let mut upper = vec![0.0; width * width];
        let mut block = vec![BlockColumn::ZERO; width];
        let mut roots = BlockColumn::ZERO;
        for span in spans(part, BLOCK) {
            control.check()?;
            dispatch!(Level::new(), simd => {
                for (strip, (column, shift)) in block.iter_mut().zip(columns) {
                    strip.load(&column[span.clone()], *shift);
                }
                if let Some(weights) = weights {
                    for (root, weight) in roots.0.iter_mut().zip(&weights[span.clone()]) {
                        *root = weight.sqrt();
                    }
                    block.iter_mut().for_each(|strip| strip.scale(&roots));
                }
                absorb(simd, &mut upper, &mut block, span.len());
            });
        }
        Ok(upper)
    };
    let factored: Vec<Vec<f64>> = parts(rows, width).into_iter().try_par_map(factor_part)?;

    let mut factored = factored.into_iter();
    let mut upper = factored.next().unwrap_or_else(|| vec![0.0; width * width]);
    let mut block = vec![BlockColumn::ZERO; width];
    for other in factored {
        for rows in other.chunks(BLOCK * width) {
            control.check()?;
            block.fill(BlockColumn::ZERO);
            for (at, &value) in rows.iter().enumerate() {
                block[at % width].0[at / width] = value;
            }
            dispatch!(Level::new(), simd => absorb(simd, &mut upper, &mut block, rows.len() / width));
        }
    }
    Ok(upper)
}

/// Updates the triangular QR factor `upper` with the first `rows` data rows of `block`, by one
/// Householder reflection for each column. `block` is overwritten.
#[inline(always)]
fn absorb<S: Simd>(simd: S, upper: &mut [f64], block: &mut [BlockColumn], rows: usize) {
    let width = block.len();
    let used = rows.next_multiple_of(TILE);
    // Products of the pivot column with itself and each later one. The sweep that applies one
    // reflection gathers them for the next.
    let mut products: Vec<f64> =
        block.iter().map(|strip| dot(&block[0].0[..used], &strip.0[..used])).collect();
    for pivot in 0..width {
        let row = &mut upper[pivot * width..][..width];
        let old = row[pivot];
        let new = -(old * old + products[pivot]).sqrt().copysign(old);
        let head = old - new;
        // What is left of a column that earlier ones explain can shrink until it underflows.
        let scale = if products[pivot] < 1e-290 { 0.0 } else { -1.0 / (head * new) };
        if scale != 0.0 {
            row[pivot] = new;
        }
        for later in pivot + 1..width {
            let factor = scale * (head * row[later] + products[later]);
            row[later] -= factor * head;
            let (done, rest) = block.split_at_mut(later);
            let next = done.get(pivot + 1).map(|strip| &strip.0[..used]);
            products[later] = sweep(simd, &mut rest[0].0[..used], -factor, &done[pivot].0, next);
        }
    }
}

/// Adds `factor` times `source` to `target`. Returns the dot product of the updated `target` with
/// `next`, or with itself if `next` is `None`.
#[inline(always)]
fn sweep<S: Simd>(
    simd: S,
    target: &mut [f64],
    factor: f64,
    source: &[f64],
    next: Option<&[f64]>,
) -> f64 {
    let mut sums = [f64x8::splat(simd, 0.0); TILE / 8];
    let factor = f64x8::splat(simd, factor);
    let tiles = target.as_chunks_mut::<TILE>().0.iter_mut().zip(source.as_chunks::<TILE>().0);
    let partners = next.unwrap_or(source).as_chunks::<TILE>().0;
    for ((target, source), partner) in tiles.zip(partners) {
        for (at, sum) in sums.iter_mut().enumerate() {
            let lanes = at * 8..at * 8 + 8;
            let updated = f64x8::from_slice(simd, &source[lanes.clone()])
                .mul_add_precise(factor, f64x8::from_slice(simd, &target[lanes.clone()]));
            updated.store_slice(&mut target[lanes.clone()]);
            let other = next.map_or(updated, |_| f64x8::from_slice(simd, &partner[lanes]));
            *sum = updated.mul_add_precise(other, *sum);
        }
    }
    let sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    ((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7]))
}

/// Linearly independent predictor columns with their triangular QR factor R. It whitens each row
/// `x` into `z = R⁻ᵀx`, so that the new columns are orthonormal under the weights.
pub struct Whitener<'a> {
    pub columns: Vec<Shifted<'a>>,
    pub upper: Matrix<'a>,
}

impl Whitener<'_> {
    fn whiten(&self, span: Range<usize>, block: &mut [BlockColumn]) {
        self.whiten_from(0, span, block);
    }

    /// Whitens the columns from position `first` on. `block` must hold the earlier ones, whitened.
    fn whiten_from(&self, first: usize, span: Range<usize>, block: &mut [BlockColumn]) {
        work::vector(span.len() * (self.columns.len().pow(2) - first.pow(2)));
        dispatch!(Level::new(), simd => {
            for (column, (values, shift)) in self.columns.iter().enumerate().skip(first) {
                let (earlier, rest) = block.split_at_mut(column);
                rest[0].load(&values[span.clone()], *shift);
                let factors = self.upper.column(column);
                for tile in 0..span.len().div_ceil(TILE) {
                    substitute(simd, &mut rest[0], earlier, factors, tile);
                }
            }
        });
    }

    /// Writes the whitened predictors `z = R⁻ᵀx` of every row to `basis`, in column-major order.
    /// Equal rows get results that are equal to the last bit.
    pub fn basis(&self, rows: usize, basis: &mut [f64], control: &Control) -> Result<()> {
        let parts = parts(rows, self.columns.len());
        let mut shares: Vec<Vec<&mut [f64]>> = parts.iter().map(|_| Vec::new()).collect();
        for column in basis.chunks_mut(rows.max(1)) {
            for (share, piece) in shares.iter_mut().zip(column.chunks_mut(parts[0].len())) {
                share.push(piece);
            }
        }
        parts.into_par_iter().zip(shares).try_for_each(|(part, mut share)| {
            let mut block = vec![BlockColumn::ZERO; self.columns.len()];
            for span in spans(part.clone(), BLOCK) {
                control.check()?;
                self.whiten(span.clone(), &mut block);
                for (piece, strip) in share.iter_mut().zip(&block) {
                    piece[span.start - part.start..][..span.len()]
                        .copy_from_slice(&strip.0[..span.len()]);
                }
            }
            Ok(())
        })
    }
}

/// Does the forward substitution of `Rᵀz = x` for one column, in the group of `TILE` rows numbered
/// `tile`. `strip` holds that column of `x` and becomes that of `z`. `earlier` holds the columns of
/// `z` already solved, and `factors` is the matching column of R.
#[inline(always)]
fn substitute<S: Simd>(
    simd: S,
    strip: &mut BlockColumn,
    earlier: &[BlockColumn],
    factors: &[f64],
    tile: usize,
) {
    let target = &mut strip.0.as_chunks_mut::<TILE>().0[tile];
    let mut left = [f64x8::splat(simd, 0.0); TILE / 8];
    for (left, values) in left.iter_mut().zip(target.as_chunks::<8>().0) {
        *left = f64x8::from_slice(simd, values);
    }
    for (source, &factor) in earlier.iter().zip(factors) {
        let factor = f64x8::splat(simd, -factor);
        let source = &source.0.as_chunks::<TILE>().0[tile];
        for (left, values) in left.iter_mut().zip(source.as_chunks::<8>().0) {
            *left = f64x8::from_slice(simd, values).mul_add_precise(factor, *left);
        }
    }
    let scale = f64x8::splat(simd, 1.0 / factors[earlier.len()]);
    for (left, values) in left.iter().zip(target.as_chunks_mut::<8>().0) {
        (*left * scale).store_slice(values);
    }
}
