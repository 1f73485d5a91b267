//! The search that every high-breakdown method shares: many random starts, a few concentration
//! steps on small samples, then fewer and fewer survivors on more and more rows.

use rayon::prelude::*;

use super::basis::SimplexBasis;
use super::rows::StandardRows;
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::random::{Stream, derive};

const GROUPS: usize = 5;
const SURVIVORS: usize = 10;
const SCREENING_STEPS: usize = 2;
const MOST_STEPS: usize = 500;

/// The buffers in which `RobustCriterion::loss` leaves the residuals of a fit and their cutoff or
/// scale, so that the next step can reuse them.
#[derive(Default)]
pub struct Work {
    pub residuals: Vec<f64>,
    /// The largest absolute residual that a trimmed fit keeps, or the scale of an S-estimator. It
    /// is zero before the loss of a start is first computed.
    pub level: f64,
    pub spare: Vec<f64>,
}

/// A loss that the random-start search for a robust fit minimises, with the steps that lower it.
pub trait RobustCriterion: Sync {
    /// Whether the loss has few local minima. If so, fits are run to convergence on a sample of the
    /// rows, where they merge into one or two.
    const SMOOTH: bool = false;

    fn start(&self, rows: &StandardRows, stream: &mut Stream) -> Vec<f64> {
        SimplexBasis::random(rows, stream).fit
    }

    /// Returns whether the random starts are ranked by their loss before any step, so that only
    /// about the best quarter go on. That suits a loss for which steps seldom rescue a bad start.
    fn judges_starts(&self) -> bool {
        false
    }

    /// Returns the loss of `fit` on `rows`, which may be a sample, and leaves in `work` what the
    /// next step needs.
    fn loss(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> f64;

    /// Returns the fit after one cheap improving step from `fit`. `work` must hold what `loss` left
    /// there for that fit.
    fn step(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> Vec<f64>;

    /// Returns the fit after a stronger and costlier step than `step`, which is used on the few
    /// fits that are run to convergence. Returns `None` if the method has no such step to offer.
    fn polish(
        &self,
        _: &StandardRows,
        _: &[f64],
        _: &mut Work,
        _: &Control,
    ) -> Result<Option<Vec<f64>>> {
        Ok(None)
    }
}

#[derive(Clone)]
pub struct CandidateFit {
    pub fit: Vec<f64>,
    pub loss: f64,
    /// Whether the fit is a local minimum, in that no further step lowers its loss.
    pub settled: bool,
}

/// Returns the number of rows in each of the small samples on which random starts are first
/// compared, for a model with so many `columns`.
pub fn group_size(columns: usize) -> usize {
    300.max(10 * columns)
}

/// Minimises `criterion` from so many random `starts`, and returns the best fit found. `rows` must
/// be shuffled, because consecutive rows serve as random samples.
pub fn search<C: RobustCriterion>(
    criterion: &C,
    rows: &StandardRows,
    starts: usize,
    seed: u64,
    control: &Control,
) -> Result<CandidateFit> {
    let sample = |from: usize, count: usize| rows.slice(from..from + count);
    let size = group_size(rows.columns);
    let groups = (rows.len() / size).clamp(1, GROUPS);
    let size = if groups == 1 { rows.len() } else { size };
    let seed = derive(seed, "starts");
    // Few rows have many local optima, and are cheap to finish.
    let shortlist = if groups == 1 {
        (4000 / size).clamp(SURVIVORS, 5 * SURVIVORS)
    } else {
        2 * SURVIVORS / groups
    };
    let mut candidates = Vec::new();
    for group in 0..groups {
        let fits = (group..starts).step_by(groups).try_par_map(|start| {
            control.check().map(|()| criterion.start(rows, &mut Stream::new(seed, start as u64)))
        });
        let sample = sample(group * size, size);
        let mut fits = fits?;
        if criterion.judges_starts() {
            let promising = (fits.len() / 4).max(2 * shortlist);
            let judged = round(criterion, &sample, fits, 0, promising, control)?;
            fits = judged.into_iter().map(|candidate| candidate.fit).collect();
        }
        candidates.extend(round(criterion, &sample, fits, SCREENING_STEPS, shortlist, control)?);
    }
    let mut advance = |rows: &StandardRows, steps: usize, survivors: usize| -> Result<()> {
        let fits =
            std::mem::take(&mut candidates).into_iter().map(|candidate| candidate.fit).collect();
        candidates = round(criterion, rows, fits, steps, survivors, control)?;
        Ok(())
    };
    let mut size = rows.len().min(GROUPS * size);
    if groups > 1 {
        advance(&sample(0, size), SCREENING_STEPS, SURVIVORS)?;
    }
    for survivors in [6, 4] {
        size *= 8;
        if size < 2 * rows.len() {
            advance(
                &sample(0, size.min(rows.len())),
                if C::SMOOTH { MOST_STEPS } else { 10 },
                survivors,
            )?;
        }
    }
    advance(rows, MOST_STEPS, 1)?;
    Ok(candidates.swap_remove(0))
}

/// Improves each of `fits` by at most `steps` steps on `rows`. Returns the best distinct fits, at
/// most `survivors` of them, with the lowest loss first.
fn round(
    criterion: &impl RobustCriterion,
    rows: &StandardRows,
    fits: Vec<Vec<f64>>,
    steps: usize,
    survivors: usize,
    control: &Control,
) -> Result<Vec<CandidateFit>> {
    let mut candidates = fits
        .into_par_iter()
        .map_init(Work::default, |work, fit| descend(criterion, rows, fit, steps, work, control))
        .collect::<Result<Vec<_>>>()?;
    candidates.sort_by(|a, b| a.loss.total_cmp(&b.loss));
    candidates.dedup_by(|a, b| a.fit.iter().zip(&b.fit).all(|(a, b)| (a - b).abs() < 1e-6));
    candidates.truncate(survivors);
    Ok(candidates)
}

/// Improves `fit` by at most `steps` steps, for as long as they lower the loss, and returns the
/// result. When `steps` is `MOST_STEPS`, the criterion's cheap `step` and its stronger `polish`
/// each take over when the other stalls.
fn descend(
    criterion: &impl RobustCriterion,
    rows: &StandardRows,
    fit: Vec<f64>,
    steps: usize,
    work: &mut Work,
    control: &Control,
) -> Result<CandidateFit> {
    work.level = 0.0;
    // `min` turns the NaN of an overflow into the worst loss.
    let loss = criterion.loss(rows, &fit, work).min(f64::INFINITY);
    let mut best = CandidateFit { fit, loss, settled: false };
    let kinds = if steps == MOST_STEPS { 2 } else { 1 };
    let mut polishing = false;
    let mut stalls = 0;
    for _ in 0..steps {
        control.check()?;
        let proposal = if polishing {
            criterion.polish(rows, &best.fit, work, control)?
        } else {
            Some(criterion.step(rows, &best.fit, work))
        };
        if let Some(fit) = proposal {
            let loss = criterion.loss(rows, &fit, work);
            let gain = best.loss - loss;
            if gain > 0.0 {
                best.fit = fit;
                best.loss = loss;
            }
            if gain > 1e-14 * loss.abs() {
                // Once the cheap steps gain little, the strong ones get there sooner.
                polishing |= kinds == 2 && gain < 1e-4 * loss.abs() && stalls == 0;
                stalls = 0;
                continue;
            }
        }
        polishing = !polishing;
        stalls += 1;
        if stalls == kinds {
            best.settled = true;
            break;
        }
        criterion.loss(rows, &best.fit, work);
    }
    Ok(best)
}
