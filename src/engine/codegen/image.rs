//! The code and data that the engine has put into a machine.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::emit::{Emit, Value, compile};
use crate::engine::layout::memory::shared;
use crate::engine::layout::table::{NEIGHBOURS, SHARD_BITS, Shards, THREAD_SLOTS, counters, shard};
use crate::engine::machine::Machine;
use crate::target::arch::register::CALLER_SAVED_MASK;
use crate::target::probe::LARGEST_FUNCTION_FRAME;
use crate::target::probe::frame::Step;

/// Code and data are mapped in multiples of this size.
const CHUNK: u64 = 1 << 20;

/// A bump allocator for the generated code and its data in one address space, with a record of what has been put there.
/// Nothing is ever freed.
#[derive(Clone, Default)]
pub struct Image {
    /// The unused rest of the latest mapping for code.
    code: Range<u64>,
    /// The unused rest of the latest mapping for data.
    data: Range<u64>,
    /// The bytes of shared memory that [`Image::reserve_shared`] has handed out.
    counters_used: u64,
    /// The address of each constant string.
    texts: HashMap<String, u64>,
    /// The addresses of the instructions that read the target's memory, and so may fault.
    program_reads: BTreeSet<u64>,
    pub code_regions: Vec<Range<u64>>,
    pub data_regions: Vec<Range<u64>>,
}

impl Image {
    pub fn install_bytes(&mut self, machine: &dyn Machine, bytes: &[u8]) -> Result<u64> {
        let address =
            take_from(&mut self.code, &mut self.code_regions, bytes.len() as u64, |size| machine.map(size, true))?;
        machine.write(address, bytes)?;
        Ok(address)
    }

    /// Compiles the function that `body` emits, which takes `parameters` words, and copies it into the address space
    /// `machine`. Returns its address, with the registers that a probe's trampoline must save to call it.
    pub fn install(
        &mut self,
        machine: &dyn Machine,
        parameters: usize,
        body: impl FnOnce(&Emit, &[Value]) -> Value,
    ) -> Result<Step> {
        let code = compile(parameters, body)?;
        ensure!(
            code.stack_frame <= LARGEST_FUNCTION_FRAME,
            "one event of the property needs more than {} KiB of stack; split its largest expressions",
            LARGEST_FUNCTION_FRAME >> 10
        );
        let address = self.install_bytes(machine, &code.bytes)?;
        self.program_reads.extend(code.program_reads.iter().map(|&offset| address + u64::from(offset)));
        Ok(Step {
            address,
            reads: code.uses.registers,
            clobbers: CALLER_SAVED_MASK,
            vectors: code.uses.vectors | code.vectors,
            reads_thread_pointer: code.uses.thread_pointer,
            reads_destination: false,
            is_at_stub: false,
            leads_to: None,
        })
    }

    /// Installs a function that only other generated code calls, and returns its address. It must touch no vector
    /// register, since its callers do not have those saved for it.
    pub fn helper(
        &mut self,
        machine: &dyn Machine,
        parameters: usize,
        body: impl FnOnce(&Emit, &[Value]) -> Value,
    ) -> Result<u64> {
        let step = self.install(machine, parameters, body)?;
        ensure!(step.vectors == 0, "a helper of the compiled property uses vector registers");
        Ok(step.address)
    }

    /// Reserves `size` bytes of zeroed private memory, and returns their address.
    pub fn reserve(&mut self, machine: &dyn Machine, size: u64) -> Result<u64> {
        take_from(&mut self.data, &mut self.data_regions, size, |size| machine.map(size, false))
    }

    /// Maps memory in advance, so that the next `size` bytes can be reserved without a system call.
    pub fn prepare(&mut self, machine: &dyn Machine, size: u64) -> Result<()> {
        self.data.start = self.reserve(machine, size)?;
        Ok(())
    }

    /// Reserves `size` bytes of zeroed shared memory, and returns their offset in it.
    pub fn reserve_shared(&mut self, size: u64) -> Result<u64> {
        let offset = shared::COUNTERS as u64 + self.counters_used;
        self.counters_used += size.next_multiple_of(64);
        ensure!(offset + size <= shared::SIZE as u64, "there are too many properties and states to check at once");
        Ok(offset)
    }

    /// The ranges of private memory that have been reserved.
    pub fn used_data(&self) -> impl Iterator<Item = Range<u64>> {
        let used =
            |region: &Range<u64>| region.start..if region.end == self.data.end { self.data.start } else { region.end };
        self.data_regions.iter().map(used)
    }

    /// The number of words of the shared memory that are in use.
    pub fn shared_words(&self) -> usize {
        (shared::COUNTERS + self.counters_used as usize) / 8
    }

    /// Allocates an empty hash table, with many separately locked shards if `split`, and else one. Each shard has
    /// `counts` counters for the state machine's states and edges, from `counters::POPULATION` on. With
    /// `has_thread_slots` there are also per-thread copies of the counters, which need no lock.
    pub fn reserve_shards(
        &mut self,
        machine: &dyn Machine,
        split: bool,
        has_thread_slots: bool,
        counts: usize,
    ) -> Result<Shards> {
        let count = if split { 1 << SHARD_BITS } else { 1 };
        let thread_slots = if has_thread_slots { THREAD_SLOTS } else { 0 };
        let counters_size = (counters::POPULATION.nth(counts).offset as u64).next_multiple_of(64);
        let private = self.reserve(machine, count * shard::SIZE)?;
        // Every shard of the hash table starts with a dummy array of two empty buckets, which its first insertion
        // replaces. The array is allocated larger than that, because a lookup XORs the hash's low bits (`NEIGHBOURS`)
        // into the bucket index.
        let empty = self.reserve(machine, 8 * (NEIGHBOURS + 1))?;
        let mut words = vec![0; (count * shard::SIZE / 8) as usize];
        for shard in words.chunks_mut(shard::SIZE as usize / 8) {
            shard[shard::BUCKETS.offset as usize / 8] = empty;
            shard[shard::SHIFT.offset as usize / 8] = 31;
        }
        machine.write_words(private, &words)?;
        Ok(Shards {
            count,
            thread_slots,
            private,
            counters_start: self.reserve_shared((count + thread_slots) * counters_size)?,
            counters_size,
        })
    }

    /// The address of the string literal `text` in the address space where generated code runs. It is copied there at
    /// its first use.
    pub fn text(&mut self, machine: &dyn Machine, text: &str) -> Result<u64> {
        if let Some(&address) = self.texts.get(text) {
            return Ok(address);
        }
        let address = self.reserve(machine, text.len() as u64)?;
        machine.write(address, text.as_bytes())?;
        self.texts.insert(text.to_owned(), address);
        Ok(address)
    }

    pub fn constants(&mut self, machine: &dyn Machine, texts: &[String]) -> Result<HashMap<String, u64>> {
        texts.iter().map(|text| Ok((text.clone(), self.text(machine, text)?))).collect()
    }

    pub fn holds_code(&self, address: u64) -> bool {
        self.code_regions.iter().any(|region| region.contains(&address))
    }

    pub fn reads_program_at(&self, address: u64) -> bool {
        self.program_reads.contains(&address)
    }
}

/// Takes `size` bytes from the range `free`. If too few are left, it calls `map` for a new region first.
fn take_from(
    free: &mut Range<u64>,
    regions: &mut Vec<Range<u64>>,
    size: u64,
    map: impl FnOnce(u64) -> Result<u64>,
) -> Result<u64> {
    let size = size.max(1).next_multiple_of(64);
    if free.end - free.start < size {
        let length = size.next_multiple_of(CHUNK);
        let start = map(length)?;
        *free = start..start + length;
        regions.push(free.clone());
    }
    free.start += size;
    Ok(free.start - size)
}
