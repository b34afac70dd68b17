//! The nodes and the edges of an order. Only the lookups may run without the property's lock. They can then miss what
//! is there, which costs no more than another look under the lock.

use super::ranges::Ranges;
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::expression::Library;
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::runtime::hash_table::{bucket_hash, find_unlocked, free_entry, hash_words};
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::order::{OrderStorage, change, edge, hold, label, node, root};
use crate::engine::layout::value::tag;

#[derive(Clone, Copy)]
pub struct Graph<'a> {
    pub e: &'a Emit,
    pub library: Library<'a>,
    pub order: OrderStorage,
}

impl<'a> Graph<'a> {
    pub fn of(table: Table<'a>, order: OrderStorage) -> Self {
        Graph { e: table.e, library: table.library, order }
    }

    pub fn ranges(self) -> Ranges<'a> {
        Ranges { e: self.e, runtime: self.library.runtime, order: self.order }
    }

    /// A number that is not zero, and that has not been given out before.
    pub fn tick(self) -> Value {
        self.e.increase(self.order.root, root::CLOCK, 1);
        self.e.load(self.order.root, root::CLOCK)
    }

    fn node_hash(self, digest: Value) -> Value {
        bucket_hash(self.e, hash_words(self.e, [digest]))
    }

    fn edge_hash(self, from: Value, to_digest: Value) -> Value {
        bucket_hash(self.e, hash_words(self.e, [from, to_digest]))
    }

    /// The node of the value with this `digest`, or zero.
    pub fn find_node(self, digest: Value) -> Value {
        let e = self.e;
        find_unlocked(e, e.word(self.order.nodes), self.node_hash(digest), |node| {
            let is_used = e.ne(e.load_acquire(node, node::SHARED_STAMP), 0);
            e.and(is_used, e.eq(e.load(node, node::VALUE), digest))
        })
    }

    /// The edge from the node `from` to the value with this digest, or zero.
    pub fn find_edge(self, from: Value, to_digest: Value) -> Value {
        let e = self.e;
        find_unlocked(e, e.word(self.order.edges), self.edge_hash(from, to_digest), |edge| {
            let starts_there = e.eq(e.load_acquire(edge, edge::FROM), from);
            e.and(starts_there, e.eq(e.load(e.load(edge, edge::TO), node::VALUE), to_digest))
        })
    }

    /// Stores the word and the tag of the label at `source` in `entry`, from the field `word` on. A string is copied.
    fn keep_value(self, source: Value, entry: Value, word: Field) {
        let e = self.e;
        let [value, tag] = [label::WORD, label::TAG].map(|field| e.load(source, field));
        e.store(entry, word, value);
        e.store(entry, word.nth(1), tag);
        e.when(e.eq(tag, tag::TEXT), || {
            e.store(entry, word, self.library.texts.copy(e, e.word(self.order.nodes), value));
        });
    }

    fn drop_value(self, entry: Value, word: Field) {
        let e = self.e;
        e.when(e.eq(e.load(entry, word.nth(1)), tag::TEXT), || {
            self.library.texts.free(e, e.word(self.order.nodes), e.load(entry, word));
        });
    }

    /// Emits the function that returns the node of the label at `value`, and adds it if there is none.
    pub fn emit_add_node(self, value: Value) -> Value {
        let e = self.e;
        let digest = e.load(value, label::DIGEST);
        let known = self.find_node(digest);
        e.when(known, || e.leave(known));
        self.ranges().add(digest);
        self.library.runtime.add_entry(e, e.word(self.order.nodes), self.node_hash(digest), node::SIZE, |node| {
            e.store(node, node::VALUE, digest);
            self.keep_value(value, node, node::VALUE.nth(1));
            for field in [node::OUT, node::IN, node::LEVEL, node::MARK, node::FRAME] {
                e.store(node, field, 0);
            }
            for stamp in [node::STAMP, node::SHARED_STAMP] {
                e.store_release(node, stamp, self.tick());
            }
        })
    }

    /// Adds the edge between two nodes for the [`change`] at `at`, and returns it. If it exists, the generated function
    /// returns. `hold` is the hold of `from` that the edge is due to, or zero.
    pub fn add_edge(self, at: Value, from: Value, to: Value, hold: Value) -> Value {
        let e = self.e;
        let digest = e.load(to, node::VALUE);
        e.when(self.find_edge(from, digest), || e.leave(0));
        let shard = e.word(self.order.edges);
        let edge = self.library.runtime.add_entry(e, shard, self.edge_hash(from, digest), edge::SIZE, |edge| {
            e.store(edge, edge::TO, to);
            e.store_release(edge, edge::FROM, from);
        });
        e.when(e.eq(edge, 0), || e.leave(0));
        e.store(edge, edge::MOVE, e.load(at, change::MOVE));
        e.store(edge, edge::HOLD, 0);
        e.store(edge, edge::HOLDER_TAG, tag::UNEVALUATED);
        e.when(hold, || {
            e.store(edge, edge::HOLD, e.load(hold, hold::MOVE));
            self.keep_value(e.add(at, change::FIRST.offset), edge, edge::HOLDER);
        });
        for (node, list, link) in [(from, node::OUT, edge::NEXT_OUT), (to, node::IN, edge::NEXT_IN)] {
            let first = e.load(node, list);
            e.store(edge, link, first);
            e.store(edge, link.nth(1), e.add(node, list.offset));
            e.when(first, || e.store(first, link.nth(1), e.add(edge, link.offset)));
            e.store(node, list, edge);
        }
        edge
    }

    fn remove_edge(self, edge: Value) {
        let e = self.e;
        for link in [edge::NEXT_OUT, edge::NEXT_IN] {
            let [next, back] = [link, link.nth(1)].map(|field| e.load(edge, field));
            e.store(back, WORD, next);
            e.when(next, || e.store(next, link.nth(1), back));
        }
        e.store_release(edge, edge::FROM, 0);
        self.drop_value(edge, edge::HOLDER);
        free_entry(e, e.word(self.order.edges), edge);
    }

    /// Emits the function that removes the nodes of the values from `first` to `last`, with their edges. Their holds
    /// lose their validity with the stamps, and each holder drops those when it next looks.
    pub fn emit_forget(self, first: Value, last: Value) -> Value {
        let e = self.e;
        self.ranges().each(first, last, |digest| {
            let node = self.find_node(digest);
            e.when(node, || {
                for (list, link) in [(node::OUT, edge::NEXT_OUT), (node::IN, edge::NEXT_IN)] {
                    e.walk(e.load(node, list), link, |edge| self.remove_edge(edge));
                }
                for stamp in [node::SHARED_STAMP, node::STAMP] {
                    e.store_release(node, stamp, 0);
                }
                self.drop_value(node, node::VALUE.nth(1));
                free_entry(e, e.word(self.order.nodes), node);
            });
            self.ranges().remove(digest);
        });
        e.word(0)
    }
}
