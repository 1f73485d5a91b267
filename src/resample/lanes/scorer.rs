//! Scores batches of permutations with the vector kernels. It chooses the kernel and the
//! floating-point precision that suit a search, and bounds the rounding error of the results.

use fearless_simd::{Level, dispatch, prelude::*};

use super::batch::{Batch, Part, Real, Values, width};
use super::chains::{self, Link};
use super::gains::{LaneGains, Recipe};
use super::recurrence::Arrivals;
use super::{COMPARED_CLASSES, LANES, Lanes, OPEN, kernels};
use crate::control::Control;
use crate::error::Result;
use crate::resample::study::Study;
use crate::search::graph::Graph;
use crate::search::objective::expected_squares;
use crate::search::table::Cell;
use crate::search::{Limits, Objective, Search, Shape, Table};

/// The most cases that are scored in single precision. With more, rounding would leave too many
/// permutations too close to the observed value to judge.
const SINGLE_PRECISION_CASES: u64 = 4096;
/// The same limit for gains that are held as integers, which round far less.
const INTEGER_CASES: u64 = 16_384;
/// The most classes for which the kernel enforces that each class gets a category. With more, it
/// ignores that limit and gives only an upper bound.
const COVERED_CLASSES: usize = 8;

#[derive(Debug, Clone)]
enum Kernel {
    Chains(Vec<Vec<u16>>),
    Paths(Arrivals),
    Categories { given: Option<Vec<u16>>, cover: Graph },
}

/// Finds the value of the best rule in each of sixteen permutations, to within a known rounding
/// error.
#[derive(Debug, Clone)]
pub struct Scorer {
    recipe: Recipe,
    kernel: Kernel,
    pub limits: Limits,
    classes: usize,
    weight_scale: f64,
    single: bool,
    /// A constant that turns a lane's sum of gains into a rule's value. It is the observed value
    /// for a ratio such as kappa, whose sum is zero at that value, and otherwise zero.
    shift: f64,
    /// A bound on relative rounding error.
    error: f64,
    /// The most roundings that go into a value.
    roundings: f64,
    /// The segments of each class order, if the gains are held as 32-bit integers. Otherwise it is
    /// empty.
    links: Vec<Vec<Link>>,
    /// Whether `values` gives the value of the best rule itself, and not just an upper bound on it.
    pub is_tight: bool,
}

impl Scorer {
    /// Prepares to score permutations of one sample of `table`, whose optimum has the value
    /// `observed`.
    pub fn new(
        study: Study,
        limits: Limits,
        (table, sample): (&Table, usize),
        observed: f64,
    ) -> Self {
        let search = study.search;
        let classes = study.search.classes;
        let is_weighted = study.scheme().is_weighted();
        let totals = &table.totals[sample * classes..][..classes];
        let cases: u64 = totals.iter().map(|total| total.cases).sum();
        let weight: f64 = totals.iter().map(|total| total.weight()).sum();
        let (weight_scale, unit) = if is_weighted { (1.0 / weight, weight) } else { (1.0, 1.0) };
        let ratio = 1.0 - observed;
        let gains = search.objective.per_weight(table, ratio);
        let size = gains.len() / search.samples;
        let gains: Vec<f64> =
            gains[sample * size..][..size].iter().map(|gain| gain * unit).collect();
        let scale = unit / weight;
        let recipe = match &search.objective {
            Objective::Ess | Objective::Accuracy | Objective::Return => Recipe::Diagonal(gains),
            Objective::Mae(values) => {
                Recipe::Distance { values: Values::new(values.clone()), scale }
            }
            Objective::Kappa(values) => {
                let weights: Vec<f64> = totals.iter().map(|total| total.weight()).collect();
                let expected =
                    expected_squares(values, &weights).iter().map(|error| ratio * error).collect();
                Recipe::Kappa { values: Values::new(values.clone()), scale, expected }
            }
            Objective::F1 | Objective::Matrix(_) => Recipe::Matrix(gains),
        };
        let kernel = Self::kernel(search, limits, table, sample);
        let is_whole = Self::has_few_orders(search)
            && kernels::counts_in_integers(
                recipe.is_diagonal(),
                classes,
                is_weighted,
                limits.degenerate,
            );
        let most_cases = if is_whole { INTEGER_CASES } else { SINGLE_PRECISION_CASES };
        let single = cases <= most_cases && study.scheme().suits_single_precision();
        let mut links = Vec::new();
        if let (true, Recipe::Diagonal(gains)) = (single && is_whole, &recipe) {
            let link = |class: u16| {
                let gain = gains[usize::from(class)] * kernels::WHOLE_ONE;
                Link { class, gains: [gain.round() as i32; LANES] }
            };
            let of_order = |order: Vec<u16>| order.into_iter().map(link).collect();
            links.extend(search.graph(table).orders().into_iter().map(of_order));
        }
        let roundings = cases as f64 + 4.0 * classes as f64 + 16.0;
        let error = match (single, is_whole) {
            (true, true) => cases as f64 * 0.5 / kernels::WHOLE_ONE + 4.0 * f64::from(f32::EPSILON),
            (true, false) => roundings * f64::from(f32::EPSILON),
            (false, _) => roundings * f64::EPSILON,
        };
        Self {
            shift: if search.objective.is_ratio() { observed } else { 0.0 },
            error,
            roundings,
            links,
            recipe,
            kernel,
            limits,
            classes,
            weight_scale,
            single,
            is_tight: Self::is_tight(search),
        }
    }

    fn kernel(search: &Search, limits: Limits, table: &Table, sample: usize) -> Kernel {
        let free = Graph::chain(&[]);
        match &search.shape {
            Shape::Order(_) | Shape::Monotone | Shape::AnyOrder => {
                let graph = search.graph(table);
                if Self::runs_chains(search, limits) {
                    Kernel::Chains(graph.orders())
                } else {
                    Kernel::Paths(Arrivals::new(&graph))
                }
            }
            Shape::Categories if !limits.degenerate && search.classes <= COVERED_CLASSES => {
                Kernel::Categories { given: None, cover: search.graph(table) }
            }
            Shape::Categories => Kernel::Categories { given: None, cover: free },
            Shape::Mapping(mapping) => {
                let is_in_sample = |cell: &Cell| cell.stratum / search.classes == sample;
                let blocks = (0..table.blocks.len())
                    .filter(|&at| table.cells(at..at + 1).iter().any(is_in_sample));
                let given = blocks.map(|at| mapping[table.blocks[at].low as usize]).collect();
                Kernel::Categories { given: Some(given), cover: free }
            }
        }
    }

    /// Returns whether the vector kernels find the value of this search's best rule itself, and not
    /// just an upper bound on it.
    pub fn is_tight(search: &Search) -> bool {
        let needs_cover = matches!(search.shape, Shape::Categories) && !search.limits.degenerate;
        search.samples == 1 && !(needs_cover && search.classes > COVERED_CLASSES)
    }

    /// Returns whether each class order gets its own run of `kernels::chain`, which needs few
    /// orders and no least segment size.
    fn runs_chains(search: &Search, limits: Limits) -> bool {
        limits.min_size == 1 && Self::has_few_orders(search)
    }

    fn has_few_orders(search: &Search) -> bool {
        match search.shape {
            Shape::Order(_) | Shape::Monotone => true,
            Shape::AnyOrder => search.classes <= 3,
            Shape::Categories | Shape::Mapping(_) => false,
        }
    }

    /// Returns a copy of this scorer in double precision, to settle a comparison that single
    /// precision leaves open. It is `None` if the scorer is in double precision already or gives
    /// only a bound.
    pub fn refined(&self) -> Option<Self> {
        let error = self.roundings * f64::EPSILON;
        let refined = || Self { single: false, error, links: Vec::new(), ..self.clone() };
        (self.single && self.is_tight).then(refined)
    }

    /// Returns the rough time in nanoseconds to score one permutation of so many `cases`, which
    /// have `blocks` distinct scores.
    pub fn cost(&self, search: &Search, cases: f64, blocks: f64) -> f64 {
        let classes = search.classes as f64;
        if !self.links.is_empty() {
            let per_class = if self.limits.min_size == 1 { 0.015 } else { 0.04 };
            return cases * self.links.len() as f64 * (0.02 + per_class * classes);
        }
        let (orders, edges) = match search.shape {
            Shape::Order(_) => (1.0, classes),
            Shape::Monotone => (2.0, 2.0 * classes),
            Shape::AnyOrder | Shape::Categories => {
                (classes * (classes - 1.0), classes * (classes - 1.0).exp2())
            }
            Shape::Mapping(_) => (1.0, 0.0),
        };
        let (per_case, per_block) = if search.is_categorical() {
            (
                0.3 + 0.1 * classes,
                if search.classes <= COVERED_CLASSES { 0.2 * edges } else { 0.2 * classes },
            )
        } else if Self::runs_chains(search, search.limits) {
            // The state of a chain leaves the registers, and then each cache in turn.
            let (each, per_class) = match search.classes {
                ..=COMPARED_CLASSES if search.objective.is_diagonal() => (0.02, 0.015),
                ..=200 => (0.2, 0.035),
                201..=1000 => (0.2, 0.1),
                _ => (0.2, 0.2),
            };
            (orders * (each + per_class * classes), 0.0)
        } else {
            (0.2 + 0.03 * classes, 0.1 + 0.015 * classes + 0.028 * edges)
        };
        (cases * per_case + blocks * per_block)
            * if cases <= SINGLE_PRECISION_CASES as f64 { 1.0 } else { 2.0 }
    }

    /// Returns the most that rounding can have moved this `value`, as `values` gave it, from the
    /// exact one.
    pub fn slack(&self, value: f64) -> f64 {
        self.error * (value.abs() + 1.0)
    }

    /// Returns the distance within which two computed values near `value` may stand for equal ones.
    /// Errors of floating-point sums mostly cancel, and come nowhere near their bound.
    pub fn resolution(&self, value: f64) -> f64 {
        self.slack(value) / if self.links.is_empty() { 16.0 } else { 1.0 }
    }

    /// Returns the most that the best rule of one permutation (`lane`) could gain if it might also
    /// cut where the batch's `gates` forbid it. A rule can split only as many runs of such cases as
    /// it has cuts. `factors` comes from `Batch::factors`.
    pub fn doubt(&self, batch: Batch, factors: &[Lanes<f64>], lane: usize) -> f64 {
        let spreads = self.recipe.spreads(self.classes);
        let mut run = 0.0;
        let mut largest = 0.0;
        let mut total = 0.0;
        let mut was_open = true;
        for (row, gate) in batch.gates.iter().enumerate() {
            let is_open = gate >> lane & 1 == 1;
            if !(is_open && was_open) {
                let class = usize::from(batch.labels[row][lane]);
                let factor =
                    self.weight_scale * factors.get(class).map_or(1.0, |lanes| lanes[lane]);
                let at_stake = spreads[class] * batch.weights.of(row, lane) * factor;
                run = if was_open { at_stake } else { run + at_stake };
                largest = run.max(largest);
                total += at_stake;
            }
            was_open = is_open;
        }
        total.min((self.classes - 1) as f64 * largest) * (1.0 + self.error)
    }

    /// Returns the value of the best rule in each of the batch's sixteen permutations, or minus
    /// infinity where no rule meets the limits. It is only an upper bound unless `is_tight`.
    pub fn values(&self, level: Level, batch: Batch, control: &Control) -> Result<Lanes<f64>> {
        let min_size = self.limits.min_size as usize;
        let in_integers = match self.links.is_empty() {
            true => None,
            false if min_size > 1 => Some(self.best_of_orders(level, batch, &|links| {
                chains::spaced(level, links, batch, min_size)
            })),
            false if batch.gates.iter().fold(OPEN, |all, gate| all & gate) == OPEN => {
                self.untied_values(level, batch, None)
            }
            false => None,
        };
        let mut values = [0.0; LANES];
        if let Some(found) = in_integers {
            values = found;
        } else if self.single {
            dispatch!(level, simd => self.fill::<_, f32>(simd, batch, control, &mut values));
        } else {
            dispatch!(level, simd => self.fill::<_, f64>(simd, batch, control, &mut values));
        }
        control.check().map(|()| values)
    }

    /// Returns what `values` does for a batch in which no scores tie, if the integer kernel applies.
    /// That needs no gates, and reads the cases at the positions in `order`, if they are not sorted.
    pub fn untied_values(
        &self,
        level: Level,
        batch: Batch,
        order: Option<&[u32]>,
    ) -> Option<Lanes<f64>> {
        let kernel = |links: &[Link]| chains::untied(level, links, batch.labels, order);
        (!self.links.is_empty() && self.limits.min_size == 1)
            .then(|| self.best_of_orders(level, batch, &kernel))
    }

    /// Runs an integer `kernel` on each class order, and returns the best value in each lane.
    fn best_of_orders(
        &self,
        level: Level,
        batch: Batch,
        kernel: &dyn Fn(&[Link]) -> Lanes<f64>,
    ) -> Lanes<f64> {
        let factors =
            if batch.totals.is_empty() { Vec::new() } else { batch.factors::<f32>(level) };
        let mut best = [f64::NEG_INFINITY; LANES];
        for links in &self.links {
            let values = match &self.recipe {
                Recipe::Diagonal(gains) if !factors.is_empty() => {
                    let scaled = |&Link { class, .. }: &Link| {
                        let gain = gains[usize::from(class)] * kernels::WHOLE_ONE;
                        let factors = factors[usize::from(class)];
                        Link { class, gains: factors.map(|factor| (gain * factor).round() as i32) }
                    };
                    kernel(&links.iter().map(scaled).collect::<Vec<_>>())
                }
                _ => kernel(links),
            };
            (0..LANES).for_each(|lane| best[lane] = best[lane].max(values[lane]));
        }
        best
    }

    #[inline(always)]
    fn fill<S: Simd, R: Real>(
        &self,
        simd: S,
        batch: Batch,
        control: &Control,
        values: &mut Lanes<f64>,
    ) {
        let width = width::<S, R>(simd);
        // Weights that are scaled by class are near 1 already, and their factors take the scale.
        let mut scaling = batch.factors::<R>(simd.level());
        scaling.as_flattened_mut().iter_mut().for_each(|factor| *factor *= self.weight_scale);
        let weight_scale = if scaling.is_empty() { self.weight_scale } else { 1.0 };
        for offset in (0..LANES).step_by(width) {
            let part = Part { simd, batch, offset, weight_scale };
            let gains =
                LaneGains::<S, R::Native<S>>::new(&self.recipe, self.classes, part, &scaling);
            let mut best: R::Native<S> = part.splat(f64::NEG_INFINITY);
            match &self.kernel {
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
