//! Random arrangements of class labels, drawn case by case from the counts that remain.
//!
//! In one lane: draw `u` below the number of cases left. The label is the first class whose running
//! total exceeds `u`, and that total and all later ones fall by one.

use fearless_simd::{Level, dispatch, i16x16, i16x32, i32x16, prelude::*, u32x16, u64x8};

use super::{LANES, Lanes, with_state};
use crate::random::{Stream, mix};

/// With no more cases left than this, one random word serves two of them and is seldom redrawn.
const PAIRED: usize = 2048;

/// Fills `labels` with permutations `first..first + 16`. `counts` add up to its length.
pub fn draw(level: Level, counts: &[u64], seed: u64, first: u64, labels: &mut [Lanes<u16>]) {
    dispatch!(level, simd => {
        let source = Source::new(simd, seed, first);
        if labels.len() <= i16::MAX as usize {
            with_state!(
                simd,
                totals = [i16x32::splat(simd, 0); counts.len() / 2],
                fill(simd, source, counts, totals, labels)
            );
        } else {
            let totals = &mut vec![i32x16::splat(simd, 0); counts.len() - 1];
            fill(simd, source, counts, totals, labels);
        }
    });
}

/// Sixteen counters for each of `CLASSES` classes. The narrow kind serves most samples.
trait Counters<S: Simd>: SimdInt<S> {
    const CLASSES: usize;
    /// Classes past the end of `totals` get zero, which never falls.
    fn from_totals(simd: S, totals: &[i32]) -> Self;
    /// The same numbers for each class.
    fn from_drawn(simd: S, drawn: i32x16<S>) -> Self;
    fn sum_over_classes(self, simd: S) -> i16x16<S>;
    /// Minus one in the lanes where this is the smaller.
    fn less(self, other: Self) -> Self;
}

impl<S: Simd> Counters<S> for i16x32<S> {
    const CLASSES: usize = 2;

    #[inline(always)]
    fn from_totals(simd: S, totals: &[i32]) -> Self {
        let [low, high] = [0, 1].map(|class| *totals.get(class).unwrap_or(&0) as i16);
        simd.combine_i16x16(i16x16::splat(simd, low), i16x16::splat(simd, high))
    }

    #[inline(always)]
    fn from_drawn(simd: S, drawn: i32x16<S>) -> Self {
        simd.relaxed_narrow_i32x16(drawn, drawn)
    }

    #[inline(always)]
    fn sum_over_classes(self, simd: S) -> i16x16<S> {
        let (low, high) = simd.split_i16x32(self);
        low + high
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self {
        // AVX-512 compares into a mask register, and the way back from there is slow.
        if S::i16s::LEN == Self::LEN {
            (self - other) >> 15
        } else {
            self.simd_lt(other).to_vector()
        }
    }
}

impl<S: Simd> Counters<S> for i32x16<S> {
    const CLASSES: usize = 1;

    #[inline(always)]
    fn from_totals(simd: S, totals: &[i32]) -> Self {
        Self::splat(simd, totals[0])
    }

    #[inline(always)]
    fn from_drawn(_: S, drawn: Self) -> Self {
        drawn
    }

    #[inline(always)]
    fn sum_over_classes(self, simd: S) -> i16x16<S> {
        let (low, high) = simd.split_i32x16(self);
        simd.relaxed_narrow_i32x8(low, high)
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self {
        self.simd_lt(other).to_vector()
    }
}

#[inline(always)]
fn fill<S: Simd, V: Counters<S>>(
    simd: S,
    mut source: Source<S>,
    counts: &[u64],
    totals: &mut [V],
    labels: &mut [Lanes<u16>],
) {
    let last_class = counts.len() - 1;
    let mut running: Vec<i32> = counts[..last_class].iter().map(|&count| count as i32).collect();
    (1..last_class).for_each(|class| running[class] += running[class - 1]);
    for (at, total) in totals.iter_mut().enumerate() {
        *total = V::from_totals(simd, &running[at * V::CLASSES..]);
    }
    let last_class = i16x16::splat(simd, last_class as i16);
    let mut left = labels.len() as u32;
    let (singles, pairs) = labels.split_at_mut(labels.len() - labels.len().min(PAIRED) / 2 * 2);
    for labels in singles {
        let [drawn] = source.below(simd, left);
        *labels = take(simd, totals, drawn, last_class);
        left -= 1;
    }
    for labels in pairs.as_chunks_mut().0 {
        let [first, second] = source.below(simd, left);
        *labels = [take(simd, totals, first, last_class), take(simd, totals, second, last_class)];
        left -= 2;
    }
}

/// Takes case number `drawn` out of those that remain, and returns its class.
#[inline(always)]
fn take<S: Simd, V: Counters<S>>(
    simd: S,
    totals: &mut [V],
    drawn: u32x16<S>,
    last_class: i16x16<S>,
) -> Lanes<u16> {
    let (drawn, mut falls) = (V::from_drawn(simd, drawn.cast_signed()), V::from_totals(simd, &[0]));
    for total in totals {
        let fall = drawn.less(*total);
        *total += fall;
        falls += fall;
    }
    (last_class + falls.sum_over_classes(simd)).cast_unsigned().to_array()
}

/// A xoshiro128+ generator in each lane, seeded by the lane's permutation number.
#[derive(Clone, Copy)]
struct Source<S: Simd> {
    state: [u32x16<S>; 4],
    seed: u64,
    first: u64,
}

impl<S: Simd> Source<S> {
    #[inline(always)]
    fn new(simd: S, seed: u64, first: u64) -> Self {
        let lanes: Lanes<[u32; 4]> = std::array::from_fn(|lane| start(seed, first + lane as u64));
        let word = |word: usize| lanes.map(|state| state[word]);
        let state = [
            u32x16::load_array(simd, word(0)),
            u32x16::load_array(simd, word(1)),
            u32x16::load_array(simd, word(2)),
            u32x16::load_array(simd, word(3)),
        ];
        Self { state, seed, first }
    }

    /// Numbers below `left`, `left - 1` and so on: the digits of one number below their product.
    /// That is the high half of `bits * product`, redrawn where the low half would bias it (Lemire).
    #[inline(always)]
    fn below<const N: usize>(&mut self, simd: S, left: u32) -> [u32x16<S>; N] {
        let [a, b, c, d] = self.state;
        let (bits, c, d) = (a + d, c ^ a, d ^ b);
        self.state = [a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)];
        let mut even: u64x8<S> = bits.bitcast();
        let (mut odd, mut drawn, mut product) = (even >> 32, [bits; N], 1);
        for (taken, drawn) in (0..).zip(&mut drawn) {
            let factor = u64x8::splat(simd, (left - taken).into());
            (even, odd) = ((even & 0xffff_ffff) * factor, (odd & 0xffff_ffff) * factor);
            *drawn = ((even >> 32) | (odd & 0xffff_ffff_0000_0000)).bitcast();
            product *= left - taken;
        }
        if (bits * product).simd_lt(product).any_true() {
            let redrawn = redraw::<N>(bits.to_array(), left, self.seed, self.first);
            for (drawn, redrawn) in drawn.iter_mut().zip(redrawn) {
                *drawn = u32x16::load_array(simd, redrawn);
            }
        }
        drawn
    }
}

fn start(seed: u64, permutation: u64) -> [u32; 4] {
    let low = mix(mix(seed) ^ mix(permutation.wrapping_add(1)));
    let high = mix(!low);
    [low as u32, (low >> 32) as u32, high as u32, (high >> 32) as u32]
}

/// Takes its numbers from elsewhere, so that one lane's bad luck does not move the others.
#[cold]
fn redraw<const N: usize>(bits: Lanes<u32>, left: u32, seed: u64, first: u64) -> [Lanes<u32>; N] {
    let bounds: [u64; N] = std::array::from_fn(|taken| u64::from(left) - taken as u64);
    let (product, mut digits) = (bounds.iter().product::<u64>(), [[0; LANES]; N]);
    for (lane, number) in (first..).take(LANES).enumerate() {
        let scaled = u64::from(bits[lane]) * product;
        let mut drawn = match scaled % (1 << 32) < (1 << 32) % product {
            true => Stream::new(seed ^ mix(left.into()), number).below(product as usize) as u64,
            false => scaled >> 32,
        };
        for (digit, bound) in digits.iter_mut().zip(bounds).rev() {
            (digit[lane], drawn) = ((drawn % bound) as u32, drawn / bound);
        }
    }
    digits
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::Xoshiro128Plus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::super::levels;
    use super::*;

    fn plain_draw(counts: &[u64], seed: u64, permutation: u64) -> Vec<u16> {
        let bytes = start(seed, permutation).map(u32::to_le_bytes).concat();
        let mut generator = Xoshiro128Plus::from_seed(bytes.try_into().unwrap());
        let (mut counts, cases) = (counts.to_vec(), counts.iter().sum::<u64>());
        let mut labels = Vec::new();
        while let left @ 1.. = cases - labels.len() as u64 {
            let paired = left <= PAIRED as u64 && left % 2 == 0;
            let bound = if paired { left * (left - 1) } else { left };
            let product = u64::from(generator.next_u32()) * bound;
            let mut drawn = product >> 32;
            if product % (1 << 32) < (1 << 32) % bound {
                drawn = Stream::new(seed ^ mix(left), permutation).below(bound as usize) as u64;
            }
            let places =
                if paired { vec![drawn / (left - 1), drawn % (left - 1)] } else { vec![drawn] };
            for mut place in places {
                let mut class = 0;
                while place >= counts[class] {
                    (place, class) = (place - counts[class], class + 1);
                }
                counts[class] -= 1;
                labels.push(class as u16);
            }
        }
        labels
    }

    #[test]
    fn every_instruction_set_draws_what_the_plain_twin_draws() {
        let shapes =
            [vec![3, 1], vec![12, 0, 20, 444], vec![7; 15], vec![32_000, 767], vec![60_000; 3]];
        for level in levels() {
            for counts in &shapes {
                let cases: u64 = counts.iter().sum();
                let mut labels = vec![[0; LANES]; cases as usize];
                draw(level, counts, cases, 21, &mut labels);
                for lane in 0..LANES {
                    let own: Vec<u16> = labels.iter().map(|labels| labels[lane]).collect();
                    assert!(
                        own == plain_draw(counts, cases, 21 + lane as u64),
                        "{level:?} {counts:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn every_arrangement_is_equally_likely() {
        let mut seen = std::collections::HashMap::new();
        let mut labels = [[0; LANES]; 5];
        for first in (0..60_000).step_by(LANES) {
            draw(Level::new(), &[2, 1, 2], 0, first, &mut labels);
            (0..LANES).for_each(|lane| *seen.entry(labels.map(|row| row[lane])).or_insert(0) += 1);
        }
        assert_eq!(seen.len(), 30);
        assert!(seen.values().all(|times| (1820..2180).contains(times)), "{seen:?}");
    }
}
