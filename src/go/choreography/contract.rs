//! A choreography's DOT file, and what it asks of each participant.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::enforce::unenforceable;
use super::project::{MAX_PROJECTION_STATES, Unordered, project};
use super::{Exchange, ParticipantAction};
use crate::automata::Lts;
use crate::automata::dot::Document;
use crate::base::Interner;

pub(super) const VERSION: u32 = 1;
/// The names of the graph attributes in the DOT file of a choreography, the automaton of the messages between a
/// program's goroutines.
pub(super) const VERSION_KEY: &str = "monitor_choreography";
pub(super) const ANYTIME_KEY: &str = "anytime";
pub(super) const UNCHECKED_KEY: &str = "unchecked";
pub(super) const INEXACT_KEY: &str = "inexact_types";
/// A keyword in the DOT file that prescribes the order of messages between goroutines. The file's `anytime` attribute
/// lists exemptions from that order, and in it the line `worker: end` lets a `worker` goroutine end in any state.
pub(super) const END: &str = "end";

const MAX_PARTICIPANTS: usize = 1000;

/// The exemptions from the prescribed order of messages between goroutines. It maps a goroutine's name, such as
/// `worker`, to what that goroutine may do at any time.
pub(super) type Anytime = BTreeMap<String, Unordered>;

/// A choreography, the automaton of the messages that a Go program's goroutines may exchange, split into one automaton
/// for each kind of goroutine so that a run can be checked against it.
///
/// Only messages between goroutines, and spawns, are checked. A close, a receive that finds the channel closed, a timer
/// and a context are not. Nor is a message to or from a goroutine that the choreography does not name, or the spawn of
/// one.
#[derive(Debug, Clone)]
pub struct Contract {
    /// The kinds of goroutine that are checked, such as `main` and `worker`, each with the automaton that it must
    /// follow.
    pub participants: Vec<Participant>,
    /// The names of the goroutines that are allowed to do anything, from the DOT file's `unchecked` attribute. They may
    /// still be the senders or receivers of messages that other goroutines are checked for.
    pub unchecked: BTreeSet<String>,
    /// The Go types in message labels, such as the `job` of `main->worker:job`, that the compiled program may name
    /// differently from the source, as it does type aliases.
    pub inexact_types: BTreeSet<String>,
    /// Whether the prescribed automaton of messages between goroutines also mentions any `go` statement. If not,
    /// starting a goroutine is never checked, and no goroutine's own automaton has an edge for it.
    pub checks_spawns: bool,
    /// Whether the DOT file of allowed messages has the version attribute that the command `monitor choreo` writes. If
    /// so, the file may have been generated from Go source, and spells its message types as that source does.
    pub is_saved: bool,
    /// Warnings about the choreography's file, such as an edge that cannot be reached, ready to be printed. Each starts
    /// with the file's name.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Participant {
    pub name: String,
    /// The deterministic automaton that every goroutine of this name follows on its own, from state 0. The goroutine
    /// may end in a final state.
    pub projection: Lts<ParticipantAction>,
}

impl Contract {
    pub fn load(path: &Path) -> Result<Self> {
        Self::read(&Document::load(path)?, &crate::base::input::name(path))
    }

    #[cfg(feature = "internals")]
    pub fn parse(file_name: &str, text: &str) -> Result<Self> {
        Self::read(&Document::parse(file_name, text)?, file_name)
    }

    pub fn participant(&self, name: &str) -> Option<&Participant> {
        self.participants.iter().find(|participant| participant.name == name)
    }

    fn read(document: &Document, file_name: &str) -> Result<Self> {
        let is_saved = document.attribute(VERSION_KEY, check_version)?.is_some();
        let anytime = document.attribute(ANYTIME_KEY, parse_anytime)?.unwrap_or_default();
        let unchecked: BTreeSet<String> = document
            .attribute(UNCHECKED_KEY, |names| {
                Ok(names.replace(',', " ").split_whitespace().map(str::to_owned).collect())
            })?
            .unwrap_or_default();
        let lines = |text: &str| Ok(text.lines().map(|line| line.trim().to_owned()).collect());
        let inexact_types = document.attribute(INEXACT_KEY, lines)?.unwrap_or_default();
        let choreography = document
            .to_lts(|label| label.parse::<Exchange>().map(Some))?
            .minimise(MAX_PROJECTION_STATES)
            .with_context(|| format!("{file_name} is too large"))?;
        let exchanges = || choreography.labels().chain(anytime.values().flat_map(|unordered| &unordered.exchanges));
        let names: Interner<&str> = exchanges().flat_map(Exchange::parties).collect();
        ensure!(is_saved || !names.is_empty(), "{file_name} has no labelled edge that can be reached from its start");
        ensure!(names.len() <= MAX_PARTICIPANTS, "{file_name} has more than {MAX_PARTICIPANTS} participants");

        let mut participants = Vec::new();
        for &name in names.iter().filter(|&&name| !unchecked.contains(name)) {
            let projection = project(&choreography, name, anytime.get(name).unwrap_or(&Unordered::default()))
                .with_context(|| format!("cannot project {file_name} onto {name}"))?;
            participants.push(Participant { name: name.to_owned(), projection });
        }
        let mut warnings: Vec<String> =
            document.unreachable_edge().into_iter().map(|(line, text)| format!("{file_name}:{line}: {text}")).collect();
        // At run time each goroutine is checked on its own, so some orders that the file prescribes cannot be enforced,
        // such as that of two messages with no goroutine in common. Warn of those, unless the file exempts some
        // messages from its order, and so promises none.
        if anytime.values().all(|unordered| unordered.exchanges.is_empty()) {
            warnings.extend(unenforceable(&choreography, &names).iter().map(|text| format!("{file_name}: {text}")));
        }
        let checks_spawns = exchanges().any(|exchange| matches!(exchange, Exchange::Spawn { .. }));
        Ok(Self { participants, unchecked, inexact_types, checks_spawns, is_saved, warnings })
    }
}

fn check_version(text: &str) -> Result<(), String> {
    match text.trim().parse() {
        Ok(1..=VERSION) => Ok(()),
        Ok(0) | Err(_) => Err(format!("`{text}` is not a version of the format; write {VERSION}")),
        Ok(newer) => Err(format!(
            "this choreography is in version {newer} of the format, and this monitor reads up to version {VERSION}; \
             upgrade monitor, or save the choreography again"
        )),
    }
}

fn parse_anytime(text: &str) -> Result<Anytime, String> {
    let mut anytime = Anytime::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let malformed = || format!("`{line}` should be a participant and one of its labels: `main: main->worker:int`");
        let (name, label) = line.split_once(':').ok_or_else(malformed)?;
        let unordered = anytime.entry(name.trim().to_owned()).or_default();
        if label.trim() == END {
            unordered.end = true;
        } else {
            let exchange = label.parse().ok().filter(|exchange: &Exchange| exchange.parties().contains(&name.trim()));
            unordered.exchanges.insert(exchange.ok_or_else(malformed)?);
        }
    }
    Ok(anytime)
}
