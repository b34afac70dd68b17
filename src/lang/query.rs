//! Questions that other modules ask of the syntax tree.

use super::ast::{
    Action, BinaryOp, Expr, ExprKind, Function, LocalType, Order, Origin, Property, Quantifier, Step, Trigger, UnaryOp,
};
use std::collections::BTreeMap;
use std::fmt;

impl Property {
    /// For each state, whether some path leads there from `state`. The empty path counts.
    pub fn reachable_from(&self, state: usize) -> Vec<bool> {
        let mut reached = vec![false; self.states.len()];
        let mut pending = vec![state];
        while let Some(next) = pending.pop() {
            if !std::mem::replace(&mut reached[next], true) {
                let transitions = self.states[next].transitions.iter();
                let branches = transitions.flat_map(|transition| transition.success.iter().chain(&transition.failure));
                pending.extend(branches.flat_map(|branch| [branch.target].into_iter().chain(branch.resume)));
            }
        }
        reached
    }

    /// What a user must be told of a property that changes the program or commands GDB.
    pub fn disclosures(&self) -> Vec<String> {
        let spans = self.actions().into_iter().filter_map(|action| match action {
            Action::Store { place, .. } => Some((place.span.start, (place.span, "writes to the program"))),
            Action::Order(Order::Gdb(_), span) => Some((span.start, (*span, "runs a GDB command"))),
            _ => None,
        });
        let line = |(span, deed)| {
            format!("{} {deed}: {} ({})", self.name, self.source.excerpt(span), self.source.location(span))
        };
        BTreeMap::from_iter(spans).into_values().map(line).collect()
    }

    /// Whether entering `state` is a violation: no accepting state can be reached from it.
    pub fn is_trap(&self, state: usize) -> bool {
        !self.states.iter().zip(self.reachable_from(state)).any(|(state, reached)| reached && state.accepting)
    }

    /// Whether it is the invariants that run beside the states of the automaton before it.
    pub fn is_second_part(&self) -> bool {
        self.origin == Origin::Invariants && self.sibling.is_some()
    }

    /// Whether the invariants beside this automaton are checked at an event.
    pub fn has_invariants_at(&self, trigger: &Trigger) -> bool {
        !self.is_second_part() && self.sibling.as_ref().is_some_and(|triggers| triggers.contains(trigger))
    }

    /// Tells the two automata of one property apart.
    pub fn name_in_recording(&self) -> String {
        if self.is_second_part() { format!("{}.invariants", self.name) } else { self.name.clone() }
    }
}

impl Expr {
    /// The expressions directly inside this one, left to right.
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let (operands, arguments): ([Option<&Expr>; 2], &[Expr]) = match &self.kind {
            ExprKind::Old(only) | ExprKind::Unary(_, only) | ExprKind::Field(only, _) | ExprKind::Length(only) => {
                ([Some(only), None], &[])
            }
            ExprKind::Binary(_, left, right) | ExprKind::Index(left, right) | ExprKind::Sequence(left, right, _) => {
                ([Some(left), Some(right)], &[])
            }
            ExprKind::Quantified(quantified) => ([Some(&quantified.range), Some(&quantified.term)], &[]),
            ExprKind::Call(_, arguments) => ([None, None], arguments),
            _ => ([None, None], &[]),
        };
        operands.into_iter().flatten().chain(arguments)
    }

    /// How many operators and operands it has.
    pub fn size(&self) -> usize {
        1 + self.operands().map(Expr::size).sum::<usize>()
    }

    /// Whether it, or any part of it, passes the test.
    pub fn any(&self, is_wanted: &dyn Fn(&Expr) -> bool) -> bool {
        is_wanted(self) || self.operands().any(|operand| operand.any(is_wanted))
    }

    /// Whether it uses a name that passes the test.
    pub fn names(&self, is_wanted: &dyn Fn(&String) -> bool) -> bool {
        self.any(&|part| matches!(&part.kind, ExprKind::Name(name) if is_wanted(name)))
    }

    /// Whether its operator yields only 0 and 1.
    pub fn is_condition(&self) -> bool {
        match &self.kind {
            ExprKind::Unary(operator, _) => *operator == UnaryOp::Not,
            ExprKind::Binary(operator, ..) => {
                operator.is_comparison() || matches!(operator, BinaryOp::And | BinaryOp::Or)
            }
            ExprKind::Quantified(it) => matches!(it.quantifier, Quantifier::Forall | Quantifier::Exists),
            ExprKind::Call(spec, _) => spec.body.is_condition(),
            _ => false,
        }
    }

    /// Whether it uses a local whose number passes the test.
    pub fn mentions(&self, is_wanted: &dyn Fn(usize) -> bool) -> bool {
        matches!(self.kind, ExprKind::Local(local) if is_wanted(local))
            || self.operands().any(|operand| operand.mentions(is_wanted))
    }

    /// Whether it has a value only when a function returns.
    pub(super) fn needs_return(&self) -> bool {
        matches!(self.kind, ExprKind::Returned | ExprKind::Old(_)) || self.operands().any(Expr::needs_return)
    }
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        use BinaryOp::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }
}

impl LocalType {
    /// Whether it is `bool`, or a sequence of them.
    pub fn is_truth(self) -> bool {
        matches!(self, LocalType::Bool | LocalType::Bools)
    }

    pub fn is_sequence(self) -> bool {
        matches!(self, LocalType::Ints | LocalType::Bools)
    }
}

impl<E> Step<E> {
    /// Its test, or the terms of its bounds.
    pub fn expressions(&self) -> impl Iterator<Item = &E> {
        let (test, cases) = match self {
            Step::Test(test) => (Some(test), &[][..]),
            Step::Loop { cases, .. } => (None, &cases[..]),
        };
        test.into_iter().chain(cases.iter().flatten().flat_map(|bound| &bound.terms).map(|(_, term)| term))
    }
}

impl Trigger {
    /// The function of a call or a return.
    pub fn function(&self) -> Option<&Function> {
        match self {
            Trigger::Call(function) | Trigger::Return(function) => Some(function),
            _ => None,
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.library {
            Some(library) => write!(formatter, "\"{library}\":{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Call(function) => write!(formatter, "{function}"),
            Self::Return(function) => write!(formatter, "after {function}"),
            Self::Write(place) => write!(formatter, "write {place}"),
            Self::Read(place) => write!(formatter, "read {place}"),
            Self::Line { file, line } => write!(formatter, "line {file}:{line}"),
        }
    }
}
