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

/// A `component`, which has at least one state. The first is the initial one.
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

/// One branch of a transition.
pub struct ModelBranch {
    pub from: usize,
    pub to: usize,
    /// The names after `choose`, each of which takes any value of its range.
    pub choices: Vec<(Name, RangeExpr)>,
    pub interaction: Interaction,
    /// The transition's guard, and the outcome of it that this branch is for.
    pub guard: Option<(Expr, bool)>,
    pub actions: Vec<Action>,
    pub span: Span,
}

/// What the rest of the model sees of a branch being taken.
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
    /// The steps after which the condition must hold. If there are none, it must hold in every state.
    pub after: Vec<Name>,
    pub condition: Expr,
}

impl ModelBranch {
    /// The names of the branch's choices, and then those of the values that it receives.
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
