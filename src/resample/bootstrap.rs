//! The bootstrap: rules are fitted to resampled cases, and each is judged on the cases that its
//! sample left out.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::study::Study;
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;

/// The cuts of every bootstrap sample, and how each row fared when it was left out.
pub struct Bootstrap {
    /// The cuts of one resample after another. Each resample has one entry fewer than there are
    /// classes, and its entries are all NaN if its rule has another number of cuts.
    pub cuts: Vec<f64>,
    /// For each row of the study, how often one of its cases was left out of a resample and then
    /// misclassified, and how often it was left out and classified correctly.
    pub misses_and_hits: Vec<[u64; 2]>,
}

pub fn bootstrap(study: Study, resamples: u64, seed: u64, control: &Control) -> Result<Bootstrap> {
    let scheme = study.scheme();
    let classes = study.search.classes;
    let draw = scheme.resamples(seed);
    let tallies: Vec<[AtomicU64; 2]> = study.rows.iter().map(|_| Default::default()).collect();
    let resample = |number: u64| {
        let sample = draw(number);
        let trained = study.train(&sample.cases, control)?;
        for (&(row, cases), prediction) in
            sample.out_of_bag.iter().zip(trained.predict(sample.out_of_bag.iter().copied()))
        {
            tallies[row][usize::from(prediction.class == study.rows[row].class)]
                .fetch_add(cases, Relaxed);
        }
        control.advance(1)?;
        let cuts = Some(trained.rule.cuts).filter(|cuts| cuts.len() + 1 == classes);
        Ok(cuts.unwrap_or_else(|| vec![f64::NAN; classes - 1]))
    };
    control.plan(resamples);
    let cuts = (0..resamples).try_par_map(resample)?.concat();
    Ok(Bootstrap {
        cuts,
        misses_and_hits: tallies.into_iter().map(|pair| pair.map(AtomicU64::into_inner)).collect(),
    })
}
