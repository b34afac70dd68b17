//! The dynamic loader's list of objects, read from the target's memory.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::proc::Auxv;
use super::{Memory, PAGE_SIZE};

const DT_NULL: u64 = 0;
const DT_DEBUG: u64 = 21;
const PROGRAM_HEADER_SIZE: u64 = 56;

/// The loader's `struct r_debug`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    /// The function that the loader calls before and after each change.
    pub breakpoint: u64,
    /// No object is being added or removed.
    pub consistent: bool,
    address: u64,
    first_object: u64,
    next_namespace: u64,
}

/// A `struct link_map`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedObject {
    /// The address of the entry itself.
    pub entry: u64,
    /// The address of its namespace's `r_debug`.
    pub namespace: u64,
    pub bias: u64,
    /// The address of the object's dynamic section.
    pub dynamic: u64,
    /// Empty for the program.
    pub name: PathBuf,
}

struct Segment {
    address: u64,
    size: u64,
    alignment: u64,
}

/// The program's first segment of a kind, at the address that its file gives.
fn segment(memory: &Memory, auxv: &Auxv, wanted: u32) -> nix::Result<Option<Segment>> {
    let (Some(table), Some(count)) = (auxv.get(libc::AT_PHDR), auxv.get(libc::AT_PHNUM)) else { return Ok(None) };
    for index in 0..count {
        let [kind, _, address, _, _, size, alignment] = memory.read_words(table + index * PROGRAM_HEADER_SIZE)?;
        if kind as u32 == wanted {
            return Ok(Some(Segment { address, size, alignment }));
        }
    }
    Ok(None)
}

/// How far below each thread's `fs_base` the program's own thread-local variables start, if it has any.
pub fn program_tls_offset(memory: &Memory, auxv: &Auxv) -> nix::Result<Option<u64>> {
    Ok(segment(memory, auxv, libc::PT_TLS)?.map(|Segment { address, size, alignment }| {
        size.wrapping_add(address.wrapping_add(size).wrapping_neg() & alignment.saturating_sub(1))
    }))
}

/// The address of `r_debug`. `None` for a static program, and until the loader has started.
pub fn find_rendezvous(memory: &Memory, auxv: &Auxv) -> nix::Result<Option<u64>> {
    let Some(Segment { address: dynamic, size, .. }) = segment(memory, auxv, libc::PT_DYNAMIC)? else {
        return Ok(None);
    };
    let table = auxv.get(libc::AT_PHDR).unwrap_or_default();
    let bias = match (segment(memory, auxv, libc::PT_PHDR)?, segment(memory, auxv, libc::PT_LOAD)?) {
        (Some(headers), _) => table.wrapping_sub(headers.address),
        (None, Some(first)) => (table & !(PAGE_SIZE - 1)).wrapping_sub(first.address),
        (None, None) => return Ok(None),
    };
    for offset in (0..size).step_by(16) {
        match memory.read_words(bias.wrapping_add(dynamic).wrapping_add(offset))? {
            [DT_DEBUG, address] => return Ok((address != 0).then_some(address)),
            [DT_NULL, _] => break,
            _ => {}
        }
    }
    Ok(None)
}

impl Rendezvous {
    pub fn read(memory: &Memory, address: u64) -> nix::Result<Rendezvous> {
        let [version, first_object, breakpoint, state, _base] = memory.read_words(address)?;
        let next_namespace = if version as u32 >= 2 { memory.read_u64(address + 40)? } else { 0 };
        Ok(Rendezvous { breakpoint, consistent: state as u32 == 0, address, first_object, next_namespace })
    }

    /// The objects of every namespace, the program first. A list that loops is followed once.
    pub fn objects(&self, memory: &Memory) -> nix::Result<Vec<LoadedObject>> {
        let mut objects = Vec::new();
        let mut seen = HashSet::from([0]);
        let mut namespace = *self;
        loop {
            let mut entry = namespace.first_object;
            while seen.insert(entry) {
                let [bias, name, dynamic, next] = memory.read_words(entry)?;
                let name = memory.read_c_string(name, libc::PATH_MAX as usize).unwrap_or_default();
                objects.push(LoadedObject {
                    entry,
                    namespace: namespace.address,
                    bias,
                    dynamic,
                    name: OsString::from_vec(name).into(),
                });
                entry = next;
            }
            if !seen.insert(namespace.next_namespace) {
                return Ok(objects);
            }
            namespace = Rendezvous::read(memory, namespace.next_namespace)?;
        }
    }
}
