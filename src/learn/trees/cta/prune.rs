//! CTA's two steps of pruning, and the score by which it ranks trees.

use crate::learn::trees::Tree;

/// The number of pruned subtrees that are kept as candidates for each branch when some rows go
/// unclassified. A tree's score is then a ratio, which the best subtrees of its two branches need
/// not maximise.
const KEPT_SUBTREES: usize = 256;

/// For each class, the weight that a tree classifies rightly and wrongly.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hits([[f64; 2]; 2]);

impl Hits {
    pub fn of(tree: &Tree) -> Self {
        let mut hits = Self::default();
        for leaf in tree.leaves() {
            for (class, &weight) in (0..).zip(&leaf.tally.weights) {
                hits.add(class, leaf.class, weight);
            }
        }
        hits
    }

    pub fn add(&mut self, actual: u16, predicted: u16, weight: f64) {
        self.0[usize::from(actual)][usize::from(actual != predicted)] += weight;
    }

    fn and(self, other: Self) -> Self {
        Self([0, 1].map(|class| [0, 1].map(|kind| self.0[class][kind] + other.0[class][kind])))
    }

    /// Returns the mean sensitivity of the two classes if `priors` is true, and otherwise the
    /// accuracy. The share is multiplied by 1e12 and rounded, so that equal scores compare equal.
    pub fn score(&self, priors: bool) -> i64 {
        let [[a, b], [c, d]] = self.0;
        rounded(if priors { (a / (a + b) + c / (c + d)) / 2.0 } else { (a + c) / (a + b + c + d) })
    }
}

fn rounded(share: f64) -> i64 {
    (share * 1e12).round() as i64
}

/// Returns `tree` pruned by Šidák's step-down test at the significance `level`. The splits are
/// tested from the smallest p-value up. The first to fail is removed, with all less significant
/// ones and everything below them.
pub fn significant(tree: &Tree, level: f64) -> Tree {
    let p_value = |node: &Tree| node.fork.as_ref().and_then(|fork| fork.p_value);
    let mut p_values: Vec<f64> = tree.nodes().into_iter().filter_map(p_value).collect();
    p_values.sort_by(f64::total_cmp);
    let fails = |&(place, p): &(usize, &f64)| {
        *p > 1.0 - (1.0 - level).powf(1.0 / (p_values.len() - place) as f64)
    };
    let bar = p_values.iter().enumerate().find(fails).map_or(f64::INFINITY, |failure| *failure.1);
    below(tree, bar)
}

fn below(tree: &Tree, bar: f64) -> Tree {
    match &tree.fork {
        Some(fork) if fork.p_value.is_none_or(|p| p < bar) => {
            tree.with_branches(fork.branches.each_ref().map(|branch| below(branch, bar)))
        }
        _ => tree.as_leaf(),
    }
}

/// Returns the pruning of `tree` that keeps the first split and has the highest score, with the
/// fewest leaves in a tie. The score is mean sensitivity if `priors` is true, and otherwise
/// accuracy.
pub fn most_accurate(tree: &Tree, priors: bool) -> Tree {
    let classified: u64 = tree.leaves().iter().map(|leaf| leaf.tally.size()).sum();
    let kept = if classified == tree.tally.size() { 1 } else { KEPT_SUBTREES };
    let totals = &tree.tally.weights;
    let scales = if priors { [totals[0], totals[1]] } else { [totals[0] + totals[1]; 2] };
    // With every row classified, this sum over the leaves ranks trees as their score does.
    let margin = |Hits([[a, b], [c, d]]): Hits| rounded((a - b) / scales[0] + (c - d) / scales[1]);
    let best = forked(tree, kept, &margin, &|hits| hits.score(priors)).into_iter().next();
    best.map_or_else(|| tree.as_leaf(), |subtree| subtree.tree)
}

struct Subtree {
    tree: Tree,
    hits: Hits,
    leaves: usize,
}

type HitScore<'a> = &'a dyn Fn(Hits) -> i64;

/// Returns the best `kept` prunings of `tree` that keep its first split, ranked by the score
/// `at_root`. The prunings of its branches are ranked by `lower`. A leaf gives an empty list.
fn forked(tree: &Tree, kept: usize, lower: HitScore, at_root: HitScore) -> Vec<Subtree> {
    let Some(fork) = &tree.fork else { return Vec::new() };
    let [first, second] = fork.branches.each_ref().map(|branch| {
        let leaf = branch.as_leaf();
        let mut subtrees = forked(branch, kept, lower, lower);
        subtrees.push(Subtree { hits: Hits::of(&leaf), tree: leaf, leaves: 1 });
        subtrees
    });
    let mut pairs: Vec<_> = first.iter().flat_map(|a| second.iter().map(move |b| (a, b))).collect();
    pairs.sort_by_cached_key(|(a, b)| (-at_root(a.hits.and(b.hits)), a.leaves + b.leaves));
    let join = |(a, b): (&Subtree, &Subtree)| Subtree {
        tree: tree.with_branches([a.tree.clone(), b.tree.clone()]),
        hits: a.hits.and(b.hits),
        leaves: a.leaves + b.leaves,
    };
    pairs.into_iter().take(kept).map(join).collect()
}
