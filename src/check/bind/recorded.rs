//! The values that a recording keeps of an event. A live run and a replay give them the same names here, and meet them
//! in the same order.

use anyhow::Result;

use super::object::{Operand, Type};
use super::{Binder, Phase, Scope};
use crate::base::source::Span;
use crate::engine::bound::{BoundEvent, Column, Expr};
use crate::lang::ir::{self, ExprKind, Property, Trigger, UnaryOp};

/// What a property does at an event of a recording.
pub fn bind_recorded(property: &Property, trigger: &Trigger) -> Result<BoundEvent> {
    Binder::new(property, Scope::Recording).recorded(true).event(trigger, Expr::Frame(super::trace::INDEX))
}

#[derive(Default)]
pub(super) struct Columns {
    pub list: Vec<Column>,
    /// Each distinct way to bind a parameter: its name, its definition and its column.
    definitions: Vec<(String, String, usize)>,
    /// The name and the column of each parameter of the current transition.
    current: Vec<(String, usize)>,
}

impl Columns {
    fn named(&mut self, name: &str, span: Span) -> usize {
        self.list.iter().position(|column| column.name == name).unwrap_or_else(|| {
            self.list.push(Column { name: name.to_owned(), span, input: None, is_local: false });
            self.list.len() - 1
        })
    }
}

/// Whether the expression's value comes from a name or from the program, and is not computed from those of its parts.
pub(super) fn is_read(expr: &ir::Expr) -> bool {
    use ExprKind::*;
    !matches!(
        expr.kind,
        Integer(_)
            | Float(_)
            | Text(_)
            | Binary(..)
            | Unary(UnaryOp::Not | UnaryOp::Negate | UnaryOp::Complement, _)
            | Local(_)
            | Length(_)
            | Call(..)
            | Quantified(_)
    )
}

impl Binder<'_> {
    pub(super) fn recorded(self, is_recorded: bool) -> Self {
        Binder { columns: is_recorded.then(Columns::default), ..self }
    }

    /// The column of the last of these parameters. A name that another transition binds differently gets a number.
    pub(super) fn parameter_column(&mut self, parameters: &[ir::Parameter]) -> Option<usize> {
        let (source, columns, own) = (&self.property.source, self.columns.as_mut()?, parameters.last()?);
        let name = &own.name.text;
        let stands_alone = match &own.value.kind {
            ExprKind::Name(read) => read == name,
            kind => matches!(kind, ExprKind::Argument(_) | ExprKind::Returned | ExprKind::Thread),
        };
        let define = |each: &ir::Parameter| {
            format!("{} as {}: {:?},", source.excerpt(each.value.span), each.name.text, each.declared)
        };
        let definition = if stands_alone { define(own) } else { parameters.iter().map(define).collect() };
        let namesakes = || columns.definitions.iter().filter(|(known, ..)| known == name);
        let (known, earlier) =
            (namesakes().find(|known| known.1 == definition).map(|known| known.2), namesakes().count());
        let column = known.unwrap_or_else(|| {
            let label = if earlier == 0 { name.clone() } else { format!("{name}#{}", earlier + 1) };
            let column = columns.named(&label, own.value.span);
            columns.definitions.push((name.clone(), definition, column));
            column
        });
        columns.current.truncate(parameters.len() - 1);
        columns.current.push((name.clone(), column));
        Some(column)
    }

    pub(super) fn fill_column(&mut self, column: Option<usize>, input: Option<usize>) {
        if let Some((columns, column)) = self.columns.as_mut().zip(column) {
            columns.list[column].input = input;
        }
    }

    pub(super) fn fetched(column: usize) -> Operand {
        Operand::Value(Expr::Fetched { column, is_optional: false }, Type::Dynamic)
    }

    pub(super) fn column_of(&mut self, expr: &ir::Expr) -> Option<usize> {
        let (text, columns) = (self.excerpt(expr.span), self.columns.as_mut()?);
        let is_in_spec = self.locals.is_in_spec();
        let is_named = |name: &str| !is_in_spec && matches!(&expr.kind, ExprKind::Name(own) if own == name);
        let parameter = columns
            .current
            .iter()
            .take(self.parameters.len())
            .find(|(name, _)| is_named(name))
            .map(|&(_, column)| column);
        let column = parameter.unwrap_or_else(|| columns.named(text, expr.span));
        columns.list[column].is_local |= expr.mentions(&|_| true);
        Some(column)
    }

    /// The same as [`Binder::through_recording`], for the length of a sequence.
    pub(super) fn length_through_recording(&mut self, sequence: &ir::Expr, length: Expr) -> Expr {
        let name = format!("#{}", self.excerpt(sequence.span));
        let is_kept = self.phase == Phase::Statement && !self.is_in_read;
        let Some(columns) = self.columns.as_mut().filter(|_| is_kept) else { return length };
        let column = columns.named(&name, sequence.span);
        columns.list[column].is_local |= sequence.mentions(&|_| true);
        self.taped(column, length)
    }

    fn taped(&self, column: usize, value: Expr) -> Expr {
        match self.scope {
            Scope::Recording => Expr::Fetched { column, is_optional: false },
            _ => Expr::Recorded(column, Box::new(value)),
        }
    }

    /// Has a value that a statement reads go to the recording, or come from it. So does each use of a parameter, since
    /// one use of a pointer may mean its address and the next its string.
    pub(super) fn through_recording(&mut self, expr: &ir::Expr, value: Expr) -> Expr {
        if self.phase != Phase::Statement || self.is_in_read || !is_read(expr) || matches!(value, Expr::Variable(_)) {
            return value;
        }
        match self.column_of(expr) {
            None => value,
            Some(column) => self.taped(column, value),
        }
    }
}

/// No verdict depends on a value that is only printed, so a recording may lack it.
pub(super) fn make_optional(value: &mut Expr) {
    match value {
        Expr::Noted(_, inner) => make_optional(inner),
        Expr::Fetched { is_optional, .. } => *is_optional = true,
        _ => {}
    }
}
