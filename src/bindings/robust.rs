//! Robust regression.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{estimator::Estimator, matrix, optional, runner::Runner};
use crate::learn::linalg::Matrix;
use crate::learn::robust::{self, Loss, Method, Share, Slopes};

type Array<'py> = Bound<'py, PyArray1<f64>>;

/// The attributes of the Python class `RobustSpec`.
#[derive(FromPyObject)]
struct Settings {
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

#[pyclass(frozen, module = "unioda._core")]
pub struct Robust(robust::Robust);

#[pyclass(frozen, get_all, module = "unioda._core")]
pub struct RobustFit {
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
    let same = y.len() == x.rows && weights.is_none_or(|weights| weights.len() == x.rows);
    same.then_some(()).ok_or_else(|| PyValueError::new_err("the arrays differ in length"))
}

#[pymethods]
impl Robust {
    /// The constants of Huber's, the bisquare, the MM- and the S-estimator.
    #[classattr]
    const TUNING: (f64, f64, f64, f64) = (robust::HUBER, robust::BISQUARE, robust::MM, robust::S);

    #[new]
    fn new(settings: Settings) -> PyResult<Self> {
        let Settings { trim, starts, iterations, proof_budget, sampling_weights, seed, .. } =
            settings;
        let method = match settings.name.as_str() {
            "theil_sen" => Method::TheilSen,
            "winsorized" => Method::Winsorized,
            "lad" => Method::Lad,
            "lts" => Method::Trimmed(Loss::Squares),
            "lta" => Method::Trimmed(Loss::Absolute),
            "lms" => Method::Trimmed(Loss::Largest),
            "reweighted" => Method::Reweighted,
            "huber" => Method::Huber,
            "bisquare" => Method::Bisquare,
            "mm" => Method::Mm,
            "adjusted_m" => Method::Adjusted { all_outliers: settings.drop == "outliers" },
            "deepest" => Method::Deepest,
            other => return Err(PyValueError::new_err(format!("no method is called {other}"))),
        };
        let kept = settings.kept.map(|(kept, of)| Share { kept, of });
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

    fn estimator(&self) -> Estimator {
        Estimator(std::sync::Arc::new(self.0.clone()))
    }

    fn fit(
        &self,
        py: Python,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
        y: PyReadonlyArray1<f64>,
        weights: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<RobustFit> {
        let (x, y, weights) = (matrix(&x)?, y.as_slice()?, optional(&weights)?);
        same_rows(x, y, weights)?;
        runner.run(py, |control| {
            let prepared = self.0.on(x, weights);
            let robust::Fit {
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
            Ok(RobustFit {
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

    fn bootstrap<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
        y: PyReadonlyArray1<f64>,
        weights: Option<PyReadonlyArray1<f64>>,
        resamples: usize,
    ) -> PyResult<Array<'py>> {
        let (x, y, weights) = (matrix(&x)?, y.as_slice()?, optional(&weights)?);
        same_rows(x, y, weights)?;
        let draws =
            runner.run(py, |control| self.0.bootstrap(x, y, weights, resamples, control))?;
        Ok(draws.into_pyarray(py))
    }

    /// The robust distances, their cutoff, the columns they use and the rows they rest on.
    fn distances<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
    ) -> PyResult<(Array<'py>, f64, Vec<usize>, usize)> {
        let x = matrix(&x)?;
        let found = runner.run(py, |control| self.0.on(x, None).distances(control).cloned())?;
        Ok((found.values.into_pyarray(py), found.cutoff, found.columns, found.kept))
    }

    /// The slopes between pairs of points at two ascending ranks, counted from 0.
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
