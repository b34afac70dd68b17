//! What follows from a property alone: how it is sliced into instances, and how an instance is laid out.
//!
//! ```text
//! | header | keys | variables | latches | timer | lineage | work | links | history |
//! ```
//!
//! [`entry`] and [`super::table::instance`] have the header. The lineage, the work pointer and the links exist only if
//! the property has *joins*, which means that its events differ in the slice names that they bind.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::field::{Field, WORD};
use super::history::{HistoryLayout, TEXT_WORDS, entry_size};
use super::table::entry;
use super::time::{Queue, timer};
use crate::lang::ir::{Property, Transition, Trigger, TypeName};

/// A subset of a property's keys, as a bit mask. Bit `n` stands for the `n`th name in its `slice on` clause.
pub type Domain = u8;

const MAX_CLASSES: usize = 255;
/// The size in bytes that one monitored object's instance should not exceed. What its other fields leave over goes to
/// its log of recent transitions. With its share of the hash table, an instance then stays below 200 bytes.
const INSTANCE_BUDGET: i32 = 160;
/// An estimate of how many bytes of a hash table's bucket array one entry accounts for. It is used to work out what a
/// monitored object costs in memory, with its entries in secondary indices.
const BUCKET_SHARE: i32 = 16;
/// The bytes that an object's log of recent transitions gets even if its other fields have used up [`INSTANCE_BUDGET`].
const LEAST_HISTORY: i32 = 32;
const HISTORY_DEPTHS: std::ops::RangeInclusive<i32> = 3..=16;

/// A kind of event, as far as looking up monitored objects goes: its trigger, such as a call of one function, and which
/// parts of the objects' key it names, such as only the `table` of `(table, iterator)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub trigger: Trigger,
    pub domain: Domain,
}

/// The memory layout of an instance, the state that a property keeps for each monitored object, and the facts about the
/// state machine that decide which code is generated.
#[derive(Debug)]
pub struct InstanceLayout {
    /// The number of values that identify a monitored object: one for each name in the property's `slice on` clause.
    pub keys: usize,
    pub variables: usize,
    /// The number of bytes in an instance for the flags that suppress repeated reports of a broken assertion: one for
    /// each state, or none if no state uses such a flag.
    latches: usize,
    pub classes: Vec<Class>,
    /// The states that have a timeout. An instance has a timer only if there are any.
    pub queues: Vec<Queue>,
    /// For each state, the events (as indices into `classes`) that name only part of the key of an object in that
    /// state, such as the `table` of `(table, iterator)`. Such an event finds its objects through a linked list, so an
    /// object needs one list link for each.
    pub linked: Vec<Vec<usize>>,
    /// The combinations of key parts that a stored monitored object can have, such as `(table)` and `(table,
    /// iterator)`. Each is a bit mask over the names in the property's `slice on` clause.
    pub domains: BTreeSet<Domain>,
    /// The keys that every event of the property supplies, as a bit mask. Events that differ in these never affect the
    /// same instance, so these keys choose the hash table's shard.
    pub common: Domain,
    /// Whether events supply different subsets of the property's keys, as when one names a table and another a table
    /// and an iterator. An instance can then be cloned from one that has fewer keys.
    pub joins: bool,
    /// For each state, whether entering it is a violation.
    pub traps: Vec<bool>,
    /// For each state, whether an instance can make a move and still be in it, perhaps after a violation.
    pub loops: Vec<bool>,
    /// For each state, whether an instance can stay in the hash table in that state: it is reachable, and is neither
    /// final nor a violation.
    pub stored: Vec<bool>,
    /// For each state, whether a monitored object can stay in it in a run with no violations. Unlike `stored`, it
    /// leaves out the states that are reached only by resuming after one. It helps to decide whether an event is worth
    /// a fast path.
    pub usual: Vec<bool>,
    /// Whether the state machine has a final state and no self-loops, as for `malloc` and `free`. Objects are then
    /// taken to be short-lived, so that most lookups miss the processor's cache.
    pub is_short_lived: bool,
    /// For each state, whether it is non-accepting. An object that is left in such a state at the end, like a file that
    /// was never closed, is reported as pending.
    pub unfinished: Vec<bool>,
    /// For each state, whether it has `while reachable`.
    pub must_be_reachable: Vec<bool>,
    /// Whether any argument of an event may turn out to be a string at run time, as in a replayed trace. Each logged
    /// argument then needs room for one.
    any_text: bool,
    pub history: HistoryLayout,
    /// Whether an instance can end, and the first event for a key can be a violation. The report of that shows what
    /// became of the key's last instance, as it shows the first `free` for a double free.
    pub has_former_lives: bool,
}

/// The keys of `property` (the names in its `slice on` clause) that the event of `transition` supplies as parameters,
/// as a bit mask.
pub fn domain_of(property: &Property, transition: &Transition) -> Domain {
    let binds = |name: &str| transition.event.parameters.iter().any(|parameter| parameter.name.text == name);
    property.slice.iter().enumerate().map(|(key, name)| Domain::from(binds(&name.text)) << key).sum()
}

impl InstanceLayout {
    pub fn of(property: &Property, any_text: bool) -> Result<InstanceLayout> {
        let mut classes = Vec::new();
        let mut by_state = vec![BTreeSet::new(); property.states.len()];
        for (state, transition) in events(property) {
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
        let mut loops = vec![false; traps.len()];
        for (state, it) in transitions(property) {
            loops[state] |= it.success.iter().chain(&it.failure).any(|it| it.resume.unwrap_or(it.target) == state);
        }
        let has_self_loop = |(state, it): (usize, &Transition)| {
            it.success.iter().chain(&it.failure).any(|branch| branch.target == state)
        };
        let can_fail_at_once = transitions(property)
            .any(|(state, it)| state == 0 && it.success.iter().chain(&it.failure).any(|branch| traps[branch.target]));
        let mut layout = InstanceLayout {
            stored: stored_among(&places),
            usual: stored_among(&reachable_places(property, false)),
            is_short_lived: property.states.iter().any(|state| state.is_final)
                && !transitions(property).any(has_self_loop),
            keys: property.slice.len(),
            variables: property.variables.len(),
            latches: if property.states.iter().any(|state| state.is_latched) { property.states.len() } else { 0 },
            linked: linked.collect(),
            domains: places.iter().map(|&(_, domain)| domain).collect(),
            common: classes.iter().map(|class| class.domain).reduce(|left, right| left & right).unwrap_or(0),
            joins,
            classes,
            queues: Queue::all(property)?,
            unfinished: property.states.iter().map(|state| !state.accepting).collect(),
            must_be_reachable: property.states.iter().map(|state| state.while_reachable.is_some()).collect(),
            traps,
            loops,
            any_text,
            history: HistoryLayout { entered: None, first: WORD, entry_size: 0, depth: 0 },
            has_former_lives: property.states.iter().any(|state| state.is_final) && can_fail_at_once,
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
        let entry_size = entry_size(transitions(property).map(words).max().unwrap_or(0));
        let is_pinned = |(state, it): (usize, &Transition)| {
            it.success.iter().chain(&it.failure).any(|branch| self.pins_move(state, branch.target))
        };
        let start = if self.joins { self.link(self.link_slots()) } else { self.lineage() };
        let entered = transitions(property).any(is_pinned).then_some(start);
        let first = if entered.is_some() { Field::word(start.offset + entry_size) } else { start };
        let nodes = self.link_slots() as i32 * (self.node_size() + BUCKET_SHARE);
        let fitting = (INSTANCE_BUDGET - nodes - first.offset - entry_size).max(LEAST_HISTORY) / entry_size;
        let least = *HISTORY_DEPTHS.start();
        let most = *HISTORY_DEPTHS.end();
        let depth = if self.keys == 0 { most } else { fitting.clamp(least, most) };
        self.history = HistoryLayout { entered, first, entry_size, depth };
    }

    /// Whether a move between these states is copied to [`HistoryLayout::entered`]. That is needless for an instance's
    /// first move, and for a move to a state in which no later one could overwrite it.
    pub fn pins_move(&self, from: usize, to: usize) -> bool {
        from != to && self.stored[from] && self.stored[to] && self.loops[to]
    }

    /// The number of words to reserve for one argument in an object's log of recent transitions: one, or `TEXT_WORDS`
    /// if it may be a string.
    pub fn argument_words(&self, declared_text: bool) -> usize {
        if declared_text || self.any_text { TEXT_WORDS } else { 1 }
    }

    /// Where an instance stores the payload of the property's variable with this `index`. Its type tag is in the next
    /// word.
    pub fn variable(&self, index: usize) -> Field {
        entry::KEYS.nth(self.keys + 2 * index)
    }

    /// Where an instance stores the flag that suppresses repeated reports of the violating state `trap`. It is set at a
    /// report, and cleared when the assertion that leads there holds again.
    pub fn latch(&self, trap: usize) -> Field {
        Field { offset: self.variable(self.variables).offset + trap as i32, bytes: 1 }
    }

    /// Where an instance's timer starts.
    pub fn timer(&self) -> Field {
        self.variable(self.variables).nth(self.latches.div_ceil(8))
    }

    /// The index in `queues` of `state`, if that has a timeout.
    pub fn queue_of(&self, state: usize) -> Option<usize> {
        self.queues.iter().position(|queue| queue.state == state)
    }

    /// Where an instance stores its *lineage*: the logical times at which it and its ancestors were cloned, as `(table,
    /// iterator)` is from `(table)`. They come oldest first, padded with all ones. A key that has no instance uses the
    /// state of the stored subset of it with the least lineage.
    pub fn lineage(&self) -> Field {
        self.timer().nth(if self.queues.is_empty() { 0 } else { timer::WORDS })
    }

    /// The number of words in an instance's lineage, which has a timestamp for each time that it or an ancestor was
    /// cloned with a longer key. For example, going from no key to `(table)` to `(table, iterator)` takes two.
    pub fn lineage_length(&self) -> usize {
        self.domains.iter().map(|domain| domain.count_ones()).filter(|&names| names > 0).collect::<BTreeSet<_>>().len()
    }

    /// The size in bytes of an index node: a hash table entry that heads a list of the monitored objects with a common
    /// partial key, such as all iterators of one table. It has only a header and that key.
    pub fn node_size(&self) -> i32 {
        entry::KEYS.nth(self.keys).offset
    }

    /// Where an instance stores its `next` pointer for the temporary work list of the instances that the current event
    /// may affect.
    pub fn work(&self) -> Field {
        self.lineage().nth(self.lineage_length())
    }

    /// Where an instance stores its intrusive list link number `slot`, which puts it in a secondary index by part of
    /// its key. A link is two words: the address of the next link, and a back pointer.
    pub fn link(&self, slot: usize) -> Field {
        self.work().nth(1 + 2 * slot)
    }

    pub fn link_slots(&self) -> usize {
        self.linked.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn instance_size(&self) -> i32 {
        self.history.first.offset + self.history.entries() * self.history.entry_size
    }

    /// Whether biased locking is used, which lets a thread update its own objects without a lock. It is not if events
    /// supply different subsets of the keys, since one event then affects many instances.
    pub fn has_thread_slots(&self) -> bool {
        !self.joins
    }

    /// Whether no event supplies a key, so that the property has one global instance of its state machine rather than
    /// one for each object.
    pub fn is_single(&self) -> bool {
        self.classes.iter().all(|class| class.domain == 0)
    }
}

/// All transitions of `property`, each with the index of the state that it leaves.
pub fn transitions(property: &Property) -> impl Iterator<Item = (usize, &Transition)> {
    let states = property.states.iter().enumerate();
    states.flat_map(|(index, state)| state.transitions.iter().map(move |transition| (index, transition)))
}

/// Those of the [`transitions`] that wait for something that the program does, and not for a timeout.
pub fn events(property: &Property) -> impl Iterator<Item = (usize, &Transition)> {
    transitions(property).filter(|(_, transition)| !transition.event.trigger.is_timeout())
}

/// The reachable pairs of an automaton state and a bit mask, which says what parts of the monitored object's key the
/// events on the way have named. With `after_violations`, paths that resume after a violation count too.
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
