//! A traced address space, as a place to put code and data.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail};

use crate::engine::{Local, Machine, WORTH_HUGE_PAGES};
use crate::probe::Target;
use crate::process::{self, Injector, Memory, Pid, Place, ProtFlags, Seccomp, SharedMemory, proc};

/// The room that is left for the heap to grow into, and for the main thread's stack.
const HEAP_ROOM: u64 = 256 << 20;
const STACK_ROOM: u64 = 1 << 30;

/// The engine gets the same addresses in every process, so that its code is compiled once. They are random for each
/// run, and below the libraries, where sanitizers too expect a program's own mappings.
static FIRST_ADDRESS: LazyLock<u64> =
    LazyLock::new(|| 0x7E80_0000_0000 + (RandomState::new().hash_one(0) & 0xF_FFFF_F000));

pub struct Host {
    pub memory: Memory,
    /// The stopped thread that makes system calls for us, and through which `/proc` is read.
    pub worker: Cell<Pid>,
    /// Where the next mapping is tried first.
    pub next_address: Cell<u64>,
}

/// Where the steps run.
pub enum Venue {
    Inside(Rc<Host>, SharedMemory),
    /// In the agent, because the program's seccomp filter could kill it for taking in our code.
    Outside(Rc<Local>),
    /// Nowhere: it has the addresses that the program would give, and only the shared memory.
    Rehearsal(Rc<Host>, Vec<AtomicU64>),
}

/// Whether the thread is under no filter but those that we are under too, and that let us work.
pub fn is_unconfined(tid: Pid) -> Result<bool> {
    static OWN_FILTER_ALLOWS: LazyLock<bool> = LazyLock::new(process::own_filter_allows_injection);
    let its = proc::status(tid)?.seccomp;
    if its.mode == 0 {
        return Ok(true);
    }
    let own = proc::status(Pid::this())?.seccomp;
    let same_container = || {
        ["ns/pid", "ns/mnt"]
            .iter()
            .all(|name| proc::path(tid, name).read_link().ok() == proc::path(Pid::this(), name).read_link().ok())
    };
    Ok(its.mode == own.mode
        && its.filters.is_some()
        && its.filters == own.filters
        && same_container()
        && *OWN_FILTER_ALLOWS)
}

impl Host {
    pub fn open(tid: Pid) -> Result<Host> {
        Ok(Host {
            memory: Memory::open(tid).context("cannot open the program's memory")?,
            worker: Cell::new(tid),
            next_address: Cell::new(*FIRST_ADDRESS),
        })
    }

    /// How the worker can make our system calls without tripping a filter, if it can.
    pub fn injection(&self) -> Result<Option<Seccomp>> {
        let tid = self.worker.get();
        Ok(if is_unconfined(tid)? {
            Some(Seccomp::Obey)
        } else {
            process::can_suspend_seccomp(tid).then_some(Seccomp::Suspend)
        })
    }

    pub fn inject<T>(&self, work: impl FnOnce(&mut Injector) -> Result<T>) -> Result<T> {
        let seccomp =
            self.injection()?.context("the program's seccomp filter may forbid the memory that the checks need")?;
        process::inject(self.worker.get(), &self.memory, seccomp, work)
    }

    /// Calls a function that makes no system call.
    pub fn call(&self, function: u64) -> Result<u64> {
        process::inject(self.worker.get(), &self.memory, Seccomp::Obey, |target| target.call(function))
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
        let protection = ProtFlags::PROT_READ | if executable { ProtFlags::PROT_EXEC } else { ProtFlags::PROT_WRITE };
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

impl Target for &Host {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write(address, bytes).with_context(|| format!("cannot change the program's code at {address:#x}"))
    }

    fn occupied(&mut self) -> Result<Vec<Range<u64>>> {
        let tid = self.worker.get();
        let stat = std::fs::read_to_string(proc::path(tid, "stat")).unwrap_or_default();
        // The start of the heap is the 47th field, and the name in the second may hold spaces.
        let heap = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(44)?.parse::<u64>().ok());
        let widened = process::maps(tid)?.into_iter().map(|mapping| match mapping.path.to_str() {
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

    fn shared(&self) -> &[AtomicU64] {
        match self {
            Venue::Inside(_, shared) => shared.words(),
            Venue::Outside(local) => local.shared(),
            Venue::Rehearsal(_, shared) => shared,
        }
    }
}
