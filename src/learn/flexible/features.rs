//! The knots, the features that are built on them, and the sums of squares and products of the slots.

use std::f64::consts::PI;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::rows::{
    Axis, Curve, CurveBasis, EightLanes, Encoded, Parts, TrainingRows, add_lanes, load,
};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::{Matrix, add_scaled, short_dot};
use crate::parallel::Jobs;
use crate::work;

pub const MOST_AXES: usize = 10;

/// How many bends a curve gets. Tuning is cubic in the features, so many curves share a budget.
///
/// Large samples get finer curves. That matters where those of correlated predictors nearly cancel,
/// so a lone curve does without.
pub fn bends(curves: usize, cases: u64) -> usize {
    let finest = if curves > 1 { (cases / 1000).clamp(8, 40) as usize } else { 8 };
    match 320 / curves.max(1) {
        0 | 1 => 0,
        share => share.min(finest),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Line,
    Bend,
    Product,
}

/// A combination of consecutive slots.
pub struct Feature {
    pub start: usize,
    pub values: Vec<f64>,
    pub kind: Kind,
    pub curve: usize,
    /// The features of a group are shrunk together.
    pub group: usize,
    /// Its prior variance, relative to others of its kind.
    pub variance: f64,
    /// For a line, the mean and scale of its column.
    axis: Option<Axis>,
}

impl Feature {
    #[inline]
    pub fn of(&self, slots: &[f64]) -> f64 {
        match self.values[..] {
            [value] => value * slots[self.start],
            _ => short_dot(&self.values, &slots[self.start..][..self.values.len()]),
        }
    }
}

/// A curve for each of the columns that varies, and the share of the cases below each of its knots.
pub fn place_knots(
    x: Matrix,
    columns: &[usize],
    rows: &[usize],
    cases: &[u64],
    control: &Control,
) -> Result<(CurveBasis, Vec<Vec<f64>>)> {
    let has_three_values = |&column: &usize| {
        let mut values = rows.iter().map(|&row| x.at(row, column));
        let first = values.next();
        let second = values.find(|&value| Some(value) != first);
        values.any(|value| Some(value) != first && Some(value) != second)
    };
    let total = rows.iter().map(|&row| cases[row]).sum();
    let most = 2 * bends(columns.iter().copied().filter(has_three_values).count(), total).max(1);
    let columns = columns.par_iter().copied().with_min_len(1 + 20_000 / rows.len());
    let placed = columns.map(|column| {
        let values = rows.iter().map(|&row| (x.at(row, column), cases[row]));
        control.check().map(|()| (column, knots(values, most)))
    });
    let mut basis = CurveBasis::default();
    let mut all_ranks = Vec::new();
    for (column, (knots, ranks)) in placed.collect::<Result<Vec<_>>>()? {
        if knots.len() > 1 && (knots[knots.len() - 1] - knots[0]).is_finite() {
            basis.curves.push(Curve { column, knots });
            all_ranks.push(ranks);
        }
    }
    Ok((basis, all_ranks))
}

/// Every value if there are few, or else evenly spaced quantiles from the least to the greatest.
fn knots(values: impl Iterator<Item = (f64, u64)>, most: usize) -> (Vec<f64>, Vec<f64>) {
    // Flipping the other bits of a negative number makes whole numbers sort as the values do.
    let flip = |bits: i64| bits ^ (((bits >> 63) as u64) >> 1) as i64;
    let keyed = values.map(|(value, cases)| (flip((value + 0.0).to_bits() as i64), cases));
    let mut sorted: Vec<(i64, u64)> = keyed.collect();
    work::sort(sorted.len());
    sorted.sort_unstable_by_key(|pair| pair.0);
    let runs = || sorted.chunk_by(|a, b| a.0 == b.0);
    let total = sorted.iter().map(|pair| pair.1).sum::<u64>();
    let are_few = runs().nth(most).is_none();
    let mut below = 0;
    let mut passed = 0;
    let mut knots_and_ranks = (Vec::new(), Vec::new());
    for run in runs() {
        let tied_cases = run.iter().map(|pair| pair.1).sum::<u64>();
        let scaled_cases = (below + tied_cases) * (most as u64 - 1);
        if are_few || scaled_cases >= passed * total {
            knots_and_ranks.0.push(f64::from_bits(flip(run[0].0) as u64));
            knots_and_ranks.1.push((below as f64 + 0.5 * tied_cases as f64) / total as f64);
            passed = scaled_cases / total + 1;
        }
        below += tied_cases;
    }
    knots_and_ranks
}

/// The sums and products of the slots over the training rows, weighted by mass.
pub struct SlotMoments {
    pub slots: usize,
    /// Row-major products of the slots. Row 0, the intercept's, holds their sums.
    pub gram: Vec<f64>,
    /// The sums within each class, with a row for each.
    pub by_class: Vec<f64>,
}

/// Adds up what `visit` writes for each row, in an order that the number of threads does not change.
fn summed(
    parts: &Parts,
    length: usize,
    control: &Control,
    visit: impl Fn(&Encoded, std::ops::Range<usize>, usize, &mut [EightLanes]) + Sync,
) -> Result<Vec<f64>> {
    /// A row of a thousand columns takes milliseconds, and Ctrl-C is heard between runs.
    const RUN: usize = 32;
    let parts = parts.iter().try_par_map(|(part, encoded)| {
        let mut sums = vec![[0.0; 8]; length.div_ceil(8)];
        for first in (0..part.len()).step_by(RUN) {
            control.check()?;
            visit(encoded, first..part.len().min(first + RUN), part.start, &mut sums);
        }
        Ok(sums.into_flattened())
    });
    let mut parts = parts?.into_iter();
    let mut total = parts.next().expect("there is always a part");
    parts.for_each(|part| add_scaled(&mut total, 1.0, &part));
    total.truncate(length);
    Ok(total)
}

/// Returns the row-major products of the intercept's and the curves' slots, summed over the rows
/// with these `masses`.
pub fn curve_gram(
    basis: &CurveBasis,
    parts: &Parts,
    masses: &[f64],
    control: &Control,
) -> Result<Vec<f64>> {
    let slots = basis.slots();
    let mut gram = summed(parts, slots * slots, control, |encoded, rows, offset, sums| {
        let gram = sums.as_flattened_mut();
        for row in rows {
            let mass = masses[offset + row];
            let spans = encoded.spans(row);
            work::scalar(spans.len().pow(2));
            gram[0] += mass;
            for (count, &(slot, share)) in spans.iter().enumerate() {
                for (slot, part) in [(slot, mass - mass * share), (slot + 1, mass * share)] {
                    if part != 0.0 {
                        let line = &mut gram[slot * slots..][..slots];
                        line[0] += part;
                        for &(other, share) in &spans[..=count] {
                            let pair = &mut line[other..other + 2];
                            let upper = part * share;
                            pair[0] += part - upper;
                            pair[1] += upper;
                        }
                    }
                }
            }
        }
    })?;
    for slot in 0..slots {
        (0..slot).for_each(|other| gram[other * slots + slot] = gram[slot * slots + other]);
    }
    Ok(gram)
}

impl SlotMoments {
    /// Returns the moments of the curves' slots, given their `gram` from `curve_gram`.
    pub fn of_curves(
        basis: &CurveBasis,
        gram: Vec<f64>,
        sample: &TrainingRows,
        control: &Control,
    ) -> Result<Self> {
        let slots = basis.slots();
        let length = slots * sample.classes.len();
        work::scalar(sample.rows.len() * basis.curves.len());
        let by_class = summed(&sample.parts, length, control, |encoded, rows, offset, sums| {
            for row in rows {
                let mass = sample.masses[offset + row];
                let sums = &mut sums.as_flattened_mut()[sample.ranks[offset + row] * slots..];
                sums[0] += mass;
                for &(slot, share) in encoded.spans(row) {
                    sums[slot] += mass - mass * share;
                    sums[slot + 1] += mass * share;
                }
            }
        })?;
        Ok(Self { slots, gram, by_class })
    }

    pub fn add_products(
        &mut self,
        basis: &CurveBasis,
        sample: &TrainingRows,
        control: &Control,
    ) -> Result<()> {
        let old = self.slots;
        let slots = basis.slots();
        let classes = sample.classes.len();
        let width = (slots - old).div_ceil(8);
        let length = 8 * width * (slots + classes);
        let sums = summed(&sample.parts, length, control, |encoded, rows, offset, sums| {
            work::vector(rows.len() * 8 * width * (2 * basis.curves.len() + 4 * width));
            let mut products = vec![[0.0; 8]; width];
            dispatch!(Level::new(), simd => for row in rows {
                encoded.products(row, products.as_flattened_mut());
                let mass = sample.masses[offset + row];
                let mut add = |line: usize, factor: f64, used: usize| {
                    for (sum, lanes) in sums[line * width..][..used].iter_mut().zip(&products) {
                        add_lanes(simd, sum, load(simd, lanes) * factor);
                    }
                };
                add(slots + sample.ranks[offset + row], mass, width);
                for &(slot, share) in encoded.spans(row) {
                    add(slot, mass - mass * share, width);
                    add(slot + 1, mass * share, width);
                }
                for (place, product) in products.as_flattened()[..slots - old].iter().enumerate() {
                    add(old + place, mass * product, place / 8 + 1);
                }
            });
        })?;
        let sum = |line: usize, slot: usize| sums[line * 8 * width + slot - old];
        let entry = |low: usize, high: usize| match low {
            _ if high < old => self.gram[low * old + high],
            0 => (0..classes).map(|class| sum(slots + class, high)).sum(),
            _ if low < old => sum(low, high),
            _ => sum(high, low),
        };
        let cells = |lines: usize| (0..lines).flat_map(|i| (0..slots).map(move |j| (i, j)));
        work::scalar(slots * slots);
        let gram = cells(slots).map(|(i, j)| entry(i.min(j), i.max(j))).collect();
        let by_class = cells(classes).map(|(class, slot)| {
            if slot < old { self.by_class[class * old + slot] } else { sum(slots + class, slot) }
        });
        *self = Self { slots, gram, by_class: by_class.collect() };
        Ok(())
    }

    fn mean(&self, start: usize, values: &[f64]) -> f64 {
        short_dot(values, &self.gram[start..][..values.len()]) / self.gram[0]
    }

    fn covariance(&self, start: usize, left: &[f64], right: &[f64]) -> f64 {
        let line = |slot: usize| &self.gram[slot * self.slots + start..][..right.len()];
        let sum: f64 = (start..).zip(left).map(|(slot, a)| a * short_dot(line(slot), right)).sum();
        sum / self.gram[0] - self.mean(start, left) * self.mean(start, right)
    }
}

/// For each curve a straight line, and cosines of the rank that are shrunk more the faster they turn.
pub fn of_curves(
    basis: &CurveBasis,
    ranks: &[Vec<f64>],
    moments: &SlotMoments,
    cases: u64,
) -> Vec<Feature> {
    let most = bends(basis.curves.iter().filter(|curve| curve.knots.len() > 2).count(), cases);
    let mut features = Vec::new();
    let mut start = 1;
    for (curve, (Curve { knots, .. }, ranks)) in basis.curves.iter().zip(ranks).enumerate() {
        let spread = |values: &[f64]| moments.covariance(start, values, values).max(1e-14).sqrt();
        let range = knots[knots.len() - 1] - knots[0];
        let mut line: Vec<f64> = knots.iter().map(|knot| (knot - knots[0]) / range).collect();
        let centre = knots[0] + range * moments.mean(start, &line);
        // A rare category says little, so it is not stretched to the variance of a common one.
        let scale = if is_binary(ranks) { 0.5 } else { spread(&line) };
        line.iter_mut().for_each(|value| *value /= scale);
        let feature = |values, kind, variance, axis| {
            let group = 2 * curve + usize::from(kind == Kind::Bend);
            Feature { start, values, kind, curve, group, variance, axis }
        };
        let axis = Axis { curve, centre, scale: scale * range };
        features.push(feature(line.clone(), Kind::Line, 1.0, Some(axis)));
        for turns in (1..=most.min(knots.len() - 1)).filter(|_| knots.len() > 2) {
            let wave = |rank: f64| (PI * turns as f64 * rank).cos();
            let mut bend: Vec<f64> = ranks.iter().map(|&at| wave(at) - wave(ranks[0])).collect();
            let scale = spread(&bend);
            let straight = moments.covariance(start, &bend, &line);
            bend.iter_mut()
                .zip(&line)
                .for_each(|(value, line)| *value = (*value - straight * line) / scale);
            features.push(feature(bend, Kind::Bend, 4.0 / turns.max(2).pow(2) as f64, None));
        }
        start += knots.len();
    }
    features
}

/// Whether every case is on one of two knots, whose middle ranks are then a half apart.
fn is_binary(ranks: &[f64]) -> bool {
    ranks.len() == 2 && (ranks[1] - ranks[0] - 0.5).abs() < 1e-12
}

/// Multiplies the strongest columns in pairs, and expects more of a pair the stronger both are.
pub fn add_products(basis: &mut CurveBasis, features: &mut Vec<Feature>, strengths: &[f64]) {
    let mut axes: Vec<Axis> = features.iter().filter_map(|line| line.axis.clone()).collect();
    axes.sort_by(|a, b| strengths[b.curve].total_cmp(&strengths[a.curve]));
    axes.truncate(MOST_AXES);
    let strength = |axis: &Axis| strengths[axis.curve].max(1e-12);
    let mean = axes.iter().map(strength).sum::<f64>() / axes.len() as f64;
    let pairs = (0..axes.len()).flat_map(|later| (0..later).map(move |earlier| (later, earlier)));
    for (place, (later, earlier)) in pairs.enumerate() {
        features.push(Feature {
            start: basis.first_product() + place,
            values: vec![1.0],
            kind: Kind::Product,
            curve: axes[later].curve,
            group: 2 * basis.curves.len() + place,
            variance: (strength(&axes[later]) * strength(&axes[earlier])).sqrt() / mean,
            axis: None,
        });
    }
    basis.axes = axes;
}
