//! Permutations in which the scores are fitted again, with any choice of predictors.
//!
//! Every row here is one case.

use std::sync::OnceLock;

use fearless_simd::Level;
use foldhash::HashSet;

use super::buckets::Buckets;
use super::patterns::row_hash;
use super::pilot::fit_work;
use super::scratch::{FittedBatch, Scratch, SortedBatch};
use super::verdict::{Bar, Bracket, Windowed};
use crate::control::Control;
use crate::error::Result;
use crate::learn::linalg::Matrix;
use crate::learn::{Fitter, Training};
use crate::resample::lanes::batch::{Batch, Values, Weights};
use crate::resample::lanes::counts::Spacing;
use crate::resample::lanes::order::{Aligned, Keys, LaneScores, sort};
use crate::resample::lanes::project::{self, RoughFit};
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::scores::LanePredictors;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::model::{FitMethod, Model, least_squares};
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{BestRule, Study, sorted_table};
use crate::search::table::{NOISE, Total};
use crate::search::{Limits, Table};

/// The most rows that the vector kernels sort, without weights and with them. Each thread then
/// holds 300 MB.
const SORTED_IN_LANES: (usize, usize) = (1 << 20, 1 << 19);

/// Scores permutations by fitting the model again to each permuted outcome.
pub struct RefittedScores<'a> {
    study: Study<'a>,
    model: &'a Model<'a>,
    is_weighted: bool,
    /// The counted work of one fit, in nanoseconds, unless the vector kernels do the fitting.
    fit_work: f64,
    /// The estimator, prepared once for the predictors and then used for every permuted outcome. It
    /// serves only without weights, since permutations would change those.
    fitter: OnceLock<Box<dyn Fitter + 'a>>,
    /// The columns that the fitted coefficients multiply. `predictors` has them laid out for the
    /// vector kernels, and `probes` has a few of their rows. All three are empty for a learner that
    /// is not linear.
    x: Matrix<'a>,
    predictors: LanePredictors,
    probes: LanePredictors,
    /// The largest absolute value in each column of `x`.
    extremes: Vec<f64>,
    values: Values,
    /// The fit in single precision. It is present for least squares, unless the weights lie too far
    /// apart.
    pub rough: Option<RoughFit>,
    scorer: Scorer,
    /// A scorer that allows empty segments, so that it bounds any rule that splits scores which
    /// only seem tied.
    lenient: Scorer,
    /// The layout of the sort keys, and the number of neighbouring pairs of rows that tie in every
    /// permutation because their predictors are equal.
    sorting: OnceLock<(Keys, u32)>,
}

impl<'a> RefittedScores<'a> {
    pub fn new(
        study: Study<'a>,
        model: &'a Model<'a>,
        best: &BestRule,
        pilot: &Arrangements,
        control: &Control,
    ) -> Result<Self> {
        let x = match model.method {
            FitMethod::LeastSquares(basis) => basis,
            FitMethod::Linear(_) => model.x,
            FitMethod::Learner(_) => Matrix::new(&[], 0, 0),
        };
        let extreme = |at: usize| x.column(at).iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        let totals: Vec<f64> = best.table.totals.iter().map(Total::weight).collect();
        let is_weighted = study.scheme().is_weighted();
        let scorer = |limits| Scorer::new(study, limits, (&best.table, 0), best.optimum.value);
        Ok(Self {
            study,
            model,
            is_weighted,
            fit_work: fit_work(model, pilot, is_weighted, control)?,
            fitter: OnceLock::new(),
            x,
            predictors: LanePredictors::new(x, 1, 1.0),
            probes: LanePredictors::probes(x),
            extremes: (0..x.columns).map(extreme).collect(),
            values: Values::new(model.values.to_vec()),
            rough: (matches!(model.method, FitMethod::LeastSquares(_))
                && study.scheme().suits_single_precision())
            .then(|| RoughFit::new(x, model.values, &totals, is_weighted, pilot.totals_vary())),
            scorer: scorer(study.search.limits),
            lenient: scorer(Limits { degenerate: true, min_size: 1 }),
            sorting: OnceLock::new(),
        })
    }

    pub fn is_linear(&self) -> bool {
        self.x.columns > 0
    }

    /// Returns two rough times in nanoseconds for one permutation: to count its fitted scores into
    /// buckets, and both to fit and to count in single precision. The second is `None` if there is
    /// no such fit.
    pub fn counting_costs(&self) -> (f64, Option<f64>) {
        let rows = self.x.rows as f64;
        let columns = self.x.columns as f64;
        // So many rows no longer stay in any cache from one batch to the next.
        let rows = if rows > 300_000.0 { 1.5 * rows } else { rows };
        let rough = self.rough_fitting_cost() + rows * (0.22 + 0.007 * columns);
        (rows * (0.4 + 0.018 * columns), self.rough.as_ref().map(|_| rough))
    }

    /// Returns the rough time in nanoseconds to fit one permutation in single precision.
    pub fn rough_fitting_cost(&self) -> f64 {
        0.5 * self.costs().0
    }

    /// Returns the rough time in nanoseconds that the vector kernels take to score one sorted
    /// permutation.
    pub fn scoring_cost(&self) -> f64 {
        let rows = self.model.x.rows as f64;
        if self.sorts_in_lanes() { self.scorer.cost(self.study.search, rows, rows) } else { 0.0 }
    }

    fn sorts_in_lanes(&self) -> bool {
        self.is_linear()
            && self.study.rows.len()
                <= if self.is_weighted { SORTED_IN_LANES.1 } else { SORTED_IN_LANES.0 }
    }

    /// Returns three rough times in nanoseconds for one permutation: to fit it, to sort and score
    /// it with the vector kernels, and to search it exactly. The flag says whether the kernels are
    /// used, and so find the best rule's value.
    pub fn costs(&self) -> (f64, f64, f64, bool) {
        let search = self.study.search;
        let x = self.model.x;
        let rows = x.rows as f64;
        let columns = x.columns as f64;
        let fitting = match self.model.method {
            FitMethod::LeastSquares(_) if self.is_weighted => {
                (rows + 10.0 * columns) * (0.4 + 0.014 * columns * (5.0 + columns))
            }
            FitMethod::LeastSquares(_) => {
                rows * columns * if x.rows > 50_000 { 0.04 } else { 0.025 }
            }
            FitMethod::Linear(_) | FitMethod::Learner(_) => self.fit_work,
        };
        let per_stage = match (x.rows, self.is_weighted) {
            _ if !self.sorts_in_lanes() => 0.0,
            (..=4000, false) => 0.007,
            (..=4000, true) | (..=130_000, false) => 0.018,
            _ => 0.05,
        };
        let scoring = self.scoring_cost();
        let exact = 2.0 * rows * rows.log2() + search.cost(rows, rows);
        (fitting, rows * rows.log2().powi(2) * per_stage + scoring, exact, self.sorts_in_lanes())
    }

    /// Fits the model to each of a batch's sixteen permutations, and returns their coefficients
    /// column by column. The list is empty for a learner that is not linear, which `table` fits.
    pub fn fit(
        &self,
        level: Level,
        arrangements: &Arrangements,
        control: &Control,
    ) -> Result<Vec<Aligned>> {
        let model = self.model;
        let batch = arrangements.batch(0);
        let (mut coefficients, is_left) = match model.method {
            FitMethod::LeastSquares(_) => {
                let solution = project::least_squares(level, &self.predictors, &self.values, batch);
                (solution.coefficients, solution.is_singular)
            }
            FitMethod::Linear(_) => (vec![Aligned::default(); self.x.columns], [true; LANES]),
            FitMethod::Learner(_) => return control.check().map(|()| Vec::new()),
        };
        for lane in (0..LANES).filter(|&lane| is_left[lane]) {
            let outcome = |labels: &Lanes<u16>| model.values[usize::from(labels[lane])];
            let y: Vec<f64> = batch.labels.iter().map(outcome).collect();
            let weights =
                || arrangements.rows(lane).iter().map(|row| row.weight).collect::<Vec<f64>>();
            let of_lane = match model.method {
                FitMethod::Linear(estimator) if self.is_weighted => {
                    estimator.prepare(self.x, Some(&weights())).coefficients(&y, control)
                }
                FitMethod::Linear(estimator) => self
                    .fitter
                    .get_or_init(|| estimator.prepare(self.x, None))
                    .coefficients(&y, control),
                FitMethod::LeastSquares(_) | FitMethod::Learner(_) => {
                    least_squares(self.x, &weights(), &y, control)
                }
            };
            coefficients.iter_mut().zip(of_lane?).for_each(|(lanes, value)| lanes.0[lane] = value);
            control.check()?;
        }
        control.check().map(|()| coefficients)
    }

    /// Counts the classes of sixteen permutations into buckets of their fitted scores, and leaves
    /// the result in the scratch's `counts`. If `buckets.is_rough`, it ignores the given
    /// coefficients and makes its own fit in single precision.
    pub fn count(
        &self,
        level: Level,
        buckets: &Buckets,
        (arrangements, coefficients): FittedBatch,
        Scratch { counts, scores, .. }: &mut Scratch,
    ) {
        let batch = arrangements.batch(0);
        let cases = arrangements.to_count(batch, self.study.search.classes);
        let mut spacing =
            |probes: &LanePredictors, coefficients: &[Aligned], errors: Lanes<f64>| {
                probes.score(level, coefficients, scores);
                Spacing::spanning(level, &scores.rows, errors, buckets.count)
            };
        if let Some(rough) = self.rough.as_ref().filter(|_| buckets.is_rough) {
            let (coefficients, errors) = rough.fit(level, batch);
            // Only blurred buckets have to be wider than the errors.
            let leans = self.study.search.rewards_rising_classes();
            let blur = errors.map(|error| if leans && error.is_finite() { 0.0 } else { error });
            let spacing = (&spacing(&rough.probes, &coefficients, blur), leans.then_some(errors));
            return counts.roughly(level, cases, (rough, &coefficients), spacing);
        }
        let noise = |lane: usize| {
            let terms = coefficients.iter().zip(&self.extremes);
            2.0 * NOISE
                * terms
                    .map(|(coefficient, extreme)| coefficient.0[lane].abs() * extreme)
                    .sum::<f64>()
        };
        let noise = buckets.is_two_sided.then(|| std::array::from_fn(noise));
        let spacing = spacing(&self.probes, coefficients, [0.0; LANES]);
        counts.scored(level, cases, (&self.predictors, coefficients), (&spacing, noise));
    }

    pub fn brackets(
        &self,
        level: Level,
        (bar, windowed): (Bar, Option<Windowed>),
        (arrangements, coefficients): FittedBatch,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        if self.is_linear() {
            self.predictors.score(level, coefficients, &mut scratch.scores);
        }
        if !self.sorts_in_lanes() {
            return Ok([Bracket::UNKNOWN; LANES]);
        }
        let &(keys, twins) = self.sorting.get_or_init(|| self.sorting());
        let Scratch { sorted, scores, case_windows, .. } = scratch;
        let (batch, touching) = self.sort(level, keys, arrangements.batch(0), (scores, sorted));
        let mut brackets = match windowed {
            Some(windowed) => {
                bar.windowed_brackets(windowed, level, batch, case_windows, control)?
            }
            None => bar.brackets(&self.scorer, level, batch, control)?,
        };
        if touching.iter().any(|&pairs| pairs != twins) {
            let lenient = bar.brackets(&self.lenient, level, batch, control)?;
            let factors = batch.factors::<f64>(level);
            for lane in (0..LANES).filter(|&lane| touching[lane] != twins) {
                let high = lenient[lane].high + self.lenient.doubt(batch, &factors, lane);
                brackets[lane].high = brackets[lane].high.max(high);
            }
        }
        Ok(brackets)
    }

    fn sorting(&self) -> (Keys, u32) {
        let x = self.x;
        let rows = self.x.rows;
        let distinct: HashSet<u64> = (0..rows).map(|row| row_hash(x, row)).collect();
        let payloads = if self.is_weighted { rows } else { self.study.search.classes };
        // Under requirements, nothing bounds closely what a cut between touching scores could gain.
        let tolerated = if self.study.search.has_requirements() { 0.02 } else { 0.25 };
        (Keys::new(payloads, distinct.len(), tolerated), (rows - distinct.len()) as u32)
    }

    /// Returns the batch with each permutation's cases in order of their `scores`, and for
    /// each permutation the number of neighbouring pairs whose scores are too close to tell apart.
    fn sort<'b>(
        &self,
        level: Level,
        keys: Keys,
        dealt: Batch<'b>,
        (scores, room): (&LaneScores, &'b mut SortedBatch),
    ) -> (Batch<'b>, Lanes<u32>) {
        let SortedBatch { labels, weights, starts, positions, gates } = room;
        let rows = self.x.rows;
        labels.clear();
        labels.extend_from_slice(dealt.labels);
        gates.resize(rows, 0);
        if !self.is_weighted {
            let touching = sort(level, keys, scores, labels, gates);
            return (Batch { labels, gates, ..dealt }, touching);
        }
        positions.clear();
        positions.extend((0..rows as u32).map(|row| [row; LANES]));
        weights.resize(rows * LANES, 0.0);
        starts.clear();
        starts.extend((0..rows).map(|row| (row * LANES) as u32));
        let touching = sort(level, keys, scores, positions, gates);
        let sorted = labels.iter_mut().zip(weights.as_chunks_mut::<LANES>().0).zip(positions);
        for ((labels, weights), positions) in sorted {
            for (lane, &case) in positions.iter().enumerate() {
                labels[lane] = dealt.labels[case as usize][lane];
                weights[lane] = dealt.weights.of(case as usize, lane);
            }
        }
        let weights = Weights::ByLane { values: weights, starts };
        (Batch { labels, weights, gates, ..dealt }, touching)
    }

    pub fn table(
        &self,
        arrangements: &Arrangements,
        scratch: &Scratch,
        lane: usize,
        control: &Control,
    ) -> Result<Table> {
        let mut rows = arrangements.rows_for(&self.study.search.objective, lane);
        if let FitMethod::Learner(learner) = self.model.method {
            let classes: Vec<u16> = rows.iter().map(|row| row.class).collect();
            let weights: Vec<f64> =
                rows.iter().map(|row| if self.is_weighted { row.weight } else { 1.0 }).collect();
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
