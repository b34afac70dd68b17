//! The clock of an address space, and the timers of instances that wait in a state with a `timeout`.
//!
//! A state's duration is constant, so its instances are due in the order in which they came. Each shard therefore keeps
//! a first-in, first-out queue for each such state, as a circular doubly linked list. Starting a timer, cancelling it
//! and finding the next one all take constant time.

use anyhow::{Result, bail};

use super::field::Field;
use crate::base::diagnostic::Diagnostic;
use crate::lang::ir::{Property, Transition, Trigger};

/// The words in the shared memory from which steps compute the time: `min(counter * SCALE - OFFSET, CEILING)`.
pub mod clock {
    use super::Field;

    /// Converts the time stamp counter to nanoseconds. While it is zero, steps ask the tracer for the time.
    pub const SCALE: Field = Field::word(1024);
    /// Grows by each stretch of time that does not count.
    pub const OFFSET: Field = SCALE.nth(1);
    /// The time at which the clock stands still: all ones while it runs freely, and zero until it has been started.
    pub const CEILING: Field = SCALE.nth(2);
    /// Nonzero once a thread that is about to exit has fired the timeouts that were due.
    pub const IS_EXIT_CHECKED: Field = SCALE.nth(3);
}

/// A timer, which is part of an instance. The head of a queue has the same layout, and its deadline is [`NEVER`].
pub mod timer {
    use super::Field;

    pub const NEXT: Field = Field::word(0);
    /// Zero if the timer is in no queue.
    pub const PREVIOUS: Field = Field::word(8);
    /// The timeout fires once the time is later than this.
    pub const DEADLINE: Field = Field::word(16);
    /// The thread that moved the instance to its state, or zero for the process's first thread.
    pub const THREAD: Field = Field { offset: 24, bytes: 4 };
    /// The fork depth of the process that started the timer. In any other, the timer counts as stopped, and a queue
    /// with such a head as empty.
    pub const GENERATION: Field = Field { offset: 28, bytes: 2 };
    pub const WORDS: usize = 4;
    pub const SIZE: u64 = 8 * WORDS as u64;
}

/// The values of the word at [`TimerStorage::beginning`]. The one instance of a property without keys is in its initial
/// state from the beginning, but only a step can create it.
pub mod beginning {
    pub const NOT_YET: u64 = 0;
    pub const CREATED: u64 = 1;
    /// Any value from this one on is the deadline of the instance that is still to be created, plus this.
    pub const DEADLINE: u64 = 2;
}

pub const NEVER: u64 = u64::MAX;
/// The least time, in nanoseconds, that a round of a cycle of timeouts may take. With much shorter rounds, timeouts
/// would become due faster than a thread can fire them.
const SHORTEST_ROUND: u64 = 1_000_000;

/// A state that has a `timeout`.
#[derive(Clone, Debug)]
pub struct Queue {
    pub state: usize,
    pub trigger: Trigger,
    pub duration: u64,
    /// The state in which the timeout leaves an instance.
    next: usize,
}

impl Queue {
    pub fn all(property: &Property) -> Result<Vec<Queue>> {
        let mut queues = Vec::new();
        let mut spans = Vec::new();
        for (state, declared) in property.states.iter().enumerate() {
            if let Some(Transition { event, success: Some(branch), .. }) =
                declared.transitions.iter().find(|it| it.event.trigger.is_timeout())
                && let Trigger::Timeout(duration) = &event.trigger
            {
                let next = branch.resume.unwrap_or(branch.target);
                queues.push(Queue { state, trigger: event.trigger.clone(), duration: *duration, next });
                spans.push(event.span);
            }
        }
        for (queue, span) in queues.iter().zip(spans) {
            let later = Queue::states_after(&queues, queue.state);
            let round = queues.iter().filter(|other| later.contains(&other.state));
            if later.contains(&queue.state)
                && round.map(|it| it.duration.min(SHORTEST_ROUND)).sum::<u64>() < SHORTEST_ROUND
            {
                let error =
                    Diagnostic::new(&property.source, span, "timeouts lead back to this state in less than 1ms");
                bail!(error.help("lengthen one of them, or the program would do nothing but fire them"));
            }
        }
        Ok(queues)
    }

    /// The states that an instance in `state` goes on to enter if no event comes.
    pub fn states_after(queues: &[Queue], mut state: usize) -> Vec<usize> {
        let mut entered = Vec::new();
        while let Some(queue) = queues.iter().find(|queue| queue.state == state)
            && queue.next != state
            && !entered.contains(&queue.next)
        {
            state = queue.next;
            entered.push(state);
        }
        entered
    }
}

/// Where the timers of one monitor are.
#[derive(Clone, Copy, Debug)]
pub struct TimerStorage {
    /// The address of the heads of the queues, shard by shard.
    pub heads: u64,
    /// The word in the shared memory that holds a value of [`beginning`]. `None` unless the property has no keys, and a
    /// timeout in its initial state.
    pub beginning: Option<Field>,
    /// Whether events happen on threads, which those of a trace do not.
    pub has_threads: bool,
}
