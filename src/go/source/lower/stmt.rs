//! Statements, other than loops.

use gosyn::ast::{self, Expression, Statement};
use gosyn::token::{Keyword, Operator};

use super::builder::Exit;
use super::expr::{as_receive, end};
use super::typing::unparen;
use super::{Entity, Lowering, Typed};
use crate::go::source::ir::{Case, Expr, Instr, Label, Transfer};
use crate::go::source::types::{self, TypeId};

fn start(statement: &Statement) -> Option<usize> {
    let of = |expression: &Expression| {
        let mut leftmost = expression;
        loop {
            leftmost = match leftmost {
                Expression::Call(call) => &call.func,
                Expression::Selector(selector) => &selector.x,
                Expression::Index(index) => &index.left,
                Expression::Operation(operation) if operation.y.is_some() => &operation.x,
                Expression::Operation(operation) => return operation.pos,
                other => return end(other),
            }
        }
    };
    Some(match statement {
        Statement::Go(ast::GoStmt { pos, .. })
        | Statement::If(ast::IfStmt { pos, .. })
        | Statement::For(ast::ForStmt { pos, .. })
        | Statement::Defer(ast::DeferStmt { pos, .. })
        | Statement::Range(ast::RangeStmt { pos: (pos, _), .. })
        | Statement::IncDec(ast::IncDecStmt { pos, .. })
        | Statement::Return(ast::ReturnStmt { pos, .. })
        | Statement::Switch(ast::SwitchStmt { pos, .. })
        | Statement::Select(ast::SelectStmt { pos, .. })
        | Statement::TypeSwitch(ast::TypeSwitchStmt { pos, .. }) => *pos,
        Statement::Send(send) => of(&send.chan),
        Statement::Expr(statement) => of(&statement.expr),
        Statement::Assign(assignment) => of(assignment.left.first()?),
        _ => return None,
    })
}

/// `+` for `+=`.
fn compound(operator: Operator) -> Option<Operator> {
    <&str>::from(operator).strip_suffix('=').filter(|_| operator != Operator::Define)?.parse().ok()
}

impl<'a> Lowering<'a> {
    pub(super) fn statements(&mut self, statements: &'a [Statement]) {
        let else_ifs = &self.module.files[self.context.file].else_ifs;
        let is_else_if = |statement: &Statement| matches!(statement, Statement::If(it) if else_ifs.contains(&it.pos));
        for chain in statements.chunk_by(|_, next| is_else_if(next)) {
            self.statement(&chain[0], None, &chain[1..]);
        }
    }

    pub(super) fn block(&mut self, statements: &'a [Statement]) {
        self.scoped(|lowering| lowering.statements(statements));
    }

    pub(super) fn optional(&mut self, statement: &'a Option<Box<Statement>>) {
        if let Some(statement) = statement {
            self.statement(statement, None, &[]);
        }
    }

    /// `else_ifs` are the branches that the parser has split off, if the statement is an `if`.
    fn statement(&mut self, statement: &'a Statement, name: Option<&'a str>, else_ifs: &'a [Statement]) {
        if let Some(offset) = start(statement) {
            self.context.line = self.line(offset);
        }
        self.nested((), |lowering| lowering.nested_statement(statement, name, else_ifs));
    }

    fn nested_statement(&mut self, statement: &'a Statement, name: Option<&'a str>, else_ifs: &'a [Statement]) {
        match statement {
            Statement::Empty(_) => {}
            Statement::Block(block) => self.block(&block.list),
            Statement::Expr(statement) => drop(self.several(&statement.expr, 0)),
            Statement::Declaration(declaration) => self.declaration(declaration),
            Statement::Assign(assignment) => self.assignment(assignment),
            Statement::IncDec(step) => {
                let operator = if step.op == Operator::Inc { Operator::Add } else { Operator::Sub };
                let target = self.expression(&step.expr);
                self.update(target, operator, (Expr::int(1), types::UNTYPED));
            }
            Statement::Send(send) => {
                let case = self.sending(send);
                self.communicate(case);
            }
            Statement::Go(go) => {
                let call = self.postponed(&go.call);
                self.emit(Instr::Go(call, self.site(go.pos, go.call.pos.1)));
            }
            Statement::Defer(defer) => {
                let call = self.postponed(&defer.call);
                self.emit(Instr::Defer(call));
            }
            Statement::Return(statement) => {
                let results = self.context.builder.function.results.iter();
                let targets: Vec<_> = results.map(|&v| Some((Expr::Var(v), self.program.variables[v].ty))).collect();
                if !statement.ret.is_empty() {
                    let values = self.values(&statement.ret, targets.len());
                    self.store(targets, values);
                }
                self.emit(Instr::Return);
            }
            Statement::Label(labelled) => {
                let label = self.named_label(&labelled.name.name);
                self.place(label);
                self.statement(&labelled.stmt, Some(&labelled.name.name), else_ifs);
            }
            Statement::Branch(branch) => self.jump(branch),
            Statement::If(statement) => self.scoped(|lowering| lowering.conditional(statement, else_ifs)),
            Statement::For(statement) => self.scoped(|lowering| lowering.for_loop(statement, name)),
            Statement::Range(statement) => self.scoped(|lowering| lowering.range_loop(statement, name)),
            Statement::Switch(statement) => self.scoped(|lowering| lowering.switch(statement, name)),
            Statement::TypeSwitch(statement) => self.scoped(|lowering| lowering.type_switch(statement, name)),
            Statement::Select(statement) => self.select(statement, name),
        }
    }

    fn declaration(&mut self, declaration: &'a ast::DeclStmt) {
        match declaration {
            ast::DeclStmt::Type(group) => {
                for spec in &group.specs {
                    self.declare_type(spec, |lowering, entity| lowering.bind(&spec.name.name, entity));
                }
            }
            ast::DeclStmt::Const(group) => {
                for (name, constant) in super::constants(group) {
                    let value = self.constant(constant);
                    self.bind(name, Entity::Value(value));
                }
            }
            ast::DeclStmt::Variable(group) => {
                for spec in &group.specs {
                    self.context.line = self.line(spec.name.first().map_or(group.pos0, |name| name.pos));
                    let declared = spec.typ.as_ref().map(|ty| self.type_of(ty));
                    for (name, value) in spec.name.iter().zip(self.initial_values(spec, declared)) {
                        self.declare(&name.name, value);
                    }
                }
            }
        }
    }

    pub(super) fn initial_values(&mut self, spec: &'a ast::VarSpec, declared: Option<TypeId>) -> Vec<Typed> {
        if let (Some(ty), true) = (declared, spec.values.is_empty()) {
            return vec![(Expr::Zero(ty), ty); spec.name.len()];
        }
        let values = self.values(&spec.values, spec.name.len()).into_iter().map(|value| {
            let ty = declared.unwrap_or(if value.1 == types::UNTYPED { types::INT } else { value.1 });
            (self.coerce(value, ty), ty)
        });
        values.collect()
    }

    /// The right side of an assignment to `count` targets.
    fn values(&mut self, expressions: &'a [Expression], count: usize) -> Vec<Typed> {
        match expressions {
            [only] => self.several(only, count),
            _ => expressions.iter().take(count).map(|expression| self.expression(expression)).collect(),
        }
    }

    fn assignment(&mut self, assignment: &'a ast::AssignStmt) {
        if let (Some(operator), [left], [right]) =
            (compound(assignment.op), &assignment.left[..], &assignment.right[..])
        {
            let (target, operand) = (self.expression(left), self.expression(right));
            return self.update(target, operator, operand);
        }
        let count = assignment.left.len();
        self.assign(assignment.left.iter(), assignment.op, |lowering| lowering.values(&assignment.right, count));
    }

    fn update(&mut self, target: Typed, operator: Operator, operand: Typed) {
        let (value, _) = self.binary(operator, target.clone(), operand);
        self.emit(Instr::Assign(target.0, value));
    }

    /// `left = values` or `left := values`.
    pub(super) fn assign(
        &mut self,
        left: impl Iterator<Item = &'a Expression>,
        operator: Operator,
        values: impl FnOnce(&mut Self) -> Vec<Typed>,
    ) {
        let (mut names, mut targets) = (Vec::new(), Vec::new());
        for expression in left {
            let name = if let Expression::Ident(name) = expression { &*name.name } else { "" };
            let is_declared = self.context.scopes.last().is_some_and(|scope| scope.contains_key(name));
            let is_new = name == "_" || operator == Operator::Define && !is_declared;
            names.push(is_new.then_some(name));
            targets.push((!is_new).then(|| self.expression(expression)));
        }
        let values = values(self);
        for (name, value) in names.into_iter().zip(self.store(targets, values)) {
            if let Some(name) = name {
                self.declare(name, value);
            }
        }
    }

    /// Assigns to all targets at once, and gives the values back for those that are missing.
    fn store(&mut self, mut targets: Vec<Option<Typed>>, mut values: Vec<Typed>) -> Vec<Typed> {
        if targets.len() > 1 && targets.iter().any(Option::is_some) {
            values = values.into_iter().map(|value| self.temporary(value)).collect();
            for (target, _) in targets.iter_mut().flatten() {
                self.pin(target);
            }
        }
        for (target, value) in targets.into_iter().zip(&values) {
            if let Some((target, ty)) = target {
                let value = self.coerce(value.clone(), ty);
                self.emit(Instr::Assign(target, value));
            }
        }
        values
    }

    /// Evaluates the pointers and indices in a target, which another target of the same statement may change.
    fn pin(&mut self, target: &mut Expr) {
        match target {
            Expr::Field(base, _) => self.pin(base),
            Expr::Deref(pointer) => **pointer = self.temporary(((**pointer).clone(), types::VAGUE)).0,
            Expr::Index(base, index, _) => {
                self.pin(base);
                **index = self.temporary(((**index).clone(), types::VAGUE)).0;
            }
            _ => {}
        }
    }

    fn named_label(&mut self, name: &'a str) -> Label {
        let fresh = self.label();
        *self.context.builder.named_labels.entry(name).or_insert(fresh)
    }

    fn jump(&mut self, branch: &'a ast::BranchStmt) {
        let name = branch.ident.as_ref().map(|name| &*name.name);
        let mut exits = self.context.builder.exits.iter().rev().filter(|exit| name.is_none() || exit.name == name);
        let target = match branch.key {
            Keyword::Break => exits.next().map(|exit| exit.on_break),
            Keyword::Continue => exits.find_map(|exit| exit.on_continue),
            Keyword::FallThrough => exits.find_map(|exit| exit.on_fallthrough),
            _ => name.map(|name| self.named_label(name)),
        };
        self.emit(target.map_or(Instr::Panic, Instr::Jump));
    }

    /// A chain of `else if` may be too long to give each of its links a scope to search.
    fn conditional(&mut self, mut statement: &'a ast::IfStmt, else_ifs: &'a [Statement]) {
        let (done, mut else_ifs) = (self.label(), else_ifs.iter());
        loop {
            // A `:=` here makes new variables, which hide those of earlier links for the rest of the chain.
            let declared = self.scoped(|lowering| {
                lowering.optional(&statement.init);
                lowering.context.scopes.last_mut().map(std::mem::take)
            });
            for (name, entity) in declared.into_iter().flatten() {
                self.bind(name, entity);
            }
            let ((condition, _), otherwise) = (self.expression(&statement.cond), self.label());
            self.unless(condition, otherwise);
            self.block(&statement.body.list);
            self.emit(Instr::Jump(done));
            self.place(otherwise);
            let Some(Statement::If(next)) = else_ifs.next() else { break };
            self.context.line = self.line(next.pos);
            statement = next;
        }
        self.optional(&statement.else_);
        self.place(done);
    }

    /// Lowers the clauses of a `switch` or `select`, each at its label and after what `enter` adds to it.
    fn clauses(
        &mut self,
        name: Option<&'a str>,
        clauses: &[(Label, &'a [Statement])],
        done: Label,
        mut enter: impl FnMut(&mut Self, usize),
    ) {
        for (index, &(label, body)) in clauses.iter().enumerate() {
            let on_fallthrough = clauses.get(index + 1).map(|&(next, _)| next);
            self.context.builder.exits.push(Exit { name, on_break: done, on_continue: None, on_fallthrough });
            self.place(label);
            self.scoped(|lowering| {
                enter(lowering, index);
                lowering.statements(body);
            });
            self.emit(Instr::Jump(done));
            self.context.builder.exits.pop();
        }
        self.place(done);
    }

    fn cases(
        &mut self,
        name: Option<&'a str>,
        block: &'a ast::CaseBlock,
        mut test: impl FnMut(&mut Self, &'a Expression) -> Expr,
        enter: impl FnMut(&mut Self, usize),
    ) {
        let (mut clauses, done) = (Vec::new(), self.label());
        let mut default = done;
        for clause in &block.body {
            let body = self.label();
            clauses.push((body, &clause.body[..]));
            if clause.tok == Keyword::Default {
                default = body;
            }
            for expression in &clause.list {
                let (matches, next) = (test(self, expression), self.label());
                self.branch(matches, body, next);
                self.place(next);
            }
        }
        self.emit(Instr::Jump(default));
        self.clauses(name, &clauses, done, enter);
    }

    fn switch(&mut self, statement: &'a ast::SwitchStmt, name: Option<&'a str>) {
        self.optional(&statement.init);
        let tag = statement.tag.as_ref().map(|tag| self.expression(tag)).map(|tag| self.temporary(tag));
        let test = |lowering: &mut Self, expression| match (&tag, lowering.expression(expression)) {
            (Some(tag), value) => lowering.binary(Operator::Equal, tag.clone(), value).0,
            (None, (condition, _)) => condition,
        };
        self.cases(name, &statement.block, test, |_, _| {});
    }

    fn type_switch(&mut self, statement: &'a ast::TypeSwitchStmt, name: Option<&'a str>) {
        self.optional(&statement.init);
        let (bound, guard) = match statement.tag.as_deref() {
            Some(Statement::Assign(assignment)) => (assignment.left.first(), assignment.right.first()),
            Some(Statement::Expr(statement)) => (None, Some(&statement.expr)),
            _ => (None, None),
        };
        let Some(Expression::TypeAssert(guard)) = guard else { return };
        let subject = self.expression(&guard.left);
        let subject = self.temporary(subject);
        let is_nil = |expression: &Expression| matches!(unparen(expression), Expression::Ident(n) if n.name == "nil");
        let test = |lowering: &mut Self, ty| match is_nil(ty) {
            true => lowering.binary(Operator::Equal, subject.clone(), (Expr::Nil, types::NIL)).0,
            false => Expr::Is(subject.0.clone().into(), lowering.type_of(ty)),
        };
        self.cases(name, &statement.block, test, |lowering, index| {
            let Some(Expression::Ident(bound)) = bound else { return };
            let value = match &statement.block.body[index].list[..] {
                [ty] if !is_nil(ty) => {
                    let ty = lowering.type_of(ty);
                    (Expr::Assert(subject.0.clone().into(), ty), ty)
                }
                _ => subject.clone(),
            };
            lowering.declare(&bound.name, value);
        });
    }

    fn sending(&mut self, send: &'a ast::SendStmt) -> Case {
        let (channel, ty) = self.expression(&send.chan);
        let value = self.value(&send.value, self.program.types.element(ty));
        Case {
            channel,
            transfer: Transfer::Send(value),
            site: self.site(send.pos, end(&send.value)),
            then: self.label(),
        }
    }

    /// Evaluates the operands of a case, which a call in a later case may change.
    fn pin_case(&mut self, mut case: Case) -> Case {
        case.channel = self.temporary((case.channel, types::VAGUE)).0;
        if let Transfer::Send(message) = case.transfer {
            case.transfer = Transfer::Send(self.temporary((message, types::VAGUE)).0);
        }
        case
    }

    fn select(&mut self, statement: &'a ast::SelectStmt, name: Option<&'a str>) {
        let lines = self.line(statement.pos)..=self.line(statement.body.pos.1);
        let (mut cases, mut clauses, mut received, mut default) = (Vec::new(), Vec::new(), Vec::new(), None);
        for clause in &statement.body.body {
            let source = match clause.comm.as_deref() {
                Some(Statement::Expr(statement)) => as_receive(&statement.expr),
                Some(Statement::Assign(assignment)) => assignment.right.first().and_then(as_receive),
                _ => None,
            };
            let (case, values) = match (clause.comm.as_deref(), source) {
                (Some(Statement::Send(send)), _) => (Some(self.sending(send)), Vec::new()),
                (_, Some(receive)) => {
                    let (channel, then) = (self.expression(&receive.x), self.label());
                    let (case, values) = self.receiving(channel, self.site(receive.pos, receive.pos), then);
                    (Some(case), values.into())
                }
                _ => (None, Vec::new()),
            };
            let label = case.as_ref().map_or_else(|| *default.insert(self.label()), |case| case.then);
            clauses.push((label, &clause.body[..]));
            received.push(values);
            cases.extend(case.map(|case| self.pin_case(case)));
        }
        for case in &mut cases {
            case.site.lines = lines.clone();
        }
        self.emit(Instr::Communicate { cases, default, is_select: true });
        let done = self.label();
        self.clauses(name, &clauses, done, |lowering, index| {
            if let Some(Statement::Assign(assignment)) = statement.body.body[index].comm.as_deref() {
                lowering.assign(assignment.left.iter(), assignment.op, |_| received[index].clone());
            }
        });
    }
}
