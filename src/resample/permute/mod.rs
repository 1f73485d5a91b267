//! The permutation test: how often chance does as well as the data.
//!
//! A `Null` makes permutations sixteen at a time and brackets their values. Those whose bracket
//! straddles the observed value go to the exact search, so the count never rests on rounding.

mod counted;
pub mod deck;
mod fixed;
mod refit;
#[cfg(test)]
pub(crate) mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fearless_simd::Level;
use rayon::prelude::*;

use super::lanes::scorer::{Scorer, Weighting};
use super::lanes::{LANES, Lanes};
use super::study::Study;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::random::derive;
use crate::search::objective::gcd;
use crate::search::{Objective, Optimum, Rule, Table};
use deck::{Dealing, Deck};

/// A value this close below the observed one ties with it.
pub const TIE: f64 = 1e-13;
/// How many permutations' ESS is kept, for plots.
const KEPT: u64 = 5000;
/// The ESS is summed in whole units of this, so that ranges can be added in any order.
pub const ESS_UNIT: f64 = 1.0 / (1u64 << 30) as f64;
/// Each thread holds sixteen permutations of every case.
const MAX_CASES: u64 = 100_000_000;
const SCRATCH_BYTES: u64 = 1 << 30;

/// Where lanes do not give the ESS, this many permutations are searched exactly to find it. Its
/// spread falls as the rows grow, so fewer give its mean to as many decimals.
pub fn measured(rows: usize) -> u64 {
    (1_000_000 / rows.max(1) as u64).clamp(25, 200)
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

    pub fn around(value: f64, scorer: &Scorer) -> Self {
        let slack = scorer.slack(value);
        match (value.is_finite(), scorer.is_tight) {
            (true, true) => Self { low: value - slack, high: value + slack, estimate: Some(value) },
            (true, false) => Self { high: value + slack, ..Self::UNKNOWN },
            (false, _) => Self::UNKNOWN,
        }
    }
}

/// One way of making permutations.
trait Null: Sync {
    fn hand(&self) -> Box<dyn Hand + '_>;
    /// The memory of one hand.
    fn bytes(&self) -> u64;
}

/// One thread's permutations.
trait Hand {
    /// Makes permutations `first..first + 16`.
    fn deal(&mut self, first: u64, control: &Control) -> Result<Lanes<Bracket>>;
    /// One of those last dealt.
    fn table(&self, lane: usize) -> Table;
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    pub drawn: u64,
    pub exceedances: u64,
    /// The number of permutations whose ESS is known, and its sum in units of `ESS_UNIT`.
    pub measured: u64,
    pub ess_units: i128,
    pub first_ess: Vec<f64>,
}

/// A study with its observed optimum, ready to be permuted.
pub struct Test<'a> {
    study: Study<'a>,
    table: Table,
    /// The value of the best rule.
    observed: f64,
    /// One for each sample.
    decks: Vec<Deck>,
    weighting: Option<Weighting>,
    level: Level,
}

impl<'a> Test<'a> {
    pub fn new(study: Study<'a>, control: &Control) -> Result<Self> {
        let test = Self::outline(study);
        Ok(Self { observed: study.search.solve(&test.table, control)?.value, ..test })
    }

    /// Rough nanoseconds on one core for one permutation and for one exact search, and the number
    /// of arrangements if it fits.
    pub fn costs(study: Study<'a>) -> (f64, f64, Option<u64>) {
        let test = Self::outline(study);
        let permutation = match study.model {
            Some(model) => refit::cost(&test, model),
            None => fixed::cost(&test).min(counted::cost(&test)),
        };
        let search = study.search.cost(test.table.blocks.len() as f64, study.rows.len() as f64);
        (permutation, search, test.arrangements())
    }

    /// Everything but the observed value, which may take long to find.
    fn outline(study: Study<'a>) -> Self {
        let (search, table) = (study.search, study.table());
        let weighting = study.is_weighted().then(|| Weighting {
            travels: matches!(search.objective, Objective::Return),
            lightest: study.rows.iter().map(|row| row.weight).fold(f64::INFINITY, f64::min),
        });
        let deck = |sample: usize| {
            let rows = study.rows.iter().copied().filter(|row| usize::from(row.sample) == sample);
            Deck::new(rows, search.classes, weighting.is_some_and(|weighting| weighting.travels))
        };
        let decks = (0..search.samples).map(deck).collect();
        Self { study, table, observed: 0.0, decks, weighting, level: Level::new() }
    }

    /// The number of distinct arrangements, if it fits.
    fn arrangements(&self) -> Option<u64> {
        self.decks.iter().try_fold(1u64, |ways, deck| ways.checked_mul(deck.arrangements()?))
    }

    /// Runs a range of the permutations. With `every`, their numbers name each arrangement once.
    /// The run ends early at exceedance number `stop_at`.
    pub fn run(
        &self,
        numbers: Range<u64>,
        seed: u64,
        every: bool,
        stop_at: Option<u64>,
        control: &Control,
    ) -> Result<Tally> {
        let null = self.null(seed, every)?;
        let mut tally = Tally::default();
        control.plan(numbers.end - numbers.start);
        let mut start = numbers.start;
        while start < numbers.end {
            let round = if stop_at.is_some() { (tally.drawn / 2).max(128) } else { u64::MAX };
            let end = numbers.end.min(start + round.min(1 << 16));
            for (number, (exceeds, ess)) in
                (start..).zip(self.round(&*null, start..end, control)?)
            {
                tally.drawn += 1;
                tally.exceedances += u64::from(exceeds);
                if let Some(ess) = ess {
                    tally.measured += 1;
                    tally.ess_units += i128::from((ess / ESS_UNIT) as i64);
                    tally.first_ess.extend((number < KEPT).then_some(ess));
                }
                if Some(tally.exceedances) == stop_at {
                    return Ok(tally);
                }
            }
            start = end;
        }
        Ok(tally)
    }

    fn null(&self, seed: u64, every: bool) -> Result<Box<dyn Null + '_>> {
        let seed = derive(seed, "permutations");
        if !every && self.study.model.is_none() && counted::cost(self) < fixed::cost(self) {
            return Ok(Box::new(counted::Counted::new(self, seed)));
        }
        if self.study.cases() > MAX_CASES {
            return Err(Error::input(
                "More than 100,000,000 cases cannot be permuted one by one. \
                 Leave permutations at \"auto\", which tests a subsample.",
            ));
        }
        let dealings = self.dealings(seed, every);
        Ok(match self.study.model {
            Some(model) => Box::new(refit::Refit::new(self, model, dealings[0])),
            None => Box::new(fixed::Fixed::new(self, dealings)),
        })
    }

    fn dealings(&self, seed: u64, every: bool) -> Vec<Dealing> {
        let Some(total) = self.arrangements().filter(|_| every) else {
            let seeds = (0..self.decks.len() as u64).map(|sample| seed.wrapping_add(sample));
            return seeds.map(|seed| Dealing::Random { seed }).collect();
        };
        let golden = (total as f64 * 0.618) as u64;
        let stride = (golden..).find(|&stride| gcd(stride, total) == 1).unwrap_or(1);
        let mut skipped = 1;
        let next = |deck: &Deck| {
            let dealing = Dealing::Every { total, stride, skipped };
            skipped *= deck.arrangements().unwrap_or(1);
            dealing
        };
        self.decks.iter().map(next).collect()
    }

    /// For each permutation in order: whether it does as well as the data, and its ESS if known.
    fn round(
        &self,
        null: &dyn Null,
        numbers: Range<u64>,
        control: &Control,
    ) -> Result<Vec<(bool, Option<f64>)>> {
        let search = self.study.search;
        let bar = self.observed - TIE * self.observed.abs().max(1.0);
        // Where values lie on a grid, anything nearer to the observed one than to the next below is a tie.
        let on_grid = self.weighting.is_none() && search.samples == 1;
        let lane_bar = bar - if on_grid { search.objective.step(&self.table) / 2.0 } else { 0.0 };
        let is_ess = matches!(search.objective, Objective::Ess) && search.samples == 1;
        let measured = measured(self.study.rows.len());
        let settle = |hand: &dyn Hand, lane: usize, number: u64, bracket: Bracket| {
            let ess = bracket.estimate.filter(|_| is_ess).map(|value| self.ess_of(value));
            let is_clear = bracket.low >= lane_bar || bracket.high < bar;
            if is_clear && (ess.is_some() || number >= measured) {
                return Ok((bracket.low >= lane_bar, ess));
            }
            let table = hand.table(lane);
            let Optimum { rule, value } = search.solve(&table, control)?;
            // Measuring just the permutations that were close would bias the mean.
            let is_always_measured = bracket.estimate.is_some() || bracket.high.is_infinite();
            let ess = match is_ess && is_always_measured {
                true => Some(self.ess_of(value)),
                false => {
                    (number < measured).then(|| self.ess_of(pooled_sensitivities(&table, &rule)))
                }
            };
            Ok((value >= bar, ess))
        };
        let next = AtomicU64::new(numbers.start);
        let work = |_| {
            let (mut hand, mut done) = (null.hand(), Vec::new());
            loop {
                let first = next.fetch_add(LANES as u64, Relaxed);
                if first >= numbers.end {
                    return Ok(done);
                }
                let brackets = hand.deal(first, control)?;
                for (lane, number) in (first..numbers.end).take(LANES).enumerate() {
                    done.push((number, settle(&*hand, lane, number, brackets[lane])?));
                }
                control.advance((numbers.end - first).min(LANES as u64))?;
            }
        };
        let workers = (SCRATCH_BYTES / null.bytes().max(1))
            .clamp(2, u64::MAX)
            .min(rayon::current_num_threads() as u64);
        let mut results = vec![(false, None); (numbers.end - numbers.start) as usize];
        for (number, result) in
            (0..workers).into_par_iter().map(work).collect::<Result<Vec<_>>>()?.concat()
        {
            results[(number - numbers.start) as usize] = result;
        }
        Ok(results)
    }

    fn ess_of(&self, sensitivities: f64) -> f64 {
        100.0 * (sensitivities - 1.0) / (self.table.classes - 1) as f64
    }
}

/// The sum of the sensitivities, with all samples taken together.
fn pooled_sensitivities(table: &Table, rule: &Rule) -> f64 {
    let mut tallies = vec![(0.0, 0.0); table.classes];
    for segment in &rule.segments {
        for cell in table.cells(segment.blocks.clone()) {
            let class = cell.stratum % table.classes;
            let weight = cell.mass as f64 * table.totals[cell.stratum].unit;
            tallies[class].0 += weight * f64::from(class == usize::from(segment.class));
            tallies[class].1 += weight;
        }
    }
    tallies.iter().map(|(correct, total)| correct / total).sum()
}
