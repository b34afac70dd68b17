//! Turns code into automata: each function gets a minimal summary, which its callers copy in.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::operations::{Arguments, Catalogue};
use crate::automata::{Builder, Lts, State};
use crate::go::model::{Gap, OperationId, View, ViewState};
use crate::go::source::flow::Point;
use crate::go::source::flow::calls;
use crate::go::source::ir::library::Known;
use crate::go::source::ir::{FuncId, Instr};

/// The limits on the size and the cost of a function's summary, the automaton of its channel operations. A function
/// that exceeds one gets an over-approximation, which allows its operations in any order.
const MAX_SUMMARY_STATES: usize = 300;
const MAX_EDGES: usize = 20_000;
const MAX_TOTAL_EDGES: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SummaryLabel {
    Do(OperationId),
    End(End),
}

/// How a call of a Go function ends: by returning, by unwinding the stack, or with the whole process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End {
    Return,
    /// The stack unwinds and deferred calls run, because of a panic or `runtime.Goexit`.
    Unwind,
    /// The process ends, and nothing that is deferred runs.
    Exit,
}

type Summary = Rc<Lts<SummaryLabel>>;

/// A state of the automaton of a Go function's channel operations. `At` is before the instruction with that index, and
/// `Leaving` is on the way out, while deferred calls run. Each variant also holds the deferred calls that have yet to
/// run.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ControlState {
    At(usize, Deferred),
    Leaving(End, Deferred),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Deferred {
    /// The Go function's stack of deferred calls, as the indices of the `defer` instructions that pushed them. Only
    /// calls that may perform a channel operation, start a goroutine or `recover` are kept.
    stack: Vec<usize>,
    /// Whether a loop has run the same `defer` again. The number and order of the deferred calls are then no longer
    /// tracked, which keeps the automaton finite.
    is_unordered: bool,
}

pub struct Summariser<'a, 'b> {
    catalogue: &'b mut Catalogue<'a>,
    /// Whether the automata allow for a panic at every instruction. If not, they allow for an implicit panic only where
    /// the module would recover from it.
    with_panics: bool,
    /// A cache of each function's automaton of channel operations. The key is the function, the channels that it is
    /// passed, and whether every one of its instructions may panic.
    summaries: FxHashMap<(FuncId, Arguments, bool), Summary>,
    loose_summaries: FxHashMap<(FuncId, bool), Summary>,
    active: Vec<FuncId>,
    total_edges: usize,
    pub gaps: BTreeSet<Gap>,
}

/// The automaton of one Go function's channel operations while it is being built, before it is minimised.
struct Draft<'c> {
    function: FuncId,
    arguments: &'c Arguments,
    may_panic: bool,
    builder: Builder<SummaryLabel>,
    states: FxHashMap<ControlState, State>,
    pending: Vec<(ControlState, State)>,
    edges: usize,
}

impl Draft<'_> {
    fn state(&mut self, control: ControlState) -> State {
        *self.states.entry(control).or_insert_with_key(|control| {
            let state = self.builder.add_state();
            self.pending.push((control.clone(), state));
            state
        })
    }

    fn edge(&mut self, from: State, label: Option<SummaryLabel>, to: State) {
        self.edges += 1;
        self.builder.add_edge(from, label, to);
    }

    fn go(&mut self, from: State, operation: Option<OperationId>, to: ControlState) {
        let to = self.state(to);
        self.edge(from, operation.map(SummaryLabel::Do), to);
    }

    /// Inlines a call, by copying the callee's automaton `summary` into this one at the state `from`. When the callee
    /// returns, control goes on at `returned`. When it panics, the caller's `deferred` calls run.
    fn splice(&mut self, from: State, summary: &Lts<SummaryLabel>, returned: &ControlState, deferred: &Deferred) {
        let states: Vec<State> = summary.states().map(|_| self.builder.add_state()).collect();
        self.edge(from, None, states[0]);
        for (state, &copy) in summary.states().zip(&states) {
            for (label, to) in summary.moves(state) {
                match label {
                    Some(SummaryLabel::End(End::Return)) => self.go(copy, None, returned.clone()),
                    Some(SummaryLabel::End(End::Unwind)) => {
                        self.go(copy, None, ControlState::Leaving(End::Unwind, deferred.clone()))
                    }
                    Some(SummaryLabel::End(End::Exit)) => {
                        self.go(copy, None, ControlState::Leaving(End::Exit, Deferred::default()))
                    }
                    _ => self.edge(copy, label.copied(), states[to as usize]),
                }
            }
        }
    }
}

impl<'a, 'b> Summariser<'a, 'b> {
    pub fn new(catalogue: &'b mut Catalogue<'a>, with_panics: bool) -> Self {
        Summariser {
            catalogue,
            with_panics,
            summaries: FxHashMap::default(),
            loose_summaries: FxHashMap::default(),
            active: Vec::new(),
            total_edges: 0,
            gaps: BTreeSet::new(),
        }
    }

    /// The minimal automaton of the channel operations and spawns of a goroutine that starts in the function `entry`.
    /// `None` stands for a function outside the module, whose automaton has no operations.
    pub fn view(&mut self, entry: Option<FuncId>) -> View {
        let Some(entry) = entry.filter(|&entry| self.catalogue.calls.communicates(entry)) else {
            return View { states: vec![ViewState { transitions: Vec::new(), is_final: true }], anytime: Vec::new() };
        };
        let summary = self.summary(entry, Arguments::new(), self.with_panics);
        let mut builder = Builder::default();
        for state in summary.states() {
            builder.add_state();
            for (label, to) in summary.moves(state) {
                match label {
                    Some(&SummaryLabel::Do(operation)) => builder.add_edge(state, Some(operation), to),
                    _ => builder.set_final(state),
                }
            }
        }
        let automaton = builder.build(0);
        let automaton = automaton.minimise(usize::MAX).unwrap_or(automaton);
        let states = automaton.states().map(|state| ViewState {
            transitions: automaton.moves(state).filter_map(|(label, to)| Some((*label?, to as usize))).collect(),
            is_final: automaton.is_final(state),
        });
        View { states: states.collect(), anytime: Vec::new() }
    }

    fn summary(&mut self, function: FuncId, arguments: Arguments, may_panic: bool) -> Summary {
        let key = (function, arguments.clone(), may_panic);
        if let Some(summary) = self.summaries.get(&key) {
            return summary.clone();
        }
        if self.active.contains(&function) {
            return self.loose(function, may_panic, "calls itself");
        }
        self.active.push(function);
        let exact = self.exact(function, &arguments, may_panic).map(Rc::new);
        self.active.pop();
        let summary = exact.unwrap_or_else(|| self.loose(function, may_panic, "is too large to follow"));
        self.summaries.insert(key, summary.clone());
        summary
    }

    /// An over-approximate automaton for `function`, which allows its channel operations in any order. The loss of
    /// precision is recorded for the user, with `reason`, such as "calls itself".
    fn loose(&mut self, function: FuncId, may_panic: bool, reason: &str) -> Summary {
        let written = &self.catalogue.program.functions[function];
        let why = format!("{} {reason}, so its operations are allowed in any order", written.name);
        self.gaps.insert(Gap { at: written.positions[0], why });
        let summary = self.loose_summaries.entry((function, may_panic)).or_insert_with(|| {
            let mut builder = Builder::default();
            let busy = builder.add_state();
            let over = builder.add_state();
            for operation in self.catalogue.below([function]) {
                builder.add_edge(busy, Some(SummaryLabel::Do(operation)), busy);
            }
            builder.add_edge(busy, Some(SummaryLabel::End(End::Return)), over);
            if may_panic {
                builder.add_edge(busy, Some(SummaryLabel::End(End::Unwind)), over);
            }
            Rc::new(builder.build(busy))
        });
        summary.clone()
    }

    fn exact(&mut self, function: FuncId, arguments: &Arguments, may_panic: bool) -> Option<Lts<SummaryLabel>> {
        let mut draft = Draft {
            function,
            arguments,
            may_panic,
            builder: Builder::default(),
            states: FxHashMap::default(),
            pending: Vec::new(),
            edges: 0,
        };
        let start = draft.state(ControlState::At(0, Deferred::default()));
        let over = draft.builder.add_state();
        while let Some((control, state)) = draft.pending.pop() {
            let before = draft.edges;
            if before > MAX_EDGES || self.total_edges > MAX_TOTAL_EDGES || self.active.len() > MAX_CALL_DEPTH {
                return None;
            }
            match control {
                ControlState::At(pc, deferred) => self.instruction(&mut draft, state, pc, deferred),
                ControlState::Leaving(end, deferred) if deferred.stack.is_empty() => {
                    draft.edge(state, Some(SummaryLabel::End(end)), over)
                }
                ControlState::Leaving(end, deferred) => self.leave(&mut draft, state, end, deferred),
            }
            self.total_edges += draft.edges - before;
        }
        draft.builder.build(start).minimise(MAX_SUMMARY_STATES).ok()
    }

    fn instruction(&mut self, draft: &mut Draft, state: State, pc: usize, mut deferred: Deferred) {
        let point = (draft.function, pc);
        let function = &self.catalogue.program.functions[draft.function];
        let successors = function.successors(pc);
        let operations = self.catalogue.at(point, draft.arguments);
        let instr = self.catalogue.instr(point);
        if self.may_panic(draft, &deferred) || matches!(instr, Instr::Panic) {
            draft.go(state, None, ControlState::Leaving(End::Unwind, deferred.clone()));
        }
        if self.with_panics && !operations.is_empty() && self.catalogue.program.relocated[function.positions[pc].file] {
            for &to in &successors {
                draft.go(state, None, ControlState::At(to, deferred.clone()));
            }
        }
        match instr {
            Instr::Return => draft.go(state, None, ControlState::Leaving(End::Return, deferred)),
            Instr::Call(..) => {
                let here = ControlState::At(pc, deferred.clone());
                let next = ControlState::At(pc + 1, deferred.clone());
                self.call(draft, state, point, [&here, &next], &deferred);
            }
            Instr::Defer(_) => {
                if self.matters_when_deferred(point) {
                    deferred.is_unordered |= deferred.stack.contains(&pc);
                    deferred.stack.push(pc);
                    if deferred.is_unordered {
                        deferred.stack.sort_unstable();
                        deferred.stack.dedup();
                    }
                }
                draft.go(state, None, ControlState::At(pc + 1, deferred));
            }
            Instr::Go(..) | Instr::Close { .. } => {
                for id in operations {
                    draft.go(state, Some(id), ControlState::At(pc + 1, deferred.clone()));
                }
            }
            Instr::Next(_) => {
                let here = ControlState::At(pc, deferred.clone());
                self.lend(draft, state, point, &here, &deferred);
                for to in successors {
                    for operation in operations.iter().copied().map(Some).chain([None]) {
                        draft.go(state, operation, ControlState::At(to, deferred.clone()));
                    }
                }
            }
            _ => {
                for (index, to) in successors.into_iter().enumerate() {
                    let outcomes = self.catalogue.program.functions[draft.function].outcomes(pc, index);
                    let Some(outcomes) = outcomes.filter(|_| !self.with_panics) else {
                        draft.go(state, operations.get(index).copied(), ControlState::At(to, deferred.clone()));
                        continue;
                    };
                    for (ok, to) in [true, false].into_iter().zip(outcomes) {
                        let operation = self.catalogue.with_ok(operations[index], ok);
                        draft.go(state, Some(operation), ControlState::At(to, deferred.clone()));
                    }
                }
            }
        }
    }

    fn matters_when_deferred(&self, point: Point) -> bool {
        let Catalogue { program, flow, calls, .. } = *self.catalogue;
        let mut callees = flow.functions(point, 0).chain(calls::lent(program, flow, point));
        self.may_recover(point) || callees.any(|callee| calls.communicates(callee))
    }

    /// Whether the automaton being built for a Go function, `draft`, needs edges for implicit panics, such as that of
    /// an index out of range. It does if it was asked to include them, or if one of the `deferred` calls may `recover`.
    fn may_panic(&self, draft: &Draft, deferred: &Deferred) -> bool {
        draft.may_panic || deferred.stack.iter().any(|&pc| self.may_recover((draft.function, pc)))
    }

    fn may_recover(&self, point: Point) -> bool {
        let Catalogue { program, flow, .. } = *self.catalogue;
        let is_unknown = matches!(self.catalogue.instr(point), Instr::Defer(call) if call.known().is_none_or(|known| known == Known::Other));
        self.with_panics && is_unknown && flow.may_be_foreign(point, 0)
            || flow.functions(point, 0).any(|callee| program.functions[callee].recovers)
    }

    /// Adds the edges from `state` that run the function's most recently deferred call, while the function is returning
    /// or panicking, as `end` says.
    fn leave(&mut self, draft: &mut Draft, state: State, end: End, deferred: Deferred) {
        let here = ControlState::Leaving(end, deferred.clone());
        let mut rest = deferred.clone();
        let candidates = if deferred.is_unordered { deferred.stack } else { Vec::from_iter(rest.stack.pop()) };
        if rest.is_unordered {
            draft.go(state, None, ControlState::Leaving(end, Deferred::default()));
        }
        if self.may_panic(draft, &rest) {
            draft.go(state, None, ControlState::Leaving(End::Unwind, rest.clone()));
        }
        for point in candidates.into_iter().map(|pc| (draft.function, pc)).collect::<Vec<_>>() {
            self.call(draft, state, point, [&here, &ControlState::Leaving(end, rest.clone())], &rest);
            if end == End::Unwind && self.may_recover(point) {
                self.call(draft, state, point, [&here, &ControlState::Leaving(End::Return, rest.clone())], &rest);
            }
        }
    }

    fn call(
        &mut self,
        draft: &mut Draft,
        state: State,
        point: Point,
        [here, next]: [&ControlState; 2],
        deferred: &Deferred,
    ) {
        let Catalogue { flow, calls, .. } = *self.catalogue;
        let (Instr::Call(call, _) | Instr::Defer(call)) = self.catalogue.instr(point) else { return };
        if call.known() == Some(Known::Exit) {
            draft.go(state, None, ControlState::Leaving(End::Exit, Deferred::default()));
            return;
        }
        self.lend(draft, state, point, if call.known() == Some(Known::OnceDo) { next } else { here }, deferred);
        let (busy, idle): (Vec<_>, Vec<_>) = flow.functions(point, 0).partition(|&callee| calls.communicates(callee));
        if busy.is_empty() || !idle.is_empty() || flow.may_be_foreign(point, 0) {
            draft.go(state, None, next.clone());
        }
        for callee in busy {
            let arguments = self.catalogue.arguments(point, callee, draft.arguments);
            let summary = self.summary(callee, arguments, self.may_panic(draft, deferred));
            draft.splice(state, &summary, next, deferred);
        }
    }

    fn lend(&mut self, draft: &mut Draft, state: State, point: Point, returned: &ControlState, deferred: &Deferred) {
        let Catalogue { program, flow, calls, .. } = *self.catalogue;
        for callee in calls::lent(program, flow, point).into_iter().filter(|&callee| calls.communicates(callee)) {
            let summary = self.summary(callee, Arguments::new(), self.may_panic(draft, deferred));
            draft.splice(state, &summary, returned, deferred);
        }
    }
}
