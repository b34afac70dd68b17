//! Resolves a property's names and types against one site of a program, or one kind of record in a trace.
//!
//! A [`Binder`] turns the IR, whose names are text, into [`bound`] expressions, which say where each value is. What a
//! name means depends on the scope: [`program`] (with `context`, `errno`, `system_call`, `advice` and [`libraries`]),
//! [`trace`], [`recorded`] or [`model`]. The rest is the same for all scopes: `expression` has the operators and the
//! rules for types, `object` reads the program's objects, `spec` has specs and quantifiers, `actions` has `set` and
//! orders, and [`time`] has the clock.

mod actions;
pub(super) mod advice;
mod context;
mod errno;
mod expression;
pub mod libraries;
pub mod model;
mod object;
pub mod program;
pub mod recorded;
mod spec;
mod static_probe;
mod system_call;
pub mod time;
pub mod trace;

use std::rc::Rc;

use anyhow::{Result, bail};

use self::actions::{order, store};
pub use self::object::standard::held_types;
use self::object::{Operand, Type, access};
pub use self::spec::compile_spec;
use crate::base::Interner;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::base::value::Format;
use crate::engine::bound::{self, Expr, Statement};
use crate::engine::{Automaton, EventOrigin};
use crate::lang::ir::{self, Property, Trigger, TypeName};

/// The source against which the names in a property are resolved: a live program, a trace file, a recording of a run,
/// or a model.
#[derive(Clone, Copy)]
enum Scope<'a> {
    /// There is no event, so only literals and the property's variables can be used. This is the scope of a variable's
    /// initial value, and of a spec (a named pure function) that is compiled on its own.
    Initialization,
    Program(&'a program::Scope<'a>),
    Trace(&'a trace::Scope<'a>),
    Recording,
    Model(model::Resolve<'a>),
}

/// The moment at which an expression is evaluated, which decides what it can refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The expression is in a transition's guard or action. By then the event's arguments have selected an instance of
    /// the automaton, such as the one for this queue, so that instance's variables can be read.
    Statement,
    /// The expression defines a parameter of an event, as `arg 0` does in `event push(arg 0 as queue)`. Such values
    /// select which instance of the automaton gets the event, so no instance's variables can be read yet.
    Parameter,
    /// Inside `old(...)`, which is evaluated when the call starts.
    Entry,
}

/// A parameter of the current transition's event, whose defining expression has already been resolved.
#[derive(Clone)]
struct BoundParameter<'a> {
    declaration: &'a ir::Parameter,
    /// The index of the parameter's value in [`Binder::inputs`], and its type. It is `None` for a struct or an array.
    value: Option<(usize, Type)>,
    /// Whether the parameter's expression is resolved again at each use, because that may look into the object.
    is_object: bool,
}

/// Resolves the names and types in one property's transitions for one event, and yields expressions that say where each
/// value is read from. This is called binding.
struct Binder<'a> {
    property: &'a Property,
    scope: Scope<'a>,
    phase: Phase,
    /// The event parameters of the current transition that have been resolved so far, and that later expressions can
    /// name.
    parameters: Vec<BoundParameter<'a>>,
    /// The type annotation of the event parameter that is being resolved, such as the `int` of `arg 0 as n : int`.
    declared: Option<TypeName>,
    /// The expressions that compute the event's parameters, without duplicates, so that transitions with the same
    /// parameter share one value.
    inputs: Interner<Expr>,
    /// The expressions that are evaluated on entry to the monitored function and kept until it returns, such as the
    /// operand of `old(...)`.
    saved: Interner<Expr>,
    /// The string literals that the property's expressions use at this event, without duplicates.
    texts: Interner<String>,
    /// The source spans of the subexpressions, in the current guard or action, whose values a violation report shows.
    notes: Vec<Span>,
    /// Whether the guard or action expression that is being resolved reads one of the property's own variables.
    reads_variables: bool,
    /// The named values that a recording of the run stores for this event. `None` unless a recording is being made or
    /// replayed.
    columns: Option<recorded::Columns>,
    /// Whether the expression being resolved is only a part of a larger read of memory, such as the `p` of `p->next`. A
    /// recording of the run stores the value of the whole read, and not of its parts.
    is_in_read: bool,
    locals: spec::Locals,
    /// The index in `inputs` of the event's time, once that is needed.
    clock: Option<usize>,
    is_timeout: bool,
    /// The [`bound::BoundEvent::origin`] of the event, and whether that is a return.
    origin: Expr,
    is_return: bool,
}

/// Prepares `property` to be run on events from `source`, and works out the initial values of its variables. `history`,
/// if given, is how many of its last transitions each instance of the automaton remembers for reports.
pub fn automaton(property: Property, source: EventOrigin, history: Option<u8>) -> Result<Rc<Automaton>> {
    let mut binder = Binder::new(&property, Scope::Initialization);
    binder.phase = Phase::Statement;
    let initial = property.variables.iter().map(|variable| binder.scalar_value(&variable.initial));
    let initial = initial.collect::<Result<Vec<_>>>()?;
    let texts: Vec<String> = binder.texts.iter().cloned().collect();
    Ok(Rc::new(Automaton::new(property, &initial, &texts, source, history)?))
}

impl<'a> Binder<'a> {
    fn new(property: &'a Property, scope: Scope<'a>) -> Self {
        Binder {
            property,
            scope,
            phase: Phase::Parameter,
            parameters: Vec::new(),
            declared: None,
            inputs: Interner::default(),
            saved: Interner::default(),
            texts: Interner::default(),
            notes: Vec::new(),
            reads_variables: false,
            columns: None,
            is_in_read: false,
            locals: spec::Locals::default(),
            clock: None,
            is_timeout: false,
            origin: Expr::Integer(0),
            is_return: false,
        }
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.property.source, span, message)
    }

    fn excerpt(&self, span: Span) -> &'a str {
        self.property.source.excerpt(span)
    }

    /// Resolves every transition that the property has for the event `trigger`. `origin` computes where the event
    /// happened, for a report's list of earlier transitions: an address in the caller, or a position in a trace.
    fn event(mut self, trigger: &Trigger, origin: Expr) -> Result<bound::BoundEvent> {
        self.is_timeout = trigger.is_timeout();
        (self.origin, self.is_return) = (origin.clone(), trigger.is_return());
        // Every event of a property with timeouts needs its time, to let those that are earlier fire first.
        if let Some(timeout) = self.property.transitions().find(|each| each.event.trigger.is_timeout()) {
            time::clock_input(&mut self, timeout.event.span);
        }
        let mut transitions = Vec::new();
        for (state, declared) in self.property.states.iter().enumerate() {
            for transition in declared.transitions.iter().filter(|each| each.event.trigger == *trigger) {
                transitions.push(self.transition(state, transition)?);
            }
        }
        Ok(bound::BoundEvent {
            trigger: trigger.clone(),
            columns: self.columns.unwrap_or_default().list,
            saved: self.saved.iter().cloned().collect(),
            inputs: self.inputs.iter().cloned().collect(),
            origin,
            clock: self.clock,
            texts: self.texts.iter().cloned().collect(),
            transitions,
        })
    }

    fn transition(&mut self, state: usize, transition: &'a ir::Transition) -> Result<bound::BoundTransition> {
        self.parameters.clear();
        self.phase = Phase::Parameter;
        let mut parameters = Vec::new();
        for (position, parameter) in transition.event.parameters.iter().enumerate() {
            let column = self.parameter_column(&transition.event.parameters[..=position]);
            let operand = match (self.scope, column) {
                (Scope::Trace(trace), _) => {
                    let text = self.excerpt(parameter.value.span);
                    Operand::Value(trace.parameter(position, parameter, text), Type::Dynamic)
                }
                (Scope::Recording, Some(column)) => Self::fetched(column),
                _ => self.parameter(parameter)?,
            };
            let is_key = self.property.slice.iter().any(|key| key.text == parameter.name.text);
            let span = parameter.value.span;
            let is_object = matches!(&operand, Operand::Object(object) if access::is_more_than_value(object, span)?);
            let value =
                match operand {
                    Operand::Object(object) if !is_key && !access::has_value(&object, span)? => None,
                    operand => {
                        let (value, kind) = self.read(operand, span)?;
                        if matches!(kind, Type::Presence) {
                            bail!(self.error(
                                span,
                                format!("`{}` cannot be a key, but what it holds can", self.excerpt(span))
                            ));
                        }
                        Some((self.inputs.insert_full(value).0, kind))
                    }
                };
            let input = value.as_ref().map(|&(input, _)| input);
            self.fill_column(column, input);
            if let Some(input) = input {
                parameters.push(bound::Parameter {
                    name: parameter.name.text.clone(),
                    span: parameter.value.span,
                    input,
                    declared_text: parameter.declared == Some(TypeName::Str),
                });
            }
            self.parameters.push(BoundParameter { declaration: parameter, value, is_object });
        }
        self.phase = Phase::Statement;
        Ok(bound::BoundTransition {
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
        self.declared = outer;
        self.locals = locals;
        match parameter.declared {
            Some(declared) => {
                let (value, kind) = self.convert(operand?, declared, parameter.value.span)?;
                Ok(Operand::Value(value, kind))
            }
            None => operand,
        }
    }

    /// Resolves a whole guard, or a whole expression of an action, by calling `bind`. The result also lists the
    /// subexpressions whose values a violation report shows.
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

    fn branch(&mut self, branch: &'a ir::Branch) -> Result<bound::BoundBranch> {
        Ok(bound::BoundBranch { actions: self.actions(&branch.actions)?, target: branch.target, resume: branch.resume })
    }

    fn actions(&mut self, actions: &'a [ir::Action]) -> Result<Vec<bound::BoundAction>> {
        // Only a live run has a program to write to, or a debugger to act on.
        let is_live = matches!(self.scope, Scope::Program(_));
        let applies =
            |action: &&ir::Action| is_live || !matches!(action, ir::Action::Store { .. } | ir::Action::Debugger(..));
        actions.iter().filter(applies).map(|action| self.action(action)).collect()
    }

    fn action(&mut self, action: &'a ir::Action) -> Result<bound::BoundAction> {
        Ok(match action {
            ir::Action::Assign { variable, value } => {
                bound::BoundAction::Assign(*variable, self.statement(value, Self::scalar_value)?)
            }
            ir::Action::If { condition, then, otherwise } => bound::BoundAction::If(
                self.statement(condition, Self::condition)?,
                self.actions(then)?,
                self.actions(otherwise)?,
            ),
            ir::Action::Store { place, value } => store::bind(self, place, value)?,
            ir::Action::Order { verb, operands, span } => {
                bound::BoundAction::Order(order::bind(self, *verb, operands, *span)?)
            }
            ir::Action::Debugger(order, span) => bound::BoundAction::Debugger(order.clone(), *span),
            ir::Action::Print(pieces) => {
                bound::BoundAction::Print(pieces.iter().map(|piece| self.piece(piece)).collect::<Result<_>>()?)
            }
        })
    }

    fn piece(&mut self, piece: &'a ir::Piece) -> Result<bound::Piece<Statement>> {
        let (mut statement, format) = match piece {
            ir::Piece::Text(text) => return Ok(bound::Piece::Text(text.clone())),
            ir::Piece::Value(value, Format::Natural) => {
                (self.statement(value, |binder, value| Ok(binder.text_or_scalar(value)?.0))?, Format::Natural)
            }
            ir::Piece::Value(value, format) => (self.statement(value, Self::scalar_value)?, *format),
        };
        // No verdict depends on a value that is only printed, so a replay may go on even if the recording lacks it.
        recorded::make_optional(&mut statement.value);
        Ok(if self.is_missing(&statement.value) {
            bound::Piece::Text("?".into())
        } else {
            bound::Piece::Value(statement, format)
        })
    }

    /// Whether `value` needs something that this event never has, such as a variable that was optimised out.
    fn is_missing(&self, value: &Expr) -> bool {
        match value {
            Expr::Missing(_) => true,
            Expr::Noted(_, inner)
            | Expr::Recorded(_, inner)
            | Expr::Term(_, inner)
            | Expr::View(_, inner)
            | Expr::Load(inner, _)
            | Expr::With(inner, _)
            | Expr::TextLength(inner)
            | Expr::Length { length: inner, .. }
            | Expr::CString { address: inner, .. } => self.is_missing(inner),
            Expr::Provided { condition, value, .. } => self.is_missing(condition) || self.is_missing(value),
            Expr::Word(_, left, right)
            | Expr::Binary(_, left, right)
            | Expr::CountedString { address: left, length: right }
            | Expr::Mapped { start: left, length: right, .. } => self.is_missing(left) || self.is_missing(right),
            Expr::Input(index) => self.is_missing(&self.inputs[*index]),
            Expr::Saved(index) => self.is_missing(&self.saved[*index]),
            _ => false,
        }
    }
}
