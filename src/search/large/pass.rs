//! What one pass over the rows gathers, whether in this process or in a worker.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::scan::Scan;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::search::Columns;
use crate::search::rows::Score;
use crate::search::table::Total;

/// What decides the unit in which a class's weights are counted: its heaviest weight, its number of
/// cases, and whether all its weights are whole numbers.
pub type ClassSize = (f64, u64, bool);
pub const NO_ROWS: ClassSize = (0.0, 0, true);

#[derive(Serialize, Deserialize)]
pub enum Pass {
    /// A first pass over weighted rows, which finds for each class the unit in which its weights
    /// add up exactly.
    Weigh(Vec<ClassSize>),
    /// A pass that counts the rows by bucket of scores. The list has, for each range of scores that
    /// is being divided, the number after its last bucket.
    Count(Scan, Vec<usize>),
    Over,
}

impl Pass {
    pub fn add<S: Score>(
        &mut self,
        grid: &Grid,
        units: &[Total],
        columns: &Columns<S>,
        control: &Control,
    ) -> Result<()> {
        match self {
            Self::Weigh(sizes) => weigh(sizes, columns),
            Self::Count(scan, _) => scan.add(grid, units, columns, control)?,
            Self::Over => {}
        }
        Ok(())
    }
}

/// The counts from some of the rows in one pass of a `Narrowing`. Another process can fill it and
/// send it back to be merged.
#[derive(Serialize, Deserialize)]
pub struct PassTally {
    /// The number of passes that had ended when this tally was made.
    passes: u32,
    grid: Grid,
    units: Vec<f64>,
    pass: Pass,
}

impl PassTally {
    /// Returns an empty tally for `pass`, which is the one that follows so many ended `passes`.
    pub(super) fn new(passes: u32, grid: &Grid, units: &[Total], pass: &Pass) -> Self {
        let pass = match pass {
            Pass::Weigh(sizes) => Pass::Weigh(vec![NO_ROWS; sizes.len()]),
            Pass::Count(scan, _) => Pass::Count(scan.blank(), Vec::new()),
            Pass::Over => Pass::Over,
        };
        let units = units.iter().map(|total| total.unit).collect();
        Self { passes, grid: grid.clone(), units, pass }
    }

    /// Adds this tally's rows to `pass`, which must be the pass that it was made for.
    pub(super) fn merge_into(self, passes: u32, grid: &Grid, pass: &mut Pass) -> Result<()> {
        let is_current = self.passes == passes && self.grid.buckets() == grid.buckets();
        match (pass, self.pass) {
            (Pass::Weigh(sizes), Pass::Weigh(more)) if is_current => join_sizes(sizes, &more),
            (Pass::Count(scan, _), Pass::Count(more, _)) if is_current => scan.merge(more),
            _ => return Err(Error::input("This tally belongs to another pass.")),
        }
        Ok(())
    }

    pub fn add<S: Score>(&mut self, columns: &Columns<S>, control: &Control) -> Result<()> {
        let units = self.units.iter().map(|&unit| Total { cases: 0, mass: 0, unit });
        self.pass.add(&self.grid, &units.collect::<Vec<_>>(), columns, control)
    }
}

/// Updates each class's heaviest weight, number of cases and flag for whole weights from these
/// rows. Rows without weights leave `sizes` as it is, and so count in units of 1.
pub fn weigh<S: Score>(sizes: &mut [ClassSize], columns: &Columns<S>) {
    const STRETCH: usize = 1 << 16;
    let Some(weights) = columns.weights else { return };
    let stretches = weights.par_chunks(STRETCH).zip(columns.classes.par_chunks(STRETCH));
    let parts = stretches.enumerate().map(|(stretch, (weights, classes))| {
        let mut part = vec![NO_ROWS; sizes.len()];
        let counts = columns.counts.map(|counts| &counts[stretch * STRETCH..]);
        for (row, (&weight, &class)) in weights.iter().zip(classes).enumerate() {
            let (heaviest, cases, whole) = &mut part[usize::from(class)];
            *cases += counts.map_or(1, |counts| counts[row]);
            // Branches that are seldom taken spare most of the stores.
            if weight > *heaviest {
                *heaviest = weight;
            }
            // Weights too large for the cast are too large to count in units of 1.
            if *whole && weight as i64 as f64 != weight {
                *whole = false;
            }
        }
        part
    });
    parts.collect::<Vec<_>>().iter().for_each(|part| join_sizes(sizes, part));
}

fn join_sizes(sizes: &mut [ClassSize], others: &[ClassSize]) {
    for (size, more) in sizes.iter_mut().zip(others) {
        *size = (size.0.max(more.0), size.1 + more.1, size.2 & more.2);
    }
}

pub fn units_of(sizes: &[ClassSize]) -> Vec<Total> {
    sizes.iter().map(|size| Total::sized(size.0, size.1, size.2)).collect()
}
