//! The proportional-odds logit, `P(class ≤ k) = logistic(threshold[k] − x·slopes)`, by Newton's method.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::cholesky::Cholesky;
use super::elementary::{exp_of_negative, ln_of_small};
use super::linalg::{Matrix, add_scaled, dot, short_dot};
use super::{Learner, Scored, Training};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::work;

const BLOCK: usize = 256;
/// The arithmetic operations in one row's two logistic functions and its logarithm.
const ROW_OPERATIONS: usize = 40;
const MOST_STEPS: usize = 60;
/// The fit has converged when a Newton step changes no parameter by this much. The method converges
/// quadratically, so the error that remains is about the square of this number.
const CONVERGED: f64 = 1e-6;
/// The standard deviation (SD) of the normal prior on a slope that has no finite estimate because
/// its column separates the classes. The prior is on the change in log odds between a binary
/// column's two values, or over two SDs of any other column.
const PRIOR_SD: f64 = 2.5;

/// The proportional-odds (ordinal) logit as a `Learner`. A row's score is its linear predictor,
/// measured from the mean threshold.
pub struct Ordinal;

/// The estimates of a proportional-odds logit, with what its standard errors need.
pub struct OrdinalFit {
    /// The classes that have training cases, in rising order. There is one threshold between each
    /// two neighbours.
    pub classes: Vec<u16>,
    pub thresholds: Vec<f64>,
    /// The slope of each column, on the column's own scale. It is zero for a column that is
    /// constant, or collinear with earlier ones.
    pub slopes: Vec<f64>,
    /// For each column, whether its slope was estimated. A constant or collinear column has
    /// `false`.
    pub kept: Vec<bool>,
    /// For each column, whether it separates the classes. The likelihood then has no maximum in
    /// that slope, and a prior keeps the estimate finite.
    pub separated: Vec<bool>,
    pub means: Vec<f64>,
    /// Each column's standard deviation.
    pub spreads: Vec<f64>,
    /// The precision of the prior on each standardised column's slope, which is zero unless the
    /// column is separated.
    pub precisions: Vec<f64>,
    /// The information matrix in row-major order, with the thresholds first and then the slopes of
    /// the standardised columns. On the columns' own scales it could overflow.
    pub information: Vec<f64>,
    pub log_likelihood: f64,
}

/// The training data from which the ordinal logit's likelihood is computed. Each column is centred
/// and scaled. A row's mass is its weight times its number of cases, rescaled so that the average
/// case has a mass of one. The rows are in order of class.
struct OrdinalLikelihood {
    x: Vec<f64>,
    ranks: Vec<usize>,
    masses: Vec<f64>,
    thresholds: usize,
    columns: usize,
    precisions: Vec<f64>,
}

/// The penalised log-likelihood, its gradient, and the lower triangle of minus its Hessian.
struct LocalExpansion {
    value: f64,
    gradient: Vec<f64>,
    information: Vec<f64>,
}

/// Returns `logistic(z)`, `1 - logistic(z)`, and two numbers `factor` and `exponent` for which
/// `1 / logistic(z) = factor * exp(exponent)`. That form cannot overflow.
#[inline(always)]
fn logistic(z: f64) -> (f64, f64, f64, f64) {
    let small = exp_of_negative(-z.abs());
    let large = 1.0 / (1.0 + small);
    if z >= 0.0 {
        (large, small * large, 1.0 + small, 0.0)
    } else {
        (small * large, large, 1.0 + small, -z)
    }
}

impl OrdinalLikelihood {
    fn matrix(&self) -> Matrix<'_> {
        Matrix::new(&self.x, self.ranks.len(), self.columns)
    }

    /// Adds the rows `first..last` to the log-likelihood and its derivatives in `local`, at the
    /// parameters `at`. The probability of a row's class is
    /// `logistic(upper) · logistic(−lower) · (1 − exp(lower − upper))`. Only the first two factors
    /// are added here, since the third is the same for all rows of a class.
    fn add_rows(&self, at: &[f64], first: usize, last: usize, local: &mut LocalExpansion) {
        let cuts = self.thresholds;
        let size = at.len();
        let x = self.matrix();
        let column = |column: usize| &x.column(column)[first..last];
        let ranks = &self.ranks[first..last];
        let masses = &self.masses[first..last];
        let mut buffers = [[0.0; BLOCK]; 8];
        let [scores, losses, pull, both, upper, lower, above, below] =
            buffers.each_mut().map(|buffer| &mut buffer[..masses.len()]);
        (0..self.columns).for_each(|j| add_scaled(scores, at[cuts + j], column(j)));
        let mut runs = Vec::new();
        let mut start = 0;
        while let Some(&rank) = ranks.get(start) {
            let run = start..ranks.partition_point(|&other| other <= rank);
            upper[run.clone()].fill(if rank < cuts { at[rank] } else { f64::INFINITY });
            lower[run.clone()].fill(if rank > 0 { at[rank - 1] } else { f64::NEG_INFINITY });
            start = run.end;
            runs.push((rank, run));
        }
        work::vector(masses.len() * (ROW_OPERATIONS + 2 * self.columns));
        work::scalar(4 * runs.len() * self.columns);
        // Each threshold in `upper` and `lower` is replaced by the row's pull on it.
        dispatch!(Level::new(), _simd => for row in 0..masses.len() {
            let under = logistic(upper[row] - scores[row]);
            let over = logistic(scores[row] - lower[row]);
            upper[row] = masses[row] * under.1;
            lower[row] = masses[row] * over.1;
            above[row] = upper[row] * under.0;
            below[row] = lower[row] * over.0;
            pull[row] = lower[row] - upper[row];
            both[row] = above[row] + below[row];
            losses[row] = ln_of_small(under.2 * over.2) + under.3 + over.3;
        });
        local.value -= dot(losses, masses);
        let ones = &[1.0; BLOCK];
        dispatch!(Level::new(), _simd => for (rank, run) in runs {
            let sides = [(rank, 1.0, &*upper, &*above), (rank.wrapping_sub(1), -1.0, lower, below)];
            for (cut, sign, pulls, bends) in sides {
                if cut < cuts {
                    let bends = &bends[run.clone()];
                    local.gradient[cut] += sign * short_dot(&pulls[run.clone()], &ones[run.clone()]);
                    local.information[cut * (size + 1)] += short_dot(bends, &ones[run.clone()]);
                    for j in 0..self.columns {
                        local.information[(cuts + j) * size + cut] -=
                            short_dot(bends, &column(j)[run.clone()]);
                    }
                }
            }
        });
        (0..self.columns).for_each(|j| local.gradient[cuts + j] += dot(pull, column(j)));
        if let Some(slopes) = local.information.get_mut(cuts * (size + 1)..) {
            x.add_gram(first, both, slopes, size);
        }
    }

    fn local(&self, at: &[f64], totals: &[f64], control: &Control) -> Result<LocalExpansion> {
        let rows = self.ranks.len();
        let cuts = self.thresholds;
        let size = at.len();
        let parts = super::cases::fixed_parts(rows, size * size).into_iter().try_par_map(|part| {
            let gradient = vec![0.0; size];
            let information = vec![0.0; size * size];
            let mut local = LocalExpansion { value: 0.0, gradient, information };
            for first in part.clone().step_by(BLOCK) {
                control.check()?;
                self.add_rows(at, first, part.end.min(first + BLOCK), &mut local);
            }
            Ok(local)
        });
        let parts = parts?.into_iter();
        let mut local = parts
            .reduce(|mut sum, part| {
                sum.value += part.value;
                add_scaled(&mut sum.gradient, 1.0, &part.gradient);
                add_scaled(&mut sum.information, 1.0, &part.information);
                sum
            })
            .expect("there is always a part");
        for cut in 1..cuts {
            let gap = at[cut] - at[cut - 1];
            let total = totals[cut];
            let push = 1.0 / gap.exp_m1();
            let bend = total * push * (1.0 + push);
            // Thresholds out of order make this NaN, and the step is then halved.
            local.value += total * (-(-gap).exp_m1()).ln();
            local.gradient[cut] += total * push;
            local.gradient[cut - 1] -= total * push;
            local.information[cut * size + cut] += bend;
            local.information[(cut - 1) * (size + 1)] += bend;
            local.information[cut * size + cut - 1] -= bend;
        }
        for (place, precision) in (cuts..).zip(&self.precisions) {
            local.value -= 0.5 * precision * at[place] * at[place];
            local.gradient[place] -= precision * at[place];
            local.information[place * (size + 1)] += precision;
        }
        Ok(local)
    }

    /// Returns whether a `step` in the thresholds and slopes raises the likelihood of some rows and
    /// lowers that of none. Such a step could be repeated for ever, so the classes are separated.
    fn separates(&self, step: &[f64]) -> bool {
        let moves = self.matrix().times(&step[self.thresholds..]);
        let (mut best, mut worst) = (0.0_f64, 0.0_f64);
        for (&rank, moved) in self.ranks.iter().zip(moves) {
            let above = (rank < self.thresholds).then(|| step[rank] - moved);
            let below = (rank > 0).then(|| moved - step[rank - 1]);
            for gain in above.into_iter().chain(below) {
                (best, worst) = (best.max(gain), worst.min(gain));
            }
        }
        best > 0.1 && worst > -1e-6 * best
    }

    /// Maximises the penalised likelihood by Newton's method. The result holds the maximum and
    /// which parameters could be estimated, or else a direction in which the likelihood rises
    /// without end. `totals` is the weight of each class.
    ///
    /// A prior would make a collinear column look estimable, so a run with priors is given the
    /// `kept` flags of the first run.
    fn climb(
        &self,
        totals: &[f64],
        kept: Option<Vec<bool>>,
        control: &Control,
    ) -> Result<NewtonResult> {
        let size = self.thresholds + self.columns;
        let total = totals.iter().sum::<f64>();
        let mut at = vec![0.0; size];
        for (cut, threshold) in at[..self.thresholds].iter_mut().enumerate() {
            let (below, above) = totals.split_at(cut + 1);
            *threshold = (below.iter().sum::<f64>() / above.iter().sum::<f64>()).ln();
        }
        let mut local = self.local(&at, totals, control)?;
        let kept = kept.unwrap_or_else(|| {
            let floor = |j: usize| 1e-11 * local.information[j * (size + 1)];
            let start = Cholesky::new(local.information.clone(), size, floor);
            (0..size).map(|j| start.keeps(j)).collect()
        });
        let mut step = vec![0.0; size];
        for _ in 0..MOST_STEPS {
            let floor = |j: usize| if kept[j] { 0.0 } else { f64::INFINITY };
            let factor = Cholesky::new(local.information.clone(), size, floor);
            if (0..size).any(|j| kept[j] && !factor.keeps(j)) {
                break;
            }
            step.copy_from_slice(&local.gradient);
            factor.solve(&mut step);
            let longest = step.iter().fold(0.0_f64, |most, change| most.max(change.abs()));
            let promise = dot(&step, &local.gradient);
            if promise < 1e-3 && longest > CONVERGED && self.separates(&step) {
                break;
            }
            let mut moved = at.clone();
            for halvings in 0..40 {
                moved.copy_from_slice(&at);
                add_scaled(&mut moved, 0.5_f64.powi(halvings), &step);
                let next = self.local(&moved, totals, control)?;
                if next.value >= local.value - 1e-12 * total {
                    at = moved;
                    local = next;
                    break;
                }
            }
            if longest < CONVERGED || promise < 1e-22 * total {
                step.clear();
                break;
            }
        }
        Ok(NewtonResult { at, local, kept, runaway: step })
    }
}

/// The point at which Newton's method stopped, and flags for the thresholds and slopes that it
/// could estimate.
struct NewtonResult {
    at: Vec<f64>,
    local: LocalExpansion,
    kept: Vec<bool>,
    /// The last Newton step if the maximum was not reached, and otherwise empty.
    runaway: Vec<f64>,
}

/// Returns the greatest absolute value. Sizes rise with their bits, which vectors can compare.
fn largest_size(values: &[f64]) -> f64 {
    let bits = values.iter().map(|value| value.abs().to_bits());
    f64::from_bits(dispatch!(Level::new(), _simd => bits.fold(0, u64::max)))
}

/// Writes the standardised values of `column` at the positions `rows` to `target`. Returns the
/// column's mean and standard deviation, weighted by `masses` of this `total`, and the precision of the prior that
/// its slope gets if the column separates the classes.
fn standardise(
    column: &[f64],
    rows: &[usize],
    (masses, total): (&[f64], f64),
    target: &mut [f64],
) -> [f64; 3] {
    let origin = column[rows[0]];
    target.iter_mut().zip(rows).for_each(|(value, &row)| *value = column[row] - origin);
    let range = largest_size(target);
    if range == 0.0 || !range.is_finite() {
        target.fill(0.0);
        return [origin, 1.0, 0.0];
    }
    let other = target.iter().copied().find(|&value| value != 0.0);
    let is_binary = target.iter().all(|&value| value == 0.0 || Some(value) == other);
    let mean = dot(target, masses) / total;
    let spread = dispatch!(Level::new(), _simd => {
        target.iter_mut().for_each(|value| *value = (*value - mean) / range);
        let weighted: Vec<f64> = target.iter().zip(masses).map(|(x, mass)| mass * x).collect();
        let spread = (dot(&weighted, target) / total).sqrt();
        target.iter_mut().for_each(|value| *value /= spread);
        spread
    });
    let step = if is_binary { 1.0 / spread } else { 2.0 };
    [origin + mean, range * spread, (step / PRIOR_SD).powi(2)]
}

impl Ordinal {
    pub fn fit(x: Matrix, training: Training, control: &Control) -> Result<OrdinalFit> {
        let (rows, classes, ranks) = training.present();
        let mut by_class = vec![Vec::new(); classes.len()];
        rows.iter().zip(ranks).for_each(|(&row, rank)| by_class[rank].push(row));
        let rows = by_class.concat();
        let mut ranks = Vec::with_capacity(rows.len());
        (0..classes.len()).for_each(|rank| ranks.resize(ranks.len() + by_class[rank].len(), rank));
        work::scalar(rows.len() * (4 + x.columns));
        let mut masses: Vec<f64> = rows.iter().map(|&row| training.mass(row)).collect();
        let cases: f64 = rows.iter().map(|&row| training.cases[row] as f64).sum();
        let unit = masses.iter().sum::<f64>() / cases;
        masses.iter_mut().for_each(|mass| *mass /= unit);
        let mut totals = vec![0.0; classes.len()];
        ranks.iter().zip(&masses).for_each(|(&rank, mass)| totals[rank] += mass);
        let cuts = classes.len().saturating_sub(1);
        let columns = x.columns;
        let mut fit = OrdinalFit {
            classes,
            thresholds: Vec::new(),
            slopes: vec![0.0; columns],
            kept: vec![false; columns],
            separated: vec![false; columns],
            means: vec![0.0; columns],
            spreads: vec![1.0; columns],
            precisions: vec![0.0; columns],
            information: Vec::new(),
            log_likelihood: 0.0,
        };
        if cuts == 0 {
            return Ok(fit);
        }
        let mut values = vec![0.0; rows.len() * columns];
        let scaled = values.par_chunks_mut(rows.len()).enumerate();
        let scales: Vec<[f64; 3]> = scaled
            .with_min_len(1 + 50_000 / rows.len())
            .map(|(j, target)| {
                standardise(x.column(j), &rows, (&masses, totals.iter().sum()), target)
            })
            .collect();
        let precisions = vec![0.0; columns];
        let mut problem =
            OrdinalLikelihood { x: values, ranks, masses, thresholds: cuts, columns, precisions };
        let mut estimable = None;
        let NewtonResult { at, local, kept, .. } = loop {
            let climb = problem.climb(&totals, estimable, control)?;
            let runaway = climb.runaway.get(cuts..).unwrap_or_default();
            let longest = runaway.iter().fold(0.0_f64, |most, change| most.max(change.abs()));
            let is_new = |&j: &usize| runaway[j].abs() > 1e-4 * longest && !fit.separated[j];
            let newly_separated: Vec<usize> = (0..runaway.len()).filter(is_new).collect();
            if newly_separated.is_empty() {
                break climb;
            }
            for j in newly_separated {
                fit.separated[j] = true;
                problem.precisions[j] = scales[j][2];
            }
            estimable = Some(climb.kept);
        };
        let spread = |place: usize| place.checked_sub(cuts).map_or(1.0, |j| scales[j][1]);
        let size = cuts + columns;
        fit.slopes = (cuts..size).map(|place| at[place] / spread(place)).collect();
        fit.means = scales.iter().map(|scale| scale[0]).collect();
        let shift = dot(&fit.slopes, &fit.means);
        fit.thresholds = at[..cuts].iter().map(|threshold| threshold + shift).collect();
        fit.kept = kept[cuts..].to_vec();
        fit.spreads = scales.iter().map(|scale| scale[1]).collect();
        fit.precisions = problem.precisions.iter().map(|precision| precision * unit).collect();
        let entry = |(i, j): (usize, usize)| local.information[i.max(j) * size + i.min(j)] * unit;
        fit.information = (0..size * size).map(|cell| entry((cell / size, cell % size))).collect();
        let priors = problem.precisions.iter().zip(&at[cuts..]).map(|(p, slope)| p * slope * slope);
        fit.log_likelihood = unit * (local.value + 0.5 * priors.sum::<f64>());
        Ok(fit)
    }
}

/// Finds the most probable class at every score of an ordinal logit with these `thresholds`.
/// Returns the scores at which that class changes, and its position among the classes in each
/// interval below, between and above those scores. The ratio of two classes' probabilities is
/// monotone in the score, so they cross at most once.
pub fn most_probable(thresholds: &[f64]) -> (Vec<f64>, Vec<usize>) {
    let log_chance = |rank: usize, score: f64| {
        let upper = thresholds.get(rank).map_or(f64::INFINITY, |cut| cut - score);
        let lower = rank.checked_sub(1).map_or(f64::NEG_INFINITY, |cut| thresholds[cut] - score);
        let above = logistic(upper);
        let below = logistic(-lower);
        (-(lower - upper).exp_m1() / (above.2 * below.2)).ln() - above.3 - below.3
    };
    let mut cuts = Vec::<f64>::new();
    let mut ranks = vec![0];
    for rank in 1..=thresholds.len() {
        loop {
            let rival = ranks[ranks.len() - 1];
            let (mut low, mut high) = (thresholds[0] - 40.0, thresholds[rank - 1] + 40.0);
            if log_chance(rank, high) <= log_chance(rival, high) {
                break;
            }
            for _ in 0..60 {
                let middle = 0.5 * (low + high);
                let wins = log_chance(rank, middle) > log_chance(rival, middle);
                *(if wins { &mut high } else { &mut low }) = middle;
            }
            if cuts.last().is_none_or(|&last| low > last) {
                cuts.push(low);
                ranks.push(rank);
                break;
            }
            cuts.pop();
            ranks.pop();
        }
    }
    (cuts, ranks)
}

impl Learner for Ordinal {
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored> {
        let fit = Self::fit(x, training, control)?;
        // Measured from the mean threshold, the scores of different folds are on one scale.
        let origin = fit.thresholds.iter().sum::<f64>() / fit.thresholds.len().max(1) as f64;
        let from_origin = |values: &[f64]| values.iter().map(|value| value - origin).collect();
        let scores: Vec<f64> = from_origin(&x.times(&fit.slopes));
        let (cuts, ranks) = most_probable(&from_origin(&fit.thresholds));
        let class = |score: &f64| {
            let rank = ranks[cuts.partition_point(|cut| cut < score)];
            fit.classes.get(rank).copied().unwrap_or(0)
        };
        let standard = Some(scores.iter().map(class).collect());
        Ok(Scored { scores, standard })
    }
}
