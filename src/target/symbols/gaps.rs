//! Finds the bounds of functions that have neither a symbol nor an unwind entry, as in a stripped musl.
//!
//! The code between two known functions is cut only where it is certainly entered from outside. So a piece may hold
//! several functions, but no function is cut in two, even if a jump table hides some of its branches.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic};

use super::{Extent, ExtentKind, Module};

/// How many named functions are looked at to tell whether a module has unwind tables.
const SAMPLE: usize = 16;

impl Module {
    pub(super) fn inferred_extent(&self, address: u64) -> Option<Extent> {
        let pieces = self.inferred_functions.get_or_init(|| self.infer_functions());
        let piece = pieces.get(pieces.partition_point(|piece| piece.end <= address))?;
        piece.contains(&address).then(|| Extent { range: piece.clone(), kind: ExtentKind::Function })
    }

    /// Whether the module has code without unwind tables for which symbols may not make up. Most modules have none, and
    /// are spared the search.
    fn has_unbounded_functions(&self) -> bool {
        let has_entry = |address| self.eh_frame().is_some_and(|entries| entries.range(address).is_some());
        // musl is built without them, and the symbols of its assembly functions have no size.
        if self.symbol("__libc_start_main").is_some_and(|function| !has_entry(function.start)) {
            return true;
        }
        if self.elf.section(".symtab").is_some() || self.is_go() {
            return false;
        }
        let functions = self.table().symbols.iter().filter(|symbol| symbol.is_function());
        let (with, without): (Vec<_>, Vec<_>) = functions.take(SAMPLE).partition(|symbol| has_entry(symbol.address));
        without.len() > with.len()
    }

    fn infer_functions(&self) -> Vec<Range<u64>> {
        if !self.has_unbounded_functions() {
            return Vec::new();
        }
        let known = self.extents();
        let mut pieces = Vec::new();
        for section in self.elf.code() {
            let mut start = section.start;
            for extent in known.iter().filter(|extent| section.contains(&extent.range.start)) {
                pieces.extend(self.split_gap(start..extent.range.start));
                start = extent.range.end;
            }
            pieces.extend(self.split_gap(start..section.end));
        }
        pieces.sort_by_key(|piece| piece.start);
        pieces
    }

    /// The pieces of code in `gap`, without the padding between them.
    fn split_gap(&self, gap: Range<u64>) -> Vec<Range<u64>> {
        let mut pieces: Vec<Range<u64>> = Vec::new();
        let mut falls_through = false;
        for instruction in self.instructions(gap.clone()).take_while(|instruction| instruction.next_ip() <= gap.end) {
            if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                continue;
            }
            match pieces.last_mut() {
                Some(piece) if falls_through || !self.is_entered_from_outside(instruction.ip(), &gap) => {
                    piece.end = instruction.next_ip()
                }
                _ => pieces.push(instruction.ip()..instruction.next_ip()),
            }
            // A function may end in a call that never returns, so a call does not count.
            falls_through = instruction.mnemonic() != Mnemonic::Hlt
                && matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        }
        pieces
    }

    fn is_entered_from_outside(&self, address: u64, gap: &Range<u64>) -> bool {
        let branches = self.long_branches();
        let first = branches.partition_point(|&(target, _)| target < address);
        let mut sources = branches[first..].iter().take_while(|&&(target, _)| target == address);
        let is_call = |source| self.instruction_at(source).is_some_and(|branch| branch.is_call_near());
        self.table().functions_at(address).next().is_some()
            || sources.any(|&(_, source)| is_call(source) || !gap.contains(&source))
    }
}
