//! Reads one ELF file: its segments, sections and dynamic entries.
//!
//! `symbol_table` reads its symbols, `stapsdt` its static probes, and `separate` finds the files that hold its debug
//! information. `debuginfod` downloads such files.

pub mod class_tables;
pub mod debuginfod;
pub mod separate;
pub mod stapsdt;
pub mod symbol_table;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::ops::{Deref, Range};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, FileKind, LittleEndian, Object, ObjectKind, ObjectSection, SectionKind, elf};

use self::class_tables::ClassTables;
use self::symbol_table::SymbolTable;
use crate::base::address::{Address, FileAddress, LoadBias};
use crate::target::arch::PAGE_SIZE;

/// A slice of a mapped file or of a decompressed section. It shares its storage, so it is cheap to clone.
pub type Reader = gimli::EndianReader<gimli::LittleEndian, Bytes>;

#[derive(Clone, Debug)]
pub struct Bytes(Rc<Storage>);

#[derive(Debug)]
enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(map) => map,
            Storage::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the storage is never changed, and stays where it is for as long as any clone of the `Rc` lives.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the same `Rc`, and so dereferences to the same bytes.
unsafe impl gimli::CloneStableDeref for Bytes {}

pub fn owned(bytes: Vec<u8>) -> Reader {
    Reader::new(Bytes(Rc::new(Storage::Owned(bytes))), gimli::LittleEndian)
}

pub fn mapped(file: &File) -> Result<Reader> {
    // SAFETY: the mapping is only read. A file that is rewritten in place changes under us, as it does under the
    // program that runs it; linkers and package managers replace files instead. A module that may have been unloaded
    // is checked with `Module::is_overwritten` before it is read.
    let map = unsafe { Mmap::map(file) }?;
    Ok(Reader::new(Bytes(Rc::new(Storage::Mapped(map))), gimli::LittleEndian))
}

/// The part of `bytes` before the first NUL, or all of it if there is none.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// The little-endian number of `size` bytes at `offset`.
pub fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    Some(bytes.get(offset..)?.get(..size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

#[derive(Clone)]
pub struct Segment {
    pub addresses: Range<FileAddress>,
    pub file: Range<u64>,
    pub executable: bool,
    pub writable: bool,
}

#[derive(Clone)]
pub struct Section {
    pub name: String,
    pub addresses: Range<FileAddress>,
    pub is_code: bool,
    contents: object::Result<object::CompressedFileRange>,
}

#[derive(Clone)]
pub struct Elf {
    pub data: Reader,
    pub entry: FileAddress,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    /// The distance from the start of the module's thread-local variables up to the thread pointer. It is `None` for a
    /// library, since only an executable's is fixed when it is linked.
    pub thread_block: Option<u64>,
    /// The offsets in the file of the dynamic segment.
    dynamic: Range<usize>,
    relocations: OnceCell<Vec<(FileAddress, u64)>>,
    class_tables: OnceCell<Rc<ClassTables>>,
}

impl Elf {
    pub fn parse(data: Reader) -> Result<Elf> {
        ensure!(data.starts_with(&elf::ELFMAG), "it is not an ELF file");
        if let Ok(FileKind::Elf32) = FileKind::parse(data.bytes()) {
            bail!("it is a 32-bit program, and only x86-64 is supported");
        }
        ensure!(data.get(5) != Some(&2), "it is for a big-endian machine, and only x86-64 is supported");
        let file = ElfFile64::<LittleEndian>::parse(data.bytes()).context("it is truncated or damaged")?;
        let machine = file.architecture();
        ensure!(
            machine == Architecture::X86_64,
            "it is for another machine ({machine:?}), and only x86-64 is supported"
        );

        let extent = |start: u64, size: u64| start..start.saturating_add(size);
        let mut segments = Vec::new();
        let mut dynamic = 0..0;
        let mut thread_block = None;
        let mut interpreted = false;
        for header in file.elf_program_headers() {
            let addresses = extent(header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian));
            let file = extent(header.p_offset(LittleEndian), header.p_filesz(LittleEndian));
            let allows = |flag| header.p_flags(LittleEndian) & flag == flag;
            match header.p_type(LittleEndian) {
                elf::PT_LOAD => {
                    segments.push(Segment {
                        addresses: FileAddress::new_range(addresses),
                        file,
                        executable: allows(elf::PF_X),
                        writable: allows(elf::PF_W),
                    });
                }
                elf::PT_DYNAMIC => dynamic = file.start as usize..file.end as usize,
                elf::PT_INTERP => interpreted = true,
                elf::PT_TLS => {
                    let end = addresses.end.checked_next_multiple_of(header.p_align(LittleEndian).max(1));
                    thread_block = end.map(|end| end - addresses.start);
                }
                _ => {}
            }
        }
        let sections = file.sections().map(|section| Section {
            name: section.name().unwrap_or_default().replace(".zdebug_", ".debug_"),
            addresses: FileAddress::new_range(extent(section.address(), section.size())),
            is_code: section.kind() == SectionKind::Text,
            contents: section.compressed_file_range(),
        });
        let entry = FileAddress::new(file.entry());
        let fixed = file.kind() == ObjectKind::Executable;
        let sections = sections.collect();
        let mut elf = Elf {
            data,
            entry,
            segments,
            sections,
            thread_block,
            dynamic,
            relocations: OnceCell::new(),
            class_tables: OnceCell::new(),
        };
        let position_independent = elf.dynamic(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        if !(fixed || position_independent || interpreted && elf.soname().is_none()) {
            elf.thread_block = None;
        }
        Ok(elf)
    }

    pub fn object(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(self.data.bytes()).ok()
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The decompressed contents of the section `name`, which are empty if there is no such section. Several sections
    /// of one name are joined, since a `.dwo` file has one for each type unit.
    pub fn contents(&self, name: &str) -> Result<Reader> {
        let mut parts = Vec::new();
        for section in self.sections.iter().filter(|section| section.name == name) {
            let bytes = section.contents.and_then(|range| range.data(self.data.bytes())?.decompress());
            parts.push(match bytes.with_context(|| format!("section {name} is truncated or damaged"))? {
                Cow::Borrowed(bytes) => self.window(bytes),
                Cow::Owned(bytes) => owned(bytes),
            });
        }
        Ok(match parts.as_slice() {
            [only] => only.clone(),
            _ => owned(parts.iter().map(Reader::bytes).collect::<Vec<_>>().concat()),
        })
    }

    /// Turns `part`, which is empty or a slice of this file, into a reader that shares the file's storage.
    pub fn window(&self, part: &[u8]) -> Reader {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - self.data.as_ptr().addr() };
        self.data.range(start..start + part.len())
    }

    /// The file's contents from `address` to the end of the loaded segment that holds it.
    pub fn bytes(&self, address: FileAddress) -> Option<&[u8]> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        let start = segment.file.start.checked_add(address - segment.addresses.start)?;
        self.data.get(start as usize..segment.file.end as usize).filter(|bytes| !bytes.is_empty())
    }

    /// The address ranges of the sections that hold instructions. DWARF that points outside them describes functions
    /// that the linker discarded.
    pub fn code(&self) -> Vec<Range<FileAddress>> {
        self.sections.iter().filter(|section| section.is_code).map(|section| section.addresses.clone()).collect()
    }

    /// The load bias, given that the file is mapped as code at `mapping_start`, from `file_offset` on.
    pub fn bias(&self, mapping_start: Address, file_offset: u64) -> Option<LoadBias> {
        // A page of the file can belong to two segments, at different addresses, so only executable ones are tried.
        let covers =
            |segment: &&Segment| (segment.file.start & !(PAGE_SIZE - 1)..segment.file.end).contains(&file_offset);
        let segment = self.segments.iter().filter(|segment| segment.executable).rfind(covers)?;
        let address = segment.addresses.start - segment.file.start + file_offset;
        Some(LoadBias::between(address, mapping_start))
    }

    /// The relative relocations: the address and the value of each pointer that the loader fills in, sorted by address.
    pub fn relocations(&self) -> &[(FileAddress, u64)] {
        const ENTRY_SIZE: usize = 24;
        self.relocations.get_or_init(|| {
            let table =
                || self.bytes(self.dynamic_address(elf::DT_RELA)?)?.get(..self.dynamic(elf::DT_RELASZ)? as usize);
            let entries = table().unwrap_or_default().as_chunks::<ENTRY_SIZE>().0.iter();
            let relative = entries.filter(|entry| number(*entry, 8, 4) == Some(elf::R_X86_64_RELATIVE.0.into()));
            let mut relocations: Vec<_> = relative
                .filter_map(|entry| Some((FileAddress::new(number(entry, 0, 8)?), number(entry, 16, 8)?)))
                .collect();
            relocations.sort_unstable();
            relocations
        })
    }

    /// The C++ classes of the file, whose symbols are `table`.
    pub fn class_tables(&self, table: &SymbolTable) -> &ClassTables {
        self.class_tables.get_or_init(|| Rc::new(ClassTables::read(self, table)))
    }

    /// The word at `address` once relocations are applied, without a load bias. In a position-independent file, lld
    /// leaves each pointer zero and has its value only in the relocation.
    pub fn relocated_word(&self, address: FileAddress) -> Option<u64> {
        let stored = number(self.bytes(address)?, 0, 8)?;
        if stored != 0 {
            return Some(stored);
        }
        let relocations = self.relocations();
        let found = relocations.binary_search_by_key(&address, |&(address, _)| address);
        Some(found.map_or(0, |index| relocations[index].1))
    }

    /// The value of the first entry with this tag in the dynamic segment.
    pub fn dynamic(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic_values(tag).next()
    }

    /// The value of an entry of the dynamic section whose `tag` says that it is an address.
    pub fn dynamic_address(&self, tag: elf::DynamicTag) -> Option<FileAddress> {
        self.dynamic(tag).map(FileAddress::new)
    }

    fn dynamic_values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        let entries = self.data.get(self.dynamic.clone()).unwrap_or_default().chunks_exact(16);
        let entries = entries.take_while(|entry| number(entry, 0, 8) != Some(0));
        entries.filter(move |entry| number(entry, 0, 8) == Some(tag.0 as u64)).filter_map(|entry| number(entry, 8, 8))
    }

    pub fn dynamic_strings(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &str> {
        self.dynamic_values(tag).filter_map(|offset| {
            str::from_utf8(c_string(self.bytes(self.dynamic_address(elf::DT_STRTAB)?.checked_add(offset)?)?)).ok()
        })
    }

    pub fn soname(&self) -> Option<&str> {
        self.dynamic_strings(elf::DT_SONAME).next()
    }
}
