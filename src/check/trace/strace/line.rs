//! The syntax of one line of strace's output.
//!
//! ```text
//! [pid  4101] 10:25:24.284587 (+     0.000025) [   3] [00007f75075cc9cd] close(7</etc/passwd>) = 0 <0.000006>
//! thread      time (-tt)      delay (-r)       -n     -i                 call, with -y         result, and -T
//! ```
//!
//! With `-o`, the thread's id stands alone. Without it, the id is left out while there is only one thread.

use memchr::memmem;
use syscalls::Sysno;

use super::arguments::number;
use super::constants;
use crate::check::trace::time::{TimeUnit, decimal};

/// Linux has no process id with more digits, and a Unix time has more.
const PID_DIGITS: usize = 7;
/// A number of seconds from this one on is a Unix time (`-ttt`), and a smaller one is a delay (`-r`).
const EARLIEST_UNIX_TIME: u64 = 100_000_000 * SECOND;
pub const SECOND: u64 = 1_000_000_000;

pub struct Line<'a> {
    pub thread: Option<i32>,
    /// Whether the line starts as those of `-o FILE` do, so that the program's own output cannot be mixed into it.
    pub is_from_file: bool,
    /// The first time on the line, as it is written.
    pub stamp: Option<&'a [u8]>,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    /// `read(3, ...`
    Start(Sysno, Part<'a>),
    /// `<... read resumed>...`
    Resumed(Part<'a>),
    /// `+++ exited with 0 +++`
    Exited,
    /// `+++ killed by SIGKILL +++`
    Killed,
    /// This other thread has called `execve`, and goes on under the id of the line's thread.
    Superseded(i32),
    /// `--- SIGCHLD {...} ---`, with the child that it is about.
    ChildSignal(i32),
    /// Any other signal.
    Signal,
    /// A system call whose name is unknown.
    UnknownCall,
}

/// What one line has of a call, after the call's name.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub arguments: &'a [u8],
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With the nanoseconds that `-T` adds.
    Finished(Outcome, Option<u64>),
    Unfinished,
    /// The line breaks off, because the program has written to the same stream, or the log has been cut.
    Broken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The kernel's result, which is `-2` for `-1 ENOENT`. `None` for an error whose name is unknown.
    Returned(Option<i64>),
    /// A signal has interrupted the call, and the kernel has yet to decide whether to restart it.
    Interrupted,
    /// The thread ended inside the call, or strace detached.
    NeverReturned,
}

pub enum Stamp {
    Unix(u64),
    TimeOfDay(u64),
    SincePreviousLine(u64),
}

impl Stamp {
    pub fn parse(text: &[u8]) -> Option<Stamp> {
        let seconds = |text| u64::try_from(decimal(text, TimeUnit::Seconds)?).ok();
        let mut parts = text.rsplit(|&byte| byte == b':').map(seconds);
        Some(match (parts.next()??, parts.next(), parts.next()) {
            (time @ EARLIEST_UNIX_TIME.., None, _) => Stamp::Unix(time),
            (delay, None, _) => Stamp::SincePreviousLine(delay),
            (seconds, Some(minutes), hours) => {
                Stamp::TimeOfDay(hours??.checked_mul(60)?.checked_add(minutes?)?.checked_mul(60)?.checked_add(seconds)?)
            }
        })
    }
}

fn split_while(text: &[u8], belongs: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !belongs(byte)).unwrap_or(text.len()))
}

/// What follows the first `end` in `text`.
fn after(text: &[u8], end: u8) -> Option<&[u8]> {
    Some(&text[memchr::memchr(end, text)? + 1..])
}

/// The id at the start of `text`, and what follows it and the command that `-Y` adds.
fn thread_id(text: &[u8]) -> Option<(i32, &[u8])> {
    let (digits, rest) = split_while(text, |byte| byte.is_ascii_digit());
    let id = digits.iter().take(PID_DIGITS).fold(0, |id, digit| 10 * id + i32::from(digit - b'0'));
    let rest = if rest.starts_with(b"<") { after(rest, b'>')? } else { rest };
    (id > 0 && digits.len() <= PID_DIGITS).then_some((id, rest))
}

fn system_call(text: &[u8]) -> (Option<Sysno>, &[u8]) {
    let (name, rest) = split_while(text, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (constants::system_call(name), rest)
}

impl<'a> Line<'a> {
    /// `None` if `text` is no line of strace's about a thread.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (thread, is_from_file, mut rest) = match (text.strip_prefix(b"[pid "), thread_id(text)) {
            (Some(rest), _) => {
                let (thread, rest) = thread_id(rest.trim_ascii_start())?;
                (Some(thread), false, after(rest, b']')?)
            }
            (None, Some((thread, rest @ [b' ' | b'\t', ..]))) => (Some(thread), true, rest),
            _ => (None, false, text),
        };
        let mut stamp = None;
        loop {
            rest = match rest.trim_ascii_start() {
                rest @ [b'0'..=b'9', ..] if stamp.is_none() => {
                    let (text, rest) = split_while(rest, |byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
                    stamp = Some(text);
                    rest.strip_prefix(b" ")?
                }
                [b'(', b'+', rest @ ..] => after(rest, b')')?,
                [b'[', rest @ ..] => after(rest, b']')?,
                rest => return Some(Line { thread, is_from_file, stamp, body: Body::parse(rest)? }),
            };
        }
    }
}

impl<'a> Body<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        if let Some(rest) = text.strip_prefix(b"<... ") {
            let (_, rest) = system_call(rest);
            return Some(Body::Resumed(Part::parse(rest.strip_prefix(b" resumed>")?)));
        }
        if let Some(rest) = text.strip_prefix(b"+++ ") {
            return match rest.strip_prefix(b"superseded by execve in pid ") {
                Some(rest) => Some(Body::Superseded(thread_id(rest)?.0)),
                None if rest.starts_with(b"killed by ") => Some(Body::Killed),
                None => rest.starts_with(b"exited with ").then_some(Body::Exited),
            };
        }
        if let Some(rest) = text.strip_prefix(b"--- ") {
            let child = || thread_id(&rest[memmem::find(rest, b"si_pid=")? + b"si_pid=".len()..]);
            let child = memmem::find(rest, b"CLD_").and_then(|_| child());
            return Some(child.map_or(Body::Signal, |(child, _)| Body::ChildSignal(child)));
        }
        match system_call(text) {
            (Some(call), [b'(', rest @ ..]) => Some(Body::Start(call, Part::parse(rest))),
            (None, [b'(', rest @ ..]) if Part::parse(rest).ending != Ending::Broken => Some(Body::UnknownCall),
            _ => None,
        }
    }
}

impl<'a> Part<'a> {
    /// The result is looked for from the end, so that the arguments of most calls need not be read at all.
    pub fn parse(text: &'a [u8]) -> Self {
        if let Some(rest) = text.strip_suffix(b" ...>")
            && let Some(start) = memchr::memrchr(b'<', rest)
        {
            let ending = match &rest[start..] {
                b"<detached" => Ending::Finished(Outcome::NeverReturned, None),
                _ => Ending::Unfinished,
            };
            return Part { arguments: &rest[..start], ending };
        }
        let (mut searched, mut is_in_path) = (text.len(), false);
        for sign in memchr::memrchr_iter(b'=', text) {
            // A path that `-y` adds can hold `) = 1`. The next angle bracket is then a closing one.
            if let Some(bracket) = memchr::memchr2(b'<', b'>', &text[sign..searched]) {
                is_in_path = text[sign + bracket] == b'>';
            }
            searched = sign;
            if !is_in_path
                && let (before @ [.., b' '], [b'=', b' ', result @ ..]) = text.split_at(sign)
                && let Some(arguments) = before.trim_ascii_end().strip_suffix(b")")
                && let Some(outcome) = outcome(result)
            {
                let arguments = arguments.strip_suffix(b"<unfinished ...>").unwrap_or(arguments);
                return Part { arguments, ending: Ending::Finished(outcome, duration(result)) };
            }
        }
        Part { arguments: text, ending: Ending::Broken }
    }
}

fn outcome(text: &[u8]) -> Option<Outcome> {
    let (first, rest) = split_while(text, |byte| byte != b' ' && byte != b'<');
    let remark = rest.strip_prefix(b" ").unwrap_or_default();
    let value = match (first, remark) {
        (b"?", _) if remark.starts_with(b"ERESTART") => return Some(Outcome::Interrupted),
        (b"?", _) => return Some(Outcome::NeverReturned),
        (b"-1", [b'E', ..]) => constants::value(split_while(remark, |byte| byte != b' ').0).map(|error| -error),
        (b"-1", [b'(', b'e', b'r', b'r', b'n', b'o', b' ', rest @ ..]) => {
            number(split_while(rest, |byte| byte != b')').0).map(i64::wrapping_neg)
        }
        _ => Some(number(first)?),
    };
    Some(Outcome::Returned(value))
}

fn duration(result: &[u8]) -> Option<u64> {
    let rest = result.strip_suffix(b">")?;
    let (before, seconds) = rest.split_at(memchr::memrchr(b'<', rest)?);
    let nanoseconds = before.ends_with(b" ").then(|| decimal(&seconds[1..], TimeUnit::Seconds))??;
    nanoseconds.try_into().ok()
}

/// A message such as `strace: Process 4102 attached`, which can stand in the middle of another line.
pub struct Notice {
    /// Where it starts in its line.
    pub start: usize,
    /// The thread that strace has begun to trace.
    pub attached: Option<i32>,
}

impl Notice {
    pub fn find(line: &[u8]) -> Option<Notice> {
        let last_words: [&[u8]; 4] = [b" attached", b" detached", b" threads", b" mode. ]"];
        if !last_words.iter().any(|word| line.ends_with(word)) {
            return None;
        }
        let name = memmem::rfind(line, b"strace: ")?;
        let (thread, rest) = line[name..].strip_prefix(b"strace: Process ").and_then(thread_id).unzip();
        // strace calls itself by the path with which it was started.
        let is_in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        let word = name - line[..name].iter().rev().take_while(is_in_path).count();
        let start = memchr::memchr(b'/', &line[word..name]).map_or(name, |slash| word + slash);
        Some(Notice { start, attached: thread.filter(|_| rest.is_some_and(|rest| rest.starts_with(b" attached"))) })
    }
}

/// Whether `line` is one that `-k`, `-c` or a dump of data adds, or a complaint of strace's.
pub fn is_supplement(line: &[u8]) -> bool {
    let starts: [&[u8]; 6] = [b" > ", b" | ", b" * ", b"% time", b"------", b"strace: "];
    let is_summary = || {
        line.trim_ascii_start()
            .split(|&byte| byte == b' ')
            .next()
            .is_some_and(|share| matches!(share, [.., b'.', _, _]) && decimal(share, TimeUnit::Seconds).is_some())
    };
    starts.iter().any(|start| line.starts_with(start)) || is_summary()
}
