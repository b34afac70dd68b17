//! Checks goroutines against the projections of a written choreography. A message is recognised by its sender, its
//! receiver and its type.

use std::collections::BTreeSet;

use super::source::Source;
use super::{AutomatonState, Decision, GoroutineEvent, Party, StateSet};
use crate::base::address::{Address, FileAddress};
use crate::base::diagnostic::nearest;
use crate::go::choreography::{Contract, ParticipantAction};
use crate::go::model::Origin;
use crate::go::runtime::binary::Binary;

pub struct Rules<'a> {
    pub binary: &'a Binary,
    pub contract: &'a Contract,
    pub source: Option<&'a Source>,
    pub functions: &'a BTreeSet<String>,
}

/// Normalises the Go type `name` for comparison. Package qualifiers and spaces are dropped, and built-in aliases get
/// one spelling, so `[]pkg.Job` becomes `[]Job` and `byte` becomes `uint8`.
fn canonical(name: &str) -> String {
    respell(name, |word| word.rsplit('.').next().unwrap_or(word))
}

/// Normalises the Go type `name` like [`canonical`], but keeps package names other than `main`, so `a/b/pkg.Job`
/// becomes `pkg.Job`.
fn qualified(name: &str) -> String {
    respell(name, |word| {
        let word = word.rsplit('/').next().unwrap_or(word);
        word.strip_prefix("main.").unwrap_or(word)
    })
}

fn respell(name: &str, shorten: fn(&str) -> &str) -> String {
    let is_in_name = |next: char| next.is_alphanumeric() || ['_', '.', '/'].contains(&next);
    let pieces = name.split_inclusive(|next| !is_in_name(next)).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(|next| !is_in_name(next)).len());
        let word = match shorten(word) {
            "byte" => "uint8",
            "rune" => "int32",
            "any" => "interface{}",
            other => other,
        };
        [word, mark.trim()]
    });
    pieces.collect()
}

/// The names under which the Go type of one observed channel message may appear in an edge label, as `job` does in
/// `main->worker:job`. Except in `exact_names`, they are normalised by [`canonical`], and so have no package.
struct Element {
    names: Vec<String>,
    /// The package-qualified names of the message's Go type, such as `pkg.Job`, which tell it from a `Job` of another
    /// package. The list is empty, and packages are ignored, unless the file of allowed messages uses one of these
    /// names.
    exact_names: Vec<String>,
    /// The type aliases and type parameters in the Go source that may stand for the type of a channel's message. The
    /// binary does not record them, so an allowed message that is declared with any of these names is taken to match.
    possible_names: Vec<String>,
    /// Whether the binary has no name for the Go type of a channel's message, which is then taken to match any expected
    /// type. That happens in generic code of Go 1.19, which knows only a placeholder, `go.shape.*`, and for types that
    /// `reflect` makes at run time.
    is_unnamed: bool,
}

impl Element {
    fn is(&self, name: &str) -> bool {
        self.names.contains(&canonical(name))
    }

    fn may_be(&self, name: &str) -> bool {
        self.is_unnamed || self.is(name) || self.possible_names.contains(&canonical(name))
    }

    fn fits_label(&self, name: &str) -> bool {
        let label = qualified(name);
        let is_namesake = label.contains('.') && !self.exact_names.is_empty() && !self.exact_names.contains(&label);
        self.is_unnamed || self.is(name) && !is_namesake || self.possible_names.contains(&canonical(name))
    }
}

impl Rules<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        let checked = self.contract.participants.iter().map(|participant| &participant.name);
        checked.chain(&self.contract.unchecked).map(String::as_str).take(usize::from(Party::UNKNOWN.0) - 1)
    }

    fn name(&self, party: Party) -> Option<&str> {
        self.names().nth(usize::from(party.0).checked_sub(1)?)
    }

    pub fn start(&self, role: Option<String>, is_new: bool) -> (Party, StateSet) {
        let Some(role) = role else { return (Party::UNKNOWN, StateSet::new()) };
        let Some(index) = self.names().position(|name| name == role) else { return Default::default() };
        let states = self.contract.participants.get(index).map_or(0, |it| it.projection.state_count());
        let states = (0..states).take(if is_new { 1 } else { usize::MAX });
        (Party(index as u16 + 1), states.map(|state| AutomatonState { automaton: index, state }).collect())
    }

    /// An error message for each goroutine name in the user's file of allowed messages that no goroutine of this
    /// program can have, as after a typo. Messages under that name would go unchecked, and the goroutines that wait for
    /// them would be blamed.
    pub fn missing(&self) -> Vec<String> {
        let missing =
            self.names().filter(|name| !self.functions.contains(*name) && !self.may_be_called_as_written(name));
        missing.map(|name| self.explain_missing(name)).collect()
    }

    /// Whether to tolerate `name`, a goroutine in the user's file of allowed messages that matches no function of the
    /// binary. It may be copied from a `go` statement, as `server.Serve` is from `go server.Serve()`, and only the Go
    /// source could resolve that. Without the source its spawn can still be checked, so it is tolerated if it has no
    /// messages of its own.
    fn may_be_called_as_written(&self, name: &str) -> bool {
        let has_moves = self.contract.participant(name).is_some_and(|it| it.projection.labels().next().is_some());
        self.source.is_none() && name.contains('.') && !has_moves
    }

    fn explain_missing(&self, name: &str) -> String {
        if self.binary.participants(|_| true).any(|function| function == name) {
            return format!(
                "the choreography names `{name}`, and no goroutine starts in that function; `monitor choreo` lists the participants"
            );
        }
        let guess = nearest(name, self.functions).first().map(|guess| format!("; did you mean `{guess}`?"));
        format!("the choreography names `{name}`, and the program has no such function{}", guess.unwrap_or_default())
    }

    /// Decodes `subject`, a word that describes a message on a Go channel by two 32-bit addresses. Returns the name of
    /// the message's type, from the low half, and the return address of the `make` that created the channel, from the
    /// high half.
    fn unpack(&self, subject: u64) -> (Option<String>, Option<Address>) {
        let address = |half: u64| (half != 0).then(|| self.binary.bias.to_process(FileAddress::new(half)));
        let element = address(subject & u64::from(u32::MAX)).and_then(|element| self.binary.type_name(element));
        (element, address(subject >> 32))
    }

    /// The source's name for the element type of the channel whose `make` returns to `made_at`. It may be an alias or a
    /// type parameter.
    fn written_element(&self, made_at: Address) -> Option<&String> {
        let source = self.source?;
        let at = source.position(self.binary, made_at - 1)?;
        let is_here = |origin: &Origin| matches!(origin, Origin::Made(site) if site.covers(at));
        let mut here = source.analysis.channels.iter().filter(|channel| is_here(&channel.origin));
        let first = &here.next()?.element;
        // One source line may make channels of several types. The type is then ambiguous, so none is returned.
        here.all(|other| other.element == *first).then_some(first)
    }

    fn labelled_types(&self) -> impl Iterator<Item = &str> {
        let labels = self.contract.participants.iter().flat_map(|participant| participant.projection.labels());
        labels.filter_map(|label| match label {
            ParticipantAction::Send { element, .. } | ParticipantAction::Receive { element, .. } => {
                Some(element.as_str())
            }
            ParticipantAction::Spawn { .. } => None,
        })
    }

    fn element(&self, compiled: Option<String>, made_at: Option<Address>) -> Element {
        let written = made_at.and_then(|made_at| self.written_element(made_at));
        let in_source = self.source.iter().flat_map(|source| &source.analysis.inexact_types);
        let inexact = self.contract.inexact_types.iter().chain(in_source).filter(|_| written.is_none());
        let mut exact_names: Vec<String> = compiled.iter().chain(written).map(|name| qualified(name)).collect();
        // A file of allowed messages that `monitor choreo` generated spells types as the Go source does, and an import
        // can rename a package there. So `pkg.Job` is compared with its package only if the source's spelling of this
        // type is known, or the file was written by hand.
        let is_spelling_known = written.is_some() || !self.contract.is_saved;
        if !is_spelling_known || !self.labelled_types().any(|name| exact_names.contains(&qualified(name))) {
            exact_names.clear();
        }
        Element {
            exact_names,
            names: compiled.iter().chain(written).map(|name| canonical(name)).collect(),
            possible_names: inexact.map(|name| canonical(name)).collect(),
            is_unnamed: compiled.is_none_or(|name| name.contains("go.shape.")),
        }
    }

    /// Whether static analysis shows that every message of type `element` from the goroutines named `sender` goes to a
    /// goroutine that the user's file of allowed messages names. Messages to other goroutines are not checked, so only
    /// then can a send into a channel's buffer be rejected before its receiver is known.
    fn has_named_receivers(&self, sender: &str, element: &Element) -> bool {
        let Some(Source { analysis, .. }) = self.source else { return false };
        let sent = || analysis.interactions.iter().filter(|it| analysis.roles[it.from].name == sender);
        let is_named = |role: usize| self.names().any(|name| name == analysis.roles[role].name);
        sent().any(|it| element.is(&it.element))
            && sent().all(|it| !element.may_be(&it.element) || is_named(it.to))
            && !analysis.channels.iter().any(|channel| channel.escapes && element.may_be(&channel.element))
    }

    /// Whether code outside the module both made the channel and performs the operation. An `io.Pipe` or an HTTP client
    /// passes messages between its callers in this way, and no choreography needs to list those.
    fn is_library_traffic(&self, made_at: Option<Address>, calls: impl FnOnce() -> Vec<Address>) -> bool {
        let is_own = |call: Address| self.binary.is_in_module(call - 1);
        let is_operation =
            |call: &Address| self.binary.frame(*call).is_some_and(|it| !it.function.starts_with("runtime."));
        !made_at.is_some_and(is_own) && !calls().into_iter().find(is_operation).is_some_and(is_own)
    }

    pub fn decide(
        &self,
        current: &[AutomatonState],
        event: GoroutineEvent,
        subject: u64,
        calls: impl FnOnce() -> Vec<Address>,
    ) -> Decision<StateSet> {
        let Some(participant) = current.first().map(|at| &self.contract.participants[at.automaton]) else {
            return Decision::Ignored;
        };
        let (compiled, made_at) = self.unpack(subject);
        let message = self.element(compiled, made_at);
        let (other, may_not_count) = match event {
            GoroutineEvent::End if current.iter().any(|at| participant.projection.is_final(at.state as u32)) => {
                return Decision::Ignored;
            }
            GoroutineEvent::End => return Decision::Forbidden,
            GoroutineEvent::SpawnOf(_) if !self.contract.checks_spawns => return Decision::Ignored,
            // The file of allowed messages and spawns does not list the new goroutine's function under the binary's
            // name, such as `http.Server.Serve`. It may still list it as the `go` statement writes it, `server.Serve`,
            // so try to match the spawn, but report no violation if that fails.
            GoroutineEvent::SpawnOf(Party::UNNAMED) => (None, true),
            GoroutineEvent::Enqueue => (None, !self.has_named_receivers(&participant.name, &message)),
            GoroutineEvent::SendTo(party) | GoroutineEvent::ReceiveFrom(party) | GoroutineEvent::SpawnOf(party)
                if party != Party::UNNAMED =>
            {
                (self.name(party), party == Party::UNKNOWN)
            }
            _ => return Decision::Ignored,
        };
        let is_library_traffic =
            !matches!(event, GoroutineEvent::SpawnOf(_)) && self.is_library_traffic(made_at, calls);
        let is_other = |name: &str| other.is_none_or(|other| other == name);
        let fits = |label: &ParticipantAction| match (label, event) {
            (ParticipantAction::Send { to: name, element }, GoroutineEvent::SendTo(_) | GoroutineEvent::Enqueue)
            | (ParticipantAction::Receive { from: name, element }, GoroutineEvent::ReceiveFrom(_)) => {
                is_other(name) && message.fits_label(element)
            }
            (ParticipantAction::Spawn { whom }, GoroutineEvent::SpawnOf(Party::UNNAMED)) => {
                !self.functions.contains(whom)
            }
            (ParticipantAction::Spawn { whom }, GoroutineEvent::SpawnOf(_)) => is_other(whom),
            _ => false,
        };
        let mut next = StateSet::new();
        for &AutomatonState { automaton, state } in current {
            let taken = participant.projection.moves(state as u32).filter(|(label, _)| label.is_some_and(fits));
            next.extend(taken.map(|(_, target)| AutomatonState { automaton, state: target as usize }));
        }
        match (next.is_empty(), may_not_count || is_library_traffic) {
            (true, true) => Decision::Ignored,
            (true, false) => Decision::Forbidden,
            (false, true) => Decision::Allowed([current, &next].concat()),
            (false, false) => Decision::Allowed(next),
        }
    }

    pub fn describe(&self, event: GoroutineEvent, subject: u64) -> String {
        let name = |party| self.name(party).unwrap_or("an unknown goroutine").to_owned();
        let (compiled, _) = self.unpack(subject);
        let element = compiled.map_or("a value".into(), |name| name.replace("main.", ""));
        match event {
            GoroutineEvent::SendTo(party) => ParticipantAction::Send { to: name(party), element }.to_string(),
            GoroutineEvent::Enqueue => format!("send {element} into a buffer"),
            GoroutineEvent::ReceiveFrom(party) => ParticipantAction::Receive { from: name(party), element }.to_string(),
            GoroutineEvent::SpawnOf(party) => ParticipantAction::Spawn { whom: name(party) }.to_string(),
            _ => "end".to_owned(),
        }
    }

    pub fn expected(&self, current: &[AutomatonState]) -> Vec<String> {
        let mut expected = Vec::new();
        for &AutomatonState { automaton, state } in current {
            let projection = &self.contract.participants[automaton].projection;
            expected.extend(projection.moves(state as u32).filter_map(|(label, _)| Some(label?.to_string())));
            if projection.is_final(state as u32) {
                expected.push("end".to_owned());
            }
        }
        expected
    }
}
