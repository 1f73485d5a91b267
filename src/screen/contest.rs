//! One attribute against the shared permutations.
//!
//! Whether a permutation does as well as the data is settled exactly. How far it leads or trails,
//! which only the family-wise adjustment needs, is taken from the lanes.

use std::borrow::Cow;

use fearless_simd::Level;

use super::complete::Complete;
use super::keys::{Keys, Members};
use super::{Attribute, Panel};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::scorer::{Scorer, Weighting};
use crate::resample::lanes::{Batch, Gate, LANES, Lanes, OPEN, Weights};
use crate::resample::permute::deck::{Deck, Hands};
use crate::resample::permute::{Bracket, TIE};
use crate::resample::study::sorted_table;
use crate::search::{Limits, Objective, Optimum, Row, Search, Table};

pub struct Contest<'a> {
    panel: &'a Panel<'a>,
    attribute: Attribute<'a>,
    search: Cow<'a, Search>,
    samples: Vec<Sample>,
    /// A permutation at this value ties with the data.
    bar: f64,
    /// Lower where values lie on a grid: a bracket above this can hold nothing below `bar`.
    lane_bar: f64,
    /// The statistic of the data themselves.
    observed: f64,
}

/// Outcomes move only within a sample.
struct Sample {
    members: Members,
    gates: Vec<Gate>,
    /// Empty if all are 1, or if they travel.
    weights: Vec<f64>,
    scorer: Scorer,
    refined: Option<Scorer>,
    /// Kappa's lanes depend on the observed kappa. This statistic treats every arrangement alike.
    neutral: Option<Scorer>,
}

/// What was last dealt to each sample.
#[derive(Default)]
pub struct Scratch(Vec<Hands>);

impl Sample {
    fn values(
        &self,
        scorer: &Scorer,
        level: Level,
        hands: &Hands,
        control: &Control,
    ) -> Result<Lanes<f64>> {
        let weights = match (&hands.weights[..], &self.weights[..]) {
            ([], []) => Weights::Equal,
            ([], shared) => Weights::Shared(shared),
            (by_lane, _) => Weights::ByLane(by_lane),
        };
        scorer.values(level, Batch { labels: &hands.labels, weights, gates: &self.gates }, control)
    }
}

impl<'a> Contest<'a> {
    /// The rows of `tested` are single cases, and `table` and `optimum` are theirs.
    pub fn new(
        panel: &'a Panel<'a>,
        attribute: Attribute<'a>,
        tested: Complete<'a>,
        (table, optimum): (&Table, &Optimum),
        control: &Control,
    ) -> Result<Self> {
        let search = &*tested.search;
        let weighted = tested.study().is_weighted();
        let travels = weighted && matches!(search.objective, Objective::Return);
        let lightest = tested.rows.iter().map(|row| row.weight).fold(f64::INFINITY, f64::min);
        let weighting = weighted.then_some(Weighting { travels, lightest });
        // What one of several samples could reach alone bounds their worst, if segments may be empty.
        let alone = Limits { degenerate: true, min_size: 1 };
        let limits = if search.samples == 1 { search.limits_for(table) } else { alone };
        let (mut samples, mut actual) = (Vec::new(), Vec::new());
        for number in 0..search.samples {
            let mut rows = Cow::Borrowed(&tested.rows[..]);
            if search.samples > 1 {
                rows.to_mut().retain(|row| usize::from(row.sample) == number);
            }
            let scorer_at = |value: f64| {
                let observed = &Optimum { value, ..optimum.clone() };
                let mut scorer =
                    Scorer::new(search, limits, (table, number), observed.value, weighting);
                scorer.is_tight &= search.samples == 1;
                scorer
            };
            let scorer = scorer_at(optimum.value);
            let deck = Deck::new(rows.iter().copied(), search.classes, travels);
            let cases = rows.iter().map(|row| row.index).collect();
            let gates =
                rows.windows(2).map(|pair| OPEN * Gate::from(pair[0].score != pair[1].score));
            let weights = rows.iter().map(|row| row.weight);
            samples.push(Sample {
                members: Members::new(cases, panel.tested_cases(), deck),
                gates: gates.chain([OPEN]).collect(),
                weights: if weighted && !travels { weights.collect() } else { Vec::new() },
                refined: scorer.refined().filter(|scorer| scorer.is_tight),
                neutral: matches!(search.objective, Objective::Kappa(_)).then(|| scorer_at(0.0)),
                scorer,
            });
            let travelling = rows.iter().take(if travels { rows.len() } else { 0 });
            actual.push(Hands {
                labels: rows.iter().map(|row| [row.class; LANES]).collect(),
                weights: travelling.map(|row| [row.weight; LANES]).collect(),
            });
        }
        let bar = optimum.value - TIE * optimum.value.abs().max(1.0);
        let on_grid = !weighted && search.samples == 1;
        let lane_bar = bar - if on_grid { search.objective.step(table) / 2.0 } else { 0.0 };
        let search = tested.search;
        let contest = Self { panel, attribute, search, samples, bar, lane_bar, observed: 0.0 };
        Ok(Self { observed: contest.score(Level::new(), &actual, control)?.0[0], ..contest })
    }

    pub fn cases(&self) -> u64 {
        self.samples.iter().map(|sample| sample.members.deck.cases).sum()
    }

    /// A spread of the statistic below this may be nothing but rounding.
    pub fn resolution(&self) -> f64 {
        self.samples[0].scorer.slack(self.observed) / 16.0
    }

    /// The ESS of a permutation that leads the data by so much, if the statistic tells.
    pub fn ess_at(&self, lead: f64) -> Option<f64> {
        let tells =
            matches!(self.search.objective, Objective::Ess) && self.samples[0].scorer.is_tight;
        tells.then(|| 100.0 * (self.observed + lead - 1.0) / (self.search.classes - 1) as f64)
    }

    /// How far each of the first `used` permutations leads the data, and how many do as well.
    /// None of those has a negative lead.
    pub fn play(
        &self,
        level: Level,
        keys: &Keys,
        used: usize,
        Scratch(hands): &mut Scratch,
        control: &Control,
    ) -> Result<(Lanes<f32>, u8)> {
        hands.resize_with(self.samples.len(), || Hands { labels: Vec::new(), weights: Vec::new() });
        for (sample, hands) in self.samples.iter().zip(hands.iter_mut()) {
            keys.deal(level, &sample.members, hands);
        }
        let (statistics, mut brackets) = self.score(level, hands, control)?;
        let is_close = |bracket: &Bracket| bracket.low < self.lane_bar && bracket.high >= self.bar;
        if let Some(refined) = &self.samples[0].refined
            && brackets[..used].iter().any(is_close)
        {
            let values = self.samples[0].values(refined, level, &hands[0], control)?;
            brackets = values.map(|value| Bracket::around(value, refined));
        }
        let (mut leads, mut exceedances) = ([0.0; LANES], 0);
        for lane in 0..used {
            let exceeds = match is_close(&brackets[lane]) {
                true => self.search.solve(&self.table(hands, lane), control)?.value >= self.bar,
                false => brackets[lane].low >= self.lane_bar,
            };
            let floor = if exceeds { 0.0 } else { f32::NEG_INFINITY };
            leads[lane] = floor.max((statistics[lane] - self.observed) as f32);
            exceedances += u8::from(exceeds);
        }
        Ok((leads, exceedances))
    }

    /// Each lane's statistic, and what is known of its optimum. The worst sample decides both.
    fn score(
        &self,
        level: Level,
        hands: &[Hands],
        control: &Control,
    ) -> Result<(Lanes<f64>, Lanes<Bracket>)> {
        let (mut statistics, mut brackets) = ([f64::INFINITY; LANES], [Bracket::UNKNOWN; LANES]);
        for (sample, hands) in self.samples.iter().zip(hands) {
            let values = sample.values(&sample.scorer, level, hands, control)?;
            let neutral =
                sample.neutral.as_ref().map(|scorer| sample.values(scorer, level, hands, control));
            let neutral = neutral.transpose()?.unwrap_or(values);
            for lane in 0..LANES {
                let own = Bracket::around(values[lane], &sample.scorer);
                brackets[lane] = Bracket { high: own.high.min(brackets[lane].high), ..own };
                statistics[lane] = statistics[lane].min(neutral[lane]);
            }
        }
        Ok((statistics, brackets))
    }

    pub(super) fn table(&self, hands: &[Hands], lane: usize) -> Table {
        let rows = self.samples.iter().zip(hands).flat_map(|(sample, hands)| {
            sample.members.cases.iter().enumerate().map(move |(position, &case)| -> Row {
                hands.row(self.panel.tested_row(&self.attribute, case as usize), position, lane)
            })
        });
        sorted_table(&self.search, rows.collect())
    }
}
