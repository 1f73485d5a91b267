//! Predictions for held-out cases, with everything refitted on the rest.

mod pruned;
mod shortlist;

use rayon::prelude::*;

use super::lanes::LANES;
use super::leave_one_out;
use super::scheme::splits::{Fold, Folding};
use super::study::{Prediction, Study, Trained};
use crate::control::Control;
use crate::error::Result;
use pruned::Pruned;
pub use pruned::cost;

/// Which rows are held out.
#[derive(Debug, Clone)]
pub enum Validate {
    /// One cluster at a time, or else one case.
    LeaveOneOut,
    Folds(Folding),
    /// The caller's own training rows and test rows, by their `index`.
    Splits(Vec<(Vec<u32>, Vec<u32>)>),
}

/// The held-out predictions, fold by fold.
pub fn validate(study: Study, how: &Validate, control: &Control) -> Result<Vec<Vec<Prediction>>> {
    match how {
        Validate::Folds(folding) => hold_out(study, &study.scheme().folds(*folding), control),
        Validate::Splits(splits) => given_splits(study, splits, control),
        Validate::LeaveOneOut if study.units.clusters.is_some() => {
            hold_out(study, &study.scheme().single_units(), control)
        }
        Validate::LeaveOneOut if study.model.is_none() => {
            Ok(vec![leave_one_out::predictions(study, control)?])
        }
        Validate::LeaveOneOut => {
            // The cases of a row are all alike, so one stands for the rest.
            let each =
                hold_out(study, &study.scheme().single_units(), control)?.into_iter().flatten();
            Ok(vec![
                each.zip(study.rows)
                    .map(|(one, row)| Prediction { cases: row.cases, ..one })
                    .collect(),
            ])
        }
    }
}

fn predict(trained: &Trained, fold: &Fold) -> Vec<Prediction> {
    trained.predict(fold).collect()
}

fn hold_out(study: Study, folds: &[Fold], control: &Control) -> Result<Vec<Vec<Prediction>>> {
    control.plan(folds.len() as u64);
    let read = |trained: &Trained, fold: &Fold| control.advance(1).map(|()| predict(trained, fold));
    let Some(pruned) = (folds.len() > 1).then(|| Pruned::new(study)).flatten() else {
        return folds.par_iter().map(|fold| read(&refit(study, fold, control)?, fold)).collect();
    };
    let batch = |folds: &[Fold]| -> Result<Vec<_>> {
        let trained = pruned.train(folds, control)?;
        trained.iter().zip(folds).map(|(trained, fold)| read(trained, fold)).collect()
    };
    let batches: Vec<_> = folds.par_chunks(LANES).map(batch).collect::<Result<_>>()?;
    Ok(batches.into_iter().flatten().collect())
}

/// Without one fold, from scratch.
fn refit<'a>(study: Study<'a>, fold: &Fold, control: &Control) -> Result<Trained<'a>> {
    let mut cases: Vec<u64> = study.rows.iter().map(|row| row.cases).collect();
    fold.iter().for_each(|&(row, held)| cases[row] -= held);
    study.train(&cases, control)
}

/// A split that has none of the study's rows on one side is passed over.
fn given_splits(
    study: Study,
    splits: &[(Vec<u32>, Vec<u32>)],
    control: &Control,
) -> Result<Vec<Vec<Prediction>>> {
    let mut positions =
        vec![None; study.rows.iter().map(|row| row.index as usize + 1).max().unwrap_or(0)];
    study.rows.iter().enumerate().for_each(|(at, row)| positions[row.index as usize] = Some(at));
    let whole = |indices: &[u32]| -> Fold {
        let present = indices.iter().filter_map(|&index| *positions.get(index as usize)?);
        present.map(|row| (row, study.rows[row].cases)).collect()
    };
    let split = |(train, test): &(Vec<u32>, Vec<u32>)| {
        let (train, test, mut cases) = (whole(train), whole(test), vec![0; study.rows.len()]);
        train.iter().for_each(|&(row, own)| cases[row] += own);
        control.advance(1)?;
        Ok(if train.is_empty() {
            Vec::new()
        } else {
            predict(&study.train(&cases, control)?, &test)
        })
    };
    control.plan(splits.len() as u64);
    splits.par_iter().map(split).collect()
}
