//! Arrangements of the outcomes over the cases, sixteen at a time.
//!
//! A unit is a cluster, or else a case, and the units of a pool trade outcomes. A batch of a large
//! pool costs one shuffle: the shuffled units form a ring, each unit reads its outcome from a
//! random place on the ring, and each lane turns the ring one step further. Every lane is then a
//! uniform permutation, and two lanes are as unlike as two random derangements. Long rings go on
//! turning for a few more batches.

use fearless_simd::{Level, dispatch, prelude::*, u8x64, u16x32};

use super::{Scheme, Weighing, keep_totals, totals};
use crate::random::{Stream, derive};
use crate::resample::lanes::batch::{Batch, Weights};
use crate::resample::lanes::{LANES, Lanes};
use crate::search::Row;
use crate::search::objective::gcd;

/// A pool of up to so many units is shuffled for each lane, since its ring would be too short.
const FEW_UNITS: usize = 32;
/// A ring serves a batch for each so many of its units, up to a few.
const UNITS_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 4;
/// Shuffles take turns with as many sets of places on the ring as fit in this many numbers.
const PLACES: usize = 8192;

pub struct Permutations {
    /// A row for each case, in the order of the scheme's rows.
    cases: Vec<Row>,
    pools: Vec<Pool>,
    /// How many batches in a row share one shuffle.
    pub run: usize,
    moves_weights: bool,
    staying: Option<Staying>,
    /// The sum of a batch's weights in any lane.
    weight: f64,
    seed: u64,
    /// The number of arrangements and a stride through them, if each is to be made once.
    every: Option<(u64, u64)>,
    level: Level,
}

/// Weights that stay with their cases.
struct Staying {
    relative: Vec<f64>,
    /// The weight of each class within each sample.
    totals: Vec<f64>,
    classes: usize,
}

/// Units of one size. Each array has the first case of every unit, then the second, and so on.
struct Pool {
    units: usize,
    cases: Vec<u32>,
    labels: Vec<u16>,
    weights: Vec<f64>,
    /// Empty for a small pool.
    places: Vec<u32>,
}

/// The outcome of every case in sixteen permutations.
pub struct Arrangements<'a> {
    of: &'a Permutations,
    pub labels: Vec<Lanes<u16>>,
    rings: Rings,
    /// The number of the shuffle on the rings, unless lanes have been replaced since.
    shuffle: Option<u64>,
    /// How far the rings have turned before the first lane.
    turns: usize,
}

/// The outcomes that cases read, from where each one starts. A case in a small pool has sixteen
/// of its own.
#[derive(Default)]
struct Rings {
    labels: Vec<u16>,
    /// Empty unless weights move.
    weights: Vec<f64>,
    starts: Vec<u32>,
    order: Vec<u32>,
}

impl Permutations {
    /// The clusters of a stratum must have one size, as `Scheme::exchangeable` leaves them.
    pub fn new(scheme: Scheme, weighing: Weighing, seed: u64) -> Self {
        let cases = scheme.each_case();
        let scheme = Scheme { rows: &cases, ..scheme };
        let moves_weights = weighing == Weighing::WithOutcomes && scheme.is_weighted();
        let stream = &mut Stream::new(derive(seed, "places"), 0);
        let mut pool = |units: usize, members: Vec<usize>| {
            Pool::new(&cases, units, members, moves_weights, stream)
        };
        let pools: Vec<Pool> = match scheme.units.clusters {
            None => scheme
                .groups(scheme.pool_of())
                .into_iter()
                .map(|members| pool(members.len(), members))
                .collect(),
            Some(_) => {
                // Rows come in order of score and class, which must not decide what goes where.
                let stream = &mut Stream::new(derive(seed, "members"), 0);
                let side_by_side = |mut clusters: Vec<Vec<usize>>| {
                    assert!(clusters.iter().all(|members| members.len() == clusters[0].len()));
                    clusters.iter_mut().for_each(|members| stream.shuffle(members));
                    let members = (0..clusters[0].len())
                        .flat_map(|at| clusters.iter().map(move |members| members[at]));
                    pool(clusters.len(), members.collect())
                };
                scheme.clusters_by_stratum().into_iter().map(side_by_side).collect()
            }
        };
        let staying = (weighing == Weighing::WithPredictors).then(|| {
            let (relative, totals) = (scheme.relative_weights(), totals(&cases, scheme.classes()));
            Staying { relative, totals, classes: scheme.classes() }
        });
        let weight = match &staying {
            Some(staying) => staying.relative.iter().sum(),
            None => cases.iter().map(|case| case.weight).sum(),
        };
        let shortest = pools.iter().map(|pool| pool.units).min().unwrap_or(0);
        let run = (shortest / UNITS_PER_BATCH).clamp(1, MOST_BATCHES);
        let seed = derive(seed, "permutations");
        Self {
            cases,
            pools,
            run,
            moves_weights,
            staying,
            weight,
            seed,
            every: None,
            level: Level::new(),
        }
    }

    /// The number of distinct arrangements, if it fits.
    pub fn count(&self) -> Option<u64> {
        self.pools.iter().try_fold(1u64, |ways, pool| ways.checked_mul(pool.arrangements()?))
    }

    /// Makes the numbers below `count` name each arrangement once. A stride spreads the early
    /// numbers, which give the chance ESS, over all of them.
    pub fn enumerate(&mut self, count: u64) {
        let stride = ((count as f64 * 0.618) as u64..).find(|&stride| gcd(stride, count) == 1);
        (self.every, self.run) = (Some((count, stride.unwrap_or(1))), 1);
    }

    pub fn cases(&self) -> &[Row] {
        &self.cases
    }

    /// Rough nanoseconds for one permutation.
    pub fn cost(scheme: Scheme, cases: f64) -> f64 {
        let per_case =
            if cases > 2e5 { 0.3 } else { 0.07 } + if scheme.is_weighted() { 0.03 } else { 0.0 };
        20.0 + cases * (per_case + if scheme.units.is_simple() { 0.0 } else { 0.5 })
    }

    /// An empty batch, which `deal` fills.
    pub fn arrangements(&self) -> Arrangements<'_> {
        Arrangements {
            of: self,
            labels: Vec::new(),
            rings: Rings::default(),
            shuffle: None,
            turns: 0,
        }
    }
}

impl Pool {
    fn new(
        all: &[Row],
        units: usize,
        members: Vec<usize>,
        moves_weights: bool,
        stream: &mut Stream,
    ) -> Self {
        let sets = if units > FEW_UNITS { (PLACES / units).clamp(1, 32) } else { 0 };
        let mut places: Vec<u32> = (0..sets).flat_map(|_| 0..units as u32).collect();
        places.chunks_mut(units).for_each(|set| stream.shuffle(set));
        // The padding lets a whole vector be loaded at any case.
        let labels = members.iter().map(|&case| all[case].class).chain([0; FEW_UNITS]).collect();
        let weights =
            members.iter().filter(|_| moves_weights).map(|&case| all[case].weight).collect();
        Self {
            units,
            cases: members.into_iter().map(|case| case as u32).collect(),
            labels,
            weights,
            places,
        }
    }

    /// One unit of each distinct outcome, and how many have it. `None` if there are too many.
    fn kinds(&self) -> Option<Vec<(u32, u64)>> {
        let outcome = |unit: usize| {
            (unit..self.cases.len())
                .step_by(self.units)
                .map(|at| (self.labels[at], self.weights.get(at)))
        };
        let is_single = self.cases.len() == self.units;
        let mut kinds: Vec<(u32, u64)> = Vec::new();
        for unit in 0..self.units {
            match kinds.iter_mut().find(|kind| outcome(kind.0 as usize).eq(outcome(unit))) {
                Some(kind) => kind.1 += 1,
                None => kinds.push((unit as u32, 1)),
            }
            // More kinds than this have over 2^64 arrangements.
            if kinds.len() > 20 || (is_single && unit % 128 == 127 && ways(&kinds).is_none()) {
                return None;
            }
        }
        Some(kinds)
    }

    fn arrangements(&self) -> Option<u64> {
        ways(&self.kinds()?)
    }

    /// The arrangement whose lexicographic rank is the lowest digit of `rank`, which it removes.
    fn ranked(&self, kinds: &[(u32, u64)], rank: &mut u64, order: &mut Vec<u32>) {
        let (mut ways, mut kinds) = (ways(kinds).expect("they are few"), kinds.to_vec());
        let mut own = *rank % ways;
        *rank /= ways;
        order.clear();
        for left in (1..=self.units as u64).rev() {
            let mut kind = 0;
            while own >= ways * kinds[kind].1 / left {
                own -= ways * kinds[kind].1 / left;
                kind += 1;
            }
            ways = ways * kinds[kind].1 / left;
            kinds[kind].1 -= 1;
            order.push(kinds[kind].0);
        }
    }
}

/// The multinomial coefficient, if it fits.
fn ways(kinds: &[(u32, u64)]) -> Option<u64> {
    let mut counts: Vec<u64> = kinds.iter().map(|kind| kind.1).collect();
    counts.sort_unstable();
    let (mut placed, mut ways) = (counts.pop()?, 1u64);
    for within in counts.into_iter().flat_map(|count| 1..=count) {
        placed += 1;
        ways = ways.checked_mul(placed)? / within;
    }
    Some(ways)
}

impl Rings {
    fn shuffle(&mut self, of: &Permutations, number: u64) {
        self.labels.clear();
        self.weights.clear();
        self.starts.resize(of.cases.len(), 0);
        let stream = &mut Stream::new(of.seed, number);
        let mut ranks = of.every.map(|(count, stride)| -> Lanes<u64> {
            std::array::from_fn(|lane| {
                (number * LANES as u64 + lane as u64) % count * stride % count
            })
        });
        let mut sources: Vec<Lanes<u32>> = Vec::new();
        for pool in &of.pools {
            self.order.clear();
            if ranks.is_none() && !pool.places.is_empty() {
                self.lay(pool, (number, of.run * LANES), stream);
                continue;
            }
            self.order.extend(0..pool.units as u32);
            sources.resize(pool.units, [0; LANES]);
            let kinds = ranks.and_then(|_| pool.kinds()).unwrap_or_default();
            for lane in 0..LANES {
                match &mut ranks {
                    Some(ranks) => pool.ranked(&kinds, &mut ranks[lane], &mut self.order),
                    None => stream.shuffle(&mut self.order),
                }
                sources.iter_mut().zip(&self.order).for_each(|(lanes, &unit)| lanes[lane] = unit);
            }
            let first = self.labels.len();
            for (&case, start) in pool.cases.iter().zip((first as u32..).step_by(LANES)) {
                self.starts[case as usize] = start;
            }
            if pool.units <= FEW_UNITS && pool.cases.len() > pool.units {
                self.labels.resize(first + LANES * pool.cases.len(), 0);
                swizzle(of.level, pool, &sources, self.labels[first..].as_chunks_mut().0);
            } else {
                gather(&pool.labels[..pool.cases.len()], &sources, &mut self.labels);
            }
            gather(&pool.weights, &sources, &mut self.weights);
        }
    }

    /// Lays a large pool's units round a ring in a random order: one ring for their first cases,
    /// one for their second, and so on. Each ring's start is repeated for so many `turns`.
    fn lay(&mut self, pool: &Pool, (number, turns): (u64, usize), stream: &mut Stream) {
        let units = pool.units;
        let places = &pool.places[number as usize % (pool.places.len() / units) * units..][..units];
        let is_plain = pool.cases.len() == units && pool.weights.is_empty();
        if !is_plain {
            self.order.extend(0..units as u32);
            stream.shuffle(&mut self.order);
        }
        for (start, cases) in (0..).step_by(units).zip(pool.cases.chunks(units)) {
            let (first, labels) = (self.labels.len(), &pool.labels[start..][..units]);
            if is_plain {
                self.labels.extend_from_slice(labels);
                stream.shuffle(&mut self.labels[first..]);
            } else {
                self.labels.extend(self.order.iter().map(|&unit| labels[unit as usize]));
            }
            self.labels.extend_from_within(first..first + turns - 1);
            if let Some(weights) = pool.weights.get(start..start + units) {
                self.weights.extend(self.order.iter().map(|&unit| weights[unit as usize]));
                self.weights.extend_from_within(first..first + turns - 1);
            }
            if cases.len() == self.starts.len() {
                self.starts.copy_from_slice(places);
                continue;
            }
            for (&case, &place) in cases.iter().zip(places) {
                self.starts[case as usize] = first as u32 + place;
            }
        }
    }
}

impl Arrangements<'_> {
    /// Makes permutations `16 * batch` and the fifteen after it.
    pub fn deal(&mut self, batch: u64) {
        let (of, number) = (self.of, batch / self.of.run as u64);
        if self.shuffle.replace(number) != Some(number) {
            self.rings.shuffle(of, number);
        }
        self.turns = (batch % of.run as u64) as usize * LANES;
        self.labels.resize(of.cases.len(), [0; LANES]);
        let (ring, cases) =
            (&self.rings.labels[self.turns..], self.labels.iter_mut().zip(&self.rings.starts));
        let last = ring.len() - LANES;
        dispatch!(of.level, _ => for (own, &start) in cases {
            own.copy_from_slice(&ring[last.min(start as usize)..][..LANES]);
        });
    }

    /// For each pair, makes the second lane here what the first one is in `other`.
    pub fn copy_lanes(&mut self, other: &Self, moves: &[(usize, usize)]) {
        for (own, labels) in self.labels.iter_mut().zip(&other.labels) {
            moves.iter().for_each(|&(from, to)| own[to % LANES] = labels[from % LANES]);
        }
        if !self.of.moves_weights {
            return;
        }
        // On a ring, a weight belongs to many cases.
        if self.shuffle.take().is_some() {
            let shared = self.batch(0).weights;
            let apart: Vec<_> = (0..self.labels.len()).map(|case| shared.of_case(case)).collect();
            (self.rings.weights, self.turns) = (apart.into_flattened(), 0);
            self.rings
                .starts
                .iter_mut()
                .zip((0..).step_by(LANES))
                .for_each(|(start, own)| *start = own);
        }
        let weights = other.batch(0).weights;
        for (case, own) in self.rings.weights.chunks_exact_mut(LANES).enumerate() {
            moves.iter().for_each(|&(from, to)| own[to] = weights.of(case, from));
        }
    }

    /// All the cases, with the totals that the classes of one sample keep.
    pub fn batch(&self, sample: usize) -> Batch<'_> {
        let (weights, totals) = match &self.of.staying {
            Some(Staying { relative, totals, classes }) => {
                (Weights::Shared(relative), totals.chunks(*classes).nth(sample).unwrap_or_default())
            }
            None if self.of.moves_weights => (
                Weights::ByLane {
                    values: &self.rings.weights[self.turns..],
                    starts: &self.rings.starts,
                },
                &[][..],
            ),
            None => (Weights::Equal, &[][..]),
        };
        Batch { labels: &self.labels, weights, totals, gates: &[] }
    }

    /// The sum of the weights of `batch` in any lane, before they are scaled to their totals.
    pub fn weight(&self) -> f64 {
        self.of.weight
    }

    /// The cases with the outcomes that they have in one lane.
    pub fn rows(&self, lane: usize) -> Vec<Row> {
        let weights = self.batch(0).weights;
        let dealt = |(case, own): (usize, &Row)| Row {
            class: self.labels[case][lane],
            weight: weights.of(case, lane),
            ..*own
        };
        let mut rows: Vec<Row> = self.of.cases.iter().enumerate().map(dealt).collect();
        if let Some(Staying { totals, classes, .. }) = &self.of.staying {
            keep_totals(&mut rows, totals, *classes);
        }
        rows
    }
}

/// Gives each case the values of the matching case in its unit's sources, lane by lane.
fn gather<T: Copy>(values: &[T], sources: &[Lanes<u32>], dealt: &mut Vec<T>) {
    for values in values.chunks(sources.len()) {
        dealt.extend(sources.as_flattened().iter().map(|&unit| values[unit as usize]));
    }
}

/// `gather` for the labels of a few clusters, which one vector can hold.
fn swizzle(level: Level, pool: &Pool, sources: &[Lanes<u32>], dealt: &mut [Lanes<u16>]) {
    dispatch!(level, simd => {
        for (unit, sources) in sources.iter().enumerate() {
            let bytes = u8x64::from_fn(simd, #[inline(always)] |at| (2 * sources[at / 2 % LANES] as usize + at % 2) as u8);
            for start in (0..pool.cases.len()).step_by(pool.units) {
                let labels = u16x32::from_slice(simd, &pool.labels[start..][..FEW_UNITS]);
                dealt[start + unit] = simd.split_u16x32(labels.swizzle_dyn(bytes)).0.to_array();
            }
        }
    });
}
