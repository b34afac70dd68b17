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

/// Counts a shard's suspended calls: those that had not returned when another call began at their stack address. It
/// reuses the `CLOCK` word, which the hash table of calls does not need.
const COUNT: Field = shard::CLOCK;
/// The most records that one shard keeps of calls whose stack address has been reused before they returned. Without a
/// limit, calls abandoned by `longjmp` or an exception would pile up.
const MOST_IN_SHARD: u64 = 1 << 17;

/// The base-2 logarithm of the number of entries in the table that remembers which `ucontext_t` each thread last
/// switched to. An entry is a thread pointer and a context, and is indexed by the pointer's hash.
const CONTEXT_BITS: u32 = 12;
pub const CONTEXTS_SIZE: u64 = 16 << CONTEXT_BITS;

/// Wraps the generated function `step` in a stub that first saves the target's callee-saved registers to the probe's
/// frame. Having the trampoline save them would also slow down the calls that hit the lock-free cache and never reach
/// `step`.
pub fn with_callee_saved(image: &mut Image, machine: &dyn Machine, step: Step) -> Result<Step> {
    let stub = store_callee_saved_and_jump(frame::register, step.address)?;
    Ok(Step { address: image.install_bytes(machine, &stub)?, ..step })
}

impl Calls<'_> {
    /// Emits the code for the entry of a function like `swapcontext`. It records the `ucontext_t` pointer in `register`
    /// as the current thread's context, which helps to tell coroutines' calls apart.
    pub fn emit_switch(&self, register: u8) -> Value {
        let e = self.e;
        let (pair, thread) = self.context_pair();
        e.store(pair, WORD, thread);
        e.store(pair, WORD.nth(1), e.frame_word(frame::register(register)));
        e.word(0)
    }

    /// Returns the address of the entry that remembers which `ucontext_t` the current thread last switched to, and that
    /// thread's thread pointer.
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

    /// A hash of the return address, the callee-saved registers and the current `ucontext_t`, which tells apart calls
    /// at one stack address. It is odd, so it never equals the other keys of call records: zero, or a return address
    /// shifted left.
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

    /// The number of suspended calls in the locked shard, for use as a condition. A call is suspended if another began
    /// at its stack address before it returned.
    pub(super) fn count_suspended(&self, locked: &LockedKey) -> Value {
        self.e.load(locked.shard.private, COUNT)
    }

    fn take_suspended(&self, locked: &LockedKey, key: Value) -> Value {
        let record = self.take_out(locked.shard, locked.depth, key, self.hash(locked.depth, key));
        self.e.when(record, || self.e.increase(locked.shard.private, COUNT, -1));
        record
    }

    /// Inserts the `record` of a call whose stack address has been reused into the hash table, under that address and
    /// `key`, and counts it as suspended.
    fn file(&self, locked: &LockedKey, record: Value, key: Value) {
        let e = self.e;
        e.store(record, record::OWNER, key);
        e.store(record, entry::HASH, self.hash(locked.depth, key));
        self.library.runtime.insert(e, locked.shard.private, record);
        e.increase(locked.shard.private, COUNT, 1);
    }

    /// Sets aside the `record` of a call whose stack address another call now uses, in case it belongs to a coroutine
    /// that will resume. The caller has removed it from the table. It replaces any record set aside under the same key,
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
        e.either(e.below(self.count_suspended(locked), MOST_IN_SHARD), keep, || self.free_all(locked.shard, record));
    }

    /// The hash that tells the call now beginning from older, unreturned calls at its stack address. Zero if the shard
    /// has no such suspended calls.
    ///
    /// Unless `leaves_record`, this call's return would be mistaken for that of a suspended call with the same hash or
    /// return address, so such a call is dropped.
    pub(super) fn identify(&self, locked: &LockedKey, leaves_record: bool) -> Value {
        let e = self.e;
        let identity = e.variable(0);
        e.rarely(self.count_suspended(locked), || {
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

    /// Like `take`, locks a shard and removes a call's record, but for a return or a tail jump. If coroutines share the
    /// stack, the running call may not be the latest at this stack address, so the older, suspended records are
    /// searched too.
    pub(super) fn take_running(&self) -> LockedKey {
        let e = self.e;
        let locked = self.take();
        if self.convention == Convention::Go {
            return locked;
        }
        let running = e.variable(locked.taken);
        let done = e.block();
        e.rarely(self.count_suspended(&locked), || {
            let identity = self.identity();
            e.when(locked.taken, || {
                let known = e.load(locked.taken, record::IDENTITY);
                e.jump_if(e.or(e.eq(known, 0), e.eq(known, identity)), done);
            });
            let was_full = e.above(self.count_suspended(&locked), MOST_IN_SHARD - 1);
            let found = e.variable(self.take_suspended(&locked, identity));
            e.when(e.eq(found, 0), || {
                e.set(found, self.take_suspended(&locked, self.anonymous_key(self.return_address())));
            });
            // A function may fail to preserve the callee-saved registers, so their hash may match no recorded call. The
            // latest call at this stack address is then the best guess.
            e.jump_unless(e.word(found), done);
            // An older call at this stack address has resumed, as a coroutine's does. If another call had the same
            // hash, or records were dropped for lack of room, the match may be wrong, so the tracer is warned.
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
