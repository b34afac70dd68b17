//! Making a stopped thread run system calls and functions for us, and leaving no trace of it.
//!
//! The thread is pointed at a `syscall` instruction that the program already has, and run from one syscall stop to the
//! next. No code is written and no signal is forced, which would reset the handler of a blocked one.
//!
//! The kernel restarts an interrupted call, and delivers a signal, only from its signal code. So the thread is brought
//! back there, to the kind of stop that it was found in, before it gets its registers back.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::ptrace::{self, Options};
use nix::unistd::{ForkResult, fork};

use super::registers::{INTERRUPTED, NO_SYSCALL, RESTART_UNLESS_HANDLED, SYSCALL_LENGTH, syscall_arguments};
use super::wait::{SYSCALL_STOP, next_stop, reap};
use super::{
    Errno, FAULTS, Memory, PAGE_SIZE, Pid, ProtFlags, RED_ZONE, Registers, SignalInfo, Status, attach, fault_mask,
    maps, proc, signal_bit, signal_name, thread,
};

/// A signal that nothing uses. It brings the thread to a signal stop, and is never delivered.
const CARRIER: i32 = libc::SIGSTKFLT;
const TRAP_AND_DIRECTION_FLAGS: u64 = 0x500;
const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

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
}

/// Lends `work` a stopped thread, then puts everything back, whether or not it failed.
///
/// A signal stop is still that signal's stop afterwards; any other becomes an interrupt stop. From an exec, fork or
/// clone event, the thread first finishes that call. A vfork event, an exit event and the entry to a system call are
/// refused. If the thread dies, the error [`is_gone`](super::is_gone) and the waiter reports its end.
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
    let result = work(&mut injector);
    let restored = injector.restore();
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

/// Tries every call that this module injects in a throwaway child, under the seccomp filters that we run under.
pub fn own_filter_allows_injection() -> bool {
    // SAFETY: the child makes only system calls, on mappings and a descriptor of its own, and never returns.
    unsafe {
        match fork() {
            Ok(ForkResult::Parent { child }) => reap(child) == Ok(Status::Exited(0)),
            Ok(ForkResult::Child) => {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                let (size, data) = (PAGE_SIZE as usize, libc::PROT_READ | libc::PROT_WRITE);
                let fd = libc::memfd_create(c"".as_ptr(), libc::MFD_CLOEXEC);
                let page = libc::mmap(std::ptr::null_mut(), size, data, PRIVATE, -1, 0);
                let allowed = page != libc::MAP_FAILED
                    && libc::mmap(page, size, data, libc::MAP_SHARED | libc::MAP_FIXED, fd, 0) == page
                    // It may fail, but must not kill.
&& libc::madvise(page, size, libc::MADV_HUGEPAGE) <= 0
&& libc::munmap(page, size) == 0
                    && libc::mmap(
                        page,
                        size,
                        libc::PROT_READ | libc::PROT_EXEC,
                        PRIVATE | libc::MAP_FIXED_NOREPLACE,
                        -1,
                        0,
                    ) == page
                    && libc::close(fd) == 0;
                libc::_exit((!allowed).into())
            }
            Err(_) => false,
        }
    }
}

/// Takes a thread from an exec, fork or clone event to the end of that call, where its registers are the program's.
pub fn leave_syscall(tid: Pid) -> Result<()> {
    thread::syscall(tid, 0)?;
    let status = next_stop(tid)?;
    ensure!(status == Status::Syscall, "thread {tid} did not finish its system call: {status:?}");
    Ok(())
}

fn find_syscall_instruction(tid: Pid, memory: &Memory) -> Result<u64> {
    let mut code = maps(tid)?;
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

fn is_signal_stop(stop: &SignalInfo) -> bool {
    stop.code() >> 8 <= 0 && (stop.signal(), stop.code()) != (libc::SIGTRAP, SYSCALL_STOP)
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
        let entering = stop.code() == SYSCALL_STOP && registers.rax == -libc::ENOSYS as u64;
        ensure!(!entering, "thread {tid} is entering a system call");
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
        })
    }

    pub fn tid(&self) -> Pid {
        self.tid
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
        let (wanted, placement) = match place {
            Place::Anywhere => (0, 0),
            Place::Vacant(address) => (address, libc::MAP_FIXED_NOREPLACE),
            Place::Over(address) => (address, libc::MAP_FIXED),
        };
        let arguments = [wanted, length, protection.bits() as u64, (flags | placement) as u64, fd, 0];
        let address = self.syscall(libc::SYS_mmap, &arguments)?;
        // Before Linux 4.17, the address of a vacant place is only a hint.
        if place != Place::Anywhere && address != wanted {
            self.munmap(address, length)?;
            return Err(Errno::EEXIST.into());
        }
        Ok(address)
    }

    /// Huge pages are a wish, which a kernel may not know.
    pub fn prefer_huge_pages(&mut self, address: u64, length: u64) {
        _ = self.syscall(libc::SYS_madvise, &[address, length, libc::MADV_HUGEPAGE as u64]);
    }

    pub fn munmap(&mut self, address: u64, length: u64) -> Result<()> {
        self.syscall(libc::SYS_munmap, &[address, length]).map(drop)
    }

    /// Calls a function that takes no arguments and makes no system call, such as an IFUNC resolver.
    pub fn call(&mut self, function: u64) -> Result<u64> {
        let (tid, return_address) = (self.tid, self.instruction);
        let extended = thread::extended_state(tid)?;
        // It returns to the `syscall` instruction, so its result shows as the number of a call, which is skipped.
        let result = self.with_stack_word(return_address, |this, rsp| {
            this.start(&Registers { rsp, rax: 0, ..this.registers_at(function) }, thread::skip_syscall)?;
            let returned = thread::registers(tid)?;
            this.run_to_syscall_stop(thread::syscall, 0)?;
            ensure!(
                (returned.rip, returned.rsp) == (return_address + SYSCALL_LENGTH, rsp + 8),
                "it made a system call"
            );
            Ok(returned.orig_rax)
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
            if self.has_temporary_mask && is_signal_stop(&self.stop) {
                requeued = self.stop.signal();
                mask |= signal_bit(requeued);
            }
            thread::set_signal_mask(self.tid, mask)?;
            self.has_run = true;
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
            if !is_signal_stop(&self.stop) {
                self.run_to_interrupt_stop()?;
            } else {
                if !is_signal_stop(&thread::signal_info(tid)?) {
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
