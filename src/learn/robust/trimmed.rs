//! The criteria of trimmed regression, which count only the rows with the smallest residuals. The
//! loss is the sum of their squared residuals, the sum of their absolute residuals, or the largest
//! of them.

use super::basis::{SimplexBasis, inner, shift};
use super::lad;
use super::order::nth_size;
use super::rows::{NOISE, StandardRows};
use super::search::{RobustCriterion, Work};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::dot;

/// The most rows at which least trimmed squares tries to trade a kept row for a trimmed one. With
/// more, a trade gains too little to repay a pass over all the rows.
const MOST_SWAPPING_ROWS: usize = 2000;
/// The number of kept rows, and of trimmed rows, that are candidates for a trade. They are those
/// whose residuals are nearest to the trimming cutoff.
const SWAPPED: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrimmedLoss {
    Squares,
    Absolute,
    Largest,
}

/// The share of the rows that a trimmed fit keeps: `kept` rows of every `of`.
#[derive(Debug, Clone, Copy)]
pub struct KeptShare {
    pub kept: usize,
    pub of: usize,
}

impl KeptShare {
    /// Returns the number of rows to keep out of `count`. It is this share of them, but at least
    /// half, and more than the `columns` rows that a fit can pass through exactly.
    pub fn among(self, count: usize, columns: usize) -> usize {
        let kept = (self.kept as u128 * count as u128).div_ceil(self.of as u128) as usize;
        kept.max(count.div_ceil(2)).max(columns + 1).min(count)
    }
}

impl Work {
    /// Sets `level` to the largest of the `kept` smallest absolute residuals, and leaves those
    /// absolute residuals at the front of `spare`.
    pub fn trim(&mut self, kept: usize) {
        self.spare.clear();
        self.spare.extend(self.residuals.iter().map(|residual| residual.abs()));
        self.level = nth_size(&mut self.spare, kept - 1);
    }

    /// Makes exactly `kept` residuals lie within `level`, by setting surplus ones that tie with
    /// `level` to `f64::MAX`. `trim` must have been called first.
    pub fn break_ties(&mut self, kept: usize) {
        let level = self.level;
        let excess = self.spare[kept..].iter().filter(|&&size| size == level).count();
        let tied = self.residuals.iter_mut().filter(|residual| residual.abs() == level);
        tied.take(excess).for_each(|residual| *residual = f64::MAX);
    }
}

pub struct Trimmed {
    pub loss: TrimmedLoss,
    pub share: KeptShare,
}

impl Trimmed {
    pub fn kept(&self, rows: &StandardRows) -> usize {
        self.share.among(rows.len(), rows.columns)
    }
}

impl RobustCriterion for Trimmed {
    fn judges_starts(&self) -> bool {
        self.loss != TrimmedLoss::Largest
    }

    fn loss(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> f64 {
        let kept = self.kept(rows);
        rows.write_residuals(fit, &mut work.residuals);
        work.trim(kept);
        let sizes = &work.spare[..kept];
        match self.loss {
            _ if work.level < NOISE => 0.0,
            TrimmedLoss::Squares => dot(sizes, sizes),
            TrimmedLoss::Absolute => sizes.iter().sum(),
            TrimmedLoss::Largest => work.level,
        }
    }

    fn step(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> Vec<f64> {
        work.break_ties(self.kept(rows));
        let level = work.level;
        let inside = move |residual: f64| f64::from(residual.abs() <= level);
        let sums = if self.loss == TrimmedLoss::Absolute {
            // These weights make squares act like sizes, except close to zero.
            let floor = 0.1 * level + NOISE;
            rows.reweighted(&work.residuals, |_, r| inside(r) / r.abs().max(floor))
        } else {
            rows.reweighted(&work.residuals, |_, residual| inside(residual))
        };
        sums.moved(fit)
    }

    fn polish(
        &self,
        rows: &StandardRows,
        fit: &[f64],
        work: &mut Work,
        control: &Control,
    ) -> Result<Option<Vec<f64>>> {
        if self.loss == TrimmedLoss::Squares && rows.len() > MOST_SWAPPING_ROWS {
            return Ok(None);
        }
        work.break_ties(self.kept(rows));
        let inside = (0..rows.len()).filter(|&row| work.residuals[row].abs() <= work.level);
        let inside = rows.take(&inside.collect::<Vec<_>>());
        Ok(match self.loss {
            _ if inside.len() == 0 => None,
            TrimmedLoss::Absolute => Some(lad::fit(&inside, fit, control)?.0),
            TrimmedLoss::Largest => Some(minimax(&inside, fit, control)?),
            TrimmedLoss::Squares => best_swap(rows, &inside, fit, work),
        })
    }
}

/// Returns the least-squares coefficients after the best trade of one kept row (from `inside`) for
/// one trimmed row, or `None` if no trade lowers the sum of squares. A concentration step cannot
/// see such a gain, because it does not allow for the fit moving with the trade.
fn best_swap(
    rows: &StandardRows,
    inside: &StandardRows,
    fit: &[f64],
    work: &Work,
) -> Option<Vec<f64>> {
    let sums = inside.reweighted(&inside.residuals(fit), |_, _| 1.0);
    let fit = sums.moved(fit);
    let factor = sums.factor();
    let residuals = rows.residuals(&fit);
    let [leaving, entering] = [true, false].map(|kept| {
        let mut side: Vec<_> = (0..rows.len())
            .filter(|&row| (work.residuals[row].abs() <= work.level) == kept)
            .collect();
        let gap = |row: usize| (residuals[row].abs() - work.level).abs().to_bits();
        if side.len() > SWAPPED {
            side.select_nth_unstable_by_key(SWAPPED, |&row| gap(row));
        }
        let described = side.into_iter().take(SWAPPED).map(|row| {
            let x: Vec<_> = rows.row(row).collect();
            let mut pull = x.clone();
            factor.solve(&mut pull);
            (residuals[row], inner(&x, &pull), x, pull)
        });
        described.collect::<Vec<_>>()
    });
    let mut least = 0.0;
    let mut best = fit.clone();
    for (old, old_hat, _, old_pull) in &leaving {
        for (new, new_hat, x, new_pull) in &entering {
            let shared = inner(x, old_pull);
            let less = 1.0 - old_hat;
            let more = 1.0 + new_hat;
            let determinant = less * more + shared * shared;
            let by_old = -(more * old - shared * new) / determinant;
            let by_new = (less * new + shared * old) / determinant;
            let change = by_old * old + by_new * new;
            if determinant > NOISE && change < least {
                least = change;
                best.copy_from_slice(&fit);
                shift(&mut best, by_old, old_pull);
                shift(&mut best, by_new, new_pull);
            }
        }
    }
    (least < 0.0).then_some(best)
}

/// Returns the coefficients that minimise the largest absolute residual of `rows`. It runs the dual
/// simplex method from `start`, on the coefficients and that residual. At each step the worst row
/// enters the basis, with the side of the fit that it lies on.
fn minimax(rows: &StandardRows, start: &[f64], control: &Control) -> Result<Vec<f64>> {
    let columns = rows.columns;
    let mut basis = SimplexBasis::pinned([start, &[0.0]].concat());
    basis.slots[columns] = Some(usize::MAX);
    let mut residuals = Vec::new();
    for _ in 0..30 + 15 * columns {
        control.check()?;
        rows.write_residuals(&basis.fit[..columns], &mut residuals);
        let worst = (0..rows.len()).max_by_key(|&row| residuals[row].abs().to_bits()).unwrap_or(0);
        let side = residuals[worst].signum();
        let equation: Vec<_> = rows.row(worst).map(|x| side * x).chain([1.0]).collect();
        if side * rows.y[worst] <= inner(&equation, &basis.fit) + 1e-12 {
            break;
        }
        let leaving = basis.open_slot(&equation).or_else(|| {
            let rates = (0..=columns).map(|slot| (basis.rate(slot, &equation), slot));
            let ratios = rates
                .filter(|&(rate, _)| rate > 0.0)
                .map(|(rate, slot)| (basis.edge(slot)[columns] / rate, slot));
            ratios.min_by(|a, b| a.0.total_cmp(&b.0)).map(|least| least.1)
        });
        let Some(slot) = leaving else { break };
        basis.exchange(slot, worst, &equation, side * rows.y[worst]);
    }
    Ok(basis.fit[..columns].to_vec())
}
