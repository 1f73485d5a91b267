//! The exact p-value for two unweighted classes on ordered scores.
//!
//! An arrangement is a path through the lattice of (cases passed, cases of the first class among
//! them). A cut's value depends only on the point, so the chance of ever touching a point that is as
//! good as the data can be carried forward one case at a time.

use super::permute::TIE;
use crate::control::Control;
use crate::error::Result;
use crate::search::{Objective, Search, Table};

/// Chances below this are dropped. It keeps the band of points narrow, and clear of subnormals.
const NEGLIGIBLE: f64 = 1e-300;

pub fn exact_p(search: &Search, table: &Table, control: &Control) -> Result<f64> {
    let observed = search.solve(table, control)?.value;
    let gains = match search.objective.per_weight(table, 1.0 - observed)[..] {
        [first, second] => [first, 0.0, 0.0, second],
        ref matrix => [matrix[0], matrix[1], matrix[2], matrix[3]],
    };
    let bar = if matches!(search.objective, Objective::Kappa(_)) { 0.0 } else { observed } - TIE;
    let sizes = [table.totals[0].cases as f64, table.totals[1].cases as f64];
    let cases = table.cases_before(table.blocks.len());
    let orders = search.graph(table).orders();
    let is_as_good = |passed: f64, first: f64| {
        let below = [first, passed - first];
        orders.iter().any(|order| {
            let gain =
                |class: usize, segment: usize| gains[2 * class + usize::from(order[segment])];
            let value = |class| {
                below[class] * gain(class, 0) + (sizes[class] - below[class]) * gain(class, 1)
            };
            value(0) + value(1) >= bar
        })
    };
    let limits = search.limits;
    if limits.degenerate && (is_as_good(0.0, 0.0) || is_as_good(cases as f64, sizes[0])) {
        return Ok(1.0);
    }

    // `chances[j]` is for paths with `lowest + j` cases of the first class that have touched nothing.
    let (mut chances, mut next, mut lowest, mut touched) = (vec![1.0], Vec::new(), 0.0, 0.0);
    for block in 0..table.blocks.len() {
        let passed = table.cases_before(block + 1);
        for before in table.cases_before(block)..passed {
            control.check()?;
            let left = (cases - before) as f64;
            advance(&chances, sizes[0] - lowest, left, &mut next);
            let start = next.iter().position(|&chance| chance > NEGLIGIBLE).unwrap_or(0);
            let end =
                next.iter().rposition(|&chance| chance > NEGLIGIBLE).map_or(0, |last| last + 1);
            chances.clear();
            chances.extend_from_slice(&next[start..end]);
            lowest += start as f64;
        }
        if passed.min(cases - passed) >= limits.min_size {
            // Values are linear along the band, so the good points lie at its two ends.
            let good = |&at: &usize| is_as_good(passed as f64, lowest + at as f64);
            let (low, high) =
                ((0..chances.len()).take_while(good), (0..chances.len()).rev().take_while(good));
            low.chain(high).for_each(|at| touched += std::mem::take(&mut chances[at]));
        }
    }
    Ok(f64::clamp(touched, NEGLIGIBLE, 1.0))
}

/// Passes one case. At the start of the band, `first_left` of the `left` cases are of the first class.
fn advance(chances: &[f64], first_left: f64, left: f64, next: &mut Vec<f64>) {
    let each = 1.0 / left;
    next.clear();
    next.extend(
        chances
            .iter()
            .zip(0..)
            .map(|(chance, at)| chance * (left - first_left + f64::from(at)) * each),
    );
    next.push(0.0);
    for ((next, chance), at) in next[1..].iter_mut().zip(chances).zip(0..) {
        *next += chance * (first_left - f64::from(at)) * each;
    }
}
