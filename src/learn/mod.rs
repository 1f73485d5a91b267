//! Ways from training rows to scores, and the interfaces through which resampling refits them.

pub mod after_selection;
pub mod cases;
pub mod cholesky;
pub mod echelon;
pub mod flexible;
pub mod linalg;
pub mod ordinal;
pub mod qr;
pub mod robust;
pub mod selection;
pub mod tails;
pub mod trees;

use crate::control::Control;
use crate::error::Result;
use linalg::Matrix;

/// What a learner may see of the outcome. Each slice but `values` has an entry for every row.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub classes: &'a [u16],
    /// What each class counts as. A class may have no training cases.
    pub values: &'a [f64],
    /// The sampling weight of each case in the row.
    pub weights: &'a [f64],
    /// How many of the row's cases train. A held-out row has none, and its class must not be read.
    pub cases: &'a [u64],
    /// Rows of one cluster have to stay together when a learner holds rows out to tune itself.
    pub clusters: Option<&'a [u32]>,
}

/// A learner's answer for every row, trained on or not.
pub struct Scored {
    /// Finite, and higher for higher classes.
    pub scores: Vec<f64>,
    /// The class that the learner would give by itself. `None` stands for rounding the score.
    pub standard: Option<Vec<u16>>,
}

/// Any way from training rows to scores. Every permutation and fold repeats it whole.
pub trait Learner: Send + Sync {
    /// Trains on some rows and scores them all. It fails only when interrupted, and counts no steps
    /// on `control`.
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored>;

    /// Rough nanoseconds on one core for one call of `score`. It is a formula, never a measurement.
    fn cost(&self, rows: usize, columns: usize) -> f64;
}

/// A way from predictors and an outcome to coefficients, with any choice of predictors included.
pub trait Estimator: Send + Sync {
    /// Does the work that does not depend on the outcome, once for all permutations.
    /// In a fold or a bootstrap sample `x` may have lost rank.
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a>;

    /// Rough nanoseconds on one core for one fit to a noise outcome. Default resampling is planned
    /// from this, so it is a formula and never a measurement.
    fn cost(&self, rows: usize, columns: usize) -> f64;
}

/// An estimator that has seen its predictors, and can be fitted to one outcome after another.
pub trait Fitter: Send + Sync {
    /// One finite coefficient for each column, zero where the column is left out.
    /// It fails only when interrupted, and counts no steps on `control`.
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>>;
}
