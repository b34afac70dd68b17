//! Deals with one event at a time, by passing it to the parts of the run that it concerns.
//!
//! The [`Dispatcher`] cannot wait for the next event, since only the event loop has the means to. So a handler always
//! runs to its end before another starts. Whatever needs a whole process stopped, such as a violation, is queued as an
//! [`Incident`] for the caller of the loop.
//!
//! A stop of a thread comes to `stops` first. From there, a trap or a signal goes on to `signals`, a call from a step
//! to `upcalls`, and the birth or death of a thread to `lifecycle`. `timeouts` stops a thread when one is due.

mod decisions;
mod incidents;
mod lifecycle;
mod signals;
mod stops;
mod timeouts;
mod upcalls;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::decisions::{Debugged, Policy};
pub use self::incidents::{Cause, DebuggedState, Debugging, Incident, Incidents};
pub use self::stops::is_crash;
pub use self::timeouts::begin_last_sweep;
use super::checkpoint::Checkpoints;
use super::checks::Checks;
use super::gdb::DebuggerStop;
use super::observers::Observers;
use super::options::Options;
use super::tracer::{SpaceId, Tracer, ignoring_death};
use crate::go::runtime::SearchOccasion;
use crate::target::process::{FrontMessage, FrontProcess, Pid, WaitEvent, WaitStatus, thread};

/// How often the tracer fetches the lines that properties have printed, and looks for probes that are no longer needed.
const TICK: Duration = Duration::from_millis(25);
/// How often a process is checked for changes that no probe has seen: to its code, and to its seccomp filters.
const VERIFICATION: Duration = Duration::from_secs(1);
/// How soon the tracer tries again to take all the monitor's locks in a process, while a thread waits to fork. It must
/// hold them, so that the child copies no half-updated state.
const FORK_RETRY: Duration = Duration::from_micros(200);

/// How a monitoring run is to end before the program does, such as by a detach or with an error.
pub enum Ending {
    Detach,
    Kill,
    /// The run has failed. The program is let go, or killed if it has not started yet.
    Failure(anyhow::Error),
}

/// Holds all the state of a run, and passes each ptrace stop, signal or timeout to the components that it concerns.
/// Each component owns its state, and only the dispatcher and the layers above it know them all.
pub struct Dispatcher {
    pub options: Options,
    pub front: FrontProcess,
    pub tracer: Tracer,
    pub checks: Checks,
    pub observers: Observers,
    pub checkpoints: BTreeMap<SpaceId, Checkpoints>,
    pub incidents: Incidents,
    /// The threads whose violations have turned out to be suppressed after their incidents had left the queue.
    pub suppressed: BTreeSet<Pid>,
    pub debugging: Option<Debugging>,
    /// The process that was last handed to a debugger.
    pub last_debugged: Option<Pid>,
    /// Whether the run goes on after the processes that the user named have ended, for as long as any descendant lives.
    pub awaits_descendants: bool,
    pub ending: Option<Ending>,
    timers: Timers,
}

struct Timers {
    next_tick: Instant,
    next_verification: Instant,
    /// When a timeout may next be due. `None` if no property has any.
    next_timeout: Option<Instant>,
    /// The time at which the monitor stops checking and detaches from the program, if one has been set.
    deadline: Option<Instant>,
}

impl Dispatcher {
    pub fn new(
        options: Options,
        front: FrontProcess,
        tracer: Tracer,
        checks: Checks,
        observers: Observers,
    ) -> Dispatcher {
        let now = Instant::now();
        Dispatcher {
            awaits_descendants: options.follows_children,
            options,
            front,
            tracer,
            checks,
            observers,
            checkpoints: BTreeMap::new(),
            incidents: Incidents::new(),
            suppressed: BTreeSet::new(),
            debugging: None,
            last_debugged: None,
            ending: None,
            timers: Timers {
                next_tick: now + TICK,
                next_verification: now + VERIFICATION,
                next_timeout: Some(now),
                deadline: None,
            },
        }
    }

    /// The time of the next timer, at which the event loop must stop waiting and deliver a `WaitEvent::Deadline`.
    pub fn next_deadline(&self) -> Option<Instant> {
        let fork_retry = self.tracer.has_waiting_forks().then(|| Instant::now() + FORK_RETRY);
        let sample = self.observers.meter.as_ref().map(|meter| meter.next_sample);
        [fork_retry, sample, self.timers.deadline, self.timers.next_timeout, Some(self.timers.next_tick)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Has the run detach after a `delay`, unless it is to do so sooner.
    pub fn detach_within(&mut self, delay: Duration) {
        self.timers.deadline = [self.timers.deadline, Instant::now().checked_add(delay)].into_iter().flatten().min();
    }

    /// Deals with one event of the tracer's loop: a thread's stop, a signal to `monitor`, or a timeout. An error ends
    /// the run, unless it only means that a thread has died.
    pub fn dispatch(&mut self, event: WaitEvent) {
        let handled = match event {
            // `PTRACE_INTERRUPT` stops are left out of the overhead that `--stats` reports. Most are caused by the
            // profiling samples of `--stats` itself, which a normal run does not take.
            WaitEvent::Thread(tid, WaitStatus::Interrupt) => self.on_status(tid, WaitStatus::Interrupt),
            WaitEvent::Thread(tid, status) => {
                let stop = self.observers.begin_stop(!self.tracer.root.has_started);
                let handled = self.on_status(tid, status);
                self.observers.end_stop(stop);
                handled
            }
            WaitEvent::Front(message) => self.on_message(message),
            WaitEvent::Deadline => self.on_deadline(),
            WaitEvent::Readable => Ok(()),
        };
        let forked = self.tracer.advance_forks();
        let recorded = self.options.recording.as_ref().map_or(Ok(()), |recording| recording.take_failure());
        for outcome in [handled, forked, recorded] {
            self.fail_on_error(outcome);
        }
    }

    fn on_message(&mut self, message: FrontMessage) -> Result<()> {
        let root = &self.tracer.root;
        match message {
            FrontMessage::Signal { signal, to_group, sender } if root.is_awaited() => {
                // Forward the signal to the program, unless it went to the whole process group, or the program sent it
                // itself. A signal that the program sends to its parent, which is the tracer, must not come back to it.
                if !to_group && self.tracer.threads.get(sender).is_none() {
                    thread::kill(root.pid, signal)?;
                }
                // Whoever asks the program to end expects the run to end with it.
                if [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT].contains(&signal) && self.debugging.is_none() {
                    self.awaits_descendants = false;
                }
            }
            FrontMessage::Signal { signal: libc::SIGINT, .. } if self.debugging.is_some() => {
                self.interrupt_for_debugger()
            }
            // The launched program has ended. Its descendants may have got the signal too, so they get a moment to end.
            FrontMessage::Signal { .. } if root.is_launched() => self.awaits_descendants = false,
            FrontMessage::Signal { .. } | FrontMessage::Died => self.end(Ending::Detach),
        }
        Ok(())
    }

    fn on_deadline(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.timers.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.end(Ending::Detach);
        }
        if let Some(meter) = &mut self.observers.meter {
            meter.take_sample(&mut self.tracer, now);
        }
        // A tick looks too, since a debugger may have loaded a property, or have let a halted process go on.
        if self.timers.next_timeout.take_if(|next| *next <= now).is_some() || self.timers.next_tick <= now {
            self.timers.next_timeout = timeouts::look_for_timeouts(self)?;
        }
        if now < self.timers.next_tick {
            return Ok(());
        }
        let is_verification_due = self.timers.next_verification <= now;
        if is_verification_due {
            self.timers.next_verification = now + VERIFICATION;
            self.tracer.forget_released();
        }
        let ticked = self.tracer.space_ids().into_iter().try_for_each(|id| self.tick(id, is_verification_due));
        if let Some(view) = self.observers.view.as_mut().filter(|_| !self.tracer.root.is_suspended)
            && !view.refresh(&self.tracer, &self.checks)
        {
            self.observers.close_view();
        }
        // With thousands of processes this periodic work is slow, so the interval grows to leave time for their ptrace
        // stops.
        self.timers.next_tick = Instant::now() + TICK.max(now.elapsed() * 10);
        ticked
    }

    /// Does the periodic work for one address space: fetches its output, removes unneeded probes, and looks for blocked
    /// goroutines when that is due. With `is_verification_due`, it also checks for lost probes and new seccomp filters.
    fn tick(&mut self, id: SpaceId, is_verification_due: bool) -> Result<()> {
        let mut process = self.tracer.process(id)?;
        process.flush_output();
        ignoring_death(process.look_for_ended_leader())?;
        if is_verification_due {
            ignoring_death(self.checks.verify_probes(&mut process).and_then(|()| process.look_for_new_filter()))?;
        }
        ignoring_death(self.checks.remove_idle_probes(&mut process))?;
        if self.checks.choreography.as_ref().is_some_and(|choreography| choreography.is_search_due(id)) {
            ignoring_death(self.request_goroutine_search(id))?;
        }
        Ok(())
    }

    /// Starts to halt a Go process in order to look for blocked goroutines. Does nothing if it is already halting or
    /// forking, if a debugger is connected, or if the run is ending.
    pub fn request_goroutine_search(&mut self, id: SpaceId) -> Result<()> {
        let process = self.tracer.process(id)?;
        let is_go = self.checks.choreography.as_ref().is_some_and(|choreography| choreography.checks(id));
        let is_busy = process.schedule.is_halting || process.schedule.fork.is_some();
        if !is_go || is_busy || self.debugging.is_some() || self.ending.is_some() {
            return Ok(());
        }
        match process.own_threads().filter(|thread| thread.is_alive()).map(|thread| thread.tid).min() {
            Some(tid) => self.raise(tid, Cause::GoroutineSearch(SearchOccasion::Running)),
            None => Ok(()),
        }
    }

    /// Starts to halt the process of the thread `tid`, and queues the `cause`, such as a violation, to be dealt with
    /// once all its threads have stopped.
    pub fn raise(&mut self, tid: Pid, cause: Cause) -> Result<()> {
        let space = self.tracer.threads.require(tid)?.space;
        if !self.incidents.iter().any(|incident| incident.tid == tid && incident.cause == cause) {
            self.incidents.push_back(Incident { tid, space, cause });
        }
        self.tracer.begin_halt(space);
        Ok(())
    }

    /// Halts the debugger's running process, as Ctrl-C does. The stop is reported for the current thread if that runs.
    pub fn interrupt_for_debugger(&mut self) {
        let Some(debugging) = &self.debugging else { return };
        let moving = self.tracer.threads.iter().filter(|thread| thread.process == debugging.pid && !thread.is_halted());
        let chosen = moving.map(|thread| thread.tid).min_by_key(|&tid| (tid != debugging.current, tid));
        if let Some(tid) = chosen
            && self.tracer.process(debugging.space).is_ok_and(|process| !process.schedule.is_halting)
        {
            _ = self.raise(tid, Cause::Debugger(DebuggerStop::Signal { tid, signal: libc::SIGINT }));
        }
    }

    /// Gathers the facts that decide whether the process of the thread `tid` is halted at a violation or a crash: the
    /// user's options, and which process a debugger has.
    fn policy_for(&mut self, tid: Pid) -> Result<Policy<'_>> {
        let pid = self.tracer.threads.require(tid)?.process;
        let debugged = match &self.debugging {
            None => Debugged::Nothing,
            Some(debugging) if debugging.pid == pid => Debugged::ThisProcess,
            Some(_) => Debugged::AnotherProcess,
        };
        Ok(Policy { on_violation: &self.options.on_violation, debugged, wants_core: self.options.core.is_some() })
    }

    /// Asks for the monitoring run to be ended early in the way that `ending` says, such as by a detach. Only the first
    /// such request counts.
    pub fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    /// Ends the run at an error, because it cannot be trusted from there on. The death of a thread is no error.
    fn fail_on_error(&mut self, outcome: Result<()>) {
        if let Err(error) = ignoring_death(outcome) {
            // A program that has not started must not run unchecked. Its thread, stopped in the dynamic loader, is
            // about to be resumed, so it has to be killed now.
            self.tracer.root.kill_if_unstarted();
            self.tracer.switch_off();
            self.end(Ending::Failure(error));
        }
    }
}
