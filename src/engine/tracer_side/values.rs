//! Turns the words and tags that generated code leaves behind into values and messages.

use crate::base::source::{Source, Span};
use crate::base::value::Value;
use crate::engine::bound::{MAX_SLOW_VALUES, MAX_TEXT, unpack_text};
use crate::engine::layout::order::MOST_HOLDS;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;

/// The error when the engine's data in the target holds a value that generated code cannot have written, such as an
/// index out of range.
pub const OVERWRITTEN: &str = "the program has overwritten the monitor's memory";

/// Decodes a number from the payload `word` and the type `tag` that generated code uses. The result is `Value::Unknown`
/// if the tag is that of a string or an error code.
pub fn decode_number(word: u64, tag: i64) -> Value {
    match tag {
        tag::NEGATIVE => Value::Integer((word as i64).into()),
        tag::INTEGER => Value::Integer(word.into()),
        tag::ADDRESS => Value::Address(word),
        tag::FLOAT => Value::Float(f64::from_bits(word)),
        _ => Value::Unknown,
    }
}

pub fn decode_text(bytes: &[u8]) -> Value {
    Value::Text(String::from_utf8_lossy(bytes).into_owned())
}

/// Decodes a value from the payload `word` and the type `tag` that generated code uses. A string's payload is its
/// address and length, and its bytes are read from `machine`.
pub fn decode_value(machine: &dyn Machine, word: u64, tag: i64) -> Value {
    if tag != tag::TEXT {
        return decode_number(word, tag);
    }
    let (address, length) = unpack_text(word);
    let mut bytes = vec![0; length as usize];
    if length == 0 || machine.read(address, &mut bytes).is_ok() { decode_text(&bytes) } else { Value::Unknown }
}

/// In a ring buffer, a string is a word `text` with its address and length, followed by its bytes. This takes those
/// bytes off the front of `words`, and returns them with the remaining words. `None` if they have not all arrived.
pub fn split_text(text: u64, words: &[u64]) -> Option<(Vec<u8>, &[u64])> {
    let (_address, length) = unpack_text(text);
    let (own, rest) = words.split_at_checked(length.div_ceil(8) as usize)?;
    let bytes = own.iter().flat_map(|word| word.to_le_bytes()).take(length as usize);
    Some((bytes.collect(), rest))
}

/// The message for the evaluation error with the code `tag`. `detail` is its operand, such as the address that could
/// not be read.
pub fn failure_message(tag: i64, detail: u64) -> String {
    match tag {
        tag::UNREADABLE => format!("cannot read memory at {detail:#x}"),
        tag::OVERFLOW => "the result does not fit in 64 bits".into(),
        tag::DIVISION_BY_ZERO => "division by zero".into(),
        tag::OUT_OF_RANGE => format!("the index {} is out of range", detail as i64),
        tag::NOT_A_NUMBER => "a string is used as a number".into(),
        tag::NOT_A_STRING => "a number is used as a string; a parameter declared `: str` is always a string".into(),
        tag::NOT_AN_INTEGER => "an operand is not an integer".into(),
        tag::TEXT_TOO_LONG => format!("a string is longer than {MAX_TEXT} bytes"),
        tag::UNWRITABLE => format!("cannot write memory at {detail:#x}"),
        tag::DOES_NOT_FIT => "the value does not fit the type of this place".into(),
        tag::ABSENT => "an optional is empty".into(),
        tag::EMPTY_RANGE => "the range is empty".into(),
        tag::BAD_LENGTH => format!("the length {} is out of range", detail as i64),
        tag::BAD_TAG => "an enum's tag stands for none of its variants".into(),
        tag::OTHER_VARIANT => "an enum is not the variant whose payload is read".into(),
        tag::OPAQUE_STACK => format!("the stack does not show which calls are open beyond the code at {detail:#x}"),
        tag::TOO_MANY_HOLDS => format!("more than {MOST_HOLDS} values are held at once, which is the limit"),
        tag::TOO_MANY_CYCLES => "the order has so many cycles that finding more would stall the program".into(),
        tag::TOO_MANY_VALUES if detail == MAX_SLOW_VALUES => {
            format!("more than {detail} values are in range, the limit with --record or where no code can be loaded")
        }
        tag::TOO_MANY_VALUES => format!("more than {detail} values are in range, which is the limit"),
        _ => "a value is not available".into(),
    }
}

/// Pairs the source text of subexpressions with their captured values, for a report such as `n = 7, limit = 5`. `notes`
/// are their spans in `source`, and `read` gives the payload and the type tag of the one at an index. Duplicates, and
/// those without a value, are left out.
pub fn noted_values(
    machine: &dyn Machine,
    source: &Source,
    notes: &[Span],
    read: impl Fn(usize) -> (u64, i64),
) -> Vec<(String, Value)> {
    let mut values = Vec::new();
    for (index, &span) in notes.iter().enumerate() {
        let (word, tag) = read(index);
        let value = decode_value(machine, word, tag);
        if value == Value::Unknown {
            continue;
        }
        let note = (source.line_of_text(span), value);
        if !values.contains(&note) {
            values.push(note);
        }
    }
    values
}
