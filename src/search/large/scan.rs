//! One pass over the rows, on all threads. It counts them by bucket of scores, and may keep copies
//! of those that it counts.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::grid::{Grid, TOP};
use super::pieces::{Pieces, Records};
use super::shortlist::{BATCH, OpenRanges, Shortlist};
use crate::control::Control;
use crate::error::Result;
use crate::search::rows::{Score, key, rank};
use crate::search::table::Total;
use crate::search::{Columns, Row};

/// The number of rows that a thread takes at a time.
const STRETCH: usize = 1 << 15;

/// Copies of some rows. Weights and counts are empty if the data has none.
#[derive(Default, Serialize, Deserialize)]
pub struct KeptRows {
    scores: Vec<f64>,
    classes: Vec<u16>,
    weights: Vec<f64>,
    counts: Vec<u64>,
}

impl KeptRows {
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

/// One thread's results from a pass over the rows, which narrows down where the best cuts can lie.
/// It counts each class in each bucket (a range of scores), and may keep the rows of the buckets
/// that could still hold a cut, so that only those have to be sorted.
#[derive(Serialize, Deserialize)]
struct Worker {
    records: Records,
    /// A compact stand-in for `records`, small enough to stay in the cache during the first pass.
    /// Each bucket has a byte for the rough position of its lowest score, one for its highest, and
    /// the lowest byte of each class's count of rows.
    miniature: Vec<u8>,
    /// The first pass's further sums for each bucket and class. Given counts, `surplus` has the
    /// cases beyond one for each row, and given weights, `masses` has the weight in whole units.
    surplus: Vec<u64>,
    masses: Vec<u64>,
    kept: Option<KeptRows>,
}

impl Worker {
    /// Counts the rows at the positions in `batch` into their buckets, in the first pass. It
    /// touches a bucket's full record only when a one-byte count wraps round, or a score might be
    /// the lowest or highest in its bucket.
    #[inline(never)]
    fn count<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        batch: Range<usize>,
    ) {
        let scores = &columns.scores[batch.clone()];
        let classes = &columns.classes[batch.clone()];
        let width = self.records.classes() + 2;
        self.miniature.resize(grid.buckets() * width, 0);
        let miniature = &mut self.miniature[..];
        let records = &mut self.records;
        let mut buckets = [0u32; BATCH];
        let mut heights = [0u8; BATCH];
        dispatch!(Level::new(), _simd => {
            for ((bucket, height), &score) in buckets.iter_mut().zip(&mut heights).zip(scores) {
                let place = grid.first_place(key(score));
                *bucket = place.0 as u32;
                *height = place.1;
            }
        });
        let listed = Shortlist::of(classes.len().min(BATCH), |offset| {
            let bucket = buckets[offset];
            let class = classes[offset];
            let height = heights[offset];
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
            let bucket = buckets[offset];
            let height = heights[offset];
            let key = key(scores[offset]);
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

    /// Counts, in a later pass, the `listed` rows of the batch that starts at position `first`, and
    /// keeps copies if the pass asks for them. It finds all their buckets before it touches their
    /// records.
    #[inline(never)]
    fn sift<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        first: usize,
        listed: Shortlist,
    ) {
        let mut sifted = Vec::with_capacity(BATCH);
        listed.each(|offset| {
            let row = columns.row(first + offset);
            if let Some(bucket) = grid.bucket(rank(row.score)) {
                let class = usize::from(row.class);
                let mass = units[class].mass_of(row.weight, row.cases);
                sifted.push((bucket, rank(row.score), class, row.cases, mass));
                self.kept.iter_mut().for_each(|kept| kept.push(&row, columns));
            }
        });
        black_box(sifted.iter().fold(0, |fetched, row| fetched ^ self.records.fetch(row.0)));
        for (bucket, key, class, cases, mass) in sifted {
            self.records.add(bucket, key, class, cases, mass);
        }
    }

    fn finish(mut self) -> (Records, Option<KeptRows>) {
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

/// The counts by bucket that one pass gathers, on all threads.
#[derive(Serialize, Deserialize)]
pub struct Scan {
    /// The state of each thread. These are made when the first rows arrive, so that an empty scan
    /// is small to send.
    workers: Vec<Worker>,
    most_workers: usize,
    /// The counts that were merged in from other scans of the same pass. It is `None` until one is
    /// merged.
    merged: Option<Records>,
    kept: Option<Vec<KeptRows>>,
    kind: Records,
    buckets: usize,
    cover: Option<OpenRanges>,
}

impl Scan {
    /// Starts a pass over about this many `rows`, which copies the rows that it counts if `keep` is
    /// set. A thread joins only if it would have enough rows to pay for its own set of counts.
    pub fn new(pieces: &Pieces, grid: &Grid, rows: u64, keep: bool) -> Self {
        let kind = pieces.records.blank(0);
        let buckets = grid.buckets();
        let most_workers = 1 + rows as usize / (2 * buckets * kind.width()).max(STRETCH);
        let kept = keep.then(Vec::new);
        let cover = OpenRanges::of(pieces);
        Self { workers: Vec::new(), most_workers, merged: None, kept, kind, buckets, cover }
    }

    /// Returns a scan for the same pass that has seen no rows.
    pub fn blank(&self) -> Self {
        let kind = self.kind.clone();
        let cover = self.cover.clone();
        let kept = self.kept.as_ref().map(|_| Vec::new());
        Self { workers: Vec::new(), merged: None, kept, kind, cover, ..*self }
    }

    /// Adds the counts and kept rows of another scan of the same pass to this one.
    pub fn merge(&mut self, other: Self) {
        let (records, kept) = other.finish();
        self.absorb(records, kept.into_iter().flatten());
    }

    fn absorb(&mut self, records: Records, kept: impl IntoIterator<Item = KeptRows>) {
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
                kept: self.kept.as_ref().map(|_| KeptRows::default()),
            });
        }
        let next = AtomicUsize::new(0);
        let rows = columns.scores.len();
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

    /// Ends the scan. Returns the summary of the rows in each bucket, and the copied rows if the
    /// pass keeps them. The sums are exact, so the order of the rows does not matter.
    pub fn finish(mut self) -> (Records, Option<Vec<KeptRows>>) {
        let finished: Vec<_> = self.workers.par_drain(..).map(Worker::finish).collect();
        finished.into_iter().for_each(|(records, kept)| self.absorb(records, kept));
        (self.merged.unwrap_or_else(|| self.kind.blank(self.buckets)), self.kept)
    }
}
