//! The inverse of a Cholesky factor, which gives solutions and the diagonal of the inverse at once.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::rows::{Lanes, add_lanes, load};

/// Lower triangular `M` with `Mᵀ M = (gram + diag(ridge))⁻¹`.
pub struct InverseFactor {
    /// Rows padded with zeros to whole vectors.
    lines: Vec<Lanes>,
    size: usize,
}

#[inline(always)]
fn lanes_dot<S: Simd>(simd: S, left: &[Lanes], right: &[Lanes]) -> f64 {
    let mut sum = f64x8::splat(simd, 0.0);
    for (a, b) in left.iter().zip(right) {
        sum += load(simd, a) * load(simd, b);
    }
    ((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7]))
}

/// Adds `Mᵀ M values` to `target`, for the given rows of `M`, and returns `|M values|²`.
#[inline(always)]
fn apply<S: Simd>(simd: S, lines: &[Lanes], values: &[Lanes], target: &mut [Lanes]) -> f64 {
    let mut squares = 0.0;
    for (row, line) in lines.chunks_exact(values.len()).enumerate() {
        let line = &line[..=row / 8];
        let factor = lanes_dot(simd, line, values);
        squares += factor * factor;
        for (target, lanes) in target.iter_mut().zip(line) {
            add_lanes(simd, target, load(simd, lanes) * factor);
        }
    }
    squares
}

impl InverseFactor {
    /// `gram` is row-major, and every ridge is above zero.
    pub fn new(gram: &[f64], ridge: &[f64]) -> Self {
        let (size, width) = (ridge.len(), ridge.len().div_ceil(8));
        let (mut lines, mut border) = (vec![[0.0; 8]; size * width], vec![[0.0; 8]; width]);
        dispatch!(Level::new(), simd => for row in 0..size {
            let (above, rest) = lines.split_at_mut(row * width);
            border.as_flattened_mut()[..row].copy_from_slice(&gram[row * size..][..row]);
            let explained = apply(simd, above, &border, &mut rest[..width]);
            // In exact arithmetic, what the earlier columns leave is never negative.
            let left = (gram[row * (size + 1)] - explained).max(0.0) + ridge[row];
            let (line, scale) = (rest.as_flattened_mut(), 1.0 / left.sqrt());
            line[..row].iter_mut().for_each(|value| *value *= -scale);
            line[row] = scale;
        });
        Self { lines, size }
    }

    pub fn solve(&self, values: &[f64]) -> Vec<f64> {
        if self.size == 0 {
            return Vec::new();
        }
        let mut padded = vec![[0.0; 8]; self.size.div_ceil(8)];
        let mut solved = padded.clone();
        padded.as_flattened_mut()[..self.size].copy_from_slice(values);
        dispatch!(Level::new(), simd => apply(simd, &self.lines, &padded, &mut solved));
        solved.as_flattened()[..self.size].to_vec()
    }

    pub fn diagonal(&self) -> Vec<f64> {
        let mut sums = vec![0.0; self.size];
        let lines = self.lines.as_flattened().chunks_exact(self.size.next_multiple_of(8).max(1));
        for (row, line) in lines.enumerate() {
            sums.iter_mut().zip(&line[..=row]).for_each(|(sum, value)| *sum += value * value);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::linalg::Cholesky;
    use crate::random::Stream;

    #[test]
    fn equals_a_cholesky_solve_on_both_sides_of_a_vector_width() {
        for size in [1, 7, 8, 9, 20] {
            let mut stream = Stream::new(0, size as u64);
            let x: Vec<f64> = (0..size * 5).map(|_| stream.uniform()).collect();
            let product = |i: usize, j: usize| (0..5).map(|k| x[i * 5 + k] * x[j * 5 + k]).sum();
            let mut gram: Vec<f64> =
                (0..size * size).map(|at| product(at / size, at % size)).collect();
            let inverse = InverseFactor::new(&gram, &vec![0.3; size]);
            (0..size).for_each(|j| gram[j * (size + 1)] += 0.3);
            let plain = Cholesky::new(gram, size, |_| 0.0);
            for j in 0..size {
                let mut unit = vec![0.0; size];
                unit[j] = 1.0;
                let solved = inverse.solve(&unit);
                plain.solve(&mut unit);
                assert!(solved.iter().zip(&unit).all(|(a, b)| (a - b).abs() < 1e-10));
                assert!((inverse.diagonal()[j] - unit[j]).abs() < 1e-10);
            }
        }
    }
}
