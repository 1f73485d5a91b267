//! The working memory that the stages of a permutation test pass to one another.

use crate::resample::lanes::counts::Counts;
use crate::resample::lanes::order::{Aligned, LaneScores};
use crate::resample::lanes::walks::Stretch;
use crate::resample::lanes::windows::WindowScratch;
use crate::resample::lanes::{Gate, Lanes};
use crate::resample::scheme::permutations::Arrangements;

/// A batch of sixteen permutations with their fitted coefficients, column by column. There are no
/// coefficients if the scores are fixed or the fit is yet to be made.
pub type FittedBatch<'a> = (&'a Arrangements<'a>, &'a [Aligned]);

/// One thread's working memory for judging batches of permutations, which is reused from batch to
/// batch.
#[derive(Default)]
pub struct Scratch {
    pub counts: Counts,
    pub sorted: SortedBatch,
    pub scores: LaneScores,
    pub stretches: Vec<Stretch>,
    pub bucket_windows: WindowScratch,
    pub case_windows: WindowScratch,
}

/// Buffers that hold a copy of a batch of permutations with its cases in order of score.
#[derive(Default)]
pub struct SortedBatch {
    pub labels: Vec<Lanes<u16>>,
    pub weights: Vec<f64>,
    pub starts: Vec<u32>,
    pub positions: Vec<Lanes<u32>>,
    pub gates: Vec<Gate>,
}
