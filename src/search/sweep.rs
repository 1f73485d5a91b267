//! The dynamic programme behind every search for cuts. It passes the blocks of tied scores in
//! order, and keeps the best gain at each junction of the `Graph` of class orders, which stands for
//! the classes that a rule has used so far.

use std::collections::VecDeque;

use super::graph::Graph;
use super::objective::Gains;
use super::starts::SegmentConditions;
use super::{Limits, Table};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::work;

/// The gain that marks a state of the recurrence which no rule can reach. It is below any real
/// value, with room to add real values to it.
pub const UNREACHED: i128 = -(1 << 125);

/// The most gains that a search with requirements holds, at 16 bytes each.
const MOST_HELD_GAINS: usize = 1 << 26;

/// Everything that a search for cuts needs: the data's table, the objective's gains, the permitted
/// class orders, and the limits and requirements on segments.
#[derive(Clone, Copy)]
pub struct SearchSpace<'a> {
    pub table: &'a Table,
    pub gains: &'a Gains,
    pub graph: &'a Graph,
    pub limits: Limits,
    /// What the requirements ask of each class's segment. It is empty if there are none.
    pub conditions: &'a [SegmentConditions],
}

/// The state of the search's dynamic programme after it has passed some of a table's blocks of tied
/// scores.
#[derive(Clone)]
pub struct Sweep<'a> {
    space: SearchSpace<'a>,
    /// For each junction of the graph of class orders, the best gain of the blocks so far among
    /// rules whose latest segment ends here and leads to that junction.
    pub junction_gains: Vec<i128>,
    method: SweepState,
}

#[derive(Clone)]
enum SweepState {
    /// The state for one class order and no least segment size, where `junction_gains` is all that
    /// changes. The list has the junction that follows each class's segment.
    Chain(Vec<usize>),
    General(Segments),
}

/// The state of the recurrence for any class orders and any least segment size. A segment gains the
/// difference of two running `sums`, so each edge of the graph needs only its best start.
#[derive(Clone)]
struct Segments {
    sums: Vec<i128>,
    best_start: Vec<i128>,
    cases: u64,
    /// The boundaries that have too few cases above them, so far, to start a segment of the least
    /// size. Each is kept as the `cases`, `junction_gains` and `sums` that held there.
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
        let SearchSpace { table, gains, graph, limits, .. } = space;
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

/// Returns, for each junction of the graph of class orders and each boundary between blocks of tied
/// scores, the best gain of a rule that meets the requirements and has that cut there. With `DOWN`,
/// junctions and boundaries count from the top.
///
/// Any earlier boundary may be the best start under a requirement, so this goes edge by edge and
/// keeps them all, where `Sweep` goes block by block.
pub fn under_conditions<const DOWN: bool>(
    space: SearchSpace,
    control: &Control,
) -> Result<Vec<Vec<i128>>> {
    let SearchSpace { table, gains, graph, limits, conditions } = space;
    let blocks = table.blocks.len();
    let sums: usize = conditions.iter().map(|of_class| of_class.sums.len()).sum();
    let most_blocks = MOST_HELD_GAINS / (2 * graph.junctions + table.classes + sums);
    if blocks > most_blocks {
        return Err(Error::input(format!(
            "With so many levels, requirements are searched on at most {most_blocks} distinct \
             scores. Round the scores, merge levels, or give a direction."
        )));
    }
    let mut below = vec![vec![0; blocks + 1]; table.classes];
    let mut sums = vec![0; table.classes];
    for done in 0..blocks {
        let block = if DOWN { blocks - 1 - done } else { done };
        gains.add(table.cells(block..block + 1), &mut sums);
        below.iter_mut().zip(&sums).for_each(|(below, &sum)| below[done + 1] = sum);
    }
    let mut junction_gains = vec![vec![UNREACHED; blocks + 1]; graph.junctions];
    junction_gains[0][0] = 0;
    let mut values = Vec::new();
    for edge in &if DOWN { graph.mirrored() } else { graph.clone() }.edges {
        let [from, to] = junction_gains.get_disjoint_mut([edge.from, edge.to]).expect("edges rise");
        let is_reached = |&gain: &i128| gain > UNREACHED;
        let Some(first) = from.iter().position(is_reached) else { continue };
        let last = from.iter().rposition(is_reached).unwrap_or(first);
        let below = &below[edge.class];
        let of_class = &conditions[edge.class];
        let less_below = |at: usize| match from[at] {
            UNREACHED => UNREACHED,
            gain => gain - below[at],
        };
        values.clear();
        values.extend((first..=last).map(less_below));
        let ends = if edge.to + 1 == graph.junctions { blocks } else { first }..blocks + 1;
        if limits.degenerate && of_class.may_be_empty {
            ends.clone().for_each(|end| to[end] = to[end].max(from[end]));
        }
        let arrive = |end: usize, best: i128| to[end] = to[end].max(best + below[end]);
        of_class.best_starts::<DOWN, _>((first, &values, UNREACHED), (ends, 1), control, arrive)?;
    }
    Ok(junction_gains)
}

/// The best gain that the scores above one boundary can add to a rule, for each junction of the
/// graph of class orders at which the rule may stand there.
#[derive(Clone, Copy)]
pub struct Remaining<'a>(&'a [i128]);

impl Remaining<'_> {
    #[inline]
    pub fn from(self, junction: usize) -> i128 {
        self.0[self.0.len() - 1 - junction]
    }
}

/// Calls `visit` for each boundary between blocks of tied scores, from the bottom (0) to the top,
/// with the best gain that the scores above it can add.
///
/// Those gains are computed from the top down. To save memory, a long sweep without requirements
/// keeps only checkpoints, and redoes each stretch between them.
pub fn look_ahead(
    space: SearchSpace,
    control: &Control,
    mut visit: impl FnMut(usize, Remaining),
) -> Result<()> {
    const KEPT_VALUES: usize = 1 << 19;
    let blocks = space.table.blocks.len();
    // Each block is passed once to fill the table and once to read it.
    work::scalar(2 * blocks * (space.graph.edges.len() + 2 * space.conditions.len()));
    let width = space.graph.junctions;
    if !space.conditions.is_empty() {
        let above = under_conditions::<true>(space, control)?;
        let mut remaining = vec![0; width];
        for boundary in 0..=blocks {
            remaining.iter_mut().zip(&above).for_each(|(gain, all)| *gain = all[blocks - boundary]);
            visit(boundary, Remaining(&remaining));
        }
        return Ok(());
    }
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
