//! The conversion of a robust fit's data to standard units. Each column is scaled by a power of
//! two, and centred on a median if there is an intercept. Collinear columns are left out. Whole
//! numbers stay exact, so ties stay ties, and one tolerance serves all data.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::order::{nth, nth_size};
use super::rows::{NormalEquations, PART, StandardRows};
use crate::learn::cholesky::Cholesky;
use crate::learn::linalg::Matrix;

/// The largest size of a standardised value. Larger ones are clamped to it, so that sums of squares
/// stay finite.
const FARTHEST: f64 = 1e100;

#[derive(Debug, Clone, Copy)]
pub struct Unit {
    pub centre: f64,
    pub size: f64,
    /// The largest absolute value of the column after it is standardised.
    extent: f64,
}

impl Unit {
    /// Chooses a centre and a scale for `values`, writes the standardised values to `out`, and
    /// returns that centre and scale. The centre is a median if `centred` is true, and otherwise
    /// zero.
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

/// Returns a Cholesky factor whose `keeps` tells which columns of `x` are linearly independent of
/// earlier ones. Rows are scaled to count alike, or one far point would make the columns look
/// collinear.
fn rank_test(x: Matrix) -> Cholesky {
    let mut lengths = vec![1.0; x.rows];
    for column in x.values.chunks(x.rows) {
        lengths.iter_mut().zip(column).for_each(|(sum, value)| *sum += value * value);
    }
    NormalEquations::new(x, &lengths, None, |_, length| (length.recip(), 0.0)).factor_above(1e-13)
}

/// The predictors of a robust fit without their collinear columns, each scaled by a power of two
/// and, if there is an intercept, centred on a median.
pub struct StandardPredictors {
    pub values: Vec<f64>,
    pub intercept: bool,
    /// For each column that is kept, its position among the original columns, and its centre and
    /// scale.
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

    /// Converts the coefficients `fit` of the standardised data into coefficients of the original
    /// columns. `outcome` is the outcome's centre and scale. A collinear column gets zero, and so
    /// does a slope that is only rounding noise.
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
