//! Quotes the program's source code.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::base::frames::base_name;
use crate::base::input;
use crate::base::report::StackFrame;
use crate::output::shorten;

const MAX_LINE_CHARACTERS: usize = 120;
const MAX_SOURCE_BYTES: u64 = 64 << 20;

fn edited_file(frame: &StackFrame) -> Option<&str> {
    frame.file.as_deref().filter(|file| input::is_newer(Path::new(file), frame.built))
}

/// A notice for a backtrace that names the source files of `frames` which were edited since the program was built, and
/// so are not quoted. Returns `None` if there are no such files.
pub(super) fn unquoted<'a>(frames: impl IntoIterator<Item = &'a StackFrame>) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(frames.into_iter().filter_map(edited_file).map(base_name)));
    (!names.is_empty()).then(|| format!("(changed since the build, so not quoted: {})", names.join(", ")))
}

/// The source line of `frame` with its number, trimmed and cut to fit a terminal.
pub(super) fn source_line(frame: &StackFrame) -> Option<(u32, String)> {
    let (line, text) = source_lines(frame, 0)?.pop()?;
    Some((line, shorten(&text.trim().replace('\t', " "), MAX_LINE_CHARACTERS)))
}

/// The source line of `frame` and `context` lines on each side of it, with their numbers.
pub(super) fn source_lines(frame: &StackFrame, context: u32) -> Option<Vec<(u32, String)>> {
    // The path comes from the program's debug information, and can name anything. Only a regular file is read, because
    // opening a pipe would block.
    let path = Path::new(frame.file.as_ref().filter(|_| edited_file(frame).is_none())?);
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let (first, last) = (frame.line?.saturating_sub(context), frame.line?.saturating_add(context));
    let lines = (1..=last).zip(BufReader::new(file.take(MAX_SOURCE_BYTES)).split(b'\n').map_while(Result::ok));
    let wanted = lines.skip_while(|&(line, _)| line < first);
    Some(wanted.map(|(line, bytes)| (line, String::from_utf8_lossy(&bytes).into_owned())).collect())
}
