//! The ring in which steps leave their events for a recording.
//!
//! A step holds the tape's lock from start to end, so the ring has the steps in the order in which they took effect.
//! It logs each value at the moment when it uses it. A second read could see another thread's write.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{Result, bail};

use super::arithmetic::Tagged;
use super::bound::{Expr, pack_text, unpack_text};
use super::emit::{Emit, Field, Value};
use super::image::Machine;
use super::kinds::Kinds;
use super::layout::{Shards, tag};
use super::runtime::Ring;
use super::step::StepContext;
use super::{Engine, EventId, text};
use crate::base::source::Span;
use crate::base::value::{Datum, Failure};

const RING_WORDS: usize = 1 << 17;

/// Each item is two words, and the lowest byte of the first says which it is.
mod item {
    /// The monitor from bit 8 and its event from bit 32; then the thread.
    pub const BEGIN: u64 = 1;
    /// The tag from bit 8 and the column from bit 32; then the word, and the bytes of a string.
    pub const VALUE: u64 = 2;
    /// Then what the step added to the count of events.
    pub const END: u64 = 3;
}

const FAILURES: [(i64, Failure); 10] = [
    (tag::UNREADABLE, Failure::Unreadable),
    (tag::OVERFLOW, Failure::Overflow),
    (tag::DIVISION_BY_ZERO, Failure::DivisionByZero),
    (tag::OUT_OF_RANGE, Failure::OutOfRange),
    (tag::NOT_A_NUMBER, Failure::NotANumber),
    (tag::NOT_AN_INTEGER, Failure::NotAnInteger),
    (tag::TEXT_TOO_LONG, Failure::TooLong),
    (tag::MISSING, Failure::Missing),
    (tag::EMPTY_RANGE, Failure::EmptyRange),
    (tag::BAD_LENGTH, Failure::BadLength),
];

#[derive(Clone, Copy, Debug)]
pub struct Tape {
    pub lock: Shards,
    ring: Ring,
    /// `(first, second)`
    put: u64,
    /// `(text)`
    put_text: u64,
}

/// What a step has left on the tape.
pub enum Taped {
    Begin { event: EventId, thread: u64 },
    Value { column: usize, datum: Datum },
    End { counted: u64 },
}

impl Tape {
    pub fn value(&self, e: &Emit, column: usize, value: Tagged) {
        let header = e.or(e.shl(e.and(value.tag, 0xFF), 8), item::VALUE | (column as u64) << 32);
        e.call(self.put, &[header, value.word]);
        if value.kinds.has(Kinds::TEXT) {
            e.when(e.eq(value.tag, tag::TEXT), || _ = e.call(self.put_text, &[value.word]));
        }
    }
}

impl StepContext<'_> {
    /// Emits the body of a step, which gives the number of events that it counted, as one entry of the tape if there is one.
    pub(super) fn taped(&self, body: impl FnOnce() -> Value) {
        let (e, runtime) = (self.table.e, self.table.library.runtime);
        let Some(tape) = runtime.tape else {
            body();
            return;
        };
        let thread = e.and(self.evaluator(&[]).attempt(&Expr::Thread).value.word, u64::from(u32::MAX));
        let lock = runtime.lock(e, tape.lock, e.word(0));
        e.call(tape.put, &[e.word(item::BEGIN | (self.home.number as u64) << 8 | (self.index as u64) << 32), thread]);
        let counted = body();
        e.call(tape.put, &[e.word(item::END), counted]);
        runtime.unlock(e, lock);
    }
}

impl Engine {
    /// Has the steps that are compiled from now on record their events.
    pub fn start_tape(&mut self, machine: &dyn Machine) -> Result<()> {
        let start = self.image.reserve_shared(128 + 8 * RING_WORDS as u64)? as i32;
        let [written, read, first] = [0, 64, 128].map(|offset| Field::word(start + offset));
        let (ring, mut runtime) = (Ring { written, read, first, words: RING_WORDS }, self.runtime);
        runtime.log = self.image.helper(machine, 1, |e, given| runtime.emit_log(e, ring, given[0]))?;
        let put = self.image.helper(machine, 2, |e, given| {
            given.iter().for_each(|&word| runtime.log(e, word));
            e.word(0)
        })?;
        let put_text = self.image.helper(machine, 1, |e, given| text::emit_log(e, &runtime, given[0]))?;
        self.runtime.tape =
            Some(Tape { lock: self.image.reserve_shards(machine, false, false, 0)?, ring, put, put_text });
        Ok(())
    }

    pub fn has_tape(&self) -> bool {
        self.runtime.tape.is_some()
    }

    /// Empties the ring. `unread` keeps the words of an item that is not all there yet.
    pub fn play_tape(
        &self,
        machine: &dyn Machine,
        unread: &mut Vec<u64>,
        mut sink: impl FnMut(Taped) -> Result<()>,
    ) -> Result<()> {
        let Some(tape) = self.runtime.tape else { return Ok(()) };
        tape.ring.empty_into(machine, unread);
        let mut rest = &unread[..];
        while let Some((&[header, word], mut after)) = rest.split_first_chunk() {
            let (middle, high) = (header as u32 >> 8, (header >> 32) as usize);
            let is_event = |monitor: &super::Monitor| high < monitor.events.items().len();
            sink(match header & 0xFF {
                item::BEGIN if self.monitors.get(middle as usize).is_some_and(is_event) => {
                    Taped::Begin { event: EventId { monitor: middle as usize, index: high }, thread: word }
                }
                item::VALUE if i64::from(middle) == tag::TEXT => {
                    let (length, words) = (unpack_text(word).1 as usize, after);
                    let Some(later) = words.get(length.div_ceil(8)..) else { break };
                    after = later;
                    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).take(length);
                    Taped::Value { column: high, datum: Datum::Text(bytes.collect()) }
                }
                item::VALUE => Taped::Value { column: high, datum: datum(word, (middle as i8).into()) },
                item::END => Taped::End { counted: word },
                _ => bail!("the program has overwritten the monitor's memory"),
            })?;
            rest = after;
        }
        unread.drain(..unread.len() - rest.len());
        Ok(())
    }

    /// The word and the tag by which a step knows a recorded value. `span` is where the property names it.
    pub fn fetched(datum: &Datum, span: Span) -> (u64, u64) {
        let (word, tag) = match *datum {
            Datum::Integer(value) => (value as u64, (value >> 64) as i64),
            Datum::Address(address) => (address, tag::ADDRESS),
            Datum::Float(bits) => (bits, tag::FLOAT),
            Datum::Text(ref bytes) => (pack_text(bytes.as_ptr() as u64, bytes.len() as u64), tag::TEXT),
            Datum::Undefined(Failure::Missing, _) => ((span.start | span.end << 32) as u64, tag::MISSING),
            Datum::Undefined(failure, detail) => {
                (detail, FAILURES.iter().find(|(_, known)| *known == failure).map_or(tag::UNEVALUATED, |known| known.0))
            }
        };
        (word, tag.cast_unsigned())
    }
}

impl Ring {
    pub fn empty_into(self, machine: &dyn Machine, words: &mut Vec<u64>) {
        let (written, read) = (machine.shared_word(self.written).load(Acquire), machine.shared_word(self.read));
        let ring = &machine.shared()[self.first.offset as usize / 8..][..self.words];
        let fresh = (read.load(Relaxed)..written).take(self.words);
        words.extend(fresh.map(|at| ring[at as usize & (self.words - 1)].load(Relaxed)));
        read.store(written, Release);
    }
}

fn datum(word: u64, tag: i64) -> Datum {
    match tag {
        tag::NEGATIVE => Datum::Integer(word.cast_signed().into()),
        tag::INTEGER => Datum::Integer(word.into()),
        tag::ADDRESS => Datum::Address(word),
        tag::FLOAT => Datum::Float(word),
        _ => match FAILURES.iter().find(|(known, _)| *known == tag) {
            None | Some((_, Failure::Missing)) => Datum::MISSING,
            Some(&(_, failure)) => Datum::Undefined(failure, word),
        },
    }
}
