//! Checks ordinary properties against a design, by turning each of its steps into typed events.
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
use crate::base::value::Datum;
use crate::check::bind::trace::Column;
use crate::check::replay::{Branching, EventUse, TypedArgument, TypedArguments, TypedEvent, is_called, name_in_trace};
use crate::check::verdicts::rules::required_triggers;
use crate::lang::ir::{Property, Trigger};

/// The model checker runs all the properties as one automaton, whose ordinary states are numbered by [`Branching`].
/// This reserved state number means that a property has been violated.
const VIOLATED: State = State::MAX;
/// A reserved state number for the automaton that runs the properties during model checking. It means that a transition
/// of the model could not be checked, as when a value was missing or memory ran out.
const FAILED: State = State::MAX - 1;
/// The estimated size of one entry in [`Search::steps`], the cache of the properties' state transitions. It is counted
/// against the memory limit.
const STEP_BYTES: usize = 32;

/// The error that makes the verdict `unknown`, with the reason why a check could give no answer.
#[derive(Debug)]
pub struct Unknown(pub String);

impl fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unknown {}

/// An execution of the model under verification that violates a property.
pub struct PropertyCounterexample {
    pub trace: Trace,
    /// Whether the violation is that the model terminates while the property's automaton is in a non-accepting state.
    pub is_at_exit: bool,
}

/// The data that must accompany one kind of event, such as `push`, when a model's transition is fed to the properties:
/// the parameters that they declare, and the model's variables that they read. Also whether they handle the event's
/// return.
struct Wanted {
    parameters: Vec<Column>,
    reads: Vec<CellRead>,
    has_return: bool,
}

/// An expression of a property that reads one variable of a model.
struct CellRead {
    /// The expression's source text, such as `safe.total`, which is the name under which the event passes the value to
    /// the property.
    text: String,
    cell: usize,
    /// Whether the expression is `old(x)`, which reads the variable as it was before the model's transition, rather
    /// than after it.
    is_old: bool,
}

/// Links a property's event `write x` to the variable `x` of the model under verification, so that a transition which
/// changes the variable produces the event.
struct CellWrite {
    event: String,
    cell: usize,
}

/// Runs properties in lockstep with the model checker's search, by turning each transition of the model into the events
/// that a program would cause.
pub struct Properties<'a> {
    properties: &'a [Property],
    network: &'a Network,
    model: Option<&'a Lowered<'a>>,
    wanted: HashMap<String, Wanted>,
    writes: Vec<CellWrite>,
    memory_limit: usize,
    search: RefCell<Search>,
}

/// The states of the properties that the model checker has reached so far, with a cache of the transitions between
/// them.
struct Search {
    branching: Branching,
    /// The distinct lists of events that transitions of the model have produced. One transition can produce a call,
    /// writes and a return.
    events: Interner<Vec<TypedEvent>>,
    /// A cache of the properties' next state, keyed by their present state and the index of a list in `events`.
    steps: HashMap<(State, usize), State>,
    /// The memory, in bytes, that the interned event lists in `events` and the transition cache `steps` take.
    size: usize,
    /// The error from the first transition that could not be checked, which put the properties in the state [`FAILED`].
    failure: Option<anyhow::Error>,
}

fn integer(value: impl Into<i128>) -> TypedArgument {
    TypedArgument::Scalar(Datum::Integer(value.into()))
}

/// Converts one value from a transition's label, such as the `1` of `push(1,2)`, to an event's argument. Its type is
/// inferred from its spelling.
fn parse_argument(text: &str) -> TypedArgument {
    if let Ok(number) = text.parse::<i64>().map(integer).or_else(|_| text.parse::<u64>().map(integer)) {
        return number;
    }
    match serde_json::from_str(text) {
        Ok(Value::String(text)) => TypedArgument::Word { text, is_string: true },
        Ok(value) if value.is_boolean() || value.is_array() || value.is_f64() && text.contains('.') => {
            TypedArgument::Word { text: value.to_string(), is_string: false }
        }
        _ => TypedArgument::Word { text: text.to_owned(), is_string: true },
    }
}

/// Writes `event`, which a transition of the model has produced, as a line of a JSON trace that the `replay` command
/// can read.
fn json_line(event: &TypedEvent) -> String {
    let to_json = |argument: &TypedArgument| match argument {
        TypedArgument::Scalar(Datum::Integer(value)) => json!(serde_json::Number::from_i128(*value)),
        TypedArgument::Word { text, is_string: true } => json!(text),
        TypedArgument::Word { text, is_string: false } => serde_json::from_str(text).unwrap_or_default(),
        TypedArgument::Scalar(_) | TypedArgument::Array(_) => Value::Null,
    };
    let arguments: Value = match &event.arguments {
        TypedArguments::Positional(values) => values.iter().map(to_json).collect(),
        TypedArguments::Named(values) => values.iter().map(|(name, value)| (name, to_json(value))).collect(),
    };
    let mut line = json!({"event": event.name, "args": arguments});
    if event.is_return {
        line["after"] = true.into();
    }
    format!("{line}\n")
}

/// Roughly the bytes that `event` takes.
fn size_of_event(event: &TypedEvent) -> usize {
    let text_length = |argument: &TypedArgument| match argument {
        TypedArgument::Word { text, .. } => text.len(),
        _ => 0,
    };
    let arguments: usize = match &event.arguments {
        TypedArguments::Positional(values) => values.iter().map(|value| size_of_val(value) + text_length(value)).sum(),
        TypedArguments::Named(values) => {
            values.iter().map(|entry @ (name, value)| size_of_val(entry) + name.len() + text_length(value)).sum()
        }
    };
    size_of_val(event) + event.name.len() + arguments
}

/// The names of the model's visible transitions, without their values: `push` for the label `push(1,2)`.
fn step_names<'v>(verifier: &'v Verifier) -> Interner<&'v str> {
    verifier.labels().filter(|label| Lowered::is_step(label)).map(label::name).collect()
}

impl Lowered<'_> {
    /// The model-wide number of the variable that a property refers to as `written`. That is `component.variable`, as
    /// in `safe.total`, or just `total` if only one component has such a variable.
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
        let mut branching = Branching::new(properties)?;
        let labels = network.components.iter().flat_map(|component| &component.alphabet);
        let uses = branching.events(labels.filter(|label| Lowered::is_step(label)).map(|label| label::name(label)))?;
        let cell_called = |text: &str| model?.cell_called(text);
        let mut wanted = HashMap::new();
        let mut writes = Vec::new();
        for EventUse { name, columns, has_return } in uses {
            let (parameters, others): (Vec<_>, Vec<_>) =
                columns.into_iter().partition(|column| column.position.is_some());
            let read = |Column { name: text, .. }| {
                let old = text.strip_prefix("old(").and_then(|rest| rest.strip_suffix(')'));
                Some(CellRead { cell: cell_called(old.unwrap_or(&text))?, is_old: old.is_some(), text })
            };
            let reads = Vec::from_iter(others.into_iter().filter_map(read));
            // Values are passed to an event by name, not by position, if a property also reads the model's variables
            // there. So it is then an error if one transition declares `push(a, b)` and another `push(b, a)`.
            let is_ambiguous =
                |one: &&Column| parameters.iter().any(|other| other.name == one.name && other.position != one.position);
            if !reads.is_empty()
                && let Some(Column { name: parameter, .. }) = parameters.iter().find(is_ambiguous)
            {
                bail!("`{parameter}` is in different places among the parameters of `{name}`; keep to one order");
            }
            if let Some(cell) = name.strip_prefix("write ").and_then(cell_called) {
                writes.push(CellWrite { event: name.clone(), cell });
            }
            wanted.insert(name, Wanted { parameters, reads, has_return });
        }
        let search = Search { branching, events: Interner::default(), steps: HashMap::new(), size: 0, failure: None };
        Ok(Self { properties, network, model, wanted, writes, memory_limit, search: RefCell::new(search) })
    }

    /// The events that a property needs but that the model cannot produce, each with the property's name. They are
    /// neither among `step_names`, the names of the model's transitions, nor writes to its variables.
    fn absent_events(&self, step_names: &Interner<&str>) -> Vec<(&str, String)> {
        let mut absent = Vec::new();
        for property in self.properties {
            let is_no_step = |trigger: &&Trigger| !step_names.iter().any(|name| is_called(trigger, name));
            for name in Interner::from_iter(required_triggers(property).filter(is_no_step).map(name_in_trace)) {
                if self.writes.iter().all(|write| write.event != name) {
                    absent.push((property.name.as_str(), name));
                }
            }
        }
        absent
    }

    /// A message for the user about each event that a property needs, and that no transition of the model produces.
    pub fn missing_events(&self, verifier: &Verifier) -> Vec<String> {
        let names = step_names(verifier);
        let note = |(property, name): (&str, String)| {
            let advice = did_you_mean(&name, &names).map(|question| format!("; {question}")).unwrap_or_default();
            format!("{property}: no step is called `{name}`{advice}")
        };
        self.absent_events(&names).into_iter().map(note).collect()
    }

    /// Searches all executions of the model for a violation of the properties. If there is none, but a property needs
    /// an event that the model lacks or never saw any of its events, the error is [`Unknown`].
    pub fn check(&self, verifier: &Verifier) -> Result<Option<PropertyCounterexample>> {
        let found = verifier.observe(self)?;
        let mut search = self.search.borrow_mut();
        match found {
            Some((_, FAILED)) => return Err(search.failure.take().unwrap_or(OutOfMemory.into())),
            Some((trace, own)) => return Ok(Some(PropertyCounterexample { trace, is_at_exit: own != VIOLATED })),
            None => {}
        }
        let names = step_names(verifier);
        if let Some((property, name)) = self.absent_events(&names).first() {
            bail!(Unknown(format!("`{property}` needs `{name}`; add it to the design, or mark it `optional`")));
        }
        for (number, property) in self.properties.iter().enumerate() {
            // A property whose automaton never moved may still hold for a good reason: one that forbids a sequence of
            // events need not move. It counts as unchecked only if, in addition, none of its events is a transition of
            // the model.
            let meets_a_step =
                property.transitions().any(|it| names.iter().any(|name| is_called(&it.event.trigger, name)));
            if !meets_a_step && !search.branching.has_moved(number) {
                bail!(Unknown(format!("no step moves an instance of `{}`", property.name)));
            }
        }
        Ok(None)
    }

    /// The events that the properties see along `trace`, an execution of the model. An internal transition produces no
    /// call, but only the writes to variables.
    pub fn events_of(&self, trace: &Trace) -> Vec<TypedEvent> {
        let mut states = self.network.states_after(&[]);
        let mut events = Vec::new();
        for step in trace {
            let before = states.clone();
            for &(component, state) in &step.moves {
                states[component] = state;
            }
            let label = step.label.as_deref().filter(|label| Lowered::is_step(label));
            events.extend(self.events_of_step(&before, label, &states));
        }
        events
    }

    /// Writes the events of `trace`, an execution of the model, as JSON lines that the `replay` command can read. If
    /// `has_exit` is set, a last line says that the program exited.
    pub fn json_lines(&self, trace: &Trace, has_exit: bool) -> String {
        let mut lines: String = self.events_of(trace).iter().map(json_line).collect();
        if has_exit {
            lines += "{\"exit\":0}\n";
        }
        lines
    }

    /// The events for one transition of the model, which takes the components from the states `before` to `after`: the
    /// call that `label` stands for, a write for each watched variable that changes, and the call's return if a
    /// property handles that.
    fn events_of_step(&self, before: &[State], label: Option<&str>, after: &[State]) -> Vec<TypedEvent> {
        let value_of = |cell, states| self.model.map_or(0, |model| model.cell(cell, states));
        let event = |name: &str, values: &[TypedArgument], now, is_return: bool| {
            let arguments = match self.wanted.get(name) {
                Some(Wanted { parameters, reads, .. }) if !reads.is_empty() => {
                    let parameters = parameters
                        .iter()
                        .filter_map(|column| Some((column.name.clone(), values.get(column.position?)?.clone())));
                    let reads = reads.iter().map(|read| {
                        (read.text.clone(), integer(value_of(read.cell, if read.is_old { before } else { now })))
                    });
                    TypedArguments::Named(parameters.chain(reads).collect())
                }
                _ => TypedArguments::Positional(values.to_vec()),
            };
            TypedEvent { name: name.to_owned(), is_return, thread: None, time: None, arguments }
        };
        let call = label.map(|label| (label::name(label), Vec::from_iter(label::values(label).map(parse_argument))));
        let mut events = Vec::new();
        if let Some((name, values)) = &call {
            events.push(event(name, values, before, false));
        }
        for write in &self.writes {
            let (old, new) = (value_of(write.cell, before), value_of(write.cell, after));
            if old != new {
                events.push(event(&write.event, &[integer(old), integer(new)], after, false));
            }
        }
        if let Some((name, values)) = &call
            && self.wanted.get(*name).is_some_and(|wanted| wanted.has_return)
        {
            events.push(event(name, values, after, true));
        }
        events
    }
}

impl Observer for Properties<'_> {
    fn reads(&self, component: usize) -> bool {
        let reads = self.wanted.values().flat_map(|wanted| &wanted.reads).map(|read| read.cell);
        let mut cells = reads.chain(self.writes.iter().map(|write| write.cell));
        self.model.is_some_and(|model| cells.any(|cell| model.system.owner(cell) == component))
    }

    fn sees(&self, label: &str) -> bool {
        self.wanted.contains_key(label::name(label))
    }

    fn step(&self, own: State, before: &[State], label: Option<&str>, after: &[State]) -> State {
        let search = &mut *self.search.borrow_mut();
        let events = self.events_of_step(before, label.filter(|label| self.sees(label)), after);
        if own >= FAILED || events.is_empty() {
            return own;
        }
        let length: usize = events.iter().map(size_of_event).sum();
        let (event, is_new) = search.events.insert_full(events);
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
