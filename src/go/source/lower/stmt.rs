//! Functions and their statements.

use std::mem;

use gosyn::ast::{self, Expression, Statement};
use gosyn::token::{Keyword, Operator};

use super::builder::{Builder, Exit};
use super::syntax::{as_receive, compound, end, is_variadic, start, unparen};
use super::{Entity, Lowering, Scope, Typed};
use crate::go::source::ir::library::Known;
use crate::go::source::ir::types::{self, Type, TypeId};
use crate::go::source::ir::{Call, Case, Expr, FuncId, Home, Instr, Label, Next, Transfer, VarId, Variable};

impl<'a> Lowering<'a> {
    /// Emits the instructions of the function `id` by running `body`. The function that was being lowered is set aside
    /// meanwhile, and counts as the enclosing one, as for a closure.
    pub(super) fn build(&mut self, id: FuncId, body: impl FnOnce(&mut Self)) {
        let function = mem::take(&mut self.program.functions[id]);
        let outer = mem::replace(&mut self.context.builder, Builder { id, function, ..Builder::default() });
        self.context.enclosing.push(outer);
        let line = self.context.line;
        self.scoped(body);
        self.context.emit(Instr::Return);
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
            // Resolve all the types before declaring any parameter, because a parameter's name may hide a later
            // parameter's type.
            let lists =
                [receiver.map_or(&[][..], std::slice::from_ref), &signature.params.list, &signature.result.list];
            let [receiver, params, results] = lists
                .map(|list| lowering.parameters(list))
                .map(|list| list.into_iter().map(|(name, ty)| lowering.variable(name, ty)).collect::<Vec<VarId>>());
            for &result in &results {
                lowering.context.emit(Instr::Declare(result, Expr::Zero(lowering.program.variables[result].ty)));
            }
            if body.is_none() {
                // A Go function without a body is written in assembly or linked by `//go:linkname`, so it is treated
                // like one outside the module.
                let given = |&param: &VarId| Expr::Boxed(Expr::Var(param).into(), lowering.program.variables[param].ty);
                let call = Call::new(Expr::Library(Known::Other), params.iter().map(given).collect());
                lowering.context.emit(Instr::Call(call, results.clone()));
            }
            let function = &mut lowering.context.builder.function;
            function.receiver = receiver.first().copied();
            function.params = params;
            function.results = results;
            function.variadic = is_variadic(signature);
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

    pub(super) fn variable(&mut self, name: &'a str, ty: TypeId) -> VarId {
        let variable = self.program.variables.len();
        self.program.variables.push(Variable { ty, home: Home::Local(self.context.builder.id), copy_of: None });
        self.context.bind(name, Entity::Value((Expr::Var(variable), ty)));
        variable
    }

    pub(super) fn declare(&mut self, name: &'a str, (value, ty): Typed) -> VarId {
        let variable = self.variable(name, if ty == types::UNTYPED { types::INT } else { ty });
        if let Expr::Var(original) = value {
            self.program.variables[variable].copy_of = Some(original);
        }
        self.context.emit(Instr::Declare(variable, value));
        variable
    }

    /// Stores `value` in a new variable, so that it is evaluated now and only once. A constant is returned as it is.
    pub(super) fn temporary(&mut self, value: Typed) -> Typed {
        match value {
            (Expr::Const(_) | Expr::Nil, _) => value,
            (_, ty) => (Expr::Var(self.declare("_", value)), ty),
        }
    }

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

    /// Lowers `statement`, whose Go label is `name` if it has one. If it is an `if`, `else_ifs` are its `else if`
    /// branches, which were parsed as separate statements.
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
            Statement::Expr(statement) => {
                self.several(&statement.expr, 0);
            }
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
                self.context.emit(Instr::Go(call, self.site(go.pos, go.call.pos.1)));
            }
            Statement::Defer(defer) => {
                let call = self.postponed(&defer.call);
                self.context.emit(Instr::Defer(call));
            }
            Statement::Return(statement) => {
                let results = self.context.builder.function.results.iter();
                let targets: Vec<_> = results.map(|&v| Some((Expr::Var(v), self.program.variables[v].ty))).collect();
                if !statement.ret.is_empty() {
                    let values = self.values(&statement.ret, targets.len());
                    self.store(targets, values);
                }
                self.context.emit(Instr::Return);
            }
            Statement::Label(labelled) => {
                let label = self.named_label(&labelled.name.name);
                self.context.place(label);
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
                    self.declare_type(spec, |lowering, entity| lowering.context.bind(&spec.name.name, entity));
                }
            }
            ast::DeclStmt::Const(group) => {
                for (name, constant) in super::constants(group) {
                    let value = self.constant(constant);
                    self.context.bind(name, Entity::Value(value));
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
        if let Some(ty) = declared
            && spec.values.is_empty()
        {
            return vec![(Expr::Zero(ty), ty); spec.name.len()];
        }
        let values = self.values(&spec.values, spec.name.len()).into_iter().map(|value| {
            let (_, inferred) = value;
            let ty = declared.unwrap_or(if inferred == types::UNTYPED { types::INT } else { inferred });
            (self.coerce(value, ty), ty)
        });
        values.collect()
    }

    /// Lowers `expressions`, the right side of an assignment to `count` targets.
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
            let target = self.expression(left);
            let operand = self.expression(right);
            self.update(target, operator, operand);
            return;
        }
        let count = assignment.left.len();
        self.assign(assignment.left.iter(), assignment.op, |lowering| lowering.values(&assignment.right, count));
    }

    fn update(&mut self, target: Typed, operator: Operator, operand: Typed) {
        let (value, _) = self.binary(operator, target.clone(), operand);
        let (target, _) = target;
        self.context.emit(Instr::Assign(target, value));
    }

    /// Lowers `left = values` or `left := values`, according to `operator`.
    pub(super) fn assign(
        &mut self,
        left: impl Iterator<Item = &'a Expression>,
        operator: Operator,
        values: impl FnOnce(&mut Self) -> Vec<Typed>,
    ) {
        let mut names = Vec::new();
        let mut targets = Vec::new();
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

    /// Emits Go's parallel assignment of `values` to `targets`, as in `a, b = b, a`. A target of `None` is a variable
    /// that `:=` has yet to declare, and is skipped. The values are returned so that the caller can initialise such
    /// variables.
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
                self.context.emit(Instr::Assign(target, value));
            }
        }
        values
    }

    /// Stores `value` in a new variable, so that it is evaluated now and only once. It is [`Self::temporary`] for a
    /// value whose type does not matter.
    fn evaluate_now(&mut self, value: Expr) -> Expr {
        let (value, _) = self.temporary((value, types::VAGUE));
        value
    }

    /// Evaluates the pointers and indices in `target` now, because assigning another target of the same statement may
    /// change them.
    fn pin(&mut self, target: &mut Expr) {
        match target {
            Expr::Field(base, _) => self.pin(base),
            Expr::Deref(pointer) => **pointer = self.evaluate_now((**pointer).clone()),
            Expr::Index(base, index, _) => {
                self.pin(base);
                **index = self.evaluate_now((**index).clone());
            }
            _ => {}
        }
    }

    fn named_label(&mut self, name: &'a str) -> Label {
        let fresh = self.context.label();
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
        self.context.emit(target.map_or(Instr::Panic, Instr::Jump));
    }

    /// Lowers an `if` and its chain of `else if`s. The whole chain shares one scope, because with a scope for each
    /// link, looking up a name in a long chain would be slow.
    fn conditional(&mut self, mut statement: &'a ast::IfStmt, else_ifs: &'a [Statement]) {
        let done = self.context.label();
        let mut else_ifs = else_ifs.iter();
        loop {
            // In `else if x := f(); x > 0`, the `:=` makes new variables. They hide those of the earlier branches for
            // the rest of the `if` chain.
            let declared = self.scoped(|lowering| {
                lowering.optional(&statement.init);
                lowering.context.scopes.last_mut().map(std::mem::take)
            });
            for (name, entity) in declared.into_iter().flatten() {
                self.context.bind(name, entity);
            }
            let (condition, _) = self.expression(&statement.cond);
            let otherwise = self.context.label();
            self.context.unless(condition, otherwise);
            self.block(&statement.body.list);
            self.context.emit(Instr::Jump(done));
            self.context.place(otherwise);
            let Some(Statement::If(next)) = else_ifs.next() else { break };
            self.context.line = self.line(next.pos);
            statement = next;
        }
        self.optional(&statement.else_);
        self.context.place(done);
    }

    /// Lowers the `case` bodies of a Go `switch` or `select`, each at its jump label in `clauses`, and each ending in a
    /// jump to `done`. `enter` is called with a case's index, to emit any code that precedes its body.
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
            self.context.place(label);
            self.scoped(|lowering| {
                enter(lowering, index);
                lowering.statements(body);
            });
            self.context.emit(Instr::Jump(done));
            self.context.builder.exits.pop();
        }
        self.context.place(done);
    }

    fn cases(
        &mut self,
        name: Option<&'a str>,
        block: &'a ast::CaseBlock,
        mut test: impl FnMut(&mut Self, &'a Expression) -> Expr,
        enter: impl FnMut(&mut Self, usize),
    ) {
        let mut clauses = Vec::new();
        let done = self.context.label();
        let mut default = done;
        for clause in &block.body {
            let body = self.context.label();
            clauses.push((body, &clause.body[..]));
            if clause.tok == Keyword::Default {
                default = body;
            }
            for expression in &clause.list {
                let matches = test(self, expression);
                let next = self.context.label();
                self.context.branch(matches, body, next);
                self.context.place(next);
            }
        }
        self.context.emit(Instr::Jump(default));
        self.clauses(name, &clauses, done, enter);
    }

    fn switch(&mut self, statement: &'a ast::SwitchStmt, name: Option<&'a str>) {
        self.optional(&statement.init);
        let tag = statement.tag.as_ref().map(|tag| self.expression(tag)).map(|tag| self.temporary(tag));
        let test = |lowering: &mut Self, expression| {
            let value = lowering.expression(expression);
            let (condition, _) = match &tag {
                Some(tag) => lowering.binary(Operator::Equal, tag.clone(), value),
                None => value,
            };
            condition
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
        let (interface, _) = &subject;
        let is_nil = |expression: &Expression| matches!(unparen(expression), Expression::Ident(n) if n.name == "nil");
        let test = |lowering: &mut Self, ty| {
            if is_nil(ty) {
                let (is_nil, _) = lowering.binary(Operator::Equal, subject.clone(), (Expr::Nil, types::NIL));
                is_nil
            } else {
                Expr::Is(interface.clone().into(), lowering.type_of(ty))
            }
        };
        self.cases(name, &statement.block, test, |lowering, index| {
            let Some(Expression::Ident(bound)) = bound else { return };
            let value = match &statement.block.body[index].list[..] {
                [ty] if !is_nil(ty) => {
                    let ty = lowering.type_of(ty);
                    (Expr::Assert(interface.clone().into(), ty), ty)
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
            then: self.context.label(),
        }
    }

    /// Evaluates the operands of the `select` case `case` into temporaries now, because a call in a later case may
    /// change them.
    fn pin_case(&mut self, mut case: Case) -> Case {
        case.channel = self.evaluate_now(case.channel);
        if let Transfer::Send(message) = case.transfer {
            case.transfer = Transfer::Send(self.evaluate_now(message));
        }
        case
    }

    fn select(&mut self, statement: &'a ast::SelectStmt, name: Option<&'a str>) {
        let lines = self.line(statement.pos)..=self.line(statement.body.pos.1);
        let mut cases = Vec::new();
        let mut clauses = Vec::new();
        let mut received = Vec::new();
        let mut default = None;
        for clause in &statement.body.body {
            let source = match clause.comm.as_deref() {
                Some(Statement::Expr(statement)) => as_receive(&statement.expr),
                Some(Statement::Assign(assignment)) => assignment.right.first().and_then(as_receive),
                _ => None,
            };
            let (case, values) = match (clause.comm.as_deref(), source) {
                (Some(Statement::Send(send)), _) => (Some(self.sending(send)), Vec::new()),
                (_, Some(receive)) => {
                    let channel = self.expression(&receive.x);
                    let then = self.context.label();
                    let (case, values) = self.receiving(channel, self.site(receive.pos, receive.pos), then);
                    (Some(case), values.into())
                }
                _ => (None, Vec::new()),
            };
            let label = case.as_ref().map_or_else(|| *default.insert(self.context.label()), |case| case.then);
            clauses.push((label, &clause.body[..]));
            received.push(values);
            if let Some(case) = case {
                cases.push(self.pin_case(case));
            }
        }
        for case in &mut cases {
            case.site.lines = lines.clone();
        }
        self.context.emit(Instr::Communicate { cases, default, is_select: true });
        let done = self.context.label();
        self.clauses(name, &clauses, done, |lowering, index| {
            if let Some(Statement::Assign(assignment)) = statement.body.body[index].comm.as_deref() {
                lowering.assign(assignment.left.iter(), assignment.op, |_| received[index].clone());
            }
        });
    }

    fn for_loop(&mut self, statement: &'a ast::ForStmt, name: Option<&'a str>) {
        self.optional(&statement.init);
        let top = self.context.label();
        let step = self.context.label();
        let done = self.context.label();
        self.context.place(top);
        if let Some(Statement::Expr(condition)) = statement.cond.as_deref() {
            let (condition, _) = self.expression(&condition.expr);
            self.context.unless(condition, done);
        }
        self.loop_body(&statement.body, name, step, done);
        self.context.place(step);
        if self.module.fresh_loop_variables {
            for variable in self.loop_variables() {
                self.context.emit(Instr::Declare(variable, Expr::Var(variable)));
            }
        }
        self.optional(&statement.post);
        self.context.emit(Instr::Jump(top));
        self.context.place(done);
    }

    fn range_loop(&mut self, statement: &'a ast::RangeStmt, name: Option<&'a str>) {
        let (over, ty) = self.indexable(&statement.expr);
        let site = self.site(statement.pos.1, statement.body.pos.0);
        let top = self.context.label();
        let done = self.context.label();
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
        self.context.place(top);
        let values: [Typed; 2] = if let Type::Chan(_) = underlying {
            let then = self.context.label();
            let (case, [value, ok]) = self.receiving((Expr::Var(over), ty), site, then);
            self.communicate(case);
            let (is_open, _) = ok.clone();
            self.context.unless(is_open, done);
            [value, ok]
        } else {
            let [key, value] = element_types.map(|ty| self.variable("_", ty));
            let may_receive = (self.program.types.is_open(ty) && statement.value.is_none()).then_some(site);
            self.context.emit(Instr::Next(Next { over, cursor, key, value, done, may_receive }));
            [(Expr::Var(key), element_types[0]), (Expr::Var(value), element_types[1])]
        };
        self.assign(targets(), operator, |_| values.into());
        self.loop_body(&statement.body, name, top, done);
        self.context.emit(Instr::Jump(top));
        self.context.place(done);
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
