//! Finds the bounds of functions that have neither a symbol nor an unwind entry, as in a stripped musl.
//!
//! The code between two known functions is cut only where it is certainly entered from outside. So a piece may hold
//! several functions, but no function is cut in two, even if a jump table hides some of its branches.

use std::ops::Range;

use super::Module;
use crate::base::address::FileAddress;
use crate::target::arch::ControlFlow;
use crate::target::symbols::{Extent, ExtentKind};

/// The number of named functions that are examined to tell whether a module has unwind tables.
const SAMPLE: usize = 16;

/// Guesses the bounds of the function around `address` from the machine code, for an address that neither a symbol nor
/// an unwind entry covers, as in a stripped musl.
pub fn inferred_extent(module: &Module, address: FileAddress) -> Option<Extent> {
    let pieces = module.inferred_functions.get_or_init(|| infer_functions(module));
    let piece = pieces.get(pieces.partition_point(|piece| piece.end <= address))?;
    piece.contains(&address).then(|| Extent { range: piece.clone(), kind: ExtentKind::Function })
}

/// Whether the module may have functions whose bounds neither unwind tables nor symbols give. Most modules have none,
/// and are spared the search.
fn has_unbounded_functions(module: &Module) -> bool {
    let has_entry = |address| module.eh_frame().is_some_and(|entries| entries.range(address).is_some());
    // musl is built without unwind tables, and the symbols of its assembly functions have no size.
    if module.symbol("__libc_start_main").is_some_and(|function| !has_entry(function.start)) {
        return true;
    }
    if module.elf.section(".symtab").is_some() || module.is_go() {
        return false;
    }
    let functions = module.table().symbols.iter().filter(|symbol| symbol.is_function());
    let (with, without): (Vec<_>, Vec<_>) = functions.take(SAMPLE).partition(|symbol| has_entry(symbol.address));
    without.len() > with.len()
}

fn infer_functions(module: &Module) -> Vec<Range<FileAddress>> {
    if !has_unbounded_functions(module) {
        return Vec::new();
    }
    let known = module.extents();
    let mut pieces = Vec::new();
    for section in module.elf.code() {
        let mut start = section.start;
        for extent in known.iter().filter(|extent| section.contains(&extent.range.start)) {
            pieces.extend(split_gap(module, start..extent.range.start));
            start = extent.range.end;
        }
        pieces.extend(split_gap(module, start..section.end));
    }
    pieces.sort_by_key(|piece| piece.start);
    pieces
}

/// Cuts `gap`, a range of code that no symbol or unwind entry covers, into probable functions. A new one starts
/// wherever the code is entered from outside, as by a call. The padding between them is left out.
pub fn split_gap(module: &Module, gap: Range<FileAddress>) -> Vec<Range<FileAddress>> {
    let mut pieces: Vec<Range<FileAddress>> = Vec::new();
    let mut falls_through = false;
    for instruction in module.instructions(gap.clone()).take_while(|instruction| instruction.end() <= gap.end) {
        if instruction.is_filler() {
            continue;
        }
        match pieces.last_mut() {
            Some(piece) if falls_through || !is_entered_from_outside(module, instruction.address(), &gap) => {
                piece.end = instruction.end()
            }
            _ => pieces.push(instruction.address()..instruction.end()),
        }
        // A function may end in a call that never returns, so control is not taken to fall through a call.
        falls_through = !instruction.is_halt()
            && matches!(instruction.control_flow(), ControlFlow::Next | ControlFlow::ConditionalJump);
    }
    pieces
}

fn is_entered_from_outside(module: &Module, address: FileAddress, gap: &Range<FileAddress>) -> bool {
    let is_call = |source| module.instruction_at(source).is_some_and(|branch| branch.is_direct_call());
    module.table().functions_at(address).next().is_some()
        || module.long_branches_to(address).any(|source| is_call(source) || !gap.contains(&source))
}
