//! The properties of `properties/`, embedded in the binary.

#[derive(Clone, Copy, Debug)]
pub struct Stock {
    pub name: &'static str,
    /// The first line of the opening comment.
    pub summary: &'static str,
    pub text: &'static str,
}

macro_rules! embed {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../", $folder, "/", $name, ".prop")))),*]
    };
}

/// The texts that earlier releases had. They must not change, because recordings know them by their checksums.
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

/// The earlier text of a stock property that has this CRC-32.
pub fn earlier_text(name: &str, checksum: u32) -> Option<&'static str> {
    let is_wanted = |&&(known, text): &&(&str, &str)| known == name && crc32fast::hash(text.as_bytes()) == checksum;
    EARLIER.iter().find(is_wanted).map(|&(_, text)| text)
}
