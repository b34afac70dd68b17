//! The values of the property language, and how they are written.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::printable;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number in JSON.
    Integer(i128),
    /// A pointer or an opaque word: a hexadecimal string in JSON.
    Address(u64),
    Float(f64),
    Text(String),
    /// Optimised out or unreadable: `null` in JSON.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Integer(i128),
    Address(u64),
    /// The bits of a double.
    Float(u64),
    Text(Vec<u8>),
    /// With the address or the index that was to blame.
    Undefined(Failure, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Unreadable,
    Overflow,
    DivisionByZero,
    OutOfRange,
    NotANumber,
    NotAnInteger,
    TooLong,
    Missing,
    EmptyRange,
    BadLength,
}

/// How `print` writes a value: `str(x)` and `%s` are `Natural`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Natural,
    Decimal,
    Hex,
    Pointer,
    Char,
    Fixed { decimals: u8 },
}

impl Value {
    /// The text that `print` writes. A format that does not suit the value is ignored.
    pub fn format(&self, format: Format) -> String {
        let integer = match *self {
            Self::Integer(integer) => Some(integer),
            Self::Address(address) => Some(address.into()),
            _ => None,
        };
        match (format, self, integer) {
            (_, Self::Text(text), _) => printable(text).into_owned(),
            (Format::Fixed { decimals }, Self::Float(float), _) => format!("{float:.*}", decimals.into()),
            (Format::Fixed { decimals }, _, Some(integer)) => format!("{:.*}", decimals.into(), integer as f64),
            (Format::Decimal, Self::Float(float), _) => float.trunc().to_string(),
            (Format::Decimal, _, Some(integer)) => integer.to_string(),
            (Format::Hex | Format::Pointer, _, Some(integer)) => {
                let sign = if integer < 0 { "-" } else { "" };
                let prefix = if format == Format::Pointer { "0x" } else { "" };
                format!("{sign}{prefix}{:x}", integer.unsigned_abs())
            }
            (Format::Char, _, Some(integer)) => match u32::try_from(integer).ok().and_then(char::from_u32) {
                Some(character) => printable(&character.to_string()).into_owned(),
                None => integer.to_string(),
            },
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(formatter, "{integer}"),
            Self::Address(address) => write!(formatter, "{address:#x}"),
            Self::Float(float) => write!(formatter, "{float:?}"),
            Self::Text(text) => write!(formatter, "{text:?}"),
            Self::Unknown => formatter.write_str("<unknown>"),
        }
    }
}
