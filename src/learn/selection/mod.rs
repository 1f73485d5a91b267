//! Choosing terms. Every search works on the design's triangle. Only the sandwich tests of a walk
//! by p-values go back to the rows.

pub mod estimator;
pub mod sandwich;
mod sieve;
pub mod stepwise;
pub mod subsets;

use std::ops::Range;

use super::echelon::Echelon;
use super::linalg::{short_add, short_dot};

/// What is left of a column is rounding error below this share of its length.
const ROUNDING: f64 = 1e-12;

/// Columns that enter and leave together.
#[derive(Debug, Clone)]
pub struct Term {
    pub columns: Range<usize>,
    /// The candidates that must be in the model with it. They come before it.
    pub needs: Vec<usize>,
    /// Whether it has a categorical factor, whose rare categories may have no test.
    pub categorical: bool,
}

#[derive(Debug, Clone)]
pub struct Candidates {
    /// The columns of every model: any intercept first, then the forced terms.
    pub forced: Vec<usize>,
    pub terms: Vec<Term>,
}

/// Some of the candidates in some order, after other columns have explained what they can.
#[derive(Clone)]
struct Lineup {
    echelon: Echelon,
    terms: Vec<usize>,
    /// The first column of each term, and then the number of columns.
    starts: Vec<usize>,
    /// The rank of those other columns.
    held_rank: usize,
}

impl Lineup {
    /// The rank of the model with the first `count` terms.
    #[inline]
    fn rank(&self, count: usize) -> usize {
        self.held_rank + self.echelon.rank_before(self.starts[count])
    }

    /// The RSS of the model with the first `count` terms.
    fn rss(&self, count: usize) -> f64 {
        let rest = self.rank(count) - self.held_rank..self.echelon.rank();
        self.echelon.rss + self.echelon.explained(rest)
    }

    /// The rows of the echelon that the term at `place` adds.
    #[inline]
    fn rows(&self, place: usize) -> Range<usize> {
        self.rank(place) - self.held_rank..self.rank(place + 1) - self.held_rank
    }

    fn is_full_rank(&self) -> bool {
        self.echelon.rank() == self.echelon.columns()
    }
}

/// The sum of squares that a term accounts for, and its degrees of freedom.
type TermSquares = (f64, usize);

/// One outcome and the terms that may explain it.
pub struct SelectionProblem<'a> {
    candidates: &'a Candidates,
    /// Every candidate, with the forced columns held.
    all: Lineup,
    norms: &'a [f64],
    cases: f64,
    /// An RSS this small is a perfect fit, and no smaller one is better.
    perfect: f64,
}

impl<'a> SelectionProblem<'a> {
    /// Lines up the candidates of a design. `perfect` is the largest RSS that rounding alone could
    /// leave.
    pub fn new(
        candidates: &'a Candidates,
        design: &Echelon,
        norms: &'a [f64],
        cases: f64,
        perfect: f64,
    ) -> Self {
        let held = candidates.forced.len();
        let mut columns = candidates.forced.clone();
        let mut starts = vec![0];
        for term in &candidates.terms {
            columns.extend(term.columns.clone());
            starts.push(columns.len() - held);
        }
        let floor = |place: usize| ROUNDING * norms[columns[place]];
        let ordered = design.rearranged(0, &columns, floor);
        let free: Vec<usize> = (held..columns.len()).collect();
        let all = Lineup {
            echelon: ordered.rearranged(held, &free, |place| floor(held + place)),
            terms: (0..candidates.terms.len()).collect(),
            starts,
            held_rank: ordered.rank_before(held),
        };
        Self { candidates, all, norms, cases, perfect: perfect.max(1e-300) }
    }

    fn floors(&self, term: usize) -> impl Iterator<Item = f64> {
        self.norms[self.candidates.terms[term].columns.clone()].iter().map(|norm| ROUNDING * norm)
    }

    /// Holds the first `held` terms, lines up those at `places`, and drops the rest.
    #[inline(always)]
    fn arranged(&self, from: &Lineup, held: usize, places: impl Iterator<Item = usize>) -> Lineup {
        let most = from.echelon.columns() - from.starts[held];
        let mut columns = Vec::with_capacity(most);
        let mut floors = Vec::with_capacity(most);
        let mut terms = Vec::with_capacity(most);
        let mut starts = Vec::with_capacity(most + 1);
        starts.push(0);
        for place in places {
            columns.extend(from.starts[place]..from.starts[place + 1]);
            floors.extend(self.floors(from.terms[place]));
            terms.push(from.terms[place]);
            starts.push(columns.len());
        }
        let echelon = from.echelon.rearranged(from.starts[held], &columns, |place| floors[place]);
        Lineup { echelon, terms, starts, held_rank: from.rank(held) }
    }

    /// What the model of the whole lineup would lose with each of its terms. At full rank, also
    /// each of those losses as a vector, with one coordinate for each row of the echelon.
    #[inline(always)]
    fn losses(&self, lineup: &Lineup) -> (Vec<TermSquares>, Option<Vec<f64>>) {
        let count = lineup.terms.len();
        let echelon = &lineup.echelon;
        if !lineup.is_full_rank() {
            let refit = |place: usize| {
                let without = self.arranged(lineup, place, place + 1..count);
                let lost = lineup.rank(count) - without.rank(without.terms.len());
                (without.echelon.rss - echelon.rss, lost)
            };
            return ((0..count).map(refit).collect(), None);
        }
        // A term's coefficients are the effects times its rows of R⁻¹, so setting them to zero
        // loses the part of the effects that lies along those rows.
        let rank = echelon.rank();
        let mut inverse = echelon.inverse();
        let effects: Vec<f64> = (0..rank).map(|row| echelon.effect(row)).collect();
        let mut parts = vec![0.0; count * rank];
        let mut shares = Vec::with_capacity(count);
        for (span, part) in lineup.starts.windows(2).zip(parts.chunks_exact_mut(rank.max(1))) {
            let rows = &mut inverse[span[0] * rank..span[1] * rank];
            shares.push(project(rows, &effects, std::iter::repeat_n(0.0, span[1] - span[0]), part));
        }
        (shares, Some(parts))
    }
}

/// Adds to `part` the projection of `target` on the span of `vectors`, and gives its squared length
/// and the rank of the span. A vector with no more than its floor left adds nothing.
#[inline(always)]
fn project(
    vectors: &mut [f64],
    target: &[f64],
    floors: impl Iterator<Item = f64>,
    part: &mut [f64],
) -> TermSquares {
    let mut squares = 0.0;
    let mut rank = 0;
    for (index, floor) in floors.enumerate() {
        let (vector, later) = vectors[index * target.len()..].split_at_mut(target.len());
        let length = short_dot(vector, vector);
        if length > floor * floor {
            let along = short_dot(vector, target) / length;
            squares += along * along * length;
            rank += 1;
            short_add(part, along, vector);
            for other in later.chunks_exact_mut(target.len()) {
                short_add(other, -short_dot(vector, other) / length, vector);
            }
        }
    }
    (squares, rank)
}
