//! What names mean in a trace, where each value has the type that it looks like.

use std::cell::RefCell;

use anyhow::{Result, ensure};

use super::Binder;
use crate::base::Interner;
use crate::engine::LocalFrame;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::lang::ir::{self, ExprKind, Property, Trigger, TypeName};

/// The offset in the frame of the event's position in the trace. Each column follows with two words: its value, and the
/// tag that gives the value's type.
pub const INDEX: i32 = LocalFrame::spare(0);

pub const fn column_offset(column: usize) -> i32 {
    LocalFrame::spare(1 + 2 * column)
}

pub const fn tag_offset(column: usize) -> i32 {
    LocalFrame::spare(2 + 2 * column)
}

/// A value that a property takes from a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// The value's position in a record without names. Only a parameter has one.
    pub position: Option<usize>,
    /// A parameter's name, or an expression as it is written.
    pub name: String,
    /// Whether it is a parameter that is declared `: str`, and so is text whatever it looks like.
    pub is_text: bool,
    /// Whether it is `thread`, for which the record's own thread stands in if no value has that name.
    pub is_thread: bool,
    /// Whether it is an array. The step then gets the address of the length, which the elements follow.
    pub is_array: bool,
}

/// What a step knows, when it is compiled, about the value in a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Absent,
    Exact(View),
    /// The value is present, and the step reads its type from its tag.
    Any,
}

pub struct Scope<'a> {
    columns: &'a RefCell<Interner<Column>>,
    types: &'a [ColumnType],
}

/// Binds what `property` does at `trigger`, for records whose columns have these `types`. The columns that it reads are
/// added to `columns`.
pub fn bind_record(
    property: &Property,
    trigger: &Trigger,
    columns: &RefCell<Interner<Column>>,
    types: &[ColumnType],
) -> Result<BoundEvent> {
    let event =
        Binder::new(property, super::Scope::Trace(&Scope { columns, types })).event(trigger, Expr::Frame(INDEX))?;
    ensure!(
        columns.borrow().len() < LocalFrame::SPARE_WORDS / 2,
        "`{trigger}` has too many values to read from a trace"
    );
    Ok(event)
}

impl Scope<'_> {
    fn read(&self, column: Column, expr: &ir::Expr) -> Expr {
        let number = self.columns.borrow_mut().insert_full(column).0;
        match self.types.get(number) {
            Some(&ColumnType::Exact(view)) => Expr::Frame(column_offset(number)).viewed(view),
            Some(ColumnType::Any) => Expr::Frame(column_offset(number)).viewed(View::Tagged(tag_offset(number))),
            _ => Expr::Missing(expr.span),
        }
    }

    pub(super) fn parameter(&self, position: usize, parameter: &ir::Parameter) -> Expr {
        let is_text = parameter.declared == Some(TypeName::Str);
        let is_thread = matches!(parameter.value.kind, ExprKind::Thread);
        self.read(
            Column { position: Some(position), name: parameter.name.text.clone(), is_text, is_thread, is_array: false },
            &parameter.value,
        )
    }

    /// Binds `expr`, which a live run would read from the program, to the column that is named by its `text`.
    pub(super) fn leaf(&self, expr: &ir::Expr, text: &str) -> Expr {
        let is_thread = matches!(expr.kind, ExprKind::Thread);
        self.read(Column { position: None, name: text.to_owned(), is_text: false, is_thread, is_array: false }, expr)
    }

    /// Binds `expr` to the array in the column named `text`. An array that is a parameter has a `position`.
    pub(super) fn array(&self, expr: &ir::Expr, text: &str, position: Option<usize>) -> Expr {
        self.read(Column { position, name: text.to_owned(), is_text: false, is_thread: false, is_array: true }, expr)
    }
}
