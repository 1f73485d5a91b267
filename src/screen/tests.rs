//! Tests the screen against plain methods: the exact search on every permutation, and successive
//! minima for the adjusted p-values.

use super::*;
use crate::random::Stream;
use crate::resample::permute::tests::{random_rows, random_search, unequal_clusters};
use crate::resample::study::sorted_table;

const PLAN: ScreenPlan =
    ScreenPlan { validations: Vec::new(), lattice_budget: None, permutations: 37, seed: 5 };

fn plain_exceedances(panel: &Panel, attribute: &ScreenedAttribute, weight_role: WeightRole) -> u64 {
    let control = &Control::default();
    let seed = PLAN.seed ^ panel.gaps(attribute);
    let complete = Complete::new(panel, attribute).unwrap();
    let search = &*complete.search(attribute.search).unwrap();
    let tested = complete.tested(panel, seed);
    let rows = tested.sorted(panel, attribute, control).unwrap();
    let value = |rows| search.solve(&sorted_table(search, rows), control).unwrap().value;
    let observed = value(rows.clone());
    let permutations = Permutations::new(tested.scheme(), weight_role, seed);
    let mut dealt = permutations.arrangements();
    let exceeds = |&number: &u64| {
        dealt.deal(number / 16);
        let cases = dealt.rows_for(&search.objective, number as usize % 16);
        let permuted = |row: &Row| Row { score: row.score, ..cases[row.index as usize] };
        value(rows.iter().map(permuted).collect()) >= observed - 1e-12
    };
    (0..PLAN.permutations).filter(exceeds).count() as u64
}

#[test]
fn exceedances_are_those_of_the_exact_search() {
    let mut compared = 0;
    for seed in 0..200 {
        let mut stream = Stream::new(6, seed);
        let search = &random_search(&mut stream, false);
        let rows = random_rows(&mut stream, search);
        let gapped = |gaps: usize| {
            let score = |row: &Row| if stream.below(10) < gaps { f64::NAN } else { row.score };
            rows.iter().map(score).collect::<Vec<_>>()
        };
        let mut columns = [0, 1, 6].map(gapped).to_vec();
        if !search.is_categorical() {
            columns.push(rows.iter().map(|_| stream.uniform()).collect());
        }
        let classes: Vec<u16> = rows.iter().map(|row| row.class).collect();
        let samples: Vec<u16> = rows.iter().map(|row| row.sample).collect();
        let weights: Vec<f64> = rows.iter().map(|row| row.weight).collect();
        let clusters = unequal_clusters(&mut stream, rows.len());
        let is_clustered = search.samples == 1 && seed % 4 >= 2;
        let panel = Panel {
            attributes: columns.iter().map(|scores| ScreenedAttribute { scores, search }).collect(),
            outcome: Columns {
                scores: &weights,
                classes: &classes,
                weights: Some(&weights),
                counts: None,
                samples: Some(&samples),
            },
            units: Units { strata: None, clusters: is_clustered.then_some(&clusters) },
            places: &(0..rows.len() as u32).collect::<Vec<_>>(),
            most_tested: [1000, 50][seed as usize % 2],
            weight_roles: Study::plain(search, &rows).scheme().weight_roles(&search.objective),
        };
        let outcomes = panel.screen(&PLAN, &Control::default()).unwrap().0;
        for (attribute, outcome) in panel.attributes.iter().zip(outcomes) {
            let Ok(finding) = outcome else { continue };
            let plain = panel
                .weight_roles
                .iter()
                .map(|&weight_role| plain_exceedances(&panel, attribute, weight_role));
            assert_eq!(finding.exceedances, plain.collect::<Vec<_>>(), "{seed} {search:?}");
            compared += 1;
        }
    }
    assert!(compared > 400);
}

#[test]
fn spans_count_what_successive_minima_of_p_values_count() {
    let mut stream = Stream::new(7, 0);
    // The first of each attribute's values is that of its data.
    let values = |at: usize| {
        (0..=80)
            .map(|draw| (stream.below(40) + if draw == 0 { at % 20 } else { 0 }) as f32)
            .collect()
    };
    let table: Vec<Vec<f32>> = (0..30).map(values).collect();
    let ranks = |values: &Vec<f32>| {
        Ranks::new(
            values[1..]
                .iter()
                .map(|&value| if value < values[0] { f32::NAN } else { value - values[0] }),
            0.1,
        )
    };
    let mut family = Family::new(80);
    table.chunks(13).for_each(|some| family.enter(&some.iter().map(ranks).collect::<Vec<_>>()));

    let rank =
        |values: &[f32], draw: usize| values.iter().filter(|&&value| value >= values[draw]).count();
    let plain = |values: &Vec<f32>| {
        let weaker = || table.iter().filter(|other| rank(other, 0) >= rank(values, 0));
        (0..=80).filter(|&draw| weaker().any(|other| rank(other, draw) <= rank(values, 0))).count()
            as f64
            / 81.0
    };
    let exceedances: Vec<u64> = table.iter().map(|values| rank(values, 0) as u64 - 1).collect();
    let p_values: Vec<f64> = table.iter().map(|values| rank(values, 0) as f64 / 81.0).collect();
    assert_eq!(family.adjust(&p_values, &exceedances), table.iter().map(plain).collect::<Vec<_>>());
}
