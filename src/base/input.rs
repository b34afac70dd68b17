//! The files that the user names, where `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};

pub const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Whether standard input has been claimed. A second reader would find it empty, and mistake that for an empty file.
static STDIN_IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub fn is_stdin(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str() == "-"
}

pub fn open(path: impl AsRef<Path>) -> io::Result<File> {
    if !is_stdin(&path) {
        return File::open(path);
    }
    take_stdin()?;
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Reads a file that a person wrote, which must be at most 1 MiB of UTF-8. Messages call it a `kind` file.
pub fn read_text(file: io::Result<File>, name: &str, kind: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {kind} file {name}"))?;
    ensure!(!bytes.contains(&0), "{name} is not a {kind} file: it is binary, or text that is not in UTF-8");
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "{name} is larger than 1 MiB, the limit for a {kind} file");
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + memchr::memchr_iter(b'\n', valid).count();
        anyhow!("{name} is not UTF-8 text: line {line} is in another encoding")
    })
}

/// Claims standard input for the caller, and fails if it has been claimed before.
pub fn take_stdin() -> io::Result<()> {
    if STDIN_IS_TAKEN.swap(true, Relaxed) {
        return Err(io::Error::other("standard input is already in use; name a file in place of one `-`"));
    }
    Ok(())
}

/// Whether the file `source` was modified after `built`, the time at which a program was built from it.
pub fn is_newer(source: &Path, built: Option<SystemTime>) -> bool {
    built.is_some_and(|built| source.metadata().and_then(|file| file.modified()).is_ok_and(|written| written > built))
}

/// The name of the file at `path` for use in messages: `stdin` for `-`, and otherwise the path.
pub fn name(path: impl AsRef<Path>) -> String {
    if is_stdin(&path) { "stdin".into() } else { path.as_ref().display().to_string() }
}
