//! Seeded streams of random numbers. Each resample has a stream of its own, so no result depends on
//! which thread or worker ran the resample.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

/// Scrambles the bits of `value` with SplitMix64's finaliser. Different inputs give different
/// outputs, and neighbouring inputs give unrelated ones.
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Returns a new seed made from the user's `seed` and the name of a `purpose`, so that folds and
/// permutations made from one user seed are unrelated.
pub fn derive(seed: u64, purpose: &str) -> u64 {
    purpose.bytes().fold(mix(seed), |state, byte| mix(state.wrapping_add(byte.into())))
}

#[derive(Clone)]
pub struct Stream(Xoshiro256PlusPlus);

impl Stream {
    /// Creates the random stream of resample number `index` under this `seed`.
    pub fn new(seed: u64, index: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(mix(mix(seed).wrapping_add(index))))
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Draws an integer uniformly from `0..bound`, without bias (Lemire's method).
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        let bound = bound as u64;
        loop {
            let product = u128::from(self.bits()) * u128::from(bound);
            let low = product as u64;
            if low >= bound || low >= bound.wrapping_neg() % bound {
                return (product >> 64) as usize;
            }
        }
    }

    /// Draws a number uniformly from the open interval between 0 and 1.
    #[inline]
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.shuffle_last(items, items.len());
    }

    /// Shuffles `items` just far enough that the last `count` of them are a random sample of all,
    /// in random order. This is the Fisher-Yates shuffle, stopped early.
    pub fn shuffle_last<T>(&mut self, items: &mut [T], count: usize) {
        let mut left = items.len();
        let end = items.len().saturating_sub(count).max(1);
        while left > end {
            left = match left {
                4..=0x4000 => self.swap_last::<4, T>(&mut items[..left]),
                0x4001..=0x1000_0000 => self.swap_last::<2, T>(&mut items[..left]),
                _ => self.swap_last::<1, T>(&mut items[..left]),
            };
        }
    }

    /// Takes `N` steps of the Fisher-Yates shuffle from a single random word, which fills the last
    /// `N` positions of `items` at random. Returns the number of positions still to be filled.
    #[inline(always)]
    fn swap_last<const N: usize, T>(&mut self, items: &mut [T]) -> usize {
        let left = items.len();
        let product: u64 = (0..N).map(|taken| (left - taken) as u64).product();
        loop {
            let mut rest = self.bits();
            let mut drawn = [0; N];
            for (taken, digit) in drawn.iter_mut().enumerate() {
                let scaled = u128::from(rest) * (left - taken) as u128;
                *digit = (scaled >> 64) as usize;
                rest = scaled as u64;
            }
            if rest >= product || rest >= product.wrapping_neg() % product {
                (0..N).for_each(|taken| items.swap(left - 1 - taken, drawn[taken]));
                return left - N;
            }
        }
    }
}
