//! The debugger's `monitor` commands.

use anyhow::{Context, Result, bail};

use super::checkpoints::{has_run, list_checkpoints, require_whole, restore_checkpoint, take_checkpoint};
use super::queries::Queries;
use crate::base::diagnostic::Diagnostic;
use crate::base::input;
use crate::base::text::printable;
use crate::live::checks::Checks;
use crate::live::dispatch::Dispatcher;
use crate::live::event_loop::EventLoop;
use crate::live::instrument::CheckId;
use crate::live::tracer::{Process, SpaceId};

const HELP: &str = "\
monitor status              each property's verdict so far, its events, and the instances in each state
monitor instances [FILTER]  instances, with their states and variables
monitor history [FILTER]    the events that led to this stop, or that moved some instances
monitor load FILE           check the properties of a file, or a stock property, from now on
monitor disable NAME        stop checking a property, and forget its instances
monitor enable NAME         check it again from now on
monitor checkpoint          save the program and its monitors
monitor checkpoints         list the checkpoints, with where each was taken
monitor restore N           go back to checkpoint N
monitor help                this list
A FILTER is any of: a property, a state, NAME=VALUE for a key or a variable, and how many to show.
";

/// Runs a `command` on the halted address space `id`, and returns the text that the debugger shows, which may be an
/// error.
pub fn answer(events: &mut EventLoop, id: SpaceId, command: &str) -> String {
    run_command(events, id, command).unwrap_or_else(|error| match error.downcast_ref::<Diagnostic>() {
        Some(diagnostic) => diagnostic.render(false),
        None => format!("{error:#}").lines().map(|line| format!("{}\n", printable(line))).collect(),
    })
}

fn run_command(events: &mut EventLoop, id: SpaceId, command: &str) -> Result<String> {
    let words = shlex::split(command).context("a quote is not closed")?;
    let Some((verb, arguments)) = words.split_first() else { return Ok(HELP.into()) };
    let run = &mut events.run;
    let has_run = has_run(run);
    match (verb.as_str(), arguments) {
        ("help", _) => Ok(HELP.into()),
        ("status", []) => Ok(Queries::new(run, id)?.status(&run.checks.reporter.all())),
        ("status", [name]) => status_of(run, id, name),
        ("instances", filter) => Queries::new(run, id)?.instances(filter),
        ("history", filter) => Queries::new(run, id)?.history(filter),
        ("load", [file]) if input::is_stdin(file) => bail!("standard input is the program's; name a file"),
        ("load", [file]) => {
            let numbers = change(run, id, |checks, process| checks.load(process, file, has_run))?;
            let automata = &run.checks.properties.automata[numbers.clone()];
            let disclosures = automata.iter().flat_map(|automaton| automaton.property.disclosures());
            let disclosures: String = disclosures.map(|line| format!("{}\n", printable(&line))).collect();
            Ok(disclosures + &Queries::new(run, id)?.status(&Vec::from_iter(numbers.map(CheckId::Automaton))))
        }
        ("disable", [name]) => {
            change(run, id, |checks, process| checks.disable(process, name))?;
            status_of(run, id, name)
        }
        ("enable", [name]) => {
            change(run, id, |checks, process| checks.enable(process, name, has_run))?;
            status_of(run, id, name)
        }
        ("checkpoint", []) => {
            let current = run.debugging.as_ref().context("no debugger has the program")?.current;
            let number = take_checkpoint(events, id, current)?;
            Ok(format!("checkpoint {number} taken; `monitor restore {number}` comes back here\n"))
        }
        ("checkpoints", []) => Ok(list_checkpoints(run, id)),
        ("checkpoints", _) => bail!("`monitor checkpoints` takes no argument"),
        ("restore", [word]) if let Ok(number) = word.parse() => {
            restore_checkpoint(events, id, number)?;
            Ok(format!("checkpoint {number} restored\n"))
        }
        ("checkpoint", _) => bail!("`monitor checkpoint` takes no name: checkpoints are numbered from 1"),
        ("restore", _) => bail!("give a checkpoint's number, as in `monitor restore 1`"),
        ("load", _) => bail!("`monitor load` takes one file; put a name with spaces in quotes"),
        ("status" | "disable" | "enable", _) => bail!("`monitor {verb}` takes the name of one property"),
        _ => bail!("there is no command `{verb}`\n{HELP}"),
    }
}

fn status_of(run: &Dispatcher, id: SpaceId, name: &str) -> Result<String> {
    let parts = run.checks.reporter.require(name)?;
    Ok(Queries::new(run, id)?.status(&parts))
}

/// Calls `make` to load, enable or disable properties in the address space `id`. Fails if the program is exiting, or if
/// a failed restore of a checkpoint has left it inconsistent.
fn change<T>(
    run: &mut Dispatcher,
    id: SpaceId,
    make: impl FnOnce(&mut Checks, &mut Process) -> Result<T>,
) -> Result<T> {
    require_whole(run, id)?;
    let Ok(mut process) = run.tracer.process(id) else { bail!("the program is exiting") };
    make(&mut run.checks, &mut process)
}
