//! Westfall and Young's step-down adjustment of p-values for testing many attributes, in memory
//! that does not grow with the attributes.
//!
//! An attribute ranks each shared permutation, and its own data, by how many arrangements do at
//! least as well. A permutation counts against rank `r` if some attribute whose data rank `r` or
//! worse gives it rank `r` or better. So a permutation that does as well as an attribute's data
//! covers the span of ranks from its own to theirs, and in all it covers the union of its spans.
//! Unions merge in any order.

use rayon::prelude::*;

/// An inclusive range of ranks, as its best (lowest) and its worst. Rank `r` stands for a p-value
/// of `r` over one more than the number of permutations.
pub type Span = (u32, u32);

/// The state of the step-down adjustment for a family of attributes. For each shared permutation,
/// it holds the ranks of raw p-values whose adjusted p-value that permutation raises, as ranges
/// that are disjoint and in order.
#[derive(Debug, Clone, PartialEq)]
pub struct Family(pub Vec<Vec<Span>>);

/// How one attribute ranks the permutations that all attributes share, by the value of its best
/// rule in each. `exceedances` counts those that do at least as well as the data.
pub struct Ranks {
    /// The rank of each permutation, where 1 is the best and ties share their worst rank. It is 0
    /// for a permutation that does worse than the data.
    of_permutations: Vec<u32>,
    pub exceedances: u32,
}

impl Ranks {
    /// Ranks the permutations by their `leads`: how far each one's value exceeds the data's, or NaN
    /// if it falls short. Leads that are no further apart than `resolution` count as equal.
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

    /// Adds to one permutation the ranges of ranks that other attributes gave it in another part of
    /// the screen.
    pub fn merge(&mut self, permutation: usize, spans: &[Span]) {
        unite(&mut self.0[permutation], spans);
    }

    /// Returns the adjusted p-value of each attribute, given its raw p-value and the number of
    /// shared permutations that did as well as its data. The caller still has to make the results
    /// rise with the raw p-values.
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
