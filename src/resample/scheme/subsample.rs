//! Chooses the cases that a permutation test or a default run works on, when there are too many to
//! use them all.

use super::Scheme;
use super::clusters::GROUP;
use super::hypergeometric::draw_from;
use crate::random::{Stream, derive};

/// The fewest cases of each class that a subsample keeps, if the class has so many and the
/// subsample has room.
const FEWEST_OF_A_CLASS: u64 = 30;
/// The fewest clusters that a subsample aims to keep. It takes only part of each cluster if they
/// would otherwise have too many cases.
const FEWEST_CLUSTERS: f64 = 500.0;

impl Scheme<'_> {
    /// Chooses the cases that a test permutes, subsampling to about `most` if there are more.
    /// Returns the position of each chosen case's row, or `None` if the rows can be permuted as
    /// they are. A cluster's cases come in the order in which a permutation reads their outcomes.
    pub fn exchangeable(&self, most: u64, seed: u64) -> Option<Vec<usize>> {
        let stream = &mut Stream::new(derive(seed, "subsample"), 0);
        match self.units.clusters {
            Some(_) => Some(self.draw_clusters(most, stream)),
            None => (self.cases() > most).then(|| self.draw_cases(most, stream)),
        }
    }

    fn draw_cases(&self, most: u64, stream: &mut Stream) -> Vec<usize> {
        let share = most as f64 / self.cases() as f64;
        let classes = self.groups(self.cell_of());
        let fewest = (most / classes.len() as u64).clamp(1, FEWEST_OF_A_CLASS);
        let mut drawn = Vec::new();
        for members in classes {
            let size = self.cases_in(&members);
            let wanted = ((share * size as f64).round() as u64).max(fewest).min(size);
            self.draw(&members, wanted, stream, &mut drawn);
        }
        drawn
    }

    fn draw(&self, members: &[usize], wanted: u64, stream: &mut Stream, rows: &mut Vec<usize>) {
        let mut pool: Vec<u64> = members.iter().map(|&row| self.rows[row].cases).collect();
        draw_from(&mut pool, wanted, stream, |at, cases| {
            rows.extend(std::iter::repeat_n(members[at], cases as usize))
        });
    }

    /// Whether the caller's order of the rows could be one of time or place. Counted rows have no
    /// such order, and rows that are sorted by their outcome have lost it.
    fn has_serial_order(&self) -> bool {
        let mut outcomes: Vec<_> = self.rows.iter().map(|row| (row.index, row.class)).collect();
        outcomes.sort_unstable();
        let runs = outcomes.chunk_by(|a, b| a.1 == b.1).count();
        let mut is_present = vec![false; self.classes()];
        self.rows.iter().for_each(|row| is_present[usize::from(row.class)] = true);
        let classes = is_present.into_iter().filter(|&is_present| is_present).count();
        runs > classes && self.rows.iter().all(|row| row.cases == 1)
    }

    /// Returns the position of the row of each chosen case, cluster by cluster. Every case is
    /// chosen if there are no more than `most`. Otherwise whole clusters are drawn, and where that
    /// would leave too few clusters, each keeps the same share of its cases.
    fn draw_clusters(&self, most: u64, stream: &mut Stream) -> Vec<usize> {
        let strata = self.clusters_by_stratum();
        let count = strata.iter().map(Vec::len).sum::<usize>() as f64;
        let share = most as f64 / self.cases() as f64;
        let of_clusters = share.max(FEWEST_CLUSTERS / count).min(1.0);
        let of_cases = (share / of_clusters).min(1.0);
        // This stream ignores the seed, so that all seeds sample the same permutations.
        let mut scrambling = (!self.has_serial_order()).then(|| Stream::new(0, 0));
        let mut drawn = Vec::new();
        for mut clusters in strata {
            if of_clusters < 1.0 {
                stream.shuffle(&mut clusters);
                // A stratum stays or goes whole if too little of it would be left to exchange.
                let expected = of_clusters * clusters.len() as f64;
                let fewest = clusters.len().min(GROUP) as f64;
                clusters.truncate(match expected >= fewest {
                    true => expected.round() as usize,
                    false => fewest as usize * usize::from(stream.uniform() * fewest < expected),
                });
            }
            for members in &clusters {
                let first = drawn.len();
                let size = (self.cases_in(members) as f64 * of_cases).round() as u64;
                self.draw(members, size.max(1), stream, &mut drawn);
                match &mut scrambling {
                    Some(scrambling) => scrambling.shuffle(&mut drawn[first..]),
                    None => drawn[first..].sort_unstable_by_key(|&row| self.rows[row].index),
                }
            }
        }
        drawn
    }
}
