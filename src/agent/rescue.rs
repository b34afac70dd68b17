//! Lets every process go after a panic, or after the usual way has failed.
//!
//! The agent's tables may be in any state then, so this goes by what the kernel says of each thread, and by the hosts'
//! journals of the code that was changed. It unmaps nothing, so a thread that is in our code finds its own way out.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::Result;

use super::Agent;
use super::host::Host;
use super::space::Stub;
use super::thread::{Motion, Walk};
use crate::process::{self, NO_SYSCALL, Pid, SignalInfo, fault_mask, proc, thread};

/// What we had put into the memory of a thread's process.
#[derive(Clone)]
struct Traces {
    host: Rc<Host>,
    stub: Stub,
    /// The memory is a forked copy of the host's.
    is_copy: bool,
}

impl Agent {
    pub(super) fn rescue(&mut self) {
        self.spaces.values().for_each(|space| space.switch_off());
        let tids = self.stop_all_tracees();
        let traces: HashMap<Pid, Traces> = tids.iter().filter_map(|&tid| Some((tid, self.traces_in(tid)?))).collect();
        let mut restored = BTreeSet::new();
        for (&tid, Traces { host, is_copy, .. }) in &traces {
            // One process that cannot be helped is no reason to give up on the others.
            if proc::status(tid).is_ok_and(|status| restored.insert(status.tgid)) {
                _ = if *is_copy { host.restore_code_in_child(tid) } else { host.restore_code() };
            }
        }
        for tid in tids {
            let signal = traces.get(&tid).and_then(|traces| self.undo_thread(tid, traces).ok());
            _ = thread::set_watches(tid, &[None; 4]);
            _ = thread::detach(tid, signal.unwrap_or(0));
        }
        self.threads.clear();
        self.backlog.clear();
    }

    /// Brings every thread that we trace to a stop, and returns those that have one.
    fn stop_all_tracees(&mut self) -> Vec<Pid> {
        let mut waiting: Vec<Pid> = self.threads.keys().copied().chain([self.root]).collect();
        let (mut seen, mut stopped) = (BTreeSet::new(), Vec::new());
        while let Some(tid) = waiting.pop() {
            if !seen.insert(tid) {
                continue;
            }
            let is_vforking = self.threads.get(&tid).is_some_and(|it| it.motion == Motion::InVfork);
            // A thread that waits for its vfork child cannot stop. The kernel detaches it when the tracer ends.
            if !is_vforking && stop_before_own_code(tid).is_ok() {
                stopped.push(tid);
            }
            waiting.extend(proc::threads(tid).unwrap_or_default());
            waiting.extend(proc::children(tid).unwrap_or_default());
        }
        stopped
    }

    fn traces_in(&self, tid: Pid) -> Option<Traces> {
        let in_known_process = |process: Pid| {
            let mut threads = self.threads.values().filter(|thread| thread.process == process);
            threads.find_map(|thread| {
                let space = self.spaces.get(&thread.space);
                let host = space.map(|space| &space.host).or(self.released.get(&thread.space))?.clone();
                let stub = space.and_then(|space| space.checks.as_ref()).map(|checks| checks.stub).unwrap_or_default();
                Some(Traces { host, stub, is_copy: false })
            })
        };
        let status = proc::status(tid).ok()?;
        let own = in_known_process(status.tgid).filter(|traces| traces.host.describes(tid));
        // A child may have been forked a moment ago, and have no space yet.
        let inherited = || in_known_process(status.parent).filter(|traces| traces.host.describes(tid));
        own.or_else(|| Some(Traces { is_copy: true, ..inherited()? }))
    }

    /// Undoes what we had done to a stopped thread, and returns the signal that it is to get.
    fn undo_thread(&mut self, tid: Pid, traces: &Traces) -> Result<i32> {
        let (stop, mut registers) = (thread::signal_info(tid)?, thread::registers(tid)?);
        let is_kernels = stop.is_signal_stop() && stop.is_from_kernel();
        let trap = registers.rip.wrapping_sub(1);
        let is_ours = match stop.signal() {
            _ if !is_kernels => false,
            libc::SIGTRAP if stop.code() != libc::SI_KERNEL => true,
            libc::SIGTRAP if trap == traces.stub.request_trap => {
                registers.rax = 0;
                true
            }
            libc::SIGTRAP if traces.host.has_patched(trap) => {
                registers.rip = trap;
                true
            }
            // The thread may have been sent on from a breakpoint already.
            libc::SIGTRAP => traces.host.memory.read_vec(trap, 1).is_ok_and(|byte| byte != [crate::probe::INT3]),
            libc::SIGILL => traces.host.has_patched(registers.rip),
            _ => false,
        };
        let mut signal = (stop.is_signal_stop() && !is_ours).then_some(stop);
        if let Some(known) = self.threads.get_mut(&tid) {
            if known.walk == Walk::Skipping && stop.is_syscall_stop() {
                registers.orig_rax = NO_SYSCALL;
            }
            if let Some(excursion) = known.excursion.take() {
                registers = excursion.abandon(tid)?;
            }
            known.return_mask()?;
            signal = signal.filter(|stop| !known.has_taken(stop)).map(|stop| known.next_in_line(stop));
            known.requeued.extend(signal.take());
        }
        thread::set_registers(tid, &registers)?;
        if stop.code() >> 8 == libc::PTRACE_EVENT_STOP {
            process::restart_interrupted_call(tid)?;
        }
        match self.threads.get_mut(&tid) {
            Some(known) => known.repay_signals(&traces.host.memory, stop.is_signal_stop()),
            None => Ok(signal.as_ref().map_or(0, SignalInfo::signal)),
        }
    }
}

/// Stops a thread that we trace, wherever it is. A trap that it has hit but not reported is let through first.
fn stop_before_own_code(tid: Pid) -> Result<()> {
    if thread::signal_info(tid).is_err() {
        thread::interrupt(tid)?;
        process::wait_for(tid)?;
    }
    let status = proc::status(tid)?;
    if status.pending & !status.blocked & fault_mask() != 0 && !thread::signal_info(tid)?.is_signal_stop() {
        thread::cont(tid, 0)?;
        process::wait_for(tid)?;
    }
    Ok(())
}
