//! Names and operators, and the rules for their types.

use anyhow::{Result, bail};

use super::object::text_part::TextPart;
use super::object::{Object, Operand, Storage, Type, TypeRef, Typed, access, enums};
use super::recorded::is_read;
use super::{Binder, BoundParameter, Phase, Scope, context, model, program};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Span;
use crate::engine::bound::{Expr, MAX_TEXT, View};
use crate::lang::ir::{self, BinaryOp, ExprKind, UnaryOp};
use crate::target::symbols::TypeShape;

/// The most operators and operands in the address of an object. That of an element needs the address of its container
/// twice, for the start and for the length, so it doubles at each level.
const MAX_ADDRESS_NODES: usize = 20_000;

impl<'a> Binder<'a> {
    /// Resolves the names in `expr`, and returns an expression that reads its value, with the type. A pointer to `char`
    /// stays a pointer, and is not read as a string.
    pub(super) fn scalar(&mut self, expr: &'a ir::Expr) -> Result<Typed> {
        let operand = self.operand(expr)?;
        let typed = self.read(operand, expr.span)?;
        Ok(self.noted(expr, typed))
    }

    /// Like [`Binder::scalar`], for a caller that has no use for the type.
    pub(super) fn scalar_value(&mut self, expr: &'a ir::Expr) -> Result<Expr> {
        self.scalar(expr).map(|(value, _)| value)
    }

    /// Like [`Binder::scalar`], but an array of `char` or a pointer to `char` is read as a string.
    pub(super) fn text_or_scalar(&mut self, expr: &'a ir::Expr) -> Result<Typed> {
        let operand = self.operand(expr)?;
        let typed = self.read_text(operand, expr.span)?;
        Ok(self.noted(expr, typed))
    }

    pub(super) fn condition(&mut self, expr: &'a ir::Expr) -> Result<Expr> {
        // A violation report shows the values of a guard's subexpressions. A call that is itself the condition, such as
        // `is_sorted(xs)`, is left out of those, since the report already says whether the guard held.
        let typed = match &expr.kind {
            ExprKind::Call(..) => self.operand(expr).and_then(|operand| self.read(operand, expr.span))?,
            _ => self.scalar(expr)?,
        };
        match typed {
            (_, Type::Text) => {
                bail!(self.error(expr.span, "a string is not a condition").help("compare it, as in `name != \"\"`"))
            }
            (value, _) => Ok(value),
        }
    }

    /// Wraps `value` so that a violation report shows it, if `expr` is a name or a read of memory. If the run is being
    /// recorded or replayed, the value is also written to the recording, or taken from it.
    fn noted(&mut self, expr: &ir::Expr, (value, kind): Typed) -> Typed {
        let value = self.through_recording(expr, value);
        let value = if self.locals.are_any() { as_term(expr, value) } else { value };
        let is_shown = is_leaf(expr) || self.is_worth_noting(expr);
        if self.phase != Phase::Statement || !is_shown || matches!(value, Expr::Integer(_)) {
            return (value, kind);
        }
        let is_same = |&note: &usize| self.excerpt(self.notes[note]) == self.excerpt(expr.span);
        let known = (self.locals.first_note..self.notes.len()).find(is_same);
        let index = known.unwrap_or(self.notes.len());
        if known.is_none() {
            self.notes.push(expr.span);
        }
        (Expr::Noted(index, Box::new(value)), kind)
    }

    /// Resolves `expr` without reading its value yet, so that the caller can still take a field or the address of the
    /// object that it names.
    pub(super) fn operand(&mut self, expr: &'a ir::Expr) -> Result<Operand> {
        let outer = self.is_in_read;
        self.is_in_read |= is_read(expr);
        let operand = self.resolve(expr);
        self.is_in_read = outer;
        if let Ok(Operand::Object(Object { storage: Storage::Memory(address), .. })) = &operand
            && address.size() > MAX_ADDRESS_NODES
        {
            bail!(self.error(expr.span, "this looks into too many containers, one inside the other"));
        }
        operand
    }

    fn resolve(&mut self, expr: &'a ir::Expr) -> Result<Operand> {
        if let Some(operand) = self.spec_operand(expr)? {
            return Ok(operand);
        }
        if let ExprKind::Name(name) = &expr.kind
            && !self.locals.is_in_spec()
            && let Some(own) = self.own_name(name, expr.span)?
        {
            return Ok(own);
        }
        if let Some(operand) = super::time::time_operand(self, expr)? {
            return Ok(operand);
        }
        let (value, kind) = match (&expr.kind, self.scope) {
            (ExprKind::Integer(value), _) => (Expr::Integer((*value).into()), Type::Integer),
            (ExprKind::Float(value), _) => (Expr::Float(value.to_bits()), Type::Float),
            (ExprKind::Text(text), _) if text.len() as u64 > MAX_TEXT => {
                bail!(self.error(expr.span, format!("a string can have {MAX_TEXT} bytes at most")))
            }
            (ExprKind::Text(text), _) => {
                self.texts.insert(text.clone());
                (Expr::Text(text.clone()), Type::Text)
            }
            (ExprKind::Binary(operator, left, right), _) => self.binary(*operator, left, right)?,
            (ExprKind::If(parts), _) => self.choice(parts)?,
            (ExprKind::Cast(operand, to), Scope::Program(_) | Scope::Trace(_)) => {
                let operand = self.operand(operand)?;
                return access::cast(self, operand, to, expr.span);
            }
            (ExprKind::Unary(UnaryOp::Not, operand), _) => {
                (Expr::Not(Box::new(self.condition(operand)?)), Type::Integer)
            }
            (ExprKind::Unary(operator @ (UnaryOp::Negate | UnaryOp::Complement), operand), _) => {
                self.negation(*operator, operand)?
            }
            // A property can declare `library NAME defines ...`, and `NAME` in an expression then tests whether the
            // process has loaded that library. With a trace file there is no process, so the test is false.
            (ExprKind::Name(name), Scope::Trace(_))
                if self.property.linkage.libraries.iter().any(|library| library.name.text == *name) =>
            {
                (Expr::Integer(0), Type::Integer)
            }
            (_, Scope::Trace(trace)) => {
                self.require_in_trace(expr)?;
                (trace.leaf(expr, self.excerpt(expr.span)), Type::Dynamic)
            }
            (_, Scope::Model(resolve)) => (model::read(self, resolve(expr)?)?, Type::Integer),
            (_, Scope::Recording) => return Ok(Self::fetched(self.column_of(expr).unwrap_or_default())),
            (_, Scope::Initialization) if self.locals.is_in_spec() => {
                let error = self.error(expr.span, format!("`{}` needs a running program", self.excerpt(expr.span)));
                bail!(error.help("on its own, a spec can use only its parameters"))
            }
            (_, Scope::Initialization) => bail!(self.error(expr.span, "an initial value cannot read the program")),
            (ExprKind::Thread, Scope::Program(program))
                if program.has_parameter("thread") && !self.locals.is_in_spec() =>
            {
                return self.thread_or_parameter(program, expr.span);
            }
            (ExprKind::Thread, _) => (context::thread(), Type::Integer),
            (ExprKind::Context(asked), Scope::Program(program)) => {
                (program.ask_about_thread(asked, expr.span, self)?, Type::Integer)
            }
            (ExprKind::Old(operand), _) => self.old(operand)?,
            (ExprKind::Name(name), Scope::Program(program)) => return program.name(name, expr.span, self),
            (ExprKind::Argument(position), Scope::Program(program)) => {
                return program.argument(*position, expr.span, self);
            }
            (ExprKind::Returned(_), _) if self.phase == Phase::Entry => {
                bail!(self.error(expr.span, "the result has no value yet when the call starts"))
            }
            (ExprKind::Returned(position), Scope::Program(program)) => {
                return program.returned(*position, expr.span, self);
            }
            (ExprKind::Is(subject, variant), _) => enums::test(self, subject, variant)?,
            (ExprKind::Unary(UnaryOp::AddressOf, operand), _) => self.address_of(operand)?,
            (ExprKind::Unary(UnaryOp::Dereference, pointer), _) => {
                return match self.operand(pointer).and_then(|operand| self.base(operand, pointer))? {
                    Operand::Object(object) => access::dereference(self, object, pointer.span),
                    Operand::Value(address, kind) => self.pointee((address, kind), None, pointer.span),
                }
                .map(Operand::Object);
            }
            (ExprKind::Field(base, name), _) => return self.field(base, name),
            (ExprKind::Index(base, index), _) => return self.index(base, index),
            _ => bail!(self.error(expr.span, "a sequence is not a value")),
        };
        Ok(Operand::Value(value, kind))
    }

    /// Resolves `thread`, normally the id of the current thread, where the monitored function also has a parameter of
    /// that name. In an event's list of parameters, `thread as me` is the thread id, and a plain `thread` is the
    /// function's parameter. Anywhere else it is ambiguous, which is an error.
    fn thread_or_parameter(&mut self, program: &program::Scope, span: Span) -> Result<Operand> {
        if self.phase != Phase::Parameter {
            let error = self.error(span, "`thread` is ambiguous, because the function has a parameter of that name");
            bail!(error.help("list `thread` among the event's parameters for that, or `thread as me` for the thread"))
        }
        let mut listed = self.property.transitions().flat_map(|transition| &transition.event.parameters);
        if listed.any(|parameter| parameter.value.span == span && parameter.name.text != "thread") {
            return Ok(Operand::Value(context::thread(), Type::Integer));
        }
        program.name("thread", span, self)
    }

    /// Resolves `name` if the property itself declares it, as a variable of its automaton or a parameter of the current
    /// event. Otherwise returns `None`.
    fn own_name(&mut self, name: &str, span: Span) -> Result<Option<Operand>> {
        let variable = self.property.variables.iter().position(|variable| variable.name.text == name);
        match (variable, self.phase) {
            (Some(index), Phase::Statement) => {
                self.reads_variables = true;
                return Ok(Some(Operand::Value(Expr::Variable(index), Type::Dynamic)));
            }
            (Some(_), Phase::Entry) => bail!(self.error(span, "`old` reads the program, not the instance's variables")),
            _ => {}
        }
        // While an event's parameters are being defined, as in `event f(b as a, a as b)`, a name means the monitored
        // function's own parameter if it has one. So that example swaps the two: the `a` of `a as b` is not the alias
        // just defined. But a parameter that is only given a type, as in `f(job : struct job *, job->id as id)`, has it.
        let is_retyped = |bound: &BoundParameter| match &bound.declaration.value.kind {
            ExprKind::Cast(own, _) => bound.declaration.name.text == name && self.excerpt(own.span) == name,
            _ => false,
        };
        if self.phase == Phase::Parameter
            && !self.parameters.iter().any(is_retyped)
            && matches!(self.scope, Scope::Program(program) if program.has_parameter(name))
        {
            return Ok(None);
        }
        let Some(position) = self.parameters.iter().position(|bound| bound.declaration.name.text == name) else {
            return Ok(None);
        };
        match self.parameters[position].clone() {
            BoundParameter { value: Some((input, kind)), is_object: false, .. } if self.phase != Phase::Entry => {
                Ok(Some(Operand::Value(Expr::Input(input), kind)))
            }
            // An event's parameter, such as the `n` of `p->size as n`, has no stored value to reuse if it is a struct
            // or a container, or is used inside `old(...)`. So its defining expression is resolved again, with only the
            // parameters listed before it in scope.
            BoundParameter { declaration: parameter, .. } => {
                let later = self.parameters.split_off(position);
                let phase = self.phase;
                self.phase = if phase == Phase::Entry { phase } else { Phase::Parameter };
                let operand = self.parameter(parameter);
                self.phase = phase;
                self.parameters.extend(later);
                operand.map(Some)
            }
        }
    }

    /// The names of the event's parameters so far, and of the property's variables.
    fn declared_names(&self) -> impl Iterator<Item = &String> {
        let parameters = self.parameters.iter().map(|bound| &bound.declaration.name);
        let variables = self.property.variables.iter().map(|variable| &variable.name);
        parameters.chain(variables).map(|name| &name.text)
    }

    /// The names of the event's parameters and the property's variables, as candidates for a "did you mean" suggestion.
    pub(super) fn own_names(&self) -> impl Iterator<Item = String> {
        self.declared_names().filter(|_| self.phase == Phase::Statement).cloned()
    }

    fn old(&mut self, operand: &'a ir::Expr) -> Result<Typed> {
        let outer = std::mem::replace(&mut self.phase, Phase::Entry);
        // The operand of `old(...)` is evaluated when the monitored call starts, so the variables of any quantifier
        // around `old` do not exist yet.
        let depth = self.locals.depth;
        self.locals.depth = if outer == Phase::Entry { depth } else { 0 };
        let typed = self.scalar(operand);
        self.phase = outer;
        self.locals.depth = depth;
        let (value, kind) = typed?;
        Ok((if outer == Phase::Entry { value } else { Expr::Saved(self.saved.insert_full(value).0) }, kind))
    }

    fn address_of(&mut self, expr: &'a ir::Expr) -> Result<Typed> {
        let Operand::Object(object) = self.operand(expr)? else {
            bail!(self.error(expr.span, format!("`{}` is a value, and has no address", self.excerpt(expr.span))))
        };
        let object = self.referent(object, expr.span)?;
        Ok((self.address(&object, expr.span)?, Type::Pointer(object.kind)))
    }

    /// Resolves the `x` of `x.field` or `x[index]`. A struct or an array is left unread, so that a part of it can be
    /// selected. Anything else, such as a pointer, is read.
    fn base(&mut self, operand: Operand, expr: &ir::Expr) -> Result<Operand> {
        let operand = match operand {
            Operand::Object(object) => Operand::Object(self.referent(object, expr.span)?),
            value => value,
        };
        if matches!(&operand, Operand::Object(object) if object.is_aggregate()?) {
            return Ok(operand);
        }
        let typed = self.read_plain(operand, expr.span)?;
        let (value, kind) = self.noted(expr, typed);
        Ok(Operand::Value(value, kind))
    }

    fn field(&mut self, base: &'a ir::Expr, name: &ir::Name) -> Result<Operand> {
        if let (ExprKind::Name(package), Scope::Program(program)) = (&base.kind, self.scope)
            && !self.declared_names().any(|own| own == package)
            && let Some(found) = program.in_go_package(package, &name.text)?
        {
            return Ok(found);
        }
        let record = match self.operand(base)? {
            Operand::Object(payload) if enums::is_sole_field(self, &payload, name, base.span)? => {
                return Ok(Operand::Object(Object { sole_field: None, ..payload }));
            }
            operand => self.base(operand, base)?,
        };
        let record = match record {
            Operand::Object(object) => object,
            Operand::Value(value, kind) => self.pointee((value, kind), None, base.span)?,
        };
        access::field(self, record, name, base.span).map(Operand::Object)
    }

    fn index(&mut self, base: &'a ir::Expr, index: &'a ir::Expr) -> Result<Operand> {
        let array = self.operand(base).and_then(|operand| self.base(operand, base))?;
        let declared = self.declared.take();
        let position = self.number(index, true);
        self.declared = declared;
        let (position, _) = position?;
        let position = fold(&position).map_or(position, |value| Expr::Integer(value.into()));
        if let Some(element) = access::element(self, array.clone(), &position, base.span)? {
            return Ok(element);
        }
        let (address, mut kind) = self.read_plain(array, base.span)?;
        // The event parameter `arg 0[2] as owner : int` reads the third `int` behind the first argument, and must do so
        // with and without debug information. So if debug information says that the argument points to a struct, that
        // type is dropped, or the index would count whole structs.
        if matches!(base.kind, ExprKind::Argument(_) | ExprKind::Returned(_))
            && let (Some(_), Type::Pointer(Some(pointee))) = (declared, &kind)
            && matches!(pointee.describe()?.shape, TypeShape::Record(_) | TypeShape::Unsupported)
        {
            kind = Type::Opaque;
        }
        self.pointee((address, kind), Some(position), base.span).map(Operand::Object)
    }

    fn ask_for_type(&self, span: Span, purpose: &str, suitable: &str) -> anyhow::Error {
        let error = self.error(span, format!("`{}` has no type, so it cannot be {purpose}", self.excerpt(span)));
        let has_no_source = matches!(self.scope, Scope::Program(program) if program.is_system_call);
        let alternative = if has_no_source { "" } else { ", or compile the program with -g" };
        error.help(format!("give the parameter a type, as in `arg 0 as n : {suitable}`{alternative}")).into()
    }

    /// Resolves `expr` as an operand of arithmetic, and fails if it is a string or has no type. If `whole` is set, a
    /// floating-point number is an error too.
    pub(super) fn number(&mut self, expr: &'a ir::Expr, whole: bool) -> Result<Typed> {
        match self.scalar(expr)? {
            (_, Type::Opaque) => Err(self.ask_for_type(expr.span, "used in arithmetic", "int")),
            (_, Type::Text) => {
                bail!(self.error(expr.span, "a string is not a number").help("strings are joined only in `print`"))
            }
            (_, kind @ (Type::Presence | Type::Interface)) => bail!(self.only_comparable(expr.span, &kind)),
            (_, Type::Float) if whole => {
                bail!(self.error(expr.span, "this must be an integer, not a floating-point number"))
            }
            typed => Ok(typed),
        }
    }

    /// Resolves `expr` as an operand that must be a string.
    fn string(&mut self, expr: &'a ir::Expr, part: TextPart) -> Result<Expr> {
        let operand = self.operand(expr)?;
        let (value, kind) = self.read_as_string(operand, expr.span)?;
        match self.noted(expr, (part.of(value), kind)) {
            (value, Type::Text | Type::Dynamic) => Ok(value),
            _ => {
                let error = self.error(expr.span, format!("`{}` is not a string", self.excerpt(expr.span)));
                bail!(error.help("a parameter declared `: str` is read as a string"))
            }
        }
    }

    /// Translates `-x` to `0 - x`, and `~x` to `-1 ^ x`. A constant is folded.
    fn negation(&mut self, operator: UnaryOp, operand: &'a ir::Expr) -> Result<Typed> {
        let (from, by) = if operator == UnaryOp::Complement { (-1, BinaryOp::BitXor) } else { (0, BinaryOp::Subtract) };
        Ok(match self.number(operand, operator == UnaryOp::Complement)? {
            (Expr::Integer(value), _) if from - value >= i64::MIN.into() => {
                (Expr::Integer(from - value), Type::Integer)
            }
            (Expr::Float(bits), kind) => (Expr::Float((-f64::from_bits(bits)).to_bits()), kind),
            (value, Type::Pointer(_)) => (Expr::binary(by, Expr::Integer(from), value), Type::Integer),
            (value, kind) => (Expr::binary(by, Expr::Integer(from), value), kind),
        })
    }

    fn binary(&mut self, operator: BinaryOp, left: &'a ir::Expr, right: &'a ir::Expr) -> Result<Typed> {
        use BinaryOp::*;
        let (left, right) = match operator {
            And | Or => (self.condition(left)?, self.condition(right)?),
            Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => self.compared(operator, left, right)?,
            StartsWith | EndsWith | Contains => {
                (self.string(left, TextPart::needed(operator, right))?, self.string(right, TextPart::Whole)?)
            }
            _ => {
                let whole = !matches!(operator, Add | Subtract | Multiply | Divide);
                return Ok(arithmetic(operator, self.number(left, whole)?, self.number(right, whole)?));
            }
        };
        Ok((Expr::binary(operator, left, right), Type::Integer))
    }

    fn only_comparable(&self, span: Span, kind: &Type) -> Diagnostic {
        let text = self.excerpt(span);
        self.error(span, format!("`{text}` is {}, and not a number", kind.name())).help(match kind {
            Type::Presence => format!("`{text} != NULL` tests it, and `*{text}` or `{text}[0]` is what it holds"),
            _ => "it can be equal to `nil`, to a pointer or to another interface".to_owned(),
        })
    }

    /// Resolves two expressions that must be of one kind. If one is a string, as in `name == "root"`, a `char` pointer
    /// or array on the other side is read as a string too.
    fn alike(&mut self, left: &'a ir::Expr, right: &'a ir::Expr, part: TextPart) -> Result<[(Span, Typed); 2]> {
        let operands = [(left, self.operand(left)?), (right, self.operand(right)?)];
        let mut as_text = false;
        for (expr, operand) in &operands {
            as_text |= matches!(self.read(operand.clone(), expr.span)?, (_, Type::Text));
        }
        let [left, right] = operands.map(|(expr, operand)| {
            let typed = if as_text { self.read_as_string(operand, expr.span) } else { self.read(operand, expr.span) };
            typed.map(|(value, kind)| (expr.span, self.noted(expr, (part.of(value), kind))))
        });
        Ok([left?, right?])
    }

    fn choice(&mut self, [condition, then, otherwise]: &'a [ir::Expr; 3]) -> Result<Typed> {
        let condition = self.condition(condition)?;
        let [(_, (then, one)), (span, (otherwise, other))] = self.alike(then, otherwise, TextPart::Whole)?;
        let kind = match (one, other) {
            (Type::Dynamic, _) | (_, Type::Dynamic) => Type::Dynamic,
            (Type::Float, Type::Integer) | (Type::Integer, Type::Float) => Type::Float,
            (Type::Pointer(one), Type::Pointer(other)) => {
                let name = |pointee: &Option<TypeRef>| Some(pointee.as_ref()?.describe().ok()?.name.clone());
                Type::Pointer(one.clone().filter(|_| name(&one) == name(&other)))
            }
            (kind @ (Type::Pointer(_) | Type::Opaque | Type::Interface), Type::Integer)
            | (Type::Integer, kind @ (Type::Pointer(_) | Type::Opaque | Type::Interface)) => kind,
            (one, other) if one.name() == other.name() => one,
            (one, other) => {
                bail!(self.error(span, format!("this is {}, but the other branch is {}", other.name(), one.name())))
            }
        };
        Ok((Expr::choice(condition, then, otherwise), kind))
    }

    /// Resolves the names in the two operands of a comparison, and checks that their types can be compared.
    fn compared(&mut self, operator: BinaryOp, left: &'a ir::Expr, right: &'a ir::Expr) -> Result<(Expr, Expr)> {
        let literal = if matches!(left.kind, ExprKind::Text(_)) { left } else { right };
        let [left, right] = self.alike(left, right, TextPart::needed(operator, literal))?;
        let is_equality = matches!(operator, BinaryOp::Equal | BinaryOp::NotEqual);
        for [(span, (_, kind)), (_, (other, other_kind))] in [[&left, &right], [&right, &left]] {
            match (kind, other, other_kind) {
                (Type::Presence | Type::Interface, Expr::Integer(0), _) if is_equality => {}
                (Type::Interface, _, Type::Interface | Type::Pointer(_) | Type::Opaque | Type::Dynamic)
                    if is_equality => {}
                (Type::Presence | Type::Interface, ..) => bail!(self.only_comparable(*span, kind)),
                (Type::Opaque, ..) if !is_equality => {
                    return Err(self.ask_for_type(*span, "ordered", "int"));
                }
                (Type::Opaque, Expr::Integer(..0), _) => {
                    return Err(self.ask_for_type(*span, "compared with a negative number", "int"));
                }
                (Type::Opaque, _, Type::Float | Type::Text) => {
                    let suitable = if matches!(other_kind, Type::Text) { "str" } else { "double" };
                    return Err(self.ask_for_type(*span, &format!("compared with {}", other_kind.name()), suitable));
                }
                (Type::Integer | Type::Float | Type::Pointer(_), _, Type::Text) => {
                    let error = self.error(
                        *span,
                        format!("`{}` is {}, and cannot be compared with a string", self.excerpt(*span), kind.name()),
                    );
                    bail!(error.help("a parameter declared `: str` is read as a string"))
                }
                _ => {}
            }
        }
        let [left, right] = [left, right].map(|(_, (value, _))| value);
        Ok((left, right))
    }
}

/// The result of an arithmetic operator, with its type. Unlike in C, an offset from a pointer counts in bytes, so that
/// the result is the same with and without debug information, and after the pointer has been kept in a variable.
fn arithmetic(operator: BinaryOp, (left, left_kind): Typed, (right, right_kind): Typed) -> Typed {
    let value = Expr::binary(operator, left, right);
    match (operator, left_kind, right_kind) {
        (BinaryOp::Add | BinaryOp::Subtract, Type::Pointer(_), Type::Integer)
        | (BinaryOp::Add, Type::Integer, Type::Pointer(_)) => (value.viewed(View::Address), Type::Pointer(None)),
        (_, Type::Float, _) | (_, _, Type::Float) => (value, Type::Float),
        (_, Type::Dynamic, _) | (_, _, Type::Dynamic) => (value, Type::Dynamic),
        _ => (value, Type::Integer),
    }
}

/// Constant-folds `value`, or returns `None` unless it only adds, subtracts and multiplies constants. A property's test
/// for whether some library is loaded is already the constant 0 or 1 here, so an array index that depends on one folds
/// too.
fn fold(value: &Expr) -> Option<i64> {
    match value {
        Expr::Integer(value) => i64::try_from(*value).ok(),
        Expr::Term(_, inner) => fold(inner),
        Expr::Let { values, body } if values.is_empty() => fold(body),
        Expr::Binary(BinaryOp::Add, left, right) => fold(left)?.checked_add(fold(right)?),
        Expr::Binary(BinaryOp::Subtract, left, right) => fold(left)?.checked_sub(fold(right)?),
        Expr::Binary(BinaryOp::Multiply, left, right) => fold(left)?.checked_mul(fold(right)?),
        _ => None,
    }
}

/// Tags `value` with the source span of `expr`, so that a report can say which subexpression of a spec (a named pure
/// function) or a quantifier could not be evaluated.
fn as_term(expr: &ir::Expr, value: Expr) -> Expr {
    match value {
        Expr::Integer(_) | Expr::Float(_) | Expr::Text(_) | Expr::Local(_) | Expr::Term(..) => value,
        Expr::Not(_) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..) => value,
        _ => Expr::Term(expr.span, Box::new(value)),
    }
}

/// Whether `expr` is a name or a read of the program, rather than a literal or a computation.
fn is_leaf(expr: &ir::Expr) -> bool {
    use ExprKind::*;
    matches!(
        expr.kind,
        Name(_)
            | Argument(_)
            | Returned(_)
            | Is(..)
            | Thread
            | Context(_)
            | Cast(..)
            | Old(_)
            | Field(..)
            | Index(..)
            | Unary(UnaryOp::Dereference, _)
    )
}
