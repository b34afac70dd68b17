//! The values of the property language, and how they are written.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::printable;

/// A value of the property language, as an event gives it or a report shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A whole number, from -2^63 to 2^64 - 1. A truth value is 1 or 0.
    Integer(i128),
    /// A pointer, or a word of unknown type. It is shown in hexadecimal, and is a string in JSON.
    Address(u64),
    /// A floating-point number.
    Float(f64),
    /// A string. Bytes that are not UTF-8 have been replaced.
    Text(String),
    /// No value: it was optimised out or could not be read. It is `null` in JSON.
    Unknown,
}

/// A value exactly as a property's compiled code has read it, for a recording of the run or for an event that a caller
/// builds. Unlike a [`Value`], it keeps every bit and byte, and the reason why there was no value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Datum {
    Integer(i128),
    Address(u64),
    /// The bits of a double.
    Float(u64),
    Text(Vec<u8>),
    /// The expression could not be evaluated. This holds the reason, and the unreadable address or out-of-range index,
    /// if one was to blame.
    Undefined(Failure, u64),
}

/// Why an expression had no value. Recordings store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Unreadable,
    Overflow,
    DivisionByZero,
    OutOfRange,
    NotANumber,
    NotAString,
    NotAnInteger,
    TooLong,
    Missing,
    EmptyRange,
    BadLength,
    OpaqueStack,
    BadTag,
    OtherVariant,
    Absent,
}

/// The notation in which a property's `print` action writes a value. `Natural` is the default for the value's type,
/// which `str(x)` and `%s` use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Natural,
    Decimal,
    Hex,
    Pointer,
    Char,
    Fixed { decimals: u8 },
}

impl Datum {
    /// The placeholder for a value that a property asks for and the event does not carry.
    pub const MISSING: Datum = Datum::Undefined(Failure::Missing, 0);
}

impl Value {
    /// The text that `print` writes. A format that does not suit the value is ignored.
    #[doc(hidden)]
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
