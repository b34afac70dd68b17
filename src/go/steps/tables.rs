//! The tables of the Go steps, as generated code and the tracer both see them.

use anyhow::Result;

use super::{Question, Tracking};
use crate::base::address::{Address, LoadBias};
use crate::engine::Machine;
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::Field;
use crate::go::runtime::{ChannelLayout, G, GoroutineEvent, Party, ProtocolState};

/// The record of a goroutine, in an open-addressing hash table with one for each `g` that has been seen. Go's runtime
/// never frees a `g`, so a record is never removed.
pub mod record {
    use super::Field;

    pub const GOROUTINE: Field = Field::word(0);
    /// The goroutine's id, which tells apart the goroutines that have used the same `g`.
    pub const ID: Field = Field::word(8);
    /// The goroutine's current automaton state, as the tracer encoded it, in the format of [`super::answer::WORD`].
    pub const STATE: Field = Field::word(16);
    /// The number of transitions that the goroutine has made. It also gives the write position in the ring buffer
    /// `HISTORY`.
    pub const MOVES: Field = Field::word(24);
    /// When generated code asks the tracer for this goroutine's next automaton state, it passes four words, of which
    /// this is the first. It encodes the current state and the event, such as a send.
    pub const QUESTION: Field = Field::word(32);
    pub const SUBJECT: Field = Field::word(40);
    pub const CHANNEL: Field = Field::word(48);
    pub const FRAME: Field = Field::word(56);
    /// A ring buffer of the goroutine's latest `REMEMBERED` transitions, for reports. Each is two words, as in
    /// `QUESTION` and `SUBJECT`: the state and the event, and then the operation or message concerned.
    pub const HISTORY: Field = Field::word(64);
    pub const REMEMBERED: u64 = 4;
    pub const SIZE: u64 = 128;

    /// The base-2 logarithm of the page size of Go's heap. The goroutines whose `g` structs share a heap page get
    /// adjacent records, so that few pages of the hash table are touched.
    pub const PAGE_SHIFT: u32 = 13;
    pub const SPACING_SHIFT: u32 = super::G::SMALLEST.ilog2();
    pub const BLOCK_SIZE: u64 = SIZE << (PAGE_SHIFT - SPACING_SHIFT);
    pub const BLOCK_BITS: u32 = 15;
    pub const PROBES: u64 = 64;
    pub const TABLE_SIZE: u64 = ((1 << BLOCK_BITS) + PROBES) * BLOCK_SIZE;
}

/// An entry in the cache of goroutine transitions, an open-addressing hash table from a state and an event to the next
/// state. Only the tracer writes it. It writes the key `QUESTION` last, so generated code that finds the key also finds
/// the rest.
pub mod answer {
    use super::Field;
    use crate::engine::layout::table::HASH_MULTIPLIER;

    pub const QUESTION: Field = Field::word(0);
    pub const SUBJECT: Field = Field::word(8);
    /// A goroutine's next automaton state, as the tracer caches it for generated code. `state_set` numbers its set of
    /// possible states, and `party` its name, such as `worker`, in the user's automaton of allowed messages. The
    /// traffic counter is the one to increment for the live display.
    ///
    /// ```text
    ///  63     32 31   16 15              3       2          1         0
    /// |state_set| party | traffic counter | IS_POSTPONED | COUNTS | IS_GIVEN |
    /// ```
    pub const WORD: Field = Field::word(16);
    pub const SIZE: u64 = 32;
    pub const BITS: u32 = 16;
    pub const PROBES: u64 = 16;

    /// A bit that is set in every goroutine state that the tracer encodes, so that a valid one is never zero.
    pub const IS_GIVEN: u64 = 1;
    /// A flag in a cached transition of a goroutine's automaton: taking it adds to the total of events, and is logged
    /// for reports. It is clear for a channel operation that the check ignores.
    pub const COUNTS: u64 = 2;
    /// Set in a goroutine's state if the tracer could not choose its initial state yet. Generated code asks again when
    /// it next sees the goroutine.
    pub const IS_POSTPONED: u64 = 4;
    /// The bit position, in a cached transition, of the index of the counter that generated code increments for the
    /// live display.
    pub const COUNTER_SHIFT: u32 = 3;

    pub const MIXING: u32 = 29;

    /// Hashes the two-word key of a goroutine transition to the index at which linear probing of the cache starts.
    /// Generated code computes the same hash.
    pub fn first_slot([question, subject]: [u64; 2]) -> u64 {
        (question.wrapping_mul(HASH_MULTIPLIER).rotate_left(MIXING) ^ subject).wrapping_mul(HASH_MULTIPLIER)
            >> (64 - BITS)
    }
}

/// An entry in the direct-mapped table that remembers, for reports, where each Go channel was made and where it was
/// closed. It has a word for each of the two calls:
///
/// ```text
///  63                            32 31                                  0
/// | channel's address >> TAG_SHIFT | return address, relative to the binary |
/// ```
///
/// The upper half is a cache tag. If another channel has taken over the entry, it does not match, and the call is
/// merely unknown.
pub mod channel {
    use super::Field;

    pub const MADE: Field = Field::word(0);
    pub const CLOSED: Field = Field::word(8);
    pub const SIZE: u64 = 16;
    pub const SHIFT: u32 = super::ChannelLayout::SMALLEST.ilog2();
    pub const SLOTS: u64 = 1 << 20;
    pub const TAG_SHIFT: u32 = SHIFT + SLOTS.ilog2();
}

/// A direct-mapped table that remembers who sent each message that is waiting in a Go channel's buffer. An entry is
/// `channel's address << 16 | sender`, where `sender` numbers the goroutine's name, such as `worker`. If another
/// channel has overwritten the entry, the sender is unknown.
pub mod sender {
    pub const BITS: u32 = 20;
    pub const SLOTS: u64 = 1 << BITS;
}

/// The counters from which the live display shows how often each kind of goroutine has performed each operation. Each
/// thread has its own row of them, unless there are more threads than rows.
pub mod traffic {
    pub const ROWS: u64 = 256;
    /// The number of counters that each thread has for showing goroutines' operations in the live display. Counter 0
    /// takes the operations that have no counter of their own.
    pub const COUNTERS: u64 = 512;
    pub const ROW_SIZE: u64 = 8 * COUNTERS;
}

/// The event codes, such as send or close, with which generated code asks the tracer for a goroutine's next or first
/// automaton state. A request is a word in one of these formats, and a second word, its *subject*, which identifies the
/// operation, the message or the goroutine's start function.
///
/// ```text
///           63     32 31          16 15    0
/// a move   |state_set| other party  | kind  |
/// a start  | address of the `go`    | kind  |
/// ```
///
/// `state_set` numbers the goroutine's set of possible states, and the other party names the goroutine at the other end
/// of a message. The address of a `go` statement is its return address.
pub mod kind {
    pub const START_NEW: u64 = 1;
    pub const START_OLD: u64 = 2;
    pub const SEND: u64 = 3;
    pub const RECEIVE: u64 = 4;
    pub const CLOSE: u64 = 5;
    pub const SELECT: u64 = 6;
    pub const SPAWN: u64 = 7;
    pub const SEND_TO: u64 = 8;
    pub const ENQUEUE: u64 = 9;
    pub const RECEIVE_FROM: u64 = 10;
    pub const SPAWN_OF: u64 = 11;
    pub const END: u64 = 12;
    pub const START_POSTPONED: u64 = 13;
}

pub const PARTY_SHIFT: u32 = 16;
pub const STATE_SET_SHIFT: u32 = 32;
/// The total of Go events is striped over this many counters, to avoid contention. Each is in a cache line of its own,
/// and a thread's id chooses among them.
pub const COUNTERS: u64 = 1024;
pub const LINE: u64 = 64;

/// The addresses of the tables with which generated code tracks the goroutines and channels of one Go process.
#[derive(Clone, Copy)]
pub struct Tables {
    pub records: u64,
    /// The address of a fallback record, which is shared by all goroutines that found no room in the hash table. Those
    /// goroutines are not checked.
    pub spare: u64,
    pub channels: u64,
    pub senders: u64,
    /// The offset in shared memory of the cache that maps a goroutine's state and an event to its next state. The next
    /// three fields are offsets in shared memory too.
    pub answers: u64,
    pub counts: u64,
    pub overflow: u64,
    pub traffic: Option<u64>,
    /// The load bias of the Go binary.
    pub bias: LoadBias,
}

impl Tables {
    pub fn reserve(image: &mut Image, machine: &dyn Machine, bias: LoadBias, following: Tracking) -> Result<Tables> {
        let mut reserve_if = |is_used: bool, size| image.reserve(machine, if is_used { size } else { 0 });
        let tables = Tables {
            spare: reserve_if(true, record::SIZE)?,
            records: reserve_if(following != Tracking::Nothing, record::TABLE_SIZE)?,
            channels: reserve_if(true, channel::SLOTS * channel::SIZE)?,
            senders: reserve_if(following == Tracking::Messages, 8 * sender::SLOTS)?,
            answers: image.reserve_shared(((1 << answer::BITS) + answer::PROBES) * answer::SIZE)?,
            counts: image.reserve_shared(COUNTERS * LINE)?,
            overflow: image.reserve_shared(8)?,
            traffic: None,
            bias,
        };
        let anyone = answer_word(ProtocolState { state_set: 0, party: Party::UNKNOWN }, false);
        machine.write_words(tables.spare + record::STATE.offset as u64, &[anyone])?;
        Ok(tables)
    }

    pub fn holds_record(&self, address: u64) -> bool {
        address.checked_sub(self.records).is_some_and(|at| at < record::TABLE_SIZE && at.is_multiple_of(record::SIZE))
    }
}

pub fn answer_word(state: ProtocolState, counts: bool) -> u64 {
    let flags = answer::IS_GIVEN | if counts { answer::COUNTS } else { 0 };
    u64::from(state.state_set) << STATE_SET_SHIFT | u64::from(state.party.0) << PARTY_SHIFT | flags
}

/// Decodes the two words with which generated code asks for a goroutine's first or next automaton state. `None` if the
/// event code is invalid. The goroutine's own name, such as `worker`, is not in them, and stays in the monitor's record
/// of it.
pub fn question([word, subject]: [u64; 2]) -> Option<Question> {
    let other = Party((word >> PARTY_SHIFT) as u16);
    let event = match u64::from(word as u16) {
        start @ (kind::START_NEW | kind::START_OLD | kind::START_POSTPONED) => {
            let is_new = start != kind::START_OLD;
            let has_run = start != kind::START_NEW;
            return Some(Question::Start {
                spawn_pc: Address::new(word >> PARTY_SHIFT),
                start_pc: Address::new(subject),
                is_new,
                has_run,
            });
        }
        kind::SEND => GoroutineEvent::Send,
        kind::RECEIVE => GoroutineEvent::Receive,
        kind::CLOSE => GoroutineEvent::Close,
        kind::SELECT => GoroutineEvent::Select,
        kind::SPAWN => GoroutineEvent::Spawn,
        kind::SEND_TO => GoroutineEvent::SendTo(other),
        kind::ENQUEUE => GoroutineEvent::Enqueue,
        kind::RECEIVE_FROM => GoroutineEvent::ReceiveFrom(other),
        kind::SPAWN_OF => GoroutineEvent::SpawnOf(other),
        kind::END => GoroutineEvent::End,
        _ => return None,
    };
    Some(Question::Move { state_set: (word >> STATE_SET_SHIFT) as u32, event, subject })
}
