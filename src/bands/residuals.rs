//! What a permutation of bands moves, and how it keeps a variance that follows the score.
//!
//! Even if a score says nothing about the mean outcome or the hazard, the variance of a case's part
//! in the running sums can follow the score: through its weight, its censoring, or the outcome's own
//! spread. Plain permutations would level that out, and make chance look weaker than it is wherever
//! the variance is high. So each permuted residual is multiplied by the relative standard deviation
//! at the score where it lands. That factor is exactly 1 where the mean fixes the variance, as for
//! unweighted classes or uncensored times.

use super::sample::Sample;
use super::trend::Ranking;
use crate::resample::scheme::Units;
use crate::work;

/// On `n` degrees of freedom, the square of Student's t exceeds that of a normal deviate `z` by a
/// share of about `(z² + 1) / 2n`. This is that numerator where a test over many cuts reaches 5%,
/// doubled because a trend spends its degrees of freedom on several terms.
const STUDENT: f64 = 8.0;
/// The least variance at any score, or in any pool of clusters, relative to the usual one.
const LEAST_VARIANCE: f64 = 0.05;
/// The least share of a weight that is left of it without its regression on the residuals.
const LEAST_WEIGHT: f64 = 0.1;
/// The fewest cases for which a stratum has its own regression on the residuals. Smaller strata
/// share one, since in a handful of cases it would explain away any large residual.
const OWN_SLOPE: usize = 50;
/// The fewest cases for which the bias of a stratum's weighted mean does not matter.
const OWN_MEAN: usize = 15;
/// The relative difference that rounding could have caused.
const ROUNDING: f64 = 1e-8;

/// The parts of each case's weighted outcome. The weights have a mean of 1.
pub struct Residuals {
    pub weights: Vec<f64>,
    /// The weights without their regression on `moving`. A weight that depends on the outcome would
    /// give a run of light cases both an extreme sum and a small divisor, as no permutation does.
    pub steady_weights: Vec<f64>,
    /// If there are several strata, the weighted difference between the mean of the case's stratum
    /// and the overall mean. It is no part of the statistic.
    pub of_strata: Option<Vec<f64>>,
    /// The weighted difference between the case's outcome and the mean of its stratum.
    pub moving: Vec<f64>,
    /// The mean variance of `moving` in each case's pool: the cases whose outcomes a permutation
    /// can give it.
    pub usual_variances: Vec<f64>,
    spread: Spread,
    exposures: Option<Exposures>,
    /// The standard error that the mean of `moving` would have if it had not been centred.
    pub mean_error: f64,
}

/// For survival, the events that each case is expected to have in its time at risk.
struct Exposures {
    values: Vec<f64>,
    /// Their mean in each case's stratum.
    usual: Vec<f64>,
}

/// The evidence on how the variance of the residuals follows a score.
enum Spread {
    /// The mean of a stratum fixes the variance, as for unweighted classes.
    Fixed,
    /// The variance of an unweighted log-rank score is its expected exposure, which is steadier than
    /// its square. That fails under weights that depend on the event.
    Exposures,
    /// The residuals' squares show the variance.
    Squares(Squares),
}

/// What is needed to see a trend in the squares of skewed residuals.
struct Squares {
    /// The group in which each case's skew is measured.
    groups: Vec<usize>,
    /// The mean absolute residual of each case's stratum, and its mean weight if weights vary.
    usual_sizes: Vec<f64>,
    usual_weights: Option<Vec<f64>>,
}

/// Returns for each case the weighted mean of `values` among the cases of its stratum.
fn stratum_means(values: &[f64], weight: impl Fn(usize) -> f64, strata: &[usize]) -> Vec<f64> {
    let mut sums = vec![(0.0, 0.0); strata.iter().max().map_or(0, |last| last + 1)];
    for (case, &stratum) in strata.iter().enumerate() {
        sums[stratum].0 += weight(case) * values[case];
        sums[stratum].1 += weight(case);
    }
    strata.iter().map(|&stratum| sums[stratum].0 / sums[stratum].1).collect()
}

impl Residuals {
    /// Divides up the outcomes of a sample in which each row is one case.
    pub fn new(sample: &Sample, units: Units) -> Self {
        let count = sample.rows.len();
        let (total, centre) = sample.weight_and_mean();
        let mut weights: Vec<f64> =
            sample.rows.iter().map(|row| row.weight / total * count as f64).collect();
        let strata: Vec<usize> = sample.rows.iter().map(|row| units.stratum(row)).collect();
        let mut sizes = vec![0; strata.iter().max().map_or(0, |last| last + 1)];
        strata.iter().for_each(|&stratum| sizes[stratum] += 1);
        weigh_pairs(&mut weights, &strata, &sizes);
        let centred: Vec<f64> = sample.outcomes.iter().map(|outcome| outcome - centre).collect();
        let means = stratum_means(&centred, |case| weights[case], &strata);
        let each = |value: &dyn Fn(usize) -> f64| (0..count).map(value).collect::<Vec<f64>>();
        let moving = each(&|case| weights[case] * (centred[case] - means[case]));
        let exposure = |case: usize| f64::from(sample.rows[case].class) - sample.outcomes[case];
        let mut by_unit = vec![0.0; count];
        for (case, row) in sample.rows.iter().enumerate() {
            let unit = if units.clusters.is_some() { units.cluster(row) } else { case };
            by_unit.resize(by_unit.len().max(unit + 1), 0.0);
            by_unit[unit] += moving[case];
        }
        // Clusters trade outcomes with those of similar size, and size may follow the score too.
        let mut pools = strata.clone();
        if units.clusters.is_some() {
            for (pool, clusters) in sample.scheme(units).similar_clusters().iter().enumerate() {
                clusters.iter().flatten().for_each(|&case| pools[case] = pool);
            }
        }
        let group = |&stratum: &usize| if sizes[stratum] < OWN_SLOPE { 0 } else { stratum + 1 };
        let groups: Vec<usize> = strata.iter().map(group).collect();
        let usual = |values: &[f64]| stratum_means(values, |_| 1.0, &strata);
        let is_weighted = weights.iter().any(|&weight| weight != weights[0]);
        let exposures =
            sample.is_survival.then(|| without_regression(each(&exposure), &moving, &groups));
        let squares = each(&|case| moving[case].powi(2));
        let is_fixed = || {
            let left = without_regression(squares.clone(), &moving, &strata);
            left.iter()
                .zip(usual(&left))
                .all(|(left, usual)| (left - usual).abs() <= ROUNDING * usual)
        };
        let (spread, variances) = match &exposures {
            Some(exposures) if !is_weighted => (Spread::Exposures, exposures.clone()),
            None if is_fixed() => (Spread::Fixed, usual(&squares)),
            _ => {
                let usual_sizes = usual(&each(&|case| moving[case].abs()));
                let usual_weights = is_weighted.then(|| usual(&weights));
                let groups = groups.clone();
                (Spread::Squares(Squares { usual_sizes, usual_weights, groups }), squares)
            }
        };
        let in_strata = usual(&variances);
        let in_pools = stratum_means(&variances, |_| 1.0, &pools);
        let steady = without_regression(weights.clone(), &moving, &groups);
        Self {
            steady_weights: each(&|case| steady[case].max(LEAST_WEIGHT * weights[case])),
            of_strata: (sizes.len() > 1).then(|| each(&|case| weights[case] * means[case])),
            usual_variances: each(&|case| in_pools[case].max(LEAST_VARIANCE * in_strata[case])),
            mean_error: by_unit.iter().map(|sum| sum * sum).sum::<f64>().sqrt() / count as f64,
            exposures: exposures.map(|values| Exposures { usual: usual(&values), values }),
            spread,
            moving,
            weights,
        }
    }

    /// Returns the relative variance of each case of a `ranking`, or `None` if it is even.
    pub fn variances(&self, ranking: Ranking) -> Option<Vec<f64>> {
        let trend = match &self.spread {
            Spread::Fixed => None,
            Spread::Exposures => self.trend_of_exposures(ranking, &self.usual_variances),
            Spread::Squares(squares) => {
                let even = self.trend_of_squares(ranking, squares, |_| 1.0);
                // Where the weights are high, a rare event that did not happen hides much variance.
                // A skew that grows with them allows for that, but is wrong if only the common
                // class has those weights. The mean of the two estimates serves both cases.
                let weights = squares.usual_weights.as_ref().and_then(|usual| {
                    ranking.trend(|_, case| self.weights[case], usual, LEAST_VARIANCE.sqrt())
                });
                let growing = weights
                    .and_then(|weights| self.trend_of_squares(ranking, squares, |at| weights[at]));
                match (even, growing) {
                    (Some(even), Some(growing)) => {
                        Some(even.into_iter().zip(growing).map(|(a, b)| a.midpoint(b)).collect())
                    }
                    (even, growing) => even.or(growing),
                }
            }
        };
        trend.map(with_allowance)
    }

    /// Returns the trend of the squared residuals, without the part that a chance trend in skewed
    /// residuals would bring. The skew at each position of the `ranking` is in proportion to
    /// `factor`.
    ///
    /// The skew is measured on standardised residuals. Otherwise a few noisy cases would set it, and
    /// whenever their mean strayed it would hide their variance.
    fn trend_of_squares(
        &self,
        ranking: Ranking,
        Squares { groups, usual_sizes, .. }: &Squares,
        factor: impl Fn(usize) -> f64,
    ) -> Option<Vec<f64>> {
        let size = |at: usize, case: usize| self.moving[case].abs() / factor(at);
        let sizes = ranking.trend(size, usual_sizes, LEAST_VARIANCE.sqrt());
        let mean_square = |sizes: &Vec<f64>| {
            sizes.iter().map(|size| size * size).sum::<f64>() / sizes.len() as f64
        };
        let typical = sizes.as_ref().map_or(1.0, mean_square).sqrt();
        let standardised = ranking.order.iter().enumerate().map(|(at, &case)| {
            let scale = factor(at) * sizes.as_ref().map_or(1.0, |sizes| sizes[at] / typical);
            (groups[case as usize], self.moving[case as usize] / scale)
        });
        let slopes = slopes_of_squares(standardised);
        work::scalar(4 * ranking.order.len());
        let square = |at: usize, case: usize| {
            self.moving[case] * (self.moving[case] - factor(at) * slopes[groups[case]])
        };
        ranking.trend(square, &self.usual_variances, LEAST_VARIANCE)
    }

    /// Returns the relative number of events that each case of a `ranking` is expected to have in
    /// its time at risk, or `None` if that is even or the outcome is no time.
    pub fn exposures(&self, ranking: Ranking) -> Option<Vec<f64>> {
        self.trend_of_exposures(ranking, &self.exposures.as_ref()?.usual)
    }

    fn trend_of_exposures(&self, ranking: Ranking, usual: &[f64]) -> Option<Vec<f64>> {
        let exposures = &self.exposures.as_ref()?.values;
        ranking.trend(|_, case| exposures[case], usual, LEAST_VARIANCE)
    }
}

/// Multiplies the `weights` of each tiny stratum in which they vary by its relative total.
///
/// A residual from the weighted mean of a few cases is biased, if weights depend on the outcome and
/// the score. Times the total, it is a sum of differences weighted by pairs, which has no bias.
fn weigh_pairs(weights: &mut [f64], strata: &[usize], sizes: &[usize]) {
    let means = stratum_means(weights, |_| 1.0, strata);
    let mut totals = vec![0.0; sizes.len()];
    for (case, &stratum) in strata.iter().enumerate() {
        if sizes[stratum] < OWN_MEAN && (weights[case] - means[case]).abs() > ROUNDING * means[case]
        {
            totals[stratum] = means[case] * sizes[stratum] as f64;
        }
    }
    let usual =
        totals.iter().sum::<f64>() / totals.iter().filter(|&&total| total > 0.0).count() as f64;
    for (weight, &stratum) in weights.iter_mut().zip(strata) {
        if totals[stratum] > 0.0 {
            *weight *= totals[stratum] / usual;
        }
    }
}

/// Raises a `trend` of variances to allow for its own sampling error, as Student's t does. The more
/// the variance is concentrated, the fewer cases it was estimated from.
fn with_allowance(trend: Vec<f64>) -> Vec<f64> {
    let total: f64 = trend.iter().sum();
    let effective_cases = total * total / trend.iter().map(|value| value * value).sum::<f64>();
    let allowance = 1.0 + STUDENT * (1.0 / effective_cases - 1.0 / trend.len() as f64);
    trend.into_iter().map(|value| value * allowance).collect()
}

/// Takes out of `values` their regression on the `residuals` of each group. Under the null
/// hypothesis that changes no expectation, and a chance trend in the residuals then leaves no trace
/// in these values.
fn without_regression(mut values: Vec<f64>, residuals: &[f64], groups: &[usize]) -> Vec<f64> {
    let times_residual = |factors: &[f64]| {
        let products: Vec<f64> = factors.iter().zip(residuals).map(|(a, b)| a * b).collect();
        stratum_means(&products, |_| 1.0, groups)
    };
    let covariances = times_residual(&values);
    for (case, variance) in times_residual(residuals).into_iter().enumerate() {
        if variance > 0.0 {
            values[case] -= covariances[case] / variance * residuals[case];
        }
    }
    values
}

/// Returns for each group the slope of the regression of its centred `values`' squares on them,
/// which is their third moment over their second. Each value comes with its group.
fn slopes_of_squares(values: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
    let mut powers: Vec<[f64; 4]> = Vec::new();
    for (group, value) in values {
        powers.resize(powers.len().max(group + 1), [0.0; 4]);
        let terms = [1.0, value, value * value, value * value * value];
        powers[group].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    let slope = |[count, sum, squares, cubes]: [f64; 4]| {
        let mean = sum / count;
        let second = squares - mean * sum;
        let third = cubes - mean * (3.0 * squares - 2.0 * mean * sum);
        if second > ROUNDING * squares { third / second } else { 0.0 }
    };
    powers.into_iter().map(slope).collect()
}
