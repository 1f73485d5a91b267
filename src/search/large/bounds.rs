//! Which pieces could hold a cut of a best rule.
//!
//! Place `t` stands for every cut inside or at the top of piece `t - 1`, and place 0 for the bottom.
//! A cut is valued as if it stood at the top, plus a bonus: the most that moving it down through
//! the piece could gain. The best path through a place then bounds every rule that cuts there.
//!
//! A requirement is taken as met if any cuts at those two places could meet it. A value counts as
//! attained only if the cuts at the tops do.
//!
//! The bounds are first taken on runs of pieces. That leaves each junction a short span of places,
//! or none, so that the finer bounds visit few of the many junctions of a free order.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use super::pieces::Pieces;
use crate::control::Control;
use crate::error::Result;
use crate::search::graph::{Edge, Graph};
use crate::search::requirement::Condition;
use crate::search::starts::{RunningSum, SegmentConditions};
use crate::search::{Limits, Objective, Search, Table};

pub const NONE: f64 = f64::NEG_INFINITY;
/// A margin that is well above both the rounding in these sums and the tolerance of a tie.
pub const SLACK: f64 = 1e-10;
/// The most steps (edges of the graph of class orders times places for a cut) at which the bounds
/// are cheap enough to need no coarser round first.
const CHEAP_STEPS: usize = 1 << 18;
/// The most gains that a finer round of bounds may store: one for each junction of the graph of
/// class orders at each place where its cut could still stand.
const MOST_VALUES: usize = 1 << 24;

/// For each junction of the graph of class orders, a gain at each place in its span, which is the
/// range of places where its cut could still stand.
type JunctionGains = Vec<Vec<f64>>;

/// What the bounds need to know about the candidate rules: the orders in which a rule may lay the
/// classes along the scores, the search's objective and limits, and the gain (the amount added to
/// the objective) from predicting each class for a case of each class.
pub struct Rules<'a> {
    /// The gain of one whole unit of weight, with a row for each predicted class and a column for
    /// each actual one.
    pub per_mass: &'a [Vec<f64>],
    pub graph: &'a Graph,
    pub search: &'a Search,
    /// A table that has the totals of all the rows.
    pub totals: &'a Table,
    /// Whether a rule's summed gains are its value under the objective. Otherwise the objective is
    /// a ratio, the gains are set at the best ratio attained so far, and the rules that reach that
    /// ratio are those whose gains add up to zero or more.
    pub is_sum: bool,
}

/// Returns a flag for each place, which says whether a best rule could cut there, or `None` if no
/// rule meets the limits. Place `t` is the inside and the top of piece `t - 1`, and place 0 is the
/// bottom of the scores.
///
/// `attained` is the best value that some rule is known to have, and may be raised.
pub fn wanted(
    pieces: &Pieces,
    rules: &Rules,
    attained: &mut Option<f64>,
    control: &Control,
) -> Result<Option<Vec<bool>>> {
    let graph = rules.graph;
    let top = pieces.count();
    let mut spans = vec![0..top + 1; graph.junctions];
    spans[0] = 0..1;
    spans[graph.junctions - 1] = top..top + 1;
    let mut wanted = None;
    let mut parts = (CHEAP_STEPS / graph.edges.len()).max(32);
    loop {
        // Runs that are nearly as many as the pieces would save nothing.
        let is_cheap = top * graph.edges.len() <= CHEAP_STEPS;
        let runs = (!is_cheap).then(|| pieces.run_ends(parts)).filter(|ends| 2 * ends.len() < top);
        let coarse = runs.as_ref().map(|ends| pieces.in_runs(ends));
        let ends = runs.unwrap_or_else(|| (0..=top).collect());
        let run_of = |place: usize| ends.partition_point(|&end| end < place);
        let in_runs = |span: &Range<usize>| match span.is_empty() {
            true => 0..0,
            false => run_of(span.start)..run_of(span.end - 1) + 1,
        };
        let run_spans: Vec<Range<usize>> = spans.iter().map(in_runs).collect();
        if wanted.is_some() && run_spans.iter().map(Range::len).sum::<usize>() > MOST_VALUES {
            return Ok(wanted);
        }
        let edges = live_edges(graph, &spans).count();
        let bounds = Bounds::new(coarse.as_ref().unwrap_or(pieces), rules, run_spans);
        if rules.is_sum {
            *attained = attained.iter().copied().chain(bounds.attained(control)?).reduce(f64::max);
        }
        let floor = attained.map_or(f64::MIN, |value| if rules.is_sum { value } else { 0.0 });
        let Some(places) = bounds.places(floor, rules.is_sum, control)? else { return Ok(None) };
        let in_pieces = |run: usize| run.checked_sub(1).map_or(0, |at| ends[at] + 1)..ends[run] + 1;
        let mut used = vec![false; ends.len()];
        for junction in 1..graph.junctions - 1 {
            let extremes = places[junction].first().zip(places[junction].last());
            spans[junction] =
                extremes.map_or(0..0, |(&a, &b)| in_pieces(a).start..in_pieces(b).end);
            places[junction].iter().for_each(|&run| used[run] = true);
        }
        wanted = Some(
            (0..ends.len())
                .flat_map(|run| in_pieces(run).map(move |_| run))
                .map(|run| used[run])
                .collect(),
        );
        // With many edges gone the bonuses shrink, so even the finest bounds are worth repeating.
        if coarse.is_none() && 5 * live_edges(graph, &spans).count() >= 4 * edges {
            return Ok(wanted);
        }
        parts = parts.saturating_mul(4);
    }
}

/// The running gains over the pieces (ranges of scores), from which follow bounds on the value of
/// any rule that cuts at a given place. They show where a best rule could cut.
struct Bounds<'a> {
    /// For each junction of the graph of class orders, the range of places where its cut is not yet
    /// ruled out.
    spans: Vec<Range<usize>>,
    graph: &'a Graph,
    limits: Limits,
    /// The most and the fewest cases below a cut at each place.
    most: Vec<u64>,
    fewest: Vec<u64>,
    /// For each place, zero if a cut may stand at the top of its piece, and otherwise `NONE`.
    at_top: Vec<f64>,
    /// For each class, the gain of predicting it for all the pieces below each place.
    gains: Vec<Vec<f64>>,
    /// For each class and place, the most that a segment of that class gains by starting inside the
    /// place's piece and not at its top. It is `NONE` where no cut may stand.
    bonuses: Vec<Vec<f64>>,
    /// The conditions of each class for cuts at the tops of pieces, and for cuts anywhere in them.
    /// Both are empty without requirements.
    strict: Vec<SegmentConditions>,
    lenient: Vec<SegmentConditions>,
}

impl<'a> Bounds<'a> {
    fn new(pieces: &Pieces, rules: &Rules<'a>, spans: Vec<Range<usize>>) -> Self {
        let Rules { per_mass, graph, search, .. } = *rules;
        let limits = search.limits;
        let places = pieces.count() + 1;
        let at_top: Vec<f64> =
            (0..places).map(|place| if pieces.may_cut(place) { 0.0 } else { NONE }).collect();
        let (mut most, mut fewest) = (vec![0; places], vec![0; places]);
        for (at, bucket) in pieces.open.iter().enumerate() {
            most[at + 1] = most[at] + pieces.records.get(at).cases().iter().sum::<u64>();
            fewest[at + 1] = if bucket.is_some() { most[at] + 1 } else { most[at + 1] };
        }
        let worth = |factors: &[(usize, f64)], at: usize| -> f64 {
            let masses = pieces.records.get(at).masses();
            factors.iter().map(|&(class, factor)| factor * masses[class] as i64 as f64).sum()
        };
        let mut gains = Vec::new();
        let mut bonuses = Vec::new();
        for (class, class_gains) in per_mass.iter().enumerate() {
            let before = predecessors(graph, &spans, class);
            let lead = |actual: usize| {
                before
                    .iter()
                    .map(|&other| class_gains[actual] - per_mass[other][actual])
                    .fold(0.0, f64::max)
            };
            let leads = nonzero((0..class_gains.len()).map(lead));
            let class_gains = nonzero(class_gains.iter().copied());
            let mut gain = vec![0.0; places];
            let mut bonus = at_top.clone();
            for (at, bucket) in pieces.open.iter().enumerate() {
                gain[at + 1] = gain[at] + worth(&class_gains, at);
                if bucket.is_some() {
                    bonus[at + 1] = worth(&leads, at);
                }
            }
            gains.push(gain);
            bonuses.push(bonus);
        }
        let strict = conditions(pieces, rules, (&most, &most), false);
        let lenient = conditions(pieces, rules, (&fewest, &most), true);
        Self { spans, graph, limits, most, fewest, at_top, gains, bonuses, strict, lenient }
    }

    /// Returns the value of the best rule that cuts only between pieces, or `None` if no such rule
    /// meets the limits.
    fn attained(&self, control: &Control) -> Result<Option<f64>> {
        let junction_gains = self.forward((&self.most, &self.strict), |_| &self.at_top, control)?;
        Ok(Some(junction_gains[junction_gains.len() - 1][0]).filter(|&value| value > NONE))
    }

    /// Returns, for each junction of the graph of class orders, the places where a rule worth at
    /// least `floor` could have that cut. It is `None` if no rule can be worth so much.
    ///
    /// If the gains are the objective itself, `is_sum` also rules out a place that a move of that
    /// one cut would beat. This test is free of the bonuses of all the other cuts.
    fn places(
        &self,
        floor: f64,
        is_sum: bool,
        control: &Control,
    ) -> Result<Option<Vec<Vec<usize>>>> {
        let below =
            self.forward((&self.fewest, &self.lenient), |class| &self.bonuses[class], control)?;
        let last = below.len() - 1;
        let mut places: Vec<Vec<usize>> = Vec::new();
        for ((below, above), span) in
            below.into_iter().zip(self.backward(control)?).zip(&self.spans)
        {
            let good = (0..span.len()).filter(|&at| below[at] + above[at] > floor - SLACK);
            places.push(good.map(|at| span.start + at).collect());
        }
        if places[last].is_empty() {
            return Ok(None);
        }
        let is_live = |edge: &&Edge| !places[edge.from].is_empty() && !places[edge.to].is_empty();
        let live: Vec<&Edge> = self.graph.edges.iter().filter(is_live).collect();
        // A requirement may forbid the move that would beat a place.
        let may_move = is_sum && self.strict.is_empty();
        if may_move && live.windows(2).all(|pair| pair[0].to == pair[1].from) {
            for pair in live.windows(2).chain(live.windows(2).rev()) {
                self.drop_beaten(pair[0], pair[1], &mut places);
            }
        }
        Ok(Some(places))
    }

    /// Removes from `places` those places of the cut between the segments `lower` and `upper` that
    /// another place beats. The rival must be open to the cut wherever its neighbouring cuts stand.
    fn drop_beaten(&self, lower: &Edge, upper: &Edge, places: &mut [Vec<usize>]) {
        let (Some(&floor), Some(&ceiling)) = (places[lower.from].last(), places[upper.to].first())
        else {
            return;
        };
        let size = self.limits.min_size;
        let room: RangeInclusive<u64> =
            self.most[floor] + size..=self.fewest[ceiling].saturating_sub(size);
        let value = |at: usize| self.gains[lower.class][at] - self.gains[upper.class][at];
        let free = (floor..=ceiling).filter(|&at| room.contains(&self.most[at]));
        let best = free.map(|at| value(at) + self.at_top[at]).fold(NONE, f64::max);
        places[lower.to].retain(|&at| value(at) + self.bonuses[upper.class][at] > best - SLACK);
    }

    /// Returns, for each junction and place, the best gain of the scores below a cut there. It
    /// includes the `bonuses` of the earlier cuts (what each could gain inside its piece), but not
    /// this cut's. `fewest` has the fewest cases below a cut at each place, and `conditions` what
    /// any requirements ask of each class.
    fn forward<'b>(
        &self,
        (fewest, conditions): (&[u64], &[SegmentConditions]),
        bonuses: impl Fn(usize) -> &'b [f64],
        control: &Control,
    ) -> Result<JunctionGains> {
        let mut junction_gains = self.unreached();
        junction_gains[0][0] = 0.0;
        for edge in live_edges(self.graph, &self.spans) {
            let (starts, ends) = (self.spans[edge.from].clone(), self.spans[edge.to].clone());
            let [from, to] =
                junction_gains.get_disjoint_mut([edge.from, edge.to]).expect("edges rise");
            let gain = &self.gains[edge.class];
            let bonus = bonuses(edge.class);
            let mut best = NONE;
            let mut start = starts.start;
            let leaving = |place: usize| from[place - starts.start] + bonus[place];
            if let Some(of_class) = conditions.get(edge.class).filter(|all| all.is_required()) {
                if self.limits.degenerate && of_class.may_be_empty {
                    for end in ends.clone().filter(|end| starts.contains(end)) {
                        to[end - ends.start] = larger(to[end - ends.start], leaving(end));
                    }
                }
                let values: Vec<f64> = starts.clone().map(|at| leaving(at) - gain[at]).collect();
                let arrive = |end: usize, best: f64| {
                    to[end - ends.start] = larger(to[end - ends.start], best + gain[end]);
                };
                let starts = (starts.start, &values[..], NONE);
                of_class.best_starts::<false, _>(starts, (ends.clone(), 0), control, arrive)?;
                continue;
            }
            for (end, to) in ends.zip(to) {
                let stop = starts.end.min(end + 1);
                while start < stop && fewest[start] + self.limits.min_size <= self.most[end] {
                    best = larger(best, leaving(start) - gain[start]);
                    start += 1;
                }
                let may_skip = self.limits.degenerate && starts.contains(&end);
                let skipped = if may_skip { leaving(end) } else { NONE };
                *to = larger(larger(*to, skipped), best + gain[end]);
            }
            control.check()?;
        }
        Ok(junction_gains)
    }

    /// Returns, for each junction and place, an upper bound on the gain of the scores above a cut
    /// there, including what that cut could gain inside its piece.
    fn backward(&self, control: &Control) -> Result<JunctionGains> {
        let mut junction_gains = self.unreached();
        junction_gains[self.graph.junctions - 1][0] = 0.0;
        for edge in live_edges(self.graph, &self.spans).rev() {
            let (starts, ends) = (self.spans[edge.from].clone(), self.spans[edge.to].clone());
            let [from, to] =
                junction_gains.get_disjoint_mut([edge.from, edge.to]).expect("edges rise");
            let gain = &self.gains[edge.class];
            let bonus = &self.bonuses[edge.class];
            if let Some(of_class) = self.lenient.get(edge.class).filter(|all| all.is_required()) {
                let mut leave = |start: usize, value: f64| {
                    let from = &mut from[start - starts.start];
                    *from = larger(*from, bonus[start] + value);
                };
                if self.limits.degenerate && of_class.may_be_empty {
                    for start in starts.clone().filter(|start| ends.contains(start)) {
                        leave(start, to[start - ends.start]);
                    }
                }
                let values: Vec<f64> =
                    ends.clone().rev().map(|at| to[at - ends.start] + gain[at]).collect();
                let places = gain.len();
                let arrive = |from_top: usize, best: f64| {
                    leave(places - 1 - from_top, best - gain[places - 1 - from_top]);
                };
                let upper = (places - ends.end, &values[..], NONE);
                let lower = places - starts.end..places - starts.start;
                of_class.best_starts::<true, _>(upper, (lower, 0), control, arrive)?;
                continue;
            }
            let mut best = NONE;
            let mut end = ends.end;
            for (start, from) in starts.zip(from).rev() {
                let stop = ends.start.max(start);
                let cases = self.fewest[start];
                while end > stop && cases + self.limits.min_size <= self.most[end - 1] {
                    end -= 1;
                    best = larger(best, to[end - ends.start] + gain[end]);
                }
                let may_skip = self.limits.degenerate && ends.contains(&start);
                let skipped = if may_skip { to[start - ends.start] } else { NONE };
                *from = larger(*from, bonus[start] + larger(skipped, best - gain[start]));
            }
            control.check()?;
        }
        Ok(junction_gains)
    }

    fn unreached(&self) -> JunctionGains {
        self.spans.iter().map(|span| vec![NONE; span.len()]).collect()
    }
}

/// Returns what the search's requirements ask of each class's segment, or an empty list if there
/// are none. If `is_lenient`, each place for a cut stands for the most favourable cut in its piece
/// (a range of scores), and otherwise for the cut at its top.
fn conditions(
    pieces: &Pieces,
    rules: &Rules,
    (fewest, most): (&[u64], &[u64]),
    is_lenient: bool,
) -> Vec<SegmentConditions> {
    let search = rules.search;
    if !search.has_requirements() {
        return Vec::new();
    }
    let wide = |cases: &[u64]| Rc::new(cases.iter().map(|&cases| i128::from(cases)).collect());
    let size = RunningSum::of_cases(wide(fewest), wide(most), search.limits.min_size);
    let running = |condition: &Condition| {
        let factors: Vec<(usize, i128)> =
            condition.per_mass.iter().copied().enumerate().filter(|factor| factor.1 != 0).collect();
        let mut low = vec![0; most.len()];
        let mut high = vec![0; most.len()];
        let mut sum = 0;
        for (at, bucket) in pieces.open.iter().enumerate() {
            let masses = pieces.records.get(at).masses();
            let mut rise = 0;
            let mut fall = 0;
            for &(class, factor) in &factors {
                *if factor > 0 { &mut rise } else { &mut fall } +=
                    factor * i128::from(masses[class]);
            }
            let is_range = is_lenient && bucket.is_some();
            low[at + 1] = sum + fall + if is_range { 0 } else { rise };
            high[at + 1] = sum + rise + if is_range { 0 } else { fall };
            sum += rise + fall;
        }
        RunningSum::new(condition, Rc::new(low), Rc::new(high))
    };
    SegmentConditions::by_class(&search.requirements, rules.totals, Some(size), running)
}

/// Returns the larger of two numbers in one instruction, where `f64::max` would also look for NaN.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// Returns the classes whose segment can still come just before one of `class`, given the places
/// that `spans` leaves to each junction. The fewer they are, the tighter the bound on what a cut
/// gains inside a piece.
fn predecessors(graph: &Graph, spans: &[Range<usize>], class: usize) -> Vec<usize> {
    let mut leads_on = vec![false; graph.junctions];
    live_edges(graph, spans).for_each(|edge| leads_on[edge.from] |= edge.class == class);
    let before = live_edges(graph, spans).filter(|edge| leads_on[edge.to]);
    before.map(|edge| edge.class).collect::<BTreeSet<_>>().into_iter().collect()
}

fn live_edges<'a>(
    graph: &'a Graph,
    spans: &'a [Range<usize>],
) -> impl DoubleEndedIterator<Item = &'a Edge> {
    graph.edges.iter().filter(|edge| !spans[edge.from].is_empty() && !spans[edge.to].is_empty())
}

fn nonzero(factors: impl Iterator<Item = f64>) -> Vec<(usize, f64)> {
    factors.enumerate().filter(|&(_, factor)| factor != 0.0).collect()
}

/// Returns what one unit of mass (weight in the table's whole units) adds to a rule's value, with a
/// row for each predicted class and a column for each actual one. Only kappa and F1 read `ratio`,
/// which is one minus the value to be beaten.
pub fn per_mass(objective: &Objective, table: &Table, ratio: f64) -> Vec<Vec<f64>> {
    let classes = table.classes;
    let per_weight = objective.per_weight(table, ratio);
    let gain = |predicted: usize, actual: usize| match objective.is_diagonal() {
        true => per_weight[actual] * f64::from(predicted == actual),
        false => per_weight[actual * classes + predicted],
    };
    let row = |predicted| (0..classes).map(move |a| gain(predicted, a) * table.totals[a].unit);
    (0..classes).map(|predicted| row(predicted).collect()).collect()
}
