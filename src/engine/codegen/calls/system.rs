//! The steps around a `syscall` instruction: one chooses the events by the call's number, and one fires those of its
//! return.
//!
//! The result overwrites the number, so the entry of a call whose return is watched leaves a call record. Its key is the
//! stack pointer and the instruction, which no record of a function has. A call that never returns, as when its thread is
//! cancelled, leaves its record behind. The next call from there therefore removes it, whatever its own number.

use super::{Calls, LockedKey, record, record_size};
use crate::engine::bound::Expr;
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::expression::Evaluator;
use crate::engine::layout::field::Field;
use crate::target::arch::system_call::{NUMBER, RESULT, RETURN_ADDRESS};
use crate::target::probe::{self, frame};

/// The number of the system call, in its record.
const RECORDED_NUMBER: Field = record::IDENTITY;
/// The system calls that also return in a new task, where their result is 0.
const CLONING: [i64; 4] = [libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];

/// Emits `body` with the event's origin, `end`, in [`frame::SYSTEM_CALL`]. For a system call that is the address past its
/// instruction. All sites can then share the steps that `body` calls.
pub(super) fn at_site(e: &Emit, end: u64, body: impl FnOnce(Value)) -> Value {
    let slot = Field::word(frame::SYSTEM_CALL);
    let end = e.relocated(end);
    // The probe may be on a jump, whose destination a later step expects in this slot.
    let destination = e.load(e.frame(), slot);
    e.store(e.frame(), slot, end);
    body(end);
    e.store(e.frame(), slot, destination);
    e.word(0)
}

fn number(e: &Emit) -> Value {
    e.and(e.frame_word(frame::register(NUMBER)), u32::MAX)
}

/// Emits the step before the `syscall` instruction that ends at `end`. It calls the functions in `first`, and then those
/// in `by_number` that are for the call's number.
pub fn emit_system_call(e: &Emit, end: u64, first: Option<u64>, by_number: &[(u32, u64)]) -> Value {
    at_site(e, end, |_| {
        if let Some(step) = first {
            e.call(step, &[]);
        }
        let number = number(e);
        for &(wanted, step) in by_number {
            e.when(e.eq(number, wanted), || _ = e.call(step, &[]));
        }
    })
}

/// Emits the step after the `syscall` instruction that ends at `end`, which calls `finish`. A branch may lead to the same
/// address. If the instruction `runs_in_place`, it has left a trace in a register by which most of those are told apart.
pub fn emit_after_system_call(e: &Emit, end: u64, runs_in_place: bool, finish: u64) -> Value {
    at_site(e, end, |end| {
        let has_returned =
            if runs_in_place { e.eq(e.frame_word(frame::register(RETURN_ADDRESS)), end) } else { e.word(1) };
        e.when(has_returned, || _ = e.call(finish, &[]));
    })
}

impl Calls<'_> {
    /// Locks the shard for this thread's system call, and takes the call's record out of it.
    fn take_system_call(&self) -> LockedKey {
        let e = self.e;
        let runtime = self.library.runtime;
        runtime.begin(e);
        let depth = e.frame_word(frame::register(probe::STACK_POINTER));
        let owner = e.frame_word(frame::SYSTEM_CALL);
        let shard = runtime.lock(e, self.shards, depth);
        let hash = self.hash(depth, owner);
        LockedKey { shard, depth, goroutine: owner, hash, taken: self.take_out(shard, depth, owner, hash) }
    }

    /// Emits the code that removes whatever record an earlier system call has left. If there is a `plan`, the list of
    /// steps for the return, it also records the present call, with the values `saved`.
    pub fn emit_system_call_record(&self, evaluator: Evaluator, plan: Option<u64>, saved: &[&Expr]) -> Value {
        let e = self.e;
        let runtime = self.library.runtime;
        let locked = self.take_system_call();
        e.rarely(locked.taken, || self.free(locked.shard, locked.taken));
        if let Some(plan) = plan {
            let record = runtime.allocate_block(e, locked.shard.private, record_size(saved.len()));
            e.when(record, || {
                e.store(record, record::PLAN, plan);
                e.store(record, RECORDED_NUMBER, number(e));
                self.fill_key_and_values(&locked, record, evaluator, saved);
                runtime.insert(e, locked.shard.private, record);
            });
        }
        runtime.unlock(e, locked.shard);
        e.word(0)
    }

    /// Emits the code that runs the events of a system call's return, if its entry was recorded.
    pub fn emit_system_call_return(&self) -> Value {
        let e = self.e;
        let runtime = self.library.runtime;
        let locked = self.take_system_call();
        let record = locked.taken;
        e.when(record, || {
            let number = e.load(record, RECORDED_NUMBER);
            let is_cloning = CLONING.iter().fold(e.word(0), |any, &call| e.or(any, e.flag(e.eq(number, call))));
            let is_child = e.and(is_cloning, e.flag(e.eq(e.frame_word(frame::register(RESULT)), 0)));
            // A child of `vfork` has found its parent's record, which the parent still needs.
            let keep = || runtime.insert(e, locked.shard.private, record);
            e.either(is_child, keep, || {
                self.run_plan(record);
                self.free(locked.shard, record);
            });
        });
        runtime.unlock(e, locked.shard);
        e.word(0)
    }
}
