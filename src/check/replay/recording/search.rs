//! Replays the result of a search for unreachable objects. A recording has no memory that could be searched again.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::{Replay, named};
use crate::base::report::Violation;
use crate::check::verdicts::Instances;

impl Replay {
    /// Reports the objects of the recorded `property` that the process `id` had `lost`, or had lost only `indirect`ly.
    /// An edited property may have other objects, so it learns nothing from this.
    pub(super) fn take_search(&mut self, id: i32, property: &str, lost: Vec<u64>, indirect: Vec<u64>) -> Result<()> {
        self.enter(id)?;
        let Some(process) = self.processes.get_mut(&id) else { return Ok(()) };
        let keys = lost.into_iter().map(|key| (key, false)).chain(indirect.into_iter().map(|key| (key, true)));
        let is_indirect = HashMap::<_, _>::from_iter(keys);
        let readers = self.listeners.iter().filter(|listener| listener.source == property && listener.is_unchanged);
        for automaton in BTreeSet::from_iter(readers.map(|listener| listener.property)) {
            if process.given_up.contains(&automaton) || !process.searched.insert(automaton) {
                continue;
            }
            let objects = Instances::of(&process.engine, &self.local, automaton)?.objects();
            let own = objects.list(&mut || Ok(()))?.into_iter().filter(|object| !object.is_inherited);
            let mut lost = Vec::from_iter(own.filter_map(|object| Some((object, *is_indirect.get(&object.key)?))));
            lost.sort_by_key(|(object, _)| std::cmp::Reverse(object.size));
            let unlisted = lost.split_off(lost.len().min(self.verdicts.room(automaton) as usize));
            self.verdicts.count_unlisted(automaton, unlisted.len() as u64);
            for violation in objects.violations(&lost, &mut || Ok(()))? {
                let violation = Violation { event_index: Some(self.events), process: named(id), ..violation };
                self.verdicts.add_violation(automaton, violation);
            }
        }
        Ok(())
    }
}
