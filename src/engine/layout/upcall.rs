//! Upcalls: what generated code asks of the tracer, because it cannot do it itself.

/// The engine's placement: the process in which generated code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnginePlacement {
    /// The code runs in the target, whose memory it reads directly.
    Target,
    /// The code runs in the tracer, and reads the target's memory by upcalls.
    Tracer,
}

/// An upcall: something that generated code has the tracer do. It passes two words, called `first` and `second` here,
/// and gets one word as the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upcall {
    /// Refills the arena with at least `first` bytes.
    GrowArena,
    /// Empties the log and the record ring, one of which is full. An answer of zero makes the step drop its word.
    Drain,
    /// Reports the finding of monitor `first` that is in the shard at the address `second`. The answer is
    /// `DISCARD_INSTANCE` or zero.
    ReportFinding,
    /// Places more probes, because an instance of monitor `first` has entered a state whose events have none.
    Arm,
    /// Answers with the value of `thread` for the thread whose thread pointer is `first`.
    ThreadId,
    /// Places probes at the exits of the function at the address `first`, to which an open call is about to jump. The
    /// answer is one, or `LAZY_BINDING`.
    FollowJump,
    /// Tells the tracer that its internal probe number `first` was hit. `second` is the value of the probe's condition.
    InternalProbe,
    /// Reads `second` bytes of the target's memory at the address `first`, for code that runs in the tracer.
    Read,
    /// Reads a string of the target, for code that runs in the tracer. The arguments and the answer are those of
    /// `Texts::measure`.
    ReadText,
    /// Answers with the next state of the goroutine whose record is at `first`. `second` is the `g` that the thread is
    /// running.
    GoMove,
    /// Reports an alarm of the Go runtime. `first` is `g << 8 | alarm`, and `second` is the channel's address, or zero.
    GoAlarm,
    /// Carries out a debugger action of monitor `first`. `second` is its number in that monitor's descriptors.
    DebuggerAction,
    /// Writes to the target's memory for monitor `first`. `second` is the address of the four words that
    /// `Monitor::store` reads.
    Store,
    /// Turns on the fences of all fast paths, because an instance's bias to another thread is about to be revoked.
    EnableFences,
    /// Warns that a return may have been matched with the wrong call, because coroutines copy their stack away and
    /// back.
    AmbiguousReturn,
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
        ]
        .into_iter()
        .find(|&upcall| upcall as u64 == number)
    }
}

/// The answer to a `FollowJump` upcall if the jump leads to the dynamic loader, which binds the function and then jumps
/// again.
pub const LAZY_BINDING: u64 = 2;
/// The answer to a `ReportFinding` upcall if the finding is excused. The step discards the instance, so that its key
/// starts afresh.
pub const DISCARD_INSTANCE: u64 = 1;
/// A flag in the `limit` of `Texts::measure` and of a `ReadText` upcall: the string has exactly that length, and a zero
/// byte does not end it.
pub const COUNTED: u64 = 1 << 32;
