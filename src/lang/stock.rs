//! The properties of `properties/`, embedded in the binary.

use super::ir::Property;

/// The name by which `--prop` selects the built-in check of a Go program's goroutines. That check has no property text.
pub const CHOREOGRAPHY: &str = "choreography";

/// A property or a list of events that is built into the binary, and can be named in place of a file.
#[derive(Clone, Copy, Debug)]
pub struct Stock {
    pub name: &'static str,
    /// The first line of the comment that opens the property's file.
    pub summary: &'static str,
    pub text: &'static str,
}

macro_rules! embed {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../", $folder, "/", $name, ".prop")))),*]
    };
}

/// The names and texts of the built-in properties as version 0.1.0 had them, whose recordings hold no texts. These
/// must not change, because recordings identify them by their checksums.
const EARLIER: &[(&str, &str)] =
    &embed!("properties/recorded": "heap", "mutex", "files", "file-leaks", "fds", "glib-iter");

pub fn all() -> impl Iterator<Item = Stock> {
    embed!("properties": "heap", "leaks", "mutex", "files", "file-leaks", "fds", "glib-iter", "lock-order", "signal-safety")
        .into_iter()
        .map(with_summary)
}

/// The lists of the C library's events, which have no rules and can only be included.
pub fn lists() -> impl Iterator<Item = Stock> {
    embed!("properties": "libc/libraries", "libc/memory", "libc/operators", "libc/locks", "libc/stdio", "libc/descriptors").into_iter().map(with_summary)
}

fn with_summary((name, text): (&'static str, &'static str)) -> Stock {
    let summary = text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
    Stock { name, summary, text }
}

/// The stock property or the list with this name.
pub fn find_includable(name: &str) -> Option<Stock> {
    all().chain(lists()).find(|stock| stock.name == name)
}

pub fn find(name: &str) -> Option<Stock> {
    all().find(|stock| stock.name == name)
}

/// Whether `property` is the built-in one of its name.
pub fn is_stock(property: &Property) -> bool {
    find(&property.name).is_some_and(|stock| stock.text == property.source.own_text())
}

/// The text that an earlier release had for the built-in property `name`, if the CRC-32 of that text is `checksum`.
pub fn earlier_text(name: &str, checksum: u32) -> Option<&'static str> {
    let is_wanted = |&&(known, text): &&(&str, &str)| known == name && crc32fast::hash(text.as_bytes()) == checksum;
    EARLIER.iter().find(is_wanted).map(|&(_, text)| text)
}
