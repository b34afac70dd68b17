//! Calls of specs, quantifiers, and the sequences that they range over.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::object::access::{self, Container, Follow};
use super::object::{Operand, Type, TypeRef, Typed, standard};
use super::{Binder, BoundParameter, Phase, Scope};
use crate::base::source::Span;
use crate::engine::CompiledSpec;
use crate::engine::bound::{self, Expr, MAX_LENGTH, Statement, View};
use crate::lang::ir::{self, BinaryOp, Bound, ExprKind, LocalType, LoopLevel, Property, Quantifier, Spec, TypeName};
use crate::target::symbols::TypeShape;

/// What a local name in an expression stands for: a quantifier's variable, or a parameter of a spec, which is a named
/// pure function in a property file.
#[derive(Clone)]
pub enum Local {
    /// A quantified variable, by its number among the generated code's locals.
    Variable(usize),
    /// An integer or boolean parameter of a spec (a named pure function), by its number among the generated code's
    /// locals.
    Parameter(usize),
    Sequence(Sequence),
}

#[derive(Clone)]
pub struct Sequence {
    start: Expr,
    length: Expr,
    element: Element,
    /// Whether the sequence was passed as a `seq bool` parameter, so that each element reads as 0 or 1.
    is_of_truths: bool,
}

/// The type of a sequence's elements.
#[derive(Clone)]
enum Element {
    /// A type from the debug information.
    Described(TypeRef),
    /// The type that `seq(start, length, TYPE)` names.
    Declared(TypeName),
    /// A signed 64-bit integer in the monitor's own memory rather than the program's, as for an array from a trace
    /// file.
    Stored,
}

/// The quantifier variables and function parameters that are in scope at the expression that is being resolved.
#[derive(Default)]
pub struct Locals {
    named: Vec<Local>,
    /// The number of locals that the generated code has at this point. Calls of specs (named pure functions) are
    /// inlined, so this includes the locals of the callers.
    pub depth: usize,
    /// If a call of a spec (a named pure function) is being inlined, the source span of that spec's body.
    body: Option<Span>,
    /// Where this scope's entries begin in `Binder::notes`, the list of subexpressions whose values a report shows. An
    /// earlier entry with the same text, such as `i`, belongs to another scope and must not be reused.
    pub first_note: usize,
}

impl Locals {
    /// Returns a scope in which no quantifier variable or function parameter is visible, though their storage stays
    /// reserved. It is used when an event's parameter is mentioned inside a quantifier: the expression that defines the
    /// parameter was written outside, and must not see the quantifier's variables.
    pub fn apart(&self) -> Locals {
        Locals { depth: self.depth, first_note: self.first_note, ..Locals::default() }
    }

    /// Whether the expression being resolved is in the body of a spec, a named pure function. Such a body cannot see
    /// the event's parameters or the property's variables.
    pub fn is_in_spec(&self) -> bool {
        self.body.is_some()
    }

    pub fn are_any(&self) -> bool {
        self.is_in_spec() || !self.named.is_empty()
    }
}

/// What an expression needs of a sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Length,
    Whole,
    /// The elements of `seq(start, length)`, which has a length of its own.
    Elements,
}

enum Argument {
    Scalar(Expr),
    Sequence(Sequence),
}

/// Compiles `spec`, a named pure function from a property file, so that it can be called without a monitored program.
/// It is an error if it reads anything of a program, or yields neither an integer nor a truth value.
pub fn compile_spec(spec: &Arc<Spec>) -> Result<CompiledSpec> {
    let property = Property::empty("", &spec.source);
    let mut binder = Binder::new(&property, Scope::Initialization);
    binder.phase = Phase::Statement;
    let arguments = spec.parameters.iter().enumerate().map(|(position, parameter)| {
        let (start, length) = CompiledSpec::sequence(position);
        match parameter.kind.is_sequence() {
            true => Argument::Sequence(Sequence::new(start, length, Expr::Integer(MAX_LENGTH.into()), Element::Stored)),
            false => Argument::Scalar(CompiledSpec::integer(position)),
        }
    });
    let (value, kind) = binder.apply(spec, arguments.collect())?;
    if matches!(kind, Type::Float | Type::Text) {
        bail!(binder.error(spec.body.span, format!("this is {}, not an integer or a truth value", kind.name())));
    }
    let call = Statement { value, span: spec.body.span, notes: binder.notes, reads_variables: false };
    CompiledSpec::new(spec, &call, &Vec::from_iter(binder.texts))
}

fn is_not_zero(value: Expr) -> Expr {
    Expr::binary(BinaryOp::NotEqual, value, Expr::Integer(0))
}

impl Sequence {
    fn new(start: Expr, length: Expr, most: Expr, element: Element) -> Sequence {
        let length = Expr::Length { length: Box::new(length), most: Box::new(most) };
        Sequence { start, length, element, is_of_truths: false }
    }
}

impl<'a> Binder<'a> {
    /// Resolves `expr` if it is a call of a spec (a named pure function), a quantifier, a local of either, or the
    /// length or an element of a sequence. Otherwise returns `None`.
    pub(super) fn spec_operand(&mut self, expr: &'a ir::Expr) -> Result<Option<Operand>> {
        let (value, kind) = match (&expr.kind, self.scope) {
            (ExprKind::Local(local), _) => match self.locals.named[*local] {
                Local::Variable(number) | Local::Parameter(number) => (Expr::Local(number), Type::Integer),
                Local::Sequence(_) => bail!(self.error(expr.span, "a sequence is not a value")),
            },
            (ExprKind::Call(spec, arguments), _) => {
                let arguments =
                    spec.parameters.iter().zip(arguments).map(|(wanted, given)| self.argument(wanted, given));
                let arguments = arguments.collect::<Result<_>>()?;
                self.apply(spec, arguments)?
            }
            (ExprKind::Quantified(quantified), _) => self.quantified(quantified, expr.span)?,
            (ExprKind::Length(sequence), _) => (self.sequence(sequence, Need::Length)?.length, Type::Integer),
            (ExprKind::Index(..), Scope::Recording) => return Ok(None),
            (ExprKind::Index(base, index), scope)
                if self.is_text_variable(base) || matches!(scope, Scope::Trace(_)) && self.is_declared_text(base) =>
            {
                let (text, (index, _)) = (self.scalar_value(base)?, self.number(index, true)?);
                (Expr::TextByte(Box::new(text), Box::new(index)), Type::Integer)
            }
            (ExprKind::Index(base, index), scope) => {
                let is_in_array = matches!(scope, Scope::Trace(_)) && index.mentions(&|_| true);
                if !is_in_array && !matches!(base.kind, ExprKind::Local(_) | ExprKind::Sequence(..)) {
                    return Ok(None);
                }
                return self.sequence_element(base, index, expr.span).map(Some);
            }
            _ => return Ok(None),
        };
        Ok(Some(Operand::Value(value, kind)))
    }

    /// Whether a violation report should show the value of `expr`. It does for a call of a pure function from the
    /// property file, a parameter of one, a length `#xs`, and a numeric quantifier such as `sum`. A quantifier's
    /// variable is left out, as the quantifier's loop reports that itself.
    pub(super) fn is_worth_noting(&self, expr: &ir::Expr) -> bool {
        match &expr.kind {
            ExprKind::Local(local) => matches!(self.locals.named[*local], Local::Parameter(_)),
            ExprKind::Quantified(_) if self.locals.body == Some(expr.span) => false,
            ExprKind::Quantified(quantified) => {
                !matches!(quantified.quantifier, Quantifier::Forall | Quantifier::Exists)
            }
            kind => matches!(kind, ExprKind::Call(..) | ExprKind::Length(_)),
        }
    }

    fn argument(&mut self, wanted: &ir::Local, given: &'a ir::Expr) -> Result<Argument> {
        Ok(match wanted.kind {
            LocalType::Int => Argument::Scalar(self.number(given, true)?.0),
            LocalType::Bool => Argument::Scalar(self.condition(given)?),
            LocalType::Ints | LocalType::Bools => {
                let sequence = self.sequence(given, Need::Whole)?;
                if let Element::Described(element) = &sequence.element
                    && let element = element.describe()?
                    && !matches!(element.shape, TypeShape::Integer { .. } | TypeShape::Bool | TypeShape::Pointer(_))
                {
                    let error = self.error(given.span, format!("these elements are `{}`, not integers", element.name));
                    bail!(error.help("quantify over the array itself, as in `(sum i : 0 <= i < n : items[i].price)`"));
                }
                Argument::Sequence(sequence)
            }
        })
    }

    /// Inlines a call of the pure function `spec`: stores `arguments` in new locals, and resolves a copy of the body
    /// against them.
    fn apply(&mut self, spec: &'a Spec, arguments: Vec<Argument>) -> Result<Typed> {
        let depth = self.locals.depth;
        let mut values = Vec::new();
        let mut keep = |value| {
            values.push(value);
            depth + values.len() - 1
        };
        let named = arguments.into_iter().zip(&spec.parameters).map(|(argument, wanted)| match argument {
            Argument::Scalar(value) if wanted.kind == LocalType::Bool => Local::Parameter(keep(is_not_zero(value))),
            Argument::Scalar(value) => Local::Parameter(keep(value)),
            Argument::Sequence(given) => Local::Sequence(Sequence {
                start: Expr::Local(keep(given.start)),
                length: Expr::Local(keep(given.length)),
                element: given.element,
                is_of_truths: given.is_of_truths || wanted.kind == LocalType::Bools,
            }),
        });
        let named = named.collect();
        let inner =
            Locals { named, depth: depth + values.len(), body: Some(spec.body.span), first_note: self.notes.len() };
        let outer = std::mem::replace(&mut self.locals, inner);
        let declared = self.declared.take();
        let body = self.scalar(&spec.body);
        self.locals = outer;
        self.declared = declared;
        body.map(|(body, kind)| (Expr::Let { values, body: Box::new(body) }, kind))
    }

    fn quantified(&mut self, written: &'a ir::Quantified, span: Span) -> Result<Typed> {
        let first = self.locals.depth;
        let count = written.variables.len();
        let named = self.locals.named.iter().cloned().chain((first..first + count).map(Local::Variable)).collect();
        let inner = Locals { named, depth: first + count, first_note: self.notes.len(), ..self.locals };
        let outer = std::mem::replace(&mut self.locals, inner);
        let declared = self.declared.take();
        let bound = self.steps_and_term(written, first);
        self.locals = outer;
        self.declared = declared;
        bound.map(|(quantified, kind)| (Expr::Term(span, Box::new(Expr::Quantified(Box::new(quantified)))), kind))
    }

    /// Resolves the loop nest and the body of a quantifier such as `(sum i : 0 <= i < n : xs[i])`. `first` is the
    /// number of its first variable among the generated code's locals.
    fn steps_and_term(&mut self, written: &'a ir::Quantified, first: usize) -> Result<(bound::Quantified, Type)> {
        let mut steps = Vec::new();
        let mut starts = Vec::new();
        for step in &written.steps {
            steps.push(match step {
                LoopLevel::Test(test) => LoopLevel::Test(self.condition(test)?),
                LoopLevel::Loop { local, cases } => {
                    let cases = cases.iter().map(|case| case.iter().map(|bound| self.bound(bound)).collect());
                    LoopLevel::Loop { local: first + local - written.first, cases: cases.collect::<Result<_>>()? }
                }
            });
            starts.push(self.notes.len());
            if let (LoopLevel::Loop { local, .. }, Phase::Statement) = (step, self.phase) {
                self.notes.push(written.variables[local - written.first].span);
            }
        }
        let (term, kind) = match written.quantifier {
            Quantifier::Forall | Quantifier::Exists | Quantifier::Count => {
                (self.condition(&written.term)?, Type::Integer)
            }
            _ => match self.number(&written.term, false)? {
                typed @ (_, Type::Float | Type::Dynamic) => typed,
                (term, _) => (term, Type::Integer),
            },
        };
        let notes = starts.into_iter().map(|start| start..self.notes.len()).collect();
        Ok((bound::Quantified { quantifier: written.quantifier, first, steps, notes, term }, kind))
    }

    fn bound(&mut self, bound: &'a Bound) -> Result<Bound<Expr>> {
        let terms = bound.terms.iter().map(|(factor, term)| Ok((*factor, self.number(term, true)?.0)));
        let Bound { side, divisor, constant, .. } = *bound;
        Ok(Bound { side, divisor, constant, terms: terms.collect::<Result<_>>()? })
    }

    fn is_declared_text(&self, expr: &ir::Expr) -> bool {
        let is_meant = |bound: &BoundParameter| {
            bound.declaration.declared == Some(TypeName::Str) && bound.declaration.name.text == self.excerpt(expr.span)
        };
        !self.locals.is_in_spec() && self.parameters.iter().any(is_meant)
    }

    /// The property's variable that `expr` names, if any.
    fn variable(&self, expr: &ir::Expr) -> Option<&ir::Variable> {
        let is_meant = |variable: &&ir::Variable| variable.name.text == self.excerpt(expr.span);
        self.property.variables.iter().find(is_meant).filter(|_| !self.locals.is_in_spec())
    }

    /// Whether `expr` is a variable that starts as a string. Any other is indexed as a pointer.
    fn is_text_variable(&self, expr: &ir::Expr) -> bool {
        self.variable(expr).is_some_and(|variable| matches!(variable.initial.kind, ExprKind::Text(_)))
    }

    fn sequence(&mut self, expr: &'a ir::Expr, need: Need) -> Result<Sequence> {
        let (array, length, declared) = match &expr.kind {
            ExprKind::Local(local) => match &self.locals.named[*local] {
                Local::Sequence(sequence) => return Ok(sequence.clone()),
                _ => bail!(self.error(expr.span, "this is not a sequence")),
            },
            ExprKind::Sequence(start, length, declared) => (&**start, Some(&**length), *declared),
            _ => (expr, None, None),
        };
        let (start, capacity, element) =
            self.array(array, declared, if length.is_some() { Need::Elements } else { need })?;
        // In `seq(array, n + 1)`, a recording of the run stores only the final length, after it has been checked
        // against the array's capacity: a replay has no debug information with which to repeat the check. Setting
        // `is_in_read` keeps operands such as `n` from being recorded separately.
        let outer = std::mem::replace(&mut self.is_in_read, true);
        let length = match (length, &capacity) {
            _ if matches!(self.scope, Scope::Recording) => Ok(Expr::Integer(0)),
            (Some(length), _) => self.number(length, true).map(|(length, _)| length),
            (None, Some(capacity)) => Ok(capacity.clone()),
            (None, None) => Err(self
                .error(array.span, format!("the length of `{}` is not known", self.excerpt(array.span)))
                .help(format!("write `seq({}, LENGTH)`", self.excerpt(array.span)))
                .into()),
        };
        self.is_in_read = outer;
        let sequence = Sequence::new(start, length?, capacity.unwrap_or(Expr::Integer(MAX_LENGTH.into())), element);
        let length = Expr::Term(expr.span, Box::new(self.length_through_recording(expr, sequence.length)));
        Ok(Sequence { length, ..sequence })
    }

    /// Binds `expr` as an array. Returns the address of its first element, its capacity if that is known, and the type
    /// of its elements.
    fn array(
        &mut self,
        expr: &'a ir::Expr,
        declared: Option<TypeName>,
        need: Need,
    ) -> Result<(Expr, Option<Expr>, Element)> {
        let only_length = |length| Ok((Expr::Missing(expr.span), Some(length), Element::Stored));
        let span = expr.span;
        if need == Need::Length && (self.variable(expr).is_some() || self.is_declared_text(expr)) {
            let operand = self.operand(expr)?;
            return only_length(Expr::TextLength(Box::new(self.read(operand, span)?.0)));
        }
        if let Scope::Trace(trace) = self.scope {
            self.require_in_trace(expr)?;
            let is_named = |bound: &BoundParameter| bound.declaration.name.text == self.excerpt(expr.span);
            let position = self.parameters.iter().position(is_named).filter(|_| !self.locals.is_in_spec());
            let header = trace.array(expr, self.excerpt(expr.span), position);
            return Ok((header.clone().plus(8), Some(Expr::Stored(Box::new(header))), Element::Stored));
        }
        let operand = self.operand(expr)?;
        let follow = if need == Need::Elements { Follow::Never } else { Follow::Always };
        let (start, capacity) = match access::container(self, operand.clone(), follow, span)? {
            Some((array, Container::Array(length))) => {
                let length = length.map(|length| Expr::Integer(length.into()));
                if let (Some(length), Need::Length) = (&length, need) {
                    return only_length(length.clone());
                }
                (self.read(Operand::Object(array), span)?, length)
            }
            Some((object, Container::Counted(length) | Container::Sequence(standard::Sequence { length, .. })))
                if need == Need::Length =>
            {
                self.require_fixed(&length, span)?;
                return only_length(self.saved_if_at_entry(&object, length));
            }
            Some((_, Container::Counted(_))) => return Err(access::only_counted(self, span)),
            Some((object, Container::Sequence(sequence))) => {
                let start = access::first_element(self, &object, &sequence, span)?;
                let length = Some(self.saved_if_at_entry(&object, sequence.length));
                if sequence.element.is_none() && declared.is_none() {
                    let byte = Element::Declared(TypeName::Sized { bytes: 1, signed: false });
                    return Ok((self.through_recording(expr, start), length, byte));
                }
                ((start, Type::Pointer(sequence.element)), length)
            }
            None => (self.read(operand, span)?, None),
        };
        let (start, kind) = start;
        // A C string has its own length, unless the rule gives it another.
        let text = match &kind {
            Type::Text if need == Need::Length => Some(start.clone()),
            Type::Pointer(Some(element)) if capacity.is_none() && need != Need::Elements && element.is_char()? => {
                Some(Expr::CString { address: Box::new(start.clone()), capacity: None })
            }
            _ => None,
        };
        let capacity = text.map(|text| Expr::TextLength(Box::new(text))).or(capacity);
        if let (Some(length), Need::Length) = (&capacity, need) {
            self.require_fixed(length, span)?;
            return only_length(length.clone());
        }
        self.require_watched(&start, span)?;
        let text = self.excerpt(expr.span);
        let element = match (kind, declared) {
            _ if matches!(self.scope, Scope::Recording) => Element::Stored,
            (Type::Pointer(Some(element)), None) => Element::Described(element),
            (Type::Pointer(_) | Type::Opaque | Type::Dynamic, Some(declared)) => Element::Declared(declared),
            (Type::Pointer(_) | Type::Opaque | Type::Dynamic, None) => bail!(
                self.error(expr.span, format!("the type of what `{text}` points to is not known"))
                    .help(format!("name it, as in `seq({text}, LENGTH, u8)`"))
            ),
            (kind, _) => bail!(self.error(expr.span, format!("`{text}` is {}, not an array", kind.name()))),
        };
        Ok((self.through_recording(expr, start), capacity.filter(|_| declared.is_none()), element))
    }

    fn require_fixed(&self, length: &Expr, span: Span) -> Result<()> {
        match self.scope {
            Scope::Program(program) => program.require_fixed_length(length, span, self),
            _ => Ok(()),
        }
    }

    fn sequence_element(&mut self, base: &'a ir::Expr, index: &'a ir::Expr, span: Span) -> Result<Operand> {
        let Sequence { start, length, element, is_of_truths } = self.sequence(base, Need::Whole)?;
        let index = Expr::Bounded { index: Box::new(self.number(index, true)?.0), length: Box::new(length) };
        let operand = match element {
            Element::Described(element) => {
                Operand::Object(self.pointee((start, Type::Pointer(Some(element))), Some(index), span)?)
            }
            Element::Declared(declared) => {
                let outer = self.declared.replace(declared);
                let object = self.pointee((start, Type::Opaque), Some(index), span);
                self.declared = outer;
                let (value, kind) = self.convert(Operand::Object(object?), declared, span)?;
                Operand::Value(value, kind)
            }
            Element::Stored => {
                let address =
                    Expr::binary(BinaryOp::Add, start, Expr::binary(BinaryOp::Multiply, index, Expr::Integer(8)));
                let word = Expr::Stored(Box::new(address));
                Operand::Value(word.viewed(View::Integer { bits: 64, signed: true }), Type::Integer)
            }
        };
        if !matches!(base.kind, ExprKind::Local(_)) {
            return Ok(operand);
        }
        let (value, _) = self.read(operand, span)?;
        Ok(Operand::Value(if is_of_truths { is_not_zero(value) } else { value }, Type::Integer))
    }

    /// Fails if `expr` depends on a quantifier's variable or a function's parameter, as `p[i].size` does. A trace file
    /// holds one value under the text of an expression, but such an expression has a different value for each `i`.
    pub(super) fn require_in_trace(&self, expr: &ir::Expr) -> Result<()> {
        let outer = self.locals.named.len();
        if expr.mentions(&|local| local < outer) {
            let error = self.error(expr.span, format!("a trace has no value for `{}`", self.excerpt(expr.span)));
            bail!(error.help("a quantifier can index the JSON arrays of integers among an event's arguments"));
        }
        Ok(())
    }
}
