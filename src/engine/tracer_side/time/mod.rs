//! The tracer's side of time: the clock of an address space, and the timeouts of a monitor.

mod clock;
mod timeouts;

pub use self::clock::Clock;
pub use self::timeouts::Timeouts;
pub(super) use self::timeouts::reserve_timers;
