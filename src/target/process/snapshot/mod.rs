//! Saves a stopped process, and later puts it back as it was.
//!
//! The memory is kept by a forked copy of the process that never runs, so taking a snapshot copies only page tables. A
//! restore does not switch to the copy. It rewrites the process itself, which so keeps its id, its parent and its
//! descriptors.
//!
//! - `frozen_copy` makes the forked copy.
//! - `descriptors`, `layout` and `threads` save and restore the open files, the mappings and each thread's state.
//! - `restore` checks that a restore is possible, and carries it out.
//! - `image` keeps only the memory, to be read while the process runs on, and `pause` limits the time that this takes.

mod descriptors;
mod frozen_copy;
mod image;
mod layout;
mod pause;
mod restore;
mod threads;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use self::descriptors::Descriptors;
use self::frozen_copy::FrozenCopy;
pub use self::image::{MemoryImage, Survey};
pub use self::pause::Pause;
use self::threads::SavedThread;
use super::inject::SignalAction;
use super::memory::pages::{self, LARGEST_SEARCHED, PageMap, SmapsEntry};
use super::{Errno, Injector, Memory, PAGE_SIZE, Pid, Registers, Seccomp, inject, proc, signal_bit};
use crate::base::address::Address;

/// A checkpoint of a stopped process, to which it can later be rolled back: its memory, its threads, its mappings and
/// its open files.
pub struct Snapshot {
    copy: FrozenCopy,
    regions: Vec<SmapsEntry>,
    program_break: u64,
    descriptors: Descriptors,
    directory: PathBuf,
    actions: Vec<SignalAction>,
    threads: Vec<SavedThread>,
}

/// Lends `job` the stopped thread `tid` for injected calls, with its seccomp filters in force.
fn work<T>(tid: Pid, memory: &Memory, job: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
    inject(tid, memory, Seccomp::Obey, job)
}

/// The `sigaction` of each signal from 1 to 64. To save time, a system call is injected only for those whose action may
/// differ from the default.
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

/// Fails with the reason if a fork would not preserve the contents of a mapping.
fn require_copyable(region: &SmapsEntry) -> Result<()> {
    let mapping = &region.mapping;
    if mapping.is_from_kernel() {
        return Ok(());
    }
    let problem = if mapping.shared && mapping.writable {
        "is shared and writable, so it is not the program's alone"
    } else if region.has_flag("dc") {
        "is marked not to be copied (MADV_DONTFORK)"
    } else if region.has_flag("um") || region.has_flag("uw") {
        "is served by a userfaultfd"
    } else if region.has_own_pages && mapping.length() > LARGEST_SEARCHED {
        "spans more than 256 GiB, as a sanitizer's does"
    } else {
        return Ok(());
    };
    let name = if mapping.inode == 0 { String::new() } else { format!(" ({})", mapping.path.display()) };
    bail!("the memory at {:#x}{name} {problem}", mapping.start)
}

impl Snapshot {
    /// Takes a checkpoint of a process. `threads` are all its threads, each with the registers that a restore is to
    /// give it. They must be stopped, and under no seccomp filter of the program's own. `exempt` has the start
    /// addresses of shared mappings, which a fork does not copy, that the caller saves by itself.
    pub fn take(threads: &[(Pid, Registers)], memory: &Memory, exempt: &[Address]) -> Result<Snapshot> {
        let &(worker, _) = threads.first().context("the program has no thread left")?;
        let regions = pages::smaps(worker)?;
        for region in &regions {
            if !exempt.contains(&region.mapping.start) {
                require_copyable(region)?;
            }
        }
        let threads = threads.iter().map(|&(tid, registers)| SavedThread::read(tid, registers, memory));
        let threads = threads.collect::<Result<_>>()?;
        let (program_break, actions) = work(worker, memory, |target| {
            require_no_children(target)?;
            let actions = signal_actions(target)?;
            Ok((target.syscall(libc::SYS_brk, &[0])?, actions))
        })?;
        let descriptors = Descriptors::read(worker)?;
        let directory = proc::path(worker, "cwd").read_link()?;
        let copy = FrozenCopy::fork(worker, memory, "checkpoint")?;
        // A fork leaves the mappings that are marked with `MADV_WIPEONFORK` empty, so they are copied by hand.
        for region in regions.iter().filter(|region| region.has_flag("wf")) {
            copy_changes(memory, &copy.memory, PageMap::open(worker)?.own_runs(region.mapping.range())?)?;
        }
        Ok(Snapshot { copy, regions, program_break, descriptors, directory, actions, threads })
    }
}

/// The runs of private pages in `regions` that the process `tid` has written to.
fn own_runs(tid: Pid, regions: &[SmapsEntry]) -> Result<Vec<Range<Address>>> {
    let map = PageMap::open(tid)?;
    let private = regions.iter().filter(|region| region.has_own_pages && !region.mapping.shared);
    let mut runs = Vec::new();
    for region in private {
        runs.extend(map.own_runs(region.mapping.range())?);
    }
    Ok(runs)
}

/// Copies `runs` of memory from one process to another. Only the pages that differ are written, so that the two go on
/// sharing the others.
fn copy_changes(from: &Memory, to: &Memory, runs: impl IntoIterator<Item = Range<Address>>) -> Result<()> {
    let mut wanted = vec![0; pages::RUN_SIZE as usize];
    let mut present = vec![0; pages::RUN_SIZE as usize];
    for run in runs {
        let length = (run.end - run.start) as usize;
        let wanted = &mut wanted[..length];
        let present = &mut present[..length];
        from.read(run.start, wanted)?;
        to.read(run.start, present)?;
        let pages = wanted.chunks(PAGE_SIZE as usize).zip(present.chunks(PAGE_SIZE as usize));
        for (address, (wanted, present)) in Address::every(PAGE_SIZE, run).zip(pages) {
            if wanted != present {
                to.write(address, wanted)?;
            }
        }
    }
    Ok(())
}
