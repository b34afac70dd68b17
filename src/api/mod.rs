//! The public API, which `lib.rs` re-exports. It wraps the private types, so that those are free to change.
//!
//! `property` loads properties. `event` and `checker` check events in this process, and `command` checks a program in a
//! child process. Both ways end in a `report`. Nothing here prints.

#![warn(missing_docs)]

mod checker;
mod command;
mod error;
mod event;
mod property;
mod report;

pub use self::checker::Checker;
pub use self::command::{Command, Output};
pub use self::error::Error;
pub use self::event::Event;
pub use self::property::Property;
pub use self::report::{Frame, Move, Report, Violation};
pub use crate::base::report::{Summary, Verdict, ViolationKind};
pub use crate::base::value::Value;
