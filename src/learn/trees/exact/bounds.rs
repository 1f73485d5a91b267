//! The best trees so far, and the cuts that could still beat one of them.
//!
//! Losses come in lists, whose entry `k` is the least loss with at most `k + 1` leaves.

use std::ops::Range;
use std::rc::Rc;

use super::orders::Order;

/// A cut in one of a subset's orders. Among equally good first splits the least one is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CutPlace {
    pub order: usize,
    pub cut: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct BestTree {
    pub loss: f64,
    /// The first split, and the entry that each branch takes from its own list.
    pub root: Option<(CutPlace, [usize; 2])>,
}

#[derive(Debug, Clone)]
pub struct Incumbents {
    pub trees: Vec<BestTree>,
    pub tolerance: f64,
    /// Whether the trees are wanted, and not just their losses.
    pub breaks_ties: bool,
}

impl Incumbents {
    pub fn losses(&self) -> Vec<f64> {
        self.trees.iter().map(|best| best.loss).collect()
    }

    /// Whether this entry is better than every tree with fewer leaves.
    pub fn improves(&self, entry: usize) -> bool {
        entry == 0 || self.trees[entry].loss < self.trees[entry - 1].loss - self.tolerance
    }

    /// A tree whose first split is at `place` replaces this entry if its loss is below the bar.
    fn bar(&self, entry: usize, place: CutPlace) -> f64 {
        let best = self.trees[entry];
        let wins_ties = self.breaks_ties
            && self.improves(entry)
            && best.root.is_some_and(|root| place < root.0);
        best.loss + if wins_ties { self.tolerance + 1.0 } else { -self.tolerance }
    }

    pub fn would_take(&self, place: CutPlace, sides: [&[f64]; 2]) -> bool {
        pairs(sides[0].len()).any(|[a, b]| sides[0][a] + sides[1][b] < self.bar(a + b + 1, place))
    }

    pub fn offer(&mut self, place: CutPlace, sides: [&[f64]; 2]) {
        for [a, b] in pairs(sides[0].len()) {
            let loss = sides[0][a] + sides[1][b];
            if loss < self.bar(a + b + 1, place) {
                self.trees[a + b + 1] = BestTree { loss, root: Some((place, [a, b])) };
            }
        }
    }
}

fn pairs(entries: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..entries).flat_map(move |first| (0..entries).map(move |second| [first, second]))
}

/// What is known of the two branches of one cut.
#[derive(Debug, Clone)]
pub struct Solved {
    pub cut: usize,
    /// The least losses if leaves may be of any size.
    pub free: [Vec<f64>; 2],
    /// The least losses, or lower bounds on them if the cut is known to be of no use.
    pub sized: [Vec<f64>; 2],
}

/// Untried cuts between two solved ones.
pub struct Interval {
    pub order: usize,
    pub below: Rc<Solved>,
    pub above: Rc<Solved>,
    pub open: Range<usize>,
}

impl Interval {
    /// No tree that starts with one of these cuts has a lower loss.
    pub fn floor(&self) -> f64 {
        let last = self.below.free[0].len() - 1;
        self.below.free[0][last] + self.above.free[1][last]
    }

    /// Closes the cuts at either end that cannot improve any entry from `first_entry` on.
    ///
    /// Each branch has two bounds. Its loss is at least the free loss of any subset of its rows.
    /// And its best tree serves any superset too, where leaves only grow and each further row loses
    /// at most its ceiling. The first bound would be false for losses under a least size.
    pub fn narrow(&mut self, order: &Order, best: &Incumbents, first_entry: usize) {
        let Self { below, above, .. } = &*self;
        let (start, end) = (order.cuts[below.cut].ceiling, order.cuts[above.cut].ceiling);
        let place = CutPlace { order: self.order, cut: self.open.start };
        let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
        for [a, b] in pairs(below.free[0].len()).filter(|[a, b]| a + b + 1 >= first_entry) {
            let bar = best.bar(a + b + 1, place);
            let (subsets, supersets) =
                ([below.free[0][a], above.free[1][b]], [above.sized[0][a], below.sized[1][b]]);
            if subsets[0] + subsets[1] < bar && supersets[0] + supersets[1] - (end - start) < bar {
                low = low.min(start + (subsets[0] + supersets[1] - bar));
                high = high.max(end - (supersets[0] + subsets[1] - bar));
            }
        }
        let cuts = &order.cuts[self.open.clone()];
        let first = cuts.partition_point(|cut| cut.ceiling <= low);
        let last = cuts.partition_point(|cut| cut.ceiling < high).max(first);
        self.open = self.open.start + first..self.open.start + last;
    }
}
