//! The working memory that the stages of a permutation test pass to one another.

use crate::resample::lanes::counts::Counts;
use crate::resample::lanes::order::{Aligned, LaneScores};
use crate::resample::lanes::{Gate, Lanes};
use crate::resample::scheme::permutations::Arrangements;

/// A batch with each lane's coefficients, if it has any.
pub type FittedBatch<'a> = (&'a Arrangements<'a>, &'a [Aligned]);

/// One thread's working memory.
#[derive(Default)]
pub struct Scratch {
    pub counts: Counts,
    pub sorted: SortedBatch,
    pub scores: LaneScores,
}

/// Room for a batch in order of score.
#[derive(Default)]
pub struct SortedBatch {
    pub labels: Vec<Lanes<u16>>,
    pub weights: Vec<f64>,
    pub starts: Vec<u32>,
    pub positions: Vec<Lanes<u32>>,
    pub gates: Vec<Gate>,
}
