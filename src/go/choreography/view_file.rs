//! The file of one local view. Its attributes say what `monitor verify` must know to run the views together.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::contract::VERSION_KEY;
use super::local::{callback_offers, expose, view_automaton};
use crate::automata::Lts;
use crate::automata::dot::{self, Document};
use crate::base::Interner;
use crate::go::model::{Action, Analysis, ChannelId, Operation, Origin, RoleId};
use crate::go::names::number_repeats;

const PARTICIPANT_KEY: &str = "monitor_view";
const TRAITS_KEY: &str = "traits";
const CHANNELS_KEY: &str = "channels";

const MAIN: &str = "main";
/// The word in a DOT file's `traits` attribute which says that the goroutine's automaton has no final state. It must be
/// said, because a DOT file that marks no state as final makes all of them final.
const ENDLESS: &str = "endless";
const MAY_EXIT: &str = "may-exit";
const WAITS_UNSEEN: &str = "waits-unseen";
const NIL: &str = "nil";
const VARYING: &str = "varying";
const OPEN: &str = "open";

pub(super) struct ViewWriter {
    analysis: Analysis,
    channel_names: Vec<String>,
}

impl ViewWriter {
    pub fn new(analysis: &Analysis) -> Self {
        let mut analysis = expose(analysis, &callback_offers(analysis));
        let is_started_outside =
            |&role: &RoleId| analysis.roles[role].spawned_at.is_empty() && !is_main(&analysis, role);
        let mut outsiders: Interner<RoleId> = (0..analysis.roles.len()).filter(is_started_outside).collect();
        let mut next = 0;
        while let Some(&role) = outsiders.get_index(next) {
            for &operation in view_automaton(&analysis.roles[role]).labels() {
                match &analysis.operations[operation].action {
                    Action::Spawn(child) => {
                        outsiders.insert(*child);
                    }
                    action => {
                        for &id in action.channels().iter() {
                            analysis.channels[id].escapes = true;
                        }
                    }
                }
            }
            next += 1;
        }
        let channel_names = number_repeats((0..analysis.channels.len()).map(|id| describe_channel(&analysis, id)), '#');
        Self { channel_names, analysis }
    }

    pub fn automaton(&self, role: RoleId) -> Lts<String> {
        view_automaton(&self.analysis.roles[role]).relabel(|&id| Some(self.describe(&self.analysis.operations[id])))
    }

    pub fn file(&self, id: RoleId, automaton: &Lts<String>) -> String {
        let analysis = &self.analysis;
        let role = &self.analysis.roles[id];
        let traits = [
            (MAIN, is_main(analysis, id)),
            (ENDLESS, !automaton.states().any(|state| automaton.is_final(state))),
            (MAY_EXIT, role.may_exit),
            (WAITS_UNSEEN, role.waits_unseen),
        ];
        let traits = Vec::from_iter(traits.into_iter().filter_map(|(word, applies)| applies.then_some(word)));
        let operations = view_automaton(role);
        let used = BTreeSet::from_iter(operations.labels().flat_map(|&id| analysis.operations[id].action.channels()));
        let channels = Vec::from_iter(used.into_iter().map(|&id| {
            let channel = &analysis.channels[id];
            let name = &self.channel_names[id];
            match channel.capacity {
                _ if channel.many || channel.escapes => format!("{name}: {OPEN}"),
                Some(capacity) => format!("{name}: {capacity}"),
                None => format!("{name}: {VARYING}"),
            }
        }));
        let attributes =
            [(PARTICIPANT_KEY, role.name.clone()), (TRAITS_KEY, traits.join(" ")), (CHANNELS_KEY, channels.join("\n"))];
        dot::write(automaton, &role.name, &attributes)
    }

    fn describe(&self, operation: &Operation) -> String {
        let channels = |ids: &[ChannelId]| match ids {
            [] => NIL.to_owned(),
            _ => Vec::from_iter(ids.iter().map(|&id| self.channel_names[id].as_str())).join(" or "),
        };
        let what = match &operation.action {
            Action::Send(ids) => format!("send {}", channels(ids)),
            Action::Receive(ids) if operation.ok == Some(false) => format!("find {} closed", channels(ids)),
            Action::Receive(ids) => format!("receive {}", channels(ids)),
            Action::Close(ids) => format!("close {}", channels(ids)),
            Action::Spawn(role) => format!("go {}", self.analysis.roles[*role].name),
        };
        format!("{}: {what}", self.analysis.locate(operation.site.at))
    }
}

fn is_main(analysis: &Analysis, role: RoleId) -> bool {
    role == 0 && analysis.roles[role].name == MAIN
}

fn describe_channel(analysis: &Analysis, id: ChannelId) -> String {
    let channel = &analysis.channels[id];
    match &channel.origin {
        Origin::Made(site) => {
            format!("{}@{}", Vec::from_iter(channel.element.split_whitespace()).join(" "), analysis.locate(site.at))
        }
        Origin::Timer => "timer".to_owned(),
        Origin::Context => "context".to_owned(),
        Origin::Unknown => "unknown".to_owned(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Capacity {
    Fixed(usize),
    /// The size of the channel's buffer is not a constant in the source, as in `make(chan int, n)`.
    Varying,
    /// The search for deadlocks does not model this channel, and assumes that operations on it never block. Either its
    /// `make` may run many times, or code that the analysis does not follow also uses it.
    Open,
}

pub(super) struct NamedChannel {
    pub name: String,
    pub capacity: Capacity,
}

/// An operation of a goroutine, parsed from an edge label such as `main.go:12: send int@main.go:7` in the DOT file of
/// its automaton.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ViewAction {
    pub text: String,
    pub at: String,
    pub action: Action,
    /// Whether the action is a receive that gets no message, because the channel is closed and empty.
    pub finds_closed: bool,
}

pub(super) struct LocalView {
    pub name: String,
    pub lts: Lts<ViewAction>,
    pub may_exit: bool,
    pub waits_unseen: bool,
}

/// The automata of all the kinds of goroutine in one Go program, read back from the DOT files that `monitor choreo -o`
/// wrote.
pub struct Views {
    pub(super) roles: Vec<LocalView>,
    pub(super) main: RoleId,
    pub(super) channels: Vec<NamedChannel>,
}

impl Views {
    /// Reads one automaton for each kind of goroutine from the DOT documents in `files`, each given with its file name.
    /// The file of the whole program's choreography, which is saved beside them, is skipped.
    pub fn read(files: &[(String, Document)]) -> Result<Self> {
        let text = |document: &Document, key| document.attribute(key, |text| Ok(text.to_owned()));
        let mut names = Interner::default();
        let mut documents = Vec::new();
        for (file, document) in files {
            if let Some(name) = text(document, PARTICIPANT_KEY)? {
                ensure!(names.insert(name.clone()), "{file} is a second view of `{name}`; give each view once");
                documents.push(document);
            } else {
                let is_choreography = text(document, VERSION_KEY)?.is_some();
                ensure!(is_choreography, "{file} is not a local view; write the views again with `monitor choreo -o`");
            }
        }
        let mut roles = Vec::new();
        let mut channels = Vec::new();
        let mut main = None;
        for (name, document) in names.iter().zip(documents) {
            for channel in document.attribute(CHANNELS_KEY, parse_channels)?.into_iter().flatten() {
                if channels.iter().all(|known: &NamedChannel| known.name != channel.name) {
                    channels.push(channel);
                }
            }
            let traits = text(document, TRAITS_KEY)?.unwrap_or_default();
            let has = |word| traits.split_whitespace().any(|written| written == word);
            let written = document.to_lts(|label| parse_action(label, &names, &channels).map(Some))?;
            let lts = Lts::reachable(0, |state, next| {
                for (action, to) in written.moves(state) {
                    next.push(action, to);
                }
                written.is_final(state) && !has(ENDLESS)
            });
            if main.is_none() && has(MAIN) {
                main = Some(roles.len());
            }
            roles.push(LocalView { name: name.clone(), lts, may_exit: has(MAY_EXIT), waits_unseen: has(WAITS_UNSEEN) });
        }
        let main = main.context("the view of `main` is missing; give all the views of a program, not of a library")?;
        Ok(Self { roles, main, channels })
    }

    /// The names of the channels that the Go module makes itself but that are not modelled, so that the search for
    /// deadlocks takes them never to block.
    pub fn open_channels(&self) -> Vec<&str> {
        let open =
            self.channels.iter().filter(|channel| channel.capacity == Capacity::Open && channel.name.contains('@'));
        open.map(|channel| channel.name.as_str()).collect()
    }
}

fn parse_channels(text: &str) -> Result<Vec<NamedChannel>, String> {
    let channel = |line: &str| {
        let (name, capacity) = line.trim().rsplit_once(": ")?;
        let capacity = match capacity {
            OPEN => Capacity::Open,
            VARYING => Capacity::Varying,
            number => Capacity::Fixed(number.parse().ok()?),
        };
        Some(NamedChannel { name: name.to_owned(), capacity })
    };
    let expected = |line| format!("`{line}` should be a channel, a colon, and its capacity, `{VARYING}` or `{OPEN}`");
    text.lines().map(|line| channel(line).ok_or_else(|| expected(line))).collect()
}

fn parse_action(text: &str, roles: &Interner<String>, channels: &[NamedChannel]) -> Result<ViewAction, String> {
    let malformed = || format!("`{text}` is not an operation, such as `main.go:12: send int@main.go:7`");
    let (at, what) = text.split_once(": ").ok_or_else(malformed)?;
    let (verb, object) = what.split_once(' ').ok_or_else(malformed)?;
    let channel = |name: &str| {
        let position = channels.iter().position(|known| known.name == name);
        position.ok_or_else(|| format!("`{name}` is not in this graph's `{CHANNELS_KEY}`"))
    };
    let ids = |names: &str| names.split(" or ").filter(|&name| name != NIL).map(channel).collect::<Result<_, _>>();
    let action = match verb {
        "send" => Action::Send(ids(object)?),
        "receive" => Action::Receive(ids(object)?),
        "find" => Action::Receive(ids(object.strip_suffix(" closed").ok_or_else(malformed)?)?),
        "close" => Action::Close(ids(object)?),
        "go" => Action::Spawn(
            roles.get_index_of(object).ok_or_else(|| format!("the view of `{object}` is missing; give all of them"))?,
        ),
        _ => return Err(malformed()),
    };
    Ok(ViewAction { text: text.to_owned(), at: at.to_owned(), action, finds_closed: verb == "find" })
}
