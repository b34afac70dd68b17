//! Searches under an observer whose states are found on the way, such as a property with variables.

use std::rc::Rc;

use super::hierarchy::{Hierarchy, Preserve};
use super::part::{Ending, EventId, JointStep, Part, advance, lift_all};
use super::{Answer, Trace, Verifier};
use crate::automata::{Budget, Equivalence, Path, Product, State};

/// A deterministic automaton that runs in lockstep with the model checker's search of a system of components, to look
/// for something such as a violation. It starts in state 0. Its methods take its state as `own`, and the components'
/// states as slices indexed by component. Only the entries of the components that it `reads` are meaningful.
pub trait Observer {
    /// Whether the observer looks at the state of `component`. Such a component is searched unreduced, and only the
    /// others are minimised.
    fn reads(&self, component: usize) -> bool;
    /// Whether a step with `label` can change the observer's state, even if no component that it reads takes part.
    fn sees(&self, label: &str) -> bool;
    fn step(&self, own: State, before: &[State], label: Option<&str>, after: &[State]) -> State;
    /// Whether the model checker should stop and report this state, in which the observer is in `own` and the
    /// components are in `states`. `has_ended` says that nothing can move, and that all components are in final states.
    fn is_sought(&self, own: State, states: &[State], has_ended: bool) -> bool;
}

impl Verifier<'_> {
    /// Searches the system for a state that `observer` looks for, such as a violation. Returns a short trace to it, and
    /// the observer's own state there.
    pub fn observe(&self, observer: &dyn Observer) -> Answer<(Trace, State)> {
        let is_read = |part: &Rc<Part>| part.as_component(0).is_some_and(|(number, _)| observer.reads(number));
        let (read, rest): (Vec<_>, Vec<_>) = self.parts.iter().cloned().partition(is_read);
        let mut is_visible = Vec::from_iter(self.events.names.iter().map(|name| observer.sees(name)));
        for &event in read.iter().flat_map(|part| &part.alphabet) {
            is_visible[event as usize] = true;
        }
        let can_end = self.parts.iter().all(|part| part.lts.states().any(|state| part.lts.is_final(state)));
        let preserve = if can_end { Preserve::Bisimilarity(Equivalence::Divergence) } else { Preserve::Traces };
        let mut hierarchy = Hierarchy::new(&rest, is_visible, preserve, self.limits);
        let path = hierarchy.solve(|hierarchy, budget| {
            let parts = [&read[..], &hierarchy.parts()].concat();
            // Partial-order reduction would skip states of the components whose variables the observer reads, so it is
            // used only if there are no such components.
            let product = if read.is_empty() {
                hierarchy.product(None)
            } else {
                Product::new(parts.iter().map(|part| part.operand()), None)
            };
            self.search(product, &read, observer, budget)
        })?;
        let Some(path) = path else { return Ok(None) };

        let ends = path.end();
        let own = ends[ends.len() - 1];
        let needs_end = !observer.is_sought(own, &own_states(&read, &ends), false);
        let ending = if needs_end { Ending::AtRest } else { Ending::Anywhere };
        let others = lift_all(&hierarchy.parts(), &path.steps, &ends[read.len()..], ending, hierarchy.free_memory())?;
        let trace = self.named(interleave(&path, &read, others));
        let is_lean = needs_end || !read.is_empty();
        Ok(Some((if is_lean { trace } else { self.causes(trace, |label| observer.sees(label)) }, own)))
    }

    /// Searches `product` for a state that `observer` looks for. The product's first operands must be those in `read`,
    /// the components whose states the observer inspects.
    fn search(
        &self,
        product: Product<EventId>,
        read: &[Rc<Part>],
        observer: &dyn Observer,
        budget: Budget,
    ) -> Answer<Path<EventId>> {
        let step = |before: &[State], event: Option<&EventId>, after: &[State]| {
            let label = event.map(|&event| self.events.names[event as usize]);
            observer.step(before[before.len() - 1], &own_states(read, before), label, &own_states(read, after))
        };
        let product = product.observed(&step);
        product.search(budget, |tuple, is_stuck| {
            observer.is_sought(tuple[tuple.len() - 1], &own_states(read, tuple), is_stuck && product.is_final(tuple))
        })
    }
}

/// Extracts from `tuple`, a state of the product, the states of the components in `read`, which are its first entries.
/// The result is indexed by component number, with 0 for the other components.
fn own_states(read: &[Rc<Part>], tuple: &[State]) -> Vec<State> {
    let placed = read.iter().zip(tuple).filter_map(|(part, &state)| part.as_component(state));
    let mut states = vec![0; placed.clone().next_back().map_or(0, |(last, _)| last + 1)];
    for (number, state) in placed {
        states[number] = state;
    }
    states
}

/// Merges two partial traces of one counterexample into a single trace, by lining up the events that they share. `path`
/// gives the states of the components in `read`, which the search tracked exactly because their variables are
/// inspected. `others` has the steps of all other components.
fn interleave(path: &Path<EventId>, read: &[Rc<Part>], others: Vec<JointStep>) -> Vec<JointStep> {
    let mut others = others.into_iter();
    let mut moves = Vec::new();
    let mut from = 0;
    for &(event, to) in &path.steps {
        let mut movers = event.map(|event| advance(&mut others, event, &mut moves)).unwrap_or_default();
        for (part, (before, after)) in read.iter().zip(path.tuples.get(from).zip(path.tuples.get(to))) {
            let takes_part = event.map_or(before != after, |event| part.has(event));
            if takes_part && let Some(mover) = part.as_component(after) {
                movers.push(mover);
            }
        }
        if !movers.is_empty() {
            moves.push(JointStep { event, movers });
        }
        from = to;
    }
    moves.extend(others);
    moves
}
