//! The steps that match the return of an inlined call with its entry.
//!
//! The entry leaves a call record under the frame's address and the number of the copy, and an exit fires the event if it
//! finds that record. An exception can leave a record behind, and other paths of the caller may lead to the same exit.
//! Those pass a *bypass* step first, which tells the exit that no call is open.
//!
//! A record that was left behind may also belong to a coroutine whose stack was copied away. So it stays, marked as
//! closed, and an exit that finds it so reports an ambiguous return.

use super::system::at_site;
use super::{Calls, LockedKey, record, record_size};
use crate::engine::bound::Expr;
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::expression::Evaluator;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::Field;
use crate::engine::layout::upcall::Upcall;
use crate::target::arch::Register;
use crate::target::probe::frame;
use crate::target::symbols::Convention;

/// What the record of an inlined call stands for: one of the four constants below.
const STATE: Field = record::TAIL_CALL;
const OPEN: u64 = 0;
/// The call is open, and an earlier one in the same frame has not returned.
const OPEN_AGAIN: u64 = 1;
/// An earlier call has not returned, and the thread is on its way to an exit without a call.
const BYPASSING: u64 = 2;
/// An earlier call has not returned, and its values are gone.
const CLOSED: u64 = 3;

/// What tells one probe of an inlined call from the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct InlinedProbe {
    /// A number for the copy's entry and event, which is not zero.
    pub call: u32,
    /// The canonical frame address at the probe, as a register and an offset.
    pub frame: (Register, i64),
    /// The event's origin.
    pub origin: u64,
}

impl Calls<'_> {
    /// Emits `body` with the shard of the call locked and its record taken out. `body` returns the record to put back.
    fn with_inlined_record(&self, probe: InlinedProbe, body: impl FnOnce(&LockedKey) -> Value) {
        let e = self.e;
        let runtime = self.library.runtime;
        runtime.begin(e);
        let (register, offset) = probe.frame;
        let slot = e.add(e.frame_word(frame::register(register)), e.relocated(offset.wrapping_sub(8).cast_unsigned()));
        let (depth, goroutine) = self.key_at(slot);
        // The shard is that of the caller's own record, which this one joins after a tail call.
        let shard = runtime.lock(e, self.shards, e.add(depth, hash_words(e, [goroutine])));
        // No record of a function has such a key: a goroutine's stack is smaller than 4 GiB, and no address is negative.
        let call = e.relocated(probe.call.into());
        let (depth, owner) = match self.convention {
            Convention::SystemV => (depth, e.sub(e.word(0), e.shl(call, 1))),
            Convention::Go => (e.add(depth, e.shl(call, 32)), goroutine),
        };
        let hash = self.hash(depth, owner);
        let locked =
            LockedKey { shard, depth, goroutine: owner, hash, taken: self.take_out(shard, depth, owner, hash) };
        at_site(e, probe.origin, |_| {
            let kept = body(&locked);
            e.when(kept, || runtime.insert(e, shard.private, kept));
        });
        runtime.unlock(e, shard);
    }

    /// Emits the step that records an inlined call with the values `saved`. `plan` has the step for its return.
    pub fn emit_inlined_entry(&self, evaluator: Evaluator, probe: InlinedProbe, plan: u64, saved: &[&Expr]) -> Value {
        let e = self.e;
        self.with_inlined_record(probe, |locked| {
            e.rarely(locked.taken, || self.free(locked.shard, locked.taken));
            let record = self.library.runtime.allocate_block(e, locked.shard.private, record_size(saved.len()));
            e.when(record, || {
                e.store(record, record::PLAN, e.relocated(plan));
                e.store(record, STATE, e.select(locked.taken, OPEN_AGAIN, OPEN));
                if self.convention == Convention::Go {
                    self.fill_stack_bounds(locked, record);
                }
                self.fill_key_and_values(locked, record, evaluator, saved);
            });
            record
        });
        e.word(0)
    }

    /// Emits the code at an exit of an inlined call. If the call is open, `end` gets its record and its goroutine, and
    /// returns whether it has taken the record over.
    fn at_inlined_exit(&self, probe: InlinedProbe, end: impl FnOnce(Value, Value) -> bool) {
        let e = self.e;
        self.with_inlined_record(probe, |locked| {
            let record = locked.taken;
            let kept = e.variable(record);
            e.when(record, || {
                let state = e.load(record, STATE);
                e.store(record, STATE, CLOSED);
                e.rarely(e.eq(state, CLOSED), || _ = self.library.runtime.upcall(e, Upcall::AmbiguousReturn, 0, 0));
                e.when(e.below(state, BYPASSING), || {
                    if end(record, locked.goroutine) {
                        e.set(kept, 0);
                    } else {
                        e.when(e.eq(state, OPEN), || {
                            self.free(locked.shard, record);
                            e.set(kept, 0);
                        });
                    }
                });
            });
            e.word(kept)
        });
    }

    /// Emits the step that ends an inlined call if it is open. The step fires the event if the exit `is_observed`.
    pub fn emit_inlined_exit(&self, probe: InlinedProbe, is_observed: bool) -> Value {
        self.at_inlined_exit(probe, |record, goroutine| {
            if is_observed {
                self.finish(record, goroutine);
            }
            false
        });
        self.e.word(0)
    }

    /// Emits the step that calls the tracer with this `number` of an internal probe if an inlined call is open.
    pub fn emit_inlined_doubt(&self, probe: InlinedProbe, number: u64) -> Value {
        let e = self.e;
        let was_open = e.variable(0);
        self.at_inlined_exit(probe, |_, _| {
            e.set(was_open, 1);
            false
        });
        // The tracer may put this upcall off until after a fork, for which it takes all locks. So none is held here.
        e.when(e.word(was_open), || _ = self.library.runtime.upcall(e, Upcall::InternalProbe, number, 1));
        e.word(0)
    }

    /// Emits the step before the tail call in which an inlined call ends. It makes the record one of a call that has the
    /// caller's frame, so that the next `ret` there runs `plan`.
    pub fn emit_inlined_tail_call(&self, probe: InlinedProbe, plan: u64) -> Value {
        let e = self.e;
        let moved = e.variable(0);
        self.at_inlined_exit(probe, |record, _| {
            e.set(moved, record);
            true
        });
        e.when(e.word(moved), || {
            let (record, locked) = (e.word(moved), self.take_running());
            e.store(record, record::IDENTITY, 0);
            e.when(locked.taken, || e.store(record, record::IDENTITY, e.load(locked.taken, record::IDENTITY)));
            e.store(record, record::RETURN_ADDRESS, self.return_address());
            e.store(record, record::OUTER, locked.taken);
            e.store(record, record::PLAN, e.relocated(plan));
            self.fill_key(&locked, record);
            self.put(&locked, record, e.word(0));
        });
        e.word(0)
    }

    /// Emits the step on a path that comes to an exit of an inlined call without passing its entry.
    pub fn emit_inlined_bypass(&self, probe: InlinedProbe) -> Value {
        let e = self.e;
        self.with_inlined_record(probe, |locked| {
            e.rarely(locked.taken, || e.store(locked.taken, STATE, BYPASSING));
            locked.taken
        });
        e.word(0)
    }
}

/// Emits the step for the `ret` at which an inlined call returns after a tail call. It runs the one step of `plan`, and
/// gives it the `origin` of the jump, where the stack was as it is at the `ret`.
pub fn emit_after_tail_call(e: &Emit, origin: u64, plan: u64) -> Value {
    at_site(e, origin, |_| _ = e.call(e.load(e.relocated(plan), super::plan::STEPS), &[]))
}
