//! What the view shows, in a form that knows nothing of how it was read.

use std::ops::Range;

use crate::base::report::{Move, Verdict};
use crate::base::value::Value;

/// The most instances of a property's automaton that the user can scroll through in the live panel. It is limited
/// because reaching a row takes a read of every instance before it.
pub const MAX_LISTED: usize = 1000;

/// What the user has selected in the live panel of `--view`: one property, and the range of its instances that is
/// scrolled into sight.
pub struct Focus {
    pub property: usize,
    pub rows: Range<usize>,
}

/// The state of the run at one moment, with everything that one redraw of the live terminal panel needs.
pub struct Sample {
    pub boards: Vec<PropertySample>,
    /// The rows that are scrolled into sight in the live panel's list of the selected property's instances. An instance
    /// is the automaton's state for one monitored object, such as one file descriptor.
    pub instances: Vec<Row>,
    /// The last event of each thread, for the property that the user has selected.
    pub latest: Vec<Move>,
}

/// One property as the live panel draws it: its automaton, with the number of instances in each state and of times that
/// each transition was taken. The counts are added up over all processes.
pub struct PropertySample {
    pub name: String,
    pub verdict: Verdict,
    pub events: u64,
    pub nodes: Vec<Node>,
    /// The automaton's transitions. The data for a later redraw of the live panel may have more of them, but keeps
    /// these at the same indices, so that their counts can be compared over time.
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
    /// Not a state, but a role in a Go program: all the goroutines that share an entry function, such as `worker`.
    Role,
}

pub struct Edge {
    pub from: usize,
    pub label: String,
    /// The index of the state that the transition leads to. It is `None` in the display of a Go program, where an edge
    /// is just an operation of some goroutines, and leads to no other node.
    pub to: Option<usize>,
    pub count: u64,
}

/// One instance of a property's automaton, such as that for one file descriptor, as a row in the live panel's list.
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
