//! The tracer's side of the locks: it chooses the threading mode, turns fences on, and stops all steps for a fork.
//!
//! `docs/ownership.md` has the protocol, and `codegen::instances::bias` has the side that runs in the target.

use std::sync::atomic::Ordering::SeqCst;

use super::engine::Engine;
use crate::engine::layout::memory::{rule, shared};
use crate::engine::layout::table::counters;
use crate::engine::machine::Machine;
use crate::target::probe;

/// Whether one thread or several run generated code in an address space, which decides how that code must synchronise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadingMode {
    SingleThreaded,
    MultiThreaded,
    /// There are several threads, and some have the same thread pointer. Generated code cannot tell those apart, so
    /// biased locking is disabled.
    SharedThreadPointer,
}

impl Engine {
    /// Tells generated code whether the target has several threads, and so whether it can leave out atomic
    /// instructions. A new thread must not run before this call.
    pub fn set_threading_mode(&self, machine: &dyn Machine, mode: ThreadingMode) {
        let rules = machine.shared_word(shared::FAST_PATH_RULES);
        let is_fenced = machine.shared_word(shared::FAST_PATHS_FENCED);
        machine.shared_word(shared::SINGLE_THREADED).store((mode == ThreadingMode::SingleThreaded).into(), SeqCst);
        if mode == ThreadingMode::SingleThreaded {
            is_fenced.store(0, SeqCst);
        }
        let fence = if is_fenced.load(SeqCst) != 0 { rule::FENCE } else { 0 };
        let disabled =
            if mode == ThreadingMode::SharedThreadPointer || !probe::has_rdfsbase() { rule::DISABLED } else { 0 };
        rules.store(rules.load(SeqCst) & rule::HELD | fence | disabled, SeqCst);
    }

    /// Makes generated code use atomic instructions and memory fences from now on, until the threading mode is next
    /// set. Returns true if it was using them before this call.
    pub fn demand_fences(&self, machine: &dyn Machine) -> bool {
        let was_single_threaded = machine.shared_word(shared::SINGLE_THREADED).swap(0, SeqCst) != 0;
        let old_rules = machine.shared_word(shared::FAST_PATH_RULES).fetch_or(rule::FENCE, SeqCst);
        old_rules & rule::FENCE != 0 && !was_single_threaded
    }

    /// Makes the lock-free fast paths use memory fences, as they must before a biased lock is revoked. It also
    /// interrupts the running threads, to make up for the fences that they have left out so far.
    pub fn enable_fences(&self, machine: &dyn Machine) {
        let is_fenced = machine.shared_word(shared::FAST_PATHS_FENCED);
        if is_fenced.load(SeqCst) == 0 {
            self.demand_fences(machine);
            machine.fence_threads();
            is_fenced.store(1, SeqCst);
        }
    }

    /// All locks of the hash tables' shards, as indices of words in the shared memory. They come in the order in which
    /// generated code nests them, so taking them in this order cannot deadlock.
    fn locks(&self) -> impl Iterator<Item = usize> {
        let monitors = self.monitors.iter().map(|monitor| monitor.storage.shards);
        [self.calls]
            .into_iter()
            .chain(self.runtime.record_ring.map(|record_ring| record_ring.lock))
            .chain(monitors)
            .flat_map(|shards| shards.shard_words(counters::LOCK))
    }

    /// Tries to take all of the monitor's locks, so that a fork copies consistent data. `held` is the number that
    /// earlier calls have taken, and is updated. Returns whether all are now held and no lock-free fast path is
    /// running; if not, the caller can try again.
    pub fn take_locks(&self, machine: &dyn Machine, held: &mut usize) -> bool {
        const MOST_TRIES: usize = 1000;
        for lock in self.locks().skip(*held) {
            let is_taken =
                (0..MOST_TRIES).any(|_| machine.shared()[lock].compare_exchange(0, 1, SeqCst, SeqCst).is_ok());
            if !is_taken {
                return false;
            }
            *held += 1;
        }
        self.hold_fast_paths(machine)
    }

    /// Releases the first `held` locks, which [`Engine::take_locks`] took.
    pub fn release_locks(&self, machine: &dyn Machine, held: usize) {
        self.release_fast_paths(machine);
        for lock in self.locks().take(held) {
            machine.shared()[lock].store(0, SeqCst);
        }
    }

    /// Keeps threads from entering the lock-free fast paths of generated code, and returns whether all have left them.
    /// The caller holds the locks of all shards.
    fn hold_fast_paths(&self, machine: &dyn Machine) -> bool {
        let any = |field| {
            let mut words = self.monitors.iter().flat_map(|monitor| monitor.storage.shards.thread_slot_words(field));
            words.any(|word| machine.shared()[word].load(SeqCst) != 0)
        };
        if machine.shared_word(shared::SINGLE_THREADED).load(SeqCst) != 0 || !any(counters::THREAD) {
            return true;
        }
        machine.shared_word(shared::FAST_PATH_RULES).fetch_or(rule::HELD, SeqCst);
        self.enable_fences(machine);
        !any(counters::BUSY)
    }

    fn release_fast_paths(&self, machine: &dyn Machine) {
        machine.shared_word(shared::FAST_PATH_RULES).fetch_and(!rule::HELD, SeqCst);
    }
}
