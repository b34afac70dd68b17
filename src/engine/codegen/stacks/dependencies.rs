//! Works out which words of the stack a walk depends on, so that its result can be confirmed later without walking.

use super::{Frame, saved_at};
use crate::engine::codegen::emit::{Emit, Value, Variable};
use crate::engine::layout::stacks::rule;

/// The state of that analysis in generated code, from one frame to the next.
pub(super) struct Dependencies {
    /// This turns nonzero if the walk does anything that a list of words cannot express.
    pub misfit: Variable,
    /// The address from which the frame pointer was last restored, or zero while it is that of the innermost frame.
    restored_from: Variable,
    inner_rule: Variable,
}

impl Dependencies {
    pub fn new(e: &Emit) -> Dependencies {
        Dependencies { misfit: e.variable(0), restored_from: e.variable(0), inner_rule: e.variable(0) }
    }

    /// Takes the next `frame` of the walk. `on_return_address` gets the address that its return address was read from.
    /// If the frame's rule has one of the flags `uses_frame_pointer`, `on_frame_pointer` gets the same for its frame
    /// pointer, or zero. Code without frame pointers keeps all sorts of values in that register, which must not count.
    pub fn follow(
        &self,
        e: &Emit,
        frame: &Frame,
        uses_frame_pointer: u64,
        on_return_address: impl FnOnce(Value),
        on_frame_pointer: impl FnOnce(Value),
    ) {
        e.set(self.misfit, e.or(self.misfit, e.and(self.inner_rule, rule::INDIRECT | rule::INJECTED)));
        e.when(frame.index, || on_return_address(e.sub(frame.stack_pointer, 8)));
        let saved = e.add(frame.stack_pointer, saved_at(e, e.word(self.inner_rule)));
        e.set(self.restored_from, e.select(e.and(self.inner_rule, rule::SAVES), saved, self.restored_from));
        e.when(e.and(frame.rule, uses_frame_pointer), || on_frame_pointer(e.word(self.restored_from)));
        e.set(self.inner_rule, frame.rule);
    }
}
