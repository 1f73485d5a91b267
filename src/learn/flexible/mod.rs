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

use rayon::prelude::*;

use super::linalg::{Matrix, short_add, short_dot};
use super::{Learner, Scored, Training};
use crate::control::Control;
use crate::error::Result;
use features::SlotMoments;
use logit::{PenalisedLogit, PoolPrior};
pub use rows::Pool;
use rows::{Curve, CurveBasis, LogitTable, TrainingRows};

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

impl Flexible {
    pub fn fit(&self, x: Matrix, training: Training, control: &Control) -> Result<FlexibleFit> {
        let mut sample = TrainingRows::new(training);
        let values = sample.classes.iter().map(|&class| training.values[usize::from(class)]);
        let values = values.collect();
        let gains = self.gains(&sample, training.values.len());
        if sample.classes.len() < 2 {
            let logits = vec![0.0; sample.classes.len()];
            return Ok(FlexibleFit { basis: CurveBasis::default(), logits, values, gains });
        }
        let is_curve = |&column: &usize| self.pools.iter().all(|pool| pool.column != column);
        let columns: Vec<usize> = (0..x.columns).filter(is_curve).collect();
        let (mut basis, ranks) =
            features::place_knots(x, &columns, &sample, training.cases, control)?;
        sample.encode(&basis, x);
        let contrasts = tuning::contrasts(&sample.shares);
        let mut moments = SlotMoments::of_curves(&basis, &sample, control)?;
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
        Ok(FlexibleFit { basis, logits, values, gains })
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
        let mut scores = vec![0.0; x.rows];
        if count == 0 {
            return Ok(scores);
        }
        let table = LogitTable::new(&self.logits, count);
        scores.par_chunks_mut(BLOCK).enumerate().try_for_each(|(block, scores)| {
            let rows: Vec<usize> = (block * BLOCK..).take(scores.len()).collect();
            let mut encoded = self.basis.encode(x, &rows);
            encoded.set_axes(&self.basis, x, &rows);
            encoded.set_categories(&self.basis, x, &rows);
            let mut expected = vec![0.0; count];
            encoded.for_each_chance(&table, |row, chances| {
                scores[row] = self.read(&chances[..count], &mut expected);
            });
            control.check()
        })?;
        Ok(scores)
    }

    #[inline(always)]
    fn read(&self, chances: &[f64], expected: &mut [f64]) -> f64 {
        let mean = |shares: &[f64]| short_dot(shares, &self.values) / shares.iter().sum::<f64>();
        let Some(gains) = &self.gains else { return mean(chances) };
        expected.fill(0.0);
        for (&chance, line) in chances.iter().zip(gains.chunks_exact(chances.len())) {
            short_add(expected, chance, line);
        }
        let smooth = mean(expected);
        let scale = 1.0 / expected.iter().copied().fold(0.0, f64::max);
        for gain in expected.iter_mut() {
            *gain = (0..SQUARINGS).fold(*gain * scale, |power, _| power * power);
        }
        SHARP_SHARE * mean(expected) + (1.0 - SHARP_SHARE) * smooth
    }
}

impl Learner for Flexible {
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored> {
        Ok(Scored { scores: self.fit(x, training, control)?.scores(x, control)?, standard: None })
    }
}
