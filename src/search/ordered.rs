//! The best cuts on ordered scores, and how much worse every other cut is.

use super::Rule;
use super::graph::Edge;
use super::objective::real;
use super::sweep::{SearchSpace, Sweep, UNREACHED, look_ahead, under_conditions};
use crate::control::Control;
use crate::error::Result;

/// The first segments of an optimal rule, as `best_rule` builds it from the lowest score up. All
/// the paths that it holds at one time share their cuts and differ in class order.
#[derive(Clone, Copy)]
struct Path<'a> {
    junction: usize,
    exits: &'a [Edge],
    gain: i128,
    /// The sum, over the segments so far, of the absolute difference between a segment's cases and
    /// the actual cases of its class. It breaks ties.
    mismatch: u64,
    /// The classes so far, four bits to each, if any order is allowed. Otherwise it is the position
    /// of the order in `Graph::orders`.
    order: u64,
}

/// Returns the best rule on ordered scores and its value in fixed point, or `None` if no rule meets
/// the conditions on segments. Among equal optima it takes the lowest cuts, then the predicted
/// class sizes nearest the actual ones, then the first class order.
pub fn best_rule(space: SearchSpace, control: &Control) -> Result<Option<(Rule, i128)>> {
    let SearchSpace { table, gains, graph, limits, conditions } = space;
    let mut paths =
        vec![Path { junction: 0, exits: graph.leaving(0), gain: 0, mismatch: 0, order: 0 }];
    let mut longer: Vec<Path> = Vec::new();
    let mut ends = Vec::with_capacity(table.classes);
    let mut optimum = 0;
    let mut start = 0;
    let mut segment_gain = vec![0; table.classes];
    look_ahead(space, control, |boundary, remaining| {
        match boundary {
            0 => optimum = remaining.from(0),
            _ => gains.add(table.cells(boundary - 1..boundary), &mut segment_gain),
        }
        if optimum < UNREACHED / 2 {
            return;
        }
        loop {
            let size = table.cases_before(boundary) - table.cases_before(start);
            if size < limits.min_size && !(size == 0 && limits.degenerate) {
                return;
            }
            for path in &paths {
                for (exit, edge) in (0..).zip(path.exits) {
                    let gain = path.gain + segment_gain[edge.class];
                    if gain + remaining.from(edge.to) >= optimum - gains.tolerance
                        && conditions.get(edge.class).is_none_or(|all| all.allow(start, boundary))
                    {
                        longer.push(Path {
                            junction: edge.to,
                            exits: graph.leaving(edge.to),
                            gain,
                            mismatch: path.mismatch
                                + size.abs_diff(table.cases_of(edge.class as u16)),
                            order: if graph.is_free {
                                path.order << 4 | edge.class as u64
                            } else {
                                path.order + exit
                            },
                        });
                    }
                }
            }
            if longer.is_empty() {
                return;
            }
            longer.sort_unstable_by_key(|path| (path.junction, path.mismatch, path.order));
            longer.dedup_by_key(|path| path.junction);
            std::mem::swap(&mut paths, &mut longer);
            longer.clear();
            ends.push(boundary);
            start = boundary;
            segment_gain.fill(0);
        }
    })?;
    if ends.is_empty() {
        return Ok(None);
    }
    let orders = if graph.is_free { Vec::new() } else { graph.orders() };
    let class = |segment: usize| match graph.is_free {
        false => orders[paths[0].order as usize][segment],
        true => (paths[0].order >> (4 * (ends.len() - 1 - segment)) & 15) as u16,
    };
    let segments = ends.iter().enumerate().map(|(segment, &end)| (end, class(segment)));
    Ok(Some((Rule::new(table, segments), optimum)))
}

/// Returns, for each boundary between blocks of tied scores and for both ends, how far below the
/// optimum lies the best rule that cuts there.
pub fn regrets(space: SearchSpace, control: &Control) -> Result<Vec<f64>> {
    let mut regrets = Vec::with_capacity(space.table.blocks.len() + 1);
    if !space.conditions.is_empty() {
        let below = under_conditions::<false>(space, control)?;
        let above = under_conditions::<true>(space, control)?;
        let mut through = vec![UNREACHED; below[0].len()];
        for (below, above) in below.iter().zip(above.iter().rev()) {
            for (best, (below, above)) in
                through.iter_mut().zip(below.iter().zip(above.iter().rev()))
            {
                *best = (below + above).max(*best);
            }
        }
        return Ok(through.iter().map(|gain| real(through[0] - gain)).collect());
    }
    let mut below = Sweep::new(space);
    let mut optimum = 0;
    look_ahead(space, control, |boundary, remaining| {
        match boundary {
            0 => optimum = remaining.from(0),
            _ => below.step(boundary - 1),
        }
        let through =
            below.junction_gains.iter().enumerate().map(|(at, gain)| gain + remaining.from(at));
        regrets.push(real(optimum - through.max().unwrap_or(optimum)));
    })?;
    Ok(regrets)
}
