//! The test that admits a split: is an attribute related to the outcome in a node's rows?
//!
//! An ordered attribute's statistic is the greatest chi-square distance between the classes at any
//! cut, which for two classes is proportional to the ESS of UniODA's rule. A categorical one's is
//! chi-square itself. Each is measured in standard deviations from its permutation mean, and is
//! compared with the greatest of all the attributes in each permutation. That needs no more
//! permutations for a thousand attributes than for one.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::split::SortedRows;
use crate::control::Control;
use crate::error::Result;
use crate::learn::trees::{Attribute, Sample};
use crate::parallel::Jobs;
use crate::resample::lanes::batch::Weights;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::scheme::permutations::Permutations;
use crate::resample::scheme::{Scheme, Units};
use crate::search::{Objective, Row};
use crate::work;

/// The difference within which a permutation's statistic ties with the observed one. Statistics are
/// about 1 by chance, and two that are this close may differ by rounding alone.
const TIE: f64 = 1e-3;
/// The least standard deviation by which an attribute's statistic is standardised. It matters for
/// an attribute whose statistic hardly varies over the permutations.
const LEAST_DEVIATION: f64 = 0.05;
/// The number of permutations after which a node's test may stop early, which it does if every
/// attribute's p-value is far above the significance level.
const FIRST_LOOK: usize = 2 * LANES;

#[derive(Debug, Clone, Copy)]
pub struct NodeTest {
    pub permutations: usize,
    /// The limit on the cases in a test. A node with more cases is tested on a subsample of about
    /// this many.
    pub most_cases: u64,
    pub seed: u64,
    /// The significance level, if the test may stop early once no attribute is likely to reach it.
    /// `None` runs all the permutations.
    pub stops_above: Option<f64>,
}

/// The result of a node's permutation test. For each attribute, `exceedances` counts the
/// permutations in which the greatest standardised statistic of any attribute reached that
/// attribute's observed one.
#[derive(Debug, Clone)]
pub struct Evidence {
    pub exceedances: Vec<usize>,
    pub permutations: usize,
    pub cases: usize,
}

impl Evidence {
    /// Returns the p-value of the tested attribute at position `place`, adjusted for testing all
    /// the attributes. The observed data count as one more permutation, so it is never zero.
    pub fn p_value(&self, place: usize) -> f64 {
        (self.exceedances[place] + 1) as f64 / (self.permutations + 1) as f64
    }
}

impl NodeTest {
    /// Runs the permutation test of association between the class and each attribute at the
    /// positions `attributes`, on the rows at the positions `rows`. The caller must give `rows` in
    /// an order that does not depend on the order of the input.
    pub fn run(
        &self,
        sample: Sample,
        units: Units,
        rows: &[u32],
        attributes: &[usize],
        control: &Control,
    ) -> Result<Evidence> {
        let rows = self.cases(sample, units, rows);
        let numbered = |(&row, index): (&u32, u32)| Row { cases: 1, index, ..sample.row(row, 0.0) };
        let cases: Vec<Row> = rows.iter().zip(0..).map(numbered).collect();
        let strata = units.strata.map(|strata| gather(strata, &rows));
        let clusters = units.clusters.map(|clusters| gather(clusters, &rows));
        let units = Units { strata: strata.as_deref(), clusters: clusters.as_deref() };
        let scheme = Scheme { rows: &cases, units };
        let classes = gather(sample.classes, &rows);
        let sort = |&attribute: &usize| {
            let column = sample.attributes[attribute];
            let values = &gather(column.values, &rows);
            let all: Vec<u32> = (0..rows.len() as u32).collect();
            let sorted = SortedRows::new(&Attribute { values, ..column }, &classes, &all);
            (sorted, column.categories.is_some())
        };
        let orders: Vec<_> = attributes.iter().par_map(sort);
        let scorer = AssociationScorer {
            orders: &orders,
            levels: sample.levels,
            level: Level::new(),
            control,
        };

        let labels: Vec<_> = classes.iter().map(|&class| [class; LANES]).collect();
        let weights: Vec<f64> = cases.iter().map(|case| case.weight).collect();
        let weights = if scheme.is_weighted() { Weights::Shared(&weights) } else { Weights::Equal };
        let observed: Vec<f64> =
            scorer.score(&labels, weights, false)?.iter().map(|lanes| lanes[0].into()).collect();
        let permutations = self.permutations;
        let mut evidence =
            Evidence { exceedances: vec![0; orders.len()], permutations, cases: cases.len() };
        for &weight_role in scheme.weight_roles(&Objective::Ess) {
            let under_role = self.exceedances(
                &scorer,
                &observed,
                &Permutations::new(scheme, weight_role, self.seed),
            )?;
            evidence
                .exceedances
                .iter_mut()
                .zip(under_role)
                .for_each(|(most, exceeding)| *most = exceeding.max(*most));
        }
        Ok(evidence)
    }

    /// Returns the sample position of the row of each case that the test uses. A row with a count
    /// appears once for each of its cases, and a node that is too large is subsampled.
    fn cases(&self, sample: Sample, units: Units, rows: &[u32]) -> Vec<u32> {
        let all: Vec<Row> = rows.iter().map(|&row| sample.row(row, 0.0)).collect();
        let copies = |row: &Row| std::iter::repeat_n(row.index, row.cases as usize);
        match (Scheme { rows: &all, units }).exchangeable(self.most_cases, self.seed) {
            Some(places) => places.iter().map(|&place| rows[place]).collect(),
            None => all.iter().flat_map(copies).collect(),
        }
    }

    fn exceedances(
        &self,
        scorer: &AssociationScorer,
        observed: &[f64],
        permutations: &Permutations,
    ) -> Result<Vec<usize>> {
        let score = |batches: std::ops::Range<usize>| -> Result<Vec<_>> {
            let deal = |batch: usize| {
                let mut dealt = permutations.arrangements();
                dealt.deal(batch as u64);
                scorer.score(&dealt.labels, dealt.batch(0).weights, dealt.totals_vary())
            };
            batches.try_par_map(deal)
        };
        let first = FIRST_LOOK.min(self.permutations);
        let mut batches = score(0..first.div_ceil(LANES))?;
        if let Some(level) = self.stops_above {
            // Giving up can only lower the error rate.
            let hopeless = first as f64 * f64::max(0.25, 5.0 * level);
            if count(observed, &batches, first).iter().all(|&exceeding| exceeding as f64 > hopeless)
            {
                return Ok(vec![self.permutations; observed.len()]);
            }
        }
        batches.extend(score(batches.len()..self.permutations.div_ceil(LANES))?);
        Ok(count(observed, &batches, self.permutations))
    }
}

fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// Returns, for each attribute, the number of permutations in which the greatest standardised
/// statistic of any attribute reaches this attribute's `observed` one. `batches` holds every
/// attribute's statistics, for sixteen permutations at a time.
fn count(observed: &[f64], batches: &[Vec<Lanes<f32>>], permutations: usize) -> Vec<usize> {
    let mut highest = vec![f64::NEG_INFINITY; permutations];
    let mut enter = |(attribute, &observed): (usize, &f64)| {
        let statistics =
            batches.iter().flat_map(|batch| batch[attribute]).take(permutations).map(f64::from);
        // The data share in the mean and the deviation, which keeps the test exact.
        let all = statistics.clone().chain([observed]);
        let mean = all.clone().sum::<f64>() / (permutations + 1) as f64;
        let variance =
            all.map(|value| (value - mean).powi(2)).sum::<f64>() / (permutations + 1) as f64;
        let deviation = variance.sqrt().max(LEAST_DEVIATION);
        highest
            .iter_mut()
            .zip(statistics)
            .for_each(|(most, value)| *most = most.max((value - mean) / deviation));
        (observed - TIE - mean) / deviation
    };
    let standings: Vec<f64> = observed.iter().enumerate().map(&mut enter).collect();
    highest.sort_unstable_by(|a, b| b.total_cmp(a));
    standings.iter().map(|standing| highest.partition_point(|most| most >= standing)).collect()
}

struct AssociationScorer<'a> {
    /// For each attribute, the cases sorted by its value, and whether it is categorical.
    orders: &'a [(SortedRows, bool)],
    levels: usize,
    level: Level,
    control: &'a Control,
}

impl AssociationScorer<'_> {
    /// Returns each attribute's statistic of association with the class, in sixteen permutations at
    /// once. `labels` holds each case's class in each permutation. `totals_vary` says whether the
    /// class totals can differ between permutations.
    fn score(
        &self,
        labels: &[Lanes<u16>],
        weights: Weights,
        totals_vary: bool,
    ) -> Result<Vec<Lanes<f32>>> {
        let batch = dispatch!(self.level, _ => AssociationBatch::new(labels, weights, self.levels, totals_vary));
        // Dealing and preparing the batch take a few steps for each case, or with weights each lane.
        let steps = if weights.are_equal() { 4 } else { 3 * LANES };
        work::scalar(labels.len() * steps);
        // Sixteen lanes of single precision take as long as a few operations in double precision.
        work::vector(labels.len() * self.orders.len() * (1 + batch.classes.len()) * LANES / 4);
        let of_order = |(sorted, is_categorical): &(SortedRows, bool)| {
            self.control.check()?;
            Ok(dispatch!(self.level, simd => batch.statistic(simd, sorted, *is_categorical)))
        };
        self.orders.iter().map(of_order).collect()
    }
}

/// The class labels and weights of the cases in sixteen permutations, prepared so that an
/// attribute's statistic can be computed for all sixteen in one vector pass.
struct AssociationBatch {
    labels: Vec<Lanes<f32>>,
    /// Each case's weight in each permutation. The weights are scaled so that each class adds up to
    /// its effective size, which undoes any factor that the weights of a class share. The list is
    /// empty without weights.
    weights: Vec<Lanes<f32>>,
    /// For each class that has cases: its label, its share of the total weight, and one over its
    /// weight. With two classes, a single entry stands for both.
    classes: Vec<[Lanes<f32>; 3]>,
    total: Lanes<f32>,
}

impl AssociationBatch {
    #[inline(always)]
    fn new(labels: &[Lanes<u16>], weights: Weights, levels: usize, totals_vary: bool) -> Self {
        let mut sizes = vec![[0.0; LANES]; levels];
        let mut scaled = Vec::new();
        if weights.are_equal() && totals_vary {
            for (size, class) in sizes.iter_mut().zip(0..) {
                let mut counts = [0u32; LANES];
                for labels in labels {
                    (0..LANES).for_each(|lane| counts[lane] += u32::from(labels[lane] == class));
                }
                *size = counts.map(f64::from);
            }
        } else if weights.are_equal() {
            let mut counts = vec![0u32; levels];
            labels.iter().for_each(|lanes| counts[usize::from(lanes[0])] += 1);
            sizes.iter_mut().zip(counts).for_each(|(size, count)| size.fill(count.into()));
        } else {
            let mut squares = sizes.clone();
            for (case, labels) in labels.iter().enumerate() {
                for (lane, weight) in weights.of_case(case).into_iter().enumerate() {
                    sizes[usize::from(labels[lane])][lane] += weight;
                    squares[usize::from(labels[lane])][lane] += weight * weight;
                }
            }
            let mut factors = squares;
            for (size, factor) in sizes.iter_mut().flatten().zip(factors.iter_mut().flatten()) {
                *factor = if *size > 0.0 { *size / *factor } else { 0.0 };
                *size *= *factor;
            }
            scaled.extend(labels.iter().enumerate().map(|(case, labels)| {
                let case_weights = weights.of_case(case);
                std::array::from_fn(|lane| {
                    (case_weights[lane] * factors[usize::from(labels[lane])][lane]) as f32
                })
            }));
        }
        let total: Lanes<f64> =
            std::array::from_fn(|lane| sizes.iter().map(|size| size[lane]).sum());
        let describe = |(size, class): (&Lanes<f64>, u16)| {
            let share = std::array::from_fn(|lane| (size[lane] / total[lane]) as f32);
            [[f32::from(class); LANES], share, size.map(|size| (1.0 / size) as f32)]
        };
        let mut classes: Vec<_> = sizes
            .iter()
            .zip(0..)
            .filter(|class_size| class_size.0[0] > 0.0)
            .map(describe)
            .collect();
        // One of two classes has the other's excess with its sign turned, so it stands for both.
        if let [first, second] = &mut classes[..] {
            first[2] = std::array::from_fn(|lane| first[2][lane] + second[2][lane]);
            classes.pop();
        }
        let mut as_floats = vec![[0.0; LANES]; labels.len()];
        for (floats, labels) in as_floats.iter_mut().zip(labels) {
            for lane in 0..LANES {
                floats[lane] = labels[lane].into();
            }
        }
        Self { labels: as_floats, weights: scaled, classes, total: total.map(|total| total as f32) }
    }

    #[inline(always)]
    fn statistic<S: Simd>(&self, simd: S, sorted: &SortedRows, is_categorical: bool) -> Lanes<f32> {
        let zero = f32x16::splat(simd, 0.0);
        // Arrays of a known length stay in registers.
        match self.classes.len() {
            1 => self.scan(simd, sorted, is_categorical, &mut [zero; 1]),
            3 => self.scan(simd, sorted, is_categorical, &mut [zero; 3]),
            4 => self.scan(simd, sorted, is_categorical, &mut [zero; 4]),
            5 => self.scan(simd, sorted, is_categorical, &mut [zero; 5]),
            6 => self.scan(simd, sorted, is_categorical, &mut [zero; 6]),
            7 => self.scan(simd, sorted, is_categorical, &mut [zero; 7]),
            classes => self.scan(simd, sorted, is_categorical, &mut vec![zero; classes]),
        }
    }

    /// Returns one attribute's statistic in each of the sixteen permutations, by one pass over its
    /// `sorted` cases. `excesses` is working space that must start at zero. It holds how much more
    /// weight of each class the cases so far have than the class's overall share would give.
    #[inline(always)]
    fn scan<S: Simd>(
        &self,
        simd: S,
        sorted: &SortedRows,
        is_categorical: bool,
        excesses: &mut [f32x16<S>],
    ) -> Lanes<f32> {
        let zero = f32x16::splat(simd, 0.0);
        let one = f32x16::splat(simd, 1.0);
        let classes = &self.classes[..excesses.len()];
        let total = f32x16::from_slice(simd, &self.total);
        let mut statistic = zero;
        let mut passed = zero;
        for entry in &sorted.0 {
            let label = f32x16::from_slice(simd, &self.labels[entry.row as usize]);
            let weight = match self.weights.get(entry.row as usize) {
                Some(weight) => f32x16::from_slice(simd, weight),
                None => one,
            };
            passed += weight;
            for (excess, [class, share, _]) in excesses.iter_mut().zip(classes) {
                let in_class = label.simd_eq(f32x16::from_slice(simd, class)).select(weight, zero);
                *excess += in_class - weight * f32x16::from_slice(simd, share);
            }
            if entry.ends_block {
                let mut distance = zero;
                for (excess, [.., inverse]) in excesses.iter().zip(classes) {
                    distance += *excess * *excess * f32x16::from_slice(simd, inverse);
                }
                if is_categorical {
                    statistic += distance * total / passed.max(f32::MIN_POSITIVE);
                    excesses.fill(zero);
                    passed = zero;
                } else {
                    statistic = statistic.max(distance);
                }
            }
        }
        statistic.sqrt().to_array()
    }
}
