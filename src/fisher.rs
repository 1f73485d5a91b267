//! Fisher's exact test of a two by two table, and its power.

use std::ops::RangeInclusive;

/// A distribution of counts, without the tails that are too unlikely to matter.
struct CountDistribution {
    lowest: u64,
    /// The probability of each count from `lowest` up.
    chances: Vec<f64>,
}

impl CountDistribution {
    /// Builds the distribution on `counts` in which `step(k)` is the probability of `k + 1` over
    /// that of `k`.
    fn of_steps(counts: RangeInclusive<u64>, step: impl Fn(f64) -> f64) -> Self {
        let lowest = *counts.start();
        let mut logs = vec![0.0];
        for count in lowest..*counts.end() {
            logs.push(logs[logs.len() - 1] + step(count as f64).ln());
        }
        let greatest = logs.iter().copied().fold(0.0, f64::max);
        let mut chances: Vec<f64> = logs.iter().map(|log| (log - greatest).exp()).collect();
        let total: f64 = chances.iter().sum();
        chances.iter_mut().for_each(|chance| *chance /= total);
        Self { lowest, chances }
    }

    /// The number of `marked` items among those `drawn` without replacement from `total`, within
    /// at least `spread` standard deviations of its mean.
    fn hypergeometric(total: u64, marked: u64, drawn: u64, spread: f64) -> Self {
        let counts = (marked + drawn).saturating_sub(total)..=marked.min(drawn);
        let [total, marked, drawn] = [total, marked, drawn].map(|count| count as f64);
        let mean = marked * drawn / total.max(1.0);
        let margin = spread * (mean.min(marked - mean).min(drawn - mean).max(0.0).sqrt() + spread);
        let lowest = ((mean - margin) as u64).max(*counts.start());
        let highest = ((mean + margin) as u64).min(*counts.end());
        Self::of_steps(lowest..=highest, |hits| {
            (marked - hits) * (drawn - hits)
                / ((hits + 1.0) * (total - marked - drawn + hits + 1.0))
        })
    }

    /// The number of successes in `size` trials, within at least eight standard deviations.
    fn binomial(size: u64, rate: f64) -> Self {
        let mean = size as f64 * rate;
        let margin = if rate == 0.0 || rate == 1.0 { 0.0 } else { 4.0 * (size as f64).sqrt() };
        let counts = (mean - margin) as u64..=size.min((mean + margin) as u64);
        Self::of_steps(counts, |hits| (size as f64 - hits) / (hits + 1.0) * rate / (1.0 - rate))
    }

    fn counts(&self) -> RangeInclusive<u64> {
        self.lowest..=self.lowest + self.chances.len() as u64 - 1
    }

    fn chance(&self, count: u64) -> f64 {
        if self.counts().contains(&count) {
            self.chances[(count - self.lowest) as usize]
        } else {
            0.0
        }
    }
}

/// Returns the one-sided p-value for a table of counts. The alternative is that more cases lie on
/// the diagonal than chance would put there.
pub fn p_value([[a, b], [c, d]]: [[u64; 2]; 2]) -> f64 {
    // Beyond 40 standard deviations, a probability is too small for a double.
    let agreeing = CountDistribution::hypergeometric(a + b + c + d, a + b, a + c, 40.0);
    let tail = agreeing.chances.iter().skip(a.saturating_sub(agreeing.lowest) as usize);
    tail.fold(0.0, |sum, chance| sum + chance).min(1.0)
}

/// Returns the chance that the two-sided test rejects at this `level`, for two groups of these
/// `sizes` and these `rates` of success.
pub fn power(sizes: [u64; 2], rates: [f64; 2], level: f64) -> f64 {
    let [first, second] = [0, 1].map(|at| CountDistribution::binomial(sizes[at], rates[at]));
    let mut rejected = 0.0;
    for successes in first.lowest + second.lowest..=first.counts().end() + second.counts().end() {
        let null =
            CountDistribution::hypergeometric(sizes[0] + sizes[1], successes, sizes[0], 10.0);
        let mut ranked = null.chances.clone();
        ranked.sort_by(f64::total_cmp);
        // A table is rejected if it is less likely than the one at which the p-value passes the level.
        let mut p_value = 0.0;
        let least_accepted = ranked.into_iter().find(|chance| {
            p_value += chance;
            p_value > level
        });
        let least_accepted = least_accepted.unwrap_or(f64::INFINITY);
        for hits in first.counts().take_while(|&hits| hits <= successes) {
            // Equally likely tables may differ in their last digits.
            if null.chance(hits) * (1.0 + 1e-7) < least_accepted {
                rejected += first.chance(hits) * second.chance(successes - hits);
            }
        }
    }
    f64::min(rejected, 1.0)
}
