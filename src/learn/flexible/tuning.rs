//! Chooses every penalty by the marginal likelihood of a linear model for contrasts of the classes.
//!
//! A coefficient's prior variance is a product: one factor for its group of features, and one for its
//! kind of feature and its contrast. MacKay's fixed-point updates find the two sets in turn.
//!
//! An update needs each ridge regression's coefficients and degrees of freedom, which cost a cube
//! of the features. With many features for the cases, one round alone pays that. The others solve
//! by conjugate gradients, and take each feature's information, given the rest, as unchanged.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::features::{Feature, Kind, SlotMoments};
use super::rows::TrainingRows;
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::{add_scaled, dot, short_add};
use crate::work;

pub const MOST_CONTRASTS: usize = 8;
const KINDS: [(Kind, f64); 3] = [(Kind::Line, 0.02), (Kind::Bend, 0.002), (Kind::Product, 0.001)];
/// How many coefficients' worth of belief holds each factor near the others of its set.
const GROUP_BELIEF: f64 = 1.0;
const CONTRAST_BELIEF: f64 = 2.0;
/// The linear model overstates the variances that suit the logit, by about this factor.
const OVERSTATEMENT: f64 = 2.0;
/// A system is wide if it has more features than this, and under `WIDE_CASES` cases for each.
const WIDE_FEATURES: usize = 320;
const WIDE_CASES: f64 = 50.0;
/// The round in which a wide system is factored. Earlier ones take the features as uncorrelated.
const FACTORED_ROUND: usize = 3;
/// Conjugate gradients stop after so many steps, or when this share of the squared residual is left.
const MOST_GRADIENTS: usize = 25;
const LEFT_BY_GRADIENTS: f64 = 1e-4;

/// Ever faster cosines over the ordered classes, made orthonormal under their shares.
pub fn contrasts(shares: &[f64]) -> Vec<Vec<f64>> {
    let count = shares.len();
    let inner = |a: &[f64], b: &[f64]| (0..count).map(|k| shares[k] * a[k] * b[k]).sum::<f64>();
    let mut contrasts = vec![vec![1.0; count]];
    for turns in 1..count.min(MOST_CONTRASTS + 1) {
        let wave = |rank: usize| (PI * turns as f64 * (rank as f64 + 0.5) / count as f64).cos();
        let mut contrast: Vec<f64> = (0..count).map(wave).collect();
        // The second sweep removes what rounding left of the first.
        for earlier in contrasts.iter().chain(&contrasts) {
            let shared = inner(&contrast, earlier);
            short_add(&mut contrast, -shared, earlier);
        }
        let length = inner(&contrast, &contrast).sqrt();
        contrasts.push(contrast.iter().map(|value| value / length).collect());
    }
    contrasts.split_off(1)
}

/// The normal equations of the centred features, for every contrast.
pub struct System<'a> {
    pub features: &'a [Feature],
    pub moments: &'a SlotMoments,
    pub sample: &'a TrainingRows,
    pub contrasts: &'a [Vec<f64>],
    pub slots: usize,
    pub means: Vec<f64>,
    pub gram: Vec<f64>,
    targets: Vec<Vec<f64>>,
    /// By contrast and feature, how much clusters inflate the variance of the coefficient.
    design_effects: Vec<Vec<f64>>,
}

/// The ridge regression of one contrast.
struct Ridge {
    variances: Vec<f64>,
    coefficients: Vec<f64>,
    /// How far the data and not the prior determine each coefficient, from 0 to 1.
    freedoms: Vec<f64>,
    /// The precision that the data give each coefficient while the others are free to move.
    information: Vec<f64>,
    noise: f64,
}

impl<'a> System<'a> {
    pub fn new(
        features: &'a [Feature],
        moments: &'a SlotMoments,
        sample: &'a TrainingRows,
        contrasts: &'a [Vec<f64>],
    ) -> Self {
        let slots = moments.slots;
        let total = moments.gram[0];
        let combined = |lines: &[f64], factors: &[f64]| {
            let mut sum = vec![0.0; slots];
            lines.chunks(slots).zip(factors).for_each(|(line, &by)| add_scaled(&mut sum, by, line));
            sum
        };
        let means: Vec<f64> =
            features.iter().map(|feature| feature.of(&moments.gram) / total).collect();
        let size = features.len();
        work::scalar(2 * size * size);
        let mut gram = vec![0.0; size * size];
        for (i, feature) in features.iter().enumerate() {
            let line = combined(&moments.gram[feature.start * slots..], &feature.values);
            for (j, other) in features[..=i].iter().enumerate() {
                gram[i * size + j] = other.of(&line) - total * means[i] * means[j];
                gram[j * size + i] = gram[i * size + j];
            }
        }
        let target = |contrast: &Vec<f64>| {
            let line = combined(&moments.by_class, contrast);
            features.iter().map(|feature| feature.of(&line)).collect()
        };
        let targets = contrasts.iter().map(target).collect();
        let design_effects = vec![vec![1.0; size]; contrasts.len()];
        let mut system = Self {
            features,
            moments,
            sample,
            contrasts,
            slots,
            means,
            gram,
            targets,
            design_effects,
        };
        if let Some((clusters, cases)) = &sample.clusters {
            system.allow_for(clusters, cases);
        }
        system
    }

    /// Sets the design effects by Moulton's factor: a feature that is alike within clusters says
    /// less about a contrast that is too.
    fn allow_for(&mut self, clusters: &[Vec<usize>], cases: &[f64]) {
        let sample = self.sample;
        let size = self.features.len();
        let products = self.features.iter().filter(|feature| feature.kind == Kind::Product).count();
        let mut sums = vec![0.0; self.slots];
        let mut row_products = vec![0.0; products];
        let mut squares = vec![0.0; size];
        let mut agreements = vec![0.0; self.contrasts.len()];
        let mut pairs = 0.0;
        for places in clusters {
            sums.fill(0.0);
            for &place in places {
                let part = sample.parts.partition_point(|(part, _)| part.end <= place);
                let (part, encoded) = &sample.parts[part];
                let mass = sample.masses[place];
                sums[0] += mass;
                for &(slot, share) in encoded.spans(place - part.start) {
                    sums[slot] += mass - mass * share;
                    sums[slot + 1] += mass * share;
                }
                encoded.products(place - part.start, &mut row_products);
                short_add(&mut sums[self.slots - products..], mass, &row_products);
            }
            for (j, feature) in self.features.iter().enumerate() {
                squares[j] += (feature.of(&sums) - sums[0] * self.means[j]).powi(2);
            }
            let between_cases = |value: &dyn Fn(usize) -> f64| {
                let term = |&place: &usize| sample.masses[place] * value(sample.ranks[place]);
                let alone = places.iter().map(|place| term(place).powi(2) / cases[*place]);
                places.iter().map(term).sum::<f64>().powi(2) - alone.sum::<f64>()
            };
            pairs += between_cases(&|_| 1.0);
            for (agreement, contrast) in agreements.iter_mut().zip(self.contrasts) {
                *agreement += between_cases(&|rank| contrast[rank]);
            }
        }
        for (effects, agreement) in self.design_effects.iter_mut().zip(agreements) {
            let correlation = (agreement / pairs.max(1e-9)).clamp(0.0, 1.0);
            for (j, effect) in effects.iter_mut().enumerate() {
                let alike = squares[j] / self.gram[j * (size + 1)].max(1e-9);
                *effect = 1.0 + correlation * (alike - 1.0).max(0.0);
            }
        }
    }

    /// Solves the normal equations with this `ridge` roughly, by preconditioned conjugate gradients.
    fn iterate(&self, ridge: &[f64], target: &[f64]) -> Vec<f64> {
        let size = ridge.len();
        let diagonal: Vec<f64> = (0..size).map(|f| self.gram[f * (size + 1)] + ridge[f]).collect();
        let mut solution = vec![0.0; size];
        let mut residual = target.to_vec();
        let mut direction = vec![0.0; size];
        let mut lengths = Vec::new();
        for _ in 0..MOST_GRADIENTS {
            let mut next: Vec<f64> = residual.iter().zip(&diagonal).map(|(r, d)| r / d).collect();
            let length = dot(&next, &residual);
            if length <= LEFT_BY_GRADIENTS * lengths.first().unwrap_or(&0.0) {
                break;
            }
            add_scaled(&mut next, lengths.last().map_or(0.0, |last| length / last), &direction);
            direction = next;
            lengths.push(length);
            let row = |f: usize| dot(&self.gram[f * size..][..size], &direction);
            let image: Vec<f64> = (0..size).map(|f| row(f) + ridge[f] * direction[f]).collect();
            let step = length / dot(&direction, &image);
            add_scaled(&mut solution, step, &direction);
            add_scaled(&mut residual, -step, &image);
        }
        solution
    }

    /// Fits one contrast, given the fit of the round before. Only if `is_factored` is it exact.
    fn ridge(
        &self,
        contrast: usize,
        variances: Vec<f64>,
        earlier: Option<&Ridge>,
        is_factored: bool,
    ) -> Ridge {
        let noise = earlier.map_or(1.0, |fit| fit.noise);
        let effects = self.design_effects[contrast].iter().zip(&variances);
        let ridge: Vec<f64> = effects.map(|(effect, variance)| noise * effect / variance).collect();
        let (coefficients, information): (_, Vec<f64>) = if is_factored {
            let factor = Cholesky::with_ridge(&self.gram, &ridge);
            let mut coefficients = self.targets[contrast].clone();
            factor.solve(&mut coefficients);
            let left = factor.inverse_diagonal().into_iter().zip(&ridge);
            (coefficients, left.map(|(inverse, ridge)| inverse.recip() - ridge).collect())
        } else {
            let alone = || self.gram.iter().step_by(ridge.len() + 1).copied().collect();
            let information = earlier.map_or_else(alone, |fit| fit.information.clone());
            (self.iterate(&ridge, &self.targets[contrast]), information)
        };
        let freedom = |(data, ridge): (&f64, &f64)| data.max(0.0) / (data.max(0.0) + ridge);
        let freedoms: Vec<f64> = information.iter().zip(&ridge).map(freedom).collect();
        let penalty: f64 = coefficients.iter().zip(&ridge).map(|(b, ridge)| b * b * ridge).sum();
        let residual = self.sample.size - dot(&coefficients, &self.targets[contrast]) - penalty;
        let df = (self.sample.size - freedoms.iter().sum::<f64>()).max(1.0);
        let noise = (residual / df).clamp(0.05, 2.0);
        Ridge { variances, coefficients, freedoms, information, noise }
    }

    fn tune(&self, rounds: usize, control: &Control) -> Result<Vec<Ridge>> {
        let features = self.features;
        let count = self.contrasts.len();
        let mut groups =
            vec![1.0; features.iter().map(|feature| feature.group + 1).max().unwrap_or(0)];
        let falling = |first: f64| (1..=count).map(|j| first / (j * j) as f64).collect();
        let mut scales: [Vec<f64>; 3] = KINDS.map(|(_, first)| falling(first));
        let mut centres = scales.clone();
        let mut fits: Vec<Ridge> = Vec::new();
        let is_wide =
            features.len() > WIDE_FEATURES && self.sample.size < WIDE_CASES * features.len() as f64;
        for round in 0..=rounds {
            let is_factored = !is_wide || round == FACTORED_ROUND;
            let solve = |j: usize| {
                let variance =
                    |f: &Feature| f.variance * groups[f.group] * scales[f.kind as usize][j];
                let variances = features.iter().map(variance).collect();
                control.check().map(|()| self.ridge(j, variances, fits.get(j), is_factored))
            };
            let each = (0..count).into_par_iter().with_min_len(1 + 60 / features.len().max(1));
            fits = each.map(solve).collect::<Result<_>>()?;
            // For each factor: the squared coefficients over their variances, and their freedom.
            let mut by_group = vec![(0.0, 0.0); groups.len()];
            let mut by_kind = KINDS.map(|_| vec![(0.0, 0.0); count]);
            for (j, fit) in fits.iter().enumerate() {
                for (f, feature) in features.iter().enumerate() {
                    for sums in
                        [&mut by_group[feature.group], &mut by_kind[feature.kind as usize][j]]
                    {
                        sums.0 += fit.coefficients[f].powi(2) / fit.variances[f];
                        sums.1 += fit.freedoms[f];
                    }
                }
            }
            if round % 2 == 1 {
                for (factor, (size, freedom)) in groups.iter_mut().zip(by_group) {
                    *factor = (*factor * size + GROUP_BELIEF) / (freedom + GROUP_BELIEF);
                }
                continue;
            }
            for ((scales, centres), sums) in scales.iter_mut().zip(&mut centres).zip(by_kind) {
                let mut ratios = 0.1;
                let mut freedoms = 0.1;
                for ((scale, centre), (size, freedom)) in scales.iter_mut().zip(&*centres).zip(sums)
                {
                    *scale =
                        (*scale * size + CONTRAST_BELIEF * centre) / (freedom + CONTRAST_BELIEF);
                    ratios += freedom * *scale / centre;
                    freedoms += freedom;
                }
                centres.iter_mut().for_each(|centre| *centre *= ratios / freedoms);
            }
        }
        Ok(fits)
    }

    /// How much of the contrasts each curve accounts for.
    pub fn strengths(&self, curves: usize, control: &Control) -> Result<Vec<f64>> {
        let mut strengths = vec![0.0; curves];
        let size = self.features.len();
        for Ridge { coefficients, .. } in self.tune(2, control)? {
            let mut start = 0;
            for run in self.features.chunk_by(|a, b| a.curve == b.curve) {
                let of_curve = start..start + run.len();
                for i in of_curve.clone() {
                    let line = &self.gram[i * size..][of_curve.clone()];
                    strengths[run[0].curve] +=
                        coefficients[i] * dot(line, &coefficients[of_curve.clone()]);
                }
                start = of_curve.end;
            }
        }
        Ok(strengths)
    }

    /// For each contrast and feature, the precision of its prior in the logit.
    pub fn penalties(&self, control: &Control) -> Result<Vec<Vec<f64>>> {
        // A logit's coefficients are about the linear model's over its noise.
        let of = |(fit, effects): (Ridge, &Vec<f64>)| {
            let factor = OVERSTATEMENT * fit.noise * fit.noise;
            fit.variances
                .iter()
                .zip(effects)
                .map(|(variance, effect)| factor * effect / variance)
                .collect()
        };
        Ok(self.tune(6, control)?.into_iter().zip(&self.design_effects).map(of).collect())
    }
}
