//! The best start for a segment that ends at each place, among those that its conditions allow.
//!
//! A condition compares a running sum at the segment's two ends. If the sum only rises or only
//! falls, as for a size, a sensitivity or a share, the allowed starts are a sliding window. The sum
//! for a predictive value wanders, and a tree over the starts finds the best that passes.

use std::ops::Range;
use std::rc::Rc;

use super::Table;
use super::requirement::{Condition, Requirement};
use crate::control::Control;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
enum Trend {
    Rising,
    Falling,
    Wandering,
}

/// The running sum of a `Condition` at each place where a cut may stand. A segment passes if `high`
/// at its end exceeds `low` at its start by at least `least`. The two differ only where a place
/// stands for a range of cuts.
#[derive(Clone)]
pub struct RunningSum {
    low: Rc<Vec<i128>>,
    high: Rc<Vec<i128>>,
    least: i128,
    trend: Trend,
}

impl RunningSum {
    pub fn new(condition: &Condition, low: Rc<Vec<i128>>, high: Rc<Vec<i128>>) -> Self {
        let trend = match &condition.per_mass {
            factors if factors.iter().all(|&factor| factor >= 0) => Trend::Rising,
            factors if factors.iter().all(|&factor| factor <= 0) => Trend::Falling,
            _ => Trend::Wandering,
        };
        Self { low, high, least: condition.least, trend }
    }

    /// Returns the condition that a segment has at least `least` cases. `low` and `high` have the
    /// fewest and the most cases below a cut at each place.
    pub fn of_cases(low: Rc<Vec<i128>>, high: Rc<Vec<i128>>, least: u64) -> Self {
        Self { low, high, least: least.into(), trend: Trend::Rising }
    }

    /// Returns the running sum at the place where a segment starts. With `DOWN`, places count from
    /// the top, segments run down, and the sum is negated.
    #[inline(always)]
    fn at_start<const DOWN: bool>(&self, start: usize) -> i128 {
        if DOWN { -self.high[self.high.len() - 1 - start] } else { self.low[start] }
    }

    /// The most that `at_start` may be for a segment with this end.
    #[inline(always)]
    fn ceiling<const DOWN: bool>(&self, end: usize) -> i128 {
        (if DOWN { -self.low[self.low.len() - 1 - end] } else { self.high[end] }) - self.least
    }
}

#[inline(always)]
fn all_pass<const DOWN: bool>(sums: &[&RunningSum], start: usize, end: usize) -> bool {
    sums.iter().all(|sum| sum.at_start::<DOWN>(start) <= sum.ceiling::<DOWN>(end))
}

/// Everything that the segment of one class must satisfy.
#[derive(Clone)]
pub struct SegmentConditions {
    pub sums: Vec<RunningSum>,
    /// Whether the requirements let the class go unpredicted.
    pub may_be_empty: bool,
}

impl SegmentConditions {
    /// Returns the conditions on each class's segment: its requirements, and the least `size` if
    /// that is given. `running` returns a condition's running sum over the places for a cut.
    pub fn by_class(
        requirements: &[Requirement],
        table: &Table,
        size: Option<RunningSum>,
        running: impl Fn(&Condition) -> RunningSum,
    ) -> Vec<Self> {
        let free = Self { sums: Vec::from_iter(size), may_be_empty: true };
        let mut by_class = vec![free; table.classes];
        for requirement in requirements {
            let condition = requirement.condition(&table.totals);
            let of_class = &mut by_class[usize::from(requirement.class)];
            of_class.may_be_empty &= condition.least <= 0;
            of_class.sums.push(running(&condition));
        }
        by_class
    }

    /// Returns the conditions on each class's segment, for cuts between the table's blocks of tied
    /// scores. The list is empty if there are no requirements.
    pub fn of_table(requirements: &[Requirement], table: &Table, min_size: u64) -> Vec<Self> {
        if requirements.is_empty() {
            return Vec::new();
        }
        let blocks = table.blocks.len();
        let size = (min_size > 1).then(|| {
            let cases: Rc<Vec<i128>> =
                Rc::new((0..=blocks).map(|at| table.cases_before(at).into()).collect());
            RunningSum::of_cases(cases.clone(), cases, min_size)
        });
        Self::by_class(requirements, table, size, |condition| {
            let mut sums = vec![0; blocks + 1];
            for block in 0..blocks {
                sums[block + 1] = sums[block] + condition.sum(table.cells(block..block + 1));
            }
            let sums = Rc::new(sums);
            RunningSum::new(condition, sums.clone(), sums)
        })
    }

    /// Adds to the least sum that each of this class's requirements allows. `shifts` are in the
    /// order of those requirements.
    pub fn shift(&mut self, shifts: impl DoubleEndedIterator<Item = i128>) {
        // Any condition on the size comes first, so the two lists agree from the end.
        self.sums.iter_mut().rev().zip(shifts.rev()).for_each(|(sum, shift)| sum.least += shift);
    }

    /// Whether any condition goes beyond the size of the segment, which `by_class` was given.
    pub fn is_required(&self) -> bool {
        self.sums.len() > 1
    }

    /// Whether the class may have the segment between these boundaries of a table.
    pub fn allow(&self, start: usize, end: usize) -> bool {
        let passes = |sum: &RunningSum| sum.at_start::<false>(start) <= sum.ceiling::<false>(end);
        if start == end { self.may_be_empty } else { self.sums.iter().all(passes) }
    }

    /// Calls `arrive(end, value)` for each place in `ends` at which a segment can end under these
    /// conditions, with the greatest value among the places where it may start.
    ///
    /// `values` belong to the starts from `first` on, and `none` marks those that no rule comes to.
    /// A segment spans at least `span` places. With `DOWN`, places count from the top.
    pub fn best_starts<const DOWN: bool, T: Copy + PartialOrd>(
        &self,
        (first, values, none): (usize, &[T], T),
        (ends, span): (Range<usize>, usize),
        control: &Control,
        mut arrive: impl FnMut(usize, T),
    ) -> Result<()> {
        let [rising, falling, wandering] = [Trend::Rising, Trend::Falling, Trend::Wandering]
            .map(|trend| self.sums.iter().filter(|sum| sum.trend == trend).collect::<Vec<_>>());
        // The starts in the window whose values no later one matches, from `queue[head]` on.
        let mut queue: Vec<usize> = Vec::new();
        let mut head = 0;
        let mut window = 0..0;
        let mut tree = None;
        for end in ends {
            let stop = values.len().min((end + 1).saturating_sub(first + span));
            while window.end < stop && all_pass::<DOWN>(&rising, first + window.end, end) {
                let value = values[window.end];
                while queue.len() > head && values[queue[queue.len() - 1]] <= value {
                    queue.pop();
                }
                // Where no start ever leaves the window, only the best one is needed.
                if value > none && (queue.is_empty() || !falling.is_empty()) {
                    queue.push(window.end);
                }
                window.end += 1;
            }
            while !window.is_empty() && !all_pass::<DOWN>(&falling, first + window.start, end) {
                head += usize::from(queue.get(head) == Some(&window.start));
                window.start += 1;
            }
            let Some(&best) = queue.get(head) else { continue };
            if all_pass::<DOWN>(&wandering, first + best, end) {
                arrive(end, values[best]);
                continue;
            }
            control.check()?;
            let tree =
                tree.get_or_insert_with(|| StartTree::new::<DOWN>(&wandering, first, values, none));
            tree.ceilings.clear();
            tree.ceilings.extend(wandering.iter().map(|sum| sum.ceiling::<DOWN>(end)));
            if let Some(best) = tree.best_within(&window) {
                arrive(end, best);
            }
        }
        control.check()
    }
}

/// A binary tree over the places where a segment could start, in which branch and bound finds the
/// best start that meets a condition whose sum both rises and falls. Node 1 is the root, and node
/// `i` has the children `2i` and `2i + 1`.
struct StartTree<T> {
    leaves: usize,
    none: T,
    /// The greatest value under each node.
    values: Vec<T>,
    /// For each running sum that both rises and falls, its least value among the starts under each
    /// node.
    sums: Vec<Vec<i128>>,
    /// For each running sum that both rises and falls, the most that it may be at the start of a
    /// segment with the present end.
    ceilings: Vec<i128>,
    /// The best start of the last search, which is usually good for the next end too.
    latest: usize,
}

impl<T: Copy + PartialOrd> StartTree<T> {
    fn new<const DOWN: bool>(
        wandering: &[&RunningSum],
        first: usize,
        starts: &[T],
        none: T,
    ) -> Self {
        let leaves = starts.len().next_power_of_two();
        let mut values = vec![none; 2 * leaves];
        values[leaves..][..starts.len()].copy_from_slice(starts);
        for node in (1..leaves).rev() {
            values[node] = values[2 * node + usize::from(values[2 * node + 1] > values[2 * node])];
        }
        let least_sums = |sum: &&RunningSum| {
            let mut least = vec![i128::MAX; 2 * leaves];
            for start in (0..starts.len()).filter(|&start| starts[start] > none) {
                least[leaves + start] = sum.at_start::<DOWN>(first + start);
            }
            (1..leaves)
                .rev()
                .for_each(|node| least[node] = least[2 * node].min(least[2 * node + 1]));
            least
        };
        let sums = wandering.iter().map(least_sums).collect();
        Self { leaves, none, values, sums, ceilings: Vec::new(), latest: 0 }
    }

    fn best_within(&mut self, window: &Range<usize>) -> Option<T> {
        let mut best = self.none;
        self.search(self.leaves + self.latest, self.latest..self.latest + 1, window, &mut best);
        self.search(1, 0..self.leaves, window, &mut best);
        (best > self.none).then_some(best)
    }

    #[inline(always)]
    fn search(&mut self, node: usize, starts: Range<usize>, window: &Range<usize>, best: &mut T) {
        let may_pass = |(sums, &ceiling): (&Vec<i128>, &i128)| sums[node] <= ceiling;
        let overlaps = starts.start < window.end && window.start < starts.end;
        if overlaps
            && self.values[node] > *best
            && self.sums.iter().zip(&self.ceilings).all(may_pass)
        {
            self.descend(node, starts, window, best);
        }
    }

    fn descend(&mut self, node: usize, starts: Range<usize>, window: &Range<usize>, best: &mut T) {
        if node >= self.leaves {
            *best = self.values[node];
            self.latest = starts.start;
            return;
        }
        let middle = starts.start.midpoint(starts.end);
        let halves = [starts.start..middle, middle..starts.end];
        let better = usize::from(self.values[2 * node + 1] > self.values[2 * node]);
        for side in [better, 1 - better] {
            self.search(2 * node + side, halves[side].clone(), window, best);
        }
    }
}
