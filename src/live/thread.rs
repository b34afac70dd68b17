//! What the agent keeps about one traced thread.

use anyhow::Result;

use super::excursion::Excursion;
use super::space::SpaceId;
use super::steering::Orders;
use crate::base::report::Violation;
use crate::target::process::{
    self, Memory, Pid, Seccomp, SignalInfo, Status, Undisturbed, Watch, proc, signal_bit, thread,
};

/// The kernel's. The C library keeps the first few for itself.
pub const FIRST_REAL_TIME_SIGNAL: i32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Running,
    /// In a ptrace stop that is being dealt with.
    Stopped(Status),
    /// In a ptrace stop at an address of the program's own, until its process goes on.
    Parked(Status),
    /// Left in a job-control stop.
    Listening,
    /// Waiting for its `vfork` child, where nothing can stop it.
    InVfork,
    /// Past its exit stop.
    Exiting,
}

/// A thread that is followed from one system call to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "each says what the thread is followed to")]
pub enum Followed {
    /// It is about to fork.
    ToFork,
    /// It is about to make the call of this number, which concerns the checks.
    ToCall(i64),
    /// It runs the handler of a fault that we showed at the program's address, and may retry the instruction.
    ToSigreturn { calls_left: u32, is_returning: bool },
}

/// How a thread that is being walked through our code has been resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walk {
    Idle,
    /// It stops at its next system call, which the kernel skips.
    Skipping,
    /// The skipped call was not our stop, and the thread is making it again.
    Repeating,
}

/// A single step that the debugger has asked for.
#[derive(Clone, Copy)]
pub struct Stepping {
    pub start: u64,
    pub has_run: bool,
}

/// How we have changed a thread's signal mask, to walk it out of our code.
#[derive(Default)]
pub struct BorrowedMask {
    pub blocked: u64,
    pub unblocked: u64,
}

/// A thread's pc and sp.
pub type Spot = (u64, u64);

pub struct Thread {
    pub tid: Pid,
    pub process: Pid,
    pub space: SpaceId,
    pub motion: Motion,
    pub undisturbed: Undisturbed,
    /// Its value of `thread`, and the thread pointer under which generated code finds that.
    pub identity: u64,
    pub pointer: Option<u64>,
    /// Its thread pointer when we first met it, or when it last made a thread.
    pub known_pointer: Option<u64>,
    /// Another live thread has the same thread pointer, so that only the agent can tell them apart.
    pub shares_pointer: bool,

    /// A signal that waits until the thread is out of our code.
    pub held: Option<SignalInfo>,
    /// The debugger has been told of it, and has yet to say whether it is delivered.
    pub is_signal_offered: bool,
    /// Signals that arrived meanwhile and could not be blocked. They are sent again.
    pub requeued: Vec<SignalInfo>,
    /// The details of the signals that we have sent again, which a process cannot send along.
    pub owed: Vec<SignalInfo>,
    /// Violations, by property, that wait for the thread to reach the place where a backtrace is the program's.
    pub guilty: Vec<(usize, Violation)>,
    /// What actions have asked for at its last event, which waits until the process has halted.
    pub orders: Orders,
    /// The instruction that is to blame has already run.
    pub blames_previous: bool,
    pub stepping: Option<Stepping>,
    pub borrowed_mask: BorrowedMask,
    pub walk: Walk,
    /// The frame of a side stack that we have put it on.
    pub borrowed_stack: Option<u64>,
    pub awaits_step_trap: bool,
    pub steps_taken: u32,
    /// Where the thread stands with that address's hooks already run.
    pub hooks_done_at: Option<Spot>,
    /// Such spots that it has left for a signal handler, and for a function that the debugger called.
    pub under_handlers: Vec<Spot>,
    pub under_calls: Vec<Spot>,
    /// An illegal instruction that may have been a patch, and that is being tried again.
    pub retried: Option<u64>,
    /// A signal that we sent on the debugger's behalf, and that it need not hear of.
    pub expected_signal: Option<i32>,
    /// The addresses before and after the last instruction that was stepped over for checks from outside.
    pub looped: Option<(u64, u64)>,
    pub followed: Option<Followed>,
    pub excursion: Option<Excursion>,
    /// The version of its space's watchpoints that its debug registers hold, and what those are.
    pub watches: u64,
    pub watched: [Option<Watch>; 4],
}

impl Thread {
    pub fn new(tid: Pid, process: Pid, space: SpaceId) -> Thread {
        Thread {
            tid,
            process,
            space,
            motion: Motion::Running,
            undisturbed: Undisturbed::default(),
            identity: tid.as_raw() as u64,
            pointer: None,
            known_pointer: None,
            shares_pointer: false,
            held: None,
            is_signal_offered: false,
            requeued: Vec::new(),
            owed: Vec::new(),
            guilty: Vec::new(),
            orders: Orders::default(),
            blames_previous: false,
            stepping: None,
            borrowed_mask: BorrowedMask::default(),
            walk: Walk::Idle,
            borrowed_stack: None,
            awaits_step_trap: false,
            steps_taken: 0,
            hooks_done_at: None,
            under_handlers: Vec::new(),
            under_calls: Vec::new(),
            retried: None,
            expected_signal: None,
            looped: None,
            followed: None,
            excursion: None,
            watches: 0,
            watched: [None; 4],
        }
    }

    pub fn stop(&self) -> Option<Status> {
        match self.motion {
            Motion::Stopped(status) | Motion::Parked(status) => Some(status),
            _ => None,
        }
    }

    pub fn held_signal(&self) -> Option<i32> {
        self.held.as_ref().map(SignalInfo::signal)
    }

    /// Whether it must come to an address of the program's own before it runs freely again.
    pub fn is_unsettled(&self) -> bool {
        let is_walking = self.walk != Walk::Idle || self.awaits_step_trap || self.steps_taken > 0;
        is_walking
            || self.held.is_some()
            || self.stepping.is_some()
            || self.excursion.is_some()
            || !self.guilty.is_empty()
    }

    /// Gives the stopped thread its own signal mask back.
    pub fn return_mask(&mut self) -> Result<()> {
        let BorrowedMask { blocked, unblocked } = self.borrowed_mask;
        if blocked | unblocked != 0 {
            thread::set_signal_mask(self.tid, thread::signal_mask(self.tid)? & !blocked | unblocked)?;
            self.borrowed_mask = BorrowedMask::default();
        }
        Ok(())
    }

    pub fn is_at_skipped_call(&self) -> bool {
        self.walk == Walk::Skipping && self.stop() == Some(Status::Syscall)
    }

    /// Whether we hold a signal with just these details.
    pub fn has_taken(&self, info: &SignalInfo) -> bool {
        self.held.iter().chain(&self.requeued).any(|taken| taken.bytes() == info.bytes())
    }

    /// Sends the requeued signals again. They were taken before any of their numbers that are still owed.
    pub fn resend_signals(&mut self) -> Result<()> {
        for (index, info) in std::mem::take(&mut self.requeued).into_iter().enumerate() {
            self.owed.insert(index, info);
            thread::tgkill(self.process, self.tid, info.signal())?;
        }
        Ok(())
    }

    /// Before a detach: puts the signals that we have taken back in the kernel's queue, with their details and in their
    /// order. Returns the one that the detach itself is to deliver, or 0.
    pub fn repay_signals(&mut self, memory: &Memory, is_at_signal: bool) -> Result<i32> {
        if !is_at_signal {
            self.requeued.splice(..0, self.held.take());
        }
        if !self.requeued.is_empty() || !self.owed.is_empty() {
            process::inject(self.tid, memory, Seccomp::Obey, |target| {
                let numbers: u64 =
                    self.requeued.iter().chain(&self.owed).fold(0, |all, it| all | signal_bit(it.signal()));
                // The queue holds our own copies of those that are owed, and later ones that must stay behind them.
                for signal in (1..=64).filter(|&signal| numbers & signal_bit(signal) != 0 && signal != libc::SIGSTOP) {
                    while proc::status(self.tid)?.pending & signal_bit(signal) != 0 {
                        target.take_signal(signal, |taken| {
                            let next = self.next_in_line(taken);
                            self.requeued.push(next);
                        })?;
                    }
                }
                self.owed.clear();
                // Each leaves the list only once the kernel has it, so that a rescue can take over at any point.
                while let Some(info) = self.requeued.first() {
                    match info.signal() {
                        libc::SIGSTOP => thread::tgkill(self.process, self.tid, libc::SIGSTOP)?,
                        _ => target.queue_signal(info)?,
                    }
                    self.requeued.remove(0);
                }
                Ok(())
            })?;
        }
        let Some(info) = self.held.take() else { return Ok(0) };
        thread::set_signal_info(self.tid, &info)?;
        Ok(info.signal())
    }

    /// The signal to deliver in place of one that has come. Those of one number keep their order and their details.
    pub fn next_in_line(&mut self, come: SignalInfo) -> SignalInfo {
        let Some(index) = self.owed.iter().position(|owed| owed.signal() == come.signal()) else { return come };
        // Only real-time signals queue, so for any other, ours may have merged with this one.
        if come.signal() >= FIRST_REAL_TIME_SIGNAL && !come.is_from_tracer() {
            self.owed.push(come);
        }
        self.owed.remove(index)
    }

    /// A handler has returned to here.
    pub fn return_to(&mut self, here: Spot) {
        self.hooks_done_at = self.under_handlers.extract_if(.., |spot| *spot == here).last();
    }

    /// Keeps track of the hooks that have run, as the debugger moves the thread into a call, back, or elsewhere.
    pub fn depart_from(&mut self, here: Spot) {
        self.under_calls.extend(self.hooks_done_at.take());
        self.hooks_done_at = self.under_calls.contains(&here).then_some(here);
        self.under_calls.retain(|&(_, sp)| sp > here.1);
    }

    pub fn is_finishing_transfer(&self) -> bool {
        self.motion == Motion::Running && self.undisturbed.is_mid_transfer()
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.motion, Motion::Parked(_))
    }

    /// Whether it will run no more of the program before we let it.
    pub fn is_halted(&self) -> bool {
        matches!(self.motion, Motion::Parked(_) | Motion::InVfork | Motion::Exiting)
    }

    /// Whether it has yet to reach its exit stop.
    pub fn is_alive(&self) -> bool {
        self.motion != Motion::Exiting && !matches!(self.stop(), Some(Status::Exiting(_)))
    }
}
