//! The agent as a debugger sees it: one process that can be read, changed and resumed.

use std::os::fd::BorrowedFd;

use anyhow::{Result, bail};

use super::Debugging;
use crate::live::gdb::{Action, Debuggee, Stop, Wake};
use crate::live::space::SpaceId;
use crate::live::thread::{Motion, Thread};
use crate::live::{Agent, Cause, Incident, ignoring_death};
use crate::output::report;
use crate::target::process::{Pid, WatchKind, thread};

pub struct Handoff<'a> {
    agent: &'a mut Agent,
    pid: Pid,
    space: SpaceId,
    /// The threads that the debugger has left stopped.
    staying: Vec<Pid>,
    /// Those that it has asked to take a step.
    stepping: Vec<Pid>,
}

impl<'a> Handoff<'a> {
    pub fn new(agent: &'a mut Agent, pid: Pid, space: SpaceId) -> Self {
        Handoff { agent, pid, space, staying: Vec::new(), stepping: Vec::new() }
    }

    fn next_incident(&mut self) -> Option<Incident> {
        let is_due = |incident: &Incident| {
            !self.staying.contains(&incident.tid) || matches!(incident.cause, Cause::Debugger(Stop::Exec { .. }))
        };
        let index = self.agent.incidents.iter().position(is_due)?;
        self.agent.incidents.remove(index)
    }

    /// Goes on as the debugger last asked, after a halt that it need not hear of.
    fn carry_on(&mut self) -> Result<()> {
        if self.agent.has_incident(self.space, &self.staying) {
            return Ok(());
        }
        let moving = self.agent.threads_of(self.space).into_iter().filter(|tid| !self.staying.contains(tid));
        let action = |tid| (tid, if self.stepping.contains(&tid) { Action::Step(0) } else { Action::Continue(0) });
        self.agent.resume_threads(self.space, &moving.map(action).collect::<Vec<_>>())
    }

    fn run_on(&mut self, connection: BorrowedFd) -> Result<Wake> {
        loop {
            match &self.agent.debugging {
                Some(Debugging { end: Some(end), .. }) => return Ok(Wake::Stopped(*end)),
                Some(Debugging { is_lost: false, space, .. }) if self.agent.ending.is_none() => self.space = *space,
                _ => bail!("the debugger has lost the program"),
            }
            match self.next_incident() {
                Some(incident) if incident.space == self.space && incident.cause != Cause::LeakCheck => {
                    self.agent.halt(self.space)?;
                    let incident = self.agent.survey_for(incident)?;
                    if incident.cause == Cause::Orders && !self.agent.obey(incident)? {
                        ignoring_death(self.carry_on())?;
                        continue;
                    }
                    self.agent.dump_core(incident)?;
                    if self.agent.is_presentable(incident) && !matches!(incident.cause, Cause::Survey(_)) {
                        return self.agent.present(incident).map(Wake::Stopped);
                    }
                    ignoring_death(self.agent.proceed(self.space))?;
                }
                // Another process's turn with a debugger would come too late.
                Some(incident) if incident.cause != Cause::LeakCheck => {
                    self.agent.halt(incident.space)?;
                    ignoring_death(self.agent.survey_for(incident).and_then(|found| self.agent.dump_core(found)))?;
                    ignoring_death(self.agent.proceed(incident.space))?
                }
                Some(incident) => ignoring_death(self.agent.handle_incident(incident))?,
                None if let Some(tid) = self.left_behind() => {
                    self.agent.halt(self.space)?;
                    return Ok(Wake::Stopped(Stop::Signal { tid, signal: 0 }));
                }
                None if self.agent.pump(Some(connection))? => return Ok(Wake::Input),
                None => {}
            }
        }
    }

    /// A thread to report a stop of, if all that the debugger let run have ended and the process has not.
    fn left_behind(&self) -> Option<Pid> {
        let is_idle = |thread: &Thread| thread.is_parked() || thread.motion == Motion::Exiting;
        let is_stalled = self.agent.threads.values().all(|thread| thread.process != self.pid || is_idle(thread));
        // The end of the process takes a thread out of its stop, or on to its exit stop.
        let is_there = |tid: &Pid| thread::signal_info(*tid).is_ok_and(|it| it.code() >> 8 != libc::PTRACE_EVENT_EXIT);
        is_stalled.then(|| self.threads().into_iter().find(is_there))?
    }
}

impl Debuggee for Handoff<'_> {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn threads(&self) -> Vec<Pid> {
        let current = self.agent.debugging.as_ref().map(|debugging| debugging.current);
        let mut tids = self.agent.threads_of(self.space);
        tids.retain(|tid| self.agent.threads[tid].process == self.pid && self.agent.threads[tid].is_parked());
        tids.sort_by_key(|&tid| Some(tid) != current);
        tids
    }

    fn read_memory(&mut self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let space = self.agent.space(self.space)?;
        let host = space.host.clone();
        space.checks()?.probes.read_original(&host, address, buffer)
    }

    fn write_memory(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let space = self.agent.space(self.space)?;
        let (host, checks) = (space.host.clone(), space.checks()?);
        let range = address..address.saturating_add(bytes.len() as u64);
        let was_probed = checks.probes.around_change(&host, range, || Ok(host.memory.write(address, bytes)?))?;
        checks.watches.reread(&host);
        if was_probed { self.agent.place_probes(self.space) } else { Ok(()) }
    }

    fn insert_breakpoint(&mut self, address: u64) -> Result<()> {
        let space = self.agent.space(self.space)?;
        let (host, probes) = (space.host.clone(), &mut space.checks()?.probes);
        host.memory.read_vec(address, 1)?;
        probes.breakpoints.entry(address).or_default();
        if probes.avoided.insert(address) && probes.relies_on(address) {
            return self.agent.place_probes(self.space);
        }
        probes.plant_breakpoints(&host);
        Ok(())
    }

    fn remove_breakpoint(&mut self, address: u64) -> Result<()> {
        let Ok(space) = self.agent.space(self.space) else { return Ok(()) };
        let under = space.checks()?.probes.breakpoints.remove(&address).flatten();
        Ok(under.map_or(Ok(()), |byte| space.host.memory.write(address, &[byte]))?)
    }

    fn insert_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> Result<bool> {
        let fits =
            self.agent.space(self.space)?.checks()?.watches.add_debugger(address..address.saturating_add(length), kind);
        self.agent.update_watches(self.space).map(|()| fits)
    }

    fn remove_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> Result<()> {
        let Ok(space) = self.agent.space(self.space) else { return Ok(()) };
        space.checks()?.watches.remove_one_debugger(address..address.saturating_add(length), kind);
        self.agent.update_watches(self.space)
    }

    fn resume(&mut self, actions: &[(Pid, Action)]) -> Result<()> {
        let runs = |tid| actions.iter().any(|&(listed, action)| listed == tid && action != Action::Stay);
        self.staying = actions.iter().filter(|(_, action)| *action == Action::Stay).map(|(tid, _)| *tid).collect();
        self.stepping = actions.iter().filter(|(_, it)| matches!(it, Action::Step(_))).map(|(tid, _)| *tid).collect();
        if let Some(Err(error)) = self.agent.spaces.get(&self.space).map(|space| space.checkpoints.require_whole())
            && let Some(&(tid, _)) = actions.iter().find(|(tid, _)| runs(*tid))
        {
            report::note(error);
            return self.agent.raise(tid, Cause::Debugger(Stop::Signal { tid, signal: 0 }));
        }
        self.agent.hide_view();
        self.agent.debugging.iter_mut().for_each(|debugging| debugging.is_unstarted = false);
        actions.iter().try_for_each(|&(tid, action)| ignoring_death(self.agent.choose_signal(tid, action)))?;
        ignoring_death(self.agent.leave_restored_stop(self.space, actions))?;
        // A stop that came together with the last one is reported before anything runs.
        let is_due = |incident: &Incident| runs(incident.tid) && incident.cause != Cause::LeakCheck;
        if self.agent.incidents.iter().any(is_due) { Ok(()) } else { self.agent.resume_threads(self.space, actions) }
    }

    fn wait(&mut self, connection: BorrowedFd) -> Result<Wake> {
        let wake = self.run_on(connection);
        self.agent.hide_view();
        wake
    }

    fn interrupt(&mut self) -> Result<()> {
        self.agent.interrupt_for_debugger();
        Ok(())
    }

    fn take_commands(&mut self) -> Vec<String> {
        self.agent.debugging.as_mut().map(|debugging| std::mem::take(&mut debugging.commands)).unwrap_or_default()
    }

    fn take_move(&mut self) -> Option<Pid> {
        let debugging = self.agent.debugging.as_mut()?;
        std::mem::take(&mut debugging.has_moved).then_some(debugging.current)
    }

    fn monitor_command(&mut self, command: &str) -> String {
        self.agent.monitor_command(self.space, command)
    }
}
