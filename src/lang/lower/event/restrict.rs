//! Makes a transition apply only if a condition holds, as the guard of a named event's alternative does.

use crate::lang::ir::{BinaryOp, Expr, ExprKind, Transition, UnaryOp};

/// Splits `transition` into one with its `success` branch and one with its `failure` branch. Neither has a branch to
/// take if `condition` is false. The second keeps a guard that is false, so that a report can quote it.
pub fn split(transition: Transition, condition: Option<&Expr>) -> [Option<Transition>; 2] {
    let Transition { event, guard, success, failure } = transition;
    let both = condition.cloned().into_iter().chain(guard.clone()).reduce(Expr::generated_and);
    let on_success =
        success.map(|branch| Transition { event: event.clone(), guard: both, success: Some(branch), failure: None });
    let on_failure = failure.zip(guard).map(|(branch, guard)| {
        let guard = match condition {
            Some(condition) => implication(condition, guard),
            None => guard,
        };
        Transition { event, guard: Some(guard), success: None, failure: Some(branch) }
    });
    [on_success, on_failure]
}

fn implication(condition: &Expr, guard: Expr) -> Expr {
    let negated = Expr { kind: ExprKind::Unary(UnaryOp::Not, Box::new(condition.clone())), span: condition.span };
    Expr { span: guard.span, kind: ExprKind::Binary(BinaryOp::Or, Box::new(negated), Box::new(guard)) }
}
