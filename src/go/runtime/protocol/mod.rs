//! What each goroutine may do next.
//!
//! A goroutine's state is the set of automaton states in which it may be. There is more than one after an attach, or
//! where an event fits several transitions. The sets are numbered as they come up, so that generated code can cache
//! each decision.
//!
//! The automata are either the local `views` of the program's `source`, or the projections of a `contract`.

mod contract;
mod source;
mod views;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use self::source::Source;
use crate::base::Interner;
use crate::base::address::Address;
use crate::go::choreography::Contract;
use crate::go::runtime::binary::Binary;

/// The automaton states in which a goroutine may be, sorted.
type StateSet = Vec<AutomatonState>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct AutomatonState {
    /// The index of a role when views are checked, and of a participant when a written choreography is.
    automaton: usize,
    state: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProtocolState {
    /// The number of the goroutine's set of automaton states, or 0 if the goroutine is not checked.
    pub state_set: u32,
    pub party: Party,
}

/// The participant that a goroutine is in a written choreography. The participants that the choreography names are
/// numbered from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Party(pub u16);

impl Party {
    /// A goroutine that the choreography does not name.
    pub const UNNAMED: Party = Party(0);
    /// A goroutine that may be any participant: the sender of a message from before the attach, or a goroutine that has
    /// deviated or whose entry function is not known.
    pub const UNKNOWN: Party = Party(u16::MAX);
}

/// Something that a goroutine does. Each event comes with a word, its *subject*. When views are checked, that is the
/// return address of the operation. When a written choreography is checked, it is:
///
/// ```text
///  63                                 32 31                                  0
/// +-------------------------------------+-------------------------------------+
/// | return address of the channel's make| address of the message's type       |
/// +-------------------------------------+-------------------------------------+
/// ```
///
/// Both halves are addresses in the file, or zero if they are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoroutineEvent {
    Send,
    Receive,
    Close,
    Select,
    Spawn,
    SendTo(Party),
    /// A message goes into a buffer, from which anyone may take it.
    Enqueue,
    ReceiveFrom(Party),
    SpawnOf(Party),
    End,
}

/// What the protocol decides about an event.
pub enum Decision<T = ProtocolState> {
    Allowed(T),
    /// The protocol does not speak of this event.
    Ignored,
    Forbidden,
    /// The goroutine cannot be checked from here on. The text says why.
    Doubtful(String),
}

pub struct Protocol {
    binary: Rc<Binary>,
    pub source: Option<Source>,
    /// The written choreography, if the user gave one. It is then checked in place of the views.
    pub contract: Option<Rc<Contract>>,
    /// With a written choreography, the names that goroutines of this program can have.
    functions: BTreeSet<String>,
    sets: Interner<StateSet>,
}

impl Protocol {
    pub fn new(binary: Rc<Binary>, source: Option<Source>, contract: Option<Rc<Contract>>) -> Protocol {
        let mut functions = BTreeSet::new();
        if contract.is_some() {
            // Of the functions that the source declares, a goroutine can start only in those that are roles.
            let may_be_entry = |entry| source.as_ref().is_none_or(|source| !source.declares(&binary, entry));
            functions.extend(binary.participants(may_be_entry));
            functions.extend(source.iter().flat_map(|source| &source.analysis.roles).map(|role| role.name.clone()));
        }
        Protocol { binary, source, contract, functions, sets: Interner::from_iter([StateSet::new()]) }
    }

    fn number(&mut self, mut set: StateSet) -> u32 {
        set.sort_unstable();
        set.dedup();
        let (number, _) = self.sets.insert_full(set);
        number as u32
    }

    /// The state of a goroutine whose set of automaton states has this number.
    pub fn state(&self, places: u32) -> ProtocolState {
        let first = self
            .set_of(ProtocolState { state_set: places, party: Party::UNNAMED })
            .first()
            .filter(|_| self.contract.is_some());
        ProtocolState { state_set: places, party: first.map_or(Party::UNNAMED, |at| Party(at.automaton as u16 + 1)) }
    }

    fn set_of(&self, state: ProtocolState) -> &[AutomatonState] {
        self.sets.get_index(state.state_set as usize).map_or(&[], Vec::as_slice)
    }

    fn views(&self) -> Option<views::Rules<'_>> {
        Some(views::Rules { binary: &self.binary, source: self.source.as_ref()? })
    }

    fn written(&self) -> Option<contract::Rules<'_>> {
        let contract = self.contract.as_ref()?;
        let source = self.source.as_ref();
        Some(contract::Rules { binary: &self.binary, contract, source, functions: &self.functions })
    }

    /// The roles that the source has for the `go` statement before `spawn_pc`.
    fn candidates(&self, spawn_pc: Address, start_pc: Address) -> Vec<&str> {
        let Some(views) = self.views() else { return Vec::new() };
        views.roles(spawn_pc, start_pc).into_iter().map(|role| &*views.source.analysis.roles[role].name).collect()
    }

    /// The participant name of a goroutine that was started at `spawn_pc` and runs the function at `entry`, if that can
    /// be told.
    fn certain_role(&self, spawn_pc: Address, entry: Address) -> Option<String> {
        let name = self.binary.participant(entry);
        match &self.candidates(spawn_pc, entry)[..] {
            [only] => Some(only.to_string()),
            [] if !self.binary.is_in_module(spawn_pc - 1) => Some(name),
            _ if self.binary.hides_entry(entry) => None,
            candidates => (candidates.is_empty() || candidates.contains(&&*name)).then_some(name),
        }
    }

    pub fn role(&self, spawn_pc: Address, entry: Address) -> String {
        let candidates = Some(self.candidates(spawn_pc, entry).join(" or ")).filter(|names| !names.is_empty());
        self.certain_role(spawn_pc, entry).or(candidates).unwrap_or_else(|| self.binary.participant(entry))
    }

    /// Whether the participant of a goroutine that was started at `spawn_pc`, and begins at `start_pc`, can be told
    /// only from its stack.
    pub fn needs_stack(&self, spawn_pc: Address, start_pc: Address) -> bool {
        self.contract.is_some() && self.binary.hides_entry(start_pc) && self.certain_role(spawn_pc, start_pc).is_none()
    }

    /// The name of the role of a goroutine in `state`. After an attach it may be one of several, which are joined by
    /// "or".
    pub fn role_in(&self, state: ProtocolState) -> String {
        let name = |at: &AutomatonState| match (&self.contract, &self.source) {
            (Some(contract), _) => Some(contract.participants.get(at.automaton)?.name.as_str()),
            (None, source) => Some(source.as_ref()?.analysis.roles.get(at.automaton)?.name.as_str()),
        };
        let mut names: Vec<_> = self.set_of(state).iter().filter_map(name).collect();
        names.dedup();
        names.join(" or ")
    }

    /// The first state of a goroutine that was started at `spawn_pc` and runs the function at `entry`. Unless it
    /// `is_new`, it was running before the attach, and may be in any state of its automaton.
    pub fn start(&mut self, spawn_pc: Address, entry: Address, is_new: bool) -> ProtocolState {
        let (party, set) = match (self.written(), self.views()) {
            (Some(rules), _) => rules.start(self.certain_role(spawn_pc, entry), is_new),
            (None, Some(rules)) => (Party::UNNAMED, rules.start(spawn_pc, entry, is_new)),
            (None, None) => Default::default(),
        };
        ProtocolState { state_set: self.number(set), party }
    }

    /// An error message for each participant of the written choreography that no goroutine of this program can be.
    pub fn missing(&self) -> Vec<String> {
        self.written().map(|rules| rules.missing()).unwrap_or_default()
    }

    /// Decides whether a goroutine in `state` may perform `event`. `calls` reads the goroutine's return addresses, and
    /// is called only if they are needed.
    pub fn decide(
        &mut self,
        state: ProtocolState,
        event: GoroutineEvent,
        subject: u64,
        calls: impl FnOnce() -> Vec<Address>,
    ) -> Decision {
        let set = self.set_of(state);
        let ruling = match (self.written(), self.views()) {
            (Some(rules), _) => rules.decide(set, event, subject, calls),
            (None, Some(rules)) => rules.decide(set, event, Address::new(subject)),
            (None, None) => Decision::Ignored,
        };
        match ruling {
            Decision::Allowed(set) => Decision::Allowed(ProtocolState { state_set: self.number(set), ..state }),
            Decision::Ignored => Decision::Ignored,
            Decision::Forbidden => Decision::Forbidden,
            Decision::Doubtful(why) => Decision::Doubtful(why),
        }
    }

    /// `event` in words that complete the sentence "it tried to ...".
    pub fn describe(&self, event: GoroutineEvent, subject: u64) -> String {
        match (self.written(), self.views()) {
            (Some(rules), _) => rules.describe(event, subject),
            (None, Some(rules)) => rules.describe(event, Address::new(subject)),
            (None, None) => String::new(),
        }
    }

    /// What a goroutine in `state` may do next, in words.
    pub fn expected(&self, state: ProtocolState) -> Vec<String> {
        let mut expected = match (self.written(), self.views()) {
            (Some(rules), _) => rules.expected(self.set_of(state)),
            (None, Some(rules)) => rules.expected(self.set_of(state)),
            (None, None) => Vec::new(),
        };
        expected.sort();
        expected.dedup();
        expected
    }
}
