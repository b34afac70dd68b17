//! Decides which findings stand, and what each end of a process means for the verdicts.

use anyhow::{Context, Result};

use super::resolve::events_on;
use super::space::{Space, SpaceId};
use super::{Agent, Cause, OnViolation};
use crate::base::report::{Move, Verdict, Violation};
use crate::check::ledger::DOUBT;
use crate::engine::FORGET;
use crate::lang::ir::Trigger;
use crate::output::report;
use crate::target::process::{self, Pid, signal_name};

pub fn name_callers(space: &Space, history: &mut [Move]) {
    for event in history {
        let Some(caller) = &mut event.caller else { continue };
        let mut frames = space.modules.frames_at(caller.address, true);
        // The origin of an inlined call lies in the copy itself, and its caller is the next frame out.
        let mut sites = space.checks.iter().flat_map(|checks| checks.sites.all());
        let copy = sites.find(|(_, trigger, site)| {
            site.address + 1 == caller.address
                && matches!(trigger, Trigger::Call(_))
                && trigger.to_string() == event.event
        });
        let depth =
            copy.and_then(|(.., site)| frames.iter().position(|frame| frame.function.as_ref() == Some(&site.function)));
        *caller = frames.swap_remove(depth.map_or(0, |depth| depth + 1).min(frames.len() - 1));
    }
}

impl Agent {
    pub(super) fn qualify(&mut self, property: usize, verdict: Verdict, why: String) {
        let message = format!("{}: {why}", self.ledger.summary(property).name);
        if self.ledger.qualify(property, verdict, why.clone()) && !self.said.contains(&why) {
            self.say_once(message);
        }
    }

    pub(super) fn qualify_all(&mut self, verdict: Verdict, why: String) {
        self.ledger.qualify_all(verdict, &why);
        self.say_once(why);
    }

    fn doubt(&mut self, property: usize) {
        self.qualify(property, Verdict::Inconclusive, DOUBT.into());
    }

    /// Answers a step that has found something.
    pub(super) fn judge(&mut self, tid: Pid, property: usize, shard: u64) -> Result<u64> {
        let (thread, space) = self.thread_and_space(tid)?;
        let (id, checks) = (thread.space, space.checks()?);
        let monitor =
            checks.engine.monitors().get(property).context("the program has overwritten the monitor's memory")?;
        let finding = monitor.finding(&checks.venue, shard)?;
        // A probe outlasts the wait for its event by a little, and that must not show.
        if checks.given_up.contains(&property) || finding.is_unawaited(monitor, &checks.venue) {
            return Ok(0);
        }
        let (source, event) = (&monitor.automaton.property.source, &finding.trigger);
        let lacks = |span| {
            format!("`{}` ({}) is optimised out at an event `{event}`", source.excerpt(span), source.location(span))
        };
        if let Some(why) = finding.obstacle(lacks) {
            self.give_up_on(id, property, why);
            return Ok(0);
        }
        if monitor.has_unseen_past && finding.a_past_could_excuse(monitor) {
            self.doubt(property);
            return Ok(FORGET);
        }
        self.accuse(tid, property, finding.violation)?;
        Ok(0)
    }

    pub(super) fn accuse(&mut self, tid: Pid, property: usize, violation: Violation) -> Result<()> {
        let process = self.thread(tid)?.process;
        // One debugger has one process. Stopping another for it could leave both waiting for ever.
        let stops = self.options.on_violation != OnViolation::Continue
            && self.debugging.as_ref().is_none_or(|debugging| debugging.pid == process);
        let stops = stops || self.options.core.is_some();
        if stops || self.ledger.room(property) > 0 {
            self.thread(tid)?.guilty.push((property, violation));
        } else {
            self.ledger.count_unlisted(property, 1);
        }
        if stops { self.raise(tid, Cause::Violation) } else { Ok(()) }
    }

    /// Reports what a thread is guilty of, now that its registers are the program's, or that it has died.
    pub(super) fn convict(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        if thread.guilty.is_empty() {
            return Ok(());
        }
        let is_past = std::mem::take(&mut thread.blames_previous);
        let registers = process::thread::registers(tid).ok();
        let backtrace =
            registers.map(|registers| space.modules.backtrace(&space.host, &registers, is_past)).unwrap_or_default();
        let mut guilty = std::mem::take(&mut thread.guilty);
        for (_, violation) in &mut guilty {
            name_callers(space, &mut violation.history);
            (violation.process, violation.thread) = (Some(thread.process.as_raw()), Some(tid.as_raw()));
            // A goroutine that is not on the thread has brought its own.
            if violation.backtrace.is_empty() {
                violation.backtrace.clone_from(&backtrace);
            }
        }
        if self.options.on_violation != OnViolation::Continue {
            self.make_way_for_debugger();
        }
        guilty.into_iter().for_each(|(property, violation)| self.ledger.add_violation(property, violation));
        Ok(())
    }

    /// The process of this stopped thread is exiting, with its memory intact. What it leaves pending is a violation.
    pub(super) fn judge_exit(&mut self, tid: Pid) -> Result<()> {
        self.accuse_pending(tid).and_then(|()| self.convict(tid))
    }

    pub(super) fn accuse_pending(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        if space.owner != thread.process || std::mem::replace(&mut space.is_judged, true) {
            return Ok(());
        }
        space.record_exit();
        space.print();
        for property in 0..self.automata.len() {
            let room = self.ledger.room(property);
            let Some(checks) =
                self.thread_and_space(tid)?.1.checks.as_ref().filter(|checks| checks.answers_for(property))
            else {
                continue;
            };
            let monitor = &checks.engine.monitors()[property];
            let (pending, has_unseen_past) =
                (monitor.pending_violations(&checks.venue, room)?, monitor.has_unseen_past);
            let unlisted =
                if pending.len() as u64 == room { monitor.pending(&checks.venue).saturating_sub(room) } else { 0 };
            self.ledger.count_unlisted(property, unlisted);
            for (violation, left_initial) in pending {
                if has_unseen_past && !left_initial {
                    self.doubt(property)
                } else {
                    self.accuse(tid, property, violation)?
                }
            }
        }
        Ok(())
    }

    /// Takes a space's counts into the ledger. Unless its exit was judged, `when` says how it ended.
    pub(super) fn account_for(&mut self, id: SpaceId, when: &str) {
        self.account_for_go(id);
        self.account_for_view(id);
        let Some(space) = self.spaces.get_mut(&id) else { return };
        space.print();
        space.record_end();
        let Some(checks) = &space.checks else { return };
        for (property, monitor) in checks.engine.monitors().iter().enumerate() {
            self.ledger.add_events(property, monitor.share_of_events(&checks.venue));
            match checks.answers_for(property) {
                true if space.is_killed => self.ledger.leave_killed(property, monitor, &checks.venue),
                true if !space.is_judged => self.ledger.leave_pending(property, monitor, &checks.venue, when),
                _ => {}
            }
        }
    }

    pub(super) fn show_crash(&mut self, tid: Pid, signal: i32) -> Result<()> {
        self.hide_view();
        let (_, space) = self.thread_and_space(tid)?;
        space.print();
        let space = &*space;
        let registers = process::thread::registers(tid)?;
        let monitors = space
            .checks
            .iter()
            .flat_map(|checks| checks.engine.monitors().iter().map(move |monitor| (checks, monitor)));
        let latest = monitors.filter_map(|(checks, monitor)| {
            let mut history = monitor.latest(&checks.venue, registers.fs_base)?.history;
            name_callers(space, &mut history);
            Some((monitor.automaton.property.name.clone(), history))
        });
        let backtrace = space.modules.backtrace(&space.host, &registers, false);
        report::show_crash(&signal_name(signal), tid.as_raw(), &backtrace, &latest.collect::<Vec<_>>());
        Ok(())
    }

    pub(super) fn close_ledger(&mut self, has_failed: bool) {
        self.ledger.close();
        if has_failed {
            return self.ledger.qualify_all(Verdict::Unchecked, "the checks ended early");
        }
        for (property, automaton) in self.automata.iter().enumerate() {
            let mut qualify = |verdict, why| _ = self.ledger.qualify(property, verdict, why);
            let is_required = |trigger: &&_| events_on(&automaton.property, trigger).any(|event| !event.optional);
            for trigger in automaton.triggers().into_iter().filter(is_required) {
                match self.is_found.get(&(property, trigger.clone())) {
                    Some(true) => {}
                    // In these two cases the user has cut the search short, so the program may well have the event.
                    None if self.options.debug => {
                        qualify(Verdict::Inconclusive, "its checks ended before the program had started".into())
                    }
                    _ if self.roster.disabled.contains(&property) => qualify(
                        Verdict::Inconclusive,
                        format!("the event `{trigger}` had not been found when the property was disabled"),
                    ),
                    _ => qualify(Verdict::Unchecked, format!("the event `{trigger}` was not found in the program")),
                }
            }
            if !matches!(self.options.subject, super::Subject::Launch(_)) && self.ledger.summary(property).events == 0 {
                self.ledger.qualify(property, Verdict::Inconclusive, "no event happened during the attach".into());
            } else if self.roster.latecomers.contains(&property) && self.ledger.summary(property).events == 0 {
                self.ledger.qualify(property, Verdict::Inconclusive, "no event happened while it was checked".into());
            }
        }
    }
}
