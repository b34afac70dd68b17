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

    /// Goes on in `block`, which the code so far falls into.
    pub fn place(&self, block: Block) {
        self.jump_and_continue_in(block, block);
    }

    /// What is emitted after this is unreachable, up to the next block that is placed.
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

    pub fn leave(&self, result: impl Operand) {
        let result = result.value(self);
        let next = self.block();
        self.builder().ins().return_(&[result]);
        self.builder().switch_to_block(next);
    }

    /// Emits code that is laid out away from the fast path. What follows it must place a block of its own.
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

    pub fn rarely(&self, condition: Value, then: impl FnOnce()) {
        let rare = self.cold_block();
        let join = self.block();
        self.branch_and_continue_in(condition, rare, join, rare);
        self.cold(then);
        self.place(join);
    }

    /// Repeats `body`, which is given the block that follows the loop.
    pub fn repeat(&self, body: impl FnOnce(Block)) {
        let top = self.block();
        let done = self.block();
        self.place(top);
        body(done);
        self.jump_and_continue_in(top, done);
    }

    /// Runs `body` once, and again as long as the condition that it gives holds.
    pub fn repeat_while(&self, body: impl FnOnce() -> Value) {
        let top = self.block();
        self.place(top);
        self.jump_if(body(), top);
    }

    pub fn count_up(&self, end: impl Operand, body: impl FnOnce(Value)) {
        let index = self.variable(0);
        let end = end.value(self);
        self.repeat(|done| {
            self.jump_unless(self.below(index, end), done);
            body(self.word(index));
            self.set(index, self.add(index, 1));
        });
    }

    /// Visits a linked list. The body may unlink or free the node that it is given.
    pub fn walk(&self, first: Value, link: Field, body: impl FnOnce(Value)) {
        let cursor = self.variable(first);
        self.repeat(|done| {
            let node = self.word(cursor);
            self.jump_unless(node, done);
            self.set(cursor, self.load(node, link));
            body(node);
        });
    }

    /// Runs `body` for the one of `cases` that `selector` equals, if any.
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
