//! A sorting network, which sorts every lane at once because it never branches on a key.

use fearless_simd::prelude::*;

/// How many keys are sorted in registers before merging starts.
pub const RUN: usize = 8;

/// The number of key vectors that fit in the L1 cache. Work goes depth first down to parts of this
/// size.
const CACHED: usize = 512;

/// Sorts the first `rows` of `keys` in rising order, separately in each lane. The length of `keys`
/// is a power of two, with the greatest key as padding.
///
/// It is a bitonic network in which every comparison points the same way, so that the padding stays
/// where it is and whole blocks of it can be skipped.
#[inline(always)]
pub fn network<S: Simd, V: SimdBase<S>>(keys: &mut [V], rows: usize) {
    let part = keys.len().min(CACHED);
    for start in (0..rows).step_by(part) {
        let end = rows.min(start + part);
        for run in keys[start..end.next_multiple_of(RUN)].as_chunks_mut::<RUN>().0 {
            sort_run::<S, V>(run);
        }
        // Merges every block that this part completes.
        for merged_bits in RUN.ilog2() + 1..=keys.len().ilog2() {
            let span = part.max(1 << merged_bits);
            if end < rows && !end.is_multiple_of(span) {
                break;
            }
            let from = start / span * span;
            merge::<S, V>(&mut keys[from..from + span], end - from, merged_bits);
        }
    }
}

/// Sorts the first `rows` of `keys`, which fall and then rise in each lane. They are padded as for
/// `network`.
#[inline(always)]
pub fn sort_valley<S: Simd, V: SimdBase<S>>(keys: &mut [V], rows: usize) {
    let mut bits = keys.len().ilog2();
    while bits > RUN.ilog2() {
        let stages = (bits - 1) % 3 + 1;
        for block in keys.chunks_exact_mut(1 << bits).take(rows.div_ceil(1 << bits)) {
            match stages {
                1 => pass::<S, V, 2, false>(block),
                2 => pass::<S, V, 4, false>(block),
                _ => pass::<S, V, 8, false>(block),
            }
        }
        bits -= stages;
    }
    for run in &mut keys.as_chunks_mut::<RUN>().0[..rows.div_ceil(RUN)] {
        pass::<S, V, RUN, false>(run);
    }
}

#[inline(always)]
fn sort_run<S: Simd, V: SimdBase<S>>(run: &mut [V; RUN]) {
    let mut held = *run;
    compare::<S, V>(&mut held, [(0, 2), (1, 3), (4, 6), (5, 7), (0, 4), (1, 5), (2, 6), (3, 7)]);
    compare::<S, V>(&mut held, [(0, 1), (2, 3), (4, 5), (6, 7), (2, 4), (3, 5), (1, 4), (3, 6)]);
    compare::<S, V>(&mut held, [(1, 2), (3, 4), (5, 6)]);
    *run = held;
}

/// Sorts each block of `1 << merged_bits` keys, whose two halves are sorted.
#[inline(always)]
fn merge<S: Simd, V: SimdBase<S>>(keys: &mut [V], rows: usize, merged_bits: u32) {
    // A block that has keys in its lower half alone is sorted already.
    let end = ((rows + (1 << merged_bits >> 1) - 1) >> merged_bits << merged_bits).min(rows);
    let stages = (merged_bits - 1) % 3 + 1;
    for block in keys.chunks_exact_mut(1 << merged_bits).take(end.div_ceil(1 << merged_bits)) {
        match stages {
            1 => pass::<S, V, 2, true>(block),
            2 => pass::<S, V, 4, true>(block),
            _ => pass::<S, V, 8, true>(block),
        }
    }
    for start in (0..end).step_by(CACHED) {
        let rows = CACHED.min(end - start);
        for bits in (4..=merged_bits - stages).rev().step_by(3) {
            if start % (1 << bits) == 0 {
                let blocks = keys[start..].chunks_exact_mut(1 << bits);
                for block in blocks.take(rows.div_ceil(1 << bits)) {
                    pass::<S, V, 8, false>(block);
                }
            }
        }
        for run in &mut keys[start..].as_chunks_mut::<RUN>().0[..rows.div_ceil(RUN)] {
            pass::<S, V, RUN, false>(run);
        }
    }
}

/// Runs the first stages of the bitonic merge of a `block` of keys, on `N` keys at a time. With
/// `FOLD` it starts from two sorted halves, and compares the lower with the upper read backwards.
#[inline(always)]
fn pass<S: Simd, V: SimdBase<S>, const N: usize, const FOLD: bool>(block: &mut [V]) {
    let stride = block.len() / N;
    let mut strips = block.chunks_exact_mut(stride);
    let strips: [&mut [V]; N] = std::array::from_fn(|_| strips.next().expect("N strips fit"));
    for up in 0..stride {
        let place = |strip: usize| if FOLD && strip >= N / 2 { stride - 1 - up } else { up };
        let mut held: [V; N] = std::array::from_fn(|strip| strips[strip][place(strip)]);
        for low in 0..N / 2 {
            compare::<S, V>(&mut held, [(low, if FOLD { N - 1 - low } else { low + N / 2 })]);
        }
        for stage in (0..N.ilog2() - 1).rev() {
            for low in 0..N {
                if low >> stage & 1 == 0 {
                    compare::<S, V>(&mut held, [(low, low + (1 << stage))]);
                }
            }
        }
        for strip in 0..N {
            strips[strip][place(strip)] = held[strip];
        }
    }
}

#[inline(always)]
fn compare<S: Simd, V: SimdBase<S>>(
    keys: &mut [V],
    pairs: impl IntoIterator<Item = (usize, usize)>,
) {
    for (low, high) in pairs {
        (keys[low], keys[high]) = (keys[low].min(keys[high]), keys[low].max(keys[high]));
    }
}
