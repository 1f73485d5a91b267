//! An attribute's ESS on its training rows and on held-out ones.

use crate::control::Control;
use crate::error::{Error, Result};
use crate::resample::folds::{self, Fold, Scheme};
use crate::resample::study::{Study, Trained};
use crate::search::{Row, Rule, Table};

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
    let read = |trained: &Trained, fold: &Fold| {
        let mut own = Tallies::new(search.classes);
        for &(row, held) in fold {
            let row = &rows[row];
            own.count(row, held, search.predict(&trained.rule, row.score).unwrap_or(0));
        }
        own
    };
    for own in folds::each_fold(Study { rows, ..study }, scheme, read, control)? {
        (0..).zip(own.0).for_each(|(class, (correct, total))| tallies.add(class, correct, total));
    }
    Ok(tallies.ess())
}
