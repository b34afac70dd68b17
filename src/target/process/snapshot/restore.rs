//! Puts a process back as a snapshot has it, in two stages: one that may refuse, and one that changes the process.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::threads::SavedThread;
use super::{Snapshot, copy_changes, layout, own_runs, require_no_children, signal_actions, work};
use crate::base::address::Address;
use crate::target::process::inject::end_thread;
use crate::target::process::memory::pages;
use crate::target::process::{Memory, Pid, proc, thread};

/// A rollback of a process to a snapshot, which has been checked to be possible but not yet carried out. So far the
/// only change to the process is new threads, in place of those that had ended.
pub struct Restoration<'a> {
    snapshot: &'a Snapshot,
    memory: &'a Memory,
    /// The thread into which the tracer injects the system calls that restore process-wide state, such as mappings and
    /// descriptors.
    worker: Pid,
    /// For each thread of the snapshot, its id now. That may be a new id if the thread had ended and had to be created
    /// again.
    pub tids: Vec<Pid>,
    /// The threads that have started since the snapshot, and that the restore ends.
    pub surplus: Vec<Pid>,
}

impl Snapshot {
    /// Prepares to roll the process back to this snapshot, or fails with the reason why that is impossible. `living`
    /// are all the process's threads, which must be stopped.
    ///
    /// A thread that has ended since is created again. It may get a new thread id only if a search of the snapshot's
    /// memory does not find the old one, as it would in a held lock. The ranges in `ignored` are not the program's, and
    /// are not searched.
    pub fn prepare<'a>(
        &'a self,
        living: &[Pid],
        memory: &'a Memory,
        ignored: &[Range<Address>],
    ) -> Result<Restoration<'a>> {
        ensure!(self.copy.is_alive(), "the process that held its memory has been killed");
        let (kept, surplus): (Vec<_>, Vec<_>) =
            living.iter().partition(|&&tid| self.threads.iter().any(|thread| thread.tid == tid));
        let worker = *kept.first().or(surplus.first()).context("the program has no thread left")?;
        work(worker, memory, require_no_children)?;
        self.descriptors.require_restorable(worker)?;
        layout::require_restorable(&self.regions, worker)?;
        ensure!(
            proc::path(worker, "cwd").read_link()? == self.directory || self.directory.is_dir(),
            "its working directory {} is gone",
            self.directory.display()
        );
        let mut tids = Vec::new();
        for thread in &self.threads {
            let tid = if kept.contains(&thread.tid) {
                Ok(thread.tid)
            } else {
                thread.revive(worker, memory, || Ok(!self.mentions(thread, ignored)?))
            };
            match tid {
                Ok(tid) => tids.push(tid),
                Err(error) => {
                    for &revived in tids.iter().filter(|tid| !kept.contains(tid)) {
                        end_thread(revived, memory)?;
                    }
                    return Err(error);
                }
            }
        }
        Ok(Restoration { snapshot: self, memory, worker: kept.first().copied().unwrap_or(tids[0]), tids, surplus })
    }

    /// Whether the snapshot's memory may hold the thread id of `thread`, as a mutex that the thread owns does. If so,
    /// the thread cannot be recreated under another id. The C library's own record of the id does not count, because a
    /// restore corrects that one.
    fn mentions(&self, thread: &SavedThread, ignored: &[Range<Address>]) -> Result<bool> {
        /// The bits of a futex word that hold its owner's id. The bits above them are flags.
        const ID_BITS: u32 = 0x3fff_ffff;
        let is_dead_stack = |address| {
            self.threads.iter().map(SavedThread::lowest_live_address).any(|lowest| {
                address < lowest
                    && self.regions.iter().any(|it| it.mapping.contains(lowest) && it.mapping.contains(address))
            })
        };
        for run in self.own_runs()? {
            let bytes = self.copy.memory.read_vec(run.start, (run.end - run.start) as usize)?;
            let (words, _) = bytes.as_chunks();
            for (address, word) in Address::every(4, run).zip(words) {
                if u32::from_le_bytes(*word) & ID_BITS == thread.own_id
                    && address != thread.id_address
                    && !ignored.iter().any(|range| range.contains(&address))
                    && !is_dead_stack(address)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn own_runs(&self) -> Result<Vec<Range<Address>>> {
        own_runs(self.copy.pid, &self.regions)
    }
}

impl Restoration<'_> {
    /// Rolls the process back to the snapshot. Afterwards the threads that started since the snapshot have ended, and
    /// every other thread is in a `PTRACE_INTERRUPT` stop, or in the signal stop that it was in.
    pub fn carry_out(&self) -> Result<()> {
        let Restoration { snapshot, memory, worker, .. } = *self;
        let threads = || snapshot.threads.iter().zip(self.tids.iter().copied());
        // The threads that started since the snapshot are ended before the memory is restored, because the kernel
        // writes to a thread's memory as the thread ends.
        for &tid in &self.surplus {
            end_thread(tid, memory)?;
        }
        for (thread, tid) in threads() {
            thread.clear(tid, memory)?;
        }
        work(worker, memory, |target| layout::restore(target, &snapshot.regions, snapshot.program_break))?;
        self.restore_contents()?;
        // Each thread gets its saved stack pointer now. Injected calls put their arguments on the thread's stack, and
        // the stack that it was on may have just been unmapped.
        for (thread, tid) in threads() {
            thread::set_registers(tid, &thread.idle_registers())?;
        }
        work(worker, memory, |target| {
            if proc::path(worker, "cwd").read_link()? != snapshot.directory {
                target.with_path(&snapshot.directory, |target, path| target.syscall(libc::SYS_chdir, &[path]))?;
            }
            for ((signal, action), present) in (1..).zip(&snapshot.actions).zip(signal_actions(target)?) {
                // A signal's action is set only if it differs from the saved one, because setting a signal to be
                // ignored discards a pending instance of it.
                if present != *action {
                    target.set_signal_action(signal, *action)?;
                }
            }
            snapshot.descriptors.restore(target)
        })?;
        for (thread, tid) in threads() {
            thread.restore(tid, memory)?;
        }
        Ok(())
    }

    /// Copies back every page that the process had written to at the snapshot, or has written to since.
    fn restore_contents(&self) -> Result<()> {
        let saved = self.snapshot.own_runs()?;
        let mut runs = own_runs(self.worker, &pages::smaps(self.worker)?)?;
        runs.retain(|run| saved.binary_search_by_key(&(run.start, run.end), |it| (it.start, it.end)).is_err());
        // A stack that has grown since the snapshot keeps its size. The snapshot has no contents for the new part, so
        // the ranges to copy are clipped to the saved mappings.
        let in_snapshot = runs.into_iter().flat_map(|run| {
            let regions = layout::overlapping(&self.snapshot.regions, &run, |region| &region.mapping);
            regions.iter().map(move |region| run.start.max(region.mapping.start)..run.end.min(region.mapping.end))
        });
        copy_changes(&self.snapshot.copy.memory, self.memory, saved.into_iter().chain(in_snapshot))
    }
}
