//! Data with the whole procedure that turns it into a rule, ready to be repeated on part of it.

use super::model::Model;
use super::scheme::{Scheme, Units};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::learn::Scored;
use crate::search::rows::{rank, sort};
use crate::search::rule::{midpoint, segment_number};
use crate::search::{Columns, Optimum, Row, Rule, Search, Table, large};
use crate::work;

/// With more rows than this, the search narrows them down in buckets and sorts only a few.
pub const MANY_ROWS: usize = 50_000;

/// The data with the whole procedure that turns them into a rule: the rows, their sampling design,
/// any model that fits the scores, and the search. Resampling repeats that procedure.
#[derive(Clone, Copy)]
pub struct Study<'a> {
    pub search: &'a Search,
    /// The rows in rising order of score. Only `best` and `train` accept them in any order.
    pub rows: &'a [Row],
    pub units: Units<'a>,
    /// The model that fitted the scores to the outcome, and so has to be fitted again in each
    /// resample. It is `None` if the scores are fixed.
    pub model: Option<&'a Model<'a>>,
}

/// The best rule for a data set, with the table of weights by score and class on which it was
/// found. The table may merge neighbouring scores, but it keeps each class's total, and it never
/// merges across a cutpoint of the best rule or of one that ties with it.
pub struct BestRule {
    pub table: Table,
    pub optimum: Optimum,
}

/// The rule and the scores that a study gives when it is trained on some of its cases.
pub struct Trained<'a> {
    study: Study<'a>,
    pub rule: Rule,
    /// The classes that had training cases, in rising order. It is read only if the scores were
    /// refitted.
    seen: Vec<u16>,
    /// The score of every row, if the scores were refitted.
    scored: Option<Scored>,
    /// The positions, in rising order, of the rows that have a category which no training case had.
    unseen: Vec<usize>,
}

/// The predicted class of some held-out cases of one row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Prediction {
    /// The caller's number for the row.
    pub index: u32,
    pub cases: u64,
    pub score: f64,
    pub class: u16,
    /// The class by the learner's standard rule, such as rounding the score to the nearest level.
    /// Without a model it repeats `class`.
    pub standard: u16,
    pub unseen: bool,
}

impl<'a> Study<'a> {
    /// Returns a study of rows that have no strata or clusters, and whose scores are not refitted.
    pub fn plain(search: &'a Search, rows: &'a [Row]) -> Self {
        Self { search, rows, units: Units::default(), model: None }
    }

    pub fn scheme(&self) -> Scheme<'a> {
        Scheme { rows: self.rows, units: self.units }
    }

    pub fn table(&self) -> Table {
        Table::new(self.search, self.rows.iter().copied())
    }

    /// Returns the best rule for all the rows. If no rule meets the search's limits on segments,
    /// they are relaxed as `Search::limits_for` describes.
    pub fn best(&self, control: &Control) -> Result<BestRule> {
        BestRule::of(self.search, self.rows.iter().copied(), control)
    }

    /// Wraps a rule that was found elsewhere on some of the study's cases, so that it can predict
    /// rows from their unchanged scores.
    pub fn with_rule(&self, rule: Rule) -> Trained<'a> {
        Trained { study: *self, rule, seen: Vec::new(), scored: None, unseen: Vec::new() }
    }

    /// Refits any model and searches for the best rule, taking each row as many times as `cases`
    /// says. Returns the rule with any new scores.
    pub fn train(&self, cases: &[u64], control: &Control) -> Result<Trained<'a>> {
        let refitted =
            self.model.map(|model| model.refit(self.rows, cases, control)).transpose()?;
        let (scored, unseen) =
            refitted.map_or((None, Vec::new()), |(scored, unseen)| (Some(scored), unseen));
        let rows = self.rows.iter().zip(cases).enumerate().map(|(at, (&row, &cases))| Row {
            cases,
            score: scored.as_ref().map_or(row.score, |scored| scored.scores[at]),
            ..row
        });
        let BestRule { table, optimum } = BestRule::of(self.search, rows, control)?;
        let seen = (0..table.classes as u16).filter(|&class| table.cases_of(class) > 0).collect();
        Ok(Trained { study: *self, rule: optimum.rule, seen, scored, unseen })
    }
}

impl BestRule {
    /// Finds the best rule for rows that come in any order. Rows without cases take no part.
    fn of(
        search: &Search,
        rows: impl ExactSizeIterator<Item = Row> + Clone,
        control: &Control,
    ) -> Result<Self> {
        let narrowed = match narrows(search, rows.len() as f64) {
            true => narrowed_table(search, rows.clone().filter(|row| row.cases > 0), control)?,
            false => None,
        };
        let table = match narrowed {
            Some(table) => table,
            None if rows.clone().is_sorted_by(|a, b| a.score <= b.score) => {
                Table::new(search, rows)
            }
            None if rows.len() <= MANY_ROWS => {
                sorted_table(search, rows.filter(|row| row.cases > 0).collect())
            }
            None => {
                let mut rows: Vec<Row> = rows.collect();
                sort(&mut rows, control)?;
                Table::new(search, rows.iter().copied())
            }
        };
        Ok(Self { optimum: search.solve(&table, control)?, table })
    }
}

fn narrows(search: &Search, rows: f64) -> bool {
    let pays = rows > MANY_ROWS as f64 || large::is_costly(search, rows);
    pays && search.samples == 1 && !search.is_categorical()
}

/// Returns the rough time in nanoseconds for `Study::best` on so many sorted `rows`, which have
/// `blocks` distinct scores.
pub fn search_cost(search: &Search, blocks: f64, rows: f64) -> f64 {
    let whole = search.cost(blocks, rows);
    let is_narrowed = narrows(search, rows) && search.classes <= 14;
    if is_narrowed {
        whole.min(30.0 * rows + search.cost(MANY_ROWS as f64, MANY_ROWS as f64))
    } else {
        whole
    }
}

/// Returns a small table that has the same best rules as the rows, without sorting them all. It is
/// `None` if a class is absent or no rule meets the search's limits.
fn narrowed_table(
    search: &Search,
    rows: impl Iterator<Item = Row> + Clone,
    control: &Control,
) -> Result<Option<Table>> {
    let most = rows.size_hint().1.unwrap_or(0);
    // The rows are copied, and then counted into buckets a few times.
    work::scalar(16 * most);
    let mut scores = Vec::with_capacity(most);
    let mut classes = Vec::with_capacity(most);
    let mut is_present = vec![false; search.classes];
    let mut is_weighted = false;
    let mut is_counted = false;
    for row in rows.clone() {
        scores.push(row.score);
        classes.push(row.class);
        is_present[usize::from(row.class)] = true;
        is_weighted |= row.weight != 1.0;
        is_counted |= row.cases != 1;
    }
    if is_present.contains(&false) {
        return Ok(None);
    }
    let weights: Option<Vec<_>> = is_weighted.then(|| rows.clone().map(|row| row.weight).collect());
    let counts: Option<Vec<_>> = is_counted.then(|| rows.map(|row| row.cases).collect());
    let columns = Columns {
        scores: &scores,
        classes: &classes,
        weights: weights.as_deref(),
        counts: counts.as_deref(),
        samples: None,
    };
    match large::best_rule(search, &columns, control) {
        Err(Error::Input(_)) => Ok(None),
        result => Ok(Some(result?.0)),
    }
}

pub fn sorted_table(search: &Search, mut rows: Vec<Row>) -> Table {
    work::sort(rows.len());
    rows.sort_unstable_by_key(|row| rank(row.score));
    Table::new(search, rows.iter().copied())
}

impl Trained<'_> {
    /// Returns the score of every row under the refitted model, or `None` if the study's scores are
    /// fixed.
    pub fn refitted_scores(&self) -> Option<&[f64]> {
        self.scored.as_ref().map(|scored| &scored.scores[..])
    }

    /// Yields a prediction for each item of `rows`, which is the position of a row in the study and
    /// the number of its cases that were held out.
    pub fn predict(
        &self,
        rows: impl Iterator<Item = (usize, u64)>,
    ) -> impl Iterator<Item = Prediction> {
        let Study { search, model, .. } = self.study;
        let values = model.map_or(&[][..], |model| model.values);
        // Rounding gets no more than the cuts do: it cannot predict a class that training lacked.
        let between =
            |pair: &[u16]| midpoint(values[usize::from(pair[0])], values[usize::from(pair[1])]);
        let halfway: Vec<f64> =
            self.seen.windows(2).filter(|_| model.is_some()).map(between).collect();
        rows.map(move |(row, cases)| {
            let held_out = Row { cases, ..self.study.rows[row] };
            let Some(Scored { scores, standard }) = &self.scored else {
                return Prediction::by(search, &self.rule, held_out);
            };
            let rounded = || self.seen[segment_number(&halfway, self.rule.margin, scores[row])];
            Prediction {
                standard: standard.as_ref().map_or_else(rounded, |classes| classes[row]),
                unseen: self.unseen.binary_search(&row).is_ok(),
                ..Prediction::by(search, &self.rule, Row { score: scores[row], ..held_out })
            }
        })
    }
}

impl Prediction {
    /// Classifies a row by a rule. A category that the rule has not seen goes to the lowest class.
    #[inline]
    pub fn by(search: &Search, rule: &Rule, Row { index, cases, score, .. }: Row) -> Self {
        let known = search.predict(rule, score);
        let class = known.unwrap_or(0);
        Self { index, cases, score, class, standard: class, unseen: known.is_none() }
    }
}
