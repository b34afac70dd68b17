//! How a stopped thread goes on. These functions only decide, so their tests need no process.

use super::thread::{Motion, Stepping};
use crate::base::address::Address;
use crate::target::process::WaitStatus;

/// The most instructions that the tracer moves a thread over to get it out of the probes' trampolines, before it
/// delivers a signal anyway. A loop can lie wholly in trampolines, so there must be a limit.
const MOST_MOVES: u32 = 200;
/// The most instructions that the tracer moves a thread over to get it from a tail call to the callee, before it
/// delivers a signal anyway. A chain of jumps can be an endless loop.
const MOST_MOVES_IN_TAIL_CALL: u32 = 1000;

/// The facts that decide whether a stopped thread can be shown to a signal handler or a debugger where it is. Its
/// registers hold the program's own values, though its pc may be in a probe's trampoline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    /// The address in the program's own code at which the thread stands. If the thread is at an instruction that was
    /// copied into a trampoline, this is the address of the original.
    pub address: Address,
    pub is_in_trampoline: bool,
    /// Whether the address has a probe.
    pub is_patched: bool,
    /// Whether the thread is in a probe's trampoline, and has already run the checks for `address`.
    pub hooks_done: bool,
    pub is_in_system_call: bool,
    /// Whether the thread has passed the probe on a tail call's jump, and not yet the probe on the callee's entry.
    pub is_within_tail_call: bool,
    /// Whether the thread must not be moved any further, because its process is being halted or it has a violation to
    /// report here.
    pub must_stay: bool,
    pub held: Option<HeldSignal>,
    pub stepping: Option<Stepping>,
    /// How many instructions the tracer has moved the thread over so far, in trying to get it out of the monitor's
    /// code.
    pub moves: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeldSignal {
    /// A signal such as SIGSEGV, which the next instruction would raise again.
    Fault,
    Asynchronous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextMove {
    /// The thread need not be moved. It is at a safe point, where a signal handler or a debugger may see it.
    None,
    Advance,
    /// The tracer moves the thread over one more instruction, to get it out of a probe or a tail call before it gets a
    /// signal. A system call is not stepped over, since it could wait for ever.
    AdvanceUnlessSystemCall,
}

/// Decides whether a stopped thread must be moved over one more instruction before a signal handler or a debugger may
/// see it, as when it is in a probe's trampoline.
pub fn next_move(thread: Situation) -> NextMove {
    if thread.must_stay {
        return NextMove::None;
    }
    let Some(held) = thread.held else {
        // A debugger's single step is not over if only the probe on the instruction has run, and not yet the
        // instruction itself.
        let is_unfinished = |step: Stepping| !step.has_run || thread.address == step.start && thread.hooks_done;
        return if thread.stepping.is_some_and(is_unfinished) { NextMove::Advance } else { NextMove::None };
    };
    if thread.is_in_system_call {
        return NextMove::None;
    }
    // Delay a signal until a tail call has reached its callee. If the signal's handler left by `longjmp` between the
    // jump and the callee's entry, the monitor would mistake the next call for that tail call's arrival.
    let must_finish_tail_call = thread.is_within_tail_call
        && held == HeldSignal::Asynchronous
        && thread.stepping.is_none()
        && thread.moves < MOST_MOVES_IN_TAIL_CALL;
    // A signal handler returns to the address that it interrupted. In the middle of our jump patch that would trap, and
    // at a probe that has run it would repeat the event. So the thread first leaves the probe.
    let must_leave_probe =
        thread.is_in_trampoline && (thread.hooks_done || thread.is_patched) && thread.moves < MOST_MOVES;
    if must_finish_tail_call || must_leave_probe { NextMove::AdvanceUnlessSystemCall } else { NextMove::None }
}

/// The ptrace request with which a thread is resumed when the tracer wants nothing more of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// `PTRACE_LISTEN`, which leaves the thread in its job-control stop.
    Listen,
    /// `PTRACE_CONT` with no signal, from a `vfork` or exit stop. The thread is in the middle of that system call, and
    /// only has to finish it.
    FinishCall,
    /// `PTRACE_SYSCALL`, for a thread that the tracer stops at each system call until it makes a certain one, such as
    /// `fork` or `sigreturn`.
    Follow,
    /// `PTRACE_SYSCALL`, so that the kernel's stores to watched variables are seen. A system call that our stop has
    /// interrupted is restarted.
    RunToSystemCall,
    /// `PTRACE_CONT`. A system call that our stop has interrupted is restarted.
    Run,
}

/// Chooses the ptrace request that resumes a thread from a `stop`, and the state that the thread is then in. This is
/// the one place that decides whether it stops again at system calls. It does if the tracer is waiting for it to make a
/// certain call, such as `fork` (`is_followed`), or if the kernel may write to a watched variable
/// (`needs_system_calls`).
pub fn resumption(stop: Option<WaitStatus>, is_followed: bool, needs_system_calls: bool) -> (Request, Motion) {
    match stop {
        Some(WaitStatus::GroupStop(_)) => (Request::Listen, Motion::Listening),
        Some(WaitStatus::Exiting(_)) => (Request::FinishCall, Motion::Exiting),
        Some(WaitStatus::Vfork(_)) => (Request::FinishCall, Motion::InVfork),
        _ if is_followed => (Request::Follow, Motion::Running),
        _ if needs_system_calls => (Request::RunToSystemCall, Motion::Running),
        _ => (Request::Run, Motion::Running),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::process::Pid;

    #[test]
    fn a_thread_moves_until_it_may_be_seen() {
        use NextMove::{Advance, AdvanceUnlessSystemCall};
        let idle = Situation { address: Address::new(0x1000), ..Situation::default() };
        let signalled = Situation { held: Some(HeldSignal::Asynchronous), ..idle };
        let at_probe = Situation { is_in_trampoline: true, is_patched: true, ..signalled };
        let in_tail_call = Situation { is_within_tail_call: true, ..signalled };
        let step = |has_run| Some(Stepping { start: Address::new(0x1000), has_run });
        let table = [
            (idle, NextMove::None),
            (signalled, NextMove::None),
            (Situation { is_patched: true, ..signalled }, NextMove::None),
            (Situation { is_in_trampoline: true, ..signalled }, NextMove::None),
            (Situation { is_in_trampoline: true, hooks_done: true, ..signalled }, AdvanceUnlessSystemCall),
            (at_probe, AdvanceUnlessSystemCall),
            (Situation { held: Some(HeldSignal::Fault), ..at_probe }, AdvanceUnlessSystemCall),
            (Situation { must_stay: true, ..at_probe }, NextMove::None),
            (Situation { is_in_system_call: true, ..at_probe }, NextMove::None),
            (Situation { moves: MOST_MOVES, ..at_probe }, NextMove::None),
            (Situation { moves: MOST_MOVES, ..in_tail_call }, AdvanceUnlessSystemCall),
            (Situation { moves: MOST_MOVES_IN_TAIL_CALL, ..in_tail_call }, NextMove::None),
            (Situation { held: Some(HeldSignal::Fault), ..in_tail_call }, NextMove::None),
            (Situation { stepping: step(false), ..in_tail_call }, NextMove::None),
            (Situation { held: None, ..in_tail_call }, NextMove::None),
            (Situation { stepping: step(false), ..idle }, Advance),
            (Situation { stepping: step(false), must_stay: true, ..idle }, NextMove::None),
            (Situation { stepping: step(true), ..idle }, NextMove::None),
            (Situation { stepping: step(true), hooks_done: true, ..idle }, Advance),
            (
                Situation { stepping: step(true), hooks_done: true, address: Address::new(0x1004), ..idle },
                NextMove::None,
            ),
        ];
        for (situation, expected) in table {
            assert_eq!(next_move(situation), expected, "{situation:?}");
        }
    }

    #[test]
    fn the_kind_of_stop_comes_before_the_reasons_to_stop_at_system_calls() {
        let table = [
            (WaitStatus::GroupStop(libc::SIGSTOP), true, true, Request::Listen, Motion::Listening),
            (WaitStatus::Exiting(0), true, true, Request::FinishCall, Motion::Exiting),
            (WaitStatus::Vfork(Pid::from_raw(2)), true, true, Request::FinishCall, Motion::InVfork),
            (WaitStatus::Syscall, true, true, Request::Follow, Motion::Running),
            (WaitStatus::Interrupt, false, true, Request::RunToSystemCall, Motion::Running),
            (WaitStatus::Signal(libc::SIGUSR1), false, false, Request::Run, Motion::Running),
        ];
        for (stop, is_followed, needs_system_calls, request, motion) in table {
            assert_eq!(resumption(Some(stop), is_followed, needs_system_calls), (request, motion), "{stop:?}");
        }
    }
}
