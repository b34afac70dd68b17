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

/// What a name, a field or an array element stands for in a model that is being verified: a constant, or a variable of
/// the model. Each scalar variable and array element has a number, and is called a cell.
pub enum ModelPlace<'e> {
    Constant(i64),
    Cell(usize),
    /// An array element, selected by `index` from the valid `indices`. The array's elements are consecutive model
    /// variables, of which the one numbered `first` has the lowest index.
    Element {
        first: usize,
        index: &'e ir::Expr,
        indices: RangeInclusive<i64>,
    },
}

/// A callback that maps a name, a field or an array element in a model's expression to the constant or the variable
/// that it stands for.
pub type Resolve<'a> = &'a dyn Fn(&ir::Expr) -> Result<ModelPlace<'_>, Diagnostic>;

/// Translates an expression from a model file to the form that is compiled, using `resolve` to look up its names.
pub fn bind_formula(source: &Arc<Source>, expr: &ir::Expr, resolve: Resolve) -> Result<Expr> {
    Binder::new(&Property::empty("", source), Scope::Model(resolve)).scalar_value(expr)
}

/// Builds the expression that reads `place`, a constant or a variable of a model. An array index gets a bounds check.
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
