//! Decodes the bytes of an instance into its state, keys, variables and history.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::monitor::Monitor;
use super::values::{decode_number, decode_text, decode_value};
use crate::base::report::{Move, StackFrame, ViolationKind};
use crate::base::value::Value;
use crate::engine::automaton::EventOrigin;
use crate::engine::layout::field::{Field, Fields};
use crate::engine::layout::history::{
    Argument, MoveDescriptor, NOT_TEXT, UNKNOWN_ARGUMENT, move_number, move_origin, used_positions,
};
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{counters, entry, instance, thread_slot_of};
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;

/// The state that a property keeps for one monitored object, copied from the engine's memory and decoded for display.
pub struct Instance {
    pub state: String,
    /// If entering `state` violates the property, the kind of violation, which chooses the wording of the report.
    pub(super) violation_kind: ViolationKind,
    pub binding: Vec<(String, Value)>,
    pub variables: Vec<(String, Value)>,
    pub history: Vec<Move>,
    pub history_truncated: bool,
    pub left_initial: bool,
    /// The logical times at which this object's state and its ancestors were cloned under longer keys, as from
    /// `(table)` to `(table, iterator)`. Empty if all the property's events name the same keys. See
    /// `codegen::instances::joins`.
    pub lineage: Vec<u64>,
}

impl Monitor {
    fn state_name(&self, state: usize) -> String {
        self.automaton.property.states.get(state).map_or("(violated)", |state| &state.name.text).to_owned()
    }

    /// Decodes key number `key`, in the order of the property's `slice on` clause, from the raw `bytes` of an instance.
    /// `None` if the instance has no value for that key.
    pub(super) fn key(&self, machine: &dyn Machine, bytes: &[u8], key: usize) -> Option<Value> {
        let identity = bytes.field(entry::IDENTITY);
        let key_formats = bytes.field(instance::KEY_FORMATS);
        let has = |bits: u64, shift: u32| bits >> shift >> key & 1 == 1;
        let tags = [
            (has(identity, entry::TEXT_KEYS), tag::TEXT),
            (has(identity, entry::FLOAT_KEYS), tag::FLOAT),
            (has(key_formats, 0), tag::ADDRESS),
            (has(key_formats, instance::NEGATIVE_KEYS), tag::NEGATIVE),
            (has(identity, 0), tag::INTEGER),
        ];
        let (_, tag) = tags.into_iter().find(|(applies, _)| *applies)?;
        Some(decode_value(machine, bytes.field(entry::KEYS.nth(key)), tag))
    }

    pub(super) fn variable(&self, machine: &dyn Machine, bytes: &[u8], index: usize) -> Value {
        let field = self.automaton.layout.variable(index);
        decode_value(machine, bytes.field(field), bytes.field(field.nth(1)) as i64)
    }

    pub(super) fn instance(&self, machine: &dyn Machine, address: u64) -> Result<Instance> {
        Ok(self.describe(machine, &machine.read_bytes(address, self.automaton.layout.instance_size() as usize)?))
    }

    pub(super) fn describe(&self, machine: &dyn Machine, bytes: &[u8]) -> Instance {
        let property = &self.automaton.property;
        let layout = &self.automaton.layout;
        let keys: Vec<_> = (0..layout.keys).map(|key| self.key(machine, bytes, key)).collect();
        let variables = property.variables.iter().enumerate();
        let variables = variables.map(|(index, it)| (it.name.text.clone(), self.variable(machine, bytes, index)));
        let cursor = bytes.field(instance::CURSOR) as u8;
        let descriptors = self.descriptors.borrow();
        let history = used_positions(cursor, layout.history_depth).filter_map(|position| {
            let field = Field::word(layout.history().offset + position * layout.history_entry);
            let descriptor = descriptors.moves.get_index(move_number(bytes.field(field)))?;
            Some(self.decode_move(descriptor, bytes, field, &keys))
        });
        let names = property.slice.iter().map(|name| name.text.clone());
        let growths = if layout.joins { layout.lineage_length() } else { 0 };
        let state = bytes.field(instance::STATE) as usize;
        Instance {
            state: self.state_name(state),
            violation_kind: property.states.get(state).map_or(ViolationKind::State, |state| state.violation_kind),
            binding: names.zip(&keys).filter_map(|(name, key)| Some((name, key.clone()?))).collect(),
            variables: variables.collect(),
            history: history.collect(),
            history_truncated: cursor & instance::WRAPPED != 0,
            left_initial: bytes.field(instance::LEFT_INITIAL) != 0,
            lineage: (0..growths).map(|place| bytes.field(layout.lineage().nth(place))).collect(),
        }
    }

    /// Decodes one entry of a monitored object's log of recent transitions, at `entry` in the object's raw `bytes`. The
    /// log leaves out the event's arguments that identify the object, so those are taken from `keys`.
    fn decode_move(&self, descriptor: &MoveDescriptor, bytes: &[u8], entry: Field, keys: &[Option<Value>]) -> Move {
        let arguments = descriptor.argument_fields(entry).map(|(name, argument, field)| {
            let word = bytes.field(field);
            let value = match argument {
                Argument::Key(key) => keys[key].clone().unwrap_or(Value::Unknown),
                _ if word == UNKNOWN_ARGUMENT => Value::Unknown,
                Argument::Signed => decode_number(word, tag::NEGATIVE),
                Argument::Unsigned => decode_number(word, tag::INTEGER),
                Argument::Address => decode_number(word, tag::ADDRESS),
                Argument::Float => decode_number(word, tag::FLOAT),
                Argument::Tagged if word == NOT_TEXT => {
                    decode_number(bytes.field(field.nth(1)), bytes.field(field.nth(2)) as i64)
                }
                Argument::Text { .. } | Argument::Tagged => {
                    let length = usize::from(word as u8);
                    let room = 8 * argument.words() - 1;
                    let kept = &bytes[field.offset as usize + 1..][..length.min(room)];
                    decode_text(&[kept, if length > room { "…".as_bytes() } else { &[] }].concat())
                }
            };
            (name.to_owned(), value)
        });
        let origin = move_origin(bytes.field(entry));
        let is_live = self.automaton.source == EventOrigin::Program;
        Move {
            event: descriptor.trigger.to_string(),
            arguments: arguments.collect(),
            from: self.state_name(descriptor.from),
            to: self.state_name(descriptor.to),
            stack: Vec::from_iter(is_live.then(|| StackFrame { address: origin, ..StackFrame::default() })),
            event_index: (!is_live).then_some(origin),
            ..Move::default()
        }
    }

    /// For each per-thread set of counters, the address of the instance that last took a transition on its thread, or
    /// zero.
    fn latest_addresses(&self, machine: &dyn Machine) -> Vec<u64> {
        self.storage
            .shards
            .thread_slot_words(counters::LATEST)
            .map(|word| machine.shared()[word].load(SeqCst))
            .collect()
    }

    /// For each thread, the latest transition of the object that it updated last. This takes no lock, so the target may
    /// be running.
    pub fn latest_moves(&self, machine: &dyn Machine) -> Vec<Move> {
        let mut addresses = self.latest_addresses(machine);
        addresses.retain(|&address| address != 0);
        addresses.sort_unstable();
        addresses.dedup();
        addresses.into_iter().filter_map(|address| self.instance(machine, address).ok()?.history.pop()).collect()
    }

    /// The instance that last took a transition on the thread with `thread_pointer`, for the report of a crash. If that
    /// thread has none, it is another thread's latest.
    pub fn latest(&self, machine: &dyn Machine, thread_pointer: u64) -> Option<Instance> {
        let addresses = self.latest_addresses(machine);
        let is_single_threaded = machine.shared_word(shared::SINGLE_THREADED);
        let own =
            addresses[if is_single_threaded.load(SeqCst) != 0 { 0 } else { thread_slot_of(thread_pointer) as usize }];
        let address = [own].into_iter().chain(addresses).find(|&address| address != 0)?;
        self.instance(machine, address).ok()
    }
}
