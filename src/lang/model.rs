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

/// `low..high`, with both ends.
pub struct Interval {
    pub low: Expr,
    pub high: Expr,
}

pub struct Channel {
    pub name: Name,
    pub fields: Vec<Interval>,
    pub buffer: Option<Expr>,
}

/// A `component`, which has at least one state. The first is the initial one.
pub struct Machine {
    pub name: Name,
    /// There is a copy for each value of this name.
    pub index: Option<(Name, Interval)>,
    pub variables: Vec<Variable>,
    /// One for each variable.
    pub ranges: Vec<Interval>,
    /// With whether each is final.
    pub states: Vec<(Name, bool)>,
    pub moves: Vec<ModelBranch>,
}

/// One branch of a transition.
pub struct ModelBranch {
    pub from: usize,
    pub to: usize,
    pub choices: Vec<(Name, Interval)>,
    pub deed: Deed,
    /// With the outcome that this branch is for.
    pub guard: Option<(Expr, bool)>,
    pub actions: Vec<Action>,
    pub span: Span,
}

pub enum Deed {
    Internal,
    Event(String, Vec<Expr>),
    /// With an index into [`Model::channels`].
    Send(usize, Vec<Expr>),
    Receive(usize, Vec<Name>),
}

pub struct Invariant {
    pub name: Name,
    /// The steps after which it holds. With none, it always does.
    pub after: Vec<Name>,
    pub condition: Expr,
}

impl ModelBranch {
    /// The names of its choices, and then those of the values that it receives.
    pub fn locals(&self) -> impl Iterator<Item = &Name> {
        let received = if let Deed::Receive(_, names) = &self.deed { &names[..] } else { &[] };
        self.choices.iter().map(|(name, _)| name).chain(received)
    }

    pub fn arguments(&self) -> &[Expr] {
        if let Deed::Event(_, arguments) | Deed::Send(_, arguments) = &self.deed { arguments } else { &[] }
    }
}
