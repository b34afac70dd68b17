//! [`Monitor`]: one property in one machine, with its data, its counters, and its steps, which are compiled as they are
//! needed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};

use super::history::cycle::reserve_order;
use super::stacks::{ReportOptions, Stacks};
use super::time::{Timeouts, reserve_timers};
use crate::base::Interner;
use crate::engine::automaton::{Automaton, EventOrigin};
use crate::engine::bound::{BoundEvent, Expr, pack_text};
use crate::engine::codegen::emit::{Emit, Value};
use crate::engine::codegen::expression::Library;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::instances::Table;
use crate::engine::codegen::instances::findings::{Reported, emit_report};
use crate::engine::codegen::instances::joins::Joins;
use crate::engine::codegen::instances::timers::{Rescheduling, Timers};
use crate::engine::codegen::order::OrderFunctions;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::runtime::text::Texts;
use crate::engine::codegen::stacks::StackTop;
use crate::engine::codegen::stacks::owner::emit_find_frame;
use crate::engine::codegen::stacks::search::Searches;
use crate::engine::codegen::step::timeouts::{Expiry, Sweep, emit_firing};
use crate::engine::codegen::step::{Helpers, StepContext};
use crate::engine::layout::descriptors::Descriptors;
use crate::engine::layout::field::Field;
use crate::engine::layout::findings::{copies, former_life};
use crate::engine::layout::history::MOVE_BITS;
use crate::engine::layout::kinds::StoredKinds;
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{EXCUSES, Storage, TOMBSTONE_BITS, counters};
use crate::engine::layout::time::Queue;
use crate::engine::layout::value::tag;
use crate::engine::machine::Machine;
use crate::lang::ir::{OrderVerb, Trigger};
use crate::target::probe::frame::Step;

/// The run-time checker of one property's state machine in one address space: its table of monitored objects, its
/// counters, and its compiled event handlers.
#[derive(Clone)]
pub struct Monitor {
    pub automaton: Rc<Automaton>,
    /// Whether objects may have had events before the monitor's probes were placed, as after an attach.
    pub has_unseen_past: bool,
    options: ReportOptions,
    pub(super) storage: Storage,
    pub(super) descriptors: RefCell<Descriptors>,
    pub(super) events: Interner<Rc<BoundEvent>>,
    pub(super) stored_kinds: StoredKinds,
    helpers: Option<Helpers>,
    /// The functions that have been compiled so far.
    steps: HashMap<StepKind, Step>,
    is_timed: bool,
}

/// One of the functions of a monitor. `codegen::step::timeouts` explains the last two.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum StepKind {
    /// The step of the event with this index in `events`.
    Event(usize),
    Expiry,
    Sweep(Sweep),
}

/// The parts of an engine with which a monitor compiles and installs its functions.
pub(super) struct Compiler<'a> {
    pub image: &'a mut Image,
    pub machine: &'a dyn Machine,
    pub runtime: &'a Runtime,
    pub texts: &'a Texts,
    pub stacks: &'a mut Stacks,
}

impl Monitor {
    pub(super) fn new(
        image: &mut Image,
        machine: &dyn Machine,
        automaton: Rc<Automaton>,
        number: usize,
        has_unseen_past: bool,
        is_split: bool,
        options: ReportOptions,
    ) -> Result<Self> {
        let layout = &automaton.layout;
        let states = automaton.property.states.len();
        let mut template = vec![0; layout.instance_size() as usize / 8];
        for (index, value) in automaton.initial.iter().enumerate() {
            let pair = match value {
                Expr::Integer(value) => [*value as u64, (*value >> 64) as u64],
                Expr::Float(bits) => [*bits, tag::FLOAT as u64],
                Expr::Text(text) => [pack_text(image.text(machine, text)?, text.len() as u64), tag::TEXT as u64],
                _ => bail!("an initial value is not a literal"),
            };
            template[layout.variable(index).offset as usize / 8..][..2].copy_from_slice(&pair);
        }
        if layout.joins {
            template[layout.lineage().offset as usize / 8..][..layout.lineage_length()].fill(u64::MAX);
        }
        let shards = image.reserve_shards(machine, is_split, true, automaton.counter_words())?;
        let storage = Storage {
            number,
            shards,
            timers: reserve_timers(image, machine, &automaton, shards)?,
            order: reserve_order(image, machine, &automaton)?,
            template: image.reserve(machine, layout.instance_size() as u64)?,

            tombstones: if has_unseen_past && !layout.joins {
                Some(image.reserve(machine, 8 << TOMBSTONE_BITS)?)
            } else {
                None
            },
            excuses: if has_unseen_past { Some(image.reserve(machine, 8 * EXCUSES)?) } else { None },
            former_lives: if layout.has_former_lives && automaton.source == EventOrigin::Program {
                Some(image.reserve(machine, 1 << (former_life::SLOT_BITS + former_life::SIZE_BITS))?)
            } else {
                None
            },
            copies: if options.counts_copies { Some(image.reserve_shared(copies::SIZE)?) } else { None },
            unarmed: image.reserve_shared(8 * states as u64)?,
        };
        machine.write_words(storage.template, &template)?;
        let stored_kinds = StoredKinds::new(&automaton.initial);
        Ok(Monitor {
            automaton,
            has_unseen_past,
            options,
            storage,
            descriptors: RefCell::default(),
            events: Interner::default(),
            stored_kinds,
            helpers: None,
            steps: HashMap::new(),
            is_timed: false,
        })
    }

    /// Forgets all monitored objects and zeroes all counters, but keeps the list of events. No thread may be running
    /// generated code.
    pub(super) fn restart(&mut self, image: &mut Image, machine: &dyn Machine, has_unseen_past: bool) -> Result<()> {
        /// The machine code of a step that returns at once: `xor eax, eax; ret`.
        const DO_NOTHING: [u8; 3] = [0x31, 0xC0, 0xC3];
        // The copies of violations that have been counted so far must still reach the report, so their table is kept.
        let options = ReportOptions { counts_copies: false, ..self.options };
        let Storage { number, shards, .. } = self.storage;
        let fresh =
            Monitor::new(image, machine, self.automaton.clone(), number, has_unseen_past, shards.count > 1, options)?;
        // Calls in progress still point to the old event handlers, and will run them when they return. So those
        // handlers are overwritten to do nothing.
        for (_, step) in self.steps.drain() {
            machine.write(step.address, &DO_NOTHING)?;
        }
        self.storage = Storage { copies: self.storage.copies, ..fresh.storage };
        self.helpers = None;
        self.has_unseen_past = has_unseen_past;
        Ok(())
    }

    /// Adds `event` unless it is known, and returns its index. If it lets a variable or a key hold a new type, all
    /// compiled handlers are dropped, since they were specialised for the old types.
    pub(super) fn add_event(&mut self, event: BoundEvent) -> usize {
        self.is_timed |= event.reads_clock();
        let event = Rc::new(event);
        let (number, is_new) = self.events.insert_full(event.clone());
        let mut stored_kinds = self.stored_kinds.clone();
        if is_new {
            stored_kinds.cover(&self.automaton.property, [&*event].into_iter());
        }
        if stored_kinds != self.stored_kinds {
            stored_kinds.cover(&self.automaton.property, self.events.iter().map(|event| &**event));
            self.stored_kinds = stored_kinds;
            self.helpers = None;
            self.steps.clear();
        }
        number
    }

    /// The function of this `kind`, which is compiled on first use.
    pub(super) fn step(&mut self, compiler: &mut Compiler, kind: StepKind) -> Result<Step> {
        if let Some(&step) = self.steps.get(&kind) {
            return Ok(step);
        }
        let helpers = match self.helpers {
            Some(helpers) => helpers,
            None => self.install_helpers(compiler)?,
        };
        self.helpers = Some(helpers);
        let step = match kind {
            StepKind::Event(event) => self.install_step(compiler, helpers, event)?,
            StepKind::Expiry => self.install_expiry(compiler, helpers)?,
            StepKind::Sweep(sweep) => {
                let expiry = self.step(compiler, StepKind::Expiry)?;
                self.install_timing(compiler, helpers, 0, &|it, _| it.emit_sweep(expiry.address, sweep))?.also(expiry)
            }
        };
        let moves = self.descriptors.borrow().moves.len();
        ensure!(moves <= 1 << MOVE_BITS, "{}: too many transitions", self.automaton.property.name);
        self.steps.insert(kind, step);
        Ok(step)
    }

    fn install_helpers(&self, compiler: &mut Compiler) -> Result<Helpers> {
        let Compiler { image, machine, runtime, texts, stacks } = compiler;
        let library = Library { runtime, texts, constants: &HashMap::new(), searches: &Searches::default() };
        let layout = &self.automaton.layout;
        let stored_kinds = &self.stored_kinds;
        let storage = self.storage;
        let keeps_stacks = self.stack_depth().is_some_and(|depth| depth > 1);
        let keep_stack = if keeps_stacks { Some(stacks.keep(image, *machine, runtime)?) } else { None };
        let unwinder = if storage.copies.is_some() { Some(stacks.unwinder(image, *machine, runtime)?) } else { None };
        let verbs = self.automaton.property.order_verbs();
        let finds_frames = verbs.contains(&OrderVerb::Anchor) && self.stack_depth().is_some();
        let frame_unwinder = finds_frames.then(|| stacks.unwinder(image, *machine, runtime)).transpose()?;
        let mut install = |parameters, body: &dyn Fn(Table, &[Value]) -> Value| {
            image.helper(*machine, parameters, |e, given| body(Table { e, library, layout, stored_kinds }, given))
        };
        Ok(Helpers {
            create: install(3, &|table, given| table.emit_create(given[0], given[1], given[2]))?,
            discard: install(2, &|table, given| table.emit_discard(given[0], given[1]))?,
            joins: layout.joins.then(|| Joins::install(&mut install, storage.template)).transpose()?,
            reschedule: match storage.timers {
                Some(timers) => install(Rescheduling::PARAMETERS, &|table, given| {
                    let timers = Timers { table, shards: storage.shards, storage: timers };
                    timers.emit_reschedule(&Rescheduling::of_parameters(given))
                })?,
                None => 0,
            },
            keep_stack,
            order: storage
                .order
                .map(|it| OrderFunctions::install(&mut install, &verbs, storage, it, unwinder))
                .transpose()?,
            find_frame: match frame_unwinder {
                Some(unwinder) => Some(install(5, &|table, given| {
                    emit_find_frame(table.e, runtime, unwinder, StackTop::of_parameters(given), given[3], given[4])
                })?),
                None => None,
            },
            report: if storage.copies.is_some() || storage.former_lives.is_some() {
                Some(install(Reported::PARAMETERS, &|table, given| {
                    emit_report(table, storage, unwinder, &Reported::of_parameters(given))
                })?)
            } else {
                None
            },
        })
    }

    /// Compiles the step of the event with the index `event`, or its firing if it is a timeout.
    fn install_step(&mut self, compiler: &mut Compiler, helpers: Helpers, event: usize) -> Result<Step> {
        let bound = self.events[event].clone();
        let catches_up = self.storage.timers.is_some() && !bound.is_timeout();
        let expiry = if catches_up { self.step(compiler, StepKind::Expiry)? } else { Step::default() };
        let Compiler { image, machine, runtime, texts, stacks } = compiler;
        let constants = image.constants(*machine, &bound.texts)?;
        let library = Library { runtime, texts, constants: &constants, searches: &stacks.searches.generated };
        let position = self.automaton.triggers().iter().position(|&trigger| *trigger == bound.trigger);
        ensure!(position.is_some() || bound.is_timeout(), "the property has no transition for an event");
        let mut install = |parameters, body: &dyn Fn(&StepContext, &[Value]) -> Value| {
            image.install(*machine, parameters, |e: &Emit, given| {
                let context = StepContext {
                    table: Table { e, library, layout: &self.automaton.layout, stored_kinds: &self.stored_kinds },
                    property: &self.automaton.property,
                    arrows: self.automaton.counted_arrows(),
                    event: &bound,
                    index: event,
                    storage: self.storage,
                    helpers,
                    expiry: expiry.address,
                    stack_depth: self.stack_depth().unwrap_or(1),
                    survives_violations: self.options.survives_violations,
                    seen: self.automaton.seen_flag(position.unwrap_or_default()),
                    descriptors: &self.descriptors,
                };
                body(&context, given)
            })
        };
        if bound.is_timeout() {
            return install(4, &emit_firing);
        }
        let has_fast_path = Cell::new(false);
        let slow_path = install(0, &|context, _| {
            has_fast_path.set(context.has_fast_path());
            context.emit_slow_path()
        })?;
        let slow_path = slow_path.also(expiry);
        if !has_fast_path.get() {
            return Ok(slow_path);
        }
        Ok(install(0, &|context, _| context.emit_fast_path(slow_path.address))?.also(slow_path))
    }

    fn install_expiry(&mut self, compiler: &mut Compiler, helpers: Helpers) -> Result<Step> {
        let automaton = self.automaton.clone();
        let mut firings = Vec::new();
        for Queue { trigger, .. } in &automaton.layout.queues {
            let event = self.events.iter().position(|event| event.trigger == *trigger);
            let event = event.with_context(|| format!("{}: `{trigger}` is not bound", automaton.property.name))?;
            firings.push(self.step(compiler, StepKind::Event(event))?);
        }
        let addresses = Vec::from_iter(firings.iter().map(|firing| firing.address));
        let expiry = self.install_timing(compiler, helpers, 4, &|it, given| it.emit(&addresses, given))?;
        Ok(firings.into_iter().fold(expiry, Step::also))
    }

    /// Compiles a function that works on the timers, and belongs to no one event.
    fn install_timing(
        &self,
        compiler: &mut Compiler,
        helpers: Helpers,
        parameters: usize,
        body: &dyn Fn(Expiry, &[Value]) -> Value,
    ) -> Result<Step> {
        let library = Library {
            runtime: compiler.runtime,
            texts: compiler.texts,
            constants: &HashMap::new(),
            searches: &Searches::default(),
        };
        compiler.image.install(compiler.machine, parameters, |e, given| {
            let table = Table { e, library, layout: &self.automaton.layout, stored_kinds: &self.stored_kinds };
            Expiry::of(table, self.storage, helpers).map_or_else(|| e.word(0), |expiry| body(expiry, given))
        })
    }

    /// The most frames that each move keeps. `None` if the events come from a trace, which has no stacks.
    pub(super) fn stack_depth(&self) -> Option<u8> {
        let asked = self.options.stack_depth.or(self.automaton.property.stack_depth);
        (self.automaton.source == EventOrigin::Program).then_some(asked.unwrap_or(1))
    }

    /// The events that this process has been seen to have, whether or not they moved an instance.
    pub fn seen(&self, machine: &dyn Machine) -> Vec<&Trigger> {
        let triggers = self.automaton.triggers();
        let mut flags = Vec::new();
        for index in (0..triggers.len()).step_by(8) {
            let words = self.storage.shards.words(self.automaton.seen_flag(index));
            flags.extend(words.fold(0, |any, word| any | machine.shared()[word].load(SeqCst)).to_le_bytes());
        }
        triggers.into_iter().zip(flags).filter(|&(_, flag)| flag != 0).map(|(trigger, _)| trigger).collect()
    }

    /// The property's total for the counter `field`: the sum of its per-shard and per-thread copies.
    pub(super) fn total(&self, machine: &dyn Machine, field: Field) -> u64 {
        self.storage.shards.words(field).map(|word| machine.shared()[word].load(SeqCst)).fold(0, u64::wrapping_add)
    }

    /// Whether any of the property's events has ever been found in this address space, for example as a function that
    /// can be probed. A property with nothing but timeouts has all that it needs.
    pub fn has_events(&self) -> bool {
        let layout = &self.automaton.layout;
        !self.events.is_empty() || layout.classes.is_empty() && !layout.queues.is_empty()
    }

    /// Whether an event with this `trigger` has been added.
    pub fn has_event(&self, trigger: &Trigger) -> bool {
        self.events.iter().any(|event| event.trigger == *trigger)
    }

    /// Whether any event that has been added needs the time.
    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    /// The number of events in this process that have made some monitored object take a transition.
    pub fn events(&self, machine: &dyn Machine) -> u64 {
        let arrows = if self.automaton.layout.joins { Vec::new() } else { self.arrow_counts(machine) };
        let arrows = arrows.into_iter().zip(self.automaton.counted_arrows());
        let of_events = arrows.filter(|(_, (_, trigger, _))| !trigger.is_timeout());
        of_events.map(|(count, _)| count).fold(self.total(machine, counters::EVENTS), u64::wrapping_add)
    }

    /// This automaton's contribution to the event count that is reported for its property. A property can be compiled
    /// to several automata, so events that another of them counts are left out.
    pub fn share_of_events(&self, machine: &dyn Machine) -> u64 {
        let uncounted = self.total(machine, counters::UNCOUNTED);
        self.events(machine).saturating_sub(uncounted)
    }

    /// The number of monitored objects that this process has left in a non-accepting state, such as files not closed
    /// yet.
    pub fn pending(&self, machine: &dyn Machine) -> u64 {
        self.total(machine, counters::PENDING) + u64::from(self.is_pending_untouched(machine))
    }

    /// Whether the property has one global instance, whose initial state is non-accepting, and no event has happened.
    /// That instance must be reported as unfinished although it is not in the hash table yet.
    pub(super) fn is_pending_untouched(&self, machine: &dyn Machine) -> bool {
        let layout = &self.automaton.layout;
        let is_first_process = machine.shared_word(shared::GENERATION).load(SeqCst) == 0;
        let is_stored = || Timeouts::of(self, machine).is_some_and(Timeouts::has_created_instance);
        layout.keys == 0 && layout.unfinished[0] && is_first_process && self.events(machine) == 0 && !is_stored()
    }

    /// The number of monitored objects in each state of the property's automaton.
    pub fn population(&self, machine: &dyn Machine) -> Vec<u64> {
        // The per-shard and per-thread counts are read while threads run. The sum may include an object's decrement but
        // miss its earlier increment, so it is clamped at zero.
        let count = |state| self.total(machine, counters::POPULATION.nth(state)).cast_signed().max(0).cast_unsigned();
        (0..self.automaton.needs.len()).map(count).collect()
    }

    /// How often this process has taken each edge of the state machine, in the order of `Automaton::counted_arrows`.
    pub fn arrow_counts(&self, machine: &dyn Machine) -> Vec<u64> {
        let first = counters::POPULATION.nth(self.automaton.property.states.len());
        (0..self.automaton.counted_arrows().len()).map(|arrow| self.total(machine, first.nth(arrow))).collect()
    }

    /// The triggers, such as calls and writes, that need probes now: those of every state that some object is in, and
    /// those of the initial state if a new object can appear.
    pub fn awaited(&self, machine: &dyn Machine) -> BTreeSet<Trigger> {
        let population = self.population(machine);
        let next_is_new = !self.automaton.layout.is_single() || population.iter().all(|&count| count == 0);
        let occupied = population.iter().enumerate().filter(|&(state, &count)| count != 0 || state == 0 && next_is_new);
        occupied.flat_map(|(state, _)| self.automaton.needs[state].iter().cloned()).collect()
    }

    /// Tells generated code that the triggers in `armed` have probes. From now on, when an object enters a state that
    /// needs any other trigger, the code asks the tracer for more probes with `Upcall::Arm`.
    pub fn set_armed(&self, machine: &dyn Machine, armed: &BTreeSet<Trigger>) {
        for (state, needs) in self.automaton.needs.iter().enumerate() {
            machine.shared()[self.storage.unarmed as usize / 8 + state].store((!needs.is_subset(armed)).into(), SeqCst);
        }
    }

    /// Whether every event handler that was running before this call has finished, as in an RCU grace period. That is
    /// so once each lock, and each thread's busy flag, has been seen clear. All later handlers see the set of probes
    /// that [`Monitor::set_armed`] announced.
    pub fn steps_have_ended(&self, machine: &dyn Machine) -> bool {
        const MOST_TRIES: usize = 10_000;
        let is_seen_free = |lock: usize| (0..MOST_TRIES).any(|_| machine.shared()[lock].load(SeqCst) == 0);
        self.storage.shards.words(counters::LOCK).all(is_seen_free)
    }

    /// The indices of the shared-memory words that a forked child copies from its parent: the number of objects in each
    /// state, the flags for states that lack probes, and each thread's latest instance. Locks and all other counters
    /// start at zero.
    pub(super) fn inherited_words(&self) -> impl Iterator<Item = usize> + use<> {
        let storage = self.storage;
        let states = 0..self.automaton.needs.len();
        states
            .flat_map(move |state| {
                storage.shards.words(counters::POPULATION.nth(state)).chain([storage.unarmed as usize / 8 + state])
            })
            .chain(storage.shards.thread_slot_words(counters::LATEST))
    }
}
