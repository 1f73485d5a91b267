//! Finds one rule for several samples: the rule whose value in its worst sample is highest, by
//! branch and bound.
//!
//! No rule's worst sample can beat what any one sample could still reach alone, nor what their mean
//! could. Each of those is a view, and a branch is dropped when one view falls short.

use super::graph::Graph;
use super::objective::{Gains, real};
use super::sweep::{SearchSpace, look_ahead};
use super::{Limits, Rule, Table};
use crate::control::Control;
use crate::error::Result;
use crate::work;

const TIE: f64 = 1e-12;

/// The state of the branch and bound for the rule whose worst sample is best.
pub struct SharedRuleSearch<'a> {
    table: &'a Table,
    views: Vec<Gains>,
    limits: Limits,
    control: &'a Control,
    /// The gain of predicting a class for all the scores below a boundary, indexed by boundary,
    /// class and view. A view is the mean over the samples, or one sample alone.
    below: Vec<f64>,
    /// The most that the scores above a boundary can add, indexed by boundary, number of segments
    /// already chosen, and view (the mean over the samples, or one sample). For categories there is
    /// no middle index.
    above: Vec<f64>,
    /// The gain of the segments chosen so far, indexed by their number and by view (the mean over
    /// the samples, or one sample).
    gained: Vec<f64>,
    /// For each segment chosen so far, the position after its last block of scores, and its class.
    choices: Vec<(usize, u16)>,
    /// The value that a rule's worst sample has to exceed for it to replace `incumbent`, the best
    /// rule found so far.
    bar: f64,
    incumbent: Option<(Vec<(usize, u16)>, f64)>,
}

impl<'a> SharedRuleSearch<'a> {
    /// Prepares the search for one rule that the table's samples share. `start` is any permitted
    /// rule, and sets the value to beat. The better it is, the sooner the search ends.
    pub fn new(
        table: &'a Table,
        gains: &Gains,
        limits: Limits,
        start: &Rule,
        control: &'a Control,
    ) -> Self {
        let samples = (0..table.totals.len() / table.classes).map(Some);
        let views: Vec<Gains> =
            std::iter::once(None).chain(samples).map(|s| gains.of_sample(s)).collect();
        let mut below = vec![0.0; (table.blocks.len() + 1) * table.classes * views.len()];
        for (number, view) in views.iter().enumerate() {
            let mut sums = vec![0; table.classes];
            for block in 0..table.blocks.len() {
                view.add(table.cells(block..block + 1), &mut sums);
                for (class, &sum) in sums.iter().enumerate() {
                    below[((block + 1) * table.classes + class) * views.len() + number] = real(sum);
                }
            }
        }
        let bar = worst_value(table, gains, start) - TIE;
        let above = Vec::new();
        let gained = Vec::new();
        let choices = Vec::new();
        Self { table, views, limits, control, below, above, gained, choices, bar, incumbent: None }
    }

    /// Returns the rule with cuts whose worst sample is best, among the class orders of `graph`.
    /// Ties break as they do for one sample.
    pub fn best_cuts(mut self, graph: &Graph) -> Result<Rule> {
        let table = self.table;
        let views = self.views.len();
        let mut best: Option<(Vec<(usize, u16)>, f64)> = None;
        for order in graph.orders() {
            let chain = Graph::chain(&order);
            self.above.resize((table.blocks.len() + 1) * chain.junctions * views, 0.0);
            for (number, gains) in self.views.iter().enumerate() {
                let space = SearchSpace {
                    table,
                    gains,
                    graph: &chain,
                    limits: self.limits,
                    conditions: &[],
                };
                look_ahead(space, self.control, |boundary, remaining| {
                    for depth in 0..chain.junctions {
                        let entry = (boundary * chain.junctions + depth) * views + number;
                        self.above[entry] = real(remaining.from(depth));
                    }
                })?;
            }
            self.gained = vec![0.0; chain.junctions * views];
            self.cut(&order, 0)?;
            let Some((choices, value)) = self.incumbent.take() else { continue };
            self.bar = value - TIE;
            if best.as_ref().is_none_or(|(old, old_value)| {
                value > old_value + TIE || self.rank(&choices) < self.rank(old)
            }) {
                best = Some((choices, value));
            }
        }
        Ok(Rule::new(table, best.expect("the starting rule passes the bar").0))
    }

    pub fn best_mapping(mut self, classes: &[u16]) -> Result<Rule> {
        let blocks = self.table.blocks.len();
        let views = self.views.len();
        self.above = vec![0.0; (blocks + 1) * views];
        for (block, view) in (0..blocks).rev().flat_map(|b| (0..views).map(move |v| (b, v))) {
            let gains = classes.iter().map(|&class| self.gain(block, block + 1, class, view));
            let best = gains.fold(f64::NEG_INFINITY, f64::max);
            self.above[block * views + view] = best + self.above[(block + 1) * views + view];
        }
        self.gained = vec![0.0; (blocks + 1) * views];
        self.assign(classes)?;
        Ok(Rule::new(self.table, self.incumbent.expect("the starting rule passes the bar").0))
    }

    fn cut(&mut self, order: &[u16], start: usize) -> Result<()> {
        self.control.check()?;
        let depth = self.choices.len();
        let blocks = self.table.blocks.len();
        let last = depth + 1 == order.len();
        work::scalar(self.views.len() * if last { 1 } else { blocks - start });
        for end in if last { blocks } else { start }..=blocks {
            let size = self.table.cases_before(end) - self.table.cases_before(start);
            if size >= self.limits.min_size || (size == 0 && self.limits.degenerate) {
                let outlook = end * (order.len() + 1) + depth + 1;
                self.branch(start, (end, order[depth]), outlook, last, |this| {
                    this.cut(order, end)
                })?;
            }
        }
        Ok(())
    }

    fn assign(&mut self, classes: &[u16]) -> Result<()> {
        self.control.check()?;
        let block = self.choices.len();
        let blocks_left = self.table.blocks.len() - block - 1;
        work::scalar(self.views.len() * classes.len());
        for &class in classes {
            let unused =
                |&&other: &&u16| other != class && self.choices.iter().all(|c| c.1 != other);
            if self.limits.degenerate || classes.iter().filter(unused).count() <= blocks_left {
                let last = blocks_left == 0;
                self.branch(block, (block + 1, class), block + 1, last, |this| {
                    this.assign(classes)
                })?;
            }
        }
        Ok(())
    }

    /// Tries one more segment, which predicts `class` for the blocks from `start` up to `end`.
    /// Unless the bounds show that no such rule can exceed `bar`, it records the rule if this
    /// segment is the `last`, and otherwise calls `descend`. `outlook` is the row of `above` that
    /// bounds the rest.
    #[inline]
    fn branch(
        &mut self,
        start: usize,
        (end, class): (usize, u16),
        outlook: usize,
        last: bool,
        descend: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let depth = self.choices.len();
        let views = self.views.len();
        let mut bound = f64::INFINITY;
        for view in 0..views {
            let gained = self.gained[depth * views + view] + self.gain(start, end, class, view);
            self.gained[(depth + 1) * views + view] = gained;
            bound = bound.min(gained + self.above[outlook * views + view]);
            if bound <= self.bar {
                return Ok(());
            }
        }
        self.choices.push((end, class));
        if last {
            self.incumbent = Some((self.choices.clone(), bound));
            self.bar = bound + TIE;
        } else {
            descend(self)?;
        }
        self.choices.pop();
        Ok(())
    }

    #[inline]
    fn gain(&self, start: usize, end: usize, class: u16, view: usize) -> f64 {
        let entry =
            |boundary| (boundary * self.table.classes + usize::from(class)) * self.views.len();
        self.below[entry(end) + view] - self.below[entry(start) + view]
    }

    fn rank(&self, choices: &[(usize, u16)]) -> (Vec<usize>, u64) {
        let mut mismatch = 0;
        let mut used = 0;
        for &(end, class) in choices {
            let through = self.table.cases_before(end);
            mismatch += (through - used).abs_diff(self.table.cases_of(class));
            used = through;
        }
        (choices.iter().map(|choice| choice.0).collect(), mismatch)
    }
}

pub fn worst_value(table: &Table, gains: &Gains, rule: &Rule) -> f64 {
    let samples = 0..table.totals.len() / table.classes;
    real(samples.map(|sample| gains.of_sample(Some(sample)).value(table, rule)).min().unwrap_or(0))
}
