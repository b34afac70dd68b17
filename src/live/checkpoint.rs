//! Checkpoints: a process and its monitors as they were at one halt.
//!
//! The instances and the probes are in the program's memory, so a [`Snapshot`] has them. Beside it go the counters from
//! the shared memory, and clones of what the tracer knew at that moment: the whole [`Space`], and each thread's whole
//! [`ThreadContext`]. A field that is added to either is therefore saved and restored with no change here.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};

use super::checks::{Checks, Selection};
use super::instrument::{CheckId, Instrumentation, Space};
use super::remote::{ExecutionMode, Journal};
use super::tracer::{Motion, Process, Thread, ThreadContext, ThreadPosition};
use crate::base::address::Address;
use crate::base::report::Verdict;
use crate::check::verdicts::SavedVerdict;
use crate::target::probe::SideStacks;
use crate::target::process::{Pid, SignalInfo, Snapshot, WaitStatus, thread};

/// The most checkpoints that are kept, since each is a process. Past this many, the oldest makes room.
const MOST_KEPT: usize = 64;

/// The saved states of one process, to which the user can go back from the debugger with `monitor restore N`.
#[derive(Default)]
pub struct Checkpoints {
    /// The oldest checkpoint is first.
    kept: VecDeque<Checkpoint>,
    taken: usize,
    /// The thread that had stopped when the last restored checkpoint was taken, with its pc and stack pointer. It is
    /// kept until the debugger resumes that thread, which may then have to be stepped off a breakpoint.
    pub restored_stop: Option<(Pid, ThreadPosition)>,
    /// Whether the last restore of a checkpoint failed halfway, which leaves the process in a mix of two states.
    is_torn: bool,
}

struct Checkpoint {
    number: usize,
    /// The text by which the user can tell this checkpoint from the others.
    description: String,
    snapshot: Snapshot,
    /// The state of each thread, in the same order as in `snapshot`. The thread whose stop led to the checkpoint is
    /// first.
    threads: Vec<SavedThread>,
    space: Space,
    journal: Journal,
    shared_memory: Vec<u64>,
    selection: Selection,
    verdicts: Vec<SavedVerdict>,
    /// Whether the program had run any instruction.
    has_run: bool,
}

struct SavedThread {
    tid: Pid,
    context: ThreadContext,
    /// The signals that the tracer had intercepted for this thread and not yet delivered. A restore sends them again.
    signals: Vec<SignalInfo>,
}

/// The result of a checkpoint restore that got as far as changing the process, whether it then succeeded or failed.
pub struct Restored {
    /// The thread that had stopped when the checkpoint was taken.
    pub current: Pid,
    /// Whether the program had run any instruction when the checkpoint was taken.
    pub has_run: bool,
    pub outcome: Result<()>,
}

impl Checkpoints {
    /// Fails if the last restore of a checkpoint broke off halfway. The program is then in a mix of two states, so it
    /// must not be resumed or saved in a new checkpoint.
    pub fn require_whole(&self) -> Result<()> {
        ensure!(!self.is_torn, "the program is only partly restored, so restore it again or kill it");
        Ok(())
    }

    /// Takes a checkpoint of a halted process, and returns the checkpoint's number. `tids` has the process's threads,
    /// starting with the one that caused the stop. On an error, no checkpoint is added or dropped.
    pub fn take(
        &mut self,
        process: &mut Process,
        checks: &mut Checks,
        tids: &[Pid],
        has_run: bool,
        description: String,
    ) -> Result<usize> {
        let mut threads = Vec::new();
        let mut registers = Vec::new();
        for &tid in tids {
            let thread = process.threads.require(tid)?;
            registers.push((tid, thread.undisturbed.repeatable_registers(tid)?));
            threads.push(SavedThread {
                tid,
                context: thread.context.clone(),
                signals: thread.signals.for_checkpoint(),
            });
        }
        if !process.instrumented()?.probes.stops_before_exit {
            process.instrumented()?.probes.stops_before_exit = true;
            checks.place_probes(process)?;
        }
        process.flush_output();
        let Instrumentation { engine, machine, .. } = &*process.instrumented()?;
        let ExecutionMode::InTarget(_, shared) = machine else { bail!("the program is checked from outside") };
        let shared_address = shared.address();
        let shared_memory = engine.save_shared(machine);
        let space = &mut *process.space;
        space.lift_breakpoints();
        let snapshot = Snapshot::take(&registers, &space.remote.memory, &[shared_address]);
        space.plant_breakpoints();
        self.kept.push_back(Checkpoint {
            number: self.taken + 1,
            description,
            snapshot: snapshot?,
            threads,
            space: space.clone(),
            journal: space.remote.journal.borrow().clone(),
            shared_memory,
            selection: checks.properties.selection.clone(),
            verdicts: checks.reporter.verdicts.save(),
            has_run,
        });
        self.taken += 1;
        if self.kept.len() > MOST_KEPT {
            self.kept.pop_front();
        }
        Ok(self.taken)
    }

    /// The number and the description of each checkpoint that is kept, oldest first.
    pub fn list(&self) -> impl Iterator<Item = (usize, &str)> {
        self.kept.iter().map(|checkpoint| (checkpoint.number, checkpoint.description.as_str()))
    }

    /// Puts a halted process back as it was at the checkpoint with this `number`. `living` has the threads that it has
    /// now. An `Err` means that the restore was refused before anything changed; a later failure is returned inside
    /// `Restored`.
    pub fn restore(
        &mut self,
        process: &mut Process,
        checks: &mut Checks,
        number: usize,
        living: &[Pid],
    ) -> Result<Restored> {
        let saved = &self.kept[self.position(number)?];
        let (remote, owner) = (process.space.remote.clone(), process.space.owner);
        let had_leader = saved.threads.iter().any(|thread| thread.tid == owner);
        ensure!(living.contains(&owner) || !had_leader, "the program's first thread has ended since");
        let restoration = saved.snapshot.prepare(living, &remote.memory, &saved.private_regions())?;
        process.flush_output();
        process.space.lift_breakpoints();
        // After a restore that failed halfway, the event counters of the process cannot be trusted, so they are not
        // read.
        let running = if self.is_torn { Vec::new() } else { running_events(process.instrumented()?, checks) };

        let carried_out = restoration.carry_out();
        for &tid in &restoration.surplus {
            process.threads.remove(tid);
        }
        for (thread, &tid) in saved.threads.iter().zip(&restoration.tids) {
            thread.reinstate(process, tid);
        }
        let current = restoration.tids[0];
        remote.worker.set(current);
        remote.journal.borrow_mut().rewind(&saved.journal);
        _ = remote.memory.reopen(current);
        checks.reporter.verdicts.rewind(&saved.verdicts, &running);
        // Restore the mapping that the process shares with the tracer first. Only the tracer's present records say how
        // much of it is in use, and `space.restore` below replaces those with the checkpoint's.
        let Instrumentation { engine, machine, .. } = process.instrumented()?;
        engine.restore_shared(machine, &saved.shared_memory);
        process.space.restore(&saved.space);

        self.is_torn = carried_out.is_err();
        let outcome = match carried_out {
            Ok(()) => saved.resume_checks(process, checks, current).map(|position| {
                self.restored_stop = Some((current, position));
            }),
            Err(error) => {
                for number in checks.reporter.verdicts.automata() {
                    let why = "a restore failed halfway".into();
                    checks.reporter.verdicts.lower_until_restore(number, Verdict::Unchecked, why);
                }
                self.require_whole().context(format!("{error:#}"))
            }
        };
        Ok(Restored { current, has_run: saved.has_run, outcome })
    }

    fn position(&self, number: usize) -> Result<usize> {
        let found = self.kept.iter().position(|checkpoint| checkpoint.number == number);
        found.with_context(|| match self.kept.front().map(|oldest| oldest.number) {
            None => "there is none yet; take one with `monitor checkpoint`".into(),
            Some(oldest) if oldest == self.taken => format!("there is only checkpoint {oldest}"),
            Some(oldest) => format!("there are only checkpoints {oldest} to {}", self.taken),
        })
    }
}

impl Checkpoint {
    /// The address ranges of the monitor's own private mappings in the process at the checkpoint: the engine's code and
    /// data, and the separate stacks on which the checks run.
    fn private_regions(&self) -> Vec<std::ops::Range<Address>> {
        let Some(Instrumentation { engine, probes, .. }) = &self.space.instrumentation else { return Vec::new() };
        engine.regions().map(Address::new_range).chain(probes.stacks.iter().flat_map(SideStacks::regions)).collect()
    }

    /// After a checkpoint has been restored, places the probes that the process needs, and enables the properties that
    /// were enabled at the checkpoint. Returns the pc and stack pointer of the thread `current`.
    fn resume_checks(&self, process: &mut Process, checks: &mut Checks, current: Pid) -> Result<ThreadPosition> {
        checks.place_probes(process)?;
        checks.restore_selection(process, &self.selection, self.has_run)?;
        Ok(ThreadPosition::of(&thread::registers(current)?))
    }
}

impl SavedThread {
    /// Writes this saved state into the tracer's thread table, under the id `tid`. That differs from the saved id if
    /// the thread ended after the checkpoint and had to be created again.
    fn reinstate(&self, process: &mut Process, tid: Pid) {
        let fresh = || Thread {
            motion: Motion::Parked(WaitStatus::Interrupt),
            ..Thread::new(tid, process.space.owner, process.id)
        };
        let latest = process.threads.remove(tid).unwrap_or_else(fresh);
        // Every field is named, so that a new one does not compile until someone has decided what a restore does to it.
        process.threads.insert(Thread {
            is_asked_to_sweep: false,
            tid,
            process: process.space.owner,
            space: process.id,
            motion: latest.motion,
            debug_registers: latest.debug_registers,
            context: self.context.clone(),
            signals: latest.signals.after_restore(&self.signals),
            undisturbed: Default::default(),
            advance: Default::default(),
            violations: Default::default(),
            injected: None,
            stepping: None,
            actions: Vec::new(),
        });
    }
}

/// How many events each check has counted so far in one process, indexed by the check's number in the table of
/// verdicts.
fn running_events(instrumentation: &Instrumentation, checks: &Checks) -> Vec<u64> {
    let monitor_of = |check| match check {
        CheckId::Automaton(number) => instrumentation.engine.monitors().get(number),
        CheckId::Choreography => None,
    };
    let monitors = checks.reporter.all().into_iter().map(monitor_of);
    monitors.map(|monitor| monitor.map_or(0, |monitor| monitor.share_of_events(&instrumentation.machine))).collect()
}
