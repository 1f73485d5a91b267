//! Python bindings for bands: a study that searches, tests, validates and bootstraps them, and the
//! survival figures of given bands.

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::scheme::{Splitting, UnitArrays};
use super::search::RowArrays;
use super::variance::{MeanColumns, entries};
use super::{Array, runner::Runner};
use crate::bands::permute::{Profile, Shuffler};
use crate::bands::sample::{Sample, sorted_rows};
use crate::bands::screen::{BandScreen, Candidate};
use crate::bands::survival::Followed;
use crate::bands::{BandSearch, Banding};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::resample::lanes::LANES;
use crate::resample::permute::{PILOT, Stop};
use crate::resample::scheme::Units;
use crate::search::rows::key;
use crate::work;

/// The fields of Python's `BandSearch`.
#[derive(FromPyObject)]
struct BandSettings {
    most: usize,
    objective: String,
    direction: String,
    min_size: u64,
    cases: u64,
}

impl From<BandSettings> for BandSearch {
    fn from(BandSettings { most, objective, direction, min_size, cases }: BandSettings) -> Self {
        Self {
            most,
            by_information: objective == "iv",
            may_ascend: direction != "descending",
            may_descend: direction != "ascending",
            min_size,
            cases,
        }
    }
}

/// The fields of Python's `Banding`: the cuts, the scores next to each, the bands' means, the
/// overall mean, and the objective's value.
type BandingFields = (Vec<f64>, Vec<(f64, f64)>, Vec<f64>, f64, f64);

/// The fields of Python's `Draws`, as `study` describes them.
type Draws = (usize, u64, (u64, u64), bool, Option<(u64, u64)>);

/// An attribute's cuts, whether its bands descend, their value, and their held-out value.
type ScreenedBands = (Vec<f64>, bool, f64, f64);

/// Rows with the search for their bands, which Python tests, validates and bootstraps.
#[pyclass(frozen, module = "unioda._core")]
struct BandStudy {
    search: BandSearch,
    sample: Sample,
    strata: Option<Vec<u32>>,
    clusters: Option<Vec<u32>>,
}

impl BandStudy {
    fn units(&self) -> Units<'_> {
        Units { strata: self.strata.as_deref(), clusters: self.clusters.as_deref() }
    }

    /// Returns a banding from Python with its means in the sample's unit.
    fn read(&self, (cuts, gaps, means, centre, value): BandingFields) -> Banding {
        let means = means.iter().map(|mean| mean / self.sample.unit).collect();
        Banding { cuts, gaps, means, centre: centre / self.sample.unit, value }
    }

    fn screen(&self, seed: u64) -> BandScreen<'_> {
        BandScreen {
            cases: &self.sample.rows,
            shuffler: Shuffler::new(&self.sample, self.units(), seed),
        }
    }

    /// Prepares the permutation test. Python has given each case a row of its own.
    fn test(&self, seed: u64, control: &Control) -> Result<(Shuffler, Profile)> {
        let shuffler = Shuffler::new(&self.sample, self.units(), seed);
        let scored: Vec<_> = self.sample.rows.iter().map(|row| key(row.score)).zip(0..).collect();
        let profile = Profile::new(&shuffler, self.search, &scored, control)?;
        Ok((shuffler, profile))
    }
}

#[pymethods]
impl BandStudy {
    /// Sorts Python's `Rows`. `values` has each row's outcome, or if `is_survival` its time.
    #[new]
    fn new(
        runner: Bound<Runner>,
        search: BandSettings,
        rows: Bound<PyAny>,
        values: PyReadonlyArray1<f64>,
        is_survival: bool,
    ) -> PyResult<Self> {
        let arrays: RowArrays = rows.extract()?;
        let groups: UnitArrays = rows.extract()?;
        let columns = arrays.columns()?;
        let units = groups.units()?;
        let values = values.as_slice()?;
        let sample = |control: &Control| {
            Sample::new(sorted_rows(columns, control)?, values, is_survival, units, control)
        };
        Ok(Self {
            search: search.into(),
            sample: runner.get().run(runner.py(), sample)?,
            strata: units.strata.map(Vec::from),
            clusters: units.clusters.map(Vec::from),
        })
    }

    /// Returns the best banding into at most so many `bands`.
    fn best(&self, py: Python, runner: &Runner, bands: usize) -> PyResult<BandingFields> {
        let best = runner.run(py, |control| self.search.best(&self.sample, bands, control))?;
        let means = best.means.iter().map(|mean| mean * self.sample.unit).collect();
        Ok((best.cuts, best.gaps, means, best.centre * self.sample.unit, best.value))
    }

    /// Returns the fewest bands, from `fewest` up, that do as well as the best on held-out rows.
    fn choose(&self, py: Python, runner: &Runner, fewest: usize) -> PyResult<usize> {
        runner.run(py, |control| self.search.choose(&self.sample, self.units(), fewest, control))
    }

    /// Returns the objective's value in these rows for a `banding` that was fitted to others.
    fn value_of(&self, py: Python, banding: BandingFields) -> f64 {
        py.detach(|| {
            let mean = self.sample.weight_and_mean().1;
            self.search.value_on(&self.read(banding), &self.sample, mean).value()
        })
    }

    /// Returns the fields of Python's `Costs`: the work of a permutation, counted in a pilot, no
    /// work for measuring, and the number of arrangements if they can be enumerated.
    fn test_costs(
        &self,
        py: Python,
        runner: &Runner,
        _test: usize,
        seed: u64,
    ) -> PyResult<(f64, f64, u64, Option<u64>)> {
        runner.run(py, |control| {
            let (shuffler, profile) = self.test(seed, control)?;
            let before = work::done();
            profile.run(&shuffler, PILOT..PILOT + LANES as u64, None, false, control)?;
            let each = (work::done() - before).max(1) as f64 / LANES as f64;
            Ok((each, 0.0, 0, shuffler.permutations.count().filter(|_| profile.is_plain)))
        })
    }

    /// Runs a range of permutations. Returns how many were drawn, how many did as well as the data,
    /// and an empty array, since bands have no ESS.
    fn permute<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        draws: Draws,
    ) -> PyResult<(u64, u64, Array<'py, f64>)> {
        let (_, seed, (first, end), enumerates, stop) = draws;
        let tally = runner.run(py, |control| {
            let (mut shuffler, profile) = self.test(seed, control)?;
            if let Some(count) = shuffler.permutations.count().filter(|_| enumerates) {
                shuffler.permutations.enumerate(count);
            }
            profile.run(
                &shuffler,
                first..end,
                stop.map(|(at, before)| Stop { at, before }),
                true,
                control,
            )
        })?;
        Ok((tally.drawn, tally.exceedances, PyArray1::from_vec(py, tally.ess)))
    }

    /// Returns false, since sixteen permutations are searched at once.
    #[getter]
    fn refits_singly(&self) -> bool {
        false
    }

    /// Returns `None`, since no formula gives the p-value of bands.
    fn formula_p(&self, _runner: &Runner, _budget: f64) -> Option<(f64, bool)> {
        None
    }

    /// Validates the `fitted` bands, and returns the fields of `folds::HeldOut`. Each fold
    /// chooses its own number of bands, from `fewest` up.
    fn validate(
        &self,
        py: Python,
        runner: &Runner,
        splitting: Splitting,
        fitted: BandingFields,
        fewest: usize,
    ) -> PyResult<(f64, Vec<f64>, f64)> {
        let how = splitting.read()?;
        let fitted = (&self.read(fitted), fewest);
        let held = runner.run(py, |control| {
            self.search.validate(&self.sample, self.units(), fitted, &how, true, control)
        })?;
        Ok((held.value, held.corrections, held.coverage))
    }

    /// Returns the cuts of so many `bands` in one bootstrap sample after another.
    fn bootstrap<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        bands: usize,
        resamples: usize,
        seed: u64,
    ) -> PyResult<Array<'py, f64>> {
        let cuts = runner.run(py, |control| {
            self.search.bootstrap(&self.sample, self.units(), bands, (resamples, seed), control)
        })?;
        Ok(PyArray1::from_vec(py, cuts))
    }

    /// Tests other attributes on this study's outcomes, in which each row is one case. `scores` has
    /// a row for each attribute. Returns for each the permutations drawn, how many of them did as
    /// well as the data, and the least statistic that does.
    fn test_each(
        &self,
        runner: Bound<Runner>,
        scores: PyReadonlyArray2<f64>,
        searches: Vec<BandSettings>,
        permutations: u64,
        stop_after: u64,
        seed: u64,
    ) -> PyResult<Vec<(u64, u64, f64)>> {
        let candidates = candidates(&scores, searches)?;
        let tests = runner.get().run(runner.py(), |control| {
            self.screen(seed).test_each(&candidates, permutations, stop_after, control)
        })?;
        Ok(tests.into_iter().map(|(tally, bar)| (tally.drawn, tally.exceedances, bar)).collect())
    }

    /// Returns the counts of `BandScreen::step_down` for attributes that are given as to
    /// `test_each`, from the weakest to the strongest.
    fn step_down(
        &self,
        runner: Bound<Runner>,
        scores: PyReadonlyArray2<f64>,
        searches: Vec<BandSettings>,
        permutations: usize,
        top: f64,
        seed: u64,
    ) -> PyResult<Vec<u64>> {
        let candidates = candidates(&scores, searches)?;
        runner.get().run(runner.py(), |control| {
            self.screen(seed).step_down(&candidates, top, permutations, control)
        })
    }

    /// Finds the bands of other attributes, which are given as to `test_each`. `values` are those
    /// that this study was made with. Each attribute chooses at least its `fewest` bands, or has one
    /// band if that is `None`. Returns its cuts, whether they descend, its value, and its held-out
    /// value under `splitting`, which is 0 without one.
    fn fit_each(
        &self,
        runner: Bound<Runner>,
        scores: PyReadonlyArray2<f64>,
        searches: Vec<BandSettings>,
        fewest: Vec<Option<usize>>,
        values: PyReadonlyArray1<f64>,
        splitting: Option<Splitting>,
    ) -> PyResult<Vec<ScreenedBands>> {
        let candidates = candidates(&scores, searches)?;
        let values = values.as_slice()?;
        let how = splitting.map(|splitting| splitting.read()).transpose()?;
        let units = self.units();
        runner.get().run(runner.py(), |control| {
            control.plan(candidates.len() as u64);
            candidates.iter().zip(fewest).try_par_map(|(&Candidate { scores, search }, fewest)| {
                control.advance(1)?;
                let Some(fewest) = fewest else { return Ok((Vec::new(), false, 0.0, 0.0)) };
                let sample = self.sample.with_scores(scores, values, units, control)?;
                let bands = search.choose(&sample, units, fewest, control)?;
                let best = search.best(&sample, bands, control)?;
                let held_out = match &how {
                    Some(how) if !best.cuts.is_empty() => {
                        search.validate(&sample, units, (&best, fewest), how, false, control)?.value
                    }
                    _ => 0.0,
                };
                Ok((best.cuts.clone(), best.descends(), best.value, held_out))
            })
        })
    }
}

/// Pairs each row of a matrix of `scores`, in C order, with the search of that attribute.
fn candidates<'a>(
    scores: &'a PyReadonlyArray2<f64>,
    searches: Vec<BandSettings>,
) -> PyResult<Vec<Candidate<'a>>> {
    let rows = scores.as_slice()?.chunks(scores.shape()[1]);
    Ok(rows
        .zip(searches)
        .map(|(scores, search)| Candidate { scores, search: search.into() })
        .collect())
}

/// Describes survival in each band. In `design`, the values are the events and the groups are the
/// bands. Returns two flat arrays. The first has six numbers for each band: its median and its
/// hazard ratio, each with two limits. The second has four for each step of the curves: the band's
/// position, the time, the chance of surviving it, and the cases at risk.
#[pyfunction]
fn band_survival<'py>(
    py: Python<'py>,
    runner: &Runner,
    times: PyReadonlyArray1<f64>,
    design: MeanColumns,
    corrections: Vec<f64>,
    widening: (f64, f64),
) -> PyResult<(Array<'py, f64>, Array<'py, f64>)> {
    let times = times.as_slice()?;
    let design = entries(&design)?;
    let bands = runner.run(py, |control| {
        Followed::new(times, design, corrections.len()).describe(&corrections, widening, control)
    })?;
    let figures = bands.iter().flat_map(|band| [band.median, band.hazard_ratio]).flatten();
    let steps = (0..).zip(&bands).flat_map(|(number, band)| {
        band.curve
            .iter()
            .flat_map(move |step| [f64::from(number), step.time, step.survival, step.at_risk])
    });
    Ok((PyArray1::from_iter(py, figures), PyArray1::from_iter(py, steps)))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(band_survival, module)?)?;
    module.add_class::<BandStudy>()
}
