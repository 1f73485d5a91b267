//! Python's handle on any estimator of regression coefficients, which it passes on to resampling.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::{matrix, optional, runner::Runner};
use crate::learn::{self, after_selection::AfterSelection};

#[pyclass(name = "Estimator", frozen, module = "unioda._core")]
pub struct PyEstimator(pub Arc<dyn learn::Estimator>);

#[pymethods]
impl PyEstimator {
    /// Returns an estimator that first runs `selection`, and then fits this estimator to the
    /// columns that it keeps.
    fn after(&self, selection: &Self, intercept: bool) -> Self {
        let selection = Arc::clone(&selection.0);
        let estimator = Arc::clone(&self.0);
        Self(Arc::new(AfterSelection { selection, estimator, intercept }))
    }

    /// Fits the estimator to these rows as a permutation or a fold would, and returns a coefficient
    /// for each column of `x`.
    fn coefficients<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        x: PyReadonlyArray2<f64>,
        y: PyReadonlyArray1<f64>,
        weights: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let x = matrix(&x)?;
        let y = y.as_slice()?;
        let weights = optional(&weights)?;
        let fit = runner.run(py, |control| self.0.prepare(x, weights).coefficients(y, control))?;
        Ok(fit.into_pyarray(py))
    }
}
