//! Signal numbers, masks and details.
//!
//! Signals are plain numbers, so that real-time ones fit, and 0 means no signal.

use super::Pid;
use crate::base::address::Address;

/// The signals that a faulting instruction raises. If the thread blocks the signal at that moment, the kernel unblocks
/// it and resets its handler.
pub const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// The signal number that ptrace reports for a stop at a system call, under `PTRACE_O_TRACESYSGOOD`.
pub const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// The bit of `signal` in a signal mask, or 0 if there is no such signal.
pub fn signal_bit(signal: i32) -> u64 {
    if (1..=64).contains(&signal) { 1 << (signal - 1) } else { 0 }
}

/// The signal mask of all the [`FAULTS`].
pub fn fault_mask() -> u64 {
    FAULTS.map(signal_bit).iter().sum()
}

/// The name of a signal: `SIGSEGV` for 11, and for example `SIG34` for a real-time signal.
pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal).map_or_else(|_| format!("SIG{signal}"), |known| known.to_string())
}

/// The details of a signal: a `siginfo_t`. ptrace also describes its other kinds of stop with one.
#[derive(Clone, Copy, Debug)]
pub struct SignalInfo(pub(super) libc::siginfo_t);

impl SignalInfo {
    pub fn signal(&self) -> i32 {
        self.0.si_signo
    }

    pub fn code(&self) -> i32 {
        self.0.si_code
    }

    /// Whether these details describe the stop before a signal is delivered, and not a system call or a ptrace event.
    pub fn is_signal_stop(&self) -> bool {
        self.code() >> 8 <= 0 && !self.is_syscall_stop()
    }

    pub fn is_syscall_stop(&self) -> bool {
        (self.signal(), self.code()) == (libc::SIGTRAP, SYSCALL_STOP)
    }

    /// Whether the kernel raised the signal, as it does for a fault or a trap. Otherwise a process sent it.
    pub fn is_from_kernel(&self) -> bool {
        self.code() > 0
    }

    /// Whether the tracer sent the signal with `tgkill`. A sender outside the thread's pid namespace shows as 0.
    pub fn is_from_tracer(&self) -> bool {
        self.code() == libc::SI_TKILL && [Pid::this(), Pid::from_raw(0)].contains(&self.sender())
    }

    /// The process that sent the signal. The value means nothing if the kernel raised the signal.
    pub fn sender(&self) -> Pid {
        // SAFETY: the kernel initialised every byte, and any bytes are a valid number.
        Pid::from_raw(unsafe { self.0.si_pid() })
    }

    /// The address at which a fault happened. The value means nothing for other signals.
    pub fn address(&self) -> Address {
        // SAFETY: the kernel initialised every byte of the `siginfo_t`, and the pointer is only turned into a number.
        unsafe { Address::new(self.0.si_addr() as u64) }
    }

    pub fn bytes(&self) -> [u8; 128] {
        // SAFETY: the kernel initialised all 128 bytes of the `siginfo_t`.
        unsafe { std::mem::transmute(self.0) }
    }

    pub fn set_address(&mut self, address: Address) {
        // SAFETY: a `siginfo_t` is 128 bytes aligned to 8, and the address is its third word.
        unsafe { (&raw mut self.0).cast::<u64>().add(2).write(address.get()) }
    }
}
