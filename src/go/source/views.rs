//! Turns code into automata: each function gets a minimal summary, which its callers copy in.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::calls;
use super::flow::Point;
use super::ir::{FuncId, Instr};
use super::library::Known;
use super::operations::{Arguments, Catalogue};
use crate::automata::{Builder, Lts, State};
use crate::go::model::{Gap, OperationId, View, ViewState};

/// Past any of these, a function is allowed its operations in any order.
const MAX_SUMMARY_STATES: usize = 300;
const MAX_EDGES: usize = 20_000;
const MAX_TOTAL_EDGES: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Move {
    Do(OperationId),
    End(End),
}

/// The ways out of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End {
    Return,
    /// A panic or `runtime.Goexit`.
    Unwind,
    /// The process ends, and nothing that is deferred runs.
    Exit,
}

type Summary = Rc<Lts<Move>>;

/// Where a goroutine is in a function, with the `defer` statements that it has passed and that matter.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    At(usize, Deferred),
    Leaving(End, Deferred),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Deferred {
    stack: Vec<usize>,
    /// A loop has deferred one of them again, so their number and order are lost.
    jumbled: bool,
}

pub struct Views<'a, 'b> {
    catalogue: &'b mut Catalogue<'a>,
    /// Whether any instruction may panic. If not, only those may whose panic the module would recover from.
    stormy: bool,
    /// The last part of each key says whether any instruction of the function may panic.
    summaries: FxHashMap<(FuncId, Arguments, bool), Summary>,
    loose_summaries: FxHashMap<(FuncId, bool), Summary>,
    active: Vec<FuncId>,
    total_edges: usize,
    pub gaps: BTreeSet<Gap>,
}

/// The automaton of one function, before it is minimised.
struct Draft<'c> {
    function: FuncId,
    arguments: &'c Arguments,
    may_panic: bool,
    builder: Builder<Move>,
    states: FxHashMap<Place, State>,
    pending: Vec<(Place, State)>,
    edges: usize,
}

impl Draft<'_> {
    fn state(&mut self, place: Place) -> State {
        *self.states.entry(place).or_insert_with_key(|place| {
            let state = self.builder.add_state();
            self.pending.push((place.clone(), state));
            state
        })
    }

    fn edge(&mut self, from: State, label: Option<Move>, to: State) {
        self.edges += 1;
        self.builder.add_edge(from, label, to);
    }

    fn go(&mut self, from: State, operation: Option<OperationId>, to: Place) {
        let to = self.state(to);
        self.edge(from, operation.map(Move::Do), to);
    }

    fn splice(&mut self, from: State, summary: &Lts<Move>, returned: &Place, deferred: &Deferred) {
        let states: Vec<State> = summary.states().map(|_| self.builder.add_state()).collect();
        self.edge(from, None, states[0]);
        for (state, &copy) in summary.states().zip(&states) {
            for (label, to) in summary.moves(state) {
                match label {
                    Some(Move::End(End::Return)) => self.go(copy, None, returned.clone()),
                    Some(Move::End(End::Unwind)) => self.go(copy, None, Place::Leaving(End::Unwind, deferred.clone())),
                    Some(Move::End(End::Exit)) => self.go(copy, None, Place::Leaving(End::Exit, Deferred::default())),
                    _ => self.edge(copy, label.copied(), states[to as usize]),
                }
            }
        }
    }
}

impl<'a, 'b> Views<'a, 'b> {
    pub fn new(catalogue: &'b mut Catalogue<'a>, stormy: bool) -> Self {
        let (summaries, loose_summaries) = Default::default();
        Views {
            catalogue,
            stormy,
            summaries,
            loose_summaries,
            active: Vec::new(),
            total_edges: 0,
            gaps: BTreeSet::new(),
        }
    }

    /// The view of a goroutine that starts in `entry`, or outside the module.
    pub fn view(&mut self, entry: Option<FuncId>) -> View {
        let Some(entry) = entry.filter(|&entry| self.catalogue.calls.communicates(entry)) else {
            return View { states: vec![ViewState { transitions: Vec::new(), is_final: true }], anytime: Vec::new() };
        };
        let summary = self.summary(entry, Arguments::new(), self.stormy);
        let mut builder = Builder::default();
        for state in summary.states() {
            builder.add_state();
            for (label, to) in summary.moves(state) {
                match label {
                    Some(&Move::Do(operation)) => builder.add_edge(state, Some(operation), to),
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
        let key = (function, arguments, may_panic);
        if let Some(summary) = self.summaries.get(&key) {
            return summary.clone();
        }
        if self.active.contains(&function) {
            return self.loose(function, may_panic, "calls itself");
        }
        self.active.push(function);
        let exact = self.exact(function, &key.1, may_panic).map(Rc::new);
        self.active.pop();
        let summary = exact.unwrap_or_else(|| self.loose(function, may_panic, "is too large to follow"));
        self.summaries.insert(key, summary.clone());
        summary
    }

    /// Allows a function its operations in any order.
    fn loose(&mut self, function: FuncId, may_panic: bool, reason: &str) -> Summary {
        let written = &self.catalogue.program.functions[function];
        let why = format!("{} {reason}, so its operations are allowed in any order", written.name);
        self.gaps.insert(Gap { at: written.positions[0], why });
        let summary = self.loose_summaries.entry((function, may_panic)).or_insert_with(|| {
            let mut builder = Builder::default();
            let (busy, over) = (builder.add_state(), builder.add_state());
            for operation in self.catalogue.below([function]) {
                builder.add_edge(busy, Some(Move::Do(operation)), busy);
            }
            builder.add_edge(busy, Some(Move::End(End::Return)), over);
            if may_panic {
                builder.add_edge(busy, Some(Move::End(End::Unwind)), over);
            }
            Rc::new(builder.build(busy))
        });
        summary.clone()
    }

    fn exact(&mut self, function: FuncId, arguments: &Arguments, may_panic: bool) -> Option<Lts<Move>> {
        let (builder, states) = Default::default();
        let mut draft = Draft { function, arguments, may_panic, builder, states, pending: Vec::new(), edges: 0 };
        let (start, over) = (draft.state(Place::At(0, Deferred::default())), draft.builder.add_state());
        while let Some((place, state)) = draft.pending.pop() {
            let before = draft.edges;
            if before > MAX_EDGES || self.total_edges > MAX_TOTAL_EDGES || self.active.len() > MAX_CALL_DEPTH {
                return None;
            }
            match place {
                Place::At(pc, deferred) => self.instruction(&mut draft, state, pc, deferred),
                Place::Leaving(end, deferred) if deferred.stack.is_empty() => {
                    draft.edge(state, Some(Move::End(end)), over)
                }
                Place::Leaving(end, deferred) => self.leave(&mut draft, state, end, deferred),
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
            draft.go(state, None, Place::Leaving(End::Unwind, deferred.clone()));
        }
        if self.stormy && !operations.is_empty() && self.catalogue.program.relocated[function.positions[pc].file] {
            successors.iter().for_each(|&to| draft.go(state, None, Place::At(to, deferred.clone())));
        }
        match instr {
            Instr::Return => draft.go(state, None, Place::Leaving(End::Return, deferred)),
            Instr::Call(..) => {
                let (here, next) = (Place::At(pc, deferred.clone()), Place::At(pc + 1, deferred.clone()));
                self.call(draft, state, point, [&here, &next], &deferred);
            }
            Instr::Defer(_) => {
                if self.matters_when_deferred(point) {
                    deferred.jumbled |= deferred.stack.contains(&pc);
                    deferred.stack.push(pc);
                    if deferred.jumbled {
                        deferred.stack.sort_unstable();
                        deferred.stack.dedup();
                    }
                }
                draft.go(state, None, Place::At(pc + 1, deferred));
            }
            Instr::Go(..) | Instr::Close { .. } => {
                operations.into_iter().for_each(|id| draft.go(state, Some(id), Place::At(pc + 1, deferred.clone())));
            }
            Instr::Next(_) => {
                let here = Place::At(pc, deferred.clone());
                self.lend(draft, state, point, &here, &deferred);
                for to in successors {
                    for operation in operations.iter().copied().map(Some).chain([None]) {
                        draft.go(state, operation, Place::At(to, deferred.clone()));
                    }
                }
            }
            _ => {
                for (index, to) in successors.into_iter().enumerate() {
                    let outcomes = self.catalogue.program.functions[draft.function].outcomes(pc, index);
                    let Some(outcomes) = outcomes.filter(|_| !self.stormy) else {
                        draft.go(state, operations.get(index).copied(), Place::At(to, deferred.clone()));
                        continue;
                    };
                    for (ok, to) in [true, false].into_iter().zip(outcomes) {
                        let operation = self.catalogue.with_ok(operations[index], ok);
                        draft.go(state, Some(operation), Place::At(to, deferred.clone()));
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

    /// Whether to allow for a panic that no call of `panic` raises, such as that of an index out of range.
    fn may_panic(&self, draft: &Draft, deferred: &Deferred) -> bool {
        draft.may_panic || deferred.stack.iter().any(|&pc| self.may_recover((draft.function, pc)))
    }

    fn may_recover(&self, point: Point) -> bool {
        let Catalogue { program, flow, .. } = *self.catalogue;
        let is_unknown = matches!(self.catalogue.instr(point), Instr::Defer(call) if call.known().is_none_or(|known| known == Known::Other));
        self.stormy && is_unknown && flow.may_be_foreign(point, 0)
            || flow.functions(point, 0).any(|callee| program.functions[callee].recovers)
    }

    /// Runs the call that was deferred last.
    fn leave(&mut self, draft: &mut Draft, state: State, end: End, deferred: Deferred) {
        let here = Place::Leaving(end, deferred.clone());
        let mut rest = deferred.clone();
        let candidates = if deferred.jumbled { deferred.stack } else { Vec::from_iter(rest.stack.pop()) };
        if rest.jumbled {
            draft.go(state, None, Place::Leaving(end, Deferred::default()));
        }
        if self.may_panic(draft, &rest) {
            draft.go(state, None, Place::Leaving(End::Unwind, rest.clone()));
        }
        for point in candidates.into_iter().map(|pc| (draft.function, pc)).collect::<Vec<_>>() {
            self.call(draft, state, point, [&here, &Place::Leaving(end, rest.clone())], &rest);
            if end == End::Unwind && self.may_recover(point) {
                self.call(draft, state, point, [&here, &Place::Leaving(End::Return, rest.clone())], &rest);
            }
        }
    }

    fn call(&mut self, draft: &mut Draft, state: State, point: Point, [here, next]: [&Place; 2], deferred: &Deferred) {
        let Catalogue { flow, calls, .. } = *self.catalogue;
        let (Instr::Call(call, _) | Instr::Defer(call)) = self.catalogue.instr(point) else { return };
        if call.known() == Some(Known::Exit) {
            return draft.go(state, None, Place::Leaving(End::Exit, Deferred::default()));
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

    fn lend(&mut self, draft: &mut Draft, state: State, point: Point, returned: &Place, deferred: &Deferred) {
        let Catalogue { program, flow, calls, .. } = *self.catalogue;
        for callee in calls::lent(program, flow, point).into_iter().filter(|&callee| calls.communicates(callee)) {
            let summary = self.summary(callee, Arguments::new(), self.may_panic(draft, deferred));
            draft.splice(state, &summary, returned, deferred);
        }
    }
}
