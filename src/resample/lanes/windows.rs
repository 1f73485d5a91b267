//! The search under requirements or a least segment size, for sixteen permutations at once.
//!
//! Both limit where a segment that ends at one place may start. So this recurrence takes the
//! segments in turn, and keeps the best gain below every place for a cut:
//!
//! ```text
//! below[to][end] = max over the allowed starts of below[from][start] + gain(start, end)
//! ```
//!
//! A rule's first and last segments have only one free end, so any condition on them just rules
//! some places out, and the segments between them need not look at those places. A size allows an
//! inner segment the same window of starts in every lane. Other conditions allow each lane its
//! own. A loose pass then takes the starts that any lane allows, and a strict pass those that all
//! do, which bounds the value from both sides. Lanes that stay open are passed again one by one.

use std::ops::Range;

use fearless_simd::Level;

use super::batch::Batch;
use super::conditions::{ClassSegment, Growth, LinearCondition, LinearSum, Term};
use super::counts::Counts;
use super::segments::{self, InnerSegment, SegmentSum, SegmentTest, UNREACHED};
use super::shares::{ROUNDING, RunningShares, Singles};
use super::{Gate, LANES, Lanes, OPEN};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study::{BestRule, Study};
use crate::search::Limits;
use crate::search::graph::{Edge, Graph};
use crate::search::table::Total;

/// The most vectors that one thread holds for the recurrence, at 64 bytes each.
const MOST_VECTORS: usize = 1 << 21;
/// The most places whose lists stay in the second cache.
const CACHED_PLACES: usize = 2000;
/// The most cases that single precision counts exactly.
const MOST_CASES: u64 = 1 << 24;

/// The least and the most that the value of the best rule can be in each of sixteen permutations.
/// Both are minus infinity where no rule meets the conditions.
#[derive(Clone, Copy)]
pub struct ValueRanges {
    pub low: Lanes<f64>,
    pub high: Lanes<f64>,
    /// A bit mask of the permutations in which the two differ by rounding alone.
    pub tight: Gate,
}

/// One thread's working memory for `Windows`.
#[derive(Default)]
pub struct WindowScratch {
    shares: RunningShares,
    /// Lists with an entry for each place, which are not in use.
    spare: Vec<Vec<Singles>>,
    windows: Vec<Range<usize>>,
}

/// Bounds the value of the best rule that meets a search's requirements and least segment size.
pub struct Windows {
    graph: Graph,
    by_class: Vec<ClassSegment>,
    totals: Vec<Total>,
    limits: Limits,
    /// Whether a permutation's scores may leave too little room for `limits`, which it then relaxes.
    may_relax: bool,
    totals_vary: bool,
    /// The most by which a running gain can exceed a rule's value in absolute size.
    swing: f64,
    /// The observed value for a ratio such as kappa, whose gains add up to zero there. Otherwise 0.
    shift: f64,
    is_diagonal: bool,
}

impl Windows {
    /// Returns the recurrence for a study's permutations, or `None` if the study has no conditions
    /// on segments or does not suit it. The search's requirements count only with
    /// `has_requirements`. `totals_vary` says that class sizes differ between permutations.
    pub fn new(
        study: Study,
        best: &BestRule,
        (limits, has_requirements): (Limits, bool),
        totals_vary: bool,
    ) -> Option<Self> {
        let search = study.search;
        let requirements = if has_requirements { &search.requirements[..] } else { &[] };
        let is_needed = !requirements.is_empty() || limits.min_size > 1;
        if !is_needed || search.samples > 1 || search.is_categorical() {
            return None;
        }
        let graph = search.graph(&best.table);
        // These conditions would differ from one permutation to the next.
        let depends_on_sizes = search.objective.weighs_outcomes() && !requirements.is_empty()
            || requirements.iter().any(|requirement| requirement.confidence.is_some());
        if graph.junctions < 3
            || totals_vary && depends_on_sizes
            || study.scheme().cases() > MOST_CASES
            || !study.scheme().suits_single_precision()
        {
            return None;
        }
        let classes = search.classes;
        let totals = &best.table.totals;
        let objective = &search.objective;
        let per_weight = objective.per_weight(&best.table, 1.0 - best.optimum.value);
        let gain = |actual: usize, predicted: usize| match objective.is_diagonal() {
            true => per_weight[actual] * f64::from(actual == predicted) * totals[actual].weight(),
            false => per_weight[actual * classes + predicted] * totals[actual].weight(),
        };
        let is_counted = !totals_vary && !study.scheme().is_weighted();
        let segment = |class: usize| {
            ClassSegment::new(
                LinearSum::of_shares((0..classes).map(|actual| gain(actual, class))),
                requirements.iter().filter(|requirement| usize::from(requirement.class) == class),
                (totals, is_counted),
                (limits.min_size, limits.degenerate),
            )
        };
        let largest =
            |actual| (0..classes).map(|class| gain(actual, class).abs()).fold(0.0, f64::max);
        Some(Self {
            graph,
            by_class: (0..classes).map(segment).collect(),
            totals: totals.clone(),
            limits,
            may_relax: study.model.is_some(),
            totals_vary,
            swing: match objective.is_diagonal() {
                true => 1.0,
                false => 2.0 * (0..classes).map(largest).sum::<f64>(),
            },
            shift: if objective.is_ratio() { best.optimum.value } else { 0.0 },
            is_diagonal: objective.is_diagonal(),
        })
    }

    /// Whether the recurrence over so many cases or buckets fits in a thread's memory.
    pub fn has_memory_for(&self, steps: usize) -> bool {
        steps * (self.by_class.len() + self.graph.junctions + 4) <= MOST_VECTORS
    }

    /// Returns the rough time in nanoseconds of one pass, for one case or bucket of one permutation.
    pub fn cost(&self) -> f64 {
        let terms = |edge: &Edge| {
            let segment = &self.by_class[edge.class];
            let sums = segment.conditions.iter().map(|condition| &condition.sum);
            sums.chain([&segment.gain]).map(|sum| sum.terms.len()).sum::<usize>()
        };
        let terms: usize = self.graph.edges.iter().map(terms).sum();
        0.03 * (self.by_class.len() + self.graph.edges.len()) as f64 + 0.015 * terms as f64
    }

    /// Returns the rough time in nanoseconds that `of_cases` takes for one permutation of so many.
    pub fn case_cost(&self, cases: usize) -> f64 {
        let pass = self.cost() * if cases > CACHED_PLACES { 1.7 } else { 1.0 };
        let each = match self.inner_segments().filter(|one| !one.conditions.is_empty()).count() {
            0 => pass,
            by_lane => 2.0 * pass + 0.5 * by_lane as f64,
        };
        each * cases as f64
    }

    /// Returns the most that rounding can move a rule's `value`, if no share is off by more than
    /// `error`.
    fn slack(&self, value: f64, error: f32) -> f64 {
        let gains: f32 = self.by_class.iter().map(|segment| segment.gain.margin(error)).sum();
        let additions = 2.0 * self.by_class.len() as f64 * f64::from(ROUNDING);
        f64::from(gains) + additions * (value.abs() + self.swing)
    }

    /// Returns the distance within which two computed values near `value` may stand for equal ones.
    pub fn resolution(&self, value: f64) -> f64 {
        self.slack(value, 2.0 * ROUNDING) / 8.0
    }

    fn inner_segments(&self) -> impl Iterator<Item = &ClassSegment> {
        let is_inner = |edge: &&Edge| edge.from > 0 && edge.to + 1 < self.graph.junctions;
        self.graph.edges.iter().filter(is_inner).map(|edge| &self.by_class[edge.class])
    }

    /// Bounds the values of a batch whose cases are in order of score. `open` returns a bit mask of
    /// the permutations for which the bounds so far are not enough.
    pub fn of_cases(
        &self,
        level: Level,
        batch: Batch,
        open: &dyn Fn(&ValueRanges) -> Gate,
        scratch: &mut WindowScratch,
        control: &Control,
    ) -> Result<ValueRanges> {
        let weight: f64 = self.totals.iter().map(Total::weight).sum();
        let is_scaled = batch.weights.are_equal() || !batch.totals.is_empty();
        let weight_scale = if is_scaled { 1.0 } else { 1.0 / weight };
        scratch.shares.of_cases(level, batch, self.by_class.len(), weight_scale);
        let error = scratch.shares.error;
        let mut conditions = self.by_class.iter().flat_map(|segment| &segment.conditions);
        let is_sharp = conditions.all(|condition| condition.is_sharp(error));
        let is_uniform = self.inner_segments().all(|segment| segment.conditions.is_empty());
        let mut run = |is_strict, one_by_one| {
            let labels = batch.labels;
            Pass { of: self, level, labels, is_strict, one_by_one, scratch }.run(control)
        };
        let mut high = run(false, 0)?;
        let mut low = if is_sharp && is_uniform { high } else { UNREACHED };
        if !(is_sharp && is_uniform) && open(&self.ranges(low, high, error)) != 0 {
            low = run(true, 0)?;
        }
        let left = if is_uniform { 0 } else { open(&self.ranges(low, high, error)) };
        if left != 0 {
            let loose = run(false, left)?;
            let is_exact = is_sharp && self.inner_segments().all(ClassSegment::suits_one_lane);
            let strict = if is_exact { loose } else { run(true, left)? };
            for lane in (0..LANES).filter(|lane| left >> lane & 1 == 1) {
                high.0[lane] = loose.0[lane];
                low.0[lane] = strict.0[lane];
            }
        }
        Ok(self.vouched(level, self.ranges(low, high, error), &scratch.shares))
    }

    /// Bounds the values of a batch from its `counts` in buckets, which must not be blurred. `ends`
    /// and `error` are as `RunningShares::of_buckets` takes them.
    pub fn of_buckets(
        &self,
        level: Level,
        (counts, ends, error): (&Counts, &[usize], f32),
        scratch: &mut WindowScratch,
        control: &Control,
    ) -> Result<ValueRanges> {
        scratch.shares.of_buckets(level, counts, ends, error);
        let mut run = |is_strict| {
            Pass { of: self, level, labels: &[], is_strict, one_by_one: 0, scratch }.run(control)
        };
        // Where errors gain too, `Bound` credits a cut within a bucket far more tightly.
        let high = if self.is_diagonal { run(false)? } else { Singles([f32::INFINITY; LANES]) };
        let low = run(true)?;
        Ok(self.vouched(level, self.ranges(low, high, scratch.shares.error), &scratch.shares))
    }

    /// Turns the results of a strict and a loose pass into bounds that allow for rounding.
    fn ranges(&self, low: Singles, high: Singles, error: f32) -> ValueRanges {
        let mut ranges = ValueRanges { low: [0.0; LANES], high: [0.0; LANES], tight: 0 };
        let fixed = self.slack(0.0, error);
        let relative = self.slack(1.0, error) - fixed;
        let widened = |value: f32, sign: f64| match f64::from(value) {
            value if value.is_finite() => {
                value + self.shift + sign * (fixed + relative * value.abs())
            }
            infinite => infinite,
        };
        for lane in 0..LANES {
            ranges.low[lane] = widened(low.0[lane], -1.0);
            ranges.high[lane] = widened(high.0[lane], 1.0);
            ranges.tight |=
                Gate::from(f64::from(high.0[lane] - low.0[lane]) < fixed / 16.0) << lane;
        }
        ranges
    }

    /// Withdraws the bounds of each permutation for which the exact search might drop a class or
    /// relax the limits.
    fn vouched(
        &self,
        level: Level,
        mut ranges: ValueRanges,
        shares: &RunningShares,
    ) -> ValueRanges {
        let present = (0..self.totals.len()).filter(|&class| self.totals[class].cases > 0);
        let mut sound = OPEN;
        if self.totals_vary {
            sound = present.clone().fold(sound, |sound, class| sound & shares.holding(class));
        }
        // Any rule that a strict pass finds shows that there is room.
        if self.may_relax && ranges.low.contains(&f64::NEG_INFINITY) {
            let segments = if self.limits.degenerate { 1 } else { present.count() };
            sound &= shares.with_room(level, segments, self.limits.min_size);
        }
        for lane in (0..LANES).filter(|lane| sound >> lane & 1 == 0) {
            ranges.low[lane] = f64::NEG_INFINITY;
            ranges.high[lane] = f64::INFINITY;
        }
        ranges.tight &= sound;
        ranges
    }
}

/// The best gain on one side of a cut at each of some `places`. Other entries mean nothing.
#[derive(Default)]
struct PlaceGains {
    values: Vec<Singles>,
    places: Range<usize>,
}

/// A segment at one end of a rule. The cut of the first lies below `limit`, and that of the last no
/// lower than `lowest`.
#[derive(Clone, Copy)]
enum Outer {
    First { limit: usize },
    Last { lowest: usize },
}

/// One run of the recurrence over a batch.
struct Pass<'a> {
    of: &'a Windows,
    level: Level,
    labels: &'a [Lanes<u16>],
    /// Whether the result is a lower bound. Otherwise it is an upper bound.
    is_strict: bool,
    /// A bit mask of the lanes that get windows of their own. Unless it is 0, the results of the
    /// other lanes mean nothing.
    one_by_one: Gate,
    scratch: &'a mut WindowScratch,
}

/// The running values of a `LinearSum` of several terms, as the `low` and, if it differs, the
/// `high` of a `SegmentSum`. It is empty for one term, whose running shares serve as they are.
type Combined = Vec<Vec<Singles>>;

impl<'a> Pass<'a> {
    /// Returns the best gain of a whole rule in each lane.
    fn run(mut self, control: &Control) -> Result<Singles> {
        let graph = &self.of.graph;
        let last = graph.junctions - 1;
        let gains = || std::iter::repeat_with(PlaceGains::default).take(last).collect();
        let mut below: Vec<PlaceGains> = gains();
        let mut above: Vec<PlaceGains> = gains();
        // For each junction, the lowest place that leaves room for the segments below it.
        let mut lowest = vec![usize::MAX; last + 1];
        lowest[0] = 0;
        for edge in &graph.edges {
            let end = lowest[edge.from] + self.least_span(&self.of.by_class[edge.class]);
            lowest[edge.to] = lowest[edge.to].min(end);
        }
        // For each junction, the place from which on the segments above it can no longer fit.
        let mut limits = vec![0; last];
        for edge in graph.edges.iter().rev() {
            let segment = &self.of.by_class[edge.class];
            let limit = if edge.to == last {
                above[edge.from] = self.outer(segment, Outer::Last { lowest: lowest[edge.from] });
                above[edge.from].places.end
            } else {
                usize::saturating_sub(limits[edge.to], self.least_span(segment))
            };
            limits[edge.from] = limits[edge.from].max(limit);
        }
        for edge in graph.leaving(0) {
            below[edge.to] =
                self.outer(&self.of.by_class[edge.class], Outer::First { limit: limits[edge.to] });
        }
        let has_closed = !self.cuts_within()
            && self.scratch.shares.gates.iter().fold(OPEN, |all, gate| all & gate) != OPEN;
        let mut best = UNREACHED;
        for junction in 1..last {
            control.check()?;
            let mut before = std::mem::take(&mut below[junction]);
            let after = std::mem::take(&mut above[junction]);
            let places = before.places.clone();
            if has_closed {
                let gates = &self.scratch.shares.gates[places.clone()];
                segments::close(self.level, &mut before.values[places.clone()], gates);
            }
            let shared = places.start.max(after.places.start)..places.end.min(after.places.end);
            if !shared.is_empty() {
                let (first, second) = (&before.values[shared.clone()], &after.values[shared]);
                let whole = segments::best_sum(self.level, first, second);
                (0..LANES).for_each(|lane| best.0[lane] = best.0[lane].max(whole.0[lane]));
            }
            for edge in graph.leaving(junction).iter().filter(|edge| edge.to < last) {
                let segment = &self.of.by_class[edge.class];
                let arrived = self.inner(segment, &before, limits[edge.to]);
                if below[edge.to].places.is_empty() {
                    let unused = std::mem::replace(&mut below[edge.to], arrived);
                    self.give_back([unused.values]);
                } else {
                    self.merge(&mut below[edge.to], &arrived);
                    self.give_back([arrived.values]);
                }
                if segment.may_be_empty {
                    self.merge(&mut below[edge.to], &before);
                }
            }
            self.give_back([before.values, after.values]);
        }
        Ok(best)
    }

    /// Whether a place stands for any cut within the bucket above it.
    fn cuts_within(&self) -> bool {
        !self.is_strict && !self.scratch.shares.steps_are_cases
    }

    /// Returns the fewest places by which a segment's end lies above its start, unless it is empty.
    fn span(&self, segment: &ClassSegment) -> usize {
        match self.scratch.shares.steps_are_cases {
            true => segment.fewest,
            false => self.is_strict.into(),
        }
    }

    fn least_span(&self, segment: &ClassSegment) -> usize {
        if segment.may_be_empty { 0 } else { self.span(segment) }
    }

    /// Returns the most places by which a segment's end lies above its start.
    fn widest(&self, segment: &ClassSegment) -> usize {
        let shares = &self.scratch.shares;
        segment.most.filter(|_| shares.steps_are_cases).unwrap_or(usize::MAX).min(shares.top())
    }

    /// Returns the conditions on a segment that `span` and `widest` do not cover.
    fn conditions(&self, segment: &'a ClassSegment) -> Vec<&'a LinearCondition> {
        let shares = &self.scratch.shares;
        let tests_sizes = !shares.steps_are_cases && (shares.knows_cases || self.is_strict);
        segment.conditions.iter().chain(segment.sizes.iter().filter(|_| tests_sizes)).collect()
    }

    fn take_list(&mut self) -> Vec<Singles> {
        let mut list = self.scratch.spare.pop().unwrap_or_default();
        list.resize(list.len().max(self.scratch.shares.top() + 1), UNREACHED);
        list
    }

    fn give_back(&mut self, lists: impl IntoIterator<Item = Vec<Singles>>) {
        self.scratch.spare.extend(lists.into_iter().filter(|list| !list.is_empty()));
    }

    /// Raises the gains in `all` to those in `more`, and widens its places to cover both.
    fn merge(&mut self, all: &mut PlaceGains, more: &PlaceGains) {
        let places = more.places.clone();
        if places.is_empty() {
            return;
        }
        if all.values.is_empty() {
            all.values = self.take_list();
        }
        let old =
            if all.places.is_empty() { places.start..places.start } else { all.places.clone() };
        all.places = old.start.min(places.start)..old.end.max(places.end);
        all.values[all.places.start..old.start].fill(UNREACHED);
        all.values[old.end..all.places.end].fill(UNREACHED);
        segments::raise(self.level, &mut all.values[places.clone()], &more.values[places]);
    }

    /// Computes what `view` needs to give a sum at these `places`.
    fn combine(&mut self, sum: &LinearSum, places: Range<usize>) -> Combined {
        for &(term, _) in &sum.terms {
            if let Term::Share(class) = term {
                let size = self.of.totals[class].cases;
                self.scratch.shares.fill(self.level, self.labels, (class, size), places.clone());
            }
        }
        let lists = if sum.terms.len() == 1 { 0 } else { 1 + usize::from(self.cuts_within()) };
        let mut combined: Combined = (0..lists).map(|_| self.take_list()).collect();
        for (side, list) in combined.iter_mut().enumerate() {
            for (number, &term) in sum.terms.iter().enumerate() {
                let SegmentSum { low, high, scale } = self.view_term(term);
                let terms = &[low, high][side][places.clone()];
                segments::add_scaled(
                    self.level,
                    &mut list[places.clone()],
                    terms,
                    scale,
                    number > 0,
                );
            }
        }
        combined
    }

    fn view_term(&self, (term, scale): (Term, f32)) -> SegmentSum<'_> {
        let shares = &self.scratch.shares;
        let without = match term {
            Term::Share(class) => &shares.of_class[class][..],
            Term::Cases => &shares.cases[..],
        };
        // A cut within a bucket may leave all of the bucket's term on whichever side is better.
        let with = &without[usize::from(self.cuts_within())..];
        let (low, high) = if scale > 0.0 { (without, with) } else { (with, without) };
        SegmentSum { low, high, scale }
    }

    fn view<'b>(&'b self, sum: &LinearSum, combined: &'b Combined) -> SegmentSum<'b> {
        match combined.first().zip(combined.last()) {
            Some((low, high)) => SegmentSum { low, high, scale: 1.0 },
            None => self.view_term(sum.terms[0]),
        }
    }

    fn least(&self, condition: &LinearCondition) -> f32 {
        condition.least(self.scratch.shares.error, self.is_strict)
    }

    /// Returns the gain of a rule's first or last segment, for each place at which its cut may stand.
    fn outer(&mut self, segment: &'a ClassSegment, which: Outer) -> PlaceGains {
        let is_first = matches!(which, Outer::First { .. });
        let top = self.scratch.shares.top();
        let span = self.span(segment);
        let widest = self.widest(segment);
        let mut places = match which {
            Outer::First { limit } => span..limit.min(widest + 1),
            Outer::Last { lowest } => lowest.max(top - widest)..(top + 1).saturating_sub(span),
        };
        let mut gains = PlaceGains { values: self.take_list(), places: 0..0 };
        let conditions = self.conditions(segment);
        let tests =
            conditions.iter().map(|condition| (&condition.sum, Some(self.least(condition))));
        let sums: Vec<_> = std::iter::once((&segment.gain, None)).chain(tests).collect();
        if !places.is_empty() {
            let covered = if is_first { 0..places.end } else { places.start..top + 1 };
            for (sum, least) in sums {
                let combined = self.combine(sum, covered.clone());
                let cuts = (places.clone(), (!is_first).then_some(top));
                segments::outer(
                    self.level,
                    (self.view(sum, &combined), least),
                    cuts,
                    &mut gains.values,
                );
                self.give_back(combined);
            }
            places = segments::reached(self.level, &gains.values, places);
            gains.places = if places.is_empty() { 0..0 } else { places };
        }
        if segment.may_be_empty {
            let place = if is_first { 0 } else { top };
            let mut empty = PlaceGains { values: self.take_list(), places: place..place + 1 };
            empty.values[place] = Singles::default();
            self.merge(&mut gains, &empty);
            self.give_back([empty.values]);
        }
        gains
    }

    /// Returns the best gain below each end, under `limit`, of a segment that has cases and starts
    /// at one of the places of `before`.
    fn inner(
        &mut self,
        segment: &'a ClassSegment,
        before: &PlaceGains,
        limit: usize,
    ) -> PlaceGains {
        let span = self.span(segment);
        let widest = self.widest(segment);
        let starts = before.places.start..before.places.end.min(limit.saturating_sub(span));
        if starts.is_empty() || widest < span {
            return PlaceGains::default();
        }
        let ends = starts.start + span..limit.min(starts.end + widest);
        let by_lane =
            self.one_by_one != 0 && !segment.conditions.is_empty() && segment.suits_one_lane();
        let mut conditions = self.conditions(segment);
        conditions.extend(segment.sizes.last().filter(|_| by_lane && segment.most.is_some()));
        // A loose pass for all lanes at once has to ignore a sum that both rises and falls.
        conditions.retain(|condition| {
            by_lane || self.is_strict || condition.sum.growth() != Growth::Wandering
        });
        let sums = conditions.iter().map(|condition| &condition.sum).chain([&segment.gain]);
        let combined: Vec<Combined> =
            sums.map(|sum| self.combine(sum, starts.start..ends.end)).collect();
        let mut values = self.take_list();
        let mut held = self.take_list();
        let mut windows = std::mem::take(&mut self.scratch.windows);

        let gain = self.view(&segment.gain, &combined[conditions.len()]);
        let inner = InnerSegment { before: &before.values, starts, ends: ends.clone(), gain, span };
        let tests = |growth: Growth| -> Vec<SegmentTest> {
            let chosen =
                conditions.iter().zip(&combined).filter(|(one, _)| one.sum.growth() == growth);
            let test = |(one, combined): (&&LinearCondition, _)| SegmentTest {
                sum: self.view(&one.sum, combined),
                least: self.least(one),
            };
            chosen.map(test).collect()
        };
        let [rising, falling, wandering] =
            [Growth::Rising, Growth::Falling, Growth::Wandering].map(tests);
        let has_widest = widest < self.scratch.shares.top();
        if by_lane {
            values[ends.clone()].fill(UNREACHED);
            let other = falling.first().or(wandering.first()).copied();
            for lane in (0..LANES).filter(|lane| self.one_by_one >> lane & 1 == 1) {
                inner.best_in_lane(lane, (&rising, other), &mut values);
            }
        } else if conditions.is_empty() && !has_widest {
            inner.best_by_span(self.level, &mut values);
        } else {
            let window =
                |end: usize| end.saturating_sub(widest).max(inner.starts.start)..inner.stop(end);
            windows.clear();
            windows.extend(ends.clone().map(window));
            for (tests, is_rising) in [(&rising, true), (&falling, false)] {
                for &test in tests {
                    inner.narrow(self.level, (test, is_rising), self.is_strict, &mut windows);
                }
            }
            match wandering[..] {
                [] => inner.best_in_windows(self.level, &windows, &mut held, &mut values),
                [test] if falling.is_empty() && !has_widest => {
                    inner.best_if_passing(self.level, &windows, test, &mut values)
                }
                _ => values[ends.clone()].fill(UNREACHED),
            }
        }
        self.scratch.windows = windows;
        self.give_back(combined.into_iter().flatten().chain([held]));
        PlaceGains { places: segments::reached(self.level, &values, ends), values }
    }
}
