//! One address space of the target.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::Instrumentation;
use super::handlers::Handlers;
use crate::base::address::Address;
use crate::live::remote::{Modules, Remote};
use crate::target::probe::{Patcher, TrampolinePosition};
use crate::target::process::{Pid, thread};

/// What the tracer knows of the contents of one address space. A checkpoint saves a clone of this.
#[derive(Clone)]
pub struct Space {
    pub remote: Rc<Remote>,
    /// The process that the address space was made for. A `vfork` child only borrows it.
    pub owner: Pid,
    pub modules: Modules,
    /// The monitor's code, data and probes in this address space. It is `None` until the threads of an attach have
    /// stopped, and in a forked child that the checks could not follow.
    pub instrumentation: Option<Instrumentation>,
    pub handlers: Handlers,
    /// Whether a signal frame may point into our code, which must then stay mapped for good.
    pub is_pinned: bool,
    pub end: SpaceEnd,
    /// Whether the search for unreachable objects, which is made once at the end, has been seen to.
    pub is_searched: bool,
}

/// Whether and how a process has ended. That decides whether automaton instances that it leaves in non-accepting states
/// are violations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpaceEnd {
    NotYet,
    /// The process is exiting, and the automaton instances that it leaves in non-accepting states have been reported.
    Exited,
    /// We have killed the process, so automaton instances that it leaves in non-accepting states are not violations.
    Killed,
}

/// Which code a program counter is in: the program's own, the trampoline of a probe, or the generated code of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PcLocation {
    Program,
    Trampoline(TrampolinePosition),
    /// The generated code that checks one event (a "step"), or the part of a probe's trampoline around the call of that
    /// code. Only here is `Registers::probe_frame`, the address of the program's saved registers, valid.
    Step,
}

impl Space {
    pub fn new(remote: Remote, owner: Pid) -> Space {
        Space {
            remote: Rc::new(remote),
            owner,
            modules: Modules::default(),
            instrumentation: None,
            handlers: Handlers::default(),
            is_pinned: false,
            end: SpaceEnd::NotYet,
            is_searched: false,
        }
    }

    /// The address space of a `child` that a fork of this one has just made, as yet without instrumentation.
    pub fn of_child(&self, remote: Remote, child: Pid) -> Space {
        Space {
            modules: self.modules.clone(),
            handlers: self.handlers.clone(),
            is_pinned: self.is_pinned,
            ..Space::new(remote, child)
        }
    }

    pub fn instrumented(&mut self) -> Result<&mut Instrumentation> {
        self.instrumentation.as_mut().context("the process is not being checked")
    }

    pub fn require_64_bits(&self) -> Result<()> {
        let is_64_bit = thread::registers(self.remote.worker.get())?.is_64_bit();
        ensure!(is_64_bit, "it is a 32-bit program, and only x86-64 programs can be checked");
        Ok(())
    }

    /// The patcher that places probes in the program's code. It is `None` if the process is not instrumented, or if its
    /// checks run in the tracer, at plain breakpoints.
    pub fn patcher(&self) -> Option<&Patcher> {
        self.instrumentation.as_ref()?.probes.patcher()
    }

    /// Whether a jump or a breakpoint at this address of the program leads to a trampoline.
    pub fn is_patched(&self, address: Address) -> bool {
        self.patcher().is_some_and(|patcher| patcher.probe_kind(address).is_some())
    }

    pub fn locate(&self, pc: Address) -> PcLocation {
        let (Some(instrumentation), Some(patcher)) = (&self.instrumentation, self.patcher()) else {
            return PcLocation::Program;
        };
        if instrumentation.engine.holds_code(pc.get()) {
            return PcLocation::Step;
        }
        match patcher.locate(pc) {
            Some(TrampolinePosition::Framed { .. }) => PcLocation::Step,
            Some(position) => PcLocation::Trampoline(position),
            None => PcLocation::Program,
        }
    }

    /// The program's own address for a pc that may be at the copy of an instruction in a trampoline.
    pub fn original_pc(&self, pc: Address) -> Address {
        match self.locate(pc) {
            PcLocation::Trampoline(TrampolinePosition::At { original, .. }) => original,
            _ => pc,
        }
    }

    /// Turns off the checks in this address space. The probes stay in place, but the generated code that they call does
    /// nothing from now on.
    pub fn switch_off(&self) {
        if let Some(Instrumentation { engine, machine, .. }) = &self.instrumentation {
            engine.switch_off(machine);
        }
    }

    /// Takes the debugger's breakpoints out of the code, so that a thread can run without meeting them.
    pub fn lift_breakpoints(&mut self) {
        if let Some(instrumentation) = &mut self.instrumentation {
            instrumentation.probes.debugger.lift(&self.remote);
        }
    }

    /// Puts the debugger's breakpoints back into the code.
    pub fn plant_breakpoints(&mut self) {
        if let Some(instrumentation) = &mut self.instrumentation {
            instrumentation.probes.debugger.plant(&self.remote);
        }
    }

    /// Goes back to the `saved` state of a checkpoint. The debugger's breakpoints and watchpoints do not go back in
    /// time.
    pub fn restore(&mut self, saved: &Space) {
        let latest = std::mem::replace(self, saved.clone());
        if let (Some(restored), Some(latest)) = (&mut self.instrumentation, latest.instrumentation) {
            restored.probes.debugger = latest.probes.debugger;
            restored.watches.keep_debugger_and_registers(latest.watches);
        }
    }
}
