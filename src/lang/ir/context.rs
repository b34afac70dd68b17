//! What a property asks about the threads of its events.

use super::{Context, EventDeclaration, Expr, ExprKind, Property, Trigger};
use crate::base::source::Span;

impl Context {
    pub fn is_about_thread(&self) -> bool {
        matches!(self, Context::Inside { .. } | Context::InHandler | Context::Goroutine)
    }
}

impl Property {
    /// The distinct built-in functions of [`Context`] that the property calls, each with the place of one call.
    pub fn contexts(&self) -> Vec<(&Context, Span)> {
        let parameters = self.transitions().flat_map(|transition| &transition.event.parameters);
        let mut pending: Vec<&Expr> = self.expressions();
        pending.extend(parameters.map(|parameter| &parameter.value));
        let mut seen_bodies = Vec::new();
        let mut found: Vec<(&Context, Span)> = Vec::new();
        while let Some(expr) = pending.pop() {
            pending.extend(expr.operands());
            match &expr.kind {
                ExprKind::Context(context) if found.iter().all(|(known, _)| *known != context) => {
                    found.push((context, expr.span));
                }
                ExprKind::Call(spec, _) if !seen_bodies.contains(&spec.body.span) => {
                    seen_bodies.push(spec.body.span);
                    pending.push(&spec.body);
                }
                _ => {}
            }
        }
        found
    }

    /// The calls that the property asks about with `inside`. A program must have their functions, as it must those of
    /// the events, unless they are optional.
    pub fn enclosing_calls(&self) -> Vec<EventDeclaration> {
        let call = |(context, span): (&Context, Span)| match context {
            Context::Inside { function, optional } => Some(EventDeclaration {
                optional: *optional,
                ..EventDeclaration::new(Trigger::Call(function.clone()), span)
            }),
            _ => None,
        };
        self.contexts().into_iter().filter_map(call).collect()
    }
}
