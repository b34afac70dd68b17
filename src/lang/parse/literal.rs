//! The values of numbers and quoted text.

use super::{Pair, Parsed, span};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Source;
use crate::lang::ir::DURATION_UNITS;
use std::num::IntErrorKind;
use std::str::Chars;
use std::sync::Arc;

const MAX_STRING_BYTES: usize = 64 * 1024;

pub fn integer(source: &Arc<Source>, pair: &Pair) -> Parsed<u64> {
    let error = |message: &str| Diagnostic::new(source, span(pair), message);
    let text = pair.as_str().replace('_', "").to_ascii_lowercase();
    let (radix, digits) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (10, text.as_str()),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(1..) if radix == 10 && digits.starts_with('0') => {
            Err(error("a leading zero is ambiguous").help("write `0o644` for octal, or drop the zero"))
        }
        Ok(value) => Ok(value),
        Err(cause) if *cause.kind() == IntErrorKind::PosOverflow => Err(error("this number does not fit in 64 bits")),
        Err(_) => Err(error("this is not a number")
            .help("numbers look like `42`, `0x2a`, `0o52`, `0b101` or `4.2`, and durations like `50ms`")),
    }
}

/// The nanoseconds of a duration such as `50ms` or `1.5s`.
pub fn duration(source: &Arc<Source>, pair: &Pair) -> Parsed<u64> {
    let error = |message: &str| Diagnostic::new(source, span(pair), message);
    let text = pair.as_str().replace('_', "");
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let decimals = DURATION_UNITS.iter().find(|(name, _)| *name == unit).map_or(0, |&(_, power)| power as usize);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > decimals {
        return Err(error("a duration is a whole number of nanoseconds"));
    }
    format!("{whole}{fraction:0<decimals$}").parse().map_err(|_| error("this duration does not fit in 64 bits"))
}

pub fn float(source: &Arc<Source>, pair: &Pair) -> Parsed<f64> {
    let value = pair.as_str().replace('_', "").parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or_else(|| Diagnostic::new(source, span(pair), "this number does not fit in a double"))
}

/// The text between single or double quotes.
pub fn text(source: &Arc<Source>, pair: &Pair) -> Parsed<String> {
    let error = |message: &str| Diagnostic::new(source, span(pair), message);
    let quoted = pair.as_str();
    let mut characters = quoted[1..quoted.len() - 1].chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        let meant = if character == '\\' { escape(&mut characters) } else { Some(character) };
        text.push(meant.ok_or_else(|| {
            error("this text has an unknown escape")
                .help(r#"the escapes are \n \r \t \0 \\ \" \', \x00 to \x7f, and \u{e9}"#)
        })?);
    }
    if text.len() > MAX_STRING_BYTES {
        return Err(error("this string is longer than 64 KiB"));
    }
    Ok(text)
}

fn escape(characters: &mut Chars) -> Option<char> {
    match characters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'x' => char::from_u32(characters.next()?.to_digit(8)? * 16 + characters.next()?.to_digit(16)?),
        'u' => {
            let (digits, rest) = characters.as_str().strip_prefix('{')?.split_once('}')?;
            *characters = rest.chars();
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)
        }
        plain @ ('\\' | '"' | '\'') => Some(plain),
        _ => None,
    }
}
