//! Tests of the exact tree search against a brute-force search that tries every tree.

use super::*;
use crate::learn::trees::Attribute;
use crate::random::Stream;

struct Case {
    columns: Vec<(Vec<f64>, Option<usize>)>,
    levels: usize,
    classes: Vec<u16>,
    weights: Vec<f64>,
    counts: Vec<u64>,
    exact: Exact,
}

impl Case {
    fn draw(seed: u64, most_rows: usize, depth: usize) -> Self {
        let stream = &mut Stream::new(seed, depth as u64);
        let rows = 2 + stream.below(most_rows);
        let levels = 2 + stream.below(3);
        let column = |stream: &mut Stream| {
            let categories = (stream.below(4) == 0).then(|| 2 + stream.below(4));
            let distinct = categories.unwrap_or([2, 5, 1000][stream.below(3)]);
            let missing = [0.0, 0.0, 0.2][stream.below(3)];
            let mut value = || {
                if stream.uniform() < missing { f64::NAN } else { stream.below(distinct) as f64 }
            };
            ((0..rows).map(|_| value()).collect::<Vec<_>>(), categories)
        };
        let columns: Vec<_> = (0..1 + stream.below(3)).map(|_| column(stream)).collect();
        let noise = stream.uniform();
        let weighting = stream.below(3);
        let most_cases = stream.below(2);
        let mut class = |value: f64| match stream.uniform() < noise {
            true => stream.below(levels) as u16,
            false => ((value as usize).div_ceil(300) % levels) as u16,
        };
        let classes = columns[0].0.iter().map(|&value| class(value)).collect();
        let mut weight = || [1.0, 1.0 + stream.below(3) as f64, 0.1 + stream.uniform()][weighting];
        let weights = (0..rows).map(|_| weight()).collect();
        let counts = (0..rows).map(|_| 1 + stream.below(1 + 2 * most_cases) as u64).collect();
        let matrix = (0..levels * levels).map(|_| stream.below(5) as f64 / 2.0 - 1.0).collect();
        let objectives = [Objective::Ess, Objective::Accuracy, Objective::Matrix(matrix)];
        let objective = objectives[stream.below(3)].clone();
        let min_size = [1, 2, 1 + stream.below(rows / 2) as u64][stream.below(3)];
        Self {
            columns,
            levels,
            classes,
            weights,
            counts,
            exact: Exact { objective, depth, min_size },
        }
    }

    fn attributes(&self) -> Vec<Attribute<'_>> {
        self.columns
            .iter()
            .map(|(values, categories)| Attribute { values, categories: *categories })
            .collect()
    }

    fn family(&self, level: Level, rows: &[u32]) -> Vec<Tree> {
        let sample = Sample {
            attributes: &self.attributes(),
            levels: self.levels,
            classes: &self.classes,
            weights: Some(&self.weights),
            counts: Some(&self.counts),
        };
        self.exact.family_at(level, sample, rows, &Control::default()).unwrap()
    }

    /// For each row, the gain of each prediction, straight from the objective's definition.
    fn gains(&self) -> Vec<Vec<f64>> {
        let rows = 0..self.classes.len();
        let mass = |row: usize| self.weights[row] * self.counts[row] as f64;
        let gain = |row: usize, predicted: usize| {
            let actual = usize::from(self.classes[row]);
            let same_class = rows.clone().filter(|&other| self.classes[other] == self.classes[row]);
            let right = f64::from(actual == predicted);
            match &self.exact.objective {
                Objective::Ess => right / same_class.map(mass).sum::<f64>(),
                Objective::Matrix(matrix) => matrix[actual * self.levels + predicted],
                _ => right,
            }
        };
        rows.clone()
            .map(|row| (0..self.levels).map(|c| mass(row) * gain(row, c)).collect())
            .collect()
    }

    fn cases(&self, rows: &[u32]) -> u64 {
        rows.iter().map(|&row| self.counts[row as usize]).sum()
    }

    /// Returns every way to part `rows` in two by one attribute that leaves the minimum size on
    /// both sides.
    fn splits(&self, rows: &[u32]) -> Vec<(Vec<u32>, Vec<u32>)> {
        let mut splits = Vec::new();
        for (values, categories) in &self.columns {
            let choices: Vec<f64> = match categories {
                Some(count) => (0..1 << count).map(f64::from).collect(),
                None => rows.iter().map(|&row| values[row as usize]).collect(),
            };
            for (choice, missing) in choices.iter().flat_map(|&c| [(c, false), (c, true)]) {
                splits.push(rows.iter().partition(|&&row| match values[row as usize] {
                    value if value.is_nan() => missing,
                    value if categories.is_some() => choice as usize >> value as usize & 1 == 1,
                    value => value <= choice,
                }));
            }
        }
        splits.retain(|(a, b): &(Vec<_>, Vec<_>)| {
            self.cases(a).min(self.cases(b)) >= self.exact.min_size
        });
        splits.sort();
        splits.dedup();
        splits
    }

    /// Returns the best gain on `rows` of a tree of at most this `depth` with exactly one leaf, two
    /// leaves and so on. An impossible number of leaves gets minus infinity.
    fn brute_force(&self, gains: &[Vec<f64>], rows: &[u32], depth: usize) -> Vec<f64> {
        let mut best = vec![f64::NEG_INFINITY; 1 << depth];
        let leaf = |class: usize| rows.iter().map(|&row| gains[row as usize][class]).sum();
        best[0] = (0..self.levels).map(leaf).fold(best[0], f64::max);
        for (first, second) in if depth == 0 { Vec::new() } else { self.splits(rows) } {
            let second = self.brute_force(gains, &second, depth - 1);
            for (a, first) in self.brute_force(gains, &first, depth - 1).iter().enumerate() {
                for (b, second) in second.iter().enumerate() {
                    best[a + b + 1] = best[a + b + 1].max(first + second);
                }
            }
        }
        best
    }

    fn check_limits(&self, tree: &Tree, rows: &[u32], depth: usize) {
        let Some(fork) = &tree.fork else { return };
        assert!(depth > 0);
        for (branch, rows) in fork.branches.iter().zip(fork.split.divide(&self.attributes(), rows))
        {
            assert!(self.cases(&rows) >= self.exact.min_size);
            self.check_limits(branch, &rows, depth - 1);
        }
    }
}

#[test]
fn the_family_equals_brute_force() {
    for (depth, most_rows, cases) in [(1, 40, 500), (2, 45, 2000), (3, 18, 1200), (4, 9, 150)] {
        for seed in 0..cases {
            let case = Case::draw(seed, most_rows, depth);
            let gains = case.gains();
            let attributes = case.attributes();
            let rows: Vec<u32> = (0..gains.len() as u32).collect();
            let mut expected: Vec<(usize, f64)> = Vec::new();
            for (leaves, gain) in (1..).zip(case.brute_force(&gains, &rows, depth)) {
                if expected.last().is_none_or(|last| gain > last.1 + 1e-9) {
                    expected.push((leaves, gain));
                }
            }
            let family = case.family(Level::new(), &rows);
            assert_eq!(family.len(), expected.len(), "depth {depth}, seed {seed}");
            for (tree, (leaves, best)) in family.iter().zip(expected) {
                let class = |row| usize::from(tree.last_node(&attributes, row).1.class);
                let gain: f64 = rows.iter().map(|&row| gains[row as usize][class(row)]).sum();
                assert!((gain - best).abs() < 1e-9, "depth {depth}, seed {seed}: {gain}, {best}");
                assert_eq!(tree.leaves().len(), leaves);
                case.check_limits(tree, &rows, depth);
            }
        }
    }
}

#[test]
fn ties_fall_alike_whatever_the_row_order_threads_and_instruction_set() {
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let one = pool(1);
    let several = pool(5);
    for seed in 0..150 {
        let case = Case::draw(seed, 80, 2 + seed as usize % 2);
        let mut rows: Vec<u32> = (0..case.classes.len() as u32).collect();
        let first = one.install(|| case.family(Level::baseline(), &rows));
        Stream::new(seed, 9).shuffle(&mut rows);
        assert_eq!(several.install(|| case.family(Level::new(), &rows)), first, "seed {seed}");
    }
}
