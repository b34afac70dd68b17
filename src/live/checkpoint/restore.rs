//! Going back to a checkpoint, and going on from there.

use anyhow::{Context, Result, ensure};

use super::{Checkpoint, Checkpoints, Notes};
use crate::base::report::Verdict;
use crate::live::gdb::{Action, Stop};
use crate::live::roster::Roster;
use crate::live::space::SpaceId;
use crate::live::thread::{Motion, Thread};
use crate::live::{Agent, Cause};
use crate::target::probe::Stacks;
use crate::target::process::{Pid, Status, thread};

impl Checkpoints {
    fn position(&self, number: usize) -> Result<usize> {
        let found = self.kept.iter().position(|checkpoint| checkpoint.number == number);
        found.with_context(|| match self.kept.front().map(|oldest| oldest.number) {
            None => "there is none yet; take one with `monitor checkpoint`".into(),
            Some(oldest) if oldest == self.taken => format!("there is only checkpoint {oldest}"),
            Some(oldest) => format!("there are only checkpoints {oldest} to {}", self.taken),
        })
    }
}

impl Agent {
    /// Puts a halted space back as it was at a checkpoint, and the debugger at the thread that had stopped then.
    pub(in crate::live) fn restore_checkpoint(&mut self, id: SpaceId, number: usize) -> Result<()> {
        let mut restore = || {
            let living = self.threads_at_rest(id)?;
            let index = self.space(id)?.checkpoints.position(number)?;
            let kept = std::mem::take(&mut self.space(id)?.checkpoints.kept);
            let restored = self.go_back(id, &kept[index], &living);
            self.space(id)?.checkpoints.kept = kept;
            restored
        };
        restore().with_context(|| format!("cannot restore checkpoint {number}"))
    }

    fn go_back(&mut self, id: SpaceId, saved: &Checkpoint, living: &[Pid]) -> Result<()> {
        let space = self.space(id)?;
        let (host, owner) = (space.host.clone(), space.owner);
        let has_leader = saved.threads.iter().any(|notes| notes.tid == owner);
        ensure!(living.contains(&owner) || !has_leader, "the program's first thread has ended since");
        let stacks = saved.probes.stacks.iter().flat_map(Stacks::regions);
        let ours: Vec<_> = saved.engine.regions().chain(stacks).collect();
        let restoration = saved.snapshot.prepare(living, &host.memory, &ours)?;
        space.print();
        let is_torn = space.checkpoints.is_torn;
        let checks = space.checks()?;
        checks.probes.lift_breakpoints(&host);
        let monitors = checks.engine.monitors().iter().filter(|_| !is_torn);
        let running: Vec<_> = monitors.map(|monitor| monitor.share_of_events(&checks.venue)).collect();
        let carried_out = restoration.carry_out();
        restoration.surplus.iter().for_each(|tid| _ = self.threads.remove(tid));
        let tids = restoration.tids;
        saved.threads.iter().zip(&tids).for_each(|(notes, &tid)| self.reinstate(id, owner, tid, notes.clone()));
        host.worker.set(tids[0]);
        host.journal.borrow_mut().rewind(&saved.journal);
        _ = host.memory.reopen(tids[0]);
        self.incidents.retain(|incident| incident.space != id);
        self.ledger.rewind(&saved.standings, &running);
        if let Some(debugging) = &mut self.debugging {
            (debugging.current, debugging.violation) = (tids[0], None);
            (debugging.has_moved, debugging.is_unstarted) = (true, !saved.has_past);
        }

        let space = self.space(id)?;
        space.handlers.clone_from(&saved.handlers);
        (space.modules, space.is_pinned, space.is_judged) = (saved.modules.clone(), saved.is_pinned, saved.is_judged);
        let checks = space.checks()?;
        checks.engine.restore_shared(&checks.venue, &saved.shared);
        (checks.engine, checks.sites, checks.given_up) =
            (saved.engine.clone(), saved.sites.clone(), saved.given_up.clone());
        checks.watches.rewind(&saved.watches);
        let latest = std::mem::replace(&mut checks.probes, saved.probes.clone());
        (checks.probes.breakpoints, checks.probes.avoided) = (latest.breakpoints, latest.avoided);
        space.checkpoints.is_torn = carried_out.is_err();
        if let Err(error) = carried_out {
            let advice = space.checkpoints.require_whole();
            for property in 0..self.automata.len() {
                self.ledger.lower_until_restore(property, Verdict::Unchecked, "a restore failed halfway".into());
            }
            return advice.context(format!("{error:#}"));
        }
        self.place_probes(id)?;
        self.readmit_latecomers(id, saved)?;
        let registers = thread::registers(tids[0])?;
        self.space(id)?.checkpoints.returned = Some((tids[0], (registers.rip, registers.rsp)));
        Ok(())
    }

    /// A property that was loaded since has no monitor in the checkpoint, and starts again.
    fn readmit_latecomers(&mut self, id: SpaceId, saved: &Checkpoint) -> Result<()> {
        let known = saved.engine.monitors().len();
        let Roster { disabled, latecomers } = &mut self.roster;
        disabled.retain(|&number| number >= known);
        disabled.extend(&saved.roster.disabled);
        *latecomers = saved.roster.latecomers.iter().copied().chain(known..self.automata.len()).collect();
        // Nothing more happens in a program that is exiting.
        for number in (known..self.automata.len()).filter(|_| !saved.is_judged) {
            self.prepare_change(id)?;
            if !self.roster.disabled.contains(&number)
                && let Err(error) = self.enable_automaton(id, number)
            {
                self.give_up_on(id, number, format!("{error:#}"));
            }
        }
        Ok(())
    }

    fn reinstate(&mut self, id: SpaceId, process: Pid, tid: Pid, notes: Notes) {
        let Notes {
            identity,
            pointer,
            known_pointer,
            shares_pointer,
            hooks_done_at,
            under_handlers,
            followed,
            signals,
            ..
        } = notes;
        let mut thread = Thread {
            motion: Motion::Parked(Status::Interrupt),
            identity,
            pointer,
            known_pointer,
            shares_pointer,
            hooks_done_at,
            under_handlers,
            followed,
            requeued: signals,
            ..Thread::new(tid, process, id)
        };
        if let Some(latest) = self.threads.remove(&tid) {
            (thread.motion, thread.watches, thread.watched) = (latest.motion, latest.watches, latest.watched);
            // The debugger will ask for the signal of its last stop, which has now not happened.
            (thread.is_signal_offered, thread.owed) = (latest.is_signal_offered, latest.owed);
        }
        self.threads.insert(tid, thread);
    }

    /// A debugger steps over a breakpoint only where it saw the thread stop, so after a restore that falls to us.
    pub(in crate::live) fn leave_restored_stop(&mut self, id: SpaceId, actions: &[(Pid, Action)]) -> Result<()> {
        let action_of = |tid| actions.iter().find(|(listed, _)| *listed == tid).map_or(Action::Stay, |(_, it)| *it);
        let space = self.space(id)?;
        let Some((tid, spot)) = space.checkpoints.returned.take_if(|(tid, _)| action_of(*tid) != Action::Stay) else {
            return Ok(());
        };
        let (host, registers) = (space.host.clone(), thread::registers(tid)?);
        let probes = &mut space.checks()?.probes;
        if (registers.rip, registers.rsp) != spot || !probes.breakpoints.contains_key(&registers.rip) {
            return Ok(());
        }
        probes.lift_breakpoints(&host);
        self.step_alone(id, tid)?;
        self.space(id)?.checks()?.probes.plant_breakpoints(&host);
        if matches!(action_of(tid), Action::Continue(_)) {
            self.incidents.retain(|incident| incident.cause != Cause::Debugger(Stop::StepDone { tid }));
        }
        Ok(())
    }
}
