//! The debuggee's threads, memory and breakpoints, in the terms of the `gdbstub` crate.

use std::collections::HashMap;
use std::fs::File;

use anyhow::{Context, Error, Result};
use gdbstub::common::{Signal, Tid};
use gdbstub::stub::MultiThreadStopReason as StopReason;
use gdbstub::target::ext::base::{BaseOps, multithread::*};
use gdbstub::target::ext::breakpoints::{self, *};
use gdbstub::target::ext::extended_mode::*;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::ext::{auxv::AuxvOps, exec_file::ExecFileOps, host_io::HostIoOps, libraries::LibrariesSvr4Ops};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::files::copy_part;
use super::registers::Architecture;
use crate::base::address::Address;
use crate::live::gdb::client::Refresh;
use crate::live::gdb::debuggee::{Debuggee, DebuggerStop, ResumeAction};
use crate::live::gdb::protocol::signals;
use crate::target::process::{Mapping, Pid, RegisterFile, WatchKind, maps, proc, thread};

/// A [`Debuggee`] as a `gdbstub` target.
pub struct StubTarget<'a> {
    pub debuggee: &'a mut dyn Debuggee,
    /// The files that the debugger has opened through the stub, by descriptor.
    pub files: HashMap<u32, File>,
    /// Whether the debugger has said that it can read a description of the registers.
    pub reads_xml: bool,
    /// Whether the debugger has asked for the XML description of the registers, with `qXfer:features:read`.
    pub has_description: bool,
    /// Whether the tracer launched the target. Quitting the debugger kills such a target, and detaches from any other.
    launched: bool,
    /// How the debugger wants each thread to go on at the next resumption.
    actions: HashMap<Pid, ResumeAction>,
    /// Whether to continue, step or leave stopped the threads for which the debugger's resume request has no entry of
    /// their own in `actions`.
    others: ResumeAction,
    refresh: Refresh,
}

impl<'a> StubTarget<'a> {
    pub fn new(debuggee: &'a mut dyn Debuggee, launched: bool, refresh: Refresh) -> Self {
        StubTarget {
            debuggee,
            files: HashMap::new(),
            reads_xml: false,
            has_description: false,
            launched,
            actions: HashMap::new(),
            others: ResumeAction::Stay,
            refresh,
        }
    }

    /// A thread through which to reach the process in `/proc`, since the leader may have exited.
    pub fn live_thread(&self) -> Pid {
        self.debuggee.threads().first().copied().unwrap_or(self.debuggee.pid())
    }

    /// Carries out the resumption that the debugger has asked for.
    pub fn start(&mut self) -> Result<()> {
        let action = |tid| (tid, self.actions.get(&tid).copied().unwrap_or(self.others));
        let actions: Vec<_> = self.debuggee.threads().into_iter().map(action).collect();
        self.refresh.on_resume();
        self.debuggee.resume(&actions)
    }

    /// The thread that the debugger calls `tid`. The debugger may name any number, but may touch only the debuggee's
    /// threads.
    fn own_thread(&self, tid: Tid) -> TargetResult<Pid, Self> {
        Some(from_gdb(tid)).filter(|tid| self.debuggee.threads().contains(tid)).ok_or(TargetError::NonFatal)
    }

    /// Whether `address` is on the stack of a thread for which the debugger still has the frames from before a
    /// checkpoint was restored. With those, it would write a local variable, or the frame for a call, over the restored
    /// stack.
    fn is_on_stale_stack(&self, address: Address) -> bool {
        let stale = self.debuggee.threads().into_iter().filter(|&tid| self.refresh.is_stale(tid));
        let stacks: Vec<_> = stale.filter_map(|tid| Some(thread::registers(tid).ok()?.stack_pointer())).collect();
        let is_stack = |mapping: &Mapping| stacks.iter().any(|&stack| mapping.contains(stack));
        if stacks.is_empty() {
            return false;
        }
        let mappings = maps(self.live_thread()).unwrap_or_default();
        mappings.iter().any(|mapping| mapping.contains(address) && is_stack(mapping))
    }
}

fn to_gdb(tid: Pid) -> Result<Tid> {
    Tid::new(tid.as_raw() as usize).context("a thread has no id")
}

fn from_gdb(tid: Tid) -> Pid {
    Pid::from_raw(tid.get().try_into().unwrap_or(0))
}

/// Turns any error into one that the debugger shows to its user, and that does not end the session.
pub fn refuse<E>(_: E) -> TargetError<Error> {
    TargetError::NonFatal
}

pub fn stop_reason(stop: DebuggerStop) -> Result<StopReason<u64>> {
    Ok(match stop {
        DebuggerStop::Signal { tid, signal } => {
            StopReason::SignalWithThread { tid: to_gdb(tid)?, signal: signals::to_gdb(signal) }
        }
        // A finished step is reported as SIGTRAP, because `gdbstub`'s `DoneStep` names no thread.
        DebuggerStop::StepDone { tid } | DebuggerStop::Exec { tid } => {
            StopReason::SignalWithThread { tid: to_gdb(tid)?, signal: Signal::SIGTRAP }
        }
        DebuggerStop::Breakpoint { tid } => StopReason::SwBreak(to_gdb(tid)?),
        DebuggerStop::Watchpoint { tid, address, kind } => {
            let kind = match kind {
                WatchKind::Write => breakpoints::WatchKind::Write,
                WatchKind::Access => breakpoints::WatchKind::ReadWrite,
            };
            StopReason::Watch { tid: to_gdb(tid)?, kind, addr: address.get() }
        }
        DebuggerStop::Exited(status) => StopReason::Exited(status as u8),
        DebuggerStop::Killed(signal) => StopReason::Terminated(signals::to_gdb(signal)),
    })
}

/// Defines the methods by which a `gdbstub` target says that it implements these extensions itself.
macro_rules! supports {
    ($($method:ident: $ops:ident),* $(,)?) => {
        $(fn $method(&mut self) -> Option<$ops<'_, Self>> {
            Some(self)
        })*
    };
}
pub(super) use supports;

impl Target for StubTarget<'_> {
    type Arch = Architecture;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, Architecture, Error> {
        BaseOps::MultiThread(self)
    }

    fn use_target_description_xml(&self) -> bool {
        self.reads_xml
    }

    // The target's child processes are monitored, but are not handed to the debugger.
    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }

    supports! {
        support_breakpoints: BreakpointsOps,
        support_monitor_cmd: MonitorCmdOps,
        support_extended_mode: ExtendedModeOps,
        support_host_io: HostIoOps,
        support_exec_file: ExecFileOps,
        support_auxv: AuxvOps,
        support_libraries_svr4: LibrariesSvr4Ops,
    }
}

impl MultiThreadBase for StubTarget<'_> {
    fn read_registers(&mut self, registers: &mut RegisterFile, tid: Tid) -> TargetResult<(), Self> {
        *registers = RegisterFile::read(self.own_thread(tid)?).map_err(refuse)?;
        if !self.has_description {
            registers.keep_assumed();
        }
        self.refresh.on_registers_read(from_gdb(tid));
        Ok(())
    }

    fn write_registers(&mut self, registers: &RegisterFile, tid: Tid) -> TargetResult<(), Self> {
        if self.refresh.is_stale(from_gdb(tid)) {
            self.refresh.on_refusal();
            return Err(TargetError::NonFatal);
        }
        registers.write(self.own_thread(tid)?).map_err(refuse)
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        if let Some(answer) = self.refresh.answer(address) {
            return Ok(copy_part(&answer, 0, answer.len(), buffer));
        }
        self.debuggee
            .read_memory(Address::new(address), buffer)
            .ok()
            .filter(|&length| length > 0)
            .ok_or(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        // GDB finds out whether binary writes are supported by making an empty one.
        if bytes.is_empty() {
            return Ok(());
        }
        if self.is_on_stale_stack(Address::new(address)) {
            self.refresh.on_refusal();
            return Err(TargetError::NonFatal);
        }
        self.debuggee.write_memory(Address::new(address), bytes).map_err(refuse)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<()> {
        for tid in self.debuggee.threads() {
            list(to_gdb(tid)?);
        }
        Ok(())
    }

    supports!(support_resume: MultiThreadResumeOps, support_thread_extra_info: ThreadExtraInfoOps);
}

impl ThreadExtraInfo for StubTarget<'_> {
    fn thread_extra_info(&self, tid: Tid, buffer: &mut [u8]) -> Result<usize> {
        let name = proc::thread_name(from_gdb(tid)).unwrap_or_default().replace(char::is_control, "?");
        Ok(copy_part(name.as_bytes(), 0, name.len(), buffer))
    }
}

impl MultiThreadResume for StubTarget<'_> {
    /// Does nothing, although `gdbstub` calls this to resume the program. Our server resumes it later with
    /// `StubTarget::start`, once it has handed the terminal from the debugger to the program.
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<()> {
        self.actions.clear();
        self.others = ResumeAction::Continue(0);
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, signal: Option<Signal>) -> Result<()> {
        self.actions.entry(from_gdb(tid)).or_insert(ResumeAction::Continue(signals::from_gdb(signal)));
        Ok(())
    }

    supports!(support_single_step: MultiThreadSingleStepOps, support_scheduler_locking: MultiThreadSchedulerLockingOps);
}

impl MultiThreadSingleStep for StubTarget<'_> {
    fn set_resume_action_step(&mut self, tid: Tid, signal: Option<Signal>) -> Result<()> {
        self.actions.entry(from_gdb(tid)).or_insert(ResumeAction::Step(signals::from_gdb(signal)));
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for StubTarget<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<()> {
        self.others = ResumeAction::Stay;
        Ok(())
    }
}

impl Breakpoints for StubTarget<'_> {
    supports!(support_sw_breakpoint: SwBreakpointOps, support_hw_watchpoint: HwWatchpointOps);
}

impl SwBreakpoint for StubTarget<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.debuggee.insert_breakpoint(Address::new(address)).is_ok())
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.debuggee.remove_breakpoint(Address::new(address)).is_ok())
    }
}

fn watch_kind(kind: breakpoints::WatchKind) -> WatchKind {
    if kind == breakpoints::WatchKind::Write { WatchKind::Write } else { WatchKind::Access }
}

impl HwWatchpoint for StubTarget<'_> {
    fn add_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: breakpoints::WatchKind,
    ) -> TargetResult<bool, Self> {
        self.debuggee.insert_watchpoint(Address::new(address), length, watch_kind(kind)).map_err(refuse)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: breakpoints::WatchKind,
    ) -> TargetResult<bool, Self> {
        Ok(self.debuggee.remove_watchpoint(Address::new(address), length, watch_kind(kind)).is_ok())
    }
}

impl MonitorCmd for StubTarget<'_> {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut output: ConsoleOutput<'_>) -> Result<()> {
        let answer = self.debuggee.monitor_command(&String::from_utf8_lossy(command));
        let moved = self.debuggee.take_move().and_then(|tid| thread::registers(tid).ok());
        for line in
            answer.lines().chain(moved.and_then(|registers| self.refresh.announce(registers.stack_pointer().get())))
        {
            gdbstub::outputln!(output, "{line}");
            output.flush();
        }
        Ok(())
    }
}

/// Extended mode is implemented only because `gdbstub` tells the debugger the real process id in no other mode.
impl ExtendedMode for StubTarget<'_> {
    fn run(&mut self, _: Option<&[u8]>, _: Args<'_, '_>) -> TargetResult<Tid, Self> {
        Err(TargetError::NonFatal)
    }

    fn attach(&mut self, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn query_if_attached(&mut self, _: Tid) -> TargetResult<AttachKind, Self> {
        Ok(if self.launched { AttachKind::Run } else { AttachKind::Attach })
    }

    fn kill(&mut self, _: Option<Tid>) -> TargetResult<ShouldTerminate, Self> {
        Ok(ShouldTerminate::Yes)
    }

    fn restart(&mut self) -> Result<()> {
        anyhow::bail!("the program cannot be restarted from the debugger; run monitor again")
    }

    supports!(support_current_active_pid: CurrentActivePidOps);
}

impl CurrentActivePid for StubTarget<'_> {
    fn current_active_pid(&mut self) -> Result<Tid> {
        to_gdb(self.debuggee.pid())
    }
}
