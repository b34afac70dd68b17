//! The declarations of a property file, for the commands that also accept a file of specs alone.

use std::sync::Arc;

use super::ir::{ExprKind, Property, Spec};

pub struct Contents {
    /// The file's automata. The list is empty if the file holds only specs.
    pub properties: Vec<Property>,
    /// The specs that stand outside any `property` block.
    pub specs: Vec<Arc<Spec>>,
}

/// The specs, among `specs` and those declared inside `properties`, that no property and no other spec calls.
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
