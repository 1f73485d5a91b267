//! The vector kernel that finds the loss of the best single split for sixteen sets of rows at once.
//! Each set has one lane, which is one position in the SIMD vectors.
//!
//! One pass over an order serves all the sets: a lane adds a row's gain only if the row is in its
//! set. Gains are whole numbers, so the sums are exact on every instruction set.

use fearless_simd::{Level, dispatch, f64x8, mask64x8, prelude::*};

use super::orders::{GainEntry, Order};

pub const LANES: usize = 16;
pub type SetLanes = [f64; LANES];

/// Up to sixteen sets of rows whose best single splits are sought together, with each set's
/// greatest possible gain (`ceilings`) and number of cases (`sizes`).
pub struct Sets<'a> {
    /// For each row of the sample, a mask in which bit `i` says whether set `i` holds the row.
    pub members: &'a [u16],
    pub ceilings: SetLanes,
    pub sizes: SetLanes,
    /// The number of cases in each row of the sample.
    pub cases: &'a [u64],
    pub classes: usize,
    pub min_size: u64,
}

/// Returns two losses for each of the sixteen sets of rows: the least loss of the set as one leaf,
/// and its least loss with at most one cut in `order`.
pub fn losses(level: Level, sets: &Sets, order: &Order) -> [SetLanes; 2] {
    let entries = &order.entries[..];
    dispatch!(level, simd => match (sets.classes, sets.min_size) {
        (2, 1) => two_classes::<_, false>(simd, sets, entries),
        (2, _) => two_classes::<_, true>(simd, sets, entries),
        (_, 1) => any_classes::<_, false>(simd, sets, entries),
        _ => any_classes::<_, true>(simd, sets, entries),
    })
}

/// Computes `losses` for two classes. It keeps a running sum of how much more the rows gain from
/// the second class than from the first. The best cut is where that sum is highest or lowest.
/// `SIZED` says whether a minimum leaf size applies.
#[inline(always)]
fn two_classes<S: Simd, const SIZED: bool>(
    simd: S,
    sets: &Sets,
    entries: &[GainEntry],
) -> [SetLanes; 2] {
    let zero = f64x8::splat(simd, 0.0);
    let mut lead = [zero; 2];
    let mut highest = [zero; 2];
    let mut lowest = [zero; 2];
    let mut sizes = Sizes::new(simd, sets);
    for entry in entries {
        let members = members(simd, sets, entry);
        let gain = f64x8::splat(simd, entry.gain);
        for half in 0..2 {
            lead[half] = members[half].select(lead[half] + gain, lead[half]);
        }
        if SIZED {
            sizes.pass(simd, sets, entry, members);
        }
        if entry.ends_block {
            for half in 0..2 {
                let at =
                    if SIZED { sizes.allow(half).select(lead[half], zero) } else { lead[half] };
                highest[half] = highest[half].max(at);
                lowest[half] = lowest[half].min(at);
            }
        }
    }
    let mut losses = [[0.0; LANES]; 2];
    for half in 0..2 {
        let all_first = (load(simd, &sets.ceilings)[half] + lead[half]) * 0.5;
        let split = highest[half].max(lead[half] - lowest[half]).max(lead[half]);
        (all_first - lead[half].max(zero)).store_slice(&mut losses[0][8 * half..][..8]);
        (all_first - split).store_slice(&mut losses[1][8 * half..][..8]);
    }
    losses
}

/// Computes `losses` for any number of classes. `SIZED` says whether a minimum leaf size applies.
///
/// For each class, `whole` is the gain of predicting it for all rows so far, and `after` is the
/// best total gain of a split that predicts it after the cut. No gain is negative, so the best
/// first leaf only ever improves, and a class has to look at that leaf only when one of its own
/// entries comes.
#[inline(always)]
fn any_classes<S: Simd, const SIZED: bool>(
    simd: S,
    sets: &Sets,
    entries: &[GainEntry],
) -> [SetLanes; 2] {
    let zero = f64x8::splat(simd, 0.0);
    let mut classes = vec![([zero; 2], [zero; 2]); sets.classes];
    let mut leaf = [zero; 2];
    let mut at_cut = [zero; 2];
    let mut sizes = Sizes::new(simd, sets);
    for entry in entries {
        let members = members(simd, sets, entry);
        let gain = f64x8::splat(simd, entry.gain);
        let (whole, after) = &mut classes[usize::from(entry.class)];
        for half in 0..2 {
            let gain = members[half].select(gain, zero);
            whole[half] += gain;
            after[half] = after[half].max(at_cut[half]) + gain;
            leaf[half] = leaf[half].max(whole[half]);
        }
        if SIZED {
            sizes.pass(simd, sets, entry, members);
        }
        if entry.ends_block {
            for half in 0..2 {
                at_cut[half] = match SIZED {
                    true => sizes.allow(half).select(leaf[half], at_cut[half]),
                    false => leaf[half],
                };
            }
        }
    }
    let mut losses = [[0.0; LANES]; 2];
    for half in 0..2 {
        let ceiling = load(simd, &sets.ceilings)[half];
        let mut split = leaf[half];
        for (_, after) in &classes {
            split = split.max(after[half]);
        }
        (ceiling - leaf[half]).store_slice(&mut losses[0][8 * half..][..8]);
        (ceiling - split).store_slice(&mut losses[1][8 * half..][..8]);
    }
    losses
}

/// The counters that enforce the minimum leaf size in a pass over sixteen sets of rows. `passed` is
/// the number of each set's cases so far, and a cut is allowed while that number is between `least`
/// and `most`.
struct Sizes<S: Simd> {
    passed: [f64x8<S>; 2],
    least: f64x8<S>,
    most: [f64x8<S>; 2],
}

impl<S: Simd> Sizes<S> {
    #[inline(always)]
    fn new(simd: S, sets: &Sets) -> Self {
        let least = f64x8::splat(simd, sets.min_size as f64);
        let sizes = load(simd, &sets.sizes);
        let most = [sizes[0] - least, sizes[1] - least];
        Self { passed: [f64x8::splat(simd, 0.0); 2], least, most }
    }

    #[inline(always)]
    fn pass(&mut self, simd: S, sets: &Sets, entry: &GainEntry, members: [mask64x8<S>; 2]) {
        if entry.starts_row {
            let cases = f64x8::splat(simd, sets.cases[entry.row as usize] as i64 as f64);
            for (passed, members) in self.passed.iter_mut().zip(members) {
                *passed = members.select(*passed + cases, *passed);
            }
        }
    }

    #[inline(always)]
    fn allow(&self, half: usize) -> mask64x8<S> {
        self.passed[half].simd_ge(self.least) & self.passed[half].simd_le(self.most[half])
    }
}

#[inline(always)]
fn members<S: Simd>(simd: S, sets: &Sets, entry: &GainEntry) -> [mask64x8<S>; 2] {
    let [low, high] = sets.members[entry.row as usize].to_le_bytes();
    [mask64x8::from_bitmask(simd, low.into()), mask64x8::from_bitmask(simd, high.into())]
}

#[inline(always)]
fn load<S: Simd>(simd: S, lanes: &SetLanes) -> [f64x8<S>; 2] {
    [f64x8::from_slice(simd, &lanes[..8]), f64x8::from_slice(simd, &lanes[8..])]
}
