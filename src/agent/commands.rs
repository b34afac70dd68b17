//! The debugger's `monitor` commands.

use super::Agent;
use super::space::SpaceId;
use crate::report::{Value, printable};

const HELP: &str = "monitor status      each property's verdict so far, its events, and the instances in each state\n\
                    monitor instances   the instances, with their states and variables\n\
                    monitor help        this list\n";
const MOST_INSTANCES: u64 = 50;

impl Agent {
    pub(super) fn monitor_command(&mut self, id: SpaceId, command: &str) -> String {
        let Some(checks) = self.spaces.get(&id).and_then(|space| space.checks.as_ref()) else {
            return "the checks have ended\n".into();
        };
        let mut lines = Vec::new();
        for (number, monitor) in checks.engine.monitors().iter().enumerate() {
            let (property, summary) = (&monitor.automaton.property, self.ledger.summary(number));
            match command.trim() {
                "status" => {
                    lines.push(format!(
                        "{}: {}, {} events",
                        property.name,
                        summary.verdict,
                        summary.events + monitor.events(&checks.venue)
                    ));
                    let states =
                        property.states.iter().zip(monitor.population(&checks.venue)).filter(|(_, count)| *count > 0);
                    lines.extend(states.map(|(state, count)| format!("  {count} in {}", state.name.text)));
                }
                "instances" => {
                    let instances = monitor.instances(&checks.venue, MOST_INSTANCES + 1).unwrap_or_default();
                    let list = |values: &[(String, Value)]| {
                        values.iter().map(|(name, value)| format!(" {name}={value}")).collect::<String>()
                    };
                    let shown = instances.iter().take(MOST_INSTANCES as usize);
                    lines.extend(shown.map(|each| {
                        format!("{}{}: {}{}", property.name, list(&each.binding), each.state, list(&each.variables))
                    }));
                    lines.extend(
                        (instances.len() as u64 > MOST_INSTANCES).then(|| format!("{}: and more", property.name)),
                    );
                }
                "help" | "" => return HELP.into(),
                other => return format!("there is no command `{}`\n{HELP}", printable(other)),
            }
        }
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }
}
