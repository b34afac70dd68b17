//! The signals that the tracer has taken from the kernel on their way to a thread, and still has to deliver.

use anyhow::Result;

use crate::target::process::{self, FAULTS, Memory, Pid, Seccomp, SignalInfo, fault_mask, proc, signal_bit, thread};

/// The first real-time signal as the kernel counts. The C library's `SIGRTMIN` is higher, as it keeps a few for itself.
pub const FIRST_REAL_TIME_SIGNAL: i32 = 32;

#[derive(Default)]
pub struct Signals {
    /// The signal that waits until the thread is out of our code.
    pub held: Option<SignalInfo>,
    /// Whether the debugger has been told of the held signal, and has yet to say whether it is delivered.
    pub is_offered: bool,
    /// The signals that arrived while one was held. They are sent again.
    pub requeued: Vec<SignalInfo>,
    /// The `siginfo_t` of each signal that we have sent again. A sender cannot pass that along, so it is put back when
    /// our copy arrives.
    owed: Vec<SignalInfo>,
    /// A signal that we sent on the debugger's behalf, and that the debugger therefore need not hear of.
    pub expected: Option<i32>,
    /// The signals that we have added to the thread's mask for a while, and those that we have taken out.
    blocked_by_us: u64,
    unblocked_by_us: u64,
}

impl Signals {
    pub fn held_number(&self) -> Option<i32> {
        self.held.as_ref().map(SignalInfo::signal)
    }

    /// The held signal and the requeued ones.
    pub fn taken(&self) -> impl Iterator<Item = &SignalInfo> {
        self.held.iter().chain(&self.requeued)
    }

    /// Puts the held signal, if any, first among those that are sent again.
    pub fn requeue_held(&mut self) {
        if let Some(held) = self.held.take() {
            self.requeued.insert(0, held);
        }
    }

    /// Sends the requeued signals again. They were taken before any of the same numbers that are still owed.
    pub fn resend(&mut self, process: Pid, tid: Pid) -> Result<()> {
        for (index, info) in std::mem::take(&mut self.requeued).into_iter().enumerate() {
            self.owed.insert(index, info);
            thread::tgkill(process, tid, info.signal())?;
        }
        Ok(())
    }

    /// The signal to deliver in place of one that has `arrived`, so that those of one number keep their order and their
    /// `siginfo_t`.
    pub fn next_in_line(&mut self, arrived: SignalInfo) -> SignalInfo {
        let Some(index) = self.owed.iter().position(|owed| owed.signal() == arrived.signal()) else { return arrived };
        // Only real-time signals queue. With any other, our copy may have merged with the one that has arrived.
        if arrived.signal() >= FIRST_REAL_TIME_SIGNAL && !arrived.is_from_tracer() {
            self.owed.push(arrived);
        }
        self.owed.remove(index)
    }

    /// Gives the held signal to the kernel, for a thread that is stopped at a signal. Returns the number with which to
    /// resume the thread, or 0.
    pub fn hand_over(&mut self, tid: Pid) -> Result<i32> {
        let Some(info) = self.held.take() else { return Ok(0) };
        thread::set_signal_info(tid, &info)?;
        Ok(info.signal())
    }

    /// Before a detach, puts the signals that we have taken back in the kernel's queue, in their order and with their
    /// `siginfo_t`. Returns the signal that the detach itself is to deliver, or 0.
    pub fn give_back(&mut self, process: Pid, tid: Pid, memory: &Memory, is_at_signal: bool) -> Result<i32> {
        if !is_at_signal {
            self.requeue_held();
        }
        if !self.requeued.is_empty() || !self.owed.is_empty() {
            process::inject(tid, memory, Seccomp::Obey, |target| {
                let numbers = self.requeued.iter().chain(&self.owed).fold(0, |all, it| all | signal_bit(it.signal()));
                // The queue holds our own copies of those that are owed, and later ones that must stay behind them.
                for signal in (1..=64).filter(|&signal| numbers & signal_bit(signal) != 0 && signal != libc::SIGSTOP) {
                    while proc::status(tid)?.pending & signal_bit(signal) != 0 {
                        target.take_signal(signal, |taken| {
                            let next = self.next_in_line(taken);
                            self.requeued.push(next);
                        })?;
                    }
                }
                self.owed.clear();
                // Each leaves the list only once the kernel has it, so that a rescue can take over at any point.
                while let Some(info) = self.requeued.first() {
                    match info.signal() {
                        libc::SIGSTOP => thread::tgkill(process, tid, libc::SIGSTOP)?,
                        _ => target.queue_signal(info)?,
                    }
                    self.requeued.remove(0);
                }
                Ok(())
            })?;
        }
        self.hand_over(tid)
    }

    /// Blocks all signals but faults in a stopped thread, so that they stay queued in the kernel, in their order.
    pub fn block_all(&mut self, tid: Pid) -> Result<()> {
        let mask = thread::signal_mask(tid)?;
        self.blocked_by_us |= !mask & !fault_mask();
        Ok(thread::set_signal_mask(tid, mask | !fault_mask())?)
    }

    /// Unblocks SIGTRAP in a stopped thread. A single step would otherwise make the kernel reset the program's handler.
    pub fn unblock_trap(&mut self, tid: Pid) -> Result<()> {
        let mask = thread::signal_mask(tid)?;
        if mask & signal_bit(libc::SIGTRAP) != 0 {
            self.unblocked_by_us = signal_bit(libc::SIGTRAP);
            thread::set_signal_mask(tid, mask & !signal_bit(libc::SIGTRAP))?;
        }
        Ok(())
    }

    /// Gives a stopped thread its own signal mask back.
    pub fn restore_mask(&mut self, tid: Pid) -> Result<()> {
        if self.blocked_by_us | self.unblocked_by_us != 0 {
            thread::set_signal_mask(tid, thread::signal_mask(tid)? & !self.blocked_by_us | self.unblocked_by_us)?;
            self.blocked_by_us = 0;
            self.unblocked_by_us = 0;
        }
        Ok(())
    }

    /// The signals that the thread must get again whenever a checkpoint that is taken now is restored.
    pub fn for_checkpoint(&self) -> Vec<SignalInfo> {
        // A fault happens again by itself, and Ctrl-C was meant for the debugger.
        let must_be_sent = |held: &SignalInfo| {
            let is_fault = FAULTS.contains(&held.signal()) && held.is_from_kernel();
            !is_fault && held.signal() != libc::SIGINT
        };
        self.held.filter(must_be_sent).into_iter().chain(self.requeued.iter().copied()).collect()
    }

    /// The state after a checkpoint with these `saved` signals has been restored over this one. Our copies of signals
    /// are still on their way, and the debugger will still answer for the signal of its last stop.
    pub fn after_restore(self, saved: &[SignalInfo]) -> Signals {
        Signals { requeued: saved.to_vec(), is_offered: self.is_offered, owed: self.owed, ..Signals::default() }
    }
}
