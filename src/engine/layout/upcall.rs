//! Upcalls: what generated code asks of the tracer, because it cannot do it itself.

/// Where generated code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In the program, whose memory it reads directly.
    Target,
    /// In the agent, which reads the program's memory for it.
    Tracer,
}

/// What generated code can ask of the agent, with two words as arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Refill the arena with at least so many bytes.
    Memory,
    /// The log is full.
    Drain,
    /// A monitor and the address of a shard that holds a finding. The answer is [`FORGET`] or zero.
    Judge,
    /// An instance of this monitor has entered a state whose events have no probes.
    Arm,
    /// The value of `thread` for this thread pointer.
    Thread,
    /// An open call is about to jump to this address, whose exits need probes. The answer is one, or [`LAYOVER`].
    Follow,
    /// A probe that the agent placed for itself, by its number.
    Notice,
    /// So many bytes of the program's memory, when the code does not run inside the program.
    Read,
    /// A string, as `Texts::measure` takes and gives it, for the same case.
    ReadText,
    /// The next state of the goroutine with this record, given the thread's own `g`.
    GoMove,
    /// The thread's `g` above the number of an alarm, and the channel.
    GoAlarm,
    /// A monitor, and the number of an order in its catalogue.
    Order,
    /// A monitor, and the address of the words that `Monitor::store` takes.
    Store,
    /// An instance is about to be taken from another thread's lane.
    Fence,
    /// Calls on a stack that is copied may have been taken for each other.
    Confusion,
}

impl Ask {
    pub fn from_number(number: u64) -> Option<Ask> {
        use Ask::*;
        [
            Memory, Drain, Judge, Arm, Thread, Follow, Notice, Read, ReadText, GoMove, GoAlarm, Order, Store, Fence,
            Confusion,
        ]
        .into_iter()
        .find(|&upcall| upcall as u64 == number)
    }
}

/// The jump leads to the loader, which binds the function first, and then jumps again.
pub const LAYOVER: u64 = 2;
/// The instance is to start afresh, and not to fall silent.
pub const FORGET: u64 = 1;
/// Added to the limit given to [`Texts::measure`] for a string that has exactly that length.
pub const COUNTED: u64 = 1 << 32;
