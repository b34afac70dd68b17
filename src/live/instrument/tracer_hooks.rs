//! Probes for a process that cannot be given code or memory. Each is a plain breakpoint, and its steps run in the
//! tracer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::breakpoints::Breakpoints;
use crate::base::address::Address;
use crate::live::remote::Remote;
use crate::target::probe::{self, Body, Hook, ProbeKind, Retry};

#[derive(Clone, Default)]
pub struct TracerHooks {
    pub breakpoints: Breakpoints,
    current: BTreeMap<Address, HookedInstruction>,
    /// Every address that has had a breakpoint. A thread may have hit one just before it was removed.
    former: BTreeSet<Address>,
}

/// What the tracer does at one breakpoint, in a process whose checks run in the tracer because no code can be added to
/// it.
#[derive(Clone)]
pub struct HookedInstruction {
    /// The addresses of the function that the instruction is in.
    pub function: Range<Address>,
    /// The checks to run before the instruction. There are none at a loop's backward branch, which has a breakpoint
    /// only so that the probe at its destination can tell a repetition from a new event.
    pub hooks: Vec<Hook>,
    /// If the instruction jumps back to another function's entry without being a call, as from a `.cold` part, the
    /// address of that entry. The probes there are then skipped.
    pub retried_entry: Option<Address>,
}

impl TracerHooks {
    /// Sets the breakpoints in the function `body` to just those that these `hooks` need, and those on its `retries`,
    /// which are jumps back to another function's entry that must not count as calls.
    pub fn set(&mut self, remote: &Remote, body: &Body, hooks: &[Hook], retries: &[Retry]) -> Result<()> {
        let function = body.address..body.address + body.length as u64;
        let mut wanted: BTreeSet<_> = hooks.iter().map(|hook| hook.address).collect();
        wanted.extend(retries.iter().map(|retry| retry.jump));
        for (from, to) in probe::branches(body) {
            let is_loop = |hook: &Hook| hook.address == to && hook.loops_from.iter().any(|range| range.contains(&from));
            if hooks.iter().any(is_loop) {
                wanted.insert(from);
            }
        }
        for (address, _) in self.current.extract_if(function.clone(), |address, _| !wanted.contains(address)) {
            self.breakpoints.remove(remote, address)?;
        }
        for address in wanted {
            let code = body.code.get((address - body.address) as usize..).unwrap_or_default();
            // Refuse to put a breakpoint on a system-call instruction. The tracer pauses the other threads while it
            // single-steps past a breakpoint, and the call could wait for one of them for ever.
            ensure!(
                !code.is_empty() && !probe::enters_kernel(code),
                "cannot probe the system call at {address:#x} under this seccomp filter"
            );
            let instruction = HookedInstruction {
                function: function.clone(),
                hooks: hooks.iter().filter(|hook| hook.address == address).cloned().collect(),
                retried_entry: retries.iter().find(|retry| retry.jump == address).map(|retry| retry.entry),
            };
            self.former.insert(address);
            if !self.current.contains_key(&address) {
                self.breakpoints.insert(remote, address, code[0])?;
                remote.interrupt_running();
            }
            self.current.insert(address, instruction);
        }
        Ok(())
    }

    pub fn at(&self, address: Address) -> Option<&HookedInstruction> {
        self.current.get(&address)
    }

    /// Whether this address has one of our breakpoints, or has had one.
    pub fn was_hooked(&self, address: Address) -> bool {
        self.former.contains(&address)
    }

    pub fn forget(&mut self, span: &Range<Address>) {
        self.breakpoints.forget(span);
        self.current.retain(|address, _| !span.contains(address));
        self.former.retain(|address| !span.contains(address));
    }

    pub fn kind_at(&self, address: Address) -> Option<ProbeKind> {
        self.at(address).map(|_| ProbeKind::Breakpoint("the program's seccomp filter leaves no safe way to add code"))
    }
}
