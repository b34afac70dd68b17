//! Gives the program back the signal handlers that our traps and faults cost it.
//!
//! When a thread traps or faults while it blocks or ignores that signal, the kernel unblocks the signal and resets its
//! handler before we hear of it. So the handlers of those signals are noted when they are set. If one has gone after a
//! trap of ours, the thread must have been blocking the signal.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::live::remote::Remote;
use crate::target::process::{Pid, proc, signal_bit, thread};

/// The signals that probes, watchpoints and reads of wild pointers can raise.
pub const RAISED_BY_CHECKS: [i32; 4] = [libc::SIGTRAP, libc::SIGILL, libc::SIGSEGV, libc::SIGBUS];

/// The program's handler, or `SIG_IGN`, for each signal that the monitor's probes can raise, such as SIGTRAP. The
/// kernel resets the handler if a thread traps while it blocks or ignores that signal, so it is kept here to be put
/// back. A signal with the default action has no entry.
#[derive(Clone, Default)]
pub struct Handlers(BTreeMap<i32, u64>);

impl Handlers {
    /// Notes a signal's new action, given as the first two words of the kernel's `struct sigaction`.
    pub fn note(&mut self, signal: i32, [handler, flags]: [u64; 2]) {
        // A handler with `SA_RESETHAND` is not remembered. If it later vanishes, that may be its own doing, and it must
        // not be put back.
        if handler == libc::SIG_DFL as u64 || flags as i32 & libc::SA_RESETHAND != 0 {
            self.0.remove(&signal);
        } else {
            self.0.insert(signal, handler);
        }
    }

    /// Notes the actions that a halted process already has. Even after an `exec` there may be some, since that keeps
    /// the signals that are ignored.
    pub fn read(&mut self, remote: &Remote) -> Result<()> {
        let set = proc::status(remote.worker.get())?.handled_or_ignored();
        for signal in RAISED_BY_CHECKS.into_iter().filter(|&signal| set & signal_bit(signal) != 0) {
            // A failure is ignored. If we cannot make the process call `sigaction` to read the handler, we could not
            // make it put the handler back either.
            if let Ok([handler, flags, ..]) = remote.inject(|target| target.signal_action(signal)) {
                self.note(signal, [handler, flags]);
            }
        }
        Ok(())
    }

    /// Puts back the program's handler for a `signal` that one of our traps has raised in the stopped thread `tid`. The
    /// kernel resets the handler if the thread was blocking or ignoring that signal.
    pub fn restore(&self, remote: &Remote, tid: Pid, signal: i32) -> Result<()> {
        let Some(&handler) = self.0.get(&signal) else { return Ok(()) };
        remote.worker.set(tid);
        if proc::status(tid)?.handled_or_ignored() & signal_bit(signal) != 0 || remote.injection()?.is_none() {
            return Ok(());
        }
        remote.inject(|target| {
            let [_, flags, restorer, mask] = target.signal_action(signal)?;
            target.set_signal_action(signal, [handler, flags, restorer, mask])
        })?;
        if handler != libc::SIG_IGN as u64 {
            thread::set_signal_mask(tid, thread::signal_mask(tid)? | signal_bit(signal))?;
        }
        Ok(())
    }
}
