//! The times of a trace's records, as nanoseconds.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// What a number in a trace's column or member of times counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeUnit {
    #[default]
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    /// The power of ten that turns this unit into nanoseconds.
    fn exponent(self) -> i64 {
        match self {
            TimeUnit::Seconds => 9,
            TimeUnit::Milliseconds => 6,
            TimeUnit::Microseconds => 3,
            TimeUnit::Nanoseconds => 0,
        }
    }
}

/// The ways to write a time. Each has an origin of its own, so times of two kinds cannot be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A number, or a date with an offset from UTC. A number that is no Unix time would not stand beside dates.
    Absolute,
    /// A date without an offset, in a time zone that the trace does not name.
    Local,
}

/// Reads the times of one trace.
pub(super) struct Clock {
    unit: TimeUnit,
    kind: Option<Kind>,
    /// The first time that has been read.
    pub first: Option<u64>,
    /// The latest time that has been read.
    pub latest: Option<u64>,
}

impl Clock {
    pub fn new(unit: TimeUnit) -> Self {
        Clock { unit, kind: None, first: None, latest: None }
    }

    /// Reads a number of [`TimeUnit`]s, or a date. An empty text and `null` are no time.
    pub fn read(&mut self, text: &[u8]) -> Result<Option<u64>> {
        if matches!(text, b"" | b"null") {
            return Ok(None);
        }
        let shown = || String::from_utf8_lossy(&text[..text.len().min(60)]);
        let (nanoseconds, kind) = match decimal(text, self.unit) {
            Some(nanoseconds) => (nanoseconds, Kind::Absolute),
            None => date(text).with_context(|| {
                format!("the time `{}` is neither seconds nor a date such as 2024-03-01T12:00:00.5Z", shown())
            })?,
        };
        ensure!(nanoseconds >= 0, "the time `{}` is negative, or before 1970", shown());
        let Ok(time) = i64::try_from(nanoseconds) else {
            bail!("the time `{}` is after the year 2262; if it does not count seconds, give --time-unit", shown())
        };
        ensure!(
            *self.kind.get_or_insert(kind) == kind,
            "the time `{}` cannot be compared with the earlier ones: give all dates an offset from UTC, or none",
            shown()
        );
        self.first.get_or_insert(time.cast_unsigned());
        self.latest = self.latest.max(Some(time.cast_unsigned()));
        Ok(Some(time.cast_unsigned()))
    }
}

/// The nanoseconds in a decimal number of `unit`s, such as `1700000000.25`, `10,5` or `1.5e3`. A float would lose the
/// last digits of a Unix time. A result that is far out of range is only known to be so.
pub(super) fn decimal(text: &[u8], unit: TimeUnit) -> Option<i128> {
    const FAR_OUT_OF_RANGE: i128 = 1 << 70;
    let (sign, text) = match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (whole, rest) = text.split_at(digits(text));
    let (fraction, rest) = match rest {
        [b'.' | b',', rest @ ..] => rest.split_at(digits(rest)),
        _ => (&[][..], rest),
    };
    let exponent = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i8>().ok()?,
        _ => return None,
    };
    whole.first().or(fraction.first())?;
    let kept = (whole.len() as i64 + unit.exponent() + i64::from(exponent)).max(0) as usize;
    let digits = whole.iter().chain(fraction).chain(std::iter::repeat(&b'0')).take(kept);
    Some(sign * digits.fold(0, |value, digit| FAR_OUT_OF_RANGE.min(10 * value + i128::from(digit - b'0'))))
}

fn date(text: &[u8]) -> Option<(i128, Kind)> {
    let text = str::from_utf8(text).ok()?;
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some((time.as_nanosecond(), Kind::Absolute));
    }
    let time = Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok()?;
    Some((time.as_nanosecond(), Kind::Local))
}
