//! Reads call frame information (CFI), the tables in `.eh_frame` and `.debug_frame` by which a stack is unwound.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, FrameDescriptionEntry, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::ExpressionContext;
use crate::base::address::FileAddress;
use crate::target::arch::Register;
use crate::target::arch::register::{CALLEE_SAVED, GENERAL_COUNT, RBP, RIP, RSP};
use crate::target::symbols::elf::{Elf, Reader};
use crate::target::symbols::{FrameBase, FrameRule, Location, Term};

/// How to compute the registers of a function's caller, at one instruction of the function.
pub struct UnwindRules {
    /// The canonical frame address, which is the stack pointer as it was before the call.
    pub cfa: Term,
    /// The value of each of the caller's registers, by DWARF number, if it can be recovered.
    pub registers: [Option<Term>; GENERAL_COUNT + 1],
    /// Whether this is the frame of a signal. The "caller" was then interrupted, so its pc is not a return address.
    pub is_signal_frame: bool,
}

impl UnwindRules {
    /// The rules for a frame that has `size` bytes below its return address, and saves no registers.
    pub fn plain(size: i64) -> UnwindRules {
        let return_address = Term::Register(RSP).offset_by(size);
        let mut rules = UnwindRules::unchanged(return_address.clone().offset_by(8));
        rules.registers[usize::from(RIP)] = Some(return_address.loaded());
        rules
    }

    /// The rules that `rule` stands for. They recover only the caller's stack pointer, frame pointer and pc.
    pub fn from_rule(rule: FrameRule) -> Option<UnwindRules> {
        let at =
            |base, offset| Term::Register(if base == FrameBase::FramePointer { RBP } else { RSP }).offset_by(offset);
        let mut registers = [const { None }; GENERAL_COUNT + 1];
        let (cfa, is_signal_frame) = match rule {
            FrameRule::Direct { base, offset, saved_at } => {
                let saved = saved_at.map(|saved_at| at(base, offset + saved_at).loaded());
                registers[usize::from(RBP)] = saved.or(Some(Term::Register(RBP)));
                registers[usize::from(RIP)] = Some(at(base, offset - 8).loaded());
                (at(base, offset), false)
            }
            FrameRule::Indirect { base, offset, saved_at, is_signal } => {
                let cfa = at(base, offset).loaded();
                let pc_slot = if is_signal { at(base, offset + 8) } else { cfa.clone().offset_by(-8) };
                registers[usize::from(RBP)] = Some(at(base, saved_at).loaded());
                registers[usize::from(RIP)] = Some(pc_slot.loaded());
                (cfa, is_signal)
            }
            FrameRule::Outermost | FrameRule::Undescribed | FrameRule::Unsupported | FrameRule::Injected { .. } => {
                return None;
            }
        };
        registers[usize::from(RSP)] = Some(cfa.clone());
        Some(UnwindRules { cfa, registers, is_signal_frame })
    }

    /// DWARF's default unwind rules: the caller's stack pointer is the canonical frame address, `cfa`, and the
    /// callee-saved registers still hold the caller's values.
    fn unchanged(cfa: Term) -> UnwindRules {
        let registers = std::array::from_fn(|index| match index as Register {
            RSP => Some(cfa.clone()),
            register => CALLEE_SAVED.contains(&register).then_some(Term::Register(register)),
        });
        UnwindRules { cfa, registers, is_signal_frame: false }
    }
}

/// One row of the table that an FDE describes. Nearly all rows are usual, and those are much cheaper to translate.
pub enum Row {
    Usual(FrameRule),
    Other(Box<UnwindRules>),
}

pub fn frame_base(register: Register) -> Option<FrameBase> {
    match register {
        RSP => Some(FrameBase::StackPointer),
        RBP => Some(FrameBase::FramePointer),
        _ => None,
    }
}

/// The [`FrameRule::Direct`] that a `row` amounts to, if it does.
fn usual_rule(row: &UnwindTableRow<usize>) -> Option<FrameRule> {
    let rule_for = |register: Register| row.register(gimli::Register(register.into()));
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let base = frame_base(register.0.try_into().ok()?)?;
    let saved_at = match rule_for(RBP) {
        None | Some(RegisterRule::SameValue) => None,
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => return None,
    };
    let is_called = rule_for(RIP) == Some(RegisterRule::Offset(-8)) && rule_for(RSP).is_none();
    is_called.then_some(FrameRule::Direct { base, offset, saved_at })
}

/// The frame description entries (FDEs) of one section.
pub struct FrameTable<S> {
    section: S,
    bases: BaseAddresses,
    /// The code that each FDE covers, and the FDE's offset in the section, sorted by address.
    entries: Vec<(Range<FileAddress>, usize)>,
}

pub fn eh_frame(elf: &Elf) -> Option<FrameTable<EhFrame<Reader>>> {
    let bases = BaseAddresses::default().set_eh_frame(elf.section(".eh_frame")?.addresses.start.get());
    Some(FrameTable::new(elf.contents(".eh_frame").ok()?.into(), bases, elf))
}

pub fn debug_frame(elf: &Elf) -> Option<FrameTable<DebugFrame<Reader>>> {
    Some(FrameTable::new(elf.contents(".debug_frame").ok()?.into(), BaseAddresses::default(), elf))
}

impl<S: UnwindSection<Reader>> FrameTable<S> {
    /// Indexes the frame description entries (FDEs) of the unwind `section` by address. It stops at the first damaged
    /// one, and the code that later FDEs cover then counts as having no unwind information.
    fn new(section: S, bases: BaseAddresses, elf: &Elf) -> Self {
        let mut entries = Vec::new();
        let code = elf.code();
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() < entry.end_address()
                && code.iter().any(|code| code.contains(&FileAddress::new(entry.initial_address())))
            {
                entries.push((FileAddress::new_range(entry.initial_address()..entry.end_address()), entry.offset()));
            }
        }
        entries.sort_by_key(|(range, _)| range.start);
        FrameTable { section, bases, entries }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<FileAddress>> {
        self.entries.iter().map(|(range, _)| range.clone())
    }

    fn find(&self, address: FileAddress) -> Option<&(Range<FileAddress>, usize)> {
        let before = &self.entries[..self.entries.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address))
    }

    /// The range of code that the FDE around `address` covers.
    pub fn range(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        self.find(address).map(|(range, _)| range.clone())
    }

    /// The addresses between the FDEs before and after `address`. `None` if an FDE covers it.
    pub fn gap_around(&self, address: FileAddress) -> Option<Range<FileAddress>> {
        let (before, after) = self.entries.split_at(self.entries.partition_point(|(range, _)| range.start <= address));
        let start = before.last().map_or(FileAddress::ZERO, |(range, _)| range.end);
        (start <= address).then(|| start..after.first().map_or(FileAddress::MAX, |(range, _)| range.start))
    }

    fn entry(&self, offset: usize) -> Option<FrameDescriptionEntry<Reader>> {
        self.section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()
    }

    pub fn rules(&self, address: FileAddress) -> Option<UnwindRules> {
        let &(_, offset) = self.find(address)?;
        let entry = self.entry(offset)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address.get()).ok()?;
        self.rules_of(&entry, row)
    }

    /// Calls `visit` with the addresses and the rules of each row that overlaps `range`, in the FDEs whose first
    /// addresses are `wanted`.
    pub fn each_row(
        &self,
        range: &Range<FileAddress>,
        wanted: impl Fn(FileAddress) -> bool,
        visit: &mut impl FnMut(Range<FileAddress>, Row),
    ) {
        let count_before = |address| self.entries.partition_point(|(code, _)| code.start < address);
        let mut context = UnwindContext::new();
        for (code, offset) in &self.entries[count_before(range.start).saturating_sub(1)..count_before(range.end)] {
            let Some(entry) = self.entry(*offset).filter(|_| wanted(code.start)) else { continue };
            let Ok(mut rows) = entry.rows(&self.section, &self.bases, &mut context) else { continue };
            while let Ok(Some(row)) = rows.next_row() {
                let addresses = FileAddress::new_range(row.start_address()..row.end_address());
                if addresses.start.max(range.start) >= addresses.end.min(range.end) {
                    continue;
                }
                if let Some(rule) = usual_rule(row).filter(|_| !entry.is_signal_trampoline()) {
                    visit(addresses, Row::Usual(rule));
                } else if let Some(rules) = self.rules_of(&entry, row) {
                    visit(addresses, Row::Other(Box::new(rules)));
                }
            }
        }
    }

    fn rules_of(&self, entry: &FrameDescriptionEntry<Reader>, row: &UnwindTableRow<usize>) -> Option<UnwindRules> {
        let register = |register: gimli::Register| Register::try_from(register.0).ok().map(Term::Register);
        let computed = |expression: &UnwindExpression<usize>, initial| match ExpressionContext::default().location(
            expression.get(&self.section).ok()?,
            entry.cie().encoding(),
            initial,
        ) {
            Ok(Location::Memory(term)) => Some(term),
            _ => None,
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register: base, offset } => register(*base)?.offset_by(*offset),
            CfaRule::Expression(expression) => computed(expression, None)?,
        };
        let mut rules =
            UnwindRules { is_signal_frame: entry.is_signal_trampoline(), ..UnwindRules::unchanged(cfa.clone()) };
        for (saved, rule) in row.registers() {
            let Some(slot) = rules.registers.get_mut(usize::from(saved.0)) else { continue };
            *slot = match rule {
                RegisterRule::SameValue => register(*saved),
                RegisterRule::Register(other) => register(*other),
                RegisterRule::Offset(offset) => Some(cfa.clone().offset_by(*offset).loaded()),
                RegisterRule::ValOffset(offset) => Some(cfa.clone().offset_by(*offset)),
                RegisterRule::Expression(expression) => computed(expression, Some(cfa.clone())).map(Term::loaded),
                RegisterRule::ValExpression(expression) => computed(expression, Some(cfa.clone())),
                RegisterRule::Constant(value) => Some(Term::Constant(*value)),
                RegisterRule::Undefined | RegisterRule::Architectural => None,
            };
        }
        Some(rules)
    }
}
