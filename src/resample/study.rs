//! Data with the whole procedure that turns it into a rule, ready to be repeated on part of it.

use crate::control::Control;
use crate::error::Result;
use crate::learn::Estimator;
use crate::learn::echelon::Echelon;
use crate::learn::linalg::{Cholesky, Matrix, dot};
use crate::learn::qr::triangle;
use crate::search::rows::rank;
use crate::search::rule::{midpoint, segment_number};
use crate::search::{Row, Rule, Search, Table};

#[derive(Clone, Copy)]
pub struct Study<'a> {
    pub search: &'a Search,
    /// In rising order of score.
    pub rows: &'a [Row],
    /// Present when the scores are fitted to the outcome, and so have to be fitted again.
    pub model: Option<&'a Model<'a>>,
}

/// A regression on the rows of a study, in their order.
pub struct Model<'a> {
    pub x: Matrix<'a>,
    pub method: Method<'a>,
    /// The rows' weights, unless all are 1.
    pub weights: Option<&'a [f64]>,
    /// What each class counts as.
    pub values: &'a [f64],
    /// Each categorical term's columns, and the number of each row's category.
    pub terms: &'a [(Vec<usize>, Vec<usize>)],
}

pub enum Method<'a> {
    /// With columns that span those of `x` and are orthonormal under weights times cases.
    LeastSquares(Matrix<'a>),
    Other(&'a dyn Estimator),
}

/// The procedure's result on some of the cases.
pub struct Trained<'a> {
    study: Study<'a>,
    pub rule: Rule,
    /// For every row, if the scores were refitted.
    scores: Vec<f64>,
    /// The rows, in order, whose category was not among those cases.
    unseen: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Prediction {
    /// The caller's number for the row.
    pub index: u32,
    pub cases: u64,
    pub class: u16,
    /// By rounding to the nearest level. Without a model it repeats `class`.
    pub standard: u16,
    pub unseen: bool,
}

impl<'a> Study<'a> {
    pub fn table(&self) -> Table {
        Table::new(self.search, self.rows.iter().copied())
    }

    pub fn cases(&self) -> u64 {
        self.rows.iter().map(|row| row.cases).sum()
    }

    pub fn is_weighted(&self) -> bool {
        self.rows.iter().any(|row| row.weight != 1.0)
    }

    /// A rule that was found on some of the cases, with the scores as they are.
    pub fn with_rule(&self, rule: Rule) -> Trained<'a> {
        Trained { study: *self, rule, scores: Vec::new(), unseen: Vec::new() }
    }

    /// Repeats everything that sees the outcome, on this many cases of each row.
    pub fn train(&self, cases: &[u64], control: &Control) -> Result<Trained<'a>> {
        let rows = self.rows.iter().zip(cases).map(|(&row, &cases)| Row { cases, ..row });
        let (table, scores, unseen) = match self.model {
            None => (Table::new(self.search, rows), Vec::new(), Vec::new()),
            Some(model) => {
                let (scores, unseen) = model.refit(self, cases, control)?;
                let rows = rows.zip(&scores).map(|(row, &score)| Row { score, ..row });
                (
                    sorted_table(self.search, rows.filter(|row| row.cases > 0).collect()),
                    scores,
                    unseen,
                )
            }
        };
        Ok(Trained { study: *self, rule: self.search.solve(&table, control)?.rule, scores, unseen })
    }
}

pub fn sorted_table(search: &Search, mut rows: Vec<Row>) -> Table {
    rows.sort_unstable_by_key(|row| rank(row.score));
    Table::new(search, rows.iter().copied())
}

impl Trained<'_> {
    /// Classifies some cases of each of these rows.
    pub fn predict(&self, rows: impl IntoIterator<Item = (usize, u64)>) -> Vec<Prediction> {
        let Study { search, model, .. } = self.study;
        let values = model.map_or(&[][..], |model| model.values);
        let halfway: Vec<f64> = values.windows(2).map(|pair| midpoint(pair[0], pair[1])).collect();
        let predict = |(row, cases): (usize, u64)| {
            let own = self.study.rows[row];
            let Some(&score) = self.scores.get(row) else {
                return Prediction::by(search, &self.rule, Row { cases, ..own });
            };
            Prediction {
                standard: segment_number(&halfway, self.rule.margin, score) as u16,
                unseen: self.unseen.binary_search(&row).is_ok(),
                ..Prediction::by(search, &self.rule, Row { score, cases, ..own })
            }
        };
        rows.into_iter().map(predict).collect()
    }
}

impl Prediction {
    /// A category that the rule has not seen goes to the lowest class.
    pub fn by(search: &Search, rule: &Rule, row: Row) -> Self {
        let known = search.predict(rule, row.score);
        let class = known.unwrap_or(0);
        Self { index: row.index, cases: row.cases, class, standard: class, unseen: known.is_none() }
    }
}

impl Model<'_> {
    /// Scores for every row from a fit to `cases`, and the rows of categories that it did not see.
    fn refit(
        &self,
        study: &Study,
        cases: &[u64],
        control: &Control,
    ) -> Result<(Vec<f64>, Vec<usize>)> {
        let y: Vec<f64> =
            study.rows.iter().map(|row| self.values[usize::from(row.class)]).collect();
        let weights: Vec<f64> =
            study.rows.iter().zip(cases).map(|(row, &n)| row.weight * n as f64).collect();
        let coefficients = match self.method {
            Method::LeastSquares(basis) => match downdate(basis, study.rows, &weights, &y) {
                Some(coefficients) => return Ok((basis.times(&coefficients), Vec::new())),
                None => least_squares(self.x, &weights, &y, control)?,
            },
            Method::Other(estimator) => {
                let repeated =
                    cases.iter().enumerate().flat_map(|(row, &n)| (0..n).map(move |_| row));
                let chosen: Vec<usize> = repeated.collect();
                let x = self.x.take(&chosen);
                let weights: Vec<f64> = chosen.iter().map(|&row| study.rows[row].weight).collect();
                let y: Vec<f64> = chosen.iter().map(|&row| y[row]).collect();
                let x = Matrix::new(&x, chosen.len(), self.x.columns);
                estimator
                    .prepare(x, self.weights.and(Some(&weights[..])))
                    .coefficients(&y, control)?
            }
        };
        let mut scores = self.x.times(&coefficients);
        let unseen = self.fill_unseen(&coefficients, &weights, &mut scores);
        Ok((scores, unseen))
    }

    /// Gives a row whose category has no weight its term's mean contribution.
    fn fill_unseen(&self, coefficients: &[f64], weights: &[f64], scores: &mut [f64]) -> Vec<usize> {
        let mut unseen = Vec::new();
        let total: f64 = weights.iter().sum();
        for (columns, categories) in self.terms {
            let mut seen = vec![false; categories.iter().max().map_or(0, |last| last + 1)];
            categories.iter().zip(weights).for_each(|(&at, &weight)| seen[at] |= weight > 0.0);
            let rows: Vec<usize> =
                (0..scores.len()).filter(|&row| !seen[categories[row]]).collect();
            for &column in columns.iter().filter(|_| !rows.is_empty()) {
                let mean = dot(self.x.column(column), weights) / total;
                for &row in &rows {
                    scores[row] += coefficients[column] * (mean - self.x.at(row, column));
                }
            }
            unseen.extend(rows);
        }
        unseen.sort_unstable();
        unseen
    }
}

/// Coefficients on `basis` under new weights, from the rows that changed. `None` if rank is lost.
fn downdate(basis: Matrix, rows: &[Row], weights: &[f64], y: &[f64]) -> Option<Vec<f64>> {
    let change = |row: usize| weights[row] - rows[row].weight * rows[row].cases as f64;
    let changed: Vec<usize> = (0..rows.len()).filter(|&row| change(row) != 0.0).collect();
    let (size, taken) = (basis.columns, basis.take(&changed));
    let taken = Matrix::new(&taken, changed.len(), size);
    let mut gram = vec![0.0; size * size];
    for a in 0..size {
        let scaled: Vec<f64> =
            taken.column(a).iter().zip(&changed).map(|(q, &row)| q * change(row)).collect();
        for b in 0..=a {
            gram[a * size + b] = f64::from(a == b) + dot(&scaled, taken.column(b));
        }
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

/// From scratch, leaving out collinear columns as the fit to the whole data does.
pub fn least_squares(x: Matrix, weights: &[f64], y: &[f64], control: &Control) -> Result<Vec<f64>> {
    let columns: Vec<_> = (0..x.columns).map(|at| (x.column(at), 0.0)).chain([(y, 0.0)]).collect();
    let upper = triangle(&columns, Some(weights), control)?;
    let width = columns.len();
    let norm = |at: usize| upper[at..].iter().step_by(width).fold(0.0, |sum: f64, r| sum.hypot(*r));
    let norms: Vec<f64> = (0..x.columns).map(norm).collect();
    Ok(Echelon::reveal(upper, &norms).coefficients())
}
