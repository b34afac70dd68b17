//! Keeps each distinct stack once, and recognises one that comes again without unwinding it.
//!
//! Each frame of a walk waits for the one before: its return address leads to its rule, and that to the next return
//! address. But the innermost return address and the stack pointer usually mean the same stack as the last time. So the
//! depot remembers which words a walk has read, and a *prediction* is confirmed by reading those again, all at once.

use anyhow::Result;

use super::dependencies::Dependencies;
use super::{End, Frame, StackTop, Unwinder};
use crate::engine::codegen::emit::{Block, Emit, Value};
use crate::engine::codegen::expression::read_trusted;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::{bucket_hash, find_unlocked, hash_words};
use crate::engine::layout::field::WORD;
use crate::engine::layout::memory::shared;
use crate::engine::layout::stacks::{ADDRESS_BITS, IN_DEPOT, MODULE_SHIFT, cache, check, depot, rule};
use crate::engine::layout::table::{entry, shard};
use crate::engine::machine::Machine;
use crate::lang::MAX_STACK_DEPTH;

/// Installs an empty depot, and returns the address of the function `(top, depth) -> origin` that keeps up to `depth`
/// frames in it. The origin is for the header of a move.
pub fn install(image: &mut Image, machine: &dyn Machine, runtime: &Runtime, unwinder: Unwinder) -> Result<u64> {
    let shard = image.reserve_shards(machine, false, false, 0)?.private;
    let insert = image.helper(machine, 5, |e, given| {
        let walked = Walked::of(e, runtime, unwinder, StackTop::of_parameters(given), given[3]);
        runtime.exclusively(e, shared::DEPOT_LOCK, || walked.insert(e, runtime, e.word(shard), given[4]))
    })?;
    let unpredicted = image.helper(machine, 5, |e, given| {
        let top = StackTop::of_parameters(given);
        let digest = unwinder.digest(e, top, given[3]);
        let stack = e.variable(find(e, e.word(shard), digest));
        e.rarely(e.eq(stack, 0), || e.set(stack, e.call(insert, &[&given[..4], &[digest]].concat())));
        e.store_release(given[4], WORD, stack);
        e.or(stack, IN_DEPOT)
    })?;
    image.helper(machine, 4, |e, given| {
        let top = StackTop::of_parameters(given);
        let hash = hash_words(e, [e.xor(top.return_address, e.shl(top.stack_pointer, 16))]);
        let slot = e.add(e.shl(e.shr(hash, 64 - cache::PREDICTION_BITS), 3), unwinder.cache + cache::PREDICTIONS);
        let is_wrong = e.cold_block();
        let stack = e.load_acquire_fresh(slot, WORD);
        confirm(e, runtime, stack, top, given[3], is_wrong);
        e.leave(e.or(stack, IN_DEPOT));
        e.place(is_wrong);
        e.call(unpredicted, &[given, &[slot]].concat())
    })
}

/// The [`depot::KEY`] of a stack.
fn key(e: &Emit, top: StackTop, depth: Value) -> Value {
    e.or(top.return_address, e.shl(depth, MODULE_SHIFT))
}

/// Falls through if a walk of `depth` frames from `top` would find `stack`, which may be zero, and else jumps to
/// `otherwise`. The checks are in the order of the walk, so each reads only a word that the walk would read too.
fn confirm(e: &Emit, runtime: &Runtime, stack: Value, top: StackTop, depth: Value, otherwise: Block) {
    e.jump_unless(stack, otherwise);
    e.jump_if(e.ne(e.load(stack, depot::KEY), key(e, top, depth)), otherwise);
    let distance = e.load(stack, depot::FRAME_POINTER);
    let is_elsewhere = e.ne(e.add(top.stack_pointer, distance), top.frame_pointer);
    e.jump_if(e.and(e.ne(distance, depot::ANY_FRAME_POINTER), is_elsewhere), otherwise);
    runtime.clear_fault(e);
    let next = e.variable(stack);
    e.repeat(|done| {
        let word = e.load(next, depot::CHECKS);
        e.jump_unless(word, done);
        let found = read_trusted(e, runtime, e.add(top.stack_pointer, e.shl(e.shr(word, check::SLOT_SHIFT), 3)));
        let base = e.and(top.stack_pointer, e.sar(e.shl(word, 63 - check::IS_RELATIVE_SHIFT), 63));
        e.jump_if(e.ne(found, e.add(base, e.and(word, (1u64 << ADDRESS_BITS) - 1))), otherwise);
        e.set(next, e.add(next, 8));
    });
    e.jump_if(runtime.faulted(e), otherwise);
}

/// The stack with this `digest` in the depot, whose only shard is `shard`, or zero.
fn find(e: &Emit, shard: Value, digest: Value) -> Value {
    find_unlocked(e, shard, bucket_hash(e, digest), |stack| e.eq(e.load(stack, depot::DIGEST), digest))
}

/// The parts of a stack for the depot, as a walk has left them on the side stack.
struct Walked {
    frames: Value,
    length: Value,
    checks: Value,
    /// The number of words at `checks`, including the zero that ends them.
    check_count: Value,
    key: Value,
    frame_pointer: Value,
}

impl Walked {
    fn of(e: &Emit, runtime: &Runtime, unwinder: Unwinder, top: StackTop, depth: Value) -> Walked {
        let frames = e.local_words(MAX_STACK_DEPTH.into());
        let checks = e.local_words(2 * usize::from(MAX_STACK_DEPTH) + 1);
        let check_count = e.variable(0);
        let dependencies = Dependencies::new(e);
        let misfit = dependencies.misfit;
        let frame_pointer = e.variable(depot::ANY_FRAME_POINTER);
        let append = |word: Value| {
            e.store(e.add(checks, e.shl(check_count, 3)), WORD, word);
            e.set(check_count, e.add(check_count, 1));
        };
        let expect = |address: Value, value: Value, flags: u64| {
            let slot = e.rotate(e.sub(address, top.stack_pointer), 64 - 3);
            e.set(misfit, e.or(misfit, e.or(e.shr(slot, 64 - check::SLOT_SHIFT), e.shr(value, ADDRESS_BITS))));
            append(e.or(e.or(e.shl(slot, check::SLOT_SHIFT), value), flags));
        };
        let End { length, last_rule, .. } = unwinder.walk(e, runtime, top, depth, |frame: Frame| {
            e.store(e.add(frames, e.shl(frame.index, 3)), WORD, frame.word);
            let on_frame_pointer = |address| {
                let distance = e.sub(frame.frame_pointer, top.stack_pointer);
                e.set(misfit, e.or(misfit, e.shr(distance, ADDRESS_BITS)));
                let keep = || e.set(frame_pointer, distance);
                e.either(address, || expect(address, distance, 1 << check::IS_RELATIVE_SHIFT), keep);
            };
            let on_return_address = |address| expect(address, frame.return_address, 0);
            dependencies.follow(e, &frame, rule::FROM_FRAME_POINTER, on_return_address, on_frame_pointer);
        });
        append(e.word(0));
        // A walk that ended at a bad address could get further the next time.
        let is_whole = e.or(e.flag(e.eq(length, depth)), e.and(last_rule, rule::OUTERMOST | rule::UNSUPPORTED));
        let key = e.select(is_whole, e.select(e.word(misfit), 0, key(e, top, depth)), 0);
        Walked { frames, length, checks, check_count: e.word(check_count), key, frame_pointer: e.word(frame_pointer) }
    }

    /// Adds the stack to the depot, unless another thread has just done so. Returns its address, or zero if memory has
    /// run out. The caller holds the depot's lock.
    fn insert(&self, e: &Emit, runtime: &Runtime, shard: Value, digest: Value) -> Value {
        let stack = e.variable(find(e, shard, digest));
        let done = e.block();
        e.jump_if(e.word(stack), done);
        let size = e.add(e.shl(e.add(self.length, self.check_count), 3), depot::CHECKS.offset);
        e.set(stack, runtime.allocate(e, shard, e.add(shard, shard::FREE_INSTANCES.offset), size));
        e.jump_unless(e.word(stack), done);
        e.store(stack, entry::HASH, bucket_hash(e, digest));
        e.store(stack, depot::LENGTH, self.length);
        e.store(stack, depot::CHECK_COUNT, self.check_count);
        e.store(stack, depot::DIGEST, digest);
        e.store(stack, depot::KEY, self.key);
        e.store(stack, depot::FRAME_POINTER, self.frame_pointer);
        let copy = |from: Value, to: Value, count: Value| {
            e.count_up(count, |index| {
                let offset = e.shl(index, 3);
                e.store(e.add(to, offset), depot::CHECKS, e.load(e.add(from, offset), WORD));
            });
        };
        copy(self.checks, e.word(stack), self.check_count);
        copy(self.frames, e.add(stack, e.shl(self.check_count, 3)), self.length);
        runtime.insert(e, shard, e.word(stack));
        e.place(done);
        e.word(stack)
    }
}
