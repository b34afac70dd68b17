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

/// In each shard of the hash table of calls in progress, the number of suspended calls: those that had not returned
/// when another call began at their stack address. It reuses the shard's `CLOCK` word, which this table does not need.
const COUNT: Field = shard::CLOCK;
/// The most records that one shard keeps of calls whose stack address has been reused before they returned. Without a
/// limit, calls abandoned by `longjmp` or an exception would pile up.
const MOST_IN_SHARD: u64 = 1 << 17;

/// The base-2 logarithm of the number of entries in the table that remembers which `ucontext_t` each thread last
/// switched to. An entry is a thread pointer and a context, and is indexed by the pointer's hash.
const CONTEXT_BITS: u32 = 12;
pub const CONTEXTS_SIZE: u64 = 16 << CONTEXT_BITS;

/// Wraps the generated function `step` in a stub that first saves the target's callee-saved registers to the probe's
/// frame. Only the slow path of matching returns with calls needs them, so saving them in the trampoline would slow
/// down the fast path for nothing.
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

    /// A fingerprint of the running call, which tells apart coroutines' calls at one stack address: a hash of the
    /// return address, the callee-saved registers and the current `ucontext_t`. It is made odd, since calls that have
    /// no fingerprint are filed under even keys: zero, or a return address shifted left.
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

    /// Puts the `record` of a suspended call, one whose stack address a later call has reused, into the hash table of
    /// calls in progress, and counts it. `key` tells it from the other calls at that address.
    fn file(&self, locked: &LockedKey, record: Value, key: Value) {
        let e = self.e;
        e.store(record, record::OWNER, key);
        e.store(record, entry::HASH, self.hash(locked.depth, key));
        self.library.runtime.insert(e, locked.shard.private, record);
        e.increase(locked.shard.private, COUNT, 1);
    }

    /// Keeps the `record` of an unreturned call whose stack address a new call is taking over, in case it belongs to a
    /// coroutine that will resume. The caller has removed it from the hash table, and it goes back under a key of its
    /// own, replacing any record with that key. If too many are kept already, it is freed.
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

    /// At a function's entry, computes the fingerprint by which its return is told from those of suspended calls:
    /// older, unreturned ones at the same stack address. It is zero if this shard of the hash table has no suspended
    /// calls.
    ///
    /// `leaves_record` says whether the new call will be recorded. If not, a suspended call with the same fingerprint
    /// or return address is dropped, since it would be matched with the new call's return.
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

    /// Finds the call that is now returning or making a tail jump, and removes its record from the hash table, leaving
    /// the shard locked as `take` does. If coroutines share a stack, that may not be the latest call at this stack
    /// address, so older ones that have not returned are searched too.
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
            // A return is matched with its call by a hash of the callee-saved registers, but a function may fail to
            // preserve those. If no call matches, the latest one at this stack address is the best guess.
            e.jump_unless(e.word(found), done);
            // The running call is an older one at this stack address, as when a coroutine has resumed. The match may be
            // wrong if another call had the same register hash, or if calls were forgotten for lack of room, so the
            // tracer is then warned.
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
