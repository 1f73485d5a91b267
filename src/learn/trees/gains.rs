//! What each row gains from each prediction, in whole numbers, so that sums are exact in any order.

use super::Sample;
use crate::search::{Limits, Objective, Search, Shape, Table};

/// What a perfect tree gains. Doubles hold every whole number up to four times this.
const PERFECT: f64 = (1u64 << 51) as f64;

#[derive(Debug, Clone)]
pub struct Gains<'a> {
    pub sample: Sample<'a>,
    /// For each actual class, the predictions that do better than the worst, and by how much.
    per_weight: Vec<Vec<(u16, f64)>>,
    /// Sums this close are equal: the most that rounding the gains can account for.
    pub tolerance: f64,
}

impl<'a> Gains<'a> {
    /// The objective is a sum over rows, which kappa is not. Priors come from these rows.
    pub fn new(sample: Sample<'a>, objective: &Objective, rows: &[u32]) -> Self {
        let classes = sample.levels;
        let search = Search {
            classes,
            samples: 1,
            objective: objective.clone(),
            shape: Shape::AnyOrder,
            limits: Limits { degenerate: true, min_size: 1 },
            fitted: false,
        };
        let table = Table::new(&search, rows.iter().map(|&row| sample.row(row, 0.0)));
        let gains = objective.per_weight(&table, 0.0);
        let above_worst = |actual: usize| -> Vec<(u16, f64)> {
            if objective.is_diagonal() {
                return vec![(actual as u16, gains[actual])];
            }
            let own = &gains[actual * classes..][..classes];
            let worst = own.iter().copied().fold(f64::INFINITY, f64::min);
            let better: Vec<_> = (0..)
                .zip(own.iter().map(|gain| gain - worst))
                .filter(|pair| pair.1 > 0.0)
                .collect();
            if better.is_empty() { vec![(0, 0.0)] } else { better }
        };
        let mut per_weight: Vec<_> = (0..classes).map(above_worst).collect();
        let best = |own: &[(u16, f64)]| own.iter().fold(0.0, |most, pair| pair.1.max(most));
        let totals = per_weight.iter().zip(&table.totals);
        let perfect: f64 = totals.map(|(own, total)| best(own) * total.weight()).sum();
        if perfect > 0.0 {
            per_weight.iter_mut().flatten().for_each(|pair| pair.1 = pair.1 / perfect * PERFECT);
        }
        Self { sample, per_weight, tolerance: rows.len() as f64 + 4.0 }
    }

    /// The predictions from which a row gains, with the gains. There is always at least one.
    #[inline]
    pub fn of(&self, row: u32) -> impl Iterator<Item = (u16, f64)> {
        let row = self.sample.row(row, 0.0);
        let weight = row.weight * row.cases as f64;
        let own = self.per_weight[usize::from(row.class)].iter();
        own.map(move |&(class, gain)| (class, (gain * weight + 0.5) as i64 as f64))
    }

    /// What these rows gain under each prediction.
    pub fn sums(&self, rows: &[u32]) -> Vec<f64> {
        let mut sums = vec![0.0; self.sample.levels];
        for (class, gain) in rows.iter().flat_map(|&row| self.of(row)) {
            sums[usize::from(class)] += gain;
        }
        sums
    }

    /// The best prediction for these rows, the first among equals, and its gain.
    pub fn best(&self, rows: &[u32]) -> (u16, f64) {
        let sums = self.sums(rows);
        let most = sums.iter().copied().fold(0.0, f64::max);
        let class = sums.iter().position(|&sum| sum >= most - self.tolerance).unwrap_or(0);
        (class as u16, most)
    }
}
