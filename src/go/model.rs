//! What the source of a Go module says about its goroutines and channels.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// Identifies a Go source file, as an index into [`Analysis::files`].
pub type FileId = usize;
/// Identifies a role, which is all the goroutines that start in the same function. It is an index into
/// [`Analysis::roles`].
pub type RoleId = usize;
/// Identifies the channels that one Go expression makes, such as a `make(chan T)`. It is an index into
/// [`Analysis::channels`].
pub type ChannelId = usize;
/// Identifies a send, receive, close or `go` statement in the source, as an index into [`Analysis::operations`].
pub type OperationId = usize;

/// The result of the static analysis of a Go module: its kinds of goroutine with their automata, its channels, and the
/// faults found without running it.
#[derive(Debug, Clone, Default)]
pub struct Analysis {
    /// The absolute path of the folder that holds `go.mod`.
    pub root: PathBuf,
    /// The module's import path.
    #[cfg(feature = "internals")]
    pub module: String,
    /// The Go source files that were analysed.
    pub files: Vec<SourceFile>,
    /// The kinds of goroutine, one for each function in which a goroutine may start. `main` comes first, if there is
    /// one.
    pub roles: Vec<Role>,
    pub channels: Vec<Channel>,
    /// The element types of channels that the compiled program may name differently from the source, such as aliases
    /// and type parameters.
    pub inexact_types: BTreeSet<String>,
    /// The sends, receives, closes and `go` statements in the source. The edges of every goroutine's automaton are
    /// labelled with indices into this list.
    pub operations: Vec<Operation>,
    /// Which kind of goroutine may send which type of message to which other kind. Sorted, without duplicates.
    pub interactions: Vec<Interaction>,
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
    pub resolution: Resolution,
}

impl Analysis {
    /// A position as it is shown to the user, such as `tree/tree.go:12`. The path is relative to the module's root.
    pub fn locate(&self, at: SourcePosition) -> String {
        format!("{}:{}", self.files[at.file].path.display(), at.line)
    }

    /// Whether a message that a goroutine of kind `from` sends on `channel` can be received by one of kind `to`. A
    /// goroutine that is the only one of its kind receives its own message only by way of a buffer.
    pub fn can_deliver(&self, from: RoleId, to: RoleId, channel: ChannelId) -> bool {
        from != to || self.roles[from].many || self.channels[channel].may_be_buffered()
    }
}

#[derive(Debug, Clone)]
pub struct SourceFile {
    /// The file's path, relative to [`Analysis::root`].
    pub path: PathBuf,
    /// The Go functions that the file declares. Their lines are compared with a binary's line table, to tell whether
    /// the binary was built from this version of the file.
    pub functions: Vec<Declaration>,
}

#[derive(Debug, Clone)]
pub struct Declaration {
    /// The function's name without its package, `(*` or type parameters: `worker`, or `ledger.run` for a method.
    pub name: String,
    /// The lines from `func` to the closing brace.
    pub lines: RangeInclusive<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourcePosition {
    pub file: FileId,
    /// The line's number, counted from 1.
    pub line: u32,
}

/// Where a channel operation or a `go` statement is written in the source, with the range of lines that the binary's
/// line table may give for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Site {
    /// The file and line of the operation, as reports show them.
    pub at: SourcePosition,
    /// The lines of the same file to which the binary's line table may attribute the operation: all those of its
    /// expression or, for a case of a `select`, of the whole statement. The ranges of different operations may overlap,
    /// so one event in a run may match several.
    pub lines: RangeInclusive<u32>,
}

impl Site {
    pub fn covers(&self, at: SourcePosition) -> bool {
        self.at.file == at.file && self.lines.contains(&at.line)
    }
}

/// A kind of goroutine: all those that start in the same function, such as every goroutine of `go worker()`. They share
/// one automaton.
#[derive(Debug, Clone)]
pub struct Role {
    /// The unique name of this kind of goroutine, taken from its entry function: `main`, `worker`, `tree.Walk`,
    /// `ledger.run`, `main.func1`. A choreography's messages use the same name.
    pub name: String,
    /// The `go` statements that start this kind of goroutine. A statement whose function is a variable may be listed
    /// for several kinds. The list is empty for `main`, and for a function that code outside the module may call on a
    /// goroutine of its own, such as an HTTP handler.
    pub spawned_at: Vec<Site>,
    /// Whether a run may have more than one goroutine of this kind, as when its `go` statement is in a loop. Such a
    /// kind is called a *pool*.
    pub many: bool,
    /// Whether such a goroutine may end the whole process, by `os.Exit` or `panic`. Its automata show that only as a
    /// final state.
    pub may_exit: bool,
    /// Whether such a goroutine may wait for something that its automaton of channel operations does not show: a lock,
    /// a `WaitGroup`, a condition that it polls, or code outside the module.
    pub waits_unseen: bool,
    /// The automaton of channel operations that these goroutines are checked against at run time. It allows everything
    /// that a correct run may do, including the deferred calls that run when a panic interrupts the goroutine at any
    /// point.
    pub view: View,
    /// The automaton of these goroutines' channel operations that is used for drawings and for the model of the whole
    /// program. To stay small, it allows for a panic only where the source calls `panic`, or where the module would
    /// recover from one.
    pub view_without_panics: View,
}

/// A local view: the deterministic, minimal automaton of the channel operations and `go` statements that one kind of
/// goroutine may perform. State 0 is the start.
///
/// It covers the operations written in the module's files, and no others. Taking the `default` of a `select` is not an
/// operation, and neither is `defer close(c)` until it runs. A `range` over a channel receives once more than its body
/// runs.
#[derive(Debug, Clone, Default)]
pub struct View {
    pub states: Vec<ViewState>,
    /// The channel operations and spawns that a goroutine may perform at any time, without changing its automaton's
    /// state. They are those in package initialisers and in callbacks from outside the Go module. A `range` over a
    /// value from outside the module adds a receive, because that value may be a channel.
    pub anytime: Vec<OperationId>,
}

#[derive(Debug, Clone, Default)]
pub struct ViewState {
    pub transitions: Vec<(OperationId, usize)>,
    /// Whether the goroutine may end here.
    pub is_final: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Operation {
    pub action: Action,
    pub site: Site,
    /// Whether the operation is a case of a `select`. The compiler turns a small `select` into a plain operation.
    pub in_select: bool,
    /// Whether the operation is `defer close(c)` or `go close(c)`, which the compiler moves into a wrapper function.
    pub wrapped: bool,
    /// If this operation stands for just one outcome of the receive `v, ok := <-c`, the value of `ok`. A receive is
    /// split into its two outcomes where `ok` is tested at once, as by a `range`. The source is analysed twice, with
    /// and without the panics that any call might raise, and only the second analysis splits receives. Every other
    /// operation has `None`.
    pub ok: Option<bool>,
}

/// A send, receive or close, with the channels that its operand may be according to the points-to analysis, or the
/// start of a goroutine. An empty list of channels means that the operand is always nil.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Action {
    Send(Vec<ChannelId>),
    Receive(Vec<ChannelId>),
    Close(Vec<ChannelId>),
    Spawn(RoleId),
}

impl Action {
    /// The channels that this send, receive or close may operate on, sorted. A spawn has none.
    pub fn channels(&self) -> &[ChannelId] {
        match self {
            Action::Send(channels) | Action::Receive(channels) | Action::Close(channels) => channels,
            Action::Spawn(_) => &[],
        }
    }
}

/// An abstract channel, which stands for all the channels that one expression, such as a `make(chan T)`, makes at run
/// time.
#[derive(Debug, Clone)]
pub struct Channel {
    pub origin: Origin,
    /// The element type as the source writes it; empty for [`Origin::Unknown`].
    pub element: String,
    /// The size of the buffer, if the source gives it as a constant.
    pub capacity: Option<usize>,
    /// Whether a run may evaluate the channel's `make` more than once, so that this entry stands for several real
    /// channels.
    pub many: bool,
    /// Whether code outside the module may hold the channel, and so send, receive or close unseen.
    pub escapes: bool,
}

impl Channel {
    pub fn may_be_buffered(&self) -> bool {
        self.capacity != Some(0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Made(Site),
    /// The channel of a timer or a ticker.
    Timer,
    /// The channel that a context's `Done` returns.
    Context,
    /// A channel that the analysis could not follow. It may be any channel at all, even one that the module made.
    Unknown,
}

/// The fact that goroutines of kind `from` may send messages of the type `element` to goroutines of kind `to`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Interaction {
    pub from: RoleId,
    pub to: RoleId,
    pub element: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FindingKind {
    BlockedForever,
    SendOnClosed,
    CloseOfClosed,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            FindingKind::BlockedForever => "blocked-forever",
            FindingKind::SendOnClosed => "send-on-closed",
            FindingKind::CloseOfClosed => "close-of-closed",
        }
    }
}

/// A fault that simulating the Go source reached under some schedule: a goroutine blocked for ever, a send on a closed
/// channel, or a second close.
#[derive(Debug, Clone)]
pub struct Finding {
    pub kind: FindingKind,
    pub at: SourcePosition,
    /// The steps that lead to the fault. The last is the faulty operation.
    pub schedule: Vec<ScheduleStep>,
}

#[derive(Debug, Clone)]
pub struct ScheduleStep {
    /// The name of the goroutine that takes the step. It is that of its entry function, with a number for the second
    /// and later goroutines of that function: `worker`, `worker#2`.
    pub goroutine: String,
    pub at: SourcePosition,
    /// What the goroutine does, such as `sends on the channel made at main.go:7`.
    pub what: String,
}

/// A place in the Go source where the static analysis lost precision, with the reason. The goroutines' automata
/// therefore allow more than the program does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub at: SourcePosition,
    pub why: String,
}

/// A measure of the points-to analysis's precision: of the `total` sends, receives and closes that a run may reach,
/// `resolved` use only channels whose origin is known.
#[derive(Debug, Clone, Copy, Default)]
pub struct Resolution {
    pub resolved: usize,
    pub total: usize,
}
