//! The rows that a tree learns from.

use crate::search::rows::rank;
use crate::search::{Limits, Objective, Row, Search, Shape, Table};

#[derive(Debug, Clone, Copy)]
pub struct Attribute<'a> {
    /// NaN where missing. For a categorical attribute, the number of the category.
    pub values: &'a [f64],
    /// How many categories there are, if the values have no order.
    pub categories: Option<usize>,
}

impl Attribute<'_> {
    /// The attribute's value in a row. Adding zero turns a negative zero into a positive one.
    #[inline]
    pub fn value(&self, row: u32) -> f64 {
        self.values[row as usize] + 0.0
    }

    /// These rows in rising order of value, with the missing ones last. Equal values share a key.
    pub fn keyed(&self, rows: &[u32]) -> Vec<(u64, u32)> {
        let key = |value: f64| if value.is_nan() { u64::MAX } else { rank(value) };
        let mut keyed: Vec<_> = rows.iter().map(|&row| (key(self.value(row)), row)).collect();
        keyed.sort_unstable_by_key(|pair| pair.0);
        keyed
    }
}

/// How much of each class some rows hold.
#[derive(Debug, Clone, PartialEq)]
pub struct ClassTotals {
    pub weights: Vec<f64>,
    pub cases: Vec<u64>,
}

impl ClassTotals {
    pub fn size(&self) -> u64 {
        self.cases.iter().sum()
    }

    pub fn is_pure(&self) -> bool {
        self.cases.iter().filter(|&&cases| cases > 0).count() < 2
    }
}

/// The rows that a tree learns from, as columns of equal length. Weights and counts are positive.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    pub attributes: &'a [Attribute<'a>],
    pub levels: usize,
    pub classes: &'a [u16],
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [u64]>,
}

impl Sample<'_> {
    pub fn rows(&self) -> Vec<u32> {
        (0..self.classes.len() as u32).collect()
    }

    #[inline]
    pub fn class(&self, row: u32) -> usize {
        self.classes[row as usize].into()
    }

    #[inline]
    pub fn cases(&self, row: u32) -> u64 {
        self.counts.map_or(1, |counts| counts[row as usize])
    }

    pub fn cases_in(&self, rows: &[u32]) -> u64 {
        rows.iter().map(|&row| self.cases(row)).sum()
    }

    /// The search for one rule, with any order of the classes.
    pub fn search(&self, objective: Objective) -> Search {
        Search {
            classes: self.levels,
            samples: 1,
            objective,
            shape: Shape::AnyOrder,
            limits: Limits { degenerate: false, min_size: 1 },
            requirements: Vec::new(),
            fitted: false,
        }
    }

    /// These rows as one block, whose totals do not depend on their order.
    pub fn table(&self, rows: &[u32]) -> Table {
        Table::new(&self.search(Objective::Ess), rows.iter().map(|&row| self.row(row, 0.0)))
    }

    pub fn tally(&self, rows: &[u32]) -> ClassTotals {
        let totals = self.table(rows).totals;
        let (weights, cases) = totals.iter().map(|total| (total.weight(), total.cases)).unzip();
        ClassTotals { weights, cases }
    }

    /// The row as the search for one rule takes it.
    #[inline]
    pub fn row(&self, row: u32, score: f64) -> Row {
        Row {
            score,
            weight: self.weights.map_or(1.0, |weights| weights[row as usize]),
            cases: self.cases(row),
            class: self.classes[row as usize],
            sample: 0,
            index: row,
        }
    }
}
