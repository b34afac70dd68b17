//! Starts the checks in a process that is already running.

use anyhow::{Context, Result};

use super::host::Host;
use super::space::{Space, SpaceId};
use super::thread::Thread;
use super::{Agent, Cause};
use crate::output::report;
use crate::target::process::{self, Errno, Lineage, Pid, proc};

impl Agent {
    pub(super) fn attach(&mut self) -> Result<()> {
        // What goes wrong here does so again below, where the cause can be told.
        _ = self.study();
        let id = self.next_space;
        // If a thread is refused, those that we have seized need a space in order to be let go unharmed.
        let seized = self.seize_threads(id);
        let opened = self.open_through_any_thread(id).map(|host| self.add_space(Space::new(host, self.root)));
        seized.and(opened)?;

        // Probes must all go live at once: an instance that saw one event and missed the next could raise a false alarm.
        self.halt_every_thread(id)?;
        let (Some(space), None) = (self.spaces.get_mut(&id), &self.ending) else { return Ok(()) };
        let root = self.root;
        let equipped = space
            .require_64_bits()
            .and_then(|()| space.equip(&self.automata, &self.options, !self.options.assume_fresh));
        equipped.with_context(|| format!("cannot check process {root}"))?;
        self.identify_threads(id, &self.threads_of(id))?;
        self.read_handlers(id)?;
        self.record_begin(id, None);
        self.update_modules(id, true)?;
        if self.options.debug {
            self.raise(self.spaces[&id].host.worker.get(), Cause::Start)?;
        } else {
            self.proceed(id)?;
        }
        report::note(format!("attached to process {}", self.root));
        self.call_survey(id, true)
    }

    /// The leader may have ended before the others, and any of those may be ending now.
    fn open_through_any_thread(&self, id: SpaceId) -> Result<Host> {
        let mut tids = self.threads_of(id);
        tids.sort_by_key(|&tid| tid != self.root);
        let mut failure = process::explain_refusal(self.root, Errno::ESRCH);
        for tid in tids {
            match Host::open(tid, Lineage::Attached) {
                // Some kernels open the memory of a thread that no longer has any.
                Ok(host) if host.memory.maps().is_ok() => return Ok(host),
                Err(error) if !process::is_gone(&error) => failure = error,
                _ => {}
            }
        }
        Err(failure)
    }

    /// A thread that was already inside `clone` when it was seized starts one that is not traced, and that would die at
    /// our first breakpoint. So the list of threads is final only when all that we know of have stopped.
    fn halt_every_thread(&mut self, id: SpaceId) -> Result<()> {
        self.halt(id)?;
        while self.ending.is_none() && self.spaces.contains_key(&id) && self.lacks_threads() {
            self.space(id)?.is_halting = false;
            self.seize_threads(id)?;
            self.halt(id)?;
        }
        Ok(())
    }

    /// A listing can skip a thread when another one ends meanwhile, so it is held against the kernel's count.
    fn lacks_threads(&self) -> bool {
        let (Ok(listed), Ok(process)) = (proc::threads(self.root), proc::stat(self.root)) else { return false };
        let is_accounted_for = |tid: &Pid| {
            self.threads.get(tid).is_some_and(Thread::is_parked)
                || proc::status(*tid).is_ok_and(|status| needs_no_seizing(&status))
                || proc::is_kernel_worker(*tid)
        };
        (listed.into_iter().filter(is_accounted_for).count() as i64) < process.num_threads
    }

    /// Traces the threads that can be found, without stopping any.
    fn seize_threads(&mut self, id: SpaceId) -> Result<()> {
        let mut refusal = (self.root, Errno::ESRCH);
        loop {
            let known = self.threads.len();
            let tids = proc::threads(self.root).map_err(|error| process::explain_refusal(self.root, error))?;
            // The kernel's workers never run the program, and one that is made to work for us never comes back.
            let is_wanted = |tid: &Pid| !self.threads.contains_key(tid) && !proc::is_kernel_worker(*tid);
            for tid in process::in_order_of_detaching(tids.into_iter().filter(is_wanted).collect()).into_iter().rev() {
                match process::seize(tid) {
                    Ok(()) => _ = self.threads.insert(tid, Thread::new(tid, self.root, id)),
                    Err(error) if proc::status(tid).map_or(true, |status| needs_no_seizing(&status)) => {
                        refusal = (tid, error);
                    }
                    Err(error) => return Err(process::explain_refusal(tid, error)),
                }
            }
            if self.threads.len() == known {
                return if known > 0 { Ok(()) } else { Err(process::explain_refusal(refusal.0, refusal.1)) };
            }
        }
    }

    /// Reads symbols and debug information and compiles while the program still runs, so that its pause is short.
    fn study(&mut self) -> Result<()> {
        let mut space = Space::new(Host::open(self.root, Lineage::Attached)?, self.root);
        space.modules.refresh(&space.host, &mut self.library)?;
        self.studied = self.read_go(&space.modules, true)?;
        self.rehearse(space)
    }
}

/// Whether a thread has exited, or is ours already, as it is if a thread that we trace has started it.
fn needs_no_seizing(status: &proc::ThreadStatus) -> bool {
    status.is_zombie() || status.tracer == Some(Pid::this())
}
