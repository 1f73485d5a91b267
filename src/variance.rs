//! The sampling error of weighted means under a survey design.
//!
//! Entries, such as held-out predictions, belong to groups, such as the levels of the outcome. Each
//! group has a weighted mean. Its variance is linearised, with the cluster or else the case as the
//! sampling unit. Bell and McCaffrey's correction keeps it honest where a few units carry much of
//! the weight, and Satterthwaite's degrees of freedom do the same for the critical value.

pub mod calibration;
pub mod ranking;

use std::collections::BTreeMap;

use crate::learn::tails::t_critical;

const NORMAL_CRITICAL: f64 = 1.959963984540054;
/// The power to which a cluster's share of its group's weight is raised in Satterthwaite's degrees
/// of freedom. The share of a single case is squared. The rows of a large cluster average out in
/// part, so a cluster's variance grows more slowly than that.
const CLUSTER_POWER: f64 = 1.25;

/// The data whose group means are wanted, as columns of equal length. An entry is one row of these
/// columns, such as one held-out prediction.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub values: &'a [f64],
    pub groups: &'a [u32],
    /// The number of identical cases that each entry stands for.
    pub cases: &'a [f64],
    pub weights: Option<&'a [f64]>,
    /// The sampling unit of each entry: its cluster, or its data row if a row gives several
    /// entries. `None` makes every entry a unit of its own.
    pub units: Option<&'a [u32]>,
    pub strata: Option<&'a [u32]>,
    /// Whether the labels in `units` name clusters. If not, each of a unit's cases was sampled by
    /// itself.
    pub is_clustered: bool,
    /// If the entries are a subpopulation, the number of sampling units that each stratum has in
    /// the whole sample. Units without an entry still count in the variance.
    pub stratum_sizes: Option<&'a [f64]>,
}

impl Entries<'_> {
    #[inline]
    fn mass(&self, entry: usize) -> f64 {
        self.cases[entry] * self.weights.map_or(1.0, |weights| weights[entry])
    }
}

/// A weighted mean, or a sum of such means, with its sampling error.
#[derive(Debug, Clone, Copy)]
pub struct Mean {
    /// The weighted mean or the sum of means. It is NaN for a group without entries.
    pub estimate: f64,
    pub variance: f64,
    /// The critical value: the number of standard errors that a 95% interval extends to each side.
    pub critical: f64,
    pub cases: f64,
    /// Kish's effective number of sampling units.
    pub units: f64,
}

/// Returns the weighted mean of the values in each of `size` groups, and then the sum of those
/// means as one more item. Each comes with its variance under the survey design.
pub fn group_means(entries: Entries, size: usize) -> Vec<Mean> {
    let Entries { values, groups, cases, .. } = entries;
    let mut totals = vec![[0.0; 3]; size];
    for (entry, &group) in groups.iter().enumerate() {
        let [weight, weighted_value, count] = &mut totals[group as usize];
        *weight += entries.mass(entry);
        *weighted_value += entries.mass(entry) * values[entry];
        *count += cases[entry];
    }
    let means: Vec<f64> = totals.iter().map(|total| total[1] / total[0]).collect();

    let mut sums = Sums::new(entries, size + 1);
    match entries.units.or(entries.strata) {
        None => sums.add_independent(&totals, &means),
        Some(_) => sums.add_units(&totals, &means),
    }
    if let Some(sizes) = entries.stratum_sizes {
        sums.units_by_stratum = (0..).zip(sizes.iter().copied()).collect();
    }

    let sum = means.iter().filter(|mean| !mean.is_nan()).sum();
    let counts = totals.iter().map(|total| total[2]).chain([cases.iter().sum()]);
    let estimates = means.iter().copied().chain([sum]).zip(counts).zip(sums.variances());
    let mean = |(group, ((estimate, cases), variance))| {
        let critical = sums.critical(group);
        Mean { estimate, variance, critical, cases, units: 1.0 / sums.groups[group].squared_shares }
    };
    estimates.enumerate().map(mean).collect()
}

/// What some entries of one group, all in one sampling unit, add to the group's mean.
#[derive(Clone, Copy, Default)]
struct Part {
    /// The entries' share of the group's weight.
    share: f64,
    /// Their part of the error of the mean.
    residual: f64,
    cases: f64,
    group: u32,
    stratum: u32,
}

impl Part {
    #[inline]
    fn merge(&mut self, other: Part) {
        *self = Part {
            share: self.share + other.share,
            residual: self.residual + other.residual,
            cases: self.cases + other.cases,
            ..other
        };
    }
}

/// Calls `visit` once for each sampling unit, with a part for each of the `size` groups in which
/// the unit has entries. `part_of` gives the part of a single entry.
fn for_each_unit(
    entries: Entries,
    size: usize,
    part_of: impl Fn(usize) -> Part,
    mut visit: impl FnMut(&[Part]),
) {
    let Some(units) = entries.units else {
        return (0..entries.values.len()).for_each(|entry| visit(&[part_of(entry)]));
    };
    let mut parts: Vec<Part> = Vec::new();
    let cells = units.iter().max().map_or(0, |&last| last as usize + 1) * size;
    if cells <= units.len() {
        // A table of units by groups is filled in the entries' own order, with no sort.
        let mut table = vec![Part::default(); cells];
        for (entry, (&unit, &group)) in units.iter().zip(entries.groups).enumerate() {
            table[unit as usize * size + group as usize].merge(part_of(entry));
        }
        for unit in table.chunks(size) {
            parts.clear();
            parts.extend(unit.iter().filter(|part| part.cases > 0.0));
            if !parts.is_empty() {
                visit(&parts);
            }
        }
        return;
    }
    let mut order: Vec<(u32, u32, usize)> =
        (0..units.len()).map(|entry| (units[entry], entries.groups[entry], entry)).collect();
    order.sort_unstable();
    for unit in order.chunk_by(|a, b| a.0 == b.0) {
        parts.clear();
        for members in unit.chunk_by(|a, b| a.1 == b.1) {
            let mut part = Part::default();
            members.iter().for_each(|member| part.merge(part_of(member.2)));
            parts.push(part);
        }
        visit(&parts);
    }
}

/// The sums over sampling units that give the variance and degrees of freedom of one group's mean.
#[derive(Clone, Copy, Default)]
struct GroupSums {
    squared_residuals: f64,
    squared_shares: f64,
    /// The sum of the units' loads and the sum of their squares, for Satterthwaite's formula. A
    /// load is a unit's share of the group's weight, squared or raised to `CLUSTER_POWER`.
    loads: [f64; 2],
}

impl GroupSums {
    #[inline]
    fn add(&mut self, copies: f64, share: f64, residual: f64, load: f64) {
        self.squared_residuals += copies * residual * residual;
        self.squared_shares += copies * share * share;
        self.loads = [self.loads[0] + copies * load, self.loads[1] + copies * load * load];
    }
}

/// Applies Bell and McCaffrey's correction to the residual of a unit with this `share` of its
/// group's weight. A unit that is alone in its group shows no spread, so it gets the most that a
/// proportion has.
#[inline]
fn corrected(residual: f64, share: f64) -> f64 {
    if share > 1.0 - 1e-9 { 0.5 } else { residual / (1.0 - share).sqrt() }
}

struct Sums<'a> {
    entries: Entries<'a>,
    groups: Vec<GroupSums>,
    /// For each stratum and group, the sum of the units' residuals and the sum of their squares.
    /// The map is empty without strata.
    cells: BTreeMap<(u32, usize), [f64; 2]>,
    units_by_stratum: BTreeMap<u32, f64>,
}

impl<'a> Sums<'a> {
    fn new(entries: Entries<'a>, groups: usize) -> Self {
        let groups = vec![GroupSums::default(); groups];
        Self { entries, groups, cells: BTreeMap::new(), units_by_stratum: BTreeMap::new() }
    }

    /// Adds every sampling unit to the sums. `totals` starts with the weight of each group.
    fn add_units(&mut self, totals: &[[f64; 3]], means: &[f64]) {
        let entries = self.entries;
        let Entries { values, groups, cases, .. } = entries;
        let size = means.len();
        let part_of = |entry: usize| {
            let group = groups[entry];
            let share = entries.mass(entry) / totals[group as usize][0];
            let residual = share * (values[entry] - means[group as usize]);
            let stratum = entries.strata.map_or(0, |strata| strata[entry]);
            Part { share, residual, cases: cases[entry], group, stratum }
        };
        for_each_unit(entries, size, part_of, |parts| {
            let copies = match entries.is_clustered {
                true => 1.0,
                false => parts.iter().map(|part| part.cases).sum(),
            };
            let stratum = parts[0].stratum;
            let mut whole = (0.0, 0.0);
            for part in parts {
                let share = part.share / copies;
                let residual = corrected(part.residual / copies, share);
                self.add(part.group as usize, stratum, copies, share, residual);
                whole = (whole.0 + share, whole.1 + residual);
            }
            self.add(size, stratum, copies, whole.0, whole.1);
            *self.units_by_stratum.entry(stratum).or_default() += copies;
        });
    }

    /// Does the work of `add_units` several times faster, if every case was sampled by itself and
    /// there are no strata. No unit then spans two groups, so the groups' sums simply add up.
    fn add_independent(&mut self, totals: &[[f64; 3]], means: &[f64]) {
        let Entries { values, groups, cases, weights, .. } = self.entries;
        let entries = groups.iter().map(|&group| group as usize).zip(values).zip(cases);
        if let Some(weights) = weights {
            for (((group, value), &cases), weight) in entries.zip(weights) {
                let share = weight / totals[group][0];
                let residual = corrected(share * (value - means[group]), share);
                self.groups[group].add(cases, share, residual, share * share);
            }
        } else {
            // Every case of a group has the same share, so one root mean square stands for them all.
            let mut squares = vec![0.0; means.len()];
            for ((group, value), cases) in entries {
                squares[group] += cases * (value - means[group]).powi(2);
            }
            for (group, &[count, ..]) in totals.iter().enumerate().filter(|(_, sums)| sums[0] > 0.0)
            {
                let share = 1.0 / count;
                let residual = corrected(share * (squares[group] / count).sqrt(), share);
                self.groups[group].add(count, share, residual, share * share);
            }
        }
        let (whole, groups) =
            self.groups.split_last_mut().expect("the last sums are of all groups");
        for group in groups {
            whole.squared_residuals += group.squared_residuals;
            whole.squared_shares += group.squared_shares;
            whole.loads = [0, 1].map(|power| whole.loads[power] + group.loads[power]);
        }
        self.units_by_stratum.insert(0, totals.iter().map(|total| total[2]).sum());
    }

    /// Adds `copies` identical sampling units to the sums of a group. Each has this `share` of the
    /// group's weight, and contributes `residual` to the error of the group's mean.
    fn add(&mut self, group: usize, stratum: u32, copies: f64, share: f64, residual: f64) {
        let load =
            if self.entries.is_clustered { share.powf(CLUSTER_POWER) } else { share * share };
        self.groups[group].add(copies, share, residual, load);
        if self.entries.strata.is_some() {
            let cell = self.cells.entry((stratum, group)).or_default();
            *cell = [cell[0] + copies * residual, cell[1] + copies * residual * residual];
        }
    }

    fn variances(&self) -> Vec<f64> {
        if self.units_by_stratum.keys().all(|&stratum| stratum == 0) {
            return self.groups.iter().map(|sums| sums.squared_residuals).collect();
        }
        let all_units: f64 = self.units_by_stratum.values().sum();
        let mut variances = vec![0.0; self.groups.len()];
        for (&(stratum, group), &[sum, squares]) in &self.cells {
            let units = self.units_by_stratum[&stratum];
            // A stratum's only unit is compared with the mean of all the units, which is zero.
            let centred = if units > 1.0 { squares - sum * sum / units } else { squares };
            let unbiased = centred.max(0.0) * units / (units - 1.0).max(1.0);
            variances[group] += unbiased * (1.0 - 1.0 / all_units);
        }
        variances
    }

    /// Returns the critical value for a 95% interval around a group's mean. It is the normal one
    /// without weights or clusters. Otherwise it is Student's t, whose degrees of freedom fall as
    /// the sampling units' shares of the weight become more unequal.
    fn critical(&self, group: usize) -> f64 {
        if self.entries.weights.is_none() && !self.entries.is_clustered {
            return NORMAL_CRITICAL;
        }
        let [loads, squared_loads] = self.groups[group].loads;
        let even_units = loads * loads / squared_loads;
        let sizes = self.units_by_stratum.values();
        let free: f64 = sizes.clone().map(|units| (units - 1.0).max(1.0)).sum();
        let degrees = (even_units - 1.0).min(even_units * free / sizes.sum::<f64>());
        t_critical(0.05, degrees.max(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain<'a>(values: &'a [f64], groups: &'a [u32], cases: &'a [f64]) -> Entries<'a> {
        Entries {
            values,
            groups,
            cases,
            weights: None,
            units: None,
            strata: None,
            is_clustered: false,
            stratum_sizes: None,
        }
    }

    #[test]
    fn independent_cases_get_the_textbook_variance_of_a_mean() {
        let means =
            group_means(plain(&[1.0, 2.0, 6.0, 5.0], &[0, 0, 0, 1], &[1.0, 1.0, 1.0, 4.0]), 2);
        assert!((means[0].variance - 7.0 / 3.0).abs() < 1e-12);
        assert_eq!((means[1].estimate, means[1].variance, means[2].estimate), (5.0, 0.0, 8.0));
    }

    #[test]
    fn equal_clusters_get_the_variance_of_their_means() {
        let values = [0.0, 2.0, 1.0, 3.0, 5.0, 7.0];
        let entries = Entries {
            units: Some(&[4, 4, 0, 0, 9, 9]),
            is_clustered: true,
            ..plain(&values, &[0; 6], &[1.0; 6])
        };
        let mean = group_means(entries, 1)[0];
        assert!((mean.variance - 7.0 / 3.0).abs() < 1e-12);
        assert!((mean.critical - 4.302653).abs() < 1e-5);
    }

    #[test]
    fn sparse_cluster_numbers_give_the_means_of_dense_ones() {
        let values: Vec<f64> = (0..60).map(|entry| f64::from(entry * entry % 17)).collect();
        let groups: Vec<u32> = (0..60).map(|entry| entry % 7 % 3).collect();
        let variances = |spacing: u32| {
            let units: Vec<u32> = (0..60).map(|entry| entry * entry % 11 * spacing).collect();
            let strata: Vec<u32> = units.iter().map(|unit| unit / spacing % 2).collect();
            let entries = Entries {
                units: Some(&units),
                strata: Some(&strata),
                is_clustered: true,
                ..plain(&values, &groups, &[1.0; 60])
            };
            group_means(entries, 3).iter().map(|mean| mean.variance).collect::<Vec<_>>()
        };
        assert_eq!(variances(1), variances(100));
    }
}
