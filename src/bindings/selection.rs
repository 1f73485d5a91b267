//! Best subsets and stepwise selection.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

use super::least_squares::agree;
use super::{estimator::Estimator, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::learn::echelon::Echelon;
use crate::learn::selection::estimator::{Method, Selecting};
use crate::learn::selection::stepwise::{self, Criterion, Plan, Walk};
use crate::learn::selection::subsets::{self, Goal, MOST_TERMS};
use crate::learn::selection::{Candidates, Problem, Term};

/// The triangle of predictors and outcome, the predictors' lengths, the number of cases, and the
/// RSS of a perfect fit.
type Reduced<'py> = (PyReadonlyArray2<'py, f64>, Vec<f64>, f64, f64);

/// Python's `Plan`. Without an `alpha`, the penalty decides.
#[derive(FromPyObject)]
struct GivenPlan {
    alpha: Option<f64>,
    penalty: f64,
    adds: bool,
    removes: bool,
    starts_full: bool,
}

impl From<GivenPlan> for Plan {
    fn from(GivenPlan { alpha, penalty, adds, removes, starts_full }: GivenPlan) -> Self {
        let criterion = alpha.map_or(Criterion::Penalty(penalty), Criterion::PValue);
        Self { criterion, adds, removes, starts_full }
    }
}

/// An RSS and a rank.
type Model = (f64, usize);
/// A term, whether it was added, its degrees of freedom, F and p, and the model after the move.
type Step = (usize, bool, usize, f64, f64, Model);

#[pyclass(frozen, module = "unioda._core")]
pub struct Selection(Candidates);

#[pymethods]
impl Selection {
    /// Each term is its first column, the column after its last, and the terms that it needs.
    #[new]
    fn new(forced: Vec<usize>, terms: Vec<(usize, usize, Vec<usize>)>) -> Self {
        let term = |(start, end, needs)| Term { columns: start..end, needs };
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
        self.run(py, runner, reduced, |problem, control| {
            subsets::search(problem, goal, true, control)
        })
    }

    fn stepwise(
        &self,
        py: Python,
        runner: &Runner,
        reduced: Reduced,
        plan: GivenPlan,
    ) -> PyResult<(Model, Vec<Step>)> {
        let walk =
            |problem: &Problem, control: &Control| stepwise::walk(problem, plan.into(), control);
        let Walk { path, models, .. } = self.run(py, runner, reduced, walk)?;
        let steps = path.iter().zip(&models[1..]);
        let steps = steps
            .map(|(step, &after)| (step.term, step.added, step.df, step.f, step.p_value(), after));
        Ok((models[0], steps.collect()))
    }

    /// The terms that the stepwise `plan` chooses or, without one, the subset with the least AIC.
    fn choose(
        &self,
        py: Python,
        runner: &Runner,
        reduced: Reduced,
        plan: Option<GivenPlan>,
    ) -> PyResult<Vec<usize>> {
        let method = self.method(plan)?;
        self.run(py, runner, reduced, |problem, control| method.choose(problem, true, control))
    }

    /// The same choice and its least squares, for resampling to repeat.
    fn estimator(&self, plan: Option<GivenPlan>, intercept: bool) -> PyResult<Estimator> {
        let (candidates, method) = (self.0.clone(), self.method(plan)?);
        Ok(Estimator(std::sync::Arc::new(Selecting { candidates, method, intercept })))
    }
}

impl Selection {
    fn method(&self, plan: Option<GivenPlan>) -> PyResult<Method> {
        agree(plan.is_some() || self.0.terms.len() <= MOST_TERMS)?;
        Ok(plan.map_or(Method::BestSubset, |plan| Method::Stepwise(plan.into())))
    }

    fn run<T: Send>(
        &self,
        py: Python,
        runner: &Runner,
        (upper, norms, cases, perfect): Reduced,
        search: impl FnOnce(&Problem, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let upper: Vec<f64> = upper.as_array().iter().copied().collect();
        agree(upper.len() == (norms.len() + 1).pow(2))?;
        runner.run(py, |control| {
            let design = Echelon::reveal(upper, &norms);
            search(&Problem::new(&self.0, &design, &norms, cases, perfect), control)
        })
    }
}
