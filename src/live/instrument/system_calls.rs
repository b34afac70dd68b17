//! What is known of the system calls of one address space: the events that properties have for them, and the code that
//! can make them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::address::Address;
use crate::check::bind::program::LoadedModule;
use crate::check::sites::doubtful_system_call;
use crate::engine::EventId;
use crate::lang::ir::Trigger;
use crate::live::remote::Modules;
use crate::target::process::Mapping;

/// The kernel's own executable mappings, other than the vDSO. They make no system calls for the program.
const KERNEL_PAGES: [&str; 3] = ["[vsyscall]", "[uprobes]", "[uprobes-trampoline]"];

/// The reason why a verdict is inconclusive once the program has code in which system calls are not looked for.
pub const FOREIGN_CODE: &str =
    "the program has executable memory that is no library's code, as a JIT compiler has; its system calls are not seen";

#[derive(Clone, Default)]
pub struct SystemCallSites {
    /// For each automaton's number and each of its triggers on a system call, the event, or the reason why the names
    /// that it uses cannot be resolved. One event serves all the instructions that make the call.
    pub events: BTreeMap<(usize, Trigger), Result<EventId, String>>,
    /// The mapped code of each module.
    pub code: Vec<(LoadedModule, Range<Address>)>,
    /// Whether the process has been seen to have other code than that.
    pub has_foreign_code: bool,
}

impl SystemCallSites {
    /// Brings `code` up to date with the process's `mappings`, of which `ours` are the monitor's. Returns the reasons
    /// why a system call could be missed.
    pub fn survey(&mut self, modules: &Modules, mappings: &[Mapping], ours: &[Range<Address>]) -> Vec<String> {
        self.code.clear();
        let is_kernels = |mapping: &Mapping| KERNEL_PAGES.iter().any(|name| mapping.path.as_os_str() == *name);
        for mapping in mappings.iter().filter(|it| it.executable && !is_kernels(it) && !is_covered(it.range(), ours)) {
            let overlaps =
                |loaded: &&LoadedModule| loaded.span().start < mapping.end && mapping.start < loaded.span().end;
            let is_files = (mapping.inode != 0 || mapping.is_vdso()) && !mapping.shared;
            let home = modules.loaded.iter().find(overlaps).filter(|_| is_files);
            match home.map(|loaded| (loaded, loaded.module.bias(mapping.start, mapping.offset))) {
                Some((loaded, Some(bias))) if bias == loaded.bias => self.code.push((loaded.clone(), mapping.range())),
                // The loader may leave the room between a library's segments executable.
                Some((_, None)) => {}
                _ => self.has_foreign_code = true,
            }
            self.has_foreign_code |= mapping.writable;
        }
        let mut doubts = Vec::from_iter(self.code.iter().filter_map(|(loaded, _)| doubtful_system_call(loaded)));
        doubts.extend(self.has_foreign_code.then(|| FOREIGN_CODE.to_owned()));
        doubts
    }

    /// The address of one system call in each module that has any.
    pub fn samples(&self) -> impl Iterator<Item = Address> {
        self.code.iter().filter_map(|(loaded, _)| Some(loaded.at(loaded.module.system_calls().sites.first()?.address)))
    }
}

/// Whether all of `range` is in `regions`. The kernel lists neighbouring regions as one mapping.
fn is_covered(mut range: Range<Address>, regions: &[Range<Address>]) -> bool {
    while let Some(region) = regions.iter().find(|region| region.contains(&range.start)) {
        range.start = region.end;
    }
    range.is_empty()
}
