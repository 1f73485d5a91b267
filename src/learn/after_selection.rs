//! An estimator in two stages: one estimator selects the predictor columns, and another fits
//! coefficients to the selected columns.

use std::sync::Arc;

use super::linalg::Matrix;
use super::{Estimator, Fitter};
use crate::control::Control;
use crate::error::Result;

pub struct AfterSelection {
    pub selection: Arc<dyn Estimator>,
    pub estimator: Arc<dyn Estimator>,
    /// Whether the first column is an intercept. An intercept is always passed on to the second
    /// stage, even if its least-squares coefficient is zero.
    pub intercept: bool,
}

impl Estimator for AfterSelection {
    fn prepare<'a>(&'a self, x: Matrix<'a>, weights: Option<&'a [f64]>) -> Box<dyn Fitter + 'a> {
        Box::new(AfterSelectionFitter {
            steps: self,
            selection: self.selection.prepare(x, weights),
            x,
            weights,
        })
    }
}

struct AfterSelectionFitter<'a> {
    steps: &'a AfterSelection,
    selection: Box<dyn Fitter + 'a>,
    x: Matrix<'a>,
    weights: Option<&'a [f64]>,
}

impl Fitter for AfterSelectionFitter<'_> {
    fn coefficients(&self, y: &[f64], control: &Control) -> Result<Vec<f64>> {
        let mut coefficients = self.selection.coefficients(y, control)?;
        let is_chosen =
            |&column: &usize| coefficients[column] != 0.0 || (column == 0 && self.steps.intercept);
        let chosen: Vec<usize> = (0..self.x.columns).filter(is_chosen).collect();
        if chosen.len() > usize::from(self.steps.intercept) {
            let values =
                chosen.iter().map(|&column| self.x.column(column)).collect::<Vec<_>>().concat();
            let x = Matrix::new(&values, self.x.rows, chosen.len());
            let fitted = self.steps.estimator.prepare(x, self.weights).coefficients(y, control)?;
            chosen.iter().zip(fitted).for_each(|(&column, value)| coefficients[column] = value);
        }
        Ok(coefficients)
    }
}
