//! One outcome against many attributes, tested with permutations that they all share.

mod accuracy;
mod complete;
mod contest;
pub mod family;
mod keys;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fearless_simd::Level;
use rayon::prelude::*;

use crate::control::Control;
use crate::error::{Error, Result};
use crate::random::derive;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::lattice;
use crate::resample::permute::Test;
use crate::search::{Columns, Rule, Search, Shape, Table};
pub use accuracy::Validate;
use accuracy::{split_ess, training_ess, validated_ess};
use complete::Complete;
use contest::{Contest, Scratch};
use family::Family;
use keys::Keys;

/// The memory for the attributes that are permuted together.
const BLOCK_BYTES: usize = 1 << 26;
/// So many share the making of each permutation, whatever memory that takes.
const LEAST_BLOCK: usize = 32;
/// With this many rows, an attribute is sorted only if its test or its folds need the order.
const MANY_ROWS: usize = 50_000;
/// The steps of progress in one search of an attribute. Those that inner loops count vanish beside it.
const STEP: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    /// NaN where it is missing.
    pub scores: &'a [f64],
    pub search: &'a Search,
}

pub struct Panel<'a> {
    pub attributes: Vec<Attribute<'a>>,
    /// The rows that have an outcome. Their scores are not read.
    pub outcome: Columns<'a>,
    /// Where those rows are in the attributes.
    pub places: &'a [u32],
    /// The row of each case that is permuted. `None` stands for one case of every row.
    pub tested: Option<&'a [u32]>,
}

#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub validate: Option<Validate>,
    /// Whether to find the exact p-value, where there are two unweighted classes and cuts.
    pub lattice: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Draws {
    pub permutations: u64,
    pub seed: u64,
}

/// What is known of an attribute before it is sorted. Costs are rough nanoseconds on one core.
#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    pub cases: u64,
    pub permutation: f64,
    pub fold: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// Its classes are numbered as in the panel.
    pub rule: Rule,
    pub ess: f64,
    pub validated_ess: Option<f64>,
    pub exact_p: Option<f64>,
    pub chance: Option<Chance>,
}

/// How an attribute fared against the shared permutations.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Chance {
    pub cases: u64,
    pub exceedances: u64,
    /// The observed optimum, in standard deviations from its mean over the permutations.
    pub standing: f64,
    pub ess: Option<f64>,
}

/// An attribute's finding, or why it has none.
pub type Verdict = std::result::Result<Finding, String>;

impl Finding {
    fn new(whole: &Complete, table: &Table, mut rule: Rule) -> Self {
        let ess = training_ess(table, &rule);
        rule.segments
            .iter_mut()
            .for_each(|part| part.class = whole.levels[usize::from(part.class)]);
        Self { rule, ess, validated_ess: None, exact_p: None, chance: None }
    }
}

/// `None` where validation needs the rows in order.
fn find_unsorted(
    whole: &Complete,
    validate: Option<Validate>,
    control: &Control,
) -> Result<Option<Finding>> {
    let validated_ess = match validate {
        Some(Validate::Folds(scheme)) if scheme.used == 1 => {
            split_ess(&whole.search, &whole.rows, scheme, control)?
        }
        _ => None,
    };
    if validate.is_some() && validated_ess.is_none() {
        return Ok(None);
    }
    let (table, rule) = complete::best_rule(&whole.search, &whole.rows, control)?;
    Ok(Some(Finding { validated_ess, ..Finding::new(whole, &table, rule) }))
}

impl Panel<'_> {
    pub fn estimates(&self, control: &Control) -> Result<Vec<Estimate>> {
        let estimate =
            |attribute: &Attribute| control.check().map(|()| complete::estimate(self, attribute));
        self.attributes.par_iter().map(estimate).collect()
    }

    /// Analyses each attribute under its own job, and tests them all on the same permutations.
    pub fn screen(
        &self,
        jobs: &[Job],
        draws: Draws,
        control: &Control,
    ) -> Result<(Vec<Verdict>, Family)> {
        let batches = draws.permutations.div_ceil(LANES as u64);
        control.plan(self.attributes.len() as u64 * (STEP + batches * STEP / 16));
        let (mut verdicts, mut family) = (Vec::new(), Family::new(draws.permutations));
        for block in self.blocks(draws.permutations) {
            let prepare = |number: usize| {
                let prepared = match self.prepare(number, jobs[number], batches > 0, control) {
                    Err(Error::Input(reason)) => (Err(reason), None),
                    prepared => prepared.map(|(finding, contest)| (Ok(finding), contest))?,
                };
                let idle = if prepared.1.is_none() { batches * STEP / 16 } else { 0 };
                control.advance(STEP + idle).map(|()| prepared)
            };
            let prepared: Vec<_> = block.into_par_iter().map(prepare).collect::<Result<_>>()?;
            let contests: Vec<&Contest> = prepared.iter().flat_map(|one| &one.1).collect();
            let mut chances = self.permute(&contests, draws, &mut family, control)?.into_iter();
            verdicts.extend(prepared.into_iter().map(|(verdict, contest)| {
                let chance = contest.and_then(|_| chances.next());
                verdict.map(|finding| Finding { chance, ..finding })
            }));
        }
        Ok((verdicts, family))
    }

    /// Fresh permutations of each attribute alone, until it has its number of exceedances.
    /// Gives the numbers drawn and exceeding.
    pub fn pursue(
        &self,
        stops: &[u64],
        draws: Draws,
        control: &Control,
    ) -> Result<Vec<(u64, u64)>> {
        control.plan(stops.len() as u64 * STEP);
        let seed = derive(draws.seed, "further");
        let pursue = |(attribute, &stop): (&Attribute, &u64)| {
            let tested = Complete::tested(self, attribute, control)?;
            let test = Test::new(tested.study(), control)?;
            let tally = test.run(0..draws.permutations, seed, false, Some(stop), control)?;
            control.advance(STEP).map(|()| (tally.drawn, tally.exceedances))
        };
        self.attributes.iter().zip(stops).map(pursue).collect()
    }

    fn tested_cases(&self) -> usize {
        self.tested.map_or(self.places.len(), <[u32]>::len)
    }

    /// How many such attributes are permuted together.
    fn block_size(&self, search: &Search, permutations: u64) -> usize {
        let is_free = matches!(search.shape, Shape::AnyOrder);
        let graph = if is_free { (24 * search.classes) << search.classes } else { 0 };
        let each = 4 * permutations as usize + 20 * self.tested_cases() + graph + 1000;
        (BLOCK_BYTES / each).max(LEAST_BLOCK)
    }

    fn blocks(&self, permutations: u64) -> impl Iterator<Item = Range<usize>> {
        let sizes = self.attributes.iter().map(|one| self.block_size(one.search, permutations));
        let (size, count) = (sizes.min().unwrap_or(1), self.attributes.len());
        (0..count).step_by(size).map(move |start| start..count.min(start + size))
    }

    fn prepare(
        &self,
        number: usize,
        job: Job,
        is_tested: bool,
        control: &Control,
    ) -> Result<(Finding, Option<Contest<'_>>)> {
        let attribute = self.attributes[number];
        let whole = Complete::whole(self, &attribute)?;
        if whole.rows.iter().all(|row| row.score == whole.rows[0].score) {
            return Err(Error::input("It is constant: every complete row has the same value."));
        }
        let search = &*whole.search;
        let is_plain = !search.is_categorical() && self.outcome.weights.is_none();
        let has_lattice = job.lattice && is_plain && (search.classes, search.samples) == (2, 1);
        let tests_all = is_tested && self.tested.is_none();
        let skips_sort = whole.rows.len() > MANY_ROWS && !has_lattice && !tests_all;
        let unsorted = skips_sort.then(|| find_unsorted(&whole, job.validate, control));
        let finding = match unsorted.transpose()?.flatten() {
            Some(finding) => finding,
            None => {
                let whole = whole.sorted(control)?;
                let (study, table) = (whole.study(), &whole.study().table());
                study.search.check(table)?;
                let optimum = &study.search.solve(table, control)?;
                let validated = job.validate.map(|how| validated_ess(study, how, control));
                let exact = has_lattice.then(|| lattice::exact_p(study.search, table, control));
                let finding = Finding {
                    validated_ess: validated.transpose()?,
                    exact_p: exact.transpose()?,
                    ..Finding::new(&whole, table, optimum.rule.clone())
                };
                if tests_all {
                    let contest = Contest::new(self, attribute, whole, (table, optimum), control)?;
                    return Ok((finding, Some(contest)));
                }
                finding
            }
        };
        // A subsample may hold too little of a sparse attribute to test it.
        let Some(Ok(tested)) = is_tested.then(|| Complete::tested(self, &attribute, control))
        else {
            return Ok((finding, None));
        };
        let table = &tested.study().table();
        let optimum = &tested.search.solve(table, control)?;
        Ok((finding, Some(Contest::new(self, attribute, tested, (table, optimum), control)?)))
    }

    fn permute(
        &self,
        contests: &[&Contest],
        draws: Draws,
        family: &mut Family,
        control: &Control,
    ) -> Result<Vec<Chance>> {
        if contests.is_empty() {
            return Ok(Vec::new());
        }
        let (level, seed) = (Level::new(), derive(draws.seed, "shared"));
        let batch = |number: u64| {
            let first = number * LANES as u64;
            let used = (draws.permutations - first).min(LANES as u64) as usize;
            let keys = Keys::new(self.tested_cases(), seed, first, control)?;
            let play = |scratch: &mut Scratch, contest: &&Contest| {
                let played = contest.play(level, &keys, used, scratch, control)?;
                control.advance(STEP / 16).map(|()| played)
            };
            let some = contests.par_iter().with_min_len(LEAST_BLOCK / 4);
            some.map_init(Scratch::default, play).collect::<Result<Vec<(Lanes<f32>, u8)>>>()
        };
        let batches = (0..draws.permutations.div_ceil(LANES as u64)).into_par_iter();
        let played: Vec<_> = batches.map(batch).collect::<Result<_>>()?;
        let spreads = family.enter(&played, contests.iter().map(|contest| contest.resolution()));
        let chances =
            contests.iter().zip(spreads).enumerate().map(|(at, (contest, spread))| Chance {
                cases: contest.cases(),
                exceedances: played.iter().map(|batch| u64::from(batch[at].1)).sum(),
                standing: spread.standing,
                ess: contest.ess_at(spread.mean_lead),
            });
        Ok(chances.collect())
    }
}
