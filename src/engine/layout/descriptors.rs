//! What the numbers mean that generated code leaves in history, findings and the log.
//!
//! A step writes only a number. The descriptor that it stands for is made when the step is compiled, and stays in the
//! tracer.

use std::hash::Hash;

use super::history::MoveDescriptor;
use crate::base::Interner;
use crate::base::source::Span;
use crate::engine::bound::{Piece, StoreType};
use crate::lang::ir::{DebuggerAction, Trigger};

/// The descriptors of one monitor. A descriptor's number is its index in its table.
#[derive(Clone, Debug, Default)]
pub struct Descriptors {
    pub moves: Interner<MoveDescriptor>,
    pub causes: Interner<CauseDescriptor>,
    /// The lines of `print`, without their values.
    pub lines: Interner<Vec<Piece<()>>>,
    /// The types of the places in the target that the property writes to.
    pub cells: Interner<StoreType>,
    pub debugger_actions: Interner<(DebuggerAction, Span)>,
}

/// What the number in `finding::CAUSE` stands for: the expression that led to a violation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CauseDescriptor {
    pub trigger: Trigger,
    /// The place of the guard, or of the expression that was undefined. `None` for a transition with no guard.
    pub span: Option<Span>,
    /// The places of the subexpressions whose values are in `finding::NOTES`.
    pub notes: Vec<Span>,
    /// Whether the guard was true.
    pub held: bool,
    /// Whether this expression, or a guard that was evaluated before it, reads one of the instance's variables.
    pub reads_variables: bool,
}

/// The number of `item` in `table`, to which it is added if it is new.
pub fn intern<T: Eq + Hash>(table: &mut Interner<T>, item: T) -> usize {
    let (number, _is_new) = table.insert_full(item);
    number
}
