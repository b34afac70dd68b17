//! Starts to trace the threads of a process that is already running.

use anyhow::Result;

use super::Tracer;
use super::thread::{SpaceId, Thread};
use crate::live::instrument::Space;
use crate::live::remote::Remote;
use crate::target::process::{self, Errno, Lineage, Pid, proc};

impl Tracer {
    /// Traces the process `pid` without stopping it, as the new address space `id`, which then awaits its set-up.
    pub fn seize_process(&mut self, id: SpaceId, pid: Pid) -> Result<()> {
        // Register the address space even if ptrace has refused a thread. The threads that were seized need it, to be
        // detached from unharmed.
        let seized = self.seize_threads(id, pid);
        let opened = self.open_through_any_thread(id, pid).map(|remote| self.add_space(id, Space::new(remote, pid)));
        seized.and(opened)?;
        self.awaiting_set_up.insert(id);
        self.root.has_peers |= pid != self.root.pid;
        Ok(())
    }

    /// Traces all the threads of the process `pid` that can be found, as the address space `id`, without stopping any.
    pub fn seize_threads(&mut self, id: SpaceId, pid: Pid) -> Result<()> {
        let (mut refused, mut refusal) = (pid, Errno::ESRCH);
        loop {
            let known = self.threads.in_space(id).count();
            let mut tids = proc::threads(pid).map_err(|error| process::explain_refusal(pid, error))?;
            // Skip the threads that the kernel runs in the process for its own work. They never run the program, and
            // one that we made do a system call would never come back.
            tids.retain(|&tid| self.threads.get(tid).is_none() && !proc::is_kernel_worker(tid));
            for tid in process::in_order_of_detaching(tids).into_iter().rev() {
                match process::seize(tid) {
                    Ok(()) => self.threads.insert(Thread::new(tid, pid, id)),
                    Err(error) if proc::status(tid).map_or(true, |status| needs_no_seizing(&status)) => {
                        (refused, refusal) = (tid, error);
                    }
                    Err(error) => return Err(process::explain_refusal(tid, error)),
                }
            }
            if self.threads.in_space(id).count() == known {
                return if known > 0 { Ok(()) } else { Err(process::explain_refusal(refused, refusal)) };
            }
        }
    }

    /// Opens the memory of the seized threads. The leader may have ended before the others, and any of those may be
    /// ending now, so each thread is tried in turn.
    fn open_through_any_thread(&self, id: SpaceId, pid: Pid) -> Result<Remote> {
        let mut tids = self.threads.ids_in(id);
        tids.sort_by_key(|&tid| tid != pid);
        let mut failure = process::explain_refusal(pid, Errno::ESRCH);
        for tid in tids {
            match Remote::open(tid, Lineage::Attached) {
                // Some kernels open the memory of a thread that no longer has any.
                Ok(remote) if remote.memory.maps().is_ok() => return Ok(remote),
                Err(error) if !process::is_gone(&error) => failure = error,
                _ => {}
            }
        }
        Err(failure)
    }

    /// Whether the process that we are attaching to has a thread that we have not yet stopped. A listing of
    /// `/proc/PID/task` can skip a thread when another one ends meanwhile, so it is compared with the kernel's count of
    /// threads.
    pub fn lacks_threads(&self, pid: Pid) -> bool {
        let (Ok(listed), Ok(stat)) = (proc::threads(pid), proc::stat(pid)) else { return false };
        let is_accounted_for = |&tid: &Pid| {
            self.threads.get(tid).is_some_and(Thread::is_parked)
                || proc::status(tid).is_ok_and(|status| needs_no_seizing(&status))
                || proc::is_kernel_worker(tid)
        };
        (listed.into_iter().filter(is_accounted_for).count() as i64) < stat.num_threads
    }
}

/// Whether a thread has exited, or is ours already, as it is if a thread that we trace has started it.
fn needs_no_seizing(status: &proc::ThreadStatus) -> bool {
    status.is_zombie() || status.tracer == Some(Pid::this())
}
