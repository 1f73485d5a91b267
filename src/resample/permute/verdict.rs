//! The threshold that a permutation must reach to do as well as the data, the verdict on one
//! permutation, and the measurement of the mean ESS under chance.

use fearless_simd::Level;

use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::batch::Batch;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::windows::{ValueRanges, WindowScratch, Windows};
use crate::resample::lanes::{LANES, Lanes, mask_of};
use crate::resample::study::{BestRule, Study};
use crate::search::{Optimum, Rule, Search, Table};

/// The tolerance of a tie: a rule's value that is this close below the observed one counts as equal
/// to it. `least_tie` scales it up for values above 1.
pub const TIE: f64 = 1e-13;
/// The standard error, in points of ESS, to which the mean ESS under chance is estimated.
pub const CHANCE_ERROR: f64 = 0.1;

/// Returns the least value that counts as doing as well as `observed`, allowing for rounding.
pub fn least_tie(observed: f64) -> f64 {
    observed - TIE * observed.abs().max(1.0)
}

/// An interval that is known, without the exact search, to hold the value of a permutation's best
/// rule. `estimate` is that value to within rounding, if the vector kernels found it.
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

    pub fn of_lane(ranges: &ValueRanges, lane: usize) -> Self {
        let (low, high) = (ranges.low[lane], ranges.high[lane]);
        Self { low, high, estimate: (ranges.tight >> lane & 1 == 1).then(|| low.midpoint(high)) }
    }

    /// Returns the part of this interval that also lies between `low` and `high`.
    pub fn within(self, low: f64, high: f64) -> Self {
        Self { low: self.low.max(low), high: self.high.min(high), ..self }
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

/// A request to score a batch by `Windows`, which applies the conditions on segments.
#[derive(Clone, Copy)]
pub struct Windowed<'a> {
    pub windows: &'a Windows,
    /// Which of the sixteen permutations await a verdict.
    pub is_open: Lanes<bool>,
    /// Whether those that do as well as the data need their value too.
    pub needs_values: bool,
}

/// The value that a permutation's best rule has to reach to count as doing as well as the data's.
#[derive(Debug, Clone, Copy)]
pub struct Bar {
    pub exact: f64,
    /// The threshold for a lower bound. Where every rule's value is a multiple of one step, it lies
    /// half a step below `exact` and gives the same verdicts. Otherwise it equals `exact`.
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

    /// Returns this threshold without its allowance for values that are multiples of one step. That
    /// suits permutations whose class sizes differ from the data's, so that the step does not hold.
    pub fn without_grid(self) -> Self {
        Self { on_grid: self.exact, ..self }
    }

    pub fn is_reached_by(&self, value: f64) -> bool {
        value >= self.exact
    }

    /// Scores a batch with the vector kernels, and returns an interval for the value of each
    /// permutation's best rule. It scores the batch again in double precision if single precision
    /// leaves a permutation too close to this threshold.
    pub fn brackets(
        &self,
        scorer: &Scorer,
        level: Level,
        batch: Batch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        let (brackets, is_close) = self.around(scorer.values(level, batch, control)?, scorer);
        match is_close.then(|| scorer.refined()).flatten() {
            Some(refined) => self.brackets(&refined, level, batch, control),
            None => Ok(brackets),
        }
    }

    /// Returns an interval around each of the `values` that a scorer gave, and whether rounding
    /// leaves any of them too close to this threshold.
    pub fn around(&self, values: Lanes<f64>, scorer: &Scorer) -> (Lanes<Bracket>, bool) {
        let mut brackets = [Bracket::UNKNOWN; LANES];
        let mut is_close = false;
        for (bracket, value) in brackets.iter_mut().zip(values) {
            *bracket = Bracket::around(value, scorer);
            is_close |= bracket.estimate.is_some() & self.decide(*bracket).is_none();
        }
        (brackets, is_close)
    }

    /// Returns an interval for the value of each permutation's best rule among those that meet the
    /// conditions on segments. The interval of an open permutation is narrowed until it gives the
    /// verdict, or can be narrowed no further.
    pub fn windowed_brackets(
        &self,
        Windowed { windows, is_open, needs_values }: Windowed,
        level: Level,
        batch: Batch,
        scratch: &mut WindowScratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        let open = |ranges: &ValueRanges| {
            mask_of(|lane| {
                is_open[lane]
                    && self.outcome(Bracket::of_lane(ranges, lane), needs_values).is_none()
            })
        };
        let ranges = windows.of_cases(level, batch, &open, scratch, control)?;
        Ok(std::array::from_fn(|lane| Bracket::of_lane(&ranges, lane)))
    }

    /// Returns `Verdict::exceeding` for a permutation whose value lies in `bracket`, or `None` if
    /// the bracket is too wide to tell. Without `needs_values`, a lower bound may stand for the
    /// value.
    pub fn outcome(&self, bracket: Bracket, needs_values: bool) -> Option<Option<f64>> {
        match self.decide(bracket)? {
            true => bracket.estimate.or((!needs_values).then_some(bracket.low)).map(Some),
            false => Some(None),
        }
    }

    /// Returns whether a value in the `bracket` reaches this threshold, or `None` if the bracket is
    /// too wide to tell.
    pub fn decide(&self, bracket: Bracket) -> Option<bool> {
        ((bracket.high < self.exact) | (bracket.low >= self.on_grid))
            .then_some(bracket.low >= self.on_grid)
    }
}

/// Whether one permutation does as well as the data, and its ESS if that was measured.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Verdict {
    /// The value of the permutation's best rule, to within `Judge::resolution`, or `None` if it
    /// does worse than the data. Where only the count is wanted, it may be a lower bound.
    pub exceeding: Option<f64>,
    /// The ESS of the permutation's best rule, if that was asked for.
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

/// Returns how many permutations to measure so that their mean ESS has a standard error of about
/// `CHANCE_ERROR`. The standard deviation of a permutation's sum of sensitivities is taken as 0.3
/// times the root of the sum of the inverse class sizes. More are allowed if the vector kernels
/// give the ESS (`in_lanes`) than if the exact search must.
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

/// Returns the ESS of a rule, in points, with all the samples of the table taken together.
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
