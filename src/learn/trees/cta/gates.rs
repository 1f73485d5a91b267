//! The gates of a CTA tree: the significance test and the leave-one-out test that an attribute's
//! rule has to pass before it may split a node.

use super::has_priors;
use super::prune::Hits;
use crate::control::Control;
use crate::error::Result;
use crate::fisher;
use crate::resample::lattice::Lattice;
use crate::resample::leave_one_out;
use crate::resample::permute::{PermutationTest, Stop};
use crate::resample::scheme::WeightRole;
use crate::resample::study::Study;
use crate::search::{Row, Search};
use crate::work;

/// The most cases for which a rule's p-value is computed exactly. Up to this number, the exact
/// p-value costs less than sampled permutations.
const MOST_EXACT_CASES: u64 = 20_000;

#[derive(Debug, Clone, Copy)]
pub enum LeaveOneOut {
    Off,
    /// The rule's leave-one-out score has to equal its training score. The score is ESS (effect
    /// strength for sensitivity), or accuracy if that is the objective.
    Stable,
    /// The p-value of Fisher's exact test on the leave-one-out confusion table has to be below this
    /// level.
    Below(f64),
}

/// The significance test and the leave-one-out test that a rule must pass to split a node.
#[derive(Debug, Clone, Copy)]
pub struct Gates {
    /// The significance level. A rule passes only if its permutation p-value is below this number.
    pub cutoff: f64,
    pub iterations: u64,
    pub leave_one_out: LeaveOneOut,
    pub seed: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct GateVerdict {
    pub p_value: f64,
    pub passes: bool,
}

impl Gates {
    /// Tests the best rule of `search` on `rows`, which must be sorted, and returns its p-value and
    /// whether it passes both tests. `score` is the rule's training score from `Hits::score`.
    pub fn verdict(
        &self,
        search: &Search,
        rows: &[Row],
        score: i64,
        control: &Control,
    ) -> Result<GateVerdict> {
        let study = Study::plain(search, rows);
        let p_value = self.p_value(study, control)?;
        let passes = p_value < self.cutoff && self.holds_up(study, score, control)?;
        Ok(GateVerdict { p_value, passes })
    }

    /// Returns the permutation p-value of the best rule for the rows and search in `study`. CTA's
    /// p-value is the plain share of permutations that do as well as the data, so it can be zero.
    fn p_value(&self, study: Study, control: &Control) -> Result<f64> {
        let scheme = study.scheme();
        let cases = study.scheme().cases();
        if !scheme.is_weighted() && !study.search.is_categorical() && cases <= MOST_EXACT_CASES {
            let table = study.table();
            let observed = study.search.solve(&table, control)?.value;
            let lattice = Lattice::new(study.search, &table, observed);
            let lattice = lattice.expect("a tree has no requirements");
            work::priced(lattice.cost());
            return lattice.p_value(control);
        }
        let best = study.best(control)?;
        let mut test =
            PermutationTest::new(study, &best, WeightRole::WithOutcomes, self.seed, control)?;
        test.measured = 0;
        // After this many the rule has failed, whatever the remaining permutations do.
        let at = (self.cutoff * self.iterations as f64).ceil().max(1.0) as u64;
        let tally =
            test.run(0..self.iterations, Some(Stop { at, before: self.iterations }), control)?;
        work::priced(tally.drawn as f64 * test.cost);
        Ok(tally.exceedances as f64 / tally.drawn as f64)
    }

    fn holds_up(&self, study: Study, score: i64, control: &Control) -> Result<bool> {
        if matches!(self.leave_one_out, LeaveOneOut::Off) {
            return Ok(true);
        }
        let mut predictions = leave_one_out::predictions(study, control)?;
        let mut rows = study.rows.to_vec();
        predictions.sort_unstable_by_key(|prediction| prediction.index);
        rows.sort_unstable_by_key(|row| row.index);
        let mut hits = Hits::default();
        let mut cases = [[0; 2]; 2];
        for (row, prediction) in rows.iter().zip(predictions) {
            hits.add(row.class, prediction.class, row.weight * row.cases as f64);
            cases[usize::from(row.class)][usize::from(prediction.class)] += row.cases;
        }
        Ok(match self.leave_one_out {
            // A p-value of exactly 1 in 20 is not below 0.05, however it was rounded.
            LeaveOneOut::Below(level) => fisher::p_value(cases) * (1.0 + 1e-12) < level,
            _ => hits.score(has_priors(study.search)).abs_diff(score) <= 1,
        })
    }
}
