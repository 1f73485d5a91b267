//! The gains by which trees are compared. A row's gain from a predicted class is what that
//! prediction adds to the objective. Gains are scaled to whole numbers, so that sums are exact in
//! any order.

use super::{ClassTotals, Sample, Tree};
use crate::search::Objective;

/// The total gain of a tree that gives every row its best prediction. All gains are scaled to this
/// total. Doubles hold every whole number up to four times this.
const PERFECT: f64 = (1u64 << 51) as f64;

/// The gain of each row of a sample from each predicted class, which is what that prediction adds
/// to the objective, scaled to a whole number.
#[derive(Debug, Clone)]
pub struct TreeGains<'a> {
    pub sample: Sample<'a>,
    /// For each actual class, the predicted classes that do better than the worst prediction, each
    /// with its extra gain for one unit of weight.
    per_weight: Vec<Vec<(u16, f64)>>,
    /// The difference within which two sums of gains count as equal. It is the most that rounding
    /// the gains can account for.
    pub tolerance: f64,
}

impl<'a> TreeGains<'a> {
    /// Computes the gains of a sample under `objective`, which must be a sum over rows, as kappa is
    /// not. The class totals that the objective needs come from the rows at the positions `rows`.
    pub fn new(sample: Sample<'a>, objective: &Objective, rows: &[u32]) -> Self {
        let classes = sample.levels;
        let table = sample.table(rows);
        let gains = objective.per_weight(&table, 0.0);
        let above_worst = |actual: usize| -> Vec<(u16, f64)> {
            if objective.is_diagonal() {
                return vec![(actual as u16, gains[actual])];
            }
            let class_gains = &gains[actual * classes..][..classes];
            let worst = class_gains.iter().copied().fold(f64::INFINITY, f64::min);
            let better: Vec<_> = (0..)
                .zip(class_gains.iter().map(|gain| gain - worst))
                .filter(|pair| pair.1 > 0.0)
                .collect();
            if better.is_empty() { vec![(0, 0.0)] } else { better }
        };
        let mut per_weight: Vec<_> = (0..classes).map(above_worst).collect();
        let best = |class_gains: &[(u16, f64)]| {
            class_gains.iter().fold(0.0, |most, pair| pair.1.max(most))
        };
        let totals = per_weight.iter().zip(&table.totals);
        let perfect: f64 =
            totals.map(|(class_gains, total)| best(class_gains) * total.weight()).sum();
        if perfect > 0.0 {
            per_weight.iter_mut().flatten().for_each(|pair| pair.1 = pair.1 / perfect * PERFECT);
        }
        Self { sample, per_weight, tolerance: rows.len() as f64 + 4.0 }
    }

    /// Returns the same gains for each unit of weight, applied to another `sample`, such as the
    /// same rows with other counts.
    pub fn with_sample<'b>(&self, sample: Sample<'b>) -> TreeGains<'b> {
        TreeGains { sample, per_weight: self.per_weight.clone(), tolerance: self.tolerance }
    }

    /// Returns the predicted classes from which a row gains, each with its gain. There is always at
    /// least one, and a class that is not listed gains zero.
    #[inline]
    pub fn of(&self, row: u32) -> impl Iterator<Item = (u16, f64)> {
        let row = self.sample.row(row, 0.0);
        let weight = row.weight * row.cases as f64;
        let class_gains = self.per_weight[usize::from(row.class)].iter();
        class_gains.map(move |&(class, gain)| (class, (gain * weight + 0.5) as i64 as f64))
    }

    /// Returns the row's ceiling, which is its gain from the best prediction for it.
    #[inline]
    pub fn ceiling(&self, row: u32) -> f64 {
        self.of(row).fold(0.0, |most, pair| pair.1.max(most))
    }

    /// Returns, for each class, the total gain if all the rows at the positions `rows` are
    /// predicted to be in that class.
    pub fn sums(&self, rows: &[u32]) -> Vec<f64> {
        let mut sums = vec![0.0; self.sample.levels];
        for (class, gain) in rows.iter().flat_map(|&row| self.of(row)) {
            sums[usize::from(class)] += gain;
        }
        sums
    }

    /// Returns, for each class, the total gain if a set of rows with the class totals `tally` are
    /// all predicted to be in that class. The result is within `tolerance` of what `sums` gives.
    pub fn of_tally(&self, tally: &ClassTotals) -> Vec<f64> {
        let mut sums = vec![0.0; self.sample.levels];
        for (class_gains, weight) in self.per_weight.iter().zip(&tally.weights) {
            class_gains.iter().for_each(|&(class, gain)| sums[usize::from(class)] += gain * weight);
        }
        sums
    }

    /// Returns a leaf for the rows at the positions `rows`. It predicts the class with the greatest
    /// total gain, and the first such class in a tie.
    pub fn leaf(&self, rows: &[u32]) -> Tree {
        let tally = self.sample.tally(rows);
        let sums = self.of_tally(&tally);
        let most = sums.iter().copied().fold(0.0, f64::max);
        let class = sums.iter().position(|&sum| sum >= most - self.tolerance).unwrap_or(0);
        Tree { class: class as u16, tally, fork: None }
    }
}
