//! What names mean in a trace, where each value has the type that it looks like.

mod readings;

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};

pub use self::readings::Reading;
use super::Binder;
use crate::base::Interner;
use crate::engine::bound::{BoundEvent, Expr, View};
use crate::engine::{LocalFrame, SWEEP_TIME};
use crate::lang::ir::{self, ExprKind, Property, Trigger, TypeName};

/// Generated code gets each event of a trace file as a block of words. This is the offset of the word that holds the
/// event's sequence number in the trace. Each of the event's values follows in two words: the value, and a tag for its
/// type.
pub const INDEX: i32 = LocalFrame::spare(0);

/// The offset of the word that holds the event's time. A sweep finds it there too.
pub const TIME: i32 = SWEEP_TIME;

pub const fn column_offset(column: usize) -> i32 {
    LocalFrame::spare(1 + 2 * column)
}

pub const fn tag_offset(column: usize) -> i32 {
    LocalFrame::spare(2 + 2 * column)
}

/// Describes one value that a property reads from an event in a trace file, and how to find it there: by name or by
/// position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// The value's position in an event whose values have no names, such as a CSV row without a header. Only a declared
    /// parameter of the event has a position.
    pub position: Option<usize>,
    /// The name under which a trace holds the value: a parameter's name, or the source text of an expression such as
    /// `q->size`.
    pub name: String,
    /// For a parameter such as `http.status as code`, the text before `as`, under which a trace can also hold it.
    pub field: Option<String>,
    /// Whether it is a parameter that is declared `: str`, and so is text whatever it looks like.
    pub is_text: bool,
    pub reading: Reading,
    /// Whether the property asks for the built-in `thread`. If the event has no argument of that name, the thread id
    /// that the trace gives for the event is used.
    pub is_thread: bool,
    /// Whether the value is an array of integers. The generated code then gets the address of a word that holds the
    /// length, which the elements follow.
    pub is_array: bool,
}

/// What is known about one value of a trace's event when the code for that event is compiled: that it is absent, its
/// exact type, or only that it is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Absent,
    Exact(View),
    /// The value is present, but its type varies, so the generated code reads the type from a tag at run time.
    Any,
}

pub struct Scope<'a> {
    columns: &'a RefCell<Interner<Column>>,
    types: &'a [ColumnType],
    readings: BTreeMap<&'a str, Reading>,
}

/// Resolves the transitions that `property` has for the event `trigger`, for events from a trace file whose values have
/// these `types`. Each value that the property reads is added to `columns`.
pub fn bind_record(
    property: &Property,
    trigger: &Trigger,
    columns: &RefCell<Interner<Column>>,
    types: &[ColumnType],
) -> Result<BoundEvent> {
    let scope = Scope { columns, types, readings: readings::readings(property) };
    let event = Binder::new(property, super::Scope::Trace(&scope)).event(trigger, Expr::Frame(INDEX))?;
    ensure!(
        columns.borrow().len() < LocalFrame::SPARE_WORDS / 2,
        "`{trigger}` has too many values to read from a trace"
    );
    Ok(event)
}

impl Scope<'_> {
    /// The column for the plain value called `name`.
    fn column(&self, name: &str, position: Option<usize>, expr: &ir::Expr) -> Column {
        Column {
            position,
            name: name.to_owned(),
            field: None,
            is_text: false,
            reading: self.readings.get(name).cloned().unwrap_or(Reading::AsWritten),
            is_thread: matches!(expr.kind, ExprKind::Thread),
            is_array: false,
        }
    }

    fn read(&self, column: Column, expr: &ir::Expr) -> Expr {
        let number = self.columns.borrow_mut().insert_full(column).0;
        match self.types.get(number) {
            Some(&ColumnType::Exact(view)) => Expr::Frame(column_offset(number)).viewed(view),
            Some(ColumnType::Any) => Expr::Frame(column_offset(number)).viewed(View::Tagged(tag_offset(number))),
            _ => Expr::Missing(expr.span),
        }
    }

    /// Resolves a declared `parameter`, whose value has the source text `text`.
    pub(super) fn parameter(&self, position: usize, parameter: &ir::Parameter, text: &str) -> Expr {
        let field = matches!(parameter.value.kind, ExprKind::Field(..)).then(|| text.to_owned());
        let is_text = parameter.declared == Some(TypeName::Str);
        let column = self.column(&parameter.name.text, Some(position), &parameter.value);
        self.read(Column { field, is_text, ..column }, &parameter.value)
    }

    /// Resolves `expr`, which a live run would read from the program, to the value that the trace's event holds under
    /// `text`, the expression's source text.
    pub(super) fn leaf(&self, expr: &ir::Expr, text: &str) -> Expr {
        self.read(self.column(text, None, expr), expr)
    }

    /// Resolves `expr` to the array that the trace's event holds under the name `text`. If the array is a declared
    /// parameter, `position` finds it in an event whose values have no names.
    pub(super) fn array(&self, expr: &ir::Expr, text: &str, position: Option<usize>) -> Expr {
        self.read(Column { is_array: true, ..self.column(text, position, expr) }, expr)
    }
}
