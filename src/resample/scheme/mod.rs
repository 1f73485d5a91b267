//! Which rows may be exchanged, held out or drawn again. Every random choice of rows is made here.

mod clusters;
mod hypergeometric;
pub mod permutations;
pub mod splits;
pub mod subsample;
pub mod tables;
#[cfg(test)]
mod tests;

use foldhash::HashMap;

use crate::search::{Objective, Row};

/// The sampling design: the number of each row's stratum and cluster, looked up by `Row::index`.
/// Either is `None` if the design has none. A cluster lies within one stratum.
#[derive(Debug, Clone, Copy, Default)]
pub struct Units<'a> {
    pub strata: Option<&'a [u32]>,
    pub clusters: Option<&'a [u32]>,
}

impl Units<'_> {
    pub fn is_simple(&self) -> bool {
        self.strata.is_none() && self.clusters.is_none()
    }

    pub fn stratum(&self, row: &Row) -> usize {
        self.strata.map_or(0, |strata| strata[row.index as usize] as usize)
    }

    pub fn cluster(&self, row: &Row) -> usize {
        self.clusters.map_or(0, |clusters| clusters[row.index as usize] as usize)
    }

    /// Orders by stratum and cluster those sorted rows that are otherwise equal, so that the order
    /// of the input changes no random draw.
    pub fn break_ties(&self, rows: &mut [Row]) {
        if !self.is_simple() {
            let same = |a: &Row, b: &Row| *a == Row { index: a.index, ..*b };
            for tied in rows.chunk_by_mut(same) {
                tied.sort_unstable_by_key(|row| (self.stratum(row), self.cluster(row)));
            }
        }
    }
}

/// Rows with their strata and clusters, from which permutations, folds, bootstrap samples and
/// subsamples are drawn.
#[derive(Clone, Copy)]
pub struct Scheme<'a> {
    pub rows: &'a [Row],
    pub units: Units<'a>,
}

/// What a permutation does with sampling weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightRole {
    /// Each weight moves with its outcome. That is exact if weights depend on the outcome alone.
    WithOutcomes,
    /// Each weight stays with its predictors, relative to the typical weight of its class, and
    /// each class keeps its total. That suits weights that depend on the predictors.
    WithPredictors,
    /// The weights are numeric outcomes, of either sign. They move, and are never rescaled.
    AsOutcomes,
}

impl<'a> Scheme<'a> {
    pub fn cases(&self) -> u64 {
        self.rows.iter().map(|row| row.cases).sum()
    }

    /// Returns the rows with each one repeated once for each of its cases, as rows of one case.
    pub fn each_case(&self) -> Vec<Row> {
        let copies = |row: &Row| std::iter::repeat_n(Row { cases: 1, ..*row }, row.cases as usize);
        self.rows.iter().flat_map(copies).collect()
    }

    pub fn is_weighted(&self) -> bool {
        self.rows.iter().any(|row| row.weight != 1.0)
    }

    /// Returns whether every weight is a large enough share of the total to be worked on in single
    /// precision.
    pub fn suits_single_precision(&self) -> bool {
        let total: f64 = self.rows.iter().map(|row| row.weight * row.cases as f64).sum();
        self.rows.iter().all(|row| row.weight > 1e-15 * total)
    }

    /// Returns the ways of treating the weights that each need a permutation test. The largest of
    /// those tests' p-values is valid whether the weights depend on the outcome or the predictors.
    pub fn weight_roles(&self, objective: &Objective) -> &'static [WeightRole] {
        match !self.is_weighted() || objective.weighs_outcomes() || self.class_fixes_weight() {
            true => &[WeightRole::WithOutcomes],
            false => &[WeightRole::WithOutcomes, WeightRole::WithPredictors],
        }
    }

    /// Returns whether all the cases of one class, sample and stratum have the same weight, and not
    /// just because those sets have very few cases.
    fn class_fixes_weight(&self) -> bool {
        let mut weights = HashMap::default();
        let is_usual = |row: &Row| {
            let cell = (self.units.stratum(row), row.sample, row.class);
            *weights.entry(cell).or_insert(row.weight) == row.weight
        };
        self.rows.iter().all(is_usual)
            && (self.units.strata.is_none() || 4 * weights.len() as u64 <= self.cases())
    }

    /// Returns the positions of the rows that share each value of `key`, in the order of those
    /// values.
    fn groups(&self, key: impl Fn(&Row) -> usize) -> Vec<Vec<usize>> {
        let mut groups = Vec::<Vec<usize>>::new();
        for (position, row) in self.rows.iter().enumerate() {
            let key = key(row);
            if key >= groups.len() {
                groups.resize(key + 1, Vec::new());
            }
            groups[key].push(position);
        }
        groups.retain(|members| !members.is_empty());
        groups
    }

    fn cell_of(&self) -> impl Fn(&Row) -> usize + Copy + use<> {
        let classes = self.classes();
        move |row| cell(row, classes)
    }

    fn classes(&self) -> usize {
        self.rows.iter().map(|row| usize::from(row.class) + 1).max().unwrap_or(0)
    }

    /// Returns a function that gives the number of a row's pool: the rows of one stratum within one
    /// sample, among which outcomes may move.
    fn pool_of(&self) -> impl Fn(&Row) -> usize + Copy + use<'a> {
        let samples = self.rows.iter().map(|row| usize::from(row.sample) + 1).max().unwrap_or(0);
        let units = self.units;
        move |row| units.stratum(row) * samples + usize::from(row.sample)
    }

    /// Returns, for each stratum and each of its clusters, the positions of the cluster's rows.
    fn clusters_by_stratum(&self) -> Vec<Vec<Vec<usize>>> {
        let mut clusters = self.groups(|row| self.units.cluster(row));
        let stratum = |members: &Vec<usize>| self.units.stratum(&self.rows[members[0]]);
        clusters.sort_by_key(stratum);
        let strata = clusters.chunk_by_mut(|a, b| stratum(a) == stratum(b));
        strata
            .map(|stratum_clusters| stratum_clusters.iter_mut().map(std::mem::take).collect())
            .collect()
    }

    fn cases_in(&self, members: &[usize]) -> u64 {
        members.iter().map(|&row| self.rows[row].cases).sum()
    }

    /// Returns each row's weight divided by the geometric mean in its class and sample, which a few
    /// heavy rows hardly move.
    fn relative_weights(&self) -> Vec<f64> {
        let mut relative = vec![1.0; self.rows.len()];
        for members in self.groups(self.cell_of()) {
            let log = |&row: &usize| self.rows[row].weight.ln() * self.rows[row].cases as f64;
            let typical =
                (members.iter().map(log).sum::<f64>() / self.cases_in(&members) as f64).exp();
            members.iter().for_each(|&row| relative[row] = self.rows[row].weight / typical);
        }
        relative
    }
}

/// Returns the number of a row's cell, which is its class within its sample.
fn cell(row: &Row, classes: usize) -> usize {
    usize::from(row.sample) * classes + usize::from(row.class)
}

/// Returns the total weight of each class within each sample, at position
/// `sample * classes + class`.
fn totals(rows: &[Row], classes: usize) -> Vec<f64> {
    let samples = rows.iter().map(|row| usize::from(row.sample) + 1).max().unwrap_or(0);
    let mut totals = vec![0.0; samples * classes];
    rows.iter().for_each(|row| totals[cell(row, classes)] += row.weight * row.cases as f64);
    totals
}

/// Scales the rows' weights so that each class within each sample has the total in `wanted`, which
/// is laid out as `totals` returns it.
fn keep_totals(rows: &mut [Row], wanted: &[f64], classes: usize) {
    let factors: Vec<f64> = wanted.iter().zip(totals(rows, classes)).map(|(a, b)| a / b).collect();
    rows.iter_mut().for_each(|row| row.weight *= factors[cell(row, classes)]);
}
