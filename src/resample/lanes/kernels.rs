//! Kernels that find the value of the best rule for several permutations at once, one in each
//! vector lane. They run the recurrences of `search`, but do not recover the rule itself.
//!
//! A closure with vector arithmetic must be inlined, or it misses the chosen instruction set.

use fearless_simd::prelude::*;

use super::batch::{Batch, Part, Real, bits, where_equal};
use super::gains::LaneGains;
use super::recurrence::{Arrivals, Recurrence, STRIP};
use super::{COMPARED_CLASSES, Gate, OPEN, apart, with_state};
use crate::control::Control;
use crate::search::Limits;
use crate::search::graph::Graph;

/// Returns the best rule's gain in each lane, for one `order` of the classes and no least segment
/// size. `degenerate` allows empty segments.
///
/// `best[k]` is the best gain so far of a rule that is in its k-th segment. At a cut it may take
/// over from `best[k - 1]`, and each case adds what it gains in that segment.
#[inline(always)]
pub fn chain<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    order: &[u16],
    degenerate: bool,
) -> V {
    if gains.is_diagonal() && order.len() <= COMPARED_CLASSES {
        return chain_in_registers(part, gains, order, degenerate);
    }
    let zero: V = part.splat(0.0);
    let unreached: V = part.splat(f64::NEG_INFINITY);
    let mut best = vec![if degenerate { zero } else { unreached }; order.len()];
    best[0] = zero;
    let stages = &mut best[..];
    let mut last = unreached;
    apart(
        part.simd,
        #[inline(always)]
        || {
            for (row, &gate) in part.batch.gates.iter().enumerate() {
                let barrier: V = part.barrier(gate);
                let mut lower: V = unreached;
                let items = order.iter().map(|&class| class.into()).zip(stages.iter_mut());
                if degenerate {
                    gains.each(
                        row,
                        items,
                        #[inline(always)]
                        |best, gain| {
                            *best = (*best + gain).max(lower + barrier);
                            lower = *best;
                        },
                    );
                } else {
                    gains.each(
                        row,
                        items,
                        #[inline(always)]
                        |best, gain| {
                            let staying = *best + gain;
                            *best = staying.max(lower + barrier);
                            lower = staying;
                        },
                    );
                }
                last = lower;
            }
            last
        },
    )
}

/// Returns the best rule's gain in each lane for one order of a few classes, where only correct
/// predictions gain. The whole state stays in registers.
#[inline(always)]
fn chain_in_registers<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    order: &[u16],
    degenerate: bool,
) -> V {
    let factors = &gains.factors[..];
    let Batch { weights, .. } = part.batch;
    let is_whole = size_of::<V::Element>() == 4
        && counts_in_integers(true, order.len(), !weights.are_equal(), degenerate);
    let of_bits = |bits: u32| V::splat(part.simd, Real::of_bits(bits));
    let (zero, unreached) = match is_whole {
        true => (of_bits(WHOLE_ZERO), of_bits(0)),
        false => (part.splat(0.0), part.splat(f64::NEG_INFINITY)),
    };
    let best = if degenerate { zero } else { unreached };
    with_state!(part.simd, stages = [Stage { best, label: zero, gain: zero }; order.len()], {
        for (position, stage) in stages.iter_mut().enumerate() {
            let gain = factors[usize::from(order[position])];
            let whole = |lane: usize| Real::of_bits((gain[lane].wide() * WHOLE_ONE + 0.5) as u32);
            stage.label = part.mark(order[position]);
            stage.gain = if is_whole { V::from_fn(part.simd, whole) } else { -gain };
        }
        stages[0].best = zero;
        if !is_whole {
            return run_chain::<S, V, false>(part, stages, degenerate);
        }
        let best = run_chain::<S, V, true>(part, stages, false);
        V::from_fn(part.simd, |lane| match best[lane].low_bits().checked_sub(WHOLE_ZERO) {
            Some(units) => Real::of(f64::from(units) / WHOLE_ONE),
            None => Real::of(f64::NEG_INFINITY),
        })
    })
}

/// Returns whether `chain` holds gains as integers when it works in single precision.
/// `is_diagonal` says that only correct predictions gain.
pub fn counts_in_integers(
    is_diagonal: bool,
    classes: usize,
    is_weighted: bool,
    degenerate: bool,
) -> bool {
    is_diagonal && classes <= COMPARED_CLASSES && !is_weighted && !degenerate
}

/// The integer that stands for a gain of 1. Without weights, single-precision vectors hold gains as
/// integers in their bits, which add faster and round less. `WHOLE_ZERO` stands for 0, and a
/// segment that no rule has reached starts from the integer 0. No class gains more than 1, so such
/// a segment stays below `WHOLE_ZERO`.
pub const WHOLE_ONE: f64 = (1 << 27) as f64;
const WHOLE_ZERO: u32 = 1 << 31;

#[derive(Clone, Copy)]
struct Stage<V> {
    best: V,
    label: V,
    /// The gain of a correctly predicted case, negated unless it is held as an integer. It is then
    /// subtracted, because subtracting zero changes no bit, so AVX-512 can use a mask.
    gain: V,
}

#[inline(always)]
fn larger<S: Simd, V: SimdFloat<S>, const WHOLE: bool>(a: V, b: V) -> V {
    if WHOLE { bits(a).max(bits(b)).bitcast() } else { a.max(b) }
}

#[inline(always)]
fn run_chain<S: Simd, V: SimdFloat<S, Element: Real>, const WHOLE: bool>(
    part: Part<S>,
    stages: &mut [Stage<V>],
    degenerate: bool,
) -> V {
    let zero: V = part.splat(0.0);
    let unreached = if WHOLE { zero } else { part.splat(f64::NEG_INFINITY) };
    let mut gate = 0;
    for (row, (labels, &next_gate)) in part.batch.labels.iter().zip(part.batch.gates).enumerate() {
        if gate == OPEN && !degenerate {
            for k in (1..stages.len()).rev() {
                stages[k].best = larger::<S, V, WHOLE>(stages[k].best, stages[k - 1].best);
            }
        } else if gate != 0 {
            let is_open = part.open::<V>(gate);
            let mut lower = stages[0].best;
            for stage in &mut stages[1..] {
                let before = stage.best;
                stage.best = larger::<S, V, WHOLE>(before, is_open.select(lower, unreached));
                lower = if degenerate { stage.best } else { before };
            }
        }
        gate = next_gate;
        let label: V = part.label(labels);
        let weight: V = if WHOLE { zero } else { part.weight(row) };
        for stage in stages.iter_mut() {
            stage.best = if WHOLE {
                let gain = where_equal(label, stage.label, stage.gain, zero);
                (bits(stage.best) + bits(gain)).bitcast()
            } else {
                stage.best - where_equal(label, stage.label, stage.gain * weight, zero)
            };
        }
    }
    let mut best = stages[stages.len() - 1].best;
    for stage in stages.iter().filter(|_| degenerate) {
        best = best.max(stage.best);
    }
    best
}

/// One step of the recurrence in `paths`. It takes a run of cases, after which the lanes whose bit
/// is set in `gate` may cut.
#[derive(Clone, Copy)]
struct CaseStep {
    /// The number of cases that this step and all earlier ones have taken.
    cases: u32,
    gate: Gate,
    /// How many steps back lies the latest cut that is far enough away, under the least segment
    /// size, for its segment to end after the next step.
    lag: u32,
}

/// Returns a step for each run of tied cases, given for each case a mask of the lanes that may cut
/// after it.
///
/// A cut becomes due once `min_size` cases follow it, and only one can become due in a step. So a
/// run that is long enough for several comes after idle steps, which take no cases.
fn steps(gates: &[Gate], min_size: u64) -> Vec<CaseStep> {
    let cuts =
        (1u32..).zip(gates).filter(|&(cases, &gate)| gate != 0 && u64::from(cases) >= min_size);
    let mut steps = Vec::with_capacity(gates.len() + 1);
    if min_size == 1 {
        cuts.for_each(|(cases, &gate)| steps.push(CaseStep { cases, gate, lag: 0 }));
        return steps;
    }
    // An idle first step stands for the cut that is due while none is.
    steps.push(CaseStep { cases: 0, gate: 0, lag: 0 });
    let mut due = 0;
    let mut waiting = 1;
    for (cases, &gate) in cuts {
        let end = steps.len();
        let mut is_free = true;
        while waiting < end && u64::from(cases - steps[waiting].cases) >= min_size {
            if steps[waiting].gate != 0 {
                if !std::mem::take(&mut is_free) {
                    steps.push(CaseStep { gate: 0, ..steps[end - 1] });
                }
                let last = steps.len() - 1;
                steps[last].lag = (last - waiting) as u32;
                due = waiting;
            }
            waiting += 1;
        }
        steps.push(CaseStep { cases, gate, lag: (steps.len() - due) as u32 });
    }
    steps
}

/// Returns the best rule's gain in each lane for any graph of class orders, any gains and any
/// limits. The result means nothing if the job was interrupted.
#[inline(always)]
pub fn paths<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    graph: &Arrivals,
    limits: Limits,
    control: &Control,
) -> V {
    let zero: V = part.splat(0.0);
    let classes = gains.factors.len();
    let steps = steps(part.batch.gates, limits.min_size);
    let lag = steps.iter().map(|step| step.lag as usize).max().unwrap_or(0);
    let slots = (lag + STRIP).next_multiple_of(STRIP);
    let mut recurrence = Recurrence::new(part.simd, graph, limits.degenerate, slots);
    let mut gained = vec![[zero; STRIP]; classes];
    let mut row = 0;
    // Only a least size needs credits, and for them each slot's sums of all the gains so far.
    let mut credits = if lag > 0 { gained.clone() } else { Vec::new() };
    let mut sums = vec![zero; slots * credits.len()];
    let mut best = part.splat(f64::NEG_INFINITY);
    for (first, steps) in (0..slots).step_by(STRIP).cycle().zip(steps.chunks(STRIP)) {
        if control.check().is_err() {
            break;
        }
        let mut barriers = [zero; STRIP];
        let last = steps.len() - 1;
        gained.fill([zero; STRIP]);
        for (at, step) in steps.iter().enumerate().take(STRIP) {
            for row in std::mem::replace(&mut row, step.cases as usize)..row {
                gains.add(row, gained.iter_mut().map(|strip| &mut strip[at]));
            }
            barriers[at] = part.barrier(step.gate);
        }
        if lag == 0 {
            best = recurrence.cut_between(&gained, barriers)[last] + barriers[last];
            continue;
        }
        let back = |slot: usize, steps: usize| {
            if steps > slot { slot + slots - steps } else { slot - steps }
        };
        let due = std::array::from_fn(|at| back(first + at, steps[at.min(last)].lag as usize));
        for ((sums, gained), credits) in sums.chunks_exact_mut(slots).zip(&gained).zip(&mut credits)
        {
            let mut sum = sums[back(first, 1)];
            for at in 0..STRIP {
                sum += gained[at];
                sums[first + at] = sum;
                credits[at] = sum - sums[due[at]];
            }
        }
        best = recurrence.cut_apart((&gained, &credits), due, barriers)[last] + barriers[last];
    }
    best
}

/// Returns, in each lane, the gain of the best rule that gives a class to each category, or of the
/// rule in `given` if there is one. Where every class needs a category, `cover` is the graph whose
/// junctions are the sets of classes that have one so far. Otherwise it has no edges.
#[inline(always)]
pub fn categories<S: Simd, V: SimdFloat<S, Element: Real>>(
    part: Part<S>,
    gains: &LaneGains<S, V>,
    given: Option<&[u16]>,
    cover: &Graph,
) -> V {
    let zero: V = part.splat(0.0);
    let mut sums = vec![zero; gains.factors.len()];
    let mut junction_gains = vec![part.splat::<V>(f64::NEG_INFINITY); cover.junctions];
    junction_gains[0] = zero;
    let mut before = junction_gains.clone();
    let mut category = 0;
    for (row, &gate) in part.batch.gates.iter().enumerate() {
        gains.add(row, sums.iter_mut());
        if gate == 0 {
            continue;
        }
        let mut best = sums[given.map_or(0, |given| given[category].into())];
        for &sum in sums.iter().filter(|_| given.is_none()) {
            best = best.max(sum);
        }
        before.copy_from_slice(&junction_gains);
        for value in &mut junction_gains {
            *value += best;
        }
        for edge in &cover.edges {
            junction_gains[edge.to] =
                junction_gains[edge.to].max(before[edge.from] + sums[edge.class]);
        }
        sums.fill(zero);
        category += 1;
    }
    junction_gains[cover.junctions - 1]
}
