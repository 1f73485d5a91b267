//! Tests that the bounds on a permutation's value still hold when its scores are rounded, and that
//! the integer kernels find the exact search's value.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::batch::{Batch, Values};
use super::bound::Bound;
use super::counts::{Counts, Spacing};
use super::order::{Aligned, LaneScores};
use super::project::{RoughFit, least_squares};
use super::scorer::Scorer;
use super::scores::{GROUP, LanePredictors};
use super::short_keys::ShortKeys;
use super::{LANES, Lanes, OPEN, levels};
use crate::control::Control;
use crate::learn::linalg::Matrix;
use crate::random::Stream;
use crate::resample::permute::tests::{orthonormal, random_rows, random_search};
use crate::resample::scheme::WeightRole;
use crate::resample::scheme::permutations::Permutations;
use crate::resample::study::{Study, sorted_table};
use crate::search::table::Total;
use crate::search::{Limits, Objective, Row, Search, Shape};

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

/// Returns a search for rising classes under ESS or accuracy, and unweighted rows with distinct
/// scores in which every class has a case.
fn rising_study(stream: &mut Stream, count: usize, min_size: u64) -> (Search, Vec<Row>) {
    let classes = (2 + stream.below(9)).min(count);
    let search = Search {
        classes,
        objective: [Objective::Ess, Objective::Accuracy][stream.below(2)].clone(),
        shape: Shape::Order((0..classes as u16).collect()),
        limits: Limits { degenerate: false, min_size },
        ..random_search(stream, true)
    };
    let row = |at: usize| Row {
        score: at as f64,
        weight: 1.0,
        cases: 1,
        class: if at < classes { at } else { stream.below(classes).min(stream.below(12)) } as u16,
        sample: 0,
        index: at as u32,
    };
    (search, (0..count).map(row).collect())
}

/// Returns the exact search's value for the classes in one lane, given the score of each case.
fn exact_value(
    search: &Search,
    (labels, lane): (&[Lanes<u16>], usize),
    score: impl Fn(usize) -> f64,
) -> f64 {
    let row = |at: usize| Row {
        score: score(at),
        weight: 1.0,
        cases: 1,
        class: labels[at][lane],
        sample: 0,
        index: 0,
    };
    let table = sorted_table(search, (0..labels.len()).map(row).collect());
    search.solve(&table, &Control::default()).unwrap().value
}

#[test]
fn integer_kernels_find_the_best_rule_in_one_order() {
    let control = &Control::default();
    let levels = levels();
    for seed in 0..120 {
        let mut stream = Stream::new(16, seed);
        let min_size = [1, 1, 2, 7][seed as usize % 4];
        let least = if min_size == 1 { 2 } else { 12 * min_size as usize };
        let count = least + stream.below([12, 300][seed as usize / 4 % 2]);
        let (search, rows) = &rising_study(&mut stream, count, min_size);
        let study = Study::plain(search, rows);
        let best = study.best(control).unwrap();
        let scorer = Scorer::new(study, search.limits, (&best.table, 0), best.optimum.value);
        let permutations = Permutations::new(study.scheme(), WeightRole::WithOutcomes, seed);
        let mut dealt = permutations.arrangements();
        dealt.deal(0);
        let mut order: Vec<u32> = (0..count as u32).collect();
        stream.shuffle(&mut order);
        let sorted: Vec<_> = order.iter().map(|&case| dealt.labels[case as usize]).collect();
        // Under a least size, every fifth case ties with the next.
        let score = |at: usize| (at - usize::from(min_size > 1 && at % 5 == 1)) as f64;
        let gate = |at: usize| if at + 1 < count && score(at) == score(at + 1) { 0 } else { OPEN };
        let gates: Vec<_> = (0..count).map(gate).collect();
        let batch = Batch { labels: &sorted, gates: &gates, ..dealt.batch(0) };
        let values = scorer.values(levels[0], batch, control).unwrap();
        for &level in &levels {
            assert_eq!(scorer.values(level, batch, control).unwrap(), values);
            let gathered = scorer.untied_values(level, dealt.batch(0), Some(&order));
            assert_eq!(gathered, (min_size == 1).then_some(values));
        }
        for (lane, value) in values.into_iter().enumerate() {
            let exact = exact_value(search, (&sorted, lane), score);
            assert!((value - exact).abs() <= scorer.slack(exact), "{seed} {value} {exact}");
        }
    }
}

#[test]
fn shifted_classes_bound_the_optimum_whatever_the_error_of_the_scores() {
    let level = Level::new();
    let mut closely = 0;
    let mut broken_without_errors = [0; 3];
    for seed in 0..60 {
        let mut stream = Stream::new(17, seed);
        let count = 20 + stream.below([60, 1100][seed as usize / 2 % 2]);
        let (search, rows) = &rising_study(&mut stream, count, 1);
        let study = Study::plain(search, rows);
        let best = &study.best(&Control::default()).unwrap();
        let value = |at: usize| if at < count { 1.0 } else { stream.uniform() };
        let basis = orthonormal((0..4 * count).map(value).collect(), rows);
        let x = Matrix::new(&basis, count, 4);
        let values: Vec<f64> = (0..search.classes).map(|class| class as f64).collect();
        let totals: Vec<f64> = best.table.totals.iter().map(Total::weight).collect();
        let rough = &RoughFit::new(x, &values, &totals, false, false);
        let permutations = Permutations::new(study.scheme(), WeightRole::WithOutcomes, seed);
        let mut dealt = permutations.arrangements();
        dealt.deal(0);
        // The true coefficients are (1, 0, 0), and those given are off by up to a tenth.
        let offset = [0.0, 0.1][seed as usize % 2];
        let coefficients = &[1.0, offset, 0.0].map(|value| Aligned([value; LANES]));
        let error = (offset + 1e-6) * rough.longest_row;
        let exact: Lanes<f64> = std::array::from_fn(|lane| {
            exact_value(search, (&dealt.labels, lane), |at| x.at(at, 1))
        });
        let keys = ShortKeys::new(study, best).unwrap();
        let bound = Bound::new(search, &best.table, best.optimum.value);
        let probes = &mut LaneScores::default();
        rough.probes.score(level, coefficients, probes);
        let spacing = &Spacing::spanning(level, &probes.rows, [0.0; LANES], 4096);
        let [honest, careless] = [error, 1e-9].map(|error| {
            let errors = [error; LANES];
            let counts = &mut Counts::default();
            let cases = dealt.to_count(dealt.batch(0), search.classes);
            counts.roughly(level, cases, (rough, coefficients), (spacing, Some(errors)));
            let highs = bound.above(level, &bound.counted(level, counts));
            let sorted = keys.bounds(level, &dealt.labels, (rough, coefficients, errors), 0.0);
            let holds = |lane: usize| {
                let (low, high) = sorted[lane];
                closely += usize::from(offset == 0.0 && high - low < 0.03);
                [low <= exact[lane], high >= exact[lane], highs[lane] >= exact[lane]]
            };
            (0..LANES).map(holds).collect::<Vec<_>>()
        });
        assert!(honest.iter().all(|holds| *holds == [true; 3]), "{seed} {honest:?}");
        for (at, broken) in broken_without_errors.iter_mut().enumerate() {
            *broken += careless.iter().filter(|holds| !holds[at]).count();
        }
    }
    assert!(closely > 400, "{closely}");
    assert!(broken_without_errors.iter().all(|&count| count > 20), "{broken_without_errors:?}");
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
