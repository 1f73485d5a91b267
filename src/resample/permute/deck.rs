//! The outcomes of a sample, and how permutation number `n` deals them to its cases.

use fearless_simd::Level;

use crate::random::Stream;
use crate::resample::lanes::{LANES, Lanes, draw::draw};
use crate::search::Row;

/// Past this many classes a plain shuffle is faster than drawing in lanes.
const DRAWN_CLASSES: usize = 40;

/// Identical outcomes. The weight is 1 unless it travels with the class.
#[derive(Debug, Clone, Copy)]
pub struct Kind {
    pub class: u16,
    pub weight: f64,
    pub cases: u64,
}

#[derive(Debug, Clone)]
pub struct Deck {
    pub kinds: Vec<Kind>,
    pub cases: u64,
    pub weights_travel: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Dealing {
    Random {
        seed: u64,
    },
    /// Each arrangement once. Number `n` deals the one of rank `n * stride % total / skipped`, so that
    /// the early numbers are spread over all of them and several decks can share the ranks.
    Every {
        total: u64,
        stride: u64,
        skipped: u64,
    },
}

/// What sixteen permutations dealt to each case.
pub struct Hands {
    pub labels: Vec<Lanes<u16>>,
    /// Empty unless weights travel.
    pub weights: Vec<Lanes<f64>>,
}

impl Deck {
    pub fn new(rows: impl Iterator<Item = Row>, classes: usize, weights_travel: bool) -> Self {
        let mut kinds: Vec<Kind> = Vec::new();
        if weights_travel {
            kinds.extend(rows.map(|Row { class, weight, cases, .. }| Kind {
                class,
                weight,
                cases,
            }));
            kinds.sort_unstable_by_key(|kind| (kind.class, kind.weight.to_bits()));
            kinds.dedup_by(|later, kind| {
                let same = (later.class, later.weight) == (kind.class, kind.weight);
                kind.cases += u64::from(same) * later.cases;
                same
            });
        } else {
            kinds.extend((0..classes as u16).map(|class| Kind { class, weight: 1.0, cases: 0 }));
            rows.for_each(|row| kinds[usize::from(row.class)].cases += row.cases);
        }
        Self { cases: kinds.iter().map(|kind| kind.cases).sum(), kinds, weights_travel }
    }

    pub fn counts(&self) -> Vec<u64> {
        self.kinds.iter().map(|kind| kind.cases).collect()
    }

    /// The number of distinct arrangements, if it fits.
    pub fn arrangements(&self) -> Option<u64> {
        let mut counts = self.counts();
        counts.sort_unstable();
        let (mut placed, mut ways) = (counts.pop()?, 1u64);
        for within in counts.into_iter().flat_map(|count| 1..=count) {
            placed += 1;
            ways = ways.checked_mul(placed)? / within;
        }
        Some(ways)
    }

    /// Rough nanoseconds for one permutation.
    pub fn cost(&self) -> f64 {
        self.cases as f64
            * if self.is_drawn() { 0.25 + 0.04 * self.kinds.len() as f64 } else { 4.0 }
    }

    fn is_drawn(&self) -> bool {
        !self.weights_travel && self.kinds.len() <= DRAWN_CLASSES
    }

    pub fn hands(&self) -> Hands {
        let cases = self.cases as usize;
        let weights = vec![[0.0; LANES]; if self.weights_travel { cases } else { 0 }];
        Hands { labels: vec![[0; LANES]; cases], weights }
    }

    pub fn deal(&self, level: Level, dealing: Dealing, first: u64, hands: &mut Hands) {
        if let (Dealing::Random { seed }, true) = (dealing, self.is_drawn()) {
            return draw(level, &self.counts(), seed, first, &mut hands.labels);
        }
        for (lane, number) in (first..).take(LANES).enumerate() {
            let order = match dealing {
                Dealing::Random { seed } => self.shuffled(Stream::new(seed, number)),
                Dealing::Every { total, stride, skipped } => {
                    self.ranked(number * stride % total / skipped)
                }
            };
            for (labels, &kind) in hands.labels.iter_mut().zip(&order) {
                labels[lane] = self.kinds[kind as usize].class;
            }
            for (weights, &kind) in hands.weights.iter_mut().zip(&order) {
                weights[lane] = self.kinds[kind as usize].weight;
            }
        }
    }

    fn shuffled(&self, mut stream: Stream) -> Vec<u32> {
        let mut order = Vec::with_capacity(self.cases as usize);
        for (number, kind) in (0..).zip(&self.kinds) {
            order.extend(std::iter::repeat_n(number, kind.cases as usize));
        }
        stream.shuffle(&mut order);
        order
    }

    /// The arrangement with this lexicographic rank, modulo their number.
    fn ranked(&self, rank: u64) -> Vec<u32> {
        let mut ways = self.arrangements().expect("only a small deck is enumerated");
        let (mut rank, mut counts) = (rank % ways, self.counts());
        let next = |left: u64| {
            let mut kind = 0;
            while rank >= ways * counts[kind] / left {
                rank -= ways * counts[kind] / left;
                kind += 1;
            }
            ways = ways * counts[kind] / left;
            counts[kind] -= 1;
            kind as u32
        };
        (1..=self.cases).rev().map(next).collect()
    }
}

impl Hands {
    /// The case at `position`, with the outcome that it has in one lane.
    #[inline]
    pub fn row(&self, own: Row, position: usize, lane: usize) -> Row {
        let weight = self.weights.get(position).map_or(own.weight, |weights| weights[lane]);
        Row { class: self.labels[position][lane], weight, cases: 1, ..own }
    }
}
