//! Which frames of a stack are the program's own, and which belong to its language's runtime.
//!
//! Debug information does not say who wrote a function, so frames are told apart by their names and paths. A wrong
//! guess only changes what is shown first: the JSON report always has every frame.

use crate::base::report::{StackFrame, Violation, ViolationKind};

/// The beginnings of the file names of the C library, the dynamic loader and the C++ and Rust runtimes.
const RUNTIME_MODULES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "libc.musl",
    "libm.so",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "ld-2.",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
];
/// Parts of the paths that hold the source of the C, C++ and Rust standard libraries.
const RUNTIME_SOURCES: &[&str] =
    &["/include/c++/", "/usr/include/bits/", "-linux-gnu/bits/", "/rustc/", "/rustlib/src/"];
/// The beginnings of the names of functions that a standard library or a compiler puts into the program's own module.
const RUNTIME_NAMES: &[&str] = &["std::", "core::", "alloc::", "__", "_IO_", "operator new", "operator delete"];
/// The top-level directories of Go's standard library, separated by spaces.
const GO_PACKAGES: &str = "archive bufio bytes compress container context crypto database encoding errors flag fmt \
    hash html internal io iter log maps math mime net os path reflect regexp runtime slices sort strconv strings sync \
    syscall testing text time unicode";
/// Parts of the paths in which other people's packages are kept.
const DEPENDENCY_SOURCES: &[&str] = &["/usr/include/", "/.cargo/registry/", "/.cargo/git/", "/pkg/mod/"];
/// The functions with which glibc, musl and libstdc++ start a process or a thread, without leading underscores.
const START_UP_FUNCTIONS: &[&str] = &[
    "start",
    "start_c",
    "libc_start_main",
    "libc_start_main_impl",
    "libc_start_call_main",
    "libc_start_main_stage2",
    "start_thread",
    "thread_start",
    "clone",
    "clone3",
    "GI___clone",
    "GI___clone3",
    "execute_native_thread_routine",
];

impl Violation {
    /// The stack that says where the violation is: the backtrace, or for a pending instance the stack at which it
    /// began.
    pub(crate) fn main_stack(&self) -> &[StackFrame] {
        if self.kind != ViolationKind::Pending {
            return &self.backtrace;
        }
        let first = self.history.iter().find(|step| !step.is_former && !step.stack.is_empty());
        first.map_or(&[], |step| &step.stack)
    }
}

/// The innermost frame that has a line in the program's own source. If there is none, it is the innermost one with a
/// line in a dependency's source. Frames of the runtime are never chosen.
pub fn first_in_own_source(frames: &[StackFrame]) -> Option<&StackFrame> {
    let mut candidates =
        frames.iter().filter(|frame| frame.file.is_some() && frame.line.is_some() && !is_runtime(frame));
    candidates.clone().find(|frame| !is_dependency(frame)).or_else(|| candidates.next())
}

/// Whether `frame` belongs to the C library, or to the runtime or the standard library of C++, Rust or Go. The
/// frame that the kernel makes for a signal handler counts too.
pub fn is_runtime(frame: &StackFrame) -> bool {
    frame.is_signal
        || is_in_runtime_module(frame)
        || is_start_up_function(frame)
        || is_standard_library(frame)
        || is_go_library(frame)
}

/// `frames` without the outermost ones, which only start the process or the thread. A stack that has no others is
/// returned whole.
pub fn without_start_up(frames: &[StackFrame]) -> &[StackFrame] {
    let is_start_up = |index: usize, frame: &StackFrame| {
        // The Rust compiler generates a `main` without source, which calls the runtime.
        let is_generated_main = name(frame) == "main"
            && frame.file.is_none()
            && frames[..index].last().is_some_and(|callee| name(callee).starts_with("std::rt::"));
        // The entry point of a stripped program has no name, and is known by what it calls.
        let is_entry_point = frames[..index].last().is_some_and(|callee| name(callee).starts_with("__libc_start_main"))
            && frame.function.is_none()
            && index + 1 == frames.len();
        // The C library's named functions, such as `exit`, stay, because they explain why their callee ran.
        let is_unnamed = frame.function.is_none() && is_in_runtime_module(frame);
        is_generated_main
            || is_entry_point
            || is_unnamed
            || is_start_up_function(frame)
            || is_standard_library(frame)
            || is_go_start_up(frame)
    };
    let last = frames.iter().enumerate().rposition(|(index, frame)| frame.is_signal || !is_start_up(index, frame));
    last.map_or(frames, |last| &frames[..=last])
}

/// The part of a goroutine's backtrace that is the user's code. Frames of the runtime, of `sync` and of the compiler's
/// wrapper for `go` are cut from both ends, unless there are no others.
pub fn own_frames(frames: &[StackFrame]) -> &[StackFrame] {
    let is_own = |frame: &StackFrame| {
        !is_go_start_up(frame) && !["sync.", "internal/sync."].iter().any(|package| name(frame).starts_with(package))
    };
    let ends = frames.iter().position(is_own).zip(frames.iter().rposition(is_own));
    ends.map_or(frames, |(first, last)| &frames[first..=last])
}

/// The frames inside the innermost signal handler, or all if there is none. The code that a signal interrupted did not
/// call the handler.
pub fn before_signal(frames: &[StackFrame]) -> &[StackFrame] {
    &frames[..frames.iter().position(|frame| frame.is_signal).unwrap_or(frames.len())]
}

/// The position of the innermost frame that is not the runtime's, or 0 if there is none.
pub fn first_outside_runtime(frames: &[StackFrame]) -> usize {
    frames.iter().position(|frame| !is_runtime(frame)).unwrap_or(0)
}

/// The last component of `path`.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn name(frame: &StackFrame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

fn has_source_in(frame: &StackFrame, directories: &[&str]) -> bool {
    frame.file.as_ref().is_some_and(|file| directories.iter().any(|directory| file.contains(directory)))
}

fn is_in_runtime_module(frame: &StackFrame) -> bool {
    let module = base_name(frame.module.as_deref().unwrap_or_default());
    RUNTIME_MODULES.iter().any(|prefix| module.starts_with(prefix))
}

fn is_start_up_function(frame: &StackFrame) -> bool {
    // A program may have a `start` or a `clone` of its own, which then has source outside the C library.
    let may_be_library = frame.file.is_none() || is_in_runtime_module(frame) || name(frame).starts_with('_');
    may_be_library && START_UP_FUNCTIONS.contains(&name(frame).trim_start_matches('_'))
}

/// Whether `frame` is in the standard library of C++ or Rust, or in an inline function of the C library's headers.
fn is_standard_library(frame: &StackFrame) -> bool {
    // The path decides where there is one, because a program may have a namespace `core` of its own.
    match frame.file {
        Some(_) => has_source_in(frame, RUNTIME_SOURCES),
        None => RUNTIME_NAMES.iter().any(|prefix| name(frame).trim_start_matches('<').starts_with(prefix)),
    }
}

fn is_go_library(frame: &StackFrame) -> bool {
    let directory = name(frame).split_once(['.', '/']).map(|(directory, _)| directory);
    let is_go = frame.file.as_ref().is_some_and(|file| file.ends_with(".go") || file.ends_with(".s"));
    is_go_start_up(frame) || is_go && GO_PACKAGES.split(' ').any(|package| Some(package) == directory)
}

/// Whether `frame` is in Go's runtime, or in the wrapper that the compiler generates for a `go` statement.
fn is_go_start_up(frame: &StackFrame) -> bool {
    name(frame).starts_with("runtime.") || name(frame).trim_end_matches(char::is_numeric).ends_with(".gowrap")
}

fn is_dependency(frame: &StackFrame) -> bool {
    let module = frame.module.as_deref().unwrap_or_default();
    let is_system_library = (module.starts_with("/usr/lib") || module.starts_with("/lib")) && module.contains(".so");
    is_system_library || has_source_in(frame, DEPENDENCY_SOURCES)
}
