//! Predictions for held-out cases, with everything refitted on the rest.

mod pruned;
mod shortlist;

use rayon::prelude::*;

use super::hypergeometric::draw_from;
use super::lanes::LANES;
use super::leave_one_out;
use super::study::{Prediction, Study, Trained};
use crate::control::Control;
use crate::error::Result;
use crate::random::{Stream, derive};
use crate::search::Row;
use pruned::Pruned;
pub use pruned::cost;

/// Rows, with how many of their cases are held out.
pub type Fold = Vec<(usize, u64)>;

#[derive(Debug, Clone, Copy)]
pub struct Scheme {
    pub folds: usize,
    pub repeats: usize,
    /// How many folds of each repeat are held out in turn.
    pub used: usize,
    pub seed: u64,
}

pub fn cross_validate(study: Study, scheme: Scheme, control: &Control) -> Result<Vec<Prediction>> {
    Ok(each_fold(study, scheme, predict, control)?.concat())
}

/// What `read` makes of each fold, and of the procedure's result without it.
pub fn each_fold<T: Send>(
    study: Study,
    scheme: Scheme,
    read: impl Fn(&Trained, &Fold) -> T + Sync,
    control: &Control,
) -> Result<Vec<T>> {
    let strata = strata(study.rows);
    let folds: Vec<Fold> = (0..scheme.repeats as u64)
        .flat_map(|repeat| {
            let mut stream = Stream::new(derive(scheme.seed, "folds"), repeat);
            split(study.rows, &strata, scheme.folds, &mut stream).into_iter().take(scheme.used)
        })
        .filter(|fold| !fold.is_empty())
        .collect();
    hold_out(study, &folds, read, control)
}

pub fn leave_one_out(study: Study, control: &Control) -> Result<Vec<Prediction>> {
    if study.model.is_none() {
        return leave_one_out::predictions(study, control);
    }
    let folds: Vec<Fold> = (0..study.rows.len()).map(|row| vec![(row, 1)]).collect();
    let predictions =
        hold_out(study, &folds, predict, control)?.into_iter().flatten().zip(study.rows);
    Ok(predictions.map(|(prediction, row)| Prediction { cases: row.cases, ..prediction }).collect())
}

fn predict(trained: &Trained, fold: &Fold) -> Vec<Prediction> {
    trained.predict(fold.iter().copied())
}

fn hold_out<T: Send>(
    study: Study,
    folds: &[Fold],
    read: impl Fn(&Trained, &Fold) -> T + Sync,
    control: &Control,
) -> Result<Vec<T>> {
    control.plan(folds.len() as u64);
    let read = |trained: &Trained, fold: &Fold| control.advance(1).map(|()| read(trained, fold));
    let Some(pruned) = Pruned::new(study) else {
        return folds.par_iter().map(|fold| read(&refit(study, fold, control)?, fold)).collect();
    };
    let batch = |folds: &[Fold]| -> Result<Vec<T>> {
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

/// The rows of each class within each sample.
pub fn strata(rows: &[Row]) -> Vec<Vec<usize>> {
    let classes = rows.iter().map(|row| usize::from(row.class) + 1).max().unwrap_or(0);
    let samples = rows.iter().map(|row| usize::from(row.sample) + 1).max().unwrap_or(0);
    let mut strata = vec![Vec::new(); samples * classes];
    for (number, row) in rows.iter().enumerate() {
        strata[usize::from(row.sample) * classes + usize::from(row.class)].push(number);
    }
    strata.retain(|members| !members.is_empty());
    strata
}

/// Deals the cases of each stratum round the folds, carrying on where the last stratum stopped.
pub fn split(rows: &[Row], strata: &[Vec<usize>], count: usize, stream: &mut Stream) -> Vec<Fold> {
    let mut folds: Vec<Fold> =
        (0..count).map(|_| Fold::with_capacity(rows.len() / count + 1)).collect();
    let mut turn = 0;
    for members in strata {
        let mut pool: Vec<u64> = members.iter().map(|&row| rows[row].cases).collect();
        let cases = pool.iter().sum::<u64>() as usize;
        if cases == members.len() {
            let mut members = members.clone();
            stream.shuffle(&mut members);
            let turns = (turn..count).chain((0..count).cycle());
            turns.zip(members).for_each(|(fold, row)| folds[fold].push((row, 1)));
        } else {
            for later in 0..count {
                let share = (cases / count + usize::from(later < cases % count)) as u64;
                let fold = &mut folds[(turn + later) % count];
                draw_from(&mut pool, share, stream, |at, held| fold.push((members[at], held)));
            }
        }
        turn = (turn + cases) % count;
    }
    folds
}
