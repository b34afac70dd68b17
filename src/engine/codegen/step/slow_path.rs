//! The slow path, which handles every case of an event: it locks a shard, finds the instances concerned, and has each
//! take its branch.

use super::advance::Advance;
use super::counting::Counting;
use super::timeouts::Timing;
use super::{Group, Offer, StepContext};
use crate::engine::bound::{BoundBranch, Expr};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::Attempt;
use crate::engine::codegen::expression::arithmetic::Tagged;
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::instances::findings::prefetch_former_life;
use crate::engine::codegen::instances::joins::Joins;
use crate::engine::codegen::runtime::Shard;
use crate::engine::layout::instance_layout::Class;
use crate::engine::layout::table::{entry, instance};

impl StepContext<'_> {
    /// Emits the function that handles every case of an event, under a lock of the hash table. With `--record`, it also
    /// writes the event to the recording's ring buffer.
    pub fn emit_slow_path(&self) -> Value {
        let e = self.table.e;
        let runtime = self.table.library.runtime;
        runtime.begin(e);
        if let Some(record_ring) = runtime.record_ring {
            let thread = e.and(self.evaluator(&[]).attempt(&Expr::Thread).value.word, u64::from(u32::MAX));
            let lock = runtime.lock(e, record_ring.lock, e.word(0));
            let inputs = self.inputs();
            Timing { step: self, inputs: &inputs }.catch_up_for_recording();
            record_ring.begin(e, self.storage.number, self.index, thread);
            self.record_inputs(&inputs);
            let counted = self.deliver_all(&inputs);
            record_ring.end(e, counted);
            runtime.unlock(e, lock);
        } else {
            self.deliver_all(&self.inputs());
        }
        e.word(0)
    }

    /// Writes those `inputs` that a recording keeps to the record ring.
    pub(super) fn record_inputs(&self, inputs: &[Attempt]) {
        for (number, column) in self.event.columns.iter().enumerate() {
            if let Some((record_ring, input)) = self.table.library.runtime.record_ring.zip(column.input) {
                let Tagged { word, tag, kinds, .. } = inputs[input].value;
                record_ring.value(self.table.e, number, word, tag, kinds);
            }
        }
    }

    /// Applies the event once for each distinct key that its transitions compute, since two transitions may take the
    /// monitored object from different arguments. Returns the number of keys for which a transition was taken.
    fn deliver_all(&self, inputs: &[Attempt]) -> Value {
        let e = self.table.e;
        let counted = e.variable(0);
        let groups = self.groups(inputs);
        for (position, group) in groups.iter().enumerate() {
            let done = e.block();
            e.rarely(group.undefined, || {
                self.check_undefined_key(group, inputs);
                e.jump(done);
            });
            // Transitions on a call `f(a, b)` may identify the monitored object by `a` or by `b`, and are grouped
            // accordingly. In `f(p, p)` both groups mean the same object, so the first group runs the transitions of
            // both, and the object sees the event only once.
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
            let moved = self.deliver(group, &offers, inputs);
            e.set(counted, e.add(counted, moved));
            e.place(done);
        }
        e.word(counted)
    }

    /// Emits a test of whether two sets of transitions refer to the same monitored object, as in `f(p, p)` when each
    /// takes it from another argument. The result is one if the key of `other` could be evaluated and equals that of
    /// `group`, and else zero.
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

    /// Locks the hash table's shard for the key of `group`, and tries the transitions in `offers` on the instances that
    /// match that key. Returns one if any transition was taken, and else zero.
    fn deliver(&self, group: &Group, offers: &[Offer], inputs: &[Attempt]) -> Value {
        let Table { e, library, .. } = self.table;
        let digests = self.table.digests(&group.binding);
        let shard = library.runtime.lock(e, self.storage.shards, self.shard_key(&digests));
        e.store(shard.counters, self.seen, 1);
        Timing { step: self, inputs }.catch_up(shard);
        let advance = Advance::new(self, shard, inputs, offers);
        match self.helpers.joins {
            None => self.deliver_to_one(group, shard, self.table.hash_of(&digests), &advance),
            Some(joins) => self.deliver_to_many(group, shard, joins, &advance),
        }
        Counting { step: self, counters: shard.counters }.add_events(e.word(advance.moved));
        library.runtime.unlock(e, shard);
        e.word(advance.moved)
    }

    /// Applies an event of a property whose events all supply the same keys, so that one hash lookup finds the only
    /// instance concerned. An object with no instance yet starts from the template in the initial state.
    fn deliver_to_one(&self, group: &Group, shard: Shard, hash: Value, advance: &Advance) {
        let e = self.table.e;
        let found = self.table.find(shard.private, &group.binding, hash);
        let source = e.variable(self.storage.template);
        let known = e.block();
        e.jump_unless(found, known);
        let ends = |branch: &BoundBranch| self.property.states[branch.target].is_final;
        if let Some(lives) = self.storage.former_lives
            && self.event.transitions.iter().any(|transition| transition.branches().any(ends))
        {
            prefetch_former_life(self.table, lives, &group.binding, found);
        }
        self.thread_slots().revoke_bias(found);
        e.jump_if(e.eq(e.load(found, instance::STATE), instance::SILENT), known);
        e.set(source, found);
        e.place(known);
        let slot = self.table.binding_slot();
        advance.emit(e.word(source), found, &|| self.table.spill(&group.binding, slot));
    }

    /// Applies an event that may affect many instances, because the property's events name different parts of a key
    /// such as `(table, iterator)`. An instance that has all the parts which the event names is updated in place. Any
    /// other is cloned under the merged key, provided that it held that key's state so far.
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
