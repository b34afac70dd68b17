//! The files that the user names, where `-` is standard input.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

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
