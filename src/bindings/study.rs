//! Python bindings for a `Study`: rows with the search and any model that turn them into a rule.
//! Python builds one once, and then tests, validates and bootstraps it.

use std::sync::OnceLock;

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::estimator::PyEstimator;
use super::learner::PyLearner;
use super::scheme::{PyScheme, Splitting, WEIGHT_ROLES};
use super::search::SearchSettings;
use super::{Array, matrix, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::resample::folds::{Validated, align::Alignment, optimism::corrected};
use crate::resample::formula::{self, Formula};
use crate::resample::lanes::LANES;
use crate::resample::model::{FitMethod, Model};
use crate::resample::permute::verdict::least_tie;
use crate::resample::permute::{PermutationTest, Stop};
use crate::resample::scheme::tables::MOST_KINDS;
use crate::resample::study::{self, BestRule};
use crate::resample::{bootstrap, folds};
use crate::search::Search;
use crate::work;

/// The work, in nanoseconds, at which the pilot of a validation is broken off. A default validation
/// cannot afford ten such folds.
const FOLD_ALLOWANCE: u64 = 700_000_000;

#[derive(FromPyObject)]
enum Fitting<'py> {
    Basis(PyReadonlyArray2<'py, f64>),
    Estimator(Py<PyEstimator>),
    Learner(Py<PyLearner>),
}

/// The fields of Python's `Predictors`: a design, and the way to fit it again.
#[derive(FromPyObject)]
struct PredictorArrays<'py> {
    x: PyReadonlyArray2<'py, f64>,
    method: Fitting<'py>,
    values: Vec<f64>,
    terms: Vec<(Vec<usize>, PyReadonlyArray1<'py, i64>)>,
}

enum SortedFitting {
    Basis(Vec<f64>),
    Estimator(Py<PyEstimator>),
    Learner(Py<PyLearner>),
}

/// A copy of the predictors and of the way to fit them, with the rows put in the order of the
/// study's rows, which rise in score.
struct SortedPredictors {
    x: Vec<f64>,
    method: SortedFitting,
    clusters: Option<Vec<u32>>,
    values: Vec<f64>,
    terms: Vec<(Vec<usize>, Vec<usize>)>,
}

impl SortedPredictors {
    fn new(py: Python, predictors: PredictorArrays, scheme: &PyScheme) -> PyResult<Self> {
        let scheme = scheme.borrowed();
        let order: Vec<usize> = scheme.rows.iter().map(|row| row.index as usize).collect();
        let sorted = |array| matrix(array).map(|matrix| py.detach(|| matrix.take(&order)));
        let method = match &predictors.method {
            Fitting::Basis(basis) => SortedFitting::Basis(sorted(basis)?),
            Fitting::Estimator(estimator) => SortedFitting::Estimator(estimator.clone_ref(py)),
            Fitting::Learner(learner) => SortedFitting::Learner(learner.clone_ref(py)),
        };
        let mut terms = Vec::new();
        for (columns, categories) in &predictors.terms {
            let categories = categories.as_slice()?;
            terms.push((
                columns.clone(),
                order.iter().map(|&row| categories[row] as usize).collect(),
            ));
        }
        let clusters =
            scheme.units.clusters.map(|clusters| order.iter().map(|&row| clusters[row]).collect());
        Ok(Self {
            x: sorted(&predictors.x)?,
            method,
            clusters,
            values: predictors.values.clone(),
            terms,
        })
    }

    fn model(&self, rows: usize) -> Model<'_> {
        let matrix = |values| Matrix::new(values, rows, <[f64]>::len(values) / rows);
        let method = match &self.method {
            SortedFitting::Basis(basis) => FitMethod::LeastSquares(matrix(basis)),
            SortedFitting::Estimator(estimator) => FitMethod::Linear(&*estimator.get().0),
            SortedFitting::Learner(learner) => FitMethod::Learner(&*learner.get().0),
        };
        Model {
            x: matrix(&self.x),
            method,
            clusters: self.clusters.as_deref(),
            values: &self.values,
            terms: &self.terms,
        }
    }
}

/// Rows with their search and model, which Python tests, validates and bootstraps.
#[pyclass(name = "Study", frozen, module = "unioda._core")]
pub struct PyStudy {
    search: Search,
    scheme: Py<PyScheme>,
    predictors: Option<SortedPredictors>,
    /// The best rule for all the rows, and the work in nanoseconds that finding it took.
    best: OnceLock<(BestRule, u64)>,
}

/// The fields of Python's `FoldPredictions`. Six arrays have an entry for each prediction: the
/// row's position in the caller's data, its held-out cases, its score, its predicted class, its
/// class by the learner's standard rule, and whether its category was unseen. The last holds the
/// flattened tables of `Validated::on_all_rows`, if there are any.
type Predictions<'py> = (
    Array<'py, u32>,
    Array<'py, u64>,
    Array<'py, f64>,
    Array<'py, u16>,
    Array<'py, u16>,
    Array<'py, bool>,
    Option<Array<'py, f64>>,
);

/// The fields of Python's `Draws`, which ask for a run of permutations: the position in
/// `WEIGHT_ROLES`, the seed, the range of permutation numbers, whether to enumerate the
/// arrangements, and the `at` and `before` of any `Stop`.
type Draws = (usize, u64, (u64, u64), bool, Option<(u64, u64)>);

impl PyStudy {
    fn run<T: Send>(
        &self,
        py: Python,
        runner: &Runner,
        job: impl FnOnce(study::Study, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        runner.run(py, |control| {
            let scheme = self.scheme.get().borrowed();
            let model = self.predictors.as_ref().map(|sorted| sorted.model(scheme.rows.len()));
            job(
                study::Study {
                    search: &self.search,
                    rows: scheme.rows,
                    units: scheme.units,
                    model: model.as_ref(),
                },
                control,
            )
        })
    }

    fn best(&self, study: study::Study, control: &Control) -> Result<&(BestRule, u64)> {
        if let Some(known) = self.best.get() {
            return Ok(known);
        }
        let before = work::done();
        let best = study.best(control)?;
        Ok(self.best.get_or_init(|| (best, work::done() - before)))
    }

    /// Builds the permutation test with this position in `WEIGHT_ROLES`, and passes it to `job`.
    fn with_test<T: Send>(
        &self,
        py: Python,
        runner: &Runner,
        (weight_role, seed): (usize, u64),
        job: impl FnOnce(PermutationTest, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.run(py, runner, |study, control| {
            let (best, _) = self.best(study, control)?;
            let prepared = match study.model {
                Some(&Model { x, method: FitMethod::Learner(learner), .. }) => {
                    learner.for_permutations(x, control)?
                }
                _ => None,
            };
            let model = prepared.as_deref().zip(study.model);
            let model = model
                .map(|(learner, model)| Model { method: FitMethod::Learner(learner), ..*model });
            let study = study::Study { model: model.as_ref().or(study.model), ..study };
            job(
                PermutationTest::new(study, best, WEIGHT_ROLES[weight_role], seed, control)?,
                control,
            )
        })
    }
}

#[pymethods]
impl PyStudy {
    #[new]
    fn new(
        py: Python,
        scheme: Py<PyScheme>,
        search: SearchSettings,
        predictors: Option<PredictorArrays>,
    ) -> PyResult<Self> {
        let predictors =
            predictors.map(|arrays| SortedPredictors::new(py, arrays, scheme.get())).transpose()?;
        Ok(Self { search: search.into(), scheme, predictors, best: OnceLock::new() })
    }

    /// Whether each permutation needs a fit of its own, which least squares does not.
    #[getter]
    fn refits_singly(&self) -> bool {
        self.predictors
            .as_ref()
            .is_some_and(|sorted| !matches!(sorted.method, SortedFitting::Basis(_)))
    }

    /// Returns the work in nanoseconds of one validation fold, or `FOLD_ALLOWANCE` if it is more. The
    /// pilot is a training on all the rows, which for fixed scores the test needs anyway.
    fn fold_cost(&self, py: Python, runner: &Runner) -> PyResult<u64> {
        self.run(py, runner, |study, control| {
            if study.model.is_none() {
                return Ok(self.best(study, control)?.1);
            }
            let cases: Vec<u64> = study.rows.iter().map(|row| row.cases).collect();
            control.work_of(FOLD_ALLOWANCE, || study.train(&cases, control).map(drop))
        })
    }

    /// Returns what a permutation test will cost: the rough nanoseconds for one permutation, the
    /// nanoseconds that measuring its ESS adds, how many permutations are measured, and the number
    /// of arrangements (`None` unless they can be enumerated).
    fn test_costs(
        &self,
        py: Python,
        runner: &Runner,
        weight_role: usize,
        seed: u64,
    ) -> PyResult<(f64, f64, u64, Option<u64>)> {
        self.with_test(py, runner, (weight_role, seed), |test, _| {
            Ok((test.cost, test.measuring_cost, test.measured, test.arrangements))
        })
    }

    /// Runs a range of permutations. Returns how many were drawn, how many did as well as the data,
    /// and the ESS of those that were measured.
    fn permute<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        draws: Draws,
    ) -> PyResult<(u64, u64, Array<'py, f64>)> {
        let (weight_role, seed, (first, end), enumerates, stop) = draws;
        let tally = self.with_test(py, runner, (weight_role, seed), |mut test, control| {
            if enumerates {
                test.enumerate();
            }
            test.run(first..end, stop.map(|(at, before)| Stop { at, before }), control)
        })?;
        Ok((tally.drawn, tally.exceedances, PyArray1::from_vec(py, tally.ess)))
    }

    /// Returns a p-value that needs no permutations, and whether it is exact. It is `None` if no
    /// formula serves this study within `budget` nanoseconds.
    fn formula_p(&self, py: Python, runner: &Runner, budget: f64) -> PyResult<Option<(f64, bool)>> {
        self.run(py, runner, |study, control| {
            let (best, _) = self.best(study, control)?;
            let by_formula = formula::p_value(study, best, budget, control)?;
            Ok(by_formula.map(|(formula, p_value)| (p_value, formula == Formula::Lattice)))
        })
    }

    fn validate<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        splitting: Splitting,
    ) -> PyResult<Predictions<'py>> {
        let how = splitting.read()?;
        let Validated { predictions, on_all_rows } =
            self.run(py, runner, |study, control| folds::validate(study, &how, true, control))?;
        let all = || predictions.iter();
        Ok((
            PyArray1::from_iter(py, all().map(|prediction| prediction.index)),
            PyArray1::from_iter(py, all().map(|prediction| prediction.cases)),
            PyArray1::from_iter(py, all().map(|prediction| prediction.score)),
            PyArray1::from_iter(py, all().map(|prediction| prediction.class)),
            PyArray1::from_iter(py, all().map(|prediction| prediction.standard)),
            PyArray1::from_iter(py, all().map(|prediction| prediction.unseen)),
            on_all_rows.map(|tables| PyArray1::from_vec(py, tables.as_flattened().concat())),
        ))
    }

    /// Runs the bootstrap, and returns three flat arrays. The first has the cuts of one resample
    /// after another, and the second each row's position in the caller's data. The third has two
    /// counts for each of those rows: how often a case that was left out was misclassified, and how
    /// often it was classified correctly.
    fn bootstrap<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        resamples: u64,
        seed: u64,
    ) -> PyResult<(Array<'py, f64>, Array<'py, u32>, Array<'py, u64>)> {
        let resampled = self.run(py, runner, |study, control| {
            bootstrap::bootstrap(study, resamples, seed, control)
        })?;
        let index =
            PyArray1::from_iter(py, self.scheme.get().borrowed().rows.iter().map(|row| row.index));
        Ok((
            PyArray1::from_vec(py, resampled.cuts),
            index,
            PyArray1::from_slice(py, resampled.misses_and_hits.as_flattened()),
        ))
    }
}

/// Returns whether a permutation whose best rule has this `value` does as well as the `observed`
/// one, allowing for rounding.
#[pyfunction]
fn reaches(value: f64, observed: f64) -> bool {
    value >= least_tie(observed)
}

/// Returns a fold's scores for the rows at the positions in `held`, put on the scale of the model
/// that was fitted to all the rows. `fold` and `full` have every row's score under the two models.
/// See `Alignment`.
#[pyfunction]
fn align_scores<'py>(
    fold: PyReadonlyArray1<'py, f64>,
    full: PyReadonlyArray1<f64>,
    held: Vec<usize>,
) -> Array<'py, f64> {
    let py = fold.py();
    let fold = fold.as_array();
    let full = full.as_array();
    let alignment = Alignment::new(fold.len(), |row| (fold[row], full[row]));
    PyArray1::from_iter(py, held.iter().map(|&row| alignment.apply(fold[row])))
}

/// Estimates the confusion table that the final rule would have on new cases, as
/// `optimism::corrected` describes. Each argument, like the result, is a flat table in weights
/// followed by another in cases.
#[pyfunction]
fn correct_optimism<'py>(
    py: Python<'py>,
    training: PyReadonlyArray1<f64>,
    pooled: PyReadonlyArray1<f64>,
    on_all_rows: PyReadonlyArray1<f64>,
) -> Array<'py, f64> {
    let [training, pooled, on_all_rows] = [training, pooled, on_all_rows].map(|tables| {
        let mut weights = tables.as_array().to_vec();
        let cases = weights.split_off(weights.len() / 2);
        [weights, cases]
    });
    PyArray1::from_vec(py, py.detach(|| corrected(&training, &pooled, &on_all_rows).concat()))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("LANES", LANES)?;
    module.add("MOST_KINDS", MOST_KINDS)?;
    module.add_function(wrap_pyfunction!(reaches, module)?)?;
    module.add_function(wrap_pyfunction!(align_scores, module)?)?;
    module.add_function(wrap_pyfunction!(correct_optimism, module)?)?;
    module.add_class::<PyScheme>()?;
    module.add_class::<PyStudy>()
}
