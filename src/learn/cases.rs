//! Helpers with which the logit models read their training rows and divide them among threads.

use std::ops::Range;

use super::Training;

impl Training<'_> {
    pub fn mass(&self, row: usize) -> f64 {
        self.cases[row] as f64 * self.weights[row]
    }

    /// Returns three lists: the positions of the rows that have training weight, the distinct
    /// classes of those rows in rising order, and for each of those rows the position of its class
    /// in the second list.
    pub fn present(&self) -> (Vec<usize>, Vec<u16>, Vec<usize>) {
        let rows: Vec<usize> = (0..self.cases.len()).filter(|&row| self.mass(row) > 0.0).collect();
        let mut rank_of = vec![usize::MAX; self.values.len()];
        rows.iter().for_each(|&row| rank_of[usize::from(self.classes[row])] = 0);
        let mut classes = Vec::new();
        for (class, rank) in rank_of.iter_mut().enumerate().filter(|(_, rank)| **rank == 0) {
            *rank = classes.len();
            classes.push(class as u16);
        }
        let ranks = rows.iter().map(|&row| rank_of[usize::from(self.classes[row])]).collect();
        (rows, classes, ranks)
    }
}

/// Divides `0..rows` into consecutive ranges for threads to sum. Each range needs `sums`
/// accumulators, so a large `sums` gives fewer ranges. The ranges do not depend on the number of
/// threads, so neither does the order of addition.
pub fn fixed_parts(rows: usize, sums: usize) -> Vec<Range<usize>> {
    let count = (rows / 4096).min((1 << 24) / sums.max(1)).clamp(1, 64);
    (0..count).map(|part| rows * part / count..rows * (part + 1) / count).collect()
}
