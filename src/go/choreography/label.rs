//! The labels of a choreography, and the actions that they mean for one participant.

use std::fmt;
use std::str::FromStr;

const SPAWN: char = '△';

/// A message from one goroutine to another, written `main->worker:int`, or the start of one goroutine by another. These
/// are the edge labels of a choreography, the automaton of a whole program's communication.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exchange {
    Message { from: String, to: String, element: String },
    Spawn { parent: String, child: String },
}

/// A message or a spawn (an [`Exchange`]) as one of the goroutines in it sees it, such as "send int to worker".
/// `element` is the channel's element type as the source writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ParticipantAction {
    Send { to: String, element: String },
    Receive { from: String, element: String },
    Spawn { whom: String },
}

impl Exchange {
    pub fn message(from: &str, to: &str, element: &str) -> Self {
        let element = element.split_whitespace().collect::<Vec<_>>().join(" ");
        Self::Message { from: from.to_owned(), to: to.to_owned(), element }
    }

    pub fn spawn(parent: &str, child: &str) -> Self {
        Self::Spawn { parent: parent.to_owned(), child: child.to_owned() }
    }

    /// The names of the two goroutines involved: the sender and the receiver of a message, or the parent and the child
    /// of a spawn.
    pub fn parties(&self) -> [&str; 2] {
        match self {
            Self::Message { from, to, .. } => [from, to],
            Self::Spawn { parent, child } => [parent, child],
        }
    }

    /// Splits a message into the sender's send and the receiver's receive. A spawn gives the parent's action and
    /// `None`, because a child does nothing in its own spawn.
    pub(super) fn halves(&self) -> [Option<ParticipantAction>; 2] {
        match self.clone() {
            Self::Message { from, to, element } => [
                Some(ParticipantAction::Send { to, element: element.clone() }),
                Some(ParticipantAction::Receive { from, element }),
            ],
            Self::Spawn { child, .. } => [Some(ParticipantAction::Spawn { whom: child }), None],
        }
    }

    /// What the goroutine named `participant` does in this message or spawn. That is both a send and a receive if it
    /// sends to itself, and nothing if it takes no part.
    pub(super) fn actions_of(&self, participant: &str) -> Vec<ParticipantAction> {
        let halves = self.parties().into_iter().zip(self.halves());
        halves.filter_map(|(party, half)| half.filter(|_| party == participant)).collect()
    }
}

impl FromStr for Exchange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let message = || {
            let (parties, element) = text.split_once(':').filter(|(_, element)| !element.trim().is_empty())?;
            let (from, to) = parties.split_once("->").or_else(|| parties.split_once('→'))?;
            Some(Self::message(name(from)?, name(to)?, element))
        };
        let spawn =
            || text.split_once(SPAWN).and_then(|(parent, child)| Some(Self::spawn(name(parent)?, name(child)?)));
        message().or_else(spawn).ok_or_else(|| {
            format!("`{text}` is neither a message, such as `main->worker:int`, nor a spawn, `main {SPAWN} worker`")
        })
    }
}

fn name(text: &str) -> Option<&str> {
    let is_foreign = |character: char| character.is_whitespace() || [':', ',', '>', '→', SPAWN].contains(&character);
    Some(text.trim()).filter(|name| !name.is_empty() && !name.contains(is_foreign))
}

impl fmt::Display for Exchange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Message { from, to, element } => write!(formatter, "{from}->{to}:{element}"),
            Self::Spawn { parent, child } => write!(formatter, "{parent} {SPAWN} {child}"),
        }
    }
}

impl fmt::Display for ParticipantAction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Send { to, element } => write!(formatter, "send {element} to {to}"),
            Self::Receive { from, element } => write!(formatter, "receive {element} from {from}"),
            Self::Spawn { whom } => write!(formatter, "spawn {whom}"),
        }
    }
}
