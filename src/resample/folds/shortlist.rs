//! Finds the boundaries between distinct scores where a best rule could cut, for sixteen folds at
//! once: one in each lane of a SIMD vector.
//!
//! A sweep up the scores and a sweep down give the best gain of any rule that cuts at each
//! boundary. Gains are rounded to 32 bits, so every boundary within that rounding of the best is
//! kept.

use fearless_simd::{Level, dispatch, f32x16, i32x16, mask32x16, prelude::*};

use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::{Gate, LANES, Lanes};
use crate::resample::scheme::splits::Fold;
use crate::resample::study::Study;
use crate::search::graph::{Edge, Graph};
use crate::search::table::Total;
use crate::search::{Row, Table};

/// The scale of the integer gains: in absolute value, the gains of all the rows add up to no more
/// than this.
const RANGE: i32 = 1 << 27;
const UNREACHED: i32 = -4 * RANGE;

/// What each row adds to the value of a rule in each of sixteen folds. A gain is the row's share of
/// its class's weight, times a factor for its class and the prediction.
pub struct RowGains<'a> {
    study: Study<'a>,
    /// For each row and fold, the row's training weight as a share of its class's weight in all the
    /// rows.
    shares: Vec<Lanes<f32>>,
    /// The gain of a class's whole weight in each fold. There is one entry for each class if only
    /// correct predictions gain, and otherwise one for each actual and predicted class, row-major.
    factors: Vec<Lanes<f32>>,
}

impl<'a> RowGains<'a> {
    /// Computes the gains of the training rows of each fold. `totals` has each fold's training
    /// totals by class, and all gains are zero in a fold whose entry is `None`.
    pub fn new(
        study: Study<'a>,
        table: &Table,
        folds: &[Fold],
        totals: &[Option<Vec<Total>>],
    ) -> Self {
        let objective = &study.search.objective;
        let classes = table.classes;
        let weights: Vec<f64> = table.totals.iter().map(Total::weight).collect();
        let units: Vec<f64> = weights.iter().map(|weight| 1.0 / weight).collect();
        let share = |row: &Row, cases: u64| {
            (row.weight * cases as f64 * units[usize::from(row.class)]) as f32
        };
        let mut shares: Vec<_> =
            study.rows.iter().map(|row| [share(row, row.cases); LANES]).collect();
        let width = if objective.is_diagonal() { 1 } else { classes };
        let mut factors = vec![[0.0; LANES]; classes * width];
        let scale = f64::from(RANGE) / classes as f64;
        let mut margins = Table::empty(classes, Vec::new());
        for (lane, (fold, totals)) in folds.iter().zip(totals).enumerate() {
            let Some(totals) = totals else { continue };
            margins.totals.clone_from(totals);
            for (entry, gain) in objective.per_weight(&margins, 0.0).into_iter().enumerate() {
                factors[entry][lane] = (gain * weights[entry / width] * scale) as f32;
            }
            for &(number, held) in fold {
                let row = &study.rows[number];
                shares[number][lane] = share(row, row.cases - held);
            }
        }
        Self { study, shares, factors }
    }

    #[inline(always)]
    fn gain<S: Simd>(&self, simd: S, row: usize, factor: usize) -> i32x16<S> {
        let share = f32x16::load_array(simd, self.shares[row]);
        (share * f32x16::load_array(simd, self.factors[factor])).to_int()
    }
}

/// Returns a bit mask for each boundary, in which bit `k` is set if a best rule of fold `k` could
/// cut there. Boundary `b` lies below block `b`, where a block is a run of tied scores. `trained`
/// has a like mask for each block, of the folds in which the block has training cases.
pub fn cuts(
    level: Level,
    gains: &RowGains,
    graph: &Graph,
    trained: &[Gate],
    control: &Control,
) -> Result<Vec<Gate>> {
    // A lane cuts right after a block that it trains on, if it trains on another above.
    let mut gates = vec![0; trained.len() + 1];
    let mut above = 0;
    for boundary in (1..trained.len()).rev() {
        above |= trained[boundary];
        gates[boundary] = trained[boundary - 1] & above;
    }
    let search = gains.study.search;
    let is_plain = graph.is_chain() && search.objective.is_diagonal() && !search.limits.degenerate;
    let cuts = match if is_plain { graph.edges.len() } else { 0 } {
        2 => dispatch!(level, simd => near_best::<_, LaneChain<_, 2>>(simd, gains, graph, &gates)),
        3 => dispatch!(level, simd => near_best::<_, LaneChain<_, 3>>(simd, gains, graph, &gates)),
        4 => dispatch!(level, simd => near_best::<_, LaneChain<_, 4>>(simd, gains, graph, &gates)),
        5 => dispatch!(level, simd => near_best::<_, LaneChain<_, 5>>(simd, gains, graph, &gates)),
        6 => dispatch!(level, simd => near_best::<_, LaneChain<_, 6>>(simd, gains, graph, &gates)),
        7 => dispatch!(level, simd => near_best::<_, LaneChain<_, 7>>(simd, gains, graph, &gates)),
        _ => dispatch!(level, simd => near_best::<_, Paths<_>>(simd, gains, graph, &gates)),
    };
    control.check().map(|()| cuts)
}

#[inline(always)]
fn near_best<S: Simd, W: LaneSweep<S>>(
    simd: S,
    gains: &RowGains,
    graph: &Graph,
    gates: &[Gate],
) -> Vec<Gate> {
    let rows = gains.study.rows;
    let blocks = gates.len() - 1;
    let unreached = i32x16::splat(simd, UNREACHED);
    let mut rising = W::new(simd, gains, graph);
    let mut history = Vec::with_capacity(blocks * rising.junction_gains().len());
    let mut boundary = 0;
    for row in 0..rows.len() {
        rising.add(simd, gains, row);
        if rows.get(row + 1).is_none_or(|next| next.score != rows[row].score) {
            boundary += 1;
            rising.end(simd);
            history.extend_from_slice(rising.junction_gains());
            rising.start(barrier(simd, gates[boundary]));
        }
    }
    // Each of two rules is off by under a unit for each row, and by the rounding of its factors.
    let bar = rising.optimum() - 2 * (rows.len() as i32 + (RANGE >> 20));
    // A lane with too few blocks for its classes is searched with eased limits, and keeps them all.
    let short = bar.simd_lt(-2 * RANGE).to_bitmask() as Gate;
    let mut falling = W::new(simd, gains, &graph.mirrored());
    let mut cuts = vec![0; blocks];
    for row in (1..rows.len()).rev() {
        falling.add(simd, gains, row);
        if rows[row - 1].score != rows[row].score {
            boundary -= 1;
            falling.end(simd);
            let mut through = unreached;
            let width = falling.junction_gains().len();
            let below = &history[(boundary - 1) * width..][..width];
            for (&below, &above) in below.iter().zip(falling.junction_gains().iter().rev()) {
                through = through.max(below + above);
            }
            cuts[boundary] = (through.simd_ge(bar).to_bitmask() as Gate | short) & gates[boundary];
            falling.start(barrier(simd, gates[boundary]));
        }
    }
    cuts
}

/// Returns a term to add to the gain of a cut: zero in the lanes whose bit is set in `gate`, which
/// may cut, and `UNREACHED` in the others.
#[inline(always)]
fn barrier<S: Simd>(simd: S, gate: Gate) -> i32x16<S> {
    let open = mask32x16::from_bitmask(simd, gate.into());
    open.select(i32x16::splat(simd, 0), i32x16::splat(simd, UNREACHED))
}

/// The recurrence of `search::sweep`, which carries the best gains along the sorted rows, run for
/// sixteen folds at once with one in each vector lane.
trait LaneSweep<S: Simd> {
    fn new(simd: S, gains: &RowGains, graph: &Graph) -> Self;
    fn add(&mut self, simd: S, gains: &RowGains, row: usize);
    /// Updates the junctions' gains for rules whose segment ends after the rows added so far.
    fn end(&mut self, simd: S);
    /// Returns the best gain so far at each junction of the graph of class orders, except the first
    /// and the last.
    fn junction_gains(&self) -> &[i32x16<S>];
    /// Returns the best gain of a whole rule over the rows added so far, which is the gain at the
    /// graph's last junction.
    fn optimum(&self) -> i32x16<S>;
    /// Lets a new segment start after the rows added so far, in the lanes where `barrier` is zero.
    fn start(&mut self, barrier: i32x16<S>);
}

/// Finds the best total gain of a rule by dynamic programming over the rows in order of score, for
/// sixteen folds at once, one in each lane of a vector. It serves a fixed order of `N` classes that
/// gain only when predicted correctly, for which its state fits in registers.
struct LaneChain<S: Simd, const N: usize> {
    /// For each segment, the best gain so far of a rule that has the latest row in that segment.
    best: [i32x16<S>; N],
    /// For each class and segment, all one bits if the segment predicts that class, and else zero.
    masks: [[i32; N]; N],
}

impl<S: Simd, const N: usize> LaneSweep<S> for LaneChain<S, N> {
    #[inline(always)]
    fn new(simd: S, _: &RowGains, graph: &Graph) -> Self {
        let mut best = [i32x16::splat(simd, UNREACHED); N];
        let mut masks = [[0; N]; N];
        best[0] = i32x16::splat(simd, 0);
        graph.edges.iter().for_each(|edge| masks[edge.class][edge.from] = -1);
        Self { best, masks }
    }

    #[inline(always)]
    fn add(&mut self, simd: S, gains: &RowGains, row: usize) {
        let class = usize::from(gains.study.rows[row].class);
        let gain = gains.gain(simd, row, class);
        for (best, &mask) in self.best.iter_mut().zip(&self.masks[class]) {
            *best += gain & mask;
        }
    }

    #[inline(always)]
    fn end(&mut self, _: S) {}

    #[inline(always)]
    fn junction_gains(&self) -> &[i32x16<S>] {
        &self.best[..N - 1]
    }

    #[inline(always)]
    fn optimum(&self) -> i32x16<S> {
        self.best[N - 1]
    }

    #[inline(always)]
    fn start(&mut self, barrier: i32x16<S>) {
        for k in (1..N).rev() {
            self.best[k] = self.best[k].max(self.best[k - 1] + barrier);
        }
    }
}

/// The recurrence for any graph of class orders and any gains. A segment gains the difference of
/// two running sums.
struct Paths<S: Simd> {
    edges: Vec<Edge>,
    degenerate: bool,
    sums: Vec<i32x16<S>>,
    best_start: Vec<i32x16<S>>,
    junction_gains: Vec<i32x16<S>>,
}

impl<S: Simd> LaneSweep<S> for Paths<S> {
    #[inline(always)]
    fn new(simd: S, gains: &RowGains, graph: &Graph) -> Self {
        let search = gains.study.search;
        let zero = i32x16::splat(simd, 0);
        let unreached = i32x16::splat(simd, UNREACHED);
        let degenerate = search.limits.degenerate;
        let mut best_start = vec![if degenerate { zero } else { unreached }; graph.edges.len()];
        best_start[..graph.leaving(0).len()].fill(zero);
        let sums = vec![zero; search.classes];
        let junction_gains = vec![unreached; graph.junctions];
        Self { edges: graph.edges.clone(), degenerate, sums, best_start, junction_gains }
    }

    #[inline(always)]
    fn add(&mut self, simd: S, gains: &RowGains, row: usize) {
        let class = usize::from(gains.study.rows[row].class);
        let classes = self.sums.len();
        if gains.factors.len() == classes {
            self.sums[class] += gains.gain(simd, row, class);
        } else {
            for (predicted, sum) in self.sums.iter_mut().enumerate() {
                *sum += gains.gain(simd, row, class * classes + predicted);
            }
        }
    }

    #[inline(always)]
    fn end(&mut self, simd: S) {
        let sums = &self.sums[..];
        let junction_gains = &mut self.junction_gains[..];
        junction_gains.fill(i32x16::splat(simd, UNREACHED));
        for (&best, edge) in self.best_start.iter().zip(&self.edges) {
            let mut value = junction_gains[edge.to].max(best + sums[edge.class]);
            if self.degenerate {
                value = value.max(junction_gains[edge.from]);
            }
            junction_gains[edge.to] = value;
        }
    }

    #[inline(always)]
    fn junction_gains(&self) -> &[i32x16<S>] {
        &self.junction_gains[1..self.junction_gains.len() - 1]
    }

    #[inline(always)]
    fn optimum(&self) -> i32x16<S> {
        self.junction_gains[self.junction_gains.len() - 1]
    }

    #[inline(always)]
    fn start(&mut self, barrier: i32x16<S>) {
        for (best, edge) in self.best_start.iter_mut().zip(&self.edges) {
            *best = best.max(self.junction_gains[edge.from] + barrier - self.sums[edge.class]);
        }
    }
}
