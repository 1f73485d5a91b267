//! Sorts the cases of sixteen permutations by score, with one sorting network for all the lanes.
//!
//! A sort key is a rounded score followed by a payload, which is a class label or a row number.
//! Cases whose rounded scores touch (are equal or adjacent) may be in either order, so no cut is
//! allowed between them, and the caller is told how many such pairs there were.

use fearless_simd::{Level, dispatch, mask32x16, prelude::*, u32x16, u64x8};

use super::network::{RUN, network};
use super::{Gate, LANES, Lanes, OPEN, load, store};
use crate::search::table::NOISE;

/// One number for each of sixteen permutations, such as a case's score or a coefficient, aligned so
/// that no vector straddles two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Aligned(pub Lanes<f64>);

/// The score of every case in sixteen permutations, with each permutation's least and greatest
/// score.
#[derive(Default)]
pub struct LaneScores {
    pub rows: Vec<Aligned>,
    pub low: Lanes<f64>,
    pub high: Lanes<f64>,
}

/// The layout of the keys by which cases are sorted: a rounded score in the high bits, and a class
/// label or row number in the low `payload_bits`.
#[derive(Debug, Clone, Copy)]
pub struct Keys {
    pub payload_bits: u32,
    /// Whether a key has 52 bits and not 32, which makes sorting twice as slow.
    pub wide: bool,
}

impl Keys {
    /// Returns the narrowest layout that holds `payloads` different payloads, and under which no
    /// more than the `tolerated` share of permutations have two of so many distinct scores round to
    /// equal or adjacent values.
    pub fn new(payloads: usize, distinct_scores: usize, tolerated: f64) -> Self {
        let payload_bits = payloads.next_power_of_two().ilog2();
        let touching = 4.0 * (distinct_scores as f64).powi(2) / 2f64.powi(32 - payload_bits as i32);
        Self { payload_bits, wide: touching > tolerated || payload_bits > 11 }
    }
}

/// The value that travels with a score through the sort: a class label, or the number of a row.
pub trait Payload: Sized {
    fn widen<S: Simd>(simd: S, lanes: &Lanes<Self>) -> u32x16<S>;
    fn narrow<S: Simd>(simd: S, wide: u32x16<S>) -> Lanes<Self>;
}

impl Payload for u16 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, lanes: &Lanes<Self>) -> u32x16<S> {
        super::widen(simd, lanes)
    }

    #[inline(always)]
    fn narrow<S: Simd>(simd: S, wide: u32x16<S>) -> Lanes<Self> {
        let (first, second) = simd.split_u32x16(wide);
        simd.relaxed_narrow_u32x8(first, second).to_array()
    }
}

impl Payload for u32 {
    #[inline(always)]
    fn widen<S: Simd>(simd: S, lanes: &Lanes<Self>) -> u32x16<S> {
        u32x16::load_array(simd, *lanes)
    }

    #[inline(always)]
    fn narrow<S: Simd>(_: S, wide: u32x16<S>) -> Lanes<Self> {
        wide.to_array()
    }
}

/// Puts each lane of `payloads` in order of its scores, and writes to `gates` a mask for each
/// position of the lanes that may cut after it. Returns, for each lane, the number of neighbouring
/// pairs whose scores are too close to tell apart.
pub fn sort<P: Payload>(
    level: Level,
    keys: Keys,
    scores: &LaneScores,
    payloads: &mut [Lanes<P>],
    gates: &mut [Gate],
) -> Lanes<u32> {
    if keys.wide {
        dispatch!(level, simd => sort_parts::<_, f64, P>(simd, keys, scores, payloads, gates));
    } else {
        dispatch!(level, simd => sort_parts::<_, u32, P>(simd, keys, scores, payloads, gates));
    }
    dispatch!(level, simd => count_closed(simd, gates))
}

/// 2^52. Adding it to a smaller positive double leaves that number, rounded to an integer, in the
/// low bits.
const TWO_TO_52: f64 = (1u64 << 52) as f64;

trait Key: fearless_simd::SimdElement {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    const USABLE_BITS: u32;
    const LAST: Self;
    /// Returns a key for each lane, with the rounded score (the low bits of `rounded`) shifted up
    /// by `shift` bits and the payload below it.
    fn pack<S: Simd>(
        simd: S,
        rounded: [u64x8<S>; 2],
        shift: u32,
        payloads: u32x16<S>,
    ) -> Lanes<Self>;
    fn low_bits<S: Simd>(simd: S, keys: &Lanes<Self>) -> u32x16<S>;
    /// Returns a mask with a bit set for each lane in which `upper` exceeds `lower` by at least
    /// `gap`.
    fn apart<S: Simd>(simd: S, lower: &Lanes<Self>, upper: &Lanes<Self>, gap: u32) -> Gate;

    /// Runs the sorting network, which is thus compiled once for both kinds of payload.
    fn sort<S: Simd>(simd: S, keys: &mut [Self::Vector<S>], rows: usize) {
        super::apart(
            simd,
            #[inline(always)]
            || network(keys, rows),
        );
    }
}

impl Key for u32 {
    type Vector<S: Simd> = S::u32s;
    const USABLE_BITS: u32 = 32;
    const LAST: Self = Self::MAX;

    #[inline(always)]
    fn pack<S: Simd>(
        simd: S,
        rounded: [u64x8<S>; 2],
        shift: u32,
        payloads: u32x16<S>,
    ) -> Lanes<Self> {
        ((simd.narrow_u64x8(rounded[0], rounded[1]) << shift) | payloads).to_array()
    }

    #[inline(always)]
    fn low_bits<S: Simd>(simd: S, keys: &Lanes<Self>) -> u32x16<S> {
        u32x16::load_array(simd, *keys)
    }

    #[inline(always)]
    fn apart<S: Simd>(simd: S, lower: &Lanes<Self>, upper: &Lanes<Self>, gap: u32) -> Gate {
        (Self::low_bits(simd, upper) - Self::low_bits(simd, lower)).simd_ge(gap).to_bitmask()
            as Gate
    }
}

/// Wide keys are whole numbers held in doubles, because not every instruction set has a 64-bit
/// integer minimum.
impl Key for f64 {
    type Vector<S: Simd> = S::f64s;
    const USABLE_BITS: u32 = 52;
    const LAST: Self = Self::MAX;

    #[inline(always)]
    fn pack<S: Simd>(
        simd: S,
        rounded: [u64x8<S>; 2],
        shift: u32,
        payloads: u32x16<S>,
    ) -> Lanes<Self> {
        let (low, high) = simd.widen_u32x16(payloads);
        let exponent = TWO_TO_52.to_bits();
        let mut keys = [0.0; LANES];
        let low = (((rounded[0] ^ exponent) << shift) | low | exponent).bitcast();
        let high = (((rounded[1] ^ exponent) << shift) | high | exponent).bitcast();
        store([low, high], &mut keys);
        keys
    }

    #[inline(always)]
    fn low_bits<S: Simd>(simd: S, keys: &Lanes<Self>) -> u32x16<S> {
        let [low, high] = load(simd, keys);
        simd.narrow_u64x8(low.bitcast(), high.bitcast())
    }

    #[inline(always)]
    fn apart<S: Simd>(simd: S, lower: &Lanes<Self>, upper: &Lanes<Self>, gap: u32) -> Gate {
        let lower = load(simd, lower);
        let upper = load(simd, upper);
        let gap = f64::from(gap);
        let (low, high) = ((upper[0] - lower[0]).simd_ge(gap), (upper[1] - lower[1]).simd_ge(gap));
        (low.to_bitmask() | high.to_bitmask() << 8) as Gate
    }
}

#[inline(always)]
fn sort_parts<S: Simd, K: Key, P: Payload>(
    simd: S,
    Keys { payload_bits, .. }: Keys,
    scores: &LaneScores,
    payloads: &mut [Lanes<P>],
    gates: &mut [Gate],
) {
    let rows = payloads.len();
    let width = K::Vector::<S>::LEN;
    let steps = ((1u64 << (K::USABLE_BITS - payload_bits)) - 2) as f64;
    let scales: Lanes<f64> = std::array::from_fn(|lane| {
        let (low, high) = (scores.low[lane], scores.high[lane]);
        1.0 / ((high - low) / steps).max(2.0 * NOISE * high.max(-low)).max(f64::MIN_POSITIVE)
    });
    let low = load(simd, &scores.low);
    let scales = load(simd, &scales);
    // Each vector's share of the lanes is sorted by itself, and stays in the first cache meanwhile.
    let padded = rows.next_power_of_two().max(RUN);
    let stride = padded + 2;
    let mut keys = vec![K::Vector::<S>::splat(simd, K::LAST); LANES / width * stride];
    for (row, (scores, payloads)) in scores.rows.iter().zip(payloads.iter()).enumerate() {
        let scores = load(simd, &scores.0);
        let rounded = [
            ((scores[0] - low[0]) * scales[0] + TWO_TO_52).bitcast(),
            ((scores[1] - low[1]) * scales[1] + TWO_TO_52).bitcast(),
        ];
        let packed = K::pack(simd, rounded, payload_bits, P::widen(simd, payloads));
        for part in 0..LANES / width {
            keys[part * stride + row] =
                SimdBase::from_slice(simd, &packed[part * width..][..width]);
        }
    }
    for part in keys.chunks_exact_mut(stride) {
        K::sort(simd, &mut part[..padded], rows);
    }
    let mut above = [K::LAST; LANES];
    for (row, (payloads, gate)) in payloads.iter_mut().zip(gates.iter_mut()).enumerate().rev() {
        let mut row_keys = [K::LAST; LANES];
        for part in 0..LANES / width {
            keys[part * stride + row].store_slice(&mut row_keys[part * width..][..width]);
        }
        *payloads = P::narrow(simd, K::low_bits(simd, &row_keys) & ((1 << payload_bits) - 1));
        *gate = K::apart(simd, &row_keys, &above, 2 << payload_bits);
        above = row_keys;
    }
    gates[rows - 1] = OPEN;
}

#[inline(always)]
fn count_closed<S: Simd>(simd: S, gates: &[Gate]) -> Lanes<u32> {
    let mut counts = u32x16::splat(simd, 0);
    for &gate in gates.iter().filter(|&&gate| gate != OPEN) {
        counts = mask32x16::from_bitmask(simd, gate.into()).select(counts, counts + 1);
    }
    counts.to_array()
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
            for rows in (1..70).chain([127, 128, 129, 255, 257, 512, 629, 1025, 2000, 9001, 16384])
            {
                let values =
                    (0..rows).map(|_| [0; LANES].map(|_| stream.below(3 * rows) as f64 - 9.0));
                let (low, high) = ([-9.0; LANES], [3.0 * rows as f64; LANES]);
                let scores = LaneScores { rows: values.map(Aligned).collect(), low, high };
                let mut payloads: Vec<_> = (0..rows).map(|row| [row as u16; LANES]).collect();
                let mut gates = vec![0; rows];
                let keys = Keys { payload_bits: 14, wide: rows % 2 == 0 };
                let touching = sort(level, keys, &scores, &mut payloads, &mut gates);
                for lane in 0..LANES {
                    let score = |row: u16| scores.rows[usize::from(row)].0[lane];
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
