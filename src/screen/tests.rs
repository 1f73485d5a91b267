//! The screen against its plain twin: a sort by key and the exact search for every permutation.

use super::*;
use crate::random::Stream;
use crate::resample::permute::tests::{random_rows, random_search};
use crate::resample::study::sorted_table;
use crate::search::{Objective, Row};

const DRAWS: Draws = Draws { permutations: 37, seed: 5 };
const PLAIN: Job = Job { validate: None, lattice: false };

/// The optimum of the data, and then of each permutation.
fn plain_values(panel: &Panel, attribute: &Attribute) -> Vec<f64> {
    let tested = Complete::tested(panel, attribute, &Control::default()).unwrap();
    let search = &*tested.search;
    let value =
        |rows| search.solve(&sorted_table(search, rows), &Control::default()).unwrap().value;
    let mut outcomes = tested.rows.clone();
    outcomes.sort_by_key(|row| (row.sample, row.class, row.weight.to_bits()));
    let permuted = (0..DRAWS.permutations).map(|number| {
        let mut keys: Vec<usize> = (0..panel.tested_cases()).collect();
        Stream::new(derive(DRAWS.seed, "shared"), number).shuffle(&mut keys);
        let mut rows = tested.rows.clone();
        rows.sort_by_key(|row| (row.sample, keys[row.index as usize]));
        for (row, outcome) in rows.iter_mut().zip(&outcomes) {
            row.class = outcome.class;
            if matches!(search.objective, Objective::Return) {
                row.weight = outcome.weight;
            }
        }
        value(rows)
    });
    [value(tested.rows.clone())].into_iter().chain(permuted).collect()
}

#[test]
fn exceedances_are_those_of_the_exact_search() {
    let mut compared = 0;
    for seed in 0..250 {
        let mut stream = Stream::new(6, seed);
        let search = &random_search(&mut stream, false);
        let rows = random_rows(&mut stream, search);
        let gapped = |gaps: usize| {
            let score = |row: &Row| if stream.below(10) < gaps { f64::NAN } else { row.score };
            rows.iter().map(score).collect::<Vec<_>>()
        };
        let columns = [0, 1, 6].map(gapped);
        let classes: Vec<u16> = rows.iter().map(|row| row.class).collect();
        let samples: Vec<u16> = rows.iter().map(|row| row.sample).collect();
        let weights: Vec<f64> = rows.iter().map(|row| row.weight).collect();
        let panel = Panel {
            attributes: columns.iter().map(|scores| Attribute { scores, search }).collect(),
            outcome: Columns {
                scores: &weights,
                classes: &classes,
                weights: Some(&weights),
                counts: None,
                samples: Some(&samples),
            },
            places: &(0..rows.len() as u32).collect::<Vec<_>>(),
            tested: None,
        };
        let verdicts = panel.screen(&[PLAIN; 3], DRAWS, &Control::default()).unwrap().0;
        for (attribute, verdict) in panel.attributes.iter().zip(verdicts) {
            let Ok(finding) = verdict else { continue };
            let values = plain_values(&panel, attribute);
            let plain = values[1..].iter().filter(|&&value| value >= values[0] - 1e-12).count();
            assert_eq!(finding.chance.unwrap().exceedances, plain as u64, "{seed} {search:?}");
            compared += 1;
        }
    }
    assert!(compared > 500);
}

#[test]
fn spans_count_what_successive_maxima_count() {
    const ATTRIBUTES: usize = 40;
    let mut stream = Stream::new(7, 0);
    let mut leads = |at: usize| {
        ([0; LANES].map(|_| (stream.below(12) as f32 - 3.0 - (at % 9) as f32) / 4.0), 0)
    };
    let played: Vec<Vec<_>> = (0..5).map(|_| (0..ATTRIBUTES).map(&mut leads).collect()).collect();
    let (mut family, mut standings) = (Family::new(80), Vec::new());
    for some in [0..13, 13..ATTRIBUTES] {
        let part: Vec<_> = played.iter().map(|batch| batch[some.clone()].to_vec()).collect();
        standings.extend(family.enter(&part, some.map(|_| 0.0)).iter().map(|one| one.standing));
    }
    let standardised = |at: usize| {
        let own = played.iter().flat_map(|batch| batch[at].0).map(f64::from);
        let all: Vec<f64> = [0.0].into_iter().chain(own).collect();
        let mean = all.iter().sum::<f64>() / 81.0;
        let deviation = (all.iter().map(|lead| (lead - mean).powi(2)).sum::<f64>() / 81.0).sqrt();
        all.iter().map(|lead| (lead - mean) / deviation).collect::<Vec<_>>()
    };
    let mut table: Vec<Vec<f64>> = (0..ATTRIBUTES).map(standardised).collect();
    table.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let reached = |at: usize| {
        (1..=80).filter(|&draw| table[..=at].iter().any(|z| z[draw] >= table[at][0])).count() as u64
    };
    standings.sort_by(f64::total_cmp);
    assert_eq!(family.against(&standings), (0..ATTRIBUTES).map(reached).collect::<Vec<_>>());
}
