//! Draws permutations of the outcomes over the cases, in batches of sixteen: one for each lane of a
//! SIMD vector.
//!
//! The cases of a pool (a stratum within a sample) trade outcomes, as the clusters of a group do in
//! `clusters`. A batch of a large pool costs one shuffle: the shuffled outcomes form a ring, each
//! case reads from a random place on the ring, and each lane turns the ring one step further. Every
//! lane is then a uniform permutation, and two lanes are as unlike as two random derangements. Long
//! rings go on turning for a few more batches.

use fearless_simd::{Level, dispatch};

use super::clusters::{ClusterGroups, ClusterSource};
use super::{Scheme, WeightRole, keep_totals, totals};
use crate::random::{Stream, derive};
use crate::resample::lanes::batch::{Batch, Weights};
use crate::resample::lanes::counts::CasesToCount;
use crate::resample::lanes::{LANES, Lanes};
use crate::search::objective::gcd;
use crate::search::{Objective, Row};

/// With no more cases or clusters than this to exchange, each permutation gets a shuffle of its
/// own, since a shared ring of outcomes would be too short.
const FEW_UNITS: usize = 32;
/// One shuffle serves a batch of sixteen permutations for every so many cases or clusters on its
/// shortest ring of outcomes, up to `MOST_BATCHES`.
const UNITS_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 4;
/// The most numbers that are stored for the places from which cases read a ring of shuffled
/// outcomes. Successive shuffles take turns with as many sets of places as fit, and at least one.
const PLACES: usize = 8192;

/// A numbered sequence of permutations that respects the sampling design. The seed and the number
/// fix each one.
pub struct Permutations {
    /// A row for each case, in the order of the scheme's rows.
    cases: Vec<Row>,
    /// The sets of cases that exchange outcomes. A design without clusters has only `pools`, and
    /// one with clusters has only `groups`.
    pools: Vec<Pool>,
    groups: ClusterGroups,
    /// The number of consecutive batches of sixteen permutations that share one shuffle.
    pub run: usize,
    moves_weights: bool,
    /// The weight of each case, if weights stay with their cases.
    staying: Option<Vec<f64>>,
    classes: usize,
    /// The weight that each class within each sample is scaled to. Empty if none needs scaling.
    totals: Vec<f64>,
    /// The most that a batch's weights add up to in any lane, before they are scaled.
    weight: f64,
    /// The most cases that each class can have in any permutation. It is empty if every permutation
    /// has the observed class sizes.
    most_cases: Vec<u64>,
    seed: u64,
    /// The number of arrangements and a stride through their ranks, if they are enumerated. It is
    /// `None` if permutations are drawn at random.
    every: Option<(u64, u64)>,
    level: Level,
}

/// The cases of one stratum within one sample, which exchange outcomes freely.
struct Pool {
    cases: Vec<u32>,
    labels: Vec<u16>,
    /// The weight of each case. It is empty unless weights move with outcomes.
    weights: Vec<f64>,
    /// Some random orders of the cases, which give each its place on the ring of shuffled outcomes.
    /// It is empty for a pool that is too small for a ring.
    places: Vec<u32>,
}

/// A batch: the class and weight of every case in sixteen permutations. `deal` fills it.
pub struct Arrangements<'a> {
    of: &'a Permutations,
    pub labels: Vec<Lanes<u16>>,
    rings: Rings,
    /// The number of the shuffle that `rings` holds. It is `None` before the first one, and after
    /// `copy_lanes` has overwritten the weights.
    shuffle: Option<u64>,
    /// The number of steps that the rings of outcomes have turned for this batch's first
    /// permutation, which is sixteen for each earlier batch of the same shuffle.
    turns: usize,
}

/// Shuffled outcomes, from which the permutations of a batch are read. In permutation `k` of a
/// shuffle, a case has the outcome at `starts[case] + k`. The cases of a large pool share one
/// circular list, its ring, and a case in a small pool has sixteen entries of its own.
#[derive(Default)]
pub(super) struct Rings {
    pub labels: Vec<u16>,
    /// The weight that goes with each entry of `labels`. It is empty unless weights move with
    /// outcomes.
    pub weights: Vec<f64>,
    pub starts: Vec<u32>,
    /// Working memory for shuffling the cases of a pool.
    order: Vec<u32>,
    pub sources: Vec<Lanes<ClusterSource>>,
}

impl Permutations {
    /// Prepares the permutations of a scheme. The `index` of the rows gives their order within a
    /// cluster.
    pub fn new(scheme: Scheme, weight_role: WeightRole, seed: u64) -> Self {
        let cases = scheme.each_case();
        let scheme = Scheme { rows: &cases, ..scheme };
        let classes = scheme.classes();
        let stays = weight_role == WeightRole::WithPredictors;
        let are_outcomes = weight_role == WeightRole::AsOutcomes;
        let moves_weights = are_outcomes || (!stays && scheme.is_weighted());
        let similar = scheme.units.clusters.map(|_| scheme.similar_clusters());
        let totals_vary = similar
            .iter()
            .flatten()
            .any(|clusters| clusters[0].len() < clusters[clusters.len() - 1].len());
        let is_scaled = stays || (totals_vary && !are_outcomes);
        // Weights that will be scaled by class are brought near 1, which single precision needs.
        let weights: Vec<f64> = match (stays || moves_weights, is_scaled) {
            (false, _) => Vec::new(),
            (true, true) => scheme.relative_weights(),
            (true, false) => cases.iter().map(|case| case.weight).collect(),
        };
        let moving = if moves_weights { &weights[..] } else { &[] };
        let stream = &mut Stream::new(derive(seed, "places"), 0);
        let mut pools = Vec::new();
        let mut groups = ClusterGroups::default();
        if let Some(similar) = similar {
            groups = ClusterGroups::new(similar, scheme, moving, stream);
        } else {
            let pool = |members: &Vec<usize>| Pool::new(members, &cases, moving, stream);
            pools.extend(scheme.groups(scheme.pool_of()).iter().map(pool));
        }

        let weight_of = |case: usize| weights.get(case).copied().unwrap_or(1.0);
        let mut weight = (0..cases.len()).map(weight_of).sum();
        let mut most_cases = Vec::new();
        if totals_vary {
            most_cases.resize(classes, 0);
            for (case, reads) in groups.most_reads() {
                most_cases[usize::from(cases[case].class)] += u64::from(reads);
                weight += if moves_weights { weights[case] * f64::from(reads - 1) } else { 0.0 };
            }
            most_cases.iter_mut().for_each(|most| *most = u64::min(*most, cases.len() as u64));
        }
        let rings = pools.iter().map(|pool| pool.cases.len()).chain(groups.shortest_ring());
        Self {
            run: (rings.min().unwrap_or(0) / UNITS_PER_BATCH).clamp(1, MOST_BATCHES),
            totals: if is_scaled { totals(&cases, classes) } else { Vec::new() },
            staying: stays.then_some(weights),
            cases,
            pools,
            groups,
            moves_weights,
            classes,
            weight,
            most_cases,
            seed: derive(seed, "permutations"),
            every: None,
            level: Level::new(),
        }
    }

    /// Returns the number of distinct arrangements of the outcomes, or `None` if that overflows or
    /// they cannot be enumerated.
    pub fn count(&self) -> Option<u64> {
        let multiply = |count: u64, pool: &Pool| count.checked_mul(ways(&pool.kinds()?)?);
        self.pools.iter().try_fold(self.groups.count()?, multiply)
    }

    /// Switches from random draws to enumeration, so that the permutation numbers below `count`
    /// name each arrangement once. A stride spreads the early numbers, which give the mean ESS
    /// under chance, over all the arrangements.
    pub fn enumerate(&mut self, count: u64) {
        let stride = ((count as f64 * 0.618) as u64..).find(|&stride| gcd(stride, count) == 1);
        self.every = Some((count, stride.unwrap_or(1)));
        self.run = 1;
    }

    pub fn cases(&self) -> &[Row] {
        &self.cases
    }

    /// Returns the rough time in nanoseconds to draw one permutation of so many cases.
    pub fn cost(scheme: Scheme, cases: f64) -> f64 {
        let per_case =
            if cases > 2e5 { 0.3 } else { 0.07 } + if scheme.is_weighted() { 0.03 } else { 0.0 };
        20.0 + cases * (per_case + if scheme.units.is_simple() { 0.0 } else { 0.5 })
    }

    /// Returns an empty batch of these permutations, which `Arrangements::deal` fills.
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
    fn new(members: &[usize], rows: &[Row], weights: &[f64], stream: &mut Stream) -> Self {
        Self {
            cases: members.iter().map(|&case| case as u32).collect(),
            labels: members.iter().map(|&case| rows[case].class).collect(),
            weights: members.iter().filter_map(|&case| weights.get(case).copied()).collect(),
            places: places(members.len(), stream),
        }
    }

    fn kinds(&self) -> Option<Vec<(u32, u64)>> {
        kinds(self.cases.len(), |case| (self.labels[case], self.weights.get(case)))
    }
}

/// Returns some random orders of `0..units`, one after another. Each gives every case or cluster
/// the place from which it reads a ring of shuffled outcomes. The list is empty if the units are
/// too few for a ring.
pub(super) fn places(units: usize, stream: &mut Stream) -> Vec<u32> {
    let sets = if units > FEW_UNITS { (PLACES / units).clamp(1, 32) } else { 0 };
    let mut places: Vec<u32> = (0..sets).flat_map(|_| 0..units as u32).collect();
    places.chunks_mut(units).for_each(|set| stream.shuffle(set));
    places
}

/// Groups cases or clusters, numbered below `units`, by their outcome. Returns, for each distinct
/// outcome, the first unit that has it and how many do. It is `None` once the arrangements are seen
/// to be too many to count in 64 bits.
pub(super) fn kinds<T: PartialEq>(
    units: usize,
    outcome: impl Fn(usize) -> T,
) -> Option<Vec<(u32, u64)>> {
    let mut kinds: Vec<(u32, u64)> = Vec::new();
    for unit in 0..units {
        match kinds.iter_mut().find(|kind| outcome(kind.0 as usize) == outcome(unit)) {
            Some(kind) => kind.1 += 1,
            None => kinds.push((unit as u32, 1)),
        }
        // More kinds than this have over 2^64 arrangements.
        if kinds.len() > 20 || (unit % 128 == 127 && ways(&kinds).is_none()) {
            return None;
        }
    }
    Some(kinds)
}

/// Writes to `order` one arrangement of the outcomes that the function `kinds` lists, as a unit
/// that has the outcome for each position. Its lexicographic rank is `rank` modulo the number of
/// arrangements, and `rank` is then divided by that number.
pub(super) fn ranked(kinds: &[(u32, u64)], rank: &mut u64, order: &mut Vec<u32>) {
    let mut ways = ways(kinds).expect("they are few");
    let mut kinds = kinds.to_vec();
    let mut digit = *rank % ways;
    *rank /= ways;
    order.clear();
    for left in (1..=kinds.iter().map(|kind| kind.1).sum()).rev() {
        let mut kind = 0;
        while digit >= ways * kinds[kind].1 / left {
            digit -= ways * kinds[kind].1 / left;
            kind += 1;
        }
        ways = ways * kinds[kind].1 / left;
        kinds[kind].1 -= 1;
        order.push(kinds[kind].0);
    }
}

/// Returns the number of distinct orders of outcomes that occur as often as `kinds` says, which is
/// a multinomial coefficient. It is `None` if the arithmetic overflows or there are no outcomes.
pub(super) fn ways(kinds: &[(u32, u64)]) -> Option<u64> {
    let mut counts: Vec<u64> = kinds.iter().map(|kind| kind.1).collect();
    counts.sort_unstable();
    let mut placed = counts.pop()?;
    let mut ways = 1u64;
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
        match &mut ranks {
            Some(ranks) => of.groups.enumerate(ranks, self),
            None => of.groups.shuffle(number, of.run * LANES, stream, self),
        }
        let mut sources: Vec<Lanes<u32>> = Vec::new();
        for pool in &of.pools {
            self.order.clear();
            if ranks.is_none() && !pool.places.is_empty() {
                self.lay(pool, (number, of.run * LANES), stream);
                continue;
            }
            self.order.extend(0..pool.cases.len() as u32);
            sources.resize(pool.cases.len(), [0; LANES]);
            let kinds = ranks.and_then(|_| pool.kinds()).unwrap_or_default();
            for lane in 0..LANES {
                match &mut ranks {
                    Some(ranks) => ranked(&kinds, &mut ranks[lane], &mut self.order),
                    None => stream.shuffle(&mut self.order),
                }
                sources.iter_mut().zip(&self.order).for_each(|(lanes, &case)| lanes[lane] = case);
            }
            let first = self.labels.len();
            for (&case, start) in pool.cases.iter().zip((first as u32..).step_by(LANES)) {
                self.starts[case as usize] = start;
            }
            self.gather(pool, sources.as_flattened());
        }
    }

    /// Appends the classes, and any weights, of the cases at these positions in a pool.
    fn gather(&mut self, pool: &Pool, cases: &[u32]) {
        self.labels.extend(cases.iter().map(|&case| pool.labels[case as usize]));
        if !pool.weights.is_empty() {
            self.weights.extend(cases.iter().map(|&case| pool.weights[case as usize]));
        }
    }

    /// Appends a large pool's outcomes in a random order, as a ring, and gives each case its start
    /// on that ring. The ring's first entries are repeated at its end, so that it serves `turns`
    /// permutations.
    fn lay(&mut self, pool: &Pool, (number, turns): (u64, usize), stream: &mut Stream) {
        let count = pool.cases.len();
        let places = &pool.places[number as usize % (pool.places.len() / count) * count..][..count];
        let first = self.labels.len();
        if pool.weights.is_empty() {
            self.labels.extend_from_slice(&pool.labels);
            stream.shuffle(&mut self.labels[first..]);
        } else {
            let mut order = std::mem::take(&mut self.order);
            order.extend(0..count as u32);
            stream.shuffle(&mut order);
            self.gather(pool, &order);
            self.weights.extend_from_within(first..first + turns - 1);
            self.order = order;
        }
        self.labels.extend_from_within(first..first + turns - 1);
        if count == self.starts.len() {
            return self.starts.copy_from_slice(places);
        }
        for (&case, &place) in pool.cases.iter().zip(places) {
            self.starts[case as usize] = first as u32 + place;
        }
    }
}

impl Arrangements<'_> {
    /// Fills this batch with permutation number `16 * batch` and the fifteen after it.
    pub fn deal(&mut self, batch: u64) {
        let of = self.of;
        let number = batch / self.of.run as u64;
        if self.shuffle.replace(number) != Some(number) {
            self.rings.shuffle(of, number);
        }
        self.turns = (batch % of.run as u64) as usize * LANES;
        self.labels.resize(of.cases.len(), [0; LANES]);
        let ring = &self.rings.labels[self.turns..];
        let cases = self.labels.iter_mut().zip(&self.rings.starts);
        let last = ring.len() - LANES;
        dispatch!(of.level, _ => for (lanes, &start) in cases {
            lanes.copy_from_slice(&ring[last.min(start as usize)..][..LANES]);
        });
    }

    /// Copies permutations from another batch. For each pair `(from, to)` in `moves`, lane `to` of
    /// this batch becomes what lane `from` is in `other`.
    pub fn copy_lanes(&mut self, other: &Self, moves: &[(usize, usize)]) {
        for (lanes, labels) in self.labels.iter_mut().zip(&other.labels) {
            moves.iter().for_each(|&(from, to)| lanes[to % LANES] = labels[from % LANES]);
        }
        if !self.of.moves_weights {
            return;
        }
        // On a ring, a weight belongs to many cases.
        if self.shuffle.take().is_some() {
            let shared = self.batch(0).weights;
            let apart: Vec<_> = (0..self.labels.len()).map(|case| shared.of_case(case)).collect();
            self.rings.weights = apart.into_flattened();
            self.turns = 0;
            self.rings
                .starts
                .iter_mut()
                .zip((0..).step_by(LANES))
                .for_each(|(start, place)| *start = place);
        }
        let weights = other.batch(0).weights;
        for (case, lanes) in self.rings.weights.chunks_exact_mut(LANES).enumerate() {
            moves.iter().for_each(|&(from, to)| lanes[to] = weights.of(case, from));
        }
    }

    /// Returns the classes and weights of all the cases as the vector kernels read them, with the
    /// class totals of one `sample` where weights have to be scaled.
    pub fn batch(&self, sample: usize) -> Batch<'_> {
        let weights = match &self.of.staying {
            Some(weights) => Weights::Shared(weights),
            None if self.of.moves_weights => Weights::ByLane {
                values: &self.rings.weights[self.turns..],
                starts: &self.rings.starts,
            },
            None => Weights::Equal,
        };
        let totals = self.of.totals.chunks(self.of.classes).nth(sample).unwrap_or_default();
        Batch { labels: &self.labels, weights, totals, gates: &[] }
    }

    /// Pairs `batch` with the limits on total weight and class sizes that `Counts` needs. The batch
    /// must hold all the cases of these permutations, in any order.
    pub fn to_count<'a>(&'a self, batch: Batch<'a>, classes: usize) -> CasesToCount<'a> {
        CasesToCount { batch, weight: self.of.weight, most_cases: &self.of.most_cases, classes }
    }

    /// Returns whether the number of cases in a class can differ between permutations, as it does
    /// when clusters of unequal size exchange outcomes.
    pub fn totals_vary(&self) -> bool {
        !self.of.most_cases.is_empty()
    }

    /// Returns a row for each case, with the class and weight that it has in the permutation in
    /// `lane`. Each class has its observed total weight.
    pub fn rows(&self, lane: usize) -> Vec<Row> {
        let weights = self.batch(0).weights;
        let dealt = |(case, row): (usize, &Row)| Row {
            class: self.labels[case][lane],
            weight: weights.of(case, lane),
            ..*row
        };
        let mut rows: Vec<Row> = self.of.cases.iter().enumerate().map(dealt).collect();
        if !self.of.totals.is_empty() {
            keep_totals(&mut rows, &self.of.totals, self.of.classes);
        }
        rows
    }

    /// Returns the cases of the permutation in `lane`, as `rows` does, weighted for the exact
    /// search under `objective`. An objective that divides a class's weight by its number of cases
    /// needs the class to keep that mean, and not its total.
    pub fn rows_for(&self, objective: &Objective, lane: usize) -> Vec<Row> {
        let mut rows = self.rows(lane);
        if self.totals_vary() && objective.weighs_outcomes() {
            let sizes = |rows: &[Row]| {
                let mut sizes = vec![0.0; self.of.classes];
                rows.iter().for_each(|row| sizes[usize::from(row.class)] += 1.0);
                sizes
            };
            let [dealt, observed] = [&rows[..], &self.of.cases].map(sizes);
            for row in &mut rows {
                row.weight *= dealt[usize::from(row.class)] / observed[usize::from(row.class)];
            }
        }
        rows
    }
}
