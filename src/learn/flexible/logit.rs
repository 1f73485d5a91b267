//! Fits the penalised multinomial logit by L-BFGS.
//!
//! Where all coefficients are zero, the Hessian is the Gram matrix for each contrast alone. Starting
//! from its inverse, a few passes over the rows suffice.

use super::rows::LogitTable;
use super::tuning::System;
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::{add_scaled, dot, short_add, short_dot};
use crate::parallel::Jobs;

const MOST_STEPS: usize = 30;
/// It stops when a step promises less log-likelihood than this for a case.
const TOLERANCE: f64 = 2e-5;

/// For one contrast and each slot of the pools, the precision of its prior and of its rows.
#[derive(Clone, Default)]
pub struct PoolPrior {
    pub penalties: Vec<f64>,
    pub information: Vec<f64>,
}

/// The loss of the penalised multinomial logit. Its unknowns are, for each contrast, an intercept,
/// a coefficient for each feature, and then an effect for each slot of the pools.
pub struct PenalisedLogit<'a> {
    system: &'a System<'a>,
    penalties: &'a [Vec<f64>],
    pools: &'a [PoolPrior],
    /// The unknowns of a contrast before those of the pools, and with them.
    dense: usize,
    length: usize,
    slots: usize,
}

impl<'a> PenalisedLogit<'a> {
    pub fn new(system: &'a System, penalties: &'a [Vec<f64>], pools: &'a [PoolPrior]) -> Self {
        let dense = 1 + system.features.len();
        let pooled = pools[0].penalties.len();
        Self {
            system,
            penalties,
            pools,
            dense,
            length: dense + pooled,
            slots: system.slots + pooled,
        }
    }

    /// The unknowns that are zero but for those of a fit without pools, if there was one.
    pub fn start(&self, without_pools: &[f64]) -> Vec<f64> {
        let mut at = vec![0.0; self.length * self.penalties.len()];
        for (unknowns, known) in at.chunks_mut(self.length).zip(without_pools.chunks(self.dense)) {
            unknowns[..self.dense].copy_from_slice(known);
        }
        at
    }

    /// Row-major, with a row for each slot and a column for each class.
    pub fn logits(&self, at: &[f64]) -> Vec<f64> {
        let System { features, contrasts, means, sample, .. } = self.system;
        let slots = self.slots;
        let classes = sample.shares.len();
        let mut logits = vec![0.0; slots * classes];
        logits.iter_mut().zip(&sample.shares).for_each(|(logit, share)| *logit = share.ln());
        for (unknowns, contrast) in at.chunks(self.length).zip(*contrasts) {
            let mut by_slot = vec![0.0; self.system.slots];
            by_slot.extend(&unknowns[self.dense..]);
            by_slot[0] = unknowns[0] - dot(&unknowns[1..self.dense], means);
            for (feature, &coefficient) in features.iter().zip(&unknowns[1..]) {
                short_add(&mut by_slot[feature.start..], coefficient, &feature.values);
            }
            for (line, amount) in logits.chunks_exact_mut(classes).zip(by_slot) {
                short_add(line, amount, contrast);
            }
        }
        logits
    }

    /// Returns minus the log-likelihood, and its row-major gradient by slot and class.
    fn over_rows(&self, at: &[f64], control: &Control) -> Result<(f64, Vec<f64>)> {
        let sample = self.system.sample;
        let classes = sample.shares.len();
        let table = LogitTable::new(&self.logits(at), classes);
        let parts = sample.parts.iter().try_par_map(|(part, encoded)| {
            let ranks = &sample.ranks[part.clone()];
            let masses = &sample.masses[part.clone()];
            control.check().map(|()| encoded.loss(&table, ranks, masses))
        });
        let mut loss = 0.0;
        let mut sums = vec![0.0; self.slots * classes];
        for (part_loss, part) in parts? {
            loss += part_loss;
            add_scaled(&mut sums, 1.0, &part);
        }
        Ok((loss, sums))
    }

    /// Returns what `over_rows` would where all unknowns are zero and there are no pools. Every row
    /// then has the classes' shares as its chances, so the moments suffice.
    fn at_origin(&self) -> (f64, Vec<f64>) {
        let System { moments, sample, .. } = self.system;
        let classes = sample.shares.len();
        let mut loss = 0.0;
        let mut sums = vec![0.0; self.slots * classes];
        for (class, observed) in moments.by_class.chunks_exact(self.slots).enumerate() {
            let share = sample.shares[class];
            loss -= observed[0] * share.ln();
            for slot in 0..self.slots {
                sums[slot * classes + class] = moments.gram[slot] * share - observed[slot];
            }
        }
        (loss, sums)
    }

    fn loss(&self, at: &[f64], control: &Control) -> Result<(f64, Vec<f64>)> {
        let System { features, contrasts, means, sample, .. } = self.system;
        let classes = sample.shares.len();
        let is_origin = self.length == self.dense && at.iter().all(|&unknown| unknown == 0.0);
        let (mut loss, sums) =
            if is_origin { self.at_origin() } else { self.over_rows(at, control)? };
        let mut gradient = Vec::with_capacity(at.len());
        for (((unknowns, contrast), penalties), pools) in
            at.chunks(self.length).zip(*contrasts).zip(self.penalties).zip(self.pools)
        {
            let lines = sums.chunks_exact(classes);
            let by_slot: Vec<f64> = lines.map(|line| short_dot(line, contrast)).collect();
            gradient.push(by_slot[0]);
            for (f, feature) in features.iter().enumerate() {
                let pull = penalties[f] * unknowns[1 + f];
                gradient.push(feature.of(&by_slot) - means[f] * by_slot[0] + pull);
                loss += 0.5 * pull * unknowns[1 + f];
            }
            let effects = unknowns[self.dense..].iter().zip(&pools.penalties);
            for ((effect, penalty), slope) in effects.zip(&by_slot[self.system.slots..]) {
                gradient.push(slope + penalty * effect);
                loss += 0.5 * penalty * effect * effect;
            }
        }
        Ok((loss, gradient))
    }
}

/// The unknowns with the least loss, searched for from `at`.
pub fn fit(problem: &PenalisedLogit, mut at: Vec<f64>, control: &Control) -> Result<Vec<f64>> {
    let PenalisedLogit { system, penalties, pools, dense, .. } = *problem;
    let factor =
        |ridge: &Vec<f64>| control.check().map(|()| Cholesky::with_ridge(&system.gram, ridge));
    let factors = penalties.iter().map(factor).collect::<Result<Vec<_>>>()?;
    let precondition = |values: &[f64]| {
        let mut solved = values.to_vec();
        for ((unknowns, factor), pools) in
            solved.chunks_mut(problem.length).zip(&factors).zip(pools)
        {
            unknowns[0] /= system.sample.size;
            factor.solve(&mut unknowns[1..dense]);
            for (slot, effect) in unknowns[dense..].iter_mut().enumerate() {
                *effect /= pools.information[slot] + pools.penalties[slot];
            }
        }
        solved
    };
    let (mut loss, mut gradient) = problem.loss(&at, control)?;
    // Each past step, the change in the gradient over it, and the product of the two.
    let mut history: Vec<(Vec<f64>, Vec<f64>, f64)> = Vec::new();
    for taken in 0..MOST_STEPS {
        let mut rest = gradient.clone();
        let mut amounts = Vec::new();
        for (step, change, curvature) in history.iter().rev() {
            amounts.push(dot(step, &rest) / curvature);
            add_scaled(&mut rest, -amounts[amounts.len() - 1], change);
        }
        let mut uphill = precondition(&rest);
        if let Some((_, change, curvature)) = history.last() {
            let scale = curvature / dot(change, &precondition(change));
            uphill.iter_mut().for_each(|value| *value *= scale);
        }
        for ((step, change, curvature), amount) in history.iter().zip(amounts.iter().rev()) {
            let back = dot(change, &uphill) / curvature;
            add_scaled(&mut uphill, amount - back, step);
        }
        let promise = dot(&uphill, &gradient);
        // Without a first step, a faint signal in many rows would give them all one score.
        if taken > 0 && promise < TOLERANCE * system.sample.size {
            break;
        }
        for length in (0..30).map(|halvings| 0.5_f64.powi(halvings)) {
            let step: Vec<f64> = uphill.iter().map(|value| -length * value).collect();
            let moved: Vec<f64> = at.iter().zip(&step).map(|(a, b)| a + b).collect();
            let (next, slope) = problem.loss(&moved, control)?;
            if next <= loss - 1e-4 * length * promise {
                let change: Vec<f64> = slope.iter().zip(&gradient).map(|(a, b)| a - b).collect();
                let curvature = dot(&step, &change);
                history.extend((curvature > 0.0).then_some((step, change, curvature)));
                at = moved;
                loss = next;
                gradient = slope;
                break;
            }
        }
    }
    Ok(at)
}
