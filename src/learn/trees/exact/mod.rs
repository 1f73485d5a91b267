//! The best tree of a given depth, for each number of leaves, by branch and bound.
//!
//! The rows are sorted by each attribute. As in ConTree, the cuts of each such order are bisected,
//! and a poor cut rules out its neighbours. The last two levels of the tree are solved for eight
//! cuts at a time, by one vector pass over each order.

mod bounds;
mod orders;
mod segments;
mod stumps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use fearless_simd::Level;
use rayon::prelude::*;

use super::gains::TreeGains;
use super::{Sample, Split, Tree};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::search::Objective;
use crate::work;
use bounds::{BestTree, CutPlace, Incumbents, Interval, Solved};
use orders::{Amounts, Order, Subset};
use stumps::{LANES, Sets};

/// The fewest entries (gains of a row in a sorted order) that a task must pass over to be worth
/// handing to another thread.
const TASK_ENTRIES: usize = 1 << 16;

/// The number of cuts that the search tries together. It is fixed, so that the work done does not
/// depend on the number of threads.
const AT_ONCE: usize = LANES / 2;
/// The cost of building the sorted orders of a branch's rows, counted in passes over the orders of
/// its parent. It goes into the search's count of its work.
const PASSES_PER_SUBSET: usize = 5;

/// The settings of a search for the best tree of a given depth.
#[derive(Debug, Clone)]
pub struct Exact {
    pub objective: Objective,
    pub depth: usize,
    /// The fewest cases in a leaf.
    pub min_size: u64,
}

impl Exact {
    /// Returns the best tree for each number of leaves, smallest first. A tree is listed only if it
    /// beats all smaller ones.
    pub fn family(&self, sample: Sample, rows: &[u32], control: &Control) -> Result<Vec<Tree>> {
        self.family_at(Level::new(), sample, rows, control)
    }

    fn family_at(
        &self,
        level: Level,
        sample: Sample,
        rows: &[u32],
        control: &Control,
    ) -> Result<Vec<Tree>> {
        let gains = TreeGains::new(sample, &self.objective, rows);
        let solver = Solver { amounts: Amounts::new(&gains), gains, level, control };
        let is_free_stump = self.depth == 1 && sample.levels == 2 && self.min_size <= 1;
        let all = Subset::new(&solver.gains, &solver.amounts, rows.to_vec(), is_free_stump);
        let task =
            Task { depth: self.depth, min_size: self.min_size, wanted: TaskOutput::Progress };
        let best = solver.solve(&all, task)?;
        let entries: Vec<_> = (0..best.trees.len()).filter(|&entry| best.improves(entry)).collect();
        entries.into_iter().try_par_map(|entry| solver.tree(&all, task, &best, entry))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum TaskOutput {
    Losses,
    Trees,
    /// The trees are wanted, and the search also reports its progress. Only the outermost search
    /// does so.
    Progress,
}

#[derive(Debug, Clone, Copy)]
struct Task {
    depth: usize,
    min_size: u64,
    wanted: TaskOutput,
}

impl Task {
    fn shallower(self, wanted: TaskOutput) -> Self {
        Self { depth: self.depth - 1, wanted, ..self }
    }
}

struct Solver<'a> {
    gains: TreeGains<'a>,
    amounts: Amounts,
    level: Level,
    control: &'a Control,
}

impl Solver<'_> {
    fn count(&self, subset: &Subset, passes: usize) {
        let entries: usize = subset.orders.iter().map(|order| order.entries.len()).sum();
        work::scalar(passes * entries);
    }

    /// Builds the best tree with at most `entry + 1` leaves for the rows of `subset`. `best`
    /// records only its first split, so the branches are solved again.
    fn tree(&self, subset: &Subset, task: Task, best: &Incumbents, entry: usize) -> Result<Tree> {
        let leaf = self.gains.leaf(&subset.rows);
        let entry = (0..=entry).rfind(|&entry| best.improves(entry)).unwrap_or(0);
        let Some((place, entries)) = best.trees[entry].root else { return Ok(leaf) };
        let order = &subset.orders[place.order];
        let rows = order.rows(place.cut);
        let branch = |side: usize| {
            if entries[side] == 0 {
                return Ok(self.gains.leaf(&rows[side]));
            }
            let branch_rows = subset.only(rows[side].clone(), &self.amounts);
            let depth = entries[side].min(task.depth - 1);
            let task = Task { depth, wanted: TaskOutput::Trees, ..task };
            self.tree(&branch_rows, task, &self.solve(&branch_rows, task)?, entries[side])
        };
        let split = Split::between(&self.gains.sample, order.attribute, [&rows[0], &rows[1]]);
        Ok(leaf.forked(split, [branch(0)?, branch(1)?], None))
    }

    fn solve(&self, subset: &Subset, task: Task) -> Result<Incumbents> {
        self.control.check()?;
        if task.depth == 0 {
            let ceilings = subset.rows.iter().map(|&row| self.amounts.ceilings[row as usize]);
            let gain = self.gains.sums(&subset.rows).into_iter().fold(0.0, f64::max);
            let loss = ceilings.sum::<f64>() - gain;
            let tolerance = self.gains.tolerance;
            let breaks_ties = task.wanted != TaskOutput::Losses;
            return Ok(Incumbents {
                trees: vec![BestTree { loss, root: None }],
                tolerance,
                breaks_ties,
            });
        }
        let wanted =
            if task.wanted == TaskOutput::Losses { TaskOutput::Losses } else { TaskOutput::Trees };
        let mut best = self.solve(subset, task.shallower(wanted))?;
        let shallower = best.losses();
        best.trees.resize(1 << task.depth, best.trees[shallower.len() - 1]);
        match (task.depth, subset.orders.first()) {
            (_, None) => {}
            (1, Some(order)) if wanted == TaskOutput::Losses => {
                let whole = CutPlace { order: 0, cut: order.cuts.len() - 1 };
                best.trees[1].loss = self.stumps(subset, &[whole], task.min_size)[0][0][1];
            }
            (1, _) => self.scan(subset, task.min_size, &mut best),
            (_, Some(order)) if subset.orders.len() == 1 => self.segment(order, task, &mut best)?,
            _ => self.bisect(subset, task, shallower, &mut best)?,
        }
        Ok(best)
    }

    /// Finds the best tree with two leaves of at least `min_size` cases, by trying every cut of
    /// every order of `subset`, and records it in `best`.
    fn scan(&self, subset: &Subset, min_size: u64, best: &mut Incumbents) {
        for (number, order) in subset.orders.iter().enumerate() {
            let mut above = vec![0.0; order.cuts.len()];
            let mut leaf = RunningLeaf::new(self.gains.sample.levels);
            for cut in (0..above.len() - 1).rev() {
                above[cut] = order.total().ceiling - order.cuts[cut].ceiling - leaf.add(order, cut);
            }
            let mut leaf = RunningLeaf::new(self.gains.sample.levels);
            let allowed = order.allowed(min_size);
            for (cut, &above) in above.iter().enumerate().take(allowed.end).skip(1) {
                let below = order.cuts[cut].ceiling - leaf.add(order, cut - 1);
                if cut >= allowed.start && below + above < best.trees[1].loss {
                    best.offer(CutPlace { order: number, cut }, [&[below], &[above]]);
                }
            }
        }
    }

    /// Updates `best` with the best trees of depth `task.depth` for rows that have only one `order`.
    /// A branch is then a run of that order, and its subtrees are the ways to cut it in segments.
    fn segment(&self, order: &Order, task: Task, best: &mut Incumbents) -> Result<()> {
        let leaves = 1 << (task.depth - 1);
        let classes = self.gains.sample.levels;
        let losses = |from_top| {
            segments::least_losses(order, from_top, (classes, leaves), task.min_size, self.control)
        };
        let below = losses(false)?;
        let above = losses(true)?;
        work::scalar(order.cuts.len() * leaves * leaves);
        for cut in order.allowed(task.min_size) {
            self.control.check()?;
            let from_top = order.cuts.len() - 1 - cut;
            let sides = [&below[cut * leaves..][..leaves], &above[from_top * leaves..][..leaves]];
            best.offer(CutPlace { order: 0, cut }, sides);
        }
        Ok(())
    }

    /// Updates `best` with the best trees of depth `task.depth`, by trying first splits until
    /// bounds rule out all the others. `shallower` holds the subset's least losses with one level
    /// less, which settle the trees that have no more than `task.depth` leaves.
    fn bisect(
        &self,
        subset: &Subset,
        task: Task,
        shallower: Vec<f64>,
        best: &mut Incumbents,
    ) -> Result<()> {
        let nothing = vec![0.0; shallower.len()];
        let free = [nothing.clone(), nothing.clone()];
        let sized = [nothing.clone(), shallower.clone()];
        let start = Rc::new(Solved { cut: 0, free: free.clone(), sized });
        let mut queue = Queue::default();
        for (number, order) in subset.orders.iter().enumerate() {
            let cut = order.cuts.len() - 1;
            let sized = [shallower.clone(), nothing.clone()];
            let (below, above) =
                (start.clone(), Rc::new(Solved { cut, free: free.clone(), sized }));
            queue.push(Interval {
                order: number,
                below,
                above,
                open: order.allowed(task.min_size),
            });
        }
        let counts_steps = u64::from(task.wanted == TaskOutput::Progress);
        self.control.plan(counts_steps * queue.cuts);
        while queue.cuts > 0 {
            let before = queue.cuts;
            let intervals: Vec<Interval> = std::iter::from_fn(|| queue.pop())
                .filter_map(|mut interval| {
                    interval.narrow(&subset.orders[interval.order], best, task.depth);
                    (!interval.open.is_empty()).then_some(interval)
                })
                .take(AT_ONCE)
                .collect();
            let each = AT_ONCE / intervals.len().max(1);
            let places: Vec<CutPlace> =
                intervals.iter().flat_map(|interval| spread(interval, each)).collect();
            let mut solved = self.try_cuts(subset, task, &places, best)?.into_iter();
            for mut rest in intervals {
                for middle in solved.by_ref().take(each.min(rest.open.len())).map(Rc::new) {
                    let open = rest.open.start..middle.cut;
                    rest.open.start = middle.cut + 1;
                    let below = std::mem::replace(&mut rest.below, middle.clone());
                    queue.push(Interval { order: rest.order, below, above: middle, open });
                }
                queue.push(rest);
            }
            self.control.advance(counts_steps * (before - queue.cuts))?;
        }
        Ok(())
    }

    /// Tries each cut in `places` as the first split, and records in `best` any better tree that
    /// results. Returns the least losses of each cut's two branches.
    fn try_cuts(
        &self,
        subset: &Subset,
        task: Task,
        places: &[CutPlace],
        best: &mut Incumbents,
    ) -> Result<Vec<Solved>> {
        let free = self.branches(subset, Task { min_size: 1, ..task }, places)?;
        let mut sized = free.clone();
        let promises = |&at: &usize| best.would_take(places[at], [&free[at][0], &free[at][1]]);
        let promising: Vec<usize> = (0..places.len()).filter(promises).collect();
        if task.min_size > 1 {
            let places: Vec<CutPlace> = promising.iter().map(|&at| places[at]).collect();
            for (&at, losses) in promising.iter().zip(self.branches(subset, task, &places)?) {
                sized[at] = losses;
            }
        }
        promising.iter().for_each(|&at| best.offer(places[at], [&sized[at][0], &sized[at][1]]));
        let all = places.iter().zip(free).zip(sized);
        Ok(all.map(|((place, free), sized)| Solved { cut: place.cut, free, sized }).collect())
    }

    /// Returns the least losses of both branches of each cut in `places`. In a branch's list, entry
    /// `k` is for subtrees with at most `k + 1` leaves.
    fn branches(
        &self,
        subset: &Subset,
        task: Task,
        places: &[CutPlace],
    ) -> Result<Vec<[Vec<f64>; 2]>> {
        if task.depth == 2 && !places.is_empty() {
            return Ok(self.stumps(subset, places, task.min_size));
        }
        self.count(subset, 2 * places.len() * PASSES_PER_SUBSET);
        let solve = |rows: Vec<u32>| {
            let branch_rows = subset.only(rows, &self.amounts);
            self.solve(&branch_rows, task.shallower(TaskOutput::Losses)).map(|best| best.losses())
        };
        let both = |place: &CutPlace| {
            let [below, above] = subset.orders[place.order].rows(place.cut);
            let (below, above) = rayon::join(|| solve(below), || solve(above));
            Ok([below?, above?])
        };
        places.iter().try_par_map(both)
    }

    /// Returns two losses for both branches of each of up to eight cuts: the branch's loss as a
    /// leaf, and its least loss with at most one more split.
    fn stumps(&self, subset: &Subset, places: &[CutPlace], min_size: u64) -> Vec<[Vec<f64>; 2]> {
        self.count(subset, 1 + usize::from(min_size > 1));
        let mut ceilings = [0.0; LANES];
        let mut sizes = [0.0; LANES];
        // Every row starts in the larger branch of each cut, so only the smaller has to be walked.
        let mut usual = 0u16;
        let mut smaller = Vec::new();
        for (lane, place) in (0..).step_by(2).zip(places) {
            let order = &subset.orders[place.order];
            let below = order.cuts[place.cut];
            let total = order.total();
            let sides = order.sides(place.cut);
            ceilings[lane] = below.ceiling;
            ceilings[lane + 1] = total.ceiling - below.ceiling;
            sizes[lane] = below.cases as f64;
            sizes[lane + 1] = (total.cases - below.cases) as f64;
            let larger = usize::from(sides[1].len() > sides[0].len());
            usual |= 1 << (lane + larger);
            smaller.push((sides[1 - larger], 3 << lane));
        }
        let mut members = vec![usual; self.amounts.cases.len()];
        for (entries, both) in smaller {
            for entry in entries.iter().filter(|entry| entry.starts_row) {
                members[entry.row as usize] ^= both;
            }
        }
        let cases = &self.amounts.cases[..];
        let classes = self.gains.sample.levels;
        let sets = Sets { members: &members, ceilings, sizes, cases, classes, min_size };
        let least = |[leaf, first]: [stumps::SetLanes; 2], [_, second]: [stumps::SetLanes; 2]| {
            [leaf, std::array::from_fn(|lane| first[lane].min(second[lane]))]
        };
        let orders = subset.orders.par_iter().with_min_len(TASK_ENTRIES / subset.rows.len() + 1);
        let losses = orders.map(|order| stumps::losses(self.level, &sets, order));
        let [leaf, split] = losses.reduce_with(least).expect("a cut lies in some order");
        let of = |lane: usize| vec![leaf[lane], split[lane]];
        (0..places.len()).map(|place| [of(2 * place), of(2 * place + 1)]).collect()
    }
}

/// Returns up to `most` cuts that are evenly spaced among the untried cuts of `interval`.
fn spread(interval: &Interval, most: usize) -> impl Iterator<Item = CutPlace> {
    let order = interval.order;
    let start = interval.open.start;
    let width = interval.open.len();
    let count = most.min(width);
    (1..=count)
        .map(move |step| CutPlace { order, cut: start + step * (width + 1) / (count + 1) - 1 })
}

/// A priority queue of the ranges of cuts that the search has yet to try. The range with the lowest
/// bound on a tree's loss comes out first. `cuts` is the number of cuts in all the ranges.
#[derive(Default)]
struct Queue {
    intervals: BTreeMap<(u64, usize, usize), Interval>,
    cuts: u64,
}

impl Queue {
    fn push(&mut self, interval: Interval) {
        if !interval.open.is_empty() {
            self.cuts += interval.open.len() as u64;
            let key = (interval.floor() as u64, interval.order, interval.open.start);
            self.intervals.insert(key, interval);
        }
    }

    fn pop(&mut self) -> Option<Interval> {
        let interval = self.intervals.pop_first()?.1;
        self.cuts -= interval.open.len() as u64;
        Some(interval)
    }
}

/// The running totals of a leaf to which rows are added: the gain of predicting each class for all
/// its rows, and the greatest of those gains.
struct RunningLeaf {
    sums: Vec<f64>,
    best: f64,
}

impl RunningLeaf {
    fn new(classes: usize) -> Self {
        Self { sums: vec![0.0; classes], best: 0.0 }
    }

    /// Adds the rows between the cuts `cut` and `cut + 1` of `order` to the leaf, and returns the
    /// gain of the leaf's best prediction.
    fn add(&mut self, order: &Order, cut: usize) -> f64 {
        for entry in &order.entries[order.cuts[cut].entries..order.cuts[cut + 1].entries] {
            let sum = &mut self.sums[usize::from(entry.class)];
            *sum += entry.gain.abs();
            self.best = self.best.max(*sum);
        }
        self.best
    }
}
