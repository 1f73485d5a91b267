//! Turns the caller's columns into rows, and sorts those into an order that does not depend on the
//! order of the input.

use foldhash::HashMap;
use rayon::prelude::*;

use super::Row;
use crate::control::Control;
use crate::error::Result;
use crate::random::Stream;
use crate::work;

/// A score in single or double precision.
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

    /// Merges the rows that have the same score, weight, class and sample, adding up their cases.
    /// Returns the merged rows in no order, or `None` if there are more than `most`.
    pub fn distinct_rows(&self, most: usize, control: &Control) -> Result<Option<Vec<Row>>> {
        const PART: usize = 1 << 16;
        type Kinds = HashMap<(u64, u64, u16, u16), Row>;
        let add = |mut kinds: Kinds, row: Row| {
            let key = (row.score.to_bits(), row.weight.to_bits(), row.class, row.sample);
            let kind = kinds.entry(key).or_insert(Row { cases: 0, ..row });
            (kind.cases, kind.index) = (kind.cases + row.cases, kind.index.min(row.index));
            (kinds.len() <= most).then_some(kinds)
        };
        let rows = self.scores.len();
        let part = |number: usize| {
            control.check().ok()?;
            let indices = number * PART..rows.min((number + 1) * PART);
            indices.map(|index| self.row(index)).try_fold(Kinds::default(), add)
        };
        let parts = (0..rows.div_ceil(PART)).into_par_iter().map(part);
        let kinds =
            parts.try_reduce(Kinds::default, |kinds, more| more.into_values().try_fold(kinds, add));
        control.check().map(|()| kinds.map(|kinds| kinds.into_values().collect()))
    }

    pub fn sorted_rows(&self, control: &Control) -> Result<Vec<Row>> {
        let all = (0..self.scores.len()).into_par_iter().with_min_len(1 << 14);
        let mut rows: Vec<Row> = all.map(|index| self.row(index)).collect();
        sort(&mut rows, control).map(|()| rows)
    }
}

/// Sorts rows by score, and ties by sample, class, weight and cases, so that nothing later depends
/// on the order of the input.
pub fn sort(rows: &mut [Row], control: &Control) -> Result<()> {
    work::sort(rows.len());
    if !sort_few_distinct(rows) {
        sort_by_key(rows, &|row| rank(row.score), AT_ONCE, control)?;
    }
    let rest = |row: &Row| (row.sample, row.class, rank(row.weight), row.cases);
    let mut ties = rows.chunk_by_mut(|a, b| a.score == b.score).filter(|tied| tied.len() > 1);
    ties.try_for_each(|tied| sort_by_key(tied, &rest, AT_ONCE, control))
}

/// Sorts a few thousand rows by integers that hold most of a score and a position, which move faster
/// than whole rows. Returns false, and changes nothing, if the rows are more or those scores tie.
fn sort_few_distinct(rows: &mut [Row]) -> bool {
    const MOST: u64 = 1 << 12;
    if rows.len() as u64 > MOST || rows.is_sorted_by(|a, b| a.score <= b.score) {
        return false;
    }
    let key = |(row, position): (&Row, u64)| rank(row.score) / MOST * MOST + position;
    let mut keys: Vec<u64> = rows.iter().zip(0..).map(key).collect();
    keys.sort_unstable();
    let are_distinct = keys.is_sorted_by(|a, b| a / MOST < b / MOST);
    if are_distinct {
        let unsorted = rows.to_vec();
        rows.iter_mut().zip(keys).for_each(|(row, key)| *row = unsorted[(key % MOST) as usize]);
    }
    are_distinct
}

/// The most rows that are passed to the library's sort in one call, since it cannot be interrupted.
const AT_ONCE: usize = 1 << 21;

fn sort_by_key<K: Ord + Sync>(
    rows: &mut [Row],
    key: &(impl Fn(&Row) -> K + Sync),
    at_once: usize,
    control: &Control,
) -> Result<()> {
    if rows.len() <= at_once {
        rows.par_sort_unstable_by_key(key);
        return control.check();
    }
    let mut stream = Stream::new(0, rows.len() as u64);
    let mut sample: Vec<K> = (0..63).map(|_| key(&rows[stream.below(rows.len())])).collect();
    let pivot = sample.select_nth_unstable(31).1;
    let (lower, rest) = partition(rows, |row| key(row) < *pivot, control)?;
    let upper = match lower.len() < rest.len() / 4 {
        true => partition(rest, |row| key(row) == *pivot, control)?.1,
        false => rest,
    };
    [lower, upper].into_par_iter().try_for_each(|part| sort_by_key(part, key, at_once, control))
}

/// Moves the rows for which `goes_first` holds to the front, and returns those rows and the others.
fn partition<'a>(
    rows: &'a mut [Row],
    goes_first: impl Fn(&Row) -> bool,
    control: &Control,
) -> Result<(&'a mut [Row], &'a mut [Row])> {
    let mut firsts = 0;
    for next in 0..rows.len() {
        control.check()?;
        let is_first = goes_first(&rows[next]);
        rows.swap(firsts, next);
        firsts += usize::from(is_first);
    }
    Ok(rows.split_at_mut(firsts))
}

/// Returns an integer that sorts as the number does. `unrank` reverses it.
#[inline]
pub fn rank(number: f64) -> u64 {
    let bits = number.to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

/// Returns a score as an integer that sorts as the score does. It is the score's `rank`, made the
/// same for positive and negative zero.
#[inline(always)]
pub fn key(score: impl Score) -> u64 {
    rank(score.into() + 0.0)
}

/// Returns the number that `rank` turns into this integer.
#[inline]
pub fn unrank(rank: u64) -> f64 {
    f64::from_bits(rank ^ ((!rank as i64 >> 63) as u64 | 1 << 63))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_rows_are_sorted_even_if_only_their_last_bits_differ() {
        let mut stream = Stream::new(0, 1);
        for (count, spacing) in [(4096, 1e-3), (4097, 1e-3), (500, f64::EPSILON)] {
            let sorted: Vec<f64> = (0..count).map(|at| f64::from(at) * spacing - 1.5).collect();
            let mut scores = sorted.clone();
            stream.shuffle(&mut scores);
            let classes = &vec![0; scores.len()];
            let columns =
                Columns { scores: &scores, classes, weights: None, counts: None, samples: None };
            let rows = columns.sorted_rows(&Control::default()).unwrap();
            assert!(rows.iter().map(|row| scores[row.index as usize]).eq(sorted));
        }
    }

    #[test]
    fn sorting_in_parts_orders_distinct_and_tied_scores() {
        let mut stream = Stream::new(0, 0);
        for distinct in [1, 3, 5000] {
            let mut scores: Vec<f64> = (0..2000).map(|_| stream.below(distinct) as f64).collect();
            let columns = Columns {
                scores: &scores,
                classes: &[0; 2000],
                weights: None,
                counts: None,
                samples: None,
            };
            let mut rows: Vec<Row> = (0..2000).map(|index| columns.row(index)).collect();
            sort_by_key(&mut rows, &|row| rank(row.score), 50, &Control::default()).unwrap();
            scores.sort_by(f64::total_cmp);
            assert!(rows.iter().map(|row| row.score).eq(scores));
        }
    }
}
