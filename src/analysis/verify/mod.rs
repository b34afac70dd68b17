//! Checks a network of components on all its schedules, by composing a few at a time, hiding what the rest cannot see,
//! and minimising. Each check hides as much as its own verdict allows.
//!
//! - `network` loads components, and turns their labels into numbered events.
//! - `part` is a subsystem, and `hierarchy` chooses which subsystems to compose next.
//! - `observe` searches under a property with variables, and `label` takes the values in a label apart.
//! - `promela` writes the network for SPIN.

mod hierarchy;
pub mod label;
mod network;
mod observe;
mod part;
mod promela;

use std::collections::HashSet;
use std::rc::Rc;

use self::hierarchy::{Hierarchy, Preserve};
use self::network::Events;
pub use self::network::{Component, Network, Rendezvous};
pub use self::observe::Observer;
use self::part::{Ending, EventId, JointStep, Part, lift_all};
pub use self::promela::{comment, identifier};
pub use crate::automata::OutOfMemory;
use crate::automata::{Budget, Equivalence, Lts, Path, Product, State, explore_all};

/// The most automata that the model checker accepts in one system. Composed subsystems can nest this deep, and
/// expanding a counterexample recurses through them.
pub const MAX_COMPONENTS: usize = 4096;
const FIRST_ATTEMPT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub memory: Budget<'a>,
    /// The memory, in bytes, for a first, plain search of the whole product. Subsystems are composed and minimised only
    /// if that search needs more.
    pub first_attempt: usize,
}

impl<'a> Limits<'a> {
    pub fn new(memory: Budget<'a>) -> Self {
        Self { memory, first_attempt: FIRST_ATTEMPT_BYTES }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceStep {
    /// The label of the step, or `None` for an internal step.
    pub label: Option<String>,
    /// The index of each component that takes part in this step, in ascending order, with its state afterwards.
    pub moves: Vec<(usize, State)>,
}

pub type Trace = Vec<TraceStep>;

/// A counterexample, if there is one.
pub type Answer<T = Trace> = Result<Option<T>, OutOfMemory>;

pub struct Verifier<'a> {
    network: &'a Network,
    events: Events<'a>,
    parts: Vec<Rc<Part>>,
    limits: Limits<'a>,
}

impl<'a> Verifier<'a> {
    pub fn new(network: &'a Network, mut limits: Limits<'a>) -> Result<Self, OutOfMemory> {
        limits.memory = limits.memory.less(network.components.iter().map(|component| component.lts.bytes()).sum());
        let (events, parts) = network.lower(limits.memory)?;
        limits.memory = limits.memory.less(parts.iter().map(|part| part.lts.bytes()).sum());
        Ok(Self { network, events, parts: parts.into_iter().map(Rc::new).collect(), limits })
    }

    /// The distinct labels that a step of the network can have.
    pub fn labels(&self) -> impl Iterator<Item = &'a str> {
        self.events.distinct_names()
    }

    /// Adds the automaton `context` as an assumption about the environment: the components may take its labels only in
    /// the orders that it allows. Its labels that no component has are treated as its internal steps.
    pub fn constrain(&mut self, context: &Component) -> Result<(), OutOfMemory> {
        let seen = context.lts.relabel(|label| (!self.events.named(label).is_empty()).then(|| label.clone()));
        self.parts.push(Rc::new(self.events.constraint(&seen, &context.alphabet, self.limits.memory)?));
        Ok(())
    }

    /// The product of the components, minimised if an `equivalence` is given. The labels that `export` rejects are
    /// hidden. Without `export`, only the synchronised pairs of CCS are hidden.
    pub fn compose(
        &self,
        export: Option<&dyn Fn(&str) -> bool>,
        equivalence: Option<Equivalence>,
    ) -> Result<Lts<String>, OutOfMemory> {
        let Events { names, is_pair, .. } = &self.events;
        let is_visible = |event: usize| export.map_or(!is_pair[event], |export| export(names[event]));
        let name = |&event: &EventId| is_visible(event as usize).then(|| names[event as usize].to_owned());
        let Some(equivalence) = equivalence else {
            let product = Product::new(self.parts.iter().map(|part| part.operand()), None);
            let (lts, _) = product.explore(self.limits.memory)?;
            return Ok(lts.relabel(name));
        };
        let mut hierarchy = self.hierarchy(|event| is_visible(event as usize), Preserve::Bisimilarity(equivalence));
        let lts = hierarchy.solve(Hierarchy::whole)?.lts.relabel(name);
        // Under CCS, each pair of components that synchronises on a label has a separate event number. Those numbers
        // have just been turned back into the one label, which can make more states equivalent, so minimise again.
        Ok(if self.network.rendezvous == Rendezvous::Ccs { lts.quotient(equivalence, |_| false).lts } else { lts })
    }

    /// A trace to a deadlock: a state with no step, in which some component is not final.
    pub fn deadlock(&self) -> Answer {
        let mut hierarchy = self.hierarchy(|_| false, Preserve::Bisimilarity(Equivalence::Divergence));
        let path = hierarchy.solve(|hierarchy, budget| {
            let product = hierarchy.product(None);
            product.search(budget, |tuple, is_stuck| is_stuck && !product.is_final(tuple))
        })?;
        self.trace(&hierarchy.parts(), path, Ending::AtRest, hierarchy.free_memory())
    }

    /// A trace that violates the automaton `safety`: its last label is in `safety`'s alphabet, and is not allowed
    /// there.
    pub fn violation(&self, safety: &Component) -> Answer {
        let watcher = self.events.constraint(&safety.lts, &safety.alphabet, self.limits.memory)?;
        let mut hierarchy = self.hierarchy(|event| watcher.has(event), Preserve::Traces);
        let path = hierarchy.solve(|hierarchy, budget| {
            let product = hierarchy.product(Some(&watcher));
            product.search(budget, |tuple, _| product.is_refused(tuple))
        })?;
        let trace = self.trace(&hierarchy.parts(), path, Ending::Anywhere, hierarchy.free_memory())?;
        Ok(trace.map(|trace| self.causes(trace, |label| safety.alphabet.contains(label))))
    }

    /// The labels that a user means by `name`: that very label if it exists, or else all of the form `name(values)`.
    pub fn labels_called(&self, name: &str) -> Vec<&'a str> {
        match self.events.named(name) {
            [event, ..] => vec![self.events.names[*event as usize]],
            [] => self.labels().filter(|label| label::name(label) == name).collect(),
        }
    }

    /// A trace to a state after which `label` can never happen.
    pub fn starvation(&self, label: &str) -> Answer {
        let labels = HashSet::<&str>::from_iter(self.labels_called(label));
        let is_visible = |event: EventId| labels.contains(self.events.names[event as usize]);
        let mut hierarchy = self.hierarchy(is_visible, Preserve::Bisimilarity(Equivalence::Branching));
        let whole = Rc::new(hierarchy.solve(Hierarchy::whole)?);
        // All other labels are hidden, and branching bisimilarity ignores internal loops. So the states from which
        // `label` cannot be reached have been merged into states with no transition, which the search looks for.
        let path = Product::new([whole.operand()], None).search(hierarchy.free_memory(), |_, is_stuck| is_stuck)?;
        self.trace(&[whole], path, Ending::InClass, hierarchy.free_memory())
    }

    /// A trace to a state in which a component can take internal steps for ever, and the number of that component.
    pub fn livelock(&self) -> Answer<(Trace, usize)> {
        // Each state from which a component can take internal steps for ever gets a self-loop, with a label that no
        // input file can contain. A livelock is then found by a safety check that forbids those labels.
        let mut forbidden = Component::new("", Lts::any_order([]));
        let mut components = Vec::new();
        let mut origins = Vec::new();
        for (number, Component { name, lts, alphabet }) in self.network.components.iter().enumerate() {
            let diverges = lts.divergent_states();
            let mark = format!("\n{number}");
            let marked = explore_all(0, |&state, next| {
                for (label, to) in lts.moves(state) {
                    next.push(label, to);
                }
                if diverges[state as usize] {
                    next.push(Some(&mark), state);
                }
                false
            });
            if diverges.contains(&true) {
                forbidden.alphabet.insert(mark.clone());
            }
            let alphabet = alphabet.iter().cloned().chain([mark]).collect();
            components.push(Component { name: name.clone(), lts: marked.lts, alphabet });
            origins.push(marked.states);
        }
        if forbidden.alphabet.is_empty() {
            return Ok(None);
        }
        let network = Network { components, rendezvous: self.network.rendezvous };
        let Some(mut trace) = Verifier::new(&network, self.limits)?.violation(&forbidden)? else { return Ok(None) };
        for (component, state) in trace.iter_mut().flat_map(|step| &mut step.moves) {
            *state = origins[*component][*state as usize];
        }
        let Some(marked_step) = trace.pop() else { return Ok(None) };
        let (component, _) = marked_step.moves[0];
        Ok(Some((trace, component)))
    }

    fn hierarchy(&self, is_visible: impl Fn(EventId) -> bool, preserve: Preserve) -> Hierarchy<'a> {
        let is_visible = (0..self.events.names.len() as EventId).map(is_visible).collect();
        Hierarchy::new(&self.parts, is_visible, preserve, self.limits)
    }

    /// Expands `path`, a path in the product of the minimised subsystems `parts`, into a trace of the original
    /// components.
    fn trace(&self, parts: &[Rc<Part>], path: Option<Path<EventId>>, ending: Ending, budget: Budget) -> Answer {
        let Some(path) = path else { return Ok(None) };
        let ends = path.end();
        // Free the search's table of states. Expanding the path to the original components builds products of its own,
        // and needs the memory.
        drop(path.tuples);
        Ok(Some(self.named(lift_all(parts, &path.steps, &ends, ending, budget)?)))
    }

    fn named(&self, moves: Vec<JointStep>) -> Trace {
        let step = |JointStep { event, mut movers }| {
            movers.sort_unstable();
            TraceStep { label: event.map(|event| self.events.names[event as usize].to_owned()), moves: movers }
        };
        moves.into_iter().map(step).collect()
    }

    /// Shortens the counterexample `trace` to the steps that matter: those whose labels satisfy `is_watched` or are
    /// restricted by an assumption about the environment, and the earlier steps that those causally depend on.
    fn causes(&self, mut trace: Trace, is_watched: impl Fn(&String) -> bool) -> Trace {
        let mut is_needed = vec![false; self.network.components.len()];
        let contexts = &self.parts[is_needed.len()..];
        let is_constrained =
            |label: &String| self.events.named(label).iter().any(|&event| contexts.iter().any(|part| part.has(event)));
        trace.reverse();
        trace.retain(|step| {
            let matters = step.label.as_ref().is_some_and(|label| is_watched(label) || is_constrained(label))
                || step.moves.iter().any(|&(component, _)| is_needed[component]);
            for &(component, _) in &step.moves {
                is_needed[component] |= matters;
            }
            matters
        });
        trace.reverse();
        trace
    }
}
