//! Estimates what the checks cost the program, for `--stats`.
//!
//! The generated code is left as it is, so that what is measured is what runs otherwise. Its time is sampled: running
//! threads are interrupted now and then, to see whose code they are in. Stops are counted and timed instead, because
//! the tracer cannot take samples while it deals with one.

use std::time::{Duration, Instant};

use crate::base::report::Cost;
use crate::live::instrument::PcLocation;
use crate::live::tracer::Tracer;
use crate::output::report;
use crate::target::process::{RoundTrips, WaitStatus, Waiter, proc, thread};

/// The least time between two profiling samples, from which `--stats` estimates the monitor's overhead.
const PERIOD: Duration = Duration::from_millis(2);
/// After a profiling sample for `--stats`, the program runs at least this many times as long as the sample took, before
/// the next one.
const REST_PER_SAMPLE: u32 = 10;
/// The time after a ptrace stop in which `--stats` takes no profiling sample. The thread may still be on its way out of
/// the kernel, and that time is counted as part of the stop.
const AFTER_STOP: Duration = Duration::from_micros(100);

pub struct Meter {
    cost: Cost,
    start: Instant,
    /// The time up to which the program's elapsed time has been accounted for, by a profiling sample or as a ptrace
    /// stop. The next sample is weighted by the time since then.
    counted_until: Instant,
    last_stop: Instant,
    watch_hits: u64,
    /// Whether `--stats` is timing a ptrace stop now. Any stop that is dealt with meanwhile counts as a part of that
    /// one, so that no time is counted twice.
    is_timing: bool,
    pub next_sample: Instant,
}

/// A running stopwatch for one interval in which the program waits for the tracer, for `--stats`.
pub struct TimedStop {
    since: Instant,
    is_start_up: bool,
}

impl Meter {
    pub fn new(start: Instant) -> Meter {
        Meter {
            cost: Cost::default(),
            start,
            counted_until: start,
            last_stop: start,
            watch_hits: 0,
            is_timing: false,
            next_sample: start,
        }
    }

    pub(super) fn begin_stop(&mut self, is_start_up: bool) -> Option<TimedStop> {
        if self.is_timing {
            return None;
        }
        self.is_timing = true;
        Some(TimedStop { since: Instant::now(), is_start_up })
    }

    pub(super) fn end_stop(&mut self, stop: TimedStop) {
        self.is_timing = false;
        self.last_stop = Instant::now();
        let time = self.last_stop - stop.since;
        self.counted_until += time;
        if stop.is_start_up {
            self.cost.start_up += time.as_secs_f64();
        } else {
            self.cost.stops += 1;
            self.cost.stopped += time.as_secs_f64();
        }
    }

    pub fn note_watch_hit(&mut self) {
        self.watch_hits += 1;
    }

    /// Interrupts the threads that are on a processor and notes whose code they are in, if a sample is due.
    pub fn take_sample(&mut self, tracer: &mut Tracer, now: Instant) {
        if now < self.next_sample {
            return;
        }
        self.next_sample = now + PERIOD;
        let weight = (now - std::mem::replace(&mut self.counted_until, now)).as_secs_f64();
        if self.is_timing || now - self.last_stop < AFTER_STOP {
            return;
        }
        let known = tracer.threads.backlog.len();
        for id in tracer.space_ids() {
            tracer.threads.pause(id, |tid| proc::status(tid).is_ok_and(|status| status.state == 'R'));
        }
        for &(tid, _) in
            tracer.threads.backlog.iter().skip(known).filter(|(_, status)| *status == WaitStatus::Interrupt)
        {
            let space = tracer.threads.get(tid).and_then(|thread| tracer.space(thread.space));
            let Some((space, registers)) = space.zip(thread::registers(tid).ok()) else { continue };
            // A thread that is still at the trap by which it called the tracer has not been scheduled since that stop.
            if space.instrumentation.as_ref().is_some_and(|it| registers.pc() == it.stub.upcall_trap + 1) {
                continue;
            }
            self.cost.samples += 1;
            self.cost.running += weight;
            // A thread in a system call is counted as in the program, even if a probe has moved the `syscall`
            // instruction into a trampoline.
            if space.locate(registers.pc()) != PcLocation::Program && !registers.is_in_system_call() {
                self.cost.samples_in_probes += 1;
                self.cost.in_probes += weight;
            }
        }
        self.next_sample = now + PERIOD.max(now.elapsed() * REST_PER_SAMPLE);
    }

    /// The estimated overhead of a run whose checks ended at `end`. The tracer cannot see the time that the kernel
    /// spends on each ptrace stop, so that is measured now, and added.
    pub fn finish(self, waiter: &mut Waiter, end: Instant) -> Cost {
        let Meter { mut cost, start, watch_hits, .. } = self;
        cost.elapsed = (end - start).as_secs_f64();
        let outside_stops = (cost.elapsed - cost.start_up - cost.stopped).max(0.0);
        let gap = Duration::from_secs_f64(outside_stops / cost.stops.max(1) as f64);
        let trips = RoundTrips::measure(waiter, gap, watch_hits > 0).unwrap_or_else(|error| {
            report::note(format!("the kernel's part in a stop cannot be timed, and is left out: {error}"));
            RoundTrips::default()
        });
        cost.stopped += trips.breakpoint.as_secs_f64() * cost.stops.saturating_sub(watch_hits) as f64;
        cost.stopped += trips.watchpoint.as_secs_f64() * watch_hits as f64;
        // Several threads can be stopped at once, so the sum of their stops is capped at the elapsed time.
        cost.stopped = cost.stopped.min((cost.elapsed - cost.start_up).max(0.0));
        cost
    }
}
