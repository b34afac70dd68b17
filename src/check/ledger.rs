//! The former names of [`super::verdicts`], which `live` still uses.

use std::rc::Rc;

pub use super::verdicts::rules::EXCUSED as DOUBT;
use super::verdicts::rules::{self, End, Fate};
pub use super::verdicts::{SavedVerdict as Standing, Verdicts as Ledger};
use crate::base::report::Verdict;
use crate::engine::{Machine, Monitor};
use crate::output::report::Terminal;

impl Ledger {
    pub fn new(names: impl IntoIterator<Item = String>) -> Ledger {
        Ledger::with_sink(names, Rc::new(Terminal))
    }

    pub fn leave_pending(&mut self, automaton: usize, monitor: &Monitor, machine: &dyn Machine, when: &str) {
        if let Some(reason) = rules::describe_pending(monitor.pending(machine), when) {
            self.lower(automaton, Verdict::Inconclusive, reason);
        }
    }

    pub fn leave_killed(&mut self, automaton: usize, monitor: &Monitor, machine: &dyn Machine) {
        self.leave(automaton, monitor.pending(machine), End::Process(Fate::Stop));
    }

    pub fn leave_disabled(&mut self, automaton: usize, monitor: &Monitor, machine: &dyn Machine) {
        self.leave(automaton, monitor.pending(machine), End::Disabled);
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.save()
    }
}
