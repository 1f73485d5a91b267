//! The recurrence behind every ordered search: the best gain at each junction, block by block.

use std::collections::VecDeque;

use super::graph::Graph;
use super::objective::Gains;
use super::{Limits, Table};
use crate::control::Control;
use crate::error::Result;

/// Below any real value, with room to add real values to it.
pub const UNREACHED: i128 = -(1 << 125);

/// A table with its gains and the rules that may be laid over it.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub table: &'a Table,
    pub gains: &'a Gains,
    pub graph: &'a Graph,
    pub limits: Limits,
}

#[derive(Clone)]
pub struct Sweep<'a> {
    course: Course<'a>,
    /// The best gain of the blocks so far, for a rule that has just come to each junction.
    pub reach: Vec<i128>,
    method: Method,
}

#[derive(Clone)]
enum Method {
    /// One order and no least size: `reach` is the whole state. Holds the junction after each class.
    Chain(Vec<usize>),
    General(Segments),
}

/// A segment gains the difference of two running sums, so each edge needs only its best start.
#[derive(Clone)]
struct Segments {
    sums: Vec<i128>,
    best_start: Vec<i128>,
    cases: u64,
    /// Boundaries still too near to start a segment: their cases, `reach` and `sums`.
    waiting: VecDeque<(u64, Vec<i128>, Vec<i128>)>,
}

impl<'a> Sweep<'a> {
    pub fn new(course: Course<'a>) -> Self {
        let Course { table, graph, limits, .. } = course;
        let mut reach = vec![if limits.degenerate { 0 } else { UNREACHED }; graph.junctions];
        reach[0] = 0;
        let method = if graph.is_chain() && limits.min_size == 1 {
            let mut after = vec![0; table.classes];
            graph.edges.iter().for_each(|edge| after[edge.class] = edge.to);
            Method::Chain(after)
        } else {
            let (sums, best_start) = (vec![0; table.classes], vec![UNREACHED; graph.edges.len()]);
            Method::General(Segments { sums, best_start, cases: 0, waiting: VecDeque::new() })
        };
        Self { course, reach, method }
    }

    #[inline(always)]
    pub fn step(&mut self, block: usize) {
        let (course, reach) = (&self.course, &mut self.reach[..]);
        match &mut self.method {
            Method::Chain(after) => {
                let mut lower = reach[0];
                for value in &mut reach[1..] {
                    (lower, *value) = (*value, lower.max(*value));
                }
                let cells = course.table.cells(block..block + 1);
                course.gains.each(cells, |class, gain| reach[after[class]] += gain);
                reach[0] = UNREACHED;
                if course.limits.degenerate {
                    (1..reach.len()).for_each(|to| reach[to] = reach[to].max(reach[to - 1]));
                }
            }
            Method::General(segments) => segments.step(course, block, reach),
        }
    }
}

impl Segments {
    fn step(&mut self, course: &Course, block: usize, reach: &mut [i128]) {
        let Course { table, gains, graph, limits } = course;
        let best_start = &mut self.best_start;
        let mut admit = |reach: &[i128], sums: &[i128]| {
            for (best, edge) in best_start.iter_mut().zip(&graph.edges) {
                *best = (reach[edge.from] - sums[edge.class]).max(*best);
            }
        };
        if limits.min_size == 1 {
            admit(reach, &self.sums);
        } else {
            self.waiting.push_back((self.cases, reach.to_vec(), self.sums.clone()));
        }
        self.cases += table.cases_before(block + 1) - table.cases_before(block);
        while self.waiting.front().is_some_and(|start| self.cases - start.0 >= limits.min_size) {
            let (_, reach, sums) = self.waiting.pop_front().expect("it has a front");
            admit(&reach, &sums);
        }
        gains.add(table.cells(block..block + 1), &mut self.sums);
        reach.fill(UNREACHED);
        for (best, edge) in self.best_start.iter().zip(&graph.edges) {
            let skipped = if limits.degenerate { reach[edge.from] } else { UNREACHED };
            reach[edge.to] = (best + self.sums[edge.class]).max(skipped).max(reach[edge.to]);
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
    course: Course,
    control: &Control,
    mut visit: impl FnMut(usize, Remaining),
) -> Result<()> {
    const KEPT_VALUES: usize = 1 << 19;
    let (blocks, width) = (course.table.blocks.len(), course.graph.junctions);
    let state_rows = 16 + 2 * course.limits.min_size.min(blocks as u64) as usize;
    let stretch = (KEPT_VALUES / width).max((blocks * state_rows).isqrt());
    let mirror = course.graph.mirrored();
    let mut checkpoints = vec![Sweep::new(Course { graph: &mirror, ..course })];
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
        history.extend_from_slice(&sweep.reach);
        for done in start..last {
            step(&mut sweep, done)?;
            history.extend_from_slice(&sweep.reach);
        }
        for (boundary, reach) in (blocks - last..).zip(history.chunks_exact(width).rev()) {
            visit(boundary, Remaining(reach));
        }
    }
    Ok(())
}
