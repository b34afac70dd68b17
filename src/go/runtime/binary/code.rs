//! The machine code of the runtime's functions, which also tells where its variables and types are.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::types::Type;
use crate::base::address::FileAddress;
use crate::target::arch::{self, Instruction};
use crate::target::symbols::{GoFrame, Module};

/// The functions of Go's runtime that the monitor looks up by name, to probe them or to recognise them on a stack. The
/// runtime itself uses them, so the linker never drops them. A binary that lacks one does the same work somewhere else,
/// where it would go unobserved.
const ALWAYS_LINKED: [&str; 14] = [
    "runtime.asyncPreempt",
    "runtime.chanrecv",
    "runtime.chanrecv1",
    "runtime.chansend",
    "runtime.chansend1",
    "runtime.checkdead",
    "runtime.goexit",
    "runtime.goexit1",
    "runtime.gopark",
    "runtime.main",
    "runtime.makechan",
    "runtime.newproc1",
    "runtime.recv",
    "runtime.send",
];

/// The machine code of a Go binary, looked up by function name. All addresses are those in the ELF file, without the
/// load bias.
pub struct Code<'a> {
    pub module: &'a Module,
    entries: HashMap<&'a [u8], FileAddress>,
}

impl<'a> Code<'a> {
    pub fn new(module: &'a Module) -> Code<'a> {
        let mut entries = HashMap::new();
        for (name, entry) in module.go_functions() {
            // Keep the first address for each function name. The ABI wrapper for callers in assembly has the same name,
            // and comes later.
            entries.entry(name).or_insert(entry);
        }
        Code { module, entries }
    }

    pub fn check_names(&self) -> Result<()> {
        for function in ALWAYS_LINKED {
            ensure!(self.entry(function).is_some(), "it has no {function}");
        }
        Ok(())
    }

    /// The offset from the stack pointer at which the Go function `function` keeps its first argument, a pointer, while
    /// it makes calls.
    ///
    /// That is the argument's spill slot above the return address or, in unoptimised code, a local variable. The one
    /// that the garbage collector's stack maps list as live is chosen, so success also shows that those maps are
    /// decoded correctly.
    pub fn first_argument(&self, function: &str) -> Option<u64> {
        let instructions = self.instructions(function);
        let mut opening = instructions.iter().take_while(|it| !it.is_direct_call());
        let local = opening.find_map(arch::go::first_argument_spill);
        let calls = instructions.iter().filter(|it| it.is_direct_call());
        let frames: Vec<GoFrame> = calls.filter_map(|call| self.module.go_frame(call.address())).collect();
        let own_place = frames.iter().map(|frame| frame.size + 8).max();
        let is_live = |slot: &u64| frames.iter().flat_map(|frame| &frame.pointers).any(|map| map.live.contains(slot));
        own_place.into_iter().chain(local).find(is_live)
    }

    /// The address of `function`, or `None` if the linker has left it out because nothing calls it.
    pub fn entry(&self, function: &str) -> Option<FileAddress> {
        self.entries.get(function.as_bytes()).copied()
    }

    /// The instructions of `function`. There are none if the linker has left it out.
    pub fn instructions(&self, function: &str) -> Vec<Instruction> {
        let decode = || {
            let range = self.module.go_code(self.entry(function)?)?;
            let bytes = self.module.bytes(range.start)?.get(..(range.end - range.start) as usize)?;
            Some(arch::decode(bytes, range.start).collect())
        };
        decode().unwrap_or_default()
    }

    /// The addresses of the globals that `function` reads or writes with a plain move.
    pub fn accessed_addresses(&self, function: &str) -> Vec<FileAddress> {
        self.instructions(function).iter().filter_map(Instruction::accessed_address).collect()
    }

    /// The addresses of the globals to which `function` makes a pointer.
    pub fn taken_addresses(&self, function: &str) -> Vec<FileAddress> {
        self.instructions(function).iter().filter_map(Instruction::taken_address).collect()
    }

    /// Finds the Go runtime's type descriptor for the type `name`, such as `runtime.g`. `function` must allocate that
    /// type, so that the descriptor is among the addresses that its code takes.
    pub fn allocated(&self, function: &str, name: &str) -> Result<Type<'a>> {
        let candidates = self.taken_addresses(function).into_iter();
        let mut candidates = candidates.map(|address| Type { module: self.module, address });
        let found = candidates.find(|candidate| candidate.name().is_some_and(|found| found == name));
        found.with_context(|| format!("its {function} does not use the type {name}"))
    }

    /// The address of the global slice that `function` ranges over. It shows as two loads from adjacent words: the
    /// pointer and the length.
    pub fn ranged_slice(&self, function: &str) -> Result<FileAddress> {
        let loads = self.accessed_addresses(function);
        let found = loads.iter().copied().find(|pointer| loads.contains(&(*pointer + 8)));
        found.with_context(|| format!("its {function} does not range over a slice"))
    }

    /// The address of each call from `caller` to `callee`, with the last address that a `lea` loaded before the call.
    /// That is likely an argument, such as a panic's message.
    pub fn calls(&self, caller: &str, callee: &str) -> Vec<(FileAddress, Option<FileAddress>)> {
        let callee = self.entry(callee);
        let mut taken = None;
        let mut calls = Vec::new();
        for instruction in self.instructions(caller) {
            taken = instruction.taken_address().or(taken);
            if instruction.is_direct_call() && callee.is_some() && instruction.target() == callee {
                calls.push((instruction.address(), taken.take()));
            }
        }
        calls
    }
}
