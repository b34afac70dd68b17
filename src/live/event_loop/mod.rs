//! The one loop that waits for events and hands each to the dispatcher.
//!
//! Whatever has to wait for the program, such as a halt or a detach, runs the loop until its condition holds. Only the
//! layers above the dispatcher can do that, so the loop is never entered from within a handler.

mod attach;
mod heap_search;
mod release;

use std::os::fd::BorrowedFd;

use anyhow::Result;

use super::dispatch::Dispatcher;
use super::tracer::SpaceId;
use crate::target::process::{WaitEvent, Waiter};

pub struct EventLoop {
    pub waiter: Waiter,
    pub run: Dispatcher,
    /// Whether a signal has ended a search. No other is made then.
    is_interrupted: bool,
}

impl EventLoop {
    pub fn new(waiter: Waiter, run: Dispatcher) -> EventLoop {
        EventLoop { waiter, run, is_interrupted: false }
    }

    /// Runs the event loop until `poll`, which is called before each event, returns a value. Returns `None` if the
    /// descriptor `input` becomes readable first.
    pub fn run_until_or_input<T>(
        &mut self,
        input: Option<BorrowedFd>,
        mut poll: impl FnMut(&mut Dispatcher) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            if let Some(value) = poll(&mut self.run)? {
                return Ok(Some(value));
            }
            let event = match self.run.tracer.threads.backlog.pop_front() {
                Some((tid, status)) => WaitEvent::Thread(tid, status),
                None => self.waiter.next(input, self.run.next_deadline())?,
            };
            if matches!(event, WaitEvent::Readable) {
                return Ok(None);
            }
            self.run.dispatch(event);
        }
    }

    /// Dispatches events until `is_done`, which is asked before each.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Dispatcher) -> Result<bool>) -> Result<()> {
        self.run_until_or_input(None, |run| Ok(is_done(run)?.then_some(())))?;
        Ok(())
    }

    /// Deals with the stops that are already waiting, and waits for no more. Between two long pieces of work, this keeps
    /// a thread from having to wait for both.
    fn dispatch_waiting(&mut self) -> Result<()> {
        // A busy thread may stop again as soon as it is resumed, so there must be a limit.
        for _ in 0..self.run.tracer.threads.len() {
            self.run_until(|run| Ok(run.tracer.threads.backlog.is_empty()))?;
            let Some((tid, status)) = self.waiter.take_waiting()? else { break };
            self.run.dispatch(WaitEvent::Thread(tid, status));
        }
        Ok(())
    }

    /// Stops all threads of an address space, and returns once each is held in the program's own code, outside the
    /// monitor's, or can run no more of the program.
    pub fn halt(&mut self, id: SpaceId) -> Result<()> {
        self.run.tracer.begin_halt(id);
        self.run_until(|run| Ok(run.tracer.threads.in_space(id).all(|thread| thread.is_halted())))?;
        if let Ok(process) = self.run.tracer.process(id) {
            process.choose_worker();
        }
        Ok(())
    }

    /// Lets every thread of a halted address space go on.
    pub fn proceed(&mut self, id: SpaceId) -> Result<()> {
        self.run.tracer.process(id)?.proceed()
    }
}
