//! What names mean in a model, whose variables are the cells of a [`Calculator`].

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;

use super::{Binder, Scope};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Source;
use crate::engine::Calculator;
use crate::engine::bound::Expr;
use crate::lang::ir::{self, BinaryOp, Property};

/// What a name, a field or an element of a model stands for.
pub enum ModelPlace<'e> {
    Constant(i64),
    Cell(usize),
    /// An element of an array. The cell `first` has the lowest of `indices`, and the others follow it.
    Element {
        first: usize,
        index: &'e ir::Expr,
        indices: RangeInclusive<i64>,
    },
}

/// A function that finds the place that a name, a field or an element stands for.
pub type Resolve<'a> = &'a dyn Fn(&ir::Expr) -> Result<ModelPlace<'_>, Diagnostic>;

/// Binds an expression of a model.
pub fn bind_formula(source: &Arc<Source>, expr: &ir::Expr, resolve: Resolve) -> Result<Expr> {
    Binder::new(&Property::empty("", source), Scope::Model(resolve)).scalar_value(expr)
}

/// The expression that reads `place`.
pub(super) fn read<'a>(binder: &mut Binder<'a>, place: ModelPlace<'a>) -> Result<Expr> {
    Ok(match place {
        ModelPlace::Constant(value) => Expr::Integer(value.into()),
        ModelPlace::Cell(cell) => Calculator::cell(Expr::Integer(cell as i128)),
        ModelPlace::Element { first, index, indices } => {
            let offset =
                Expr::binary(BinaryOp::Subtract, binder.scalar_value(index)?, Expr::Integer((*indices.start()).into()));
            Calculator::cell(
                Expr::Bounded { index: Box::new(offset), length: Box::new(Expr::Integer(indices.count() as i128)) }
                    .plus(first as u64),
            )
        }
    })
}
