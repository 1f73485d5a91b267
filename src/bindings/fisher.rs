//! Fisher's exact test and its power.

use pyo3::prelude::*;

use crate::fisher;

#[pyfunction]
fn fisher_p(py: Python, table: [[f64; 2]; 2]) -> f64 {
    py.detach(|| fisher::p_value(table.map(|line| line.map(|cases| cases.round() as u64))))
}

#[pyfunction]
fn fisher_power(py: Python, sizes: [u64; 2], rates: [f64; 2], level: f64) -> f64 {
    py.detach(|| fisher::power(sizes, rates, level))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fisher_p, module)?)?;
    module.add_function(wrap_pyfunction!(fisher_power, module)?)
}
