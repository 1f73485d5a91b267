//! The value of the best rule in each lane: the recurrences of `search`, without the rule itself.
//!
//! Closures are avoided here, because they would not be compiled for the chosen instruction set.

use std::collections::VecDeque;

use fearless_simd::prelude::*;

use super::gains::{LaneGains, Part, Real, where_equal};
use super::{OPEN, with_state};
use crate::control::Control;
use crate::search::Limits;
use crate::search::graph::Graph;

/// One class order, gains only for correct predictions, and no least size.
///
/// `best[k]` is the best gain so far of a rule that is in its k-th segment. At a cut it may take
/// over from `best[k - 1]`, and each case adds its gain to the one segment that would predict it.
#[inline(always)]
pub fn chain<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    order: &[u16],
    degenerate: bool,
) -> V {
    let start: V = part.splat(if degenerate { 0.0 } else { f64::NEG_INFINITY });
    let factors = &gains.factors[..];
    with_state!(
        part.simd,
        stages = [Stage { best: start, label: start, loss: start }; order.len()],
        {
            for (position, stage) in stages.iter_mut().enumerate() {
                stage.label = part.mark(order[position]);
                stage.loss = -factors[usize::from(order[position])];
            }
            stages[0].best = part.splat(0.0);
            if degenerate || !part.batch.weights.is_empty() {
                run_chain(part, stages, true, degenerate)
            } else {
                run_chain(part, stages, false, false)
            }
        }
    )
}

#[derive(Clone, Copy)]
struct Stage<V> {
    best: V,
    label: V,
    /// Minus the gain. Subtracting zero changes no bit, so AVX-512 does this step under a mask.
    loss: V,
}

#[inline(always)]
fn run_chain<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    stages: &mut [Stage<V>],
    weighted: bool,
    degenerate: bool,
) -> V {
    let zero: V = part.splat(0.0);
    let mut gate = 0;
    for (row, (labels, &next_gate)) in part.batch.labels.iter().zip(part.batch.gates).enumerate() {
        if gate == OPEN && !degenerate {
            for k in (1..stages.len()).rev() {
                stages[k].best = stages[k].best.max(stages[k - 1].best);
            }
        } else if gate != 0 {
            let barrier = part.gated(gate, zero);
            let mut lower = stages[0].best;
            for stage in &mut stages[1..] {
                let before = stage.best;
                stage.best = before.max(lower + barrier);
                lower = if degenerate { stage.best } else { before };
            }
        }
        gate = next_gate;
        let (label, weight): (V, V) =
            (part.label(labels), if weighted { part.weight(row) } else { zero });
        for stage in stages.iter_mut() {
            let loss = if weighted { stage.loss * weight } else { stage.loss };
            stage.best -= where_equal(label, stage.label, loss, zero);
        }
    }
    let mut best = stages[stages.len() - 1].best;
    for stage in stages.iter().filter(|_| degenerate) {
        best = best.max(stage.best);
    }
    best
}

/// One class order and no least size, like `chain`, but with any gains.
#[inline(always)]
pub fn dense_chain<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    order: &[u16],
    degenerate: bool,
) -> V {
    let zero: V = part.splat(0.0);
    let mut best =
        vec![if degenerate { zero } else { part.splat(f64::NEG_INFINITY) }; gains.factors.len()];
    best[usize::from(order[0])] = zero;
    let mut last = zero;
    for (row, &gate) in part.batch.gates.iter().enumerate() {
        gains.add(row, &mut best);
        if gate != 0 {
            let barrier = part.gated(gate, zero);
            last = best[usize::from(order[0])];
            for &class in &order[1..] {
                let own = &mut best[usize::from(class)];
                let before = *own;
                *own = before.max(last + barrier);
                last = if degenerate { *own } else { before };
            }
        }
    }
    last
}

/// A graph's edges, gathered by the junction that they lead to.
#[derive(Debug, Clone)]
pub struct Arrivals {
    /// The junction that each edge leaves, and its class.
    pub edges: Vec<(u32, u32)>,
    /// How many lead to each junction after the first.
    pub counts: Vec<usize>,
}

impl Arrivals {
    pub fn new(graph: &Graph) -> Self {
        let mut edges = graph.edges.clone();
        edges.sort_by_key(|edge| edge.to);
        let counts = edges.chunk_by(|a, b| a.to == b.to).map(<[_]>::len).collect();
        Self {
            edges: edges.iter().map(|edge| (edge.from as u32, edge.class as u32)).collect(),
            counts,
        }
    }
}

/// Any graph of class orders, any gains and any limits. The result means nothing if interrupted.
///
/// A segment gains the difference of two running sums, so each edge needs only its best start.
/// A boundary waits in a ring, with its sums and its best gain at each junction, until it is far
/// enough back to start a segment.
#[inline(always)]
pub fn paths<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    graph: &Arrivals,
    limits: Limits,
    control: &Control,
) -> V {
    let (zero, unreached): (V, V) = (part.splat(0.0), part.splat(f64::NEG_INFINITY));
    let (classes, junctions) = (gains.factors.len(), graph.counts.len() + 1);
    let mut best_start = vec![unreached; graph.edges.len()];
    let (mut sums, mut reach) = (vec![zero; classes], vec![unreached; junctions]);
    let mut ring = VecDeque::new();
    let mut spare = Vec::new();
    let none_due = (0, sums.clone(), reach.clone());
    ring.push_back((
        0,
        sums.clone(),
        if limits.degenerate { vec![zero; junctions] } else { reach.clone() },
    ));
    ring[0].2[0] = zero;
    let mut last = unreached;
    for (row, &gate) in part.batch.gates.iter().enumerate() {
        gains.add(row, &mut sums);
        if gate == 0 {
            continue;
        }
        if control.check().is_err() {
            break;
        }
        let is_due = |start: &(u64, _, _)| row as u64 + 1 - start.0 >= limits.min_size;
        while ring.get(1).is_some_and(is_due) {
            let (_, sums, reach) = &ring[0];
            for (best, &(from, class)) in best_start.iter_mut().zip(&graph.edges) {
                *best = best.max(reach[from as usize] - sums[class as usize]);
            }
            spare.extend(ring.pop_front());
        }
        let due = if ring.front().is_some_and(is_due) { ring.pop_front() } else { None };
        let (_, start_sums, start_reach) = due.as_ref().unwrap_or(&none_due);
        let (start_sums, start_reach) = (&start_sums[..classes], &start_reach[..junctions]);
        let (now, arrived) = (&sums[..classes], &mut reach[..junctions]);
        let (barrier, mut edges) =
            (part.gated(gate, zero), best_start.iter_mut().zip(&graph.edges));
        arrived[0] = unreached;
        for (to, &count) in (1..junctions).zip(&graph.counts) {
            last = unreached;
            for (best, &(from, class)) in edges.by_ref().take(count) {
                let (from, class) = (from as usize, class as usize);
                *best = best.max(start_reach[from] - start_sums[class]);
                last = last.max(*best + now[class]);
                if limits.degenerate {
                    last = last.max(arrived[from]);
                }
            }
            arrived[to] = last + barrier;
        }
        let mut boundary = due.or_else(|| spare.pop()).unwrap_or_else(|| none_due.clone());
        boundary.0 = row as u64 + 1;
        boundary.1.copy_from_slice(&sums);
        std::mem::swap(&mut boundary.2, &mut reach);
        ring.push_back(boundary);
    }
    last
}

/// A class for each category: the one in `given`, or else the best. `cover` is the graph of the sets
/// of classes that have a category so far, where every class needs one.
#[inline(always)]
pub fn categories<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    given: Option<&[u16]>,
    cover: &Graph,
) -> V {
    let zero: V = part.splat(0.0);
    let mut sums = vec![zero; gains.factors.len()];
    let mut reach = vec![part.splat::<V>(f64::NEG_INFINITY); cover.junctions];
    reach[0] = zero;
    let mut before = reach.clone();
    let mut category = 0;
    for (row, &gate) in part.batch.gates.iter().enumerate() {
        gains.add(row, &mut sums);
        if gate == 0 {
            continue;
        }
        let mut best = sums[given.map_or(0, |given| given[category].into())];
        for &sum in sums.iter().filter(|_| given.is_none()) {
            best = best.max(sum);
        }
        before.copy_from_slice(&reach);
        for value in &mut reach {
            *value += best;
        }
        for edge in &cover.edges {
            reach[edge.to] = reach[edge.to].max(before[edge.from] + sums[edge.class]);
        }
        sums.fill(zero);
        category += 1;
    }
    reach[cover.junctions - 1]
}
