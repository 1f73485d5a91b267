//! Python bindings for growing, searching and applying classification trees, which cross to Python
//! as nested tuples.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use super::search::SearchSettings;
use super::{optional, runner::Runner};
use crate::learn::trees::cta::{Cta, Gates, LeaveOneOut};
use crate::learn::trees::exact::Exact;
use crate::learn::trees::grow::{Evidence, Grow, NodeTest};
use crate::learn::trees::{Attribute, ClassTotals, Condition, Sample, Split, Tree};
use crate::resample::scheme::Units;
use crate::search::Search;

/// For each attribute, its value in every row, and its number of categories (`None` if it is
/// ordered).
type AttributeArrays<'py> = Vec<(PyReadonlyArray1<'py, f64>, Option<usize>)>;

fn attributes<'a>(columns: &'a AttributeArrays, rows: usize) -> PyResult<Vec<Attribute<'a>>> {
    let borrow = |(values, categories): &'a (PyReadonlyArray1<f64>, _)| match values.as_slice()? {
        values if values.len() == rows => Ok(Attribute { values, categories: *categories }),
        _ => Err(PyValueError::new_err("the columns differ in length")),
    };
    columns.iter().map(borrow).collect()
}

/// The columns of the rows that a tree learns from, borrowed from Python.
#[derive(FromPyObject)]
struct SampleArrays<'py> {
    columns: AttributeArrays<'py>,
    levels: usize,
    codes: PyReadonlyArray1<'py, u16>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, u64>>,
    strata: Option<PyReadonlyArray1<'py, u32>>,
    clusters: Option<PyReadonlyArray1<'py, u32>>,
}

impl SampleArrays<'_> {
    fn with<T>(&self, job: impl FnOnce(Sample, Units) -> PyResult<T>) -> PyResult<T> {
        let classes = self.codes.as_slice()?;
        let attributes = &attributes(&self.columns, classes.len())?;
        let weights = optional(&self.weights)?;
        let counts = optional(&self.counts)?;
        let units = Units { strata: optional(&self.strata)?, clusters: optional(&self.clusters)? };
        job(Sample { attributes, levels: self.levels, classes, weights, counts }, units)
    }
}

/// A tree's node, in the order of the fields of Python's `Node`: its predicted class, the weight
/// and the cases of each class, its split, its p-value and its two branches. A leaf has no split
/// and no branches.
#[derive(FromPyObject, IntoPyObject)]
struct NodeTuple(u16, Vec<f64>, Vec<u64>, Option<PlainSplit>, Option<f64>, Vec<NodeTuple>);

/// A node's split, in the order of the fields of Python's `Split`: the attribute's position, the
/// cut, the values on either side of the cut, a flag for each category that tells its branch, and
/// the branch that a missing value takes. Parts that do not apply are `None`.
type PlainSplit = (usize, Option<f64>, Option<(f64, f64)>, Option<Vec<bool>>, Option<usize>);

impl From<Tree> for NodeTuple {
    fn from(Tree { class, tally, fork }: Tree) -> Self {
        let ClassTotals { weights, cases } = tally;
        let Some(fork) = fork else { return Self(class, weights, cases, None, None, Vec::new()) };
        let Split { attribute, condition, missing } = fork.split;
        let split = match condition {
            Condition::AtMost { cut, .. } if cut.is_infinite() => {
                (attribute, None, None, None, missing)
            }
            Condition::AtMost { cut, gap } => (attribute, Some(cut), Some(gap), None, missing),
            Condition::Among(among) => (attribute, None, None, Some(among), missing),
        };
        Self(class, weights, cases, Some(split), fork.p_value, fork.branches.map(Self::from).into())
    }
}

impl From<NodeTuple> for Tree {
    fn from(NodeTuple(class, weights, cases, split, p_value, branches): NodeTuple) -> Self {
        let leaf = Self { class, tally: ClassTotals { weights, cases }, fork: None };
        let (Some(split), Ok(branches)) = (split, <[NodeTuple; 2]>::try_from(branches)) else {
            return leaf;
        };
        let (attribute, cut, gap, among, missing) = split;
        let cut = cut.unwrap_or(if missing == Some(0) { f64::NEG_INFINITY } else { f64::INFINITY });
        let condition =
            among.map_or(Condition::AtMost { cut, gap: gap.unwrap_or_default() }, Condition::Among);
        leaf.forked(Split { attribute, condition, missing }, branches.map(Self::from), p_value)
    }
}

/// The permutation test of a tree's first split: how many permutations did as well as the best
/// attribute, how many were drawn, and the number of cases tested.
type RootTest = (usize, usize, usize);

fn root_test(Evidence { exceedances, permutations, cases }: Evidence) -> RootTest {
    (exceedances.into_iter().min().unwrap_or(permutations), permutations, cases)
}

#[pyfunction]
fn test_tree_root(
    py: Python,
    runner: &Runner,
    rows: SampleArrays,
    permutations: usize,
    most_cases: u64,
    seed: u64,
) -> PyResult<RootTest> {
    let test = NodeTest { permutations, most_cases, seed, stops_above: None };
    rows.with(|sample, units| {
        runner.run(py, |control| test.of_root(sample, units, control)).map(root_test)
    })
}

#[derive(FromPyObject)]
struct GrowSettings {
    depth: usize,
    max_leaves: usize,
    alpha: f64,
    permutations: usize,
    tested_share: f64,
    tuning_folds: usize,
    seed: u64,
}

/// The result of `grow_tree`: each pruned subtree with any held-out score, the position of the
/// chosen one in that list, and any test of the first split.
type GrownFamily = (Vec<(NodeTuple, Option<f64>)>, usize, Option<RootTest>);

#[pyfunction]
fn grow_tree(
    py: Python,
    runner: &Runner,
    search: SearchSettings,
    settings: GrowSettings,
    rows: SampleArrays,
) -> PyResult<GrownFamily> {
    let GrowSettings { depth, max_leaves, alpha, permutations, tested_share, tuning_folds, seed } =
        settings;
    let Search { objective, limits, .. } = search.into();
    let min_size = limits.min_size;
    let grow = Grow {
        objective,
        depth,
        min_size,
        max_leaves,
        alpha,
        permutations,
        tested_share,
        tuning_folds,
        seed,
    };
    let grown =
        rows.with(|sample, units| runner.run(py, |control| grow.family(sample, units, control)))?;
    let family = grown.family.into_iter().map(|(tree, score)| (tree.into(), score)).collect();
    Ok((family, grown.chosen, grown.root_evidence.map(root_test)))
}

/// Searches exactly among the trees up to this `depth`. Returns the best tree for each number of
/// leaves that beats all smaller trees.
#[pyfunction]
fn exact_trees(
    py: Python,
    runner: &Runner,
    search: SearchSettings,
    depth: usize,
    rows: SampleArrays,
) -> PyResult<Vec<NodeTuple>> {
    let Search { objective, limits, .. } = search.into();
    let exact = Exact { objective, depth, min_size: limits.min_size };
    let family = rows.with(|sample, _| {
        runner.run(py, |control| exact.family(sample, &sample.rows(), control))
    })?;
    Ok(family.into_iter().map(NodeTuple::from).collect())
}

#[derive(FromPyObject)]
struct CtaSettings {
    depth: usize,
    alpha: f64,
    iterations: u64,
    stable: bool,
    loo_level: Option<f64>,
    forced: Vec<(u64, Option<usize>)>,
    prune: Option<f64>,
    prune_priors: bool,
    min_classified: Option<u64>,
    seed: u64,
}

/// Runs classification tree analysis (CTA). With `descendants`, further runs follow with ever
/// larger least leaf sizes. Returns, for each run, its least leaf size and its tree at each stage.
#[pyfunction]
fn cta_runs(
    py: Python,
    runner: &Runner,
    search: SearchSettings,
    settings: CtaSettings,
    rows: SampleArrays,
    descendants: bool,
) -> PyResult<Vec<(u64, Vec<NodeTuple>)>> {
    let unless_level = if settings.stable { LeaveOneOut::Stable } else { LeaveOneOut::Off };
    let cta = Cta {
        search: search.into(),
        gates: Gates {
            cutoff: settings.alpha,
            iterations: settings.iterations,
            leave_one_out: settings.loo_level.map_or(unless_level, LeaveOneOut::Below),
            seed: settings.seed,
        },
        depth: settings.depth,
        forced: settings.forced,
        prune: settings.prune,
        priors: settings.prune_priors,
        enumerate: settings.min_classified,
    };
    let runs =
        rows.with(|sample, _| runner.run(py, |control| cta.runs(sample, descendants, control)))?;
    Ok(runs
        .into_iter()
        .map(|run| (run.min_size, run.stages.into_iter().map(NodeTuple::from).collect()))
        .collect())
}

/// Returns the number of the last node of the tree that each row reaches. The root is 1, and the
/// branches of node `k` are `2k` and `2k + 1`. An unclassified row stops short of a leaf.
#[pyfunction]
fn reach_nodes<'py>(
    py: Python<'py>,
    runner: &Runner,
    root: NodeTuple,
    columns: AttributeArrays,
    rows: u32,
) -> PyResult<Bound<'py, PyArray1<u64>>> {
    let tree = Tree::from(root);
    let attributes = attributes(&columns, rows as usize)?;
    let last_node_of = |row: u32| tree.last_node(&attributes, row).0;
    let numbers: Vec<u64> = runner.run(py, |_| {
        Ok((0..rows).into_par_iter().with_min_len(1 << 12).map(last_node_of).collect())
    })?;
    Ok(numbers.into_pyarray(py))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cta_runs, module)?)?;
    module.add_function(wrap_pyfunction!(exact_trees, module)?)?;
    module.add_function(wrap_pyfunction!(grow_tree, module)?)?;
    module.add_function(wrap_pyfunction!(reach_nodes, module)?)?;
    module.add_function(wrap_pyfunction!(test_tree_root, module)?)
}
