//! The order of an `acyclic` property, in generated code.
//!
//! Each action is two functions. The first takes no lock, and writes only to the record of its own holder. It does all
//! that there is to do if the nodes and edges exist, and else returns zero. The step then takes the property's lock, and
//! calls the second, which changes the graph.
//!
//! | Part | What it emits |
//! | --- | --- |
//! | `ranges` | The index that finds the values in a range of addresses |
//! | `graph` | Finding, adding and removing nodes and edges |
//! | `cycles` | The search for the cycle that a new edge closes, and its report |
//! | `holds` | The values that each holder holds |

mod cycles;
mod graph;
mod holds;
mod ranges;

use anyhow::Result;

use self::cycles::Cycles;
use self::graph::Graph;
use self::holds::Holds;
use super::emit::Value;
use super::instances::Table;
use super::stacks::Unwinder;
use crate::engine::layout::field::Field;
use crate::engine::layout::order::{OrderStorage, change, node};
use crate::engine::layout::table::Storage;
use crate::lang::ir::OrderVerb;

/// The two functions of one action.
#[derive(Clone, Copy, Debug)]
pub struct OrderFunction {
    /// The function `(first digest, second digest, header of the move) -> is done`.
    pub unlocked: u64,
    /// The function that takes the address of a [`change`].
    pub locked: u64,
}

/// The functions of each verb. Those of `forget` take the first and the last value of a range, and those of `anchor` an
/// address and what identifies its frame, which is not zero.
#[derive(Clone, Copy, Debug)]
pub struct OrderFunctions([OrderFunction; OrderVerb::ALL.len()]);

type Install<'a> = dyn FnMut(usize, &dyn Fn(Table, &[Value]) -> Value) -> Result<u64> + 'a;

impl OrderFunctions {
    /// Compiles the functions of the `verbs` that a property uses. With an `unwinder`, they count the copies of known
    /// cycles.
    pub fn install(
        install: &mut Install,
        verbs: &[OrderVerb],
        storage: Storage,
        order: OrderStorage,
        unwinder: Option<Unwinder>,
    ) -> Result<OrderFunctions> {
        let add_node = install(1, &|table, given| Graph::of(table, order).emit_add_node(given[0]))?;
        let forget = install(2, &|table, given| Graph::of(table, order).emit_forget(given[0], given[1]))?;
        let add_edge = install(4, &|table, given| {
            let graph = Graph::of(table, order);
            let edge = graph.add_edge(given[0], given[1], given[2], given[3]);
            Cycles { graph, storage, unwinder }.check(given[0], edge);
            table.e.word(0)
        })?;
        let mut functions = [OrderFunction { unlocked: 0, locked: 0 }; OrderVerb::ALL.len()];
        for (verb, ..) in OrderVerb::ALL.into_iter().filter(|(verb, ..)| verbs.contains(verb)) {
            let unlocked = install(3, &|table, given| emit_unlocked(Graph::of(table, order), verb, given))?;
            let locked = install(1, &|table, given| {
                let graph = Graph::of(table, order);
                Change { graph, storage, at: given[0], add_node, add_edge, forget, unlocked }.emit(verb);
                table.e.word(0)
            })?;
            functions[verb as usize] = OrderFunction { unlocked, locked };
        }
        Ok(OrderFunctions(functions))
    }

    pub fn of(&self, verb: OrderVerb) -> OrderFunction {
        self.0[verb as usize]
    }
}

fn emit_unlocked(graph: Graph, verb: OrderVerb, given: &[Value]) -> Value {
    let e = graph.e;
    let holds = Holds { graph };
    let (first, second, header) = (given[0], given[1], given[2]);
    match verb {
        OrderVerb::Order => {
            let from = graph.find_node(first);
            e.when(e.eq(from, 0), || e.leave(0));
            graph.find_edge(from, second)
        }
        OrderVerb::Request => holds.emit_is_ordered(first, second),
        OrderVerb::Hold | OrderVerb::Share => holds.emit_hold(first, second, header, verb == OrderVerb::Share),
        OrderVerb::Release => holds.emit_release(first, second),
        OrderVerb::Forget => graph.ranges().emit_is_empty(first, second),
        OrderVerb::Anchor => {
            let node = graph.find_node(first);
            e.when(e.eq(node, 0), || e.leave(0));
            e.flag(e.eq(e.load(node, node::FRAME), second))
        }
    }
}

/// Emits what an action does under the lock. Where memory has run out, it leaves the action undone.
struct Change<'a> {
    graph: Graph<'a>,
    storage: Storage,
    /// The address of the [`change`].
    at: Value,
    /// The function `(label) -> node`, which finds or adds a node.
    add_node: u64,
    /// The function `(change, from, to, hold)`, where `hold` may be zero.
    add_edge: u64,
    /// The function `(first, last)`.
    forget: u64,
    /// The function that tries this action without the lock.
    unlocked: u64,
}

impl Change<'_> {
    fn emit(&self, verb: OrderVerb) {
        let graph = self.graph;
        let e = graph.e;
        let holds = Holds { graph };
        let [first, second] = [change::FIRST, change::SECOND].map(|operand| e.load(self.at, operand));
        match verb {
            OrderVerb::Order => {
                let [from, to] = [change::FIRST, change::SECOND].map(|operand| self.node(operand));
                self.add_edge(from, to, e.word(0));
            }
            OrderVerb::Request => {
                let to = self.node(change::SECOND);
                holds.each_ordered(first, |hold, from| self.add_edge(from, to, hold));
            }
            OrderVerb::Hold | OrderVerb::Share => {
                self.node(change::SECOND);
                // Another holder may claim a new record first.
                e.repeat(|done| {
                    e.jump_if(e.call(self.unlocked, &[first, second, e.load(self.at, change::MOVE)]), done);
                    holds.make_room(first, |failure| cycles::report_failure(graph, self.storage, self.at, failure));
                });
            }
            OrderVerb::Release => {
                let node = graph.find_node(second);
                e.when(node, || e.store(node, node::STAMP, graph.tick()));
            }
            OrderVerb::Forget => _ = e.call(self.forget, &[first, second]),
            OrderVerb::Anchor => {
                let frame = e.load(self.node(change::FIRST), node::FRAME);
                e.when(e.and(e.ne(frame, 0), e.ne(frame, second)), || _ = e.call(self.forget, &[first, first]));
                e.store(self.node(change::FIRST), node::FRAME, second);
            }
        }
    }

    /// The node of an `operand`, which is added if need be.
    fn node(&self, operand: Field) -> Value {
        let e = self.graph.e;
        let node = e.call(self.add_node, &[e.add(self.at, operand.offset)]);
        e.when(e.eq(node, 0), || e.leave(0));
        node
    }

    fn add_edge(&self, from: Value, to: Value, hold: Value) {
        self.graph.e.call(self.add_edge, &[self.at, from, to, hold]);
    }
}
