//! Robust regression. `Robust` names a method, and the modules hold the ways to fit them.

mod basis;
mod bootstrap;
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
    /// Least squares on the rows that are not outliers from a first fit, which is least trimmed
    /// squares on half the rows.
    Reweighted,
    Huber,
    Bisquare,
    Mm,
    /// The adjusted M-estimator. It drops bad leverage points (rows that are outliers both in the
    /// predictors and from a least median of squares fit), or with `all_outliers` every outlier
    /// from that fit. The other rows get Huber weights.
    Adjusted {
        all_outliers: bool,
    },
    Deepest,
}

/// A robust regression method with its settings.
#[derive(Debug, Clone)]
pub struct Robust {
    pub method: RobustMethod,
    /// The share of the rows that a trimmed fit leaves out, or that a winsorized fit pulls in at
    /// each tail.
    pub trim: f64,
    /// The share of the rows that a trimmed fit keeps. If it is given, it overrides `trim`.
    pub kept: Option<KeptShare>,
    pub starts: usize,
    pub iterations: usize,
    /// The estimated time, in nanoseconds, that an exhaustive search may take to prove a trimmed
    /// fit optimal.
    pub proof_budget: f64,
    /// Whether the weights are sampling weights, which `Lad`, `Huber`, `Bisquare` and `Mm` take.
    /// Otherwise a weight is the number of times that its row is repeated.
    pub sampling_weights: bool,
    pub seed: u64,
}

/// The coefficients of a robust fit, and how far they can be trusted to be its optimum.
#[derive(Debug, Clone, Default)]
pub struct RobustFit {
    pub coefficients: Vec<f64>,
    pub converged: bool,
    /// Whether the coefficients are proven to be the optimum, or were computed directly.
    pub exact: bool,
    /// The residual scale that an M-estimator used or that the reweighted fit estimated. It is zero
    /// for the other methods.
    pub scale: f64,
    /// Whether most residuals were zero. A method that needs a scale then takes it from the
    /// smallest gap between the outcome's values.
    pub zero_scale: bool,
    /// The number of rows that a trimmed fit kept, or the regression depth of the deepest line. It
    /// is `None` for other fits.
    pub count: Option<usize>,
    /// The coefficients of the S-estimator from which the MM-estimator started. It is `None` for
    /// other methods.
    pub start: Option<Vec<f64>>,
    /// The positions of the cases that the adjusted M-estimator left out as outliers. A row that
    /// its weight repeats counts once for each case.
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
    /// Returns a fitter that can fit this method to any outcome on the predictors `x`. If the first
    /// column is not an intercept, the methods that need one fit least absolute values instead.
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

    /// Returns the criterion of this method's trimmed fit to `count` rows and `columns`
    /// coefficients: the `loss`, with the share of the rows that are kept.
    fn trimming(&self, loss: TrimmedLoss, count: usize, columns: usize) -> Trimmed {
        let kept = match loss {
            _ if self.method == RobustMethod::Reweighted => (count + columns).div_ceil(2),
            TrimmedLoss::Largest => count.div_ceil(2),
            _ => count - (self.trim * count as f64 + 1e-9) as usize,
        };
        Trimmed { loss, share: self.kept.unwrap_or(KeptShare { kept, of: count.max(1) }) }
    }

    /// Returns the number of random starts for a trimmed fit with this `loss`. The largest kept
    /// residual gets twice as many, because it is a rough surface on which local steps do little.
    fn starts_for(&self, loss: TrimmedLoss) -> usize {
        if loss == TrimmedLoss::Largest { 2 * self.starts } else { self.starts }
    }
}

pub struct RobustFitter<'a> {
    settings: &'a Robust,
    predictors: StandardPredictors,
    /// The input row of each case, when the weights repeat rows or leave some out. `None` means
    /// that each row is one case.
    cases: Option<Vec<usize>>,
    weights: Option<Vec<f64>>,
    distances: OnceLock<Distances>,
}

impl RobustFitter<'_> {
    /// Returns the positions of the predictor columns that are not collinear with earlier ones.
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
}

impl Fitter for RobustFitter<'_> {
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>> {
        Ok(self.fit(y, control)?.coefficients)
    }
}
