//! Reads the `type_info` objects and the vtables of C++ classes, as the Itanium ABI lays them out (sections 2.9.5 and
//! 2.5.2). They tell what a class derives from, and which functions are virtual, where there is no debug information.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::{Object, ObjectKind, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};

use super::symbol_table::{SymbolKind, SymbolTable};
use super::{Elf, c_string, number};
use crate::base::address::FileAddress;
use crate::target::symbols::names::{TypeName, demangle_type};

/// The vtables of the three kinds of `type_info` for a class: with no base, with one at offset 0, and with any others.
const TYPE_INFO_KINDS: [&str; 3] = [
    "_ZTVN10__cxxabiv117__class_type_infoE",
    "_ZTVN10__cxxabiv120__si_class_type_infoE",
    "_ZTVN10__cxxabiv121__vmi_class_type_infoE",
];
/// How far into such a vtable an object's first word points.
const ADDRESS_POINT: u64 = 16;

/// Where a base class is within an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BaseOffset {
    Fixed(i64),
    /// The base is virtual, and the object's vtable has its offset at this negative offset.
    InVtable(i64),
}

pub struct Class {
    pub name: String,
    type_info: FileAddress,
    pub bases: Vec<(TypeName, BaseOffset)>,
}

#[derive(PartialEq, Eq)]
enum Pointer {
    Local(FileAddress),
    /// A symbol of another module, and an offset from it.
    Imported(String, u64),
}

pub struct ClassTables {
    elf: Elf,
    /// The pointers in the module's constant data, by their addresses.
    pointers: BTreeMap<FileAddress, Pointer>,
    /// The addresses of the pointers to each address in the module.
    referrers: HashMap<FileAddress, Vec<FileAddress>>,
    /// The vtables that have symbols, by their starts.
    vtables: BTreeMap<FileAddress, Range<FileAddress>>,
    /// Classes in anonymous namespaces can share a name.
    pub classes: HashMap<TypeName, Vec<Class>>,
}

impl ClassTables {
    pub(super) fn read(elf: &Elf, table: &SymbolTable) -> ClassTables {
        let symbols = |prefix: &'static [u8]| table.symbols.iter().filter(move |it| it.raw_name().starts_with(prefix));
        let pointers = if symbols(b"_ZTV").next().is_some() { constant_pointers(elf) } else { BTreeMap::new() };
        let mut referrers = HashMap::<_, Vec<_>>::new();
        for (&address, pointer) in &pointers {
            if let Pointer::Local(target) = pointer {
                referrers.entry(*target).or_default().push(address);
            }
        }
        let defined = |prefix| symbols(prefix).filter(|symbol| symbol.kind == SymbolKind::Data);
        let vtables = defined(b"_ZTV").map(|symbol| (symbol.address, symbol.range())).collect();
        let mut tables = ClassTables { elf: elf.clone(), pointers, referrers, vtables, classes: HashMap::new() };

        let kinds = TYPE_INFO_KINDS.map(|name| match table.defined(name) {
            Some(symbol) => Pointer::Local(symbol.address.saturating_add(ADDRESS_POINT)),
            None => Pointer::Imported(name.to_owned(), ADDRESS_POINT),
        });
        let type_infos = HashMap::from_iter(defined(b"_ZTI").map(|symbol| (symbol.address, symbol.name())));
        let read =
            |(&address, pointer)| tables.class(address, kinds.iter().position(|kind| kind == pointer)?, &type_infos);
        for class in Vec::from_iter(tables.pointers.iter().filter_map(read)) {
            tables.classes.entry(TypeName::parse(&class.name)).or_default().push(class);
        }
        tables
    }

    fn pointer(&self, base: FileAddress, offset: u64) -> Option<&Pointer> {
        self.pointers.get(&base.checked_add(offset)?)
    }

    fn number(&self, base: FileAddress, offset: usize, size: usize) -> Option<u64> {
        number(self.elf.bytes(base)?, offset, size)
    }

    /// The name of the type whose `type_info` is at `address`. `symbols` are those of the module's `type_info` objects.
    /// One that the loader copies from a library has no contents in the file, but always has a symbol.
    fn name(&self, address: FileAddress, symbols: &HashMap<FileAddress, &str>) -> Option<String> {
        if let Some(symbol) = symbols.get(&address) {
            return demangle_type(symbol.strip_prefix("_ZTI")?);
        }
        match self.pointer(address, 8)? {
            // GCC marks the name of a type that is private to its source file with a `*`.
            Pointer::Local(text) => {
                demangle_type(str::from_utf8(c_string(self.elf.bytes(*text)?)).ok()?.trim_start_matches('*'))
            }
            Pointer::Imported(symbol, _) => demangle_type(symbol.strip_prefix("_ZTS")?),
        }
    }

    /// Reads the `type_info` at `address`, whose `kind` is an index in [`TYPE_INFO_KINDS`].
    fn class(&self, address: FileAddress, kind: usize, symbols: &HashMap<FileAddress, &str>) -> Option<Class> {
        let base_at = |offset| {
            let name = match self.pointer(address, offset)? {
                Pointer::Local(base) => self.name(*base, symbols),
                Pointer::Imported(symbol, _) => demangle_type(symbol.strip_prefix("_ZTI")?),
            };
            Some(TypeName::parse(&name?))
        };
        // Each base is a pointer, and a word whose lowest bit marks a virtual base and which has the offset above bit 8.
        let listed_base = |index: u64| {
            let word = self.number(address, 32 + 16 * index as usize, 8)?.cast_signed();
            let offset = if word & 1 == 0 { BaseOffset::Fixed(word >> 8) } else { BaseOffset::InVtable(word >> 8) };
            Some((base_at(24 + 16 * index)?, offset))
        };
        let bases = match kind {
            0 => Vec::new(),
            1 => vec![(base_at(16)?, BaseOffset::Fixed(0))],
            _ => (0..self.number(address, 20, 4)?).map(listed_base).collect::<Option<_>>()?,
        };
        Some(Class { name: self.name(address, symbols)?, type_info: address, bases })
    }

    fn referrers(&self, target: FileAddress) -> impl Iterator<Item = FileAddress> {
        self.referrers.get(&target).into_iter().flatten().copied()
    }

    /// Whether the word at `address` can be an entry for a function in a vtable. An abstract class has zeros for its
    /// destructors.
    fn is_entry(&self, address: FileAddress) -> bool {
        match self.pointers.get(&address) {
            Some(Pointer::Local(target)) => {
                self.elf.sections.iter().any(|section| section.is_code && section.addresses.contains(target))
            }
            Some(Pointer::Imported(symbol, offset)) => *offset == 0 && !symbol.starts_with("_ZTI"),
            None => self.number(address, 0, 8) == Some(0),
        }
    }

    /// The entries that hold `function` in the vtables that have symbols. For each, gives its index among the vtable's
    /// functions, which is known if a pointer to a `type_info` marks where they begin.
    pub fn slots_of(&self, function: FileAddress) -> impl Iterator<Item = Option<u64>> {
        self.referrers(function).filter_map(|entry| {
            let (_, vtable) = self.vtables.range(..=entry).next_back().filter(|(_, it)| it.contains(&entry))?;
            let mut earlier = (0..(entry - vtable.start) / 8).map(|count| (count, entry - 8 * (count + 1)));
            let start = earlier.find(|&(_, address)| !self.is_entry(address));
            Some(start.filter(|(_, address)| self.pointers.contains_key(address)).map(|(count, _)| count))
        })
    }

    /// The module's functions that have the index `slot` in the vtables of `class`. It has one vtable for each base at
    /// another address, and each function comes with that base's offset.
    pub fn functions_in_slot(&self, class: &Class, slot: u64) -> impl Iterator<Item = (i64, FileAddress)> {
        self.referrers(class.type_info).filter_map(move |start| {
            let before = start.saturating_sub(8);
            let to_top = self.number(before, 0, 8).filter(|_| !self.pointers.contains_key(&before))?.cast_signed();
            let entry = |index: u64| start.saturating_add(index.saturating_add(1).saturating_mul(8));
            let is_vtable = to_top <= 0 && (0..=slot).all(|index| self.is_entry(entry(index)));
            match self.pointers.get(&entry(slot)) {
                Some(Pointer::Local(function)) if is_vtable => Some((to_top.wrapping_neg(), *function)),
                _ => None,
            }
        })
    }
}

/// The pointers in the sections that hold vtables and `type_info` objects.
fn constant_pointers(elf: &Elf) -> BTreeMap<FileAddress, Pointer> {
    let Some(file) = elf.object() else { return BTreeMap::new() };
    let is_loaded = |address: &FileAddress| {
        *address != FileAddress::ZERO && elf.segments.iter().any(|segment| segment.addresses.contains(address))
    };
    let mut pointers = Vec::new();
    // A program at a fixed address needs no relocations, so its pointers can be among the constants.
    let is_fixed = file.kind() == ObjectKind::Executable;
    for section in elf.sections.iter().filter(|it| it.name == ".data.rel.ro" || is_fixed && it.name == ".rodata") {
        let Range { start, end } = section.addresses;
        let words =
            (start.get().checked_next_multiple_of(8).unwrap_or(u64::MAX)..end.get()).step_by(8).map(FileAddress::new);
        let words = words.map_while(|address| Some((address, FileAddress::new(elf.relocated_word(address)?))));
        let words = words.filter(|(_, target)| is_loaded(target));
        pointers.extend(words.map(|(address, target)| (address, Pointer::Local(target))));
    }
    let symbolic = |(address, relocation): (u64, object::Relocation)| {
        let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type: elf::R_X86_64_64 }) =
            (relocation.target(), relocation.flags())
        else {
            return None;
        };
        let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        let offset = relocation.addend().cast_unsigned();
        let pointer = if symbol.is_undefined() {
            Pointer::Imported(symbol.name().ok()?.to_owned(), offset)
        } else {
            Pointer::Local(FileAddress::new(symbol.address().wrapping_add(offset)))
        };
        Some((FileAddress::new(address), pointer))
    };
    pointers.extend(file.dynamic_relocations().into_iter().flatten().filter_map(symbolic));
    BTreeMap::from_iter(pointers)
}
