//! The choice of terms for an ordinal logit, by its likelihood. Every model that is considered is
//! fitted in full.

use std::collections::HashMap;

use super::Candidates;
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::learn::ordinal::Ordinal;
use crate::learn::tails::f_tail;
use crate::learn::{Learner, Scored, Training};

/// Criteria that differ by less than this are tied, so that rounding decides nothing.
const TIE: f64 = 1e-7;
/// With this many denominator degrees of freedom, the tail of F is that of chi-square.
const MANY_DF: f64 = 1e7;
/// The p-value below which a term of one column lowers the AIC.
const AIC_ALPHA: f64 = 0.1573;

/// A learner that chooses terms and fits an ordinal logit to them.
pub struct SelectedLogit {
    pub candidates: Candidates,
    /// The p-value to enter and to stay in a stepwise selection, which starts from the forced
    /// terms. `None` asks for the subset with the least AIC.
    pub alpha: Option<f64>,
}

/// A model, as a flag for each candidate term.
type Terms = Vec<bool>;

/// The deviance of a fitted model, and its number of slopes.
#[derive(Clone, Copy)]
struct Fit {
    deviance: f64,
    slopes: f64,
}

impl Fit {
    fn aic(self) -> f64 {
        self.deviance + 2.0 * self.slopes
    }
}

/// The models of one selection, each fitted at most once.
struct Models<'a> {
    candidates: &'a Candidates,
    x: Matrix<'a>,
    training: Training<'a>,
    control: &'a Control,
    /// The factor that turns a weighted log-likelihood into a deviance.
    scale: f64,
    fits: HashMap<Terms, Fit>,
}

impl Models<'_> {
    /// Returns the column-major values of the forced columns and those of the `model`'s terms.
    fn values(&self, model: &[bool]) -> Vec<f64> {
        let mut columns = self.candidates.forced.clone();
        for (term, _) in self.candidates.terms.iter().zip(model).filter(|(_, is_in)| **is_in) {
            columns.extend(term.columns.clone());
        }
        columns.sort_unstable();
        columns.iter().map(|&column| self.x.column(column)).collect::<Vec<_>>().concat()
    }

    fn matrix<'a>(&self, values: &'a [f64]) -> Matrix<'a> {
        Matrix::new(values, self.x.rows, values.len() / self.x.rows)
    }

    fn fit(&mut self, model: &[bool]) -> Result<Fit> {
        if let Some(&fit) = self.fits.get(model) {
            return Ok(fit);
        }
        let logit = Ordinal::fit(self.matrix(&self.values(model)), self.training, self.control)?;
        let slopes = logit.kept.iter().filter(|&&is_kept| is_kept).count() as f64;
        let fit = Fit { deviance: self.scale * logit.log_likelihood, slopes };
        self.fits.insert(model.to_vec(), fit);
        Ok(fit)
    }

    /// Returns whether `term` can enter or leave `model` and leave no interaction without its parts.
    fn can_move(&self, model: &[bool], term: usize) -> bool {
        let terms = &self.candidates.terms;
        match model[term] {
            true => {
                terms.iter().zip(model).all(|(other, is_in)| !is_in || !other.needs.contains(&term))
            }
            false => terms[term].needs.iter().all(|&part| model[part]),
        }
    }

    /// Returns the likelihood-ratio test of `term`, added to `model` or taken from it, as its
    /// p-value and its statistic.
    fn test(&mut self, model: &[bool], term: usize) -> Result<(f64, f64)> {
        let with = self.fit(&with_term(model, term, true))?;
        let without = self.fit(&with_term(model, term, false))?;
        let df = with.slopes - without.slopes;
        let statistic = without.deviance - with.deviance;
        Ok(if df > 0.0 { (f_tail(statistic / df, df, MANY_DF), statistic) } else { (1.0, 0.0) })
    }

    /// Removes the weakest term while its p-value is above `alpha`, and otherwise adds the
    /// strongest if its p-value is below. It stops before it would return to a model.
    fn stepwise(&mut self, alpha: f64) -> Result<Terms> {
        let mut model = vec![false; self.candidates.terms.len()];
        let mut visited = Vec::new();
        loop {
            let term = match self.next_term(&model, true, alpha)? {
                None => self.next_term(&model, false, alpha)?,
                leaving => leaving,
            };
            match term.map(|term| with_term(&model, term, !model[term])) {
                Some(next) if !visited.contains(&next) => {
                    visited.push(std::mem::replace(&mut model, next));
                }
                _ => return Ok(model),
            }
        }
    }

    /// Returns the term that should leave `model` next or, unless `leaves`, enter it.
    fn next_term(&mut self, model: &[bool], leaves: bool, alpha: f64) -> Result<Option<usize>> {
        let mut best: Option<(usize, (f64, f64))> = None;
        for term in 0..model.len() {
            if model[term] != leaves || !self.can_move(model, term) {
                continue;
            }
            let (p_value, statistic) = self.test(model, term)?;
            let beats = |(_, (other_p, other)): (usize, (f64, f64))| match leaves {
                true => p_value > other_p * (1.0 + TIE),
                // The p-values of very strong terms all round to zero.
                false if other_p == 0.0 => p_value == 0.0 && statistic > other * (1.0 + TIE),
                false => p_value < other_p * (1.0 - TIE),
            };
            if (p_value > alpha) == leaves && best.is_none_or(beats) {
                best = Some((term, (p_value, statistic)));
            }
        }
        Ok(best.map(|(term, _)| term))
    }

    /// Finds the model with the least AIC by branch and bound, from a stepwise model to beat.
    fn best_subset(&mut self) -> Result<Terms> {
        let count = self.candidates.terms.len();
        let full = vec![true; count];
        // Deciding the strongest terms first rules out the most models.
        let mut strengths = Vec::new();
        for term in 0..count {
            strengths.push(self.test(&full, term)?.1);
        }
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|&term| -(strengths[term] * 1e4).round() as i64);
        let mut best = self.stepwise(AIC_ALPHA)?;
        self.branch(&vec![false; count], &full, &order, &mut best)?;
        Ok(best)
    }

    /// Searches the models that have every term of `least` and no term outside `most`. `open`
    /// lists the terms in which those two differ.
    fn branch(
        &mut self,
        least: &[bool],
        most: &[bool],
        open: &[usize],
        best: &mut Terms,
    ) -> Result<()> {
        // None of these models fits better than the largest, or has fewer slopes than the smallest.
        let bound = self.fit(most)?.deviance + 2.0 * self.fit(least)?.slopes;
        let terms = &self.candidates.terms;
        let lacks_a_part = (0..least.len())
            .any(|term| least[term] && terms[term].needs.iter().any(|&part| !most[part]));
        if lacks_a_part || bound >= self.fit(best)?.aic() - TIE {
            return Ok(());
        }
        let Some((&term, rest)) = open.split_first() else {
            *best = least.to_vec();
            return Ok(());
        };
        self.branch(least, &with_term(most, term, false), rest, best)?;
        self.branch(&with_term(least, term, true), most, rest, best)
    }
}

/// Returns the factor by which the weights inflate the likelihood-ratio statistic of a term of pure
/// noise (the first-order correction of Rao and Scott). It is 1 if every weight is 1.
fn design_effect(training: Training) -> f64 {
    let mut sums = vec![[0.0; 2]; training.values.len()];
    for row in (0..training.cases.len()).filter(|&row| training.cases[row] > 0) {
        let [mass, squared] = &mut sums[usize::from(training.classes[row])];
        *mass += training.mass(row);
        *squared += training.mass(row) * training.weights[row];
    }
    let total: f64 = sums.iter().map(|sum| sum[0]).sum();
    let mut below = 0.0;
    let mut variance = 0.0;
    let mut information = 0.0;
    for [mass, squared] in sums {
        // Without predictors, a case pulls on a slope by the share below it less the share above.
        let pull = (2.0 * below + mass) / total - 1.0;
        variance += squared * pull * pull;
        information += mass * pull * pull;
        below += mass;
    }
    if information > 0.0 { variance / information } else { 1.0 }
}

fn with_term(model: &[bool], term: usize, is_in: bool) -> Terms {
    let mut changed = model.to_vec();
    changed[term] = is_in;
    changed
}

impl SelectedLogit {
    fn select<'a>(
        &'a self,
        x: Matrix<'a>,
        training: Training<'a>,
        control: &'a Control,
    ) -> Result<(Terms, Models<'a>)> {
        let scale = -2.0 / design_effect(training);
        let candidates = &self.candidates;
        let mut models = Models { candidates, x, training, control, scale, fits: HashMap::new() };
        let chosen = match self.alpha {
            Some(alpha) => models.stepwise(alpha)?,
            None => models.best_subset()?,
        };
        Ok((chosen, models))
    }

    /// Returns the positions among the candidates of the terms that the training rows choose.
    pub fn choose(&self, x: Matrix, training: Training, control: &Control) -> Result<Vec<usize>> {
        let (chosen, _) = self.select(x, training, control)?;
        Ok((0..chosen.len()).filter(|&term| chosen[term]).collect())
    }
}

impl Learner for SelectedLogit {
    fn score(&self, x: Matrix, training: Training, control: &Control) -> Result<Scored> {
        let (chosen, models) = self.select(x, training, control)?;
        Ordinal.score(models.matrix(&models.values(&chosen)), training, control)
    }
}
