//! The permutation test of bands. Its statistic is the greatest sum of squares between bands, over
//! every cut, number of bands and direction that the search allows. It is taken within strata: under
//! unequal variances, their means are correlated with the residuals.
//!
//! Sixteen permutations are summed at once, which gives each one's best single cut. More bands can
//! raise that value only by a known factor, so most permutations need no further search.

use std::ops::{Range, RangeInclusive};

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

use super::BandSearch;
use super::curve::{Criterion, Curve, Partition, Point, allowed_cuts};
use super::hull::Interest;
use super::residuals::Residuals;
use super::sample::Sample;
use super::trend::Ranking;
use crate::control::Control;
use crate::error::Result;
use crate::parallel::Jobs;
use crate::random::{Stream, derive};
use crate::resample::lanes::batch::Weights;
use crate::resample::lanes::{LANES, Lanes};
use crate::resample::permute::verdict::Verdict;
use crate::resample::permute::{Stop, TestTally};
use crate::resample::scheme::permutations::{Arrangements, Permutations};
use crate::resample::scheme::{Scheme, Units, WeightRole};
use crate::search::Row;
use crate::work;

/// The relative shortfall within which a permutation still does as well as the data.
const ROUNDING: f64 = 1e-9;
/// The most cases that all the threads hold sixteen permutations of at once, unless there are only
/// two threads. Each takes about 200 bytes.
const CASES_AT_ONCE: usize = 5_000_000;

/// The outcomes of a sample, with the permutations that move them. Any number of scores can be
/// tested on the same permutations.
pub struct Shuffler {
    residuals: Residuals,
    pub permutations: Permutations,
    /// Whether the cases have equal weights, so that plain permutations of them are an exact test.
    is_unweighted: bool,
    seed: u64,
}

/// Sixteen permutations of the residuals.
#[derive(Clone, Copy)]
pub struct Dealt<'a> {
    pub residuals: Weights<'a>,
    /// A random amount for each permutation, which is added to all its residuals. It restores the
    /// variance that centring took away, and cancels unless variance or weights follow the score.
    pub shifts: Lanes<f64>,
}

impl Shuffler {
    /// Prepares the permutations of a sample in which each row is one case.
    pub fn new(sample: &Sample, units: Units, seed: u64) -> Self {
        let residuals = Residuals::new(sample, units);
        let carrier = |(row, &residual): (&Row, &f64)| Row { weight: residual, class: 0, ..*row };
        let rows: Vec<Row> = sample.rows.iter().zip(&residuals.moving).map(carrier).collect();
        let scheme = Scheme { rows: &rows, units };
        Self {
            permutations: Permutations::new(scheme, WeightRole::AsOutcomes, seed),
            is_unweighted: sample.rows.iter().all(|row| row.weight == sample.rows[0].weight),
            seed: derive(seed, "band shifts"),
            residuals,
        }
    }

    /// Returns the number of threads that may hold permutations at the same time.
    pub fn workers(&self) -> usize {
        rayon::current_num_threads().min((CASES_AT_ONCE / self.residuals.moving.len()).max(2))
    }

    /// Fills `arrangements` with the permutations of one `batch`, and returns them.
    pub fn deal<'a>(&self, arrangements: &'a mut Arrangements, batch: u64) -> Dealt<'a> {
        arrangements.deal(batch);
        let mut stream = Stream::new(self.seed, batch);
        // The sum of three uniform numbers is nearly normal, and has a variance of a quarter.
        let mut normal = || 2.0 * (stream.uniform() + stream.uniform() + stream.uniform() - 1.5);
        let shifts = std::array::from_fn(|_| self.residuals.mean_error * normal());
        work::scalar(2 * self.residuals.moving.len());
        Dealt { residuals: arrangements.batch(0).weights, shifts }
    }
}

/// What a permutation needs to know about one possible cut.
#[derive(Clone, Copy, Default)]
struct Border {
    /// The number of cases below the cut.
    end: u32,
    /// The sum of those cases' scales.
    scales: f64,
    /// The share of any overall excess in the outcomes that those cases are expected to have.
    share: f64,
    /// The factor that makes the running sum here a standard normal deviate.
    to_deviate: f64,
}

/// One score, prepared for its test.
pub struct Profile {
    search: BandSearch,
    /// The cases that have a score, in its order, each with the factor for residuals that land there.
    order: Vec<u32>,
    scales: Vec<f64>,
    borders: Vec<Border>,
    /// The running sums of the data.
    points: Vec<Point>,
    min_size: u64,
    cuts: RangeInclusive<usize>,
    /// The most by which further bands can multiply the value of the best single cut.
    headroom: f64,
    /// The statistic of the data, on the scale of chi-square.
    pub observed: f64,
    /// Whether every permutation is a plain rearrangement of the outcomes.
    pub is_plain: bool,
}

/// Working memory for the sums of sixteen permutations.
#[derive(Default)]
pub struct Scratch {
    sums: Vec<Lanes<f64>>,
    points: Vec<Point>,
}

impl Profile {
    /// Prepares the test of a score. `scored` has the `key` of the score and the position of each
    /// case that has one, in rising order of score.
    pub fn new(
        shuffler: &Shuffler,
        search: BandSearch,
        scored: &[(u64, u32)],
        control: &Control,
    ) -> Result<Self> {
        let residuals = &shuffler.residuals;
        let order: Vec<u32> = scored.iter().map(|case| case.1).collect();
        let mut ends = vec![0];
        let mut places = Vec::with_capacity(order.len());
        for tied in scored.chunk_by(|a, b| a.0 == b.0) {
            let end = places.len() + tied.len();
            places.resize(end, (places.len() + end) as f64 / order.len() as f64 - 1.0);
            ends.push(end);
        }
        let ranking = Ranking { order: &order, places: &places };
        let variances = residuals.variances(ranking);
        let exposures = residuals.exposures(ranking);
        let total_variance: f64 =
            order.iter().map(|&case| residuals.usual_variances[case as usize]).sum();
        let standardise = if total_variance > 0.0 { total_variance.sqrt().recip() } else { 1.0 };
        let scale =
            |at: usize| standardise * variances.as_ref().map_or(1.0, |trend| trend[at].sqrt());
        let scales: Vec<f64> = (0..order.len()).map(scale).collect();

        let mut borders = vec![Border::default()];
        let mut points = vec![Point::default()];
        for block in ends.windows(2) {
            let mut border = Border { end: block[1] as u32, ..borders[borders.len() - 1] };
            let mut point = Point { cases: block[1] as u64, ..points[points.len() - 1] };
            for at in block[0]..block[1] {
                let case = order[at] as usize;
                point.weight += residuals.steady_weights[case];
                point.sum += standardise * residuals.moving[case];
                border.scales += scales[at];
                border.share +=
                    residuals.weights[case] * exposures.as_ref().map_or(1.0, |trend| trend[at]);
            }
            borders.push(border);
            points.push(point);
        }
        let all = borders[borders.len() - 1];
        let total = points[points.len() - 1];
        for (border, point) in borders.iter_mut().zip(&mut points) {
            border.share /= all.share;
            point.weight /= total.weight;
            point.sum -= border.share * total.sum;
            let variance = point.weight * (1.0 - point.weight);
            border.to_deviate = if variance > 0.0 { variance.sqrt().recip() } else { 0.0 };
        }
        work::scalar(12 * order.len());

        let min_size = search.min_size_among(total.cases);
        let cuts = allowed_cuts(&points, min_size);
        let mut profile = Self {
            headroom: headroom(&points, &cuts, search.most),
            is_plain: shuffler.is_unweighted && variances.is_none() && exposures.is_none(),
            observed: 0.0,
            search,
            order,
            scales,
            borders,
            points,
            min_size,
            cuts,
        };
        let as_printed = match &residuals.of_strata {
            Some(parts) => {
                profile.in_overall_direction(|case| standardise * parts[case], control)?
            }
            None => search,
        };
        profile.observed =
            profile.search_on(as_printed, &profile.points, Interest::ALL, control)?.value;
        Ok(profile)
    }

    /// Returns the search limited to the direction that the bands take when each case has the `part`
    /// of its stratum too. A trend within strata that runs against the bands is no evidence for them.
    fn in_overall_direction(
        &self,
        part: impl Fn(usize) -> f64,
        control: &Control,
    ) -> Result<BandSearch> {
        let parts = |cases: &[u32]| cases.iter().map(|&case| part(case as usize)).sum::<f64>();
        let total = parts(&self.order);
        let mut points = self.points.clone();
        let mut sum = 0.0;
        for (pair, point) in self.borders.windows(2).zip(&mut points[1..]) {
            sum += parts(&self.order[pair[0].end as usize..pair[1].end as usize]);
            point.sum += sum - pair[1].share * total;
        }
        work::scalar(4 * self.order.len());
        let cuts = self.search_on(self.search, &points, Interest::ALL, control)?.cuts;
        let goes = |sign: f64| cuts.first().is_some_and(|&cut| sign * points[cut].sum < 0.0);
        Ok(BandSearch { may_ascend: goes(1.0), may_descend: goes(-1.0), ..self.search })
    }

    /// Returns the least statistic that counts as doing as well as the data.
    pub fn bar(&self) -> f64 {
        self.observed * (1.0 - ROUNDING)
    }

    fn search_on(
        &self,
        search: BandSearch,
        points: &[Point],
        interest: Interest,
        control: &Control,
    ) -> Result<Partition> {
        let min_size = self.min_size;
        let cuts = self.cuts.clone();
        let curve = Curve { points, sign: 1.0, criterion: Criterion::Variance, min_size, cuts };
        Ok(search.partitions(&curve, search.most..=search.most, interest, control)?.remove(0))
    }

    /// Returns the statistics of sixteen permutations. Each is exact if it lies within that
    /// permutation's `Interest`, and is otherwise some value on the same side of it.
    pub fn statistics(
        &self,
        dealt: Dealt,
        interests: Lanes<Interest>,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<f64>> {
        let [ascending, descending] = self.single_cuts(dealt, &mut scratch.sums);
        let mut statistics = [0.0; LANES];
        for (lane, interest) in interests.into_iter().enumerate() {
            let single = ascending[lane].max(descending[lane]);
            statistics[lane] = single;
            if self.search.most <= 2
                || single >= interest.high
                || single * self.headroom < interest.low
            {
                continue;
            }
            scratch.points.clear();
            let permuted =
                |(point, sums): (&Point, &Lanes<f64>)| Point { sum: sums[lane], ..*point };
            scratch.points.extend(self.points.iter().zip(&scratch.sums).map(permuted));
            work::scalar(self.points.len());
            let search = BandSearch {
                may_ascend: self.search.may_ascend
                    && ascending[lane] * self.headroom >= interest.low,
                may_descend: self.search.may_descend
                    && descending[lane] * self.headroom >= interest.low,
                ..self.search
            };
            statistics[lane] =
                single.max(self.search_on(search, &scratch.points, interest, control)?.value);
        }
        Ok(statistics)
    }

    /// Writes the running sums of sixteen permutations to `sums`. Returns the value of each one's
    /// best ascending cut and best descending cut, or 0 for a direction that is not allowed.
    fn single_cuts(&self, dealt: Dealt, sums: &mut Vec<Lanes<f64>>) -> [Lanes<f64>; 2] {
        sums.resize(self.borders.len(), [0.0; LANES]);
        let mut lowest = [0.0; LANES];
        let mut highest = [0.0; LANES];
        let all = self.borders[self.borders.len() - 1];
        dispatch!(Level::new(), simd => {
            // With eight lanes at a time, the running sums and the extremes stay in registers.
            for first in [0, 8] {
                let load = |lanes: &Lanes<f64>| f64x8::from_slice(simd, &lanes[first..][..8]);
                let zero = f64x8::splat(simd, 0.0);
                let mut running = zero;
                let mut at = 0;
                for (border, sums) in self.borders.iter().zip(sums.iter_mut()) {
                    while at < border.end as usize {
                        let case = self.order[at] as usize;
                        running += load(&dealt.residuals.of_case(case)) * self.scales[at];
                        at += 1;
                    }
                    running.store_slice(&mut sums[first..][..8]);
                }
                let shifts = load(&dealt.shifts);
                let (mut low, mut high) = (zero, zero);
                for (number, (border, sums)) in self.borders.iter().zip(sums.iter_mut()).enumerate() {
                    let shifted = border.scales - border.share * all.scales;
                    let sum = load(sums) + (shifts * shifted - running * border.share);
                    sum.store_slice(&mut sums[first..][..8]);
                    if self.cuts.contains(&number) {
                        low = low.min(sum * border.to_deviate);
                        high = high.max(sum * border.to_deviate);
                    }
                }
                low.store_slice(&mut lowest[first..][..8]);
                high.store_slice(&mut highest[first..][..8]);
            }
        });
        work::vector(LANES * (self.order.len() + 2 * self.borders.len()));
        let has_cut = self.search.most > 1;
        [(lowest, self.search.may_ascend), (highest, self.search.may_descend)].map(
            |(deviates, is_allowed)| {
                deviates.map(|z| if is_allowed && has_cut { z * z } else { 0.0 })
            },
        )
    }

    /// Judges the permutations with these `numbers`, or fewer if `stop` ends the run early. If
    /// `shows_progress`, each permutation is a step of the job.
    pub fn run(
        &self,
        shuffler: &Shuffler,
        numbers: Range<u64>,
        stop: Option<Stop>,
        shows_progress: bool,
        control: &Control,
    ) -> Result<TestTally> {
        let interests = [Interest { low: self.bar(), high: self.bar() }; LANES];
        let lanes = LANES as u64;
        let steps = u64::from(shows_progress);
        control.plan(steps * (numbers.end - numbers.start));
        TestTally::of_rounds(numbers, stop, &|round| {
            let batches = round.start / lanes..round.end.div_ceil(lanes);
            // Each thread takes a run of batches, since neighbours share a shuffle.
            let each = (batches.end - batches.start).div_ceil(shuffler.workers() as u64);
            let parts = batches.clone().step_by(each as usize).try_par_map(|first| {
                let mut arrangements = shuffler.permutations.arrangements();
                let mut scratch = Scratch::default();
                let mut exceeding = Vec::new();
                for batch in first..batches.end.min(first + each) {
                    let dealt = shuffler.deal(&mut arrangements, batch);
                    let statistics = self.statistics(dealt, interests, &mut scratch, control)?;
                    for (number, value) in (batch * lanes..round.end).zip(statistics) {
                        if value >= self.bar() {
                            exceeding.push((number, Verdict { exceeding: Some(value), ess: None }));
                        }
                    }
                    control.advance(steps * lanes)?;
                }
                Ok(exceeding)
            })?;
            Ok(parts.concat())
        })
    }
}

/// Returns the most by which up to `most` bands can multiply the value of the best single cut.
///
/// No cut does better than that value, so the whole curve lies above an arc of an ellipse. The
/// bands then do no better than the slopes of that arc, whose squares integrate to this factor.
fn headroom(points: &[Point], cuts: &RangeInclusive<usize>, most: usize) -> f64 {
    if cuts.is_empty() {
        return 1.0;
    }
    let logit = |at: usize| (points[at].weight / (1.0 - points[at].weight)).ln();
    let of_ellipse = 1.0 + (logit(*cuts.end()) - logit(*cuts.start())) / 4.0;
    of_ellipse.min(most.max(2) as f64 - 1.0) * (1.0 + ROUNDING)
}
