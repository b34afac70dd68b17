//! What the findings of steps, and each end of a process, mean for the verdicts of the properties.

use anyhow::{Context, Result};

use super::Properties;
use crate::base::report::{Move, Verdict, Violation};
use crate::check::ledger::DOUBT;
use crate::check::trace::recording::Caveat;
use crate::engine::FORGET;
use crate::lang::ir::Trigger;
use crate::live::checks::Answer;
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{CheckId, End, Instrumentation, Space};
use crate::live::tracer::Process;

/// Gives each move of a `history` the function, file and line of its caller, of which a step keeps only the address.
pub fn name_callers(space: &Space, history: &mut [Move]) {
    for event in history {
        let Some(caller) = &mut event.caller else { continue };
        let mut frames = space.modules.frames_at(caller.address, true);
        // For an inlined call, the address lies in the copy itself, and the caller is the next frame out.
        let mut sites = space.instrumentation.iter().flat_map(|instrumentation| instrumentation.sites.all());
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

impl Properties {
    /// Answers a step of an `automaton` that has left a finding in the `shard` at this address.
    pub fn on_finding(
        &self,
        process: &mut Process,
        reporter: &mut Reporter,
        automaton: usize,
        shard: u64,
    ) -> Result<Answer> {
        let check = CheckId::Automaton(automaton);
        let Instrumentation { engine, machine, given_up, .. } = &*process.instrumented()?;
        let monitor = engine.monitors().get(automaton).context("the program has overwritten the monitor's memory")?;
        let finding = monitor.finding(machine, shard)?;
        // A probe outlasts the wait for its event by a little, and that must not show.
        if given_up.contains(&automaton) || finding.is_unawaited(monitor, machine) {
            return Ok(Answer::plain(0));
        }
        let source = &monitor.automaton.property.source;
        let lacks = |span| {
            let event = &finding.trigger;
            format!("`{}` ({}) is optimised out at an event `{event}`", source.excerpt(span), source.location(span))
        };
        if let Some(why) = finding.obstacle(lacks) {
            self.give_up(process, automaton);
            reporter.qualify(check, Verdict::Unchecked, why);
            return Ok(Answer::plain(0));
        }
        if monitor.has_unseen_past && finding.a_past_could_excuse(monitor) {
            reporter.qualify(check, Verdict::Inconclusive, DOUBT.into());
            return Ok(Answer::plain(FORGET));
        }
        Ok(Answer { value: 0, violation: Some(finding.violation) })
    }

    /// The violations that a process which is exiting commits by leaving instances of an `automaton` pending. Those for
    /// which the report has no room are only counted.
    pub fn pending_at_exit(&self, space: &Space, reporter: &mut Reporter, automaton: usize) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        let Some(Instrumentation { engine, machine, .. }) =
            space.instrumentation.as_ref().filter(|it| it.checks(automaton))
        else {
            return Ok(violations);
        };
        let check = CheckId::Automaton(automaton);
        let monitor = &engine.monitors()[automaton];
        let room = reporter.ledger.room(reporter.number(check));
        let pending = monitor.pending_violations(machine, room)?;
        if pending.len() as u64 == room {
            reporter.ledger.count_unlisted(reporter.number(check), monitor.pending(machine).saturating_sub(room));
        }
        for (violation, left_initial) in pending {
            if monitor.has_unseen_past && !left_initial {
                reporter.qualify(check, Verdict::Inconclusive, DOUBT.into());
            } else {
                violations.push(violation);
            }
        }
        Ok(violations)
    }

    /// Takes the counts and the pending instances of an address space that is about to go into the verdicts.
    pub fn end_process(&self, space: &Space, reporter: &mut Reporter, when: &str) {
        let Some(instrumentation) = &space.instrumentation else { return };
        let machine = &instrumentation.machine;
        for (automaton, monitor) in instrumentation.engine.monitors().iter().enumerate() {
            let number = reporter.number(CheckId::Automaton(automaton));
            reporter.ledger.add_events(number, monitor.share_of_events(machine));
            match space.end {
                _ if !instrumentation.checks(automaton) => {}
                End::Killed => reporter.ledger.leave_killed(number, monitor, machine),
                End::NotYet => reporter.ledger.leave_pending(number, monitor, machine, when),
                End::Exited => {}
            }
        }
    }

    /// Takes the pending instances of an `automaton` that the user is disabling into its verdict.
    pub fn note_disabling(&self, instrumentation: &Instrumentation, reporter: &mut Reporter, automaton: usize) {
        if instrumentation.checks(automaton) {
            let number = reporter.number(CheckId::Automaton(automaton));
            let monitor = &instrumentation.engine.monitors()[automaton];
            reporter.ledger.leave_disabled(number, monitor, &instrumentation.machine);
        }
    }

    /// Keeps the properties with events at returns from being satisfied, after a step has found that a return may have
    /// been given the parameters of another call.
    pub fn doubt_returns(&self, reporter: &mut Reporter) {
        for (number, automaton) in self.automata.iter().enumerate() {
            if automaton.triggers().into_iter().any(|trigger| matches!(trigger, Trigger::Return(_))) {
                let why = "coroutines that share a stack made calls whose returns cannot be told apart";
                reporter.qualify(CheckId::Automaton(number), Verdict::Inconclusive, why.into());
            }
        }
    }

    /// At the end of a run, keeps the properties from being satisfied whose events were never found, or never happened
    /// while only a part of the program's run was seen. `began_in_debugger` says that the run had `--debug`.
    pub fn doubt_unseen_events(&self, reporter: &mut Reporter, is_attach: bool, began_in_debugger: bool) {
        for automaton in 0..self.automata.len() {
            let number = reporter.number(CheckId::Automaton(automaton));
            let ledger = &mut reporter.ledger;
            for (trigger, was_looked_for) in self.missing_triggers(automaton) {
                // In the first two cases the user has cut the search short, so the program may well have the event.
                let (verdict, why) = if !was_looked_for && began_in_debugger {
                    (Verdict::Inconclusive, "its checks ended before the program had started".into())
                } else if self.selection.disabled.contains(&automaton) {
                    let why = format!("the event `{trigger}` had not been found when the property was disabled");
                    (Verdict::Inconclusive, why)
                } else {
                    (Verdict::Unchecked, format!("the event `{trigger}` was not found in the program"))
                };
                ledger.qualify(number, verdict, why);
            }
            if ledger.summary(number).events > 0 {
                continue;
            }
            if is_attach {
                ledger.qualify(number, Verdict::Inconclusive, "no event happened during the attach".into());
            } else if self.selection.latecomers.contains(&automaton) {
                ledger.qualify(number, Verdict::Inconclusive, "no event happened while it was checked".into());
            }
        }
    }

    /// What has kept the properties from being satisfied, as far as a replay of their events could not tell.
    pub fn caveats(&self, reporter: &Reporter) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        for (number, verdict, reason) in reporter.ledger.caveats() {
            if let CheckId::Automaton(automaton) = reporter.check(*number) {
                caveats.push(Caveat {
                    property: self.automata[automaton].property.name_in_recording(),
                    unchecked: *verdict == Verdict::Unchecked,
                    reason: reason.clone(),
                });
            }
        }
        caveats
    }
}
