//! Rows gathered into blocks of equal scores: all that a search needs to know of the data.

use super::{Rule, Search};

/// Fitted values this close, relative to the largest in size, differ by rounding alone.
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
    /// Where the caller keeps this row.
    pub index: u32,
}

/// The cases of one stratum in one block. A stratum is a class within a sample.
#[derive(Debug, Clone, Copy)]
pub struct Cell {
    pub stratum: usize,
    pub cases: u64,
    /// Weight in whole units of the stratum, so that sums are exact in any order.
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

/// The cases and the weight of one stratum.
#[derive(Debug, Clone, Copy)]
pub struct Total {
    pub cases: u64,
    pub mass: u64,
    /// The weight of one unit of mass: exactly 1 for whole weights, else another power of two.
    pub unit: f64,
}

impl Total {
    /// An empty stratum with a unit that fits this many cases.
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
    /// One for each stratum, numbered `sample * classes + class`.
    pub totals: Vec<Total>,
    /// The gap that neighbouring scores must exceed to differ.
    pub noise: f64,
    cells: Vec<Cell>,
}

impl Table {
    /// Gathers rows that rise in score. Those without cases take no part.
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

    /// A table to fill with `open` and `add`, in the units of `totals`.
    pub fn empty(classes: usize, mut totals: Vec<Total>) -> Self {
        for total in &mut totals {
            total.cases = 0;
            total.mass = 0;
        }
        Self { classes, blocks: Vec::new(), totals, noise: 0.0, cells: Vec::new() }
    }

    /// Makes it empty again, and keeps its memory.
    pub fn clear(&mut self) {
        self.totals.iter_mut().for_each(|total| (total.cases, total.mass) = (0, 0));
        self.blocks.clear();
        self.cells.clear();
    }

    /// Starts a block above the others. It must get at least one case.
    #[inline]
    pub fn open(&mut self, low: f64, high: f64) {
        let cases_through = self.cases_before(self.blocks.len());
        self.blocks.push(Block { low, high, cells_through: self.cells.len(), cases_through });
    }

    /// Adds cases to the last block.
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

    /// The table with one block from each of `starts` to the next, and one cell to a stratum.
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

    /// The cells of a range of blocks. A stratum may appear in several of them.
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

    /// The number of cases of a class, over all samples.
    pub fn cases_of(&self, class: u16) -> u64 {
        self.totals[class.into()..].iter().step_by(self.classes).map(|total| total.cases).sum()
    }

    /// The most segments of at least `min_size` cases that the blocks can form.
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

    /// Weights and cases, each with a row for every stratum and a column for every prediction.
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
