//! Upcalls: what generated code asks of the tracer, because it cannot do it itself.

/// The process in which generated code runs: the monitored program, or the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnginePlacement {
    /// The code runs in the target, whose memory it reads directly.
    Target,
    /// The code runs in the tracer, and reads the target's memory by upcalls.
    Tracer,
}

/// An upcall: a request from generated code to the tracer, for something that the code cannot do itself. It passes two
/// words, called `first` and `second` here, and gets one word as the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upcall {
    /// Maps at least `first` more bytes for the arena from which generated code allocates.
    GrowArena,
    /// Empties the ring buffers of `print` and `--record`, because one of them is full. If the answer is zero, the
    /// generated code drops the word that it was about to write.
    Drain,
    /// Reports a violation of the property whose monitor has the index `first`. The details are in the hash table shard
    /// at the address `second`. The answer is `DISCARD_INSTANCE` or zero.
    ReportFinding,
    /// Asks for more probes, because an object has entered a state that waits for an event which has no probe yet.
    /// `first` is the index of the property's monitor.
    Arm,
    /// Asks for the id of the thread whose thread pointer is `first`, which is the value of `thread` in a property.
    ThreadId,
    /// Tells the tracer that a monitored call is about to tail-call the function at the address `first`. That function
    /// will return in its place, so its exits need probes. The answer is one, or `LAZY_BINDING` if the jump leads to
    /// the dynamic loader.
    FollowJump,
    /// Reports a hit of a probe that the tracer placed for its own needs, such as noticing a fork. `first` is the
    /// probe's number, and `second` the value of its condition.
    InternalProbe,
    /// Reads `second` bytes of the target's memory at the address `first`, for code that runs in the tracer.
    Read,
    /// Reads the target's string at the address `first`, of at most `second` bytes, for generated code that runs in the
    /// tracer. The answer packs the address and the length of a copy, as in `Texts::measure`.
    ReadText,
    /// Asks for a goroutine's next state in the automaton that checks its channel operations. `first` is the address of
    /// the monitor's record of that goroutine, and `second` is the `g` that the thread is running.
    GoMove,
    /// Reports something in the Go runtime that the tracer must handle at once, such as a send on a closed channel or a
    /// deadlock. `first` is the goroutine's `g` pointer shifted left by 8, ORed with a code for what happened. `second`
    /// is the channel's address, or zero.
    GoAlarm,
    /// Carries out a property's action for the debugger, such as a stop or a GDB command. `first` is the index of the
    /// property's monitor, and `second` the index in its table of such actions. For the action of a timeout, the upper
    /// half of `second` is one more than the timer's thread.
    DebuggerAction,
    /// Carries out a property's write to the target's memory. `first` is the index of its monitor. `second` points to
    /// four words: the type to write, the address, and the value's payload and type tag.
    Store,
    /// Makes the lock-free fast paths use memory fences from now on. They leave those out until a thread first needs to
    /// revoke another thread's biased lock.
    EnableFences,
    /// Warns that a return may have been matched with the wrong call, because coroutines copy their stack away and
    /// back.
    AmbiguousReturn,
    /// Asks for the unwind table of a chunk of the target's code, whose number is in `first`. The answer is the table's
    /// address, or zero.
    UnwindTable,
    /// Asks for the time, in a process that cannot read the time stamp counter.
    Time,
}

impl Upcall {
    pub fn from_number(number: u64) -> Option<Upcall> {
        use Upcall::*;
        [
            GrowArena,
            Drain,
            ReportFinding,
            Arm,
            ThreadId,
            FollowJump,
            InternalProbe,
            Read,
            ReadText,
            GoMove,
            GoAlarm,
            DebuggerAction,
            Store,
            EnableFences,
            AmbiguousReturn,
            UnwindTable,
            Time,
        ]
        .into_iter()
        .find(|&upcall| upcall as u64 == number)
    }
}

/// The answer to a `FollowJump` upcall if the jump leads to the dynamic loader, which binds the function and then jumps
/// again.
pub const LAZY_BINDING: u64 = 2;
/// The tracer's answer to `ReportFinding` if it dismisses the violation as possibly due to events missed before an
/// attach. Generated code then frees the instance, so that the object starts afresh.
pub const DISCARD_INSTANCE: u64 = 1;
/// A flag in the `limit` of `Texts::measure` and of a `ReadText` upcall: the string has exactly that length, and a zero
/// byte does not end it.
pub const COUNTED: u64 = 1 << 32;
