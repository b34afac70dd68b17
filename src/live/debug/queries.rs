//! What the debugger's `monitor status`, `instances` and `history` show.

use anyhow::{Context, Result, bail, ensure};

use crate::base::text::printable;
use crate::base::value::Value;
use crate::engine::{Condition, Instance, Monitor};
use crate::live::checks::name_callers;
use crate::live::dispatch::Dispatcher;
use crate::live::instrument::{CheckId, Instrumentation, Space};
use crate::live::tracer::SpaceId;
use crate::output::report;
use crate::target::process::thread;

const USUAL_INSTANCES: u64 = 20;
const USUAL_HISTORIES: u64 = 5;
const MOST_INSTANCES: u64 = 100_000;

/// Which instances of the properties' automata the commands `monitor instances` and `monitor history` are to list.
struct Filter<'a> {
    property: Option<Vec<CheckId>>,
    state: Option<&'a str>,
    values: Vec<(&'a str, &'a str)>,
    limit: u64,
}

/// Whether `text`, as typed by the user in a filter `NAME=VALUE`, denotes this `value`. A number can be decimal, or
/// hexadecimal with `0x`.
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

/// Formats one instance of an automaton as the line `PROPERTY key=value: STATE variable=value`. The keys identify the
/// object that the instance follows.
fn headline(monitor: &Monitor, instance: &Instance) -> String {
    let list =
        |values: &[(String, Value)]| values.iter().map(|(name, value)| format!(" {name}={value}")).collect::<String>();
    let name = &monitor.automaton.property.name;
    let Instance { binding, state, variables, .. } = instance;
    printable(&format!("{name}{}: {state}{}", list(binding), list(variables))).into_owned() + "\n"
}

/// Formats one instance of an automaton: a line with its property, state and values, and below it the latest events
/// that it has seen.
fn with_history(space: &Space, monitor: &Monitor, mut instance: Instance) -> String {
    name_callers(space, &mut instance.history);
    headline(monitor, &instance)
        + &report::render_moves(&instance.history, &instance.binding, instance.history_truncated)
}

/// Answers the debugger's commands `monitor status`, `monitor instances` and `monitor history` for one halted address
/// space.
pub struct Queries<'a> {
    run: &'a Dispatcher,
    space: &'a Space,
    instrumentation: &'a Instrumentation,
}

impl<'a> Queries<'a> {
    pub fn new(run: &'a Dispatcher, id: SpaceId) -> Result<Queries<'a>> {
        let space = run.tracer.space(id).context("the checks have ended")?;
        Ok(Queries { run, space, instrumentation: space.instrumentation.as_ref().context("the checks have ended")? })
    }

    pub fn status(&self, wanted: &[CheckId]) -> String {
        let Instrumentation { engine, machine, given_up, sites, .. } = self.instrumentation;
        let checks = &self.run.checks;
        let mut lines = Vec::new();
        for &check in wanted {
            let enabled = match check {
                CheckId::Automaton(number) if !given_up.contains(&number) => {
                    engine.monitors().get(number).map(|monitor| (number, monitor))
                }
                _ => None,
            };
            if checks.reporter.parts(check).first() == Some(&check) {
                let summary = checks.reporter.summary(check);
                let events = checks.events_so_far(&self.run.tracer, check);
                let remark = if enabled.is_none() && check != CheckId::Choreography { " (disabled)" } else { "" };
                lines.push(format!("{}: {}, {events} events{remark}", summary.name, summary.verdict));
                lines.extend(summary.reasons.iter().map(|reason| format!("  {reason}")));
            }
            let Some((number, monitor)) = enabled else { continue };
            for (state, count) in monitor.automaton.property.states.iter().zip(monitor.population(machine)) {
                if count > 0 {
                    lines.push(format!("  {count} in {}", state.name.text));
                }
            }
            if sites.is_ready {
                for (trigger, _) in checks.properties.missing_triggers(number) {
                    lines.push(format!("  the event `{trigger}` has not been found in the program"));
                }
            }
        }
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }

    pub fn instances(&self, words: &[String]) -> Result<String> {
        self.list(&self.filter(words, USUAL_INSTANCES)?, |monitor, instance| headline(monitor, &instance))
    }

    /// Answers `monitor history`, which lists the latest events of the automaton instances that the filter in `words`
    /// selects. With no `words`, it shows the violation that caused the stop, or else the instances that last had an
    /// event on the current thread.
    pub fn history(&self, words: &[String]) -> Result<String> {
        let Some(debugging) = self.run.debugging.as_ref().filter(|_| words.is_empty()) else {
            let filter = self.filter(words, USUAL_HISTORIES)?;
            return self.list(&filter, |monitor, instance| with_history(self.space, monitor, instance));
        };
        if let Some(violation) = &debugging.violation {
            return Ok(violation.render(false));
        }
        let pointer = thread::registers(debugging.current).map_or(0, |registers| registers.thread_pointer().get());
        let mut text = String::new();
        for monitor in self.instrumentation.engine.monitors() {
            if let Some(instance) = monitor.latest(&self.instrumentation.machine, pointer) {
                text += &with_history(self.space, monitor, instance);
            }
        }
        Ok(self.or_explain(text, "no instance has moved yet"))
    }

    /// Parses the arguments of `monitor instances` or `monitor history`. Each of the `words` is a property, a state,
    /// `NAME=VALUE` or a count. `limit` is how many instances to show if there is no count.
    fn filter<'w>(&self, words: &'w [String], limit: u64) -> Result<Filter<'w>> {
        let mut filter = Filter { property: None, state: None, values: Vec::new(), limit };
        let properties = || self.run.checks.properties.automata.iter().map(|automaton| &automaton.property);
        for word in words {
            if let Some((name, value)) = word.split_once('=') {
                let variables = properties().flat_map(|property| &property.variables).map(|variable| &variable.name);
                let mut names = properties().flat_map(|property| &property.slice).chain(variables);
                ensure!(names.any(|known| known.text == name), "no property has a slice name or variable `{name}`");
                filter.values.push((name, value));
            } else if let (Some(parts), None) = (self.run.checks.reporter.find(word), &filter.property) {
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

    /// Formats with `show` each automaton instance that passes the `filter`, and adds a line if more match than the
    /// filter's limit.
    fn list(&self, filter: &Filter, show: impl Fn(&Monitor, Instance) -> String) -> Result<String> {
        let Instrumentation { engine, machine, .. } = self.instrumentation;
        let tests: Vec<_> = filter.values.iter().map(|(_, text)| |value: &Value| is_written(value, text)).collect();
        let conditions: Vec<Condition> =
            filter.values.iter().zip(&tests).map(|((name, _), test)| (*name, test as _)).collect();
        let mut text = String::new();
        for (number, monitor) in engine.monitors().iter().enumerate() {
            let property = &monitor.automaton.property;
            let state = property.states.iter().position(|state| Some(&*state.name.text) == filter.state);
            if filter.property.as_ref().is_some_and(|parts| !parts.contains(&CheckId::Automaton(number)))
                || state.is_some() != filter.state.is_some()
            {
                continue;
            }
            let found = monitor.search(machine, filter.limit + 1, state, &conditions)?;
            let has_more = found.len() as u64 > filter.limit;
            text.extend(found.into_iter().take(filter.limit as usize).map(|instance| show(monitor, instance)));
            if has_more {
                let population = monitor.population(machine);
                let total = state.map_or(population.iter().sum(), |state| population[state]);
                let name = printable(&property.name);
                text += &format!("{name}: and more, of {total}; add a state, NAME=VALUE or a count\n");
            }
        }
        Ok(self.or_explain(text, "there is no such instance"))
    }

    /// Returns `text`, the output of a debugger command, or if that is empty, a line that says why. The line is
    /// `usual`, unless the run has no property at all.
    fn or_explain(&self, text: String, usual: &str) -> String {
        if !text.is_empty() {
            text
        } else if self.run.checks.properties.automata.is_empty() {
            "a choreography has no instances; at a finding, `monitor history` shows the goroutine's moves\n".into()
        } else {
            format!("{usual}\n")
        }
    }
}
