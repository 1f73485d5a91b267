//! Refits on samples of rows drawn with replacement.

use rayon::prelude::*;

use super::Robust;
use super::rows::{pick, shuffled_order};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::random::{Stream, derive};

impl Robust {
    /// The coefficients of each resample in turn, with NaN for a column that it could not estimate.
    pub fn bootstrap(
        &self,
        x: Matrix,
        y: &[f64],
        weights: Option<&[f64]>,
        resamples: usize,
        control: &Control,
    ) -> Result<Vec<f64>> {
        let columns = (0..x.columns).map(|column| x.column(column)).chain([y]).chain(weights);
        let order = shuffled_order(x.rows, columns, self.seed);
        let seed = derive(self.seed, "robust bootstrap");
        control.plan(resamples as u64);
        let draws = (0..resamples).into_par_iter().map(|resample| {
            let mut stream = Stream::new(seed, resample as u64);
            let drawn: Vec<_> = (0..x.rows).map(|_| order[stream.below(x.rows)]).collect();
            let (values, weights) = (x.take(&drawn), weights.map(|weights| pick(weights, &drawn)));
            let prepared = self.on(Matrix::new(&values, x.rows, x.columns), weights.as_deref());
            let fit = prepared.fit(&pick(y, &drawn), control)?;
            let mut draw = vec![f64::NAN; x.columns];
            prepared.estimable().for_each(|column| draw[column] = fit.coefficients[column]);
            control.advance(1).map(|()| draw)
        });
        Ok(draws.collect::<Result<Vec<_>>>()?.concat())
    }
}
