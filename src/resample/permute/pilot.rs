//! Finds what it costs to refit a model to a permuted outcome, by counting the work of a few fits.

use crate::control::Control;
use crate::error::Result;
use crate::resample::model::{FitMethod, Model};
use crate::resample::scheme::permutations::Arrangements;
use crate::work;

const MOST_FITS: usize = 4;
/// The work, in nanoseconds, after which no further fit is tried.
const ENOUGH: u64 = 50_000_000;
/// The work at which a fit is broken off. No default test can afford fits that take so long.
const ALLOWANCE: u64 = 500_000_000;

/// Returns the mean work, in nanoseconds, of fitting `model` to the first permutations of the
/// `pilot` batch. It is 0 for least squares, which the vector kernels fit.
pub fn fit_work(
    model: &Model,
    pilot: &Arrangements,
    is_weighted: bool,
    control: &Control,
) -> Result<f64> {
    let shared_fitter = match model.method {
        FitMethod::LeastSquares(_) => return Ok(0.0),
        FitMethod::Linear(estimator) if !is_weighted => Some(estimator.prepare(model.x, None)),
        FitMethod::Linear(_) | FitMethod::Learner(_) => None,
    };
    let fit = |lane: usize| {
        let rows = pilot.rows(lane);
        let Some(fitter) = &shared_fitter else {
            return model.refit(&rows, &vec![1; rows.len()], control).map(drop);
        };
        let y: Vec<f64> = rows.iter().map(|row| model.values[usize::from(row.class)]).collect();
        work::scalar(y.len());
        fitter.coefficients(&y, control).map(drop)
    };
    let mut total = 0;
    let mut fits = 0;
    while fits < MOST_FITS && total < ENOUGH {
        total += control.work_of(ALLOWANCE, || fit(fits))?;
        fits += 1;
    }
    Ok(total as f64 / fits as f64)
}
