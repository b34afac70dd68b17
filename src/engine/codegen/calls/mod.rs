//! Matches each return with its call, for `after` events, in generated code.
//!
//! Return addresses are never replaced. A call's entry leaves a *call record* under its stack address, and the
//! function's own `ret` instructions take that record and run the events. A tail call marks the record as a *pending
//! tail call*, and the entry of the callee keeps a record that is so marked. Any other record at an entry's stack
//! address belongs to a call that was abandoned, or whose stack was copied away, and is [`suspended`].
//!
//! Records are kept in a locked table. To spare most calls the lock, there is a direct-mapped *call-record cache*. The
//! first stack address that hashes to an entry of it keeps that entry for good, so only the thread on that stack
//! touches it. A plain call and its return just fill the entry and empty it.

mod inlined;
mod suspended;
mod system;

pub use self::inlined::{InlinedProbe, emit_after_tail_call};
pub use self::suspended::{CONTEXTS_SIZE, with_callee_saved};
pub use self::system::{emit_after_system_call, emit_system_call};
use super::emit::{Emit, Value};
use super::expression::{Evaluator, Library, load_tagged, read_trusted, store_tagged};
use super::runtime::Shard;
use super::runtime::hash_table::{bucket, bucket_hash, free_block, hash_words, unlink};
use crate::engine::bound::Expr;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::kinds::{Kinds, StoredKinds};
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{Shards, entry};
use crate::engine::layout::upcall::{LAZY_BINDING, Upcall};
use crate::engine::layout::value::tag;
use crate::target::arch::register;
use crate::target::probe::{self, frame};
use crate::target::symbols::Convention;

/// The fields of a call record, which remembers a call in progress from the function's entry until its return. They
/// follow the hash table's own fields, [`entry::NEXT`] and [`entry::HASH`].
mod record {
    use super::Field;

    /// Nonzero while this call is making a tail call, from its jump until the callee's entry, so that the callee does
    /// not take it for abandoned. The value is [`IN_LAZY_BINDING`], or one plus the fork depth (`shared::GENERATION`)
    /// of the process that jumped.
    pub const TAIL_CALL: Field = Field::word(16);
    /// The value of [`TAIL_CALL`] when a call has tail-jumped to a function that the dynamic loader must first resolve.
    /// The call is then continued only by the loader's final jump to that function, and not by any other function's
    /// entry at the same stack address.
    pub const IN_LAZY_BINDING: u64 = u64::MAX;
    /// The first half of the key under which a call in progress is looked up: the stack pointer. In Go it is the
    /// distance from the top of the stack, which stays the same when the runtime moves the stack.
    pub const DEPTH: Field = Field::word(24);
    /// The second half of the key under which a call in progress is looked up, after its stack address. In Go it is the
    /// goroutine. Elsewhere it is zero for the latest call at that address, and tells apart any older ones that have
    /// not returned, as with coroutines that share a stack.
    pub const OWNER: Field = Field::word(32);
    /// If this function was reached by a tail call, the record of the tail-calling function, whose return events fire
    /// at the same `ret`. Otherwise zero.
    pub const OUTER: Field = Field::word(40);
    /// The address of the call's [`plan`](super::plan), the list of generated event handlers to run when the call
    /// returns.
    pub const PLAN: Field = Field::word(48);
    /// In Go: two words with the bounds that the goroutine's stack had at the call's entry.
    pub const STACK: Field = Field::word(56);
    /// Outside Go: the call's return address. It reuses the word in which Go keeps the stack's lower bound.
    pub const RETURN_ADDRESS: Field = STACK;
    /// Outside Go: a fingerprint that matches a return with its call when coroutines run at the same stack address. It
    /// hashes the return address, the callee-saved registers and the current `ucontext_t`. Zero if it was not computed
    /// at the call's entry.
    pub const IDENTITY: Field = STACK.nth(1);
    /// Coroutines' calls at one stack address are told apart by a hash, `IDENTITY`. In the record of a suspended call,
    /// this holds the hash of another call that cannot be told from it, so that an ambiguous return can be warned of.
    pub const CONFUSED_WITH: Field = TAIL_CALL;
    /// The values that were captured at the function's entry for use at its return, each as two words: its bits and its
    /// type tag.
    pub const SAVED: Field = Field::word(72);
}

/// An entry of the direct-mapped cache that remembers calls in progress by stack address, so that most calls and
/// returns avoid a locked hash table. It has the layout of a record in that table, with room for `MOST_VALUES` values
/// captured at the function's entry, followed by `STATE`.
mod cache_entry {
    use super::Field;

    pub const SIZE: u64 = 128;
    pub const BITS: u32 = 13;
    pub const MOST_VALUES: usize = 3;

    /// Says where the call in progress at this cache entry's stack address is recorded: nowhere (`FREE`), or in the
    /// locked hash table (`IN_TABLE` or `SHARED`). Any other value means in this entry alone, and points to the list of
    /// handlers to run when the call returns.
    pub const STATE: Field = Field::word(120);
    /// This cache entry is empty: no call is in progress at its stack address.
    pub const FREE: u8 = 0;
    /// The calls in progress at this cache entry's stack address are recorded in the locked hash table, not in the
    /// cache.
    pub const IN_TABLE: u8 = 1;
    /// The calls in progress at this cache entry's stack address are recorded in the locked hash table, and some are
    /// older calls that have not returned, as after a `longjmp` or when coroutines share a stack.
    pub const SHARED: u8 = 2;
}

pub const CACHE_SIZE: u64 = cache_entry::SIZE << cache_entry::BITS;

/// The layout of a *plan*: the list of generated event handlers to run when a monitored call returns. All calls with
/// the same return events share one.
mod plan {
    use super::Field;

    pub const RECORD_SIZE: Field = Field::word(0);
    /// The number of values that are captured at the function's entry for use at its return.
    pub const VALUES: Field = Field::word(8);
    pub const EVENTS: Field = Field::word(16);
    /// An array with two words for each return event: the address of its generated handler, and the offset in the
    /// call's record of the values that were captured for it at entry.
    pub const STEPS: Field = Field::word(24);
}

fn record_size(values: usize) -> u64 {
    record::SAVED.nth(2 * values).offset as u64
}

/// Serialises a plan, the list of handlers that run when a call returns. `events` has the address of each handler, and
/// the number of values captured for it at the function's entry.
pub fn plan_words(events: &[(u64, usize)]) -> Vec<u64> {
    let values = events.iter().map(|(_, saved)| saved).sum();
    let mut words = vec![record_size(values), values as u64, events.len() as u64];
    let mut before = 0;
    for &(step, saved) in events {
        words.extend([step, record_size(before)]);
        before += saved;
    }
    words
}

/// Generates the code that runs at function entries, tail jumps and returns in order to match each return with its
/// call.
#[derive(Clone, Copy)]
pub struct Calls<'a> {
    pub e: &'a Emit,
    pub library: Library<'a>,
    pub shards: Shards,
    /// The address of the direct-mapped cache that remembers calls in progress without a lock. After it in memory comes
    /// a second table, with the `ucontext_t` that each thread last switched to.
    pub cache: u64,
    pub convention: Convention,
}

/// The result of looking up the call in progress at the current stack address: the hash key, the hash table's shard,
/// which is still locked, and the call's record.
#[derive(Clone, Copy)]
struct LockedKey {
    shard: Shard,
    depth: Value,
    goroutine: Value,
    hash: Value,
    /// The record of the call in progress at this stack address, which the lookup has removed from the hash table. Zero
    /// if there was none.
    taken: Value,
}

impl Calls<'_> {
    /// The low end of the stack of `goroutine` if `which` is 0, and the high end if it is 1. Those are the first two
    /// words of `runtime.g`.
    fn stack_bound(&self, goroutine: Value, which: usize) -> Value {
        read_trusted(self.e, self.library.runtime, self.e.add(goroutine, 8 * which))
    }

    /// Indexes the direct-mapped cache of calls in progress by the target's stack pointer. Returns the entry's address,
    /// and whether it belongs to this stack address: the first address that hashes to an entry keeps it for good.
    fn cache_entry(&self) -> (Value, Value) {
        let e = self.e;
        let stack_pointer = e.frame_word(frame::register(probe::STACK_POINTER));
        let cache_entry = e.add(
            e.mul(e.shr(hash_words(e, [e.shr(stack_pointer, 4)]), 64 - cache_entry::BITS), cache_entry::SIZE),
            self.cache,
        );
        (cache_entry, e.eq(e.load(cache_entry, record::DEPTH), stack_pointer))
    }

    fn return_address(&self) -> Value {
        read_trusted(self.e, self.library.runtime, self.e.frame_word(frame::register(probe::STACK_POINTER)))
    }

    /// Emits a fast path that uses the direct-mapped cache of calls in progress, and so avoids the locked hash table. A
    /// hit is an entry that belongs to the current stack address, and that holds a call if `is_taken` or is empty if
    /// not. On a hit, `body` gets the entry and its `STATE` word. On a miss, the code tail-calls the function at
    /// `otherwise`.
    fn with_cache_entry(&self, is_taken: bool, otherwise: u64, body: impl FnOnce(Value, Value) -> Value) -> Value {
        let e = self.e;
        let miss = e.cold_block();
        self.library.runtime.begin(e);
        let (cache_entry, is_own) = self.cache_entry();
        e.jump_unless(is_own, miss);
        let state = e.load(cache_entry, cache_entry::STATE);
        e.jump_unless(
            if is_taken { e.above(state, cache_entry::SHARED) } else { e.eq(state, cache_entry::FREE) },
            miss,
        );
        e.leave(body(cache_entry, state));
        e.place(miss);
        // The slow path at `otherwise` reads the target's callee-saved registers, which this function may have reused.
        // A tail call restores them first, which a normal call would not.
        e.tail_call(otherwise);
        e.word(0)
    }

    /// Whether a call can be remembered in the fixed-size cache of calls in progress, which avoids a lock. `saved` are
    /// the values to keep from its entry until its return. They must be few, and none may be a string, since copying
    /// one needs an allocator that a lock guards.
    pub fn fit_in_cache(saved: &[&Expr]) -> bool {
        let stored_kinds = StoredKinds::new(&[]);
        saved.len() <= cache_entry::MOST_VALUES
            && !saved.iter().any(|expr| stored_kinds.kinds(expr, &[], &[]).has(Kinds::TEXT))
    }

    /// Emits the fast path for a function's entry, which remembers the call in a direct-mapped cache without a lock. It
    /// stores the values `saved` for use at the return, and `plan`, the address of a list with the one handler to run
    /// then. On a cache miss it jumps to `otherwise`.
    pub fn emit_cached_entry(&self, evaluator: Evaluator, plan: u64, saved: &[&Expr], otherwise: u64) -> Value {
        self.with_cache_entry(false, otherwise, |cache_entry, _| {
            for (index, expr) in saved.iter().enumerate() {
                store_tagged(self.e, cache_entry, record::SAVED.nth(2 * index), evaluator.attempt(expr).value);
            }
            self.e.store(cache_entry, record::RETURN_ADDRESS, self.return_address());
            self.e.store(cache_entry, cache_entry::STATE, plan);
            self.e.word(0)
        })
    }

    /// Emits the lock-free code for a function's return: if the call is in the cache of calls in progress, this frees
    /// its entry and runs its return handler. On a cache miss it jumps to `otherwise`.
    pub fn emit_cached_return(&self, otherwise: u64) -> Value {
        let e = self.e;
        self.with_cache_entry(true, otherwise, |cache_entry, plan| {
            e.store(cache_entry, cache_entry::STATE, cache_entry::FREE);
            e.store(e.frame(), Field::word(frame::OPERANDS[1]), e.add(cache_entry, record::SAVED.offset));
            e.call(e.load(plan, plan::STEPS), &[])
        })
    }

    fn hash(&self, depth: Value, owner: Value) -> Value {
        bucket_hash(self.e, hash_words(self.e, [self.e.add(depth, self.e.shl(owner, 16))]))
    }

    /// Removes a call's record from the hash table of calls in progress, and returns it, or zero if there is none. The
    /// key is `depth`, the call's stack address, with `owner`, which tells apart the goroutines or coroutines that use
    /// that address.
    fn take_out(&self, shard: Shard, depth: Value, owner: Value, hash: Value) -> Value {
        let e = self.e;
        let link = e.variable(bucket(e, shard.private, hash));
        let taken = e.variable(0);
        e.repeat(|done| {
            let candidate = e.load(link, entry::NEXT);
            e.jump_unless(candidate, done);
            let same_depth = e.eq(e.load(candidate, record::DEPTH), depth);
            e.when(e.and(same_depth, e.eq(e.load(candidate, record::OWNER), owner)), || {
                unlink(e, shard.private, e.word(link), candidate);
                e.set(taken, candidate);
                e.jump(done);
            });
            e.set(link, candidate);
        });
        e.word(taken)
    }

    /// The two halves of the key of the call whose return address is at `slot`.
    fn key_at(&self, slot: Value) -> (Value, Value) {
        let e = self.e;
        match self.convention {
            Convention::SystemV => (slot, e.word(0)),
            Convention::Go => {
                let goroutine = e.frame_word(frame::register(register::GO_GOROUTINE));
                (e.sub(self.stack_bound(goroutine, 1), slot), goroutine)
            }
        }
    }

    /// Looks up the call in progress at the current stack address. This locks that address's shard of the hash table,
    /// and removes the call's record from the table or from its cache. `put` unlocks the shard.
    fn take(&self) -> LockedKey {
        let e = self.e;
        let runtime = self.library.runtime;
        runtime.begin(e);
        let stack_pointer = e.frame_word(frame::register(probe::STACK_POINTER));
        let (depth, goroutine) = self.key_at(stack_pointer);
        let shard = runtime.lock(e, self.shards, e.add(depth, hash_words(e, [goroutine])));
        let hash = self.hash(depth, goroutine);
        let taken = e.variable(self.take_out(shard, depth, goroutine, hash));
        if self.convention == Convention::SystemV {
            let (cache_entry, is_own) = self.cache_entry();
            let state = e.load(cache_entry, cache_entry::STATE);
            e.when(e.and(is_own, e.above(state, cache_entry::SHARED)), || {
                e.store(cache_entry, entry::HASH, hash);
                e.store(cache_entry, record::PLAN, state);
                for field in [record::OUTER, record::TAIL_CALL, record::OWNER, record::IDENTITY] {
                    e.store(cache_entry, field, 0);
                }
                e.set(taken, cache_entry);
            });
        }
        LockedKey { shard, depth, goroutine, hash, taken: e.word(taken) }
    }

    /// The nonzero value to store in [`record::TAIL_CALL`] between a tail jump and the callee's entry: the process's
    /// fork depth plus one. A fork can catch another thread in mid-jump, and a new thread of the child may reuse that
    /// stack, so the parent's flag must not match in the child.
    fn tail_call_mark(&self) -> Value {
        self.e.add(self.e.load(self.library.runtime.shared, shared::GENERATION), 1)
    }

    /// Puts a call's `record`, unless it is zero, into the hash table of calls in progress, and releases the lock that
    /// `take` acquired. `tail_call` is nonzero if the call is making a tail call. The cache entry for this stack
    /// address is updated to match.
    fn put(&self, locked: &LockedKey, record: Value, tail_call: Value) -> Value {
        let e = self.e;
        e.when(record, || {
            e.store(record, record::TAIL_CALL, tail_call);
            self.library.runtime.insert(e, locked.shard.private, record);
        });
        if self.convention == Convention::SystemV {
            let (unclaimed, _) = self.cache_entry();
            let holder = e.add(unclaimed, record::DEPTH.offset);
            e.rarely(e.eq(e.load(holder, WORD), 0), || {
                e.claim(holder, locked.depth);
            });
            let (cache_entry, is_own) = self.cache_entry();
            let stays_shared = e.and(
                e.eq(e.load(cache_entry, cache_entry::STATE), cache_entry::SHARED),
                e.ne(self.count_suspended(locked), 0),
            );
            let state =
                e.select(stays_shared, cache_entry::SHARED, e.select(record, cache_entry::IN_TABLE, cache_entry::FREE));
            e.when(is_own, || e.store(cache_entry, cache_entry::STATE, state));
        }
        self.library.runtime.unlock(e, locked.shard);
        e.word(0)
    }

    /// Emits a loop over the values that the call `record` captured at the function's entry. `body` gets the address of
    /// each.
    fn each_saved(&self, record: Value, body: impl FnOnce(Value)) {
        let e = self.e;
        let values = e.load(e.load(record, record::PLAN), plan::VALUES);
        e.count_up(values, |index| body(e.add(e.add(record, record::SAVED.offset), e.shl(index, 4))));
    }

    fn free(&self, shard: Shard, record: Value) {
        let e = self.e;
        self.each_saved(record, |pair| {
            let value = load_tagged(e, pair, WORD, Kinds::TEXT);
            e.rarely(e.eq(value.tag, tag::TEXT), || self.library.texts.free(e, shard.private, value.word));
        });
        e.when(e.above(e.sub(record, self.cache), CACHE_SIZE - 1), || {
            free_block(e, shard.private, record, e.load(e.load(record, record::PLAN), plan::RECORD_SIZE));
        });
    }

    /// Frees the record of a call, `innermost`, unless it is zero. If `f` tail-called `g`, the record of `g` links to
    /// that of `f`, and the whole chain is freed.
    fn free_all(&self, shard: Shard, innermost: Value) {
        self.e.walk(innermost, record::OUTER, |record| self.free(shard, record));
    }

    /// Emits the code for a function's entry that remembers the call in the locked hash table of calls in progress.
    /// `saved` are the values to keep for its return, and `plan` is the address of the handlers to run then. `plan` is
    /// `None` for a function that is probed only because a monitored one tail-calls it.
    pub fn emit_entry(&self, evaluator: Evaluator, plan: Option<u64>, saved: &[&Expr]) -> Value {
        let e = self.e;
        let locked = self.take();
        let open = e.variable(locked.taken);
        e.rarely(locked.taken, || {
            e.when(e.ne(e.load(locked.taken, record::TAIL_CALL), self.tail_call_mark()), || {
                match self.convention {
                    Convention::SystemV => self.suspend(&locked, locked.taken),
                    Convention::Go => self.free_all(locked.shard, locked.taken),
                }
                e.set(open, 0);
            });
        });
        let identity = e.variable(0);
        if self.convention == Convention::SystemV {
            let continue_call = || e.set(identity, e.load(open, record::IDENTITY));
            e.either(e.word(open), continue_call, || e.set(identity, self.identify(&locked, plan.is_some())));
        }
        if let Some(plan) = plan {
            let record = self.library.runtime.allocate_block(e, locked.shard.private, record_size(saved.len()));
            e.when(record, || {
                e.store(record, record::OUTER, open);
                e.store(record, record::PLAN, plan);
                self.fill(&locked, record, e.word(identity), evaluator, saved);
                e.set(open, record);
            });
        }
        self.put(&locked, e.word(open), e.word(0))
    }

    fn fill(&self, locked: &LockedKey, record: Value, identity: Value, evaluator: Evaluator, saved: &[&Expr]) {
        let e = self.e;
        if self.convention == Convention::Go {
            self.fill_stack_bounds(locked, record);
        } else {
            e.store(record, record::RETURN_ADDRESS, self.return_address());
            e.store(record, record::IDENTITY, identity);
        }
        self.fill_key_and_values(locked, record, evaluator, saved);
    }

    fn fill_stack_bounds(&self, locked: &LockedKey, record: Value) {
        for which in 0..2 {
            self.e.store(record, record::STACK.nth(which), self.stack_bound(locked.goroutine, which));
        }
    }

    fn fill_key(&self, locked: &LockedKey, record: Value) {
        self.e.store(record, entry::HASH, locked.hash);
        self.e.store(record, record::DEPTH, locked.depth);
        self.e.store(record, record::OWNER, locked.goroutine);
    }

    fn fill_key_and_values(&self, locked: &LockedKey, record: Value, evaluator: Evaluator, saved: &[&Expr]) {
        let e = self.e;
        self.fill_key(locked, record);
        for (index, expr) in saved.iter().enumerate() {
            let value = evaluator.attempt(expr).value;
            let field = record::SAVED.nth(2 * index);
            store_tagged(e, record, field, value);
            if value.kinds.has(Kinds::TEXT) {
                let copy = || e.store(record, field, self.library.texts.copy(e, locked.shard.private, value.word));
                e.when(e.eq(value.tag, tag::TEXT), copy);
            }
        }
    }

    /// Emits the code for a probed jump, which flags the running call as making a tail call so that the callee's entry
    /// keeps its record. An indirect jump that lands inside the address range `within` stays in its function, and is
    /// ignored. `is_loaders` is for the dynamic loader's jump at the end of a lazy binding.
    pub fn emit_jump(&self, within: Option<(u64, u64)>, is_loaders: bool) -> Value {
        let e = self.e;
        let destination = within.map(|(start, end)| {
            let destination = e.frame_word(frame::OPERANDS[0]);
            e.when(e.below(e.sub(destination, start + 1), end - start - 1), || e.leave(0));
            destination
        });
        let locked = if is_loaders { self.take() } else { self.take_running() };
        // Any call may pass through the dynamic loader, even at the stack address of a call that `longjmp` abandoned.
        // So this jump continues the recorded call only if that one is waiting for a lazy binding, and has the same
        // return address.
        if is_loaders {
            e.when(locked.taken, || {
                let is_elsewhere = e.ne(e.load(locked.taken, record::TAIL_CALL), record::IN_LAZY_BINDING);
                let is_another = e.ne(e.load(locked.taken, record::RETURN_ADDRESS), self.return_address());
                e.when(e.or(is_elsewhere, is_another), || e.leave(self.put(&locked, locked.taken, e.word(0))));
            });
        }
        self.put(&locked, locked.taken, self.tail_call_mark());
        if let Some(destination) = destination {
            e.when(locked.taken, || {
                e.rarely(
                    e.eq(self.library.runtime.cached_upcall(e, Upcall::FollowJump, destination), LAZY_BINDING),
                    || {
                        let locked = self.take();
                        self.put(&locked, locked.taken, e.word(record::IN_LAZY_BINDING));
                    },
                );
            });
        }
        e.word(0)
    }

    /// Emits the code for a `ret` that looks the call up in the locked hash table. It runs the return events of that
    /// call, and then those of the calls that led to it by tail calls.
    pub fn emit_return(&self) -> Value {
        let e = self.e;
        let locked = self.take_running();
        e.walk(locked.taken, record::OUTER, |record| {
            self.finish(record, locked.goroutine);
            self.free(locked.shard, record);
        });
        self.put(&locked, e.word(0), e.word(0))
    }

    /// Fires the events of the call in `record`, which in Go is a call by `goroutine`.
    fn finish(&self, record: Value, goroutine: Value) {
        if self.convention == Convention::Go {
            self.follow_moved_stack(record, goroutine);
        }
        self.run_plan(record);
    }

    /// Calls the step of each event that the return of the call in `record` fires.
    fn run_plan(&self, record: Value) {
        let e = self.e;
        let plan = e.load(record, record::PLAN);
        e.count_up(e.load(plan, plan::EVENTS), |index| {
            let event = e.add(plan, e.shl(index, 4));
            e.store(e.frame(), Field::word(frame::OPERANDS[1]), e.add(record, e.load(event, plan::STEPS.nth(1))));
            e.call(e.load(event, plan::STEPS), &[]);
        });
    }

    /// Go's runtime moves a goroutine's stack when it grows. If that has happened since the call in `record` began,
    /// this relocates the pointers into that stack among the values captured at the call's entry.
    fn follow_moved_stack(&self, record: Value, goroutine: Value) {
        let e = self.e;
        let low = e.load(record, record::STACK);
        let high = e.load(record, record::STACK.nth(1));
        let distance = e.sub(self.stack_bound(goroutine, 1), high);
        e.rarely(distance, || {
            self.each_saved(record, |pair| {
                let value = load_tagged(e, pair, WORD, Kinds::INTEGER);
                let inside = e.below(e.sub(value.word, low), e.sub(high, low));
                e.when(e.and(e.eq(value.tag, tag::ADDRESS), inside), || e.increase(pair, WORD, distance));
            });
        });
    }
}
