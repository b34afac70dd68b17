//! Resolves a property's names and types against one site of a program, or one kind of record in a trace.

mod context;
mod errno;
mod expression;
pub mod libraries;
pub mod model;
mod object;
pub mod program;
pub mod recorded;
mod spec;
mod store;
pub mod trace;

use std::rc::Rc;

use anyhow::Result;

use self::object::{Operand, Type};
pub use self::spec::compile_spec;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::value::Format;
use crate::engine::bound::{self, Expr, Statement};
use crate::engine::{Automaton, Numbering, Source};
use crate::lang::ir::{self, Property, Trigger, TypeName};

/// Where an event's values come from.
#[derive(Clone, Copy)]
enum Scope<'a> {
    /// Only literals and variables exist.
    Initialization,
    Program(&'a program::Scope<'a>),
    Trace(&'a trace::Scope<'a>),
    Recording,
    Model(model::Resolve<'a>),
}

/// When, and for whom, an expression is evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// For an instance, in a guard or an action.
    Statement,
    /// Before an instance is known.
    Parameter,
    /// Inside `old(...)`.
    Entry,
}

struct Binder<'a> {
    property: &'a Property,
    scope: Scope<'a>,
    phase: Phase,
    /// The parameters of the current transition that have been bound, and their values unless they are aggregates.
    parameters: Vec<(&'a ir::Parameter, Option<(usize, Type)>)>,
    /// The type that the parameter being bound is declared with.
    declared: Option<TypeName>,
    inputs: Numbering<Expr>,
    saved: Numbering<Expr>,
    texts: Numbering<String>,
    notes: Vec<Span>,
    reads_variables: bool,
    /// Only if a recording is made or replayed.
    columns: Option<recorded::Columns>,
    /// The expression being bound is part of a larger read, such as the `p` of `p->next`.
    is_in_read: bool,
    locals: spec::Locals,
}

/// Readies a property for events from this source.
pub fn automaton(property: Property, source: Source, history: Option<u8>) -> Result<Rc<Automaton>> {
    let mut binder = Binder::new(&property, Scope::Initialization);
    binder.phase = Phase::Statement;
    let initial = property.variables.iter().map(|variable| Ok(binder.scalar(&variable.initial)?.0));
    let initial = initial.collect::<Result<Vec<_>>>()?;
    let texts = binder.texts.items().to_vec();
    Ok(Rc::new(Automaton::new(property, &initial, &texts, source, history)?))
}

impl<'a> Binder<'a> {
    fn new(property: &'a Property, scope: Scope<'a>) -> Self {
        let (parameters, inputs, saved, texts, notes) = Default::default();
        let phase = Phase::Parameter;
        Binder {
            property,
            scope,
            phase,
            parameters,
            declared: None,
            inputs,
            saved,
            texts,
            notes,
            reads_variables: false,
            columns: None,
            is_in_read: false,
            locals: spec::Locals::default(),
        }
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.property.source, span, message)
    }

    fn excerpt(&self, span: Span) -> &'a str {
        self.property.source.excerpt(span)
    }

    fn event(mut self, trigger: &Trigger, origin: Expr) -> Result<bound::BoundEvent> {
        let mut transitions = Vec::new();
        for (state, declared) in self.property.states.iter().enumerate() {
            for transition in declared.transitions.iter().filter(|each| each.event.trigger == *trigger) {
                transitions.push(self.transition(state, transition)?);
            }
        }
        let (saved, inputs, texts) =
            (self.saved.items().to_vec(), self.inputs.items().to_vec(), self.texts.items().to_vec());
        let columns = self.columns.unwrap_or_default().list;
        Ok(bound::BoundEvent { trigger: trigger.clone(), columns, saved, inputs, origin, texts, transitions })
    }

    fn transition(&mut self, state: usize, transition: &'a ir::Transition) -> Result<bound::Transition> {
        self.parameters.clear();
        self.phase = Phase::Parameter;
        let mut parameters = Vec::new();
        for (position, parameter) in transition.event.parameters.iter().enumerate() {
            let column = self.parameter_column(&transition.event.parameters[..=position]);
            let operand = match (self.scope, column) {
                (Scope::Trace(trace), _) => Operand::Value(trace.parameter(position, parameter), Type::Dynamic),
                (Scope::Recording, Some(column)) => Self::fetched(column),
                _ => self.parameter(parameter)?,
            };
            let is_key = self.property.slice.iter().any(|key| key.text == parameter.name.text);
            let value = match operand {
                Operand::Object(object) if !is_key && object.is_aggregate()? => None,
                operand => {
                    let (value, kind) = self.read(operand, parameter.value.span)?;
                    Some((self.inputs.number(value), kind))
                }
            };
            self.fill_column(column, value.as_ref().map(|&(input, _)| input));
            parameters.extend(value.as_ref().map(|&(input, _)| bound::Parameter {
                name: parameter.name.text.clone(),
                span: parameter.value.span,
                input,
                declared_text: parameter.declared == Some(TypeName::Str),
            }));
            self.parameters.push((parameter, value));
        }
        self.phase = Phase::Statement;
        Ok(bound::Transition {
            state,
            parameters,
            guard: transition.guard.as_ref().map(|guard| self.statement(guard, Self::condition)).transpose()?,
            success: transition.success.as_ref().map(|branch| self.branch(branch)).transpose()?,
            failure: transition.failure.as_ref().map(|branch| self.branch(branch)).transpose()?,
        })
    }

    fn parameter(&mut self, parameter: &'a ir::Parameter) -> Result<Operand> {
        let outer = std::mem::replace(&mut self.declared, parameter.declared);
        let apart = self.locals.apart();
        let locals = std::mem::replace(&mut self.locals, apart);
        let operand = self.operand(&parameter.value);
        (self.declared, self.locals) = (outer, locals);
        match parameter.declared {
            Some(declared) => {
                let (value, kind) = self.convert(operand?, declared, parameter.value.span)?;
                Ok(Operand::Value(value, kind))
            }
            None => operand,
        }
    }

    fn statement(
        &mut self,
        expr: &'a ir::Expr,
        bind: fn(&mut Self, &'a ir::Expr) -> Result<Expr>,
    ) -> Result<Statement> {
        self.reads_variables = false;
        let value = bind(self, expr)?;
        Ok(Statement {
            value,
            span: expr.span,
            notes: std::mem::take(&mut self.notes),
            reads_variables: self.reads_variables,
        })
    }

    fn branch(&mut self, branch: &'a ir::Branch) -> Result<bound::Branch> {
        Ok(bound::Branch { actions: self.actions(&branch.actions)?, target: branch.target, resume: branch.resume })
    }

    fn actions(&mut self, actions: &'a [ir::Action]) -> Result<Vec<bound::Action>> {
        // A trace has no program to steer.
        let is_live = matches!(self.scope, Scope::Program(_));
        let applies =
            |action: &&ir::Action| is_live || !matches!(action, ir::Action::Store { .. } | ir::Action::Order(..));
        actions.iter().filter(applies).map(|action| self.action(action)).collect()
    }

    fn action(&mut self, action: &'a ir::Action) -> Result<bound::Action> {
        Ok(match action {
            ir::Action::Assign { variable, value } => {
                bound::Action::Assign(*variable, self.statement(value, |binder, value| Ok(binder.scalar(value)?.0))?)
            }
            ir::Action::If { condition, then, otherwise } => bound::Action::If(
                self.statement(condition, Self::condition)?,
                self.actions(then)?,
                self.actions(otherwise)?,
            ),
            ir::Action::Store { place, value } => self.store(place, value)?,
            ir::Action::Order(order, span) => bound::Action::Order(order.clone(), *span),
            ir::Action::Print(pieces) => {
                bound::Action::Print(pieces.iter().map(|piece| self.piece(piece)).collect::<Result<_>>()?)
            }
        })
    }

    fn piece(&mut self, piece: &'a ir::Piece) -> Result<bound::Piece<Statement>> {
        let (mut statement, format) = match piece {
            ir::Piece::Text(text) => return Ok(bound::Piece::Text(text.clone())),
            ir::Piece::Value(value, Format::Natural) => {
                (self.statement(value, |binder, value| Ok(binder.text_or_scalar(value)?.0))?, Format::Natural)
            }
            ir::Piece::Value(value, format) => {
                (self.statement(value, |binder, value| Ok(binder.scalar(value)?.0))?, *format)
            }
        };
        // No verdict depends on what is only printed.
        recorded::make_optional(&mut statement.value);
        Ok(if self.is_missing(&statement.value) {
            bound::Piece::Text("?".into())
        } else {
            bound::Piece::Value(statement, format)
        })
    }

    fn is_missing(&self, value: &Expr) -> bool {
        match value {
            Expr::Missing(_) => true,
            Expr::Noted(_, inner)
            | Expr::Recorded(_, inner)
            | Expr::Term(_, inner)
            | Expr::View(_, inner)
            | Expr::Load(inner, _)
            | Expr::CString { address: inner, .. } => self.is_missing(inner),
            Expr::Word(_, left, right) | Expr::Binary(_, left, right) => {
                self.is_missing(left) || self.is_missing(right)
            }
            Expr::Input(index) => self.is_missing(&self.inputs.items()[*index]),
            Expr::Saved(index) => self.is_missing(&self.saved.items()[*index]),
            _ => false,
        }
    }
}
