//! The caller's columns, as rows in one canonical order.

use rayon::prelude::*;

use super::Row;

/// Single or double precision.
pub trait Score: Copy + Into<f64> + Sync {}
impl Score for f32 {}
impl Score for f64 {}

/// Borrowed columns of equal length. Scores are finite, and weights and counts positive.
#[derive(Debug, Clone, Copy)]
pub struct Columns<'a, S = f64> {
    pub scores: &'a [S],
    pub classes: &'a [u16],
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [u64]>,
    pub samples: Option<&'a [u16]>,
}

impl<S: Score> Columns<'_, S> {
    #[inline]
    pub fn row(&self, index: usize) -> Row {
        Row {
            // Adding zero makes the two zeros one.
            score: self.scores[index].into() + 0.0,
            weight: self.weights.map_or(1.0, |weights| weights[index]),
            cases: self.counts.map_or(1, |counts| counts[index]),
            class: self.classes[index],
            sample: self.samples.map_or(0, |samples| samples[index]),
            index: index as u32,
        }
    }

    pub fn sorted_rows(&self) -> Vec<Row> {
        let all = (0..self.scores.len()).into_par_iter().with_min_len(1 << 14);
        let mut rows: Vec<Row> = all.map(|index| self.row(index)).collect();
        sort(&mut rows);
        rows
    }
}

/// Sorts on every field, so that nothing later depends on the order of the input.
pub fn sort(rows: &mut [Row]) {
    rows.par_sort_unstable_by_key(|row| rank(row.score));
    for tied in rows.chunk_by_mut(|a, b| a.score == b.score).filter(|tied| tied.len() > 1) {
        tied.par_sort_unstable_by_key(|row| (row.sample, row.class, rank(row.weight), row.cases));
    }
}

/// An integer that sorts as the number does.
#[inline]
pub fn rank(number: f64) -> u64 {
    let bits = number.to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

/// The number that has this rank.
#[inline]
pub fn unrank(rank: u64) -> f64 {
    f64::from_bits(rank ^ ((!rank as i64 >> 63) as u64 | 1 << 63))
}
