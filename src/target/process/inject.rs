//! Making a stopped thread run system calls and functions for us, and leaving no trace of it.
//!
//! The thread is pointed at a `syscall` instruction that the program already has, and run from one syscall stop to the
//! next. No code is written and no signal is forced, which would reset the handler of a blocked one.
//!
//! The kernel restarts an interrupted call, and delivers a signal, only from its signal code. So the thread is brought
//! back there, to the kind of stop that it was found in, before it gets its registers back.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::ptrace::{self, Options};

use super::registers::{INTERRUPTED, NO_SYSCALL, RESTART_UNLESS_HANDLED, SYSCALL_LENGTH, syscall_arguments};
use super::wait::{next_stop, wait_for};
use super::{
    Errno, FAULTS, Memory, PAGE_SIZE, Pid, ProtFlags, RED_ZONE, Registers, SignalInfo, Status, attach, fault_mask,
    is_gone, proc, signal_bit, signal_name, thread,
};

/// A signal that nothing uses. It brings the thread to a signal stop, and is never delivered.
const CARRIER: i32 = libc::SIGSTKFLT;
const SIGNAL_SET_SIZE: u64 = 8;
const TRAP_AND_DIRECTION_FLAGS: u64 = 0x500;
/// What `PTRACE_GETEVENTMSG` gives at the entry of a system call.
const SYSCALL_ENTRY: i64 = 1;
/// The flags of a thread that shares the process's memory, but has a copy of its descriptors.
pub(super) const HELPER_THREAD: i32 = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
pub(super) const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// What to do about the thread's seccomp filter, which may kill it for a call of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seccomp {
    Obey,
    /// See [`can_suspend_seccomp`].
    Suspend,
}

/// Where a new mapping goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Anywhere,
    /// Exactly here. Fails with `EEXIST` if something is.
    Vacant(u64),
    /// Exactly here, in place of what is.
    Over(u64),
}

/// Code and a stack of ours in the process, with which a function can be called.
#[derive(Clone, Copy)]
pub struct Caller {
    /// This code calls the function in rax, and then makes a system call with the result in rdi.
    pub entry: u64,
    /// The address behind that `syscall` instruction.
    pub end: u64,
    pub stack: u64,
}

/// A thread that is on loan to us. See [`inject`].
pub struct Injector<'a> {
    tid: Pid,
    memory: &'a Memory,
    instruction: u64,
    registers: Registers,
    stop: SignalInfo,
    mask: u64,
    /// It was interrupted in a call such as `ppoll`, whose own mask is still in force.
    has_temporary_mask: bool,
    /// Moving the pc out of a restartable sequence makes the kernel forget it: an address and the word to put back.
    rseq: Option<(u64, u64)>,
    /// The stack below this address is neither the program's nor borrowed.
    free_stack: u64,
    /// The task that the last call has made.
    spawned: Option<Pid>,
    has_run: bool,
    saw_job_control: bool,
    /// It may be in its exit stop, which resuming it would hide from the waiter.
    is_dying: bool,
    /// The process may have asked for all its future mappings to be locked.
    pub locks_new_mappings: bool,
}

/// Lends `work` a stopped thread, then puts everything back, whether or not it failed or panicked.
///
/// A signal stop is still that signal's stop afterwards; any other becomes an interrupt stop. From an exec, fork or
/// clone event, the thread first finishes that call. A vfork event, an exit event and the entry to a system call that
/// is not being skipped are refused. If the thread dies, the error [`is_gone`](super::is_gone) and the waiter reports its end.
pub fn inject<T>(
    tid: Pid,
    memory: &Memory,
    seccomp: Seccomp,
    work: impl FnOnce(&mut Injector) -> Result<T>,
) -> Result<T> {
    let mut injector = Injector::new(tid, memory)?;
    if seccomp == Seccomp::Suspend {
        suspend_seccomp(tid).context("cannot suspend the program's seccomp filter, which takes CAP_SYS_ADMIN")?;
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| (work(&mut injector), injector.restore())));
    let (result, restored) = outcome.unwrap_or_else(|panic| {
        _ = injector.skip_current_call().and_then(|()| injector.restore());
        resume_unwind(panic)
    });
    if seccomp == Seccomp::Suspend {
        ptrace::setoptions(tid, attach::OPTIONS)?;
    }
    restored.and(result)
}

fn suspend_seccomp(tid: Pid) -> nix::Result<()> {
    ptrace::setoptions(tid, attach::OPTIONS | Options::from_bits_retain(libc::PTRACE_O_SUSPEND_SECCOMP))
}

/// Whether [`Seccomp::Suspend`] is permitted on this stopped thread. We must be privileged, and under no filter.
pub fn can_suspend_seccomp(tid: Pid) -> bool {
    suspend_seccomp(tid).and_then(|()| ptrace::setoptions(tid, attach::OPTIONS)).is_ok()
}

/// Takes a thread from the entry of a call, or an exec, fork or clone event, to the end of that call, where its registers are the program's.
pub fn leave_syscall(tid: Pid) -> Result<()> {
    thread::syscall(tid, 0)?;
    let status = next_stop(tid)?;
    ensure!(status == Status::Syscall, "thread {tid} did not finish its system call: {status:?}");
    Ok(())
}

fn find_syscall_instruction(tid: Pid, memory: &Memory) -> Result<u64> {
    let mut code = memory.maps()?;
    code.retain(|mapping| mapping.executable && !mapping.writable && (mapping.inode != 0 || mapping.is_vdso()));
    code.sort_by_key(|mapping| !mapping.is_vdso());
    for page in code.iter().flat_map(|mapping| (mapping.start..mapping.end).step_by(PAGE_SIZE as usize)) {
        match memory.read_vec(page, PAGE_SIZE as usize).map(|bytes| memchr::memmem::find(&bytes, &[0x0f, 0x05])) {
            Ok(Some(offset)) => return Ok(page + offset as u64),
            Ok(None) | Err(Errno::EIO) => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("process {tid} has no syscall instruction to borrow")
}

pub fn is_at_syscall_entry(tid: Pid) -> Result<bool> {
    Ok(thread::signal_info(tid)?.is_syscall_stop() && ptrace::getevent(tid)? == SYSCALL_ENTRY)
}

/// Ends a stopped thread that is not the leader, and collects it.
pub(super) fn end_thread(tid: Pid, memory: &Memory) -> Result<()> {
    thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..thread::registers(tid)? })?;
    match inject(tid, memory, Seccomp::Obey, |target| target.syscall(libc::SYS_exit, &[0])) {
        Err(error) if !is_gone(&error) => return Err(error),
        _ => {}
    }
    while matches!(wait_for(tid)?, Status::Exiting(_)) {
        thread::cont(tid, 0)?;
    }
    Ok(())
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
        let (registers, mask) = (thread::registers(tid)?, thread::signal_mask(tid)?);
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
            rseq: thread::rseq_pointer(tid).and_then(|address| Some((address, memory.read_u64(address).ok()?))),
            free_stack: registers.rsp.wrapping_sub(RED_ZONE),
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

    /// Has the arguments of calls put below this address, and not on the thread's stack, whose end is not known.
    pub fn use_scratch_below(&mut self, address: u64) {
        self.free_stack = address;
    }

    pub(super) fn memory(&self) -> &'a Memory {
        self.memory
    }

    /// Makes a system call. If it fails, the error is its [`Errno`].
    pub fn syscall(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        let mut registers = Registers { rax: number as u64, ..self.registers_at(self.instruction) };
        syscall_arguments(&mut registers).into_iter().zip(arguments).for_each(|(slot, value)| *slot = *value);
        self.start(&registers, thread::syscall)?;
        self.run_to_syscall_stop(thread::syscall, 0)?;
        match thread::registers(self.tid)?.rax as i64 {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32).into()),
            result => Ok(result as u64),
        }
    }

    /// Maps private zeroes, which cost memory only once they are touched.
    pub fn mmap(&mut self, place: Place, length: u64, protection: ProtFlags) -> Result<u64> {
        self.map(place, length, protection, PRIVATE, u64::MAX)
    }

    pub(super) fn map(&mut self, place: Place, length: u64, protection: ProtFlags, flags: i32, fd: u64) -> Result<u64> {
        if self.locks_new_mappings && length > PAGE_SIZE {
            return self.map_unlocked(place, length, protection, flags, fd);
        }
        let (wanted, placement) = match place {
            Place::Anywhere => (0, 0),
            Place::Vacant(address) => (address, libc::MAP_FIXED_NOREPLACE),
            Place::Over(address) => (address, libc::MAP_FIXED),
        };
        let arguments = [wanted, length, protection.bits() as u64, (flags | placement) as u64, fd, 0];
        self.syscall(libc::SYS_mmap, &arguments)
    }

    /// A new mapping would be locked, and count against the program's limit. One that grows keeps its own flags, so this
    /// maps a page, unlocks it and lets it grow.
    fn map_unlocked(&mut self, place: Place, length: u64, protection: ProtFlags, flags: i32, fd: u64) -> Result<u64> {
        if let Place::Over(address) = place {
            self.munmap(address, length)?;
        }
        let page = self.map(place, PAGE_SIZE, protection, flags, fd)?;
        let may_move = if place == Place::Anywhere { libc::MREMAP_MAYMOVE } else { 0 };
        self.unlock(page..page + PAGE_SIZE)
            .and_then(|()| self.syscall(libc::SYS_mremap, &[page, PAGE_SIZE, length, may_move as u64]))
            .inspect_err(|_| _ = self.munmap(page, PAGE_SIZE))
    }

    pub fn unlock(&mut self, range: Range<u64>) -> Result<()> {
        self.syscall(libc::SYS_munlock, &[range.start, range.end - range.start]).map(drop)
    }

    /// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
    pub fn signal_action(&mut self, signal: i32) -> Result<[u64; 4]> {
        self.query(libc::SYS_rt_sigaction, |into| vec![signal as u64, 0, into, SIGNAL_SET_SIZE])
    }

    pub fn set_signal_action(&mut self, signal: i32, action: [u64; 4]) -> Result<()> {
        self.submit(libc::SYS_rt_sigaction, &action, |from| vec![signal as u64, from, 0, SIGNAL_SET_SIZE])
    }

    pub fn set_dumpable(&mut self, is_dumpable: bool) -> Result<()> {
        self.syscall(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as u64, is_dumpable.into()]).map(drop)
    }

    /// Lends `work` a new thread whose descriptors are a copy, so that it can close one to make room for another.
    pub(super) fn with_own_descriptors<T>(&mut self, work: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
        let (helper, _) = self.spawn(libc::SYS_clone, &[HELPER_THREAD as u64, 0, 0, 0, 0])?;
        let result = inject(helper, self.memory, Seccomp::Obey, |target| {
            target.locks_new_mappings = self.locks_new_mappings;
            work(target)
        });
        end_thread(helper, self.memory)?;
        result
    }

    /// Takes the first of the thread's pending signals of this number out of its queue, and gives it to `keep`.
    pub fn take_signal(&mut self, signal: i32, keep: impl FnOnce(SignalInfo)) -> Result<()> {
        self.receive(signal, 0)?;
        keep(thread::signal_info(self.tid)?);
        self.leave_signal_stop(0)
    }

    /// Adds a signal to the thread's queue with all its details, which no other process could send along.
    pub fn queue_signal(&mut self, info: &SignalInfo) -> Result<()> {
        self.receive(CARRIER, CARRIER)?;
        thread::set_signal_info(self.tid, info)?;
        // The kernel queues a signal again if the thread is resumed with it while it is blocked.
        self.leave_signal_stop(info.signal())
    }

    /// Brings the thread to the stop of a signal, which is pending or is `sent` now.
    fn receive(&mut self, signal: i32, sent: i32) -> Result<()> {
        self.start(&self.registers_at(self.instruction), thread::skip_syscall)?;
        thread::set_registers(self.tid, &self.registers_at(self.instruction))?;
        thread::set_signal_mask(self.tid, !signal_bit(signal))?;
        self.run_until(thread::skip_syscall, sent, |status| {
            matches!(status, Status::Syscall) || status == Status::Signal(signal)
        })?;
        thread::set_signal_mask(self.tid, u64::MAX)?;
        if is_at_syscall_entry(self.tid)? {
            self.skip_current_call()?;
            bail!("{} is not pending", signal_name(signal));
        }
        Ok(())
    }

    fn leave_signal_stop(&mut self, signal: i32) -> Result<()> {
        self.run_to_syscall_stop(thread::skip_syscall, signal)?;
        self.run_to_syscall_stop(thread::syscall, 0)
    }

    /// Takes the thread past the call that it is entering, if any, without making it.
    fn skip_current_call(&mut self) -> Result<()> {
        if self.has_run && is_at_syscall_entry(self.tid)? {
            thread::set_registers(self.tid, &self.registers_at(self.instruction))?;
            self.run_to_syscall_stop(thread::syscall, 0)?;
        }
        Ok(())
    }

    /// Huge pages are a wish, which a kernel may not know.
    pub fn prefer_huge_pages(&mut self, address: u64, length: u64) {
        _ = self.syscall(libc::SYS_madvise, &[address, length, libc::MADV_HUGEPAGE as u64]);
    }

    pub fn munmap(&mut self, address: u64, length: u64) -> Result<()> {
        self.syscall(libc::SYS_munmap, &[address, length]).map(drop)
    }

    /// Calls a function that takes no arguments and makes no system call, such as an IFUNC resolver.
    pub fn call(&mut self, function: u64, caller: Option<Caller>) -> Result<u64> {
        if let Some(caller) = caller {
            let entry = Registers { rsp: caller.stack, rax: function, ..self.registers_at(caller.entry) };
            return Ok(self.run_function(function, &entry, caller.end)?.rdi);
        }
        let return_address = self.instruction;
        // With no code of ours, it returns to the `syscall` instruction, so its result shows as the number of a call, which is skipped.
        self.with_stack_word(return_address, |this, rsp| {
            let entry = Registers { rsp, rax: 0, ..this.registers_at(function) };
            Ok(this.run_function(function, &entry, return_address + SYSCALL_LENGTH)?.orig_rax)
        })
    }

    /// Runs from `entry` to the system call that ends at `end`, and returns the registers there.
    fn run_function(&mut self, function: u64, entry: &Registers, end: u64) -> Result<Registers> {
        let tid = self.tid;
        let extended = thread::extended_state(tid)?;
        let result = self.start(entry, thread::skip_syscall).and_then(|()| {
            let returned = thread::registers(tid)?;
            self.run_to_syscall_stop(thread::syscall, 0)?;
            ensure!(returned.rip == end, "it made a system call");
            Ok(returned)
        });
        thread::set_extended_state(tid, &extended)?;
        result.with_context(|| format!("cannot call the function at {function:#x}"))
    }

    /// Puts a word on the free part of the stack, aligned as a return address is, while `work` uses its address.
    pub(super) fn with_stack_word<T>(
        &mut self,
        word: u64,
        work: impl FnOnce(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        self.with_stack_bytes(&word.to_le_bytes(), work)
    }

    /// The same for any bytes. A use inside another goes below it.
    pub(super) fn with_stack_bytes<T>(
        &mut self,
        bytes: &[u8],
        work: impl FnOnce(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        let free = self.free_stack;
        let address = (free.wrapping_sub(bytes.len().saturating_sub(8) as u64) & !15).wrapping_sub(8);
        let borrowed = self.memory.read_vec(address, bytes.len()).context("the thread's stack is full")?;
        self.memory.write(address, bytes)?;
        self.free_stack = address;
        let result = work(self, address);
        self.free_stack = free;
        self.memory.write(address, &borrowed)?;
        result
    }

    /// Makes a call that fills in `N` words. `arguments` is given their address.
    pub(super) fn query<const N: usize>(
        &mut self,
        number: i64,
        arguments: impl Fn(u64) -> Vec<u64>,
    ) -> Result<[u64; N]> {
        self.with_stack_bytes([[0; 8]; N].as_flattened(), |this, address| {
            this.syscall(number, &arguments(address))?;
            Ok(this.memory.read_words(address)?)
        })
    }

    /// Makes a call that reads these words. `arguments` is given their address.
    pub(super) fn submit(&mut self, number: i64, words: &[u64], arguments: impl Fn(u64) -> Vec<u64>) -> Result<()> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.with_stack_bytes(&bytes, |this, address| this.syscall(number, &arguments(address)).map(drop))
    }

    /// Lends `work` the address of a C string.
    pub(super) fn with_path<T>(&mut self, path: &Path, work: impl FnOnce(&mut Self, u64) -> Result<T>) -> Result<T> {
        self.with_stack_bytes(&[path.as_os_str().as_encoded_bytes(), &[0]].concat(), work)
    }

    pub(super) fn open(&mut self, path: &Path, flags: i32) -> Result<u64> {
        self.with_path(path, |this, name| {
            this.syscall(libc::SYS_openat, &[libc::AT_FDCWD as u64, name, flags as u64, 0])
        })
        .with_context(|| format!("the program cannot open {}", path.display()))
    }

    pub(super) fn set_name(&mut self, name: &str) -> Result<()> {
        self.with_path(name.as_ref(), |this, name| this.syscall(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name]))
            .map(drop)
    }

    /// Makes a task by `clone` or `clone3`, and leaves it in its first stop. Returns its id for us, and for the program.
    pub(super) fn spawn(&mut self, number: i64, arguments: &[u64]) -> Result<(Pid, u64)> {
        let own_id = self.syscall(number, arguments)?;
        let task = self.spawned.take().context("the new task is not traced")?;
        next_stop(task)?;
        Ok((task, own_id))
    }

    fn registers_at(&self, rip: u64) -> Registers {
        Registers {
            rip,
            orig_rax: NO_SYSCALL,
            eflags: self.registers.eflags & !TRAP_AND_DIRECTION_FLAGS,
            ..self.registers
        }
    }

    /// Runs from `registers` to the entry of a system call.
    fn start(&mut self, registers: &Registers, resume: Resume) -> Result<()> {
        ensure!(!self.is_dying, Errno::ESRCH);
        let mut requeued = 0;
        if !self.has_run {
            // A fault that is pending already, such as a breakpoint's, is the program's and has to wait.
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

    fn run_to_syscall_stop(&mut self, resume: Resume, signal: i32) -> Result<()> {
        self.run_until(resume, signal, |status| status == Status::Syscall)
    }

    fn run_until(&mut self, resume: Resume, mut signal: i32, is_goal: impl Fn(Status) -> bool) -> Result<()> {
        loop {
            resume(self.tid, signal)?;
            let status = next_stop(self.tid).inspect_err(|_| self.is_dying = true)?;
            self.saw_job_control |= matches!(status, Status::GroupStop(_));
            signal = match status {
                _ if is_goal(status) => return Ok(()),
                Status::Clone(task) => {
                    self.spawned = Some(task);
                    0
                }
                Status::Signal(signal) => {
                    let faulted = FAULTS.contains(&signal) && thread::signal_info(self.tid)?.is_from_kernel();
                    ensure!(!faulted, "it raised {}", signal_name(signal));
                    // The kernel queues a blocked signal again.
                    thread::set_signal_mask(self.tid, thread::signal_mask(self.tid)? | signal_bit(signal))?;
                    signal
                }
                _ => 0,
            };
        }
    }

    fn run_to_interrupt_stop(&mut self) -> Result<()> {
        thread::interrupt(self.tid)?;
        self.run_until(thread::cont, 0, |status| matches!(status, Status::Interrupt | Status::GroupStop(_)))
    }

    fn restore(&mut self) -> Result<()> {
        ensure!(!self.is_dying, Errno::ESRCH);
        if !self.has_run {
            return Ok(());
        }
        let tid = self.tid;
        if self.has_temporary_mask {
            self.repeat_interrupted_call()?;
        } else {
            if !self.stop.is_signal_stop() {
                self.run_to_interrupt_stop()?;
            } else {
                if !thread::signal_info(tid)?.is_signal_stop() {
                    thread::set_signal_mask(tid, !signal_bit(CARRIER))?;
                    self.run_until(thread::cont, CARRIER, |status| status == Status::Signal(CARRIER))?;
                }
                thread::set_signal_info(tid, &self.stop)?;
            }
            thread::set_registers(tid, &self.registers)?;
            thread::set_signal_mask(tid, self.mask)?;
        }
        if let Some((address, sequence)) = self.rseq.filter(|&(_, sequence)| sequence != 0) {
            self.memory.write_u64(address, sequence)?;
        }
        if self.saw_job_control {
            // The group stop is reported again as soon as the thread is resumed.
            thread::interrupt(tid)?;
        }
        Ok(())
    }

    /// Only the call itself can set up its two masks again, so enter it with an interrupt waiting. If the thread was at
    /// a signal stop, that signal went back to its queue, and is reported a second time.
    fn repeat_interrupted_call(&mut self) -> Result<()> {
        let Registers { rip, rax, orig_rax, .. } = self.registers;
        let entry = Registers { rip: rip - SYSCALL_LENGTH, rax: orig_rax, orig_rax: NO_SYSCALL, ..self.registers };
        self.start(&entry, thread::syscall)?;
        thread::set_signal_mask(self.tid, self.mask)?;
        self.run_to_interrupt_stop()?;
        let now = thread::registers(self.tid)?;
        if now.rax == INTERRUPTED {
            thread::set_registers(self.tid, &Registers { rax, ..now })?;
        }
        Ok(())
    }
}

type Resume = fn(Pid, i32) -> nix::Result<()>;
