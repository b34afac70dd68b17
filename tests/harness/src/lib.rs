//! What the test suites share.
//!
//! A test makes a [`Folder`], writes or builds files in it, and starts programs there. A program is [`Running`] until
//! the test waits for it, which gives an [`Ended`] to assert on. A [`DebugCase`] is a folder that is set up for
//! conversations with GDB or a terminal. [`observe`] looks at a process from outside, and [`properties`] has the
//! properties that several suites check.

mod debug_case;
mod ended;
mod folder;
pub mod observe;
pub mod properties;
mod running;
mod stream;

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use debug_case::{DebugCase, batch_gdb};
pub use ended::Ended;
pub use folder::{Folder, NOBODY};
pub use running::Running;

/// The values of `--engine`. Most tests of a running program are repeated with each.
pub const ENGINES: [&str; 2] = ["auto", "trap"];

/// The exit status of `monitor` when a running program has violated a property.
pub const VIOLATED: i32 = 66;

/// How long a test waits for anything before it fails. This allows for an unoptimised `monitor` on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The path of the `monitor` under test.
pub fn monitor_path() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        // Cargo sets this variable when it runs a test. A test program that is started by hand lies in `deps`, which
        // is beside `monitor`.
        env::var("CARGO_BIN_EXE_monitor").unwrap_or_else(|_| {
            let test_program = env::current_exe().unwrap();
            test_program.parent().unwrap().with_file_name("monitor").to_str().unwrap().to_owned()
        })
    });
    &PATH
}

/// The top folder of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The folder of the compilers, debuggers and C libraries that are newer than the system's.
pub fn toolchains() -> PathBuf {
    env::var_os("TOOLCHAINS").map_or(repository().join("target/toolchains"), PathBuf::from)
}

/// Polls until `condition` holds, and else fails with `what`. This is only for states that nothing announces.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "{what} did not happen");
        std::thread::yield_now();
    }
}

/// Prints that a test is skipped, and why.
pub fn announce_skip(reason: &str) {
    // Rust's test runner would hide what `eprintln!` prints.
    let _ = writeln!(std::io::stderr(), "SKIPPED: {reason}");
}

/// Whether the tests run without root's privileges. If so, this announces that `test` is skipped.
pub fn lacks_root(test: &str) -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        announce_skip(&format!("{test} needs root"));
    }
    !is_root
}
