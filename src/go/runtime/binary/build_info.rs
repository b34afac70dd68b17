//! What the `go` command has noted in a binary about how it was built. `go version -m` prints the same.

use anyhow::{Context, Result, ensure};
use gimli::{EndianSlice, LittleEndian, Reader as _};

use crate::target::symbols::Module;

const MAGIC: &[u8] = b"\xff Go buildinf:";
const HEADER_SIZE: usize = 32;
/// The flag in the header of `.go.buildinfo` which says that the version string follows the header directly, as it does
/// since Go 1.18.
const IS_INLINE: u8 = 2;
/// In `.go.buildinfo`, the text that lists modules and build settings stands between two markers of this many bytes,
/// which are stripped.
const MARKER_SIZE: usize = 16;

pub struct BuildInfo {
    /// The version of Go, such as `go1.26.3`, or `devel go1.28-0a1b2c` and a date.
    pub version: String,
    /// The list of modules and settings. Each line is a keyword, a tab and a value. Other build systems, such as Bazel,
    /// leave it empty.
    lines: String,
}

/// Reads a string from `input` that is preceded by its length as a ULEB128.
fn counted<'a>(input: &mut EndianSlice<'a, LittleEndian>) -> Option<&'a [u8]> {
    let length = input.read_uleb128().ok()?;
    Some(input.split(length as usize).ok()?.slice())
}

impl BuildInfo {
    pub fn read(module: &Module) -> Result<BuildInfo> {
        let missing = "it does not say which Go built it";
        let section = module.section(".go.buildinfo").context(missing)?;
        let bytes = module.bytes(section.start).context(missing)?;
        let flags = bytes.strip_prefix(MAGIC).and_then(|rest| rest.get(1)).context(missing)?;
        ensure!(flags & IS_INLINE != 0, "it was built by a Go before 1.18");
        let mut input = EndianSlice::new(bytes.get(HEADER_SIZE..).context(missing)?, LittleEndian);
        let version = counted(&mut input).context(missing)?;
        let marked = counted(&mut input).unwrap_or_default();
        let lines = marked.get(MARKER_SIZE..marked.len().saturating_sub(MARKER_SIZE)).unwrap_or_default();
        Ok(BuildInfo { version: String::from_utf8_lossy(version).into(), lines: String::from_utf8_lossy(lines).into() })
    }

    /// The minor version of Go, such as 26 for Go 1.26.
    pub fn release(&self) -> Option<u32> {
        let (_, rest) = self.version.split_once("go1.")?;
        rest.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
    }

    fn entries(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.lines.lines().filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix('\t'))
    }

    /// The import path of the main module. A program that was built from a list of files may have none.
    pub fn module_path(&self) -> Option<&str> {
        self.entries("mod").next()?.split('\t').next()
    }

    /// Whether the main package was given as a list of files, as in `go build main.go`.
    pub fn is_from_files(&self) -> bool {
        self.entries("path").next() == Some("command-line-arguments")
    }

    /// Flags and variables of the environment, such as `-tags` and `CGO_ENABLED`, with their values.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries("build")
            .filter_map(|entry| entry.split_once('='))
            .map(|(key, value)| (key, value.trim_matches('"')))
    }
}
