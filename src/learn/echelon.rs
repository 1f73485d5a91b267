//! A regression reduced to one small triangle, whose columns can be dropped and reordered.

use std::ops::Range;

use super::linalg::{dot, short_add};

/// A column is collinear when what earlier columns leave of it is this small, relative to the terms
/// of the sum that explains it. Rounding leaves about 1e-15, and NIST's Filip polynomial 1e-10.
const COLLINEAR: f64 = 1e-12;

/// Predictors in row echelon form, with the outcome as one more column.
#[derive(Debug, Clone)]
pub struct Echelon {
    /// Row-major, with one row for each independent column.
    values: Vec<f64>,
    /// The rank of the first 0, 1, 2, ... columns.
    ranks: Vec<usize>,
    /// What no column explains of the outcome's sum of squares.
    pub rss: f64,
}

impl Echelon {
    /// Finds the collinear columns in the square triangle of predictors and outcome. `norms` are
    /// the predictors' lengths before any shift, which set the scale of their rounding errors.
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

    /// Clears each column below its pivot by Givens rotations. `heights` says how many rows of each
    /// column may be other than zero.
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
        for (column, height) in heights.enumerate() {
            filled_rows = height.max(filled_rows);
            if rank < filled_rows {
                // Turning neighbours from the bottom up adds at most one row to any later column.
                for row in (rank + 1..filled_rows).rev() {
                    if values[row * width + column] != 0.0 {
                        let (top, bottom) = values[(row - 1) * width..].split_at_mut(width);
                        rotate(&mut top[column..], &mut bottom[column..width]);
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
        let left: f64 =
            values[rank * width..].chunks_exact(width).map(|row| row[width - 1].powi(2)).sum();
        values.truncate(rank * width);
        Self { values, ranks, rss: rss + left }
    }

    /// The regression on `columns`, in that order, of what the first `held` columns leave.
    /// The column at place `j` is collinear if no more than `floor(j)` of it remains.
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

    /// The same predictors with another outcome.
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

    /// The outcome's coordinate along one row's direction.
    #[inline]
    pub fn effect(&self, row: usize) -> f64 {
        self.row(row)[self.columns()]
    }

    /// The sum of squares that these rows' directions explain.
    #[inline]
    pub fn explained(&self, rows: Range<usize>) -> f64 {
        rows.map(|row| self.effect(row).powi(2)).sum()
    }

    /// The columns that earlier ones do not explain.
    pub fn kept(&self) -> Vec<usize> {
        (0..self.columns()).filter(|&column| self.ranks[column + 1] > self.ranks[column]).collect()
    }

    /// The square triangle of the kept columns, column-major.
    pub fn upper(&self) -> Vec<f64> {
        let column_of = |column| (0..self.rank()).map(move |row| self.row(row)[column]);
        self.kept().into_iter().flat_map(column_of).collect()
    }

    /// The inverse of the square triangle of the kept columns, row-major.
    #[inline(always)]
    pub fn inverse(&self) -> Vec<f64> {
        let kept = self.kept();
        let rank = self.rank();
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

    /// One coefficient for each column, zero where it is collinear.
    pub fn coefficients(&self) -> Vec<f64> {
        let mut solved = vec![0.0; self.columns()];
        for (row, pivot) in self.kept().into_iter().enumerate().rev() {
            let known = dot(&self.row(row)[pivot..self.columns()], &solved[pivot..]);
            solved[pivot] = (self.effect(row) - known) / self.row(row)[pivot];
        }
        solved
    }
}

/// Turns two rows so that the second starts with zero.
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
