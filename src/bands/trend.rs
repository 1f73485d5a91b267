//! The smooth trend of noisy values along a score: a least-squares polynomial in the score's rank.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use crate::work;

/// The cases that each term of the polynomial needs.
const CASES_PER_TERM: usize = 10;
/// The degree grows with the square root of the cases, between these limits. A fixed degree would
/// blur a jump by more than the noise in a large sample.
const DEGREES: (usize, usize) = (6, 24);
const CASES_PER_SQUARED_DEGREE: usize = 7;
const WIDTH: usize = 8;

/// The cases that have a score, in its order.
#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub order: &'a [u32],
    /// Their midranks, from -1 to 1.
    pub places: &'a [f64],
}

/// The working values of several neighbouring cases. Those past the last case have no weight.
#[derive(Clone, Copy, Default)]
struct Block {
    place: [f64; WIDTH],
    usual: [f64; WIDTH],
    excess: [f64; WIDTH],
    /// The values of the last two orthogonal polynomials, and the sum of the terms before them.
    polynomial: [f64; WIDTH],
    earlier: [f64; WIDTH],
    trend: [f64; WIDTH],
}

impl Ranking<'_> {
    fn terms(self) -> usize {
        let degree = (self.order.len() / CASES_PER_SQUARED_DEGREE).isqrt();
        (degree.clamp(DEGREES.0, DEGREES.1) + 1).min(self.order.len() / CASES_PER_TERM)
    }

    /// Returns the trend of each case's `value` relative to its `usual` one, in order of score and
    /// no lower than `least`. The result is `None` if there is no trend. `value` is given the case's
    /// position in the ranking, and then the case.
    pub fn trend(
        self,
        value: impl Fn(usize, usize) -> f64,
        usual: &[f64],
        least: f64,
    ) -> Option<Vec<f64>> {
        let ones = [1.0; WIDTH];
        let mut blocks = vec![
            Block { polynomial: ones, trend: ones, ..Block::default() };
            self.order.len().div_ceil(WIDTH)
        ];
        let mut total = 0.0;
        let mut first = [0.0; 2];
        for (at, (&case, &place)) in self.order.iter().zip(self.places).enumerate() {
            let block = &mut blocks[at / WIDTH];
            let usual = usual[case as usize];
            let excess = value(at, case as usize) - usual;
            block.place[at % WIDTH] = place;
            block.usual[at % WIDTH] = usual;
            block.excess[at % WIDTH] = excess;
            total += usual;
            first = [first[0] + usual * place, first[1] + excess];
        }
        let [mut norm, mut moment, mut product] = [total, first[0], first[1]];
        let mut earlier_norm = total;
        let mut is_flat = true;
        for _ in 0..self.terms() {
            // With few distinct scores, the polynomials run out.
            if norm <= 1e-9 * earlier_norm {
                break;
            }
            let matters = product * product > 1e-16 * norm * total;
            is_flat &= !matters;
            let coefficient = if matters { product / norm } else { 0.0 };
            let next = add_term(&mut blocks, coefficient, moment / norm, norm / earlier_norm);
            earlier_norm = norm;
            [norm, moment, product] = next;
        }
        work::scalar(4 * self.order.len());
        work::vector(4 * self.terms() * self.order.len());
        let trend = blocks.iter().flat_map(|block| block.trend).take(self.order.len());
        (!is_flat).then(|| trend.map(|value| value.max(least)).collect())
    }
}

/// Adds the last polynomial to the trend with this `coefficient`, and moves on to the next by the
/// three-term recurrence with this `centre` and `ratio`. Returns the new polynomial's weighted sum
/// of squares, the first moment of those squares, and its product with the excesses.
fn add_term(blocks: &mut [Block], coefficient: f64, centre: f64, ratio: f64) -> [f64; 3] {
    let mut sums = [[0.0; WIDTH]; 3];
    dispatch!(Level::new(), simd => {
        let load = |values: &[f64; WIDTH]| f64x8::from_slice(simd, values);
        let [mut norm, mut moment, mut product] = [f64x8::splat(simd, 0.0); 3];
        for block in blocks.iter_mut() {
            let (place, last) = (load(&block.place), load(&block.polynomial));
            (load(&block.trend) + last * coefficient).store_slice(&mut block.trend);
            let next = (place - centre) * last - load(&block.earlier) * ratio;
            last.store_slice(&mut block.earlier);
            next.store_slice(&mut block.polynomial);
            let square = load(&block.usual) * next * next;
            norm += square;
            moment += square * place;
            product += next * load(&block.excess);
        }
        for (lanes, sum) in [norm, moment, product].into_iter().zip(&mut sums) {
            lanes.store_slice(sum);
        }
    });
    sums.map(|lanes| lanes.iter().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend_of(places: &[f64], value: impl Fn(f64) -> f64) -> Option<Vec<f64>> {
        let order: Vec<u32> = (0..places.len() as u32).collect();
        let usual: Vec<f64> = order.iter().map(|&case| f64::from(1 + case % 3)).collect();
        Ranking { order: &order, places }.trend(|at, _| usual[at] * value(places[at]), &usual, 0.0)
    }

    #[test]
    fn a_polynomial_of_the_highest_degree_is_its_own_trend() {
        let places: Vec<f64> = (0..5003).map(|rank| f64::from(rank) / 2501.0 - 1.0).collect();
        let chebyshev = |place: f64| 2.0 + (24.0 * place.acos()).cos();
        for (&place, fitted) in places.iter().zip(trend_of(&places, chebyshev).unwrap()) {
            assert!((fitted - chebyshev(place)).abs() < 1e-8);
        }
        assert_eq!(trend_of(&places, |_| 1.0), None);
    }

    #[test]
    fn a_few_distinct_scores_each_get_their_own_mean() {
        let places: Vec<f64> = (0..5000).map(|rank| f64::from(rank / 1100) * 0.4 - 0.8).collect();
        let jump = |place: f64| if place > 0.1 { 3.0 } else { 0.5 };
        for (&place, fitted) in places.iter().zip(trend_of(&places, jump).unwrap()) {
            assert!((fitted - jump(place)).abs() < 1e-9);
        }
    }
}
