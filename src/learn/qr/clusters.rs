//! The second pass of least squares over clustered data, which finds how leaving out each cluster
//! would change the fit.
//!
//! A row is stored as its whitened predictors `z = R⁻ᵀx` and its residual, all multiplied by the
//! square root of its weight times its count. A cluster's rows may come in any order and in any
//! chunk.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::deleted::SolvedRegression;
use super::{BLOCK, BlockColumn, spans};
use crate::control::Control;
use crate::error::Result;
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::{short_add, short_dot};
use crate::work;

/// The tolerance for a singular fit when a cluster is left out. The other clusters cannot estimate
/// a combination of the coefficients if they hold less than this share of the information on it.
const LEAST_SHARE: f64 = 1e-9;

#[derive(Clone, Default)]
struct ClusterRows {
    /// The cluster's rows (whitened predictors and residual) one after another. Once the rows would
    /// take as much room as their square matrix of cross products, that matrix replaces them.
    values: Vec<f64>,
    /// For each hypothesis, the cluster's contribution to the variance of the tested effects.
    shares: Vec<f64>,
}

/// An accumulator that collects the rows of a regression by cluster, chunk after chunk, so that
/// each cluster can be left out in turn.
pub struct Clusters {
    each: Vec<ClusterRows>,
    rank: usize,
    hypotheses: usize,
}

impl Clusters {
    pub fn new(count: usize, rank: usize, hypotheses: usize) -> Self {
        Self { each: vec![ClusterRows::default(); count], rank, hypotheses }
    }

    /// Returns whether `fit` and `numbers` are valid arguments for `add`. The fit must have the
    /// expected rank and number of hypotheses, and every row must have a cluster number in range.
    pub fn suits(&self, fit: &SolvedRegression, numbers: &[u32]) -> bool {
        (fit.effects.len(), fit.hypotheses.len()) == (self.rank, self.hypotheses)
            && numbers.len() == fit.y.0.len()
            && numbers.iter().all(|&number| (number as usize) < self.each.len())
    }

    /// Adds each row of `fit` to its cluster. `numbers` holds the cluster number of each row.
    pub fn add(
        &mut self,
        fit: &SolvedRegression,
        numbers: &[u32],
        control: &Control,
    ) -> Result<()> {
        work::scalar(numbers.len() * (self.rank + 8));
        work::vector(numbers.len() * self.rank.pow(2));
        let mut block = vec![BlockColumn::ZERO; self.rank];
        let mut row = Vec::new();
        let mut shares = Vec::new();
        for span in spans(0..numbers.len(), BLOCK) {
            control.check()?;
            fit.whitener.whiten(span.clone(), &mut block);
            let [weights, counts] = fit.amounts(&span);
            let residuals = fit.residuals(&span, &block);
            dispatch!(Level::new(), simd => {
                shares.clear();
                for hypothesis in &fit.hypotheses {
                    shares.push(hypothesis.shares(simd, &block, weights));
                }
                for (at, &number) in numbers[span.clone()].iter().enumerate() {
                    let root = (weights[at] * counts[at]).sqrt();
                    row.clear();
                    row.extend(block.iter().chain([&residuals]).map(|strip| root * strip.0[at]));
                    let cluster = &mut self.each[number as usize];
                    cluster.push(&row);
                    cluster.shares.resize(self.hypotheses, 0.0);
                    for (sum, strip) in cluster.shares.iter_mut().zip(&shares) {
                        *sum += counts[at] * strip.0[at];
                    }
                }
            });
        }
        Ok(())
    }

    /// Serialises the accumulator as a flat list that `absorb` can read. Each cluster that has rows
    /// gives its number, the count of its stored values, those values, and its contribution to the
    /// variance in each hypothesis.
    pub fn state(&self) -> Vec<f64> {
        let mut state = Vec::new();
        for (number, cluster) in self.each.iter().enumerate() {
            if !cluster.values.is_empty() {
                state.extend([number as f64, cluster.values.len() as f64]);
                state.extend(cluster.values.iter().chain(&cluster.shares));
            }
        }
        state
    }

    /// Merges in the `state` of another accumulator, which saw other rows of the same sample.
    /// Returns `None` if `state` is cut short within a cluster or names an unknown cluster.
    pub fn absorb(&mut self, mut state: &[f64]) -> Option<()> {
        let width = self.rank + 1;
        while let Some((&[number, length], rest)) = state.split_first_chunk() {
            let (values, rest) = rest.split_at_checked(length as usize)?;
            let (shares, rest) = rest.split_at_checked(self.hypotheses)?;
            let cluster = self.each.get_mut(number as usize)?;
            if values.len() == width * width {
                cluster.make_square(width);
                short_add(&mut cluster.values, 1.0, values);
            } else {
                values.chunks_exact(width).for_each(|row| cluster.push(row));
            }
            cluster.shares.resize(self.hypotheses, 0.0);
            short_add(&mut cluster.shares, 1.0, shares);
            state = rest;
        }
        Some(())
    }

    /// Leaves out each cluster in turn, and returns a row-major table with one row for each
    /// cluster. A row has four parts. First is the cluster's sum of squared prediction errors
    /// (PRESS), which is NaN if the other clusters cannot predict it. Next is its score vector
    /// `Zᵀe`, of whitened predictors times residuals. Then comes the amount by which the effects
    /// (the coefficients of `z`) fall without the cluster. Last is its contribution to the variance
    /// in each hypothesis.
    pub fn summarise(&self, control: &Control) -> Result<Vec<f64>> {
        let rank = self.rank;
        let width = 1 + 2 * self.rank + self.hypotheses;
        work::scalar(self.each.len() * width * rank);
        let mut summaries = vec![0.0; self.each.len() * width];
        let each = summaries.par_chunks_mut(width).zip(&self.each).with_min_len(64);
        each.try_for_each(|(summary, cluster)| {
            let (press, rest) = summary.split_at_mut(1);
            let (score, rest) = rest.split_at_mut(rank);
            let (change, shares) = rest.split_at_mut(rank);
            press[0] = match cluster.is_square(rank + 1) {
                true => leave_out_square(&cluster.values, score, change),
                false => leave_out_rows(&cluster.values, score, change),
            };
            short_add(shares, 1.0, &cluster.shares);
            control.check()
        })?;
        Ok(summaries)
    }
}

impl ClusterRows {
    fn is_square(&self, width: usize) -> bool {
        self.values.len() == width * width
    }

    #[inline(always)]
    fn push(&mut self, row: &[f64]) {
        if self.values.len() + row.len() < row.len() * row.len() {
            return self.values.extend_from_slice(row);
        }
        self.make_square(row.len());
        add_products(&mut self.values, row);
    }

    #[inline(always)]
    fn make_square(&mut self, width: usize) {
        if !self.is_square(width) {
            let rows = std::mem::replace(&mut self.values, vec![0.0; width * width]);
            rows.chunks_exact(width).for_each(|row| add_products(&mut self.values, row));
        }
    }
}

#[inline(always)]
fn add_products(square: &mut [f64], row: &[f64]) {
    for (sums, &value) in square.chunks_exact_mut(row.len()).zip(row) {
        short_add(sums, value, row);
    }
}

/// Solves `(I - H) x = values` in place, where `hat` gives the entries of the symmetric `H`.
/// Returns whether the solution is unique.
fn solve_complement(values: &mut [f64], hat: impl Fn(usize, usize) -> f64) -> bool {
    let size = values.len();
    let mut lower = vec![0.0; size * size];
    for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
        lower[row * size + column] = f64::from(row == column) - hat(row, column);
    }
    let factor = Cholesky::new(lower, size, |_| LEAST_SHARE);
    factor.solve(values);
    (0..size).all(|column| factor.keeps(column))
}

/// Leaves out a cluster that is stored as rows, by solving for its deleted residuals. Fills `score`
/// with the cluster's `Zᵀe` and `change` with the fall in the coefficients of `z`. Returns the
/// cluster's sum of squared prediction errors, or NaN if the others cannot predict it.
fn leave_out_rows(values: &[f64], score: &mut [f64], change: &mut [f64]) -> f64 {
    let rank = score.len();
    let rows: Vec<&[f64]> = values.chunks_exact(rank + 1).collect();
    let mut deleted: Vec<f64> = rows.iter().map(|row| row[rank]).collect();
    let unique =
        solve_complement(&mut deleted, |a, b| short_dot(&rows[a][..rank], &rows[b][..rank]));
    for (row, &deleted) in rows.iter().zip(&deleted) {
        short_add(score, row[rank], row);
        short_add(change, deleted, row);
    }
    if unique { short_dot(&deleted, &deleted) } else { f64::NAN }
}

/// Leaves out a cluster that is stored as cross products. Fills `score` with the cluster's `Zᵀe`,
/// and solves for `change`, the fall in the coefficients of `z`. Returns the cluster's sum of
/// squared prediction errors, or NaN if the others cannot predict it.
fn leave_out_square(square: &[f64], score: &mut [f64], change: &mut [f64]) -> f64 {
    let rank = score.len();
    let with_residuals = &square[rank * (rank + 1)..];
    score.copy_from_slice(&with_residuals[..rank]);
    change.copy_from_slice(score);
    let unique = solve_complement(change, |row, column| square[row * (rank + 1) + column]);
    // The deleted residuals are e + Z change, and Z'Z change = change - score.
    let press = with_residuals[rank] + short_dot(change, score) + short_dot(change, change);
    if unique { press } else { f64::NAN }
}
