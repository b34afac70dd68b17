//! The notes of a core file, which describe the process and its threads.
//!
//! The `object` crate has the header of a note, but not the kernel's structures inside, so those are laid out here.

use anyhow::Result;
use object::LittleEndian;
use object::elf::{self, ELF_NOTE_CORE, ELF_NOTE_LINUX, NoteHeader64, NoteType};
use object::pod::bytes_of;

use crate::target::process::memory::pages::SmapsEntry;

use crate::target::process::{ExtendedState, PAGE_SIZE, Pid, SignalInfo, proc, thread};

/// The name and the body of each ELF note in a core file are padded to a multiple of this size.
pub const ALIGNMENT: usize = 4;

/// The contents of a core file's `PT_NOTE` segment, for a process with these `threads`. As in the kernel's core files,
/// the notes about the whole process follow the first thread's `NT_PRSTATUS`.
pub fn all(threads: &[Pid], signal: Option<SignalInfo>, entries: &[SmapsEntry]) -> Result<Vec<u8>> {
    let number = signal.map_or(0, |signal| signal.signal());
    let mut notes = Vec::new();
    for (index, &tid) in threads.iter().enumerate() {
        notes.extend(note(ELF_NOTE_CORE, elf::NT_PRSTATUS, &thread_status(tid, number)?));
        if index == 0 {
            notes.extend(note(ELF_NOTE_CORE, elf::NT_PRPSINFO, &process_info(tid)?));
            notes.extend(note(ELF_NOTE_CORE, elf::NT_AUXV, proc::auxv(tid)?.bytes()));
            notes.extend(note(ELF_NOTE_CORE, elf::NT_FILE, &mapped_files(entries)));
            if let Some(signal) = signal {
                notes.extend(note(ELF_NOTE_CORE, elf::NT_SIGINFO, &signal.bytes()));
            }
        }
        let state = thread::extended_state(tid)?;
        notes.extend(note(ELF_NOTE_CORE, elf::NT_FPREGSET, &state.bytes()[..ExtendedState::LEGACY_SIZE]));
        if state.bytes().len() > ExtendedState::LEGACY_SIZE {
            notes.extend(note(ELF_NOTE_LINUX, elf::NT_X86_XSTATE, &portable_state(state.bytes())));
        }
    }
    Ok(notes)
}

fn note(owner: &[u8], kind: NoteType, body: &[u8]) -> Vec<u8> {
    let name = [owner, &[0]].concat();
    let header = NoteHeader64::<LittleEndian> {
        n_namesz: (name.len() as u32).into(),
        n_descsz: (body.len() as u32).into(),
        n_type: kind.into(),
    };
    let mut note = bytes_of(&header).to_vec();
    for part in [&name, body] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(ALIGNMENT), 0);
    }
    note
}

fn words(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// A structure of `size` bytes that has each of `fields` at its offset, and zeroes elsewhere.
fn structure(size: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut structure = vec![0; size];
    for &(offset, bytes) in fields {
        structure[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    structure
}

/// The `struct elf_prstatus` of a thread.
fn thread_status(tid: Pid, signal: i32) -> Result<Vec<u8>> {
    const SIZE: usize = 336;
    const SI_SIGNO: usize = 0;
    const PR_CURSIG: usize = 12;
    const PR_PID: usize = 32;
    const PR_REG: usize = 112;
    const PR_FPVALID: usize = 328;
    let registers = words(thread::registers(tid)?.kernel_order());
    let signal = signal.to_le_bytes();
    let id = tid.as_raw().to_le_bytes();
    Ok(structure(
        SIZE,
        &[(SI_SIGNO, &signal), (PR_CURSIG, &signal), (PR_PID, &id), (PR_REG, &registers), (PR_FPVALID, &[1])],
    ))
}

/// The `struct elf_prpsinfo` of the process that `tid` belongs to: its id, its name and the start of its command line.
fn process_info(tid: Pid) -> Result<Vec<u8>> {
    const SIZE: usize = 136;
    const PR_PID: usize = 24;
    const PR_FNAME: usize = 40;
    const PR_PSARGS: usize = 56;
    let pid = proc::status(tid)?.tgid;
    let command = proc::read(tid, "cmdline")?;
    let name: Vec<_> = proc::thread_name(pid)?.bytes().take(15).collect();
    let command: Vec<_> = command.iter().take(79).map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    Ok(structure(SIZE, &[(PR_PID, &pid.as_raw().to_le_bytes()), (PR_FNAME, &name), (PR_PSARGS, &command)]))
}

/// The body of a core file's `NT_FILE` note, which lists the mapped files:
///
/// ```text
/// count | page size | start, end and offset in pages of each mapping | the path of each mapping, ending in NUL
/// ```
fn mapped_files(entries: &[SmapsEntry]) -> Vec<u8> {
    let mappings = entries.iter().map(|entry| &entry.mapping);
    let files: Vec<_> = mappings.filter(|mapping| mapping.inode != 0 && !mapping.deleted).collect();
    let mut table = words([files.len() as u64, PAGE_SIZE]);
    for file in &files {
        table.extend(words([file.start.get(), file.end.get(), file.offset / PAGE_SIZE]));
    }
    for file in &files {
        table.extend(file.path.as_os_str().as_encoded_bytes());
        table.push(0);
    }
    table
}

/// Cuts an XSAVE area down to the x87 and vector registers. GDB before version 14 knows only the offsets that Intel's
/// processors give the parts of the area, and warns of any part that it does not expect.
fn portable_state(state: &[u8]) -> Vec<u8> {
    /// The offsets in the XSAVE area of its two masks of state components: those that are enabled, and those that are
    /// in use.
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
