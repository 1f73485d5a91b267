//! Exact trimmed fits of a line, in O(n² log n) time and O(n) memory.
//!
//! At any slope, the rows to keep are neighbours in the order of `y - slope * x`. As the slope
//! rises that order changes by swaps of neighbours, and each swap alters only a few such windows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::order::sortable;
use super::rows::StandardRows;
use super::trimmed::TrimmedLoss;
use crate::control::Control;
use crate::error::Result;

/// The sums of x, y, x², xy and y² over some points, in that order.
type LineMoments = [f64; 5];

struct SlopeSweep {
    points: Vec<(f64, f64)>,
    /// Running sums over the points, taken outwards from the middle one, which lies in every window
    /// of `kept` consecutive points. Far points therefore cost no precision in the windows that
    /// leave them out.
    sums: Vec<LineMoments>,
    kept: usize,
    loss: TrimmedLoss,
    least: f64,
    best: [f64; 2],
}

/// Returns the intercept and slope of the line with the least `loss` over its `kept` smallest
/// residuals. `kept` must be at least half the rows.
pub fn line(
    rows: &StandardRows,
    loss: TrimmedLoss,
    kept: usize,
    control: &Control,
) -> Result<Vec<f64>> {
    let count = rows.len();
    let mut points: Vec<_> = rows.matrix().column(1).iter().copied().zip(rows.y.clone()).collect();
    points.sort_unstable_by_key(|&(x, y)| (sortable(x), sortable(y)));
    let sums = vec![[0.0; 5]; count + 1];
    let mut sweep = SlopeSweep { points, sums, kept, loss, least: f64::INFINITY, best: [0.0; 2] };
    sweep.sum_all();
    let lowest = (1..count).filter_map(|gap| sweep.crossing(gap)).fold(f64::INFINITY, f64::min);
    (0..=count - kept).for_each(|first| sweep.consider(first, lowest));

    let mut swaps: BinaryHeap<_> = (1..count).filter_map(|gap| sweep.event(gap)).collect();
    while let Some(event @ Reverse((_, gap))) = swaps.pop() {
        let Some(slope) = sweep.crossing(gap).filter(|_| sweep.event(gap) == Some(event)) else {
            continue;
        };
        control.check()?;
        sweep.points.swap(gap - 1, gap);
        if gap == count / 2 {
            sweep.sum_all()
        } else {
            sweep.sum_to(gap)
        }
        // The places in a window, counted from its start, where a swap bends its loss.
        let bends: &[usize] = match loss {
            TrimmedLoss::Squares => &[0, kept],
            TrimmedLoss::Absolute => &[0, kept / 2, kept.div_ceil(2), kept],
            TrimmedLoss::Largest => &[0, 1, kept - 1, kept],
        };
        for first in bends.iter().filter_map(|&bend| gap.checked_sub(bend)) {
            if first + kept <= count {
                sweep.consider(first, slope);
            }
        }
        swaps.extend([gap - 1, gap + 1].into_iter().filter_map(|gap| sweep.event(gap)));
    }
    Ok(sweep.best.to_vec())
}

impl SlopeSweep {
    /// Returns the slope at which the points at positions `gap - 1` and `gap` swap places in the
    /// order of `y - slope * x`. Returns `None` if either is missing or if they have no swap ahead.
    fn crossing(&self, gap: usize) -> Option<f64> {
        let (left, right) = (self.points[gap.checked_sub(1)?], self.points.get(gap)?);
        (left.0 < right.0).then(|| (right.1 - left.1) / (right.0 - left.0))
    }

    fn event(&self, gap: usize) -> Option<Reverse<(i64, usize)>> {
        self.crossing(gap).map(|slope| Reverse((sortable(slope), gap)))
    }

    fn sum_to(&mut self, gap: usize) {
        let above = gap > self.points.len() / 2;
        let (inner, point, sign) =
            if above { (gap - 1, gap - 1, 1.0) } else { (gap + 1, gap, -1.0) };
        let (x, y) = self.points[point];
        let terms = [x, y, x * x, x * y, y * y];
        self.sums[gap] = std::array::from_fn(|term| self.sums[inner][term] + sign * terms[term]);
    }

    fn sum_all(&mut self) {
        let middle = self.points.len() / 2;
        let count = self.points.len();
        (0..middle).rev().chain(middle + 1..=count).for_each(|gap| self.sum_to(gap));
    }

    fn between(&self, from: usize, to: usize) -> LineMoments {
        std::array::from_fn(|term| self.sums[to][term] - self.sums[from][term])
    }

    fn consider(&mut self, first: usize, slope: f64) {
        let end = first + self.kept;
        let half = self.kept / 2;
        let height = |place: usize| self.points[place].1 - slope * self.points[place].0;
        let (loss, line) = match self.loss {
            TrimmedLoss::Squares => {
                let [x, y, xx, xy, yy] = self.between(first, end);
                let n = self.kept as f64;
                let spread = xx - x * x / n;
                let shared = xy - x * y / n;
                let slope = if spread > 1e-13 * xx { shared / spread } else { 0.0 };
                (yy - y * y / n - slope * shared, [(y - slope * x) / n, slope])
            }
            TrimmedLoss::Absolute => {
                let (low, high) =
                    (self.between(first, first + half), self.between(end - half, end));
                (high[1] - low[1] - slope * (high[0] - low[0]), [height(first + half), slope])
            }
            TrimmedLoss::Largest => {
                let (low, high) = (height(first), height(end - 1));
                (high - low, [low.midpoint(high), slope])
            }
        };
        if loss < self.least {
            self.least = loss;
            self.best = line;
        }
    }
}
