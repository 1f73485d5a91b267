//! Permutations in which the scores are fitted again, with any choice of predictors.
//!
//! Every row here is one case.

use std::sync::OnceLock;

use fearless_simd::Level;
use foldhash::HashSet;

use super::judge::{Bar, Bracket, Scratch};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::{Cholesky, Matrix};
use crate::learn::{Fitter, Training};
use crate::random::mix;
use crate::resample::lanes::bound::Buckets;
use crate::resample::lanes::order::{Aligned, Keys, sort};
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::{Batch, LANES, Lanes, Weights, project};
use crate::resample::model::{Method, Model, least_squares};
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{Best, Study, sorted_table};
use crate::search::{Limits, Row, Table};

/// The most rows that lanes sort, without weights and with them. Each thread then holds 300 MB.
const SORTED_IN_LANES: (usize, usize) = (1 << 20, 1 << 19);
/// So many rows show where the scores lie.
const PROBES: usize = 32;
/// The scores of so many rows stay in the first cache until they are counted.
const STRIP: usize = 128;

pub struct Refit<'a> {
    study: Study<'a>,
    model: &'a Model<'a>,
    is_weighted: bool,
    /// An estimator that is ready for any outcome, where permutations leave the weights alone.
    fitter: OnceLock<Box<dyn Fitter + 'a>>,
    /// The columns that the coefficients belong to, for all rows and for a few. Empty for a
    /// learner that is not linear.
    x_by_row: Vec<f64>,
    probes: Vec<f64>,
    scorer: Scorer,
    /// Allows empty segments, so that it bounds any rule that splits scores which only seem tied.
    lenient: Scorer,
    /// The keys to sort by, and how many neighbours always tie because their predictors are equal.
    sorting: OnceLock<(Keys, u32)>,
}

impl<'a> Refit<'a> {
    pub fn new(study: Study<'a>, model: &'a Model<'a>, best: &Best) -> Self {
        let x = match model.method {
            Method::LeastSquares(basis) => basis,
            Method::Linear(_) => model.x,
            Method::Learner(_) => Matrix::new(&[], 0, 0),
        };
        let by_row = |step: usize| {
            (0..x.rows)
                .step_by(step)
                .flat_map(|row| (0..x.columns).map(move |at| x.at(row, at)))
                .collect()
        };
        let scorer = |limits| Scorer::new(study, limits, (&best.table, 0), best.optimum.value);
        Self {
            study,
            model,
            is_weighted: study.scheme().is_weighted(),
            fitter: OnceLock::new(),
            x_by_row: by_row(1),
            probes: by_row(x.rows / PROBES + 1),
            scorer: scorer(study.search.limits),
            lenient: scorer(Limits { degenerate: true, min_size: 1 }),
            sorting: OnceLock::new(),
        }
    }

    pub fn is_linear(&self) -> bool {
        !self.x_by_row.is_empty()
    }

    fn sorts_in_lanes(&self) -> bool {
        self.is_linear()
            && self.study.rows.len()
                <= if self.is_weighted { SORTED_IN_LANES.1 } else { SORTED_IN_LANES.0 }
    }

    /// Rough nanoseconds to fit, to sort and score in lanes and to search exactly, and whether
    /// lanes find the optimum itself.
    pub fn costs(&self) -> (f64, f64, f64, bool) {
        let (search, x) = (self.study.search, self.model.x);
        let (rows, columns) = (x.rows as f64, x.columns as f64);
        let fitting = match self.model.method {
            Method::LeastSquares(_) if self.is_weighted => {
                0.02 * (rows + 10.0 * columns) * columns * (8.0 + columns)
            }
            Method::LeastSquares(_) => rows * columns * if x.rows > 50_000 { 0.08 } else { 0.05 },
            Method::Linear(_) | Method::Learner(_) => self.model.cost(x.rows),
        };
        let per_stage = match (x.rows, self.is_weighted) {
            _ if !self.sorts_in_lanes() => 0.0,
            (..=4000, false) => 0.012,
            (..=4000, true) | (..=130_000, false) => 0.03,
            _ => 0.08,
        };
        let scoring = if self.sorts_in_lanes() { Scorer::cost(search, rows, rows) } else { 0.0 };
        let exact = 2.0 * rows * rows.log2() + search.cost(rows, rows);
        (fitting, rows * rows.log2().powi(2) * per_stage + scoring, exact, self.sorts_in_lanes())
    }

    /// Finds each lane's coefficients. A learner that is not linear waits for `table`.
    pub fn fit(
        &self,
        level: Level,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<()> {
        let (model, labels, weights) = (self.model, &arrangements.labels, arrangements.weights());
        let outcome = |lane: usize| -> Vec<f64> {
            labels.iter().map(|labels| model.values[usize::from(labels[lane])]).collect()
        };
        let lane_weights =
            |lane: usize| -> Vec<f64> { weights.iter().map(|weights| weights[lane]).collect() };
        let by_lane = |columns: usize, fit: &dyn Fn(usize) -> Result<Vec<f64>>| {
            let mut coefficients = vec![[0.0; LANES]; columns];
            for lane in 0..LANES {
                coefficients
                    .iter_mut()
                    .zip(fit(lane)?)
                    .for_each(|(lanes, value)| lanes[lane] = value);
                control.check()?;
            }
            Ok(coefficients)
        };
        scratch.coefficients = match model.method {
            Method::LeastSquares(basis) if !self.is_weighted => {
                project::coefficients(level, basis, model.values, labels, weights)
            }
            Method::LeastSquares(basis) => {
                let products = project::coefficients(level, basis, model.values, labels, weights);
                let (gram, size) = (project::gram(level, basis, weights), basis.columns);
                by_lane(basis.columns, &|lane| {
                    // The basis is orthonormal under the observed weights. A smaller pivot would
                    // cost digits that the tie rule needs.
                    let entry = |row: usize, column: usize| {
                        gram[row * (row + 1) / 2 + column.min(row)][lane]
                    };
                    let square = (0..size * size).map(|at| entry(at / size, at % size)).collect();
                    let factor = Cholesky::new(square, size, |at| 1e-3 * entry(at, at));
                    if !(0..size).all(|column| factor.keeps(column)) {
                        return least_squares(basis, &lane_weights(lane), &outcome(lane), control);
                    }
                    let mut own: Vec<f64> = products.iter().map(|lanes| lanes[lane]).collect();
                    factor.solve(&mut own);
                    Ok(own)
                })?
            }
            Method::Linear(estimator) if self.is_weighted => by_lane(model.x.columns, &|lane| {
                estimator
                    .prepare(model.x, Some(&lane_weights(lane)))
                    .coefficients(&outcome(lane), control)
            })?,
            Method::Linear(estimator) => {
                let fitter = self.fitter.get_or_init(|| estimator.prepare(model.x, None));
                by_lane(model.x.columns, &|lane| fitter.coefficients(&outcome(lane), control))?
            }
            Method::Learner(_) => Vec::new(),
        };
        control.check()
    }

    fn score(level: Level, x_by_row: &[f64], Scratch { coefficients, scores, .. }: &mut Scratch) {
        scores.rows.resize(x_by_row.len() / coefficients.len(), Aligned::default());
        project::scores(level, x_by_row, coefficients, scores);
    }

    /// Counts the classes into buckets of the fitted scores, which needs no sort.
    pub fn count(
        &self,
        level: Level,
        buckets: usize,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
    ) {
        Self::score(level, &self.probes, scratch);
        let buckets = Buckets::spanning(level, &scratch.scores.rows, buckets);
        let weights = (Weights::by_lane(arrangements.weights()), self.scorer.weight_scale);
        for (strip, x) in self.x_by_row.chunks(STRIP * scratch.coefficients.len()).enumerate() {
            Self::score(level, x, scratch);
            scratch.counts.add_scored(
                level,
                (&buckets, &scratch.scores.rows),
                strip * STRIP,
                &arrangements.labels,
                weights,
            );
        }
    }

    pub fn brackets(
        &self,
        level: Level,
        bar: Bar,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        if self.is_linear() {
            Self::score(level, &self.x_by_row, scratch);
        }
        if !self.sorts_in_lanes() {
            return Ok([Bracket::UNKNOWN; LANES]);
        }
        let &(keys, twins) = self.sorting.get_or_init(|| self.sorting(scratch.coefficients.len()));
        let touching = self.sort(level, keys, arrangements, scratch);
        let batch =
            Batch { labels: &scratch.labels, weights: &scratch.weights, gates: &scratch.gates };
        let mut brackets = bar.brackets(&self.scorer, level, batch, control)?;
        if touching.iter().any(|&pairs| pairs != twins) {
            let lenient = bar.brackets(&self.lenient, level, batch, control)?;
            for lane in (0..LANES).filter(|&lane| touching[lane] != twins) {
                let high = lenient[lane].high + self.lenient.doubt(batch, lane);
                brackets[lane].high = brackets[lane].high.max(high);
            }
        }
        Ok(brackets)
    }

    fn sorting(&self, columns: usize) -> (Keys, u32) {
        let hash = |row: &[f64]| row.iter().fold(1, |hash, x| mix(mix(hash) ^ x.to_bits()));
        let distinct: HashSet<u64> = self.x_by_row.chunks_exact(columns).map(hash).collect();
        let rows = self.study.rows.len();
        let payloads = if self.is_weighted { rows } else { self.study.search.classes };
        (Keys::new(payloads, distinct.len()), (rows - distinct.len()) as u32)
    }

    /// Puts the cases in order of score, and returns how many neighbours in each lane have scores
    /// too close to tell apart.
    fn sort(
        &self,
        level: Level,
        keys: Keys,
        arrangements: &Arrangements,
        scratch: &mut Scratch,
    ) -> Lanes<u32> {
        let Scratch { labels, weights, positions, gates, scores, .. } = scratch;
        labels.clone_from(&arrangements.labels);
        gates.resize(labels.len(), 0);
        if !self.is_weighted {
            return sort(level, keys, scores, labels, gates);
        }
        positions.clear();
        positions.extend((0..labels.len() as u32).map(|row| [row; LANES]));
        weights.resize(labels.len(), [0.0; LANES]);
        let (touching, dealt) =
            (sort(level, keys, scores, positions, gates), arrangements.weights());
        for ((labels, weights), positions) in labels.iter_mut().zip(weights).zip(positions) {
            for lane in 0..LANES {
                let case = positions[lane] as usize;
                (labels[lane], weights[lane]) =
                    (arrangements.labels[case][lane], dealt[case][lane]);
            }
        }
        touching
    }

    pub fn table(
        &self,
        arrangements: &Arrangements,
        scratch: &Scratch,
        lane: usize,
        control: &Control,
    ) -> Result<Table> {
        let mut rows: Vec<Row> =
            (0..self.study.rows.len()).map(|case| arrangements.row(case, lane)).collect();
        if let Method::Learner(learner) = self.model.method {
            let (classes, weights): (Vec<_>, Vec<_>) =
                rows.iter().map(|row| (row.class, row.weight)).unzip();
            let Model { values, clusters, x, .. } = *self.model;
            let training = Training {
                classes: &classes,
                values,
                weights: &weights,
                cases: &vec![1; rows.len()],
                clusters,
            };
            let scores = learner.score(x, training, control)?.scores;
            rows.iter_mut().zip(scores).for_each(|(row, score)| row.score = score);
        } else {
            rows.iter_mut()
                .zip(&scratch.scores.rows)
                .for_each(|(row, scores)| row.score = scores.0[lane]);
        }
        Ok(sorted_table(self.study.search, rows))
    }
}
