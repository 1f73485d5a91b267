//! Tests the fast paths of the permutation test against the exact search on every permutation.

use super::scratch::Scratch;
use super::shortcut::Shortcut;
use super::verdict::{Bracket, Windowed};
use super::*;
use crate::learn::linalg::{Matrix, add_scaled, dot};
use crate::random::Stream;
use crate::resample::lanes::batch::Batch;
use crate::resample::lanes::bound::Bound;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::subsets::Subsets;
use crate::resample::lanes::walks::Walks;
use crate::resample::lanes::{Lanes, OPEN, levels};
use crate::resample::model::{FitMethod, Model};
use crate::resample::scheme::Units;
use crate::search::requirement::{Measure, Requirement};
use crate::search::{Limits, Objective, Row, Search, Shape, Table};
use fearless_simd::Level;

pub fn random_search(stream: &mut Stream, fitted: bool) -> Search {
    let classes = [2, 3, 4, 7, 12][stream.below(5)];
    let values: Vec<f64> = (0..classes).map(|class| class as f64 / (classes - 1) as f64).collect();
    let objective = match stream.below(8) {
        0 => Objective::Accuracy,
        1 => Objective::Return,
        2 => Objective::Mae(values),
        3 => Objective::Kappa(values),
        4 => Objective::Matrix(
            (0..classes * classes).map(|_| stream.below(5) as f64 / 2.0 - 1.0).collect(),
        ),
        5 | 6 if classes == 2 => Objective::F1,
        _ => Objective::Ess,
    };
    let shape = match stream.below(if fitted { 1 } else { 6 }) {
        4 => Shape::Monotone,
        1 if classes < 7 => Shape::AnyOrder,
        2 => Shape::Categories,
        3 => Shape::Mapping((0..400).map(|_| stream.below(classes) as u16).collect()),
        _ => Shape::Order((0..classes as u16).collect()),
    };
    let is_cut = matches!(shape, Shape::Order(_) | Shape::Monotone | Shape::AnyOrder);
    let min_size = if is_cut && stream.below(4) == 0 { [2, 3, 11][stream.below(3)] } else { 1 };
    let samples = if !fitted && classes <= 3 && stream.below(4) == 0 { 2 } else { 1 };
    let limits = Limits { degenerate: stream.below(4) == 0, min_size };
    Search { classes, samples, objective, shape, limits, requirements: Vec::new(), fitted }
}

pub fn random_rows(stream: &mut Stream, search: &Search) -> Vec<Row> {
    let strata = search.classes * search.samples;
    let count = 3 * strata + stream.below(90);
    let scores =
        if search.is_categorical() { search.classes + 3 } else { [20, 400][stream.below(2)] };
    let weighted = stream.below(3) == 0;
    let row = |index: usize| {
        let stratum = if index < strata { index } else { stream.below(strata) };
        Row {
            score: stream.below(scores) as f64,
            weight: if weighted { 0.1 + stream.below(30) as f64 / 10.0 } else { 1.0 },
            cases: if search.fitted { 1 } else { 1 + stream.below(5) as u64 / 4 },
            class: (stratum % search.classes) as u16,
            sample: (stratum / search.classes) as u16,
            index: index as u32,
        }
    };
    let mut rows: Vec<Row> = (0..count).map(row).collect();
    rows.sort_by(|a, b| a.score.total_cmp(&b.score));
    rows
}

/// Returns whether a bracket holds a permutation's exact `value`. For a ratio, it has only to be
/// right about the side of the `observed` value.
fn bracket_holds(search: &Search, bracket: Bracket, value: f64, observed: f64) -> bool {
    match search.objective.is_ratio() {
        true if value >= observed - 1e-12 => bracket.high >= observed - 1e-13,
        true => bracket.low < observed,
        false => (bracket.low..=bracket.high).contains(&value),
    }
}

/// Asserts that every stage of the judge brackets the exact value, and that the verdicts do not
/// depend on the stages used. Returns how many permutations the bounds settled from above, from
/// below and on a rough fit, and how many got their ESS from fine buckets.
fn assert_matches_the_exact_search(study: Study, levels: &[Level], seed: u64) -> [usize; 4] {
    let control = &Control::default();
    let search = study.search;
    let mut settled = [0; 4];
    let best = &study.best(control).unwrap();
    let observed = best.optimum.value;
    let has_bound = search.samples == 1 && !search.is_categorical();
    for &weight_role in study.scheme().weight_roles(&search.objective) {
        let permutations = Permutations::new(study.scheme(), weight_role, seed);
        let dealt = &mut permutations.arrangements();
        let scratch = &mut Scratch::default();
        dealt.deal(PILOT);
        let mut judge = Judge::new(study, best, JudgeOutput::Count, dealt, control).unwrap();
        judge.bound = has_bound.then(|| Bound::new(search, &best.table, observed));
        let mut exceeding = Vec::new();
        for batch in 0..4 {
            dealt.deal(batch);
            let fitted = (&*dealt, &judge.fit(dealt, control).unwrap()[..]);
            judge.brackets(fitted, None, scratch, control).unwrap();
            let table = |lane| judge.table(dealt, scratch, lane, control).unwrap();
            let values: Lanes<f64> =
                std::array::from_fn(|lane| search.solve(&table(lane), control).unwrap().value);
            exceeding.extend(values.map(|value| value >= observed - 1e-12));
            let is_rough = study.model.is_some() && (batch + seed).is_multiple_of(2);
            let is_two_sided = !is_rough;
            judge.windows_take_cases = batch % 2 == 0;
            let buckets = judge.buckets([8, 16, 40, 200][batch as usize], is_two_sided, is_rough);
            let scoring = judge.task().scoring;
            let mut shortcut = Shortcut::new(study, best, scoring, dealt.totals_vary());
            shortcut.iter_mut().for_each(|shortcut| shortcut.set_buckets(scoring, buckets.count));
            judge.buckets = (shortcut.is_none() || (batch + seed) % 4 < 2).then(|| buckets.clone());
            judge.shortcut = shortcut;
            let mut results = Vec::new();
            for &level in levels {
                judge.level = level;
                let bounds = judge.bound.as_ref().map_or([Bracket::UNKNOWN; LANES], |bound| {
                    judge.bounds(bound, (&buckets, true), fitted, scratch, control).unwrap()
                });
                let brackets = judge.brackets(fitted, None, scratch, control).unwrap();
                let short = judge.shortcut.as_ref().map_or([Bracket::UNKNOWN; LANES], |shortcut| {
                    shortcut.brackets(judge.task(), dealt, scratch, control).unwrap()
                });
                let verdicts = judge.judge(dealt, (LANES, 0), scratch, control).unwrap();
                for (lane, &value) in values.iter().enumerate() {
                    let exceeds = value >= observed - 1e-12;
                    let bound = bounds[lane];
                    let context = format!("{seed} {weight_role:?} {search:?} {value} {observed}");
                    assert_eq!(verdicts[lane].exceeding.is_some(), exceeds, "{context}");
                    for bracket in [bound, short[lane], brackets[lane]] {
                        let holds = bracket_holds(search, bracket, value, observed);
                        assert!(holds, "{bracket:?} {context}");
                    }
                    settled[2 * usize::from(is_rough)] += usize::from(bound.high < observed);
                    settled[1] += usize::from(bound.low > observed);
                }
                if judge.fine_buckets.is_some() {
                    let measured = judge.judge(dealt, (LANES, LANES), scratch, control).unwrap();
                    for (verdict, value) in measured.iter().zip(values) {
                        let ess = 100.0 * (value - 1.0) / (search.classes - 1) as f64;
                        assert!((verdict.ess.unwrap() - ess).abs() < 0.1, "{verdict:?} {ess}");
                        settled[3] += usize::from((verdict.ess.unwrap() - ess).abs() > 1e-6);
                    }
                }
                let ends = [bounds, short].map(|all| all.map(|one| (one.low, one.high)));
                results.push((verdicts, ends));
            }
            assert!(results.iter().all(|result| *result == results[0]), "{seed}");
        }
        assert_eq!(through_a_backlog(&permutations, &judge, exceeding.len()), exceeding, "{seed}");
    }
    settled
}

/// Judges the first `count` permutations through a `Backlog`, and returns whether each does as well
/// as the data. It asserts that each is reported exactly once.
fn through_a_backlog(permutations: &Permutations, judge: &Judge, count: usize) -> Vec<bool> {
    let mut backlog = Backlog::new(permutations, judge);
    let mut reported = vec![None; count];
    let report = &mut |number: u64, verdict: Verdict| {
        assert_eq!(reported[number as usize].replace(verdict.exceeding.is_some()), None);
    };
    for first in (0..count as u64).step_by(LANES) {
        backlog.take(first, (LANES, 0), report, &Control::default()).unwrap();
    }
    backlog.finish(report, &Control::default()).unwrap();
    reported.into_iter().map(Option::unwrap).collect()
}

fn sum(counts: impl Iterator<Item = [usize; 4]>) -> [usize; 4] {
    counts.fold([0; 4], |sums, count| std::array::from_fn(|at| sums[at] + count[at]))
}

#[test]
fn strata_and_clusters_match_the_exact_search() {
    for seed in 0..150 {
        let mut stream = Stream::new(7, seed);
        let search = &Search { samples: 1, ..random_search(&mut stream, false) };
        let mut rows = random_rows(&mut stream, search);
        let size = 1 + stream.below(3) as u32;
        let count = rows.len() as u32 / size * size;
        rows.retain(|row| row.index < count);
        rows.iter_mut().for_each(|row| row.cases = 1);
        let clusters: Vec<u32> = (0..count).map(|row| row / size).collect();
        let strata: Vec<u32> =
            clusters.iter().map(|cluster| cluster % (1 + seed as u32 % 3)).collect();
        let units = Units { strata: Some(&strata), clusters: (size > 1).then_some(&clusters) };
        assert_matches_the_exact_search(
            Study { units, ..Study::plain(search, &rows) },
            &[Level::new()],
            seed,
        );
    }
}

/// Returns a random cluster number for each row. The clusters differ in size up to tenfold or so.
pub fn unequal_clusters(stream: &mut Stream, rows: usize) -> Vec<u32> {
    let count = 3 + stream.below(14);
    (0..rows).map(|_| stream.below(count).min(stream.below(count)) as u32).collect()
}

#[test]
fn unequal_clusters_match_the_exact_search_on_every_instruction_set() {
    let levels = levels();
    for fitted in [false, true] {
        let settled = sum((0..300).map(|seed| {
            let mut stream = Stream::new(9, seed);
            let search = &Search { samples: 1, ..random_search(&mut stream, fitted) };
            let mut rows = random_rows(&mut stream, search);
            if !fitted && seed % 50 == 0 {
                rows[0].cases = 4100;
            }
            let clusters = unequal_clusters(&mut stream, rows.len());
            let units = Units { strata: None, clusters: Some(&clusters) };
            let study = Study { units, ..Study::plain(search, &rows) };
            match fitted {
                true => assert_refits_match(study, &levels, seed),
                false => assert_matches_the_exact_search(study, &levels, seed),
            }
        }));
        assert!(settled[..2 + usize::from(fitted)].iter().all(|&count| count > 200), "{settled:?}");
    }
}

/// Returns up to three random requirements of any kind, which a search with little signal can often
/// meet.
pub fn random_requirements(stream: &mut Stream, classes: usize) -> Vec<Requirement> {
    let count = 1 + stream.below(3);
    let requirement = |_| Requirement {
        class: stream.below(classes) as u16,
        measure: [Measure::Sensitivity, Measure::PredictiveValue, Measure::Share][stream.below(3)],
        is_least: stream.below(3) > 0,
        percent: ((5 + stream.below(10)) * 10) as f64 / classes as f64,
        confidence: None,
        description: String::new(),
    };
    let mut requirements: Vec<_> = (0..count).map(requirement).collect();
    if requirements[0].measure == Measure::Sensitivity && count == 2 {
        requirements[0].confidence = Some(70.0);
    }
    requirements
}

/// Asserts that `Windows` brackets the exact value under requirements, over buckets and over cases,
/// and that the judge agrees with the exact search. Returns how many permutations did as well as
/// the data, how many only the requirements held back, how many of the latter the buckets settled,
/// and how many got their value from the cases.
fn assert_requirements_are_judged_exactly(study: Study, seed: u64) -> [usize; 4] {
    let control = &Control::default();
    let search = study.search;
    let best = &study.best(control).unwrap();
    let observed = best.optimum.value;
    let mut counts = [0; 4];
    if !search.is_met_by(&best.table, &best.optimum.rule) {
        return counts;
    }
    let value = |search: &Search, table: &Table| {
        let optimum = search.solve_strictly(table, control).unwrap();
        optimum.map_or(f64::NEG_INFINITY, |optimum| optimum.value)
    };
    let exceeds = |search: &Search, table: &Table| value(search, table) >= observed - 1e-12;
    let levels = levels();
    for &weight_role in study.scheme().weight_roles(&search.objective) {
        let permutations = Permutations::new(study.scheme(), weight_role, seed);
        let dealt = &mut permutations.arrangements();
        let scratch = &mut Scratch::default();
        dealt.deal(PILOT);
        let mut judge = Judge::new(study, best, JudgeOutput::Count, dealt, control).unwrap();
        let bound = Bound::new(search, &best.table, observed);
        let buckets = judge.buckets([16, 64, 200][seed as usize % 3], true, false);
        dealt.deal(0);
        let fitted = (&*dealt, &judge.fit(dealt, control).unwrap()[..]);
        judge.brackets(fitted, None, scratch, control).unwrap();
        let table = |lane| judge.table(dealt, scratch, lane, control).unwrap();
        let tables: Vec<Table> = (0..LANES).map(table).collect();
        let values: Vec<f64> = tables.iter().map(|table| value(search, table)).collect();
        let expected: Vec<bool> = values.iter().map(|&value| value >= observed - 1e-12).collect();
        let mut results = Vec::new();
        for &level in &levels {
            judge.level = level;
            let of_buckets =
                judge.bounds(&bound, (&buckets, true), fitted, scratch, control).unwrap();
            let windowed =
                |windows| Windowed { windows, is_open: [true; LANES], needs_values: true };
            let of_cases = judge.windows.as_ref().map_or([Bracket::UNKNOWN; LANES], |windows| {
                judge.brackets(fitted, Some(windowed(windows)), scratch, control).unwrap()
            });
            for (lane, &value) in values.iter().enumerate() {
                for bracket in [of_buckets[lane], of_cases[lane]] {
                    let holds = bracket_holds(search, bracket, value, observed);
                    assert!(holds, "{seed} {bracket:?} {value} {observed} {search:?}");
                }
            }
            results.push([of_buckets, of_cases].map(|all| all.map(|one| (one.low, one.high))));
        }
        assert!(results.iter().all(|result| *result == results[0]), "{seed}");
        let [of_buckets, of_cases] = results[0];
        for (lane, table) in tables.iter().enumerate() {
            if exceeds(&search.requiring([]), table) {
                counts[usize::from(!expected[lane])] += 1;
                counts[2] += usize::from(of_buckets[lane].1 < observed - 1e-12);
            }
            counts[3] += usize::from(expected[lane] && of_cases[lane].1 - of_cases[lane].0 < 1e-3);
        }
        judge.bound = Some(bound);
        judge.buckets = seed.is_multiple_of(2).then_some(buckets);
        judge.windows_take_cases &= !seed.is_multiple_of(7);
        assert_eq!(through_a_backlog(&permutations, &judge, LANES), expected, "{seed} {search:?}");
        if study.model.is_none() && study.units.is_simple() {
            let Some(drawn) = DrawnTables::new(study, best, (weight_role, seed), f64::MAX) else {
                continue;
            };
            let verdict = drawn.judge(0, false, &mut f64::MAX.clone(), control).unwrap().unwrap();
            assert_eq!(verdict.exceeding.is_some(), exceeds(search, &drawn.table(0)), "{seed}");
        }
    }
    counts
}

#[test]
fn a_permutation_does_as_well_only_if_it_meets_the_requirements() {
    for fitted in [false, true] {
        let counts = sum((0..1200).map(|seed| {
            let mut stream = Stream::new(12, seed);
            let free = Search { samples: 1, ..random_search(&mut stream, fitted) };
            if free.is_categorical() {
                return [0; 4];
            }
            let search = &free.requiring(random_requirements(&mut stream, free.classes));
            let rows = random_rows(&mut stream, search);
            let clusters = unequal_clusters(&mut stream, rows.len());
            let units = Units { strata: None, clusters: (seed % 5 == 0).then_some(&clusters) };
            let study = Study { units, ..Study::plain(search, &rows) };
            match fitted {
                true => assert_refits_match(study, &[], seed),
                false => assert_requirements_are_judged_exactly(study, seed),
            }
        }));
        assert!(counts[0] > 1000 && counts[1] > 300 && counts[2] > 50, "{counts:?}");
        assert!(4 * counts[3] > 3 * counts[0], "{counts:?}");
    }
}

#[test]
fn sets_of_classes_and_their_walks_bound_the_best_rule_in_any_order() {
    let control = &Control::default();
    let levels = levels();
    let mut closely = [0; 2];
    for seed in 0..60 {
        let mut stream = Stream::new(13, seed);
        let search = &Search {
            classes: 5 + stream.below(4),
            samples: 1,
            objective: [Objective::Ess, Objective::Accuracy, Objective::Return][stream.below(3)]
                .clone(),
            shape: Shape::AnyOrder,
            limits: Limits { degenerate: stream.below(4) == 0, min_size: 1 },
            ..random_search(&mut stream, false)
        };
        let mut rows = random_rows(&mut stream, search);
        // A long run of ties spans two stretches of cases.
        rows[20 % search.classes].cases += 300 * u64::from(seed % 10 == 0);
        let clusters = unequal_clusters(&mut stream, rows.len());
        let units = Units { strata: None, clusters: (seed % 4 == 1).then_some(&clusters) };
        let study = Study { units, ..Study::plain(search, &rows) };
        let best = &study.best(control).unwrap();
        let fixed = fixed::FixedScores::new(study, best, None);
        let subsets = Subsets::new(search, best, fixed.limits()).unwrap();
        let walks = Walks::new(study, best).unwrap();
        for &weight_role in study.scheme().weight_roles(&search.objective) {
            let permutations = Permutations::new(study.scheme(), weight_role, seed);
            let dealt = &mut permutations.arrangements();
            dealt.deal(0);
            let room = &mut Default::default();
            let batch = fixed.sorted(levels[0], dealt, room);
            let ends = &fixed.bucket_ends([8, 24, 480][seed as usize % 3]);
            let bounds = |&level: &Level| {
                let walked = walks.bounds(level, (batch, ends), &mut Vec::new(), control).unwrap();
                [subsets.bounds(level, batch, 0x3f5d, control).unwrap(), walked.map(Some)]
            };
            let all: Vec<_> = levels.iter().map(bounds).collect();
            assert!(all.iter().all(|bounds| *bounds == all[0]), "{seed}");
            let value = |lane| search.solve(&fixed.table(dealt, lane), control).unwrap().value;
            let values: Lanes<f64> = std::array::from_fn(value);
            for (closely, bounds) in closely.iter_mut().zip(all[0]) {
                for (bounds, value) in bounds.into_iter().zip(values) {
                    let Some((low, high)) = bounds else { continue };
                    assert!((low..=high).contains(&value), "{seed} {low} {value} {high}");
                    *closely += usize::from(high - low < 0.01);
                }
            }
            dealt.deal(PILOT);
            let mut judge = Judge::new(study, best, JudgeOutput::Count, dealt, control).unwrap();
            judge.subsets = Subsets::new(search, best, fixed.limits());
            judge.shortcut = Walks::new(study, best).map(|new| Shortcut::Walks(new, ends.clone()));
            judge.buckets = None;
            let reported = through_a_backlog(&permutations, &judge, 3 * LANES);
            assert_eq!(reported[..LANES], values.map(|value| value >= best.optimum.value - 1e-12));
        }
    }
    assert!(closely[0] > 400 && closely[1] > 50, "{closely:?}");
}

#[test]
fn drawn_tables_get_the_verdict_of_the_whole_permutation() {
    let control = &Control::default();
    let mut verdicts = [0, 0];
    for seed in 0..120 {
        let mut stream = Stream::new(8, seed);
        let search = &random_search(&mut stream, false);
        let mut rows: Vec<Row> = (0..12).flat_map(|_| random_rows(&mut stream, search)).collect();
        rows.truncate(if search.samples > 1 { 60 } else { usize::MAX });
        rows.iter_mut().for_each(|row| row.weight = row.weight.ceil());
        rows.sort_by(|a, b| a.score.total_cmp(&b.score));
        let study = Study::plain(search, &rows);
        let best = &study.best(control).unwrap();
        for &weight_role in study.scheme().weight_roles(&search.objective) {
            let drawn = DrawnTables::new(study, best, (weight_role, seed), f64::MAX).unwrap();
            for number in 0..10 {
                let table = drawn.table(number);
                let totals = table.totals.iter().zip(&best.table.totals);
                assert!(totals.into_iter().all(|(dealt, all)| dealt.cases == all.cases
                    && (dealt.weight() - all.weight()).abs() < 1e-9));
                let exceeds =
                    search.solve(&table, control).unwrap().value >= best.optimum.value - 1e-12;
                let verdict =
                    drawn.judge(number, false, &mut f64::MAX.clone(), control).unwrap().unwrap();
                assert_eq!(verdict.exceeding.is_some(), exceeds, "{seed} {search:?}");
                verdicts[usize::from(exceeds)] += 1;
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 300), "{verdicts:?}");
}

/// Returns an orthonormal basis of an intercept and three flags, in which equal rows stay equal.
fn basis_of_flags(stream: &mut Stream, rows: &[Row]) -> Vec<f64> {
    let value = |at: usize| if at < rows.len() { 1.0 } else { stream.below(2) as f64 };
    orthonormal((0..4 * rows.len()).map(value).collect(), rows)
}

#[test]
fn a_fit_to_few_distinct_rows_is_the_fit_to_their_cases() {
    let control = &Control::default();
    for seed in 0..40 {
        let mut stream = Stream::new(14, seed);
        let search = &random_search(&mut stream, true);
        let rows = &random_rows(&mut stream, search).repeat(3);
        let basis = basis_of_flags(&mut stream, rows);
        let x = Matrix::new(&basis, rows.len(), 4);
        let values: Vec<f64> = (0..search.classes).map(|class| (class * class) as f64).collect();
        let method = FitMethod::LeastSquares(x);
        let model = &Model { x, method, clusters: None, values: &values, terms: &[] };
        let indexed = |(&row, index)| Row { index, ..row };
        let rows: &Vec<Row> = &rows.iter().zip(0..).map(indexed).collect();
        let study = Study { model: Some(model), ..Study::plain(search, rows) };
        assert!(patterns::Patterns::of(study, 3).is_none());
        let (patterns, mut fitted) = patterns::Patterns::of(study, 8).unwrap();
        patterns.score(&mut fitted, control).unwrap();
        let expected = model.refit(rows, &vec![1; rows.len()], control).unwrap().0.scores;
        assert!(fitted.iter().all(|row| (row.score - expected[row.index as usize]).abs() < 1e-9));
    }
}

#[test]
fn refitted_tables_have_the_distribution_of_refitted_cases() {
    const DRAWS: u64 = 1600;
    let control = &Control::default();
    for (seed, weight_step, strata) in [(0, 0.0, 1), (1, 2.0, 1), (2, 0.0, 3)] {
        let mut stream = Stream::new(15, seed);
        let search = &Search {
            classes: 3,
            objective: Objective::Ess,
            shape: Shape::Order(vec![0, 1, 2]),
            limits: Limits { degenerate: false, min_size: 1 },
            ..random_search(&mut stream, true)
        };
        let row = |index: u32| Row {
            score: index.into(),
            weight: 1.0 + weight_step * stream.below(2) as f64,
            cases: 1,
            class: stream.below(3).min(stream.below(4)) as u16,
            sample: 0,
            index,
        };
        let rows: &Vec<Row> = &(0..150).map(row).collect();
        let basis = basis_of_flags(&mut stream, rows);
        let x = Matrix::new(&basis, rows.len(), 4);
        let method = FitMethod::LeastSquares(x);
        let model = &Model { x, method, clusters: None, values: &[0.0, 1.0, 3.0], terms: &[] };
        let strata: Vec<u32> = (0..150).map(|row| row % strata).collect();
        let units = Units { strata: Some(&strata), clusters: None };
        let study = Study { model: Some(model), units, ..Study::plain(search, rows) };
        let best = &study.best(control).unwrap();
        for &weight_role in study.scheme().weight_roles(&search.objective) {
            let value = |table: Table| search.solve(&table, control).unwrap().value;
            let drawn = DrawnTables::new(study, best, (weight_role, seed), f64::MAX).unwrap();
            let mut of_tables: Vec<f64> =
                (0..DRAWS).map(|number| value(drawn.table(number))).collect();
            let permutations = Permutations::new(study.scheme(), weight_role, seed);
            let dealt = &mut permutations.arrangements();
            let scratch = &mut Scratch::default();
            dealt.deal(PILOT);
            let judge = Judge::new(study, best, JudgeOutput::Count, dealt, control).unwrap();
            let mut of_cases = Vec::new();
            for batch in 0..DRAWS / LANES as u64 {
                dealt.deal(batch);
                let fitted = (&*dealt, &judge.fit(dealt, control).unwrap()[..]);
                judge.brackets(fitted, None, scratch, control).unwrap();
                let table = |lane| judge.table(dealt, scratch, lane, control).unwrap();
                of_cases.extend((0..LANES).map(table).map(value));
            }
            of_tables.sort_by(f64::total_cmp);
            of_cases.sort_by(f64::total_cmp);
            let below = |values: &[f64], value: f64| values.partition_point(|&x| x < value + 1e-9);
            let gap = |&value: &f64| below(&of_tables, value).abs_diff(below(&of_cases, value));
            // Kolmogorov and Smirnov's test, at a level of one in a thousand.
            let distance = of_tables.iter().map(gap).max().unwrap() as f64 / DRAWS as f64;
            assert!(
                distance < 1.95 * (2.0 / DRAWS as f64).sqrt(),
                "{seed} {weight_role:?} {distance}"
            );
        }
    }
}

#[test]
fn fixed_scores_match_the_exact_search_on_every_instruction_set() {
    let levels = levels();
    let settled = sum((0..400).map(|seed| {
        let mut stream = Stream::new(1, seed);
        let search = &random_search(&mut stream, false);
        let rows = &random_rows(&mut stream, search);
        assert_matches_the_exact_search(Study::plain(search, rows), &levels, seed)
    }));
    assert!(settled[0] > 1000 && settled[1] > 1000, "{settled:?}");
}

#[test]
fn double_precision_lanes_match_the_exact_search() {
    let levels = levels();
    for seed in 0..12 {
        let mut stream = Stream::new(2, seed);
        let search = &Search { samples: 1, ..random_search(&mut stream, false) };
        let mut rows = random_rows(&mut stream, search);
        rows[0].cases = 4100;
        assert_matches_the_exact_search(Study::plain(search, &rows), &levels, seed);
    }
}

/// Makes columns orthonormal under the rows' weights.
pub fn orthonormal(mut columns: Vec<f64>, rows: &[Row]) -> Vec<f64> {
    let weighted = |column: &[f64]| -> Vec<f64> {
        column.iter().zip(rows).map(|(value, row)| value * row.weight).collect()
    };
    for start in (0..columns.len()).step_by(rows.len()) {
        let (done, rest) = columns.split_at_mut(start);
        let column = &mut rest[..rows.len()];
        for earlier in done.chunks(rows.len()) {
            let overlap = dot(earlier, &weighted(column));
            add_scaled(column, -overlap, earlier);
        }
        let norm = dot(column, &weighted(column)).sqrt();
        column.iter_mut().for_each(|value| *value /= norm);
    }
    columns
}

fn assert_refits_match(study: Study, levels: &[Level], seed: u64) -> [usize; 4] {
    let Study { search, rows, .. } = study;
    let mut stream = Stream::new(4, seed);
    let distinct: usize = [1 << 30, 3][seed as usize / 2 % 2];
    let mut columns = Vec::new();
    for spread in [1, distinct, distinct] {
        let value = |row: usize| 1 + row % 2 * spread.ilog2() as usize + stream.below(spread);
        columns.extend((0..rows.len()).map(value).map(|value| value as f64));
    }
    let basis = orthonormal(columns, rows);
    let x = Matrix::new(&basis, rows.len(), 3);
    let values: Vec<f64> = (0..search.classes)
        .map(|class| (class * (1 + class * (seed % 2) as usize)) as f64)
        .collect();
    let model = Model {
        x,
        method: FitMethod::LeastSquares(x),
        clusters: None,
        values: &values,
        terms: &[],
    };
    let study = Study { model: Some(&model), ..study };
    match search.has_requirements() {
        true => assert_requirements_are_judged_exactly(study, seed),
        false => assert_matches_the_exact_search(study, levels, seed),
    }
}

#[test]
fn refitted_scores_match_the_exact_search_on_every_instruction_set() {
    let levels = levels();
    let settled = sum((0..300).map(|seed| {
        let mut stream = Stream::new(3, seed);
        let search = &random_search(&mut stream, true);
        assert_refits_match(Study::plain(search, &random_rows(&mut stream, search)), &levels, seed)
    }));
    assert!(settled[..3].iter().all(|&count| count > 200 * levels.len()), "{settled:?}");
}

#[test]
fn refitted_scores_match_the_exact_search_on_many_rows() {
    for (count, weight_step) in [(70_000, 0.0), (20_000, 0.5)] {
        let mut stream = Stream::new(5, 0);
        let search = &Search {
            classes: 3,
            objective: Objective::Ess,
            shape: Shape::Order(vec![0, 1, 2]),
            limits: Limits { degenerate: false, min_size: 1 },
            ..random_search(&mut stream, true)
        };
        let row = |index: u32| Row {
            score: index.into(),
            weight: 1.0 + weight_step * stream.below(4) as f64,
            cases: 1,
            class: stream.below(3) as u16,
            sample: 0,
            index,
        };
        let rows: Vec<Row> = (0..count).map(row).collect();
        let clusters: Vec<u32> = (0..count).map(|row| row.isqrt() / 4).collect();
        for clusters in [None, Some(&clusters[..])] {
            let units = Units { strata: None, clusters };
            let study = Study { units, ..Study::plain(search, &rows) };
            let settled = assert_refits_match(study, &[Level::new()], 0);
            assert!(settled[3] > 0, "{count} {settled:?}");
        }
    }
}

#[test]
fn doubt_covers_all_that_closed_gates_hide() {
    let control = &Control::default();
    let level = Level::new();
    let mut hidden = 0;
    for seed in 0..300 {
        let mut stream = Stream::new(6, seed);
        let search = &random_search(&mut stream, true);
        let rows = &random_rows(&mut stream, search);
        let study = Study::plain(search, rows);
        let best = study.best(control).unwrap();
        let limits = Limits { degenerate: true, min_size: 1 };
        let scorer = Scorer::new(study, limits, (&best.table, 0), best.optimum.value);
        let permutations = Permutations::new(study.scheme(), WeightRole::WithOutcomes, seed);
        let mut dealt = permutations.arrangements();
        dealt.deal(0);
        let open = Batch { gates: &vec![OPEN; rows.len()], ..dealt.batch(0) };
        let mut gates = open.gates.to_vec();
        for _ in 0..[1, 30][stream.below(2)] {
            gates[stream.below(rows.len() - 1)] = stream.below(1 << LANES) as u16;
        }
        let closed = Batch { gates: &gates, ..open };
        let [full, part] =
            [open, closed].map(|batch| scorer.values(level, batch, control).unwrap());
        for lane in 0..LANES {
            let gap = full[lane] - part[lane] - 2.0 * scorer.slack(full[lane]);
            assert!(gap <= scorer.doubt(closed, &[], lane), "{seed} {search:?}");
            hidden += usize::from(gap > 0.0);
        }
    }
    assert!(hidden > 500, "{hidden}");
}
