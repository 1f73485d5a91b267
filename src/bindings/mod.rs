//! The private extension module `unioda._core`. Its functions borrow NumPy arrays, release the GIL,
//! call the Rust core, and turn its errors into Python exceptions.

mod bands;
mod estimator;
mod fisher;
mod learner;
mod least_squares;
mod levels;
mod logits;
mod robust;
mod runner;
mod scheme;
mod screen;
mod search;
mod selection;
mod study;
mod trees;
mod variance;

use numpy::{Element, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError};
use pyo3::prelude::*;

use crate::error::Error;
use crate::learn::linalg::Matrix;

pyo3::import_exception!(unioda.errors, InputError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(message) => Python::attach(|py| spell_options(py, &message))
                .map_or_else(|failure| failure, InputError::new_err),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}

/// Returns the message with each option between backticks spelled as the user would type it: as a
/// keyword in Python, and as a flag on the command line.
fn spell_options(py: Python, message: &str) -> PyResult<String> {
    let errors = py.import("unioda.errors")?;
    let spell = |option: &str| match option.split_once('=') {
        None => errors.call_method1("option_name", (option,)),
        Some((name, "True")) => errors.call_method1("option", (name, true)),
        Some((name, number)) => errors.call_method1("option", (name, number.parse::<u64>()?)),
    };
    let parts = message.split('`').enumerate().map(|(place, part)| match place % 2 {
        0 => Ok(part.to_owned()),
        _ => spell(part)?.extract(),
    });
    parts.collect()
}

type Array<'py, T> = Bound<'py, numpy::PyArray1<T>>;

/// Borrows a NumPy array as a `Matrix`. It raises `TypeError` unless the array is in Fortran order.
fn matrix<'a>(array: &'a PyReadonlyArray2<f64>) -> PyResult<Matrix<'a>> {
    if !array.is_fortran_contiguous() {
        return Err(PyTypeError::new_err("the matrix must be in Fortran order"));
    }
    Ok(Matrix::new(array.as_slice()?, array.shape()[0], array.shape()[1]))
}

fn optional<'a, T: Element>(array: &'a Option<PyReadonlyArray1<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(PyReadonlyArray1::as_slice).transpose()?)
}

#[pymodule]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
    module.add_class::<runner::Runner>()?;
    module.add_class::<estimator::PyEstimator>()?;
    module.add_class::<learner::PyLearner>()?;
    module.add_class::<robust::PyRobust>()?;
    module.add_class::<robust::PyRobustFit>()?;
    bands::register(module)?;
    fisher::register(module)?;
    least_squares::register(module)?;
    logits::register(module)?;
    module.add_function(wrap_pyfunction!(levels::code_whole_numbers, module)?)?;
    module.add_class::<selection::Selection>()?;
    screen::register(module)?;
    search::register(module)?;
    study::register(module)?;
    trees::register(module)?;
    variance::register(module)?;
    Ok(())
}
