//! Requests to one traced thread. It must be stopped, except for [`interrupt`] and the two ways to send a signal.

use super::fault_injection::before_request;
pub use super::registers::{
    extended_state, registers, set_extended_state, set_pc, set_registers, set_watches, take_watch_hits, watch_hits,
};
use super::wait::SYSCALL_STOP;
use super::{Errno, Pid};
use nix::sys::ptrace;

/// A request that takes a number, not a pointer. nix's wrappers cannot pass real-time signals.
fn restart(request: libc::c_uint, tid: Pid, signal: i32) -> nix::Result<()> {
    before_request();
    // SAFETY: the requests of this function's callers touch none of our memory.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) }).map(drop)
}

/// Resumes the thread. The signal is delivered only from a signal stop.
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

/// Leaves the thread in its group stop, from which `SIGCONT` brings a new status.
pub fn listen(tid: Pid) -> nix::Result<()> {
    restart(libc::PTRACE_LISTEN, tid, 0)
}

/// Asks for a stop. Any other stop that comes first takes its place.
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

/// The details of a signal: a `siginfo_t`.
#[derive(Clone, Copy, Debug)]
pub struct SignalInfo(libc::siginfo_t);

impl SignalInfo {
    pub fn signal(&self) -> i32 {
        self.0.si_signo
    }

    pub fn code(&self) -> i32 {
        self.0.si_code
    }

    /// Whether a stop with these details is that of a signal, and not of a system call or another event.
    pub fn is_signal_stop(&self) -> bool {
        self.code() >> 8 <= 0 && !self.is_syscall_stop()
    }

    pub fn is_syscall_stop(&self) -> bool {
        (self.signal(), self.code()) == (libc::SIGTRAP, SYSCALL_STOP)
    }

    /// Whether the kernel raised it, as it does for a fault or a trap, rather than a process sending it.
    pub fn is_from_kernel(&self) -> bool {
        self.code() > 0
    }

    /// Whether this process sent it with [`tgkill`]. From outside the thread's pid namespace, the sender is 0.
    pub fn is_from_tracer(&self) -> bool {
        self.code() == libc::SI_TKILL && [Pid::this(), Pid::from_raw(0)].contains(&self.sender())
    }

    /// Meaningful if a process sent the signal.
    pub fn sender(&self) -> Pid {
        // SAFETY: the kernel initialised every byte, and any bytes are a valid number.
        Pid::from_raw(unsafe { self.0.si_pid() })
    }

    /// Meaningful for a fault.
    pub fn address(&self) -> u64 {
        // SAFETY: as in `sender`; the pointer is not followed.
        unsafe { self.0.si_addr() as u64 }
    }

    pub fn bytes(&self) -> [u8; 128] {
        // SAFETY: as in `sender`.
        unsafe { std::mem::transmute(self.0) }
    }

    pub fn set_address(&mut self, address: u64) {
        // SAFETY: a `siginfo_t` is 128 bytes aligned to 8, and the address is its third word.
        unsafe { (&raw mut self.0).cast::<u64>().add(2).write(address) }
    }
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

/// The blocked signals. In `sigsuspend` or `ppoll`, this is the mask that the call will put back.
pub fn signal_mask(tid: Pid) -> nix::Result<u64> {
    transfer_mask(libc::PTRACE_GETSIGMASK, tid, 0)
}

/// In `sigsuspend` or `ppoll`, this also ends the call's temporary mask.
pub fn set_signal_mask(tid: Pid, mask: u64) -> nix::Result<()> {
    transfer_mask(libc::PTRACE_SETSIGMASK, tid, mask).map(drop)
}

/// A thread's registration for restartable sequences.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Rseq {
    pub address: u64,
    pub length: u64,
    pub signature: u64,
}

pub(super) fn rseq(tid: Pid) -> Option<Rseq> {
    const GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;
    let mut configuration = [0u64; 3];
    // SAFETY: the kernel writes at most the given size. If it fails, the zeroes stay.
    unsafe { libc::ptrace(GET_RSEQ_CONFIGURATION, tid.as_raw(), size_of_val(&configuration), &raw mut configuration) };
    let [address, both, _] = configuration;
    (address != 0).then_some(Rseq { address, length: both & 0xffff_ffff, signature: both >> 32 })
}

/// The address of the thread's pointer to the restartable sequence that it is in, if it registered one.
pub(super) fn rseq_pointer(tid: Pid) -> Option<u64> {
    rseq(tid).map(|rseq| rseq.address + 8)
}
