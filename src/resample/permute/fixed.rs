//! Permutations of the outcome against scores that stay as they are.

use fearless_simd::Level;

use super::scratch::{Scratch, SortedBatch};
use super::verdict::{Bar, Bracket, Windowed};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::batch::{Batch, Weights};
use crate::resample::lanes::counts::bucket_ends;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::{Gate, LANES, Lanes, OPEN};
use crate::resample::scheme::permutations::Arrangements;
use crate::resample::study::{BestRule, Study};
use crate::search::{Limits, Row, Table};

/// Scores permutations of the outcome against scores that were not fitted to it.
pub struct FixedScores<'a> {
    study: Study<'a>,
    /// For each of the study's cases, its position among the cases of the permutations. It is
    /// `None` if the two orders agree.
    order: Option<Vec<u32>>,
    samples: Vec<SampleCases>,
}

/// The cases of one sample, in order of score.
struct SampleCases {
    number: usize,
    /// The positions of this sample's cases among the cases of the permutations. It is `None` if
    /// they are all of those cases, in the same order.
    cases: Option<Vec<u32>>,
    gates: Vec<Gate>,
    /// The number of distinct scores.
    blocks: usize,
    scorer: Scorer,
}

/// Yields each row once for each of its cases, keeping the order of `rows`.
fn each_case(rows: &[Row]) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().flat_map(|row| std::iter::repeat_n(row, row.cases as usize))
}

impl<'a> FixedScores<'a> {
    pub fn new(study: Study<'a>, best: &BestRule, order: Option<&[u32]>) -> Self {
        let search = study.search;
        // What one of several samples could reach alone bounds their worst, if segments may be empty.
        let alone = Limits { degenerate: true, min_size: 1 };
        let limits = if search.samples == 1 { search.limits_for(&best.table) } else { alone };
        let sample = |number: usize| {
            let members = (0u32..)
                .zip(each_case(study.rows))
                .filter(|(_, row)| usize::from(row.sample) == number);
            let scores = members.clone().map(|(_, row)| row.score);
            let gates = scores
                .clone()
                .zip(scores.skip(1))
                .map(|(score, next)| OPEN * Gate::from(score != next));
            let cases = members.map(|(case, _)| order.map_or(case, |order| order[case as usize]));
            let scorer = Scorer::new(study, limits, (&best.table, number), best.optimum.value);
            let gates: Vec<Gate> = gates.chain([OPEN]).collect();
            SampleCases {
                number,
                cases: (order.is_some() || search.samples > 1).then(|| cases.collect()),
                blocks: gates.iter().filter(|&&gate| gate == OPEN).count(),
                gates,
                scorer,
            }
        };
        let has_rows = |number: &usize| {
            best.table.totals[number * search.classes..][..search.classes]
                .iter()
                .any(|total| total.cases > 0)
        };
        Self {
            study,
            order: order.map(<[u32]>::to_vec),
            samples: (0..search.samples).filter(has_rows).map(sample).collect(),
        }
    }

    /// Returns three rough times in nanoseconds for one permutation, and then a flag. The times are
    /// to fit it (zero here), to score it with the vector kernels, and to search it exactly. The
    /// flag says whether the kernels find the best rule's value itself, and not just a bound.
    pub fn costs(&self) -> (f64, f64, f64, bool) {
        let search = self.study.search;
        let cases = self.samples.iter().map(|sample| sample.gates.len() as f64).sum();
        let blocks = self.samples.iter().map(|sample| sample.blocks as f64).sum();
        let weight_cost = if self.study.scheme().is_weighted() { 0.15 * cases } else { 0.0 };
        (
            0.0,
            self.samples[0].scorer.cost(search, cases, blocks) + weight_cost,
            search.cost(blocks, cases),
            self.samples[0].scorer.is_tight,
        )
    }

    pub fn resolution(&self, value: f64) -> f64 {
        self.samples[0].scorer.resolution(value)
    }

    /// Returns the rough time in nanoseconds to count one permutation's classes into buckets of
    /// scores.
    pub fn counting_cost(&self) -> f64 {
        let per_class = if self.study.scheme().is_weighted() { 0.012 } else { 0.006 };
        self.gates().len() as f64 * (0.02 + per_class * self.study.search.classes.min(25) as f64)
    }

    pub fn limits(&self) -> Limits {
        self.samples[0].scorer.limits
    }

    /// Returns, for each case of the first sample in order of score, whether a cut may follow it.
    pub fn gates(&self) -> &[Gate] {
        &self.samples[0].gates
    }

    pub fn bucket_ends(&self, buckets: usize) -> Vec<usize> {
        bucket_ends(&self.samples[0].gates, buckets)
    }

    /// Returns the cases of sixteen permutations in order of score. The study must have one sample.
    pub fn sorted<'b>(
        &'b self,
        level: Level,
        arrangements: &'b Arrangements,
        room: &'b mut SortedBatch,
    ) -> Batch<'b> {
        self.samples[0].batch(level, arrangements, room)
    }

    /// Counts the classes of sixteen permutations into buckets of scores, and leaves the result in
    /// `scratch.counts`. `ends` has the position after each bucket's last case. The study must have
    /// one sample.
    pub fn count(
        &self,
        level: Level,
        ends: &[usize],
        arrangements: &Arrangements,
        scratch: &mut Scratch,
    ) {
        let batch = self.sorted(level, arrangements, &mut scratch.sorted);
        let cases = arrangements.to_count(batch, self.study.search.classes);
        scratch.counts.sorted(level, cases, ends);
    }

    /// Returns, for each of sixteen permutations, an interval that holds the value of its best
    /// rule. With several samples, the worst of them sets the upper end. Requirements count only
    /// if the request is `windowed`.
    pub fn brackets(
        &self,
        level: Level,
        (bar, windowed): (Bar, Option<Windowed>),
        arrangements: &Arrangements,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<Lanes<Bracket>> {
        if let Some(windowed) = windowed {
            let batch = self.sorted(level, arrangements, &mut scratch.sorted);
            return bar.windowed_brackets(
                windowed,
                level,
                batch,
                &mut scratch.case_windows,
                control,
            );
        }
        if let [SampleCases { number, cases, gates, blocks, scorer }] = &self.samples[..]
            && *blocks == gates.len()
            && let Some(values) =
                scorer.untied_values(level, arrangements.batch(*number), cases.as_deref())
            && let (brackets, false) = bar.around(values, scorer)
        {
            return Ok(brackets);
        }
        let mut worst = [Bracket::UNKNOWN; LANES];
        for sample in &self.samples {
            let batch = sample.batch(level, arrangements, &mut scratch.sorted);
            let of_sample = bar.brackets(&sample.scorer, level, batch, control)?;
            worst = std::array::from_fn(|lane| Bracket {
                high: worst[lane].high.min(of_sample[lane].high),
                ..of_sample[lane]
            });
        }
        Ok(worst)
    }

    pub fn table(&self, arrangements: &Arrangements, lane: usize) -> Table {
        let rows = arrangements.rows_for(&self.study.search.objective, lane);
        let dealt = each_case(self.study.rows).enumerate().map(|(case, row)| {
            let case = self.order.as_ref().map_or(case, |order| order[case] as usize);
            Row { score: row.score, ..rows[case] }
        });
        Table::new(self.study.search, dealt)
    }
}

impl SampleCases {
    fn batch<'b>(
        &'b self,
        level: Level,
        arrangements: &'b Arrangements,
        SortedBatch { labels, weights, starts, .. }: &'b mut SortedBatch,
    ) -> Batch<'b> {
        let whole = Batch { gates: &self.gates, ..arrangements.batch(self.number) };
        let Some(cases) = &self.cases else { return whole };
        let weights = match whole.weights {
            Weights::Equal => Weights::Equal,
            Weights::Shared(all) => Weights::Shared(pick(level, all, cases, weights)),
            Weights::ByLane { values, starts: all } => {
                Weights::ByLane { values, starts: pick(level, all, cases, starts) }
            }
        };
        Batch { labels: pick(level, whole.labels, cases, labels), weights, ..whole }
    }
}

fn pick<'a, T: Copy>(level: Level, all: &[T], cases: &[u32], room: &'a mut Vec<T>) -> &'a [T] {
    room.resize(cases.len(), all[0]);
    fearless_simd::dispatch!(level, _ => for (picked, &case) in room.iter_mut().zip(cases) {
        *picked = all[case as usize];
    });
    room
}
