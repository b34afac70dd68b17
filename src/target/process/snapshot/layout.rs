//! Gives a process the mappings that it had at a snapshot. Their contents are restored afterwards.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::base::address::Address;
use crate::target::process::memory::pages::SmapsEntry;
use crate::target::process::{Injector, MapAddress, Mapping, Pid, ProtFlags, maps};

/// The `items` whose `mapping` overlaps `range`. The items must be in the order of their addresses.
pub fn overlapping<'a, T>(items: &'a [T], range: &Range<Address>, mapping: impl Fn(&T) -> &Mapping) -> &'a [T] {
    let rest = &items[items.partition_point(|item| mapping(item).end <= range.start)..];
    &rest[..rest.partition_point(|item| mapping(item).start < range.end)]
}

/// The difference between two lists of memory mappings: the address ranges of `these` at which `those` do not map the
/// same thing. The kernel's mappings, such as the vDSO, and the main stack are left out.
fn lacking<'a>(these: &'a [Mapping], those: &[Mapping]) -> Vec<(&'a Mapping, Range<Address>)> {
    let source = |it: &Mapping| (it.shared, it.device, it.inode, (it.inode != 0).then(|| it.start - it.offset));
    let mut parts = Vec::new();
    for mapping in these.iter().filter(|mapping| !mapping.is_from_kernel() && mapping.path != Path::new("[stack]")) {
        let mut start = mapping.start;
        for same in overlapping(those, &mapping.range(), |it| it).iter().filter(|it| source(it) == source(mapping)) {
            parts.push((mapping, start..same.start));
            start = same.end;
        }
        parts.push((mapping, start..mapping.end));
    }
    parts.retain(|(_, part)| !part.is_empty());
    parts
}

fn protection(mapping: &Mapping) -> ProtFlags {
    let mut flags = ProtFlags::empty();
    flags.set(ProtFlags::PROT_READ, mapping.readable);
    flags.set(ProtFlags::PROT_WRITE, mapping.writable);
    flags.set(ProtFlags::PROT_EXEC, mapping.executable);
    flags
}

fn mappings(regions: &[SmapsEntry]) -> Vec<Mapping> {
    regions.iter().map(|region| region.mapping.clone()).collect()
}

/// Fails if the process `tid` has unmapped a file of the `saved` mappings that can no longer be opened.
pub fn require_restorable(saved: &[SmapsEntry], tid: Pid) -> Result<()> {
    for (mapping, _) in lacking(&mappings(saved), &maps(tid)?).into_iter().filter(|(mapping, _)| mapping.inode != 0) {
        let is_there = mapping.path.is_file() && std::fs::File::open(&mapping.path).is_ok_and(|it| mapping.is_of(&it));
        ensure!(is_there, "the program has unmapped {}, which is no longer there", mapping.path.display());
    }
    Ok(())
}

/// Gives the process the `saved` mappings of a snapshot again. It unmaps what is new, maps what is missing, and puts
/// back the protections and the end of the heap. The files that it maps again stay open, until the descriptors are
/// restored.
pub fn restore(target: &mut Injector, saved: &[SmapsEntry], program_break: u64) -> Result<()> {
    let saved = mappings(saved);
    let present = maps(target.tid())?;
    // The files are opened before anything is unmapped, because an injected `openat` puts the path on the thread's
    // stack, which may be among what is unmapped.
    let mut files = HashMap::new();
    for (mapping, _) in lacking(&saved, &present) {
        if mapping.inode != 0 && !files.contains_key(&mapping.path) {
            files.insert(&mapping.path, target.open(&mapping.path, libc::O_RDONLY)?);
        }
    }
    for (_, part) in lacking(&present, &saved).into_iter().filter(|(mapping, _)| mapping.path != Path::new("[heap]")) {
        target.munmap(part.start, part.end - part.start)?;
    }
    ensure!(target.syscall(libc::SYS_brk, &[program_break])? == program_break, "the heap cannot be resized");
    for (mapping, part) in lacking(&saved, &maps(target.tid())?) {
        let place = MapAddress::Over(part.start);
        let length = part.end - part.start;
        match files.get(&mapping.path) {
            None => target.mmap(place, length, protection(mapping)),
            Some(&fd) => {
                let flags = if mapping.shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE } | libc::MAP_FIXED;
                let protection = protection(mapping).bits();
                let offset = mapping.offset + (part.start - mapping.start);
                target
                    .syscall(libc::SYS_mmap, &[part.start.get(), length, protection as u64, flags as u64, fd, offset])
                    .map(Address::new)
            }
        }
        .with_context(|| format!("cannot map {:#x} again", part.start))?;
    }
    let present = maps(target.tid())?;
    for mapping in &saved {
        if overlapping(&present, &mapping.range(), |it| it).iter().any(|it| protection(it) != protection(mapping)) {
            let arguments = [mapping.start.get(), mapping.length(), protection(mapping).bits() as u64];
            target.syscall(libc::SYS_mprotect, &arguments)?;
        }
    }
    Ok(())
}
