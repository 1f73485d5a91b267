//! A share of one pass, which can be filled in another process and merged afterwards.

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::{NO_ROWS, Narrowing, Pass, join_sizes};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::search::Columns;
use crate::search::rows::Score;
use crate::search::table::Total;

#[derive(Serialize, Deserialize)]
pub struct Tally {
    /// How many passes had ended when it was made.
    passes: u32,
    grid: Grid,
    units: Vec<f64>,
    pass: Pass,
}

impl Tally {
    pub fn add<S: Score>(&mut self, columns: &Columns<S>, control: &Control) -> Result<()> {
        let units = self.units.iter().map(|&unit| Total { cases: 0, mass: 0, unit });
        self.pass.add(&self.grid, &units.collect::<Vec<_>>(), columns, control)
    }
}

impl Narrowing {
    /// An empty tally of the present pass.
    pub fn tally(&self) -> Tally {
        let pass = match &self.pass {
            Pass::Weigh(sizes) => Pass::Weigh(vec![NO_ROWS; sizes.len()]),
            Pass::Count(scan, _) => Pass::Count(scan.blank(), Vec::new()),
            Pass::Over => Pass::Over,
        };
        let units = self.units.iter().map(|total| total.unit).collect();
        Tally { passes: self.passes, grid: self.grid.clone(), units, pass }
    }

    /// The same as adding the tally's rows here. The order of merging makes no difference.
    pub fn merge(&mut self, tally: Tally) -> Result<()> {
        let is_current = tally.passes == self.passes && tally.grid.buckets() == self.grid.buckets();
        match (&mut self.pass, tally.pass) {
            (Pass::Weigh(sizes), Pass::Weigh(more)) if is_current => join_sizes(sizes, &more),
            (Pass::Count(scan, _), Pass::Count(more, _)) if is_current => scan.merge(more),
            _ => return Err(Error::input("This tally belongs to another pass.")),
        }
        Ok(())
    }
}
