//! Least absolute values regression by the simplex method, with a line search along each edge.
//!
//! A large problem is first solved on a sample. Only rows near that fit can change sign, so the
//! rest enter as one constant gradient, and their signs are checked afterwards.

use std::ops::Range;

use super::basis::{SimplexBasis, inner, largest, shift};
use super::order::{Weighted, nth_size, weighted_quantile};
use super::rows::{NormalEquations, StandardRows, Whitening, combine};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::dot;
use crate::parallel::Jobs;
use crate::random::{Stream, mix};
use crate::work;

/// The scale of the jitter that breaks ties in the outcome. It is meant to be smaller than any
/// difference in the data.
const INFINITESIMAL: f64 = 1e-60;
/// The number of rows that are processed together, so that they stay in the cache through all the
/// stages of one pass.
const RUN: usize = 2048;

/// The rows of a least absolute values regression. The outcome is taken as
/// `y + INFINITESIMAL * jitter`, where the jitter is a fixed pseudo-random number for each row. No
/// extra row then lies exactly on a fit, and the simplex method cannot cycle among tied rows.
struct LadProblem<'a> {
    rows: &'a StandardRows<'a>,
    /// When these rows are a subset, their positions in the whole problem, which determine their
    /// jitter. `None` means that they are the whole problem.
    numbers: Option<&'a [usize]>,
}

#[derive(Clone)]
struct Vertex {
    fit: Vec<f64>,
    jitter_fit: Vec<f64>,
    optimal: bool,
}

/// Fits least absolute values, beginning at the coefficients `start`. Returns the coefficients, and
/// whether they are proven optimal.
pub fn fit(rows: &StandardRows, start: &[f64], control: &Control) -> Result<(Vec<f64>, bool)> {
    let vertex = LadProblem { rows, numbers: None }.solve(start, control)?;
    Ok((vertex.fit, vertex.optimal))
}

fn scatter(index: u64) -> f64 {
    (mix(index + 1) as i64) as f64 / i64::MAX as f64
}

impl LadProblem<'_> {
    fn number(&self, row: usize) -> usize {
        self.numbers.map_or(row, |numbers| numbers[row])
    }

    fn jitter(&self, row: usize) -> f64 {
        scatter(self.number(row) as u64)
    }

    fn write_residuals(&self, vertex: &Vertex, out: &mut Vec<f64>) {
        self.rows.write_residuals(&vertex.fit, out);
        let size = 1.0 + largest(&vertex.fit);
        for (row, (residual, y)) in out.iter_mut().zip(&self.rows.y).enumerate() {
            if residual.abs() <= 2e-12 * (size + y.abs()) {
                work::scalar(self.rows.columns);
                let fitted: f64 =
                    self.rows.row(row).zip(&vertex.jitter_fit).map(|(x, b)| x * b).sum();
                *residual = INFINITESIMAL * (self.jitter(row) - fitted);
            }
        }
    }

    /// Returns `X'W s`, where `s` is the residual signs in `signs`. This is the direction in which
    /// the sum of absolute residuals falls fastest. `signs` is overwritten.
    fn gradient(&self, signs: &mut [f64]) -> Vec<f64> {
        if let Some(weights) = self.rows.weights() {
            signs.iter_mut().zip(weights).for_each(|(sign, weight)| *sign *= weight);
        }
        self.rows.x.chunks(self.rows.len()).map(|column| dot(column, signs)).collect()
    }

    fn on_rows<T>(&self, chosen: &[usize], job: impl FnOnce(LadProblem) -> T) -> T {
        let numbers: Vec<_> = chosen.iter().map(|&row| self.number(row)).collect();
        job(LadProblem { rows: &self.rows.take(chosen), numbers: Some(&numbers) })
    }

    /// Runs `job` in parallel on each chunk of `RUN` consecutive rows, and returns the results in
    /// order. `job` gets the chunk as a problem of its own, and the range of its row positions.
    fn on_runs<T: Send>(&self, job: impl Fn(LadProblem, Range<usize>) -> T + Sync) -> Vec<T> {
        (0..self.rows.len()).step_by(RUN).par_map(|first| {
            let run = first..self.rows.len().min(first + RUN);
            let numbers: Vec<_> = run.clone().map(|row| self.number(row)).collect();
            job(LadProblem { rows: &self.rows.slice(run.clone()), numbers: Some(&numbers) }, run)
        })
    }

    /// Returns each row's signed distance from the fit: its squared residual, with the residual's
    /// sign, divided by `x' (X'X)⁻¹ x`, which measures how uncertain the fit is at that row.
    fn distances(&self, vertex: &Vertex, whitening: &Whitening) -> Vec<f64> {
        let mut residuals = Vec::new();
        let mut lengths = Vec::new();
        self.write_residuals(vertex, &mut residuals);
        whitening.squared_lengths(self.rows.matrix(), &mut lengths);
        for (residual, length) in residuals.iter_mut().zip(lengths) {
            *residual *= residual.abs() / (length + f64::MIN_POSITIVE);
        }
        residuals
    }

    fn solve(&self, start: &[f64], control: &Control) -> Result<Vertex> {
        let count = self.rows.len();
        let columns = self.rows.columns;
        let sample_size = ((count * columns) as f64).powf(2.0 / 3.0) as usize;
        if count < 3000 || count < 3 * sample_size {
            return self.simplex(start, None, control);
        }
        let stride = count / sample_size;
        let mut stream = Stream::new(0, 0);
        let sample: Vec<_> =
            (0..count / stride).map(|at| at * stride + stream.below(stride)).collect();
        let (rough, whitening, mut sampled) = self.on_rows(&sample, |sample| -> Result<_> {
            let rough = sample.solve(start, control)?;
            let whitening =
                Whitening::new(&NormalEquations::unweighted(sample.rows.matrix()).gram, columns);
            let distances = sample.distances(&rough, &whitening);
            Ok((rough, whitening, distances))
        })?;
        sampled.iter_mut().for_each(|distance| *distance = distance.abs());
        // Six standard errors of the rough fit hold about this share of the rows.
        let mut share = 3.0 * (columns as f64 / sample.len() as f64).sqrt();
        while share < 0.7 {
            let band = nth_size(&mut sampled, (share * sample.len() as f64) as usize);
            let parts = self.on_runs(|run, _| {
                let mut signs = run.distances(&rough, &whitening);
                signs
                    .iter_mut()
                    .for_each(|at| *at = f64::from(*at > band) - f64::from(*at < -band));
                let sides: Vec<_> = signs.iter().map(|&sign| sign as i8).collect();
                (sides, run.gradient(&mut signs))
            });
            let mut sides = Vec::with_capacity(count);
            let mut far = vec![0.0; columns];
            for (more, gradient) in parts {
                sides.extend(more);
                shift(&mut far, 1.0, &gradient);
            }
            if let Some(vertex) = self.solve_near(&rough.fit, sides, far, control)? {
                return Ok(vertex);
            }
            share *= 2.5;
        }
        self.simplex(&rough.fit, None, control)
    }

    /// Solves the whole problem by running the simplex method on only the rows near the fit.
    /// `sides` is 0 for a near row, and the sign of the residual for a far one. `far` is the
    /// gradient of the far rows. A far row that crosses the fit joins the near ones, and the
    /// solution is repeated. Returns `None` if the near rows are too few to hold the fit in place
    /// against `far`.
    fn solve_near(
        &self,
        start: &[f64],
        mut sides: Vec<i8>,
        mut far: Vec<f64>,
        control: &Control,
    ) -> Result<Option<Vertex>> {
        let mut start = start.to_vec();
        loop {
            let near: Vec<_> = (0..sides.len()).filter(|&row| sides[row] == 0).collect();
            let vertex = self.on_rows(&near, |near| near.simplex(&start, Some(&far), control))?;
            if !vertex.optimal {
                return Ok(None);
            }
            let crossed = self.on_runs(|run, places| {
                let mut residuals = Vec::new();
                run.write_residuals(&vertex, &mut residuals);
                let crossed =
                    places.zip(residuals).filter(|&(row, r)| f64::from(sides[row]) * r < 0.0);
                crossed.map(|(row, _)| row).collect::<Vec<_>>()
            });
            if crossed.iter().all(Vec::is_empty) {
                return Ok(Some(vertex));
            }
            for row in crossed.concat() {
                let pull = f64::from(std::mem::take(&mut sides[row])) * self.rows.weight(row);
                far.iter_mut().zip(self.rows.row(row)).for_each(|(slope, x)| *slope -= pull * x);
            }
            start = vertex.fit;
        }
    }

    /// Runs the simplex method from the coefficients `start`, and returns the fit at which it ends,
    /// with a flag for whether that is optimal. `far` is the gradient of any rows that were left
    /// out, with which the problem may have no minimum.
    fn simplex(&self, start: &[f64], far: Option<&[f64]>, control: &Control) -> Result<Vertex> {
        let rows = self.rows;
        let columns = self.rows.columns;
        let mut basis = SimplexBasis::pinned(start.to_vec());
        let mut vertex =
            Vertex { fit: start.to_vec(), jitter_fit: vec![0.0; columns], optimal: false };
        let mut idle = vec![false; columns];
        let mut last_step = 0.0;
        let mut residuals = Vec::new();
        let mut spare = Vec::new();
        let mut crossings = vec![Weighted::default(); rows.len()];
        let gram = NormalEquations::unweighted(rows.matrix()).gram;
        for _ in 0..500 + 100 * columns {
            control.check()?;
            basis.pass_through(rows, |row| rows.y[row], &mut vertex.fit);
            basis.pass_through(rows, |row| self.jitter(row), &mut vertex.jitter_fit);
            self.write_residuals(&vertex, &mut residuals);
            spare.clear();
            spare.extend(residuals.iter().map(|residual| residual.signum()));
            for &row in basis.slots.iter().flatten() {
                spare[row] = 0.0;
                residuals[row] = 0.0;
            }
            let mut gradient = self.gradient(&mut spare);
            for (column, slope) in gradient.iter_mut().enumerate() {
                // The slight tilt picks the same one of several optima, whatever the row order.
                *slope += far.map_or(0.0, |far| far[column]) + 1e-9 * scatter(column as u64);
            }

            let descents = (0..columns).filter(|&slot| !idle[slot]).filter_map(|slot| {
                let edge = basis.edge(slot);
                let pull = inner(&gradient, edge);
                let gain = pull.abs() - basis.slots[slot].map_or(0.0, |row| rows.weight(row));
                let open = basis.slots[slot].is_none();
                (open || gain > 1e-12).then(|| (open, gain / length(&gram, edge), slot, pull, gain))
            });
            let steepest = descents.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let Some((open, _, slot, pull, gain)) = steepest else {
                return Ok(Vertex { optimal: true, ..vertex });
            };

            combine(rows.matrix(), None, basis.edge(slot), pull.signum(), &mut spare);
            let still = 1e-11 * largest(basis.edge(slot));
            let length = length(&gram, basis.edge(slot));
            // Steps shrink as the fit closes in, so far crossings seldom need to be ordered.
            let stop = [8.0 * last_step / length, f64::MAX].into_iter().find_map(|limit| {
                work::scalar(3 * residuals.len());
                let mut ahead = 0;
                for (row, (&residual, &rate)) in residuals.iter().zip(&spare).enumerate() {
                    let value = residual / rate;
                    let size = rate.abs();
                    crossings[ahead] =
                        Weighted { value, weight: 2.0 * rows.weight(row) * size, row };
                    ahead += usize::from((value > 0.0) & (value <= limit) & (size > still));
                }
                weighted_quantile(&mut crossings[..ahead], gain)
            });
            match stop {
                Some(Weighted { row, value, .. }) => {
                    last_step = (value * length).max(last_step / 4.0);
                    basis.exchange(slot, row, &rows.row(row).collect::<Vec<_>>(), rows.y[row]);
                }
                // No row depends on this coefficient.
                None if open && far.is_none() => idle[slot] = true,
                None => break,
            }
        }
        Ok(vertex)
    }
}

/// Returns the Euclidean length of the change in the fitted values when the coefficients change by
/// `edge`. `gram` is the lower triangle of `X'X`.
fn length(gram: &[f64], edge: &[f64]) -> f64 {
    let terms = gram.chunks(edge.len()).zip(edge).enumerate();
    let squared: f64 = terms
        .map(|(row, (gram, value))| value * (2.0 * inner(&gram[..row], edge) + gram[row] * value))
        .sum();
    squared.max(f64::MIN_POSITIVE).sqrt()
}
