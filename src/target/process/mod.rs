//! ptrace: threads, signals, memory, fork and exec.
//!
//! These are primitives for a single-threaded tracer, which keeps its own account of the threads. Signals are plain
//! numbers, so that real-time ones fit, and 0 is no signal. A tracee can be killed at any moment: everything here then
//! fails with `ESRCH`, which [`is_gone`] recognises. A leader that has exited has no memory and few `/proc` entries, so
//! pass the id of any live thread to what describes a whole process.

mod attach;
pub mod core;
mod fault_injection;
mod front;
mod inject;
mod launch;
pub mod loader;
mod locking;
mod maps;
mod memory;
pub mod pages;
pub mod proc;
mod registers;
mod round_trip;
mod seccomp;
mod shared;
mod snapshot;
mod startup;
pub mod terminal;
pub mod thread;
mod undisturbed;
mod wait;
mod witness;

pub use attach::{explain_refusal, in_order_of_detaching, seize};
#[cfg(feature = "internals")]
pub use fault_injection::observe_requests;
pub use front::{Front, Message, release_stdio, split};
pub use inject::{Caller, Injector, Place, Seccomp, can_suspend_seccomp, inject, is_at_syscall_entry, leave_syscall};
pub use launch::{CannotExecute, launch};
pub use locking::lock_all_but;
pub use maps::{Mapping, maps, open_executable};
pub use memory::{Memory, store};
pub use nix::errno::Errno;
pub use nix::sys::mman::ProtFlags;
pub use nix::unistd::Pid;
pub use registers::{
    ExtendedState, NO_SYSCALL, Registers, SYSCALL_LENGTH, Watch, WatchKind, dwarf_order, set_dwarf_order,
};
pub use round_trip::RoundTrips;
#[cfg(feature = "internals")]
pub use seccomp::own_filters_allow_injection;
pub use seccomp::{Lineage, is_unconfined};
pub use shared::SharedMemory;
pub use snapshot::Snapshot;
pub use startup::spawn_companion;
pub use thread::SignalInfo;
pub use undisturbed::Undisturbed;
pub use wait::{Event, Status, Waiter, current_stop, wait_for};

pub use crate::target::arch::{PAGE_SIZE, RED_ZONE};

/// The kernel forces these on a thread, and resets their handlers if they are blocked then.
pub const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// Whether an error says that the thread has died, or is dying. Its last statuses still come from the [`Waiter`].
pub fn is_gone(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref() == Some(&Errno::ESRCH)
            || cause.downcast_ref().and_then(std::io::Error::raw_os_error) == Some(libc::ESRCH)
    })
}

/// A signal's bit in a mask; none if there is no such signal.
pub fn signal_bit(signal: i32) -> u64 {
    if (1..=64).contains(&signal) { 1 << (signal - 1) } else { 0 }
}

pub fn fault_mask() -> u64 {
    FAULTS.map(signal_bit).iter().sum()
}

/// `SIGSEGV` for 11, and `SIG34` for a real-time signal.
pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal).map_or_else(|_| format!("SIG{signal}"), |known| known.to_string())
}

fn errno_of(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
