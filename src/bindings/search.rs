//! The description of a search, its input columns, and its result.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::{optional, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study;
use crate::search::large::{self, Plan};
use crate::search::rows::Score;
use crate::search::rule::segment_number;
use crate::search::{Columns, Limits, Objective, Optimum, Rule, Search, Shape, Table};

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
        let objective = Objective::named(&settings.objective, numbers).expect("Python checks it");
        let shape = match settings.shape.as_str() {
            "monotone" => Shape::Monotone,
            "any" => Shape::AnyOrder,
            "categorical" => Shape::Categories,
            "mapping" => Shape::Mapping(given),
            _ => Shape::Order(given),
        };
        Self { classes, samples, objective, shape, limits: Limits { degenerate, min_size }, fitted }
    }
}

#[derive(FromPyObject)]
enum Scores<'py> {
    Double(PyReadonlyArray1<'py, f64>),
    Single(PyReadonlyArray1<'py, f32>),
}

/// Python's `Rows`.
#[derive(FromPyObject)]
pub struct Arrays<'py> {
    scores: Scores<'py>,
    codes: PyReadonlyArray1<'py, u16>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, u64>>,
    samples: Option<PyReadonlyArray1<'py, u16>>,
}

impl Arrays<'_> {
    pub fn columns(&self) -> PyResult<Columns<'_>> {
        match &self.scores {
            Scores::Double(scores) => self.with(scores.as_slice()?),
            Scores::Single(_) => Err(PyTypeError::new_err("these scores must be doubles")),
        }
    }

    fn with<'a, S>(&'a self, scores: &'a [S]) -> PyResult<Columns<'a, S>> {
        let columns = Columns {
            scores,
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
    /// For each cut, other places where an equally good rule has it.
    ties: Vec<Vec<f64>>,
    margin: f64,
    /// The lowest score, the highest score and the class of each segment.
    segments: Vec<(f64, f64, u16)>,
    weights: Py<PyArray1<f64>>,
    cases: Py<PyArray1<f64>>,
}

/// A table, its best rule and that rule's tied cuts.
type Answer = (Table, Optimum, Vec<Vec<f64>>);

fn answer(search: &Search, (table, rule): (Table, Rule), control: &Control) -> Result<Answer> {
    let optimum = Optimum { value: search.value(&table, &rule), rule };
    let ties = search.tied_cuts(&table, &optimum, control)?;
    Ok((table, optimum, ties))
}

impl Found {
    fn new(py: Python, (table, Optimum { rule, .. }, ties): Answer) -> Self {
        let (weights, cases) = table.confusion(&rule);
        Self {
            segments: rule.segments.iter().map(|part| (part.low, part.high, part.class)).collect(),
            ties,
            cuts: rule.cuts,
            margin: rule.margin,
            weights: weights.into_pyarray(py).unbind(),
            cases: cases.into_pyarray(py).unbind(),
        }
    }
}

#[pyfunction]
fn best_rule(py: Python, runner: &Runner, search: Settings, rows: Arrays) -> PyResult<Found> {
    fn on<S: Score>(
        py: Python,
        runner: &Runner,
        search: Search,
        rows: Columns<S>,
    ) -> PyResult<Found> {
        let found =
            |control: &_| answer(&search, large::best_rule(&search, &rows, control)?, control);
        Ok(Found::new(py, runner.run(py, found)?))
    }
    match &rows.scores {
        Scores::Double(_) => on(py, runner, search.into(), rows.columns()?),
        Scores::Single(scores) => on(py, runner, search.into(), rows.with(scores.as_slice()?)?),
    }
}

/// The same search for rows that come in chunks, over and over until `end_pass` has the answer.
#[pyclass(module = "unioda._core")]
struct Narrowing(large::Narrowing, Search);

#[pymethods]
impl Narrowing {
    /// `pilot` is a sample of the rows, and `rows` is roughly how many there are in all.
    #[new]
    #[pyo3(signature = (runner, search, pilot, rows, *, eased=false, buckets=None, most_sorted=u64::MAX))]
    fn new(
        runner: Bound<Runner>,
        search: Settings,
        pilot: Arrays,
        rows: u64,
        eased: bool,
        buckets: Option<usize>,
        most_sorted: u64,
    ) -> PyResult<Self> {
        let (search, pilot) = (Search::from(search), pilot.columns()?);
        let usual = Plan::new(&search, rows, pilot.weights.is_some());
        let plan = Plan { eased, most_sorted, buckets: buckets.unwrap_or(usual.buckets), ..usual };
        let start =
            |_: &_| Ok(Self(large::Narrowing::new(search.clone(), pilot.scores, plan), search));
        runner.get().run(runner.py(), start)
    }

    fn add(&mut self, py: Python, runner: &Runner, rows: Arrays) -> PyResult<()> {
        let columns = rows.columns()?;
        runner.run(py, |control| self.0.add(&columns, control))
    }

    /// An empty tally of the present pass.
    fn tally(&self) -> Tally {
        Tally(self.0.tally())
    }

    /// Takes in a filled tally's rows, and leaves it empty.
    fn merge(&mut self, py: Python, runner: &Runner, tally: &mut Tally) -> PyResult<()> {
        let filled = std::mem::replace(&mut tally.0, self.0.tally());
        runner.run(py, |_| self.0.merge(filled))
    }

    fn end_pass(&mut self, py: Python, runner: &Runner) -> PyResult<Option<Found>> {
        let found = runner.run(py, |control| {
            self.0.end_pass(control)?.map(|found| answer(&self.1, found, control)).transpose()
        })?;
        Ok(found.map(|answer| Found::new(py, answer)))
    }
}

/// A share of one pass of a `Narrowing`, which a worker can fill with its own rows.
#[pyclass(module = "unioda._core")]
struct Tally(large::Tally);

#[pymethods]
impl Tally {
    /// From the bytes that pickling gave.
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(bytes)
            .map(Self)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __getnewargs__(&self) -> (Vec<u8>,) {
        (postcard::to_stdvec(&self.0).expect("a tally is plain data"),)
    }

    fn add(&mut self, py: Python, runner: &Runner, rows: Arrays) -> PyResult<()> {
        let columns = rows.columns()?;
        runner.run(py, |control| self.0.add(&columns, control))
    }
}

/// Rough nanoseconds for the search on so many distinct scores and rows.
#[pyfunction]
fn search_cost(search: Settings, blocks: f64, rows: f64) -> f64 {
    study::search_cost(&search.into(), blocks, rows)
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
    module.add_class::<Narrowing>()?;
    module.add_class::<Tally>()?;
    module.add_function(wrap_pyfunction!(best_rule, module)?)?;
    module.add_function(wrap_pyfunction!(search_cost, module)?)?;
    module.add_function(wrap_pyfunction!(segment_numbers, module)?)
}
