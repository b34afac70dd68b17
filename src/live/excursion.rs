//! Runs the steps of an access to a watched variable.
//!
//! A watchpoint traps after the access, wherever that is. No trampoline is there, so the agent builds the frame itself,
//! sends the thread on an *excursion* through the steps on a side stack, and puts its registers back afterwards. Threads go one at a
//! time, so that each event's `old` is the `new` of the one before.

use anyhow::Result;

use super::Agent;
use super::host::Venue;
use super::space::Whereabouts;
use crate::engine::{EventId, Frame};
use crate::target::probe::{Step, frame};
use crate::target::process::{self, ExtendedState, NO_SYSCALL, Pid, Registers, Status, thread};

const DIRECTION_FLAG: u64 = 1 << 10;
/// Where MXCSR is in the XSAVE area, and its value with every exception masked.
const MXCSR: (usize, u32) = (24, 0x1F80);

pub struct Excursion {
    registers: Registers,
    vectors: ExtendedState,
    /// The frame's bytes for each step that is still to run, the next one last.
    remaining: Vec<(Step, Vec<u8>)>,
}

impl Excursion {
    /// Gives the thread its vector registers back, and returns the others.
    pub fn abandon(self, tid: Pid) -> Result<Registers> {
        thread::set_extended_state(tid, &self.vectors)?;
        Ok(self.registers)
    }
}

impl Agent {
    /// For a thread at a debug trap. One that is in a step may have a lock that the excursion needs.
    pub(super) fn must_wait_for_excursion(&mut self, tid: Pid, pc: u64) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
        let id = thread.space;
        Ok(space.whereabouts(pc) != Whereabouts::Step
            && self.threads.values().any(|other| other.excursion.is_some() && other.space == id && other.tid != tid)
            && thread::watch_hits(tid)?.contains(&true))
    }

    /// Has the traps that wait in a thread's space looked at again.
    pub(super) fn wake_postponed(&mut self, tid: Pid) -> Result<()> {
        let waiting = std::mem::take(&mut self.thread_and_space(tid)?.1.postponed);
        self.backlog.extend(waiting.into_iter().map(|tid| (tid, Status::Signal(libc::SIGTRAP))));
        Ok(())
    }

    pub(super) fn run_access_events(
        &mut self,
        tid: Pid,
        registers: &Registers,
        pc: u64,
        events: Vec<(EventId, [u64; 2])>,
    ) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let (thread, space) = self.thread_and_space(tid)?;
        space.host.worker.set(tid);
        let (checks, vectors) = (space.checks()?, thread::extended_state(tid)?);
        let mut steps = Vec::new();
        for (event, values) in events {
            let mut frame = frame_of(registers, Some(&vectors));
            frame::OPERANDS.into_iter().zip(values).for_each(|(offset, value)| frame.set(offset, value));
            frame.set(frame::ACCESS, pc);
            steps.push((checks.engine.step(&checks.venue, event)?, frame));
        }
        if matches!(checks.venue, Venue::Outside(_)) {
            steps.into_iter().try_for_each(|(step, mut frame)| self.run_outside(tid, step, &mut frame))?;
            let thread = self.thread(tid)?;
            thread.blames_previous = !thread.guilty.is_empty();
            return Ok(());
        }
        let mut neutral = vectors.clone();
        neutral.bytes_mut()[MXCSR.0..][..4].copy_from_slice(&MXCSR.1.to_le_bytes());
        thread::set_extended_state(tid, &neutral)?;
        let remaining = steps.into_iter().rev().map(|(step, frame)| (step, frame.bytes())).collect();
        thread.excursion = Some(Excursion { registers: *registers, vectors, remaining });
        self.continue_excursion(tid)
    }

    /// Sends a thread into the next step of its excursion, or back to where it was.
    pub(super) fn continue_excursion(&mut self, tid: Pid) -> Result<()> {
        let frame = self.borrow_stack(tid)?;
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(excursion) = &mut thread.excursion else { return Ok(()) };
        if let Some((step, bytes)) = excursion.remaining.pop() {
            space.host.memory.write(frame, &bytes)?;
            let (rip, eflags) = (space.checks()?.stub.step_entry, excursion.registers.eflags & !DIRECTION_FLAG);
            let entry = Registers { rip, rax: step.address, rsp: frame, r15: frame, eflags, ..excursion.registers };
            return Ok(thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..entry })?);
        }
        thread.blames_previous = !thread.guilty.is_empty();
        thread.borrowed_stack = None;
        space.checks()?.stacks()?.give_back(frame);
        if let Some(excursion) = thread.excursion.take() {
            thread::set_registers(tid, &excursion.abandon(tid)?)?;
        }
        self.wake_postponed(tid)
    }
}

/// The frame that a trampoline would have built.
pub fn frame_of(registers: &Registers, vectors: Option<&ExtendedState>) -> Frame {
    let mut frame = Frame::default();
    (0..16).zip(process::dwarf_order(registers)).for_each(|(number, value)| frame.set(frame::register(number), value));
    (0..16)
        .zip(vectors.into_iter().flat_map(ExtendedState::xmm))
        .for_each(|(number, value)| frame.set(frame::vector(number), value as u64));
    frame.set(frame::THREAD_POINTER, registers.fs_base);
    frame
}
