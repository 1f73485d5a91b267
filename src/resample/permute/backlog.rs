//! One thread's work on permutations of the cases, in batches of sixteen.
//!
//! Cheap bounds decide most permutations. The later stages of the `Judge` cost as much for one
//! undecided permutation as for sixteen, so the undecided ones wait here until they fill a batch.

use super::judge::Judge;
use super::scratch::Scratch;
use super::verdict::Verdict;
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::order::Aligned;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::scheme::permutations::{Arrangements, Permutations};

/// One thread's permutations that the bounds could not decide, gathered into full batches for the
/// later stages.
pub struct Backlog<'a, 'b> {
    judge: &'a Judge<'b>,
    scratch: Scratch,
    /// The batch that is being worked on.
    latest: PendingBatch<'a>,
    /// For each of the later stages, the batch in which undecided permutations wait for it.
    waiting: [PendingBatch<'a>; 2],
}

/// The positions in `Backlog::waiting` of the stages `Judge::narrow` and `Judge::settle`.
const NARROW: usize = 0;
const SETTLE: usize = 1;

type Report<'a> = &'a mut dyn FnMut(u64, Verdict);

/// A batch of sixteen permutations with their fitted coefficients. `numbers` has the number of each
/// permutation that still awaits a verdict, and `None` in the other lanes.
struct PendingBatch<'a> {
    arrangements: Arrangements<'a>,
    coefficients: Vec<Aligned>,
    numbers: Lanes<Option<u64>>,
}

impl PendingBatch<'_> {
    fn lanes(&self, is_open: bool) -> impl Iterator<Item = usize> {
        (0..LANES).filter(move |&lane| self.numbers[lane].is_some() == is_open)
    }

    fn count(&self) -> usize {
        self.lanes(true).count()
    }

    /// Moves the undecided permutations of another batch into this one's free lanes.
    fn absorb(&mut self, other: &mut Self) {
        let moves: Vec<_> = other.lanes(true).zip(self.lanes(false)).collect();
        if moves.is_empty() {
            return;
        }
        self.arrangements.copy_lanes(&other.arrangements, &moves);
        for &(from, to) in &moves {
            self.numbers[to] = other.numbers[from].take();
            for (own, theirs) in self.coefficients.iter_mut().zip(&other.coefficients) {
                own.0[to] = theirs.0[from];
            }
        }
    }

    /// Reports each undecided permutation that has one of these `verdicts`, and frees its lane.
    fn decide(&mut self, verdicts: Lanes<Option<Verdict>>, report: Report) {
        for (number, verdict) in self.numbers.iter_mut().zip(verdicts) {
            if let Some((decided, verdict)) = number.zip(verdict) {
                report(decided, verdict);
                *number = None;
            }
        }
    }
}

impl<'a, 'b> Backlog<'a, 'b> {
    pub fn new(permutations: &'a Permutations, judge: &'a Judge<'b>) -> Self {
        let empty = || PendingBatch {
            arrangements: permutations.arrangements(),
            coefficients: Vec::new(),
            numbers: [None; LANES],
        };
        Self { judge, scratch: Scratch::default(), latest: empty(), waiting: [empty(), empty()] }
    }

    /// Draws and judges `used` permutations (at most sixteen) from number `first` on, of which the
    /// first `measured` also get their ESS. `report` is called once with each one's number and
    /// verdict: now, or in a later call of `take` or `finish`.
    pub fn take(
        &mut self,
        first: u64,
        (used, measured): (usize, usize),
        report: Report,
        control: &Control,
    ) -> Result<()> {
        let latest = &mut self.latest;
        latest.arrangements.deal(first / LANES as u64);
        latest.numbers = std::array::from_fn(|lane| (lane < used).then_some(first + lane as u64));
        let dealt = (&latest.arrangements, &mut latest.coefficients);
        let verdicts = self.judge.bound(dealt, measured, &mut self.scratch, control)?;
        latest.decide(verdicts, report);
        // The last digits of an ESS depend on the other lanes, so those must not vary by thread.
        if measured > 0 {
            return self.run(SETTLE, measured, report, control);
        }
        self.pass_on(if self.judge.subsets.is_some() { NARROW } else { SETTLE }, report, control)
    }

    pub fn finish(mut self, report: Report, control: &Control) -> Result<()> {
        for stage in [NARROW, SETTLE] {
            std::mem::swap(&mut self.latest, &mut self.waiting[stage]);
            self.run(stage, 0, report, control)?;
            self.pass_on(stage + 1, report, control)?;
        }
        Ok(())
    }

    /// Has the undecided permutations of the latest batch wait for this `stage`. If there is no room
    /// for them all, the fuller batch goes through the stage, and on to the next.
    fn pass_on(&mut self, stage: usize, report: Report, control: &Control) -> Result<()> {
        for stage in stage..=SETTLE {
            let (latest, waiting) = (&mut self.latest, &mut self.waiting[stage]);
            if latest.count() < LANES {
                if latest.count() > waiting.count() {
                    std::mem::swap(latest, waiting);
                }
                if latest.count() + waiting.count() <= LANES {
                    waiting.absorb(latest);
                    break;
                }
                std::mem::swap(latest, waiting);
            }
            self.run(stage, 0, report, control)?;
        }
        Ok(())
    }

    /// Takes the latest batch through one of the later stages.
    fn run(
        &mut self,
        stage: usize,
        measured: usize,
        report: Report,
        control: &Control,
    ) -> Result<()> {
        if self.latest.count() == 0 {
            return Ok(());
        }
        let PendingBatch { arrangements, coefficients, numbers } = &mut self.latest;
        let is_open = numbers.map(|number| number.is_some());
        let scratch = &mut self.scratch;
        let verdicts = if stage == NARROW {
            self.judge.narrow(arrangements, is_open, scratch, control)?
        } else {
            let fitted = (&*arrangements, coefficients);
            self.judge.settle(fitted, (is_open, measured), scratch, control)?.map(Some)
        };
        self.latest.decide(verdicts, report);
        Ok(())
    }
}
