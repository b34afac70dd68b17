//! Gives the program back the signal handlers that our traps and faults cost it.
//!
//! When a thread traps or faults while it blocks or ignores that signal, the kernel unblocks the signal and resets its
//! handler before we hear of it. So the handlers of those signals are noted when they are set. If one has gone after a
//! trap of ours, the thread must have been blocking the signal.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Agent;
use super::space::SpaceId;
use crate::target::process::{Pid, Registers, proc, signal_bit, thread};

/// The signals that probes, watchpoints and reads of wild pointers can raise.
pub const RAISED_BY_CHECKS: [i32; 4] = [libc::SIGTRAP, libc::SIGILL, libc::SIGSEGV, libc::SIGBUS];

/// For each of those signals, its handler or `SIG_IGN`, unless it has the default.
#[derive(Clone, Default)]
pub struct Handlers(BTreeMap<i32, u64>);

impl Handlers {
    /// `action` has the first two words of the kernel's `struct sigaction`.
    fn note(&mut self, signal: i32, [handler, flags]: [u64; 2]) {
        // A handler that resets itself may be gone for that reason.
        if handler == libc::SIG_DFL as u64 || flags as i32 & libc::SA_RESETHAND != 0 {
            self.0.remove(&signal);
        } else {
            self.0.insert(signal, handler);
        }
    }
}

impl Agent {
    /// For a halted space, after an attach or an `exec`, which keeps the signals that are ignored.
    pub(super) fn read_handlers(&mut self, id: SpaceId) -> Result<()> {
        let space = self.space(id)?;
        let set = proc::status(space.host.worker.get())?.handled_or_ignored();
        for signal in RAISED_BY_CHECKS.into_iter().filter(|&signal| set & signal_bit(signal) != 0) {
            // Where no call can be injected, none could put the handler back either.
            if let Ok([handler, flags, ..]) = space.host.inject(|target| target.signal_action(signal)) {
                space.handlers.note(signal, [handler, flags]);
            }
        }
        Ok(())
    }

    /// For a thread that is entering `rt_sigaction`.
    pub(super) fn note_handler(&mut self, tid: Pid, call: &Registers) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        // A `vfork` child has handlers of its own.
        if let (true, Ok(action)) = (thread.process == space.owner, space.host.memory.read_words(call.rsi)) {
            space.handlers.note(call.rdi as i32, action);
        }
        Ok(())
    }

    /// For a thread that is stopped by a signal of our own making.
    pub(super) fn restore_handler(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(&handler) = space.handlers.0.get(&signal).filter(|_| thread.process == space.owner) else {
            return Ok(());
        };
        space.host.worker.set(tid);
        if proc::status(tid)?.handled_or_ignored() & signal_bit(signal) != 0 || space.host.injection()?.is_none() {
            return Ok(());
        }
        space.host.inject(|target| {
            let [_, flags, restorer, mask] = target.signal_action(signal)?;
            target.set_signal_action(signal, [handler, flags, restorer, mask])
        })?;
        if handler != libc::SIG_IGN as u64 {
            thread::set_signal_mask(tid, thread::signal_mask(tid)? | signal_bit(signal))?;
        }
        Ok(())
    }
}
