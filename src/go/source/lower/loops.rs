//! `for` statements.

use gosyn::ast::{self, Statement};
use gosyn::token::Operator;

use super::builder::Exit;
use super::{Entity, Lowering, Typed};
use crate::go::source::ir::{Expr, Instr, Label, Next, VarId};
use crate::go::source::types::{self, Type};

impl<'a> Lowering<'a> {
    pub(super) fn for_loop(&mut self, statement: &'a ast::ForStmt, name: Option<&'a str>) {
        self.optional(&statement.init);
        let (top, step, done) = (self.label(), self.label(), self.label());
        self.place(top);
        if let Some(Statement::Expr(condition)) = statement.cond.as_deref() {
            let (condition, _) = self.expression(&condition.expr);
            self.unless(condition, done);
        }
        self.loop_body(&statement.body, name, step, done);
        self.place(step);
        if self.module.fresh_loop_variables {
            for variable in self.loop_variables() {
                self.emit(Instr::Declare(variable, Expr::Var(variable)));
            }
        }
        self.optional(&statement.post);
        self.emit(Instr::Jump(top));
        self.place(done);
    }

    pub(super) fn range_loop(&mut self, statement: &'a ast::RangeStmt, name: Option<&'a str>) {
        let (over, ty) = self.indexable(&statement.expr);
        let site = self.site(statement.pos.1, statement.body.pos.0);
        let (top, done) = (self.label(), self.label());
        let over = self.declare("_", (over, ty));
        let underlying = self.program.types.underlying(ty).clone();
        let element_types = match &underlying {
            Type::Chan(element) => [*element, types::BOOL],
            Type::String => [types::INT, self.program.types.intern(Type::Int("int32"))],
            Type::Func(iterator) => {
                let yielded = iterator.params.first().map(|&ty| self.program.types.underlying_id(ty));
                let yielded = yielded.map(|ty| self.program.types.parts(ty)).unwrap_or_default();
                [0, 1].map(|index| yielded.get(index).copied().unwrap_or(types::VAGUE))
            }
            _ => [self.program.types.key(ty), self.program.types.element(ty)],
        };
        let targets = || statement.key.iter().chain(&statement.value);
        let mut operator = statement.op.map_or(Operator::Assign, |(_, operator)| operator);
        if operator == Operator::Define && !self.module.fresh_loop_variables {
            self.assign(targets(), operator, |_| element_types.map(|ty| (Expr::Zero(ty), ty)).into());
            operator = Operator::Assign;
        }
        let cursor = self.declare("_", (Expr::int(0), types::INT));
        self.place(top);
        let values: [Typed; 2] = if let Type::Chan(_) = underlying {
            let then = self.label();
            let (case, [value, ok]) = self.receiving((Expr::Var(over), ty), site, then);
            self.communicate(case);
            self.unless(ok.0.clone(), done);
            [value, ok]
        } else {
            let [key, value] = element_types.map(|ty| self.variable("_", ty));
            let may_receive = (self.program.types.is_open(ty) && statement.value.is_none()).then_some(site);
            self.emit(Instr::Next(Next { over, cursor, key, value, done, may_receive }));
            [(Expr::Var(key), element_types[0]), (Expr::Var(value), element_types[1])]
        };
        self.assign(targets(), operator, |_| values.into());
        self.loop_body(&statement.body, name, top, done);
        self.emit(Instr::Jump(top));
        self.place(done);
    }

    fn loop_body(&mut self, body: &'a ast::BlockStmt, name: Option<&'a str>, on_continue: Label, on_break: Label) {
        self.context.builder.exits.push(Exit { name, on_break, on_continue: Some(on_continue), on_fallthrough: None });
        self.block(&body.list);
        self.context.builder.exits.pop();
    }

    fn loop_variables(&self) -> Vec<VarId> {
        let declared = self.context.scopes.last().into_iter().flat_map(|scope| scope.values());
        let variables = declared.filter_map(|entity| match entity {
            Entity::Value((Expr::Var(variable), _)) => Some(*variable),
            _ => None,
        });
        variables.collect()
    }
}
