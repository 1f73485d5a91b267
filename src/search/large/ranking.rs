//! Sorts very many rows by score, keeping only a class and a row number for each. A row's height is
//! the position of its score within its part of the range, as an integer.
//!
//! The grid divides the rows into parts that fit in the cache, and two counting passes order each
//! part by height. Only rows that share a height are ever compared.

use std::ops::Range;

use rayon::prelude::*;

use super::grid::{FINE_BITS, Grid};
use crate::control::Control;
use crate::error::Result;
use crate::search::rows::{Score, key};
use crate::search::table::{Cell, NOISE, Total};
use crate::search::{Columns, Table};

/// The number of bits for the class in an item. An item is the 64-bit integer by which a row is
/// sorted: its score's position within its bucket, its class and its row number, from the highest
/// bits down.
const CLASS_BITS: u32 = 32 - FINE_BITS;
pub const MOST_CLASSES: usize = 1 << CLASS_BITS;
const DIGIT_BITS: u32 = FINE_BITS.div_ceil(2);
const CHUNK_ROWS: usize = 1 << 17;
const PART_ROWS: usize = 1 << 13;
const MOST_PARTS: usize = 1 << 11;
/// The bit in `Ranking::marks` that flags a row whose score differs from that of the row below.
const STARTS_BLOCK: u16 = 1 << 15;

/// The class and the weight (in whole units) of every row in order of score, and the places where a
/// cut may stand.
pub struct Ranking<'a, S> {
    scores: &'a [S],
    /// Each row's class, with the bit `STARTS_BLOCK` set if a cut may stand below it. An entry
    /// without that bit follows the last row.
    marks: Vec<u16>,
    numbers: Vec<u32>,
    /// The cases of each row, and its weight in whole units. Either is empty where every row would
    /// have 1.
    cases: Vec<u64>,
    masses: Vec<u64>,
    units: Vec<Total>,
    noise: f64,
}

impl<'a, S: Score> Ranking<'a, S> {
    pub fn new(
        columns: &Columns<'a, S>,
        pilot: &[S],
        units: Vec<Total>,
        fitted: bool,
        control: &Control,
    ) -> Result<Self> {
        let scores = columns.scores;
        let rows = columns.scores.len();
        let parts = (rows / PART_ROWS).clamp(1, MOST_PARTS);
        let grid = Grid::new(pilot.iter().map(|&score| key(score)).collect(), parts);
        let chunks =
            (0..rows).into_par_iter().step_by(CHUNK_ROWS).map_init(Vec::new, |room, at| {
                control.check()?;
                Ok(ItemChunk::new(&grid, columns, at..rows.min(at + CHUNK_ROWS), room))
            });
        let chunks: Vec<ItemChunk> = chunks.collect::<Result<_>>()?;
        let mut marks = vec![0; rows + 1];
        let mut numbers = vec![0; rows];
        let mut rest = (&mut marks[..], &mut numbers[..]);
        let mut shares = Vec::new();
        for part in 0..grid.buckets() {
            let size: usize = chunks.iter().map(|chunk| chunk.part(part).len()).sum();
            let output = rest.0.split_off_mut(..size).zip(rest.1.split_off_mut(..size));
            shares.extend(output.filter(|_| size > 0).map(|output| (part, output)));
        }
        shares.into_par_iter().try_for_each_init(
            <[Vec<u64>; 2]>::default,
            |room, (part, output)| {
                let items = by_height(chunks.iter().map(|chunk| chunk.part(part)), room);
                unpack(items, scores, output.0, output.1);
                control.check()
            },
        )?;
        drop(chunks);
        marks[0] &= !STARTS_BLOCK;
        let in_order = |amount: &(dyn Fn(usize) -> u64 + Sync)| -> Vec<u64> {
            numbers.par_iter().map(|&number| amount(number as usize)).collect()
        };
        let cases = columns.counts.map_or(Vec::new(), |counts| in_order(&|row| counts[row]));
        let masses = match columns.weights {
            None => cases.clone(),
            Some(weights) => {
                let mut masses = in_order(&|row| weights[row].to_bits());
                masses.par_iter_mut().zip(&marks).enumerate().for_each(|(at, (mass, &mark))| {
                    let cases = cases.get(at).copied().unwrap_or(1);
                    *mass = units[class_of(mark)].mass_of(f64::from_bits(*mass), cases);
                });
                masses
            }
        };
        let mut ranking = Self { scores, marks, numbers, cases, masses, units, noise: 0.0 };
        if fitted {
            ranking.join_rounding_noise();
        }
        control.check().map(|()| ranking)
    }

    fn join_rounding_noise(&mut self) {
        self.noise = NOISE * self.score(self.rows() - 1).max(-self.score(0));
        let Self { scores, marks, numbers, noise, .. } = self;
        marks[1..].par_iter_mut().zip(numbers.par_windows(2)).for_each(|(mark, pair)| {
            if scores[pair[1] as usize].into() - scores[pair[0] as usize].into() <= *noise {
                *mark &= !STARTS_BLOCK;
            }
        });
    }

    pub fn rows(&self) -> usize {
        self.numbers.len()
    }

    fn score(&self, at: usize) -> f64 {
        self.scores[self.numbers[at] as usize].into() + 0.0
    }

    #[inline(always)]
    pub fn class(&self, at: usize) -> usize {
        class_of(self.marks[at])
    }

    #[inline(always)]
    pub fn mass(&self, at: usize) -> u64 {
        self.masses.get(at).copied().unwrap_or(1)
    }

    /// Returns whether a cut may stand just above the lowest `below` rows. None may at either end.
    #[inline(always)]
    pub fn may_cut(&self, below: usize) -> bool {
        self.marks[below] & STARTS_BLOCK != 0
    }

    /// Returns rising positions among the sorted rows: 0, then places where a cut may stand that
    /// are at least `step` rows apart, and last the number of rows.
    pub fn boundaries(&self, step: usize) -> Vec<usize> {
        let next = |&last: &usize| (last + step..self.rows()).find(|&at| self.may_cut(at));
        std::iter::successors(Some(0), next).chain([self.rows()]).collect()
    }

    /// Returns the search table in which the rows from each of these positions up to the next are
    /// merged into one block.
    pub fn table(&self, boundaries: &[usize]) -> Table {
        let classes = self.units.len();
        let cells = |pair: &[usize]| -> Vec<Cell> {
            let cell = |at: usize| Cell {
                stratum: self.class(at),
                cases: self.cases.get(at).copied().unwrap_or(1),
                mass: self.mass(at),
            };
            let cells = (pair[0]..pair[1]).map(cell);
            if cells.len() <= classes {
                return cells.collect();
            }
            let mut sums: Vec<Cell> =
                (0..classes).map(|stratum| Cell { stratum, cases: 0, mass: 0 }).collect();
            for Cell { stratum, cases, mass } in cells {
                sums[stratum].cases += cases;
                sums[stratum].mass += mass;
            }
            sums.retain(|sum| sum.cases > 0);
            sums
        };
        let mut table = Table::empty(classes, self.units.clone());
        table.noise = self.noise;
        let blocks: Vec<Vec<Cell>> = boundaries.par_windows(2).map(cells).collect();
        for (pair, cells) in boundaries.windows(2).zip(blocks) {
            table.open(self.score(pair[0]), self.score(pair[1] - 1));
            cells.into_iter().for_each(|cell| table.add(cell));
        }
        table
    }
}

#[inline(always)]
fn class_of(mark: u16) -> usize {
    usize::from(mark & !STARTS_BLOCK)
}

/// Some consecutive rows, ready to be sorted by score. Each row is one integer, which holds its
/// score's position within its bucket (a range of scores), its class and its row number. The
/// integers are grouped by bucket, and `starts` has the position at which each bucket's begin.
struct ItemChunk {
    items: Vec<u64>,
    starts: Vec<u32>,
}

impl ItemChunk {
    fn new<S: Score>(
        grid: &Grid,
        columns: &Columns<S>,
        rows: Range<usize>,
        places: &mut Vec<(u32, u32)>,
    ) -> Self {
        grid.fine_places(&columns.scores[rows.clone()], places);
        let mut starts = vec![0; grid.buckets() + 2];
        places.iter().for_each(|place| starts[place.0 as usize + 2] += 1);
        accumulate(&mut starts);
        let mut items = vec![0; rows.len()];
        for ((&(part, height), &class), row) in
            places.iter().zip(&columns.classes[rows.clone()]).zip(rows)
        {
            let next = &mut starts[part as usize + 1];
            let upper = height << CLASS_BITS | u32::from(class);
            items[*next as usize] = u64::from(upper) << 32 | row as u64;
            *next += 1;
        }
        Self { items, starts }
    }

    fn part(&self, part: usize) -> &[u64] {
        &self.items[self.starts[part] as usize..self.starts[part + 1] as usize]
    }
}

fn accumulate(counts: &mut [u32]) {
    (1..counts.len()).for_each(|at| counts[at] += counts[at - 1]);
}

#[inline(always)]
fn height(item: u64) -> usize {
    (item >> (64 - FINE_BITS)) as usize
}

/// Returns the items of all the `slices`, sorted by `height`: their score's position within its
/// bucket. It is a radix sort of two digits, and leaves its result in the second buffer.
fn by_height<'a, 'b>(
    slices: impl Iterator<Item = &'a [u64]>,
    [spare, items]: &'b mut [Vec<u64>; 2],
) -> &'b [u64] {
    const DIGITS: usize = 1 << DIGIT_BITS;
    items.clear();
    slices.for_each(|slice| items.extend_from_slice(slice));
    spare.resize(items.len(), 0);
    let digits = |item: u64| [height(item) % DIGITS, height(item) / DIGITS];
    let mut starts = [[0; DIGITS + 1]; 2];
    for [low, high] in items.iter().map(|&item| digits(item)) {
        starts[0][low + 1] += 1;
        starts[1][high + 1] += 1;
    }
    for (pass, starts) in starts.iter_mut().enumerate() {
        accumulate(starts);
        for &item in items.iter() {
            let next = &mut starts[digits(item)[pass]];
            spare[*next as usize] = item;
            *next += 1;
        }
        std::mem::swap(items, spare);
    }
    items
}

/// Writes the class and row number of each of the `items`, which are sorted by `height`, to `marks`
/// and `numbers`. Items of equal height are put in order of their exact scores, and each row that
/// starts a new score gets the bit `STARTS_BLOCK`.
fn unpack<S: Score>(items: &[u64], scores: &[S], marks: &mut [u16], numbers: &mut [u32]) {
    let class = |item: u64| (item >> 32) as u16 & (MOST_CLASSES as u16 - 1);
    for ((&item, mark), number) in items.iter().zip(&mut *marks).zip(&mut *numbers) {
        *mark = class(item) | STARTS_BLOCK;
        *number = item as u32;
    }
    let mut at = 0;
    let mut keyed = Vec::new();
    let is_tied = |pair: &[u64]| height(pair[0]) == height(pair[1]);
    while let Some(skipped) = items[at..].windows(2).position(is_tied) {
        at += skipped;
        let tied = items[at..].iter().take_while(|&&item| height(item) == height(items[at]));
        keyed.clear();
        keyed.extend(tied.map(|&item| (key(scores[item as u32 as usize]), item)));
        keyed.sort_unstable_by_key(|pair| pair.0);
        for (place, &(score_key, item)) in keyed.iter().enumerate() {
            let differs = place == 0 || keyed[place - 1].0 != score_key;
            marks[at] = class(item) | if differs { STARTS_BLOCK } else { 0 };
            numbers[at] = item as u32;
            at += 1;
        }
    }
}
