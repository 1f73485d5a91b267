//! The Cholesky factorisation of a small symmetric matrix.
//!
//! Every inner loop subtracts multiples of rows from a row. Such loops fill vectors without changing
//! the order of any sum, so every CPU gives the same bits. Four rows take their multiples of the
//! earlier rows together, so that the sums stay in registers.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::linalg::{short_add, short_dot};
use crate::work;

/// The number of rows that are reduced together.
const PANEL: usize = 4;

/// A square matrix in row-major order, padded with zeros to whole vectors of eight entries.
struct Padded {
    vectors: Vec<[f64; 8]>,
    /// The number of vectors in a row.
    width: usize,
}

impl Padded {
    fn zeros(size: usize) -> Self {
        let width = size.div_ceil(8);
        Self { vectors: vec![[0.0; 8]; size.next_multiple_of(PANEL) * width], width }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[f64] {
        self.vectors[row * self.width..][..self.width].as_flattened()
    }

    #[inline(always)]
    fn row_mut(&mut self, row: usize) -> &mut [f64] {
        self.vectors[row * self.width..][..self.width].as_flattened_mut()
    }

    /// Subtracts multiples of the rows `earlier` from the panel that starts at row `first`, in the
    /// vector at position `chunk` of each row. `factors[k]` has the multiples of row `k`.
    #[inline(always)]
    fn reduce_panel<S: Simd>(
        &mut self,
        simd: S,
        (first, chunk): (usize, usize),
        earlier: Range<usize>,
        factors: &[[f64; PANEL]],
    ) {
        let mut sums = [f64x8::splat(simd, 0.0); PANEL];
        for row in earlier {
            let entries = f64x8::from_slice(simd, &self.vectors[row * self.width + chunk]);
            let [a, b, c, d] = factors[row];
            sums = [
                sums[0] + entries * a,
                sums[1] + entries * b,
                sums[2] + entries * c,
                sums[3] + entries * d,
            ];
        }
        for (row, &sum) in (first..).zip(&sums) {
            let target = &mut self.vectors[row * self.width + chunk];
            (f64x8::from_slice(simd, target) - sum).store_slice(target);
        }
    }

    /// Subtracts `factor` times row `source` from row `target`, in the vectors `chunks`.
    #[inline(always)]
    fn reduce_row<S: Simd>(
        &mut self,
        simd: S,
        (target, source): (usize, usize),
        factor: f64,
        chunks: Range<usize>,
    ) {
        for chunk in chunks {
            let term = f64x8::from_slice(simd, &self.vectors[source * self.width + chunk]) * factor;
            let target = &mut self.vectors[target * self.width + chunk];
            (f64x8::from_slice(simd, target) - term).store_slice(target);
        }
    }

    /// Fills `entries` with the columns `first..first + PANEL` of each of the rows before `first`.
    #[inline(always)]
    fn above_panel(&self, first: usize, entries: &mut Vec<[f64; PANEL]>) {
        entries.clear();
        for row in 0..first {
            entries.push(self.row(row).as_chunks().0[first / PANEL]);
        }
    }
}

/// The upper triangular `U` for which `UᵀU` is a given symmetric matrix.
pub struct Cholesky {
    /// `U`, in which the row of a column that was left out is zero.
    upper: Padded,
    size: usize,
}

impl Cholesky {
    /// Factors the row-major matrix `gram`, of which only the lower triangle is read. Column `j` is
    /// left out if the earlier columns explain all but `floor(j)` of its diagonal entry.
    pub fn new(gram: Vec<f64>, size: usize, floor: impl Fn(usize) -> f64) -> Self {
        Self::with_pivots(&gram, size, &mut |column, left| {
            if left > floor(column) { left } else { 0.0 }
        })
    }

    /// Factors `gram + diag(ridge)`, where `gram` is positive semidefinite with both its triangles
    /// filled, and every ridge is above zero. No column is left out.
    pub fn with_ridge(gram: &[f64], ridge: &[f64]) -> Self {
        let size = ridge.len();
        let mut upper = Padded::zeros(size);
        for row in 0..size {
            upper.row_mut(row)[row..size].copy_from_slice(&gram[row * size..][row..size]);
        }
        // What the earlier columns leave can be negative only by rounding.
        Self::of_upper(upper, size, &mut |column, left| left.max(0.0) + ridge[column])
    }

    /// Factors `gram` with pivots that the caller may adjust. `pivot` gets each column's position
    /// and the part of its diagonal entry that earlier columns do not explain. It returns the value
    /// to use in place of that part, or zero to leave the column out.
    pub fn with_pivots(
        gram: &[f64],
        size: usize,
        pivot: &mut dyn FnMut(usize, f64) -> f64,
    ) -> Self {
        let mut upper = Padded::zeros(size);
        for row in 0..size {
            let entries = upper.row_mut(row);
            (row..size).for_each(|column| entries[column] = gram[column * size + row]);
        }
        Self::of_upper(upper, size, pivot)
    }

    /// Factors, in place, the symmetric matrix whose upper triangle is given.
    fn of_upper(mut upper: Padded, size: usize, pivot: &mut dyn FnMut(usize, f64) -> f64) -> Self {
        count_work(size);
        let mut factors = Vec::with_capacity(size);
        dispatch!(Level::new(), simd => for first in (0..size).step_by(PANEL) {
            let chunks = first / 8..upper.width;
            upper.above_panel(first, &mut factors);
            for chunk in chunks.clone() {
                upper.reduce_panel(simd, (first, chunk), 0..first, &factors);
            }
            for row in first..size.min(first + PANEL) {
                for source in first..row {
                    upper.reduce_row(simd, (row, source), upper.row(source)[row], chunks.clone());
                }
                let entries = upper.row_mut(row);
                let root = pivot(row, entries[row]).sqrt();
                if root > 0.0 {
                    for vector in &mut entries.as_chunks_mut::<8>().0[chunks.clone()] {
                        (f64x8::from_slice(simd, vector) / root).store_slice(vector);
                    }
                    entries[8 * chunks.start..row].fill(0.0);
                    entries[row] = root;
                } else {
                    entries.fill(0.0);
                }
            }
        });
        Self { upper, size }
    }

    /// Returns whether the column at this position is in the factor, and so was not left out as
    /// collinear.
    pub fn keeps(&self, column: usize) -> bool {
        self.upper.row(column)[column] > 0.0
    }

    /// Replaces `values` by the solution of `UᵀU x = values`. Columns that were left out get zero.
    pub fn solve(&self, values: &mut [f64]) {
        work::vector(self.size * self.size);
        work::scalar(8 * self.size);
        let from_diagonal = |row: usize| &self.upper.row(row)[row..self.size];
        let divide = |value: f64, pivot: f64| if pivot > 0.0 { value / pivot } else { 0.0 };
        dispatch!(Level::new(), _simd => {
            for row in 0..self.size {
                let upper = from_diagonal(row);
                let solved = divide(values[row], upper[0]);
                values[row] = solved;
                short_add(&mut values[row + 1..], -solved, &upper[1..]);
            }
            for row in (0..self.size).rev() {
                let upper = from_diagonal(row);
                let known = short_dot(&upper[1..], &values[row + 1..self.size]);
                values[row] = divide(values[row] - known, upper[0]);
            }
        });
    }

    /// Returns the inverse of `Uᵀ`, which is lower triangular. No column may have been left out.
    fn inverse(&self) -> Padded {
        count_work(self.size);
        let mut inverse = Padded::zeros(self.size);
        let mut factors = Vec::with_capacity(self.size);
        dispatch!(Level::new(), simd => for first in (0..self.size).step_by(PANEL) {
            let chunks = 0..first / 8 + 1;
            self.upper.above_panel(first, &mut factors);
            for chunk in chunks.clone() {
                inverse.reduce_panel(simd, (first, chunk), 8 * chunk..first, &factors);
            }
            for row in first..self.size.min(first + PANEL) {
                for source in first..row {
                    let factor = self.upper.row(source)[row];
                    inverse.reduce_row(simd, (row, source), factor, chunks.clone());
                }
                let scale = self.upper.row(row)[row].recip();
                let entries = inverse.row_mut(row);
                for vector in &mut entries.as_chunks_mut::<8>().0[chunks.clone()] {
                    (f64x8::from_slice(simd, vector) * scale).store_slice(vector);
                }
                entries[row] = scale;
            }
        });
        inverse
    }

    /// Returns the inverse of `Uᵀ`, which is lower triangular, in row-major order. Its rows are
    /// orthonormal in the inner product that the factored matrix defines. No column may have been
    /// left out.
    pub fn inverse_factor(&self) -> Vec<f64> {
        let inverse = self.inverse();
        (0..self.size).flat_map(|row| &inverse.row(row)[..self.size]).copied().collect()
    }

    /// Returns the diagonal of the inverse of the factored matrix. No column may have been left
    /// out.
    pub fn inverse_diagonal(&self) -> Vec<f64> {
        let Padded { vectors, width } = self.inverse();
        let mut sums = vec![0.0; 8 * width];
        dispatch!(Level::new(), simd => for chunk in 0..width {
            let mut sum = f64x8::splat(simd, 0.0);
            for row in 8 * chunk..self.size {
                let entries = f64x8::from_slice(simd, &vectors[row * width + chunk]);
                sum += entries * entries;
            }
            sum.store_slice(&mut sums[8 * chunk..][..8]);
        });
        sums.truncate(self.size);
        sums
    }
}

/// Counts the work of factoring or inverting a triangle of this size.
fn count_work(size: usize) {
    // Panels make the sixth of the cube take a third as long as products one row at a time.
    work::vector(size.pow(3) / 18 + 4 * size * size);
    work::scalar(8 * size);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    /// Returns the Gram matrix (all pairwise dot products) of `size` random vectors that have five
    /// entries each.
    fn gram_of_rank_five(size: usize) -> Vec<f64> {
        let mut stream = Stream::new(0, size as u64);
        let x: Vec<f64> = (0..size * 5).map(|_| stream.uniform()).collect();
        let product = |i: usize, j: usize| (0..5).map(|k| x[i * 5 + k] * x[j * 5 + k]).sum();
        (0..size * size).map(|cell| product(cell / size, cell % size)).collect()
    }

    #[test]
    fn solutions_and_the_diagonal_are_those_of_the_inverse() {
        for size in [1, 3, 4, 5, 7, 8, 9, 20, 37] {
            let gram = gram_of_rank_five(size);
            let factor = Cholesky::with_ridge(&gram, &vec![0.3; size]);
            for column in 0..size {
                let mut solved = vec![0.0; size];
                solved[column] = 1.0;
                factor.solve(&mut solved);
                for (row, entries) in gram.chunks(size).enumerate() {
                    let product = short_dot(entries, &solved) + 0.3 * solved[row];
                    assert!((product - f64::from(row == column)).abs() < 1e-10);
                }
                assert!((factor.inverse_diagonal()[column] - solved[column]).abs() < 1e-10);
            }
        }
    }

    #[test]
    fn columns_that_earlier_ones_explain_are_left_out() {
        let gram = gram_of_rank_five(9);
        let factor = Cholesky::new(gram.clone(), 9, |_| 1e-9);
        assert!((0..9).all(|column| factor.keeps(column) == (column < 5)));
        let mut solved = gram[8 * 9..].to_vec();
        factor.solve(&mut solved);
        assert_eq!(solved[5..], [0.0; 4]);
        assert!(gram.chunks(9).all(|row| (short_dot(row, &solved) - row[8]).abs() < 1e-8));
    }
}
