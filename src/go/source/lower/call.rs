//! Calls, conversions and built-in functions.

use gosyn::ast::{self, Expression};
use gosyn::token::Operator;

use super::syntax::{unparen, written};
use super::{Lowering, Typed};
use crate::go::source::ir::library;
use crate::go::source::ir::types::{self, Signature, Type, TypeId};
use crate::go::source::ir::{Call, Expr, Instr, Make};

const BUILT_INS: [&str; 18] = [
    "append", "cap", "clear", "close", "complex", "copy", "delete", "imag", "len", "make", "max", "min", "new",
    "panic", "print", "println", "real", "recover",
];

impl<'a> Lowering<'a> {
    /// Lowers the Go call `call` to instructions, and returns its results. `expected` is the number of results to
    /// assume if the callee's signature is not known.
    pub(super) fn call(&mut self, call: &'a ast::Call, expected: usize) -> Vec<Typed> {
        if let Some(name) = self.built_in_name(call) {
            return vec![self.built_in(name, call)];
        }
        if let [operand] = &call.args[..]
            && self.is_type(&call.func)
        {
            return vec![self.conversion(&call.func, operand)];
        }
        let (call, result_types) = self.prepare(call, expected);
        let results: Vec<_> = result_types.iter().map(|&ty| self.variable("_", ty)).collect();
        self.context.emit(Instr::Call(call, results.clone()));
        results.into_iter().map(Expr::Var).zip(result_types).collect()
    }

    /// Lowers the call of a `go` or `defer` statement. As the compiler does, it wraps a built-in function in a function
    /// of its own.
    pub(super) fn postponed(&mut self, call: &'a ast::Call) -> Call {
        let Some(name) = self.built_in_name(call) else {
            let (call, _) = self.prepare(call, 0);
            return call;
        };
        let args = self.arguments(call, 1);
        let wrapper = self.new_function(name.to_owned());
        self.build(wrapper, |lowering| {
            let params: Vec<_> = args.iter().map(|&(_, ty)| lowering.variable("_", ty)).collect();
            let values = params.iter().zip(&args).map(|(&param, &(_, ty))| (Expr::Var(param), ty)).collect();
            lowering.context.builder.function.params = params;
            lowering.apply_built_in(name, call, values, true);
        });
        let args = args.into_iter().map(|(value, _)| value).collect();
        Call { callee: Expr::Closure(wrapper), args, packed: true, written: name.into() }
    }

    fn conversion(&mut self, ty: &'a Expression, operand: &'a Expression) -> Typed {
        let ty = self.type_of(ty);
        let operand = self.expression(operand);
        let types = &self.program.types;
        let (_, from) = operand;
        if matches!((types.underlying(from), types.underlying(ty)), (Type::Foreign(_), Type::Pointer(_))) {
            self.program.reinterpreted.push(ty);
        }
        match operand {
            operand if self.program.types.is_open(ty) => (self.coerce(operand, ty), ty),
            (Expr::Const(constant), _) => (Expr::Const(self.program.types.fit(constant, ty)), ty),
            (value, _) => (Expr::Convert(value.into(), ty), ty),
        }
    }

    /// Lowers the arguments of `call`. In `f(g())` they are all the results of `g`, of which there are `expected` if
    /// its signature is not known.
    fn arguments(&mut self, call: &'a ast::Call, expected: usize) -> Vec<Typed> {
        match call.args.iter().map(unparen).collect::<Vec<_>>()[..] {
            [Expression::Call(inner)] => self.nested(Vec::new(), |lowering| lowering.call(inner, expected.max(1))),
            _ => call.args.iter().map(|argument| self.expression(argument)).collect(),
        }
    }

    /// Lowers the callee and the arguments of the Go call `call`, and returns the call without emitting it, with the
    /// types of its results. `expected` is the number of results to assume if the callee's signature is not known.
    fn prepare(&mut self, call: &'a ast::Call, expected: usize) -> (Call, Vec<TypeId>) {
        let (callee, ty) = self.expression(&call.func);
        let written = written(&call.func).into();
        if let Type::Func(signature) = self.program.types.underlying(ty).clone() {
            let args = self.arguments(call, signature.params.len().saturating_sub(signature.variadic.into()));
            let args = self.pass(args, &signature, call.dots.is_some());
            return (Call { callee, args, packed: true, written }, signature.results.clone());
        }
        let args = self.arguments(call, 1).into_iter().map(|value| self.coerce(value, types::ANY)).collect();
        let call = Call { callee, args, packed: call.dots.is_some(), written };
        let mut results = vec![if ty == types::VAGUE { types::VAGUE } else { types::FOREIGN }; expected];
        if ty != types::VAGUE
            && let Some(first) = results.first_mut()
            && let Some(known) = call.known()
        {
            *first = library::result_type(&mut self.program.types, known, &call.written);
        }
        (call, results)
    }

    fn pass(&mut self, mut args: Vec<Typed>, signature: &Signature, spread: bool) -> Vec<Expr> {
        if let Some(&slice) = signature.params.last().filter(|_| signature.variadic && !spread) {
            let rest = args.split_off(args.len().min(signature.params.len() - 1));
            args.push((self.pack(rest, slice), slice));
        }
        args.into_iter().zip(&signature.params).map(|(value, &ty)| self.coerce(value, ty)).collect()
    }

    fn pack(&mut self, values: Vec<Typed>, slice: TypeId) -> Expr {
        if values.is_empty() {
            return Expr::Nil;
        }
        let element = self.program.types.element(slice);
        let slice = self.program.types.intern(Type::Slice(element));
        Expr::Composite(slice, values.into_iter().map(|value| self.coerce(value, element)).enumerate().collect())
    }

    fn built_in_name(&mut self, call: &'a ast::Call) -> Option<&'a str> {
        let Expression::Ident(name) = unparen(&call.func) else { return None };
        (BUILT_INS.contains(&&*name.name) && self.lookup(&name.name).is_none()).then_some(&name.name)
    }

    fn built_in(&mut self, name: &str, call: &'a ast::Call) -> Typed {
        match (name, &call.args[..]) {
            ("make", [ty, sizes @ ..]) => self.make(call, ty, sizes),
            ("new", [operand]) if self.is_type(operand) || self.foreign_name(operand).is_some() => {
                let ty = self.type_of(operand);
                self.address((Expr::Zero(ty), ty))
            }
            _ => {
                let args = self.arguments(call, 1);
                self.apply_built_in(name, call, args, false)
            }
        }
    }

    fn apply_built_in(&mut self, name: &str, call: &ast::Call, mut args: Vec<Typed>, wrapped: bool) -> Typed {
        if name == "recover" {
            self.context.builder.function.recovers = true;
            return (Expr::FOREIGN, types::ANY);
        }
        if args.is_empty() {
            return (Expr::UNKNOWN, types::VAGUE);
        }
        let (first, ty) = args.remove(0);
        let element = self.program.types.element(ty);
        let any_element = |of: Expr| Expr::Index(of.into(), Expr::UNKNOWN.into(), element);
        match (name, args.pop()) {
            ("len", _) => return (Expr::Len(first.into()), types::INT),
            ("new", _) => {
                let variable = self.declare("_", (first, ty));
                return self.address((Expr::Var(variable), self.program.variables[variable].ty));
            }
            ("append", Some((rest, _))) if call.dots.is_some() => {
                return (Expr::Append(first.into(), rest.into(), ty), ty);
            }
            ("append", last) => {
                let rest = self.pack(args.into_iter().chain(last).collect(), ty);
                return (Expr::Append(first.into(), rest.into(), ty), ty);
            }
            ("min" | "max", last) => return self.extreme(name, (first, ty), args.into_iter().chain(last)),
            ("close", _) => {
                self.context.emit(Instr::Close { channel: first, site: self.site(call.pos.0, call.pos.1), wrapped })
            }
            ("copy", Some((source, _))) => self.context.emit(Instr::Assign(any_element(first), any_element(source))),
            ("clear", _) => self.context.emit(Instr::Assign(any_element(first), Expr::Nil)),
            ("delete", Some(key)) => {
                let key = self.coerce(key, self.program.types.key(ty));
                self.context.emit(Instr::Delete(first, key));
            }
            ("panic", _) => {
                let args = vec![self.coerce((first, ty), types::ANY)];
                self.temporary((Expr::Foreign(args), types::FOREIGN));
                self.context.emit(Instr::Panic);
            }
            _ => {}
        }
        (Expr::UNKNOWN, if matches!(name, "cap" | "copy") { types::INT } else { types::FLOAT })
    }

    /// Lowers the built-in function `name`, which is `min` or `max`, to comparisons.
    fn extreme(&mut self, name: &str, first: Typed, others: impl Iterator<Item = Typed>) -> Typed {
        let beats = if name == "min" { Operator::Less } else { Operator::Greater };
        let mut best = first;
        for other in others {
            let (_, ty) = self.binary(Operator::Add, best.clone(), other.clone());
            let (so_far, _) = best;
            let kept = self.declare("_", (so_far, ty));
            let other = self.temporary(other);
            let done = self.context.label();
            best = (Expr::Var(kept), ty);
            let (wins, _) = self.binary(beats, other.clone(), best.clone());
            self.context.unless(wins, done);
            let (other, _) = other;
            self.context.emit(Instr::Assign(Expr::Var(kept), other));
            self.context.place(done);
        }
        best
    }

    fn make(&mut self, call: &ast::Call, written_type: &'a Expression, sizes: &'a [Expression]) -> Typed {
        let ty = self.type_of(written_type);
        let sizes: Vec<Expr> = sizes.iter().map(|size| self.untyped(size)).collect();
        let size = |size: Option<&Expr>| Box::new(size.cloned().unwrap_or(Expr::int(0)));
        let value = match *self.program.types.underlying(ty) {
            Type::Slice(_) => Expr::MakeSlice(ty, size(sizes.first()), size(sizes.last())),
            Type::Map(..) => Expr::Map(ty, Vec::new()),
            Type::Chan(element_type) => {
                let element = match unparen(written_type) {
                    Expression::TypeChannel(channel) => written(&channel.typ),
                    _ => self.written_elements.get(&self.program.types.underlying_id(ty)).cloned().unwrap_or_default(),
                };
                let site = self.site(call.pos.0, call.pos.1);
                let capacity = size(sizes.first());
                let within = (self.context.builder.id, self.context.builder.function.code.len());
                self.program.makes.push(Make { site, element, capacity: capacity.as_size(), within });
                Expr::MakeChan(self.program.makes.len() - 1, element_type, capacity)
            }
            _ => Expr::FOREIGN,
        };
        (value, ty)
    }
}
