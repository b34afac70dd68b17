//! The tables of the Go steps, as generated code and the agent both see them.

use anyhow::Result;

use super::{Following, Question};
use crate::engine::Machine;
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::Field;
use crate::go::runtime::{Channel, Event, G, Party, State};

/// One for each `g` that has been seen. The runtime never frees those, so a record is never removed.
pub mod record {
    use super::Field;

    pub const GOROUTINE: Field = Field::word(0);
    /// Tells the goroutines apart that have used this `g`.
    pub const ID: Field = Field::word(8);
    /// The last answer.
    pub const STATE: Field = Field::word(16);
    pub const MOVES: Field = Field::word(24);
    pub const QUESTION: Field = Field::word(32);
    pub const SUBJECT: Field = Field::word(40);
    pub const CHANNEL: Field = Field::word(48);
    pub const FRAME: Field = Field::word(56);
    /// A ring of questions and their subjects.
    pub const HISTORY: Field = Field::word(64);
    pub const REMEMBERED: u64 = 4;
    pub const SIZE: u64 = 128;

    /// The records of one page of Go's heap share a block, so that few of our pages are touched.
    pub const PAGE_SHIFT: u32 = 13;
    pub const SPACING_SHIFT: u32 = super::G::SMALLEST.ilog2();
    pub const BLOCK_SIZE: u64 = SIZE << (PAGE_SHIFT - SPACING_SHIFT);
    pub const BLOCK_BITS: u32 = 15;
    pub const PROBES: u64 = 64;
    pub const TABLE_SIZE: u64 = ((1 << BLOCK_BITS) + PROBES) * BLOCK_SIZE;
}

/// The rulings so far. Only the agent writes them, and the question last.
pub mod answer {
    use super::Field;
    use crate::engine::layout::table::HASH_MULTIPLIER;

    pub const QUESTION: Field = Field::word(0);
    pub const SUBJECT: Field = Field::word(8);
    pub const WORD: Field = Field::word(16);
    pub const SIZE: u64 = 32;
    pub const BITS: u32 = 16;
    pub const PROBES: u64 = 16;

    /// An answer's word holds the places in its upper half, then the party, and these flags.
    pub const IS_GIVEN: u64 = 1;
    pub const COUNTS: u64 = 2;
    /// The goroutine gets its state when it is next seen.
    pub const IS_POSTPONED: u64 = 4;
    /// Between the flags and the party is the number of a counter of traffic.
    pub const COUNTER_SHIFT: u32 = 3;

    pub const MIXING: u32 = 29;

    pub fn first_slot([question, subject]: [u64; 2]) -> u64 {
        (question.wrapping_mul(HASH_MULTIPLIER).rotate_left(MIXING) ^ subject).wrapping_mul(HASH_MULTIPLIER)
            >> (64 - BITS)
    }
}

/// Where channels were made and closed. A word holds the address's upper bits and the call's offset in the binary, so
/// a channel that has lost its slot to another is merely not known.
pub mod channel {
    use super::Field;

    pub const MADE: Field = Field::word(0);
    pub const CLOSED: Field = Field::word(8);
    pub const SIZE: u64 = 16;
    pub const SHIFT: u32 = super::Channel::SMALLEST.ilog2();
    pub const SLOTS: u64 = 1 << 20;
    pub const TAG_SHIFT: u32 = SHIFT + SLOTS.ilog2();
}

/// Who sent each message that is in a buffer: a word of the channel's address and a party. It is as forgetful.
pub mod sender {
    pub const BITS: u32 = 20;
    pub const SLOTS: u64 = 1 << BITS;
}

/// How often each role has done each thing, for the live view. Threads share a row only if there are more than rows.
pub mod traffic {
    pub const ROWS: u64 = 256;
    /// The first takes what has no counter of its own.
    pub const COUNTERS: u64 = 512;
    pub const ROW_SIZE: u64 = 8 * COUNTERS;
}

/// A question's word holds the places in its upper half, then the other party, and one of these.
/// That of a start holds the return address of the `go` statement in place of the first two.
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
pub const PLACES_SHIFT: u32 = 32;
/// Each thread counts events in a cache line of its own.
pub const COUNTERS: u64 = 1024;
pub const LINE: u64 = 64;

#[derive(Clone, Copy)]
pub struct Tables {
    pub records: u64,
    /// The record of every goroutine that has found no room.
    pub spare: u64,
    pub channels: u64,
    pub senders: u64,
    /// Offsets into the shared memory.
    pub answers: u64,
    pub counts: u64,
    pub overflow: u64,
    pub traffic: Option<u64>,
    pub bias: u64,
}

impl Tables {
    pub fn reserve(image: &mut Image, machine: &dyn Machine, bias: u64, following: Following) -> Result<Tables> {
        let mut reserve_if = |is_used: bool, size| image.reserve(machine, if is_used { size } else { 0 });
        let tables = Tables {
            spare: reserve_if(true, record::SIZE)?,
            records: reserve_if(following != Following::Nothing, record::TABLE_SIZE)?,
            channels: reserve_if(true, channel::SLOTS * channel::SIZE)?,
            senders: reserve_if(following == Following::Messages, 8 * sender::SLOTS)?,
            answers: image.reserve_shared(((1 << answer::BITS) + answer::PROBES) * answer::SIZE)?,
            counts: image.reserve_shared(COUNTERS * LINE)?,
            overflow: image.reserve_shared(8)?,
            traffic: None,
            bias,
        };
        let anyone = answer_word(State { places: 0, party: Party::UNKNOWN }, false);
        machine.write_words(tables.spare + record::STATE.offset as u64, &[anyone])?;
        Ok(tables)
    }

    pub fn holds_record(&self, address: u64) -> bool {
        address.checked_sub(self.records).is_some_and(|at| at < record::TABLE_SIZE && at.is_multiple_of(record::SIZE))
    }
}

pub fn answer_word(state: State, counts: bool) -> u64 {
    let flags = answer::IS_GIVEN | if counts { answer::COUNTS } else { 0 };
    u64::from(state.places) << PLACES_SHIFT | u64::from(state.party.0) << PARTY_SHIFT | flags
}

/// The state in a question has no party, because the step keeps that.
pub fn question([word, subject]: [u64; 2]) -> Option<Question> {
    let other = Party((word >> PARTY_SHIFT) as u16);
    let event = match u64::from(word as u16) {
        start @ (kind::START_NEW | kind::START_OLD | kind::START_POSTPONED) => {
            let is_new = start != kind::START_OLD;
            let has_run = start != kind::START_NEW;
            return Some(Question::Start { spawn_pc: word >> PARTY_SHIFT, start_pc: subject, is_new, has_run });
        }
        kind::SEND => Event::Send,
        kind::RECEIVE => Event::Receive,
        kind::CLOSE => Event::Close,
        kind::SELECT => Event::Select,
        kind::SPAWN => Event::Spawn,
        kind::SEND_TO => Event::SendTo(other),
        kind::ENQUEUE => Event::Enqueue,
        kind::RECEIVE_FROM => Event::ReceiveFrom(other),
        kind::SPAWN_OF => Event::SpawnOf(other),
        kind::END => Event::End,
        _ => return None,
    };
    Some(Question::Move { places: (word >> PLACES_SHIFT) as u32, event, subject })
}
