//! The ptrace requests for one thread.
//!
//! - `attach` makes the tracer a thread's tracer, and explains why the kernel refuses that.
//! - `wait` waits for a thread to stop, and decodes why it did.
//! - `thread` resumes and signals a thread. It also exports the requests of the two modules below.
//! - `registers` reads and writes the general and vector registers.
//! - `watchpoints` programs the debug registers.

pub mod attach;
pub mod registers;
pub mod thread;
pub mod wait;
mod watchpoints;

pub use attach::{explain_refusal, in_order_of_detaching, seize};
pub use registers::{ExtendedState, NO_SYSCALL, Registers, SYSCALL_LENGTH};
pub use wait::{WaitStatus, current_stop, is_at_syscall_entry, leave_syscall, wait_for};
pub use watchpoints::{Watch, WatchKind};
