//! Which Go built a binary, and from which module.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use crate::symbols::Module;

/// The minor versions whose runtimes are understood.
const KNOWN: RangeInclusive<u32> = 19..=26;
const MAGIC: &[u8] = b"\xff Go buildinf:";
const HEADER_SIZE: usize = 32;
/// Since Go 1.18, the version follows the header.
const IS_INLINE: u8 = 2;
/// Starts a line in the list of modules, which follows the version.
const MAIN_MODULE: &[u8] = b"\nmod\t";

/// Refuses a binary whose runtime might be misread.
pub fn check(module: &Module) -> Result<()> {
    let advice = || format!("Go 1.{} to 1.{} can be checked; for others, use --prop", KNOWN.start(), KNOWN.end());
    let version = read(module).with_context(|| format!("it does not say which Go built it. {}", advice()))?;
    ensure!(minor(&version).is_some_and(|minor| KNOWN.contains(&minor)), "it was built by {version}. {}", advice());
    Ok(())
}

/// That of the main module. A program that was built from a list of files may have none.
pub fn import_path(module: &Module) -> Option<String> {
    let modules = build_info(module)?.get(HEADER_SIZE..)?;
    let start = modules.windows(MAIN_MODULE.len()).position(|window| window == MAIN_MODULE)? + MAIN_MODULE.len();
    Some(String::from_utf8_lossy(modules[start..].split(|&byte| byte == b'\t').next()?).into_owned())
}

fn build_info(module: &Module) -> Option<&[u8]> {
    let section = module.section(".go.buildinfo")?;
    module.bytes(section.start)?.get(..(section.end - section.start) as usize)
}

fn read(module: &Module) -> Option<String> {
    let info = build_info(module)?;
    if info.strip_prefix(MAGIC)?.get(1)? & IS_INLINE == 0 {
        return Some("a Go before 1.18".into());
    }
    super::types::counted_text(info.get(HEADER_SIZE..)?)
}

fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("go1.")?.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
}
