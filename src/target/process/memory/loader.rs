//! The dynamic loader's list of objects, read from the target's memory.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use object::LittleEndian;
use object::elf::{self, DynamicTag, ProgramHeader64};

use crate::base::address::{Address, FileAddress, LoadBias};
use crate::target::process::proc::Auxv;
use crate::target::process::{Memory, PAGE_SIZE};

const PROGRAM_HEADER_SIZE: u64 = size_of::<ProgramHeader64<LittleEndian>>() as u64;

/// The loader's `struct r_debug`, through which it tells debuggers what is loaded. Each `dlmopen` namespace has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    /// The address of the function that the dynamic loader calls before and after each change to its list of loaded
    /// objects. This is `r_brk`, where debuggers put a breakpoint.
    pub breakpoint: Address,
    /// Whether the loader's list of objects is in the state `RT_CONSISTENT`, with no object halfway through being added
    /// or removed.
    pub consistent: bool,
    address: Address,
    first_object: Address,
    next_namespace: Address,
}

/// An executable or a shared library in the dynamic loader's list of loaded objects: a `struct link_map`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedObject {
    /// The address of this object's `struct link_map` in the target.
    pub entry: Address,
    /// The address of the `r_debug` of the `dlmopen` namespace that the object is loaded in.
    pub namespace: Address,
    /// What the loader added to the addresses in the object's file.
    pub bias: LoadBias,
    /// The address of the object's dynamic section.
    pub dynamic: Address,
    /// The path that the object was loaded by. It is empty for the program itself.
    pub name: PathBuf,
}

struct Segment {
    address: FileAddress,
    size: u64,
    alignment: u64,
}

/// Finds the executable's first ELF program header of the type `wanted`, such as `PT_TLS`, in the target's memory. The
/// segment's address is the one in the file, without the load bias.
fn segment(memory: &Memory, auxv: &Auxv, wanted: u32) -> nix::Result<Option<Segment>> {
    let (Some(table), Some(count)) = (auxv.get(libc::AT_PHDR), auxv.get(libc::AT_PHNUM)) else { return Ok(None) };
    for index in 0..count {
        let [kind, _, address, _, _, size, alignment] =
            memory.read_words(Address::new(table) + index * PROGRAM_HEADER_SIZE)?;
        if kind as u32 == wanted {
            return Ok(Some(Segment { address: FileAddress::new(address), size, alignment }));
        }
    }
    Ok(None)
}

/// How far below each thread's `fs_base` the program's own thread-local variables start, if it has any.
pub fn program_tls_offset(memory: &Memory, auxv: &Auxv) -> nix::Result<Option<u64>> {
    Ok(segment(memory, auxv, libc::PT_TLS)?.map(|Segment { address, size, alignment }| {
        size.wrapping_add((address + size).get().wrapping_neg() & alignment.saturating_sub(1))
    }))
}

/// Finds the address of `r_debug`. Returns `None` for a static program, and until the loader has started.
pub fn find_rendezvous(memory: &Memory, auxv: &Auxv) -> nix::Result<Option<Address>> {
    let Some(Segment { address: dynamic, size, .. }) = segment(memory, auxv, libc::PT_DYNAMIC)? else {
        return Ok(None);
    };
    let table = Address::new(auxv.get(libc::AT_PHDR).unwrap_or_default());
    let bias = match (segment(memory, auxv, libc::PT_PHDR)?, segment(memory, auxv, libc::PT_LOAD)?) {
        (Some(headers), _) => LoadBias::between(headers.address, table),
        (None, Some(first)) => LoadBias::between(first.address, table.align_down(PAGE_SIZE)),
        (None, None) => return Ok(None),
    };
    for offset in (0..size).step_by(16) {
        let [tag, value] = memory.read_words(bias.to_process(dynamic) + offset)?;
        match DynamicTag(tag as i64) {
            elf::DT_DEBUG => return Ok((value != 0).then_some(Address::new(value))),
            elf::DT_NULL => break,
            _ => {}
        }
    }
    Ok(None)
}

impl Rendezvous {
    pub fn read(memory: &Memory, address: Address) -> nix::Result<Rendezvous> {
        let [version, first_object, breakpoint, state, _base] = memory.read_words(address)?;
        let next_namespace = if version as u32 >= 2 { memory.read_pointer(address + 40)? } else { Address::ZERO };
        Ok(Rendezvous {
            breakpoint: Address::new(breakpoint),
            consistent: state as u32 == 0,
            address,
            first_object: Address::new(first_object),
            next_namespace,
        })
    }

    /// The executable and the shared libraries that are loaded, in every `dlmopen` namespace, with the executable
    /// first. If a corrupt `link_map` list loops, each entry is still read only once.
    pub fn objects(&self, memory: &Memory) -> nix::Result<Vec<LoadedObject>> {
        let mut objects = Vec::new();
        let mut seen = HashSet::from([Address::ZERO]);
        let mut namespace = *self;
        loop {
            let mut entry = namespace.first_object;
            while seen.insert(entry) {
                let [bias, name, dynamic, next] = memory.read_words(entry)?;
                let name = memory.read_c_string(Address::new(name), libc::PATH_MAX as usize).unwrap_or_default();
                objects.push(LoadedObject {
                    entry,
                    namespace: namespace.address,
                    bias: LoadBias::new(bias),
                    dynamic: Address::new(dynamic),
                    name: OsString::from_vec(name).into(),
                });
                entry = Address::new(next);
            }
            if !seen.insert(namespace.next_namespace) {
                return Ok(objects);
            }
            namespace = Rendezvous::read(memory, namespace.next_namespace)?;
        }
    }
}
