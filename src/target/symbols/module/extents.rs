//! Divides a module's code into functions, fragments and PLT stubs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Module;
use super::gaps::inferred_extent;
use super::system_calls::SystemCalls;
use crate::base::address::FileAddress;
use crate::target::arch::ControlFlow;
use crate::target::symbols::elf::symbol_table::Symbol;
use crate::target::symbols::names::{SymbolRole, role_of};
use crate::target::symbols::{Extent, ExtentKind};

impl Module {
    /// The bounds of the piece of code that contains `address`: a function, a split-off fragment such as `f.cold`, or a
    /// PLT stub.
    pub fn extent(&self, address: FileAddress) -> Option<Extent> {
        if self.linkage_tables().any(|table| table.contains(&address)) {
            return self.stub_at(address).cloned();
        }
        self.described_extent(address).or_else(|| inferred_extent(self, address))
    }

    pub fn system_calls(&self) -> &SystemCalls {
        self.system_calls.get_or_init(|| SystemCalls::find(self))
    }

    /// The piece of code around `address`, if [`Module::system_calls`] has found a call in it and nothing else says
    /// where it starts and ends.
    pub fn extent_of_system_call(&self, address: FileAddress) -> Option<Extent> {
        let piece = self.system_calls.get()?.pieces.iter().find(|piece| piece.contains(&address))?;
        Some(Extent { range: piece.clone(), kind: ExtentKind::Fragment })
    }

    /// The bounds that a symbol or an unwind table gives for the code around `address`.
    pub(super) fn described_extent(&self, address: FileAddress) -> Option<Extent> {
        let from_symbol = self.table().function_around(address).map(|symbol| self.symbol_extent(symbol));
        from_symbol.or_else(|| {
            let range = self.eh_frame().and_then(|entries| entries.range(address));
            let range = range.or_else(|| Some(self.go()?.function_at(address)?.range()));
            Some(self.unnamed_extent(range.or_else(|| self.debug_frame()?.range(address))?))
        })
    }

    /// The bounds of all the functions, split-off fragments and PLT stubs that the module describes, sorted by address.
    /// Where two would overlap, a PLT stub or a symbol is preferred to a range from the unwind tables.
    pub fn extents(&self) -> Vec<Extent> {
        let mut kept: BTreeMap<FileAddress, Extent> = BTreeMap::new();
        let is_free = |kept: &BTreeMap<FileAddress, Extent>, range: &Range<FileAddress>| {
            !range.is_empty()
                && kept.range(..range.end).next_back().is_none_or(|(_, last)| last.range.end <= range.start)
        };
        let symbols = self.table().symbols.iter().filter(|symbol| symbol.is_function());
        for extent in self.stubs().iter().cloned().chain(symbols.map(|symbol| self.symbol_extent(symbol))) {
            if is_free(&kept, &extent.range) {
                kept.insert(extent.range.start, extent);
            }
        }
        let unnamed = (self.eh_frame().into_iter().flat_map(|entries| entries.ranges()))
            .chain(self.go().into_iter().flat_map(|table| table.functions().map(|function| function.range())))
            .chain(self.debug_frame().into_iter().flat_map(|entries| entries.ranges()));
        for range in unnamed {
            if is_free(&kept, &range) {
                kept.insert(range.start, self.unnamed_extent(range));
            }
        }
        kept.into_values().collect()
    }

    pub(in crate::target::symbols) fn stub_at(&self, address: FileAddress) -> Option<&Extent> {
        let stubs = self.stubs();
        stubs.get(stubs.partition_point(|stub| stub.range.end <= address)).filter(|stub| stub.range.contains(&address))
    }

    fn symbol_extent(&self, symbol: &Symbol) -> Extent {
        let is_cold = role_of(symbol.name()) == SymbolRole::Cold && self.go_function(symbol.address).is_none();
        Extent { range: symbol.range(), kind: if is_cold { ExtentKind::Fragment } else { ExtentKind::Function } }
    }

    /// Classifies a `range` of code that has no symbol. If the unwind tables say that a stack frame already exists at
    /// its start, it is a fragment split off a function, like `f.cold`. Otherwise it is a function.
    fn unnamed_extent(&self, range: Range<FileAddress>) -> Extent {
        let has_frame = self.frame_is_empty(range.start) == Some(false);
        Extent { range, kind: if has_frame { ExtentKind::Fragment } else { ExtentKind::Function } }
    }

    fn linkage_tables(&self) -> impl Iterator<Item = Range<FileAddress>> {
        let is_table = |name: &str| matches!(name, ".plt" | ".plt.got" | ".plt.sec" | ".plt.bnd" | ".iplt");
        self.elf.sections.iter().filter(move |section| is_table(&section.name)).map(|section| section.addresses.clone())
    }

    /// The pieces of all the PLTs, sorted by address. Each linker lays out its PLT differently, but in all of them a
    /// jump ends a piece, and only the code for lazy binding pushes:
    ///
    /// ```text
    /// jmp *slot(%rip)     a stub
    /// push $index         lazy binding
    /// jmp first_entry
    /// ```
    fn stubs(&self) -> &[Extent] {
        self.stubs.get_or_init(|| {
            let mut stubs = Vec::new();
            for table in self.linkage_tables() {
                let mut start = None;
                let mut kind = ExtentKind::Stub;
                for instruction in self.instructions(table) {
                    if instruction.is_filler() {
                        continue;
                    }
                    if instruction.is_push() {
                        kind = ExtentKind::LazyBinding;
                    }
                    let first = *start.get_or_insert(instruction.address());
                    if let ControlFlow::IndirectJump | ControlFlow::Jump = instruction.control_flow() {
                        stubs.push(Extent { range: first..instruction.end(), kind });
                        start = None;
                        kind = ExtentKind::Stub;
                    }
                }
            }
            stubs.sort_by_key(|stub| stub.range.start);
            stubs
        })
    }
}
