//! Exhaustive searches that find the global optimum of a trimmed regression, and so prove a fit
//! optimal. They are only affordable for small problems.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rayon::prelude::*;

use super::basis::{SimplexBasis, inner, shift};
use super::rows::{NOISE, StandardRows};
use super::search::{CandidateFit, RobustCriterion, Work};
use super::sweep;
use super::trimmed::{Trimmed, TrimmedLoss};
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// The most rows for which branch and bound is tried. It seldom finishes with more, and it recurses
/// once for each row.
const MOST_BRANCHING_ROWS: usize = 120;

/// The exhaustive method by which a trimmed fit is to be proven optimal, with its estimated time in
/// nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Proof {
    Sweep(f64),
    Enumerate(f64),
    /// Branch and bound, for least trimmed squares. Its running time cannot be known beforehand, so
    /// it stops after work worth about this many nanoseconds.
    Branch(f64),
}

fn subsets(count: usize, size: usize) -> f64 {
    (0..size.min(count - size.min(count))).map(|i| (count - i) as f64 / (i + 1) as f64).product()
}

impl Proof {
    /// Chooses an exhaustive method for a trimmed fit to `count` rows and `columns` coefficients.
    /// Returns `None` if no method is expected to finish within `budget` nanoseconds. `line` says
    /// that the model is an intercept and one slope.
    pub fn plan(
        trimmed: &Trimmed,
        count: usize,
        columns: usize,
        line: bool,
        budget: f64,
    ) -> Option<Self> {
        let n = count as f64;
        let k = columns as f64;
        let proof = match trimmed.loss {
            _ if line => Self::Sweep(60.0 * n * n),
            TrimmedLoss::Squares if count > MOST_BRANCHING_ROWS => return None,
            TrimmedLoss::Squares => {
                // An empirical rule, which the data can beat or miss by far.
                let typical =
                    10.0 * k * (n + subsets(count, trimmed.share.among(count, columns)).powf(0.65));
                if typical > 30.0 * budget {
                    return None;
                }
                Self::Branch(budget.min(1000.0 * typical))
            }
            TrimmedLoss::Absolute => {
                Self::Enumerate(subsets(count, columns) * (n * (3.0 + k / 4.0) + 5.0 * k * k))
            }
            TrimmedLoss::Largest => {
                Self::Enumerate(subsets(count, columns + 1) * k * (15.0 + n / 4.0))
            }
        };
        (proof.cost() <= budget).then_some(proof)
    }

    fn cost(self) -> f64 {
        let (Self::Sweep(cost) | Self::Enumerate(cost) | Self::Branch(cost)) = self;
        cost
    }

    /// Runs the exhaustive search. Returns the coefficients of the best fit, which are those of
    /// `incumbent` unless the search beat it, and whether the search finished and so proved them
    /// optimal.
    pub fn run(
        self,
        trimmed: &Trimmed,
        rows: &StandardRows,
        incumbent: CandidateFit,
        budget: f64,
        control: &Control,
    ) -> Result<(Vec<f64>, bool)> {
        if !matches!(self, Self::Branch(_)) {
            work::priced(self.cost());
        }
        let (fit, complete) = match self {
            Self::Sweep(_) => (sweep::line(rows, trimmed.loss, trimmed.kept(rows), control)?, true),
            Self::Enumerate(_) => enumerate(trimmed, rows, &incumbent, budget, control)?,
            Self::Branch(limit) => branch(trimmed.kept(rows), rows, &incumbent, limit, control)?,
        };
        let better = trimmed.loss(rows, &fit, &mut Work::default()) < incumbent.loss;
        Ok((if better { fit } else { incumbent.fit }, complete))
    }
}

/// Tries every fit that can be optimal, and returns the best coefficients and whether the search
/// finished within `budget` nanoseconds. With `k` coefficients, the candidates pass through `k`
/// rows for the trimmed sum of absolute residuals, and lie equally far from `k + 1` rows for the
/// largest kept residual.
fn enumerate(
    trimmed: &Trimmed,
    rows: &StandardRows,
    incumbent: &CandidateFit,
    budget: f64,
    control: &Control,
) -> Result<(Vec<f64>, bool)> {
    let allowance = AtomicI64::new((budget / (rows.columns * (20 + rows.len())) as f64) as i64);
    let by_row: Vec<Vec<f64>> = (0..rows.len()).map(|row| rows.row(row).collect()).collect();
    let origin = SimplexBasis::pinned(vec![0.0; rows.columns]);
    let branches = (0..rows.len()).into_par_iter().with_max_len(1).map(|first| {
        let mut walk = Enumeration {
            trimmed,
            rows,
            by_row: &by_row,
            control,
            allowance: &allowance,
            best: incumbent.clone(),
            explained: (0..first).filter(|&row| origin.open_slot(&by_row[row]).is_none()).collect(),
            work: Work::default(),
            fit: origin.fit.clone(),
            rates: origin.fit.clone(),
        };
        let deeper = &mut vec![origin.clone(); rows.columns];
        work::uncounted(|| walk.extend(&origin, first..first + 1, deeper))?;
        Ok(walk.best)
    });
    let bests = branches.collect::<Result<Vec<_>>>()?;
    // A walk cut short depends on the threads, so nothing that it found is used.
    let complete = allowance.into_inner() >= 0;
    let best = bests.iter().filter(|_| complete).min_by(|a, b| a.loss.total_cmp(&b.loss));
    Ok((best.unwrap_or(incumbent).fit.clone(), complete))
}

/// One thread's search through the fits that pass through as many rows as there are coefficients.
struct Enumeration<'a> {
    trimmed: &'a Trimmed,
    rows: &'a StandardRows<'a>,
    by_row: &'a [Vec<f64>],
    control: &'a Control,
    /// The number of unplanned fits that all threads together may still try. Dummies and ties add
    /// such fits. A negative number means that the search was cut short.
    allowance: &'a AtomicI64,
    best: CandidateFit,
    /// The positions of the rows that were skipped because their predictors are linear combinations
    /// of the rows in the basis. Each can still be the extra row of a minimax fit.
    explained: Vec<usize>,
    work: Work,
    fit: Vec<f64>,
    rates: Vec<f64>,
}

impl Enumeration<'_> {
    fn extend(
        &mut self,
        basis: &SimplexBasis,
        next: std::ops::Range<usize>,
        deeper: &mut [SimplexBasis],
    ) -> Result<()> {
        let Some((child, deeper)) = deeper.split_first_mut() else {
            if self.trimmed.loss == TrimmedLoss::Absolute {
                self.fit.copy_from_slice(&basis.fit);
                self.consider();
            } else {
                (0..self.explained.len())
                    .try_for_each(|at| self.level(basis, self.explained[at]))?;
                next.into_iter().try_for_each(|extra| self.level(basis, extra))?;
            }
            return self.control.check();
        };
        let before = self.explained.len();
        for row in next.start..next.end.min(self.rows.len() - deeper.len()) {
            match basis.open_slot(&self.by_row[row]) {
                None => self.explained.push(row),
                Some(slot) => {
                    child.copy_from(basis);
                    child.exchange(slot, row, &self.by_row[row], self.rows.y[row]);
                    self.extend(child, row + 1..self.rows.len(), deeper)?;
                }
            }
        }
        self.explained.truncate(before);
        Ok(())
    }

    /// Tries the minimax fits to the rows of `basis` and the row at position `extra`, which lie
    /// equally far from all those rows. Updates `best` if one has a lower loss.
    fn level(&mut self, basis: &SimplexBasis, extra: usize) -> Result<()> {
        let x = &self.by_row[extra];
        for (slot, rate) in self.rates.iter_mut().enumerate() {
            *rate = basis.rate(slot, x);
        }
        let residual = self.rows.y[extra] - inner(&basis.fit, x);
        let level = residual / (1.0 + self.rates.iter().map(|rate| rate.abs()).sum::<f64>());
        // A row that has no bearing on the extra one may lie on either side of the fit.
        let free = self.rates.iter().filter(|&&rate| rate == 0.0).count();
        let added = (1i64 << free.min(32)) - 1;
        let unaffordable =
            || self.allowance.load(Relaxed) < 0 || self.allowance.fetch_sub(added, Relaxed) < added;
        if level.abs() >= self.best.loss || (added > 0 && unaffordable()) {
            return Ok(());
        }
        for mut sides in 0..=added {
            self.control.check()?;
            self.fit.copy_from_slice(&basis.fit);
            for (slot, &rate) in self.rates.iter().enumerate() {
                let flipped = if rate == 0.0 { sides & 1 == 1 } else { rate < 0.0 };
                sides >>= u32::from(rate == 0.0);
                shift(&mut self.fit, if flipped { -level } else { level }, basis.edge(slot));
            }
            self.rows.write_residuals(&self.fit, &mut self.work.residuals);
            let inside = self.work.residuals.iter().filter(|r| r.abs() < self.best.loss).count();
            if inside >= self.trimmed.kept(self.rows) {
                self.consider();
            }
        }
        Ok(())
    }

    fn consider(&mut self) {
        let loss = self.trimmed.loss(self.rows, &self.fit, &mut self.work);
        if loss < self.best.loss {
            self.best = CandidateFit { fit: self.fit.clone(), loss, settled: true };
        }
    }
}

/// Finds the least trimmed squares fit to `kept` rows by branch and bound. Returns its
/// coefficients, and whether the search finished within `budget` nanoseconds. Adding a row never
/// lowers a sum of squares, so a subset that is already worse than the best ends its branch. The
/// rows with the largest residuals under `incumbent` come first, to end branches early.
fn branch(
    kept: usize,
    rows: &StandardRows,
    incumbent: &CandidateFit,
    budget: f64,
    control: &Control,
) -> Result<(Vec<f64>, bool)> {
    let residuals = rows.residuals(&incumbent.fit);
    let mut order: Vec<_> = (0..rows.len()).collect();
    order.sort_by(|&a, &b| residuals[b].abs().total_cmp(&residuals[a].abs()));
    let width = rows.columns + 1;
    let mut tree = BranchAndBound {
        by_row: order.iter().map(|&row| rows.row(row).chain([rows.y[row]]).collect()).collect(),
        entering: vec![0.0; width],
        path: Vec::new(),
        best: None,
        least: incumbent.loss * (1.0 - 1e-12),
        nodes_left: (budget / (15 * width + width * width) as f64) as u64,
        control,
    };
    let empty = vec![0.0; rows.columns * width];
    tree.grow(&empty, 0.0, 0, &mut vec![empty.clone(); kept])?;
    let fit = tree.best.map_or(incumbent.fit.clone(), |path| {
        let inside = rows.take(&path.iter().map(|&at| order[at]).collect::<Vec<_>>());
        inside.reweighted(&inside.residuals(&incumbent.fit), |_, _| 1.0).moved(&incumbent.fit)
    });
    Ok((fit, tree.nodes_left > 0))
}

/// The state of the search for the rows whose least-squares fit has the smallest sum of squares.
struct BranchAndBound<'a> {
    /// The values of each row: its predictors, and then its outcome.
    by_row: Vec<Vec<f64>>,
    entering: Vec<f64>,
    path: Vec<usize>,
    best: Option<Vec<usize>>,
    least: f64,
    nodes_left: u64,
    control: &'a Control,
}

impl BranchAndBound<'_> {
    fn grow(
        &mut self,
        factor: &[f64],
        squares: f64,
        from: usize,
        deeper: &mut [Vec<f64>],
    ) -> Result<()> {
        let Some((child, deeper)) = deeper.split_first_mut() else {
            self.least = squares;
            self.best = Some(self.path.clone());
            return Ok(());
        };
        self.control.check()?;
        for row in from..self.by_row.len() - deeper.len() {
            if self.nodes_left == 0 {
                break;
            }
            self.nodes_left -= 1;
            child.copy_from_slice(factor);
            self.entering.copy_from_slice(&self.by_row[row]);
            let squares = squares + rotate_in(child, &mut self.entering);
            if squares < self.least {
                self.path.push(row);
                self.grow(child, squares, row + 1, deeper)?;
                self.path.pop();
            }
        }
        Ok(())
    }
}

/// Adds a row to a triangular factor by Givens rotations without roots (the diagonal holds
/// squared lengths), and gives the rise in the residual sum of squares.
fn rotate_in(factor: &mut [f64], row: &mut [f64]) -> f64 {
    let width = row.len();
    work::scalar(width * width);
    let mut weight = 1.0;
    for (column, upper) in factor.chunks_exact_mut(width).enumerate() {
        let pivot = row[column];
        if pivot.abs() < NOISE || weight == 0.0 {
            continue;
        }
        let length = upper[column] + weight * pivot * pivot;
        let (cosine, sine) = (upper[column] / length, weight * pivot / length);
        upper[column] = length;
        weight *= cosine;
        for (upper, value) in upper[column + 1..].iter_mut().zip(&mut row[column + 1..]) {
            (*upper, *value) = (cosine * *upper + sine * *value, *value - pivot * *upper);
        }
    }
    weight * row[width - 1].powi(2)
}
