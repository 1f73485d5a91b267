//! Least squares in every lane: the scores are `Q Qᵀ W y` for a basis `Q` that all lanes share.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::order::Scores;
use super::{LANES, Lanes, Wide, load, store, with_state};
use crate::learn::linalg::Matrix;

/// Rows of outcomes that stay in the first cache while each column passes over them.
const STRIP: usize = 64;

#[inline(always)]
fn add_scaled<S: Simd>(sum: Wide<S>, factor: f64, term: Wide<S>) -> Wide<S> {
    [sum[0] + term[0] * factor, sum[1] + term[1] * factor]
}

/// For each column of `weighted_basis`, its product with each lane's outcome.
pub fn coefficients(
    level: Level,
    weighted_basis: Matrix,
    values: &[f64],
    labels: &[Lanes<u16>],
) -> Vec<Lanes<f64>> {
    let (lowest, step) = (values[0], values[1] - values[0]);
    let even =
        values.iter().zip(0..).all(|(&value, label)| value == lowest + step * f64::from(label));
    let mut sums = vec![[0.0; LANES]; weighted_basis.columns];
    dispatch!(level, simd => {
        let mut outcomes = [[f64x8::splat(simd, 0.0); 2]; STRIP];
        for (strip, labels) in labels.chunks(STRIP).enumerate() {
            for (outcome, labels) in outcomes.iter_mut().zip(labels) {
                let mut y = [0.0; LANES];
                if even {
                    (0..LANES).for_each(|lane| y[lane] = lowest + step * f64::from(labels[lane]));
                } else {
                    (0..LANES).for_each(|lane| y[lane] = values[usize::from(labels[lane])]);
                }
                *outcome = load(simd, &y);
            }
            for (column, sums) in sums.iter_mut().enumerate() {
                let factors = &weighted_basis.column(column)[strip * STRIP..][..labels.len()];
                // Two sums hide the latency of addition.
                let (mut sum, mut other) = (load(simd, sums), [f64x8::splat(simd, 0.0); 2]);
                let (pairs, rest) = factors.as_chunks::<2>();
                for (factors, outcomes) in pairs.iter().zip(outcomes.as_chunks::<2>().0) {
                    sum = add_scaled(sum, factors[0], outcomes[0]);
                    other = add_scaled(other, factors[1], outcomes[1]);
                }
                if let [factor] = rest {
                    sum = add_scaled(sum, *factor, outcomes[factors.len() - 1]);
                }
                store([sum[0] + other[0], sum[1] + other[1]], sums);
            }
        }
    });
    sums
}

/// `X b` in each lane, from `X` by rows. Equal rows get equal bits.
pub fn scores(level: Level, x_by_row: &[f64], coefficients: &[Lanes<f64>], scores: &mut Scores) {
    dispatch!(level, simd => with_state!(
        simd,
        held = [load(simd, &[0.0; LANES]); coefficients.len()],
        {
            for (held, lanes) in held.iter_mut().zip(coefficients) {
                *held = load(simd, lanes);
            }
            combine(simd, x_by_row, held, scores)
        }
    ));
}

#[inline(always)]
fn combine<S: Simd>(simd: S, x_by_row: &[f64], coefficients: &[Wide<S>], scores: &mut Scores) {
    let (mut low, mut high) = (load(simd, &[f64::MAX; LANES]), load(simd, &[f64::MIN; LANES]));
    for (row, target) in x_by_row.chunks_exact(coefficients.len()).zip(&mut scores.rows) {
        let mut sum = [coefficients[0][0] * row[0], coefficients[0][1] * row[0]];
        for (&value, &coefficient) in row[1..].iter().zip(&coefficients[1..]) {
            sum = add_scaled(sum, value, coefficient);
        }
        low = [low[0].min(sum[0]), low[1].min(sum[1])];
        high = [high[0].max(sum[0]), high[1].max(sum[1])];
        store(sum, &mut target.0);
    }
    store(low, &mut scores.low);
    store(high, &mut scores.high);
}
