//! The flexible score: a multinomial logit on a curve for each predictor and on products of the
//! strongest ones, read off as one number.
//!
//! Its coefficients are shrunk along smooth contrasts of the ordered classes, by amounts that the
//! marginal likelihood chooses. That needs one Gram matrix and no folds, so a fit is cheap enough to
//! repeat in every permutation. A predictor with many categories is a pool: it stays out of that
//! matrix, and adds a shrunken effect for each category.

mod features;
mod logit;
mod pools;
mod rows;
mod tuning;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::linalg::{Matrix, short_add};
use super::{Learner, Scored, Training};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::work;
use features::SlotMoments;
use logit::{PenalisedLogit, PoolPrior};
pub use rows::Pool;
use rows::{Curve, CurveBasis, EightLanes, Encoded, LogitTable, Parts, TrainingRows, load};

/// How much of the score is the class with the best expected gain. The rest is a smooth mean, which
/// keeps the rows of one class in a meaningful order.
pub const SHARP_SHARE: f64 = 0.95;
/// Expected gains are squared this often, so that the best one all but decides.
pub const SQUARINGS: usize = 4;

/// What the score is suited to.
#[derive(Clone)]
pub enum Aim {
    /// Every class counts equally, as in ESS.
    Balance,
    /// The expected value, on which the best cuts for quadratic kappa lie.
    Mean,
    /// Row-major gains, with a row for each actual class.
    Gains(Vec<f64>),
}

/// The learner of the flexible score.
#[derive(Clone)]
pub struct Flexible {
    pub aim: Aim,
    /// The columns that hold category numbers. Every other column gets a curve.
    pub pools: Vec<Pool>,
}

/// A fitted flexible score. Python holds and saves it as plain dictionaries and lists.
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct FlexibleFit {
    pub basis: CurveBasis,
    /// For each slot of the basis, what it adds to the logit of each class that had training cases.
    pub logits: Vec<f64>,
    pub values: Vec<f64>,
    /// Row-major and never negative. Without them, the score is the expected value.
    pub gains: Option<Vec<f64>>,
}

/// The part of a fit that does not depend on the outcome: the curves, and the rows as their slots.
#[derive(Clone)]
struct Curves {
    basis: CurveBasis,
    /// For each curve, the share of the cases below each of its knots.
    ranks: Vec<Vec<f64>>,
    parts: Parts,
    /// The products of the slots if every row has a mass of one. They are kept for permutations.
    unweighted_gram: Option<Vec<f64>>,
}

/// The flexible learner with the curves for all the rows of one design, each row being one case.
struct PreparedFlexible {
    learner: Flexible,
    curves: Curves,
}

impl Flexible {
    pub fn fit(&self, x: Matrix, training: Training, control: &Control) -> Result<FlexibleFit> {
        self.fit_rows(x, training, None, control).map(|(fit, _)| fit)
    }

    /// Places the curves' knots for the training `rows` of `x`, which have so many `cases` each.
    fn curves(
        &self,
        x: Matrix,
        rows: &[usize],
        cases: &[u64],
        control: &Control,
    ) -> Result<Curves> {
        let is_curve = |&column: &usize| self.pools.iter().all(|pool| pool.column != column);
        let columns: Vec<usize> = (0..x.columns).filter(is_curve).collect();
        let (basis, ranks) = features::place_knots(x, &columns, rows, cases, control)?;
        let parts = basis.encode_in_parts(x, rows, control)?;
        Ok(Curves { basis, ranks, parts, unweighted_gram: None })
    }

    /// Returns the fit, and its training rows as slots. `known` has the curves for all the rows,
    /// which serve if the training takes each of them once.
    fn fit_rows(
        &self,
        x: Matrix,
        training: Training,
        known: Option<&Curves>,
        control: &Control,
    ) -> Result<(FlexibleFit, Parts)> {
        let mut sample = TrainingRows::new(training);
        let values = sample.classes.iter().map(|&class| training.values[usize::from(class)]);
        let values = values.collect();
        let gains = self.gains(&sample, training.values.len());
        if sample.classes.len() < 2 {
            let logits = vec![0.0; sample.classes.len()];
            let fit = FlexibleFit { basis: CurveBasis::default(), logits, values, gains };
            return Ok((fit, Parts::new()));
        }
        let takes_each_once = sample.rows.len() == x.rows && sample.cases == x.rows as u64;
        let Curves { mut basis, ranks, parts, unweighted_gram } = match known {
            Some(curves) if takes_each_once => curves.clone(),
            _ => self.curves(x, &sample.rows, training.cases, control)?,
        };
        sample.parts = parts;
        let gram = match unweighted_gram.filter(|_| sample.masses.iter().all(|&mass| mass == 1.0)) {
            Some(gram) => gram,
            None => features::curve_gram(&basis, &sample.parts, &sample.masses, control)?,
        };
        let contrasts = tuning::contrasts(&sample.shares);
        let mut moments = SlotMoments::of_curves(&basis, gram, &sample, control)?;
        let mut features = features::of_curves(&basis, &ranks, &moments, sample.cases);
        if basis.curves.len() > 1 {
            let additive = tuning::System::new(&features, &moments, &sample, &contrasts);
            let strengths = additive.strengths(basis.curves.len(), control)?;
            features::add_products(&mut basis, &mut features, &strengths);
            sample.encode_axes(&basis, x);
            moments.add_products(&basis, &sample, control)?;
        }
        let system = tuning::System::new(&features, &moments, &sample, &contrasts);
        let penalties = system.penalties(control)?;
        let no_pools = vec![PoolPrior::default(); contrasts.len()];
        let problem = PenalisedLogit::new(&system, &penalties, &no_pools);
        let unknowns = logit::fit(&problem, problem.start(&[]), control)?;
        let mut logits = problem.logits(&unknowns);
        if !self.pools.is_empty() {
            let table = LogitTable::new(&logits, sample.classes.len());
            let priors = pools::priors(
                &self.pools,
                x,
                &sample,
                training.cases,
                &table,
                &contrasts,
                control,
            )?;
            basis.pools.clone_from(&self.pools);
            sample.encode_categories(&basis, x);
            let system = tuning::System::new(&features, &moments, &sample, &contrasts);
            let problem = PenalisedLogit::new(&system, &penalties, &priors);
            logits = problem.logits(&logit::fit(&problem, problem.start(&unknowns), control)?);
        }
        short_add(&mut logits, 1.0, &sample.offsets);
        Ok((FlexibleFit { basis, logits, values, gains }, sample.parts))
    }

    /// Trains on the rows that have cases, and returns a score for every row. See `fit_rows`.
    fn fit_and_score(
        &self,
        x: Matrix,
        training: Training,
        known: Option<&Curves>,
        control: &Control,
    ) -> Result<Scored> {
        let (fit, parts) = self.fit_rows(x, training, known, control)?;
        if parts.last().is_none_or(|(rows, _)| rows.end < x.rows) {
            return Ok(Scored { scores: fit.scores(x, control)?, standard: None });
        }
        // Every row took part, so all of them are encoded already.
        let table = LogitTable::new(&fit.logits, fit.values.len());
        let score =
            |(_, encoded): &(_, Encoded)| control.check().map(|()| fit.read(encoded, &table));
        Ok(Scored { scores: parts.iter().try_par_map(score)?.concat(), standard: None })
    }

    fn gains(&self, sample: &TrainingRows, all: usize) -> Option<Vec<f64>> {
        let count = sample.classes.len();
        let mut gains = vec![0.0; count * count];
        for (rank, (line, &actual)) in
            gains.chunks_mut(count.max(1)).zip(&sample.classes).enumerate()
        {
            match &self.aim {
                Aim::Mean => return None,
                Aim::Balance => line[rank] = (-sample.offsets[rank]).exp() / sample.shares[rank],
                Aim::Gains(given) => {
                    for (gain, &class) in line.iter_mut().zip(&sample.classes) {
                        *gain = given[usize::from(actual) * all + usize::from(class)];
                    }
                    // A constant added to an actual class's gains changes no decision.
                    let least = line.iter().copied().fold(f64::INFINITY, f64::min);
                    line.iter_mut().for_each(|gain| *gain -= least);
                }
            }
        }
        let most = gains.iter().copied().fold(0.0, f64::max);
        // The floor keeps some gain above zero, whatever the chances are.
        (most > 0.0).then(|| gains.iter().map(|gain| gain / most + 1e-15).collect())
    }
}

impl FlexibleFit {
    /// Whether its parts fit each other and a design of so many columns.
    pub fn is_sound(&self, columns: usize) -> bool {
        let CurveBasis { curves, axes, pools } = &self.basis;
        let count = self.values.len();
        let are_finite = |values: &[f64]| values.iter().all(|value| value.abs() < 1e100);
        let is_curve = |Curve { column, knots }: &Curve| {
            *column < columns && knots.len() > 1 && knots.is_sorted_by(|a, b| a < b)
        };
        let are_gains = |gains: &Vec<f64>| {
            gains.len() == count * count && gains.iter().all(|&gain| gain > 0.0 && gain < 2.0)
        };
        curves.iter().all(is_curve)
            && axes.iter().all(|axis| axis.curve < curves.len() && axis.scale > 0.0)
            && pools.iter().all(|pool| pool.column < columns && pool.levels < self.logits.len())
            && self.logits.len() == self.basis.slots() * count
            && are_finite(&self.logits)
            && self.gains.as_ref().is_none_or(are_gains)
    }

    /// The score of each row. Equal rows get equal bits, wherever they stand.
    pub fn scores(&self, x: Matrix, control: &Control) -> Result<Vec<f64>> {
        const BLOCK: usize = 2048;
        let count = self.values.len();
        if count == 0 {
            return Ok(vec![0.0; x.rows]);
        }
        let table = LogitTable::new(&self.logits, count);
        let blocks = (0..x.rows).step_by(BLOCK).try_par_map(|first| {
            let rows: Vec<usize> = (first..x.rows.min(first + BLOCK)).collect();
            let mut encoded = self.basis.encode(x, &rows);
            encoded.set_axes(&self.basis, x, &rows);
            encoded.set_categories(&self.basis, x, &rows);
            control.check().map(|()| self.read(&encoded, &table))
        });
        Ok(blocks?.concat())
    }

    /// Returns the score of each encoded row. The arithmetic takes eight rows at a time.
    fn read(&self, encoded: &Encoded, table: &LogitTable) -> Vec<f64> {
        let count = self.values.len();
        let mut scores = Vec::with_capacity(encoded.len() + 8);
        let mut chances = vec![[1.0; 8]; count];
        let mut expected = chances.clone();
        work::vector(encoded.len() * count * (count + 4 * SQUARINGS));
        encoded.for_each_chance(table, |row, of_row| {
            (0..count).for_each(|class| chances[class][row % 8] = of_row[class]);
            if row % 8 == 7 || row + 1 == encoded.len() {
                scores.extend(
                    dispatch!(Level::new(), simd => self.read_eight(simd, &chances, &mut expected)),
                );
            }
        });
        scores.truncate(encoded.len());
        scores
    }

    /// Returns the scores of eight rows from their `chances` of each class, which need not add up
    /// to one. `expected` is working space of the same size.
    #[inline(always)]
    fn read_eight<S: Simd>(
        &self,
        simd: S,
        chances: &[EightLanes],
        expected: &mut [EightLanes],
    ) -> EightLanes {
        let count = chances.len();
        let Some(gains) = &self.gains else { return self.mean_value(simd, chances).to_array() };
        let mut most = f64x8::splat(simd, 0.0);
        for predicted in 0..count {
            let mut sum = f64x8::splat(simd, 0.0);
            for actual in 0..count {
                sum += load(simd, &chances[actual]) * gains[actual * count + predicted];
            }
            most = most.max(sum);
            sum.store_slice(&mut expected[predicted]);
        }
        let smooth = self.mean_value(simd, expected);
        let scale = f64x8::splat(simd, 1.0) / most;
        for gain in expected.iter_mut() {
            let mut power = load(simd, gain) * scale;
            for _ in 0..SQUARINGS {
                power *= power;
            }
            power.store_slice(gain);
        }
        (self.mean_value(simd, expected) * SHARP_SHARE + smooth * (1.0 - SHARP_SHARE)).to_array()
    }

    /// Returns, for eight rows, the mean of the classes' values weighted by `shares`.
    #[inline(always)]
    fn mean_value<S: Simd>(&self, simd: S, shares: &[EightLanes]) -> f64x8<S> {
        let mut sum = f64x8::splat(simd, 0.0);
        let mut total = sum;
        for (class, share) in shares.iter().enumerate() {
            sum += load(simd, share) * self.values[class];
            total += load(simd, share);
        }
        sum / total
    }
}

impl Learner for Flexible {
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored> {
        self.fit_and_score(x, training, None, control)
    }

    fn for_permutations(&self, x: Matrix, control: &Control) -> Result<Option<Box<dyn Learner>>> {
        let rows: Vec<usize> = (0..x.rows).collect();
        let mut curves = self.curves(x, &rows, &vec![1; x.rows], control)?;
        let gram = features::curve_gram(&curves.basis, &curves.parts, &vec![1.0; x.rows], control)?;
        curves.unweighted_gram = Some(gram);
        Ok(Some(Box::new(PreparedFlexible { learner: self.clone(), curves })))
    }
}

impl Learner for PreparedFlexible {
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored> {
        self.learner.fit_and_score(x, training, Some(&self.curves), control)
    }
}
