//! Stepwise selection, which adds or removes one term of a regression at a time.

use std::collections::HashSet;

use super::sandwich::{SandwichRows, Tester};
use super::{Lineup, SelectionProblem, TermSquares, project};
use crate::control::Control;
use crate::error::Result;
use crate::learn::tails::f_tail;

#[derive(Debug, Clone, Copy)]
pub enum StepCriterion {
    /// Each step removes the term with the largest p-value if that is above this level, or else
    /// adds the term with the smallest p-value if that is below this level.
    PValue(f64),
    /// Each step makes the addition or removal that most lowers the criterion `n ln RSS` plus this
    /// penalty for each coefficient. A penalty of 2 gives AIC.
    Penalty(f64),
}

#[derive(Debug, Clone, Copy)]
pub struct StepwisePlan {
    pub criterion: StepCriterion,
    pub adds: bool,
    pub removes: bool,
    pub starts_full: bool,
}

/// One step of a stepwise selection: the addition or removal of a term, with that term's partial F
/// test.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub term: usize,
    pub added: bool,
    pub df: usize,
    pub df_residual: f64,
    pub f: f64,
    /// The residual sum of squares with the term, divided by that without the term.
    ratio: f64,
    /// The sum of squares that the term accounts for.
    squares: f64,
    /// The p-value of the sandwich test, in which case `f` is the sandwich F too. `None` means that
    /// the classical test applies.
    sandwich_p: Option<f64>,
}

impl Step {
    /// Returns the p-value of the step's term, from the sandwich test if one was made and otherwise
    /// from the classical F test. A term that adds no rank has p = 1.
    pub fn p_value(&self) -> f64 {
        match self.sandwich_p {
            Some(p_value) => p_value,
            None if self.df == 0 => 1.0,
            None => f_tail(self.f, self.df as f64, self.df_residual),
        }
    }
}

pub struct Walk {
    pub chosen: Vec<usize>,
    pub path: Vec<Step>,
    /// The residual sum of squares and the rank of the starting model, and then of the model after
    /// each step.
    pub models: Vec<(f64, usize)>,
}

/// Runs a stepwise selection, and returns the chosen terms and the steps that led to them.
/// Selection by p-values uses sandwich tests if `rows` is given, and otherwise classical F tests.
pub fn walk(
    problem: &SelectionProblem,
    plan: StepwisePlan,
    rows: Option<&SandwichRows>,
    control: &Control,
) -> Result<Walk> {
    let count = problem.all.terms.len();
    // The model's terms stand first in the lineup.
    let mut lineup = problem.all.clone();
    let mut chosen = vec![plan.starts_full; count];
    let mut seen = HashSet::from([chosen.clone()]);
    let mut path = Vec::new();
    let mut models = Vec::new();
    let columns_of = |term: usize| problem.candidates.terms[term].columns.clone();
    let mut sandwich = None;
    if let (Some(rows), StepCriterion::PValue(alpha)) = (rows, plan.criterion) {
        let mut columns = problem.candidates.forced.clone();
        columns.extend((0..count).filter(|&term| chosen[term]).flat_map(columns_of));
        sandwich = Some((Tester::new(rows, problem, &columns, control)?, alpha));
    }
    loop {
        control.check()?;
        let size = chosen.iter().filter(|&&chosen| chosen).count();
        models.push((lineup.rss(size), lineup.rank(size)));
        let mut moves = possible_steps(problem, &lineup, &chosen, plan);
        let step = match &mut sandwich {
            Some((tester, alpha)) => {
                // Undoing the last move would repeat the very test that called for it.
                moves.retain(|step| path.last().is_none_or(|last: &Step| last.term != step.term));
                tested_step(moves, *alpha, problem, tester, control)?
            }
            None => best_step(&moves, plan.criterion, problem.cases),
        };
        let Some(step) = step else { break };
        chosen[step.term] = step.added;
        // With terms of several columns, a walk by p-values could go round in a circle.
        if !seen.insert(chosen.clone()) {
            chosen[step.term] = !step.added;
            break;
        }
        path.push(step);
        if let Some((tester, _)) = &mut sandwich {
            tester.take_step(&columns_of(step.term).collect::<Vec<_>>(), step.added, control)?;
        }
        let mut places: Vec<usize> = (0..count).collect();
        places.sort_by_key(|&place| !chosen[lineup.terms[place]]);
        lineup = problem.arranged(&lineup, 0, places.into_iter());
    }
    Ok(Walk { chosen: (0..count).filter(|&term| chosen[term]).collect(), path, models })
}

/// Returns every addition and removal that `plan` allows from the `chosen` terms, in the order of
/// the terms. No step may leave an interaction in the model without the terms it is made of.
fn possible_steps(
    problem: &SelectionProblem,
    lineup: &Lineup,
    chosen: &[bool],
    plan: StepwisePlan,
) -> Vec<Step> {
    let terms = &problem.candidates.terms;
    let echelon = &lineup.echelon;
    let size = chosen.iter().filter(|&&chosen| chosen).count();
    let outside = lineup.rank(size) - lineup.held_rank..echelon.rank();
    let rss = lineup.rss(size);
    let df_residual = problem.cases - lineup.rank(size) as f64;
    let step = |term: usize, added: bool, (squares, df): TermSquares| {
        let (with, without, df_residual) = match added {
            true => (rss - squares, rss, df_residual - df as f64),
            false => (rss, rss + squares, df_residual),
        };
        // The subtraction leaves rounding error where a term completes a perfect fit.
        let with = with.max(problem.perfect).max(1e-15 * without);
        let ratio = if df == 0 { 1.0 } else { with / without.max(with) };
        let f = (1.0 / ratio - 1.0) * df_residual / df as f64;
        Step { term, added, df, df_residual, f, ratio, squares, sandwich_p: None }
    };
    let mut steps = Vec::new();
    if plan.removes {
        let mut needed = vec![false; terms.len()];
        for &need in lineup.terms[..size].iter().flat_map(|&term| &terms[term].needs) {
            needed[need] = true;
        }
        let (losses, _) = problem.losses(&problem.arranged(lineup, 0, 0..size));
        let free = lineup.terms.iter().zip(losses).filter(|(term, _)| !needed[**term]);
        steps.extend(free.map(|(&term, loss)| step(term, false, loss)));
    }
    if plan.adds {
        let residual: Vec<f64> = outside.clone().map(|row| echelon.effect(row)).collect();
        let mut vectors = Vec::new();
        for (place, &term) in lineup.terms.iter().enumerate().skip(size) {
            if terms[term].needs.iter().all(|&need| chosen[need]) {
                vectors.clear();
                for column in lineup.starts[place]..lineup.starts[place + 1] {
                    vectors.extend(outside.clone().map(|row| echelon.row(row)[column]));
                }
                let added = step(
                    term,
                    true,
                    project(&mut vectors, &residual, problem.floors(term), &mut []),
                );
                steps.extend((added.df > 0 && added.df_residual > 0.0).then_some(added));
            }
        }
    }
    steps.sort_by_key(|step| step.term);
    steps
}

/// Returns the first of `steps` that its sandwich test calls for at the level `alpha`, or `None` if
/// there is no such step. Each test takes a pass over the rows, so steps are tried in the order in
/// which classical tests would take them. A term whose test is undefined counts as not significant.
fn tested_step(
    mut steps: Vec<Step>,
    alpha: f64,
    problem: &SelectionProblem,
    tester: &mut Tester,
    control: &Control,
) -> Result<Option<Step>> {
    let terms = &problem.candidates.terms;
    if steps.iter().any(|step| !step.added) {
        let is_sure = tester.sure_to_stay(alpha);
        steps
            .retain(|step| step.added || step.df == 0 || !is_sure(&terms[step.term], step.squares));
    }
    while let Some(mut step) = steps
        .iter()
        .rfind(|step| step.df == 0)
        .copied()
        .or_else(|| likeliest(&steps, false, problem.cases))
        .or_else(|| likeliest(&steps, true, problem.cases))
    {
        if let Some((f, p_value)) = tester.test(&terms[step.term], control)? {
            step.f = f;
            step.sandwich_p = Some(p_value);
        }
        if (step.p_value() < alpha) == step.added {
            return Ok(Some(step));
        }
        steps.retain(|other| other.term != step.term);
    }
    Ok(None)
}

/// Returns the addition with the smallest classical p-value if `added` is true, and otherwise the
/// removal with the largest. Returns `None` if `steps` has none of that kind.
fn likeliest(steps: &[Step], added: bool, cases: f64) -> Option<Step> {
    let of_kind = || steps.iter().filter(move |step| step.added == added);
    let sign = if added { 1.0 } else { -1.0 };
    let mut dfs: Vec<usize> = of_kind().map(|step| step.df).collect();
    dfs.sort_unstable();
    dfs.dedup();
    // At equal degrees of freedom the RSS orders the p-values, which are slow to find.
    let leader = |df: usize| {
        let alike = of_kind().filter(|step| step.df == df);
        least(alike, |step| sign * cases * step.ratio.ln())
    };
    let mut leaders: Vec<Step> = dfs.into_iter().filter_map(leader).collect();
    if let [only] = leaders[..] {
        return Some(only);
    }
    // Where several p-values underflow to zero, the better fit goes first.
    leaders.sort_by(|left, right| left.ratio.total_cmp(&right.ratio));
    least(leaders.iter(), |step| sign * step.p_value().max(1e-300).ln())
}

fn best_step(steps: &[Step], criterion: StepCriterion, cases: f64) -> Option<Step> {
    // As in R, a term that the others explain goes first, and the last such term before the rest.
    if let Some(redundant) = steps.iter().rfind(|step| step.df == 0) {
        return Some(*redundant);
    }
    match criterion {
        StepCriterion::Penalty(penalty) => {
            let change = |step: &Step| {
                let by_adding = cases * step.ratio.ln() + penalty * step.df as f64;
                if step.added { by_adding } else { -by_adding }
            };
            least(steps.iter(), change).filter(|step| change(step) < -1e-7)
        }
        StepCriterion::PValue(alpha) => {
            let extreme = |added: bool| likeliest(steps, added, cases);
            // A saturated model has no p-values, and has to shrink.
            let removal =
                extreme(false).filter(|step| step.df_residual < 1.0 || step.p_value() > alpha);
            removal.or_else(|| extreme(true).filter(|step| step.p_value() < alpha))
        }
    }
}

/// Returns the first step with the least `key`, or `None` if there are no steps. Keys whose
/// difference could come from rounding count as equal.
fn least<'a>(steps: impl Iterator<Item = &'a Step>, key: impl Fn(&Step) -> f64) -> Option<Step> {
    let clearly_less = |new: f64, old: f64| new < old - 1e-9 * (1.0 + old.abs());
    let keyed = steps.map(|step| (key(step), *step));
    keyed
        .reduce(|best, next| if clearly_less(next.0, best.0) { next } else { best })
        .map(|best| best.1)
}
