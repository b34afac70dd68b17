//! A subsystem: how it is made from smaller ones, and how a run of it becomes a run of the original components.

use std::borrow::Cow;
use std::rc::Rc;

use crate::automata::{
    Budget, Equivalence, Lts, Operand, OutOfMemory, Path, Product, Quotient, State, explore_all, working_bytes,
};
use crate::base::Interner;

/// The number of an event in the model checker. All automata that have the event in their alphabets must take it
/// together.
pub type EventId = u32;

/// A subsystem in compositional model checking: the automaton of one component, or the minimised product of several
/// smaller subsystems.
pub struct Part {
    pub lts: Lts<EventId>,
    /// The events on which this subsystem synchronises with others, sorted.
    pub alphabet: Vec<EventId>,
    origin: Origin,
}

pub enum Origin {
    /// The subsystem is the original component with this `number`. `states` maps each state of the subsystem's
    /// automaton to the component's own number for it.
    Component {
        number: usize,
        states: Vec<State>,
    },
    /// An automaton that only restricts or watches the components, and appears in no trace: an assumption about the
    /// environment, a stand-in for a neighbouring subsystem, or a safety automaton.
    Constraint,
    Group(Group),
}

/// The recipe by which a subsystem was composed from smaller ones. Their unminimised product is not kept, but is built
/// again from this when a counterexample needs it.
pub struct Group {
    pub members: Vec<Rc<Part>>,
    /// Small automata that stand in for the rest of the system, and allow at least what it does. Behaviour of `members`
    /// that they forbid is left out of the product.
    pub interfaces: Vec<Part>,
    pub equivalence: Equivalence,
    /// Whether to use partial-order reduction, at the price of a longer counterexample.
    pub is_reduced_on_the_fly: bool,
}

/// Where a run has to end, when a counterexample in a minimised subsystem is expanded to a run of the automata that the
/// subsystem was composed from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// When a counterexample of a minimised automaton is mapped back to the original automata, it may end in any state.
    /// Only its labels matter, as for a safety violation.
    Anywhere,
    /// When a counterexample of a minimised automaton is mapped back to the original automata, it must end in the
    /// equivalence class that its last state stands for.
    InClass,
    /// When a counterexample of a minimised automaton is mapped back to the original automata, it must end in a state
    /// that is equivalent to its last one, and from which no hidden step is possible, as for a deadlock.
    AtRest,
}

/// One step of a counterexample, in terms of the original components rather than minimised subsystems. `event` is
/// `None` if the step is internal to a component.
pub struct JointStep {
    pub event: Option<EventId>,
    /// The index of each component that takes part in this step, with its state afterwards.
    pub movers: Vec<(usize, State)>,
}

/// The product automaton of a group of subsystems, before any event is hidden and before it is minimised.
struct GroupProduct<'a> {
    lts: Cow<'a, Lts<EventId>>,
    /// Maps a state of the product `lts` to the state of each automaton that it was composed from.
    tuple: Box<dyn Fn(State) -> Vec<State>>,
}

impl Group {
    fn unfold(
        &self,
        alphabet: &[EventId],
        budget: Budget,
    ) -> Result<(GroupProduct<'_>, Quotient<EventId>), OutOfMemory> {
        let is_hidden = |event: &EventId| alphabet.binary_search(event).is_err();
        let operands =
            self.members.iter().map(|member| member.operand()).chain(self.interfaces.iter().map(Part::operand));
        let unfolded = if self.interfaces.is_empty()
            && let [only] = &self.members[..]
        {
            budget.afford(working_bytes(only.lts.state_count(), only.lts.edge_count()))?;
            GroupProduct { lts: Cow::Borrowed(&only.lts), tuple: Box::new(|state| vec![state]) }
        } else if self.interfaces.is_empty() {
            let product = Product::new(operands, None);
            let is_reduced = self.is_reduced_on_the_fly && self.equivalence != Equivalence::Strong;
            let (lts, tuples) = if is_reduced { product.reduced(is_hidden) } else { product }.explore(budget)?;
            GroupProduct { lts: Cow::Owned(lts), tuple: Box::new(move |state| tuples.get(state).collect()) }
        } else {
            let (lts, tuples) = Product::new(operands, None).explore(budget.at_most(budget.bytes / 2))?;
            forget_interfaces(&lts, |state| tuples.get(state).take(self.members.len()).collect())
        };
        let quotient = unfolded.lts.quotient(self.equivalence, is_hidden);
        Ok((unfolded, quotient))
    }

    /// Builds the product of the group's automata, hides all events but those in `alphabet`, which is sorted, and
    /// minimises the result into one subsystem.
    pub fn build(self, alphabet: Vec<EventId>, budget: Budget) -> Result<Part, OutOfMemory> {
        let (_, Quotient { lts, .. }) = self.unfold(&alphabet, budget)?;
        Ok(Part { lts, alphabet, origin: Origin::Group(self) })
    }
}

/// Projects the product automaton `lts` onto the components being composed, by merging the states for which `tuple`
/// gives the same component states. Such states differ only in the interfaces: helper automata that stand in for the
/// rest of the system, and are meant to prune the product, never to enlarge it.
fn forget_interfaces(lts: &Lts<EventId>, tuple: impl Fn(State) -> Vec<State>) -> GroupProduct<'static> {
    let mut tuples = Interner::default();
    let mut alike = Vec::new();
    let class_of: Vec<usize> = lts.states().map(|state| tuples.insert_full(tuple(state)).0).collect();
    alike.resize(tuples.len(), Vec::new());
    for state in lts.states() {
        alike[class_of[state as usize]].push(state);
    }
    let merged = explore_all(0, |&class, next| {
        let moves = alike[class].iter().flat_map(|&state| lts.moves(state));
        for (event, to) in moves {
            next.push(event, class_of[to as usize]);
        }
        lts.is_final(alike[class][0])
    });
    let tuple = Box::new(move |state| tuples[merged.states[state as usize]].clone());
    GroupProduct { lts: Cow::Owned(merged.lts), tuple }
}

impl Part {
    pub fn new(lts: Lts<EventId>, mut alphabet: Vec<EventId>, origin: Origin) -> Self {
        alphabet.sort_unstable();
        Self { lts, alphabet, origin }
    }

    pub fn operand(&self) -> Operand<'_, EventId> {
        Operand { lts: &self.lts, alphabet: &self.alphabet }
    }

    pub fn has(&self, event: EventId) -> bool {
        self.alphabet.binary_search(&event).is_ok()
    }

    /// If this subsystem is a single original component, returns that component's index and its own number for `state`.
    /// `None` for any other subsystem.
    pub fn as_component(&self, state: State) -> Option<(usize, State)> {
        let Origin::Component { number, states } = &self.origin else { return None };
        Some((*number, states[state as usize]))
    }

    /// Expands a run of this minimised subsystem, which takes `events` and ends in the state `end`, into a short run of
    /// the original components inside it.
    fn lift(
        &self,
        events: &[EventId],
        end: State,
        ending: Ending,
        budget: Budget,
    ) -> Result<Vec<JointStep>, OutOfMemory> {
        match &self.origin {
            Origin::Constraint => Ok(Vec::new()),
            Origin::Component { .. } => {
                let path =
                    self.follow(&self.lts, events, budget, |state| ending == Ending::Anywhere || state == end)?;
                let mover = |after| path.tuples.get(after).take(1).filter_map(|state| self.as_component(state));
                Ok(path
                    .steps
                    .iter()
                    .map(|&(event, after)| JointStep { event, movers: mover(after).collect() })
                    .collect())
            }
            Origin::Group(group) => {
                let (GroupProduct { lts, tuple }, Quotient { class_of, .. }) = group.unfold(&self.alphabet, budget)?;
                let is_at_rest = |state| lts.moves(state).all(|(event, _)| event.is_some_and(|&event| self.has(event)));
                let path = self.follow(&lts, events, budget, |state| match ending {
                    Ending::Anywhere => true,
                    Ending::InClass => class_of[state as usize] == end,
                    Ending::AtRest => class_of[state as usize] == end && is_at_rest(state),
                })?;
                let ends = tuple(path.end()[0]);
                let steps = path.steps;
                drop((lts, tuple, class_of, path.tuples));
                lift_all(&group.members, &steps, &ends, ending, budget)
            }
        }
    }

    /// Replays `events`, a trace of this subsystem, in `lts`, which is its automaton or the product that was minimised
    /// to give it. Returns the shortest path that takes exactly those events, with any hidden ones in between, and ends
    /// in a state that `is_end` accepts.
    fn follow(
        &self,
        lts: &Lts<EventId>,
        events: &[EventId],
        budget: Budget,
        is_end: impl Fn(State) -> bool,
    ) -> Result<Path<EventId>, OutOfMemory> {
        let script = Lts::reachable(0, |position, next| {
            let Some(event) = events.get(position as usize) else { return true };
            next.push(Some(event), position + 1);
            false
        });
        let all: Vec<EventId> = Interner::from_iter(lts.labels().chain(&self.alphabet).copied()).into_iter().collect();
        let operands = [Operand { lts, alphabet: &all }, Operand { lts: &script, alphabet: &self.alphabet }];
        let path =
            Product::new(operands, None).search(budget, |tuple, _| script.is_final(tuple[1]) && is_end(tuple[0]))?;
        Ok(path.expect("every run of a quotient is a run of what it was made from"))
    }
}

/// Expands `steps`, a path in the product of the minimised subsystems `parts` that leaves them in the states `ends`,
/// into a run of the original components.
pub fn lift_all(
    parts: &[Rc<Part>],
    steps: &[(Option<EventId>, State)],
    ends: &[State],
    ending: Ending,
    budget: Budget,
) -> Result<Vec<JointStep>, OutOfMemory> {
    let events = || steps.iter().filter_map(|&(event, _)| event);
    let mut runs = Vec::new();
    for (part, &end) in parts.iter().zip(ends) {
        let own: Vec<EventId> = events().filter(|&event| part.has(event)).collect();
        runs.push(part.lift(&own, end, ending, budget)?.into_iter());
    }
    let mut merged = Vec::new();
    for event in events() {
        let owners = parts.iter().zip(&mut runs).filter(|(part, _)| part.has(event));
        let movers = owners.flat_map(|(_, run)| advance(run, event, &mut merged)).collect();
        merged.push(JointStep { event: Some(event), movers });
    }
    merged.extend(runs.into_iter().flatten());
    Ok(merged)
}

/// Consumes the trace `run` up to and including the next step on `event`, and appends the earlier steps to `done`.
/// Returns the components that take part in that step, with their new states.
pub fn advance(
    run: &mut impl Iterator<Item = JointStep>,
    event: EventId,
    done: &mut Vec<JointStep>,
) -> Vec<(usize, State)> {
    for step in run {
        if step.event == Some(event) {
            return step.movers;
        }
        done.push(step);
    }
    Vec::new()
}
