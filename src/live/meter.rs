//! Estimates what the checks cost the program, for `--stats`.
//!
//! The generated code is left as it is, so that what is measured is what runs otherwise. Its time is sampled: running
//! threads are interrupted now and then, to see whose code they are in. Stops are counted and timed instead, because
//! the tracer cannot take samples while it deals with one.

use std::time::{Duration, Instant};

use super::Agent;
use super::space::Whereabouts;
use crate::base::report::Cost;
use crate::output::report;
use crate::target::process::{Pid, RoundTrips, Status, proc, thread};

const PERIOD: Duration = Duration::from_millis(2);
/// The period grows so that sampling takes no more than one part in so many of the time.
const RESTRAINT: u32 = 10;
/// So soon after a stop, a thread may still be on its way out of it, which the round trip accounts for.
const AFTERMATH: Duration = Duration::from_micros(100);

pub struct Meter {
    cost: Cost,
    start: Instant,
    /// The program has been running, as far as we are concerned, since then.
    sampled_until: Instant,
    last_stop: Instant,
    watch_hits: u64,
    /// Its time is already being counted as a stop.
    is_timing: bool,
    pub next_sample: Instant,
}

impl Meter {
    pub fn new(start: Instant) -> Meter {
        let (cost, watch_hits, is_timing) = Default::default();
        Meter { cost, start, sampled_until: start, last_stop: start, watch_hits, is_timing, next_sample: start }
    }

    fn add_stop(&mut self, since: Instant, is_starting: bool) {
        self.last_stop = Instant::now();
        let time = self.last_stop - since;
        self.sampled_until += time;
        if is_starting {
            self.cost.start_up += time.as_secs_f64();
        } else {
            self.cost.stops += 1;
            self.cost.stopped += time.as_secs_f64();
        }
    }

    pub fn note_watch_hit(&mut self) {
        self.watch_hits += 1;
    }
}

impl Agent {
    /// Does work for which the program has to wait.
    pub(super) fn metered<T>(&mut self, work: impl FnOnce(&mut Agent) -> T) -> T {
        let Some(meter) = self.meter.as_mut().filter(|meter| !meter.is_timing) else { return work(self) };
        meter.is_timing = true;
        let (since, is_starting) = (Instant::now(), !self.has_started);
        let outcome = work(self);
        if let Some(meter) = &mut self.meter {
            meter.is_timing = false;
            meter.add_stop(since, is_starting);
        }
        outcome
    }

    pub(super) fn on_metered_status(&mut self, tid: Pid, status: Status) -> anyhow::Result<()> {
        match status {
            // Most of these are for samples, which a run without --stats does not have.
            Status::Interrupt => self.on_status(tid, status),
            _ => self.metered(|agent| agent.on_status(tid, status)),
        }
    }

    pub(super) fn take_sample(&mut self, now: Instant) {
        let Some(meter) = self.meter.as_mut().filter(|meter| meter.next_sample <= now) else { return };
        meter.next_sample = now + PERIOD;
        let weight = (now - std::mem::replace(&mut meter.sampled_until, now)).as_secs_f64();
        if meter.is_timing || now - meter.last_stop < AFTERMATH {
            return;
        }
        let known = self.backlog.len();
        for id in self.spaces.keys().copied().collect::<Vec<_>>() {
            self.pause(id, |tid| proc::status(tid).is_ok_and(|status| status.state == 'R'));
        }
        let Some(meter) = &mut self.meter else { return };
        for &(tid, _) in self.backlog.iter().skip(known).filter(|(_, status)| *status == Status::Interrupt) {
            let space = self.threads.get(&tid).and_then(|thread| self.spaces.get(&thread.space));
            let Some((space, registers)) = space.zip(thread::registers(tid).ok()) else { continue };
            meter.cost.samples += 1;
            meter.cost.running += weight;
            // A system call that a patch displaced is still the program's.
            if space.whereabouts(registers.rip) != Whereabouts::Program && !super::settle::is_in_system_call(&registers)
            {
                meter.cost.samples_in_probes += 1;
                meter.cost.in_probes += weight;
            }
        }
        meter.next_sample = now + PERIOD.max(now.elapsed() * RESTRAINT);
    }

    /// `end` is when the checks ended.
    pub(super) fn read_meter(&mut self, end: Instant) -> Option<Cost> {
        let Meter { mut cost, start, watch_hits, .. } = self.meter.take()?;
        cost.elapsed = (end - start).as_secs_f64();
        let unhandled = (cost.elapsed - cost.start_up - cost.stopped).max(0.0);
        let gap = Duration::from_secs_f64(unhandled / cost.stops.max(1) as f64);
        let trips = RoundTrips::measure(&mut self.waiter, gap, watch_hits > 0).unwrap_or_else(|error| {
            report::note(format!("the kernel's part in a stop cannot be timed, and is left out: {error}"));
            RoundTrips::default()
        });
        cost.stopped += trips.breakpoint.as_secs_f64() * cost.stops.saturating_sub(watch_hits) as f64;
        cost.stopped += trips.watchpoint.as_secs_f64() * watch_hits as f64;
        // The threads of a program can overlap their stops with each other.
        cost.stopped = cost.stopped.min((cost.elapsed - cost.start_up).max(0.0));
        Some(cost)
    }
}
