//! The marks by which a search of the stack sees a call that has ended in a tail call. `layout::stack_search` has their
//! format.

use super::search::{Routines, roles_at};
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::expression::read_trusted;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::field::WORD;
use crate::engine::layout::stack_search::{header, mark, role, table};
use crate::engine::layout::upcall::Upcall;
use crate::target::probe::{STACK_POINTER, frame};

/// The mark, not set, of the call that has `return_address` in the word at `slot`.
pub(super) fn cleared(e: &Emit, slot: Value, return_address: Value) -> Value {
    let call = e.and(e.shl(return_address, 1), (1u64 << mark::SLOT_SHIFT) - 1);
    e.or(e.shl(e.shr(slot, 3), mark::SLOT_SHIFT), call)
}

/// Emits a function that returns the address in `marks` of the word for the same slot as the mark `wanted`, or else of
/// the empty word that it would get. The result is zero if there is no room.
pub(super) fn emit_find(e: &Emit, marks: Value, wanted: Value) -> Value {
    let slot = e.shr(wanted, mark::SLOT_SHIFT);
    let first = e.shr(hash_words(e, [slot]), 64 - mark::BITS);
    e.count_up(mark::PROBES, |probe| {
        let place = e.add(marks, e.shl(e.add(first, probe), 3));
        let word = e.load_fresh(place, WORD);
        e.when(e.or(e.eq(word, 0), e.eq(e.shr(word, mark::SLOT_SHIFT), slot)), || e.leave(place));
    });
    e.word(0)
}

/// Writes `word` to `marks`. If there is no room, a search finds none either, and so knows that it cannot tell.
fn write(e: &Emit, routines: Routines, marks: Value, word: Value) {
    e.repeat(|done| {
        let place = e.call(routines.find_mark, &[marks, word]);
        e.jump_unless(place, done);
        e.when(e.eq(e.shr(e.xor(e.load_fresh(place, WORD), word), mark::SLOT_SHIFT), 0), || {
            e.store(place, WORD, word);
            e.jump(done);
        });
        // Another thread may take the empty word first.
        e.jump_unless(e.claim(place, word), done);
    });
}

/// Emits the step at a tail jump of the function that the search with this `header` looks for. If the call came from an
/// instruction that has no probe yet, the step reports its return address as the tracer's own probe number `probe`.
pub fn emit_tail_jump(e: &Emit, runtime: &Runtime, routines: Routines, header: u64, probe: u64) -> Value {
    runtime.begin(e);
    let roles = e.load_acquire_fresh(header, header::TABLE);
    e.when(roles, || {
        let slot = e.frame_word(frame::register(STACK_POINTER));
        let return_address = read_trusted(e, runtime, slot);
        e.rarely(e.eq(e.and(roles_at(e, routines, roles, return_address), role::CALLER), 0), || {
            runtime.upcall(e, Upcall::InternalProbe, probe, return_address);
        });
        write(e, routines, e.load(roles, table::MARKS), e.or(cleared(e, slot, return_address), mark::IS_SET));
    });
    e.word(0)
}

/// Emits the step before the call instruction that returns to `return_address`, which clears its word in `marks`.
pub fn emit_call(e: &Emit, routines: Routines, marks: u64, return_address: u64) -> Value {
    let slot = e.sub(e.frame_word(frame::register(STACK_POINTER)), 8);
    write(e, routines, e.word(marks), cleared(e, slot, e.relocated(return_address)));
    e.word(0)
}
