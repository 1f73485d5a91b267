//! Folds and bootstrap samples.

use super::Scheme;
use super::hypergeometric::draw_from;
use crate::random::{Stream, derive};

/// The cases that a fold holds out: the position of each row, with how many of its cases.
pub type Fold = Vec<(usize, u64)>;

/// The settings of a repeated cross-validation.
#[derive(Debug, Clone, Copy)]
pub struct Folding {
    pub folds: usize,
    pub repeats: usize,
    /// How many folds of each repeat are held out in turn: all of them for cross-validation, or 1
    /// for a single split.
    pub used: usize,
    pub seed: u64,
}

/// A bootstrap sample.
pub struct Resample {
    /// The number of cases that the sample takes of each row, counting repeats.
    pub cases: Vec<u64>,
    /// The cases that the sample leaves out, as the position of each row with its number of such
    /// cases.
    pub out_of_bag: Fold,
}

impl Scheme<'_> {
    /// Returns the held-out cases of each fold, repeat after repeat, without any empty folds. The
    /// folds keep each cluster whole, and share out each class as evenly as that allows.
    pub fn folds(&self, Folding { folds, repeats, used, seed }: Folding) -> Vec<Fold> {
        let is_clustered = self.units.clusters.is_some();
        let groups = match is_clustered {
            true => self.groups(|row| self.units.cluster(row)),
            false => self.groups(self.cell_of()),
        };
        let split = |repeat: u64| {
            let stream = &mut Stream::new(derive(seed, "folds"), repeat);
            match is_clustered {
                true => self.split_clusters(&groups, folds, stream),
                false => self.split_cases(&groups, folds, used, stream),
            }
        };
        let splits = (0..repeats as u64).map(split);
        splits
            .flat_map(|split| split.into_iter().take(used))
            .filter(|fold| !fold.is_empty())
            .collect()
    }

    /// Returns the folds of leave-one-out validation: one for each cluster, or without clusters one
    /// for a single case of each row.
    pub fn single_units(&self) -> Vec<Fold> {
        if self.units.clusters.is_none() {
            return (0..self.rows.len()).map(|row| vec![(row, 1)]).collect();
        }
        let clusters = self.groups(|row| self.units.cluster(row));
        clusters.iter().map(|members| self.whole(members).collect()).collect()
    }

    fn whole(&self, members: &[usize]) -> impl Iterator<Item = (usize, u64)> {
        members.iter().map(|&row| (row, self.rows[row].cases))
    }

    /// Divides the cases at random among `count` folds, and returns the first `used` of them.
    /// `classes` has the positions of each class's rows. Each class is dealt round the folds,
    /// carrying on where the last class stopped.
    fn split_cases(
        &self,
        classes: &[Vec<usize>],
        count: usize,
        used: usize,
        stream: &mut Stream,
    ) -> Vec<Fold> {
        let mut folds: Vec<Fold> =
            (0..used).map(|_| Fold::with_capacity(self.rows.len() / count + 1)).collect();
        let mut turn = 0;
        for members in classes {
            let cases = self.cases_in(members) as usize;
            let share = |fold: usize| {
                cases / count + usize::from((fold + count - turn) % count < cases % count)
            };
            if cases == members.len() {
                let mut members = members.clone();
                stream.shuffle_last(&mut members, (0..used).map(share).sum());
                let mut drawn = members.into_iter().rev().map(|row| (row, 1));
                for (number, fold) in folds.iter_mut().enumerate() {
                    fold.extend(drawn.by_ref().take(share(number)));
                }
            } else {
                let mut pool: Vec<u64> = self.whole(members).map(|(_, cases)| cases).collect();
                for (number, fold) in folds.iter_mut().enumerate() {
                    draw_from(&mut pool, share(number) as u64, stream, |at, held| {
                        fold.push((members[at], held))
                    });
                }
            }
            turn = (turn + cases) % count;
        }
        folds
    }

    /// Divides whole clusters, given as the positions of their rows, among `count` folds. Each
    /// cluster joins the fold that has least of its classes so far. Large clusters tend to go
    /// first, so that small ones can even things out.
    fn split_clusters(
        &self,
        clusters: &[Vec<usize>],
        count: usize,
        stream: &mut Stream,
    ) -> Vec<Fold> {
        let cell_of = self.cell_of();
        let cells = self.rows.iter().map(|row| cell_of(row) + 1).max().unwrap_or(0);
        let mut sizes = vec![0.0; cells];
        self.rows.iter().for_each(|row| sizes[cell_of(row)] += row.cases as f64);
        let mut order: Vec<_> = clusters
            .iter()
            .map(|members| (stream.uniform() * self.cases_in(members) as f64, members))
            .collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut folds = vec![Fold::new(); count];
        let mut shares = vec![0.0; count * cells];
        for (_, members) in order {
            let cluster_shares = || {
                self.whole(members).map(|(row, cases)| {
                    let cell = cell_of(&self.rows[row]);
                    (cell, cases as f64 / sizes[cell])
                })
            };
            let overlap = |fold: usize| {
                cluster_shares().map(|(cell, share)| share * shares[fold * cells + cell]).sum()
            };
            let loads = (0..count).map(|fold| (overlap(fold), folds[fold].len(), fold));
            let lightest =
                loads.min_by(|a: &(f64, _, _), b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            let fold = lightest.map_or(0, |load| load.2);
            cluster_shares().for_each(|(cell, share)| shares[fold * cells + cell] += share);
            folds[fold].extend(self.whole(members));
        }
        // The first fold got the largest cluster, and it may be the only one that is used.
        stream.shuffle(&mut folds);
        folds
    }

    /// Returns a function that draws the bootstrap sample with a given number. A design with
    /// clusters draws whole clusters within strata. Otherwise cases are drawn within each stratum
    /// of each sample, or within each class of each sample if there are no strata.
    pub fn resamples(&self, seed: u64) -> impl Fn(u64) -> Resample + Sync {
        let clusters = self.units.clusters.map(|_| self.clusters_by_stratum());
        let pools = match self.units.strata {
            _ if clusters.is_some() => Vec::new(),
            Some(_) => self.groups(self.pool_of()),
            None => self.groups(self.cell_of()),
        };
        let each_case = |members: &Vec<usize>| -> Vec<u32> {
            self.whole(members)
                .flat_map(|(row, cases)| (0..cases).map(move |_| row as u32))
                .collect()
        };
        let pools: Vec<Vec<u32>> = pools.iter().map(each_case).collect();
        move |number| {
            let mut stream = Stream::new(derive(seed, "bootstrap"), number);
            let mut cases = vec![0; self.rows.len()];
            let mut left_out = vec![0; self.rows.len()];
            let mut take = |row: usize, size: u64, times: u32| {
                cases[row] += size * u64::from(times);
                left_out[row] += size * u64::from(times == 0);
            };
            for stratum in clusters.iter().flatten() {
                for (members, times) in stratum.iter().zip(times_drawn(stratum.len(), &mut stream))
                {
                    self.whole(members).for_each(|(row, size)| take(row, size, times));
                }
            }
            for pool in &pools {
                let drawn = pool.iter().zip(times_drawn(pool.len(), &mut stream));
                drawn.for_each(|(&row, times)| take(row as usize, 1, times));
            }
            let out_of_bag = left_out.into_iter().enumerate().filter(|held| held.1 > 0).collect();
            Resample { cases, out_of_bag }
        }
    }
}

/// Draws a bootstrap sample of so many cases or clusters, and returns how often each is taken. As
/// many free draws as there are `units` would give too little variance, by half with two units. So,
/// after Rao and Wu, there is one draw fewer, and the last counts twice.
fn times_drawn(units: usize, stream: &mut Stream) -> Vec<u32> {
    let mut times = vec![0; units];
    let mut last = 0;
    for _ in 1..units {
        last = stream.below(units);
        times[last] += 1;
    }
    times[last] += 1;
    times
}
