//! Signs of life from a long job. A bar shows only at a terminal, and messages go above it.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// How long a job runs before a progress bar appears. For a shorter job, a bar would only flicker.
const BAR_DELAY: Duration = Duration::from_millis(500);
/// How often a job of unknown length logs a line of progress when stderr is not a terminal, and so cannot show a
/// spinner.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

thread_local!(static BAR: RefCell<Option<ProgressBar>> = const { RefCell::new(None) });

/// Wraps the file of a recorded event trace, and shows in a progress bar how much of it has been read.
pub struct Progress {
    file: File,
    start: Instant,
    position: u64,
}

impl Progress {
    pub fn new(file: File) -> Progress {
        Progress { file, start: Instant::now(), position: 0 }
    }

    fn bar(&self) -> ProgressBar {
        let (bar, template) = match self.file.metadata() {
            Ok(file) if file.is_file() => (ProgressBar::new(file.len()), "replaying {wide_bar} {percent}%, {eta} left"),
            _ => (ProgressBar::no_length(), "replaying {spinner} {bytes} read"),
        };
        bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()))
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.position += length as u64;
        if length > 0 && self.start.elapsed() >= BAR_DELAY && !super::terminal::is_quiet() {
            BAR.with_borrow_mut(|bar| bar.get_or_insert_with(|| self.bar()).set_position(self.position));
        }
        Ok(length)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        clear_bar();
    }
}

/// A spinner that says what a job of unknown length is doing. Without a terminal, it writes a line now and then.
pub struct Activity {
    due: Cell<Instant>,
    is_terminal: bool,
}

impl Activity {
    pub fn start() -> Activity {
        let is_terminal = io::stderr().is_terminal();
        Activity { due: Cell::new(Instant::now() + if is_terminal { BAR_DELAY } else { LOG_INTERVAL }), is_terminal }
    }

    pub fn show(&self, describe: impl FnOnce() -> String) {
        if Instant::now() < self.due.get() || super::terminal::is_quiet() {
            return;
        }
        if self.is_terminal {
            BAR.with_borrow_mut(|bar| bar.get_or_insert_with(ProgressBar::new_spinner).set_message(describe()));
        } else {
            self.due.set(Instant::now() + LOG_INTERVAL);
            super::note(describe());
        }
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        clear_bar();
    }
}

/// Takes the progress bar, if there is one, off the screen while `write` runs, so that a message is not mixed up with
/// it.
pub(super) fn without_bar<T>(write: impl FnOnce() -> T) -> T {
    BAR.with_borrow(|bar| match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    })
}

fn clear_bar() {
    if let Some(bar) = BAR.take() {
        bar.finish_and_clear();
    }
}
