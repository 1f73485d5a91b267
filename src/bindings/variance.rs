//! Python bindings for the figures of predictions that come with a sampling error: group means, the
//! placements behind an AUC, and the figures of calibration.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use super::least_squares::agree;
use super::{Array, optional, runner::Runner};
use crate::variance::{self, Entries, Mean, calibration, ranking};

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(group_means, module)?)?;
    module.add_function(wrap_pyfunction!(forecast_figures, module)?)?;
    module.add_function(wrap_pyfunction!(sort_within_groups, module)?)?;
    module.add_function(wrap_pyfunction!(rank_scores, module)?)?;
    module.add_function(wrap_pyfunction!(placements, module)?)
}

/// The arrays from which means are taken, in the order of the fields of `Entries`: values, group
/// numbers, cases, weights, sampling units, strata, whether the units are clusters, and the sizes
/// of the strata.
pub type MeanColumns<'py> = (
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, u32>,
    PyReadonlyArray1<'py, f64>,
    Option<PyReadonlyArray1<'py, f64>>,
    Option<PyReadonlyArray1<'py, u32>>,
    Option<PyReadonlyArray1<'py, u32>>,
    bool,
    Option<PyReadonlyArray1<'py, f64>>,
);

pub fn entries<'a>(columns: &'a MeanColumns) -> PyResult<Entries<'a>> {
    let (values, groups, cases, weights, units, strata, is_clustered, stratum_sizes) = columns;
    Ok(Entries {
        values: values.as_slice()?,
        groups: groups.as_slice()?,
        cases: cases.as_slice()?,
        weights: optional(weights)?,
        units: optional(units)?,
        strata: optional(strata)?,
        is_clustered: *is_clustered,
        stratum_sizes: optional(stratum_sizes)?,
    })
}

/// Returns the mean of the values in each of `size` groups, and then the sum of those means, in one
/// flat array. Each has five numbers: the estimate, its variance, the critical value of a 95%
/// interval, the cases, and the effective number of sampling units.
#[pyfunction]
fn group_means<'py>(
    py: Python<'py>,
    columns: MeanColumns,
    size: usize,
) -> PyResult<Array<'py, f64>> {
    let entries = entries(&columns)?;
    let means = py.detach(|| variance::group_means(entries, size));
    let fields = |mean: Mean| [mean.estimate, mean.variance, mean.critical, mean.cases, mean.units];
    Ok(PyArray1::from_iter(py, means.into_iter().flat_map(fields)))
}

/// Returns the estimate and limits of each figure of `calibration::figures`.
#[pyfunction]
fn forecast_figures(py: Python, columns: MeanColumns) -> PyResult<[calibration::Limits; 3]> {
    let entries = entries(&columns)?;
    Ok(py.detach(|| calibration::figures(entries)))
}

/// The fields of `ranking::Sorted`.
type SortedColumns<'py> = (Array<'py, u32>, Array<'py, f64>, Array<'py, u16>, Vec<usize>);

#[pyfunction]
fn sort_within_groups<'py>(
    py: Python<'py>,
    runner: &Runner,
    scores: PyReadonlyArray1<f64>,
    classes: PyReadonlyArray1<u16>,
    groups: PyReadonlyArray1<u32>,
    size: usize,
) -> PyResult<SortedColumns<'py>> {
    let scores = scores.as_slice()?;
    let classes = classes.as_slice()?;
    let groups = groups.as_slice()?;
    agree(
        [classes.len(), groups.len()] == [scores.len(); 2] && u32::try_from(scores.len()).is_ok(),
    )?;
    let ranking::Sorted { positions, scores, classes, sizes } = runner
        .run(py, |control| ranking::sort_within_groups(scores, classes, groups, size, control))?;
    Ok((positions.into_pyarray(py), scores.into_pyarray(py), classes.into_pyarray(py), sizes))
}

#[pyfunction]
fn rank_scores<'py>(
    py: Python<'py>,
    scores: PyReadonlyArray1<f64>,
) -> PyResult<(Array<'py, f64>, Array<'py, i64>)> {
    let scores = scores.as_slice()?;
    let (values, ranks) = py.detach(|| ranking::ranks(scores));
    Ok((PyArray1::from_vec(py, values), PyArray1::from_vec(py, ranks)))
}

#[pyfunction]
fn placements<'py>(
    py: Python<'py>,
    ranks: PyReadonlyArray1<i64>,
    is_positive: PyReadonlyArray1<bool>,
    masses: PyReadonlyArray1<f64>,
    size: usize,
) -> PyResult<Array<'py, f64>> {
    let ranks = ranks.as_slice()?;
    let is_positive = is_positive.as_slice()?;
    let masses = masses.as_slice()?;
    agree([is_positive.len(), masses.len()] == [ranks.len(); 2])?;
    Ok(PyArray1::from_vec(py, py.detach(|| ranking::placements(ranks, is_positive, masses, size))))
}
