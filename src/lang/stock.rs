//! The properties of `properties/`, embedded in the binary.

/// The name by which `--prop` selects the built-in check of a Go program's goroutines. That check has no property text.
pub const CHOREOGRAPHY: &str = "choreography";

/// A property that is built into the binary, and can be named in place of a file.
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

/// The names and texts of the built-in properties as earlier releases had them, for replaying old recordings. The texts
/// must not change, because recordings identify them by their checksums.
const EARLIER: &[(&str, &str)] =
    &embed!("properties/recorded": "heap", "mutex", "files", "file-leaks", "fds", "glib-iter");

pub fn all() -> impl Iterator<Item = Stock> {
    embed!("properties": "heap", "mutex", "files", "file-leaks", "fds", "glib-iter").into_iter().map(|(name, text)| {
        let summary = text.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        Stock { name, summary, text }
    })
}

pub fn find(name: &str) -> Option<Stock> {
    all().find(|stock| stock.name == name)
}

/// The text that an earlier release had for the built-in property `name`, if the CRC-32 of that text is `checksum`.
pub fn earlier_text(name: &str, checksum: u32) -> Option<&'static str> {
    let is_wanted = |&&(known, text): &&(&str, &str)| known == name && crc32fast::hash(text.as_bytes()) == checksum;
    EARLIER.iter().find(is_wanted).map(|&(_, text)| text)
}
