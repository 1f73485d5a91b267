//! The exact best subsets, by branch and bound on the dropping-column tree of Gatu and
//! Kontoghiorghes.
//!
//! A node holds some terms in the model, and has an ordered list of others, its lineup. Its QR
//! factor gives the residual sum of squares (RSS) of every leading part of the lineup at once.
//! Child `i` holds the first `i` terms, drops the next and lines up the rest, so each subset
//! appears once, and none beneath a node has a smaller RSS than the node's whole model. Putting the
//! terms that matter most first gives the largest branches the worst bounds. A second bound adds up
//! what each further dropped term must cost (see `overlaps`), which rules out most subset sizes in
//! a branch. Once few subsets of the other sizes remain, `sieve` tries them all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::sieve::{sets, sieve};
use super::{Lineup, SelectionProblem};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::short_dot;
use crate::work;

/// The most candidate terms that the search can take, because a subset of terms and a set of subset
/// sizes are each stored as the bits of a `u64`.
pub const MOST_TERMS: usize = 63;
/// The share by which each term raises a subset's score (its penalised residual sum of squares), to
/// break ties. Later terms raise it by a little more. Between subsets that fit alike, the smaller
/// and then the earlier wins, and rounding does not decide.
const TIE_BREAK: f64 = 1e-11;
/// The fewest undecided terms at which a node of the search sorts them by importance. `SHARE_FROM`
/// is the fewest at which a branch is worth handing to another thread.
const SORT_FROM: usize = 6;
const SHARE_FROM: usize = 16;
const SIEVE_UP_TO: f64 = 3000.0;

#[derive(Debug, Clone, Copy)]
pub struct Goal {
    /// The penalty for each coefficient. Subsets are ranked by `n ln RSS` plus their penalties, so
    /// 2 gives AIC.
    pub penalty: f64,
    /// Whether subsets are ranked separately for each number of terms, instead of all together.
    pub by_size: bool,
    /// How many subsets each ranking keeps.
    pub keep: usize,
    pub max_size: usize,
}

/// One ranking of the best subsets found so far, each as its score (lower is better) and a bit mask
/// of its terms. `bar` holds the bits of the score that a new subset has to beat.
struct BestSubsets {
    best: Mutex<Vec<(f64, u64)>>,
    bar: AtomicU64,
}

impl BestSubsets {
    #[inline]
    fn bar(&self) -> f64 {
        f64::from_bits(self.bar.load(Relaxed))
    }

    #[cold]
    fn enter(&self, score: f64, subset: u64, keep: usize) {
        let tie_break: f64 = members(subset).map(|term| 1.0 + term as f64 / 64.0).sum();
        let entry = (score * (1.0 + TIE_BREAK * tie_break), subset);
        let mut best = self.best.lock().unwrap_or_else(PoisonError::into_inner);
        let place = best.partition_point(|&other| other < entry);
        best.insert(place, entry);
        best.truncate(keep);
        if best.len() == keep {
            self.bar.store(best[keep - 1].0.to_bits(), Relaxed);
        }
    }
}

fn members(subset: u64) -> impl Iterator<Item = usize> {
    let without_lowest = |rest: &u64| Some(rest & rest.wrapping_sub(1));
    let rests = std::iter::successors(Some(subset), without_lowest).take_while(|&rest| rest != 0);
    rests.map(|rest| rest.trailing_zeros() as usize)
}

struct SubsetNode {
    lineup: Lineup,
    held: u64,
    /// The subset sizes that the bounds at this node's ancestors have not ruled out. Bit `s` stands
    /// for subsets of `s` terms.
    sizes: u64,
}

/// Two lower bounds on the rise in the residual sum of squares when a term is dropped.
#[derive(Clone, Copy, Default)]
struct DropCost {
    alone: f64,
    /// A bound that can be summed: dropping several terms raises the residual sum of squares by at
    /// least the sum of their tolls.
    toll: f64,
}

struct SubsetSearch<'a> {
    problem: &'a SelectionProblem<'a>,
    goal: Goal,
    control: &'a Control,
    needs: Vec<u64>,
    /// The penalty factor for each rank. A subset's score is its residual sum of squares times the
    /// factor for its model's rank.
    factors: Vec<f64>,
    rankings: Vec<BestSubsets>,
    /// Whether the search skips subsets that only tie with the best, which it does when a perfect
    /// fit exists. All supersets of a perfect fit tie. The first one met then stands for the rest,
    /// so the search runs in one fixed order.
    skips_ties: bool,
    parallel: bool,
}

/// Finds the best subsets of the candidate terms under `goal`, and returns each as a list of term
/// positions. They come from the best down, within each size if the goal ranks by size.
pub fn search(
    problem: &SelectionProblem,
    goal: Goal,
    parallel: bool,
    control: &Control,
) -> Result<Vec<Vec<usize>>> {
    let all = &problem.all;
    let terms = &problem.candidates.terms;
    let goal = Goal { max_size: goal.max_size.min(terms.len()), ..goal };
    // A model must leave a degree of freedom, or it would fit anything.
    let factor = |rank: usize| match rank as f64 {
        rank if rank < problem.cases => (goal.penalty * rank / problem.cases).exp(),
        _ => f64::INFINITY,
    };
    let ranking = |_| BestSubsets { best: Mutex::default(), bar: f64::MAX.to_bits().into() };
    let skips_ties = all.echelon.rss <= problem.perfect;
    let search = SubsetSearch {
        problem,
        goal,
        control,
        needs: terms.iter().map(|term| term.needs.iter().map(|need| 1 << need).sum()).collect(),
        factors: (0..=all.held_rank + all.echelon.columns()).map(factor).collect(),
        rankings: (0..=if goal.by_size { goal.max_size } else { 0 }).map(ranking).collect(),
        skips_ties,
        parallel: parallel && !skips_ties,
    };
    search.offer(0, all.rss(0), all.held_rank);
    search.visit(SubsetNode {
        lineup: all.clone(),
        held: 0,
        sizes: u64::MAX >> (MOST_TERMS - goal.max_size),
    })?;
    let kept =
        |ranking: BestSubsets| ranking.best.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(search.rankings.into_iter().flat_map(kept).map(|best| members(best.1).collect()).collect())
}

impl SubsetSearch<'_> {
    #[inline]
    fn ranking(&self, size: usize) -> &BestSubsets {
        &self.rankings[if self.goal.by_size { size } else { 0 }]
    }

    #[inline]
    fn offer(&self, subset: u64, rss: f64, rank: usize) {
        let size = subset.count_ones() as usize;
        let score = rss.max(self.problem.perfect) * self.factors[rank];
        if size <= self.goal.max_size && score <= self.ranking(size).bar() {
            self.ranking(size).enter(score, subset, self.goal.keep);
        }
    }

    /// Returns the subset sizes (bit `s` for `s` terms) that are still open at `node` and at which
    /// the child that drops the term at `place` could hold a subset worth keeping. Such a subset
    /// has a residual sum of squares of at least `rss`, and of at least `base` plus one of `tolls`
    /// for each further term that it drops. `tolls` are those terms' additive bounds, least first.
    #[inline(always)]
    fn open_sizes(
        &self,
        node: &SubsetNode,
        place: usize,
        rss: f64,
        base: f64,
        tolls: &[f64],
    ) -> u64 {
        let lineup = &node.lineup;
        let size = node.held.count_ones() as usize + place;
        let rank = lineup.rank(place);
        let redundant = lineup.echelon.columns() - lineup.echelon.rank();
        let slack = if self.skips_ties { 1.0 + 1e3 * TIE_BREAK } else { 1.0 - TIE_BREAK };
        let rss = rss.max(self.problem.perfect);
        let mut tolled = base;
        let mut open = 0;
        for (toll, added) in tolls.iter().zip((1..=tolls.len()).rev()) {
            if node.sizes >> (size + added) & 1 == 1 {
                let factor = self.factors[rank + added.saturating_sub(redundant)];
                if rss.max(tolled) * slack * factor <= self.ranking(size + added).bar() {
                    open |= 1 << (size + added);
                }
            }
            tolled += toll;
        }
        open
    }

    fn visit(&self, mut node: SubsetNode) -> Result<()> {
        self.control.check()?;
        let count = node.lineup.terms.len();
        if dispatch!(Level::new(), _simd => self.sieved(&node)).is_some() {
            return Ok(());
        }
        let mut losses = [DropCost::default(); MOST_TERMS];
        if count >= SORT_FROM {
            node.lineup = dispatch!(Level::new(), _simd => self.sorted(&node.lineup, &mut losses));
        }
        let SubsetNode { lineup, held, .. } = &node;
        let with_first =
            |count: usize| lineup.terms[..count].iter().fold(*held, |set, term| set | 1 << term);
        let mut subset = with_first(count);
        let mut rss = lineup.echelon.rss;
        for place in (0..count).rev() {
            self.offer(subset, rss, lineup.rank(place + 1));
            subset ^= 1 << lineup.terms[place];
            rss += lineup.echelon.explained(lineup.rows(place));
        }
        // `tolls` are those of the terms after `place`, from the least up.
        let branch = |place: usize, tolls: &[f64]| {
            let rss = lineup.echelon.rss;
            let DropCost { alone, toll } = losses[place];
            if self.open_sizes(&node, place, rss + alone, rss + toll, tolls) == 0 {
                return Ok(());
            }
            let child = dispatch!(Level::new(), _simd => self.without(lineup, place));
            match self.open_sizes(&node, place, child.echelon.rss, rss + toll, tolls) {
                0 => Ok(()),
                sizes => self.visit(SubsetNode { lineup: child, held: with_first(place), sizes }),
            }
        };
        // Small branches hold the good subsets, and finding those first prunes the large ones.
        let mut tolls = Vec::with_capacity(count);
        let mut shared = Vec::new();
        for place in (0..count.saturating_sub(1)).rev() {
            let toll = losses[place + 1].toll;
            tolls.insert(
                tolls.iter().rposition(|&other| other <= toll).map_or(0, |at| at + 1),
                toll,
            );
            if self.parallel && tolls.len() >= SHARE_FROM {
                shared.push((place, tolls.clone()));
            } else {
                branch(place, &tolls)?;
            }
        }
        if shared.is_empty() {
            return Ok(());
        }
        shared.into_par_iter().try_for_each(|(place, tolls)| branch(place, &tolls))
    }

    /// Tries to finish a node without branching, by running `sieve` over its subsets. Returns
    /// `None` if the node still has to be searched. The shortcut needs few subsets of the sizes
    /// still open, one column for each term, and no collinearity.
    #[inline(always)]
    fn sieved(&self, SubsetNode { lineup, held, sizes }: &SubsetNode) -> Option<()> {
        let count = lineup.terms.len();
        let size = held.count_ones() as usize;
        let depth = ((sizes >> size).checked_ilog2()? as usize).min(count);
        let plain = lineup.echelon.columns() == count && lineup.is_full_rank();
        if !plain || depth == 0 || self.skips_ties || sets(count, depth) > SIEVE_UP_TO {
            return None;
        }
        let bar = |added: usize| match sizes >> (size + added) & 1 {
            1 => self.ranking(size + added).bar() / self.factors[lineup.held_rank + added],
            _ => 0.0,
        };
        let mut promising = sieve(&lineup.echelon, &(1..=depth).map(bar).collect::<Vec<f64>>())?;
        promising.sort_by(|left, right| left.1.total_cmp(&right.1));
        for (places, least_rss) in promising {
            let subset = members(places).fold(*held, |set, place| set | 1 << lineup.terms[place]);
            let whole = members(subset).all(|term| self.needs[term] & !subset == 0);
            if whole && least_rss <= bar(places.count_ones() as usize) {
                let fit = self.problem.arranged(lineup, 0, members(places));
                self.offer(subset, fit.echelon.rss, fit.rank(fit.terms.len()));
            }
        }
        Some(())
    }

    /// Returns the ordered terms of the child that drops the term at `place`, and with it every
    /// term that needs the dropped one. The terms before `place` are held in the model.
    #[inline(always)]
    fn without(&self, node: &Lineup, place: usize) -> Lineup {
        let stays = |&later: &usize| self.needs[node.terms[later]] >> node.terms[place] & 1 == 0;
        self.problem.arranged(node, place, (place + 1..node.terms.len()).filter(stays))
    }

    /// Returns the terms of `node` reordered so that those whose removal would raise the residual
    /// sum of squares most come first, with each term after those it needs. Fills `losses` with
    /// lower bounds on those rises, in the new order.
    #[inline(always)]
    fn sorted(&self, node: &Lineup, losses: &mut [DropCost]) -> Lineup {
        let count = node.terms.len();
        let (shares, parts) = self.problem.losses(node);
        let mut keys: Vec<f64> = shares.iter().map(|share| share.0).collect();
        let overlaps = parts.map(|parts| overlaps(&parts, &keys, &node.starts));
        for place in (0..count).filter(|&place| self.needs[node.terms[place]] != 0) {
            for earlier in 0..place {
                if self.needs[node.terms[place]] >> node.terms[earlier] & 1 == 1 {
                    keys[earlier] = keys[earlier].max(keys[place]);
                }
            }
        }
        let mut places: Vec<usize> = (0..count).collect();
        places.sort_by(|&left, &right| keys[right].total_cmp(&keys[left]));
        for (loss, &place) in losses.iter_mut().zip(&places) {
            // The inverse that gave these is less accurate than the triangle.
            loss.alone = 0.999 * keys[place];
            loss.toll = overlaps.as_ref().map_or(0.0, |all| 0.999 * shares[place].0 / all[place]);
        }
        self.problem.arranged(node, 0, places.into_iter())
    }
}

/// Returns each term's overlap: one plus the sum of the positive cosines between its part and the
/// other terms' parts. A term's part is the vector that the fitted values lose when the term is
/// dropped, and its loss, in `squares`, is that vector's squared length.
///
/// Dropping a set of terms loses at least `2 z·v - v·v` for any `v` in the span of their parts,
/// where `z` is the effects. With each part divided by its overlap as `v`, that is at least the sum
/// of their losses, each divided by its overlap.
#[inline(always)]
fn overlaps(parts: &[f64], squares: &[f64], starts: &[usize]) -> Vec<f64> {
    let width = starts[squares.len()];
    let scales: Vec<f64> = squares.iter().map(|squares| 1.0 / squares.max(1e-300).sqrt()).collect();
    work::scalar(squares.len().pow(2));
    work::vector(squares.len().pow(2) * width / 2);
    let mut overlaps = vec![1.0; squares.len()];
    for (later, part) in parts.chunks_exact(width).enumerate() {
        let from = starts[later] & !3;
        for (earlier, other) in parts.chunks_exact(width).enumerate().take(later) {
            let product = short_dot(&part[from..], &other[from..]);
            let cosine = product.max(0.0) * scales[later] * scales[earlier];
            overlaps[later] += cosine;
            overlaps[earlier] += cosine;
        }
    }
    overlaps
}
