//! The values of a call's arguments, from the way in which strace writes them.

use std::fmt;

use syscalls::Sysno;

use super::constants;

/// Why a log has no value for something that a live run could read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lack {
    /// It is in the program's memory, or is computed.
    NotInLogs,
    NotShown,
    /// strace shows this text, which is what a pointer leads to or a name that is not known, and not the number.
    NoNumber(String),
    NoString,
    Truncated,
    /// The memory is shown only as it is after the call.
    WrittenByCall,
    /// The program's own output is mixed into the line.
    Garbled,
    UnknownError,
    NoTime,
    NoDuration,
}

impl fmt::Display for Lack {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Lack::NotInLogs => "a log has only a call's arguments, its result, its thread and its time",
            Lack::NotShown => "strace does not show it for this call",
            Lack::NoNumber(text) => {
                return write!(formatter, "strace shows `{text}` in place of the number; run it with -X raw for a constant, or with -e raw=CALL for an address");
            }
            Lack::NoString => "strace shows no string there",
            Lack::Truncated => "strace has cut the string short; run it with a larger -s",
            Lack::WrittenByCall => "strace shows that memory only as it is after the call",
            Lack::Garbled => "the line is cut off, or mixed with the program's output; run strace with -o FILE",
            Lack::UnknownError => "the name of the error is unknown",
            Lack::NoTime => "run strace with -ttt -T",
            Lack::NoDuration => "run strace with -T",
        })
    }
}

/// The arguments of one call, as far as the log has shown them.
#[derive(Clone)]
pub struct Arguments {
    pub call: Sysno,
    text: Vec<u8>,
    /// Whether `text` has all that strace will show.
    is_whole: bool,
    /// Whether `text` ends in an argument that is cut off or mixed with other output.
    is_garbled: bool,
    /// Whether the program's standard output or error may go to the same stream as the log.
    shares_stream: bool,
}

impl Arguments {
    pub(super) fn new(call: Sysno, shares_stream: bool) -> Self {
        Arguments { call, text: Vec::new(), is_whole: false, is_garbled: false, shares_stream }
    }

    /// Adds the `text` that one line has. Nothing that comes after a garbled part can be trusted.
    pub(super) fn extend(&mut self, text: &[u8], is_garbled: bool) {
        if !self.is_garbled {
            self.text.extend_from_slice(text);
        }
        self.is_garbled |= is_garbled;
    }

    /// Notes that no further line will be about this call.
    pub(super) fn close(&mut self) {
        self.is_whole = true;
    }

    /// Whether later lines can add nothing about the first `count` arguments.
    pub(super) fn has_first(&self, count: usize) -> bool {
        let shown = || split(&self.text).filter(|argument| argument.is_balanced && !argument.text.is_empty());
        self.is_whole || self.is_garbled || shown().take(count).count() == count
    }

    /// The text of the argument that strace shows at `place`.
    fn shown(&self, place: usize) -> Result<&[u8], Lack> {
        match split(&self.text).nth(place) {
            Some(Piece { is_last: true, .. }) | None if self.is_garbled => Err(Lack::Garbled),
            Some(Piece { text: text @ [_, ..], is_balanced: true, .. }) => Ok(text),
            _ => Err(Lack::NotShown),
        }
    }

    /// The text of the kernel's argument at `position`. For a few calls strace leaves some out, or changes their order.
    fn text_of(&self, position: usize) -> Result<&[u8], Lack> {
        let is_in_order = || split(&self.text).count() == 6;
        let place = match (self.call, position) {
            (Sysno::clone, _) if self.text.starts_with(b"child_stack=") => {
                let names: [&[u8]; 5] = [b"flags=", b"child_stack=", b"parent_tid=", b"child_tidptr=", b"tls="];
                let name = names.get(position).ok_or(Lack::NotShown)?;
                return split(&self.text).find_map(|piece| piece.text.strip_prefix(*name)).ok_or(Lack::NotShown);
            }
            (Sysno::preadv2 | Sysno::pwritev2, 4..) if !is_in_order() => (position == 5).then_some(4),
            (Sysno::futex, 2..) if !is_in_order() => match (self.integer(1)? as i32 & libc::FUTEX_CMD_MASK, position) {
                (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, _) => (position == 3).then_some(2),
                (libc::FUTEX_WAKE_BITSET, 3..) => (position == 5).then_some(3),
                (libc::FUTEX_WAIT_BITSET, 4..) => (position == 5).then_some(4),
                _ => Some(position),
            },
            (Sysno::rt_sigreturn, _) => None,
            _ => Some(position),
        };
        self.shown(place.ok_or(Lack::NotShown)?)
    }

    pub fn integer(&self, position: usize) -> Result<i64, Lack> {
        if self.shares_stream && position == 2 && matches!(self.call, Sysno::write | Sysno::writev) {
            return self.count_before_output();
        }
        integer(self.text_of(position)?)
    }

    /// The last argument of a write, to which the written text is joined if it goes where the log goes: the line
    /// `write(2, "12", 212) = 2` has the count 2.
    fn count_before_output(&self) -> Result<i64, Lack> {
        let count = split(&self.text).nth(2).map(|piece| piece.text).unwrap_or_default();
        let digits = &count[..count.iter().take_while(|byte| byte.is_ascii_digit()).count()];
        let buffer = self.shown(1)?;
        let (bytes, is_truncated) = memchr::memchr(b'"', buffer).and_then(|at| unescape(&buffer[at..])).unzip();
        match (bytes, is_truncated) {
            (Some(bytes), Some(false)) if self.call == Sysno::write => Ok(bytes.len() as i64),
            (Some(bytes), _) if bytes.first().is_none_or(u8::is_ascii_digit) && matches!(self.integer(0)?, 1 | 2) => {
                Err(Lack::Garbled)
            }
            (None, _) => integer(self.shown(2)?),
            _ => integer(digits),
        }
    }

    /// The C string that the argument at `position` points to. `None` for a null pointer.
    pub fn string(&self, position: usize, is_return: bool) -> Result<Option<Vec<u8>>, Lack> {
        use Sysno::*;
        let is_output = matches!(
            (self.call, position),
            (getcwd | getrandom, 0) | (read | pread64 | readlink | recvfrom, 1) | (readlinkat, 2)
        );
        if is_output && !is_return {
            return Err(Lack::WrittenByCall);
        }
        let text = self.text_of(position)?;
        if text == b"NULL" {
            return Ok(None);
        }
        let (mut bytes, is_truncated) = unescape(text).ok_or(Lack::NoString)?;
        match memchr::memchr(0, &bytes) {
            Some(end) => bytes.truncate(end),
            None if is_truncated => return Err(Lack::Truncated),
            None => {}
        }
        Ok(Some(bytes))
    }

    /// One of the two descriptors that a call such as `pipe` has stored where its argument at `position` points.
    pub fn descriptor(&self, position: usize, index: usize, is_return: bool) -> Result<i64, Lack> {
        if !matches!((self.call, position), (Sysno::pipe | Sysno::pipe2, 0) | (Sysno::socketpair, 3)) {
            return Err(Lack::NotShown);
        }
        let [b'[', list @ .., b']'] = self.text_of(position)? else { return Err(Lack::NotShown) };
        let element = split(list).nth(index).ok_or(Lack::NotShown)?;
        if is_return { integer(element.text) } else { Err(Lack::WrittenByCall) }
    }

    /// The `CLONE_` flags of a call that makes a thread or a process.
    pub(super) fn clone_flags(&self) -> Option<i32> {
        let text = match self.call {
            Sysno::fork => return Some(0),
            Sysno::vfork => return Some(libc::CLONE_VM | libc::CLONE_VFORK),
            Sysno::clone => self.text_of(0).ok()?,
            _ => split(self.text.strip_prefix(b"{flags=")?).next()?.text,
        };
        // A flag that is unknown says nothing about threads.
        Some(text.split(|&byte| byte == b'|').filter_map(term).fold(0, |flags, flag| flags | flag as i32))
    }

    /// Whether `other` can be a restart of this call. Only the first argument is sure to be shown alike both times.
    pub(super) fn is_repeated_by(&self, other: &Arguments) -> bool {
        self.call == other.call && self.integer(0).ok() == other.integer(0).ok()
    }
}

struct Piece<'a> {
    text: &'a [u8],
    /// Whether all its brackets and quotes are closed.
    is_balanced: bool,
    is_last: bool,
}

/// Cuts a list at the commas that are outside all brackets and quotes.
fn split(text: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let (mut at, mut depth) = (0, 0_usize);
        while let Some(&byte) = text.get(at).filter(|&&byte| byte != b',' || depth > 0) {
            at += match byte {
                b'"' => string_length(&text[at..]),
                b'<' if text[at..].starts_with(b"<<") => 2,
                b'<' => annotation_length(&text[at..]),
                b'/' if text[at..].starts_with(b"/*") => comment_length(&text[at..]),
                _ => {
                    depth = (depth + usize::from(b"([{".contains(&byte))).saturating_sub(b")]}".contains(&byte).into());
                    1
                }
            };
        }
        rest = text.get(at + 1..);
        let is_balanced = depth == 0 && at <= text.len();
        Some(Piece { text: text[..at.min(text.len())].trim_ascii(), is_balanced, is_last: rest.is_none() })
    })
}

/// The length of the quoted string at the start of `text`. Like the next two functions, it gives more than the length
/// of `text` if the end is missing.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(offset) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + offset] == b'"' {
            return at + offset + 1;
        }
        at += offset + 2;
    }
    text.len() + 1
}

/// The length of what `-y` adds to a descriptor, such as `</dev/null<char 1:3>>` or `<TCP:[1.2.3.4:5->6.7.8.9:80]>`.
fn annotation_length(text: &[u8]) -> usize {
    let mut depth = 0_usize;
    for at in memchr::memchr2_iter(b'<', b'>', text) {
        match text[at.saturating_sub(1)..] {
            _ if text[at] == b'<' => depth += 1,
            [b'-', b'>', b'0'..=b'9' | b'[', ..] => {}
            _ if depth == 1 => return at + 1,
            _ => depth -= 1,
        }
    }
    text.len() + 1
}

fn comment_length(text: &[u8]) -> usize {
    memchr::memmem::find(text, b"*/").map_or(text.len() + 1, |at| at + 2)
}

/// A decimal, hexadecimal or octal number, as the 64 bits of a register.
pub(super) fn number(text: &[u8]) -> Option<i64> {
    let (digits, radix) = match text {
        [b'-', rest @ ..] if !rest.starts_with(b"-") => return number(rest).map(i64::wrapping_neg),
        [b'0', b'x', digits @ ..] => (digits, 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    crate::check::trace::record::unsigned(digits, radix).map(u64::cast_signed)
}

/// The value of an argument such as `3</etc/passwd>`, `O_RDONLY|O_CLOEXEC` or `0x80000 /* O_RDONLY|O_CLOEXEC */`.
fn integer(text: &[u8]) -> Result<i64, Lack> {
    let no_number = || Lack::NoNumber(String::from_utf8_lossy(&text[..text.len().min(40)]).into_owned());
    let (mut value, mut rest) = (0, text);
    loop {
        let (word, after) = rest.split_at(term_length(rest));
        value |= term(word).ok_or_else(no_number)?;
        let after = match after {
            [b' ', comment @ ..] if comment.starts_with(b"/*") => comment.get(comment_length(comment)..),
            [b'<', ..] => after.get(annotation_length(after)..).map(|it| it.strip_prefix(b"(deleted)").unwrap_or(it)),
            _ => Some(after),
        };
        match after {
            Some([]) => return Ok(value),
            // Two requests of `ioctl` can have one number, and strace then names both.
            Some([b'|', next @ ..] | [b' ', b'o', b'r', b' ', next @ ..]) => rest = next,
            _ => return Err(no_number()),
        }
    }
}

/// The length of the number, the name, or the shift of one by another, at the start of `text`.
fn term_length(text: &[u8]) -> usize {
    let length =
        |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)).count();
    let first = length(text);
    text[first..].strip_prefix(b"<<").map_or(first, |rest| first + 2 + length(rest))
}

fn term(text: &[u8]) -> Option<i64> {
    let atom = |text| number(text).or_else(|| constants::value(text));
    let text = &text[..term_length(text)];
    match memchr::memchr(b'<', text) {
        Some(at) => atom(&text[..at])?.checked_shl(atom(&text[at + 2..])?.try_into().ok()?),
        None => atom(text),
    }
}

/// The bytes of the string literal at the start of `text`, and whether strace has cut it short.
fn unescape(text: &[u8]) -> Option<(Vec<u8>, bool)> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut bytes = Vec::with_capacity(rest.len());
    loop {
        let (plain, special) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
        bytes.extend_from_slice(plain);
        let (byte, after) = match special {
            [b'"', after @ ..] => return Some((bytes, after.starts_with(b"..."))),
            [_, b'x', after @ ..] => (u8::from_str_radix(str::from_utf8(after.get(..2)?).ok()?, 16).ok()?, &after[2..]),
            [_, b'0'..=b'7', ..] => {
                let count = special[1..].iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
                let (digits, after) = special[1..].split_at(count);
                (u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?, after)
            }
            [_, letter, after @ ..] => (b"\n\t\r\x0b\x0c\"\\"[memchr::memchr(*letter, b"ntrvf\"\\")?], after),
            _ => return None,
        };
        bytes.push(byte);
        rest = after;
    }
}
