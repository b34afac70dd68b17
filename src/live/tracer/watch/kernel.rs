//! The kernel's stores to watched variables, as by `read(2)`.
//!
//! A watchpoint of ptrace's sees only user mode, and the next trap comes when the kernel's value has been overwritten.
//! So while a `write` event is armed, threads also stop at their system calls, and a variable that has changed by the
//! end of one has an event there.

use std::ops::Range;

use anyhow::Result;

use super::{AccessEvent, races};
use crate::base::address::Address;
use crate::live::instrument::{PcLocation, first_word};
use crate::live::tracer::process::Process;
use crate::target::arch::PAGE_SIZE;
use crate::target::process::{Pid, Registers, WaitStatus, thread};

/// The `write` events for the watched variables that the kernel has changed, as by `read(2)`, in the system call at
/// which the thread `tid` is stopped. A hardware watchpoint does not see those stores.
pub fn kernel_stores(process: &mut Process, tid: Pid) -> Result<Vec<AccessEvent>> {
    let mut events = Vec::new();
    let Some(instrumentation) = &process.space.instrumentation else { return Ok(events) };
    let mut changed = Vec::new();
    for (index, variable) in instrumentation.watches.variables.iter().enumerate() {
        // A library's variable is unmapped before we hear that the library is gone, so the read can fail.
        let has_changed = || variable.read(&process.space.remote).is_ok_and(|now| now != variable.seen);
        if variable.is_write() && variable.is_watched() && has_changed() {
            changed.push((index, variable.clone()));
        }
    }
    if changed.is_empty() {
        return Ok(events);
    }
    let registers = thread::registers(tid)?;
    if registers.is_entering_system_call()
        || process.space.locate(registers.pc()) == PcLocation::Step
        || process.threads.require(tid)?.undisturbed.is_mid_transfer()
    {
        return Ok(events);
    }
    for (index, variable) in changed {
        // The watched variable may have been changed by another thread, whose ptrace stop we have yet to deal with, and
        // not by this thread's system call. It then gets no event here.
        let (contents, storers) = races::pending_stores(process, tid, &variable)?;
        if !storers.is_empty() || is_filled_by_another(process, &registers, &variable.range) {
            continue;
        }
        let new = first_word(&contents);
        process.instrumented()?.watches.variables[index].note(new, contents);
        events.push(AccessEvent { event: variable.event, old: variable.value.unwrap_or_default(), new });
    }
    Ok(events)
}

/// Whether the system `call` that has just ended was given a buffer that may hold a part of `range`.
fn may_have_filled(call: &Registers, range: &Range<Address>) -> bool {
    let reach = call.syscall_result().max(0).cast_unsigned().max(PAGE_SIZE);
    let buffers = call.syscall_arguments().map(Address::new);
    buffers.into_iter().any(|buffer| buffer < range.end && range.start < buffer.saturating_add(reach))
}

/// Whether a change to the watched bytes in `range` is better explained by another thread's system call, whose exit
/// stop is still queued, than by this thread's `own` call.
fn is_filled_by_another(process: &Process, own: &Registers, range: &Range<Address>) -> bool {
    let has_filled = |&(other, status): &(Pid, WaitStatus)| {
        status == WaitStatus::Syscall
            && process.threads.get(other).is_some_and(|thread| thread.space == process.id)
            && thread::registers(other)
                .is_ok_and(|call| !call.is_entering_system_call() && may_have_filled(&call, range))
    };
    !may_have_filled(own, range) && process.threads.backlog.iter().any(has_filled)
}
