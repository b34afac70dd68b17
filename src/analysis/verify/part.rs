//! A subsystem: how it is made from smaller ones, and how a run of it becomes a run of the original components.

use std::borrow::Cow;
use std::rc::Rc;

use crate::automata::{
    Budget, Equivalence, Lts, Operand, OutOfMemory, Path, Product, Quotient, State, explore, working_bytes,
};
use crate::base::Interner;

pub type Event = u32;

pub struct Part {
    pub lts: Lts<Event>,
    /// Sorted.
    pub alphabet: Vec<Event>,
    origin: Origin,
}

pub enum Origin {
    /// `states` holds the component's own number for each state.
    Component {
        number: usize,
        states: Vec<State>,
    },
    /// It constrains or watches the components, and appears in no trace.
    Onlooker,
    Group(Group),
}

/// The recipe for a part. Its product is not kept: a counterexample makes it again.
pub struct Group {
    pub members: Vec<Rc<Part>>,
    /// What the rest of the system allows, at the most. The members' other behaviour is left out.
    pub interfaces: Vec<Part>,
    pub equivalence: Equivalence,
    /// Whether to leave out steps while exploring, at the price of a longer counterexample.
    pub is_reduced_on_the_fly: bool,
}

/// Where a run has to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Only its labels matter.
    Anywhere,
    InClass,
    /// In the class, at a state with no hidden step.
    AtRest,
}

pub struct Move {
    pub event: Option<Event>,
    /// Each component that takes part, and its state afterwards.
    pub movers: Vec<(usize, State)>,
}

/// A group's product before anything is hidden.
struct Unfolded<'a> {
    lts: Cow<'a, Lts<Event>>,
    /// The members' states in a state of `lts`.
    tuple: Box<dyn Fn(State) -> Vec<State>>,
}

impl Group {
    fn unfold(&self, alphabet: &[Event], budget: Budget) -> Result<(Unfolded<'_>, Quotient<Event>), OutOfMemory> {
        let is_hidden = |event: &Event| alphabet.binary_search(event).is_err();
        let operands =
            self.members.iter().map(|member| member.operand()).chain(self.interfaces.iter().map(Part::operand));
        let unfolded = if let ([only], []) = (&self.members[..], &self.interfaces[..]) {
            budget.afford(working_bytes(only.lts.state_count(), only.lts.edge_count()))?;
            Unfolded { lts: Cow::Borrowed(&only.lts), tuple: Box::new(|state| vec![state]) }
        } else if self.interfaces.is_empty() {
            let product = Product::new(operands, None);
            let is_reduced = self.is_reduced_on_the_fly && self.equivalence != Equivalence::Strong;
            let (lts, tuples) = if is_reduced { product.reduced(is_hidden) } else { product }.explore(budget)?;
            Unfolded { lts: Cow::Owned(lts), tuple: Box::new(move |state| tuples.get(state).collect()) }
        } else {
            let (lts, tuples) = Product::new(operands, None).explore(budget.at_most(budget.bytes / 2))?;
            forget_interfaces(&lts, |state| tuples.get(state).take(self.members.len()).collect())?
        };
        let quotient = unfolded.lts.quotient(self.equivalence, is_hidden);
        Ok((unfolded, quotient))
    }

    /// Composes the members, hides all events but those in `alphabet`, which is sorted, and minimises.
    pub fn build(self, alphabet: Vec<Event>, budget: Budget) -> Result<Part, OutOfMemory> {
        let lts = self.unfold(&alphabet, budget)?.1.lts;
        Ok(Part { lts, alphabet, origin: Origin::Group(self) })
    }
}

/// Merges the states that differ only in the interfaces, so that an interface never adds a state.
fn forget_interfaces(lts: &Lts<Event>, tuple: impl Fn(State) -> Vec<State>) -> Result<Unfolded<'static>, OutOfMemory> {
    let (mut tuples, mut alike) = (Interner::default(), Vec::new());
    let class_of: Vec<usize> = lts.states().map(|state| tuples.insert_full(tuple(state)).0).collect();
    alike.resize(tuples.len(), Vec::new());
    lts.states().for_each(|state| alike[class_of[state as usize]].push(state));
    let merged = explore(0, usize::MAX, |&class, next| {
        let moves = alike[class].iter().flat_map(|&state| lts.moves(state));
        moves.for_each(|(event, to)| next.push(event, class_of[to as usize]));
        lts.is_final(alike[class][0])
    });
    let merged = merged.map_err(|_| OutOfMemory)?;
    let tuple = Box::new(move |state| tuples[merged.states[state as usize]].clone());
    Ok(Unfolded { lts: Cow::Owned(merged.lts), tuple })
}

impl Part {
    pub fn new(lts: Lts<Event>, mut alphabet: Vec<Event>, origin: Origin) -> Self {
        alphabet.sort_unstable();
        Self { lts, alphabet, origin }
    }

    pub fn operand(&self) -> Operand<'_, Event> {
        Operand { lts: &self.lts, alphabet: &self.alphabet }
    }

    pub fn has(&self, event: Event) -> bool {
        self.alphabet.binary_search(&event).is_ok()
    }

    /// The component's number and its own state, if this is a component.
    pub fn as_component(&self, state: State) -> Option<(usize, State)> {
        let Origin::Component { number, states } = &self.origin else { return None };
        Some((*number, states[state as usize]))
    }

    /// A short run of the components inside that shows `events`, and ends as `end` does.
    fn lift(&self, events: &[Event], end: State, ending: Ending, budget: Budget) -> Result<Vec<Move>, OutOfMemory> {
        match &self.origin {
            Origin::Onlooker => Ok(Vec::new()),
            Origin::Component { .. } => {
                let path =
                    self.follow(&self.lts, events, budget, |state| ending == Ending::Anywhere || state == end)?;
                let mover = |after| path.tuples.get(after).take(1).filter_map(|state| self.as_component(state));
                Ok(path.steps.iter().map(|&(event, after)| Move { event, movers: mover(after).collect() }).collect())
            }
            Origin::Group(group) => {
                let (Unfolded { lts, tuple }, Quotient { class_of, .. }) = group.unfold(&self.alphabet, budget)?;
                let is_at_rest = |state| lts.moves(state).all(|(event, _)| event.is_some_and(|&event| self.has(event)));
                let path = self.follow(&lts, events, budget, |state| match ending {
                    Ending::Anywhere => true,
                    Ending::InClass => class_of[state as usize] == end,
                    Ending::AtRest => class_of[state as usize] == end && is_at_rest(state),
                })?;
                let (ends, steps) = (tuple(path.end()[0]), path.steps);
                drop((lts, tuple, class_of, path.tuples));
                lift_all(&group.members, &steps, &ends, ending, budget)
            }
        }
    }

    /// The shortest path in `lts` that shows `events`, and no others of this part's, and leads to an `is_end`.
    fn follow(
        &self,
        lts: &Lts<Event>,
        events: &[Event],
        budget: Budget,
        is_end: impl Fn(State) -> bool,
    ) -> Result<Path<Event>, OutOfMemory> {
        let script = Lts::reachable(0, |position, next| {
            events.get(position as usize).inspect(|&event| next.push(Some(event), position + 1)).is_none()
        });
        let all: Vec<Event> = Interner::from_iter(lts.labels().chain(&self.alphabet).copied()).into_iter().collect();
        let operands = [Operand { lts, alphabet: &all }, Operand { lts: &script, alphabet: &self.alphabet }];
        let path =
            Product::new(operands, None).search(budget, |tuple, _| script.is_final(tuple[1]) && is_end(tuple[0]))?;
        Ok(path.expect("every run of a quotient is a run of what it was made from"))
    }
}

/// Turns a path of the product of `parts`, after which they are in `ends`, into a run of the components.
pub fn lift_all(
    parts: &[Rc<Part>],
    steps: &[(Option<Event>, State)],
    ends: &[State],
    ending: Ending,
    budget: Budget,
) -> Result<Vec<Move>, OutOfMemory> {
    let events = || steps.iter().filter_map(|step| step.0);
    let mut runs = Vec::new();
    for (part, &end) in parts.iter().zip(ends) {
        let own: Vec<Event> = events().filter(|&event| part.has(event)).collect();
        runs.push(part.lift(&own, end, ending, budget)?.into_iter());
    }
    let mut merged = Vec::new();
    for event in events() {
        let owners = parts.iter().zip(&mut runs).filter(|(part, _)| part.has(event));
        let movers = owners.flat_map(|(_, run)| advance(run, event, &mut merged)).collect();
        merged.push(Move { event: Some(event), movers });
    }
    merged.extend(runs.into_iter().flatten());
    Ok(merged)
}

/// Adds to `done` what comes before `event` in a run, and gives those who take it.
pub fn advance(run: &mut impl Iterator<Item = Move>, event: Event, done: &mut Vec<Move>) -> Vec<(usize, State)> {
    for step in run {
        if step.event == Some(event) {
            return step.movers;
        }
        done.push(step);
    }
    Vec::new()
}
