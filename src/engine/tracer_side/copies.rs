//! The tracer's side of the table in which steps count the copies of known violations.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::monitor::Monitor;
use crate::engine::layout::field::Field;
use crate::engine::layout::findings::copies;
use crate::engine::machine::Machine;

/// One monitor's table of the violations that its steps only count.
pub struct Copies<'a> {
    words: &'a [AtomicU64],
}

/// The two hashes by which a step looks for a violation in the table. The tracer gives it the coarse one where it can.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// A hash of what decides the violation's group: its site, its backtrace, its cause and its pinned moves.
    pub coarse: u64,
    /// A hash of those and of the other moves in the history, which a suppression can match too.
    pub fine: u64,
}

/// The copies of one violation that steps have counted.
pub struct Counted {
    /// The number that was given to [`Copies::add`].
    pub group: u64,
    pub count: u64,
}

impl<'a> Copies<'a> {
    /// The table of `monitor`, or `None` if its steps report every violation.
    pub fn of(monitor: &Monitor, machine: &'a dyn Machine) -> Option<Self> {
        Some(Copies { words: &machine.shared()[monitor.storage.copies? as usize / 8..] })
    }

    fn word(&self, entry: u64, field: Field) -> &AtomicU64 {
        &self.words[((entry << copies::ENTRY_BITS) as usize + field.offset as usize) / 8]
    }

    /// Has steps count the violations with this `signature` from now on, on behalf of `group`. If there is no room for
    /// it, they go on reporting them.
    pub fn add(&self, signature: u64, group: u64) {
        let first = signature >> (64 - copies::INDEX_BITS);
        let holds = |entry, value| self.word(entry, copies::SIGNATURE).load(SeqCst) == value;
        if let Some(entry) = (first..first + copies::PROBES).find(|&entry| holds(entry, 0) || holds(entry, signature)) {
            self.word(0, copies::IS_USED).store(1, SeqCst);
            self.word(entry, copies::GROUP).store(group, SeqCst);
            self.word(entry, copies::SIGNATURE).store(signature, SeqCst);
        }
    }

    /// The copies that have been counted since the last call.
    pub fn take(&self) -> Vec<Counted> {
        if self.word(0, copies::IS_USED).load(SeqCst) == 0 {
            return Vec::new();
        }
        let entries = (0..copies::ENTRIES).filter(|&entry| self.word(entry, copies::COUNT).load(SeqCst) != 0);
        let take = |entry| Counted {
            group: self.word(entry, copies::GROUP).load(SeqCst),
            count: self.word(entry, copies::COUNT).swap(0, SeqCst),
        };
        entries.map(take).collect()
    }
}
