//! The processor's time stamp counter, which a thread reads in a third of the time that `clock_gettime` takes.

use std::sync::LazyLock;
use std::time::Duration;

/// The kernel takes `tsc` off this list if the counters of the processors disagree, stop or change their rate. A
/// virtual machine may prefer another source, such as `kvm-clock`, although its counter is sound.
const CLOCK_SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
/// How long the counter is compared with the kernel's clock. Both ends are known to about 20 ns.
const CALIBRATION: Duration = Duration::from_millis(2);
/// The number of bits after the binary point in [`Counter::scale`].
pub const SCALE_BITS: u32 = 32;

/// The conversion from the time stamp counter to nanoseconds.
#[derive(Clone, Copy)]
pub struct Counter {
    /// The nanoseconds in one tick, as a fixed-point number.
    pub scale: u64,
}

impl Counter {
    /// This machine's counter, unless the kernel does not vouch for it. The first call measures its rate.
    pub fn trusted() -> Option<Counter> {
        static COUNTER: LazyLock<Option<Counter>> = LazyLock::new(|| {
            let sources = std::fs::read_to_string(CLOCK_SOURCES).ok()?;
            sources.split_whitespace().find(|&source| source == "tsc")?;
            let (first_ticks, first_time) = read_both()?;
            std::thread::sleep(CALIBRATION);
            let (ticks, time) = read_both()?;
            let scale =
                (u128::from(time - first_time) << SCALE_BITS).checked_div(ticks.checked_sub(first_ticks)?.into());
            Some(Counter { scale: scale?.try_into().ok().filter(|&scale| scale != 0)? })
        });
        *COUNTER
    }

    /// The nanoseconds since some moment in the past. They wrap around at 64 bits.
    pub fn nanoseconds(self) -> u64 {
        ((u128::from(ticks()) * u128::from(self.scale)) >> SCALE_BITS) as u64
    }
}

/// The nanoseconds on the kernel's monotonic clock.
pub fn monotonic() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has `rdtsc`, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The counter and the kernel's clock at the same moment. It takes the closest of several tries, since this thread can
/// be preempted during any of them.
fn read_both() -> Option<(u64, u64)> {
    const TRIES: usize = 32;
    let tries = (0..TRIES).map(|_| (ticks(), monotonic(), ticks()));
    let (before, time, after) = tries.min_by_key(|&(before, _, after)| after.wrapping_sub(before))?;
    Some((before.midpoint(after), time))
}
