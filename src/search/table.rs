//! Rows gathered into blocks of equal scores: all that a search needs to know of the data.

use super::{Rule, Search};
use crate::work;

/// The tolerance for ties among fitted scores, as a share of the largest absolute score. Scores
/// that are this close differ by rounding alone.
pub const NOISE: f64 = 1e-12;

/// One or more cases that have the same score, weight, class and sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Row {
    /// The score, or for a categorical attribute the number of the category.
    pub score: f64,
    /// The weight of each case.
    pub weight: f64,
    pub cases: u64,
    pub class: u16,
    pub sample: u16,
    /// The position of this row in the caller's data.
    pub index: u32,
}

/// The cases of one stratum in one block, which is a run of tied scores. A stratum here is a class
/// within a sample.
#[derive(Debug, Clone, Copy)]
pub struct Cell {
    pub stratum: usize,
    pub cases: u64,
    /// The weight of the cases as a whole number of their stratum's `Total::unit`, so that sums are
    /// exact in any order.
    pub mass: u64,
}

/// A run of scores that no cut may split.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub low: f64,
    pub high: f64,
    cells_through: usize,
    cases_through: u64,
}

/// The cases and the weight of one class within one sample. The weight is `mass` times `unit`.
#[derive(Debug, Clone, Copy)]
pub struct Total {
    pub cases: u64,
    pub mass: u64,
    /// The weight that 1 in `mass` stands for. It is exactly 1 for whole weights whose sum a double
    /// holds exactly, and otherwise a power of two.
    pub unit: f64,
}

impl Total {
    /// Returns a total of zero whose unit lets so many `cases`, none weighing more than `heaviest`,
    /// add up without overflow. `whole` says that all their weights are whole numbers.
    pub fn sized(heaviest: f64, cases: u64, whole: bool) -> Self {
        let exact = cases == 0 || (whole && heaviest * cases as f64 <= 2f64.powi(53));
        let bits = || (heaviest.log2() + (cases as f64).log2()).ceil() as i32;
        let unit = if exact { 1.0 } else { 2f64.powi(bits() - 62) };
        Self { cases: 0, mass: 0, unit }
    }

    pub fn weight(&self) -> f64 {
        self.mass as f64 * self.unit
    }

    #[inline]
    pub fn mass_of(&self, weight: f64, cases: u64) -> u64 {
        // Nothing here reaches 2^63, and signed integers convert faster.
        let mass = || (weight * cases as i64 as f64 / self.unit) as i64 as u64;
        if weight == self.unit { cases } else { mass() }
    }
}

/// The cases and weight of each class at each distinct score, in rising order of score.
#[derive(Debug, Clone)]
pub struct Table {
    pub classes: usize,
    pub blocks: Vec<Block>,
    /// The totals of each class within each sample, at position `sample * classes + class`.
    pub totals: Vec<Total>,
    /// The gap that neighbouring scores must exceed to differ.
    pub noise: f64,
    cells: Vec<Cell>,
}

impl Table {
    /// Builds the table of rows that come in rising order of score, with a block for each run of
    /// tied scores. Rows without cases take no part.
    pub fn new(search: &Search, rows: impl Iterator<Item = Row> + Clone) -> Self {
        let capacity = rows.size_hint().0.min(1 << 20);
        let rows = rows.filter(|row| row.cases > 0);
        let stratum = |row: &Row| usize::from(row.sample) * search.classes + usize::from(row.class);
        let mut sizes = vec![(1.0, 0, true); search.samples * search.classes];
        if rows.clone().any(|row| row.weight != 1.0) {
            sizes.fill((0.0, 0, true));
            for row in rows.clone() {
                let (heaviest, cases, whole) = &mut sizes[stratum(&row)];
                *heaviest = row.weight.max(*heaviest);
                *cases += row.cases;
                *whole = *whole && row.weight.fract() == 0.0;
            }
        }
        let totals = sizes.iter().map(|size| Total::sized(size.0, size.1, size.2)).collect();
        let mut table = Self::empty(search.classes, totals);
        if search.fitted {
            table.noise = NOISE * rows.clone().fold(0.0, |most, row| row.score.abs().max(most));
        }
        table.blocks.reserve(capacity);
        table.cells.reserve(capacity);
        work::scalar(8 * rows.size_hint().1.unwrap_or(capacity));
        for row in rows {
            match table.blocks.last_mut() {
                Some(block) if row.score - block.high <= table.noise => block.high = row.score,
                _ => table.open(row.score, row.score),
            }
            let stratum = stratum(&row);
            let mass = table.totals[stratum].mass_of(row.weight, row.cases);
            table.add(Cell { stratum, cases: row.cases, mass });
        }
        table
    }

    /// Returns a table with no cases, to be filled by `open` and `add`. It counts weights in the
    /// units of `totals`.
    pub fn empty(classes: usize, mut totals: Vec<Total>) -> Self {
        for total in &mut totals {
            total.cases = 0;
            total.mass = 0;
        }
        Self { classes, blocks: Vec::new(), totals, noise: 0.0, cells: Vec::new() }
    }

    /// Removes all the table's cases, and keeps its memory and its units of weight.
    pub fn clear(&mut self) {
        self.totals.iter_mut().for_each(|total| (total.cases, total.mass) = (0, 0));
        self.blocks.clear();
        self.cells.clear();
    }

    /// Starts a new block, for the scores from `low` to `high`, above all the others. `add` must
    /// give it at least one case.
    #[inline]
    pub fn open(&mut self, low: f64, high: f64) {
        let cases_through = self.cases_before(self.blocks.len());
        self.blocks.push(Block { low, high, cells_through: self.cells.len(), cases_through });
    }

    /// Adds a cell's cases and weight to the block of scores that `open` started last, and to the
    /// totals.
    #[inline]
    pub fn add(&mut self, cell: Cell) {
        let last = self.blocks.len() - 1;
        let first_cell = self.cells_before(last);
        match self.cells[first_cell..].last_mut() {
            Some(same) if same.stratum == cell.stratum => {
                same.cases += cell.cases;
                same.mass += cell.mass;
            }
            _ => self.cells.push(cell),
        }
        self.blocks[last].cells_through = self.cells.len();
        self.blocks[last].cases_through += cell.cases;
        self.totals[cell.stratum].cases += cell.cases;
        self.totals[cell.stratum].mass += cell.mass;
    }

    /// Returns a coarser table, in which the blocks of scores from each position in `starts` up to
    /// the next are merged into one. Each merged block has at most one cell for a class within a
    /// sample.
    pub fn merged(&self, starts: &[usize]) -> Self {
        let mut merged = Self::empty(self.classes, self.totals.clone());
        let mut sums = vec![(0, 0); self.totals.len()];
        let mut seen = Vec::new();
        for pair in starts.windows(2) {
            for cell in self.cells(pair[0]..pair[1]) {
                let sum = &mut sums[cell.stratum];
                seen.extend((sum.0 == 0).then_some(cell.stratum));
                *sum = (sum.0 + cell.cases, sum.1 + cell.mass);
            }
            merged.open(self.blocks[pair[0]].low, self.blocks[pair[1] - 1].high);
            for stratum in seen.drain(..) {
                let (cases, mass) = std::mem::take(&mut sums[stratum]);
                merged.add(Cell { stratum, cases, mass });
            }
        }
        merged
    }

    /// Returns the cells (the cases by class and sample) of the blocks of scores at these
    /// positions. One class of a sample may appear in several cells.
    #[inline]
    pub fn cells(&self, blocks: std::ops::Range<usize>) -> &[Cell] {
        &self.cells[self.cells_before(blocks.start)..self.cells_before(blocks.end)]
    }

    #[inline]
    pub fn cases_before(&self, block: usize) -> u64 {
        if block == 0 { 0 } else { self.blocks[block - 1].cases_through }
    }

    #[inline]
    fn cells_before(&self, block: usize) -> usize {
        if block == 0 { 0 } else { self.blocks[block - 1].cells_through }
    }

    /// Returns the number of cases of a class, over all samples.
    pub fn cases_of(&self, class: u16) -> u64 {
        self.totals[class.into()..].iter().step_by(self.classes).map(|total| total.cases).sum()
    }

    /// Returns the most segments of at least `min_size` cases into which the table's scores can be
    /// cut.
    pub fn room(&self, min_size: u64) -> usize {
        if min_size == 1 {
            return self.blocks.len();
        }
        let mut segments = 0;
        let mut used = 0;
        for block in &self.blocks {
            if block.cases_through - used >= min_size {
                segments += 1;
                used = block.cases_through;
            }
        }
        segments
    }

    /// Returns a rule's confusion table twice, in weights and in cases. Each is row-major, with a
    /// row for every actual class within each sample and a column for every predicted class.
    pub fn confusion(&self, rule: &Rule) -> (Vec<f64>, Vec<f64>) {
        let mut sums = vec![(0u64, 0u64); self.totals.len() * self.classes];
        for segment in &rule.segments {
            for cell in self.cells(segment.blocks.clone()) {
                let sum = &mut sums[cell.stratum * self.classes + usize::from(segment.class)];
                *sum = (sum.0 + cell.mass, sum.1 + cell.cases);
            }
        }
        let unit = |entry: usize| self.totals[entry / self.classes].unit;
        let entries = sums.iter().enumerate();
        entries.map(|(entry, sum)| (sum.0 as f64 * unit(entry), sum.1 as f64)).unzip()
    }
}
