//! Tail areas of F and t. Stepwise selection needs them in every permutation, and with them a
//! printed regression need not wait for SciPy to load.

use std::f64::consts::TAU;

/// Returns the probability that an F variable with `numerator` and `denominator` degrees of freedom
/// exceeds `f`, or NaN if the arguments allow no test. A two-sided t test is F(1, df) at t².
pub fn f_tail(f: f64, numerator: f64, denominator: f64) -> f64 {
    let odds = f * numerator / denominator;
    if odds.is_nan() || numerator <= 0.0 || denominator <= 0.0 {
        return f64::NAN;
    }
    if odds <= 0.0 || odds.is_infinite() {
        return if odds > 0.0 { 0.0 } else { 1.0 };
    }
    let (a, b) = (denominator / 2.0, numerator / 2.0);
    let x = 1.0 / (1.0 + odds);
    let rest = odds / (1.0 + odds);
    if rest > (b + 1.0) / (a + b + 2.0) {
        incomplete_beta(a, b, x, rest)
    } else {
        1.0 - incomplete_beta(b, a, rest, x)
    }
}

/// Returns the two-sided critical value of Student's t with `df` degrees of freedom: the value
/// beyond which the two tails together have probability `alpha`.
pub fn t_critical(alpha: f64, df: f64) -> f64 {
    // The tail area is convex in t, so secants from the left never pass the answer.
    let excess = |t: f64| f_tail(t * t, 1.0, df) - alpha;
    let mut earlier = (0.0, 1.0 - alpha);
    let mut t = 1.0 - alpha;
    loop {
        let above = excess(t);
        let step = above * (t - earlier.0) / (earlier.1 - above);
        if !step.is_finite() || step <= 1e-15 * t {
            return t;
        }
        earlier = (t, above);
        t += step;
    }
}

/// Returns the regularised incomplete beta function `I_x(a, b)`, by the continued fraction of DLMF
/// 8.17.22. `x` must be below about the mean of the beta distribution, and `rest` is `1 - x`.
fn incomplete_beta(a: f64, b: f64, x: f64, rest: f64) -> f64 {
    // x^a rest^b / B(a, b), arranged so that nothing large cancels when a or b is in the millions.
    let gap = x * b - rest * a;
    let log_ratio = |part: f64, share: f64, gap: f64| {
        if gap > -part / 2.0 { (gap / part).ln_1p() } else { (share * (a + b) / part).ln() }
    };
    let exponent = a * log_ratio(a, x, gap) + b * log_ratio(b, rest, -gap) + stirling_error(a + b)
        - stirling_error(a)
        - stirling_error(b);
    let front = exponent.exp() * (a * b / (TAU * (a + b))).sqrt();

    let nonzero = |value: f64| if value == 0.0 { 1e-300 } else { value };
    let mut fraction = 1.0;
    let mut upper = 1.0;
    let mut lower = 0.0;
    for m in (0..100_000).map(f64::from) {
        let odd = -(a + m) * (a + b + m) * x / ((a + 2.0 * m) * (a + 2.0 * m + 1.0));
        let even = (m + 1.0) * (b - m - 1.0) * x / ((a + 2.0 * m + 1.0) * (a + 2.0 * m + 2.0));
        let before = fraction;
        for term in [odd, even] {
            lower = 1.0 / nonzero(1.0 + term * lower);
            upper = nonzero(1.0 + term / upper);
            fraction *= upper * lower;
        }
        if (fraction / before - 1.0).abs() < 1e-15 {
            break;
        }
    }
    front / (a * fraction)
}

/// Returns `ln Γ(x)` minus Stirling's approximation of it.
fn stirling_error(x: f64) -> f64 {
    if x < 15.0 {
        return stirling_error(x + 1.0) + (x + 0.5) * (1.0 / x).ln_1p() - 1.0;
    }
    let series = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
    series.iter().fold(0.0, |sum, term| sum / (x * x) + term) / x
}
