//! The part of the engine that runs in the tracer. It has `codegen` compile steps, and works on the memory that they
//! use.
//!
//! | File | Its job |
//! | --- | --- |
//! | `engine`, `monitor` | The state of one address space, and of one property in it |
//! | `upcalls`, `actions` | Answering the upcalls that are the same for a live run and a replay |
//! | `locks` | The threading mode, and stopping all steps |
//! | `record_ring` | Reading the events for a recording |
//! | `walk`, `search` | Finding instances |
//! | `values`, `inspect`, `history`, `finding` | Decoding values, instances, moves and violations for reports |
//! | `stacks` | Unwind tables for the steps, and reading the stacks that they have taken |
//! | `time` | The clock, and the timeouts that are due |
//! | `copies` | The violations that steps count without reporting them |

mod actions;
mod copies;
mod engine;
mod finding;
mod history;
mod inspect;
mod locks;
mod monitor;
mod record_ring;
mod search;
mod stacks;
mod time;
mod upcalls;
pub mod values;
mod walk;

pub use self::copies::{Copies, Signature};
pub use self::engine::{Engine, EventId, InlinedStep};
pub use self::inspect::Instance;
pub use self::locks::ThreadingMode;
pub use self::monitor::Monitor;
pub use self::record_ring::RingItem;
pub use self::search::{Condition, Object, Objects};
pub use self::stacks::{LoadedRow, MarkStep, ReportOptions, Roles, Stacks, TakenFrame};
pub use self::time::{Clock, Timeouts};
pub use self::upcalls::{DEFAULT_MEMORY_LIMIT, MAY_SYSCALL_OFFSET, SHARED_SIZE, directory_at, stack_directory};
pub use self::values::OVERWRITTEN;
