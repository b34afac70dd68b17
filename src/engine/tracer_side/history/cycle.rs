//! Sets up the graph of an `acyclic` property, and turns a cycle that a step has found in it into a violation.

use anyhow::{Context, Result};

use super::HistoryReader;
use crate::base::report::{Move, Violation, ViolationKind};
use crate::base::value::{Format, Value};
use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::{Field, Fields};
use crate::engine::layout::order::{OrderStorage, edge, holder, node, root};
use crate::engine::layout::table::finding;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::engine::tracer_side::values::{OVERWRITTEN, decode_value};
use crate::lang::ir::Acyclic;

/// The most edges of one cycle that a report shows.
const MOST_EDGES: u64 = 100;

pub fn reserve_order(image: &mut Image, machine: &dyn Machine, automaton: &Automaton) -> Result<Option<OrderStorage>> {
    let Some(acyclic) = &automaton.property.acyclic else { return Ok(None) };
    let goes_by_thread_pointer = acyclic.are_holders_threads && automaton.source == EventOrigin::Program;
    let root = image.reserve(machine, root::SIZE)?;
    let holders = image.reserve(machine, 8 << holder::BUCKET_BITS)?;
    let mut table = || image.reserve_shards(machine, false, false, 0).map(|shards| shards.private);
    let (nodes, edges, ranges, lines) = (table()?, table()?, table()?, table()?);
    Ok(Some(OrderStorage { root, nodes, edges, ranges, holders, goes_by_thread_pointer, lines }))
}

/// Reads a cycle while the step that found it holds the lock of the graph.
pub struct CycleReader<'a> {
    pub machine: &'a dyn Machine,
    pub history: HistoryReader<'a>,
}

impl CycleReader<'_> {
    /// The violation for the finding in the bytes of a `shard`. Its history has the edges in the order of the cycle,
    /// and the one that closed it comes last.
    pub fn violation(&self, shard: &[u8]) -> Result<Violation> {
        let property = &self.history.automaton.property;
        let length = shard.field(finding::CYCLE_LENGTH);
        let closing = self.edge(shard.field(finding::DETAIL))?;
        let mut history = Vec::new();
        let mut node = closing.field(edge::TO);
        for _ in 1..length.min(MOST_EDGES) {
            let edge = self.edge(self.machine.read_field(node, node::VIA)?)?;
            history.extend(self.moves(&edge)?);
            node = edge.field(edge::TO);
        }
        let mut last = self.moves(&closing)?;
        last[0].follows_gap = length > MOST_EDGES;
        history.extend(last.into_iter().map(|step| Move { is_violation: !step.is_hold, ..step }));
        let ends = self.ends(&closing)?;
        let [from, to] = ends.each_ref().map(|end| end.format(Format::Natural));
        Ok(Violation {
            message: property.acyclic.as_ref().and_then(|acyclic| acyclic.message_for([&from, &to])),
            binding: Acyclic::ENDS.map(str::to_owned).into_iter().zip(ends).collect(),
            history,
            history_truncated: length > MOST_EDGES,
            cycle_length: Some(length),
            ..Violation::new(property.name.clone(), ViolationKind::State, Acyclic::STATE.to_owned())
        })
    }

    fn edge(&self, address: u64) -> Result<Vec<u8>> {
        self.machine.read_bytes(address, edge::SIZE as usize)
    }

    /// The value whose word is the field `word` of `bytes`, and whose tag follows that.
    fn value(&self, bytes: &[u8], word: Field) -> Value {
        decode_value(self.machine, bytes.field(word), bytes.field(word.nth(1)) as i64)
    }

    fn ends(&self, edge: &[u8]) -> Result<[Value; 2]> {
        let node = |end| self.machine.read_bytes(edge.field(end), node::SIZE as usize);
        Ok([node(edge::FROM)?, node(edge::TO)?].map(|node| self.value(&node, node::VALUE.nth(1))))
    }

    /// The move that added `edge`, after that from which its start was held, if it has a holder.
    fn moves(&self, edge: &[u8]) -> Result<Vec<Move>> {
        let [from, to] = self.ends(edge)?.map(|end| end.format(Format::Natural));
        let decode = |header| {
            let holder = self.value(edge, edge::HOLDER);
            self.history.with_argument(edge.field(header), holder).context(OVERWRITTEN)
        };
        let mut moves = Vec::new();
        if edge.field(edge::HOLDER_TAG) as i64 != tag::UNEVALUATED {
            moves.push(Move { from: from.clone(), to: from.clone(), is_hold: true, ..decode(edge::HOLD)? });
        }
        moves.push(Move { from, to, is_pinned: true, ..decode(edge::MOVE)? });
        Ok(moves)
    }
}
