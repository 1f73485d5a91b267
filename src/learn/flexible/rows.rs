//! Rows as sparse vectors over the slots of a basis, and the passes that read or write a table of
//! logits with a lane for each class.
//!
//! Slot 0 is the intercept. Each knot has a slot, which a value shares with the neighbouring knot.
//! The products of the axes follow, and the categories of the pools come last.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use rayon::prelude::*;

use crate::control::Control;
use crate::error::Result;
use crate::learn::Training;
use crate::learn::elementary::exp_of_negative;
use crate::learn::linalg::Matrix;
use crate::parallel::Jobs;
use crate::work;

pub type EightLanes = [f64; 8];

#[inline(always)]
pub fn load<S: Simd>(simd: S, lanes: &EightLanes) -> f64x8<S> {
    f64x8::from_slice(simd, lanes)
}

#[inline(always)]
pub fn add_lanes<S: Simd>(simd: S, target: &mut EightLanes, term: f64x8<S>) {
    (load(simd, target) + term).store_slice(target);
}

/// A function of one column that is straight between its knots, flat beyond, and zero at the first.
#[derive(Clone)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct Curve {
    pub column: usize,
    pub knots: Vec<f64>,
}

/// A column within the range of its curve, centred and scaled, as it enters products.
#[derive(Clone)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct Axis {
    pub curve: usize,
    pub centre: f64,
    pub scale: f64,
}

/// A column of category numbers, counted from 0. Each category has an effect of its own.
#[derive(Clone)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct Pool {
    pub column: usize,
    pub levels: usize,
}

impl Pool {
    pub fn slots(&self) -> usize {
        self.levels + 1
    }

    /// The first slot is that of a new category, whose number is -1 and whose effect stays zero.
    pub fn slot(&self, category: f64) -> usize {
        if (0.0..self.levels as f64).contains(&category) { category as usize + 1 } else { 0 }
    }
}

/// The curves, axes and pools from which a row's slots are computed.
#[derive(Clone, Default)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject, pyo3::IntoPyObject), pyo3(from_item_all))]
pub struct CurveBasis {
    pub curves: Vec<Curve>,
    /// Each is multiplied by every earlier one.
    pub axes: Vec<Axis>,
    #[cfg_attr(feature = "python", pyo3(default))]
    pub pools: Vec<Pool>,
}

impl CurveBasis {
    pub fn first_product(&self) -> usize {
        1 + self.curves.iter().map(|curve| curve.knots.len()).sum::<usize>()
    }

    pub fn slots(&self) -> usize {
        self.first_pool() + self.pools.iter().map(Pool::slots).sum::<usize>()
    }

    fn first_pool(&self) -> usize {
        self.first_product() + self.axes.len() * self.axes.len().saturating_sub(1) / 2
    }

    pub fn encode_in_parts(&self, x: Matrix, rows: &[usize], control: &Control) -> Result<Parts> {
        let parts = crate::learn::cases::fixed_parts(rows.len(), self.slots().pow(2));
        let encode = |part: Range<usize>| (part.clone(), self.encode(x, &rows[part]));
        parts.into_iter().try_par_map(|part| control.check().map(|()| encode(part)))
    }

    pub fn encode(&self, x: Matrix, rows: &[usize]) -> Encoded {
        let first_product = self.first_product();
        let mut encoded = Encoded { starts: vec![0], first_product, ..Encoded::default() };
        encoded.spans.reserve(rows.len() * self.curves.len().min(32));
        work::scalar(rows.len() * (first_product / 8 + self.curves.len()));
        dispatch!(Level::new(), _simd => for &row in rows {
            let mut start = 1;
            for Curve { column, knots } in &self.curves {
                let value = x.at(row, *column).min(knots[knots.len() - 1]);
                let passed = knots.iter().filter(|&&knot| knot < value).count();
                if passed > 0 {
                    let (low, high) = (knots[passed - 1], knots[passed]);
                    encoded.spans.push((start + passed - 1, (value - low) / (high - low)));
                }
                start += knots.len();
            }
            encoded.starts.push(encoded.spans.len());
        });
        encoded
    }
}

/// A number for each slot and class, as vectors of eight classes.
pub struct LogitTable {
    /// All the slots of the first eight classes, then those of the next.
    lanes: Vec<EightLanes>,
    slots: usize,
    classes: usize,
}

impl LogitTable {
    /// From row-major values, with a row for each slot.
    pub fn new(values: &[f64], classes: usize) -> Self {
        let slots = values.len() / classes;
        let mut lanes = vec![[0.0; 8]; slots * classes.div_ceil(8)];
        for (slot, line) in values.chunks_exact(classes).enumerate() {
            for (group, values) in line.chunks(8).enumerate() {
                lanes[group * slots + slot][..values.len()].copy_from_slice(values);
            }
        }
        // Lanes past the last class get an intercept that leaves them no chance.
        lanes[classes.saturating_sub(1) / 8 * slots][(classes - 1) % 8 + 1..].fill(-1e300);
        Self { lanes, slots, classes }
    }
}

/// Some rows in the form of their slots, which are mostly zero.
#[derive(Clone, Default)]
pub struct Encoded {
    starts: Vec<usize>,
    /// For each value above its first knot: the slot of the knot below, and the share of the next.
    spans: Vec<(usize, f64)>,
    axes: Vec<f64>,
    axis_count: usize,
    first_product: usize,
    /// For each row, the slot of its category in each pool.
    categories: Vec<usize>,
    pool_count: usize,
}

/// Consecutive runs of some rows, each for one thread: their positions and their slots.
pub type Parts = Vec<(Range<usize>, Encoded)>;

/// Rows that go through each stage of a pass together, so that their waits overlap.
const STRIP: usize = 32;

impl Encoded {
    pub fn set_axes(&mut self, basis: &CurveBasis, x: Matrix, rows: &[usize]) {
        self.axis_count = basis.axes.len();
        self.axes = vec![0.0; rows.len() * self.axis_count];
        for (place, axis) in basis.axes.iter().enumerate() {
            let Curve { column, knots } = &basis.curves[axis.curve];
            let column = x.column(*column);
            let low = knots[0];
            let high = knots[knots.len() - 1];
            for (values, &row) in self.axes.chunks_exact_mut(self.axis_count).zip(rows) {
                values[place] = (column[row].max(low).min(high) - axis.centre) / axis.scale;
            }
        }
    }

    pub fn set_categories(&mut self, basis: &CurveBasis, x: Matrix, rows: &[usize]) {
        self.pool_count = basis.pools.len();
        self.categories = vec![0; rows.len() * self.pool_count];
        let mut start = basis.first_pool();
        for (place, pool) in basis.pools.iter().enumerate() {
            for (slots, &row) in self.categories.chunks_exact_mut(self.pool_count).zip(rows) {
                slots[place] = start + pool.slot(x.at(row, pool.column));
            }
            start += pool.slots();
        }
    }

    #[inline(always)]
    fn categories(&self, row: usize) -> &[usize] {
        &self.categories[row * self.pool_count..][..self.pool_count]
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn spans(&self, row: usize) -> &[(usize, f64)] {
        &self.spans[self.starts[row]..self.starts[row + 1]]
    }

    #[inline(always)]
    fn axes(&self, row: usize) -> &[f64] {
        &self.axes[row * self.axis_count..][..self.axis_count]
    }

    /// The row's products, in the order of their slots.
    #[inline(always)]
    pub fn products(&self, row: usize, target: &mut [f64]) {
        let axes = self.axes(row);
        let mut start = 0;
        for (count, axis) in axes.iter().enumerate() {
            (0..count).for_each(|other| target[start + other] = axis * axes[other]);
            start += count;
        }
    }

    /// Counts the work of one pass over the rows that reads or writes `width` vectors of classes.
    pub fn count_pass(&self, width: usize) {
        let dense = self.len() * (1 + self.axis_count.pow(2) / 2);
        work::vector(8 * width * (2 * self.spans.len() + self.categories.len() + dense));
    }

    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, row: usize, table: &[EightLanes]) -> f64x8<S> {
        let mut sum = load(simd, &table[0]);
        for &slot in self.categories(row) {
            sum += load(simd, &table[slot]);
        }
        for &(slot, share) in self.spans(row) {
            let low = load(simd, &table[slot]);
            sum += low + (load(simd, &table[slot + 1]) - low) * share;
        }
        let axes = self.axes(row);
        let mut start = self.first_product;
        for (count, &axis) in axes.iter().enumerate().skip(1) {
            let mut inner = f64x8::splat(simd, 0.0);
            for (lanes, &other) in table[start..start + count].iter().zip(axes) {
                inner += load(simd, lanes) * other;
            }
            sum += inner * axis;
            start += count;
        }
        sum
    }

    #[inline(always)]
    fn scatter<S: Simd>(&self, simd: S, row: usize, term: f64x8<S>, table: &mut [EightLanes]) {
        add_lanes(simd, &mut table[0], term);
        for &slot in self.categories(row) {
            add_lanes(simd, &mut table[slot], term);
        }
        for &(slot, share) in self.spans(row) {
            let upper = term * share;
            add_lanes(simd, &mut table[slot + 1], upper);
            add_lanes(simd, &mut table[slot], term - upper);
        }
        let axes = self.axes(row);
        let mut start = self.first_product;
        for (count, &axis) in axes.iter().enumerate().skip(1) {
            let scaled = term * axis;
            for (lanes, &other) in table[start..start + count].iter_mut().zip(axes) {
                add_lanes(simd, lanes, scaled * other);
            }
            start += count;
        }
    }

    /// Fills `odds` with each row's chances, times a factor that makes the greatest 1.
    #[inline(always)]
    fn odds<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        table: &LogitTable,
        odds: &mut [EightLanes],
    ) {
        let width = table.classes.div_ceil(8);
        for (row, odds) in rows.zip(odds.chunks_exact_mut(width)) {
            for (lanes, slots) in odds.iter_mut().zip(table.lanes.chunks_exact(table.slots)) {
                self.gather(simd, row, slots).store_slice(lanes);
            }
        }
        for odds in odds.chunks_exact_mut(width) {
            let logits = odds.as_flattened()[..table.classes].iter();
            let most =
                logits.fold(f64::MIN, |most, &logit| if logit > most { logit } else { most });
            odds.iter_mut().for_each(|lanes| add_lanes(simd, lanes, f64x8::splat(simd, -most)));
        }
        odds.as_flattened_mut().iter_mut().for_each(|logit| *logit = exp_of_negative(*logit));
    }

    /// Visits each row with its chances, up to a factor and with padding at the end.
    pub fn for_each_chance(&self, table: &LogitTable, mut visit: impl FnMut(usize, &[f64])) {
        let width = table.classes.div_ceil(8);
        self.count_pass(width);
        work::scalar(2 * self.len() * table.classes);
        let mut odds = vec![[0.0; 8]; STRIP * width];
        dispatch!(Level::new(), simd => for first in (0..self.len()).step_by(STRIP) {
            let rows = first..self.len().min(first + STRIP);
            self.odds(simd, rows.clone(), table, &mut odds[..rows.len() * width]);
            rows.zip(odds.chunks_exact(width)).for_each(|(row, chances)| visit(row, chances.as_flattened()));
        });
    }

    /// Minus the log-likelihood of these rows, and its gradient as row-major values like those of
    /// the table.
    pub fn loss(&self, table: &LogitTable, ranks: &[usize], masses: &[f64]) -> (f64, Vec<f64>) {
        let classes = table.classes;
        let slots = table.slots;
        let width = table.classes.div_ceil(8);
        let mut odds = vec![[0.0; 8]; STRIP * width];
        let mut sums = vec![[0.0; 8]; slots * width];
        let mut loss = 0.0;
        self.count_pass(2 * width);
        work::transcendental(self.len() * (1 + width));
        dispatch!(Level::new(), simd => for first in (0..self.len()).step_by(STRIP) {
            let rows = first..self.len().min(first + STRIP);
            self.odds(simd, rows.clone(), table, &mut odds[..rows.len() * width]);
            for (row, odds) in rows.clone().zip(odds.chunks_exact_mut(width)) {
                let total: f64 = odds.as_flattened()[..classes].iter().sum();
                loss -= masses[row] * (odds.as_flattened()[ranks[row]] / total).ln();
                for lanes in odds.iter_mut() {
                    (load(simd, lanes) * (masses[row] / total)).store_slice(lanes);
                }
                odds.as_flattened_mut()[ranks[row]] -= masses[row];
            }
            for (row, errors) in rows.zip(odds.chunks_exact(width)) {
                for (lanes, sums) in errors.iter().zip(sums.chunks_exact_mut(slots)) {
                    self.scatter(simd, row, load(simd, lanes), sums);
                }
            }
        });
        let mut gradient = vec![0.0; slots * classes];
        for (slot, line) in gradient.chunks_exact_mut(classes).enumerate() {
            for (group, values) in line.chunks_mut(8).enumerate() {
                values.copy_from_slice(&sums[group * slots + slot][..values.len()]);
            }
        }
        (loss, gradient)
    }
}

/// The training rows. Their masses add up to the effective number of cases.
pub struct TrainingRows {
    pub rows: Vec<usize>,
    pub classes: Vec<u16>,
    pub ranks: Vec<usize>,
    pub masses: Vec<f64>,
    pub size: f64,
    pub cases: u64,
    /// Each class's share of the cases, and so of the masses.
    pub shares: Vec<f64>,
    /// What turns the logits of these shares into those of the weighted population.
    pub offsets: Vec<f64>,
    /// Where there are clusters: the places of the rows of each, and each row's cases.
    pub clusters: Option<(Vec<Vec<usize>>, Vec<f64>)>,
    pub parts: Parts,
}

impl TrainingRows {
    pub fn new(training: Training) -> Self {
        let (rows, classes, ranks) = training.present();
        let cases: Vec<f64> = rows.iter().map(|&row| training.cases[row] as f64).collect();
        let mut counts = vec![0.0; classes.len()];
        let mut totals = vec![0.0; classes.len()];
        for ((&row, &rank), cases) in rows.iter().zip(&ranks).zip(&cases) {
            counts[rank] += cases;
            totals[rank] += training.mass(row);
        }
        // A weight that a whole class shares bears only on its intercept, so it need cost no precision.
        let within =
            |(&row, &rank): (&usize, &usize)| training.mass(row) * (counts[rank] / totals[rank]);
        let mut masses: Vec<f64> = rows.iter().zip(&ranks).map(within).collect();
        let count = counts.iter().sum::<f64>();
        let total = totals.iter().sum::<f64>();
        let squares: f64 = masses.iter().zip(&cases).map(|(mass, cases)| mass * mass / cases).sum();
        masses.iter_mut().for_each(|mass| *mass *= count / squares);
        let shares: Vec<f64> = counts.iter().map(|class_cases| class_cases / count).collect();
        let offsets =
            totals.iter().zip(&shares).map(|(class_mass, share)| (class_mass / total / share).ln());
        let clusters = training.clusters.map(|labels| {
            let mut places: Vec<usize> = (0..rows.len()).collect();
            places.sort_by_key(|&place| labels[rows[place]]);
            let runs = places.chunk_by(|&a, &b| labels[rows[a]] == labels[rows[b]]);
            (runs.map(<[usize]>::to_vec).collect(), cases)
        });
        let offsets = offsets.collect();
        let size = count * count / squares;
        Self {
            rows,
            classes,
            ranks,
            masses,
            size,
            cases: count as u64,
            shares,
            offsets,
            clusters,
            parts: Vec::new(),
        }
    }

    pub fn encode_categories(&mut self, basis: &CurveBasis, x: Matrix) {
        for (part, encoded) in &mut self.parts {
            encoded.set_categories(basis, x, &self.rows[part.clone()]);
        }
    }

    pub fn encode_axes(&mut self, basis: &CurveBasis, x: Matrix) {
        let parts = self.parts.par_iter_mut();
        let rows = &self.rows;
        parts.for_each(|(part, encoded)| encoded.set_axes(basis, x, &rows[part.clone()]));
    }
}
