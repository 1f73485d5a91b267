//! How well predicted probabilities of an event agree with what happened, with 95% limits that
//! allow for the sampling design.
//!
//! The calibration slope (Cox, 1958) is that of a logistic regression of the outcome on the log odds
//! of its predicted probability. It is 1 for sound probabilities, and below 1 for ones that are too
//! extreme.

use super::{Entries, Mean, NORMAL_CRITICAL, group_means};

/// Probabilities are kept this far from 0 and 1, where the log odds are infinite.
const LEAST_CHANCE: f64 = 1e-12;
/// Newton's method converges quadratically, so a step below this leaves an error near its square.
const CONVERGED: f64 = 1e-4;

/// An estimate, its lower limit and its upper limit. NaN marks what is undefined.
pub type Limits = [f64; 3];

/// Returns the Brier score, the calibration slope, and the ratio of observed to expected cases. The
/// values of the `entries` are their probabilities, and their group is 1 if the event happened and
/// otherwise 0.
pub fn figures(entries: Entries) -> [Limits; 3] {
    let is_simple = entries.weights.is_none() && entries.strata.is_none() && !entries.is_clustered;
    // Most of the error comes from the rarer side, so its units set the degrees of freedom.
    let sides = if is_simple { Vec::new() } else { group_means(entries, 2) };
    let present = sides.iter().take(2).filter(|side| side.cases > 0.0);
    let critical = present.fold(NORMAL_CRITICAL, |most, side| side.critical.max(most));
    let one_group = vec![0; entries.values.len()];
    let mean =
        |values: &[f64]| group_means(Entries { values, groups: &one_group, ..entries }, 1)[1];
    let margin = |mean: Mean| critical * mean.variance.sqrt();
    let mut observed = 0.0;
    let mut expected = 0.0;
    let mut total = 0.0;
    let mut values = vec![0.0; entries.values.len()];
    for (entry, squared_error) in values.iter_mut().enumerate() {
        let happened = f64::from(entries.groups[entry]);
        let mass = entries.mass(entry);
        observed += mass * happened;
        expected += mass * entries.values[entry];
        total += mass;
        *squared_error = (happened - entries.values[entry]).powi(2);
    }

    let errors = mean(&values);
    let brier = errors.estimate;
    let odds = (margin(errors) / (brier * (1.0 - brier))).exp();
    let briers = [1.0, odds, 1.0 / odds].map(|factor| brier / (brier + (1.0 - brier) * factor));

    let slopes = slope(entries, !is_simple).map_or([f64::NAN; 3], |slope| {
        let width = match is_simple {
            true => NORMAL_CRITICAL * slope.variance.sqrt(),
            false => margin(mean(&slope.influence)),
        };
        [slope.estimate, slope.estimate - width, slope.estimate + width]
    });

    let ratio = observed / expected;
    let ratios = if entries.groups.contains(&0) && entries.groups.contains(&1) {
        for (entry, value) in values.iter_mut().enumerate() {
            *value = f64::from(entries.groups[entry]) - ratio * entries.values[entry];
        }
        let factor = (margin(mean(&values)) * total / observed).exp();
        [ratio, ratio / factor, ratio * factor]
    } else {
        // One side has no cases and so no spread. Wilson's limit bounds its share.
        let unseen = 1.0 / (1.0 + errors.units / errors.critical.powi(2));
        let shares = if observed > 0.0 { [1.0, 1.0 - unseen, 1.0] } else { [0.0, 0.0, unseen] };
        shares.map(|share| share * total / expected)
    };
    [briers, slopes, ratios]
}

struct Slope {
    estimate: f64,
    /// The variance from the likelihood, which holds for independent cases of equal weight.
    variance: f64,
    /// For each row, a value whose weighted mean has the sampling error of the slope. It is scaled
    /// up by the case's leverage, as in HC3. It is empty unless it was asked for.
    influence: Vec<f64>,
}

/// The gradient and information of the log-likelihood at one line. The slope is taken about the
/// `centre` of the log odds, where it is uncorrelated with the intercept.
struct Expansion {
    gradient: [f64; 2],
    information: [f64; 2],
    centre: f64,
}

/// Fits the calibration slope. Returns `None` if it has no finite estimate, which is so if the
/// probabilities of the cases with and without the outcome do not overlap, or are all equal.
fn slope(entries: Entries, with_influence: bool) -> Option<Slope> {
    let Entries { values: chances, groups: happened, weights, .. } = entries;
    let mut fitted: Vec<f64> =
        chances.iter().map(|chance| chance.clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE)).collect();
    let logits: Vec<f64> = fitted.iter().map(|chance| (chance / (1.0 - chance)).ln()).collect();
    if !overlap(&logits, happened) {
        return None;
    }
    // From the line of perfect calibration few steps are needed, but they can overshoot if the
    // probabilities are far out. The flat line is a slower and safer start.
    let (estimate, last) = climb(entries, &logits, &mut fitted, [0.0, 1.0], 6).or_else(|| {
        fitted.fill(0.5);
        climb(entries, &logits, &mut fitted, [0.0, 0.0], 60)
    })?;
    let [of_intercept, of_slope] = last.information.map(f64::recip);
    let rows = if with_influence { logits.len() } else { 0 };
    let total: f64 = (0..rows).map(|row| entries.mass(row)).sum();
    let influence = (0..rows).map(|row| {
        let distance = logits[row] - last.centre;
        let curvature = weights.map_or(1.0, |all| all[row]) * fitted[row] * (1.0 - fitted[row]);
        let leverage = curvature * (of_intercept + distance * distance * of_slope);
        let residual = f64::from(happened[row]) - fitted[row];
        total * of_slope * distance * residual / (1.0 - leverage).max(0.01)
    });
    Some(Slope { estimate, variance: of_slope, influence: influence.collect() })
}

/// Returns whether each side of the outcome has a case above some case of the other side.
fn overlap(logits: &[f64], happened: &[u32]) -> bool {
    let mut lowest = [f64::INFINITY; 2];
    let mut highest = [f64::NEG_INFINITY; 2];
    for (&logit, &side) in logits.iter().zip(happened) {
        let side = side as usize;
        if logit < lowest[side] {
            lowest[side] = logit;
        }
        if logit > highest[side] {
            highest[side] = logit;
        }
    }
    highest[0] > lowest[1] + 1e-9 && highest[1] > lowest[0] + 1e-9
}

/// Runs at most `steps` of Newton's method from `line`, an intercept and a slope whose
/// probabilities are in `fitted`. Returns the slope and the last expansion if it converged.
fn climb(
    entries: Entries,
    logits: &[f64],
    fitted: &mut [f64],
    mut line: [f64; 2],
    steps: usize,
) -> Option<(f64, Expansion)> {
    for _ in 0..steps {
        let local = expand(entries, logits, fitted);
        let [lift, tilt] = [0, 1].map(|at| local.gradient[at] / local.information[at]);
        line = [line[0] + lift - tilt * local.centre, line[1] + tilt];
        if lift.abs() < CONVERGED && tilt.abs() < CONVERGED {
            return (local.information[1] > 0.0).then_some((line[1], local));
        }
        for (chance, logit) in fitted.iter_mut().zip(logits) {
            *chance = 1.0 / (1.0 + (-line[0] - line[1] * logit).exp());
        }
    }
    None
}

fn expand(entries: Entries, logits: &[f64], fitted: &[f64]) -> Expansion {
    // Measured from one of their own, nearly equal log odds keep their digits.
    let origin = logits[0];
    let mut gradient = [0.0; 2];
    let mut moments = [0.0; 3];
    let rows = logits.iter().zip(fitted).zip(entries.groups).enumerate();
    for (row, ((logit, chance), &happened)) in rows {
        let mass = entries.mass(row);
        let x = logit - origin;
        let residual = mass * (f64::from(happened) - chance);
        let curvature = mass * chance * (1.0 - chance);
        gradient = [gradient[0] + residual, gradient[1] + residual * x];
        moments =
            [moments[0] + curvature, moments[1] + curvature * x, moments[2] + curvature * x * x];
    }
    let mean = moments[1] / moments[0];
    Expansion {
        gradient: [gradient[0], gradient[1] - mean * gradient[0]],
        information: [moments[0], moments[2] - mean * moments[1]],
        centre: origin + mean,
    }
}
