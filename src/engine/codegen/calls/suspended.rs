//! Calls that are open at a stack address where another call has begun since.
//!
//! Mostly such a call was abandoned, by `longjmp` or an exception. But coroutines that share a stack copy it away and
//! back, as greenlet and libco do, and the call then still returns. So its record is *suspended*: it stays in the table
//! under an *identity* that the return will show again. That is a hash of the return address, the callee-saved
//! registers, and the `ucontext_t` that the thread last switched to.
//!
//! Identities are worked out only in a shard that has suspended records. A call from before that is *anonymous*: it is
//! filed under its return address alone, and gets a return from there that no other call claims.

use anyhow::Result;

use super::{CACHE_SIZE, Calls, LockedKey, cache_entry, record};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::table::{entry, shard};
use crate::engine::layout::upcall::{EnginePlacement, Upcall};
use crate::engine::machine::Machine;
use crate::target::arch::encode::store_callee_saved_and_jump;
use crate::target::arch::register::CALLEE_SAVED;
use crate::target::probe::{self, Step, frame};
use crate::target::symbols::Convention;

/// The number of suspended records in a shard. The table of calls has no other use for this word.
const COUNT: Field = shard::CLOCK;
/// The most suspended records that a shard keeps. Without a limit, those of abandoned calls would pile up.
const MOST_IN_SHARD: u64 = 1 << 17;

/// The base-2 logarithm of the size of the table of contexts. That table is indexed by the hash of a thread pointer,
/// and has pairs: a thread pointer, and the context that the thread last switched to.
const CONTEXT_BITS: u32 = 12;
pub const CONTEXTS_SIZE: u64 = 16 << CONTEXT_BITS;

/// Puts a stub before `step` that copies the callee-saved registers, which still have the target's values there, to the
/// frame. If the step asked the trampoline for them, every call that hits the cache would pay for that.
pub fn with_callee_saved(image: &mut Image, machine: &dyn Machine, step: Step) -> Result<Step> {
    let stub = store_callee_saved_and_jump(frame::register, step.address)?;
    Ok(Step { address: image.install_bytes(machine, &stub)?, ..step })
}

impl Calls<'_> {
    /// Emits the entry of a function that switches to the context in `register`. It notes that context as the thread's.
    pub fn emit_switch(&self, register: u8) -> Value {
        let e = self.e;
        let (pair, thread) = self.context_pair();
        e.store(pair, WORD, thread);
        e.store(pair, WORD.nth(1), e.frame_word(frame::register(register)));
        e.word(0)
    }

    /// The address of the current thread's pair in the table of contexts, and its thread pointer.
    fn context_pair(&self) -> (Value, Value) {
        let e = self.e;
        let thread = match self.library.runtime.placement {
            EnginePlacement::Tracer => e.frame_word(frame::THREAD_POINTER),
            EnginePlacement::Target if probe::has_rdfsbase() => e.read_thread_pointer(),
            EnginePlacement::Target => e.word(0),
        };
        let index = e.shr(hash_words(e, [thread]), 64 - CONTEXT_BITS);
        (e.add(e.shl(index, 4), self.cache + CACHE_SIZE), thread)
    }

    /// The identity of the current call. It is odd, so it differs from the key of an anonymous call, and from the zero
    /// key of a call that is not suspended.
    fn identity(&self) -> Value {
        let e = self.e;
        let (pair, thread) = self.context_pair();
        let context = e.select(e.eq(e.load(pair, WORD), thread), e.load(pair, WORD.nth(1)), 0);
        let registers = CALLEE_SAVED.map(|number| e.load(e.frame(), Field::word(frame::register(number))));
        e.or(hash_words(e, [self.return_address(), context].into_iter().chain(registers)), 1)
    }

    fn anonymous_key(&self, return_address: Value) -> Value {
        self.e.shl(return_address, 1)
    }

    /// The number of suspended records in the locked shard.
    pub(super) fn has_suspended(&self, locked: &LockedKey) -> Value {
        self.e.load(locked.shard.private, COUNT)
    }

    fn take_suspended(&self, locked: &LockedKey, key: Value) -> Value {
        let record = self.take_out(locked.shard, locked.depth, key, self.hash(locked.depth, key));
        self.e.when(record, || self.e.increase(locked.shard.private, COUNT, -1));
        record
    }

    /// Adds `record` to the table as a suspended record with this `key`.
    fn file(&self, locked: &LockedKey, record: Value, key: Value) {
        let e = self.e;
        e.store(record, record::OWNER, key);
        e.store(record, entry::HASH, self.hash(locked.depth, key));
        self.library.runtime.insert(e, locked.shard.private, record);
        e.increase(locked.shard.private, COUNT, 1);
    }

    /// Suspends `record`, which has been taken out of the table. It replaces any suspended record with the same key,
    /// and is freed if the shard has too many.
    pub(super) fn suspend(&self, locked: &LockedKey, record: Value) {
        let e = self.e;
        let identity = e.load(record, record::IDENTITY);
        let key = e.select(identity, identity, self.anonymous_key(e.load(record, record::RETURN_ADDRESS)));
        let duplicate = self.take_suspended(locked, key);
        self.free_all(locked.shard, duplicate);
        e.store(record, record::CONFUSED_WITH, e.select(duplicate, identity, 0));
        let keep = || {
            self.file(locked, record, key);
            let (cache_entry, is_own) = self.cache_entry();
            e.when(is_own, || e.store(cache_entry, cache_entry::STATE, cache_entry::SHARED));
        };
        e.either(e.below(self.has_suspended(locked), MOST_IN_SHARD), keep, || self.free_all(locked.shard, record));
    }

    /// The identity of the call that is beginning, or zero if it needs none.
    ///
    /// A call that leaves no record would be mistaken at its return for a suspended call that looks the same, so that
    /// suspended call is dropped.
    pub(super) fn identify(&self, locked: &LockedKey, leaves_record: bool) -> Value {
        let e = self.e;
        let identity = e.variable(0);
        e.rarely(self.has_suspended(locked), || {
            e.set(identity, self.identity());
            for key in [e.word(identity), self.anonymous_key(self.return_address())] {
                let duplicate = self.take_suspended(locked, key);
                if leaves_record {
                    e.when(duplicate, || {
                        e.store(duplicate, record::CONFUSED_WITH, identity);
                        self.file(locked, duplicate, key);
                    });
                } else {
                    self.free_all(locked.shard, duplicate);
                }
            }
        });
        e.word(identity)
    }

    /// Does what `take` does, for an exit of a function. It takes the record of the call that is running, which may be
    /// among the suspended ones.
    pub(super) fn take_running(&self) -> LockedKey {
        let e = self.e;
        let locked = self.take();
        if self.convention == Convention::Go {
            return locked;
        }
        let running = e.variable(locked.taken);
        let done = e.block();
        e.rarely(self.has_suspended(&locked), || {
            let identity = self.identity();
            e.when(locked.taken, || {
                let known = e.load(locked.taken, record::IDENTITY);
                e.jump_if(e.or(e.eq(known, 0), e.eq(known, identity)), done);
            });
            let was_full = e.above(self.has_suspended(&locked), MOST_IN_SHARD - 1);
            let found = e.variable(self.take_suspended(&locked, identity));
            e.when(e.eq(found, 0), || {
                e.set(found, self.take_suspended(&locked, self.anonymous_key(self.return_address())));
            });
            // A function may not preserve its caller's registers, so its identity may match no record. The latest call
            // is then the best guess.
            e.jump_unless(e.word(found), done);
            // A suspended call has resumed. Calls that looked like it, or that found no room, may have resumed too, so
            // the tracer is warned.
            e.when(e.or(was_full, e.eq(e.load(found, record::CONFUSED_WITH), identity)), || {
                self.library.runtime.upcall(e, Upcall::AmbiguousReturn, 0, 0);
            });
            e.when(locked.taken, || self.suspend(&locked, locked.taken));
            e.store(found, record::OWNER, 0);
            e.store(found, entry::HASH, locked.hash);
            e.store(found, record::IDENTITY, identity);
            e.store(found, record::TAIL_CALL, 0);
            e.set(running, found);
        });
        e.place(done);
        LockedKey { taken: e.word(running), ..locked }
    }
}
