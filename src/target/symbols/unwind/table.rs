//! Compiles call frame information (CFI) to a table that generated code can unwind by.
//!
//! CFI is a program for each function, which recovers every register of the caller. A list of return addresses needs
//! only the stack pointer and the frame pointer, and compilers use only a few ways to recover those. So, as in the
//! kernel's ORC tables, each range of code gets one small [`FrameRule`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::inferred::inferred_spans;
use crate::base::address::{FileAddress, LoadBias};
use crate::target::arch::register::{RBP, RIP, RSP};
use crate::target::arch::{Instruction, Register};
use crate::target::symbols::dwarf::cfi::{Row, UnwindRules, frame_base};
use crate::target::symbols::{FrameBase, FrameRule, Module, Term};

/// A module's unwind table is compiled in blocks of this many bytes of code, each when it is first needed.
const BLOCK: u64 = 16 << 10;

/// A row of an unwind table, which holds from `start` up to the start of the next row.
#[derive(Clone, Copy, Debug)]
pub struct UnwindRow {
    pub start: FileAddress,
    pub rule: FrameRule,
}

/// The blocks of a module's unwind table that have been compiled, by their first addresses.
pub type CompiledBlocks = RefCell<HashMap<FileAddress, Rc<[UnwindRow]>>>;

/// The rows for the code of `module` in `range`, in order. The first starts where the range does.
pub fn unwind_table(module: &Module, range: Range<FileAddress>) -> Vec<UnwindRow> {
    let mut rows = Vec::new();
    for start in FileAddress::every(BLOCK, range.start.align_down(BLOCK)..range.end) {
        let mut blocks = module.unwind_blocks.borrow_mut();
        let block = blocks.entry(start).or_insert_with(|| compile(module, start..start.saturating_add(BLOCK)).into());
        for row in block.iter().take_while(|row| row.start < range.end) {
            append(&mut rows, row.start.max(range.start), row.rule);
        }
    }
    rows
}

/// Adds a row to `rows`, unless it changes nothing. It replaces any row with the same `start`.
fn append(rows: &mut Vec<UnwindRow>, start: FileAddress, rule: FrameRule) {
    rows.pop_if(|last| last.start == start);
    if rows.last().is_none_or(|last| last.rule != rule) {
        rows.push(UnwindRow { start, rule });
    }
}

/// The rows for `block`. The sources have the same precedence as in `unwind_rules`.
fn compile(module: &Module, block: Range<FileAddress>) -> Vec<UnwindRow> {
    let mut spans = Vec::new();
    for function in module.go().into_iter().flat_map(|table| table.functions_in(block.clone())) {
        if function.is_top_frame() {
            spans.push((function.range(), FrameRule::Outermost));
        } else if function.raw_name() == b"runtime.clone" && function.is_outermost() {
            // Only the new thread changes its stack pointer here, after the system call, and its stack begins there.
            let code = function.range();
            let split = module.instructions(code.clone()).find(Instruction::is_system_call).map(|call| call.end());
            for (range, size) in function.frame_sizes() {
                let before = range.start..range.end.min(split.unwrap_or(code.start));
                spans.extend((!before.is_empty()).then(|| (before, go_rule(size))));
            }
            spans.extend(split.map(|split| (split..code.end, FrameRule::Outermost)));
        } else if !function.is_outermost() {
            let is_injected = matches!(function.raw_name(), b"runtime.sigpanic" | b"runtime.asyncPreempt");
            for (range, size) in function.frame_sizes() {
                let injected = FrameRule::Injected { offset: size.saturating_add(8) };
                spans.push((range, if is_injected { injected } else { go_rule(size) }));
            }
        }
    }
    let eh_frame = module.eh_frame();
    let is_go = |address| module.go_function(address).is_some();
    let mut add = |range: Range<FileAddress>, row: Row| match row {
        Row::Usual(rule) => spans.push((range, rule)),
        // The CFA of a PLT entry is a function of the instruction's address.
        Row::Other(rules) if rules.cfa.subterms().contains(&&Term::Register(RIP)) => {
            let addresses = FileAddress::each_in(range.start.max(block.start)..range.end.min(block.end));
            spans.extend(addresses.map(|address| (address..address + 1, plt_rule(&rules, address))));
        }
        Row::Other(rules) => spans.push((range, simplify(&rules).unwrap_or(FrameRule::Unsupported))),
    };
    if let Some(table) = eh_frame {
        table.each_row(&block, |start| !is_go(start), &mut add);
    }
    // The `.debug_frame` of a Go binary only repeats Go's own table, and would have to be decompressed.
    if let Some(table) = if module.has_go_table() { None } else { module.debug_frame() } {
        table.each_row(&block, |start| eh_frame.and_then(|first| first.range(start)).is_none(), &mut add);
    }
    spans.retain(|(range, _)| range.start < block.end && block.start < range.end);
    spans.sort_by_key(|(range, _)| range.start);
    let ends = [block.start].into_iter().chain(spans.iter().map(|(range, _)| range.end));
    let starts = spans.iter().map(|(range, _)| range.start).chain([block.end]);
    let holes = ends.zip(starts).filter(|(end, start)| end < start);
    let inferred = Vec::from_iter(holes.flat_map(|(end, start)| inferred_spans(module, end..start)));
    spans.extend(inferred);
    spans.sort_by_key(|(range, _)| range.start);
    let mut rows = vec![UnwindRow { start: block.start, rule: FrameRule::Undescribed }];
    for (range, rule) in spans {
        let start = range.start.max(block.start);
        // Damaged tables may overlap, and the rows must stay in order.
        rows.pop_if(|last| last.start > start);
        append(&mut rows, start, rule);
        if range.end < block.end {
            append(&mut rows, range.end, FrameRule::Undescribed);
        }
    }
    rows
}

/// The rule for code of Go's whose return address is `frame_size` bytes above the stack pointer.
fn go_rule(frame_size: i64) -> FrameRule {
    FrameRule::Direct { base: FrameBase::StackPointer, offset: frame_size.saturating_add(8), saved_at: None }
}

fn plt_rule(rules: &UnwindRules, address: FileAddress) -> FrameRule {
    let cfa_with = |stack_pointer| {
        let mut registers = [None; RIP as usize + 1];
        registers[usize::from(RSP)] = Some(stack_pointer);
        registers[usize::from(RIP)] = Some(address.get());
        rules.cfa.value_in(&registers, LoadBias::ZERO, &|_| None)
    };
    match (cfa_with(0), cfa_with(8)) {
        (Some(offset), Some(next)) if next == offset.wrapping_add(8) => {
            FrameRule::Direct { base: FrameBase::StackPointer, offset: offset as i64, saved_at: None }
        }
        _ => FrameRule::Unsupported,
    }
}

/// The [`FrameRule`] for the `rules` of an unusual row, if there is one.
fn simplify(rules: &UnwindRules) -> Option<FrameRule> {
    let caller = |register: Register| rules.registers[usize::from(register)].as_ref();
    let Some(return_address) = caller(RIP) else { return Some(FrameRule::Outermost) };
    let frame_pointer = caller(RBP)?;
    let is_called = !rules.is_signal_frame && *return_address == rules.cfa.clone().offset_by(-8).loaded();
    if caller(RSP)? != &rules.cfa {
        return None;
    }
    // `vfork` pops its return address to a register. The word stays just below the stack pointer, where the child can
    // only replace it with the return address of another call from the same frame.
    if matches!(return_address, Term::Register(_)) && rules.cfa.as_register_offset() == Some((RSP, 0)) {
        let popped = FrameRule::Direct { base: FrameBase::StackPointer, offset: 0, saved_at: None };
        return (*frame_pointer == Term::Register(RBP)).then_some(popped);
    }
    let (base, offset) = slot(&rules.cfa)?;
    let (_, saved_at) = slot(frame_pointer).filter(|slot| slot.0 == base)?;
    let is_signal = rules.is_signal_frame && slot(return_address) == Some((base, offset.checked_add(8)?));
    (is_called || is_signal).then_some(FrameRule::Indirect { base, offset, saved_at, is_signal })
}

/// The base and the offset of a `term` of the form `base + offset`.
fn based(term: &Term) -> Option<(FrameBase, i64)> {
    let (register, offset) = term.as_register_offset()?;
    Some((frame_base(register)?, offset))
}

/// The base and the offset of a `term` that loads the word at `base + offset`.
fn slot(term: &Term) -> Option<(FrameBase, i64)> {
    match term {
        Term::Load(address, 8) => based(address),
        _ => None,
    }
}
