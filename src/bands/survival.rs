//! Times to an event: log-rank scores, Kaplan-Meier curves and Cox's hazard ratios.

use super::sample::mass;
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::short_dot;
use crate::search::Row;
use crate::search::rows::rank;
use crate::variance::{Entries, Mean, group_means};
use crate::work;

/// The most steps in which Efron's approximation takes the events at one time out of the risk set.
const MOST_TIED_STEPS: f64 = 1000.0;
/// The log hazard ratio beyond which an estimate is taken to be running off to infinity.
const DIVERGENT: f64 = 15.0;

/// Returns the positions of the `times` from the latest to the earliest, with ties in their order.
fn latest_first(times: &[f64]) -> Vec<usize> {
    let mut keys: Vec<(u64, usize)> = times.iter().map(|time| !rank(time + 0.0)).zip(0..).collect();
    keys.sort_unstable();
    work::sort(keys.len());
    keys.into_iter().map(|key| key.1).collect()
}

/// Returns each row's log-rank score: 1 for an event (its class), less the cumulative hazard up to
/// its time.
///
/// As in Hothorn and Lausen (2003), the cases at risk are those with later times and one of the
/// tied ones. That would blow up a hazard where most of the remaining cases are tied, as at the end
/// of a study in whole years, so at least half of the true risk set always counts.
pub fn log_rank_scores(rows: &[Row], times: &[f64]) -> Vec<f64> {
    let order = latest_first(times);
    let ties = || order.chunk_by(|&a, &b| times[a] == times[b]);
    let mut later = 0.0;
    let mut hazards = Vec::new();
    for tied in ties() {
        let sum = |of: fn(&Row) -> f64| tied.iter().map(|&at| of(&rows[at])).sum::<f64>();
        let weight = sum(mass);
        let at_risk =
            f64::max(later + weight / sum(|row| row.cases as f64), (later + weight) / 2.0);
        hazards.push(sum(|row| mass(row) * f64::from(row.class)) / at_risk);
        later += weight;
    }
    let mut scores = vec![0.0; rows.len()];
    let mut cumulative = 0.0;
    for (tied, hazard) in ties().rev().zip(hazards.into_iter().rev()) {
        cumulative += hazard;
        tied.iter().for_each(|&at| scores[at] = f64::from(rows[at].class) - cumulative);
    }
    scores
}

/// Rows with a time, an event and a band. In `design`, the values are 1 for an event and 0 for a
/// censored time, and the groups are the bands.
pub struct Followed<'a> {
    times: &'a [f64],
    design: Entries<'a>,
    bands: usize,
    /// The rows from the latest time to the earliest.
    order: Vec<usize>,
}

/// One band's Kaplan-Meier curve at a time at which one of its cases ends.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub time: f64,
    pub survival: f64,
    /// The cases whose time is this or later.
    pub at_risk: f64,
    /// The variance of the logarithm of `survival`.
    variance: f64,
}

/// What is known about survival in one band. Each figure is an estimate and its 95% limits, with
/// NaN where one is undefined.
pub struct BandSurvival {
    pub curve: Vec<Step>,
    pub median: [f64; 3],
    /// The hazard relative to that of the first band that has an event.
    pub hazard_ratio: [f64; 3],
}

/// A Cox model in which each band has a hazard of its own.
struct Cox {
    /// Each band's hazard relative to the `reference` band. It is 0 for a band without events.
    ratios: Vec<f64>,
    reference: usize,
    information: Cholesky,
}

impl<'a> Followed<'a> {
    pub fn new(times: &'a [f64], design: Entries<'a>, bands: usize) -> Self {
        Self { times, design, bands, order: latest_first(times) }
    }

    fn ties(&self) -> impl DoubleEndedIterator<Item = &[usize]> {
        self.order.chunk_by(|&a, &b| self.times[a] == self.times[b])
    }

    fn band(&self, row: usize) -> usize {
        self.design.groups[row] as usize
    }

    fn weight(&self, row: usize) -> f64 {
        self.design.weights.map_or(1.0, |weights| weights[row])
    }

    fn mass(&self, row: usize) -> f64 {
        self.design.cases[row] * self.weight(row)
    }

    /// Describes each band. `corrections` are added to the bands' ratios of observed to expected
    /// events, and each band's hazard is scaled to match. The intervals of the medians and of the
    /// hazard ratios grow by their `widening`.
    pub fn describe(
        &self,
        corrections: &[f64],
        (median_widening, ratio_widening): (f64, f64),
        control: &Control,
    ) -> Result<Vec<BandSurvival>> {
        let events = self.design.values;
        let row = |at: usize| Row {
            score: 0.0,
            weight: self.weight(at),
            cases: self.design.cases[at] as u64,
            class: events[at] as u16,
            sample: 0,
            index: 0,
        };
        let scores = log_rank_scores(&(0..events.len()).map(row).collect::<Vec<_>>(), self.times);
        let by_design = group_means(Entries { values: &scores, ..self.design }, self.bands);
        let independent = Entries {
            values: &scores,
            units: None,
            strata: None,
            is_clustered: false,
            stratum_sizes: None,
            ..self.design
        };
        let if_independent = group_means(independent, self.bands);
        let rates = group_means(self.design, self.bands);
        let factor = |band: usize| {
            let ratio = rates[band].estimate / (rates[band].estimate - by_design[band].estimate);
            // A correction never takes away more than nine tenths of the hazard.
            let factor = (1.0 + corrections[band] / ratio).clamp(0.1, f64::INFINITY);
            if ratio > 0.0 { factor } else { 1.0 }
        };

        let cox = self.cox(control)?;
        let describe = |(band, mut curve): (usize, Vec<Step>)| {
            let effect = by_design[band].variance / if_independent[band].variance;
            let critical = by_design[band].critical;
            let spread =
                median_widening * critical * if effect.is_finite() { effect.sqrt() } else { 1.0 };
            let median = [0.0, 1.0, -1.0].map(|side| median(&curve, factor(band), side * spread));
            curve.iter_mut().for_each(|step| step.survival = step.survival.powf(factor(band)));
            let hazard_ratio =
                cox.as_ref().filter(|_| !curve.is_empty()).map_or([f64::NAN; 3], |cox| {
                    let estimate = cox.ratios[band] * factor(band) / factor(cox.reference);
                    let critical = ratio_widening * critical.max(by_design[cox.reference].critical);
                    let margin = critical * self.log_ratio_error(cox, band);
                    [estimate, estimate * (-margin).exp(), estimate * margin.exp()]
                });
            BandSurvival { curve, median, hazard_ratio }
        };
        Ok(self.curves(self.unseen_weight()).into_iter().enumerate().map(describe).collect())
    }

    /// Returns half of what a censored case weighs more than an event on average, or 0 if it does
    /// not weigh more.
    fn unseen_weight(&self) -> f64 {
        let mut sums = [[0.0; 2]; 2];
        for (row, &event) in self.design.values.iter().enumerate() {
            let [weight, cases] = &mut sums[event as usize];
            *weight += self.mass(row);
            *cases += self.design.cases[row];
        }
        let [censored, ended] = sums.map(|[weight, cases]| weight / cases);
        (censored - ended).max(0.0) / 2.0
    }

    /// Returns each band's curve. Its variance allows for one more case at risk, of `unseen_weight`.
    /// In a case-cohort sample, a curve plunges once its few heavy cases have run out, and nothing
    /// in the cases that are left shows how uncertain that is.
    fn curves(&self, unseen_weight: f64) -> Vec<Vec<Step>> {
        // For each band and time: the weight at risk and its sum of squares, the same two for the
        // events, and the cases at risk.
        let mut tables = vec![Vec::<(f64, [f64; 5])>::new(); self.bands];
        for &row in &self.order {
            let table = &mut tables[self.band(row)];
            let (time, [weight, squares, _, _, cases]) =
                table.last().copied().unwrap_or((f64::NAN, [0.0; 5]));
            if time != self.times[row] {
                table.push((self.times[row], [weight, squares, 0.0, 0.0, cases]));
            }
            let mass = self.mass(row);
            let square = mass * self.weight(row);
            let event = self.design.values[row];
            let added = [mass, square, mass * event, square * event, self.design.cases[row]];
            let sums = &mut table.last_mut().expect("it has this time").1;
            sums.iter_mut().zip(added).for_each(|(sum, added)| *sum += added);
        }
        // The variance adds up each case's squared influence over its whole follow-up, since a weight
        // may depend on whether the event came. Equal weights make that Greenwood's formula.
        let curve = |table: Vec<(f64, [f64; 5])>| {
            let mut survival = 1.0;
            // The influence per unit of weight of a case that is still at risk, and the variance from
            // the cases that have ended.
            let mut influence = 0.0;
            let mut of_ended = 0.0;
            let step = |at: usize| {
                let (time, [weight, squares, events, event_squares, at_risk]) = table[at];
                let later_squares = at.checked_sub(1).map_or(0.0, |later| table[later].1[1]);
                let left = (weight - events).max(0.0);
                survival *= 1.0 - (events / weight).min(1.0);
                influence += events / (weight * left);
                let censored_squares = (squares - later_squares - event_squares).max(0.0);
                of_ended += event_squares * (influence - 1.0 / left).powi(2);
                of_ended += censored_squares * influence * influence;
                let variance =
                    of_ended + (later_squares + unseen_weight.powi(2)) * influence * influence;
                Step { time, survival, at_risk, variance }
            };
            (0..table.len()).rev().map(step).collect()
        };
        tables.into_iter().map(curve).collect()
    }

    /// Calls `visit` for each distinct time, from the latest, with each band's weight at
    /// risk and weight of events, and the number of events.
    fn for_each_time(&self, mut visit: impl FnMut(&[f64], &[f64], f64)) {
        let mut at_risk = vec![0.0; self.bands];
        let mut events = vec![0.0; self.bands];
        for tied in self.ties() {
            events.fill(0.0);
            let mut count = 0.0;
            for &row in tied {
                at_risk[self.band(row)] += self.mass(row);
                events[self.band(row)] += self.mass(row) * self.design.values[row];
                count += self.design.cases[row] * self.design.values[row];
            }
            visit(&at_risk, &events, count);
        }
    }

    /// Fits Cox's model by Newton's method, with Efron's approximation for ties. It is `None` if
    /// there are no events, or the likelihood has no maximum.
    fn cox(&self, control: &Control) -> Result<Option<Cox>> {
        let size = self.bands;
        let mut ratios = vec![0.0; size];
        let with_event = (0..self.times.len()).filter(|&row| self.design.values[row] > 0.0);
        with_event.for_each(|row| ratios[self.band(row)] = 1.0);
        let Some(reference) = ratios.iter().position(|&ratio| ratio > 0.0) else { return Ok(None) };
        let mut shares = vec![0.0; size];
        for _ in 0..50 {
            control.check()?;
            let mut gradient = vec![0.0; size];
            let mut information = vec![0.0; size * size];
            self.for_each_time(|at_risk, events, count| {
                let steps = count.min(MOST_TIED_STEPS);
                let each = events.iter().sum::<f64>() / steps;
                for step in 0..steps as usize {
                    let gone = (step as f64 + 0.5) / steps - 0.5 / count;
                    (0..size).for_each(|band| {
                        shares[band] = ratios[band] * (at_risk[band] - gone * events[band])
                    });
                    let total: f64 = shares.iter().sum();
                    shares.iter_mut().for_each(|share| *share /= total);
                    for (band, &share) in shares.iter().enumerate() {
                        gradient[band] += events[band] / steps - each * share;
                        information[band * size + band] += each * share;
                        (0..=band).for_each(|other| {
                            information[band * size + other] -= each * share * shares[other]
                        });
                    }
                }
            });
            let diagonal: Vec<f64> = information.iter().copied().step_by(size + 1).collect();
            let floor = |band: usize| {
                if band == reference { f64::INFINITY } else { 1e-12 * diagonal[band] }
            };
            let information = Cholesky::new(information, size, floor);
            information.solve(&mut gradient);
            let longest = gradient.iter().fold(0.0, |most: f64, step| most.max(step.abs()));
            for (ratio, step) in ratios.iter_mut().zip(gradient) {
                *ratio *= (step / longest.max(1.0)).exp();
            }
            if ratios.iter().any(|&ratio| ratio > 0.0 && ratio.ln().abs() > DIVERGENT) {
                break;
            }
            if longest < 1e-9 {
                return Ok(Some(Cox { ratios, reference, information }));
            }
        }
        Ok(None)
    }

    /// Returns the standard error of a band's log hazard ratio, or NaN if it has none. Under weights
    /// or clusters it is the design-based error of the rows' score residuals.
    fn log_ratio_error(&self, cox: &Cox, band: usize) -> f64 {
        if !cox.information.keeps(band) {
            return f64::NAN;
        }
        let mut inverse = vec![0.0; self.bands];
        inverse[band] = 1.0;
        cox.information.solve(&mut inverse);
        if self.design.weights.is_none() && !self.design.is_clustered {
            return inverse[band].sqrt();
        }
        // For each time, the baseline hazard and the mean of `inverse` over the risk set.
        let mut baseline = Vec::new();
        let weighted: Vec<f64> = inverse.iter().zip(&cox.ratios).map(|(a, b)| a * b).collect();
        self.for_each_time(|at_risk, events, count| {
            let total = short_dot(at_risk, &cox.ratios);
            baseline.push(match count > 0.0 {
                true => (events.iter().sum::<f64>() / total, short_dot(at_risk, &weighted) / total),
                false => (0.0, 0.0),
            });
        });
        let mut influences = vec![0.0; self.times.len()];
        let mut hazard = 0.0;
        let mut hazard_times_mean = 0.0;
        for (tied, (increment, mean)) in self.ties().rev().zip(baseline.into_iter().rev()) {
            hazard += increment;
            hazard_times_mean += increment * mean;
            for &row in tied {
                let entry = inverse[self.band(row)];
                let expected = cox.ratios[self.band(row)] * (entry * hazard - hazard_times_mean);
                influences[row] = self.design.values[row] * (entry - mean) - expected;
            }
        }
        let groups = vec![0; influences.len()];
        let entries = Entries { values: &influences, groups: &groups, ..self.design };
        let Mean { variance, .. } = group_means(entries, 1)[0];
        variance.sqrt() * (0..influences.len()).map(|row| self.mass(row)).sum::<f64>()
    }
}

/// Returns the time at which a curve falls to a half, or NaN if it never does. Its cumulative hazard
/// is first multiplied by `factor`, and moved by so many standard `errors` on the log scale, which
/// gives the limits of Brookmeyer and Crowley.
fn median(curve: &[Step], factor: f64, errors: f64) -> f64 {
    let excess = |step: &Step| {
        let hazard = -step.survival.ln();
        let shift = if errors == 0.0 || (errors > 0.0 && step.survival == 0.0) {
            0.0
        } else {
            errors * step.variance.sqrt() / hazard
        };
        factor * hazard * shift.exp() - std::f64::consts::LN_2
    };
    let time_beyond =
        |least: f64| curve.iter().find(|step| excess(step) > least).map(|step| step.time);
    // A curve that rests at a half exactly has its median in the middle of that stretch.
    time_beyond(-1e-9).map_or(f64::NAN, |first| first.midpoint(time_beyond(1e-9).unwrap_or(first)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variance_of_a_curve_is_that_of_its_derivatives_in_the_weights() {
        let times: Vec<f64> = (0..40).map(|row| f64::from(row * row % 13)).chain([20.0]).collect();
        let events: Vec<f64> = (0..41).map(|row| f64::from(row % 3 != 1)).collect();
        let weights: Vec<f64> =
            (0..41).map(|row| (1.0 + (row % 4) as f64) * (8.0 - 7.0 * events[row])).collect();
        let curve = |weights: &[f64]| {
            let design = Entries {
                values: &events,
                groups: &[0; 41],
                cases: &[1.0; 41],
                weights: Some(weights),
                units: None,
                strata: None,
                is_clustered: false,
                stratum_sizes: None,
            };
            Followed::new(&times, design, 1).curves(0.0).remove(0)
        };
        let steps = curve(&weights);
        let mut variances = vec![0.0; steps.len()];
        for row in 0..41 {
            let mut nudged = weights.clone();
            nudged[row] *= 1.0 + 1e-7;
            for ((variance, step), moved) in variances.iter_mut().zip(&steps).zip(curve(&nudged)) {
                *variance += ((moved.survival / step.survival).ln() / 1e-7).powi(2);
            }
        }
        for (step, variance) in steps.iter().zip(variances) {
            assert!((step.variance / variance - 1.0).abs() < 1e-5);
        }
    }
}
