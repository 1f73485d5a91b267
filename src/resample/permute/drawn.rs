//! Judges permutations of very many cases, each drawn as a table of counts.
//!
//! On fixed scores, the classes are counted in buckets (ranges of scores), which are divided only
//! as finely as the verdict needs. For least squares on few distinct rows of predictors, they are
//! counted in each of those rows, and the fit is made on the table.

use fearless_simd::Level;

use super::patterns::Patterns;
use super::verdict::{Bar, Bracket, Verdict};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::bound::Bound;
use crate::resample::scheme::tables::{DRAW_COST, Draw, Tables};
use crate::resample::scheme::{Scheme, WeightRole};
use crate::resample::study::{BestRule, Study, sorted_table};
use crate::search::{Limits, Search, Table};

/// The fewest buckets on which a permutation's ESS is measured for the mean ESS under chance. Cuts
/// between so many come within a few hundredths of a point of the best rule's ESS.
const MEASURED_BUCKETS: usize = 2048;

/// Judges permutations that are drawn as tables of counts, refining each only until its verdict is
/// clear.
pub struct DrawnTables<'a> {
    search: &'a Search,
    tables: Tables<'a>,
    /// The distinct rows of predictors, if the scores are fitted again to each table.
    patterns: Option<Patterns<'a>>,
    bar: Bar,
    /// The upper bound on a permutation's value. It is `None` if the draws cannot be divided into
    /// buckets.
    bound: Option<Bound>,
    limits: Limits,
    level: Level,
}

impl<'a> DrawnTables<'a> {
    /// Prepares the draws for a study. Returns `None` if its design or its model rules tables out,
    /// or if they are sure to cost more than `rival` nanoseconds each.
    pub fn new(
        study: Study<'a>,
        best: &BestRule,
        (weight_role, seed): (WeightRole, u64),
        rival: f64,
    ) -> Option<Self> {
        let search = study.search;
        if study.units.clusters.is_some() || rival < 4.0 * DRAW_COST * search.classes as f64 {
            return None;
        }
        let (tables, patterns) = if study.model.is_some() {
            let most = rival / (DRAW_COST * (search.classes - 1) as f64);
            let (patterns, rows) = Patterns::of(study, most as usize)?;
            let scheme = Scheme { rows: &rows, ..study.scheme() };
            (Tables::new(scheme, weight_role, false, seed)?.into_owned(), Some(patterns))
        } else {
            (Tables::new(study.scheme(), weight_role, !search.is_categorical(), seed)?, None)
        };
        let bound = tables
            .division_cost(&tables.draw(0))
            .map(|_| Bound::new(search, &best.table, best.optimum.value));
        Some(Self {
            search,
            tables,
            patterns,
            bar: Bar::new(study, best),
            bound,
            limits: search.limits_for(&best.table),
            level: Level::new(),
        })
    }

    /// Returns the rough time in nanoseconds that finding a permutation's ESS adds to its verdict.
    pub fn measuring_cost(&self) -> f64 {
        let (whole, places) = self.tables.finishing_cost();
        let finest = places.min(4 * MEASURED_BUCKETS) as f64;
        whole * finest / places as f64
            + self.search.cost(finest, finest * self.search.classes as f64)
    }

    /// Draws permutation `number` and returns its verdict, with its ESS if `measures` is set. The
    /// rough cost in nanoseconds is taken from `allowance`, and the result is `None` if that runs
    /// out.
    pub fn judge(
        &self,
        number: u64,
        measures: bool,
        allowance: &mut f64,
        control: &Control,
    ) -> Result<Option<Verdict>> {
        let search = self.search;
        let tables = &self.tables;
        let mut spend = |cost: f64| {
            *allowance -= cost;
            *allowance >= 0.0
        };
        let mut draw = tables.draw(number);
        while let (Some(cost), Some(bound)) = (tables.division_cost(&draw), &self.bound) {
            control.check()?;
            if !spend(cost) {
                return Ok(None);
            }
            tables.divide(&mut draw);
            let buckets = tables.buckets(&draw);
            if measures && buckets < MEASURED_BUCKETS {
                continue;
            }
            spend(16.0 * bound.cost() * buckets as f64);
            let high = bound.above_rows(self.level, buckets, |bucket| tables.bucket(&draw, bucket));
            let falls_short = self.bar.decide(Bracket::below(high)).is_some();
            if falls_short && !measures {
                return Ok(Some(Verdict::default()));
            }
            // Cuts between buckets bound the value from below, unless the limits rule them out.
            spend(search.cost(buckets as f64, (buckets * search.classes) as f64));
            let table = self.merged(&draw);
            if search.limits_for(&table) == self.limits {
                let verdict = Verdict::of(search, &table, self.bar, measures, control)?;
                if falls_short || verdict.exceeding.is_some() {
                    return Ok(Some(verdict));
                }
            }
        }
        let (cost, places) = tables.finishing_cost();
        let fitting = self.patterns.as_ref().map_or(0.0, Patterns::cost);
        if !spend(cost + fitting + search.cost(places as f64, (places * search.classes) as f64)) {
            return Ok(None);
        }
        Verdict::of(search, &self.finished(draw, control)?, self.bar, measures, control).map(Some)
    }

    /// Completes a draw, refits any scores, and returns the table for the exact search.
    fn finished(&self, draw: Draw, control: &Control) -> Result<Table> {
        let mut rows = self.tables.finish(draw);
        let Some(patterns) = &self.patterns else {
            return Ok(Table::new(self.search, rows.iter().copied()));
        };
        patterns.score(&mut rows, control)?;
        Ok(sorted_table(self.search, rows))
    }

    fn merged(&self, draw: &Draw) -> Table {
        let rows =
            (0..self.tables.buckets(draw)).flat_map(|bucket| self.tables.bucket(draw, bucket));
        Table::new(self.search, rows)
    }

    /// Returns the full table of permutation `number`, drawn from the same random numbers that
    /// `judge` uses, however early that stopped.
    #[cfg(test)]
    pub fn table(&self, number: u64) -> Table {
        let mut draw = self.tables.draw(number);
        while self.tables.division_cost(&draw).is_some() {
            self.tables.divide(&mut draw);
        }
        self.finished(draw, &Control::default()).expect("nothing interrupts it")
    }
}
