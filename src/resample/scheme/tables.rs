//! Permutations drawn as tables of counts, at a cost that does not grow with the cases.
//!
//! A draw starts with one bucket (a range of scores) that holds every outcome. The first division
//! shares its outcomes out among eight narrower buckets, and each later one divides every bucket
//! into four. A draw can be finished from any depth.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::hypergeometric::draw_from;
use super::{Scheme, WeightRole, keep_totals, totals};
use crate::random::{Stream, derive};
use crate::search::Row;

/// Rough nanoseconds for one hypergeometric draw.
pub const DRAW_COST: f64 = 100.0;
pub const MOST_KINDS: usize = 4096;

/// Draws permutations as counts of each outcome at each score, without visiting single cases.
pub struct Tables<'a> {
    rows: Cow<'a, [Row]>,
    /// A row for each distinct outcome (class and weight), with its number of cases. They are
    /// listed pool by pool, where a pool is a stratum within a sample, and `pools` has the position
    /// at which each pool starts and then the length of the list.
    kinds: Vec<Row>,
    pools: Vec<usize>,
    /// Sets of cases that differ in nothing but their outcomes, in order of score.
    places: Vec<TiedCases>,
    /// Each row's weight relative to its class, if weights stay with their predictors.
    relative: Option<Vec<f64>>,
    /// The weight that each class within each sample keeps, if weights stay with their predictors.
    totals: Vec<f64>,
    classes: usize,
    /// For each depth of division from 1 on, the position in `places` at which each bucket of
    /// scores ends. Each list is made when it is first needed.
    ends: Vec<OnceLock<Vec<usize>>>,
    seed: u64,
}

struct TiedCases {
    row: u32,
    pool: u32,
    /// The number of cases in this set and in all the sets before it.
    through: u64,
}

/// One permutation, drawn so far only as counts of each outcome in buckets of scores. `depth` is
/// the number of times that the buckets have been divided.
pub struct Draw {
    depth: usize,
    /// For each bucket, the number of cases of each distinct outcome in `Tables::kinds`.
    counts: Vec<u64>,
    stream: Stream,
}

impl<'a> Tables<'a> {
    /// Prepares draws for rows in order of score. Returns `None` where clusters or many distinct
    /// weights rule tables out. Buckets are divided only if the scores are `ordered`.
    pub fn new(
        scheme: Scheme<'a>,
        weight_role: WeightRole,
        ordered: bool,
        seed: u64,
    ) -> Option<Self> {
        if scheme.units.clusters.is_some() {
            return None;
        }
        let relative =
            (weight_role == WeightRole::WithPredictors).then(|| scheme.relative_weights());
        let pool_of = scheme.pool_of();
        let mut kinds = BTreeMap::new();
        let mut last = BTreeMap::new();
        let kind_of = |row: &Row| {
            (pool_of(row), row.class, if relative.is_some() { 1.0 } else { row.weight }.to_bits())
        };
        for same in scheme.rows.chunk_by(|a, b| kind_of(a) == kind_of(b)) {
            let key = kind_of(&same[0]);
            let kind = kinds.entry(key).or_insert(Row {
                weight: f64::from_bits(key.2),
                cases: 0,
                ..same[0]
            });
            kind.cases += same.iter().map(|row| row.cases).sum::<u64>();
            if kinds.len() > MOST_KINDS {
                return None;
            }
        }
        let kinds: Vec<Row> = kinds.into_values().collect();
        let mut pools: Vec<usize> = (0..kinds.len())
            .filter(|&at| at == 0 || pool_of(&kinds[at - 1]) != pool_of(&kinds[at]))
            .collect();
        let numbers: Vec<usize> = pools.iter().map(|&start| pool_of(&kinds[start])).collect();
        pools.push(kinds.len());

        let mut places = Vec::new();
        let mut through = 0;
        let mut first = 0;
        let is_plain = numbers.len() == 1 && relative.is_none();
        for tied in scheme.rows.chunk_by(|a, b| a.score == b.score) {
            if is_plain {
                through += tied.iter().map(|row| row.cases).sum::<u64>();
                places.push(TiedCases { row: first as u32, pool: 0, through });
            } else {
                for (at, row) in (first..).zip(tied) {
                    let key = (
                        pool_of(row),
                        relative.as_ref().map_or(0, |relative| relative[at].to_bits()),
                    );
                    last.entry(key).or_insert((at, 0)).1 += row.cases;
                }
                for ((pool, _), (row, cases)) in std::mem::take(&mut last) {
                    through += cases;
                    places.push(TiedCases {
                        row: row as u32,
                        pool: numbers.partition_point(|&other| other < pool) as u32,
                        through,
                    });
                }
            }
            first += tied.len();
        }
        let depths =
            (1..).take_while(|&depth| ordered && is_plain && 4 * buckets(depth) <= places.len());
        let ends = depths.map(|_| OnceLock::new()).collect();
        let classes = scheme.classes();
        Some(Self {
            rows: Cow::Borrowed(scheme.rows),
            totals: if relative.is_some() { totals(scheme.rows, classes) } else { Vec::new() },
            classes,
            kinds,
            pools,
            places,
            relative,
            ends,
            seed: derive(seed, "tables"),
        })
    }

    /// Returns the same draws with a copy of the rows, so that they can outlive their scheme.
    pub fn into_owned(self) -> Tables<'static> {
        let Self { rows, kinds, pools, places, relative, totals, classes, ends, seed } = self;
        let rows = Cow::Owned(rows.into_owned());
        Tables { rows, kinds, pools, places, relative, totals, classes, ends, seed }
    }

    pub fn draw(&self, number: u64) -> Draw {
        let counts = self.kinds.iter().map(|kind| kind.cases).collect();
        Draw { depth: 0, counts, stream: Stream::new(self.seed, number) }
    }

    /// Rough nanoseconds to share the outcomes out among this many buckets or places.
    fn cost(&self, parts: usize) -> f64 {
        DRAW_COST * parts as f64 * (self.kinds.len() as f64 / (self.pools.len() - 1) as f64 - 0.75)
    }

    /// Returns the rough time in nanoseconds for the next `divide` of a draw, or `None` if its
    /// buckets are as narrow as is worth while.
    pub fn division_cost(&self, draw: &Draw) -> Option<f64> {
        (draw.depth < self.ends.len()).then(|| self.cost(buckets(draw.depth + 1)))
    }

    /// Returns the rough time in nanoseconds for `finish`, and the most distinct scores that its
    /// rows can have.
    pub fn finishing_cost(&self) -> (f64, usize) {
        (self.cost(self.places.len()), self.places.len())
    }

    fn ends(&self, depth: usize) -> &[usize] {
        self.ends[depth - 1].get_or_init(|| {
            let count = buckets(depth) as u128;
            let cases = u128::from(self.before(self.places.len()));
            let end = |bucket| {
                self.places
                    .partition_point(|place| u128::from(place.through) * count <= cases * bucket)
            };
            (1..=count).map(end).collect()
        })
    }

    fn before(&self, place: usize) -> u64 {
        place.checked_sub(1).map_or(0, |last| self.places[last].through)
    }

    pub fn divide(&self, draw: &mut Draw) {
        let kinds = self.kinds.len();
        let ends = self.ends(draw.depth + 1);
        let parts = ends.len() * kinds / draw.counts.len();
        let mut start = 0;
        let mut counts = vec![0; ends.len() * kinds];
        for (bucket, (bucket_counts, &end)) in counts.chunks_mut(kinds).zip(ends).enumerate() {
            let pool = &mut draw.counts[bucket / parts * kinds..][..kinds];
            draw_from(
                pool,
                self.before(end) - self.before(start),
                &mut draw.stream,
                |kind, cases| bucket_counts[kind] = cases,
            );
            start = end;
        }
        draw.depth += 1;
        draw.counts = counts;
    }

    pub fn buckets(&self, draw: &Draw) -> usize {
        draw.counts.len() / self.kinds.len()
    }

    /// Yields a row for each distinct outcome, with its number of cases (perhaps 0) in one bucket
    /// of a divided draw, and with the bucket's number as its score.
    #[inline(always)]
    pub fn bucket(&self, draw: &Draw, bucket: usize) -> impl Iterator<Item = Row> + Clone {
        let counts = self.kinds.iter().zip(&draw.counts[bucket * self.kinds.len()..]);
        counts.map(move |(&kind, &cases)| Row { score: bucket as f64, cases, ..kind })
    }

    /// Completes a draw by sharing each bucket's outcomes out among its scores, and returns the
    /// rows of the whole permutation in order of score.
    pub fn finish(&self, mut draw: Draw) -> Vec<Row> {
        let whole = [self.places.len()];
        let ends = if draw.depth == 0 { &whole } else { self.ends(draw.depth) };
        let mut rows = Vec::new();
        let mut start = 0;
        for (counts, &end) in draw.counts.chunks_mut(self.kinds.len()).zip(ends) {
            for (at, place) in (start..).zip(&self.places[start..end]) {
                let example = self.rows[place.row as usize];
                let stays =
                    self.relative.as_ref().map_or(1.0, |relative| relative[place.row as usize]);
                let pool = self.pools[place.pool as usize]..self.pools[place.pool as usize + 1];
                let kinds = &self.kinds[pool.clone()];
                draw_from(
                    &mut counts[pool],
                    place.through - self.before(at),
                    &mut draw.stream,
                    |kind, cases| {
                        rows.push(Row {
                            class: kinds[kind].class,
                            weight: kinds[kind].weight * stays,
                            cases,
                            ..example
                        });
                    },
                );
            }
            start = end;
        }
        if self.relative.is_some() {
            keep_totals(&mut rows, &self.totals, self.classes);
        }
        rows
    }
}

fn buckets(depth: usize) -> usize {
    2 << (2 * depth)
}
