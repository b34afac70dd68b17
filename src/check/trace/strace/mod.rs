//! Reads the output of `strace -f` as the system calls and the processes that a live run would have seen.
//!
//! `line` has the syntax of a line, and `arguments` and `constants` that of values. `threads` says whose a line is, and
//! `calls` joins the lines of one call. The log often explains a line only later: a child runs before its parent's `fork`
//! has returned its id, and `read` shows its size when it resumes. So everything waits in `queue` until it is understood.

mod arguments;
mod calls;
pub mod constants;
mod line;
mod queue;
mod threads;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use rustc_hash::FxHashMap;
use syscalls::Sysno;

pub use self::arguments::Lack;
pub use self::calls::Call;
use self::calls::Calls;
use self::line::{Body, Ending, Line, Notice, Part};
use super::lines::Lines;
use super::recording::{ProcessEnd, ProcessStart};

/// The longest line that is put together from pieces between strace's own messages.
const MAX_JOINED_BYTES: usize = 16 << 20;

/// What the properties need from a log.
#[derive(Default)]
pub struct Needs {
    pub calls: FxHashMap<Sysno, CallNeeds>,
    pub thread: bool,
}

#[derive(Clone, Copy, Default)]
pub struct CallNeeds {
    /// If the entry is an event, how many of the first arguments it may read.
    pub entry: Option<usize>,
    pub result: bool,
}

/// The entry or the return of a system call.
pub struct Event<'a> {
    pub line: u64,
    /// Negative if the log does not give the process's id.
    pub process: i32,
    pub thread: Option<i32>,
    pub is_return: bool,
    pub call: &'a Call,
}

pub enum Item<'a> {
    Event(Event<'a>),
    /// A process starts. After [`ProcessStart::Attach`], what it has inherited is unknown.
    Begin {
        process: i32,
        by: ProcessStart,
        parent: Option<i32>,
        line: u64,
        time: Option<u64>,
    },
    End {
        process: i32,
        by: ProcessEnd,
        line: u64,
        time: Option<u64>,
    },
}

/// What the user must be told about a log.
#[derive(Default)]
pub struct Doubts {
    /// Why the log may lack events.
    pub gap: Option<String>,
    /// What had to be assumed in order to read it.
    pub assumption: Option<String>,
}

/// Whether `line` is surely one of strace's.
pub(super) fn recognises(line: &[u8]) -> bool {
    let body = Line::parse(line.trim_ascii()).map(|line| line.body);
    matches!(body, Some(Body::Start(_, part)) if part.ending != Ending::Broken)
}

/// Reads the log `input`, which messages call `name`, and gives `sink` what it `needs`.
pub fn read(input: impl Read, name: &str, needs: &Needs, mut sink: impl FnMut(Item) -> Result<()>) -> Result<Doubts> {
    let mut lines = Lines::new(input);
    let mut reader = Reader { calls: Calls::new(needs), needs, is_file: None, unended: Vec::new() };
    let mut read_all = || {
        while let Some((number, text)) = lines.next()? {
            if number == 1 {
                super::require_text(text)?;
            }
            reader.take(number, text.trim_ascii_end())?;
            reader.calls.release(false, &mut sink)?;
        }
        Ok::<_, anyhow::Error>(())
    };
    read_all().with_context(|| format!("{name}:{}", lines.number()))?;
    ensure!(reader.is_file.is_some(), "{name} has no line of strace's output");
    reader.calls.finish(&mut sink).with_context(|| name.to_owned())
}

/// Separates strace's lines from its messages, and from the program's output if they share a stream.
struct Reader<'n> {
    calls: Calls<'n>,
    needs: &'n Needs,
    /// Whether the log is known to be a file of strace's own. `None` before its first line.
    is_file: Option<bool>,
    /// The start of a line that a message of strace's has interrupted.
    unended: Vec<u8>,
}

impl Reader<'_> {
    fn take(&mut self, number: u64, text: &[u8]) -> Result<()> {
        if let Some(notice) = Notice::find(text) {
            self.unended.extend_from_slice(&text[..notice.start]);
            ensure!(self.unended.len() <= MAX_JOINED_BYTES, "strace's messages interrupt a line that never ends");
            if let Some(id) = notice.attached {
                self.calls.announce(id);
            }
            return Ok(());
        }
        if self.unended.is_empty() {
            return self.take_whole(number, text);
        }
        let joined = [&std::mem::take(&mut self.unended), text].concat();
        self.take_whole(number, &joined)
    }

    fn take_whole(&mut self, number: u64, text: &[u8]) -> Result<()> {
        match Line::parse(text) {
            Some(Line { body: Body::UnknownCall, is_from_file: false, .. }) | None => self.take_other(number, text),
            // A message such as `open(data) failed` can be part of what a call is writing.
            Some(Line { body: Body::Start(_, Part { ending: Ending::Broken, .. }), is_from_file: false, .. })
                if self.calls.awaits_rest_of_line() =>
            {
                Ok(())
            }
            Some(line) => {
                self.is_file.get_or_insert(line.is_from_file);
                self.calls.take(number, line);
                Ok(())
            }
        }
    }

    /// Takes a line that does not start as strace's do.
    fn take_other(&mut self, number: u64, text: &[u8]) -> Result<()> {
        if line::is_supplement(text) && !self.calls.awaits_rest_of_line() {
            return Ok(());
        }
        ensure!(self.is_file != Some(true), "this is no line of strace's output");
        let part = Part::parse(text);
        if self.calls.awaits_rest_of_line() {
            self.calls.take_rest_of_line(number, part);
        } else if let Some(line) = memmem::find(text, b"[pid ").and_then(|at| Line::parse(&text[at..])) {
            // The program has written something without ending its line.
            self.is_file = Some(false);
            self.calls.take(number, line);
        } else if part.ending != Ending::Broken
            && let Some(call) = self.needs.calls.keys().find(|call| mentions(text, **call))
        {
            bail!("a call of `{call}` seems to be mixed with other text; run strace with -o FILE");
        }
        Ok(())
    }
}

fn mentions(text: &[u8], call: Sysno) -> bool {
    memmem::find_iter(text, call.name()).any(|at| text[at + call.name().len()..].starts_with(b"("))
}
