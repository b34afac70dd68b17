//! Helpers for the wording of the subcommands' summaries.

use std::fmt::Display;

/// The width beyond which a cell no longer widens its column.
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
