//! One pass over the rows, on all threads: counts them by bucket, and may keep those it counts.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::grid::{Grid, TOP};
use super::pieces::{Pieces, Records};
use super::shortlist::{BATCH, Cover, Shortlist};
use crate::control::Control;
use crate::error::Result;
use crate::search::rows::{Score, rank};
use crate::search::table::Total;
use crate::search::{Columns, Row};

/// Rows that a thread takes at a time.
const STRETCH: usize = 1 << 15;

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
        let mut spots = [(0, 0, 0); BATCH];
        dispatch!(Level::new(), _simd => {
            for ((spot, &score), &class) in spots.iter_mut().zip(scores).zip(classes) {
                let (bucket, height) = grid.first_place(key(score));
                *spot = (bucket as u32, class, height);
            }
        });
        let listed = Shortlist::of(&spots[..scores.len()], |&(bucket, class, height)| {
            let bytes = &mut miniature[bucket as usize * width..];
            let count = &mut bytes[2 + usize::from(class)];
            *count = count.wrapping_add(1);
            if *count == 0 {
                records.count(bucket as usize, class.into(), 1 << u8::BITS);
            }
            (TOP - height >= bytes[0]) | (height >= bytes[1])
        });
        let mut fetched = 0;
        listed.each(|offset| fetched ^= records.fetch(spots[offset].0 as usize));
        black_box(fetched);
        listed.each(|offset| {
            let ((bucket, _, height), key) = (spots[offset], key(scores[offset]));
            let ends = &mut miniature[bucket as usize * width..][..2];
            (ends[0], ends[1]) = match grid.stands_alone(key) {
                // The rest of the bucket's rows have nothing to add.
                true => (u8::MAX, u8::MAX),
                false => (ends[0].max(TOP - height), ends[1].max(height)),
            };
            records.widen(bucket as usize, key);
        });
    }

    /// Finds all the buckets of a batch before it touches their records.
    #[inline(never)]
    fn sift<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        first: usize,
        listed: Shortlist,
    ) {
        let mut found = Vec::with_capacity(BATCH);
        listed.each(|offset| {
            let row = columns.row(first + offset);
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
    cover: Option<Cover>,
}

impl Scan {
    /// For a pass over this many rows. A thread joins only if its own records would pay.
    pub fn new(pieces: &Pieces, grid: &Grid, rows: u64, keep: bool) -> Self {
        let (kind, buckets) = (&pieces.records, grid.buckets());
        let worthwhile = 1 + rows as usize / (2 * buckets * kind.width()).max(STRETCH);
        let worker = |_| Worker {
            records: kind.blank(buckets),
            miniature: Vec::new(),
            kept: keep.then(Kept::default),
        };
        let workers = (0..worthwhile.min(rayon::current_num_threads())).map(worker).collect();
        Self { workers, buckets, cover: Cover::of(pieces) }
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
        self.workers.par_iter_mut().try_for_each(|worker| {
            loop {
                let start = next.fetch_add(STRETCH, Relaxed);
                if start >= rows {
                    return Ok(());
                }
                for first in (start..rows.min(start + STRETCH)).step_by(BATCH) {
                    let batch = first..rows.min(first + BATCH);
                    let scores = &columns.scores[batch.clone()];
                    let listed = match &self.cover {
                        Some(cover) => cover.shortlist(scores),
                        None if grid.is_divided() => {
                            Shortlist::of(scores, |&s| grid.may_hold(key(s)))
                        }
                        None if !is_plain => Shortlist::of(scores, |_| true),
                        None => {
                            worker.count(grid, scores, &columns.classes[batch]);
                            continue;
                        }
                    };
                    worker.sift(grid, units, columns, first, listed);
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
