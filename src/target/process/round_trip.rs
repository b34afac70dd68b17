//! Measures how long the kernel takes to stop a thread, tell the tracer, and let the thread go on.
//!
//! The tracer's own clock sees none of that time, so `--stats` adds these figures to it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::{ForkResult, fork};

use super::tracing::wait::reap;
use super::{Errno, Pid, WaitEvent, WaitStatus, Waiter, Watch, WatchKind, thread};
use crate::base::address::Address;

const MOST_ROUNDS: u32 = 300;
/// The longest time that the test child works between stops when the cost of a ptrace stop is measured. By then the
/// tracer has given up polling and gone to sleep, so a longer gap would change little.
const LONGEST_GAP: Duration = Duration::from_micros(200);
/// The time after which the measurement of the cost of a ptrace stop takes no more samples.
const TIME_LIMIT: Duration = Duration::from_millis(500);

/// The variable that the throwaway child writes to set off a hardware watchpoint, so that the cost of that stop can be
/// timed.
static WATCHED: AtomicU64 = AtomicU64::new(0);

/// The mean time that the kernel takes to stop a thread at a breakpoint or a watchpoint, tell the tracer, and resume
/// the thread. It is measured on this machine, for `--stats`.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrips {
    pub breakpoint: Duration,
    pub watchpoint: Duration,
}

impl RoundTrips {
    /// Measures the cost of a ptrace stop on a throwaway child process, which works for `gap` between stops. If
    /// `watches` is true, the child has a hardware watchpoint, which slows its other stops too. Call this only once
    /// monitoring is over, because it discards all other events of `waiter`.
    pub fn measure(waiter: &mut Waiter, gap: Duration, watches: bool) -> nix::Result<RoundTrips> {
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
                        std::arch::asm!("int3");
                        if watches {
                            work(gap);
                            WATCHED.store(1, Relaxed);
                        }
                        work(gap);
                    }
                }
            }
        };
        let trips = time(waiter, child, gap, watches);
        // The throwaway child is killed and reaped, unless it has ended by itself, in which case its pid may already be
        // another process's.
        if !matches!(trips, Err(Errno::ECHILD)) {
            thread::kill(child, libc::SIGKILL)?;
            reap(child)?;
        }
        trips
    }
}

fn work(gap: Duration) {
    let start = Instant::now();
    while start.elapsed() < gap {}
}

fn time(waiter: &mut Waiter, child: Pid, gap: Duration, watches: bool) -> nix::Result<RoundTrips> {
    await_trap(waiter, child)?;
    if watches {
        let watch = Watch { address: Address::new(WATCHED.as_ptr() as u64), length: 8, kind: WatchKind::Write };
        thread::set_watches(child, &[Some(watch), None, None, None])?;
    }
    let trip = |waiter: &mut Waiter| {
        // The clock starts after the ptrace request that resumes the child. `--stats` already counts such requests in
        // the tracer's own time, and must not count them twice.
        thread::cont(child, 0)?;
        let start = Instant::now();
        await_trap(waiter, child).map(|()| start.elapsed().saturating_sub(gap))
    };
    let end = Instant::now() + TIME_LIMIT;
    let mut rounds = 0;
    let mut total = RoundTrips::default();
    while rounds == 0 || rounds < MOST_ROUNDS && Instant::now() < end {
        if watches {
            total.watchpoint += trip(waiter)?;
        }
        total.breakpoint += trip(waiter)?;
        rounds += 1;
    }
    Ok(RoundTrips { breakpoint: total.breakpoint / rounds, watchpoint: total.watchpoint / rounds })
}

fn await_trap(waiter: &mut Waiter, child: Pid) -> nix::Result<()> {
    loop {
        match waiter.next(None, None)? {
            WaitEvent::Thread(tid, WaitStatus::Signal(_)) if tid == child => return Ok(()),
            WaitEvent::Thread(tid, status) if tid == child && status.is_end() => return Err(Errno::ECHILD),
            _ => {}
        }
    }
}
