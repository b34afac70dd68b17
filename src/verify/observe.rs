//! Searches under an observer whose states are found on the way, such as a property with variables.

use super::hierarchy::Preserve;
use super::part::{Ending, Event};
use super::{Answer, Step, Verifier};
use crate::automata::{Budget, Equivalence, Path, Product, State};

/// A deterministic automaton that starts in state 0. The slices hold the components' states if it reads those, and
/// are empty if not.
pub trait Observer {
    /// If it does, nothing can be hidden from it, and the search is direct.
    fn reads_states(&self) -> bool;
    /// Whether a step with this label can move it.
    fn sees(&self, label: &str) -> bool;
    fn step(&self, own: State, before: &[State], label: Option<&str>, after: &[State]) -> State;
    /// `has_ended` says that nothing can move, and that all components are final.
    fn is_sought(&self, own: State, states: &[State], has_ended: bool) -> bool;
}

impl Verifier<'_> {
    /// A short way to what the observer seeks, and its state there.
    pub fn observe(&self, observer: &dyn Observer) -> Answer<(Vec<Step>, State)> {
        let name = |event: Event| self.events.names[event as usize];
        let own_state = |path: &Path<Event>| path.end().pop().unwrap_or_default();
        if observer.reads_states() {
            let path = self.search(self.plain_product(), observer, self.limits.memory)?;
            return Ok(path.map(|path| (self.exact_trace(&path), own_state(&path))));
        }
        let can_end = self.parts.iter().all(|part| part.lts.states().any(|state| part.lts.is_final(state)));
        let preserve = if can_end { Preserve::Bisimilarity(Equivalence::Divergence) } else { Preserve::Traces };
        let mut hierarchy = self.hierarchy(|event| observer.sees(name(event)), preserve);
        let path = hierarchy.solve(|hierarchy, budget| self.search(hierarchy.product(None), observer, budget))?;
        let Some(own) = path.as_ref().map(own_state) else { return Ok(None) };
        let needs_end = !observer.is_sought(own, &[], false);
        let ending = if needs_end { Ending::AtRest } else { Ending::Anywhere };
        let trace = self.trace(&hierarchy.parts(), path, ending, hierarchy.free_memory())?;
        Ok(trace.map(|trace| (if needs_end { trace } else { self.causes(trace, |label| observer.sees(label)) }, own)))
    }

    fn search(&self, product: Product<Event>, observer: &dyn Observer, budget: Budget) -> Answer<Path<Event>> {
        let parts = if observer.reads_states() { &self.parts[..] } else { &[] };
        let states =
            |tuple: &[State]| Vec::from_iter(parts.iter().zip(tuple).filter_map(|(part, &at)| part.own_state(at)));
        let step = |before: &[State], event: Option<&Event>, after: &[State]| {
            let label = event.map(|&event| self.events.names[event as usize]);
            observer.step(before[before.len() - 1], &states(before), label, &states(after))
        };
        let product = product.observed(&step);
        product.search(budget, |tuple, is_stuck| {
            observer.is_sought(tuple[tuple.len() - 1], &states(tuple), is_stuck && product.is_final(tuple))
        })
    }

    /// Passes through the very states that the search did, where a lifted trace only has the same labels.
    fn exact_trace(&self, path: &Path<Event>) -> Vec<Step> {
        let mut from = 0;
        let step = |&(event, to): &(Option<Event>, State)| {
            let tuples = path.tuples.get(std::mem::replace(&mut from, to)).zip(path.tuples.get(to));
            let moves = self.parts.iter().zip(tuples).enumerate().filter_map(|(number, (part, (before, after)))| {
                let takes_part = event.map_or(before != after, |event| part.has(event));
                Some((number, part.own_state(after).filter(|_| takes_part)?))
            });
            Step { label: event.map(|event| self.events.names[event as usize].to_owned()), moves: moves.collect() }
        };
        path.steps.iter().map(step).collect()
    }
}
