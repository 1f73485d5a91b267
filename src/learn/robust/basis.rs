//! The basis of the simplex method: a linear fit that passes exactly through as many rows as it has
//! coefficients, and is changed by exchanging one row at a time.

use super::rows::StandardRows;
use crate::random::Stream;
use crate::work;

/// The equations that determine a fit in the simplex method. There is one slot for each
/// coefficient, and each slot holds one equation, usually that the fit passes through a data row.
/// At first slot `j` is only pinned: its equation keeps coefficient `j` at its starting value.
#[derive(Clone)]
pub struct SimplexBasis {
    /// One vector for each slot, end to end. Edge `j` is the change in the coefficients that raises
    /// the left side of the equation in slot `j` by one and leaves the other equations alone.
    edges: Vec<f64>,
    pub fit: Vec<f64>,
    pub slots: Vec<Option<usize>>,
}

/// The dot product of vectors too short to repay the set-up of `linalg::dot`.
#[inline]
pub fn inner(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

#[inline]
pub fn shift(target: &mut [f64], factor: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += factor * source);
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

impl SimplexBasis {
    pub fn pinned(fit: Vec<f64>) -> Self {
        let size = fit.len();
        let edges = (0..size * size).map(|cell| f64::from(cell % (size + 1) == 0)).collect();
        Self { edges, fit, slots: vec![None; size] }
    }

    /// Returns a basis whose fit passes exactly through randomly drawn rows. Each row is drawn from
    /// those that add to the rank, so rare dummies never make the equations singular.
    pub fn random(rows: &StandardRows, stream: &mut Stream) -> Self {
        const DRAWS: usize = 32;
        let mut basis = Self::pinned(vec![0.0; rows.columns]);
        let mut x = Vec::new();
        for slot in 0..rows.columns {
            let mut row = 0;
            for attempt in 0..DRAWS + rows.len() {
                row =
                    if attempt < DRAWS { stream.below(rows.len()) } else { (row + 1) % rows.len() };
                x.clear();
                x.extend(rows.row(row));
                if basis.rate(slot, &x) != 0.0 {
                    basis.exchange(slot, row, &x, rows.y[row]);
                    break;
                }
            }
        }
        basis
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.edges.copy_from_slice(&other.edges);
        self.fit.copy_from_slice(&other.fit);
        self.slots.copy_from_slice(&other.slots);
    }

    #[inline]
    pub fn edge(&self, slot: usize) -> &[f64] {
        &self.edges[slot * self.fit.len()..][..self.fit.len()]
    }

    /// Returns how fast the fitted value at the predictors `x` changes as the coefficients move
    /// along the edge of `slot`. A rate that could be rounding error is returned as zero.
    #[inline]
    pub fn rate(&self, slot: usize, x: &[f64]) -> f64 {
        let mut rate = 0.0;
        let mut gross = 0.0;
        let mut length = 0.0;
        for (edge, x) in self.edge(slot).iter().zip(x) {
            rate += edge * x;
            gross += (edge * x).abs();
            length += edge.abs();
        }
        if rate.abs() > 1e-10 * gross + 1e-12 * length { rate } else { 0.0 }
    }

    /// Returns the best slot for a new row with the predictors `x`: of the slots that hold no row
    /// yet, the one with the largest pivot. Returns `None` if `x` is a linear combination of the
    /// rows already in the basis.
    pub fn open_slot(&self, x: &[f64]) -> Option<usize> {
        let open = (0..self.slots.len()).filter(|&slot| self.slots[slot].is_none());
        let rates = open.map(|slot| (self.rate(slot, x).abs(), slot));
        rates.filter(|&(rate, _)| rate > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// Replaces the equation in `slot` by `x b = y`, that of data row number `row`, and updates the
    /// fit `b` and the edges. The slot's `rate` for `x` must not be zero.
    pub fn exchange(&mut self, slot: usize, row: usize, x: &[f64], y: f64) {
        let size = self.fit.len();
        work::scalar(size * size);
        let (before, rest) = self.edges.split_at_mut(slot * size);
        let (edge, after) = rest.split_at_mut(size);
        let rate = inner(edge, x);
        edge.iter_mut().for_each(|value| *value /= rate);
        for other in before.chunks_exact_mut(size).chain(after.chunks_exact_mut(size)) {
            shift(other, -inner(other, x), edge);
        }
        let residual = y - inner(&self.fit, x);
        shift(&mut self.fit, residual, edge);
        self.slots[slot] = Some(row);
    }

    /// Adjusts the coefficients `fit` so that the fitted value is `y(row)` at each row in the
    /// basis.
    pub fn pass_through(&self, rows: &StandardRows, y: impl Fn(usize) -> f64, fit: &mut [f64]) {
        for (slot, row) in self.slots.iter().enumerate() {
            if let Some(row) = *row {
                let fitted: f64 = rows.row(row).zip(&*fit).map(|(x, b)| x * b).sum();
                shift(fit, y(row) - fitted, self.edge(slot));
            }
        }
    }
}
