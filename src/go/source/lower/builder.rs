//! Scopes, variables and labels of the function that is being written.

use std::collections::HashMap;
use std::mem;

use gosyn::ast;

use super::{Entity, Lowering, Scope, Typed};
use crate::go::model::{Position, Site};
use crate::go::source::ir::{Call, Expr, FuncId, Function, Home, Instr, Label, VarId, Variable};
use crate::go::source::library::Known;
use crate::go::source::scalar::Scalar;
use crate::go::source::types::{self, TypeId};

#[derive(Default)]
pub struct Builder<'a> {
    pub id: FuncId,
    pub function: Function,
    pub closures: usize,
    pub named_labels: HashMap<&'a str, Label>,
    /// The statements that `break` and `continue` may refer to, outermost first.
    pub exits: Vec<Exit<'a>>,
}

pub struct Exit<'a> {
    pub name: Option<&'a str>,
    pub on_break: Label,
    pub on_continue: Option<Label>,
    pub on_fallthrough: Option<Label>,
}

impl<'a> Lowering<'a> {
    /// Writes the code of `id`, inside the current function.
    pub(super) fn build(&mut self, id: FuncId, body: impl FnOnce(&mut Self)) {
        let function = mem::take(&mut self.program.functions[id]);
        let outer = mem::replace(&mut self.context.builder, Builder { id, function, ..Builder::default() });
        self.context.enclosing.push(outer);
        let line = self.context.line;
        self.scoped(body);
        self.emit(Instr::Return);
        self.context.line = line;
        let outer = self.context.enclosing.pop().unwrap_or_default();
        self.program.functions[id] = mem::replace(&mut self.context.builder, outer).function;
    }

    pub(super) fn function(
        &mut self,
        id: FuncId,
        receiver: Option<&'a ast::Field>,
        signature: &'a ast::FuncType,
        body: Option<&'a ast::BlockStmt>,
    ) {
        self.build(id, |lowering| {
            lowering.context.line = lowering.line(body.map_or(signature.pos, |body| body.pos.0));
            // All types come first, because a parameter may hide the name of a later one's type.
            let lists =
                [receiver.map_or(&[][..], std::slice::from_ref), &signature.params.list, &signature.result.list];
            let [receiver, params, results] = lists
                .map(|list| lowering.parameters(list))
                .map(|list| list.into_iter().map(|(name, ty)| lowering.variable(name, ty)).collect::<Vec<VarId>>());
            for &result in &results {
                lowering.emit(Instr::Declare(result, Expr::Zero(lowering.program.variables[result].ty)));
            }
            if body.is_none() {
                // It is written in assembly or linked by name, which is as good as being outside the module.
                let given = |&param: &VarId| Expr::Boxed(Expr::Var(param).into(), lowering.program.variables[param].ty);
                let call = Call::new(Expr::Library(Known::Other), params.iter().map(given).collect());
                lowering.emit(Instr::Call(call, results.clone()));
            }
            let function = &mut lowering.context.builder.function;
            (function.receiver, function.params, function.results) = (receiver.first().copied(), params, results);
            function.variadic = super::typing::is_variadic(signature);
            if let Some(body) = body {
                lowering.statements(&body.list);
                lowering.context.line = lowering.line(body.pos.1);
            }
        });
    }

    pub(super) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.context.scopes.push(Scope::new());
        let result = work(self);
        self.context.scopes.pop();
        result
    }

    pub(super) fn bind(&mut self, name: &'a str, entity: Entity<'a>) {
        if let Some(scope) = self.context.scopes.last_mut().filter(|_| name != "_") {
            scope.insert(name, entity);
        }
    }

    pub(super) fn variable(&mut self, name: &'a str, ty: TypeId) -> VarId {
        let variable = self.program.variables.len();
        self.program.variables.push(Variable { ty, home: Home::Local(self.context.builder.id), copy_of: None });
        self.bind(name, Entity::Value((Expr::Var(variable), ty)));
        variable
    }

    pub(super) fn declare(&mut self, name: &'a str, (value, ty): Typed) -> VarId {
        let variable = self.variable(name, if ty == types::UNTYPED { types::INT } else { ty });
        if let Expr::Var(original) = value {
            self.program.variables[variable].copy_of = Some(original);
        }
        self.emit(Instr::Declare(variable, value));
        variable
    }

    /// Evaluates `value` now.
    pub(super) fn temporary(&mut self, value: Typed) -> Typed {
        match value {
            (Expr::Const(_) | Expr::Nil, _) => value,
            (_, ty) => (Expr::Var(self.declare("_", value)), ty),
        }
    }

    /// Passes a variable down to the current function from the one that declares it.
    pub(super) fn capture(&mut self, variable: VarId) {
        let home = self.program.variables[variable].home;
        let inside_out = [&mut self.context.builder].into_iter().chain(self.context.enclosing.iter_mut().rev());
        for builder in inside_out.take_while(|builder| home != Home::Local(builder.id)) {
            if !builder.function.captures.contains(&variable) {
                builder.function.captures.push(variable);
            }
        }
    }

    pub(super) fn emit(&mut self, instr: Instr) {
        let function = &mut self.context.builder.function;
        function.code.push(instr);
        function.positions.push(Position { file: self.context.file, line: self.context.line });
    }

    pub(super) fn label(&mut self) -> Label {
        let labels = &mut self.context.builder.function.labels;
        labels.push(0);
        labels.len() - 1
    }

    pub(super) fn place(&mut self, label: Label) {
        let function = &mut self.context.builder.function;
        function.labels[label] = function.code.len();
    }

    /// Falls through if the condition holds, and goes to `no` otherwise.
    pub(super) fn unless(&mut self, condition: Expr, no: Label) {
        let yes = self.label();
        self.branch(condition, yes, no);
        self.place(yes);
    }

    pub(super) fn branch(&mut self, condition: Expr, yes: Label, no: Label) {
        self.emit(match condition {
            Expr::Const(Scalar::Bool(holds)) => Instr::Jump(if holds { yes } else { no }),
            condition => Instr::Branch { condition, yes, no },
        });
    }

    /// The site of what is written at `offset` and ends at `end`, in the current statement.
    pub(super) fn site(&self, offset: usize, end: usize) -> Site {
        let at = self.position(offset);
        Site { at, lines: self.context.line.min(at.line)..=self.line(end).max(at.line) }
    }
}
