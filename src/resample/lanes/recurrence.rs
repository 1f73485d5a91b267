//! The search's recurrence for several permutations at once, one in each vector lane. It serves any
//! graph of class orders and any gains.
//!
//! A step is a bucket of scores for the bounds, and a run of tied cases for the optimum itself.
//! Each edge of the graph keeps the best gain of a rule whose latest segment it is:
//!
//! ```text
//! best[edge] += gain[class]
//! reach[to] = max over the edges into it of best[edge]
//! best[edge] = max(best[edge], reach[from] + credit)
//! ```
//!
//! In this order every segment holds a step. The bound from above swaps the last two lines, so
//! that a rule may pass through any number of classes within one.

use fearless_simd::prelude::*;

use super::batch::Real;
use crate::search::graph::Graph;

/// The length of a strip: the number of consecutive steps of the recurrence that are computed
/// together for each edge of the graph.
pub const STRIP: usize = 8;
pub type Strip<V> = [V; STRIP];

/// The edges of a `Graph` of class orders, sorted by the junction that they lead to.
#[derive(Debug, Clone)]
pub struct Arrivals {
    pub edges: Vec<Arrival>,
    /// The number of edges that lead to each junction after the first.
    counts: Vec<usize>,
    /// `is_chain` says that the graph has one path, and `is_free` that every class order is a path.
    pub is_chain: bool,
    pub is_free: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub from: u32,
    pub class: u32,
}

impl Arrivals {
    pub fn new(graph: &Graph) -> Self {
        let mut edges = graph.edges.clone();
        edges.sort_by_key(|edge| edge.to);
        let counts = edges.chunk_by(|a, b| a.to == b.to).map(<[_]>::len).collect();
        let edges =
            edges.iter().map(|edge| Arrival { from: edge.from as u32, class: edge.class as u32 });
        Self { edges: edges.collect(), counts, is_chain: graph.is_chain(), is_free: graph.is_free }
    }
}

/// The state of the search's recurrence for sixteen permutations, which advances a strip of steps
/// at a time.
pub struct Recurrence<'a, V> {
    graph: &'a Arrivals,
    degenerate: bool,
    /// The best gain on each edge of the graph. After those comes, for each junction, a circular
    /// buffer of `slots` entries with the best gain up to a cut after each recent step.
    state: Vec<V>,
    slots: usize,
    /// The position in the circular buffers at which the next step's gains go.
    next: usize,
    unreached: V,
}

impl<'a, V: Copy> Recurrence<'a, V> {
    /// Returns the state before the first step. `slots` is the number of recent steps whose gains
    /// are remembered, and is a multiple of `STRIP`. With `degenerate`, segments may be empty.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, graph: &'a Arrivals, degenerate: bool, slots: usize) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        let [zero, unreached] =
            [V::splat(simd, Real::of(0.0)), V::splat(simd, Real::of(f64::NEG_INFINITY))];
        let mut state = vec![unreached; graph.edges.len() + (graph.counts.len() + 1) * slots];
        for (start, edge) in state.iter_mut().zip(&graph.edges) {
            *start = if edge.from == 0 || degenerate { zero } else { unreached };
        }
        Self { graph, degenerate, state, slots, next: 0, unreached }
    }

    /// Advances by `STRIP` steps, within which cuts may fall, and returns the best value of a whole
    /// rule that ends with each step. `terms` gives an edge's gain in each step, and its credits:
    /// the most that a cut within each step could gain for it.
    #[inline(always)]
    pub fn cut_within<S: Simd>(
        &mut self,
        mut terms: impl FnMut(usize, Arrival) -> (Strip<V>, Strip<V>),
    ) -> Strip<V>
    where
        V: SimdFloat<S>,
    {
        self.advance(
            None,
            #[inline(always)]
            |number, edge, best, before, arrived| {
                let (gains, credits) = terms(number, edge);
                for at in 0..STRIP {
                    *best = (*best + gains[at]).max(before[at] + credits[at]);
                    arrived[at] = arrived[at].max(*best);
                }
            },
        )
    }

    /// Advances by `STRIP` steps with these `gains` for each predicted class, and returns the best
    /// value of a whole rule that ends with each step. A cut may follow a step whose entry in
    /// `barriers` is zero, and not one whose entry is minus infinity.
    #[inline(always)]
    pub fn cut_between<S: Simd>(&mut self, gains: &[Strip<V>], barriers: Strip<V>) -> Strip<V>
    where
        V: SimdFloat<S>,
    {
        self.advance(
            Some(barriers),
            #[inline(always)]
            |_, edge, best, before, arrived| {
                let gains = &gains[edge.class as usize];
                for at in 0..STRIP {
                    *best += gains[at];
                    arrived[at] = arrived[at].max(*best);
                    *best = best.max(before[at]);
                }
            },
        )
    }

    /// Advances by `STRIP` steps as `cut_between` does, for segments that have a least size. After
    /// each step, the earlier cut whose slot `due` names may start a segment, and `credits` has
    /// what each class has gained since that cut.
    #[inline(always)]
    pub fn cut_apart<S: Simd>(
        &mut self,
        (gains, credits): (&[Strip<V>], &[Strip<V>]),
        due: Strip<usize>,
        barriers: Strip<V>,
    ) -> Strip<V>
    where
        V: SimdFloat<S>,
    {
        self.advance(
            Some(barriers),
            #[inline(always)]
            |_, edge, best, before, arrived| {
                let gains = &gains[edge.class as usize];
                let credits = &credits[edge.class as usize];
                for at in 0..STRIP {
                    *best += gains[at];
                    arrived[at] = arrived[at].max(*best);
                    *best = best.max(before[due[at]] + credits[at]);
                }
            },
        )
    }

    /// Advances by `STRIP` steps, and returns the best value of a whole rule that ends with each.
    /// `take` updates one edge over those steps, from the remembered gains of the junction that the
    /// edge leaves.
    #[inline(always)]
    fn advance<S: Simd>(
        &mut self,
        barriers: Option<Strip<V>>,
        mut take: impl FnMut(usize, Arrival, &mut V, &[V], &mut Strip<V>),
    ) -> Strip<V>
    where
        V: SimdFloat<S>,
    {
        let slots = self.slots;
        let first = self.next;
        let (bests, rings) = self.state.split_at_mut(self.graph.edges.len());
        assert!(slots >= STRIP && first <= slots - STRIP);
        let mut edges = bests.iter_mut().zip(&self.graph.edges).enumerate();
        let mut arrived = [self.unreached; STRIP];
        for (to, &count) in (1..).zip(&self.graph.counts) {
            arrived = [self.unreached; STRIP];
            for (number, (stored, &edge)) in edges.by_ref().take(count) {
                let before = &rings[edge.from as usize * slots..][..slots];
                let mut best = *stored;
                take(number, edge, &mut best, before, &mut arrived);
                *stored = best;
                if self.degenerate {
                    for (arrived, &skipped) in arrived.iter_mut().zip(&before[first..][..STRIP]) {
                        *arrived = arrived.max(skipped);
                    }
                }
            }
            let ring = &mut rings[to * slots + first..][..STRIP];
            for at in 0..STRIP {
                ring[at] = if let Some(barriers) = &barriers {
                    arrived[at] + barriers[at]
                } else {
                    arrived[at]
                };
            }
        }
        self.next = if first + STRIP == slots { 0 } else { first + STRIP };
        arrived
    }
}
