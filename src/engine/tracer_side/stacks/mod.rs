//! The tracer's side of taking stacks: it installs the unwinder, gives it unwind tables, and reads the depot.
//! `search` has what `inside` and `in_handler` need.

mod search;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};

use self::search::StackSearches;
pub use self::search::{MarkStep, Roles};
use crate::base::address::Address;
use crate::engine::bound::Sought;
use crate::engine::codegen::image::Image;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::codegen::stacks::search::Routines;
use crate::engine::codegen::stacks::{self, Unwinder};
use crate::engine::layout::field::Fields;
use crate::engine::layout::stacks::{CHUNK_BITS, CHUNK_KEY, IN_DEPOT, MODULE_SHIFT, cache, depot, rule};
use crate::engine::machine::Machine;
use crate::lang::MAX_STACK_DEPTH;
use crate::target::symbols::FrameRule;

use super::upcalls::cache_answer;

/// What the steps of a live run gather for reports, beyond what each property asks for.
#[derive(Clone, Copy, Default)]
pub struct ReportOptions {
    /// The number of frames that each move keeps, in place of the property's own `stacks N`.
    pub stack_depth: Option<u8>,
    /// Whether the run may go on after a violation, so that it pays for steps to recognise and count its copies.
    pub counts_copies: bool,
    /// Whether an instance stays in its state after a violation, as it must if that may be suppressed.
    pub survives_violations: bool,
}

/// A row of an unwind table, at its address in the process.
pub struct LoadedRow {
    pub start: Address,
    pub rule: FrameRule,
    /// The tracer's number for the module that the row is from, or zero.
    pub module: u16,
}

/// One frame of a stack that a step has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TakenFrame {
    pub return_address: Address,
    /// The tracer's number for the module that was mapped at `return_address`, or zero if that is not known.
    pub module: u16,
}

/// The unwinder of one address space, and the unwind tables that it has been given. Nothing is installed before some
/// property needs it.
#[derive(Clone, Default)]
pub struct Stacks {
    unwinder: Option<Unwinder>,
    keep: Option<u64>,
    /// The address of each table, by its chunk and the modules in that. A library that is loaded and unloaded again and
    /// again thus needs no more memory each time.
    tables: HashMap<(Address, Vec<u16>), u64>,
    /// The chunks whose tables generated code may have cached.
    given: BTreeSet<Address>,
    pub searches: StackSearches,
}

impl Stacks {
    pub(super) fn unwinder(&mut self, image: &mut Image, machine: &dyn Machine, runtime: &Runtime) -> Result<Unwinder> {
        match self.unwinder {
            Some(unwinder) => Ok(unwinder),
            None => Ok(*self.unwinder.insert(Unwinder::install(image, machine, runtime)?)),
        }
    }

    /// The address of the generated function that keeps a stack in the depot.
    pub(super) fn keep(&mut self, image: &mut Image, machine: &dyn Machine, runtime: &Runtime) -> Result<u64> {
        let unwinder = self.unwinder(image, machine, runtime)?;
        match self.keep {
            Some(keep) => Ok(keep),
            None => Ok(*self.keep.insert(stacks::depot::install(image, machine, runtime, unwinder)?)),
        }
    }

    /// Lets expressions search for `sought`. They find nothing until the search has been given its roles.
    pub fn prepare_search(
        &mut self,
        image: &mut Image,
        machine: &dyn Machine,
        runtime: &Runtime,
        sought: &Sought,
    ) -> Result<()> {
        if self.searches.generated.routines.is_none() {
            let unwinder = self.unwinder(image, machine, runtime)?;
            self.searches.generated.routines = Some(Routines::install(image, machine, runtime, unwinder)?);
        }
        self.searches.add(image, machine, runtime.shared, sought)
    }

    pub(super) fn are_kept(&self) -> bool {
        self.keep.is_some()
    }

    pub(super) fn are_taken(&self) -> bool {
        self.unwinder.is_some()
    }

    /// The addresses of the chunk that an `UnwindTable` upcall asks about with `key`.
    pub fn chunk(key: u64) -> Range<Address> {
        let start = Address::new(key << CHUNK_BITS);
        start..start.saturating_add(1 << CHUNK_BITS)
    }

    /// Answers an `UnwindTable` upcall with the address of the table for `chunk`. `modules` are the numbers of those
    /// that overlap the chunk, and `rows` compiles the table unless they have been there before.
    pub fn give_table(
        &mut self,
        image: &mut Image,
        machine: &dyn Machine,
        chunk: Address,
        modules: Vec<u16>,
        rows: impl FnOnce() -> Vec<LoadedRow>,
    ) -> Result<u64> {
        // All chunks without a module share one table.
        let identity = (if modules.is_empty() { Address::ZERO } else { chunk }, modules);
        let address = match self.tables.get(&identity) {
            Some(&address) => address,
            None => {
                let bytes = encode_table(chunk, &rows());
                let address = image.reserve(machine, bytes.len() as u64)?;
                machine.write(address, &bytes)?;
                self.tables.insert(identity, address);
                address
            }
        };
        self.given.insert(chunk);
        cache_answer(machine, key_of(chunk), address);
        Ok(address)
    }

    /// Makes generated code forget how to unwind in `span`, where a module has been loaded or unloaded. Other threads
    /// may be running, since none of them is in that module.
    pub fn forget(&mut self, machine: &dyn Machine, span: &Range<Address>) -> Result<()> {
        let stale = Vec::from_iter(self.given.extract_if(span.start.align_down(1 << CHUNK_BITS)..span.end, |_| true));
        for &chunk in &stale {
            cache_answer(machine, key_of(chunk), 0);
        }
        self.searches.forget_answers(machine);
        match self.unwinder {
            Some(unwinder) if !stale.is_empty() => machine.write(unwinder.cache, &vec![0; cache::SIZE as usize]),
            _ => Ok(()),
        }
    }

    /// The frames that the `origin` of a move stands for, innermost first. There are none if the process has gone.
    pub fn frames(machine: &dyn Machine, origin: u64) -> Vec<TakenFrame> {
        if origin & IN_DEPOT == 0 {
            return vec![TakenFrame { return_address: Address::new(origin), module: 0 }];
        }
        let stack = origin & !IN_DEPOT;
        let read = || {
            ensure!(stack != 0, "memory ran out before the stack was kept");
            let header = machine.read_bytes(stack, depot::CHECKS.offset as usize)?;
            let frames = depot::CHECKS.nth(header.field(depot::CHECK_COUNT) as usize);
            let length = header.field(depot::LENGTH).min(MAX_STACK_DEPTH.into());
            machine.read_bytes(stack + frames.offset as u64, 8 * length as usize)
        };
        let bytes = read().unwrap_or_default();
        let frame = |word: u64| TakenFrame {
            return_address: Address::new(word & ((1 << MODULE_SHIFT) - 1)),
            module: (word >> MODULE_SHIFT) as u16,
        };
        bytes.as_chunks().0.iter().map(|&word| frame(u64::from_le_bytes(word))).collect()
    }
}

fn key_of(chunk: Address) -> u64 {
    chunk.get() >> CHUNK_BITS | CHUNK_KEY
}

/// The bytes of an unwind table, as `layout::stacks::table` has them. Of `rows` with the same start, the last counts.
fn encode_table(chunk: Address, rows: &[LoadedRow]) -> Vec<u8> {
    let before_all = LoadedRow { start: chunk, rule: FrameRule::Undescribed, module: 0 };
    let rows = Vec::from_iter([&before_all].into_iter().chain(rows));
    let mut bytes = Vec::from((rows.len() as u64).to_le_bytes());
    bytes.extend(rows.iter().flat_map(|row| rule::encode(row.rule, row.module).to_le_bytes()));
    bytes.extend(rows.iter().flat_map(|row| ((row.start - chunk) as u16).to_le_bytes()));
    bytes
}
