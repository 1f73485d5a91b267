//! Tests that the two searches which avoid a full sort, by buckets and by ranking, find the rule
//! that a full sort finds.

use super::*;
use crate::resample::permute::tests::random_requirements;
use crate::search::Objective;

struct Example {
    search: Search,
    scores: Vec<f64>,
    classes: Vec<u16>,
    weights: Option<Vec<f64>>,
    counts: Option<Vec<u64>>,
}

impl Example {
    fn new(stream: &mut Stream, rows: usize, classes: usize, shape: Shape) -> Self {
        let codes: Vec<u16> = (0..rows).map(|_| stream.below(classes) as u16).collect();
        let slope = [0.0, 1.0, -1.0, 30.0][stream.below(4)] / classes as f64;
        let kind = stream.below(7);
        let score = |&code: &u16| {
            let z = slope * f64::from(code) + stream.uniform() - stream.uniform();
            match kind {
                0 => (z * 8.0).round(),
                1 => (z * 300.0).round() / 10.0 + stream.below(4) as f64 * 1e-12,
                2 => z.max(0.0),
                3 => (20.0 * z).exp(),
                4 => 1.0 + (z * 500.0).round() * f64::EPSILON,
                _ => z,
            }
        };
        let scores = codes.iter().map(score).collect();
        let values: Vec<f64> = (0..classes).map(|at| at as f64 / (classes - 1) as f64).collect();
        let matrix = (0..classes * classes).map(|_| stream.below(5) as f64 / 2.0 - 1.0).collect();
        let objective = match stream.below(8) {
            0 => Objective::Accuracy,
            1 => Objective::Return,
            2 => Objective::Mae(values),
            3 => Objective::Kappa(values),
            4 => Objective::Matrix(matrix),
            5 | 6 if classes == 2 => Objective::F1,
            _ => Objective::Ess,
        };
        let limits = Limits { degenerate: stream.below(3) == 0, min_size: 1 };
        let fitted = stream.below(2) == 0;
        let weighted = stream.below(3) == 0;
        let counted = stream.below(4) == 0;
        Self {
            search: Search {
                classes,
                samples: 1,
                objective,
                shape,
                limits,
                requirements: Vec::new(),
                fitted,
            },
            scores,
            classes: codes,
            weights: weighted.then(|| (0..rows).map(|_| stream.uniform().powi(3)).collect()),
            counts: counted.then(|| (0..rows).map(|_| 1 + stream.below(4) as u64).collect()),
        }
    }

    fn columns(&self) -> Columns<'_> {
        let weights = self.weights.as_deref();
        let counts = self.counts.as_deref();
        Columns { scores: &self.scores, classes: &self.classes, weights, counts, samples: None }
    }

    fn check(&self, trial: u64, result: Result<(Table, Rule)>) {
        let seen = |(table, rule): (Table, Rule)| {
            let ends = rule.segments.iter().map(|part| (part.low, part.high, part.class));
            (ends.collect::<Vec<_>>(), rule.margin, table.confusion(&rule))
        };
        let expected = by_sorting(&self.search, &self.columns(), &Control::default());
        assert!(result.ok().map(seen) == expected.ok().map(seen), "{trial}: {:?}", self.search);
    }
}

fn part<'a>(columns: &Columns<'a>, rows: std::ops::Range<usize>) -> Columns<'a> {
    Columns {
        scores: &columns.scores[rows.clone()],
        classes: &columns.classes[rows.clone()],
        weights: columns.weights.map(|weights| &weights[rows.clone()]),
        counts: columns.counts.map(|counts| &counts[rows]),
        samples: None,
    }
}

fn copied(tally: &PassTally) -> PassTally {
    postcard::from_bytes(&postcard::to_stdvec(tally).unwrap()).unwrap()
}

fn trials(usual: u64) -> u64 {
    std::env::var("UNIODA_TRIALS").map_or(usual, |text| text.parse().expect("a number"))
}

#[test]
fn ranking_finds_the_rule_of_a_full_sort() {
    for trial in 0..trials(200) {
        let stream = &mut Stream::new(1, trial);
        let classes = [2, 7, 8, 9, 17, 40][stream.below(6)];
        let mut order: Vec<u16> = (0..classes as u16).collect();
        if stream.below(4) == 0 {
            stream.shuffle(&mut order);
        }
        let shape = if stream.below(3) == 0 { Shape::Monotone } else { Shape::Order(order) };
        let rows = [30, 700, 4000][stream.below(3)];
        let problem = Example::new(stream, rows, classes, shape);
        let pilot = &problem.scores[..[0, 3, 30][stream.below(3)]];
        let result = by_ranking(&problem.search, &problem.columns(), pilot, &Control::default());
        problem.check(trial, result);
    }
}

#[test]
fn ranking_holds_across_chunks_and_parts() {
    for trial in 0..trials(200) / 50 {
        let problem =
            Example::new(&mut Stream::new(2, trial), 140_000, 20, Shape::Order((0..20).collect()));
        problem.check(trial, best_rule(&problem.search, &problem.columns(), &Control::default()));
    }
}

#[test]
fn buckets_keep_the_best_rule_that_meets_the_requirements() {
    let control = &Control::default();
    let mut solved = 0;
    for trial in 0..trials(200) * 2 {
        let stream = &mut Stream::new(4, trial);
        let classes = [2, 2, 3, 5][stream.below(4)];
        let rising = Shape::Order((0..classes as u16).collect());
        let shape = [rising, Shape::Monotone, Shape::AnyOrder][stream.below(3)].clone();
        let mut problem = Example::new(stream, 1500, classes, shape);
        problem.search.limits.min_size = [1, 1, 40][stream.below(3)];
        problem.search.requirements = random_requirements(stream, classes);
        let usual = NarrowingPlan::new(&problem.search, 1500, problem.weights.is_some());
        let plan = NarrowingPlan { buckets: [8, 60, 300][stream.below(3)], ..usual };
        let mut narrowing = Narrowing::new(problem.search.clone(), &problem.scores[..500], plan);
        let mut pass = || {
            narrowing.add(&problem.columns(), control)?;
            narrowing.end_pass(control)
        };
        let result = std::iter::repeat_with(|| pass().transpose()).flatten().next();
        let result = result.expect("the passes go on until one ends");
        solved += u64::from(result.is_ok());
        problem.check(trial, result);
    }
    assert!(solved > trials(200), "{solved}");
}

#[test]
fn bounds_on_runs_of_pieces_keep_the_best_free_order() {
    for trial in 0..trials(200) / 8 {
        let stream = &mut Stream::new(3, trial);
        let classes = 7 + stream.below(2);
        let mut problem = Example::new(stream, 3000, classes, Shape::AnyOrder);
        problem.search.limits.min_size = [1, 1, 40][stream.below(3)];
        let plan = NarrowingPlan {
            buckets: 1500,
            ..NarrowingPlan::new(&problem.search, 3000, problem.weights.is_some())
        };
        let mut narrowing = Narrowing::new(problem.search.clone(), &problem.scores[..500], plan);
        let columns = problem.columns();
        let control = &Control::default();
        // Half of the rows go by way of a tally that is sent and returned as bytes.
        let mut pass = || {
            let mut tally = copied(&narrowing.tally());
            tally.add(&part(&columns, 0..1500), control)?;
            narrowing.add(&part(&columns, 1500..3000), control)?;
            narrowing.merge(copied(&tally))?;
            narrowing.end_pass(control)
        };
        let result = std::iter::repeat_with(|| pass().transpose()).flatten().next();
        problem.check(trial, result.expect("the passes go on until one ends"));
    }
}

#[test]
fn a_costly_search_of_few_rows_finds_the_rule_of_a_full_sort() {
    for trial in 0..trials(200) / 8 {
        let stream = &mut Stream::new(4, trial);
        let classes = 4 + stream.below(2);
        let problem = Example::new(stream, 3200, classes, Shape::AnyOrder);
        problem.check(trial, best_rule(&problem.search, &problem.columns(), &Control::default()));
    }
}
