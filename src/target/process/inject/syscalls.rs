//! Injected system calls, with their arguments in memory, and the calls that open files and make or end threads.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Injector, Seccomp, can_suspend_seccomp, inject};
use crate::base::address::Address;
use crate::target::process::tracing::registers::{abandon_syscall, syscall_arguments};
use crate::target::process::tracing::wait::next_stop;
use crate::target::process::{Errno, Memory, Pid, Registers, WaitStatus, is_gone, proc, thread, wait_for};

/// The `clone` flags of a thread that shares the process's memory, but has a copy of its descriptors.
pub(super) const HELPER_THREAD: i32 = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;

/// Makes a stopped thread exit, and collects its status. The thread must not be its process's leader.
pub fn end_thread(tid: Pid, memory: &Memory) -> Result<()> {
    abandon_syscall(tid)?;
    if let Err(error) = inject(tid, memory, Seccomp::Obey, |target| target.syscall(libc::SYS_exit, &[0]))
        && !is_gone(&error)
    {
        return Err(error);
    }
    while matches!(wait_for(tid)?, WaitStatus::Exiting(_)) {
        thread::cont(tid, 0)?;
    }
    Ok(())
}

/// Makes the process of the stopped thread `tid` exit with `status`. Its threads report their ends as usual. If seccomp
/// refuses the call, the process is killed.
pub fn end_process(tid: Pid, memory: &Memory, status: i32) -> Result<()> {
    let thread = proc::status(tid)?;
    let is_suspended = thread.seccomp.mode != 0 && can_suspend_seccomp(tid);
    let seccomp = if is_suspended { Seccomp::Suspend } else { Seccomp::Obey };
    // A filter that lets the program exit at all allows `exit_group`. The strict mode allows only `exit`, which ends a
    // single thread.
    let is_strict = thread.seccomp.mode == libc::SECCOMP_MODE_STRICT && !is_suspended;
    let call = if is_strict && proc::threads(tid)?.len() == 1 { libc::SYS_exit } else { libc::SYS_exit_group };
    match inject(tid, memory, seccomp, |target| target.syscall(call, &[status as u64])) {
        Err(error) if is_gone(&error) => Ok(()),
        _ => Ok(thread::kill(thread.tgid, libc::SIGKILL)?),
    }
}

impl Injector<'_> {
    /// Makes the system call `number` in the thread. If the call fails, the error is its [`Errno`].
    pub fn syscall(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        let mut registers = Registers { rax: number as u64, ..self.registers_at(self.instruction) };
        for (register, value) in syscall_arguments(&mut registers).into_iter().zip(arguments) {
            *register = *value;
        }
        self.start(&registers, thread::syscall)?;
        self.run_to_syscall_stop(thread::syscall, 0)?;
        match thread::registers(self.tid)?.rax as i64 {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32).into()),
            result => Ok(result as u64),
        }
    }

    /// Makes later injected system calls put their in-memory arguments below `address`, and not on the thread's stack,
    /// where it is not known how much room is left.
    pub fn use_scratch_below(&mut self, address: Address) {
        self.free_stack = address;
    }

    /// Puts `word` on the unused part of the stopped thread's stack, aligned as a return address is, and calls `work`
    /// with its address. The old contents are restored afterwards.
    pub(crate) fn with_stack_word<T>(
        &mut self,
        word: u64,
        work: impl FnOnce(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        self.with_stack_bytes(&word.to_le_bytes(), work)
    }

    /// Puts `bytes` on the unused part of the stopped thread's stack, as an argument for an injected call, and calls
    /// `work` with their address. The old contents are restored afterwards. Calls can nest, with the inner one's bytes
    /// further down.
    pub(crate) fn with_stack_bytes<T>(
        &mut self,
        bytes: &[u8],
        work: impl FnOnce(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        let free = self.free_stack;
        let address = (free - bytes.len().saturating_sub(8) as u64).align_down(16) - 8;
        let borrowed = self.memory.read_vec(address, bytes.len()).context("the thread's stack is full")?;
        self.memory.write(address, bytes)?;
        self.free_stack = address;
        let result = work(self, address.get());
        self.free_stack = free;
        self.memory.write(address, &borrowed)?;
        result
    }

    /// Makes a system call that fills in `N` words, and returns them. `arguments` makes the call's arguments from the
    /// address of the words.
    pub(crate) fn query<const N: usize>(
        &mut self,
        number: i64,
        arguments: impl Fn(u64) -> Vec<u64>,
    ) -> Result<[u64; N]> {
        self.with_stack_bytes([[0; 8]; N].as_flattened(), |this, address| {
            this.syscall(number, &arguments(address))?;
            Ok(this.memory.read_words(Address::new(address))?)
        })
    }

    /// Makes a system call that reads `words`. `arguments` makes the call's arguments from the address of the words.
    pub(crate) fn submit(&mut self, number: i64, words: &[u64], arguments: impl Fn(u64) -> Vec<u64>) -> Result<()> {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.with_stack_bytes(&bytes, |this, address| this.syscall(number, &arguments(address)).map(drop))
    }

    /// Puts `path` on the stack as a C string while `work` uses its address.
    pub(crate) fn with_path<T>(&mut self, path: &Path, work: impl FnOnce(&mut Self, u64) -> Result<T>) -> Result<T> {
        self.with_stack_bytes(&[path.as_os_str().as_encoded_bytes(), &[0]].concat(), work)
    }

    /// Opens `path` in the target, and returns the target's descriptor.
    pub(crate) fn open(&mut self, path: &Path, flags: i32) -> Result<u64> {
        self.with_path(path, |this, name| {
            this.syscall(libc::SYS_openat, &[libc::AT_FDCWD as u64, name, flags as u64, 0])
        })
        .with_context(|| format!("the program cannot open {}", path.display()))
    }

    /// Sets the thread's name, as `ps` shows it.
    pub(crate) fn set_name(&mut self, name: &str) -> Result<()> {
        self.with_path(name.as_ref(), |this, name| this.syscall(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name]))
            .map(drop)
    }

    pub fn set_dumpable(&mut self, is_dumpable: bool) -> Result<()> {
        self.syscall(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as u64, is_dumpable.into()]).map(drop)
    }

    /// Makes a task with the system call `number`, which is `clone` or `clone3`, and leaves the task in its first stop.
    pub(crate) fn spawn(&mut self, number: i64, arguments: &[u64]) -> Result<NewTask> {
        let own_id = self.syscall(number, arguments)?;
        let tid = self.spawned.take().context("the new task is not traced")?;
        next_stop(tid)?;
        Ok(NewTask { tid, own_id })
    }

    /// Clones a temporary thread in the target with a private copy of the descriptor table, and lets `work` inject
    /// calls into it. That thread can close a descriptor to make room for another, and the program does not notice.
    pub(crate) fn with_own_descriptors<T>(&mut self, work: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
        let helper = self.spawn(libc::SYS_clone, &[HELPER_THREAD as u64, 0, 0, 0, 0])?.tid;
        let result = inject(helper, self.memory, Seccomp::Obey, |target| {
            target.locks_new_mappings = self.locks_new_mappings;
            work(target)
        });
        end_thread(helper, self.memory)?;
        result
    }
}

/// A thread or process that an injected call has made.
pub struct NewTask {
    /// The task's id as the tracer sees it.
    pub tid: Pid,
    /// The task's id as the target sees it, which differs in a pid namespace.
    pub own_id: u64,
}
