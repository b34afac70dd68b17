//! Lists and searches the instances of a monitor. `objects` has those that must stay reachable.

mod objects;

use std::ops::{ControlFlow, Range};

use anyhow::Result;

pub use self::objects::{Object, Objects};
use super::inspect::Instance;
use super::monitor::Monitor;
use super::walk::Walk;
use crate::base::value::Value;
use crate::engine::layout::field::Fields;
use crate::engine::layout::table::instance;
use crate::engine::machine::Machine;

/// A filter for searching the monitored objects: the name of one of the property's keys or variables, and a test that
/// its value must pass.
pub type Condition<'a> = (&'a str, &'a dyn Fn(&Value) -> bool);

impl Monitor {
    /// Calls `visit` with the raw bytes of each instance, until it breaks. The target must be stopped.
    pub(super) fn each_instance(
        &self,
        machine: &dyn Machine,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let size = self.automaton.layout.instance_size() as usize;
        Walk::stopped(machine).each_instance(self.storage.shards, |address, known| match known.get(..size) {
            Some(whole) => Ok(visit(whole)),
            None => Ok(visit(&machine.read_bytes(address, size)?)),
        })
    }

    /// Finds up to `limit` instances whose raw bytes pass the test `wanted`. The target must be stopped.
    fn instances_where(
        &self,
        machine: &dyn Machine,
        limit: u64,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<Instance>> {
        let mut found = Vec::new();
        self.each_instance(machine, |bytes| {
            if found.len() as u64 >= limit {
                return ControlFlow::Break(());
            }
            if wanted(bytes) {
                found.push(self.describe(machine, bytes));
            }
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }

    /// Samples the monitored objects of a running target without a lock. `positions` selects them by their order in the
    /// hash table, not counting entries that are only left over from a violation. An object may be caught in the middle
    /// of a transition, and unreadable ones are left out.
    pub fn racy_sample(&self, machine: &dyn Machine, positions: Range<usize>) -> Vec<Instance> {
        let mut addresses = Vec::new();
        // An error is ignored: the table can change under the traversal, and the instances found before the error are
        // still a sample.
        _ = Walk::racy(machine).each_instance(self.storage.shards, |address, header| {
            if addresses.len() >= positions.end {
                return Ok(ControlFlow::Break(()));
            }
            if header.field(instance::STATE) as u8 != instance::SILENT {
                addresses.push(address);
            }
            Ok(ControlFlow::Continue(()))
        });
        addresses.into_iter().skip(positions.start).filter_map(|address| self.instance(machine, address).ok()).collect()
    }

    pub fn instances(&self, machine: &dyn Machine, limit: u64) -> Result<Vec<Instance>> {
        self.instances_where(machine, limit, |_| true)
    }

    /// Up to `limit` of the instances that are in `state`, if one is given, and that meet all `conditions`.
    pub fn search(
        &self,
        machine: &dyn Machine,
        limit: u64,
        state: Option<usize>,
        conditions: &[Condition],
    ) -> Result<Vec<Instance>> {
        let property = &self.automaton.property;
        let meets = |bytes: &[u8], (name, test): &Condition| {
            let key = property.slice.iter().position(|key| key.text == *name);
            let variable = || property.variables.iter().position(|variable| variable.name.text == *name);
            let value = key.and_then(|key| self.key(machine, bytes, key));
            value.or_else(|| Some(self.variable(machine, bytes, variable()?))).is_some_and(|value| test(&value))
        };
        self.instances_where(machine, limit, |bytes| {
            state.is_none_or(|state| bytes.field(instance::STATE) == state as u64)
                && conditions.iter().all(|condition| meets(bytes, condition))
        })
    }
}
