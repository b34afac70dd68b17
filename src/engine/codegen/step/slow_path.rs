//! The slow path, which handles every case of an event: it locks a shard, finds the instances concerned, and has each
//! take its branch.

use super::advance::Advance;
use super::counting::Counting;
use super::{Group, Offer, StepContext};
use crate::engine::bound::Expr;
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::Attempt;
use crate::engine::codegen::expression::arithmetic::Tagged;
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::instances::joins::Joins;
use crate::engine::codegen::runtime::Shard;
use crate::engine::layout::instance_layout::Class;
use crate::engine::layout::table::{entry, instance};

impl StepContext<'_> {
    /// Emits the whole function of the slow path. While a recording is made, that also writes the event to the record
    /// ring.
    pub fn emit_slow_path(&self) -> Value {
        let e = self.table.e;
        let runtime = self.table.library.runtime;
        runtime.begin(e);
        if let Some(record_ring) = runtime.record_ring {
            let thread = e.and(self.evaluator(&[]).attempt(&Expr::Thread).value.word, u64::from(u32::MAX));
            let lock = runtime.lock(e, record_ring.lock, e.word(0));
            record_ring.begin(e, self.storage.number, self.index, thread);
            let counted = self.deliver_all();
            record_ring.end(e, counted);
            runtime.unlock(e, lock);
        } else {
            self.deliver_all();
        }
        e.word(0)
    }

    /// Delivers the event once for each distinct binding that its transitions give it. Returns the number of those
    /// deliveries that moved an instance.
    fn deliver_all(&self) -> Value {
        let e = self.table.e;
        let inputs = self.inputs();
        let counted = e.variable(0);
        for (number, column) in self.event.columns.iter().enumerate() {
            if let Some((record_ring, input)) = self.table.library.runtime.record_ring.zip(column.input) {
                let Tagged { word, tag, kinds, .. } = inputs[input].value;
                record_ring.value(e, number, word, tag, kinds);
            }
        }
        let groups = self.groups(&inputs);
        for (position, group) in groups.iter().enumerate() {
            let done = e.block();
            e.rarely(group.undefined, || {
                self.check_undefined_key(group, &inputs);
                e.jump(done);
            });
            // Two groups take their keys from different inputs, but the values may be equal at run time. The first such
            // group then handles the transitions of all of them.
            let same_domain =
                |range: std::ops::Range<usize>| groups[range].iter().filter(|other| other.domain == group.domain);
            for earlier in same_domain(0..position) {
                e.jump_if(self.same_binding(group, earlier), done);
            }
            let later: Vec<_> =
                same_domain(position + 1..groups.len()).map(|other| (other, self.same_binding(group, other))).collect();
            let mut offers = Vec::new();
            for transition in &self.event.transitions {
                let keys = self.key_inputs(transition);
                if keys == group.inputs {
                    offers.push(Offer { transition, condition: None });
                } else if let Some(&(_, same)) = later.iter().find(|(other, _)| other.inputs == keys) {
                    offers.push(Offer { transition, condition: Some(same) });
                }
            }
            let moved = self.deliver(group, &offers, &inputs);
            e.set(counted, e.add(counted, moved));
            e.place(done);
        }
        e.word(counted)
    }

    /// One if the keys of `other` are defined and equal to those of `group`, and else zero.
    fn same_binding(&self, group: &Group, other: &Group) -> Value {
        let e = self.table.e;
        let same = e.variable(0);
        let done = e.block();
        e.jump_if(other.undefined, done);
        self.table.require_equal(&group.binding, &other.binding, done);
        e.set(same, 1);
        e.place(done);
        e.word(same)
    }

    /// Offers the transitions in `offers` to the instances of the binding of `group`, under the shard's lock. Returns
    /// one if an instance moved, and else zero.
    fn deliver(&self, group: &Group, offers: &[Offer], inputs: &[Attempt]) -> Value {
        let Table { e, library, .. } = self.table;
        let digests = self.table.digests(&group.binding);
        let shard = library.runtime.lock(e, self.storage.shards, self.shard_key(&digests));
        let advance = Advance::new(self, shard, inputs, offers);
        match self.helpers.joins {
            None => self.deliver_to_one(group, shard, self.table.hash_of(&digests), &advance),
            Some(joins) => self.deliver_to_many(group, shard, joins, &advance),
        }
        Counting { step: self, counters: shard.counters }.add_events(e.word(advance.moved));
        library.runtime.unlock(e, shard);
        e.word(advance.moved)
    }

    /// Delivers an event of a property without joins. The event concerns only the instance with its own binding, or the
    /// template if there is none.
    fn deliver_to_one(&self, group: &Group, shard: Shard, hash: Value, advance: &Advance) {
        let e = self.table.e;
        let found = self.table.find(shard.private, &group.binding, hash);
        let source = e.variable(self.storage.template);
        let known = e.block();
        e.jump_unless(found, known);
        self.thread_slots().revoke_bias(found);
        e.jump_if(e.eq(e.load(found, instance::STATE), instance::SILENT), known);
        e.set(source, found);
        e.place(known);
        let slot = self.table.binding_slot();
        advance.emit(e.word(source), found, &|| self.table.spill(&group.binding, slot));
    }

    /// Delivers an event of a property with joins. An instance that binds all the event's names moves in place. Any
    /// other is copied, with the union of the two bindings, if it is the core of that union.
    fn deliver_to_many(&self, group: &Group, shard: Shard, joins: Joins, advance: &Advance) {
        let e = self.table.e;
        let table = self.table;
        let layout = self.table.layout;
        let class = Class { trigger: self.event.trigger.clone(), domain: group.domain };
        let class = layout.classes.iter().position(|known| *known == class).unwrap_or_default();
        let slot = table.spill(&group.binding, table.binding_slot());
        let (first, rest) = joins.candidates(table, shard.private, class, slot, self.storage.template);
        let current = e.variable(first);
        let rest = e.variable(rest);
        e.repeat(|done| {
            let source = e.word(current);
            let next = e.block();
            e.jump_unless(source, next);
            let existing = e.variable(source);
            let moves_in_place = e.eq(e.and(e.load(source, entry::DOMAIN), group.domain), group.domain);
            e.when(e.or(e.eq(source, self.storage.template), e.eq(e.flag(moves_in_place), 0)), || {
                table.spill(&table.join(&group.binding, group.domain, &table.binding_at(source)), slot);
                e.when(e.ne(source, first), || e.jump_if(e.ne(joins.core(e, shard.private, slot), source), next));
                e.set(existing, joins.find(e, shard.private, slot));
            });
            advance.emit(source, e.word(existing), &|| slot);
            e.place(next);
            e.jump_unless(e.word(rest), done);
            e.set(current, rest);
            e.set(rest, e.load(rest, layout.work()));
        });
    }
}
