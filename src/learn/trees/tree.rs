//! The data structure of a classification tree, and the way that a row finds its leaf.

use super::{Attribute, ClassTotals, Sample};
use crate::search::rule::midpoint;

/// The condition on an attribute's value that sends a row to the first branch of a split.
#[derive(Debug, Clone, PartialEq)]
pub enum Condition {
    /// Values up to `cut` take the first branch. `gap` holds the nearest training values below and
    /// above the cut. An infinite cut parts the rows that have a value from those that lack one.
    AtMost { cut: f64, gap: (f64, f64) },
    /// The categories whose flag is true take the first branch. There is one flag for each
    /// category.
    Among(Vec<bool>),
}

/// The question that sends a row to one of two branches.
#[derive(Debug, Clone, PartialEq)]
pub struct Split {
    pub attribute: usize,
    pub condition: Condition,
    /// The branch, 0 or 1, that a row takes if its value is missing. `None` leaves such a row
    /// unclassified.
    pub missing: Option<usize>,
}

impl Split {
    /// Returns the split on the attribute at position `attribute` that divides rows as `branches`
    /// does, which lists the row positions of each branch. A category or a missing value that
    /// occurs in neither list takes the branch with more cases.
    pub fn between(sample: &Sample, attribute: usize, branches: [&[u32]; 2]) -> Self {
        let column = sample.attributes[attribute];
        let larger = usize::from(sample.cases_in(branches[1]) > sample.cases_in(branches[0]));
        let values = |branch: usize| branches[branch].iter().map(|&row| column.value(row));
        let condition = if let Some(categories) = column.categories {
            let mut among = vec![larger == 0; categories];
            let smaller = values(1 - larger).filter(|value| !value.is_nan());
            smaller.for_each(|value| among[value as usize] = larger != 0);
            Condition::Among(among)
        } else {
            let below = values(0).fold(f64::NEG_INFINITY, f64::max);
            let above = values(1).fold(f64::INFINITY, f64::min);
            let cut = if above.is_finite() { midpoint(below, above) } else { above };
            Condition::AtMost { cut, gap: (below, above) }
        };
        let missing = (0..2).find(|&branch| values(branch).any(f64::is_nan)).or(Some(larger));
        Self { attribute, condition, missing }
    }

    #[inline]
    pub fn branch(&self, attributes: &[Attribute], row: u32) -> Option<usize> {
        let value = attributes[self.attribute].value(row);
        match &self.condition {
            _ if value.is_nan() => self.missing,
            Condition::AtMost { cut, .. } => Some(usize::from(value > *cut)),
            Condition::Among(among) => Some(usize::from(!among[value as usize])),
        }
    }

    /// Divides the row positions `rows` between the two branches, keeping their order. A row that
    /// the split leaves unclassified is in neither list.
    pub fn divide(&self, attributes: &[Attribute], rows: &[u32]) -> [Vec<u32>; 2] {
        let mut branches = [Vec::new(), Vec::new()];
        for &row in rows {
            if let Some(branch) = self.branch(attributes, row) {
                branches[branch].push(row);
            }
        }
        branches
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fork {
    pub split: Split,
    pub branches: [Tree; 2],
    /// The p-value of the test that admitted the split, if there was one.
    pub p_value: Option<f64>,
}

/// A node of a tree, with everything below it.
#[derive(Debug, Clone, PartialEq)]
pub struct Tree {
    /// The class that this node predicts if it is a leaf, or is pruned to one.
    pub class: u16,
    /// The weight and the cases of each class among the training rows that reach this node.
    pub tally: ClassTotals,
    pub fork: Option<Box<Fork>>,
}

impl Tree {
    /// Returns a copy of this node as a leaf, without its split and branches.
    pub fn as_leaf(&self) -> Self {
        Self { class: self.class, tally: self.tally.clone(), fork: None }
    }

    pub fn forked(self, split: Split, branches: [Self; 2], p_value: Option<f64>) -> Self {
        Self { fork: Some(Box::new(Fork { split, branches, p_value })), ..self }
    }

    /// Returns a copy of this node that has the same split and the given `branches`. Panics if the
    /// node is a leaf.
    pub fn with_branches(&self, branches: [Self; 2]) -> Self {
        let fork = self.fork.as_ref().expect("only a fork has branches");
        self.as_leaf().forked(fork.split.clone(), branches, fork.p_value)
    }

    /// Returns every node of the tree in pre-order, so that each comes before its branches.
    pub fn nodes(&self) -> Vec<&Self> {
        let below = self.fork.iter().flat_map(|fork| &fork.branches).flat_map(Self::nodes);
        [self].into_iter().chain(below).collect()
    }

    pub fn leaves(&self) -> Vec<&Self> {
        self.nodes().into_iter().filter(|node| node.fork.is_none()).collect()
    }

    /// Sends a row down the tree, and returns the number of the last node that it reaches, with
    /// that node. The root is 1, and the branches of `k` are `2k` and `2k + 1`. An unclassified row
    /// stops short of a leaf.
    pub fn last_node(&self, attributes: &[Attribute], row: u32) -> (u64, &Self) {
        let mut number = 1;
        let mut node = self;
        while let Some(fork) = &node.fork
            && let Some(branch) = fork.split.branch(attributes, row)
        {
            number = 2 * number + branch as u64;
            node = &fork.branches[branch];
        }
        (number, node)
    }
}
