//! What becomes of an instance that has violated its property.
//!
//! After an attach, the tracer *excuses* a finding if events from before the attach could have made it no violation. It
//! would answer alike for every instance that fails in the same way before it has left the initial state, so the step
//! caches that answer. A program that frees a million old blocks thus stops only once.

use super::{Advance, Candidate};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::WORD;
use crate::engine::layout::table::{EXCUSES, TOMBSTONE_BITS, finding, instance};
use crate::engine::layout::upcall::DISCARD_INSTANCE;
use crate::engine::layout::value::tag;

impl Advance<'_> {
    /// After an attach, a violation is excused if the object may be older than the attach. So an object that ends
    /// leaves a *tombstone*, which shows that the next one with its key is new. This gives the address and the value of
    /// the tombstone for the key of `instance`. A hash collision may overwrite one, which only brings the doubt back.
    pub(super) fn tombstone(&self, instance: Value) -> Option<(Value, Value)> {
        let table = self.step.table;
        let e = self.step.table.e;
        let tombstones = self.step.storage.tombstones?;
        let hash = hash_words(e, table.digests(&table.binding_at(instance)));
        Some((e.add(e.shl(e.shr(hash, 64 - TOMBSTONE_BITS), 3), tombstones), e.xor(hash, u64::MAX)))
    }

    /// The tracer may dismiss a violation as due to events missed before an attach. Generated code caches that verdict,
    /// so that a program which frees a million old blocks stops only once. This gives the address of the cache entry
    /// for the current violation, and the value that means "dismissed": `(cause + 1) << 8 | failure`.
    fn excuse(&self) -> Option<(Value, Value)> {
        let e = self.step.table.e;
        let shard = self.shard.private;
        let excuses = self.step.storage.excuses?;
        let cause = e.load(shard, finding::CAUSE);
        let failure = e.load(shard, finding::FAILURE);
        let mark = e.or(e.shl(e.add(cause, 1), 8), e.and(failure, tag::FAILURE_MASK));
        Some((e.add(e.shl(e.and(cause, EXCUSES - 1), 3), excuses), mark))
    }

    /// Reports the violation of `candidate` to the tracer. If events missed before an attach could explain it, the
    /// instance is discarded. Otherwise it continues in the state `resume`, or without one is marked
    /// [`instance::SILENT`], so that it is not reported again.
    ///
    /// Silence would let a suppressed violation hide later ones. So in a run with suppressions, the instance stays where
    /// it was, which for one that this event has created means that it is discarded.
    pub(super) fn report(&self, candidate: &Candidate, resume: Option<usize>) {
        let e = self.step.table.e;
        let instance = e.word(candidate.instance);
        let shard = self.shard.private;
        if let Some((slot, mark)) = self.tombstone(instance) {
            e.when(e.eq(e.load(slot, WORD), mark), || e.store(instance, instance::LEFT_INITIAL, 1));
        }
        let excuse = self.excuse();
        let forgotten = e.block();
        let done = e.block();
        if let Some((slot, mark)) = excuse {
            let is_new = e.eq(e.load(instance, instance::LEFT_INITIAL), 0);
            e.jump_if(e.and(is_new, e.eq(e.load(slot, WORD), mark)), forgotten);
        }
        let answer = self.step.report_finding(self.inputs, shard, instance, candidate.state);
        e.when(e.ne(answer, DISCARD_INSTANCE), || {
            let stays = resume.is_none() && self.step.survives_violations;
            if stays {
                e.jump_unless(self.is_in_place(candidate), forgotten);
            }
            let next = if stays { Some(candidate.state) } else { resume };
            self.retime(instance, Some(candidate.state), next);
            self.go_on_after_violation(instance, next);
            e.jump(done);
        });
        if let Some((slot, mark)) = excuse {
            e.store(slot, WORD, mark);
        }
        e.place(forgotten);
        self.retime(instance, Some(candidate.state), None);
        e.call(self.step.helpers.discard, &[shard, instance]);
        self.arm_initial_state();
        e.place(done);
    }

    fn go_on_after_violation(&self, instance: Value, resume: Option<usize>) {
        let e = self.step.table.e;
        match resume {
            Some(state) => {
                e.store(instance, instance::STATE, state);
                e.store(instance, instance::LEFT_INITIAL, 1);
                self.enter(instance, state);
                self.bias(instance);
            }
            None => {
                e.store(instance, instance::STATE, instance::SILENT);
                self.arm_initial_state();
            }
        }
    }
}
