//! `monitor list`: shows what a rule can name in a program, a library or a process.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::FINDING;
use super::outputs::forgiving_reader;
use crate::base::address::LoadBias;
use crate::check::bind::program::LoadedModule;
use crate::check::listing;
use crate::live;
use crate::output::listing::{write_json, write_text};
use crate::output::report;
use crate::target::process::Pid;
use crate::target::symbols::{LinkedProgram, Module, debuginfod};

const EXAMPLES: &str = "\
Examples:
  monitor list ./server                  everything in the program
  monitor list ./server 'queue_*'        what matches, in its libraries too
  monitor list ./server 'struct queue'   the fields of a type
  monitor list --pid 4242 '*Handler*'    in a process and all that it has loaded

Exit status:
  0 if something is listed, 1 if nothing matches, 2 for an error";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "monitor list PROGRAM [PATTERN] [--json]\n       monitor list --pid PID [PATTERN] [--json]")]
pub struct List {
    /// An executable or a library; it is read, and not run
    #[arg(required_unless_present = "pid")]
    program: Option<PathBuf>,
    /// A name, in which * matches any characters
    #[arg(conflicts_with = "pid")]
    pattern: Option<String>,
    /// Read the files that this process has loaded, without stopping it
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(&self) -> Result<i32> {
        let (modules, pattern) = match self.pid {
            // The first word is then the pattern.
            Some(pid) => (process_modules(pid)?, self.program.as_ref().map(|word| word.to_string_lossy().into_owned())),
            None => (self.linked_modules()?, self.pattern.clone()),
        };
        let modules = modules.into_iter().map(|module| LoadedModule { module: Rc::new(module), bias: LoadBias::ZERO });
        let is_wanted = |position, loaded: &LoadedModule| {
            position == 0 || pattern.is_some() || self.pid.is_some() && !loaded.is_system_library()
        };
        let name = pattern.as_deref().map_or("*", bare_name);
        ensure!(!name.is_empty(), "the pattern is empty; leave it out to list everything");
        let listing = listing::list(&Vec::from_iter(modules), name, is_wanted)?;

        let mut out = BufWriter::new(io::stdout().lock());
        let written = if self.json { write_json(&mut out, &listing) } else { write_text(&mut out, &listing) };
        forgiving_reader(written.and_then(|()| out.flush())).context("cannot write to standard output")?;
        if debuginfod::unfinished_count() > 0 {
            report::note("debug information is still being downloaded, so a later listing may have more");
        }
        if !listing.is_empty() {
            return Ok(0);
        }
        report::note(match pattern {
            None => "the file has no symbols; give a pattern, such as '*', to search its libraries".to_owned(),
            Some(_) if name.starts_with('*') && name.ends_with('*') => format!("no name matches `{name}`"),
            Some(_) => {
                format!("no whole name matches `{name}`; for a part of one, write '*{}*'", name.trim_matches('*'))
            }
        });
        Ok(FINDING)
    }

    fn linked_modules(&self) -> Result<Vec<Module>> {
        let LinkedProgram { modules, missing } = LinkedProgram::open(&self.program.clone().unwrap_or_default())?;
        for library in missing {
            report::note(format!("the library {library} was not found; add its folder to LD_LIBRARY_PATH"));
        }
        Ok(modules)
    }
}

fn process_modules(pid: i32) -> Result<Vec<Module>> {
    let (modules, unreadable) = live::mapped_modules(Pid::from_raw(pid))?;
    unreadable.into_iter().for_each(report::note);
    Ok(modules)
}

/// `pattern` without the quotes of a function's name or the keyword of a type's, as a listing shows them.
fn bare_name(pattern: &str) -> &str {
    let unquoted = pattern.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let untagged = || ["struct ", "union ", "enum ", "class "].iter().find_map(|keyword| pattern.strip_prefix(keyword));
    unquoted.or_else(untagged).unwrap_or(pattern)
}
