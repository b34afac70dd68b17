//! [`Clock`]: the time in one address space, which stands still while the tracer holds the program up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::engine::layout::field::Field;
use crate::engine::layout::time::{NEVER, clock};
use crate::engine::machine::Machine;
use crate::target::arch::time_stamp::{Counter, monotonic};

/// The clock that the steps of one address space read. Its whole state is in the shared memory, so a checkpoint keeps
/// the time too.
#[derive(Clone, Copy)]
pub struct Clock<'a> {
    machine: &'a dyn Machine,
}

/// The nanoseconds from which every clock subtracts its offset.
fn source() -> u64 {
    Counter::trusted().map_or_else(monotonic, Counter::nanoseconds)
}

impl<'a> Clock<'a> {
    /// The clock of `machine`, if that has been started.
    pub fn of(machine: &'a dyn Machine) -> Option<Self> {
        Some(Clock { machine }).filter(|clock| clock.word(clock::CEILING).load(SeqCst) != 0)
    }

    /// The clock of `machine`. If it has not been started, it is set to the time of the kernel's monotonic clock,
    /// and held there.
    pub fn started(machine: &'a dyn Machine) -> Self {
        Clock::of(machine).unwrap_or_else(|| {
            let new = Clock { machine };
            new.word(clock::OFFSET).store(source().wrapping_sub(monotonic()), SeqCst);
            new.word(clock::CEILING).store(new.unheld(), SeqCst);
            new.word(clock::SCALE).store(Counter::trusted().map_or(0, |counter| counter.scale), SeqCst);
            new
        })
    }

    fn word(self, field: Field) -> &'a AtomicU64 {
        self.machine.shared_word(field)
    }

    /// What the time would be if the clock were not held.
    fn unheld(self) -> u64 {
        source().wrapping_sub(self.word(clock::OFFSET).load(SeqCst))
    }

    pub fn now(self) -> u64 {
        self.unheld().min(self.word(clock::CEILING).load(SeqCst))
    }

    /// Makes the clock stand still after `grace`, unless it is to do so sooner.
    pub fn hold(self, grace: Duration) {
        let ceiling = self.word(clock::CEILING);
        let before = ceiling.load(SeqCst);
        ceiling.store(before.min(self.unheld().saturating_add(grace.as_nanos() as u64)), SeqCst);
        // If the tracer was preempted before that store, a thread may have read a later time already.
        ceiling.fetch_max(before.min(self.unheld()), SeqCst);
    }

    /// Lets the clock run on from the time that it shows.
    pub fn release(self) {
        let ceiling = self.word(clock::CEILING).load(SeqCst);
        if ceiling != NEVER {
            self.word(clock::OFFSET).fetch_add(self.unheld().saturating_sub(ceiling), SeqCst);
            self.word(clock::CEILING).store(NEVER, SeqCst);
        }
    }

    /// Whether steps read the time stamp counter. Otherwise each reading is an upcall.
    pub fn is_read_directly(self) -> bool {
        self.word(clock::SCALE).load(SeqCst) != 0
    }

    /// Makes steps ask the tracer for the time from now on.
    pub fn forbid_counter(self) {
        self.word(clock::SCALE).store(0, SeqCst);
    }

    /// Whether a thread on its way to exit has fired the timeouts that were due then.
    pub fn is_exit_checked(self) -> bool {
        self.word(clock::IS_EXIT_CHECKED).load(SeqCst) != 0
    }
}
