//! Tests that permutations, folds and bootstrap samples respect strata and clusters, and that
//! permutations are uniform.

use std::collections::HashMap;

use super::permutations::Permutations;
use super::splits::Folding;
use super::tables::Tables;
use super::*;
use crate::random::Stream;
use crate::resample::lanes::LANES;

fn rows_of(classes: impl IntoIterator<Item = u16>) -> Vec<Row> {
    let row = |(index, class): (u32, u16)| Row {
        score: index.into(),
        weight: 1.0,
        cases: 1,
        class,
        sample: 0,
        index,
    };
    (0..).zip(classes).map(row).collect()
}

fn simple(rows: &[Row]) -> Scheme<'_> {
    Scheme { rows, units: Units::default() }
}

/// Returns the class of every case in each of the first `count` permutations.
fn dealt(permutations: &Permutations, count: usize) -> Vec<Vec<u16>> {
    let mut arrangements = permutations.arrangements();
    let batch = |batch: u64| {
        arrangements.deal(batch);
        (0..LANES)
            .map(|lane| arrangements.labels.iter().map(|labels| labels[lane]).collect())
            .collect::<Vec<_>>()
    };
    (0..).flat_map(batch).take(count).collect()
}

#[test]
fn every_arrangement_is_equally_likely_and_is_enumerated_once() {
    let rows = rows_of([0, 0, 1, 2, 2]);
    let mut permutations = Permutations::new(simple(&rows), WeightRole::WithOutcomes, 0);
    let mut seen = HashMap::new();
    dealt(&permutations, 60_000)
        .into_iter()
        .for_each(|outcomes| *seen.entry(outcomes).or_insert(0) += 1);
    assert_eq!((seen.len(), permutations.count()), (30, Some(30)));
    assert!(seen.values().all(|times| (1820..2180).contains(times)), "{seen:?}");
    permutations.enumerate(30);
    assert!(dealt(&permutations, 30).iter().all(|outcomes| seen.remove(outcomes).is_some()));
}

#[test]
fn turns_of_one_ring_vary_as_independent_permutations_do() {
    for (size, turns) in [(33, 16), (100, 16), (512, 64), (9000, 64)] {
        let rows = rows_of((0..size).map(|row| u16::from(row < size / 2)));
        let all = dealt(
            &Permutations::new(simple(&rows), WeightRole::WithOutcomes, 1),
            if size > 512 { 16_000 } else { 80_000 },
        );
        let half = f64::from(size / 2);
        let total = f64::from(size);
        let mean = half * half / total;
        let variance = (half * (total - half) / total).powi(2) / (total - 1.0);
        let scores: Vec<f64> = all
            .iter()
            .map(|outcomes| {
                (f64::from(outcomes[..size as usize / 2].iter().sum::<u16>()) - mean)
                    / variance.sqrt()
            })
            .collect();
        let count = scores.len() as f64;
        assert!(scores.iter().sum::<f64>().abs() < 4.0 * count.sqrt());
        assert!((scores.iter().map(|z| z * z).sum::<f64>() / count - 1.0).abs() < 0.06);
        // The exceedances from one shuffle would be binomial if its turns were independent.
        let hits: Vec<f64> = scores
            .chunks(turns)
            .map(|batch| batch.iter().filter(|z| z.abs() > 1.9).count() as f64)
            .collect();
        let share = hits.iter().sum::<f64>() / count;
        let spread =
            hits.iter().map(|hits| (hits - turns as f64 * share).powi(2)).sum::<f64>() / count;
        let ratio = spread / (share * (1.0 - share));
        assert!((0.8..if size > 50 { 1.2 } else { 1.35 }).contains(&ratio), "{size} {ratio}");
    }
}

#[test]
fn whole_clusters_move_with_their_weights_and_stay_in_their_strata() {
    for count in [6, 40, 100] {
        let mut rows = rows_of(0..3 * count);
        rows.iter_mut().for_each(|row| row.weight = f64::from(row.class) + 2.0);
        let clusters: Vec<u32> = (0..3 * u32::from(count)).map(|row| row / 3).collect();
        let strata: Vec<u32> = clusters.iter().map(|cluster| cluster % 2).collect();
        let scheme = Scheme {
            rows: &rows,
            units: Units { strata: Some(&strata), clusters: Some(&clusters) },
        };
        let permutations = Permutations::new(scheme, WeightRole::WithOutcomes, 2);
        let mut arrangements = permutations.arrangements();
        arrangements.deal(0);
        for lane in 0..LANES {
            let mut classes: Vec<u16> =
                arrangements.rows(lane).iter().map(|row| row.class).collect();
            for (case, &class) in classes.iter().enumerate() {
                assert_eq!(
                    (class / 3, u32::from(class) / 3 % 2),
                    (classes[case / 3 * 3] / 3, strata[case])
                );
                assert_eq!(arrangements.rows(lane)[case].weight, f64::from(class) + 2.0);
            }
            classes.sort_unstable();
            assert!(classes.into_iter().eq(0..3 * count));
        }
        assert!(arrangements.labels.iter().any(|labels| labels[0] != labels[1]));
    }
}

/// Returns the cluster number of each case, for consecutive clusters of these sizes.
fn clusters_of(sizes: &[usize]) -> Vec<u32> {
    (0..).zip(sizes).flat_map(|(cluster, &size)| vec![cluster; size]).collect()
}

fn clustered<'a>(rows: &'a [Row], clusters: &'a [u32]) -> Scheme<'a> {
    Scheme { rows, units: Units { strata: None, clusters: Some(clusters) } }
}

#[test]
fn a_cluster_reads_one_source_of_its_group_from_any_start_and_wraps_round() {
    for sizes in [vec![2, 3, 5, 7, 40, 41, 70, 100], vec![5; 40], vec![37; 3]] {
        let clusters = clusters_of(&sizes);
        // The weight that moves with each outcome is the number of its case.
        let rows = rows_of(clusters.iter().map(|_| 0));
        let scheme = clustered(&rows, &clusters);
        let numbers: Vec<f64> = rows.iter().map(|row| row.index.into()).collect();
        let stream = &mut Stream::new(0, 0);
        let groups =
            clusters::ClusterGroups::new(scheme.similar_clusters(), scheme, &numbers, stream);
        let firsts: Vec<usize> = (0..sizes.len()).map(|at| sizes[..at].iter().sum()).collect();
        let mut starts = vec![0.0; rows.len()];
        for number in 0..1000 {
            let mut rings = permutations::Rings::default();
            rings.starts.resize(rows.len(), 0);
            groups.shuffle(number, LANES, &mut Stream::new(1, number), &mut rings);
            for lane in 0..LANES {
                let read = |case: usize| rings.weights[rings.starts[case] as usize + lane] as usize;
                let mut is_read = vec![false; sizes.len()];
                for (cluster, &first) in firsts.iter().enumerate() {
                    let source = clusters[read(first)] as usize;
                    assert!(!std::mem::replace(&mut is_read[source], true));
                    assert!(sizes.len() != 8 || source / 4 == cluster / 4);
                    let start = read(first) - firsts[source];
                    for at in 0..sizes[cluster] {
                        assert_eq!(read(first + at), firsts[source] + (start + at) % sizes[source]);
                    }
                    starts[read(first)] += sizes[source] as f64 / (1000 * LANES) as f64;
                }
            }
        }
        assert!(starts.iter().all(|share| (0.7..1.3).contains(share)), "{starts:?}");
    }
}

#[test]
fn no_permutation_of_unequal_clusters_loses_a_class() {
    let clusters = clusters_of(&[1, 2, 3, 30, 31, 35, 60, 200]);
    let rare = |case: usize| if case % 25 == 10 { 2 + case / 25 } else { case % 2 };
    let rows = rows_of((0..clusters.len()).map(|case| rare(case) as u16));
    let permutations = Permutations::new(clustered(&rows, &clusters), WeightRole::WithOutcomes, 0);
    let all = dealt(&permutations, 400);
    assert!(all.iter().all(|classes| rows.iter().all(|row| classes.contains(&row.class))));
    assert!(all.iter().collect::<std::collections::HashSet<_>>().len() > 390);
    assert_eq!(permutations.count(), None);
}

#[test]
fn arrangements_of_clusters_are_enumerated_as_often_as_they_are_drawn() {
    let clusters = clusters_of(&[3, 4, 4, 5]);
    let rows = rows_of([0, 0, 1, 1, 0, 1, 0, 2, 2, 2, 2, 2, 2, 2, 2, 2]);
    let mut permutations =
        Permutations::new(clustered(&rows, &clusters), WeightRole::WithOutcomes, 0);
    // Two of the four clusters are alike, and the others have three and two different starts.
    assert_eq!(permutations.count(), Some(12 * 3 * 2));
    let mut seen = HashMap::new();
    dealt(&permutations, 72_000)
        .into_iter()
        .for_each(|outcomes| *seen.entry(outcomes).or_insert(0) += 1);
    assert!(seen.values().all(|times| (870..1130).contains(times)), "{seen:?}");
    permutations.enumerate(72);
    assert!(dealt(&permutations, 72).iter().all(|outcomes| seen.remove(outcomes).is_some()));
}

#[test]
fn divided_tables_are_uniform_permutations() {
    let rows = rows_of((0..200).map(|row| u16::from(row % 4 == 0)));
    let tables = Tables::new(simple(&rows), WeightRole::WithOutcomes, true, 3).unwrap();
    let mut times = [0; 200];
    let mut neighbours = 0;
    for number in 0..4000 {
        let mut draw = tables.draw(number);
        while tables.division_cost(&draw).is_some() {
            tables.divide(&mut draw);
        }
        assert_eq!(tables.buckets(&draw), 32);
        let rows = tables.finish(draw);
        rows.iter().for_each(|row| times[row.score as usize] += row.class);
        neighbours +=
            rows.windows(2).map(|pair| u32::from(pair[0].class * pair[1].class)).sum::<u32>();
    }
    assert!(times.iter().all(|times| (880..1120).contains(times)), "{times:?}");
    // Each of 199 pairs is of the second class with chance 50 * 49 / (200 * 199).
    assert!((f64::from(neighbours) / 4000.0 - 12.25).abs() < 0.2);
}

#[test]
fn folds_tests_and_resamples_respect_unequal_clusters() {
    let stream = &mut Stream::new(4, 0);
    let clusters: Vec<u32> =
        (0..60).flat_map(|cluster| vec![cluster; 1 + stream.below(30)]).collect();
    let strata: Vec<u32> = clusters.iter().map(|cluster| cluster / 20).collect();
    let rows = rows_of(clusters.iter().map(|_| stream.below(3) as u16));
    let scheme =
        Scheme { rows: &rows, units: Units { strata: Some(&strata), clusters: Some(&clusters) } };

    let folds = scheme.folds(Folding { folds: 5, repeats: 1, used: 5, seed: 0 });
    let mut homes = HashMap::new();
    for (number, fold) in folds.iter().enumerate() {
        assert!(fold.iter().all(|held| *homes.entry(clusters[held.0]).or_insert(number) == number));
        for class in 0..3 {
            let share = fold.iter().filter(|held| rows[held.0].class == class).count() as f64
                / rows.len() as f64;
            assert!((share - 1.0 / 15.0).abs() < 0.015, "{share}");
        }
    }
    assert_eq!(folds.concat().len(), rows.len());

    assert!(scheme.exchangeable(u64::MAX, 0).unwrap().into_iter().eq(0..rows.len()));

    let resample = scheme.resamples(0)(0);
    let mut times = HashMap::new();
    assert!(
        resample
            .cases
            .iter()
            .zip(&clusters)
            .all(|(&cases, &cluster)| *times.entry(cluster).or_insert(cases) == cases)
    );
    assert!((0..3).all(|stratum| (0..20).map(|at| times[&(20 * stratum + at)]).sum::<u64>() == 20));
    assert_eq!(
        resample.out_of_bag.len(),
        resample.cases.iter().filter(|&&cases| cases == 0).count()
    );
}
