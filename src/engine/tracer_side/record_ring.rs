//! Reads the record ring, and converts values between the form in a recording and the form in generated code.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{Result, bail};

use super::engine::{Engine, EventId};
use super::monitor::Monitor;
use super::values::{OVERWRITTEN, split_text};
use crate::base::source::Span;
use crate::base::value::{Datum, Failure};
use crate::engine::bound::pack_text;
use crate::engine::codegen::runtime::record_ring::RecordRing;
use crate::engine::layout::memory::{Ring, ring_item};
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;

/// Maps the error codes of generated code to the evaluation errors that a `--record` file can store.
const FAILURES: [(i64, Failure); 15] = [
    (tag::UNREADABLE, Failure::Unreadable),
    (tag::OVERFLOW, Failure::Overflow),
    (tag::DIVISION_BY_ZERO, Failure::DivisionByZero),
    (tag::OUT_OF_RANGE, Failure::OutOfRange),
    (tag::NOT_A_NUMBER, Failure::NotANumber),
    (tag::NOT_A_STRING, Failure::NotAString),
    (tag::NOT_AN_INTEGER, Failure::NotAnInteger),
    (tag::TEXT_TOO_LONG, Failure::TooLong),
    (tag::MISSING, Failure::Missing),
    (tag::EMPTY_RANGE, Failure::EmptyRange),
    (tag::BAD_LENGTH, Failure::BadLength),
    (tag::OPAQUE_STACK, Failure::OpaqueStack),
    (tag::BAD_TAG, Failure::BadTag),
    (tag::OTHER_VARIANT, Failure::OtherVariant),
    (tag::ABSENT, Failure::Absent),
];

/// A decoded item from the ring buffer that feeds `--record`. Each event is a `Begin`, the values that it used, and an
/// `End`.
pub enum RingItem {
    Begin { event: EventId, thread: u64 },
    Value { column: usize, datum: Datum },
    End { counted: u64 },
}

impl Engine {
    /// Creates the ring buffer for `--record`. Only the event handlers that are compiled after this write to it.
    pub fn start_record_ring(&mut self, machine: &dyn Machine) -> Result<()> {
        self.runtime.record_ring = Some(RecordRing::install(&mut self.image, machine, self.runtime)?);
        Ok(())
    }

    pub fn has_record_ring(&self) -> bool {
        self.runtime.record_ring.is_some()
    }

    /// Empties the ring buffer of `--record`, and passes each decoded item to `sink`. `unread` keeps the words of an
    /// incomplete item until the next call.
    pub fn drain_record_ring(
        &self,
        machine: &dyn Machine,
        unread: &mut Vec<u64>,
        mut sink: impl FnMut(RingItem) -> Result<()>,
    ) -> Result<()> {
        let Some(record_ring) = self.runtime.record_ring else { return Ok(()) };
        drain_ring(record_ring.ring, machine, unread);
        let mut rest = &unread[..];
        while let Some((&[header, word], mut after)) = rest.split_first_chunk() {
            let middle = header as u32 >> 8;
            let high = (header >> 32) as usize;
            let is_event = |monitor: &Monitor| high < monitor.events.len();
            sink(match header & 0xFF {
                ring_item::BEGIN if self.monitors.get(middle as usize).is_some_and(is_event) => {
                    RingItem::Begin { event: EventId { monitor: middle as usize, index: high }, thread: word }
                }
                ring_item::VALUE if i64::from(middle) == tag::TEXT => {
                    let Some((bytes, later)) = split_text(word, after) else { break };
                    after = later;
                    RingItem::Value { column: high, datum: Datum::Text(bytes) }
                }
                ring_item::VALUE => RingItem::Value { column: high, datum: datum(word, (middle as i8).into()) },
                ring_item::END => RingItem::End { counted: word },
                _ => bail!(OVERWRITTEN),
            })?;
            rest = after;
        }
        unread.drain(..unread.len() - rest.len());
        Ok(())
    }

    /// Converts `datum`, a value from a recording, to the payload and the type tag that generated code expects during a
    /// replay. `span` locates the value's name in the property file, for the error if it was recorded as missing.
    pub fn fetched(datum: &Datum, span: Span) -> (u64, u64) {
        let (word, tag) = match *datum {
            Datum::Integer(value) => (value as u64, (value >> 64) as i64),
            Datum::Address(address) => (address, tag::ADDRESS),
            Datum::Float(bits) => (bits, tag::FLOAT),
            Datum::Text(ref bytes) => (pack_text(bytes.as_ptr() as u64, bytes.len() as u64), tag::TEXT),
            Datum::Undefined(Failure::Missing, _) => ((span.start | span.end << 32) as u64, tag::MISSING),
            Datum::Undefined(failure, detail) => {
                let known = FAILURES.iter().find(|(_, known)| *known == failure);
                (detail, known.map_or(tag::UNEVALUATED, |&(tag, _)| tag))
            }
        };
        (word, tag.cast_unsigned())
    }
}

/// Moves the unread words of the ring buffer `ring` to the end of `words`, which makes room for generated code to write
/// more.
pub(super) fn drain_ring(ring: Ring, machine: &dyn Machine, words: &mut Vec<u64>) {
    let written = machine.shared_word(ring.written).load(Acquire);
    let read = machine.shared_word(ring.read);
    let buffer = &machine.shared()[ring.first.offset as usize / 8..][..ring.words];
    let fresh = (read.load(Relaxed)..written).take(ring.words);
    words.extend(fresh.map(|at| buffer[at as usize & (ring.words - 1)].load(Relaxed)));
    read.store(written, Release);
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
