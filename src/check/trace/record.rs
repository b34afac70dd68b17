//! One event of a trace. Values are converted only when they are asked for.

use super::Header;
use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use std::ops::Range;

/// A value from a trace file, whose type is inferred from its spelling. Its text is borrowed from the line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// An integer from -2^63 to 2^64 - 1. `true` is 1, and `false` and `null` are 0.
    Integer(i128),
    /// A number that is written `0x...`.
    Address(u64),
    Float(f64),
    /// A value that is no integer, address or float. An integer too wide for 64 bits is text too, so that it stays
    /// exact when it identifies an automaton's instance.
    Text(&'a [u8]),
}

/// Where an argument is in [`Record::text`].
pub(super) struct Field {
    pub name: Option<Range<usize>>,
    pub value: Range<usize>,
    /// Whether the value is a JSON string, which is text even if it holds digits.
    pub is_string: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    /// The value as it is written, without quotes or escapes.
    pub text: &'a [u8],
    pub(super) is_string: bool,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The event's position in the trace, counted from 1 over all events, including skipped ones.
    pub index: u64,
    pub line: u64,
    /// The number that stands for the event's name, as returned by the `wanted` callback of [`super::read`].
    pub event: usize,
    /// Whether the event is a return. `None` stands for the call and then the return, in a format that has only one.
    pub after: Option<bool>,
    pub thread: Option<i64>,
    /// When the event happened, in nanoseconds, up to `i64::MAX`. It is `None` if the record does not say, or unless
    /// [`super::Request::needs_time`]. Times are as the trace has them, so one can be earlier than the one before.
    pub time: Option<u64>,
    /// The time of the trace's first record that has one, even if that was skipped.
    pub start: Option<u64>,
    /// The last header above the record, in a CSV trace.
    pub header: Option<&'a Header>,
    pub(super) text: &'a [u8],
    pub(super) fields: &'a [Field],
}

impl<'a> Record<'a> {
    /// Whether the arguments were given as a JSON object, rather than in a row.
    pub fn has_names(&self) -> bool {
        self.fields.first().is_some_and(|field| field.name.is_some())
    }

    /// The argument at `position`. Under a header, an empty cell counts as no argument, because each event leaves empty
    /// the columns that are for other events.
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

    /// The elements, if the argument is a JSON array of signed integers or truth values.
    pub fn integers(self) -> Option<Vec<i64>> {
        let element = |raw: &RawValue| match (Argument { text: raw.get().as_bytes(), is_string: false }).scalar() {
            Scalar::Integer(value) => value.try_into().ok(),
            _ => None,
        };
        serde_json::from_slice::<Vec<&RawValue>>(self.text).ok()?.into_iter().map(element).collect()
    }

    /// Parses the argument, inferring its type from its spelling: `12` and `true` are integers, `0x1f` is an address,
    /// `1.5` a float, and `abc` text.
    #[inline(always)]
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

    /// Parses an argument that looks like text, for a property that uses it as a number: `"12"` in quotes, or `1,5` with
    /// a decimal comma. Returns `None` if it is no number, and fails if its digits may be grouped, as in `1,234`.
    pub fn number(self) -> Result<Option<Scalar<'static>>> {
        let text = self.text.trim_ascii();
        let plain = |text: &[u8]| integer(text).map(Scalar::Integer).or_else(|| float(text).map(Scalar::Float));
        if let Some(number) = plain(text) {
            return Ok(Some(number));
        }
        let Ok(text) = str::from_utf8(text) else { return Ok(None) };
        ensure!(
            !has_grouped_digits(text),
            "`{text}` may have a thousands separator or a decimal comma; write it with neither, and with a decimal point"
        );
        Ok(plain(text.replacen(',', ".", 1).replacen('−', "-", 1).as_bytes()))
    }

    /// The integer that the argument spells, in quotes or not, if that is the usual spelling: not for `007` or `+7`.
    pub fn canonical_integer(self) -> Option<i128> {
        matches!(self.text, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]).then(|| integer(self.text))?
    }
}

/// Whether `text` can be a number with separators between its thousands. Four groups between dots are an IP address.
fn has_grouped_digits(text: &str) -> bool {
    const SEPARATORS: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];
    let groups = Vec::from_iter(text.trim_start_matches(['-', '−', '+']).split(SEPARATORS));
    let is_digits = |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    matches!(groups[..], [first, second, ..] if first.len() <= 3 && !first.starts_with('0') && second.len() == 3)
        && groups.iter().all(is_digits)
        && text.matches('.').count() != 3
}

#[inline]
pub(super) fn unsigned(digits: &[u8], radix: u32) -> Option<u64> {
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
