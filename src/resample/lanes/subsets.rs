//! Bounds on the best rule in any class order, where only correct predictions gain.
//!
//! The general recurrence updates every edge of the graph at every case, because each lane has a
//! case of a different class. Here a vector holds sets of classes, all for one permutation, and a
//! case of class `k` touches only the sets that contain `k`:
//!
//! ```text
//! open[k][set] = max(open[k][set], best[set without k]) + gain
//! best[set] = max(best[set], open[k][set])
//! ```
//!
//! So every segment starts and ends with a case of its own class. The best value of any set bounds
//! the optimum from above, and that of the set of all classes from below. Gains are 16-bit
//! integers. Each is the rise in a rounded running sum, so a whole segment is off by under one unit.

use fearless_simd::{Level, dispatch, i16x32, prelude::*};

use super::batch::Batch;
use super::{Gate, LANES, Lanes};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study::BestRule;
use crate::search::{Limits, Search, Shape};

/// With fewer classes, the general recurrence is as fast.
const FEWEST_CLASSES: usize = 5;
const MOST_CLASSES: usize = 16;
/// The number of cases whose gains are computed at a time.
const CASES: usize = 256;
const FRACTION_BITS: u32 = 40;
/// The number of sets that are updated together.
const CHUNK: usize = 64;
/// The number of permutations that take turns, so that none waits for its own last update.
const INTERLEAVED: usize = 8;
/// The greatest value that the integers can hold, as a multiple of the observed value.
const HEADROOM: f64 = 1.5;
const UNREACHED: i16 = i16::MIN;

/// A number for each of `CHUNK` sets of classes that are consecutive as bit masks.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Chunk([i16; CHUNK]);

/// The class and the gain of one case, in each of the permutations that take turns.
type Step = [(u16, i16); INTERLEAVED];

/// Bounds the value of the best rule in any class order, for permutations on fixed scores.
pub struct Subsets {
    /// What a unit of each class's weight gains, in integer units with `FRACTION_BITS` below the
    /// point.
    gains: Vec<f64>,
    /// The number of integer units in a value of 1.
    scale: f64,
    /// For each class, an upper limit for the sets of a chunk that is `UNREACHED` where they lack it.
    masks: Vec<Chunk>,
    degenerate: bool,
}

/// The state of the recurrence for one permutation.
struct SetGains<'a> {
    lane: usize,
    /// The best gain of each set, after one chunk of padding.
    best: &'a mut [i16],
    open: Vec<Chunk>,
    /// For each class, what all its cases so far gain, with `FRACTION_BITS` below the point.
    sums: [i64; MOST_CLASSES],
}

impl Subsets {
    /// Returns the bounds for a search whose permutations have these `limits`, if they apply.
    pub fn new(search: &Search, best: &BestRule, limits: Limits) -> Option<Self> {
        let applies = matches!(search.shape, Shape::AnyOrder)
            && search.objective.is_diagonal()
            && (FEWEST_CLASSES..=MOST_CLASSES).contains(&search.classes)
            && search.samples == 1
            && limits.min_size == 1
            && !search.has_requirements();
        applies.then(|| {
            let scale = f64::from(i16::MAX) / (HEADROOM * best.optimum.value).max(1.1);
            let gains = search.objective.per_weight(&best.table, 0.0);
            let mask = |class: usize| {
                let has_class = |set: usize| 1 << class >= CHUNK || set >> class & 1 == 1;
                Chunk(std::array::from_fn(|set| if has_class(set) { i16::MAX } else { UNREACHED }))
            };
            Self {
                gains: gains
                    .iter()
                    .map(|gain| gain * scale * (1u64 << FRACTION_BITS) as f64)
                    .collect(),
                scale,
                masks: (0..search.classes).map(mask).collect(),
                degenerate: limits.degenerate,
            }
        })
    }

    /// Returns the rough time in nanoseconds for one permutation whose cases have these `gates`.
    pub fn cost(&self, gates: &[Gate]) -> f64 {
        let chunks = self.chunks() as f64;
        let tied_runs = gates.windows(2).filter(|pair| pair[0] == 0 && pair[1] != 0).count();
        let per_run = 15.0 + 0.3 * chunks * self.gains.len() as f64;
        gates.len() as f64 * (1.2 + 1.5 * chunks) + tied_runs as f64 * per_run
    }

    fn chunks(&self) -> usize {
        (1usize << self.gains.len()).div_ceil(CHUNK)
    }

    /// Returns a lower and an upper bound for each permutation whose bit is set in `wanted`. The
    /// batch must be in order of score, with the same gates in every lane.
    pub fn bounds(
        &self,
        level: Level,
        batch: Batch,
        wanted: Gate,
        control: &Control,
    ) -> Result<Lanes<Option<(f64, f64)>>> {
        let classes = self.gains.len();
        let factors = batch.factors::<f64>(level);
        let lanes: Vec<usize> = (0..LANES).filter(|lane| wanted >> lane & 1 == 1).collect();
        let mut bounds = [None; LANES];
        for lanes in lanes.chunks(INTERLEAVED) {
            let length = (1 + self.chunks()) * CHUNK;
            let mut memory = vec![UNREACHED; lanes.len() * length + CHUNK];
            // A vector that straddles two cache lines is stored at half the speed.
            let aligned = memory.as_ptr().align_offset(align_of::<Chunk>()).min(CHUNK);
            let mut states = Vec::new();
            for (&lane, best) in lanes.iter().zip(memory[aligned..].chunks_exact_mut(length)) {
                best[CHUNK] = 0;
                let open = vec![Chunk([UNREACHED; CHUNK]); classes * self.chunks()];
                states.push(SetGains { lane, best, open, sums: [0; MOST_CLASSES] });
            }
            self.run(level, (batch, &factors), &mut states, control)?;
            states.iter().for_each(|state| bounds[state.lane] = self.read(&state.best[CHUNK..]));
        }
        Ok(bounds)
    }

    fn run(
        &self,
        level: Level,
        (batch, factors): (Batch, &[Lanes<f64>]),
        states: &mut [SetGains],
        control: &Control,
    ) -> Result<()> {
        let mut steps = [[(0, 0); INTERLEAVED]; CASES];
        let mut first = 0;
        while first < batch.gates.len() {
            control.check()?;
            // A stretch is some untied cases, or else one run of tied ones or a part of it.
            let gates = &batch.gates[first..batch.gates.len().min(first + CASES)];
            let is_tied = gates[0] == 0 || first > 0 && batch.gates[first - 1] == 0;
            let length = match is_tied {
                true => {
                    gates.iter().position(|&gate| gate != 0).map_or(gates.len(), |last| last + 1)
                }
                false => gates.iter().position(|&gate| gate == 0).unwrap_or(gates.len()),
            };
            let steps = &mut steps[..length];
            for (turn, state) in states.iter_mut().enumerate() {
                self.fill_steps((batch, factors), (first, turn), state, steps);
            }
            first += length;
            dispatch!(level, simd => {
                let masks = &self.masks[..];
                // Seven classes have two chunks, and with constants the loop needs no checks.
                match (self.chunks(), is_tied) {
                    (2, false) => advance(simd, &masks[..7], 2, states, steps, true),
                    (chunks, _) => advance(simd, masks, chunks, states, steps, !is_tied),
                }
                if is_tied && gates[length - 1] != 0 {
                    for state in states.iter_mut() {
                        for open in state.open.chunks_exact(self.chunks()) {
                            for (chunk, open) in open.iter().enumerate() {
                                raise(simd, &mut state.best[(chunk + 1) * CHUNK..], load(simd, &open.0));
                            }
                        }
                    }
                }
            });
        }
        Ok(())
    }

    /// Writes to `steps` the class and the gain of each case from `first` on, in the permutation
    /// that has this `turn`.
    fn fill_steps(
        &self,
        (batch, factors): (Batch, &[Lanes<f64>]),
        (first, turn): (usize, usize),
        state: &mut SetGains,
        steps: &mut [Step],
    ) {
        let lane = state.lane % LANES;
        let labels = &batch.labels[first..][..steps.len()];
        let mut gains = [0.0; MOST_CLASSES];
        let mut whole = [0; MOST_CLASSES];
        for (class, gain) in self.gains.iter().enumerate() {
            gains[class] = gain * factors.get(class).map_or(1.0, |lanes| lanes[lane]);
            whole[class] = gains[class] as i64;
        }
        for at in 0..steps.len() {
            let class = usize::from(labels[at][lane]) % MOST_CLASSES;
            let before = state.sums[class];
            state.sums[class] += match batch.weights.are_equal() {
                true => whole[class],
                false => (gains[class] * batch.weights.of(first + at, lane)) as i64,
            };
            let gain = (state.sums[class] >> FRACTION_BITS) - (before >> FRACTION_BITS);
            steps[at][turn % INTERLEAVED] = (class as u16, gain as i16);
        }
    }

    /// Returns the bounds that the `best` gain of each set gives, unless one has overflowed.
    fn read(&self, best: &[i16]) -> Option<(f64, f64)> {
        let classes = self.gains.len();
        let best = &best[..1 << classes];
        let most = *best.iter().max().filter(|&&most| most < i16::MAX)?;
        let attained = f64::from(if self.degenerate { most } else { best[best.len() - 1] });
        // Entries that stand for no rule rise too, by one segment more than a rule has. No class
        // gains more than 1.
        let spurious = f64::from(UNREACHED) + f64::from(most) + self.scale + 1.0;
        let slack = classes as f64 + 0.01;
        let low =
            if attained > spurious { (attained - slack) / self.scale } else { f64::NEG_INFINITY };
        Some((low, (f64::from(most) + slack) / self.scale))
    }
}

/// Takes these `steps` in each permutation. A segment may start with any of them, and if `may_end`
/// end with any.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    masks: &[Chunk],
    chunks: usize,
    states: &mut [SetGains],
    steps: &[Step],
    may_end: bool,
) {
    for step in steps {
        for (state, &(class, gain)) in states.iter_mut().zip(step) {
            let class = usize::from(class).min(masks.len() - 1);
            let bit = 1 << class;
            let gain = i16x32::splat(simd, gain);
            let mask = load(simd, &masks[class].0);
            let best = &mut state.best[..(chunks + 1) * CHUNK];
            let open = &mut state.open[class * chunks..][..chunks];
            // From the top down, no load overlaps the store just before it.
            for chunk in (0..chunks).rev() {
                if chunk & (bit / CHUNK) != bit / CHUNK {
                    continue;
                }
                let first = (chunk + 1) * CHUNK;
                let without = load(simd, &best[first - bit..]);
                let mut gains = load(simd, &open[chunk].0);
                for half in 0..2 {
                    gains[half] =
                        gains[half].max(without[half].min(mask[half])).saturating_add(gain);
                }
                store(gains, &mut open[chunk].0);
                if may_end {
                    raise(simd, &mut best[first..], gains);
                }
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, sets: &[i16]) -> [i16x32<S>; 2] {
    let (first, second) = sets[..CHUNK].split_at(CHUNK / 2);
    [i16x32::from_slice(simd, first), i16x32::from_slice(simd, second)]
}

#[inline(always)]
fn store<S: Simd>(gains: [i16x32<S>; 2], sets: &mut [i16]) {
    let (first, second) = sets[..CHUNK].split_at_mut(CHUNK / 2);
    gains[0].store_slice(first);
    gains[1].store_slice(second);
}

#[inline(always)]
fn raise<S: Simd>(simd: S, sets: &mut [i16], gains: [i16x32<S>; 2]) {
    let [first, second] = load(simd, sets);
    store([first.max(gains[0]), second.max(gains[1])], sets);
}
