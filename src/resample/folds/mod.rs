//! Cross-validation: predicts held-out cases after refitting the scores and the rule on the rest.

pub mod align;
pub mod optimism;
mod pruned;
mod shortlist;

use super::lanes::LANES;
use super::leave_one_out;
use super::scheme::splits::{Fold, Folding};
use super::study::{Prediction, Study, Trained};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::work;
use align::Alignment;
use optimism::{Cells, Confusion};
use pruned::Pruned;

/// The ways in which a validation can choose the rows that it holds out.
#[derive(Debug, Clone)]
pub enum Validate {
    /// Holds out one cluster at a time, or one case at a time if there are no clusters.
    LeaveOneOut,
    Folds(Folding),
    /// Uses the caller's own splits. Each is a list of training rows and a list of test rows, which
    /// are named by their `Row::index`.
    Splits(Vec<(Vec<u32>, Vec<u32>)>),
}

/// The result of a validation: the held-out predictions, and what is needed to correct their
/// optimism.
pub struct Validated {
    /// A prediction for each held-out case, fold after fold. Refitted scores are put on the scale
    /// of the final model's.
    pub predictions: Vec<Prediction>,
    /// Two confusion tables of how the folds' rules classify all the rows, pooled over the folds.
    /// The first is for the optimal rules, and the second for the learner's standard rules, such as
    /// rounding. It is `None` if optimism was not measured.
    pub on_all_rows: Option<[Confusion; 2]>,
}

/// What one fold contributes to `Validated`: its held-out predictions, and the cells of the tables
/// in which its rules classify all the rows.
#[derive(Default)]
struct FoldResult {
    predictions: Vec<Prediction>,
    on_all_rows: [Cells; 2],
}

/// Holds out cases as `how` says, repeats the study on the rest, and returns the predictions for
/// the held-out cases.
///
/// `Validated::on_all_rows` is filled if `measures_optimism` is set, except where single cases are
/// left out: each of those rules is the final one, unless its case moves a cut.
pub fn validate(
    study: Study,
    how: &Validate,
    measures_optimism: bool,
    control: &Control,
) -> Result<Validated> {
    let leaves_one_case = matches!(how, Validate::LeaveOneOut) && study.units.clusters.is_none();
    if leaves_one_case && study.model.is_none() {
        let predictions = leave_one_out::predictions(study, control)?;
        return Ok(Validated { predictions, on_all_rows: None });
    }
    let measures_optimism = measures_optimism && !leaves_one_case;
    let classes = study.search.classes;
    let read = |trained: &Trained, fold: &Fold| {
        // A fold takes some thousand steps to set up, and a few for each prediction.
        work::scalar(1000 + 8 * fold.len());
        let mut result = FoldResult { predictions: predict(trained, fold), ..Default::default() };
        if let Some(scores) = trained.refitted_scores() {
            let alignment = Alignment::new(scores.len(), |at| (scores[at], study.rows[at].score));
            result
                .predictions
                .iter_mut()
                .for_each(|prediction| prediction.score = alignment.apply(prediction.score));
        }
        if measures_optimism {
            result.on_all_rows = optimism::on_all_rows(trained, study.rows, classes, fold);
        }
        control.advance(1).map(|()| result)
    };
    let results = match how {
        Validate::Folds(folding) => hold_out(study, &study.scheme().folds(*folding), read, control),
        Validate::Splits(splits) => given_splits(study, splits, read, control),
        Validate::LeaveOneOut => hold_out(study, &study.scheme().single_units(), read, control),
    }?;
    let total = |rule: usize| -> Confusion {
        [0, 1].map(|unit| {
            let mut table = vec![0.0; classes * classes];
            let cells = results.iter().flat_map(|result| &result.on_all_rows[rule]);
            cells.for_each(|(cell, amounts)| table[*cell] += amounts[unit]);
            table
        })
    };
    let on_all_rows = measures_optimism.then(|| [total(0), total(1)]);
    let mut predictions: Vec<_> =
        results.into_iter().flat_map(|result| result.predictions).collect();
    if leaves_one_case {
        // The cases of a row are all alike, so one stands for the rest.
        predictions
            .iter_mut()
            .zip(study.rows)
            .for_each(|(prediction, row)| prediction.cases = row.cases);
    }
    Ok(Validated { predictions, on_all_rows })
}

fn predict(trained: &Trained, fold: &Fold) -> Vec<Prediction> {
    trained.predict(fold.iter().copied()).collect()
}

fn hold_out(
    study: Study,
    folds: &[Fold],
    read: impl Fn(&Trained, &Fold) -> Result<FoldResult> + Sync,
    control: &Control,
) -> Result<Vec<FoldResult>> {
    control.plan(folds.len() as u64);
    let Some(pruned) = (folds.len() > 1).then(|| Pruned::new(study)).flatten() else {
        return folds.iter().try_par_map(|fold| read(&refit(study, fold, control)?, fold));
    };
    let batch = |folds: &[Fold]| -> Result<Vec<_>> {
        let trained = pruned.train(folds, control)?;
        trained.iter().zip(folds).map(|(trained, fold)| read(trained, fold)).collect()
    };
    let batches: Vec<_> = folds.chunks(LANES).try_par_map(batch)?;
    Ok(batches.into_iter().flatten().collect())
}

/// Trains the study again from scratch, without the cases of one fold.
fn refit<'a>(study: Study<'a>, fold: &Fold, control: &Control) -> Result<Trained<'a>> {
    let mut cases: Vec<u64> = study.rows.iter().map(|row| row.cases).collect();
    fold.iter().for_each(|&(row, held)| cases[row] -= held);
    study.train(&cases, control)
}

/// Trains on each of the caller's splits, and returns what `read` makes of its test rows. A split
/// gives no predictions if it has none of the study's rows on one side.
fn given_splits(
    study: Study,
    splits: &[(Vec<u32>, Vec<u32>)],
    read: impl Fn(&Trained, &Fold) -> Result<FoldResult> + Sync,
    control: &Control,
) -> Result<Vec<FoldResult>> {
    let mut positions =
        vec![None; study.rows.iter().map(|row| row.index as usize + 1).max().unwrap_or(0)];
    study.rows.iter().enumerate().for_each(|(at, row)| positions[row.index as usize] = Some(at));
    let whole = |indices: &[u32]| -> Fold {
        let present = indices.iter().filter_map(|&index| *positions.get(index as usize)?);
        present.map(|row| (row, study.rows[row].cases)).collect()
    };
    let split = |(train, test): &(Vec<u32>, Vec<u32>)| {
        let train = whole(train);
        let test = whole(test);
        let mut cases = vec![0; study.rows.len()];
        train.iter().for_each(|&(row, row_cases)| cases[row] += row_cases);
        match train.is_empty() {
            true => control.advance(1).map(|()| FoldResult::default()),
            false => read(&study.train(&cases, control)?, &test),
        }
    };
    control.plan(splits.len() as u64);
    splits.iter().try_par_map(split)
}
