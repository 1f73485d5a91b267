//! What a rule must achieve for a level, such as a sensitivity of at least 90%.
//!
//! A level's sensitivity, predictive value and share depend only on its own segment. Each
//! requirement is therefore a `Condition` on a sum over that segment, which limits where a segment
//! that ends at a cut may start. `starts` finds the best start that is left.

use super::objective::{Gains, ONE};
use super::sweep::{UNREACHED, look_ahead};
use super::table::{Cell, Total};
use super::{Objective, Rule, Search, Table};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::learn::tails::f_tail;

/// A proportion this close to its bound meets it, so that rounding never fails 9 in 10 for 90%.
const LEEWAY: f64 = 1e-13;
/// Requirements are eased in tenths of a point, and so many tenths leave nothing of them.
const ALL_TENTHS: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Measure {
    Sensitivity,
    PredictiveValue,
    /// The part of all the weight for which the class is predicted.
    Share,
}

/// A bound on one measure of one class.
#[derive(Debug, Clone)]
pub struct Requirement {
    pub class: u16,
    pub measure: Measure,
    /// Whether `percent` is the least that is allowed. Otherwise it is the most.
    pub is_least: bool,
    pub percent: f64,
    /// For a sensitivity, the percentage of samples in which it must hold in the population.
    pub confidence: Option<f64>,
    /// The requirement in the user's terms, for messages.
    pub description: String,
}

/// A requirement as a linear test on one segment of a rule. The segment passes if the sum over the
/// classes of its weight (in the table's whole units) times `per_mass` is at least `least`.
pub struct Condition {
    pub per_mass: Vec<i128>,
    pub least: i128,
}

impl Condition {
    pub fn sum(&self, cells: &[Cell]) -> i128 {
        cells.iter().map(|cell| self.per_mass[cell.stratum] * i128::from(cell.mass)).sum()
    }
}

impl Requirement {
    /// Returns this requirement as a linear test on its class's segment, for rows that have these
    /// `totals` by class.
    pub fn condition(&self, totals: &[Total]) -> Condition {
        let class = usize::from(self.class);
        let sign = if self.is_least { 1.0 } else { -1.0 };
        let bound = self.proportion(totals[class].cases) - sign * LEEWAY;
        let weight: f64 = totals.iter().map(Total::weight).sum();
        let fixed = |value: f64| (sign * value * ONE as f64) as i128;
        let factor = |(actual, total): (usize, &Total)| {
            let hit = f64::from(actual == class);
            match self.measure {
                _ if total.mass == 0 => 0,
                Measure::Sensitivity => fixed(hit / total.mass as f64),
                Measure::PredictiveValue => fixed((hit - bound) * total.unit / weight),
                Measure::Share => fixed(total.unit / weight),
            }
        };
        let least = match self.measure {
            Measure::Sensitivity | Measure::Share => fixed(bound),
            // An empty segment has no predictive value, and its sum of zero fails this.
            Measure::PredictiveValue => 1,
        };
        Condition { per_mass: totals.iter().enumerate().map(factor).collect(), least }
    }

    /// Returns how far to move the `least` of this requirement's condition to allow for leaving out
    /// one case of `class`, of up to this `weight`. Every rule that meets the requirement without
    /// the case passes with the first shift. One that passes with the second meets it without the
    /// case.
    pub fn shifts(&self, totals: &[Total], class: u16, weight: f64) -> [i128; 2] {
        let of_class = &totals[usize::from(self.class)];
        let whole = match self.measure {
            Measure::Sensitivity if class != self.class => return [0, 0],
            Measure::Sensitivity => of_class.weight(),
            Measure::PredictiveValue | Measure::Share => totals.iter().map(Total::weight).sum(),
        };
        // Each bound is turned into the least proportion of the cases that count in its favour.
        let favourable = |cases| match self.is_least {
            true => self.proportion(cases),
            false => 1.0 - self.proportion(cases),
        };
        let bound = favourable(of_class.cases.saturating_sub(u64::from(class == self.class)));
        let change = bound - favourable(of_class.cases);
        let part = weight / whole * (1.0 + 1e-6);
        [change - part * bound - 1e-11, change + part * (1.0 - bound)]
            .map(|shift| (shift * ONE as f64) as i128)
    }

    /// Returns the bound that the sample has to meet, as a proportion, if the class has so many
    /// cases. It is stricter than `percent` if a `confidence` is asked for.
    fn proportion(&self, cases: u64) -> f64 {
        let proportion = self.percent / 100.0;
        let Some(confidence) = self.confidence else { return proportion };
        let raised = |wanted| hits_needed(cases, wanted, confidence) as f64 / cases.max(1) as f64;
        if self.is_least { raised(proportion) } else { 1.0 - raised(1.0 - proportion) }
    }

    /// Returns the requirement made easier by so many tenths of a percentage point, or `None` if it
    /// would then ask for nothing.
    fn eased(&self, tenths: u32) -> Option<Self> {
        let points = f64::from(tenths) / 10.0;
        let percent = if self.is_least { self.percent - points } else { self.percent + points };
        let is_left = if self.is_least { percent > 0.0 } else { percent < 100.0 };
        is_left.then(|| Self { percent, ..self.clone() })
    }
}

/// The fewest hits among `cases` that show, with this confidence, a population rate of at least
/// `rate`. It is `cases + 1` if even all of them would not.
///
/// The share of the population beyond the k-th of n scores is at least the k-th of n uniform order
/// statistics, whatever the distribution. So the bound holds for a cut that the data chose.
fn hits_needed(cases: u64, rate: f64, confidence: f64) -> u64 {
    if rate <= 0.0 {
        return 0;
    }
    let chance_of_so_many = |hits: u64| {
        let rest = (cases - hits + 1) as f64;
        f_tail((1.0 - rate) / rate * hits as f64 / rest, 2.0 * rest, 2.0 * hits as f64)
    };
    let mut too_few = 0;
    let mut enough = cases + 1;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        match chance_of_so_many(middle) <= 1.0 - confidence / 100.0 {
            true => enough = middle,
            false => too_few = middle,
        }
    }
    enough
}

impl Search {
    pub fn has_requirements(&self) -> bool {
        !self.requirements.is_empty()
    }

    /// Returns a copy of this search with its requirements replaced by these.
    pub fn requiring(&self, requirements: impl IntoIterator<Item = Requirement>) -> Self {
        Self { requirements: requirements.into_iter().collect(), ..self.clone() }
    }

    /// Whether a rule meets the requirements of every class that has cases in the table.
    pub fn is_met_by(&self, table: &Table, rule: &Rule) -> bool {
        self.requirements.iter().all(|requirement| {
            let condition = requirement.condition(&table.totals);
            let segment = rule.segments.iter().find(|segment| segment.class == requirement.class);
            let cells = segment.map_or(&[][..], |segment| table.cells(segment.blocks.clone()));
            table.cases_of(requirement.class) == 0 || condition.sum(cells) >= condition.least
        })
    }

    /// The search with all its requirements eased by the same number of points, and by no more
    /// than this table needs. It serves a resample in which no rule meets them.
    pub fn eased_for(&self, table: &Table, control: &Control) -> Result<Self> {
        let tenths = self.least_easing(table, 0, control)?;
        Ok(self.eased(0, tenths))
    }

    /// Refuses the user's own data if its best rule fails a requirement.
    pub fn check_rule(&self, table: &Table, rule: &Rule, control: &Control) -> Result<()> {
        if self.is_met_by(table, rule) { Ok(()) } else { Err(self.refusal(table, control)?) }
    }

    /// The error for a table in which no rule meets the requirements. It names one that fails by
    /// itself, or else the first that fails beside those before it.
    pub fn refusal(&self, table: &Table, control: &Control) -> Result<Error> {
        let count = self.requirements.len();
        let alone = (0..count).map(|at| at..at + 1);
        let mut failing = self.clone();
        for some in alone.chain((2..count).map(|end| 0..end)) {
            let search = self.requiring(self.requirements[some].to_vec());
            if !search.is_feasible(table, control)? {
                failing = search;
                break;
            }
        }
        let (last, others) = failing.requirements.split_last().expect("some requirement fails");
        let tenths = failing.least_easing(table, others.len(), control)?;
        let nothing = if last.is_least { 0.0 } else { 100.0 };
        let best = last.eased(tenths).map_or(nothing, |eased| eased.percent);
        let best = (best * 1e6).round() / 1e6;
        let names: Vec<&str> = others.iter().map(|other| &other.description[..]).collect();
        let beside = match names.len() {
            0 => String::new(),
            1..=3 => format!(" together with {}", names.join(" and ")),
            more => format!(" together with the {more} requirements before it"),
        };
        let sure =
            last.confidence.map_or(String::new(), |sure| format!(" with {sure}% confidence"));
        let option = if last.is_least { "at_least" } else { "at_most" };
        Ok(Error::input(format!(
            "No rule has {}{beside}. The best that can be had{sure} is {best}%. Ease `{option}`.",
            last.description
        )))
    }

    /// The search with the requirements after the first `kept` eased by so many tenths of a point.
    fn eased(&self, kept: usize, tenths: u32) -> Self {
        let (kept, rest) = self.requirements.split_at(kept);
        self.requiring(kept.iter().cloned().chain(rest.iter().filter_map(|one| one.eased(tenths))))
    }

    /// Returns the fewest tenths of a percentage point by which the requirements after the first
    /// `kept` must be relaxed for some rule to meet them all. No rule may meet them as they are.
    fn least_easing(&self, table: &Table, kept: usize, control: &Control) -> Result<u32> {
        let mut too_few = 0;
        let mut enough = ALL_TENTHS;
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match self.eased(kept, middle).is_feasible(table, control)? {
                true => enough = middle,
                false => too_few = middle,
            }
        }
        Ok(enough)
    }

    fn is_feasible(&self, table: &Table, control: &Control) -> Result<bool> {
        let gains = Gains::new(&Objective::Ess, table, 0.0);
        let mut is_feasible = false;
        self.with_space(table, &gains, |space| {
            look_ahead(space, control, |boundary, remaining| {
                is_feasible |= boundary == 0 && remaining.from(0) > UNREACHED / 2;
            })
        })?;
        Ok(is_feasible)
    }
}
