//! Chooses what to compose next, what to hide, and when to stop and search the rest directly.
//!
//! Nobody can tell in advance whether composing subsystems or searching directly is cheaper, so both get a budget,
//! which grows until one of them answers. Within the budget, groups of parts are merged, the most promising first. Then
//! the question is put to the product of the parts that are left, which never has more states than the product of the
//! components.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::Limits;
use super::part::{EventId, Group, Origin, Part};
use crate::automata::{Budget, Equivalence, OutOfMemory, Product};

const BUDGET_GROWTH: usize = 8;
/// The model checker composes and minimises groups of automata within a memory budget. After this many groups have
/// outgrown the budget, no more are tried until it is raised.
const MAX_FAILURES: usize = 3;
/// All groups of automata whose estimated cost is within this distance of the cheapest are composed in one pass. Costs
/// are natural logarithms, so this is a factor of about two.
const COST_TOLERANCE: f64 = 0.7;
/// The subsystems that have been composed and minimised may hold `1 / HELD_SHARE` of the memory. The rest is for the
/// final search of their product.
const HELD_SHARE: usize = 4;
/// Minimising an automaton by its traces first makes it deterministic, by the subset construction, which can blow up.
/// The construction is allowed this many states however small the memory budget is.
const MIN_SUBSETS: usize = 256;
/// The most states of an interface, a small automaton that stands in for a subsystem's neighbour while the subsystem is
/// composed. A larger one is likely to multiply the subsystem's states by more than it saves.
const MAX_INTERFACE_STATES: usize = 64;

/// What minimising a subsystem's automaton has to preserve for the check at hand: only its traces, or its behaviour up
/// to a kind of bisimilarity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preserve {
    Traces,
    Bisimilarity(Equivalence),
}

pub struct Hierarchy<'a> {
    /// The automata that the system under verification currently consists of, each an original component or a minimised
    /// product of several. The keys are ids that are never reused.
    parts: BTreeMap<usize, Rc<Part>>,
    next_number: usize,
    /// For each event, the numbers of the subsystems in `parts` that synchronise on it.
    owners: Vec<Vec<usize>>,
    is_visible: Vec<bool>,
    preserve: Preserve,
    limits: Limits<'a>,
    /// The memory, in bytes, that the composed and minimised subsystems take.
    held: usize,
    /// Whether partial-order reduction is on. It is off for the first attempt, so that a small system gets a shortest
    /// counterexample.
    is_reducing: bool,
}

impl<'a> Hierarchy<'a> {
    pub fn new(parts: &[Rc<Part>], is_visible: Vec<bool>, preserve: Preserve, limits: Limits<'a>) -> Self {
        let owners = vec![Vec::new(); is_visible.len()];
        let no_parts = BTreeMap::new();
        let mut hierarchy =
            Self { parts: no_parts, next_number: 0, owners, is_visible, preserve, limits, held: 0, is_reducing: false };
        for part in parts {
            hierarchy.add(part.clone());
        }
        hierarchy
    }

    pub fn parts(&self) -> Vec<Rc<Part>> {
        self.parts.values().cloned().collect()
    }

    pub fn free_memory(&self) -> Budget<'a> {
        self.limits.memory.less(self.held)
    }

    pub fn product<'p>(&'p self, watcher: Option<&'p Part>) -> Product<'p, EventId> {
        let product = Product::new(self.parts.values().map(|part| part.operand()), watcher.map(Part::operand));
        if self.is_reducing { product.reduced(|&event| !self.is_visible[event as usize]) } else { product }
    }

    /// Composes all remaining subsystems into one automaton, hides the events that are not visible, and minimises it.
    pub fn whole(&self, budget: Budget) -> Result<Part, OutOfMemory> {
        let all: Vec<usize> = self.parts.keys().copied().collect();
        self.merge(&all, Vec::new(), if all.len() == 1 { self.free_memory() } else { budget })
    }

    /// Runs the check `attempt` on the system. Each time that runs out of memory, more subsystems are composed and
    /// minimised, and it is tried again with a larger budget, up to all the free memory.
    pub fn solve<T>(&mut self, attempt: impl Fn(&Self, Budget) -> Result<T, OutOfMemory>) -> Result<T, OutOfMemory> {
        let mut bytes = self.limits.first_attempt.max(1);
        if let Ok(answer) = attempt(self, self.free_memory().at_most(bytes)) {
            return Ok(answer);
        }
        self.is_reducing = true;
        for number in 0..self.next_number {
            if let Ok(part) = self.merge(&[number], Vec::new(), self.free_memory()) {
                self.replace(&[number], part);
            }
        }
        loop {
            if !self.shrink(bytes) {
                bytes = usize::MAX;
            }
            match attempt(self, self.free_memory().at_most(bytes)) {
                Err(OutOfMemory) if bytes < self.free_memory().bytes => bytes = bytes.saturating_mul(BUDGET_GROWTH),
                answer => return answer,
            }
        }
    }

    /// Composes and minimises groups of subsystems, as long as each group needs at most `bytes`. Returns whether a
    /// larger budget might allow more of that.
    fn shrink(&mut self, bytes: usize) -> bool {
        let mut failed = HashSet::new();
        loop {
            let mut candidates = self.candidates();
            candidates.retain(|(_, group)| !failed.contains(group));
            let Some(&(best, _)) = candidates.first() else { return !failed.is_empty() };
            for (_, group) in candidates.into_iter().take_while(|(cost, _)| *cost <= best + COST_TOLERANCE) {
                if self.held > self.limits.memory.bytes / HELD_SHARE {
                    return false;
                }
                if group.iter().any(|number| !self.parts.contains_key(number)) {
                    continue;
                }
                let budget = self.free_memory().at_most(bytes);
                let constrained = |_| {
                    let interfaces = self.interfaces(&group);
                    if interfaces.is_empty() { Err(OutOfMemory) } else { self.merge(&group, interfaces, budget) }
                };
                match self.merge(&group, Vec::new(), budget).or_else(constrained) {
                    Ok(part) => self.replace(&group, part),
                    Err(OutOfMemory) if failed.len() + 1 == MAX_FAILURES => return true,
                    Err(OutOfMemory) => {
                        failed.insert(group);
                    }
                }
            }
        }
    }

    /// The groups of automata that the compositional model checker could next replace by their minimised product, each
    /// with its estimated cost, cheapest first. A group qualifies if some event occurs only within it, and so could be
    /// hidden. It is cheap if its product cannot be large, and if it hides a large share of its events.
    fn candidates(&self) -> Vec<(f64, Vec<usize>)> {
        let mut hidden: BTreeMap<&[usize], usize> = BTreeMap::new();
        for (owners, _) in
            self.owners.iter().zip(&self.is_visible).filter(|(owners, is_visible)| owners.len() > 1 && !**is_visible)
        {
            *hidden.entry(owners).or_default() += 1;
        }
        let size = |group: &[usize]| {
            group.iter().map(|number| (self.parts[number].lts.state_count() as f64).ln()).sum::<f64>()
        };
        let cost = |group: &[usize], hidden: usize| {
            let events: usize = group.iter().map(|number| self.parts[number].alphabet.len()).sum();
            size(group) + (events as f64 / (hidden * group.len()) as f64).ln()
        };
        let mut candidates: Vec<_> =
            hidden.into_iter().map(|(group, count)| (cost(group, count), group.to_vec())).collect();
        if candidates.is_empty() {
            // No event is private to a group of automata, so composing cannot make any event internal. Fall back on
            // composing them in pairs, which may still shrink them if few of their events are visible.
            let mut by_size: Vec<usize> = self.parts.keys().copied().collect();
            by_size.sort_by_key(|number| (self.parts[number].alphabet.len(), self.parts[number].lts.state_count()));
            candidates.extend(by_size.chunks_exact(2).map(|pair| (size(pair), pair.to_vec())));
        }
        candidates.retain(|(_, group)| group.len() < self.parts.len());
        candidates.sort_by(|(first, _), (second, _)| first.total_cmp(second));
        candidates
    }

    /// The events in the alphabets of the subsystems whose numbers are in `group`, sorted. An event appears once for
    /// each subsystem that has it.
    fn events_of(&self, group: &[usize]) -> Vec<EventId> {
        let mut events: Vec<EventId> = group.iter().flat_map(|number| &self.parts[number].alphabet).copied().collect();
        events.sort_unstable();
        events
    }

    /// Builds the product of the subsystems in `group`, hides the events that nothing outside the group needs, and
    /// minimises it. `interfaces` are automata that rule out behaviour which the rest of the system would not allow.
    fn merge(&self, group: &[usize], interfaces: Vec<Part>, budget: Budget) -> Result<Part, OutOfMemory> {
        let is_needed = |copies: &&[EventId]| {
            self.is_visible[copies[0] as usize] || copies.len() < self.owners[copies[0] as usize].len()
        };
        let alphabet = self.events_of(group).chunk_by(EventId::eq).filter(is_needed).map(|copies| copies[0]).collect();
        let equivalence = match self.preserve {
            Preserve::Traces => Equivalence::Branching,
            Preserve::Bisimilarity(equivalence) => equivalence,
        };
        let members = group.iter().map(|number| self.parts[number].clone()).collect();
        let group = Group { members, interfaces, equivalence, is_reduced_on_the_fly: self.is_reducing };
        let mut part = group.build(alphabet, budget)?;
        if self.preserve == Preserve::Traces {
            let count = part.lts.state_count();
            let smaller = part.lts.minimise(budget.subsets().max(MIN_SUBSETS).min(2 * count));
            part.lts = smaller.ok().filter(|smaller| smaller.state_count() <= count).unwrap_or(part.lts);
        }
        Ok(part)
    }

    /// For each subsystem that shares events with `group`, builds an interface: a small automaton of the orders in
    /// which that neighbour can take the shared events. Composing with it keeps impossible behaviour out of the group's
    /// product. Interfaces that allow every order are left out.
    fn interfaces(&self, group: &[usize]) -> Vec<Part> {
        let mut shared: BTreeMap<usize, Vec<EventId>> = BTreeMap::new();
        for copies in self.events_of(group).chunk_by(EventId::eq) {
            let neighbours = self.owners[copies[0] as usize].iter().filter(|owner| !group.contains(owner));
            for &neighbour in neighbours {
                shared.entry(neighbour).or_default().push(copies[0]);
            }
        }
        let interface = |(neighbour, events): (usize, Vec<EventId>)| {
            let seen = self.parts[&neighbour].lts.relabel(|event| events.binary_search(event).ok().map(|_| *event));
            let lts = seen
                .with_finals(true)
                .minimise(MIN_SUBSETS)
                .ok()
                .filter(|lts| lts.state_count() <= MAX_INTERFACE_STATES)?;
            (lts.edge_count() < lts.state_count() * events.len()).then(|| Part::new(lts, events, Origin::Constraint))
        };
        shared.into_iter().filter_map(interface).collect()
    }

    fn replace(&mut self, group: &[usize], part: Part) {
        for copies in self.events_of(group).chunk_by(EventId::eq) {
            self.owners[copies[0] as usize].retain(|owner| !group.contains(owner));
        }
        for number in group {
            self.parts.remove(number);
        }
        self.held += part.lts.bytes();
        self.add(Rc::new(part));
    }

    fn add(&mut self, part: Rc<Part>) {
        for &event in &part.alphabet {
            self.owners[event as usize].push(self.next_number);
        }
        self.parts.insert(self.next_number, part);
        self.next_number += 1;
    }
}
