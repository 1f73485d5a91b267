//! What one case gains under each prediction, in every lane.

use fearless_simd::SimdFloatElement;
use fearless_simd::prelude::*;

use super::{Batch, Lanes};

/// The two precisions of the kernels.
pub trait Real: SimdFloatElement {
    fn of(value: f64) -> Self;
    /// The label as a bit pattern, which is only ever compared.
    fn of_label(label: u16) -> Self;
    fn wide(self) -> f64;
}

macro_rules! real {
    ($($kind:ty),*) => {$(
        impl Real for $kind {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn of_label(label: u16) -> Self {
                Self::from_bits(label.into())
            }

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }
        }
    )*};
}
real!(f32, f64);

/// Compares bits and not numbers, which lets the compiler turn the choice into one mask.
#[inline(always)]
pub fn where_equal<S: Simd, V: SimdFloat<S>>(label: V, mark: V, value: V, zero: V) -> V {
    label.to_bits().simd_eq(mark.to_bits()).select(value, zero)
}

/// An objective in the form that lanes compute fastest. Weights are in units of their total.
#[derive(Debug, Clone)]
pub enum Recipe {
    /// A gain for each class when it is predicted correctly.
    Diagonal(Vec<f64>),

    Distance {
        values: Vec<f64>,
        scale: f64,
    },
    /// Squared errors count against what is `expected` of each prediction.
    Kappa {
        values: Vec<f64>,
        scale: f64,
        expected: Vec<f64>,
    },
    Matrix(Vec<f64>),
}

impl Recipe {
    pub fn is_diagonal(&self) -> bool {
        match self {
            Self::Diagonal(_) => true,
            Self::Distance { .. } | Self::Kappa { .. } | Self::Matrix(_) => false,
        }
    }

    /// For each class, the most that a unit of its weight can gain by a change of prediction.
    pub fn spreads(&self, classes: usize) -> Vec<f64> {
        let range = |values: &[f64]| {
            values.iter().fold(f64::MIN, |most, value| value.max(most))
                - values.iter().fold(f64::MAX, |least, value| value.min(least))
        };
        match self {
            Self::Diagonal(gains) => gains.clone(),

            Self::Distance { values, scale } => vec![range(values) * scale; classes],
            Self::Kappa { values, scale, expected } => {
                vec![(range(expected) + range(values).powi(2)) * scale; classes]
            }
            Self::Matrix(gains) => gains.chunks(classes).map(range).collect(),
        }
    }
}

/// As many lanes of a batch as one vector holds.
#[derive(Clone, Copy)]
pub struct Part<'a, S> {
    pub simd: S,
    pub batch: Batch<'a>,
    pub offset: usize,
    pub weight_scale: f64,
}

impl<S: Simd> Part<'_, S> {
    #[inline(always)]
    pub fn splat<V: SimdFloat<S, Element: Real>>(&self, value: f64) -> V {
        V::splat(self.simd, Real::of(value))
    }

    #[inline(always)]
    pub fn mark<V: SimdFloat<S, Element: Real>>(&self, label: u16) -> V {
        V::splat(self.simd, Real::of_label(label))
    }

    #[inline(always)]
    pub fn label<V: SimdFloat<S, Element: Real>>(&self, labels: &Lanes<u16>) -> V {
        let labels = &labels[self.offset..][..V::LEN];
        V::from_fn(
            self.simd,
            #[inline(always)]
            |lane| Real::of_label(labels[lane]),
        )
    }

    #[inline(always)]
    fn looked_up<V: SimdFloat<S, Element: Real>>(&self, row: usize, table: &[V::Element]) -> V {
        let labels = &self.batch.labels[row][self.offset..][..V::LEN];
        V::from_fn(
            self.simd,
            #[inline(always)]
            |lane| table[usize::from(labels[lane])],
        )
    }

    #[inline(always)]
    pub fn weight<V: SimdFloat<S, Element: Real>>(&self, row: usize) -> V {
        let Some(weights) = self.batch.weights.get(row) else { return self.splat(1.0) };
        let weights = &weights[self.offset..][..V::LEN];
        V::from_fn(
            self.simd,
            #[inline(always)]
            |lane| Real::of(weights[lane] * self.weight_scale),
        )
    }

    /// `value` in the lanes that may cut, and minus infinity in the others.
    #[inline(always)]
    pub fn gated<V: SimdFloat<S, Element: Real>>(&self, gate: super::Gate, value: V) -> V {
        let open = V::Mask::from_bitmask(self.simd, u64::from(gate) >> self.offset);
        open.select(value, self.splat(f64::NEG_INFINITY))
    }
}

/// A recipe made ready for one part.
pub struct LaneGains<'a, S: Simd, V: SimdFloat<S>> {
    recipe: &'a Recipe,
    part: Part<'a, S>,
    /// For each class: its gain if diagonal, or its expected error for kappa.
    pub factors: Vec<V>,
    /// For each class: its label if diagonal, else its value.
    marks: Vec<V>,
    /// What labels are looked up in: the values, or the matrix by column.
    table: Vec<V::Element>,
}

impl<'a, S: Simd, V: SimdFloat<S, Element: Real>> LaneGains<'a, S, V> {
    #[inline(always)]
    pub fn new(recipe: &'a Recipe, classes: usize, part: Part<'a, S>) -> Self {
        let zero: V = part.splat(0.0);
        let (mut factors, mut marks) = (vec![zero; classes], vec![zero; classes]);
        for (class, mark) in marks.iter_mut().enumerate() {
            *mark = part.mark(class as u16);
        }
        let table = match recipe {
            Recipe::Distance { values, .. } | Recipe::Kappa { values, .. } => {
                for (mark, &value) in marks.iter_mut().zip(values) {
                    *mark = part.splat(value);
                }
                values.iter().map(|&value| Real::of(value)).collect()
            }
            Recipe::Matrix(gains) => {
                let transposed =
                    (0..gains.len()).map(|at| gains[at % classes * classes + at / classes]);
                transposed.map(Real::of).collect()
            }
            Recipe::Diagonal(_) => Vec::new(),
        };
        if let Recipe::Diagonal(numbers) | Recipe::Kappa { expected: numbers, .. } = recipe {
            for (factor, &number) in factors.iter_mut().zip(numbers) {
                *factor = part.splat(number);
            }
        }
        Self { recipe, part, factors, marks, table }
    }

    /// Adds to each class's sum what this row gains if that class is predicted.
    #[inline(always)]
    pub fn add(&self, row: usize, sums: &mut [V]) {
        let part = &self.part;
        let weight: V = part.weight(row);
        let classes = sums.iter_mut().zip(&self.marks).zip(&self.factors);
        match self.recipe {
            Recipe::Diagonal(_) => {
                let label: V = part.label(&part.batch.labels[row]);
                for ((sum, &mark), &factor) in classes {
                    *sum += where_equal(label, mark, factor * weight, part.splat(0.0));
                }
            }
            Recipe::Distance { scale, .. } => {
                let (value, share) =
                    (part.looked_up::<V>(row, &self.table), weight * part.splat::<V>(*scale));
                for ((sum, &mark), _) in classes {
                    *sum -= (value - mark).abs() * share;
                }
            }
            Recipe::Kappa { scale, .. } => {
                let (value, share) =
                    (part.looked_up::<V>(row, &self.table), weight * part.splat::<V>(*scale));
                for ((sum, &mark), &expected) in classes {
                    *sum += (expected - (value - mark) * (value - mark)) * share;
                }
            }
            Recipe::Matrix(_) => {
                for (sum, column) in sums.iter_mut().zip(self.table.chunks_exact(self.marks.len()))
                {
                    *sum += part.looked_up::<V>(row, column) * weight;
                }
            }
        }
    }
}
