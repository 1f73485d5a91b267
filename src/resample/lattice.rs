//! P-values without permutations, for two unweighted classes on ordered scores.
//!
//! An arrangement is a path through the lattice of (cases passed, cases of the first class among
//! them). A cut's value depends only on the point, so the chance of ever touching a point that is as
//! good as the data can be carried forward one case at a time.

use super::permute::judge::TIE;
use super::study::{Best, Study};
use crate::control::Control;
use crate::error::Result;
use crate::search::{Row, Search, Shape, Table};

/// Chances below this are dropped. It keeps the band of points narrow, and clear of subnormals.
const NEGLIGIBLE: f64 = 1e-300;

/// With fewer cases in a class, the limit can be over 5% above the exact p-value.
const FEWEST_FOR_LIMIT: f64 = 500.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// The exact count. It needs the rows in order.
    Lattice,
    /// Kolmogorov's limit, which errs upwards: by little, unless many scores are tied.
    Limit,
}

impl Formula {
    /// The one that serves these rows, if any. The lattice may take `budget` nanoseconds.
    pub fn of(study: Study, budget: f64) -> Option<Self> {
        let (search, scheme) = (study.search, study.scheme());
        let is_plain = study.model.is_none() && !search.is_categorical() && study.units.is_simple();
        if !is_plain || (search.classes, search.samples) != (2, 1) || scheme.is_weighted() {
            return None;
        }
        let second =
            study.rows.iter().map(|row| row.cases * u64::from(row.class)).sum::<u64>() as f64;
        let cases = scheme.cases() as f64;
        let rarer = second.min(cases - second);
        if cases * (20.0 + 0.6 * rarer.min(38.0 * rarer.sqrt())) <= budget {
            return Some(Self::Lattice);
        }
        let is_smirnov = search.objective.is_ess() && search.limits.min_size == 1;
        (is_smirnov && rarer >= FEWEST_FOR_LIMIT && has_few_ties(study.rows, cases))
            .then_some(Self::Limit)
    }

    pub fn p_value(self, study: Study, best: &Best, control: &Control) -> Result<f64> {
        if self == Self::Lattice {
            return exact_p(study.search, &study.table(), control);
        }
        let distance = (best.optimum.value - 1.0).max(0.0) / spread(&best.table);
        let term = |k: i32| (-2.0 * (f64::from(k) * distance).powi(2)).exp();
        let p_value = match is_one_sided(study.search) {
            true => term(1),
            false if distance < 0.2 => 1.0,
            false => 2.0 * (1..=20).map(|k| term(2 * k - 1) - term(2 * k)).sum::<f64>(),
        };
        Ok(p_value.clamp(NEGLIGIBLE, 1.0))
    }
}

/// The mean ESS under Kolmogorov's limit.
pub fn limiting_ess(search: &Search, table: &Table) -> f64 {
    let two_sided = std::f64::consts::FRAC_PI_2.sqrt() * std::f64::consts::LN_2;
    100.0
        * spread(table)
        * if is_one_sided(search) { std::f64::consts::FRAC_PI_8.sqrt() } else { two_sided }
}

fn is_one_sided(search: &Search) -> bool {
    matches!(search.shape, Shape::Order(_))
}

fn spread(table: &Table) -> f64 {
    table.totals.iter().map(|total| 1.0 / total.cases as f64).sum::<f64>().sqrt()
}

/// Whether no score holds over a thousandth or so of the cases, as evenly spaced rows show it.
fn has_few_ties(rows: &[Row], cases: f64) -> bool {
    let mut scores: Vec<f64> =
        rows.iter().step_by(rows.len() / 4096 + 1).map(|row| row.score).collect();
    scores.sort_unstable_by(f64::total_cmp);
    scores.chunk_by(|a, b| a == b).all(|tied| tied.len() <= 12)
        && rows.iter().all(|row| row.cases as f64 <= cases / 1000.0)
}

pub fn exact_p(search: &Search, table: &Table, control: &Control) -> Result<f64> {
    let observed = search.solve(table, control)?.value;
    let gains = match search.objective.per_weight(table, 1.0 - observed)[..] {
        [first, second] => [first, 0.0, 0.0, second],
        ref matrix => [matrix[0], matrix[1], matrix[2], matrix[3]],
    };
    let bar = if search.objective.is_ratio() { 0.0 } else { observed } - TIE;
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
