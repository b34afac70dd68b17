//! What a branch does besides changing the state.

use super::{Expr, OrderVerb};
use crate::base::source::Span;
use crate::base::value::Format;

#[derive(Clone, Debug)]
pub enum Action {
    /// `variable` is an index into [`super::Property::variables`]. `n += 1` is parsed as `n = n + 1`.
    Assign {
        variable: usize,
        value: Expr,
    },
    If {
        condition: Expr,
        then: Vec<Action>,
        otherwise: Vec<Action>,
    },
    /// A `print` action, as the literal texts and formatted values that make up its line. Both `"n = " + n` and `"n =
    /// %d" % n` are translated to this form.
    Print(Vec<Piece>),
    /// `set place = value`, where the place is in the program's memory.
    Store {
        place: Expr,
        value: Expr,
    },
    Debugger(DebuggerAction, Span),
    /// An action of an `acyclic` property.
    Order {
        verb: OrderVerb,
        operands: Vec<Expr>,
        span: Span,
    },
}

/// An action of a property that has an effect only when the program is being debugged: stop, take a checkpoint, or run
/// a GDB command.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DebuggerAction {
    Stop,
    Checkpoint,
    /// `gdb("...")`. The command is one line, and is a literal in the property file.
    Gdb(String),
}

/// A part of the line that a `print` writes.
#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    Value(Expr, Format),
}

impl Action {
    /// The action's own expressions, without those of the actions inside it.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Action::Assign { value: only, .. } | Action::If { condition: only, .. } => vec![only],
            Action::Store { place, value } => vec![place, value],
            Action::Print(pieces) => pieces
                .iter()
                .filter_map(|piece| if let Piece::Value(value, _) = piece { Some(value) } else { None })
                .collect(),
            Action::Order { operands, .. } => operands.iter().collect(),
            Action::Debugger(..) => Vec::new(),
        }
    }
}
