//! The description of a search, its input columns, and its result.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{optional, runner::Runner};
use crate::search::rule::segment_number;
use crate::search::{Columns, Limits, Objective, Rule, Search, Shape, Table};

/// Python's `Search`.
#[derive(FromPyObject)]
pub struct Settings {
    classes: usize,
    samples: usize,
    objective: String,
    /// The levels' values or the gain matrix, as the objective needs.
    numbers: Vec<f64>,
    shape: String,
    /// The class order or the mapping, as the shape needs.
    given: Vec<u16>,
    degenerate: bool,
    min_size: u64,
    fitted: bool,
}

impl From<Settings> for Search {
    fn from(settings: Settings) -> Self {
        let Settings { classes, samples, numbers, given, degenerate, min_size, fitted, .. } =
            settings;
        let objective = match settings.objective.as_str() {
            "ess" => Objective::Ess,
            "accuracy" => Objective::Accuracy,
            "return" => Objective::Return,
            "mae" => Objective::Mae(numbers),
            "kappa" => Objective::Kappa(numbers),
            _ => Objective::Matrix(numbers),
        };
        let shape = match settings.shape.as_str() {
            "any" => Shape::AnyOrder,
            "categorical" => Shape::Categories,
            "mapping" => Shape::Mapping(given),
            _ => Shape::Order(given),
        };
        Self { classes, samples, objective, shape, limits: Limits { degenerate, min_size }, fitted }
    }
}

/// Python's `Rows`.
#[derive(FromPyObject)]
pub struct Arrays<'py> {
    scores: PyReadonlyArray1<'py, f64>,
    codes: PyReadonlyArray1<'py, u16>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, u64>>,
    samples: Option<PyReadonlyArray1<'py, u16>>,
}

impl Arrays<'_> {
    pub fn columns(&self) -> PyResult<Columns<'_>> {
        let columns = Columns {
            scores: self.scores.as_slice()?,
            classes: self.codes.as_slice()?,
            weights: optional(&self.weights)?,
            counts: optional(&self.counts)?,
            samples: optional(&self.samples)?,
        };
        if columns.scores.len() != columns.classes.len() {
            return Err(PyValueError::new_err("the columns differ in length"));
        }
        Ok(columns)
    }
}

/// The best rule, with its confusion tables: by sample, actual class and predicted class.
#[pyclass(frozen, get_all, module = "unioda._core")]
pub struct Found {
    cuts: Vec<f64>,
    margin: f64,
    /// The lowest score, the highest score and the class of each segment.
    segments: Vec<(f64, f64, u16)>,
    weights: Py<PyArray1<f64>>,
    cases: Py<PyArray1<f64>>,
}

impl Found {
    pub fn new(py: Python, table: &Table, rule: Rule) -> Self {
        let (weights, cases) = table.confusion(&rule);
        Self {
            segments: rule.segments.iter().map(|part| (part.low, part.high, part.class)).collect(),
            cuts: rule.cuts,
            margin: rule.margin,
            weights: weights.into_pyarray(py).unbind(),
            cases: cases.into_pyarray(py).unbind(),
        }
    }
}

#[pyfunction]
fn best_rule(py: Python, runner: &Runner, search: Settings, rows: Arrays) -> PyResult<Found> {
    let (search, columns) = (&Search::from(search), rows.columns()?);
    let (table, rule) = runner.run(py, |control| {
        let table = Table::new(search, columns.sorted_rows().iter().copied());
        search.check(&table)?;
        let rule = search.solve(&table, control)?.rule;
        Ok((table, rule))
    })?;
    Ok(Found::new(py, &table, rule))
}

/// The segment of each score, counted from the lowest.
#[pyfunction]
fn segment_numbers<'py>(
    py: Python<'py>,
    scores: PyReadonlyArray1<f64>,
    cuts: Vec<f64>,
    margin: f64,
) -> PyResult<Bound<'py, PyArray1<u16>>> {
    let scores = scores.as_slice()?;
    let number = |&score: &f64| segment_number(&cuts, margin, score) as u16;
    Ok(py.detach(|| scores.iter().map(number).collect::<Vec<_>>()).into_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Found>()?;
    module.add_function(wrap_pyfunction!(best_rule, module)?)?;
    module.add_function(wrap_pyfunction!(segment_numbers, module)?)
}
