//! The sandwich F tests that Python's `ols` reports, for one term of a model at a time. Each test
//! costs a pass over the rows.
//!
//! This is the twin of `regression/hypotheses.py`, in a form that stepwise selection can repeat in
//! every permutation, and the Python tests compare the two. The effects are the outcome's
//! coordinates along the orthonormal directions of the model's QR decomposition. With the term's
//! columns last in the model, the hypothesis is that the last effects are zero. The residuals and
//! leverages of the current model are updated at each step, so a test of independent cases costs
//! one sum over the model's columns for each column of the term.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::{ROUNDING, SelectionProblem, Term};
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::echelon::Echelon;
use crate::learn::linalg::{Matrix, add_scaled, dot, short_add, short_dot};
use crate::learn::qr::clusters::Clusters;
use crate::learn::qr::deleted::{FULL_LEVERAGE, SolvedRegression};
use crate::learn::qr::{Shifted, Whitener};
use crate::learn::tails::f_tail;
use crate::work;

/// The fewest effective degrees of freedom that a test may use. With fewer, a variance rests on one
/// or two sampling units.
const FEWEST_DF: f64 = 1.5;
const CACHED_ROWS: usize = 2048;

/// The kinds of sandwich covariance, and of the test that goes with each, that the `covariance`
/// option can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Covariance {
    /// HC3 errors, or CR3 errors in a sample with clusters or strata, with Satterthwaite's
    /// effective degrees of freedom.
    Effective,
    /// HC3 with Wald's test.
    Hc3,
    /// The linearised errors of a survey, with Wald's test.
    Survey,
}

/// How the rows were sampled. The sampling units are the clusters, or without any the cases.
pub struct Sampling {
    /// The weight of one case of each row, on the scale that was used for the design's QR factor.
    weights: Vec<f64>,
    counts: Vec<f64>,
    clusters: Option<Vec<u32>>,
    /// The stratum of each cluster, or without clusters of each row.
    strata: Vec<u32>,
    /// The number of sampling units that were drawn in each stratum.
    sizes: Vec<f64>,
    is_stratified: bool,
    /// The number of sampling units that have cases. `df` is this number less the number of their
    /// strata.
    units: f64,
    df: f64,
}

impl Sampling {
    /// Creates a sampling design from each row's weight, count, cluster and stratum. Clusters and
    /// strata are numbered from zero, and a cluster lies within one stratum. `sizes` gives the
    /// number of sampling units in each stratum, and may count units whose rows were left out. With
    /// `None`, the units are counted from the rows.
    pub fn new(
        weights: Vec<f64>,
        counts: Vec<f64>,
        clusters: Option<Vec<u32>>,
        strata: Option<Vec<u32>>,
        sizes: Option<Vec<f64>>,
    ) -> Self {
        let count = |numbers: &[u32]| numbers.iter().max().map_or(0, |&last| last as usize + 1);
        let unit_count = clusters.as_deref().map_or(weights.len(), count);
        let mut unit_strata = vec![0; unit_count];
        let mut members = vec![0.0; unit_count];
        for row in (0..weights.len()).filter(|&row| weights[row] > 0.0) {
            let unit = clusters.as_ref().map_or(row, |clusters| clusters[row] as usize);
            unit_strata[unit] = strata.as_ref().map_or(0, |strata| strata[row]);
            members[unit] = if clusters.is_some() { 1.0 } else { counts[row] };
        }
        let mut used = vec![0.0; count(&unit_strata)];
        for (&stratum, members) in unit_strata.iter().zip(members) {
            used[stratum as usize] += members;
        }
        let units: f64 = used.iter().sum();
        Self {
            weights,
            counts,
            clusters,
            strata: unit_strata,
            is_stratified: strata.is_some(),
            units,
            df: units - used.iter().filter(|&&size| size > 0.0).count() as f64,
            sizes: sizes.filter(|sizes| sizes.len() >= used.len()).unwrap_or(used),
        }
    }

    fn is_complex(&self) -> bool {
        self.is_stratified || self.clusters.is_some()
    }

    /// Returns Satterthwaite's degrees of freedom for the variance along some orthonormal
    /// directions. `coordinates` has a list for each direction, with every row's coordinate along
    /// it. In a joint test of several directions, a case with leverage 1 does not lower the result.
    fn effective_df(&self, coordinates: &[Vec<f64>], leverages: &[f64]) -> f64 {
        work::scalar(self.weights.len() * (1 + coordinates.len()));
        let mut shares = vec![0.0; self.weights.len()];
        for along in coordinates {
            for ((share, along), weight) in shares.iter_mut().zip(along).zip(&self.weights) {
                *share += (weight * along).powi(2);
            }
        }
        let mut counted = product(&shares, &self.counts);
        let total = dot(&shares, &self.counts);
        let squares = if let Some(clusters) = &self.clusters {
            let mut sums = vec![0.0; self.strata.len()];
            clusters.iter().zip(counted).for_each(|(&at, share)| sums[at as usize] += share);
            dot(&sums, &sums)
        } else {
            if coordinates.len() > 1 {
                let rows = counted.iter_mut().zip(leverages);
                rows.filter(|row| *row.1 > FULL_LEVERAGE).for_each(|row| *row.0 = 0.0);
            }
            dot(&counted, &shares)
        };
        let most = self.counts.iter().sum::<f64>() - 1.0;
        (total * total / squares - 1.0).max(0.0).min(most) * self.df / (self.units - 1.0).max(1.0)
    }

    /// Returns the row-major covariance matrix of several sums over the sampling units. `pulls` has
    /// a list for each sum, with every unit's contribution to that sum. With `centred`, a
    /// contribution is measured from the mean of its stratum, unless its unit is alone in the
    /// stratum.
    fn spread(&self, pulls: &[Vec<f64>], centred: bool) -> Vec<f64> {
        let mut spread = Vec::with_capacity(pulls.len().pow(2));
        let mut totals = Vec::new();
        for pull in pulls {
            let mut counted = match self.clusters {
                Some(_) => pull.clone(),
                None => product(pull, &self.counts),
            };
            if centred {
                let mut total = vec![0.0; self.sizes.len()];
                for (value, &stratum) in counted.iter_mut().zip(&self.strata) {
                    let size = self.sizes[stratum as usize];
                    if size > 1.0 {
                        total[stratum as usize] += *value / (size - 1.0).sqrt();
                        *value *= size / (size - 1.0);
                    }
                }
                totals.push(total);
            }
            spread.extend(pulls.iter().map(|other| dot(&counted, other)));
        }
        for (row, total) in spread.chunks_exact_mut(pulls.len()).zip(&totals) {
            row.iter_mut().zip(&totals).for_each(|(entry, other)| *entry -= dot(total, other));
        }
        spread
    }
}

/// The data rows and sampling design behind a `SelectionProblem`, which sandwich tests need. The
/// columns have the same shifts as when the problem's QR factor was computed.
pub struct SandwichRows<'a> {
    pub design: &'a Echelon,
    pub columns: Vec<Shifted<'a>>,
    pub y: Shifted<'a>,
    pub sampling: &'a Sampling,
    pub covariance: Covariance,
}

/// An F statistic and its p-value. Both are NaN if the rows allow no test.
pub type FTest = (f64, f64);
const UNTESTED: FTest = (f64::NAN, f64::NAN);

/// The QR factor of a model whose columns are ordered so that the columns to be tested come last.
struct OrderedModel {
    echelon: Echelon,
    /// The positions in the design matrix of the model's columns that are not collinear.
    kept: Vec<usize>,
    /// The inverse of the triangular factor of the `kept` columns, in row-major order.
    inverse: Vec<f64>,
    /// The positions in `kept` of the columns to be tested.
    tested: Range<usize>,
}

/// The current model of a stepwise selection, with what is needed for sandwich tests of the terms
/// that might enter or leave the model.
pub struct Tester<'a> {
    rows: &'a SandwichRows<'a>,
    problem: &'a SelectionProblem<'a>,
    /// The positions in the design matrix of the current model's columns.
    model: Vec<usize>,
    /// Each row's residual in the current model. This and `leverages` are empty in a clustered
    /// sample, where whole clusters are left out instead of cases.
    residuals: Vec<f64>,
    leverages: Vec<f64>,
    /// A cache for clustered samples. It holds the design positions of the columns of the last
    /// model tested, and for each column every cluster's contribution to the error of its
    /// coefficient.
    pulls: (Vec<usize>, Vec<Vec<f64>>),
}

impl<'a> Tester<'a> {
    pub fn new(
        rows: &'a SandwichRows<'a>,
        problem: &'a SelectionProblem<'a>,
        columns: &[usize],
        control: &Control,
    ) -> Result<Self> {
        let by_case = if rows.sampling.clusters.is_some() { &[] } else { rows.y.0 };
        let mut tester = Self {
            rows,
            problem,
            model: Vec::new(),
            residuals: by_case.iter().map(|y| y - rows.y.1).collect(),
            leverages: vec![0.0; by_case.len()],
            pulls: Default::default(),
        };
        tester.take_step(columns, true, control)?;
        Ok(tester)
    }

    /// Adds the design columns at the positions `columns` to the current model if `added` is true,
    /// and otherwise removes them. The residuals and leverages are updated to match.
    pub fn take_step(&mut self, columns: &[usize], added: bool, control: &Control) -> Result<()> {
        let ordered = self.ordered(columns);
        for place in ordered.tested.clone().filter(|_| self.rows.sampling.clusters.is_none()) {
            control.check()?;
            let along = self.coordinates(&ordered, place);
            let sign = if added { 1.0 } else { -1.0 };
            add_scaled(&mut self.residuals, -sign * ordered.echelon.effect(place), &along);
            add_leverage(&mut self.leverages, sign, &along, &self.rows.sampling.weights);
        }
        self.model.retain(|column| !columns.contains(column));
        self.model.extend(columns.iter().filter(|_| added));
        Ok(())
    }

    fn ordered(&self, last: &[usize]) -> OrderedModel {
        let others = self.model.iter().filter(|column| !last.contains(column));
        let columns: Vec<usize> = others.chain(last).copied().collect();
        self.factored(&columns, columns.len() - last.len())
    }

    fn factored(&self, columns: &[usize], first_tested: usize) -> OrderedModel {
        let floor = |place: usize| ROUNDING * self.problem.norms[columns[place]];
        let echelon = self.rows.design.rearranged(0, columns, floor);
        OrderedModel {
            kept: echelon.kept().into_iter().map(|place| columns[place]).collect(),
            inverse: echelon.inverse(),
            tested: echelon.rank_before(first_tested)..echelon.rank(),
            echelon,
        }
    }

    /// Returns each data row's coordinate along the orthonormal direction number `place` of the
    /// model's QR decomposition.
    fn coordinates(&self, ordered: &OrderedModel, place: usize) -> Vec<f64> {
        work::vector(self.rows.y.0.len() * (place + 2));
        let mut along = vec![0.0; self.rows.y.0.len()];
        dispatch!(Level::new(), _simd => {
            for (part, chunk) in along.chunks_mut(CACHED_ROWS).enumerate() {
                for (row, &column) in ordered.kept[..=place].iter().enumerate() {
                    let factor = ordered.inverse[row * ordered.kept.len() + place];
                    let (values, shift) = self.rows.columns[column];
                    for (sum, value) in chunk.iter_mut().zip(&values[part * CACHED_ROWS..]) {
                        *sum += factor * (value - shift);
                    }
                }
            }
        });
        along
    }

    /// Returns a quick check of whether a term is sure to stay in the model at the level `alpha`.
    /// The check takes the term and its sum of squares. It is true for a term of one numeric column
    /// that would be significant even if every case had the largest deleted residual. With many
    /// rows this spares the full test for nearly every real predictor.
    pub fn sure_to_stay(&self, alpha: f64) -> impl Fn(&Term, f64) -> bool + use<> {
        let SandwichRows { sampling, covariance, .. } = self.rows;
        let mut largest = f64::INFINITY;
        if *covariance == Covariance::Effective && !sampling.is_complex() {
            let rows = self.residuals.iter().zip(&self.leverages).zip(&sampling.weights);
            largest = rows.fold(0.0, |largest, ((residual, &leverage), weight)| {
                let square = weight * (residual / (1.0 - leverage)).powi(2);
                if leverage > FULL_LEVERAGE { f64::INFINITY } else { square.max(largest) }
            });
        }
        move |term, squares| {
            term.columns.len() == 1
                && !term.categorical
                && f_tail(squares / largest, 1.0, FEWEST_DF) < alpha
        }
    }

    /// Returns the sandwich F test of `term` in the current model, with the term added if the model
    /// lacks it. Returns `None` if the term adds no rank, if no residual degrees of freedom are
    /// left, or if the fit is perfect, so that its residuals are only rounding.
    pub fn test(&mut self, term: &Term, control: &Control) -> Result<Option<FTest>> {
        control.check()?;
        let SandwichRows { sampling, covariance, .. } = *self.rows;
        let ordered = self.ordered(&term.columns.clone().collect::<Vec<_>>());
        let tested = ordered.tested.clone();
        let rank = ordered.kept.len() as f64;
        let cases = self.problem.cases;
        if ordered.echelon.rss <= self.problem.perfect || tested.is_empty() || cases <= rank {
            return Ok(None);
        }
        let mut effects: Vec<f64> = tested.clone().map(|at| ordered.echelon.effect(at)).collect();
        let coordinates: Vec<_> = tested.clone().map(|at| self.coordinates(&ordered, at)).collect();
        let mut residuals = self.residuals.clone();
        let mut leverages = self.leverages.clone();
        if !self.model.contains(&term.columns.start) {
            for (along, effect) in coordinates.iter().zip(&effects) {
                add_scaled(&mut residuals, -effect, along);
                add_leverage(&mut leverages, 1.0, along, &sampling.weights);
            }
        }
        let pulls = if sampling.clusters.is_some() {
            self.cluster_pulls(&ordered, control)?
        } else {
            self.weigh(&mut residuals, &leverages, ordered.echelon.rss / (cases - rank));
            coordinates.iter().map(|along| product(along, &residuals)).collect()
        };
        let is_centred = sampling.is_stratified || covariance == Covariance::Survey;
        let mut spread = sampling.spread(&pulls, is_centred);
        if covariance != Covariance::Effective {
            return Ok(Some(wald(&effects, spread, sampling.df + 1.0 - rank)));
        }

        let mut df = sampling.effective_df(&coordinates, &leverages);
        let can_be_rare = sampling.is_complex() || (term.categorical && term.columns.len() == 1);
        if effects.len() == 1 && can_be_rare && df < FEWEST_DF {
            return Ok(Some(UNTESTED));
        }
        df = df.max(FEWEST_DF);
        if effects.len() > 1 && (can_be_rare || !term.categorical) {
            let with_df = |direction: Vec<f64>| {
                let df = sampling.effective_df(&[combination(&direction, &coordinates)], &[]);
                (direction, df)
            };
            let mut slopes: Vec<_> = coefficient_directions(&ordered).map(with_df).collect();
            slopes.retain(|slope| !can_be_rare || slope.1 >= FEWEST_DF);
            let variance = |direction: &[f64]| {
                let rows = spread.chunks_exact(direction.len()).zip(direction);
                rows.map(|(row, entry)| entry * short_dot(row, direction)).sum::<f64>()
            };
            let unsteadiness: f64 =
                slopes.iter().map(|(direction, df)| variance(direction) / df.max(FEWEST_DF)).sum();
            if slopes.is_empty() {
                return Ok(Some(UNTESTED));
            }
            if slopes.len() < effects.len() {
                df = slopes.iter().fold(f64::INFINITY, |fewest, slope| fewest.min(slope.1));
                let axes = orthonormal(slopes.into_iter().map(|slope| slope.0));
                let pulls: Vec<_> = axes.iter().map(|axis| combination(axis, &pulls)).collect();
                effects = axes.iter().map(|axis| short_dot(axis, &effects)).collect();
                spread = sampling.spread(&pulls, is_centred);
            }
            if !term.categorical && effects.len() > 1 {
                df = df.min(trace(&spread) / unsteadiness);
            }
        }
        let excess = (cases / (cases - rank)).powf(1.0 - 1.0 / effects.len() as f64);
        let f = short_dot(&effects, &effects) / trace(&spread) * excess;
        let numerator_df = trace(&spread).powi(2) / short_dot(&spread, &spread);
        Ok(Some((f, f_tail(f, numerator_df, df))))
    }

    /// Rescales each residual in place, so that multiplying it by its row's coordinates gives the
    /// case's contribution to the error of the tested effects. A residual is multiplied by its
    /// weight and, under HC3, divided by one minus its leverage. Under HC3 a case with leverage 1
    /// has no usable residual, so it borrows the model's residual `variance`, unless there are
    /// strata.
    fn weigh(&self, residuals: &mut [f64], leverages: &[f64], variance: f64) {
        let SandwichRows { sampling, covariance, .. } = self.rows;
        let borrowed = if sampling.is_stratified { 0.0 } else { variance };
        work::scalar(residuals.len());
        let is_deleted = f64::from(*covariance != Covariance::Survey);
        for ((residual, leverage), weight) in
            residuals.iter_mut().zip(leverages).zip(&sampling.weights)
        {
            *residual *= weight / (1.0 - is_deleted * leverage);
        }
        for row in (0..leverages.len()).filter(|&row| is_deleted * leverages[row] > FULL_LEVERAGE) {
            residuals[row] = (borrowed * sampling.weights[row]).sqrt();
        }
    }

    /// Returns a list for each tested effect, with every cluster's contribution to the error of
    /// that effect. One pass over the rows is cached, and serves every term of a model.
    fn cluster_pulls(
        &mut self,
        ordered: &OrderedModel,
        control: &Control,
    ) -> Result<Vec<Vec<f64>>> {
        let mut columns = ordered.kept.clone();
        columns.sort_unstable();
        if self.pulls.0 != columns {
            self.pulls = (columns.clone(), self.coefficient_pulls(&columns, control)?);
        }
        let places = ordered.echelon.kept();
        let on_effect = |row: usize| {
            let mut factors = vec![0.0; columns.len()];
            for (column, &place) in ordered.kept.iter().zip(&places).skip(row) {
                factors[columns.partition_point(|other| other < column)] =
                    ordered.echelon.row(row)[place];
            }
            combination(&factors, &self.pulls.1)
        };
        Ok(ordered.tested.clone().map(on_effect).collect())
    }

    fn coefficient_pulls(&self, columns: &[usize], control: &Control) -> Result<Vec<Vec<f64>>> {
        let SandwichRows { sampling, covariance, .. } = self.rows;
        let OrderedModel { echelon, kept, inverse, .. } = self.factored(columns, 0);
        let rank = kept.len();
        let upper = echelon.upper();
        let effects: Vec<f64> = (0..rank).map(|row| echelon.effect(row)).collect();
        let fit = SolvedRegression {
            whitener: Whitener {
                columns: kept.iter().map(|&column| self.rows.columns[column]).collect(),
                upper: Matrix::new(&upper, rank, rank),
            },
            y: self.rows.y,
            effects: &effects,
            weights: Some(&sampling.weights),
            counts: Some(&sampling.counts),
            hypotheses: Vec::new(),
        };
        let mut clusters = Clusters::new(sampling.strata.len(), rank, 0);
        clusters.add(&fit, sampling.clusters.as_deref().unwrap_or_default(), control)?;
        let summaries = clusters.summarise(control)?;
        // A cluster's summary has its PRESS, its score, and then the change without it.
        let first = if *covariance == Covariance::Survey { 1 } else { 1 + rank };
        let on_coefficient = |column: &usize| match kept.binary_search(column) {
            Ok(place) => summaries
                .chunks_exact(1 + 2 * rank)
                .map(|summary| {
                    short_dot(&inverse[place * rank..][..rank], &summary[first..][..rank])
                })
                .collect(),
            Err(_) => vec![0.0; sampling.strata.len()],
        };
        Ok(columns.iter().map(on_coefficient).collect())
    }
}

/// Returns a unit vector for each tested column. It is the direction, in the space of the tested
/// effects, along which that column's coefficient is measured.
fn coefficient_directions(ordered: &OrderedModel) -> impl Iterator<Item = Vec<f64>> {
    let rows = ordered.inverse.chunks_exact(ordered.kept.len()).skip(ordered.tested.start);
    rows.map(|row| unit(row[ordered.tested.clone()].to_vec()))
}

fn wald(effects: &[f64], spread: Vec<f64>, df: f64) -> FTest {
    let count = effects.len();
    let floor = 1e-14 * trace(&spread);
    let factor = Cholesky::new(spread, count, |_| floor);
    if !(0..count).all(|column| factor.keeps(column)) {
        return UNTESTED;
    }
    let mut solved = effects.to_vec();
    factor.solve(&mut solved);
    let f = short_dot(effects, &solved) / count as f64;
    (f, f_tail(f, count as f64, df))
}

fn add_leverage(leverages: &mut [f64], sign: f64, along: &[f64], weights: &[f64]) {
    for ((leverage, along), weight) in leverages.iter_mut().zip(along).zip(weights) {
        *leverage += sign * weight * along * along;
    }
}

fn product(left: &[f64], right: &[f64]) -> Vec<f64> {
    work::vector(2 * left.len());
    left.iter().zip(right).map(|(left, right)| left * right).collect()
}

fn combination(factors: &[f64], vectors: &[Vec<f64>]) -> Vec<f64> {
    let mut sum = vec![0.0; vectors[0].len()];
    for (&factor, vector) in factors.iter().zip(vectors).filter(|pair| *pair.0 != 0.0) {
        add_scaled(&mut sum, factor, vector);
    }
    sum
}

fn trace(square: &[f64]) -> f64 {
    square.iter().step_by(square.len().isqrt() + 1).sum()
}

fn unit(mut vector: Vec<f64>) -> Vec<f64> {
    let length = short_dot(&vector, &vector).sqrt();
    vector.iter_mut().for_each(|entry| *entry /= length);
    vector
}

/// Returns orthonormal vectors with the same span as `vectors`, which must be linearly independent
/// (Gram-Schmidt).
fn orthonormal(vectors: impl Iterator<Item = Vec<f64>>) -> Vec<Vec<f64>> {
    let mut axes: Vec<Vec<f64>> = Vec::new();
    for mut vector in vectors {
        for axis in &axes {
            let along = short_dot(axis, &vector);
            short_add(&mut vector, -along, axis);
        }
        axes.push(unit(vector));
    }
    axes
}
