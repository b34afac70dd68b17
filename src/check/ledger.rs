//! The former names of [`super::verdicts`], which `live` still uses.

use std::rc::Rc;

use super::verdicts::rules;
pub use super::verdicts::{SavedVerdict as Standing, Verdicts as Ledger};
use crate::base::report::{Sink, Verdict};

/// The sink for verdicts that never get a violation.
struct Silent;

impl Sink for Silent {}

impl Ledger {
    pub fn new(names: impl IntoIterator<Item = String>) -> Ledger {
        Ledger::with_sink(names, Rc::new(Silent))
    }

    pub fn leave_pending(&mut self, automaton: usize, pending: u64, when: &str) {
        if let Some(reason) = rules::describe_pending(pending, when) {
            self.lower(automaton, Verdict::Inconclusive, reason);
        }
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.save()
    }
}
