//! Keeps the hooks at a probe from running twice, or not at all, when the tracer moves a thread.
//!
//! A thread that is taken out of a trampoline is shown at the probe's address, though the hooks there may have run
//! already. It must then go on behind them, even if a signal handler or a function that the debugger calls comes first.

use crate::base::address::Address;
use crate::target::process::Registers;

/// The most nested signal handlers whose return the tracer waits for on one thread. Any older ones have surely left by
/// `longjmp`.
const MOST_HANDLERS: usize = 64;

/// Where a thread stands. The stack pointer tells apart the activations of a function that calls itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadPosition {
    pub pc: Address,
    pub sp: Address,
}

impl ThreadPosition {
    pub fn of(registers: &Registers) -> ThreadPosition {
        ThreadPosition { pc: registers.pc(), sp: registers.stack_pointer() }
    }
}

#[derive(Clone, Default)]
pub struct HookProgress {
    /// The thread's pc and stack pointer, if the probe at that pc has already run its checks. They must not run again
    /// when the thread is resumed.
    pub done_at: Option<ThreadPosition>,
    /// The positions at which a signal handler interrupted the thread just after a probe had run, the latest first.
    /// When the handler returns to one, the probe must not run again.
    under_handlers: Vec<ThreadPosition>,
    /// The positions at which the debugger made the thread call a function just after a probe had run. When the thread
    /// comes back to one, the probe must not run again.
    under_calls: Vec<ThreadPosition>,
    /// The address of a SIGILL that may have come from one of our patches, since removed. The instruction is being
    /// tried again, and a second SIGILL there is the program's own.
    pub retried: Option<Address>,
    /// The pc before and after the last instruction that the tracer single-stepped, in a process whose probes are plain
    /// breakpoints. If the thread then hits a probe at the second address, the first shows whether a loop's backward
    /// branch led there, which is not a new event.
    pub last_branch: Option<(Address, Address)>,
}

impl HookProgress {
    /// Notes that a signal handler is about to interrupt the thread at `here`. Returns true if the probe there has
    /// already run, and so must be skipped when the handler returns.
    pub fn enter_handler(&mut self, here: ThreadPosition) -> bool {
        self.under_handlers.retain(|&position| position != here);
        let Some(done_at) = self.done_at.take() else { return false };
        self.under_handlers.insert(0, done_at);
        self.under_handlers.truncate(MOST_HANDLERS);
        true
    }

    /// Notes that a signal handler has returned to `here`. If the probe there had run before the signal, it is marked
    /// as done again, so that its event is not repeated.
    pub fn return_from_handler(&mut self, here: ThreadPosition) {
        self.done_at = self.under_handlers.extract_if(.., |position| *position == here).last();
    }

    pub fn is_under_handler(&self) -> bool {
        !self.under_handlers.is_empty()
    }

    pub fn forget_handlers(&mut self) {
        self.under_handlers.clear();
    }

    /// Works out whether the probe at `here` has already run, as the thread is about to be resumed from there. The
    /// debugger may have moved the thread: into a function that it calls, back from one, or anywhere else.
    pub fn depart_from(&mut self, here: ThreadPosition) {
        if let Some(done_at) = self.done_at.take() {
            self.under_calls.push(done_at);
        }
        self.done_at = self.under_calls.contains(&here).then_some(here);
        self.under_calls.retain(|caller| caller.sp > here.sp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBE: ThreadPosition = ThreadPosition { pc: Address::new(0x1000), sp: Address::new(0x8000) };
    const CALLEE: ThreadPosition = ThreadPosition { pc: Address::new(0x2000), sp: Address::new(0x7000) };

    fn done_at_probe() -> HookProgress {
        HookProgress { done_at: Some(PROBE), ..HookProgress::default() }
    }

    #[test]
    fn hooks_stay_done_across_a_handler() {
        let mut hooks = done_at_probe();
        assert!(hooks.enter_handler(PROBE));
        assert_eq!(hooks.done_at, None);
        hooks.return_from_handler(PROBE);
        assert_eq!(hooks.done_at, Some(PROBE));
        assert!(!hooks.is_under_handler());
    }

    #[test]
    fn hooks_stay_done_across_a_call_by_the_debugger() {
        let mut hooks = done_at_probe();
        hooks.depart_from(CALLEE);
        assert_eq!(hooks.done_at, None);
        hooks.depart_from(PROBE);
        assert_eq!(hooks.done_at, Some(PROBE));
    }

    #[test]
    fn hooks_run_again_after_the_debugger_has_jumped_away() {
        let mut hooks = done_at_probe();
        hooks.depart_from(ThreadPosition { pc: Address::new(0x1010), ..PROBE });
        hooks.depart_from(PROBE);
        assert_eq!(hooks.done_at, None);
    }
}
