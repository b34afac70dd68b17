//! What the view shows, in a form that knows nothing of how it was read.

use std::ops::Range;

use crate::base::report::{Move, Verdict};
use crate::base::value::Value;

/// The number of instances that can be browsed. It is limited because reaching a row takes a read of every instance
/// before it.
pub const MAX_LISTED: usize = 1000;

/// The part of a run that the user is looking at.
pub struct Focus {
    pub property: usize,
    pub rows: Range<usize>,
}

/// Everything that one frame shows.
pub struct Sample {
    pub boards: Vec<PropertySample>,
    /// The instances in the focus.
    pub instances: Vec<Row>,
    /// The last event of each thread, for the property in the focus.
    pub latest: Vec<Move>,
}

/// The automaton and the counts of one property, added up over all processes.
pub struct PropertySample {
    pub name: String,
    pub verdict: Verdict,
    pub events: u64,
    pub nodes: Vec<Node>,
    /// The transitions. A later sample may add edges, but keeps these at the same indices.
    pub edges: Vec<Edge>,
}

pub struct Node {
    pub name: String,
    pub kind: NodeKind,
    pub instances: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    Accepting,
    NonAccepting,
    /// A state that it is a violation to enter.
    Trap,
    /// The goroutines that play one part in a Go program.
    Role,
}

pub struct Edge {
    pub from: usize,
    pub label: String,
    /// The target node. It is `None` for an operation of a Go role, which leads to no other node.
    pub to: Option<usize>,
    pub count: u64,
}

/// One instance, as the list of instances shows it.
pub struct Row {
    pub state: String,
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    pub history: Vec<Move>,
}

impl PropertySample {
    pub fn instances(&self) -> u64 {
        self.nodes.iter().map(|node| node.instances).fold(0, u64::saturating_add)
    }

    pub fn has_roles(&self) -> bool {
        self.nodes.iter().all(|node| node.kind == NodeKind::Role)
    }
}
