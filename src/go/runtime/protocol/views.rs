//! Checks goroutines against the local views of their source. An operation is recognised by its kind and its line.

use super::source::Source;
use super::{AutomatonState, Decision, GoroutineEvent, StateSet};
use crate::base::address::Address;
use crate::go::model::{Action, Operation, RoleId, SourcePosition};
use crate::go::runtime::binary::Binary;

pub struct Rules<'a> {
    pub binary: &'a Binary,
    pub source: &'a Source,
}

fn verb(event: GoroutineEvent) -> &'static str {
    match event {
        GoroutineEvent::Send => "send",
        GoroutineEvent::Receive => "receive",
        GoroutineEvent::Close => "close",
        GoroutineEvent::Select => "select",
        _ => "spawn",
    }
}

fn event_of(action: &Action) -> GoroutineEvent {
    match action {
        Action::Send(_) => GoroutineEvent::Send,
        Action::Receive(_) => GoroutineEvent::Receive,
        Action::Close(_) => GoroutineEvent::Close,
        Action::Spawn(_) => GoroutineEvent::Spawn,
    }
}

fn fits(operation: &Operation, event: GoroutineEvent, at: SourcePosition) -> bool {
    operation.site.covers(at)
        && (event == event_of(&operation.action) || event == GoroutineEvent::Select && operation.in_select)
}

impl Rules<'_> {
    fn call_position(&self, return_address: Address) -> Option<SourcePosition> {
        self.source.position(self.binary, return_address - 1)
    }

    /// The kinds of goroutine in the source that a running goroutine may be, given the return address of its `go`
    /// statement and the address of its first instruction. The list is empty if code outside the module has started it.
    pub fn roles(&self, spawn_pc: Address, start_pc: Address) -> Vec<RoleId> {
        let roles = self.source.analysis.roles.iter().enumerate();
        if self.binary.frame(start_pc).is_some_and(|start| start.function == "runtime.main") {
            return roles.filter(|(_, role)| role.name == "main").map(|(id, _)| id).collect();
        }
        let Some(at) = self.call_position(spawn_pc) else { return Vec::new() };
        roles.filter(|(_, role)| role.spawned_at.iter().any(|site| site.covers(at))).map(|(id, _)| id).collect()
    }

    pub fn start(&self, spawn_pc: Address, start_pc: Address, is_new: bool) -> StateSet {
        let states_of = |role: RoleId| {
            let all = 0..self.source.analysis.roles[role].view.states.len();
            all.take(if is_new { 1 } else { usize::MAX }).map(move |state| AutomatonState { automaton: role, state })
        };
        self.roles(spawn_pc, start_pc).into_iter().flat_map(states_of).collect()
    }

    pub fn decide(
        &self,
        states: &[AutomatonState],
        event: GoroutineEvent,
        return_address: Address,
    ) -> Decision<StateSet> {
        let analysis = &self.source.analysis;
        let Some(at) = self.call_position(return_address) else { return Decision::Ignored };
        let is_this = |operation: usize| fits(&analysis.operations[operation], event, at);
        let mut next = StateSet::new();
        for &AutomatonState { automaton: role, state } in states {
            let view = &analysis.roles[role].view;
            let taken = view.states[state].transitions.iter().filter(|(operation, _)| is_this(*operation));
            next.extend(taken.map(|&(_, target)| AutomatonState { automaton: role, state: target }));
            if view.anytime.iter().any(|&operation| is_this(operation)) {
                next.push(AutomatonState { automaton: role, state });
            }
        }
        let what = || self.describe(event, return_address);
        match &self.source.changed {
            _ if !next.is_empty() => Decision::Allowed(next),
            _ if !(0..analysis.operations.len()).any(is_this) => {
                Decision::Doubtful(format!("the program has a {}, which was not found in the source", what()))
            }
            Some(file) => Decision::Doubtful(format!(
                "a {} does not fit the source, but {} is newer than the program; rebuild it",
                what(),
                file.display()
            )),
            None => Decision::Forbidden,
        }
    }

    pub fn describe(&self, event: GoroutineEvent, return_address: Address) -> String {
        let at = self.call_position(return_address).map(|at| format!(" at {}", self.source.analysis.locate(at)));
        format!("{}{}", verb(event), at.unwrap_or_default())
    }

    pub fn expected(&self, states: &[AutomatonState]) -> Vec<String> {
        let analysis = &self.source.analysis;
        let mut expected = Vec::new();
        for &AutomatonState { automaton: role, state } in states {
            let state = &analysis.roles[role].view.states[state];
            expected.extend(state.transitions.iter().map(|&(operation, _)| {
                let Operation { action, site, .. } = &analysis.operations[operation];
                format!("{} at {}", verb(event_of(action)), analysis.locate(site.at))
            }));
            if state.is_final {
                expected.push("end".to_owned());
            }
        }
        expected
    }
}
