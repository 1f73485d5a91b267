//! P-values without permutations, for two unweighted classes on ordered scores.

use std::borrow::Cow;

use super::lattice::{LEAST_P, Lattice};
use super::study::{BestRule, Study};
use crate::control::Control;
use crate::error::Result;
use crate::search::rows::sort;
use crate::search::{Row, Search, Shape, Table};

/// The fewest cases in each class for which Kolmogorov's limit is used. With fewer, it can be over
/// 5% above the exact p-value.
const FEWEST_FOR_LIMIT: f64 = 500.0;
/// The rough time in nanoseconds for each row to sort the rows and build a `Lattice`.
const SORTING_COST: f64 = 50.0;

/// A way to find a p-value without drawing permutations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// An exact count, by `Lattice`, of the arrangements of the classes that do as well as the
    /// data.
    Lattice,
    /// Kolmogorov's limiting distribution. Its p-value is too large: by little, unless many scores
    /// are tied.
    Limit,
}

/// Returns the p-value of the `best` rule and the formula that gave it, or `None` if no formula
/// serves this study. The rows may be in any order. The exact count may take `budget` nanoseconds,
/// or a tenth of that where Kolmogorov's limit would do.
pub fn p_value(
    study: Study,
    best: &BestRule,
    budget: f64,
    control: &Control,
) -> Result<Option<(Formula, f64)>> {
    let search = study.search;
    let scheme = study.scheme();
    let is_plain = study.model.is_none() && !search.is_categorical() && study.units.is_simple();
    if !is_plain || (search.classes, search.samples) != (2, 1) || scheme.is_weighted() {
        return Ok(None);
    }
    if !search.is_met_by(&best.table, &best.optimum.rule) {
        return Ok(None);
    }
    let cases = scheme.cases() as f64;
    let rarer = best.table.cases_of(0).min(best.table.cases_of(1)) as f64;
    let is_smirnov =
        search.objective.is_ess() && search.limits.min_size == 1 && !search.has_requirements();
    let has_limit = is_smirnov && rarer >= FEWEST_FOR_LIMIT && has_few_ties(study.rows, cases);
    let budget = if has_limit { budget / 10.0 } else { budget };
    if !has_limit || SORTING_COST * (study.rows.len() as f64) < budget {
        let mut rows = Cow::from(study.rows);
        if !rows.is_sorted_by(|a, b| a.score <= b.score) {
            sort(rows.to_mut(), control)?;
        }
        let lattice =
            Lattice::new(search, &Table::new(search, rows.iter().copied()), best.optimum.value);
        if let Some(lattice) = lattice.filter(|lattice| lattice.cost() <= budget) {
            return Ok(Some((Formula::Lattice, lattice.p_value(control)?)));
        }
    }
    Ok(has_limit.then(|| (Formula::Limit, limiting_p(search, best))))
}

fn limiting_p(search: &Search, best: &BestRule) -> f64 {
    let distance = (best.optimum.value - 1.0).max(0.0) / spread(&best.table);
    let term = |k: i32| (-2.0 * (f64::from(k) * distance).powi(2)).exp();
    let p_value = match is_one_sided(search) {
        true => term(1),
        false if distance < 0.2 => 1.0,
        false => 2.0 * (1..=20).map(|k| term(2 * k - 1) - term(2 * k)).sum::<f64>(),
    };
    p_value.clamp(LEAST_P, 1.0)
}

/// Returns the mean ESS, in points, that the best rule reaches by chance according to Kolmogorov's
/// limiting distribution.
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

/// Returns whether no score is shared by more than about a thousandth of the cases, judging by a
/// sample of evenly spaced rows.
fn has_few_ties(rows: &[Row], cases: f64) -> bool {
    let mut scores: Vec<f64> =
        rows.iter().step_by(rows.len() / 4096 + 1).map(|row| row.score).collect();
    scores.sort_unstable_by(f64::total_cmp);
    scores.chunk_by(|a, b| a == b).all(|tied| tied.len() <= 12)
        && rows.iter().all(|row| row.cases as f64 <= cases / 1000.0)
}
