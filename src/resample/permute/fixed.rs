//! Permutations of the outcome against scores that stay as they are.

use super::deck::{Dealing, Hands};
use super::{Bracket, Hand, Null, Test};
use crate::control::Control;
use crate::error::Result;
use crate::resample::lanes::scorer::Scorer;
use crate::resample::lanes::{Batch, Gate, LANES, Lanes, OPEN, Weights};
use crate::search::{Limits, Table};

pub struct Fixed<'a> {
    test: &'a Test<'a>,
    samples: Vec<Sample>,
}

/// The cases of one sample, in order of score. Outcomes move only within a sample.
struct Sample {
    dealing: Dealing,
    scorer: Scorer,
    gates: Vec<Gate>,
    /// Empty if all are 1, or if they travel.
    weights: Vec<f64>,
}

fn scorer(test: &Test, sample: usize) -> Scorer {
    let search = test.study.search;
    // What one of several samples could reach alone bounds their worst, if its segments may be empty.
    let alone = Limits { degenerate: true, min_size: 1 };
    let limits = if search.samples == 1 { search.limits_for(&test.table) } else { alone };
    let mut scorer =
        Scorer::new(search, limits, (&test.table, sample), test.observed, test.weighting);
    scorer.is_tight &= search.samples == 1;
    scorer
}

pub fn cost(test: &Test) -> f64 {
    let blocks = test.table.blocks.len() as f64;
    let each = test.decks.iter().enumerate().map(|(sample, deck)| {
        let (scorer, cases) = (scorer(test, sample), deck.cases as f64);
        let exact = if scorer.is_tight { 0.0 } else { test.study.search.cost(blocks, cases) };
        deck.cost() + scorer.cost(cases, blocks) + exact
    });
    each.sum()
}

impl<'a> Fixed<'a> {
    pub fn new(test: &'a Test, dealings: Vec<Dealing>) -> Self {
        let shared_weights = test.weighting.is_some_and(|weighting| !weighting.travels);
        let sample = |(number, dealing): (usize, Dealing)| {
            let (mut gates, mut weights) = (Vec::new(), Vec::new());
            let mut rows =
                test.study.rows.iter().filter(|row| usize::from(row.sample) == number).peekable();
            while let Some(row) = rows.next() {
                gates.resize(gates.len() + row.cases as usize - 1, 0);
                gates.push(if rows.peek().is_some_and(|next| next.score == row.score) {
                    0
                } else {
                    OPEN
                });
                weights.resize(if shared_weights { gates.len() } else { 0 }, row.weight);
            }
            Sample { dealing, scorer: scorer(test, number), gates, weights }
        };
        Self { test, samples: dealings.into_iter().enumerate().map(sample).collect() }
    }
}

impl Null for Fixed<'_> {
    fn hand(&self) -> Box<dyn Hand + '_> {
        Box::new(Dealt {
            fixed: self,
            hands: self.test.decks.iter().map(|deck| deck.hands()).collect(),
        })
    }

    fn bytes(&self) -> u64 {
        self.test.study.cases() * size_of::<Lanes<u16>>() as u64 * 4
    }
}

struct Dealt<'a> {
    fixed: &'a Fixed<'a>,
    hands: Vec<Hands>,
}

impl Hand for Dealt<'_> {
    fn deal(&mut self, first: u64, control: &Control) -> Result<Lanes<Bracket>> {
        let test = self.fixed.test;
        let mut worst = [Bracket::UNKNOWN; LANES];
        for ((sample, deck), hands) in
            self.fixed.samples.iter().zip(&test.decks).zip(&mut self.hands)
        {
            deck.deal(test.level, sample.dealing, first, hands);
            let weights = match (deck.weights_travel, sample.weights.is_empty()) {
                (true, _) => Weights::ByLane(&hands.weights),
                (false, false) => Weights::Shared(&sample.weights),
                (false, true) => Weights::Equal,
            };
            let batch = Batch { labels: &hands.labels, weights, gates: &sample.gates };
            for (worst, value) in
                worst.iter_mut().zip(sample.scorer.values(test.level, batch, control)?)
            {
                let own = Bracket::around(value, &sample.scorer);
                *worst = Bracket { high: worst.high.min(own.high), ..own };
            }
        }
        Ok(worst)
    }

    fn table(&self, lane: usize) -> Table {
        let study = self.fixed.test.study;
        let mut rows = Vec::with_capacity(study.rows.len());
        let mut positions = vec![0; self.hands.len()];
        for &row in study.rows {
            let (hands, position) =
                (&self.hands[usize::from(row.sample)], &mut positions[usize::from(row.sample)]);
            let cases = *position..*position + row.cases as usize;
            *position = cases.end;
            rows.extend(cases.map(|case| hands.row(row, case, lane)));
        }
        Table::new(study.search, rows.iter().copied())
    }
}
