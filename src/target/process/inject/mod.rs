//! Making a stopped thread run system calls and functions for the tracer, and leaving no trace of it.
//!
//! The thread is pointed at a `syscall` instruction that the program already has, and run from one syscall stop to the
//! next. No code is written and no signal is forced, which would reset the handler of a blocked one.
//!
//! The kernel restarts an interrupted call, and delivers a signal, only from its signal code. So the thread is brought
//! back there, to the kind of stop that it was found in, before it gets its registers back.
//!
//! - `injector` borrows the thread, runs it, and restores it.
//! - `syscalls`, `mappings`, `signals` and `functions` are what an [`Injector`] can be asked to do.
//! - `seccomp` finds out whether the thread's filters allow injected calls.
//! - `shared` maps memory that the tracer and the target share.
//! - `mlockall` locks the target's memory without the tracer's mappings in it.

mod functions;
mod injector;
mod mappings;
mod mlockall;
mod seccomp;
mod shared;
mod signals;
mod syscalls;

pub use functions::CallStub;
pub use injector::{Injector, SavedRseq, inject};
pub use mappings::MapAddress;
pub use mlockall::lock_all_but;
#[cfg(feature = "internals")]
pub use seccomp::own_filters_allow_injection;
pub use seccomp::{Lineage, Seccomp, can_suspend_seccomp, is_unconfined};
pub use shared::SharedMemory;
pub use signals::SignalAction;
pub use syscalls::{end_process, end_thread};
