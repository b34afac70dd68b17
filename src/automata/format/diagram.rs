//! The description of a picture of an automaton, with named nodes and perhaps a highlighted path.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Diagram {
    pub nodes: Vec<Node>,
    /// The arrows of the drawing, keyed by the indices in `nodes` of their source and their target.
    pub links: BTreeMap<(usize, usize), Link>,
}

pub struct Node {
    pub name: String,
    pub outline: Outline,
    pub is_marked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outline {
    /// The dot from which the arrow to the initial state starts. Its name is not shown.
    Point,
    Single,
    Double,
}

/// One arrow in a drawing of an automaton. It stands for all the edges from one node to another, and carries all their
/// labels.
#[derive(Default)]
pub struct Link {
    pub labels: Vec<String>,
    pub is_marked: bool,
}

impl Diagram {
    /// Adds a node, and returns its index in `nodes`.
    pub fn add_node(&mut self, name: impl Into<String>, outline: Outline) -> usize {
        self.nodes.push(Node { name: name.into(), outline, is_marked: false });
        self.nodes.len() - 1
    }

    pub fn link(&mut self, from: usize, to: usize) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }
}
