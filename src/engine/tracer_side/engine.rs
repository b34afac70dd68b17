//! [`Engine`]: the monitors of one address space, and the steps that belong to no property.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;

use super::monitor::{Compiler, Monitor, StepKind};
use super::stacks::{ReportOptions, Stacks};
use crate::base::Interner;
use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::bound::{BoundEvent, Expr};
use crate::engine::codegen::calls::{
    CACHE_SIZE, CONTEXTS_SIZE, Calls, InlinedProbe, emit_after_system_call, emit_after_tail_call, emit_system_call,
    plan_words, with_callee_saved,
};
use crate::engine::codegen::emit::Value;
use crate::engine::codegen::expression::{Evaluator, Library};
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::text::Texts;
use crate::engine::codegen::step::emit_internal_probe;
use crate::engine::codegen::step::timeouts::Sweep;
use crate::engine::layout::kinds::StoredKinds;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::Shards;
use crate::engine::layout::time::clock;
use crate::engine::layout::upcall::EnginePlacement;
use crate::engine::machine::Machine;
use crate::target::probe::frame::Step;
use crate::target::symbols::{Convention, SourceOrder};

/// Identifies an event that has been added to the engine: the index of the property's monitor, and the index of the
/// event within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    pub monitor: usize,
    pub(super) index: usize,
}

/// What a step does for the return of an inlined call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum InlinedStep {
    Entry,
    Exit,
    /// At an exit whose event another record of the same call fires.
    SilentExit,
    TailCall,
    /// At an exit that cannot be trusted, it calls the tracer with this number of an internal probe.
    Doubt(u64),
    Bypass,
}

/// A generated probe handler that belongs to no property, such as those that match returns with calls. It is also the
/// cache key under which that handler is compiled only once.
#[derive(Clone, PartialEq, Eq, Hash)]
enum BuiltinStep {
    /// The handler at a function's entry, which records the call so that `events` can fire when it returns.
    Entry {
        is_go: bool,
        events: Vec<EventId>,
    },
    /// A jump that may be a tail call. The fields are the parameters of [`Engine::jump_step`].
    Jump {
        is_go: bool,
        within: Option<(u64, u64)>,
        is_loaders: bool,
    },
    Return {
        is_go: bool,
    },
    /// The handler at the entry of a function with just this one return event. It remembers the call in a direct-mapped
    /// cache, which needs no lock, and on a miss falls back on the hash table that `Entry` uses.
    CachedEntry(EventId),
    /// The handler at a `ret` that looks for the returning call in a direct-mapped cache of calls in progress, which
    /// needs no lock. On a miss it falls back on the hash table that `Return` uses.
    CachedReturn,
    /// A handler for the return of an inlined call. The fields are the parameters of [`Engine::inlined_step`].
    Inlined(EventId, InlinedProbe, InlinedStep),
    /// The handler at the entry of a function like `swapcontext`. The number is the register that points to the context
    /// being switched to.
    Switch(u8),
    /// The handler of a probe that the tracer places for its own needs, such as noticing a fork. It has the probe's
    /// number, and the condition under which it calls the tracer.
    InternalProbe(u64, Expr),
    /// The handler before a `syscall` instruction. The fields are the parameters of [`Engine::system_call_step`], with
    /// the addresses of the steps.
    SystemCall(u64, Option<u64>, Vec<(u32, u64)>),
    /// The function that records the entry of a system call, so that these events can fire when it returns.
    SystemCallRecord(Vec<EventId>),
    /// The function that fires the events of a system call's return.
    SystemCallReturn,
    /// The handler after a `syscall` instruction. The fields are the parameters of [`Engine::system_call_return_step`].
    AfterSystemCall(u64, bool),
}

/// The monitors of all properties that are checked in one address space, with their generated code and data. After a
/// fork, a clone describes the child's copy, which is at the same addresses.
#[derive(Clone)]
pub struct Engine {
    pub image: Image,
    pub runtime: Runtime,
    texts: Texts,
    pub stacks: Stacks,
    /// The options for the monitors that are added from now on.
    pub report_options: ReportOptions,
    pub(super) monitors: Vec<Monitor>,
    /// The hash table of calls in progress, keyed by stack address, by which each return is matched with its call.
    pub(super) calls: Shards,
    /// The address of the direct-mapped cache in front of `calls`, which lets most calls and returns avoid a lock.
    cache: u64,
    builtins: HashMap<BuiltinStep, Step>,
    /// For each set of events that fire together at a function's return, the address and the contents of its plan: the
    /// array of generated handlers that the return runs.
    plans: HashMap<Vec<EventId>, (u64, Vec<u64>)>,
    /// The union of the registers that all handlers of return events need saved. Any of those handlers may run at a
    /// probed `ret`, so its trampoline must save them all.
    return_needs: Step,
    /// Numbers the inlined calls whose returns are events, by the parameters of [`Engine::inlined_call`].
    inlined_calls: Interner<(Vec<u64>, SourceOrder, EventId)>,
    pub(super) arena_size: u64,
    pub(super) memory_limit: u64,
    /// Words that have been drained from the ring buffer of `print` output, and are kept until the rest of their line
    /// arrives.
    pub(super) unprinted: Vec<u64>,
}

impl Engine {
    /// Installs the helper functions of generated code in the address space `machine`, where the memory shared with the
    /// tracer is at the address `shared`. `upcall_stub` is given a function that installs machine code, and must return
    /// the address of the stub by which generated code calls the tracer.
    pub fn new(
        machine: &dyn Machine,
        placement: EnginePlacement,
        shared: u64,
        memory_limit: u64,
        upcall_stub: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<u64>) -> Result<u64>,
    ) -> Result<Engine> {
        let mut image = Image::default();
        let upcall_stub = upcall_stub(&mut |code| image.install_bytes(machine, code))?;
        let runtime = Runtime::install(&mut image, machine, placement, shared, upcall_stub)?;
        let texts = Texts::install(&mut image, machine, &runtime)?;
        let calls = image.reserve_shards(machine, true, false, 0)?;
        let cache = image.reserve(machine, CACHE_SIZE + CONTEXTS_SIZE)?;
        Ok(Engine {
            image,
            runtime,
            texts,
            stacks: Stacks::default(),
            report_options: ReportOptions::default(),
            monitors: Vec::new(),
            calls,
            cache,
            builtins: HashMap::new(),
            plans: HashMap::new(),
            return_needs: Step::default(),
            inlined_calls: Interner::default(),
            arena_size: 0,
            memory_limit,
            unprinted: Vec::new(),
        })
    }

    pub fn add_monitor(
        &mut self,
        machine: &dyn Machine,
        automaton: Rc<Automaton>,
        has_unseen_past: bool,
    ) -> Result<()> {
        let number = self.monitors.len();
        let mut options = self.report_options;
        // A step that runs in the tracer has stopped its thread anyway, and has no trampoline to tell its site by.
        options.counts_copies &= self.runtime.placement == EnginePlacement::Target;
        // A replay must fire timeouts in the order of their deadlines, and in the same order as the recorded run.
        let is_ordered = automaton.source == EventOrigin::Trace || self.has_record_ring();
        let is_split = automaton.layout.common != 0 && (automaton.layout.queues.is_empty() || !is_ordered);
        let monitor = Monitor::new(&mut self.image, machine, automaton, number, has_unseen_past, is_split, options)?;
        self.monitors.push(monitor);
        Ok(())
    }

    /// Stops checking all properties but the first `count`, by dropping their monitors. No code may have been generated
    /// yet for the events of those that are dropped.
    pub fn keep_monitors(&mut self, count: usize) {
        self.monitors.truncate(count);
    }

    /// Resets the monitor with the index `number`, so that it forgets all objects. No thread may be running generated
    /// code. The monitor's old event handlers become no-ops, so the caller must fetch new ones with `step`.
    pub fn restart_monitor(&mut self, machine: &dyn Machine, number: usize, has_unseen_past: bool) -> Result<()> {
        self.monitors[number].restart(&mut self.image, machine, has_unseen_past)?;
        // Each call in progress points to a list of the handlers to run at its return. The lists that involve the
        // restarted monitor are rebuilt at new addresses, so calls that began before the restart fire none of its
        // events.
        let is_concerned = |events: &[EventId]| events.iter().any(|event| event.monitor == number);
        self.plans.retain(|events, _| !is_concerned(events));
        self.builtins.retain(|builtin, _| match builtin {
            BuiltinStep::Entry { events, .. } | BuiltinStep::SystemCallRecord(events) => !is_concerned(events),
            BuiltinStep::CachedEntry(event) | BuiltinStep::Inlined(event, ..) => event.monitor != number,
            _ => true,
        });
        Ok(())
    }

    pub fn monitors(&self) -> &[Monitor] {
        &self.monitors
    }

    /// Adds `event` to the monitor with the index `monitor`. If the event lets a variable hold a new type, the code
    /// compiled for that monitor's other events is outdated, and the caller must fetch it again with `step`.
    pub fn add_event(&mut self, monitor: usize, event: BoundEvent) -> EventId {
        EventId { monitor, index: self.monitors[monitor].add_event(event) }
    }

    /// The generated function that handles `event`, for a probe to call. It is compiled on first use.
    pub fn step(&mut self, machine: &dyn Machine, event: EventId) -> Result<Step> {
        let Engine { image, runtime, texts, stacks, .. } = self;
        self.monitors[event.monitor]
            .step(&mut Compiler { image, machine, runtime, texts, stacks }, StepKind::Event(event.index))
    }

    /// The step that fires those timeouts of the monitor with the index `monitor` that are due.
    pub fn sweep_step(&mut self, machine: &dyn Machine, monitor: usize, sweep: Sweep) -> Result<Step> {
        let Engine { image, runtime, texts, stacks, .. } = self;
        self.monitors[monitor].step(&mut Compiler { image, machine, runtime, texts, stacks }, StepKind::Sweep(sweep))
    }

    pub fn event(&self, event: EventId) -> Rc<BoundEvent> {
        self.monitors[event.monitor].events[event.index].clone()
    }

    /// Compiles and installs a function whose `body` evaluates standalone expressions, which belong to no monitored
    /// object and no event. `texts` are the string literals in them.
    pub(in crate::engine) fn install_evaluation(
        &mut self,
        machine: &dyn Machine,
        texts: &[String],
        stored_kinds: &StoredKinds,
        body: impl FnOnce(Evaluator) -> Value,
    ) -> Result<Step> {
        let constants = self.image.constants(machine, texts)?;
        let searches = &self.stacks.searches.generated;
        let library = Library { runtime: &self.runtime, texts: &self.texts, constants: &constants, searches };
        self.image.install(machine, 0, |e, _| body(Evaluator::bare(e, library, stored_kinds)))
    }

    /// Returns the probe handler `builtin`, which belongs to no property, from a cache. On first use it is compiled
    /// from the code that `body` emits.
    fn builtin(
        &mut self,
        machine: &dyn Machine,
        builtin: BuiltinStep,
        convention: Convention,
        texts: &[String],
        body: impl FnOnce(Calls, Evaluator) -> Value,
    ) -> Result<Step> {
        if let Some(&step) = self.builtins.get(&builtin) {
            return Ok(step);
        }
        let shards = self.calls;
        let cache = self.cache;
        let mut step = self.install_evaluation(machine, texts, &StoredKinds::new(&[]), |evaluator| {
            body(Calls { e: evaluator.e, library: evaluator.library, shards, cache, convention }, evaluator)
        })?;
        let identifies_calls = matches!(
            builtin,
            BuiltinStep::Entry { is_go: false, .. }
                | BuiltinStep::Jump { is_go: false, .. }
                | BuiltinStep::Return { is_go: false }
                | BuiltinStep::Inlined(.., InlinedStep::TailCall)
        );
        if identifies_calls && self.runtime.placement == EnginePlacement::Target {
            step = with_callee_saved(&mut self.image, machine, step)?;
        }
        self.builtins.insert(builtin, step);
        Ok(step)
    }

    /// The generated handler for the entry of a function whose exits are probed. It records the call, so that `events`,
    /// which may be empty, fire when the call returns.
    pub fn entry_step(&mut self, machine: &dyn Machine, convention: Convention, events: &[EventId]) -> Result<Step> {
        let plan = if events.is_empty() { None } else { Some(self.plan(machine, events)?) };
        let bound: Vec<_> = events.iter().map(|&event| self.event(event)).collect();
        let saved: Vec<_> = bound.iter().flat_map(|event| &event.saved).collect();
        let texts: Vec<_> = bound.iter().flat_map(|event| event.texts.clone()).collect();
        let builtin = BuiltinStep::Entry { is_go: convention == Convention::Go, events: events.to_vec() };
        let entry = self.builtin(machine, builtin, convention, &texts, |calls, evaluator| {
            calls.emit_entry(evaluator, plan, &saved)
        })?;
        match (plan, events) {
            (Some(plan), &[event]) if convention == Convention::SystemV && Calls::fit_in_cache(&saved) => {
                let cached =
                    self.builtin(machine, BuiltinStep::CachedEntry(event), convention, &texts, |calls, evaluator| {
                        calls.emit_cached_entry(evaluator, plan, &saved, entry.address)
                    });
                Ok(cached?.also(entry))
            }
            _ => Ok(entry),
        }
    }

    /// Writes the array of handlers that a function's return must run for `events`, compiling them if need be, and
    /// returns its address. Each recorded call points to such a plan.
    fn plan(&mut self, machine: &dyn Machine, events: &[EventId]) -> Result<u64> {
        let mut steps = Vec::new();
        for &event in events {
            let step = self.step(machine, event)?;
            self.return_needs = self.return_needs.also(step);
            steps.push((step.address, self.event(event).saved.len()));
        }
        let words = plan_words(&steps);
        let address = match self.plans.get(events) {
            Some((address, written)) if *written == words => return Ok(*address),
            // The array of return handlers is overwritten in place, so that calls in progress, which point to it, get
            // the recompiled handlers.
            Some((address, _)) => *address,
            None => self.image.reserve(machine, 8 * words.len() as u64)?,
        };
        machine.write_words(address, &words)?;
        self.plans.insert(events.to_vec(), (address, words));
        Ok(address)
    }

    /// The generated handler for a probed `ret`, which fires the returning call's events. Fetch it after all calls of
    /// `entry_step`, since it must save the registers that their events need.
    pub fn return_step(&mut self, machine: &dyn Machine, convention: Convention) -> Result<Step> {
        let builtin = BuiltinStep::Return { is_go: convention == Convention::Go };
        let mut step = self.builtin(machine, builtin, convention, &[], |calls, _| calls.emit_return())?;
        if convention == Convention::SystemV {
            let cached = self.builtin(machine, BuiltinStep::CachedReturn, convention, &[], |calls, _| {
                calls.emit_cached_return(step.address)
            })?;
            step = cached.also(step);
        }
        Ok(step.also(self.return_needs))
    }

    /// The number for the inlined call that has this `order`, starts at the first of `addresses`, and fires `event` at the
    /// others.
    pub fn inlined_call(&mut self, addresses: Vec<u64>, order: SourceOrder, event: EventId) -> u32 {
        self.inlined_calls.insert_full((addresses, order, event)).0 as u32 + 1
    }

    /// The generated handler for one `probe` of an inlined call that fires `event` when it returns.
    pub fn inlined_step(
        &mut self,
        machine: &dyn Machine,
        convention: Convention,
        event: EventId,
        probe: InlinedProbe,
        which: InlinedStep,
    ) -> Result<Step> {
        let (mut plan, bound) = (self.plan(machine, &[event])?, self.event(event));
        let builtin = BuiltinStep::Inlined(event, probe, which);
        if which == InlinedStep::TailCall && !self.builtins.contains_key(&builtin) {
            let step = self.image.helper(machine, 0, |e, _| emit_after_tail_call(e, probe.origin, plan))?;
            let words = plan_words(&[(step, bound.saved.len())]);
            plan = self.image.reserve(machine, 8 * words.len() as u64)?;
            machine.write_words(plan, &words)?;
        }
        let step = self.builtin(machine, builtin, convention, &bound.texts, |calls, evaluator| match which {
            InlinedStep::Entry => calls.emit_inlined_entry(evaluator, probe, plan, &Vec::from_iter(&bound.saved)),
            InlinedStep::Exit | InlinedStep::SilentExit => calls.emit_inlined_exit(probe, which == InlinedStep::Exit),
            InlinedStep::TailCall => calls.emit_inlined_tail_call(probe, plan),
            InlinedStep::Doubt(number) => calls.emit_inlined_doubt(probe, number),
            InlinedStep::Bypass => calls.emit_inlined_bypass(probe),
        })?;
        Ok(if which == InlinedStep::Exit { step.also(self.step(machine, event)?) } else { step })
    }

    /// The generated handler for a probed tail call, or for an indirect jump, which is a tail call unless it lands
    /// `within` its own function. `is_loaders` is for the dynamic loader's jump at the end of a lazy binding.
    pub fn jump_step(
        &mut self,
        machine: &dyn Machine,
        convention: Convention,
        within: Option<Range<u64>>,
        is_loaders: bool,
    ) -> Result<Step> {
        let within = within.map(|range| (range.start, range.end));
        let builtin = BuiltinStep::Jump { is_go: convention == Convention::Go, within, is_loaders };
        let step = self.builtin(machine, builtin, convention, &[], |calls, _| calls.emit_jump(within, is_loaders))?;
        Ok(Step { reads_destination: true, ..step })
    }

    /// The generated handler for a probe that the tracer places for its own needs, such as noticing a fork. If
    /// `condition` is nonzero, it calls the tracer with `number` and that value.
    pub fn internal_probe_step(&mut self, machine: &dyn Machine, number: u64, condition: &Expr) -> Result<Step> {
        let builtin = BuiltinStep::InternalProbe(number, condition.clone());
        self.builtin(machine, builtin, Convention::SystemV, &[], |_, evaluator| {
            emit_internal_probe(evaluator, condition, number)
        })
    }

    /// The generated handler for the entry of a function like `swapcontext`. It records the context that `register`
    /// points to, so that the calls of coroutines that share a stack can be told apart.
    pub fn switch_step(&mut self, machine: &dyn Machine, register: u8) -> Result<Step> {
        self.builtin(machine, BuiltinStep::Switch(register), Convention::SystemV, &[], |calls, _| {
            calls.emit_switch(register)
        })
    }

    /// The generated handler before the `syscall` instruction that ends at `end`. It calls `first`, and then the steps
    /// in `by_number` that are for the call's number.
    pub fn system_call_step(
        &mut self,
        machine: &dyn Machine,
        end: u64,
        first: Option<Step>,
        by_number: &[(u32, Step)],
    ) -> Result<Step> {
        let addresses: Vec<_> = by_number.iter().map(|&(number, step)| (number, step.address)).collect();
        let first_address = first.map(|step| step.address);
        let builtin = BuiltinStep::SystemCall(end, first_address, addresses.clone());
        let step = self.builtin(machine, builtin, Convention::SystemV, &[], |calls, _| {
            emit_system_call(calls.e, end, first_address, &addresses)
        })?;
        Ok(by_number.iter().map(|&(_, step)| step).chain(first).fold(step, Step::also))
    }

    /// The generated function that records the entry of a system call, so that `events` fire when it returns. With no
    /// events, it only removes the record of an earlier call.
    pub fn system_call_record_step(&mut self, machine: &dyn Machine, events: &[EventId]) -> Result<Step> {
        let plan = if events.is_empty() { None } else { Some(self.plan(machine, events)?) };
        let bound: Vec<_> = events.iter().map(|&event| self.event(event)).collect();
        let saved: Vec<_> = bound.iter().flat_map(|event| &event.saved).collect();
        let texts: Vec<_> = bound.iter().flat_map(|event| event.texts.clone()).collect();
        let builtin = BuiltinStep::SystemCallRecord(events.to_vec());
        self.builtin(machine, builtin, Convention::SystemV, &texts, |calls, evaluator| {
            calls.emit_system_call_record(evaluator, plan, &saved)
        })
    }

    /// The generated handler after the `syscall` instruction that ends at `end`. `runs_in_place` says that no probe has
    /// moved that instruction. Fetch it after all calls of `system_call_record_step`, as with `return_step`.
    pub fn system_call_return_step(&mut self, machine: &dyn Machine, end: u64, runs_in_place: bool) -> Result<Step> {
        let finish = self.builtin(machine, BuiltinStep::SystemCallReturn, Convention::SystemV, &[], |calls, _| {
            calls.emit_system_call_return()
        })?;
        let builtin = BuiltinStep::AfterSystemCall(end, runs_in_place);
        let step = self.builtin(machine, builtin, Convention::SystemV, &[], |calls, _| {
            emit_after_system_call(calls.e, end, runs_in_place, finish.address)
        })?;
        Ok(step.also(finish).also(self.return_needs))
    }

    pub fn holds_code(&self, address: u64) -> bool {
        self.image.holds_code(address)
    }

    /// Whether the instruction at `address` is generated code that reads the target's memory. The tracer skips such an
    /// instruction if it faults.
    pub fn reads_program_at(&self, address: u64) -> bool {
        self.image.reads_program_at(address)
    }

    /// Copies the used part of the memory shared with the target, for a checkpoint. No thread may be running generated
    /// code.
    pub fn save_shared(&self, machine: &dyn Machine) -> Vec<u64> {
        machine.shared()[..self.image.shared_words()].iter().map(|word| word.load(Relaxed)).collect()
    }

    /// Restores the memory shared with the target from a checkpoint that [`Engine::save_shared`] took. The flags
    /// `ALIVE` and `MAY_SYSCALL` are left alone, since they describe the present tracer and process.
    pub fn restore_shared(&self, machine: &dyn Machine, saved: &[u64]) {
        let words = machine.shared()[..self.image.shared_words().max(saved.len())].iter().enumerate();
        for (index, word) in words.skip(shared::GENERATION.offset as usize / 8) {
            word.store(saved.get(index).copied().unwrap_or(0), Relaxed);
        }
    }

    /// A copy of this engine for a forked child, whose machine `child` has been given fresh shared memory.
    pub fn fork(&self, parent: &dyn Machine, child: &dyn Machine) -> Engine {
        let inherited = self.monitors.iter().flat_map(|monitor| monitor.inherited_words());
        let inherited = inherited.chain(self.stacks.searches.inherited_words());
        let common = [shared::MAY_SYSCALL, clock::SCALE, clock::OFFSET, clock::CEILING];
        for word in inherited.chain(common.map(|field| field.offset as usize / 8)) {
            child.shared()[word].store(parent.shared()[word].load(SeqCst), SeqCst);
        }
        child.shared_word(shared::GENERATION).store(parent.shared_word(shared::GENERATION).load(SeqCst) + 1, SeqCst);
        Engine { unprinted: Vec::new(), ..self.clone() }
    }

    /// The address ranges that the engine has mapped for generated code and its data, not counting the memory shared
    /// with the tracer.
    pub fn regions(&self) -> impl Iterator<Item = Range<u64>> {
        self.image.code_regions.iter().chain(&self.image.data_regions).cloned()
    }
}
