//! Frames and stacks as text.

use std::collections::BTreeSet;
use std::path::Path;

use super::page::{Page, Tone};
use super::source::{source_line, unquoted};
use crate::base::frames::{base_name, before_signal, first_outside_runtime, is_runtime, without_start_up};
use crate::base::report::StackFrame;

/// The most rows that one stack takes on the terminal.
const MAX_ROWS: usize = 24;
/// The number of frames in a backtrace that are printed with their line of source code. The faulty line is often behind
/// a few wrappers.
const QUOTED_FRAMES: usize = 6;
/// The most frames that one round of a recursion can have and still be folded.
const LONGEST_CYCLE: usize = 16;
/// The fewest frames that are folded. A fold takes a row itself, so folding one frame would save nothing.
const SHORTEST_FOLD: usize = 2;
/// The longest list of template arguments that the terminal shows.
const MAX_TEMPLATE_BYTES: usize = 24;
/// The number of frames that stand for a stack on one line. One would often be a wrapper that many places share.
const ONE_LINE_FRAMES: usize = 3;

/// One row of a stack as a report shows it.
pub(super) struct StackRow<'a> {
    /// The position of the row's first frame in the whole stack.
    pub number: usize,
    /// One frame, or several consecutive frames that are folded into this row.
    pub frames: &'a [StackFrame],
    /// If the row folds a recursion, the number of frames just before it that it repeats.
    pub cycle: Option<usize>,
}

impl StackRow<'_> {
    /// The text that stands for the frames of a folded row.
    pub fn fold_notice(&self) -> String {
        let length = self.frames.len();
        match self.cycle {
            None => format!("({length} frames of the runtime)"),
            Some(1) => format!("(the frame above, {length} more times)"),
            Some(cycle) => format!("(the {cycle} frames above, {} more times)", length / cycle),
        }
    }
}

/// Splits a stack into rows. Of a recursion, only the first round keeps its rows. Of consecutive frames of the runtime,
/// only the outermost keeps its own row, because the program called that one. So do frame 0 and the frame of a signal.
/// The runtime is not folded in a stack that has nothing else.
pub(super) fn stack_rows(frames: &[StackFrame]) -> Vec<StackRow<'_>> {
    let has_own_frame = !frames.iter().all(is_runtime);
    let mut rows = Vec::new();
    let mut number = 0;
    while number < frames.len() {
        let row = recursion_at(frames, number).unwrap_or_else(|| {
            let runtime = before_signal(&frames[number..]).iter().take_while(|frame| is_runtime(frame));
            let inner = runtime.count().saturating_sub(1);
            let length = if has_own_frame && number > 0 && inner >= SHORTEST_FOLD { inner } else { 1 };
            StackRow { number, frames: &frames[number..number + length], cycle: None }
        });
        number += row.frames.len();
        rows.push(row);
    }
    rows
}

/// The row for the frames from `number` on, if they repeat those just before them at least twice.
fn recursion_at(frames: &[StackFrame], number: usize) -> Option<StackRow<'_>> {
    let (before, rest) = frames.split_at(number);
    let rest = before_signal(rest);
    (1..=number.min(LONGEST_CYCLE)).find_map(|cycle| {
        let round = &before[number - cycle..];
        let repeats = rest.chunks(cycle).take_while(|next| is_same_stack(round, next)).count();
        (repeats >= SHORTEST_FOLD).then(|| StackRow { number, frames: &rest[..repeats * cycle], cycle: Some(cycle) })
    })
}

pub(super) fn is_same_stack(one: &[StackFrame], other: &[StackFrame]) -> bool {
    let is_same_frame = |(one, other): (&StackFrame, &StackFrame)| {
        one.address == other.address && one.function == other.function && one.line == other.line
    };
    one.len() == other.len() && one.iter().zip(other).all(is_same_frame)
}

impl Page {
    /// Adds a stack with numbered frames and some of their source lines, under `heading`.
    pub(super) fn backtrace(&mut self, heading: &str, frames: &[StackFrame]) {
        if frames.is_empty() {
            return;
        }
        self.heading(heading);
        let rows = stack_rows(frames);
        let mut quoted = BTreeSet::new();
        for row in rows.iter().take(MAX_ROWS) {
            let [frame] = row.frames else {
                self.put(Tone::Faint, format!("        {}", row.fold_notice())).end_line();
                continue;
            };
            self.put(Tone::Faint, format!("    #{:<2} ", row.number)).frame(frame).end_line();
            if quoted.len() < QUOTED_FRAMES
                && !is_runtime(frame)
                && let Some((line, text)) = source_line(frame)
                && quoted.insert((&frame.file, line))
            {
                self.put(Tone::Faint, format!("        {line:>4} | ")).plain(text).end_line();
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
        let start = first_outside_runtime(frames).saturating_sub(1).min(before_signal(frames).len());
        for row in stack_rows(&frames[start..]) {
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
            return self.put(Tone::Faint, describe_briefly(frame));
        }
        self.put(Tone::Strong, short_function(frame)).plain(" ").plain(place_after_function(frame))
    }
}

/// The frame's [`function`] without long lists of template arguments, so that
/// `std::vector<T, std::allocator<T> >::clear` becomes `std::vector<...>::clear`.
fn short_function(frame: &StackFrame) -> String {
    let name = function(frame);
    let mut short = String::new();
    let mut rest = name.as_str();
    while let Some((before, after)) = rest.split_once('<') {
        short += before;
        short.push('<');
        rest = after;
        // Neither C++'s `operator<` nor Rust's `<T as Trait>` begins a list of arguments.
        let follows_name = before.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        if follows_name
            && !before.ends_with("operator")
            && let Some(length) = arguments_length(rest).filter(|&length| length >= MAX_TEMPLATE_BYTES)
        {
            short += "...";
            rest = &rest[length..];
        }
    }
    short + rest
}

/// The position in `text` of the `>` that matches a `<` just before it, if there is one.
fn arguments_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (position, character) in text.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if text[..position].ends_with('-') => {}
            '>' if depth == 0 => return Some(position),
            '>' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The path and the build id of each module that has a frame without a symbol in `frames`.
pub(super) fn unnamed_modules<'a>(frames: impl IntoIterator<Item = &'a StackFrame>) -> BTreeSet<(&'a str, &'a str)> {
    let unnamed = frames.into_iter().filter(|frame| frame.function.is_none() && !frame.is_signal);
    unnamed.filter_map(|frame| frame.module.as_deref().zip(frame.build_id.as_deref())).collect()
}

/// The frame's function. Without a symbol it is the module and the offset, such as `libz.so.1+0x3f20`, or failing that
/// the address.
pub(super) fn function(frame: &StackFrame) -> String {
    match (&frame.function, &frame.module, frame.offset) {
        _ if frame.is_signal => "<signal handler called>".to_owned(),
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

/// The frame's [`place`], or nothing if that would only repeat the module which [`function`] has named. The frame
/// of a signal has no place.
pub(super) fn place_after_function(frame: &StackFrame) -> String {
    let is_repeated = frame.function.is_none() && frame.offset.is_some() && frame.line.is_none();
    if is_repeated || frame.is_signal { String::new() } else { place(frame) }
}

/// The frame's function and place for a line that has little room, with the source file's name but not its directory.
pub(super) fn describe_briefly(frame: &StackFrame) -> String {
    let place = match (&frame.file, frame.line) {
        (Some(file), Some(line)) if !frame.is_signal => format!("at {}:{line}", base_name(file)),
        _ => place_after_function(frame),
    };
    format!("{} {place}", short_function(frame)).trim_end().to_owned()
}

/// The first few of the program's own frames, such as `xfree at a.c:7, from main at a.c:20`. They end at a signal
/// handler. It is `None` if there are no frames.
pub fn stack_on_one_line(frames: &[StackFrame]) -> Option<String> {
    let frames = before_signal(without_start_up(frames));
    let first_own = first_outside_runtime(frames);
    let places = Vec::from_iter(frames[first_own..].iter().take(ONE_LINE_FRAMES).map(describe_briefly));
    (!places.is_empty()).then(|| places.join(", from "))
}
