//! Slicing when events bind different names, with no cross product.
//!
//! By definition there is an instance for every union of the bindings seen. Most of them behave exactly like a smaller
//! one: their *core*, the union of the bindings of those events on which they took a branch. Only cores are stored.
//!
//! An instance is created from the core that it had so far, and extends that one's *lineage* by the time of its
//! creation. The core of any binding is then found by following the earliest creation at each step, which is to say:
//! among the stored parts of the binding, it is the one with the least lineage, a longer one beating its prefix.
//!
//! An event finds the instances that bind more than it does through index nodes, one for each class of event and each
//! value of the names that the two share. An instance is in a node's list only while its state waits for that class.

use anyhow::Result;

use super::{Binding, Table};
use crate::engine::codegen::emit::{Emit, Value, Variable};
use crate::engine::codegen::runtime::hash_table::push;
use crate::engine::layout::field::WORD;
use crate::engine::layout::instance_layout::Domain;
use crate::engine::layout::table::{entry, instance, shard};

/// In the doubly linked lists that index instances by part of their key: the flag in a back pointer which says that it
/// leads to the list's head (the index node), and not to a previous element.
const FROM_NODE: u64 = 1;
/// The second word of an intrusive list link packs the back pointer with the link's offset in the instance that
/// contains it. This is the bit position of that offset.
///
/// ```text
///  63                   48 47                             1     0
/// | link's offset         | previous link, or index node   | FROM_NODE |
/// ```
///
/// The word is zero if the link is in no list.
const OFFSET_SHIFT: u32 = 48;

/// The addresses of the generated lookup functions for a property whose events supply different subsets of its keys, as
/// when one event names a table and an iterator, and another only the table.
#[derive(Clone, Copy, Debug)]
pub struct Joins {
    /// The function `(shard, binding, selector) -> entry`, which looks up a hash table entry by some of the key values
    /// at `binding`. `selector` says which keys, and whether an instance or an index node is wanted.
    find: u64,
    /// The function `(shard, binding) -> instance`, which finds the core of the key values at `binding`: the stored
    /// instance, with some or all of those keys, whose state stands for that combination.
    core: u64,
    /// The function `(shard, instance, selector, link's offset)`, which adds an instance to a secondary index, so that
    /// an event which supplies only the keys in `selector` can find it.
    link: u64,
    /// The function `(shard, instance, link's offset)`, which removes an instance from the secondary index that `link`
    /// added it to.
    unlink: u64,
}

/// A callback that compiles a helper function for a property's hash table of instances, and returns its address. It
/// takes the number of parameters, and a closure that emits the body.
pub type Install<'a> = dyn FnMut(usize, &dyn Fn(Table, &[Value]) -> Value) -> Result<u64> + 'a;

impl Joins {
    pub fn install(install: &mut Install, template: u64) -> Result<Joins> {
        let find = install(3, &|table, given| {
            let binding = select(table, given[1], given[2]);
            table.find(given[0], &binding, table.hash(&binding))
        })?;
        Ok(Joins {
            find,
            core: install(2, &|table, given| emit_core(table, find, template, given[0], given[1]))?,
            link: install(4, &|table, given| emit_link(table, find, given[0], given[1], given[2], given[3]))?,
            unlink: install(3, &|table, given| emit_unlink(table, given[0], given[1], given[2]))?,
        })
    }

    /// Looks up the instance that has exactly the key values stored at the address `binding`. The result is its
    /// address, or zero.
    pub fn find(&self, e: &Emit, shard: Value, binding: Value) -> Value {
        e.call(self.find, &[shard, binding, e.load(binding, entry::DOMAIN)])
    }

    /// The stored instance whose state stands for the key values at the address `binding`. It may have only some of
    /// those keys, since a combination is not stored until it behaves differently. With no such instance, this is the
    /// template in the initial state.
    pub fn core(&self, e: &Emit, shard: Value, binding: Value) -> Value {
        e.call(self.core, &[shard, binding])
    }

    /// Adds `instance`, which has entered `state`, to the secondary indices by which that state's events find it when
    /// they supply only some of its keys.
    pub fn enter(&self, table: Table, shard: Value, instance: Value, state: usize) {
        let e = table.e;
        for (slot, &class) in table.layout.linked[state].iter().enumerate() {
            let selector = selector(class, table.layout.classes[class].domain);
            e.call(self.link, &[shard, instance, e.word(selector), e.word(table.layout.link(slot).offset)]);
        }
    }

    /// Removes `instance`, which is leaving `state`, from the partial-key indices that [`Joins::enter`] added it to.
    pub fn leave(&self, table: Table, shard: Value, instance: Value, state: usize) {
        for slot in 0..table.layout.linked[state].len() {
            table.e.call(self.unlink, &[shard, instance, table.e.word(table.layout.link(slot).offset)]);
        }
    }

    /// The instances that an event may affect, given the index `class` of its trigger and key set, and its key values
    /// at `binding`. Returns a first instance, or zero, and a linked list of the others.
    ///
    /// An instance that lacks some of the event's keys is copied rather than updated. Those come first, so that the
    /// lookups made for a copy never see a state that this same event has changed.
    pub fn candidates(
        &self,
        table: Table,
        shard: Value,
        class: usize,
        binding: Value,
        template: u64,
    ) -> (Value, Value) {
        let e = table.e;
        let layout = table.layout;
        let domain = layout.classes[class].domain;
        let moved = e.variable(0);
        let copied = e.variable(0);
        let enlist = |list: Variable, candidate| {
            e.store(candidate, layout.work(), list);
            e.set(list, candidate);
        };
        let core = self.core(e, shard, binding);
        let core_moves = e.and(e.ne(core, template), e.eq(e.load(core, entry::DOMAIN), domain));
        e.when(core_moves, || enlist(moved, core));

        let mut shared: Vec<_> =
            layout.domains.iter().filter(|&&held| held & !domain != 0).map(|held| held & domain).collect();
        shared.sort_unstable();
        shared.dedup();
        let list_members = |list: Variable, whole: bool| {
            for &part in shared.iter().filter(|&&part| (part == domain) == whole) {
                let node = e.call(self.find, &[shard, binding, e.word(selector(class, part))]);
                e.when(node, || each_member(e, node, |member| enlist(list, member)));
            }
        };
        list_members(moved, true);
        e.set(copied, moved);
        list_members(copied, false);
        // The template, which stands for objects not seen yet, is shared by all shards. It cannot be linked into a
        // list, so it is returned separately.
        (e.select(core_moves, 0, core), e.word(copied))
    }
}

/// Encodes which secondary index to search: the one for the event class numbered `class`, keyed by the subset of keys
/// in the bit mask `domain`. The result has the format of [`entry::IDENTITY`].
fn selector(class: usize, domain: Domain) -> u64 {
    (class as u64 + 1) << entry::CLASS | u64::from(domain)
}

/// Builds a hash table key from the key values at the address `binding`. It keeps those in the bit mask in the low byte
/// of `selector`, and adds the event class from its top byte, which is zero when an instance is wanted.
fn select(table: Table, binding: Value, selector: Value) -> Binding {
    let e = table.e;
    let mut part = table.project(&table.binding_at(binding), e.and(selector, Domain::MAX));
    part.identity = e.or(part.identity, e.and(selector, 0xFFu64 << entry::CLASS));
    part
}

/// Emits a loop over the instances in the intrusive list that starts at the index entry `node`. Where a link lies in
/// its instance depends on that instance's state, so each link holds its own offset.
fn each_member(e: &Emit, node: Value, body: impl FnOnce(Value)) {
    e.walk(e.load(node, instance::FIRST), WORD, |link| {
        body(e.sub(link, e.shr(e.load(link, WORD.nth(1)), OFFSET_SHIFT)))
    });
}

fn set_back_pointer(e: &Emit, link: Value, back: Value) {
    e.when(link, || e.store(link, WORD.nth(1), e.or(e.and(e.load(link, WORD.nth(1)), u64::MAX << OFFSET_SHIFT), back)));
}

fn free_nodes(e: &Emit, shard: Value) -> Value {
    e.add(shard, shard::FREE_NODES.offset)
}

fn emit_link(table: Table, find: u64, shard: Value, instance: Value, selector: Value, offset: Value) -> Value {
    let e = table.e;
    let link = e.add(instance, offset);
    e.store(link, WORD.nth(1), 0);
    let held = e.load(instance, entry::DOMAIN);
    // If the event supplies every key that the instance has, a direct hash lookup finds the instance, so it needs no
    // secondary index.
    e.when(e.eq(e.and(held, selector), held), || e.leave(0));
    let selector = e.and(selector, e.or(held, !u64::from(Domain::MAX)));
    let node = e.variable(e.call(find, &[shard, instance, selector]));
    e.when(e.eq(node, 0), || {
        e.set(node, table.library.runtime.allocate(e, shard, free_nodes(e, shard), table.layout.node_size()));
        e.rarely(e.eq(node, 0), || e.leave(0));
        e.store(node, instance::FIRST, 0);
        table.insert(shard, e.word(node), &select(table, instance, selector));
    });
    let next = e.load(node, instance::FIRST);
    e.store(link, WORD, next);
    e.store(link, WORD.nth(1), e.or(e.or(node, FROM_NODE), e.shl(offset, OFFSET_SHIFT)));
    set_back_pointer(e, next, link);
    e.store(node, instance::FIRST, link);
    e.word(0)
}

fn emit_unlink(table: Table, shard: Value, instance: Value, offset: Value) -> Value {
    let e = table.e;
    let link = e.add(instance, offset);
    let next = e.load(link, WORD);
    let back = e.and(e.load(link, WORD.nth(1)), !(u64::MAX << OFFSET_SHIFT));
    e.when(e.eq(back, 0), || e.leave(0));
    set_back_pointer(e, next, back);
    let node = e.and(back, !FROM_NODE);
    let first_goes = || {
        e.store(node, instance::FIRST, next);
        e.when(e.eq(next, 0), || {
            table.remove(shard, node);
            push(e, free_nodes(e, shard), node);
        });
    };
    e.either(e.and(back, FROM_NODE), first_goes, || e.store(back, WORD, next));
    e.word(0)
}

fn emit_core(table: Table, find: u64, template: u64, shard: Value, binding: Value) -> Value {
    let e = table.e;
    let layout = table.layout;
    let best = e.variable(template);
    let bound = e.load(binding, entry::DOMAIN);
    for &domain in &layout.domains {
        let better = e.block();
        let next = e.block();
        e.jump_unless(e.eq(e.and(bound, domain), domain), next);
        let part = e.call(find, &[shard, binding, e.word(domain)]);
        e.jump_unless(part, next);
        e.jump_if(e.eq(e.load(part, instance::STATE), instance::SILENT), next);
        // The candidate whose array of creation times (its lineage) is lexicographically least wins. The only tie is
        // between the template and the stored instance with no keys, and the stored one wins.
        for field in (0..layout.lineage_length()).map(|place| layout.lineage().nth(place)) {
            let its = e.load(part, field);
            let least = e.load(best, field);
            e.jump_if(e.below(its, least), better);
            e.jump_if(e.above(its, least), next);
        }
        e.place(better);
        e.set(best, part);
        e.place(next);
    }
    e.word(best)
}
