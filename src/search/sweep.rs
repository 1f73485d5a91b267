//! The recurrence behind every ordered search: the best gain at each junction, block by block.

use std::collections::VecDeque;

use super::graph::Graph;
use super::objective::Gains;
use super::{Limits, Table};
use crate::control::Control;
use crate::error::Result;

/// The gain of a junction that no rule arrives at. It is below any real value, with room to add
/// real values to it.
pub const UNREACHED: i128 = -(1 << 125);

/// A table with its gains and the rules that may be laid over it.
#[derive(Clone, Copy)]
pub struct SearchSpace<'a> {
    pub table: &'a Table,
    pub gains: &'a Gains,
    pub graph: &'a Graph,
    pub limits: Limits,
}

/// The state of the recurrence after some blocks of a table.
#[derive(Clone)]
pub struct Sweep<'a> {
    space: SearchSpace<'a>,
    /// The best gain of the blocks so far, for a rule that has just come to each junction.
    pub junction_gains: Vec<i128>,
    method: SweepState,
}

#[derive(Clone)]
enum SweepState {
    /// One order and no least size: `junction_gains` is the whole state. Holds the junction after each class.
    Chain(Vec<usize>),
    General(Segments),
}

/// A segment gains the difference of two running sums, so each edge needs only its best start.
#[derive(Clone)]
struct Segments {
    sums: Vec<i128>,
    best_start: Vec<i128>,
    cases: u64,
    /// Boundaries still too near to start a segment: their cases, `junction_gains` and `sums`.
    waiting: VecDeque<(u64, Vec<i128>, Vec<i128>)>,
}

impl<'a> Sweep<'a> {
    pub fn new(space: SearchSpace<'a>) -> Self {
        let SearchSpace { table, graph, limits, .. } = space;
        let mut junction_gains =
            vec![if limits.degenerate { 0 } else { UNREACHED }; graph.junctions];
        junction_gains[0] = 0;
        let method = if graph.is_chain() && limits.min_size == 1 {
            let mut after = vec![0; table.classes];
            graph.edges.iter().for_each(|edge| after[edge.class] = edge.to);
            SweepState::Chain(after)
        } else {
            let sums = vec![0; table.classes];
            let best_start = vec![UNREACHED; graph.edges.len()];
            SweepState::General(Segments { sums, best_start, cases: 0, waiting: VecDeque::new() })
        };
        Self { space, junction_gains, method }
    }

    #[inline(always)]
    pub fn step(&mut self, block: usize) {
        let space = &self.space;
        let junction_gains = &mut self.junction_gains[..];
        match &mut self.method {
            SweepState::Chain(after) => {
                let mut lower = junction_gains[0];
                for value in &mut junction_gains[1..] {
                    (lower, *value) = (*value, lower.max(*value));
                }
                let cells = space.table.cells(block..block + 1);
                space.gains.each(cells, |class, gain| junction_gains[after[class]] += gain);
                junction_gains[0] = UNREACHED;
                if space.limits.degenerate {
                    (1..junction_gains.len()).for_each(|to| {
                        junction_gains[to] = junction_gains[to].max(junction_gains[to - 1])
                    });
                }
            }
            SweepState::General(segments) => segments.step(space, block, junction_gains),
        }
    }
}

impl Segments {
    fn step(&mut self, space: &SearchSpace, block: usize, junction_gains: &mut [i128]) {
        let SearchSpace { table, gains, graph, limits } = space;
        let best_start = &mut self.best_start;
        let mut admit = |junction_gains: &[i128], sums: &[i128]| {
            for (best, edge) in best_start.iter_mut().zip(&graph.edges) {
                *best = (junction_gains[edge.from] - sums[edge.class]).max(*best);
            }
        };
        if limits.min_size == 1 {
            admit(junction_gains, &self.sums);
        } else {
            self.waiting.push_back((self.cases, junction_gains.to_vec(), self.sums.clone()));
        }
        self.cases += table.cases_before(block + 1) - table.cases_before(block);
        while self.waiting.front().is_some_and(|start| self.cases - start.0 >= limits.min_size) {
            let (_, junction_gains, sums) = self.waiting.pop_front().expect("it has a front");
            admit(&junction_gains, &sums);
        }
        gains.add(table.cells(block..block + 1), &mut self.sums);
        junction_gains.fill(UNREACHED);
        for (best, edge) in self.best_start.iter().zip(&graph.edges) {
            let skipped = if limits.degenerate { junction_gains[edge.from] } else { UNREACHED };
            junction_gains[edge.to] =
                (best + self.sums[edge.class]).max(skipped).max(junction_gains[edge.to]);
        }
    }
}

/// The best gain of the blocks above a boundary, from each junction on.
#[derive(Clone, Copy)]
pub struct Remaining<'a>(&'a [i128]);

impl Remaining<'_> {
    #[inline]
    pub fn from(self, junction: usize) -> i128 {
        self.0[self.0.len() - 1 - junction]
    }
}

/// Shows `visit` each boundary from the lowest up, with what can still be gained above it.
///
/// Those values arise from the top down. A long sweep keeps only checkpoints, and redoes each stretch.
pub fn look_ahead(
    space: SearchSpace,
    control: &Control,
    mut visit: impl FnMut(usize, Remaining),
) -> Result<()> {
    const KEPT_VALUES: usize = 1 << 19;
    let blocks = space.table.blocks.len();
    let width = space.graph.junctions;
    let state_rows = 16 + 2 * space.limits.min_size.min(blocks as u64) as usize;
    let stretch = (KEPT_VALUES / width).max((blocks * state_rows).isqrt());
    let mirror = space.graph.mirrored();
    let mut checkpoints = vec![Sweep::new(SearchSpace { graph: &mirror, ..space })];
    let step = |sweep: &mut Sweep, done: usize| {
        sweep.step(blocks - 1 - done);
        control.check()
    };
    for start in (0..blocks / stretch).map(|number| number * stretch) {
        let mut sweep = checkpoints[checkpoints.len() - 1].clone();
        (start..start + stretch).try_for_each(|done| step(&mut sweep, done))?;
        checkpoints.push(sweep);
    }
    let mut history = Vec::with_capacity(stretch.min(blocks + 1) * width);
    while let Some(mut sweep) = checkpoints.pop() {
        let start = checkpoints.len() * stretch;
        let last = (start + stretch - 1).min(blocks);
        history.clear();
        history.extend_from_slice(&sweep.junction_gains);
        for done in start..last {
            step(&mut sweep, done)?;
            history.extend_from_slice(&sweep.junction_gains);
        }
        for (boundary, junction_gains) in (blocks - last..).zip(history.chunks_exact(width).rev()) {
            visit(boundary, Remaining(junction_gains));
        }
    }
    Ok(())
}
