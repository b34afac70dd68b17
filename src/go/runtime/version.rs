//! Which Go built a binary.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use crate::symbols::Module;

/// The minor versions whose runtimes are understood.
const KNOWN: RangeInclusive<u32> = 19..=26;
const MAGIC: &[u8] = b"\xff Go buildinf:";
const HEADER_SIZE: usize = 32;
/// Since Go 1.18, the version follows the header.
const IS_INLINE: u8 = 2;

/// Refuses a binary whose runtime might be misread.
pub fn check(module: &Module) -> Result<()> {
    let advice = || format!("Go 1.{} to 1.{} can be checked; for others, use --prop", KNOWN.start(), KNOWN.end());
    let version = read(module).with_context(|| format!("it does not say which Go built it. {}", advice()))?;
    ensure!(minor(&version).is_some_and(|minor| KNOWN.contains(&minor)), "it was built by {version}. {}", advice());
    Ok(())
}

fn read(module: &Module) -> Option<String> {
    let info = module.bytes(module.section(".go.buildinfo")?.start)?;
    if info.strip_prefix(MAGIC)?.get(1)? & IS_INLINE == 0 {
        return Some("a Go before 1.18".into());
    }
    super::types::counted_text(info.get(HEADER_SIZE..)?)
}

fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("go1.")?.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
}
