//! What follows from a property alone: how it is sliced into instances, and how an instance is laid out.
//!
//! ```text
//! | header | keys | variables | latches | lineage | work | links | history |
//! ```
//!
//! [`entry`] and [`super::table::instance`] have the header. The lineage, the work pointer and the links exist only if
//! the property has *joins*, which means that its events differ in the slice names that they bind.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::field::Field;
use super::history::{TEXT_WORDS, entry_size};
use super::table::entry;
use crate::lang::ir::{Property, Transition, Trigger, TypeName};

/// A set of slice names, a bit for each.
pub type Domain = u8;

const MAX_CLASSES: usize = 255;
/// The size in bytes up to which history fills an instance. With its share of the table, the instance then stays below
/// 200 bytes.
const INSTANCE_BUDGET: i32 = 160;
/// The bytes of the table's buckets that one index node accounts for, at most.
const BUCKET_SHARE: i32 = 16;
/// The bytes that history gets even if [`INSTANCE_BUDGET`] has none left.
const LEAST_HISTORY: i32 = 32;
const HISTORY_DEPTHS: std::ops::RangeInclusive<i32> = 3..=16;

/// A class of events: the transitions on one trigger that bind the same slice names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub trigger: Trigger,
    pub domain: Domain,
}

/// The layout of a property's instances, and the facts about its automaton that decide which code is generated.
#[derive(Debug)]
pub struct InstanceLayout {
    /// The number of slice names.
    pub keys: usize,
    pub variables: usize,
    /// The number of latch bytes in an instance: one for each state, if any state is latched.
    latches: usize,
    pub classes: Vec<Class>,
    /// For each state, the indices of the classes that can move an instance which binds more names than they do. An
    /// instance in that state has a link for each of them, by which such an event finds it.
    pub linked: Vec<Vec<usize>>,
    /// The domains that an instance can have.
    pub domains: BTreeSet<Domain>,
    /// The slice names that every event binds. Events that differ in these share no instance, so these choose the
    /// shard.
    pub common: Domain,
    /// Whether events differ in the names that they bind, so that an instance can grow out of another.
    pub joins: bool,
    /// For each state, whether entering it is a violation.
    pub traps: Vec<bool>,
    /// For each state, whether an instance in the table can be in it.
    pub stored: Vec<bool>,
    /// For each state, whether an instance in the table can be in it without having had a violation.
    pub usual: Vec<bool>,
    /// Whether instances end, and no event leaves one in its state, as with blocks of memory. Most events then bring a
    /// key that is not in the processor's cache.
    pub is_short_lived: bool,
    /// For each state, whether it is non-accepting, so that an instance in it is pending.
    pub unfinished: Vec<bool>,
    /// Whether any argument may turn out to be a string, as in a trace.
    any_text: bool,
    /// The number of entries in an instance's history.
    pub history_depth: i32,
    /// The size of one entry of history, in bytes.
    pub history_entry: i32,
}

/// The slice names that the event of `transition` binds.
pub fn domain_of(property: &Property, transition: &Transition) -> Domain {
    let binds = |name: &str| transition.event.parameters.iter().any(|parameter| parameter.name.text == name);
    property.slice.iter().enumerate().map(|(key, name)| Domain::from(binds(&name.text)) << key).sum()
}

impl InstanceLayout {
    pub fn of(property: &Property, any_text: bool) -> Result<InstanceLayout> {
        let mut classes = Vec::new();
        let mut by_state = vec![BTreeSet::new(); property.states.len()];
        for (state, transition) in transitions(property) {
            let class = Class { trigger: transition.event.trigger.clone(), domain: domain_of(property, transition) };
            let known = classes.iter().position(|known| *known == class);
            by_state[state].insert(known.unwrap_or(classes.len()));
            if known.is_none() {
                classes.push(class);
            }
        }
        let joins = classes.windows(2).any(|pair| pair[0].domain != pair[1].domain);
        ensure!(
            !joins || classes.len() <= MAX_CLASSES,
            "{}: a property whose events bind different names can have {MAX_CLASSES} events at most",
            property.name
        );
        let places = reachable_places(property, true);
        let is_partial =
            |state, class: &Class| places.iter().any(|&(at, held)| at == state && held & !class.domain != 0);
        let linked = by_state.iter().enumerate().map(|(state, waiting)| {
            waiting.iter().copied().filter(|&class| is_partial(state, &classes[class])).collect()
        });
        let traps: Vec<_> = (0..property.states.len()).map(|state| property.is_trap(state)).collect();
        let stored_among = |places: &BTreeSet<(usize, Domain)>| {
            let mut stored = vec![false; traps.len()];
            for &(state, _) in places {
                stored[state] = !traps[state] && !property.states[state].is_final;
            }
            stored
        };
        let loops = |(state, it): (usize, &Transition)| {
            it.success.iter().chain(&it.failure).any(|branch| branch.target == state)
        };
        let mut layout = InstanceLayout {
            stored: stored_among(&places),
            usual: stored_among(&reachable_places(property, false)),
            is_short_lived: property.states.iter().any(|state| state.is_final) && !transitions(property).any(loops),
            keys: property.slice.len(),
            variables: property.variables.len(),
            latches: if property.states.iter().any(|state| state.is_latched) { property.states.len() } else { 0 },
            linked: linked.collect(),
            domains: places.iter().map(|&(_, domain)| domain).collect(),
            common: classes.iter().map(|class| class.domain).reduce(|left, right| left & right).unwrap_or(0),
            joins,
            classes,
            unfinished: property.states.iter().map(|state| !state.accepting).collect(),
            traps,
            any_text,
            history_depth: 0,
            history_entry: 0,
        };
        layout.size_history(property);
        Ok(layout)
    }

    fn size_history(&mut self, property: &Property) {
        let words = |(_, transition): (usize, &Transition)| -> usize {
            let parameters = transition.event.parameters.iter();
            let kept = parameters.filter(|each| property.slice.iter().all(|key| key.text != each.name.text));
            kept.map(|each| self.argument_words(each.declared == Some(TypeName::Str))).sum()
        };
        self.history_entry = entry_size(transitions(property).map(words).max().unwrap_or(0));
        let nodes = self.link_slots() as i32 * (self.node_size() + BUCKET_SHARE);
        let fitting = (INSTANCE_BUDGET - nodes - self.history().offset).max(LEAST_HISTORY) / self.history_entry;
        let least = *HISTORY_DEPTHS.start();
        let most = *HISTORY_DEPTHS.end();
        self.history_depth = if self.keys == 0 { most } else { fitting.clamp(least, most) };
    }

    /// The number of words that a history entry has for an argument. One that may be a string gets more than one.
    pub fn argument_words(&self, declared_text: bool) -> usize {
        if declared_text || self.any_text { TEXT_WORDS } else { 1 }
    }

    /// The word of the variable with this `index`. The variable's tag is the next word.
    pub fn variable(&self, index: usize) -> Field {
        entry::KEYS.nth(self.keys + 2 * index)
    }

    /// The byte that is set once the latched state `trap` has been reported, until the guard that leads there holds
    /// again.
    pub fn latch(&self, trap: usize) -> Field {
        Field { offset: self.variable(self.variables).offset + trap as i32, bytes: 1 }
    }

    /// The instance's *lineage*: an array of the times at which its binding grew, oldest first, padded with all ones.
    pub fn lineage(&self) -> Field {
        self.variable(self.variables).nth(self.latches.div_ceil(8))
    }

    /// The number of words in a lineage, which is how often a binding can grow.
    pub fn lineage_length(&self) -> usize {
        self.domains.iter().map(|domain| domain.count_ones()).filter(|&names| names > 0).collect::<BTreeSet<_>>().len()
    }

    /// The size of an index node, which has only a header and keys.
    pub fn node_size(&self) -> i32 {
        entry::KEYS.nth(self.keys).offset
    }

    /// The pointer to the next instance in the list of those that the current event is to move.
    pub fn work(&self) -> Field {
        self.lineage().nth(self.lineage_length())
    }

    /// The link with the number `slot`, by which the instance is in the list of an index node. It is two words: the
    /// address of the next link, and a back pointer.
    pub fn link(&self, slot: usize) -> Field {
        self.work().nth(1 + 2 * slot)
    }

    pub fn link_slots(&self) -> usize {
        self.linked.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn history(&self) -> Field {
        if self.joins { self.link(self.link_slots()) } else { self.lineage() }
    }

    pub fn instance_size(&self) -> i32 {
        self.history().offset + self.history_depth * self.history_entry
    }

    /// Whether an instance can be biased to a thread. With joins it cannot, since one event then concerns many
    /// instances.
    pub fn has_thread_slots(&self) -> bool {
        !self.joins
    }

    /// Whether no event binds a name, so that there is only ever one instance.
    pub fn is_single(&self) -> bool {
        self.classes.iter().all(|class| class.domain == 0)
    }
}

/// All transitions of `property`, each with the index of the state that it leaves.
pub fn transitions(property: &Property) -> impl Iterator<Item = (usize, &Transition)> {
    let states = property.states.iter().enumerate();
    states.flat_map(|(index, state)| state.transitions.iter().map(move |transition| (index, transition)))
}

/// The pairs of a state and a domain that an instance can reach. `after_violations` includes those that it reaches by
/// resuming after a violation.
fn reachable_places(property: &Property, after_violations: bool) -> BTreeSet<(usize, Domain)> {
    let mut places = BTreeSet::new();
    let mut open = vec![(0, 0)];
    while let Some((state, held)) = open.pop() {
        for transition in &property.states[state].transitions {
            let joined = held | domain_of(property, transition);
            for branch in transition.success.iter().chain(&transition.failure) {
                let targets = [branch.target].into_iter().chain(branch.resume.filter(|_| after_violations));
                for target in targets {
                    if places.insert((target, joined)) {
                        open.push((target, joined));
                    }
                }
            }
        }
    }
    places
}
