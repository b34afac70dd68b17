//! Checks a running program: the tracer's process, which places probes in the target and answers for what the steps
//! find.
//!
//! It has one thread and one event loop. Each module uses only those that come before it in this table.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `gdb` | GDB's remote protocol, and starting the debugger |
//! | `remote` | The memory and the modules of one address space |
//! | `instrument` | The engine, probes and watchpoints in one address space |
//! | `sources` | The kinds of event, and the probes that each needs |
//! | `recorder`, `options` | The file of `--record`, and what the user has asked for |
//! | `tracer` | Threads, signals and safe points |
//! | `checks` | The properties, Go's choreography, and their verdicts |
//! | `observers`, `checkpoint` | The live view and `--stats`, and saved states of a process |
//! | `dispatch` | Passes one event to the parts above |
//! | `event_loop` | Waits for events until a condition holds |
//! | `debug` | What is done with a halted process, up to a session with a debugger |
//! | `supervisor` | A run from its start to its end |

mod checkpoint;
mod checks;
mod debug;
mod dispatch;
mod event_loop;
pub mod gdb;
mod instrument;
mod observers;
mod options;
mod recorder;
mod remote;
mod sources;
mod supervisor;
mod tracer;

pub use self::options::{ChoreographyOptions, OnViolation, Options, RunFiles, Subject};
pub use self::recorder::Recording;
pub use self::remote::mapped_modules;
pub use self::supervisor::run;
