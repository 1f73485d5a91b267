//! A search's gains, requirements and least segment size, restated as sums of `RunningShares` in
//! single precision.

use super::shares::ROUNDING;
use crate::search::objective::real;
use crate::search::requirement::{Measure, Requirement};
use crate::search::table::Total;

/// The longest denominator of a required predictive value for which the attainable sums are known
/// to be multiples of one step.
const MOST_PARTS: u32 = 1000;

/// What a `LinearSum` adds up over a segment.
#[derive(Debug, Clone, Copy)]
pub enum Term {
    /// The share of this class's weight.
    Share(usize),
    Cases,
}

/// How a sum over a segment changes as the segment grows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Growth {
    Rising,
    Falling,
    Wandering,
}

/// A sum over a segment of some terms, each with a factor.
#[derive(Debug, Clone)]
pub struct LinearSum {
    pub terms: Vec<(Term, f32)>,
    /// The sum of the terms' largest absolute values.
    pub size: f32,
}

impl LinearSum {
    /// Returns the sum in which the whole weight of each class adds its entry in `factors`.
    pub fn of_shares(factors: impl Iterator<Item = f64>) -> Self {
        let terms = factors.enumerate().map(|(class, factor)| (Term::Share(class), factor as f32));
        let mut terms: Vec<_> = terms.filter(|term| term.1 != 0.0).collect();
        if terms.is_empty() {
            terms.push((Term::Cases, 0.0));
        }
        Self { size: terms.iter().map(|term| term.1.abs()).sum(), terms }
    }

    pub fn growth(&self) -> Growth {
        match self.terms.iter().filter(|term| term.1 < 0.0).count() {
            0 => Growth::Rising,
            all if all == self.terms.len() => Growth::Falling,
            _ => Growth::Wandering,
        }
    }

    /// Returns the most by which this sum over one segment is off, if no share is off by more than
    /// `error`.
    pub fn margin(&self, error: f32) -> f32 {
        2.0 * self.size * (error + (self.terms.len() + 4) as f32 * ROUNDING)
    }
}

/// The condition that a segment's `sum` is at least `least`.
#[derive(Debug, Clone)]
pub struct LinearCondition {
    pub sum: LinearSum,
    least: f32,
    /// How far `least` is known to lie from every sum that a segment can have.
    clearance: f32,
}

impl LinearCondition {
    /// Returns the condition that `sign` times a segment's number of cases is at least `least`.
    fn of_cases(sign: f32, least: f32) -> Self {
        Self {
            // Numbers of cases are exact in single precision, so they need no margin.
            sum: LinearSum { terms: vec![(Term::Cases, sign)], size: 0.0 },
            least,
            clearance: 1.0,
        }
    }

    /// Whether rounding can never change the outcome, if no share is off by more than `error`.
    pub fn is_sharp(&self, error: f32) -> bool {
        self.sum.margin(error) < self.clearance
    }

    /// Returns a threshold for the computed sum. With `is_strict`, only segments that meet the
    /// condition reach it. Otherwise all of them do.
    pub fn least(&self, error: f32, is_strict: bool) -> f32 {
        let margin = if self.is_sharp(error) { 0.0 } else { self.sum.margin(error) };
        if is_strict { self.least + margin } else { self.least - margin }
    }
}

/// The gain of one class's segment, and all that the segment must satisfy.
#[derive(Debug, Clone)]
pub struct ClassSegment {
    pub gain: LinearSum,
    /// The limits on the segment's cases, unless it is empty.
    pub fewest: usize,
    pub most: Option<usize>,
    /// The same limits as conditions, for steps that are not single cases.
    pub sizes: Vec<LinearCondition>,
    /// The conditions that are not on the number of cases alone.
    pub conditions: Vec<LinearCondition>,
    pub may_be_empty: bool,
}

impl ClassSegment {
    /// Returns the segment of a class that has these `requirements` and at least `min_size` cases.
    /// `is_counted` says that all cases weigh 1 and every permutation has these `totals`.
    pub fn new<'a>(
        gain: LinearSum,
        requirements: impl Iterator<Item = &'a Requirement>,
        (totals, is_counted): (&[Total], bool),
        (min_size, degenerate): (u64, bool),
    ) -> Self {
        let cases = totals.iter().map(|total| total.cases).sum::<u64>() as f64;
        let mut fewest = min_size as usize;
        let mut most: Option<usize> = None;
        let mut conditions = Vec::new();
        let mut may_be_empty = degenerate;
        for requirement in requirements {
            let class = usize::from(requirement.class);
            let exact = requirement.condition(totals);
            may_be_empty &= exact.least <= 0;
            let factors = exact.per_mass.iter().zip(totals);
            let factors = factors.map(|(&factor, total)| real(factor * i128::from(total.mass)));
            let mut condition = LinearCondition {
                sum: LinearSum::of_shares(factors),
                least: real(exact.least) as f32,
                clearance: 0.0,
            };
            // The fewest cases that are enough, or minus the most that are allowed.
            let needed = || -(-exact.least).div_euclid(exact.per_mass[class].abs().max(1));
            match requirement.measure {
                _ if !is_counted || totals[class].cases == 0 => {}
                Measure::Share if requirement.is_least => {
                    fewest = fewest.max(needed().max(0) as usize);
                    continue;
                }
                Measure::Share => {
                    most = Some(most.unwrap_or(usize::MAX).min((-needed()).max(0) as usize));
                    continue;
                }
                Measure::Sensitivity => {
                    let size = totals[class].cases as f64;
                    condition.least = ((needed() as f64 - 0.5) / size) as f32;
                    condition.clearance = (0.5 / size) as f32;
                }
                Measure::PredictiveValue => {
                    let sign = if requirement.is_least { 1.0 } else { -1.0 };
                    let rate = requirement.percent / 100.0;
                    let hits = (sign * totals[class].cases as f64 / cases) as f32;
                    let terms =
                        [(Term::Share(class), hits), (Term::Cases, (-sign * rate / cases) as f32)];
                    condition.sum =
                        LinearSum { terms: terms.into(), size: hits.abs() + rate as f32 };
                    let is_whole =
                        |parts: &f64| (rate * parts - (rate * parts).round()).abs() < 1e-14;
                    if let Some(parts) = (1..=MOST_PARTS).map(f64::from).find(is_whole) {
                        condition.clearance = (0.5 / (parts * cases)) as f32;
                        condition.least = -condition.clearance;
                    }
                }
            }
            conditions.push(condition);
        }
        let at_least = (fewest > 1).then(|| LinearCondition::of_cases(1.0, fewest as f32));
        let at_most = most.map(|most| LinearCondition::of_cases(-1.0, -(most as f32)));
        let sizes = at_least.into_iter().chain(at_most).collect();
        Self { gain, fewest, most, sizes, conditions, may_be_empty }
    }

    /// Whether `InnerSegment::best_in_lane` can apply all the conditions.
    pub fn suits_one_lane(&self) -> bool {
        let all = self.conditions.iter().chain(&self.sizes);
        all.filter(|condition| condition.sum.growth() != Growth::Rising).count() <= 1
    }
}
