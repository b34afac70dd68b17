//! The ptrace requests for one thread.
//!
//! - `attach` makes the tracer a thread's tracer, and explains why the kernel refuses that.
//! - `wait` waits for a thread to stop, and decodes why it did.
//! - `thread` resumes and signals a thread. It also exports the requests of `registers` and `watchpoints`.
//! - `registers` reads and writes the general and vector registers.
//! - `register_file` describes all the registers to GDB, and reads and writes them in its layout.
//! - `watchpoints` programs the debug registers.

pub mod attach;
mod register_file;
pub mod registers;
pub mod thread;
pub mod wait;
mod watchpoints;

pub use attach::{explain_refusal, in_order_of_detaching, seize};
pub use register_file::RegisterFile;
pub use registers::ExtendedState;
pub use wait::{WaitStatus, current_stop, is_at_syscall_entry, leave_syscall, wait_for};
pub use watchpoints::{Watch, WatchKind};
