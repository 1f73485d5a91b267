//! Two first stages that bound a permutation's value more cheaply than counts in buckets do, each
//! for one kind of search. A pilot batch shows whether one pays. That bears on time, never on a
//! verdict.

use fearless_simd::Level;

use super::buckets::{self, BucketCosts};
use super::judge::Scoring;
use super::scratch::Scratch;
use super::verdict::Bracket;
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::Lanes;
use crate::resample::lanes::short_keys::ShortKeys;
use crate::resample::lanes::walks::Walks;
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{BestRule, Study};

/// A first stage that takes the place of `Bound`.
pub enum Shortcut {
    /// Any class order on fixed scores. The list has the position after each bucket's last case.
    Walks(Walks, Vec<usize>),
    /// Least squares on a few thousand cases at most.
    ShortKeys(ShortKeys),
}

/// What a shortcut needs to know of the test that it serves.
#[derive(Clone, Copy)]
pub struct ShortcutTask<'a, 'b> {
    pub level: Level,
    pub scoring: &'a Scoring<'b>,
    /// The value that a permutation has to reach.
    pub bar: f64,
    /// Whether a lower bound can decide a permutation. It cannot if segments have conditions, or if
    /// the value is needed.
    pub looks_below: bool,
}

impl Shortcut {
    /// Returns the shortcut that applies to a study, if any does, without buckets.
    pub fn new(
        study: Study,
        best: &BestRule,
        scoring: &Scoring,
        totals_vary: bool,
    ) -> Option<Self> {
        match scoring {
            Scoring::Fixed(_) => Some(Self::Walks(Walks::new(study, best)?, Vec::new())),
            Scoring::Refit(refit) if refit.rough.is_some() && !totals_vary => {
                ShortKeys::new(study, best).map(Self::ShortKeys)
            }
            Scoring::Refit(_) => None,
        }
    }

    /// Tries this shortcut on the `pilot` batch and sets any buckets. Returns the nanoseconds that a
    /// permutation then takes, or `None` if that is no less than `rival`. `open` is the cost of an
    /// undecided permutation, and `is_pooled` is as `buckets::choose` takes it.
    pub fn plan(
        &mut self,
        task: ShortcutTask,
        (open, rival, is_pooled): (f64, f64, bool),
        (pilot, scratch): (&Arrangements, &mut Scratch),
        control: &Control,
    ) -> Option<f64> {
        let cases = pilot.labels.len();
        let (counting, bucket, lower_bound) = match (&*self, task.scoring) {
            (Self::Walks(walks, _), _) => {
                let (case, bucket) = walks.costs();
                (case * cases as f64, bucket, 0.0)
            }
            (Self::ShortKeys(keys), Scoring::Refit(refit)) => {
                let (upper, lower) = keys.costs(refit.rough.as_ref()?.basis.columns);
                (refit.rough_fitting_cost() + upper, 0.0, lower)
            }
            (Self::ShortKeys(_), Scoring::Fixed(_)) => return None,
        };
        let costs = BucketCosts { counting, bucket, lower_bound, classes: 1, scattered: 0, open };
        let mut bounds = |count: usize| {
            self.set_buckets(task.scoring, count);
            self.brackets(task, pilot, scratch, control).ok()
        };
        let (count, _, cost) = if bucket > 0.0 {
            buckets::choose((cases, task.bar), costs, (rival, is_pooled), bounds)?
        } else {
            let brackets = (counting < rival).then(|| bounds(1))??;
            (1, true, costs.of_permutation(1, (brackets, task.bar), is_pooled).1)
        };
        self.set_buckets(task.scoring, count);
        (cost < rival).then_some(cost)
    }

    pub fn set_buckets(&mut self, scoring: &Scoring, count: usize) {
        if let (Self::Walks(_, ends), Scoring::Fixed(fixed)) = (self, scoring) {
            *ends = fixed.bucket_ends(count);
        }
    }

    /// Returns an interval for the value of each permutation's best rule.
    pub fn brackets(
        &self,
        ShortcutTask { level, scoring, bar, looks_below }: ShortcutTask,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        control.check()?;
        let bounds = match (self, scoring) {
            (Self::Walks(walks, ends), Scoring::Fixed(fixed)) => {
                let batch = fixed.sorted(level, arrangements, &mut scratch.sorted);
                walks.bounds(level, (batch, ends), &mut scratch.stretches, control)?
            }
            (Self::ShortKeys(keys), Scoring::Refit(refit)) => {
                let rough = refit.rough.as_ref().expect("short keys need a rough fit");
                let (coefficients, errors) = rough.fit(level, arrangements.batch(0));
                let bar = if looks_below { bar } else { f64::INFINITY };
                keys.bounds(level, &arrangements.labels, (rough, &coefficients, errors), bar)
            }
            _ => unreachable!("a shortcut is made for its scoring"),
        };
        Ok(bounds.map(|(low, high)| match looks_below {
            true => Bracket::UNKNOWN.within(low, high),
            false => Bracket::below(high),
        }))
    }
}
