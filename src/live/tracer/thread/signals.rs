//! The signals that the tracer has taken from the kernel on their way to a thread, and still has to deliver.

use anyhow::Result;

use crate::target::process::{self, FAULTS, Memory, Pid, Seccomp, SignalInfo, fault_mask, proc, signal_bit, thread};

/// The first real-time signal as the kernel counts. The C library's `SIGRTMIN` is higher, as it keeps a few for itself.
pub const FIRST_REAL_TIME_SIGNAL: i32 = 32;

#[derive(Default)]
pub struct Signals {
    /// A signal that the tracer has intercepted, and holds back until the thread is out of the monitor's code.
    pub held: Option<SignalInfo>,
    /// Whether the debugger has been told of the intercepted signal in `held`, and has yet to say whether the thread is
    /// to get it.
    pub is_offered: bool,
    /// Further signals that the tracer has intercepted while it was already holding one back. It sends them to the
    /// thread again later.
    pub requeued: Vec<SignalInfo>,
    /// The original `siginfo_t` of each intercepted signal that we have sent to the thread again. `tgkill` cannot pass
    /// that along, so it is put back when our copy of the signal arrives.
    owed: Vec<SignalInfo>,
    /// A signal that we have sent to the thread ourselves, at the debugger's request or to deliver one that was held
    /// back. Its arrival is not reported to the debugger.
    pub expected: Option<i32>,
    /// The signals that we have added to the thread's mask for a while, and those that we have taken out.
    blocked_by_us: u64,
    unblocked_by_us: u64,
}

impl Signals {
    pub fn held_number(&self) -> Option<i32> {
        self.held.as_ref().map(SignalInfo::signal)
    }

    /// All signals that the tracer has intercepted for this thread and has neither delivered nor sent again yet.
    pub fn taken(&self) -> impl Iterator<Item = &SignalInfo> {
        self.held.iter().chain(&self.requeued)
    }

    /// Moves the intercepted signal that was to be delivered next, if there is one, to the front of those that will be
    /// sent to the thread again with `tgkill`.
    pub fn requeue_held(&mut self) {
        if let Some(held) = self.held.take() {
            self.requeued.insert(0, held);
        }
    }

    /// Sends the intercepted signals in `requeued` to the thread again, with `tgkill`. That loses their `siginfo_t`, so
    /// each is kept in `owed` until its signal arrives. They go at the front, because they were intercepted before any
    /// signal of the same number that is still in there.
    pub fn resend(&mut self, process: Pid, tid: Pid) -> Result<()> {
        for (index, info) in std::mem::take(&mut self.requeued).into_iter().enumerate() {
            self.owed.insert(index, info);
            thread::tgkill(process, tid, info.signal())?;
        }
        Ok(())
    }

    /// Returns the `siginfo_t` to deliver for a signal that has `arrived`. If the tracer earlier intercepted a signal
    /// of that number and sent it again with `tgkill`, the result is that earlier signal's original `siginfo_t`. So
    /// signals of one number keep their order and their details.
    pub fn next_in_line(&mut self, arrived: SignalInfo) -> SignalInfo {
        let Some(index) = self.owed.iter().position(|owed| owed.signal() == arrived.signal()) else { return arrived };
        // If a real-time signal from someone else has overtaken the one that we sent again with `tgkill`, the two swap
        // places: its `siginfo_t` is kept, and delivered when ours arrives. Standard signals do not queue, so ours may
        // have merged with this one, and nothing is kept.
        if arrived.signal() >= FIRST_REAL_TIME_SIGNAL && !arrived.is_from_tracer() {
            self.owed.push(arrived);
        }
        self.owed.remove(index)
    }

    /// Prepares to deliver the signal that the tracer held back, by setting its `siginfo_t` in a thread that is at a
    /// signal-delivery stop. Returns the number with which to resume the thread, or 0 if no signal was held.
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
                // First drain the kernel's queue of the signal numbers that we are giving back. It holds the
                // intercepted signals that we sent again with `tgkill`, which lack their original `siginfo_t`, and
                // later signals that must stay behind them.
                for signal in (1..=64).filter(|&signal| numbers & signal_bit(signal) != 0 && signal != libc::SIGSTOP) {
                    while proc::status(tid)?.pending & signal_bit(signal) != 0 {
                        target.take_signal(signal, |taken| {
                            let next = self.next_in_line(taken);
                            self.requeued.push(next);
                        })?;
                    }
                }
                self.owed.clear();
                // A signal leaves our list only once the kernel has it, so that an emergency detach after a panic can
                // take over at any point.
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
        // A fault is not saved, since its instruction raises it again after a restore. Nor is a Ctrl-C that was meant
        // for the debugger.
        let must_be_sent = |held: &SignalInfo| {
            let is_fault = FAULTS.contains(&held.signal()) && held.is_from_kernel();
            !is_fault && held.signal() != libc::SIGINT
        };
        self.held.filter(must_be_sent).into_iter().chain(self.requeued.iter().copied()).collect()
    }

    /// A thread's signal state after a checkpoint has been restored. The `saved` signals, which the tracer was holding
    /// back at the checkpoint, are to be sent again. Two things are kept from before the restore: the details of
    /// signals that we have sent and that have yet to arrive, and whether the debugger has yet to pass or discard the
    /// signal of its last stop.
    pub fn after_restore(self, saved: &[SignalInfo]) -> Signals {
        Signals { requeued: saved.to_vec(), is_offered: self.is_offered, owed: self.owed, ..Signals::default() }
    }
}
