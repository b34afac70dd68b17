//! Notices skipped events whose names differ from a property's only as `Withdraw` or `withdraw.` do from `withdraw`.
//!
//! They may be other events, so they stay skipped. But a verdict that silently did without them could be wrong.

use std::collections::BTreeMap;

/// The distance from an ASCII character to its full-width form.
const FULL_WIDTH: u32 = 0xFEE0;

/// For each event of the properties, the first line that has it in another spelling, and that spelling.
pub type Misspellings = BTreeMap<String, (u64, String)>;

fn folded(name: &str) -> impl Iterator<Item = char> {
    let narrow = |wide: char| u32::from(wide).checked_sub(FULL_WIDTH).filter(|code| (0x21..0x7f).contains(code));
    let name = name.trim_matches(|it: char| it.is_whitespace() || ".,:;!".contains(it));
    name.chars().map(move |it| narrow(it).and_then(char::from_u32).unwrap_or(it).to_ascii_lowercase())
}

/// Adds the `skipped` name on this `line` to `found`, if it is nearly one of `events`.
#[inline]
pub(super) fn note(found: &mut Misspellings, events: &[String], skipped: &str, line: u64) {
    for event in events.iter().filter(|event| folded(event).eq(folded(skipped))) {
        if !found.contains_key(event) {
            found.insert(event.clone(), (line, skipped.to_owned()));
        }
    }
}
