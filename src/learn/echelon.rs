//! A least-squares problem reduced to the small triangular factor R of its QR decomposition.
//! Predictors can be dropped and reordered in that factor without going back to the data.

use std::ops::Range;

use super::linalg::{dot, short_add};
use crate::work;

/// The tolerance for collinearity. A column is collinear when the part that earlier columns do not
/// explain is this small, relative to the terms of the linear combination that explains the rest.
/// Rounding leaves about 1e-15, and NIST's Filip polynomial 1e-10.
const COLLINEAR: f64 = 1e-12;

/// The QR factor R of a regression's predictors in row echelon form, with the outcome as one more
/// column. A collinear predictor adds no row. The outcome's entries are called effects: they are
/// its coordinates along the orthonormal directions of Q.
#[derive(Debug, Clone)]
pub struct Echelon {
    /// The entries of the factor in row-major order, with one row for each independent predictor.
    values: Vec<f64>,
    /// Entry `j` is the rank of the first `j` predictor columns.
    ranks: Vec<usize>,
    /// The residual sum of squares of the regression on all the columns.
    pub rss: f64,
}

impl Echelon {
    /// Builds the echelon form from `upper`, the square row-major QR factor of the predictors and
    /// the outcome, and detects the collinear predictors on the way. `norms` are the predictors'
    /// lengths before any shift, which set the scale of their rounding errors.
    pub fn reveal(upper: Vec<f64>, norms: &[f64]) -> Self {
        let width = norms.len() + 1;
        let mut kept: Vec<usize> = Vec::new();
        let collinear = |values: &[f64], column: usize| {
            let mut factors = vec![0.0; column];
            for (row, &pivot) in kept.iter().enumerate().rev() {
                let row = &values[row * width..][..width];
                let known = dot(&row[pivot..column], &factors[pivot..]);
                factors[pivot] = (row[column] - known) / row[pivot];
            }
            let terms: f64 = factors.iter().zip(norms).map(|(b, norm)| b.abs() * norm).sum();
            let left = values[kept.len() * width + column].abs();
            let independent = left > COLLINEAR * (norms[column] + terms);
            if independent {
                kept.push(column);
            }
            !independent
        };
        Self::reduce(upper, 1..width, 0.0, collinear)
    }

    /// Brings the row-major matrix `values` to echelon form by Givens rotations. `heights` says how
    /// many leading rows of each predictor column may be other than zero, and `collinear` decides
    /// whether a column gets no pivot. The outcome's unexplained squares are added to `rss`.
    #[inline(always)]
    fn reduce(
        mut values: Vec<f64>,
        heights: impl ExactSizeIterator<Item = usize>,
        rss: f64,
        mut collinear: impl FnMut(&[f64], usize) -> bool,
    ) -> Self {
        let width = heights.len() + 1;
        let mut ranks = Vec::with_capacity(width);
        ranks.push(0);
        let mut rank = 0;
        let mut filled_rows = 0;
        let mut rotations = 0;
        for (column, height) in heights.enumerate() {
            filled_rows = height.max(filled_rows);
            if rank < filled_rows {
                // Turning neighbours from the bottom up adds at most one row to any later column.
                for row in (rank + 1..filled_rows).rev() {
                    if values[row * width + column] != 0.0 {
                        let (top, bottom) = values[(row - 1) * width..].split_at_mut(width);
                        rotate(&mut top[column..], &mut bottom[column..width]);
                        rotations += 1;
                    }
                }
                if collinear(&values, column) {
                    values[rank * width + column] = 0.0;
                } else {
                    rank += 1;
                }
            }
            ranks.push(rank);
        }
        // The steps for each column stand for the lists that its callers build.
        work::scalar(values.len() + 16 * width);
        work::transcendental(rotations);
        work::vector(2 * rotations * width);
        let left: f64 =
            values[rank * width..].chunks_exact(width).map(|row| row[width - 1].powi(2)).sum();
        values.truncate(rank * width);
        Self { values, ranks, rss: rss + left }
    }

    /// Returns the echelon form of the regression on the columns at the positions `columns`, in
    /// that order, after the first `held` columns have been partialled out. The new column `j` is
    /// collinear if the length of its unexplained part is at most `floor(j)`.
    #[inline(always)]
    pub fn rearranged(&self, held: usize, columns: &[usize], floor: impl Fn(usize) -> f64) -> Self {
        let first = self.ranks[held];
        let width = columns.len() + 1;
        let mut values = Vec::with_capacity((self.rank() - first) * width);
        for row in (first..self.rank()).map(|row| self.row(row)) {
            values.extend(columns.iter().map(|&column| row[column]));
            values.push(row[self.columns()]);
        }
        let heights = columns.iter().map(|&column| self.ranks[column + 1] - first);
        let mut rank = 0;
        Self::reduce(values, heights, self.rss, |values, column| {
            let independent = values[rank * width + column].abs() > floor(column);
            rank += usize::from(independent);
            !independent
        })
    }

    /// Returns a copy with the same predictors and another outcome, which is given by its `effects`
    /// (one coordinate for each row of the factor) and its residual sum of squares.
    pub fn with_outcome(&self, effects: &[f64], rss: f64) -> Self {
        let mut changed = Self { rss, ..self.clone() };
        for (row, &effect) in changed.values.chunks_exact_mut(self.ranks.len()).zip(effects) {
            row[self.columns()] = effect;
        }
        changed
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.ranks.len() - 1
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.ranks[self.columns()]
    }

    #[inline]
    pub fn rank_before(&self, column: usize) -> usize {
        self.ranks[column]
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.ranks.len()..][..self.ranks.len()]
    }

    /// Returns the effect in one row of the factor, which is the outcome's coordinate along that
    /// row's orthonormal direction.
    #[inline]
    pub fn effect(&self, row: usize) -> f64 {
        self.row(row)[self.columns()]
    }

    /// Returns the part of the outcome's sum of squares that is explained by a range of the
    /// factor's rows, which is the sum of their squared effects.
    #[inline]
    pub fn explained(&self, rows: Range<usize>) -> f64 {
        rows.map(|row| self.effect(row).powi(2)).sum()
    }

    /// Returns the positions of the predictor columns that are not collinear with earlier ones.
    pub fn kept(&self) -> Vec<usize> {
        (0..self.columns()).filter(|&column| self.ranks[column + 1] > self.ranks[column]).collect()
    }

    /// Returns the square upper triangular factor R of the columns that are not collinear, in
    /// column-major order.
    pub fn upper(&self) -> Vec<f64> {
        let column_of = |column| (0..self.rank()).map(move |row| self.row(row)[column]);
        self.kept().into_iter().flat_map(column_of).collect()
    }

    /// Returns the inverse of the triangular factor R of the columns that are not collinear, in
    /// row-major order.
    #[inline(always)]
    pub fn inverse(&self) -> Vec<f64> {
        let kept = self.kept();
        let rank = self.rank();
        work::vector(rank.pow(3) / 6);
        work::scalar(rank * rank);
        let mut inverse = vec![0.0; rank * rank];
        for row in (0..rank).rev() {
            let (current, below) = inverse[row * rank..].split_at_mut(rank);
            let scale = 1.0 / self.row(row)[kept[row]];
            current[row] = scale;
            for (later, solved) in (row + 1..rank).zip(below.chunks_exact(rank)) {
                let factor = -scale * self.row(row)[kept[later]];
                short_add(&mut current[later..], factor, &solved[later..]);
            }
        }
        inverse
    }

    /// Returns the least-squares coefficient of each predictor column, with zero for a collinear
    /// one.
    pub fn coefficients(&self) -> Vec<f64> {
        let mut solved = vec![0.0; self.columns()];
        for (row, pivot) in self.kept().into_iter().enumerate().rev() {
            let known = dot(&self.row(row)[pivot..self.columns()], &solved[pivot..]);
            solved[pivot] = (self.effect(row) - known) / self.row(row)[pivot];
        }
        solved
    }
}

/// Applies a Givens rotation to two rows, in place, so that the first entry of `bottom` becomes
/// zero.
#[inline(always)]
fn rotate(top: &mut [f64], bottom: &mut [f64]) {
    let squared = top[0] * top[0] + bottom[0] * bottom[0];
    if squared > 1e-290 {
        let scale = 1.0 / squared.sqrt();
        let (cos, sin) = (top[0] * scale, bottom[0] * scale);
        for (upper, lower) in top.iter_mut().zip(bottom.iter_mut()) {
            (*upper, *lower) = (cos * *upper + sin * *lower, cos * *lower - sin * *upper);
        }
    }
    bottom[0] = 0.0;
}
