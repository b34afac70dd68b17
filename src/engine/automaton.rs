//! A property that is ready to be checked, wherever that may be.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::bound::Expr;
use super::layout::instance_layout::{InstanceLayout, transitions};
use super::layout::table::instance;
use crate::base::Interner;
use crate::lang::ir::{Property, Trigger};

/// Where events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Program,
    Trace,
}

/// A state, an event, and the state that it leads to.
pub type Arrow = (usize, Trigger, usize);

#[derive(Debug)]
pub struct Automaton {
    pub property: Property,
    pub source: Source,
    pub(super) layout: InstanceLayout,
    /// The variables' initial values, as literals.
    pub(super) initial: Vec<Expr>,
    /// For each state, the triggers that need a probe while an instance is in it.
    pub(super) needs: Vec<BTreeSet<Trigger>>,
    counted: OnceCell<Vec<Arrow>>,
}

const _: () = assert!(Automaton::MOST_HISTORY < instance::WRAPPED);

impl Automaton {
    /// The most moves that an instance can be asked to remember.
    pub const MOST_HISTORY: u8 = 100;

    /// An automaton whose variables start as the literals in `initial`. [`Automaton::new`] computes those.
    pub(super) fn from_literals(
        property: Property,
        layout: InstanceLayout,
        initial: Vec<Expr>,
        source: Source,
    ) -> Automaton {
        // A call that returns in a later state must have been seen when it started, so returns are needed early.
        let needs = (0..property.states.len()).map(|state| {
            let reachable = property.reachable_from(state);
            let needed = transitions(&property).filter(|&(from, transition)| {
                from == state || reachable[from] && matches!(transition.event.trigger, Trigger::Return(_))
            });
            needed.map(|(_, transition)| transition.event.trigger.clone()).collect()
        });
        Automaton { needs: needs.collect(), counted: OnceCell::new(), property, source, layout, initial }
    }

    /// Has steps count how often each arrow is taken. Call it before a monitor is made of this automaton.
    pub fn count_arrows(&self) {
        let mut arrows = Interner::default();
        for (from, transition) in transitions(&self.property) {
            for branch in transition.success.iter().chain(&transition.failure) {
                arrows.insert((from, transition.event.trigger.clone(), branch.target));
            }
        }
        _ = self.counted.set(arrows.into_iter().collect());
    }

    pub fn counted_arrows(&self) -> &[Arrow] {
        self.counted.get_or_init(Vec::new)
    }

    pub fn is_trap(&self, state: usize) -> bool {
        self.layout.traps[state]
    }

    /// The distinct triggers, in file order.
    pub fn triggers(&self) -> Vec<&Trigger> {
        let mut seen = BTreeSet::new();
        self.layout.classes.iter().map(|class| &class.trigger).filter(|&trigger| seen.insert(trigger)).collect()
    }

    /// Whether an instance that is first seen could have been in another state, in which it would not have failed.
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
