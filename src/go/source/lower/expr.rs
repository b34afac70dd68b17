//! Expressions.

use gosyn::ast::{self, Expression};
use gosyn::token::{LitKind, Operator};

use super::typing::{instantiation, unparen};
use super::{Entity, Lowering, Typed};
use crate::go::model::Site;
use crate::go::source::ir::{Case, Expr, Instr, Label, Transfer};
use crate::go::source::library;
use crate::go::source::scalar::{self, Scalar};
use crate::go::source::types::{self, Type, TypeId};

/// A longer chain of operators is split by temporaries, so that no later walk recurses far.
const MAX_OPERATORS: usize = 32;

/// Where an expression ends, to within a line.
pub fn end(expression: &Expression) -> usize {
    match expression {
        Expression::Call(call) => call.pos.1,
        Expression::Index(index) => index.pos.1,
        Expression::Slice(slice) => slice.pos.1,
        Expression::Paren(inner) => inner.pos.1,
        Expression::TypeAssert(assertion) => assertion.pos.1,
        Expression::CompositeLit(literal) => literal.val.pos.1,
        Expression::FuncLit(literal) => literal.body.pos.1,
        Expression::Selector(selector) => selector.sel.pos,
        Expression::Operation(operation) => end(operation.y.as_ref().unwrap_or(&operation.x)),
        Expression::List(_) => 0,
        other => other.pos(),
    }
}

/// The operation, if the expression is `<-channel`.
pub fn as_receive(expression: &Expression) -> Option<&ast::Operation> {
    match unparen(expression) {
        Expression::Operation(operation @ ast::Operation { op: Operator::Arrow, y: None, .. }) => Some(operation),
        _ => None,
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn expression(&mut self, expression: &'a Expression) -> Typed {
        self.nested((Expr::UNKNOWN, types::VAGUE), |lowering| lowering.nested_expression(unparen(expression)))
    }

    /// An expression as a value of the type that its context wants.
    pub(super) fn value(&mut self, expression: &'a Expression, wanted: TypeId) -> Expr {
        let value = self.expression(expression);
        self.coerce(value, wanted)
    }

    /// Spells out the conversion that an assignment leaves implicit.
    pub(super) fn coerce(&mut self, (value, from): Typed, to: TypeId) -> Expr {
        if from == to || from == types::NIL {
            return value;
        }
        if self.program.types.mentions_vague(to) {
            self.program.type_arguments.push(from);
        }
        let types = &self.program.types;
        if !types.is_open(to) {
            return match value {
                Expr::Const(constant) => Expr::Const(types.fit(constant, to)),
                value if types.is_open(from) => Expr::Convert(value.into(), to),
                value => value,
            };
        }
        match (types.get(from), types.underlying(to)) {
            // The foreign type may have methods that use the value.
            (Type::Func(_) | Type::Chan(_) | Type::Slice(_) | Type::Map(..) | Type::Struct(_), Type::Foreign(_)) => {
                Expr::Foreign(vec![Expr::Boxed(value.into(), from)])
            }
            (Type::Untyped, Type::Foreign(_) | Type::Vague) => Expr::UNKNOWN,
            (Type::Untyped, _) => Expr::Boxed(value.into(), types::INT),
            _ if matches!(types.underlying(from), Type::Interface { .. }) => value,
            _ => Expr::Boxed(value.into(), from),
        }
    }

    /// The `count` values of a call, or of an expression in its `value, ok` form.
    pub(super) fn several(&mut self, expression: &'a Expression, count: usize) -> Vec<Typed> {
        let mut values = match (unparen(expression), as_receive(expression)) {
            (Expression::Call(call), _) => self.call(call, count),
            (_, Some(receive)) => self.receive(receive).into(),
            (other, _) => match self.expression(other) {
                (Expr::Index(map, key, _), ty) if count == 2 => {
                    let has = Expr::Has(map.clone(), key.clone());
                    vec![(Expr::Index(map, key, ty), ty), (has, types::BOOL)]
                }
                (Expr::Assert(value, _), ty) if count == 2 => self.checked_assertion(*value, ty),
                value => vec![value],
            },
        };
        values.resize(count, (Expr::UNKNOWN, types::VAGUE));
        values
    }

    fn checked_assertion(&mut self, value: Expr, ty: TypeId) -> Vec<Typed> {
        let (value, _) = self.temporary((value, types::ANY));
        let ok = self.temporary((Expr::Is(value.clone().into(), ty), types::BOOL));
        let (result, done) = (self.declare("_", (Expr::Zero(ty), ty)), self.label());
        self.unless(ok.0.clone(), done);
        self.emit(Instr::Assign(Expr::Var(result), Expr::Assert(value.into(), ty)));
        self.place(done);
        vec![(Expr::Var(result), ty), ok]
    }

    fn nested_expression(&mut self, expression: &'a Expression) -> Typed {
        if let Some(Entity::Value(value)) = self.entity(expression) {
            return value;
        }
        if let Some((package, name)) = self.foreign_name(expression) {
            return match library::duration(package, name) {
                Some(nanoseconds) => (Expr::int(nanoseconds), self.program.types.foreign(library::DURATION)),
                None => (Expr::Library(library::known(package, name)), types::FOREIGN),
            };
        }
        if let Some((base, indices)) = instantiation(expression) {
            return self.index(base, indices);
        }
        match expression {
            Expression::Ident(name) => match &*name.name {
                "nil" => (Expr::Nil, types::NIL),
                truth @ ("true" | "false") => (Expr::Const(Scalar::Bool(truth == "true")), types::BOOL),
                _ => (Expr::FOREIGN, types::FOREIGN),
            },
            Expression::BasicLit(literal) => {
                let ty = match literal.kind {
                    LitKind::String => types::STRING,
                    LitKind::Integer => types::UNTYPED,
                    LitKind::Char => self.program.types.intern(Type::Int("int32")),
                    _ => types::FLOAT,
                };
                (Expr::Const(Scalar::literal(literal.kind, &literal.value)), ty)
            }
            Expression::Call(_) => self.several(expression, 1).remove(0),
            Expression::FuncLit(literal) => self.closure(literal),
            Expression::CompositeLit(literal) => self.composite_literal(literal),
            Expression::Selector(selector) => self.selector(selector),
            Expression::Star(star) => self.dereference(&star.right),
            Expression::Operation(operation) if operation.y.is_none() => self.unary(operation),
            Expression::Operation(_) => self.operators(expression),
            Expression::Slice(slice) => {
                let (base, ty) = self.indexable(&slice.left);
                let bounds = slice.index.each_ref().map(|bound| bound.as_ref().map(|bound| self.expression(bound).0));
                let ty = match *self.program.types.underlying(ty) {
                    Type::Array(_, element) => self.program.types.intern(Type::Slice(element)),
                    _ => ty,
                };
                (Expr::Slice(base.into(), bounds.into()), ty)
            }
            Expression::TypeAssert(ast::TypeAssertion { left, right: Some(ty), .. }) => {
                let (value, ty) = (self.expression(left).0, self.type_of(ty));
                (Expr::Assert(value.into(), ty), ty)
            }
            _ => (Expr::UNKNOWN, types::VAGUE),
        }
    }

    fn selector(&mut self, selector: &'a ast::Selector) -> Typed {
        let name = selector.sel.name.as_str().into();
        if self.is_type(&selector.x) {
            // A method expression takes its receiver as an argument, so it is treated as a function from outside.
            let ty = self.type_of(&selector.x);
            let (method, _) = self.program.types.select(Expr::FOREIGN, ty, &name);
            return (Expr::Foreign(vec![method]), types::FOREIGN);
        }
        let (base, ty) = self.expression(&selector.x);
        self.program.types.select(base, ty, &name)
    }

    /// The operand of an index, a slice or a `range`, where a pointer stands for its array.
    pub(super) fn indexable(&mut self, expression: &'a Expression) -> Typed {
        let (value, ty) = self.expression(expression);
        match *self.program.types.underlying(ty) {
            Type::Pointer(array) => (Expr::Deref(value.into()), array),
            _ => (value, ty),
        }
    }

    fn index(&mut self, base: &'a Expression, indices: &'a [Expression]) -> Typed {
        let (base, ty) = self.indexable(base);
        match indices {
            [index] if !matches!(self.program.types.underlying(ty), Type::Func(_)) && !self.is_type(index) => {
                let index = self.value(index, self.program.types.key(ty));
                let element = match self.program.types.underlying(ty) {
                    Type::String => self.program.types.intern(Type::Int("uint8")),
                    _ => self.program.types.element(ty),
                };
                (Expr::Index(base.into(), index.into(), element), element)
            }
            _ => {
                self.note_type_arguments(indices);
                (base, ty)
            }
        }
    }

    fn dereference(&mut self, pointer: &'a Expression) -> Typed {
        let (pointer, ty) = self.expression(pointer);
        (Expr::Deref(pointer.into()), self.program.types.element(ty))
    }

    pub(super) fn address(&mut self, (value, ty): Typed) -> Typed {
        (Expr::Address(value.into(), ty), self.program.types.intern(Type::Pointer(ty)))
    }

    fn unary(&mut self, operation: &'a ast::Operation) -> Typed {
        let (operator, left) = match operation.op {
            Operator::Star => return self.dereference(&operation.x),
            Operator::Arrow => {
                let [value, _] = self.receive(operation);
                return value;
            }
            Operator::And => {
                let operand = self.expression(&operation.x);
                return self.address(operand);
            }
            Operator::Not => (Operator::Equal, (Expr::Const(Scalar::Bool(false)), types::BOOL)),
            Operator::Xor => (Operator::Xor, (Expr::int(-1), types::UNTYPED)),
            sign => (sign, (Expr::int(0), types::UNTYPED)),
        };
        let operand = self.expression(&operation.x);
        self.binary(operator, left, operand)
    }

    /// Binary operators nest to the left, and a chain of them may be too long to recurse into.
    fn operators(&mut self, expression: &'a Expression) -> Typed {
        let (mut leftmost, mut chain) = (expression, Vec::new());
        while let Expression::Operation(ast::Operation { op, x, y: Some(right), .. }) = leftmost {
            chain.push((*op, right));
            leftmost = x;
        }
        let mut value = self.expression(leftmost);
        for (index, (operator, right)) in chain.into_iter().rev().enumerate() {
            if (index + 1).is_multiple_of(MAX_OPERATORS) {
                value = self.temporary(value);
            }
            value = if matches!(operator, Operator::AndAnd | Operator::OrOr) {
                self.short_circuit(operator == Operator::AndAnd, value, right)
            } else {
                let right = self.expression(right);
                self.binary(operator, value, right)
            };
        }
        value
    }

    pub(super) fn binary(&mut self, operator: Operator, left: Typed, right: Typed) -> Typed {
        let types = &self.program.types;
        // The type of a constant yields to that of the other operand, and a concrete type to an interface.
        let rank = |(value, ty): &Typed| match (value, types.get(*ty)) {
            (_, Type::Nil | Type::Untyped) => 0,
            (Expr::Const(_), Type::Bool | Type::String | Type::Int("int32") | Type::Float) => 1,
            _ if !types.is_open(*ty) => 3,
            _ if matches!(types.underlying(*ty), Type::Interface { .. }) => 4,
            _ => 2,
        };
        let is_shift = matches!(operator, Operator::Shl | Operator::Shr);
        let ty = if is_shift || rank(&left) >= rank(&right) { left.1 } else { right.1 };
        let result = if scalar::is_comparison(operator) { types::BOOL } else { ty };
        if let ((Expr::Const(a), _), (Expr::Const(b), _)) = (&left, &right) {
            return (Expr::Const(types.fit(a.binary(operator, b), result)), result);
        }
        let (left, right) = match types.underlying(ty) {
            Type::Interface { .. } => (self.coerce(left, ty), self.coerce(right, ty)),
            _ => (left.0, right.0),
        };
        (Expr::Binary(operator, left.into(), right.into(), ty), result)
    }

    fn short_circuit(&mut self, is_and: bool, left: Typed, right: &'a Expression) -> Typed {
        if let (Expr::Const(Scalar::Bool(holds)), _) = left {
            return if holds == is_and { self.expression(right) } else { left };
        }
        let (result, more, done) = (self.declare("_", (left.0, types::BOOL)), self.label(), self.label());
        let (yes, no) = if is_and { (more, done) } else { (done, more) };
        self.branch(Expr::Var(result), yes, no);
        self.place(more);
        let (right, _) = self.expression(right);
        self.emit(Instr::Assign(Expr::Var(result), right));
        self.place(done);
        (Expr::Var(result), types::BOOL)
    }

    /// A receiving case, and the value and the `ok` that it gives.
    pub(super) fn receiving(&mut self, (channel, ty): Typed, site: Site, then: Label) -> (Case, [Typed; 2]) {
        let element = self.program.types.element(ty);
        let (value, ok) = (self.variable("_", element), self.variable("_", types::BOOL));
        let case = Case { channel, transfer: Transfer::Receive { value, ok }, site, then };
        (case, [(Expr::Var(value), element), (Expr::Var(ok), types::BOOL)])
    }

    fn receive(&mut self, operation: &'a ast::Operation) -> [Typed; 2] {
        let (channel, then) = (self.expression(&operation.x), self.label());
        let (case, results) = self.receiving(channel, self.site(operation.pos, end(&operation.x)), then);
        self.communicate(case);
        results
    }

    /// A channel operation on its own.
    pub(super) fn communicate(&mut self, case: Case) {
        let then = case.then;
        self.emit(Instr::Communicate { cases: vec![case], default: None, is_select: false });
        self.place(then);
    }
}
