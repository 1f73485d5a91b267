//! Python bindings for screening many attributes, and for merging the parts of a screen into
//! p-values that are adjusted for the whole family of attributes.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::scheme::{Splitting, UnitArrays, WEIGHT_ROLES};
use super::search::{RowArrays, SearchSettings};
use super::{Array, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::resample::formula::Formula;
use crate::screen::{self, ScreenPlan, ScreenedAttribute, family};
use crate::search::Search;

/// The fields of Python's `Panel`: the attributes to screen, their searches and the outcome.
#[derive(FromPyObject)]
struct PanelArrays<'py> {
    scores: Vec<PyReadonlyArray1<'py, f64>>,
    /// The distinct searches. `search_of` has, for each attribute, the position of its search here.
    searches: Vec<SearchSettings>,
    search_of: Vec<usize>,
    outcome: Bound<'py, PyAny>,
    places: PyReadonlyArray1<'py, u32>,
    most_tested: u64,
    weight_roles: usize,
}

impl PanelArrays<'_> {
    fn run<T: Send>(
        self,
        py: Python,
        runner: &Runner,
        job: impl FnOnce(&screen::Panel, &Control) -> Result<T> + Send,
    ) -> PyResult<T> {
        let searches: Vec<Search> = self.searches.into_iter().map(Search::from).collect();
        let mut attributes = Vec::with_capacity(self.scores.len());
        for (scores, &search) in self.scores.iter().zip(&self.search_of) {
            attributes
                .push(ScreenedAttribute { scores: scores.as_slice()?, search: &searches[search] });
        }
        let arrays: RowArrays = self.outcome.extract()?;
        let groups: UnitArrays = self.outcome.extract()?;
        let panel = screen::Panel {
            attributes,
            outcome: arrays.columns()?,
            units: groups.units()?,
            places: self.places.as_slice()?,
            most_tested: self.most_tested,
            weight_roles: &WEIGHT_ROLES[..self.weight_roles],
        };
        runner.run(py, |control| job(&panel, control))
    }
}

/// The result for one attribute, as Python reads it: the cuts, each segment's lowest score, each
/// segment's class, any p-value by formula with whether it is exact, the number of cases permuted,
/// how many permutations did as well as the data under each weight role, and any mean ESS under
/// chance.
type FindingFields =
    (Vec<f64>, Vec<f64>, Vec<u16>, Option<(f64, bool)>, u64, Vec<u64>, Option<f64>);

#[derive(IntoPyObject)]
enum ReportedOutcome {
    Analysed(FindingFields),
    Refused(String),
}

/// Returns three arrays with an entry for each attribute: its number of complete cases, and the
/// rough nanoseconds for one permutation and for one validation fold.
#[pyfunction]
fn screen_costs<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: PanelArrays,
) -> PyResult<(Array<'py, i64>, Array<'py, f64>, Array<'py, f64>)> {
    let costs = panel.run(py, runner, |panel, control| panel.costs(control))?;
    Ok((
        PyArray1::from_iter(py, costs.iter().map(|cost| cost.cases as i64)),
        PyArray1::from_iter(py, costs.iter().map(|cost| cost.permutation)),
        PyArray1::from_iter(py, costs.iter().map(|cost| cost.fold)),
    ))
}

/// The result of `screen_attributes`. First comes each attribute's finding or the reason that it
/// has none. Then come the training and held-out confusion tables of those that were analysed,
/// flattened. Last, for each weight role, comes its `Family` as flat triples: a permutation's
/// number, and the best and worst rank of a range that it counts against.
type Screened<'py> = (Vec<ReportedOutcome>, Array<'py, f64>, Vec<Array<'py, u32>>);

#[pyfunction]
fn screen_attributes<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: PanelArrays,
    splittings: Vec<Splitting>,
    lattice_budget: Option<f64>,
    permutations: u64,
    seed: u64,
) -> PyResult<Screened<'py>> {
    let validations = splittings.iter().map(Splitting::read).collect::<PyResult<_>>()?;
    let plan = ScreenPlan { validations, lattice_budget, permutations, seed };
    let (outcomes, families) =
        panel.run(py, runner, |panel, control| panel.screen(&plan, control))?;
    let tables = outcomes
        .iter()
        .flatten()
        .flat_map(|finding| finding.training.iter().chain(&finding.held_out));
    let tables = PyArray1::from_iter(py, tables.flatten().copied());
    let outcome = |outcome: screen::AttributeOutcome| match outcome {
        Err(reason) => ReportedOutcome::Refused(reason),
        Ok(finding) => {
            let (lows, classes) =
                finding.rule.segments.iter().map(|part| (part.low, part.class)).unzip();
            let formula =
                finding.formula.map(|(formula, p_value)| (p_value, formula == Formula::Lattice));
            ReportedOutcome::Analysed((
                finding.rule.cuts,
                lows,
                classes,
                formula,
                finding.tested,
                finding.exceedances,
                finding.chance_ess,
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

/// One attribute's result from `screen_further`: the number of cases tested and, for each weight
/// role, how many permutations were drawn and how many did as well as the data.
type FurtherTest = (u64, Vec<(u64, u64)>);

#[pyfunction]
fn screen_further(
    py: Python,
    runner: &Runner,
    panel: PanelArrays,
    stops: Vec<Vec<u64>>,
    permutations: u64,
    seed: u64,
    round: u64,
) -> PyResult<Vec<FurtherTest>> {
    let tests = panel.run(py, runner, |panel, control| {
        panel.test_alone(&stops, permutations, (seed, round), control)
    })?;
    Ok(tests
        .into_iter()
        .map(|(cases, tallies)| {
            (cases, tallies.iter().map(|tally| (tally.drawn, tally.exceedances)).collect())
        })
        .collect())
}

#[pyclass(name = "Family", module = "unioda._core")]
struct PyFamily(family::Family);

#[pymethods]
impl PyFamily {
    #[new]
    fn new(permutations: u64) -> Self {
        Self(family::Family::new(permutations))
    }

    /// Adds one part of a screen to this family. `spans` holds flat triples as `screen_attributes`
    /// returns them: a permutation's number, and the best and worst rank of a range.
    fn merge(&mut self, spans: PyReadonlyArray1<u32>) -> PyResult<()> {
        for of_permutation in spans.as_slice()?.as_chunks::<3>().0.chunk_by(|a, b| a[0] == b[0]) {
            if of_permutation[0][0] as usize >= self.0.0.len() {
                return Err(PyValueError::new_err("a span belongs to no permutation"));
            }
            self.0.merge(
                of_permutation[0][0] as usize,
                &of_permutation.iter().map(|span| (span[1], span[2])).collect::<Vec<_>>(),
            );
        }
        Ok(())
    }

    fn adjust(&self, p_values: Vec<f64>, exceedances: Vec<u64>) -> Vec<f64> {
        self.0.adjust(&p_values, &exceedances)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyFamily>()?;
    module.add_function(wrap_pyfunction!(screen_costs, module)?)?;
    module.add_function(wrap_pyfunction!(screen_attributes, module)?)?;
    module.add_function(wrap_pyfunction!(screen_further, module)?)
}
