//! Classification trees for two classes, grown by the rules of Yarnold and Soltysik's program for
//! classification tree analysis (CTA).
//!
//! Nothing here adjusts a p-value for the number of attributes tried, because that program does not.

mod gates;
mod prune;

use std::sync::OnceLock;

use super::{ClassTotals, Sample, Split, Tree};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::search::rows::sort;
use crate::search::{Objective, Row, Search, Shape, Table};
use gates::GateVerdict;
pub use gates::{Gates, LeaveOneOut};
use prune::Hits;

/// The settings of a tree that is grown by the rules of the CTA program.
#[derive(Debug, Clone)]
pub struct Cta {
    /// The settings of the cutpoint search that finds an ordered attribute's rule at a node.
    pub search: Search,
    pub gates: Gates,
    pub depth: usize,
    /// The nodes whose split the user has fixed. Each is a node number (the root is 1, and the
    /// branches of `k` are `2k` and `2k + 1`) with the position of the attribute that it must split
    /// on, or `None` if it must stay a leaf.
    pub forced: Vec<(u64, Option<usize>)>,
    /// The significance level of the step-down test that prunes the tree. `None` means that trees
    /// are not pruned.
    pub prune: Option<f64>,
    /// Whether whole trees are ranked by ESS, which counts both classes equally, and not by
    /// accuracy.
    pub priors: bool,
    /// If given, a tree is grown from every admissible root split and the best is kept. The number
    /// is the fewest cases that such a tree has to classify. It has no effect without `prune`.
    pub enumerate: Option<u64>,
}

/// The result of one CTA run at one minimum leaf size. `stages` holds the tree as grown, and then
/// the pruned tree and the best tree over all root splits, if those were asked for. A descendant,
/// which is a later run with a larger minimum size, keeps only the last stage.
#[derive(Debug, Clone)]
pub struct CtaRun {
    pub min_size: u64,
    pub stages: Vec<Tree>,
}

impl Cta {
    /// Grows a CTA tree on `sample`, and returns it as the first run in a list. With `descendants`,
    /// further runs follow for as long as they find a split. The minimum leaf size of each is one
    /// more than the smallest leaf of the run before.
    pub fn runs(
        &self,
        sample: Sample,
        descendants: bool,
        control: &Control,
    ) -> Result<Vec<CtaRun>> {
        let root = CtaNode::new(&sample, sample.rows());
        let mut grower =
            CtaGrower { cta: self, sample, min_size: self.search.limits.min_size, control };
        let mut runs = Vec::new();
        loop {
            control.check()?;
            let stages = grower.stages(&root)?;
            let last = &stages[stages.len() - 1];
            let smallest = last.leaves().iter().map(|leaf| leaf.tally.size()).min().unwrap_or(0);
            let is_tree = last.fork.is_some();
            if is_tree || runs.is_empty() {
                let skipped = if runs.is_empty() { 0 } else { stages.len() - 1 };
                runs.push(CtaRun { min_size: grower.min_size, stages: stages[skipped..].to_vec() });
            }
            if !is_tree || !descendants {
                return Ok(runs);
            }
            grower.min_size = smallest + 1;
        }
    }
}

/// The rows at a node of a CTA tree, with a cache of the rules fitted to them. Trying other root
/// splits and larger minimum sizes comes back to the same nodes, so each fit and each test is done
/// only once.
struct CtaNode {
    rows: Vec<u32>,
    tally: ClassTotals,
    /// The rule of each attribute that can split this node, with the best score first. The list is
    /// computed on first use.
    fits: OnceLock<Vec<AttributeRule>>,
}

impl CtaNode {
    fn new(sample: &Sample, rows: Vec<u32>) -> Self {
        Self { tally: sample.tally(&rows), rows, fits: OnceLock::new() }
    }
}

/// The best two-way rule on one attribute at a node, with its test result and its child nodes once
/// those have been computed.
struct AttributeRule {
    split: Split,
    classes: [u16; 2],
    smaller_branch: u64,
    score: i64,
    verdict: OnceLock<GateVerdict>,
    branches: OnceLock<[CtaNode; 2]>,
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

struct CtaGrower<'a> {
    cta: &'a Cta,
    sample: Sample<'a>,
    min_size: u64,
    control: &'a Control,
}

impl CtaGrower<'_> {
    fn stages(&self, root: &CtaNode) -> Result<Vec<Tree>> {
        let tally = root.tally.clone();
        let leaf =
            Tree { class: u16::from(tally.weights[1] > tally.weights[0]), tally, fork: None };
        let mut stages = vec![self.grow(root, 1, leaf.clone(), self.cta.depth)?];
        let Some(level) = self.cta.prune else { return Ok(stages) };
        let priors = self.cta.priors;
        let pruned = |tree: &Tree| prune::most_accurate(&prune::significant(tree, level), priors);
        stages.push(pruned(&stages[0]));
        let Some(least) = self.cta.enumerate else { return Ok(stages) };

        let mut roots: Vec<(&AttributeRule, f64)> =
            self.admitted(root, 1)?.collect::<Result<_>>()?;
        roots.sort_by_key(|(fit, _)| fit.split.attribute);
        let mut trees = vec![stages[1].clone()];
        for depth in [self.cta.depth, 1] {
            for &choice in &roots {
                trees.push(pruned(&self.fork(root, 1, leaf.clone(), choice, depth)?));
            }
        }
        let classified = |tree: &Tree| tree.leaves().iter().map(|l| l.tally.size()).sum::<u64>();
        trees.retain(|tree| tree.fork.is_some() && classified(tree) >= least);
        let best = trees.into_iter().min_by_key(|tree| -Hits::of(tree).score(priors));
        stages.push(best.unwrap_or(leaf));
        Ok(stages)
    }

    fn grow(&self, node: &CtaNode, number: u64, leaf: Tree, depth: usize) -> Result<Tree> {
        if depth == 0 || leaf.tally.is_pure() {
            return Ok(leaf);
        }
        match self.admitted(node, number)?.next() {
            Some(choice) => self.fork(node, number, leaf, choice?, depth),
            None => Ok(leaf),
        }
    }

    /// Splits a node by the rule `fit`, grows both branches, and returns the resulting subtree. A
    /// branch predicts the class that the rule assigned to it, even if that class is its minority.
    fn fork(
        &self,
        node: &CtaNode,
        number: u64,
        leaf: Tree,
        (fit, p_value): (&AttributeRule, f64),
        depth: usize,
    ) -> Result<Tree> {
        let divide = || {
            fit.split
                .divide(self.sample.attributes, &node.rows)
                .map(|rows| CtaNode::new(&self.sample, rows))
        };
        let nodes = fit.branches.get_or_init(divide);
        let branch = |at: usize| {
            let leaf = Tree { class: fit.classes[at], tally: nodes[at].tally.clone(), fork: None };
            self.grow(&nodes[at], 2 * number + at as u64, leaf, depth - 1)
        };
        let (first, second) = rayon::join(|| branch(0), || branch(1));
        Ok(leaf.forked(fit.split.clone(), [first?, second?], Some(p_value)))
    }

    /// Returns the rules that may split node number `number`, best first, with their p-values. Each
    /// is tested only when the iterator reaches it. A rule with too small a branch is dropped, and
    /// no other cut of its attribute is tried. A rule that the user forced need not pass the tests.
    fn admitted<'n>(
        &self,
        node: &'n CtaNode,
        number: u64,
    ) -> Result<impl Iterator<Item = Result<(&'n AttributeRule, f64)>>> {
        let forced =
            self.cta.forced.iter().find(|forcing| forcing.0 == number).map(|forcing| forcing.1);
        let fits = once(&node.fits, || self.fits(&node.rows))?.iter().filter(move |fit| {
            fit.smaller_branch >= self.min_size
                && forced.is_none_or(|attribute| attribute == Some(fit.split.attribute))
        });
        Ok(fits.filter_map(move |fit| {
            let judge = || {
                let (search, rows) = self.problem(&node.rows, fit.split.attribute)?;
                self.cta.gates.verdict(&search, &rows, fit.score, self.control)
            };
            let admit = |verdict: &GateVerdict| {
                (verdict.passes || forced.is_some()).then_some((fit, verdict.p_value))
            };
            once(&fit.verdict, judge).map(admit).transpose()
        }))
    }

    /// Returns the cutpoint search for the attribute at position `attribute`, and its input: those
    /// of `rows` in which the attribute is not missing, sorted by its value.
    fn problem(&self, rows: &[u32], attribute: usize) -> Result<(Search, Vec<Row>)> {
        let column = self.sample.attributes[attribute];
        let mut search = self.cta.search.clone();
        search.limits.min_size = 1;
        if column.categories.is_some() {
            search.shape = Shape::Categories;
        }
        let rows = rows.iter().map(|&row| self.sample.row(row, column.value(row)));
        let mut rows: Vec<Row> = rows.filter(|row| !row.score.is_nan()).collect();
        sort(&mut rows, self.control).map(|()| (search, rows))
    }

    fn fits(&self, rows: &[u32]) -> Result<Vec<AttributeRule>> {
        let attributes = 0..self.sample.attributes.len();
        let fits = attributes.try_par_map(|attribute| self.fit(rows, attribute));
        let mut fits: Vec<AttributeRule> = fits?.into_iter().flatten().collect();
        fits.sort_by_key(|fit| -fit.score);
        Ok(fits)
    }

    fn fit(&self, rows: &[u32], attribute: usize) -> Result<Option<AttributeRule>> {
        let (search, rows) = self.problem(rows, attribute)?;
        let table = Table::new(&search, rows.iter().copied());
        if table.blocks.len() < 2 || table.totals.iter().any(|total| total.cases == 0) {
            return Ok(None);
        }
        let rule = search.solve(&table, self.control)?.rule;
        let classes = [rule.segments[0].class, 1 - rule.segments[0].class];
        let mut hits = Hits::default();
        let mut branches = [Vec::new(), Vec::new()];
        for row in &rows {
            let class = rule.segment_of(row.score).class;
            hits.add(row.class, class, row.weight * row.cases as f64);
            branches[usize::from(class != classes[0])].push(row.index);
        }
        let sizes = branches.each_ref().map(|rows| self.sample.cases_in(rows));
        let split = Split::between(&self.sample, attribute, [&branches[0], &branches[1]]);
        Ok(Some(AttributeRule {
            split: Split { missing: None, ..split },
            classes,
            smaller_branch: sizes[0].min(sizes[1]),
            score: hits.score(has_priors(&search)),
            verdict: OnceLock::new(),
            branches: OnceLock::new(),
        }))
    }
}

/// Returns whether a node's rules are ranked with priors, that is by weighted ESS, which counts
/// both classes equally. That holds for every objective but accuracy, even if the rules were fitted
/// to another objective than ESS.
fn has_priors(search: &Search) -> bool {
    !matches!(search.objective, Objective::Accuracy)
}
