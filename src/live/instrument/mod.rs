//! All that the tracer puts into one address space: the engine, the probes that lead to it, and watchpoints.
//!
//! Nothing else changes the target's code. This module knows nothing of threads or of verdicts: a [`Plan`] says which
//! hooks are wanted, and gives back the checks that cannot have theirs.

mod breakpoints;
mod enclosing;
mod handlers;
mod internal;
mod listing;
mod plan;
mod probes;
mod sites;
mod space;
mod system_calls;
mod time;
mod tracer_hooks;
mod watches;

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

pub use self::enclosing::{Caller, Enclosing};
pub use self::internal::InternalProbe;
pub use self::listing::describe_probes;
pub use self::plan::{CheckId, Loss, Plan};
use self::probes::Backend;
pub use self::probes::{Probes, range_of};
pub use self::sites::{Binding, ProbeSite, Sites};
pub use self::space::{PcLocation, Space, SpaceEnd};
pub use self::system_calls::FOREIGN_CODE;
use self::tracer_hooks::TracerHooks;
pub use self::watches::{Variable, Watches, first_word};
use super::remote::{ExecutionMode, Remote};
use crate::base::address::Address;
use crate::engine::{
    Automaton, Engine, EnginePlacement, Local, MAY_SYSCALL_OFFSET, Machine, Monitor, ReportOptions, SHARED_SIZE,
    directory_at, stack_directory,
};
use crate::lang::ir::Trigger;
use crate::target::probe::{self, Patcher, SideStacks};
use crate::target::process::{CallStub, MapAddress, SharedMemory, proc};

/// The automata and options with which the monitor is installed in an address space.
pub struct Setup<'a> {
    pub automata: &'a [Rc<Automaton>],
    pub probe_engine: probe::ProbeEngine,
    pub memory_limit: u64,
    pub report_options: ReportOptions,
    /// Whether the run has `--record`, so that the generated code logs each event.
    pub is_recorded: bool,
    /// Whether the program ran before the monitoring began, as with an attach, so that the objects which the properties
    /// follow may have had events that were not seen.
    pub has_unseen_past: bool,
}

#[derive(Clone)]
pub struct Instrumentation {
    pub machine: ExecutionMode,
    pub engine: Engine,
    pub stub: Stub,
    pub sites: Sites,
    pub probes: Probes,
    pub watches: Watches,
    /// The automata that are no longer checked here, because they missed an event or the user disabled them.
    pub given_up: BTreeSet<usize>,
}

/// The addresses, in the monitored process, of the labels in the assembly stub through which generated code traps to
/// the tracer, and the tracer calls generated code. All are zero if the checks run in the tracer.
#[derive(Clone, Copy, Default)]
pub struct Stub {
    pub upcall_trap: Address,
    pub step_entry: Address,
    pub step_end: Address,
}

impl Instrumentation {
    /// Sets up the engine, which is the code and data that check the properties, in the monitored process. If a seccomp
    /// filter forbids mapping memory there, it is set up in the tracer instead. No probe is placed yet.
    pub fn install(remote: &Rc<Remote>, setup: &Setup) -> Result<Instrumentation> {
        if remote.injection()?.is_none() {
            let (local, engine) = Local::new(setup.memory_limit)?;
            let backend = Backend::TracerHooks(TracerHooks::default());
            return Self::new(ExecutionMode::InTracer(Rc::new(local)), engine, Stub::default(), backend, setup);
        }
        remote.map_all_or_none(|| Self::install_in_target(remote, setup))
    }

    fn install_in_target(remote: &Rc<Remote>, setup: &Setup) -> Result<Instrumentation> {
        let shared = remote.map_shared(SHARED_SIZE as u64)?;
        let address = shared.address().get();
        let machine = ExecutionMode::InTarget(remote.clone(), Rc::new(shared));
        let mut installed = Self::for_target(remote, machine, address, setup)?;
        installed.probes.has_shadow_stack = proc::uses_shadow_stack(remote.worker.get());
        let stacks = SideStacks::new(directory_at(address), &mut &**remote, stack_directory(&installed.machine))?;
        installed.use_stacks(stacks, remote);
        Ok(installed)
    }

    /// Builds the checking engine that `Instrumentation::install` would, at the same addresses, without touching the
    /// monitored process.
    ///
    /// An attach JIT-compiles its checks on this while the program still runs, and the real engine then finds them in
    /// the cache. Whatever turns out to differ is compiled while the program is paused, which only costs time.
    pub fn for_precompilation(remote: &Rc<Remote>, setup: &Setup) -> Result<Instrumentation> {
        let machine = ExecutionMode::precompiling(remote.clone());
        let address = machine.map(SHARED_SIZE as u64, false)?;
        Self::for_target(remote, machine, address, setup)
    }

    /// Builds the checking engine for the usual case, in which generated code runs inside the monitored process.
    /// `shared` is the address there of the memory that the process shares with the tracer.
    fn for_target(remote: &Remote, machine: ExecutionMode, shared: u64, setup: &Setup) -> Result<Instrumentation> {
        let mut stub = Stub::default();
        let engine = Engine::new(&machine, EnginePlacement::Target, shared, setup.memory_limit, |install| {
            let code = probe::upcall_stub(shared, shared + MAY_SYSCALL_OFFSET);
            let start = Address::new(install(&code.code)?);
            stub = Stub {
                upcall_trap: start + code.upcall_trap as u64,
                step_entry: start + code.step_entry as u64,
                step_end: start + code.step_end as u64,
            };
            Ok(start.get())
        })?;
        engine.allow_system_calls(&machine, remote.is_unconfined(remote.worker.get())?);
        let backend = Backend::Patches(Patcher::new(setup.probe_engine, directory_at(shared)));
        Self::new(machine, engine, stub, backend, setup)
    }

    fn new(machine: ExecutionMode, mut engine: Engine, stub: Stub, backend: Backend, setup: &Setup) -> Result<Self> {
        if setup.is_recorded {
            engine.start_record_ring(&machine)?;
        }
        engine.report_options = setup.report_options;
        for automaton in setup.automata {
            engine.add_monitor(&machine, automaton.clone(), setup.has_unseen_past)?;
        }
        Ok(Instrumentation {
            machine,
            engine,
            stub,
            sites: Sites::default(),
            probes: Probes::new(backend, setup.automata.len()),
            watches: Watches::default(),
            given_up: BTreeSet::new(),
        })
    }

    /// Builds the monitor's state for a `child` that a fork has just made. The kernel has copied our code, probes and
    /// private data, but the mapping that the parent shares with the tracer must be replaced by one of the child's own.
    pub fn inherit(&self, child: &Rc<Remote>) -> Result<Instrumentation> {
        let (ExecutionMode::InTarget(_, parents_shared), Some(_)) = (&self.machine, child.injection()?) else {
            bail!("it has a seccomp filter");
        };
        let place = MapAddress::Over(parents_shared.address());
        let shared = child.inject(|target| SharedMemory::create(target, place, SHARED_SIZE as u64))?;
        let machine = ExecutionMode::InTarget(child.clone(), Rc::new(shared));
        let mut stacks = self.probes.stacks.clone().context("the program has no stacks for the checks")?;
        stacks.restart(&mut &**child, stack_directory(&machine))?;
        let mut inherited = Instrumentation {
            engine: self.engine.fork(&self.machine, &machine),
            machine,
            stub: self.stub,
            sites: self.sites.clone(),
            probes: self.probes.clone(),
            watches: self.watches.clone(),
            given_up: self.given_up.clone(),
        };
        inherited.use_stacks(stacks, child);
        // The debugger does not follow the child.
        inherited.probes.debugger.clear(child);
        inherited.watches.clear_debugger();
        Ok(inherited)
    }

    /// Stores the separate `stacks` on which generated code runs. One of them is also given to `remote`, for the
    /// functions that the tracer makes the program call.
    fn use_stacks(&mut self, stacks: SideStacks, remote: &Remote) {
        let caller = CallStub { entry: self.stub.step_entry, end: self.stub.step_end, stack: stacks.for_calls() };
        remote.caller.set(Some(caller));
        self.probes.stacks = Some(stacks);
    }

    pub fn stacks(&mut self) -> Result<&mut SideStacks> {
        self.probes.stacks.as_mut().context("the program has no stacks for the checks")
    }

    /// Tells `in_handler()` that a thread is about to get a signal, or may have had one before the checks began.
    pub fn note_signal(&mut self) {
        self.engine.stacks.searches.note_signal(&self.machine);
    }

    /// Every mapping that we have made in the target.
    pub fn regions(&self) -> Vec<Range<Address>> {
        let ExecutionMode::InTarget(_, shared) = &self.machine else { return Vec::new() };
        let mut regions: Vec<_> = self.engine.regions().map(Address::new_range).collect();
        if let Some(patcher) = self.probes.patcher() {
            regions.extend(patcher.regions());
        }
        if let Some(stacks) = &self.probes.stacks {
            regions.extend(stacks.regions());
        }
        regions.push(shared.address()..shared.address() + SHARED_SIZE as u64);
        regions
    }

    /// Whether an automaton is being checked in this address space, so that its unmet obligations count when the
    /// process ends. That is not so in a program, such as a wrapper shell, that has none of the automaton's events.
    pub fn checks(&self, automaton: usize) -> bool {
        let has_events = self.engine.monitors().get(automaton).is_some_and(Monitor::has_events);
        has_events && !self.given_up.contains(&automaton)
    }

    /// Forgets the event addresses, watchpoints and probes in the address range `span` of a library that has been
    /// unloaded.
    pub fn forget_module(&mut self, span: &Range<Address>) {
        self.sites.forget(span);
        self.watches.forget(span);
        self.probes.forget(span);
        for (address, _) in self.probes.tail_callees.extract_if(.., |address, _| span.contains(address)) {
            self.engine.cache_answer(&self.machine, address.get(), 0);
        }
    }

    /// For each automaton, the triggers, such as calls of a function, that some instance of it can react to in its
    /// present state. Only these need probes.
    fn awaited(&self) -> Vec<BTreeSet<Trigger>> {
        let awaited_by = |(number, monitor): (usize, &Monitor)| {
            if self.given_up.contains(&number) {
                BTreeSet::new()
            } else if self.engine.has_record_ring() {
                // Under `--record` every event must be logged, so all need probes, whatever states the automata are in.
                all_triggers(monitor)
            } else {
                monitor.awaited(&self.machine)
            }
        };
        self.engine.monitors().iter().enumerate().map(awaited_by).collect()
    }

    /// Tells the generated code which triggers, such as calls of a function, have probes: `armed` has a set for each
    /// automaton. When an automaton enters a state that needs another probe, that code traps to the tracer to have it
    /// placed.
    fn publish(&self, armed: &[BTreeSet<Trigger>]) {
        for (number, (monitor, armed)) in self.engine.monitors().iter().zip(armed).enumerate() {
            if self.given_up.contains(&number) {
                monitor.set_armed(&self.machine, &all_triggers(monitor));
            } else {
                monitor.set_armed(&self.machine, armed);
            }
        }
    }

    /// Tells the generated code which events now have their probes in place, so that it does not trap to the tracer to
    /// ask for those.
    pub fn publish_armed(&self) {
        self.publish(&self.probes.armed);
    }

    /// Adds the events that the automata can react to in their present states to the set of events that should have
    /// probes. The code is patched only later, by `Plan::apply`.
    pub fn arm_awaited(&mut self) {
        let awaited = self.awaited();
        self.probes.recently_awaited.clone_from(&awaited);
        for (armed, awaited) in self.probes.armed.iter_mut().zip(awaited) {
            armed.extend(awaited);
        }
    }

    /// Takes out of the set of probed events those that no automaton could react to, either now or at the previous
    /// call. Returns true if there were any, in which case the next `Plan::apply` removes their probes. The program's
    /// threads keep running meanwhile.
    pub fn disarm_idle(&mut self) -> bool {
        let awaited = self.awaited();
        let earlier = std::mem::replace(&mut self.probes.recently_awaited, awaited.clone());
        let wanted = awaited.iter().zip(&earlier).map(|(now, before)| now | before);
        let kept: Vec<_> = self.probes.armed.iter().zip(wanted).map(|(armed, wanted)| armed & &wanted).collect();
        if kept == self.probes.armed {
            return false;
        }
        // Dropping probes while threads run is race-free only if the generated code uses memory fences. If it did not
        // yet, it does from now on, and the next call tries again.
        if !self.engine.demand_fences(&self.machine) {
            return false;
        }
        // First tell the generated code that only the events in `kept` have probes. An automaton that needs another
        // probe from now on traps to the tracer for it. One that came to need it just before is caught by the test
        // below.
        self.publish(&kept);
        let have_steps_ended = self.engine.monitors().iter().all(|monitor| monitor.steps_have_ended(&self.machine));
        if !have_steps_ended || self.awaited().iter().zip(&kept).any(|(awaited, kept)| !awaited.is_subset(kept)) {
            self.publish_armed();
            return false;
        }
        self.probes.armed = kept;
        true
    }
}

fn all_triggers(monitor: &Monitor) -> BTreeSet<Trigger> {
    monitor.automaton.triggers().into_iter().cloned().collect()
}
