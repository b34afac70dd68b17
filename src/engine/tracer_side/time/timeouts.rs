//! [`Timeouts`]: what the tracer can tell of a monitor's timers, while the steps run.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::{Field, Fields};
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{Shards, counters};
use crate::engine::layout::time::{NEVER, Queue, TimerStorage, beginning, timer};
use crate::engine::machine::Machine;
use crate::engine::tracer_side::monitor::Monitor;
use crate::lang::ir::Trigger;

/// Makes the empty queues of `automaton` in each of the `shards`. Returns `None` if it has no timeout.
pub fn reserve_timers(
    image: &mut Image,
    machine: &dyn Machine,
    automaton: &Automaton,
    shards: Shards,
) -> Result<Option<TimerStorage>> {
    let layout = &automaton.layout;
    let count = shards.count * layout.queues.len() as u64;
    if count == 0 {
        return Ok(None);
    }
    let heads = image.reserve(machine, count * timer::SIZE)?;
    let empty = (0..count).map(|index| heads + index * timer::SIZE).flat_map(|head| [head, head, NEVER, 0]);
    machine.write_words(heads, &Vec::from_iter(empty))?;
    let begins_at_once = layout.keys == 0 && layout.queue_of(0).is_some();
    let beginning = if begins_at_once { Some(Field::word(image.reserve_shared(8)? as i32)) } else { None };
    Ok(Some(TimerStorage { heads, beginning, has_threads: automaton.source == EventOrigin::Program }))
}

#[derive(Clone, Copy)]
pub struct Timeouts<'a> {
    monitor: &'a Monitor,
    machine: &'a dyn Machine,
    storage: TimerStorage,
}

/// A timer that is running.
pub struct Timer<'a> {
    pub trigger: &'a Trigger,
    pub deadline: u64,
    /// The number of the thread that started it, or zero for the process's first thread.
    pub thread: u64,
}

impl<'a> Timeouts<'a> {
    /// `None` if the property of `monitor` has no timeout.
    pub fn of(monitor: &'a Monitor, machine: &'a dyn Machine) -> Option<Self> {
        Some(Timeouts { monitor, machine, storage: monitor.storage.timers? })
    }

    fn queues(self) -> &'a [Queue] {
        &self.monitor.automaton.layout.queues
    }

    fn generation(self) -> u64 {
        self.machine.shared_word(shared::GENERATION).load(SeqCst)
    }

    /// Begins the first stay of a property without keys at the time `now`, if its initial state has a timeout. Returns
    /// whether it did. Only the first call does, and none in a forked child. It must come before any event.
    pub fn begin(self, now: u64) -> bool {
        let Some(word) = self.storage.beginning.filter(|_| self.generation() == 0) else { return false };
        let value = (beginning::DEADLINE + self.queues()[0].duration).saturating_add(now);
        self.machine.shared_word(word).compare_exchange(beginning::NOT_YET, value, SeqCst, SeqCst).is_ok()
    }

    fn beginning(self) -> u64 {
        self.storage.beginning.map_or(beginning::NOT_YET, |word| self.machine.shared_word(word).load(SeqCst))
    }

    /// Whether the instance of a property without keys has been created for the sake of its timer.
    pub(in crate::engine::tracer_side) fn has_created_instance(self) -> bool {
        self.beginning() == beginning::CREATED
    }

    /// The earliest deadline in each shard.
    fn deadlines(self) -> impl Iterator<Item = u64> {
        let words = self.monitor.storage.shards.shard_words(counters::DUE);
        words.map(move |word| self.machine.shared()[word].load(SeqCst) ^ NEVER)
    }

    /// The earliest deadline of all. This reads only the shared memory.
    pub fn deadline(self) -> Option<u64> {
        let first = self.beginning().checked_sub(beginning::DEADLINE);
        self.deadlines().chain(first).min().filter(|&deadline| deadline != NEVER)
    }

    /// Whether some timeout should have fired before the time `now`.
    pub fn is_due(self, now: u64) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    /// The timer that is due first. While steps are running, this is only a guess.
    pub fn earliest(self) -> Option<Timer<'a>> {
        if let Some(deadline) = self.beginning().checked_sub(beginning::DEADLINE) {
            return Some(Timer { trigger: &self.queues()[0].trigger, deadline, thread: 0 });
        }
        let waiting = self.deadlines().enumerate().filter(|&(_, deadline)| deadline != NEVER);
        let (shard, _) = waiting.min_by_key(|&(_, deadline)| deadline)?;
        let heads = self.storage.heads + (shard * self.queues().len()) as u64 * timer::SIZE;
        let first_of = |(index, queue): (usize, &'a Queue)| {
            let first = self.machine.read_field(heads, timer::NEXT.nth(index * timer::WORDS)).ok()?;
            let bytes = self.machine.read_bytes(first, timer::SIZE as usize).ok()?;
            let (deadline, thread) = (bytes.field(timer::DEADLINE), bytes.field(timer::THREAD));
            (deadline != NEVER).then_some(Timer { trigger: &queue.trigger, deadline, thread })
        };
        self.queues().iter().enumerate().filter_map(first_of).min_by_key(|timer| timer.deadline)
    }
}
