//! The bootstrap of a robust regression, which refits it on samples of rows drawn with replacement.

use super::Robust;
use super::rows::pick;
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::parallel::Jobs;

impl Robust {
    /// Refits the regression on each bootstrap resample. Returns the coefficients of one resample
    /// after another, with NaN for a column that a resample could not estimate. `draw` gives the
    /// row positions of a resample from its number.
    pub fn bootstrap(
        &self,
        x: Matrix,
        y: &[f64],
        weights: Option<&[f64]>,
        resamples: usize,
        draw: impl Fn(u64) -> Vec<usize> + Sync,
        control: &Control,
    ) -> Result<Vec<f64>> {
        control.plan(resamples as u64);
        let draws = (0..resamples).try_par_map(|resample| {
            let drawn = draw(resample as u64);
            let values = x.take(&drawn);
            let weights = weights.map(|weights| pick(weights, &drawn));
            let x = Matrix::new(&values, drawn.len(), x.columns);
            let prepared = self.on(x, weights.as_deref());
            let fit = prepared.fit(&pick(y, &drawn), control)?;
            let mut draw = vec![f64::NAN; x.columns];
            prepared.estimable().for_each(|column| draw[column] = fit.coefficients[column]);
            control.advance(1).map(|()| draw)
        });
        Ok(draws?.concat())
    }
}
