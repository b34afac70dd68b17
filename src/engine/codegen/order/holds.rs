//! The values that each holder holds. Only a holder's own events touch its record, so this needs no lock.

use super::graph::Graph;
use crate::engine::codegen::emit::{Block, Value};
use crate::engine::codegen::runtime::hash_table::{hash_words, push};
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::order::{MOST_HOLDS, ORDERED_HOLDS, hold, holder, node};
use crate::engine::layout::table::{CACHE_LINE, shard};
use crate::engine::layout::value::tag;
use crate::target::probe::frame;

/// A stamp that no node has.
const NEVER_VALID: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Holds<'a> {
    pub graph: Graph<'a>,
}

/// A hold that a loop over a record has reached.
#[derive(Clone, Copy)]
struct Held {
    hold: Value,
    node: Value,
    /// The address of the word that points to the hold.
    link: Value,
    /// The number of later holds.
    position: Value,
    /// The end of the loop.
    done: Block,
}

impl Holds<'_> {
    fn bucket(self, holder: Value) -> Value {
        let e = self.graph.e;
        // A step that has read `thread` has had its trampoline save the thread pointer.
        let thread_pointer = || e.load(e.frame(), Field::word(frame::THREAD_POINTER));
        let key = if self.graph.order.goes_by_thread_pointer { thread_pointer() } else { holder };
        e.add(e.shl(e.shr(hash_words(e, [key]), 64 - holder::BUCKET_BITS), 3), self.graph.order.holders)
    }

    /// The first record in the bucket of `holder` that `is_wanted`, or zero.
    fn search(self, holder: Value, is_wanted: impl FnOnce(Value) -> Value) -> Value {
        let e = self.graph.e;
        let record = e.variable(e.load_acquire(self.bucket(holder), WORD));
        e.repeat(|done| {
            e.jump_unless(e.word(record), done);
            e.jump_if(is_wanted(e.word(record)), done);
            e.set(record, e.load_acquire(record, holder::NEXT));
        });
        e.word(record)
    }

    /// The record of `holder`, or zero if it holds nothing.
    fn record(self, holder: Value) -> Value {
        let e = self.graph.e;
        self.search(holder, |record| e.eq(e.load_acquire(record, holder::OWNER), e.xor(holder, holder::CLAIM)))
    }

    /// Makes an idle record that of `holder`. Returns zero if its bucket has none.
    fn claim(self, holder: Value) -> Value {
        let e = self.graph.e;
        self.search(holder, |record| {
            e.eq(e.claim(e.add(record, holder::OWNER.offset), e.xor(holder, holder::CLAIM)), 0)
        })
    }

    fn leave_if_empty(self, record: Value) {
        let e = self.graph.e;
        e.when(e.eq(e.load(record, holder::HOLDS), 0), || e.store_release(record, holder::OWNER, 0));
    }

    fn remove(self, record: Value, held: Held) {
        let e = self.graph.e;
        e.store(held.link, WORD, e.load(held.hold, hold::NEXT));
        push(e, e.add(record, holder::SPARE.offset), held.hold);
    }

    /// Emits a loop that runs `body` for each valid hold in `record`, from the latest, and drops the others.
    fn each(self, record: Value, body: impl FnOnce(Held)) {
        let e = self.graph.e;
        let link = e.variable(e.add(record, holder::HOLDS.offset));
        let position = e.variable(0);
        // If a property lets two threads act for one holder at once, they can make a ring of the list.
        let left = e.variable(MOST_HOLDS);
        e.repeat(|done| {
            let hold = e.load(link, WORD);
            e.jump_unless(hold, done);
            e.jump_unless(e.word(left), done);
            e.set(left, e.sub(left, 1));
            let node = e.load(hold, hold::NODE);
            let held = Held { hold, node, link: e.word(link), position: e.word(position), done };
            let has = |stamp| e.eq(e.load(node, stamp), e.load(hold, hold::STAMP));
            let visit = || {
                body(held);
                e.set(link, hold);
                e.set(position, e.add(position, 1));
            };
            e.either(e.or(has(node::STAMP), has(node::SHARED_STAMP)), visit, || e.cold(|| self.remove(record, held)));
        });
    }

    /// Runs `body` with each hold of `holder` from which a request adds an edge, and with that hold's node.
    pub fn each_ordered(self, holder: Value, body: impl FnOnce(Value, Value)) {
        let e = self.graph.e;
        let record = self.record(holder);
        e.when(record, || {
            self.each(record, |held| {
                e.jump_unless(e.below(held.position, ORDERED_HOLDS), held.done);
                body(held.hold, held.node);
            });
            self.leave_if_empty(record);
        });
    }

    /// Emits the function that says whether a request of `holder` for `value` would add no edge.
    pub fn emit_is_ordered(self, holder: Value, value: Value) -> Value {
        let e = self.graph.e;
        let record = self.record(holder);
        e.when(e.eq(record, 0), || e.leave(1));
        let is_ordered = e.variable(1);
        self.each(record, |held| {
            e.when(e.eq(e.load(held.node, node::VALUE), value), || e.leave(1));
            e.when(e.below(held.position, ORDERED_HOLDS), || {
                e.rarely(e.eq(self.graph.find_edge(held.node, value), 0), || e.set(is_ordered, 0));
            });
        });
        self.leave_if_empty(record);
        e.word(is_ordered)
    }

    /// Emits the function that adds a hold. It returns zero if the value has no node, or the holder has no room.
    pub fn emit_hold(self, holder: Value, value: Value, header: Value, is_shared: bool) -> Value {
        let e = self.graph.e;
        let node = self.graph.find_node(value);
        e.rarely(e.eq(node, 0), || e.leave(0));
        let stamp = e.load(node, if is_shared { node::SHARED_STAMP } else { node::STAMP });
        let record = e.variable(self.record(holder));
        let look_for_same = || {
            self.each(e.word(record), |held| {
                if !is_shared {
                    e.when(e.eq(e.load(held.hold, hold::STAMP), stamp), || e.leave(1));
                }
            });
        };
        e.either(e.word(record), look_for_same, || {
            e.set(record, self.claim(holder));
            e.rarely(e.eq(record, 0), || e.leave(0));
        });
        let record = e.word(record);
        let hold = e.load(record, holder::SPARE);
        e.rarely(e.eq(hold, 0), || e.leave(0));
        e.store(record, holder::SPARE, e.load(hold, hold::NEXT));
        e.store(hold, hold::NODE, node);
        // The stamp is zero if another thread has just forgotten the value, and would then match that of the free node.
        e.store(hold, hold::STAMP, e.select(stamp, stamp, NEVER_VALID));
        e.store(hold, hold::MOVE, header);
        push(e, e.add(record, holder::HOLDS.offset), hold);
        e.word(1)
    }

    /// Emits the function that ends the latest hold that `holder` has of `value`. It returns zero if there is none.
    pub fn emit_release(self, holder: Value, value: Value) -> Value {
        let e = self.graph.e;
        let record = self.record(holder);
        e.rarely(e.eq(record, 0), || e.leave(0));
        let is_found = e.variable(0);
        self.each(record, |held| {
            e.when(e.eq(e.load(held.node, node::VALUE), value), || {
                self.remove(record, held);
                e.set(is_found, 1);
                e.jump(held.done);
            });
        });
        self.leave_if_empty(record);
        e.word(is_found)
    }

    /// Gives `holder` a spare hold, or its bucket an idle record if it has none. The caller holds the lock. The
    /// generated function returns if that cannot be done, after the code of `give_up` if a limit is the reason.
    pub fn make_room(self, holder: Value, give_up: impl FnOnce(i64)) {
        let Graph { e, library, order } = self.graph;
        let allocate = || {
            let shard = e.word(order.lines);
            let line = library.runtime.allocate(e, shard, e.add(shard, shard::FREE_NODES.offset), CACHE_LINE);
            e.when(e.eq(line, 0), || e.leave(0));
            line
        };
        let record = self.record(holder);
        let add_hold = || {
            e.when(e.eq(e.load(record, holder::CAPACITY), MOST_HOLDS), || {
                give_up(tag::TOO_MANY_HOLDS);
                e.leave(0);
            });
            let hold = allocate();
            // A second thread that acts for the holder could stray into the spare holds. This one is then not valid.
            e.store(hold, hold::NODE, order.root);
            e.store(hold, hold::STAMP, NEVER_VALID);
            push(e, e.add(record, holder::SPARE.offset), hold);
            e.increase(record, holder::CAPACITY, 1);
        };
        e.either(record, add_hold, || {
            let record = allocate();
            for field in [holder::OWNER, holder::HOLDS, holder::SPARE, holder::CAPACITY] {
                e.store(record, field, 0);
            }
            push(e, self.bucket(holder), record);
        });
    }
}
