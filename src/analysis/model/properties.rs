//! Checks ordinary properties against a design, by writing each of its steps as lines of a trace.
//!
//! A label such as `push(1,2)` is a call and then its return, as a row of CSV is. What a property would read from the
//! program, it reads from the variables of a model's components.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Lowered;
use crate::analysis::verify::{Network, Observer, OutOfMemory, Trace, Verifier, label};
use crate::automata::State;
use crate::base::Interner;
use crate::base::diagnostic::did_you_mean;
use crate::check::bind::trace::Column;
use crate::check::replay::{Branching, name_in_trace};
use crate::lang::ir::Property;
use crate::output::report;

/// The observer's states that are not [`Branching`]'s.
const VIOLATED: State = State::MAX;
const FAILED: State = State::MAX - 1;
/// What a remembered step takes.
const STEP_BYTES: usize = 32;

/// Why a check gives no answer.
#[derive(Debug)]
pub struct Unknown(pub String);

impl fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unknown {}

pub struct Breach {
    pub trace: Trace,
    /// The same, as `replay` reads it.
    pub lines: String,
}

/// What the properties want of the events with one name.
struct Wanted {
    parameters: Vec<Column>,
    /// What they read of a model: as it is written, its cell, and whether it is inside `old`.
    reads: Vec<(String, usize, bool)>,
    has_return: bool,
}

pub struct Properties<'a> {
    properties: &'a [Property],
    network: &'a Network,
    model: Option<&'a Lowered<'a>>,
    wanted: HashMap<String, Wanted>,
    /// The `write` events, each with the cell that it is about.
    writes: Vec<(String, usize)>,
    memory_limit: usize,
    search: RefCell<Search>,
}

struct Search {
    branching: Branching,
    events: Interner<String>,
    steps: HashMap<(State, usize), State>,
    size: usize,
    failure: Option<anyhow::Error>,
}

/// What each event of a property is called, and whether a design must have it.
fn events(property: &Property) -> impl Iterator<Item = (String, bool)> {
    let transitions = property.states.iter().flat_map(|state| &state.transitions);
    transitions.map(|it| (name_in_trace(&it.event.trigger), !it.event.optional))
}

/// A value has the type that it looks like.
fn to_json(text: &str) -> Value {
    let number = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from));
    let is_literal = |value: &Value| {
        value.is_boolean() || value.is_array() || value.is_string() || value.is_f64() && text.contains('.')
    };
    number.ok().or_else(|| serde_json::from_str(text).ok().filter(is_literal)).unwrap_or_else(|| text.into())
}

impl Lowered<'_> {
    /// The cell that a property means by `safe.total`, or by `total` if there is only one.
    fn cell_called(&self, written: &str) -> Option<usize> {
        let wanted = written.replace("->", ".").replace(char::is_whitespace, "");
        let mut cells = self.system.components().flat_map(|(machine, family, copy)| {
            let name = machine.name_of(family.indices.start() + copy as i64);
            let member = wanted.strip_prefix(&format!("{name}.")).unwrap_or(&wanted);
            let position = machine.members().position(|known| known == member)?;
            Some(family.first_cell + position * family.initial.len() + copy)
        });
        cells.next().filter(|_| cells.next().is_none())
    }
}

impl<'a> Properties<'a> {
    pub fn new(
        properties: &'a [Property],
        network: &'a Network,
        model: Option<&'a Lowered>,
        memory_limit: usize,
    ) -> Result<Self> {
        let (branching, cell) = (Branching::new(properties)?, |text: &str| model?.cell_called(text));
        let (mut wanted, mut writes) = (HashMap::new(), Vec::new());
        for (name, columns, has_return) in branching.events() {
            let (parameters, others): (Vec<_>, Vec<_>) = columns.into_iter().partition(|it| it.position.is_some());
            let read = |Column { name, .. }| {
                let old = name.strip_prefix("old(").and_then(|rest| rest.strip_suffix(')'));
                Some((name.clone(), cell(old.unwrap_or(&name))?, old.is_some()))
            };
            let reads = Vec::from_iter(others.into_iter().filter_map(read));
            let is_ambiguous =
                |one: &Column| parameters.iter().any(|it| it.name == one.name && it.position != one.position);
            if let Some(Column { name: parameter, .. }) =
                parameters.iter().find(|it| !reads.is_empty() && is_ambiguous(it))
            {
                bail!("`{parameter}` is in different places among the parameters of `{name}`; keep to one order");
            }
            writes.extend(name.strip_prefix("write ").and_then(cell).map(|cell| (name.to_owned(), cell)));
            wanted.insert(name.to_owned(), Wanted { parameters, reads, has_return });
        }
        let (events, steps, size, failure) = Default::default();
        let search = RefCell::new(Search { branching, events, steps, size, failure });
        Ok(Self { properties, network, model, wanted, writes, memory_limit, search })
    }

    pub fn check(&self, verifier: &Verifier) -> Result<Option<Breach>> {
        let names = Interner::from_iter(verifier.labels().filter(|label| Lowered::is_step(label)).map(label::name));
        let is_absent = |name: &str| !names.contains(name) && self.writes.iter().all(|(write, _)| write != name);
        let mut unresolved = None;
        for property in self.properties {
            let needed =
                Interner::from_iter(events(property).filter_map(|(name, is_needed)| is_needed.then_some(name)));
            for name in needed.iter().filter(|name| is_absent(name)) {
                let advice = did_you_mean(name, &names).map(|question| format!("; {question}")).unwrap_or_default();
                report::note(format!("{}: no step is called `{name}`{advice}", property.name));
                unresolved.get_or_insert_with(|| {
                    let property = &property.name;
                    format!("`{property}` needs `{name}`; add it to the design, or write `optional event`")
                });
            }
        }
        let found = verifier.observe(self)?;
        let mut search = self.search.borrow_mut();
        match found {
            Some((_, FAILED)) => Err(search.failure.take().unwrap_or(OutOfMemory.into())),
            Some((trace, own)) => {
                let exit = if own == VIOLATED { "" } else { "{\"exit\":0}\n" };
                Ok(Some(Breach { lines: self.lines_of(&trace) + exit, trace }))
            }
            None => {
                // A property that meets the design's steps and never has to move, as `never` does, simply holds.
                let is_idle = |&(number, property): &(usize, &Property)| {
                    !search.branching.has_moved(number) && events(property).all(|(name, _)| !names.contains(&*name))
                };
                let idle = self.properties.iter().enumerate().find(is_idle);
                let idle = idle.map(|(_, property)| format!("no step moves an instance of `{}`", property.name));
                unresolved.or(idle).map_or(Ok(None), |reason| bail!(Unknown(reason)))
            }
        }
    }

    /// A trace as `replay` reads it, without the internal steps.
    pub fn lines_of(&self, trace: &Trace) -> String {
        let (mut states, mut lines) = (self.network.states_after(&[]), String::new());
        for step in trace {
            let before = states.clone();
            step.moves.iter().for_each(|&(component, state)| states[component] = state);
            lines += &self.lines(&before, step.label.as_deref().filter(|label| Lowered::is_step(label)), &states);
        }
        lines
    }

    fn lines(&self, before: &[State], label: Option<&str>, after: &[State]) -> String {
        let cell = |cell, states| self.model.map_or(0, |model| model.cell(cell, states));
        let line = |name: &str, values: &[Value], now, is_return: bool| {
            let mut line = json!({"event": name, "args": values});
            if let Some(Wanted { parameters, reads, .. }) = self.wanted.get(name).filter(|it| !it.reads.is_empty()) {
                let parameters = parameters.iter().filter_map(|it| Some((&it.name, values.get(it.position?)?.clone())));
                let reads =
                    reads.iter().map(|(text, at, is_old)| (text, cell(*at, if *is_old { before } else { now }).into()));
                line["args"] = parameters.chain(reads).collect();
            }
            if is_return {
                line["after"] = true.into();
            }
            format!("{line}\n")
        };
        let call = label.map(|label| (label::name(label), Vec::from_iter(label::values(label).map(to_json))));
        let mut lines = String::from_iter(call.iter().map(|(name, values)| line(name, values, before, false)));
        for (name, at) in self.writes.iter().filter(|(_, at)| cell(*at, before) != cell(*at, after)) {
            lines += &line(name, &[cell(*at, before).into(), cell(*at, after).into()], after, false);
        }
        let returning = call.filter(|(name, _)| self.wanted.get(*name).is_some_and(|wanted| wanted.has_return));
        lines.extend(returning.map(|(name, values)| line(name, &values, after, true)));
        lines
    }
}

impl Observer for Properties<'_> {
    fn reads(&self, component: usize) -> bool {
        let reads = self.wanted.values().flat_map(|wanted| &wanted.reads).map(|read| read.1);
        let mut cells = reads.chain(self.writes.iter().map(|write| write.1));
        self.model.is_some_and(|model| cells.any(|cell| model.system.owner(cell) == component))
    }

    fn sees(&self, label: &str) -> bool {
        self.wanted.contains_key(label::name(label))
    }

    fn step(&self, own: State, before: &[State], label: Option<&str>, after: &[State]) -> State {
        let search = &mut *self.search.borrow_mut();
        let lines = self.lines(before, label.filter(|label| self.sees(label)), after);
        if own >= FAILED || lines.is_empty() {
            return own;
        }
        let length = lines.len();
        let (event, is_new) = search.events.insert_full(lines);
        if let Some(&known) = search.steps.get(&(own, event)) {
            return known;
        }
        search.size += STEP_BYTES + if is_new { length + STEP_BYTES } else { 0 };
        let outcome = match search.size + search.branching.size() <= self.memory_limit {
            true => search.branching.step(own, &search.events[event]).map_err(|error| {
                Unknown(format!("the step `{}` cannot be checked: {error:#}", label.unwrap_or("tau"))).into()
            }),
            false => Err(OutOfMemory.into()),
        };
        let next = outcome.map(|next| next.unwrap_or(VIOLATED)).unwrap_or_else(|error| {
            search.failure.get_or_insert(error);
            FAILED
        });
        search.steps.insert((own, event), next);
        next
    }

    fn is_sought(&self, own: State, _: &[State], has_ended: bool) -> bool {
        own >= FAILED || has_ended && self.search.borrow().branching.is_pending(own)
    }
}
