//! A model: components that talk over channels. It shares its expressions and actions with the property IR. The names
//! in its expressions are resolved by the model checker, in the `analysis` layer.

use super::ir::{Action, Expr, Name, Variable};
use crate::base::source::{Source, Span};
use std::sync::Arc;

pub struct Model {
    pub source: Arc<Source>,
    pub constants: Vec<Variable>,
    pub channels: Vec<Channel>,
    pub machines: Vec<Machine>,
    pub invariants: Vec<Invariant>,
}

/// A range that is written `low..high`, and includes both ends.
pub struct RangeExpr {
    pub low: Expr,
    pub high: Expr,
}

pub struct Channel {
    pub name: Name,
    /// The range of each value in a message.
    pub fields: Vec<RangeExpr>,
    /// The size of the buffer. Without one, a send waits for its receive.
    pub buffer: Option<Expr>,
}

/// A `component` of a model: a state machine that runs concurrently with the others. It has at least one state, and the
/// first is the initial one.
pub struct Machine {
    pub name: Name,
    /// The name and range of the component's index, if it has one. The model has a copy of the component for each
    /// value.
    pub index: Option<(Name, RangeExpr)>,
    pub variables: Vec<Variable>,
    /// The range of each of `variables`.
    pub ranges: Vec<RangeExpr>,
    pub states: Vec<ModelState>,
    pub moves: Vec<ModelBranch>,
}

pub struct ModelState {
    pub name: Name,
    /// Whether the component may stay in this state for ever without that being a deadlock.
    pub is_final: bool,
}

/// One edge of a model component's state machine: the `success` or the `failure` branch of a transition.
pub struct ModelBranch {
    pub from: usize,
    pub to: usize,
    /// The names after `choose`, each of which nondeterministically takes any value of its range.
    pub choices: Vec<(Name, RangeExpr)>,
    pub interaction: Interaction,
    /// The transition's guard, if it has one, and the value that it must have for this edge to be taken: `true` for the
    /// `success` branch, and `false` for `failure`.
    pub guard: Option<(Expr, bool)>,
    pub actions: Vec<Action>,
    pub span: Span,
}

/// The visible effect of a transition in a model: none, an event, or a send or a receive on a channel.
pub enum Interaction {
    Internal,
    Event(String, Vec<Expr>),
    /// A send of these values. The channel is an index into [`Model::channels`].
    Send(usize, Vec<Expr>),
    /// A receive, with a name for each value of the message.
    Receive(usize, Vec<Name>),
}

pub struct Invariant {
    pub name: Name,
    /// The names of the model's steps after which the invariant is checked, as in `invariant NAME after f, g`. If the
    /// list is empty, it must hold in every state.
    pub after: Vec<Name>,
    pub condition: Expr,
}

impl ModelBranch {
    /// The names that are local to this edge of the state machine: those after `choose`, and then those of the values
    /// that it receives from a channel.
    pub fn locals(&self) -> impl Iterator<Item = &Name> {
        let received = if let Interaction::Receive(_, names) = &self.interaction { &names[..] } else { &[] };
        self.choices.iter().map(|(name, _)| name).chain(received)
    }

    pub fn arguments(&self) -> &[Expr] {
        if let Interaction::Event(_, arguments) | Interaction::Send(_, arguments) = &self.interaction {
            arguments
        } else {
            &[]
        }
    }
}
