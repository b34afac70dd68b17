//! What people and their tools see: reports, diagrams, listings and the live view.

pub mod graph;
pub mod listing;
pub mod report;
pub mod view;

/// Cuts `text` to `limit` characters, and adds `...` if that leaves some out.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
