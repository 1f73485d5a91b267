//! What a permutation of bands moves, and how it keeps a variance that follows the score.
//!
//! Even if a score says nothing about the mean outcome or the hazard, the variance of a case's part
//! in the running sums can follow the score: through its weight, its censoring, or the outcome's own
//! spread. Plain permutations would level that out, and make chance look weaker than it is wherever
//! the variance is high. So each permuted residual is multiplied by the relative standard deviation
//! at the score where it lands. That factor is exactly 1 where the mean fixes the variance, as for
//! unweighted classes or uncensored times.

use super::sample::Sample;
use crate::resample::scheme::Units;
use crate::work;

/// The cases that each term needs in the polynomial that describes a trend.
const CASES_PER_TERM: usize = 10;
const MOST_DEGREE: usize = 6;
/// On `n` degrees of freedom, the square of Student's t exceeds that of a normal deviate `z` by a
/// share of about `(z² + 1) / 2n`. This is that numerator where a test over many cuts reaches 5%,
/// doubled because a trend spends its degrees of freedom on several terms.
const STUDENT: f64 = 8.0;
/// The least relative variance at any score.
const LEAST_VARIANCE: f64 = 0.05;

/// The parts of each case's weighted outcome. The weights have a mean of 1.
pub struct Residuals {
    pub weights: Vec<f64>,
    /// The weighted difference between the mean of the case's stratum and the overall mean. It
    /// stays with the case in every permutation.
    pub staying: Vec<f64>,
    /// The weighted difference between the case's outcome and the mean of its stratum.
    pub moving: Vec<f64>,
    /// Estimates of the variances of `moving`.
    pub variances: Measure,
    /// For survival, the events that each case is expected to have in its time at risk.
    pub exposures: Option<Measure>,
    /// The standard error that the mean of `moving` would have if it had not been centred.
    pub mean_error: f64,
}

/// A noisy value for each case, and the mean of those values in the case's pool: the cases whose
/// outcomes a permutation can give it.
pub struct Measure {
    values: Vec<f64>,
    pub usual: Vec<f64>,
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
        let weights: Vec<f64> =
            sample.rows.iter().map(|row| row.weight / total * count as f64).collect();
        let strata: Vec<usize> = sample.rows.iter().map(|row| units.stratum(row)).collect();
        let centred: Vec<f64> = sample.outcomes.iter().map(|outcome| outcome - centre).collect();
        let means = stratum_means(&centred, |case| weights[case], &strata);
        let each = |value: &dyn Fn(usize) -> f64| (0..count).map(value).collect::<Vec<f64>>();
        let moving = each(&|case| weights[case] * (centred[case] - means[case]));
        let exposure = |case: usize| f64::from(sample.rows[case].class) - sample.outcomes[case];
        // The variance of a log-rank score is its expected exposure, which is steadier than its square.
        let variances = match sample.is_survival {
            true => each(&|case| weights[case].powi(2) * exposure(case)),
            false => each(&|case| moving[case].powi(2)),
        };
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
        Self {
            staying: each(&|case| weights[case] * means[case]),
            variances: Measure::new(variances, &moving, &strata).within(&pools),
            exposures: sample.is_survival.then(|| Measure::new(each(&exposure), &moving, &strata)),
            mean_error: by_unit.iter().map(|sum| sum * sum).sum::<f64>().sqrt() / count as f64,
            moving,
            weights,
        }
    }
}

/// Raises a `trend` of variances to allow for its own sampling error, as Student's t does. The more
/// the variance is concentrated, the fewer cases it was estimated from.
pub fn with_allowance(trend: Vec<f64>) -> Vec<f64> {
    let total: f64 = trend.iter().sum();
    let effective_cases = total * total / trend.iter().map(|value| value * value).sum::<f64>();
    let allowance = 1.0 + STUDENT * (1.0 / effective_cases - 1.0 / trend.len() as f64);
    trend.into_iter().map(|value| value * allowance).collect()
}

impl Measure {
    /// Takes out of `values` their regression on the `residuals` of each stratum. Under the null
    /// hypothesis that changes no expectation, and a chance trend in the residuals then leaves no
    /// trace in these values.
    fn new(mut values: Vec<f64>, residuals: &[f64], strata: &[usize]) -> Self {
        let times_residual = |factors: &[f64]| {
            let products: Vec<f64> = factors.iter().zip(residuals).map(|(a, b)| a * b).collect();
            stratum_means(&products, |_| 1.0, strata)
        };
        let usual = stratum_means(&values, |_| 1.0, strata);
        let covariances = times_residual(&values);
        for (case, variance) in times_residual(residuals).into_iter().enumerate() {
            if variance > 0.0 {
                values[case] -= covariances[case] / variance * residuals[case];
            }
        }
        Self { values, usual }
    }

    /// Divides the strata into smaller `pools`.
    fn within(mut self, pools: &[usize]) -> Self {
        for (usual, mean) in self.usual.iter_mut().zip(stratum_means(&self.values, |_| 1.0, pools))
        {
            *usual = mean.max(LEAST_VARIANCE * *usual);
        }
        self
    }

    /// Returns the smooth trend of the values along a score, relative to what is usual in each
    /// case's pool. `order` has the cases in order of score, and `places` their midranks from -1
    /// to 1. The result is `None` if there is no trend.
    ///
    /// The trend is a least-squares polynomial, which is built from orthogonal terms.
    pub fn trend(&self, order: &[u32], places: &[f64]) -> Option<Vec<f64>> {
        let terms = (order.len() / CASES_PER_TERM).min(MOST_DEGREE + 1);
        let usual: Vec<f64> = order.iter().map(|&case| self.usual[case as usize]).collect();
        let excess = |(&case, usual): (&u32, &f64)| self.values[case as usize] - usual;
        let excesses: Vec<f64> = order.iter().zip(&usual).map(excess).collect();
        let total: f64 = usual.iter().sum();
        let mut trend = vec![1.0; order.len()];
        let mut polynomial = vec![1.0; order.len()];
        let mut earlier = vec![0.0; order.len()];
        let mut earlier_norm = 1.0;
        let mut is_flat = true;
        for _ in 0..terms {
            let [mut norm, mut moment, mut product] = [0.0; 3];
            for (at, &value) in polynomial.iter().enumerate() {
                norm += usual[at] * value * value;
                moment += usual[at] * value * value * places[at];
                product += value * excesses[at];
            }
            // With few distinct scores, the polynomials run out.
            if norm <= 1e-9 * total {
                break;
            }
            if product * product > 1e-16 * norm * total {
                let coefficient = product / norm;
                trend
                    .iter_mut()
                    .zip(&polynomial)
                    .for_each(|(sum, value)| *sum += coefficient * value);
                is_flat = false;
            }
            for (at, next) in earlier.iter_mut().enumerate() {
                *next = (places[at] - moment / norm) * polynomial[at] - norm / earlier_norm * *next;
            }
            std::mem::swap(&mut earlier, &mut polynomial);
            earlier_norm = norm;
        }
        work::scalar(2 * (terms + 2) * order.len());
        trend.iter_mut().for_each(|value| *value = value.max(LEAST_VARIANCE));
        (!is_flat).then_some(trend)
    }
}
