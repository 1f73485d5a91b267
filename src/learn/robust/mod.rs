//! Robust regression. `Robust` names a method, and the modules hold the ways to fit them.

mod basis;
mod bootstrap;
mod cost;
mod depth;
mod exact;
mod lad;
mod leverage;
mod marginal;
mod order;
mod reweight;
mod rows;
mod search;
mod slopes;
mod sweep;
mod trimmed;
mod units;

use std::sync::OnceLock;

use super::linalg::Matrix;
use super::{Estimator, Fitter};
use crate::control::Control;
use crate::error::Result;
use exact::Proof;
pub use leverage::Distances;
use marginal::Winsorized;
pub use reweight::{BISQUARE, HUBER, MM, S};
use reweight::{Scale, bisquare, huber};
pub use rows::shuffled_order;
use rows::{StandardRows, pick};
use search::search;
pub use slopes::Slopes;
use trimmed::Trimmed;
pub use trimmed::{KeptShare, TrimmedLoss};
use units::StandardPredictors;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RobustMethod {
    TheilSen,
    Winsorized,
    Lad,
    Trimmed(TrimmedLoss),
    /// Least squares on the rows near the least trimmed squares fit to half of them.
    Reweighted,
    Huber,
    Bisquare,
    Mm,
    /// Drops bad leverage points, or with `all_outliers` every row far from the resistant fit.
    Adjusted {
        all_outliers: bool,
    },
    Deepest,
}

/// A robust method with its settings.
#[derive(Debug, Clone)]
pub struct Robust {
    pub method: RobustMethod,
    /// The share trimmed, or winsorized in each tail.
    pub trim: f64,
    /// The rows that a trimmed fit keeps, in place of `trim`.
    pub kept: Option<KeptShare>,
    pub starts: usize,
    pub iterations: usize,
    /// Rough nanoseconds that may go into proving a trimmed fit optimal.
    pub proof_budget: f64,
    /// Weights are sampling weights, which `Lad`, `Huber`, `Bisquare` and `Mm` take.
    /// Otherwise they count repeats of a row.
    pub sampling_weights: bool,
    pub seed: u64,
}

/// The coefficients of a robust fit, and how far they can be trusted to be its optimum.
#[derive(Debug, Clone, Default)]
pub struct RobustFit {
    pub coefficients: Vec<f64>,
    pub converged: bool,
    /// Proven to be the optimum, or computed directly.
    pub exact: bool,
    /// The scale that an M-estimator used, and otherwise zero.
    pub scale: f64,
    /// Most residuals were zero, so the scale was taken from the outcome's steps.
    pub zero_scale: bool,
    /// The rows that a trimmed fit kept, or the depth of the deepest line.
    pub count: Option<usize>,
    /// The coefficients of the S-estimator that started MM.
    pub start: Option<Vec<f64>>,
    /// The rows that the adjusted M-estimator left out.
    pub dropped: Vec<usize>,
}

impl RobustFit {
    fn new(coefficients: Vec<f64>) -> Self {
        Self { coefficients, converged: true, ..Self::default() }
    }

    fn exact(coefficients: Vec<f64>) -> Self {
        Self { exact: true, ..Self::new(coefficients) }
    }
}

impl Robust {
    /// Prepares to fit any outcome on these predictors. Without an intercept in the first column,
    /// the methods that need one fit least absolute values.
    pub fn on(&self, x: Matrix, weights: Option<&[f64]>) -> RobustFitter<'_> {
        let copies = |weight: f64| {
            if self.sampling_weights { (weight > 0.0).into() } else { weight.round() as usize }
        };
        let cases: Option<Vec<_>> =
            weights.filter(|all| all.iter().any(|&weight| copies(weight) != 1)).map(|all| {
                (0..x.rows).flat_map(|row| std::iter::repeat_n(row, copies(all[row]))).collect()
            });
        let predictors = match &cases {
            Some(cases) => {
                StandardPredictors::new(Matrix::new(&x.take(cases), cases.len(), x.columns))
            }
            None => StandardPredictors::new(x),
        };
        let weights = weights.filter(|_| self.sampling_weights).map(|all| {
            // A power of two brings the largest near one without rounding.
            let positive = all.iter().filter(|&&weight| weight > 0.0);
            let largest = positive.clone().copied().fold(0.0, f64::max).log2().floor().exp2();
            positive.map(|weight| weight / largest).collect()
        });
        RobustFitter { settings: self, predictors, cases, weights, distances: OnceLock::new() }
    }

    /// What the method's trimmed fit minimises among `count` rows.
    fn trimming(&self, loss: TrimmedLoss, count: usize, columns: usize) -> Trimmed {
        let kept = match loss {
            _ if self.method == RobustMethod::Reweighted => (count + columns).div_ceil(2),
            TrimmedLoss::Largest => count.div_ceil(2),
            _ => count - (self.trim * count as f64 + 1e-9) as usize,
        };
        Trimmed { loss, share: self.kept.unwrap_or(KeptShare { kept, of: count.max(1) }) }
    }

    /// The largest residual is a rough surface, on which steps do little and starts do more.
    fn starts_for(&self, loss: TrimmedLoss) -> usize {
        if loss == TrimmedLoss::Largest { 2 * self.starts } else { self.starts }
    }
}

pub struct RobustFitter<'a> {
    settings: &'a Robust,
    predictors: StandardPredictors,
    /// The row of each case, where weights repeat rows or leave them out.
    cases: Option<Vec<usize>>,
    weights: Option<Vec<f64>>,
    distances: OnceLock<Distances>,
}

impl RobustFitter<'_> {
    /// The columns that earlier ones do not explain.
    pub fn estimable(&self) -> impl Iterator<Item = usize> {
        self.predictors.kept.iter().map(|&(column, _)| column)
    }

    pub fn distances(&self, control: &Control) -> Result<&Distances> {
        if let Some(known) = self.distances.get() {
            return Ok(known);
        }
        let Robust { starts, seed, .. } = *self.settings;
        let distances = leverage::distances(&self.predictors, starts, seed, control)?;
        Ok(self.distances.get_or_init(|| distances))
    }

    pub fn fit(&self, y: &[f64], control: &Control) -> Result<RobustFit> {
        let repeated = self.cases.as_ref().map(|cases| pick(y, cases));
        let (rows, unit) =
            self.predictors.with_outcome(repeated.as_deref().unwrap_or(y), self.weights.as_deref());
        let mut fit = if rows.columns == 0 {
            RobustFit::exact(Vec::new())
        } else {
            self.solve(&rows, control)?
        };
        fit.coefficients = self.predictors.restore(&fit.coefficients, unit);
        if fit.coefficients.iter().any(|value| !value.is_finite()) {
            fit = RobustFit {
                converged: false,
                ..RobustFit::new(self.predictors.restore(&[], unit))
            };
        }
        fit.start = fit.start.map(|start| self.predictors.restore(&start, unit));
        fit.scale *= unit.size;
        Ok(fit)
    }

    fn solve(&self, rows: &StandardRows, control: &Control) -> Result<RobustFit> {
        let Robust { method, trim, starts, iterations, seed, .. } = *self.settings;
        let columns = rows.columns;
        let x = || rows.matrix().column(1);
        let balance = |slope: &marginal::Slope| {
            // These stop short of a solution, at a point that must not depend on the row order.
            let rows = rows.shuffled(0);
            Winsorized::new(rows.matrix(), 0.2).balance(&rows, slope, iterations, control)
        };
        let marginal = matches!(
            method,
            RobustMethod::TheilSen | RobustMethod::Winsorized | RobustMethod::Deepest
        );
        Ok(match method {
            _ if marginal && !self.predictors.intercept => self.least_absolute(rows, control)?,
            _ if marginal && columns == 1 => RobustFit::exact(marginal::centred(rows, vec![0.0])),
            RobustMethod::TheilSen if columns == 2 => {
                let slope = marginal::median_slope(x(), &rows.y, control)?;
                RobustFit::exact(marginal::centred(rows, vec![0.0, slope]))
            }
            RobustMethod::TheilSen => balance(&|x, y| marginal::median_slope(x, y, control))?,
            RobustMethod::Deepest if columns == 2 => {
                let (line, depth) = depth::deepest(x(), &rows.y, control)?;
                RobustFit { count: Some(depth), ..RobustFit::exact(line) }
            }
            RobustMethod::Deepest => balance(&|x, y| Ok(marginal::median_ratio(x, y)))?,
            RobustMethod::Winsorized => {
                Winsorized::new(rows.matrix(), trim).fit(rows, iterations, control)?
            }
            RobustMethod::Lad => self.least_absolute(rows, control)?,
            RobustMethod::Trimmed(loss) => self.trimmed(rows, loss, control)?,
            RobustMethod::Reweighted => {
                let raw = self.trimmed(rows, TrimmedLoss::Squares, control)?;
                leverage::reweighted(rows, &raw.coefficients, raw.count.unwrap_or(rows.len()))
            }
            RobustMethod::Huber => {
                reweight::m_estimate(rows, |u| huber(u / HUBER), iterations, control)?
            }
            RobustMethod::Bisquare => {
                reweight::m_estimate(rows, |u| bisquare(u / BISQUARE), iterations, control)?
            }
            RobustMethod::Mm => {
                let start = search(&Scale::new(rows), &rows.shuffled(seed), starts, seed, control)?;
                let weight = |_, ratio: f64| bisquare(ratio / MM);
                let fit = reweight::iterate(
                    rows,
                    start.fit.clone(),
                    |_| start.loss,
                    weight,
                    iterations,
                    control,
                )?;
                RobustFit {
                    start: Some(start.fit),
                    converged: fit.converged && start.settled,
                    ..fit
                }
            }
            RobustMethod::Adjusted { all_outliers } => {
                let resistant = self.trimmed(rows, TrimmedLoss::Largest, control)?.coefficients;
                let distances = if all_outliers { None } else { Some(self.distances(control)?) };
                let droppable =
                    |row: usize| distances.is_none_or(|far| far.values[row] > far.cutoff);
                reweight::adjusted(rows, &resistant, droppable, iterations, control)?
            }
        })
    }

    fn least_absolute(&self, rows: &StandardRows, control: &Control) -> Result<RobustFit> {
        let (coefficients, optimal) = lad::fit(rows, &vec![0.0; rows.columns], control)?;
        Ok(RobustFit { exact: optimal, converged: optimal, ..RobustFit::new(coefficients) })
    }

    fn trimmed(
        &self,
        rows: &StandardRows,
        loss: TrimmedLoss,
        control: &Control,
    ) -> Result<RobustFit> {
        let Robust { seed, proof_budget, .. } = *self.settings;
        let trimmed = self.settings.trimming(loss, rows.len(), rows.columns);
        let rows = rows.shuffled(seed);
        let kept = trimmed.kept(&rows);
        let best = search(&trimmed, &rows, self.settings.starts_for(loss), seed, control)?;
        let settled = best.settled;
        let zero_scale = best.loss == 0.0;
        let line = self.predictors.intercept && rows.columns == 2;
        let (coefficients, exact) =
            match Proof::plan(&trimmed, rows.len(), rows.columns, line, proof_budget) {
                _ if zero_scale || (kept == rows.len() && loss != TrimmedLoss::Largest) => {
                    (best.fit, true)
                }
                Some(proof) => proof.run(&trimmed, &rows, best, proof_budget, control)?,
                None => (best.fit, false),
            };
        Ok(RobustFit {
            exact,
            converged: exact || settled,
            zero_scale,
            count: Some(kept),
            ..RobustFit::new(coefficients)
        })
    }
}

impl Estimator for Robust {
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a> {
        Box::new(self.on(x, weights))
    }

    fn cost(&self, rows: usize, columns: usize) -> f64 {
        self.nanoseconds(rows, columns)
    }
}

impl Fitter for RobustFitter<'_> {
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>> {
        Ok(self.fit(y, control)?.coefficients)
    }
}
