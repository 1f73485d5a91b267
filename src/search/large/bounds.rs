//! Which pieces could hold a cut of a best rule.
//!
//! Place `t` stands for every cut inside or at the top of piece `t - 1`, and place 0 for the bottom.
//! A cut is valued as if it stood at the top, plus a bonus: the most that moving it down through
//! the piece could gain. The best path through a place then bounds every rule that cuts there.

use std::ops::RangeInclusive;

use super::pieces::Pieces;
use crate::control::Control;
use crate::error::Result;
use crate::search::Limits;
use crate::search::graph::{Edge, Graph};

const NONE: f64 = f64::NEG_INFINITY;
/// Well above both the rounding in these sums and the tolerance of a tie.
const SLACK: f64 = 1e-10;

/// For each junction, a value at each place.
type Reach = Vec<Vec<f64>>;

pub struct Bounds<'a> {
    graph: &'a Graph,
    limits: Limits,
    /// The most and the fewest cases below a cut at each place.
    most: Vec<u64>,
    fewest: Vec<u64>,
    /// Zero where a cut may stand at the top of the piece, and else `NONE`.
    at_top: Vec<f64>,
    /// For each class, the gain of predicting it for all the pieces below each place.
    gains: Vec<Vec<f64>>,
    /// For each class, the bonus of a segment that starts at each place.
    bonuses: Vec<Vec<f64>>,
}

impl<'a> Bounds<'a> {
    /// `per_mass` has a row for each predicted class and a column for each actual one.
    pub fn new(pieces: &Pieces, per_mass: &[Vec<f64>], graph: &'a Graph, limits: Limits) -> Self {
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
        let (mut gains, mut bonuses) = (Vec::new(), Vec::new());
        for (class, own) in per_mass.iter().enumerate() {
            let before = predecessors(graph, class);
            let lead = |actual: usize| {
                before
                    .iter()
                    .map(|&other| own[actual] - per_mass[other][actual])
                    .fold(0.0, f64::max)
            };
            let leads = nonzero((0..own.len()).map(lead));
            let own = nonzero(own.iter().copied());
            let (mut gain, mut bonus) = (vec![0.0; places], at_top.clone());
            for (at, bucket) in pieces.open.iter().enumerate() {
                gain[at + 1] = gain[at] + worth(&own, at);
                if bucket.is_some() {
                    bonus[at + 1] = worth(&leads, at);
                }
            }
            gains.push(gain);
            bonuses.push(bonus);
        }
        Self { graph, limits, most, fewest, at_top, gains, bonuses }
    }

    /// The value of the best rule that cuts only between pieces, if there is one.
    pub fn attained(&self, control: &Control) -> Result<Option<f64>> {
        let reach = self.forward(&self.most, |_| &self.at_top, control)?;
        Ok(Some(reach[reach.len() - 1][self.most.len() - 1]).filter(|&value| value > NONE))
    }

    /// The places that a rule worth at least `floor` could use, or `None` if there is no such rule.
    ///
    /// If the gains are the objective itself, `is_sum` also rules out a place that a move of that
    /// one cut would beat. This test is free of the bonuses of all the other cuts.
    pub fn wanted(&self, floor: f64, is_sum: bool, control: &Control) -> Result<Option<Vec<bool>>> {
        let below = self.forward(&self.fewest, |class| &self.bonuses[class], control)?;
        let (last, top) = (below.len() - 1, self.most.len() - 1);
        let mut places: Vec<Vec<usize>> = Vec::new();
        for (below, above) in below.into_iter().zip(self.backward(control)?) {
            places.push((0..=top).filter(|&at| below[at] + above[at] > floor - SLACK).collect());
        }
        if places[last].is_empty() {
            return Ok(None);
        }
        let is_live = |edge: &&Edge| !places[edge.from].is_empty() && !places[edge.to].is_empty();
        let live: Vec<&Edge> = self.graph.edges.iter().filter(is_live).collect();
        if is_sum && live.windows(2).all(|pair| pair[0].to == pair[1].from) {
            for pair in live.windows(2).chain(live.windows(2).rev()) {
                self.drop_beaten(pair[0], pair[1], &mut places);
            }
        }
        let mut wanted = vec![false; top + 1];
        places[1..last].iter().flatten().for_each(|&place| wanted[place] = true);
        Ok(Some(wanted))
    }

    /// Compares the places of one cut with the best that is open to it wherever its neighbours are.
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

    /// The best gain up to a cut at each place, without that cut's bonus.
    fn forward<'b>(
        &self,
        fewest: &[u64],
        bonuses: impl Fn(usize) -> &'b [f64],
        control: &Control,
    ) -> Result<Reach> {
        let mut reach = vec![vec![NONE; self.most.len()]; self.graph.junctions];
        reach[0][0] = 0.0;
        for edge in &self.graph.edges {
            let [from, to] = reach.get_disjoint_mut([edge.from, edge.to]).expect("edges rise");
            let (gain, bonus) = (&self.gains[edge.class], bonuses(edge.class));
            let (mut best, mut start) = (NONE, 0);
            for (end, &cases) in self.most.iter().enumerate() {
                while start <= end && fewest[start] + self.limits.min_size <= cases {
                    best = larger(best, from[start] + bonus[start] - gain[start]);
                    start += 1;
                }
                let skipped = if self.limits.degenerate { from[end] + bonus[end] } else { NONE };
                to[end] = larger(larger(to[end], skipped), best + gain[end]);
            }
            control.check()?;
        }
        Ok(reach)
    }

    /// The best gain from a cut at each place on, with that cut's bonus.
    fn backward(&self, control: &Control) -> Result<Reach> {
        let places = self.most.len();
        let mut reach = vec![vec![NONE; places]; self.graph.junctions];
        reach[self.graph.junctions - 1][places - 1] = 0.0;
        for edge in self.graph.edges.iter().rev() {
            let [from, to] = reach.get_disjoint_mut([edge.from, edge.to]).expect("edges rise");
            let (gain, bonus) = (&self.gains[edge.class], &self.bonuses[edge.class]);
            let (mut best, mut end) = (NONE, places);
            for (start, &cases) in self.fewest.iter().enumerate().rev() {
                while end > start && cases + self.limits.min_size <= self.most[end - 1] {
                    end -= 1;
                    best = larger(best, to[end] + gain[end]);
                }
                let skipped = if self.limits.degenerate { to[start] } else { NONE };
                let onward = bonus[start] + larger(skipped, best - gain[start]);
                from[start] = larger(from[start], onward);
            }
            control.check()?;
        }
        Ok(reach)
    }
}

/// One instruction, where `f64::max` also looks for NaN.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The classes that can come just before this one.
fn predecessors(graph: &Graph, class: usize) -> Vec<usize> {
    if graph.is_chain() {
        let pairs = graph.edges.windows(2).filter(|pair| pair[1].class == class);
        pairs.map(|pair| pair[0].class).collect()
    } else {
        graph.leaving(0).iter().map(|edge| edge.class).collect()
    }
}

fn nonzero(factors: impl Iterator<Item = f64>) -> Vec<(usize, f64)> {
    factors.enumerate().filter(|&(_, factor)| factor != 0.0).collect()
}
