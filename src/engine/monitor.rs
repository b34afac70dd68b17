//! One property in one machine: its data, and its steps, compiled as they are needed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};

use super::advance::EXCUSES;
use super::automaton::Automaton;
use super::bound::{BoundEvent, Expr, pack_text};
use super::catalogue::{Catalogue, Numbering};
use super::emit::{self, Field, Value};
use super::evaluate::Library;
use super::image::{Image, Machine};
use super::instances::Table;
use super::joins::Joins;
use super::kinds::Contents;
use super::layout::{MOVE_BITS, TOMBSTONE_BITS, tag, tally};
use super::runtime::Runtime;
use super::step::{Helpers, Home, StepContext};
use super::text::Texts;
use crate::lang::ir::Trigger;
use crate::target::probe::frame::Step;

#[derive(Clone)]
pub struct Monitor {
    pub automaton: Rc<Automaton>,
    /// Objects may have had a life before its probes were placed.
    pub has_unseen_past: bool,
    pub(super) home: Home,
    pub(super) catalogue: RefCell<Catalogue>,
    pub(super) events: Numbering<Rc<BoundEvent>>,
    pub(super) contents: Contents,
    helpers: Option<Helpers>,
    steps: HashMap<usize, Step>,
}

impl Monitor {
    pub(super) fn new(
        image: &mut Image,
        machine: &dyn Machine,
        automaton: Rc<Automaton>,
        number: usize,
        has_unseen_past: bool,
    ) -> Result<Self> {
        let (shape, states) = (&automaton.shape, automaton.property.states.len());
        let mut template = vec![0; shape.instance_size() as usize / 8];
        for (index, value) in automaton.initial.iter().enumerate() {
            let pair = match value {
                Expr::Integer(value) => [*value as u64, (*value >> 64) as u64],
                Expr::Float(bits) => [*bits, tag::FLOAT as u64],
                Expr::Text(text) => [pack_text(image.text(machine, text)?, text.len() as u64), tag::TEXT as u64],
                _ => anyhow::bail!("an initial value is not a literal"),
            };
            template[shape.variable(index).offset as usize / 8..][..2].copy_from_slice(&pair);
        }
        if shape.joins {
            template[shape.lineage().offset as usize / 8..][..shape.lineage_length()].fill(u64::MAX);
        }
        let home = Home {
            number,
            shards: image.reserve_shards(
                machine,
                shape.common != 0,
                true,
                states + automaton.counted_arrows().len(),
            )?,
            template: image.reserve(machine, shape.instance_size() as u64)?,

            tombstones: (has_unseen_past && !shape.joins)
                .then(|| image.reserve(machine, 8 << TOMBSTONE_BITS))
                .transpose()?,
            excuses: has_unseen_past.then(|| image.reserve(machine, 8 * EXCUSES)).transpose()?,
            dormant: image.reserve_shared(8 * states as u64)?,
        };
        machine.write_words(home.template, &template)?;
        let contents = Contents::new(&automaton.initial);
        let (catalogue, events, steps) = Default::default();
        Ok(Monitor { automaton, has_unseen_past, home, catalogue, events, contents, helpers: None, steps })
    }

    /// Forgets every instance and count, and keeps the events. No thread may be in a step.
    pub(super) fn restart(&mut self, image: &mut Image, machine: &dyn Machine, has_unseen_past: bool) -> Result<()> {
        /// `xor eax, eax; ret`
        const DO_NOTHING: [u8; 3] = [0x31, 0xC0, 0xC3];
        let fresh = Monitor::new(image, machine, self.automaton.clone(), self.home.number, has_unseen_past)?;
        // The records of open calls still lead to the old steps.
        self.steps.drain().try_for_each(|(_, step)| machine.write(step.address, &DO_NOTHING))?;
        (self.home, self.helpers, self.has_unseen_past) = (fresh.home, None, has_unseen_past);
        Ok(())
    }

    pub(super) fn add_event(&mut self, event: BoundEvent) -> usize {
        let (known, event) = (self.events.items().len(), Rc::new(event));
        let (number, mut contents) = (self.events.number(event.clone()), self.contents.clone());
        if number == known {
            contents.cover(&self.automaton.property, [&*event].into_iter());
        }
        if contents != self.contents {
            contents.cover(&self.automaton.property, self.events.items().iter().map(|event| &**event));
            (self.contents, self.helpers) = (contents, None);
            self.steps.clear();
        }
        number
    }

    pub(super) fn step(
        &mut self,
        image: &mut Image,
        machine: &dyn Machine,
        tools: (&Runtime, &Texts),
        event: usize,
    ) -> Result<Step> {
        if let Some(&step) = self.steps.get(&event) {
            return Ok(step);
        }
        let bound = &self.events.items()[event];
        let constants = image.constants(machine, &bound.texts)?;
        let library = Library { runtime: tools.0, texts: tools.1, constants: &constants };
        let (shape, contents) = (&self.automaton.shape, &self.contents);
        let mut install = |parameters, body: &dyn Fn(Table, &[Value]) -> Value| {
            image.helper(machine, parameters, |e, given| body(Table { e, library, shape, contents }, given))
        };
        let helpers = match self.helpers {
            Some(helpers) => helpers,
            None => Helpers {
                create: install(3, &|table, given| table.emit_create(given[0], given[1], given[2]))?,
                discard: install(2, &|table, given| table.emit_discard(given[0], given[1]))?,
                joins: shape.joins.then(|| Joins::install(&mut install, self.home.template)).transpose()?,
            },
        };
        let mut install_step = |body: &dyn Fn(&StepContext) -> Value| {
            image.install(machine, 0, |e: &emit::Emit, _| {
                body(&StepContext {
                    table: Table { e, library, shape, contents },
                    property: &self.automaton.property,
                    arrows: self.automaton.counted_arrows(),
                    event: bound,
                    index: event,
                    home: self.home,
                    helpers,
                    catalogue: &self.catalogue,
                })
            })
        };
        let has_shortcut = Cell::new(false);
        let mut step = install_step(&|context| {
            has_shortcut.set(context.has_shortcut());
            context.emit()
        })?;
        if has_shortcut.get() {
            step = install_step(&|context| context.emit_shortcut(step.address))?.also(step);
        }
        let moves = self.catalogue.borrow().moves.items().len();
        ensure!(moves <= 1 << MOVE_BITS, "{}: too many transitions", self.automaton.property.name);
        self.helpers = Some(helpers);
        self.steps.insert(event, step);
        Ok(step)
    }

    pub(super) fn total(&self, machine: &dyn Machine, field: Field) -> u64 {
        self.home.shards.words(field).map(|word| machine.shared()[word].load(SeqCst)).fold(0, u64::wrapping_add)
    }

    /// Whether any of the property's events has ever had a site here.
    pub fn has_events(&self) -> bool {
        !self.events.items().is_empty()
    }

    /// How many events have moved an instance in this process.
    pub fn events(&self, machine: &dyn Machine) -> u64 {
        let arrows = if self.automaton.shape.joins { Vec::new() } else { self.arrow_counts(machine) };
        arrows.into_iter().fold(self.total(machine, tally::EVENTS), u64::wrapping_add)
    }

    /// The number of events that this automaton adds to its property's total.
    pub fn share_of_events(&self, machine: &dyn Machine) -> u64 {
        let uncounted = self.total(machine, tally::UNCOUNTED);
        self.events(machine).saturating_sub(uncounted)
    }

    /// How many instances this process has left in a non-accepting state.
    pub fn pending(&self, machine: &dyn Machine) -> u64 {
        self.total(machine, tally::PENDING) + u64::from(self.is_pending_untouched(machine))
    }

    /// The only instance of a property with no slicing exists from the start, and may be pending with no event at all.
    pub(super) fn is_pending_untouched(&self, machine: &dyn Machine) -> bool {
        let shape = &self.automaton.shape;
        let is_first_process = machine.shared_word(super::layout::shared::GENERATION).load(SeqCst) == 0;
        shape.keys == 0 && shape.unfinished[0] && is_first_process && self.events(machine) == 0
    }

    /// The number of instances in each state.
    pub fn population(&self, machine: &dyn Machine) -> Vec<u64> {
        // While threads run, an instance's leaving may be read without its entering.
        let count = |state| self.total(machine, tally::POPULATION.nth(state)).cast_signed().max(0).cast_unsigned();
        (0..self.automaton.needs.len()).map(count).collect()
    }

    /// The triggers that an instance, present or future, is waiting for.
    pub fn awaited(&self, machine: &dyn Machine) -> BTreeSet<Trigger> {
        let population = self.population(machine);
        let next_is_new = !self.automaton.shape.is_single() || population.iter().all(|&count| count == 0);
        let occupied = population.iter().enumerate().filter(|&(state, &count)| count != 0 || state == 0 && next_is_new);
        occupied.flat_map(|(state, _)| self.automaton.needs[state].iter().cloned()).collect()
    }

    /// Says which triggers have probes. From now on, an instance that enters a state which needs others asks for them.
    pub fn set_armed(&self, machine: &dyn Machine, armed: &BTreeSet<Trigger>) {
        for (state, needs) in self.automaton.needs.iter().enumerate() {
            machine.shared()[self.home.dormant as usize / 8 + state].store((!needs.is_subset(armed)).into(), SeqCst);
        }
    }

    /// Whether every step that began before this call has ended. Later steps see what [`Monitor::set_armed`] said.
    pub fn steps_have_ended(&self, machine: &dyn Machine) -> bool {
        const PATIENCE: usize = 10_000;
        let is_seen_free = |lock: usize| (0..PATIENCE).any(|_| machine.shared()[lock].load(SeqCst) == 0);
        self.home.shards.words(tally::LOCK).all(is_seen_free)
    }

    /// The words of shared memory that a forked child starts with: all but the locks, and what the parent answers for.
    pub(super) fn inherited_words(&self) -> impl Iterator<Item = usize> + use<> {
        let (home, states) = (self.home, 0..self.automaton.needs.len());
        states
            .flat_map(move |state| {
                home.shards.words(tally::POPULATION.nth(state)).chain([home.dormant as usize / 8 + state])
            })
            .chain(home.shards.lane_words(tally::LATEST))
    }
}
