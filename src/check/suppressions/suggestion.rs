//! The line that `--print-suppressions` offers for a violation.

use crate::base::frames::{base_name, is_runtime, own_frames};
use crate::base::report::{StackFrame, Violation, ViolationKind};
use crate::base::text::printable;

/// The most characters of a name that a line repeats. The name of a C++ template can have thousands.
const MAX_NAME_LENGTH: usize = 160;

/// The most characters by which the name of a wrapper, such as `xmalloc` or `my_free`, extends what it wraps.
const MAX_WRAPPER_PREFIX: usize = 3;

/// Parts of the names of functions that allocate for many callers, such as `Perl_safesysmalloc` or `g_malloc0`. They
/// are in lower case.
const ALLOCATOR_WORDS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "zalloc",
    "strdup",
    "strndup",
    "memdup",
    "mem_free",
    "rawfree",
    "safefree",
    "safe_free",
    "sysfree",
];

/// A line that suppresses `violation` and little else, and that still does so after the program is rebuilt.
///
/// It names the first function of the program's own on the stack at fault. The monitored function itself, such as
/// `free`, is on the stack of every violation of its property, so a line with it would hide them all. Where no narrow
/// line can be had, a comment at its end says how much it hides.
pub fn line_for(violation: &Violation) -> String {
    let frames = suspects(violation);
    let own = frames.iter().filter(|frame| !is_runtime(frame) && !is_wrapper(frame, violation));
    // A stripped module still names the functions that it exports, and one of those is narrower than the whole module.
    let first = own.clone().next().filter(|frame| frame.function.is_none() && frame.file.is_none());
    let exported =
        first.and_then(|first| own.clone().find(|frame| frame.module == first.module && frame.function.is_some()));
    let mut candidates = exported.into_iter().chain(own).chain(&frames);
    let (pattern, excess) = match candidates.find_map(|frame| Some((frame, pattern_for(frame)?))) {
        Some((frame, pattern)) => (pattern, excess(frame, violation)),
        None => ("*".to_owned(), Some("every violation with this name, as no frame is known")),
    };
    let warning = excess.map(|excess| format!("  # warning: hides {excess}")).unwrap_or_default();
    format!("{}:{pattern}{warning}", name_for(violation))
}

/// What the pattern for `frame` hides, if that is far more than `violation`.
fn excess(frame: &StackFrame, violation: &Violation) -> Option<&'static str> {
    let is_known = |name: &Option<String>| name.as_ref().is_some_and(|name| !name.is_empty());
    let is_main = matches!(frame.function.as_deref(), Some("main" | "main.main"));
    if !is_known(&frame.function) && !is_known(&frame.file) {
        Some("everything that passes through this module, as the frame has no symbol")
    } else if is_main && (!is_known(&frame.file) || frame.line.is_none()) {
        Some("nearly everything in the main thread, as the frame has no line")
    } else if is_runtime(frame) || is_wrapper(frame, violation) {
        Some("this for every caller, as no other frame is known")
    } else {
        None
    }
}

/// The name of the property, or the kind of the violation if a line could not hold that name.
fn name_for(violation: &Violation) -> String {
    let name = &violation.property;
    let is_writable = !name.is_empty() && name.trim().trim_matches([':', '\u{feff}']) == name && literal(name) == *name;
    if is_writable { name.clone() } else { violation.kind.to_string() }
}

/// The frames that could be blamed for `violation`, the most likely first.
fn suspects(violation: &Violation) -> Vec<&StackFrame> {
    let earlier = violation.own_moves().flat_map(|step| &step.stack);
    if violation.kind == ViolationKind::Pending {
        return earlier.collect();
    }
    if let Some(finding) = &violation.go {
        return own_frames(&violation.backtrace).iter().chain(&finding.goroutine.spawned_at).collect();
    }
    let is_monitored = |frame: &StackFrame| monitored(violation).any(|name| frame.function.as_deref() == Some(name));
    let first_caller = violation.backtrace.iter().position(is_monitored).map_or(0, |index| index + 1);
    let (callees, callers) = violation.backtrace.split_at(first_caller);
    callers.iter().chain(callees).chain(earlier).collect()
}

/// The functions whose calls were the events of `violation`.
fn monitored(violation: &Violation) -> impl Iterator<Item = &str> {
    let events =
        violation.history.iter().map(|step| &step.event).chain(violation.cause.iter().map(|cause| &cause.event));
    events.map(|event| event.strip_prefix("after ").unwrap_or(event))
}

/// Whether the frame's function is a monitored one, or is named like a thin wrapper of one or of an allocator.
fn is_wrapper(frame: &StackFrame, violation: &Violation) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    let letters = function.to_lowercase();
    ALLOCATOR_WORDS.iter().any(|word| letters.contains(word))
        || monitored(violation)
            .filter_map(|name| function.strip_suffix(name))
            .any(|prefix| prefix.len() <= MAX_WRAPPER_PREFIX)
}

/// The narrowest pattern for `frame`, or `None` if nothing about it has a name.
fn pattern_for(frame: &StackFrame) -> Option<String> {
    let [function, file, module] =
        [&frame.function, &frame.file, &frame.module].map(|name| name.as_deref().filter(|name| !name.is_empty()));
    match (function, file, frame.line) {
        // Nearly every stack ends in `main`, so only a line of it is narrow enough.
        (Some("main" | "main.main"), Some(file), Some(line)) => Some(format!("{}:{line}", path_pattern(file))),
        (Some(function), ..) => Some(function_pattern(function)),
        (None, Some(file), _) => Some(format!("{}$", path_pattern(file))),
        (None, None, _) => module.map(module_pattern),
    }
}

/// A pattern for the function, without the suffix of a copy that the optimiser made, which changes between builds.
fn function_pattern(function: &str) -> String {
    let suffixes = [".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", " [clone "];
    let suffix_start = suffixes.iter().filter_map(|suffix| function.find(suffix)).min();
    let stem: String = function[..suffix_start.unwrap_or(function.len())].chars().take(MAX_NAME_LENGTH).collect();
    if stem == function { format!("^{}$", literal(function)) } else { format!("^{}*", literal(&stem)) }
}

/// A pattern for the module, without the version of a shared library.
fn module_pattern(module: &str) -> String {
    let pattern = path_pattern(module);
    match pattern.split_once(".so.") {
        Some((stem, _)) => format!("{stem}.so"),
        None => format!("{pattern}$"),
    }
}

/// A pattern for the last component of `path`, since the directories differ between machines.
fn path_pattern(path: &str) -> String {
    format!("{}{}", if path.contains('/') { '/' } else { '^' }, literal(base_name(path)))
}

/// `text` with a `*` for each character that would end the line, start a comment or be escaped in a terminal.
fn literal(text: &str) -> String {
    let mut literal = String::new();
    for character in text.chars() {
        let starts_comment = character == '#' && literal.chars().next_back().is_none_or(char::is_whitespace);
        let is_escaped = printable(character.encode_utf8(&mut [0; 4])).len() != character.len_utf8();
        literal.push(if starts_comment || is_escaped { '*' } else { character });
    }
    literal
}
