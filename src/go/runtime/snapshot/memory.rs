//! The memory of a halted process, read in blocks because the structures that matter lie close together.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::base::address::Address;
use crate::target::process::Memory;

const BLOCK: u64 = 8 << 10;
/// The most blocks of the traced process's memory that are cached, 256 MiB in all. When the cache is full, it is
/// emptied.
const MOST_BLOCKS: usize = 32 << 10;

pub struct Words<'a> {
    memory: &'a Memory,
    blocks: RefCell<FxHashMap<u64, Vec<u64>>>,
}

impl<'a> Words<'a> {
    pub fn new(memory: &'a Memory) -> Words<'a> {
        Words { memory, blocks: RefCell::default() }
    }

    /// The words in `range`, as far as it is mapped. This bypasses the cache.
    pub fn fetch(&self, range: Range<u64>) -> Vec<u64> {
        let mut words = vec![[0; 8]; (range.end.saturating_sub(range.start) / 8) as usize];
        let length = self.memory.read_some(Address::new(range.start), words.as_flattened_mut()).unwrap_or(0);
        words.truncate(length / 8);
        words.into_iter().map(u64::from_le_bytes).collect()
    }

    /// Calls `visit` with the aligned words in `range`, a piece at a time. Returns whether all of them were mapped.
    pub fn each(&self, range: Range<u64>, mut visit: impl FnMut(&[u64])) -> bool {
        let mut address = range.start & !7;
        let end = range.end & !7;
        let mut blocks = self.blocks.borrow_mut();
        while address < end {
            if blocks.len() >= MOST_BLOCKS {
                blocks.clear();
            }
            let start = address - address % BLOCK;
            let block = blocks.entry(start).or_insert_with(|| self.fetch(start..start.saturating_add(BLOCK)));
            let mut piece = &block[block.len().min(((address - start) / 8) as usize)..];
            let alone;
            if piece.is_empty() {
                // The traced process's memory is cached in aligned blocks, and this block's read stopped short of
                // `address`. A mapping may still start in the middle of the block, so read from `address` directly.
                alone = self.fetch(address..end.min(start.saturating_add(BLOCK)));
                piece = &alone;
            }
            let piece = &piece[..piece.len().min(((end - address) / 8) as usize)];
            if piece.is_empty() {
                return false;
            }
            visit(piece);
            address += 8 * piece.len() as u64;
        }
        true
    }

    pub fn all(&self, range: Range<u64>) -> Vec<u64> {
        let mut words = Vec::new();
        self.each(range, |piece| words.extend(piece));
        words
    }

    /// Reads the field of `bytes` bytes at `base + offset`. It must lie within one aligned word.
    pub fn field(&self, base: u64, offset: u64, bytes: u64) -> Result<u64> {
        let address = base.wrapping_add(offset);
        let mut word = None;
        self.each(address..(address & !7).saturating_add(8), |piece| word = piece.first().copied());
        let word = word.with_context(|| format!("the Go runtime's data at {address:#x} cannot be read"))?;
        Ok(word >> (8 * (address % 8)) & u64::MAX >> (64 - 8 * bytes.clamp(1, 8)))
    }

    pub fn word(&self, base: u64, offset: u64) -> Result<u64> {
        self.field(base, offset, 8)
    }

    /// The pointers in the Go slice whose header is at `slice`. An element that is just being appended is still nil,
    /// and is left out.
    pub fn pointers(&self, slice: u64) -> Result<Vec<u64>> {
        let start = self.word(slice, 0)?;
        let length = self.word(slice, 8)?;
        let mut pointers = self.all(start..start.saturating_add(length.saturating_mul(8)));
        pointers.retain(|&pointer| pointer != 0);
        Ok(pointers)
    }

    /// The addresses of the nodes of a linked list in the traced process, which starts at `first` and has its next
    /// pointer at the offset `link`. The walk stops at nil, at a node that cannot be read, or when it finds a cycle.
    pub fn list(&self, first: u64, link: u64) -> Vec<u64> {
        let mut nodes = Vec::<u64>::new();
        let mut node = first;
        // Floyd's cycle detection: in a list that loops, some node equals the one at half its index.
        while node != 0 && nodes.get(nodes.len() / 2) != Some(&node) {
            let Ok(next) = self.word(node, link) else { break };
            nodes.push(node);
            node = next;
        }
        nodes
    }
}
