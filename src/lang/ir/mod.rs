//! The property IR: the one form that explicit states, patterns, invariants and contracts are all lowered to.
//!
//! A [`Property`] is an automaton. Its [`State`]s hold [`Transition`]s, each with an [`EventDeclaration`], perhaps a
//! guard, and a [`Branch`] for one or both of the guard's outcomes. A violation is a branch into a trap, which is a
//! state from which no accepting state can be reached. Names in an [`Expr`] are still text: `check::bind` resolves them
//! against a program or a trace.
//!
//! The IR does not say which construct an automaton was written as. What differs between the constructs is data:
//!
//! | Field | Explicit states | `must` | `never` | Invariant | Contract |
//! | --- | --- | --- | --- | --- | --- |
//! | [`Property::dispatch`] | first match | first match | first match | check all | check all |
//! | [`Property::is_generated`] | no | yes | yes | yes | yes |
//! | [`Property::is_independent_of_past`] | no | no | yes | no | no |
//! | [`Branch::resume`] | none | none | after a match | none | none |
//! | [`State::violation_kind`] | state | state | state | invariant | invariant |
//! | [`State::is_latched`] | no | no | no | yes | no |
//! | [`EventDeclaration::is_inferred`] | no | no | no | for writes | no |
//!
//! One `property` block can be lowered to two automata, which [`Part`](property::Part) ties together.
//!
//! To add a construct, write a module in `lang::lower` that starts from [`Property::empty`] and [`State::new`], whose
//! defaults are those of explicit states. If the construct needs new behaviour, add a field that names the behaviour.
//! A generated node takes the span of the text that it stands for, which diagnostics and reports then quote.

mod action;
mod context;
mod event;
mod expression;
mod message;
mod order;
mod property;
mod spec;
pub mod wildcard;

pub use self::action::{Action, DebuggerAction, Piece};
pub use self::event::{DURATION_UNITS, EventDeclaration, Function, Parameter, Trigger, TypeName};
pub use self::expression::{BinaryOp, CastType, Context, Expr, ExprKind, Name, UnaryOp};
pub use self::message::{Message, MessagePart};
pub use self::order::{Acyclic, OrderVerb};
pub use self::property::{
    Branch, Caveat, Dispatch, Library, Linkage, ModuleTest, ObjectSize, Property, State, Transition, Variable,
    WhileReachable,
};
pub use self::spec::{Bound, Local, LocalType, LoopLevel, Quantified, Quantifier, Side, Spec};
