//! What is known of the rows: their range of scores in pieces, with each piece's sums by class.

use serde::{Deserialize, Serialize};

use crate::search::rows::{rank, unrank};
use crate::search::table::{Cell, Total};
use crate::search::{Row, Table};

/// The words of a record. The lowest key is inverted, so that an empty record is all zeros and
/// both ends are maxima. The surplus is cases minus rows.
const LOW: usize = 0;
const HIGH: usize = 1;
const SURPLUS: usize = 2;
const CASES: usize = 3;

/// A summary of each bucket or piece, in one array. A record holds the lowest and highest key, the
/// cases of each class and, given weights, their masses.
#[derive(Clone, Serialize, Deserialize)]
pub struct Records {
    words: Vec<u64>,
    classes: usize,
    width: usize,
}

impl Records {
    pub fn new(classes: usize, weighted: bool) -> Self {
        Self { words: Vec::new(), classes, width: CASES + classes * (1 + usize::from(weighted)) }
    }

    /// This many empty records of the same kind.
    pub fn blank(&self, count: usize) -> Self {
        Self { words: vec![0; count * self.width], ..*self }
    }

    pub fn classes(&self) -> usize {
        self.classes
    }

    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Record<'_> {
        Record { words: &self.words[at * self.width..][..self.width], classes: self.classes }
    }

    /// Brings a record into the cache. A loop of these overlaps its waits, as one of updates cannot.
    #[inline(always)]
    pub fn fetch(&self, at: usize) -> u64 {
        self.words[at * self.width] ^ self.words[(at + 1) * self.width - 1]
    }

    #[inline(always)]
    pub fn add(&mut self, at: usize, key: u64, class: usize, cases: u64, mass: u64) {
        self.widen(at, key);
        let words = &mut self.words[at * self.width..][..self.width];
        words[SURPLUS] += cases - 1;
        words[CASES + class] += cases;
        if let Some(sum) = words.get_mut(CASES + self.classes + class) {
            *sum += mass;
        }
    }

    #[inline(always)]
    pub fn widen(&mut self, at: usize, key: u64) {
        let ends = &mut self.words[at * self.width..][..=HIGH];
        ends[LOW] = ends[LOW].max(!key);
        ends[HIGH] = ends[HIGH].max(key);
    }

    /// Adds rows as if each were one case without mass. Their keys go to `widen`.
    #[inline(always)]
    pub fn count(&mut self, at: usize, class: usize, rows: u64) {
        self.words[at * self.width + CASES + class] += rows;
    }

    /// Adds the cases beyond one for each row, or the mass, of rows that have gone to `count`.
    pub fn add_amounts(&mut self, at: usize, surplus: Option<&[u64]>, masses: Option<&[u64]>) {
        let words = &mut self.words[at * self.width..][..self.width];
        words[SURPLUS] += surplus.map_or(0, |surplus| surplus.iter().sum());
        for (first, amounts) in [(CASES, surplus), (CASES + self.classes, masses)] {
            let pairs = words[first..].iter_mut().zip(amounts.unwrap_or_default());
            pairs.for_each(|(sum, amount)| *sum += amount);
        }
    }

    #[inline]
    pub fn absorb(&mut self, at: usize, other: Record) {
        let words = &mut self.words[at * self.width..][..self.width];
        for end in [LOW, HIGH] {
            words[end] = words[end].max(other.words[end]);
        }
        words[SURPLUS..].iter_mut().zip(&other.words[SURPLUS..]).for_each(|(sum, n)| *sum += n);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Record<'a> {
    words: &'a [u64],
    classes: usize,
}

impl<'a> Record<'a> {
    pub fn is_empty(self) -> bool {
        self.words[HIGH] == 0
    }

    pub fn keys(self) -> (u64, u64) {
        (!self.words[LOW], self.words[HIGH])
    }

    pub fn low(self) -> f64 {
        unrank(self.keys().0)
    }

    pub fn high(self) -> f64 {
        unrank(self.keys().1)
    }

    pub fn cases(self) -> &'a [u64] {
        &self.words[CASES..][..self.classes]
    }

    /// The mass of each class. Without weights, that is its number of cases.
    pub fn masses(self) -> &'a [u64] {
        &self.words[self.words.len() - self.classes..]
    }

    pub fn rows(self) -> u64 {
        self.cases().iter().sum::<u64>() - self.words[SURPLUS]
    }

    /// Adds the record to the table's last block.
    fn add_to(self, table: &mut Table) {
        for (stratum, (&cases, &mass)) in self.cases().iter().zip(self.masses()).enumerate() {
            if cases > 0 {
                table.add(Cell { stratum, cases, mass });
            }
        }
    }
}

/// Records that have rows, lowest first. A piece is open while a best rule might cut through it.
pub struct Pieces {
    pub records: Records,
    /// For each piece that is open, its bucket in the grid's last layer.
    pub open: Vec<Option<u32>>,
    /// The gap that neighbouring scores must exceed to differ.
    pub noise: f64,
}

impl Pieces {
    pub fn new(records: Records, noise: f64) -> Self {
        Self { records, open: Vec::new(), noise }
    }

    /// A closed piece for each block of the table, in records of this kind.
    pub fn of_blocks(table: &Table, kind: &Records) -> Self {
        let mut records = kind.blank(table.blocks.len());
        for (at, block) in table.blocks.iter().enumerate() {
            records.widen(at, rank(block.low));
            for cell in table.cells(at..at + 1) {
                records.add(at, rank(block.high), cell.stratum, cell.cases, cell.mass);
            }
        }
        Self { records, open: vec![None; table.blocks.len()], noise: table.noise }
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// The records of the open pieces, with their buckets.
    pub fn opened(&self) -> impl Iterator<Item = (Record<'_>, usize)> {
        let buckets = self.open.iter().enumerate();
        buckets.filter_map(|(at, &bucket)| Some((self.records.get(at), bucket? as usize)))
    }

    /// Whether a cut may stand above this many pieces.
    pub fn may_cut(&self, below: usize) -> bool {
        let gap = || self.records.get(below).low() - self.records.get(below - 1).high();
        below == 0 || below == self.count() || gap() > self.noise
    }

    /// Appends a piece, unless it is empty. It stays open only if its scores differ.
    pub fn push(&mut self, record: Record, bucket: Option<u32>) {
        if !record.is_empty() {
            self.records.words.extend_from_slice(record.words);
            self.open.push(bucket.filter(|_| record.high() - record.low() > self.noise));
        }
    }

    /// Closes and joins pieces wherever no cut is `wanted`. Place `t` stands for the inside and
    /// the top of piece `t - 1`.
    pub fn joined(&self, wanted: &[bool]) -> Self {
        let mut joined = Self::new(self.records.blank(0), self.noise);
        for (at, &bucket) in self.open.iter().enumerate() {
            let bucket = bucket.filter(|_| wanted[at + 1]);
            if at == 0 || wanted[at] || bucket.is_some() {
                joined.push(self.records.get(at), bucket);
            } else {
                joined.records.absorb(joined.count() - 1, self.records.get(at));
            }
        }
        joined
    }

    /// Where runs of pieces end, if a run of several may hold one part in `parts` of the cases.
    /// The list starts with zero.
    pub fn run_ends(&self, parts: usize) -> Vec<usize> {
        let cases = |at: usize| self.records.get(at).cases().iter().sum::<u64>();
        let most = (0..self.count()).map(cases).sum::<u64>() / parts as u64;
        let mut ends = vec![0];
        let mut held = 0;
        for at in 0..self.count() {
            if held > 0 && held + cases(at) > most {
                ends.push(at);
                held = 0;
            }
            held += cases(at);
        }
        ends.push(self.count());
        ends
    }

    /// One piece for each run, which is open if a cut could stand inside it. None has a bucket.
    pub fn in_runs(&self, ends: &[usize]) -> Self {
        let mut records = self.records.blank(ends.len() - 1);
        let open = ends.windows(2).enumerate().map(|(run, pair)| {
            (pair[0]..pair[1]).for_each(|at| records.absorb(run, self.records.get(at)));
            (pair[1] - pair[0] > 1 || self.open[pair[0]].is_some()).then_some(u32::MAX)
        });
        Self { open: open.collect(), records, noise: self.noise }
    }

    /// A table of at most `blocks` blocks, each of whole pieces.
    pub fn coarse_table(&self, units: &[Total], blocks: usize) -> Table {
        let each = self.count().div_ceil(blocks);
        let open = vec![None; self.count().div_ceil(each)];
        let mut coarse = self.records.blank(open.len());
        (0..self.count()).for_each(|at| coarse.absorb(at / each, self.records.get(at)));
        Self { records: coarse, open, noise: self.noise }.table(units, &[])
    }

    /// The table with a block for each closed piece, and the sorted `rows` for the open ones.
    pub fn table(&self, units: &[Total], rows: &[Row]) -> Table {
        let mut table = Table::empty(units.len(), units.to_vec());
        table.noise = self.noise;
        let extend = |table: &mut Table, low: f64, high: f64| match table.blocks.last_mut() {
            Some(block) if low - block.high <= self.noise => block.high = high,
            _ => table.open(low, high),
        };
        let mut rows = rows.iter();
        for (at, bucket) in self.open.iter().enumerate() {
            let record = self.records.get(at);
            if bucket.is_none() {
                extend(&mut table, record.low(), record.high());
                record.add_to(&mut table);
                continue;
            }
            for row in rows.by_ref().take(record.rows() as usize) {
                let stratum = usize::from(row.class);
                let mass = units[stratum].mass_of(row.weight, row.cases);
                extend(&mut table, row.score, row.score);
                table.add(Cell { stratum, cases: row.cases, mass });
            }
        }
        table
    }
}
