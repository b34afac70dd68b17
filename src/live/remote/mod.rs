//! The tracer's access to the address space of a target: reading it, mapping memory in it, and changing its code.
//!
//! `journal` remembers every change to the code and to `semaphores`, `modules` lists the executable and its libraries, and `machine` offers
//! the address space to the engine. `mapped` opens the modules of a process without tracing it.

mod journal;
mod machine;
mod mapped;
mod module_history;
mod modules;
mod semaphores;

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result};

pub use self::journal::Journal;
pub use self::machine::ExecutionMode;
pub use self::mapped::mapped_modules;
pub use self::modules::Modules;
use crate::base::address::Address;
use crate::engine::WORTH_HUGE_PAGES;
use crate::target::probe::PatchTarget;
use crate::target::process::proc::{self, Auxv};
use crate::target::process::{
    self, CallStub, Errno, Injector, Lineage, MapAddress, Memory, PAGE_SIZE, Pid, ProtFlags, Seccomp, SharedMemory,
    WaitStatus, thread,
};

/// The room that is left for the heap to grow into, and for the main thread's stack.
const HEAP_ROOM: u64 = 256 << 20;
const STACK_ROOM: u64 = 1 << 30;
const DATA: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The address from which the monitor's code and data are mapped. It is the same in every process of a run, so that
/// code is compiled only once. It is random for each run, and below the libraries, where sanitizers too expect a
/// program's own mappings.
static FIRST_ADDRESS: LazyLock<Address> =
    LazyLock::new(|| Address::new(0x7E80_0000_0000) + (RandomState::new().hash_one(0) & 0xF_FFFF_F000));

/// The distance from `FIRST_ADDRESS` to the per-thread stacks on which generated code runs. They lie apart so that the
/// addresses of the monitor's code and data do not depend on the number of threads.
const STACKS_OFFSET: u64 = 128 << 30;

/// One address space of the target, as the tracer reaches it through ptrace and `/proc`.
pub struct Remote {
    pub memory: Memory,
    pub auxv: Auxv,
    lineage: Lineage,
    /// The stopped thread that makes system calls for us, and through which `/proc` is read.
    pub worker: Cell<Pid>,
    /// The address at which the next mapping for the monitor's code or data is tried first. `next_stacks` is the same
    /// for the stacks on which that code runs.
    next_address: Cell<Address>,
    next_stacks: Cell<Address>,
    /// The stub and the stack with which the tracer makes a stopped thread call a function of the program. `None` until
    /// they have been mapped in the process.
    pub caller: Cell<Option<CallStub>>,
    /// Whether the program has asked `mlockall` to lock all its future mappings.
    pub locks_new_mappings: Cell<bool>,
    pub journal: RefCell<Journal>,
    /// The mappings that `Remote::map_all_or_none` has made in the process so far, and that it unmaps if a later one
    /// fails. `None` outside that function.
    tentative: RefCell<Option<Vec<Range<Address>>>>,
    /// The threads that may be running while the tracer changes the process's code, and that
    /// `Remote::interrupt_running` must therefore stop. The list is filled only for the length of such work.
    pub running: RefCell<Vec<Pid>>,
    /// The threads that `Remote::interrupt_running` has stopped so that they see a change to code or memory, each with
    /// its wait status. The event loop has yet to deal with these stops.
    pub interrupted: RefCell<Vec<(Pid, WaitStatus)>>,
}

impl Remote {
    pub fn open(tid: Pid, lineage: Lineage) -> Result<Remote> {
        Ok(Remote {
            memory: Memory::open(tid).context("cannot open the program's memory")?,
            auxv: proc::auxv(tid)?,
            lineage,
            worker: Cell::new(tid),
            next_address: Cell::new(*FIRST_ADDRESS),
            next_stacks: Cell::new(*FIRST_ADDRESS + STACKS_OFFSET),
            caller: Cell::new(None),
            locks_new_mappings: Cell::new(false),
            journal: RefCell::default(),
            tentative: RefCell::default(),
            running: RefCell::default(),
            interrupted: RefCell::default(),
        })
    }

    /// Opens the address space of a stopped `child` that a fork of this one has just made, and passes it to `work`.
    ///
    /// Only root can open the memory of a process that is not dumpable. Such a child is made dumpable for that moment.
    pub fn with_child<T>(&self, child: Pid, work: impl FnOnce(Remote) -> Result<T>) -> Result<T> {
        let open_and_work = || {
            let remote = Remote::open(child, self.lineage)?;
            remote.next_address.set(self.next_address.get());
            remote.next_stacks.set(self.next_stacks.get());
            remote.journal.replace(self.journal.borrow().clone());
            work(remote)
        };
        if !is_closed(child) {
            return open_and_work();
        }
        let seccomp = self.injection_into(child)?.context("the program is not dumpable, and has a seccomp filter")?;
        // The child's memory is a copy of its parent's, which is all that is needed to find a `syscall` instruction in
        // it.
        let set_dumpable = |value| process::inject(child, &self.memory, seccomp, |target| target.set_dumpable(value));
        set_dumpable(true)?;
        let result = open_and_work();
        set_dumpable(false)?;
        result
    }

    /// Whether the tracer could open the memory of a child that the stopped thread `tid` forks. It cannot if the
    /// process is not dumpable, and a seccomp filter keeps us from injecting the call that would change that.
    pub fn can_reach_child_of(&self, tid: Pid) -> Result<bool> {
        Ok(!is_closed(tid) || self.injection_into(tid)?.is_some())
    }

    /// Whether the thread `tid` runs in this address space or in a forked copy of it, and has not called `exec` since.
    /// This is judged by comparing auxiliary vectors.
    pub fn describes(&self, tid: Pid) -> bool {
        proc::auxv(tid).map_or(true, |auxv| auxv.bytes() == self.auxv.bytes()) && self.memory.maps().is_ok()
    }

    /// Whether a thread has no seccomp filter that could refuse the system calls that we make in it.
    pub fn is_unconfined(&self, tid: Pid) -> Result<bool> {
        process::is_unconfined(tid, self.lineage)
    }

    /// How the stopped thread that makes system calls for us can do so safely: as it is, or with its seccomp filter
    /// suspended. `None` if a filter is in the way and cannot be suspended.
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

    /// Makes a stopped thread of the monitored process (`worker`) execute the system calls that `work` asks for, and
    /// then puts its registers back.
    pub fn inject<T>(&self, work: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
        let seccomp =
            self.injection()?.context("the program's seccomp filter may forbid the memory that the checks need")?;
        // After an attach we have not seen any earlier `mlockall`. The only sign of one is that the process has locked
        // memory, so that is taken to mean that new mappings get locked too.
        let locks_new_mappings = self.locks_new_mappings.get() || proc::status(self.worker.get())?.has_locked_memory;
        process::inject(self.worker.get(), &self.memory, seccomp, |target| {
            target.locks_new_mappings = locks_new_mappings;
            if let Some(caller) = self.caller.get() {
                target.use_scratch_below(caller.stack);
            }
            work(target)
        })
    }

    /// Makes a stopped thread of the monitored process (`worker`) call the program's `function`, and returns its
    /// result. The function must make no system call.
    pub fn call(&self, function: Address) -> Result<u64> {
        process::inject(self.worker.get(), &self.memory, Seccomp::Obey, |target| {
            target.call(function, self.caller.get())
        })
    }

    /// Changes code that the program may run, and notes the change in the journal so that a detach can undo it.
    pub fn patch(&self, address: Address, bytes: &[u8]) -> Result<()> {
        let patched = self.journal.borrow_mut().patch(&self.memory, address, bytes);
        patched.with_context(|| format!("cannot change the program's code at {address:#x}"))
    }

    pub fn has_patched(&self, address: Address) -> bool {
        self.journal.borrow().contains(address)
    }

    /// Forgets the original bytes of our patches in `range`, so that a detach does not write them back. This is for
    /// code that has been unloaded, or that a debugger is about to change.
    pub fn forget_patches(&self, range: &Range<Address>) {
        self.journal.borrow_mut().forget(range);
    }

    /// Undoes every patch, while no thread runs. Returns true if all are gone, so that nothing leads to our code.
    pub fn restore_code(&self) -> Result<bool> {
        self.journal.borrow_mut().restore(&self.memory).context("cannot restore the program's code")
    }

    /// Interrupts those of the `running` threads that are on a processor, as a memory barrier: the stop drains that
    /// processor's store buffer and discards its prefetched instructions. The kernel does the same for a sleeping
    /// thread before it runs again.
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

    /// Calls `map` to make a mapping of `size` bytes at the next address in the monitor's usual range, or anywhere if
    /// that fails.
    fn place<T>(&self, size: u64, map: impl Fn(MapAddress) -> Result<T>) -> Result<T> {
        map(MapAddress::Vacant(self.take_address(size))).or_else(|_| map(MapAddress::Anywhere))
    }

    /// Maps `size` bytes that both the target and the tracer can use.
    pub fn map_shared(&self, size: u64) -> Result<SharedMemory> {
        let shared = self.place(size, |place| self.inject(|target| SharedMemory::create(target, place, size)))?;
        self.note_mapping(shared.address(), size);
        Ok(shared)
    }

    /// Does `work` that maps memory, and unmaps all of that again if it fails. The likely cause is that the program is
    /// near a limit, and it needs what room it had.
    pub fn map_all_or_none<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.tentative.replace(Some(Vec::new()));
        let result = work();
        if let (Err(_), Some(mappings)) = (&result, self.tentative.take()) {
            self.unmap(&mappings);
        }
        result
    }

    /// Unmaps regions of ours that nothing leads to. If a seccomp filter forbids `munmap`, they stay, which is
    /// harmless.
    pub fn unmap(&self, regions: &[Range<Address>]) {
        _ = self.inject(|target| {
            regions.iter().try_for_each(|region| target.munmap(region.start, region.end - region.start))
        });
        for region in regions {
            self.forget_patches(region);
        }
    }

    fn note_mapping(&self, start: Address, size: u64) {
        if let Some(mappings) = self.tentative.borrow_mut().as_mut() {
            mappings.push(start..start + size);
        }
    }

    fn take_address(&self, size: u64) -> Address {
        self.next_address.replace(self.next_address.get() + size.next_multiple_of(1 << 20))
    }

    fn map(&self, place: MapAddress, size: u64, executable: bool) -> Result<Address> {
        // Code is written through /proc, so it is never writable for the program.
        let protection = if executable { ProtFlags::PROT_READ | ProtFlags::PROT_EXEC } else { DATA };
        let map = |target: &mut Injector| {
            let address = target.mmap(place, size, protection)?;
            self.note_mapping(address, size);
            if size >= WORTH_HUGE_PAGES {
                target.prefer_huge_pages(address, size);
            }
            Ok(address)
        };
        self.inject(map).context("cannot map memory in the program")
    }
}

/// Whether the kernel refuses us the `/proc` files of a thread that we trace, as it does if that is not dumpable.
fn is_closed(tid: Pid) -> bool {
    proc::auxv(tid).is_err_and(|error| matches!(error, Errno::EACCES | Errno::EPERM))
}

impl PatchTarget for &Remote {
    fn read(&mut self, address: Address, bytes: &mut [u8]) -> Result<()> {
        Ok(self.memory.read(address, bytes)?)
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        self.memory.write(address, bytes).with_context(|| format!("cannot write to the program at {address:#x}"))
    }

    fn patch(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        Remote::patch(self, address, bytes)
    }

    fn serialise(&mut self) {
        self.interrupt_running();
    }

    fn occupied(&mut self) -> Result<Vec<Range<Address>>> {
        let heap = proc::stat(self.worker.get()).ok().and_then(|stat| stat.start_brk).map(Address::new);
        let widened = self.memory.maps()?.into_iter().map(|mapping| match mapping.path.to_str() {
            Some("[heap]") => mapping.start..mapping.end.saturating_add(HEAP_ROOM),
            Some("[stack]") => mapping.start.saturating_sub(STACK_ROOM)..mapping.end,
            _ => mapping.start..mapping.end,
        });
        let mut ranges: Vec<_> = widened.chain(heap.map(|start| start..start.saturating_add(HEAP_ROOM))).collect();
        ranges.sort_by_key(|range| range.start);
        Ok(ranges)
    }

    fn map_code(&mut self, range: Range<Address>) -> Result<()> {
        self.map(MapAddress::Vacant(range.start), range.end - range.start, true).map(drop)
    }

    fn map_stacks(&mut self, size: u64) -> Result<Address> {
        // Leave a page free between the mappings of stacks. The kernel would otherwise merge them into one, which it
        // would back with huge pages.
        let address = self.next_stacks.replace(self.next_stacks.get() + size + PAGE_SIZE);
        let start = self.inject(|target| {
            target
                .mmap(MapAddress::Vacant(address), size, DATA)
                .or_else(|_| target.mmap(MapAddress::Anywhere, size, DATA))
        })?;
        self.note_mapping(start, size);
        Ok(start)
    }
}
