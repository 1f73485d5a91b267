//! The pruning of a grown tree, which finds its best subtree for each number of leaves.

use crate::learn::trees::Tree;
use crate::learn::trees::gains::TreeGains;

#[derive(Debug, Clone, Copy)]
struct Choice {
    training: f64,
    held_out: f64,
    /// For each branch, the position of its subtree in that branch's list of choices (`k` for at
    /// most `k + 1` leaves). `None` means that the node is pruned to a leaf.
    branches: Option<[usize; 2]>,
}

/// The best subtrees of a tree. Entry `k` is the subtree with at most `k + 1` leaves that gains
/// most on the training rows.
pub struct Subtrees<'a> {
    tree: &'a Tree,
    choices: Vec<Choice>,
    branches: Option<Box<[Self; 2]>>,
}

impl<'a> Subtrees<'a> {
    /// Finds the best subtree of `tree` for each number of leaves. The `training` gains choose the
    /// subtrees, and the `judge` gains score them on the rows at the positions `held_out`.
    pub fn new(tree: &'a Tree, training: &TreeGains, judge: &TreeGains, held_out: &[u32]) -> Self {
        let class = usize::from(tree.class);
        let leaf = Choice {
            training: training.of_tally(&tree.tally)[class],
            held_out: judge.sums(held_out)[class],
            branches: None,
        };
        let Some(fork) = &tree.fork else {
            return Self { tree, choices: vec![leaf], branches: None };
        };
        let rows = fork.split.divide(judge.sample.attributes, held_out);
        let branches = [0, 1].map(|at| Self::new(&fork.branches[at], training, judge, &rows[at]));
        let [first, second] = branches.each_ref().map(|branch| &branch.choices);
        let mut choices = vec![leaf];
        for entry in 0..first.len() + second.len() - 1 {
            let mut best = choices[entry];
            for a in (entry + 1).saturating_sub(second.len())..first.len().min(entry + 1) {
                let subtree = first[a];
                let other = second[entry - a];
                if subtree.training + other.training > best.training + training.tolerance {
                    best = Choice {
                        training: subtree.training + other.training,
                        held_out: subtree.held_out + other.held_out,
                        branches: Some([a, entry - a]),
                    };
                }
            }
            choices.push(best);
        }
        Self { tree, choices, branches: Some(Box::new(branches)) }
    }

    /// Returns each `k` for which the best subtree with at most `k + 1` leaves gains more on the
    /// training rows than all smaller subtrees.
    pub fn entries(&self) -> impl Iterator<Item = usize> {
        let training = |entry: usize| self.choices[entry].training;
        (0..self.choices.len()).filter(move |&at| at == 0 || training(at) > training(at - 1))
    }

    pub fn held_out(&self) -> Vec<f64> {
        self.choices.iter().map(|choice| choice.held_out).collect()
    }

    pub fn tree(&self, entry: usize) -> Tree {
        match (self.choices[entry].branches, &self.branches) {
            (Some(entries), Some(subtrees)) => {
                self.tree.with_branches([0, 1].map(|at| subtrees[at].tree(entries[at])))
            }
            _ => self.tree.as_leaf(),
        }
    }
}
