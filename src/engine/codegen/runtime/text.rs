//! Strings in generated code. A string is one word: see [`crate::engine::bound::TEXT_LENGTH_SHIFT`].
//!
//! A string that is read from the target points into the target's memory. A string that is kept, as a key, a variable
//! or an `old` value, is a copy that its holder owns.

use anyhow::Result;

use super::Runtime;
use super::hash_table::free_block;
use crate::engine::bound::{MAX_TEXT, TEXT_LENGTH_SHIFT};
use crate::engine::codegen::emit::{Block, Emit, Operand, Value};
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::{BYTE, WORD};
use crate::engine::layout::table::HASH_MULTIPLIER;
use crate::engine::layout::upcall::{COUNTED, EnginePlacement, Upcall};
use crate::engine::machine::Machine;
use crate::lang::ir::BinaryOp;
use crate::target::arch::PAGE_SIZE;

/// A word whose bytes are all 1.
const EACH_BYTE: u64 = u64::MAX / 0xff;
const PAGE_BITS: u32 = PAGE_SIZE.ilog2();

/// The addresses of the generated functions that work on strings.
#[derive(Clone, Copy, Debug)]
pub struct Texts {
    measure: u64,
    compare: u64,
    find: u64,
    hash: u64,
    transfer: u64,
    copy: u64,
    log: u64,
}

fn text_address(e: &Emit, text: Value) -> Value {
    e.and(text, (1u64 << TEXT_LENGTH_SHIFT) - 1)
}

pub fn text_length(e: &Emit, text: Value) -> Value {
    e.shr(text, TEXT_LENGTH_SHIFT)
}

fn pack(e: &Emit, address: Value, length: Value) -> Value {
    e.or(address, e.shl(length, TEXT_LENGTH_SHIFT))
}

/// The byte of `text` at `index`. Another thread can unmap a string of the target at any time, so every such read may
/// fault.
pub fn text_byte(e: &Emit, text: Value, index: Value) -> Value {
    e.load_program(e.add(text_address(e, text), index), 1)
}

/// The eight bytes of `text` from `index`.
fn text_word(e: &Emit, text: Value, index: Value) -> Value {
    e.load_program(e.add(text_address(e, text), index), 8)
}

/// Emits a loop over the indices below `end`, eight at a time for as long as `word` deals with them, and then one at a
/// time with `byte`. `word` jumps to the block that it is given in order to leave its eight, and the rest, to `byte`.
fn by_words(e: &Emit, end: Value, word: impl FnOnce(Value, Block), byte: impl FnOnce(Value)) {
    let index = e.variable(0);
    e.repeat(|rest| {
        e.jump_if(e.above(e.add(index, 8), end), rest);
        word(e.word(index), rest);
        e.set(index, e.add(index, 8));
    });
    let first = e.word(index);
    e.count_up(e.sub(end, first), |offset| byte(e.add(first, offset)));
}

/// A value that is not zero if any byte of `word` is.
fn has_zero_byte(e: &Emit, word: Value) -> Value {
    e.and(e.and(e.sub(word, EACH_BYTE), e.xor(word, u64::MAX)), EACH_BYTE << 7)
}

impl Texts {
    pub fn install(image: &mut Image, machine: &dyn Machine, runtime: &Runtime) -> Result<Texts> {
        let transfer = image.helper(machine, 3, |e, given| {
            let [to, text, length] = [given[0], given[1], given[2]];
            let copy_word = |index, _| e.store(e.add(to, index), WORD, text_word(e, text, index));
            by_words(e, length, copy_word, |index| e.store(e.add(to, index), BYTE, text_byte(e, text, index)));
            to
        })?;
        Ok(Texts {
            measure: image.helper(machine, 2, |e, given| emit_measure(e, runtime, given[0], given[1]))?,
            compare: image.helper(machine, 2, |e, given| emit_compare(e, given[0], given[1]))?,
            find: image.helper(machine, 2, |e, given| emit_find(e, given[0], given[1]))?,
            hash: image.helper(machine, 1, |e, given| emit_hash(e, given[0]))?,
            copy: image.helper(machine, 2, |e, given| emit_copy(e, runtime, transfer, given[0], given[1]))?,
            log: image.helper(machine, 1, |e, given| emit_log_text(e, runtime, given[0]))?,
            transfer,
        })
    }

    /// Finds the length of the target's string at `address`, up to `limit` bytes, and returns address and length packed
    /// into one word. With the flag [`COUNTED`] in `limit`, a zero byte does not end the string. This sets
    /// `frame::FAULT` if the string is unreadable.
    pub fn measure(&self, e: &Emit, address: Value, limit: impl Operand) -> Value {
        e.call(self.measure, &[address, e.word(limit)])
    }

    /// Compares two strings byte by byte. The result is negative, zero or positive, like that of `memcmp`.
    pub fn compare(&self, e: &Emit, left: Value, right: Value) -> Value {
        e.call(self.compare, &[left, right])
    }

    /// 1 if `text` has `part` where the operator `search` asks for it, and else 0.
    pub fn search(&self, e: &Emit, search: BinaryOp, text: Value, part: Value) -> Value {
        let length = e.min(text_length(e, text), text_length(e, part));
        let start = text_address(e, text);
        let searched = match search {
            BinaryOp::StartsWith => pack(e, start, length),
            BinaryOp::EndsWith => pack(e, e.add(start, e.sub(text_length(e, text), length)), length),
            _ => return e.call(self.find, &[text, part]),
        };
        e.flag(e.eq(self.compare(e, searched, part), 0))
    }

    pub fn hash(&self, e: &Emit, text: Value) -> Value {
        e.call(self.hash, &[text])
    }

    pub fn copy(&self, e: &Emit, shard: Value, text: Value) -> Value {
        e.call(self.copy, &[shard, text])
    }

    pub fn free(&self, e: &Emit, shard: Value, text: Value) {
        e.when(text_length(e, text), || free_block(e, shard, text_address(e, text), text_length(e, text)));
    }

    /// Emits a call that appends the bytes of the string `text`, padded to whole words, to the ring buffer that carries
    /// `print` output to the tracer.
    pub fn log(&self, e: &Emit, text: Value) {
        e.call(self.log, &[text]);
    }

    /// Stores the start of `text` in the `room` bytes at `destination`. The first byte is the string's length, or
    /// `room` if the string was cut.
    pub fn store_prefix(&self, e: &Emit, destination: Value, room: usize, text: Value) {
        e.store(destination, BYTE, e.min(text_length(e, text), room));
        e.call(self.transfer, &[e.add(destination, 1), text, e.min(text_length(e, text), room - 1)]);
    }
}

fn emit_measure(e: &Emit, runtime: &Runtime, address: Value, limit: Value) -> Value {
    if runtime.placement == EnginePlacement::Tracer {
        return runtime.upcall(e, Upcall::ReadText, address, limit);
    }
    let most = e.min(e.and(limit, COUNTED - 1), MAX_TEXT + 1);
    let byte = |index| {
        let byte = e.load_program(e.add(address, index), 1);
        e.rarely(runtime.faulted(e), || e.leave(0));
        byte
    };
    // A string of known length only has to be readable, which one byte of each page shows.
    e.when(e.and(limit, COUNTED), || {
        e.when(most, || {
            e.count_up(e.add(e.shr(most, PAGE_BITS), 2), |page| {
                _ = byte(e.min(e.shl(page, PAGE_BITS), e.sub(most, 1)))
            });
        });
        e.leave(pack(e, address, most));
    });
    // A word that starts at a readable byte is readable too, unless it runs into the next page.
    let index = e.variable(0);
    e.repeat(|done| {
        e.jump_unless(e.below(index, most), done);
        let (at, step) = (e.add(address, index), e.variable(1));
        e.when(e.below(e.and(at, PAGE_SIZE - 1), PAGE_SIZE - 7), || {
            let word = e.load_program(at, 8);
            e.rarely(runtime.faulted(e), || e.leave(0));
            e.set(step, e.select(has_zero_byte(e, word), 1, 8));
        });
        e.when(e.eq(byte(e.word(index)), 0), || e.leave(pack(e, address, e.word(index))));
        e.set(index, e.add(index, step));
    });
    pack(e, address, most)
}

fn emit_compare(e: &Emit, left: Value, right: Value) -> Value {
    let skip_equal = |index, rest| e.jump_if(e.ne(text_word(e, left, index), text_word(e, right, index)), rest);
    by_words(e, e.min(text_length(e, left), text_length(e, right)), skip_equal, |index| {
        let difference = e.sub(text_byte(e, left, index), text_byte(e, right, index));
        e.when(difference, || e.leave(difference));
    });
    e.sub(text_length(e, left), text_length(e, right))
}

/// Returns 1 if `part` is anywhere in `text`, and else 0.
fn emit_find(e: &Emit, text: Value, part: Value) -> Value {
    let length = text_length(e, part);
    e.when(e.above(length, text_length(e, text)), || e.leave(0));
    e.when(e.eq(length, 0), || e.leave(1));
    let try_at = |start| {
        let differs = e.block();
        e.count_up(length, |index| {
            e.jump_if(e.ne(text_byte(e, text, e.add(start, index)), text_byte(e, part, index)), differs);
        });
        e.leave(1);
        e.place(differs);
    };
    // Eight places are passed over at once unless one of them has both the first and the last byte of `part`.
    let last = e.sub(length, 1);
    let [firsts, lasts] = [e.word(0), last].map(|index| e.mul(text_byte(e, part, index), EACH_BYTE));
    let try_eight = |start, _| {
        let differences =
            e.or(e.xor(text_word(e, text, start), firsts), e.xor(text_word(e, text, e.add(start, last)), lasts));
        e.when(has_zero_byte(e, differences), || e.count_up(8, |offset| try_at(e.add(start, offset))));
    };
    by_words(e, e.sub(text_length(e, text), last), try_eight, try_at);
    e.word(0)
}

fn emit_hash(e: &Emit, text: Value) -> Value {
    let hash = e.variable(text_length(e, text));
    let mix = |part| e.set(hash, e.mul(e.xor(e.rotate(hash, 29), part), HASH_MULTIPLIER));
    let mix_word = |index, _| mix(text_word(e, text, index));
    by_words(e, text_length(e, text), mix_word, |index| mix(text_byte(e, text, index)));
    e.word(hash)
}

fn emit_copy(e: &Emit, runtime: &Runtime, transfer: u64, shard: Value, text: Value) -> Value {
    let length = text_length(e, text);
    e.when(e.eq(length, 0), || e.leave(0));
    let block = runtime.allocate_block(e, shard, length);
    e.rarely(e.eq(block, 0), || e.leave(0));
    pack(e, e.call(transfer, &[block, text, length]), length)
}

pub fn emit_log_text(e: &Emit, runtime: &Runtime, text: Value) -> Value {
    let word = e.variable(0);
    e.count_up(text_length(e, text), |index| {
        e.set(word, e.or(word, e.shl(text_byte(e, text, index), e.shl(e.and(index, 7), 3))));
        e.when(e.or(e.eq(e.and(index, 7), 7), e.eq(e.add(index, 1), text_length(e, text))), || {
            runtime.log(e, word);
            e.set(word, 0);
        });
    });
    e.word(0)
}
