//! Writes events to the record ring, from which the tracer makes the file of `--record`.
//!
//! A step holds the ring's lock from start to end, so the ring has the steps in the order in which they took effect. A
//! step writes each value at the moment when it uses it, because a second read could see another thread's write.

use anyhow::Result;

use super::Runtime;
use super::text::emit_log_text;
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::image::Image;
use crate::engine::layout::field::Field;
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::memory::{Ring, ring_item};
use crate::engine::layout::table::Shards;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;

const RING_WORDS: usize = 1 << 17;

/// The ring buffer through which generated code sends events and their values to the tracer for `--record`. There is
/// one in each address space. [`ring_item`] has the format of its contents.
#[derive(Clone, Copy, Debug)]
pub struct RecordRing {
    /// The lock that a probe's handler holds while it writes an event to the ring buffer of `--record`. The locking
    /// code works on the shards of hash tables, so this is a one-shard table of which only the lock is used.
    pub lock: Shards,
    pub ring: Ring,
    /// The address of the generated function `(first, second)`, which appends two words to the ring buffer of
    /// `--record`.
    put: u64,
    /// The address of the generated function `(text)`, which appends a string's bytes to the ring buffer of `--record`.
    put_text: u64,
}

impl RecordRing {
    /// Allocates the ring buffer that carries events to the tracer for `--record`, and compiles the functions that
    /// write to it.
    pub fn install(image: &mut Image, machine: &dyn Machine, mut runtime: Runtime) -> Result<RecordRing> {
        let start = image.reserve_shared(128 + 8 * RING_WORDS as u64)? as i32;
        let [written, read, first] = [0, 64, 128].map(|offset| Field::word(start + offset));
        let ring = Ring { written, read, first, words: RING_WORDS };
        // The functions below are compiled with this modified copy of `runtime`, so that their `log` calls write to the
        // recording's ring buffer and not to that of `print`.
        runtime.log = image.helper(machine, 1, |e, given| runtime.emit_log(e, ring, given[0]))?;
        let put = image.helper(machine, 2, |e, given| {
            for &word in given {
                runtime.log(e, word);
            }
            e.word(0)
        })?;
        let put_text = image.helper(machine, 1, |e, given| emit_log_text(e, &runtime, given[0]))?;
        Ok(RecordRing { lock: image.reserve_shards(machine, false, false, 0)?, ring, put, put_text })
    }

    /// Appends the marker that starts one event in the recording. `monitor` and `event` are the indices of the
    /// property's monitor and of its event, and `thread` is the thread's id.
    pub fn begin(&self, e: &Emit, monitor: usize, event: usize, thread: Value) {
        let header = ring_item::BEGIN | (monitor as u64) << 8 | (event as u64) << 32;
        e.call(self.put, &[e.word(header), thread]);
    }

    /// Appends one value of the current event to the recording. `column` says which of the event's expressions it is,
    /// `word` and `tag` are its payload and type tag, and `kinds` are the types that it can have. A string's bytes
    /// follow it.
    pub fn value(&self, e: &Emit, column: usize, word: Value, tag: Value, kinds: Kinds) {
        let header = e.or(e.shl(e.and(tag, 0xFF), 8), ring_item::VALUE | (column as u64) << 32);
        e.call(self.put, &[header, word]);
        if kinds.has(Kinds::TEXT) {
            e.when(e.eq(tag, tag::TEXT), || {
                e.call(self.put_text, &[word]);
            });
        }
    }

    /// Appends the marker that ends one event in the recording. `counted` is how much this occurrence added to the
    /// property's count of events.
    pub fn end(&self, e: &Emit, counted: Value) {
        e.call(self.put, &[e.word(ring_item::END), counted]);
    }
}
