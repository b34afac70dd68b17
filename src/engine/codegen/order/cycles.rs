//! Finds the cycle that a new edge closes, without a search of the whole graph.
//!
//! This follows Bender, Fineman, Gilbert and Tarjan's algorithm for sparse graphs. Each node has a *level*, which never
//! falls along an edge, so an edge to a higher level closes no cycle. For any other, a short search goes backward from
//! the edge's start, within its level. Then the edge's end, and all that it leads to, is raised to that level, or to the
//! next if the search was cut short. There is a cycle if and only if the two meet.
//!
//! Most new edges need neither, because one end can be moved to another level by itself.
//!
//! An edge that closes a cycle stays in the graph. All nodes of a cycle then have one level.

use super::graph::Graph;
use crate::engine::codegen::emit::{Value, Variable};
use crate::engine::codegen::instances::findings::{Reported, count_if_known};
use crate::engine::codegen::runtime::hash_table::{hash_words, mix};
use crate::engine::codegen::stacks::{IS_PARTIAL, Unwinder};
use crate::engine::layout::order::{change, edge, node, root};
use crate::engine::layout::table::{Storage, finding};
use crate::engine::layout::upcall::Upcall;
use crate::engine::layout::value::tag;
use crate::target::symbols::MOST_FRAMES;

/// A node that leads nowhere is put this many levels above its predecessor, which leaves room for others between them.
/// From `LAST_GAP` on it is not, so that levels cannot overflow.
const GAP: u64 = 1 << 24;
const LAST_GAP: u64 = 1 << 62;
/// A backward search may follow this many more edges than raising has on average. Short searches make for many raises,
/// so that keeps the two costs in balance.
const SHORTEST_SEARCH: u64 = 16;
/// Among values that are taken in any order, each new edge closes a cycle and can cost a search of them all. The check
/// ends once cycles have taken this many steps, beyond an allowance for each, or the program would all but stop.
const MOST_CYCLE_WORK: u64 = 1 << 24;
const CYCLE_ALLOWANCE: u64 = 1 << 10;

pub struct Cycles<'a> {
    pub graph: Graph<'a>,
    pub storage: Storage,
    pub unwinder: Option<Unwinder>,
}

/// The outcome of a backward search.
struct Search {
    /// What the nodes that it reached have as their `MARK`.
    mark: Value,
    is_cut_short: Value,
}

impl Cycles<'_> {
    /// Restores the levels after the [`change`] at `at` has added `edge`, and reports the shortest cycle through it.
    pub fn check(&self, at: Value, edge: Value) {
        let Graph { e, order, .. } = self.graph;
        let [from, to] = [edge::FROM, edge::TO].map(|end| e.load(edge, end));
        let level = e.load(from, node::LEVEL);
        let settle = |node, level| {
            e.store(node, node::LEVEL, level);
            e.leave(0);
        };
        let has_given_up = || e.above(e.load(order.root, root::CYCLE_WORK), MOST_CYCLE_WORK);
        e.when(e.or(e.less(level, e.load(to, node::LEVEL)), has_given_up()), || e.leave(0));
        e.when(e.eq(e.load(to, node::OUT), 0), || settle(to, e.add(level, e.select(e.less(level, LAST_GAP), GAP, 0))));
        let lower = e.sub(e.load(to, node::LEVEL), 1);
        self.if_room_below(from, lower, || settle(from, lower));

        e.increase(order.root, root::SEARCHES, 1);
        let average = e.div(e.load(order.root, root::RAISING), e.load(order.root, root::SEARCHES));
        let search = self.search_backward(from, to, e.add(average, SHORTEST_SEARCH), e.variable(0));
        let work = e.variable(0);
        let have_met = self.raise(to, e.add(level, search.is_cut_short), search.mark, work);
        e.when(e.eq(have_met, 0), || {
            e.increase(order.root, root::RAISING, work);
            e.leave(0);
        });

        self.search_backward(from, to, e.word(u64::MAX), work);
        self.report(at, edge);
        e.increase(order.root, root::CYCLE_WORK, e.sub(work, e.min(work, CYCLE_ALLOWANCE)));
        e.when(has_given_up(), || {
            report_failure(self.graph, self.storage, at, tag::TOO_MANY_CYCLES);
        });
    }

    /// Runs `then` if a short look shows that no edge enters `node` from above `level`.
    fn if_room_below(&self, node: Value, level: Value, then: impl FnOnce()) {
        let e = self.graph.e;
        let has_none = e.block();
        let left = e.variable(SHORTEST_SEARCH);
        e.walk(e.load(node, node::IN), edge::NEXT_IN, |edge| {
            e.jump_if(e.less(level, e.load(e.load(edge, edge::FROM), node::LEVEL)), has_none);
            e.set(left, e.sub(left, 1));
            e.jump_unless(e.word(left), has_none);
        });
        then();
        e.place(has_none);
    }

    /// Marks the nodes that lead to `start` within its level, nearest first, until it reaches `goal`. It counts the
    /// edges that it looks at in `work`, and is cut short when that is `most`.
    fn search_backward(&self, start: Value, goal: Value, most: Value, work: Variable) -> Search {
        let e = self.graph.e;
        let mark = self.graph.tick();
        let level = e.load(start, node::LEVEL);
        let is_cut_short = e.variable(0);
        let (current, last) = (e.variable(start), e.variable(start));
        e.store(start, node::MARK, mark);
        e.repeat(|done| {
            e.walk(e.load(current, node::IN), edge::NEXT_IN, |edge| {
                e.jump_if(e.eq(e.load(goal, node::MARK), mark), done);
                e.set(is_cut_short, e.flag(e.eq(work, most)));
                e.jump_if(e.word(is_cut_short), done);
                e.set(work, e.add(work, 1));
                let earlier = e.load(edge, edge::FROM);
                e.when(
                    e.and(e.eq(e.load(earlier, node::LEVEL), level), e.ne(e.load(earlier, node::MARK), mark)),
                    || {
                        e.store(earlier, node::MARK, mark);
                        e.store(earlier, node::VIA, edge);
                        e.store(last, node::WORK, earlier);
                        e.set(last, earlier);
                    },
                );
            });
            e.jump_if(e.eq(current, last), done);
            e.set(current, e.load(current, node::WORK));
        });
        Search { mark, is_cut_short: e.word(is_cut_short) }
    }

    /// Raises `start`, and all that it leads to, to at least `level`. Returns whether that came upon a node with this
    /// `mark`, and counts the edges that it follows in `work`.
    fn raise(&self, start: Value, level: Value, mark: Value, work: Variable) -> Value {
        let e = self.graph.e;
        let has_met = e.variable(0);
        let raised = e.variable(0);
        let reach = |node: Value| {
            e.set(has_met, e.or(has_met, e.flag(e.eq(e.load(node, node::MARK), mark))));
            e.when(e.less(e.load(node, node::LEVEL), level), || {
                e.store(node, node::LEVEL, level);
                e.store(node, node::WORK, raised);
                e.set(raised, node);
            });
        };
        reach(start);
        e.repeat(|done| {
            let node = e.word(raised);
            e.jump_unless(node, done);
            e.set(raised, e.load(node, node::WORK));
            e.walk(e.load(node, node::OUT), edge::NEXT_OUT, |edge| {
                e.set(work, e.add(work, 1));
                reach(e.load(edge, edge::TO));
            });
        });
        e.word(has_met)
    }

    /// Reports the cycle of `closing` and of the edges that a search has left in `VIA`, unless the tracer knows one with
    /// the same stacks.
    fn report(&self, at: Value, closing: Value) {
        let Graph { e, library, .. } = self.graph;
        let reported = reported(self.graph, at);
        let moves_of = |edge| hash_words(e, [edge::MOVE, edge::HOLD].map(|field| e.load(edge, field)));
        let length = e.variable(1);
        let previous = e.variable(moves_of(closing));
        let stacks = e.variable(previous);
        let node = e.variable(e.load(closing, edge::TO));
        e.repeat(|done| {
            e.jump_if(e.eq(node, e.load(closing, edge::FROM)), done);
            let edge = e.load(node, node::VIA);
            // One loop of the program can make cycles of many lengths, which are all the same fault.
            let moves = moves_of(edge);
            e.set(stacks, e.select(e.eq(moves, previous), stacks, mix(e, e.word(stacks), moves)));
            e.set(previous, moves);
            e.set(length, e.add(length, 1));
            e.set(node, e.load(edge, edge::TO));
        });
        let done = e.block();
        e.store(reported.shard, finding::COARSE_SIGNATURE, 0);
        if let Some((unwinder, known)) = self.unwinder.zip(self.storage.copies) {
            let backtrace = unwinder.digest(e, reported.top, e.word(MOST_FRAMES));
            e.when(e.eq(e.and(backtrace, IS_PARTIAL), 0), || {
                let signature = e.or(hash_words(e, [backtrace, reported.site, e.word(stacks)]), 1);
                e.store(reported.shard, finding::COARSE_SIGNATURE, signature);
                e.store(reported.shard, finding::FINE_SIGNATURE, signature);
                count_if_known(e, library.runtime.shared + known, signature, || e.jump(done));
            });
        }
        e.store(reported.shard, finding::DETAIL, closing);
        e.store(reported.shard, finding::CYCLE_LENGTH, length);
        report_failure(self.graph, self.storage, at, tag::CYCLE);
        e.place(done);
    }
}

fn reported(graph: Graph, at: Value) -> Reported {
    let words = (0..Reported::PARAMETERS).map(|index| graph.e.load(at, change::REPORTED.nth(index)));
    Reported::of_parameters(&Vec::from_iter(words))
}

/// Tells the tracer that the [`change`] at `at` has met this `failure`, which concerns no instance.
pub fn report_failure(graph: Graph, storage: Storage, at: Value, failure: i64) {
    let e = graph.e;
    let shard = reported(graph, at).shard;
    e.store(shard, finding::INSTANCE, 0);
    e.store(shard, finding::CAUSE, e.load(at, change::CAUSE));
    e.store(shard, finding::FAILURE, failure);
    graph.library.runtime.upcall(e, Upcall::ReportFinding, storage.number, shard);
}
