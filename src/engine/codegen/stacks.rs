//! Takes the stack of the running thread, by the unwind tables of `layout::stacks`.

use anyhow::Result;

use super::emit::{Emit, Value, Variable};
use super::expression::read_trusted;
use super::image::Image;
use super::runtime::Runtime;
use super::runtime::hash_table::{bucket_hash, mix};
use crate::engine::layout::field::WORD;
use crate::engine::layout::memory::shared;
use crate::engine::layout::stacks::{
    ADDRESS_BITS, CHUNK_BITS, CHUNK_KEY, IN_DEPOT, MODULE_SHIFT, cache, depot, rule, table,
};
use crate::engine::layout::table::{entry, shard};
use crate::engine::layout::upcall::Upcall;
use crate::engine::machine::Machine;
use crate::lang::MAX_STACK_DEPTH;
use crate::target::symbols::MOST_FRAMES;

/// The frame that a walk of the stack starts from.
#[derive(Clone, Copy)]
pub struct StackTop {
    /// An address just past the start of the frame's current instruction, as a return address is.
    pub return_address: Value,
    pub stack_pointer: Value,
    pub frame_pointer: Value,
}

impl StackTop {
    pub fn of_parameters(given: &[Value]) -> StackTop {
        StackTop { return_address: given[0], stack_pointer: given[1], frame_pointer: given[2] }
    }

    pub fn as_arguments(self) -> [Value; 3] {
        [self.return_address, self.stack_pointer, self.frame_pointer]
    }
}

/// The generated functions that walk a stack, and the cache of rules that they use.
#[derive(Clone, Copy)]
pub struct Unwinder {
    pub cache: u64,
    /// The function `(return address) -> rule`, which searches an unwind table and fills in the cache.
    find_rule: u64,
}

/// The registers of the frame that a walk has reached.
struct Cursor {
    return_address: Variable,
    stack_pointer: Variable,
    frame_pointer: Variable,
}

impl Unwinder {
    pub fn install(image: &mut Image, machine: &dyn Machine, runtime: &Runtime) -> Result<Unwinder> {
        let cache = image.reserve(machine, cache::SIZE)?;
        let find_rule = image.helper(machine, 1, |e, given| emit_find_rule(e, runtime, cache, given[0]))?;
        Ok(Unwinder { cache, find_rule })
    }

    /// Installs an empty depot, and the function `(top, depth) -> origin` that keeps up to `depth` frames in it. The
    /// origin is for the header of a move.
    pub fn install_keep(&self, image: &mut Image, machine: &dyn Machine, runtime: &Runtime) -> Result<u64> {
        let shard = image.reserve_shards(machine, false, false, 0)?.private;
        let insert =
            image.helper(machine, 3, |e, given| emit_insert(e, runtime, shard, given[0], given[1], given[2]))?;
        image.helper(machine, 4, |e, given| {
            let frames = e.local_words(MAX_STACK_DEPTH.into());
            let digest = e.variable(0);
            let (length, _) = self.walk(e, runtime, StackTop::of_parameters(given), given[3], |index, frame| {
                e.store(e.add(frames, e.shl(index, 3)), WORD, frame);
                e.set(digest, mix(e, e.word(digest), frame));
            });
            let stack = e.variable(find(e, e.word(shard), e.word(digest)));
            e.rarely(e.eq(stack, 0), || e.set(stack, e.call(insert, &[e.word(digest), frames, length])));
            e.or(stack, IN_DEPOT)
        })
    }

    /// A hash of the whole stack, as far as the tracer would unwind it. It is zero if the tracer could get further.
    pub fn digest(&self, e: &Emit, runtime: &Runtime, top: StackTop) -> Value {
        let digest = e.variable(0);
        let (_, last_rule) = self.walk(e, runtime, top, e.word(MOST_FRAMES), |_, frame| {
            e.set(digest, mix(e, e.word(digest), frame));
        });
        e.select(e.and(last_rule, rule::UNSUPPORTED), 0, digest)
    }

    /// Emits a loop that passes up to `most` frames to `visit`, innermost first, each with its index. Returns their
    /// number, and the rule of the last. The stack may be corrupt, so every read of it can fail, which ends the walk.
    fn walk(
        &self,
        e: &Emit,
        runtime: &Runtime,
        top: StackTop,
        most: Value,
        visit: impl FnOnce(Value, Value),
    ) -> (Value, Value) {
        let cursor = Cursor {
            return_address: e.variable(top.return_address),
            stack_pointer: e.variable(top.stack_pointer),
            frame_pointer: e.variable(top.frame_pointer),
        };
        let count = e.variable(0);
        let word = e.variable(0);
        runtime.clear_fault(e);
        e.repeat(|done| {
            let address = e.word(cursor.return_address);
            let cached = cache_entry(e, self.cache, address);
            e.set(word, e.load(cached, cache::RULE));
            let is_miss = e.ne(e.xor(e.load(cached, cache::CHECK), word), address);
            e.rarely(is_miss, || e.set(word, e.call(self.find_rule, &[address])));
            visit(e.word(count), e.or(address, e.shl(word, MODULE_SHIFT)));
            e.set(count, e.add(count, 1));
            e.jump_if(e.eq(count, most), done);

            let word = e.word(word);
            let base = e.select(e.and(word, rule::FROM_FRAME_POINTER), cursor.frame_pointer, cursor.stack_pointer);
            let place = e.add(base, e.sar(word, rule::OFFSET_SHIFT));
            let saved_at = e.sar(e.shl(word, 64 - rule::OFFSET_SHIFT), 64 - rule::SAVED_AT_BITS);
            let read = |address| read_trusted(e, runtime, address);
            // A caller's frame is further up the stack. That keeps a wild frame pointer from leading in a circle.
            let require_progress = |address| e.jump_unless(e.above(address, cursor.stack_pointer), done);
            let has_moved = e.block();
            e.rarely(e.and(word, rule::INDIRECT | rule::OUTERMOST | rule::UNSUPPORTED), || {
                e.jump_unless(e.and(word, rule::INDIRECT), done);
                let stack_pointer = read(place);
                e.set(cursor.frame_pointer, read(e.add(base, saved_at)));
                e.jump_if(runtime.faulted(e), done);
                e.either(
                    e.and(word, rule::SIGNAL),
                    // The handler may have a stack of its own, anywhere. Adding 1 makes the address of the interrupted
                    // instruction look like a return address.
                    || e.set(cursor.return_address, e.add(read(e.add(place, 8)), 1)),
                    || {
                        require_progress(stack_pointer);
                        e.set(cursor.return_address, read(e.sub(stack_pointer, 8)));
                    },
                );
                e.set(cursor.stack_pointer, stack_pointer);
                e.jump(has_moved);
            });
            require_progress(place);
            e.set(cursor.return_address, read(e.sub(place, 8)));
            let saved = read(e.add(place, saved_at));
            e.set(cursor.frame_pointer, e.select(e.and(word, rule::SAVES), saved, cursor.frame_pointer));
            e.set(cursor.stack_pointer, place);
            e.place(has_moved);
            // The walk also ends at an address that is zero, or that no process can have.
            let is_wild = e.shr(e.sub(cursor.return_address, 1), ADDRESS_BITS);
            e.jump_if(e.or(runtime.faulted(e), is_wild), done);
        });
        (e.word(count), e.word(word))
    }
}

fn cache_entry(e: &Emit, cache: u64, return_address: Value) -> Value {
    e.add(e.shl(e.and(return_address, cache::ENTRIES - 1), cache::ENTRY_BITS), cache)
}

fn emit_find_rule(e: &Emit, runtime: &Runtime, cache: u64, return_address: Value) -> Value {
    // A call can be a function's last instruction, and its return address is then in the next function.
    let address = e.sub(return_address, 1);
    let rows = runtime.cached_upcall(e, Upcall::UnwindTable, e.or(e.shr(address, CHUNK_BITS), CHUNK_KEY));
    e.when(e.eq(rows, 0), || e.leave(rule::UNSUPPORTED));
    let offset = e.and(address, (1u64 << CHUNK_BITS) - 1);
    let count = e.load(rows, table::ROWS);
    let starts = e.add(rows, e.shl(count, 3));
    // This is a binary search for the last row that starts at or before `offset`.
    let first = e.variable(0);
    let left = e.variable(count);
    e.repeat(|found| {
        e.jump_unless(e.above(left, 1), found);
        let half = e.shr(left, 1);
        let middle = e.add(first, half);
        let start = e.load(e.add(starts, e.shl(middle, 1)), table::STARTS);
        e.set(first, e.select(e.above(start, offset), first, middle));
        e.set(left, e.sub(left, half));
    });
    let word = e.load(e.add(rows, e.shl(first, 3)), table::RULES);
    let cached = cache_entry(e, cache, return_address);
    e.store(cached, cache::RULE, word);
    e.store(cached, cache::CHECK, e.xor(word, return_address));
    word
}

/// The stack with this `digest` in the depot, whose only shard is `shard`, or zero.
///
/// This needs no lock, but may then miss a stack while the table grows. The loads are ordered as in the fast path of a
/// step, and stacks are never freed.
fn find(e: &Emit, shard: Value, digest: Value) -> Value {
    let shift = e.load_acquire_fresh(shard, shard::SHIFT);
    let buckets = e.load_acquire_fresh(shard, shard::BUCKETS);
    let first = e.load_acquire_fresh(e.add(buckets, e.shl(e.shr(bucket_hash(e, digest), shift), 3)), WORD);
    let stack = e.variable(e.select(e.eq(e.load_acquire_fresh(shard, shard::BUCKETS), buckets), first, 0));
    e.repeat(|done| {
        e.jump_unless(e.word(stack), done);
        e.jump_if(e.eq(e.load(stack, depot::DIGEST), digest), done);
        e.set(stack, e.load_acquire_fresh(stack, entry::NEXT));
    });
    e.word(stack)
}

/// Emits the function that adds the `length` words at `frames` to the depot, unless another thread has just done so. It
/// returns the stack's address, or zero if memory has run out.
fn emit_insert(e: &Emit, runtime: &Runtime, shard: u64, digest: Value, frames: Value, length: Value) -> Value {
    let shard = e.word(shard);
    runtime.exclusively(e, shared::DEPOT_LOCK, || {
        let stack = e.variable(find(e, shard, digest));
        let done = e.block();
        e.jump_if(e.word(stack), done);
        let size = e.add(e.shl(length, 3), depot::FRAMES.offset);
        e.set(stack, runtime.allocate(e, shard, e.add(shard, shard::FREE_INSTANCES.offset), size));
        e.jump_unless(e.word(stack), done);
        e.store(stack, entry::HASH, bucket_hash(e, digest));
        e.store(stack, depot::LENGTH, length);
        e.store(stack, depot::DIGEST, digest);
        e.count_up(length, |index| {
            let offset = e.shl(index, 3);
            e.store(e.add(stack, offset), depot::FRAMES, e.load(e.add(frames, offset), WORD));
        });
        runtime.insert(e, shard, e.word(stack));
        e.place(done);
        e.word(stack)
    })
}
