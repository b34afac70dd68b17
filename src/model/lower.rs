//! Turns each component and each buffer of a model into an automaton. They meet as in CCS: a send is `name(1,2)`, and
//! the receive is `-name(1,2)`.

use std::collections::HashMap;

use super::{Family, INDEX, STATE, System, VARIABLES, combinations, step_name, within};
use crate::automata::{Budget, Interner, Lts, OutOfMemory, State, Successors, explore, working_bytes};
use crate::lang::ast::{Action, Expr};
use crate::lang::model::{Deed, Machine, Move};
use crate::verify::{Answer, Component, Network, Rendezvous, Trace, Verifier};

/// Starts the labels that are no step of the model.
const PRIVATE: char = '\n';
/// What a component does once it has met a fault.
const FAULT: &str = "\nfault";
/// A buffer is a chain of queues with about so many states at most, since one queue grows exponentially.
const QUEUE_STATES: usize = 4096;

/// A value has left its range, or an expression is undefined.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    pub kind: &'static str,
    pub reason: String,
}

/// A state of a component's automaton: its values, and the fault that has stopped it there.
type Local = (Vec<i64>, Option<Box<Fault>>);

pub struct Lowered<'a> {
    pub(super) system: &'a System,
    /// The model's components come first.
    pub network: Network,
    locals: Vec<Interner<Local>>,
}

fn label(name: &str, values: &[impl ToString]) -> String {
    match values {
        [] => name.to_owned(),
        _ => format!("{name}({})", Vec::from_iter(values.iter().map(ToString::to_string)).join(",")),
    }
}

/// The name in one of these labels.
pub(super) fn name_in(label: &str) -> &str {
    label.split('(').next().unwrap_or(label)
}

impl System {
    pub fn lower(&self, mut budget: Budget) -> Result<Lowered<'_>, OutOfMemory> {
        let messages = Vec::from_iter(self.channels.iter().map(|channel| combinations(&channel.fields)));
        let (mut components, mut locals) = (Vec::new(), Vec::new());
        for (machine, family, copy) in self.components() {
            let start = &family.initial[copy];
            let name = machine.name_of(start[INDEX]);
            let explorer = Explorer { system: self, machine, family, name: &name, messages: &messages };
            let (lts, states) = explorer.explore(start, budget)?;
            budget = budget.less(lts.bytes() + states.len() * local_bytes(start));
            components.push(Component::new(name, lts));
            locals.push(states);
        }
        for (declared, channel) in self.model.channels.iter().zip(&self.channels).filter(|(_, it)| it.capacity > 0) {
            let queues = buffer(&declared.name.text, channel.capacity, &components[..locals.len()])?;
            budget.afford(queues.iter().map(|queue| queue.lts.bytes()).sum())?;
            components.extend(queues);
        }
        components.push(self.silent_partner(&components));
        Ok(Lowered { system: self, network: Network { components, rendezvous: Rendezvous::Ccs }, locals })
    }

    /// Under CCS, a label with no partner is taken alone. This one has the complements of such labels, and never moves.
    fn silent_partner(&self, components: &[Component]) -> Component {
        let mut owners = HashMap::<&str, Vec<usize>>::new();
        for (number, component) in components.iter().enumerate() {
            component.alphabet.iter().for_each(|label| owners.entry(label).or_default().push(number));
        }
        let is_channel = |label: &str| {
            let name = label.trim_start_matches('-').split(['(', '.']).next();
            self.model.channels.iter().any(|channel| Some(&*channel.name.text) == name)
        };
        let mut partner = Component::new("", Lts::any_order([]));
        for (number, component) in components.iter().enumerate() {
            for label in component.alphabet.iter().filter(|label| is_channel(label)) {
                let complement = label.strip_prefix('-').map_or_else(|| format!("-{label}"), str::to_owned);
                if owners.get(&*complement).is_none_or(|owners| *owners == [number]) {
                    partner.alphabet.insert(complement);
                }
            }
        }
        partner
    }
}

fn local_bytes(values: &[i64]) -> usize {
    size_of::<Local>() + size_of_val(values)
}

/// The queues of a channel, for the messages that some component may send.
fn buffer(name: &str, capacity: usize, components: &[Component]) -> Result<Vec<Component>, OutOfMemory> {
    let (entrance, exit) = (format!("{name}.send"), format!("{name}.receive"));
    let sent = components.iter().flat_map(|component| &component.alphabet).filter(|label| name_in(label) == entrance);
    let messages = Interner::from_iter(sent.map(|label| &label[entrance.len()..]));
    let fits = |length: &usize| messages.len().saturating_pow(*length as u32) <= QUEUE_STATES;
    let length = (1..=capacity).take_while(fits).last().unwrap_or(1);
    let gate = |position: usize| match position {
        0 => entrance.clone(),
        _ if position == capacity => exit.clone(),
        _ => format!("{PRIVATE}{name}.{position}"),
    };
    let queue = |start: usize| {
        let end = capacity.min(start + length);
        let (entrance, exit) = (gate(start), gate(end));
        let explored = explore(Vec::new(), usize::MAX, |held: &Vec<&str>, next| {
            for &message in messages.iter().filter(|_| held.len() < end - start) {
                next.push(Some(&format!("-{entrance}{message}")), [&held[..], &[message]].concat());
            }
            if let Some((first, rest)) = held.split_first() {
                next.push(Some(&format!("{exit}{first}")), rest.to_vec());
            }
            true
        });
        Ok(Component::new(name, explored.map_err(|_| OutOfMemory)?.lts))
    };
    (0..capacity).step_by(length).map(queue).collect()
}

/// Explores one component by itself, offering it every message that its channels can carry.
struct Explorer<'a> {
    system: &'a System,
    machine: &'a Machine,
    family: &'a Family,
    name: &'a str,
    messages: &'a [Vec<Vec<i64>>],
}

impl Explorer<'_> {
    fn explore(&self, start: &[i64], budget: Budget) -> Result<(Lts<String>, Interner<Local>), OutOfMemory> {
        let (model, nothing) = (&self.system.model, [Vec::new()]);
        let names =
            Vec::from_iter(self.machine.moves.iter().map(|step| step_name(model, &self.system.channels, &step.deed)));
        let choices = Vec::from_iter(self.family.choices.iter().map(|ranges| combinations(ranges)));
        // Each try is charged as an edge, which bounds the time too.
        let (mut states, mut tries, mut affordable) = (0, 0, Ok(()));
        let limit = budget.bytes / (working_bytes(1, 0) + local_bytes(start));
        let explored = explore((start.to_vec(), None), limit, |(values, fault): &Local, next| {
            if fault.is_some() {
                next.push(Some(&FAULT.to_owned()), (values.clone(), fault.clone()));
                return false;
            }
            states += 1;
            let moves = self.machine.moves.iter().zip(&names).zip(&choices);
            for ((step, name), choices) in moves.filter(|((step, _), _)| step.from as i64 == values[STATE]) {
                let messages =
                    if let Deed::Receive(channel, _) = step.deed { &self.messages[channel][..] } else { &nothing };
                tries += choices.len() * messages.len();
                affordable = affordable.and(budget.afford(working_bytes(states, tries)));
                for choice in choices.iter().filter(|_| affordable.is_ok()) {
                    for message in messages {
                        self.attempt(step, name.as_deref(), [values, choice, message], next);
                    }
                }
            }
            if states.is_multiple_of(QUEUE_STATES) {
                (budget.on_progress)(states, working_bytes(states, tries));
            }
            self.machine.states[values[STATE] as usize].1
        });
        affordable.and(explored.map(|explored| (explored.lts, explored.states)).map_err(|_| OutOfMemory))
    }

    /// A fault in a guard or an argument comes in place of the step, unless it takes a message to get there.
    fn attempt(&self, step: &Move, name: Option<&str>, parts: [&[i64]; 3], next: &mut Successors<Local, String>) {
        let ([before, _, message], mut values) = (parts, parts.concat());
        let offer = self.offer(step, &values);
        let label = match (&offer, &step.deed) {
            (Ok(None), _) => return,
            (_, Deed::Receive(..)) => name.map(|name| format!("-{}", label(name, message))),
            (Ok(Some(arguments)), _) => name.map(|name| label(name, arguments)),
            (Err(_), _) => Some(FAULT.to_owned()),
        };
        let after = match offer.and_then(|_| self.perform(&step.actions, &mut values)) {
            Ok(()) => ([&[step.to as i64], &values[INDEX..before.len()]].concat(), None),
            Err(fault) => (before.to_vec(), Some(Box::new(fault))),
        };
        next.push(label.as_ref(), after);
    }

    /// The arguments of a move, if its guard lets it be taken.
    fn offer(&self, step: &Move, values: &[i64]) -> Result<Option<Vec<i128>>, Fault> {
        if let Some((guard, wanted)) = &step.guard
            && (self.evaluate(guard, values)? != 0) != *wanted
        {
            return Ok(None);
        }
        let arguments =
            step.arguments().iter().map(|expr| self.evaluate(expr, values)).collect::<Result<Vec<_>, _>>()?;
        if let Deed::Send(channel, written) = &step.deed {
            for ((&value, range), expr) in arguments.iter().zip(&self.system.channels[*channel].fields).zip(written) {
                let channel = &self.system.model.channels[*channel].name.text;
                within(value, range)
                    .map_err(|miss| self.fault("range", expr, format!("sends on `{channel}` {miss}")))?;
            }
        }
        Ok(Some(arguments))
    }

    fn perform(&self, actions: &[Action], values: &mut [i64]) -> Result<(), Fault> {
        for action in actions {
            if let Action::Assign { variable, value } = action {
                let name = &self.machine.variables[*variable].name.text;
                values[VARIABLES + variable] = within(self.evaluate(value, values)?, &self.family.ranges[*variable])
                    .map_err(|miss| self.fault("range", value, format!("sets `{name}` to {miss}")))?;
            } else if let Action::If { condition, then, otherwise } = action {
                self.perform(if self.evaluate(condition, values)? != 0 { then } else { otherwise }, values)?;
            }
        }
        Ok(())
    }

    fn evaluate(&self, expr: &Expr, values: &[i64]) -> Result<i128, Fault> {
        let text = self.system.model.source.excerpt(expr.span);
        let value = self.system.evaluate(expr, |cell| values[cell]);
        value.map_err(|why| self.fault("undefined", expr, format!("finds `{text}` undefined: {why}")))
    }

    fn fault(&self, kind: &'static str, expr: &Expr, what: String) -> Fault {
        Fault { kind, reason: format!("{} {what} ({})", self.name, self.system.model.source.location(expr.span)) }
    }
}

impl Lowered<'_> {
    pub fn component_count(&self) -> usize {
        self.locals.len()
    }

    pub fn fault(&self, verifier: &Verifier) -> Answer<(Trace, Fault)> {
        let mut forbidden = Component::new("", Lts::any_order([]));
        forbidden.alphabet.extend(verifier.labels().find(|&label| label == FAULT).map(str::to_owned));
        let trace = if forbidden.alphabet.is_empty() { None } else { verifier.violation(&forbidden)? };
        Ok(trace.and_then(|trace| {
            let &(component, state) = trace.last()?.moves.first()?;
            Some((trace, *self.locals[component][state as usize].1.clone()?))
        }))
    }

    /// Whether a trace should show a step with this label.
    pub fn is_step(label: &str) -> bool {
        !label.starts_with(PRIVATE)
    }

    /// The value of an invariant's cell, given the states of the components.
    pub(super) fn cell(&self, cell: usize, states: &[State]) -> i64 {
        let (family, member, copy) = self.system.locate(cell);
        let family = &self.system.families[family];
        let component = family.first_component + copy;
        let values = &self.locals[component][states[component] as usize].0;
        match member.checked_sub(family.ranges.len()) {
            None => values[VARIABLES + member],
            Some(state) => (values[STATE] == state as i64).into(),
        }
    }

    /// Each component's name, and words for its state and variables. Those that are stuck say what they wait for.
    pub fn describe(&self, states: &[State], is_stuck: bool) -> Vec<(String, String)> {
        let describe = |(number, (machine, ..)): (usize, (&Machine, _, _))| {
            let Component { name, lts, .. } = &self.network.components[number];
            let values = &self.locals[number][states[number] as usize].0;
            let mut text = format!("in {}", machine.states[values[STATE] as usize].0.text);
            for (variable, value) in machine.variables.iter().zip(&values[VARIABLES..]) {
                text += &format!(", {} = {value}", variable.name.text);
            }
            let waits = lts.moves(states[number]).filter_map(|(label, _)| {
                let channel = label.filter(|_| is_stuck)?.split(['(', '.']).next()?;
                Some(
                    channel
                        .strip_prefix('-')
                        .map_or_else(|| format!("send {channel}"), |name| format!("receive {name}")),
                )
            });
            let waits = Vec::from_iter(Interner::from_iter(waits));
            (name.clone(), if waits.is_empty() { text } else { format!("{text}; waits to {}", waits.join(" or ")) })
        };
        self.system.components().enumerate().map(describe).collect()
    }
}
