//! What the user has asked of a run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::gdb::Endpoint;
use super::recorder::Recording;
use crate::check::suppressions::Suppressions;
use crate::go::choreography::Contract;
use crate::output::view::Keyboard;
use crate::target::probe;
use crate::target::process::Pid;

/// The program to check: a command to launch, or running processes.
pub enum Subject {
    Launch(Vec<OsString>),
    Attach(Vec<Pid>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnViolation {
    /// The process is handed to a debugger.
    Debug(Endpoint),
    /// The run ends: a launched program is killed, and an attached one is let go.
    Stop,
    /// The guilty process is made to exit with this status, and the run goes on with the others.
    Abort(i32),
    Continue,
}

pub struct Options {
    pub subject: Subject,
    /// Whether an attach takes in the existing descendants too, and the run lasts until every descendant has ended.
    pub follows_children: bool,
    pub on_violation: OnViolation,
    /// Whether the debugger of `on_violation` gets the program at once, before any violation.
    pub debug: bool,
    pub engine: probe::ProbeEngine,
    /// How long to check before detaching.
    pub duration: Option<Duration>,
    /// The longest that a search of the heap may hold a program that goes on running.
    pub max_pause: Duration,
    /// Whether to assume that the objects of an attached process had no event before the attach. If not, an apparent
    /// violation that earlier events could explain is only inconclusive.
    pub assume_fresh: bool,
    pub verbose: bool,
    /// Whether to estimate what the checks cost the program.
    pub stats: bool,
    /// Whether typed keys go to the live terminal panel of `--view` or to the monitored program. `None` for a run
    /// without `--view`.
    pub view: Option<Keyboard>,
    /// How many of its latest events each instance of an automaton remembers for reports, if the user has said.
    pub history: Option<u8>,
    /// How many frames each move in a history keeps, if the user has said.
    pub stack_depth: Option<u8>,
    /// The violations that the user has accepted.
    pub suppressions: Suppressions,
    /// Whether each violation is shown with the line that would suppress it.
    pub prints_suppressions: bool,
    /// The most bytes that the automata's instances, which hold the state for each monitored object, may take in one
    /// process.
    pub memory_limit: u64,
    /// The file of `--record`. Like `core`, it is filled in from the [`RunFiles`], once the program's pid is known.
    pub recording: Option<Rc<Recording>>,
    /// The path of the core file to write at the first violation or crash.
    pub core: Option<PathBuf>,
    /// The options of `choreography`, the built-in check of a Go program's goroutines and channels, or `None` if the
    /// run does not have it.
    pub choreography: Option<ChoreographyOptions>,
}

/// The files that a run writes while it goes on. Their names may contain the program's pid.
#[derive(Clone)]
pub struct RunFiles {
    pub recording: Option<Rc<Recording>>,
    pub core: Option<PathBuf>,
}

#[derive(Clone)]
pub struct ChoreographyOptions {
    /// The folder of the Go module, if it is not where the binary says.
    pub source: Option<PathBuf>,
    /// The choreography that the user has written, if any. It says in what order the goroutines may send messages to
    /// each other.
    pub contract: Option<Rc<Contract>>,
    /// The error message for a program that is not written in Go.
    pub refusal: String,
}
