//! `monitor checkpoint` and `monitor restore N`.

use anyhow::{Context, Result};

use crate::agent::Agent;
use crate::agent::space::SpaceId;
use crate::report::printable;

impl Agent {
    /// The answer to a debugger's command, if it is one of these two.
    pub(in crate::agent) fn checkpoint_command(&mut self, id: SpaceId, command: &str) -> Option<String> {
        let current = self.debugging.as_ref()?.current;
        let answer = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["checkpoint"] => self
                .take_checkpoint(id, current)
                .map(|number| format!("checkpoint {number} taken; `monitor restore {number}` comes back here")),
            ["restore", ref arguments @ ..] => self.restore_for_debugger(id, arguments),
            _ => return None,
        };
        Some(printable(&answer.unwrap_or_else(|error| format!("{error:#}"))).to_string() + "\n")
    }

    fn restore_for_debugger(&mut self, id: SpaceId, arguments: &[&str]) -> Result<String> {
        let number =
            arguments.join(" ").parse().ok().context("give a checkpoint's number, as in `monitor restore 1`")?;
        self.restore_checkpoint(id, number).map(|()| format!("checkpoint {number} restored"))
    }
}
