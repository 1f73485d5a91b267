//! Robust distances from the reweighted minimum covariance determinant, and the reweighted least
//! trimmed squares fit that goes with them.

use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::basis::SimplexBasis;
use super::rows::{NOISE, NormalEquations, StandardRows, Whitening};
use super::search::{RobustCriterion, Work, search};
use super::trimmed::KeptShare;
use super::units::StandardPredictors;
use super::{RobustFit, reweight};
use crate::control::Control;
use crate::error::Result;
use crate::random::Stream;

/// The share of normally distributed rows that the reweighting step keeps. Rows beyond this
/// quantile of distance count as outliers.
const COVERAGE: f64 = 0.975;

fn chi_squared(dimensions: usize) -> ChiSquared {
    ChiSquared::new(dimensions as f64).expect("there is at least one dimension")
}

/// Returns the consistency factor for a trimmed variance. Multiplying the variance of the central
/// `share` of normal data, in so many `dimensions`, by this factor gives the variance of all the
/// data.
fn consistency(share: f64, dimensions: usize) -> f64 {
    if share >= 1.0 {
        return 1.0;
    }
    share / chi_squared(dimensions + 2).cdf(chi_squared(dimensions).inverse_cdf(share))
}

/// A curve for the small-sample bias of a robust scale or scatter estimate: from `n` rows, the
/// estimate falls short of the truth by the share `exp(a) / n^b`. The curves are those of Pison,
/// Van Aelst and Willems for fits that keep half the rows, with the constants that robustbase uses.
struct Shortfall {
    /// The constants `[a, b]` of the bias curve for one predictor, for two, and so on.
    few: &'static [[f64; 2]],
    /// Two triples `[c, d, q]` that define the bias curve for a number of predictors `p` that `few`
    /// does not cover. For each triple, the shortfall is `c / p^d` at `n = q p²` rows.
    many: [[f64; 3]; 2],
}

const RAW_SCATTER: Shortfall = Shortfall {
    few: &[[0.262024211897096, 0.604756680630497], [0.673292623522027, 0.691365864961895]],
    many: [[1.42764571687802, 1.26263336932151, 2.0], [1.06141115981725, 1.28907991440387, 3.0]],
};
const REWEIGHTED_SCATTER: Shortfall = Shortfall {
    few: &[[1.11098143415027, 1.5182890270453], [3.11101712909049, 1.91401056721863]],
    many: [[1.02842572724793, 1.67659883081926, 2.0], [0.26800273450853, 1.35968562893582, 3.0]],
};
const RAW_SCALE: Shortfall = Shortfall {
    few: &[[0.630869217886906, 0.650789250442946]],
    many: [[0.746945886714663, 0.56264937192689, 3.0], [0.535478048924724, 0.543323462033445, 5.0]],
};
const REWEIGHTED_SCALE: Shortfall = Shortfall {
    few: &[[1.58609654199605, 1.46340162526468]],
    many: [[0.773365715932083, 2.02013996406346, 3.0], [0.337571678986723, 2.02037467454833, 5.0]],
};

impl Shortfall {
    fn factor(&self, count: usize, predictors: usize) -> f64 {
        let p = predictors as f64;
        let [a, b] = self.few.get(predictors.saturating_sub(1)).copied().unwrap_or_else(|| {
            let [near, far] = self.many.map(|[c, d, q]| ((q * p * p).ln(), (c / p.powf(d)).ln()));
            let b = (near.1 - far.1) / (far.0 - near.0);
            [near.1 + b * near.0, b]
        });
        // The curves pass zero for the very smallest samples.
        (1.0 - a.exp() / (count as f64).powf(b)).max(0.1).recip()
    }
}

/// The criterion of the minimum covariance determinant, for subsets of this share of the rows. In
/// place of coefficients, a fit is the matrix `G` of mean cross products of a subset's columns,
/// with the intercept first. The determinant of `G` is that of the subset's covariance, and
/// `x' G⁻¹ x` is one more than a row's squared Mahalanobis distance.
struct Determinant(KeptShare);

fn mean_products(
    rows: &StandardRows,
    values: &[f64],
    inside: impl Fn(f64) -> bool + Sync,
) -> Vec<f64> {
    let gram =
        NormalEquations::new(rows.matrix(), values, None, |_, value| (inside(value).into(), 0.0))
            .gram;
    gram.iter().map(|sum| sum / gram[0]).collect()
}

impl RobustCriterion for Determinant {
    fn start(&self, rows: &StandardRows, stream: &mut Stream) -> Vec<f64> {
        let chosen: Vec<_> =
            SimplexBasis::random(rows, stream).slots.into_iter().flatten().collect();
        let chosen = rows.take(&chosen);
        mean_products(&chosen, &chosen.y, |_| true)
    }

    /// Returns a measure of the volume of the ellipsoid whose shape `fit` gives, once it is scaled
    /// to the mean squared distance of the nearest rows, which are the ones kept.
    fn loss(&self, rows: &StandardRows, fit: &[f64], work: &mut Work) -> f64 {
        let whitening = Whitening::new(fit, rows.columns);
        let kept = self.0.among(rows.len(), rows.columns);
        whitening.squared_lengths(rows.matrix(), &mut work.residuals);
        work.trim(kept);
        let spread = work.spare[..kept].iter().sum::<f64>() / kept as f64 - 1.0;
        spread.max(0.0) * (whitening.log_determinant / (rows.columns - 1) as f64).exp()
    }

    fn step(&self, rows: &StandardRows, _: &[f64], work: &mut Work) -> Vec<f64> {
        work.break_ties(self.0.among(rows.len(), rows.columns));
        mean_products(rows, &work.residuals, |length| length <= work.level)
    }
}

#[derive(Clone)]
pub struct Distances {
    pub values: Vec<f64>,
    pub cutoff: f64,
    /// The positions, among the original predictor columns, of those that the distances use.
    pub columns: Vec<usize>,
    /// The number of rows in the subset whose covariance has the least determinant.
    pub kept: usize,
}

/// Returns each row's robust Mahalanobis distance from the centre of the predictors, by the
/// reweighted minimum covariance determinant. Dummies, and other columns with one value in over
/// half the rows, have no robust spread and are left out. The covariance rests on a subset of half
/// the rows. If that subset still lies in a plane, it is enlarged until it does not.
pub fn distances(
    predictors: &StandardPredictors,
    starts: usize,
    seed: u64,
    control: &Control,
) -> Result<Distances> {
    let count = predictors.rows;
    let mut x = vec![1.0; predictors.rows];
    let mut columns = Vec::new();
    for (values, &(column, _)) in predictors.values.chunks(count.max(1)).zip(&predictors.kept) {
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let runs = || sorted.chunk_by(|a, b| a == b);
        if runs().count() > 2 && runs().all(|run| 2 * run.len() <= count) {
            x.extend(values);
            columns.push(column);
        }
    }
    let dimensions = columns.len();
    let limit = chi_squared(dimensions.max(1)).inverse_cdf(COVERAGE);
    let mut distances =
        Distances { values: vec![0.0; count], cutoff: limit.sqrt(), columns, kept: count };
    if dimensions == 0 {
        return Ok(distances);
    }
    let rows =
        StandardRows { x: x.into(), y: vec![0.0; count], weights: None, columns: dimensions + 1 };
    let shuffled = rows.shuffled(seed);
    // Squared distances under the unbiased covariance of `size` rows, times `factor`.
    let measure =
        |rows: &StandardRows, products: &[f64], size: usize, factor: f64, out: &mut Vec<f64>| {
            let whitening = Whitening::new(products, rows.columns);
            whitening.squared_lengths(rows.matrix(), out);
            let shrink = (size as f64 - 1.0) / size as f64 / factor;
            out.iter_mut().for_each(|length| *length = (*length - 1.0).max(0.0) * shrink);
            !whitening.singular
        };
    let half = (count + dimensions).div_ceil(2);
    let mut raw = Vec::new();
    for kept in [half, half.max(count * 3 / 4), half.max(count * 9 / 10), count] {
        let best =
            search(&Determinant(KeptShare { kept, of: count }), &shuffled, starts, seed, control)?;
        let factor = consistency(kept as f64 / count as f64, dimensions)
            * RAW_SCATTER.factor(count, dimensions);
        if !measure(&shuffled, &best.fit, kept, factor, &mut raw) && kept < count {
            continue;
        }
        let near = raw.iter().filter(|&&distance| distance < limit).count();
        let products = mean_products(&shuffled, &raw, |distance| distance < limit);
        let factor =
            consistency(COVERAGE, dimensions) * REWEIGHTED_SCATTER.factor(count, dimensions);
        distances.kept = kept;
        if measure(
            &rows,
            &products,
            near,
            if near < count { factor } else { 1.0 },
            &mut distances.values,
        ) {
            break;
        }
    }
    distances.values.iter_mut().for_each(|distance| *distance = distance.sqrt());
    Ok(distances)
}

/// Returns the reweighted least trimmed squares fit, with its residual scale. `raw` holds the
/// coefficients of a least trimmed squares fit that kept `kept` rows. The result is ordinary least
/// squares on the rows that are not outliers from `raw`.
pub fn reweighted(rows: &StandardRows, raw: &[f64], kept: usize) -> RobustFit {
    let count = rows.len();
    let predictors = rows.columns - 1;
    let mut work = Work { residuals: rows.residuals(raw), ..Work::default() };
    work.trim(kept);
    let mean_square = work.spare[..kept].iter().map(|size| size * size).sum::<f64>() / kept as f64;
    let scale = (mean_square * consistency(kept as f64 / count as f64, 1)).sqrt()
        * RAW_SCALE.factor(count, predictors);
    let cutoff = scale * chi_squared(1).inverse_cdf(COVERAGE).sqrt() + NOISE;
    let near = |residual: f64| f64::from(residual.abs() <= cutoff);
    let mut fit =
        RobustFit::new(rows.reweighted(&work.residuals, |_, residual| near(residual)).moved(raw));
    let size: f64 = work.residuals.iter().map(|&residual| near(residual)).sum();
    let pairs = rows.residuals(&fit.coefficients).into_iter().zip(&work.residuals);
    let squares: f64 = pairs.map(|(residual, &raw)| near(raw) * residual * residual).sum();
    fit.scale = (squares / (size - 1.0).max(1.0) * consistency(size / count as f64, 1)).sqrt();
    if size < count as f64 {
        fit.scale *= REWEIGHTED_SCALE.factor(count, predictors);
    }
    if fit.scale < NOISE {
        // One step of the outcome then counts as near, and two as far.
        fit.scale = 2.0 * reweight::rounding_scale(&rows.y);
        fit.zero_scale = true;
    }
    fit
}
