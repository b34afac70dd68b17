//! From the violations that a thread has queued to the report: their stacks are named, and each is suppressed, counted
//! as a copy, or listed.

use anyhow::Result;

use super::Checks;
use super::verdicts::Reporter;
use crate::base::address::Address;
use crate::base::frames::base_name;
use crate::base::report::{Move, StackFrame, Violation};
use crate::check::verdicts::Group;
use crate::engine::{Copies, Machine, Signature, Stacks};
use crate::lang::ir::Trigger;
use crate::live::instrument::{CheckId, Instrumentation, Space};
use crate::live::tracer::{LateThread, Process, QueuedViolation};
use crate::output::report;
use crate::target::process::{Pid, proc, thread};
use crate::target::symbols::variable_name_at;

/// How many timeouts with the same stacks the tracer looks at one by one.
const TIMEOUTS_IN_A_FLOOD: u64 = 100;

/// What is to happen to a process that has a violation, which decides how copies of a listed one are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// The process goes on. Its steps count further copies by themselves.
    GoesOn,
    /// The process goes on this time, because the debugger has another one.
    IsPassedOver,
    /// The process halts, as it must for each copy. A copy is only mentioned.
    Halts,
    /// A debugger gets the process. The user is about to look into this very violation, so even a copy is shown in
    /// full.
    IsDebugged,
}

/// Replaces the origin of each move in a `history` by the frames that it stands for, with their functions and lines.
pub fn name_callers(space: &Space, history: &mut [Move]) {
    if let Some(instrumentation) = &space.instrumentation {
        name_callers_in(space, &instrumentation.machine, history);
    }
}

/// Does what [`name_callers`] does, with the stacks that `machine` has, which may be a snapshot of `space`.
pub(super) fn name_callers_in(space: &Space, machine: &dyn Machine, history: &mut [Move]) {
    let Some(instrumentation) = &space.instrumentation else { return };
    for step in history {
        let Some(origin) = step.stack.pop() else { continue };
        for (depth, taken) in Stacks::frames(machine, origin.address).into_iter().enumerate() {
            let frames = space.modules.frames_of(taken);
            let own = if depth == 0 { inlined_frames(instrumentation, step, &frames) } else { 0 };
            step.stack.extend_from_slice(&frames[own..]);
        }
    }
}

/// If `violation` is a cycle, gives the names of global variables to the values in it that are their addresses.
fn name_cycle(space: &Space, check: CheckId, violation: &mut Violation) {
    let (CheckId::Automaton(automaton), Some(instrumentation), Some(_)) =
        (check, &space.instrumentation, violation.cycle_length)
    else {
        return;
    };
    let name_of = |value: &str| {
        let address = Address::new(u64::from_str_radix(value.strip_prefix("0x")?, 16).ok()?);
        let home = space.modules.at(address)?;
        variable_name_at(&home.module, home.in_file(address))
    };
    for value in violation.history.iter_mut().flat_map(|step| [&mut step.from, &mut step.to]) {
        if let Some(name) = name_of(value) {
            *value = name;
        }
    }
    let acyclic = instrumentation.engine.monitors()[automaton].automaton.property.acyclic.as_ref();
    if let Some((acyclic, closing)) = acyclic.zip(violation.history.last()) {
        violation.message = acyclic.message_for([&closing.from, &closing.to]);
    }
}

/// How many of the innermost `frames` of a move belong to its event and not to the caller. If the event is the call of
/// an inlined function, the first address of the stack lies inside the inlined body.
fn inlined_frames(instrumentation: &Instrumentation, step: &Move, frames: &[StackFrame]) -> usize {
    let [first, _, ..] = frames else { return 0 };
    let copy = instrumentation.sites.all().find(|(_, trigger, site)| {
        site.address.get() + 1 == first.address
            && matches!(trigger, Trigger::Call(_))
            && trigger.to_string() == step.event
    });
    let depth =
        copy.and_then(|(.., site)| frames.iter().position(|frame| frame.function.as_ref() == Some(&site.function)));
    depth.map_or(0, |depth| depth + 1).min(frames.len() - 1)
}

impl Checks {
    /// Reports the violations that the thread `tid` has queued, with its backtrace. Call it once the thread is out of
    /// the monitor's code, or has died. `make_way` is called before anything is shown. Returns whether there was any
    /// violation that is not suppressed.
    pub fn report_violations(
        &mut self,
        process: &mut Process,
        tid: Pid,
        sequel: Sequel,
        make_way: impl FnOnce(),
    ) -> Result<bool> {
        let guilty = process.threads.require(tid)?;
        let queued = std::mem::take(&mut guilty.violations);
        let space = &*process.space;
        let backtrace = thread::registers(tid)
            .map(|registers| space.modules.backtrace(&space.remote, &registers, queued.blames_previous))
            .unwrap_or_default();
        let thread_name = proc::thread_name(tid).ok();
        let mut batch = Batch::new(&mut self.reporter, sequel);
        for QueuedViolation { check, mut violation, signature, late_thread } in queued.list {
            name_callers(space, &mut violation.history);
            name_cycle(space, check, &mut violation);
            violation.process = Some(guilty.process.as_raw());
            violation.executable = space.modules.executable();
            if let Some(LateThread::Unseen(number)) = late_thread {
                violation.thread = Some(number);
            } else {
                violation.thread = Some(tid.as_raw());
                violation.thread_name.clone_from(&thread_name);
                // A violation by a goroutine that is not running on this thread already has that goroutine's backtrace.
                if violation.backtrace.is_empty() {
                    violation.backtrace.clone_from(&backtrace);
                }
            }
            let timeout = late_thread.map(|_| violation.clone());
            let signature = signature.map(|signature| batch.choose_hash(signature, &violation));
            let group = batch.add(check, violation);
            if let (CheckId::Automaton(automaton), Some(signature)) = (check, signature)
                && (group == Group::Suppressed || sequel == Sequel::GoesOn)
                && timeout.is_none_or(|timeout| batch.may_count_by_history(timeout, group))
                && let Some(copies) = copies_of(space, automaton)
            {
                copies.add(signature, group.to_word());
            }
        }
        Ok(batch.show(make_way))
    }
}

fn copies_of(space: &Space, automaton: usize) -> Option<Copies<'_>> {
    let Instrumentation { engine, machine, .. } = space.instrumentation.as_ref()?;
    Copies::of(engine.monitors().get(automaton)?, machine)
}

/// Adds to the report the copies of violations that the steps of an `automaton` have counted in a `space`.
pub(super) fn collect_copies(space: &Space, reporter: &mut Reporter, automaton: usize) {
    let number = reporter.number(CheckId::Automaton(automaton));
    for counted in copies_of(space, automaton).map(|copies| copies.take()).unwrap_or_default() {
        reporter.verdicts.add_copies(number, Group::from_word(counted.group), counted.count);
    }
}

/// The violations that have come to light at one moment, such as all that are pending at an exit. New groups are shown
/// only at the end, when their counts are complete.
pub(super) struct Batch<'a> {
    reporter: &'a mut Reporter,
    sequel: Sequel,
    /// The index in the report of the first group that is new in this batch.
    first_new: usize,
    /// For each property, a violation that is a copy of one that was listed before this batch, or that finds no room.
    repeats: Vec<(Group, Violation)>,
    is_violated: bool,
}

impl<'a> Batch<'a> {
    pub fn new(reporter: &'a mut Reporter, sequel: Sequel) -> Self {
        let first_new = reporter.verdicts.report().violations.len();
        Batch { reporter, sequel, first_new, repeats: Vec::new(), is_violated: false }
    }

    /// The hash of a `violation` that steps can safely count its copies by.
    fn choose_hash(&mut self, signature: Signature, violation: &Violation) -> u64 {
        if self.reporter.verdicts.is_decided_by_group(violation) { signature.coarse } else { signature.fine }
    }

    /// Whether steps may count in `group` all further timeouts that have the history of this `timeout`. A step cannot
    /// see the late thread's stack, so it would hide those whose threads are late elsewhere. That is accepted only for
    /// a suppression that does not depend on the backtrace, or in a flood.
    fn may_count_by_history(&mut self, timeout: Violation, group: Group) -> bool {
        let verdicts = &mut self.reporter.verdicts;
        match group {
            Group::Suppressed => verdicts.is_decided_by_group(&Violation { backtrace: Vec::new(), ..timeout }),
            Group::Listed(index) => verdicts.report().violations[index].count >= TIMEOUTS_IN_A_FLOOD,
            Group::Unlisted => true,
        }
    }

    /// Counts a `violation` of `check`, whose frames have been named. Returns the group that it is counted in.
    pub fn add(&mut self, check: CheckId, violation: Violation) -> Group {
        let number = self.reporter.number(check);
        let group = self.reporter.verdicts.add_to_group(number, &violation);
        if group == Group::Suppressed {
            return group;
        }
        self.is_violated = true;
        if let Some(thread) = violation.thread.filter(|_| self.sequel == Sequel::IsDebugged) {
            self.reporter.latest.insert(thread, violation.clone());
        }
        let is_new = matches!(group, Group::Listed(index) if index >= self.first_new);
        if !is_new && self.repeats.iter().all(|(_, earlier)| earlier.property != violation.property) {
            self.repeats.push((group, violation));
        }
        group
    }

    /// Shows the violations, and returns whether there was any that is not suppressed. If so, `make_way` is called
    /// first.
    pub fn show(self, make_way: impl FnOnce()) -> bool {
        if self.is_violated {
            make_way();
        }
        let verdicts = &self.reporter.verdicts;
        for violation in &verdicts.report().violations[self.first_new..] {
            verdicts.show(violation);
        }
        let has_new = verdicts.report().violations.len() > self.first_new;
        for (group, violation) in self.repeats.iter().filter(|_| !has_new) {
            match self.sequel {
                Sequel::IsDebugged => verdicts.show(violation),
                // The user has not seen this one, and would not know why its process is ended.
                Sequel::Halts if *group == Group::Unlisted => verdicts.show(violation),
                Sequel::Halts => {
                    let process = violation.process.unwrap_or_default();
                    let program = base_name(violation.executable.as_deref().unwrap_or_default()).escape_debug();
                    report::note(format!(
                        "property {} violated again, in process {process} ({program})",
                        violation.property
                    ));
                }
                Sequel::GoesOn | Sequel::IsPassedOver => {}
            }
        }
        self.is_violated
    }
}
