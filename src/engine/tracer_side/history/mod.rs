//! Decodes the history of an instance, and the former life of its key, into moves. `cycle` does so for the edges of a cycle.

pub mod cycle;

use std::collections::BTreeSet;

use super::values::{decode_number, decode_text};
use crate::base::report::{Move, StackFrame};
use crate::base::value::Value;
use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::layout::descriptors::Descriptors;
use crate::engine::layout::field::{Field, Fields, WORD};
use crate::engine::layout::findings::former_life;
use crate::engine::layout::history::{
    Argument, HistoryLayout, MoveDescriptor, NOT_TEXT, UNKNOWN_ARGUMENT, move_number, move_origin,
};
use crate::engine::layout::table::instance;
use crate::engine::layout::value::tag;

/// Reads the moves of one instance.
///
/// In a live run, the stack of each move is left as one frame whose address is the move's origin. Only a report needs
/// the real frames, which [`super::Stacks::frames`] gives.
pub struct HistoryReader<'a> {
    pub automaton: &'a Automaton,
    pub descriptors: &'a Descriptors,
    /// The values of the instance's keys, which its history does not repeat.
    pub keys: &'a [Option<Value>],
}

impl HistoryReader<'_> {
    /// The moves in the raw `bytes` of an instance, oldest first.
    pub fn moves(&self, bytes: &[u8]) -> Vec<Move> {
        let layout = &self.automaton.layout.history;
        let cursor = bytes.field(instance::CURSOR) as u8;
        let entry = |field: Field| &bytes[field.offset as usize..][..layout.entry_size as usize];
        let mut entries = Vec::from_iter(layout.used_entries(cursor).map(entry));
        let entered = layout.entered.map(entry).filter(|entered| entered.field(WORD) != 0);
        // The ring has lost the move that entered the state, unless it still has an entry with the same bytes.
        let mut gaps = usize::from(cursor & instance::WRAPPED != 0);
        if let Some(entered) = entered.filter(|entered| !entries.contains(entered)) {
            entries.insert(entries.len().min(1), entered);
            gaps += 1;
        }
        let enters_state = |entry: &&[u8]| {
            self.descriptor(entry).is_some_and(|it| it.from != it.to && self.automaton.layout.stored[it.to])
        };
        let entered_at = entries.iter().rposition(enters_state);
        let decode = |(index, entry): (usize, &&[u8])| {
            let is_pinned = index == 0 || Some(index) == entered_at;
            Some(Move { is_pinned, follows_gap: (1..=gaps).contains(&index), ..self.decode(entry)? })
        };
        entries.iter().enumerate().filter_map(decode).collect()
    }

    /// The moves of a former life, from their `headers`. They have no arguments but the keys.
    pub fn former_life(&self, headers: [u64; former_life::MOVE_COUNT]) -> Vec<Move> {
        let mut headers = Vec::from(headers);
        headers.retain(|&header| header != 0);
        headers.dedup();
        let mut moves = Vec::new();
        let mut state = None;
        // A move that is a violation also comes back to its state, but has had a report of its own.
        let can_repeat = |state: usize| {
            let transitions = self.automaton.property.states[state].transitions.iter();
            transitions.flat_map(|it| it.success.iter().chain(&it.failure)).any(|branch| branch.target == state)
        };
        for header in headers.into_iter().map(u64::to_le_bytes) {
            let Some((step, descriptor)) = self.decode(&header).zip(self.descriptor(&header)) else { continue };
            let follows_gap = state.is_some_and(|state| state != descriptor.from || can_repeat(state));
            state = Some(descriptor.to);
            moves.push(Move { is_former: true, follows_gap, ..step });
        }
        moves
    }

    /// The move with this `header`. If it has an argument, that is given here, since the move is in no history.
    pub fn with_argument(&self, header: u64, argument: Value) -> Option<Move> {
        let entry = header.to_le_bytes();
        let arguments = self.descriptor(&entry)?.arguments.iter().map(|(name, _)| (name.clone(), argument.clone()));
        Some(Move { arguments: arguments.collect(), ..self.decode(&entry)? })
    }

    fn descriptor(&self, entry: &[u8]) -> Option<&MoveDescriptor> {
        self.descriptors.moves.get_index(move_number(entry.field(WORD)))
    }

    /// Decodes one `entry` of a history. Arguments that lie beyond its bytes are left out.
    fn decode(&self, entry: &[u8]) -> Option<Move> {
        let header = entry.field(WORD);
        let descriptor = self.descriptor(entry)?;
        let mut arguments = Vec::new();
        for (name, argument, field) in descriptor.argument_fields(WORD) {
            if argument.words() == 0 || field.nth(argument.words()).offset as usize <= entry.len() {
                arguments.push((name.to_owned(), self.argument(entry, argument, field)));
            }
        }
        let mut step = Move {
            event: descriptor.trigger.to_string(),
            arguments,
            from: self.automaton.state_name(descriptor.from),
            to: self.automaton.state_name(descriptor.to),
            is_violation: self.automaton.is_trap(descriptor.to),
            ..Move::default()
        };
        match self.automaton.source {
            EventOrigin::Program if descriptor.trigger.is_timeout() => {}
            EventOrigin::Program => step.stack.push(StackFrame { address: move_origin(header), ..Default::default() }),
            EventOrigin::Trace => step.event_index = Some(move_origin(header)),
        }
        Some(step)
    }

    fn argument(&self, entry: &[u8], argument: Argument, field: Field) -> Value {
        let word = entry.field(field);
        match argument {
            Argument::Key(key) => self.keys[key].clone().unwrap_or(Value::Unknown),
            _ if word == UNKNOWN_ARGUMENT => Value::Unknown,
            Argument::Signed => decode_number(word, tag::NEGATIVE),
            Argument::Unsigned => decode_number(word, tag::INTEGER),
            Argument::Address => decode_number(word, tag::ADDRESS),
            Argument::Float => decode_number(word, tag::FLOAT),
            Argument::Tagged if word == NOT_TEXT => {
                decode_number(entry.field(field.nth(1)), entry.field(field.nth(2)) as i64)
            }
            Argument::Text { .. } | Argument::Tagged => {
                let length = usize::from(word as u8);
                let room = 8 * argument.words() - 1;
                let kept = &entry[field.offset as usize + 1..][..length.min(room)];
                decode_text(&[kept, if length > room { "…".as_bytes() } else { &[] }].concat())
            }
        }
    }
}

/// What sets one pending instance apart from another in a report, other than its values. Instances with equal
/// signatures are suppressed alike and listed in the same group, so only one of them need be decoded.
#[derive(PartialEq, Eq, Hash)]
pub struct PendingSignature {
    state: u64,
    left_initial: u64,
    first: Option<u64>,
    entered: Option<u64>,
    last: Option<u64>,
    headers: BTreeSet<u64>,
}

impl PendingSignature {
    pub fn of(layout: &HistoryLayout, bytes: &[u8]) -> PendingSignature {
        let headers = || layout.used_entries(bytes.field(instance::CURSOR) as u8).map(|field| bytes.field(field));
        PendingSignature {
            state: bytes.field(instance::STATE),
            left_initial: bytes.field(instance::LEFT_INITIAL),
            first: headers().next(),
            entered: layout.entered.map(|field| bytes.field(field)),
            last: headers().last(),
            headers: headers().collect(),
        }
    }
}
