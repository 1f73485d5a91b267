//! Regression loops, and the one interface through which resampling refits any of them.

pub mod after_selection;
pub mod echelon;
pub mod linalg;
pub mod qr;
pub mod robust;
pub mod selection;
pub mod tails;

use crate::control::Control;
use crate::error::Result;
use linalg::Matrix;

/// A way from predictors and an outcome to coefficients, with any choice of predictors included.
pub trait Estimator: Send + Sync {
    /// Does the work that does not depend on the outcome, once for all permutations.
    /// In a fold or a bootstrap sample `x` may have lost rank.
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a>;

    /// Rough nanoseconds on one core for one fit to a noise outcome. Default resampling is planned
    /// from this, so it is a formula and never a measurement.
    fn cost(&self, rows: usize, columns: usize) -> f64;
}

pub trait Fitter: Sync {
    /// One finite coefficient for each column, zero where the column is left out.
    /// It fails only when interrupted, and counts no steps on `control`.
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>>;
}
