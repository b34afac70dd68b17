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

/// The automaton states in which a monitored goroutine may be, sorted. There are several after attaching to a running
/// process, or when an event fits several transitions.
type StateSet = Vec<AutomatonState>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct AutomatonState {
    /// The index of the automaton that `state` belongs to. Each kind of goroutine, such as `worker`, has its own. The
    /// kinds are those found in the Go source or, if the user gave a file of allowed messages, those that it names.
    automaton: usize,
    state: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProtocolState {
    /// The interned number of the set of automaton states in which the goroutine may be, or 0 if the goroutine is not
    /// checked.
    pub state_set: u32,
    pub party: Party,
}

/// Identifies a goroutine's name, such as `worker`, in the user's choreography, the automaton of the messages that
/// goroutines may exchange. The names in it are numbered from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Party(pub u16);

impl Party {
    /// A goroutine whose entry function the user's choreography, the automaton of allowed messages, does not mention.
    pub const UNNAMED: Party = Party(0);
    /// A wildcard that matches any goroutine name when a message is checked. It stands for the sender of a message from
    /// before the monitor attached, for a goroutine that has already been caught in a violation, and for one whose
    /// entry function is not known.
    pub const UNKNOWN: Party = Party(u16::MAX);
}

/// Something that a monitored goroutine does. Each event comes with a 64-bit word, its *subject*. When goroutines are
/// checked against automata derived from their source, that is the return address of the operation. When they are
/// checked against a choreography file, it is:
///
/// ```text
///  63                                 32 31                                  0
/// +-------------------------------------+-------------------------------------+
/// | return address of the channel's make| address of the message's type       |
/// +-------------------------------------+-------------------------------------+
/// ```
///
/// Both halves are addresses in the ELF file, or zero if they are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoroutineEvent {
    Send,
    Receive,
    Close,
    Select,
    Spawn,
    SendTo(Party),
    /// The goroutine sends a message into a channel's buffer, so its receiver is not known yet.
    Enqueue,
    ReceiveFrom(Party),
    SpawnOf(Party),
    End,
}

/// The verdict on one event of a goroutine, such as a send, from the automaton that the goroutine must follow.
/// `Allowed` holds the next state.
pub enum Decision<T = ProtocolState> {
    Allowed(T),
    /// The goroutine's automaton does not cover this event, so the event is no violation and the state stays the same.
    Ignored,
    Forbidden,
    /// The event does not fit, but the source may not match the binary, so this is no violation. The goroutine cannot
    /// be checked from here on, and the text says why.
    Doubtful(String),
}

pub struct Protocol {
    binary: Rc<Binary>,
    pub source: Option<Source>,
    /// The choreography file that the user gave, if any, which prescribes the messages between goroutines. It is then
    /// checked in place of the automata derived from the source.
    pub contract: Option<Rc<Contract>>,
    /// The names of the functions in which a goroutine of this program can start, against which the names in the user's
    /// choreography are checked. It is empty if no choreography was given.
    functions: BTreeSet<String>,
    sets: Interner<StateSet>,
}

impl Protocol {
    pub fn new(binary: Rc<Binary>, source: Option<Source>, contract: Option<Rc<Contract>>) -> Protocol {
        let mut functions = BTreeSet::new();
        if contract.is_some() {
            // Collect the functions in which a goroutine can start, to catch wrong names in the user's file of allowed
            // messages. For functions that the Go source declares, the static analysis knows which can, so they are
            // left out here and added from its results below.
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

    /// Rebuilds what the monitor tracks for one goroutine, its name and its possible automaton states, from
    /// `state_set`, the interned number of that set of states.
    pub fn state(&self, state_set: u32) -> ProtocolState {
        let first =
            self.set_of(ProtocolState { state_set, party: Party::UNNAMED }).first().filter(|_| self.contract.is_some());
        ProtocolState { state_set, party: first.map_or(Party::UNNAMED, |at| Party(at.automaton as u16 + 1)) }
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

    /// The names of the kinds of goroutine that, by the static analysis, the `go` statement with the return address
    /// `spawn_pc` may start. `start_pc` is the goroutine's first instruction.
    fn candidates(&self, spawn_pc: Address, start_pc: Address) -> Vec<&str> {
        let Some(views) = self.views() else { return Vec::new() };
        views.roles(spawn_pc, start_pc).into_iter().map(|role| &*views.source.analysis.roles[role].name).collect()
    }

    /// The name, such as `worker`, of a goroutine whose `go` statement returns to `spawn_pc` and which runs the
    /// function at `entry`. Returns `None` if those addresses leave it ambiguous.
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

    /// Whether a goroutine's stack must be unwound to learn its entry function, by which the user's file of allowed
    /// messages names it. That is so if `start_pc` is a compiler-made wrapper around a dynamic call, as for `go
    /// service.Run()` on an interface, and static analysis of the `go` statement at `spawn_pc` does not settle the
    /// callee.
    pub fn needs_stack(&self, spawn_pc: Address, start_pc: Address) -> bool {
        self.contract.is_some() && self.binary.hides_entry(start_pc) && self.certain_role(spawn_pc, start_pc).is_none()
    }

    /// The name of the kind of goroutine, such as `worker`, to whose automaton `state` belongs. After attaching to a
    /// running process it may be one of several, which are joined by "or".
    pub fn role_in(&self, state: ProtocolState) -> String {
        let name = |at: &AutomatonState| match (&self.contract, &self.source) {
            (Some(contract), _) => Some(contract.participants.get(at.automaton)?.name.as_str()),
            (None, source) => Some(source.as_ref()?.analysis.roles.get(at.automaton)?.name.as_str()),
        };
        let mut names: Vec<_> = self.set_of(state).iter().filter_map(name).collect();
        names.dedup();
        names.join(" or ")
    }

    /// The first checking state of a goroutine whose `go` statement returns to `spawn_pc` and which runs the function
    /// at `entry`. Unless it `is_new`, it was running before the monitor attached, and may be in any state of its
    /// automaton.
    pub fn start(&mut self, spawn_pc: Address, entry: Address, is_new: bool) -> ProtocolState {
        let (party, set) = match (self.written(), self.views()) {
            (Some(rules), _) => rules.start(self.certain_role(spawn_pc, entry), is_new),
            (None, Some(rules)) => (Party::UNNAMED, rules.start(spawn_pc, entry, is_new)),
            (None, None) => Default::default(),
        };
        ProtocolState { state_set: self.number(set), party }
    }

    /// An error message for each goroutine name in the user's choreography file that no goroutine of this program can
    /// have, as after a typo.
    pub fn missing(&self) -> Vec<String> {
        self.written().map(|rules| rules.missing()).unwrap_or_default()
    }

    /// Decides whether a goroutine's automaton, in `state`, allows `event`. `subject` holds the addresses that identify
    /// the operation or the message's type. `calls` reads the return addresses on the goroutine's stack, and is called
    /// only if they are needed.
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

    /// Describes a goroutine's `event` for a report of a violation, in words that complete the sentence "it tried to
    /// ...", such as `send int to worker`.
    pub fn describe(&self, event: GoroutineEvent, subject: u64) -> String {
        match (self.written(), self.views()) {
            (Some(rules), _) => rules.describe(event, subject),
            (None, Some(rules)) => rules.describe(event, Address::new(subject)),
            (None, None) => String::new(),
        }
    }

    /// The operations that a goroutine's automaton allows next in `state`, in words such as `receive at main.go:12`,
    /// for a report of a violation.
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
