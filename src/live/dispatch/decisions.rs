//! When a process halts, and what happens once it has. These functions only decide, so their tests need no process.

use super::incidents::Cause;
use crate::live::gdb::DebuggerStop;
use crate::live::options::OnViolation;
use crate::target::process::Pid;

/// Whether a debugger is connected, and if so, whether it is debugging the process of the thread at hand or another
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Debugged {
    Nothing,
    ThisProcess,
    AnotherProcess,
}

/// The facts that decide whether a violation, a crash or a signal halts a process: the user's options, and which
/// process a debugger has.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub on_violation: &'a OnViolation,
    pub debugged: Debugged,
    /// Whether a core file has been asked for and not yet written.
    pub wants_core: bool,
}

impl Policy<'_> {
    /// Whether a violation halts the process. A debugger takes only one process, so while it has another, this one is
    /// not halted for it: the two processes could wait for each other for ever.
    pub fn halts_at_violation(self) -> bool {
        self.wants_core || *self.on_violation != OnViolation::Continue && self.debugged != Debugged::AnotherProcess
    }

    /// The reason why a property's `stop`, `gdb` or `checkpoint` action cannot be carried out, such as a run without a
    /// debugger, or `None` if it can.
    pub fn obstacle_to_actions(self) -> Option<&'static str> {
        match (self.on_violation, self.debugged) {
            (OnViolation::Stop | OnViolation::Abort(_) | OnViolation::Continue, _) => Some("this run has no debugger"),
            (_, Debugged::AnotherProcess) => Some("the debugger has another process"),
            _ => None,
        }
    }

    /// Decides whether to halt the process, and whether to print a crash report, now that the stopped thread `tid` is
    /// back in the program's own code (a safe point).
    pub fn at_safe_point(self, tid: Pid, arrival: Arrival) -> Reaction {
        let halt = |cause| Reaction { shows_crash: false, halts_for: Some(cause) };
        match arrival.signal {
            Some(signal) if self.debugged == Debugged::ThisProcess => {
                halt(Cause::Debugger(DebuggerStop::Signal { tid, signal }))
            }
            Some(signal) if arrival.is_crash => {
                // If this crash is about to open a debugger, the crash report is printed when that opens, so it must
                // not be printed now as well.
                let opens_debugger =
                    matches!(self.on_violation, OnViolation::Debug(_)) && self.debugged == Debugged::Nothing;
                let halts = opens_debugger || self.wants_core;
                Reaction { shows_crash: !opens_debugger, halts_for: halts.then_some(Cause::Crash(signal)) }
            }
            _ if arrival.ends_step => halt(Cause::Debugger(DebuggerStop::StepDone { tid })),
            _ => Reaction { shows_crash: false, halts_for: None },
        }
    }
}

/// What may need reporting about a stopped thread once it is back in the program's own code: an intercepted signal, or
/// a finished single step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// The signal that the tracer has intercepted and not yet delivered to the thread, unless it is one that a debugger
    /// need not hear of.
    pub signal: Option<i32>,
    /// Whether the signal that the thread is about to get will end the program with a core dump.
    pub is_crash: bool,
    /// Whether the thread has finished a single step that the debugger asked for, and there is no other reason to halt
    /// its process.
    pub ends_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reaction {
    pub shows_crash: bool,
    pub halts_for: Option<Cause>,
}

#[cfg(test)]
mod tests {
    use super::Debugged::{AnotherProcess, Nothing, ThisProcess};
    use super::*;
    use crate::live::gdb::Endpoint;

    const DEBUG: &OnViolation = &OnViolation::Debug(Endpoint::Serve(None));
    const STOP: &OnViolation = &OnViolation::Stop;
    const CONTINUE: &OnViolation = &OnViolation::Continue;

    #[test]
    fn a_violation_halts_where_something_can_be_done_with_the_process() {
        let table = [
            (DEBUG, Nothing, false, true),
            (DEBUG, ThisProcess, false, true),
            (DEBUG, AnotherProcess, false, false),
            (DEBUG, AnotherProcess, true, true),
            (STOP, Nothing, false, true),
            (&OnViolation::Abort(66), Nothing, false, true),
            (CONTINUE, Nothing, false, false),
            (CONTINUE, Nothing, true, true),
        ];
        for (on_violation, debugged, wants_core, halts) in table {
            let policy = Policy { on_violation, debugged, wants_core };
            assert_eq!(policy.halts_at_violation(), halts, "{policy:?}");
        }
    }

    #[test]
    fn a_crash_is_shown_by_the_tracer_or_by_a_debugger_but_not_both() {
        let tid = Pid::from_raw(7);
        let signal = libc::SIGSEGV;
        let handled = Arrival { signal: Some(signal), ..Arrival::default() };
        let crash = Arrival { is_crash: true, ..handled };
        let step = Arrival { ends_step: true, ..Arrival::default() };
        let for_debugger = Some(Cause::Debugger(DebuggerStop::Signal { tid, signal }));
        let table = [
            (DEBUG, Nothing, false, Arrival::default(), false, None),
            (DEBUG, Nothing, true, handled, false, None),
            (DEBUG, ThisProcess, false, handled, false, for_debugger),
            (DEBUG, ThisProcess, false, Arrival { ends_step: true, ..crash }, false, for_debugger),
            (DEBUG, ThisProcess, false, step, false, Some(Cause::Debugger(DebuggerStop::StepDone { tid }))),
            (DEBUG, Nothing, false, crash, false, Some(Cause::Crash(signal))),
            (DEBUG, AnotherProcess, false, crash, true, None),
            (STOP, Nothing, false, crash, true, None),
            (CONTINUE, Nothing, true, crash, true, Some(Cause::Crash(signal))),
        ];
        for (on_violation, debugged, wants_core, arrival, shows_crash, halts_for) in table {
            let policy = Policy { on_violation, debugged, wants_core };
            assert_eq!(
                policy.at_safe_point(tid, arrival),
                Reaction { shows_crash, halts_for },
                "{policy:?} {arrival:?}"
            );
        }
    }
}
