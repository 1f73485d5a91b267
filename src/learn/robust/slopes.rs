//! Order statistics of the slopes between all pairs of points, in expected O(n log n) time.
//!
//! Two points change places in the order of `y - t x` as `t` passes their slope. The slopes
//! between two cuts are thus the inversions between two orders, which a merge sort can count,
//! sample or list. Each sample narrows the cuts, until few enough slopes are left to list.

use rayon::prelude::*;

use super::order::{nth, sortable};
use super::rows::PART;
use crate::control::Control;
use crate::error::Result;
use crate::random::Stream;
use crate::work;

/// Points in the plane, whose pairwise slopes can be ranked without listing them.
pub struct Slopes {
    /// The points sorted by x and then by y, which is the order of `y - t x` for a `t` below every
    /// pairwise slope.
    pub(super) points: Vec<(f64, f64)>,
    /// The number of pairwise slopes. Pairs with equal x have no slope and are not counted.
    pub count: u64,
}

struct SlopeCut {
    slope: f64,
    /// The number of pairwise slopes that are below `slope`.
    below: u64,
    order: Vec<u32>,
}

fn sort<T: Send, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K + Sync) {
    work::sort(items.len());
    if items.len() > PART {
        items.par_sort_unstable_by_key(key)
    } else {
        items.sort_unstable_by_key(key)
    }
}

/// Returns the floating-point sum of `a` and `b`, and its rounding error. The two add up to the
/// exact sum.
fn exact_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// Returns the number of inversions in `values` (pairs in which the larger value comes first), by
/// merge sort. Chosen inversions are reported on the way, starting with number `next`. `visit` gets
/// the larger and the smaller value, and returns the number of the next inversion to report.
fn inversions(mut values: Vec<u32>, mut next: u64, mut visit: impl FnMut(u32, u32) -> u64) -> u64 {
    const RUN: usize = 8;
    // A merge sort compares and then moves each item in every round.
    work::sort(2 * values.len());
    let mut seen = 0;
    for run in values.chunks_mut(RUN) {
        for right in 1..run.len() {
            for left in 0..right {
                let (larger, smaller) = (run[left], run[right]);
                seen += u64::from(larger > smaller);
                if seen > next {
                    next = visit(larger, smaller);
                }
            }
        }
        run.sort_unstable();
    }
    let mut merged = vec![0; values.len()];
    let mut width = RUN;
    while width < values.len() {
        for (both, out) in values.chunks(2 * width).zip(merged.chunks_mut(2 * width)) {
            let (left, right) = both.split_at(width.min(both.len()));
            let (mut i, mut j) = (0, 0);
            while i < left.len() && j < right.len() {
                let (a, b) = (left[i], right[j]);
                let passes = usize::from(b < a);
                out[i + j] = a.min(b);
                seen += (passes * (left.len() - i)) as u64;
                while next < seen {
                    next = visit(left[left.len() - (seen - next) as usize], b);
                }
                (i, j) = (i + 1 - passes, j + passes);
            }
            out[i + j..].copy_from_slice(if i < left.len() { &left[i..] } else { &right[j..] });
        }
        std::mem::swap(&mut values, &mut merged);
        width *= 2;
    }
    seen
}

impl Slopes {
    pub fn new(x: &[f64], y: &[f64]) -> Self {
        let mut points: Vec<_> = x.iter().zip(y).map(|(x, y)| (x + 0.0, y + 0.0)).collect();
        sort(&mut points, |&(x, y)| (sortable(x), sortable(y)));
        let pairs = |count: usize| count as u64 * count.saturating_sub(1) as u64 / 2;
        let tied: u64 = points.chunk_by(|a, b| a.0 == b.0).map(|run| pairs(run.len())).sum();
        Self { count: pairs(points.len()) - tied, points }
    }

    /// The median of the slopes, or zero if there is no slope.
    pub fn median(&self, control: &Control) -> Result<f64> {
        if self.count == 0 {
            return Ok(0.0);
        }
        let [lower, upper] = self.ranked([(self.count - 1) / 2, self.count / 2], control)?;
        Ok(lower.midpoint(upper))
    }

    /// Returns the pairwise slopes that would stand at two positions if all were sorted. The
    /// `ranks` count from 0, and must be in rising order and below `count`.
    pub fn ranked(&self, ranks: [u64; 2], control: &Control) -> Result<[f64; 2]> {
        let rising: Vec<_> = (0..self.points.len() as u32).collect();
        let runs = rising.chunk_by(|&a, &b| self.points[a as usize].0 == self.points[b as usize].0);
        let falling = runs.rev().flatten().copied().collect();
        let low = SlopeCut { slope: f64::NEG_INFINITY, below: 0, order: rising };
        let high = SlopeCut { slope: f64::INFINITY, below: self.count, order: falling };
        let find = |ranks| self.narrow(&low, &high, ranks, false, control);
        if ranks[1] - ranks[0] <= 1 {
            return find(ranks);
        }
        Ok([find([ranks[0]; 2])?[0], find([ranks[1]; 2])?[0]])
    }

    fn cut(&self, slope: f64) -> SlopeCut {
        // In twice the usual precision, so that rounding never puts a pair on the wrong side.
        let height = |point: u32| {
            let (x, y) = self.points[point as usize];
            let product = slope * x;
            let (sum, error) = exact_sum(y, -product);
            exact_sum(sum, error - slope.mul_add(x, -product))
        };
        let mut keyed: Vec<_> = (0..self.points.len() as u32)
            .map(|point| (sortable(height(point).0 + 0.0), point))
            .collect();
        sort(&mut keyed, |item| item.0);
        for run in keyed.chunk_by_mut(|a, b| a.0 == b.0).filter(|run| run.len() > 1) {
            run.iter_mut().for_each(|item| item.0 = sortable(height(item.1).1 + 0.0));
            run.sort_unstable();
        }
        let order: Vec<_> = keyed.iter().map(|item| item.1).collect();
        SlopeCut { slope, below: inversions(order.clone(), u64::MAX, |_, _| u64::MAX), order }
    }

    /// Returns a random sample of the pairwise slopes that lie between `low` and `high`, with one
    /// from every `stride` of them. A `stride` of 1 lists them all.
    fn between(&self, low: &SlopeCut, high: &SlopeCut, stride: u64) -> Vec<f64> {
        let mut places = vec![0; low.order.len()];
        low.order.iter().zip(0..).for_each(|(&point, place)| places[point as usize] = place);
        let mut stream = Stream::new(low.below, high.below);
        let mut draw = |taken: usize| taken as u64 * stride + stream.below(stride as usize) as u64;
        let mut pairs = Vec::new();
        inversions(
            high.order.iter().map(|&point| places[point as usize]).collect(),
            draw(0),
            |a, b| {
                pairs.push((a, b));
                draw(pairs.len())
            },
        );
        let points: Vec<_> = low.order.iter().map(|&point| self.points[point as usize]).collect();
        let pairs = pairs.iter().map(|&(a, b)| (points[a as usize], points[b as usize]));
        pairs.map(|(a, b)| (a.1 - b.1) / (a.0 - b.0)).collect()
    }

    /// Returns the pairwise slopes at two `ranks`, both known to lie between the slopes `low` and
    /// `high`. It samples the slopes in that range and recurses on a narrower one. `stalled` says
    /// that the last narrowing gained little, as happens when many slopes are equal.
    fn narrow(
        &self,
        low: &SlopeCut,
        high: &SlopeCut,
        ranks: [u64; 2],
        stalled: bool,
        control: &Control,
    ) -> Result<[f64; 2]> {
        control.check()?;
        let inside = high.below - low.below;
        let size = self.points.len() as u64 + 256;
        let stride = if inside <= 8 * size { 1 } else { inside / size };
        let mut sample = self.between(low, high, stride);
        let last = sample.len() - 1;
        let margin = 1.3 * (sample.len() as f64).sqrt();
        let mut near = |rank: u64, offset: f64| {
            nth(
                &mut sample,
                (((rank - low.below) / stride) as f64 + offset).min(last as f64) as usize,
            )
        };
        if stride == 1 {
            return Ok(ranks.map(|rank| near(rank, 0.0)));
        }
        let [from, to] = if stalled {
            [near(ranks[0], 0.0); 2]
        } else {
            [near(ranks[0], -margin), near(ranks[1], margin)]
        };
        // The cuts stand just clear of the sampled slopes, which are rounded.
        let clearance = |slope: f64| 4.0 * f64::EPSILON * slope.abs() + 1e-200;
        let (first, second) = rayon::join(
            || self.cut((from - clearance(from)).max(low.slope)),
            || self.cut((to + clearance(to)).min(high.slope)),
        );
        let cuts = [low, &first, &second, high];
        let solve = |ranks: [u64; 2]| {
            let part = cuts[1..].iter().position(|cut| ranks[0] < cut.below).unwrap_or(2);
            let (low, high) = (cuts[part], cuts[part + 1]);
            if part == 1 && (from == to || stalled) {
                return Ok([from; 2]);
            }
            self.narrow(low, high, ranks, high.below - low.below > inside / 2, control)
        };
        if cuts.iter().any(|cut| ranks[0] < cut.below && cut.below <= ranks[1]) {
            return Ok([solve([ranks[0]; 2])?[0], solve([ranks[1]; 2])?[0]]);
        }
        solve(ranks)
    }
}
