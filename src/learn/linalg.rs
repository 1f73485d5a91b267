//! Small dense linear algebra on column-major matrices.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use rayon::prelude::*;

use crate::work;

const CACHED_ROWS: usize = 2048;

/// A borrowed column-major matrix.
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f64],
    pub rows: usize,
    pub columns: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f64], rows: usize, columns: usize) -> Self {
        assert_eq!(values.len(), rows * columns);
        Self { values, rows, columns }
    }

    #[inline]
    pub fn column(&self, column: usize) -> &'a [f64] {
        &self.values[column * self.rows..][..self.rows]
    }

    #[inline]
    pub fn at(&self, row: usize, column: usize) -> f64 {
        self.values[column * self.rows + row]
    }

    /// Returns the rows at the positions `rows`, as the column-major values of a new matrix.
    pub fn take(&self, rows: &[usize]) -> Vec<f64> {
        work::scalar(rows.len() * self.columns);
        let mut taken = Vec::with_capacity(rows.len() * self.columns);
        for column in (0..self.columns).map(|column| self.column(column)) {
            taken.extend(rows.iter().map(|&row| column[row]));
        }
        taken
    }

    /// Returns the product `X b` of this matrix and `coefficients`. Equal rows get results that are
    /// equal to the last bit, wherever the rows stand.
    pub fn times(&self, coefficients: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.rows];
        for (part, chunk) in product.chunks_mut(CACHED_ROWS).enumerate() {
            self.add_product(coefficients, part * CACHED_ROWS, chunk);
        }
        product
    }

    /// Adds the product of this matrix and `coefficients` to `product`, using all threads. If
    /// `product` starts as zeros, the result equals that of `times` to the last bit.
    pub fn times_in_parallel(&self, coefficients: &[f64], product: &mut [f64]) {
        let chunks = product.par_chunks_mut(CACHED_ROWS).enumerate().with_min_len(8);
        chunks.for_each(|(part, chunk)| self.add_product(coefficients, part * CACHED_ROWS, chunk));
    }

    /// Adds the lower triangle of `X'WX` to the row-major `gram`, whose rows start `stride` entries
    /// apart. The sum is over the rows from `first` on, one for each of the `weights`.
    pub fn add_gram(&self, first: usize, weights: &[f64], gram: &mut [f64], stride: usize) {
        let size = self.columns;
        // Each value that a tile loads serves several products, which then take half as long.
        work::vector((weights.len() + 32) * size * (size + 8) / 4);
        let column = |at: usize| &self.column(at.min(size - 1))[first..][..weights.len()];
        dispatch!(Level::new(), simd => for top in (0..size).step_by(2) {
            let pair = [column(top), column(top + 1)];
            for left in (0..top + 2).step_by(4) {
                let four = [column(left), column(left + 1), column(left + 2), column(left + 3)];
                for (row, sums) in (top..size).zip(tile(simd, weights, pair, four)) {
                    for (at, sum) in (left..=row).zip(sums) {
                        gram[row * stride + at] += sum;
                    }
                }
            }
        });
    }

    fn add_product(&self, coefficients: &[f64], first_row: usize, product: &mut [f64]) {
        for (column, &coefficient) in coefficients.iter().enumerate() {
            if coefficient != 0.0 {
                add_scaled(product, coefficient, &self.column(column)[first_row..]);
            }
        }
    }
}

/// Returns the weighted dot product of each of a `pair` of columns with each of `four` others.
#[inline(always)]
fn tile<S: Simd>(simd: S, weights: &[f64], pair: [&[f64]; 2], four: [&[f64]; 4]) -> [[f64; 4]; 2] {
    let whole = weights.len() / 8;
    let mut sums = [[f64x8::splat(simd, 0.0); 4]; 2];
    for (chunk, weight) in weights.as_chunks::<8>().0.iter().enumerate() {
        let weight = f64x8::from_slice(simd, weight);
        let first = weight * f64x8::from_slice(simd, &pair[0].as_chunks::<8>().0[chunk]);
        let second = weight * f64x8::from_slice(simd, &pair[1].as_chunks::<8>().0[chunk]);
        for at in 0..4 {
            let other = f64x8::from_slice(simd, &four[at].as_chunks::<8>().0[chunk]);
            sums[0][at] += first * other;
            sums[1][at] += second * other;
        }
    }
    let mut totals = [[0.0; 4]; 2];
    for side in 0..2 {
        for at in 0..4 {
            let [a, b, c, d, e, f, g, h] = sums[side][at].to_array();
            totals[side][at] = ((a + e) + (c + g)) + ((b + f) + (d + h));
            for row in 8 * whole..weights.len() {
                totals[side][at] += weights[row] * pair[side][row] * four[at][row];
            }
        }
    }
    totals
}

/// The dot product of two slices. The order of summation is fixed, so every CPU gives the same
/// bits.
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    #[inline(always)]
    fn kernel<S: Simd>(simd: S, left: &[f64], right: &[f64]) -> f64 {
        let (left_chunks, left_rest) = left.as_chunks::<16>();
        let (right_chunks, right_rest) = right.as_chunks::<16>();
        let mut sums = [f64x8::splat(simd, 0.0); 2];
        for (a, b) in left_chunks.iter().zip(right_chunks) {
            sums[0] += f64x8::from_slice(simd, &a[..8]) * f64x8::from_slice(simd, &b[..8]);
            sums[1] += f64x8::from_slice(simd, &a[8..]) * f64x8::from_slice(simd, &b[8..]);
        }
        let rest: f64 = left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum();
        (sums[0] + sums[1]).iter().sum::<f64>() + rest
    }
    assert_eq!(left.len(), right.len());
    work::vector(left.len());
    dispatch!(Level::new(), simd => kernel(simd, left, right))
}

/// Adds `factor` times `source` to `target`, entry by entry, over the length of `target`.
pub fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    work::vector(target.len());
    dispatch!(Level::new(), _simd => short_add(target, factor, source));
}

/// Adds `factor` times `source` to `target`. This is the version of `add_scaled` for slices too
/// short to repay the choice of an instruction set at run time.
#[inline(always)]
pub fn short_add(target: &mut [f64], factor: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}

/// Returns the dot product of two slices that are too short to repay the choice of an instruction
/// set at run time. The order of summation is fixed, but differs from that of `dot`.
#[inline(always)]
pub fn short_dot(left: &[f64], right: &[f64]) -> f64 {
    let (left, left_rest) = left.as_chunks::<4>();
    let (right, right_rest) = right.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for (a, b) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let rest: f64 = left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum();
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn the_gram_matrix_is_the_plain_sum_for_any_shape() {
        let stream = &mut Stream::new(0, 0);
        for (rows, columns) in [(1, 1), (7, 2), (8, 3), (9, 4), (30, 5), (17, 11)] {
            let values: Vec<f64> = (0..(rows + 2) * columns).map(|_| stream.uniform()).collect();
            let weights: Vec<f64> = (0..rows).map(|_| stream.uniform()).collect();
            let x = Matrix::new(&values, rows + 2, columns);
            let stride = columns + 1;
            let mut gram = vec![1.0; columns * stride];
            x.add_gram(1, &weights, &mut gram, stride);
            for (cell, found) in gram.into_iter().enumerate() {
                let (i, j) = (cell / stride, cell % stride);
                let term = |row: usize| weights[row] * x.at(row + 1, i) * x.at(row + 1, j);
                let sum: f64 = if j <= i { (0..rows).map(term).sum() } else { 0.0 };
                assert!((found - 1.0 - sum).abs() < 1e-13);
            }
        }
    }
}
