//! How values, and text that came from outside, are written.

use super::Value;
use crate::lang::ast::Format;
use std::borrow::Cow;
use std::fmt;

/// Escapes the characters that a terminal would act on rather than show.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_active(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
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
