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
/// In the `anytime` attribute of a choreography's DOT file, this word takes the place of a message. The line `worker:
/// end` lets a `worker` goroutine end in any state.
pub(super) const END: &str = "end";

const MAX_PARTICIPANTS: usize = 1000;

/// For each kind of goroutine, by name, what it may do at any time, regardless of the order that the choreography
/// prescribes.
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
    /// The kinds of goroutine that the choreography's file lists as `unchecked`. They may appear in its messages, but
    /// are themselves allowed to do anything.
    pub unchecked: BTreeSet<String>,
    /// The message types in the choreography's labels that the compiled program may name differently from the source,
    /// such as type aliases.
    pub inexact_types: BTreeSet<String>,
    /// Whether the choreography has an edge for any `go` statement. If not, starting a goroutine is never checked, and
    /// no goroutine's automaton mentions it.
    pub checks_spawns: bool,
    /// Whether the file has the version attribute that `monitor choreo` writes. If so, it may have been generated, with
    /// its message types spelt as the Go source spells them.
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
        // Warn of orders between messages that checking each goroutine alone cannot enforce. A file that allows some
        // messages at any time does not promise its order, so it gets no such warning.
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
