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

/// Adds to each of `sums` the products of its column of factors and the `terms`.
#[inline(always)]
fn add_products<'a, S: Simd>(
    simd: S,
    column: impl Fn(usize) -> &'a [f64],
    terms: &[Wide<S>],
    sums: &mut [Lanes<f64>],
) {
    // Three columns at once share the loading of a term, and hide the latency of addition.
    for (first, sums) in (0..).step_by(3).zip(sums.chunks_mut(3)) {
        let own = [0, 1.min(sums.len() - 1), sums.len() - 1];
        let columns = own.map(|at| &column(first + at)[..terms.len()]);
        let mut held =
            [load(simd, &sums[own[0]]), load(simd, &sums[own[1]]), load(simd, &sums[own[2]])];
        for (row, &term) in terms.iter().enumerate() {
            for at in 0..3 {
                held[at] = add_scaled(held[at], columns[at][row], term);
            }
        }
        for at in 0..3 {
            store(held[at], &mut sums[own[at]]);
        }
    }
}

/// For each column of `basis`, its product with each lane's outcome, which `weights` multiply
/// unless they are empty.
pub fn coefficients(
    level: Level,
    basis: Matrix,
    values: &[f64],
    labels: &[Lanes<u16>],
    weights: &[Lanes<f64>],
) -> Vec<Lanes<f64>> {
    let mut sums = vec![[0.0; LANES]; basis.columns];
    dispatch!(level, simd => {
        let mut outcomes = [[f64x8::splat(simd, 0.0); 2]; STRIP];
        for (start, labels) in (0..).step_by(STRIP).zip(labels.chunks(STRIP)) {
            look_up(simd, values, labels, &mut outcomes);
            for (outcome, weights) in outcomes.iter_mut().zip(weights.get(start..).unwrap_or_default()) {
                let weights = load(simd, weights);
                *outcome = [outcome[0] * weights[0], outcome[1] * weights[1]];
            }
            add_products(simd, |column| &basis.column(column)[start..], &outcomes[..labels.len()], &mut sums);
        }
    });
    sums
}

/// `Qᵀ W Q` for each lane's weights: row after row, as far as the diagonal.
pub fn gram(level: Level, basis: Matrix, weights: &[Lanes<f64>]) -> Vec<Lanes<f64>> {
    let pairs = (0..basis.columns).flat_map(|row| (0..=row).map(move |column| (row, column)));
    let mut sums = vec![[0.0; LANES]; pairs.clone().count()];
    dispatch!(level, simd => {
        let mut terms = [[f64x8::splat(simd, 0.0); 2]; STRIP];
        let mut products = [[0.0; STRIP]; 24];
        for (start, weights) in (0..).step_by(STRIP).zip(weights.chunks(STRIP)) {
            for (term, weights) in terms.iter_mut().zip(weights) {
                *term = load(simd, weights);
            }
            let mut pairs = pairs.clone();
            for sums in sums.chunks_mut(products.len()) {
                for (products, (row, column)) in products.iter_mut().zip(pairs.by_ref()) {
                    let factors = basis.column(row)[start..].iter().zip(&basis.column(column)[start..]);
                    for (product, (first, second)) in products.iter_mut().zip(factors) {
                        *product = first * second;
                    }
                }
                add_products(simd, |at| &products[at], &terms[..weights.len()], sums);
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
