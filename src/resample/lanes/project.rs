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

/// Each lane's outcome in a strip of rows.
#[inline(always)]
fn look_up<S: Simd>(simd: S, values: &[f64], labels: &[Lanes<u16>], outcomes: &mut [Wide<S>]) {
    let (lowest, step) = (values[0], values[1] - values[0]);
    let even = values
        .iter()
        .zip(0..)
        .take(STRIP)
        .all(|(&value, label)| value == lowest + step * f64::from(label));
    for (outcome, labels) in outcomes.iter_mut().zip(labels) {
        let mut y = [0.0; LANES];
        if even && values.len() <= STRIP {
            (0..LANES).for_each(|lane| y[lane] = lowest + step * f64::from(labels[lane]));
        } else {
            (0..LANES).for_each(|lane| y[lane] = values[usize::from(labels[lane])]);
        }
        *outcome = load(simd, &y);
    }
}

/// Adds to `sums` the products of `factors` and `terms`.
#[inline(always)]
fn add_products<S: Simd>(simd: S, factors: &[f64], terms: &[Wide<S>], sums: &mut Lanes<f64>) {
    // Two sums hide the latency of addition.
    let (mut sum, mut other) = (load(simd, sums), [f64x8::splat(simd, 0.0); 2]);
    let (pairs, rest) = factors.as_chunks::<2>();
    for (factors, terms) in pairs.iter().zip(terms.as_chunks::<2>().0) {
        sum = add_scaled(sum, factors[0], terms[0]);
        other = add_scaled(other, factors[1], terms[1]);
    }
    if let [factor] = rest {
        sum = add_scaled(sum, *factor, terms[factors.len() - 1]);
    }
    store([sum[0] + other[0], sum[1] + other[1]], sums);
}

/// For each column of `basis`, its product with each lane's outcome.
pub fn coefficients(
    level: Level,
    basis: Matrix,
    values: &[f64],
    labels: &[Lanes<u16>],
) -> Vec<Lanes<f64>> {
    let mut sums = vec![[0.0; LANES]; basis.columns];
    dispatch!(level, simd => {
        let mut outcomes = [[f64x8::splat(simd, 0.0); 2]; STRIP];
        for (strip, labels) in labels.chunks(STRIP).enumerate() {
            look_up(simd, values, labels, &mut outcomes);
            for (column, sums) in sums.iter_mut().enumerate() {
                add_products(simd, &basis.column(column)[strip * STRIP..][..labels.len()], &outcomes, sums);
            }
        }
    });
    sums
}

/// `Qᵀ W Q`, by rows and below the diagonal only, and `Qᵀ W y`, for weights that differ by lane.
pub fn normal_equations(
    level: Level,
    basis: Matrix,
    values: &[f64],
    labels: &[Lanes<u16>],
    weights: &[Lanes<f64>],
) -> (Vec<Lanes<f64>>, Vec<Lanes<f64>>) {
    let size = basis.columns;
    let (mut gram, mut sums) = (vec![[0.0; LANES]; size * size], vec![[0.0; LANES]; size]);
    dispatch!(level, simd => {
        let zero = [f64x8::splat(simd, 0.0); 2];
        let (mut outcomes, mut own, mut products) = ([zero; STRIP], [zero; STRIP], [0.0; STRIP]);
        for (strip, (labels, weights)) in labels.chunks(STRIP).zip(weights.chunks(STRIP)).enumerate() {
            look_up(simd, values, labels, &mut outcomes);
            for ((outcome, own), weights) in outcomes.iter_mut().zip(&mut own).zip(weights) {
                *own = load(simd, weights);
                *outcome = [outcome[0] * own[0], outcome[1] * own[1]];
            }
            for row in 0..size {
                let first = &basis.column(row)[strip * STRIP..][..labels.len()];
                add_products(simd, first, &outcomes, &mut sums[row]);
                for column in 0..=row {
                    let pairs = first.iter().zip(&basis.column(column)[strip * STRIP..]);
                    for (product, (first, second)) in products.iter_mut().zip(pairs) {
                        *product = first * second;
                    }
                    add_products(simd, &products[..labels.len()], &own, &mut gram[row * size + column]);
                }
            }
        }
    });
    (gram, sums)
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
