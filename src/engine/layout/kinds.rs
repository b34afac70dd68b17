//! Which kinds of value an expression can have, so that code is generated for those alone.
//!
//! Variables have no declared type. Their kinds are those of everything that the events seen so far assign to them,
//! and when a new event widens them, the property is compiled again.

use std::ops::BitOr;

use crate::engine::bound::{BoundAction, BoundEvent, Expr, View};
use crate::lang::ir::{BinaryOp, Property, Quantifier};

/// The set of types that a dynamically typed value may have at run time, with a bit each for integer, float and string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    /// Integers, which include addresses.
    pub const INTEGER: Kinds = Kinds(1);
    pub const FLOAT: Kinds = Kinds(2);
    pub const TEXT: Kinds = Kinds(4);
    pub const ANY: Kinds = Kinds(7);

    pub fn has(self, kind: Kinds) -> bool {
        self.0 & kind.0 != 0
    }

    /// Type inference for a binary `operator`: the types that its result can have, given those of its operands.
    pub fn of_binary(operator: BinaryOp, left: Kinds, right: Kinds) -> Kinds {
        use BinaryOp::*;
        let integers = left.has(Kinds::INTEGER) && right.has(Kinds::INTEGER);
        match operator {
            Add | Subtract | Multiply | Divide if (left | right).has(Kinds::FLOAT) => {
                Kinds(Kinds::FLOAT.0 | u8::from(integers))
            }
            _ => Kinds::INTEGER,
        }
    }

    pub fn of_quantifier(quantifier: Quantifier, term: Kinds) -> Kinds {
        match quantifier {
            Quantifier::Forall | Quantifier::Exists | Quantifier::Count => Kinds::INTEGER,
            _ => Kinds(Kinds::INTEGER.0 | term.0 & Kinds::FLOAT.0),
        }
    }
}

impl BitOr for Kinds {
    type Output = Kinds;

    fn bitor(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }
}

/// The types (integer, float or string) that a property's variables and keys can hold. They have no declarations, so
/// this is inferred, and code is generated for these types alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredKinds {
    pub variables: Vec<Kinds>,
    /// Whether any of the keys that identify monitored objects can be a string, which must be hashed and compared by
    /// content.
    pub text_keys: bool,
}

impl StoredKinds {
    pub fn new(initial: &[Expr]) -> StoredKinds {
        let mut stored_kinds = StoredKinds { variables: Vec::new(), text_keys: false };
        for value in initial {
            stored_kinds.variables.push(stored_kinds.kinds(value, &[], &[]));
        }
        stored_kinds
    }

    /// Infers the types that the expression `value` can have. `inputs` and `saved` are the expressions that its
    /// `Expr::Input` and `Expr::Saved` leaves refer to.
    pub fn kinds(&self, value: &Expr, inputs: &[Expr], saved: &[Expr]) -> Kinds {
        let of = |value| self.kinds(value, inputs, saved);
        match value {
            Expr::Float(_) | Expr::View(View::Float | View::Double, _) => Kinds::FLOAT,
            Expr::Text(_) | Expr::View(View::Text, _) | Expr::CString { .. } | Expr::CountedString { .. } => {
                Kinds::TEXT
            }
            Expr::View(View::Tagged(_), _) | Expr::Fetched { .. } => Kinds::ANY,
            Expr::Key(_) if self.text_keys => Kinds::ANY,
            Expr::Key(_) => Kinds::INTEGER | Kinds::FLOAT,
            Expr::Variable(index) => self.variables[*index],
            Expr::Input(index) => of(&inputs[*index]),
            Expr::Saved(index) => of(&saved[*index]),
            Expr::Noted(_, value) | Expr::Recorded(_, value) | Expr::Term(_, value) => of(value),
            Expr::Let { body, .. } | Expr::Provided { value: body, .. } | Expr::With(_, body) => of(body),
            Expr::If(parts) => of(&parts[1]) | of(&parts[2]),
            Expr::Quantified(quantified) => Kinds::of_quantifier(quantified.quantifier, of(&quantified.term)),
            Expr::Binary(operator, left, right) => Kinds::of_binary(*operator, of(left), of(right)),
            _ => Kinds::INTEGER,
        }
    }

    /// Widens the inferred types, up to a fixed point, until they include everything that `events` can store in a key
    /// or a variable.
    pub fn cover<'a>(&mut self, property: &Property, events: impl Iterator<Item = &'a BoundEvent> + Clone) {
        loop {
            let before = self.clone();
            for event in events.clone() {
                for transition in &event.transitions {
                    let mut keys = property.slice.iter().filter_map(|key| transition.input_named(&key.text));
                    self.text_keys |= keys
                        .any(|input| self.kinds(&event.inputs[input], &event.inputs, &event.saved).has(Kinds::TEXT));
                    for branch in transition.branches() {
                        self.cover_actions(event, &branch.actions);
                    }
                }
            }
            if *self == before {
                return;
            }
        }
    }

    fn cover_actions(&mut self, event: &BoundEvent, actions: &[BoundAction]) {
        for action in actions {
            match action {
                BoundAction::Assign(variable, statement) => {
                    let assigned = self.kinds(&statement.value, &event.inputs, &event.saved);
                    self.variables[*variable] = self.variables[*variable] | assigned;
                }
                BoundAction::If(_, then, otherwise) => {
                    self.cover_actions(event, then);
                    self.cover_actions(event, otherwise);
                }
                BoundAction::Print(_)
                | BoundAction::Store { .. }
                | BoundAction::Debugger(..)
                | BoundAction::Order(_) => {}
            }
        }
    }
}
