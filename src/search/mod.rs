//! The exact search for the best rule.

mod categories;
pub mod graph;
pub mod large;
pub mod objective;
pub mod ordered;
pub mod requirement;
pub mod rows;
pub mod rule;
mod samples;
pub mod starts;
pub mod sweep;
pub mod table;

use crate::control::Control;
use crate::error::{Error, Result};
use graph::Graph;
pub use objective::Objective;
use objective::{Gains, real};
use requirement::Requirement;
pub use rows::Columns;
pub use rule::Rule;
use starts::SegmentConditions;
use sweep::SearchSpace;
pub use table::{Row, Table};

const MAX_SHARED_RULES: f64 = 1e11;

/// The kind of rule that is sought.
#[derive(Debug, Clone)]
pub enum Shape {
    /// Cuts, with the classes in this order as scores rise.
    Order(Vec<u16>),
    /// Cuts, with the classes ascending or descending, whichever is better.
    Monotone,
    /// Cuts, with the classes in the best order. There are at most 16 classes.
    AnyOrder,
    /// A class for each category.
    Categories,
    /// No search: the class of each category is given.
    Mapping(Vec<u16>),
}

/// The limits on its segments that every rule must satisfy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    /// Whether a class may go unpredicted.
    pub degenerate: bool,
    /// The fewest cases in a segment.
    pub min_size: u64,
}

/// The description of a search: which rules are allowed, and what they maximise.
#[derive(Debug, Clone)]
pub struct Search {
    pub classes: usize,
    /// The number of samples that share the rule. With more than one, a rule is as good as its
    /// worst sample.
    pub samples: usize,
    pub objective: Objective,
    pub shape: Shape,
    pub limits: Limits,
    /// What the rule must achieve. Only a search for cuts on one sample has any.
    pub requirements: Vec<Requirement>,
    /// Whether the scores are fitted values, which carry rounding noise.
    pub fitted: bool,
}

/// The best rule, and its value under the objective.
#[derive(Debug, Clone)]
pub struct Optimum {
    pub rule: Rule,
    pub value: f64,
}

impl Search {
    /// Whether the classes must rise with the score, and only correct predictions gain. No rule can
    /// then lose if the cases of a higher class move up.
    pub fn rewards_rising_classes(&self) -> bool {
        matches!(&self.shape, Shape::Order(order) if order.is_sorted())
            && self.objective.is_diagonal()
    }

    pub fn is_categorical(&self) -> bool {
        matches!(self.shape, Shape::Categories | Shape::Mapping(_))
    }

    /// Returns an input error if no rule for the table can meet the limits, or if several samples
    /// share too many rules to search. It is for the user's own data; resamples are never refused.
    pub fn check(&self, table: &Table) -> Result<()> {
        let rules = if self.samples > 1 { self.rules(table.blocks.len() as f64) } else { 0.0 };
        if rules > MAX_SHARED_RULES {
            return Err(Error::input(format!(
                "One rule for several samples is chosen from at most {MAX_SHARED_RULES:.0e} rules, \
                 and these data allow {rules:.0e}. Round the attribute, merge categories, or give \
                 a direction."
            )));
        }
        if matches!(self.shape, Shape::Mapping(_)) || self.limits_for(table) == self.limits {
            return Ok(());
        }
        let blocks = table.blocks.len();
        let levels = self.classes;
        let min_size = self.limits.min_size;
        // A regression on two arms has two scores, and its coefficients are still wanted.
        // Under a least size, a table of merged blocks could not tell that from too few cases.
        if self.fitted && blocks < levels && min_size == 1 {
            return Ok(());
        }
        let things = match (self.is_categorical(), blocks) {
            (true, 1) => "category",
            (true, _) => "categories",
            (false, 1) => "distinct score",
            (false, _) => "distinct scores",
        };
        let remedy = "`degenerate=True` to let some levels go unpredicted";
        Err(Error::input(if table.room(min_size) == 0 {
            format!("`min_size={min_size}` is more than the number of cases. Lower it.")
        } else if blocks < levels {
            format!("{blocks} {things} cannot predict {levels} levels. Pass {remedy}.")
        } else {
            format!(
                "The scores cannot be cut into {levels} segments of at least {min_size} cases. \
                 Lower `min_size`, or pass {remedy}."
            )
        }))
    }

    /// Returns the search's limits, relaxed as far as this table needs. Classes may go unpredicted
    /// if the scores cannot form a segment for each, and the least size is dropped if they cannot
    /// form even one.
    pub fn limits_for(&self, table: &Table) -> Limits {
        let Limits { degenerate, min_size } = self.limits;
        match table.room(min_size) {
            0 => Limits { degenerate: true, min_size: 1 },
            room => Limits { degenerate: degenerate || room < self.present(table).len(), min_size },
        }
    }

    /// Returns the classes that have cases in the table: in the given order if the search has one,
    /// and otherwise in rising order.
    fn present(&self, table: &Table) -> Vec<u16> {
        let has_cases = |&class: &u16| table.cases_of(class) > 0;
        match &self.shape {
            Shape::Order(order) => order.iter().copied().filter(has_cases).collect(),
            _ => (0..self.classes as u16).filter(has_cases).collect(),
        }
    }

    pub fn graph(&self, table: &Table) -> Graph {
        match self.shape {
            Shape::Order(_) => Graph::chain(&self.present(table)),
            Shape::Monotone => Graph::both_ways(&self.present(table)),
            Shape::AnyOrder | Shape::Categories | Shape::Mapping(_) => {
                Graph::any_order(&self.present(table))
            }
        }
    }

    /// Returns the best rule and its value for a table with at least one case. Limits and
    /// requirements that no rule can meet are relaxed.
    pub fn solve(&self, table: &Table, control: &Control) -> Result<Optimum> {
        if let Some(optimum) = self.solve_strictly(table, control)? {
            return Ok(optimum);
        }
        let eased = self.eased_for(table, control)?.solve_strictly(table, control)?;
        Ok(eased.expect("some rule meets the eased requirements"))
    }

    /// Returns the best rule that meets the requirements, with its value, or `None` if no rule
    /// does.
    pub fn solve_strictly(&self, table: &Table, control: &Control) -> Result<Option<Optimum>> {
        if !self.objective.is_ratio() {
            return self.maximise(table, &Gains::new(&self.objective, table, 0.0), control);
        }
        // Dinkelbach's iteration. The last pass runs at the optimal ratio, where ties show.
        let mut tried = self.guess_ratio(table, control)?;
        let mut is_guess = true;
        loop {
            let gains = Gains::new(&self.objective, table, tried);
            let Some(Optimum { rule, .. }) = self.maximise(table, &gains, control)? else {
                return Ok(None);
            };
            let ratio = self.objective.disagreement(table, &rule);
            // Only a guess can lie below the optimal ratio.
            if ratio >= tried - 1e-15 && (!is_guess || ratio <= tried + 1e-15) {
                return Ok(Some(Optimum { rule, value: 1.0 - ratio }));
            }
            tried = ratio;
            is_guess = false;
        }
    }

    /// Returns a rule's value under the objective, in the sample where it does worst.
    pub fn value(&self, table: &Table, rule: &Rule) -> f64 {
        match self.objective.is_ratio() {
            true => 1.0 - self.objective.disagreement(table, rule),
            false => samples::worst_value(table, &Gains::new(&self.objective, table, 0.0), rule),
        }
    }

    /// Returns, for each cut of the optimum, up to twenty other scores at which an equally good
    /// rule cuts. Each is listed under the cut that is nearest to it. The result is empty for
    /// categories, several samples, or a rule that fails the requirements.
    pub fn tied_cuts(
        &self,
        table: &Table,
        optimum: &Optimum,
        control: &Control,
    ) -> Result<Vec<Vec<f64>>> {
        const MOST: usize = 20;
        let cuts = &optimum.rule.cuts;
        let mut ties = vec![Vec::new(); optimum.rule.cuts.len()];
        let is_eased = !self.is_met_by(table, &optimum.rule);
        if self.is_categorical() || self.samples > 1 || cuts.is_empty() || is_eased {
            return Ok(Vec::new());
        }
        let gains = &Gains::new(&self.objective, table, 1.0 - optimum.value);
        let regrets = self.with_space(table, gains, |space| ordered::regrets(space, control))?;
        for (pair, &regret) in table.blocks.windows(2).zip(&regrets[1..]) {
            if regret <= real(gains.tolerance) {
                let place = rule::midpoint(pair[0].high, pair[1].low);
                let nearest =
                    cuts.windows(2).take_while(|pair| pair[0].midpoint(pair[1]) < place).count();
                if place != cuts[nearest] && ties[nearest].len() < MOST {
                    ties[nearest].push(place);
                }
            }
        }
        Ok(ties)
    }

    /// Returns a first guess at one minus the best value of a ratio objective, from a coarser
    /// table, which spares most passes over this one. It is 1 for categories, for a small table, or
    /// if no coarse rule meets the requirements.
    fn guess_ratio(&self, table: &Table, control: &Control) -> Result<f64> {
        const MERGED: usize = 16;
        let blocks = table.blocks.len();
        if self.is_categorical() || blocks < 4 * MERGED * self.classes {
            return Ok(1.0);
        }
        let starts: Vec<usize> = (0..blocks).step_by(MERGED).chain([blocks]).collect();
        let coarse = self.solve_strictly(&table.merged(&starts), control)?;
        Ok(coarse.map_or(1.0, |optimum| 1.0 - optimum.value))
    }

    /// Calls `work` with the `SearchSpace` of the cuts that this search allows in a table, and
    /// returns its result.
    fn with_space<T>(
        &self,
        table: &Table,
        gains: &Gains,
        work: impl FnOnce(SearchSpace) -> T,
    ) -> T {
        let limits = self.limits_for(table);
        let conditions = &SegmentConditions::of_table(&self.requirements, table, limits.min_size);
        work(SearchSpace { table, gains, graph: &self.graph(table), limits, conditions })
    }

    fn maximise(&self, table: &Table, gains: &Gains, control: &Control) -> Result<Option<Optimum>> {
        if self.samples == 1 {
            return self.maximise_sum(table, gains, control);
        }
        let for_the_mean = self.maximise_sum(table, &gains.of_sample(None), control)?;
        let for_the_mean = for_the_mean.expect("several samples have no requirements").rule;
        let shared = samples::SharedRuleSearch::new(
            table,
            gains,
            self.limits_for(table),
            &for_the_mean,
            control,
        );
        let rule = match self.shape {
            Shape::Order(_) | Shape::Monotone | Shape::AnyOrder => {
                shared.best_cuts(&self.graph(table))?
            }
            Shape::Categories => shared.best_mapping(&self.present(table))?,
            Shape::Mapping(_) => for_the_mean,
        };
        Ok(Some(Optimum { value: samples::worst_value(table, gains, &rule), rule }))
    }

    fn maximise_sum(
        &self,
        table: &Table,
        gains: &Gains,
        control: &Control,
    ) -> Result<Option<Optimum>> {
        let limits = self.limits_for(table);
        let mapping = match &self.shape {
            Shape::Order(_) | Shape::Monotone | Shape::AnyOrder => {
                let best =
                    self.with_space(table, gains, |space| ordered::best_rule(space, control))?;
                return Ok(best.map(|(rule, value)| Optimum { rule, value: real(value) }));
            }
            Shape::Categories => {
                let classes = self.present(table);
                categories::best_mapping(table, gains, &classes, !limits.degenerate, control)?
            }
            Shape::Mapping(given) => table.blocks.iter().map(|b| given[b.low as usize]).collect(),
        };
        let rule = Rule::new(table, (1..).zip(mapping));
        Ok(Some(Optimum { value: real(gains.value(table, &rule)), rule }))
    }

    /// Returns the rough time in nanoseconds on one core to build a table from so many sorted
    /// `rows`, which have `blocks` distinct scores, and to solve it.
    pub fn cost(&self, blocks: f64, rows: f64) -> f64 {
        let classes = self.classes as f64;
        let samples = self.samples as f64;
        let per_block = match self.shape {
            Shape::Order(_) if self.limits.min_size == 1 => 2.5 * classes,
            Shape::Order(_) => 60.0 + 5.0 * classes,
            Shape::Monotone => 60.0 + 10.0 * classes,
            Shape::AnyOrder => 2.0 * classes * classes.exp2(),
            Shape::Categories | Shape::Mapping(_) => 5.0 * classes,
        };
        let per_block = per_block + if self.has_requirements() { 15.0 * classes } else { 0.0 };
        let per_row = if self.objective.is_diagonal() { 10.0 } else { 5.0 * classes };
        let passes = if self.objective.is_ratio() { 5.0 } else { 1.0 };
        let one_sample = 500.0 + blocks * per_block + rows * per_row;
        // Bounds prune most of the rules that several samples could share, but fewer with more samples.
        let rules = self.rules(blocks);
        let unpruned = 0.01 * (samples.min(12.0) - 1.0).powi(2);
        let shared = || {
            4.0 * (samples + 1.0) * one_sample + 10.0 * samples * rules.powf(0.7) + unpruned * rules
        };
        15.0 * rows + passes * if self.samples == 1 { one_sample } else { shared() }
    }

    /// Returns about how many rules the search allows on `blocks` distinct scores or categories.
    pub fn rules(&self, blocks: f64) -> f64 {
        let slots = blocks + if self.limits.degenerate { self.classes as f64 } else { 0.0 };
        let cuts = (1..self.classes).map(|cut| ((slots - cut as f64) / cut as f64).max(0.0));
        match self.shape {
            Shape::Order(_) => cuts.product(),
            Shape::Monotone => 2.0 * cuts.product::<f64>(),
            Shape::AnyOrder => {
                cuts.zip(2..).map(|(ways, orders)| ways * f64::from(orders)).product()
            }
            Shape::Categories => (self.classes as f64).powf(blocks),
            Shape::Mapping(_) => 1.0,
        }
    }

    /// Returns the class that a rule predicts for a score, or `None` for a category that the rule
    /// has not seen.
    #[inline]
    pub fn predict(&self, rule: &Rule, score: f64) -> Option<u16> {
        let segment = rule.segment_of(score);
        match &self.shape {
            Shape::Mapping(given) => Some(given[score as usize]),
            Shape::Categories if segment.low != score => None,
            _ => Some(segment.class),
        }
    }
}
