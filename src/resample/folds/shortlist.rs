//! The boundaries where a best rule could cut, for one fold in each vector lane.
//!
//! A sweep up and a sweep down give the best gain of any rule through each boundary. Gains are
//! rounded to 32 bits, so every boundary within that rounding of the best is kept.

use fearless_simd::{Level, dispatch, f32x16, i32x16, mask32x16, prelude::*};

use super::Fold;
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::{Gate, LANES, Lanes, OPEN};
use crate::resample::study::Study;
use crate::search::graph::Graph;
use crate::search::table::Total;
use crate::search::{Row, Table};

/// The gains of all the rows add up to no more than this in size.
const RANGE: i32 = 1 << 27;
const UNREACHED: i32 = -4 * RANGE;

/// What each row has to gain in each lane: its share times a factor.
pub struct Stakes<'a> {
    study: Study<'a>,
    /// The part of its class's weight that the row holds in training.
    shares: Vec<Lanes<f32>>,
    /// One for each class if only correct predictions gain, and else a row of predictions each.
    factors: Vec<Lanes<f32>>,
}

impl<'a> Stakes<'a> {
    /// A fold without totals gets no gains.
    pub fn new(
        study: Study<'a>,
        table: &Table,
        folds: &[Fold],
        totals: &[Option<Vec<Total>>],
    ) -> Self {
        let (objective, classes) = (&study.search.objective, table.classes);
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
    fn add<S: Simd>(&self, simd: S, row: usize, sums: &mut [i32x16<S>]) {
        let share = f32x16::load_array(simd, self.shares[row]);
        let class = usize::from(self.study.rows[row].class);
        if self.factors.len() == sums.len() {
            sums[class] +=
                (share * f32x16::load_array(simd, self.factors[class])).to_int::<i32x16<S>>();
        } else {
            let factors = &self.factors[class * sums.len()..];
            for (sum, &factor) in sums.iter_mut().zip(factors) {
                *sum += (share * f32x16::load_array(simd, factor)).to_int::<i32x16<S>>();
            }
        }
    }
}

/// For each boundary, the lanes that keep it. `trained` has the lanes in which each block has cases.
pub fn cuts(
    level: Level,
    stakes: &Stakes,
    graph: &Graph,
    trained: &[Gate],
    control: &Control,
) -> Result<Vec<Gate>> {
    // A lane cuts right after a block that it trains on, if it trains on another above.
    let (mut gates, mut above) = (vec![OPEN; trained.len() + 1], 0);
    for boundary in (1..trained.len()).rev() {
        above |= trained[boundary];
        gates[boundary] = trained[boundary - 1] & above;
    }
    let cuts = dispatch!(level, simd => near_best(simd, stakes, graph, &gates));
    control.check().map(|()| cuts)
}

#[inline(always)]
fn near_best<S: Simd>(simd: S, stakes: &Stakes, graph: &Graph, gates: &[Gate]) -> Vec<Gate> {
    let (rows, width, blocks) = (stakes.study.rows, graph.junctions, gates.len() - 1);
    let mut history = Vec::with_capacity(blocks * width);
    let mut rising = Sweep::new(simd, stakes, graph);
    let mut boundary = 0;
    for row in 0..rows.len() {
        stakes.add(simd, row, &mut rising.sums);
        if rows.get(row + 1).is_none_or(|next| next.score != rows[row].score) {
            boundary += 1;
            rising.pass(simd, gates[boundary]);
            history.extend_from_slice(&rising.reach);
        }
    }
    // Each of two rules is off by under a unit for each row, and by the rounding of its factors.
    let bar = rising.reach[width - 1] - 2 * (rows.len() as i32 + (RANGE >> 20));
    // A lane with too few blocks for its classes is searched with eased limits, and keeps them all.
    let short = bar.simd_lt(-2 * RANGE).to_bitmask() as Gate;
    let mirror = graph.mirrored();
    let mut falling = Sweep::new(simd, stakes, &mirror);
    let mut cuts = vec![0; blocks];
    for row in (1..rows.len()).rev() {
        stakes.add(simd, row, &mut falling.sums);
        if rows[row - 1].score != rows[row].score {
            boundary -= 1;
            falling.pass(simd, gates[boundary]);
            let mut through = i32x16::splat(simd, UNREACHED);
            let below = &history[(boundary - 1) * width..][..width];
            for (&below, &above) in below.iter().zip(falling.reach.iter().rev()) {
                through = through.max(below + above);
            }
            cuts[boundary] = (through.simd_ge(bar).to_bitmask() as Gate | short) & gates[boundary];
        }
    }
    cuts
}

/// The recurrence of `search::sweep`, where a segment gains the difference of two running sums.
struct Sweep<'a, S: Simd> {
    graph: &'a Graph,
    degenerate: bool,
    sums: Vec<i32x16<S>>,
    best_start: Vec<i32x16<S>>,
    reach: Vec<i32x16<S>>,
}

impl<'a, S: Simd> Sweep<'a, S> {
    #[inline(always)]
    fn new(simd: S, stakes: &Stakes, graph: &'a Graph) -> Self {
        let search = stakes.study.search;
        let (zero, unreached) = (i32x16::splat(simd, 0), i32x16::splat(simd, UNREACHED));
        let degenerate = search.limits.degenerate;
        let mut best_start = vec![if degenerate { zero } else { unreached }; graph.edges.len()];
        best_start[..graph.leaving(0).len()].fill(zero);
        let (sums, reach) = (vec![zero; search.classes], vec![unreached; graph.junctions]);
        Self { graph, degenerate, sums, best_start, reach }
    }

    /// Ends a segment at this boundary in every lane, and starts the next in those that may cut.
    #[inline(always)]
    fn pass(&mut self, simd: S, gate: Gate) {
        let unreached = i32x16::splat(simd, UNREACHED);
        let open = mask32x16::from_bitmask(simd, gate.into());
        let barrier = open.select(i32x16::splat(simd, 0), unreached);
        let (sums, reach) = (&self.sums[..], &mut self.reach[..]);
        let edges = self.best_start.iter_mut().zip(&self.graph.edges);
        if self.graph.is_chain() && !self.degenerate {
            let mut lower = unreached;
            for ((best, edge), reach) in edges.zip(&mut reach[1..]) {
                let sum = sums[edge.class];
                *reach = *best + sum;
                *best = best.max(lower + barrier - sum);
                lower = *reach;
            }
            return;
        }
        reach.fill(unreached);
        for (best, edge) in edges {
            let (sum, before) = (sums[edge.class], reach[edge.from]);
            let skipped = if self.degenerate { before } else { unreached };
            reach[edge.to] = reach[edge.to].max(*best + sum).max(skipped);
            *best = best.max(before + barrier - sum);
        }
    }
}
