//! M-estimators of regression by iteratively reweighted least squares, and the S-estimator from
//! which the MM-estimator starts.

use fearless_simd::{Level, dispatch};

use super::RobustFit;
use super::basis::inner;
use super::order::{median, median_size, sortable, upper_median};
use super::rows::{NOISE, NormalEquations, StandardRows};
use super::search::{RobustCriterion, Work};
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// The tuning constant that gives Huber's M-estimator 95% efficiency under normal errors.
/// `BISQUARE` and `MM` do the same for their estimators.
pub const HUBER: f64 = 1.345;
pub const BISQUARE: f64 = 4.685;
pub const MM: f64 = 4.685061;
/// The tuning constant that gives an S-estimator a breakdown point of one half.
pub const S: f64 = 1.54764;
pub const NORMAL_QUARTILE: f64 = 0.674_489_750_196_081_7;

#[inline]
pub fn huber(ratio: f64) -> f64 {
    1.0 / if ratio.abs() > 1.0 { ratio.abs() } else { 1.0 }
}

/// Returns `1 - ratio²`, or zero if `ratio` is beyond ±1. The bisquare weight is the square of
/// this.
#[inline]
fn room(ratio: f64) -> f64 {
    if ratio.abs() < 1.0 { 1.0 - ratio * ratio } else { 0.0 }
}

#[inline]
pub fn bisquare(ratio: f64) -> f64 {
    room(ratio) * room(ratio)
}

/// Returns the residual scale to use when most residuals are zero. It is the standard deviation of
/// the error made by rounding to the smallest gap between the values of the outcome `y`. Rows whose
/// residual is one such gap then still get weight.
pub fn rounding_scale(y: &[f64]) -> f64 {
    let mut sorted = y.to_vec();
    sorted.sort_unstable_by_key(|&value| sortable(value));
    let gaps = sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > NOISE);
    gaps.reduce(f64::min).unwrap_or(1.0) / 12f64.sqrt()
}

/// Fits by iteratively reweighted least squares from the coefficients `start`, until the fit stops
/// changing or `iterations` are done. `scale_of` gives the scale of the residuals. `weight` gives a
/// row's weight from its position and its residual divided by that scale.
pub fn iterate(
    rows: &StandardRows,
    start: Vec<f64>,
    mut scale_of: impl FnMut(&[f64]) -> f64,
    weight: impl Fn(usize, f64) -> f64 + Sync,
    iterations: usize,
    control: &Control,
) -> Result<RobustFit> {
    let mut fit = RobustFit { converged: false, ..RobustFit::new(start) };
    let mut residuals = Vec::new();
    for _ in 0..iterations {
        control.check()?;
        rows.write_residuals(&fit.coefficients, &mut residuals);
        if !fit.zero_scale {
            fit.scale = scale_of(&residuals);
            if fit.scale < 100.0 * NOISE {
                fit.scale = rounding_scale(&rows.y);
                fit.zero_scale = true;
            }
        }
        let inverse = fit.scale.recip();
        let sums = rows.reweighted(&residuals, |row, residual| weight(row, residual * inverse));
        let step = sums.step();
        fit.coefficients.iter_mut().zip(&step).for_each(|(value, step)| *value += step);
        let movement = (inner(&step, &sums.pull).abs() / rows.len() as f64).sqrt();
        if movement < 1e-10 * fit.scale + 1e-14 {
            fit.converged = true;
            break;
        }
    }
    Ok(fit)
}

/// Returns the M-estimate for a `weight` function of the residual divided by its scale. The
/// iteration starts from least squares, and renews the scale at each step from the median absolute
/// residual.
pub fn m_estimate(
    rows: &StandardRows,
    weight: impl Fn(f64) -> f64 + Sync,
    iterations: usize,
    control: &Control,
) -> Result<RobustFit> {
    let mut spare = Vec::new();
    let scale_of = |residuals: &[f64]| median_size(residuals, rows.weights(), &mut spare) / 0.6745;
    let start = rows.least_squares(|_| 1.0);
    iterate(rows, start, scale_of, |_, ratio| weight(ratio), iterations, control)
}

/// Returns the adjusted M-estimate. It first drops the rows that are `droppable` and lie far from
/// `resistant`, the coefficients of a least median of squares fit. The other rows get Huber weights
/// that shrink with leverage.
pub fn adjusted(
    rows: &StandardRows,
    resistant: &[f64],
    droppable: impl Fn(usize) -> bool,
    iterations: usize,
    control: &Control,
) -> Result<RobustFit> {
    let count = rows.len();
    let columns = rows.columns;
    let residuals = rows.residuals(resistant);
    let mut spare: Vec<_> = residuals.iter().map(|residual| residual * residual).collect();
    let small_sample = 1.0 + 5.0 / (count - columns).max(1) as f64;
    let scale = 1.4826 * small_sample * median(&mut spare).sqrt();
    let tied = scale < NOISE;
    let cutoff = 2.5 * if tied { rounding_scale(&rows.y) } else { scale };
    let dropped: Vec<_> =
        (0..count).map(|row| residuals[row].abs() > cutoff && droppable(row)).collect();

    let bend = 2.0 * (columns as f64 / count as f64).sqrt();
    let limits: Vec<_> =
        rows.hat().iter().map(|hat| bend * (1.0 - hat).max(NOISE).sqrt()).collect();
    let scale_of = |residuals: &[f64]| {
        spare.iter_mut().zip(residuals).for_each(|(size, residual)| *size = residual.abs());
        upper_median(&mut spare, columns - 1) / NORMAL_QUARTILE
    };
    let weight = |row: usize, ratio: f64| f64::from(!dropped[row]) * huber(ratio / limits[row]);
    let start = rows.least_squares(|row| f64::from(!dropped[row]));
    let fit = iterate(rows, start, scale_of, weight, iterations, control)?;
    let dropped = (0..count).filter(|&row| dropped[row]).collect();
    Ok(RobustFit { zero_scale: fit.zero_scale || tied, dropped, ..fit })
}

/// The criterion of the S-estimator, which seeks the fit whose residuals have the least bisquare
/// M-scale.
pub struct Scale {
    /// The mean that the bisquare loss (rho) of the scaled residuals must have, which defines the
    /// scale. It is one half, times `(n - p) / n` for `n` rows and `p` coefficients.
    target: f64,
}

impl Scale {
    pub fn new(rows: &StandardRows) -> Self {
        Self { target: 0.5 * (rows.len() - rows.columns) as f64 / rows.len() as f64 }
    }
}

/// Returns two weighted sums over the rows, at `u = residual * inverse`: that of the bisquare loss
/// `rho(u)`, and that of its derivative with respect to `ln |u|`.
fn rho_sums(residuals: &[f64], weights: Option<&[f64]>, inverse: f64) -> (f64, f64) {
    const LANES: usize = 8;
    work::vector(6 * residuals.len());
    let terms = |residual: f64| {
        let room = room(residual * inverse);
        (1.0 - room * room * room, 6.0 * (1.0 - room) * room * room)
    };
    let (chunks, _) =
        residuals[..if weights.is_some() { 0 } else { residuals.len() }].as_chunks::<LANES>();
    let mut rho = [0.0; LANES];
    let mut slope = [0.0; LANES];
    dispatch!(Level::new(), _simd => {
        for chunk in chunks {
            for lane in 0..LANES {
                let (value, derivative) = terms(chunk[lane]);
                rho[lane] += value;
                slope[lane] += derivative;
            }
        }
    });
    (chunks.len() * LANES..residuals.len()).fold(
        (rho.iter().sum(), slope.iter().sum()),
        |sums, row| {
            let (value, derivative) = terms(residuals[row]);
            let weight = weights.map_or(1.0, |w| w[row]);
            (sums.0 + weight * value, sums.1 + weight * derivative)
        },
    )
}

impl RobustCriterion for Scale {
    const SMOOTH: bool = true;

    fn judges_starts(&self) -> bool {
        true
    }

    fn loss(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> f64 {
        rows.write_residuals(fit, &mut work.residuals);
        let target = self.target * rows.weights().map_or(rows.len() as f64, |w| w.iter().sum());
        if work.level == 0.0 {
            // The rows are shuffled, so the first few give a fair guess.
            let first = &work.residuals[..rows.len().min(31)];
            work.level = median_size(first, None, &mut work.spare) / NORMAL_QUARTILE;
        }
        let mut scale = work.level.max(NOISE);
        // Newton's method, kept inside a bracket.
        let (mut low, mut high) = (0.0, f64::INFINITY);
        for _ in 0..200 {
            let (rho, slope) = rho_sums(&work.residuals, rows.weights(), (S * scale).recip());
            if rho > target {
                low = scale
            } else {
                high = scale
            }
            if high <= NOISE {
                scale = 0.0;
                break;
            }
            let change = (rho - target) / slope;
            let next = scale * (1.0 + change);
            if change.abs() < 1e-8 {
                scale = next;
                break;
            }
            scale = match () {
                _ if change.abs() < 0.9 && low < next && next < high => next,
                _ if high.is_infinite() => 4.0 * scale.max(scale.sqrt() / 4.0),
                _ if low == 0.0 => scale / 8.0,
                _ => (low * high).sqrt(),
            };
        }
        work.level = scale;
        scale
    }

    fn step(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> Vec<f64> {
        let inverse = (S * work.level.max(NOISE)).recip();
        rows.reweighted(&work.residuals, |_, residual| bisquare(residual * inverse)).moved(fit)
    }

    /// Returns the coefficients after one Newton step from `fit`. Newton's method converges quickly
    /// where reweighting closes only a fraction of the gap each time.
    fn polish(
        &self,
        rows: &StandardRows,
        fit: &[f64],
        work: &mut Work,
        _: &Control,
    ) -> Result<Option<Vec<f64>>> {
        let inverse = (S * work.level.max(NOISE)).recip();
        let sums =
            NormalEquations::new(rows.matrix(), &work.residuals, rows.weights(), |_, residual| {
                let room = room(residual * inverse);
                (room * (5.0 * room - 4.0), room * room * residual)
            });
        Ok(Some(sums.moved(fit)))
    }
}
