//! Sends each score to a bucket, in order, so that buckets hold about equally many rows.
//!
//! Scores are handled as keys: integers in the same order. The range of a pilot sample is divided
//! into equal cells, and each cell into as many buckets as its share of the pilot deserves. Every
//! later pass adds a layer that divides some buckets of the layer before, and drops the others.

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use crate::search::rows::{Score, key, unrank};

/// The range of the pilot's keys is divided into up to `2^CELL_BITS` cells, about a thousand. There
/// are more where that would make one wider than a quarter of the keys between two powers of two.
const CELL_BITS: u32 = 10;
const WIDEST_CELL_BITS: u32 = 50;
const HEIGHT_BITS: u32 = 7;
/// The greatest height of a key, which is its rough position within its bucket, counted from 0.
pub const TOP: u8 = (1 << HEIGHT_BITS) - 1;
/// The number of bits in a fine height: a key's position within its bucket, precise enough to order
/// nearly all the bucket's rows.
pub const FINE_BITS: u32 = 21;
/// The `GridCell::shift` of a cell in which the pilot sample had no key. It leaves the cell as one
/// bucket.
const UNDIVIDED: u32 = 63;
const DROPPED: u32 = u32::MAX;

/// The commonest key (a score as an integer) in one range of the pilot sample, or `u64::MAX` if
/// none repeats. It gets a bucket to itself, which no cut can divide.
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

/// A range of keys (scores as integers) from `low` on, divided into buckets that are each `2^shift`
/// keys wide and are numbered from `first`.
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
    /// For each bucket of the layer before, the position in `splits` of its subdivision, or
    /// `DROPPED` if its rows are no longer counted.
    places: Vec<u32>,
    splits: Vec<Subdivision>,
    buckets: usize,
}

/// A bucket that `Grid::divide` is to split into `steps` narrower ones, with the lowest and highest
/// keys (scores as integers) found in it.
pub struct Parent {
    pub bucket: usize,
    pub low: u64,
    pub high: u64,
    pub steps: u32,
}

/// A map from scores to bucket numbers that never falls as scores rise. Each pass over the rows
/// adds a layer, which divides some buckets more finely and drops the others.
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
    /// For each bucket of the first pass, whether any part of it is still a bucket of the last
    /// layer.
    live: Vec<bool>,
    layers: Vec<Layer>,
}

impl Grid {
    /// Returns a grid of about so many buckets. `pilot` is a sample of the scores as keys (see
    /// `rows::key`). It decides only how evenly the buckets fill, so any keys will do, or none.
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

    /// Returns the key's bucket in the first pass, and its rough position within that bucket, from
    /// 0 to `TOP`.
    #[inline(always)]
    pub fn first_place(&self, key: u64) -> (usize, u8) {
        let key = key.max(self.low).min(self.high);
        self.cells[((key - self.low) >> self.cell_bits) as usize].place(key)
    }

    /// Writes to `places` each score's bucket in the first pass, with a position within that bucket
    /// that has `FINE_BITS` bits and never falls as scores rise.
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

    /// Returns whether this key is a repeated one that has a bucket of the first pass to itself.
    #[inline(always)]
    pub fn stands_alone(&self, key: u64) -> bool {
        let cell = self.cells.get((key.wrapping_sub(self.low) >> self.cell_bits) as usize);
        cell.is_some_and(|cell| cell.repeated.0 == key)
    }

    /// Returns false if the key is sure to be in no bucket of the last layer. The test has no
    /// branch, and most keys of dropped buckets fail it.
    #[inline(always)]
    pub fn may_hold(&self, key: u64) -> bool {
        self.live[self.first_place(key).0]
    }

    /// Returns the key's bucket in the last layer, or `None` if an earlier bucket of it was
    /// dropped.
    #[inline(always)]
    pub fn bucket(&self, key: u64) -> Option<usize> {
        self.layers.iter().try_fold(self.first_place(key).0, |bucket, layer| {
            Some(layer.splits.get(layer.places[bucket] as usize)?.bucket(key))
        })
    }

    /// Adds a layer that splits the buckets in `parents`, which come lowest first, and drops all
    /// others. Returns, for each parent, the number after that of its last new bucket.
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
