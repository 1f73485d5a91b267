//! The cases that a test or a default run works on, where that is not all of them.

use super::Scheme;
use super::hypergeometric::draw_from;
use crate::random::{Stream, derive};

/// A subsample keeps so many cases of each class, if there is room.
const FEWEST_OF_A_CLASS: u64 = 30;
/// A subsample keeps so many clusters, and cuts them shorter if it has to.
const FEWEST_CLUSTERS: f64 = 500.0;
/// Clusters of unequal sizes are exchanged in groups of at least this many, where they can be.
const GROUP: usize = 4;

#[derive(Debug, Default)]
pub struct Subsample {
    /// The position of the row of each case.
    pub rows: Vec<usize>,
    /// The stratum of each case.
    pub strata: Vec<u32>,
}

impl Scheme<'_> {
    /// About `most` cases or fewer, whose outcomes can be exchanged within the strata that come
    /// with them. `None` if the rows will do as they are.
    ///
    /// Only clusters of one size can be exchanged. So those of a stratum are grouped by size, each
    /// is cut at random to the least size in its group, and the groups become the strata.
    pub fn exchangeable(&self, most: u64, seed: u64) -> Option<Subsample> {
        let stream = &mut Stream::new(derive(seed, "subsample"), 0);
        match self.units.clusters {
            Some(_) => Some(self.cut_clusters(most, stream)),
            None => (self.cases() > most).then(|| self.draw_cases(most, stream)),
        }
    }

    fn draw_cases(&self, most: u64, stream: &mut Stream) -> Subsample {
        let (share, classes) = (most as f64 / self.cases() as f64, self.groups(self.cell_of()));
        let fewest = (most / classes.len() as u64).clamp(1, FEWEST_OF_A_CLASS);
        let mut drawn = Subsample::default();
        for members in classes {
            let size = self.cases_in(&members);
            let wanted = ((share * size as f64).round() as u64).max(fewest).min(size);
            self.draw(&members, wanted, stream, &mut drawn.rows);
        }
        drawn.strata =
            drawn.rows.iter().map(|&row| self.units.stratum(&self.rows[row]) as u32).collect();
        drawn
    }

    fn draw(&self, members: &[usize], wanted: u64, stream: &mut Stream, rows: &mut Vec<usize>) {
        let mut pool: Vec<u64> = members.iter().map(|&row| self.rows[row].cases).collect();
        draw_from(&mut pool, wanted, stream, |at, cases| {
            rows.extend(std::iter::repeat_n(members[at], cases as usize))
        });
    }

    fn cut_clusters(&self, most: u64, stream: &mut Stream) -> Subsample {
        let strata = self.clusters_by_stratum();
        let count = strata.iter().map(Vec::len).sum::<usize>() as f64;
        let share = most as f64 / self.cases() as f64;
        let of_clusters = share.max(FEWEST_CLUSTERS / count).min(1.0);
        let of_cases = (share / of_clusters).min(1.0);
        let (mut cut, mut group) = (Subsample::default(), 0);
        for clusters in &strata {
            let mut sized: Vec<_> =
                clusters.iter().map(|members| (self.cases_in(members), members)).collect();
            stream.shuffle(&mut sized);
            // A stratum stays or goes whole if too little of it would be left to exchange.
            let expected = of_clusters * sized.len() as f64;
            let fewest = sized.len().min(GROUP) as f64;
            sized.truncate(match expected >= fewest {
                true => expected.round() as usize,
                false => fewest as usize * usize::from(stream.uniform() * fewest < expected),
            });
            sized.sort_by_key(|cluster| cluster.0);
            let mut rest = &sized[..];
            while let Some(&(least, _)) = rest.first() {
                let equal = rest.partition_point(|cluster| cluster.0 == least).max(GROUP);
                let is_last = equal + GROUP - 1 > rest.len() || sized.len() < 2 * GROUP;
                let (own, later) = rest.split_at(if is_last { rest.len() } else { equal });
                let size = ((least as f64 * of_cases).round() as u64).clamp(1, least);
                own.iter().for_each(|(_, members)| self.draw(members, size, stream, &mut cut.rows));
                cut.strata.resize(cut.rows.len(), group);
                (rest, group) = (later, group + 1);
            }
        }
        cut
    }
}
