//! Reads ELF symbol tables, and looks symbols up by name and by address.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use lzma_rust2::XzReader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};

use super::{Elf, Reader, owned};
use crate::base::address::FileAddress;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// A GNU indirect function (`ifunc`). Its address is that of a resolver, which returns the real function.
    Indirect,
    Data,
    ThreadLocal,
    /// A symbol without a type. One that is global and in code counts as a `Function`, since assembly often omits
    /// types.
    Label,
    Imported,
}

#[derive(Clone)]
pub struct Symbol {
    name: Reader,
    pub address: FileAddress,
    pub size: u64,
    pub kind: SymbolKind,
    pub local: bool,
    /// Whether the symbol is private to a source file. A hidden symbol that the linker has made `local` is not.
    pub is_static: bool,
    pub is_weak: bool,
}

impl Symbol {
    /// The symbol's name, still mangled, without a version such as `@GLIBC_2.2.5`.
    pub fn raw_name(&self) -> &[u8] {
        self.name.bytes()
    }

    pub fn name(&self) -> &str {
        str::from_utf8(self.raw_name()).unwrap_or_default()
    }

    pub fn range(&self) -> Range<FileAddress> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn is_function(&self) -> bool {
        matches!(self.kind, SymbolKind::Function | SymbolKind::Indirect)
    }
}

pub fn dynamic_symbols(elf: &Elf) -> Vec<Symbol> {
    elf.object().map(|file| read(elf, file.dynamic_symbols())).unwrap_or_default()
}

/// The symbols of `.symtab`, the full table that `strip` removes.
pub fn static_symbols(elf: &Elf) -> Vec<Symbol> {
    elf.object().map(|file| read(elf, file.symbols())).unwrap_or_default()
}

/// Whether `.symtab` names a source or object file that `is_wanted`. Which files it names is up to the linker.
pub fn names_file(elf: &Elf, is_wanted: &dyn Fn(&[u8]) -> bool) -> bool {
    let Some(file) = elf.object() else { return false };
    let mut files = file.symbols().filter(|symbol| symbol.elf_symbol().st_type() == elf::STT_FILE);
    files.any(|symbol| symbol.name_bytes().is_ok_and(is_wanted))
}

/// The function that a call leads to.
#[derive(Clone)]
pub enum Callee {
    /// A function that the dynamic loader looks up by this name, in all modules.
    Symbol(String),
    Address(FileAddress),
}

/// What the loader puts in each slot of the global offset table (GOT), by the slot's address.
pub fn slots(elf: &Elf) -> HashMap<FileAddress, Callee> {
    let Some(file) = elf.object() else { return HashMap::new() };
    let tables: Vec<_> = elf.sections.iter().filter(|section| section.name.starts_with(".got")).collect();
    let callee = |relocation: object::Relocation| match relocation.target() {
        RelocationTarget::Symbol(index) => {
            Some(Callee::Symbol(file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.to_owned()))
        }
        _ if relocation.flags() == (RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE }) => {
            Some(Callee::Address(FileAddress::new(relocation.addend() as u64)))
        }
        _ => None,
    };
    let relocations = file.dynamic_relocations().into_iter().flatten();
    let slots = relocations
        .map(|(slot, relocation)| (FileAddress::new(slot), relocation))
        .filter(|(slot, _)| tables.iter().any(|table| table.addresses.contains(slot)));
    slots.filter_map(|(slot, relocation)| Some((slot, callee(relocation)?))).collect()
}

/// The symbols that a stripped file keeps, as an ELF file compressed with xz, in its `.gnu_debugdata` section.
pub fn embedded_symbols(elf: &Elf) -> Vec<Symbol> {
    /// A limit on the unpacked size, since a damaged section could unpack to any size.
    const LARGEST: u64 = 1 << 30;
    let unpack = || {
        let packed = elf.contents(".gnu_debugdata").ok().filter(|packed| !packed.is_empty())?;
        let mut bytes = Vec::new();
        XzReader::new(packed.bytes(), true).take(LARGEST).read_to_end(&mut bytes).ok()?;
        Elf::parse(owned(bytes)).ok()
    };
    unpack().map(|inner| static_symbols(&inner)).unwrap_or_default()
}

fn read(file: &Elf, symbols: object::read::elf::ElfSymbolIterator64<object::LittleEndian>) -> Vec<Symbol> {
    let code = file.code();
    // A hidden symbol that the linker has made local must not be taken for a `static` one. GNU ld lists such symbols
    // after an `STT_FILE` symbol with an empty name, whereas other linkers keep their hidden visibility.
    let mut is_in_source_file = true;
    let convert = |symbol: object::read::elf::ElfSymbol64<object::LittleEndian>| {
        if symbol.elf_symbol().st_type() == elf::STT_FILE {
            is_in_source_file = symbol.name_bytes().is_ok_and(|name| !name.is_empty());
        }
        let address = FileAddress::new(symbol.address());
        let kind = match symbol.elf_symbol().st_type() {
            _ if symbol.is_undefined() => SymbolKind::Imported,
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Indirect,
            elf::STT_OBJECT if symbol.section_index().is_some() => SymbolKind::Data,
            elf::STT_TLS => SymbolKind::ThreadLocal,
            elf::STT_NOTYPE if symbol.is_global() && code.iter().any(|code| code.contains(&address)) => {
                SymbolKind::Function
            }
            elf::STT_NOTYPE => SymbolKind::Label,
            _ => return None,
        };
        let name = symbol.name_bytes().ok()?;
        let name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];

        let size = symbol.size();
        let (local, is_weak) = (symbol.is_local(), symbol.is_weak());
        let is_static = local && is_in_source_file && symbol.elf_symbol().st_visibility() == elf::STV_DEFAULT;
        (!name.is_empty()).then(|| Symbol { name: file.window(name), address, size, kind, local, is_static, is_weak })
    };
    symbols.filter_map(convert).collect()
}

/// All the symbols of a module, the dynamic ones first.
pub struct SymbolTable {
    pub symbols: Vec<Symbol>,
    /// The indices in `symbols` of the functions, sorted by address.
    functions: OnceCell<Vec<usize>>,
}

impl SymbolTable {
    pub fn new(symbols: Vec<Symbol>) -> SymbolTable {
        SymbolTable { symbols, functions: OnceCell::new() }
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(move |symbol| symbol.raw_name() == name.as_bytes())
    }

    /// The symbol that the module defines under `name`, which is compared without demangling. A global symbol is
    /// preferred to a local one.
    pub fn defined(&self, name: &str) -> Option<&Symbol> {
        self.named(name).filter(|symbol| symbol.kind != SymbolKind::Imported).min_by_key(|symbol| symbol.local)
    }

    pub fn imports(&self, name: &str) -> bool {
        self.named(name).any(|symbol| symbol.kind == SymbolKind::Imported)
    }

    fn by_address(&self) -> &[usize] {
        self.functions.get_or_init(|| {
            let mut order: Vec<_> = (0..self.symbols.len()).filter(|&i| self.symbols[i].is_function()).collect();
            order.sort_by_key(|&i| self.symbols[i].address);
            order
        })
    }

    pub fn functions_at(&self, address: FileAddress) -> impl Iterator<Item = &Symbol> {
        let order = self.by_address();
        let first = order.partition_point(|&i| self.symbols[i].address < address);
        order[first..].iter().map(|&i| &self.symbols[i]).take_while(move |symbol| symbol.address == address)
    }

    /// The range of the function around `address`, or else the addresses between the functions before and after it.
    /// Symbols without a size are ignored, and a function ends where another starts inside it.
    pub fn function_or_gap_around(&self, address: FileAddress) -> Range<FileAddress> {
        let order = self.by_address();
        let (before, after) = order.split_at(order.partition_point(|&i| self.symbols[i].address <= address));
        let sized = |&i: &usize| Some(&self.symbols[i]).filter(|symbol| symbol.size > 0);
        let next = after.iter().find_map(sized).map_or(FileAddress::MAX, |symbol| symbol.address);
        let Some(previous) = before.iter().rev().find_map(sized) else { return FileAddress::ZERO..next };
        let end = self.functions_at(previous.address).map(|alias| alias.range().end).fold(previous.address, Ord::max);
        if address < end { previous.address..end.min(next) } else { end..next }
    }

    /// The function whose code contains `address`. Of several aliases, it gives the one that a programmer is likeliest
    /// to know: a global one, without a leading underscore.
    pub fn function_around(&self, address: FileAddress) -> Option<&Symbol> {
        let order = self.by_address();
        let before = &order[..order.partition_point(|&i| self.symbols[i].address <= address)];
        let nearest = before.iter().rev().map(|&i| &self.symbols[i]).find(|symbol| symbol.size > 0)?;
        let aliases = self.functions_at(nearest.address).filter(|symbol| symbol.range().contains(&address));
        aliases.min_by_key(|symbol| (symbol.local, symbol.raw_name().starts_with(b"_")))
    }
}
