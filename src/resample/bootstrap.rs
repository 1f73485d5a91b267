//! Rules from resampled cases, each judged on the cases that it did not see.

use rayon::prelude::*;

use super::folds::strata;
use super::study::Study;
use crate::control::Control;
use crate::error::Result;
use crate::random::{Stream, derive};

pub struct Resample {
    /// One fewer than the classes. NaN if the rule has another number of cuts.
    pub cuts: Vec<f64>,
    /// The share of each class's out-of-bag weight that is classified correctly. NaN if it has none.
    pub sensitivity: Vec<f64>,
}

/// Resamples within each class, so that none goes missing. Every row must be one case.
pub fn bootstrap(
    study: Study,
    resamples: u64,
    seed: u64,
    control: &Control,
) -> Result<Vec<Resample>> {
    let (strata, classes) = (strata(study.rows), study.search.classes);
    let resample = |number: u64| {
        let mut stream = Stream::new(derive(seed, "bootstrap"), number);
        let mut cases = vec![0; study.rows.len()];
        for members in &strata {
            (0..members.len()).for_each(|_| cases[members[stream.below(members.len())]] += 1);
        }
        let trained = study.train(&cases, control)?;
        let out_of_bag: Vec<usize> = (0..cases.len()).filter(|&row| cases[row] == 0).collect();
        let predictions = trained.predict(out_of_bag.iter().map(|&row| (row, 1)));
        let mut tallies = vec![(0.0, 0.0); classes];
        for (row, prediction) in out_of_bag.iter().map(|&row| study.rows[row]).zip(predictions) {
            let (correct, total) = &mut tallies[usize::from(row.class)];
            *correct += row.weight * f64::from(prediction.class == row.class);
            *total += row.weight;
        }
        let cuts = Some(trained.rule.cuts).filter(|cuts| cuts.len() + 1 == classes);
        control.advance(1)?;
        Ok(Resample {
            cuts: cuts.unwrap_or_else(|| vec![f64::NAN; classes - 1]),
            sensitivity: tallies.iter().map(|(correct, total)| correct / total).collect(),
        })
    };
    control.plan(resamples);
    (0..resamples).into_par_iter().map(resample).collect()
}
