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

/// The tracer's tables for decoding what one property's generated code writes. That code identifies a transition, a
/// failed expression or a `print` format only by its index in one of these tables.
#[derive(Clone, Debug, Default)]
pub struct Descriptors {
    pub moves: Interner<MoveDescriptor>,
    pub causes: Interner<CauseDescriptor>,
    /// The format of each `print` action: its fixed text, with placeholders for the values that generated code
    /// supplies.
    pub lines: Interner<Vec<Piece<()>>>,
    /// The types, such as a 4-byte signed integer, in which the property's actions write values to the target's memory.
    pub cells: Interner<StoreType>,
    pub debugger_actions: Interner<(DebuggerAction, Span)>,
}

/// Describes an expression that can lead to a violation, such as a guard. Generated code writes only the descriptor's
/// index, to `finding::CAUSE`, and the tracer builds the report from this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CauseDescriptor {
    pub trigger: Trigger,
    /// The span in the property file of the guard, or of the expression that failed to evaluate. `None` for a
    /// transition with no guard.
    pub span: Option<Span>,
    /// The source spans of the subexpressions whose values the report shows. Generated code leaves those values in
    /// `finding::NOTES`, in this order.
    pub notes: Vec<Span>,
    /// Whether the guard was true when it led to the violation. Either outcome of a guard can lead to a violating
    /// state.
    pub held: bool,
    /// Whether this expression, or a guard that was evaluated before it, reads a property variable. If so, events
    /// missed before an attach could explain the violation.
    pub reads_variables: bool,
}

/// The number of `item` in `table`, to which it is added if it is new.
pub fn intern<T: Eq + Hash>(table: &mut Interner<T>, item: T) -> usize {
    let (number, _is_new) = table.insert_full(item);
    number
}
