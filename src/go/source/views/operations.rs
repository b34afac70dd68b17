//! The roles of a program, and the operations of each instruction.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Interner;
use crate::go::model::{Action, ChannelId, Operation, OperationId, RoleId, Site};
use crate::go::source::flow::calls::CallGraph;
use crate::go::source::flow::{Flow, Point, UNKNOWN};
use crate::go::source::ir::types::Name;
use crate::go::source::ir::{Expr, FuncId, Instr, Program, Transfer, VarId};

/// The calling context in which a function is analysed: the channels that one call passes, for each parameter that the
/// callee never reassigns.
pub type Arguments = BTreeMap<VarId, Vec<ChannelId>>;

/// The function in which a goroutine starts. Goroutines with the same one count as one kind, or role.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Entry {
    Function(FuncId),
    /// The goroutine starts in a function outside the module, which is named as the `go` statement writes it, such as
    /// `server.Serve`.
    Foreign(Name),
}

pub struct Catalogue<'a> {
    pub program: &'a Program,
    pub flow: &'a Flow<'a>,
    pub calls: &'a CallGraph,
    pub roles: Interner<Entry>,
    pub operations: Interner<Operation>,
    own: BTreeMap<FuncId, Vec<OperationId>>,
}

impl<'a> Catalogue<'a> {
    pub fn new(program: &'a Program, flow: &'a Flow, calls: &'a CallGraph) -> Catalogue<'a> {
        let mut roles: Interner<Entry> = program.entry.map(Entry::Function).into_iter().collect();
        let mut catalogue = Catalogue {
            program,
            flow,
            calls,
            roles: Interner::default(),
            operations: Interner::default(),
            own: BTreeMap::new(),
        };
        roles.extend(catalogue.go_statements().into_iter().flat_map(|(point, _)| catalogue.entries(point)));
        // A function that a library stores, such as an HTTP handler, may be run on a new goroutine, so it counts as a
        // goroutine's entry point. That is unlikely for a method that the Go module also calls itself, so such a method
        // is left out.
        let is_inner = |function: FuncId| calls.called[function] && program.functions[function].receiver.is_some();
        let is_handler = |&&function: &&FuncId| calls.communicates(function) && !is_inner(function);
        roles.extend(flow.kept.iter().filter(is_handler).map(|&function| Entry::Function(function)));
        catalogue.roles = roles;
        catalogue
    }

    pub fn instr(&self, (function, pc): Point) -> &'a Instr {
        &self.program.functions[function].code[pc]
    }

    pub fn points(&self, function: FuncId) -> impl Iterator<Item = Point> + use<> {
        (0..self.program.functions[function].code.len()).map(move |pc| (function, pc))
    }

    /// The `go` statements that a run may reach, in the order of the source.
    pub fn go_statements(&self) -> Vec<(Point, &'a Site)> {
        let points = self.flow.reached.iter().flat_map(|&function| self.points(function));
        let mut statements: Vec<(Point, &Site)> = points
            .filter_map(|point| if let Instr::Go(_, site) = self.instr(point) { Some((point, site)) } else { None })
            .collect();
        statements.sort_by_key(|(_, site)| site.at);
        statements
    }

    pub fn spawned(&self, point: Point) -> Vec<RoleId> {
        self.entries(point).iter().filter_map(|entry| self.roles.get_index_of(entry)).collect()
    }

    fn entries(&self, point: Point) -> Vec<Entry> {
        let Instr::Go(call, _) = self.instr(point) else { return Vec::new() };
        let mut entries: Vec<Entry> = self.flow.functions(point, 0).map(Entry::Function).collect();
        if entries.is_empty() || self.flow.may_be_foreign(point, 0) {
            entries.push(Entry::Foreign(call.written.clone()));
        }
        entries
    }

    fn channels(&self, point: Point, operand: usize, expr: &Expr, arguments: &Arguments) -> Vec<ChannelId> {
        let variable = if let Expr::Var(variable) = expr { Some(*variable) } else { None };
        let originals = std::iter::successors(variable, |&variable| self.program.variables[variable].copy_of);
        let mut steady = originals.take_while(|variable| !self.flow.reassigned.contains(variable));
        let passed = steady.find_map(|variable| arguments.get(&variable));
        passed.cloned().unwrap_or_else(|| self.flow.channels(point, operand))
    }

    /// Maps each parameter of `callee` to the channels that the call at `point` may pass in it. `outer` is the same map
    /// for the calling function. This makes the analysis context-sensitive: a helper that several callers share is
    /// analysed separately for each caller's channels.
    pub fn arguments(&self, point: Point, callee: FuncId, outer: &Arguments) -> Arguments {
        let (Instr::Call(call, _) | Instr::Defer(call)) = self.instr(point) else { return Arguments::new() };
        let params = &self.program.functions[callee].params;
        let lined_up =
            call.args.iter().zip(params).enumerate().filter(|_| call.packed && call.args.len() == params.len());
        let steady = lined_up.filter(|(_, (_, param))| !self.flow.reassigned.contains(param));
        let passed = steady.map(|(index, (value, &param))| (param, self.channels(point, index + 1, value, outer)));
        passed.filter(|(_, channels)| !channels.is_empty() && channels != &[UNKNOWN]).collect()
    }

    /// The channel operations or spawns that the Go instruction at `point` may perform. One execution performs one of
    /// them: a `select` has one for each case, in order. `arguments` are the channels that were passed to the enclosing
    /// function.
    pub fn at(&mut self, point: Point, arguments: &Arguments) -> Vec<OperationId> {
        let channels = |operand, expr| self.channels(point, operand, expr, arguments);
        let plain =
            |action, site: &Site| Operation { action, site: site.clone(), in_select: false, wrapped: false, ok: None };
        let operations: Vec<Operation> = match self.instr(point) {
            Instr::Go(_, site) => {
                self.spawned(point).into_iter().map(|role| plain(Action::Spawn(role), site)).collect()
            }
            Instr::Close { channel, site, wrapped } => {
                vec![Operation { wrapped: *wrapped, ..plain(Action::Close(channels(0, channel)), site) }]
            }
            Instr::Communicate { cases, is_select, .. } => {
                let operations = cases.iter().enumerate().map(|(index, case)| {
                    let action = if let Transfer::Send(_) = case.transfer { Action::Send } else { Action::Receive };
                    Operation { in_select: *is_select, ..plain(action(channels(index, &case.channel)), &case.site) }
                });
                operations.collect()
            }
            Instr::Next(next) => {
                let channels = self.flow.channels(point, 0);
                let site = next.may_receive.as_ref().filter(|_| channels.iter().any(|&id| id != UNKNOWN));
                site.map(|site| plain(Action::Receive(channels), site)).into_iter().collect()
            }
            _ => Vec::new(),
        };
        operations.into_iter().map(|operation| self.operations.insert_full(operation).0).collect()
    }

    /// The id of a copy of the operation `receive` that stands for just one outcome: a message if `ok` is true, and a
    /// closed channel otherwise.
    pub fn with_ok(&mut self, receive: OperationId, ok: bool) -> OperationId {
        self.operations.insert_full(Operation { ok: Some(ok), ..self.operations[receive].clone() }).0
    }

    /// Every channel operation and spawn that the functions `roots` may perform, themselves or through calls.
    pub fn below(&mut self, roots: impl IntoIterator<Item = FuncId>) -> BTreeSet<OperationId> {
        let mut found = BTreeSet::new();
        for function in self.calls.communicating_from(roots) {
            if !self.own.contains_key(&function) {
                let own = self.points(function).flat_map(|point| self.at(point, &Arguments::new())).collect();
                self.own.insert(function, own);
            }
            found.extend(&self.own[&function]);
        }
        found
    }

    /// A receive operation for each `range` over a value from outside the module, because such a value may be a
    /// channel.
    pub fn possible_receives(&mut self) -> Vec<OperationId> {
        let mut found = Vec::new();
        for point in self.flow.reached.iter().flat_map(|&function| self.points(function)).collect::<Vec<_>>() {
            if let Instr::Next(next) = self.instr(point)
                && let Some(site) = next.may_receive.clone()
                && self.flow.channels(point, 0) == [UNKNOWN]
            {
                let operation = Operation {
                    action: Action::Receive(vec![UNKNOWN]),
                    site,
                    in_select: false,
                    wrapped: false,
                    ok: None,
                };
                found.push(self.operations.insert_full(operation).0);
            }
        }
        found
    }
}
