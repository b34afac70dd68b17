//! What the numbers mean that generated code leaves in history, findings and the log.

use std::hash::Hash;

use super::history::MoveDescriptor;
use crate::base::Interner;
use crate::base::source::Span;
use crate::engine::bound::{Cell, Piece};
use crate::lang::ir::{Order, Trigger};

#[derive(Clone, Debug, Default)]
pub struct Descriptors {
    pub moves: Interner<MoveDescriptor>,
    pub causes: Interner<CauseDescriptor>,
    pub lines: Interner<Vec<Piece<()>>>,
    pub cells: Interner<Cell>,
    pub debugger_actions: Interner<(Order, Span)>,
}

/// How to read a finding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CauseDescriptor {
    pub trigger: Trigger,
    /// The guard, or the expression that was undefined.
    pub span: Option<Span>,
    pub notes: Vec<Span>,
    pub held: bool,
    /// Whether a guard that was evaluated on the way here reads one of the instance's variables.
    pub reads_variables: bool,
}

/// The number of `item` in `table`, to which it is added if it is new.
pub fn intern<T: Eq + Hash>(table: &mut Interner<T>, item: T) -> usize {
    let (number, _is_new) = table.insert_full(item);
    number
}
