//! The two fastest kernels for one class order. They serve unweighted cases where only correct
//! predictions gain and no segment may be empty, and hold the gains as 32-bit integers.

use fearless_simd::{Level, dispatch, i32x16, mask32x16, prelude::*};

use super::batch::Batch;
use super::kernels::WHOLE_ONE;
use super::{Gate, LANES, Lanes, widen, with_state};

/// Where a segment that no rule has reached starts from. The whole of a class gains at most
/// `WHOLE_ONE`, so ten classes leave this negative, and one cannot make it overflow.
const UNREACHED: i32 = -14 * WHOLE_ONE as i32;
/// The number of places for a cut that `spaced` takes at a time, so that they stay in the first
/// cache.
const PLACES: usize = 128;

/// One segment of a rule: its class, and what a case of that class gains in each permutation, in
/// units of which `WHOLE_ONE` make 1.
#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub class: u16,
    pub gains: Lanes<i32>,
}

/// A segment's gain for each case of its class, and the best gains of a rule that is in that
/// segment, from the lowest case up and from the highest down.
#[derive(Clone, Copy)]
struct Stage<S: Simd> {
    label: i32x16<S>,
    gain: i32x16<S>,
    rising: i32x16<S>,
    falling: i32x16<S>,
}

/// Returns the value of the best rule in each permutation, if no scores tie and segments have no
/// least size. `order` has the positions of the cases in order of score, if `labels` are not in it.
///
/// Each step has to wait for the one before. So two recurrences run side by side, one from each
/// end, and meet in the middle.
pub fn untied(
    level: Level,
    links: &[Link],
    labels: &[Lanes<u16>],
    order: Option<&[u32]>,
) -> Lanes<f64> {
    let cases = order.map_or(labels.len(), <[u32]>::len);
    let sums = dispatch!(level, simd => {
        let zero = i32x16::splat(simd, 0);
        let none = i32x16::splat(simd, UNREACHED);
        let blank = Stage { label: zero, gain: zero, rising: none, falling: none };
        with_state!(simd, stages = [blank; links.len()], {
            let last = stages.len() - 1;
            for (position, stage) in stages.iter_mut().enumerate() {
                stage.label = i32x16::splat(simd, links[position].class.into());
                stage.gain = i32x16::load_array(simd, links[position].gains);
            }
            stages[0].rising = zero;
            stages[last].falling = zero;
            let place = |case: usize| order.map_or(case, |order| order[case] as usize);
            // With an odd number of cases, the middle one is taken from below alone.
            for case in 0..cases.div_ceil(2) {
                let mirrored = cases - 1 - case;
                let lower = widen(simd, &labels[place(case)]).cast_signed();
                for Stage { label, gain, rising, .. } in stages.iter_mut() {
                    *rising = lower.simd_eq(*label).select(*rising + *gain, *rising);
                }
                if case == mirrored {
                    break;
                }
                let upper = widen(simd, &labels[place(mirrored)]).cast_signed();
                for Stage { label, gain, falling, .. } in stages.iter_mut() {
                    *falling = upper.simd_eq(*label).select(*falling + *gain, *falling);
                }
                if case + 1 == mirrored {
                    break;
                }
                for position in (0..last).rev() {
                    stages[position + 1].rising =
                        stages[position + 1].rising.max(stages[position].rising);
                }
                if case + 2 == mirrored {
                    continue;
                }
                for position in 0..last {
                    stages[position].falling =
                        stages[position].falling.max(stages[position + 1].falling);
                }
            }
            // The middle lies within a segment, or at the cut above it. The compiler must unroll this
            // loop too, or it stores every stage to memory after each case.
            let mut best = none;
            let mut above = stages[last].falling;
            for &Stage { rising, falling, .. } in stages.iter().rev() {
                let upper = falling.max(above);
                best = best.max((rising | upper).simd_ge(0).select(rising + upper, none));
                above = falling;
            }
            best.to_array()
        })
    });
    values(sums)
}

/// Returns the value of the best rule in each permutation of a batch that is in order of score, if
/// every segment needs `min_size` cases.
///
/// The k-th cut is moved down by k times that size. The cuts then need only stay in order, so each
/// takes the best that the cuts before it offer at its place, and adds what it gains itself: all
/// that the class before it gains below it, less what the class after it would.
pub fn spaced(level: Level, links: &[Link], batch: Batch, min_size: usize) -> Lanes<f64> {
    let Batch { labels, gates, .. } = batch;
    let Some(spare) = labels.len().checked_sub(min_size.saturating_mul(links.len())) else {
        return [f64::NEG_INFINITY; LANES];
    };
    let sums = dispatch!(level, simd => {
        let none = i32x16::splat(simd, UNREACHED);
        // For each cut, what it gains at the latest place, and the best of the cuts up to it.
        let mut cuts = Vec::with_capacity(links.len());
        for (number, pair) in (1..).zip(links.windows(2)) {
            let below = &labels[..number * min_size - 1];
            cuts.push((total(simd, &pair[0], below) - total(simd, &pair[1], below), none));
        }
        for first in (0..=spare).step_by(PLACES) {
            let mut offers = [i32x16::splat(simd, 0); PLACES];
            let offers = &mut offers[..PLACES.min(spare + 1 - first)];
            for ((number, pair), cut) in (1..).zip(links.windows(2)).zip(&mut cuts) {
                let case = first + number * min_size - 1;
                let cases = (&labels[case..], &gates[case..]);
                *cut = advance(simd, [pair[0], pair[1]], cases, *cut, offers);
            }
        }
        let best = cuts.last().map_or(i32x16::splat(simd, 0), |cut| cut.1);
        (best + total(simd, &links[links.len() - 1], labels)).to_array()
    });
    values(sums)
}

/// Moves the cut between two segments past one case for each of the `offers`, which it replaces by
/// its own. Returns its gain and its best at the last of those places.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    [lower, upper]: [Link; 2],
    (labels, gates): (&[Lanes<u16>], &[Gate]),
    (mut gain, mut best): (i32x16<S>, i32x16<S>),
    offers: &mut [i32x16<S>],
) -> (i32x16<S>, i32x16<S>) {
    let zero = i32x16::splat(simd, 0);
    let rise = i32x16::load_array(simd, lower.gains);
    let fall = zero - i32x16::load_array(simd, upper.gains);
    let (labels, gates) = (&labels[..offers.len()], &gates[..offers.len()]);
    for at in 0..offers.len() {
        let label = widen(simd, &labels[at]);
        let other = label.simd_eq(u32::from(upper.class)).select(fall, zero);
        gain += label.simd_eq(u32::from(lower.class)).select(rise, other);
        let is_open = mask32x16::from_bitmask(simd, gates[at].into());
        best = is_open.select(best.max(offers[at] + gain), best);
        offers[at] = best;
    }
    (gain, best)
}

/// Returns what all these cases gain in one segment.
#[inline(always)]
fn total<S: Simd>(simd: S, link: &Link, labels: &[Lanes<u16>]) -> i32x16<S> {
    let zero = i32x16::splat(simd, 0);
    let gain = i32x16::load_array(simd, link.gains);
    let mut sum = zero;
    for labels in labels {
        sum += widen(simd, labels).simd_eq(u32::from(link.class)).select(gain, zero);
    }
    sum
}

fn values(sums: Lanes<i32>) -> Lanes<f64> {
    sums.map(|sum| if sum < 0 { f64::NEG_INFINITY } else { f64::from(sum) / WHOLE_ONE })
}
