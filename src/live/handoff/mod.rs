//! What happens at an incident, up to serving the halted process to a debugger.

mod debuggee;

use anyhow::Result;

use self::debuggee::Handoff;
use super::space::SpaceId;
use super::steering::commands_gdb;
use super::thread::{Stepping, Thread};
use super::{Agent, Cause, Ending, Incident, OnViolation, ignoring_death};
use crate::live::gdb::{self, Action, Session, Stop};
use crate::target::process::{Pid, thread};

/// No prologue is longer.
const MOST_PROLOGUE_STEPS: usize = 200;

/// A debugger's hold on one process.
pub struct Debugging {
    pub pid: Pid,
    space: SpaceId,
    /// The thread that caused the last stop.
    pub current: Pid,
    /// The listed violation that did, if any.
    pub violation: Option<usize>,
    /// The command that is being answered has restored a checkpoint.
    pub has_moved: bool,
    /// The program has yet to run its first instruction.
    pub is_unstarted: bool,
    /// What a property wants GDB to run at the last stop.
    commands: Vec<String>,
    /// How the process ended.
    pub end: Option<Stop>,
    /// It has called exec, and is a program that we cannot check.
    pub is_lost: bool,
}

impl Agent {
    pub(super) fn handle_incident(&mut self, incident: Incident) -> Result<()> {
        self.halt(incident.space)?;
        let incident = self.survey_for(incident)?;
        if incident.cause == Cause::Orders && self.ending.is_none() && !self.obey(incident)? {
            return if self.has_incident(incident.space, &[]) { Ok(()) } else { self.proceed(incident.space) };
        }
        self.dump_core(incident)?;
        match (incident.cause, self.options.on_violation.clone()) {
            (Cause::Survey(_), _) if self.has_incident(incident.space, &[]) => Ok(()),
            _ if self.ending.is_some() => Ok(()),
            (Cause::LeakCheck, _) => self.release_for_leak_check(incident),
            (Cause::Violation | Cause::Crash(_) | Cause::Start | Cause::Orders, OnViolation::Debug(endpoint))
                if self.is_presentable(incident) =>
            {
                self.debug(incident, &endpoint)
            }
            (Cause::Violation, OnViolation::Stop) => {
                self.end(if self.is_launched() { Ending::Kill } else { Ending::Detach });
                Ok(())
            }
            _ => self.proceed(incident.space),
        }
    }

    /// Whether a space must stay halted for an incident of a thread other than these.
    fn has_incident(&self, space: SpaceId, except: &[Pid]) -> bool {
        self.incidents.iter().any(|incident| incident.space == space && !except.contains(&incident.tid))
    }

    pub(super) fn is_presentable(&self, incident: Incident) -> bool {
        self.threads.get(&incident.tid).is_some_and(|thread| thread.is_parked())
    }

    fn debug(&mut self, incident: Incident, endpoint: &gdb::Endpoint) -> Result<()> {
        self.make_way_for_debugger();
        let (pid, space) = (self.thread(incident.tid)?.process, incident.space);
        let mut session = self.session.take().map_or_else(|| Session::open(endpoint, &self.front), Ok)?;
        self.debugging = Some(Debugging {
            pid,
            space,
            current: incident.tid,
            has_moved: false,
            violation: None,
            is_unstarted: incident.cause == Cause::Start && self.is_launched(),
            commands: Vec::new(),
            end: None,
            is_lost: false,
        });
        if self.automata.iter().any(|automaton| commands_gdb(&automaton.property)) {
            session.expect_commands()?;
        }
        let ending = self.present(incident).and_then(|stop| session.run(&mut Handoff::new(self, pid, space), stop));
        self.close_view();
        let (space, is_lost) = self.debugging.take().map_or((space, false), |last| (last.space, last.is_lost));
        if let Ok(space) = self.space(space)
            && let Some(checks) = &mut space.checks
        {
            checks.probes.lift_breakpoints(&space.host);
            checks.probes.breakpoints.clear();
        }
        // The Ctrl-C that stopped the program for the debugger must not end it once it is let go.
        for thread in self.threads.values_mut().filter(|thread| thread.is_signal_offered) {
            thread.held.take_if(|held| held.signal() == libc::SIGINT);
        }
        match ending {
            _ if is_lost => {}
            _ if self.ending.is_some() => return Ok(()),
            Err(error) => return Err(error),
            Ok(gdb::Ending::Exited) => {}
            Ok(gdb::Ending::Detach) => self.release_all()?,
            Ok(gdb::Ending::Kill) => self.kill_for_debugger(incident)?,
            Ok(gdb::Ending::Disconnected) if self.is_launched() && !self.front.is_dead_or_got(&[]) => {
                self.kill_for_debugger(incident)?
            }
            Ok(gdb::Ending::Disconnected) => self.release_all()?,
        }
        if !self.threads.contains_key(&self.root) && self.root_status.is_none() {
            self.front.take_back_job_control();
        }
        session.close()
    }

    /// A debugger follows its process into the program that it has just begun to run.
    pub(super) fn follow_exec(&mut self, tid: Pid, space: SpaceId) -> Result<()> {
        let Some(debugging) = self.debugging.as_mut().filter(|debugging| debugging.pid == tid) else { return Ok(()) };
        (debugging.space, debugging.is_lost) = (space, false);
        self.raise(tid, Cause::Debugger(Stop::Exec { tid }))
    }

    fn kill_for_debugger(&mut self, incident: Incident) -> Result<()> {
        let is_root = self.threads.get(&incident.tid).is_some_and(|thread| thread.process == self.root);
        self.kill_all()?;
        if let (Cause::Crash(signal), true) = (incident.cause, is_root) {
            self.root_status = Some(128 + signal);
        }
        Ok(())
    }

    /// The stop that the debugger is told of.
    fn present(&mut self, incident: Incident) -> Result<Stop> {
        let tid = incident.tid;
        let commands = self.thread(tid)?.orders.take_commands();
        let violation = self.ledger.report().violations.iter().rposition(|it| it.thread == Some(tid.as_raw()));
        if let Some(debugging) = &mut self.debugging {
            (debugging.current, debugging.commands) = (tid, commands);
            debugging.violation = violation.filter(|_| incident.cause == Cause::Violation);
        }
        self.space(incident.space)?.print();
        if let Cause::Crash(signal) | Cause::Debugger(Stop::Signal { signal, .. }) = incident.cause {
            let thread = self.thread(tid)?;
            thread.is_signal_offered = thread.held_signal() == Some(signal);
        }
        Ok(match incident.cause {
            Cause::Debugger(stop) => stop,
            Cause::Start | Cause::Orders => Stop::Signal { tid, signal: 0 },
            Cause::Crash(signal) => {
                self.show_crash(tid, signal)?;
                Stop::Signal { tid, signal }
            }
            Cause::Violation | Cause::LeakCheck | Cause::Survey(_) => {
                self.pass_prologue(tid, incident.space)?;
                // Other violations that came with this one have been reported on the terminal.
                self.incidents.retain(|other| other.space != incident.space || other.cause != Cause::Violation);
                // GDB would take a SIGTRAP for the end of its step, or for a breakpoint here, and might go on.
                Stop::Signal { tid, signal: 0 }
            }
        })
    }

    /// In unoptimised code, a debugger finds the parameters only once the prologue has stored them.
    pub(super) fn pass_prologue(&mut self, tid: Pid, id: SpaceId) -> Result<()> {
        let entry = thread::registers(tid)?.rip;
        let sites = &self.space(id)?.checks()?.sites;
        // A probe at a function that starts with `endbr64` runs just behind that.
        let here = sites.all().filter(|(.., site)| (site.address..=site.address + 4).contains(&entry));
        let Some(end) = here.filter_map(|(.., site)| site.prologue_end).next() else { return Ok(()) };
        let space = self.space(id)?;
        let host = space.host.clone();
        space.checks()?.probes.lift_breakpoints(&host);
        for _ in 0..MOST_PROLOGUE_STEPS {
            let pc = thread::registers(tid)?.rip;
            if !(entry..end).contains(&pc) || !self.thread(tid)?.is_alive() || self.thread(tid)?.held.is_some() {
                break;
            }
            self.step_alone(id, tid)?;
            self.incidents.retain(|incident| !matches!(incident.cause, Cause::Debugger(Stop::StepDone { .. })));
        }
        self.space(id)?.checks()?.probes.plant_breakpoints(&host);
        Ok(())
    }

    /// Runs one instruction of one thread of a halted space, which leaves a `StepDone` incident.
    pub(super) fn step_alone(&mut self, id: SpaceId, tid: Pid) -> Result<()> {
        self.resume_threads(id, &[(tid, Action::Step(0))])?;
        while !self.thread(tid)?.is_halted() {
            self.pump(None)?;
        }
        Ok(())
    }

    fn resume_threads(&mut self, id: SpaceId, actions: &[(Pid, Action)]) -> Result<()> {
        self.space(id)?.is_halting = false;
        actions.iter().try_for_each(|&(tid, action)| ignoring_death(self.resume_thread(tid, action)))
    }

    fn resume_thread(&mut self, tid: Pid, action: Action) -> Result<()> {
        let thread = self.thread(tid)?;
        if action == Action::Stay || !thread.is_parked() {
            return Ok(());
        }
        if matches!(action, Action::Step(_)) {
            thread.stepping = Some(Stepping { start: thread::registers(tid)?.rip, has_run: false });
        }
        self.depart(tid)
    }

    /// The debugger says once which signal a thread gets. It has no say over one that it has not heard of.
    fn choose_signal(&mut self, tid: Pid, action: Action) -> Result<()> {
        let (Action::Continue(signal) | Action::Step(signal)) = action else { return Ok(()) };
        let thread = self.thread(tid)?;
        if std::mem::take(&mut thread.is_signal_offered) && thread.held.take_if(|it| it.signal() != signal).is_none() {
            return Ok(());
        }
        if signal != 0 {
            thread.expected_signal = Some(signal);
            thread::tgkill(thread.process, tid, signal)?;
        }
        Ok(())
    }

    pub(super) fn interrupt_for_debugger(&mut self) {
        let Some(debugging) = &self.debugging else { return };
        let moving = |thread: &&Thread| thread.process == debugging.pid && !thread.is_halted();
        let chosen = self.threads.values().filter(moving).min_by_key(|it| (it.tid != debugging.current, it.tid));
        if let Some(tid) = chosen.map(|thread| thread.tid)
            && self.spaces.get(&debugging.space).is_some_and(|space| !space.is_halting)
        {
            _ = self.raise(tid, Cause::Debugger(Stop::Signal { tid, signal: libc::SIGINT }));
        }
    }
}
