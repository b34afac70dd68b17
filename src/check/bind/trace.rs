//! What names mean in a trace, where each value has the type that it looks like.

use std::cell::RefCell;

use anyhow::{Result, ensure};

use super::Binder;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::engine::{Frame, Numbering};
use crate::lang::ir::{self, ExprKind, Property, Trigger, TypeName};

/// The frame's spare word that holds the event's position in the trace. The columns follow it.
pub const INDEX: i32 = Frame::spare(0);

pub const fn column_offset(column: usize) -> i32 {
    Frame::spare(1 + 2 * column)
}

pub const fn tag_offset(column: usize) -> i32 {
    Frame::spare(2 + 2 * column)
}

/// A value that a property takes from a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// Where it is in a record without names. What is not a parameter has no position.
    pub position: Option<usize>,
    /// A parameter's name, or an expression as it is written.
    pub name: String,
    pub is_text: bool,
    /// The record's own thread stands in for it.
    pub is_thread: bool,
    /// The step gets the address of its length, which the elements follow.
    pub is_array: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    Absent,
    Present(View),
    /// Present, with a type that the step finds out from its tag.
    Any,
}

pub struct Scope<'a> {
    columns: &'a RefCell<Numbering<Column>>,
    looks: &'a [Look],
}

/// What a property does at a record whose columns have these looks. Adds the columns that it reads.
pub fn bind_record(
    property: &Property,
    trigger: &Trigger,
    columns: &RefCell<Numbering<Column>>,
    looks: &[Look],
) -> Result<BoundEvent> {
    let event =
        Binder::new(property, super::Scope::Trace(&Scope { columns, looks })).event(trigger, Expr::Frame(INDEX))?;
    ensure!(
        columns.borrow().items().len() < Frame::SPARE_WORDS / 2,
        "`{trigger}` has too many values to read from a trace"
    );
    Ok(event)
}

impl Scope<'_> {
    fn read(&self, column: Column, expr: &ir::Expr) -> Expr {
        let number = self.columns.borrow_mut().number(column);
        match self.looks.get(number) {
            Some(&Look::Present(view)) => Expr::Frame(column_offset(number)).viewed(view),
            Some(Look::Any) => Expr::Frame(column_offset(number)).viewed(View::Tagged(tag_offset(number))),
            _ => Expr::Missing(expr.span),
        }
    }

    pub(super) fn parameter(&self, position: usize, parameter: &ir::Parameter) -> Expr {
        let (is_text, is_thread) =
            (parameter.declared == Some(TypeName::Str), matches!(parameter.value.kind, ExprKind::Thread));
        self.read(
            Column { position: Some(position), name: parameter.name.text.clone(), is_text, is_thread, is_array: false },
            &parameter.value,
        )
    }

    /// Something that would be read from the program.
    pub(super) fn leaf(&self, expr: &ir::Expr, text: &str) -> Expr {
        let is_thread = matches!(expr.kind, ExprKind::Thread);
        self.read(Column { position: None, name: text.to_owned(), is_text: false, is_thread, is_array: false }, expr)
    }

    /// An array, which has a position if it is a parameter.
    pub(super) fn array(&self, expr: &ir::Expr, text: &str, position: Option<usize>) -> Expr {
        self.read(Column { position, name: text.to_owned(), is_text: false, is_thread: false, is_array: true }, expr)
    }
}
