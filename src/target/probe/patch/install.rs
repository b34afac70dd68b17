//! Finds memory for generated code, and writes the code there.
//!
//! The code's size and references decide where it may be, and its address decides its bytes. So each piece is generated
//! twice: first as a trial at the address of the original code, and then at the address that was found for it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::arena::Arena;
use super::constraint::AddressConstraint;
use crate::base::address::Address;
use crate::target::probe::codegen::displaced;
use crate::target::probe::codegen::trampoline::{self, EntryPoints, TrampolineCode};
use crate::target::probe::decode::{FlowKind, decoder};
use crate::target::probe::plan::Window;
use crate::target::probe::stopped::CodeMap;
use crate::target::probe::{PatchTarget, StackDirectory};

/// A trampoline whose code has been written to the target. The jump or breakpoint that leads to it may or may not be in
/// the program's code at present.
pub struct Trampoline {
    pub window: Window,
    pub map: Arc<CodeMap>,
    /// The jump or `int3` that overwrites the program's original instructions while this trampoline is in use.
    pub patch: Vec<u8>,
    /// For each relocated instruction, in order, the addresses at which a thread can enter the trampoline to run it.
    pub entries: Vec<EntryPoints>,
    /// For each relocated instruction, the trampoline's first byte of code for it. When the trampoline is out of date,
    /// an `int3` replaces that byte to catch threads that are still running there, and this copy lets the byte be put
    /// back.
    pub first_bytes: Vec<u8>,
}

impl Trampoline {
    /// The addresses at which a thread can enter this trampoline to run the instruction that was relocated from
    /// `original`, either with or without its probes.
    pub fn entries_for(&self, original: Address) -> Option<EntryPoints> {
        self.window.starts().position(|start| start == original).map(|index| self.entries[index])
    }
}

/// Allocates and writes a trampoline for each run of relocated instructions in `group`. The trampolines may jump
/// directly to each other. Returns `None` if there is no free memory in reach.
pub fn trampolines(
    group: &[Window],
    directory: StackDirectory,
    arena: &mut Arena,
    target: &mut dyn PatchTarget,
) -> Result<Option<Vec<Trampoline>>> {
    let wanted = trampoline::link_targets(group);
    let mut codes = Vec::new();
    // The trampolines of a group jump to each other, so each must be within 2 GiB of all those placed before it. This
    // is the address range that those span.
    let mut neighbours: Option<Range<Address>> = None;
    for window in group {
        let trial = TrampolineCode::new(window, window.address, directory, &wanted)?.out;
        let size = trial.code.len() as u64 + trial.slack;
        let mut references = trial.references;
        if let Some(span) = &neighbours {
            references.extend([span.start, span.end]);
        }
        let constraint = AddressConstraint::new(window, size, references.into_iter());
        let Some(base) = arena.allocate(target, &constraint)? else { return Ok(None) };
        neighbours = Some(neighbours.map_or(base..base + size, |it| it.start.min(base)..it.end.max(base + size)));
        codes.push(TrampolineCode::new(window, base, directory, &wanted)?);
    }
    trampoline::link(&mut codes)?;
    codes.into_iter().map(|code| write(code, target)).collect::<Result<_>>().map(Some)
}

fn write(code: TrampolineCode, target: &mut dyn PatchTarget) -> Result<Trampoline> {
    let TrampolineCode { window, out, entries, .. } = code;
    let base = out.base();
    let patch = trampoline::patch_bytes(window, base)?;
    target.write(base, &out.code)?;
    let first_bytes = entries.iter().map(|entry| out.code[(entry.before_hooks - base) as usize]).collect();
    Ok(Trampoline { window: window.clone(), map: Arc::new(out.into_map()), patch, entries, first_bytes })
}

/// Prepares a displaced single step: writes a copy of the instruction that `code` starts with, whose own address is
/// `address`, followed by a stop for the tracer. Returns `None` if the instruction is a branch or the like, or if there
/// is no free memory in reach.
pub fn displaced_copy(
    code: &[u8],
    address: Address,
    arena: &mut Arena,
    target: &mut dyn PatchTarget,
) -> Result<Option<CodeMap>> {
    let instruction = decoder(code, address).decode();
    if FlowKind::of(&instruction) != FlowKind::Next {
        return Ok(None);
    }
    let bytes = &code[..instruction.len()];
    let trial = displaced::emit(bytes, address, address)?;
    let constraint = AddressConstraint::near(address, trial.code.len() as u64, trial.references.into_iter());
    let Some(base) = arena.allocate(target, &constraint)? else { return Ok(None) };
    let out = displaced::emit(bytes, address, base)?;
    target.write(base, &out.code)?;
    Ok(Some(out.into_map()))
}
