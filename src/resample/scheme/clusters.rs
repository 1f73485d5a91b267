//! How clusters trade outcomes.
//!
//! The clusters of a stratum form groups of similar size. In a permutation each cluster reads its
//! outcomes from a cluster of its group, which may be itself. It starts at a random case of that
//! source, and wraps round at the end. So every case takes part, and neighbouring cases stay
//! neighbours, which keeps any serial correlation.
//!
//! Where the sizes in a group differ, some outcomes are read twice and others not at all. The
//! totals of the classes then vary, and a permutation that loses a class is drawn again.

use fearless_simd::{Level, dispatch, prelude::*, u16x8};

use super::Scheme;
use super::permutations::{Rings, kinds, places, ranked, ways};
use crate::random::Stream;
use crate::resample::lanes::{Gate, LANES, Lanes, OPEN};
use crate::search::Row;

/// The usual number of clusters in a group.
pub const GROUP: usize = 4;
/// The number of consecutive outcomes that a cluster copies from its source at a time. Each
/// cluster's outcomes are stored with enough repeats that such a copy need not wrap round.
const STRETCH: usize = 32;
/// The most times that a permutation is drawn while it lacks a class. After that, the groups of
/// clusters that have the class keep their observed outcomes.
const MOST_DRAWS: usize = 32;

/// The clusters of a sample, in groups of one stratum and similar size. A permutation exchanges
/// outcomes only between the clusters of a group.
#[derive(Default)]
pub struct ClusterGroups {
    groups: Vec<Group>,
    /// Each class that a permutation could lose altogether, with the positions in `groups` of the
    /// groups that have it.
    scarce: Vec<(u16, Vec<usize>)>,
}

/// Clusters of one stratum and of similar size, which read their outcomes from one another.
struct Group {
    /// The group's clusters, in rising order of size.
    clusters: Vec<Cluster>,
    /// The positions of the cases of one cluster after another.
    cases: Vec<u32>,
    /// The classes of one cluster after another. Each cluster's are repeated far enough that
    /// `STRETCH` of them can be read from any start.
    labels: Vec<u16>,
    /// The weight that goes with each entry of `labels`. It is empty unless weights move with
    /// outcomes.
    weights: Vec<f64>,
    /// Some random orders of the clusters, which give each its place on a ring (the circle of
    /// shuffled outcomes that the permutations of a batch share). It is empty unless the group has
    /// many clusters, all of one size.
    places: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Cluster {
    size: u32,
    /// The position in `Group::labels` at which this cluster's outcomes begin.
    first: u32,
    /// The number of cases after which the cluster's outcomes repeat. It is 1 if they are all the
    /// same.
    period: u32,
}

/// Where a cluster gets its outcomes in one permutation: the position of the source cluster in
/// their group, and the case of that source at which reading starts.
#[derive(Clone, Copy, Default)]
pub struct ClusterSource {
    cluster: u32,
    start: u32,
}

impl Scheme<'_> {
    /// Divides the clusters of each stratum into groups of similar size. Returns, for each group
    /// and each of its clusters, the positions of the cluster's rows. Each row must be one case.
    pub fn similar_clusters(&self) -> Vec<Vec<Vec<usize>>> {
        let mut groups = Vec::new();
        for mut clusters in self.clusters_by_stratum() {
            clusters.sort_by_key(Vec::len);
            let all = clusters.len();
            let mut rest = clusters.into_iter();
            while rest.len() > 0 {
                let size = next_group(rest.as_slice(), all);
                groups.push(rest.by_ref().take(size).collect());
            }
        }
        groups
    }
}

impl ClusterGroups {
    /// Prepares the groups in `similar`, from `Scheme::similar_clusters`, for permuting.
    /// `Row::index` orders the cases within a cluster. `weights` has one for each case if they move
    /// with the outcomes, and is otherwise empty.
    pub fn new(
        similar: Vec<Vec<Vec<usize>>>,
        scheme: Scheme,
        weights: &[f64],
        stream: &mut Stream,
    ) -> Self {
        let mut groups = Vec::new();
        for mut clusters in similar {
            for members in &mut clusters {
                members.sort_by_key(|&case| scheme.rows[case].index);
            }
            groups.push(Group::new(&clusters, scheme.rows, weights, stream));
        }
        let scarce = scarce_classes(&groups, scheme.classes());
        Self { groups, scarce }
    }

    /// Yields the position of each case, with the most times that one permutation can use its
    /// outcome. That exceeds 1 where a larger cluster wraps round a smaller one.
    pub fn most_reads(&self) -> impl Iterator<Item = (usize, u32)> {
        self.groups.iter().flat_map(|group| {
            let times = |cluster: &Cluster| {
                std::iter::repeat_n(group.largest().div_ceil(cluster.size), cluster.size as usize)
            };
            group.cases.iter().map(|&case| case as usize).zip(group.clusters.iter().flat_map(times))
        })
    }

    /// Returns the fewest clusters in any group, counting as 0 a group that is not shuffled by way
    /// of a ring (see `Rings`). It is `None` if there are no groups.
    pub fn shortest_ring(&self) -> Option<usize> {
        self.groups.iter().map(|group| group.clusters.len() * usize::from(group.is_ring())).min()
    }

    /// Returns the number of arrangements of the clusters' outcomes, or `None` if that overflows or
    /// some arrangement could lack a class.
    pub fn count(&self) -> Option<u64> {
        let multiply = |count: u64, group: &Group| {
            let mut periods = group.clusters.iter().map(|cluster| u64::from(cluster.period));
            let starts = periods.try_fold(count, u64::checked_mul)?;
            starts.checked_mul(ways(&group.kinds()?)?)
        };
        self.scarce.is_empty().then(|| self.groups.iter().try_fold(1, multiply))?
    }

    /// Writes to `rings` the outcomes of sixteen arrangements, each named by its rank among all the
    /// arrangements. Each rank is divided by the number of arrangements on the way.
    pub fn enumerate(&self, ranks: &mut Lanes<u64>, rings: &mut Rings) {
        let mut order = Vec::new();
        for group in &self.groups {
            let kinds = group.kinds().expect("the arrangements were counted");
            let mut sources = vec![[ClusterSource::default(); LANES]; group.clusters.len()];
            for (lane, rank) in ranks.iter_mut().enumerate() {
                ranked(&kinds, rank, &mut order);
                for (sources, &cluster) in sources.iter_mut().zip(&order) {
                    let period = u64::from(group.clusters[cluster as usize].period);
                    sources[lane] = ClusterSource { cluster, start: (*rank % period) as u32 };
                    *rank /= period;
                }
            }
            let first = group.make_room(rings);
            group.read(&sources, first, rings);
        }
    }

    /// Draws shuffle `number` of the clusters, and writes its outcomes to `rings`. The shuffle must
    /// serve for `turns` permutations. A permutation that lacks a class is drawn again.
    pub fn shuffle(&self, number: u64, turns: usize, stream: &mut Stream, rings: &mut Rings) {
        let mut sources = std::mem::take(&mut rings.sources);
        let mut order = Vec::new();
        // For each group, where its sources and its outcomes begin.
        let mut beginnings = Vec::with_capacity(self.groups.len());
        sources.clear();
        for group in &self.groups {
            beginnings.push((sources.len(), rings.labels.len()));
            if group.is_ring() {
                group.lay(number, turns, stream, rings);
                continue;
            }
            let begins = sources.len();
            sources.resize(begins + group.clusters.len(), Default::default());
            group.draw(OPEN, &mut order, stream, &mut sources[begins..]);
            let first = group.make_room(rings);
            group.read(&sources[begins..], first, rings);
        }
        for draws in 1.. {
            let mut is_complete = true;
            for (class, holders) in &self.scarce {
                let mut lacking = OPEN;
                for &holder in holders {
                    let outcomes = rings.labels[beginnings[holder].1..].as_chunks().0;
                    lacking = lanes_without(
                        *class,
                        &outcomes[..self.groups[holder].cases.len()],
                        lacking,
                    );
                }
                if lacking == 0 {
                    continue;
                }
                is_complete = false;
                for &holder in holders {
                    let group = &self.groups[holder];
                    let (begins, first) = beginnings[holder];
                    let sources = &mut sources[begins..][..group.clusters.len()];
                    match draws < MOST_DRAWS {
                        true => group.draw(lacking, &mut order, stream, sources),
                        false => keep_in_place(lacking, sources),
                    }
                    group.read(sources, first, rings);
                }
            }
            if is_complete {
                break;
            }
        }
        rings.sources = sources;
    }
}

/// Returns how many clusters the next group takes from `rest`, which rise in size and are the last
/// of the `all` in their stratum. Clusters of one size stay together, and too few for a group of
/// their own join the one before.
fn next_group(rest: &[Vec<usize>], all: usize) -> usize {
    let size = rest.partition_point(|members| members.len() == rest[0].len()).max(GROUP);
    if all < 2 * GROUP || size >= rest.len() {
        rest.len()
    } else if rest.len() - size >= GROUP - 1 {
        size
    } else if rest.len() >= 2 * GROUP {
        rest.len() - GROUP
    } else {
        rest.len()
    }
}

/// Returns each class that a permutation could lose, with the positions of the groups that have it.
/// A class is safe if it occurs in a cluster whose outcomes even the smallest cluster of that group
/// reads in full.
fn scarce_classes(groups: &[Group], classes: usize) -> Vec<(u16, Vec<usize>)> {
    let mut is_safe = vec![false; classes];
    let mut holders = vec![Vec::new(); classes];
    for (number, group) in groups.iter().enumerate() {
        for cluster in &group.clusters {
            for &class in &group.labels[cluster.first as usize..][..cluster.period as usize] {
                let class = usize::from(class);
                is_safe[class] |= cluster.period <= group.smallest();
                if holders[class].last() != Some(&number) {
                    holders[class].push(number);
                }
            }
        }
    }
    let is_scarce =
        |(class, holders): &(u16, Vec<usize>)| !is_safe[usize::from(*class)] && !holders.is_empty();
    (0..).zip(holders).filter(is_scarce).collect()
}

/// Returns the bit mask of those permutations among `lanes` in which no case of `outcomes` has
/// `class`.
fn lanes_without(class: u16, outcomes: &[Lanes<u16>], mut lanes: Gate) -> Gate {
    for labels in outcomes {
        if lanes == 0 {
            break;
        }
        lanes &=
            (0..LANES).fold(0, |others, lane| others | Gate::from(labels[lane] != class) << lane);
    }
    lanes
}

fn each_lane(lanes: Gate) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| lanes >> lane & 1 == 1)
}

fn keep_in_place(lanes: Gate, sources: &mut [Lanes<ClusterSource>]) {
    for (cluster, sources) in (0..).zip(sources) {
        each_lane(lanes).for_each(|lane| sources[lane] = ClusterSource { cluster, start: 0 });
    }
}

impl Group {
    fn new(members: &[Vec<usize>], rows: &[Row], weights: &[f64], stream: &mut Stream) -> Self {
        let largest = members[members.len() - 1].len();
        let mut group = Self {
            clusters: Vec::new(),
            cases: members.iter().flatten().map(|&case| case as u32).collect(),
            labels: Vec::new(),
            weights: Vec::new(),
            places: if members[0].len() == largest {
                places(members.len(), stream)
            } else {
                vec![]
            },
        };
        for cases in members {
            let outcome = |&case: &usize| (rows[case].class, weights.get(case));
            let repeats_after = |&period: &usize| {
                cases.len().is_multiple_of(period)
                    && cases.iter().zip(&cases[period..]).all(|(a, b)| outcome(a) == outcome(b))
            };
            let period = (1..cases.len()).find(repeats_after).unwrap_or(cases.len());
            group.clusters.push(Cluster {
                size: cases.len() as u32,
                first: group.labels.len() as u32,
                period: period as u32,
            });
            let repeated = cases.iter().cycle().take(period + largest.min(STRETCH) - 1);
            group.labels.extend(repeated.clone().map(|&case| rows[case].class));
            group.weights.extend(repeated.filter_map(|&case| weights.get(case)));
        }
        group
    }

    fn smallest(&self) -> u32 {
        self.clusters[0].size
    }

    fn largest(&self) -> u32 {
        self.clusters[self.clusters.len() - 1].size
    }

    fn is_ring(&self) -> bool {
        !self.places.is_empty()
    }

    fn kinds(&self) -> Option<Vec<(u32, u64)>> {
        let outcomes = |cluster: usize| {
            let Cluster { first, period, .. } = self.clusters[cluster];
            let range = first as usize..(first + period) as usize;
            (&self.labels[range.clone()], self.weights.get(range))
        };
        kinds(self.clusters.len(), outcomes)
    }

    /// Draws anew the cluster and the start from which each cluster reads its outcomes, in the
    /// permutations whose bit is set in `lanes`. `order` is working memory.
    fn draw(
        &self,
        lanes: Gate,
        order: &mut Vec<u32>,
        stream: &mut Stream,
        sources: &mut [Lanes<ClusterSource>],
    ) {
        order.clear();
        order.extend(0..self.clusters.len() as u32);
        for lane in each_lane(lanes) {
            stream.shuffle(order);
            for (sources, &cluster) in sources.iter_mut().zip(&*order) {
                let start = stream.below(self.clusters[cluster as usize].period as usize) as u32;
                sources[lane] = ClusterSource { cluster, start };
            }
        }
    }

    /// Extends `rings` by sixteen entries for each case of the group, one for each permutation, and
    /// returns the position of the first new entry.
    fn make_room(&self, rings: &mut Rings) -> usize {
        let first = rings.labels.len();
        rings.labels.resize(first + LANES * self.cases.len(), 0);
        if !self.weights.is_empty() {
            rings.weights.resize(rings.labels.len(), 0.0);
        }
        for (&case, start) in self.cases.iter().zip((first as u32..).step_by(LANES)) {
            rings.starts[case as usize] = start;
        }
        first
    }

    /// Writes the outcomes that each cluster reads from its `sources` into the entries of `rings`
    /// that `make_room` added, which begin at `first`.
    fn read(&self, sources: &[Lanes<ClusterSource>], mut first: usize, rings: &mut Rings) {
        dispatch!(Level::new(), simd => for (cluster, sources) in self.clusters.iter().zip(sources) {
            for done in (0..cluster.size).step_by(STRETCH) {
                let beginnings: Lanes<u32> = std::array::from_fn(|lane| {
                    let ClusterSource { cluster, start } = sources[lane];
                    let Cluster { first, period, .. } = self.clusters[cluster as usize];
                    first + if done == 0 { start } else { (start + done) % period }
                });
                let room = first..first + LANES * STRETCH.min((cluster.size - done) as usize);
                first = room.end;
                interleave_labels(simd, &self.labels, beginnings, &mut rings.labels[room.clone()]);
                if !self.weights.is_empty() {
                    interleave(&self.weights, beginnings, &mut rings.weights[room]);
                }
            }
        });
    }

    /// Shuffles clusters of one size, and adds their outcomes to `rings` as circular lists with an
    /// entry for each cluster: one ring for the outcome at which each starts, one for the next, and
    /// so on. Each ring's start is repeated, so that it serves `turns` permutations.
    fn lay(&self, number: u64, turns: usize, stream: &mut Stream, rings: &mut Rings) {
        let count = self.clusters.len();
        let size = self.largest() as usize;
        let places = &self.places[number as usize % (self.places.len() / count) * count..][..count];
        let mut clusters = self.clusters.clone();
        stream.shuffle(&mut clusters);
        let start =
            |cluster: &Cluster| cluster.first + stream.below(cluster.period as usize) as u32;
        let mut next: Vec<u32> = clusters.iter().map(start).collect();
        for position in 0..size {
            let first = rings.labels.len();
            rings.labels.extend(next.iter().map(|&at| self.labels[at as usize]));
            rings.labels.extend_from_within(first..first + turns - 1);
            if !self.weights.is_empty() {
                rings.weights.extend(next.iter().map(|&at| self.weights[at as usize]));
                rings.weights.extend_from_within(first..first + turns - 1);
            }
            for (&case, &place) in self.cases[position..].iter().step_by(size).zip(places) {
                rings.starts[case as usize] = first as u32 + place;
            }
            for (at, cluster) in next.iter_mut().zip(&clusters) {
                *at =
                    if *at + 1 == cluster.first + cluster.period { cluster.first } else { *at + 1 };
            }
        }
    }
}

/// Fills `dealt`, which has sixteen entries for each case. Lane `k` of successive cases gets the
/// successive `values` from position `beginnings[k]` on.
#[inline]
fn interleave<T: Copy>(values: &[T], beginnings: Lanes<u32>, dealt: &mut [T]) {
    let dealt = dealt.as_chunks_mut::<LANES>().0;
    for (lane, &beginning) in beginnings.iter().enumerate() {
        for (lanes, &value) in dealt.iter_mut().zip(&values[beginning as usize..]) {
            lanes[lane] = value;
        }
    }
}

/// Does what `interleave` does, but transposes tiles of eight cases by eight lanes in registers.
#[inline(always)]
fn interleave_labels<S: Simd>(simd: S, labels: &[u16], beginnings: Lanes<u32>, dealt: &mut [u16]) {
    const SIDE: usize = 8;
    let (tiles, rest) = dealt.as_chunks_mut::<{ SIDE * LANES }>();
    for (number, tile) in tiles.iter_mut().enumerate() {
        for (half, beginnings) in beginnings.as_chunks::<SIDE>().0.iter().enumerate() {
            let mut rows = [u16x8::splat(simd, 0); SIDE];
            for (row, &beginning) in rows.iter_mut().zip(beginnings) {
                *row =
                    u16x8::from_slice(simd, &labels[beginning as usize + number * SIDE..][..SIDE]);
            }
            // Three perfect shuffles of eight rows make their transpose.
            for _ in 0..3 {
                let before = rows;
                for row in 0..SIDE / 2 {
                    rows[2 * row] = before[row].zip_low(before[row + SIDE / 2]);
                    rows[2 * row + 1] = before[row].zip_high(before[row + SIDE / 2]);
                }
            }
            for case in 0..SIDE {
                rows[case].store_slice(&mut tile[case * LANES + half * SIDE..][..SIDE]);
            }
        }
    }
    if !rest.is_empty() {
        interleave(&labels[tiles.len() * SIDE..], beginnings, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resample::lanes::levels;

    #[test]
    fn transposing_tiles_equals_the_scalar_copy() {
        let labels: Vec<u16> = (0..200).collect();
        let beginnings = std::array::from_fn(|lane| (lane * 37 % 160) as u32);
        for level in levels() {
            for cases in 1..=STRETCH {
                let mut plain = vec![0; cases * LANES];
                let mut tiled = plain.clone();
                interleave(&labels, beginnings, &mut plain);
                dispatch!(level, simd => interleave_labels(simd, &labels, beginnings, &mut tiled));
                assert_eq!(tiled, plain);
            }
        }
    }
}
