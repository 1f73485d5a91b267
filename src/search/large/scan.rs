//! One pass over the rows, on all threads: counts them by bucket, and may keep those it counts.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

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
#[derive(Default, Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
struct Worker {
    records: Records,
    /// The records in miniature, small enough to stay in the cache during the first pass.
    /// Each bucket has a byte for either end, roughly, and the last byte of each count.
    miniature: Vec<u8>,
    /// Beside it, for each bucket and class: given counts, the cases beyond one for each row, and
    /// given weights, the mass.
    surplus: Vec<u64>,
    masses: Vec<u64>,
    kept: Option<Kept>,
}

impl Worker {
    /// Touches a record only when a count wraps round, or a key might be at an end.
    #[inline(never)]
    fn count<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        batch: Range<usize>,
    ) {
        let (scores, classes) = (&columns.scores[batch.clone()], &columns.classes[batch.clone()]);
        let width = self.records.classes() + 2;
        self.miniature.resize(grid.buckets() * width, 0);
        let (miniature, records) = (&mut self.miniature[..], &mut self.records);
        let (mut buckets, mut heights) = ([0u32; BATCH], [0u8; BATCH]);
        dispatch!(Level::new(), _simd => {
            for ((bucket, height), &score) in buckets.iter_mut().zip(&mut heights).zip(scores) {
                let place = grid.first_place(key(score));
                (*bucket, *height) = (place.0 as u32, place.1);
            }
        });
        let listed = Shortlist::of(classes.len().min(BATCH), |offset| {
            let (bucket, class, height) = (buckets[offset], classes[offset], heights[offset]);
            let bytes = &mut miniature[bucket as usize * width..];
            let count = &mut bytes[2 + usize::from(class)];
            *count = count.wrapping_add(1);
            if *count == 0 {
                records.count(bucket as usize, class.into(), 1 << u8::BITS);
            }
            (TOP - height >= bytes[0]) | (height >= bytes[1])
        });
        let mut fetched = 0;
        listed.each(|offset| fetched ^= records.fetch(buckets[offset] as usize));
        black_box(fetched);
        listed.each(|offset| {
            let (bucket, height, key) = (buckets[offset], heights[offset], key(scores[offset]));
            let ends = &mut miniature[bucket as usize * width..][..2];
            (ends[0], ends[1]) = match grid.stands_alone(key) {
                // The rest of the bucket's rows have nothing to add.
                true => (u8::MAX, u8::MAX),
                false => (ends[0].max(TOP - height), ends[1].max(height)),
            };
            records.widen(bucket as usize, key);
        });
        let cell =
            |(&bucket, &class): (&u32, &u16)| bucket as usize * units.len() + usize::from(class);
        let cells = buckets.iter().zip(classes).map(cell);
        let counts = columns.counts.map(|counts| &counts[batch.clone()]);
        if let Some(counts) = counts {
            self.surplus.resize(grid.buckets() * units.len(), 0);
            cells.clone().zip(counts).for_each(|(cell, cases)| self.surplus[cell] += cases - 1);
        }
        if let Some(weights) = columns.weights {
            self.masses.resize(grid.buckets() * units.len(), 0);
            // With the arithmetic out of the way, many of the additions can wait on memory at once.
            let mut masses = [0; BATCH];
            for (offset, (mass, &weight)) in masses.iter_mut().zip(&weights[batch]).enumerate() {
                let cases = counts.map_or(1, |counts| counts[offset]);
                *mass = units[usize::from(classes[offset])].mass_of(weight, cases);
            }
            cells.zip(&masses[..scores.len()]).for_each(|(cell, mass)| self.masses[cell] += mass);
        }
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
            let cells = bucket * self.records.classes()..(bucket + 1) * self.records.classes();
            self.records.add_amounts(
                bucket,
                self.surplus.get(cells.clone()),
                self.masses.get(cells),
            );
        }
        (self.records, self.kept)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    /// They are made when the first rows arrive, so that an empty scan is small to send.
    workers: Vec<Worker>,
    most_workers: usize,
    /// What other scans of the same pass have found. There are no records until one is merged.
    merged: Option<Records>,
    kept: Option<Vec<Kept>>,
    kind: Records,
    buckets: usize,
    cover: Option<Cover>,
}

impl Scan {
    /// For a pass over this many rows. A thread joins only if its own records would pay.
    pub fn new(pieces: &Pieces, grid: &Grid, rows: u64, keep: bool) -> Self {
        let (kind, buckets) = (pieces.records.blank(0), grid.buckets());
        let most_workers = 1 + rows as usize / (2 * buckets * kind.width()).max(STRETCH);
        let (kept, cover) = (keep.then(Vec::new), Cover::of(pieces));
        Self { workers: Vec::new(), most_workers, merged: None, kept, kind, buckets, cover }
    }

    /// A scan of the same pass that has seen no rows.
    pub fn blank(&self) -> Self {
        let (kind, cover) = (self.kind.clone(), self.cover.clone());
        let kept = self.kept.as_ref().map(|_| Vec::new());
        Self { workers: Vec::new(), merged: None, kept, kind, cover, ..*self }
    }

    /// Takes in what another scan of the same pass has seen.
    pub fn merge(&mut self, other: Self) {
        let (records, kept) = other.finish();
        self.absorb(records, kept.into_iter().flatten());
    }

    fn absorb(&mut self, records: Records, kept: impl IntoIterator<Item = Kept>) {
        match &mut self.merged {
            Some(total) => (0..self.buckets).for_each(|at| total.absorb(at, records.get(at))),
            None => self.merged = Some(records),
        }
        if let Some(all) = &mut self.kept {
            all.extend(kept);
        }
    }

    pub fn add<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        control: &Control,
    ) -> Result<()> {
        while self.workers.len() < self.most_workers.min(rayon::current_num_threads()) {
            self.workers.push(Worker {
                records: self.kind.blank(self.buckets),
                miniature: Vec::new(),
                surplus: Vec::new(),
                masses: Vec::new(),
                kept: self.kept.as_ref().map(|_| Kept::default()),
            });
        }
        let (next, rows) = (AtomicUsize::new(0), columns.scores.len());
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
                            Shortlist::of(scores.len(), |at| grid.may_hold(key(scores[at])))
                        }
                        None => {
                            worker.count(grid, units, columns, batch);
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
    pub fn finish(mut self) -> (Records, Option<Vec<Kept>>) {
        let finished: Vec<_> = self.workers.par_drain(..).map(Worker::finish).collect();
        finished.into_iter().for_each(|(records, kept)| self.absorb(records, kept));
        (self.merged.unwrap_or_else(|| self.kind.blank(self.buckets)), self.kept)
    }
}
