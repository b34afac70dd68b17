//! SARIF's `message` objects, in which the program's names and strings stay text.

use serde_json::{Value as Json, json};

use crate::base::text::printable;

/// The message that a viewer shows as the lines of `text`, without their indentation.
///
/// A viewer takes `{0}` for a placeholder, so braces are doubled. It takes `[text](target)` for a link, which
/// backslashes before the brackets prevent. Some viewers show those backslashes, so they are added only to a message
/// that could hold a link.
pub fn message(text: &str) -> Json {
    let lines = Vec::from_iter(text.lines().map(|line| printable(line.trim())));
    let mut text = lines.join("\n").replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    }
    json!({"text": text})
}
