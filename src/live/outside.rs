//! Checks from outside, for a process that cannot be given code or memory.
//!
//! Each hook is a plain breakpoint, and its step runs in the agent. There is nowhere to move the instruction to, so it
//! is put back and single-stepped while the other threads are paused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::Agent;
use super::excursion::frame_of;
use super::host::{Host, Venue};
use super::probes::Doors;
use crate::engine::{Ask, Engine, Frame};
use crate::target::probe::{self, Body, Door, Hook, INT3, Retry, Step, frame};
use crate::target::process::{self, Pid, Registers, Status, thread};

#[derive(Clone, Default)]
pub struct Breakpoints {
    current: BTreeMap<u64, Breakpoint>,
    /// A thread may have hit one just before it was removed.
    former: BTreeSet<u64>,
}

#[derive(Clone)]
struct Breakpoint {
    original: u8,
    /// The function that it is in.
    body: Range<u64>,
    /// None at a branch that is watched only because a hook at its destination must not count it.
    hooks: Vec<Hook>,
    /// For the jump of a retry, the entry that it leads to.
    retried: Option<u64>,
}

impl Breakpoints {
    pub fn set(&mut self, host: &Host, body: &Body, hooks: &[Hook], retries: &[Retry]) -> Result<()> {
        let range = body.address..body.address + body.length as u64;
        let loops = probe::branches(body).into_iter().filter(|(from, to)| {
            hooks.iter().any(|hook| hook.address == *to && hook.loops_from.iter().any(|range| range.contains(from)))
        });
        let branches = loops.map(|(from, _)| from).chain(retries.iter().map(|retry| retry.jump));
        let wanted: BTreeSet<_> = hooks.iter().map(|hook| hook.address).chain(branches).collect();
        for (address, old) in self.current.extract_if(range.clone(), |address, _| !wanted.contains(address)) {
            host.patch(address, &[old.original])?;
        }
        for address in wanted {
            let code = body.code.get((address - body.address) as usize..).unwrap_or_default();
            // Such a call could wait for a thread that is paused.
            ensure!(
                !code.is_empty() && !probe::enters_kernel(code),
                "cannot probe the system call at {address:#x} under this seccomp filter"
            );
            let hooks = hooks.iter().filter(|hook| hook.address == address).cloned().collect();
            let retried = retries.iter().find(|retry| retry.jump == address).map(|retry| retry.entry);
            self.former.insert(address);
            if self
                .current
                .insert(address, Breakpoint { original: code[0], body: range.clone(), hooks, retried })
                .is_none()
            {
                host.patch(address, &[INT3])?;
                host.interrupt_running();
            }
        }
        Ok(())
    }

    /// Puts back the breakpoints where the program has got its original code back. Says whether it had.
    pub fn repair(&self, host: &Host) -> Result<bool> {
        let mut has_lost = false;
        for (&address, breakpoint) in self.current.iter().filter(|(_, it)| it.original != INT3) {
            if host.memory.read_vec(address, 1).is_ok_and(|byte| byte == [breakpoint.original]) {
                host.patch(address, &[INT3])?;
                has_lost = true;
            }
        }
        Ok(has_lost)
    }

    pub fn forget(&mut self, span: &Range<u64>) {
        self.current.retain(|address, _| !span.contains(address));
        self.former.retain(|address| !span.contains(address));
    }

    pub fn door(&self, address: u64) -> Option<Door> {
        self.current
            .contains_key(&address)
            .then_some(Door::Breakpoint("the program's seccomp filter leaves no safe way to add code"))
    }

    pub fn show_original(&self, address: u64, bytes: &mut [u8]) {
        for (at, breakpoint) in self.current.range(address..address.saturating_add(bytes.len() as u64)) {
            bytes[(at - address) as usize] = breakpoint.original;
        }
    }
}

impl Agent {
    fn outside_breakpoint(&mut self, tid: Pid, address: u64) -> Result<(Option<Breakpoint>, bool)> {
        Ok(match &self.thread_and_space(tid)?.1.checks()?.probes.doors {
            Doors::Breakpoints(all) => (all.current.get(&address).cloned(), all.former.contains(&address)),
            Doors::Patches(_) => (None, false),
        })
    }

    /// Returns whether the breakpoint at the registers' pc was ours.
    pub(super) fn on_outside_breakpoint(&mut self, tid: Pid, registers: Registers) -> Result<bool> {
        let (breakpoint, is_ours) = self.outside_breakpoint(tid, registers.rip)?;
        if is_ours {
            thread::set_pc(tid, registers.rip)?;
        }
        let Some(breakpoint) = breakpoint else { return Ok(is_ours) };
        let (thread, here) = (self.thread(tid)?, (registers.rip, registers.rsp));
        let came_from = thread.looped.take().filter(|(_, to)| *to == registers.rip).map(|(from, _)| from);
        let counts =
            |hook: &&Hook| !hook.loops_from.iter().any(|range| came_from.is_some_and(|from| range.contains(&from)));
        if thread.hooks_done_at.take_if(|done| *done == here).is_none() {
            let mut hooks = breakpoint.hooks.iter().filter(counts).filter(|hook| !hook.step.reads_destination);
            hooks.try_for_each(|hook| self.run_hook(tid, hook.step, &registers, 0))?;
        }
        let (thread, space) = self.thread_and_space(tid)?;
        if space.is_halting || !thread.guilty.is_empty() || !self.step_over(tid, registers.rip)? {
            self.thread(tid)?.hooks_done_at = Some(here);
            return Ok(true);
        }
        let after = thread::registers(tid)?;
        self.thread(tid)?.looped = Some((registers.rip, after.rip));
        if breakpoint.retried == Some(after.rip) {
            self.thread(tid)?.hooks_done_at = Some((after.rip, after.rsp));
        }
        if !breakpoint.body.contains(&after.rip) || after.rip == breakpoint.body.start {
            let mut hooks = breakpoint.hooks.iter().filter(|hook| hook.step.reads_destination);
            hooks.try_for_each(|hook| self.run_hook(tid, hook.step, &after, after.rip))?;
        }
        self.thread(tid)?.awaits_step_trap = true;
        self.on_debug_trap(tid, &after)
    }

    /// Runs the original instruction at a breakpoint. If something else stops the thread first, that goes in the backlog.
    fn step_over(&mut self, tid: Pid, address: u64) -> Result<bool> {
        let Some(breakpoint) = self.outside_breakpoint(tid, address)?.0 else { return Ok(true) };
        let (thread, space) = self.thread_and_space(tid)?;
        let (id, host) = (thread.space, space.host.clone());
        self.pause(id, |_| true);
        self.load_watches(tid)?;
        self.block_signals(tid)?;
        host.memory.write(address, &[breakpoint.original])?;
        let status = thread::step(tid, 0).and_then(|()| process::wait_for(tid));
        host.memory.write(address, &[INT3])?;
        let status = status?;
        if !status.is_end() {
            self.return_mask(tid)?;
        }
        if status != Status::Signal(libc::SIGTRAP) {
            self.thread(tid)?.motion = super::thread::Motion::Running;
            self.backlog.push_front((tid, status));
        }
        Ok(status == Status::Signal(libc::SIGTRAP))
    }

    fn run_hook(&mut self, tid: Pid, step: Step, registers: &Registers, destination: u64) -> Result<()> {
        let vectors = (step.vectors != 0).then(|| thread::extended_state(tid)).transpose()?;
        let mut frame = frame_of(registers, vectors.as_ref());
        frame.set(frame::OPERANDS[0], destination);
        self.run_outside(tid, step, &mut frame)
    }

    pub(super) fn run_outside(&mut self, tid: Pid, step: Step, frame: &mut Frame) -> Result<()> {
        let (_, space) = self.thread_and_space(tid)?;
        let (host, Venue::Outside(local)) = (space.host.clone(), &space.checks()?.venue) else { return Ok(()) };
        let (local, mut texts, mut outcome) = (local.clone(), Vec::new(), Ok(()));
        let read = |address, bytes: &mut [u8]| host.memory.read(address, bytes).is_ok();
        local.run(step, frame, &mut |ask, first, second| match ask {
            Ask::Read => {
                let mut word = [0; 8];
                read(first, word.get_mut(..second as usize)?).then_some(u64::from_le_bytes(word))
            }
            Ask::ReadText => Engine::copy_text(first, second, &mut texts, read),
            _ => Some(self.answer(tid, ask, first, second).map_err(|error| outcome = Err(error)).unwrap_or(0)),
        });
        super::ignoring_death(outcome).unwrap_or_else(|error| self.fail(error));
        Ok(())
    }
}
