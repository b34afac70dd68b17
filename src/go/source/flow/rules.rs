//! How each instruction and expression moves tokens.

use super::graph::{Node, Token, Use};
use super::{Flow, Invocation};
use crate::go::source::ir::library::Known;
use crate::go::source::ir::types::{self, Type, TypeId};
use crate::go::source::ir::{Call, Expr, Field, FuncId, Instr, Member, Owner, Transfer, VarId};

impl Flow<'_> {
    pub(super) fn read(&mut self, function: FuncId) {
        for (pc, instr) in self.program.functions[function].code.iter().enumerate() {
            let operands = self.instruction(instr);
            if !operands.is_empty() {
                self.operands.insert((function, pc), operands);
            }
        }
    }

    fn instruction(&mut self, instr: &Instr) -> Vec<Node> {
        match instr {
            Instr::Declare(variable, value) => {
                let value = self.evaluate(value);
                let variable = self.variable(*variable);
                self.graph.copy(value, variable);
            }
            Instr::Assign(target, value) => {
                let value = self.evaluate(value);
                self.assign(target, value);
            }
            Instr::Delete(map, key) => self.discard([map, key]),
            Instr::Branch { condition, .. } => self.discard([condition]),
            Instr::Call(call, results) => return self.call(call, results),
            Instr::Go(call, _) | Instr::Defer(call) => return self.call(call, &[]),
            Instr::Close { channel, .. } => return vec![self.evaluate(channel)],
            Instr::Communicate { cases, .. } => {
                let channels = cases.iter().map(|case| {
                    let channel = self.evaluate(&case.channel);
                    let usage = match &case.transfer {
                        Transfer::Send(value) => Use::Store { from: self.evaluate(value), keys: false },
                        Transfer::Receive { value, .. } => Use::Load { to: self.variable(*value), keys: false },
                    };
                    self.graph.watch(channel, usage);
                    channel
                });
                return channels.collect();
            }
            Instr::Next(next) => {
                let over = self.variable(next.over);
                for (variable, keys) in [(next.key, true), (next.value, false)] {
                    let to = self.variable(variable);
                    let given = self.graph.node();
                    self.graph.watch(over, Use::Load { to, keys });
                    self.graph.watch(over, Use::Lend { given });
                    self.graph.copy(given, to);
                }
                return vec![over];
            }
            Instr::Jump(_) | Instr::Return | Instr::Panic => {}
        }
        Vec::new()
    }

    fn call(&mut self, call: &Call, results: &[VarId]) -> Vec<Node> {
        let callee = self.evaluate(&call.callee);
        let mut operands = vec![callee];
        operands.extend(call.args.iter().map(|argument| self.evaluate(argument)));
        let mut args = operands[1..].to_vec();
        let mut results: Vec<Node> = results.iter().map(|&result| self.variable(result)).collect();
        match call.known() {
            Some(Known::Print | Known::Exit) => args.clear(),
            Some(Known::PrintTo) => args.truncate(1),
            Some(Known::CallsBack | Known::OnceDo) => {
                for argument in args.drain(..) {
                    self.graph.watch(argument, Use::Lend { given: Node::EMPTY });
                }
            }
            Some(Known::After | Known::Tick) => {
                for result in results.drain(..) {
                    self.graph.add(result, Token::Timer);
                }
            }
            Some(Known::ContextDone) => {
                for result in results.drain(..) {
                    self.context_done(result);
                }
            }
            _ => {}
        }
        self.graph.watch(callee, Use::Call(self.calls.len() as u32));
        self.calls.push(Invocation { args, results, packed: call.packed });
        operands
    }

    /// Adds to `result` the channels that a context's `Done` may return. Any context may wrap one that the module
    /// implements, so those of the module's own `Done` methods count too.
    fn context_done(&mut self, result: Node) {
        self.graph.add(result, Token::Context);
        for (_, method) in self.methods_named("Done") {
            for &own in &self.program.functions[method.function].results {
                let own = self.variable(own);
                self.graph.copy(own, result);
            }
        }
    }

    fn assign(&mut self, target: &Expr, value: Node) {
        if let Expr::Index(container, key, _) = target {
            let container = self.evaluate(container);
            let key = self.evaluate(key);
            self.graph.watch(container, Use::Store { from: value, keys: false });
            self.graph.watch(container, Use::Store { from: key, keys: true });
        } else if let Some(place) = self.place(target) {
            self.graph.copy(value, place);
        } else {
            let pointer = self.address(target, types::VAGUE);
            self.graph.watch(pointer, Use::Store { from: value, keys: false });
        }
    }

    /// The points-to node of `target`, which is about to be written, if it is a variable or a field. A variable is also
    /// recorded as reassigned.
    fn place(&mut self, target: &Expr) -> Option<Node> {
        if let Expr::Var(variable) = target {
            self.reassigned.insert(*variable);
        }
        matches!(target, Expr::Var(_) | Expr::Field(..)).then(|| self.evaluate(target))
    }

    fn address(&mut self, target: &Expr, ty: TypeId) -> Node {
        let content = match (self.place(target), target) {
            (Some(place), _) => place,
            (_, Expr::Deref(pointer)) => return self.evaluate(pointer),
            (_, Expr::Index(container, index, _)) => {
                self.evaluate(index);
                return self.evaluate(container);
            }
            (_, Expr::Member(member)) => return self.member_address(member),
            _ => {
                let value = self.evaluate(target);
                let content = self.storage(ty);
                self.graph.copy(value, content);
                content
            }
        };
        self.cell(content, Node::EMPTY)
    }

    fn member_address(&mut self, member: &Member) -> Node {
        self.evaluate(&member.of);
        if member.owner == Owner::Foreign(Known::TimerChannel) {
            return self.cell(self.timers, Node::EMPTY);
        }
        let pointer = self.graph.node();
        if types::is_exported(&member.name) {
            self.graph.add(pointer, Token::Foreign);
        }
        if member.owner == Owner::Vague || !types::is_exported(&member.name) {
            for field in self.fields_by_name.get(&member.name).cloned().unwrap_or_default() {
                let content = self.field(field);
                self.graph.add(pointer, Token::Cell { content, key: Node::EMPTY });
            }
        }
        pointer
    }

    fn cell(&mut self, content: Node, key: Node) -> Node {
        match (content, key) {
            (Node::EMPTY, Node::EMPTY) => Node::EMPTY,
            _ => self.graph.holding(Token::Cell { content, key }),
        }
    }

    /// Makes the points-to nodes for a new slice, array or map of type `ty`. Returns the node of the container itself,
    /// that of its elements, and that of its keys.
    fn container(&mut self, ty: TypeId) -> [Node; 3] {
        let types = &self.program.types;
        let content = self.storage(types.element(ty));
        let key = if matches!(types.underlying(ty), Type::Map(..)) { self.storage(types.key(ty)) } else { Node::EMPTY };
        [self.cell(content, key), content, key]
    }

    fn load(&mut self, container: Node) -> Node {
        if container == Node::EMPTY {
            return Node::EMPTY;
        }
        let to = self.graph.node();
        self.graph.watch(container, Use::Load { to, keys: false });
        to
    }

    fn evaluate_into(&mut self, value: &Expr, to: Node) {
        let value = self.evaluate(value);
        self.graph.copy(value, to);
    }

    /// Generates the points-to constraints of `operands` although their values are not used, because their
    /// subexpressions may still pass something to code outside the module.
    fn discard<'e>(&mut self, operands: impl IntoIterator<Item = &'e Expr>) {
        for operand in operands {
            self.evaluate_into(operand, Node::EMPTY);
        }
    }

    pub(super) fn evaluate(&mut self, expr: &Expr) -> Node {
        match expr {
            Expr::Const(_) | Expr::Nil => Node::EMPTY,
            Expr::Zero(ty) => self.storage(*ty),
            Expr::Var(variable) => self.variable(*variable),
            Expr::Receiver => self.receiver,
            Expr::Closure(function) => self.graph.holding(Token::Function(*function as u32)),
            Expr::Bound(method, receiver) => {
                let receiver = self.evaluate(receiver);
                self.bind_receiver(*method, receiver);
                self.graph.holding(Token::Function(*method as u32))
            }
            Expr::Library(_) => Node::FOREIGN,
            Expr::Foreign(operands) => {
                for operand in operands {
                    self.evaluate_into(operand, Node::ESCAPED);
                }
                Node::FOREIGN
            }
            Expr::Member(member) => self.member(member),
            Expr::Field(base, field) => {
                self.evaluate(base);
                self.field(*field)
            }
            Expr::Index(container, index, element) => {
                let container = self.evaluate(container);
                self.evaluate(index);
                if self.program.types.may_hold_references(*element) { self.load(container) } else { Node::EMPTY }
            }
            Expr::Deref(pointer) => {
                let pointer = self.evaluate(pointer);
                self.load(pointer)
            }
            Expr::Address(target, ty) => self.address(target, *ty),
            Expr::Slice(base, bounds) => {
                self.discard(bounds.iter().flatten());
                self.evaluate(base)
            }
            Expr::Convert(value, _) | Expr::Assert(value, _) => self.evaluate(value),
            Expr::Boxed(value, ty) => self.boxed(value, *ty),
            Expr::Composite(ty, elements) => self.composite(*ty, elements),
            Expr::Map(ty, entries) => {
                let [map, values, keys] = self.container(*ty);
                for (key, value) in entries {
                    self.evaluate_into(key, keys);
                    self.evaluate_into(value, values);
                }
                map
            }
            Expr::MakeChan(make, ..) => self.graph.holding(Token::Made(*make as u32)),
            Expr::MakeSlice(ty, ..) => self.container(*ty)[0],
            Expr::Append(slice, more, ty) => {
                let [result, content, _] = self.container(*ty);
                let slice = self.evaluate(slice);
                let more = self.evaluate(more);
                let old = self.load(slice);
                let added = self.load(more);
                self.graph.copy(slice, result);
                self.graph.copy(old, content);
                self.graph.watch(result, Use::Store { from: added, keys: false });
                result
            }
            Expr::Has(left, right) | Expr::Binary(_, left, right, _) => {
                self.discard([&**left, right]);
                Node::EMPTY
            }
            Expr::Is(operand, _) | Expr::Len(operand) => {
                self.evaluate(operand);
                Node::EMPTY
            }
        }
    }

    fn composite(&mut self, ty: TypeId, elements: &[(usize, Expr)]) -> Node {
        let owner = self.program.types.underlying_id(ty);
        let is_struct = matches!(self.program.types.get(owner), Type::Struct(_));
        let [result, content, _] = if is_struct { [Node::EMPTY; 3] } else { self.container(ty) };
        for &(index, ref element) in elements {
            let to = if is_struct { self.field(Field { owner, index }) } else { content };
            self.evaluate_into(element, to);
        }
        result
    }

    fn boxed(&mut self, value: &Expr, ty: TypeId) -> Node {
        let types = &self.program.types;
        let pointee = if let Type::Pointer(pointee) = *types.get(ty) { pointee } else { ty };
        let token = match types.get(pointee) {
            Type::Bool | Type::String | Type::Int(_) | Type::Float if pointee == ty => return self.evaluate(value),
            Type::Foreign(_) => Token::Foreign,
            Type::Vague => Token::AnyType,
            _ => Token::Type(ty as u32),
        };
        let result = self.graph.holding(token);
        self.evaluate_into(value, result);
        result
    }

    fn member(&mut self, member: &Member) -> Node {
        let value = self.evaluate(&member.of);
        if member.owner == Owner::Foreign(Known::TimerChannel) {
            return self.timers;
        }
        let result = self.graph.node();
        let index = self.members.len();
        self.members.push((member.name.clone(), value, result));
        self.graph.watch(value, Use::Member(index as u32));
        match member.owner {
            Owner::Interface => {}
            Owner::Foreign(_) => self.resolve(index, Token::Foreign),
            Owner::Vague => self.resolve(index, Token::AnyType),
        }
        result
    }
}
