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

/// The flag in a link's back pointer which says that it leads to the index node, and not to the previous link.
const FROM_NODE: u64 = 1;
/// The position of the offset in the second word of a link. That offset leads from the link to the start of its
/// instance.
///
/// ```text
///  63                   48 47                             1     0
/// | link's offset         | previous link, or index node   | FROM_NODE |
/// ```
///
/// The word is zero if the link is in no list.
const OFFSET_SHIFT: u32 = 48;

/// The addresses of the generated functions that handle the joins of one property.
#[derive(Clone, Copy, Debug)]
pub struct Joins {
    /// The function `(shard, binding, selector) -> entry`, which looks up the part of a binding that the selector
    /// names.
    find: u64,
    /// The function `(shard, binding) -> instance`, which finds the core of a binding.
    core: u64,
    /// The function `(shard, instance, selector, link's offset)`, which adds an instance to the list of an index node.
    link: u64,
    /// The function `(shard, instance, link's offset)`, which takes an instance out of such a list.
    unlink: u64,
}

/// A callback that compiles a function on the property's table, given its number of parameters and its body, and
/// returns its address.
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

    /// The instance whose binding equals the one at the address `binding`, or zero.
    pub fn find(&self, e: &Emit, shard: Value, binding: Value) -> Value {
        e.call(self.find, &[shard, binding, e.load(binding, entry::DOMAIN)])
    }

    /// The stored instance that stands for the binding at the address `binding`, or the template if there is none.
    pub fn core(&self, e: &Emit, shard: Value, binding: Value) -> Value {
        e.call(self.core, &[shard, binding])
    }

    /// Adds `instance` to the index of each class of events that `state` waits for.
    pub fn enter(&self, table: Table, shard: Value, instance: Value, state: usize) {
        let e = table.e;
        for (slot, &class) in table.layout.linked[state].iter().enumerate() {
            let selector = selector(class, table.layout.classes[class].domain);
            e.call(self.link, &[shard, instance, e.word(selector), e.word(table.layout.link(slot).offset)]);
        }
    }

    /// Takes `instance` out of the indices that [`Joins::enter`] added it to for `state`.
    pub fn leave(&self, table: Table, shard: Value, instance: Value, state: usize) {
        for slot in 0..table.layout.linked[state].len() {
            table.e.call(self.unlink, &[shard, instance, table.e.word(table.layout.link(slot).offset)]);
        }
    }

    /// The instances that an event of `class` can move or copy. The result is a first instance, or zero, and the list
    /// of the others.
    ///
    /// The instances that the event copies come first, so that the search for a core never sees what this event has
    /// changed in place.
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
        // The template is shared by all shards, so it cannot be put in a list.
        (e.select(core_moves, 0, core), e.word(copied))
    }
}

/// The *selector* of the index nodes of `class` that are keyed by the names in `domain`. It has the format of
/// [`entry::IDENTITY`].
fn selector(class: usize, domain: Domain) -> u64 {
    (class as u64 + 1) << entry::CLASS | u64::from(domain)
}

/// The key of the entry that `selector` chooses for the binding at the address `binding`.
fn select(table: Table, binding: Value, selector: Value) -> Binding {
    let e = table.e;
    let mut part = table.project(&table.binding_at(binding), e.and(selector, Domain::MAX));
    part.identity = e.or(part.identity, e.and(selector, 0xFFu64 << entry::CLASS));
    part
}

/// Emits a loop over the instances in the list of the index node `node`. The list chains links, and the place of a link
/// in its instance depends on that instance's state, so each link holds its own offset.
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
    // An instance that binds no more names than the event does needs no index, since the event finds it by its own key.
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
        // The lineages are compared word by word. The only tie is between the template and the instance that binds
        // nothing, which wins.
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
