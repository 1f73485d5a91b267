//! Variable selection followed by least squares, as one estimator that resampling can repeat.

use super::sandwich::{Covariance, Sampling, SandwichRows};
use super::stepwise::{self, StepwisePlan};
use super::subsets::{self, Goal};
use super::{Candidates, ROUNDING, SelectionProblem};
use crate::control::Control;
use crate::error::Result;
use crate::learn::echelon::Echelon;
use crate::learn::linalg::{Matrix, dot};
use crate::learn::qr::{self, Shifted, Whitener};
use crate::learn::{Estimator, Fitter};

#[derive(Debug, Clone, Copy)]
pub enum SelectionMethod {
    /// The one subset with the least AIC.
    BestSubset,
    Stepwise(StepwisePlan),
}

impl SelectionMethod {
    pub fn choose(
        self,
        problem: &SelectionProblem,
        rows: Option<&SandwichRows>,
        parallel: bool,
        control: &Control,
    ) -> Result<Vec<usize>> {
        let goal = Goal { penalty: 2.0, by_size: false, keep: 1, max_size: usize::MAX };
        Ok(match self {
            Self::BestSubset => subsets::search(problem, goal, parallel, control)?.concat(),
            Self::Stepwise(plan) => stepwise::walk(problem, plan, rows, control)?.chosen,
        })
    }
}

/// An estimator that selects terms and fits them by least squares. It takes each row for one case,
/// so counts must come as repeated rows.
///
/// The number of each row's cluster, and then of its stratum, may follow the predictors as further
/// columns. That way they stay with their rows in every fold and subsample. Their coefficients are
/// 0.
#[derive(Debug, Clone)]
pub struct SelectionEstimator {
    pub candidates: Candidates,
    pub method: SelectionMethod,
    pub intercept: bool,
    /// The kind of sandwich covariance that stepwise selection by p-values uses in its tests.
    /// `None` means classical F tests.
    pub covariance: Option<Covariance>,
    pub has_clusters: bool,
    pub has_strata: bool,
}

impl SelectionEstimator {
    /// Separates the predictor columns of `x` from any trailing columns of cluster and stratum
    /// numbers. Returns the predictors, and the sampling design if sandwich tests need it.
    fn split<'a>(&self, x: Matrix<'a>, weights: Option<&[f64]>) -> (Matrix<'a>, Option<Sampling>) {
        let width = x.columns - usize::from(self.has_clusters) - usize::from(self.has_strata);
        let numbers = |column: usize| x.column(column).iter().map(|&at| at as u32).collect();
        let sampling = self.covariance.map(|_| {
            Sampling::new(
                weights.map_or_else(|| vec![1.0; x.rows], <[f64]>::to_vec),
                vec![1.0; x.rows],
                self.has_clusters.then(|| numbers(width)),
                self.has_strata.then(|| numbers(x.columns - 1)),
                None,
            )
        });
        (Matrix::new(&x.values[..width * x.rows], x.rows, width), sampling)
    }
}

impl Estimator for SelectionEstimator {
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a> {
        let unstoppable = Control::default();
        let width = x.columns;
        let (x, sampling) = self.split(x, weights);
        let shift_of =
            |j: usize| if self.intercept && j > 0 && x.rows > 0 { x.at(0, j) } else { 0.0 };
        // The first column stands in for the outcome, which comes later.
        let columns: Vec<Shifted> =
            (0..x.columns).chain([0]).map(|j| (x.column(j), shift_of(j))).collect();
        let upper = qr::triangle(&columns, weights, &unstoppable).expect("nothing stops it");
        let shift: Vec<f64> = (0..x.columns).map(shift_of).collect();
        let norm = |j: usize| {
            let squares = |row: &[f64]| (row[j] + row[0] * shift[j]).powi(2);
            upper.chunks_exact(columns.len()).map(squares).sum::<f64>().sqrt()
        };
        let norms: Vec<f64> = (0..x.columns).map(norm).collect();
        let design = Echelon::reveal(upper, &norms);

        let rank = design.rank();
        let upper = design.upper();
        let columns = design.kept().into_iter().map(|j| columns[j]).collect();
        let mut basis = vec![0.0; x.rows * rank];
        let whitener = Whitener { columns, upper: Matrix::new(&upper, rank, rank) };
        whitener.basis(x.rows, &mut basis, &unstoppable).expect("nothing stops it");
        let cases = weights.map_or(x.rows, |all| all.iter().filter(|&&w| w > 0.0).count()) as f64;
        Box::new(SelectionFitter {
            selecting: self,
            x,
            width,
            sampling,
            weights,
            design,
            norms,
            shift,
            basis,
            cases,
        })
    }
}

struct SelectionFitter<'a> {
    selecting: &'a SelectionEstimator,
    x: Matrix<'a>,
    /// The number of input columns, including any that hold cluster and stratum numbers.
    width: usize,
    sampling: Option<Sampling>,
    weights: Option<&'a [f64]>,
    design: Echelon,
    norms: Vec<f64>,
    shift: Vec<f64>,
    /// A column-major basis of the predictors that is orthonormal under the weights. It has one
    /// column for each row of `design`.
    basis: Vec<f64>,
    cases: f64,
}

impl Fitter for SelectionFitter<'_> {
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>> {
        let SelectionEstimator { candidates, method, intercept, covariance, .. } = self.selecting;
        let y_shift = y.first().copied().filter(|_| *intercept).unwrap_or(0.0);
        let shifted: Vec<f64> = y.iter().map(|value| value - y_shift).collect();
        let weighted: Option<Vec<f64>> =
            self.weights.map(|weights| shifted.iter().zip(weights).map(|(y, w)| y * w).collect());
        let weighted = weighted.as_ref().unwrap_or(&shifted);
        let effects: Vec<f64> =
            self.basis.chunks_exact(y.len().max(1)).map(|column| dot(column, weighted)).collect();
        let total = dot(&shifted, weighted);
        let rss = (total - dot(&effects, &effects)).max(0.0);
        let design = self.design.with_outcome(&effects, rss);

        // An RSS found by subtraction is known to fewer digits than one from a triangle.
        let problem =
            SelectionProblem::new(candidates, &design, &self.norms, self.cases, 1e-12 * total);
        let mut columns = candidates.forced.clone();
        let rows =
            self.sampling.as_ref().zip(*covariance).map(|(sampling, covariance)| SandwichRows {
                design: &design,
                columns: self
                    .shift
                    .iter()
                    .enumerate()
                    .map(|(j, &by)| (self.x.column(j), by))
                    .collect(),
                y: (y, y_shift),
                sampling,
                covariance,
            });
        for term in method.choose(&problem, rows.as_ref(), false, control)? {
            columns.extend(candidates.terms[term].columns.clone());
        }
        columns.sort_unstable();
        let chosen = design.rearranged(0, &columns, |place| ROUNDING * self.norms[columns[place]]);
        let mut coefficients = vec![0.0; design.columns()];
        for (&column, coefficient) in columns.iter().zip(chosen.coefficients()) {
            coefficients[column] = coefficient;
        }
        coefficients[0] += y_shift - dot(&coefficients, &self.shift);
        coefficients.resize(self.width, 0.0);
        Ok(coefficients)
    }
}
