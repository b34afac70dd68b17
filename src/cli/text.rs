//! Helpers for the text that several subcommands read and write.

use std::fmt::Display;
use std::time::Duration;

/// The most characters to which the first column of a text table is padded, so that one long entry does not widen every
/// row.
const MAX_COLUMN: usize = 32;

/// Writes `no states`, `1 state` or `2 states`.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}

/// Lays `rows` out as two columns, with the first padded to its widest cell.
pub fn columns(rows: impl Iterator<Item = (String, impl Display)> + Clone) -> Vec<String> {
    let width = rows.clone().map(|(first, _)| first.chars().count()).max().unwrap_or(0).min(MAX_COLUMN);
    rows.map(|(first, second)| format!("{first:width$}  {second}").trim_end().to_owned()).collect()
}

/// Parses the value of an option such as `--timeout`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds, such as 10 or 0.5".to_owned())
}
