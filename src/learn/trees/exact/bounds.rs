//! The bookkeeping of the exact tree search: the best trees so far, and bounds that tell which cuts
//! could still beat one of them.
//!
//! A tree's loss is the amount by which its gain falls short of giving every row its best
//! prediction. Losses come in lists, whose entry `k` is the least loss with at most `k + 1` leaves.

use std::ops::Range;
use std::rc::Rc;

use super::orders::Order;

/// The address of a candidate split: the position of one of a node's row orders, and of a cut in
/// that order. Among equally good first splits, the search takes the one whose address is least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CutPlace {
    pub order: usize,
    pub cut: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct BestTree {
    pub loss: f64,
    /// The tree's first split, and for each branch the position of its subtree in that branch's
    /// list of best trees (`k` for at most `k + 1` leaves). `None` means that the tree is one leaf.
    pub root: Option<(CutPlace, [usize; 2])>,
}

#[derive(Debug, Clone)]
pub struct Incumbents {
    pub trees: Vec<BestTree>,
    pub tolerance: f64,
    /// Whether ties between equally good trees are settled by the position of their first split.
    /// That is needed when the trees themselves are wanted, and not just their losses.
    pub breaks_ties: bool,
}

impl Incumbents {
    pub fn losses(&self) -> Vec<f64> {
        self.trees.iter().map(|best| best.loss).collect()
    }

    /// Returns whether the best tree with at most `entry + 1` leaves has a lower loss than every
    /// tree with fewer leaves.
    pub fn improves(&self, entry: usize) -> bool {
        entry == 0 || self.trees[entry].loss < self.trees[entry - 1].loss - self.tolerance
    }

    /// Returns the loss that a tree whose first split is at `place` has to stay below, to replace
    /// the best tree so far with at most `entry + 1` leaves.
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

/// A cut that has been tried as the first split, with the least losses of its two branches. In each
/// branch's list, entry `k` is for subtrees with at most `k + 1` leaves.
#[derive(Debug, Clone)]
pub struct Solved {
    pub cut: usize,
    /// The least losses of each branch if leaves may be of any size.
    pub free: [Vec<f64>; 2],
    /// The least losses of each branch when no leaf is below the minimum size, or lower bounds on
    /// those losses if the cut is known to be of no use.
    pub sized: [Vec<f64>; 2],
}

/// A range of untried cuts in one row order, with the solved cuts on either side of it. The losses
/// of those two bound the losses of the cuts between them.
pub struct Interval {
    pub order: usize,
    pub below: Rc<Solved>,
    pub above: Rc<Solved>,
    pub open: Range<usize>,
}

impl Interval {
    /// Returns a lower bound on the loss of any tree whose first split is one of this interval's
    /// cuts.
    pub fn floor(&self) -> f64 {
        let last = self.below.free[0].len() - 1;
        self.below.free[0][last] + self.above.free[1][last]
    }

    /// Shrinks the range `open` from both ends, by dropping cuts that cannot improve on any of the
    /// `best` trees from position `first_entry` on.
    ///
    /// Each branch has two lower bounds on its loss. First, the loss is at least that of any subset
    /// of the branch's rows when leaves may be of any size. This bound would be false if the subset
    /// had to meet the minimum leaf size. Second, the branch's best tree serves any superset too,
    /// where leaves only grow and each further row loses at most its ceiling (its greatest gain).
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
