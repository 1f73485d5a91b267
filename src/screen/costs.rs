//! Finds what it costs to test and validate an attribute, by a pilot on some of its cases.

use super::complete::Complete;
use super::{LEAST_BLOCK, Panel, ScreenedAttribute, contained};
use crate::control::Control;
use crate::error::Result;
use crate::resample::folds::{self, Validate};
use crate::resample::permute::PILOT;
use crate::resample::permute::judge::{Judge, JudgeOutput};
use crate::resample::scheme::permutations::Permutations;
use crate::resample::scheme::splits::Folding;
use crate::resample::study::Study;
use crate::search::Row;
use crate::search::rows::sort;

/// The rough nanoseconds to record and rank an attribute's value in one permutation.
const RANKING: f64 = 100.0;
const FOLDS: usize = 10;
/// The work, in nanoseconds, at which the pilot's folds are broken off.
const ALLOWANCE: u64 = 500_000_000;

/// An attribute's number of complete cases, and the work in nanoseconds of one permutation and of
/// one validation fold of it.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttributeCosts {
    pub cases: u64,
    pub permutation: f64,
    pub fold: f64,
}

/// Counts the attribute's cases, and runs a pilot on `Panel::most_tested` of them. The work is zero
/// if that number is, or if the attribute cannot be analysed.
pub fn costs(
    panel: &Panel,
    attribute: &ScreenedAttribute,
    control: &Control,
) -> Result<AttributeCosts> {
    let present =
        (0..panel.places.len()).filter(|&row| !panel.score(attribute, row as u32).is_nan());
    let cases = present.map(|row| panel.outcome.counts.map_or(1, |counts| counts[row])).sum();
    let unknown = AttributeCosts { cases, ..Default::default() };
    if panel.most_tested == 0 {
        return Ok(unknown);
    }
    Ok(contained(pilot(panel, attribute, cases, control))?.unwrap_or(unknown))
}

fn pilot(
    panel: &Panel,
    attribute: &ScreenedAttribute,
    cases: u64,
    control: &Control,
) -> Result<AttributeCosts> {
    let mut complete = Complete::new(panel, attribute)?;
    let search = &*complete.search(attribute.search)?;
    // In order of score, the pilot is the same however the rows came.
    complete.rows.iter_mut().for_each(|row| row.score = panel.score(attribute, row.index));
    sort(&mut complete.rows, control)?;
    panel.units.break_ties(&mut complete.rows);
    let tested = complete.tested(panel, 0);
    let rows: &[Row] = &tested.sorted(panel, attribute, control)?;
    let study = Study { search, rows, units: tested.scheme().units, model: None };
    if search.samples > 1 {
        search.check(&study.table())?;
    }
    let best = study.best(control)?;
    let order: Vec<u32> = rows.iter().map(|row| row.index).collect();
    let mut permutation = 0.0;
    for &weight_role in panel.weight_roles {
        let permutations = Permutations::new(tested.scheme(), weight_role, 0);
        let mut batch = permutations.arrangements();
        batch.deal(PILOT);
        permutation += Judge::new(study, &best, JudgeOutput::Values(&order), &batch, control)?.cost;
        // Attributes share the dealing, unless they have gaps of their own.
        let sharing = if complete.rows.len() < panel.places.len() { 1 } else { LEAST_BLOCK };
        permutation += Permutations::cost(tested.scheme(), rows.len() as f64) / sharing as f64;
    }
    let folding = Validate::Folds(Folding { folds: FOLDS, repeats: 1, used: FOLDS, seed: 0 });
    let validate = || folds::validate(study, &folding, false, control).map(drop);
    let fold = control.work_of(ALLOWANCE, validate)? as f64 / FOLDS as f64;
    // Permutations take the cases one by one, and folds take a counted row at once.
    let [more_cases, more_rows] =
        [cases as f64, complete.rows.len() as f64].map(|all| all / rows.len() as f64);
    let ranking = RANKING * panel.weight_roles.len() as f64;
    Ok(AttributeCosts {
        cases,
        permutation: ranking + permutation * more_cases,
        fold: fold * more_rows,
    })
}
