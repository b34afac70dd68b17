//! A model as a network: an automaton for each component, and some for each buffer. They meet as in CCS, where a send is
//! `name(1,2)` and the receive is `-name(1,2)`.

use std::collections::{HashMap, HashSet};

use super::unfold::{FAULT, Fault, Local, Unfolded};
use super::{STATE, System, VARIABLES, step_names};
use crate::analysis::verify::{Answer, Component, Network, Rendezvous, Trace, Verifier, label};
use crate::automata::{Budget, Lts, OutOfMemory, State, explore};
use crate::base::Interner;
use crate::lang::model::{Deed, Machine};

/// Starts the labels that are no step of the model.
const PRIVATE: char = '\n';
/// A buffer is a chain of queues with about so many states at most, since one queue grows exponentially.
const QUEUE_STATES: usize = 4096;

pub struct Lowered<'a> {
    pub(super) system: &'a System,
    /// The model's components come first.
    pub network: Network,
    locals: Vec<Interner<Local>>,
}

impl System {
    pub fn lower(&self, budget: Budget) -> Result<Lowered<'_>, OutOfMemory> {
        let unfolded = self.unfold(budget)?;
        let budget = budget.less(unfolded.iter().map(Unfolded::bytes).sum());
        let (mut components, locals): (Vec<_>, Vec<_>) =
            unfolded.into_iter().map(|it| (it.component, it.locals)).unzip();
        for (declared, channel) in self.model.channels.iter().zip(&self.channels).filter(|(_, it)| it.capacity > 0) {
            let queues = buffer(&declared.name.text, channel.capacity, &components[..locals.len()])?;
            budget.afford(queues.iter().map(|queue| queue.lts.bytes()).sum())?;
            components.extend(queues);
        }
        components.push(self.silent_partner(&components));
        Ok(Lowered { system: self, network: Network { components, rendezvous: Rendezvous::Ccs }, locals })
    }

    /// Under CCS, a label with no partner is taken alone. This one has the complements of such labels, and never moves.
    /// It also has the steps that are written but never offered, so that the checks know their names.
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
        let offered = HashSet::<&str>::from_iter(owners.keys().map(|label| label::name(label.trim_start_matches('-'))));
        partner.alphabet.extend(step_names(&self.model, &self.channels).filter(|name| !offered.contains(&**name)));
        partner
    }
}

/// The queues of a channel, for the messages that some component may send.
fn buffer(name: &str, capacity: usize, components: &[Component]) -> Result<Vec<Component>, OutOfMemory> {
    let (entrance, exit) = (format!("{name}.send"), format!("{name}.receive"));
    let sent =
        components.iter().flat_map(|component| &component.alphabet).filter(|label| label::name(label) == entrance);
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
            let offered = lts.moves(states[number]).filter_map(|(label, _)| label?.split(['(', '.']).next());
            let offered = Interner::from_iter(offered);
            let moves = machine.moves.iter().filter(|step| is_stuck && step.from as i64 == values[STATE]);
            let channel = |channel: usize| &*self.system.model.channels[channel].name.text;
            let waits = moves.filter_map(|step| match step.deed {
                Deed::Send(on, _) if offered.contains(channel(on)) => Some(format!("send {}", channel(on))),
                Deed::Receive(on, _) => Some(format!("receive {}", channel(on))),
                _ => None,
            });
            let waits = Vec::from_iter(Interner::from_iter(waits));
            (name.clone(), if waits.is_empty() { text } else { format!("{text}; waits to {}", waits.join(" or ")) })
        };
        self.system.components().enumerate().map(describe).collect()
    }
}
