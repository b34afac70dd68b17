//! The actions of an `acyclic` property.

use anyhow::{Result, bail};

use crate::base::source::Span;
use crate::check::bind::object::Type;
use crate::check::bind::{Binder, Scope};
use crate::engine::bound::{Expr, OrderAction, Statement};
use crate::lang::ir::{self, OrderVerb};

pub(in crate::check::bind) fn bind<'a>(
    binder: &mut Binder<'a>,
    verb: OrderVerb,
    operands: &'a [ir::Expr],
    span: Span,
) -> Result<OrderAction> {
    let needs_numbers = matches!((verb, operands), (OrderVerb::Forget, [_, _]) | (OrderVerb::Anchor, _));
    let resolve = if needs_numbers { number } else { any_value };
    let mut operands = operands.iter().map(|it| binder.statement(it, resolve)).collect::<Result<Vec<_>>>()?;
    // A replay has no stack, so a recording keeps what the step has found out about the frame.
    let name = binder.excerpt(span);
    let columns = binder.columns.as_mut().filter(|_| verb == OrderVerb::Anchor);
    let column = columns.map(|columns| columns.named(name, span));
    if let (Some(column), Scope::Recording) = (column, binder.scope) {
        let value = Expr::Fetched { column, is_optional: false };
        operands.push(Statement { value, span, notes: Vec::new(), reads_variables: false });
    }
    Ok(OrderAction { verb, operands, span, column })
}

fn any_value<'a>(binder: &mut Binder<'a>, operand: &'a ir::Expr) -> Result<Expr> {
    binder.scalar_value(operand)
}

fn number<'a>(binder: &mut Binder<'a>, operand: &'a ir::Expr) -> Result<Expr> {
    match binder.scalar(operand)? {
        (_, Type::Text) => bail!(binder.error(operand.span, "this must be an address or a number, not a string")),
        (value, _) => Ok(value),
    }
}
