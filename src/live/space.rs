//! One address space, and all that we have put into it.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::handlers::Handlers;
use super::host::{Host, Venue};
use super::modules::Modules;
use super::outside::Breakpoints;
use super::probes::{Doors, Probes};
use super::record::Track;
use super::watch::Watches;
use super::{Options, resolve::Sites};
use crate::engine::{
    Automaton, Engine, Local, MAY_SYSCALL_OFFSET, Monitor, Residence, SHARED_SIZE, directory_at, stack_directory,
};
use crate::target::probe::{self, Patcher, Position, Stacks};
use crate::target::process::{Caller, Pid, Place, SharedMemory, proc};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpaceId(pub u64);

pub struct Space {
    pub host: Rc<Host>,
    /// The process that it was made for. A `vfork` child only borrows it.
    pub owner: Pid,
    pub modules: Modules,
    /// `None` until the threads of an attach have stopped.
    pub checks: Option<Checks>,
    pub go: Option<super::go::Go>,
    /// Its threads are being brought to a halt.
    pub is_halting: bool,
    /// A thread that is forking, and how many of the engine's locks we hold for it.
    pub fork: Option<(Pid, usize)>,
    /// Threads whose requests would change the code, and so wait until the fork is over.
    pub postponed: Vec<Pid>,
    /// A signal frame may point into our code, which must then stay mapped for good.
    pub is_pinned: bool,
    /// The instances that were pending at its exit have been reported.
    pub is_judged: bool,
    /// We have killed it before its exit, which is then not judged.
    pub is_killed: bool,
    pub handlers: Handlers,
    pub checkpoints: super::checkpoint::Checkpoints,
    pub track: Option<Track>,
}

pub struct Checks {
    pub venue: Venue,
    pub engine: Engine,
    pub stub: Stub,
    pub sites: Sites,
    pub probes: Probes,
    pub watches: Watches,
    /// The properties that are no longer checked here, because an event was lost to them, or the user said so.
    pub given_up: BTreeSet<usize>,
}

/// The addresses in [`probe::Stub`].
#[derive(Clone, Copy, Default)]
pub struct Stub {
    pub request_trap: u64,
    pub step_entry: u64,
    pub step_end: u64,
}

/// Whose code a thread is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    Program,
    Trampoline(Position),
    /// A step, or the part of a trampoline around it. r15 points to the frame.
    Step,
}

impl Checks {
    fn new(
        venue: Venue,
        mut engine: Engine,
        doors: Doors,
        automata: &[Rc<Automaton>],
        options: &Options,
        has_unseen_past: bool,
    ) -> Result<Checks> {
        if options.recording.is_some() {
            engine.start_tape(&venue)?;
        }
        automata.iter().try_for_each(|automaton| engine.add_monitor(&venue, automaton.clone(), has_unseen_past))?;
        let probes = Probes::new(doors, automata.len());
        let (stub, sites, watches, given_up) = Default::default();
        Ok(Checks { venue, engine, stub, sites, probes, watches, given_up })
    }

    pub fn stacks(&mut self) -> Result<&mut Stacks> {
        self.probes.stacks.as_mut().context("the program has no stacks for the checks")
    }

    /// Every mapping that we have made in the program.
    pub fn regions(&self) -> Vec<Range<u64>> {
        let Venue::Inside(_, shared) = &self.venue else { return Vec::new() };
        let mut regions: Vec<_> = self.engine.regions().collect();
        regions.extend(self.probes.patcher().into_iter().flat_map(Patcher::regions));
        regions.extend(self.probes.stacks.iter().flat_map(Stacks::regions));
        regions.push(shared.address()..shared.address() + SHARED_SIZE as u64);
        regions
    }

    /// Takes up the stacks, and has the host call functions on one of them.
    fn use_stacks(&mut self, stacks: Stacks, host: &Host) {
        host.caller.set(Some(Caller {
            entry: self.stub.step_entry,
            end: self.stub.step_end,
            stack: stacks.for_calls(),
        }));
        self.probes.stacks = Some(stacks);
    }

    /// Whether what is pending here counts. A shell or a helper that has none of a property's events owes it nothing.
    pub fn answers_for(&self, property: usize) -> bool {
        let has_events = self.engine.monitors().get(property).is_some_and(Monitor::has_events);
        has_events && !self.given_up.contains(&property)
    }
}

impl Space {
    pub fn new(host: Host, owner: Pid) -> Space {
        let (modules, postponed) = Default::default();
        Space {
            host: Rc::new(host),
            owner,
            modules,
            checks: None,
            go: None,
            is_halting: false,
            fork: None,
            postponed,
            is_pinned: false,
            is_judged: false,
            is_killed: false,
            handlers: Handlers::default(),
            checkpoints: Default::default(),
            track: None,
        }
    }

    pub fn checks(&mut self) -> Result<&mut Checks> {
        self.checks.as_mut().context("the process is not being checked")
    }

    pub fn require_64_bits(&self) -> Result<()> {
        /// The code segment of 64-bit programs.
        const LONG_MODE: u64 = 0x33;
        let is_64_bit = crate::target::process::thread::registers(self.host.worker.get())?.cs == LONG_MODE;
        ensure!(is_64_bit, "it is a 32-bit program, and only x86-64 programs can be checked");
        Ok(())
    }

    /// Puts the engine in. No probe leads to it yet.
    pub fn equip(&mut self, automata: &[Rc<Automaton>], options: &Options, has_unseen_past: bool) -> Result<()> {
        if self.host.injection()?.is_none() {
            let (local, engine) = Local::new(options.memory_limit)?;
            let (venue, doors) = (Venue::Outside(Rc::new(local)), Doors::Breakpoints(Breakpoints::default()));
            self.checks = Some(Checks::new(venue, engine, doors, automata, options, has_unseen_past)?);
            return Ok(());
        }
        let size = SHARED_SIZE as u64;
        let shared =
            self.host.place(size, |place| self.host.inject(|target| SharedMemory::create(target, place, size)))?;
        let address = shared.address();
        self.equip_at(Venue::Inside(self.host.clone(), shared), address, automata, options, has_unseen_past)?;
        let host = self.host.clone();
        let checks = self.checks()?;
        checks.probes.has_shadow_stack = proc::uses_shadow_stack(host.worker.get());
        checks.use_stacks(Stacks::new(directory_at(address), &mut &*host, stack_directory(&checks.venue))?, &host);
        Ok(())
    }

    /// The same in a venue that has the shared memory at this address.
    pub fn equip_at(
        &mut self,
        venue: Venue,
        address: u64,
        automata: &[Rc<Automaton>],
        options: &Options,
        has_unseen_past: bool,
    ) -> Result<()> {
        let mut stub = Stub::default();
        let engine = Engine::new(&venue, Residence::Target, address, options.memory_limit, |install| {
            let code = probe::agent_call_stub(address, address + MAY_SYSCALL_OFFSET);
            let start = install(&code.code)?;
            let [request_trap, step_entry, step_end] =
                [code.request_trap, code.step_entry, code.step_end].map(|offset| start + offset as u64);
            stub = Stub { request_trap, step_entry, step_end };
            Ok(start)
        })?;
        engine.allow_system_calls(&venue, self.host.is_unconfined(self.host.worker.get())?);
        let doors = Doors::Patches(Patcher::new(options.engine, directory_at(address)));
        self.checks = Some(Checks { stub, ..Checks::new(venue, engine, doors, automata, options, has_unseen_past)? });
        Ok(())
    }

    /// The space of a child that a fork has just made, as yet without checks.
    pub fn of_child(&self, host: Host, child: Pid) -> Space {
        Space {
            modules: self.modules.clone(),
            handlers: self.handlers.clone(),
            is_pinned: self.is_pinned,
            ..Space::new(host, child)
        }
    }

    /// Has the checks of the parent go on in the space of its child.
    pub fn inherit_checks(&mut self, parent: &Space) -> Result<()> {
        let Some(checks) = &parent.checks else { return Ok(()) };
        let (Venue::Inside(_, inherited), Some(_)) = (&checks.venue, self.host.injection()?) else {
            bail!("it has a seccomp filter");
        };
        let place = Place::Over(inherited.address());
        let shared = self.host.inject(|target| SharedMemory::create(target, place, SHARED_SIZE as u64))?;
        let venue = Venue::Inside(self.host.clone(), shared);
        let mut stacks = checks.probes.stacks.clone().context("the program has no stacks for the checks")?;
        stacks.restart(&mut &*self.host, stack_directory(&venue))?;
        let mut inherited = Checks {
            engine: checks.engine.fork(&checks.venue, &venue),
            venue,
            sites: checks.sites.clone(),
            probes: checks.probes.clone(),
            watches: checks.watches.clone(),
            given_up: checks.given_up.clone(),
            ..*checks
        };
        inherited.use_stacks(stacks, &self.host);
        (self.checks, self.go) = (Some(inherited), parent.go.clone());
        Ok(())
    }

    pub fn patcher(&self) -> Option<&Patcher> {
        self.checks.as_ref()?.probes.patcher()
    }

    pub fn whereabouts(&self, pc: u64) -> Whereabouts {
        match (&self.checks, self.patcher()) {
            (Some(checks), Some(_)) if checks.engine.holds_code(pc) => Whereabouts::Step,
            (_, Some(patcher)) => match patcher.locate(pc) {
                Some(Position::Framed { .. }) => Whereabouts::Step,
                Some(position) => Whereabouts::Trampoline(position),
                None => Whereabouts::Program,
            },
            _ => Whereabouts::Program,
        }
    }

    /// Shows the lines that actions have printed, and writes the events that steps have recorded.
    pub fn print(&mut self) {
        if let Some(checks) = &mut self.checks {
            self.track.iter_mut().for_each(|track| track.drain(checks));
            _ = std::io::stderr().write_all(checks.engine.drain(&checks.venue).as_bytes());
        }
    }

    pub fn switch_off(&self) {
        if let Some(checks) = &self.checks {
            checks.engine.switch_off(&checks.venue);
        }
    }
}
