//! The private extension module `unioda._core`: borrow arrays, release the GIL, call, convert errors.

mod estimator;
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
            Error::Input(message) => InputError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}

type Array<'py, T> = Bound<'py, numpy::PyArray1<T>>;

/// Borrows a Fortran-ordered array.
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
    module.add_class::<estimator::Estimator>()?;
    module.add_class::<learner::Learner>()?;
    module.add_class::<robust::Robust>()?;
    module.add_class::<robust::RobustFit>()?;
    least_squares::register(module)?;
    logits::register(module)?;
    module.add_function(wrap_pyfunction!(levels::code_whole_numbers, module)?)?;
    module.add_class::<selection::Selection>()?;
    screen::register(module)?;
    search::register(module)?;
    study::register(module)?;
    trees::register(module)?;
    module.add_function(wrap_pyfunction!(variance::group_means, module)?)?;
    Ok(())
}
