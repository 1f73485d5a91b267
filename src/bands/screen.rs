//! Tests the bands of many attributes on the same permutations.
//!
//! The family-wise p-values are those of Westfall and Young's step-down method on the greatest
//! statistic. The attributes are taken from the weakest to the strongest, and each permutation keeps
//! the greatest statistic so far. That soon grows so large that a further attribute's best single
//! cut shows that it cannot beat it, and no search is needed.

use super::BandSearch;
use super::hull::Interest;
use super::permute::{Profile, Scratch, Shuffler};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::permute::{Stop, TestTally};
use crate::search::Row;
use crate::search::rows::key;
use crate::work;

/// The number of scores, over several attributes, that are prepared for their tests at once.
const SCORES_AT_ONCE: usize = 1 << 15;

/// An attribute's score in each of the caller's rows, with NaN for none, and its search.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub scores: &'a [f64],
    pub search: BandSearch,
}

/// The cases that have an outcome, with their permutations.
pub struct BandScreen<'a> {
    pub cases: &'a [Row],
    pub shuffler: Shuffler,
}

impl BandScreen<'_> {
    fn profile(&self, candidate: &Candidate, control: &Control) -> Result<Profile> {
        control.check()?;
        let scores = self.cases.iter().map(|case| candidate.scores[case.index as usize]);
        let known = scores.zip(0..).filter(|(score, _)| !score.is_nan());
        let mut scored: Vec<(u64, u32)> = known.map(|(score, case)| (key(score), case)).collect();
        scored.sort_unstable();
        work::sort(scored.len());
        Profile::new(&self.shuffler, candidate.search, &scored, control)
    }

    /// Tests each attribute by itself, until `stop_after` of the `permutations` have done as well
    /// as its data. Returns the tally, and the least statistic that does as well.
    pub fn test_each(
        &self,
        candidates: &[Candidate],
        permutations: u64,
        stop_after: u64,
        control: &Control,
    ) -> Result<Vec<(TestTally, f64)>> {
        let stop = Some(Stop { at: stop_after, before: u64::MAX });
        control.plan(candidates.len() as u64);
        candidates.iter().try_par_map(|candidate| {
            let profile = self.profile(candidate, control)?;
            let tally = profile.run(&self.shuffler, 0..permutations, stop, false, control)?;
            control.advance(1).map(|()| (tally, profile.bar()))
        })
    }

    /// Returns for each attribute the number of `permutations` in which it, or a weaker one, reaches
    /// its bar. The `candidates` must come in rising order of their bars, which end at `top`.
    pub fn step_down(
        &self,
        candidates: &[Candidate],
        top: f64,
        permutations: usize,
        control: &Control,
    ) -> Result<Vec<u64>> {
        let mut greatest: Vec<Lanes<f64>> = vec![[0.0; LANES]; permutations.div_ceil(LANES)];
        let each = greatest.len().div_ceil(self.shuffler.workers()).max(1);
        let mut exceedances = Vec::new();
        control.plan(candidates.len() as u64);
        for group in candidates.chunks((SCORES_AT_ONCE / self.cases.len()).max(4)) {
            let profiles =
                group.iter().try_par_map(|candidate| self.profile(candidate, control))?;
            let parts = greatest.chunks_mut(each).enumerate().try_par_map(|(part, batches)| {
                let mut arrangements = self.shuffler.permutations.arrangements();
                let mut scratch = Scratch::default();
                let mut counts = vec![0; profiles.len()];
                for (batch, greatest) in (part * each..).zip(batches) {
                    let dealt = self.shuffler.deal(&mut arrangements, batch as u64);
                    for (profile, count) in profiles.iter().zip(&mut counts) {
                        control.check()?;
                        let interests = greatest.map(|so_far| match so_far >= top {
                            true => Interest { low: f64::INFINITY, high: 0.0 },
                            false => Interest { low: so_far.max(profile.bar()), high: top },
                        });
                        let statistics =
                            profile.statistics(dealt, interests, &mut scratch, control)?;
                        for lane in 0..LANES.min(permutations - batch * LANES) {
                            greatest[lane] = greatest[lane].max(statistics[lane]);
                            *count += u64::from(greatest[lane] >= profile.bar());
                        }
                    }
                }
                Ok(counts)
            })?;
            let total = |at: usize| parts.iter().map(|counts| counts[at]).sum::<u64>();
            exceedances.extend((0..group.len()).map(total));
            control.advance(group.len() as u64)?;
        }
        Ok(exceedances)
    }
}
