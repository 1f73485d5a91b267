//! The rows that a tree learns from.

use crate::search::rows::rank;
use crate::search::{Limits, Objective, Row, Search, Shape, Table};
use crate::work;

#[derive(Debug, Clone, Copy)]
pub struct Attribute<'a> {
    /// The attribute's value in each row, with NaN where it is missing. For a categorical
    /// attribute, a value is the number of the category.
    pub values: &'a [f64],
    /// The number of categories of a categorical attribute, or `None` if the values are ordered.
    pub categories: Option<usize>,
}

impl Attribute<'_> {
    /// The attribute's value in a row. Adding zero turns a negative zero into a positive one.
    #[inline]
    pub fn value(&self, row: u32) -> f64 {
        self.values[row as usize] + 0.0
    }

    /// Returns a sort key and the row position for each of `rows`, in rising order of the
    /// attribute's value, with missing values last. Equal values share a key.
    pub fn keyed(&self, rows: &[u32]) -> Vec<(u64, u32)> {
        let key = |value: f64| if value.is_nan() { u64::MAX } else { rank(value) };
        let mut keyed: Vec<_> = rows.iter().map(|&row| (key(self.value(row)), row)).collect();
        work::sort(keyed.len());
        keyed.sort_unstable_by_key(|pair| pair.0);
        keyed
    }
}

/// The total weight and the number of cases of each class in some set of rows.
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

    /// Returns the settings for an optimal-cutpoint search on this sample's classes under
    /// `objective`. The search may assign the classes to the score's intervals in any order.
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

    /// Returns a search `Table` of the rows at the positions `rows`, for the sake of its totals of
    /// weight and cases in each class. Every row gets the same score, so the table has a single
    /// block of tied scores. Its totals do not depend on the order of the rows.
    pub fn table(&self, rows: &[u32]) -> Table {
        Table::new(&self.search(Objective::Ess), rows.iter().map(|&row| self.row(row, 0.0)))
    }

    pub fn tally(&self, rows: &[u32]) -> ClassTotals {
        let totals = self.table(rows).totals;
        let (weights, cases) = totals.iter().map(|total| (total.weight(), total.cases)).unzip();
        ClassTotals { weights, cases }
    }

    /// Returns the row at position `row` as a `Row` for the cutpoint search, with the given
    /// `score`.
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
