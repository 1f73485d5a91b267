//! A bound from above on the value of bands, with the points of each window taken in runs and the
//! bands' means in intervals. It holds for three reasons:
//!
//! - Within an interval, a chord lies above the convex value of a band. The value of some bands is
//!   then linear in each cut's point, and improves as that point moves down.
//! - So no point of a run does better than both ends of a line that passes below the whole run.
//! - A band counts as large enough if it is so from the start of one run to the end of another.
//!
//! A pass in each direction gives that bound for the partitions that use a given run or interval.

use std::ops::Range;

use super::curve::{Criterion, Curve, Partition, Point, TIE};
use super::envelope::Window;
use super::windows::Run;
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// How often the whole range of means is halved at first.
const FIRST_HALVINGS: usize = 6;
/// The most that rounding can take from a bound, relative to the chords' coefficients.
const ROUNDING: f64 = 1e-13;
/// The value of what is impossible.
const NONE: f64 = f64::NEG_INFINITY;

/// The line above the value of a band whose mean lies in an interval.
#[derive(Clone, Copy)]
struct Chord {
    low: f64,
    high: f64,
    per_weight: f64,
    per_sum: f64,
}

impl Chord {
    fn new(criterion: Criterion, low: f64, high: f64) -> Self {
        let per_sum = (criterion.per_weight(high) - criterion.per_weight(low)) / (high - low);
        Self { low, high, per_weight: criterion.per_weight(low) - per_sum * low, per_sum }
    }

    #[inline]
    fn worth(&self, point: Point) -> f64 {
        self.per_weight * point.weight + self.per_sum * point.sum
    }
}

/// What is still possible for the first band, or the second, and so on.
struct Band {
    /// The runs in which it can end at a cut.
    runs: Vec<Run>,
    /// The positions of the chords within which its mean can lie.
    chords: Range<usize>,
    /// The value that a partition has to reach if this is its last band.
    needed: f64,
}

/// The runs and intervals that can still be part of the optimum.
pub struct Coarse<'a> {
    curve: &'a Curve<'a>,
    /// The chords, in rising order.
    chords: Vec<Chord>,
    bands: Vec<Band>,
}

impl<'a> Coarse<'a> {
    /// `runs` has those of each cut, and `needed` the least value that is of interest if that cut
    /// is the last. Every band's mean lies between `low` and `high`.
    pub fn new(
        curve: &'a Curve,
        runs: Vec<Vec<Run>>,
        needed: &[f64],
        (low, high): (f64, f64),
    ) -> Self {
        let needed = [f64::INFINITY].iter().chain(needed);
        let band = |(runs, &needed)| Band { runs, chords: 0..1, needed };
        let bands = runs.into_iter().chain([Vec::new()]).zip(needed).map(band).collect();
        let chords = vec![Chord::new(curve.criterion, low, high)];
        let mut coarse = Self { curve, chords, bands };
        for _ in 0..FIRST_HALVINGS {
            coarse.halve_chords(0.0);
        }
        coarse
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.bands.iter().flat_map(|band| &band.runs)
    }

    /// Returns the number of pairs of a run and a chord of the band that starts there.
    pub fn cells(&self) -> usize {
        self.bands.windows(2).map(|pair| pair[0].runs.len() * pair[1].chords.len()).sum()
    }

    /// Returns the window of each cut that is still possible, with some `points` of each run.
    pub fn windows(&self, points: impl Fn(&Run) -> Range<usize>) -> Vec<Window> {
        let window = |band: &Band| Window {
            cuts: band.runs.iter().map(&points).collect(),
            means: (self.chords[band.chords.start].low, self.chords[band.chords.end - 1].high),
        };
        let is_possible = |band: &&Band| !(band.runs.is_empty() || band.chords.is_empty());
        self.bands.iter().take_while(is_possible).map(window).collect()
    }

    /// Takes note of a valid partition, which those of as many bands or more now have to equal.
    pub fn compete_with(&mut self, found: &Partition) {
        for band in &mut self.bands[found.cuts.len()..] {
            band.needed = band.needed.max(found.value - 2.0 * TIE);
        }
    }

    /// Puts in place of each run those that `replace` adds to the new list.
    pub fn replace_runs(&mut self, replace: impl Fn(Run, &mut Vec<Run>)) {
        for band in &mut self.bands {
            for run in std::mem::take(&mut band.runs) {
                replace(run, &mut band.runs);
            }
        }
    }

    /// Halves each chord that overstates a band's value by more than `tolerance`.
    pub fn halve_chords(&mut self, tolerance: f64) {
        let criterion = self.curve.criterion;
        self.replace_chords(|_, chord, chords| {
            let middle = chord.low.midpoint(chord.high);
            let on_chord = chord.per_weight + chord.per_sum * middle;
            if on_chord - criterion.per_weight(middle) > tolerance.max(TIE) {
                chords.push(Chord::new(criterion, chord.low, middle));
                chords.push(Chord::new(criterion, middle, chord.high));
            } else {
                chords.push(chord);
            }
        });
    }

    /// Puts in place of each chord those that `replace` adds to the new list, given its position.
    fn replace_chords(&mut self, replace: impl Fn(usize, Chord, &mut Vec<Chord>)) {
        let mut moved = vec![0];
        for (at, chord) in std::mem::take(&mut self.chords).into_iter().enumerate() {
            replace(at, chord, &mut self.chords);
            moved.push(self.chords.len());
        }
        for band in &mut self.bands {
            band.chords = moved[band.chords.start]..moved[band.chords.end];
        }
        work::scalar(10 * self.chords.len());
    }

    fn has_room(&self, from: &Run, to: &Run) -> bool {
        from.ends[0].cases + self.curve.min_size <= to.ends[1].cases
    }

    /// Returns a table for each cut, with a row for each run. For each chord of the band that
    /// starts there, it has the best value of the bands before, less that chord's worth at the cut.
    fn starts(&self, control: &Control) -> Result<Vec<Table>> {
        let mut tables: Vec<Table> = Vec::new();
        for (number, pair) in self.bands.windows(2).enumerate() {
            control.check()?;
            let (band, next) = (&pair[0], &pair[1]);
            let mut best = vec![if number == 0 { 0.0 } else { NONE }; band.chords.len()];
            let earlier = number.checked_sub(1).map_or(&[][..], |at| &self.bands[at].runs);
            let mut admitted = 0;
            let mut table = Table::new(band.runs.len(), next.chords.len());
            for (row, run) in band.runs.iter().enumerate() {
                while earlier.get(admitted).is_some_and(|from| self.has_room(from, run)) {
                    raise(&mut best, tables[number - 1].row(admitted));
                    admitted += 1;
                }
                let from = self.chords[band.chords.clone()].iter().zip(&best);
                let to = self.chords[next.chords.clone()].iter().zip(table.row_mut(row));
                cross(run.ends, from, to, next.chords.start as isize - band.chords.start as isize);
            }
            tables.push(table);
        }
        Ok(tables)
    }

    /// Drops the runs and chords with which no partition can reach the value that it needs. Returns
    /// the most by which a bound exceeds that value.
    pub fn prune(&mut self, control: &Control) -> Result<f64> {
        work::scalar(2 * self.cells());
        let size = |chord: &Chord| chord.per_weight.abs() + chord.per_sum.abs();
        let least = -ROUNDING * self.chords.iter().map(size).fold(0.0, f64::max);
        let end = self.curve.point(self.curve.end());
        let mut by_any_band = vec![NONE; self.chords.len()];
        // For the next band's runs and chords, the best value from its start on, less what is
        // needed, plus the chord's worth at that start.
        let mut ends = Table::new(0, 0);
        for (number, starts) in self.starts(control)?.iter().enumerate().rev() {
            control.check()?;
            let runs = std::mem::take(&mut self.bands[number].runs);
            let (band, next) = (&self.bands[number], &self.bands[number + 1]);
            let as_last = |chord: &Chord| chord.worth(end) - next.needed;
            let mut best: Vec<f64> = self.chords[next.chords.clone()].iter().map(as_last).collect();
            let mut by_chord = vec![NONE; best.len()];
            let mut bounds = by_chord.clone();
            let mut later = next.runs.iter().rev().enumerate().peekable();
            let mut table = Table::new(runs.len(), band.chords.len());
            let mut kept = Vec::new();
            for (row, run) in runs.into_iter().enumerate().rev() {
                while let Some((row, _)) = later.next_if(|(_, to)| self.has_room(&run, to)) {
                    raise(&mut best, ends.row(row));
                }
                let sums = starts.row(row).iter().zip(&best).map(|(before, after)| before + after);
                bounds.iter_mut().zip(sums).for_each(|(bound, sum)| *bound = sum);
                if bounds.iter().fold(false, |any, &bound| any | (bound >= least)) {
                    raise(&mut by_chord, &bounds);
                    let from = self.chords[next.chords.clone()].iter().zip(&best).rev();
                    let to = self.chords[band.chords.clone()].iter().zip(table.row_mut(kept.len()));
                    let opposite =
                        run.ends.map(|end| Point { weight: -end.weight, sum: -end.sum, ..end });
                    cross(
                        opposite,
                        from,
                        to.rev(),
                        next.chords.end as isize - band.chords.end as isize,
                    );
                    kept.push(run);
                }
            }
            raise(&mut by_any_band[next.chords.clone()], &by_chord);
            self.bands[number + 1].keep_chords(&by_chord, least);
            kept.reverse();
            self.bands[number].runs = kept;
            ends = table;
        }
        let mut by_chord = vec![NONE; self.bands[0].chords.len()];
        (0..self.bands[0].runs.len()).for_each(|row| raise(&mut by_chord, ends.row(row)));
        raise(&mut by_any_band[self.bands[0].chords.clone()], &by_chord);
        self.bands[0].keep_chords(&by_chord, least);
        self.replace_chords(|at, chord, kept| {
            kept.extend((by_any_band[at] >= least).then_some(chord))
        });
        Ok(by_any_band.into_iter().fold(NONE, greater))
    }
}

impl Band {
    /// Drops the chords at either end whose `bounds` are below `least`.
    fn keep_chords(&mut self, bounds: &[f64], least: f64) {
        let from = bounds.iter().position(|&bound| bound >= least).unwrap_or(0);
        let to = bounds.iter().rposition(|&bound| bound >= least).map_or(0, |at| at + 1);
        self.chords = self.chords.start + from..self.chords.start + to;
    }
}

/// A value for each run and each chord.
struct Table {
    values: Vec<f64>,
    width: usize,
}

impl Table {
    fn new(rows: usize, width: usize) -> Self {
        Self { values: vec![NONE; rows * width], width }
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.width..][..self.width]
    }
}

/// Carries values across a cut at the better of a run's two `ends`, `from` the chords of one band
/// `to` those of the other. Both list their chords in the same order, with `to` starting `offset`
/// chords further on. A chord can follow itself, or any that is listed before it.
#[inline]
fn cross<'a>(
    ends: [Point; 2],
    mut from: impl Iterator<Item = (&'a Chord, &'a f64)>,
    to: impl Iterator<Item = (&'a Chord, &'a mut f64)>,
    offset: isize,
) {
    let mut best = [NONE; 2];
    for (chord, value) in from.by_ref().take(offset.max(0) as usize) {
        best = [0, 1].map(|end| greater(best[end], value + chord.worth(ends[end])));
    }
    for (chord, cell) in to.skip((-offset).max(0) as usize) {
        let worth = ends.map(|end| chord.worth(end));
        if let Some((_, value)) = from.next() {
            best = [0, 1].map(|end| greater(best[end], value + worth[end]));
        }
        *cell = greater(best[0] - worth[0], best[1] - worth[1]);
    }
}

fn raise(best: &mut [f64], rivals: &[f64]) {
    best.iter_mut().zip(rivals).for_each(|(best, &rival)| *best = greater(*best, rival));
}

/// Returns the greater of two numbers. It is quicker than `f64::max`, which has to allow for NaN.
#[inline]
fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
