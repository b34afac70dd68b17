//! Specs that only compare elements with each other, as those about sorting and permutations do. Any input then has
//! the answers of one that keeps its order with no more values than it has elements.

use super::Pair;
use crate::base::interval::Interval;
use crate::lang::ir::{Expr, ExprKind, LocalType, Spec};

impl Pair {
    /// The values that so many elements need to be tried with.
    pub(super) fn element_range(&self, range: Interval, elements: usize) -> Interval {
        if !self.0.iter().all(|spec| only_orders(spec)) {
            return range;
        }
        let spread = elements.saturating_sub(1) as i128;
        let low = range.nearest(0).min(range.high - spread).max(range.low);
        Interval::new(low, (low + spread).min(range.high))
    }
}

fn only_orders(spec: &Spec) -> bool {
    spec.parameters.iter().all(|parameter| parameter.kind != LocalType::Bools) && hides_values(&spec.body)
}

/// Whether its value depends on the elements only through their order.
fn hides_values(expr: &Expr) -> bool {
    let is_element = |operand: &Expr| matches!(operand.kind, ExprKind::Index(..));
    match &expr.kind {
        ExprKind::Binary(operator, ..) if operator.is_comparison() && expr.operands().all(is_element) => {
            expr.operands().flat_map(Expr::operands).all(hides_values)
        }
        ExprKind::Index(..) => false,
        ExprKind::Call(spec, arguments) => only_orders(spec) && arguments.iter().all(hides_values),
        _ => expr.operands().all(hides_values),
    }
}
