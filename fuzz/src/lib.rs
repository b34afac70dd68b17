//! What the fuzz targets share. Each target passes for any input that causes no panic, hang or huge allocation.

use std::fs;

use propmon::internals::go::source;
use tempfile::TempDir;

/// A folder in memory where there is such a place, since a target may write its files thousands of times a second.
pub fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

/// Analyses a Go module of these two files.
pub fn analyse_go(go_mod: &[u8], main: &[u8]) {
    let folder = scratch();
    fs::write(folder.path().join("go.mod"), go_mod).unwrap();
    fs::write(folder.path().join("main.go"), main).unwrap();
    _ = source::analyse(folder.path(), &source::Build::with_tags(&[]));
}
