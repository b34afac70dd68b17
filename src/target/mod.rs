//! The monitored program: its processor, its files, its processes and the patches in its code.

pub mod arch;
pub mod probe;
pub mod process;
pub mod symbols;
