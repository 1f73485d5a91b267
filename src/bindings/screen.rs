//! Screening many attributes, and the family-wise counts that its parts add up to.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::scheme::{Groups, Splitting, WEIGHINGS};
use super::search::{Arrays, Settings};
use super::{Array, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::resample::formula::Formula;
use crate::screen::{self, Attribute, Plan, family};
use crate::search::Search;

/// Python's `Panel`.
#[derive(FromPyObject)]
struct Panel<'py> {
    scores: Vec<PyReadonlyArray1<'py, f64>>,
    /// The distinct searches, and which of them each attribute takes.
    searches: Vec<Settings>,
    search_of: Vec<usize>,
    outcome: Bound<'py, PyAny>,
    places: PyReadonlyArray1<'py, u32>,
    most_tested: u64,
    weighings: usize,
}

impl Panel<'_> {
    fn run<T: Send>(
        self,
        py: Python,
        runner: &Runner,
        job: impl FnOnce(&screen::Panel, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let searches: Vec<Search> = self.searches.into_iter().map(Search::from).collect();
        let mut attributes = Vec::with_capacity(self.scores.len());
        for (scores, &search) in self.scores.iter().zip(&self.search_of) {
            attributes.push(Attribute { scores: scores.as_slice()?, search: &searches[search] });
        }
        let (arrays, groups): (Arrays, Groups) = (self.outcome.extract()?, self.outcome.extract()?);
        let panel = screen::Panel {
            attributes,
            outcome: arrays.columns()?,
            units: groups.units()?,
            places: self.places.as_slice()?,
            most_tested: self.most_tested,
            weighings: &WEIGHINGS[..self.weighings],
        };
        runner.run(py, |control| job(&panel, control))
    }
}

/// The fields of Python's `Finding`.
type Fields = (Vec<f64>, Vec<f64>, Vec<u16>, Option<(f64, bool)>, u64, Vec<u64>, Option<f64>);

#[derive(IntoPyObject)]
enum Outcome {
    Found(Fields),
    Refused(String),
}

/// Each attribute's complete cases, and rough nanoseconds for one permutation and for one fold.
#[pyfunction]
fn screen_costs<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: Panel,
) -> PyResult<(Array<'py, i64>, Array<'py, f64>, Array<'py, f64>)> {
    let costs = panel.run(py, runner, |panel, control| panel.costs(control))?;
    Ok((
        PyArray1::from_iter(py, costs.iter().map(|one| one.cases as i64)),
        PyArray1::from_iter(py, costs.iter().map(|one| one.permutation)),
        PyArray1::from_iter(py, costs.iter().map(|one| one.fold)),
    ))
}

/// The outcomes; the training and held-out tables of those that were analysed; and for each
/// weighing, the permutation and the two ends of each span.
type Screened<'py> = (Vec<Outcome>, Array<'py, f64>, Vec<Array<'py, u32>>);

#[pyfunction]
fn screen_attributes<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: Panel,
    splittings: Vec<Splitting>,
    lattice_budget: Option<f64>,
    permutations: u64,
    seed: u64,
) -> PyResult<Screened<'py>> {
    let validations = splittings.iter().map(Splitting::read).collect::<PyResult<_>>()?;
    let plan = Plan { validations, lattice_budget, permutations, seed };
    let (outcomes, families) =
        panel.run(py, runner, |panel, control| panel.screen(&plan, control))?;
    let tables = outcomes.iter().flatten().flat_map(|one| one.training.iter().chain(&one.held_out));
    let tables = PyArray1::from_iter(py, tables.flatten().copied());
    let outcome = |outcome: screen::Outcome| match outcome {
        Err(reason) => Outcome::Refused(reason),
        Ok(one) => {
            let (lows, classes) =
                one.rule.segments.iter().map(|part| (part.low, part.class)).unzip();
            let formula =
                one.formula.map(|(formula, p_value)| (p_value, formula == Formula::Lattice));
            Outcome::Found((
                one.rule.cuts,
                lows,
                classes,
                formula,
                one.tested,
                one.exceedances,
                one.chance_ess,
            ))
        }
    };
    let spans = |family: &family::Family| {
        let each = (0..)
            .zip(&family.0)
            .flat_map(|(number, spans)| spans.iter().map(move |span| [number, span.0, span.1]));
        PyArray1::from_iter(py, each.flatten())
    };
    Ok((outcomes.into_iter().map(outcome).collect(), tables, families.iter().map(spans).collect()))
}

/// The cases tested, and under each weighing the permutations drawn and their exceedances.
type Further = (u64, Vec<(u64, u64)>);

#[pyfunction]
fn screen_further(
    py: Python,
    runner: &Runner,
    panel: Panel,
    stops: Vec<Vec<u64>>,
    permutations: u64,
    seed: u64,
    round: u64,
) -> PyResult<Vec<Further>> {
    let found = panel.run(py, runner, |panel, control| {
        panel.test_alone(&stops, permutations, (seed, round), control)
    })?;
    Ok(found
        .into_iter()
        .map(|(cases, tallies)| {
            (cases, tallies.iter().map(|one| (one.drawn, one.exceedances)).collect())
        })
        .collect())
}

#[pyclass(module = "unioda._core")]
struct Family(family::Family);

#[pymethods]
impl Family {
    #[new]
    fn new(permutations: u64) -> Self {
        Self(family::Family::new(permutations))
    }

    /// Takes in spans as `screen_attributes` gives them.
    fn merge(&mut self, spans: PyReadonlyArray1<u32>) -> PyResult<()> {
        for own in spans.as_slice()?.as_chunks::<3>().0.chunk_by(|a, b| a[0] == b[0]) {
            if own[0][0] as usize >= self.0.0.len() {
                return Err(PyValueError::new_err("a span belongs to no permutation"));
            }
            self.0.merge(
                own[0][0] as usize,
                &own.iter().map(|span| (span[1], span[2])).collect::<Vec<_>>(),
            );
        }
        Ok(())
    }

    fn adjust(&self, p_values: Vec<f64>, exceedances: Vec<u64>) -> Vec<f64> {
        self.0.adjust(&p_values, &exceedances)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Family>()?;
    module.add_function(wrap_pyfunction!(screen_costs, module)?)?;
    module.add_function(wrap_pyfunction!(screen_attributes, module)?)?;
    module.add_function(wrap_pyfunction!(screen_further, module)?)
}
