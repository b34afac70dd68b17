//! Runs the steps of an access to a watched variable, and those that fire timeouts.
//!
//! A watchpoint traps after the access, wherever that is. No trampoline is there, so the tracer builds the frame
//! itself, has the thread call the steps on a side stack, and puts its registers back afterwards. Threads do this one
//! at a time, so that each event's `old` is the `new` of the one before. A timeout likewise finds its thread
//! anywhere, even in a system call, which starts again afterwards.

use anyhow::Result;

use super::StoppedThread;
use crate::base::address::Address;
use crate::engine::LocalFrame;
use crate::live::tracer::thread::InjectedSteps;
use crate::target::probe::ThreadRegisters;
use crate::target::probe::{Step, frame};
use crate::target::process::{ExtendedState, Registers, SavedRseq, thread};

/// Why the tracer has a thread run steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Access,
    Timeouts,
}

impl StoppedThread<'_> {
    /// Makes the stopped thread call the generated checks in `steps`, one after another, each with the frame that holds
    /// its inputs. `registers` and `vectors` are the thread's own state, which it gets back afterwards.
    pub fn inject_steps(
        &mut self,
        registers: Registers,
        vectors: ExtendedState,
        steps: Vec<(Step, LocalFrame)>,
        occasion: Occasion,
    ) -> Result<()> {
        thread::set_extended_state(self.tid, &vectors.with_exceptions_masked())?;
        let remaining = steps.into_iter().rev().map(|(step, frame)| (step, frame.bytes())).collect();
        let rseq = SavedRseq::of(self.tid, &self.space.remote.memory);
        let follows_access = occasion == Occasion::Access;
        self.thread.injected = Some(InjectedSteps { registers, vectors, rseq, remaining, follows_access });
        self.enter_next_injected_step()
    }

    /// Sets the thread's registers to call the next of the generated checks that the tracer is making it run. After the
    /// last one, gives the thread its own registers back.
    pub(super) fn enter_next_injected_step(&mut self) -> Result<()> {
        let frame = self.borrow_stack()?;
        let Some(injected) = &mut self.thread.injected else { return Ok(()) };
        if let Some((step, bytes)) = injected.remaining.pop() {
            self.space.remote.memory.write(frame, &bytes)?;
            let entry = injected.registers.calling_step(
                self.space.instrumented()?.stub.step_entry,
                Address::new(step.address),
                frame,
            );
            return Ok(thread::set_registers(self.tid, &entry)?);
        }
        if injected.follows_access {
            self.blame_previous_instruction();
        }
        self.thread.advance.borrowed_stack = None;
        self.space.instrumented()?.stacks()?.give_back(frame);
        if let Some(InjectedSteps { registers, vectors, rseq, .. }) = self.thread.injected.take() {
            thread::set_extended_state(self.tid, &vectors)?;
            thread::set_registers(self.tid, &registers)?;
            rseq.map_or(Ok(()), |rseq| rseq.restore(&self.space.remote.memory))?;
        }
        self.wake_postponed();
        Ok(())
    }

    /// Makes the backtraces of the thread's queued violations start at the instruction before the pc. A watchpoint
    /// traps only after the guilty access has run.
    pub fn blame_previous_instruction(&mut self) {
        self.thread.violations.blames_previous = !self.thread.violations.list.is_empty();
    }
}

/// Builds the frame of saved registers from which the generated checks read an event's values, as a probe's trampoline
/// would have built it for a thread with these `registers`.
pub fn frame_of(registers: &Registers, vectors: Option<&ExtendedState>) -> LocalFrame {
    let mut frame = LocalFrame::default();
    for (number, value) in (0..).zip(ThreadRegisters::of(registers).general) {
        frame.set(frame::register(number), value);
    }
    if let Some(vectors) = vectors {
        for (number, value) in (0..).zip(vectors.vectors()) {
            frame.set(frame::vector(number), value as u64);
        }
    }
    frame.set(frame::THREAD_POINTER, registers.thread_pointer().get());
    frame
}
