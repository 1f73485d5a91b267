//! Rows in order of score with their numeric outcomes, and the running sums of those outcomes.

use std::ops::RangeInclusive;

use super::curve::Point;
use super::survival::log_rank_scores;
use crate::control::Control;
use crate::error::Result;
use crate::resample::scheme::{Scheme, Units};
use crate::search::rows::{key, rank, sort};
use crate::search::{Columns, Row};
use crate::work;

/// Rows in rising order of score, in an order that does not depend on that of the input.
///
/// A row's class is 1 for an event, or for a high measurement, and otherwise 0. Folds share out
/// the two classes evenly.
#[derive(Clone)]
pub struct Sample {
    pub rows: Vec<Row>,
    /// Each row's outcome, in multiples of `unit`.
    pub outcomes: Vec<f64>,
    /// A power of two that keeps the squares of the outcomes from overflowing.
    pub unit: f64,
    /// Whether the outcomes are the log-rank scores of times.
    pub is_survival: bool,
}

/// The sums up to each possible cut, with the outcomes standardised and the weights adding up to 1.
pub struct RunningSums {
    pub points: Vec<Point>,
    /// The number of rows below each point.
    pub ends: Vec<u32>,
    /// The weighted mean and standard deviation of the outcomes.
    pub centre: f64,
    pub spread: f64,
}

/// Returns the weight of all the cases in a row.
pub fn mass(row: &Row) -> f64 {
    row.weight * row.cases as f64
}

/// Returns what `Columns::sorted_rows` does. Up to a few million rows, it is quicker to sort words
/// that hold a score's leading bits and its row's position, and then the rows that share those bits.
pub fn sorted_rows(columns: Columns, control: &Control) -> Result<Vec<Row>> {
    const POSITION: u64 = (1 << 22) - 1;
    if columns.scores.len() as u64 > POSITION {
        return columns.sorted_rows(control);
    }
    let word = |(&score, position): (&f64, u64)| key(score) & !POSITION | position;
    let mut words: Vec<u64> = columns.scores.iter().zip(0u64..).map(word).collect();
    words.sort_unstable();
    work::sort(words.len());
    let mut rows: Vec<Row> =
        words.iter().map(|word| columns.row((word & POSITION) as usize)).collect();
    let are_close = |a: &Row, b: &Row| (key(a.score) ^ key(b.score)) <= POSITION;
    for close in rows.chunk_by_mut(are_close).filter(|close| close.len() > 1) {
        sort(close, control)?;
    }
    Ok(rows)
}

impl Sample {
    /// Makes a sample of `rows` that `rows::sort` has sorted. `values` has the outcome, or if
    /// `is_survival` the time, at each row's `index`.
    pub fn new(
        mut rows: Vec<Row>,
        values: &[f64],
        is_survival: bool,
        units: Units,
        control: &Control,
    ) -> Result<Self> {
        let value = |row: &Row| values[row.index as usize];
        let same = |a: &Row, b: &Row| *a == Row { index: a.index, ..*b };
        for tied in rows.chunk_by_mut(same).filter(|tied| tied.len() > 1) {
            control.check()?;
            tied.sort_unstable_by_key(|row| {
                (rank(value(row)), units.stratum(row), units.cluster(row))
            });
        }
        let mut outcomes: Vec<f64> = rows.iter().map(value).collect();
        let mut unit = 1.0;
        if is_survival {
            outcomes = log_rank_scores(&rows, &outcomes);
        } else {
            let largest = outcomes.iter().fold(1e-300, |most: f64, value| most.max(value.abs()));
            unit = largest.log2().floor().min(1023.0).exp2();
            outcomes.iter_mut().for_each(|outcome| *outcome /= unit);
        }
        Ok(Self { rows, outcomes, unit, is_survival })
    }

    /// Returns the sample of the rows that have one of these other `scores`, where NaN is none.
    /// Both `scores` and `values` are indexed as for `new`.
    pub fn with_scores(
        &self,
        scores: &[f64],
        values: &[f64],
        units: Units,
        control: &Control,
    ) -> Result<Self> {
        let rescored = |row: &Row| Row { score: scores[row.index as usize] + 0.0, ..*row };
        let mut rows: Vec<Row> = self.rows.iter().map(rescored).collect();
        rows.retain(|row| !row.score.is_nan());
        sort(&mut rows, control)?;
        Self::new(rows, values, self.is_survival, units, control)
    }

    pub fn scheme<'a>(&'a self, units: Units<'a>) -> Scheme<'a> {
        Scheme { rows: &self.rows, units }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Row, f64)> + Clone {
        self.rows.iter().zip(self.outcomes.iter().copied())
    }

    /// Returns a sample of the `chosen` rows, each given by its position and its number of cases.
    /// The positions must rise if the sample is to be searched.
    pub fn select(&self, chosen: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let taken = chosen.into_iter().filter(|&(_, cases)| cases > 0);
        let (rows, outcomes): (Vec<Row>, _) =
            taken.map(|(at, cases)| (Row { cases, ..self.rows[at] }, self.outcomes[at])).unzip();
        work::scalar(4 * rows.len());
        Self { rows, outcomes, ..*self }
    }

    /// Returns the sample without the `held` cases, which are given as for `select`.
    pub fn without(&self, held: &[(usize, u64)]) -> Self {
        let mut cases: Vec<u64> = self.rows.iter().map(|row| row.cases).collect();
        held.iter().for_each(|&(at, held)| cases[at] -= held);
        self.select(cases.into_iter().enumerate())
    }

    /// Returns the total weight and the weighted mean outcome.
    pub fn weight_and_mean(&self) -> (f64, f64) {
        // Measured from the first outcome, the mean of equal outcomes has no rounding error.
        let origin = self.outcomes.first().copied().unwrap_or(0.0);
        let (weight, sum) = self.iter().fold((0.0, 0.0), |(weight, sum), (row, outcome)| {
            (weight + mass(row), sum + mass(row) * (outcome - origin))
        });
        (weight, origin + sum / weight)
    }

    pub fn running_sums(&self) -> RunningSums {
        let (weight, centre) = self.weight_and_mean();
        let squares = self.iter().map(|(row, outcome)| mass(row) * (outcome - centre).powi(2));
        let spread = (squares.sum::<f64>() / weight).sqrt();
        let per_weight = 1.0 / weight;
        let per_sum = if spread > 0.0 { per_weight / spread } else { 0.0 };
        let mut points = Vec::with_capacity(self.rows.len() + 1);
        let mut ends = Vec::with_capacity(self.rows.len() + 1);
        let mut total = Point::default();
        let mut previous = f64::NAN;
        let scaled = |total: Point| Point {
            weight: total.weight * per_weight,
            sum: total.sum * per_sum,
            cases: total.cases,
        };
        for (position, (row, outcome)) in (0..).zip(self.iter()) {
            if row.score != previous {
                points.push(scaled(total));
                ends.push(position);
            }
            previous = row.score;
            total.weight += mass(row);
            total.sum += mass(row) * (outcome - centre);
            total.cases += row.cases;
        }
        points.push(scaled(total));
        ends.push(self.rows.len() as u32);
        work::scalar(6 * self.rows.len());
        RunningSums { points, ends, centre, spread }
    }

    /// Returns the points that have both classes below them and both above. `ends` has the number
    /// of rows below each point.
    pub fn mixed_cuts(&self, ends: &[u32]) -> RangeInclusive<usize> {
        let rows = &self.rows;
        let last_class = rows[rows.len() - 1].class;
        let first_change = rows.iter().position(|row| row.class != rows[0].class);
        let last_change = rows.iter().rposition(|row| row.class != last_class);
        let points_up_to = |row: usize| ends.partition_point(|&end| end as usize <= row);
        points_up_to(first_change.unwrap_or(rows.len()))
            ..=points_up_to(last_change.unwrap_or(0)) - 1
    }
}
