//! Permutations that attributes with different missing rows can share.
//!
//! A permutation gives every case a random key. An attribute deals its own outcomes, lowest first, to
//! its own complete cases in order of key. That is a uniform permutation for each attribute alone,
//! and attributes that share most of their rows get much the same labels, as they do in the data.

use std::sync::OnceLock;

use fearless_simd::{Level, dispatch, i32x16, prelude::*, u8x16};

use crate::control::Control;
use crate::error::Result;
use crate::random::Stream;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::permute::deck::{Deck, Hands};

/// Sixteen permutations.
pub struct Keys {
    /// In each lane, the numbers below the count of cases, in a random order.
    keys: Vec<Lanes<i32>>,
    /// The labels that every attribute without gaps has in common, as bytes to keep them in cache.
    labels: OnceLock<Vec<Lanes<u8>>>,
}

/// The cases among which some outcomes move.
pub struct Members {
    /// In order of score.
    pub cases: Vec<u32>,
    /// All the other cases, if they are fewer.
    others: Option<Vec<u32>>,
    pub deck: Deck,
}

impl Members {
    pub fn new(cases: Vec<u32>, all: usize, deck: Deck) -> Self {
        let others = (2 * cases.len() > all).then(|| {
            let mut is_other = vec![true; all];
            cases.iter().for_each(|&case| is_other[case as usize] = false);
            (0..all as u32).filter(|&case| is_other[case as usize]).collect()
        });
        Self { cases, others, deck }
    }
}

impl Keys {
    /// Permutations `first..first + 16`.
    pub fn new(cases: usize, seed: u64, first: u64, control: &Control) -> Result<Self> {
        let shuffled = |number: u64| {
            let mut own: Vec<i32> = (0..cases as i32).collect();
            Stream::new(seed, number).shuffle(&mut own);
            control.check().map(|()| own)
        };
        let lanes: Vec<_> = (first..).take(LANES).map(shuffled).collect::<Result<_>>()?;
        let keys = (0..cases).map(|case| std::array::from_fn(|lane| lanes[lane][case])).collect();
        Ok(Self { keys, labels: OnceLock::new() })
    }

    pub fn deal(&self, level: Level, members: &Members, hands: &mut Hands) {
        let Members { cases, deck, .. } = members;
        hands.weights.clear();
        hands.labels.resize(cases.len(), [0; LANES]);
        if deck.weights_travel {
            let bounds = self.bounds(level, members);
            for (labels, &case) in hands.labels.iter_mut().zip(cases) {
                let kinds: Lanes<_> = std::array::from_fn(|lane| {
                    let key = self.keys[case as usize][lane];
                    deck.kinds[bounds.partition_point(|bound| bound[lane] <= key)]
                });
                *labels = kinds.map(|kind| kind.class);
                hands.weights.push(kinds.map(|kind| kind.weight));
            }
        } else if cases.len() == self.keys.len() && deck.kinds.len() <= 256 {
            let shared = self.labels.get_or_init(|| {
                let all: Vec<u32> = (0..cases.len() as u32).collect();
                self.label(level, &self.bounds(level, members), &all, &mut hands.labels);
                hands.labels.iter().map(|labels| labels.map(|label| label as u8)).collect()
            });
            dispatch!(level, simd => {
                for (labels, &case) in hands.labels.iter_mut().zip(cases) {
                    let (low, high) = simd.widen_u8x16(u8x16::load_array(simd, shared[case as usize]));
                    *labels = simd.combine_u16x8(low, high).to_array();
                }
            });
        } else {
            self.label(level, &self.bounds(level, members), cases, &mut hands.labels);
        }
    }

    /// A case's class is the number of bounds that its key reaches.
    fn label(&self, level: Level, bounds: &[Lanes<i32>], cases: &[u32], labels: &mut [Lanes<u16>]) {
        dispatch!(level, simd => {
            for (labels, &case) in labels.iter_mut().zip(cases) {
                let key = i32x16::load_array(simd, self.keys[case as usize]);
                let mut class = i32x16::splat(simd, bounds.len() as i32);
                for &bound in bounds {
                    class += key.simd_lt(i32x16::load_array(simd, bound)).to_vector();
                }
                let (low, high) = simd.split_i32x16(class);
                *labels = simd.relaxed_narrow_i32x8(low, high).cast_unsigned().to_array();
            }
        });
    }

    /// The lowest key that gets each kind of outcome after the first.
    fn bounds(&self, level: Level, members: &Members) -> Vec<Lanes<i32>> {
        let kinds = &members.deck.kinds;
        let mut bounds = vec![[0; LANES]; kinds.len() - 1];
        // The bit counts compile to single instructions only under dispatch.
        dispatch!(level, _ => {
            // One bit for each key that a member holds. Those past the last key are never reached.
            let start = if members.others.is_some() { u64::MAX } else { 0 };
            let mut held = vec![[start; LANES]; self.keys.len().div_ceil(64)];
            for &case in members.others.as_ref().unwrap_or(&members.cases) {
                for (lane, &key) in self.keys[case as usize].iter().enumerate() {
                    held[key as usize / 64][lane] ^= 1 << (key as usize % 64);
                }
            }
            for lane in 0..LANES {
                let (mut word, mut to_pass) = (0, 0);
                for (bound, kind) in bounds.iter_mut().zip(kinds) {
                    to_pass += kind.cases as u32;
                    while held[word][lane].count_ones() <= to_pass {
                        to_pass -= held[word][lane].count_ones();
                        word += 1;
                    }
                    bound[lane] = (64 * word as u32 + nth_one(held[word][lane], to_pass)) as i32;
                }
            }
        });
        bounds
    }
}

/// The place of the set bit that has `lower` set bits below it.
#[inline(always)]
fn nth_one(bits: u64, lower: u32) -> u32 {
    let mut place = 0;
    for width in [32, 16, 8, 4, 2, 1] {
        let below = bits & ((1 << (place + width)) - 1);
        place += width * u32::from(below.count_ones() <= lower);
    }
    place
}
