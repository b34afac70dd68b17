//! What `/proc` says of a thread, whether or not it is stopped.
//!
//! `/proc/TID` exists for every thread, though only leaders are listed. Names and paths in it can be any bytes, which
//! is why most files are parsed here: the `procfs` crate refuses text that is not UTF-8.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use procfs::FromRead;
use procfs::process::Stat;

use super::{Errno, Pid, errno_of, signal_bit};

pub fn path(tid: Pid, entry: &str) -> PathBuf {
    format!("/proc/{tid}/{entry}").into()
}

/// The error number of a failure to use a file in `/proc/TID`. A missing file means that the thread has gone.
pub(super) fn gone_if_missing(error: std::io::Error) -> Errno {
    match errno_of(error) {
        Errno::ENOENT => Errno::ESRCH,
        other => other,
    }
}

pub(super) fn read(tid: Pid, entry: &str) -> nix::Result<Vec<u8>> {
    std::fs::read(path(tid, entry)).map_err(gone_if_missing)
}

pub(super) fn read_text(tid: Pid, entry: &str) -> nix::Result<String> {
    Ok(String::from_utf8_lossy(&read(tid, entry)?).into_owned())
}

/// The value on the line of `text` that reads `name: value`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// The number of bytes that a `value` such as `12 kB` stands for.
pub(super) fn bytes_in(value: &str) -> Option<u64> {
    value.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The numbers of the descriptors that the thread `tid` has open.
pub fn descriptors(tid: Pid) -> nix::Result<Vec<u64>> {
    let entries = std::fs::read_dir(path(tid, "fd")).map_err(gone_if_missing)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// The threads of the process that `tid` belongs to, a zombie leader included.
pub fn threads(tid: Pid) -> nix::Result<Vec<Pid>> {
    let entries = std::fs::read_dir(path(tid, "task")).map_err(gone_if_missing)?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect())
}

/// The child processes that the thread `tid` has made, and that have not been waited for.
pub fn children(tid: Pid) -> nix::Result<Vec<Pid>> {
    let text = read_text(tid, &format!("task/{tid}/children"))?;
    Ok(text.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect())
}

pub fn stat(tid: Pid) -> nix::Result<Stat> {
    // `/proc/TID/task/TID/stat` is read, because `/proc/TID/stat` would add up the CPU times of all the process's
    // threads.
    Stat::from_read(&read(tid, &format!("task/{tid}/stat"))?[..]).map_err(|_| Errno::ENODATA)
}

/// Whether a thread is on a processor or waiting for one.
pub fn is_runnable(tid: Pid) -> bool {
    stat(tid).is_ok_and(|stat| stat.state == 'R')
}

/// Whether `tid` is a thread that the kernel runs on a process's behalf, as for io_uring or vhost. Such a thread never
/// runs the program's code.
pub fn is_kernel_worker(tid: Pid) -> bool {
    const PF_IO_WORKER: u32 = 0x10;
    const PF_USER_WORKER: u32 = 0x4000;
    // Before Linux 6.4 the bit of `PF_USER_WORKER` had another meaning, so the thread must also have no stack pointer.
    let has_no_stack = || sleeping(tid).is_ok_and(|sleep| sleep.is_none_or(|sleep| sleep.sp == 0));
    stat(tid).is_ok_and(|stat| stat.flags & PF_IO_WORKER != 0 || stat.flags & PF_USER_WORKER != 0 && has_no_stack())
}

/// Whether a thread has a hardware shadow stack, or its C library has been asked to give it one.
pub fn uses_shadow_stack(tid: Pid) -> bool {
    let is_enabled = |text: String| field(&text, "x86_Thread_features").is_some_and(|list| list.contains("shstk"));
    let asks = |entry: &[u8]| entry.starts_with(b"GLIBC_TUNABLES=") && memchr::memmem::find(entry, b"SHSTK").is_some();
    read_text(tid, "status").is_ok_and(is_enabled)
        || read(tid, "environ").is_ok_and(|environment| environment.split(|&byte| byte == 0).any(asks))
}

pub fn thread_name(tid: Pid) -> nix::Result<String> {
    Ok(read_text(tid, "comm")?.trim_end_matches('\n').to_owned())
}

/// The id and the name of a process for a message, as in `812 (nginx)`.
pub fn describe(pid: Pid) -> String {
    thread_name(pid).map_or_else(|_| pid.to_string(), |name| format!("{pid} ({})", name.escape_debug()))
}

/// Whether every thread of the process `pid` has ended or is in the middle of its exit.
pub fn has_ended(pid: Pid) -> bool {
    // Signal 0 is never sent. It tells a process that `/proc` hides from one that is gone.
    let Ok(tids) = threads(pid) else { return nix::sys::signal::kill(pid, None) == Err(Errno::ESRCH) };
    tids.into_iter().all(|tid| match status(tid) {
        Ok(status) => !status.has_memory,
        Err(error) => error == Errno::ESRCH,
    })
}

/// What a signal does when it is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The signal is ignored, at the program's request or by default.
    Ignored,
    Caught,
    Stops,
    Terminates,
    DumpsCore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeccompState {
    /// The seccomp mode: 0 for none, 1 for strict, 2 for filters.
    pub mode: u32,
    /// The number of filters, which Linux tells from version 5.9 on.
    pub filters: Option<u32>,
}

/// A snapshot of `/proc/TID/status`.
#[derive(Clone, Debug)]
pub struct ThreadStatus {
    pub tgid: Pid,
    pub parent: Pid,
    pub tracer: Option<Pid>,
    /// The scheduling state, as the letter that `ps` shows.
    pub state: char,
    pub seccomp: SeccompState,
    /// The signal mask in force. During `sigsuspend` or `ppoll`, this is the call's temporary mask.
    pub blocked: u64,
    /// Signals that wait for this thread alone.
    pub pending: u64,
    /// Signals that wait for any thread of the process.
    pub shared_pending: u64,
    /// Whether the process has pages that are locked in memory, as by `mlock`.
    pub has_locked_memory: bool,
    ignored: u64,
    caught: u64,
    /// The real, effective and saved user ids.
    pub(super) users: [u32; 3],
    /// Whether the thread has an address space. Kernel threads and zombies have none.
    pub has_memory: bool,
    effective_group: u32,
    capabilities: u64,
    no_new_privileges: bool,
}

pub fn status(tid: Pid) -> nix::Result<ThreadStatus> {
    let text = read_text(tid, "status")?;
    let column = |name, index| field(&text, name)?.split_whitespace().nth(index)?.parse::<u32>().ok();
    let number = |name| column(name, 0);
    let pid = |name| number(name).map(|pid| Pid::from_raw(pid as i32));
    let mask = |name| u64::from_str_radix(field(&text, name)?, 16).ok();
    let parse = || {
        Some(ThreadStatus {
            tgid: pid("Tgid")?,
            parent: pid("PPid")?,
            tracer: pid("TracerPid").filter(|tracer| tracer.as_raw() != 0),
            state: field(&text, "State")?.chars().next()?,
            seccomp: SeccompState { mode: number("Seccomp").unwrap_or(0), filters: number("Seccomp_filters") },
            blocked: mask("SigBlk")?,
            pending: mask("SigPnd")?,
            shared_pending: mask("ShdPnd")?,
            has_locked_memory: number("VmLck").is_some_and(|kibibytes| kibibytes > 0),
            ignored: mask("SigIgn")?,
            caught: mask("SigCgt")?,
            users: [column("Uid", 0)?, column("Uid", 1)?, column("Uid", 2)?],
            has_memory: field(&text, "VmSize").is_some(),
            effective_group: column("Gid", 1)?,
            capabilities: mask("CapEff")?,
            no_new_privileges: number("NoNewPrivs") == Some(1),
        })
    };
    parse().ok_or(Errno::ENODATA)
}

impl ThreadStatus {
    pub fn is_zombie(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// The mask of the signals whose action is not the default.
    pub fn handled_or_ignored(&self) -> u64 {
        self.caught | self.ignored
    }

    pub fn disposition(&self, signal: i32) -> Disposition {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ};
        use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        match signal {
            _ if self.caught & signal_bit(signal) != 0 => Disposition::Caught,
            _ if self.ignored & signal_bit(signal) != 0 => Disposition::Ignored,
            SIGCHLD | SIGCONT | SIGURG | SIGWINCH => Disposition::Ignored,
            SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU => Disposition::Stops,
            SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ | SIGSYS => {
                Disposition::DumpsCore
            }
            _ => Disposition::Terminates,
        }
    }
}

/// Whether the tracer has `CAP_SYS_PTRACE`.
pub(super) fn may_trace_anyone() -> bool {
    const CAP_SYS_PTRACE: u32 = 19;
    status(Pid::this()).is_ok_and(|own| own.capabilities >> CAP_SYS_PTRACE & 1 != 0)
}

/// Where a thread that is asleep in the kernel will resume in user space, as `/proc/TID/syscall` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleep {
    /// The number of the system call that the thread is in. If the kernel restarts the call, the thread goes on two
    /// bytes before `pc`.
    pub syscall: Option<i64>,
    pub sp: u64,
    pub pc: u64,
}

/// Finds out where a thread sleeps, without stopping it. Returns `None` if the thread is running.
pub fn sleeping(tid: Pid) -> nix::Result<Option<Sleep>> {
    let text = read_text(tid, "syscall")?;
    let address = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let parse = || match text.split_whitespace().collect::<Vec<_>>()[..] {
        [number, .., sp, pc] => Some(Sleep {
            syscall: number.parse().ok().filter(|&number| number >= 0),
            sp: address(sp)?,
            pc: address(pc)?,
        }),
        _ => None,
    };
    Ok(parse())
}

/// Whether two tasks have one address space. Fails where the kernel lacks `kcmp` or a sandbox forbids it.
pub fn share_memory(first: Pid, second: Pid) -> nix::Result<bool> {
    const KCMP_VM: i32 = 1;
    // SAFETY: this comparison takes only numbers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, first.as_raw(), second.as_raw(), KCMP_VM, 0, 0) };
    Ok(Errno::result(order)? == 0)
}

/// The auxiliary vector that the kernel gave the program.
#[derive(Clone, Debug)]
pub struct Auxv(Vec<u8>);

pub fn auxv(tid: Pid) -> nix::Result<Auxv> {
    read(tid, "auxv").map(Auxv)
}

impl Auxv {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The value for a key such as `libc::AT_ENTRY`.
    pub fn get(&self, key: u64) -> Option<u64> {
        let (words, _) = self.0.as_chunks::<8>();
        let (pairs, _) = words.as_chunks::<2>();
        pairs.iter().find(|[found, _]| u64::from_le_bytes(*found) == key).map(|&[_, value]| u64::from_le_bytes(value))
    }
}

/// The metadata of the file that the thread's descriptor `fd` leads to. Returns `None` if that cannot be read from
/// `/proc`, as for a process that is not dumpable.
pub(super) fn descriptor(tid: Pid, fd: i32) -> Option<std::fs::Metadata> {
    path(tid, &format!("fd/{fd}")).metadata().ok()
}

pub(super) fn descriptor_is_nonblocking(tid: Pid, fd: i32) -> bool {
    let flags = || i32::from_str_radix(field(&read_text(tid, &format!("fdinfo/{fd}")).ok()?, "flags")?, 8).ok();
    flags().is_some_and(|flags| flags & libc::O_NONBLOCK != 0)
}

/// Whether executing `file` would give the thread rights, as a set-user-id program does, that the kernel withholds from
/// a traced thread.
pub fn tracing_strips_rights(tid: Pid, file: &Path) -> bool {
    let (Ok(thread), Ok(metadata)) = (status(tid), file.metadata()) else { return false };
    let has = |bits| metadata.mode() & bits == bits;
    let gains = (has(libc::S_ISUID) && metadata.uid() != thread.users[1])
        || (has(libc::S_ISGID | libc::S_IXGRP) && metadata.gid() != thread.effective_group)
        || has_capabilities(file);
    gains
        && !thread.no_new_privileges
        && !may_trace_anyone()
        && !statvfs(file).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOSUID))
}

fn has_capabilities(file: &Path) -> bool {
    CString::new(file.as_os_str().as_bytes()).is_ok_and(|file| {
        // SAFETY: both strings end in NUL, and with a size of 0 nothing is written.
        unsafe { libc::getxattr(file.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
    })
}
