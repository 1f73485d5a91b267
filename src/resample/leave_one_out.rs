//! Leave-one-out validation on scores that are not refitted. It gives the result of a new search
//! for each case, for a fraction of the work.
//!
//! One case can move the value of a rule only so far, so only cuts that are nearly optimal on all
//! the data can win without it. Between those candidates the blocks (runs of tied scores) are
//! merged. Cases of one class in one merged block then differ only in weight, and share their
//! refits.

use std::collections::BTreeMap;

use super::study::{Prediction, Study};
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::search::objective::{Gains, real};
use crate::search::ordered::{best_rule, regrets};
use crate::search::starts::SegmentConditions;
use crate::search::sweep::SearchSpace;
use crate::search::table::Cell;
use crate::search::{Limits, Row, Rule, Search, Table};

/// A row, with the position in the table of the block of tied scores that holds it.
type Member = (Row, usize);

pub fn predictions(study: Study, control: &Control) -> Result<Vec<Prediction>> {
    let search = study.search;
    let table = &study.table();
    let optimum = search.solve(table, control)?;
    let ratio = 1.0 - optimum.value;
    let (regrets, handicap) = regrets_and_handicap(search, table, ratio, control)?;

    let mut groups = BTreeMap::<_, Vec<Member>>::new();
    let mut block = 0;
    for &row in study.rows {
        block += usize::from(row.score > table.blocks[block].high);
        let blocks = &optimum.rule.segment_of(row.score).blocks;
        let size = table.cases_before(blocks.end) - table.cases_before(blocks.start);
        let magnitude = row.weight.to_bits() >> 53;
        let needed = size == search.limits.min_size;
        groups.entry((row.sample, row.class, magnitude, needed)).or_default().push((row, block));
    }
    control.plan(study.rows.len() as u64);
    let predict = |((_, class, _, needed), members): ((u16, u16, u64, bool), Vec<Member>)| {
        let heaviest = members.iter().map(|member| member.0.weight).fold(0.0, f64::max);
        let particular =
            regrets_under_requirements(search, table, ratio, class, heaviest, control)?;
        let (regrets, handicap, ratio) = match &particular {
            Some((regrets, handicap, ratio)) => (regrets, *handicap, *ratio),
            None => (&regrets, if needed { handicap } else { 0.0 }, ratio),
        };
        let influence = search.objective.influence(table, class, heaviest, ratio);
        let greatest_shift = influence * (1.0 + 1e-9) + 1e-12 + handicap;
        let is_candidate =
            |boundary: usize| regrets.get(boundary).is_none_or(|&regret| regret <= greatest_shift);
        MergedTable::new(search, table, is_candidate, control).predict(members)
    };
    Ok(groups.into_iter().try_par_map(predict)?.concat())
}

/// Returns the regrets and the handicap. A regret is how far below the optimum lies the best rule
/// that cuts at a given boundary between blocks; the list is empty for categories, several samples
/// or a search with requirements. The handicap is how far below the optimum lies the best rule
/// whose every segment can spare a case, or infinity if that was not found.
fn regrets_and_handicap(
    search: &Search,
    table: &Table,
    ratio: f64,
    control: &Control,
) -> Result<(Vec<f64>, f64)> {
    if search.is_categorical() || search.samples > 1 || search.has_requirements() {
        return Ok((Vec::new(), f64::INFINITY));
    }
    let gains = &Gains::new(&search.objective, table, ratio);
    let space = SearchSpace {
        table,
        gains,
        graph: &search.graph(table),
        limits: search.limits,
        conditions: &[],
    };
    let regrets = regrets(space, control)?;
    let limits = Limits { min_size: search.limits.min_size + 1, ..search.limits };
    let roomy = Search { limits, ..search.clone() };
    let few_are_needed = search.limits.min_size == 1;
    if few_are_needed || roomy.limits_for(table) != limits || search.objective.is_ratio() {
        return Ok((regrets, f64::INFINITY));
    }
    let both = best_rule(space, control)?.zip(best_rule(SearchSpace { limits, ..space }, control)?);
    Ok((regrets, both.map_or(f64::INFINITY, |(best, roomy)| real(best.1 - roomy.1))))
}

/// Returns the regrets, the handicap and the objective's ratio that hold under requirements when
/// one case of this `class`, of up to this `weight`, is left out. It returns `None` if there are no
/// requirements, or if every rule depends on some single case to meet them.
///
/// Leaving a case out changes which rules qualify. So the regrets are among the rules that could
/// qualify without one, and the handicap and ratio are those of a rule that qualifies without any.
fn regrets_under_requirements(
    search: &Search,
    table: &Table,
    ratio: f64,
    class: u16,
    weight: f64,
    control: &Control,
) -> Result<Option<(Vec<f64>, f64, f64)>> {
    let Search { limits, requirements, objective, .. } = search;
    if requirements.is_empty() || search.limits_for(table) != *limits {
        return Ok(None);
    }
    let roomy = Limits { min_size: limits.min_size + 1, ..*limits };
    let [loose, strict] = [(0, limits.min_size), (1, roomy.min_size)].map(|(side, min_size)| {
        let mut by_class = SegmentConditions::of_table(requirements, table, min_size);
        for (required, conditions) in (0..=u16::MAX).zip(&mut by_class) {
            let of_class = requirements.iter().filter(|one| one.class == required);
            conditions.shift(of_class.map(|one| one.shifts(&table.totals, class, weight)[side]));
        }
        by_class
    });
    let gains = &Gains::new(objective, table, ratio);
    let graph = &search.graph(table);
    let space = SearchSpace { table, gains, graph, limits: roomy, conditions: &strict };
    let Some((safe, _)) = best_rule(space, control)? else { return Ok(None) };
    let ratio = if objective.is_ratio() { objective.disagreement(table, &safe) } else { ratio };
    let gains = &Gains::new(objective, table, ratio);
    let space = SearchSpace { gains, limits: *limits, conditions: &loose, ..space };
    let Some((_, best)) = best_rule(space, control)? else { return Ok(None) };
    Ok(Some((regrets(space, control)?, real(best - gains.value(table, &safe)), ratio)))
}

/// A table whose blocks are merged between the candidate cuts, on which single cases are left out.
struct MergedTable<'a> {
    search: &'a Search,
    fine: &'a Table,
    coarse: Table,
    /// For each block of `coarse`, the position of its first block in `fine`. The last entry is the
    /// number of blocks in `fine`.
    starts: Vec<usize>,
    control: &'a Control,
}

/// The effect on a merged table of leaving one case out, apart from the case's weight: the merged
/// block that loses it, and whether that block's range of scores shrinks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Removal {
    block: usize,
    /// Whether the case alone held the block's lowest score, and its highest.
    held_low: bool,
    held_high: bool,
}

impl<'a> MergedTable<'a> {
    fn new(
        search: &'a Search,
        fine: &'a Table,
        is_candidate: impl Fn(usize) -> bool,
        control: &'a Control,
    ) -> Self {
        let blocks = fine.blocks.len();
        let starts: Vec<usize> =
            (0..=blocks).filter(|&at| at == 0 || at == blocks || is_candidate(at)).collect();
        Self { search, fine, coarse: fine.merged(&starts), starts, control }
    }

    fn predict(&self, members: Vec<Member>) -> Result<Vec<Prediction>> {
        let place = |(row, fine): Member| {
            let block = self.starts.partition_point(|&start| start <= fine) - 1;
            let alone = self.fine.cases_before(fine + 1) - self.fine.cases_before(fine) == 1;
            let (held_low, held_high) =
                (fine == self.starts[block], fine + 1 == self.starts[block + 1]);
            (Removal { block, held_low: alone && held_low, held_high: alone && held_high }, row)
        };
        let mut members: Vec<(Removal, Row)> = members.into_iter().map(place).collect();
        members.sort_unstable_by_key(|(place, row)| (*place, row.weight.to_bits()));
        let shares: Vec<_> = members.chunk_by(|a, b| a.0 == b.0).collect();
        let predict = |share: &[(Removal, Row)]| {
            let mut predictions = Vec::with_capacity(share.len());
            self.bisect(share, &mut predictions)?;
            self.control.advance(share.len() as u64).map(|()| predictions)
        };
        Ok(shares.into_iter().try_par_map(predict)?.concat())
    }

    /// Appends to `predictions` the leave-one-out predictions of cases that differ only in weight,
    /// sorted by weight. Most objectives are linear in the weight left out, so a rule that wins
    /// without the lightest case and without the heaviest wins in between. Otherwise the cases are
    /// halved.
    fn bisect(&self, share: &[(Removal, Row)], predictions: &mut Vec<Prediction>) -> Result<()> {
        let (lightest, heaviest) = (share[0], share[share.len() - 1]);
        let linear = self.search.samples == 1
            && !self.search.objective.is_ratio()
            && !self.search.has_requirements();
        let same_weight = lightest.1.weight == heaviest.1.weight;
        if same_weight || linear {
            let rule = self.refit(lightest)?;
            if same_weight || rule == self.refit(heaviest)? {
                predictions.extend(
                    share.iter().map(|member| Prediction::by(self.search, &rule, member.1)),
                );
                return Ok(());
            }
        }
        let (lighter, heavier) = share.split_at(share.len() / 2);
        self.bisect(lighter, predictions)?;
        self.bisect(heavier, predictions)
    }

    fn refit(&self, (place, row): (Removal, Row)) -> Result<Rule> {
        let stratum = usize::from(row.sample) * self.coarse.classes + usize::from(row.class);
        let mass = self.coarse.totals[stratum].mass_of(row.weight, 1);
        let mut table = Table::empty(self.coarse.classes, self.coarse.totals.clone());
        for (number, block) in self.coarse.blocks.iter().enumerate() {
            let cells = self.coarse.cells(number..number + 1).iter().copied();
            if number != place.block {
                table.open(block.low, block.high);
                cells.for_each(|cell| table.add(cell));
            } else if !(place.held_low && place.held_high) {
                let first = self.starts[number] + usize::from(place.held_low);
                let last = self.starts[number + 1] - 1 - usize::from(place.held_high);
                table.open(self.fine.blocks[first].low, self.fine.blocks[last].high);
                let lighten = |cell: Cell| match cell.stratum == stratum {
                    true => Cell {
                        stratum,
                        cases: cell.cases - 1,
                        mass: cell.mass.saturating_sub(mass),
                    },
                    false => cell,
                };
                cells.map(lighten).filter(|cell| cell.cases > 0).for_each(|cell| table.add(cell));
            }
        }
        Ok(self.search.solve(&table, self.control)?.rule)
    }
}
