//! What the kernel takes to stop a thread, tell us, and let it go on. The tracer's own clock sees none of that.

use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::{ForkResult, fork};

use super::wait::reap;
use super::{Errno, Event, Pid, Status, Waiter, thread};

const MOST_ROUNDS: u32 = 300;
/// By then the tracer has gone to sleep, and a longer gap changes little.
const LONGEST_GAP: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_millis(500);

/// The mean times, on this machine and at this moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrips {
    pub breakpoint: Duration,
    /// Single steps and watchpoints raise the same exception, which a virtual machine makes slower.
    pub debug_trap: Duration,
}

impl RoundTrips {
    /// Times a throwaway child that works for `gap` between stops. Call it once the run is over, because all other
    /// events of the waiter are dropped.
    pub fn measure(waiter: &mut Waiter, gap: Duration) -> nix::Result<RoundTrips> {
        let gap = gap.min(LONGEST_GAP);
        // SAFETY: the child makes only system calls and traps, and never returns.
        let child = unsafe {
            match fork()? {
                ForkResult::Parent { child } => child,
                ForkResult::Child => {
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                    if ptrace::traceme().is_err() {
                        libc::_exit(1);
                    }
                    loop {
                        std::arch::asm!("int3", "nop", "int3", options(nomem, nostack));
                        let start = Instant::now();
                        while start.elapsed() < gap {}
                    }
                }
            }
        };
        let trips = time(waiter, child, gap);
        // The id of a child that has ended may already be another's.
        if !matches!(trips, Err(Errno::ECHILD)) {
            thread::kill(child, libc::SIGKILL)?;
            reap(child)?;
        }
        trips
    }
}

fn time(waiter: &mut Waiter, child: Pid, gap: Duration) -> nix::Result<RoundTrips> {
    await_trap(waiter, child)?;
    let (end, mut rounds, mut totals) = (Instant::now() + PATIENCE, 0, [Duration::ZERO; 3]);
    while rounds == 0 || rounds < MOST_ROUNDS && Instant::now() < end {
        for (total, resume) in totals.iter_mut().zip([thread::step, thread::cont, thread::cont]) {
            // What it takes to resume a thread is part of the time that the tracer measures itself.
            resume(child, 0)?;
            let start = Instant::now();
            await_trap(waiter, child)?;
            *total += start.elapsed();
        }
        rounds += 1;
    }
    let [step, at_once, after_gap] = totals.map(|total| total / rounds);
    let breakpoint = after_gap.saturating_sub(gap);
    Ok(RoundTrips { breakpoint, debug_trap: breakpoint + step.saturating_sub(at_once) })
}

fn await_trap(waiter: &mut Waiter, child: Pid) -> nix::Result<()> {
    loop {
        match waiter.next(None, None)? {
            Event::Thread(tid, Status::Signal(_)) if tid == child => return Ok(()),
            Event::Thread(tid, status) if tid == child && status.is_end() => return Err(Errno::ECHILD),
            _ => {}
        }
    }
}
