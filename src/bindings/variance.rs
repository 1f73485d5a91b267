//! Python bindings for group means with their sampling errors, which Python's `Predictions` uses.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use super::{Array, optional};
use crate::variance::{self, Entries, Mean};

/// The arrays from which means are taken, in the order of the fields of `Entries`: values, group
/// numbers, cases, weights, sampling units, strata, and whether the units are clusters.
type MeanColumns<'py> = (
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, u32>,
    PyReadonlyArray1<'py, f64>,
    Option<PyReadonlyArray1<'py, f64>>,
    Option<PyReadonlyArray1<'py, u32>>,
    Option<PyReadonlyArray1<'py, u32>>,
    bool,
);

/// Returns the mean of the values in each of `size` groups, and then the sum of those means, in one
/// flat array. Each has five numbers: the estimate, its variance, the critical value of a 95%
/// interval, the cases, and the effective number of sampling units.
#[pyfunction]
pub fn group_means<'py>(
    py: Python<'py>,
    columns: MeanColumns,
    size: usize,
) -> PyResult<Array<'py, f64>> {
    let (values, groups, cases, weights, units, strata, is_clustered) = &columns;
    let entries = Entries {
        values: values.as_slice()?,
        groups: groups.as_slice()?,
        cases: cases.as_slice()?,
        weights: optional(weights)?,
        units: optional(units)?,
        strata: optional(strata)?,
        is_clustered: *is_clustered,
    };
    let means = py.detach(|| variance::group_means(entries, size));
    let fields = |mean: Mean| [mean.estimate, mean.variance, mean.critical, mean.cases, mean.units];
    Ok(PyArray1::from_iter(py, means.into_iter().flat_map(fields)))
}
