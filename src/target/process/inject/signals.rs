//! Reading and changing a thread's signal actions and its queue of pending signals.

use anyhow::{Result, bail};

use super::Injector;
use super::injector::CARRIER;
use crate::target::process::{SignalInfo, WaitStatus, is_at_syscall_entry, signal_bit, signal_name, thread};

const SIGNAL_SET_SIZE: u64 = 8;

/// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
pub type SignalAction = [u64; 4];

impl Injector<'_> {
    pub fn signal_action(&mut self, signal: i32) -> Result<SignalAction> {
        self.query(libc::SYS_rt_sigaction, |into| vec![signal as u64, 0, into, SIGNAL_SET_SIZE])
    }

    pub fn set_signal_action(&mut self, signal: i32, action: SignalAction) -> Result<()> {
        self.submit(libc::SYS_rt_sigaction, &action, |from| vec![signal as u64, from, 0, SIGNAL_SET_SIZE])
    }

    /// Takes the first pending instance of `signal` out of the thread's queue, and gives its details to `keep`.
    pub fn take_signal(&mut self, signal: i32, keep: impl FnOnce(SignalInfo)) -> Result<()> {
        self.receive(signal, 0)?;
        keep(thread::signal_info(self.tid)?);
        self.leave_signal_stop(0)
    }

    /// Makes a signal pending for the thread with exactly the `siginfo_t` in `info`. No system call could send all
    /// those details, so this sets them with ptrace at a signal-delivery stop.
    pub fn queue_signal(&mut self, info: &SignalInfo) -> Result<()> {
        self.receive(CARRIER, CARRIER)?;
        thread::set_signal_info(self.tid, info)?;
        // The kernel queues a signal again if the thread is resumed with it while it is blocked.
        self.leave_signal_stop(info.signal())
    }

    /// Runs the thread to ptrace's signal-delivery stop for `signal`. Pass 0 as `sent` if that signal is pending
    /// already. Otherwise pass `signal` again, and it is sent now.
    fn receive(&mut self, signal: i32, sent: i32) -> Result<()> {
        self.start(&self.registers_at(self.instruction), thread::skip_syscall)?;
        thread::set_registers(self.tid, &self.registers_at(self.instruction))?;
        thread::set_signal_mask(self.tid, !signal_bit(signal))?;
        self.run_until(thread::skip_syscall, sent, |status| {
            matches!(status, WaitStatus::Syscall) || status == WaitStatus::Signal(signal)
        })?;
        thread::set_signal_mask(self.tid, u64::MAX)?;
        if is_at_syscall_entry(self.tid)? {
            self.skip_current_call()?;
            bail!("{} is not pending", signal_name(signal));
        }
        Ok(())
    }

    /// Resumes the thread from a signal-delivery stop, passing it `signal`. The thread runs into a `syscall`
    /// instruction whose call is skipped, and is left stopped just after it.
    fn leave_signal_stop(&mut self, signal: i32) -> Result<()> {
        self.run_to_syscall_stop(thread::skip_syscall, signal)?;
        self.run_to_syscall_stop(thread::syscall, 0)
    }
}
