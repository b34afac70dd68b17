//! Writes ELF core files, laid out as the kernel's are:
//!
//! ```text
//! ELF header | program headers | notes | padding to a page | the stored part of each mapping
//! ```
//!
//! `notes` describes the process and its threads. This file writes the headers and the memory.

mod notes;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::LittleEndian;
use object::elf::{self, FileHeader64, ProgramFlags, ProgramHeader64};
use object::pod::bytes_of;
use tempfile::NamedTempFile;

use super::memory::pages::{self, LARGEST_SEARCHED, PageMap, SmapsEntry};
use super::{Mapping, PAGE_SIZE, Pid, SignalInfo, is_gone};
use crate::base::address::Address;

type FileHeader = FileHeader64<LittleEndian>;
type ProgramHeader = ProgramHeader64<LittleEndian>;

/// A function that fills a buffer from an address of the target, up to the first page that is not mapped, and returns
/// the number of bytes.
pub type Reader<'a> = dyn Fn(Address, &mut [u8]) -> Result<usize> + 'a;

/// Creates an empty temporary file of mode 0600 for a core dump, which is to be renamed to `path` when it is complete.
/// This way nothing is ever written through a link or to a device.
pub fn draft(path: &Path) -> Result<NamedTempFile> {
    ensure!(path.symlink_metadata().ok().is_none_or(|old| old.is_file()), "it is there, and is not a plain file");
    let folder = std::path::absolute(path)?.parent().context("it names no file")?.to_owned();
    // The message of `tempfile` would name the temporary file, which means nothing to the user.
    NamedTempFile::with_prefix_in(".core-", folder).map_err(|error| std::io::Error::from(error.kind()).into())
}

/// Writes the core file of a process whose `threads` are all stopped. A debugger starts in the first of them, and shows
/// `signal` as the reason why it stopped.
pub fn write(path: &Path, threads: &[Pid], signal: Option<SignalInfo>, read: &Reader) -> Result<()> {
    let file = draft(path)?;
    let tid = *threads.first().context("the program has no thread left")?;
    let mut entries = pages::smaps(tid)?;
    entries.retain(|entry| entry.mapping.readable || entry.has_own_pages);
    let notes = notes::all(threads, signal, &entries)?;

    let segments = u16::try_from(entries.len() + 1).ok().filter(|&count| count < u16::MAX);
    let segments = segments.context("the program has too many mappings")?;
    let notes_offset = (size_of::<FileHeader>() + size_of::<ProgramHeader>() * usize::from(segments)) as u64;
    let mut headers = bytes_of(&file_header(segments)).to_vec();
    headers.extend(bytes_of(&note_segment(notes_offset, notes.len() as u64)));

    let page_map = PageMap::open(tid)?;
    let mut offset = (notes_offset + notes.len() as u64).next_multiple_of(PAGE_SIZE);
    for entry in &entries {
        let mapping = &entry.mapping;
        let runs = runs_to_store(entry, &page_map)?;
        let stored = runs.last().map_or(0, |last| last.end - mapping.start);
        headers.extend(bytes_of(&load_segment(mapping, offset, stored)));
        for run in runs {
            let run_offset = offset + (run.start - mapping.start);
            copy(read, run, file.as_file(), run_offset)?;
        }
        offset += stored;
    }
    file.as_file().write_all_at(&[headers, notes].concat(), 0)?;
    file.as_file().set_len(offset)?;
    file.persist(path).map_err(|refused| refused.error)?;
    Ok(())
}

/// The parts of a mapping that go into the core file. A debugger takes the rest to be zeroes, or reads it from the
/// mapping's file.
fn runs_to_store(entry: &SmapsEntry, page_map: &PageMap) -> Result<Vec<Range<Address>>> {
    let mapping = &entry.mapping;
    let whole = || pages::runs(mapping.range()).collect();
    if mapping.is_vdso() {
        return Ok(whole());
    }
    // `MADV_DONTDUMP` sets the flag `dd`.
    if entry.has_flag("dd") || mapping.is_from_kernel() || mapping.length() > LARGEST_SEARCHED {
        return Ok(Vec::new());
    }
    if mapping.inode == 0 {
        return if entry.has_own_pages { page_map.own_runs(mapping.range()) } else { Ok(Vec::new()) };
    }
    if entry.has_own_pages || mapping.deleted {
        return Ok(whole());
    }
    // A file's first page has its build id, by which a debugger can tell that it has found the right file.
    let first_page = mapping.start..mapping.start + PAGE_SIZE;
    Ok(if mapping.offset == 0 { vec![first_page] } else { Vec::new() })
}

/// Copies the address range `run` of the target's memory into the core file at `offset`. If it is all zeroes, it is
/// left as a hole in the file. So are the pages past the end of a mapped file, which cannot be read.
fn copy(read: &Reader, run: Range<Address>, file: &File, offset: u64) -> Result<()> {
    let mut bytes = vec![0; (run.end - run.start) as usize];
    let length = match read(run.start, &mut bytes) {
        Ok(length) => length,
        Err(error) if is_gone(&error) => return Err(error),
        Err(_) => 0,
    };
    if !bytes[..length].chunks(PAGE_SIZE as usize).all(|page| page == [0; PAGE_SIZE as usize]) {
        file.write_all_at(&bytes[..length], offset)?;
    }
    Ok(())
}

fn file_header(segments: u16) -> FileHeader {
    FileHeader {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: elf::ET_CORE.into(),
        e_machine: elf::EM_X86_64.into(),
        e_version: u32::from(elf::EV_CURRENT.0).into(),
        e_entry: 0.into(),
        e_phoff: (size_of::<FileHeader>() as u64).into(),
        e_shoff: 0.into(),
        e_flags: Default::default(),
        e_ehsize: (size_of::<FileHeader>() as u16).into(),
        e_phentsize: (size_of::<ProgramHeader>() as u16).into(),
        e_phnum: segments.into(),
        e_shentsize: 0.into(),
        e_shnum: 0.into(),
        e_shstrndx: Default::default(),
    }
}

fn note_segment(offset: u64, size: u64) -> ProgramHeader {
    ProgramHeader {
        p_type: elf::PT_NOTE.into(),
        p_flags: Default::default(),
        p_offset: offset.into(),
        p_vaddr: 0.into(),
        p_paddr: 0.into(),
        p_filesz: size.into(),
        p_memsz: 0.into(),
        p_align: (notes::ALIGNMENT as u64).into(),
    }
}

/// The program header of a mapping whose first `stored` bytes are in the core file at `offset`.
fn load_segment(mapping: &Mapping, offset: u64, stored: u64) -> ProgramHeader {
    let mut flags = ProgramFlags::default();
    for (is_set, flag) in
        [(mapping.readable, elf::PF_R), (mapping.writable, elf::PF_W), (mapping.executable, elf::PF_X)]
    {
        if is_set {
            flags |= flag;
        }
    }
    ProgramHeader {
        p_type: elf::PT_LOAD.into(),
        p_flags: flags.into(),
        p_offset: offset.into(),
        p_vaddr: mapping.start.get().into(),
        p_paddr: 0.into(),
        p_filesz: stored.into(),
        p_memsz: mapping.length().into(),
        p_align: PAGE_SIZE.into(),
    }
}
