//! What the fuzz targets share. Each target passes for any input that causes no panic, hang or huge allocation.

use std::fs;
use std::rc::Rc;

use propmon::internals::base::report::{Sink, Violation};
use propmon::internals::check::replay::{self, ReplayOptions};
use propmon::internals::check::trace::{Format, Notation};
use propmon::internals::go::source;
use propmon::internals::lang;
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

/// Words each violation as the terminal would, and drops the text.
struct Renderer;

impl Sink for Renderer {
    fn violation(&self, violation: &Violation) {
        violation.render(false);
    }
}

/// Replays `trace` under the property file that is called `name` and has this `text`.
pub fn replay(name: &str, text: &str, format: Option<Format>, trace: &[u8]) {
    let properties = lang::parse(&format!("{name}.prop"), name, text).unwrap();
    let options = ReplayOptions { memory_limit: 16 << 20, history: None, sink: Rc::new(Renderer) };
    _ = replay::replay(properties, trace, "fuzz", Notation { format, ..Notation::default() }, options);
}
