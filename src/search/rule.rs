//! The `Rule` that a search finds, and how it classifies a score.

use std::ops::Range;

use super::Table;

/// A run of scores to which a rule gives one class.
#[derive(Debug, Clone, PartialEq)]
pub struct Segment {
    pub blocks: Range<usize>,
    pub low: f64,
    pub high: f64,
    pub class: u16,
}

/// The segments into which the scores are cut, each with its predicted class.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    /// The segments from the lowest scores up, none of them empty. A categorical rule has one for
    /// each category.
    pub segments: Vec<Segment>,
    pub cuts: Vec<f64>,
    /// The allowance for rounding in fitted scores: one that is above a cut by no more than this
    /// counts as lying on the cut.
    pub margin: f64,
}

impl Rule {
    /// Makes a rule from its segments in rising order. Each is given as the position after its last
    /// block of tied scores in `table`, and its class. Empty segments are dropped.
    pub fn new(table: &Table, ends: impl IntoIterator<Item = (usize, u16)>) -> Self {
        let mut segments = Vec::with_capacity(table.classes);
        let mut start = 0;
        for (end, class) in ends {
            if end > start {
                let (low, high) = (table.blocks[start].low, table.blocks[end - 1].high);
                segments.push(Segment { blocks: start..end, low, high, class });
            }
            start = end;
        }
        let cuts = segments.windows(2).map(|pair| midpoint(pair[0].high, pair[1].low)).collect();
        Self { segments, cuts, margin: table.noise / 2.0 }
    }

    #[inline]
    pub fn segment_of(&self, score: f64) -> &Segment {
        &self.segments[segment_number(&self.cuts, self.margin, score)]
    }
}

/// Returns the number of the segment that a score falls in, counted from 0 at the lowest. A score
/// on a cut, or above it by no more than `margin`, goes to the lower segment.
#[inline]
pub fn segment_number(cuts: &[f64], margin: f64, score: f64) -> usize {
    let above = |cut: &f64| score > cut + margin;
    if cuts.len() <= 16 {
        cuts.iter().map(|cut| usize::from(above(cut))).sum()
    } else {
        cuts.partition_point(above)
    }
}

/// Returns the cut between two scores, which is their midpoint. Between neighbouring doubles the
/// midpoint may round up and misplace `above`, so `below` is returned there.
pub fn midpoint(below: f64, above: f64) -> f64 {
    let middle = below.midpoint(above);
    if middle < above { middle } else { below }
}
