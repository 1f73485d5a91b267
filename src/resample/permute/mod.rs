//! The permutation test: how often chance does as well as the data.

mod backlog;
mod buckets;
mod drawn;
mod fixed;
pub mod judge;
mod patterns;
mod pilot;
mod refit;
pub mod scratch;
mod shortcut;
#[cfg(test)]
pub(crate) mod tests;
pub mod verdict;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lanes::LANES;
use super::scheme::WeightRole;
use super::scheme::permutations::Permutations;
use super::study::{BestRule, Study};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::parallel::Jobs;
use backlog::Backlog;
use drawn::DrawnTables;
use judge::{Judge, JudgeOutput};
use verdict::{Verdict, measured};

/// The most cases that are permuted one by one. Each thread holds sixteen permutations of every
/// case.
const MAX_CASES: u64 = 100_000_000;
const SCRATCH_BYTES: u64 = 1 << 30;
/// The number of the pilot batch of permutations, which is drawn only to show what a test will
/// cost. No test gets as far as this number.
pub const PILOT: u64 = 1 << 40;

/// A rule for stopping a test early. The run ends as soon as `at` permutations have done as well as
/// the data, provided that the last of them has a number below `before`.
#[derive(Debug, Clone, Copy)]
pub struct Stop {
    pub at: u64,
    pub before: u64,
}

/// The result of a run of permutations: how many were drawn, and how many did as well as the data.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TestTally {
    pub drawn: u64,
    pub exceedances: u64,
    /// The ESS of the best rule in each permutation whose number is below
    /// `PermutationTest::measured`.
    pub ess: Vec<f64>,
}

/// Judges a range of permutations. It returns, in order, the number and verdict of each that does
/// as well as the data or has its ESS measured.
type Round<'a> = &'a dyn Fn(Range<u64>) -> Result<Vec<(u64, Verdict)>>;

impl TestTally {
    /// Has the permutations with these `numbers` judged, in rounds that are short while `stop` may
    /// still end the run. The range must start at a multiple of sixteen.
    pub fn of_rounds(numbers: Range<u64>, stop: Option<Stop>, judge: Round) -> Result<Self> {
        assert!(numbers.start.is_multiple_of(LANES as u64));
        let mut tally = Self::default();
        let mut start = numbers.start;
        while start < numbers.end {
            let stop = stop.filter(|stop| start < stop.before);
            let round =
                stop.map_or(1 << 16, |stop| (tally.drawn / 2).max(2 * stop.at).min(1 << 16));
            let end = numbers.end.min(start + round.next_multiple_of(2 * LANES as u64));
            for (number, verdict) in judge(start..end)? {
                tally.drawn = number + 1 - numbers.start;
                tally.exceedances += u64::from(verdict.exceeding.is_some());
                tally.ess.extend(verdict.ess);
                if stop.is_some_and(|stop| tally.exceedances == stop.at && number < stop.before) {
                    return Ok(tally);
                }
            }
            start = end;
            tally.drawn = end - numbers.start;
        }
        Ok(tally)
    }
}

/// The two ways to draw permutations: case by case, or as tables of counts.
enum PermutationSource<'a> {
    Cases(Box<Permutations>, Box<Judge<'a>>),
    Tables(Box<DrawnTables<'a>>),
}

/// The permutation test of a study's best rule, ready to draw permutations in the way that costs
/// least.
pub struct PermutationTest<'a> {
    source: PermutationSource<'a>,
    /// The rough time in nanoseconds on one core for one permutation, and the time that finding its
    /// ESS adds.
    pub cost: f64,
    pub measuring_cost: f64,
    /// The number of distinct arrangements of the outcomes. It is `None` if that overflows or they
    /// cannot be enumerated.
    pub arrangements: Option<u64>,
    /// The permutations below this number have their ESS measured, for the mean ESS under chance.
    pub measured: u64,
    /// The working memory that each thread needs, in bytes.
    bytes: u64,
}

impl<'a> PermutationTest<'a> {
    pub fn new(
        study: Study<'a>,
        best: &BestRule,
        weight_role: WeightRole,
        seed: u64,
        control: &Control,
    ) -> Result<Self> {
        let scheme = study.scheme();
        let cases = study.scheme().cases();
        let by_case = if cases > MAX_CASES { f64::INFINITY } else { 0.25 * cases as f64 };
        if let Some(test) = Self::of_tables(study, best, (weight_role, seed), by_case, control)? {
            return Ok(test);
        }
        if cases > MAX_CASES {
            return Err(Error::input(
                "More than 100,000,000 cases cannot be permuted one by one. \
                 Leave `permutations` at \"auto\", which tests a subsample.",
            ));
        }
        let permutations = Permutations::new(scheme, weight_role, seed);
        let mut pilot = permutations.arrangements();
        pilot.deal(PILOT);
        let judge = Judge::new(study, best, JudgeOutput::Count, &pilot, control)?;
        let cost = Permutations::cost(scheme, cases as f64) + judge.cost;
        let arrangements = permutations.count();
        // Refitted cases can cost many times their least, above all if few rows are distinct.
        if study.model.is_some()
            && arrangements.is_none()
            && let Some(test) = Self::of_tables(study, best, (weight_role, seed), cost, control)?
        {
            return Ok(test);
        }
        let measured = measured(&best.table, judge.gives_ess);
        let per_case = if scheme.is_weighted() { 340 } else { 64 }
            + if study.model.is_some() { 256 } else { 0 };
        Ok(Self {
            cost,
            measuring_cost: judge.measuring_cost,
            arrangements,
            measured,
            bytes: cases * per_case,
            source: PermutationSource::Cases(Box::new(permutations), Box::new(judge)),
        })
    }

    /// Returns a test that draws permutations as tables of counts. It is `None` if the study rules
    /// that out, or if a pilot shows that one would cost more than `rival` nanoseconds.
    fn of_tables(
        study: Study<'a>,
        best: &BestRule,
        (weight_role, seed): (WeightRole, u64),
        rival: f64,
        control: &Control,
    ) -> Result<Option<Self>> {
        let Some(drawn) = DrawnTables::new(study, best, (weight_role, seed), rival) else {
            return Ok(None);
        };
        let granted = LANES as f64 * rival.min(1e15);
        let mut allowance = granted;
        for number in PILOT..PILOT + LANES as u64 {
            if drawn.judge(number, false, &mut allowance, control)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(Self {
            cost: (granted - allowance) / LANES as f64,
            measuring_cost: drawn.measuring_cost(),
            source: PermutationSource::Tables(Box::new(drawn)),
            arrangements: None,
            measured: measured(&best.table, false),
            bytes: 0,
        }))
    }

    /// Switches from random draws to enumeration, so that the permutation numbers below
    /// `arrangements` name each arrangement once. It does nothing if `arrangements` is `None`.
    pub fn enumerate(&mut self) {
        if let (PermutationSource::Cases(permutations, _), Some(count)) =
            (&mut self.source, self.arrangements)
        {
            permutations.enumerate(count);
        }
    }

    /// Judges the permutations with these `numbers`, or fewer if `stop` ends the run early, and
    /// returns their tally. The range must start at a multiple of sixteen.
    pub fn run(
        &self,
        numbers: Range<u64>,
        stop: Option<Stop>,
        control: &Control,
    ) -> Result<TestTally> {
        control.plan(numbers.end - numbers.start);
        TestTally::of_rounds(numbers, stop, &|round| self.round(round, control))
    }

    /// Judges a range of permutations. Returns, in order, the number and verdict of each that does
    /// as well as the data or has its ESS measured. Each thread takes the next batch that is free.
    fn round(&self, numbers: Range<u64>, control: &Control) -> Result<Vec<(u64, Verdict)>> {
        let workers =
            (SCRATCH_BYTES / self.bytes.max(1)).max(2).min(rayon::current_num_threads() as u64);
        // Batches that share a shuffle go to one thread, if that leaves work for all.
        let run = match &self.source {
            PermutationSource::Cases(permutations, _) => (permutations.run * LANES) as u64,
            PermutationSource::Tables(_) => LANES as u64,
        };
        let is_long = workers == 1 || numbers.end - numbers.start >= 8 * workers * run;
        let next = AtomicU64::new(numbers.start);
        let each = if is_long { run } else { LANES as u64 };
        let work = |_| {
            let mut done = Vec::new();
            let mut backlog = None;
            let report = &mut |number, verdict| {
                if verdict != Verdict::default() {
                    done.push((number, verdict));
                }
            };
            let taken = std::iter::repeat_with(|| next.fetch_add(each, Relaxed));
            let batches = taken.flat_map(|start| (start..start + each).step_by(LANES));
            for first in batches.take_while(|&first| first < numbers.end) {
                let below = |end: u64| end.saturating_sub(first).min(LANES as u64) as usize;
                let used = below(numbers.end);
                let measured = below(self.measured);
                match &self.source {
                    PermutationSource::Cases(permutations, judge) => backlog
                        .get_or_insert_with(|| Backlog::new(permutations, judge))
                        .take(first, (used, measured), report, control)?,
                    PermutationSource::Tables(drawn) => {
                        for (lane, number) in (first..).take(used).enumerate() {
                            let endless = &mut f64::INFINITY.clone();
                            let verdict = drawn.judge(number, lane < measured, endless, control)?;
                            report(
                                number,
                                verdict.expect("nothing overdraws an endless allowance"),
                            );
                        }
                    }
                }
                control.advance(used as u64)?;
            }
            backlog.map_or(Ok(()), |backlog| backlog.finish(report, control))?;
            Ok(done)
        };
        let mut verdicts = (0..workers).try_par_map(work)?.concat();
        verdicts.sort_by_key(|verdict| verdict.0);
        Ok(verdicts)
    }
}
