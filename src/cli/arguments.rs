//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::choreo::Choreo;
use super::compare::Compare;
use super::drawing::Graph;
use super::lint::Lint;
use super::list::List;
use super::notation::TraceNotation;
use super::properties::Texts;
use super::text::seconds;
use super::verify::{Compose, Verify};
use crate::engine::{Automaton, DEFAULT_MEMORY_LIMIT};

const EXAMPLES: &str = "\
Examples:
  monitor --prop queue.prop -- ./prodcons      check a program, and stop in GDB at a violation
  monitor -e 'on f(n) [n < 0] fail' -- ./app   check a rule that needs no file
  monitor --prop heap --prop mutex -- sort x   check stock properties, with no debug information
  monitor --prop heap --pid 4242 --duration 10 check a running process for ten seconds
  monitor --prop fds --pid 4242 --children     check a service together with its workers
  monitor --pid 4242                           find the goroutines that will never wake in a Go program
  monitor --prop heap --record run.jsonl ./app write the events to a file, for replay
  monitor list ./app 'queue_*'                 show what a rule can name
  monitor replay --prop file.prop trace.csv    check a trace

Exit status:
  the program's own, or 66 if a property was violated, or 125 if monitor could not do its job

Environment:
  NO_COLOR   if it is not empty, nothing is coloured";

/// Checks properties inside a running program, and stops in GDB at a violation
#[derive(Parser)]
#[command(name = "monitor", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
#[command(arg_required_else_help = true, disable_help_subcommand = true)]
#[command(
    override_usage = "monitor [--prop P | -e TEXT]... [OPTIONS] -- PROGRAM [ARGS]...\n       monitor [--prop P | -e TEXT]... [OPTIONS] --pid PID [--pid PID]...\n       monitor COMMAND"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check properties against a recording, a trace in JSON Lines or CSV, or a log of strace or MonPoly
    #[command(
        after_help = "Examples:\n  monitor replay --prop heap run.jsonl\n  zcat trace.csv.gz | monitor replay --prop file.prop -"
    )]
    Replay {
        #[command(flatten)]
        checks: Checks,
        #[command(flatten)]
        notation: TraceNotation,
        /// The trace, or - for standard input
        trace: PathBuf,
    },
    /// Show the functions, probes, globals and fields that a rule can name in a program, a library or a process
    List(List),
    /// Find mistakes in properties
    Lint(Lint),
    /// Search for an input that tells two specs apart
    Compare(Compare),
    /// Draw a property, as DOT or SVG
    Graph(Graph),
    /// Extract who talks to whom from the source of a Go program, and look for deadlocks
    Choreo(Choreo),
    /// Compose labelled transition systems, hide labels and minimise
    Compose(Compose),
    /// Check a design on all its schedules, for deadlock, safety and progress
    Verify(Verify),
    /// List the stock properties, or print one
    Stock {
        /// The property to print
        name: Option<String>,
    },
    /// Print the script that has a shell complete this command
    #[command(after_help = "Example:\n  monitor completions bash >~/.local/share/bash-completion/completions/monitor")]
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    /// Print the hook with which a GDB that you connect yourself follows `monitor restore`
    #[command(after_help = "Example:\n  monitor gdbinit >>~/.gdbinit")]
    Gdbinit,
    /// Print the manual page
    #[command(after_help = "Examples:\n  monitor man | man -l -\n  monitor man -o ~/.local/share/man/man1")]
    Man {
        /// Write it, and a page for each subcommand, into this folder
        #[arg(long, short, value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Checks {
    /// A property file, - for standard input, the name of a stock property, or `choreography` for Go; may be repeated
    #[arg(long = "prop", short, value_name = "P")]
    pub properties: Vec<String>,
    #[command(flatten)]
    pub texts: Texts,
    /// Write the report as JSON; in any output's path, %p is the program's pid; in a replay, - is standard output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write the report as one HTML page, with the automata and the source around each frame
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the report as JUnit XML, with a test case for each property
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write the report as SARIF 2.1.0, with a result for each violation
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,
    /// Keep the last N moves of each instance, which takes more memory [default: 3 to 16, as many as fit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(3..=i64::from(Automaton::MOST_HISTORY)))]
    pub history: Option<u8>,
    /// Say only what is wrong, and what the properties print
    #[arg(long, short)]
    pub quiet: bool,
    /// The most memory that instances may take in one process
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_MEMORY_LIMIT >> 20, value_parser = clap::value_parser!(u64).range(1..1 << 26))]
    pub max_memory: u64,
}

impl Checks {
    pub fn has_properties(&self) -> bool {
        !self.properties.is_empty() || !self.texts.is_empty()
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub checks: Checks,
    /// What to do at a violation [default: gdb at a terminal where GDB is installed, else stop]
    #[arg(long, value_name = "MODE")]
    pub on_violation: Option<Mode>,
    /// The debugger's command line; implies --on-violation gdb
    #[arg(long, value_name = "COMMAND", conflicts_with = "listen")]
    pub gdb: Option<String>,
    /// Where `serve` waits: a socket path, HOST:PORT, or - for stdio [default: a socket that only you can open]
    #[arg(long, value_name = "ADDR", allow_hyphen_values = true)]
    pub listen: Option<String>,
    /// Hand the program to the debugger at once; properties are checked while it steps and continues
    #[arg(long)]
    pub debug: bool,
    /// Keep N frames with each move in a history [default: the property's `stacks N`, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub stack_depth: Option<u8>,
    /// Accept the violations that match a line NAME:PATTERN of this file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// With each violation, print the line that would suppress it
    #[arg(long)]
    pub print_suppressions: bool,
    /// Write every event as JSON Lines, for `monitor replay`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Write a core file at the first violation or crash, for `gdb PROGRAM FILE`
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// How probes are reached
    #[arg(long, default_value = "auto")]
    pub engine: Engine,
    /// Attach to this process; may be repeated; Ctrl-C detaches
    #[arg(long, conflicts_with = "program", value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// With --pid, attach to the existing descendants too; the run lasts until every descendant has ended
    #[arg(long)]
    pub children: bool,
    /// Detach after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// The longest that a search of the heap may hold a program that goes on running
    #[arg(long, value_name = "MS", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_pause: u32,
    /// With --pid: no object was in use before the attach
    #[arg(long, requires = "pid")]
    pub assume_fresh: bool,
    /// Go: hold the goroutines to this written choreography
    #[arg(long, value_name = "FILE.dot")]
    pub choreography: Option<PathBuf>,
    /// Go: the folder of the program's module [default: where it was compiled]
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Draw the automata, their rates and their instances at the bottom of the terminal while the program runs
    #[arg(long)]
    pub view: bool,
    /// At the end, show the rate of events and an estimate of what the checks cost
    #[arg(long)]
    pub stats: bool,
    /// List every probe: where it is, what kind it is, and where its values are read from
    #[arg(long, short, conflicts_with = "quiet")]
    pub verbose: bool,
    /// The program to launch, and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Start GDB on the stopped program
    Gdb,
    /// Print the `target remote` line and wait for a debugger
    Serve,
    /// Report, then kill a launched program or detach from an attached one
    Stop,
    /// Report, then make only the guilty process exit, with status 66
    Abort,
    /// Report and go on
    Continue,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Engine {
    /// By a jump wherever that is safe, else by a breakpoint
    Auto,
    /// By breakpoints only
    Trap,
}
