//! Branches and loops.

use cranelift_codegen::ir::InstBuilder;
use cranelift_frontend::Switch;

use super::{Block, Emit, Operand, Value};
use crate::engine::layout::field::Field;

impl Emit {
    pub fn block(&self) -> Block {
        let block = self.builder().create_block();
        if self.cold.get() {
            self.builder().set_cold_block(block);
        }
        block
    }

    /// Continues the code in `block`. The code emitted so far falls through into it.
    pub fn place(&self, block: Block) {
        self.jump_and_continue_in(block, block);
    }

    /// Jumps to `block`. Code that is emitted after this is unreachable, up to the next [`Emit::place`].
    pub fn jump(&self, block: Block) {
        self.jump_and_continue_in(block, self.block());
    }

    fn jump_and_continue_in(&self, destination: Block, next: Block) {
        self.builder().ins().jump(destination, &[]);
        self.builder().switch_to_block(next);
    }

    fn branch_and_continue_in(&self, condition: Value, then: Block, otherwise: Block, next: Block) {
        self.builder().ins().brif(condition, then, &[], otherwise, &[]);
        self.builder().switch_to_block(next);
    }

    pub fn jump_if(&self, condition: Value, block: Block) {
        let next = self.block();
        self.branch_and_continue_in(condition, block, next, next);
    }

    pub fn jump_unless(&self, condition: Value, block: Block) {
        let next = self.block();
        self.branch_and_continue_in(condition, next, block, next);
    }

    /// Returns `result` from the function.
    pub fn leave(&self, result: impl Operand) {
        let result = result.value(self);
        let next = self.block();
        self.builder().ins().return_(&[result]);
        self.builder().switch_to_block(next);
    }

    /// Emits `body` as cold code, which is laid out away from the usual path. Code that follows stays in a cold block
    /// until the caller places another.
    pub fn cold<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = self.cold.replace(true);
        self.place(self.block());
        let result = body();
        self.cold.set(outer);
        result
    }

    pub fn cold_block(&self) -> Block {
        let block = self.block();
        self.builder().set_cold_block(block);
        block
    }

    pub fn either(&self, condition: Value, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let yes = self.block();
        let no = self.block();
        let join = self.block();
        self.branch_and_continue_in(condition, yes, no, yes);
        then();
        self.jump_and_continue_in(join, no);
        otherwise();
        self.place(join);
    }

    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let join = self.block();
        self.jump_unless(condition, join);
        then();
        self.place(join);
    }

    /// Emits `if condition { then }` for a condition that is seldom true, so `then` is cold code.
    pub fn rarely(&self, condition: Value, then: impl FnOnce()) {
        let rare = self.cold_block();
        let join = self.block();
        self.branch_and_continue_in(condition, rare, join, rare);
        self.cold(then);
        self.place(join);
    }

    /// Emits an endless loop around `body`. To leave the loop, `body` jumps to the block that it is given.
    pub fn repeat(&self, body: impl FnOnce(Block)) {
        let top = self.block();
        let done = self.block();
        self.place(top);
        body(done);
        self.jump_and_continue_in(top, done);
    }

    /// Emits a do-while loop: `body` runs once, and again as long as the condition that it returns holds.
    pub fn repeat_while(&self, body: impl FnOnce() -> Value) {
        let top = self.block();
        self.place(top);
        self.jump_if(body(), top);
    }

    /// Emits a loop that runs `body` for each index from 0 up to, but not including, `end`.
    pub fn count_up(&self, end: impl Operand, body: impl FnOnce(Value)) {
        let index = self.variable(0);
        let end = end.value(self);
        self.repeat(|done| {
            self.jump_unless(self.below(index, end), done);
            body(self.word(index));
            self.set(index, self.add(index, 1));
        });
    }

    /// Emits a loop over the linked list that starts at `first`. A node's `link` is read before `body` runs, so `body`
    /// may unlink or free the node.
    pub fn walk(&self, first: Value, link: Field, body: impl FnOnce(Value)) {
        let cursor = self.variable(first);
        self.repeat(|done| {
            let node = self.word(cursor);
            self.jump_unless(node, done);
            self.set(cursor, self.load(node, link));
            body(node);
        });
    }

    /// Emits `body` once for each of `cases`. The code for the case that `selector` equals runs, if there is one.
    pub fn switch(&self, selector: Value, cases: &[usize], mut body: impl FnMut(usize)) {
        let mut switch = Switch::new();
        let join = self.block();
        let blocks: Vec<_> = cases.iter().map(|_| self.block()).collect();
        for (&case, &block) in cases.iter().zip(&blocks) {
            switch.set_entry(case as u128, block);
        }
        if cases.len() <= 4 {
            // A jump table's indirect branch costs more than a few comparisons.
            for (&case, &block) in cases.iter().zip(&blocks) {
                self.jump_if(self.eq(selector, case), block);
            }
            self.builder().ins().jump(join, &[]);
        } else {
            switch.emit(&mut self.builder(), selector, join);
        }
        for (&case, &block) in cases.iter().zip(&blocks) {
            self.builder().switch_to_block(block);
            self.scoped(|| body(case));
            self.builder().ins().jump(join, &[]);
        }
        self.builder().switch_to_block(join);
    }
}
