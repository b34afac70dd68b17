//! The declarations of a property file, for the commands that also accept a file of specs alone.

use std::sync::Arc;

use super::ir::{ExprKind, Property, Spec};

pub struct Contents {
    /// The automata of the file's properties. The list is empty if the file holds only specs, which are named pure
    /// functions.
    pub properties: Vec<Property>,
    /// The named pure functions that the file declares with `spec` at its top level, outside any `property` block.
    pub specs: Vec<Arc<Spec>>,
}

/// Finds the unused specs (named pure functions): those among `specs`, or declared inside `properties`, that no
/// property and no other spec calls.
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
