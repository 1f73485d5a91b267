//! The rows that a tree learns from.

use crate::search::Row;
use crate::search::rows::rank;

#[derive(Debug, Clone, Copy)]
pub struct Attribute<'a> {
    /// NaN where missing. For a categorical attribute, the number of the category.
    pub values: &'a [f64],
    /// How many categories there are, if the values have no order.
    pub categories: Option<usize>,
}

impl Attribute<'_> {
    /// Adding zero makes the two zeros one.
    #[inline]
    pub fn value(&self, row: u32) -> f64 {
        self.values[row as usize] + 0.0
    }

    /// These rows in rising order of value, with the missing ones last.
    pub fn sorted(&self, rows: &[u32]) -> Vec<u32> {
        let key = |value: f64| if value.is_nan() { u64::MAX } else { rank(value) };
        let mut keyed: Vec<_> = rows.iter().map(|&row| (key(self.value(row)), row)).collect();
        keyed.sort_unstable_by_key(|pair| pair.0);
        keyed.iter().map(|pair| pair.1).collect()
    }

    /// Whether no split can part these two rows.
    #[inline]
    pub fn ties(&self, first: u32, second: u32) -> bool {
        let (first, second) = (self.value(first), self.value(second));
        first == second || (first.is_nan() && second.is_nan())
    }
}

/// Columns of equal length. Weights and counts are positive.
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
