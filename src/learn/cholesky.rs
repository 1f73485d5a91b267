//! The Cholesky factorisation of a small symmetric matrix.
//!
//! Every inner loop subtracts multiples of rows from a row. Such loops fill vectors without changing
//! the order of any sum, so every CPU gives the same bits.

use fearless_simd::{Level, dispatch};

use super::linalg::{short_add, short_dot};
use crate::work;

/// The upper triangular `U` for which `UᵀU` is a given symmetric matrix.
pub struct Cholesky {
    /// `U` in row-major order. The row of a column that was left out is zero, and the entries below
    /// the diagonal are never read.
    upper: Vec<f64>,
    size: usize,
}

impl Cholesky {
    /// Factors the row-major matrix `gram`, of which only the lower triangle is read. Column `j` is
    /// left out if the earlier columns explain all but `floor(j)` of its diagonal entry.
    pub fn new(gram: Vec<f64>, size: usize, floor: impl Fn(usize) -> f64) -> Self {
        Self::with_pivots(gram, size, |column, left| if left > floor(column) { left } else { 0.0 })
    }

    /// Factors `gram + diag(ridge)`, where `gram` is positive semidefinite and every ridge is above
    /// zero. No column is left out.
    pub fn with_ridge(gram: &[f64], ridge: &[f64]) -> Self {
        // What the earlier columns leave can be negative only by rounding.
        Self::with_pivots(gram.to_vec(), ridge.len(), |column, left| left.max(0.0) + ridge[column])
    }

    /// Factors `gram` with pivots that the caller may adjust. `pivot` gets each column's position
    /// and the part of its diagonal entry that earlier columns do not explain. It returns the value
    /// to use in place of that part, or zero to leave the column out.
    pub fn with_pivots(
        mut gram: Vec<f64>,
        size: usize,
        mut pivot: impl FnMut(usize, f64) -> f64,
    ) -> Self {
        work::vector(size.pow(3) / 6);
        work::scalar(size * size);
        dispatch!(Level::new(), _simd => for row in 0..size {
            for column in row + 1..size {
                gram[row * size + column] = gram[column * size + row];
            }
            let (above, rest) = gram.split_at_mut(row * size);
            let current = &mut rest[row..size];
            for first in (0..row).step_by(TOGETHER) {
                let earlier = |number: usize| &above[number * size + row..];
                subtract_rows(current, first..row, |number| (earlier(number)[0], earlier(number)));
            }
            let root = pivot(row, current[0]).sqrt();
            if root > 0.0 {
                current.iter_mut().for_each(|entry| *entry /= root);
                current[0] = root;
            } else {
                current.fill(0.0);
            }
        });
        Self { upper: gram, size }
    }

    /// Returns whether the column at this position is in the factor, and so was not left out as
    /// collinear.
    pub fn keeps(&self, column: usize) -> bool {
        self.upper[column * (self.size + 1)] > 0.0
    }

    /// Replaces `values` by the solution of `UᵀU x = values`. Columns that were left out get zero.
    pub fn solve(&self, values: &mut [f64]) {
        work::vector(self.size * self.size);
        work::scalar(8 * self.size);
        let from_diagonal = |row: usize| &self.upper[row * self.size..][row..self.size];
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

    /// Returns the inverse of `Uᵀ`, which is lower triangular, in row-major order. Its rows are
    /// orthonormal in the inner product that the factored matrix defines. No column may have been
    /// left out.
    pub fn inverse_factor(&self) -> Vec<f64> {
        let size = self.size;
        work::vector(size.pow(3) / 6);
        work::scalar(size * size);
        let mut inverse = vec![0.0; size * size];
        dispatch!(Level::new(), _simd => for row in 0..size {
            let (above, current) = inverse.split_at_mut(row * size);
            for first in (0..row).step_by(TOGETHER) {
                let term = |number: usize| (self.upper[number * size + row], &above[number * size..]);
                subtract_rows(&mut current[..row.min(first + TOGETHER)], first..row, term);
            }
            current[row] = 1.0;
            let scale = self.upper[row * (size + 1)].recip();
            current[..=row].iter_mut().for_each(|entry| *entry *= scale);
        });
        inverse
    }

    /// Returns the diagonal of the inverse of the factored matrix. No column may have been left
    /// out.
    pub fn inverse_diagonal(&self) -> Vec<f64> {
        let mut sums = vec![0.0; self.size];
        for (number, row) in self.inverse_factor().chunks_exact(self.size.max(1)).enumerate() {
            sums.iter_mut().zip(&row[..=number]).for_each(|(sum, entry)| *sum += entry * entry);
        }
        sums
    }
}

/// The number of rows that are subtracted in one pass over the target, which spares stores.
const TOGETHER: usize = 4;

/// Subtracts from `target` a multiple of each of the first `TOGETHER` of `rows`, or of all of them
/// if there are fewer. `term` gives the factor and the entries of a row.
#[inline(always)]
fn subtract_rows<'a>(
    target: &mut [f64],
    rows: std::ops::Range<usize>,
    term: impl Fn(usize) -> (f64, &'a [f64]),
) {
    let length = target.len();
    if rows.len() < TOGETHER {
        for row in rows {
            let (factor, entries) = term(row);
            short_add(target, -factor, entries);
        }
        return;
    }
    let (a, first) = term(rows.start);
    let (b, second) = term(rows.start + 1);
    let (c, third) = term(rows.start + 2);
    let (d, fourth) = term(rows.start + 3);
    let [first, second, third, fourth] =
        [&first[..length], &second[..length], &third[..length], &fourth[..length]];
    for j in 0..length {
        target[j] -= (a * first[j] + b * second[j]) + (c * third[j] + d * fourth[j]);
    }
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
        for size in [1, 3, 4, 5, 7, 8, 9, 20] {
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
