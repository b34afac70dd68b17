//! The instances that are accepting only while the program can reach the objects that they stand for.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, bail};

use crate::base::report::{Lost, Violation, ViolationKind};
use crate::base::value::Value;
use crate::engine::automaton::EventOrigin;
use crate::engine::layout::field::Fields;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::instance;
use crate::engine::machine::Machine;
use crate::engine::tracer_side::history::PendingSignature;
use crate::engine::tracer_side::monitor::Monitor;
use crate::engine::tracer_side::walk::Walk;
use crate::lang::ir::ObjectSize;

/// How many instances are read between two calls of `go_on`.
const INSTANCES_PER_CALL: usize = 1 << 10;

/// What an instance in a state with `while reachable` stands for.
#[derive(Clone, Copy)]
pub struct Object {
    pub key: u64,
    pub size: u64,
    /// The address of the instance.
    instance: u64,
    /// Whether the instance entered its state before a fork. It is then the parent's to answer for.
    pub is_inherited: bool,
}

impl Object {
    pub fn addresses(&self) -> Range<u64> {
        self.key..self.key.saturating_add(self.size)
    }
}

/// The objects of one monitor. Its steps must not run while this is used.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub monitor: &'a Monitor,
    pub machine: &'a dyn Machine,
}

impl Objects<'_> {
    /// The number of objects, or zero if all are inherited because the process has had no event.
    pub fn count(&self) -> u64 {
        let Objects { monitor, machine } = *self;
        if !monitor.automaton.property.asks_reachability() || monitor.events(machine) == 0 {
            return 0;
        }
        let states = monitor.automaton.property.states.iter().zip(monitor.population(machine));
        states.filter(|(state, _)| state.while_reachable.is_some()).map(|(_, count)| count).sum()
    }

    /// All objects, in the order of their keys. `go_on` is called now and then, and its failure ends the work.
    pub fn list(&self, go_on: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let mut visited = 0usize;
        Walk::stopped(self.machine).each_instance(self.monitor.storage.shards, |address, known| {
            visited += 1;
            if visited.is_multiple_of(INSTANCES_PER_CALL) {
                go_on()?;
            }
            objects.extend(match known.get(..self.instance_size()) {
                Some(bytes) => self.object(address, bytes)?,
                None => self.object(address, &self.machine.read_bytes(address, self.instance_size())?)?,
            });
            Ok(ControlFlow::Continue(()))
        })?;
        objects.sort_unstable_by_key(|object| object.key);
        Ok(objects)
    }

    fn instance_size(&self) -> usize {
        self.monitor.automaton.layout.instance_size() as usize
    }

    /// The object of the instance at `address`, which has these `bytes`.
    fn object(&self, address: u64, bytes: &[u8]) -> Result<Option<Object>> {
        let Objects { monitor, machine } = *self;
        let property = &monitor.automaton.property;
        let state = property.states.get(bytes.field(instance::STATE) as usize);
        let Some(condition) = state.and_then(|state| state.while_reachable.as_ref()) else { return Ok(None) };
        let key = match monitor.key(machine, bytes, condition.key) {
            // With several slice names, an instance may not have been given this one yet.
            None => return Ok(None),
            Some(Value::Address(key)) => key,
            Some(Value::Integer(key)) => key as u64,
            Some(other) => bail!("`{}` is {other}, which is no address", property.slice[condition.key].text),
        };
        let size = match condition.size {
            ObjectSize::Fixed(size) => size,
            ObjectSize::Variable(index) => match monitor.variable(machine, bytes, index) {
                Value::Address(size) => size,
                Value::Integer(size @ 0..) => size as u64,
                other => bail!("`{}` is {other}, which is no size", property.variables[index].name.text),
            },
        };
        let generation = machine.shared_word(shared::GENERATION).load(SeqCst) as u16;
        let is_inherited = bytes.field(instance::GENERATION) as u16 != generation;
        Ok(Some(Object { key, size, instance: address, is_inherited }))
    }

    /// The violations for the `lost` objects, each of which comes with whether another of them points to it. In a live
    /// run, objects with the same state and stacks make one violation.
    pub fn violations(&self, lost: &[(Object, bool)], go_on: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Violation>> {
        let Objects { monitor, machine } = *self;
        let mut found = Vec::<Violation>::new();
        let mut groups = HashMap::new();
        for (position, &(object, is_indirect)) in lost.iter().enumerate() {
            if position.is_multiple_of(INSTANCES_PER_CALL) {
                go_on()?;
            }
            let bytes = machine.read_bytes(object.instance, self.instance_size())?;
            let signature = PendingSignature::of(&monitor.automaton.layout.history, &bytes);
            let index = match monitor.automaton.source {
                EventOrigin::Program => *groups.entry(signature).or_insert(found.len()),
                EventOrigin::Trace => found.len(),
            };
            let loss = Lost { bytes: object.size, indirect: is_indirect.into() };
            match found.get_mut(index) {
                Some(first) => {
                    first.count += 1;
                    first.add_lost(Some(loss));
                }
                None => {
                    let violation =
                        monitor.violation(ViolationKind::Pending, monitor.describe(machine, &bytes), None, &[]);
                    found.push(Violation { lost: Some(loss), ..violation });
                }
            }
        }
        Ok(found)
    }
}
