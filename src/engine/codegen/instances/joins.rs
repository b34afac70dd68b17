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

/// Monitored objects that share part of a key, such as all iterators of one table, are kept in a doubly linked list.
/// This bit in a back pointer says that it leads to the list's head, and not to a previous element.
const FROM_NODE: u64 = 1;
/// Monitored objects that share part of a key are kept in intrusive lists. The second word of a list link packs its
/// back pointer with its own offset in the object's record, which starts at this bit.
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
    /// The generated function `(shard, binding, selector) -> entry`, a hash table lookup by part of a composite key,
    /// such as only the `table` of `(table, iterator)`. `binding` points to the key. `selector` says which parts to
    /// use, and whether to find one object's state or the head of a list of objects.
    find: u64,
    /// The generated function `(shard, binding) -> instance`, which finds the state for the composite key at `binding`.
    /// A key such as `(table, iterator)` shares the state of a shorter one, such as `(table)`, until it behaves
    /// differently. The instance that it uses is its *core*.
    core: u64,
    /// The function `(shard, instance, selector, link's offset)`, which adds an instance to a secondary index, so that
    /// an event which supplies only the keys in `selector` can find it.
    link: u64,
    /// The generated function `(shard, instance, link's offset)`, which removes a monitored object from a secondary
    /// index, such as the list of all iterators of one table.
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

    /// Finds the instance that holds the state for the composite key at the address `binding`. A key such as `(table,
    /// iterator)` shares the instance of a shorter one, such as `(table)`, until it behaves differently. If there is
    /// none, the result is the constant template in the initial state.
    pub fn core(&self, e: &Emit, shard: Value, binding: Value) -> Value {
        e.call(self.core, &[shard, binding])
    }

    /// Adds the monitored object `instance`, which has entered `state`, to the secondary indices that the events of
    /// that state search. That is how an event which names only a table finds all its `(table, iterator)` pairs.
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

    /// Finds the instances that an event may affect, such as all `(table, iterator)` pairs when it names only a table.
    /// `class` is the event's index in `layout.classes`, and `binding` points to its key values. Returns a first
    /// instance, or zero, and a linked list of the others.
    ///
    /// An instance that lacks some of the event's keys will be cloned rather than updated. Those come first, so that a
    /// clone never sees a state that this same event has changed.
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
        // `core` may be the template, the constant initial state of objects not seen yet. All shards of the hash table
        // share it, so it cannot be linked into the work list, and is returned separately.
        (e.select(core_moves, 0, core), e.word(copied))
    }
}

/// Encodes which secondary index of monitored objects to search, in the format of [`entry::IDENTITY`]. `class` numbers
/// the kind of event that the index serves, and `domain` is a bit mask of the key's parts that it is indexed by, such
/// as only the `table` of `(table, iterator)`.
fn selector(class: usize, domain: Domain) -> u64 {
    (class as u64 + 1) << entry::CLASS | u64::from(domain)
}

/// Builds a hash table key from part of the composite key at the address `binding`. The low byte of `selector` is a bit
/// mask of the parts to keep. Its top byte says which secondary index the key is for, or is zero to look up a monitored
/// object itself.
fn select(table: Table, binding: Value, selector: Value) -> Binding {
    let e = table.e;
    let mut part = table.project(&table.binding_at(binding), e.and(selector, Domain::MAX));
    part.identity = e.or(part.identity, e.and(selector, 0xFFu64 << entry::CLASS));
    part
}

/// Emits a loop over the monitored objects that share part of a key, which are in an intrusive list headed by `node`. A
/// list link's offset in its object varies with the object's state, so each link stores that offset.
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
    // An event that names the object's whole key finds it by a direct hash lookup, so no secondary index is needed.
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
        // Several stored instances may have part of the wanted key. Each has a lineage, the times at which it and its
        // ancestors were cloned, and the lexicographically least wins. The only tie is between the initial-state
        // template and a stored instance with no keys, and the stored one wins.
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
