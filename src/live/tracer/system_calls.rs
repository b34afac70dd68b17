//! The program's own system calls that concern what we have added or changed. An internal probe in the C library has
//! the thread followed to each of them.

use anyhow::Result;

use super::process::Process;

use crate::base::address::Address;
use crate::live::instrument::{Instrumentation, PcLocation};
use crate::target::process::{self, Pid, Registers, thread};

/// How many per-thread stacks for generated code are mapped in advance, when the program is about to install a seccomp
/// filter that may forbid `mmap`. Any further threads share one.
const STACKS_FOR_SANDBOX: u64 = 1024;

/// Whether a thread that is stopped at a system call is entering the program's own call of this `number`.
pub fn is_entering(process: &Process, registers: &Registers, number: i64) -> bool {
    registers.syscall_number() == number
        && registers.is_entering_system_call()
        && process.space.locate(registers.pc()) != PcLocation::Step
}

/// Notes the handler that a thread is about to set with the `call` of `rt_sigaction` that it is entering.
pub fn note_handler(process: &mut Process, tid: Pid, call: &Registers) -> Result<()> {
    // Handlers are recorded for each address space, so a `vfork` child's call is ignored. It shares its parent's
    // memory, but has signal handlers of its own.
    let [signal, action, ..] = call.syscall_arguments();
    if process.threads.require(tid)?.process == process.space.owner
        && let Ok(action) = process.space.remote.memory.read_words(Address::new(action))
    {
        process.space.handlers.note(signal as i32, action);
    }
    Ok(())
}

/// Lets a thread make the `mlockall` or `madvise` that it is entering, and then repairs what that did to our memory.
/// The caller must have paused the other threads.
pub fn make_call_and_repair(process: &mut Process, tid: Pid, number: i64) -> Result<()> {
    process::leave_syscall(tid)?;
    process.space.remote.worker.set(tid);
    if number == libc::SYS_mlockall {
        exempt_from_locking(process, tid)?;
    } else {
        process.repair_probes()?;
    }
    Ok(())
}

/// Keeps our mappings from counting against the program's limit of locked memory, after its `mlockall` has returned.
fn exempt_from_locking(process: &mut Process, tid: Pid) -> Result<()> {
    let registers = thread::registers(tid)?;
    let ours = process.instrumented()?.regions();
    let remote = &process.space.remote;
    if remote.injection()?.is_none() {
        return Ok(());
    }
    let flags = registers.syscall_arguments()[0] as i32;
    let result = registers.syscall_result();
    let is_refused = result == -i64::from(libc::ENOMEM);
    let has_locked =
        result == 0 || is_refused && remote.inject(|target| process::lock_all_but(target, flags, &ours))?;
    if has_locked {
        remote.locks_new_mappings.set(flags & libc::MCL_FUTURE != 0);
        remote.inject(|target| ours.iter().try_for_each(|region| target.unlock(region.clone())))?;
        thread::set_registers(tid, &thread::registers(tid)?.with_syscall_result(0))?;
    }
    Ok(())
}

/// Readies a process whose thread `tid` is about to install a seccomp filter, which may forbid our system calls.
pub fn prepare_for_sandbox(process: &mut Process, tid: Pid) -> Result<()> {
    let remote = process.space.remote.clone();
    let Instrumentation { engine, machine, probes, .. } = process.instrumented()?;
    engine.allow_system_calls(machine, false);
    if !process::can_suspend_seccomp(tid) {
        // Map as much memory as the checks may ever use, while that is still allowed. A failure is ignored, since what
        // is mapped already may well be enough.
        _ = engine.grow_to_limit(machine);
        if let Some(stacks) = &mut probes.stacks {
            _ = stacks.grow(&mut &*remote, STACKS_FOR_SANDBOX);
        }
    }
    Ok(())
}
