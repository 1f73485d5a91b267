//! The data of one robust fit in standard units (centred and scaled, see `units.rs`), and the
//! passes over those rows that every method shares.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::{Matrix, add_scaled, dot};
use crate::parallel::Jobs;
use crate::random::{Stream, derive, mix};
use crate::work;

/// The number of rows that are processed together, so that they stay in the nearest cache while
/// every column is visited.
const BLOCK: usize = 512;
/// The number of rows in one task for a thread. Each task is summed separately and the sums are
/// added in a fixed order, so the number of threads never changes a result.
pub const PART: usize = 32 * BLOCK;
/// The size below which a residual or a scale of the centred and scaled data counts as rounding
/// noise.
pub const NOISE: f64 = 1e-10;

/// The predictors, outcome and weights of one robust fit. The predictors and the outcome are in
/// standard units: scaled by a power of two, and centred if there is an intercept.
pub struct StandardRows<'a> {
    /// The predictors in column-major order, with the intercept first if there is one.
    pub x: Cow<'a, [f64]>,
    pub y: Vec<f64>,
    pub weights: Option<Cow<'a, [f64]>>,
    pub columns: usize,
}

/// Calls `job` on each chunk of `BLOCK` consecutive `values`, with the position of the chunk's
/// first row. Long inputs are processed in parallel.
fn for_blocks(values: &mut [f64], job: impl Fn(usize, &mut [f64]) + Sync) {
    let run = |(part, values): (usize, &mut [f64])| {
        for (block, values) in values.chunks_mut(BLOCK).enumerate() {
            job(part * PART + block * BLOCK, values);
        }
    };
    if values.len() <= PART {
        run((0, values));
    } else {
        values.par_chunks_mut(PART).enumerate().for_each(run);
    }
}

/// Writes `base + sign * X b` to `out`, where `b` is `factors`. A `base` of `None` counts as zeros.
pub fn combine(x: Matrix, base: Option<&[f64]>, factors: &[f64], sign: f64, out: &mut Vec<f64>) {
    out.resize(x.rows, 0.0);
    for_blocks(out, |first, block| {
        match base {
            Some(base) => block.copy_from_slice(&base[first..][..block.len()]),
            None => block.fill(0.0),
        }
        for (column, &factor) in factors.iter().enumerate() {
            add_scaled(block, sign * factor, &x.column(column)[first..]);
        }
    });
}

/// The two sides of weighted normal equations: `X'WX` (row-major, lower triangle) and `X'v`.
pub struct NormalEquations {
    pub gram: Vec<f64>,
    pub pull: Vec<f64>,
}

impl NormalEquations {
    /// Builds the normal equations `X'WX` and `X'v` by summing over the rows of `x`. `terms` gives
    /// a row's weight `w` and its entry of `v`, from its position and its entry in `values`. Both
    /// are multiplied by the row's entry in any `weights`.
    pub fn new(
        x: Matrix,
        values: &[f64],
        weights: Option<&[f64]>,
        terms: impl Fn(usize, f64) -> (f64, f64) + Sync,
    ) -> Self {
        let size = x.columns;
        work::scalar(x.rows);
        let part = |start: usize| {
            let mut sums = Self { gram: vec![0.0; size * size], pull: vec![0.0; size] };
            let mut buffers = [[0.0; BLOCK]; 2];
            for first in (start..x.rows.min(start + PART)).step_by(BLOCK) {
                let span = first..x.rows.min(first + BLOCK);
                let [w, v] = buffers.each_mut().map(|buffer| &mut buffer[..span.len()]);
                let block = |column: usize| &x.column(column)[span.clone()];
                dispatch!(Level::new(), _simd => {
                    let slots = w.iter_mut().zip(v.iter_mut()).zip(&values[span.clone()]);
                    for (row, ((w, v), &value)) in slots.enumerate() {
                        (*w, *v) = terms(first + row, value);
                    }
                });
                if let Some(weights) = weights {
                    for ((w, v), weight) in w.iter_mut().zip(v.iter_mut()).zip(&weights[first..]) {
                        *w *= weight;
                        *v *= weight;
                    }
                }
                x.add_gram(first, w, &mut sums.gram, size);
                for row in 0..size {
                    sums.pull[row] += dot(v, block(row));
                }
            }
            sums
        };
        if x.rows <= PART {
            return part(0);
        }
        let mut parts: Vec<_> = (0..x.rows.div_ceil(PART)).par_map(|index| part(index * PART));
        let mut total = parts.swap_remove(0);
        for part in parts {
            add_scaled(&mut total.gram, 1.0, &part.gram);
            add_scaled(&mut total.pull, 1.0, &part.pull);
        }
        total
    }

    pub fn unweighted(x: Matrix) -> Self {
        Self::new(x, x.column(0), None, |_, _| (1.0, 0.0))
    }

    /// The Cholesky factor of `X'WX`. It leaves out a column when the earlier ones explain all but
    /// `share` of its sum of squares.
    pub fn factor_above(&self, share: f64) -> Cholesky {
        let size = self.pull.len();
        Cholesky::new(self.gram.clone(), size, |column| {
            share * self.gram[column * (size + 1)].abs()
        })
    }

    pub fn factor(&self) -> Cholesky {
        self.factor_above(1e-14)
    }

    /// Solves the normal equations, and returns the solution, which is the change in the
    /// coefficients when the equations were built from residuals. A coefficient that these rows
    /// cannot determine gets zero.
    pub fn step(&self) -> Vec<f64> {
        let mut step = self.pull.clone();
        self.factor().solve(&mut step);
        step
    }

    /// Returns the coefficients `fit` plus the solution of these equations, which must have been
    /// built from the residuals of `fit`. Solving for a change also mends the rounding of earlier
    /// steps.
    pub fn moved(&self, fit: &[f64]) -> Vec<f64> {
        let mut moved = self.step();
        add_scaled(&mut moved, 1.0, fit);
        moved
    }
}

/// A linear transformation that makes columns orthonormal, given their Gram matrix `G` of cross
/// products. It serves to compute `x' G⁻¹ x`, as in leverages and Mahalanobis distances.
pub struct Whitening {
    /// The transformation, as a lower triangular matrix in row-major order. Row `j` combines the
    /// first `j + 1` columns.
    combinations: Vec<f64>,
    size: usize,
    pub log_determinant: f64,
    /// Whether some column is collinear with the others. Such a column is given a spread just above
    /// rounding noise.
    pub singular: bool,
}

impl Whitening {
    pub fn new(gram: &[f64], size: usize) -> Self {
        let mut singular = false;
        let mut log_determinant = 0.0;
        let factor = Cholesky::with_pivots(gram, size, &mut |column, left| {
            let floor = 1e-12 * gram[column * (size + 1)].max(NOISE);
            singular |= left <= floor;
            log_determinant += left.max(floor).ln();
            left.max(floor)
        });
        Self { combinations: factor.inverse_factor(), size, log_determinant, singular }
    }

    /// Writes `x' G⁻¹ x` to `out` for each row of `x`, where `G` is the Gram matrix of this
    /// whitening.
    pub fn squared_lengths(&self, x: Matrix, out: &mut Vec<f64>) {
        const STRIP: usize = 32;
        out.resize(x.rows, 0.0);
        work::vector(x.rows * self.size * (self.size + 12) / 6);
        for_blocks(out, |first, block| {
            // A strip of rows is copied side by side, and its sums stay in registers.
            let mut strip = vec![[0.0; STRIP]; self.size];
            dispatch!(Level::new(), _simd => for (number, lengths) in block.chunks_mut(STRIP).enumerate() {
                for (column, values) in strip.iter_mut().enumerate() {
                    let rows = &x.column(column)[first + number * STRIP..][..lengths.len()];
                    values[..rows.len()].copy_from_slice(rows);
                }
                let mut sums = [0.0; STRIP];
                for (last, combination) in self.combinations.chunks(self.size.max(1)).enumerate() {
                    let mut scores = [0.0; STRIP];
                    for (values, factor) in strip.iter().zip(&combination[..=last]) {
                        (0..STRIP).for_each(|row| scores[row] += factor * values[row]);
                    }
                    (0..STRIP).for_each(|row| sums[row] += scores[row] * scores[row]);
                }
                lengths.copy_from_slice(&sums[..lengths.len()]);
            });
        });
    }
}

/// Returns the positions of `count` rows in a random order. The order depends on `seed` and on the
/// rows' values in `columns`, and not on the order in which the rows came.
pub fn shuffled_order<'a>(
    count: usize,
    columns: impl Iterator<Item = &'a [f64]>,
    seed: u64,
) -> Vec<usize> {
    let mut keyed: Vec<(u64, usize)> = (0..count).map(|row| (0, row)).collect();
    for column in columns {
        for ((key, _), value) in keyed.iter_mut().zip(column) {
            *key = mix(key.wrapping_add((value + 0.0).to_bits()).wrapping_add(1));
        }
    }
    work::sort(count);
    keyed.sort_unstable_by_key(|&(key, _)| key);
    let mut order: Vec<_> = keyed.into_iter().map(|(_, row)| row).collect();
    Stream::new(derive(seed, "row order"), 0).shuffle(&mut order);
    order
}

pub fn pick(values: &[f64], rows: &[usize]) -> Vec<f64> {
    rows.iter().map(|&row| values[row]).collect()
}

impl StandardRows<'_> {
    pub fn len(&self) -> usize {
        self.y.len()
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(&self.x, self.len(), self.columns)
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f64> + '_ {
        self.x[row..].iter().step_by(self.len()).copied()
    }

    pub fn weights(&self) -> Option<&[f64]> {
        self.weights.as_deref()
    }

    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights().map_or(1.0, |weights| weights[row])
    }

    pub fn take(&self, rows: &[usize]) -> StandardRows<'static> {
        StandardRows {
            x: self.matrix().take(rows).into(),
            y: pick(&self.y, rows),
            weights: self.weights().map(|weights| pick(weights, rows).into()),
            columns: self.columns,
        }
    }

    pub fn slice(&self, run: Range<usize>) -> StandardRows<'_> {
        let columns: Vec<_> =
            self.x.chunks(self.len()).map(|column| &column[run.clone()]).collect();
        StandardRows {
            x: columns.concat().into(),
            y: self.y[run.clone()].to_vec(),
            weights: self.weights().map(|weights| weights[run].into()),
            columns: self.columns,
        }
    }

    /// Returns a copy of the rows in `shuffled_order`, so that any consecutive rows are a random
    /// sample.
    pub fn shuffled(&self, seed: u64) -> StandardRows<'static> {
        let columns = self.x.chunks(self.len()).chain([&self.y[..]]).chain(self.weights());
        self.take(&shuffled_order(self.len(), columns, seed))
    }

    pub fn write_residuals(&self, fit: &[f64], out: &mut Vec<f64>) {
        combine(self.matrix(), Some(&self.y), fit, -1.0, out);
    }

    pub fn residuals(&self, fit: &[f64]) -> Vec<f64> {
        let mut residuals = Vec::new();
        self.write_residuals(fit, &mut residuals);
        residuals
    }

    /// Returns the normal equations for one step of weighted least squares from a fit that has
    /// these `residuals`. `weight` gives a row's weight from its position and its residual.
    pub fn reweighted(
        &self,
        residuals: &[f64],
        weight: impl Fn(usize, f64) -> f64 + Sync,
    ) -> NormalEquations {
        NormalEquations::new(self.matrix(), residuals, self.weights(), |row, residual| {
            let weight = weight(row, residual);
            (weight, weight * residual)
        })
    }

    pub fn least_squares(&self, weight: impl Fn(usize) -> f64 + Sync) -> Vec<f64> {
        self.reweighted(&self.y, |row, _| weight(row)).step()
    }

    /// The diagonal of the unweighted hat matrix.
    pub fn hat(&self) -> Vec<f64> {
        let mut hat = Vec::new();
        Whitening::new(&NormalEquations::unweighted(self.matrix()).gram, self.columns)
            .squared_lengths(self.matrix(), &mut hat);
        hat
    }
}
