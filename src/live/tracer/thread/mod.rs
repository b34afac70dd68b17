//! What the tracer keeps about each traced thread. A thread is several small state machines, one for each field.

mod hooks;
mod signals;
mod table;

pub use self::hooks::{HookProgress, ThreadPosition};
pub use self::signals::{FIRST_REAL_TIME_SIGNAL, Signals};
pub use self::table::Threads;
use crate::base::address::Address;
use crate::base::report::Violation;
use crate::base::source::Span;
use crate::engine::Signature;
use crate::lang::ir::DebuggerAction;
use crate::live::instrument::CheckId;
use crate::target::probe::Step;
use crate::target::process::{ExtendedState, Pid, Registers, SavedRseq, SyscallRestarter, WaitStatus, Watch, proc};

/// The number of an address space. An `exec` and a fork each make a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpaceId(u64);

impl SpaceId {
    /// The address space of the program that the user named.
    pub const FIRST: SpaceId = SpaceId(0);

    pub fn next(self) -> SpaceId {
        SpaceId(self.0 + 1)
    }
}

pub struct Thread {
    pub tid: Pid,
    pub process: Pid,
    pub space: SpaceId,
    pub motion: Motion,
    /// Restarts a system call that one of our ptrace stops has interrupted, so that the program sees no `EINTR` or
    /// short count.
    pub undisturbed: SyscallRestarter,
    pub context: ThreadContext,
    pub signals: Signals,
    pub advance: Advance,
    pub injected: Option<InjectedSteps>,
    pub debug_registers: DebugRegisters,
    pub violations: QueuedViolations,
    pub stepping: Option<Stepping>,
    /// The `stop`, `gdb` and `checkpoint` actions that a property has reached at the thread's last event. They wait
    /// here until the whole process has halted.
    pub actions: Vec<QueuedAction>,
    /// Whether the tracer is stopping the thread to have it fire timeouts.
    pub is_asked_to_sweep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Running,
    /// The thread is in a ptrace stop that is being dealt with.
    Stopped(WaitStatus),
    /// The thread is in a ptrace stop outside the monitor's code, where a debugger may see it. It stays there until its
    /// halted process is resumed.
    Parked(WaitStatus),
    /// The thread has been left in a job-control stop, with `PTRACE_LISTEN`.
    Listening,
    /// The thread waits for its `vfork` child, and nothing can stop it there.
    InVfork,
    /// The thread has been resumed from its exit stop.
    Exiting,
}

/// The part of the tracer's state for a thread that must stay consistent with the thread's registers and memory. A
/// checkpoint saves a clone of this.
#[derive(Clone)]
pub struct ThreadContext {
    pub identity: Identity,
    pub hooks: HookProgress,
    pub followed: Option<Followed>,
}

/// How generated code tells a thread from the others. It has only the thread pointer, the base of the `fs` segment.
#[derive(Clone)]
pub struct Identity {
    /// The number that a property sees as `thread`. It is the thread's id, except that the first thread of a forked
    /// child keeps its parent's number.
    pub number: u64,
    /// The thread pointer (the `fs` base) as it was when we first met the thread, or when the thread last started
    /// another.
    pub pointer: Option<Address>,
    /// The thread pointer under which `number` is cached in the process, if it is. Generated code can then look it up
    /// without a trap to the tracer.
    pub cached_under: Option<Address>,
    /// Whether another live thread has the same thread pointer, so that only the tracer can tell them apart.
    pub shares_pointer: bool,
}

/// The reason why a thread is stopped at each of its system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followed {
    /// The thread is in the C library's `fork`, and the tracer is waiting for it to reach the system call that makes
    /// the child.
    ToFork,
    /// The attach found the thread inside the C library's `fork`. Its system call may be still to come, so it is
    /// treated as `ToFork` until it is seen to have left that function.
    OutOfFork,
    /// The thread is about to make the system call of this number, such as `madvise`, which may affect our patches,
    /// mappings or traps.
    ToCall(i64),
    /// The thread runs a signal handler that interrupted it at a probe, and that may return there.
    ToSigreturn { stops_left: u32, is_returning: bool },
}

/// How far the tracer has got in moving a stopped thread out of the monitor's code, to where a signal handler or a
/// debugger may see it.
#[derive(Default)]
pub struct Advance {
    pub awaits: Awaited,
    /// The number of instructions that the tracer has moved the thread over. A whole call of the generated checks
    /// counts as one.
    pub moves: u32,
    /// The address of the frame on the spare stack that the tracer has lent the thread to run generated code on, if it
    /// has.
    pub borrowed_stack: Option<Address>,
}

/// The next ptrace stop that the tracer has arranged for a thread, while it moves that thread out of the monitor's
/// code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Awaited {
    #[default]
    Nothing,
    /// The tracer is waiting for the thread to enter its next system call. The kernel skips that call, which only
    /// serves to stop the thread.
    SkippedCall,
    /// The exit of a system call that the tracer had the kernel skip, but that the generated code turned out to need,
    /// so that it is being made again.
    RepeatedCall,
    /// The tracer is waiting for the SIGTRAP that ends a single step of the thread.
    SingleStep,
}

impl Advance {
    /// Notes that a single step is over or no longer wanted. Returns true if one was under way.
    pub fn end_single_step(&mut self) -> bool {
        let was_stepping = self.awaits == Awaited::SingleStep;
        if was_stepping {
            self.awaits = Awaited::Nothing;
        }
        was_stepping
    }

    pub fn awaits_system_call(&self) -> bool {
        matches!(self.awaits, Awaited::SkippedCall | Awaited::RepeatedCall)
    }
}

/// The generated checks that the tracer is making a thread call after a watchpoint's trap or for timeouts, and the
/// state that the thread gets back afterwards.
pub struct InjectedSteps {
    /// The thread's own registers, which it gets back afterwards.
    pub registers: Registers,
    pub vectors: ExtendedState,
    pub rseq: Option<SavedRseq>,
    /// The generated checks that are still to run, each with the bytes of the frame that holds its inputs. The next to
    /// run is last.
    pub remaining: Vec<(Step, Vec<u8>)>,
    pub follows_access: bool,
}

/// What a thread's debug registers were last set to.
#[derive(Clone, Copy, Default)]
pub struct DebugRegisters {
    /// The value of `Watches::version` when the debug registers were last loaded, or 0 if they never were. If that has
    /// changed since, they are loaded again before the thread runs.
    pub version: u64,
    pub slots: [Option<Watch>; 4],
}

/// The violations that a thread has caused but that are not reported yet. They wait until it has left the monitor's
/// code, so that its backtrace shows only the program.
#[derive(Default)]
pub struct QueuedViolations {
    pub list: Vec<QueuedViolation>,
    /// Whether the instruction that is to blame has already run, as it has at a watchpoint's trap.
    pub blames_previous: bool,
}

pub struct QueuedViolation {
    pub check: CheckId,
    pub violation: Violation,
    /// The hashes by which steps would recognise a copy of the violation, if they would.
    pub signature: Option<Signature>,
    /// `None` unless the violation is a timeout's.
    pub late_thread: Option<LateThread>,
}

impl QueuedViolation {
    pub fn new(check: CheckId, violation: Violation) -> QueuedViolation {
        QueuedViolation { check, violation, signature: None, late_thread: None }
    }
}

/// The thread that moved an instance to the state in which it has timed out.
#[derive(Clone, Copy)]
pub enum LateThread {
    /// It is the thread on which the violation is queued.
    This,
    /// It has this id, and no backtrace can be had, as when it has ended.
    Unseen(i32),
}

/// A single step that the debugger has asked for.
#[derive(Clone, Copy, Debug)]
pub struct Stepping {
    /// The address that the step started from.
    pub start: Address,
    pub has_run: bool,
}

/// A `stop`, `gdb` or `checkpoint` action of a property, which an event has set off and which waits until the whole
/// process has halted.
#[derive(Clone, PartialEq)]
pub struct QueuedAction {
    pub automaton: usize,
    pub action: DebuggerAction,
    pub span: Span,
}

impl Thread {
    pub fn new(tid: Pid, process: Pid, space: SpaceId) -> Thread {
        let identity =
            Identity { number: tid.as_raw() as u64, pointer: None, cached_under: None, shares_pointer: false };
        Thread {
            tid,
            process,
            space,
            motion: Motion::Running,
            undisturbed: SyscallRestarter::default(),
            context: ThreadContext { identity, hooks: HookProgress::default(), followed: None },
            signals: Signals::default(),
            advance: Advance::default(),
            injected: None,
            debug_registers: DebugRegisters::default(),
            violations: QueuedViolations::default(),
            stepping: None,
            actions: Vec::new(),
            is_asked_to_sweep: false,
        }
    }

    /// The ptrace stop that the thread is in, if any.
    pub fn stop(&self) -> Option<WaitStatus> {
        match self.motion {
            Motion::Stopped(status) | Motion::Parked(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the thread must be brought out of the monitor's code, to an address of the program's own, before it runs
    /// freely again. That is so if it has a signal to get or a violation to report, or if the tracer is already moving
    /// or stepping it.
    pub fn needs_safe_point(&self) -> bool {
        self.advance.awaits != Awaited::Nothing
            || self.advance.moves > 0
            || self.signals.held.is_some()
            || self.stepping.is_some()
            || self.injected.is_some()
            || self.is_asked_to_sweep
            || !self.violations.list.is_empty()
    }

    pub fn is_at_skipped_call(&self) -> bool {
        self.advance.awaits == Awaited::SkippedCall && self.stop() == Some(WaitStatus::Syscall)
    }

    pub fn is_single_stepping(&self) -> bool {
        self.advance.awaits == Awaited::SingleStep
    }

    /// Whether the thread is making the rest of a read or a write that one of our stops had cut short.
    pub fn is_finishing_transfer(&self) -> bool {
        self.motion == Motion::Running && self.undisturbed.is_mid_transfer()
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.motion, Motion::Parked(_))
    }

    /// Whether the thread will run no more of the program before we let it.
    pub fn is_halted(&self) -> bool {
        matches!(self.motion, Motion::Parked(_) | Motion::InVfork | Motion::Exiting)
    }

    /// Whether the thread has yet to reach its exit stop.
    pub fn is_alive(&self) -> bool {
        self.motion != Motion::Exiting && !matches!(self.stop(), Some(WaitStatus::Exiting(_)))
    }

    /// Whether the thread can make system calls for the tracer while its process is halted.
    pub fn can_work(&self) -> bool {
        self.is_parked() && self.is_alive()
    }

    /// Whether the kernel agrees that the thread exists and that we trace it.
    pub fn is_still_traced(&self) -> bool {
        is_live_tracee(self.tid)
    }
}

fn is_live_tracee(tid: Pid) -> bool {
    proc::status(tid).is_ok_and(|status| status.tracer == Some(Pid::this()) && status.has_memory)
}
