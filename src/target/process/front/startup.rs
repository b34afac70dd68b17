//! The state that `monitor` inherited, kept so that the programs that it starts inherit the same.
//!
//! Before `main`, Rust's runtime ignores `SIGPIPE` and opens `/dev/null` on any closed standard descriptor. So the
//! record is taken earlier, from a constructor.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

struct Startup {
    mask: SigSet,
    ignored: SigSet,
    /// For each of stdin, stdout and stderr, whether it was closed when `monitor` started.
    closed: [bool; 3],
    /// The soft and the hard limit on open files.
    open_files: Option<(u64, u64)>,
}

static STARTUP: OnceLock<Startup> = OnceLock::new();

// SAFETY: this entry in `.init_array` runs `record` before `main`. That makes only system calls, which need nothing of
// Rust's runtime.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = record;

extern "C" fn record() {
    STARTUP.get_or_init(|| Startup {
        mask: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
        ignored: Signal::iterator().filter(|&signal| is_ignored(signal)).collect(),
        // SAFETY: F_GETFD takes any number and changes nothing.
        closed: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
    });
}

pub(super) fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn set_ignored(signal: Signal, ignored: bool) {
    // SAFETY: `SIG_IGN` and `SIG_DFL` install no handler, so no code runs when the signal arrives.
    unsafe { libc::signal(signal as i32, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Puts back the signal mask, the actions of `SIGPIPE` and `SIGCHLD`, and the limit on open files that `monitor`
/// started with, which Rust's runtime and the tracer have changed. This is for a child that is about to `exec`, and so
/// is async-signal-safe.
pub fn restore_startup_state() {
    let Some(startup) = STARTUP.get() else { return };
    for signal in [Signal::SIGPIPE, Signal::SIGCHLD] {
        set_ignored(signal, startup.ignored.contains(signal));
    }
    if let Some((soft, hard)) = startup.open_files {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
    }
    let _ = startup.mask.thread_set_mask();
}

/// Makes `exec` close the standard descriptors that were closed when `monitor` started.
pub fn reclose_standard_descriptors() {
    for fd in (0..3).filter(|&fd| STARTUP.get().is_some_and(|startup| startup.closed[fd])) {
        // SAFETY: this only sets close-on-exec, so the descriptor stays open for as long as this program runs.
        unsafe { libc::fcntl(fd as i32, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Starts a program that works beside the tracer, such as the debugger, in a new process group. The program gets
/// `SIGTERM` if the tracer dies. It may write to the terminal from the background, since no shell would notice if it
/// were stopped.
pub fn spawn_companion(command: &mut Command) -> std::io::Result<Child> {
    let prepare = || {
        restore_startup_state();
        set_ignored(Signal::SIGTTOU, true);
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
    };
    // SAFETY: `prepare` makes only async-signal-safe calls.
    unsafe { command.process_group(0).pre_exec(prepare) }.spawn()
}
