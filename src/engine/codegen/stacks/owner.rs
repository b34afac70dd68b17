//! Tells which call a local variable belongs to, so that it is not taken for an earlier one at the same address.

use super::{StackTop, Unwinder};
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::{hash_words, mix};
use crate::engine::layout::stacks::rule;

const MOST_FRAMES: u64 = 256;
/// The number of callers by which one call of a function is told from another.
const CALLERS: u64 = 4;

/// Emits the function that finds the frame which has `address`, and returns a hash of the `thread` and of that frame's
/// callers. It returns zero if no frame from `top` on is seen to have the address.
pub fn emit_find_frame(
    e: &Emit,
    runtime: &Runtime,
    unwinder: Unwinder,
    top: StackTop,
    address: Value,
    thread: Value,
) -> Value {
    let hash = e.variable(hash_words(e, [thread]));
    let callers = e.variable(0);
    let done = e.block();
    unwinder.walk(e, runtime, top, e.word(MOST_FRAMES), |frame| {
        e.when(e.above(frame.stack_pointer, address), || {
            e.set(hash, mix(e, e.word(hash), frame.return_address));
            e.set(callers, e.add(callers, 1));
            e.jump_if(e.eq(callers, CALLERS), done);
        });
        // A handler may have a stack of its own, and what lies between that and the thread's is no frame.
        e.jump_if(e.and(frame.rule, rule::SIGNAL), done);
    });
    e.place(done);
    e.select(e.word(callers), e.or(hash, 1), 0)
}
