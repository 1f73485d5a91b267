//! Computes what one case adds to a rule's value under each predicted class, for several
//! permutations at once: one in each lane of a SIMD vector.

use fearless_simd::prelude::*;

use super::Lanes;
use super::batch::{Part, Real, Values, where_equal};

/// An objective in the form that the vector kernels compute fastest. Its gains apply to weights
/// that are shares of the total weight, or to single cases if there are no weights.
#[derive(Debug, Clone)]
pub enum Recipe {
    /// Only correct predictions gain. The list has each class's gain for a unit of weight.
    Diagonal(Vec<f64>),
    Distance {
        values: Values,
        scale: f64,
    },
    /// Quadratic kappa: a case gains the squared error that is `expected` of the predicted class,
    /// less its actual squared error, times `scale`.
    Kappa {
        values: Values,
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

    /// Returns, for each actual class, the most that a unit of its weight can gain by a change of
    /// prediction.
    pub fn spreads(&self, classes: usize) -> Vec<f64> {
        let range = |values: &[f64]| {
            values.iter().fold(f64::MIN, |most, value| value.max(most))
                - values.iter().fold(f64::MAX, |least, value| value.min(least))
        };
        match self {
            Self::Diagonal(gains) => gains.clone(),
            Self::Distance { values, scale } => vec![range(&values.all) * scale; classes],
            Self::Kappa { values, scale, expected } => {
                vec![(range(expected) + range(&values.all).powi(2)) * scale; classes]
            }
            Self::Matrix(gains) => gains.chunks(classes).map(range).collect(),
        }
    }
}

/// An objective's constants, loaded into vectors, from which the gains of each case follow in the
/// permutations of one `Part` of a batch.
pub struct LaneGains<'a, S: Simd, V: SimdFloat<S>> {
    recipe: &'a Recipe,
    part: Part<'a, S>,
    /// For each class, its gain under `Recipe::Diagonal`, or the expected squared error of
    /// predicting it under `Recipe::Kappa`. They are zero under other recipes.
    pub factors: Vec<V>,
    /// For each class, what a case is compared with: the class's label under `Recipe::Diagonal`,
    /// and its numeric value for a distance or kappa.
    marks: Vec<V>,
    /// The factor that scales each class's weights to its total. It is empty if `factors` include
    /// the scaling or none is needed.
    scaling: Vec<V>,
    /// For each prediction, what each class gains by it, if the recipe is a matrix.
    columns: Vec<Values>,
}

impl<'a, S: Simd, V: SimdFloat<S, Element: Real>> LaneGains<'a, S, V> {
    /// Loads a recipe's constants into vectors. `scaling` comes from `Batch::factors`.
    #[inline(always)]
    pub fn new(
        recipe: &'a Recipe,
        classes: usize,
        part: Part<'a, S>,
        scaling: &[Lanes<f64>],
    ) -> Self {
        let zero: V = part.splat(0.0);
        let mut factors = vec![zero; classes];
        let mut marks = vec![zero; classes];
        let mut scaling: Vec<V> = part.vectors(scaling, 1.0);
        for (class, (factor, mark)) in factors.iter_mut().zip(&mut marks).enumerate() {
            (*factor, *mark) = match recipe {
                Recipe::Diagonal(gains) => (part.splat(gains[class]), part.mark(class as u16)),
                Recipe::Distance { values, .. } => (zero, part.splat(values.all[class])),
                Recipe::Kappa { values, expected, .. } => {
                    (part.splat(expected[class]), part.splat(values.all[class]))
                }
                Recipe::Matrix(_) => (zero, zero),
            };
        }
        if recipe.is_diagonal() {
            for (factor, scale) in factors.iter_mut().zip(scaling.drain(..)) {
                *factor *= scale;
            }
        }
        let mut columns = Vec::new();
        if let Recipe::Matrix(gains) = recipe {
            let column = |class| gains[class..].iter().step_by(classes).copied().collect();
            columns.extend((0..classes).map(column).map(Values::new));
        }
        Self { recipe, part, factors, marks, scaling, columns }
    }

    pub fn is_diagonal(&self) -> bool {
        self.recipe.is_diagonal()
    }

    /// Calls `apply(item, gain)` for each pair of a class and an item in `items`, where `gain` is
    /// what the case at position `row` gains in each lane if that class is predicted.
    #[inline(always)]
    pub fn each<T>(
        &self,
        row: usize,
        items: impl Iterator<Item = (usize, T)>,
        mut apply: impl FnMut(T, V),
    ) {
        let part = &self.part;
        let labels = &self.part.batch.labels[row];
        let marks = &self.marks[..];
        let factors = &self.factors[..self.marks.len()];
        let mut weight: V = part.weight(row);
        if !self.scaling.is_empty() {
            weight *= part.of_class(labels, &self.scaling);
        }
        match self.recipe {
            Recipe::Diagonal(_) => {
                let label: V = part.label(labels);
                let zero: V = part.splat(0.0);
                for (class, item) in items {
                    apply(item, where_equal(label, marks[class], factors[class] * weight, zero));
                }
            }
            Recipe::Distance { values, scale } => {
                let value: V = values.of(part, labels);
                let loss: V = weight * part.splat::<V>(-scale);
                for (class, item) in items {
                    apply(item, (value - marks[class]).abs() * loss);
                }
            }
            Recipe::Kappa { values, scale, .. } => {
                let value: V = values.of(part, labels);
                let share: V = weight * part.splat::<V>(*scale);
                for (class, item) in items {
                    let error = value - marks[class];
                    apply(item, error.mul_add_precise(-error, factors[class]) * share);
                }
            }
            Recipe::Matrix(_) => {
                for (class, item) in items {
                    apply(item, self.columns[class].of::<S, V>(part, labels) * weight);
                }
            }
        }
    }

    /// Adds to each class's sum what this row gains if that class is predicted.
    #[inline(always)]
    pub fn add<'b>(&self, row: usize, sums: impl Iterator<Item = &'b mut V>)
    where
        V: 'b,
    {
        self.each(
            row,
            (0..self.marks.len()).zip(sums),
            #[inline(always)]
            |sum, gain| *sum += gain,
        );
    }
}
