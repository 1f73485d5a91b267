//! Fits that leave no association between the residuals and any one predictor, by a robust
//! measure: winsorized covariance, the Theil–Sen slope or the median ratio.
//! The rows must have an intercept.

use super::RobustFit;
use super::basis::{inner, shift};
use super::order::{median, nth};
use super::rows::{NOISE, NormalEquations, StandardRows};
use super::slopes::Slopes;
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::{Matrix, dot};
use crate::parallel::Jobs;

/// A function that takes the values of x and of y, and returns a robust slope of y on x.
pub type Slope<'a> = dyn Fn(&[f64], &[f64]) -> Result<f64> + Sync + 'a;

/// Winsorizes `values` in place: the `tail` lowest and the `tail` highest are replaced by the
/// nearest remaining value. Then subtracts the winsorized mean from all, and returns that mean.
fn winsorize(values: &mut [f64], tail: usize) -> f64 {
    let mut spare = values.to_vec();
    let low = nth(&mut spare, tail);
    let high = nth(&mut spare[tail..], values.len() - 2 * tail - 1);
    values.iter_mut().for_each(|value| *value = value.max(low).min(high));
    let mean = if low == high { low } else { values.iter().sum::<f64>() / values.len() as f64 };
    values.iter_mut().for_each(|value| *value -= mean);
    mean
}

/// The winsorized predictors, without the intercept.
pub struct Winsorized {
    values: Vec<f64>,
    means: Vec<f64>,
    /// The cross products `X'X` of the winsorized and centred columns, as a row-major lower
    /// triangle.
    gram: Vec<f64>,
    factor: Cholesky,
    tail: usize,
}

impl Winsorized {
    /// Winsorizes the share `trim` of the rows in each tail of every column of `x` but the first,
    /// which is the intercept. A column that winsorizing would make constant or collinear, such as
    /// a rare dummy, is only centred.
    pub fn new(x: Matrix, trim: f64) -> Self {
        let count = x.rows;
        let size = x.columns - 1;
        let tail = ((trim * count as f64 + 1e-9) as usize).min((count - 1) / 2);
        let mut tails = vec![tail; size];
        loop {
            let mut values = x.values[count..].to_vec();
            let columns = values.chunks_mut(count).zip(&tails);
            let means = columns.map(|(column, &tail)| winsorize(column, tail)).collect();
            let sums = NormalEquations::unweighted(Matrix::new(&values, count, size));
            let factor = sums.factor();
            let lost: Vec<_> = (0..size).filter(|&at| !factor.keeps(at) && tails[at] > 0).collect();
            if lost.is_empty() {
                return Self { values, means, gram: sums.gram, factor, tail };
            }
            lost.into_iter().for_each(|column| tails[column] = 0);
        }
    }

    /// Regresses the winsorized residuals of the coefficients `fit` on the winsorized predictors.
    /// Returns the resulting change in the coefficients, the root mean square change that its
    /// slopes make in the fitted values, and the winsorized standard deviation of the residuals.
    fn regress(&self, rows: &StandardRows, fit: &[f64]) -> (Vec<f64>, f64, f64) {
        let mut residuals = rows.residuals(fit);
        let count = rows.len() as f64;
        let centre = winsorize(&mut residuals, self.tail);
        let products: Vec<_> = self.values.chunks(rows.len()).map(|x| dot(x, &residuals)).collect();
        let mut step = products.clone();
        self.factor.solve(&mut step);
        let movement = (inner(&step, &products).abs() / count).sqrt();
        step.insert(0, centre - inner(&step, &self.means));
        (step, movement, (dot(&residuals, &residuals) / count).sqrt())
    }

    /// Returns the winsorized regression. It starts from least squares on the winsorized columns,
    /// and then corrects the fit by regressing its winsorized residuals, at most `rounds` times.
    pub fn fit(&self, rows: &StandardRows, rounds: usize, control: &Control) -> Result<RobustFit> {
        let (mut fit, _, spread) = self.regress(rows, &vec![0.0; rows.columns]);
        let mut closest = (f64::INFINITY, fit.clone());
        let mut latest = 0.0;
        for _ in 0..rounds {
            control.check()?;
            let (step, movement, _) = self.regress(rows, &fit);
            if movement < closest.0 {
                closest = (movement, fit.clone());
            }
            shift(&mut fit, 1.0, &step);
            latest = movement;
            if movement <= 1e-8 * spread || movement > 100.0 * closest.0 {
                break;
            }
        }
        // Rounds can also lead away from the solution.
        let fit = if latest > closest.0 { closest.1 } else { fit };
        Ok(RobustFit {
            converged: latest <= 1e-4 * spread,
            zero_scale: spread < NOISE,
            ..RobustFit::new(fit)
        })
    }

    /// Returns a fit whose residuals have a robust `slope` of about zero on every predictor, found
    /// in at most `rounds` steps. All the coefficients move at once, allowing for the predictors'
    /// correlation. The steps are damped, as in the Levenberg-Marquardt method, because a median
    /// responds to them only roughly as a mean would.
    pub fn balance(
        &self,
        rows: &StandardRows,
        slope: &Slope,
        rounds: usize,
        control: &Control,
    ) -> Result<RobustFit> {
        let size = rows.columns - 1;
        let mut fit = self.fit(rows, 5, control)?.coefficients;
        let spread = self.regress(rows, &fit).2 + 1e3 * NOISE;
        let mut closest = (f64::INFINITY, fit.clone());
        let mut previous = f64::INFINITY;
        let mut damping = 0.02;
        for _ in 0..rounds {
            let residuals = rows.residuals(&fit);
            let slopes = (1..=size).try_par_map(|column| {
                control.check().and_then(|()| slope(rows.matrix().column(column), &residuals))
            })?;
            let squares = self.gram.iter().step_by(size + 1);
            let mut sums = NormalEquations {
                gram: self.gram.clone(),
                pull: squares.zip(&slopes).map(|(a, b)| a * b).collect(),
            };
            // The typical slope left, in standard errors.
            let left = (inner(&sums.pull, &slopes) / size as f64).sqrt() / spread;
            if left < closest.0 {
                closest = (left, fit.clone());
            }
            damping = if left < previous { damping / 1.5 } else { f64::max(4.0 * damping, 0.2) };
            if left < 0.01 || damping > 30.0 {
                break;
            }
            sums.gram.iter_mut().step_by(size + 1).for_each(|square| *square *= 1.0 + damping);
            shift(&mut fit[1..], 1.0, &sums.step());
            previous = left;
        }
        Ok(RobustFit { converged: closest.0 < 0.2, ..RobustFit::new(centred(rows, closest.1)) })
    }
}

/// Returns the coefficients `fit` with the intercept replaced by the one that makes the median
/// residual zero.
pub fn centred(rows: &StandardRows, mut fit: Vec<f64>) -> Vec<f64> {
    fit[0] = 0.0;
    fit[0] = median(&mut rows.residuals(&fit));
    fit
}

pub fn median_slope(x: &[f64], y: &[f64], control: &Control) -> Result<f64> {
    Slopes::new(x, y).median(control)
}

/// Returns the median slope of the lines from the point (median x, median y) to the data points, or
/// zero if `x` is constant. When `y` holds residuals and the result is zero, they are as often
/// positive as negative on each side of the median of `x`, as are those of a fit with high
/// regression depth.
pub fn median_ratio(x: &[f64], y: &[f64]) -> f64 {
    let [x_centre, y_centre] = [x, y].map(|values| median(&mut values.to_vec()));
    let others = x.iter().zip(y).filter(|&(&x, _)| x != x_centre);
    let mut ratios: Vec<_> = others.map(|(x, y)| (y - y_centre) / (x - x_centre)).collect();
    if ratios.is_empty() { 0.0 } else { median(&mut ratios) }
}
