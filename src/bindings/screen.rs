//! Screening many attributes, and the family-wise counts that its parts add up to.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::search::{Arrays, Settings};
use super::{optional, runner::Runner};
use crate::control::Control;
use crate::error::Result;
use crate::resample::folds::Scheme;
use crate::screen::{self, Attribute, Draws, Finding, Job, Validate, family};
use crate::search::Search;

/// Python's `Panel`.
#[derive(FromPyObject)]
struct Panel<'py> {
    scores: Vec<PyReadonlyArray1<'py, f64>>,
    /// The distinct searches, and which of them each attribute takes.
    searches: Vec<Settings>,
    search_of: Vec<usize>,
    outcome: Arrays<'py>,
    places: PyReadonlyArray1<'py, u32>,
    tested: Option<PyReadonlyArray1<'py, u32>>,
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
        let panel = screen::Panel {
            attributes,
            outcome: self.outcome.columns()?,
            places: self.places.as_slice()?,
            tested: optional(&self.tested)?,
        };
        runner.run(py, |control| job(&panel, control))
    }
}

type Array<'py, T> = Bound<'py, PyArray1<T>>;
/// The permutation that each span belongs to, in order, and its two ends.
type Spans<'py> = (Array<'py, u32>, Array<'py, f64>, Array<'py, f64>);
/// The fields of Python's `Chance`.
type Chance = (u64, u64, f64, Option<f64>);
/// The fields of Python's `Finding`.
type Fields = (Vec<f64>, Vec<f64>, Vec<u16>, f64, Option<f64>, Option<f64>, Option<Chance>);

#[derive(IntoPyObject)]
enum Verdict {
    Found(Fields),
    Refused(String),
}

fn fields(Finding { rule, ess, validated_ess, exact_p, chance }: Finding) -> Fields {
    let (lows, classes) = rule.segments.iter().map(|part| (part.low, part.class)).unzip();
    let chance =
        chance.map(|chance| (chance.cases, chance.exceedances, chance.standing, chance.ess));
    (rule.cuts, lows, classes, ess, validated_ess, exact_p, chance)
}

/// Each attribute's complete cases, and rough nanoseconds for one permutation and for one fold.
#[pyfunction]
fn screen_costs<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: Panel,
) -> PyResult<(Array<'py, i64>, Array<'py, f64>, Array<'py, f64>)> {
    let estimates = panel.run(py, runner, |panel, control| panel.estimates(control))?;
    Ok((
        PyArray1::from_iter(py, estimates.iter().map(|one| one.cases as i64)),
        PyArray1::from_iter(py, estimates.iter().map(|one| one.permutation)),
        PyArray1::from_iter(py, estimates.iter().map(|one| one.fold)),
    ))
}

/// Python's `Job`.
#[derive(FromPyObject)]
struct Asked {
    method: Option<String>,
    folds: usize,
    repeats: usize,
    lattice: bool,
}

#[pyfunction]
fn screen_attributes<'py>(
    py: Python<'py>,
    runner: &Runner,
    panel: Panel,
    jobs: Vec<Asked>,
    fold_seed: u64,
    permutations: u64,
    seed: u64,
) -> PyResult<(Vec<Verdict>, Spans<'py>)> {
    let job = |Asked { method, folds, repeats, lattice }| {
        let scheme = |used| Validate::Folds(Scheme { folds, repeats, used, seed: fold_seed });
        let validate = method.map(|method| match method.as_str() {
            "loo" => Validate::LeaveOneOut,
            "split" => scheme(1),
            _ => scheme(folds),
        });
        Job { validate, lattice }
    };
    let (jobs, draws) =
        (&jobs.into_iter().map(job).collect::<Vec<_>>(), Draws { permutations, seed });
    let (verdicts, family) =
        panel.run(py, runner, |panel, control| panel.screen(jobs, draws, control))?;
    let verdict = |verdict: screen::Verdict| {
        verdict.map(fields).map_or_else(Verdict::Refused, Verdict::Found)
    };
    let spans = || family.0.iter().flatten();
    let owners = (0..).zip(&family.0).flat_map(|(number, spans)| spans.iter().map(move |_| number));
    Ok((
        verdicts.into_iter().map(verdict).collect(),
        (
            PyArray1::from_iter(py, owners),
            PyArray1::from_iter(py, spans().map(|span| span.0)),
            PyArray1::from_iter(py, spans().map(|span| span.1)),
        ),
    ))
}

#[pyfunction]
fn screen_further(
    py: Python,
    runner: &Runner,
    panel: Panel,
    stops: Vec<u64>,
    permutations: u64,
    seed: u64,
) -> PyResult<Vec<(u64, u64)>> {
    panel.run(py, runner, |panel, control| {
        panel.pursue(&stops, Draws { permutations, seed }, control)
    })
}

#[pyclass(module = "unioda._core")]
struct Family(family::Family);

#[pymethods]
impl Family {
    #[new]
    fn new(permutations: u64) -> Self {
        Self(family::Family::new(permutations))
    }

    fn merge(
        &mut self,
        owners: PyReadonlyArray1<u32>,
        lows: PyReadonlyArray1<f64>,
        highs: PyReadonlyArray1<f64>,
    ) -> PyResult<()> {
        let mut ends = lows.as_slice()?.iter().copied().zip(highs.as_slice()?.iter().copied());
        for own in owners.as_slice()?.chunk_by(|a, b| a == b) {
            if own[0] as usize >= self.0.0.len() {
                return Err(PyValueError::new_err("a span belongs to no permutation"));
            }
            self.0.merge(own[0] as usize, &ends.by_ref().take(own.len()).collect::<Vec<_>>());
        }
        Ok(())
    }

    fn against(&self, standings: PyReadonlyArray1<f64>) -> PyResult<Vec<u64>> {
        Ok(self.0.against(standings.as_slice()?))
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Family>()?;
    module.add_function(wrap_pyfunction!(screen_costs, module)?)?;
    module.add_function(wrap_pyfunction!(screen_attributes, module)?)?;
    module.add_function(wrap_pyfunction!(screen_further, module)?)
}
