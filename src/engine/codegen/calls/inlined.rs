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
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::Evaluator;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::Field;
use crate::engine::layout::upcall::Upcall;
use crate::target::arch::Register;
use crate::target::arch::register::GO_GOROUTINE;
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
        let address = e.add(e.frame_word(frame::register(register)), e.relocated(offset.cast_unsigned()));
        // No record of a function has such a key: a goroutine's stack is smaller than 4 GiB, and no address is negative.
        let call = e.relocated(probe.call.into());
        let (depth, owner) = match self.convention {
            Convention::SystemV => (address, e.sub(e.word(0), e.shl(call, 1))),
            Convention::Go => {
                let goroutine = e.frame_word(frame::register(GO_GOROUTINE));
                (e.add(e.sub(self.stack_bound(goroutine, 1), address), e.shl(call, 32)), goroutine)
            }
        };
        let shard = runtime.lock(e, self.shards, e.add(depth, hash_words(e, [owner])));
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

    /// Emits the step at an exit of an inlined call. If the call is open, the step fires its event or, if there is a
    /// `doubt`, calls the tracer with that number of an internal probe.
    pub fn emit_inlined_exit(&self, probe: InlinedProbe, doubt: Option<u64>) -> Value {
        let e = self.e;
        let runtime = self.library.runtime;
        let is_doubtful = e.variable(0);
        self.with_inlined_record(probe, |locked| {
            let record = locked.taken;
            let kept = e.variable(record);
            e.when(record, || {
                let state = e.load(record, STATE);
                e.store(record, STATE, CLOSED);
                e.rarely(e.eq(state, CLOSED), || _ = runtime.upcall(e, Upcall::AmbiguousReturn, 0, 0));
                e.when(e.below(state, BYPASSING), || match doubt {
                    Some(_) => e.set(is_doubtful, 1),
                    None => self.finish(record, locked.goroutine),
                });
                e.when(e.eq(state, OPEN), || {
                    self.free(locked.shard, record);
                    e.set(kept, 0);
                });
            });
            e.word(kept)
        });
        // The tracer may put this upcall off until after a fork, for which it takes all locks. So none is held here.
        if let Some(number) = doubt {
            e.when(e.word(is_doubtful), || _ = runtime.upcall(e, Upcall::InternalProbe, number, 1));
        }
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
