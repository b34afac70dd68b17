//! Holds goroutines to the projections of a written choreography. A message is known by its two ends and its type.

use std::collections::BTreeSet;

use super::binary::Binary;
use super::protocol::{Event, Party, Places, Ruling};
use super::source::Source;
use crate::base::diagnostic::nearest;
use crate::go::choreography::{Contract, Move};
use crate::go::model::Origin;

pub struct Rules<'a> {
    pub binary: &'a Binary,
    pub contract: &'a Contract,
    pub source: Option<&'a Source>,
    pub functions: &'a BTreeSet<String>,
}

/// A type's name without its packages and spaces, and with one spelling for Go's own aliases.
fn canonical(name: &str) -> String {
    respell(name, |word| word.rsplit('.').next().unwrap_or(word))
}

/// The same with the names of its packages, other than `main`.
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

/// What a label may call the type of a message. Names are canonical.
struct Element {
    names: Vec<String>,
    /// Its qualified names, if the choreography uses one of them and so tells it from its namesakes in other packages.
    exact_names: Vec<String>,
    /// Aliases and type parameters that cannot be ruled out.
    possible_names: Vec<String>,
    /// Generic code of Go 1.19 knows only the shape of a type, and `reflect` makes types that the file does not have.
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

    pub fn start(&self, role: Option<String>, is_new: bool) -> (Party, Places) {
        let Some(role) = role else { return (Party::UNKNOWN, Places::new()) };
        let Some(index) = self.names().position(|name| name == role) else { return Default::default() };
        let states = self.contract.participants.get(index).map_or(0, |it| it.projection.state_count());
        let states = (0..states).take(if is_new { 1 } else { usize::MAX });
        (Party(index as u16 + 1), states.map(|state| (index, state)).collect())
    }

    /// For each participant that no goroutine can be, the reason. Its messages would go unchecked, and those who
    /// wait for them would be blamed.
    pub fn missing(&self) -> Vec<String> {
        let missing =
            self.names().filter(|name| !self.functions.contains(*name) && !self.may_be_called_as_written(name));
        missing.map(|name| self.explain_missing(name)).collect()
    }

    /// Only the source knows that `go server.Serve()` starts a participant of that name. Its spawn can be checked
    /// without knowing, but no message of its.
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

    /// The name of a message's type in the binary, and the return address of its channel's `make`.
    fn unpack(&self, subject: u64) -> (Option<String>, Option<u64>) {
        let address = |half: u64| (half != 0).then(|| half.wrapping_add(self.binary.bias));
        let element = address(subject & u64::from(u32::MAX)).and_then(|element| self.binary.type_name(element));
        (element, address(subject >> 32))
    }

    /// The source's name for a channel's element type, which may be an alias or a type parameter.
    fn written_element(&self, made_at: u64) -> Option<&String> {
        let source = self.source?;
        let at = source.position(self.binary, made_at.wrapping_sub(1))?;
        let is_here = |origin: &Origin| matches!(origin, Origin::Made(site) if site.covers(at));
        let mut here = source.analysis.channels.iter().filter(|channel| is_here(&channel.origin));
        let first = &here.next()?.element;
        // A line may make channels of several types.
        here.all(|other| other.element == *first).then_some(first)
    }

    fn labelled_types(&self) -> impl Iterator<Item = &str> {
        let labels = self.contract.participants.iter().flat_map(|participant| participant.projection.labels());
        labels.filter_map(|label| match label {
            Move::Send { element, .. } | Move::Receive { element, .. } => Some(element.as_str()),
            Move::Spawn { .. } => None,
        })
    }

    fn element(&self, compiled: Option<String>, made_at: Option<u64>) -> Element {
        let written = made_at.and_then(|made_at| self.written_element(made_at));
        let in_source = self.source.iter().flat_map(|source| &source.analysis.inexact_types);
        let inexact = self.contract.inexact_types.iter().chain(in_source).filter(|_| written.is_none());
        let mut exact_names: Vec<String> = compiled.iter().chain(written).map(|name| qualified(name)).collect();
        // A saved file may have one type under the different names that its package is imported by.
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

    /// Whether the source shows that only named goroutines receive what this participant sends of this type.
    fn has_named_receivers(&self, sender: &str, element: &Element) -> bool {
        let Some(Source { analysis, .. }) = self.source else { return false };
        let sent = || analysis.interactions.iter().filter(|it| analysis.roles[it.from].name == sender);
        let is_named = |role: usize| self.names().any(|name| name == analysis.roles[role].name);
        sent().any(|it| element.is(&it.element))
            && sent().all(|it| !element.may_be(&it.element) || is_named(it.to))
            && !analysis.channels.iter().any(|channel| channel.escapes && element.may_be(&channel.element))
    }

    /// An `io.Pipe` or an HTTP client passes messages between its callers, and no choreography need list those.
    fn is_librarys(&self, made_at: Option<u64>, calls: impl FnOnce() -> Vec<u64>) -> bool {
        let is_own = |call: u64| self.binary.is_in_module(call.wrapping_sub(1));
        let is_operation = |call: &u64| self.binary.frame(*call).is_some_and(|it| !it.function.starts_with("runtime."));
        !made_at.is_some_and(is_own) && !calls().into_iter().find(is_operation).is_some_and(is_own)
    }

    pub fn rule(
        &self,
        places: &[(usize, usize)],
        event: Event,
        subject: u64,
        calls: impl FnOnce() -> Vec<u64>,
    ) -> Ruling<Places> {
        let Some(participant) = places.first().map(|&(index, _)| &self.contract.participants[index]) else {
            return Ruling::Ignored;
        };
        let (compiled, made_at) = self.unpack(subject);
        let message = self.element(compiled, made_at);
        let (other, may_not_count) = match event {
            Event::End if places.iter().any(|&(_, state)| participant.projection.is_final(state as u32)) => {
                return Ruling::Ignored;
            }
            Event::End => return Ruling::Forbidden,
            Event::SpawnOf(_) if !self.contract.checks_spawns => return Ruling::Ignored,
            // Only the source knows that `go server.Serve()` is called so, and not `http.Server.Serve`.
            Event::SpawnOf(Party::UNNAMED) => (None, true),
            Event::Enqueue => (None, !self.has_named_receivers(&participant.name, &message)),
            Event::SendTo(party) | Event::ReceiveFrom(party) | Event::SpawnOf(party) if party != Party::UNNAMED => {
                (self.name(party), party == Party::UNKNOWN)
            }
            _ => return Ruling::Ignored,
        };
        let is_librarys = !matches!(event, Event::SpawnOf(_)) && self.is_librarys(made_at, calls);
        let is_other = |name: &str| other.is_none_or(|other| other == name);
        let fits = |label: &Move| match (label, event) {
            (Move::Send { to: name, element }, Event::SendTo(_) | Event::Enqueue)
            | (Move::Receive { from: name, element }, Event::ReceiveFrom(_)) => {
                is_other(name) && message.fits_label(element)
            }
            (Move::Spawn { whom }, Event::SpawnOf(Party::UNNAMED)) => !self.functions.contains(whom),
            (Move::Spawn { whom }, Event::SpawnOf(_)) => is_other(whom),
            _ => false,
        };
        let mut next = Places::new();
        for &(index, state) in places {
            let taken = participant.projection.moves(state as u32).filter(|(label, _)| label.is_some_and(fits));
            next.extend(taken.map(|(_, target)| (index, target as usize)));
        }
        match (next.is_empty(), may_not_count || is_librarys) {
            (true, true) => Ruling::Ignored,
            (true, false) => Ruling::Forbidden,
            (false, true) => Ruling::Allowed([places, &next].concat()),
            (false, false) => Ruling::Allowed(next),
        }
    }

    pub fn describe(&self, event: Event, subject: u64) -> String {
        let name = |party| self.name(party).unwrap_or("an unknown goroutine").to_owned();
        let element = self.unpack(subject).0.map_or("a value".into(), |name| name.replace("main.", ""));
        match event {
            Event::SendTo(party) => Move::Send { to: name(party), element }.to_string(),
            Event::Enqueue => format!("send {element} into a buffer"),
            Event::ReceiveFrom(party) => Move::Receive { from: name(party), element }.to_string(),
            Event::SpawnOf(party) => Move::Spawn { whom: name(party) }.to_string(),
            _ => "end".to_owned(),
        }
    }

    pub fn expected(&self, places: &[(usize, usize)]) -> Vec<String> {
        let mut expected = Vec::new();
        for &(index, state) in places {
            let projection = &self.contract.participants[index].projection;
            expected.extend(projection.moves(state as u32).filter_map(|(label, _)| Some(label?.to_string())));
            expected.extend(projection.is_final(state as u32).then(|| "end".to_owned()));
        }
        expected
    }
}
