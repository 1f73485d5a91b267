//! The class orders that a rule may use, as the paths through a graph.
//!
//! An edge is a segment of one class. A junction stands for the classes used so far: their number
//! when the order is given, their set when it is free. Paths run from the first junction to the last.

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub class: usize,
}

#[derive(Debug, Clone)]
pub struct Graph {
    /// Sorted by `from`, and `to` is always the greater.
    pub edges: Vec<Edge>,
    pub junctions: usize,
}

impl Graph {
    pub fn chain(order: &[u16]) -> Self {
        let edge = |(from, &class): (usize, &u16)| Edge { from, to: from + 1, class: class.into() };
        Self { edges: order.iter().enumerate().map(edge).collect(), junctions: order.len() + 1 }
    }

    pub fn any_order(classes: &[u16]) -> Self {
        let junctions = 1 << classes.len();
        let mut edges = Vec::with_capacity(junctions / 2 * classes.len());
        for from in 0..junctions {
            for (bit, &class) in classes.iter().enumerate().filter(|(bit, _)| from >> bit & 1 == 0)
            {
                edges.push(Edge { from, to: from | 1 << bit, class: class.into() });
            }
        }
        Self { edges, junctions }
    }

    pub fn is_chain(&self) -> bool {
        self.edges.len() + 1 == self.junctions
    }

    /// The same paths read from the top score down. Junction `j` becomes `junctions - 1 - j`.
    pub fn mirrored(&self) -> Self {
        let mut mirror = self.clone();
        if self.is_chain() {
            for (edge, source) in mirror.edges.iter_mut().zip(self.edges.iter().rev()) {
                edge.class = source.class;
            }
        }
        mirror
    }

    pub fn leaving(&self, junction: usize) -> &[Edge] {
        let start = self.edges.partition_point(|edge| edge.from < junction);
        let end = self.edges.partition_point(|edge| edge.from <= junction);
        &self.edges[start..end]
    }

    /// Every class order, lexicographically.
    pub fn orders(&self) -> Vec<Vec<u16>> {
        let mut paths = vec![(0, Vec::new())];
        while paths[0].0 + 1 < self.junctions {
            let longer = paths.iter().flat_map(|(junction, order)| {
                let edges = self.leaving(*junction).iter();
                edges.map(|edge| (edge.to, [&order[..], &[edge.class as u16]].concat()))
            });
            paths = longer.collect();
        }
        paths.into_iter().map(|(_, order)| order).collect()
    }
}
