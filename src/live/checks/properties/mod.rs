//! The properties of a run: `search` finds their events in a process, `absent` warns of those that are nowhere, and
//! `findings` deals with what their steps find. `system_calls` follows new code, for the events that cannot wait for a
//! search. `time` starts and ends the clock, and `reachability` looks for lost objects.

mod absent;
mod findings;
pub mod reachability;
mod search;
mod system_calls;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use indexmap::IndexSet;

use self::absent::SearchedPrograms;
use crate::engine::Automaton;
use crate::lang::ir::{Property, Trigger};
use crate::live::tracer::{Process, QueuedAction};

pub struct Properties {
    /// The automata of all properties. Each has the same number here and in the engine of every process.
    pub automata: Vec<Rc<Automaton>>,
    pub selection: Selection,
    /// For each automaton's number and each of its triggers, such as the call of a certain function, whether that
    /// trigger has been found in any process. A trigger has no entry until it has been looked for.
    is_found: BTreeMap<(usize, Trigger), bool>,
    searched: SearchedPrograms,
    /// Whether an attach has yet to search all its processes, any of which may have an event that the others lack.
    pub is_attaching: bool,
}

/// The automata that the user has turned off, or turned on late, from the debugger. A checkpoint saves a clone of this.
#[derive(Clone, Default)]
pub struct Selection {
    /// The numbers of the automata that the user has disabled. They stay disabled in a program that a later `exec`
    /// starts.
    pub disabled: BTreeSet<usize>,
    /// The numbers of the automata that have missed a part of the run, because the user loaded them late or disabled
    /// them.
    pub latecomers: BTreeSet<usize>,
}

impl Properties {
    pub fn new(automata: Vec<Rc<Automaton>>) -> Properties {
        Properties {
            automata,
            selection: Selection::default(),
            is_found: BTreeMap::new(),
            searched: SearchedPrograms::default(),
            is_attaching: false,
        }
    }

    /// Takes back the automata after the first `count`, when a file could not be loaded whole.
    pub fn truncate(&mut self, count: usize) {
        self.automata.truncate(count);
        self.is_found.retain(|(automaton, _), _| *automaton < count);
    }

    /// The triggers, such as calls of a function, that the automaton `number` requires but that were found in no
    /// process. Each comes with whether it has been looked for at all.
    pub fn missing_triggers(&self, number: usize) -> Vec<(&Trigger, bool)> {
        let automaton = &self.automata[number];
        let mut missing = Vec::new();
        let enclosing = automaton.enclosing_calls.iter().map(|call| &call.trigger);
        for trigger in IndexSet::<_>::from_iter(automaton.triggers().into_iter().chain(enclosing)) {
            let is_required = automaton.requirement(trigger).is_some();
            let is_found = self.is_found.get(&(number, trigger.clone()));
            if is_required && is_found != Some(&true) {
                missing.push((trigger, is_found.is_some()));
            }
        }
        missing
    }

    /// Describes a property's `stop`, `gdb` or `checkpoint` action for a message, as `PROPERTY: SOURCE TEXT
    /// (LOCATION)`.
    pub fn cite(&self, action: &QueuedAction) -> String {
        let Property { name, source, .. } = &self.automata[action.automaton].property;
        format!("{name}: {} ({})", source.excerpt(action.span), source.location(action.span))
    }

    /// Stops checking an automaton in one process. If the run is being recorded, the events so far are written out
    /// first, and then a line that says that the check ended here.
    pub(super) fn give_up(&self, process: &mut Process, automaton: usize) {
        if process.track.is_some() {
            process.flush_output();
        }
        if let Some(track) = process.track {
            track.give_up(&self.automata[automaton].property);
        }
        if let Some(instrumentation) = &mut process.space.instrumentation {
            instrumentation.given_up.insert(automaton);
        }
    }
}
