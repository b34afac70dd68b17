//! The reports for CI servers and code hosts: JUnit XML and SARIF. The suite `manual` runs the recipes for test runners.

mod junit;
mod sarif;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use harness::{Ended, Folder, Running};

/// A job's name with XML markup, SARIF's placeholders and links, control characters, a byte that is not UTF-8, and
/// U+FFFE, which XML forbids.
const ODD_NAME: &[u8] = b"]]><a href='x'>&amp;{0}[a](b)\x01\x1b[2J\n\xff\xef\xbf\xbe";

/// A folder with `jobs.prop`, and with the program `jobs` compiled from `source`, a copy of the fixture `jobs.c`.
fn jobs(source: &str) -> Folder {
    let folder = Folder::new();
    folder.write(source, include_str!("fixtures/jobs.c")).write("jobs.prop", include_str!("fixtures/jobs.prop"));
    folder.shell(&format!("gcc -g -O2 '{source}' -o jobs"));
    folder
}

/// The number of the line in `jobs.c` that ends in the comment `// marker`.
fn line_of(marker: &str) -> usize {
    include_str!("fixtures/jobs.c").lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() + 1
}

/// Has `jobs` finish a job of the name `ODD_NAME`, which it has not started. `option` writes a report to `file`.
fn finish_odd_job(folder: &Folder, option: &str, file: &str) -> Ended {
    let mut command = folder.command(folder.monitor_path());
    command.args(["--prop", "jobs.prop", option, file, "--", "./jobs"]).arg(OsStr::from_bytes(ODD_NAME));
    Running::start(&mut command).finish()
}
