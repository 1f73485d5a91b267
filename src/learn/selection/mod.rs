//! Variable selection for least squares: stepwise and best subsets. Every search works on the small
//! triangular QR factor of the design matrix. Only the sandwich tests of stepwise selection by
//! p-values go back to the data rows. `logit` selects for the ordinal logit, by its likelihood.

pub mod estimator;
pub mod logit;
pub mod sandwich;
mod sieve;
pub mod stepwise;
pub mod subsets;

use std::ops::Range;

use super::echelon::Echelon;
use super::linalg::{short_add, short_dot};

/// The tolerance for collinearity. The part of a column that other columns do not explain counts as
/// rounding error if it is below this share of the column's length.
const ROUNDING: f64 = 1e-12;

/// A candidate term of the model: a range of design columns that enter and leave together, such as
/// the dummies of one factor.
#[derive(Debug, Clone)]
pub struct Term {
    pub columns: Range<usize>,
    /// The positions of the candidate terms that must be in any model that has this term, such as
    /// the main effects of an interaction. They come before this term in the list.
    pub needs: Vec<usize>,
    /// Whether the term involves a categorical factor, whose rare categories may allow no test.
    pub categorical: bool,
}

#[derive(Debug, Clone)]
pub struct Candidates {
    /// The positions of the design columns that every model has: any intercept first, then the
    /// columns of the forced terms.
    pub forced: Vec<usize>,
    pub terms: Vec<Term>,
}

/// An ordered list of candidate terms with its QR factor, from which the fit of any leading part of
/// the list can be read. Some other columns are held in the model, and have been partialled out.
#[derive(Clone)]
struct Lineup {
    echelon: Echelon,
    terms: Vec<usize>,
    /// The position in `echelon` of each term's first column, and then the number of columns.
    starts: Vec<usize>,
    /// The rank of the columns that are held in the model and have been partialled out.
    held_rank: usize,
}

impl Lineup {
    /// Returns the rank of the model that has the held columns and the first `count` terms.
    #[inline]
    fn rank(&self, count: usize) -> usize {
        self.held_rank + self.echelon.rank_before(self.starts[count])
    }

    /// Returns the residual sum of squares of the model that has the held columns and the first
    /// `count` terms.
    fn rss(&self, count: usize) -> f64 {
        let rest = self.rank(count) - self.held_rank..self.echelon.rank();
        self.echelon.rss + self.echelon.explained(rest)
    }

    /// Returns the range of rows of the QR factor that belong to the term at position `place`. Its
    /// length is the rank that the term adds.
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

/// The input of a variable selection: one outcome and the candidate terms that may explain it,
/// reduced to a QR factor.
pub struct SelectionProblem<'a> {
    candidates: &'a Candidates,
    /// All the candidate terms in their given order, with the forced columns partialled out.
    all: Lineup,
    norms: &'a [f64],
    cases: f64,
    /// The residual sum of squares at or below which a fit counts as perfect. No smaller one counts
    /// as better.
    perfect: f64,
}

impl<'a> SelectionProblem<'a> {
    /// Creates the problem of selecting among `candidates`, from the QR factor `design` of all the
    /// columns and the outcome. `norms` are the columns' lengths, and `perfect` is the largest
    /// residual sum of squares that rounding alone could leave.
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

    /// Returns a new ordered list of the terms at the positions `places` of `from`. The first
    /// `held` terms of `from` stay in the model and are partialled out. All its other terms are
    /// dropped.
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

    /// Returns, for each term of `lineup`, the sum of squares and the degrees of freedom that the
    /// model of all its terms would lose if that term were dropped. At full rank the second result
    /// holds, term after term, the lost part of the fitted values as a vector with one coordinate
    /// for each row of the QR factor. Otherwise the second result is `None`.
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

/// Adds to `part` the projection of `target` on the span of `vectors`. Returns the projection's
/// squared length and the rank of the span. `vectors` lie end to end, and are orthogonalised in
/// place. One is skipped as collinear if its remaining length is at most its entry in `floors`.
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
