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

pub enum ModelPlace<'e> {
    Constant(i64),
    Cell(usize),
    /// One of the cells from `first` on, which stand for the values in `indices`.
    Element {
        first: usize,
        index: &'e ir::Expr,
        indices: RangeInclusive<i64>,
    },
}

/// Gives the place that a name, a field or an element stands for.
pub type Resolve<'a> = &'a dyn Fn(&ir::Expr) -> Result<ModelPlace<'_>, Diagnostic>;

pub fn bind_formula(source: &Arc<Source>, expr: &ir::Expr, resolve: Resolve) -> Result<Expr> {
    Ok(Binder::new(&Property::empty("", source), Scope::Model(resolve)).scalar(expr)?.0)
}

impl<'a> Binder<'a> {
    pub(super) fn model_read(&mut self, place: ModelPlace<'a>) -> Result<Expr> {
        Ok(match place {
            ModelPlace::Constant(value) => Expr::Integer(value.into()),
            ModelPlace::Cell(cell) => Calculator::cell(Expr::Integer(cell as i128)),
            ModelPlace::Element { first, index, indices } => {
                let offset =
                    Expr::binary(BinaryOp::Subtract, self.scalar(index)?.0, Expr::Integer((*indices.start()).into()));
                Calculator::cell(
                    Expr::Bounded { index: Box::new(offset), length: Box::new(Expr::Integer(indices.count() as i128)) }
                        .plus(first as u64),
                )
            }
        })
    }
}
