//! ELF core files, laid out as the kernel's are.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::pages::{self, LARGEST_SEARCHED, PageMap, Region};
use super::registers::kernel_order;
use super::{PAGE_SIZE, Pid, SignalInfo, is_gone, proc, thread};

const HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const NT_X86_XSTATE: i32 = 0x202;
const NT_SIGINFO: i32 = 0x5349_4749;
const NT_FILE: i32 = 0x4649_4c45;
/// The part of the extended state that every processor has.
const LEGACY_STATE_SIZE: usize = 512;

/// Reads the program's memory up to the first page that is not there, and says how much that was.
pub type Reader<'a> = dyn Fn(u64, &mut [u8]) -> Result<usize> + 'a;

/// An empty file of mode 0600 that can take the place of `path`. Nothing is ever written through a link or to a device.
pub fn draft(path: &Path) -> Result<NamedTempFile> {
    ensure!(path.symlink_metadata().ok().is_none_or(|old| old.is_file()), "it is there, and is not a plain file");
    let folder = std::path::absolute(path)?.parent().context("it names no file")?.to_owned();
    // The library's own message would name the temporary file.
    NamedTempFile::with_prefix_in(".core-", folder).map_err(|error| std::io::Error::from(error.kind()).into())
}

/// Writes the core of a process whose threads are all stopped. A debugger starts in the first, which has `signal`.
pub fn write(path: &Path, threads: &[Pid], signal: Option<SignalInfo>, read: &Reader) -> Result<()> {
    let (file, tid) = (draft(path)?, *threads.first().context("the program has no thread left")?);
    let mut regions = pages::regions(tid)?;
    regions.retain(|region| region.mapping.readable || region.has_own_pages);
    let notes = notes(threads, signal, &regions)?;
    let count = u16::try_from(regions.len() + 1).ok().filter(|&count| count < u16::MAX);
    let mut head = elf_header(count.context("the program has too many mappings")?);
    let notes_at = HEADER_SIZE + SEGMENT_HEADER_SIZE * (regions.len() as u64 + 1);
    head.extend(words([libc::PT_NOTE.into(), notes_at, 0, 0, notes.len() as u64, 0, 4]));
    let (mut offset, page_map) = ((notes_at + notes.len() as u64).next_multiple_of(PAGE_SIZE), PageMap::open(tid)?);
    for region in &regions {
        let (mapping, runs) = (&region.mapping, contents(region, &page_map)?);
        let stored = runs.last().map_or(0, |last| last.end - mapping.start);
        let flags = u64::from(mapping.readable) << 2 | u64::from(mapping.writable) << 1 | u64::from(mapping.executable);
        let kind = flags << 32 | u64::from(libc::PT_LOAD);
        head.extend(words([kind, offset, mapping.start, 0, stored, mapping.end - mapping.start, PAGE_SIZE]));
        runs.into_iter()
            .try_for_each(|run| copy(read, run.clone(), file.as_file(), offset + (run.start - mapping.start)))?;
        offset += stored;
    }
    file.as_file().write_all_at(&[head, notes].concat(), 0)?;
    file.as_file().set_len(offset)?;
    file.persist(path).map(drop).map_err(|refused| refused.error.into())
}

/// The parts of a mapping to store. A debugger takes the rest to be zeroes, or from the mapping's file.
fn contents(region: &Region, page_map: &PageMap) -> Result<Vec<Range<u64>>> {
    let mapping = &region.mapping;
    let whole = || pages::runs(mapping.range()).collect();
    Ok(match () {
        () if mapping.is_vdso() => whole(),
        () if region.has_flag("dd") || mapping.is_kernels() || mapping.end - mapping.start > LARGEST_SEARCHED => vec![],
        () if mapping.inode == 0 && region.has_own_pages => page_map.own_runs(mapping.range())?,
        () if mapping.inode == 0 => vec![],
        () if region.has_own_pages || mapping.deleted => whole(),
        // The first page has the build id, by which a debugger can tell that it has the right file.
        () => Vec::from_iter((mapping.offset == 0).then_some(mapping.start..mapping.start + PAGE_SIZE)),
    })
}

/// Zeroes, and pages past the end of a mapped file, are left as holes.
fn copy(read: &Reader, run: Range<u64>, file: &File, offset: u64) -> Result<()> {
    let mut bytes = vec![0; (run.end - run.start) as usize];
    let length = read(run.start, &mut bytes).or_else(|error| if is_gone(&error) { Err(error) } else { Ok(0) })?;
    if !bytes[..length].chunks(PAGE_SIZE as usize).all(|page| page == [0; PAGE_SIZE as usize]) {
        file.write_all_at(&bytes[..length], offset)?;
    }
    Ok(())
}

fn words(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn elf_header(segments: u16) -> Vec<u8> {
    // 64 bits, little-endian, version 1.
    let identity = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let halves = |values: &[u16]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let sizes = [0, 0, HEADER_SIZE as u16, SEGMENT_HEADER_SIZE as u16, segments, 0, 0, 0];
    [identity, halves(&[libc::ET_CORE, libc::EM_X86_64, 1, 0]), words([0, HEADER_SIZE, 0]), halves(&sizes)].concat()
}

fn note(owner: &str, kind: i32, body: &[u8]) -> Vec<u8> {
    let mut note = [owner.len() as i32 + 1, body.len() as i32, kind].map(i32::to_le_bytes).concat();
    for part in [&[owner.as_bytes(), &[0]].concat(), body] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    note
}

/// Zeroes, with these fields at their offsets.
fn record(size: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut record = vec![0; size];
    fields.iter().for_each(|(offset, bytes)| record[*offset..][..bytes.len()].copy_from_slice(bytes));
    record
}

fn notes(threads: &[Pid], signal: Option<SignalInfo>, regions: &[Region]) -> Result<Vec<u8>> {
    let number = signal.map_or(0, |signal| signal.signal()).to_le_bytes();
    let mut notes = Vec::new();
    for (index, &tid) in threads.iter().enumerate() {
        // A `struct elf_prstatus`: the signal twice, the id, the registers, and that there are floating-point ones.
        let registers = words(kernel_order(&thread::registers(tid)?));
        let id = tid.as_raw().to_le_bytes();
        let status = record(336, &[(0, &number), (12, &number), (32, &id), (112, &registers), (328, &[1])]);
        notes.extend(note("CORE", libc::NT_PRSTATUS, &status));
        if index == 0 {
            notes.extend(process_notes(tid, regions)?);
            notes.extend(signal.iter().flat_map(|signal| note("CORE", NT_SIGINFO, &signal.bytes())));
        }
        let state = thread::extended_state(tid)?;
        notes.extend(note("CORE", libc::NT_FPREGSET, &state.bytes()[..LEGACY_STATE_SIZE]));
        if state.bytes().len() > LEGACY_STATE_SIZE {
            notes.extend(note("LINUX", NT_X86_XSTATE, &portable(state.bytes())));
        }
    }
    Ok(notes)
}

/// The vector registers alone. GDB before 14 knows only Intel's places for the parts of the extended state, and warns
/// of any that it does not expect.
fn portable(state: &[u8]) -> Vec<u8> {
    /// Where the state says which parts are enabled, and which are in use.
    const MASKS: [usize; 2] = [464, 512];
    let has_intel_avx_512 = std::arch::x86_64::__cpuid_count(0xD, 5).ebx == 1088;
    let (parts, size) = if has_intel_avx_512 { (0b1110_0111, 2688) } else { (0b111, 832) };
    let mut kept = state[..size.min(state.len())].to_vec();
    for offset in MASKS {
        let mask = u64::from(kept[offset] & parts);
        kept[offset..][..8].copy_from_slice(&mask.to_le_bytes());
    }
    kept
}

fn process_notes(tid: Pid, regions: &[Region]) -> Result<Vec<u8>> {
    let (pid, command) = (proc::status(tid)?.tgid, proc::read(tid, "cmdline")?);
    let name: Vec<_> = proc::thread_name(pid)?.bytes().take(15).collect();
    let command: Vec<_> = command.iter().take(79).map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    // A `struct elf_prpsinfo`.
    let process = record(136, &[(24, &pid.as_raw().to_le_bytes()), (40, &name), (56, &command)]);
    let files: Vec<_> =
        regions.iter().map(|region| &region.mapping).filter(|it| it.inode != 0 && !it.deleted).collect();
    let places = files.iter().flat_map(|file| [file.start, file.end, file.offset / PAGE_SIZE]);
    let mut table = words([files.len() as u64, PAGE_SIZE].into_iter().chain(places));
    table.extend(files.iter().flat_map(|file| file.path.as_os_str().as_encoded_bytes().iter().chain(&[0])));
    let auxv = proc::auxv(tid)?;
    let parts = [(libc::NT_PRPSINFO, &process[..]), (libc::NT_AUXV, auxv.bytes()), (NT_FILE, &table)];
    Ok(parts.into_iter().flat_map(|(kind, body)| note("CORE", kind, body)).collect())
}
