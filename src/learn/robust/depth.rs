//! The deepest line, exactly, by branch and bound over boxes of intercepts and slopes.
//!
//! A line's depth is the fewest points whose removal leaves the residuals positive on one side of
//! some x and negative on the other. Points on the line always count. Within a box most points
//! keep one sign, and counting the others as if on the line bounds the depth from above.

use std::collections::BTreeMap;

use super::order::{nth, sortable};
use super::slopes::Slopes;
use crate::control::Control;
use crate::error::Result;
use crate::work;

/// When a box of intercepts and slopes has at most this many points whose residual signs are
/// undecided, the search stops halving it and tries the line through each pair of those points.
const FEW: usize = 5;
const TOLERANCE: f64 = 1e-11;

/// A summary of consecutive points, in the order of x, whose residuals have the same signs for
/// every line in the current box of intercepts and slopes.
#[derive(Clone, Copy)]
struct SignRun {
    /// The number of points above the line, minus the number below it.
    balance: i64,
    /// The lowest value of the running balance at any place where x changes. `most` is the highest.
    least: i64,
    most: i64,
}

impl SignRun {
    const EMPTY: Self = Self { balance: 0, least: i64::MAX / 2, most: i64::MIN / 2 };
    const SPLIT: Self = Self { balance: 0, least: 0, most: 0 };

    fn append(&mut self, balance: i64, next: Self) {
        self.balance += balance;
        self.least = self.least.min(self.balance + next.least);
        self.most = self.most.max(self.balance + next.most);
        self.balance += next.balance;
    }
}

#[derive(Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
    copies: i64,
    after: SignRun,
}

/// A box of lines: a range of intercepts and a range of slopes, in that order, each given by its
/// centre and its half-width.
#[derive(Clone, Copy)]
struct Region {
    centre: [f64; 2],
    radius: [f64; 2],
}

/// The signs of the points' residuals for the lines in one box, in the order of x. Points that
/// could lie on either side are listed in `undecided`. The points between them, whose signs are
/// known, are summarised as runs.
struct Signs {
    before: SignRun,
    undecided: Vec<Point>,
}

impl Signs {
    fn within(&self, Region { centre, radius }: Region) -> Self {
        work::scalar(4 * self.undecided.len());
        let mut before = self.before;
        let mut undecided = Vec::<Point>::new();
        for point in &self.undecided {
            let rise = centre[1] * point.x;
            let residual = point.y - centre[0] - rise;
            let slack = TOLERANCE * (1.0 + point.y.abs() + rise.abs());
            if residual.abs() <= radius[0] + radius[1] * point.x.abs() + slack {
                undecided.push(*point);
            } else {
                let run = undecided.last_mut().map_or(&mut before, |last| &mut last.after);
                run.append(if residual > 0.0 { point.copies } else { -point.copies }, point.after);
            }
        }
        Self { before, undecided }
    }

    /// Returns the regression depth that a line would have if every undecided point lay on it. This
    /// is an upper bound for every line in the box. `total` is the number of all points.
    fn depth(&self, total: i64) -> i64 {
        let mut all = self.before;
        let mut on_line = 0;
        for point in &self.undecided {
            all.append(0, point.after);
            on_line += point.copies;
        }
        let above = (total - on_line + all.balance) / 2;
        on_line + (above - all.balance + all.least).min(above - all.most)
    }
}

fn through(left: &Point, right: &Point) -> Region {
    let slope = (right.y - left.y) / (right.x - left.x);
    let nearer = if left.x.abs() < right.x.abs() { left } else { right };
    Region { centre: [nearer.y - slope * nearer.x, slope], radius: [0.0; 2] }
}

struct DepthSearch<'a> {
    total: i64,
    depth: i64,
    /// The intercept and slope of each of the deepest lines so far. The key is the first and the
    /// last point on the line, so that no line counts twice.
    lines: BTreeMap<[i64; 4], [f64; 2]>,
    control: &'a Control,
}

/// Finds the lines through two data points that have the greatest regression depth. Returns their
/// mean intercept and mean slope, and that depth. `x` must vary.
pub fn deepest(x: &[f64], y: &[f64], control: &Control) -> Result<(Vec<f64>, usize)> {
    let slopes = Slopes::new(x, y);
    let mut points: Vec<_> = (slopes.points.chunk_by(|a, b| a == b))
        .map(|same| Point {
            x: same[0].0,
            y: same[0].1,
            copies: same.len() as i64,
            after: SignRun::SPLIT,
        })
        .collect();
    for at in 1..points.len() {
        if points[at].x == points[at - 1].x {
            points[at - 1].after = SignRun::EMPTY;
        }
    }
    // Some line always has a third of the points as its depth.
    let total = x.len() as i64;
    let region = enclosure(&slopes, x.len() / 3, control)?;
    let mut search = DepthSearch { total, depth: total / 3, lines: BTreeMap::new(), control };
    search.explore(Signs { before: SignRun::SPLIT, undecided: points }, region)?;
    let mean = |part: usize| {
        search.lines.values().map(|line| line[part]).sum::<f64>() / search.lines.len().max(1) as f64
    };
    Ok((vec![mean(0), mean(1)], search.depth as usize))
}

/// Returns a box of intercepts and slopes that holds every line through two data points whose
/// regression depth is at least `depth`.
fn enclosure(slopes: &Slopes, depth: usize, control: &Control) -> Result<Region> {
    // Such a line has depth (depth + 1) / 2 pairs that rise across it, and as many that fall. All
    // but those with equal x, which can count twice, are slopes on that side of its own.
    let pairs = |count: usize| count as u64 * (count as u64 + 1) / 2;
    let count = slopes.points.len();
    let beyond = pairs(depth).saturating_sub(2 * (pairs(count) - slopes.count) + 1);
    let [low, high] = slopes.ranked([beyond, slopes.count - 1 - beyond], control)?;
    let steepest = low.abs().max(high.abs()).min(1e150);
    // It also has `depth` points on or above it, and as many on or below.
    let mut heights: Vec<_> =
        slopes.points.iter().map(|(x, y)| y.abs() + steepest * x.abs()).collect();
    let highest = nth(&mut heights, count - depth.max(1));
    // Powers of two halve without rounding, so the boxes leave no cracks.
    let radius = [highest, steepest].map(|extent| (1.01 * extent + TOLERANCE).log2().ceil().exp2());
    Ok(Region { centre: [0.0; 2], radius })
}

impl DepthSearch<'_> {
    /// Searches `region` for the deepest lines by branch and bound, and records them in `self`. The
    /// box with the highest bound is taken first, so that no box whose bound is below the best
    /// depth is opened.
    fn explore(&mut self, signs: Signs, region: Region) -> Result<()> {
        let mut opened = 0u64;
        let mut boxes = BTreeMap::from([((self.total, opened), (signs, region))]);
        while let Some(((bound, _), (signs, region))) = boxes.pop_last() {
            self.control.check()?;
            if bound < self.depth {
                break;
            }
            for half in self.split(&signs, region).into_iter().flatten() {
                let signs = signs.within(half);
                let bound = signs.depth(self.total);
                if bound >= self.depth {
                    opened += 1;
                    boxes.insert((bound, opened), (signs, half));
                }
            }
        }
        Ok(())
    }

    /// Returns the two halves of a box of lines. If the box has few candidate lines or is too small
    /// to halve, this tries its lines directly and returns `None`.
    fn split(&mut self, signs: &Signs, region: Region) -> Option<[Region; 2]> {
        let points = &signs.undecided;
        let (first, last) = (points.first()?, points.last()?);
        if first.x == last.x {
            return None;
        }
        if points.len() <= FEW {
            for (at, left) in points.iter().enumerate() {
                for right in points[at..].iter().filter(|right| right.x > left.x) {
                    self.consider(signs, region, through(left, right));
                }
            }
            return None;
        }
        let line = through(first, last);
        let on_line = |point: &Point| {
            (point.y - line.centre[0] - line.centre[1] * point.x).abs()
                <= TOLERANCE * (1.0 + point.y.abs())
        };
        let lever = points[points.len() / 4].x.abs().max(points[3 * points.len() / 4].x.abs());
        let lever = if lever > 0.0 { lever } else { first.x.abs().max(last.x.abs()) };
        let spans = [region.radius[0], region.radius[1] * lever];
        let size = 1.0 + region.centre[0].abs() + region.centre[1].abs() * lever;
        if points.iter().all(on_line) || spans[0] + spans[1] < TOLERANCE * size {
            self.consider(signs, region, line);
            return None;
        }
        let side = usize::from(spans[1] > spans[0]);
        Some([-0.5, 0.5].map(|shift| {
            let mut half = region;
            half.centre[side] += shift * region.radius[side];
            half.radius[side] /= 2.0;
            half
        }))
    }

    fn consider(&mut self, signs: &Signs, region: Region, line: Region) {
        let inside = (0..2).all(|part| {
            let slack = TOLERANCE * (1.0 + line.centre[part].abs());
            (line.centre[part] - region.centre[part]).abs() <= region.radius[part] + slack
        });
        if !inside {
            return;
        }
        let signs = signs.within(line);
        let depth = signs.depth(self.total);
        if depth > self.depth {
            self.depth = depth;
            self.lines.clear();
        }
        if let (true, [first, .., last]) = (depth == self.depth, &signs.undecided[..]) {
            self.lines.insert([first.x, first.y, last.x, last.y].map(sortable), line.centre);
        }
    }
}
