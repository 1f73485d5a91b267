//! One pass over the rows, on all threads: counts them by bucket, and may keep those it counts.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::grid::Grid;
use super::pieces::Records;
use crate::control::Control;
use crate::error::Result;
use crate::search::rows::{Score, rank};
use crate::search::table::Total;
use crate::search::{Columns, Row};

/// Rows that a thread takes at a time, and rows that it sifts at a time.
const STRETCH: usize = 1 << 15;
const BATCH: usize = 1 << 9;

/// Adding zero makes the two zeros one.
#[inline(always)]
pub fn key(score: impl Score) -> u64 {
    rank(score.into() + 0.0)
}

/// Copies of some rows. Weights and counts are empty if the data has none.
#[derive(Default)]
pub struct Kept {
    scores: Vec<f64>,
    classes: Vec<u16>,
    weights: Vec<f64>,
    counts: Vec<u64>,
}

impl Kept {
    #[inline(always)]
    fn push<S>(&mut self, row: &Row, source: &Columns<S>) {
        self.scores.push(row.score);
        self.classes.push(row.class);
        self.weights.extend(source.weights.map(|_| row.weight));
        self.counts.extend(source.counts.map(|_| row.cases));
    }

    pub fn columns(&self) -> Columns<'_> {
        Columns {
            scores: &self.scores,
            classes: &self.classes,
            weights: (!self.weights.is_empty()).then_some(&self.weights),
            counts: (!self.counts.is_empty()).then_some(&self.counts),
            samples: None,
        }
    }
}

/// The rows of a batch that need a closer look, one bit each.
struct Shortlist([u64; BATCH / 64]);

impl Shortlist {
    /// Loops run much faster with no branch, and no store to a place that depends on the test.
    #[inline(always)]
    fn of<T>(batch: &[T], mut is_listed: impl FnMut(&T) -> bool) -> Self {
        let mut words = [0; BATCH / 64];
        for (word, items) in words.iter_mut().zip(batch.chunks(64)) {
            let bits = items.iter().fold(0, |bits, item| 2 * bits + u64::from(is_listed(item)));
            *word = bits.reverse_bits() >> (64 - items.len());
        }
        Self(words)
    }

    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(usize)) {
        for (first, mut bits) in (0..).step_by(64).zip(self.0) {
            while bits != 0 {
                visit(first + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}

/// A row's bucket, where its bytes are in the miniature, and its rough height in the bucket.
#[derive(Clone, Copy, Default)]
struct Spot {
    bucket: u32,
    ends: u32,
    count: u32,
    height: u8,
}

struct Worker {
    records: Records,
    /// The records in miniature, small enough to stay in the cache during a first pass over plain
    /// rows. Each bucket has a byte for either end, roughly, and the last byte of each count.
    miniature: Vec<u8>,
    kept: Option<Kept>,
}

impl Worker {
    /// Touches a record only when a count wraps round, or a key might be at an end.
    #[inline(never)]
    fn count<S: Score>(&mut self, grid: &Grid, scores: &[S], classes: &[u16]) {
        let width = self.records.classes() + 2;
        self.miniature.resize(grid.buckets() * width, 0);
        let (miniature, records) = (&mut self.miniature[..], &mut self.records);
        let mut spots = [Spot::default(); BATCH];
        for ((spot, &score), &class) in spots.iter_mut().zip(scores).zip(classes) {
            let (bucket, height) = grid.first_place(key(score));
            let ends = (bucket * width) as u32;
            *spot =
                Spot { bucket: bucket as u32, ends, count: ends + 2 + u32::from(class), height };
        }
        let spots = &spots[..scores.len()];
        for spot in spots {
            let count = &mut miniature[spot.count as usize];
            *count = count.wrapping_add(1);
            if *count == 0 {
                records.count(spot.bucket as usize, (spot.count - spot.ends - 2) as usize, 256);
            }
        }
        let listed = Shortlist::of(spots, |spot| {
            let ends = &miniature[spot.ends as usize..][..2];
            (!spot.height >= ends[0]) | (spot.height >= ends[1])
        });
        let mut fetched = 0;
        listed.each(|offset| fetched ^= records.fetch(spots[offset].bucket as usize));
        black_box(fetched);
        listed.each(|offset| {
            let Spot { bucket, ends, height, .. } = spots[offset];
            let ends = &mut miniature[ends as usize..][..2];
            (ends[0], ends[1]) = (ends[0].max(!height), ends[1].max(height));
            records.widen(bucket as usize, key(scores[offset]));
        });
    }

    /// Finds all the buckets of a batch before it touches their records.
    #[inline(never)]
    fn sift<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        batch: Range<usize>,
    ) {
        let scores = &columns.scores[batch.clone()];
        let listed = match grid.is_divided() {
            true => Shortlist::of(scores, |&score| grid.may_hold(key(score))),
            false => Shortlist::of(scores, |_| true),
        };
        let mut found = Vec::with_capacity(BATCH);
        listed.each(|offset| {
            let row = columns.row(batch.start + offset);
            if let Some(bucket) = grid.bucket(rank(row.score)) {
                let class = usize::from(row.class);
                let mass = units[class].mass_of(row.weight, row.cases);
                found.push((bucket, rank(row.score), class, row.cases, mass));
                self.kept.iter_mut().for_each(|kept| kept.push(&row, columns));
            }
        });
        black_box(found.iter().fold(0, |fetched, row| fetched ^ self.records.fetch(row.0)));
        for (bucket, key, class, cases, mass) in found {
            self.records.add(bucket, key, class, cases, mass);
        }
    }

    fn finish(mut self) -> (Records, Option<Kept>) {
        for (bucket, bytes) in self.miniature.chunks(self.records.classes() + 2).enumerate() {
            for (class, &rows) in bytes[2..].iter().enumerate().filter(|(_, rows)| **rows > 0) {
                self.records.count(bucket, class, rows.into());
            }
        }
        (self.records, self.kept)
    }
}

pub struct Scan {
    workers: Vec<Worker>,
    buckets: usize,
}

impl Scan {
    /// For a pass over this many rows. A thread joins only if its own records would pay.
    pub fn new(kind: &Records, grid: &Grid, rows: u64, keep: bool) -> Self {
        let buckets = grid.buckets();
        let worthwhile = 1 + rows as usize / (2 * buckets * kind.width()).max(STRETCH);
        let worker = |_| Worker {
            records: kind.blank(buckets),
            miniature: Vec::new(),
            kept: keep.then(Kept::default),
        };
        let workers = (0..worthwhile.min(rayon::current_num_threads())).map(worker).collect();
        Self { workers, buckets }
    }

    pub fn add<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        control: &Control,
    ) -> Result<()> {
        let (next, rows) = (AtomicUsize::new(0), columns.scores.len());
        let is_plain = columns.weights.is_none() && columns.counts.is_none();
        let only_counts = is_plain && !grid.is_divided();
        self.workers.par_iter_mut().try_for_each(|worker| {
            loop {
                let start = next.fetch_add(STRETCH, Relaxed);
                if start >= rows {
                    return Ok(());
                }
                for first in (start..rows.min(start + STRETCH)).step_by(BATCH) {
                    let batch = first..rows.min(first + BATCH);
                    if only_counts {
                        worker.count(grid, &columns.scores[batch.clone()], &columns.classes[batch]);
                    } else {
                        worker.sift(grid, units, columns, batch);
                    }
                }
                control.check()?;
            }
        })
    }

    /// The record of each bucket, and any rows that were kept. Sums are exact in any order.
    pub fn finish(self) -> (Records, Option<Vec<Kept>>) {
        let (records, kept): (Vec<_>, Vec<_>) =
            self.workers.into_par_iter().map(Worker::finish).unzip();
        let total = records.into_iter().reduce(|mut total, more| {
            (0..self.buckets).for_each(|bucket| total.absorb(bucket, more.get(bucket)));
            total
        });
        (total.expect("there is a worker"), kept.into_iter().collect())
    }
}
