//! Judges the instances in states with `while reachable`, by a search of an image of their process's memory.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::base::address::Address;
use crate::base::report::{Verdict, Violation};
use crate::check::verdicts::largest_groups_first;
use crate::engine::{Machine, Object, Objects};
use crate::live::checks::reporting::{Batch, Sequel, name_callers_in};
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{CheckId, Space};
use crate::live::recorder::Track;
use crate::live::remote::ExecutionMode;
use crate::live::tracer::{Motion, Process};
use crate::target::heap::{EpollInstances, GoOn, Heap, Reach, Roots};
use crate::target::process::{MemoryImage, Pause, Pid, Survey};

/// The symbols that mark the modules of the C library, which has been spread over up to three.
const C_LIBRARY: [&str; 3] = ["__libc_start_main", "_rtld_global", "pthread_create"];

/// The automata that have objects to look for in `space`.
pub fn automata_with_objects(space: &Space) -> Vec<usize> {
    let Some(instrumentation) = space.instrumentation.as_ref().filter(|_| !space.is_searched) else {
        return Vec::new();
    };
    let machine = &instrumentation.machine;
    let monitors = instrumentation.engine.monitors().iter().enumerate();
    let wanted = monitors
        .filter(|&(number, monitor)| instrumentation.checks(number) && Objects { monitor, machine }.count() > 0);
    wanted.map(|(number, _)| number).collect()
}

/// What is found out about a process while it still runs, to keep its pause short.
pub struct Preparation {
    survey: Survey,
    epoll: EpollInstances,
}

impl Preparation {
    pub fn of(tid: Pid, max_pause: Duration) -> Result<Preparation> {
        Ok(Preparation { survey: Survey::of(tid, max_pause)?, epoll: EpollInstances::of(tid)? })
    }
}

/// All that a search needs of a process, as it was at one halt.
pub struct HeapSnapshot {
    space: Space,
    image: MemoryImage,
    roots: Roots,
}

/// What a search has found for one automaton.
pub struct Losses {
    automaton: usize,
    /// Each object, with whether another of them points to it.
    objects: Vec<(Object, bool)>,
    violations: Vec<Violation>,
    knows_free_blocks: bool,
}

impl HeapSnapshot {
    /// The snapshot of a `process` whose thread `tid` is about to end it. It must stay halted during the search.
    pub fn at_exit(process: &Process, tid: Pid) -> Result<HeapSnapshot> {
        let roots = roots_of(process, Some(tid), &EpollInstances::of(tid)?)?;
        Ok(HeapSnapshot { space: process.space.clone(), image: MemoryImage::of_halted(tid)?, roots })
    }

    /// The snapshot of a halted `process` that is to run on at the end of the `pause`.
    pub fn within(process: &Process, preparation: &Preparation, pause: Pause) -> Result<HeapSnapshot> {
        let roots = roots_of(process, None, &preparation.epoll)?;
        let space = process.space.clone();
        let (worker, memory) = (space.remote.worker.get(), &space.remote.memory);
        let is_confined = !space.remote.is_unconfined(worker)?;
        let image = MemoryImage::take(worker, memory, is_confined, &preparation.survey, pause)?;
        Ok(HeapSnapshot { space, image, roots })
    }

    /// Searches for the objects of these `automata`.
    pub fn search(&self, automata: &[usize], go_on: GoOn) -> Result<Vec<Losses>> {
        let space = &self.space;
        let Some(instrumentation) = &space.instrumentation else { return Ok(Vec::new()) };
        let machine = &FrozenMachine { image: &self.image, machine: &instrumentation.machine };
        let module_at = |address| space.modules.at(address).map(|loaded| (loaded.module.clone(), loaded.bias));
        let heap =
            Heap::new(&self.image, &self.roots, &instrumentation.regions(), &c_library(space), &module_at, go_on)?;
        let mut found = Vec::new();
        for &automaton in automata {
            let objects = Objects { monitor: &instrumentation.engine.monitors()[automaton], machine };
            let all = objects.list(go_on)?;
            let reach = heap.search(all.iter().map(Object::addresses), go_on)?;
            let lost = all.into_iter().zip(reach).filter(|(it, reach)| *reach != Reach::Reachable && !it.is_inherited);
            let lost = Vec::from_iter(lost.map(|(object, reach)| (object, reach == Reach::IndirectlyLost)));
            let mut violations = objects.violations(&lost, go_on)?;
            for violation in &mut violations {
                go_on()?;
                name_callers_in(space, machine, &mut violation.history);
                violation.process = Some(space.owner.as_raw());
                violation.executable = space.modules.executable();
            }
            found.push(Losses { automaton, objects: lost, violations, knows_free_blocks: heap.knows_free_blocks });
        }
        self.image.require_intact()?;
        Ok(found)
    }
}

impl Losses {
    /// Writes the result to the recording of the `space` that was searched.
    pub fn record(&self, space: &Space, track: &Track) {
        if let Some(instrumentation) = &space.instrumentation {
            let keys = |kind| self.objects.iter().filter(|&&(_, it)| it == kind).map(|(it, _)| it.key).collect();
            let property = &instrumentation.engine.monitors()[self.automaton].automaton.property;
            track.note_search(property, keys(false), keys(true));
        }
    }
}

/// Reports what a search has `found`, with the largest groups first. `thread` is the one that is ending the process, if
/// any. Returns whether there was a violation that is not suppressed, in which case `make_way` has been called.
pub fn report_losses(
    found: Vec<Losses>,
    reporter: &mut Reporter,
    thread: Option<Pid>,
    sequel: Sequel,
    make_way: impl FnOnce(),
) -> bool {
    for losses in found.iter().filter(|losses| !losses.knows_free_blocks) {
        let why =
            "the allocator is neither glibc's nor musl's, so a pointer in a freed block may have hidden a lost one";
        reporter.qualify_quietly(CheckId::Automaton(losses.automaton), Verdict::Satisfied, why.into());
    }
    let mut batch = Batch::new(reporter, sequel);
    for Losses { automaton, violations, .. } in found {
        for violation in largest_groups_first(violations) {
            batch.add(CheckId::Automaton(automaton), Violation { thread: thread.map(Pid::as_raw), ..violation });
        }
    }
    batch.show(make_way)
}

fn roots_of(process: &Process, exiting: Option<Pid>, epoll: &EpollInstances) -> Result<Roots> {
    let mut roots = Roots::default();
    for thread in process.own_threads().filter(|thread| thread.motion != Motion::Exiting) {
        ensure!(thread.is_parked(), "thread {} waits in vfork, where its registers cannot be read", thread.tid);
        roots.add_thread(thread.tid, Some(thread.tid) == exiting)?;
    }
    roots.add_epoll_data(process.space.remote.worker.get(), epoll);
    Ok(roots)
}

fn c_library(space: &Space) -> Vec<Range<Address>> {
    let modules = space.modules.loaded.iter();
    let parts = modules.filter(|loaded| C_LIBRARY.iter().any(|name| loaded.module.symbol(name).is_some()));
    parts.map(|loaded| loaded.span()).collect()
}

/// The memory of an engine as an image has it.
struct FrozenMachine<'a> {
    image: &'a MemoryImage,
    machine: &'a ExecutionMode,
}

impl Machine for FrozenMachine<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match self.machine {
            ExecutionMode::InTarget(..) => self.image.read(Address::new(address), bytes),
            _ => self.machine.read(address, bytes),
        }
    }

    fn write(&self, _address: u64, _bytes: &[u8]) -> Result<()> {
        bail!("a snapshot cannot be changed")
    }

    fn map(&self, _size: u64, _executable: bool) -> Result<u64> {
        bail!("a snapshot cannot be changed")
    }

    fn shared(&self) -> &[AtomicU64] {
        self.machine.shared()
    }
}
