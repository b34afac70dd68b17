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
use crate::lang::ir::DebuggerAction;
use crate::live::instrument::CheckId;
use crate::target::probe::Step;
use crate::target::process::{ExtendedState, Pid, Registers, SyscallRestarter, WaitStatus, Watch, proc};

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
    /// The state by which a system call that our stops interrupt is made to go on as if they had not.
    pub undisturbed: SyscallRestarter,
    pub context: ThreadContext,
    pub signals: Signals,
    pub advance: Advance,
    pub injected: Option<InjectedSteps>,
    pub debug_registers: DebugRegisters,
    pub violations: QueuedViolations,
    pub stepping: Option<Stepping>,
    /// The actions of the thread's last event that need a debugger, which wait until the process has halted.
    pub actions: Vec<QueuedAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Running,
    /// The thread is in a ptrace stop that is being dealt with.
    Stopped(WaitStatus),
    /// The thread is in a ptrace stop at a safe point, and stays there until its halted process goes on.
    Parked(WaitStatus),
    /// The thread has been left in a job-control stop, with `PTRACE_LISTEN`.
    Listening,
    /// The thread waits for its `vfork` child, and nothing can stop it there.
    InVfork,
    /// The thread has been resumed from its exit stop.
    Exiting,
}

/// The part of a thread's state that goes with its registers and memory. A checkpoint saves a clone of this.
#[derive(Clone)]
pub struct ThreadContext {
    pub identity: Identity,
    pub hooks: HookProgress,
    pub followed: Option<Followed>,
}

/// How generated code tells a thread from the others. It has only the thread pointer, the base of the `fs` segment.
#[derive(Clone)]
pub struct Identity {
    /// The value of `thread` in a property. The first thread of a forked child keeps its parent's.
    pub number: u64,
    /// The thread pointer when we first met the thread, or when it last started another.
    pub pointer: Option<Address>,
    /// The thread pointer under which generated code finds `number` without an upcall.
    pub cached_under: Option<Address>,
    /// Whether another live thread has the same thread pointer, so that only the tracer can tell them apart.
    pub shares_pointer: bool,
}

/// The reason why a thread is stopped at each of its system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "each says what the thread is followed to")]
pub enum Followed {
    /// The thread is in the C library's `fork`.
    ToFork,
    /// The thread is about to make the system call of this number, which concerns the checks.
    ToCall(i64),
    /// The thread runs a signal handler that interrupted it at a probe, and that may return there.
    ToSigreturn { stops_left: u32, is_returning: bool },
}

/// How far the tracer has got in moving a thread through our code, to a safe point.
#[derive(Default)]
pub struct Advance {
    pub awaits: Awaited,
    /// The number of instructions and steps that the thread has been moved over.
    pub moves: u32,
    /// The frame of the side stack that we have lent the thread.
    pub borrowed_stack: Option<Address>,
}

/// The stop that the tracer has arranged for a thread that it is moving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Awaited {
    #[default]
    Nothing,
    /// The entry of the thread's next system call, which the kernel then skips.
    SkippedCall,
    /// The end of a system call that was skipped, but that turned out to be a step's own and is being made again.
    RepeatedCall,
    /// The trap after one instruction.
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

/// The steps that the tracer is having a thread run for an access to a watched variable.
pub struct InjectedSteps {
    /// The thread's own registers, which it gets back afterwards.
    pub registers: Registers,
    pub vectors: ExtendedState,
    /// The steps that are still to run, each with the bytes of its frame. The next one is last.
    pub remaining: Vec<(Step, Vec<u8>)>,
}

/// What a thread's debug registers were last set to.
#[derive(Clone, Copy, Default)]
pub struct DebugRegisters {
    /// The version of its address space's watchpoints, or 0 if the registers have never been set.
    pub version: u64,
    pub slots: [Option<Watch>; 4],
}

/// The violations that wait for their thread to reach a safe point, where its backtrace is the program's.
#[derive(Default)]
pub struct QueuedViolations {
    pub list: Vec<(CheckId, Violation)>,
    /// Whether the instruction that is to blame has already run, as it has at a watchpoint's trap.
    pub blames_previous: bool,
}

/// A single step that the debugger has asked for.
#[derive(Clone, Copy, Debug)]
pub struct Stepping {
    /// The address that the step started from.
    pub start: Address,
    pub has_run: bool,
}

/// A `stop`, `gdb` or `checkpoint` action that a step has come to.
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
        }
    }

    /// The ptrace stop that the thread is in, if any.
    pub fn stop(&self) -> Option<WaitStatus> {
        match self.motion {
            Motion::Stopped(status) | Motion::Parked(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the thread must come to a safe point, at an address of the program's own, before it runs freely again.
    pub fn needs_safe_point(&self) -> bool {
        self.advance.awaits != Awaited::Nothing
            || self.advance.moves > 0
            || self.signals.held.is_some()
            || self.stepping.is_some()
            || self.injected.is_some()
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
