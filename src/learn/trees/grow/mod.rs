//! A tree that takes the best significant split at each node, cut back to the size that does best
//! on held-out rows.

mod association;
mod prune;
mod split;

use rayon::prelude::*;

use super::gains::TreeGains;
use super::{Sample, Tree};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::random::{derive, mix};
use crate::resample::lanes::LANES;
use crate::resample::scheme::splits::{Fold, Folding};
use crate::resample::scheme::{Scheme, Units};
use crate::search::rows::rank;
use crate::search::{Objective, Row};
pub use association::{Evidence, NodeTest};
use prune::Subtrees;
use split::{CandidateSplit, SortedRows, Splitter};

/// The most leaves of a pruned subtree that is listed in the result. The chosen subtree is listed
/// even if it has more.
const LISTED_LEAVES: usize = 32;
/// The fewest cases to which a node is subsampled for its test. A node with fewer is tested on all
/// its cases.
const FEWEST_TESTED: u64 = 1000;
const TUNING_FOLDS: usize = 5;

/// The settings of a tree that is grown by significant splits and then pruned.
#[derive(Debug, Clone)]
pub struct Grow {
    pub objective: Objective,
    pub depth: usize,
    /// The fewest cases in a leaf.
    pub min_size: u64,
    pub max_leaves: usize,
    /// The significance level of the permutation test that a node must pass to be split.
    pub alpha: f64,
    /// The number of permutations in each node's test. Zero skips the tests, so that every split is
    /// admitted.
    pub permutations: usize,
    /// The share of a large node's cases on which its permutation test is run.
    pub tested_share: f64,
    /// The number of folds, out of five, that are held out in turn to choose the tree's size.
    pub tuning_folds: usize,
    pub seed: u64,
}

/// The result of growing a tree: its best pruned subtrees of each size, smallest first, and the
/// position of the chosen one among them.
pub struct Grown {
    /// Each subtree, with the cross-validated gain of trees of its size as a share of a perfect
    /// tree's gain. The share is `None` if the sizes were not cross-validated.
    pub family: Vec<(Tree, Option<f64>)>,
    pub chosen: usize,
    pub root_evidence: Option<Evidence>,
}

/// The rows at a node of a growing tree. `rows` lists their positions in an order that does not
/// depend on the order of the input, and `orders` has them sorted by each attribute.
struct GrowingNode {
    rows: Vec<u32>,
    /// For each attribute that varies in these rows, its position and the rows sorted by its value.
    orders: Vec<(usize, SortedRows)>,
}

impl GrowingNode {
    fn new(sample: Sample, units: Units, rows: &[u32], control: &Control) -> Result<Self> {
        let sort = |(number, attribute)| {
            control.check().map(|()| (number, SortedRows::new(attribute, sample.classes, rows)))
        };
        let mut orders: Vec<_> = sample.attributes.iter().enumerate().try_par_map(sort)?;
        orders.retain(|order| order.1.varies());
        // Rows are ordered by a hash of their ranks, and those that agree in it by all else they have.
        let mut hashes = vec![0; sample.classes.len()];
        for (_, sorted) in &orders {
            let mut block = 1;
            for entry in &sorted.0 {
                hashes[entry.row as usize] = mix(hashes[entry.row as usize] ^ block);
                block += u64::from(entry.ends_block);
            }
        }
        let mut keyed: Vec<_> = rows.iter().map(|&row| (hashes[row as usize], row)).collect();
        keyed.par_sort_unstable_by_key(|pair| pair.0);
        let rest = |&(_, row): &(u64, u32)| {
            let Row { class, weight, cases, .. } = sample.row(row, 0.0);
            let [stratum, cluster] = [units.strata, units.clusters]
                .map(|numbers| numbers.map(|numbers| numbers[row as usize]));
            (class, rank(weight), cases, stratum, cluster)
        };
        keyed.chunk_by_mut(|a, b| a.0 == b.0).for_each(|tied| tied.sort_unstable_by_key(rest));
        Ok(Self { rows: keyed.into_iter().map(|pair| pair.1).collect(), orders })
    }

    /// Returns the node of a subset of this node's rows, by filtering the sorted orders instead of
    /// sorting again. `rows` must be in this node's order. `is_kept` is scratch space with a flag
    /// for each row of the sample, which must be all false and is left so.
    fn only(&self, rows: Vec<u32>, is_kept: &mut [bool]) -> Self {
        rows.iter().for_each(|&row| is_kept[row as usize] = true);
        let orders = self
            .orders
            .par_iter()
            .map(|(number, sorted)| (*number, sorted.only(rows.len(), is_kept)));
        let orders = orders.filter(|order| order.1.varies()).collect();
        rows.iter().for_each(|&row| is_kept[row as usize] = false);
        Self { rows, orders }
    }

    fn attributes(&self) -> Vec<usize> {
        self.orders.iter().map(|order| order.0).collect()
    }
}

impl NodeTest {
    /// Runs the permutation test of the root node, on all rows of `sample` and every attribute that
    /// varies.
    pub fn of_root(&self, sample: Sample, units: Units, control: &Control) -> Result<Evidence> {
        let root = GrowingNode::new(sample, units, &sample.rows(), control)?;
        self.run(sample, units, &root.rows, &root.attributes(), control)
    }
}

impl Grow {
    pub fn family(&self, sample: Sample, units: Units, control: &Control) -> Result<Grown> {
        control.plan(1 + self.tuning_folds as u64);
        let root = GrowingNode::new(sample, units, &sample.rows(), control)?;
        let gains = TreeGains::new(sample, &self.objective, &root.rows);
        let mut grower = Grower::new(self, &gains, units, control);
        let tree = grower.grow(&root, 1)?;
        control.advance(1)?;
        let subtrees = Subtrees::new(&tree, &gains, &gains, &[]);
        let entries: Vec<usize> =
            subtrees.entries().filter(|&entry| entry < self.max_leaves).collect();
        let scores =
            if entries.len() > 1 { self.held_out(&root, &gains, units, control)? } else { None };
        let score =
            |entry: usize| scores.as_ref().map(|scores| scores[entry.min(scores.len() - 1)]);
        // The folds' trees are smaller, and so tie on the largest sizes, whose splits are significant.
        let best = entries.iter().map(|&entry| score(entry).unwrap_or(0.0)).fold(0.0, f64::max);
        let is_best = |&&entry: &&usize| score(entry).is_none_or(|score| score >= best - 1e-9);
        let chosen = entries.iter().rfind(is_best).copied().unwrap_or(0);
        let listed = entries.into_iter().filter(|&entry| entry < LISTED_LEAVES || entry == chosen);
        let place = listed.clone().take_while(|&entry| entry < chosen).count();
        let family = listed.map(|entry| (subtrees.tree(entry), score(entry))).collect();
        Ok(Grown { family, chosen: place, root_evidence: grower.root_evidence })
    }

    /// Cross-validates the size of the tree. Entry `k` of the result is the gain on held-out rows
    /// of the folds' subtrees with at most `k + 1` leaves, as a share of the gain of perfect
    /// predictions. Returns `None` if the held-out rows have nothing to gain.
    fn held_out(
        &self,
        root: &GrowingNode,
        gains: &TreeGains,
        units: Units,
        control: &Control,
    ) -> Result<Option<Vec<f64>>> {
        let sample = gains.sample;
        let rows: Vec<Row> = root.rows.iter().map(|&row| sample.row(row, 0.0)).collect();
        let seed = derive(self.seed, "tuning");
        let folding = Folding { folds: TUNING_FOLDS, repeats: 1, used: self.tuning_folds, seed };
        // These trees' p-values are not reported, so four steps below the level are enough.
        let permutations =
            self.permutations.min(((4.0 / self.alpha).ceil() as usize).max(2 * LANES) - 1);
        let settings = Self { permutations, ..self.clone() };
        let judge = |fold: &Fold| {
            let mut held = vec![0; sample.classes.len()];
            fold.iter().for_each(|&(place, cases)| held[root.rows[place] as usize] += cases);
            let left: Vec<u64> =
                held.iter().zip(0..).map(|(held, row)| sample.cases(row) - held).collect();
            let [training, held_out] = [&left, &held].map(|counts| {
                let rows: Vec<u32> =
                    root.rows.iter().copied().filter(|&row| counts[row as usize] > 0).collect();
                (Sample { counts: sample.counts.and(Some(counts)), ..sample }, rows)
            });
            if training.1.is_empty() {
                return Ok((vec![0.0], 0.0));
            }
            let fold_gains = TreeGains::new(training.0, &self.objective, &training.1);
            let mut grower = Grower::new(&settings, &fold_gains, units, control);
            let node = root.only(training.1, &mut grower.is_kept);
            let tree = grower.grow(&node, 1)?;
            let judge = gains.with_sample(held_out.0);
            let most: f64 = held_out.1.iter().map(|&row| judge.ceiling(row)).sum();
            control
                .advance(1)
                .map(|()| (Subtrees::new(&tree, &fold_gains, &judge, &held_out.1).held_out(), most))
        };
        let folds = Scheme { rows: &rows, units }.folds(folding);
        let folds: Vec<(Vec<f64>, f64)> = folds.iter().try_par_map(judge)?;
        let most: f64 = folds.iter().map(|fold| fold.1).sum();
        let sizes = 0..folds.iter().map(|fold| fold.0.len()).max().unwrap_or(0);
        let gain = |entry: usize| {
            folds.iter().map(|fold| fold.0[entry.min(fold.0.len() - 1)]).sum::<f64>()
        };
        Ok((most > 0.0).then(|| sizes.map(|entry| gain(entry) / most).collect()))
    }
}

struct Grower<'a> {
    settings: &'a Grow,
    gains: &'a TreeGains<'a>,
    units: Units<'a>,
    control: &'a Control,
    is_kept: Vec<bool>,
    root_evidence: Option<Evidence>,
}

impl<'a> Grower<'a> {
    fn new(
        settings: &'a Grow,
        gains: &'a TreeGains,
        units: Units<'a>,
        control: &'a Control,
    ) -> Self {
        let is_kept = vec![false; gains.sample.classes.len()];
        Self { settings, gains, units, control, is_kept, root_evidence: None }
    }

    fn grow(&mut self, node: &GrowingNode, number: u64) -> Result<Tree> {
        self.control.check()?;
        let sample = self.gains.sample;
        let leaf = self.gains.leaf(&node.rows);
        let Some((_, sorted)) = node.orders.first().filter(|_| !leaf.tally.is_pure()) else {
            return Ok(leaf);
        };
        let p_values = self.test(node, number, leaf.tally.size())?;
        let splitter = Splitter::new(self.gains, &sorted.0, self.settings.min_size);
        let search = |((attribute, sorted), p_value): (&(usize, SortedRows), &Option<f64>)| {
            let is_admitted = p_value.is_none_or(|p_value| p_value <= self.settings.alpha);
            is_admitted.then(|| splitter.best(&sample.attributes[*attribute], sorted)).flatten()
        };
        let candidates: Vec<Option<CandidateSplit>> =
            node.orders.par_iter().zip(&p_values).map(search).collect();
        let candidates = candidates
            .iter()
            .enumerate()
            .filter_map(|(place, candidate)| Some((place, candidate.as_ref()?)));
        let best = candidates.reduce(|best, candidate| {
            if candidate.1.value > best.1.value + splitter.tolerance() { candidate } else { best }
        });
        let Some((place, candidate)) = best else { return Ok(leaf) };

        let split = splitter.split(node.orders[place].0, &node.orders[place].1, candidate);
        let is_last = number.ilog2() as usize + 1 >= self.settings.depth;
        let mut branch = |rows: Vec<u32>, number: u64| {
            if is_last || sample.cases_in(&rows) / 2 < self.settings.min_size {
                return Ok(self.gains.leaf(&rows));
            }
            let child = node.only(rows, &mut self.is_kept);
            self.grow(&child, number)
        };
        let [first, second] = split.divide(sample.attributes, &node.rows);
        let branches = [branch(first, 2 * number)?, branch(second, 2 * number + 1)?];
        Ok(leaf.forked(split, branches, p_values[place]))
    }

    /// Tests node number `number`, and returns the p-value of each attribute that varies in it,
    /// adjusted for the number of attributes. Each is `None` if the settings skip the tests.
    fn test(&mut self, node: &GrowingNode, number: u64, cases: u64) -> Result<Vec<Option<f64>>> {
        let Grow { permutations, tested_share, alpha, seed, .. } = *self.settings;
        if permutations == 0 {
            return Ok(vec![None; node.orders.len()]);
        }
        let test = NodeTest {
            permutations,
            most_cases: FEWEST_TESTED.max((tested_share * cases as f64).ceil() as u64),
            seed: if number == 1 { seed } else { mix(seed ^ mix(number)) },
            // The root's p-value is reported even if it fails.
            stops_above: (number > 1).then_some(alpha),
        };
        let evidence =
            test.run(self.gains.sample, self.units, &node.rows, &node.attributes(), self.control)?;
        let p_values = (0..node.orders.len()).map(|place| Some(evidence.p_value(place))).collect();
        self.root_evidence.get_or_insert(evidence);
        Ok(p_values)
    }
}
