//! An automaton as people see it: with names, and with a path marked.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Diagram {
    pub nodes: Vec<Node>,
    /// By the positions of their two nodes.
    pub links: BTreeMap<(usize, usize), Link>,
}

pub struct Node {
    pub name: String,
    pub outline: Outline,
    pub is_marked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outline {
    /// Where the arrow to the initial state comes from. Its name is not shown.
    Point,
    Single,
    Double,
}

/// All that leads from one node to another.
#[derive(Default)]
pub struct Link {
    pub labels: Vec<String>,
    pub is_marked: bool,
}

impl Diagram {
    /// Gives the node's position.
    pub fn add_node(&mut self, name: impl Into<String>, outline: Outline) -> usize {
        self.nodes.push(Node { name: name.into(), outline, is_marked: false });
        self.nodes.len() - 1
    }

    pub fn link(&mut self, from: usize, to: usize) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }
}
