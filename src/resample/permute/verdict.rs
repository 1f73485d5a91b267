//! What it takes to do as well as the data, and what a permutation gives the chance ESS.

use fearless_simd::Level;

use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::Lanes;
use crate::resample::lanes::batch::Batch;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::study::{BestRule, Study};
use crate::search::{Optimum, Rule, Search, Table};

/// A value this close below the observed one ties with it.
pub const TIE: f64 = 1e-13;
/// The standard error, in points of ESS, to which the chance ESS is found.
pub const CHANCE_ERROR: f64 = 0.1;

/// The least value that does as well as the observed one.
pub fn least_tie(observed: f64) -> f64 {
    observed - TIE * observed.abs().max(1.0)
}

/// What is known of a permutation's value without the exact search.
#[derive(Debug, Clone, Copy)]
pub struct Bracket {
    pub low: f64,
    pub high: f64,
    pub estimate: Option<f64>,
}

impl Bracket {
    pub const UNKNOWN: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, estimate: None };

    pub fn below(high: f64) -> Self {
        Self { high, ..Self::UNKNOWN }
    }

    fn around(value: f64, scorer: &Scorer) -> Self {
        let slack = scorer.slack(value);
        match (value.is_finite(), scorer.is_tight) {
            (true, true) => Self { low: value - slack, high: value + slack, estimate: Some(value) },
            (true, false) => Self::below(value + slack),
            (false, _) => Self::UNKNOWN,
        }
    }
}

/// The value that a permutation has to reach.
#[derive(Debug, Clone, Copy)]
pub struct Bar {
    pub exact: f64,
    /// A threshold that gives the same verdicts as `exact`, but is lower where values lie on a
    /// grid.
    on_grid: f64,
    /// Whether a permutation has to meet the search's requirements as well. It need not if the
    /// tested rows, which may be a subsample, could not meet them either.
    pub has_requirements: bool,
}

impl Bar {
    pub fn new(study: Study, best: &BestRule) -> Self {
        let exact = least_tie(best.optimum.value);
        let has_grid = study.search.samples == 1 && !study.scheme().is_weighted();
        let step = if has_grid { study.search.objective.step(&best.table) } else { 0.0 };
        let has_requirements = study.search.has_requirements()
            && study.search.is_met_by(&best.table, &best.optimum.rule);
        Self { exact, on_grid: exact - step / 2.0, has_requirements }
    }

    /// This bar for permutations whose class sizes differ from the data's, so that their values are
    /// off the data's grid.
    pub fn without_grid(self) -> Self {
        Self { on_grid: self.exact, ..self }
    }

    pub fn is_reached_by(&self, value: f64) -> bool {
        value >= self.exact
    }

    /// Brackets from the recurrence in lanes: in double precision, if single leaves a close call.
    pub fn brackets(
        &self,
        scorer: &Scorer,
        level: Level,
        batch: Batch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        let brackets =
            scorer.values(level, batch, control)?.map(|value| Bracket::around(value, scorer));
        let is_close =
            |&bracket: &Bracket| bracket.estimate.is_some() && self.decide(bracket).is_none();
        match brackets.iter().any(is_close).then(|| scorer.refined()).flatten() {
            Some(refined) => self.brackets(&refined, level, batch, control),
            None => Ok(brackets),
        }
    }

    /// Whether a value in this bracket reaches the bar, if that can be told. Brackets know nothing
    /// of requirements, so under those they can only show that a permutation falls short.
    pub fn verdict(&self, bracket: Bracket) -> Option<bool> {
        self.decide(bracket).filter(|&reaches| !(reaches && self.has_requirements))
    }

    /// Whether a value in this bracket reaches the bar, requirements aside, if that can be told.
    pub fn decide(&self, bracket: Bracket) -> Option<bool> {
        (bracket.high < self.exact || bracket.low >= self.on_grid)
            .then_some(bracket.low >= self.on_grid)
    }
}

/// Whether one permutation does as well as the data, and its ESS if that was measured.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Verdict {
    /// The value of a permutation that does as well as the data, to within `Judge::resolution`.
    /// Where only the count is wanted, it may be a bound from below.
    pub exceeding: Option<f64>,
    /// The ESS of its best rule, if that was asked for.
    pub ess: Option<f64>,
}

impl Verdict {
    /// Judges a permutation's table by the exact search. Its ESS is that of the search without
    /// requirements, which most permutations may be unable to meet.
    pub fn of(
        search: &Search,
        table: &Table,
        bar: Bar,
        measures: bool,
        control: &Control,
    ) -> Result<Self> {
        let mut verdict = Self::default();
        if measures || !bar.has_requirements {
            let free = search.has_requirements().then(|| search.requiring([]));
            let Optimum { rule, value } = free.as_ref().unwrap_or(search).solve(table, control)?;
            verdict.exceeding = bar.is_reached_by(value).then_some(value);
            verdict.ess = measures.then(|| pooled_ess(table, &rule));
        }
        if bar.has_requirements && (!measures || verdict.exceeding.is_some()) {
            let value = search.solve_strictly(table, control)?.map(|optimum| optimum.value);
            verdict.exceeding = value.filter(|&value| bar.is_reached_by(value));
        }
        Ok(verdict)
    }
}

/// How many permutations give the chance ESS. Its spread is about three tenths of that of a sum of
/// sensitivities of one half. Lanes can afford more of them than the exact search can.
pub fn measured(table: &Table, in_lanes: bool) -> u64 {
    let sizes = (0..table.classes as u16).map(|class| table.cases_of(class) as f64);
    let (inverses, cases) =
        sizes.fold((0.0, 0.0), |(sum, cases), size| (sum + 1.0 / size.max(1.0), cases + size));
    let spread = 30.0 * f64::sqrt(inverses) / (table.classes - 1) as f64;
    let most = if in_lanes { 5000.0 } else { (2e5 / cases).clamp(16.0, 5000.0) };
    (spread / CHANCE_ERROR).powi(2).clamp((1e5 / cases).clamp(16.0, 200.0), most) as u64
}

pub fn ess(sensitivities: f64, classes: usize) -> f64 {
    100.0 * (sensitivities - 1.0) / (classes - 1) as f64
}

/// The ESS of a rule with all samples taken together.
fn pooled_ess(table: &Table, rule: &Rule) -> f64 {
    let mut tallies = vec![(0.0, 0.0); table.classes];
    for segment in &rule.segments {
        for cell in table.cells(segment.blocks.clone()) {
            let class = cell.stratum % table.classes;
            let weight = cell.mass as f64 * table.totals[cell.stratum].unit;
            tallies[class].0 += weight * f64::from(class == usize::from(segment.class));
            tallies[class].1 += weight;
        }
    }
    let present = tallies.iter().filter(|tally| tally.1 > 0.0);
    ess(present.map(|(correct, total)| correct / total).sum(), table.classes)
}
