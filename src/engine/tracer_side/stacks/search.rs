//! The tracer's side of the searches of a stack: it tells generated code what each looks for, and has the steps compiled
//! that keep their marks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};

use crate::base::address::Address;
use crate::engine::bound::Sought;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::stacks::marks::{emit_call, emit_tail_jump};
use crate::engine::codegen::stacks::search::{Routines, Searches};
use crate::engine::layout::field::Field;
use crate::engine::layout::stack_search::{header, mark, table};
use crate::engine::machine::Machine;
use crate::target::probe::Step;

/// Ranges of code, each with its bits of `layout::stack_search::role`. They may overlap.
pub type Roles = Vec<(Range<Address>, u8)>;

/// A step that keeps the marks of a search.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MarkStep {
    /// The step at a tail jump, which reports a new caller as the tracer's own probe with this number.
    TailJump { probe: u64 },
    /// The step before the call instruction with this return address.
    Call { return_address: Address },
}

#[derive(Clone, Default)]
struct Search {
    /// The offset of the search's header in the shared memory.
    header: u64,
    /// The address of the marks, or zero until they are needed.
    marks: u64,
    steps: HashMap<MarkStep, Step>,
    /// The address of each table that has been written, so that a library which comes and goes needs no more memory.
    tables: HashMap<Vec<u8>, u64>,
}

impl Search {
    fn word<'a>(&self, machine: &'a dyn Machine, field: Field) -> &'a AtomicU64 {
        &machine.shared()[(self.header as usize + field.offset as usize) / 8]
    }
}

/// The searches of one address space.
#[derive(Clone, Default)]
pub struct StackSearches {
    pub(in crate::engine) generated: Searches,
    known: HashMap<Sought, Search>,
    last_stamp: u64,
    has_had_signal: bool,
}

impl StackSearches {
    pub(super) fn add(&mut self, image: &mut Image, machine: &dyn Machine, shared: u64, sought: &Sought) -> Result<()> {
        if !self.known.contains_key(sought) {
            let search = Search { header: image.reserve_shared(8 * header::WORDS as u64)?, ..Search::default() };
            self.last_stamp += 1;
            search.word(machine, header::STAMP).store(self.last_stamp, SeqCst);
            search.word(machine, header::SIGNALS).store(self.has_had_signal.into(), SeqCst);
            self.generated.headers.insert(sought.clone(), shared + search.header);
            self.known.insert(sought.clone(), search);
        }
        Ok(())
    }

    /// Says what the code of the process means for a search. Threads may be searching meanwhile.
    pub fn set_roles(
        &mut self,
        image: &mut Image,
        machine: &dyn Machine,
        sought: &Sought,
        roles: &Roles,
    ) -> Result<()> {
        let search = self.known.get_mut(sought).context("a search of the stack was not prepared")?;
        let bytes = encode_table(search.marks, *sought == Sought::Handler, roles);
        let address = match search.tables.get(&bytes) {
            _ if roles.is_empty() && *sought != Sought::Handler => 0,
            Some(&address) => address,
            None => {
                let address = image.reserve(machine, bytes.len() as u64)?;
                machine.write(address, &bytes)?;
                search.tables.insert(bytes, address);
                address
            }
        };
        if search.word(machine, header::TABLE).swap(address, SeqCst) != address {
            self.forget_answers(machine);
        }
        Ok(())
    }

    /// Makes the answers that generated code remembers stale.
    pub(super) fn forget_answers(&mut self, machine: &dyn Machine) {
        for search in self.known.values() {
            self.last_stamp += 1;
            search.word(machine, header::STAMP).store(self.last_stamp, SeqCst);
        }
    }

    /// Reserves the marks of a search for a function that makes tail calls. Call this before [`Self::set_roles`].
    pub fn reserve_marks(&mut self, image: &mut Image, machine: &dyn Machine, sought: &Sought) -> Result<()> {
        if let Some(search) = self.known.get_mut(sought).filter(|search| search.marks == 0) {
            search.marks = image.reserve(machine, mark::SIZE)?;
        }
        Ok(())
    }

    pub fn mark_step(
        &mut self,
        image: &mut Image,
        machine: &dyn Machine,
        runtime: &Runtime,
        sought: &Sought,
        which: MarkStep,
    ) -> Result<Step> {
        let search = self.known.get_mut(sought).filter(|search| search.marks != 0);
        let (search, routines): (_, Routines) = search.zip(self.generated.routines).context("a search has no marks")?;
        if let Some(&step) = search.steps.get(&which) {
            return Ok(step);
        }
        let step = image.install(machine, 0, |e, _| match which {
            MarkStep::TailJump { probe } => emit_tail_jump(e, runtime, routines, runtime.shared + search.header, probe),
            MarkStep::Call { return_address } => emit_call(e, routines, search.marks, return_address.get()),
        })?;
        search.steps.insert(which, step);
        Ok(step)
    }

    /// Tells `in_handler()` that a thread is about to get a signal, or may have had one unseen.
    pub fn note_signal(&mut self, machine: &dyn Machine) {
        self.has_had_signal = true;
        if let Some(search) = self.known.get(&Sought::Handler) {
            search.word(machine, header::SIGNALS).fetch_add(1, SeqCst);
        }
    }

    /// The indices of the words of the shared memory that a forked child copies from its parent.
    pub(in crate::engine) fn inherited_words(&self) -> impl Iterator<Item = usize> {
        self.known.values().flat_map(|search| (search.header as usize / 8..).take(header::WORDS))
    }
}

/// The bytes of a table, as `layout::stack_search::table` has them.
fn encode_table(marks: u64, seeks_signal: bool, roles: &Roles) -> Vec<u8> {
    let mut filter = vec![0; table::FILTER_SIZE as usize];
    let bounds = roles.iter().flat_map(|(range, _)| [range.start, range.end]);
    let mut rows: BTreeMap<Address, u8> = bounds.chain([Address::ZERO]).map(|start| (start, 0)).collect();
    for (range, role) in roles.iter().filter(|(range, _)| !range.is_empty()) {
        for (_, row) in rows.range_mut(range.clone()) {
            *row |= role;
        }
        let blocks = range.start.get() >> table::BLOCK_BITS..=(range.end.get() - 1) >> table::BLOCK_BITS;
        for block in blocks.take(filter.len()) {
            filter[(block % table::FILTER_SIZE) as usize] = 1;
        }
    }
    let head = [marks, seeks_signal.into(), rows.len() as u64].into_iter().flat_map(u64::to_le_bytes);
    let rows = rows.iter().flat_map(|(start, &role)| (start.get() << table::ROLE_BITS | u64::from(role)).to_le_bytes());
    head.chain(filter).chain(rows).collect()
}
