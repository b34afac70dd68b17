//! Upcalls: the few things that a step cannot do itself, and stops its thread to ask of the tracer.

use anyhow::{Context, Result, bail};

use super::incidents::Cause;
use super::timeouts::{queue_timeout, summon_late_thread};
use super::{Dispatcher, Ending};
use crate::base::address::Address;
use crate::base::report::Verdict;
use crate::check::enclosing::inlined_obstacle;
use crate::engine::{Clock, Engine, LAZY_BINDING, LocalFrame, OVERWRITTEN, Upcall};
use crate::live::checks::automata_with_objects;
use crate::live::checks::{AlarmOutcome, Answer};
use crate::live::instrument::{CheckId, Instrumentation, InternalProbe, Loss, Space};
use crate::live::remote::ExecutionMode;
use crate::live::sources::context;
use crate::live::tracer::{Followed, QueuedAction, QueuedViolation, system_calls};
use crate::target::probe::Step;
use crate::target::process::{self, Pid, loader};
use crate::target::symbols::Convention;

impl Dispatcher {
    /// Serves an upcall, which is a request that generated code on the stopped thread `tid` has made of the tracer.
    /// `first` and `second` are its arguments. Returns the result for that code, where zero is a refusal.
    pub(super) fn answer(&mut self, tid: Pid, upcall: Upcall, first: u64, second: u64) -> Result<u64> {
        let mut process = self.tracer.process_of(tid)?;
        process.space.remote.worker.set(tid);
        process.space.discount_stop();
        process.flush_output();
        let Instrumentation { engine, machine, probes, .. } = process.instrumented()?;
        let checks = &mut self.checks;
        match upcall {
            Upcall::Drain => {}
            Upcall::EnableFences => process.while_threads_run(|space| {
                if let Some(Instrumentation { engine, machine, .. }) = &space.instrumentation {
                    engine.enable_fences(machine);
                }
            }),
            Upcall::ThreadId => return process.answer_identity(tid, Address::new(first)),
            Upcall::Time => return Ok(Clock::of(machine).map_or(0, Clock::now)),
            _ if matches!(self.ending, Some(Ending::Failure(_))) => return Ok(0),
            Upcall::GrowArena => engine.grow_arena(machine, first)?,
            Upcall::UnwindTable => {
                let Space { modules, instrumentation, .. } = process.space;
                let Instrumentation { engine, machine, .. } = instrumentation.as_mut().context(OVERWRITTEN)?;
                return modules.give_unwind_table(engine, machine, first);
            }
            Upcall::ReportFinding => {
                let answer =
                    checks.properties.on_finding(&mut process, &mut checks.reporter, first as usize, second)?;
                return self.accept(tid, CheckId::Automaton(first as usize), answer);
            }
            Upcall::GoMove => {
                let choreography = checks.choreography.as_mut().context(OVERWRITTEN)?;
                let answer = choreography.on_move(&process, &mut checks.reporter, first, second)?;
                return self.accept(tid, CheckId::Choreography, answer);
            }
            Upcall::GoAlarm => {
                let choreography = checks.choreography.as_ref().context(OVERWRITTEN)?;
                match choreography.on_alarm(&process, &mut checks.reporter, first, second)? {
                    AlarmOutcome::Violation(violation) => {
                        self.queue_violation(tid, QueuedViolation::new(CheckId::Choreography, *violation))?
                    }
                    AlarmOutcome::SearchForLeaks(occasion) => self.raise(tid, Cause::GoroutineSearch(occasion))?,
                }
            }
            Upcall::DebuggerAction => {
                let tid = match (second >> 32).checked_sub(1) {
                    Some(late) => summon_late_thread(self, tid, late)?.0,
                    None => tid,
                };
                self.queue_action(tid, first as usize, second & u64::from(u32::MAX))?
            }
            Upcall::Store => return self.store(tid, first as usize, second),
            Upcall::AmbiguousReturn => checks.properties.doubt_returns(&mut checks.reporter),
            Upcall::Arm => checks.arm(&mut process)?,
            Upcall::FollowJump => return self.follow_tail_call(tid, Address::new(first)),
            Upcall::InternalProbe => {
                let probe = probes.internal.get_index(first as usize).cloned().context(OVERWRITTEN)?;
                self.on_internal_probe(tid, probe, second)?;
            }
            // Only generated code that runs in the tracer asks for reads. Code in the monitored process reads the
            // program's memory directly.
            Upcall::Read | Upcall::ReadText => return Ok(0),
        }
        Ok(1)
    }

    /// Queues the violation in a check's `answer`, if there is one, and returns the value to give to the generated code
    /// that trapped to the tracer.
    fn accept(&mut self, tid: Pid, check: CheckId, answer: Answer) -> Result<u64> {
        if let Some(violation) = answer.violation {
            let violation = QueuedViolation { signature: answer.signature, ..QueuedViolation::new(check, violation) };
            match answer.late_thread {
                Some(number) => queue_timeout(self, tid, number, violation)?,
                None => self.queue_violation(tid, violation)?,
            }
        }
        Ok(answer.value)
    }

    /// Runs `step`, the generated code for one event, in the tracer's own process on behalf of the stopped thread
    /// `tid`. Its requests to the tracer are then plain calls instead of traps.
    pub(super) fn run_in_tracer(&mut self, tid: Pid, step: Step, frame: &mut LocalFrame) -> Result<()> {
        let space = self.tracer.process_of(tid)?.space;
        let remote = space.remote.clone();
        let ExecutionMode::InTracer(local) = space.instrumented()?.machine.clone() else { return Ok(()) };
        let read = |address, bytes: &mut [u8]| remote.memory.read(Address::new(address), bytes).is_ok();
        let mut texts = Vec::new();
        let mut outcome = Ok(());
        local.run(step, frame, &mut |upcall, first, second| match upcall {
            Upcall::Read => {
                let mut word = [0; 8];
                read(first, word.get_mut(..second as usize)?).then_some(u64::from_le_bytes(word))
            }
            Upcall::ReadText => Engine::copy_text(first, second, &mut texts, read),
            _ => Some(self.answer(tid, upcall, first, second).unwrap_or_else(|error| {
                outcome = Err(error);
                0
            })),
        });
        self.fail_on_error(outcome);
        Ok(())
    }

    /// Probes the returns of the function at `destination`, which an indirect tail call is about to reach for the first
    /// time. The function that made the tail call returns through those, so its return event would otherwise be missed.
    fn follow_tail_call(&mut self, tid: Pid, destination: Address) -> Result<u64> {
        let mut process = self.tracer.process_of(tid)?;
        let modules = &process.space.modules;
        let answer = if modules.is_lazy_binding(destination) { LAZY_BINDING } else { 1 };
        let convention = match modules.at(destination).filter(|home| home.module.is_go()) {
            Some(home) => home.module.site_at(home.in_file(destination))?.convention,
            None => Convention::SystemV,
        };
        if process.instrumented()?.probes.tail_callees.insert(destination, convention).is_none() {
            self.checks.place_probes(&mut process)?;
        }
        let Instrumentation { engine, machine, .. } = process.instrumented()?;
        engine.cache_answer(machine, destination.get(), answer);
        Ok(answer)
    }

    /// Deals with a probe that the tracer has placed for its own needs, as in the dynamic loader or on `fork`. `value`
    /// is the nonzero result of the expression that the probe tests.
    fn on_internal_probe(&mut self, tid: Pid, probe: InternalProbe, value: u64) -> Result<()> {
        let mut process = self.tracer.process_of(tid)?;
        let remote = process.space.remote.clone();
        match probe {
            InternalProbe::Loader if process.instrumented()?.sites.is_ready => {
                self.checks.update_modules(&mut process, false)?;
            }
            InternalProbe::Loader => {
                // The dynamic loader also announces that it is starting to load the first libraries. Events can be
                // searched for only once its list is consistent, with all of them there.
                let are_all_loaded = match loader::find_rendezvous(&remote.memory, &remote.auxv)? {
                    Some(address) => loader::Rendezvous::read(&remote.memory, address)?.consistent,
                    None => true,
                };
                if are_all_loaded {
                    self.checks.update_modules(&mut process, true)?;
                    self.tracer.root.has_started = true;
                }
            }
            InternalProbe::Fork if !remote.can_reach_child_of(tid)? => {
                // The forked child would inherit our probes, and we could not open its memory to remove them. So the
                // run fails now, and detaches before the fork happens.
                process.begin_halt();
                bail!("the program is about to fork, but is not dumpable and has a seccomp filter");
            }
            InternalProbe::Fork => process.threads.require(tid)?.context.followed = Some(Followed::ToFork),
            InternalProbe::SystemCall(number) => {
                process.threads.require(tid)?.context.followed = Some(Followed::ToCall(number));
            }
            InternalProbe::Sandbox => system_calls::prepare_for_sandbox(&mut process, tid)?,
            InternalProbe::LeakCheck => self.raise(tid, Cause::LeakCheck)?,
            InternalProbe::Exit => {
                // Stop the other threads before the final check. The exit is about to end them anyway.
                process.pause();
                let is_owner = process.space.owner == process.threads.require(tid)?.process;
                if is_owner && automata_with_objects(process.space).is_empty() {
                    process.space.is_searched = true;
                } else if is_owner {
                    self.raise(tid, Cause::HeapSearch)?;
                }
                self.queue_pending_instances(tid)?;
            }
            InternalProbe::HiddenCall { automaton, function } => {
                let loss = Loss { check: CheckId::Automaton(automaton), why: inlined_obstacle(function) };
                self.checks.give_up(&mut process, loss);
                self.checks.place_probes(&mut process)?;
            }
            InternalProbe::NewCaller { automaton, function } => {
                if context::add_caller(process.space, automaton, function, Address::new(value))? {
                    self.checks.place_probes(&mut process)?;
                }
                context::publish_callers(process.instrumented()?)?;
            }
            InternalProbe::IfuncChoice(resolver) => {
                process.instrumented()?.sites.record_ifunc_choice(resolver, Address::new(value));
                self.checks.find_events(&mut process, false)?;
            }
            // The event may name something in a library that has yet to be loaded, so the check is not given up. If it
            // has a mistake instead, the search that follows the loading says so.
            InternalProbe::UncheckedEvent { automaton, why, .. } if !process.instrumented()?.sites.is_ready => {
                let why = format!("a system call of the dynamic loader was not checked: {why}");
                self.checks.reporter.qualify_quietly(CheckId::Automaton(automaton), Verdict::Inconclusive, why);
            }
            InternalProbe::UncheckedEvent { automaton, trigger, why } => {
                let Instrumentation { engine, machine, .. } = process.instrumented()?;
                if engine.monitors()[automaton].awaited(machine).contains(&trigger) {
                    self.checks.give_up(&mut process, Loss { check: CheckId::Automaton(automaton), why });
                    self.checks.place_probes(&mut process)?;
                }
            }
        }
        Ok(())
    }

    /// Queues a property's `stop`, `gdb` or `checkpoint` action, which the generated code of an `automaton` has
    /// reached, and starts to halt the process for it. `number` says which of the automaton's actions it is.
    fn queue_action(&mut self, tid: Pid, automaton: usize, number: u64) -> Result<()> {
        let obstacle = self.policy_for(tid)?.obstacle_to_actions();
        let stopped = self.tracer.stopped(tid)?;
        let instrumentation = stopped.space.instrumented()?;
        if !instrumentation.checks(automaton) {
            return Ok(());
        }
        let (order, span) = instrumentation.engine.monitors()[automaton].debugger_action(number)?;
        let action = QueuedAction { automaton, action: order, span };
        if let Some(obstacle) = obstacle {
            let action = self.checks.properties.cite(&action);
            self.checks.reporter.say_once(format!("{action} is skipped, because {obstacle}"));
            return Ok(());
        }
        // An action is carried out once for an event, even if that event has led many instances of the automaton to it.
        if !stopped.thread.actions.contains(&action) {
            stopped.thread.actions.push(action);
        }
        self.raise(tid, Cause::Actions)
    }

    /// Carries out a property's `set` action, which writes to the program's memory, on behalf of the generated code of
    /// an `automaton`. The operands are at the address `request`.
    fn store(&mut self, tid: Pid, automaton: usize, request: u64) -> Result<u64> {
        let space = self.tracer.process_of(tid)?.space;
        let remote = space.remote.clone();
        let instrumentation = space.instrumented()?;
        if !instrumentation.checks(automaton) {
            return Ok(0);
        }
        let Instrumentation { engine, machine, watches, .. } = instrumentation;
        engine.monitors()[automaton].store(machine, request, |address, bytes| {
            let address = Address::new(address);
            let written = process::store(tid, address, bytes);
            watches.reread(&remote, address..address.saturating_add(bytes.len() as u64));
            written.is_ok()
        })
    }
}
