//! The model that turns predictors into scores, in a form that can be fitted again to each fold,
//! bootstrap sample or permutation.

use crate::control::Control;
use crate::error::{Error, Result};
use crate::learn::cholesky::Cholesky;
use crate::learn::echelon::Echelon;
use crate::learn::linalg::{Matrix, dot};
use crate::learn::qr::triangle;
use crate::learn::{Estimator, Learner, Scored, Training};
use crate::search::Row;
use crate::work;

/// The most values in the design matrix of an `Estimator`, which needs a counted row repeated once
/// for each of its cases. This many take 4 GB.
const MAX_REPEATED_VALUES: u64 = 500_000_000;

/// The predictors from which a study's scores come, and the method that fits them to the outcome.
/// The rows of `x` are in the order of the study's rows.
pub struct Model<'a> {
    pub x: Matrix<'a>,
    pub method: FitMethod<'a>,
    pub clusters: Option<&'a [u32]>,
    /// The numeric value of the outcome for each class.
    pub values: &'a [f64],
    /// For each categorical term, the positions of its columns in `x`, and the number of each row's
    /// category.
    pub terms: &'a [(Vec<usize>, Vec<usize>)],
}

/// How scores are fitted to the outcome.
pub enum FitMethod<'a> {
    /// Least squares, on a basis that spans the columns of `x` and is orthonormal under weights
    /// times cases.
    LeastSquares(Matrix<'a>),
    Linear(&'a dyn Estimator),
    Learner(&'a dyn Learner),
}

impl Model<'_> {
    /// Fits the model again, taking each row as many times as `cases` says. Returns a score for
    /// every row, and the positions of the rows that have a category which the fit did not see.
    pub fn refit(
        &self,
        rows: &[Row],
        cases: &[u64],
        control: &Control,
    ) -> Result<(Scored, Vec<usize>)> {
        // These steps stand for the passes that prepare a refit and read its scores.
        work::scalar(32 * rows.len());
        let rounded = |scores| Scored { scores, standard: None };
        let y: Vec<f64> = rows.iter().map(|row| self.values[usize::from(row.class)]).collect();
        let weights: Vec<f64> =
            rows.iter().zip(cases).map(|(row, &n)| row.weight * n as f64).collect();
        let coefficients = match self.method {
            FitMethod::LeastSquares(basis) => match downdate(basis, rows, &weights, &y) {
                Some(coefficients) => return Ok((rounded(basis.times(&coefficients)), Vec::new())),
                None => least_squares(self.x, &weights, &y, control)?,
            },
            FitMethod::Learner(learner) => {
                let (classes, each): (Vec<_>, Vec<_>) =
                    rows.iter().map(|row| (row.class, row.weight)).unzip();
                let training = Training {
                    classes: &classes,
                    values: self.values,
                    weights: &each,
                    cases,
                    clusters: self.clusters,
                };
                let (filled, unseen) = self.fill_unseen(&weights);
                let x =
                    filled.as_ref().map_or(self.x, |x| Matrix::new(x, self.x.rows, self.x.columns));
                return Ok((learner.score(x, training, control)?, unseen));
            }
            FitMethod::Linear(estimator) => {
                let total: u64 = cases.iter().sum();
                if total > rows.len() as u64
                    && total.saturating_mul(self.x.columns as u64 + 3) > MAX_REPEATED_VALUES
                {
                    return Err(Error::input(format!(
                        "This estimator refits the cases one by one, and the counts add up to {total}. \
             Leave `validate` at \"auto\", which uses a subsample."
                    )));
                }
                let repeated =
                    cases.iter().enumerate().flat_map(|(row, &n)| (0..n).map(move |_| row));
                let chosen: Vec<usize> = repeated.collect();
                let x = self.x.take(&chosen);
                let weights: Vec<f64> = chosen.iter().map(|&row| rows[row].weight).collect();
                let y: Vec<f64> = chosen.iter().map(|&row| y[row]).collect();
                let x = Matrix::new(&x, chosen.len(), self.x.columns);
                let is_weighted = weights.iter().any(|&weight| weight != 1.0);
                estimator
                    .prepare(x, is_weighted.then_some(&weights[..]))
                    .coefficients(&y, control)?
            }
        };
        let (filled, unseen) = self.fill_unseen(&weights);
        let x = filled.as_ref().map_or(self.x, |x| Matrix::new(x, self.x.rows, self.x.columns));
        Ok((rounded(x.times(&coefficients)), unseen))
    }

    /// Finds the rows that have a category with no weight in `weights`. Returns a column-major copy
    /// of `x` in which those rows have that term's columns at their weighted means (or `None` if
    /// there are no such rows), and the rows' positions.
    fn fill_unseen(&self, weights: &[f64]) -> (Option<Vec<f64>>, Vec<usize>) {
        let mut filled = None;
        let mut unseen = Vec::new();
        let total: f64 = weights.iter().sum();
        for (columns, categories) in self.terms {
            let mut seen = vec![false; categories.iter().max().map_or(0, |last| last + 1)];
            categories.iter().zip(weights).for_each(|(&at, &weight)| seen[at] |= weight > 0.0);
            let rows: Vec<usize> = (0..self.x.rows).filter(|&row| !seen[categories[row]]).collect();
            for &column in columns.iter().filter(|_| !rows.is_empty()) {
                let mean = dot(self.x.column(column), weights) / total;
                let x = filled.get_or_insert_with(|| self.x.values.to_vec());
                rows.iter().for_each(|&row| x[column * self.x.rows + row] = mean);
            }
            unseen.extend(rows);
        }
        unseen.sort_unstable();
        (filled, unseen)
    }
}

/// The rows whose products are summed at once, which stay in the cache while they are.
const CACHED_ROWS: usize = 256;

/// Returns the least-squares coefficients on `basis` under new `weights`, or `None` if the basis
/// loses rank. The basis is orthonormal under the rows' original weights, so only the rows whose
/// weight changed enter the matrix of the normal equations.
fn downdate(basis: Matrix, rows: &[Row], weights: &[f64], y: &[f64]) -> Option<Vec<f64>> {
    let change = |row: usize| weights[row] - rows[row].weight * rows[row].cases as f64;
    let changed: Vec<usize> = (0..rows.len()).filter(|&row| change(row) != 0.0).collect();
    let size = basis.columns;
    let taken = basis.take(&changed);
    let taken = Matrix::new(&taken, changed.len(), size);
    let mut gram = vec![0.0; size * size];
    gram.iter_mut().step_by(size + 1).for_each(|diagonal| *diagonal = 1.0);
    let changes: Vec<f64> = changed.iter().map(|&row| change(row)).collect();
    for (block, changes) in changes.chunks(CACHED_ROWS).enumerate() {
        taken.add_gram(block * CACHED_ROWS, changes, &mut gram, size);
    }
    // A smaller pivot would cost digits that the tie rule needs.
    let factor = Cholesky::new(gram, size, |_| 1e-3);
    (0..size).all(|column| factor.keeps(column)).then(|| {
        let weighted: Vec<f64> = weights.iter().zip(y).map(|(weight, y)| weight * y).collect();
        let mut coefficients: Vec<f64> =
            (0..size).map(|at| dot(basis.column(at), &weighted)).collect();
        factor.solve(&mut coefficients);
        coefficients
    })
}

/// Returns the weighted least-squares coefficient of each column of `x`, computed from scratch. It
/// leaves out collinear columns as the fit to the whole data does.
pub fn least_squares(x: Matrix, weights: &[f64], y: &[f64], control: &Control) -> Result<Vec<f64>> {
    let columns: Vec<_> = (0..x.columns).map(|at| (x.column(at), 0.0)).chain([(y, 0.0)]).collect();
    let upper = triangle(&columns, Some(weights), control)?;
    let width = columns.len();
    let norm = |at: usize| upper[at..].iter().step_by(width).fold(0.0, |sum: f64, r| sum.hypot(*r));
    let norms: Vec<f64> = (0..x.columns).map(norm).collect();
    Ok(Echelon::reveal(upper, &norms).coefficients())
}
