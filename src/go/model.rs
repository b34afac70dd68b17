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
    /// `main` comes first, if there is one.
    pub roles: Vec<Role>,
    pub channels: Vec<Channel>,
    /// The element types that a binary may spell in another way, such as aliases and type parameters.
    pub inexact_types: BTreeSet<String>,
    /// The alphabet of all views.
    pub operations: Vec<Operation>,
    /// Sorted, without duplicates.
    pub interactions: Vec<Interaction>,
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
    pub resolution: Resolution,
}

impl Analysis {
    /// `tree/tree.go:12`, relative to the module's root.
    pub fn locate(&self, at: Position) -> String {
        format!("{}:{}", self.files[at.file].path.display(), at.line)
    }
}

#[derive(Debug, Clone)]
pub struct SourceFile {
    /// Relative to [`Analysis::root`].
    pub path: PathBuf,
    /// The declared functions, by which to tell whether a binary was built from this file.
    pub functions: Vec<Declaration>,
}

#[derive(Debug, Clone)]
pub struct Declaration {
    /// `worker`, or `ledger.run` for a method: without the package, `(*` or type parameters.
    pub name: String,
    /// From `func` to the closing brace.
    pub lines: RangeInclusive<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub file: FileId,
    /// From 1.
    pub line: u32,
}

/// Where something is written, and where a binary may say that it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Site {
    /// The line to show.
    pub at: Position,
    /// The lines of the same file to which a line table may attribute it: all those of the expression or, for a case
    /// of a `select`, of the whole statement. Sites may overlap, so an event may match several.
    pub lines: RangeInclusive<u32>,
}

impl Site {
    pub fn covers(&self, at: Position) -> bool {
        self.at.file == at.file && self.lines.contains(&at.line)
    }
}

/// The goroutines that share an entry function.
#[derive(Debug, Clone)]
pub struct Role {
    /// The participant: `main`, `worker`, `tree.Walk`, `ledger.run`, `main.func1`. Unique.
    pub name: String,
    /// The `go` statements that start it. One whose function is a variable may be listed by several roles. Empty for
    /// `main`, and for a function that code outside the module may call on a goroutine of its own, such as a handler.
    pub spawned_at: Vec<Site>,
    /// Whether a run may have more than one.
    pub many: bool,
    /// Whether it may end the process, by `os.Exit` or a call of `panic`, where its views only end.
    pub may_exit: bool,
    /// Whether it may wait for something that is in no view: a lock, a `WaitGroup`, what it polls, or other code.
    pub waits_unseen: bool,
    /// Everything that a correct run may do, including what is deferred when a panic interrupts it at any point.
    pub view: View,
    /// The part of `view` in which nothing panics unless it calls `panic`, or the module recovers from it: the one to
    /// draw and to compose.
    pub calm_view: View,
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
    /// Whether it is a case of a `select`. The compiler turns a small `select` into a plain operation.
    pub in_select: bool,
    /// Whether it is `defer close(c)` or `go close(c)`, which a binary performs in a wrapper of its own.
    pub wrapped: bool,
    /// In a calm view, a receive whose `ok` is tested at once, as by a `range`, is two operations: one for each value.
    pub ok: Option<bool>,
}

/// An empty set of channels means that the channel is always nil.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Action {
    Send(Vec<ChannelId>),
    Receive(Vec<ChannelId>),
    Close(Vec<ChannelId>),
    Spawn(RoleId),
}

impl Action {
    /// The channels that it may concern, sorted.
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
    /// `None` unless it is a constant.
    pub capacity: Option<usize>,
    /// Whether a run may make more than one.
    pub many: bool,
    /// Whether code outside the module may hold it, and so send, receive or close unseen.
    pub escapes: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Made(Site),
    /// A timer's or a ticker's.
    Timer,
    /// A context's `Done`.
    Context,
    /// Whatever the analysis could not follow. It may be any channel at all, also one that the module made.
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
    pub at: Position,
    /// The steps that lead there. The last is the faulty one.
    pub schedule: Vec<Step>,
}

#[derive(Debug, Clone)]
pub struct Step {
    /// The participant, numbered from the second of its name: `worker`, `worker#2`.
    pub goroutine: String,
    pub at: Position,
    /// What it does: `sends on the channel made at main.go:7`.
    pub what: String,
}

/// A place where the analysis could not follow, and allowed more.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub at: Position,
    pub why: String,
}

/// How many of the sends, receives and closes that a role may perform concern known channels only.
#[derive(Debug, Clone, Copy, Default)]
pub struct Resolution {
    pub resolved: usize,
    pub total: usize,
}
