//! Cross-validation on scores that are not refitted. It gives the rules that a search of each fold
//! from scratch would give, for a fraction of the work.
//!
//! A fold's table is the table of all the rows less the held-out cases. Its blocks (runs of tied
//! scores) are merged between the few boundaries where a best rule could cut, so the exact search
//! has little left to do.

use fearless_simd::Level;

use super::refit;
use super::shortlist::{self, RowGains};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::{Gate, LANES, Lanes, OPEN};
use crate::resample::scheme::splits::Fold;
use crate::resample::study::{Study, Trained};
use crate::search::graph::Graph;
use crate::search::table::{Cell, Total};
use crate::search::{Row, Search, Shape, Table};
use crate::work;

/// The most values that `shortlist::cuts` may keep for each fold. It keeps one for every junction
/// of the graph of class orders at every boundary between distinct scores, and one for every row.
const MAX_LANE_VALUES: f64 = 2e6;
/// A fold that leaves a class of a sample less than this share of its weight is refitted from
/// scratch, because the whole units in which the table counts weight are too coarse for what is
/// left.
const LEAST_SHARE: f64 = 1e-3;

/// Finds the best rule of each fold by subtracting the fold from the table of all the rows.
pub struct Pruned<'a> {
    study: Study<'a>,
    table: Table,
    /// The graph of the permitted class orders. It is present only if a shortlist of the possible
    /// cuts is worth making.
    graph: Option<Graph>,
    block_of: Vec<u32>,
    /// For each boundary between blocks of the table and then for each stratum (a class within a
    /// sample), the cases below the boundary and their weight in whole units.
    below: Vec<(u64, u64)>,
    level: Level,
}

/// The table of one fold's training cases, with the working memory for making it.
struct FoldTable {
    table: Table,
    /// For each merged block and then each stratum, the cases and their weight in whole units.
    sums: Vec<(u64, u64)>,
    /// For each block of the full table, the position in `sums` at which the entries of its merged
    /// block start.
    first_sum: Vec<u32>,
}

fn junctions(search: &Search) -> f64 {
    let classes = search.classes as f64;
    match search.shape {
        Shape::AnyOrder => classes.exp2(),
        Shape::Monotone => 2.0 * classes,
        _ => classes + 1.0,
    }
}

fn has_shortlist(search: &Search, blocks: f64, rows: f64) -> bool {
    let additive = search.samples == 1 && !search.objective.is_ratio();
    let plain =
        !search.is_categorical() && search.limits.min_size == 1 && !search.has_requirements();
    let fits = blocks * junctions(search) + rows <= MAX_LANE_VALUES;
    additive && plain && fits && blocks > 4.0 * search.classes as f64
}

fn has_few_blocks(search: &Search, blocks: f64, rows: f64) -> bool {
    blocks * (search.classes * search.samples) as f64 <= rows
}

impl<'a> Pruned<'a> {
    /// Prepares the study's table. Returns `None` if the scores have to be refitted, or if
    /// searching each fold from scratch is as quick.
    pub fn new(study: Study<'a>) -> Option<Self> {
        let search = study.search;
        if study.model.is_some()
            || search.fitted
            || !study.rows.is_sorted_by(|a, b| a.score <= b.score)
        {
            return None;
        }
        let blocks = study.rows.chunk_by(|a, b| a.score == b.score).count() as f64;
        let is_shortlisted = has_shortlist(search, blocks, study.rows.len() as f64);
        if !is_shortlisted && !has_few_blocks(search, blocks, study.rows.len() as f64) {
            return None;
        }
        let table = study.table();
        let graph = is_shortlisted.then(|| search.graph(&table));
        let mut block = 0;
        let block_of = |row: &Row| {
            block += u32::from(row.score > table.blocks[block as usize].high);
            block
        };
        let block_of = study.rows.iter().map(block_of).collect();
        let mut sums = vec![(0, 0); table.totals.len()];
        let mut below = Vec::with_capacity((table.blocks.len() + 1) * sums.len());
        below.extend_from_slice(&sums);
        for block in 0..table.blocks.len() {
            for cell in table.cells(block..block + 1) {
                let sum = &mut sums[cell.stratum];
                *sum = (sum.0 + cell.cases, sum.1 + cell.mass);
            }
            below.extend_from_slice(&sums);
        }
        Some(Self { study, table, graph, block_of, below, level: Level::new() })
    }

    /// Returns, for each of up to sixteen folds, the best rule for the cases outside that fold.
    pub fn train(&self, folds: &[Fold], control: &Control) -> Result<Vec<Trained<'a>>> {
        work::scalar(self.study.rows.len() * folds.len());
        let trained = self.trained(folds);
        let totals: Vec<_> = folds.iter().map(|fold| self.totals(fold)).collect();
        let mut starts: Lanes<_> = std::array::from_fn(|_| Vec::with_capacity(64));
        starts.iter_mut().for_each(|starts| starts.push(0));
        if let Some(graph) = &self.graph {
            // The shortlist passes over the blocks in both directions, with a lane for each fold.
            work::vector(2 * LANES * trained.len() * graph.edges.len());
            let gains = RowGains::new(self.study, &self.table, folds, &totals);
            let cuts = shortlist::cuts(self.level, &gains, graph, &trained, control)?;
            for (boundary, mut lanes) in cuts.into_iter().enumerate() {
                while lanes != 0 {
                    starts[lanes.trailing_zeros() as usize].push(boundary);
                    lanes &= lanes - 1;
                }
            }
        } else {
            starts.iter_mut().for_each(|starts| starts.extend(1..trained.len()));
        }
        let table = Table::empty(self.table.classes, self.table.totals.clone());
        let mut merged = FoldTable { table, sums: Vec::new(), first_sum: Vec::new() };
        let train = |(lane, (fold, starts)): (usize, (&Fold, &mut Vec<usize>))| {
            if totals[lane].is_none() {
                return refit(self.study, fold, control);
            }
            starts.push(trained.len());
            self.merge(fold, starts, |block| trained[block] >> lane & 1 == 1, &mut merged);
            Ok(self.study.with_rule(self.study.search.solve(&merged.table, control)?.rule))
        };
        folds.iter().zip(&mut starts).enumerate().map(train).collect()
    }

    /// Returns a bit mask for each block of tied scores, in which bit `k` is set if the block keeps
    /// some training cases when fold `k` is held out.
    fn trained(&self, folds: &[Fold]) -> Vec<Gate> {
        let blocks = self.table.blocks.len();
        let mut trained = vec![OPEN >> (LANES - folds.len()); blocks];
        let mut held = vec![0; blocks];
        for (lane, fold) in folds.iter().enumerate() {
            for &(row, cases) in fold {
                let block = self.block_of[row] as usize;
                held[block] += cases;
                let size = self.table.cases_before(block + 1) - self.table.cases_before(block);
                trained[block] ^= Gate::from(held[block] == size) << lane;
            }
            fold.iter().for_each(|&(row, _)| held[self.block_of[row] as usize] = 0);
        }
        trained
    }

    /// Returns the cases and the weight that the table loses when `held` cases of the row at
    /// position `row` are held out.
    #[inline]
    fn lost(&self, (row, held): (usize, u64)) -> Cell {
        let Row { weight, cases, class, sample, .. } = self.study.rows[row];
        let stratum = usize::from(sample) * self.table.classes + usize::from(class);
        let total = &self.table.totals[stratum];
        let mass = total.mass_of(weight, cases) - total.mass_of(weight, cases - held);
        Cell { stratum, cases: held, mass }
    }

    /// Returns the totals of each stratum (a class within a sample) without the cases of a fold, or
    /// `None` if some stratum would keep no more than `LEAST_SHARE` of its weight.
    fn totals(&self, fold: &Fold) -> Option<Vec<Total>> {
        let mut totals = self.table.totals.clone();
        for cell in fold.iter().map(|&held| self.lost(held)) {
            totals[cell.stratum].cases -= cell.cases;
            totals[cell.stratum].mass -= cell.mass;
        }
        let mut pairs = totals.iter().zip(&self.table.totals);
        let is_ample = pairs.all(|(left, all)| left.weight() > LEAST_SHARE * all.weight());
        is_ample.then_some(totals)
    }

    /// Fills the `FoldTable` with the cases outside `fold`, merging the blocks of the full table
    /// from each of `starts` up to the next. `is_trained` tells whether a block keeps any cases.
    fn merge(
        &self,
        fold: &Fold,
        starts: &[usize],
        is_trained: impl Fn(usize) -> bool,
        FoldTable { table, sums, first_sum }: &mut FoldTable,
    ) {
        let fine = &self.table;
        let strata = self.table.totals.len();
        let below = |boundary: usize| &self.below[boundary * strata..][..strata];
        table.clear();
        sums.clear();
        first_sum.clear();
        for pair in starts.windows(2) {
            first_sum.resize(pair[1], sums.len() as u32);
            let ends = below(pair[0]).iter().zip(below(pair[1]));
            sums.extend(ends.map(|(low, high)| (high.0 - low.0, high.1 - low.1)));
        }
        for &held in fold {
            let cell = self.lost(held);
            let sum = &mut sums[first_sum[self.block_of[held.0] as usize] as usize + cell.stratum];
            *sum = (sum.0 - cell.cases, sum.1 - cell.mass);
        }
        for (pair, sums) in starts.windows(2).zip(sums.chunks_exact(strata)) {
            let mut kept = (pair[0]..pair[1]).filter(|&block| is_trained(block));
            let Some(first) = kept.next() else { continue };
            table.open(fine.blocks[first].low, fine.blocks[kept.next_back().unwrap_or(first)].high);
            for (stratum, &(cases, mass)) in sums.iter().enumerate().filter(|(_, sum)| sum.0 > 0) {
                table.add(Cell { stratum, cases, mass });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::predict;
    use super::*;
    use crate::random::Stream;
    use crate::resample::lanes::levels;
    use crate::resample::permute::tests::{random_rows, random_search};
    use crate::resample::scheme::splits::Folding;

    #[test]
    fn every_instruction_set_predicts_what_a_refit_predicts() {
        let control = &Control::default();
        let levels = levels();
        let mut shortlisted = 0;
        for seed in 0..1500 {
            let mut stream = Stream::new(4, seed);
            let search = &random_search(&mut stream, false);
            let rows = &random_rows(&mut stream, search);
            let study = Study::plain(search, rows);
            let Some(mut pruned) = Pruned::new(study) else { continue };
            shortlisted += u32::from(pruned.graph.is_some());
            let count = 2 + stream.below(8);
            let folds =
                study.scheme().folds(Folding { folds: count, repeats: 1, used: count, seed });
            for &level in &levels {
                pruned.level = level;
                for (fast, fold) in pruned.train(&folds, control).unwrap().iter().zip(&folds) {
                    let plain = refit(study, fold, control).unwrap();
                    assert_eq!(fast.rule.cuts, plain.rule.cuts, "{seed} {search:?}");
                    assert_eq!(predict(fast, fold), predict(&plain, fold), "{seed} {search:?}");
                }
            }
        }
        assert!(shortlisted > 300);
    }
}
