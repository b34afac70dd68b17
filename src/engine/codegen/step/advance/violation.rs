//! What becomes of an instance that has broken its rule.
//!
//! After an attach, the agent lets a finding pass if an unseen past may excuse it. It then answers alike for every
//! instance that fails in the same way before it has left the initial state, so the step remembers that answer. A
//! program that frees a million old blocks thus stops once.

use super::Advance;
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::WORD;
use crate::engine::layout::table::{EXCUSES, TOMBSTONE_BITS, finding, instance};
use crate::engine::layout::upcall::{Ask, FORGET};
use crate::engine::layout::value::tag;

impl Advance<'_> {
    /// Where it is noted, and with what mark, that an instance with this one's keys has ended. Such a key has no past
    /// that could excuse its next instance. A later key can take the place, which only brings the doubt back.
    pub(super) fn tombstone(&self, instance: Value) -> Option<(Value, Value)> {
        let table = self.step.table;
        let e = self.step.table.e;
        let tombstones = self.step.storage.tombstones?;
        let hash = hash_words(e, table.digests(&table.binding_at(instance)));
        Some((e.add(e.shl(e.shr(hash, 64 - TOMBSTONE_BITS), 3), tombstones), e.xor(hash, u64::MAX)))
    }

    /// Where it is noted, and with what mark, that the agent has excused a finding like the one in the shard.
    fn excuse(&self) -> Option<(Value, Value)> {
        let e = self.step.table.e;
        let shard = self.shard.private;
        let excuses = self.step.storage.excuses?;
        let cause = e.load(shard, finding::CAUSE);
        let failure = e.load(shard, finding::FAILURE);
        let mark = e.or(e.shl(e.add(cause, 1), 8), e.and(failure, tag::FAILURE_MASK));
        Some((e.add(e.shl(e.and(cause, EXCUSES - 1), 3), excuses), mark))
    }

    /// Reports the finding in the shard. The instance then goes on in the state `resume`, or else falls silent.
    pub(super) fn report(&self, instance: Value, resume: Option<usize>) {
        let e = self.step.table.e;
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
        e.store(shard, finding::INSTANCE, instance);
        let answer = self.step.table.library.runtime.upcall(e, Ask::Judge, self.step.storage.number, shard);
        e.when(e.ne(answer, FORGET), || {
            self.go_on_after_violation(instance, resume);
            e.jump(done);
        });
        if let Some((slot, mark)) = excuse {
            e.store(slot, WORD, mark);
        }
        e.place(forgotten);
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
