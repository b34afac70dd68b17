//! What the view shows, in a form that knows nothing of how it was read.

use std::ops::Range;

use crate::base::report::{Move, Verdict};
use crate::base::value::Value;

/// How far the list of instances can be browsed. To reach a row takes a read of each one before it.
pub const MAX_LISTED: usize = 1000;

/// The part of a run that the user is looking at.
pub struct Focus {
    pub property: usize,
    pub rows: Range<usize>,
}

pub struct Sample {
    pub boards: Vec<Board>,
    /// The instances in the focus.
    pub instances: Vec<Row>,
    /// The last event of each thread, for the property in the focus.
    pub latest: Vec<Move>,
}

/// One property, over all processes.
pub struct Board {
    pub name: String,
    pub verdict: Verdict,
    pub events: u64,
    pub nodes: Vec<Node>,
    /// A later sample may have more, but has these in the same places.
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
    /// To enter it is a violation.
    Trap,
    /// The goroutines that play one part in a Go program.
    Role,
}

pub struct Edge {
    pub from: usize,
    pub label: String,
    /// What a role does leads to no other node.
    pub to: Option<usize>,
    pub count: u64,
}

/// An instance.
pub struct Row {
    pub state: String,
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    pub history: Vec<Move>,
}

impl Board {
    pub fn instances(&self) -> u64 {
        self.nodes.iter().map(|node| node.instances).fold(0, u64::saturating_add)
    }

    pub fn has_roles(&self) -> bool {
        self.nodes.iter().all(|node| node.kind == NodeKind::Role)
    }
}
