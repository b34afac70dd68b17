//! All that a file declares, and walks over it.

use std::sync::Arc;

use super::ast::{Action, Branch, Expr, ExprKind, Piece, Property, Spec, Transition};

pub struct Contents {
    /// None if the file holds only specs.
    pub properties: Vec<Property>,
    /// Those outside any `property` block.
    pub specs: Vec<Arc<Spec>>,
}

/// Those of `specs`, and of the properties' own, that nothing calls.
pub fn uncalled(specs: &[Arc<Spec>], properties: &[Property]) -> Vec<Arc<Spec>> {
    let mut all: Vec<_> = specs.iter().chain(properties.iter().flat_map(|property| &property.specs)).collect();
    all.sort_by_key(|spec| spec.name.span.start);
    all.dedup_by_key(|spec| spec.name.span);
    let mut open: Vec<_> =
        all.iter().map(|spec| &spec.body).chain(properties.iter().flat_map(Property::expressions)).collect();
    while let Some(expr) = open.pop() {
        if let ExprKind::Call(callee, _) = &expr.kind {
            all.retain(|spec| spec.name.span != callee.name.span);
        }
        open.extend(expr.operands());
    }
    all.into_iter().cloned().collect()
}

impl Property {
    pub fn transitions(&self) -> impl Iterator<Item = &Transition> {
        self.states.iter().flat_map(|state| &state.transitions)
    }

    /// Every action, those inside an `if` too.
    pub fn actions(&self) -> Vec<&Action> {
        self.transitions().flat_map(Transition::actions).collect()
    }

    /// Its initial values and guards, and the expressions of its actions.
    pub fn expressions(&self) -> Vec<&Expr> {
        let initial = self.variables.iter().map(|variable| &variable.initial);
        let guards = self.transitions().flat_map(|transition| &transition.guard);
        initial.chain(guards).chain(self.actions().into_iter().flat_map(Action::expressions)).collect()
    }
}

impl Transition {
    /// Each with the guard's outcome that it is for.
    pub fn branches(&self) -> impl Iterator<Item = (bool, &Branch)> {
        let success = self.success.iter().map(|branch| (true, branch));
        success.chain(self.failure.iter().map(|branch| (false, branch)))
    }

    /// Every action, those inside an `if` too.
    pub fn actions(&self) -> Vec<&Action> {
        let mut actions: Vec<_> = self.branches().flat_map(|(_, branch)| &branch.actions).collect();
        let mut next = 0;
        while let Some(&action) = actions.get(next) {
            if let Action::If { then, otherwise, .. } = action {
                actions.extend(then.iter().chain(otherwise));
            }
            next += 1;
        }
        actions
    }
}

impl Action {
    /// Its own, without those of the actions inside it.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Action::Assign { value: only, .. } | Action::If { condition: only, .. } => vec![only],
            Action::Store { place, value } => vec![place, value],
            Action::Print(pieces) => pieces
                .iter()
                .filter_map(|piece| if let Piece::Value(value, _) = piece { Some(value) } else { None })
                .collect(),
            Action::Order(..) => Vec::new(),
        }
    }
}
