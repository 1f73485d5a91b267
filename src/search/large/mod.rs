//! The exact search on many rows, without sorting them all.
//!
//! A pass counts the classes in buckets of scores. Bounds show which buckets no best rule can cut
//! through, and those are joined into coarse blocks. The next pass divides the rest more finely,
//! and once they are few their rows are kept and sorted. Every rule that ties for best survives,
//! so the usual search on the resulting table finds the rule that it would find on all the rows.
//!
//! With many classes, `many` finds the same small table in another way.

mod bounds;
mod grid;
mod many;
mod pass;
mod pieces;
mod ranking;
mod scan;
mod shortlist;
#[cfg(test)]
mod tests;

use super::rows::{Score, key, rank};
use super::table::{NOISE, Total};
use super::{Columns, Limits, Objective, Row, Rule, Search, Shape, Table};
use crate::control::Control;
use crate::error::{Error, Result};
use crate::random::Stream;
use bounds::{Rules, per_mass};
use grid::{Grid, Parent};
pub use pass::PassTally;
use pass::{NO_ROWS, Pass, units_of, weigh};
use pieces::{Pieces, Records};
use ranking::Ranking;
use scan::{KeptRows, Scan};

/// The fewest rows for which the search avoids a full sort. Fewer are sorted as quickly.
const FEWEST_ROWS: usize = 1 << 14;
/// The most classes for which the search counts rows in buckets of scores. With more, the bounds
/// add up the doubt in so many cuts that they rule out little.
const MOST_CLASSES: usize = 64;
/// The most classes for which buckets are preferred. With more it is faster to rank the rows and
/// use `many`, if that can take the search.
const FEW_CLASSES: usize = 24;
const PILOT_ROWS: usize = 1 << 14;
/// The most numbers in any one array of buckets: the buckets times the values held for each.
const MOST_VALUES: usize = 1 << 22;
/// The rows that a best rule might still cut between are copied into memory once they are at most
/// one in `KEPT_PART` of all the rows, and no more than `KEPT_ROWS`.
const KEPT_PART: u64 = 12;
const KEPT_ROWS: u64 = 1 << 24;
/// The fewest rows that a bucket of a later pass should hold on average. Smaller buckets cost more
/// than sorting their rows.
const BUCKET_ROWS: usize = 24;
const KAPPA_BLOCKS: usize = 1 << 12;

/// Finds the best rule for rows in memory. Returns a table of the rows, in which scores may be
/// merged where no best rule cuts, and the rule.
pub fn best_rule<S: Score>(
    search: &Search,
    columns: &Columns<S>,
    control: &Control,
) -> Result<(Table, Rule)> {
    let rows = columns.scores.len();
    let plan = NarrowingPlan::new(search, rows as u64, columns.weights.is_some());
    let (has_cuts, has_order) = match search.shape {
        Shape::Order(_) | Shape::Monotone => (true, true),
        Shape::AnyOrder => (true, false),
        Shape::Categories | Shape::Mapping(_) => (false, false),
    };
    let fits = search.classes <= ranking::MOST_CLASSES && u32::try_from(rows).is_ok();
    let is_unlimited = search.limits.min_size == 1 && !search.has_requirements();
    let ranks = has_order && search.classes > FEW_CLASSES && is_unlimited && fits;
    let narrows = has_cuts && search.classes <= MOST_CLASSES && plan.buckets <= rows / 8;
    let pays = (rows >= FEWEST_ROWS && (ranks || narrows)) || is_costly(search, rows as f64);
    if search.samples > 1 || !pays {
        return by_sorting(search, columns, control);
    }
    let mut stream = Stream::new(0, 0);
    let draws = 0..PILOT_ROWS.min(rows / 16);
    let pilot: Vec<S> = draws.map(|_| columns.scores[stream.below(rows)]).collect();
    if ranks {
        return by_ranking(search, columns, &pilot, control);
    }
    let mut narrowing = Narrowing::new(search.clone(), &pilot, plan);
    loop {
        narrowing.add(columns, control)?;
        match narrowing.end_pass(control) {
            Ok(None) => {}
            Ok(Some(best)) => return Ok(best),
            // Buckets show that a requirement fails, but only all the rows show how near it comes.
            Err(Error::Input(_)) if search.has_requirements() => {
                return by_sorting(search, columns, control);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Returns whether the search over every one of so many `rows` takes far longer than sorting them,
/// so that buckets pay off even on a few thousand. Under kappa or requirements their bounds cost
/// more than they save.
pub fn is_costly(search: &Search, rows: f64) -> bool {
    let is_plain = !matches!(search.objective, Objective::Kappa(_)) && !search.has_requirements();
    is_plain && matches!(search.shape, Shape::AnyOrder) && search.classes >= 4 && rows >= 3000.0
}

fn by_sorting<S: Score>(
    search: &Search,
    columns: &Columns<S>,
    control: &Control,
) -> Result<(Table, Rule)> {
    let table = Table::new(search, columns.sorted_rows(control)?.iter().copied());
    search.check(&table)?;
    let rule = search.solve(&table, control)?.rule;
    search.check_rule(&table, &rule, control)?;
    Ok((table, rule))
}

fn by_ranking<S: Score>(
    search: &Search,
    columns: &Columns<S>,
    pilot: &[S],
    control: &Control,
) -> Result<(Table, Rule)> {
    let mut sizes = vec![NO_ROWS; search.classes];
    weigh(&mut sizes, columns);
    let ranking = Ranking::new(columns, pilot, units_of(&sizes), search.fitted, control)?;
    many::best_rule(search, &ranking, control)
}

fn most_buckets(search: &Search) -> usize {
    MOST_VALUES / search.classes
}

/// The settings of a `Narrowing`, the search that reads the rows in passes. Only `eased` bears on
/// the rule that is found.
#[derive(Debug, Clone, Copy)]
pub struct NarrowingPlan {
    /// Roughly how many rows there are.
    pub rows: u64,
    pub weighted: bool,
    /// The number of buckets in the first pass.
    pub buckets: usize,
    /// Whether limits on segments that the rows cannot meet are relaxed, as in a resample.
    /// Otherwise they are refused with an error.
    pub eased: bool,
    /// The most rows that may be sorted in memory. The search is refused if it would have to sort
    /// more.
    pub most_sorted: u64,
}

impl NarrowingPlan {
    pub fn new(search: &Search, rows: u64, weighted: bool) -> Self {
        // A bucket's bonus has to be small beside the sampling noise in a rule's value.
        let buckets = (3.5 * (rows as f64 * search.classes as f64).sqrt()) as usize;
        Self { rows, weighted, buckets, eased: false, most_sorted: u64::MAX }
    }
}

/// The exact search for cuts on one sample that is too large to sort. It is shown all the rows in
/// each of a few passes, and each pass narrows down the ranges of scores where a best rule could
/// cut.
pub struct Narrowing {
    search: Search,
    plan: NarrowingPlan,
    grid: Grid,
    units: Vec<Total>,
    pieces: Pieces,
    pass: Pass,
    /// The best value that some rule is known to have, or `None` before any is known.
    attained: Option<f64>,
    /// The number of rows in the ranges of scores that this pass divides more finely.
    open_rows: u64,
    /// Whether the remaining rows have to be sorted, because finer buckets have stopped helping, as
    /// when very many rules tie.
    must_sort: bool,
    /// How many passes have ended.
    passes: u32,
}

impl Narrowing {
    /// Starts a search. `pilot` is a sample of the scores, from which the first buckets are made.
    pub fn new<S: Score>(search: Search, pilot: &[S], mut plan: NarrowingPlan) -> Self {
        plan.buckets = plan.buckets.clamp(1, most_buckets(&search));
        let grid = Grid::new(pilot.iter().map(|&score| key(score)).collect(), plan.buckets);
        let pieces = Pieces::new(Records::new(search.classes, plan.weighted), 0.0);
        let pass = match plan.weighted {
            true => Pass::Weigh(vec![NO_ROWS; search.classes]),
            false => Pass::Count(Scan::new(&pieces, &grid, plan.rows, false), Vec::new()),
        };
        let units = vec![Total::sized(1.0, 0, true); search.classes];
        let open_rows = plan.rows;
        Self {
            search,
            plan,
            grid,
            units,
            pieces,
            pass,
            attained: None,
            open_rows,
            must_sort: false,
            passes: 0,
        }
    }

    /// Counts some of the rows towards the present pass. They may come in any order, and in chunks
    /// of any size.
    pub fn add<S: Score>(&mut self, columns: &Columns<S>, control: &Control) -> Result<()> {
        self.pass.add(&self.grid, &self.units, columns, control)
    }

    /// Returns an empty tally for the present pass, which a worker can fill with its share of the
    /// rows.
    pub fn tally(&self) -> PassTally {
        PassTally::new(self.passes, &self.grid, &self.units, &self.pass)
    }

    /// Adds the rows that were counted in a tally to the present pass. The order of merging makes
    /// no difference.
    pub fn merge(&mut self, tally: PassTally) -> Result<()> {
        tally.merge_into(self.passes, &self.grid, &mut self.pass)
    }

    /// Ends a pass over all the rows. Returns a small table of the rows and the best rule, or
    /// `None` if every row has to be added once more.
    pub fn end_pass(&mut self, control: &Control) -> Result<Option<(Table, Rule)>> {
        self.passes += 1;
        let kept = match std::mem::replace(&mut self.pass, Pass::Over) {
            Pass::Weigh(sizes) => {
                self.units = units_of(&sizes);
                let scan = Scan::new(&self.pieces, &self.grid, self.plan.rows, false);
                self.pass = Pass::Count(scan, Vec::new());
                return Ok(None);
            }
            Pass::Count(scan, ends) => {
                let (records, kept) = scan.finish();
                self.replace_open_pieces(&records, &ends)?;
                kept
            }
            Pass::Over => return Err(Error::input("This search is over.")),
        };
        if self.pieces.opened().next().is_some() {
            self.close_pieces(control)?;
        }
        let open_rows = self.pieces.opened().map(|(record, _)| record.rows()).sum();
        if open_rows > std::mem::replace(&mut self.open_rows, open_rows) / 2 {
            let most = most_buckets(&self.search);
            self.must_sort |= self.plan.buckets >= most.min(open_rows as usize / (4 * BUCKET_ROWS));
            self.plan.buckets = most.min(4 * self.plan.buckets);
        }
        let sorts = self.must_sort || open_rows <= self.plan.buckets as u64 / 4;
        let ends = self.divide(if sorts {
            0
        } else {
            self.plan.buckets.min(open_rows as usize / BUCKET_ROWS)
        });
        if open_rows == 0 || (sorts && kept.is_some()) {
            return self.solve(&kept.unwrap_or_default(), control).map(Some);
        }
        if sorts && open_rows > self.plan.most_sorted {
            return Err(Error::input(format!(
                "So many rules are nearly as good as the best that {open_rows} rows would have to \
                 be sorted in memory. Merge levels of the outcome, or collect the data first."
            )));
        }
        let keep = sorts || open_rows <= KEPT_ROWS.min(self.plan.rows / KEPT_PART);
        let rows = if kept.is_some() { open_rows } else { self.plan.rows };
        let scan = Scan::new(&self.pieces, &self.grid, rows, keep || kept.is_some());
        self.pass = Pass::Count(scan, ends);
        let Some(kept) = kept else { return Ok(None) };
        kept.into_iter().try_for_each(|part| self.add(&part.columns(), control))?;
        self.end_pass(control)
    }

    /// Replaces each open piece (a range of scores that a best rule might cut through) by the finer
    /// buckets that this pass counted in `records`. `ends` has the number after each such piece's
    /// last bucket. It is an error if the totals show that the data changed between passes.
    fn replace_open_pieces(&mut self, records: &Records, ends: &[usize]) -> Result<()> {
        let mut finer = Pieces::new(records.blank(0), self.pieces.noise);
        let changed = || Error::input("The data changed while it was being read. Try again.");
        if !self.grid.is_divided() {
            let filled =
                (0..self.grid.buckets()).map(|at| records.get(at)).filter(|r| !r.is_empty());
            let largest = filled.map(|r| r.high().max(-r.low())).reduce(f64::max);
            finer.noise =
                if self.search.fitted { NOISE } else { 0.0 } * largest.ok_or_else(changed)?;
            (0..self.grid.buckets()).for_each(|at| finer.push(records.get(at), Some(at as u32)));
        }
        let mut sums = records.blank(ends.len());
        let mut divided = 0;
        let mut start = 0;
        for (at, bucket) in self.pieces.open.iter().enumerate() {
            let piece = self.pieces.records.get(at);
            if bucket.is_none() {
                finer.push(piece, None);
                continue;
            }
            for bucket in start..ends[divided] {
                finer.push(records.get(bucket), Some(bucket as u32));
                sums.absorb(divided, records.get(bucket));
            }
            if sums.get(divided) != piece {
                return Err(changed());
            }
            start = ends[divided];
            divided += 1;
        }
        self.pieces = finer;
        Ok(())
    }

    /// Marks as closed the pieces (ranges of scores) that the bounds show no best rule to cut
    /// through, and joins neighbours between which none cuts.
    fn close_pieces(&mut self, control: &Control) -> Result<()> {
        let Self { search, pieces, .. } = &*self;
        if pieces.count() < search.classes {
            return Ok(());
        }
        let is_sum = !search.objective.is_ratio();
        let table = pieces.coarse_table(&self.units, if is_sum { 1 } else { KAPPA_BLOCKS });
        let mut attained = self.attained;
        if !is_sum && search.limits_for(&table) == search.limits {
            let value = search.solve_strictly(&table, control)?.map(|optimum| optimum.value);
            attained = attained.into_iter().chain(value).reduce(f64::max);
        }
        let gains = per_mass(&search.objective, &table, 1.0 - attained.unwrap_or(0.0));
        let graph = search.graph(&table);
        let rules = Rules { per_mass: &gains, graph: &graph, search, totals: &table, is_sum };
        match bounds::wanted(pieces, &rules, &mut attained, control)? {
            Some(wanted) if attained.is_some() => self.pieces = pieces.joined(&wanted),
            // Whether any rule meets the limits is still in doubt.
            Some(_) => {}
            None => {
                let table = pieces.coarse_table(&self.units, pieces.count());
                // A requirement may be the cause, and finer pieces may yet have room for the limits.
                let lacks_room = search.limits_for(&table) != search.limits;
                if search.has_requirements() && lacks_room && pieces.opened().next().is_some() {
                    return Ok(());
                }
                let eased = self.limits_for(&table)?;
                if std::mem::replace(&mut self.search.limits, eased) != eased {
                    return self.close_pieces(control);
                }
                if self.search.has_requirements() {
                    if !self.plan.eased {
                        return Err(self.search.refusal(&table, control)?);
                    }
                    self.search = self.search.eased_for(&table, control)?;
                    return self.close_pieces(control);
                }
            }
        }
        self.attained = attained;
        Ok(())
    }

    fn limits_for(&self, table: &Table) -> Result<Limits> {
        if !self.plan.eased {
            self.search.check(table)?;
        }
        Ok(self.search.limits_for(table))
    }

    /// Shares about this many new buckets among the open pieces (the ranges of scores that a best
    /// rule might cut through), in proportion to their rows. Returns the number after each piece's
    /// last bucket. A piece that holds much of a rare class gets more, since its loose bound would
    /// otherwise keep all the others open.
    fn divide(&mut self, buckets: usize) -> Vec<usize> {
        let totals = self.pieces.coarse_table(&self.units, 1).totals;
        let per_row = buckets as f64 / self.open_rows as f64;
        let per_class = buckets as f64 / totals.len() as f64;
        self.grid.divide(self.pieces.opened().map(|(record, bucket)| {
            let (low, high) = record.keys();
            let rows = record.rows() as f64;
            let classes = record.cases().iter().zip(&totals);
            let shares: f64 =
                classes.map(|(&cases, total)| cases as f64 / total.cases.max(1) as f64).sum();
            let steps = (per_row * rows).max((per_class * shares).min(rows));
            Parent { bucket, low, high, steps: (steps as u32).max(2) }
        }))
    }

    fn solve(&mut self, kept: &[KeptRows], control: &Control) -> Result<(Table, Rule)> {
        let mut rows: Vec<Row> = Vec::with_capacity(self.open_rows as usize);
        for columns in kept.iter().map(KeptRows::columns) {
            let all = (0..columns.scores.len()).map(|index| columns.row(index));
            rows.extend(all.filter(|row| self.grid.bucket(rank(row.score)).is_some()));
        }
        super::rows::sort(&mut rows, control)?;
        let mut table = self.pieces.table(&self.units, &rows);
        drop(rows);
        self.limits_for(&table)?;
        // In a free order each block costs the exact search much more than it costs the bounds.
        let blocks = table.blocks.len();
        let kind = &self.pieces.records;
        if self.search.graph(&table).is_free && blocks * kind.width() <= 4 * MOST_VALUES {
            self.pieces = Pieces::of_blocks(&table, kind);
            self.close_pieces(control)?;
            table = self.pieces.table(&self.units, &[]);
        }
        let rule = self.search.solve(&table, control)?.rule;
        if !self.plan.eased {
            self.search.check_rule(&table, &rule, control)?;
        }
        Ok((table, rule))
    }
}
