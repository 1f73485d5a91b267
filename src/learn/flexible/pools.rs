//! Chooses how far the effects of a predictor with many categories are shrunk toward their mean.
//!
//! Each category has an effect on each contrast, with a normal prior, so a small category is shrunk
//! more than a large one. The prior's variance is read from the fit without these effects: it is how
//! far the residuals of different cases in one category agree. No case is paired with itself, or with
//! another of its cluster, so neither a column of identifiers nor a heavy weight passes for an effect.

use std::collections::HashMap;

use super::logit::PoolPrior;
use super::rows::{LogitTable, Pool, TrainingRows};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::work;

/// Stands in for a variance of zero, which has no precision.
const LEAST_VARIANCE: f64 = 1e-6;
const MOST_VARIANCE: f64 = 25.0;
const ROUNDS: usize = 6;

/// The gradient and the curvature of the log-likelihood along one contrast, for some cases.
#[derive(Clone, Copy, Default)]
struct Evidence {
    residual: f64,
    information: f64,
}

impl Evidence {
    fn add(&mut self, other: Self) {
        self.residual += other.residual;
        self.information += other.information;
    }
}

/// The training rows by category, and within that by independent unit: a cluster, or else a row.
struct Grouping {
    slots: usize,
    unit_of_row: Vec<usize>,
    /// The slot of each unit's category, and how many independent and equal cases it stands for.
    units: Vec<(usize, f64)>,
}

impl Grouping {
    fn new(pool: &Pool, x: Matrix, sample: &TrainingRows, cases: &[u64]) -> Self {
        let slot = |row: usize| pool.slot(x.at(row, pool.column));
        let mut unit_of_row: Vec<usize> = (0..sample.rows.len()).collect();
        let mut units = Vec::new();
        if let Some((clusters, _)) = &sample.clusters {
            for places in clusters {
                let mut unit_of_slot = HashMap::new();
                for &place in places {
                    let slot = slot(sample.rows[place]);
                    unit_of_row[place] = *unit_of_slot.entry(slot).or_insert_with(|| {
                        units.push((slot, 1.0));
                        units.len() - 1
                    });
                }
            }
        } else {
            units.extend(sample.rows.iter().map(|&row| (slot(row), cases[row] as f64)));
        }
        Self { slots: pool.slots(), unit_of_row, units }
    }

    /// The variance of the effects, and the evidence of each category.
    fn variance(&self, rows: &[Evidence]) -> (f64, Vec<Evidence>) {
        let mut by_unit = vec![Evidence::default(); self.units.len()];
        self.unit_of_row.iter().zip(rows).for_each(|(&unit, &row)| by_unit[unit].add(row));
        let mut totals = vec![Evidence::default(); self.slots];
        let mut squares = totals.clone();
        for (&(slot, cases), &unit) in self.units.iter().zip(&by_unit) {
            totals[slot].add(unit);
            squares[slot].residual += unit.residual.powi(2) / cases;
            squares[slot].information += unit.information.powi(2) / cases;
        }
        work::scalar(2 * rows.len() + 2 * ROUNDS * self.slots);
        let mut variance = 0.0;
        for _ in 0..ROUNDS {
            let mut agreement = 0.0;
            // One pair's worth of belief in no effect keeps the ratio defined.
            let mut pairs = 1.0;
            for (total, square) in totals.iter().zip(&squares) {
                // These are the weights of maximum likelihood, under which no category dominates.
                let weight = (1.0 + variance * total.information).powi(-2);
                agreement += weight * (total.residual.powi(2) - square.residual);
                pairs += weight * (total.information.powi(2) - square.information);
            }
            variance = (agreement / pairs).clamp(LEAST_VARIANCE, MOST_VARIANCE);
        }
        (variance, totals)
    }
}

/// For each training row, its evidence along a contrast under the fitted logits.
fn evidence(sample: &TrainingRows, table: &LogitTable, contrast: &[f64]) -> Vec<Evidence> {
    let mut rows = Vec::with_capacity(sample.rows.len());
    for (part, encoded) in &sample.parts {
        encoded.for_each_chance(table, |row, odds| {
            let moment = |power: i32| -> f64 {
                odds.iter().zip(contrast).map(|(odds, value)| odds * value.powi(power)).sum()
            };
            let total = moment(0);
            let mean = moment(1) / total;
            let mass = sample.masses[part.start + row];
            rows.push(Evidence {
                residual: mass * (contrast[sample.ranks[part.start + row]] - mean),
                information: mass * (moment(2) / total - mean * mean).max(0.0),
            });
        });
    }
    rows
}

/// For each contrast, the prior of the slots of all the pools. `table` is the fit without them.
pub fn priors(
    pools: &[Pool],
    x: Matrix,
    sample: &TrainingRows,
    cases: &[u64],
    table: &LogitTable,
    contrasts: &[Vec<f64>],
    control: &Control,
) -> Result<Vec<PoolPrior>> {
    let groupings: Vec<_> =
        pools.iter().map(|pool| Grouping::new(pool, x, sample, cases)).collect();
    let mut coarsest_first: Vec<usize> = (0..pools.len()).collect();
    coarsest_first.sort_by_key(|&pool| pools[pool].levels);
    let prior = |contrast: &Vec<f64>| {
        let mut rows = evidence(sample, table, contrast);
        let mut by_pool = vec![(0.0, Vec::new()); pools.len()];
        for &pool in &coarsest_first {
            control.check()?;
            let grouping = &groupings[pool];
            let (variance, totals) = grouping.variance(&rows);
            // What a county explains must not be counted again for its postcodes.
            for (row, &unit) in rows.iter_mut().zip(&grouping.unit_of_row) {
                let total = totals[grouping.units[unit].0];
                let effect = total.residual / (total.information + 1.0 / variance);
                row.residual -= row.information * effect;
            }
            by_pool[pool] = (variance, totals);
        }
        // Effects that the first fit left out flatten its logits, by about the share unexplained.
        let information = rows.iter().map(|row| row.information).sum::<f64>() / sample.size;
        let explained = information * by_pool.iter().map(|pool| pool.0).sum::<f64>();
        let unexplained = (1.0 - explained).max(0.1);
        let mut prior = PoolPrior::default();
        for (variance, totals) in by_pool {
            prior.penalties.extend(totals.iter().map(|_| unexplained / variance));
            prior.information.extend(totals.iter().map(|total| total.information));
        }
        Ok(prior)
    };
    contrasts.iter().map(prior).collect()
}
