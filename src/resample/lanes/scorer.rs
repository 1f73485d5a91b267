//! Chooses a kernel and a precision for a search, and says how far its results can be off.

use fearless_simd::{Level, dispatch, prelude::*};

use super::gains::{LaneGains, Part, Real, Recipe};
use super::kernels::Arrivals;
use super::{Batch, LANES, Lanes, Weights, kernels};
use crate::control::Control;
use crate::error::Result;
use crate::search::graph::Graph;
use crate::search::table::Cell;
use crate::search::{Limits, Objective, Search, Shape, Table};

/// Past this many cases, single precision would leave too many close calls.
const SINGLE_PRECISION_CASES: u64 = 4096;
/// Past this many classes, lanes do not track which of them have a category.
const COVERED_CLASSES: usize = 8;

/// How the weights of the cases are spread.
#[derive(Debug, Clone, Copy)]
pub struct Weighting {
    /// Whether a weight moves with its label, which keeps the class totals as they are.
    pub travels: bool,
    pub lightest: f64,
}

#[derive(Debug, Clone)]
enum Kernel {
    Chains(Vec<Vec<u16>>),
    Paths(Arrivals),
    Categories { given: Option<Vec<u16>>, cover: Graph },
}

#[derive(Debug, Clone)]
pub struct Scorer {
    recipe: Recipe,
    kernel: Kernel,
    limits: Limits,
    classes: usize,
    weight_scale: f64,
    single: bool,
    /// Added to a lane's sum. Kappa's sum is zero at the observed kappa.
    shift: f64,
    /// A bound on relative rounding error.
    error: f64,
    /// Whether lanes find the optimum itself, and not just a bound above it.
    pub is_tight: bool,
}

impl Scorer {
    /// For permutations of one sample of `table`, whose optimum has the value `observed`.
    pub fn new(
        search: &Search,
        limits: Limits,
        (table, sample): (&Table, usize),
        observed: f64,
        weighting: Option<Weighting>,
    ) -> Self {
        let classes = search.classes;
        let totals = &table.totals[sample * classes..][..classes];
        let cases: u64 = totals.iter().map(|total| total.cases).sum();
        let weight: f64 = totals.iter().map(|total| total.weight()).sum();
        let (weight_scale, unit) =
            if weighting.is_some() { (1.0 / weight, weight) } else { (1.0, 1.0) };
        let ratio = 1.0 - observed;
        let gains = search.objective.per_weight(table, ratio);
        let size = gains.len() / search.samples;
        let gains: Vec<f64> =
            gains[sample * size..][..size].iter().map(|gain| gain * unit).collect();
        let scale = unit / weight;
        let recipe = match &search.objective {
            Objective::Ess if weighting.is_some_and(|weighting| !weighting.travels) => {
                Recipe::Sensitivity
            }
            Objective::Ess | Objective::Accuracy | Objective::Return => Recipe::Diagonal(gains),
            Objective::Mae(values) => Recipe::Distance { values: values.clone(), scale },
            Objective::Kappa(values) => Recipe::Kappa { values: values.clone(), scale, ratio },
            Objective::Matrix(_) => Recipe::Matrix(gains),
        };
        let (kernel, is_tight) = Self::kernel(search, limits, table, sample);
        let single = cases <= SINGLE_PRECISION_CASES
            && weighting.is_none_or(|weighting| weighting.lightest > 1e-20 * weight);
        let rounding = if single { f64::from(f32::EPSILON) } else { f64::EPSILON };
        let passes = match recipe {
            Recipe::Diagonal(_) | Recipe::Distance { .. } | Recipe::Matrix(_) => 1.0,
            Recipe::Sensitivity => 2.0,
            Recipe::Kappa { .. } => 4.0,
        };
        Self {
            shift: if matches!(recipe, Recipe::Kappa { .. }) { observed } else { 0.0 },
            error: rounding * passes * (cases as f64 + 4.0 * classes as f64 + 16.0),
            recipe,
            kernel,
            limits,
            classes,
            weight_scale,
            single,
            is_tight,
        }
    }

    fn kernel(search: &Search, limits: Limits, table: &Table, sample: usize) -> (Kernel, bool) {
        let free = Graph::chain(&[]);
        match &search.shape {
            Shape::Order(_) | Shape::Monotone | Shape::AnyOrder => {
                let graph = search.graph(table);
                let few_orders = search.classes <= 3 && search.objective.is_diagonal();
                let plain = limits.min_size == 1 && (graph.is_chain() || few_orders);
                (
                    if plain {
                        Kernel::Chains(graph.orders())
                    } else {
                        Kernel::Paths(Arrivals::new(&graph))
                    },
                    true,
                )
            }
            Shape::Categories if !limits.degenerate && search.classes <= COVERED_CLASSES => {
                (Kernel::Categories { given: None, cover: search.graph(table) }, true)
            }
            Shape::Categories => {
                (Kernel::Categories { given: None, cover: free }, limits.degenerate)
            }
            Shape::Mapping(mapping) => {
                let is_own = |cell: &Cell| cell.stratum / search.classes == sample;
                let own = (0..table.blocks.len())
                    .filter(|&at| table.cells(at..at + 1).iter().any(is_own));
                let given = own.map(|at| mapping[table.blocks[at].low as usize]).collect();
                (Kernel::Categories { given: Some(given), cover: free }, true)
            }
        }
    }

    /// The same in double precision, unless it has that already.
    pub fn refined(&self) -> Option<Self> {
        let error = self.error * f64::EPSILON / f64::from(f32::EPSILON);
        self.single.then(|| Self { single: false, error, ..self.clone() })
    }

    /// Rough nanoseconds for one permutation.
    pub fn cost(&self, cases: f64, blocks: f64) -> f64 {
        let classes = self.classes as f64;
        let (per_case, per_block) = match &self.kernel {
            Kernel::Chains(_) if !self.recipe.is_diagonal() => (0.5 + 0.2 * classes, 0.0),
            Kernel::Chains(orders) => (orders.len() as f64 * (0.1 + 0.05 * classes), 0.0),
            Kernel::Paths(graph) => (0.5 + 0.15 * classes, 0.3 * graph.edges.len() as f64),
            Kernel::Categories { cover, .. } => {
                (0.3 + 0.1 * classes, 0.2 * cover.edges.len() as f64)
            }
        };
        (cases * per_case + blocks * per_block) * if self.single { 1.0 } else { 2.0 }
    }

    /// How far a lane's value can be from the exact one.
    pub fn slack(&self, value: f64) -> f64 {
        self.error * (value.abs() + 1.0)
    }

    /// The most that one lane could gain by cutting where its gates are closed. A rule can split
    /// only as many runs of such cases as it has cuts.
    pub fn doubt(&self, batch: Batch, lane: usize) -> f64 {
        let case = |row: usize| {
            let weight = match batch.weights {
                Weights::Equal => 1.0,
                Weights::Shared(weights) => weights[row],
                Weights::ByLane(weights) => weights[row][lane],
            };
            (usize::from(batch.labels[row][lane]), weight * self.weight_scale)
        };
        let sways = self.recipe.sways(self.classes, (0..batch.labels.len()).map(case));
        let (mut run, mut largest, mut total, mut was_open) = (0.0, 0.0, 0.0, true);
        for (row, gate) in batch.gates.iter().enumerate() {
            let is_open = gate >> lane & 1 == 1;
            if !(is_open && was_open) {
                let (class, weight) = case(row);
                let sway = sways[class] * weight;
                run = if was_open { sway } else { run + sway };
                (largest, total) = (run.max(largest), total + sway);
            }
            was_open = is_open;
        }
        total.min((self.classes - 1) as f64 * largest) * (1.0 + self.error)
    }

    /// The best value in each lane, or minus infinity where no rule meets the limits.
    pub fn values(&self, level: Level, batch: Batch, control: &Control) -> Result<Lanes<f64>> {
        let mut values = [0.0; LANES];
        if self.single {
            dispatch!(level, simd => self.fill::<_, f32>(simd, batch, control, &mut values));
        } else {
            dispatch!(level, simd => self.fill::<_, f64>(simd, batch, control, &mut values));
        }
        control.check().map(|()| values)
    }

    #[inline(always)]
    fn fill<S: Simd, R: Real>(
        &self,
        simd: S,
        batch: Batch,
        control: &Control,
        values: &mut Lanes<f64>,
    ) {
        let width = R::Native::<S>::LEN;
        for offset in (0..LANES).step_by(width) {
            let part = Part { simd, batch, offset, weight_scale: self.weight_scale };
            let gains = LaneGains::<S, R::Native<S>>::new(&self.recipe, self.classes, part);
            let mut best: R::Native<S> = part.splat(f64::NEG_INFINITY);
            match &self.kernel {
                Kernel::Chains(orders) if !self.recipe.is_diagonal() => {
                    best = kernels::dense_chain(part, &gains, &orders[0], self.limits.degenerate);
                }
                Kernel::Chains(orders) => {
                    for order in orders {
                        best =
                            best.max(kernels::chain(part, &gains, order, self.limits.degenerate));
                    }
                }
                Kernel::Paths(graph) => {
                    best = kernels::paths(part, &gains, graph, self.limits, control)
                }
                Kernel::Categories { given, cover } => {
                    best = kernels::categories(part, &gains, given.as_deref(), cover);
                }
            }
            for lane in 0..width {
                values[offset + lane] = best[lane].wide() + self.shift;
            }
        }
    }
}
