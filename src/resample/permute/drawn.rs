//! Judges permutations of very many cases on fixed scores. Each is drawn as counts of the classes
//! in buckets (ranges of scores), which are divided only as finely as its verdict needs.

use fearless_simd::Level;

use super::verdict::{Bar, Bracket, Verdict};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::bound::Bound;
use crate::resample::scheme::tables::{Draw, Tables};
use crate::resample::study::{BestRule, Study};
use crate::search::{Limits, Search, Table};

/// The fewest buckets on which a permutation's ESS is measured for the mean ESS under chance. Cuts
/// between so many come within a few hundredths of a point of the best rule's ESS.
const MEASURED_BUCKETS: usize = 2048;

/// Judges permutations that are drawn as tables of counts, refining each only until its verdict is
/// clear.
pub struct DrawnTables<'a> {
    search: &'a Search,
    tables: Tables<'a>,
    bar: Bar,
    /// The upper bound on a permutation's value. It is `None` if the draws cannot be divided into
    /// buckets.
    bound: Option<Bound>,
    limits: Limits,
    level: Level,
}

impl<'a> DrawnTables<'a> {
    pub fn new(study: Study<'a>, best: &BestRule, tables: Tables<'a>) -> Self {
        let search = study.search;
        let bound = tables
            .division_cost(&tables.draw(0))
            .map(|_| Bound::new(search, &best.table, best.optimum.value));
        Self {
            search,
            tables,
            bar: Bar::new(study, best),
            bound,
            limits: search.limits_for(&best.table),
            level: Level::new(),
        }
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
        if !spend(cost + search.cost(places as f64, (places * search.classes) as f64)) {
            return Ok(None);
        }
        let table = Table::new(search, tables.finish(draw).iter().copied());
        Verdict::of(search, &table, self.bar, measures, control).map(Some)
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
        Table::new(self.search, self.tables.finish(draw).iter().copied())
    }
}
