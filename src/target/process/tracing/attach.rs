//! Becoming a thread's tracer.

use nix::sys::ptrace::{self, Options};
use nix::unistd::geteuid;

use crate::target::process::{Errno, Pid, proc, thread};

/// The ptrace options of every traced thread. `PTRACE_O_EXITKILL` is left out, so that the target outlives the tracer.
pub const OPTIONS: Options = Options::PTRACE_O_TRACECLONE
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACEEXIT)
    .union(Options::PTRACE_O_TRACESYSGOOD);

/// Traces the thread `tid`, and whatever it starts, without stopping it. Fails with `EPERM` for a zombie, and for a
/// thread that is traced already.
pub fn seize(tid: Pid) -> nix::Result<()> {
    ptrace::seize(tid, OPTIONS)
}

/// Sorts `tids` so that the threads to which signals are addressed come first: thread-group leaders, and threads that
/// have children.
///
/// The kernel queues a signal that the target ignores only if the addressed thread is traced, but it may then wake any
/// thread to take the signal. If the woken thread is not traced, its system call fails with `EINTR`, and the tracer
/// never hears of that. So the addressed threads are the first to be detached, and the last to be seized.
pub fn in_order_of_detaching(mut tids: Vec<Pid>) -> Vec<Pid> {
    // Signal 0 is never sent. The call only asks whether the thread belongs to the process that has the same id.
    let is_leader = |tid| thread::tgkill(tid, tid, 0).is_ok();
    tids.sort_by_cached_key(|&tid| !is_leader(tid) && !proc::children(tid).is_ok_and(|children| !children.is_empty()));
    tids
}

/// Says why [`seize`] failed, and what to do about it.
pub fn explain_refusal(tid: Pid, error: Errno) -> anyhow::Error {
    anyhow::anyhow!("cannot attach to process {tid}: {}", refusal(tid, error))
}

/// The likely reason why [`seize`] failed with `error`, with advice.
pub fn refusal(tid: Pid, error: Errno) -> String {
    let status = match proc::status(tid) {
        Ok(status) if error != Errno::ESRCH => status,
        Err(_) if error != Errno::ESRCH => {
            return format!("ptrace failed ({}), and /proc does not show it", error.desc());
        }
        _ => return "there is no such process".into(),
    };
    if let Some(tracer) = status.tracer {
        let name = proc::thread_name(tracer).unwrap_or_default();
        return format!(
            "ptrace allows one tracer, and process {tracer} ({}) is one; detach it first",
            name.escape_debug()
        );
    }
    if status.is_zombie() {
        return "it has exited, and is a zombie until its parent waits for it".into();
    }
    if !status.has_memory {
        return "it is a kernel thread, which runs no program".into();
    }
    if status.tgid == Pid::this() {
        return "it is monitor itself".into();
    }
    let privileged = proc::may_trace_anyone();
    if let Some(user) = status.users.iter().find(|&&user| !privileged && user != geteuid().as_raw()) {
        return format!(
            "ptrace is not permitted, because it belongs to user {user}; run monitor as that user or as root"
        );
    }
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "1" if !privileged && status.parent != Pid::this() => {
            "Yama allows ptrace only on descendants; launch the program with monitor, run monitor as root, or run \
             `sudo sysctl kernel.yama.ptrace_scope=0`"
                .into()
        }
        "2" if !privileged => {
            "Yama allows ptrace only to root (kernel.yama.ptrace_scope is 2); run monitor as root".into()
        }
        "3" => "Yama forbids ptrace until the next boot (kernel.yama.ptrace_scope is 3)".into(),
        _ if proc::auxv(tid).is_err() => {
            "ptrace is not permitted, because it is not dumpable or has more rights than monitor; run monitor as root"
                .into()
        }
        _ => format!(
            "ptrace is forbidden here ({}), probably by a seccomp filter or a security module; in a container, allow it \
             with `--cap-add=SYS_PTRACE`",
            error.desc()
        ),
    }
}
