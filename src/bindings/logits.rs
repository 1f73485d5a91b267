//! The ordinal logit and the flexible score: as learners to resample, and as fits to keep.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{learner::PyLearner, matrix, runner::Runner};
use crate::learn::Training;
use crate::learn::flexible::{self, Aim, Flexible, Pool};
use crate::learn::ordinal::{self, Ordinal};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("FLEXIBLE_SHARP_SHARE", flexible::SHARP_SHARE)?;
    module.add("FLEXIBLE_SQUARINGS", flexible::SQUARINGS)?;
    module.add_function(wrap_pyfunction!(ordinal_learner, module)?)?;
    module.add_function(wrap_pyfunction!(ordinal_fit, module)?)?;
    module.add_function(wrap_pyfunction!(most_probable, module)?)?;
    module.add_function(wrap_pyfunction!(flexible_learner, module)?)?;
    module.add_function(wrap_pyfunction!(flexible_fit, module)?)?;
    module.add_function(wrap_pyfunction!(flexible_scores, module)?)
}

fn check(is_sound: bool) -> PyResult<()> {
    if is_sound { Ok(()) } else { Err(PyValueError::new_err("the parts do not fit together")) }
}

/// The attributes of `unioda.regression.training.Training`.
#[derive(FromPyObject)]
pub struct TrainingArrays<'py> {
    classes: PyReadonlyArray1<'py, u16>,
    values: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    cases: PyReadonlyArray1<'py, u64>,
    clusters: Option<PyReadonlyArray1<'py, u32>>,
}

impl TrainingArrays<'_> {
    pub fn training(&self, rows: usize) -> PyResult<Training<'_>> {
        let classes = self.classes.as_slice()?;
        let values = self.values.as_slice()?;
        let weights = self.weights.as_slice()?;
        let cases = self.cases.as_slice()?;
        let clusters = super::optional(&self.clusters)?;
        let lengths =
            [classes.len(), weights.len(), cases.len(), clusters.map_or(rows, <[_]>::len)];
        check(
            lengths == [rows; 4] && classes.iter().all(|&class| usize::from(class) < values.len()),
        )?;
        Ok(Training { classes, values, weights, cases, clusters })
    }
}

#[pyfunction]
fn ordinal_learner() -> PyLearner {
    PyLearner(Arc::new(Ordinal))
}

#[pyfunction]
fn ordinal_fit<'py>(
    py: Python<'py>,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    training: TrainingArrays,
) -> PyResult<Bound<'py, PyDict>> {
    let x = matrix(&x)?;
    let training = training.training(x.rows)?;
    let fit = runner.run(py, |control| Ordinal::fit(x, training, control))?;
    let parts = PyDict::new(py);
    parts.set_item("thresholds", fit.thresholds.into_pyarray(py))?;
    parts.set_item("slopes", fit.slopes.into_pyarray(py))?;
    parts.set_item("kept", fit.kept.into_pyarray(py))?;
    parts.set_item("separated", fit.separated.into_pyarray(py))?;
    parts.set_item("means", fit.means.into_pyarray(py))?;
    parts.set_item("spreads", fit.spreads.into_pyarray(py))?;
    parts.set_item("precisions", fit.precisions.into_pyarray(py))?;
    parts.set_item("information", fit.information.into_pyarray(py))?;
    parts.set_item("log_likelihood", fit.log_likelihood)?;
    Ok(parts)
}

#[pyfunction]
fn most_probable(thresholds: Vec<f64>) -> (Vec<f64>, Vec<usize>) {
    ordinal::most_probable(&thresholds)
}

/// `aim` is "balance", "mean", or row-major gains.
fn flexible(aim: &Bound<PyAny>, classes: usize, pools: Vec<Pool>) -> PyResult<Flexible> {
    let aim = match aim.extract::<&str>() {
        Ok("balance") => Aim::Balance,
        Ok("mean") => Aim::Mean,
        _ => Aim::Gains(aim.extract()?),
    };
    check(!matches!(&aim, Aim::Gains(gains) if gains.len() != classes * classes))?;
    Ok(Flexible { aim, pools })
}

#[pyfunction]
fn flexible_learner(aim: &Bound<PyAny>, classes: usize, pools: Vec<Pool>) -> PyResult<PyLearner> {
    Ok(PyLearner(Arc::new(flexible(aim, classes, pools)?)))
}

#[pyfunction]
#[pyo3(signature = (runner, x, training, aim, pools=Vec::new()))]
fn flexible_fit(
    py: Python,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    training: TrainingArrays,
    aim: &Bound<PyAny>,
    pools: Vec<Pool>,
) -> PyResult<flexible::FlexibleFit> {
    let x = matrix(&x)?;
    let training = training.training(x.rows)?;
    check(pools.iter().all(|pool| pool.column < x.columns))?;
    let learner = flexible(aim, training.values.len(), pools)?;
    runner.run(py, |control| learner.fit(x, training, control))
}

/// The fit may come from a saved file, so its shape is checked.
#[pyfunction]
fn flexible_scores<'py>(
    py: Python<'py>,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    fit: flexible::FlexibleFit,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let x = matrix(&x)?;
    check(fit.is_sound(x.columns))?;
    Ok(runner.run(py, |control| fit.scores(x, control))?.into_pyarray(py))
}
