//! Messages on stderr. Each is one write, so that it is not mixed with the program's own output, and a closed stderr
//! never stops a run.

use super::page::{Page, Tone};
use super::summary::add_summary;
use crate::base::diagnostic::Diagnostic;
use crate::base::report::{Move, Report, Sink, StackFrame, Verdict, Violation};
use crossterm::tty::IsTty;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Writes violations, remarks and the output of the properties' `print` actions to stderr as they happen.
pub struct Terminal;

impl Sink for Terminal {
    fn violation(&self, violation: &Violation) {
        show(|page| page.violation(violation));
    }

    fn printed(&self, lines: &str) {
        emit(lines);
    }

    fn remark(&self, message: &str) {
        remark(message);
    }
}

/// Turns off the remarks, the progress bar, the summary lines of satisfied properties and the list of unused
/// suppressions, for `--quiet`.
pub fn be_quiet() {
    IS_QUIET.store(true, Relaxed);
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Relaxed)
}

/// Shows that the program has crashed. `latest` holds each property's name and its last events.
pub fn show_crash(signal_name: &str, thread: i32, backtrace: &[StackFrame], latest: &[(String, Vec<Move>)]) {
    show(|page| page.crash(signal_name, thread, backtrace, latest));
}

pub fn show_summary(report: &Report) {
    let cost = report.cost.as_ref().map(|cost| cost.describe(&report.properties));
    let mut report = report.clone();
    report.properties.retain(|property| !is_quiet() || property.verdict != Verdict::Satisfied);
    if is_quiet() {
        report.unused_suppressions.clear();
    }
    show(|page| add_summary(page, &report));
    if let Some(cost) = cost {
        note(cost);
    }
}

pub fn note(message: impl Display) {
    show(|page| page.prefix().paragraph(&message.to_string()));
}

/// Prints an informational message on stderr, unless `--quiet` was given.
pub fn remark(message: impl Display) {
    if !is_quiet() {
        note(message);
    }
}

pub fn show_error(error: &anyhow::Error) {
    match error.downcast_ref::<Diagnostic>() {
        Some(diagnostic) => show_diagnostic(diagnostic),
        None => show(|page| page.prefix().put(Tone::Bad, "error: ").paragraph(&format!("{error:#}"))),
    }
}

pub fn show_diagnostic(diagnostic: &Diagnostic) {
    emit(&(diagnostic.render(wants_colour()) + "\n"));
}

fn show(compose: impl FnOnce(&mut Page)) {
    let mut page = Page::new(wants_colour());
    compose(&mut page);
    emit(&page.finish());
}

/// The descriptor that `monitor`'s messages go to, which is stderr. It is for a child process whose output belongs
/// among those messages.
pub fn message_stream() -> impl AsFd {
    io::stderr()
}

/// Writes `text` to stderr as it is, above any progress bar.
pub fn emit(text: &str) {
    if !text.is_empty() {
        super::progress::without_bar(|| io::stderr().write_all(text.as_bytes())).ok();
    }
}

fn wants_colour() -> bool {
    io::stderr().is_tty() && allows_colour()
}

pub fn stdout_wants_colour() -> bool {
    io::stdout().is_tty() && allows_colour()
}

pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}
