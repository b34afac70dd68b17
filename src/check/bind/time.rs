//! `now()` and `elapsed()`, and what names mean in the branch of a `timeout`.

use anyhow::{Result, bail};

use super::object::{Operand, Type};
use super::trace::TIME;
use super::{Binder, Phase, Scope};
use crate::base::source::Span;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::lang::ir::{self, Context, ExprKind, Property, Trigger};
use crate::target::symbols::Operator;

/// The name under which a recording holds the time of an event.
pub const NOW: &str = "now()";
/// The name under which a trace or a recording holds the duration of a call.
pub const ELAPSED: &str = "elapsed()";
const NANOSECONDS: View = View::Integer { bits: 64, signed: true };

/// The distinct timeouts of `property`.
pub fn timeouts(property: &Property) -> Vec<&Trigger> {
    let triggers = property.transitions().map(|transition| &transition.event.trigger);
    let mut timeouts = Vec::from_iter(triggers.filter(|trigger| trigger.is_timeout()));
    timeouts.sort();
    timeouts.dedup();
    timeouts
}

/// Makes the time of the event one of its inputs, so that the clock is read once, and returns its index there.
pub(super) fn clock_input(binder: &mut Binder, span: Span) -> usize {
    let column = binder.columns.as_mut().map(|columns| columns.named(NOW, span));
    let time = match (binder.scope, column) {
        (Scope::Recording, Some(column)) => Expr::Fetched { column, is_optional: false },
        (Scope::Program(_), _) => Expr::Clock.viewed(NANOSECONDS),
        _ => Expr::Frame(TIME).viewed(NANOSECONDS),
    };
    let input = binder.inputs.insert_full(time).0;
    binder.fill_column(column, Some(input));
    *binder.clock.insert(input)
}

/// Resolves `expr` if it is `now()`, `elapsed()`, or a key in the branch of a timeout.
pub(super) fn time_operand(binder: &mut Binder, expr: &ir::Expr) -> Result<Option<Operand>> {
    let value = match (&expr.kind, binder.scope) {
        (ExprKind::Name(_), _) => {
            let input = key_in_timeout(binder, expr).map(|key| binder.inputs.insert_full(Expr::Key(key)).0);
            return Ok(input.map(|input| Operand::Value(Expr::Input(input), Type::Dynamic)));
        }
        (ExprKind::Context(Context::Now | Context::Elapsed), Scope::Initialization) => {
            bail!(binder.error(expr.span, format!("`{}` is known only at an event", binder.excerpt(expr.span))))
        }
        (_, Scope::Model(_)) => return Ok(None),
        (ExprKind::Context(Context::Now), _) if binder.phase == Phase::Entry => Expr::Clock.viewed(NANOSECONDS),
        (ExprKind::Context(Context::Now), _) => Expr::Input(clock_input(binder, expr.span)),
        (ExprKind::Context(Context::Elapsed), _) if binder.phase == Phase::Entry => {
            bail!(binder.error(expr.span, "no time has elapsed yet when the call starts"))
        }
        (ExprKind::Context(Context::Elapsed), Scope::Program(_)) => {
            let start = Expr::Saved(binder.saved.insert_full(Expr::Clock.viewed(NANOSECONDS)).0);
            Expr::word(Operator::Subtract, Expr::Input(clock_input(binder, expr.span)), start).viewed(NANOSECONDS)
        }
        (ExprKind::Context(Context::Elapsed), Scope::Trace(trace)) => {
            return Ok(Some(Operand::Value(trace.leaf(expr, ELAPSED), Type::Dynamic)));
        }
        _ => return Ok(None),
    };
    Ok(Some(Operand::Value(value, Type::Integer)))
}

/// Which key `expr` names, if it stands in the branch of a timeout. No event binds the keys there, so they are the
/// instance's own.
fn key_in_timeout(binder: &Binder, expr: &ir::Expr) -> Option<usize> {
    let ExprKind::Name(name) = &expr.kind else { return None };
    let position = binder.property.slice.iter().position(|key| key.text == *name);
    position.filter(|_| binder.is_timeout && !binder.locals.is_in_spec())
}

/// Whether a replay knows the value of `expr` although a recording does not hold it under its own text.
pub(super) fn is_known_to_replay(binder: &Binder, expr: &ir::Expr) -> bool {
    matches!(expr.kind, ExprKind::Context(Context::Now)) || key_in_timeout(binder, expr).is_some()
}

/// Refuses a bound timeout whose branch asks about the thread. Any thread may be the one that fires it.
pub(super) fn require_no_thread(binder: &Binder, event: &BoundEvent, span: Span) -> Result<()> {
    let is_of_thread = |part: &Expr| matches!(part, Expr::Thread | Expr::Frame(_) | Expr::ReturnAddress);
    if event.expressions().into_iter().any(|expr| expr.contains(&is_of_thread)) {
        let error = binder.error(span, "a timeout happens on no thread, so its branch cannot ask about one");
        bail!(error.help("keep the value in a variable when the instance enters the state"));
    }
    Ok(())
}
