//! The one source of events for the tracer's loop: the stops of threads, the front process's messages, and timers.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use super::front::signal_fd;
use super::tracing::wait::{ANY, take_status};
use super::{FrontMessage, FrontProcess, Pid, WaitStatus};

/// How long the tracer busy-polls `waitpid` for the next stop before it sleeps. Waking a sleeping tracer costs more
/// than the rest of a breakpoint does.
const SPIN: Duration = Duration::from_micros(40);
/// The limit of the exponential backoff from busy-polling: after polling has found no stop, at most this many waits go
/// straight to sleep before it is tried again.
const MAX_BACKOFF: u32 = 256;
/// The longest time for which the tracer handles a flood of ptrace stops without checking its descriptors for relayed
/// signals and other input.
const FAIRNESS: Duration = Duration::from_millis(2);

/// Something that wakes the tracer's event loop: a thread's stop or end, a message from the tracer's parent, a readable
/// descriptor, or a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEvent {
    /// A thread has stopped or ended. The end of a child that is not traced, such as the debugger, is reported so too.
    Thread(Pid, WaitStatus),
    Front(FrontMessage),
    /// The `extra` descriptor of [`Waiter::next`] can be read, or has closed.
    Readable,
    Deadline,
}

/// The one source of events for the tracer's main loop. It waits at once for the stops of threads, for signals relayed
/// by the tracer's parent, for one more descriptor and for a deadline.
pub struct Waiter {
    front: FrontProcess,
    child_signals: SignalFd,
    /// When the socket to the tracer's parent and the caller's extra descriptor were last polled. A flood of ptrace
    /// stops must not starve them.
    last_poll: Instant,
    /// The number of waits that will skip busy-polling if the next poll finds no stop. It about doubles with each
    /// failure, and halves with each success.
    backoff: u32,
    /// The number of waits that are still to go straight to sleep, before busy-polling for a stop is tried again.
    waits_until_spin: u32,
}

impl Waiter {
    pub fn new(front: &FrontProcess) -> nix::Result<Waiter> {
        let child_signals = signal_fd(&Signal::SIGCHLD.into())?;
        Ok(Waiter { front: front.clone(), child_signals, last_poll: Instant::now(), backoff: 0, waits_until_spin: 0 })
    }

    /// Blocks until something happens. A `deadline` that has passed is reported before any thread's status.
    pub fn next(&mut self, extra: Option<BorrowedFd>, deadline: Option<Instant>) -> nix::Result<WaitEvent> {
        let mut may_spin = true;
        loop {
            if let Some(message) = self.front.take_message() {
                return Ok(WaitEvent::Front(message));
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(WaitEvent::Deadline);
            }
            let poll_is_due = now - self.last_poll > FAIRNESS;
            if !poll_is_due {
                let found = if std::mem::take(&mut may_spin) { self.spin(now)? } else { take_status(ANY)? };
                if let Some((tid, status)) = found {
                    return Ok(WaitEvent::Thread(tid, status));
                }
            }
            let mut fds = vec![self.child_signals.as_fd()];
            fds.extend(extra);
            let ready = self.front.poll(&fds, if poll_is_due { Some(now) } else { deadline })?;
            if ready[0] {
                self.child_signals.read_signal()?;
            }
            self.last_poll = Instant::now();
            if ready.get(1) == Some(&true) {
                return Ok(WaitEvent::Readable);
            }
        }
    }

    /// A thread's stop or end that is already waiting, if there is one.
    pub fn take_waiting(&self) -> nix::Result<Option<(Pid, WaitStatus)>> {
        take_status(ANY)
    }

    /// A message from the front process that is already waiting, if there is one.
    pub fn take_message(&self) -> nix::Result<Option<FrontMessage>> {
        self.front.poll(&[], Some(Instant::now()))?;
        Ok(self.front.take_message())
    }

    /// Busy-polls `waitpid` for a short while, to save the cost of sleeping and being woken. That is wasted when stops
    /// are rare, and harmful when the target needs this processor, so each time that it finds nothing, more of the
    /// following calls skip it.
    fn spin(&mut self, start: Instant) -> nix::Result<Option<(Pid, WaitStatus)>> {
        let found = take_status(ANY)?;
        if found.is_some() || self.waits_until_spin > 0 {
            self.waits_until_spin = self.waits_until_spin.saturating_sub(1);
            return Ok(found);
        }
        while start.elapsed() < SPIN {
            if let Some(found) = take_status(ANY)? {
                self.backoff /= 2;
                return Ok(Some(found));
            }
        }
        self.waits_until_spin = self.backoff;
        self.backoff = (self.backoff * 2 + 1).min(MAX_BACKOFF);
        Ok(None)
    }
}
