//! Frames and stacks as text.

use std::collections::BTreeSet;
use std::path::Path;

use super::page::{Page, Tone};
use super::source::{source_line, unquoted};
use crate::base::frames::{base_name, first_outside_runtime, is_runtime, without_start_up};
use crate::base::report::StackFrame;

/// The most rows that one stack takes on the terminal.
const MAX_ROWS: usize = 24;
/// The number of frames in a backtrace that are printed with their line of source code. They are usually the monitored
/// function and its caller.
const QUOTED_FRAMES: usize = 2;
/// The fewest frames that are folded. A fold takes a row itself, so folding one frame would save nothing.
const SHORTEST_FOLD: usize = 2;
/// The longest list of template arguments that is shown for a frame of the runtime.
const MAX_TEMPLATE_BYTES: usize = 24;
/// The number of frames that stand for a stack on one line. One would often be a wrapper that many places share.
const ONE_LINE_FRAMES: usize = 3;

/// One row of a stack as a report shows it.
pub(super) struct StackRow<'a> {
    /// The position of the row's first frame in the whole stack.
    pub number: usize,
    /// One frame, or several consecutive frames of the runtime that are folded into this row.
    pub frames: &'a [StackFrame],
}

impl StackRow<'_> {
    /// The text that stands for the frames of a folded row.
    pub fn fold_notice(&self) -> String {
        format!("({} frames of the runtime)", self.frames.len())
    }
}

/// Splits a stack into rows. Of consecutive frames of the runtime, only the outermost keeps its own row, because the
/// program called that one. So does frame 0. A stack that has nothing but such frames is not folded.
pub(super) fn stack_rows(frames: &[StackFrame]) -> Vec<StackRow<'_>> {
    let has_own_frame = !frames.iter().all(is_runtime);
    let mut rows = Vec::new();
    let mut number = 0;
    while number < frames.len() {
        let inner = frames[number..].iter().take_while(|frame| is_runtime(frame)).count().saturating_sub(1);
        let length = if has_own_frame && number > 0 && inner >= SHORTEST_FOLD { inner } else { 1 };
        rows.push(StackRow { number, frames: &frames[number..number + length] });
        number += length;
    }
    rows
}

impl Page {
    /// Adds a stack with numbered frames and some of their source lines, under `heading`.
    pub(super) fn backtrace(&mut self, heading: &str, frames: &[StackFrame]) {
        if frames.is_empty() {
            return;
        }
        self.heading(heading);
        let rows = stack_rows(frames);
        let mut quoted = 0;
        for row in rows.iter().take(MAX_ROWS) {
            let [frame] = row.frames else {
                self.put(Tone::Faint, format!("        {}", row.fold_notice())).end_line();
                continue;
            };
            self.put(Tone::Faint, format!("    #{:<2} ", row.number)).frame(frame).end_line();
            if quoted < QUOTED_FRAMES
                && !is_runtime(frame)
                && let Some((line, text)) = source_line(frame)
            {
                self.put(Tone::Faint, format!("        {line:>4} | ")).plain(text).end_line();
                quoted += 1;
            }
        }
        let shown = rows.get(MAX_ROWS).map_or(frames.len(), |row| row.number);
        if let Some(notice) = unquoted(frames[..shown].iter().filter(|frame| !is_runtime(frame))) {
            self.put(Tone::Faint, format!("    {notice}")).end_line();
        }
        if shown < frames.len() {
            self.put(Tone::Faint, format!("    and {} more", frames.len() - shown)).end_line();
        }
    }

    /// Adds the stack of a move below that move's own line. Where the event happened inside the runtime, the stack
    /// begins with the function that the program called.
    pub(super) fn callers(&mut self, frames: &[StackFrame]) {
        let frames = without_start_up(frames);
        for row in stack_rows(&frames[first_outside_runtime(frames).saturating_sub(1)..]) {
            self.put(Tone::Faint, if row.number == 0 { "      from " } else { "           " });
            match row.frames {
                [frame] => self.frame(frame),
                _ => self.put(Tone::Faint, row.fold_notice()),
            };
            self.end_line();
        }
    }

    /// Adds a line for each module that has a frame without a symbol in `frames`. Its build id finds the file that can
    /// name that frame.
    pub(super) fn build_ids<'a>(&mut self, frames: impl IntoIterator<Item = &'a StackFrame>) {
        for (module, build_id) in unnamed_modules(frames) {
            self.label("build id").put(Tone::Faint, format!("{build_id}  {module}")).end_line();
        }
    }

    fn frame(&mut self, frame: &StackFrame) -> &mut Self {
        if is_runtime(frame) {
            return self.put(Tone::Faint, without_template_arguments(describe_briefly(frame)));
        }
        self.put(Tone::Strong, function(frame)).plain(" ").plain(place_after_function(frame))
    }
}

/// Shortens the long `description` of a frame such as `std::vector<T, std::allocator<T> >::clear` to
/// `std::vector<...>::clear`.
fn without_template_arguments(description: String) -> String {
    match description.find('<').zip(description.rfind(">::")) {
        Some((start, end)) if start > 0 && end > start + MAX_TEMPLATE_BYTES => {
            format!("{}<...{}", &description[..start], &description[end..])
        }
        _ => description,
    }
}

/// The path and the build id of each module that has a frame without a symbol in `frames`.
pub(super) fn unnamed_modules<'a>(frames: impl IntoIterator<Item = &'a StackFrame>) -> BTreeSet<(&'a str, &'a str)> {
    let unnamed = frames.into_iter().filter(|frame| frame.function.is_none());
    unnamed.filter_map(|frame| frame.module.as_deref().zip(frame.build_id.as_deref())).collect()
}

/// The frame's function. Without a symbol it is the module and the offset, such as `libz.so.1+0x3f20`, or failing that
/// the address.
pub(super) fn function(frame: &StackFrame) -> String {
    match (&frame.function, &frame.module, frame.offset) {
        (Some(function), ..) => function.clone(),
        (None, Some(module), Some(offset)) => format!("{}+{offset:#x}", base_name(module)),
        _ => format!("{:#x}", frame.address),
    }
}

/// The frame's source line, such as `at src/main.c:4`, or failing that its module, such as `in libc.so.6`.
pub(super) fn place(frame: &StackFrame) -> String {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => {
            let relative = std::env::current_dir().ok().and_then(|here| Path::new(file).strip_prefix(here).ok());
            format!("at {}:{line}", relative.unwrap_or(Path::new(file)).display())
        }
        (_, _, Some(module)) => format!("in {}", base_name(module)),
        _ => String::new(),
    }
}

/// The frame's [`place`], or nothing if that would only repeat the module which [`function`] has named.
pub(super) fn place_after_function(frame: &StackFrame) -> String {
    let is_repeated = frame.function.is_none() && frame.offset.is_some() && frame.line.is_none();
    if is_repeated { String::new() } else { place(frame) }
}

/// The frame's function and place, such as `main at src/main.c:4`.
pub(super) fn describe(frame: &StackFrame) -> String {
    format!("{} {}", function(frame), place_after_function(frame)).trim_end().to_owned()
}

/// The frame's function and place for a line that has little room, with the source file's name but not its directory.
pub(super) fn describe_briefly(frame: &StackFrame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{} at {}:{line}", function(frame), base_name(file)),
        _ => describe(frame),
    }
}

/// The first few of the program's own frames, such as `xfree at a.c:7, from main at a.c:20`. It is `None` for an empty
/// stack.
pub fn stack_on_one_line(frames: &[StackFrame]) -> Option<String> {
    let frames = without_start_up(frames);
    let first_own = first_outside_runtime(frames);
    let places = Vec::from_iter(frames[first_own..].iter().take(ONE_LINE_FRAMES).map(describe_briefly));
    (!places.is_empty()).then(|| places.join(", from "))
}
