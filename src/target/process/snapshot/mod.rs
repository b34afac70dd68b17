//! A stopped process as it was, and putting that back in place.
//!
//! The memory is kept by a forked [`Twin`] that never runs, so taking a snapshot copies only page tables. A restore
//! does not switch to the twin. It rewrites the process itself, which so keeps its id, its parent and its descriptors.

mod descriptors;
mod layout;
mod threads;
mod twin;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use self::descriptors::Descriptors;
use self::threads::ThreadState;
use self::twin::Twin;
use super::inject::end_thread;
use super::pages::{self, LARGEST_SEARCHED, PageMap, Region};
use super::{Errno, Injector, Memory, PAGE_SIZE, Pid, Registers, Seccomp, inject, proc, signal_bit, thread};

/// The kernel's `struct sigaction`.
type SignalAction = [u64; 4];

pub struct Snapshot {
    twin: Twin,
    regions: Vec<Region>,
    program_break: u64,
    descriptors: Descriptors,
    directory: PathBuf,
    actions: Vec<SignalAction>,
    threads: Vec<ThreadState>,
}

/// A restore that has been found possible, and that has changed nothing yet but to add the threads that had ended.
pub struct Restoration<'a> {
    snapshot: &'a Snapshot,
    memory: &'a Memory,
    worker: Pid,
    /// The id that each of the snapshot's threads has now.
    pub tids: Vec<Pid>,
    /// The threads that have started since.
    pub surplus: Vec<Pid>,
}

fn work<T>(tid: Pid, memory: &Memory, job: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
    inject(tid, memory, Seccomp::Obey, job)
}

/// Those of the signals from 1 to 64. Only the few that are not the default take a call.
fn signal_actions(target: &mut Injector) -> Result<Vec<SignalAction>> {
    let changed = proc::status(target.tid())?.handled_or_ignored() | signal_bit(libc::SIGCHLD);
    let action = |signal| match changed & signal_bit(signal) {
        0 => Ok(SignalAction::default()),
        _ => target.signal_action(signal),
    };
    (1..=64).map(action).collect()
}

fn require_no_children(target: &mut Injector) -> Result<()> {
    let any = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    match target.syscall(libc::SYS_waitid, &[libc::P_ALL.into(), 0, 0, any as u64, 0]) {
        Err(error) if error.downcast_ref() == Some(&Errno::ECHILD) => Ok(()),
        Err(error) => Err(error),
        Ok(_) => bail!("the program has a child process, which cannot go back with it"),
    }
}

fn require_copyable(region: &Region) -> Result<()> {
    let mapping = &region.mapping;
    let problem = match () {
        () if mapping.is_kernels() => return Ok(()),
        () if mapping.shared && mapping.writable => "is shared and writable, so it is not the program's alone",
        () if region.has_flag("dc") => "is marked not to be copied (MADV_DONTFORK)",
        () if region.has_flag("um") || region.has_flag("uw") => "is served by a userfaultfd",
        () if region.has_own_pages && mapping.end - mapping.start > LARGEST_SEARCHED => {
            "spans more than 256 GiB, as a sanitizer's does"
        }
        () => return Ok(()),
    };
    let name = if mapping.inode == 0 { String::new() } else { format!(" ({})", mapping.path.display()) };
    bail!("the memory at {:#x}{name} {problem}", mapping.start)
}

impl Snapshot {
    /// `threads` are all of the process's, stopped and under no seccomp filter of its own, with the registers that they
    /// are to get back. The shared mappings that start at `exempt` are the caller's to save.
    pub fn take(threads: &[(Pid, Registers)], memory: &Memory, exempt: &[u64]) -> Result<Snapshot> {
        let &(worker, _) = threads.first().context("the program has no thread left")?;
        let regions = pages::regions(worker)?;
        regions.iter().filter(|region| !exempt.contains(&region.mapping.start)).try_for_each(require_copyable)?;
        let threads = threads.iter().map(|&(tid, registers)| ThreadState::read(tid, registers, memory));
        let threads = threads.collect::<Result<_>>()?;
        let (program_break, actions) = work(worker, memory, |target| {
            require_no_children(target)?;
            let actions = signal_actions(target)?;
            Ok((target.syscall(libc::SYS_brk, &[0])?, actions))
        })?;
        let (descriptors, directory) = (Descriptors::read(worker)?, proc::path(worker, "cwd").read_link()?);
        let twin = Twin::fork(worker, memory, descriptors.numbers())?;
        // A fork leaves these empty.
        for region in regions.iter().filter(|region| region.has_flag("wf")) {
            copy_changes(memory, &twin.memory, PageMap::open(worker)?.own_runs(region.mapping.range())?)?;
        }
        Ok(Snapshot { twin, regions, program_break, descriptors, directory, actions, threads })
    }

    /// Refuses with the reason, or readies a restore. `living` are all the threads, which are stopped. Ids of threads
    /// that stand in the `ignored` memory are of no concern to the program.
    pub fn prepare<'a>(
        &'a self,
        living: &[Pid],
        memory: &'a Memory,
        ignored: &[Range<u64>],
    ) -> Result<Restoration<'a>> {
        ensure!(self.twin.is_alive(), "the process that held its memory has been killed");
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
            let may_rename = || Ok(!self.mentions(thread, ignored)?);
            match if kept.contains(&thread.tid) { Ok(thread.tid) } else { thread.revive(worker, memory, may_rename) } {
                Ok(tid) => tids.push(tid),
                Err(error) => {
                    tids.iter().filter(|tid| !kept.contains(tid)).try_for_each(|&tid| end_thread(tid, memory))?;
                    return Err(error);
                }
            }
        }
        Ok(Restoration { snapshot: self, memory, worker: kept.first().copied().unwrap_or(tids[0]), tids, surplus })
    }

    /// Whether the saved memory may hold a thread's id, as a lock that it owns does, outside the C library's record.
    fn mentions(&self, thread: &ThreadState, ignored: &[Range<u64>]) -> Result<bool> {
        /// A futex keeps flags above its owner's id.
        const ID_BITS: u32 = 0x3fff_ffff;
        let is_dead_stack = |address| {
            self.threads.iter().map(ThreadState::lowest_live_address).any(|lowest| {
                address < lowest
                    && self.regions.iter().any(|it| it.mapping.contains(lowest) && it.mapping.contains(address))
            })
        };
        for run in self.own_runs()? {
            let bytes = self.twin.memory.read_vec(run.start, (run.end - run.start) as usize)?;
            let words = run.step_by(4).zip(bytes.as_chunks().0);
            let mut found = words.filter(|(_, word)| u32::from_le_bytes(**word) & ID_BITS == thread.own_id);
            if found.any(|(at, _)| {
                at != thread.id_address && !ignored.iter().any(|range| range.contains(&at)) && !is_dead_stack(at)
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn own_runs(&self) -> Result<Vec<Range<u64>>> {
        own_runs(self.twin.pid, &self.regions)
    }
}

fn own_runs(tid: Pid, regions: &[Region]) -> Result<Vec<Range<u64>>> {
    let map = PageMap::open(tid)?;
    let private = regions.iter().filter(|region| region.has_own_pages && !region.mapping.shared);
    Ok(private.map(|region| map.own_runs(region.mapping.range())).collect::<Result<Vec<_>>>()?.concat())
}

/// Writes only the pages that differ, so that the others stay shared between the two.
fn copy_changes(from: &Memory, to: &Memory, runs: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
    let mut buffers = [(); 2].map(|()| vec![0; pages::RUN_SIZE as usize]);
    for run in runs {
        let [wanted, present] = buffers.each_mut().map(|buffer| &mut buffer[..(run.end - run.start) as usize]);
        from.read(run.start, wanted)?;
        to.read(run.start, present)?;
        let pages = wanted.chunks(PAGE_SIZE as usize).zip(present.chunks(PAGE_SIZE as usize));
        for (address, (wanted, present)) in run.step_by(PAGE_SIZE as usize).zip(pages) {
            if wanted != present {
                to.write(address, wanted)?;
            }
        }
    }
    Ok(())
}

impl Restoration<'_> {
    /// Afterwards every thread is in an interrupt stop or in the signal stop that it was in, and the surplus has ended.
    pub fn carry_out(&self) -> Result<()> {
        let Restoration { snapshot, memory, worker, .. } = *self;
        let threads = || snapshot.threads.iter().zip(self.tids.iter().copied());
        // The kernel writes to a thread's memory as it ends, so that comes first.
        self.surplus.iter().try_for_each(|&tid| end_thread(tid, memory))?;
        threads().try_for_each(|(thread, tid)| thread.clear(tid, memory))?;
        work(worker, memory, |target| layout::restore(target, &snapshot.regions, snapshot.program_break))?;
        self.restore_contents()?;
        // The worker's calls borrow its stack, and the one that it was on may have gone.
        threads().try_for_each(|(thread, tid)| thread::set_registers(tid, &thread.idle_registers()))?;
        work(worker, memory, |target| {
            if proc::path(worker, "cwd").read_link()? != snapshot.directory {
                target.with_path(&snapshot.directory, |target, path| target.syscall(libc::SYS_chdir, &[path]))?;
            }
            for ((signal, action), present) in (1..).zip(&snapshot.actions).zip(signal_actions(target)?) {
                // Setting one that is ignored would discard a signal that is pending.
                if present != *action {
                    target.set_signal_action(signal, *action)?;
                }
            }
            snapshot.descriptors.restore(target)
        })?;
        threads().try_for_each(|(thread, tid)| thread.restore(tid, memory))
    }

    fn restore_contents(&self) -> Result<()> {
        let saved = self.snapshot.own_runs()?;
        let mut runs = own_runs(self.worker, &pages::regions(self.worker)?)?;
        runs.retain(|run| saved.binary_search_by_key(&(run.start, run.end), |it| (it.start, it.end)).is_err());
        // A stack that has grown since stays so, and the twin has nothing for its new part.
        let in_snapshot = runs.into_iter().flat_map(|run| {
            let regions = layout::overlapping(&self.snapshot.regions, &run, |region| &region.mapping);
            regions.iter().map(move |region| run.start.max(region.mapping.start)..run.end.min(region.mapping.end))
        });
        copy_changes(&self.snapshot.twin.memory, self.memory, saved.into_iter().chain(in_snapshot))
    }
}
