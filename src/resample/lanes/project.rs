//! Least squares for sixteen permutations at once, one in each vector lane, on a basis `Q` that
//! they all share: `Qᵀ W Q b = Qᵀ W y`.
//!
//! Without weights the matrix on the left is the identity. The bound from above can do with a fit
//! in single precision, which comes with the most that a score is then off.

use fearless_simd::{Level, dispatch, prelude::*};

use super::batch::{Batch, Part, Real, SUMMED_ROWS, Values, width};
use super::order::Aligned;
use super::scores::{BLOCK, Column, GROUP, LanePredictors};
use super::{LANES, Lanes, apart, with_state};
use crate::learn::linalg::Matrix;
use crate::search::table::NOISE;

/// The number of columns that are summed together. Two sums for each fit the registers of every
/// instruction set.
const COLUMNS: usize = 7;
/// The least share of its diagonal entry that a pivot must keep for a lane's solution to be
/// trusted. The basis is orthonormal under the observed weights, and a smaller pivot would cost
/// digits that are needed to tell which scores tie.
const LEAST_PIVOT: f64 = 1e-3;

/// The least-squares coefficients of sixteen permutations, column by column. `is_singular` marks
/// the permutations whose pivots were too small for their coefficients to be trusted.
pub struct Solution {
    pub coefficients: Vec<Aligned>,
    pub is_singular: Lanes<bool>,
}

pub fn least_squares(level: Level, basis: &LanePredictors, y: &Values, batch: Batch) -> Solution {
    let LaneEquations { right, gram } = LaneEquations::new(level, basis, y, batch, 1.0);
    let mut solved = right;
    let mut is_singular = [false; LANES];
    if !batch.weights.are_equal() {
        let factor = LaneLdl::new(level, gram, basis.columns);
        factor.solve(level, &mut solved, |entry| entry);
        is_singular = factor.is_singular;
    }
    Solution { coefficients: solved.into_iter().map(Aligned).collect(), is_singular }
}

/// A fast, inexact least-squares fit of permuted outcomes in single precision, with every number
/// scaled to be near 1. It comes with a bound on the error of its scores.
pub struct RoughFit {
    /// The orthonormal basis, multiplied by the square root of `weight`, the total weight.
    pub basis: LanePredictors<f32>,
    pub probes: LanePredictors,
    y: Values,
    pub weight: f64,
    /// An upper bound on the weighted root mean square of `y` in any permutation.
    size: f64,
    /// The greatest length of a row of the orthonormal basis.
    pub longest_row: f64,
    /// The most by which two of this fit's scores can differ and still count as tied.
    pub noise: f64,
}

impl RoughFit {
    /// Prepares rough fits on an orthonormal `basis`. `values` has the outcome's value for each
    /// class, and `totals` each class's weight. `totals_vary` says that class sizes differ between
    /// permutations; a weighted fit scales each class back to its total even then.
    pub fn new(
        basis: Matrix,
        values: &[f64],
        totals: &[f64],
        is_weighted: bool,
        totals_vary: bool,
    ) -> Self {
        let weight: f64 = totals.iter().sum();
        let mean = |values: &[f64], power: i32| -> f64 {
            values.iter().zip(totals).map(|(value, total)| value.powi(power) * total / weight).sum()
        };
        // With an intercept, moving the outcome moves all scores alike. Unless weights tie it to
        // the other columns, so does leaving the intercept out.
        let has_intercept =
            basis.columns > 1 && basis.column(0).iter().all(|&x| x == basis.at(0, 0));
        let centre = if has_intercept { mean(values, 1) } else { 0.0 };
        let skipped = usize::from(has_intercept && !is_weighted);
        let basis =
            Matrix::new(&basis.values[skipped * basis.rows..], basis.rows, basis.columns - skipped);
        let range = values.iter().fold(0.0, |most: f64, value| most.max((value - centre).abs()));
        let y: Vec<f64> = values.iter().map(|value| (value - centre) / range).collect();
        let length = |row| (0..basis.columns).map(|at| basis.at(row, at).powi(2)).sum::<f64>();
        let size = if totals_vary && !is_weighted { 1.0 } else { mean(&y, 2).sqrt() };
        let longest_row = (0..basis.rows).map(length).fold(0.0, f64::max).sqrt();
        Self {
            basis: LanePredictors::new(basis, 1, weight.sqrt()),
            probes: LanePredictors::probes(basis),
            // The rest allows for errors that are relative to the largest value, or to the centre.
            size: size + 0.25 + 1e-7 * centre.abs() / range,
            y: Values::new(y),
            weight,
            longest_row,
            noise: NOISE * (centre.abs() / range / weight.sqrt() + longest_row),
        }
    }

    /// Fits each of a batch's sixteen permutations. Returns the coefficients, and for each
    /// permutation the most that a score is off once the true scores are put on the same scale.
    /// That error is infinite if the fit cannot be trusted.
    pub fn fit(&self, level: Level, batch: Batch) -> (Vec<Aligned>, Lanes<f64>) {
        let columns = self.basis.columns;
        // A term is rounded a dozen times, in its own sum, and in any sum of its class's weights.
        let sums = BLOCK / 2 + if batch.totals.is_empty() { 0 } else { SUMMED_ROWS };
        let [summing, scoring] =
            [sums + 16, 2 * columns + 8].map(|times| times as f64 * f64::from(f32::EPSILON / 2.0));
        let LaneEquations { right: mut solved, gram } =
            LaneEquations::new(level, &self.basis, &self.y, batch, 1.0 / self.weight);
        // By Cauchy and Schwarz, a sum is off by at most `summing` times the norms of its factors.
        // This is the length of what that does to the coefficients.
        let mut strays = [summing * self.size * (columns as f64).sqrt(); LANES];
        if !gram.is_empty() {
            let norms: Vec<_> = (0..columns).map(|at| gram[entry(at, at)].map(f64::sqrt)).collect();
            let factor = LaneLdl::new(level, gram, columns);
            let mut spread = norms.clone();
            factor.solve(level, &mut solved, |entry| entry);
            // With every sign against it, the solution bounds what the inverse makes of errors.
            factor.solve(level, &mut spread, |entry| -entry.abs());
            let [growth, fitted, squared_spread] = [
                absolute_dot(&norms, &spread),
                absolute_dot(&norms, &solved),
                absolute_dot(&spread, &spread),
            ];
            strays = std::array::from_fn(|lane| {
                // An error in the matrix grows with the solution, and with that one's own error.
                let feedback = summing * growth[lane];
                let is_sound = !factor.is_singular[lane]
                    && feedback < 0.5
                    && norms.iter().all(|norm| norm[lane] > 1e-6);
                let each = summing * (self.size + fitted[lane]) / (1.0 - feedback);
                if is_sound { each * squared_spread[lane].sqrt() } else { f64::INFINITY }
            });
        }
        let lengths = absolute_dot(&solved, &solved);
        let error =
            |lane: usize| (strays[lane] + scoring * lengths[lane].sqrt()) * self.longest_row;
        (solved.into_iter().map(Aligned).collect(), std::array::from_fn(error))
    }
}

/// Returns, in each lane, the sum of the absolute products of the matching entries of two lists.
fn absolute_dot(first: &[Lanes<f64>], second: &[Lanes<f64>]) -> Lanes<f64> {
    let add = |sum: Lanes<f64>, (a, b): (&Lanes<f64>, &Lanes<f64>)| {
        std::array::from_fn(|lane| sum[lane] + (a[lane] * b[lane]).abs())
    };
    first.iter().zip(second).fold([0.0; LANES], add)
}

/// Returns the position of an entry in the packed lower triangle of a symmetric matrix, which is
/// stored row after row. `column` must not exceed `row`.
fn entry(row: usize, column: usize) -> usize {
    row * (row + 1) / 2 + column
}

/// The two sides of the normal equations of least squares, for each of sixteen permutations.
struct LaneEquations {
    /// The right-hand side `Qᵀ W y`, with an entry for each column of the basis.
    right: Vec<Lanes<f64>>,
    /// The packed lower triangle of `Qᵀ W Q`. It is empty without weights, when that is the
    /// identity.
    gram: Vec<Lanes<f64>>,
}

impl LaneEquations {
    fn new<R: Real>(
        level: Level,
        q: &LanePredictors<R>,
        y: &Values,
        batch: Batch,
        scale: f64,
    ) -> Self {
        let pairs = if batch.weights.are_equal() { 0 } else { entry(q.columns, 0) };
        let mut sums =
            Self { right: vec![[0.0; LANES]; q.columns], gram: vec![[0.0; LANES]; pairs] };
        // A regression without weights has none in a permutation either.
        let factors = if pairs == 0 { Vec::new() } else { batch.factors::<R>(level) };
        let weight_scale = if factors.is_empty() { scale } else { 1.0 };
        dispatch!(level, simd => for offset in (0..LANES).step_by(width::<_, R>(simd)) {
            let part = Part { simd, batch, offset, weight_scale };
            sums.add(part, q, y, &part.vectors(&factors, scale));
        });
        if batch.weights.are_equal() {
            sums.right.as_flattened_mut().iter_mut().for_each(|sum| *sum *= scale);
        }
        sums
    }

    #[inline(always)]
    fn add<S: Simd, R: Real>(
        &mut self,
        part: Part<S>,
        q: &LanePredictors<R>,
        y: &Values,
        factors: &[R::Native<S>],
    ) {
        let zero: R::Native<S> = part.splat(0.0);
        let mut outcomes = [zero; BLOCK];
        let mut weights = [part.splat(1.0); BLOCK];
        let mut products = [Column([R::of(0.0); BLOCK]); COLUMNS];
        for (start, labels) in (0..).step_by(BLOCK).zip(part.batch.labels.chunks(BLOCK)) {
            let block = q.block(start);
            let rows = labels.len();
            let padded = labels.len().next_multiple_of(GROUP);
            let outcomes = &mut outcomes[..padded];
            let weights = &mut weights[..padded];
            outcomes[rows..].fill(zero);
            weights[rows..].fill(zero);
            if !self.gram.is_empty() {
                weigh(&part, (start, labels), factors, &mut weights[..rows]);
            }
            apart(
                part.simd,
                #[inline(always)]
                || y.times(&part, labels, weights, outcomes),
            );
            for (columns, sums) in block.chunks(COLUMNS).zip(self.right.chunks_mut(COLUMNS)) {
                add_products::<S, R>(&part, columns, outcomes, sums);
            }
            let mut row = 0;
            let mut column = 0;
            for sums in self.gram.chunks_mut(COLUMNS) {
                for product in &mut products[..sums.len()] {
                    let (first, second) = (&block[row].0, &block[column].0);
                    (0..BLOCK).for_each(|at| product.0[at] = first[at] * second[at]);
                    (row, column) = if column == row { (row + 1, 0) } else { (row, column + 1) };
                }
                add_products::<S, R>(&part, &products, weights, sums);
            }
        }
    }
}

/// Writes to `weights` the weights of the cases from position `first` on, each multiplied by the
/// factor of its class unless `factors` is empty.
#[inline(always)]
fn weigh<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: &Part<S>,
    (first, labels): (usize, &[Lanes<u16>]),
    factors: &[V],
    weights: &mut [V],
) {
    apart(
        part.simd,
        #[inline(always)]
        || part.weights(first, weights),
    );
    let Some(&any) = factors.first() else { return };
    with_state!(part.simd, held = [any; factors.len()], {
        let part = *part;
        held.copy_from_slice(factors);
        for (weight, labels) in weights.iter_mut().zip(labels) {
            *weight *= part.of_class(labels, held);
        }
    })
}

/// Adds to each of `totals` the dot product of its column with `terms`, lane by lane. Rows
/// alternate between two sums, so that an addition need not wait for the one before.
#[inline(always)]
fn add_products<S: Simd, R: Real>(
    part: &Part<S>,
    columns: &[Column<R>],
    terms: &[R::Native<S>],
    totals: &mut [Lanes<f64>],
) {
    let zero: R::Native<S> = part.splat(0.0);
    with_state!(part.simd, sums, [zero; 2], totals.len(), {
        let columns = &columns[..sums.len()];
        let totals = &mut totals[..sums.len()];
        for (number, terms) in terms.as_chunks::<GROUP>().0.iter().enumerate().take(BLOCK / GROUP) {
            for at in 0..GROUP {
                for (sums, column) in sums.iter_mut().zip(columns) {
                    let factor = column.0[number * GROUP + at];
                    sums[at % 2] = terms[at].mul_add_precise(factor, sums[at % 2]);
                }
            }
        }
        for (total, sums) in totals.iter_mut().zip(sums) {
            part.add_to(total, sums[0] + sums[1]);
        }
    }, 1 2 3 4 5 6 7)
}

/// The factorisation `L D Lᵀ` of a different matrix in each lane. `D` is kept on the diagonal of
/// `L`.
struct LaneLdl {
    lower: Vec<Lanes<f64>>,
    is_singular: Lanes<bool>,
}

impl LaneLdl {
    fn new(level: Level, mut lower: Vec<Lanes<f64>>, size: usize) -> Self {
        let mut is_singular = [false; LANES];
        let mut scaled = vec![[0.0; LANES]; size];
        dispatch!(level, _ => for row in 0..size {
            for column in 0..=row {
                let earlier = &lower[entry(column, 0)..][..=column];
                let [original, mut left] = [lower[entry(row, column)]; 2];
                for (scaled, earlier) in scaled[..column].iter().zip(earlier) {
                    (0..LANES).for_each(|lane| left[lane] -= scaled[lane] * earlier[lane]);
                }
                scaled[column] = left;
                if column < row {
                    (0..LANES).for_each(|lane| left[lane] /= earlier[column][lane]);
                }
                for lane in (0..LANES).filter(|_| column == row) {
                    if left[lane] <= LEAST_PIVOT * original[lane] {
                        is_singular[lane] = true;
                        left[lane] = 1.0;
                    }
                }
                lower[entry(row, column)] = left;
            }
        });
        Self { lower, is_singular }
    }

    /// Solves `L D Lᵀ x = values` in each lane, and leaves `x` in `values`. Each entry of `L` below
    /// the diagonal first passes through `read`, which lets a caller bound errors by changing
    /// signs.
    fn solve(&self, level: Level, values: &mut [Lanes<f64>], read: impl Fn(f64) -> f64) {
        let size = values.len();
        dispatch!(level, _ => {
            for (row, column) in (0..size).flat_map(|row| (0..row).map(move |at| (row, at))) {
                let factor = self.lower[entry(row, column)];
                let known = values[column];
                (0..LANES).for_each(|lane| values[row][lane] -= read(factor[lane]) * known[lane]);
            }
            for column in (0..size).rev() {
                let mut unknown = values[column];
                let pivot = self.lower[entry(column, column)];
                (0..LANES).for_each(|lane| unknown[lane] /= pivot[lane]);
                for (row, known) in values.iter().enumerate().skip(column + 1) {
                    let factor = self.lower[entry(row, column)];
                    (0..LANES).for_each(|lane| unknown[lane] -= read(factor[lane]) * known[lane]);
                }
                values[column] = unknown;
            }
        });
    }
}
