//! The target, which is the monitored program: its processor, its files, its processes and the patches in its code.
//!
//! - `arch` has the facts about x86-64: registers, calling conventions and the decoding of instructions.
//! - `symbols` reads ELF files and their debug information.
//! - `process` controls processes and threads, through ptrace and `/proc`.
//! - `heap` finds the objects in a process's memory that nothing can reach.
//! - `probe` plans and writes the patches and trampolines.

pub mod arch;
pub mod heap;
pub mod probe;
pub mod process;
pub mod symbols;
