//! What each row gains from each prediction, in whole numbers, so that sums are exact in any order.

use super::{ClassTotals, Sample, Tree};
use crate::search::Objective;

/// What a perfect tree gains. Doubles hold every whole number up to four times this.
const PERFECT: f64 = (1u64 << 51) as f64;

/// What each row of a sample gains from each prediction, under one objective.
#[derive(Debug, Clone)]
pub struct TreeGains<'a> {
    pub sample: Sample<'a>,
    /// For each actual class, the predictions that do better than the worst, and by how much.
    per_weight: Vec<Vec<(u16, f64)>>,
    /// Sums this close are equal: the most that rounding the gains can account for.
    pub tolerance: f64,
}

impl<'a> TreeGains<'a> {
    /// The gains under an objective that is a sum over rows, which kappa is not. The priors come
    /// from these rows.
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

    /// The same gains for other counts of the rows.
    pub fn with_sample<'b>(&self, sample: Sample<'b>) -> TreeGains<'b> {
        TreeGains { sample, per_weight: self.per_weight.clone(), tolerance: self.tolerance }
    }

    /// The predictions from which a row gains, with the gains. There is always at least one.
    #[inline]
    pub fn of(&self, row: u32) -> impl Iterator<Item = (u16, f64)> {
        let row = self.sample.row(row, 0.0);
        let weight = row.weight * row.cases as f64;
        let class_gains = self.per_weight[usize::from(row.class)].iter();
        class_gains.map(move |&(class, gain)| (class, (gain * weight + 0.5) as i64 as f64))
    }

    /// What the row gains from its best prediction.
    #[inline]
    pub fn ceiling(&self, row: u32) -> f64 {
        self.of(row).fold(0.0, |most, pair| pair.1.max(most))
    }

    /// What these rows gain under each prediction.
    pub fn sums(&self, rows: &[u32]) -> Vec<f64> {
        let mut sums = vec![0.0; self.sample.levels];
        for (class, gain) in rows.iter().flat_map(|&row| self.of(row)) {
            sums[usize::from(class)] += gain;
        }
        sums
    }

    /// What rows with these totals gain under each prediction. It is within the tolerance of
    /// `sums`.
    pub fn of_tally(&self, tally: &ClassTotals) -> Vec<f64> {
        let mut sums = vec![0.0; self.sample.levels];
        for (class_gains, weight) in self.per_weight.iter().zip(&tally.weights) {
            class_gains.iter().for_each(|&(class, gain)| sums[usize::from(class)] += gain * weight);
        }
        sums
    }

    /// A leaf with the best prediction for these rows, the first among equals.
    pub fn leaf(&self, rows: &[u32]) -> Tree {
        let tally = self.sample.tally(rows);
        let sums = self.of_tally(&tally);
        let most = sums.iter().copied().fold(0.0, f64::max);
        let class = sums.iter().position(|&sum| sum >= most - self.tolerance).unwrap_or(0);
        Tree { class: class as u16, tally, fork: None }
    }
}
