//! Sorts the cases of each lane by score, with one sorting network for all lanes.
//!
//! A key is a rounded score followed by a payload. Cases whose rounded scores touch may be in either
//! order, so no cut is allowed between them, and the caller is told how many such pairs there were.

use fearless_simd::{Level, dispatch, prelude::*};

use super::{Gate, LANES, Lanes};
use crate::search::table::NOISE;

/// The scores of sixteen permutations, with the least and the greatest of each.
#[derive(Default)]
pub struct Scores {
    pub rows: Vec<Lanes<f64>>,
    pub low: Lanes<f64>,
    pub high: Lanes<f64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Keys {
    pub payload_bits: u32,
    /// 52 bits and not 32, at twice the cost.
    pub wide: bool,
}

impl Keys {
    /// The narrowest keys under which distinct scores seldom touch.
    pub fn new(payloads: usize, distinct_scores: usize) -> Self {
        let payload_bits = payloads.next_power_of_two().ilog2();
        let touching = 4.0 * (distinct_scores as f64).powi(2) / 2f64.powi(32 - payload_bits as i32);
        Self { payload_bits, wide: touching > 0.25 || payload_bits > 11 }
    }
}

/// Puts each lane of `payloads` in order of score, and returns how many neighbours touch.
pub fn sort(
    level: Level,
    keys: Keys,
    scores: &Scores,
    payloads: &mut [Lanes<u16>],
    gates: &mut [Gate],
) -> Lanes<u32> {
    gates.fill(Gate::MAX);
    if keys.wide {
        dispatch!(level, simd => sort_parts::<_, f64>(simd, keys, scores, payloads, gates))
    } else {
        dispatch!(level, simd => sort_parts::<_, u32>(simd, keys, scores, payloads, gates))
    }
}

/// Adding this to a number below it leaves the rounded number in the low bits.
const TWO_TO_52: f64 = (1u64 << 52) as f64;

trait Key: fearless_simd::SimdElement {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    const USABLE_BITS: u32;
    const LAST: Self;
    fn pack(bits: u64) -> Self;
    fn unpack(self) -> u16;
    fn of(number: u32) -> Self;
    fn count(self) -> u32;
}

impl Key for u32 {
    type Vector<S: Simd> = S::u32s;
    const USABLE_BITS: u32 = 32;
    const LAST: Self = Self::MAX;

    #[inline(always)]
    fn pack(bits: u64) -> Self {
        bits as u32
    }

    #[inline(always)]
    fn unpack(self) -> u16 {
        self as u16
    }

    fn of(number: u32) -> Self {
        number
    }

    fn count(self) -> u32 {
        self
    }
}

/// Whole doubles, because not every instruction set has a 64-bit integer minimum.
impl Key for f64 {
    type Vector<S: Simd> = S::f64s;
    const USABLE_BITS: u32 = 52;
    const LAST: Self = Self::MAX;

    #[inline(always)]
    fn pack(bits: u64) -> Self {
        Self::from_bits(bits & ((1 << 52) - 1) | TWO_TO_52.to_bits())
    }

    #[inline(always)]
    fn unpack(self) -> u16 {
        self.to_bits() as u16
    }

    fn of(number: u32) -> Self {
        number.into()
    }

    fn count(self) -> u32 {
        self as u32
    }
}

#[inline(always)]
fn sort_parts<S: Simd, K: Key>(
    simd: S,
    Keys { payload_bits, .. }: Keys,
    scores: &Scores,
    payloads: &mut [Lanes<u16>],
    gates: &mut [Gate],
) -> Lanes<u32> {
    let (rows, width) = (payloads.len(), K::Vector::<S>::LEN);
    let steps = ((1u64 << (K::USABLE_BITS - payload_bits)) - 2) as f64;
    let scales: Lanes<f64> = std::array::from_fn(|lane| {
        let (low, high) = (scores.low[lane], scores.high[lane]);
        1.0 / ((high - low) / steps).max(2.0 * NOISE * high.max(-low)).max(f64::MIN_POSITIVE)
    });
    let mut keys = vec![K::Vector::<S>::splat(simd, K::LAST); rows.next_power_of_two().max(RUN)];
    let mut touching = [0; LANES];
    for offset in (0..LANES).step_by(width) {
        let (low, scales) = (&scores.low[offset..][..width], &scales[offset..][..width]);
        for ((key, scores), payloads) in keys.iter_mut().zip(&scores.rows).zip(payloads.iter()) {
            let (scores, payloads) = (&scores[offset..][..width], &payloads[offset..][..width]);
            *key = K::Vector::<S>::from_fn(
                simd,
                #[inline(always)]
                |lane| {
                    let rounded = ((scores[lane] - low[lane]) * scales[lane] + TWO_TO_52).to_bits();
                    K::pack(rounded << payload_bits | u64::from(payloads[lane]))
                },
            );
        }
        network(&mut keys, rows);
        let payload_mask = ((1u32 << payload_bits) - 1) as u16;
        for (key, payloads) in keys.iter().zip(payloads.iter_mut()) {
            for (payload, key) in payloads[offset..][..width].iter_mut().zip(key.as_slice()) {
                *payload = key.unpack() & payload_mask;
            }
        }
        let [zero, one, reach] = [K::of(0), K::of(1), K::of(2 << payload_bits)];
        let (zero, one) = (K::Vector::<S>::splat(simd, zero), K::Vector::<S>::splat(simd, one));
        let mut count = zero;
        for (pair, gate) in keys[..rows].windows(2).zip(gates.iter_mut()) {
            let touches = (pair[1] - pair[0]).simd_lt(reach);
            *gate ^= (touches.to_bitmask() << offset) as Gate;
            count += touches.select(one, zero);
        }
        for lane in 0..width {
            touching[offset + lane] = count[lane].count();
        }
    }
    touching
}

/// How many keys are sorted in registers before merging starts.
const RUN: usize = 8;

/// A bitonic network in which every comparison points the same way, so that the padding past `rows`
/// stays where it is and whole blocks of it can be skipped.
#[inline(always)]
fn network<S: Simd, V: SimdBase<S>>(keys: &mut [V], rows: usize) {
    for run in &mut keys.as_chunks_mut::<RUN>().0[..rows.div_ceil(RUN)] {
        let mut held = *run;
        compare::<S, V>(
            &mut held,
            [(0, 2), (1, 3), (4, 6), (5, 7), (0, 4), (1, 5), (2, 6), (3, 7)],
        );
        compare::<S, V>(
            &mut held,
            [(0, 1), (2, 3), (4, 5), (6, 7), (2, 4), (3, 5), (1, 4), (3, 6)],
        );
        compare::<S, V>(&mut held, [(1, 2), (3, 4), (5, 6)]);
        *run = held;
    }
    for merged_bits in RUN.ilog2() + 1..=keys.len().ilog2() {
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
        for bits in (4..=merged_bits - stages).rev().step_by(3) {
            for block in keys.chunks_exact_mut(1 << bits).take(end.div_ceil(1 << bits)) {
                pass::<S, V, 8, false>(block);
            }
        }
        for run in &mut keys.as_chunks_mut::<RUN>().0[..end.div_ceil(RUN)] {
            pass::<S, V, RUN, false>(run);
        }
    }
}

/// The first stages of merging a block, on `N` keys at a time. `FOLD` starts from two sorted halves,
/// and compares the lower with the upper read backwards.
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

#[cfg(test)]
mod tests {
    use super::super::levels;
    use super::*;
    use crate::random::Stream;

    #[test]
    fn lanes_sort_as_the_standard_library_does() {
        let mut stream = Stream::new(0, 0);
        for level in levels() {
            for rows in (1..70).chain([127, 128, 129, 255, 257, 629, 1025, 2000]) {
                let values =
                    (0..rows).map(|_| [0; LANES].map(|_| stream.below(3 * rows) as f64 - 9.0));
                let (low, high) = ([-9.0; LANES], [3.0 * rows as f64; LANES]);
                let scores = Scores { rows: values.collect(), low, high };
                let mut payloads: Vec<_> = (0..rows).map(|row| [row as u16; LANES]).collect();
                let mut gates = vec![0; rows];
                let keys = Keys { payload_bits: 11, wide: rows % 2 == 0 };
                let touching = sort(level, keys, &scores, &mut payloads, &mut gates);
                for lane in 0..LANES {
                    let score = |row: u16| scores.rows[usize::from(row)][lane];
                    let mut order: Vec<u16> = (0..rows as u16).collect();
                    order.sort_by(|&a, &b| score(a).total_cmp(&score(b)));
                    assert!(
                        payloads.iter().map(|row| row[lane]).eq(order.iter().copied()),
                        "{rows}"
                    );
                    let tied: Vec<bool> =
                        order.windows(2).map(|at| score(at[0]) == score(at[1])).collect();
                    assert!(
                        tied.iter()
                            .zip(&gates)
                            .all(|(&tied, gate)| tied == (gate >> lane & 1 == 0))
                    );
                    assert_eq!(touching[lane] as usize, tied.iter().filter(|&&tied| tied).count());
                }
            }
        }
    }
}
