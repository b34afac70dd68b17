//! What the source of a Go module says about its goroutines and channels.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// An index into [`Analysis::files`].
pub type FileId = usize;
/// An index into [`Analysis::roles`].
pub type RoleId = usize;
/// An index into [`Analysis::channels`].
pub type ChannelId = usize;
/// An index into [`Analysis::operations`].
pub type OperationId = usize;

/// Everything that is known about a module without running it.
#[derive(Debug, Clone, Default)]
pub struct Analysis {
    /// The absolute path of the folder that holds `go.mod`.
    pub root: PathBuf,
    /// The module's import path.
    #[cfg(feature = "internals")]
    pub module: String,
    /// The files that were read.
    pub files: Vec<SourceFile>,
    /// The kinds of goroutine. `main` comes first, if there is one.
    pub roles: Vec<Role>,
    pub channels: Vec<Channel>,
    /// The element types that a binary may spell in another way, such as aliases and type parameters.
    pub inexact_types: BTreeSet<String>,
    /// The alphabet of all views.
    pub operations: Vec<Operation>,
    /// Which roles may send which types to each other. Sorted, without duplicates.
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

    /// Whether a message that role `from` sends on `channel` can be received by role `to`. A lone goroutine receives
    /// its own message only by way of a buffer.
    pub fn can_deliver(&self, from: RoleId, to: RoleId, channel: ChannelId) -> bool {
        from != to || self.roles[from].many || self.channels[channel].may_be_buffered()
    }
}

#[derive(Debug, Clone)]
pub struct SourceFile {
    /// The file's path, relative to [`Analysis::root`].
    pub path: PathBuf,
    /// The declared functions, by which to tell whether a binary was built from this file.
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

/// The position of an operation in the source, and the lines that a binary may give for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Site {
    /// The position that is shown to the user.
    pub at: SourcePosition,
    /// The lines of the same file to which a line table may attribute the operation: all those of its expression or,
    /// for a case of a `select`, of the whole statement. Sites may overlap, so one event in a run may match several.
    pub lines: RangeInclusive<u32>,
}

impl Site {
    pub fn covers(&self, at: SourcePosition) -> bool {
        self.at.file == at.file && self.lines.contains(&at.line)
    }
}

/// The goroutines that share an entry function.
#[derive(Debug, Clone)]
pub struct Role {
    /// The role's unique name, which is also its name as a participant in a choreography: `main`, `worker`,
    /// `tree.Walk`, `ledger.run`, `main.func1`.
    pub name: String,
    /// The `go` statements that start the role. A statement whose function is a variable may be listed by several
    /// roles. The list is empty for `main`, and for a function that code outside the module may call on a goroutine of
    /// its own, such as an HTTP handler.
    pub spawned_at: Vec<Site>,
    /// Whether a run may have more than one goroutine of this role. Such a role is called a *pool*.
    pub many: bool,
    /// Whether the role may end the whole process, by `os.Exit` or `panic`. Its views show that only as a final state.
    pub may_exit: bool,
    /// Whether the role may wait for something that no view shows: a lock, a `WaitGroup`, a condition that it polls, or
    /// code outside the module.
    pub waits_unseen: bool,
    /// The view that runs are checked against. It allows everything that a correct run may do, including the deferred
    /// calls that run when a panic interrupts the goroutine at any point.
    pub view: View,
    /// The view that is drawn and composed. It has a panic edge only where the source calls `panic`, or where the
    /// module would recover from a panic.
    pub view_without_panics: View,
}

/// A deterministic, minimal automaton over operations. State 0 is the start.
///
/// It covers the operations written in the module's files, and no others. Taking a `default` is not an operation, and
/// neither is `defer close(c)` until it runs. A `range` receives once more than its body runs.
#[derive(Debug, Clone, Default)]
pub struct View {
    pub states: Vec<ViewState>,
    /// Operations that are allowed in every state and leave it unchanged: those of functions that code outside the
    /// module may call back.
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
    /// The `ok` that a receive gives. In a view without panics, a receive whose `ok` is tested at once, as by a
    /// `range`, is split into two operations, one for each value. Every other operation has `None`.
    pub ok: Option<bool>,
}

/// What an operation does, with the channels that its operand may be. An empty list means that the operand is always
/// nil.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Action {
    Send(Vec<ChannelId>),
    Receive(Vec<ChannelId>),
    Close(Vec<ChannelId>),
    Spawn(RoleId),
}

impl Action {
    /// The channels that the action may concern, sorted.
    pub fn channels(&self) -> &[ChannelId] {
        match self {
            Action::Send(channels) | Action::Receive(channels) | Action::Close(channels) => channels,
            Action::Spawn(_) => &[],
        }
    }
}

/// All the channels that one expression makes.
#[derive(Debug, Clone)]
pub struct Channel {
    pub origin: Origin,
    /// The element type as the source writes it; empty for [`Origin::Unknown`].
    pub element: String,
    /// The size of the buffer, if the source gives it as a constant.
    pub capacity: Option<usize>,
    /// Whether a run may evaluate the expression more than once, and so make several channels.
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

/// A message that one role may send to another.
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

/// A fault that some schedule of the program reaches.
#[derive(Debug, Clone)]
pub struct Finding {
    pub kind: FindingKind,
    pub at: SourcePosition,
    /// The steps that lead to the fault. The last is the faulty operation.
    pub schedule: Vec<ScheduleStep>,
}

#[derive(Debug, Clone)]
pub struct ScheduleStep {
    /// The goroutine's role, with a number for the second and later goroutines of that role: `worker`, `worker#2`.
    pub goroutine: String,
    pub at: SourcePosition,
    /// What the goroutine does, such as `sends on the channel made at main.go:7`.
    pub what: String,
}

/// A place in the source that the analysis could not follow, so that the views allow more than the program does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub at: SourcePosition,
    pub why: String,
}

/// How many of the sends, receives and closes that a role may perform concern known channels only.
#[derive(Debug, Clone, Copy, Default)]
pub struct Resolution {
    pub resolved: usize,
    pub total: usize,
}
