//! Decodes the bytes of an instance into its state, keys, variables and history.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::history::HistoryReader;
use super::monitor::Monitor;
use super::values::decode_value;
use crate::base::report::{Move, ViolationKind};
use crate::base::value::Value;
use crate::engine::layout::field::Fields;
use crate::engine::layout::findings::former_life::MOVE_COUNT;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{counters, entry, instance, thread_slot_of};
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::lang::ir::{Message, Name};

/// The state that a property keeps for one monitored object, copied from the engine's memory and decoded for display.
pub struct Instance {
    pub state: String,
    /// If entering `state` violates the property, the kind of violation, which chooses the wording of the report.
    pub(super) violation_kind: ViolationKind,
    /// What the property says about an instance that fails in `state`.
    pub(super) message: Option<Message>,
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
        let history = HistoryReader { automaton: &self.automaton, descriptors: &descriptors, keys: &keys };
        let names = property.slice.iter().map(|name| name.text.clone());
        let growths = if layout.joins { layout.lineage_length() } else { 0 };
        let state = bytes.field(instance::STATE) as usize;
        Instance {
            state: self.automaton.state_name(state),
            message: property.states.get(state).and_then(|state| state.message.clone()),
            violation_kind: property.states.get(state).map_or(ViolationKind::State, |state| state.violation_kind),
            binding: names.zip(&keys).filter_map(|(name, key)| Some((name, key.clone()?))).collect(),
            variables: variables.collect(),
            history: history.moves(bytes),
            history_truncated: cursor & instance::WRAPPED != 0,
            left_initial: bytes.field(instance::LEFT_INITIAL) != 0,
            lineage: (0..growths).map(|place| bytes.field(layout.lineage().nth(place))).collect(),
        }
    }

    /// The moves of the former life, with these `headers`, of a key that has the values in `binding`.
    pub(super) fn former_life(&self, headers: [u64; MOVE_COUNT], binding: &[(String, Value)]) -> Vec<Move> {
        let value_of = |key: &Name| binding.iter().find(|(name, _)| *name == key.text).map(|(_, value)| value.clone());
        let keys = Vec::from_iter(self.automaton.property.slice.iter().map(value_of));
        let descriptors = self.descriptors.borrow();
        HistoryReader { automaton: &self.automaton, descriptors: &descriptors, keys: &keys }.former_life(headers)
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
