//! Tests that the bounds on a permutation's value still hold when its scores are rounded.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::batch::Values;
use super::bound::Bound;
use super::counts::{Counts, Spacing};
use super::order::{Aligned, LaneScores};
use super::project::{RoughFit, least_squares};
use super::scores::{GROUP, LanePredictors};
use super::{LANES, OPEN, levels};
use crate::control::Control;
use crate::learn::linalg::Matrix;
use crate::random::Stream;
use crate::resample::permute::tests::{orthonormal, random_rows, random_search};
use crate::resample::scheme::WeightRole;
use crate::resample::scheme::permutations::Permutations;
use crate::resample::study::Study;
use crate::search::table::Total;
use crate::search::{Objective, Row, Search};

#[test]
fn rough_scores_stay_within_their_stated_error() {
    let level = Level::new();
    let mut closest = 0.0;
    for seed in 0..200 {
        let mut stream = Stream::new(9, seed);
        let search = &Search { objective: Objective::Ess, ..random_search(&mut stream, true) };
        let copies = [1, 40][stream.below(2)];
        let rows = &random_rows(&mut stream, search).repeat(copies);
        let study = Study::plain(search, rows);
        let columns = 2 + stream.below(4);
        let heavy = |at: usize| if at < rows.len() { 1.0 } else { stream.uniform().powi(-1) };
        let basis = orthonormal((0..columns * rows.len()).map(heavy).collect(), rows);
        let x = Matrix::new(&basis, rows.len(), columns);
        let values: Vec<f64> =
            (0..search.classes).map(|at| 1e3 + (at as f64).powi(1 + seed as i32 % 2)).collect();
        let totals: Vec<f64> = study.table().totals.iter().map(Total::weight).collect();
        let rough = RoughFit::new(x, &values, &totals, study.scheme().is_weighted(), false);
        let centre = values.iter().zip(&totals).map(|(a, b)| a * b).sum::<f64>() / rough.weight;
        let range = values.iter().fold(0.0, |most: f64, value| most.max((value - centre).abs()));
        let y = Values::new(values.iter().map(|value| (value - centre) / range).collect());
        for &weight_role in study.scheme().weight_roles(&search.objective) {
            let permutations = Permutations::new(study.scheme(), weight_role, seed);
            let mut dealt = permutations.arrangements();
            let mut exact = LaneScores::default();
            dealt.deal(0);
            let predictors = LanePredictors::new(x, 1, 1.0);
            let solution = least_squares(level, &predictors, &y, dealt.batch(0));
            predictors.score(level, &solution.coefficients, &mut exact);
            let (coefficients, errors) = rough.fit(level, dealt.batch(0));
            for (row, exact) in exact.rows.iter().enumerate() {
                let rough_scores = dispatch!(level, simd => {
                    let narrow = |coefficient: &Aligned| f32x16::from_fn(simd, |lane| coefficient.0[lane] as f32);
                    let coefficients: Vec<_> = coefficients.iter().map(narrow).collect();
                    let zero = f32x16::splat(simd, 0.0);
                    rough.basis.group(row / GROUP, &coefficients, zero)[row % GROUP].to_array()
                });
                for lane in (0..LANES).filter(|&lane| errors[lane].is_finite()) {
                    let gap =
                        (f64::from(rough_scores[lane]) - exact.0[lane]).abs() / rough.weight.sqrt();
                    closest = f64::max(closest, gap / errors[lane]);
                }
            }
        }
    }
    // The lower limit shows that the errors are not so wide as to be useless.
    assert!((1e-3..1.0).contains(&closest), "{closest}");
}

#[test]
fn blurred_buckets_still_bound_the_optimum() {
    const BUCKETS: usize = 16;
    let control = &Control::default();
    let mut broken_if_sharp = 0;
    for seed in 0..300 {
        let mut stream = Stream::new(10, seed);
        let search = &random_search(&mut stream, true);
        let count = 40 * search.classes;
        let row = |at: usize| Row {
            score: (at * BUCKETS) as f64 / count as f64,
            weight: 1.0,
            cases: 1,
            class: (at / 40) as u16,
            sample: 0,
            index: at as u32,
        };
        let rows: Vec<Row> = (0..count).map(row).collect();
        let best = Study::plain(search, &rows).best(control).unwrap();
        let cells = vec![[0; LANES]; BUCKETS * search.classes];
        let mut counts = Counts { cells, gates: vec![0; BUCKETS], ..Counts::default() };
        for (row, lane) in rows.iter().flat_map(|row| (0..LANES).map(move |lane| (row, lane))) {
            let bucket = ((row.score + stream.uniform() - 0.5) as usize).min(BUCKETS - 1);
            counts.cells[bucket * search.classes + usize::from(row.class)][lane] += 1;
        }
        let value = best.optimum.value;
        let level = Level::new();
        let bound = Bound::new(search, &best.table, value);
        broken_if_sharp += usize::from(
            bound.above(level, &bound.counted(level, &counts)).iter().any(|&high| high < value),
        );
        counts.is_blurred = true;
        assert!(
            bound.above(level, &bound.counted(level, &counts)).iter().all(|&high| high >= value),
            "{search:?}"
        );
    }
    assert!(broken_if_sharp > 30, "{broken_if_sharp}");
}

#[test]
fn no_cut_falls_between_buckets_that_part_tied_scores() {
    let rows = [0, 1, 0, 1].map(|class| Row {
        score: 0.0,
        weight: 1.0,
        cases: 1,
        class,
        sample: 0,
        index: 0,
    });
    let search = &Search { classes: 2, ..random_search(&mut Stream::new(0, 0), true) };
    let permutations =
        Permutations::new(Study::plain(search, &rows).scheme(), WeightRole::WithOutcomes, 0);
    let mut dealt = permutations.arrangements();
    dealt.deal(0);
    let cases = dealt.to_count(dealt.batch(0), 2);
    for level in levels() {
        let spacing =
            Spacing::spanning(level, &[-1.0, 1.0].map(|x| Aligned([x; LANES])), [0.0; LANES], 8);
        let gate = |x: [f64; 4]| {
            let x = LanePredictors::new(Matrix::new(&x, 4, 1), 1, 1.0);
            let mut counts = Counts::default();
            counts.scored(
                level,
                cases,
                (&x, &[Aligned([1.0; LANES])]),
                (&spacing, Some([1e-12; LANES])),
            );
            let occupied =
                counts.cells[..16].chunks(2).filter(|cells| cells[0][0] + cells[1][0] > 0);
            (occupied.count(), counts.gates.iter().fold(OPEN, |all, gate| all & gate))
        };
        // Halving closes in on the edge of a bucket.
        let (mut low, mut high) = (0.1, 1.0);
        while high - low > 1e-13 {
            let middle = (low + high) / 2.0;
            *if gate([0.1, 0.1, middle, middle]).0 == 1 { &mut low } else { &mut high } = middle;
        }
        assert_eq!(gate([low, low, high, high]), (2, 0));
        assert_eq!(gate([low, low, high + 1e-5, high + 1e-5]), (2, OPEN));
    }
}
