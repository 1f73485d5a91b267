//! The class orders that a rule may use, as the paths through a graph.
//!
//! An edge is a segment of one class. A junction stands for the classes used so far: their number
//! when the order is given, their set when it is free. Paths run from the first junction to the last.

/// An edge of the graph of class orders: a segment of a rule that predicts `class`. It leads from
/// one junction (a node that stands for the classes used so far) to a later one.
#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub class: usize,
}

#[derive(Debug, Clone)]
pub struct Graph {
    /// The edges, sorted by `from`. Each leads to a junction with a greater number.
    pub edges: Vec<Edge>,
    pub junctions: usize,
    /// Whether the graph allows every order of the classes. Otherwise it allows one or two.
    pub is_free: bool,
}

impl Graph {
    pub fn chain(order: &[u16]) -> Self {
        let edge = |(from, &class): (usize, &u16)| Edge { from, to: from + 1, class: class.into() };
        Self {
            edges: order.iter().enumerate().map(edge).collect(),
            junctions: order.len() + 1,
            is_free: false,
        }
    }

    /// Returns the graph that allows one order of the classes and its reverse. The junctions of the
    /// two paths are numbered alternately, so the graph is its own mirror image.
    pub fn both_ways(order: &[u16]) -> Self {
        if order.len() < 2 {
            return Self::chain(order);
        }
        let last = 2 * order.len() - 1;
        let mut edges = Vec::new();
        for (depth, (&up, &down)) in order.iter().zip(order.iter().rev()).enumerate() {
            for (way, class) in [(1, up), (2, down)] {
                let from = if depth == 0 { 0 } else { 2 * depth - 2 + way };
                edges.push(Edge { from, to: last.min(2 * depth + way), class: class.into() });
            }
        }
        Self { edges, junctions: last + 1, is_free: false }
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
        Self { edges, junctions, is_free: true }
    }

    pub fn is_chain(&self) -> bool {
        self.edges.len() + 1 == self.junctions
    }

    /// Returns the graph of the same class orders, read from the top score down. Junction `j`
    /// becomes `junctions - 1 - j`.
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

    /// Returns the classes whose segment can come just before a segment of this class.
    pub fn predecessors(&self, class: usize) -> Vec<usize> {
        if self.is_free {
            return self
                .leaving(0)
                .iter()
                .map(|edge| edge.class)
                .filter(|&other| other != class)
                .collect();
        }
        let leads_to_it =
            |edge: &&Edge| self.leaving(edge.to).iter().any(|next| next.class == class);
        self.edges.iter().filter(leads_to_it).map(|edge| edge.class).collect()
    }

    /// Returns every class order that the graph allows, in lexicographic order.
    pub fn orders(&self) -> Vec<Vec<u16>> {
        let mut paths = vec![(0, Vec::new())];
        while paths[0].0 + 1 < self.junctions {
            let mut longer = Vec::new();
            for (junction, mut order) in paths {
                let exits = self.leaving(junction);
                for (number, edge) in exits.iter().enumerate() {
                    let is_last = number + 1 == exits.len();
                    let mut extended =
                        if is_last { std::mem::take(&mut order) } else { order.clone() };
                    extended.push(edge.class as u16);
                    longer.push((edge.to, extended));
                }
            }
            paths = longer;
        }
        paths.into_iter().map(|(_, order)| order).collect()
    }
}
