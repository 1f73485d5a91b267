//! Random arrangements of class labels, drawn case by case from the counts that remain.
//!
//! In one lane: draw `u` below the number of cases left. The label is the first class whose running
//! total exceeds `u`, and that total and all later ones fall by one.

use fearless_simd::{Level, dispatch, i16x16, i32x16, prelude::*, u32x16, u64x8};

use super::{Lanes, with_state};
use crate::random::{Stream, mix};

/// Fills `labels` with permutations `first..first + 16`. `counts` add up to its length.
pub fn draw(level: Level, counts: &[u64], seed: u64, first: u64, labels: &mut [Lanes<u16>]) {
    dispatch!(level, simd => {
        let source = Source::new(simd, seed, first);
        if labels.len() <= i16::MAX as usize {
            with_state!(
                simd,
                totals = [i16x16::splat(simd, 0); counts.len() - 1],
                fill(simd, source, counts, totals, labels)
            );
        } else {
            let totals = &mut vec![i32x16::splat(simd, 0); counts.len() - 1];
            fill(simd, source, counts, totals, labels);
        }
    });
}

/// Sixteen counters. The narrow kind fits one register, and serves most samples.
trait Counters<S: Simd>: SimdInt<S> {
    fn from_wide(simd: S, wide: i32x16<S>) -> Self;
    fn labels(self, simd: S) -> Lanes<u16>;
    /// Minus one in the lanes where this is the smaller.
    fn less(self, other: Self) -> Self;
}

impl<S: Simd> Counters<S> for i16x16<S> {
    #[inline(always)]
    fn from_wide(simd: S, wide: i32x16<S>) -> Self {
        let (low, high) = simd.split_i32x16(wide);
        simd.relaxed_narrow_i32x8(low, high)
    }

    #[inline(always)]
    fn labels(self, _: S) -> Lanes<u16> {
        self.cast_unsigned().to_array()
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self {
        self.simd_lt(other).to_vector()
    }
}

impl<S: Simd> Counters<S> for i32x16<S> {
    #[inline(always)]
    fn from_wide(_: S, wide: Self) -> Self {
        wide
    }

    #[inline(always)]
    fn labels(self, simd: S) -> Lanes<u16> {
        i16x16::from_wide(simd, self).labels(simd)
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
    let mut running = 0;
    for (class, total) in totals.iter_mut().enumerate() {
        running += counts[class] as i32;
        *total = V::from_wide(simd, i32x16::splat(simd, running));
    }
    let last_class = V::from_wide(simd, i32x16::splat(simd, totals.len() as i32));
    let mut left = labels.len() as u32;
    for labels in labels {
        let drawn = V::from_wide(simd, source.below(simd, left).cast_signed());
        let mut label = last_class;
        for total in totals.iter_mut() {
            let fall = drawn.less(*total);
            *total += fall;
            label += fall;
        }
        *labels = label.labels(simd);
        left -= 1;
    }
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

    /// The high half of `bits * bound`, redrawn where the low half would bias it (Lemire's method).
    #[inline(always)]
    fn below(&mut self, simd: S, bound: u32) -> u32x16<S> {
        let [a, b, c, d] = self.state;
        let (bits, c, d) = (a + d, c ^ a, d ^ b);
        self.state = [a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)];
        let pairs: u64x8<S> = bits.bitcast();
        let factor = u64x8::splat(simd, bound.into());
        let (even, odd) = ((pairs & 0xffff_ffff) * factor, (pairs >> 32) * factor);
        let drawn: u32x16<S> = ((even >> 32) | (odd & 0xffff_ffff_0000_0000)).bitcast();
        let low = bits * bound;
        if low.simd_lt(bound).any_true() {
            let redrawn = redraw(drawn.to_array(), low.to_array(), bound, self.seed, self.first);
            return u32x16::load_array(simd, redrawn);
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
fn redraw(drawn: Lanes<u32>, low: Lanes<u32>, bound: u32, seed: u64, first: u64) -> Lanes<u32> {
    std::array::from_fn(|lane| match low[lane] < bound.wrapping_neg() % bound {
        true => {
            Stream::new(seed ^ mix(bound.into()), first + lane as u64).below(bound as usize) as u32
        }
        false => drawn[lane],
    })
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::Xoshiro128Plus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::super::{LANES, levels};
    use super::*;

    fn plain_draw(counts: &[u64], seed: u64, permutation: u64) -> Vec<u16> {
        let bytes = start(seed, permutation).map(u32::to_le_bytes).concat();
        let mut generator = Xoshiro128Plus::from_seed(bytes.try_into().unwrap());
        let (mut counts, cases) = (counts.to_vec(), counts.iter().sum::<u64>());
        let next = |left: u64| {
            let product = u64::from(generator.next_u32()) * left;
            let mut drawn = product >> 32;
            if product % (1 << 32) < (1 << 32) % left {
                drawn = Stream::new(seed ^ mix(left), permutation).below(left as usize) as u64;
            }
            let mut class = 0;
            while drawn >= counts[class] {
                (drawn, class) = (drawn - counts[class], class + 1);
            }
            counts[class] -= 1;
            class as u16
        };
        (1..=cases).rev().map(next).collect()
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
