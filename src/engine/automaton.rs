//! A property together with what follows from it alone, such as the layout of its instances. One automaton serves the
//! monitors of all address spaces.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::bound::Expr;
use super::layout::field::Field;
use super::layout::instance_layout::{InstanceLayout, events, transitions};
use super::layout::table::{counters, instance};
use super::layout::time::Queue;
use crate::base::Interner;
use crate::lang::ir::{EventDeclaration, Property, Trigger};

/// Where a property's events come from: probes in a running program, or the records of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOrigin {
    Program,
    Trace,
}

/// An edge of the automaton's graph: the state that it leaves, its event, and the state that it enters.
pub type Arrow = (usize, Trigger, usize);

/// A property's state machine, with what can be worked out from it before any program runs, such as the memory layout
/// of its per-object instances. The monitors of all processes share one.
#[derive(Debug)]
pub struct Automaton {
    pub property: Property,
    pub source: EventOrigin,
    /// The calls that the property asks about with `inside`.
    pub enclosing_calls: Vec<EventDeclaration>,
    pub(super) layout: InstanceLayout,
    /// The variables' initial values, as literals.
    pub(super) initial: Vec<Expr>,
    /// For each state, the triggers (calls, returns, memory accesses or lines) that must be probed while a monitored
    /// object is in that state.
    pub(super) needs: Vec<BTreeSet<Trigger>>,
    /// The edges of the state machine for which generated code counts how often they are taken. Empty unless
    /// [`Automaton::count_arrows`] was called.
    counted: OnceCell<Vec<Arrow>>,
}

const _: () = assert!(Automaton::MOST_HISTORY + 1 < instance::WRAPPED);

impl Automaton {
    /// The upper limit on how many recent transitions are remembered for each monitored object, to be shown in a
    /// violation report.
    pub const MOST_HISTORY: u8 = 100;

    /// Makes the automaton of `property` once the initial values of its variables have been constant-folded to the
    /// literals in `initial`. [`Automaton::new`] does the folding.
    pub(super) fn from_literals(
        property: Property,
        layout: InstanceLayout,
        initial: Vec<Expr>,
        source: EventOrigin,
    ) -> Automaton {
        // A return event needs a probe at the call's entry too, and the call may start in an earlier state. So a state
        // also needs the return triggers of all states that it can lead to.
        // A timeout may be fired a moment after its deadline, so a state needs the events of those that it times out
        // to.
        let needs = (0..property.states.len()).map(|state| {
            let reachable = property.reachable_from(state);
            let unattended = Queue::states_after(&layout.queues, state);
            let needed = events(&property).filter(|&(from, transition)| {
                from == state || unattended.contains(&from) || reachable[from] && transition.event.trigger.is_return()
            });
            needed.map(|(_, transition)| transition.event.trigger.clone()).collect()
        });
        let enclosing_calls = property.enclosing_calls();
        Automaton {
            needs: needs.collect(),
            enclosing_calls,
            counted: OnceCell::new(),
            property,
            source,
            layout,
            initial,
        }
    }

    pub fn watches_system_calls(&self) -> bool {
        self.triggers().into_iter().any(|trigger| trigger.system_call().is_some())
    }

    /// Where the property says that a program must have `trigger`: in an event that is not optional, or in `inside`.
    pub fn requirement(&self, trigger: &Trigger) -> Option<&EventDeclaration> {
        let events = self.property.transitions().map(|transition| &transition.event);
        events.chain(&self.enclosing_calls).find(|event| event.trigger == *trigger && !event.optional)
    }

    /// Makes generated code count how often each edge of the state machine is taken. Call this before the first
    /// `Monitor` of this automaton is made, because that reserves the counters.
    pub fn count_arrows(&self) {
        let mut arrows = Interner::default();
        for (from, transition) in transitions(&self.property) {
            for branch in transition.success.iter().chain(&transition.failure) {
                arrows.insert((from, transition.event.trigger.clone(), branch.target));
            }
        }
        _ = self.counted.set(arrows.into_iter().collect());
    }

    /// The edges of the state machine that have a hit counter, in the order of those counters.
    pub fn counted_arrows(&self) -> &[Arrow] {
        self.counted.get_or_init(Vec::new)
    }

    pub(super) fn state_name(&self, state: usize) -> String {
        self.property.states.get(state).map_or("(violated)", |state| &state.name.text).to_owned()
    }

    /// The number of words that each set of counters has from [`counters::POPULATION`] on.
    pub(super) fn counter_words(&self) -> usize {
        self.property.states.len() + self.counted_arrows().len() + self.triggers().len().div_ceil(8)
    }

    /// The flag in each set of counters that says that the event with this `index` in [`Automaton::triggers`] has been
    /// seen.
    pub(super) fn seen_flag(&self, index: usize) -> Field {
        let first = counters::POPULATION.nth(self.property.states.len() + self.counted_arrows().len());
        Field { offset: first.offset + index as i32, bytes: 1 }
    }

    /// Whether entering `state` is a violation, because no accepting state can be reached from it.
    pub fn is_trap(&self, state: usize) -> bool {
        self.layout.traps[state]
    }

    /// The distinct triggers that the property reacts to, such as a call of a function or a write to a global, in the
    /// order of the property file. Timeouts are not among them.
    pub fn triggers(&self) -> Vec<&Trigger> {
        let mut seen = BTreeSet::new();
        self.layout.classes.iter().map(|class| &class.trigger).filter(|&trigger| seen.insert(trigger)).collect()
    }

    /// The shortest time after which any of its timeouts fires, in nanoseconds. `None` if it has no timeout.
    pub fn shortest_timeout(&self) -> Option<u64> {
        self.layout.queues.iter().map(|queue| queue.duration).min()
    }

    /// Whether a monitored object can stay in a state other than the initial one, such as "open" for a file. If so, a
    /// file that was opened before the monitor attached is wrongly taken to be in the initial state, and its `close`
    /// may look like a violation.
    pub fn has_other_states(&self) -> bool {
        if self.property.is_independent_of_past {
            return false;
        }
        let reachable = self.property.reachable_from(0);
        let lasts =
            |state: usize| reachable[state] && !self.layout.traps[state] && !self.property.states[state].is_final;
        (1..reachable.len()).any(lasts)
    }
}
