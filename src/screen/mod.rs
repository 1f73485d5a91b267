//! Screens many attributes against one outcome. Each is searched, validated and tested as a single
//! attribute would be, and those that are present in the same rows are judged on the same
//! permutations.

mod complete;
mod costs;
pub mod family;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::control::Control;
use crate::error::{Error, Result};
use crate::parallel::Jobs;
use crate::resample::folds::optimism::{Confusion, corrected};
use crate::resample::folds::{self, Validate};
use crate::resample::formula::{self, Formula, limiting_ess};
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::permute::judge::{Judge, JudgeOutput};
use crate::resample::permute::scratch::Scratch;
use crate::resample::permute::verdict::measured;
use crate::resample::permute::{PILOT, PermutationTest, Stop, TestTally};
use crate::resample::scheme::permutations::Permutations;
use crate::resample::scheme::{Units, WeightRole};
use crate::resample::study::{BestRule, MANY_ROWS, Study};
use crate::search::objective::Objective;
use crate::search::rows::sort;
use crate::search::{Columns, Row, Rule, Search, Shape};
use complete::{Complete, Tested};
pub use costs::AttributeCosts;
use family::{Family, Ranks};

/// The memory, in bytes, for the blocks that run side by side. A block is a set of attributes that
/// are judged together on each batch of permutations.
const BLOCK_BYTES: usize = 1 << 25;
/// The fewest attributes that share the making of each permutation, whatever memory that takes.
const LEAST_BLOCK: usize = 8;
/// The most attributes that share the making of each permutation. So few stay in the second cache.
const MOST_BLOCK: usize = 32;
/// The number of progress steps that one attribute's search counts for. It is so large that the
/// steps which inner loops report vanish beside it.
const STEP: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct ScreenedAttribute<'a> {
    /// The attribute's value in each row, which is NaN where it is missing.
    pub scores: &'a [f64],
    pub search: &'a Search,
}

/// The attributes that are screened, and the outcome and sampling design that they share.
pub struct Panel<'a> {
    pub attributes: Vec<ScreenedAttribute<'a>>,
    /// The rows that have an outcome. Their scores are not read.
    pub outcome: Columns<'a>,
    pub units: Units<'a>,
    /// For each row of `outcome`, its position in every attribute's `scores`.
    pub places: &'a [u32],
    /// The most cases on which an attribute is tested. One with more is tested on a subsample of
    /// about this many.
    pub most_tested: u64,
    pub weight_roles: &'a [WeightRole],
}

/// The validation and the tests that a screen runs besides each attribute's search.
pub struct ScreenPlan {
    /// How each attribute is validated, in the order of the attributes. An empty list means no
    /// validation.
    pub validations: Vec<Validate>,
    /// The nanoseconds that an attribute's exact p-value, counted by `Lattice`, may take. `None`
    /// asks for no p-value by any formula.
    pub lattice_budget: Option<f64>,
    pub permutations: u64,
    pub seed: u64,
}

/// The result for one screened attribute: its rule, its training and held-out confusion tables, and
/// the evidence against chance.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// The best rule, with its classes numbered as in the whole screen's outcome.
    pub rule: Rule,
    pub training: Confusion,
    pub held_out: Confusion,
    pub formula: Option<(Formula, f64)>,
    /// `tested` is the number of cases that were permuted. `exceedances` has, for each `WeightRole`
    /// tested, the number of shared permutations that did as well as the data.
    pub tested: u64,
    pub exceedances: Vec<u64>,
    pub chance_ess: Option<f64>,
}

/// An attribute's finding, or a message that says why it could not be analysed.
pub type AttributeOutcome = std::result::Result<Finding, String>;

/// Turns an input error into an inner `Err` with its message, so that a fault of one attribute does
/// not end the whole screen. An interruption stays an outer error.
fn contained<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    match result {
        Err(Error::Input(reason)) => Ok(Err(reason.replace('`', ""))),
        other => other.map(Ok),
    }
}

impl Panel<'_> {
    pub fn costs(&self, control: &Control) -> Result<Vec<AttributeCosts>> {
        let of = |attribute| control.check().and_then(|()| costs::costs(self, attribute, control));
        // A pilot needs the thread pool to itself.
        match self.most_tested {
            0 => self.attributes.iter().try_par_map(of),
            _ => self.attributes.iter().map(of).collect(),
        }
    }

    /// Analyses every attribute as `plan` says. Returns each one's finding or the reason that it
    /// has none, and for each of `weight_roles` the `Family` from which adjusted p-values follow.
    pub fn screen(
        &self,
        plan: &ScreenPlan,
        control: &Control,
    ) -> Result<(Vec<AttributeOutcome>, Vec<Family>)> {
        let batches = plan.permutations.div_ceil(LANES as u64) * self.weight_roles.len() as u64;
        control.plan(self.attributes.len() as u64 * (STEP + batches * STEP / 16));
        let mut alike = BTreeMap::<u64, Vec<usize>>::new();
        let gaps: Vec<u64> = self.attributes.iter().par_map(|attribute| self.gaps(attribute));
        gaps.iter()
            .enumerate()
            .for_each(|(number, &gaps)| alike.entry(gaps).or_default().push(number));
        let size = self.block_size(plan.permutations);
        let blocks: Vec<&[usize]> =
            alike.values().flat_map(|numbers| numbers.chunks(size.min(MOST_BLOCK))).collect();
        let mut families = vec![Family::new(plan.permutations); self.weight_roles.len()];
        let mut outcomes = vec![Err(String::new()); self.attributes.len()];
        let mut rest = &blocks[..];
        while !rest.is_empty() {
            let mut held = 0;
            let count = rest
                .iter()
                .take_while(|block| {
                    held += block.len();
                    held <= size
                })
                .count();
            let (wave, later) = rest.split_at(count);
            let block = |numbers: &&[usize]| {
                self.block(numbers, plan, plan.seed ^ gaps[numbers[0]], control)
            };
            let (wave_outcomes, ranks): (Vec<_>, Vec<_>) =
                wave.iter().try_par_map(block)?.into_iter().unzip();
            wave.concat()
                .into_iter()
                .zip(wave_outcomes.into_iter().flatten())
                .for_each(|(number, outcome)| outcomes[number] = outcome);
            let mut by_role: Vec<Vec<Ranks>> =
                self.weight_roles.iter().map(|_| Vec::new()).collect();
            ranks.into_iter().for_each(|block_ranks| {
                by_role.iter_mut().zip(block_ranks).for_each(|(all, more)| all.extend(more))
            });
            families.iter_mut().zip(&by_role).for_each(|(family, ranks)| family.enter(ranks));
            rest = later;
        }
        Ok((outcomes, families))
    }

    /// Returns how many attributes to work on at a time: as many as fit in `BLOCK_BYTES`, and at least
    /// `LEAST_BLOCK`.
    fn block_size(&self, permutations: u64) -> usize {
        let graph = |search: &Search| {
            if matches!(search.shape, Shape::AnyOrder) {
                (40 * search.classes) << search.classes
            } else {
                0
            }
        };
        let graph =
            self.attributes.iter().map(|attribute| graph(attribute.search)).max().unwrap_or(0);
        let cases =
            self.outcome.counts.map_or(self.places.len() as u64, |counts| counts.iter().sum());
        let tested = if permutations > 0 { cases.min(self.most_tested) as usize } else { 0 };
        (BLOCK_BYTES / (8 * permutations as usize + 44 * tested + graph + 1000)).max(LEAST_BLOCK)
    }

    /// Analyses the attributes at the positions in `numbers`, which must be missing in the same
    /// rows. Returns each one's finding or refusal and, for each of `weight_roles`, how each
    /// analysed attribute ranks the shared permutations.
    fn block(
        &self,
        numbers: &[usize],
        plan: &ScreenPlan,
        seed: u64,
        control: &Control,
    ) -> Result<(Vec<AttributeOutcome>, Vec<Vec<Ranks>>)> {
        let complete = match contained(Complete::new(self, &self.attributes[numbers[0]]))? {
            Ok(complete) => complete,
            Err(reason) => return Ok((vec![Err(reason); numbers.len()], Vec::new())),
        };
        let tested = (plan.permutations > 0).then(|| complete.tested(self, seed));
        let prepare = |&number: &usize| -> Result<_> {
            let attribute = &self.attributes[number];
            let (outcome, searched) = match contained(self.find(&complete, number, plan, control))?
            {
                Ok((finding, rows, best)) => (Ok(finding), Some((rows, best))),
                Err(reason) => (Err(reason), None),
            };
            let mut permuted = None;
            if let Some(((rows, best), tested)) = searched.zip(tested.as_ref()) {
                let search = complete.search(attribute.search)?;
                let (rows, best) = match tested.renumbered(rows) {
                    Some(rows) => (rows, best),
                    None => {
                        let rows = tested.sorted(self, attribute, control)?;
                        let best = Study::plain(&search, &rows).best(control)?;
                        (rows, best)
                    }
                };
                permuted = Some((search, rows, best));
            }
            control.advance(STEP).map(|()| (outcome, permuted))
        };
        let (mut outcomes, prepared): (Vec<_>, Vec<_>) =
            numbers.iter().try_par_map(prepare)?.into_iter().unzip();
        let Some(tested) = &tested else { return Ok((outcomes, Vec::new())) };
        let units = tested.scheme().units;
        let studies: Vec<_> = prepared
            .iter()
            .flatten()
            .map(|(search, rows, best)| (Study { search, rows, units, model: None }, best))
            .collect();
        let mut all_ranks = Vec::new();
        for &weight_role in self.weight_roles {
            let (ranks, chances) =
                permute(tested, &studies, (weight_role, seed), plan.permutations, control)?;
            for ((finding, ranks), chance) in outcomes.iter_mut().flatten().zip(&ranks).zip(chances)
            {
                finding.tested = tested.scheme().rows.len() as u64;
                finding.exceedances.push(ranks.exceedances.into());
                finding.chance_ess = chance
                    .into_iter()
                    .chain(finding.chance_ess.filter(|_| !all_ranks.is_empty()))
                    .reduce(f64::max);
            }
            all_ranks.push(ranks);
        }
        Ok((outcomes, all_ranks))
    }

    /// Returns the finding for the attribute at position `number`, without permutations: its rule,
    /// its validation and any p-value that a formula gives. The rows and the result of its search
    /// come with it, for the permutations to use.
    fn find(
        &self,
        complete: &Complete,
        number: usize,
        plan: &ScreenPlan,
        control: &Control,
    ) -> Result<(Finding, Vec<Row>, BestRule)> {
        let attribute = &self.attributes[number];
        let validation = plan.validations.get(number);
        let search = &*complete.search(attribute.search)?;
        let mut rows: Vec<Row> = complete
            .rows
            .iter()
            .map(|&row| Row { score: self.score(attribute, row.index), ..row })
            .collect();
        if rows.iter().all(|row| row.score == rows[0].score) {
            return Err(Error::input("It is constant: every complete row has the same value."));
        }
        let splits_once = validation
            .is_none_or(|how| matches!(how, Validate::Folds(folding) if folding.used == 1));
        if rows.len() <= MANY_ROWS || !splits_once {
            sort(&mut rows, control)?;
            self.units.break_ties(&mut rows);
        }
        let study = Study { search, rows: &rows, units: self.units, model: None };
        if search.samples > 1 {
            search.check(&study.table())?;
        }
        let best = study.best(control)?;
        search.check(&best.table)?;
        search.check_rule(&best.table, &best.optimum.rule, control)?;

        let classes = attribute.search.classes;
        let level = |class: usize| usize::from(complete.levels[class]);
        // The search knows only the levels that this attribute has, and may have several samples.
        let by_level = |tables: Confusion| {
            tables.map(|table| {
                let mut sums = vec![0.0; classes * classes];
                for (entry, amount) in table.into_iter().enumerate() {
                    let actual = level(entry / search.classes % search.classes);
                    sums[actual * classes + level(entry % search.classes)] += amount;
                }
                sums
            })
        };
        let training = by_level(best.table.confusion(&best.optimum.rule).into());
        let mut held_out: Confusion = std::array::from_fn(|_| vec![0.0; classes * classes]);
        // Repeated folds take counted rows case by case, here as for one attribute alone.
        let repeats = matches!(validation, Some(Validate::Folds(folding)) if folding.repeats > 1);
        let expanded =
            (repeats && self.outcome.counts.is_some()).then(|| study.scheme().each_case());
        let validated = Study { rows: expanded.as_deref().unwrap_or(study.rows), ..study };
        // The correction leaves ESS as it is, provided that the rule predicts every level.
        let corrects = !matches!(search.objective, Objective::Ess) || search.limits.degenerate;
        let validated =
            validation.map(|how| folds::validate(validated, how, corrects, control)).transpose()?;
        for prediction in validated.iter().flat_map(|folds| &folds.predictions) {
            let row = self.outcome.row(prediction.index as usize);
            let cases = prediction.cases as i64 as f64;
            let cell = usize::from(row.class) * classes + level(prediction.class.into());
            (held_out[0][cell], held_out[1][cell]) =
                (held_out[0][cell] + row.weight * cases, held_out[1][cell] + cases);
        }
        if let Some([on_all_rows, _]) = validated.and_then(|folds| folds.on_all_rows) {
            held_out = corrected(&training, &held_out, &by_level(on_all_rows));
        }
        let formula = match plan.lattice_budget {
            Some(budget) => formula::p_value(study, &best, budget, control)?,
            None => None,
        };
        let chance_ess =
            matches!(formula, Some((Formula::Limit, _))).then(|| limiting_ess(search, &best.table));
        let mut rule = best.optimum.rule.clone();
        rule.segments
            .iter_mut()
            .for_each(|part| part.class = complete.levels[usize::from(part.class)]);
        let finding = Finding {
            rule,
            training,
            held_out,
            formula,
            tested: 0,
            exceedances: Vec::new(),
            chance_ess,
        };
        Ok((finding, rows, best))
    }

    /// Tests each attribute on further permutations of its own, under each of `weight_roles`. A
    /// test ends after so many `permutations`, or once as many as its entry in `stops` have done as
    /// well as the data; an entry of 0 skips it. Returns, for each attribute, the number of cases
    /// tested and the tally of each test.
    pub fn test_alone(
        &self,
        stops: &[Vec<u64>],
        permutations: u64,
        (seed, round): (u64, u64),
        control: &Control,
    ) -> Result<Vec<(u64, Vec<TestTally>)>> {
        control.plan(stops.len() as u64 * STEP);
        let test = |(attribute, stops): (&ScreenedAttribute, &Vec<u64>)| {
            let complete = Complete::new(self, attribute)?;
            let seed = seed ^ self.gaps(attribute);
            let search = &*complete.search(attribute.search)?;
            let tested = complete.tested(self, seed);
            let rows = &tested.sorted(self, attribute, control)?;
            let study = Study { search, rows, units: tested.scheme().units, model: None };
            let best = study.best(control)?;
            let tally = |(&weight_role, &at): (&WeightRole, &u64)| {
                let mut test = PermutationTest::new(
                    study,
                    &best,
                    weight_role,
                    seed.wrapping_add(round + 1),
                    control,
                )?;
                test.measured = 0;
                test.run(
                    0..if at > 0 { permutations } else { 0 },
                    Some(Stop { at, before: u64::MAX }),
                    control,
                )
            };
            let tallies = self.weight_roles.iter().zip(stops).map(tally).collect::<Result<_>>()?;
            control.advance(STEP).map(|()| (rows.len() as u64, tallies))
        };
        self.attributes.iter().zip(stops).map(test).collect()
    }
}

/// Judges every study on the same `count` permutations. Returns how each study ranks them, and its
/// mean ESS under chance, which is `None` unless the vector kernels give it at no extra cost.
fn permute(
    tested: &Tested,
    studies: &[(Study, &BestRule)],
    (weight_role, seed): (WeightRole, u64),
    count: u64,
    control: &Control,
) -> Result<(Vec<Ranks>, Vec<Option<f64>>)> {
    let permutations = Permutations::new(tested.scheme(), weight_role, seed);
    let mut pilot = permutations.arrangements();
    pilot.deal(PILOT);
    let judge = |&(study, best): &(_, &BestRule)| {
        let order: Vec<u32> = Study::scheme(&study).rows.iter().map(|row| row.index).collect();
        let judge = Judge::new(study, best, JudgeOutput::Values(&order), &pilot, control)?;
        Ok((if judge.gives_ess { measured(&best.table, true).min(count) } else { 0 }, judge))
    };
    let judges: Vec<_> = studies.iter().try_par_map(judge)?;
    let room = || (permutations.arrangements(), Scratch::default());
    let batches = (0..count.div_ceil(LANES as u64)).into_par_iter().map_init(
        room,
        |(arrangements, scratch), batch| {
            arrangements.deal(batch);
            let below =
                |end: u64| end.saturating_sub(batch * LANES as u64).min(LANES as u64) as usize;
            let judged = judges.iter().zip(studies).map(|((measured, judge), (_, best))| {
                let verdicts = judge.judge(
                    arrangements,
                    (below(count), below(*measured)),
                    scratch,
                    control,
                )?;
                let leads = verdicts.map(|verdict| {
                    verdict.exceeding.map_or(f32::NAN, |value| (value - best.optimum.value) as f32)
                });
                Ok((leads, verdicts.iter().flat_map(|verdict| verdict.ess).sum()))
            });
            let judged = judged.collect::<Result<Vec<(Lanes<f32>, f64)>>>();
            control.advance(judges.len() as u64 * STEP / 16).and(judged)
        },
    );
    let batches: Vec<_> = batches.collect::<Result<_>>()?;
    let summary = |(at, (measured, judge)): (usize, &(u64, Judge))| {
        let leads = batches.iter().flat_map(|batch| batch[at].0).take(count as usize);
        let ess: f64 = batches.iter().map(|batch| batch[at].1).sum();
        (
            Ranks::new(leads, judge.resolution() as f32),
            (*measured > 0).then(|| ess / *measured as f64),
        )
    };
    Ok(judges.iter().enumerate().par_map(summary).into_iter().unzip())
}
