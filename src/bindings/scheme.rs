//! Python bindings for `Scheme`, so that resampling loops written in Python draw the same
//! permutations, folds and bootstrap samples as the core does.

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use super::search::{RowArrays, SearchSettings};
use super::{Array, optional, runner::Runner};
use crate::resample::folds::Validate;
use crate::resample::lanes::LANES;
use crate::resample::scheme::permutations::Permutations;
use crate::resample::scheme::splits::{Fold, Folding};
use crate::resample::scheme::tables::MOST_KINDS;
use crate::resample::scheme::{self, Units, WeightRole};
use crate::search::rows::sort;
use crate::search::{Row, Search};

/// The stratum number and cluster number of each row, borrowed from Python's `Rows` or any object
/// with those attributes. Either is `None` if the design has none.
#[derive(FromPyObject)]
pub struct UnitArrays<'py> {
    strata: Option<PyReadonlyArray1<'py, u32>>,
    clusters: Option<PyReadonlyArray1<'py, u32>>,
}

impl UnitArrays<'_> {
    pub fn units(&self) -> PyResult<Units<'_>> {
        Ok(Units { strata: optional(&self.strata)?, clusters: optional(&self.clusters)? })
    }
}

/// The fields of Python's `Splitting`, which say how a validation holds out rows.
#[derive(FromPyObject)]
pub struct Splitting<'py> {
    method: String,
    folds: usize,
    repeats: usize,
    seed: u64,
    splits: Vec<(PyReadonlyArray1<'py, u32>, PyReadonlyArray1<'py, u32>)>,
}

impl Splitting<'_> {
    pub fn read(&self) -> PyResult<Validate> {
        let Self { folds, repeats, seed, .. } = *self;
        Ok(match self.method.as_str() {
            "loo" => Validate::LeaveOneOut,
            "split" => Validate::Folds(Folding { folds, repeats, used: 1, seed }),
            "folds" => Validate::Folds(Folding { folds, repeats, used: folds, seed }),
            _ => {
                let splits =
                    self.splits.iter().map(|(train, test)| Ok((train.to_vec()?, test.to_vec()?)));
                Validate::Splits(splits.collect::<PyResult<_>>()?)
            }
        })
    }
}

/// The ways in which a permutation can treat weights, in the order in which Python numbers them
/// from 0.
pub const WEIGHT_ROLES: [WeightRole; 2] = [WeightRole::WithOutcomes, WeightRole::WithPredictors];

/// Python's handle on rows in order of score, with their strata and clusters. It draws their
/// permutations, folds and bootstrap samples.
#[pyclass(name = "Scheme", frozen, module = "unioda._core")]
pub struct PyScheme {
    rows: Vec<Row>,
    strata: Option<Vec<u32>>,
    clusters: Option<Vec<u32>>,
}

/// Two arrays of equal length: positions of rows in the caller's data, and a number of cases of
/// each.
type RowCases<'py> = (Array<'py, u32>, Array<'py, u64>);

impl PyScheme {
    pub fn borrowed(&self) -> scheme::Scheme<'_> {
        scheme::Scheme {
            rows: &self.rows,
            units: Units { strata: self.strata.as_deref(), clusters: self.clusters.as_deref() },
        }
    }

    fn cases<'py>(&self, py: Python<'py>, fold: &Fold) -> RowCases<'py> {
        (
            PyArray1::from_iter(py, fold.iter().map(|held| self.rows[held.0].index)),
            PyArray1::from_iter(py, fold.iter().map(|held| held.1)),
        )
    }
}

#[pymethods]
impl PyScheme {
    /// Copies Python's `Rows` and sorts them by score. With `collapses`, a large sample without
    /// strata or clusters and with few distinct rows is reduced to one counted row of each kind.
    #[new]
    fn new(runner: Bound<Runner>, rows: Bound<PyAny>, collapses: bool) -> PyResult<Self> {
        let arrays: RowArrays = rows.extract()?;
        let groups: UnitArrays = rows.extract()?;
        let columns = arrays.columns()?;
        let units = groups.units()?;
        runner.get().run(runner.py(), |control| {
            let collapses =
                collapses && units.is_simple() && columns.scores.len() >= 16 * MOST_KINDS;
            let mut rows = match collapses
                .then(|| columns.distinct_rows(MOST_KINDS, control))
                .transpose()?
                .flatten()
            {
                Some(mut rows) => sort(&mut rows, control).map(|()| rows)?,
                None => columns.sorted_rows(control)?,
            };
            units.break_ties(&mut rows);
            Ok(Self {
                rows,
                strata: units.strata.map(Vec::from),
                clusters: units.clusters.map(Vec::from),
            })
        })
    }

    /// Returns the number of permutation tests that the weights call for, one for each of the first
    /// so many `WEIGHT_ROLES`. The p-value is the largest of theirs.
    fn weight_roles(&self, py: Python, search: SearchSettings) -> usize {
        py.detach(|| self.borrowed().weight_roles(&Search::from(search).objective).len())
    }

    /// Chooses the cases that a test permutes, subsampling to about `most` if there are more, and
    /// returns the position in the caller's data of each one's row. It is `None` if the rows can be
    /// permuted as they are.
    fn exchangeable<'py>(&self, py: Python<'py>, most: u64, seed: u64) -> Option<Array<'py, u32>> {
        let chosen = py.detach(|| self.borrowed().exchangeable(most, seed))?;
        Some(PyArray1::from_iter(py, chosen.iter().map(|&row| self.rows[row].index)))
    }

    /// Returns, for each fold, the positions of its held-out rows in the caller's data and the
    /// number of cases held out of each.
    fn folds<'py>(&self, py: Python<'py>, splitting: Splitting) -> PyResult<Vec<RowCases<'py>>> {
        let how = splitting.read()?;
        let folds = py.detach(|| match how {
            Validate::Folds(folding) => self.borrowed().folds(folding),
            Validate::LeaveOneOut | Validate::Splits(_) => self.borrowed().single_units(),
        });
        Ok(folds.iter().map(|fold| self.cases(py, fold)).collect())
    }

    /// Draws bootstrap sample `number`. Returns the rows' positions in the caller's data with the
    /// cases drawn of each, and then the same two arrays for the cases that it leaves out.
    fn resample<'py>(
        &self,
        py: Python<'py>,
        seed: u64,
        number: u64,
    ) -> (RowCases<'py>, RowCases<'py>) {
        let sample = py.detach(|| self.borrowed().resamples(seed)(number));
        (
            self.cases(py, &sample.cases.into_iter().enumerate().collect()),
            self.cases(py, &sample.out_of_bag),
        )
    }

    /// Draws the sixteen permutations of one `batch`. Returns the position of each case's row in
    /// the caller's data, and then the classes and the weights, each with sixteen values for one
    /// case after another. The weights are empty if they are all equal.
    fn permutations<'py>(
        &self,
        py: Python<'py>,
        weight_role: usize,
        seed: u64,
        batch: u64,
    ) -> (Array<'py, u32>, Array<'py, u16>, Array<'py, f64>) {
        let permutations =
            py.detach(|| Permutations::new(self.borrowed(), WEIGHT_ROLES[weight_role], seed));
        let mut dealt = permutations.arrangements();
        dealt.deal(batch);
        let weighted = if dealt.batch(0).weights.are_equal() { 0 } else { LANES };
        let lanes: Vec<_> = (0..weighted).map(|lane| dealt.rows(lane)).collect();
        let weights = (0..dealt.labels.len())
            .flat_map(|case| lanes.iter().map(move |rows| rows[case].weight));
        (
            PyArray1::from_iter(py, permutations.cases().iter().map(|case| case.index)),
            PyArray1::from_slice(py, dealt.labels.as_flattened()),
            PyArray1::from_iter(py, weights),
        )
    }
}
