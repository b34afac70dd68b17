//! Lowers a model to a network of automata: one for each component, and some for each channel's buffer. They
//! synchronise in pairs, as in Milner's CCS: a send has the label `name(1,2)`, and its receive has `-name(1,2)`.

use std::collections::{HashMap, HashSet};

use super::unfold::{FAULT, Fault, LocalState, Unfolded};
use super::{CellOwner, STATE, System, VARIABLES, step_names};
use crate::analysis::verify::{Answer, Component, Network, Rendezvous, Trace, Verifier, label};
use crate::automata::{Budget, Lts, OutOfMemory, State, explore};
use crate::base::Interner;
use crate::lang::model::{Interaction, Machine};

/// The first character of the transition labels that exist only in the automata generated from a model, such as those
/// between the stages of a buffer. Traces do not show such steps.
const PRIVATE: char = '\n';
/// Roughly the most states that one automaton for a channel's buffer may have. A queue's states grow exponentially with
/// its length, so a long buffer is modelled as a chain of short queues.
const QUEUE_STATES: usize = 4096;

/// A model that has been translated to a network of communicating automata for the model checker, with what is needed
/// to describe their states by the model's own names.
pub struct Lowered<'a> {
    pub(super) system: &'a System,
    /// The communicating automata. Those for the model's components come first, followed by generated ones such as the
    /// channels' buffers.
    pub network: Network,
    /// For each of the model's components, the control state and variable values that each numbered state of its
    /// automaton stands for.
    locals: Vec<Interner<LocalState>>,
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

    /// Builds an automaton that never moves, and exists to block each send or receive that no other component can
    /// match.
    ///
    /// The model checker pairs a send `a` with a receive `-a`, but lets either happen alone if no other automaton has
    /// its counterpart in its alphabet. So this automaton's alphabet has the missing counterparts. It also has the
    /// labels that the model declares but can never take, so that checks can refer to them.
    fn silent_partner(&self, components: &[Component]) -> Component {
        let mut owners = HashMap::<&str, Vec<usize>>::new();
        for (number, component) in components.iter().enumerate() {
            for label in &component.alphabet {
                owners.entry(label).or_default().push(number);
            }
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

/// Models the buffer of the channel `name` as a chain of automata, each a short FIFO queue, which together hold
/// `capacity` messages. They handle only the messages that one of `components` may send.
fn buffer(name: &str, capacity: usize, components: &[Component]) -> Result<Vec<Component>, OutOfMemory> {
    let entrance = format!("{name}.send");
    let exit = format!("{name}.receive");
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
        let entrance = gate(start);
        let exit = gate(end);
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

    /// A trace on which a value leaves its range or an expression is undefined, if there is one.
    pub fn fault(&self, verifier: &Verifier) -> Answer<(Trace, Fault)> {
        let mut forbidden = Component::new("", Lts::any_order([]));
        forbidden.alphabet.extend(verifier.labels().find(|&label| label == FAULT).map(str::to_owned));
        let trace = if forbidden.alphabet.is_empty() { None } else { verifier.violation(&forbidden)? };
        Ok(trace.and_then(|trace| {
            let &(component, state) = trace.last()?.moves.first()?;
            Some((trace, *self.locals[component][state as usize].fault.clone()?))
        }))
    }

    /// Whether `label` is a step of the user's model, which a counterexample should show, rather than a generated one
    /// such as a move inside a channel's buffer.
    pub fn is_step(label: &str) -> bool {
        !label.starts_with(PRIVATE)
    }

    /// Reads a variable of the model, or a test of whether a component is in a given state (0 or 1), when the
    /// components' automata are in `states`. `cell` says which, in the model-wide numbering that `Family` explains.
    pub(super) fn cell(&self, cell: usize, states: &[State]) -> i64 {
        let CellOwner { family, member, copy } = self.system.locate(cell);
        let family = &self.system.families[family];
        let component = family.first_component + copy;
        let values = &self.locals[component][states[component] as usize].values;
        match member.checked_sub(family.ranges.len()) {
            None => values[VARIABLES + member],
            Some(state) => (values[STATE] == state as i64).into(),
        }
    }

    /// Each component's name, and a description of its state and variables in `states`. If `is_stuck` is set, the
    /// description also says which channels the component waits on.
    pub fn describe(&self, states: &[State], is_stuck: bool) -> Vec<(String, String)> {
        let describe = |(number, (machine, ..)): (usize, (&Machine, _, _))| {
            let Component { name, lts, .. } = &self.network.components[number];
            let values = &self.locals[number][states[number] as usize].values;
            let mut text = format!("in {}", machine.states[values[STATE] as usize].name.text);
            for (variable, value) in machine.variables.iter().zip(&values[VARIABLES..]) {
                text += &format!(", {} = {value}", variable.name.text);
            }
            let offered = lts.moves(states[number]).filter_map(|(label, _)| label?.split(['(', '.']).next());
            let offered = Interner::from_iter(offered);
            let moves = machine.moves.iter().filter(|step| is_stuck && step.from as i64 == values[STATE]);
            let channel = |channel: usize| &*self.system.model.channels[channel].name.text;
            let waits = moves.filter_map(|step| match step.interaction {
                Interaction::Send(on, _) if offered.contains(channel(on)) => Some(format!("send {}", channel(on))),
                Interaction::Receive(on, _) => Some(format!("receive {}", channel(on))),
                _ => None,
            });
            let waits = Vec::from_iter(Interner::from_iter(waits));
            if !waits.is_empty() {
                text += &format!("; waits to {}", waits.join(" or "));
            }
            (name.clone(), text)
        };
        self.system.components().enumerate().map(describe).collect()
    }
}
