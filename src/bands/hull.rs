//! The exact search for bands with rising means, which starts on the curve's lower convex hull.
//!
//! Give each band a level, with the levels rising. The value is then linear in each cut's point,
//! and improves as that point moves down. So if only the first and last band had a least size, the
//! best cuts would be corners of the hull. A curve of a million points has a few hundred of those.
//!
//! That optimum is a bound from above, and the best corners that leave every band large enough are
//! a bound from below. Usually the two meet. If they do not, they show along which edges of the
//! hull each cut can lie. `windows` narrows that down, and `envelope` searches every point left.

use std::ops::{Range, RangeInclusive};

use super::curve::{Criterion, Curve, Partition, Point, TIE};
use super::envelope::{self, Window};
use super::windows::narrow;
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// The values between which a caller needs the optimum exactly. Outside them, it gets some valid
/// partition whose value lies on the same side.
#[derive(Debug, Clone, Copy)]
pub struct Interest {
    pub low: f64,
    pub high: f64,
}

impl Interest {
    pub const ALL: Self = Self { low: 0.0, high: f64::INFINITY };
}

/// Returns the best partition into at most `k` bands, for each `k` in `bands`.
pub fn best_partitions(
    curve: &Curve,
    bands: RangeInclusive<usize>,
    interest: Interest,
    control: &Control,
) -> Result<Vec<Partition>> {
    let most = *bands.end();
    let corners = corners(curve);
    let points: Vec<Point> = corners.iter().map(|&corner| curve.point(corner)).collect();
    let last = points.len() - 1;
    let nothing = || bands.clone().map(|_| Partition::default()).collect();
    let edges = points.windows(2).map(|edge| curve.criterion.value(edge[1] - edge[0]));
    if edges.sum::<f64>() < interest.low - TIE {
        return Ok(nothing());
    }
    let relaxed = Layers::new(&points, curve.criterion, 1, most, control)?;
    if relaxed.value(most, last) < interest.low - TIE {
        return Ok(nothing());
    }
    let valid = Layers::new(&points, curve.criterion, curve.min_size, most, control)?;
    let mut best: Vec<Partition> = bands.clone().map(|k| valid.partition(k, &corners)).collect();

    // For each number of bands whose bounds do not meet, the value that a partition has to reach.
    let open: Vec<(usize, f64)> = (bands.clone().zip(&best))
        .filter(|(k, best)| best.value + TIE < relaxed.value(*k, last))
        .filter(|(k, best)| {
            best.value < interest.high && interest.low - TIE <= relaxed.value(*k, last)
        })
        .map(|(k, best)| (k, best.value.max(interest.low) - 2.0 * TIE))
        .collect();
    let Some(&(most, _)) = open.last() else { return Ok(best) };

    let reversed: Vec<Point> = points.iter().rev().map(|&point| points[last] - point).collect();
    let backward = Layers::new(&reversed, curve.criterion, 1, most, control)?;
    let slope = |corner: usize| (points[corner] - points[corner - 1]).mean();
    // A cut above an edge does no better than the cut at one of the edge's two corners.
    let window = |cut: usize| {
        let promises = |&corner: &usize| {
            open.iter().filter(|(k, _)| *k > cut).any(|&(k, needed)| {
                relaxed.value(cut, corner) + backward.value(k - cut, last - corner) >= needed
            })
        };
        let from = (0..=last).find(promises).map_or(last, |corner| corner.saturating_sub(1));
        let to = (0..=last).rfind(promises).map_or(0, |corner| last.min(corner + 1));
        let cuts = corners[from].max(*curve.cuts.start())..corners[to].min(*curve.cuts.end()) + 1;
        Window { cuts: vec![cuts], means: (slope(1), slope(last)) }
    };
    let least_needed = |cuts: usize| {
        let allowing = open.iter().filter(|(k, _)| *k > cuts);
        allowing.fold(f64::INFINITY, |least, &(_, needed)| least.min(needed))
    };
    let needed: Vec<f64> = (1..most).map(least_needed).collect();
    let windows = narrow(curve, &corners, (1..most).map(window).collect(), &needed, control)?;
    for partition in envelope::search(curve, &windows, control)?.0 {
        for (k, best) in bands.clone().zip(&mut best) {
            if partition.cuts.len() < k && best.loses_to(partition.value, partition.cuts.len()) {
                best.clone_from(&partition);
            }
        }
    }
    Ok(best)
}

/// Returns the corners of the lower convex hull of the curve's two ends and its allowed cuts.
fn corners(curve: &Curve) -> Vec<usize> {
    let mut corners = Vec::with_capacity(64);
    corners.push(0);
    let below_chord = curve.cuts.clone().filter(|&at| curve.point(at).sum < 0.0);
    for at in below_chord.chain([curve.end()]) {
        let next = curve.point(at);
        while let [.., before, corner] = corners[..] {
            let edge = curve.point(corner) - curve.point(before);
            let onward = next - curve.point(corner);
            if edge.sum * onward.weight < onward.sum * edge.weight {
                break;
            }
            corners.pop();
        }
        corners.push(at);
    }
    work::scalar(3 * curve.points.len());
    corners
}

/// The table of a dynamic program over the corners of a convex curve, where any choice of cuts
/// gives rising means.
struct Layers<'a> {
    points: &'a [Point],
    criterion: Criterion,
    min_size: u64,
    /// For each most number of bands and each corner, the best value up to that corner, and the
    /// corner at which the last band starts. That is the corner itself if one band fewer will do.
    cells: Vec<(f64, usize)>,
}

impl<'a> Layers<'a> {
    fn new(
        points: &'a [Point],
        criterion: Criterion,
        min_size: u64,
        most: usize,
        control: &Control,
    ) -> Result<Self> {
        let size = points.len();
        let mut cells = Vec::with_capacity((most + 1) * size);
        cells.push((0.0, 0));
        cells.resize((most + 1) * size, (f64::NEG_INFINITY, 0));
        let mut layers = Self { points, criterion, min_size, cells };
        for bands in 1..=most {
            control.check()?;
            layers.fill(bands, 0..size, 0..size);
        }
        work::scalar(4 * most * size * (1 + size.ilog2() as usize));
        Ok(layers)
    }

    fn value(&self, bands: usize, corner: usize) -> f64 {
        self.cells[bands * self.points.len() + corner].0
    }

    /// Fills the cells of the corners in `ends`, whose last bands start among `starts`. On a convex
    /// curve the best start never moves back as the end moves on, so the middle end divides both.
    fn fill(&mut self, bands: usize, ends: Range<usize>, starts: Range<usize>) {
        if ends.is_empty() {
            return;
        }
        let end = ends.start.midpoint(ends.end);
        let mut best = (f64::NEG_INFINITY, starts.start);
        for start in starts.start..starts.end.min(end) {
            let band = self.points[end] - self.points[start];
            let value = self.value(bands - 1, start) + self.criterion.value(band);
            if band.cases >= self.min_size && value > best.0 + TIE / 100.0 {
                best = (value, start);
            }
        }
        let fewer = self.value(bands - 1, end);
        self.cells[bands * self.points.len() + end] =
            if best.0 > fewer + TIE { best } else { (fewer, end) };
        self.fill(bands, ends.start..end, starts.start..best.1 + 1);
        self.fill(bands, end + 1..ends.end, best.1..starts.end);
    }

    /// Returns the best partition into at most so many `bands`. `corners` has the position of each
    /// corner on the whole curve.
    fn partition(&self, bands: usize, corners: &[usize]) -> Partition {
        let size = self.points.len();
        let mut cuts = Vec::new();
        let mut end = size - 1;
        for layer in (1..=bands).rev() {
            let start = self.cells[layer * size + end].1;
            if 0 < start && start < end {
                cuts.push(corners[start]);
            }
            end = start;
        }
        cuts.reverse();
        let value = if cuts.is_empty() { 0.0 } else { self.value(bands, size - 1) };
        Partition { cuts, value }
    }
}

#[cfg(test)]
mod tests {
    use super::super::curve::allowed_cuts;
    use super::*;
    use crate::random::Stream;

    /// Returns the running sums of two classes whose rate rises by `slope`, and the root of the
    /// odds against the event. The weights are uneven if `skew` is positive.
    fn random_sums(stream: &mut Stream, slope: f64, skew: f64) -> (Vec<Point>, f64) {
        let size = 1000 + (3000.0 * stream.uniform()) as usize;
        let mut points = vec![Point::default()];
        for at in 0..size {
            let rate = 0.3 + slope * ((at as f64 / size as f64).powi(2) - 0.5) / 2.0;
            let cases = 1 + (skew * stream.uniform()) as u64;
            let weight = points[at].weight + (skew * stream.uniform()).exp();
            let events = (weight - points[at].weight) * f64::from(stream.uniform() < rate);
            points.push(Point {
                weight,
                sum: points[at].sum + events,
                cases: points[at].cases + cases,
            });
        }
        let total = points[size];
        let rate = total.mean();
        for point in &mut points {
            point.sum =
                (point.sum - rate * point.weight) / total.weight / (rate * (1.0 - rate)).sqrt();
            point.weight /= total.weight;
        }
        (points, ((1.0 - rate) / rate).sqrt())
    }

    #[test]
    fn narrow_windows_give_the_optimum_of_a_search_over_every_point() {
        let control = Control::default();
        for seed in 0..60 {
            let stream = &mut Stream::new(seed, 0);
            let slope = [0.0, 0.2, 0.5, 0.9, 0.9][seed as usize % 5];
            let (points, root_odds) = random_sums(stream, slope, (seed % 3) as f64 * 1.5);
            let criterion =
                [Criterion::Information(root_odds), Criterion::Variance][seed as usize % 2];
            let min_size = points[points.len() - 1].cases / (6 + seed % 13);
            let cuts = allowed_cuts(&points, min_size);
            let curve = Curve { points: &points, sign: 1.0, criterion, min_size, cuts };
            let most = 4 + seed as usize % 7;
            let allowed = *curve.cuts.start()..curve.cuts.end() + 1;
            let everywhere = |_| Window {
                cuts: vec![allowed.clone()],
                means: (-0.999 / root_odds, 0.999 * root_odds),
            };
            let windows: Vec<Window> = (1..most).map(everywhere).collect();
            let plain = envelope::search(&curve, &windows, &control).unwrap().0;
            for bands in [2..=most, most..=most] {
                let found =
                    best_partitions(&curve, bands.clone(), Interest::ALL, &control).unwrap();
                for (k, found) in bands.zip(found) {
                    let allowed = plain.iter().filter(|partition| partition.cuts.len() < k);
                    let value = allowed.fold(0.0, |best, partition| partition.value.max(best));
                    assert!((found.value - value).abs() < 1e-11, "seed {seed}, {k} bands");
                }
            }
        }
    }
}
