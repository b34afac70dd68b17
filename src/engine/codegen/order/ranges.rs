//! The index of the values in the graph, by which `forget` finds those in a range. Most ranges have none, and a look at
//! one or two entries shows that, whatever the range's size.

use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::hash_table::{bucket_hash, find_unlocked, free_entry, hash_words};
use crate::engine::layout::order::range::{self, LEVELS, PART_BITS};
use crate::engine::layout::order::{OrderStorage, root};

#[derive(Clone, Copy)]
pub struct Ranges<'a> {
    pub e: &'a Emit,
    pub runtime: &'a Runtime,
    pub order: OrderStorage,
}

/// The range of one level that a value lies in.
struct Place {
    key: Value,
    hash: Value,
    /// The number of the range's part that has the value.
    part: Value,
    /// The range's entry, or zero.
    entry: Value,
}

impl Ranges<'_> {
    fn place(self, value: Value, level: Value) -> Place {
        let e = self.e;
        let scaled = e.shr(value, e.mul(level, PART_BITS));
        let key = e.or(e.shl(e.shr(scaled, PART_BITS), 4), level);
        let hash = bucket_hash(e, hash_words(e, [key]));
        let entry = find_unlocked(e, e.word(self.order.ranges), hash, |entry| e.eq(e.load(entry, range::KEY), key));
        Place { key, hash, part: e.and(scaled, 63), entry }
    }

    /// Runs `body`, which changes the index, so that a thread that reads it meanwhile can tell.
    fn change(self, body: impl FnOnce()) {
        let e = self.e;
        let count =
            || e.store_release(self.order.root, root::VERSION, e.add(e.load(self.order.root, root::VERSION), 1));
        count();
        body();
        count();
    }

    pub fn add(self, value: Value) {
        let e = self.e;
        let shard = e.word(self.order.ranges);
        self.change(|| {
            let done = e.block();
            e.count_up(LEVELS, |level| {
                let Place { key, hash, part, entry } = self.place(value, level);
                e.when(entry, || {
                    e.store(entry, range::PARTS, e.or(e.load(entry, range::PARTS), e.shl(1, part)));
                    e.jump(done);
                });
                let added = self.runtime.add_entry(e, shard, hash, range::SIZE, |entry| {
                    e.store(entry, range::KEY, key);
                    e.store(entry, range::PARTS, e.shl(1, part));
                });
                e.jump_unless(added, done);
            });
            e.place(done);
        });
    }

    pub fn remove(self, value: Value) {
        let e = self.e;
        self.change(|| {
            let done = e.block();
            e.count_up(LEVELS, |level| {
                let Place { part, entry, .. } = self.place(value, level);
                e.jump_unless(entry, done);
                let others = e.and(e.load(entry, range::PARTS), e.xor(e.shl(1, part), u64::MAX));
                e.store(entry, range::PARTS, others);
                e.jump_if(others, done);
                free_entry(e, e.word(self.order.ranges), entry);
            });
            e.place(done);
        });
    }

    /// Emits a loop that runs `body` for each value in the graph from `first` to `last`. `body` may remove that value.
    pub fn each(self, first: Value, last: Value, body: impl FnOnce(Value)) {
        let e = self.e;
        let highest_bit = |word| e.sub(63, e.leading_zeros(word));
        // This is the lowest level of which two ranges cover all the values.
        let top = e.div(highest_bit(e.or(e.sub(last, first), 1)), PART_BITS);
        let level = e.variable(top);
        // No value from `first` on, and below this one, is left to visit.
        let next = e.variable(first);
        e.repeat(|done| {
            let skip_past = |end: Value| {
                e.jump_unless(e.below(end, last), done);
                e.set(next, e.add(end, 1));
                e.set(level, top);
            };
            let shift = e.mul(level, PART_BITS);
            let Place { part, entry, .. } = self.place(e.word(next), e.word(level));
            let parts = e.variable(0);
            e.when(entry, || e.set(parts, e.shr(e.load(entry, range::PARTS), part)));
            let enter_first_part = || {
                let empty = highest_bit(e.and(parts, e.sub(0, parts)));
                e.when(empty, || e.set(next, e.shl(e.add(e.shr(next, shift), empty), shift)));
                e.jump_if(e.above(next, last), done);
                let visit = || {
                    body(e.word(next));
                    skip_past(e.word(next));
                };
                e.either(e.word(level), || e.set(level, e.sub(level, 1)), visit);
            };
            let skip_range = || skip_past(e.or(next, e.sub(e.shl(1 << PART_BITS, shift), 1)));
            e.either(e.word(parts), enter_first_part, skip_range);
        });
    }

    /// Emits the function that says, without the lock, that the graph has no value from `first` to `last`. It returns
    /// zero if there is one, or if the index has changed meanwhile.
    pub fn emit_is_empty(self, first: Value, last: Value) -> Value {
        let e = self.e;
        let version = || e.load_acquire_fresh(self.order.root, root::VERSION);
        let before = version();
        self.each(first, last, |_| e.leave(0));
        e.flag(e.eq(version(), e.and(before, !1)))
    }
}
