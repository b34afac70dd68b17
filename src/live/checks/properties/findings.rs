//! What the findings of steps, and each end of a process, mean for the verdicts of the properties.
//!
//! The rules are in [`crate::check::verdicts`]. This file gives them the facts of a live run, and acts on the results.

use anyhow::Result;

use super::Properties;
use crate::base::address::Address;
use crate::base::report::{Verdict, Violation, ViolationKind};
use crate::check::trace::recording::RecordedReason;
use crate::check::verdicts::rules::{self, Coverage, NotFound, ProcessEnd};
use crate::check::verdicts::{Conclusion, EventLocation, Instances};
use crate::lang::ir::Trigger;
use crate::live::checks::Answer;
use crate::live::checks::reporting::collect_copies;
use crate::live::checks::verdicts::Reporter;
use crate::live::instrument::{CheckId, Instrumentation, Space, SpaceEnd};
use crate::live::tracer::Process;

impl Properties {
    /// Deals with a possible violation that the generated code of an `automaton` has reported, and decides whether it
    /// counts. That code has left the details at the address `shard`, in one shard of the hash table that holds the
    /// automaton's state for each monitored object.
    pub fn on_finding(
        &self,
        process: &mut Process,
        reporter: &mut Reporter,
        automaton: usize,
        shard: u64,
    ) -> Result<Answer> {
        let check = CheckId::Automaton(automaton);
        let Instrumentation { engine, machine, given_up, sites, .. } = &*process.instrumented()?;
        if given_up.contains(&automaton) {
            return Ok(Answer::plain(0));
        }
        let conclusion = match Instances::of(engine, machine, automaton)?.conclude(shard, EventLocation::Program)? {
            // This is a system call of the dynamic loader, which has yet to set up `errno` and the program's pointers.
            Conclusion::Violated { violation, .. } if !sites.is_ready && violation.kind == ViolationKind::Undefined => {
                Conclusion::GivenUp(
                    "it reads a value that does not exist yet when the dynamic loader makes a call".into(),
                )
            }
            Conclusion::GivenUp(why) => match engine.monitors()[automaton].finding(machine, shard)?.opaque_frame {
                Some(frame) => Conclusion::GivenUp(format!("{why}; {}", locate(process.space, Address::new(frame)))),
                None => Conclusion::GivenUp(why),
            },
            conclusion => conclusion,
        };
        let mut answer = Answer::plain(conclusion.answer());
        match conclusion {
            Conclusion::Ignored => {}
            Conclusion::GivenUp(why) => {
                self.give_up(process, automaton);
                reporter.qualify(check, Verdict::Unchecked, why);
            }
            Conclusion::Excused => reporter.excuse(check),
            Conclusion::Violated { violation, signature, late_thread } => {
                answer.late_thread = late_thread;
                answer.violation = Some(*violation);
                answer.signature = signature;
            }
        }
        Ok(answer)
    }

    /// The violations of a process that exits while instances of an `automaton` are in non-accepting states, with an
    /// obligation still open.
    pub fn pending_at_exit(&self, space: &Space, reporter: &mut Reporter, automaton: usize) -> Result<Vec<Violation>> {
        let Some(instrumentation) = space.instrumentation.as_ref().filter(|found| found.checks(automaton)) else {
            return Ok(Vec::new());
        };
        let check = CheckId::Automaton(automaton);
        let instances = Instances::of(&instrumentation.engine, &instrumentation.machine, automaton)?;
        let pending = instances.pending_at_exit(u64::MAX)?;
        if pending.has_excused {
            reporter.excuse(check);
        }
        Ok(pending.violations)
    }

    /// Adds the results of an address space to the verdicts, just before it goes away: each automaton's event count,
    /// and its instances that are still in non-accepting states.
    pub fn end_process(&self, space: &Space, reporter: &mut Reporter, fate: ProcessEnd) {
        let Some(instrumentation) = &space.instrumentation else { return };
        super::time::doubt_unfired(space, reporter);
        for instances in Instances::all(&instrumentation.engine, &instrumentation.machine) {
            let number = reporter.number(CheckId::Automaton(instances.automaton));
            reporter.verdicts.count_events(number, instances);
            collect_copies(space, reporter, instances.automaton);
            if instrumentation.checks(instances.automaton) && !space.is_searched {
                let end = match space.end {
                    SpaceEnd::NotYet => fate,
                    SpaceEnd::Exited => ProcessEnd::Exit,
                    SpaceEnd::Killed => ProcessEnd::Stop,
                };
                reporter.verdicts.leave_unsearched(number, instances, rules::End::Process(end));
            }
            match space.end {
                _ if !instrumentation.checks(instances.automaton) => {}
                SpaceEnd::Killed => {
                    reporter.verdicts.leave(number, instances.pending(), rules::End::Process(ProcessEnd::Stop))
                }
                SpaceEnd::NotYet => reporter.verdicts.leave(number, instances.pending(), rules::End::Process(fate)),
                // The process has exited, and `pending_at_exit` has already reported its instances in non-accepting
                // states.
                SpaceEnd::Exited => {}
            }
        }
    }

    /// Records in an `automaton`'s verdict that the user is disabling it while some of its instances may be in
    /// non-accepting states. Their outcome will never be known.
    pub fn note_disabling(&self, instrumentation: &Instrumentation, reporter: &mut Reporter, automaton: usize) {
        if instrumentation.checks(automaton) {
            let number = reporter.number(CheckId::Automaton(automaton));
            let pending = instrumentation.engine.monitors()[automaton].pending(&instrumentation.machine);
            reporter.verdicts.leave(number, pending, rules::End::Disabled);
            if let Ok(instances) = Instances::of(&instrumentation.engine, &instrumentation.machine, automaton) {
                reporter.verdicts.leave_unsearched(number, instances, rules::End::Disabled);
            }
        }
    }

    /// Makes every property that has a function-return event inconclusive. This is called when coroutines share a
    /// stack, so that a return may have been paired with the parameters of another call.
    pub fn doubt_returns(&self, reporter: &mut Reporter) {
        for (number, automaton) in self.automata.iter().enumerate() {
            if automaton.triggers().into_iter().any(|trigger| matches!(trigger, Trigger::Return(_))) {
                let why = "coroutines that share a stack made calls whose returns cannot be told apart";
                reporter.qualify(CheckId::Automaton(number), Verdict::Inconclusive, why.into());
            }
        }
    }

    /// At the end of a run, withholds the verdict `satisfied` where it would be vacuous: a property's events were never
    /// found in the program, or none happened and only a part of the run was seen. `began_in_debugger` says that the
    /// run had `--debug`.
    pub fn doubt_unseen_events(&self, reporter: &mut Reporter, is_attach: bool, began_in_debugger: bool) {
        for automaton in 0..self.automata.len() {
            let number = reporter.number(CheckId::Automaton(automaton));
            let verdicts = &mut reporter.verdicts;
            for (trigger, was_looked_for) in self.missing_triggers(automaton) {
                let why = if !was_looked_for && began_in_debugger {
                    NotFound::BeforeStart
                } else if self.selection.disabled.contains(&automaton) {
                    NotFound::BeforeDisabling
                } else {
                    NotFound::InProgram
                };
                let (verdict, reason) = rules::not_found_rule(trigger, why);
                verdicts.qualify(number, verdict, reason);
            }
            let coverage = if is_attach {
                Coverage::Attach
            } else if self.selection.latecomers.contains(&automaton) {
                Coverage::PartOfRun
            } else {
                Coverage::WholeRun
            };
            verdicts.require_events(number, coverage);
        }
    }

    /// The reasons that qualify the verdicts of properties, as far as a replay could not work them out from the
    /// recorded events. They are written at the end of a `--record` file.
    pub fn caveats(&self, reporter: &Reporter) -> Vec<RecordedReason> {
        let mut caveats = Vec::new();
        for (number, verdict, reason) in reporter.verdicts.reasons_to_record() {
            if let CheckId::Automaton(automaton) = reporter.check(*number) {
                let property = self.automata[automaton].property.name_in_recording();
                caveats.push(RecordedReason::new(property, *verdict, reason.clone()));
            }
        }
        caveats
    }
}

/// Says where the frame with this `return_address` is, for a user who must find out why a stack ends there.
fn locate(space: &Space, return_address: Address) -> String {
    let frame = space.modules.frames_at(return_address, true).pop().unwrap_or_default();
    match (frame.function, frame.module) {
        _ if frame.is_signal => "that is the frame of a signal".into(),
        (Some(function), _) => format!("that code is in `{function}`"),
        (None, Some(module)) => format!("that code is in {module}"),
        (None, None) => "that code is in no file, so it may have been generated at run time".into(),
    }
}
