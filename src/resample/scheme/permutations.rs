//! Arrangements of the outcomes over the cases, sixteen at a time.
//!
//! A unit is a cluster, or else a case, and the units of a pool trade outcomes. A batch of a large
//! pool costs one shuffle: the shuffled units form a ring, each unit reads its outcome from a
//! random place on the ring, and each lane turns the ring one step further. Every lane is then a
//! uniform permutation, and two lanes are as unlike as two random derangements.

use std::sync::{Mutex, OnceLock};

use fearless_simd::{Level, dispatch, f64x8, prelude::*, u8x64, u16x32};

use super::{Scheme, Weighing, totals};
use crate::random::{Stream, derive};
use crate::resample::lanes::{COMPARED_CLASSES, LANES, Lanes, Weights, store, widen, with_state};
use crate::search::Row;
use crate::search::objective::gcd;

/// A pool of up to so many units is shuffled for each lane, since its ring would be too short.
const FEW_UNITS: usize = 32;
/// Batches take turns with as many sets of places on the ring as fit in this many numbers.
const PLACES: usize = 8192;

pub struct Permutations {
    /// A row for each case, in the order of the scheme's rows.
    cases: Vec<Row>,
    pools: Vec<Pool>,
    moves_weights: bool,
    staying: Option<Staying>,
    seed: u64,
    /// The number of arrangements and a stride through them, if each is to be made once.
    every: Option<(u64, u64)>,
    level: Level,
}

/// Weights that stay with their cases.
struct Staying {
    relative: Vec<f64>,
    /// The weight of each class within each sample, and where each case's sample starts in it.
    totals: Vec<f64>,
    starts: Vec<u32>,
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
    weights: OnceLock<Vec<Lanes<f64>>>,
    /// The memory of the last weights that stayed, until they are asked for again.
    spare: Mutex<Vec<Lanes<f64>>>,
    order: Vec<u32>,
    rings: (Vec<u16>, Vec<f64>),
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
        let pools = match scheme.units.clusters {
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
            let cell_of = scheme.cell_of();
            let starts =
                cases.iter().map(|case| cell_of(&Row { class: 0, ..*case }) as u32).collect();
            Staying { relative: scheme.relative_weights(), totals: totals(&cases, cell_of), starts }
        });
        let seed = derive(seed, "permutations");
        Self { cases, pools, moves_weights, staying, seed, every: None, level: Level::new() }
    }

    /// The number of distinct arrangements, if it fits.
    pub fn count(&self) -> Option<u64> {
        self.pools.iter().try_fold(1u64, |ways, pool| ways.checked_mul(pool.arrangements()?))
    }

    /// Makes the numbers below `count` name each arrangement once. A stride spreads the early
    /// numbers, which give the chance ESS, over all of them.
    pub fn enumerate(&mut self, count: u64) {
        let stride = ((count as f64 * 0.618) as u64..).find(|&stride| gcd(stride, count) == 1);
        self.every = Some((count, stride.unwrap_or(1)));
    }

    pub fn cases(&self) -> &[Row] {
        &self.cases
    }

    /// Rough nanoseconds for one permutation.
    pub fn cost(scheme: Scheme, cases: f64) -> f64 {
        let per_case =
            if cases > 2e5 { 0.5 } else { 0.12 } + if scheme.is_weighted() { 0.5 } else { 0.0 };
        20.0 + cases * (per_case + if scheme.units.is_simple() { 0.0 } else { 0.5 })
    }

    /// Room for a batch, which `deal` fills.
    pub fn arrangements(&self) -> Arrangements<'_> {
        let labels = vec![[0; LANES]; self.cases.len()];
        Arrangements {
            of: self,
            labels,
            weights: OnceLock::new(),
            spare: Mutex::default(),
            order: Vec::new(),
            rings: Default::default(),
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

impl Arrangements<'_> {
    /// Makes permutations `16 * batch` and the fifteen after it.
    pub fn deal(&mut self, batch: u64) {
        let of = self.of;
        let mut weights = self.weights.take().unwrap_or_default();
        if of.moves_weights {
            weights.resize(of.cases.len(), [0.0; LANES]);
        } else if !weights.is_empty() {
            self.spare = Mutex::new(std::mem::take(&mut weights));
        }
        let stream = &mut Stream::new(of.seed, batch);
        let mut ranks = of.every.map(|(count, stride)| -> Lanes<u64> {
            std::array::from_fn(|lane| {
                (batch * LANES as u64 + lane as u64) % count * stride % count
            })
        });
        let mut sources: Vec<Lanes<u32>> = Vec::new();
        for pool in &of.pools {
            if ranks.is_none() && !pool.places.is_empty() {
                self.turn(pool, batch, stream, &mut weights);
                continue;
            }
            self.order.clear();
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
            if pool.units <= FEW_UNITS && pool.cases.len() > pool.units {
                swizzle(of.level, pool, &sources, &mut self.labels);
            } else {
                gather(&pool.labels, &pool.cases, &sources, &mut self.labels);
            }
            gather(&pool.weights, &pool.cases, &sources, &mut weights);
        }
        if of.moves_weights {
            self.weights = OnceLock::from(weights);
        }
    }

    /// Lays a large pool's units round a ring in a random order, and gives each case the sixteen
    /// outcomes from its unit's place on.
    fn turn(&mut self, pool: &Pool, batch: u64, stream: &mut Stream, weights: &mut [Lanes<f64>]) {
        let (units, level, (labels, ring)) = (pool.units, self.of.level, &mut self.rings);
        let places = &pool.places[batch as usize % (pool.places.len() / units) * units..][..units];
        if pool.cases.len() == units && pool.weights.is_empty() {
            labels.clear();
            labels.extend_from_slice(&pool.labels[..units]);
            stream.shuffle(labels);
            return read_ring(level, labels, &pool.cases, places, &mut self.labels);
        }
        self.order.clear();
        self.order.extend(0..units as u32);
        stream.shuffle(&mut self.order);
        for (start, cases) in (0..).step_by(units).zip(pool.cases.chunks(units)) {
            labels.clear();
            labels.extend(self.order.iter().map(|&unit| pool.labels[start + unit as usize]));
            read_ring(level, labels, cases, places, &mut self.labels);
            if !pool.weights.is_empty() {
                ring.clear();
                ring.extend(self.order.iter().map(|&unit| pool.weights[start + unit as usize]));
                read_ring(level, ring, cases, places, weights);
            }
        }
    }

    /// The weight of each case in each lane. Empty if all are 1.
    pub fn weights(&self) -> &[Lanes<f64>] {
        self.weights.get_or_init(|| {
            let spare = std::mem::take(&mut *self.spare.lock().expect("no holder panics"));
            self.of
                .staying
                .as_ref()
                .map_or(Vec::new(), |staying| staying.weights(self.of.level, &self.labels, spare))
        })
    }

    /// Weights that are right up to a factor for each class, and that cost nothing more to find.
    pub fn relative_weights(&self) -> Weights<'_> {
        match &self.of.staying {
            Some(staying) => Weights::Shared(&staying.relative),
            None => Weights::by_lane(self.weights()),
        }
    }

    /// A case with the outcome that it has in one lane.
    #[inline]
    pub fn row(&self, case: usize, lane: usize) -> Row {
        let weight = self.weights().get(case).map_or(1.0, |weights| weights[lane]);
        Row { class: self.labels[case][lane], weight, ..self.of.cases[case] }
    }
}

fn read_ring<T: Copy>(
    level: Level,
    ring: &mut Vec<T>,
    cases: &[u32],
    places: &[u32],
    dealt: &mut [Lanes<T>],
) {
    ring.extend_from_within(..LANES - 1);
    let (ring, last) = (&ring[..], ring.len() - LANES);
    let read = |place: u32| &ring[last.min(place as usize)..][..LANES];
    dispatch!(level, _ => {
        if cases.len() == dealt.len() {
            dealt.iter_mut().zip(places).for_each(|(own, &place)| own.copy_from_slice(read(place)));
        } else {
            cases.iter().zip(places).for_each(|(&case, &place)| dealt[case as usize].copy_from_slice(read(place)));
        }
    });
}

/// Gives each case the value of the matching case in its unit's source, lane by lane.
fn gather<T: Copy>(values: &[T], cases: &[u32], sources: &[Lanes<u32>], dealt: &mut [Lanes<T>]) {
    for (values, cases) in values.chunks(sources.len()).zip(cases.chunks(sources.len())) {
        for (&case, sources) in cases.iter().zip(sources) {
            dealt[case as usize] = sources.map(|unit| values[unit as usize]);
        }
    }
}

/// `gather` for the labels of a few clusters, which one vector can hold.
fn swizzle(level: Level, pool: &Pool, sources: &[Lanes<u32>], dealt: &mut [Lanes<u16>]) {
    dispatch!(level, simd => {
        for (unit, sources) in sources.iter().enumerate() {
            let bytes = u8x64::from_fn(simd, #[inline(always)] |at| (2 * sources[at / 2 % LANES] as usize + at % 2) as u8);
            for start in (0..pool.cases.len()).step_by(pool.units) {
                let labels = u16x32::from_slice(simd, &pool.labels[start..][..FEW_UNITS]);
                dealt[pool.cases[start + unit] as usize] = simd.split_u16x32(labels.swizzle_dyn(bytes)).0.to_array();
            }
        }
    });
}

impl Staying {
    /// The relative weights, scaled in each lane so that every class keeps its total.
    fn weights(
        &self,
        level: Level,
        labels: &[Lanes<u16>],
        mut weights: Vec<Lanes<f64>>,
    ) -> Vec<Lanes<f64>> {
        weights.resize(labels.len(), [0.0; LANES]);
        let cases = || labels.iter().zip(&self.relative).zip(&self.starts);
        if self.totals.len() > COMPARED_CLASSES {
            let mut factors = vec![[0.0; LANES]; self.totals.len()];
            for ((labels, relative), &start) in cases() {
                let sums = &mut factors[start as usize..];
                (0..LANES).for_each(|lane| sums[usize::from(labels[lane])][lane] += relative);
            }
            factors
                .iter_mut()
                .zip(&self.totals)
                .for_each(|(sums, total)| *sums = sums.map(|sum| total / sum));
            for (weights, ((labels, relative), &start)) in weights.iter_mut().zip(cases()) {
                let factors = &factors[start as usize..];
                *weights =
                    std::array::from_fn(|lane| relative * factors[usize::from(labels[lane])][lane]);
            }
            return weights;
        }
        let dealt = &mut weights[..];
        dispatch!(level, simd => with_state!(simd, factors = [[f64x8::splat(simd, 0.0); 2]; self.totals.len()], {
            for ((labels, &relative), &start) in cases() {
                let cells = simd.widen_u32x16(widen(simd, labels) + start);
                for (cell, sums) in (0u64..).zip(factors.iter_mut()) {
                    sums[0] = cells.0.simd_eq(cell).select(sums[0] + relative, sums[0]);
                    sums[1] = cells.1.simd_eq(cell).select(sums[1] + relative, sums[1]);
                }
            }
            for (sums, &total) in factors.iter_mut().zip(&self.totals) {
                *sums = [f64x8::splat(simd, total) / sums[0], f64x8::splat(simd, total) / sums[1]];
            }
            for (weights, ((labels, &relative), &start)) in dealt.iter_mut().zip(cases()) {
                let (cells, mut own) = (simd.widen_u32x16(widen(simd, labels) + start), factors[0]);
                for (cell, factors) in (1u64..).zip(&factors[1..]) {
                    own = [cells.0.simd_eq(cell).select(factors[0], own[0]), cells.1.simd_eq(cell).select(factors[1], own[1])];
                }
                store([own[0] * relative, own[1] * relative], weights);
            }
        }));
        weights
    }
}
