//! A traced address space, as a place to put code and data.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail};

use super::journal::Journal;
use crate::engine::{Local, Machine, WORTH_HUGE_PAGES};
use crate::target::probe::Target;
use crate::target::process::proc::{self, Auxv};
use crate::target::process::{
    self, Caller, Errno, Injector, Lineage, Memory, PAGE_SIZE, Pid, Place, ProtFlags, Seccomp, SharedMemory, Status,
    thread,
};

/// The room that is left for the heap to grow into, and for the main thread's stack.
const HEAP_ROOM: u64 = 256 << 20;
const STACK_ROOM: u64 = 1 << 30;
const DATA: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The engine gets the same addresses in every process, so that its code is compiled once. They are random for each
/// run, and below the libraries, where sanitizers too expect a program's own mappings.
static FIRST_ADDRESS: LazyLock<u64> =
    LazyLock::new(|| 0x7E80_0000_0000 + (RandomState::new().hash_one(0) & 0xF_FFFF_F000));

/// The stacks come so far behind that, so that the number of threads does not move the engine.
const STACKS_OFFSET: u64 = 128 << 30;

pub struct Host {
    pub memory: Memory,
    pub auxv: Auxv,
    lineage: Lineage,
    /// The stopped thread that makes system calls for us, and through which `/proc` is read.
    pub worker: Cell<Pid>,
    /// Where the next mapping is tried first.
    next_address: Cell<u64>,
    next_stacks: Cell<u64>,
    pub caller: Cell<Option<Caller>>,
    /// The program has asked for all its future mappings to be locked.
    pub locks_new_mappings: Cell<bool>,
    pub journal: RefCell<Journal>,
    /// The threads that may be running. The agent lists them around work that needs [`Host::interrupt_running`].
    pub running: RefCell<Vec<Pid>>,
    /// The stops that those have been brought to.
    pub interrupted: RefCell<Vec<(Pid, Status)>>,
}

/// Where the steps run.
pub enum Venue {
    Inside(Rc<Host>, SharedMemory),
    /// In the agent, because the program's seccomp filter could kill it for taking in our code.
    Outside(Rc<Local>),
    /// Nowhere: it has the addresses that the program would give, and only the shared memory.
    Rehearsal(Rc<Host>, Vec<AtomicU64>),
}

impl Host {
    pub fn open(tid: Pid, lineage: Lineage) -> Result<Host> {
        Ok(Host {
            memory: Memory::open(tid).context("cannot open the program's memory")?,
            auxv: proc::auxv(tid)?,
            lineage,
            worker: Cell::new(tid),
            next_address: Cell::new(*FIRST_ADDRESS),
            next_stacks: Cell::new(*FIRST_ADDRESS + STACKS_OFFSET),
            caller: Cell::new(None),
            locks_new_mappings: Cell::new(false),
            journal: RefCell::default(),
            running: RefCell::default(),
            interrupted: RefCell::default(),
        })
    }

    /// Lends `work` the host of a stopped child that a fork has just made.
    ///
    /// Only root can open the memory of a process that is not dumpable. Such a child is made dumpable for that moment.
    pub fn with_child<T>(&self, child: Pid, work: impl FnOnce(Host) -> Result<T>) -> Result<T> {
        let open_and_work = || {
            let host = Host::open(child, self.lineage)?;
            host.next_address.set(self.next_address.get());
            host.next_stacks.set(self.next_stacks.get());
            host.journal.replace(self.journal.borrow().clone());
            work(host)
        };
        if !is_closed(child) {
            return open_and_work();
        }
        let seccomp = self.injection_into(child)?.context("the program is not dumpable, and has a seccomp filter")?;
        // The child's memory is a copy of ours, which is all that is needed to find a `syscall` instruction in it.
        let set_dumpable = |value| process::inject(child, &self.memory, seccomp, |target| target.set_dumpable(value));
        set_dumpable(true)?;
        let result = open_and_work();
        set_dumpable(false)?;
        result
    }

    /// Whether [`Host::with_child`] would work for a child of this stopped thread.
    pub fn can_reach_child_of(&self, tid: Pid) -> Result<bool> {
        Ok(!is_closed(tid) || self.injection_into(tid)?.is_some())
    }

    /// Whether a thread runs in this address space or in a forked copy, and has not called `exec` since.
    pub fn describes(&self, tid: Pid) -> bool {
        proc::auxv(tid).map_or(true, |auxv| auxv.bytes() == self.auxv.bytes()) && self.memory.maps().is_ok()
    }

    pub fn is_unconfined(&self, tid: Pid) -> Result<bool> {
        process::is_unconfined(tid, self.lineage)
    }

    /// How the worker can make our system calls without tripping a filter, if it can.
    pub fn injection(&self) -> Result<Option<Seccomp>> {
        self.injection_into(self.worker.get())
    }

    fn injection_into(&self, tid: Pid) -> Result<Option<Seccomp>> {
        Ok(if self.is_unconfined(tid)? {
            Some(Seccomp::Obey)
        } else {
            process::can_suspend_seccomp(tid).then_some(Seccomp::Suspend)
        })
    }

    pub fn inject<T>(&self, work: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
        let seccomp =
            self.injection()?.context("the program's seccomp filter may forbid the memory that the checks need")?;
        // Nothing but locked memory shows that a process called `mlockall` before an attach.
        let locks_new_mappings = self.locks_new_mappings.get() || proc::status(self.worker.get())?.has_locked_memory;
        process::inject(self.worker.get(), &self.memory, seccomp, |target| {
            target.locks_new_mappings = locks_new_mappings;
            if let Some(caller) = self.caller.get() {
                target.use_scratch_below(caller.stack);
            }
            work(target)
        })
    }

    /// Calls a function that makes no system call.
    pub fn call(&self, function: u64) -> Result<u64> {
        process::inject(self.worker.get(), &self.memory, Seccomp::Obey, |target| {
            target.call(function, self.caller.get())
        })
    }

    /// Changes code that the program may run.
    pub fn patch(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let patched = self.journal.borrow_mut().patch(&self.memory, address, bytes);
        patched.with_context(|| format!("cannot change the program's code at {address:#x}"))
    }

    pub fn has_patched(&self, address: u64) -> bool {
        self.journal.borrow().contains(address)
    }

    /// For code that has been unloaded, or that a debugger is about to change.
    pub fn forget_patches(&self, range: &Range<u64>) {
        self.journal.borrow_mut().forget(range);
    }

    /// Undoes every patch, while no thread runs. Says whether nothing can lead to our code any more.
    pub fn restore_code(&self) -> Result<bool> {
        self.journal.borrow().restore(&self.memory).context("cannot restore the program's code")
    }

    /// Stops those of the listed threads that are on a processor. That drains its stores and its fetched instructions, and
    /// the kernel does the same for any other thread before it runs again.
    pub fn interrupt_running(&self) {
        let mut running = self.running.borrow_mut();
        let asked: Vec<Pid> =
            running.extract_if(.., |&mut tid| proc::is_runnable(tid) && thread::interrupt(tid).is_ok()).collect();
        for tid in asked {
            if let Ok(status) = process::wait_for(tid) {
                self.interrupted.borrow_mut().push((tid, status));
            }
        }
    }

    /// Makes a mapping at the next of the engine's usual addresses if that is free, else anywhere.
    pub fn place<T>(&self, size: u64, map: impl Fn(Place) -> Result<T>) -> Result<T> {
        map(Place::Vacant(self.take_address(size))).or_else(|_| map(Place::Anywhere))
    }

    fn take_address(&self, size: u64) -> u64 {
        self.next_address.replace(self.next_address.get() + size.next_multiple_of(1 << 20))
    }

    fn map(&self, place: Place, size: u64, executable: bool) -> Result<u64> {
        // Code is written through /proc, so it is never writable for the program.
        let protection = if executable { ProtFlags::PROT_READ | ProtFlags::PROT_EXEC } else { DATA };
        let map = |target: &mut Injector| {
            let address = target.mmap(place, size, protection)?;
            if size >= WORTH_HUGE_PAGES {
                target.prefer_huge_pages(address, size);
            }
            Ok(address)
        };
        self.inject(map).context("cannot map memory in the program")
    }
}

/// Whether we may not open the files of a thread that we trace.
fn is_closed(tid: Pid) -> bool {
    proc::auxv(tid).is_err_and(|error| matches!(error, Errno::EACCES | Errno::EPERM))
}

impl Target for &Host {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self.memory.read(address, bytes)?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write(address, bytes).with_context(|| format!("cannot write to the program at {address:#x}"))
    }

    fn patch(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        Host::patch(self, address, bytes)
    }

    fn serialise(&mut self) {
        self.interrupt_running();
    }

    fn occupied(&mut self) -> Result<Vec<Range<u64>>> {
        let heap = proc::stat(self.worker.get()).ok().and_then(|stat| stat.start_brk);
        let widened = self.memory.maps()?.into_iter().map(|mapping| match mapping.path.to_str() {
            Some("[heap]") => mapping.start..mapping.end.saturating_add(HEAP_ROOM),
            Some("[stack]") => mapping.start.saturating_sub(STACK_ROOM)..mapping.end,
            _ => mapping.start..mapping.end,
        });
        let mut ranges: Vec<_> = widened.chain(heap.map(|start| start..start.saturating_add(HEAP_ROOM))).collect();
        ranges.sort_by_key(|range| range.start);
        Ok(ranges)
    }

    fn map_code(&mut self, range: Range<u64>) -> Result<()> {
        self.map(Place::Vacant(range.start), range.end - range.start, true).map(drop)
    }

    fn map_stacks(&mut self, size: u64) -> Result<u64> {
        // The gap keeps the kernel from merging the mappings into one that it would back with huge pages.
        let address = self.next_stacks.replace(self.next_stacks.get() + size + PAGE_SIZE);
        self.inject(|target| {
            target.mmap(Place::Vacant(address), size, DATA).or_else(|_| target.mmap(Place::Anywhere, size, DATA))
        })
    }
}

impl Machine for Venue {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match self {
            Venue::Inside(host, _) => Ok(host.memory.read(address, bytes)?),
            Venue::Outside(local) => local.read(address, bytes),
            Venue::Rehearsal(..) => bail!("a rehearsal has no memory to read"),
        }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match self {
            Venue::Inside(host, _) => Ok(host.memory.write(address, bytes)?),
            Venue::Outside(local) => local.write(address, bytes),
            Venue::Rehearsal(..) => Ok(()),
        }
    }

    fn map(&self, size: u64, executable: bool) -> Result<u64> {
        match self {
            Venue::Inside(host, _) => host.place(size, |place| host.map(place, size, executable)),
            Venue::Outside(local) => local.map(size, executable),
            Venue::Rehearsal(host, _) => Ok(host.take_address(size)),
        }
    }

    fn fence_threads(&self) {
        if let Venue::Inside(host, _) = self {
            host.interrupt_running();
        }
    }

    fn shared(&self) -> &[AtomicU64] {
        match self {
            Venue::Inside(_, shared) => shared.words(),
            Venue::Outside(local) => local.shared(),
            Venue::Rehearsal(_, shared) => shared,
        }
    }
}
