//! Westfall and Young's step-down adjustment, in memory that does not grow with the attributes.
//!
//! An attribute's standing is its statistic in standard deviations from its permutation mean. A
//! permutation counts against standing `z` if some attribute observed at or below `z` reaches `z` in
//! it. So an attribute that does as well as its data covers the span from its observed standing to
//! its permuted one, and a permutation is the union of its spans. Unions merge in any order.

use rayon::prelude::*;

use crate::resample::lanes::{LANES, Lanes};

pub type Span = (f64, f64);

/// For each permutation, spans that are disjoint and in order.
#[derive(Debug, Clone, PartialEq)]
pub struct Family(pub Vec<Vec<Span>>);

#[derive(Debug, Clone, Copy)]
pub struct Spread {
    pub standing: f64,
    /// Of the permutations over the data.
    pub mean_lead: f64,
    deviation: f64,
}

impl Family {
    pub fn new(permutations: u64) -> Self {
        Self(vec![Vec::new(); permutations as usize])
    }

    /// Takes in some attributes, from their leads in each batch and their least standard deviations.
    pub(super) fn enter(
        &mut self,
        played: &[Vec<(Lanes<f32>, u8)>],
        floors: impl Iterator<Item = f64>,
    ) -> Vec<Spread> {
        let mut sums = vec![(0.0, 0.0); played[0].len()];
        for batch in played {
            for ((sum, squares), (leads, _)) in sums.iter_mut().zip(batch) {
                *sum += leads.iter().map(|&lead| f64::from(lead)).sum::<f64>();
                *squares += leads.iter().map(|&lead| f64::from(lead).powi(2)).sum::<f64>();
            }
        }
        // The data count as one more arrangement, with a lead of zero.
        let (drawn, count) = (self.0.len() as f64, self.0.len() as f64 + 1.0);
        let spread = |((sum, squares), floor): ((f64, f64), f64)| {
            let deviation = (squares / count - (sum / count).powi(2)).max(floor * floor).sqrt();
            Spread { standing: -sum / count / deviation, mean_lead: sum / drawn, deviation }
        };
        let spreads: Vec<Spread> = sums.into_iter().zip(floors).map(spread).collect();
        let mut rising: Vec<usize> = (0..spreads.len()).collect();
        rising.sort_by(|&a, &b| spreads[a].standing.total_cmp(&spreads[b].standing));
        self.0.par_chunks_mut(LANES).zip(played).for_each(|(permutations, batch)| {
            for (lane, spans) in permutations.iter_mut().enumerate() {
                let mut fresh = Vec::new();
                for &at in &rising {
                    let (lead, Spread { standing, deviation, .. }) =
                        (batch[at].0[lane], spreads[at]);
                    if lead >= 0.0 {
                        append(&mut fresh, (standing, standing + f64::from(lead) / deviation));
                    }
                }
                unite(spans, &fresh);
            }
        });
        spreads
    }

    /// Takes in spans of one permutation that were found elsewhere.
    pub fn merge(&mut self, permutation: usize, spans: &[Span]) {
        unite(&mut self.0[permutation], spans);
    }

    /// How many permutations count against each of these standings, which rise.
    pub fn against(&self, standings: &[f64]) -> Vec<u64> {
        let mut changes = vec![0i64; standings.len() + 1];
        for &(low, high) in self.0.iter().flatten() {
            changes[standings.partition_point(|&standing| standing < low)] += 1;
            changes[standings.partition_point(|&standing| standing <= high)] -= 1;
        }
        let running = changes.iter().scan(0, |count, change| {
            *count += change;
            Some(*count as u64)
        });
        running.take(standings.len()).collect()
    }
}

fn unite(spans: &mut Vec<Span>, more: &[Span]) {
    let mut all = [&spans[..], more].concat();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    spans.clear();
    all.into_iter().for_each(|span| append(spans, span));
}

/// `span` starts no lower than any of `spans`.
#[inline]
fn append(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if span.0 <= last.1 => last.1 = last.1.max(span.1),
        _ => spans.push(span),
    }
}
