//! Slicing and code generation: a property goes in, and step functions come out.
//!
//! The same generated code runs inside the target, and in this process for `replay`. It calls nothing but itself and
//! the agent, which it [`Ask`]s for the few things that it cannot do.

mod advance;
mod arithmetic;
mod automaton;
pub mod bound;
mod calls;
mod catalogue;
pub mod emit;
pub mod evaluate;
mod glimpse;
pub mod image;
mod inspect;
mod instances;
mod interval;
mod joins;
mod kinds;
mod lanes;
pub mod layout;
mod local;
mod monitor;
mod quantify;
pub mod runtime;
mod search;
mod services;
mod shape;
mod shortcut;
mod stand_in;
mod steering;
mod step;
mod sweep;
mod tape;
mod text;
mod total;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

pub use self::automaton::{Automaton, Source};
use self::bound::{BoundEvent, Expr};
use self::calls::Calls;
pub use self::catalogue::Numbering;
use self::emit::{Emit, Value};
use self::evaluate::{Evaluator, Library};
use self::image::Image;
pub use self::image::{Machine, WORTH_HUGE_PAGES};
pub use self::inspect::Instance;
use self::kinds::Contents;
pub use self::lanes::Company;
use self::layout::Shards;
pub use self::layout::{Ask, FORGET, LAYOVER};
pub use self::local::{Calculator, CompiledSpec, Formula, Frame, Local, Parked, Rewinder, Snapshot, SpecArgument};
pub use self::monitor::Monitor;
pub use self::runtime::Residence;
use self::runtime::Runtime;
pub use self::search::Condition;
pub use self::services::{DEFAULT_MEMORY_LIMIT, MAY_SYSCALL_OFFSET, SHARED_SIZE};
pub use self::tape::Taped;
use self::text::Texts;
use crate::target::probe::frame::Step;
use crate::target::probe::{DIRECTORY_WORDS, Directory};
use crate::target::symbols::Convention;

/// Where trampolines find the stacks, given the address of the shared memory.
pub fn directory_at(shared: u64) -> Directory {
    Directory { alive: shared, words: shared + layout::shared::STACKS.offset as u64 }
}

/// The agent's own view of that directory.
pub fn stack_directory(machine: &dyn Machine) -> &[AtomicU64] {
    &machine.shared()[layout::shared::STACKS.offset as usize / 8..][..DIRECTORY_WORDS]
}

/// An event of one of an engine's monitors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    pub monitor: usize,
    index: usize,
}

/// A step that belongs to no property.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Service {
    Entry(bool, Vec<EventId>),
    Jump(bool, Option<(u64, u64)>, bool),
    Return(bool),
    SeatedEntry(EventId),
    SeatedReturn,
    Switch(u8),
    Notice(u64, Expr),
}

/// The monitors of one address space. A clone describes the copy that a fork made.
#[derive(Clone)]
pub struct Engine {
    pub image: Image,
    pub runtime: Runtime,
    texts: Texts,
    monitors: Vec<Monitor>,
    calls: Shards,
    seats: u64,
    services: HashMap<Service, Step>,
    /// The address and the words of the plan for each list of events at a return.
    plans: HashMap<Vec<EventId>, (u64, Vec<u64>)>,
    /// What the steps in those plans need of a trampoline.
    return_needs: Step,
    arena_size: u64,
    memory_limit: u64,
    /// The words of the log that have been fetched, but make no whole line yet.
    unprinted: Vec<u64>,
}

impl Engine {
    /// `shared` is the shared memory's address in the machine. `agent` installs the function that calls the agent.
    pub fn new(
        machine: &dyn Machine,
        residence: Residence,
        shared: u64,
        memory_limit: u64,
        agent: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<u64>) -> Result<u64>,
    ) -> Result<Engine> {
        let mut image = Image::default();
        let agent = agent(&mut |code| image.install_bytes(machine, code))?;
        let runtime = Runtime::install(&mut image, machine, residence, shared, agent)?;
        let texts = Texts::install(&mut image, machine, &runtime)?;
        let calls = image.reserve_shards(machine, true, false, 0)?;
        let seats = image.reserve(machine, calls::SEATS_SIZE + calls::CONTEXTS_SIZE)?;
        let (monitors, services, plans, return_needs, unprinted) = Default::default();
        Ok(Engine {
            image,
            runtime,
            texts,
            monitors,
            calls,
            seats,
            services,
            plans,
            return_needs,
            arena_size: 0,
            memory_limit,
            unprinted,
        })
    }

    pub fn add_monitor(
        &mut self,
        machine: &dyn Machine,
        automaton: Rc<Automaton>,
        has_unseen_past: bool,
    ) -> Result<()> {
        self.monitors.push(Monitor::new(&mut self.image, machine, automaton, self.monitors.len(), has_unseen_past)?);
        Ok(())
    }

    /// Takes back the monitors after the first `count`, none of whose steps has been compiled.
    pub fn keep_monitors(&mut self, count: usize) {
        self.monitors.truncate(count);
    }

    /// Has a monitor start with no instances, while no thread is in a step. Ask for its steps again.
    pub fn restart_monitor(&mut self, machine: &dyn Machine, number: usize, has_unseen_past: bool) -> Result<()> {
        self.monitors[number].restart(&mut self.image, machine, has_unseen_past)?;
        // With new plans, the calls that are open now have no event at their return.
        let is_concerned = |events: &[EventId]| events.iter().any(|event| event.monitor == number);
        self.plans.retain(|events, _| !is_concerned(events));
        self.services.retain(|service, _| match service {
            Service::Entry(_, events) => !is_concerned(events),
            Service::SeatedEntry(event) => event.monitor != number,
            _ => true,
        });
        Ok(())
    }

    pub fn monitors(&self) -> &[Monitor] {
        &self.monitors
    }

    /// This may outdate the monitor's other steps: ask for them again.
    pub fn add_event(&mut self, monitor: usize, event: BoundEvent) -> EventId {
        EventId { monitor, index: self.monitors[monitor].add_event(event) }
    }

    pub fn step(&mut self, machine: &dyn Machine, event: EventId) -> Result<Step> {
        self.monitors[event.monitor].step(&mut self.image, machine, (&self.runtime, &self.texts), event.index)
    }

    pub fn event(&self, event: EventId) -> Rc<BoundEvent> {
        self.monitors[event.monitor].events.items()[event.index].clone()
    }

    fn service(
        &mut self,
        machine: &dyn Machine,
        (service, convention): (Service, Convention),
        texts: &[String],
        body: impl FnOnce(Calls, Evaluator) -> Value,
    ) -> Result<Step> {
        if let Some(&step) = self.services.get(&service) {
            return Ok(step);
        }
        let (constants, contents) = (self.image.constants(machine, texts)?, Contents::new(&[]));
        let (library, shards) =
            (Library { runtime: &self.runtime, texts: &self.texts, constants: &constants }, self.calls);
        let seats = self.seats;
        let mut step = self.image.install(machine, 0, |e: &Emit, _| {
            body(Calls { e, library, shards, seats, convention }, Evaluator::bare(e, library, &contents))
        })?;
        let identifies_calls =
            matches!(service, Service::Entry(false, _) | Service::Jump(false, ..) | Service::Return(false));
        if identifies_calls && self.runtime.residence == Residence::Target {
            step = calls::with_callee_saved(&mut self.image, machine, step)?;
        }
        self.services.insert(service, step);
        Ok(step)
    }

    /// For the entry of a function whose exits are probed. These events, if any, happen when the call returns.
    pub fn entry_step(&mut self, machine: &dyn Machine, convention: Convention, events: &[EventId]) -> Result<Step> {
        let plan = (!events.is_empty()).then(|| self.plan(machine, events)).transpose()?;
        let bound: Vec<_> = events.iter().map(|&event| self.event(event)).collect();
        let saved: Vec<_> = bound.iter().flat_map(|event| &event.saved).collect();
        let texts: Vec<_> = bound.iter().flat_map(|event| event.texts.clone()).collect();
        let service = Service::Entry(convention == Convention::Go, events.to_vec());
        let entry = self.service(machine, (service, convention), &texts, |calls, evaluator| {
            calls.emit_entry(evaluator, plan, &saved)
        })?;
        match (plan, events) {
            (Some(plan), &[event]) if convention == Convention::SystemV && Calls::fit_a_seat(&saved) => {
                let seated =
                    self.service(machine, (Service::SeatedEntry(event), convention), &texts, |calls, evaluator| {
                        calls.emit_seated_entry(evaluator, plan, &saved, entry.address)
                    });
                Ok(seated?.also(entry))
            }
            _ => Ok(entry),
        }
    }

    fn plan(&mut self, machine: &dyn Machine, events: &[EventId]) -> Result<u64> {
        let mut steps = Vec::new();
        for &event in events {
            let step = self.step(machine, event)?;
            self.return_needs = self.return_needs.also(step);
            steps.push((step.address, self.event(event).saved.len()));
        }
        let words = calls::plan_words(&steps);
        let address = match self.plans.get(events) {
            Some((address, written)) if *written == words => return Ok(*address),
            // Open calls point to the plan, so they get the steps that were compiled again.
            Some((address, _)) => *address,
            None => self.image.reserve(machine, 8 * words.len() as u64)?,
        };
        machine.write_words(address, &words)?;
        self.plans.insert(events.to_vec(), (address, words));
        Ok(address)
    }

    /// For a `ret`. Ask for it after all entry steps.
    pub fn return_step(&mut self, machine: &dyn Machine, convention: Convention) -> Result<Step> {
        let service = Service::Return(convention == Convention::Go);
        let mut step = self.service(machine, (service, convention), &[], |calls, _| calls.emit_return())?;
        if convention == Convention::SystemV {
            let service = (Service::SeatedReturn, convention);
            step = self.service(machine, service, &[], |calls, _| calls.emit_seated_return(step.address))?.also(step);
        }
        Ok(step.also(self.return_needs))
    }

    /// For a tail call, or for an indirect jump that is one unless it stays `within` its function.
    /// The loader's is the one that ends a [`LAYOVER`].
    pub fn jump_step(
        &mut self,
        machine: &dyn Machine,
        convention: Convention,
        within: Option<Range<u64>>,
        is_loaders: bool,
    ) -> Result<Step> {
        let within = within.map(|range| (range.start, range.end));
        let service = Service::Jump(convention == Convention::Go, within, is_loaders);
        let step = self.service(machine, (service, convention), &[], |calls, _| calls.emit_jump(within, is_loaders))?;
        Ok(Step { reads_destination: true, ..step })
    }

    /// A step that sends [`Ask::Notice`] with this number and the value of the condition, unless that is zero.
    pub fn notice_step(&mut self, machine: &dyn Machine, number: u64, condition: &Expr) -> Result<Step> {
        let service = (Service::Notice(number, condition.clone()), Convention::SystemV);
        self.service(machine, service, &[], |calls, evaluator| step::emit_notice(calls.e, evaluator, condition, number))
    }

    pub fn holds_code(&self, address: u64) -> bool {
        self.image.holds_code(address)
    }

    /// Whether the instruction there is a read of the program's memory, which is to be skipped if it faults.
    pub fn reads_program_at(&self, address: u64) -> bool {
        self.image.reads_program_at(address)
    }

    /// The words of the shared memory, while no step is under way.
    pub fn save_shared(&self, machine: &dyn Machine) -> Vec<u64> {
        machine.shared()[..self.image.shared_words()].iter().map(|word| word.load(Relaxed)).collect()
    }

    /// Puts back what [`Engine::save_shared`] gave, but for the words that say how things are with the agent.
    pub fn restore_shared(&self, machine: &dyn Machine, saved: &[u64]) {
        let words = machine.shared()[..self.image.shared_words().max(saved.len())].iter().enumerate();
        for (index, word) in words.skip(layout::shared::GENERATION.offset as usize / 8) {
            word.store(saved.get(index).copied().unwrap_or(0), Relaxed);
        }
    }

    /// The private mappings that the engine has made.
    pub fn regions(&self) -> impl Iterator<Item = Range<u64>> {
        self.image.code_regions.iter().chain(&self.image.data_regions).cloned()
    }
}
