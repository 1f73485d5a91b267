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
    /// The batch that was drawn last, and the batch in which undecided permutations wait.
    batches: [PendingBatch<'a>; 2],
}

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
}

impl<'a, 'b> Backlog<'a, 'b> {
    pub fn new(permutations: &'a Permutations, judge: &'a Judge<'b>) -> Self {
        let open = |_| PendingBatch {
            arrangements: permutations.arrangements(),
            coefficients: Vec::new(),
            numbers: [None; LANES],
        };
        Self { judge, scratch: Scratch::default(), batches: [0, 1].map(open) }
    }

    /// Draws and judges `used` permutations (at most sixteen) from number `first` on, of which the
    /// first `measured` also get their ESS. `report` is called once with each one's number and
    /// verdict: now, or in a later call of `take` or `finish`.
    pub fn take(
        &mut self,
        first: u64,
        (used, measured): (usize, usize),
        report: &mut impl FnMut(u64, Verdict),
        control: &Control,
    ) -> Result<()> {
        let latest = &mut self.batches[0];
        latest.arrangements.deal(first / LANES as u64);
        let dealt = (&latest.arrangements, &mut latest.coefficients);
        let verdicts = self.judge.bound(dealt, measured, &mut self.scratch, control)?;
        latest.numbers = [None; LANES];
        for (lane, number) in (first..).take(used).enumerate() {
            match verdicts[lane] {
                Some(verdict) => report(number, verdict),
                None => latest.numbers[lane] = Some(number),
            }
        }
        // The last digits of an ESS depend on the other lanes, so those must not vary by thread.
        if measured > 0 || latest.count() == LANES {
            return self.settle(0, measured, report, control);
        }
        if self.batches[0].count() > self.batches[1].count() {
            self.batches.swap(0, 1);
        }
        let [fewer, more] = &mut self.batches;
        if fewer.count() + more.count() > LANES {
            self.settle(1, 0, report, control)?;
            self.batches.swap(0, 1);
        } else if fewer.count() > 0 {
            let moves: Vec<_> = fewer.lanes(true).zip(more.lanes(false)).collect();
            more.arrangements.copy_lanes(&fewer.arrangements, &moves);
            for &(from, to) in &moves {
                more.numbers[to] = fewer.numbers[from].take();
                for (waiting, other) in more.coefficients.iter_mut().zip(&fewer.coefficients) {
                    waiting.0[to] = other.0[from];
                }
            }
        }
        Ok(())
    }

    pub fn finish(
        mut self,
        report: &mut impl FnMut(u64, Verdict),
        control: &Control,
    ) -> Result<()> {
        self.settle(1, 0, report, control)
    }

    fn settle(
        &mut self,
        which: usize,
        measured: usize,
        report: &mut impl FnMut(u64, Verdict),
        control: &Control,
    ) -> Result<()> {
        let PendingBatch { arrangements, coefficients, numbers } = &mut self.batches[which];
        let lanes = (numbers.map(|number| number.is_some()), measured);
        let verdicts =
            self.judge.settle((arrangements, coefficients), lanes, &mut self.scratch, control)?;
        for (number, verdict) in numbers.iter_mut().zip(verdicts) {
            number.take().into_iter().for_each(|number| report(number, verdict));
        }
        Ok(())
    }
}
