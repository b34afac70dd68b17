//! Holds goroutines to the projections of a written choreography. A message is known by its two ends and its type.

use super::binary::Binary;
use super::protocol::{Event, Party, Places, Ruling};
use super::source::Source;
use crate::go::choreography::{Contract, Move};
use crate::go::model::Origin;

pub struct Rules<'a> {
    pub binary: &'a Binary,
    pub contract: &'a Contract,
    pub source: Option<&'a Source>,
}

/// A type's name without its packages and spaces, and with one spelling for Go's own aliases.
fn canonical(name: &str) -> String {
    let is_in_name = |next: char| next.is_alphanumeric() || ['_', '.', '/'].contains(&next);
    let pieces = name.split_inclusive(|next| !is_in_name(next)).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(|next| !is_in_name(next)).len());
        let word = match word.rsplit('.').next().unwrap_or(word) {
            "byte" => "uint8",
            "rune" => "int32",
            "any" => "interface{}",
            other => other,
        };
        [word, mark.trim()]
    });
    pieces.collect()
}

impl Rules<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        let checked = self.contract.participants.iter().map(|participant| &participant.name);
        checked.chain(&self.contract.unchecked).map(String::as_str).take(usize::from(Party::UNKNOWN.0) - 1)
    }

    fn name(&self, party: Party) -> Option<&str> {
        self.names().nth(usize::from(party.0).checked_sub(1)?)
    }

    pub fn start(&self, role: &str, is_new: bool) -> (Party, Places) {
        let Some(index) = self.names().position(|name| name == role) else { return Default::default() };
        let states = self.contract.participants.get(index).map_or(0, |it| it.projection.state_count());
        let states = (0..states).take(if is_new { 1 } else { usize::MAX });
        (Party(index as u16 + 1), states.map(|state| (index, state)).collect())
    }

    /// The binary's name for a type, and the source's for the channel, which may be an alias or a type parameter.
    fn spellings(&self, element_type: u64, made_at: Option<u64>) -> Vec<String> {
        let written = self.source.zip(made_at).into_iter().flat_map(|(source, made_at)| {
            let at = source.position(self.binary, made_at.wrapping_sub(1));
            let is_here =
                move |origin: &Origin| matches!((origin, at), (Origin::Made(site), Some(at)) if site.covers(at));
            let mut here = source.analysis.channels.iter().filter(move |channel| is_here(&channel.origin));
            let first = here.next().map(|channel| &channel.element);
            // A line may make channels of several types.
            first.filter(|&first| here.all(|other| other.element == *first)).cloned()
        });
        self.binary.type_name(element_type).into_iter().chain(written).map(|name| canonical(&name)).collect()
    }

    /// Whether the source shows that only named goroutines receive what this participant sends of this type.
    fn has_named_receivers(&self, sender: &str, is_type: impl Fn(&str) -> bool) -> bool {
        let Some(Source { analysis, .. }) = self.source else { return false };
        let sent =
            analysis.interactions.iter().filter(|it| analysis.roles[it.from].name == sender && is_type(&it.element));
        let receivers: Vec<_> = sent.map(|interaction| &analysis.roles[interaction.to].name).collect();
        !receivers.is_empty()
            && receivers.iter().all(|receiver| self.names().any(|name| name == *receiver))
            && !analysis.channels.iter().any(|channel| channel.escapes && is_type(&channel.element))
    }

    pub fn rule(&self, places: &[(usize, usize)], event: Event, subject: u64, made_at: Option<u64>) -> Ruling<Places> {
        let Some(participant) = places.first().map(|&(index, _)| &self.contract.participants[index]) else {
            return Ruling::Ignored;
        };
        let spellings = self.spellings(subject, made_at);
        let is_type = |element: &str| spellings.contains(&canonical(element));
        let (other, may_not_count) = match event {
            Event::End if places.iter().any(|&(_, state)| participant.projection.is_final(state as u32)) => {
                return Ruling::Ignored;
            }
            Event::End => return Ruling::Forbidden,
            Event::SpawnOf(_) if !self.contract.checks_spawns => return Ruling::Ignored,
            Event::Enqueue => (None, !self.has_named_receivers(&participant.name, is_type)),
            Event::SendTo(party) | Event::ReceiveFrom(party) | Event::SpawnOf(party) if party != Party::UNNAMED => {
                (self.name(party), party == Party::UNKNOWN)
            }
            _ => return Ruling::Ignored,
        };
        let is_other = |name: &str| other.is_none_or(|other| other == name);
        let fits = |label: &Move| match (label, event) {
            (Move::Send { to: name, element }, Event::SendTo(_) | Event::Enqueue)
            | (Move::Receive { from: name, element }, Event::ReceiveFrom(_)) => is_other(name) && is_type(element),
            (Move::Spawn { whom }, Event::SpawnOf(_)) => is_other(whom),
            _ => false,
        };
        let mut next = Places::new();
        for &(index, state) in places {
            let taken = participant.projection.moves(state as u32).filter(|(label, _)| label.is_some_and(fits));
            next.extend(taken.map(|(_, target)| (index, target as usize)));
        }
        match (next.is_empty(), may_not_count) {
            (true, true) => Ruling::Ignored,
            (true, false) => Ruling::Forbidden,
            (false, true) => Ruling::Allowed([places, &next].concat()),
            (false, false) => Ruling::Allowed(next),
        }
    }

    pub fn describe(&self, event: Event, subject: u64) -> String {
        let name = |party| self.name(party).unwrap_or("an unknown goroutine").to_owned();
        let element = self.binary.type_name(subject).map_or("a value".into(), |name| name.replace("main.", ""));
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
