//! Fits many regressions on subsets of one design's columns, and finds the PRESS of each.
//!
//! PRESS needs a pass over the rows, most of which goes on whitening them. Models that are compared
//! have most columns in common, so each puts first the columns that it shares with the one before
//! it, and whitens only the others.

use fearless_simd::{Level, dispatch};

use super::deleted::{Deleted, SolvedRegression};
use super::{BLOCK, BlockColumn, Shifted, Whitener, parts, spans, triangle};
use crate::control::Control;
use crate::error::Result;
use crate::learn::echelon::Echelon;
use crate::learn::linalg::Matrix;
use crate::parallel::Jobs;

/// The number of models that share one pass over the rows.
const AT_ONCE: usize = 64;

/// The rows of a regression, with the QR factor of all its columns.
pub struct FullDesign<'a> {
    /// The design columns, and last the outcome.
    pub columns: &'a [Shifted<'a>],
    /// The triangle R of `columns`, and the length of each column before its shift.
    pub upper: Matrix<'a>,
    pub norms: &'a [f64],
    pub weights: Option<&'a [f64]>,
    pub counts: Option<&'a [f64]>,
}

/// A submodel's residual sum of squares, its rank, and its PRESS. PRESS is `None` if every case
/// fits itself.
pub type SubmodelFit = (f64, usize, Option<f64>);

struct Submodel {
    /// The positions of the design columns that are not collinear, in the order of `upper`.
    kept: Vec<usize>,
    upper: Vec<f64>,
    effects: Vec<f64>,
    rss: f64,
}

impl Submodel {
    /// Returns the number of leading columns that this model and `other` whiten alike.
    fn shared_with(&self, other: &Self) -> usize {
        let is_alike = |&place: &usize| {
            let [ours, theirs] =
                [self, other].map(|model| &model.upper[place * model.kept.len()..][..=place]);
            self.kept[place] == other.kept[place] && ours == theirs
        };
        (0..self.kept.len().min(other.kept.len())).take_while(is_alike).count()
    }
}

impl FullDesign<'_> {
    /// Fits each of `models`, which is given as the positions of its design columns. An intercept
    /// must be column 0 and in every model.
    pub fn fit(&self, models: &[Vec<usize>], control: &Control) -> Result<Vec<SubmodelFit>> {
        Ok(models
            .chunks(AT_ONCE)
            .try_par_map(|models| self.fit_together(models, control))?
            .concat())
    }

    fn fit_together(&self, models: &[Vec<usize>], control: &Control) -> Result<Vec<SubmodelFit>> {
        let mut order: Vec<usize> = Vec::new();
        let mut solved = Vec::new();
        for columns in models {
            order.retain(|column| columns.contains(column));
            let added: Vec<usize> =
                columns.iter().copied().filter(|column| !order.contains(column)).collect();
            order.extend(added);
            solved.push(self.solve(&order, control)?);
        }
        let mut shared = vec![0];
        shared.extend(solved.windows(2).map(|pair| pair[1].shared_with(&pair[0])));
        let fits: Vec<_> = solved.iter().map(|model| self.regression(model)).collect();
        let width = solved.iter().map(|model| model.kept.len()).max().unwrap_or(0);
        let rows = self.columns[0].0.len();
        let by_part = parts(rows, width).into_iter().try_par_map(|part| {
            let mut sums: Vec<Deleted> = fits.iter().map(|_| Deleted::default()).collect();
            let mut block = vec![BlockColumn::ZERO; width];
            for span in spans(part, BLOCK) {
                control.check()?;
                for ((fit, sums), &shared) in fits.iter().zip(&mut sums).zip(&shared) {
                    let block = &mut block[..fit.effects.len()];
                    fit.whitener.whiten_from(shared, span.clone(), block);
                    dispatch!(Level::new(), simd => sums.add_block(simd, fit, None, &span, block));
                }
            }
            Ok(sums)
        })?;
        let cases = self.counts.map_or(rows as f64, |counts| counts.iter().sum());
        let summary = |(number, model): (usize, &Submodel)| {
            let press = by_part.iter().map(|part| part[number].press).sum();
            let self_fitted: f64 = by_part.iter().map(|part| part[number].self_fitted).sum();
            (model.rss, model.kept.len(), (self_fitted < cases).then_some(press))
        };
        Ok(solved.iter().enumerate().map(summary).collect())
    }

    fn solve(&self, order: &[usize], control: &Control) -> Result<Submodel> {
        let with_outcome = order.iter().copied().chain([self.upper.columns - 1]);
        let columns: Vec<Shifted> =
            with_outcome.map(|column| (self.upper.column(column), 0.0)).collect();
        let norms: Vec<f64> = order.iter().map(|&column| self.norms[column]).collect();
        let echelon = Echelon::reveal(triangle(&columns, None, control)?, &norms);
        Ok(Submodel {
            kept: echelon.kept().into_iter().map(|place| order[place]).collect(),
            upper: echelon.upper(),
            effects: (0..echelon.rank()).map(|row| echelon.effect(row)).collect(),
            rss: echelon.rss,
        })
    }

    fn regression<'a>(&'a self, model: &'a Submodel) -> SolvedRegression<'a> {
        let rank = model.kept.len();
        SolvedRegression {
            whitener: Whitener {
                columns: model.kept.iter().map(|&column| self.columns[column]).collect(),
                upper: Matrix::new(&model.upper, rank, rank),
            },
            y: self.columns[self.columns.len() - 1],
            effects: &model.effects,
            weights: self.weights,
            counts: self.counts,
            hypotheses: Vec::new(),
        }
    }
}
