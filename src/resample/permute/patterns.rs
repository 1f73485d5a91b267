//! Least squares on predictors that have few distinct rows, called patterns here.
//!
//! Such a fit, and its best rule, depend only on how many cases of each outcome share each pattern.
//! So a permutation can be drawn as that table, whatever the number of cases.

use foldhash::HashMap;

use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::{Matrix, dot};
use crate::random::mix;
use crate::resample::model::{FitMethod, least_squares};
use crate::resample::study::Study;
use crate::search::Row;

/// Returns a hash of the values in one row of a matrix, which equal rows share.
pub fn row_hash(x: Matrix, row: usize) -> u64 {
    (0..x.columns).fold(1, |hash, at| mix(mix(hash) ^ x.at(row, at).to_bits()))
}

/// The distinct rows of a least-squares basis, on which a table of outcomes can be fitted.
pub struct Patterns<'a> {
    /// The basis for one row of each pattern, column by column.
    basis: Vec<f64>,
    count: usize,
    /// The numeric value of the outcome for each class.
    values: &'a [f64],
    is_weighted: bool,
}

impl<'a> Patterns<'a> {
    /// Returns the patterns of a study's predictors, and its rows with the number of their pattern
    /// as their score, in that order. It is `None` if there are more than `most` patterns, or if
    /// the study does not fit by least squares.
    pub fn of(study: Study<'a>, most: usize) -> Option<(Self, Vec<Row>)> {
        let model = study.model?;
        let FitMethod::LeastSquares(basis) = model.method else { return None };
        let mut numbers = HashMap::default();
        let mut examples = Vec::new();
        let mut rows = Vec::new();
        for (position, &row) in study.rows.iter().enumerate() {
            let number = *numbers.entry(row_hash(basis, position)).or_insert(examples.len());
            if number == examples.len() {
                examples.push(position);
            }
            if examples.len() > most {
                return None;
            }
            rows.push(Row { score: number as f64, ..row });
        }
        rows.sort_by_key(|row| row.score as usize);
        let patterns = Self {
            basis: basis.take(&examples),
            count: examples.len(),
            values: model.values,
            is_weighted: study.scheme().is_weighted(),
        };
        Some((patterns, rows))
    }

    /// Returns the rough time in nanoseconds for `score`.
    pub fn cost(&self) -> f64 {
        let columns = (self.basis.len() / self.count) as f64;
        let solving =
            if self.is_weighted { 2000.0 + columns * self.basis.len() as f64 } else { 0.0 };
        solving + self.basis.len() as f64 + 50.0 * self.count as f64
    }

    /// Fits the outcomes of `rows`, whose scores are the numbers of their patterns, and gives each
    /// row its fitted score instead.
    pub fn score(&self, rows: &mut [Row], control: &Control) -> Result<()> {
        let basis = Matrix::new(&self.basis, self.count, self.basis.len() / self.count);
        let mut weights = vec![0.0; self.count];
        let mut sums = vec![0.0; self.count];
        for row in rows.iter() {
            let weight = row.weight * row.cases as f64;
            weights[row.score as usize] += weight;
            sums[row.score as usize] += weight * self.values[usize::from(row.class)];
        }
        let coefficients = if self.is_weighted {
            let means: Vec<f64> = sums.iter().zip(&weights).map(|(sum, all)| sum / all).collect();
            least_squares(basis, &weights, &means, control)?
        } else {
            // Each pattern keeps its cases, so the basis stays orthonormal.
            (0..basis.columns).map(|at| dot(basis.column(at), &sums)).collect()
        };
        let scores = basis.times(&coefficients);
        rows.iter_mut().for_each(|row| row.score = scores[row.score as usize]);
        Ok(())
    }
}
