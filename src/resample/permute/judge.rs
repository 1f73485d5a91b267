//! The one judge of whether a permutation does as well as the data.
//!
//! A batch meets up to three stages, each dearer than the last: the bound over buckets, the
//! recurrence over every case in lanes, and the exact search. The first two only bracket a value,
//! so the count of exceedances never rests on rounding or on how far a batch got.

use fearless_simd::Level;

use super::fixed::Fixed;
use super::refit::Refit;
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::bound::{Bound, Counts, STRIP};
use crate::resample::lanes::order::Scores;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::{Batch, Gate, LANES, Lanes};
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{Best, Study};
use crate::search::{Optimum, Rule, Search, Table};

/// A value this close below the observed one ties with it.
pub const TIE: f64 = 1e-13;
/// The standard error, in points of ESS, to which the chance ESS is found.
const CHANCE_ERROR: f64 = 0.1;
const MOST_BUCKETS: usize = 4096;
/// How many standard deviations below the bar a pilot's bounds lie, if the bound is worth trying
/// and if it will settle nearly every batch.
const ENOUGH: f64 = 2.3;
const AMPLE: f64 = 4.0;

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
    exact: f64,
    /// Lower where values lie on a grid: no value lies between this and `exact`.
    on_grid: f64,
}

impl Bar {
    pub fn new(study: Study, best: &Best) -> Self {
        let exact = least_tie(best.optimum.value);
        let has_grid = study.search.samples == 1 && !study.scheme().is_weighted();
        let step = if has_grid { study.search.objective.step(&best.table) } else { 0.0 };
        Self { exact, on_grid: exact - step / 2.0 }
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
        let found =
            scorer.values(level, batch, control)?.map(|value| Bracket::around(value, scorer));
        let is_close =
            |&bracket: &Bracket| bracket.estimate.is_some() && self.decide(bracket).is_none();
        match found.iter().any(is_close).then(|| scorer.refined()).flatten() {
            Some(refined) => self.brackets(&refined, level, batch, control),
            None => Ok(found),
        }
    }

    /// Whether a value in this bracket reaches the bar, if that can be told.
    pub fn decide(&self, bracket: Bracket) -> Option<bool> {
        (bracket.high < self.exact || bracket.low >= self.on_grid)
            .then_some(bracket.low >= self.on_grid)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Verdict {
    /// The value, to within `Judge::resolution`, of a permutation that does as well as the data.
    pub exceeding: Option<f64>,
    /// The ESS of its best rule, if that was asked for.
    pub ess: Option<f64>,
}

impl Verdict {
    /// By the exact search.
    pub fn of(
        search: &Search,
        table: &Table,
        bar: Bar,
        measures: bool,
        control: &Control,
    ) -> Result<Self> {
        let Optimum { rule, value } = search.solve(table, control)?;
        Ok(Self {
            exceeding: bar.is_reached_by(value).then_some(value),
            ess: measures.then(|| pooled_ess(table, &rule)),
        })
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

/// How the scores of a permutation come about.
pub enum Scoring<'a> {
    Fixed(Fixed<'a>),
    Refit(Box<Refit<'a>>),
}

/// One thread's working memory. Cases are in order of score, but in `scores`.
#[derive(Default)]
pub struct Scratch {
    pub counts: Counts,
    pub labels: Vec<Lanes<u16>>,
    pub weights: Vec<Lanes<f64>>,
    pub positions: Vec<Lanes<u32>>,
    pub gates: Vec<Gate>,
    pub coefficients: Vec<Lanes<f64>>,
    pub scores: Scores,
}

pub struct Judge<'a> {
    search: &'a Search,
    bar: Bar,
    scoring: Scoring<'a>,
    /// With its number of buckets, if it is likely to settle whole batches.
    pub(super) bound: Option<(Bound, usize)>,
    /// Whether the stage in lanes gives the ESS of each permutation's best rule.
    pub gives_ess: bool,
    /// Rough nanoseconds for one permutation, and what finding its ESS adds.
    pub cost: f64,
    pub measuring_cost: f64,
    pub level: Level,
}

impl<'a> Judge<'a> {
    /// `order` has the case of the permutations that each row is, unless the two agree. The `pilot`
    /// batch shows which stages will be needed, which bears on the cost and never on a verdict.
    pub fn new(
        study: Study<'a>,
        best: &Best,
        order: Option<&[u32]>,
        pilot: &Arrangements,
        control: &Control,
    ) -> Result<Self> {
        let (search, cases) = (study.search, pilot.labels.len() as f64);
        let scoring = match study.model {
            None => Scoring::Fixed(Fixed::new(study, best, order)),
            Some(model) => Scoring::Refit(Box::new(Refit::new(study, model, best))),
        };
        let (fitting, lanes, exact, is_tight) = match &scoring {
            Scoring::Fixed(fixed) => fixed.costs(),
            Scoring::Refit(refit) => refit.costs(),
        };
        let gives_ess = is_tight && search.objective.is_ess();
        let measuring_cost = lanes + if gives_ess { 0.0 } else { exact };
        let (bar, level) = (Bar::new(study, best), Level::new());
        let mut judge = Self {
            search,
            bar,
            scoring,
            bound: None,
            gives_ess,
            cost: fitting + lanes,
            measuring_cost,
            level,
        };
        let is_linear = !matches!(&judge.scoring, Scoring::Refit(refit) if !refit.is_linear());
        // Where fitting is most of the cost, a pilot would cost more than a bound could save.
        if !is_linear || fitting > 20.0 * (lanes + if is_tight { 0.0 } else { exact }) {
            judge.cost += if is_tight { 0.0 } else { exact };
            return Ok(judge);
        }
        let scratch = &mut Scratch::default();
        judge.fit(pilot, scratch, control)?;
        let later = lanes + if is_tight { 0.0 } else { exact };
        if search.samples == 1 && !search.is_categorical() && search.classes > 1 {
            let bound = Bound::new(search, &best.table, best.optimum.value);
            let counting = cases * if study.model.is_some() { 0.4 } else { 0.07 };
            let most = ((0.6 * later - counting) / bound.cost()).min(cases / 4.0) as usize;
            if let Some((buckets, open)) =
                judge.choose_buckets(&bound, most.min(MOST_BUCKETS) / STRIP * STRIP, pilot, scratch)
            {
                judge.cost = fitting + counting + buckets as f64 * bound.cost() + open * later;
                judge.bound = Some((bound, buckets));
                return Ok(judge);
            }
        }
        if !is_tight {
            let brackets = judge.brackets(pilot, scratch, control)?;
            let open = brackets.iter().filter(|&&bracket| bar.decide(bracket).is_none()).count();
            judge.cost += exact * (open + 1) as f64 / (LANES + 1) as f64;
        }
        Ok(judge)
    }

    /// The fewest buckets that keep the pilot well below the bar, or else `most` if they keep it
    /// below at all. With them comes the likely share of batches that stay open.
    fn choose_buckets(
        &self,
        bound: &Bound,
        most: usize,
        pilot: &Arrangements,
        scratch: &mut Scratch,
    ) -> Option<(usize, f64)> {
        let mut clearance = |buckets: usize| {
            let highs = self.bounds(bound, buckets, pilot, scratch);
            let mean = highs.iter().sum::<f64>() / LANES as f64;
            let variance =
                highs.iter().map(|high| (high - mean).powi(2)).sum::<f64>() / (LANES - 1) as f64;
            (self.bar.exact - mean) / variance.sqrt().max(1e-9)
        };
        let first = if most == 0 { 0.0 } else { clearance(most) };
        if first.is_nan() || first < ENOUGH {
            return None;
        }
        let mut chosen = (most, first);
        while chosen.0 > STRIP && chosen.1 > AMPLE {
            let fewer = (chosen.0 / 2).next_multiple_of(STRIP);
            match clearance(fewer) {
                gap if gap > AMPLE => chosen = (fewer, gap),
                _ => break,
            }
        }
        // The upper tail of a maximum is about exponential.
        Some((chosen.0, (LANES as f64 * 0.56 * (-1.6 * chosen.1).exp()).min(1.0)))
    }

    pub(super) fn fit(
        &self,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<()> {
        match &self.scoring {
            Scoring::Fixed(_) => control.check(),
            Scoring::Refit(refit) => refit.fit(self.level, arrangements, scratch, control),
        }
    }

    pub(super) fn bounds(
        &self,
        bound: &Bound,
        buckets: usize,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
    ) -> Lanes<f64> {
        scratch.counts.clear(buckets, self.search.classes);
        match &self.scoring {
            Scoring::Fixed(fixed) => fixed.count(self.level, arrangements, scratch),
            Scoring::Refit(refit) => refit.count(self.level, buckets, arrangements, scratch),
        }
        bound.of_lanes(self.level, &scratch.counts)
    }

    pub(super) fn brackets(
        &self,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        match &self.scoring {
            Scoring::Fixed(fixed) => {
                fixed.brackets(self.level, self.bar, arrangements, scratch, control)
            }
            Scoring::Refit(refit) => {
                refit.brackets(self.level, self.bar, arrangements, scratch, control)
            }
        }
    }

    /// One lane's cases, for the exact search. The batch must have been through `brackets`.
    pub(super) fn table(
        &self,
        arrangements: &Arrangements,
        scratch: &Scratch,
        lane: usize,
        control: &Control,
    ) -> Result<Table> {
        match &self.scoring {
            Scoring::Fixed(fixed) => Ok(fixed.table(arrangements, lane)),
            Scoring::Refit(refit) => refit.table(arrangements, scratch, lane, control),
        }
    }

    /// Values of exceeding permutations that are this close may be equal.
    pub fn resolution(&self) -> f64 {
        match &self.scoring {
            Scoring::Fixed(fixed) => fixed.slack(self.bar.exact) / 16.0,
            Scoring::Refit(_) => TIE,
        }
    }

    /// Verdicts on the first `used` lanes. The first `measured` also get their ESS.
    pub fn judge(
        &self,
        arrangements: &Arrangements,
        (used, measured): (usize, usize),
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Verdict>> {
        self.fit(arrangements, scratch, control)?;
        let mut verdicts = [Verdict::default(); LANES];
        let highs = match &self.bound {
            Some((bound, buckets)) => self.bounds(bound, *buckets, arrangements, scratch),
            None => [f64::INFINITY; LANES],
        };
        let is_settled = |lane: usize| {
            lane >= measured && self.bar.decide(Bracket::below(highs[lane])).is_some()
        };
        if (0..used).all(is_settled) {
            return Ok(verdicts);
        }
        let brackets = self.brackets(arrangements, scratch, control)?;
        for lane in (0..used).filter(|&lane| !is_settled(lane)) {
            let (bracket, measures) = (brackets[lane], lane < measured);
            let ess = bracket
                .estimate
                .filter(|_| measures && self.gives_ess)
                .map(|value| ess(value, self.search.classes));
            verdicts[lane] = match self.bar.decide(bracket) {
                Some(exceeds) if measures == ess.is_some() => {
                    Verdict { exceeding: bracket.estimate.filter(|_| exceeds), ess }
                }
                _ => {
                    let table = self.table(arrangements, scratch, lane, control)?;
                    Verdict::of(self.search, &table, self.bar, measures, control)?
                }
            };
        }
        Ok(verdicts)
    }
}

fn ess(sensitivities: f64, classes: usize) -> f64 {
    100.0 * (sensitivities - 1.0) / (classes - 1) as f64
}

/// With all samples taken together.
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
