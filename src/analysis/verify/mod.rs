//! Checks a network of components on all its schedules, by composing a few at a time, hiding what the rest cannot see,
//! and minimising. Each check hides as much as its own verdict allows.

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
use self::part::{Ending, Event, Move, Part, lift_all};
pub use self::promela::{comment, identifier};
pub use crate::automata::OutOfMemory;
use crate::automata::{Budget, Equivalence, Lts, Path, Product, State, explore};

/// The hierarchy can be as deep as this, and following it takes stack.
pub const MAX_COMPONENTS: usize = 4096;
const FIRST_ATTEMPT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub memory: Budget<'a>,
    /// The bytes that a plain search may use before anything is reduced.
    pub first_attempt: usize,
}

impl<'a> Limits<'a> {
    pub fn new(memory: Budget<'a>) -> Self {
        Self { memory, first_attempt: FIRST_ATTEMPT_BYTES }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// `None` is an internal step.
    pub label: Option<String>,
    /// Each component that takes part, in order, and its state afterwards.
    pub moves: Vec<(usize, State)>,
}

pub type Trace = Vec<Step>;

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

    /// What the steps of the network can be called.
    pub fn labels(&self) -> impl Iterator<Item = &'a str> {
        self.events.distinct_names()
    }

    /// From now on, the network takes the labels of `context` only in the orders that it allows. Labels that no
    /// component has are the context's own business.
    pub fn constrain(&mut self, context: &Component) -> Result<(), OutOfMemory> {
        let seen = context.lts.relabel(|label| (!self.events.named(label).is_empty()).then(|| label.clone()));
        self.parts.push(Rc::new(self.events.onlooker(&seen, &context.alphabet, self.limits.memory)?));
        Ok(())
    }

    /// The product, with the labels that `export` rejects hidden. With no `export`, only the pairs of CCS are.
    pub fn compose(
        &self,
        export: Option<&dyn Fn(&str) -> bool>,
        equivalence: Option<Equivalence>,
    ) -> Result<Lts<String>, OutOfMemory> {
        let Events { names, is_pair, .. } = &self.events;
        let is_visible = |event: usize| export.map_or(!is_pair[event], |export| export(names[event]));
        let name = |&event: &Event| is_visible(event as usize).then(|| names[event as usize].to_owned());
        let Some(equivalence) = equivalence else {
            let product = Product::new(self.parts.iter().map(|part| part.operand()), None);
            return Ok(product.explore(self.limits.memory)?.0.relabel(name));
        };
        let mut hierarchy = self.hierarchy(|event| is_visible(event as usize), Preserve::Bisimilarity(equivalence));
        let lts = hierarchy.solve(Hierarchy::whole)?.lts.relabel(name);
        // Under CCS, events that told states apart may have one name.
        Ok(if self.network.rendezvous == Rendezvous::Ccs { lts.quotient(equivalence, |_| false).lts } else { lts })
    }

    /// A way to a state with no step, in which some component is not final.
    pub fn deadlock(&self) -> Answer {
        let mut hierarchy = self.hierarchy(|_| false, Preserve::Bisimilarity(Equivalence::Divergence));
        let path = hierarchy.solve(|hierarchy, budget| {
            let product = hierarchy.product(None);
            product.search(budget, |tuple, is_stuck| is_stuck && !product.is_final(tuple))
        })?;
        self.trace(&hierarchy.parts(), path, Ending::AtRest, hierarchy.free_memory())
    }

    /// A trace whose last label is one of `safety`'s, which it does not allow there.
    pub fn violation(&self, safety: &Component) -> Answer {
        let watcher = self.events.onlooker(&safety.lts, &safety.alphabet, self.limits.memory)?;
        let mut hierarchy = self.hierarchy(|event| watcher.has(event), Preserve::Traces);
        let path = hierarchy.solve(|hierarchy, budget| {
            let product = hierarchy.product(Some(&watcher));
            product.search(budget, |tuple, _| product.is_refused(tuple))
        })?;
        let trace = self.trace(&hierarchy.parts(), path, Ending::Anywhere, hierarchy.free_memory())?;
        Ok(trace.map(|trace| self.causes(trace, |label| safety.alphabet.contains(label))))
    }

    /// The labels that `name` stands for: itself, or else that name with any values.
    pub fn labels_called(&self, name: &str) -> Vec<&'a str> {
        match self.events.named(name) {
            [event, ..] => vec![self.events.names[*event as usize]],
            [] => self.labels().filter(|label| label::name(label) == name).collect(),
        }
    }

    /// A way to a state after which `label` can never happen.
    pub fn starvation(&self, label: &str) -> Answer {
        let labels = HashSet::<&str>::from_iter(self.labels_called(label));
        let is_visible = |event: Event| labels.contains(self.events.names[event as usize]);
        let mut hierarchy = self.hierarchy(is_visible, Preserve::Bisimilarity(Equivalence::Branching));
        let whole = Rc::new(hierarchy.solve(Hierarchy::whole)?);
        // With all else hidden and divergence ignored, what cannot reach the label collapses into states with no step.
        let path = Product::new([whole.operand()], None).search(hierarchy.free_memory(), |_, is_stuck| is_stuck)?;
        self.trace(&[whole], path, Ending::InClass, hierarchy.free_memory())
    }

    /// A way to a state in which a component can take internal steps for ever, and that component.
    pub fn livelock(&self) -> Answer<(Trace, usize)> {
        // Each such state gets a loop with a forbidden label, which no file can spell.
        let mut forbidden = Component::new("", Lts::any_order([]));
        let (mut components, mut origins) = (Vec::new(), Vec::new());
        for (number, Component { name, lts, alphabet }) in self.network.components.iter().enumerate() {
            let (diverges, mark) = (lts.divergent_states(), format!("\n{number}"));
            let marked = explore(0, usize::MAX, |&state, next| {
                lts.moves(state).for_each(|(label, to)| next.push(label, to));
                diverges[state as usize].then(|| next.push(Some(&mark), state));
                false
            });
            let marked = marked.map_err(|_| OutOfMemory)?;
            forbidden.alphabet.extend(diverges.contains(&true).then(|| mark.clone()));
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
        Ok(trace.pop().map(|mark| (trace, mark.moves[0].0)))
    }

    fn hierarchy(&self, is_visible: impl Fn(Event) -> bool, preserve: Preserve) -> Hierarchy<'a> {
        let is_visible = (0..self.events.names.len() as Event).map(is_visible).collect();
        Hierarchy::new(&self.parts, is_visible, preserve, self.limits)
    }

    fn trace(&self, parts: &[Rc<Part>], path: Option<Path<Event>>, ending: Ending, budget: Budget) -> Answer {
        let Some((ends, steps)) = path.map(|path| (path.end(), path.steps)) else { return Ok(None) };
        Ok(Some(self.named(lift_all(parts, &steps, &ends, ending, budget)?)))
    }

    fn named(&self, moves: Vec<Move>) -> Trace {
        let step = |Move { event, mut movers }| {
            movers.sort_unstable();
            Step { label: event.map(|event| self.events.names[event as usize].to_owned()), moves: movers }
        };
        moves.into_iter().map(step).collect()
    }

    /// Leaves out the steps that neither a watched step nor the context depends on.
    fn causes(&self, mut trace: Trace, is_watched: impl Fn(&String) -> bool) -> Trace {
        let mut is_needed = vec![false; self.network.components.len()];
        let contexts = &self.parts[is_needed.len()..];
        let is_constrained =
            |label: &String| self.events.named(label).iter().any(|&event| contexts.iter().any(|part| part.has(event)));
        trace.reverse();
        trace.retain(|step| {
            let matters = step.label.as_ref().is_some_and(|label| is_watched(label) || is_constrained(label))
                || step.moves.iter().any(|&(component, _)| is_needed[component]);
            step.moves.iter().for_each(|&(component, _)| is_needed[component] |= matters);
            matters
        });
        trace.reverse();
        trace
    }
}
