//! A study that Python builds once, and then tests, validates and bootstraps.

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::estimator::Estimator;
use super::search::{Arrays, Settings};
use super::{matrix, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::resample::folds::{self, Scheme};
use crate::resample::permute::{ESS_UNIT, Test, measured};
use crate::resample::study::{self, Method, Model, Prediction};
use crate::resample::{bootstrap, lattice};
use crate::search::{Row, Search};

/// Python's `Predictors`. It has a basis for least squares, and else an estimator.
#[derive(FromPyObject)]
struct Predictors<'py> {
    x: PyReadonlyArray2<'py, f64>,
    basis: Option<PyReadonlyArray2<'py, f64>>,
    estimator: Option<Py<Estimator>>,
    values: Vec<f64>,
    terms: Vec<(Vec<usize>, PyReadonlyArray1<'py, i64>)>,
}

/// The predictors, with their rows in the order of the study's.
struct Sorted {
    x: Vec<f64>,
    basis: Vec<f64>,
    estimator: Option<Py<Estimator>>,
    weights: Option<Vec<f64>>,
    values: Vec<f64>,
    terms: Vec<(Vec<usize>, Vec<usize>)>,
}

#[pyclass(frozen, module = "unioda._core")]
pub struct Study {
    search: Search,
    rows: Vec<Row>,
    predictors: Option<Sorted>,
}

/// The fields of Python's `Tally`.
type Tally = (u64, u64, u64, i128, Py<PyArray1<f64>>);
type Array<'py, T> = Bound<'py, PyArray1<T>>;
/// Row numbers, cases, predicted classes, classes by rounding, and whether the category was unseen.
type Predictions<'py> =
    (Array<'py, u32>, Array<'py, u64>, Array<'py, u16>, Array<'py, u16>, Array<'py, bool>);

fn by_column<'py>(py: Python<'py>, predictions: &[Prediction]) -> Predictions<'py> {
    (
        PyArray1::from_iter(py, predictions.iter().map(|one| one.index)),
        PyArray1::from_iter(py, predictions.iter().map(|one| one.cases)),
        PyArray1::from_iter(py, predictions.iter().map(|one| one.class)),
        PyArray1::from_iter(py, predictions.iter().map(|one| one.standard)),
        PyArray1::from_iter(py, predictions.iter().map(|one| one.unseen)),
    )
}

impl Study {
    fn run<T: Send>(
        &self,
        py: Python,
        runner: &Runner,
        job: impl FnOnce(study::Study, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        runner.run(py, |control| {
            let rows = self.rows.len();
            let model = self.predictors.as_ref().map(|sorted| Model {
                x: Matrix::new(&sorted.x, rows, sorted.x.len() / rows),
                method: match &sorted.estimator {
                    Some(estimator) => Method::Other(&*estimator.get().0),
                    None => Method::LeastSquares(Matrix::new(
                        &sorted.basis,
                        rows,
                        sorted.basis.len() / rows,
                    )),
                },
                weights: sorted.weights.as_deref(),
                values: &sorted.values,
                terms: &sorted.terms,
            });
            job(
                study::Study { search: &self.search, rows: &self.rows, model: model.as_ref() },
                control,
            )
        })
    }
}

#[pymethods]
impl Study {
    #[new]
    fn new(
        py: Python,
        runner: &Runner,
        search: Settings,
        rows: Arrays,
        predictors: Option<Predictors>,
    ) -> PyResult<Self> {
        let columns = rows.columns()?;
        let rows = runner.run(py, |control| columns.sorted_rows(control))?;
        let sort = |predictors: Predictors| -> PyResult<Sorted> {
            let order: Vec<usize> = rows.iter().map(|row| row.index as usize).collect();
            let (x, basis) =
                (matrix(&predictors.x)?, predictors.basis.as_ref().map(matrix).transpose()?);
            let (x, basis) = py
                .detach(|| (x.take(&order), basis.map_or(Vec::new(), |basis| basis.take(&order))));
            let mut terms = Vec::new();
            for (term, categories) in &predictors.terms {
                let categories = categories.as_slice()?;
                terms.push((
                    term.clone(),
                    order.iter().map(|&row| categories[row] as usize).collect(),
                ));
            }
            let weights = columns.weights.map(|_| rows.iter().map(|row| row.weight).collect());
            Ok(Sorted {
                x,
                basis,
                estimator: predictors.estimator,
                weights,
                values: predictors.values,
                terms,
            })
        };
        let predictors = predictors.map(sort).transpose()?;
        Ok(Self { search: search.into(), rows, predictors })
    }

    /// Rough nanoseconds for one permutation and for one exact search, and the number of arrangements.
    fn costs(&self, py: Python, runner: &Runner) -> PyResult<(f64, f64, Option<u64>)> {
        self.run(py, runner, |study, _| Ok(Test::costs(study)))
    }

    /// How many permutations are searched exactly for their ESS, under another objective.
    fn measured(&self) -> u64 {
        measured(self.rows.len())
    }

    fn permute(
        &self,
        py: Python,
        runner: &Runner,
        numbers: (u64, u64),
        seed: u64,
        every: bool,
        stop_at: Option<u64>,
    ) -> PyResult<Tally> {
        let tally = self.run(py, runner, |study, control| {
            Test::new(study, control)?.run(numbers.0..numbers.1, seed, every, stop_at, control)
        })?;
        let first = PyArray1::from_vec(py, tally.first_ess).unbind();
        Ok((tally.drawn, tally.exceedances, tally.measured, tally.ess_units, first))
    }

    fn two_class_p(&self, py: Python, runner: &Runner) -> PyResult<f64> {
        self.run(py, runner, |study, control| {
            lattice::exact_p(study.search, &study.table(), control)
        })
    }

    fn cross_validate<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        folds: usize,
        repeats: usize,
        used: usize,
        seed: u64,
    ) -> PyResult<Predictions<'py>> {
        let scheme = Scheme { folds, repeats, used, seed };
        let predictions =
            self.run(py, runner, |study, control| folds::cross_validate(study, scheme, control))?;
        Ok(by_column(py, &predictions))
    }

    fn leave_one_out<'py>(&self, py: Python<'py>, runner: &Runner) -> PyResult<Predictions<'py>> {
        Ok(by_column(py, &self.run(py, runner, folds::leave_one_out)?))
    }

    /// The cuts and the out-of-bag sensitivities, one resample after another.
    fn bootstrap<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        resamples: u64,
        seed: u64,
    ) -> PyResult<(Array<'py, f64>, Array<'py, f64>)> {
        let all = self.run(py, runner, |study, control| {
            bootstrap::bootstrap(study, resamples, seed, control)
        })?;
        Ok((
            PyArray1::from_iter(py, all.iter().flat_map(|one| one.cuts.iter().copied())),
            PyArray1::from_iter(py, all.iter().flat_map(|one| one.sensitivity.iter().copied())),
        ))
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("ESS_UNIT", ESS_UNIT)?;
    module.add_class::<Study>()
}
