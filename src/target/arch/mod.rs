//! The facts about x86-64, and about Linux on it.
//!
//! Apart from `probe`, which writes the trampolines, this is the only module that uses iced-x86. The rest of the
//! monitor asks its questions about machine code in the terms that are defined here.
//!
//! | File | What it has |
//! | --- | --- |
//! | `register` | The registers by DWARF number, and those that each calling convention uses |
//! | `thread_state` | The registers of a stopped thread, by role: pc, stack pointer, system call, upcall |
//! | `instruction` | Decoding, control flow, and tests for single kinds of instruction |
//! | `operand` | The registers and memory that an instruction reads and writes |
//! | `operation` | A rough class for each instruction: bookkeeping, computation, store, branch or call |
//! | `branches` | Jump tables, and quick searches for the branches to an address |
//! | `arguments` | Data-flow analyses that follow a function's arguments through registers and the stack |
//! | `results` | The registers in which a function's code leaves its result |
//! | `frame` | What instructions do to the stack pointer and the frame pointer, and the frame of a signal |
//! | `store` | The value that a store which has just run wrote to memory |
//! | `system_call` | The instructions, registers and numbers of system calls |
//! | `go` | The instruction patterns of Go's compiler |
//! | `time_stamp` | The time stamp counter, and its rate |
//! | `encode` | The few instructions that generated code needs and Cranelift cannot emit |

pub mod arguments;
pub mod branches;
pub mod encode;
pub mod frame;
pub mod go;
mod instruction;
mod operand;
mod operation;
pub mod register;
pub mod results;
mod store;
pub mod system_call;
mod thread_state;
pub mod time_stamp;

pub use instruction::{ControlFlow, Instruction, decode};
pub use operand::{Access, AccessFinder, Assignment, AssignmentKind, EffectiveAddress, MemoryAccess, Operand};
pub use operation::Operation;
pub use register::Register;
pub use store::Store;
pub use thread_state::{NO_SYSCALL, Registers, SYSCALL_LENGTH};

/// The number of bytes below the stack pointer that a function may use without moving the stack pointer.
pub const RED_ZONE: u64 = 128;
pub const PAGE_SIZE: u64 = 4096;
/// The length of `endbr64`, which starts each function that is built for indirect branch tracking.
pub const BRANCH_MARKER_LENGTH: u64 = 4;
