//! What the passes have learnt of the rows. Their scores are divided into consecutive ranges,
//! called pieces, and each piece has its cases and weight by class.

use serde::{Deserialize, Serialize};

use crate::search::rows::{rank, unrank};
use crate::search::table::{Cell, Total};
use crate::search::{Row, Table};

/// `LOW`, `HIGH`, `SURPLUS` and `CASES` are positions among the integers of one record in
/// `Records`. The lowest key is stored inverted, so that an empty record is all zeros and both ends
/// are maxima. The surplus is cases minus rows.
const LOW: usize = 0;
const HIGH: usize = 1;
const SURPLUS: usize = 2;
const CASES: usize = 3;

/// A summary, called a record, of the rows in each of some ranges of scores, all in one array. A
/// record holds the lowest and highest key (score as an integer), the cases of each class and,
/// given weights, each class's weight in whole units.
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

    /// Returns `count` empty records with the same classes and layout as these.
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

    /// Brings the record at position `at` into the cache, and returns a number of no meaning. A
    /// loop of these calls overlaps its waits for memory, as a loop of updates cannot.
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

    /// Adds so many rows of a class to the record at position `at`, as if each were one case with
    /// no weight. The caller passes their keys to `widen`, and any counts and weights to
    /// `add_amounts`.
    #[inline(always)]
    pub fn count(&mut self, at: usize, class: usize, rows: u64) {
        self.words[at * self.width + CASES + class] += rows;
    }

    /// Completes the record at position `at` for rows that `count` has added. For each class,
    /// `surplus` has their cases beyond one for each row, and `masses` their weight in whole units.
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

    /// Returns the weight of each class, in that class's whole units. Without weights, that is its
    /// number of cases.
    pub fn masses(self) -> &'a [u64] {
        &self.words[self.words.len() - self.classes..]
    }

    pub fn rows(self) -> u64 {
        self.cases().iter().sum::<u64>() - self.words[SURPLUS]
    }

    /// Adds this record's cases and weights to the highest block of scores in `table`.
    fn add_to(self, table: &mut Table) {
        for (stratum, (&cases, &mass)) in self.cases().iter().zip(self.masses()).enumerate() {
            if cases > 0 {
                table.add(Cell { stratum, cases, mass });
            }
        }
    }
}

/// The rows summarised in consecutive ranges of scores, called pieces, lowest first and none of
/// them empty. A piece is open while a best rule might cut through it, and closed afterwards.
pub struct Pieces {
    pub records: Records,
    /// For each piece, its bucket in the grid's last layer if a best rule might still cut through
    /// it, and otherwise `None`.
    pub open: Vec<Option<u32>>,
    /// The gap that neighbouring scores must exceed to differ.
    pub noise: f64,
}

impl Pieces {
    pub fn new(records: Records, noise: f64) -> Self {
        Self { records, open: Vec::new(), noise }
    }

    /// Returns a piece for each block of scores in the table, with no cut allowed inside any. The
    /// records have the layout of `kind`.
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

    /// Yields the record and the bucket number of each piece that a best rule might still cut
    /// through.
    pub fn opened(&self) -> impl Iterator<Item = (Record<'_>, usize)> {
        let buckets = self.open.iter().enumerate();
        buckets.filter_map(|(at, &bucket)| Some((self.records.get(at), bucket? as usize)))
    }

    /// Returns whether a cut may stand just above the lowest `below` pieces: at either end, or
    /// where the scores on its two sides differ by more than `noise`.
    pub fn may_cut(&self, below: usize) -> bool {
        let gap = || self.records.get(below).low() - self.records.get(below - 1).high();
        below == 0 || below == self.count() || gap() > self.noise
    }

    /// Appends a piece above the others, unless its record is empty. The piece is open to cuts only
    /// if it has a `bucket` and its scores differ.
    pub fn push(&mut self, record: Record, bucket: Option<u32>) {
        if !record.is_empty() {
            self.records.words.extend_from_slice(record.words);
            self.open.push(bucket.filter(|_| record.high() - record.low() > self.noise));
        }
    }

    /// Returns these pieces with each closed to cuts, and joined to its neighbour, wherever no cut
    /// is `wanted`. Entry `t` of `wanted` stands for the inside and the top of piece `t - 1`.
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

    /// Groups consecutive pieces into runs, and returns 0 followed by the position after each run's
    /// last piece. A run of several pieces holds at most one part in `parts` of all the cases.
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

    /// Returns one merged piece for each run that `run_ends` gave. It is marked open if a cut could
    /// stand inside it, but its bucket number means nothing.
    pub fn in_runs(&self, ends: &[usize]) -> Self {
        let mut records = self.records.blank(ends.len() - 1);
        let open = ends.windows(2).enumerate().map(|(run, pair)| {
            (pair[0]..pair[1]).for_each(|at| records.absorb(run, self.records.get(at)));
            (pair[1] - pair[0] > 1 || self.open[pair[0]].is_some()).then_some(u32::MAX)
        });
        Self { open: open.collect(), records, noise: self.noise }
    }

    /// Returns a search table in which consecutive whole pieces are merged into at most `blocks`
    /// blocks. `units` gives the unit of each class's weights.
    pub fn coarse_table(&self, units: &[Total], blocks: usize) -> Table {
        let each = self.count().div_ceil(blocks);
        let open = vec![None; self.count().div_ceil(each)];
        let mut coarse = self.records.blank(open.len());
        (0..self.count()).for_each(|at| coarse.absorb(at / each, self.records.get(at)));
        Self { records: coarse, open, noise: self.noise }.table(units, &[])
    }

    /// Returns the search table of all the rows. A piece that is closed to cuts enters as one block
    /// of scores, and an open one row by row. `rows` must be the rows of the open pieces, in order
    /// of score.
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
