//! The kernel's stores to watched variables, as by `read(2)`.
//!
//! A watchpoint of ptrace's sees only user mode, and the next trap comes when the kernel's value has been overwritten.
//! So while a `write` event is armed, threads also stop at their system calls, and a variable that has changed by the
//! end of one has an event there.

use std::ops::Range;

use anyhow::Result;

use super::{Watches, first_word};
use crate::live::Agent;
use crate::live::settle::is_entering_system_call;
use crate::live::space::Whereabouts;
use crate::target::arch::PAGE_SIZE;
use crate::target::process::{Pid, Registers, Status, thread};

impl Watches {
    pub fn follows_system_calls(&self) -> bool {
        self.variables.iter().any(|each| each.is_write() && each.value.is_some())
    }
}

/// Whether the call that has just ended was given a buffer that may hold a part of this range.
fn may_have_filled(call: &Registers, range: &Range<u64>) -> bool {
    let reach = call.rax.cast_signed().max(0).cast_unsigned().max(PAGE_SIZE);
    let buffers = [call.rdi, call.rsi, call.rdx, call.r10, call.r8, call.r9];
    buffers.into_iter().any(|buffer| buffer < range.end && range.start < buffer.saturating_add(reach))
}

impl Agent {
    /// For a thread that has stopped at a system call.
    pub(in crate::live) fn look_for_kernel_stores(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(checks) = space.checks.as_ref().filter(|checks| checks.watches.follows_system_calls()) else {
            return Ok(());
        };
        let (id, host, mut changed) = (thread.space, space.host.clone(), Vec::new());
        for (index, each) in checks.watches.variables.iter().enumerate() {
            // A library's variable is unmapped before we hear that the library is gone.
            if each.is_write() && each.value.is_some() && each.read(&host).is_ok_and(|now| now != each.seen) {
                changed.push((index, each.clone()));
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        let registers = thread::registers(tid)?;
        if is_entering_system_call(&registers)
            || space.whereabouts(registers.rip) == Whereabouts::Step
            || thread.undisturbed.is_mid_transfer()
        {
            return Ok(());
        }
        let mut events = Vec::new();
        for (index, each) in changed {
            // The change may be that of another thread, whose stop we have yet to deal with.
            let (now, storers) = self.pending_stores(tid, &each)?;
            if !storers.is_empty() || self.is_filled_by_another(tid, &registers, &each.range) {
                continue;
            }
            let (old, new) = (each.value.unwrap_or_default(), first_word(&now));
            self.space(id)?.checks()?.watches.variables[index].note(new, now);
            events.push((each.event, [old, new]));
        }
        self.run_access_events(tid, &registers, registers.rip, events)
    }

    fn is_filled_by_another(&self, tid: Pid, own: &Registers, range: &Range<u64>) -> bool {
        let space_of = |tid| self.threads.get(&tid).map(|thread| thread.space);
        let has_filled = |&(other, status): &(Pid, Status)| {
            status == Status::Syscall
                && space_of(other) == space_of(tid)
                && thread::registers(other)
                    .is_ok_and(|call| !is_entering_system_call(&call) && may_have_filled(&call, range))
        };
        !may_have_filled(own, range) && self.backlog.iter().any(has_filled)
    }
}
