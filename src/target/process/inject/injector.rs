//! Borrows a stopped thread, runs it from one stop to the next, and puts it back as it was.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyhow::{Context, Result, bail, ensure};

use super::seccomp::{self, Seccomp};
use crate::base::address::Address;
use crate::target::process::tracing::registers::{INTERRUPTED, RESTART_UNLESS_HANDLED};
use crate::target::process::tracing::thread::{self, Resume};
use crate::target::process::tracing::wait::next_stop;
use crate::target::process::{
    Errno, FAULTS, Memory, NO_SYSCALL, PAGE_SIZE, Pid, RED_ZONE, Registers, SignalInfo, WaitStatus, fault_mask,
    is_at_syscall_entry, leave_syscall, proc, signal_bit, signal_name,
};

/// A signal that nothing else uses. The tracer sends it only to bring a thread to ptrace's signal-delivery stop, and
/// never lets it be delivered.
pub(super) const CARRIER: i32 = libc::SIGSTKFLT;
const TRAP_AND_DIRECTION_FLAGS: u64 = 0x500;

/// A stopped thread that the tracer has borrowed to make system calls and call functions. See [`inject`].
pub struct Injector<'a> {
    pub(super) tid: Pid,
    pub(super) memory: &'a Memory,
    /// The address of the `syscall` instruction that the thread is made to run.
    pub(super) instruction: Address,
    /// The registers that the thread had, and gets back.
    registers: Registers,
    /// The `siginfo_t` of the ptrace stop that the thread was in when it was borrowed, so that it can be brought back
    /// to the same kind of stop.
    stop: SignalInfo,
    /// The signal mask that the thread had, and gets back.
    mask: u64,
    /// Whether the thread was interrupted in a call such as `ppoll`, whose own signal mask is still in force.
    has_temporary_mask: bool,
    rseq: Option<SavedRseq>,
    /// The address below which the arguments of injected calls can be put on the stack. Neither the program nor an
    /// injected call that is under way uses the memory there.
    pub(super) free_stack: Address,
    /// The task that the last injected `clone` has made.
    pub(super) spawned: Option<Pid>,
    /// Whether the thread has been resumed to run an injected call, so that its registers and signal mask must be
    /// restored afterwards.
    has_run: bool,
    /// Whether a group stop, as from Ctrl-Z, hit the thread during the injected calls. That stop has to be reported
    /// again afterwards.
    saw_job_control: bool,
    /// Whether the thread has been killed. It may then be in its exit stop, which the event loop would miss if the
    /// thread were resumed.
    is_dying: bool,
    /// Whether the process may have asked, with `mlockall`, for all its future mappings to be locked.
    pub locks_new_mappings: bool,
}

/// A saved copy of the thread's `rseq_cs` pointer, which names the restartable sequence that it is in. The kernel
/// clears that pointer when it finds the pc outside the sequence, as it does during an injected call.
#[derive(Clone, Copy)]
pub struct SavedRseq {
    address: Address,
    value: u64,
}

impl SavedRseq {
    /// `None` unless the stopped thread `tid` may be in a restartable sequence.
    pub fn of(tid: Pid, memory: &Memory) -> Option<SavedRseq> {
        let address = thread::rseq_pointer(tid)?;
        Some(SavedRseq { address, value: memory.read_u64(address).ok().filter(|&value| value != 0)? })
    }

    pub fn restore(self, memory: &Memory) -> Result<()> {
        Ok(memory.write_u64(self.address, self.value)?)
    }
}

/// Lets `work` inject system calls and function calls into the stopped thread `tid`, and then restores the thread, even
/// if `work` failed or panicked.
///
/// A thread in a signal-delivery stop is in that stop again afterwards, and any other ends up in a `PTRACE_INTERRUPT`
/// stop. At an exec, fork or clone event, the thread first finishes that system call. This fails at a vfork or exit
/// event, and at the entry to a system call that is not being skipped. If the thread dies,
/// [`is_gone`](crate::target::process::is_gone) holds for the error, and the tracer's event loop still hears of the
/// thread's end.
pub fn inject<T>(
    tid: Pid,
    memory: &Memory,
    seccomp: Seccomp,
    work: impl FnOnce(&mut Injector) -> Result<T>,
) -> Result<T> {
    let mut injector = Injector::new(tid, memory)?;
    if seccomp == Seccomp::Suspend {
        seccomp::suspend(tid).context("cannot suspend the program's seccomp filter, which takes CAP_SYS_ADMIN")?;
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| (work(&mut injector), injector.restore())));
    let (result, restored) = match outcome {
        Ok(results) => results,
        Err(panic) => {
            let _ = injector.skip_current_call().and_then(|()| injector.restore());
            resume_unwind(panic)
        }
    };
    if seccomp == Seccomp::Suspend {
        seccomp::reinstate(tid)?;
    }
    restored.and(result)
}

/// Finds the two bytes of a `syscall` instruction in code that cannot change, looking in the vDSO first.
fn find_syscall_instruction(tid: Pid, memory: &Memory) -> Result<Address> {
    let mut code = memory.maps()?;
    code.retain(|mapping| mapping.executable && !mapping.writable && (mapping.inode != 0 || mapping.is_vdso()));
    code.sort_by_key(|mapping| !mapping.is_vdso());
    for page in code.iter().flat_map(|mapping| Address::every(PAGE_SIZE, mapping.range())) {
        match memory.read_vec(page, PAGE_SIZE as usize).map(|bytes| memchr::memmem::find(&bytes, &[0x0f, 0x05])) {
            Ok(Some(offset)) => return Ok(page + offset as u64),
            Ok(None) | Err(Errno::EIO) => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("process {tid} has no syscall instruction to borrow")
}

impl<'a> Injector<'a> {
    fn new(tid: Pid, memory: &'a Memory) -> Result<Self> {
        let stop = thread::signal_info(tid)?;
        match stop.code() >> 8 {
            libc::PTRACE_EVENT_EXEC | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_CLONE => leave_syscall(tid)?,
            libc::PTRACE_EVENT_EXIT => return Err(Errno::ESRCH.into()),
            libc::PTRACE_EVENT_VFORK => bail!("thread {tid} is waiting in vfork"),
            _ => {}
        }
        let registers = thread::registers(tid)?;
        let mask = thread::signal_mask(tid)?;
        if is_at_syscall_entry(tid)? {
            ensure!(registers.orig_rax == NO_SYSCALL, "thread {tid} is entering a system call");
            leave_syscall(tid)?;
        }
        let interrupted =
            registers.orig_rax != NO_SYSCALL && [INTERRUPTED, RESTART_UNLESS_HANDLED].contains(&registers.rax);
        Ok(Injector {
            tid,
            memory,
            instruction: find_syscall_instruction(tid, memory)?,
            registers,
            stop,
            mask,
            has_temporary_mask: interrupted && proc::status(tid)?.blocked != mask,
            rseq: SavedRseq::of(tid, memory),
            free_stack: registers.stack_pointer() - RED_ZONE,
            spawned: None,
            has_run: false,
            saw_job_control: false,
            is_dying: false,
            locks_new_mappings: false,
        })
    }

    pub fn tid(&self) -> Pid {
        self.tid
    }

    /// The registers that the thread had before the injected calls, changed so that it runs from `pc`, outside any
    /// system call, and with the trap and direction flags clear.
    pub(super) fn registers_at(&self, pc: Address) -> Registers {
        Registers {
            rip: pc.get(),
            orig_rax: NO_SYSCALL,
            eflags: self.registers.eflags & !TRAP_AND_DIRECTION_FLAGS,
            ..self.registers
        }
    }

    /// Starts an injected call: gives the thread `registers`, and runs it with the ptrace request `resume` to the entry
    /// of a system call. The first time, this also blocks all signals but those that a fault would raise.
    pub(super) fn start(&mut self, registers: &Registers, resume: Resume) -> Result<()> {
        ensure!(!self.is_dying, Errno::ESRCH);
        let mut requeued = 0;
        if !self.has_run {
            // A fault signal that is pending already, such as a breakpoint's `SIGTRAP`, comes from the program and not
            // from the injected call, so it is blocked too.
            let pending = proc::status(self.tid)?.pending;
            let mut mask = !fault_mask() | self.mask | pending;
            if self.has_temporary_mask && self.stop.is_signal_stop() {
                requeued = self.stop.signal();
                mask |= signal_bit(requeued);
            }
            self.has_run = true;
            thread::set_signal_mask(self.tid, mask)?;
        }
        thread::set_registers(self.tid, registers)?;
        self.run_to_syscall_stop(resume, requeued)
    }

    pub(super) fn run_to_syscall_stop(&mut self, resume: Resume, signal: i32) -> Result<()> {
        self.run_until(resume, signal, |status| status == WaitStatus::Syscall)
    }

    /// Resumes the thread with `signal`, and again after each stop, until `is_goal` holds for a stop. Signals that
    /// arrive meanwhile go back to the thread's queue. Fails if the thread faults.
    pub(super) fn run_until(
        &mut self,
        resume: Resume,
        mut signal: i32,
        is_goal: impl Fn(WaitStatus) -> bool,
    ) -> Result<()> {
        loop {
            resume(self.tid, signal)?;
            let status = match next_stop(self.tid) {
                Ok(status) => status,
                Err(error) => {
                    self.is_dying = true;
                    return Err(error.into());
                }
            };
            self.saw_job_control |= matches!(status, WaitStatus::GroupStop(_));
            signal = match status {
                _ if is_goal(status) => return Ok(()),
                WaitStatus::Clone(task) => {
                    self.spawned = Some(task);
                    0
                }
                WaitStatus::Signal(signal) => {
                    let faulted = FAULTS.contains(&signal) && thread::signal_info(self.tid)?.is_from_kernel();
                    ensure!(!faulted, "it raised {}", signal_name(signal));
                    // The kernel queues a signal again if the thread is resumed with it while it is blocked.
                    thread::set_signal_mask(self.tid, thread::signal_mask(self.tid)? | signal_bit(signal))?;
                    signal
                }
                _ => 0,
            };
        }
    }

    fn run_to_interrupt_stop(&mut self) -> Result<()> {
        thread::interrupt(self.tid)?;
        self.run_until(thread::cont, 0, |status| matches!(status, WaitStatus::Interrupt | WaitStatus::GroupStop(_)))
    }

    /// Takes the thread past the system call that it is entering, if any, without making the call.
    pub(super) fn skip_current_call(&mut self) -> Result<()> {
        if self.has_run && is_at_syscall_entry(self.tid)? {
            thread::set_registers(self.tid, &self.registers_at(self.instruction))?;
            self.run_to_syscall_stop(thread::syscall, 0)?;
        }
        Ok(())
    }

    /// Brings the thread back to the kind of stop that it was found in, with its own registers and signal mask.
    fn restore(&mut self) -> Result<()> {
        ensure!(!self.is_dying, Errno::ESRCH);
        if !self.has_run {
            return Ok(());
        }
        let tid = self.tid;
        if self.has_temporary_mask {
            self.repeat_interrupted_call()?;
        } else {
            if self.stop.is_signal_stop() {
                self.return_to_signal_stop()?;
            } else {
                self.run_to_interrupt_stop()?;
            }
            thread::set_registers(tid, &self.registers)?;
            thread::set_signal_mask(tid, self.mask)?;
        }
        if let Some(rseq) = self.rseq {
            rseq.restore(self.memory)?;
        }
        if self.saw_job_control {
            // With an interrupt pending, the kernel reports the group stop again as soon as the thread is resumed.
            thread::interrupt(tid)?;
        }
        Ok(())
    }

    /// Brings the thread to a signal-delivery stop, and gives that stop the `siginfo_t` of the signal that the thread
    /// was stopped for before the injected calls.
    fn return_to_signal_stop(&mut self) -> Result<()> {
        if !thread::signal_info(self.tid)?.is_signal_stop() {
            thread::set_signal_mask(self.tid, !signal_bit(CARRIER))?;
            self.run_until(thread::cont, CARRIER, |status| status == WaitStatus::Signal(CARRIER))?;
        }
        Ok(thread::set_signal_info(self.tid, &self.stop)?)
    }

    /// After injected calls, restores a thread that had been interrupted in a call with a temporary signal mask, such
    /// as `ppoll`. Only the call itself can set that mask up, so the thread enters the call again and is interrupted at
    /// once. If the thread had been stopped for a signal, that signal is pending again, and is reported a second time.
    fn repeat_interrupted_call(&mut self) -> Result<()> {
        self.start(&self.registers.rewound_to_syscall(), thread::syscall)?;
        thread::set_signal_mask(self.tid, self.mask)?;
        self.run_to_interrupt_stop()?;
        let now = thread::registers(self.tid)?;
        if now.rax == INTERRUPTED {
            thread::set_registers(self.tid, &Registers { rax: self.registers.rax, ..now })?;
        }
        Ok(())
    }
}
