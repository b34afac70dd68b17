//! One event of a trace. Values are converted only when they are asked for.

use super::Header;
use serde_json::value::RawValue;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// From -2^63 to 2^64 - 1. Also `true`, `false` and `null`.
    Integer(i128),
    /// Written `0x...`.
    Address(u64),
    Float(f64),
    /// Anything else. An integer too wide for 64 bits is text, so that it stays exact as a key.
    Text(&'a [u8]),
}

/// Where an argument is in [`Record::text`].
pub(super) struct Field {
    pub name: Option<Range<usize>>,
    pub value: Range<usize>,
    /// A JSON string, which is text even if it holds digits.
    pub is_string: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    /// As it is written, without quotes or escapes.
    pub text: &'a [u8],
    pub(super) is_string: bool,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Counted from 1 over all events, skipped ones too.
    pub index: u64,
    pub line: u64,
    /// What `wanted` answered for the event's name.
    pub event: usize,
    pub after: bool,
    pub thread: Option<i64>,
    /// The last header above it, in a CSV trace.
    pub header: Option<&'a Header>,
    pub(super) is_csv: bool,
    pub(super) text: &'a [u8],
    pub(super) fields: &'a [Field],
}

impl<'a> Record<'a> {
    pub fn is_csv(&self) -> bool {
        self.is_csv
    }

    /// Whether the arguments were given as a JSON object, rather than in a row.
    pub fn has_names(&self) -> bool {
        self.fields.first().is_some_and(|field| field.name.is_some())
    }

    /// Under a header, an empty cell is no value: each event leaves empty the columns that are for other events.
    #[inline]
    pub fn positional_argument(&self, position: usize) -> Option<Argument<'a>> {
        let field = self.fields.get(position)?;
        if field.value.is_empty() && self.header.is_some() {
            return None;
        }
        Some(Argument { text: &self.text[field.value.clone()], is_string: field.is_string })
    }

    pub fn named_argument(&self, name: &str) -> Option<Argument<'a>> {
        let is_named = |field: &Field| field.name.clone().is_some_and(|range| &self.text[range] == name.as_bytes());
        self.positional_argument(self.fields.iter().position(is_named)?)
    }
}

impl<'a> Argument<'a> {
    /// `is_string` says that `text` was a JSON string, which is never a number.
    pub fn new(text: &'a [u8], is_string: bool) -> Self {
        Argument { text, is_string }
    }

    /// The elements, if it is a JSON array of signed integers or truth values.
    pub fn integers(self) -> Option<Vec<i64>> {
        let element = |raw: &RawValue| match (Argument { text: raw.get().as_bytes(), is_string: false }).scalar() {
            Scalar::Integer(value) => value.try_into().ok(),
            _ => None,
        };
        serde_json::from_slice::<Vec<&RawValue>>(self.text).ok()?.into_iter().map(element).collect()
    }

    /// The value, with the type that it looks like.
    #[inline]
    pub fn scalar(self) -> Scalar<'a> {
        let typed = match self.text {
            [b'0', b'x' | b'X', digits @ ..] => unsigned(digits, 16).map(Scalar::Address),
            _ if self.is_string => None,
            b"true" => Some(Scalar::Integer(1)),
            b"false" | b"null" => Some(Scalar::Integer(0)),
            text => integer(text).map(Scalar::Integer).or_else(|| float(text).map(Scalar::Float)),
        };
        typed.unwrap_or(Scalar::Text(self.text))
    }
}

#[inline]
fn unsigned(digits: &[u8], radix: u32) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0_u64, |value, &digit| {
        value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    })
}

#[inline]
fn integer(text: &[u8]) -> Option<i128> {
    match text {
        [b'-', digits @ ..] => Some(-i128::from(unsigned(digits, 10)?)).filter(|&value| value >= i64::MIN.into()),
        [b'+', digits @ ..] | digits => unsigned(digits, 10).map(i128::from),
    }
}

fn float(text: &[u8]) -> Option<f64> {
    if !matches!(text.first()?, b'0'..=b'9' | b'-' | b'+' | b'.') || !text.iter().any(|byte| b".eE".contains(byte)) {
        return None;
    }
    str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}
