//! Takes the stack of the running thread, by the unwind tables of `layout::stacks`. `depot` keeps the stacks,
//! and `search` looks in them for a call, with the help of `marks`. The depot, and the `memos` of searches, use
//! `dependencies` to spare themselves walks. `owner` finds the frame that a local variable is in.

mod dependencies;
pub mod depot;
pub mod marks;
mod memos;
pub mod owner;
pub mod search;

use anyhow::Result;

use super::emit::{Emit, Value, Variable};
use super::expression::read_trusted;
use super::image::Image;
use super::runtime::Runtime;
use super::runtime::hash_table::{hash_words, mix};
use crate::engine::layout::field::WORD;
use crate::engine::layout::stacks::{
    ADDRESS_BITS, CHUNK_BITS, CHUNK_KEY, DEAD_END_BITS, MODULE_SHIFT, cache, rule, table,
};
use crate::engine::layout::upcall::Upcall;
use crate::engine::machine::Machine;
use crate::target::arch::PAGE_SIZE;

/// The bit of a stack's digest that says that the tracer's unwinder could have found more frames.
pub const IS_PARTIAL: u64 = 1;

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
    dead_ends: u64,
    /// The function `(return address) -> rule`, which searches an unwind table and fills in the cache.
    find_rule: u64,
    /// The function `(top, depth) -> digest`.
    digest: u64,
}

/// A frame that a walk has reached.
struct Frame {
    /// The number of frames before this one.
    index: Value,
    /// The frame as the depot keeps it.
    word: Value,
    return_address: Value,
    stack_pointer: Value,
    frame_pointer: Value,
    rule: Value,
}

/// How a walk has ended.
struct End {
    /// The number of frames.
    length: Value,
    last_rule: Value,
    /// Whether the last frame has a return address of zero.
    is_at_zero: Value,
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
        let mut unwinder =
            Unwinder { cache, dead_ends: image.reserve(machine, 8 << DEAD_END_BITS)?, find_rule, digest: 0 };
        unwinder.digest = image.helper(machine, 4, |e, given| {
            let digest = e.variable(given[3]);
            let End { last_rule, .. } = unwinder.walk(e, runtime, StackTop::of_parameters(given), given[3], |frame| {
                e.set(digest, mix(e, e.word(digest), frame.word));
            });
            e.or(e.and(digest, !IS_PARTIAL), e.select(e.and(last_rule, rule::UNSUPPORTED), IS_PARTIAL, 0))
        })?;
        Ok(unwinder)
    }

    /// A hash of `depth` and of that many frames from `top` on, with the bit [`IS_PARTIAL`].
    pub fn digest(&self, e: &Emit, top: StackTop, depth: Value) -> Value {
        e.call(self.digest, &[&top.as_arguments()[..], &[depth]].concat())
    }

    /// Emits a loop that passes up to `most` frames to `visit`, innermost first. The stack may be corrupt, so every read
    /// of it can fail, which ends the walk.
    fn walk(&self, e: &Emit, runtime: &Runtime, top: StackTop, most: Value, visit: impl FnOnce(Frame)) -> End {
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
            visit(Frame {
                index: e.word(count),
                word: e.or(address, e.shl(word, MODULE_SHIFT)),
                return_address: address,
                stack_pointer: e.word(cursor.stack_pointer),
                frame_pointer: e.word(cursor.frame_pointer),
                rule: e.word(word),
            });
            e.set(count, e.add(count, 1));
            e.jump_if(e.eq(count, most), done);

            let word = e.word(word);
            let base = e.select(e.and(word, rule::FROM_FRAME_POINTER), cursor.frame_pointer, cursor.stack_pointer);
            let place = e.add(base, e.sar(word, rule::OFFSET_SHIFT));
            let saved_at = saved_at(e, word);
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
            // The innermost frame is empty if it has popped its return address, as `vfork` does.
            require_progress(e.add(place, e.flag(e.eq(count, 1))));
            let slot = e.sub(place, 8);
            let dead_end = || {
                let hash = hash_words(e, [address, slot]);
                (e.add(e.shl(e.shr(hash, 64 - DEAD_END_BITS), 3), self.dead_ends), hash)
            };
            // A fault stops the thread, so it must not come again at each event. Only a new page can be unreadable.
            e.rarely(e.shr(e.xor(slot, e.sub(cursor.stack_pointer, 8)), PAGE_SIZE.ilog2()), || {
                let (known, hash) = dead_end();
                e.jump_if(e.eq(e.load(known, WORD), hash), done);
            });
            e.set(cursor.return_address, read(slot));
            e.rarely(runtime.faulted(e), || {
                let (known, hash) = dead_end();
                e.store(known, WORD, hash);
                e.jump(done);
            });
            e.set(cursor.return_address, e.add(cursor.return_address, e.and(e.shr(word, rule::INJECTED_SHIFT), 1)));
            let saved = read(e.add(place, saved_at));
            e.set(cursor.frame_pointer, e.select(e.and(word, rule::SAVES), saved, cursor.frame_pointer));
            e.set(cursor.stack_pointer, place);
            e.place(has_moved);
            // The walk also ends at an address that is zero, or that no process can have.
            let is_wild = e.shr(e.sub(cursor.return_address, 1), ADDRESS_BITS);
            e.jump_if(e.or(runtime.faulted(e), is_wild), done);
        });
        let is_at_zero = e.eq(e.or(cursor.return_address, runtime.faulted(e)), 0);
        End { length: e.word(count), last_rule: e.word(word), is_at_zero }
    }
}

/// The offset at which the rule `word` has the caller's frame pointer.
fn saved_at(e: &Emit, word: Value) -> Value {
    e.sar(e.shl(word, 64 - rule::OFFSET_SHIFT), 64 - rule::SAVED_AT_BITS)
}

fn cache_entry(e: &Emit, cache: u64, return_address: Value) -> Value {
    e.add(e.shl(e.and(return_address, cache::ENTRIES - 1), cache::ENTRY_BITS), cache)
}

/// Emits a binary search for the index of the last of `count` rows whose `start` is at most `wanted`.
fn last_row_up_to(e: &Emit, count: Value, wanted: Value, start: impl FnOnce(Value) -> Value) -> Value {
    let first = e.variable(0);
    let left = e.variable(count);
    e.repeat(|found| {
        e.jump_unless(e.above(left, 1), found);
        let half = e.shr(left, 1);
        let middle = e.add(first, half);
        e.set(first, e.select(e.above(start(middle), wanted), first, middle));
        e.set(left, e.sub(left, half));
    });
    e.word(first)
}

fn emit_find_rule(e: &Emit, runtime: &Runtime, cache: u64, return_address: Value) -> Value {
    // A call can be a function's last instruction, and its return address is then in the next function.
    let address = e.sub(return_address, 1);
    let rows = runtime.cached_upcall(e, Upcall::UnwindTable, e.or(e.shr(address, CHUNK_BITS), CHUNK_KEY));
    e.when(e.eq(rows, 0), || e.leave(rule::UNSUPPORTED));
    let offset = e.and(address, (1u64 << CHUNK_BITS) - 1);
    let count = e.load(rows, table::ROWS);
    let starts = e.add(rows, e.shl(count, 3));
    let first = last_row_up_to(e, count, offset, |row| e.load(e.add(starts, e.shl(row, 1)), table::STARTS));
    let word = e.load(e.add(rows, e.shl(first, 3)), table::RULES);
    let cached = cache_entry(e, cache, return_address);
    e.store(cached, cache::RULE, word);
    e.store(cached, cache::CHECK, e.xor(word, return_address));
    word
}
