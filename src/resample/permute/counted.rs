//! Permutations drawn as whole tables of counts, when many cases share few scores.

use super::{Bracket, Hand, Null, Test};
use crate::control::Control;
use crate::error::Result;
use crate::random::Stream;
use crate::resample::hypergeometric::draw_from;
use crate::resample::lanes::{LANES, Lanes};
use crate::search::{Row, Table};

pub struct Counted<'a> {
    test: &'a Test<'a>,
    /// Cases that differ in nothing but their outcome, in order of score.
    groups: Vec<Row>,
    seed: u64,
}

fn groups(test: &Test) -> impl Iterator<Item = Row> {
    let travels = test.decks[0].weights_travel;
    let key = move |row: &Row| (row.sample, if travels { 0 } else { row.weight.to_bits() });
    test.study.rows.chunk_by(|a, b| a.score == b.score).flat_map(move |tied| {
        let mut groups = std::collections::BTreeMap::new();
        for same in tied.chunk_by(|a, b| key(a) == key(b)) {
            let group = groups.entry(key(&same[0])).or_insert(Row { cases: 0, ..same[0] });
            group.cases += same.iter().map(|row| row.cases).sum::<u64>();
        }
        groups.into_values()
    })
}

pub fn cost(test: &Test) -> f64 {
    const DRAW: f64 = 120.0;
    let kinds = test.decks.iter().map(|deck| deck.kinds.len()).max().unwrap_or(1) as f64;
    let (blocks, cases) = (test.table.blocks.len() as f64, test.study.cases() as f64);
    if blocks * kinds > cases {
        return f64::INFINITY;
    }
    let cells = groups(test).count() as f64 * kinds;
    DRAW * cells + test.study.search.cost(blocks, cells)
}

impl<'a> Counted<'a> {
    pub fn new(test: &'a Test, seed: u64) -> Self {
        Self { test, groups: groups(test).collect(), seed }
    }
}

impl Null for Counted<'_> {
    fn hand(&self) -> Box<dyn Hand + '_> {
        Box::new(Dealt { counted: self, first: 0 })
    }

    fn bytes(&self) -> u64 {
        0
    }
}

struct Dealt<'a> {
    counted: &'a Counted<'a>,
    first: u64,
}

impl Hand for Dealt<'_> {
    fn deal(&mut self, first: u64, _: &Control) -> Result<Lanes<Bracket>> {
        self.first = first;
        Ok([Bracket::UNKNOWN; LANES])
    }

    fn table(&self, lane: usize) -> Table {
        let Counted { test, groups, seed } = self.counted;
        let mut stream = Stream::new(*seed, self.first + lane as u64);
        let mut pools: Vec<Vec<u64>> = test.decks.iter().map(|deck| deck.counts()).collect();
        let mut rows = Vec::with_capacity(groups.len() * pools[0].len());
        for &group in groups {
            let (deck, pool) =
                (&test.decks[usize::from(group.sample)], &mut pools[usize::from(group.sample)]);
            draw_from(pool, group.cases, &mut stream, |kind, cases| {
                let kind = deck.kinds[kind];
                let weight = if deck.weights_travel { kind.weight } else { group.weight };
                rows.push(Row { class: kind.class, weight, cases, ..group });
            });
        }
        Table::new(test.study.search, rows.iter().copied())
    }
}
