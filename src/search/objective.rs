//! What a rule maximises, as a gain for each actual and predicted class.
//!
//! Gains are scaled so that a rule's value is at most about the number of classes, and are summed
//! in fixed point. Sums then do not depend on order, and a tie is seen as a tie.

use super::Rule;
use super::table::{Cell, Table, Total};

/// The fixed-point form of 1.
pub const ONE: i128 = 1 << 111;

/// The measure of a rule that the search maximises.
#[derive(Debug, Clone)]
pub enum Objective {
    /// The sum of the sensitivities.
    Ess,
    Accuracy,
    /// The weighted objective of MegaODA: the sum over the classes of the weight classified
    /// correctly, divided by the class's number of cases.
    Return,
    /// Minus the mean absolute error. It holds the levels' values, moved onto 0 to 1.
    Mae(Vec<f64>),
    /// Quadratic kappa, which is a ratio. It holds the levels' values. At disagreement ratio `r`
    /// the gain is `r * expected - observed` squared error, which is positive for just the rules
    /// whose kappa exceeds `1 - r`.
    Kappa(Vec<f64>),
    /// F1 for the second of two classes, a ratio. One minus F1 is the errors over the errors plus
    /// twice the true positives, so at ratio `r` an error gains `r - 1` and a true positive `2 r`.
    F1,
    /// A gain for each actual and predicted class. Rows are actual classes, and the largest entry
    /// has size 1.
    Matrix(Vec<f64>),
}

// No match on an objective has a wildcard arm, so the compiler lists every site for a new one.
impl Objective {
    /// Returns the objective that Python calls `name`, or `None` for an unknown name. `numbers` has
    /// the levels' values or the gain matrix, if the objective needs them.
    pub fn named(name: &str, numbers: Vec<f64>) -> Option<Self> {
        Some(match name {
            "ess" => Self::Ess,
            "accuracy" => Self::Accuracy,
            "return" => Self::Return,
            "mae" => Self::Mae(numbers),
            "kappa" => Self::Kappa(numbers),
            "f1" => Self::F1,
            "gain matrix" => Self::Matrix(numbers),
            _ => return None,
        })
    }

    /// Whether only correct predictions gain.
    pub fn is_diagonal(&self) -> bool {
        match self {
            Self::Ess | Self::Accuracy | Self::Return => true,
            Self::Mae(_) | Self::Kappa(_) | Self::F1 | Self::Matrix(_) => false,
        }
    }

    /// Whether a rule's value is the sum of its sensitivities.
    pub fn is_ess(&self) -> bool {
        match self {
            Self::Ess => true,
            Self::Accuracy
            | Self::Return
            | Self::Mae(_)
            | Self::Kappa(_)
            | Self::F1
            | Self::Matrix(_) => false,
        }
    }

    /// Whether the objective is one minus a ratio of two sums over cases, and not itself a sum.
    pub fn is_ratio(&self) -> bool {
        match self {
            Self::Kappa(_) | Self::F1 => true,
            Self::Ess | Self::Accuracy | Self::Return | Self::Mae(_) | Self::Matrix(_) => false,
        }
    }

    /// Returns one minus a rule's value under a ratio objective (kappa or F1), in the sample where
    /// the rule does worst. It panics for any other objective.
    pub fn disagreement(&self, table: &Table, rule: &Rule) -> f64 {
        let classes = table.classes;
        let confusion = table.confusion(rule).0;
        let samples = confusion.chunks(classes * classes).zip(table.totals.chunks(classes));
        let ratios = samples.map(|(confusion, totals)| {
            let (errors, base) = match self {
                Self::Kappa(values) => squared_errors(values, confusion, totals),
                Self::F1 => {
                    let errors = confusion[1] + confusion[2];
                    (errors, errors + 2.0 * confusion[3])
                }
                Self::Ess | Self::Accuracy | Self::Return | Self::Mae(_) | Self::Matrix(_) => {
                    unreachable!("the objective is a sum")
                }
            };
            if base > 0.0 { errors / base } else { 1.0 }
        });
        ratios.fold(0.0, f64::max)
    }

    /// Whether a weight is part of the outcome, as a profit is, and says nothing about sampling.
    pub fn weighs_outcomes(&self) -> bool {
        match self {
            Self::Return => true,
            Self::Ess
            | Self::Accuracy
            | Self::Mae(_)
            | Self::Kappa(_)
            | Self::F1
            | Self::Matrix(_) => false,
        }
    }

    /// Returns this objective restricted to the classes in `kept`, which are numbered afresh
    /// from 0. `classes` is the number that it has now.
    pub fn among(&self, kept: &[u16], classes: usize) -> Self {
        let chosen = |values: &[f64]| {
            kept.iter().map(|&class| values[usize::from(class)]).collect::<Vec<_>>()
        };
        match self {
            Self::Ess | Self::Accuracy | Self::Return | Self::F1 => self.clone(),
            Self::Mae(values) => Self::Mae(chosen(values)),
            Self::Kappa(values) => Self::Kappa(chosen(values)),
            Self::Matrix(gains) => {
                let row = |&class: &u16| chosen(&gains[usize::from(class) * classes..]);
                Self::Matrix(kept.iter().flat_map(row).collect())
            }
        }
    }

    /// Returns what a unit of weight adds to a rule's value, for each class within each sample.
    /// That is one number if only correct predictions gain, and otherwise one for each predicted
    /// class. Only kappa and F1 read `ratio`, which is one minus the value to be beaten.
    pub fn per_weight(&self, table: &Table, ratio: f64) -> Vec<f64> {
        let classes = table.classes;
        let mean_weight = |total: &Total| total.weight() / total.cases.max(1) as f64;
        let heaviest_mean = table.totals.iter().map(mean_weight).fold(0.0, f64::max);
        let mut gains = Vec::new();
        for totals in table.totals.chunks(classes) {
            let weight: f64 = totals.iter().map(Total::weight).sum();
            let weights: Vec<f64> = totals.iter().map(Total::weight).collect();
            let mut dense = |gain: &dyn Fn(usize, usize) -> f64| {
                let entries = (0..classes).flat_map(|a| (0..classes).map(move |p| (a, p)));
                gains.extend(entries.map(|(a, p)| gain(a, p) * inverse(weight)));
            };
            match self {
                Self::Ess => gains.extend(weights.iter().map(|&weight| inverse(weight))),
                Self::Accuracy => gains.extend(weights.iter().map(|_| inverse(weight))),
                Self::Return => {
                    gains.extend(totals.iter().map(|t| inverse(t.cases as f64 * heaviest_mean)));
                }
                Self::Mae(values) => dense(&|a, p| -(values[a] - values[p]).abs()),
                Self::Kappa(values) => {
                    let expected = expected_squares(values, &weights);
                    dense(&|a, p| ratio * expected[p] - (values[a] - values[p]).powi(2));
                }
                Self::F1 => dense(&|a, p| ratio * (a + p) as f64 - f64::from(a != p)),
                Self::Matrix(matrix) => dense(&|a, p| matrix[a * classes + p]),
            }
        }
        gains
    }

    /// Returns a step of which the value of every rule on this unweighted table is a multiple, or
    /// zero if no such step is known.
    pub fn step(&self, table: &Table) -> f64 {
        let sizes = table.totals.iter().map(|total| total.cases.max(1));
        let cases = table.cases_before(table.blocks.len()) as f64;
        let on_grid = |values: &[f64]| {
            let fits = |&parts: &f64| {
                values.iter().all(|v| (v * parts - (v * parts).round()).abs() < 1e-14)
            };
            (1..=64).map(f64::from).find(fits).map_or(0.0, |parts| 1.0 / (parts * cases))
        };
        match self {
            Self::Ess | Self::Return => {
                let mut sizes = sizes;
                let multiple =
                    sizes.try_fold(1u64, |lcm, size| (lcm / gcd(lcm, size)).checked_mul(size));
                multiple.map_or(0.0, |multiple| 1.0 / multiple as f64)
            }
            Self::Accuracy => 1.0 / cases,
            Self::Mae(values) | Self::Matrix(values) => on_grid(values),
            Self::Kappa(_) | Self::F1 => 0.0,
        }
    }

    /// Returns a bound on how far removing one case of this `class` and `weight` can move the
    /// difference in value between any two rules, in a table of one sample. It is infinite if the
    /// class has no other case. Only kappa and F1 read `ratio`, which is one minus the best value.
    pub fn influence(&self, table: &Table, class: u16, weight: f64, ratio: f64) -> f64 {
        let of_class = &table.totals[usize::from(class)];
        let weights: Vec<f64> = table.totals.iter().map(Total::weight).collect();
        let share = weight / weights.iter().sum::<f64>();
        let over = |part: f64, rest: f64| if rest > 0.0 { part / rest } else { f64::INFINITY };
        if of_class.cases < 2 {
            return f64::INFINITY;
        }
        match self {
            Self::Ess => 2.0 * over(weight, of_class.weight() - weight),
            Self::Accuracy | Self::Mae(_) => share,
            Self::Matrix(_) => 2.0 * share,
            Self::Return => {
                let gain = self.per_weight(table, ratio)[usize::from(class)];
                gain * (of_class.weight() + weight * of_class.cases as f64)
                    / (of_class.cases - 1) as f64
            }
            // Observed squared error moves by at most `share`, and expected error by twice that.
            Self::Kappa(values) => {
                let least = expected_squares(values, &weights).into_iter().fold(1.0, f64::min);
                let rise = over(2.0 * share * (ratio + 1e-9), least - 2.0 * share);
                share * (1.0 + 2.0 * (ratio + rise)) + rise
            }
            // The best ratio rises by at most `rise`. A rule's gain moves by that times its
            // denominator, which is at most twice the positives over its F1.
            Self::F1 => {
                let positives = weights[1] / weights.iter().sum::<f64>();
                let rise = over(2.0 * share * (ratio + 1e-9), positives - share);
                share + rise * over(2.0 * positives, 1.0 - ratio - rise).min(2.0)
            }
        }
    }
}

fn inverse(value: f64) -> f64 {
    if value > 0.0 { 1.0 / value } else { 0.0 }
}

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Returns, for each class, the mean squared error of always predicting its value, when the classes
/// have these `values` and total `weights`.
pub fn expected_squares(values: &[f64], weights: &[f64]) -> Vec<f64> {
    let total = inverse(weights.iter().sum());
    let mean_of = |term: &dyn Fn(f64) -> f64| -> f64 {
        values.iter().zip(weights).map(|(&value, weight)| term(value) * weight * total).sum()
    };
    let mean = mean_of(&|value| value);
    let variance = mean_of(&|value| (value - mean).powi(2));
    values.iter().map(|value| variance + (value - mean).powi(2)).collect()
}

/// The sums of squared errors in one sample's confusion table: as observed, and as chance expects.
fn squared_errors(values: &[f64], confusion: &[f64], totals: &[Total]) -> (f64, f64) {
    let classes = totals.len();
    let chance = expected_squares(values, &totals.iter().map(Total::weight).collect::<Vec<_>>());
    let mut observed = 0.0;
    let mut expected = 0.0;
    for (entry, weight) in confusion.iter().enumerate() {
        observed += weight * (values[entry / classes] - values[entry % classes]).powi(2);
        expected += weight * chance[entry % classes];
    }
    (observed, expected)
}

/// An objective as fixed-point integers for one table: what a unit of mass (weight in the table's
/// whole units) of each class and sample adds to a rule's value under each prediction.
#[derive(Debug, Clone)]
pub struct Gains {
    classes: usize,
    diagonal: bool,
    values: Vec<i128>,
    /// The distance within which two rules' values count as equal: the most that rounding the gains
    /// can account for.
    pub tolerance: i128,
}

impl Gains {
    pub fn new(objective: &Objective, table: &Table, ratio: f64) -> Self {
        let classes = table.classes;
        let totals = &table.totals;
        let diagonal = objective.is_diagonal();
        if matches!(objective, Objective::Ess) && totals.iter().all(|total| total.unit == 1.0) {
            let values = totals.iter().map(|total| ONE / i128::from(total.mass.max(1))).collect();
            let tolerance = totals.iter().map(|total| i128::from(total.mass)).sum();
            return Self { classes, diagonal, values, tolerance };
        }
        let per_weight = objective.per_weight(table, ratio);
        let rows = per_weight.chunks(if diagonal { 1 } else { classes }).zip(totals);
        let scaled = rows.flat_map(|(gains, total)| {
            let scale = if total.cases == 0 { 0.0 } else { total.unit };
            gains.iter().map(move |gain| (gain * scale * ONE as f64) as i128)
        });
        Self { classes, diagonal, values: scaled.collect(), tolerance: ONE >> 47 }
    }

    /// Returns gains that count only one `sample`, or with `None` gains that give the mean over the
    /// samples.
    pub fn of_sample(&self, sample: Option<usize>) -> Self {
        let size = self.classes * if self.diagonal { 1 } else { self.classes };
        let samples = (self.values.len() / size) as i128;
        let values = self.values.iter().enumerate().map(|(entry, &gain)| match sample {
            Some(sample) => gain * i128::from(entry / size == sample),
            None => gain.div_euclid(samples) + 1,
        });
        Self { values: values.collect(), ..*self }
    }

    /// Calls `add(class, gain)` with what each of the cells gains if `class` is predicted for it.
    /// If only correct predictions gain, it is called for the cell's own class alone.
    #[inline(always)]
    pub fn each(&self, cells: &[Cell], mut add: impl FnMut(usize, i128)) {
        for cell in cells {
            let mass = i128::from(cell.mass);
            if self.diagonal {
                let stratum = cell.stratum;
                let class = if stratum < self.classes { stratum } else { stratum % self.classes };
                add(class, self.values[stratum] * mass);
            } else {
                let row = &self.values[cell.stratum * self.classes..][..self.classes];
                row.iter().enumerate().for_each(|(class, gain)| add(class, gain * mass));
            }
        }
    }

    /// Adds to each class's entry in `sums` what the cells gain if that class is predicted for
    /// them.
    #[inline(always)]
    pub fn add(&self, cells: &[Cell], sums: &mut [i128]) {
        self.each(cells, |class, gain| sums[class] += gain);
    }

    pub fn value(&self, table: &Table, rule: &Rule) -> i128 {
        let mut value = 0;
        for segment in &rule.segments {
            self.each(table.cells(segment.blocks.clone()), |class, gain| {
                value += if class == usize::from(segment.class) { gain } else { 0 };
            });
        }
        value
    }
}

pub fn real(value: i128) -> f64 {
    value as f64 / ONE as f64
}
