//! Requests to one traced thread. The thread must be stopped, except for [`interrupt`], [`kill`] and [`tgkill`].

use nix::sys::ptrace;

pub use super::registers::{abandon_syscall, extended_state, registers, set_extended_state, set_pc, set_registers};
pub use super::watchpoints::{set_watches, take_watch_hits, watch_hits};
use crate::base::address::Address;
use crate::target::process::fault_injection::before_request;
use crate::target::process::{Errno, Pid, SignalInfo};

/// A function that resumes a stopped thread with a ptrace request, such as [`cont`] or [`syscall`]. It takes the
/// thread's id and the signal to deliver, or 0.
pub type Resume = fn(Pid, i32) -> nix::Result<()>;

/// Makes a ptrace request whose only argument is a signal. nix's wrappers cannot pass real-time signals.
fn restart(request: libc::c_uint, tid: Pid, signal: i32) -> nix::Result<()> {
    before_request();
    // SAFETY: the requests of this function's callers touch none of the tracer's memory.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) }).map(drop)
}

/// Resumes the thread. The kernel delivers `signal` only if the thread is stopped for a signal.
pub fn cont(tid: Pid, signal: i32) -> nix::Result<()> {
    restart(libc::PTRACE_CONT, tid, signal)
}

/// Resumes the thread for one instruction.
pub fn step(tid: Pid, signal: i32) -> nix::Result<()> {
    restart(libc::PTRACE_SINGLESTEP, tid, signal)
}

/// Resumes the thread until it enters or leaves a system call.
pub fn syscall(tid: Pid, signal: i32) -> nix::Result<()> {
    restart(libc::PTRACE_SYSCALL, tid, signal)
}

/// Resumes the thread until it enters a system call, which is then skipped.
pub fn skip_syscall(tid: Pid, signal: i32) -> nix::Result<()> {
    restart(libc::PTRACE_SYSEMU, tid, signal)
}

/// Leaves the thread stopped by job control, in such a way that `SIGCONT` makes it report a new status.
pub fn listen(tid: Pid) -> nix::Result<()> {
    restart(libc::PTRACE_LISTEN, tid, 0)
}

/// Asks the kernel to stop the thread. If the thread stops for another reason first, that stop satisfies the request.
pub fn interrupt(tid: Pid) -> nix::Result<()> {
    ptrace::interrupt(tid)
}

pub fn detach(tid: Pid, signal: i32) -> nix::Result<()> {
    restart(libc::PTRACE_DETACH, tid, signal)
}

/// Sends a signal to a whole process.
pub fn kill(pid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: the call takes only numbers.
    Errno::result(unsafe { libc::kill(pid.as_raw(), signal) }).map(drop)
}

/// Sends a signal to one thread of a process.
pub fn tgkill(pid: Pid, tid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: the call takes only numbers.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, pid.as_raw(), tid.as_raw(), signal) }).map(drop)
}

pub fn signal_info(tid: Pid) -> nix::Result<SignalInfo> {
    ptrace::getsiginfo(tid).map(SignalInfo)
}

pub fn set_signal_info(tid: Pid, info: &SignalInfo) -> nix::Result<()> {
    ptrace::setsiginfo(tid, &info.0)
}

fn transfer_mask(request: libc::c_uint, tid: Pid, mut mask: u64) -> nix::Result<u64> {
    // SAFETY: the kernel reads or writes the eight bytes of `mask`.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), size_of::<u64>(), &raw mut mask) })?;
    Ok(mask)
}

/// The thread's blocked signals. During `sigsuspend` or `ppoll`, this is the mask that the call will put back.
pub fn signal_mask(tid: Pid) -> nix::Result<u64> {
    transfer_mask(libc::PTRACE_GETSIGMASK, tid, 0)
}

/// Sets the thread's blocked signals. During `sigsuspend` or `ppoll`, this also ends the call's temporary mask.
pub fn set_signal_mask(tid: Pid, mask: u64) -> nix::Result<()> {
    transfer_mask(libc::PTRACE_SETSIGMASK, tid, mask).map(drop)
}

/// A thread's registration for restartable sequences: the arguments that it gave to the `rseq` system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rseq {
    pub address: u64,
    pub length: u64,
    pub signature: u64,
}

pub(crate) fn rseq(tid: Pid) -> Option<Rseq> {
    const GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;
    let mut configuration = [0u64; 3];
    // SAFETY: the kernel writes at most the given size. If it fails, the zeroes stay.
    unsafe { libc::ptrace(GET_RSEQ_CONFIGURATION, tid.as_raw(), size_of_val(&configuration), &raw mut configuration) };
    let [address, signature_and_length, _flags] = configuration;
    let length = signature_and_length & 0xffff_ffff;
    (address != 0).then_some(Rseq { address, length, signature: signature_and_length >> 32 })
}

/// The address of the word in which a thread names the restartable sequence that it is in, if it has registered for
/// those.
pub(crate) fn rseq_pointer(tid: Pid) -> Option<Address> {
    rseq(tid).map(|rseq| Address::new(rseq.address) + 8)
}
