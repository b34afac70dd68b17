//! A small-model argument for specs that only compare elements with each other, as those about sorting do.
//!
//! Such a spec gives the same answer when the elements are replaced by others in the same order. An input with `n`
//! elements therefore needs to be tried with only `n` distinct values.

use super::SpecPair;
use crate::base::interval::Interval;
use crate::lang::ir::{Expr, ExprKind, LocalType, Spec};

impl SpecPair {
    /// Narrows `range` to the values worth trying as sequence elements, in a test input with `elements` elements in
    /// all. If the two functions being checked for equivalence only compare elements with each other, as in `xs[i] <
    /// xs[j]`, then `elements` distinct values cover every ordering.
    pub(super) fn element_range(&self, range: Interval, elements: usize) -> Interval {
        if !self.specs.iter().all(|spec| only_orders(spec)) {
            return range;
        }
        let spread = elements.saturating_sub(1) as i128;
        let low = range.nearest(0).min(range.high - spread).max(range.low);
        Interval::new(low, (low + spread).min(range.high))
    }
}

fn only_orders(spec: &Spec) -> bool {
    spec.parameters.iter().all(|parameter| parameter.kind != LocalType::Bools) && depends_only_on_order(&spec.body)
}

/// Whether the value of `expr` depends on the elements of sequences only through their order.
fn depends_only_on_order(expr: &Expr) -> bool {
    let is_element = |operand: &Expr| matches!(operand.kind, ExprKind::Index(..));
    match &expr.kind {
        ExprKind::Binary(operator, ..) if operator.is_comparison() && expr.operands().all(is_element) => {
            expr.operands().flat_map(Expr::operands).all(depends_only_on_order)
        }
        ExprKind::Index(..) => false,
        ExprKind::Call(spec, arguments) => only_orders(spec) && arguments.iter().all(depends_only_on_order),
        _ => expr.operands().all(depends_only_on_order),
    }
}
