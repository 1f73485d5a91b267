//! Python bindings for the search for the best rule: its settings, its input columns, and its
//! result.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::{optional, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study;
use crate::search::large::{self, NarrowingPlan};
use crate::search::requirement::{Measure, Requirement};
use crate::search::rows::Score;
use crate::search::rule::segment_number;
use crate::search::{Columns, Limits, Objective, Optimum, Rule, Search, Shape, Table};

/// The fields of Python's `Search`, which describe the rules that are sought.
#[derive(FromPyObject)]
pub struct SearchSettings {
    classes: usize,
    samples: usize,
    objective: String,
    /// The numeric value of each level for "mae" and "kappa", or the row-major gains for a gain
    /// matrix. Other objectives ignore it.
    numbers: Vec<f64>,
    shape: String,
    /// The classes in order of rising score if the order is given, or the class of each category
    /// for a "mapping". Other shapes ignore it.
    given: Vec<u16>,
    degenerate: bool,
    min_size: u64,
    requirements: Vec<RequirementSettings>,
    fitted: bool,
}

/// The fields of Python's `Requirement`: a bound, in percent, that a rule must meet on one measure
/// of the class numbered `code`.
#[derive(FromPyObject)]
struct RequirementSettings {
    code: u16,
    measure: String,
    bound: String,
    percent: f64,
    confidence: Option<f64>,
    description: String,
}

impl From<RequirementSettings> for Requirement {
    fn from(settings: RequirementSettings) -> Self {
        let RequirementSettings { code, percent, confidence, .. } = settings;
        let measure = match settings.measure.as_str() {
            "predictive_value" => Measure::PredictiveValue,
            "share" => Measure::Share,
            // A specificity is the sensitivity of the class that `code` names.
            _ => Measure::Sensitivity,
        };
        // Backticks in a level's label would be taken for the name of an option.
        let description = settings.description.replace('`', "'");
        let is_least = settings.bound == "at_least";
        Self { class: code, measure, is_least, percent, confidence, description }
    }
}

impl From<SearchSettings> for Search {
    fn from(settings: SearchSettings) -> Self {
        let SearchSettings {
            classes, samples, numbers, given, degenerate, min_size, fitted, ..
        } = settings;
        let objective = Objective::named(&settings.objective, numbers).expect("Python checks it");
        let shape = match settings.shape.as_str() {
            "monotone" => Shape::Monotone,
            "any" => Shape::AnyOrder,
            "categorical" => Shape::Categories,
            "mapping" => Shape::Mapping(given),
            _ => Shape::Order(given),
        };
        let limits = Limits { degenerate, min_size };
        let requirements = settings.requirements.into_iter().map(Requirement::from).collect();
        Self { classes, samples, objective, shape, limits, requirements, fitted }
    }
}

#[derive(FromPyObject)]
enum ScoreArray<'py> {
    Double(PyReadonlyArray1<'py, f64>),
    Single(PyReadonlyArray1<'py, f32>),
}

/// The columns of Python's `Rows`, borrowed from NumPy.
#[derive(FromPyObject)]
pub struct RowArrays<'py> {
    scores: ScoreArray<'py>,
    codes: PyReadonlyArray1<'py, u16>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, u64>>,
    samples: Option<PyReadonlyArray1<'py, u16>>,
}

impl RowArrays<'_> {
    pub fn columns(&self) -> PyResult<Columns<'_>> {
        match &self.scores {
            ScoreArray::Double(scores) => self.with(scores.as_slice()?),
            ScoreArray::Single(_) => Err(PyTypeError::new_err("these scores must be doubles")),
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

/// The best rule, as Python receives it. `weights` and `cases` are its confusion tables, flattened
/// by sample, then actual class, then predicted class.
#[pyclass(name = "Optimum", frozen, get_all, module = "unioda._core")]
pub struct PyOptimum {
    cuts: Vec<f64>,
    /// For each cut, the other scores at which an equally good rule has it. The list is empty for
    /// categories or several samples, and where ties were not sought.
    ties: Vec<Vec<f64>>,
    margin: f64,
    /// The lowest score, the highest score and the class of each segment.
    segments: Vec<(f64, f64, u16)>,
    weights: Py<PyArray1<f64>>,
    cases: Py<PyArray1<f64>>,
}

/// The table of the rows that was searched, its best rule, and for each of that rule's cuts the
/// other scores at which an equally good rule has it.
type SolvedTable = (Table, Optimum, Vec<Vec<f64>>);

fn answer(search: &Search, (table, rule): (Table, Rule), control: &Control) -> Result<SolvedTable> {
    let optimum = Optimum { value: search.value(&table, &rule), rule };
    let ties = search.tied_cuts(&table, &optimum, control)?;
    Ok((table, optimum, ties))
}

impl PyOptimum {
    fn new(py: Python, (table, Optimum { rule, .. }, ties): SolvedTable) -> Self {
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
fn best_rule(
    py: Python,
    runner: &Runner,
    search: SearchSettings,
    rows: RowArrays,
) -> PyResult<PyOptimum> {
    fn on<S: Score>(
        py: Python,
        runner: &Runner,
        search: Search,
        rows: Columns<S>,
    ) -> PyResult<PyOptimum> {
        let solve =
            |control: &_| answer(&search, large::best_rule(&search, &rows, control)?, control);
        Ok(PyOptimum::new(py, runner.run(py, solve)?))
    }
    match &rows.scores {
        ScoreArray::Double(_) => on(py, runner, search.into(), rows.columns()?),
        ScoreArray::Single(scores) => on(py, runner, search.into(), rows.with(scores.as_slice()?)?),
    }
}

/// Returns the best rule for a resample, with limits and requirements relaxed as far as its rows
/// need, and whether that rule meets the requirements as they were given.
#[pyfunction]
fn eased_rule(
    py: Python,
    runner: &Runner,
    search: SearchSettings,
    rows: RowArrays,
) -> PyResult<(PyOptimum, bool)> {
    let search = &Search::from(search);
    let columns = rows.columns()?;
    let solve = |control: &_| {
        let rows = columns.sorted_rows(control)?;
        let study::BestRule { table, optimum } =
            study::Study::plain(search, &rows).best(control)?;
        let is_met = search.is_met_by(&table, &optimum.rule);
        Ok(((table, optimum, Vec::new()), is_met))
    };
    let (solved, is_met) = runner.run(py, solve)?;
    Ok((PyOptimum::new(py, solved), is_met))
}

/// The search for the best rule on rows that come in chunks. All the chunks are shown again and
/// again until `end_pass` has the answer.
#[pyclass(name = "Narrowing", module = "unioda._core")]
struct PyNarrowing(large::Narrowing, Search);

#[pymethods]
impl PyNarrowing {
    /// Starts a search that will be shown its rows in chunks. `pilot` is a sample of the rows, from
    /// which the first buckets of scores are made, and `rows` is roughly how many there are in all.
    /// The other arguments set the fields of `NarrowingPlan` that have their names.
    #[new]
    #[pyo3(signature = (runner, search, pilot, rows, *, eased=false, buckets=None, most_sorted=u64::MAX))]
    fn new(
        runner: Bound<Runner>,
        search: SearchSettings,
        pilot: RowArrays,
        rows: u64,
        eased: bool,
        buckets: Option<usize>,
        most_sorted: u64,
    ) -> PyResult<Self> {
        let search = Search::from(search);
        let pilot = pilot.columns()?;
        let usual = NarrowingPlan::new(&search, rows, pilot.weights.is_some());
        let plan = NarrowingPlan {
            eased,
            most_sorted,
            buckets: buckets.unwrap_or(usual.buckets),
            ..usual
        };
        let start =
            |_: &_| Ok(Self(large::Narrowing::new(search.clone(), pilot.scores, plan), search));
        runner.get().run(runner.py(), start)
    }

    fn add(&mut self, py: Python, runner: &Runner, rows: RowArrays) -> PyResult<()> {
        let columns = rows.columns()?;
        runner.run(py, |control| self.0.add(&columns, control))
    }

    /// Returns an empty tally for the present pass over the rows, which a worker can fill with its
    /// share of them.
    fn tally(&self) -> PyTally {
        PyTally(self.0.tally())
    }

    /// Adds the rows that a worker counted in `tally` to the present pass, and leaves the tally
    /// empty.
    fn merge(&mut self, py: Python, runner: &Runner, tally: &mut PyTally) -> PyResult<()> {
        let filled = std::mem::replace(&mut tally.0, self.0.tally());
        runner.run(py, |_| self.0.merge(filled))
    }

    fn end_pass(&mut self, py: Python, runner: &Runner) -> PyResult<Option<PyOptimum>> {
        let solved = runner.run(py, |control| {
            self.0.end_pass(control)?.map(|best| answer(&self.1, best, control)).transpose()
        })?;
        Ok(solved.map(|answer| PyOptimum::new(py, answer)))
    }
}

/// The counts from some of the rows in one pass of a `PyNarrowing`. It can be pickled, filled by a
/// worker with its own rows, and merged back.
#[pyclass(name = "Tally", module = "unioda._core")]
struct PyTally(large::PassTally);

#[pymethods]
impl PyTally {
    /// Restores a tally from the bytes that pickling gave.
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(bytes)
            .map(Self)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __getnewargs__(&self) -> (Vec<u8>,) {
        (postcard::to_stdvec(&self.0).expect("a tally is plain data"),)
    }

    fn add(&mut self, py: Python, runner: &Runner, rows: RowArrays) -> PyResult<()> {
        let columns = rows.columns()?;
        runner.run(py, |control| self.0.add(&columns, control))
    }
}

/// Returns the rough time in nanoseconds to find the best rule for so many `rows`, which have
/// `blocks` distinct scores.
#[pyfunction]
fn search_cost(search: SearchSettings, blocks: f64, rows: f64) -> f64 {
    study::search_cost(&search.into(), blocks, rows)
}

/// Returns the number of the segment that each score falls in, counted from 0 at the lowest. A
/// score on a cut, or above it by no more than `margin`, goes to the lower segment.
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
    module.add_class::<PyOptimum>()?;
    module.add_class::<PyNarrowing>()?;
    module.add_class::<PyTally>()?;
    module.add_function(wrap_pyfunction!(best_rule, module)?)?;
    module.add_function(wrap_pyfunction!(eased_rule, module)?)?;
    module.add_function(wrap_pyfunction!(search_cost, module)?)?;
    module.add_function(wrap_pyfunction!(segment_numbers, module)?)
}
