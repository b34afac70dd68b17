//! All that a file declares.

use std::sync::Arc;

use super::ir::{ExprKind, Property, Spec};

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
