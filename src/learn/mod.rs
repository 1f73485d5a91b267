//! The models that learn scores or classes from training rows, and the traits through which
//! resampling refits them.

pub mod after_selection;
pub mod cases;
pub mod cholesky;
pub mod echelon;
mod elementary;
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

/// The outcome and sampling information that a learner is trained on. Each slice but `values` has
/// an entry for every row, including the rows that are held out.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub classes: &'a [u16],
    /// The numeric value of each class, by class number. A class may have no training cases.
    pub values: &'a [f64],
    /// The sampling weight of each case in the row.
    pub weights: &'a [f64],
    /// The number of each row's cases that are used for training. A held-out row has 0, and its
    /// class must not be read.
    pub cases: &'a [u64],
    /// The cluster of each row, or `None` without clusters. Rows of one cluster have to stay
    /// together when a learner holds rows out to tune itself.
    pub clusters: Option<&'a [u32]>,
}

/// A learner's predictions for every row, whether or not the row was used for training.
pub struct Scored {
    /// The score of each row. Scores are finite, and higher for higher classes.
    pub scores: Vec<f64>,
    /// The class that the model predicts for each row by its own usual rule, without optimal
    /// cutpoints. `None` means that the usual rule is to round the score.
    pub standard: Option<Vec<u16>>,
}

/// A method that is trained on some rows and then gives every row a numeric score. Every
/// permutation and fold repeats the whole training. Long loops report to `crate::work`, from which
/// the default numbers of permutations and folds follow.
pub trait Learner: Send + Sync {
    /// Trains on the rows of `x` that have cases in `training`, and returns a score for every row
    /// of `x`. The call fails only when interrupted, and reports no progress steps to `control`.
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored>;

    /// Returns a learner that gives the same scores as this one for the predictors `x`, and has
    /// done in advance what all permutations of the outcome share. `None` means that they share
    /// nothing.
    fn for_permutations(&self, _x: Matrix, _control: &Control) -> Result<Option<Box<dyn Learner>>> {
        Ok(None)
    }
}

/// A method that fits linear coefficients to predictors and an outcome. Any selection of predictors
/// is part of the method, so resampling repeats the selection too.
pub trait Estimator: Send + Sync {
    /// Returns a `Fitter` for the predictors `x`, after doing the work that does not depend on the
    /// outcome, once for all permutations. In a fold or a bootstrap sample `x` may have lost rank.
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a>;
}

/// An estimator that has seen its predictors, and can be fitted to one outcome after another.
pub trait Fitter: Send + Sync {
    /// Fits the outcome `y`, and returns one finite coefficient for each predictor column, with
    /// zero for a column that is left out. The call fails only when interrupted, and reports no
    /// progress steps to `control`.
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>>;
}
