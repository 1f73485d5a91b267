//! Bands on held-out rows: the choice of their number, validation, and the bootstrap.

use std::borrow::Cow;

use super::curve::{Level, Point};
use super::sample::{Sample, mass};
use super::{BandSearch, Banding};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::resample::folds::Validate;
use crate::resample::scheme::splits::{Fold, Folding};
use crate::resample::scheme::{Scheme, Units};
use crate::search::Row;
use crate::work;

/// The number of folds on which the number of bands is chosen. They are repeated until about
/// `CHOOSING_CASES` cases have been held out, and at most `MOST_REPEATS` times.
const CHOOSING_FOLDS: usize = 10;
const CHOOSING_CASES: u64 = 5000;
const MOST_REPEATS: u64 = 3;

/// The objective's value on new rows, as a ratio of two sums so that folds can be pooled.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ratio {
    pub numerator: f64,
    pub denominator: f64,
}

impl Ratio {
    fn add(&mut self, numerator: f64, denominator: f64) {
        self.numerator += numerator;
        self.denominator += denominator;
    }

    pub fn value(self) -> f64 {
        self.numerator / self.denominator
    }
}

impl Banding {
    /// Returns the share of the variance in the `new` rows that the training means explain. It is
    /// negative if they predict worse than the overall training mean.
    pub fn explained(&self, new: &Sample) -> Ratio {
        let mut explained = Ratio::default();
        for (row, outcome) in new.iter() {
            let squared = (outcome - self.centre).powi(2);
            let left = (outcome - self.means[self.band_of(row.score)]).powi(2);
            explained.add(mass(row) * (squared - left), mass(row) * squared);
        }
        work::scalar(4 * new.rows.len());
        explained
    }

    /// Returns the information value of the training weights of evidence in the `new` rows, whose
    /// population has this overall `rate`. It falls short of the bands' own information value in
    /// those rows as far as the training weights are wrong.
    pub fn information(&self, new: &Sample, rate: f64) -> Ratio {
        let odds = |rate: f64| rate / (1.0 - rate);
        let ratio =
            |mean: f64| if self.cuts.is_empty() { 1.0 } else { odds(mean) / odds(self.centre) };
        let level = |&mean: &f64| Level::of_ratio(ratio(mean), odds(rate).sqrt().recip());
        let levels: Vec<Level> = self.means.iter().map(level).collect();
        let spread = (rate * (1.0 - rate)).sqrt();
        let mut information = Ratio::default();
        for (row, outcome) in new.iter() {
            let case = Point { weight: 1.0, sum: (outcome - rate) / spread, cases: 1 };
            let value = levels[self.band_of(row.score)].worth(case);
            information.add(mass(row) * value, mass(row));
        }
        information
    }
}

/// What validation says about the bands that were fitted to all the rows.
pub struct HeldOut {
    /// The objective's value in the held-out rows.
    pub value: f64,
    /// For each band, how much its mean is higher in held-out rows than in all the rows, under the
    /// folds' cuts. For survival, the mean is the ratio of observed to expected events.
    pub corrections: Vec<f64>,
    /// The held-out cases, over all the folds, as a multiple of the sample's cases.
    pub coverage: f64,
}

impl BandSearch {
    /// Returns the objective's value for a `banding` in `new` rows from a population with this
    /// `mean` outcome.
    pub fn value_on(&self, banding: &Banding, new: &Sample, mean: f64) -> Ratio {
        if self.by_information { banding.information(new, mean) } else { banding.explained(new) }
    }

    /// Returns the fewest bands, from `fewest` up, whose held-out squared error is within one
    /// standard error of the least. The folds ignore the user's seed, so that it changes no cut.
    pub fn choose(
        &self,
        sample: &Sample,
        units: Units,
        fewest: usize,
        control: &Control,
    ) -> Result<usize> {
        if fewest >= self.most {
            return Ok(fewest);
        }
        let scheme = sample.scheme(units);
        let repeats = (CHOOSING_CASES / scheme.cases()).clamp(1, MOST_REPEATS) as usize;
        let folding = Folding { folds: CHOOSING_FOLDS, repeats, used: CHOOSING_FOLDS, seed: 0 };
        let folds = Scheme { rows: &commoner_first(&sample.rows), units }.folds(folding);
        if folds.len() <= repeats {
            return Ok(fewest);
        }
        let gains: Vec<Vec<f64>> = (0..folds.len()).try_par_map(|fold| {
            let held = sample.select(folds[fold].iter().copied());
            let bandings =
                self.bandings(&sample.without(&folds[fold]), fewest..=self.most, control)?;
            Ok(bandings.iter().map(|banding| banding.explained(&held).numerator).collect())
        })?;
        let count = folds.len() as f64;
        let mean = |place: usize| gains.iter().map(|fold| fold[place]).sum::<f64>() / count;
        let places = 0..=self.most - fewest;
        let best = places
            .clone()
            .fold(0, |best, place| if mean(place) > mean(best) { place } else { best });
        let does_as_well = |&place: &usize| {
            let lead = mean(best) - mean(place);
            let squares = gains.iter().map(|fold| (fold[best] - fold[place] - lead).powi(2));
            // Repeating the folds adds no cases, so the error is that of one round.
            let variance = squares.sum::<f64>() / (count - 1.0) / (count / repeats as f64);
            lead <= variance.sqrt()
        };
        Ok(fewest + places.into_iter().find(does_as_well).unwrap_or(best))
    }

    /// Validates the `fitted` bands of a sample. For the held-out value, each fold chooses its
    /// number of bands anew, from `fewest` up. The corrections always come from
    /// as many bands as `fitted` has, which are matched to its bands in order of their means. If
    /// `shows_progress`, each fold is a step of the job.
    pub fn validate(
        &self,
        sample: &Sample,
        units: Units,
        (fitted, fewest): (&Banding, usize),
        how: &Validate,
        shows_progress: bool,
        control: &Control,
    ) -> Result<HeldOut> {
        let scheme = sample.scheme(units);
        let mut trained_on = Vec::new();
        let folds = match how {
            Validate::Folds(folding) => scheme.folds(*folding),
            Validate::LeaveOneOut => scheme.single_units(),
            Validate::Splits(splits) => {
                trained_on.extend(splits.iter().map(|split| named_rows(sample, &split.0)));
                splits.iter().map(|split| named_rows(sample, &split.1)).collect()
            }
        };
        let bands = fitted.means.len();
        control.plan(u64::from(shows_progress) * folds.len() as u64);
        let results = (0..folds.len()).try_par_map(|fold| {
            let training = match trained_on.get(fold) {
                Some(rows) => sample.select(rows.iter().copied()),
                None => sample.without(&folds[fold]),
            };
            let mut held = sample.select(folds[fold].iter().copied());
            // Leaving one case out of a counted row stands for leaving out each of them.
            if matches!(how, Validate::LeaveOneOut) && units.clusters.is_none() {
                held.rows[0].cases = sample.rows[fold].cases;
            }
            let chosen = self.choose(&training, units, fewest, control)?;
            let least = bands.min(chosen);
            let bandings = self.bandings(&training, least..=bands.max(chosen), control)?;
            let value = self.value_on(&bandings[chosen - least], &held, fitted.centre);
            let means =
                [&held, sample].map(|rows| band_means(&bandings[bands - least], fitted, rows));
            control.advance(shows_progress.into())?;
            Ok((value, means, held.scheme(units).cases() as f64))
        })?;

        let mut value = Ratio::default();
        let mut pooled = vec![[Ratio::default(); 2]; bands];
        let mut held_cases = 0.0;
        for (gained, [held, all], cases) in results {
            value.add(gained.numerator, gained.denominator);
            held_cases += cases;
            for (band, [of_held, of_all]) in pooled.iter_mut().enumerate() {
                of_held.add(held[band].numerator, held[band].denominator);
                of_all.add(cases * all[band].numerator, cases * all[band].denominator);
            }
        }
        let correction = |[held, all]: [Ratio; 2]| sample.unit * (held.value() - all.value());
        Ok(HeldOut {
            value: value.value(),
            corrections: pooled.into_iter().map(correction).collect(),
            coverage: held_cases / scheme.cases() as f64,
        })
    }

    /// Returns the cuts of the best so many `bands` in one bootstrap sample after another. They are
    /// NaN for a sample whose optimum has fewer bands.
    pub fn bootstrap(
        &self,
        sample: &Sample,
        units: Units,
        bands: usize,
        (resamples, seed): (usize, u64),
        control: &Control,
    ) -> Result<Vec<f64>> {
        let scheme = sample.scheme(units);
        let draw = scheme.resamples(seed);
        control.plan(resamples as u64);
        let cuts = (0..resamples).try_par_map(|number| {
            let resample = sample.select(draw(number as u64).cases.into_iter().enumerate());
            let cuts = self.best(&resample, bands, control)?.cuts;
            control.advance(1)?;
            Ok(if cuts.len() + 1 == bands { cuts } else { vec![f64::NAN; bands - 1] })
        })?;
        Ok(cuts.concat())
    }
}

/// Returns the rows with the commoner class as class 0, or of two equally common ones that with the
/// higher scores. Folds are then the same whichever class is the event.
fn commoner_first(rows: &[Row]) -> Cow<'_, [Row]> {
    let mut totals = [(0, 0.0); 2];
    for row in rows {
        let total = &mut totals[usize::from(row.class)];
        *total = (total.0 + row.cases, total.1 + row.score * row.cases as f64);
    }
    match totals[1] > totals[0] {
        true => rows.iter().map(|row| Row { class: 1 - row.class, ..*row }).collect(),
        false => rows.into(),
    }
}

/// Returns the positions in the sample, with all their cases, of the rows that have these
/// positions in the caller's data.
fn named_rows(sample: &Sample, indices: &[u32]) -> Fold {
    let mut times = vec![0; sample.rows.len()];
    indices.iter().for_each(|&index| times[index as usize] += 1);
    let cases = sample.rows.iter().map(|row| row.cases * times[row.index as usize]);
    cases.enumerate().filter(|&(_, cases)| cases > 0).collect()
}

/// Divides the `rows` by the cuts of a fold's `banding`, and returns the mean outcome for each band
/// of `fitted`. The lowest means of the two bandings are matched, as are the highest. A band of the
/// fold stands for several if it has fewer.
fn band_means(banding: &Banding, fitted: &Banding, rows: &Sample) -> Vec<Ratio> {
    let mut means = vec![Ratio::default(); banding.means.len()];
    for (row, outcome) in rows.iter() {
        let event = f64::from(row.class);
        let (observed, expected) =
            if rows.is_survival { (event, event - outcome) } else { (outcome, 1.0) };
        means[banding.band_of(row.score)].add(mass(row) * observed, mass(row) * expected);
    }
    work::scalar(4 * rows.rows.len());
    if banding.descends() != fitted.descends() {
        means.reverse();
    }
    let bands = fitted.means.len();
    (0..bands).map(|band| means[(2 * band + 1) * means.len() / (2 * bands)]).collect()
}
