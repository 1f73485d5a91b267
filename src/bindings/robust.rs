//! Python bindings for the robust regression estimators.

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::least_squares::agree;
use super::{Array, estimator::PyEstimator, matrix, optional, runner::Runner, scheme::UnitArrays};
use crate::learn::linalg::Matrix;
use crate::learn::robust::{self, KeptShare, RobustMethod, Slopes, TrimmedLoss, shuffled_order};
use crate::resample::scheme::Scheme;
use crate::search::Row;

/// The name and settings of a robust estimator, read from the attributes of Python's `RobustSpec`.
#[derive(FromPyObject)]
struct RobustSettings {
    name: String,
    trim: f64,
    kept: Option<(usize, usize)>,
    starts: usize,
    iterations: usize,
    drop: String,
    proof_budget: f64,
    sampling_weights: bool,
    seed: u64,
}

#[derive(FromPyObject)]
struct RegressionArrays<'py> {
    x: PyReadonlyArray2<'py, f64>,
    y: PyReadonlyArray1<'py, f64>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
}

#[pyclass(name = "Robust", frozen, module = "unioda._core")]
pub struct PyRobust(robust::Robust);

#[pyclass(name = "RobustFit", frozen, get_all, module = "unioda._core")]
pub struct PyRobustFit {
    coefficients: Vec<f64>,
    converged: bool,
    exact: bool,
    scale: f64,
    zero_scale: bool,
    count: Option<usize>,
    start: Option<Vec<f64>>,
    dropped: Vec<usize>,
    estimable: Vec<usize>,
}

fn same_rows(x: Matrix, y: &[f64], weights: Option<&[f64]>) -> PyResult<()> {
    agree(y.len() == x.rows && weights.is_none_or(|weights| weights.len() == x.rows))
}

#[pymethods]
impl PyRobust {
    /// The tuning constants of Huber's estimator, the bisquare, the MM-estimator and the
    /// S-estimator, in that order.
    #[classattr]
    const TUNING: (f64, f64, f64, f64) = (robust::HUBER, robust::BISQUARE, robust::MM, robust::S);

    #[new]
    fn new(settings: RobustSettings) -> PyResult<Self> {
        let RobustSettings {
            trim, starts, iterations, proof_budget, sampling_weights, seed, ..
        } = settings;
        let method = match settings.name.as_str() {
            "theil_sen" => RobustMethod::TheilSen,
            "winsorized" => RobustMethod::Winsorized,
            "lad" => RobustMethod::Lad,
            "lts" => RobustMethod::Trimmed(TrimmedLoss::Squares),
            "lta" => RobustMethod::Trimmed(TrimmedLoss::Absolute),
            "lms" => RobustMethod::Trimmed(TrimmedLoss::Largest),
            "reweighted" => RobustMethod::Reweighted,
            "huber" => RobustMethod::Huber,
            "bisquare" => RobustMethod::Bisquare,
            "mm" => RobustMethod::Mm,
            "adjusted_m" => RobustMethod::Adjusted { all_outliers: settings.drop == "outliers" },
            "deepest" => RobustMethod::Deepest,
            other => return Err(PyValueError::new_err(format!("no method is called {other}"))),
        };
        let kept = settings.kept.map(|(kept, of)| KeptShare { kept, of });
        Ok(Self(robust::Robust {
            method,
            trim,
            kept,
            starts,
            iterations,
            proof_budget,
            sampling_weights,
            seed,
        }))
    }

    fn estimator(&self) -> PyEstimator {
        PyEstimator(std::sync::Arc::new(self.0.clone()))
    }

    fn fit(
        &self,
        py: Python,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
        y: PyReadonlyArray1<f64>,
        weights: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<PyRobustFit> {
        let x = matrix(&x)?;
        let y = y.as_slice()?;
        let weights = optional(&weights)?;
        same_rows(x, y, weights)?;
        runner.run(py, |control| {
            let prepared = self.0.on(x, weights);
            let robust::RobustFit {
                coefficients,
                converged,
                exact,
                scale,
                zero_scale,
                count,
                start,
                dropped,
            } = prepared.fit(y, control)?;
            let estimable = prepared.estimable().collect();
            Ok(PyRobustFit {
                coefficients,
                converged,
                exact,
                scale,
                zero_scale,
                count,
                start,
                dropped,
                estimable,
            })
        })
    }

    /// Refits the estimator to bootstrap samples, and returns the coefficients of one resample
    /// after another, with NaN for a column that a resample could not estimate. `cases` is Python's
    /// `Cases`, whose strata and clusters the samples follow.
    fn bootstrap<'py>(
        &self,
        runner: &Runner,
        cases: Bound<'py, PyAny>,
        resamples: usize,
    ) -> PyResult<Array<'py, f64>> {
        let arrays: RegressionArrays = cases.extract()?;
        let groups: UnitArrays = cases.extract()?;
        let x = matrix(&arrays.x)?;
        let y = arrays.y.as_slice()?;
        let weights = optional(&arrays.weights)?;
        let units = groups.units()?;
        same_rows(x, y, weights)?;
        agree([units.strata, units.clusters].iter().flatten().all(|of| of.len() == x.rows))?;
        let draws = runner.run(cases.py(), |control| {
            // The rows are put in an order that depends only on their values, so that the order of
            // the user's data does not change the samples.
            let strata: Option<Vec<f64>> =
                units.strata.map(|strata| strata.iter().map(|&number| number.into()).collect());
            let columns = (0..x.columns).map(|column| x.column(column));
            let columns = columns.chain([y]).chain(weights).chain(strata.as_deref());
            let case = |index: usize| Row {
                score: 0.0,
                weight: 1.0,
                cases: 1,
                class: 0,
                sample: 0,
                index: index as u32,
            };
            let order = shuffled_order(x.rows, columns, self.0.seed);
            let rows: Vec<Row> = order.iter().copied().map(case).collect();
            let scheme = Scheme { rows: &rows, units };
            let resample = scheme.resamples(self.0.seed);
            let draw = |number: u64| {
                let times = resample(number).cases.into_iter().zip(&order);
                times.flat_map(|(times, &row)| std::iter::repeat_n(row, times as usize)).collect()
            };
            self.0.bootstrap(x, y, weights, resamples, draw, control)
        })?;
        Ok(draws.into_pyarray(cases.py()))
    }

    /// Returns each row's robust distance from the centre of the predictors, the cutoff for an
    /// outlying row, the positions of the columns used, and the number of rows that the estimate
    /// rests on.
    fn distances<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
    ) -> PyResult<(Array<'py, f64>, f64, Vec<usize>, usize)> {
        let x = matrix(&x)?;
        let distances = runner.run(py, |control| self.0.on(x, None).distances(control).cloned())?;
        Ok((distances.values.into_pyarray(py), distances.cutoff, distances.columns, distances.kept))
    }

    /// Returns two order statistics of the slopes between all pairs of points. `ranks` count from 0
    /// at the lowest slope, and the result is `None` if they descend or pass the number of slopes.
    #[staticmethod]
    fn ranked_slopes(
        py: Python,
        runner: &Runner,
        x: PyReadonlyArray1<f64>,
        y: PyReadonlyArray1<f64>,
        ranks: [u64; 2],
    ) -> PyResult<Option<[f64; 2]>> {
        let (x, y) = (x.as_slice()?, y.as_slice()?);
        runner.run(py, |control| {
            let slopes = Slopes::new(x, y);
            (ranks[0] <= ranks[1] && ranks[1] < slopes.count)
                .then(|| slopes.ranked(ranks, control))
                .transpose()
        })
    }
}
