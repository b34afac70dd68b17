//! The debugger's `monitor` commands.

use anyhow::{Context, Result, bail};

use super::Agent;
use super::space::SpaceId;
use crate::base::diagnostic::Diagnostic;
use crate::base::input;
use crate::base::text::printable;

const HELP: &str = "\
monitor status              each property's verdict so far, its events, and the instances in each state
monitor instances [FILTER]  instances, with their states and variables
monitor history [FILTER]    the events that led to this stop, or that moved some instances
monitor load FILE           check the properties of a file, or a stock property, from now on
monitor disable NAME        stop checking a property, and forget its instances
monitor enable NAME         check it again from now on
monitor checkpoint          save the program and its monitors
monitor restore N           go back to checkpoint N
monitor help                this list
A FILTER is any of: a property, a state, NAME=VALUE for a key or a variable, and how many to show.
";

impl Agent {
    pub(super) fn monitor_command(&mut self, id: SpaceId, command: &str) -> String {
        self.run_command(id, command).unwrap_or_else(|error| match error.downcast_ref::<Diagnostic>() {
            Some(diagnostic) => diagnostic.render(false),
            None => format!("{error:#}").lines().map(|line| format!("{}\n", printable(line))).collect(),
        })
    }

    fn run_command(&mut self, id: SpaceId, command: &str) -> Result<String> {
        let words = shlex::split(command).context("a quote is not closed")?;
        let Some((verb, arguments)) = words.split_first() else { return Ok(HELP.into()) };
        match (verb.as_str(), arguments) {
            ("help", _) => Ok(HELP.into()),
            ("status", []) => self.status(id, self.ledger.automata()),
            ("status", [name]) => self.status(id, self.require_property(name)?),
            ("instances", filter) => self.instances(id, filter),
            ("history", filter) => self.history(id, filter),
            ("load", [file]) if input::is_stdin(file) => bail!("standard input is the program's; name a file"),
            ("load", [file]) => {
                let numbers = self.load(id, file)?;
                let disclosures = self.automata[numbers.clone()].iter().flat_map(|it| it.property.disclosures());
                Ok(disclosures.map(|line| format!("{}\n", printable(&line))).collect::<String>()
                    + &self.status(id, numbers)?)
            }
            ("disable", [name]) => self.disable(id, name).and_then(|parts| self.status(id, parts)),
            ("enable", [name]) => self.enable(id, name).and_then(|parts| self.status(id, parts)),
            ("checkpoint", []) => {
                let current = self.debugging.as_ref().context("no debugger has the program")?.current;
                let number = self.take_checkpoint(id, current)?;
                Ok(format!("checkpoint {number} taken; `monitor restore {number}` comes back here\n"))
            }
            ("restore", [word]) if let Ok(number) = word.parse() => {
                self.restore_checkpoint(id, number).map(|()| format!("checkpoint {number} restored\n"))
            }
            ("checkpoint", _) => bail!("`monitor checkpoint` takes no name: checkpoints are numbered from 1"),
            ("restore", _) => bail!("give a checkpoint's number, as in `monitor restore 1`"),
            ("load", _) => bail!("`monitor load` takes one file; put a name with spaces in quotes"),
            ("status" | "disable" | "enable", _) => bail!("`monitor {verb}` takes the name of one property"),
            _ => bail!("there is no command `{verb}`\n{HELP}"),
        }
    }
}
