//! Works out which channels and functions each expression may stand for.
//!
//! This is an inclusion-based points-to analysis. Each variable has a set of *tokens*, the abstract values that it may
//! hold. The analysis ignores the order of statements, and tells the fields of a type apart, but not its instances. A
//! struct therefore needs no token, and neither does a pointer to one. Whatever is handed to code outside the module
//! *escapes*, and may come back wherever [`Token::Foreign`] does.
//!
//! `graph` is the constraint solver, `rules` turns code into constraints, and `escape` models the code outside the
//! module. `calls` builds the call graph from the result.

pub mod calls;
mod escape;
mod graph;
mod rules;

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use self::graph::{Graph, Node, Token, Use};
use super::ir::library::PRINT_HOOKS;
use super::ir::types::{self, Method, Name, Type, TypeId};
use super::ir::{Expr, Field, FuncId, Home, Owner, Program, VarId};
use crate::go::model::ChannelId;

/// Reserved ids for the channels that no `make` in the module makes: those of timers, of contexts and of unknown
/// origin. Until the final `Analysis` renumbers them, any other channel's id is its index in [`Program::makes`].
pub const TIMER: ChannelId = usize::MAX - 2;
pub const CONTEXT: ChannelId = usize::MAX - 1;
pub const UNKNOWN: ChannelId = usize::MAX;

/// A program point in the lowered Go code: a function and the index of one of its instructions.
pub type Point = (FuncId, usize);

pub struct Flow<'a> {
    program: &'a Program,
    graph: Graph,
    variables: Vec<Option<Node>>,
    fields: FxHashMap<Field, Node>,
    /// For each `make(chan T)` in the program, the points-to node of the values that are sent on its channels.
    messages: Vec<Node>,
    /// The points-to node of the field `C` of every `time.Timer` and `time.Ticker`. It is a node of its own because a
    /// fake clock sets that field to channels that it has made.
    timers: Node,
    /// For each Go instruction, the nodes that hold the points-to sets of its operands. A call's are its callee and
    /// then its arguments, a channel operation's are its channels, and a `range`'s is the value that it goes over.
    operands: FxHashMap<Point, Vec<Node>>,
    calls: Vec<Invocation>,
    /// The selectors `x.name` whose meaning depends on the dynamic type of `x`. Each has the name, the points-to node
    /// of `x`, and that of the result.
    members: Vec<(Name, Node, Node)>,
    fields_by_name: FxHashMap<Name, Vec<Field>>,
    methods_by_name: FxHashMap<Name, Vec<(TypeId, Method)>>,
    selections: FxHashMap<(TypeId, Name), Selection>,
    /// The points-to node of the concrete value inside an interface, while a selector `x.name` on that interface is
    /// being resolved. [`Expr::Receiver`] evaluates to it.
    receiver: Node,
    /// The work list of functions that were found to be reachable, but whose code has not yet been turned into
    /// points-to constraints.
    unread: Vec<FuncId>,
    escaped: FxHashSet<Token>,
    exposed_types: FxHashSet<TypeId>,
    /// Whether the module may get at channels or functions through Go's `unsafe`. If so, unexported fields of an
    /// escaped struct count as escaped too.
    uses_unsafe: bool,
    pub reached: BTreeSet<FuncId>,
    /// The functions that code outside the module may call.
    pub callbacks: BTreeSet<FuncId>,
    /// The functions that code outside the module may not only call but also store, and call later on a goroutine of
    /// its own, as with an HTTP handler.
    pub kept: BTreeSet<FuncId>,
    /// The variables that may change after their declaration.
    pub reassigned: FxHashSet<VarId>,
}

struct Invocation {
    args: Vec<Node>,
    results: Vec<Node>,
    packed: bool,
}

/// The points-to nodes for the receiver and the result of one selector `x.name` on one concrete type. All uses of that
/// selector through an interface share them.
#[derive(Clone, Copy)]
struct Selection {
    receiver: Node,
    result: Node,
}

impl<'a> Flow<'a> {
    pub fn solve(program: &'a Program) -> Flow<'a> {
        let mut graph = Graph::default();
        let mut flow = Flow {
            program,
            messages: program.makes.iter().map(|_| graph.node()).collect(),
            timers: graph.holding(Token::Timer),
            graph,
            variables: vec![None; program.variables.len()],
            fields: FxHashMap::default(),
            operands: FxHashMap::default(),
            calls: Vec::new(),
            members: Vec::new(),
            fields_by_name: FxHashMap::default(),
            methods_by_name: FxHashMap::default(),
            selections: FxHashMap::default(),
            receiver: Node::EMPTY,
            unread: Vec::new(),
            escaped: FxHashSet::default(),
            exposed_types: FxHashSet::default(),
            uses_unsafe: false,
            reached: BTreeSet::new(),
            callbacks: BTreeSet::new(),
            kept: BTreeSet::new(),
            reassigned: FxHashSet::default(),
        };
        flow.index_names();
        flow.start();
        loop {
            if let Some(function) = flow.unread.pop() {
                flow.read(function);
            } else if let Some((token, usage)) = flow.graph.next() {
                flow.apply(token, usage);
            } else {
                return flow;
            }
        }
    }

    /// The channels that operand number `operand` of the instruction at `point` may be, according to the points-to
    /// analysis. They are sorted.
    pub fn channels(&self, point: Point, operand: usize) -> Vec<ChannelId> {
        let channels = self.tokens(point, operand).iter().filter_map(|token| match *token {
            Token::Made(make) => Some(make as usize),
            Token::Timer => Some(TIMER),
            Token::Context => Some(CONTEXT),
            Token::Foreign => Some(UNKNOWN),
            _ => None,
        });
        channels.collect()
    }

    /// The module's functions that operand number `operand` of the instruction at `point` may be, according to the
    /// points-to analysis. Operand 0 of a call is its callee.
    pub fn functions(&self, point: Point, operand: usize) -> impl Iterator<Item = FuncId> {
        self.tokens(point, operand).iter().filter_map(|token| match *token {
            Token::Function(function) => Some(function as usize),
            _ => None,
        })
    }

    pub fn may_be_foreign(&self, point: Point, operand: usize) -> bool {
        self.tokens(point, operand).contains(&Token::Foreign)
    }

    pub fn escapes(&self, make: usize) -> bool {
        self.escaped.contains(&Token::Made(make as u32))
    }

    fn tokens(&self, point: Point, operand: usize) -> &[Token] {
        self.graph
            .tokens(self.operands.get(&point).and_then(|nodes| nodes.get(operand)).copied().unwrap_or(Node::EMPTY))
    }

    fn index_names(&mut self) {
        for (owner, ty) in self.program.types.iter() {
            match ty {
                Type::Struct(fields) => {
                    for (index, field) in fields.iter().enumerate() {
                        self.fields_by_name.entry(field.name.clone()).or_default().push(Field { owner, index });
                    }
                }
                Type::Named(named) => {
                    for (name, &method) in &self.program.types.named[*named].methods {
                        self.methods_by_name.entry(name.clone()).or_default().push((owner, method));
                    }
                }
                _ => {}
            }
        }
    }

    fn start(&mut self) {
        let program = self.program;
        for &ty in program.reinterpreted.iter().filter(|&&ty| program.types.leads_to_channel_or_function(ty)) {
            self.uses_unsafe = true;
            self.graph.add(Node::ESCAPED, Token::Type(ty as u32));
        }
        for &function in program.entry.iter().chain(&program.initialisers) {
            self.reach(function);
        }
        for export in &program.exports {
            let node = self.evaluate(export);
            self.graph.copy(node, Node::ESCAPED);
        }
        for (_, method) in PRINT_HOOKS.into_iter().flat_map(|name| self.methods_named(name)).collect::<Vec<_>>() {
            self.call_from_outside(method.function, true);
        }
    }

    fn methods_named(&self, name: &str) -> Vec<(TypeId, Method)> {
        self.methods_by_name.get(name).cloned().unwrap_or_default()
    }

    fn reach(&mut self, function: FuncId) {
        if self.reached.insert(function) {
            self.unread.push(function);
        }
    }

    fn variable(&mut self, variable: VarId) -> Node {
        if let Some(node) = self.variables[variable] {
            return node;
        }
        let ty = self.program.variables[variable].ty;
        let node = if self.program.types.may_hold_references(ty) { self.graph.node() } else { Node::EMPTY };
        if self.program.variables[variable].home == (Home::Global { has_initialiser: false }) {
            self.add_zero(node, ty, 0);
        }
        *self.variables[variable].insert(node)
    }

    fn field(&mut self, field: Field) -> Node {
        if let Some(&node) = self.fields.get(&field) {
            return node;
        }
        let node = self.storage(self.program.types.field(field).ty);
        self.fields.insert(field, node);
        node
    }

    /// Makes a points-to node for a memory location of the Go type `ty`, which starts out with that type's zero value.
    /// A type that cannot lead to a channel or a function gets the empty node.
    fn storage(&mut self, ty: TypeId) -> Node {
        if !self.program.types.may_hold_references(ty) {
            return Node::EMPTY;
        }
        let node = self.graph.node();
        self.add_zero(node, ty, 0);
        node
    }

    fn add_zero(&mut self, node: Node, ty: TypeId, depth: usize) {
        match *self.program.types.underlying(ty) {
            Type::Foreign(_) => self.graph.add(node, Token::Foreign),
            Type::Array(_, element) if depth < types::MAX_DEPTH => {
                let content = self.graph.node();
                self.add_zero(content, element, depth + 1);
                self.graph.add(node, Token::Cell { content, key: Node::EMPTY });
            }
            _ => {}
        }
    }

    fn apply(&mut self, token: Token, usage: Use) {
        let contents = |flow: &Self, keys: bool| match token {
            Token::Cell { key, .. } if keys => key,
            Token::Cell { content, .. } => content,
            Token::Made(make) => flow.messages[make as usize],
            Token::Foreign | Token::Timer | Token::Context => Node::FOREIGN,
            _ => Node::EMPTY,
        };
        match (usage, token) {
            (Use::Copy(to), _) => self.graph.add(to, token),
            (Use::Load { to, keys }, _) => self.graph.copy(contents(self, keys), to),
            (Use::Store { from, .. }, Token::Foreign) => self.graph.copy(from, Node::ESCAPED),
            (Use::Store { from, keys }, _) => self.graph.copy(from, contents(self, keys)),
            (Use::Call(call), Token::Function(function)) => self.invoke(call as usize, function as usize),
            (Use::Call(call), Token::Foreign) => {
                let call = &self.calls[call as usize];
                for &argument in &call.args {
                    self.graph.copy(argument, Node::ESCAPED);
                }
                for &result in &call.results {
                    self.graph.add(result, Token::Foreign);
                }
            }
            (Use::Member(member), _) => self.resolve(member as usize, token),
            (Use::Lend { given }, Token::Function(function)) => {
                self.call_from_outside(function as usize, false);
                self.graph.add(given, Token::Foreign);
            }
            (Use::Lend { given: Node::EMPTY } | Use::Escape, _) => self.escape(token),
            (Use::Call(_) | Use::Lend { .. }, _) => {}
        }
    }

    fn invoke(&mut self, call: usize, id: FuncId) {
        self.reach(id);
        let function = &self.program.functions[id];
        let [params, results] = [&function.params, &function.results]
            .map(|variables| variables.iter().map(|&variable| self.variable(variable)).collect::<Vec<Node>>());
        let call = &self.calls[call];
        // Arguments that cannot be matched with the parameters, as in `f(g())` where `g` is outside the module and
        // gives several results, are treated as escaping. The parameters may then hold any value from outside.
        let lined_up = match (function.variadic && !call.packed, call.args.len() == params.len()) {
            (true, _) => call.args.len().min(params.len() - 1),
            (false, true) => params.len(),
            (false, false) => 0,
        };
        for (&from, &to) in call.args.iter().zip(&params).take(lined_up) {
            self.graph.copy(from, to);
        }
        for &argument in call.args[lined_up..].iter() {
            self.graph.copy(argument, Node::ESCAPED);
        }
        for &param in params[lined_up..].iter() {
            self.graph.add(param, Token::Foreign);
        }
        for (index, &result) in results.iter().enumerate() {
            let surplus = if call.results.is_empty() { Node::EMPTY } else { Node::ESCAPED };
            self.graph.copy(result, call.results.get(index).copied().unwrap_or(surplus));
        }
    }

    /// One step of the points-to analysis for the Go selector `x.name` in `members[index]`. Given that `x` may be the
    /// abstract value `token`, such as an interface holding a certain type, it adds that value's field or method to
    /// what `x.name` may be.
    fn resolve(&mut self, index: usize, token: Token) {
        let (name, value, result) = self.members[index].clone();
        match token {
            Token::Type(ty) => {
                let selection = self.selection(ty as usize, &name);
                self.graph.copy(value, selection.receiver);
                self.graph.copy(selection.result, result);
            }
            Token::Foreign if types::is_exported(&name) => self.graph.add(result, Token::Foreign),
            Token::Foreign | Token::AnyType => self.resolve_by_name(&name, value, result),
            _ => {}
        }
    }

    fn selection(&mut self, ty: TypeId, name: &Name) -> Selection {
        if let Some(&selection) = self.selections.get(&(ty, name.clone())) {
            return selection;
        }
        let receiver = if self.program.types.may_hold_references(ty) { self.graph.node() } else { Node::EMPTY };
        let selection = Selection { receiver, result: self.graph.node() };
        self.selections.insert((ty, name.clone()), selection);
        let (selected, _) = self.program.types.select(Expr::Receiver, ty, name);
        self.receiver = receiver;
        let lacks_it = matches!(&selected, Expr::Member(member) if member.owner == Owner::Vague);
        if !lacks_it {
            let found = self.evaluate(&selected);
            self.graph.copy(found, selection.result);
        }
        selection
    }

    /// Resolves the selector `value.name` when the type of `value` is not known: it may mean any field or method of
    /// that name.
    fn resolve_by_name(&mut self, name: &Name, value: Node, result: Node) {
        for field in self.fields_by_name.get(name).cloned().unwrap_or_default() {
            let field = self.field(field);
            self.graph.copy(field, result);
        }
        for (owner, method) in self.methods_named(name) {
            self.graph.add(result, Token::Function(method.function as u32));
            if self.program.types.may_hold_references(owner) {
                self.graph.copy(value, Node::ESCAPED);
                self.bind_receiver(method.function, Node::FOREIGN);
            }
        }
    }

    fn bind_receiver(&mut self, method: FuncId, value: Node) {
        if let Some(receiver) = self.program.functions[method].receiver {
            let receiver = self.variable(receiver);
            self.graph.copy(value, receiver);
        }
    }
}
