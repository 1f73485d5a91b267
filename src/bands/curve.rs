//! The running sums on which bands are searched, and the value of a band under each objective.

use std::ops::{RangeInclusive, Sub};

/// Two partitions whose values are this close count as equally good. Values are about 1 at most.
pub const TIE: f64 = 1e-12;

/// Sums over a run of scores: its share of the weight, its weighted and standardised outcomes, and
/// its cases. A point of a curve has the sums over all the scores below some cut.
#[derive(Debug, Clone, Copy, Default)]
pub struct Point {
    pub weight: f64,
    pub sum: f64,
    pub cases: u64,
}

impl Point {
    #[inline]
    pub fn mean(self) -> f64 {
        self.sum / self.weight
    }
}

impl Sub for Point {
    type Output = Self;

    #[inline]
    fn sub(self, earlier: Self) -> Self {
        Self {
            weight: self.weight - earlier.weight,
            sum: self.sum - earlier.sum,
            cases: self.cases - earlier.cases,
        }
    }
}

/// What the bands maximise. Either objective adds up a value for each band, which is the band's
/// weight times a convex function of its mean.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Criterion {
    /// The sum of squares between the bands.
    Variance,
    /// The information value of two classes. The number is the square root of the odds against the
    /// class whose rate rises.
    Information(f64),
}

/// Returns a band's shares of all the events and of all the non-events.
fn class_shares(band: Point, root_odds: f64) -> (f64, f64) {
    const LEAST: f64 = 1e-300;
    let events = band.weight + band.sum * root_odds;
    let others = band.weight - band.sum / root_odds;
    (events.max(LEAST), others.max(LEAST))
}

impl Criterion {
    /// Returns the same criterion for outcomes with the opposite sign.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Variance => Self::Variance,
            Self::Information(root_odds) => Self::Information(1.0 / root_odds),
        }
    }

    #[inline]
    pub fn value(self, band: Point) -> f64 {
        match self {
            // Rounding can swallow a band whose weights are minute beside the others.
            _ if band.weight <= 0.0 => 0.0,
            Self::Variance => band.sum * band.sum / band.weight,
            Self::Information(root_odds) => {
                let (events, others) = class_shares(band, root_odds);
                (events - others) * (events / others).ln()
            }
        }
    }

    /// Returns the value of a band with this `mean`, for each unit of its weight.
    pub fn per_weight(self, mean: f64) -> f64 {
        self.value(Point { weight: 1.0, sum: mean, cases: 1 })
    }

    /// Returns the level that is best for a band with this `mean`.
    #[inline]
    pub fn level(self, mean: f64) -> Level {
        match self {
            Self::Variance => Level { mean, per_weight: -mean * mean, per_sum: 2.0 * mean },
            Self::Information(root_odds) => {
                let band = Point { weight: 1.0, sum: mean, cases: 1 };
                let (events, others) = class_shares(band, root_odds);
                Level { mean, ..Level::of_ratio(events / others, root_odds) }
            }
        }
    }

    /// Returns the part of the levels from `low` to `high` at which a band is worth `least` or more.
    #[inline]
    pub fn levels_reaching(
        self,
        least: f64,
        band: Point,
        (low, high): (Level, Level),
    ) -> Option<(Level, Level)> {
        let ends_reach = (low.worth(band) >= least, high.worth(band) >= least);
        if ends_reach == (true, true) {
            return Some((low, high));
        }
        let has_peak = low.mean < band.mean() && band.mean() < high.mean;
        if ends_reach == (false, false) && !(has_peak && self.value(band) >= least) {
            return None;
        }
        let from =
            if ends_reach.0 { low } else { self.crossing(least, band, low).within(low, high) };
        let to =
            if ends_reach.1 { high } else { self.crossing(least, band, high).within(from, high) };
        Some((from, to))
    }

    /// Returns the level at which a band is worth `target`, between `outside` and the band's mean.
    fn crossing(self, target: f64, band: Point, outside: Level) -> Level {
        let Self::Information(root_odds) = self else {
            let radius = ((self.value(band) - target).max(0.0) / band.weight).sqrt();
            return self.level(band.mean() + radius.copysign(outside.mean - band.mean()));
        };
        // The worth is concave in the weight of evidence, so Newton's method never overshoots.
        let (events, others) = class_shares(band, root_odds);
        let mut ratio = (1.0 + outside.mean * root_odds) / (1.0 - outside.mean / root_odds);
        let mut level = outside;
        for _ in 0..100 {
            let shortfall = target - level.worth(band);
            if shortfall <= TIE / 1000.0 {
                break;
            }
            ratio *= (shortfall / ((1.0 + ratio) * (events / ratio - others))).exp();
            level = Level::of_ratio(ratio, root_odds);
        }
        level
    }
}

/// A prediction for a band, with what the band is then worth. That is linear in the band's sums,
/// and reaches `Criterion::value` if the prediction is the band's own mean.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    pub mean: f64,
    per_weight: f64,
    per_sum: f64,
}

impl Level {
    /// Returns the level, for the information value, of a band whose share of the events is `ratio`
    /// times its share of the non-events.
    pub fn of_ratio(ratio: f64, root_odds: f64) -> Self {
        let evidence = ratio.ln();
        let per_event = evidence + 1.0 - 1.0 / ratio;
        let per_other = 1.0 - ratio - evidence;
        Self {
            mean: (ratio - 1.0) / (root_odds + ratio / root_odds),
            per_weight: per_event + per_other,
            per_sum: per_event * root_odds - per_other / root_odds,
        }
    }

    #[inline]
    pub fn worth(self, band: Point) -> f64 {
        self.per_weight * band.weight + self.per_sum * band.sum
    }

    /// Returns the nearest level from `low` to `high`.
    #[inline]
    pub fn within(self, low: Self, high: Self) -> Self {
        match self.mean {
            mean if mean >= high.mean => high,
            mean if mean > low.mean => self,
            _ => low,
        }
    }
}

/// The running sums at every possible cut, with the limits on the bands, seen so that the bands'
/// means have to rise.
#[derive(Clone)]
pub struct Curve<'a> {
    /// The first point is zero, and the last has a weight of 1 and a sum of 0.
    pub points: &'a [Point],
    /// The factor for every sum: 1 for ascending bands, and -1 for descending ones.
    pub sign: f64,
    pub criterion: Criterion,
    pub min_size: u64,
    /// The points at which a cut leaves a valid first band and a valid last band.
    pub cuts: RangeInclusive<usize>,
}

impl Curve<'_> {
    #[inline]
    pub fn point(&self, at: usize) -> Point {
        Point { sum: self.sign * self.points[at].sum, ..self.points[at] }
    }

    pub fn end(&self) -> usize {
        self.points.len() - 1
    }

    /// Returns the curve on which the bands run the other way.
    pub fn mirrored(&self) -> Self {
        Self { sign: -self.sign, criterion: self.criterion.mirrored(), ..self.clone() }
    }
}

/// Returns the points that have at least `min_size` cases on each side. `min_size` is 1 or more.
pub fn allowed_cuts(points: &[Point], min_size: u64) -> RangeInclusive<usize> {
    let cases = points[points.len() - 1].cases;
    let first = points.partition_point(|point| point.cases < min_size);
    let after = points.partition_point(|point| cases - point.cases >= min_size);
    first..=after.saturating_sub(1)
}

/// A division of a curve into bands.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Partition {
    /// The points at which the bands meet, in rising order.
    pub cuts: Vec<usize>,
    pub value: f64,
}

impl Partition {
    /// Returns whether a partition with this `value` and so many `cuts` is preferred to this one.
    /// A tie goes to fewer bands.
    pub fn loses_to(&self, value: f64, cuts: usize) -> bool {
        value > self.value + TIE || (value >= self.value - TIE && cuts < self.cuts.len())
    }
}
