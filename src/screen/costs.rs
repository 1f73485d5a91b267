//! Estimates the time that testing and validating an attribute will take, without sorting it.

use super::{Panel, ScreenedAttribute};
use crate::resample::folds;
use crate::resample::lanes::scorer::Scorer;
use crate::search::rows::rank;

/// An attribute's number of complete cases, and the rough times in nanoseconds on one core for one
/// permutation and for one validation fold of it.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttributeCosts {
    pub cases: u64,
    pub permutation: f64,
    pub fold: f64,
}

pub fn costs(panel: &Panel, attribute: &ScreenedAttribute) -> AttributeCosts {
    let search = attribute.search;
    let counts = panel.outcome.counts;
    let scores = panel.places.iter().map(|&place| attribute.scores[place as usize]);
    let present = scores.clone().enumerate().filter(|(_, score)| !score.is_nan());
    let (rows, cases) = present.fold((0, 0), |(rows, cases), (number, _)| {
        (rows + 1, cases + counts.map_or(1, |counts| counts[number]))
    });
    let tested = cases.min(panel.most_tested) as f64;
    let blocks = few_distinct(scores).unwrap_or(rows) as f64;
    // Attributes with gaps make permutations of their own, and many cases fall out of the cache.
    let dealing =
        if rows < panel.places.len() { 0.3 } else { 0.05 } + if tested > 5e4 { 0.3 } else { 0.0 };
    let weight_cost = if panel.outcome.weights.is_some() { 0.4 } else { 0.0 };
    // Lanes cannot tell whether a permutation meets a requirement. Most attributes are noise, and
    // about half of their permutations then go on to the exact search.
    let searched = match (Scorer::is_tight(search), search.has_requirements()) {
        (false, _) => 1.0,
        (true, true) => 0.5,
        (true, false) => 0.0,
    };
    let exact = searched * search.cost(blocks.min(tested), tested);
    let per_test = 30.0
        + (dealing + weight_cost) * tested
        + Scorer::cost(search, tested, blocks.min(tested))
        + exact;
    AttributeCosts {
        cases,
        permutation: per_test * panel.weight_roles.len() as f64,
        fold: folds::cost(search, blocks, rows as f64),
    }
}

/// Returns the number of distinct scores other than NaN, or `None` if there are 128 or more.
fn few_distinct(scores: impl Iterator<Item = f64>) -> Option<usize> {
    const MANY: usize = 128;
    let mut seen = Vec::new();
    for score in scores.filter(|score| !score.is_nan()).map(rank) {
        if let Err(place) = seen.binary_search(&score) {
            seen.insert(place, score);
            if seen.len() == MANY {
                return None;
            }
        }
    }
    Some(seen.len())
}
