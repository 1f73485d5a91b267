//! Westfall and Young's step-down on p-values, in memory that does not grow with the attributes.
//!
//! An attribute ranks each shared permutation, and its own data, by how many arrangements do at
//! least as well. A permutation counts against rank `r` if some attribute whose data rank `r` or
//! worse gives it rank `r` or better. So a permutation that does as well as an attribute's data
//! covers the span of ranks from its own to theirs, and in all it covers the union of its spans.
//! Unions merge in any order.

use rayon::prelude::*;

/// A range of ranks, as its best and its worst.
pub type Span = (u32, u32);

/// For each permutation, the ranks that it counts against, as spans that are disjoint and in order.
#[derive(Debug, Clone, PartialEq)]
pub struct Family(pub Vec<Vec<Span>>);

/// The shared permutations as one attribute ranks them.
pub struct Ranks {
    /// The rank of each permutation, which is zero for one that does worse than the data.
    of_permutations: Vec<u32>,
    pub exceedances: u32,
}

impl Ranks {
    /// From each permutation's lead over the data, or NaN if it trails. Leads that are no further
    /// apart than `resolution` are equal.
    pub fn new(leads: impl Iterator<Item = f32>, resolution: f32) -> Self {
        let mut of_permutations = Vec::new();
        let mut exceeding = Vec::new();
        for (number, lead) in (0u64..).zip(leads) {
            of_permutations.push(0);
            if !lead.is_nan() {
                // The bits of numbers above zero sort as the numbers do.
                exceeding.push(u64::from(lead.max(f32::MIN_POSITIVE).to_bits()) << 32 | number);
            }
        }
        exceeding.sort_unstable();
        let lead = |key: u64| f32::from_bits((key >> 32) as u32);
        let exceedances = exceeding.len() as u32;
        let mut rank = exceedances + 1;
        let mut tied_with = 0.0;
        for (below, &key) in (0..).zip(&exceeding) {
            if lead(key) > tied_with + resolution {
                rank = exceedances - below;
                tied_with = lead(key);
            }
            of_permutations[key as u32 as usize] = rank;
        }
        Self { of_permutations, exceedances }
    }
}

impl Family {
    pub fn new(permutations: u64) -> Self {
        Self(vec![Vec::new(); permutations as usize])
    }

    pub fn enter(&mut self, attributes: &[Ranks]) {
        let mut weakest_first: Vec<&Ranks> =
            attributes.iter().filter(|ranks| ranks.exceedances > 0).collect();
        weakest_first.sort_by_key(|ranks| std::cmp::Reverse(ranks.exceedances));
        let unite_all = |fresh: &mut Vec<Span>, (number, spans): (usize, &mut Vec<Span>)| {
            fresh.clear();
            for ranks in &weakest_first {
                let span = (ranks.of_permutations[number], ranks.exceedances + 1);
                match fresh.last_mut() {
                    _ if span.0 == 0 => {}
                    Some(last) if span.1 >= last.0 => last.0 = last.0.min(span.0),
                    _ => fresh.push(span),
                }
            }
            unite(spans, fresh);
        };
        self.0.par_iter_mut().enumerate().with_min_len(256).for_each_init(Vec::new, unite_all);
    }

    /// Takes in spans of one permutation that were found elsewhere.
    pub fn merge(&mut self, permutation: usize, spans: &[Span]) {
        unite(&mut self.0[permutation], spans);
    }

    /// The adjusted p-values, before they are made to rise with the raw ones.
    ///
    /// A p-value may come from a formula or from further permutations, and is then rounded up to a
    /// rank. Should an attribute have fewer `exceedances` than its rank implies, the missing
    /// permutations count against every rank that they could.
    pub fn adjust(&self, p_values: &[f64], exceedances: &[u64]) -> Vec<f64> {
        let arrangements = self.0.len() + 1;
        let rank = |p_value: f64| {
            ((p_value * arrangements as f64 - 1e-6).ceil() as usize).clamp(1, arrangements)
        };
        let mut steps = vec![0i64; arrangements + 2];
        let mut slopes = vec![0i64; arrangements + 2];
        for &(best, worst) in self.0.iter().flatten() {
            steps[best as usize] += 1;
            steps[worst as usize + 1] -= 1;
        }
        for (&p_value, &exceedances) in p_values.iter().zip(exceedances) {
            let known = exceedances as usize + 1;
            let implied = rank(p_value);
            if implied > known {
                slopes[known + 1] += 1;
                slopes[implied + 1] -= 1;
                steps[implied + 1] -= (implied - known) as i64;
            }
        }
        let mut slope = 0;
        let mut count = 1;
        let against: Vec<i64> = steps
            .iter()
            .zip(&slopes)
            .map(|(step, more)| {
                slope += more;
                count += step + slope;
                count
            })
            .collect();
        p_values
            .iter()
            .map(|&p_value| {
                (against[rank(p_value)] as f64 / arrangements as f64).clamp(p_value, 1.0)
            })
            .collect()
    }
}

fn unite(spans: &mut Vec<Span>, more: &[Span]) {
    spans.extend(more);
    spans.sort_unstable();
    spans.dedup_by(|later, kept| {
        let touches = later.0 <= kept.1 + 1;
        kept.1 = if touches { kept.1.max(later.1) } else { kept.1 };
        touches
    });
}
