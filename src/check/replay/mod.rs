//! Checks properties in this process, with the same generated steps as in a live run.
//!
//! - [`TraceChecker`] takes the events of one process: the records of a trace, or [`TypedEvent`]s.
//! - `recording` replays what `--record` wrote, which can hold several processes, and `strace` a log of strace's
//!   as if it were that.
//! - [`Branching`] can go back to earlier states, for `verify`.
//! - `steps` compiles and runs the steps for an event, and `event` says what it needs to know of one.

mod branching;
mod checker;
mod event;
mod names;
mod recording;
mod spelling;
mod steps;
mod strace;

use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result};

pub use self::branching::{Branching, EventUse};
pub use self::checker::TraceChecker;
pub use self::event::{TypedArgument, TypedArguments, TypedEvent};
pub use self::names::{is_called, name_in_trace};
use crate::base::report::{Report, Sink};
use crate::check::trace::{self, Format, Notation};
use crate::lang::ir::Property;

/// The settings for checking properties against a trace file or a recording, and the sink that gets violations as they
/// are found.
pub struct ReplayOptions {
    /// The most memory, in bytes, that the instances of the properties' automata may take for one process.
    pub memory_limit: u64,
    /// How many of its last transitions each instance of an automaton remembers for reports. `None` means the default.
    pub history: Option<u8>,
    pub sink: Rc<dyn Sink>,
}

/// Checks `properties` against a recording, or a trace in any format. `name` is what messages call the input.
pub fn replay(
    properties: Vec<Property>,
    input: impl Read,
    name: &str,
    notation: Notation,
    options: ReplayOptions,
) -> Result<Report> {
    if notation.format == Some(Format::Strace) {
        return strace::replay(properties, input, name, options);
    }
    let (is_recording, input) =
        trace::recording::sniff(input).with_context(|| format!("cannot read the trace {name}"))?;
    if is_recording {
        recording::replay(properties, input, name, options)
    } else {
        TraceChecker::new(properties, options)?.read(input, name, notation)
    }
}
