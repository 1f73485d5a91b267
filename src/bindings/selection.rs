//! Python bindings for choosing the terms of a regression by best subsets or stepwise.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::least_squares::agree;
use super::{estimator::PyEstimator, matrix, optional, runner::Runner};
use super::{learner::PyLearner, logits::TrainingArrays};
use crate::control::Control;
use crate::error::Result;
use crate::learn::echelon::Echelon;
use crate::learn::selection::estimator::{SelectionEstimator, SelectionMethod};
use crate::learn::selection::logit::SelectedLogit;
use crate::learn::selection::sandwich::{Covariance, Sampling, SandwichRows};
use crate::learn::selection::stepwise::{self, StepCriterion, StepwisePlan, Walk};
use crate::learn::selection::subsets::{self, Goal, MOST_TERMS};
use crate::learn::selection::{Candidates, SelectionProblem, Term};

/// A regression reduced to what selection needs: the QR triangle of the predictors and the outcome,
/// the Euclidean length of each predictor, the number of cases, and the residual sum of squares
/// that counts as a perfect fit.
type Reduced<'py> = (PyReadonlyArray2<'py, f64>, Vec<f64>, f64, f64);

/// The settings of a stepwise selection, read from Python's `Plan`. Steps are judged by their
/// p-values against `alpha`, or by an information criterion with `penalty` if `alpha` is `None`.
#[derive(FromPyObject)]
struct GivenPlan {
    alpha: Option<f64>,
    penalty: f64,
    adds: bool,
    removes: bool,
    starts_full: bool,
}

impl From<GivenPlan> for StepwisePlan {
    fn from(GivenPlan { alpha, penalty, adds, removes, starts_full }: GivenPlan) -> Self {
        let criterion = alpha.map_or(StepCriterion::Penalty(penalty), StepCriterion::PValue);
        Self { criterion, adds, removes, starts_full }
    }
}

/// The fields of Python's `SandwichRows`: the rows and their sampling design, from which terms are
/// tested with sandwich standard errors.
#[derive(FromPyObject)]
struct GivenRows<'py> {
    covariance: String,
    x: PyReadonlyArray2<'py, f64>,
    y: PyReadonlyArray1<'py, f64>,
    shift: Vec<f64>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, f64>>,
    clusters: Option<PyReadonlyArray1<'py, u32>>,
    strata: Option<PyReadonlyArray1<'py, u32>>,
    sizes: Option<Vec<f64>>,
}

impl GivenRows<'_> {
    fn sampling(&self) -> PyResult<Sampling> {
        let rows = self.y.as_slice()?.len();
        let amounts = |given| -> PyResult<Vec<f64>> {
            Ok(optional(given)?.map_or_else(|| vec![1.0; rows], <[f64]>::to_vec))
        };
        let numbers = |given: &Option<PyReadonlyArray1<u32>>| {
            given.as_ref().map(|numbers| numbers.as_array().to_vec())
        };
        let weights = amounts(&self.weights)?;
        let counts = amounts(&self.counts)?;
        let clusters = numbers(&self.clusters);
        let strata = numbers(&self.strata);
        agree([weights.len(), counts.len(), matrix(&self.x)?.rows] == [rows; 3])?;
        agree(clusters.iter().chain(&strata).all(|numbers| numbers.len() == rows))?;
        Ok(Sampling::new(weights, counts, clusters, strata, self.sizes.clone()))
    }
}

fn covariance(name: &str) -> Covariance {
    match name {
        "HC3" => Covariance::Hc3,
        "survey" => Covariance::Survey,
        _ => Covariance::Effective,
    }
}

/// A model's residual sum of squares and its rank.
type ModelFields = (f64, usize);
/// One step of a stepwise selection: the term's position among the candidates, whether it was added
/// or else removed, its degrees of freedom, F and p-value, and the model after the step.
type StepFields = (usize, bool, usize, f64, f64, ModelFields);

#[pyclass(frozen, module = "unioda._core")]
pub struct Selection(Candidates);

#[pymethods]
impl Selection {
    /// Describes the candidates for selection. `forced` has the positions of the design columns
    /// that every model keeps. Each of `terms` is the position of its first column, the position
    /// after its last, the positions of the terms that it needs, and whether it is categorical.
    #[new]
    fn new(forced: Vec<usize>, terms: Vec<(usize, usize, Vec<usize>, bool)>) -> Self {
        let term =
            |(start, end, needs, categorical)| Term { columns: start..end, needs, categorical };
        Self(Candidates { forced, terms: terms.into_iter().map(term).collect() })
    }

    fn subsets(
        &self,
        py: Python,
        runner: &Runner,
        reduced: Reduced,
        penalty: f64,
        keep: usize,
        max_size: usize,
    ) -> PyResult<Vec<Vec<usize>>> {
        agree(self.0.terms.len() <= MOST_TERMS && keep > 0)?;
        let goal = Goal { penalty, by_size: true, keep, max_size };
        self.run(py, runner, reduced, None, |problem, _, control| {
            subsets::search(problem, goal, true, control)
        })
    }

    fn stepwise(
        &self,
        py: Python,
        runner: &Runner,
        reduced: Reduced,
        plan: GivenPlan,
        rows: Option<GivenRows>,
    ) -> PyResult<(ModelFields, Vec<StepFields>)> {
        let walk = |problem: &SelectionProblem, rows: Option<&SandwichRows>, control: &Control| {
            stepwise::walk(problem, plan.into(), rows, control)
        };
        let Walk { path, models, .. } = self.run(py, runner, reduced, rows, walk)?;
        let steps = path.iter().zip(&models[1..]);
        let steps = steps
            .map(|(step, &after)| (step.term, step.added, step.df, step.f, step.p_value(), after));
        Ok((models[0], steps.collect()))
    }

    /// Returns the positions of the terms that the stepwise `plan` chooses or, without a plan, of
    /// the subset with the least AIC.
    fn choose(
        &self,
        py: Python,
        runner: &Runner,
        reduced: Reduced,
        plan: Option<GivenPlan>,
        rows: Option<GivenRows>,
    ) -> PyResult<Vec<usize>> {
        let method = self.method(plan)?;
        self.run(py, runner, reduced, rows, |problem, rows, control| {
            method.choose(problem, rows, true, control)
        })
    }

    /// Returns an estimator that selects terms as `choose` does and then fits them by least
    /// squares, so that resampling can repeat the selection.
    fn estimator(
        &self,
        plan: Option<GivenPlan>,
        intercept: bool,
        sandwich: Option<&str>,
        has_clusters: bool,
        has_strata: bool,
    ) -> PyResult<PyEstimator> {
        let candidates = self.0.clone();
        let method = self.method(plan)?;
        let covariance = sandwich.map(covariance);
        let selecting = SelectionEstimator {
            candidates,
            method,
            intercept,
            covariance,
            has_clusters,
            has_strata,
        };
        Ok(PyEstimator(std::sync::Arc::new(selecting)))
    }

    /// Returns the positions of the terms that an ordinal logit chooses: stepwise at the level
    /// `alpha` or, without one, by the least AIC.
    fn choose_for_logit(
        &self,
        py: Python,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
        training: TrainingArrays,
        alpha: Option<f64>,
    ) -> PyResult<Vec<usize>> {
        let x = matrix(&x)?;
        let training = training.training(x.rows)?;
        let logit = SelectedLogit { candidates: self.0.clone(), alpha };
        runner.run(py, |control| logit.choose(x, training, control))
    }

    /// Returns a learner that selects terms as `choose_for_logit` does and then fits the logit, so
    /// that resampling can repeat the selection.
    fn logit_learner(&self, alpha: Option<f64>) -> PyLearner {
        PyLearner(std::sync::Arc::new(SelectedLogit { candidates: self.0.clone(), alpha }))
    }
}

impl Selection {
    fn method(&self, plan: Option<GivenPlan>) -> PyResult<SelectionMethod> {
        agree(plan.is_some() || self.0.terms.len() <= MOST_TERMS)?;
        Ok(plan.map_or(SelectionMethod::BestSubset, |plan| SelectionMethod::Stepwise(plan.into())))
    }

    fn run<T: Send>(
        &self,
        py: Python,
        runner: &Runner,
        (upper, norms, cases, perfect): Reduced,
        given: Option<GivenRows>,
        search: impl FnOnce(&SelectionProblem, Option<&SandwichRows>, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let upper: Vec<f64> = upper.as_array().iter().copied().collect();
        agree(upper.len() == (norms.len() + 1).pow(2))?;
        let mut borrowed = None;
        if let Some(given) = &given {
            let x = matrix(&given.x)?;
            agree(x.columns == norms.len() && given.shift.len() == x.columns + 1)?;
            let columns: Vec<_> = (0..x.columns).map(|j| (x.column(j), given.shift[j])).collect();
            let y = (given.y.as_slice()?, given.shift[x.columns]);
            borrowed = Some((columns, y, given.sampling()?, covariance(&given.covariance)));
        }
        runner.run(py, |control| {
            let design = Echelon::reveal(upper, &norms);
            let rows = borrowed.as_ref().map(|(columns, y, sampling, covariance)| SandwichRows {
                design: &design,
                columns: columns.clone(),
                y: *y,
                sampling,
                covariance: *covariance,
            });
            search(
                &SelectionProblem::new(&self.0, &design, &norms, cases, perfect),
                rows.as_ref(),
                control,
            )
        })
    }
}
