//! What the debugger's `monitor status`, `instances` and `history` show.

use anyhow::{Context, Result, bail, ensure};

use super::Agent;
use super::judge::name_callers;
use super::resolve::events_on;
use super::space::{Checks, Space, SpaceId};
use crate::base::text::printable;
use crate::base::value::Value;
use crate::engine::{Condition, Instance, Monitor};
use crate::output::report;
use crate::target::process::thread;

const USUAL_INSTANCES: u64 = 20;
const USUAL_HISTORIES: u64 = 5;
const MOST_INSTANCES: u64 = 100_000;

/// Which instances the user wants to see.
struct Filter<'a> {
    property: Option<std::ops::Range<usize>>,
    state: Option<&'a str>,
    values: Vec<(&'a str, &'a str)>,
    limit: u64,
}

/// Whether a user who typed `text` means this value. A number can be written in either base.
fn is_written(value: &Value, text: &str) -> bool {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16)).ok();
    match value {
        Value::Integer(value) => number == Some(*value),
        Value::Address(value) => number == Some((*value).into()),
        Value::Float(value) => text.parse() == Ok(*value),
        Value::Text(value) => value == text,
        _ => false,
    }
}

fn headline(monitor: &Monitor, instance: &Instance) -> String {
    let list =
        |values: &[(String, Value)]| values.iter().map(|(name, value)| format!(" {name}={value}")).collect::<String>();
    let (name, Instance { binding, state, variables, .. }) = (&monitor.automaton.property.name, instance);
    printable(&format!("{name}{}: {state}{}", list(binding), list(variables))).into_owned() + "\n"
}

fn story(space: &Space, monitor: &Monitor, mut instance: Instance) -> String {
    name_callers(space, &mut instance.history);
    let omitted = if instance.history_truncated { "    (earlier events omitted)\n" } else { "" };
    headline(monitor, &instance) + omitted + &report::render_moves(&instance.history, &instance.binding)
}

impl Agent {
    fn checked(&self, id: SpaceId) -> Result<(&Space, &Checks)> {
        self.spaces.get(&id).and_then(|space| Some((space, space.checks.as_ref()?))).context("the checks have ended")
    }

    /// In all processes, running or gone.
    pub(super) fn events_so_far(&self, property: usize) -> u64 {
        let counted = |space: &Space| match (space.tracker(), &space.checks) {
            (Ok((_, tracker, venue)), _) => Some(tracker.events(venue)),
            (_, checks) => checks.as_ref().and_then(|checks| {
                let parts = checks.engine.monitors().get(self.ledger.parts(property))?;
                Some(parts.iter().map(|part| part.share_of_events(&checks.venue)).fold(0, u64::wrapping_add))
            }),
        };
        self.spaces.values().filter_map(counted).fold(self.ledger.summary(property).events, u64::wrapping_add)
    }

    pub(super) fn status(&self, id: SpaceId, numbers: impl IntoIterator<Item = usize>) -> Result<String> {
        let (checks, mut lines) = (self.checked(id)?.1, Vec::new());
        for number in numbers {
            let (summary, monitor) = (self.ledger.summary(number), checks.engine.monitors().get(number));
            let events = self.events_so_far(number);
            let monitor = monitor.filter(|_| !checks.given_up.contains(&number));
            let remark = if monitor.is_none() && self.options.go.is_none() { " (disabled)" } else { "" };
            if self.ledger.parts(number).start == number {
                lines.push(format!("{}: {}, {events} events{remark}", summary.name, summary.verdict));
                lines.extend(summary.reasons.iter().map(|reason| format!("  {reason}")));
            }
            let Some(monitor) = monitor else { continue };
            let property = &monitor.automaton.property;
            let states = property.states.iter().zip(monitor.population(&checks.venue)).filter(|(_, count)| *count > 0);
            lines.extend(states.map(|(state, count)| format!("  {count} in {}", state.name.text)));
            for trigger in monitor.automaton.triggers().into_iter().filter(|_| checks.sites.is_ready) {
                let is_required = events_on(property, trigger).any(|event| !event.optional);
                if is_required && self.is_found.get(&(number, trigger.clone())) != Some(&true) {
                    lines.push(format!("  the event `{trigger}` has not been found in the program"));
                }
            }
        }
        Ok(lines.iter().map(|line| format!("{}\n", printable(line))).collect())
    }

    fn filter<'a>(&self, words: &'a [String], limit: u64) -> Result<Filter<'a>> {
        let mut filter = Filter { property: None, state: None, values: Vec::new(), limit };
        let properties = || self.automata.iter().map(|automaton| &automaton.property);
        for word in words {
            if let Some((name, value)) = word.split_once('=') {
                let variables = properties().flat_map(|property| &property.variables).map(|variable| &variable.name);
                let mut names = properties().flat_map(|property| &property.slice).chain(variables);
                ensure!(names.any(|known| known.text == name), "no property has a slice name or variable `{name}`");
                filter.values.push((name, value));
            } else if let (Some(parts), None) = (self.property_named(word), &filter.property) {
                filter.property = Some(parts);
            } else if properties().flat_map(|property| &property.states).any(|state| state.name.text == *word) {
                filter.state = Some(word);
            } else if let Ok(limit) = word.parse() {
                ensure!((1..=MOST_INSTANCES).contains(&limit), "the count must be from 1 to {MOST_INSTANCES}");
                filter.limit = limit;
            } else {
                bail!("`{word}` is not a property, a state, NAME=VALUE or a count");
            }
        }
        Ok(filter)
    }

    fn listing(&self, id: SpaceId, filter: &Filter, show: impl Fn(&Monitor, Instance) -> String) -> Result<String> {
        let (checks, mut text) = (self.checked(id)?.1, String::new());
        let tests: Vec<_> = filter.values.iter().map(|(_, text)| |value: &Value| is_written(value, text)).collect();
        let conditions: Vec<Condition> =
            filter.values.iter().zip(&tests).map(|((name, _), test)| (*name, test as _)).collect();
        for (number, monitor) in checks.engine.monitors().iter().enumerate() {
            let property = &monitor.automaton.property;
            let state = property.states.iter().position(|state| Some(&*state.name.text) == filter.state);
            if filter.property.as_ref().is_some_and(|parts| !parts.contains(&number))
                || state.is_some() != filter.state.is_some()
            {
                continue;
            }
            let found = monitor.search(&checks.venue, filter.limit + 1, state, &conditions)?;
            let has_more = found.len() as u64 > filter.limit;
            text.extend(found.into_iter().take(filter.limit as usize).map(|instance| show(monitor, instance)));
            if has_more {
                let population = monitor.population(&checks.venue);
                let total = state.map_or(population.iter().sum(), |state| population[state]);
                let name = printable(&property.name);
                text += &format!("{name}: and more, of {total}; add a state, NAME=VALUE or a count\n");
            }
        }
        Ok(if text.is_empty() { self.lack("there is no such instance") } else { text })
    }

    pub(super) fn instances(&self, id: SpaceId, words: &[String]) -> Result<String> {
        self.listing(id, &self.filter(words, USUAL_INSTANCES)?, |monitor, instance| headline(monitor, &instance))
    }

    pub(super) fn history(&self, id: SpaceId, words: &[String]) -> Result<String> {
        let (space, checks) = self.checked(id)?;
        let Some(debugging) = self.debugging.as_ref().filter(|_| words.is_empty()) else {
            let filter = self.filter(words, USUAL_HISTORIES)?;
            return self.listing(id, &filter, |monitor, instance| story(space, monitor, instance));
        };
        if let Some(violation) = debugging.violation.and_then(|index| self.ledger.report().violations.get(index)) {
            return Ok(violation.render(false));
        }
        let pointer = thread::registers(debugging.current).map_or(0, |registers| registers.fs_base);
        let latest = |monitor: &Monitor| Some(story(space, monitor, monitor.latest(&checks.venue, pointer)?));
        let text: String = checks.engine.monitors().iter().filter_map(latest).collect();
        Ok(if text.is_empty() { self.lack("no instance has moved yet") } else { text })
    }

    fn lack(&self, usual: &str) -> String {
        let in_go = "a choreography has no instances; at a finding, `monitor history` shows the goroutine's moves";
        format!("{}\n", if self.options.go.is_some() { in_go } else { usual })
    }
}
