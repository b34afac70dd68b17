//! The target's processes and threads, as the tracer reaches them through ptrace and `/proc`.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `signals` | Signal numbers, masks and details |
//! | `proc` | What `/proc` says of a thread |
//! | `family` | The descendants of a process |
//! | `tracing` | Attaching to a thread, waiting for its stops, using its registers, and resuming it |
//! | `memory` | Reading and writing an address space, and listing what is mapped in it |
//! | `inject` | Making a stopped thread run system calls and functions for the tracer |
//! | `restart` | Finishing the system calls that the tracer's stops have interrupted |
//! | `snapshot` | Saving a process for a checkpoint and restoring it, or its memory for a search |
//! | `core` | Writing core files |
//! | `front` | The front process, which the user started, and the terminal |
//! | `launch` | Starting a program under the tracer |
//! | `waiter` | The one source of events for the tracer's loop |
//! | `round_trip` | Timing a ptrace stop, for `--stats` |
//! | `fault_injection` | A hook with which tests make the tracer panic |
//!
//! These are primitives for a single-threaded tracer, which keeps its own account of the threads. A traced thread can
//! be killed at any moment: everything here then fails with `ESRCH`, which [`is_gone`] recognises. The *leader* of a
//! process is the thread whose id is the process's id. A leader that has exited has no memory and few `/proc` entries,
//! so the functions that describe a whole process take the id of any live thread.

pub mod core;
mod family;
mod fault_injection;
mod front;
mod inject;
mod launch;
mod memory;
pub mod proc;
mod restart;
mod round_trip;
mod signals;
mod snapshot;
mod tracing;
mod waiter;

pub use family::FamilyTree;
#[cfg(feature = "internals")]
pub use fault_injection::observe_requests;
pub use front::{FrontMessage, FrontProcess, release_stdio, spawn_companion, split, terminal};
#[cfg(feature = "internals")]
pub use inject::own_filters_allow_injection;
pub use inject::{
    CallStub, Injector, Lineage, MapAddress, SavedRseq, Seccomp, SharedMemory, can_suspend_seccomp, end_process,
    inject, is_unconfined, lock_all_but,
};
pub use launch::{CannotExecute, abandon_launch, launch};
pub use memory::{Mapping, Memory, loader, maps, open_executable, store};
pub use nix::errno::Errno;
pub use nix::sys::mman::ProtFlags;
pub use nix::unistd::Pid;
pub use restart::SyscallRestarter;
pub use round_trip::RoundTrips;
pub use signals::{FAULTS, SignalInfo, fault_mask, signal_bit, signal_name};
pub use snapshot::{MemoryImage, Pause, Snapshot, Survey};
pub use tracing::{
    ExtendedState, RegisterFile, WaitStatus, Watch, WatchKind, current_stop, explain_refusal, in_order_of_detaching,
    is_at_syscall_entry, leave_syscall, seize, thread, wait_for,
};
pub use waiter::{WaitEvent, Waiter};

pub use crate::target::arch::{NO_SYSCALL, PAGE_SIZE, RED_ZONE, Registers, SYSCALL_LENGTH};

/// Whether `error` was caused by `ESRCH`, which means that a traced thread has died, or is dying. The tracer's event
/// loop still gets that thread's last wait statuses from the [`Waiter`].
pub fn is_gone(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref() == Some(&Errno::ESRCH)
            || cause.downcast_ref().and_then(std::io::Error::raw_os_error) == Some(libc::ESRCH)
    })
}

fn errno_of(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
