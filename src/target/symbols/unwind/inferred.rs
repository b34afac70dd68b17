//! Gives frame rules to the code that neither call frame information (CFI) nor Go's table describes, such as musl's.
//!
//! That code is divided into *regions*: each function whose symbol has a size, and each stretch between those. A region
//! is analysed when it is first needed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::prologue::{Code, frame_rules};
use crate::base::address::FileAddress;
use crate::target::arch::frame::{SIGNAL_FRAME_POINTER, SIGNAL_STACK_POINTER, SIGNAL_TRAMPOLINE};
use crate::target::symbols::dwarf::cfi::UnwindRules;
use crate::target::symbols::names::{SymbolRole, role_of};
use crate::target::symbols::{FrameBase, FrameRule, Module};

/// The size in bytes of the largest region that is analysed, which bounds the pause and the memory that it takes.
const LARGEST_REGION: u64 = 8 << 20;
/// The size in bytes up to which a module is searched for calls whenever one of its regions has no symbol.
const SMALL_MODULE: u64 = 1 << 20;
/// The size in bytes below which a region is not worth searching a larger module for calls. Every module has a few
/// hundred bytes of start-up code without CFI.
const SMALL_REGION: u64 = 1 << 10;

const SIGNAL_FRAME: FrameRule = FrameRule::Indirect {
    base: FrameBase::StackPointer,
    offset: SIGNAL_STACK_POINTER,
    saved_at: SIGNAL_FRAME_POINTER,
    is_signal: true,
};

/// A range of code and its rule.
pub type Span = (Range<FileAddress>, FrameRule);

/// The spans of each region that has been analysed, by the region's first address.
pub type InferredRules = RefCell<HashMap<FileAddress, Rc<[Span]>>>;

/// What is known about a range of code before it is analysed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    /// The range is exactly one function.
    OneFunction,
    /// The range may hold any number of functions, and fragments of others.
    Nothing,
}

/// The rules for unwinding out of the function at `address`, from the module's tables or else from its machine code.
pub fn unwind_rules(module: &Module, address: FileAddress) -> Option<UnwindRules> {
    module.frame_rules(address).or_else(|| {
        let (_, rule) = inferred_spans(module, address..address.saturating_add(1)).pop()?;
        UnwindRules::from_rule(rule)
    })
}

/// The inferred rules within `range`, in order. The range must not start in code that a table describes.
pub(super) fn inferred_spans(module: &Module, range: Range<FileAddress>) -> Vec<Span> {
    let mut found = Vec::new();
    for section in module.elf.code() {
        let mut address = range.start.max(section.start);
        while address < range.end.min(section.end)
            && let Some((region, knowledge)) = region_at(module, &section, address)
        {
            let analyse = || infer_frame_rules(module, region.clone(), knowledge).into();
            let spans = module.inferred_rules.borrow_mut().entry(region.start).or_insert_with(analyse).clone();
            let rest = &spans[spans.partition_point(|(span, _)| span.end <= address)..];
            for (span, rule) in rest.iter().take_while(|(span, _)| span.start < range.end) {
                found.push((span.start.max(address)..span.end.min(range.end), *rule));
            }
            address = region.end;
        }
    }
    found
}

/// The region around `address`, which is in the code `section`. `None` if the address is described by a table, or is in
/// the padding between two functions that are.
fn region_at(
    module: &Module,
    section: &Range<FileAddress>,
    address: FileAddress,
) -> Option<(Range<FileAddress>, Knowledge)> {
    let overlap =
        |one: Range<FileAddress>, other: &Range<FileAddress>| one.start.max(other.start)..one.end.min(other.end);
    if module.go_function(address).is_some() {
        return None;
    }
    let mut gap = section.clone();
    if let Some(table) = module.eh_frame() {
        gap = overlap(gap, &table.gap_around(address)?);
    }
    if let Some(table) = if module.has_go_table() { None } else { module.debug_frame() } {
        gap = overlap(gap, &table.gap_around(address)?);
    }
    if module.instructions(gap.clone()).all(|instruction| instruction.is_filler()) {
        return None;
    }
    let between_symbols = module.table().function_or_gap_around(address);
    let region = overlap(gap, &between_symbols);
    if module.go().is_some_and(|table| table.functions_in(region.clone()).next().is_some()) {
        return None;
    }
    let is_function = region == between_symbols && module.table().function_around(address).is_some();
    Some((region, if is_function { Knowledge::OneFunction } else { Knowledge::Nothing }))
}

/// Derives the rules for the code in `range` from its instructions, in order, whether or not a table describes it. Code
/// whose frame is in doubt is left out.
pub fn infer_frame_rules(module: &Module, range: Range<FileAddress>, knowledge: Knowledge) -> Vec<Span> {
    let size = range.end - range.start;
    let is_cold = |address| module.table().functions_at(address).any(|it| role_of(it.name()) == SymbolRole::Cold);
    let is_one_function = knowledge == Knowledge::OneFunction;
    if size > LARGEST_REGION || is_one_function && (is_cold(range.start) || range.start == module.entry()) {
        return Vec::new();
    }
    let span = module.span();
    let searches_calls = !is_one_function && (size >= SMALL_REGION || span.end - span.start <= SMALL_MODULE);
    let is_call = |source| module.instruction_at(source).is_some_and(|branch| branch.is_direct_call());
    let is_entry = |address| {
        if is_one_function && range.contains(&address) {
            return address == range.start;
        }
        let is_named = module.table().functions_at(address).next().is_some() && !is_cold(address);
        address != module.entry() && (is_named || searches_calls && module.long_branches_to(address).any(is_call))
    };
    let instructions = Vec::from_iter(module.instructions(range.clone()).take_while(|it| it.end() <= range.end));
    let rules = frame_rules(&Code { module, instructions: &instructions, is_one_function, is_entry: &is_entry });

    let is_trampoline = |address| module.bytes(address).is_some_and(|code| code.starts_with(&SIGNAL_TRAMPOLINE));
    let mut trampoline_end = FileAddress::ZERO;
    let mut spans: Vec<Span> = Vec::new();
    for (instruction, mut rule) in instructions.iter().zip(rules) {
        if is_trampoline(instruction.address()) {
            trampoline_end = instruction.address().saturating_add(SIGNAL_TRAMPOLINE.len() as u64);
        }
        // Unwinders look up the byte before a return address, so C libraries put a `nop` before the trampoline.
        if instruction.address() < trampoline_end || instruction.is_nop() && is_trampoline(instruction.end()) {
            rule = SIGNAL_FRAME;
        }
        match spans.last_mut() {
            Some((span, last)) if *last == rule => span.end = instruction.end(),
            _ => spans.push((instruction.range(), rule)),
        }
    }
    spans.retain(|(_, rule)| *rule != FrameRule::Undescribed);
    spans
}
