//! The search with many classes, where nearly every bucket of scores holds a cut.
//!
//! Bounds on buckets then rule out little, since each cut adds its own doubt. So the recurrence
//! runs over the ranked rows instead, from both ends, in floating point and for all classes at once.
//! The cuts that come within rounding error of the best go to the exact search.

use std::ops::{Index, Range};

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::bounds::{NONE, SLACK, per_mass};
use super::ranking::Ranking;
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::search::rows::Score;
use crate::search::{Rule, Search, Table};

const LANES: usize = 8;
/// The number of cuts that are kept, to be listed as ties, from a run of equally good cuts. Such a
/// run lies among rows whose gain does not depend on their predicted class.
const KEPT_TIES: usize = 32;

/// Returns a small table of merged scores that keeps the best rule's cuts, and that rule. The
/// search must allow one or two orders of the classes, and have no least segment size.
pub fn best_rule<S: Score>(
    search: &Search,
    ranking: &Ranking<S>,
    control: &Control,
) -> Result<(Table, Rule)> {
    let rows = ranking.rows();
    let is_ratio = search.objective.is_ratio();
    let blocks = if is_ratio { 2 * search.classes } else { 16 };
    let coarse = ranking.table(&ranking.boundaries(rows.div_ceil(blocks)));
    let stops = ranking.boundaries((8 * search.classes).clamp(256, 4096));
    let orders = search.graph(&coarse).orders();
    // For a ratio this is Dinkelbach's iteration, which ends when a value gives itself again.
    let mut tried = if is_ratio { search.solve(&coarse, control)?.value } else { 0.0 };
    loop {
        let gains = per_mass(&search.objective, &coarse, 1.0 - tried);
        let degenerate = search.limits.degenerate;
        let sweeps = orders.iter().try_par_map(|order| {
            Sweeps::new(
                RankedRecurrence { ranking, gains: &gains, degenerate },
                order,
                &stops,
                control,
            )
        });
        let sweeps: Vec<Sweeps<S>> = sweeps?;
        let best = sweeps.iter().map(Sweeps::best).fold(NONE, f64::max);
        let mut boundaries = vec![0, rows];
        for sweep in &sweeps {
            boundaries.extend(sweep.cuts_worth(best - rounding(&gains, &coarse, rows), control)?);
        }
        if best == NONE {
            // There are fewer blocks than classes, and the check below will say so.
            boundaries = ranking.boundaries(1);
        }
        boundaries.sort_unstable();
        boundaries.dedup();
        let table = ranking.table(&boundaries);
        search.check(&table)?;
        let optimum = search.solve(&table, control)?;
        if !is_ratio || (optimum.value - tried).abs() < SLACK / 100.0 {
            return Ok((table, optimum.rule));
        }
        tried = optimum.value;
    }
}

/// Returns the most by which rounding can separate two sums of `gains` over the rows that are
/// really equal.
fn rounding(gains: &[Vec<f64>], table: &Table, rows: usize) -> f64 {
    let largest = |class: usize| gains.iter().map(|row| row[class].abs()).fold(0.0, f64::max);
    let totals = table.totals.iter().enumerate();
    let size: f64 = totals.map(|(class, total)| largest(class) * total.mass as f64).sum();
    SLACK + 2.0 * rows as f64 * f64::EPSILON * size
}

struct RankedRecurrence<'a, S> {
    ranking: &'a Ranking<'a, S>,
    /// The gain of one whole unit of weight, with a row for each predicted class and a column for
    /// each actual one.
    gains: &'a [Vec<f64>],
    degenerate: bool,
}

/// The results of sweeping up and down the sorted rows for one class order. A stop is a position
/// among the rows at which the state is saved. For each stop, `below` and `above` have the best
/// gain of the rows on that side, by the class predicted for the nearest row.
struct Sweeps<'a, S> {
    recurrence: RankedRecurrence<'a, S>,
    order: &'a [u16],
    stops: &'a [usize],
    below: StopGains,
    above: StopGains,
}

/// A gain for each class at each stop, which is a position among the sorted rows where a sweep
/// saves its state. Indexing by a stop's number gives its gains.
struct StopGains {
    gains: Vec<f64>,
    classes: usize,
}

impl StopGains {
    /// Returns a table in which each of so many `stops` starts with a copy of `gains`.
    fn new(stops: usize, gains: &[f64]) -> Self {
        Self { gains: gains.repeat(stops), classes: gains.len() }
    }
}

impl Index<usize> for StopGains {
    type Output = [f64];

    fn index(&self, stop: usize) -> &[f64] {
        &self.gains[stop * self.classes..][..self.classes]
    }
}

impl<'a, S: Score> Sweeps<'a, S> {
    fn new(
        recurrence: RankedRecurrence<'a, S>,
        order: &'a [u16],
        stops: &'a [usize],
        control: &Control,
    ) -> Result<Self> {
        let mut start = vec![if recurrence.degenerate { 0.0 } else { NONE }; order.len()];
        start[0] = 0.0;
        let end: Vec<f64> = start.iter().rev().copied().collect();
        let (below, above) = rayon::join(
            || recurrence.upwards(order, &start, stops, control),
            || recurrence.downwards(order, &end, stops, control),
        );
        Ok(Self { recurrence, order, stops, below: below?, above: above? })
    }

    fn best(&self) -> f64 {
        self.below[0].iter().zip(&self.above[0]).map(|(a, b)| a + b).fold(NONE, f64::max)
    }

    /// Yields, for each class in order, the best gain below a boundary if a cut there starts that
    /// class. `below` has the best gain by the class of the row just under the boundary.
    fn through_cut(&self, below: &[f64]) -> impl Iterator<Item = f64> {
        let degenerate = self.recurrence.degenerate;
        below.iter().scan(NONE, move |lower, &staying| {
            Some(std::mem::replace(lower, if degenerate { staying.max(*lower) } else { staying }))
        })
    }

    /// Returns, for each class in order, the best gain of the rows below the saved position number
    /// `stop` if the row just above it is predicted to have that class.
    fn entering(&self, stop: usize) -> Vec<f64> {
        let below = &self.below[stop];
        let may_cut = self.recurrence.ranking.may_cut(self.stops[stop]);
        let both = below.iter().zip(self.through_cut(below));
        both.map(|(&staying, cut)| if may_cut { staying.max(cut) } else { staying }).collect()
    }

    /// Returns the boundaries, as numbers of rows below them, at which some rule worth more than
    /// `floor` cuts.
    fn cuts_worth(&self, floor: f64, control: &Control) -> Result<Vec<usize>> {
        let classes_at = |stop: usize| {
            let (below, above) = (self.entering(stop), &self.above[stop]);
            let mut good = (0..below.len()).filter(|&at| below[at] + above[at] > floor);
            good.next().map(|first| (first, good.next_back().unwrap_or(first)))
        };
        let classes: Vec<_> = (0..self.stops.len()).par_map(classes_at);
        let stretches = classes.windows(2).enumerate().try_par_map(|(stop, pair)| match *pair {
            [Some((low, _)), Some((_, high))] if low < high => {
                self.cuts_within(stop, low..high + 1, floor, control)
            }
            _ => Ok(Vec::new()),
        });
        Ok(stretches?.concat())
    }

    /// Returns the boundaries, as numbers of rows below them, at which some rule worth more than
    /// `floor` cuts, above the saved position number `stop` and up to the next. Only the classes at
    /// the positions `window` of the order can be predicted there.
    fn cuts_within(
        &self,
        stop: usize,
        window: Range<usize>,
        floor: f64,
        control: &Control,
    ) -> Result<Vec<usize>> {
        let RankedRecurrence { ranking, gains, .. } = self.recurrence;
        let order = &self.order[window.clone()];
        let first = self.stops[stop];
        let last = self.stops[stop + 1];
        let inner = (first + 1..last).filter(|&at| ranking.may_cut(at));
        let places: Vec<usize> = [first].into_iter().chain(inner).chain([last]).collect();
        let (start, end) = (&self.entering(stop)[window.clone()], &self.above[stop + 1][window]);
        let below = self.recurrence.upwards(order, start, &places, control)?;
        let above = self.recurrence.downwards(order, end, &places, control)?;
        let gain = |class: u16, row: usize| gains[usize::from(class)][ranking.class(row)];
        let matters =
            |row: usize| order.iter().any(|&class| gain(class, row) != gain(order[0], row));
        let mut cuts = Vec::new();
        let mut idle_blocks = 0;
        for (at, block) in (1..).zip(places.windows(2)) {
            idle_blocks = if (block[0]..block[1]).any(matters) { 0 } else { idle_blocks + 1 };
            // Cuts further along a run of idle blocks tie with these, and the lowest cuts win.
            if idle_blocks <= KEPT_TIES + order.len()
                && self.through_cut(&below[at]).zip(&above[at]).any(|(a, b)| a + b > floor)
            {
                cuts.push(block[1]);
            }
        }
        Ok(cuts)
    }
}

impl<S: Score> RankedRecurrence<'_, S> {
    /// Runs the recurrence up the sorted rows, and returns the best gain for each class at each of
    /// the positions in `stops`. It begins with the gains in `start` at the first stop, where it
    /// makes no further cut.
    fn upwards(
        &self,
        order: &[u16],
        start: &[f64],
        stops: &[usize],
        control: &Control,
    ) -> Result<StopGains> {
        let mut chain = ClassChain::new(self.gains, order.iter(), start.iter(), self.degenerate);
        let mut reached = StopGains::new(stops.len(), start);
        for (pair, gains) in stops.windows(2).zip(reached.gains.chunks_mut(order.len()).skip(1)) {
            let follows_cut = |row| row > stops[0] && self.ranking.may_cut(row);
            chain.take((pair[0]..pair[1]).map(|row| self.step(row, follows_cut(row))));
            chain.read(gains.iter_mut());
            control.check()?;
        }
        Ok(reached)
    }

    /// Runs the recurrence down the sorted rows, and returns the best gain for each class at each
    /// of the positions in `stops`. It begins with the gains in `end` at the last stop.
    fn downwards(
        &self,
        order: &[u16],
        end: &[f64],
        stops: &[usize],
        control: &Control,
    ) -> Result<StopGains> {
        let mut chain =
            ClassChain::new(self.gains, order.iter().rev(), end.iter().rev(), self.degenerate);
        let mut reached = StopGains::new(stops.len(), end);
        for (pair, gains) in stops.windows(2).zip(reached.gains.chunks_mut(order.len())).rev() {
            let rows = (pair[0]..pair[1]).rev();
            chain.take(rows.map(|row| self.step(row, self.ranking.may_cut(row + 1))));
            chain.read(gains.iter_mut().rev());
            control.check()?;
        }
        Ok(reached)
    }

    #[inline(always)]
    fn step(&self, row: usize, may_cut: bool) -> RowStep {
        // No mass reaches 2^63, and a signed integer converts faster.
        RowStep {
            class: self.ranking.class(row),
            mass: self.ranking.mass(row) as i64 as f64,
            may_cut,
        }
    }
}

/// One row as the recurrence takes it: its actual class, its weight in whole units, and whether a
/// cut may come just before it.
struct RowStep {
    class: usize,
    mass: f64,
    may_cut: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct AlignedLanes([f64; LANES]);

/// The best gain so far for each class that the latest row could be given. In scalar terms:
///
/// ```text
/// if may_cut { best[k] = max(best[k], best[k - 1]) for each k, from the top down }
/// best[k] += mass * gain[class][k]
/// ```
///
/// Consecutive classes lie in the same lane of consecutive vectors, so that a step moves values
/// between lanes only once.
struct ClassChain {
    best: Vec<AlignedLanes>,
    /// For each actual class, where its gains start in `vectors`, and a factor for them.
    gains: Vec<(usize, f64)>,
    vectors: Vec<AlignedLanes>,
    degenerate: bool,
}

impl ClassChain {
    fn new<'a>(
        gains: &[Vec<f64>],
        order: impl ExactSizeIterator<Item = &'a u16>,
        start: impl Iterator<Item = &'a f64>,
        degenerate: bool,
    ) -> Self {
        let width = order.len().div_ceil(LANES);
        let mut best = vec![AlignedLanes([NONE; LANES]); width];
        let order: Vec<usize> = order.map(|&class| class.into()).collect();
        start.enumerate().for_each(|(at, &value)| best[at % width].0[at / width] = value);
        // Most classes gain under one prediction or none. They share a run of zeros for each lane,
        // with a 1 in its middle, which keeps their gains within the fastest cache.
        let mut vectors = vec![AlignedLanes([0.0; LANES]); (LANES + 1) * width];
        (0..LANES).for_each(|lane| vectors[(lane + 1) * width].0[lane] = 1.0);
        let lay_out = |actual: usize| {
            let predictions = order.iter().map(|&class| gains[class][actual]).enumerate();
            match predictions.filter(|&(_, gain)| gain != 0.0).collect::<Vec<_>>()[..] {
                [] => (0, 0.0),
                [(at, gain)] => ((at / width + 1) * width - at % width, gain),
                ref several => {
                    let first = vectors.len();
                    vectors.resize(first + width, AlignedLanes([0.0; LANES]));
                    for &(at, gain) in several {
                        vectors[first + at % width].0[at / width] = gain;
                    }
                    (first, 1.0)
                }
            }
        };
        let gains = (0..gains.len()).map(lay_out).collect();
        Self { best, gains, vectors, degenerate }
    }

    fn read<'a>(&self, values: impl Iterator<Item = &'a mut f64>) {
        let gains_in_order =
            (0..LANES).flat_map(|lane| self.best.iter().map(move |vector| vector.0[lane]));
        values.zip(gains_in_order).for_each(|(value, gain)| *value = gain);
    }

    fn take(&mut self, steps: impl Iterator<Item = RowStep>) {
        dispatch!(Level::new(), simd => self.kernel(simd, steps));
    }

    #[inline(always)]
    fn kernel<S: Simd>(&mut self, simd: S, steps: impl Iterator<Item = RowStep>) {
        let width = self.best.len();
        let best = &mut self.best[..];
        let load = |vector: &AlignedLanes| f64x8::from_slice(simd, &vector.0);
        let none = f64x8::splat(simd, NONE);
        for RowStep { class, mass, may_cut } in steps {
            let (first, factor) = self.gains[class];
            let gains = &self.vectors[first..][..width];
            let mass = f64x8::splat(simd, mass * factor);
            let add = |start: f64x8<S>, gain: &AlignedLanes, best: &mut AlignedLanes| {
                (start + load(gain) * mass).store_slice(&mut best.0);
            };
            if !may_cut {
                best.iter_mut().zip(gains).for_each(|(best, gain)| add(load(best), gain, best));
            } else if self.degenerate {
                // Any class may be skipped, so each one starts from the best of all before it.
                let mut tops = AlignedLanes([NONE; LANES]);
                best.iter()
                    .fold(none, |top, vector| top.max(load(vector)))
                    .store_slice(&mut tops.0);
                (1..LANES).for_each(|lane| tops.0[lane] = tops.0[lane].max(tops.0[lane - 1]));
                let mut lower = none.slide::<7>(load(&tops));
                for (best, gain) in best.iter_mut().zip(gains) {
                    lower = lower.max(load(best));
                    add(lower, gain, best);
                }
            } else {
                let mut lower = none.slide::<7>(load(&best[width - 1]));
                for (best, gain) in best.iter_mut().zip(gains) {
                    let staying = load(best);
                    add(staying.max(lower), gain, best);
                    lower = staying;
                }
            }
        }
    }
}
