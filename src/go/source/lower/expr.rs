//! Expressions, including function literals and composite literals.

use gosyn::ast::{self, Element, Expression};
use gosyn::token::{LitKind, Operator};

use super::syntax::{as_receive, end, instantiation, unparen};
use super::{Entity, Lowering, Typed};
use crate::go::model::Site;
use crate::go::source::ir::library;
use crate::go::source::ir::scalar::{self, Scalar};
use crate::go::source::ir::types::{self, StructField, Type, TypeId};
use crate::go::source::ir::{Case, Expr, Instr, Label, Transfer};

/// The most binary operators in one expression of the intermediate representation. A longer chain is split by
/// temporaries, so that no later pass recurses far.
const MAX_OPERATORS: usize = 32;

impl<'a> Lowering<'a> {
    pub(super) fn expression(&mut self, expression: &'a Expression) -> Typed {
        self.nested((Expr::UNKNOWN, types::VAGUE), |lowering| lowering.nested_expression(unparen(expression)))
    }

    /// Lowers a Go `expression` to the intermediate representation, for a caller that does not need its type.
    pub(super) fn untyped(&mut self, expression: &'a Expression) -> Expr {
        let (value, _) = self.expression(expression);
        value
    }

    /// Lowers `expression`, and converts it to the type `wanted`.
    pub(super) fn value(&mut self, expression: &'a Expression, wanted: TypeId) -> Expr {
        let value = self.expression(expression);
        self.coerce(value, wanted)
    }

    /// Makes explicit the conversion that Go performs when a value of the type `from` is assigned to the type `to`,
    /// such as boxing it in an interface.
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
            // The value escapes, because the type that it is converted to is declared outside the module, and may have
            // methods that use it.
            (Type::Func(_) | Type::Chan(_) | Type::Slice(_) | Type::Map(..) | Type::Struct(_), Type::Foreign(_)) => {
                Expr::Foreign(vec![Expr::Boxed(value.into(), from)])
            }
            (Type::Untyped, Type::Foreign(_) | Type::Vague) => Expr::UNKNOWN,
            (Type::Untyped, _) => Expr::Boxed(value.into(), types::INT),
            _ if matches!(types.underlying(from), Type::Interface { .. }) => value,
            _ => Expr::Boxed(value.into(), from),
        }
    }

    /// Lowers an expression that gives `count` values: a call, or an expression in its `value, ok` form.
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
        let (ok, _) = self.temporary((Expr::Is(value.clone().into(), ty), types::BOOL));
        let result = self.declare("_", (Expr::Zero(ty), ty));
        let done = self.context.label();
        self.context.unless(ok.clone(), done);
        self.context.emit(Instr::Assign(Expr::Var(result), Expr::Assert(value.into(), ty)));
        self.context.place(done);
        vec![(Expr::Var(result), ty), (ok, types::BOOL)]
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
                let bounds = slice.index.each_ref().map(|bound| bound.as_ref().map(|bound| self.untyped(bound)));
                let ty = match *self.program.types.underlying(ty) {
                    Type::Array(_, element) => self.program.types.intern(Type::Slice(element)),
                    _ => ty,
                };
                (Expr::Slice(base.into(), bounds.into()), ty)
            }
            Expression::TypeAssert(ast::TypeAssertion { left, right: Some(ty), .. }) => {
                let value = self.untyped(left);
                let ty = self.type_of(ty);
                (Expr::Assert(value.into(), ty), ty)
            }
            _ => (Expr::UNKNOWN, types::VAGUE),
        }
    }

    fn selector(&mut self, selector: &'a ast::Selector) -> Typed {
        let name = selector.sel.name.as_str().into();
        if self.is_type(&selector.x) {
            // A Go method expression, `T.Method`, takes its receiver as an ordinary argument. That is not modelled, so
            // it is treated as an unknown function from outside the module.
            let ty = self.type_of(&selector.x);
            let (method, _) = self.program.types.select(Expr::FOREIGN, ty, &name);
            return (Expr::Foreign(vec![method]), types::FOREIGN);
        }
        let (base, ty) = self.expression(&selector.x);
        self.program.types.select(base, ty, &name)
    }

    /// Lowers the operand of an index, a slice or a `range`. A pointer to an array is dereferenced, as Go does there.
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

    /// Lowers a chain of binary operators. They nest to the left, and a chain may be too long to recurse into, so this
    /// loops.
    fn operators(&mut self, expression: &'a Expression) -> Typed {
        let mut leftmost = expression;
        let mut chain = Vec::new();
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
        // Rank the two operands of a Go binary operator, to choose the type in which it is computed. A constant takes
        // the other operand's type, and an interface type wins over a concrete one.
        let rank = |(value, ty): &Typed| match (value, types.get(*ty)) {
            (_, Type::Nil | Type::Untyped) => 0,
            (Expr::Const(_), Type::Bool | Type::String | Type::Int("int32") | Type::Float) => 1,
            _ if !types.is_open(*ty) => 3,
            _ if matches!(types.underlying(*ty), Type::Interface { .. }) => 4,
            _ => 2,
        };
        let is_shift = matches!(operator, Operator::Shl | Operator::Shr);
        let &(_, ty) = if is_shift || rank(&left) >= rank(&right) { &left } else { &right };
        let result = if scalar::is_comparison(operator) { types::BOOL } else { ty };
        if let ((Expr::Const(a), _), (Expr::Const(b), _)) = (&left, &right) {
            return (Expr::Const(types.fit(a.binary(operator, b), result)), result);
        }
        let is_interface = matches!(types.underlying(ty), Type::Interface { .. });
        let [left, right] =
            [left, right].map(|(value, from)| if is_interface { self.coerce((value, from), ty) } else { value });
        (Expr::Binary(operator, left.into(), right.into(), ty), result)
    }

    fn short_circuit(&mut self, is_and: bool, left: Typed, right: &'a Expression) -> Typed {
        if let (Expr::Const(Scalar::Bool(holds)), _) = left {
            return if holds == is_and { self.expression(right) } else { left };
        }
        let (left, _) = left;
        let result = self.declare("_", (left, types::BOOL));
        let more = self.context.label();
        let done = self.context.label();
        let (yes, no) = if is_and { (more, done) } else { (done, more) };
        self.context.branch(Expr::Var(result), yes, no);
        self.context.place(more);
        let (right, _) = self.expression(right);
        self.context.emit(Instr::Assign(Expr::Var(result), right));
        self.context.place(done);
        (Expr::Var(result), types::BOOL)
    }

    /// Builds a receive from `channel`, as a case of a `select`, which continues at the label `then`. Also returns the
    /// new variables that get the `v` and `ok` of `v, ok := <-channel`.
    pub(super) fn receiving(&mut self, (channel, ty): Typed, site: Site, then: Label) -> (Case, [Typed; 2]) {
        let element = self.program.types.element(ty);
        let value = self.variable("_", element);
        let ok = self.variable("_", types::BOOL);
        let case = Case { channel, transfer: Transfer::Receive { value, ok }, site, then };
        (case, [(Expr::Var(value), element), (Expr::Var(ok), types::BOOL)])
    }

    fn receive(&mut self, operation: &'a ast::Operation) -> [Typed; 2] {
        let channel = self.expression(&operation.x);
        let then = self.context.label();
        let (case, results) = self.receiving(channel, self.site(operation.pos, end(&operation.x)), then);
        self.communicate(case);
        results
    }

    /// Emits a send or a receive that is not part of a `select`.
    pub(super) fn communicate(&mut self, case: Case) {
        let then = case.then;
        self.context.emit(Instr::Communicate { cases: vec![case], default: None, is_select: false });
        self.context.place(then);
    }

    fn closure(&mut self, literal: &'a ast::FuncLit) -> Typed {
        let prefix = if self.context.enclosing.len() > 1 { "" } else { "func" };
        let outer = &mut self.context.builder;
        outer.closures += 1;
        let name = format!("{}.{prefix}{}", outer.function.name, outer.closures);
        let function = self.new_function(name);
        self.function(function, None, &literal.typ, Some(&literal.body));
        (Expr::Closure(function), self.signature(&literal.typ))
    }

    fn composite_literal(&mut self, literal: &'a ast::CompositeLit) -> Typed {
        let mut ty = self.type_of(&literal.typ);
        if let Expression::TypeArray(array) = &*literal.typ
            && matches!(*array.len, Expression::Ellipsis(_))
            && literal.val.values.iter().all(|entry| entry.key.is_none())
        {
            let element = self.program.types.element(ty);
            ty = self.program.types.intern(Type::Array(Some(literal.val.values.len()), element));
        }
        self.composite(&literal.val, ty)
    }

    fn composite(&mut self, literal: &'a ast::LiteralValue, ty: TypeId) -> Typed {
        let value = match self.program.types.underlying(ty).clone() {
            Type::Pointer(pointee) if !matches!(self.program.types.underlying(pointee), Type::Pointer(_)) => {
                let value = self.composite(literal, pointee);
                return self.address(value);
            }
            Type::Struct(fields) => self.struct_literal(literal, ty, &fields),
            Type::Slice(element) | Type::Array(_, element) => return self.sequence(literal, ty, element),
            Type::Map(key, value) => {
                let entries = literal.values.iter().filter_map(|entry| {
                    Some((self.element(entry.key.as_ref()?, key), self.element(&entry.val, value)))
                });
                Expr::Map(ty, entries.collect())
            }
            _ if literal.values.is_empty() => Expr::Zero(ty),
            _ => {
                if let (channel @ Expr::Member(_), types::FOREIGN_CHANNEL) =
                    self.program.types.select(Expr::FOREIGN, ty, &"C".into())
                {
                    // A literal such as `time.Timer{C: c}` may set a timer's channel to any channel.
                    self.context.emit(Instr::Assign(channel, Expr::FOREIGN));
                }
                let keys_and_values = literal.values.iter().flat_map(|entry| entry.key.iter().chain([&entry.val]));
                Expr::Foreign(keys_and_values.map(|part| self.element(part, types::ANY)).collect())
            }
        };
        (value, ty)
    }

    fn struct_literal(&mut self, literal: &'a ast::LiteralValue, ty: TypeId, fields: &[StructField]) -> Expr {
        let mut given = Vec::new();
        let mut promoted = Vec::new();
        for (position, element) in literal.values.iter().enumerate() {
            let key = if let Some(Element::Expr(Expression::Ident(key))) = &element.key { Some(key) } else { None };
            let index = key.map_or(Some(position), |key| fields.iter().position(|field| *field.name == key.name));
            if let Some(index) = index.filter(|&index| index < fields.len()) {
                given.push((index, self.element(&element.val, fields[index].ty)));
            } else if let Some(key) = key {
                // Since Go 1.27, a key may name a field of an embedded struct.
                let name = key.name.as_str().into();
                let (_, field_type) = self.program.types.select(Expr::UNKNOWN, ty, &name);
                promoted.push((name, self.element(&element.val, field_type)));
            }
        }
        if promoted.is_empty() {
            return Expr::Composite(ty, given);
        }
        let (whole, _) = self.temporary((Expr::Composite(ty, given), ty));
        for (name, value) in promoted {
            let (field, _) = self.program.types.select(whole.clone(), ty, &name);
            self.context.emit(Instr::Assign(field, value));
        }
        whole
    }

    fn sequence(&mut self, literal: &'a ast::LiteralValue, ty: TypeId, element: TypeId) -> Typed {
        let mut given = Vec::new();
        let mut next = 0;
        let mut indices_known = true;
        for entry in &literal.values {
            if let Some(key) = &entry.key {
                let index = self.element(key, types::INT).as_size();
                indices_known &= index.is_some();
                next = index.unwrap_or(next);
            }
            given.push((next, self.element(&entry.val, element)));
            next += 1;
        }
        let value = Expr::Composite(ty, given);
        if indices_known {
            return (value, ty);
        }
        (Expr::Slice(value.into(), Box::new([Some(Expr::UNKNOWN), None, None])), ty)
    }

    fn element(&mut self, element: &'a Element, ty: TypeId) -> Expr {
        match element {
            Element::Expr(expression) => self.value(expression, ty),
            Element::LitValue(literal) => {
                let (value, _) = self.nested((Expr::UNKNOWN, ty), |lowering| lowering.composite(literal, ty));
                value
            }
        }
    }
}
