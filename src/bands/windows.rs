//! Narrows down where each cut of the optimum can lie, from coarse to fine.
//!
//! The points of each window are taken in runs. In each round, the best partition that uses only
//! the lowest point of each run is a bound from below, and `coarse` gives each run a bound from
//! above. The runs that fall short are dropped, and the others are divided.

use std::ops::Range;

use super::coarse::Coarse;
use super::curve::{Curve, Point};
use super::envelope::{self, Window};
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// The fewest points, over all the windows, for which narrowing them pays.
const FEWEST_POINTS: usize = 2500;
/// About how many runs an average window has at first.
const FIRST_RUNS: usize = 64;
/// The number of runs into which a run is divided.
const PARTS: usize = 4;
/// A chord is halved if its own excess is more than this share of the gap between the bounds.
const TOLERANCE: f64 = 0.125;
/// The most pairs of a run and a chord in a later round. Each takes eight bytes.
const MOST_CELLS: usize = 1 << 23;

/// Neighbouring points of the curve, with the two ends of a line that passes below them all.
pub struct Run {
    points: Range<usize>,
    pub ends: [Point; 2],
    /// The point that the line touches.
    lowest: usize,
    /// Roughly how much a cut's value can change within the run.
    blur: f64,
}

impl Run {
    /// Divides some `points` into runs of a given `length`. With rising means every cut has a
    /// negative sum, so a run that has none is left out.
    fn divide(
        curve: &Curve,
        corners: &[usize],
        points: &Range<usize>,
        length: usize,
    ) -> impl Iterator<Item = Self> {
        let run = move |start| Self::new(curve, corners, start..points.end.min(start + length));
        let runs = points.clone().step_by(length).map(run);
        runs.filter(|run| run.ends.iter().any(|end| end.sum < 0.0))
    }

    /// The line runs along the edge of the hull below it, whose `corners` are given.
    fn new(curve: &Curve, corners: &[usize], points: Range<usize>) -> Self {
        let slope_at = |cases: u64| {
            let edge = corners.partition_point(|&corner| curve.points[corner].cases < cases);
            let edge = edge.clamp(1, corners.len() - 1);
            (curve.point(corners[edge]) - curve.point(corners[edge - 1])).mean()
        };
        let middle = curve.points[points.start.midpoint(points.end)].cases;
        let slope = slope_at(middle);
        let rise =
            slope_at(middle + curve.min_size) - slope_at(middle.saturating_sub(curve.min_size));
        let mut lowest = (f64::INFINITY, points.start);
        for at in points.clone() {
            let point = curve.point(at);
            let height = point.sum - slope * point.weight;
            if height < lowest.0 {
                lowest = (height, at);
            }
        }
        work::scalar(8 + points.len());
        let on_line = |point: Point| Point { sum: lowest.0 + slope * point.weight, ..point };
        let ends = [points.start, points.end - 1].map(|at| on_line(curve.point(at)));
        Self { points, ends, lowest: lowest.1, blur: rise * rise * (ends[1] - ends[0]).weight }
    }
}

/// Returns `windows` without most of the points and means that the optimum cannot have. `needed`
/// has the least value that is of interest with one cut, with two cuts, and so on. `corners` are
/// those of the curve's hull.
pub fn narrow(
    curve: &Curve,
    corners: &[usize],
    windows: Vec<Window>,
    needed: &[f64],
    control: &Control,
) -> Result<Vec<Window>> {
    let points: usize = windows.iter().flat_map(|window| &window.cuts).map(Range::len).sum();
    let (low, high) = windows[0].means;
    // An edge of the hull is vertical if rounding has swallowed its weight.
    if points < FEWEST_POINTS || !(high - low).is_finite() {
        return Ok(windows);
    }
    let length = (points / windows.len() / FIRST_RUNS).max(PARTS).next_power_of_two();
    let runs_of = |window: &Window| {
        window.cuts.iter().flat_map(|points| Run::divide(curve, corners, points, length)).collect()
    };
    let mut coarse = Coarse::new(curve, windows.iter().map(runs_of).collect(), needed, (low, high));
    let mut last_gap = f64::INFINITY;
    loop {
        let samples = coarse.windows(|run| run.lowest..run.lowest + 1);
        let (partitions, steps) = envelope::search(curve, &samples, control)?;
        partitions.iter().for_each(|found| coarse.compete_with(found));
        let steps_per_point = steps / coarse.runs().count().max(1);
        let gap = coarse.prune(control)?;
        for _ in 0..PARTS.ilog2() {
            if 2 * PARTS * coarse.cells() <= MOST_CELLS {
                coarse.halve_chords(TOLERANCE * gap);
            }
        }

        // In a skewed outcome the blur of a few cuts hides all the others. So the most blurred runs
        // are divided first, for as long as that closes the gap.
        let greatest_blur = coarse.runs().fold(0.0, |most, run| run.blur.max(most));
        let least_blur = if gap > 0.0 && 2.0 * gap < last_gap {
            greatest_blur / (PARTS * PARTS) as f64
        } else {
            0.0
        };
        last_gap = gap;
        let parts =
            |run: &Run| if run.blur >= least_blur { PARTS.min(run.points.len()) } else { 1 };

        // A bound cannot rule out a cut that changes nothing, so where the optimum has bands to
        // spare the windows stay wide. No round may cost half as much as searching those.
        let points: usize = coarse.runs().map(|run| run.points.len()).sum();
        let runs: usize = coarse.runs().map(parts).sum();
        let cells = coarse.cells() * runs / coarse.runs().count().max(1);
        let next_round = steps_per_point * runs + 2 * cells + points;
        if 2 * next_round >= steps_per_point * points || cells > MOST_CELLS {
            return Ok(coarse.windows(|run| run.points.clone()));
        }
        coarse.replace_runs(|run, runs| match parts(&run) {
            1 => runs.push(run),
            parts => {
                let length = run.points.len().div_ceil(parts);
                runs.extend(Run::divide(curve, corners, &run.points, length));
            }
        });
    }
}
