//! An attribute's ESS on its training rows and on held-out ones.

use super::complete::best_rule;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::random::{Stream, derive};
use crate::resample::folds::{self, Fold, Scheme};
use crate::resample::study::{Study, Trained};
use crate::search::{Row, Rule, Search, Table};

#[derive(Debug, Clone, Copy)]
pub enum Validate {
    LeaveOneOut,
    Folds(Scheme),
}

/// For each class, the weight that is classified correctly and its whole weight.
struct Tallies(Vec<(f64, f64)>);

impl Tallies {
    fn new(classes: usize) -> Self {
        Self(vec![(0.0, 0.0); classes])
    }

    fn held_out(search: &Search, rule: &Rule, rows: &[Row], fold: &Fold) -> Self {
        let mut tallies = Self::new(search.classes);
        for &(row, held) in fold {
            tallies.count(&rows[row], held, search.predict(rule, rows[row].score).unwrap_or(0));
        }
        tallies
    }

    #[inline]
    fn add(&mut self, class: usize, correct: f64, total: f64) {
        self.0[class] = (self.0[class].0 + correct, self.0[class].1 + total);
    }

    #[inline]
    fn count(&mut self, row: &Row, cases: u64, predicted: u16) {
        let weight = row.weight * cases as i64 as f64;
        self.add(row.class.into(), weight * f64::from(u8::from(predicted == row.class)), weight);
    }

    /// NaN if a class has no weight.
    fn ess(&self) -> f64 {
        let percentages: f64 =
            self.0.iter().map(|(correct, total)| 100.0 * (correct / total)).sum();
        (percentages - 100.0) / (self.0.len() - 1) as f64
    }
}

pub fn training_ess(table: &Table, rule: &Rule) -> f64 {
    let mut tallies = Tallies::new(table.classes);
    for (stratum, weights) in table.confusion(rule).0.chunks(table.classes).enumerate() {
        let class = stratum % table.classes;
        tallies.add(class, weights[class], weights.iter().sum());
    }
    tallies.ess()
}

/// On the first fold alone, for rows in any order. `None` if the rest cannot meet the limits.
pub fn split_ess(
    search: &Search,
    rows: &[Row],
    scheme: Scheme,
    control: &Control,
) -> Result<Option<f64>> {
    let stream = &mut Stream::new(derive(scheme.seed, "folds"), 0);
    let fold = folds::split(rows, &folds::strata(rows), scheme.folds, stream).swap_remove(0);
    let mut rest = rows.to_vec();
    fold.iter().for_each(|&(row, held)| rest[row].cases -= held);
    rest.retain(|row| row.cases > 0);
    let mut seen = vec![false; search.classes * search.samples];
    rest.iter().for_each(|row| {
        seen[usize::from(row.sample) * search.classes + usize::from(row.class)] = true
    });
    match seen.iter().all(|&seen| seen).then(|| best_rule(search, &rest, control)) {
        None | Some(Err(Error::Input(_))) => Ok(None),
        Some(found) => Ok(Some(Tallies::held_out(search, &found?.1, rows, &fold).ess())),
    }
}

pub fn validated_ess(study: Study, how: Validate, control: &Control) -> Result<f64> {
    let (search, cases) = (study.search, study.cases());
    let mut tallies = Tallies::new(search.classes);
    let Validate::Folds(scheme) = how else {
        let rows: &Vec<Row> =
            &(0..).zip(study.rows).map(|(index, &row)| Row { index, ..row }).collect();
        for one in folds::leave_one_out(Study { rows, ..study }, control)? {
            tallies.count(&rows[one.index as usize], one.cases, one.class);
        }
        return Ok(tallies.ess());
    };
    if scheme.folds as u64 > cases {
        return Err(Error::input(format!(
            "validate={} needs as many cases, and there are {cases}. Try \"loo\".",
            scheme.folds
        )));
    }
    // Repeated folds take counted rows case by case, here as for one attribute alone.
    let expands = scheme.repeats > 1 && cases > study.rows.len() as u64;
    let copies = |row: &Row| std::iter::repeat_n(Row { cases: 1, ..*row }, row.cases as usize);
    let expanded = expands.then(|| study.rows.iter().flat_map(copies).collect::<Vec<_>>());
    let rows = expanded.as_deref().unwrap_or(study.rows);
    let read =
        |trained: &Trained, fold: &Fold| Tallies::held_out(search, &trained.rule, rows, fold);
    for own in folds::each_fold(Study { rows, ..study }, scheme, read, control)? {
        (0..).zip(own.0).for_each(|(class, (correct, total))| tallies.add(class, correct, total));
    }
    Ok(tallies.ess())
}
