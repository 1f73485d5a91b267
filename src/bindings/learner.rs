//! Python's handle on any learner that fits scores to an outcome, which it passes on to resampling.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::learn;

#[pyclass(name = "Learner", frozen, module = "unioda._core")]
pub struct PyLearner(pub Arc<dyn learn::Learner>);
