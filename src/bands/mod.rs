//! Bands: ranges of a score in which the mean outcome rises, or falls, from each to the next.
//!
//! An outcome is 0 or 1, a measurement, or the log-rank score of a time to an event. Rows in order
//! of score (`sample`) become running sums (`curve`), on which `hull` and `envelope` find the exact
//! optimum. `permute` tests the search, `screen` tests many scores, and `folds` validates it.

mod coarse;
pub mod curve;
mod envelope;
pub mod folds;
pub mod hull;
pub mod permute;
mod residuals;
pub mod sample;
pub mod screen;
pub mod survival;
mod trend;
mod windows;

use std::ops::RangeInclusive;

use crate::control::Control;
use crate::error::Result;
use crate::search::rule::{midpoint, segment_number};
use curve::{Criterion, Curve, Partition, allowed_cuts};
use hull::{Interest, best_partitions};
use sample::Sample;

/// The bands that a search may choose, and what makes one choice better than another.
#[derive(Debug, Clone, Copy)]
pub struct BandSearch {
    pub most: usize,
    /// Whether the objective is the information value, and not the variance explained.
    pub by_information: bool,
    pub may_ascend: bool,
    pub may_descend: bool,
    /// The fewest cases in a band, out of `cases` in all. A fold or a subsample keeps that share.
    pub min_size: u64,
    pub cases: u64,
}

/// The bands that a search has chosen.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Banding {
    pub cuts: Vec<f64>,
    /// The scores just below and above each cut.
    pub gaps: Vec<(f64, f64)>,
    /// The mean outcome in each band, and in all of them together.
    pub means: Vec<f64>,
    pub centre: f64,
    pub value: f64,
}

impl Banding {
    pub fn band_of(&self, score: f64) -> usize {
        segment_number(&self.cuts, 0.0, score)
    }

    pub fn descends(&self) -> bool {
        self.means[0] > self.means[self.means.len() - 1]
    }
}

impl BandSearch {
    pub fn min_size_among(&self, cases: u64) -> u64 {
        let scaled = u128::from(self.min_size) * u128::from(cases);
        (scaled.div_ceil(self.cases.into()) as u64).max(1)
    }

    /// Returns the best partition of an ascending `curve`, or of its mirror image, for each number
    /// of `bands`. A tie between the directions goes to the ascending one.
    fn partitions(
        &self,
        curve: &Curve,
        bands: RangeInclusive<usize>,
        interest: Interest,
        control: &Control,
    ) -> Result<Vec<Partition>> {
        let mut best: Vec<Partition> = bands.clone().map(|_| Partition::default()).collect();
        let directions =
            [self.may_ascend.then(|| curve.clone()), self.may_descend.then(|| curve.mirrored())];
        for curve in directions.iter().flatten() {
            let interest = Interest { low: interest.low.max(best[0].value), ..interest };
            let rivals = best_partitions(curve, bands.clone(), interest, control)?;
            for (best, rival) in best.iter_mut().zip(rivals) {
                if best.loses_to(rival.value, rival.cuts.len()) && !rival.cuts.is_empty() {
                    *best = rival;
                }
            }
        }
        Ok(best)
    }

    /// Returns the best banding of the `sample` into at most `k` bands, for each `k` in `bands`.
    pub fn bandings(
        &self,
        sample: &Sample,
        bands: RangeInclusive<usize>,
        control: &Control,
    ) -> Result<Vec<Banding>> {
        let sums = sample.running_sums();
        let points = &sums.points;
        let min_size = self.min_size_among(points[points.len() - 1].cases);
        let mut cuts = allowed_cuts(points, min_size);
        let mut criterion = Criterion::Variance;
        if self.by_information && !cuts.is_empty() {
            // A band of one class would have infinite information. With rising or falling rates,
            // only the first and the last band could be one.
            let mixed = sample.mixed_cuts(&sums.ends);
            cuts = *cuts.start().max(mixed.start())..=*cuts.end().min(mixed.end());
            criterion = Criterion::Information(((1.0 - sums.centre) / sums.centre).sqrt());
        }
        let curve = Curve { points, sign: 1.0, criterion, min_size, cuts };
        let banding = |Partition { cuts, value }| {
            let first_rows = cuts.iter().map(|&cut: &usize| sums.ends[cut] as usize);
            let gaps: Vec<_> = first_rows
                .map(|row| (sample.rows[row - 1].score, sample.rows[row].score))
                .collect();
            let borders: Vec<usize> = [0].into_iter().chain(cuts).chain([curve.end()]).collect();
            let mean = |pair: &[usize]| {
                let band = points[pair[1]] - points[pair[0]];
                sums.centre + sums.spread * band.sum / band.weight
            };
            Banding {
                cuts: gaps.iter().map(|&(below, above)| midpoint(below, above)).collect(),
                gaps,
                means: borders.windows(2).map(mean).collect(),
                centre: sums.centre,
                value,
            }
        };
        let partitions = self.partitions(&curve, bands, Interest::ALL, control)?;
        Ok(partitions.into_iter().map(banding).collect())
    }

    /// Returns the best banding of the `sample` into at most so many `bands`.
    pub fn best(&self, sample: &Sample, bands: usize, control: &Control) -> Result<Banding> {
        Ok(self.bandings(sample, bands..=bands, control)?.remove(0))
    }
}
