//! The values that a recording keeps of an event, which are called its columns. A live run and a replay both go through
//! this file, so they give the columns the same names, and read them in the same order.

use anyhow::Result;

use super::object::{Operand, Type};
use super::{Binder, Phase, Scope};
use crate::base::source::Span;
use crate::engine::bound::{BoundEvent, Column, Expr};
use crate::lang::ir::{self, ExprKind, Property, Trigger, UnaryOp};

/// Resolves the transitions that `property` has for the event `trigger`, so that they take their values from a
/// recording rather than from a live program.
pub fn bind_recorded(property: &Property, trigger: &Trigger) -> Result<BoundEvent> {
    Binder::new(property, Scope::Recording).recorded(true).event(trigger, Expr::Frame(super::trace::INDEX))
}

#[derive(Default)]
pub(super) struct Columns {
    pub list: Vec<Column>,
    definitions: Vec<ParameterDefinition>,
    /// The parameters that the event of the transition being resolved has declared so far, such as the `n` of `arg 0 as
    /// n`. Each name is paired with the index in `list` under which a recording of the run stores its value.
    current: Vec<(String, usize)>,
}

/// One definition of an event's parameter. Two transitions can define the same name differently, as in `arg 0 as n` and
/// `arg 1 as n`, and a recording then stores both values.
struct ParameterDefinition {
    name: String,
    /// The source text of this definition, such as `p->size as n`, together with that of any earlier parameters of the
    /// event that it could refer to. Definitions with equal texts have the same value, so a recording stores it once.
    text: String,
    column: usize,
}

impl Columns {
    /// Returns the index of the recorded value called `name`, and adds an entry for it if there is none yet.
    pub fn named(&mut self, name: &str, span: Span) -> usize {
        self.list.iter().position(|column| column.name == name).unwrap_or_else(|| {
            self.list.push(Column { name: name.to_owned(), span, input: None, is_local: false });
            self.list.len() - 1
        })
    }
}

/// Whether `expr` reads a name or the program's memory, as `n` and `p->size` do, rather than being a literal or a
/// computation such as `n + 1`.
pub(super) fn is_read(expr: &ir::Expr) -> bool {
    use ExprKind::*;
    !matches!(
        expr.kind,
        Integer(_)
            | Float(_)
            | Text(_)
            | Binary(..)
            | If(_)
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

    /// Returns the index under which a recording of the run stores the last of `parameters`, an event's parameters up
    /// to the one being resolved. `None` if there is no recording. If two transitions define one name differently, as
    /// in `arg 0 as n` and `arg 1 as n`, the second value is stored as `n#2`.
    pub(super) fn parameter_column(&mut self, parameters: &[ir::Parameter]) -> Option<usize> {
        let source = &self.property.source;
        let columns = self.columns.as_mut()?;
        let own = parameters.last()?;
        let name = &own.name.text;
        let stands_alone = match &own.value.kind {
            ExprKind::Name(read) => read == name,
            kind => matches!(kind, ExprKind::Argument(_) | ExprKind::Returned(_) | ExprKind::Thread),
        };
        let define = |each: &ir::Parameter| {
            format!("{} as {}: {:?},", source.excerpt(each.value.span), each.name.text, each.declared)
        };
        let definition = if stands_alone { define(own) } else { parameters.iter().map(define).collect() };
        let namesakes = || columns.definitions.iter().filter(|known| known.name == *name);
        let known = namesakes().find(|known| known.text == definition).map(|known| known.column);
        let earlier = namesakes().count();
        let column = known.unwrap_or_else(|| {
            let label = if earlier == 0 { name.clone() } else { format!("{name}#{}", earlier + 1) };
            let column = columns.named(&label, own.value.span);
            columns.definitions.push(ParameterDefinition { name: name.clone(), text: definition, column });
            column
        });
        columns.current.truncate(parameters.len() - 1);
        columns.current.push((name.clone(), column));
        Some(column)
    }

    /// Notes where the value of an event's parameter comes from, so that it can be written to a recording of the run.
    /// `column` is its index among the recorded values, and `input` that of the expression in `self.inputs` which
    /// computes it. Does nothing if there is no recording.
    pub(super) fn fill_column(&mut self, column: Option<usize>, input: Option<usize>) {
        if let Some((columns, column)) = self.columns.as_mut().zip(column) {
            columns.list[column].input = input;
        }
    }

    /// An operand that, in a replay, fetches the current event's recorded value number `column`.
    pub(super) fn fetched(column: usize) -> Operand {
        Operand::Value(Expr::Fetched { column, is_optional: false }, Type::Dynamic)
    }

    /// The index under which a recording stores the value of `expr`, or `None` if there is no recording. An event's
    /// parameter has its own entry, and any other expression gets one that is named by its source text.
    pub(super) fn column_of(&mut self, expr: &ir::Expr) -> Option<usize> {
        let text = self.excerpt(expr.span);
        let columns = self.columns.as_mut()?;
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

    /// Wraps `length`, the number of elements of `sequence`, so that a live run writes it to the recording under a name
    /// such as `#xs`, and a replay takes it from there.
    pub(super) fn length_through_recording(&mut self, sequence: &ir::Expr, length: Expr) -> Expr {
        let name = format!("#{}", self.excerpt(sequence.span));
        let is_kept = self.phase == Phase::Statement && !self.is_in_read;
        let Some(columns) = self.columns.as_mut().filter(|_| is_kept) else { return length };
        let column = columns.named(&name, sequence.span);
        columns.list[column].is_local |= sequence.mentions(&|_| true);
        self.through_column(column, length)
    }

    fn through_column(&self, column: usize, value: Expr) -> Expr {
        match self.scope {
            Scope::Recording => Expr::Fetched { column, is_optional: false },
            _ => Expr::Recorded(column, Box::new(value)),
        }
    }

    /// Wraps `value`, the resolved form of `expr`, so that a live run writes it to the recording and a replay takes it
    /// from there. This applies to the names and memory reads in guards and actions. An event's parameter is wrapped at
    /// each use, since one use of a `char *` may mean its address and the next its string.
    pub(super) fn through_recording(&mut self, expr: &ir::Expr, value: Expr) -> Expr {
        if self.phase != Phase::Statement || self.is_in_read || !is_read(expr) || matches!(value, Expr::Variable(_)) {
            return value;
        }
        if super::time::is_known_to_replay(self, expr) {
            return value;
        }
        match self.column_of(expr) {
            None => value,
            Some(column) => self.through_column(column, value),
        }
    }
}

/// Allows a recording to lack `value`. This is for a value that is only printed, on which no verdict depends.
pub(super) fn make_optional(value: &mut Expr) {
    match value {
        Expr::Noted(_, inner) => make_optional(inner),
        Expr::Fetched { is_optional, .. } => *is_optional = true,
        _ => {}
    }
}
