//! What the kernel takes to stop a thread, tell us, and let it go on. The tracer's own clock sees none of that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::{ForkResult, fork};

use super::registers::set_watches;
use super::wait::reap;
use super::{Errno, Event, Pid, Status, Waiter, Watch, WatchKind, thread};

const MOST_ROUNDS: u32 = 300;
/// By then the tracer has gone to sleep, and a longer gap changes little.
const LONGEST_GAP: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_millis(500);

static WATCHED: AtomicU64 = AtomicU64::new(0);

/// The mean times, on this machine and at this moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrips {
    pub breakpoint: Duration,
    pub watchpoint: Duration,
}

impl RoundTrips {
    /// Times a throwaway child that works for `gap` between stops. Call it once the run is over, because all other
    /// events of the waiter are dropped. With `watches` it has a watchpoint, which makes its other stops slower too.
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
        // The id of a child that has ended may already be another's.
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
        let watch = Watch { address: WATCHED.as_ptr() as u64, length: 8, kind: WatchKind::Write };
        set_watches(child, &[Some(watch), None, None, None])?;
    }
    let trip = |waiter: &mut Waiter| {
        // What it takes to resume a thread is part of the time that the tracer measures itself.
        thread::cont(child, 0)?;
        let start = Instant::now();
        await_trap(waiter, child).map(|()| start.elapsed().saturating_sub(gap))
    };
    let (end, mut rounds, mut total) = (Instant::now() + PATIENCE, 0, RoundTrips::default());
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
            Event::Thread(tid, Status::Signal(_)) if tid == child => return Ok(()),
            Event::Thread(tid, status) if tid == child && status.is_end() => return Err(Errno::ECHILD),
            _ => {}
        }
    }
}
