//! The order that an `acyclic` property builds among values, and the actions that build it.

use super::Message;
use crate::base::value::Value;

/// The declaration `acyclic`. The property keeps a graph, whose edges say which value comes before which, and each edge
/// that closes a cycle is a violation. Such a property has no keys, no variables, and one state to be in.
#[derive(Clone, Debug)]
pub struct Acyclic {
    pub message: Option<Message>,
    /// Whether every holder in the property is `thread`.
    pub are_holders_threads: bool,
}

impl Acyclic {
    /// What a report gives as the state of a cycle.
    pub const STATE: &str = "cycle";
    /// The names that a report and a message have for the ends of the edge that closed a cycle.
    pub const ENDS: [&str; 2] = ["from", "to"];

    /// The message for a cycle that the edge with these `ends` has closed.
    pub fn message_for(&self, ends: [&String; 2]) -> Option<String> {
        let value_of =
            |name: &str| Self::ENDS.iter().position(|end| *end == name).map(|end| Value::Text(ends[end].clone()));
        self.message.as_ref().map(|message| message.fill(value_of))
    }
}

/// An action on the graph of an [`Acyclic`] property, or on the values that a *holder*, such as a thread, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OrderVerb {
    /// `order(a, b)` adds the edge from `a` to `b`.
    Order,
    /// `request(holder, v)` adds an edge to `v` from each value that the holder holds, unless `v` is one of them.
    Request,
    /// `hold(holder, v)` makes the holder hold `v`, once however often it is said.
    Hold,
    /// `share(holder, v)` is a hold that is counted, and that only its own holder can release.
    Share,
    /// `release(holder, v)` ends the holder's latest hold of `v`. If it has none, it ends those of the others.
    Release,
    /// `forget(v)` and `forget(start, size)` remove values, with their edges and holds.
    Forget,
    /// `anchor(v)` forgets `v` if it is an address in another stack frame than it was at its last `anchor`.
    Anchor,
}

impl OrderVerb {
    /// Each verb with its name, and the operands of each of its forms.
    pub const ALL: [(OrderVerb, &str, &[&[&str]]); 7] = [
        (OrderVerb::Order, "order", &[&["earlier", "later"]]),
        (OrderVerb::Request, "request", &[&["holder", "value"]]),
        (OrderVerb::Hold, "hold", &[&["holder", "value"]]),
        (OrderVerb::Share, "share", &[&["holder", "value"]]),
        (OrderVerb::Release, "release", &[&["holder", "value"]]),
        (OrderVerb::Forget, "forget", &[&["value"], &["start", "size"]]),
        (OrderVerb::Anchor, "anchor", &[&["address"]]),
    ];

    pub fn adds_edges(self) -> bool {
        matches!(self, OrderVerb::Order | OrderVerb::Request)
    }

    /// Whether the first operand is a holder.
    pub fn has_holder(self) -> bool {
        matches!(self, OrderVerb::Request | OrderVerb::Hold | OrderVerb::Share | OrderVerb::Release)
    }
}
