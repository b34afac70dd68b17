//! Remembers the answers of searches, so that a stack which comes again need not be walked. `layout::stack_search::memo`
//! describes the trees that they form.

use super::dependencies::Dependencies;
use super::{Frame, StackTop};
use crate::engine::codegen::emit::{Emit, Value, Variable};
use crate::engine::codegen::expression::read_trusted;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::hash_words;
use crate::engine::layout::memory::shared;
use crate::engine::layout::stack_search::{memo, memos};
use crate::engine::layout::stacks::rule;
use crate::engine::layout::upcall::EnginePlacement;

#[derive(Clone, Copy)]
pub(super) struct Memos<'a> {
    pub runtime: &'a Runtime,
    pub address: u64,
}

/// The place in a tree at which a memo is missing.
#[derive(Clone, Copy)]
pub(super) struct Vacancy {
    key: [Value; 2],
    /// The size in bytes of the checks on the way there, which the memo leaves out.
    passed: Value,
}

impl Vacancy {
    pub const PARAMETERS: usize = 3;

    pub fn of_parameters(given: &[Value]) -> Vacancy {
        Vacancy { key: [given[0], given[1]], passed: given[2] }
    }

    pub fn as_arguments(self) -> [Value; 3] {
        [self.key[0], self.key[1], self.passed]
    }
}

impl<'a> Memos<'a> {
    fn index_entry(self, e: &Emit, stack_pointer: Value, key: [Value; 2]) -> Value {
        let mixed = e.add(e.xor(key[0], e.shl(stack_pointer, 16)), e.rotate(key[1], 32));
        e.add(e.shl(e.shr(hash_words(e, [mixed]), 64 - memos::INDEX_BITS), 3), self.address)
    }

    fn at(self, e: &Emit, position: Value) -> Value {
        e.add(e.and(position, memos::RING_SIZE - 1), self.address + memos::RING)
    }

    fn may_be_overwritten(self, e: &Emit, position: Value) -> Value {
        e.above(e.sub(e.load_acquire_fresh(self.address, memos::HEAD), position), memos::RING_SIZE - memo::LARGEST)
    }

    /// Returns from the generated function with the answer that a walk from `top` would give, if that is remembered.
    /// The checks are in the order of the walk, so each reads only a word that the walk would read too.
    pub fn recall(self, e: &Emit, top: StackTop, ignored: Value, stamp: Value) -> Vacancy {
        let root = e.or(e.or(top.return_address, memo::IS_ROOT), e.shl(ignored, memo::IGNORED_SHIFT));
        // In the tracer, a read of the program costs the same either way, and the marks are not in the program's memory.
        if self.runtime.placement == EnginePlacement::Tracer {
            return Vacancy { key: [root, stamp], passed: e.word(0) };
        }
        let key = [e.variable(root), e.variable(stamp)];
        let passed = e.variable(0);
        self.runtime.clear_fault(e);
        e.repeat(|missing| {
            let wanted = key.map(|word| e.word(word));
            let position = e.load_acquire_fresh(self.index_entry(e, top.stack_pointer, wanted), memos::INDEX);
            let found = self.at(e, position);
            let differs = |field, value| e.xor(e.load_acquire(found, field), value);
            let is_other = e.or(differs(memo::KEY[0], wanted[0]), differs(memo::KEY[1], wanted[1]));
            e.jump_if(e.or(is_other, differs(memo::STACK_POINTER, top.stack_pointer)), missing);
            let frame_pointer = e.load(found, memo::FRAME_POINTER);
            e.when(e.ne(frame_pointer, memo::ANY_FRAME_POINTER), || {
                e.jump_if(e.ne(frame_pointer, top.frame_pointer), missing);
            });
            let answer = e.load_acquire_fresh(found, memo::ANSWER);
            let end = e.add(found, e.load_acquire_fresh(found, memo::LENGTH));
            e.jump_if(self.may_be_overwritten(e, position), missing);

            let next = e.variable(found);
            let word = e.variable(0);
            e.repeat(|checked| {
                e.jump_unless(e.below(next, end), checked);
                e.set(word, read_trusted(e, self.runtime, e.load(next, memo::CHECKS)));
                e.jump_if(e.ne(word, e.load(next, memo::CHECKS.nth(1))), checked);
                e.set(next, e.add(next, memo::CHECK_SIZE));
            });
            e.jump_if(self.runtime.faulted(e), missing);
            e.jump_if(self.may_be_overwritten(e, position), missing);
            e.when(e.eq(next, end), || e.leave(answer));
            let matched = e.sub(next, found);
            e.set(key[0], e.add(position, matched));
            e.set(key[1], word);
            e.set(passed, e.add(passed, e.add(matched, memo::CHECK_SIZE)));
        });
        Vacancy { key: key.map(|word| e.word(word)), passed: e.word(passed) }
    }

    /// Begins the memo of a walk from `top`. If another thread is writing one, this walk leaves none.
    pub fn open(self, e: &Emit, top: StackTop, vacancy: Vacancy) -> Log<'a> {
        let is_busy = e.test_and_set(self.runtime.shared + shared::MEMO_LOCK.offset as u64);
        let position = e.load_acquire_fresh(self.address, memos::HEAD);
        Log {
            memos: self,
            stack_pointer: top.stack_pointer,
            key: vacancy.key,
            position,
            start: self.at(e, position),
            room: e.select(is_busy, 0, memo::LARGEST - memo::CHECKS.offset as u64),
            length: e.variable(e.sub(0, vacancy.passed)),
            frame_pointer: e.variable(memo::ANY_FRAME_POINTER),
            dependencies: Dependencies::new(e),
        }
    }
}

/// A memo that is being written.
pub(super) struct Log<'a> {
    memos: Memos<'a>,
    stack_pointer: Value,
    key: [Value; 2],
    position: Value,
    start: Value,
    /// The room for checks in bytes, which is zero unless this thread holds the lock.
    room: Value,
    /// The size of the checks so far. It is negative while the walk repeats those that lead to this memo.
    length: Variable,
    frame_pointer: Variable,
    dependencies: Dependencies,
}

impl Log<'_> {
    /// Notes that the answer depends on the word at `address`.
    pub fn expect(&self, e: &Emit, address: Value, value: Value) {
        e.when(e.below(self.length, self.room), || {
            let check = e.add(self.start, self.length);
            e.store(check, memo::CHECKS, address);
            e.store(check, memo::CHECKS.nth(1), value);
        });
        e.set(self.length, e.add(self.length, memo::CHECK_SIZE));
    }

    /// Notes the words by which the walk has reached `frame`, and will leave it.
    pub fn follow(&self, e: &Emit, frame: &Frame) {
        let on_frame_pointer = |address| {
            let keep = || e.set(self.frame_pointer, frame.frame_pointer);
            e.either(address, || self.expect(e, address, frame.frame_pointer), keep);
        };
        let on_return_address = |address| self.expect(e, address, frame.return_address);
        let uses_frame_pointer = rule::FROM_FRAME_POINTER | rule::UNDESCRIBED;
        self.dependencies.follow(e, frame, uses_frame_pointer, on_return_address, on_frame_pointer);
    }

    /// Notes that the answer depends on something that the memo lacks.
    pub fn spoil(&self, e: &Emit) {
        e.set(self.dependencies.misfit, 1);
    }

    /// Adds the memo to its tree, unless it is incomplete or its `answer` `is_doubtful`.
    pub fn close(&self, e: &Emit, answer: Value, is_doubtful: Value) {
        let memos = self.memos;
        e.when(self.room, || {
            let is_useless = e.flag(e.or(is_doubtful, e.above(self.length, self.room)));
            e.when(e.eq(e.or(is_useless, self.dependencies.misfit), 0), || {
                e.store(self.start, memo::STACK_POINTER, self.stack_pointer);
                e.store(self.start, memo::KEY[0], self.key[0]);
                e.store(self.start, memo::KEY[1], self.key[1]);
                e.store(self.start, memo::FRAME_POINTER, self.frame_pointer);
                e.store(self.start, memo::ANSWER, answer);
                e.store(self.start, memo::LENGTH, self.length);
                let next = e.add(self.position, e.add(self.length, memo::CHECKS.offset));
                e.store_release(memos.address, memos::HEAD, next);
                e.store_release(memos.index_entry(e, self.stack_pointer, self.key), memos::INDEX, self.position);
            });
            e.store_release(memos.runtime.shared, shared::MEMO_LOCK, 0);
        });
    }
}
