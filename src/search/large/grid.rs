//! Sends each score to a bucket, in order, so that buckets hold about equally many rows.
//!
//! Scores are handled as keys: integers in the same order. The range of a pilot sample is divided
//! into equal cells, and each cell into as many buckets as its share of the pilot deserves. Every
//! later pass adds a layer that divides some buckets of the layer before, and drops the others.

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use crate::search::rows::{Score, key, unrank};

/// There are about a thousand cells, or more where that would make one wider than a quarter of
/// the keys between two powers of two.
const CELL_BITS: u32 = 10;
const WIDEST_CELL_BITS: u32 = 50;
const HEIGHT_BITS: u32 = 7;
/// The greatest height of a key in its bucket.
pub const TOP: u8 = (1 << HEIGHT_BITS) - 1;
/// The bits of a height that is fine enough to order nearly all the rows of a bucket.
pub const FINE_BITS: u32 = 21;
/// The shift of a cell that the pilot missed.
const UNDIVIDED: u32 = 63;
const DROPPED: u32 = u32::MAX;

/// The commonest key in part of the pilot. It gets a bucket to itself, which no cut can divide.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Repeated(u64);

impl Repeated {
    fn among(pilot: &[u64]) -> Self {
        let commonest = pilot.chunk_by(|a, b| a == b).max_by_key(|run| run.len());
        Self(commonest.filter(|run| run.len() > 1).map_or(u64::MAX, |run| run[0]))
    }

    #[inline(always)]
    fn buckets_passed(self, key: u64) -> usize {
        usize::from(key >= self.0) + usize::from(key > self.0)
    }
}

/// A range of keys that is divided into buckets of equally many keys.
#[derive(Clone, Serialize, Deserialize)]
struct GridCell {
    low: u64,
    repeated: Repeated,
    first: u32,
    shift: u32,
}

impl GridCell {
    #[inline(always)]
    fn place(&self, key: u64) -> (usize, u8) {
        let fine = (key - self.low) << HEIGHT_BITS >> self.shift;
        let step = (fine >> HEIGHT_BITS) as usize + self.repeated.buckets_passed(key);
        (self.first as usize + step, fine as u8 & TOP)
    }
}

/// A bucket that is divided into narrower ones of equal width in score. Equal numbers of keys would
/// serve badly here, since a narrow range around zero has most of them.
#[derive(Clone, Serialize, Deserialize)]
struct Subdivision {
    half_low: f64,
    scale: f64,
    repeated: Repeated,
    first: u32,
    last_step: u32,
}

impl Subdivision {
    #[inline(always)]
    fn bucket(&self, key: u64) -> usize {
        let step = (((unrank(key) / 2.0 - self.half_low) * self.scale) as u32).min(self.last_step);
        (self.first + step) as usize + self.repeated.buckets_passed(key)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Layer {
    /// For each bucket of the layer before, its place in `splits` or `DROPPED`.
    places: Vec<u32>,
    splits: Vec<Subdivision>,
    buckets: usize,
}

/// A bucket to divide into `steps`, with the lowest and highest keys found in it.
pub struct Parent {
    pub bucket: usize,
    pub low: u64,
    pub high: u64,
    pub steps: u32,
}

/// A rising map from scores to buckets, which each pass refines.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grid {
    /// The sorted keys of the pilot sample. Only `divide` needs them, so they do not travel to
    /// workers.
    #[serde(skip)]
    pilot: Vec<u64>,
    low: u64,
    high: u64,
    cell_bits: u32,
    cells: Vec<GridCell>,
    /// For each bucket of the cells, whether any of it reaches the last layer.
    live: Vec<bool>,
    layers: Vec<Layer>,
}

impl Grid {
    /// Makes about so many buckets. The pilot decides only how even they are, so any keys will do,
    /// or none.
    pub fn new(mut pilot: Vec<u64>, buckets: usize) -> Self {
        pilot.sort_unstable();
        let low = pilot.first().map_or(0, |key| key.saturating_sub(1));
        let high = pilot.last().map_or(0, |key| key.saturating_add(1));
        let range_bits = u64::BITS - (high - low).leading_zeros();
        let cell_bits = range_bits.saturating_sub(CELL_BITS).min(WIDEST_CELL_BITS);
        let mut cells = Vec::new();
        let mut rest = &pilot[..];
        let mut next = 0;
        for start in (0..=(high - low) >> cell_bits).map(|cell| low + (cell << cell_bits)) {
            let end = start.saturating_add((1 << cell_bits) - 1).min(high);
            let inside;
            (inside, rest) = rest.split_at(rest.iter().take_while(|&&key| key <= end).count());
            // A run of cells that the pilot missed shares one bucket.
            let repeated = Repeated::among(inside);
            let mut cell = GridCell { low: start, repeated, first: next as u32, shift: UNDIVIDED };
            if !inside.is_empty() {
                let wanted = (inside.len() * buckets) as f64 / pilot.len() as f64;
                cell.first += 1;
                cell.shift = (((end - start) as f64 / wanted).log2().round() as u32).min(62);
                next = cell.place(end).0 + 1;
            }
            cells.push(cell);
        }
        Self { pilot, low, high, cell_bits, cells, live: vec![true; next + 1], layers: Vec::new() }
    }

    pub fn buckets(&self) -> usize {
        self.layers.last().map_or(self.live.len(), |layer| layer.buckets)
    }

    pub fn is_divided(&self) -> bool {
        !self.layers.is_empty()
    }

    /// The key's bucket before any layer, and its rough height within that bucket.
    #[inline(always)]
    pub fn first_place(&self, key: u64) -> (usize, u8) {
        let key = key.max(self.low).min(self.high);
        self.cells[((key - self.low) >> self.cell_bits) as usize].place(key)
    }

    /// Each score's first bucket, and a fine height that never falls as scores rise within it.
    pub fn fine_places<S: Score>(&self, scores: &[S], places: &mut Vec<(u32, u32)>) {
        places.resize(scores.len(), (0, 0));
        dispatch!(Level::new(), _simd => {
            for (place, &score) in places.iter_mut().zip(scores) {
                let key = key(score).max(self.low).min(self.high);
                let cell = &self.cells[((key - self.low) >> self.cell_bits) as usize];
                let height = (key - cell.low) << 1 << (63 - cell.shift) >> (64 - FINE_BITS);
                // Several undivided cells share a bucket, so their heights cannot be compared.
                let height = if cell.shift == UNDIVIDED { 0 } else { height as u32 };
                *place = (cell.place(key).0 as u32, height);
            }
        });
    }

    /// Whether the key has its first bucket to itself.
    #[inline(always)]
    pub fn stands_alone(&self, key: u64) -> bool {
        let cell = self.cells.get((key.wrapping_sub(self.low) >> self.cell_bits) as usize);
        cell.is_some_and(|cell| cell.repeated.0 == key)
    }

    /// Whether a key might still be in an open bucket. The test has no branch, and most dropped
    /// keys fail it.
    #[inline(always)]
    pub fn may_hold(&self, key: u64) -> bool {
        self.live[self.first_place(key).0]
    }

    /// The key's bucket in the last layer, unless it was dropped on the way.
    #[inline(always)]
    pub fn bucket(&self, key: u64) -> Option<usize> {
        self.layers.iter().try_fold(self.first_place(key).0, |bucket, layer| {
            Some(layer.splits.get(layer.places[bucket] as usize)?.bucket(key))
        })
    }

    /// Adds a layer, and returns where each parent's buckets end. Parents come lowest first.
    pub fn divide(&mut self, parents: impl Iterator<Item = Parent>) -> Vec<usize> {
        let mut layer =
            Layer { places: vec![DROPPED; self.buckets()], splits: Vec::new(), buckets: 0 };
        let mut ends = Vec::new();
        self.live.fill(false);
        for Parent { bucket, low, high, steps } in parents {
            let from = &self.pilot[self.pilot.partition_point(|&key| key < low)..];
            let repeated =
                Repeated::among(&from[..from.iter().take_while(|&&key| key <= high).count()]);
            // Halves cannot overflow when subtracted.
            let half_low = unrank(low) / 2.0;
            let scale = f64::from(steps) / (unrank(high) / 2.0 - half_low);
            let first = layer.buckets as u32;
            layer.places[bucket] = layer.splits.len() as u32;
            layer.splits.push(Subdivision {
                half_low,
                scale,
                repeated,
                first,
                last_step: steps - 1,
            });
            layer.buckets += steps as usize + repeated.buckets_passed(u64::MAX - 1);
            ends.push(layer.buckets);
            let first_bucket = self.first_place(low).0;
            self.live[first_bucket] = true;
        }
        self.layers.push(layer);
        ends
    }
}
