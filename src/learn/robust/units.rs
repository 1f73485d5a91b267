//! Standard units: centred on a median, scaled by a power of two, collinear columns left out.
//! Whole numbers stay exact, so ties stay ties, and one tolerance serves all data.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::order::{nth, nth_size};
use super::rows::{NormalEquations, PART, StandardRows};
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::Matrix;

/// Sums of squares stay finite below this.
const FARTHEST: f64 = 1e100;

#[derive(Debug, Clone, Copy)]
pub struct Unit {
    pub centre: f64,
    pub size: f64,
    /// The largest value, in size and in these units.
    extent: f64,
}

impl Unit {
    /// Finds the unit of `values` and writes them in it.
    fn convert(values: &[f64], centred: bool, out: &mut [f64]) -> Self {
        let mut sample: Vec<_> = values.iter().copied().step_by(1 + values.len() / PART).collect();
        let middle = sample.len() / 2;
        let centre = if centred { nth(&mut sample, middle) } else { 0.0 };
        sample.iter_mut().for_each(|value| *value = (*value - centre).abs());
        sample.retain(|&distance| distance > 0.0);
        if sample.is_empty() {
            sample.push(values.iter().map(|value| (value - centre).abs()).fold(0.0, f64::max));
        }
        let middle = (sample.len() - 1) / 2;
        let typical = nth_size(&mut sample, middle);
        let size = if typical > 0.0 { typical.log2().floor().clamp(-1e3, 1e3).exp2() } else { 1.0 };
        let factor = size.recip();
        let mut extent = 0;
        dispatch!(Level::new(), _simd => {
            for (out, value) in out.iter_mut().zip(values) {
                *out = ((value - centre) * factor).clamp(-FARTHEST, FARTHEST);
                extent = extent.max(out.abs().to_bits());
            }
        });
        Self { centre, size, extent: f64::from_bits(extent) }
    }
}

fn has_intercept(x: Matrix) -> bool {
    x.columns > 0 && x.column(0).iter().all(|&value| value == 1.0)
}

/// A factor that shows which columns are independent. Rows are scaled to count alike, or one far
/// point would make the columns look collinear.
fn rank_test(x: Matrix) -> Cholesky {
    let mut lengths = vec![1.0; x.rows];
    for column in x.values.chunks(x.rows) {
        lengths.iter_mut().zip(column).for_each(|(sum, value)| *sum += value * value);
    }
    NormalEquations::new(x, &lengths, None, |_, length| (length.recip(), 0.0)).factor_above(1e-13)
}

/// The predictors in standard units.
pub struct StandardPredictors {
    pub values: Vec<f64>,
    pub intercept: bool,
    /// For each column kept, its place among the original columns and its unit.
    pub kept: Vec<(usize, Unit)>,
    pub rows: usize,
    original_columns: usize,
}

impl StandardPredictors {
    pub fn new(x: Matrix) -> Self {
        let rows = x.rows;
        let intercept = has_intercept(x);
        let mut values = vec![0.0; x.values.len()];
        if values.is_empty() {
            return Self { values, intercept, kept: Vec::new(), rows, original_columns: x.columns };
        }
        let units: Vec<_> = (values.par_chunks_mut(rows).enumerate())
            .with_min_len(1 + PART / rows)
            .map(|(column, out)| Unit::convert(x.column(column), intercept && column > 0, out))
            .collect();
        let standard = Matrix::new(&values, rows, x.columns);
        // Columns that are independent in a sample are so in the whole.
        let sample: Vec<_> = (0..rows).step_by(1 + rows / PART).collect();
        let mut factor = rank_test(Matrix::new(&standard.take(&sample), sample.len(), x.columns));
        if sample.len() < rows && !(0..x.columns).all(|column| factor.keeps(column)) {
            factor = rank_test(standard);
        }
        let kept: Vec<_> = units
            .into_iter()
            .enumerate()
            .filter(|&(column, _)| factor.keeps(column))
            .take(rows)
            .collect();
        for (place, &(column, _)) in kept.iter().enumerate() {
            if place != column {
                values.copy_within(column * rows..(column + 1) * rows, place * rows);
            }
        }
        values.truncate(kept.len() * rows);
        Self { values, intercept, kept, rows, original_columns: x.columns }
    }

    pub fn with_outcome<'a>(
        &'a self,
        y: &[f64],
        weights: Option<&'a [f64]>,
    ) -> (StandardRows<'a>, Unit) {
        let mut standard = vec![0.0; y.len()];
        let unit = Unit::convert(y, self.intercept, &mut standard);
        let x = self.values[..].into();
        let weights = weights.map(Into::into);
        (StandardRows { x, y: standard, weights, columns: self.kept.len() }, unit)
    }

    /// Coefficients for the original columns. A slope that is only rounding noise becomes zero.
    pub fn restore(&self, fit: &[f64], outcome: Unit) -> Vec<f64> {
        let mut coefficients = vec![0.0; self.original_columns];
        for (&(column, unit), &value) in self.kept.iter().zip(fit) {
            if value.abs() * unit.extent > 1e-12 {
                coefficients[column] = value * (outcome.size / unit.size);
                coefficients[0] -= coefficients[column] * unit.centre;
            }
        }
        if self.intercept {
            coefficients[0] += outcome.centre;
        }
        coefficients
    }
}
