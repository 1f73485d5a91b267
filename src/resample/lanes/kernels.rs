//! The value of the best rule in each lane: the recurrences of `search`, without the rule itself.
//!
//! Closures are avoided here, because they would not be compiled for the chosen instruction set.

use std::collections::VecDeque;

use fearless_simd::prelude::*;

use super::gains::{LaneGains, Part, Real, where_equal};
use super::{OPEN, Weights, with_state};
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
        stages = [Stage { best: start, label: start, gain: start }; order.len()],
        {
            for (position, stage) in stages.iter_mut().enumerate() {
                stage.label = part.mark(order[position]);
                stage.gain = factors[usize::from(order[position])];
            }
            stages[0].best = part.splat(0.0);
            if degenerate || !matches!(part.batch.weights, Weights::Equal) {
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
    gain: V,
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
            let gain = if weighted { stage.gain * weight } else { stage.gain };
            stage.best += where_equal(label, stage.label, gain, zero);
        }
    }
    let mut best = stages[stages.len() - 1].best;
    for stage in stages.iter().filter(|_| degenerate) {
        best = best.max(stage.best);
    }
    best
}

/// Any graph of class orders, any gains and any limits. The result means nothing if interrupted.
#[inline(always)]
pub fn paths<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    graph: &Graph,
    limits: Limits,
    control: &Control,
) -> V {
    let (zero, unreached): (V, V) = (part.splat(0.0), part.splat(f64::NEG_INFINITY));
    let mut sums = vec![zero; gains.factors.len()];
    let mut best_start = vec![unreached; graph.edges.len()];
    let mut reach = vec![if limits.degenerate { zero } else { unreached }; graph.junctions];
    reach[0] = zero;
    // Boundaries too near to start a segment: their rows, and their junctions and sums end to end.
    let (mut waiting_rows, mut waiting) = (VecDeque::new(), VecDeque::new());
    let mut start = [&reach[..], &sums[..]].concat();
    let mut last_cut = (0, OPEN);
    for (row, &gate) in part.batch.gates.iter().enumerate() {
        if row == last_cut.0 {
            if last_cut.1 != OPEN {
                for value in &mut reach {
                    *value = part.gated(last_cut.1, *value);
                }
            }
            if limits.min_size == 1 {
                admit(graph, &reach, &sums, &mut best_start);
            } else {
                waiting_rows.push_back(row as u64);
                waiting.extend(reach.iter().chain(&sums).copied());
            }
        }
        gains.add(row, &mut sums);
        if gate == 0 {
            continue;
        }
        if control.check().is_err() {
            break;
        }
        while waiting_rows.front().is_some_and(|first| row as u64 + 1 - first >= limits.min_size) {
            waiting_rows.pop_front();
            let width = start.len();
            start.iter_mut().zip(waiting.drain(..width)).for_each(|(slot, value)| *slot = value);
            let (reach, sums) = start.split_at(graph.junctions);
            admit(graph, reach, sums, &mut best_start);
        }
        reach.fill(unreached);
        for (&best, edge) in best_start.iter().zip(&graph.edges) {
            let mut value = reach[edge.to].max(best + sums[edge.class]);
            if limits.degenerate {
                value = value.max(reach[edge.from]);
            }
            reach[edge.to] = value;
        }
        last_cut = (row + 1, gate);
    }
    reach[graph.junctions - 1]
}

#[inline(always)]
fn admit<S: Simd, V: SimdFloat<S>>(graph: &Graph, reach: &[V], sums: &[V], best_start: &mut [V]) {
    for (best, edge) in best_start.iter_mut().zip(&graph.edges) {
        *best = best.max(reach[edge.from] - sums[edge.class]);
    }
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
